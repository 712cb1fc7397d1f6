"""gelcvx beside every peer that is installed, on the same inputs and one thread.

Usage: python -m tests.benchmarks.peers [solves] [fits] [conic] [proofs]

Each peer's answer is compared with ours first. A row is refused if ours is the worse one, and a
peer that falls short of ours is marked with its error.
"""

from tests.benchmarks.timing import best_time, milliseconds, peak_megabytes  # isort: skip

import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import cvxpy as cp
import numpy as np
from scipy.optimize import minimize

import gelcvx as gc
from tests.samples import FITS, frame, iv_sample, noise

SIZES = [(100, 3), (1000, 5), (10_000, 10), (100_000, 10), (1_000_000, 10), (10_000, 100)]
R_NAMES = {"EL": "EL", "ET": "ET", "Hellinger": "HD", "CUE": "EEL"}


def r_peers(job, name, X, *more):
    """{peer: (seconds, megabytes, answer)}."""
    if not shutil.which("Rscript"):
        return {}
    data = np.column_stack([X, *more])
    with tempfile.TemporaryDirectory() as folder:
        data.T.tofile(path := Path(folder) / "data")
        sizes = map(str, [*X.shape, data.shape[1] - X.shape[1]])
        command = ["Rscript", Path(__file__).with_suffix(".R"), job, R_NAMES[name], path, *sizes]
        lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    rows = [line.split("\t") for line in lines if "\t" in line]
    return {p: (float(t), float(mb), np.array(x, dtype=float)) for p, t, mb, *x in rows}


def python_peer(call):
    seconds, answer = best_time(call)
    return seconds, peak_megabytes(call) if seconds < 2 else np.nan, answer


def row(job, call, time_peers, error, target):
    """`error(answer)` is how far a peer's answer is from ours, and negative if it is better."""
    # A shared machine's speed drifts, so the two sides take turns and each keeps its best time.
    seconds, peers, started = np.inf, {}, time.perf_counter()
    for _ in range(4):
        for peer, found in time_peers().items():
            peers[peer] = min(peers.get(peer, found), found, key=lambda entry: entry[0])
        seconds = min(seconds, best_time(call)[0])
        if time.perf_counter() - started > 12 or (
            peers and min(t for t, *_ in peers.values()) > 3 * target * seconds
        ):
            break
    errors = {peer: error(answer) for peer, (_, _, answer) in peers.items()}
    assert not any(e < -1e-6 for e in errors.values()), f"{job}: a peer is better: {errors}"
    megabytes = peak_megabytes(call)
    cells = [
        job,
        milliseconds(seconds),
        f"{megabytes:.2g}" if megabytes < 10 else f"{megabytes:.0f}",
    ]
    if peers:
        ranked = sorted(peers, key=lambda peer: peers[peer][0])
        notes = {p: "" if abs(errors[p]) < 1e-5 else f" (off by {errors[p]:.1g})" for p in ranked}
        best = {p.removesuffix(" Wu").removesuffix(" nlminb"): p for p in reversed(ranked)}
        shown = sorted(best, key=lambda name: ranked.index(best[name]))
        listed = "; ".join(f"{s} {milliseconds(peers[best[s]][0])}{notes[best[s]]}" for s in shown)
        ratio = peers[ranked[0]][0] / seconds
        verdict = f"{target:g}×" + ", **short**" * (ratio < target)
        cells += [listed, f"{peers[ranked[0]][1]:.3g}".replace("nan", ""), f"{ratio:.3g}×", verdict]
    print("|", " | ".join(cells), "|", flush=True)


def solves():
    for name, target in (("EL", 2), ("ET", 5), ("Hellinger", 5)):
        for n, m in SIZES:
            solve_row(noise(n + m, n, m), name, target)


def solve_row(U, name, target):
    solution = gc.solve(U, name)

    def peers():
        found = r_peers("solve", name, U)
        if name == "EL" and find_spec("statsmodels") and U.size <= 10**6:
            from statsmodels.emplike.descriptive import DescStatMV

            found["statsmodels"] = python_peer(lambda: DescStatMV(U).mv_test_mean(0 * U[0])[0] / 2)
        return found

    def error(answer):
        value = answer if np.ndim(answer) == 0 else -solution.divergence.G(U @ answer).sum()
        return 1 - value / solution.value

    job = "{} solve, {:,} × {}".format(name, *U.shape)
    row(job, lambda: gc.solve(U, name), peers, error, target)


def arrays(case):
    if case == "simulated":
        return iv_sample(0, 100_000, 1, 3, 8, strength=30_000, tails=6)
    entry = FITS[case.lower()]
    return tuple(
        map(np.array, gc.IVModel.from_formula(entry["formula"], frame(entry["data"])).system.iv)
    )


