"""Turn ``y ~ exog + [endog ~ instruments]`` and a data frame into arrays, through formulaic."""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from functools import lru_cache, reduce
from itertools import pairwise
from numbers import Real
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.formula import SimpleFormula
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.transforms import TRANSFORMS
from formulaic.utils.code import sanitize_variable_names
from numpy.typing import NDArray

from gelcvx.arrays import Array

#: A categorical with more levels than this is nearly always a number or an identifier misread.
MOST_LEVELS = 2000
_PARSER = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.ALL)
_SHAPE = "write it as 'y ~ exog + [endog ~ instruments]', or without brackets for a regression"
_STARTS_AS_NUMBER = re.compile(r"[\s'\"(<>≤≥~≈+\-−–$€£¥]*[.,]?\d")


class _ColumnError(ValueError):
    def __init__(self, message: str, name: str = "") -> None:
        super().__init__(message)
        self.name = name


class UnknownColumnError(_ColumnError):
    """The data have no column called `name`."""


class StrayTextError(_ColumnError):
    """The column `name` holds text where numbers seem to be meant."""


@dataclass(frozen=True)
class Design:
    """y, D and W for every row of the frame; they are 0 in the rows that are not `complete`."""

    y: Array
    D: Array
    W: Array
    names: tuple[str, ...]
    instruments: tuple[str, ...]
    complete: NDArray[np.bool_]


@dataclass(frozen=True)
class _Parsed:
    """`parts` has y, D and W. Of the `names` in them, `values` occur outside C() too."""

    parts: Any
    names: tuple[str, ...]
    values: frozenset[str]
    functions: frozenset[str]
    plain: bool  # every factor is a column or the constant


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame with text labels, from a pandas, Polars or Arrow frame or a mapping."""
    if isinstance(data, Mapping):
        data = pd.DataFrame(dict(data))
    elif not isinstance(data, pd.DataFrame):
        frame = nw.from_native(data, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            hint = "; call its collect() first" * isinstance(frame, nw.LazyFrame)
            raise TypeError(f"data must be a data frame, not {type(data).__name__}{hint}")
        data = pd.DataFrame({name: _to_pandas(frame[name]) for name in frame.columns}, copy=False)
    return data if data.columns.inferred_type == "string" else data.rename(columns=str)


def _to_pandas(values: Any) -> Any:
    """One column, without the help of PyArrow, which Polars' own conversion needs."""
    if values.dtype in (nw.Categorical, nw.Enum):
        order = values.dtype.categories if values.dtype == nw.Enum else None
        return pd.Categorical(values.to_list(), categories=order)
    if values.dtype.is_integer() and values.null_count():
        return pd.array(values.to_list())  # floats would merge long identifiers
    return pd.Series(values.to_list()) if values.dtype.is_nested() else values.to_numpy()


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """One column; a misspelt name gets the nearest one."""
    labels = frame.columns.tolist()
    if (count := labels.count(name)) > 1:
        raise ValueError(f"the data have {count} columns named {name!r}")
    if not count:
        folded = {str(label).lower(): str(label) for label in labels if label != ""}
        # A formula splits "log wage" and "log.wage" into words, unless they are in backticks.
        near = [key for key in folded if name.lower() in (key, re.split(r"\W", key)[0])]
        near = sorted(near, key=len) or get_close_matches(name.lower(), folded, n=1)
        shown = ", ".join(map(repr, list(folded.values())[:12])) + ", …" * (len(folded) > 12)
        hint = f"did you mean {folded[near[0]]!r}?" if near else f"the columns are {shown}."
        if near and not near[0].isidentifier():
            hint += " In a formula, such a name goes between backticks."
        raise UnknownColumnError(f"the data have no column {name!r}; {hint}", name)
    return frame[name]


