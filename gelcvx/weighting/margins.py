"""From a survey's `totals` and `means` to columns and targets."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gelcvx.arrays import Array
from gelcvx.display import abridged
from gelcvx.inner.coded import Coded
from gelcvx.inner.matrices import Dense, Matrix
from gelcvx.inner.reading import require_few_columns
from gelcvx.weighting.data import Data, key_of
from gelcvx.weighting.targets import CROSS, Targets, joined, parts_of

#: Sums that differ by at most this share differ by the rounding of floats.
_SAME_SUM = 1e-9
#: Shares in single precision miss 1 by up to this.
_SINGLE_PRECISION = 1e-6
#: Shares are taken to be rounded to at least so many decimals: 0.5 and 0.4 are a mistake.
_FEWEST_DECIMALS = 2
#: A message lists at most so many levels.
_LISTED = 8


@dataclass(frozen=True, eq=False)
class Variable:
    """A column of numbers and its target. `is_a_mean` tells a mean from a total."""

    name: str
    cells: NDArray[Any]
    values: Array
    is_a_mean: bool = False
    is_adjustable: bool = True

    @property
    def names(self) -> list[str]:
        return [self.name]

    @property
    def stored(self) -> Any:
        """The column as `Coded` takes it."""
        return self.cells

    @property
    def size(self) -> float | None:
        """The size of the population, if these targets give it."""
        return None

    def adding_up(self, size: float | None) -> tuple[Variable, list[str]]:
        """The same without any error of rounding in the sum of its targets, and notes on that."""
        return self, []


@dataclass(frozen=True, eq=False, kw_only=True)
class Margin(Variable):
    """A categorical variable, whose `cells` are places in `levels`. A NaN is no target."""

    levels: list[str]

    @property
    def names(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    @property
    def stored(self) -> Any:
        return self.cells, len(self.levels)

    @property
    def size(self) -> float | None:
        return None if self.is_a_mean or np.isnan(self.values).any() else math.fsum(self.values)

    def adding_up(self, size: float | None) -> tuple[Variable, list[str]]:
        if np.isnan(total := math.fsum(self.values)):
            return self, []
        if not self.is_a_mean:
            is_close = size is not None and math.isclose(total, size, rel_tol=_SAME_SUM)
            return (
                replace(self, values=self.values * (size / total)) if size and is_close else self
            ), []
        if abs(total - 1) > self._rounding:
            advice = "Divide percentages by 100" if round(total) in (99, 100, 101) else "Mend them"
            raise ValueError(
                f"the shares of {self.name} sum to {total:.10g}, which is further from 1 than "
                f"rounding explains. {advice}, or give counts as totals"
            )
        note = f"The shares of {self.name} summed to {total:.10g}, and were rescaled to 1."
        return replace(self, values=self.values / total), [note] if abs(
            total - 1
        ) > _SAME_SUM else []

    @property
    def _rounding(self) -> float:
        """How far from 1 rounding can take the sum: at worst, or 3.5 standard deviations."""
        written = (Decimal(f"{share:.12g}").as_tuple().exponent for share in self.values)
        last_place = 10.0 ** min(-_FEWEST_DECIMALS, *map(int, written))
        count = len(self.values)
        return min(count / 2, math.sqrt(count)) * last_place + _SINGLE_PRECISION


def read_variables(data: Data, totals: Any, means: Any) -> list[Variable]:
    variables = []
    for argument, given in (("totals", totals), ("means", means)):
        if not (given is None or isinstance(given, Mapping | pd.Series)):
            raise TypeError(
                f"{argument} must map columns to targets, not be {type(given).__name__}"
            )
        for key, target in ({} if given is None else given).items():
            variables.append(_variable(data, key, target, argument == "means"))
    names = pd.Index([variable.name for variable in variables], dtype=object)
    if not names.is_unique:
        raise ValueError(f"{names[names.duplicated()][0]} has two targets; give one")
    return variables


def _variable(data: Data, key: Any, target: Any, is_a_mean: bool) -> Variable:
    sources = list(map(str, parts_of(key)))
    if len(sources) == 1 and sources[0] not in data.names:
        sources = sources[0].split(CROSS)
    name = CROSS.join(sources)
    if isinstance(target, Mapping | pd.Series | pd.DataFrame):
        return _margin(data, sources, target, is_a_mean)
    if len(sources) > 1:
        raise ValueError(f"the crossed margin {name} needs a target for each pair of levels")
    cells = data.numbers(name, "a target of one number")
    return Variable(name, cells, np.array([_as_target(target, name)]), is_a_mean)


def _as_target(value: Any, name: str) -> float:
    is_a_number = isinstance(value, Real | Decimal) and not isinstance(value, bool)
    if not (is_a_number and math.isfinite(value)):
        raise ValueError(
            f"the target of {name} must be a finite number, or a mapping from levels to numbers, "
            f"not {value!r}"
        )
    return float(value)


def _margin(data: Data, sources: list[str], target: Any, is_a_mean: bool) -> Margin:
    name, places, values = CROSS.join(sources), {}, []
    levels: list[str] = []
    for level, value in _cells(target, sources):
        key, label = CROSS.join(map(key_of, level)), joined(level)
        if key in places:
            raise ValueError(f"{name} = {label} has two targets; give one")
        places[key] = len(levels)
        levels.append(label)
        values.append(np.nan if value is None else _as_target(value, f"{name} = {label}"))
        if values[-1] < 0:
            raise ValueError(f"the target of {name} = {label} is {value}, below 0")
    require_few_columns(len(levels), name)
    codes, present = _crossed(data, sources)
    if strangers := [joined(present[key]) for key in present if key not in places]:
        unused = [levels[place] for key, place in places.items() if key not in present]
        reverse = f", and no row has {abridged(unused, _LISTED)}" if unused else ""
        raise ValueError(
            f"the data have {name} = {abridged(strangers, _LISTED)}, for which there is no target"
            f"{reverse}. Give each level a target, which may be 0"
        )
    cells = np.array([places[key] for key in present], dtype=np.uint16).take(codes)
    return Margin(name, cells, np.array(values), is_a_mean, levels=levels)


def _cells(target: Any, sources: list[str]) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each level with its target, from a mapping, nested mappings, a Series or a cross table."""
    if isinstance(target, pd.DataFrame):
        target = target.stack(list(range(target.columns.nlevels)), future_stack=True)
    is_crossed = isinstance(target, pd.Series) and len(sources) > 1
    if is_crossed and sorted(map(str, target.index.names)) == sorted(sources):
        target = target.reorder_levels(sources)
    for key, value in target.items():
        if isinstance(value, Mapping | pd.Series):
            yield from ((parts_of(key) + rest, x) for rest, x in _cells(value, sources[1:]))
        else:
            yield parts_of(key), value


