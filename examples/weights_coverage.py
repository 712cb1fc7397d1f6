"""The coverage of 95% intervals, in percent, for a calibrated mean and an ATT, by tolerance.

Usage: python examples/weights_coverage.py [replications] [workers] [seed]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import expit

import gelcvx as gc

#: Each stratum's clusters in the population. Ten are drawn from each.
STRATA = (100, 150, 200, 250, 300, 400)
FORMULA = "treat ~ x1 + x2 + x3 + x4"


def population(rng):
    """People in clusters of 5 to 25. The outcome has a cluster effect, and is curved in age."""
    stratum = np.repeat(np.arange(len(STRATA)), STRATA)
    cluster = np.repeat(np.arange(len(stratum)), rng.integers(5, 26, len(stratum)))
    wealth, mood = rng.normal(size=(2, len(stratum)))[:, cluster]
    n = len(cluster)
    age, is_urban = 45 + 4 * wealth + 14 * rng.normal(size=n), rng.random(n) < expit(wealth)
    y = (
        0.08 * age
        + (age / 40) ** 2
        + 1.5 * is_urban
        + 0.2 * stratum[cluster]
        + 0.4 * (mood + wealth)
    )
    columns = {"stratum": stratum[cluster], "cluster": cluster, "age": age, "urban": is_urban}
    return pd.DataFrame(columns).assign(sex=rng.integers(2, size=n), y=y + rng.gamma(2, 1, n))


def survey_sample(people, rng):
    starts = np.cumsum((0, *STRATA))
    drawn = [
        start + rng.choice(size, 10, replace=False)
        for start, size in zip(starts, STRATA, strict=False)
    ]
    sample = people[people["cluster"].isin(np.concatenate(drawn))]
    sizes = np.array(STRATA)[sample["stratum"]]
    totals = {name: people[name].value_counts() for name in ("sex", "urban")}
    design = {"base_weights": sizes / 10, "strata": "stratum", "clusters": "cluster", "fpc": sizes}
    calibrated = partial(
        gc.calibrate, sample, totals, means={"age": people["age"].mean()}, **design
    )
    surveys = {width: calibrated(tolerance=width) for width in (0, 0.01, 0.05)}
    return {
        (f"mean, {method}", width): (survey.mean("y", method=method), people["y"].mean())
        for method in ("linearised", "jackknife")
        for width, survey in surveys.items()
    }


def trial_sample(rng, n=1000):
    """The effect is 1 + x1/2, and x1 has a mean of 0.4 among the treated, so the ATT is 1.2."""
    treat = rng.random(n) < 0.3
    x1, x2, x3 = (rng.normal(size=(n, 3)) + np.outer(treat, [0.4, -0.3, 0.2])).T
    x4 = rng.random(n) < 0.4 + 0.15 * treat
    y = x1 + 0.8 * x2 + 0.5 * x3 + x4 + treat * (1 + x1 / 2) + rng.normal(size=n) * (1 + x4 / 2)
    data = pd.DataFrame({"treat": treat, "x1": x1, "x2": x2, "x3": x3, "x4": x4, "y": y})
    return {
        ("ATT", width): (gc.balance(data, FORMULA, tolerance=width).effect("y"), 1.2)
        for width in (0, 0.02, 0.1, 0.25)
    }


def replicate(people, seed):
    rng, rows = np.random.default_rng(seed), {}
    for key, (found, truth) in (survey_sample(people, rng) | trial_sample(rng)).items():
        lower, upper = found.interval()
        rows[*key, "interval"] = lower <= truth <= upper
        rows[*key, "± 1.96 errors"] = abs(found.estimate - truth) <= 1.96 * found.std_error
    return pd.Series(rows)


def main(replications=2000, workers=2, seed=0):
    people = population(np.random.default_rng(seed))
    jobs = (delayed(replicate)(people, (seed, 1 + r)) for r in range(replications))
    return 100 * pd.DataFrame(Parallel(workers)(jobs)).mean().unstack(sort=False)


if __name__ == "__main__":
    print(main(*map(int, sys.argv[1:])).to_string(float_format="{:.1f}".format))
