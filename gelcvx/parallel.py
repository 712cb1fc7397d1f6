"""Seeded replications on joblib, with a progress bar."""

from collections.abc import Callable
from numbers import Integral
from typing import TypeVar

import numpy as np
from joblib import Parallel, delayed
from tqdm.auto import tqdm

T = TypeVar("T")
_BATCH = 25


def progress_bar(total: float, label: str, progress: bool | None, **options: object) -> tqdm:
    """A bar on standard error. With `progress` None, it shows only to a person who is waiting."""
    disable = None if progress is None else not progress
    delay = 1.0 if progress is None else 0.0
    return tqdm(total=total, desc=label, disable=disable, delay=delay, leave=False, **options)


def require_count(value: object, argument: str, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{argument} must be a whole number of at least {least}, not {value!r}")


def _batch(task: Callable[[np.random.Generator], T], seed: int, numbers: range) -> list[T]:
    streams = (np.random.SeedSequence(seed, spawn_key=(r,)) for r in numbers)
    return [task(np.random.default_rng(stream)) for stream in streams]


def replicate(
    task: Callable[[np.random.Generator], T],
    replications: int,
    *,
    seed: int,
    n_jobs: int | None,
    progress: bool | None,
    label: str,
) -> list[T]:
    """Run `task` on one random stream for each replication, so that workers change nothing."""
    require_count(replications, "replications", 1)
    require_count(seed, "seed", 0)
    batches = (range(replications)[r : r + _BATCH] for r in range(0, replications, _BATCH))
    results: list[T] = []
    with progress_bar(replications, label, progress) as bar:
        jobs = (delayed(_batch)(task, seed, numbers) for numbers in batches)
        for batch in Parallel(n_jobs, return_as="generator")(jobs):
            results += batch
            bar.update(len(batch))
    return results
