"""`calibrate` beside the raking packages that are installed, on one thread.

Usage: python -m tests.benchmarks.weights [margins] [dense] [large] [calls] [seed]

A peer whose weights differ from ours is marked with the largest relative difference.
"""

from tests.benchmarks.timing import best_time, milliseconds  # isort: skip

import resource
import sys
import time
import warnings
from contextlib import suppress
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy import stats

import gelcvx as gc
from tests.benchmarks.peers import python_peer, r_peers, row

LEVELS = (2, 5, 6, 10, 12, 51, 220)
#: So many of the first weights are compared.
COMPARED = 1000


def survey(rng, n, levels, correlation):
    """A frame of categories, some weights that lean on each, and the margins that those give."""
    common, frame, lean = rng.normal(size=n), {}, np.zeros(n)
    for j, count in enumerate(levels):
        latent = correlation**0.5 * common + (1 - correlation) ** 0.5 * rng.normal(size=n)
        codes = (stats.norm.cdf(latent) * count).astype(np.int16).clip(max=count - 1)
        frame[f"x{j}"] = pd.Categorical.from_codes(codes, [f"level {k}" for k in range(count)])
        lean += rng.normal(0, 0.15, count)[codes]
    frame, weights = pd.DataFrame(frame), np.exp(lean) / np.exp(lean).mean()
    totals = {
        name: dict(zip(x.cat.categories, np.bincount(x.cat.codes, weights).tolist(), strict=True))
        for name, x in frame.items()
    }
    return frame, weights, totals


def raking_peers(frame, weights, totals):
    codes = np.column_stack([x.cat.codes for _, x in frame.items()]).astype(float)
    peers = r_peers("rake", "ET", codes, weights)
    if find_spec("svy"):
        import polars as pl
        import svy

        table = pl.from_pandas(frame).with_columns(w=pl.lit(1.0))
        options = {"controls": totals, "tol": 1e-6, "max_iter": 1000, "on_nonconvergence": "ignore"}

        def by_svy():
            raked = svy.Sample(table, svy.Design(wgt="w")).weighting.rake(**options)
            return raked.data["rk_wgt"].to_numpy()

        peers["svy"] = python_peer(by_svy)
    if find_spec("leafblower"):
        from leafblower import harvest

        shares = {k: {level: x / len(frame) for level, x in v.items()} for k, v in totals.items()}
        options = {"max_weight": 1e6, "attach_weights": False, "convergence": {"absolute": 1e-6}}
        peers["leafblower"] = python_peer(lambda: harvest(frame, shares, **options)["weights"])
    return peers


def distance_from(ours):
    return lambda theirs: np.abs(np.asarray(theirs)[:COMPARED] / ours[:COMPARED] - 1).max()


def margins(seed):
    for correlation in (0, 0.95):
        frame, weights, totals = survey(np.random.default_rng(seed), 200_000, LEVELS, correlation)
        ours = gc.calibrate(frame, totals).weights.to_numpy()
        assert distance_from(weights)(ours) < 1e-9  # those weights have raking's form
        row(
            f"Raking 200,000 rows to 306 levels, correlated at {correlation}",
            lambda frame=frame, totals=totals: gc.calibrate(frame, totals).weights,
            lambda given=(frame, weights, totals): raking_peers(*given),
            distance_from(ours),
            5,
        )


def dense(seed):
    for n in (10_000, 1_000_000):
        rng = np.random.default_rng(seed)
        dense_rows(rng, "centred", rng.standard_t(6, (n, 20)))
        dense_rows(rng, "in raw units", rng.gamma(4, 1, (n, 20)) * 10.0 ** rng.integers(0, 4, 20))


