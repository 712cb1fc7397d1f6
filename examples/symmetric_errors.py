"""The members' biases draw together as the errors become symmetric.

python examples/symmetric_errors.py [replications] [workers]

They differ only by (1 − G'''(0)/2)·B_Ω, and B_Ω is a third moment of U.
"""

import sys

import pandas as pd

import gelcvx as gc

MEMBERS = ["EL", "Hellinger", "ET", "CUE"]


def main(replications: int = 4000, n_jobs: int = 2) -> pd.DataFrame:
    tables = {}
    for skewness in (2, 1, 0):
        design = gc.designs.linear_iv(8, skewness=skewness)
        study = gc.monte_carlo(
            design, MEMBERS, sizes=[500], replications=replications, n_jobs=n_jobs
        )
        table = study.summary().droplevel(["n", "parameter"])
        table = table[["failed", "mean_bias", "mean_bias_se"]]
        # The members see the same samples, so their differences are far better measured.
        estimates = study.results.pivot(index="replication", columns="estimator", values="estimate")
        gaps = estimates.sub(estimates["EL"], axis=0)
        tables[skewness] = table.assign(minus_EL=gaps.mean(), minus_EL_se=gaps.sem())
    table = pd.concat(tables, names=["skewness"])
    print(table.to_string(float_format="{:.5f}".format))
    return table


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
