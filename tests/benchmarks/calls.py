"""The time of every public call, at a usual size and at ten and a hundred times that.

Usage: python -m tests.benchmarks.calls [calls] [memory] [start_up]
"""

from tests.benchmarks.timing import best_time, milliseconds, peak_megabytes  # isort: skip

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd

import gelcvx as gc
from tests.samples import iv_sample, noise

SIZES = (500, 5000, 50_000)
FORMULA = "y ~ x1 + x2 + [d ~ z1 + z2 + z3 + z4]"
FROM_G = gc.Divergence("G", G=lambda v: -cp.log(1 - v))
FROM_F = gc.Divergence("F", F=lambda w: w - 1 - cp.log(w))


def exponential(theta, data):
    y, D, W = data
    return W * (y * np.exp(-D @ theta) - 1)[:, None]


def jobs(n):
    U, wide = noise(n, n, 6), noise(n, n, 80)
    outside, boundary, near = U.copy(), U.copy(), U.copy()
    outside[:, 0] = boundary[:, 0] = near[:, 0] = np.abs(U[:, 0])
    boundary[: n // 10, 0], near[: n // 10, 0] = 0, -1e-10
    near = near @ np.linalg.qr(noise(0, 6, 6))[0]
    y, D, W = iv_sample(n, n, 1, 3, 4, strength=n / 2, tails=6)
    frame = pd.DataFrame(np.c_[y, D[:, 1:], W[:, 3:]], columns="y x1 x2 d z1 z2 z3 z4".split())  # noqa: SIM905
    model, weak = gc.IVModel(y, D, W), gc.IVModel(*iv_sample(n, n, 1, 3, 8, strength=5))
    fit, weak_fit, certificate = model.fit(), weak.fit(), gc.check_hull(outside)
    positive = np.exp((y - D.sum(axis=1)) / 4 + D.sum(axis=1) / 10)
    grid = fit.params.to_numpy() + np.linspace(-2, 2, 50)[:, None] * fit.std_errors.to_numpy()
    return {
        "`solve`": lambda: gc.solve(U),
        "`solve`, m = 80": lambda: gc.solve(wide),
        "`solve`, constrained pair": lambda: gc.solve(U, normalize=True),
        "`solve`, a user's G": lambda: gc.solve(U, FROM_G),
        "`solve`, a user's F": lambda: gc.solve(U, FROM_F),
        "`solve`, outside the hull": lambda: gc.solve(outside),
        "`solve`, on the boundary": lambda: gc.solve(boundary, "ET"),
        "`solve`, 1e-10 inside": lambda: gc.solve(near),
        "`check_hull`, interior": lambda: gc.check_hull(U),
        "`check_hull`, boundary": lambda: gc.check_hull(boundary),
        "`check_hull`, outside": lambda: gc.check_hull(outside),
        "`certificate.verify`": lambda: certificate.verify(outside),
        "`check_duality`": lambda: gc.check_duality(U),
        "`enclose`": lambda: gc.enclose(U),
        "`enclose`, a user's G": lambda: gc.enclose(U, FROM_G),
        "`compare`": lambda: gc.compare(U),
        "`from_formula`": lambda: gc.IVModel.from_formula(FORMULA, frame),
        "`profile`, 50 points": lambda: model.profile(grid),
        "`fit`": model.fit,
        "`fit`, weak instruments": weak.fit,
        "`fit`, a bound that binds": lambda: model.fit(bounds={"D3": (1.2, 5)}),
        "`fit`, ETEL": lambda: model.fit("ETEL"),
        "`fit`, GMM": lambda: model.fit("GMM"),
        "`fit`, clusters": lambda: gc.IVModel(y, D, W, clusters=np.arange(n) // 5).fit(),
        "`fit`, smoothing": lambda: gc.IVModel(y, D, W, smoothing="bartlett").fit(),
        "`fit`, adjusted": lambda: model.adjusted().fit(),
        "`fit`, nonlinear": lambda: gc.MomentModel(exponential, (positive, D, W), [0] * 4).fit(),
        "`summary`": fit.summary,
        "Robust covariance": lambda: fit.with_covariance("robust"),
        "`bias`": fit.bias,
        "`lr_test`": lambda: fit.lr_test({"D3": 1}),
        "`lr_test`, nonlinear": lambda: fit.lr_test(lambda p: p["D2"] * p["D3"] - 1),
        "Bootstrap, 25 resamples": lambda: fit.lr_test(
            {"D3": 1}, calibration=gc.Bootstrap(replications=25)
        ),
        "`confidence_set`": lambda: fit.confidence_set("D3"),
        "Anderson–Rubin set, weak": lambda: weak_fit.confidence_set("D3", kind="anderson_rubin"),
        "`confidence_region`": lambda: fit.confidence_region("D2", "D3"),
        "`certify_global`": fit.certify_global,
        "`certify_global`, weak": weak_fit.certify_global,
    }


def calls():
    print("| Call, ms |", " | ".join(f"n = {n:,}" for n in SIZES), "|\n|---|--:|--:|--:|")
    sized = [jobs(n) for n in SIZES]
    for name in sized[0]:
        cells = [milliseconds(best_time(at[name], 0.1)[0]) for at in sized]
        print("|", " | ".join([name, *cells]), "|", flush=True)


def memory():
    print("| n | Data, MB | Model and fit, s | Peak beyond the data, MB |\n|--:|--:|--:|--:|")
    for n in (50_000, 500_000, 5_000_000):
        data = iv_sample(0, n, 1, 3, 7, strength=n / 2)
        seconds = best_time(lambda data=data: gc.IVModel(*data).fit())[0]
        peak = peak_megabytes(lambda data=data: gc.IVModel(*data).fit().std_errors)
        size = sum(array.nbytes for array in data) / 1e6
        print(f"| {n:,} | {size:.0f} | {seconds:.2f} | {peak:.0f} ({peak / size:.2f}×) |")


def start_up():
    def run(*arguments, **environment):
        started = time.perf_counter()
        command = [sys.executable, *arguments]
        subprocess.run(command, check=True, capture_output=True, env=os.environ | environment)
        return time.perf_counter() - started

    first = "import gelcvx; gelcvx.solve([-1, 2])"
    print("| Command | Seconds |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        gc.datasets.mroz().to_csv(path := Path(folder) / "mroz.csv", index=False)
        cold = run("-c", first, NUMBA_CACHE_DIR=folder)
        print(f"| The first `solve` of an installation, which compiles | {cold:.2f} |")
        commands = {
            "`import cvxpy`": ("-c", "import cvxpy"),
            "`import gelcvx`": ("-c", "import gelcvx"),
            "Import and first `solve`": ("-c", first),
            "`gelcvx --help`": ("-m", "gelcvx", "--help"),
            "`gelcvx fit`, Mroz": ("-m", "gelcvx", "fit", path, gc.datasets.MROZ_FORMULA),
            "`gelcvx demo`": ("-m", "gelcvx", "demo"),
        }
        for name, arguments in commands.items():
            print(f"| {name} | {min(run(*arguments) for _ in range(3)):.2f} |")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("calls", "memory", "start_up"):
        globals()[part]()
        print()
