"""How often the default 5% tests reject a true null with few clusters, or few blocks of a series.

Rates are in percent of the samples that have a fit. A test with no p-value does not reject, and
the column "none" is the largest share of samples in which one of the tests gave none.

Usage: python examples/few_clusters.py [replications] [workers]
"""

import sys
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import gelcvx as gc
from gelcvx.parallel import replicate

ESTIMATORS = ("EL", "CUE", "GMM")


def linear(draws, **sampling):
    """y = 1 + d + u. The first two columns are errors, and the others are instruments for d."""
    u, v, Z = draws[:, 0], draws[:, 1], draws[:, 2:]
    d, one = Z.sum(axis=1) / np.sqrt(Z.shape[1]) + 0.5 * u + v, np.ones(len(u))
    return gc.IVModel(1 + d + u, np.c_[one, d], np.c_[one, Z], **sampling)


def clustered(clusters, moments, sizes, rng):
    """Half of every variable's variance is shared within a cluster, which has 30 rows on average.

    Unequal sizes are lognormal, and the largest of 40 is typically 25 times the smallest.
    """
    spread = 0.75 if sizes == "unequal" else 0.0
    rows = np.ceil(30 * np.exp(spread * rng.normal(size=clusters) - spread**2 / 2))
    labels = np.repeat(np.arange(clusters), rows.astype(int))
    shared = rng.normal(size=(clusters, moments + 1))[labels]
    return linear((shared + rng.normal(size=shared.shape)) / np.sqrt(2), clusters=labels)


def persistent(rho, kernel, rng):
    """200 rows, in which the two instruments and the errors are all AR(1)."""
    draws = lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(300, 4)), axis=0)
    return linear(draws[100:], smoothing=kernel)


def pvalues(design, estimator, rng):
    try:
        fit = design(rng).fit(estimator)
    except gc.EstimationError:
        return None
    slope, both = {"D1": 1}, {"D0": 1, "D1": 1}
    found = {"Wald": fit.wald_test(slope), "LR": fit.lr_test(slope)}
    found |= {"joint Wald": fit.wald_test(both), "joint LR": fit.lr_test(both)}
    for kind in () if not fit.df else ("J",) if estimator == "GMM" else ("LR", "LM", "J"):
        found[f"overid. {kind}"] = fit.overidentification_test(kind)
    return {name: test.pvalue for name, test in found.items()}


def rates(design, estimator, replications, workers):
    task = partial(pvalues, design, estimator)
    found = replicate(task, replications, seed=0, n_jobs=workers, progress=None, label=estimator)
    table = pd.DataFrame([row for row in found if row is not None])
    shares = {**(table < 0.05).mean(), "none": table.isna().mean().max()}
    return 100 * pd.Series(shares | {"no fit": 1 - len(table) / replications})


def main(replications=2000, workers=2, estimators=ESTIMATORS, counts=(10, 20, 40)):
    designs = {
        f"{G} clusters, m = {m}, {sizes}": partial(clustered, G, m, sizes)
        for G, m, sizes in product(counts, (2, 5), ("equal", "unequal"))
    }
    for rho, kernel in product((0.5, 0.9), ("truncated", "bartlett")):
        designs[f"ρ = {rho}, {kernel}"] = partial(persistent, rho, kernel)
    table = {
        (estimator, name): rates(design, estimator, replications, workers)
        for estimator, (name, design) in product(estimators, designs.items())
    }
    table = pd.concat(table, axis=1, sort=False).T
    return table[[*table.columns.drop(["none", "no fit"]), "none", "no fit"]]


if __name__ == "__main__":
    print(main(*map(int, sys.argv[1:])).to_string(float_format="{:.1f}".format, na_rep=""))
