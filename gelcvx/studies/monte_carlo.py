"""Run a design × estimators × sample sizes."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import require_count
from gelcvx.divergences.divergence import Divergence
from gelcvx.files import PathLike
from gelcvx.models.base import Model
from gelcvx.outer.errors import EstimationError
from gelcvx.outer.estimators import as_estimator
from gelcvx.outer.parameters import as_theta
from gelcvx.parallel import Key, progress_bar, run_batches, stream
from gelcvx.studies.designs import Design
from gelcvx.studies.identity import describe, difference
from gelcvx.studies.replication import DesignFunction, Recipe, Replication, draw
from gelcvx.studies.store import Store, open_store
from gelcvx.studies.study import Row, Study

T = TypeVar("T")
#: The results are held in memory.
MOST_ROWS = 10_000_000
_PILOTS = 20


def monte_carlo(
    design: DesignFunction,
    estimators: Iterable[Divergence | str] | Mapping[str, Recipe] | Divergence = ("EL", "ET"),
    *,
    sizes: Iterable[int] | int,
    replications: int = 1000,
    truth: ArrayLike | Mapping[str, float] | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
    fit_options: Mapping[str, Any] | None = None,
    intervals: str = "wald",
    save: PathLike | None = None,
    progress: bool | None = None,
) -> Study:
    """Fit every estimator to the same simulated samples.

    An exception in a replication is recorded in the results and counted; the study goes on.

    Parameters
    ----------
    design : ``design(rng, n)`` returns a model, and takes all its randomness from `rng`.
    estimators : What `model.fit` accepts. Or a mapping from label to that, or to a function
        that takes the model and returns a fit or plain estimates.
    sizes : The values of n.
    truth : The true θ. Those in `gelcvx.designs` know their own.
    seed : Replication r at size n uses ``SeedSequence(seed, spawn_key=(n, r))``, so the results
        do not depend on the workers, nor on the other sizes and estimators.
    n_jobs : The number of joblib workers. ``joblib.parallel_config`` chooses their backend.
    fit_options : Keywords for `model.fit`, such as `bounds`. Functions do not receive them.
    intervals : Whose coverage to measure: "wald", or "lr" at one more search for each parameter.
    save : A file that receives the results as they come. The same call resumes from it, and one
        with more `replications` extends it.
    progress : Show a progress bar; by default, only on a terminal.
    """
    recipes, ns, options = _labelled(estimators), _sizes(sizes), dict(fit_options or {})
    require_count(replications, "replications", 1)
    require_count(seed, "seed", 0)
    if intervals not in ("wald", "lr"):
        raise ValueError(f"intervals must be 'wald' or 'lr', not {intervals!r}")
    if options and all(map(callable, recipes.values())):
        raise ValueError("fit_options would go unused: functions call model.fit themselves")
    if not callable(design):
        raise TypeError(f"design must be a function of (rng, n), not {type(design).__name__}")
    if truth is None and (truth := getattr(design, "truth", None)) is None:
        raise TypeError("give truth, the θ from which the design draws")
    seed, replications = int(seed), int(replications)
    pilots: list[Key] = [(n, r) for r in range(_PILOTS) for n in sorted(ns)]
    task = _prepare(design, recipes, options, truth, intervals, seed, pilots)
    if (count := replications * len(ns) * len(recipes) * len(task.names)) > MOST_ROWS:
        raise ValueError(
            f"these replications would give {count:,} rows; the limit is {MOST_ROWS:,}"
        )
    settings = _settings(task, ns, seed)
    with ExitStack() as stack:
        store = None if save is None else stack.enter_context(open_store(save, create=True))
        rows = [] if store is None else _resume(store, settings, task, replications)
        done = {row[:2] for row in rows}
        keys = [(n, r) for r in range(replications) for n in ns if (n, r) not in done]
        bar = progress_bar(replications * len(ns), "samples", progress, initial=len(done))
        stack.enter_context(bar)
        for batch in run_batches(task, seed, keys, n_jobs):
            new = list(chain.from_iterable(batch.values()))
            if store is not None:
                store.add(new)
            rows += new
            bar.update(len(batch))
    return Study.of(rows, settings, replications)


def _labelled(estimators: Any) -> dict[str, Recipe]:
    if isinstance(estimators, Mapping):
        pairs = [(str(label), recipe) for label, recipe in estimators.items()]
    else:
        several = isinstance(estimators, Iterable) and not isinstance(estimators, str)
        given = list(estimators) if several else [estimators]
        if any(map(callable, given)):
            raise TypeError("a function needs a label: give estimators as {label: function}")
        pairs = [(as_estimator(recipe).name, recipe) for recipe in given]
    labels = [label for label, _ in pairs]
    if not labels or len(set(labels)) < len(labels):
        raise ValueError(f"estimators needs one or more different labels, not {labels}")
    return dict(pairs)


def _sizes(sizes: Iterable[int] | int) -> list[int]:
    ns = list(sizes) if isinstance(sizes, Iterable) else [sizes]
    for n in ns:
        require_count(n, "each of sizes", 1)
    if not ns or len(set(ns)) < len(ns):
        raise ValueError(f"sizes must be one or more different numbers, not {ns}")
    return list(map(int, ns))


def _prepare(
    design: DesignFunction,
    recipes: dict[str, Recipe],
    options: dict[str, Any],
    truth: Any,
    intervals: str,
    seed: int,
    pilots: list[Key],
) -> Replication:
    """Try the study on its first samples, so that a mistake in the call is raised at once."""

    def sample(key: Key) -> Model:
        return draw(design, stream(seed, key), key[0])

    def fit(recipe: Divergence | str, key: Key) -> None:
        with suppress(EstimationError):
            sample(key).fit(recipe, **options)

    model, again = _first(lambda key: (sample(key), sample(key)), pilots, "the design")
    names = model.system.names
    theta = as_theta(truth, names, "truth")
    U, other = model.system.raw(theta), again.system.raw(theta)
    if U.shape != other.shape or not np.allclose(U, other, 1e-9, 0, equal_nan=True):
        raise ValueError(
            "design gave two samples from one seed: it must take all its randomness from rng"
        )
    for label, recipe in recipes.items():
        if not callable(recipe):
            _first(partial(fit, recipe), pilots, f"the estimator {label!r}")
    return Replication(design, recipes, options, names, theta, intervals)


def _first(attempt: Callable[[Key], T], keys: list[Key], subject: str) -> T:
    errors = []
    for key in keys:
        try:
            return attempt(key)
        except Exception as error:
            errors.append(error)
    errors[0].add_note(f"{subject} failed on each of the first {len(keys)} samples")
    raise errors[0]


def _settings(task: Replication, sizes: list[int], seed: int) -> dict[str, Any]:
    design = task.design
    name = getattr(design, "__name__", type(design).__name__)
    return {
        "label": design.label if isinstance(design, Design) else name,
        "design": describe(design),
        "estimators": {
            label: describe(recipe if callable(recipe) else _canonical(recipe))
            for label, recipe in task.estimators.items()
        },
        "fit_options": describe(dict(sorted(task.fit_options.items()))),
        "sizes": sizes,
        "truth": dict(zip(task.names, task.truth.tolist(), strict=True)),
        "seed": seed,
        "intervals": task.intervals,
    }


def _canonical(recipe: Divergence | str) -> Divergence | str:
    """One form for "el", "EL" and gelcvx.EL."""
    estimator = as_estimator(recipe)
    return estimator.divergence if estimator.is_gel else estimator.name


def _resume(
    store: Store, settings: Mapping[str, Any], task: Replication, replications: int
) -> list[Row]:
    store.start(settings, replications)
    saved = store.read()
    if (reason := difference(saved, settings, task)) is not None:
        raise ValueError(f"save is from a different study: {reason}. Save this one elsewhere.")
    store.extend(replications)
    wanted = saved.results[saved.results["replication"] < replications]
    return list(wanted.itertuples(index=False, name=None))
