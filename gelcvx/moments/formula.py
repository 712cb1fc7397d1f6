"""Turn ``y ~ exog + [endog ~ instruments]`` and a data frame into arrays, through formulaic."""

from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any

import narwhals as nw
import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.formula import SimpleFormula
from formulaic.parser import DefaultFormulaParser
from formulaic.transforms import TRANSFORMS
from numpy.typing import NDArray

from gelcvx.arrays import Array

_PARSER = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.ALL)
#: A categorical with more levels than this is nearly always a number or an identifier misread.
MOST_LEVELS = 2000


@dataclass(frozen=True)
class Design:
    """y, D and W for every row of the frame; they are 0 in the rows that are not `complete`."""

    y: Array
    D: Array
    W: Array
    names: tuple[str, ...]
    instruments: tuple[str, ...]
    complete: NDArray[np.bool_]


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas frame with a plain index, from a pandas, Polars or Arrow frame or a mapping."""
    if isinstance(data, dict):
        data = pd.DataFrame(data)
    elif not isinstance(data, pd.DataFrame):
        frame = nw.from_native(data, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            raise TypeError(f"data must be a data frame, not {type(data).__name__}")
        data = pd.DataFrame({name: frame[name].to_numpy() for name in frame.columns})
    return data.reset_index(drop=True)


def column(frame: pd.DataFrame, name: str) -> pd.Series:
    """One column; a misspelt name gets the nearest one."""
    count = list(frame.columns).count(name)
    if count > 1:
        raise ValueError(f"the data have {count} columns named {name!r}")
    if not count:
        labels = {str(label).lower(): str(label) for label in frame.columns}
        near = get_close_matches(name.lower(), labels, n=1)
        shown = ", ".join(list(labels.values())[:12]) + ", …" * (len(labels) > 12)
        hint = f"did you mean {labels[near[0]]!r}?" if near else f"the columns are {shown}"
        raise ValueError(f"the data have no column {name!r}; {hint}")
    return frame[name]


def build_design(formula: str, frame: pd.DataFrame, present: NDArray[np.bool_]) -> Design:
    """Evaluate the formula on the rows that are `present` and have every variable that it uses."""
    try:
        parts = _parse(formula)
        used = _variables(parts, frame)
        complete = present & frame[used].notna().all(axis=1).to_numpy()
        if not complete.any():
            empty = [name for name in used if frame[name].isna().all()]
            cause = f"{empty[0]!r} is empty" if empty and len(frame) else "none is complete"
            raise ValueError(f"no row of the data can be used: {cause}")
        # Rows go before any transform runs: center(x) would spread one NaN over all of them.
        rows = frame.loc[complete, used].reset_index(drop=True)
        rows = pd.DataFrame({name: _clean(rows[name], parts) for name in used}, index=rows.index)
        with np.errstate(all="ignore"):
            matrices = parts.get_model_matrix(rows, na_action="ignore", context={}, output="numpy")
    except FormulaicError as error:
        raise ValueError(f"the formula {formula!r} cannot be used: {error}") from None
    names = {key: tuple(getattr(matrices, key).model_spec.column_names) for key in "yDW"}
    if len(names["y"]) != 1 or names["y"][0].endswith("]"):
        raise ValueError(f"the response must be one numeric column, not {', '.join(names['y'])}")
    arrays = [
        _spread(np.asarray(getattr(matrices, key), float), names[key], complete) for key in "yDW"
    ]
    return Design(arrays[0][:, 0], arrays[1], arrays[2], names["D"], names["W"], complete)


def _parse(formula: str) -> Any:
    """The response, the regressors and the instruments, as three parts of one formula."""
    if not isinstance(formula, str):
        raise TypeError(f"formula must be a string, not {type(formula).__name__}")
    try:
        parsed = Formula(formula, _parser=_PARSER, _nested_parser=_PARSER)
    except (SyntaxError, NotImplementedError, AttributeError, TypeError) as error:
        raise ValueError(f"the formula {formula!r} cannot be parsed: {error}") from None
    shape = "write it as 'y ~ exog + [endog ~ instruments]', or without brackets for a regression"
    if not hasattr(parsed, "lhs") or not isinstance(parsed.lhs, SimpleFormula):
        raise ValueError(f"the formula {formula!r} needs one response: {shape}")
    stages = getattr(parsed.rhs, "deps", ())
    terms = parsed.rhs.root if stages else parsed.rhs
    plain = [terms, *(part for stage in stages for part in (stage.lhs, stage.rhs))]
    if not all(isinstance(part, SimpleFormula) for part in plain):
        raise ValueError(f"the formula {formula!r} has nested parts: {shape}")
    fitted = {f"{term}_hat" for stage in stages for term in stage.lhs}
    exogenous = [term for term in terms if term.origin is None]
    endogenous = [term for stage in stages for term in stage.lhs]
    for term in exogenous:
        if fitted & {factor.expr for factor in term.factors}:
            raise ValueError(
                "a bracket cannot be multiplied by another term; put the interaction inside it, "
                "as in [d + x:d ~ z + x:z]"
            )
    excluded = [term for stage in stages for term in stage.rhs if term.degree]
    for term in endogenous:
        if term in exogenous or term in excluded:
            raise ValueError(
                f"{term} is endogenous, so it cannot be exogenous or an instrument too"
            )
    if not exogenous + endogenous:
        raise ValueError(f"the formula {formula!r} has no regressor")
    regressors, instruments = exogenous + endogenous, list(dict.fromkeys(exogenous + excluded))
    return Formula(y=list(parsed.lhs), D=regressors, W=instruments, _ordering="none")


def _variables(parts: Any, frame: pd.DataFrame) -> list[str]:
    factors = [f for key in "yDW" for term in getattr(parts, key) for f in term.factors]
    names = {f.expr for f in factors if f.eval_method.value == "lookup"}
    for variable in map(str, parts.required_variables):
        name = variable if variable in frame.columns else variable.split(".")[0]
        if name in frame.columns or name not in TRANSFORMS:
            names.add(variable if variable in names else name)
    for name in sorted(names):
        column(frame, name)
    return sorted(names)


def _clean(values: pd.Series, parts: Any) -> pd.Series:
    """Numbers as floats or integers, and text as categories unless it looks like numbers."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return _few_levels(values.cat.remove_unused_categories())
    values = values.infer_objects()
    if pd.api.types.is_numeric_dtype(values) and not pd.api.types.is_complex_dtype(values):
        whole = pd.api.types.is_integer_dtype(values) or pd.api.types.is_bool_dtype(values)
        exprs = (f.expr for key in "DW" for term in getattr(parts, key) for f in term.factors)
        # Integers would overflow in I(x**9); they stay as they are only to label categories.
        labels = whole and any(expr.startswith("C(") and str(values.name) in expr for expr in exprs)
        return values.astype(np.int64 if labels else np.float64)
    if not (pd.api.types.is_object_dtype(values) or pd.api.types.is_string_dtype(values)):
        raise TypeError(f"column {values.name!r} holds {values.dtype}, not numbers or text")
    numbers = pd.to_numeric(values, errors="coerce")
    if not any(isinstance(cell, str) for cell in values) and numbers.notna().all():
        return numbers.astype(np.float64)
    bare = any(
        f.expr == values.name for key in "yDW" for t in getattr(parts, key) for f in t.factors
    )
    numeric = values.astype(str).str.fullmatch(
        r"\s*[-+−]?[$€£]?[\d.,'\s]*\d([eE][-+]?\d+)?\s*%?\s*"
    )
    if bare and numeric.any():
        stray = values[numbers.isna()]
        cause = f"{stray.iloc[0]!r} is not a number" if len(stray) else "they are stored as text"
        raise ValueError(
            f"column {values.name!r} looks like numbers, but {cause}. Convert the column, or "
            f"write C({values.name}) if it is meant as categories."
        )
    return _few_levels(values.astype(str).astype(object))


def _few_levels(values: pd.Series) -> pd.Series:
    if (levels := values.nunique()) > MOST_LEVELS:
        raise ValueError(f"{values.name!r} has {levels} categories; the limit is {MOST_LEVELS}")
    return values


def _spread(matrix: Array, names: tuple[str, ...], complete: NDArray[np.bool_]) -> Array:
    for row, j in np.argwhere(~np.isfinite(matrix))[:1]:
        raise ValueError(f"{names[j]} is {matrix[row, j]} in row {np.flatnonzero(complete)[row]}")
    if complete.all():
        return matrix
    full = np.zeros((len(complete), matrix.shape[1]))
    full[complete] = matrix
    return full
