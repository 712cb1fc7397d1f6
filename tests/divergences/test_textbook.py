"""Divergences work as the literature writes them, and agree with mpmath."""

import subprocess
import sys
from functools import cache, partial

import cvxpy as cp
import mpmath as mp
import numpy as np
import pytest
import sympy as sp

import gelcvx as gc
from tests.divergences import textbook
from tests.divergences.textbook import DIVERGENCES, ENTROPIES, EVERY, MP
from tests.samples import noise

U = noise(0, 200, 3)
define = cache(textbook.define)
NO_FORMULA = {"hyperbolic tilting", "quartic tilting"}


def problem(name, **options):
    if name in DIVERGENCES:
        return gc.Problem(U, define(name), **options)
    return gc.Problem(np.c_[np.ones(200), U], define(name), target=[600, 0, 0, 0], **options)


@pytest.mark.parametrize("options", [{}, {"base_weights": 1 + np.arange(200) % 3 / 2}], ids=len)
@pytest.mark.parametrize("name", EVERY)
def test_it_passes_the_duality_check(name, options):
    report, solution = problem(name, **options).check_duality(), problem(name, **options).solve()
    assert report.holds
    assert solution.status == "optimal"
    assert solution.value == pytest.approx(report.primal.value, rel=1e-6, abs=1e-7)
    assert report.hypotheses["closed convex"].evidence == "proved"
    assert ("tangent" in str(report)) == (name == "hyperbolic tilting")
    assert "derived from" in str(report)


@pytest.mark.parametrize("name", [name for name in EVERY if name != "CVaR"])
def test_the_conjugate_matches_mpmath(name):
    """At x, the conjugate has the argument φ'(x), the value x·φ'(x) − φ(x) and the slope x."""
    side, formula, _ = EVERY[name]
    member, function = define(name), partial(formula, MP)
    value, slope = (member.G, member.g) if side == "F" else (member.F, member.f)
    points = [0.05, 0.4, 0.9, 1.3, 2.5, 4] if side == "F" else [-1.7, -0.6, 0.1, 0.5, 0.97, 1.4]
    with mp.workdps(50):
        for near in np.add(points, name == "cross entropy"):
            y = float(mp.diff(function, near))
            x = mp.findroot(lambda t, y=y: mp.diff(function, t) - y, mp.mpf(near), verify=False)
            assert value(y) == pytest.approx(float(x * y - function(x)), rel=1e-12, abs=1e-12)
            assert slope(y) == pytest.approx(float(x), rel=1e-12, abs=1e-12)


def test_the_conjugate_of_a_box_is_a_hinge():
    v = np.array([-3, -1e-9, 0, 1e-9, 2])
    assert define("CVaR").G(v).tolist() == pytest.approx(np.maximum(v, 0) / 0.4, rel=1e-15, abs=0)


@pytest.mark.parametrize("name", [name for name in EVERY if name not in NO_FORMULA])
def test_the_formulas_give_the_numbers(name):
    member, omega = define(name), np.array([1.1, 1.5, 1.9])
    v = member.f(omega) - 0.01
    for letter, points in {"G": v, "g": v, "F": omega, "f": omega}.items():
        formula = member.formula(letter)
        found = [float(formula.subs(dict.fromkeys(formula.free_symbols, x))) for x in points]
        assert len(str(formula)) < 120
        assert found == pytest.approx(getattr(member, letter)(points), rel=1e-10, abs=1e-12)


@pytest.mark.parametrize(
    ("name", "letter", "text"),
    [
        ("Jensen–Shannon", "G", "-2*log(2 - exp(v/2))"),
        ("Neyman", "G", "1 - sqrt(1 - 2*v)"),
        ("pseudo-Huber", "G", "v - sqrt(1 - v**2) + 1"),
        ("Burg", "G", "-log(-v) - 1"),
        ("hyperbolic tilting", "g", "exp(sinh(v))*cosh(v)"),
        ("hyperbolic tilting", "F", "None"),
    ],
)
def test_a_formula_is_tidy(name, letter, text):
    assert str(define(name).formula(letter)) == text


def test_a_divergence_shows_its_formulas_and_keeps_its_name_as_text():
    member = gc.Divergence("<b>$x$</b>", G=lambda v: -np.log(1 - v))
    assert "F(ω)              ω - log(ω) - 1" in str(member)
    assert r"F(\omega) &= \omega - \log{\left(\omega \right)} - 1" in member._repr_latex_()
    assert "<pre>Divergence &lt;b&gt;$x$&lt;/b&gt;" in member._repr_html_()
    assert "$x$" not in member._repr_latex_()
    with pytest.raises(ValueError, match="name must be"):
        member.formula("H")


@pytest.mark.parametrize(
    "member",
    [gc.EL, gc.ET, gc.cressie_read(0.123456), gc.bounded_logit(0.2, 3), gc.mixture(["EL", "CUE"]),
     gc.penalized("EL", 0.1), gc.nonnegative_quadratic()],
    ids=repr,
)  # fmt: skip
def test_the_catalogue_has_formulas(member):
    (v,) = member.formula("G").free_symbols
    assert float(sp.diff(member.formula("G"), v).subs(v, 0.3)) == pytest.approx(member.g(0.3))


