"""Solve φ'(x) = y for x, in the few ways that give a formula worth reading.

SymPy's own `solve` can run for minutes, and answers a cubic with a page of radicals.
"""

from collections.abc import Iterator
from contextlib import suppress

import sympy as sp

from gelcvx.expressions.to_sympy import is_tractable

#: Each step removes one operation from around x, and a formula needs few.
_MOST_STEPS = 8


def inverses(
    left: sp.Expr, x: sp.Symbol, y: sp.Expr, steps: int = _MOST_STEPS
) -> Iterator[sp.Expr]:
    """Candidates for the x at which `left` is y, of every branch. The caller chooses by value."""
    before = None
    while left != before and left.has(x):
        before = left
        constant, left = left.as_independent(x, as_Add=True)
        factor, left = left.as_independent(x, as_Add=False)
        y = (y - constant) / factor
    if left == x:
        yield y
    elif steps and left.has(x):
        for rule in (_peeled, _joined_logarithms, _by_lambert, _by_quadratic):
            if simpler := list(rule(left, x, y)):
                for inner, value in simpler:
                    yield from inverses(inner, x, value, steps - 1)
                return


Equations = Iterator[tuple[sp.Expr, sp.Expr]]


def _peeled(left: sp.Expr, x: sp.Symbol, y: sp.Expr) -> Equations:
    """Undo the outermost function."""
    undo = {sp.exp: sp.log, sp.log: sp.exp, sp.sinh: sp.asinh, sp.tanh: sp.atanh}
    if left.func in undo:
        yield left.args[0], undo[left.func](y)
    elif left.is_Pow and not left.exp.has(x):
        yield from ((left.base, root) for root in _roots(y, left.exp))
    elif left.is_Pow and not left.base.has(x):
        yield left.exp, sp.log(y) / sp.log(left.base)


def _joined_logarithms(left: sp.Expr, x: sp.Symbol, y: sp.Expr) -> Equations:
    """c·log u − c·log w is c·log(u/w)."""
    terms = [term.as_independent(x, as_Add=False) for term in sp.Add.make_args(left)]
    if len(terms) > 1 and all(function.func is sp.log for _, function in terms):
        unit = terms[0][0]
        powers = [sp.nsimplify(c / unit, rational=True, tolerance=1e-12) for c, _ in terms]
        if all(abs(power) in (sp.S.Half, 1, 2) for power in powers):
            parts = (f.args[0] ** power for (_, f), power in zip(terms, powers, strict=True))
            yield sp.Mul(*parts), sp.exp(y / unit)


def _by_lambert(left: sp.Expr, x: sp.Symbol, y: sp.Expr) -> Equations:
    """a·log u + b·u = y has u = (a/b)·W((b/a)·exp(y/a)). Here u is a power or an exponential."""
    terms = [term.as_independent(x, as_Add=False) for term in sp.Add.make_args(left)]
    if len(terms) != 2:
        return
    for (a, slow), (b, u) in (terms, terms[::-1]):
        # Then `slow` is rate·log u + offset.
        rate = sp.cancel(slow.diff(x) * u / u.diff(x)) if is_tractable(left) else x
        if rate.has(x):
            continue
        offset = sp.expand(slow - rate * sp.expand_log(sp.log(u), force=True))
        if not offset.has(x):
            scale = a * rate
            yield (
                u,
                scale / b * sp.LambertW(sp.powsimp(b / scale * sp.exp((y - a * offset) / scale))),
            )


def _by_quadratic(left: sp.Expr, x: sp.Symbol, y: sp.Expr) -> Equations:
    """A ratio of polynomials in x or in one exponential, that a shift turns into a binomial."""
    if not is_tractable(left):
        return
    t, value = sp.Dummy("t"), sp.Dummy("y")
    kernel, left = _in_one_kernel(left, x, t)
    equation = _without_a_radical(left - value, t)
    if equation.has(x) or not equation.is_rational_function(t):
        return
    with suppress(sp.PolynomialError):
        polynomial = sp.Poly(sp.numer(sp.together(equation)), t)
        degree = polynomial.degree()
        shift = -sp.cancel(polynomial.nth(max(degree - 1, 0)) / (degree * polynomial.LC()))
        shifted = sp.Poly(sp.cancel(polynomial.as_expr().subs(t, t + shift)), t)
        if degree == 1:
            yield kernel, shift.xreplace({value: y})
        elif len(shifted.terms()) == 2 and shifted.nth(0) != 0:
            ratio = sp.factor(-shifted.nth(0) / shifted.LC())
            for root in _roots(ratio.xreplace({value: y}), sp.Integer(degree)):
                yield kernel, shift.xreplace({value: y}) + root


def _roots(y: sp.Expr, exponent: sp.Expr) -> Iterator[sp.Expr]:
    """The real x with x^exponent = y. Where x changes sign with y, one formula serves for both."""
    yield y ** (1 / exponent)
    if exponent.is_Integer and abs(exponent) > 1:
        yield -((y if exponent.is_even else -y) ** (1 / exponent))
    if exponent == 2 and is_tractable(y):
        squares = [f.base for f in sp.Mul.make_args(y) if f.is_Pow and f.exp == 2]
        for base in squares:
            yield from (sign * base / sp.sqrt(base**2 / y) for sign in (1, -1))


def _in_one_kernel(left: sp.Expr, x: sp.Symbol, t: sp.Symbol) -> tuple[sp.Expr, sp.Expr]:
    """x or the slowest exponential in it, and the expression with t in its place."""
    if left.has(sp.sinh, sp.cosh, sp.tanh):
        left = left.rewrite(sp.exp)
    rates = {e: e.args[0].diff(x) for e in sorted(left.atoms(sp.exp), key=str) if e.has(x)}
    if not rates or any(rate.has(x) for rate in rates.values()):
        return x, left.xreplace({x: t})
    kernel = min(rates, key=lambda e: (abs(rates[e]), -rates[e]))
    ratios = {e: rate / rates[kernel] for e, rate in rates.items()}
    powers = {
        e: t**k * sp.exp(sp.expand(e.args[0] - k * kernel.args[0])) for e, k in ratios.items()
    }
    return kernel, left.xreplace(powers)


def _without_a_radical(equation: sp.Expr, t: sp.Symbol) -> sp.Expr:
    """The equation squared, so that its one square root goes."""
    halves = [p for p in equation.atoms(sp.Pow) if p.has(t) and sp.denom(p.exp) == 2]
    if len({p.base for p in halves}) != 1:
        return equation
    root = sp.Dummy("root")
    in_root = equation.xreplace({p: root ** (2 * p.exp) for p in halves})
    if not in_root.is_rational_function(t, root):
        return equation
    return sp.resultant(sp.numer(sp.together(in_root)), root**2 - halves[0].base, root)
