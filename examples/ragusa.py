"""Ragusa's table: python examples/ragusa.py [replications] [workers]

Ragusa (2011), "Minimum Divergence, Generalized Empirical Likelihoods, and Higher Order
Expansions", Table 2 of the author's manuscript, design A, from 10,000 replications.
"""

import sys

import numpy as np
import pandas as pd

import gelcvx as gc

PUBLISHED = pd.DataFrame(
    [
        (100, "EL", 0.0567, 0.0882), (100, "ET", 0.0754, 0.0934), (100, "GMM", 0.0751, 0.0934),
        (200, "EL", 0.0334, 0.0412), (200, "ET", 0.0407, 0.0422), (200, "GMM", 0.0388, 0.0422),
        (400, "EL", 0.0180, 0.0202), (400, "ET", 0.0215, 0.0204), (400, "GMM", 0.0226, 0.0203),
    ],
    columns=["n", "estimator", "bias", "mse"],
).set_index(["n", "estimator"])  # fmt: skip


def main(replications: int = 10_000, n_jobs: int = 2) -> pd.DataFrame:
    study = gc.monte_carlo(
        gc.designs.hall_horowitz(),
        ["EL", "ET", "GMM"],
        sizes=[100, 200, 400],
        replications=replications,
        n_jobs=n_jobs,
    )
    ours = study.summary().droplevel("parameter")
    his_error = np.sqrt((PUBLISHED["mse"] - PUBLISHED["bias"] ** 2) / 10_000)
    z = (ours["mean_bias"] - PUBLISHED["bias"]) / np.hypot(ours["mean_bias_se"], his_error)
    low = study.results.assign(low=study.results["estimate"] < 2)
    table = {
        "failed": ours["failed"],
        "bias": ours["mean_bias"],
        "his bias": PUBLISHED["bias"],
        "z": z.round(1),
        "MSE": ours["rmse"] ** 2,
        "his MSE": PUBLISHED["mse"],
        "share below 2": low.groupby(["n", "estimator"])["low"].mean(),
    }
    print(pd.DataFrame(table).round(4).to_string())
    print("z is the difference of the biases over its simulation error.")
    return pd.DataFrame(table)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
