"""formulaic's parser, made to refuse an operator that would otherwise do nothing without a word."""

from collections.abc import Callable
from copy import copy
from typing import Any

from formulaic.parser import DefaultFormulaParser, DefaultOperatorResolver


def _removes_something(*operands: Any) -> None:
    *present, removed = operands
    for term in removed:
        if term.degree and not any(term in terms for terms in present):
            raise ValueError(
                f"'- {term}' has nothing to remove: in a formula, a minus sign takes a term out "
                "of those just before it, and cannot reach into a bracket. For a difference, "
                f"write I(… - {term})."
            )


def _has_distinct_factors(left: Any, right: Any) -> None:
    if len(left) == len(right) == 1:
        (first,), (second,) = left, right
        for factor in first.factors:
            if first.degree and factor in second.factors:
                _refuse_square(factor.expr)


def _has_several_terms(terms: Any, _power: Any) -> None:
    if len(terms) == 1:
        _refuse_square(*terms)


def _refuse_square(term: object) -> None:
    raise ValueError(f"in a formula {term} times itself is just {term}; write I({term}**2)")


_CHECKS: dict[str, Callable[..., None]] = {
    "-": _removes_something,
    ":": _has_distinct_factors,
    "*": _has_distinct_factors,
    "**": _has_several_terms,
    "^": _has_several_terms,
}


def _with_check(operator: Any) -> Any:
    def to_terms(*operands: Any) -> Any:
        _CHECKS[operator.symbol](*operands)
        return operator.to_terms(*operands)

    checked = copy(operator)
    checked._to_terms = to_terms
    return checked


class _Resolver(DefaultOperatorResolver):
    @property
    def operators(self) -> list[Any]:
        return [_with_check(o) if o.symbol in _CHECKS else o for o in super().operators]


PARSER = DefaultFormulaParser(
    operator_resolver=_Resolver(), feature_flags=DefaultFormulaParser.FeatureFlags.ALL
)