def fitted(y, D, W, name="EL", **options):
    """The whole job: the model from arrays, the search and the standard errors."""
    fit = gc.IVModel(y, D, W).fit(name, **options)
    return fit, fit.params, fit.std_errors


def fit_row(job, data, name, peers, target, **options):
    model, fit = gc.IVModel(*data), fitted(*data, name)[0]

    def error(theta):
        return 2 * model.solve(theta, name).value - fit.statistic

    assert abs(error(fitted(*data, name, **options)[1])) < 1e-5
    row(job, lambda: fitted(*data, name, **options), peers, error, target)


def linearmodels_cue(y, D, W):
    from linearmodels.iv import IVGMMCUE

    k = D.shape[1] - 1
    fit = IVGMMCUE(y, D[:, :k], D[:, k:], W[:, k:], center=False).fit(display=False)
    return fit.params.to_numpy()


def fit_peers(name, y, D, W):
    found = r_peers("fit", name, W, y, D)
    if name == "CUE" and find_spec("linearmodels"):
        found["linearmodels"] = python_peer(lambda: linearmodels_cue(y, D, W))
    return found


def fits():
    for name, target in (("EL", 20), ("CUE", 3)):
        for case in ("Mroz", "Card", "simulated"):
            y, D, W = data = arrays(case)
            job = f"{name} fit, {case} ({len(y):,}, {D.shape[1]}, {W.shape[1]})"
            fit_row(job, data, name, partial(fit_peers, name, *data), target)
    y, D, W = arrays("Mroz")
    interval, peers = (
        partial(fitted(y, D, W)[0].confidence_set, "D3"),
        partial(r_peers, "interval", "EL", W, y, D),
    )
    (ends,) = interval().intervals
    row("95% LR interval, Mroz", interval, peers, lambda found: abs(found - ends).max(), 20)


def plain(problem):
    try:
        return problem.solve(solver="CLARABEL")
    except cp.SolverError:
        return np.nan


def plain_dual(U):
    return plain(cp.Problem(cp.Maximize(cp.sum(cp.log(1 - U @ cp.Variable(U.shape[1]))))))


def plain_pair(U):
    w = cp.Variable(len(U))
    return plain(cp.Problem(cp.Minimize(cp.sum(w - 1 - cp.log(w))), [U.T @ w == 0])), plain_dual(U)


def conic():
    y, D, W = data = arrays("Mroz")
    start = gc.IVModel(*data).fit("2SLS").params

    def script():
        def Q(theta):
            return np.nan_to_num(plain_dual(W * (y - D @ theta)[:, None]), nan=1e10)

        return minimize(Q, start, method="Nelder-Mead").x

    def peers():
        return {"plain CVXPY": python_peer(script)}

    fit_row("EL fit through the dual, Mroz", data, "EL", peers, 20, method="dual")
    for n, m, target in ((200, 3, 1), (2000, 10, 1.3), (20_000, 10, 2)):
        pair_rows(noise(n + m, n, m), target)


def pair_rows(U, target):
    Q = gc.solve(U).value

    def peers():
        return {"plain CVXPY": python_peer(lambda: plain_pair(U))}

    def both():
        return [gc.solve(U, method=method) for method in ("primal", "dual")]

    def error(values):
        return np.abs(np.array(values) / Q - 1).max()

    assert error([solution.value for solution in both()]) < 1e-6 and gc.check_duality(U).holds
    row("Two conic solves, {:,} × {}".format(*U.shape), both, peers, error, target)

    def ours():
        return {"the two solves": (best_time(both)[0], np.nan, [Q])}

    if len(U) >= 2000:
        row(
            "Whole duality check, {:,} × {}".format(*U.shape),
            lambda: gc.check_duality(U),
            ours,
            error,
            0.8,
        )


def proofs():
    y, D, W = arrays("Mroz")
    fit = fitted(y, D, W)[0]
    assert fit.certify_global().certified

    def peers():
        found = fit_peers("EL", y, D, W).get("momentfit")
        return {"two momentfit fits": (2 * found[0], *found[1:])} if found else {}

    row("Global certificate, Mroz EL", fit.certify_global, peers, lambda theta: 0.0, 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # the peers' own
    print("| Job | gelcvx, ms | MB | Peers, ms | Fastest peer, MB | Ratio | Target |")
    print("|---|--:|--:|---|--:|--:|---|")
    for part in sys.argv[1:] or ("solves", "fits", "conic", "proofs"):
        globals()[part]()
