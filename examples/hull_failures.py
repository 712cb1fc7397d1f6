"""How often the hull fails as m/n grows, and the adjusted remedy.

python examples/hull_failures.py [replications] [workers]
"""

import sys

import pandas as pd
from scipy.stats import binom

import gelcvx as gc

N = 30
ESTIMATORS = {"EL": "EL", "adjusted EL": lambda model: model.adjusted().fit("EL")}


def main(replications: int = 500, n_jobs: int = 2) -> pd.DataFrame:
    rows = {}
    for m in (5, 10, 15, 20, 25):
        study = gc.monte_carlo(
            gc.designs.linear_iv(m), ESTIMATORS, sizes=[N], replications=replications, n_jobs=n_jobs
        )
        plain, adjusted = (row for _, row in study.summary().iterrows())
        rows[m] = {
            "outside at truth": plain["infeasible"],
            "error": plain["infeasible_se"],
            # Wendel (1962): the exact chance for n points that are symmetric about the origin.
            "Wendel": binom.cdf(m - 1, N - 1, 0.5),
            "EL failed": plain["failed"] / replications,
            "adjusted failed": adjusted["failed"] / replications,
            "EL size": plain["lr_size"],
            "adjusted size": adjusted["lr_size"],
        }
    print(f"n = {N}; the sizes are those of the 5% LR test of the true θ")
    table = pd.DataFrame(rows).T.rename_axis("m")
    print(table.round(3).to_string())
    return table


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
