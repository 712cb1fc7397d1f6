"""Write a formula with no branches in SymPy, and offer tidier forms of the result."""

import math
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction

import sympy as sp

from gelcvx.expressions import graph
from gelcvx.expressions.constants import as_float, is_simple, meant
from gelcvx.expressions.graph import Node, Number
from gelcvx.expressions.normal_form import NormalForm, TooLarge, as_node

#: A float is shown as a fraction of one of these, with at most that numerator and denominator.
_FAMILIAR, _SMALL = (sp.log(2), sp.log(3), sp.log(10), sp.sqrt(2), sp.pi, sp.E), 64
#: SymPy's algebra can take minutes beyond so many operations, or on a power that is not this plain.
_MOST_OPERATIONS, _PLAINEST_POWER = 150, 30


def number(value: Number) -> sp.Expr:
    """A constant as one would write it."""
    near = as_float(value)
    if math.isinf(near):
        return sp.oo if near > 0 else -sp.oo
    for plain in (Fraction(value), Fraction(meant(near))):
        if is_simple(plain):
            return sp.Rational(plain) if plain.denominator <= 10**4 else sp.Float(near)
    for constant in _FAMILIAR:
        share = Fraction(meant(near / float(constant)))
        if max(abs(share.numerator), share.denominator) <= _SMALL:
            return sp.Rational(share) * constant
    return sp.Float(near)


def spellings(formula: Node, x: sp.Symbol, point: Fraction) -> list[sp.Expr]:
    """The formula as it was written, and in its normal form around the point."""
    forms = [formula]
    with suppress(TooLarge):
        forms.append(as_node(NormalForm(point).of(formula)))
    return [_written(form, x) for form in forms]


def _written(formula: Node, x: sp.Symbol) -> sp.Expr:
    done = {graph.X: x}
    for node in graph.walk(formula):
        args, constants = [done[arg] for arg in node.args], [number(c) for c in node.data]
        match node.op:
            case "const":
                done[node] = constants[0]
            case "affine":
                done[node] = constants[0] * args[0] + constants[1]
            case "add":
                done[node] = args[0] + args[1]
            case "mul":
                done[node] = args[0] * args[1]
            case "pow":
                done[node] = args[0] ** constants[0]
            case "log":
                done[node] = sp.log(args[0] + constants[0])
            case "exp":
                done[node] = sp.exp(args[0]) - constants[0]
            case "xlogx":
                done[node] = args[0] * sp.log(args[0])
    return done[formula]


def is_tractable(expression: sp.Expr) -> bool:
    """Whether SymPy's polynomial algebra will be quick on it."""
    exponents = [power.exp for power in expression.atoms(sp.Pow)]
    exponents += [term for e in expression.atoms(sp.exp) for term in sp.Add.make_args(e.args[0])]
    for exponent in exponents:
        factor = exponent.as_coeff_Mul()[0]
        if factor.is_Rational and max(abs(factor.p), factor.q) > _PLAINEST_POWER:
            return False
    return sp.count_ops(expression) <= _MOST_OPERATIONS


def tidied(expression: sp.Expr, x: sp.Symbol, point: float) -> Iterator[sp.Expr]:
    """Other ways to write an expression near a point. The caller checks that they are right."""
    signed = {a: _positive(a.args[0], x, point) for a in expression.atoms(sp.Abs)}
    yield (expression := expression.xreplace(signed))
    if sp.count_ops(expression) > _MOST_OPERATIONS:
        return
    yield _in_its_radical(expression.replace(_is_a_nested_power, _denested), x)
    if not is_tractable(expression):
        return
    yield _opened(expression.replace(_is_a_log_of_lambert, _without_the_log))
    yield _opened(expression)
    if expression.has(sp.Float):
        return
    yield _in_hyperbolics(expression)
    yield _in_its_radical(_over_one_root(expression, x, point), x)
    for form in (expression, _with_positive_factors(expression, x, point)):
        opened = _opened(form)
        logarithms = sorted(opened.atoms(sp.log), key=str)
        yield from (opened, sp.factor_terms(opened), _factored(form), _in_its_radical(form, x))
        yield sp.collect(opened, logarithms, _factored)
    if expression.is_rational_function(x) and not expression.has(sp.Function, sp.NumberSymbol):
        with suppress(sp.PolynomialError, NotImplementedError):
            yield sp.apart(expression, x)


def _is_a_nested_power(node: sp.Expr) -> bool:
    return bool(node.is_Pow and node.base.is_Pow)


