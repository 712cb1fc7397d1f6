"""The coverage of 95% Wald intervals, in percent, with the default and the classical covariance.

Usage: python examples/wald_coverage.py [replications] [workers]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import gelcvx as gc


def judges(rng, n):
    """Each case goes to one of 40 judges, whose leniency gives a first-stage F of about 2.8."""
    judge = rng.integers(0, 40, n)
    leniency = np.linspace(-1, 1, 40)
    u, v = rng.normal(size=(2, n))
    d = leniency[judge] * np.sqrt(1.8 * 39 / n) / leniency.std() + 0.5 * u + np.sqrt(0.75) * v
    return gc.IVModel(d + u, np.c_[d, np.ones(n)], np.eye(40)[judge])


DESIGNS = {
    "3 instruments, n = 500": (gc.designs.linear_iv(3), 500, [1]),
    "20 instruments, n = 200": (gc.designs.many_instruments(20), 200, [1]),
    "5 weak instruments, n = 200": (gc.designs.weak_instruments(5), 200, [1]),
    "40 judges, n = 1,500": (judges, 1500, [1, 0]),
}


def fit(member, covariance, model):
    return model.fit(member, covariance=covariance)


def main(replications=2000, workers=2):
    estimators = {
        f"{member}, {covariance}": partial(fit, member, covariance)
        for member in ("EL", "ET", "CUE")
        for covariance in ("default", "classical")
    }
    rows = {}
    for name, (design, n, truth) in DESIGNS.items():
        study = gc.monte_carlo(
            design, estimators, sizes=n, replications=replications, truth=truth, n_jobs=workers
        )
        rows[name] = 100 * study.summary()["coverage"].loc[n, :, "D0"]
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    print(main(*map(int, sys.argv[1:])).to_string(float_format="{:.1f}".format))