def build_design(formula: str, frame: pd.DataFrame, present: NDArray[np.bool_]) -> Design:
    """Evaluate the formula on the rows that are `present` and have every variable that it uses.

    Errors give a row by its position in `frame`, from 0, and by its label if that differs.
    """
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string, not {type(formula).__name__}")
    parsed = _parse(formula)
    used = {name: column(frame, name) for name in _columns_used(parsed, frame)}
    known = {name: _is_known(values) for name, values in used.items()}
    complete = reduce(np.logical_and, known.values(), present)
    if not complete.any():
        cause = next((f"{k!r} is empty" for k in known if not known[k].any()), "none is complete")
        raise ValueError(f"no row of the data can be used: {cause}")
    # Rows go before any transform runs: center(x) would spread one NaN over all of them.
    rows = {name: _clean(used[name], complete, name in parsed.values) for name in used}
    n = int(complete.sum())
    with np.errstate(all="ignore"):
        direct = parsed.plain and all(isinstance(x, np.ndarray) for x in rows.values())
        found = _multiply(parsed, rows, n) if direct else _materialize(parsed, rows, n, formula)
    (_, response), (_, names), (_, instruments) = found
    if response != tuple(map(_label, parsed.parts.y)):
        shown = ", ".join(response[:4]) + ", …" * (len(response) > 4)
        raise ValueError(f"the response must be one numeric column, not {shown}")
    y, D, W = (_spread(matrix, labels, complete, frame.index) for matrix, labels in found)
    return Design(y[:, 0], D, W, names, instruments, complete)


@lru_cache(maxsize=128)
def _parse(formula: str) -> _Parsed:
    try:
        _refuse_traps(formula)
        parsed = Formula(formula, _parser=_PARSER, _nested_parser=_PARSER)
    except (FormulaicError, SyntaxError, NotImplementedError, AttributeError, TypeError) as error:
        cause = str(error).partition("\n")[0]  # the rest is the formula again, in terminal colours
        raise ValueError(f"the formula {formula!r} cannot be parsed: {cause}") from None
    parts = _split(parsed, formula)
    factors = [f for key in "yDW" for term in getattr(parts, key) for f in term.factors]
    uses = [use for factor in factors for use in _uses(factor)]
    return _Parsed(
        parts,
        tuple(dict.fromkeys(name for name, role in uses if role != "function")),
        frozenset(name for name, role in uses if role == "value"),
        frozenset(name for name, role in uses if role == "function"),
        all(f.eval_method.value == "lookup" or f.expr == "1" for f in factors),
    )


def _refuse_traps(formula: str) -> None:
    """Refuse what formulaic would read, without a word, as another model than the one meant."""
    tokens = [(token.token, token.kind.value) for token in tokenize(formula)]
    marks = [text if kind in ("operator", "context") else "" for text, kind in tokens]
    for (text, kind), (mark, _) in pairwise(tokens):
        if kind in ("name", "python") and mark in ("^", "**"):
            raise ValueError(f"in a formula {text}{mark}2 is just {text}; write I({text}**2)")
    if "." in (text for text, _ in tokens):
        raise ValueError("a formula must name its columns: '.' is not supported")
    if "[" in marks and marks.count("[") != "".join(marks).count("~") - 1:
        raise ValueError(f"the formula {formula!r} needs one ~ in each bracket: {_SHAPE}")
    for before, after in pairwise(marks):
        if after == "[" and before.endswith("-"):
            raise ValueError("a bracket cannot be subtracted; join it to the formula with +")
    names = {text for text, kind in tokens if kind == "name"}
    for bracket in re.findall(r"\[([^~\]]*)~", formula):
        for name in names.intersection(f"{word}_hat" for word in re.findall(r"\w+", bracket)):
            raise ValueError(f"rename the column {name!r}: formulaic keeps that name for itself")


def _split(parsed: Any, formula: str) -> Any:
    """The response, the regressors and the instruments, as three parts of one formula."""
    if not isinstance(getattr(parsed, "lhs", None), SimpleFormula) or len(parsed.lhs) != 1:
        raise ValueError(f"the formula {formula!r} needs one response: {_SHAPE}")
    stages = getattr(parsed.rhs, "deps", ())
    terms = parsed.rhs.root if stages else parsed.rhs
    sides = [terms, *(side for stage in stages for side in (stage.lhs, stage.rhs))]
    if not all(isinstance(side, SimpleFormula) for side in sides):
        raise ValueError(f"the formula {formula!r} has nested parts: {_SHAPE}")
    exogenous = [term for term in terms if term.origin is None]
    endogenous = list(dict.fromkeys(term for stage in stages for term in stage.lhs))
    excluded = [term for stage in stages for term in stage.rhs if term.degree]
    fitted = {f"{term}_hat" for term in endogenous}
    if any(factor.expr in fitted for term in exogenous for factor in term.factors):
        raise ValueError(
            "a bracket cannot be multiplied by another term; put the interaction inside it, "
            "as in [d + x:d ~ z + x:z]"
        )
    regressors, instruments = exogenous + endogenous, list(dict.fromkeys(exogenous + excluded))
    for term in (term for term in endogenous if term in instruments):
        raise ValueError(f"{term} is endogenous, so it cannot be exogenous or an instrument too")
    for term in (term for term in parsed.lhs if term in regressors + instruments):
        raise ValueError(f"{term} is the response, so it cannot be a regressor or an instrument")
    if not (regressors and instruments):
        lacking = "instrument" if regressors else "regressor"
        raise ValueError(f"the formula {formula!r} has no {lacking}")
    return Formula(y=list(parsed.lhs), D=regressors, W=instruments, _ordering="none")