def _denested(node: sp.Expr) -> sp.Expr:
    return node.base.base ** (node.base.exp * node.exp)


def _is_a_log_of_lambert(node: sp.Expr) -> bool:
    return node.func is sp.log and node.args[0].func is sp.LambertW


def _without_the_log(node: sp.Expr) -> sp.Expr:
    """log W(z) = log z − W(z)."""
    return sp.expand_log(sp.log(node.args[0].args[0]), force=True) - node.args[0]


def _opened(expression: sp.Expr) -> sp.Expr:
    return sp.expand(expression, power_exp=False, log=False)


def _positive(expression: sp.Expr, x: sp.Symbol, point: float) -> sp.Expr:
    is_negative = expression.xreplace({x: sp.Float(point)}).evalf().is_negative
    return -expression if is_negative else expression


def _over_one_root(expression: sp.Expr, x: sp.Symbol, point: float) -> sp.Expr:
    """√(1 + x²/(1 − x²)) is 1/√(1 − x²)."""

    def split(root: sp.Expr) -> sp.Expr:
        above, below = (_positive(part, x, point) for part in sp.fraction(sp.cancel(root.base)))
        return above**root.exp / below**root.exp

    return expression.replace(lambda node: node.is_Pow and sp.denom(node.exp) == 2, split)


def _in_its_radical(expression: sp.Expr, x: sp.Symbol) -> sp.Expr:
    """In powers of one base alone, as (1 − x)/√(1 − x) is √(1 − x)."""
    radicals = [p for p in expression.atoms(sp.Pow) if p.has(x) and not p.exp.is_Integer]
    if len({p.base for p in radicals}) != 1 or any(p.exp.has(x) for p in radicals):
        return expression
    base, t = radicals[0].base, sp.Dummy("t", positive=True)
    in_t = expression.xreplace({p: t**p.exp for p in radicals})
    constant, rest = base.as_independent(x, as_Add=True)
    factor, power = rest.as_independent(x, as_Add=False)
    if power in (x, x**2):
        in_t = in_t.subs(power, (t - constant) / factor)
    return _opened(in_t).xreplace({t: base})


def _in_hyperbolics(expression: sp.Expr) -> sp.Expr:
    """With cosh and sinh, which the graph holds as exponentials."""

    def joined(total: sp.Expr) -> sp.Expr:
        for e in sorted(total.atoms(sp.exp), key=str):
            u, up, down = e.args[0], total.coeff(e), total.coeff(1 / e)
            if up != 0 and down in (up, -up):
                pair = 2 * up * (sp.cosh(u) if down == up else sp.sinh(u))
                total = total - up * e - down / e + pair
        return total

    def softplus(logarithm: sp.Expr) -> sp.Expr:
        if (e := logarithm.args[0] - 1).func is not sp.exp:
            return logarithm
        return e.args[0] / 2 + sp.log(2) + sp.log(sp.cosh(e.args[0] / 2))

    expression = expression.replace(lambda node: node.func is sp.log, softplus)
    expression = expression.replace(lambda node: node.is_Add, joined)
    as_tanh = expression.replace(sp.sinh, lambda u: sp.tanh(u) * sp.cosh(u))
    return min(expression, as_tanh, key=sp.count_ops)


def _factored(expression: sp.Expr) -> sp.Expr:
    return sp.factor(expression) if is_tractable(expression) else expression


def _with_positive_factors(expression: sp.Expr, x: sp.Symbol, point: float) -> sp.Expr:
    """Split logarithms and roots of products, with each factor signed to be positive there."""

    def factors(argument: sp.Expr) -> list[tuple[sp.Expr, sp.Expr]]:
        found = []
        for factor in sp.Mul.make_args(_factored(argument)):
            base, exponent = (factor, sp.S.One) if factor.func is sp.exp else factor.as_base_exp()
            found.append((_positive(base, x, point), exponent))
        return found

    def split(node: sp.Expr) -> sp.Expr:
        if node.func is sp.log:
            return sp.Add(*(e * sp.expand_log(sp.log(base)) for base, e in factors(node.args[0])))
        return sp.Mul(*(base ** (e * node.exp) for base, e in factors(node.base)))

    def is_split(node: sp.Expr) -> bool:
        is_root = node.is_Pow and node.exp.is_Rational and not node.exp.is_Integer
        return bool((node.func is sp.log or is_root) and node.has(x))

    return expression.replace(is_split, split)
