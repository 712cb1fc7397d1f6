"""The analytic bias against the simulated one.

python examples/analytic_bias.py [replications] [workers]
"""

import sys

import numpy as np
import pandas as pd

import gelcvx as gc

N, M, ENDOGENEITY, SKEWNESS = 1000, 10, 0.5, -1.0
DESIGN = gc.designs.linear_iv(M, endogeneity=ENDOGENEITY, skewness=SKEWNESS)


def totals(replications: int, n_jobs: int) -> pd.DataFrame:
    estimators = {name: name for name in ("EL", "ET", "GMM")}
    corrected = {"GMM, corrected": lambda model: model.fit("GMM").bias().corrected}
    study = gc.monte_carlo(
        DESIGN, estimators | corrected, sizes=[N], replications=replications, n_jobs=n_jobs
    )
    table = study.summary().droplevel(["n", "parameter"])[["failed", "mean_bias", "mean_bias_se"]]
    # One huge sample gives the population's terms, which scale as 1/n.
    huge = 50 * replications
    population = DESIGN(np.random.default_rng(1), huge)
    analytic = [population.fit(name).bias().total.iloc[0] * huge / N for name in estimators]
    table["analytic"] = [*analytic, 0.0]
    return table.assign(z=(table["mean_bias"] - table["analytic"]) / table["mean_bias_se"])


def terms(replications: int, n_jobs: int) -> pd.DataFrame:
    """n times the differences of estimators that isolate one term each, and their closed forms."""
    study = gc.monte_carlo(
        DESIGN, ["EL", "CUE", "GMM"], sizes=[N, 4 * N, 16 * N], replications=replications,
        n_jobs=n_jobs,
    )  # fmt: skip
    theta = study.results.pivot(index=["n", "replication"], columns="estimator", values="estimate")
    # GMM has no first-step term here, since 2SLS is efficient.
    gaps = {"weighting": theta["CUE"] - theta["EL"], "jacobian": theta["GMM"] - theta["CUE"]}
    table = pd.DataFrame(gaps).groupby("n").agg(["mean", "sem"])
    table = table.mul(table.index, axis=0)
    table.loc["limit"] = [-SKEWNESS * (M - 1) * (M - 2) / M**1.5, 0, ENDOGENEITY * (M - 1), 0]
    return table


def main(replications: int = 20_000, n_jobs: int = 2) -> pd.DataFrame:
    table = totals(replications, n_jobs)
    print(f"{DESIGN}, n = {N}", table.round(5).round({"z": 1}).to_string(), sep="\n")
    print("\nn × term", terms(max(replications // 10, 2), n_jobs).round(2).to_string(), sep="\n")
    return table


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
