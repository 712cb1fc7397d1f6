"""Wilks' theorem for the four members: python examples/wilks.py [replications] [workers]

At the true θ, T tends to χ²(m). At θ̂ it tends to χ²(m − k), and the difference to χ²(k).
"""

import sys

import pandas as pd

import gelcvx as gc


def main(replications: int = 10_000, n_jobs: int = 2) -> pd.DataFrame:
    study = gc.monte_carlo(
        gc.designs.linear_iv(3, skewness=1),
        ["EL", "Hellinger", "ET", "CUE"],
        sizes=[50, 200, 2000],
        replications=replications,
        n_jobs=n_jobs,
    )
    print(study)
    print("\nThe mean of T, which tends to 3 at the truth and to 2 at the estimate:")
    groups = study.results.groupby(["n", "estimator"], sort=False)
    means = groups[["truth_statistic", "statistic"]].agg(["mean", "sem"])
    print(means.round(3).to_string())
    return means


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
