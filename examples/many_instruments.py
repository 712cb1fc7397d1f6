"""GMM's bias grows with the number of instruments, and EL's does not.

python examples/many_instruments.py [replications] [workers]
"""

import sys

import pandas as pd

import gelcvx as gc

N, ENDOGENEITY = 500, 0.5


def main(replications: int = 4000, n_jobs: int = 2) -> pd.DataFrame:
    tables = {}
    for m in (2, 5, 10, 20):
        design = gc.designs.linear_iv(m, strength=1, endogeneity=ENDOGENEITY)
        study = gc.monte_carlo(
            design, ["EL", "GMM"], sizes=[N], replications=replications, n_jobs=n_jobs
        )
        table = study.summary().droplevel(["n", "parameter"])
        # In this design the own term is −ρ/n, and GMM's Jacobian term is (m − 1)ρ/n.
        table["theory"] = pd.Series({"EL": -1, "GMM": m - 2}) * ENDOGENEITY / N
        tables[m] = table[["failed", "mean_bias", "mean_bias_se", "theory", "coverage"]]
    table = pd.concat(tables, names=["instruments"])
    print(table.round(4).to_string())
    return table


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
