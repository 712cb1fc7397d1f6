"""Evaluate a formula on a data frame, through formulaic."""

import re
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.transforms import TRANSFORMS
from numpy.typing import NDArray

from gelcvx.arrays import NONE, Array
from gelcvx.display import abridged
from gelcvx.frames import clean, column, is_known, require_known, row_label
from gelcvx.moments.syntax import Parsed, parse
from gelcvx.moments.system import System
from gelcvx.moments.transforms import COUNTING, transforms
from gelcvx.numerics.whitening import find_basis

#: The most rows to which frequency weights are spelled out, for a term that needs them all.
MOST_REPEATED = 2_000_000
#: A canonical correlation this near 1 may be that of a regressor in the instruments' span.
_PERFECT = 1 - 1e-6
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_BUILT_IN = {*TRANSFORMS, "float", "int", "str", "bool"}
_Matrices = list[tuple[Array, tuple[str, ...]]]


@dataclass(frozen=True)
class Matrices:
    """y, D and W for every row of the frame; they are 0 in the rows that are not `complete`.

    `endogenous` gives the columns of D that belong to each endogenous term.
    """

    y: Array
    D: Array
    W: Array
    names: tuple[str, ...]
    instruments: tuple[str, ...]
    complete: NDArray[np.bool_]
    endogenous: dict[str, list[int]]

    def require_endogeneity(self, system: System) -> None:
        """An endogenous term that the instruments reproduce would be its own instrument."""
        assert system.iv is not None and system.base.projective is not None
        _, D, W = system.iv
        exogenous = len(self.names) - sum(map(len, self.endogenous.values()))
        perfect = np.count_nonzero(system.base.projective.correlations > _PERFECT)
        if perfect + len(system.exact.pinned) <= exogenous:
            return
        rank = len(find_basis(W).kept)
        for term, columns in self.endogenous.items():
            varies = np.ptp(D[:, columns], axis=0).any()  # a constant cannot be endogenous
            if varies and len(find_basis(np.column_stack([W, D[:, columns]])).kept) == rank:
                raise ValueError(
                    f"{term} is marked endogenous, but it is a combination of the instruments, so "
                    "it would be its own instrument. Remove the instrument that repeats it, or if "
                    "it is exogenous, move it out of the bracket."
                )


def build_matrices(
    formula: str,
    frame: pd.DataFrame,
    present: NDArray[np.bool_],
    counts: Array = NONE,
    full_rank: bool = True,
) -> Matrices:
    """Evaluate the formula on the rows that are `present` and have every variable that it uses.

    `counts` are the frequency weights of the rows that are present.
    Errors give a row by its position in `frame`, from 0, and by its label if that differs.
    """
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string, not {type(formula).__name__}")
    parsed = parse(formula)
    used = {name: column(frame, name) for name in _columns_used(parsed, frame)}
    known = {name: is_known(values) for name, values in used.items()}
    complete = reduce(np.logical_and, known.values(), present)
    if not complete.any():
        cause = next((f"{k!r} is empty" for k in known if not known[k].any()), "none is complete")
        raise ValueError(f"no row of the data can be used: {cause}")
    # Rows go before any transform runs: center(x) would spread one NaN over all of them.
    rows = {name: clean(used[name], complete, name in parsed.values) for name in used}
    data = pd.DataFrame(rows, index=pd.RangeIndex(int(complete.sum())))
    counts = counts[complete[present]] if len(counts) else NONE
    with np.errstate(all="ignore"):
        found, endogenous = _as_if_repeated(parsed, data, counts, formula, full_rank)
    (_, response), (_, names), (_, instruments) = found
    if response != tuple(map(_label, parsed.parts.y)):
        shown = abridged(response, 4)
        raise ValueError(f"the response must be one numeric column, not {shown}")
    y, D, W = (_spread(matrix, labels, complete, frame.index) for matrix, labels in found)
    return Matrices(y[:, 0], D, W, names, instruments, complete, endogenous)


def every_level(formula: str, frame: pd.DataFrame) -> Matrices:
    """`build_matrices` with a column for every level of a category. No cell may be missing."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string, not {type(formula).__name__}")
    if (parsed := parse(formula)).endogenous:
        raise ValueError(f"the formula {formula!r} has a bracket, which is for instruments")
    for name in _columns_used(parsed, frame):
        require_known(column(frame, name))
    return build_matrices(formula, frame, np.ones(len(frame), dtype=bool), full_rank=False)


def _columns_used(parsed: Parsed, frame: pd.DataFrame) -> list[str]:
    lookups = {f.expr for key in "yDW" for t in getattr(parsed.parts, key) for f in t.factors}
    used = [
        name
        for name in parsed.names
        if name in frame.columns or name in lookups or name not in _BUILT_IN
    ]
    if hidden := parsed.functions.intersection(used).intersection(TRANSFORMS):
        name = min(hidden)
        raise ValueError(f"the column {name!r} hides the function {name}(); rename the column")
    return used


def _label(term: Any) -> str:
    return ":".join(factor.expr for factor in term.factors) if term.degree else "Intercept"


def _as_if_repeated(
    parsed: Parsed, data: pd.DataFrame, counts: Array, formula: str, full_rank: bool
) -> tuple[_Matrices, dict[str, list[int]]]:
    """A term such as poly(x, 2) or I(x - x.mean()) depends on how often each row occurs."""
    others = sorted((parsed.functions | parsed.methods) - COUNTING)
    if not (others and counts.max(initial=1) > 1):
        return _materialize(parsed, data, counts, formula, full_rank)
    if counts.sum() > MOST_REPEATED:
        raise ValueError(
            f"{others[0]}() may depend on how often each row occurs, and the frequency weights sum "
            f"to more than the limit of {MOST_REPEATED:,} rows. Compute that term as a column."
        )
    repeats = counts.astype(np.intp)
    repeated = data.take(np.repeat(np.arange(len(data)), repeats)).reset_index(drop=True)
    found, endogenous = _materialize(parsed, repeated, NONE, formula, full_rank)
    first_copies = np.cumsum(repeats) - repeats
    return [(matrix[first_copies], labels) for matrix, labels in found], endogenous


def _materialize(
    parsed: Parsed, data: pd.DataFrame, counts: Array, formula: str, full_rank: bool
) -> tuple[_Matrices, dict[str, list[int]]]:
    """y, D and W with their labels, and the columns of each endogenous term."""
    try:
        made = parsed.parts.get_model_matrix(
            data,
            na_action="ignore",
            context=transforms(counts),
            output="numpy",
            ensure_full_rank=full_rank,
        )
        matrices = [
            (np.asarray(m).astype(np.float64, casting="same_kind"), m.model_spec.column_names)
            for m in (made.y, made.D, made.W)
        ]
        columns = made.D.model_spec.term_indices
        return matrices, {_label(term): columns[term] for term in parsed.endogenous}
    except FormulaicError as error:
        cause = _COLOUR.sub("", str(error))
    except (ValueError, TypeError, IndexError):
        cause = "each term must give one real number for each row, or categories inside C()"
    raise ValueError(f"the formula {formula!r} cannot be used: {cause}")


def _spread(
    matrix: Array, names: tuple[str, ...], complete: NDArray[np.bool_], index: pd.Index
) -> Array:
    if not (finite := np.isfinite(matrix)).all():
        i, j = np.argwhere(~finite)[0]
        raise ValueError(f"{names[j]} is {matrix[i, j]} in {row_label(i, complete, index)}")
    if complete.all():
        return matrix
    full = np.zeros((len(complete), matrix.shape[1]), order="F")
    full[complete] = matrix
    return full
