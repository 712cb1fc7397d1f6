"""A study against the same loop in R, and two workers against one.

python tests/benchmarks/study_speed.py

Each replication draws 200 rows and fits EL and ET, with standard errors, the test of
overidentification and T at the truth. R runs with its defaults, and the faster of momentfit and
gmm counts. Each time is the least of three runs: CPU time against R, and wall time for workers.
"""

import os
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial

import gelcvx as gc

N = 200
DESIGNS = {"linear": gc.designs.linear_iv(5), "Hall–Horowitz": gc.designs.hall_horowitz()}

R_LOOP = f"""
package <- commandArgs(TRUE)[1]
suppressMessages(library(package, character.only = TRUE))
options(warn = -1)
set.seed(1)
n <- {N}
linear <- function() {{
  Z <- matrix(rnorm(4 * n), n); e <- rnorm(n)
  x <- sqrt(0.2) * (1 + rowSums(Z)) + 0.5 * e + sqrt(0.75) * rnorm(n)
  list(g = y ~ x - 1, x = ~ X1 + X2 + X3 + X4, data = data.frame(y = x + e, x = x, Z), truth = 1)
}}
pricing <- function(theta, X) cbind(1, X[, 2]) * expm1(-0.72 - theta * rowSums(X) + 3 * X[, 2])
hall <- function() list(g = pricing, x = matrix(rnorm(2 * n, sd = 0.4), n), truth = 3)
run <- function(s) {{
  start <- if (is.null(s$data)) c(theta = s$truth)
  if (package == "momentfit") model <- momentModel(s$g, s$x, start, vcov = "MDS", data = s$data)
  for (type in c("EL", "ET")) {{
    if (package == "momentfit") {{
      init <- if (is.null(start)) "gmm" else "modelTheta0"
      fit <- gelFit(model, gelType = type, initTheta = init)
      null <- evalGel(model, s$truth, gelType = type)
    }} else {{
      common <- c(list(s$g, s$x, type = type), if (!is.null(s$data)) list(data = s$data))
      fit <- do.call(gel, c(common, if (!is.null(start)) list(tet0 = start)))
      null <- do.call(evalGel, c(common, list(tet0 = s$truth)))
    }}
    vcov(fit); specTest(fit); specTest(null)
  }}
}}
for (draw in list(linear, hall)) {{
  run(draw()); run(draw())
  cat(sum(system.time(for (r in 1:20) run(draw()))[1:2]) / 20, "")
}}
"""


def seconds(clock: Callable[[], float], design, replications: int, **options) -> float:
    start = clock()
    gc.monte_carlo(design, ["EL", "ET"], sizes=[N], replications=replications, **options)
    return clock() - start


def in_r(package: str) -> list[float] | None:
    """Seconds for one replication of each design, or None with the reason printed."""
    if shutil.which("Rscript") is None:
        print(f"{package}: Rscript is not installed")
        return None
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        ["Rscript", "-", package], input=R_LOOP, env=environment, capture_output=True, text=True
    )
    if done.returncode:
        print(f"{package}: {done.stderr.strip()}")
        return None
    return list(map(float, done.stdout.split()))


def main() -> None:
    # A shared machine's speed drifts, so the two sides take turns and each keeps its best time.
    rounds = [
        (
            {package: times for package in ("momentfit", "gmm") if (times := in_r(package))},
            {name: seconds(time.process_time, d, 300) / 300 for name, d in DESIGNS.items()},
        )
        for _ in range(3)
    ]
    peers = {p: [min(r[p][j] for r, _ in rounds) for j in (0, 1)] for p in rounds[0][0]}
    ours = {name: min(times[name] for _, times in rounds) for name in DESIGNS}
    for j, (name, design) in enumerate(DESIGNS.items()):
        line = f"{name}: gelcvx {1000 * ours[name]:.2f} ms"
        line += "".join(f", {package} {1000 * t[j]:.1f} ms" for package, t in peers.items())
        if peers:
            line += f"; ratio {min(t[j] for t in peers.values()) / ours[name]:.1f} (target 20)"
        local = seconds(time.process_time, design, 300, fit_options={"effort": 0}) / 300
        print(f"{line}; gelcvx with one start, as in R, {1000 * local:.2f} ms", flush=True)
    run = partial(seconds, time.perf_counter, DESIGNS["linear"], count := round(8 / ours["linear"]))
    cold = run(n_jobs=2)
    one, two = map(min, zip(*((run(n_jobs=1), run(n_jobs=2)) for _ in range(3)), strict=True))
    print(f"{count} replications on one worker: {one:.1f} s")
    print(f"two workers, with their start-up: {cold:.1f} s; ratio {one / cold:.2f}")
    print(f"two workers, already started: {two:.1f} s; ratio {one / two:.2f} (target 1.7)")


if __name__ == "__main__":
    main()
