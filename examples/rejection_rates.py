"""How often nominal 5% tests reject a true null with many independent rows or clusters.

Usage: python examples/rejection_rates.py [replications] [workers]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import gelcvx as gc
from gelcvx.parallel import replicate

N = 500


def linear(Z, u, v, slope=0.5, **sampling):
    """y = 1 + d + u, where d is endogenous and the three columns of Z are instruments."""
    d, one = slope * Z.sum(axis=1) + 0.5 * u + v, np.ones(len(u))
    return gc.IVModel(1 + d + u, np.c_[one, d], np.c_[one, Z], **sampling)


def independent(rng, slope=0.5):
    Z = rng.normal(size=(N, 3))
    u = rng.normal(size=N) * np.sqrt(0.75 + 0.25 * Z[:, 0] ** 2)
    return linear(Z, u, rng.normal(size=N), slope)


def clustered(rng):
    """Clusters of three rows. A third of the variance of every variable is shared within one."""
    labels = np.arange(N) // 3
    draws = rng.normal(size=(N, 5)) + rng.normal(size=(labels[-1] + 1, 5))[labels] / np.sqrt(2)
    return linear(draws[:, :3], draws[:, 3], draws[:, 4], clusters=labels)


def weighted(rng):
    """Rows with a negative error are half as likely to be sampled, so the weights matter."""
    u = rng.normal(size=3 * N)
    u = u[rng.random(3 * N) < np.where(u < 0, 0.5, 1)][:N]
    weights = np.where(u < 0, 2.0, 1.0)
    return linear(rng.normal(size=(N, 3)), u, rng.normal(size=N), sampling_weights=weights)


def rejections(design, rng):
    fit, null = design(rng).fit("EL"), {"D1": 1}
    tests = {"LR": fit.lr_test(null), "Wald": fit.wald_test(null)}
    tests |= {f"overid. {kind}": fit.overidentification_test(kind) for kind in ("LR", "LM", "J")}
    return {name: test.pvalue < 0.05 for name, test in tests.items()}


def irrelevant(rng):
    fit = independent(rng, slope=0.0).fit("EL")
    return {
        "LR": fit.lr_test({"D1": 1}).pvalue < 0.05,
        "Anderson–Rubin": 1 not in fit.confidence_set("D1", kind="anderson_rubin"),
    }


def main(replications=2000, workers=2):
    tasks = {d.__name__: partial(rejections, d) for d in (independent, clustered, weighted)}
    tasks["irrelevant instruments"] = irrelevant
    options = {"seed": 0, "n_jobs": workers, "progress": None}
    rates = {
        name: 100 * pd.DataFrame(replicate(task, replications, label=name, **options)).mean()
        for name, task in tasks.items()
    }
    return pd.concat(rates, axis=1, sort=False).T


if __name__ == "__main__":
    print(main(*map(int, sys.argv[1:])).to_string(float_format="{:.2f}".format, na_rep=""))
