"""Seeded replications on joblib, with a progress bar."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from threading import current_thread, main_thread
from typing import Any, TypeVar

import numpy as np
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController
from tqdm.auto import tqdm

T = TypeVar("T")
#: Names one replication, and with the seed its random stream.
Key = tuple[int, ...]
_BATCH = 25


def progress_bar(total: float, label: str, progress: bool | None, **options: object) -> tqdm:
    """A bar on standard error. With `progress` None, it shows only to a person who is waiting."""
    disable = None if progress is None else not progress
    delay = 1.0 if progress is None else 0.0
    return tqdm(total=total, desc=label, disable=disable, delay=delay, leave=False, **options)


@lru_cache(maxsize=1)
def _libraries(modules: int) -> ThreadpoolController:
    """Finding the libraries takes milliseconds, so it is repeated only after an import."""
    return ThreadpoolController()


def _one_thread() -> Any:
    """Put BLAS on one thread, since the order of its sums depends on how many it has."""
    return _libraries(len(sys.modules)).limit(limits=1, user_api="blas")


def stream(seed: int, key: Key) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def _batch(
    task: Callable[[np.random.Generator, Key], T], seed: int, keys: Sequence[Key]
) -> dict[Key, T]:
    limit = _one_thread()
    # The threads of a pool share the limit, so none may lift it while another is at work.
    with limit if current_thread() is main_thread() else nullcontext():
        return {key: task(stream(seed, key), key) for key in keys}


def run_batches(
    task: Callable[[np.random.Generator, Key], T],
    seed: int,
    keys: Sequence[Key],
    n_jobs: int | None,
) -> Iterator[dict[Key, T]]:
    """Run `task` on the stream of each key, and yield batches of results as they finish."""
    size = min(_BATCH, 1 + len(keys) // 32)  # a few slow replications must still be shared out
    jobs = (delayed(_batch)(task, seed, keys[i : i + size]) for i in range(0, len(keys), size))
    with _one_thread():
        yield from Parallel(n_jobs, return_as="generator_unordered")(jobs)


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
    keys = [(r,) for r in range(replications)]
    results: dict[Key, T] = {}
    with progress_bar(replications, label, progress) as bar:
        for batch in run_batches(partial(_without_key, task), seed, keys, n_jobs):
            results |= batch
            bar.update(len(batch))
    return [results[key] for key in keys]


def _without_key(task: Callable[[np.random.Generator], T], rng: np.random.Generator, _: Key) -> T:
    return task(rng)
