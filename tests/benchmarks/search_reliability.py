"""How often the default fit is the global optimum, judged by the certificate and a dense scan.

Usage: python -m tests.benchmarks.search_reliability [samples] [design ...]

The design "reach" times the certificate as k grows instead.
"""

import sys
import time
from contextlib import suppress

import numpy as np

import gelcvx as gc
from tests.samples import FITS, dense_scan, frame, iv_sample

DESIGNS = {
    "weak": {"n": 100, "excluded": 10, "strength": 5},
    "irrelevant": {"n": 100, "excluded": 10, "strength": 0},
    "many": {"n": 100, "excluded": 25, "strength": 30},
    "heavy": {"n": 100, "excluded": 5, "strength": 50, "tails": 1.5},
    "misspecified": {"n": 200, "excluded": 4, "strength": 100, "bias": 1.0},
    "controls": {"n": 100, "controls": 2, "excluded": 8, "strength": 5},
    "two weak": {"n": 100, "endogenous": 2, "excluded": 8, "strength": 8},
    "all": {"n": 60, "controls": 2, "excluded": 6, "strength": 15, "tails": 2, "bias": 1.0},
}


def linear(theta, data):
    y, D, W = data
    return W * (y - D @ theta)[:, None]


def measure(design, samples):
    general = default = local = unproved = above_scan = infeasible = refused = seconds = 0
    for seed in range(samples):
        y, D, W = iv_sample(seed, **design)
        model = gc.IVModel(y, D, W)
        try:
            started = time.process_time()
            fit = model.fit("EL")
            seconds += time.process_time() - started
        except gc.InfeasibleError:
            infeasible += 1
            continue
        except gc.EstimationError:
            refused += 1
            continue
        proof = fit.certify_global(budget=5, progress=False)
        default += proof.certified
        unproved += proof.stopped is not None
        with suppress(gc.EstimationError):
            local += model.fit("EL", effort=0).statistic < proof.upper + 1e-4
        if D.shape[1] == 1:
            with suppress(gc.EstimationError):
                general += (
                    gc.MomentModel(linear, (y, D, W), [1.0]).fit().statistic < proof.upper + 1e-4
                )
            above_scan += proof.lower > np.min(dense_scan(y, D, W, "EL", 300)) + 1e-9
    fitted = samples - infeasible
    return (
        f"{default}/{fitted} default, {local}/{fitted} one descent, {unproved} unproved, "
        f"{refused} refused, {1e3 * seconds / fitted:.1f} ms a fit"
    ) + f", {above_scan} bounds above the scan, {general} as a MomentModel" * (D.shape[1] == 1)


def reach():
    models = {
        case: gc.IVModel.from_formula(FITS[case]["formula"], frame(FITS[case]["data"]))
        for case in ("mroz", "card", "griliches_s_iq")
    }
    for n, k in ((500, 6), (2000, 25), (20_000, 100)):
        models[f"n = {n}, k = {k}"] = gc.IVModel(*iv_sample(1, n, 2, k - 2, 5, n / 2))
    for name, model in models.items():
        proof = model.fit("EL").certify_global(progress=False)
        bounds = f"[{proof.lower:.4f}, {proof.upper:.4f}]"
        print(name, proof.certified, bounds, f"{proof.cells} cells, {proof.seconds:.2f} s")


if __name__ == "__main__":
    for name in sys.argv[2:] or [*DESIGNS, "reach"]:
        if name == "reach":
            reach()
        else:
            print(f"{name:13}", measure(DESIGNS[name], int((sys.argv[1:] or [500])[0])), flush=True)