def _crossed(data: Data, sources: list[str]) -> tuple[NDArray[Any], dict[str, tuple[Any, ...]]]:
    """Each row's place among the combinations of levels that occur, and those by their keys."""
    codes, labels = data.groups(sources[0], "a margin")
    combinations: list[tuple[Any, ...]] = [(label,) for label in labels.tolist()]
    for source in sources[1:]:
        others, labels = data.groups(source, "a margin")
        codes, pairs = pd.factorize(codes.astype(np.int64) * len(labels) + others)
        combinations = [(*combinations[k // len(labels)], labels[k % len(labels)]) for k in pairs]
    present = {CROSS.join(map(key_of, level)): level for level in combinations}
    if len(present) < len(combinations):
        raise ValueError(
            f"the levels of {CROSS.join(sources)} are ambiguous, as some hold {CROSS!r}"
        )
    return codes, present


def margin_sums(variables: list[Variable]) -> tuple[float, ...]:
    """What the margins of totals sum to: nothing, one number, or the least and the most."""
    sizes = [size for variable in variables if (size := variable.size) is not None]
    if not sizes or math.isclose(min(sizes), max(sizes), rel_tol=_SAME_SUM):
        return tuple(sizes[:1])
    return min(sizes), max(sizes)


def as_targets(variables: list[Variable], size: float | None) -> tuple[Targets, list[str]]:
    """One column for each target, after one for the size of the population if that is known."""
    tidied = [variable.adding_up(size) for variable in variables]
    variables, notes = [pair[0] for pair in tidied], [note for pair in tidied for note in pair[1]]
    names = [name for variable in variables for name in variable.names]
    owners = [variable for variable in variables for _ in variable.values]
    if size is not None:
        name = "population" if "population" not in names else "(population)"
        ones = np.broadcast_to(1.0, len(variables[0].cells))
        constant = Variable(name, ones, np.array([size]), is_adjustable=False)
        variables, names, owners = [constant, *variables], [name, *names], [constant, *owners]
    require_few_columns(len(names), "the matrix of the targets")
    if len(set(names)) < len(names):
        raise ValueError(f"two targets have the name {max(names, key=names.count)!r}; rename one")
    values = np.concatenate([variable.values for variable in variables])
    if not (kept := np.flatnonzero(~np.isnan(values)).tolist()):
        raise ValueError("every target is None, so there is nothing to calibrate to")
    targets = Targets(
        matrix=_matrix(variables, has_a_constant=size is not None).columns(kept),
        names=tuple(names[j] for j in kept),
        variables=tuple(owners[j].name if owners[j].is_adjustable else None for j in kept),
        values=values[kept],
        units=np.array([size if owners[j].is_a_mean else 1.0 for j in kept]),
        tolerance=np.zeros(len(kept)),
        is_a_mean=np.array([owners[j].is_a_mean for j in kept]),
        has_a_constant=size is not None,
    )
    return targets, notes


def _matrix(variables: list[Variable], has_a_constant: bool) -> Matrix:
    if not any(isinstance(variable, Margin) for variable in variables):
        return Dense(np.array([variable.cells for variable in variables]).T)
    if not has_a_constant:
        return Coded.of([variable.stored for variable in variables])
    return Coded.of([variable.stored for variable in variables[1:]]).with_constant()