def _uses(factor: Any) -> Iterator[tuple[str, str]]:
    """Each name in a factor, with its role: "value", "label" or "function".

    formulaic's `required_variables` misses the x of center(x), and any column called scale or C.
    """
    if factor.eval_method.value == "lookup":
        yield factor.expr, "value"
    if factor.eval_method.value != "python":
        return
    aliases: dict[str, str] = {}
    nodes = list(ast.walk(ast.parse(sanitize_variable_names(factor.expr, {}, aliases))))
    bound = {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    roles: dict[ast.AST, str] = {}
    for node in nodes:  # parents come first
        match node:
            case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                roles[node.func] = "function"
                yield name, roles.get(node, "value")
            case ast.Call(ast.Name("C"), [first, *_]):
                roles |= {node.func: "function", first: "label"}
            case ast.Call():
                roles[node.func] = "function"
            case ast.Attribute(attr="str" | "dt" | "astype" | "isin" | "map"):
                roles[node.value] = "label"
            case ast.Compare(comparators=[ast.Constant(str())]):
                roles[node.left] = "label"
            case ast.Name(name) if name not in bound:
                yield aliases.get(name, name), roles.get(node, "value")


def _columns_used(parsed: _Parsed, frame: pd.DataFrame) -> list[str]:
    lookups = {f.expr for key in "yDW" for t in getattr(parsed.parts, key) for f in t.factors}
    used = [
        name
        for name in parsed.names
        if name in frame.columns or name in lookups or name not in _BUILT_IN
    ]
    for name in parsed.functions.intersection(used).intersection(TRANSFORMS):
        raise ValueError(f"the column {name!r} hides the function {name}(); rename the column")
    return used


def _is_known(values: pd.Series) -> NDArray[np.bool_]:
    """False where a cell is missing. Blank text is, or it would be a category of its own."""
    if values.dtype.kind == "f":  # an Arrow float can be NaN without being null
        return ~np.isnan(values.to_numpy(np.float64, na_value=np.nan))
    if values.dtype.kind not in "OU":
        return ~np.asarray(values.array.isna())
    try:
        codes, levels = pd.factorize(values)
    except (TypeError, NotImplementedError):
        raise TypeError(f"column {values.name!r} holds containers, not numbers or text") from None
    filled = [not isinstance(level, str) or bool(level.strip()) for level in levels.tolist()]
    return np.array([*filled, False])[codes]


def _clean(values: pd.Series, complete: NDArray[np.bool_], is_value: bool) -> Any:
    """The complete rows of a column: an array for numbers, and a Categorical for text."""
    if values.dtype.kind in "biuf":
        cells = np.asarray(values.array if complete.all() else values.array[complete])
        # Integers would overflow in I(x**9), and True + True would be True.
        return cells.astype(np.float64, copy=False) if is_value else cells
    if isinstance(values.dtype, pd.CategoricalDtype):
        return _few_levels(values.array[complete].remove_unused_categories(), values.name)
    if not is_value:
        return values.array[complete]
    if values.dtype.kind not in "OU":
        raise TypeError(f"column {values.name!r} holds {values.dtype}, not numbers or text")
    codes, levels = pd.factorize(values.array[complete])
    if not any(isinstance(level, str) for level in levels):
        try:
            return np.array(levels, dtype=np.float64)[codes]
        except (TypeError, ValueError):
            kind = next(type(x).__name__ for x in levels if not isinstance(x, Real | Decimal))
            raise TypeError(f"column {values.name!r} holds {kind}, not numbers or text") from None
    if any(_STARTS_AS_NUMBER.match(str(level)) for level in levels):
        stray = np.flatnonzero(pd.isna(pd.to_numeric(np.array(levels, object), errors="coerce")))
        cause = "they are stored as text"
        if len(stray):
            row = _row(np.argmax(codes == stray[0]), complete, values.index)
            cause = f"{levels[stray[0]]!r} in {row} is not a number"
        raise StrayTextError(
            f"column {values.name!r} looks like numbers, but {cause}. Convert the column, or "
            f"write C({values.name}) if it is meant as categories.",
            values.name,
        )
    return _few_levels(pd.Categorical([str(level) for level in levels])[codes], values.name)


def _few_levels(values: pd.Categorical, name: object) -> pd.Categorical:
    if (count := len(values.categories)) > MOST_LEVELS:
        raise ValueError(f"{name!r} has {count} categories; the limit is {MOST_LEVELS}")
    return values


def _categories(data: Any, *args: Any, levels: Iterable[Any] | None = None, **options: Any) -> Any:
    """formulaic's C, which would merge NaN and unlisted values into the base level."""
    values = pd.Series(data)
    if values.dtype.kind == "f" and ((values % 1 == 0) & (values.abs() < 2**53)).all():
        values = values.astype(np.int64)  # one missing cell must not rename [T.2] to [T.2.0]
    found = _few_levels(pd.Categorical(values), values.name or "the expression")
    if (found.codes < 0).any():
        raise ValueError("it is NaN in some rows")
    if levels is not None:
        levels = list(levels)
        for value in (value for value in found.categories if value not in levels):
            raise ValueError(f"{value!r} is not among its levels")
    return TRANSFORMS["C"](pd.Series(found), *args, levels=levels, **options)


def _no_lag(*args: Any, **options: Any) -> None:
    raise ValueError("it would reach across dropped rows; add the lag to the data with shift()")


# formulaic's own exp10(x) is x¹⁰.
_CONTEXT = {"C": _categories, "lag": _no_lag, "exp10": lambda x: 10.0**x}
_BUILT_IN = {*TRANSFORMS, "float", "int", "str", "bool"}
_Matrices = list[tuple[Array, tuple[str, ...]]]


def _label(term: Any) -> str:
    return ":".join(factor.expr for factor in term.factors) if term.degree else "Intercept"


def _multiply(parsed: _Parsed, rows: dict[str, Any], n: int) -> _Matrices:
    """Products of numeric columns, which need none of formulaic's milliseconds."""
    found = []
    for terms in (list(getattr(parsed.parts, key)) for key in "yDW"):
        matrix = np.ones((n, len(terms)), order="F")
        for j, term in enumerate(terms):
            for factor in term.factors if term.degree else ():
                matrix[:, j] *= rows[factor.expr]
        found.append((matrix, tuple(map(_label, terms))))
    return found


def _materialize(parsed: _Parsed, rows: dict[str, Any], n: int, formula: str) -> _Matrices:
    data = pd.DataFrame(rows, index=pd.RangeIndex(n))
    try:
        made = parsed.parts.get_model_matrix(
            data, na_action="ignore", context=_CONTEXT, output="numpy"
        )
        return [
            (np.asarray(m).astype(np.float64, casting="same_kind"), m.model_spec.column_names)
            for m in (made.y, made.D, made.W)
        ]
    except FormulaicError as error:
        cause = str(error)
    except (ValueError, TypeError, IndexError):
        cause = "each term must give one real number for each row, or categories inside C()"
    raise ValueError(f"the formula {formula!r} cannot be used: {cause}")


def _row(among_complete: Any, complete: NDArray[np.bool_], index: pd.Index) -> str:
    row = int(np.flatnonzero(complete)[among_complete])
    label = index[row : row + 1].tolist()[0]
    return f"row {row}" + f" (index {label!r})" * (repr(label) != repr(row))


def _spread(
    matrix: Array, names: tuple[str, ...], complete: NDArray[np.bool_], index: pd.Index
) -> Array:
    if not (finite := np.isfinite(matrix)).all():
        i, j = np.argwhere(~finite)[0]
        raise ValueError(f"{names[j]} is {matrix[i, j]} in {_row(i, complete, index)}")
    if complete.all():
        return matrix
    full = np.zeros((len(complete), matrix.shape[1]), order="F")
    full[complete] = matrix
    return full