def dense_rows(rng, kind, X):
    """Each target is about a tenth of a standard deviation from its column's mean."""
    (n, m), sd = X.shape, X.std(axis=0)
    means = X.mean(axis=0) + sd * rng.normal(0, 0.1, m)
    frame = pd.DataFrame(X).add_prefix("x")
    targets, base = dict(zip(frame, means.tolist(), strict=True)), rng.uniform(0.5, 1.5, n)

    def ours(**options):
        return gc.calibrate(frame, means=targets, base_weights=base, **options).weights

    plain = ours().to_numpy()
    distance = distance_from(plain / plain.sum())

    def peers():
        """The faster of the peer's two ways to scale, of those that find the weights."""
        if not find_spec("empirical_calibration"):
            return {}
        import empirical_calibration as ec

        def solve(autoscale):
            return ec.calibrate(X, means[None], base, None, autoscale, ec.Objective.ENTROPY)[0]

        runs = [python_peer(partial(solve, autoscale)) for autoscale in (False, True)]
        return {"empirical_calibration": min(runs, key=lambda x: (not distance(x[2]) < 1e-5, x[0]))}

    row(f"Dense raking, {n:,} × {m}, {kind}", ours, peers, distance, 10)
    relaxed = {"bounds": (0.5, 2)}, {"tolerance": dict(zip(targets, 0.02 * sd, strict=True))}
    for options in relaxed:
        row(
            f"The same with {next(iter(options))}",
            lambda options=options: ours(**options),
            lambda: {"without": python_peer(ours)},
            lambda _: 0.0,
            1 / 3,
        )


def large(seed):
    """Run it alone: the peak is that of the whole process, with its imports and its data."""
    frame, weights, totals = survey(np.random.default_rng(seed), 5_000_000, (*LEVELS, 694), 0.5)
    started = time.perf_counter()
    found = gc.calibrate(frame, totals)
    assert np.allclose(found.weights, weights, rtol=1e-8)
    seconds, error = time.perf_counter() - started, found.mean(weights).std_error
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"5,000,000 × 1,000 levels: {seconds:.1f} s; {peak:.2f} GB with a mean (± {error:.1g})")


def calls(seed):
    table = {}
    for n in (2_000, 20_000, 200_000):
        table[f"n = {n:,}"] = {
            k: milliseconds(best_time(call)[0]) for k, call in jobs(seed, n).items()
        }
    print(pd.DataFrame(table).to_string())


def jobs(seed, n):
    rng = np.random.default_rng(seed)
    frame, weights, totals = survey(rng, n, LEVELS[:5], 0.3)
    frame = frame.assign(y=rng.normal(size=n), z=rng.normal(size=n), home=np.arange(n) // 2)
    frame = frame.assign(cluster=frame["home"] % 40, treat=rng.random(n) < weights / 3)
    found, formula = gc.calibrate(frame, totals, clusters="cluster"), "treat ~ z + x1 + x2"
    text = frame.astype(dict.fromkeys(totals, str))

    def infeasible():
        with suppress(gc.InfeasibleError):
            gc.calibrate(frame, totals, bounds=(0.95, 1.05))

    return {
        "`calibrate`, 35 levels": lambda: gc.calibrate(frame, totals),
        "From columns of text": lambda: gc.calibrate(text, totals),
        "With bounds": lambda: gc.calibrate(frame, totals, bounds=(0.5, 1.8)),
        "With tolerances": lambda: gc.calibrate(frame, totals, tolerance=0.02),
        "With households": lambda: gc.calibrate(frame, totals, households="home"),
        "Infeasible, with its proof": infeasible,
        "`mean` by 12 domains": lambda: found.mean("y", by="x4"),
        "`calibrate` and 40 replicates": lambda: gc.calibrate(
            frame, totals, clusters="cluster"
        ).mean("y", method="jackknife"),
        "`balance` and `effect`": lambda: gc.balance(frame, formula).effect("y"),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    seed = next((int(word) for word in sys.argv[1:] if word.isdigit()), 0)
    for part in [word for word in sys.argv[1:] if not word.isdigit()] or [
        "margins",
        "dense",
        "calls",
    ]:
        {"margins": margins, "dense": dense, "large": large, "calls": calls}[part](seed)
