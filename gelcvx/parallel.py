"""Seeded replications on joblib, with a progress bar."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from numbers import Integral
from threading import Lock
from typing import TypeVar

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


def require_count(value: object, argument: str, least: int) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ValueError(f"{argument} must be a whole number of at least {least}, not {value!r}")


class _OneThread:
    """Keeps BLAS on one thread, since the order of its sums depends on how many it has.

    The limit belongs to the process, so it lasts until the last of its users has left.
    """

    def __init__(self) -> None:
        self._lock, self._users, self._limit = Lock(), 0, ExitStack()

    @cached_property
    def _libraries(self) -> ThreadpoolController:
        return ThreadpoolController()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit.enter_context(self._libraries.limit(limits=1))
            self._users += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._limit.close()


_ONE_THREAD = _OneThread()


def stream(seed: int, key: Key) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))


def run_batch(
    task: Callable[[np.random.Generator, Key], T], seed: int, keys: Sequence[Key]
) -> dict[Key, T]:
    """Run `task` here for each key, exactly as any worker would."""
    with _ONE_THREAD:
        return {key: task(stream(seed, key), key) for key in keys}


def run_batches(
    task: Callable[[np.random.Generator, Key], T],
    seed: int,
    keys: Sequence[Key],
    n_jobs: int | None,
) -> Iterator[dict[Key, T]]:
    """Yield batches of results as they finish, in any order."""
    size = min(_BATCH, 1 + len(keys) // 32)  # a few slow replications must still be shared out
    jobs = (delayed(run_batch)(task, seed, keys[i : i + size]) for i in range(0, len(keys), size))
    return Parallel(n_jobs, return_as="generator_unordered")(jobs)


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
    keys = [(r,) for r in range(replications)]
    results: dict[Key, T] = {}
    with progress_bar(replications, label, progress) as bar:
        for batch in run_batches(partial(_without_key, task), seed, keys, n_jobs):
            results |= batch
            bar.update(len(batch))
    return [results[key] for key in keys]


def _without_key(task: Callable[[np.random.Generator], T], rng: np.random.Generator, _: Key) -> T:
    return task(rng)
