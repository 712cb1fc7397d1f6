"""Time and memory of one call, on one thread. Import this module before NumPy."""

import os
import time
import tracemalloc

for _name in ("OMP", "OPENBLAS", "MKL", "RAYON", "RCPP_PARALLEL"):
    os.environ[f"{_name}_NUM_THREADS"] = "1"
os.environ["POLARS_MAX_THREADS"] = "1"


def best_time(call, seconds=0.5):
    """The least time of up to 300 calls in about that many seconds, and the last result."""
    times = []
    while len(times) < 300 and sum(times) < (seconds if len(times) >= 3 else 6 * seconds):
        started = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - started)
    return min(times), result


def peak_megabytes(call):
    """The most that Python and NumPy hold during the call, beyond what they held before."""
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def milliseconds(seconds):
    return f"{1e3 * seconds:,.0f}" if seconds >= 0.1 else f"{1e3 * seconds:.3g}"
