"""Parse ``y ~ exog + [endog ~ instruments]`` into its response, regressors and instruments."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any

from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.formula import SimpleFormula
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.algos.tokenize import tokenize
from formulaic.utils.code import sanitize_variable_names

_PARSER = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.ALL)
_WRITTEN_CONSTANT = re.compile(r"\[[^\]~]*~(?:[^\]]*\+)?\s*1\s*[+\]]")
_SHAPE = "write it as 'y ~ exog + [endog ~ instruments]', or without brackets for a regression"


@dataclass(frozen=True)
class Parsed:
    """`parts` has y, D and W. Of the `names` in them, `values` occur outside C() too."""

    parts: Any
    names: tuple[str, ...]
    values: frozenset[str]
    functions: frozenset[str]


@lru_cache(maxsize=128)
def parse(formula: str) -> Parsed:
    try:
        _refuse_traps(formula)
        parsed = Formula(formula, _parser=_PARSER, _nested_parser=_PARSER)
    except (FormulaicError, SyntaxError, NotImplementedError, AttributeError, TypeError) as error:
        cause = str(error).partition("\n")[0]  # the rest is the formula again, in terminal colours
        raise ValueError(f"the formula {formula!r} cannot be parsed: {cause}") from None
    parts = _split(parsed, formula)
    factors = [f for key in "yDW" for term in getattr(parts, key) for f in term.factors]
    uses = [use for factor in factors for use in _uses(factor)]
    return Parsed(
        parts,
        tuple(dict.fromkeys(name for name, role in uses if role != "function")),
        frozenset(name for name, role in uses if role == "value"),
        frozenset(name for name, role in uses if role == "function"),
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
    # formulaic gives every bracket a constant. It counts only where the user wrote it.
    constant = bool(_WRITTEN_CONSTANT.search(formula))
    excluded = [term for stage in stages for term in stage.rhs if term.degree or constant]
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
