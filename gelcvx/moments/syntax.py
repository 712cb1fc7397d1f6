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
from formulaic.parser.algos.tokenize import tokenize
from formulaic.utils.code import sanitize_variable_names

from gelcvx.moments.operators import PARSER

_WRITTEN_CONSTANT = re.compile(r"\[[^\]~]*~(?:[^\]]*\+)?\s*1\s*[+\]]")
_DATA = ("value", "label")
_SHAPE = "write it as 'y ~ exog + [endog ~ instruments]', or without brackets for a regression"


@dataclass(frozen=True)
class Parsed:
    """`parts` has y, D and W. Of the `names` in them, `values` occur outside C() too.

    `functions` are those called by a bare name, and `methods` those called after a dot.
    """

    parts: Any
    endogenous: tuple[Any, ...]
    names: tuple[str, ...]
    values: frozenset[str]
    functions: frozenset[str]
    methods: frozenset[str]


@lru_cache(maxsize=128)
def parse(formula: str) -> Parsed:
    try:
        _refuse_traps(formula)
        parsed = Formula(formula, _parser=PARSER, _nested_parser=PARSER)
    except (FormulaicError, SyntaxError, NotImplementedError, AttributeError, TypeError) as error:
        cause = str(error).partition("\n")[0]  # the rest is the formula again, in terminal colours
        raise ValueError(f"the formula {formula!r} cannot be parsed: {cause}") from None
    parts, endogenous = _split(parsed, formula)
    factors = [f for key in "yDW" for term in getattr(parts, key) for f in term.factors]
    uses = [use for factor in factors for use in _uses(factor)]
    return Parsed(
        parts,
        tuple(endogenous),
        tuple(dict.fromkeys(name for name, role in uses if role in _DATA)),
        frozenset(name for name, role in uses if role == "value"),
        frozenset(name for name, role in uses if role == "function"),
        frozenset(name for name, role in uses if role == "method"),
    )


def _refuse_traps(formula: str) -> None:
    """Refuse what formulaic would read, without a word, as another model than the one meant."""
    tokens = [(token.token, token.kind.value) for token in tokenize(formula)]
    marks = [text if kind in ("operator", "context") else "" for text, kind in tokens]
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


def _split(parsed: Any, formula: str) -> tuple[Any, list[Any]]:
    """One formula whose three parts are y, D and W; and the endogenous terms."""
    if not isinstance(getattr(parsed, "lhs", None), SimpleFormula) or len(parsed.lhs) != 1:
        raise ValueError(f"the formula {formula!r} needs one response: {_SHAPE}")
    stages = getattr(parsed.rhs, "deps", ())
    terms = parsed.rhs.root if stages else parsed.rhs
    sides = [terms, *(side for stage in stages for side in (stage.lhs, stage.rhs))]
    if not all(isinstance(side, SimpleFormula) for side in sides):
        raise ValueError(f"the formula {formula!r} has nested parts: {_SHAPE}")
    for term in (term for side in (parsed.lhs, *sides) for term in side):
        _refuse_numbers(term)
    exogenous = [term for term in terms if term.origin is None]
    endogenous = list(dict.fromkeys(term for stage in stages for term in stage.lhs))
    # formulaic gives every bracket a constant. It counts only where the user wrote it.
    constant = bool(_WRITTEN_CONSTANT.search(formula))
    excluded = [term for stage in stages for term in stage.rhs if term.degree or constant]
    without_constant = (all(term.degree for term in stage.rhs) for stage in stages)
    if any(without_constant) and not all(term.degree for term in exogenous):
        raise ValueError(
            "a bracket cannot remove the intercept, which is its own instrument; to leave it out "
            "of the model, write 0 + before the bracket"
        )
    fitted = {f"{term}_hat" for term in endogenous}
    if any(factor.expr in fitted for term in exogenous for factor in term.factors):
        raise ValueError(
            "a bracket cannot be multiplied by another term; put the interaction inside it, "
            "as in [d + x:d ~ z + x:z]"
        )
    regressors, instruments = exogenous + endogenous, list(dict.fromkeys(exogenous + excluded))
    if both := [term for term in endogenous if term in instruments]:
        raise ValueError(f"{both[0]} is endogenous, so it cannot be exogenous or an instrument too")
    if (term := parsed.lhs[0]) in regressors + instruments:
        raise ValueError(f"{term} is the response, so it cannot be a regressor or an instrument")
    if not (regressors and instruments):
        lacking = "instrument" if regressors else "regressor"
        raise ValueError(f"the formula {formula!r} has no {lacking}")
    _refuse_own_instruments(parsed.lhs[0], endogenous, instruments)
    return Formula(y=list(parsed.lhs), D=regressors, W=instruments, _ordering="none"), endogenous


def _refuse_numbers(term: Any) -> None:
    """formulaic takes 2:x for x."""
    numbers = [factor.expr for factor in term.factors if factor.eval_method.value == "literal"]
    if term.degree and set(numbers) - {"1"}:
        product = " * ".join(factor.expr for factor in term.factors)
        raise ValueError(f"a number cannot be part of a term; write I({product})")


def _refuse_own_instruments(response: Any, endogenous: list[Any], instruments: list[Any]) -> None:
    """A function of the response, or of an endogenous variable, shares its error.

    In a term such as x:d, a factor that is also an instrument by itself is not the endogenous
    one. A term that has only some of the rest may be sound: tax/cpi is an instrument for price/cpi.
    """
    exogenous = {term.factors[0].expr for term in instruments if term.degree == 1}
    for term in (response, *endogenous):
        variables = _variables(term.factors)
        if term is not response:
            doubtful = [factor for factor in term.factors if factor.expr not in exogenous]
            variables = _variables(doubtful) - exogenous or variables
        for instrument in instruments:
            if variables and variables <= _variables(instrument.factors):
                kind = "the response" if term is response else "endogenous"
                raise ValueError(
                    f"{instrument} would be an instrument, but it depends on {term}, which is "
                    f"{kind}. A regressor of that kind goes on the left of a bracket, with "
                    "instruments of its own. If it really is exogenous, make it a column."
                )


def _variables(factors: Any) -> set[str]:
    """The columns that the factors use in the same row, so not those that they lag."""
    current = [factor for factor in factors if ("shift", "method") not in _uses(factor)]
    uses = (use for factor in current for use in _uses(factor))
    return {name for name, role in uses if role in _DATA} - {"np", "contr"}


def _uses(factor: Any) -> Iterator[tuple[str, str]]:
    """Each name in a factor, with its role: "value", "label", "function" or "method".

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
            case ast.Call(ast.Attribute(attr=method)):
                yield method, "method"
            case ast.Call():
                roles[node.func] = "function"
            case ast.Attribute(attr="str" | "dt" | "astype" | "isin" | "map"):
                roles[node.value] = "label"
            case ast.Compare(comparators=[ast.Constant(str())]):
                roles[node.left] = "label"
            case ast.Name(name) if name not in bound:
                yield aliases.get(name, name), roles.get(node, "value")