def test_sympy_loads_only_when_asked_for():
    script = """
import sys, numpy as np, gelcvx as gc
member = gc.Divergence("JS", F=lambda w: 2 * (w * np.log(w) - (w + 1) * np.log((w + 1) / 2)))
print(gc.check_duality([-1, 2, 3], member), member.hypotheses)
assert "sympy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


@pytest.mark.parametrize("name", [name for name in EVERY if name != "hyperbolic tilting"])
def test_the_rewritten_form_has_the_same_values(name):
    member, x = define(name), cp.Variable(4)
    side, points = (
        (member.G, [-1.5, -0.2, 0.5, 1.2])
        if EVERY[name][0] == "G"
        else (member.F, [1.01, 1.4, 2, 2.4])
    )
    least = cp.Problem(cp.Minimize(side(x)), [x == points]).solve(cp.CLARABEL)
    assert least == pytest.approx(side(points).sum(), rel=1e-6, abs=1e-7)


@pytest.mark.parametrize(
    "options",
    [{"bounds": (0.8, 1.25)}, {"target": gc.Between(-3, 3), "normalize": True},
     {"target": gc.Ball(0, 4)}, {"target": lambda s: cp.norm1(s) / 20}],
)  # fmt: skip
def test_tangents_serve_every_kind_of_problem(options):
    posed = problem("hyperbolic tilting", **options)
    report = posed.check_duality()
    assert report.holds
    assert report.primal.value == pytest.approx(posed.solve().value, rel=1e-6)


def test_tangents_keep_a_kink():
    member = gc.Divergence(
        "kinked", G=lambda v: np.exp(np.sinh(v)) - 1 + np.maximum(v - 0.1, 0) / 4
    )
    report = gc.check_duality(U, member)
    assert report.holds and "tangent" in str(report)
    assert np.sum(np.abs(U @ report.dual.multipliers - 0.1) < 1e-6) >= 1


def test_a_program_of_tangents_says_what_it_is():
    posed = problem("hyperbolic tilting")
    for build in (posed.primal, posed.dual):
        with pytest.warns(UserWarning, match="tangent parabolas at the optimum"):
            assert build().solve(cp.CLARABEL) == pytest.approx(posed.solve().value, rel=1e-6)
    with pytest.raises(ValueError, match="no form under CVXPY's rules"):
        posed.divergence.G(cp.Variable(3))


@pytest.mark.parametrize(
    "name", ["Jensen–Shannon", "Owen", "hyperbolic tilting", "quartic tilting", *ENTROPIES]
)
def test_an_enclosure_holds_the_value(name, tmp_path):
    posed = problem(name)
    bounds = posed.enclose()
    assert bounds.width < 1e-20
    assert bounds.lower == pytest.approx(posed.solve().value, rel=1e-12)
    assert bounds.verify(posed.statement.U)


@pytest.mark.parametrize("name", ["Jensen–Shannon", "Owen", "hyperbolic tilting"])
def test_a_fit_is_certified(name):
    model = gc.IVModel.from_formula("lwage ~ 1 + [educ ~ motheduc + fatheduc]", gc.datasets.mroz())
    fit = model.fit(define(name))
    assert fit.certify_global().certified
    assert fit.params["educ"] == pytest.approx(model.fit("ET").params["educ"], abs=1e-3)


@pytest.mark.parametrize(
    ("name", "G"),
    [
        ("Le Cam", lambda v: 4 - v - 4 * np.sqrt(1 - v)),
        ("pseudo-Huber", lambda v: v + 1 - np.sqrt((1 - v) * (1 + v))),
        ("log-cosh", lambda v: v + v * np.arctanh(v) + np.log((1 - v) * (1 + v)) / 2),
    ],
)
def test_a_derived_side_is_right_up_to_the_end_of_its_domain(name, G):
    v = 1 - np.geomspace(0.5, 1e-14, 200)
    assert define(name).G(v) == pytest.approx(G(v), abs=1e-6)
    assert define(name).G(v[:100]) == pytest.approx(G(v[:100]), abs=1e-11)
    far = noise(0, 200, 2) + 1.5
    found = gc.solve(far, define(name), normalize=True)
    wanted = gc.solve(far, define(name), normalize=True, method="primal")
    assert (found.status, found.value) == ("optimal", pytest.approx(wanted.value, rel=1e-6))


@pytest.mark.parametrize(
    "F",
    [
        lambda w: np.abs(w - 1) ** 1.5,
        lambda w: (w - 1) ** 4,
        lambda w: (w - 1) ** 2 + np.abs(w - 1) / 10,
    ],
)
def test_the_default_method_copes_with_no_curvature_at_the_start(F):
    member = gc.Divergence("mine", F=F)
    found, wanted = gc.solve(U, member), gc.solve(U, member, method="dual")
    assert (found.status, found.value) == ("optimal", pytest.approx(wanted.value, rel=1e-6))


def test_a_guard_against_log_zero_can_be_printed():
    assert "domain of F       (-1e-12" in str(
        gc.Divergence("e", F=lambda w: w * np.log(w + 1e-12) - w + 1)
    )
