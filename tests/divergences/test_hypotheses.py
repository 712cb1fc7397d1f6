"""Each hypothesis of Theorem 1 can fail, from either side, and is reported where it fails."""

import re

import cvxpy as cp
import numpy as np
import pytest

import gelcvx as gc
from gelcvx.expressions import zeros
from tests.divergences import defects, textbook
from tests.samples import noise

U = noise(0, 40, 3) + 0.2
FLAT = {"strict convexity", "inverse gradient"}
KINK = {"differentiability", "essential smoothness", "inverse gradient"}


def unmet(member):
    return {hypothesis.name for hypothesis in member.hypotheses if not hypothesis.met}


def quadratic(v):
    return v + v**2 / 2


def distance(w):
    return (w - 1) ** 2 / 2


# name: the side given, the hypothesis to look at, all that fail, the reason, and the range of v
BROKEN = {
    "level of G": ({"G": cp.exp}, "normalisation", set(), "G(0) = 1,", (0, 0)),
    "slope of G": ({"G": lambda v: quadratic(v) + v}, "normalisation", set(), "g(0) = 2,", (0, 0)),
    "bend of G": ({"G": lambda v: v + v**2}, "normalisation", set(), "g'(0) = 2,", (0, 0)),
    "level of F": ({"F": lambda w: distance(w) + 1}, "normalisation", set(), "G(0) = -1,", (0, 0)),
    "bend of F": ({"F": lambda w: (w - 1) ** 2}, "normalisation", set(), "g'(0) = 0.5,", (0, 0)),
    "two bends": (
        {"G": lambda v: quadratic(v) + cp.pos(v) ** 2},
        "normalisation", set(), "not twice differentiable", (0, 0),
    ),
    "flat G": (
        {"G": lambda v: v + cp.huber(v, 0.9) / 2},
        "strict convexity", FLAT, "G is linear", (-0.95, 0.95),
    ),
    "kinked F": (
        {"F": lambda w: distance(w) + cp.pos(w - 1.2)},
        "strict convexity", FLAT, "F has a kink at ω = 1.2", (0.199, 1.2),
    ),
    "blunt F": (
        {"F": lambda w: (w**3 - 3 * w + 2) / 6},
        "strict convexity", FLAT, "F has the finite slope -0.5", (-0.501, -0.499),
    ),
    "kinked G": (
        {"G": lambda v: quadratic(v) + cp.pos(v - 0.25)},
        "differentiability", KINK, "jumps from 1.25 to 2.25", (0.25, 0.25),
    ),
    "flat F": (
        {"F": lambda w: cp.huber(w - 1, 0.5) / 2 + cp.pos(w - 3) ** 2 + cp.neg(w + 3) ** 2},
        "differentiability", KINK, "F is linear", (-0.5, 0.5),
    ),
    "blunt G": (
        {"G": lambda v: ((1 + 2 * v) ** 1.5 - 1) / 3},
        "essential smoothness", set(), "finite slope 0 at v = -0.5", (-0.5, -0.5),
    ),
    "F with linear tails": (
        {"F": lambda w: cp.huber(w - 1, 0.5) / 2},
        "essential smoothness", set(), "F is linear beyond ω = 0.5", (-0.5, -0.5),
    ),
    "mismatch": (
        {"G": lambda v: -cp.log(1 - v), "F": lambda w: cp.kl_div(w, 1)},
        "conjugacy", {"inverse gradient"}, "but G* there is", (-0.1, 0.1),
    ),
    "shifted F": (
        {"G": quadratic, "F": lambda w: distance(w) + 1}, "conjugacy", set(), "F(1) = 1", (0, 0),
    ),
    "F with too wide a domain": (
        {"G": lambda v: (cp.pos(1 + v) ** 2 - 1) / 2, "F": distance},
        "conjugacy", FLAT, "F's domain ends at ω = -inf", (-float("inf"), -1),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_divergence_is_reported_with_its_reason(case):
    sides, name, others, reason, (low, high) = BROKEN[case]
    member = gc.Divergence(case, **sides)
    hypothesis = member.hypotheses[name]
    assert unmet(member) == {name} | others
    assert reason in hypothesis.reason
    assert low - 1e-9 <= hypothesis.point <= high + 1e-9
    assert f"NOT MET (proved): {hypothesis.reason}" in str(member.hypotheses)


@pytest.mark.parametrize("case", [name for name in BROKEN if len(BROKEN[name][0]) == 1])
def test_a_broken_divergence_can_still_be_solved(case):
    member = gc.Divergence(case, **BROKEN[case][0])
    newton, primal, dual = (gc.solve(U, member, method=m) for m in ("newton", "primal", "dual"))
    assert primal.status == dual.status == "optimal"
    assert primal.value == pytest.approx(dual.value, rel=1e-6)
    assert dual.raw_weights @ U == pytest.approx([0, 0, 0], abs=1e-2)
    if newton.status != "inaccurate":
        assert (newton.status, newton.value) == ("optimal", pytest.approx(dual.value))


@pytest.mark.parametrize(
    "member",
    [
        *map(gc.cressie_read, [-50, -2, -1, -0.5, -1e-6, 0, 1]),
        gc.jeffreys(),
        gc.bounded_logit(0, 2),
        gc.bounded_logit(0.99, 1.01),
        gc.bounded_logit(-3, 1000),
        gc.mixture(["EL", "ET", "CUE"]),
        gc.mixture([gc.bounded_logit(0.2, 3), gc.jeffreys()]),
        gc.penalized("EL", 0.1),
        gc.penalized(gc.jeffreys(), 0.1),
    ],
    ids=repr,
)
def test_sound_divergences_meet_every_hypothesis(member):
    assert unmet(member) == set()
    assert all(
        h.proved for h in member.hypotheses if h.name not in ("conjugacy", "inverse gradient")
    )


def test_a_tail_that_only_looks_linear_in_floats():
    member = gc.Divergence("soft", F=lambda w: cp.logistic(w - 1) + cp.logistic(1 - w))
    assert unmet(member.normalized()) == set()


def test_a_mixture_inherits_zero_weights():
    member = gc.mixture([gc.nonnegative_quadratic(), "CUE"])
    assert member.allows_zero_weights
    assert unmet(member) == FLAT
    assert member.g([-2, -0.5]).tolist() == [0, 0.5]


@pytest.mark.parametrize("gamma", [0.123456, 2 / 3, 2, 3, 1000])
def test_positive_gamma_is_smooth_but_not_strictly_convex(gamma):
    member = gc.cressie_read(gamma)
    assert unmet(member) == FLAT
    assert member.hypotheses["strict convexity"].point == pytest.approx(-1 / gamma)
    member.require_chi_squared()


@pytest.mark.parametrize("seed", range(200))
def test_no_seeded_defect_passes(seed):
    defect = defects.draw(seed)
    assert defect.is_caught(), defect.description


@pytest.mark.parametrize(
    ("name", "sides"),
    [
        (
            "conjugacy",
            {
                "G": lambda v: -cp.log(1 - v),
                "F": lambda w: cp.kl_div(1, w) + 500 * cp.pos(0.04 - w),
            },
        ),
        ("strict convexity", {"G": lambda v: v + cp.huber(v, 2e4) / 2}),
        (
            "differentiability",
            {"G": lambda v: v + cp.maximum(v**2 / 2, 2.075 * v - 2.05 * 2.1 / 2)},
        ),
        # F is right outside a window, where its chord or a shallow bump stands in.
        (
            "conjugacy",
            {
                "G": quadratic,
                "F": lambda w: np.maximum(
                    distance(w), distance(w) - (w - 1e3) * (w - 1e3 - 1e-6) / 2
                ),
            },
        ),
        (
            "conjugacy",
            {"G": quadratic, "F": lambda w: distance(w) + 1e-8 * np.exp(-(((w - 50) / 1e-3) ** 2))},
        ),
        # A kink that e^v dwarfs by thousands of orders of magnitude.
        (
            "conjugacy",
            {
                "G": lambda v: np.expm1(v) + np.maximum(v - 1e5, 0),
                "F": lambda w: w * np.log(w) - w + 1,
            },
        ),
    ],
)
def test_a_defect_far_from_the_centre(name, sides):
    assert not gc.Divergence("broken", **sides).hypotheses[name].met


@pytest.mark.parametrize("name", defects.SOUND)
@pytest.mark.parametrize("library", [np, cp])
def test_a_true_pair_is_proved_conjugate(name, library):
    G, F, _ = defects.SOUND[name]
    member = gc.Divergence(name, G=lambda v: G(library, v), F=lambda w: F(library, w))
    assert all(hypothesis.proved for hypothesis in member.hypotheses)


def test_a_pair_with_rounded_constants_says_what_was_checked():
    conjugacy = gc.bounded_logit(0.2, 3).hypotheses["conjugacy"]
    assert conjugacy.met and not conjugacy.proved
    assert re.fullmatch(r"checked at \d+ points on all 3 pieces of G and F", conjugacy.evidence)


def test_pieces_that_meet_to_rounding_say_so():
    hypotheses = textbook.define("quartic tilting").hypotheses
    assert hypotheses.met
    assert "meet at v = -1 to within the rounding" in hypotheses["closed convex"].reason


def test_a_curvature_that_touches_zero_is_still_strict():
    for G in (
        lambda v: v**4,
        lambda v: np.exp(v) - v**3 / 6 - v**2 / 2,
        lambda v: np.cosh(v) - v**2 / 2,
    ):
        assert gc.Divergence("touching", G=G).hypotheses["strict convexity"].proved


def test_what_is_not_proved_supports_no_proof(monkeypatch):
    monkeypatch.setattr(zeros, "_MOST_CELLS", 0)
    monkeypatch.setattr(zeros._Finder, "_between_turns", lambda self, node: None)
    member = gc.Divergence("hard", G=lambda v: np.exp(v) - 1 - v**3 / 12 + v**4 / 100)
    convexity = member.hypotheses["closed convex"]
    assert convexity.met and convexity.evidence.startswith("checked at sample points for v in [")
    model = gc.IVModel.from_formula("lwage ~ 1 + [educ ~ motheduc + fatheduc]", gc.datasets.mroz())
    for proof in (model.fit(member).certify_global, lambda: gc.enclose(U, member)):
        with pytest.raises(ValueError, match="needs a proof that hard is convex"):
            proof()
    assert "global" not in str(model.check_theorem(member))


@pytest.mark.parametrize(
    ("G", "normalised", "factor"),
    [
        (lambda v: quadratic(v) + cp.power(cp.abs(v), 2.3), True, np.nan),
        (lambda v: quadratic(v) + np.abs(v) ** 2.001, True, np.nan),
        (lambda v: quadratic(v) + np.abs(v) ** 3, True, np.nan),
        (lambda v: quadratic(v) + np.abs(v) ** 3.5, True, 1),
        (lambda v: quadratic(v) + np.abs(v) ** 1.999, False, np.nan),
        (np.exp, False, np.nan),
    ],
)
def test_the_normalisation_and_the_bias_factor_need_derivatives_at_zero(G, normalised, factor):
    member = gc.Divergence("mine", G=G)
    assert member.hypotheses["normalisation"].met == normalised
    assert member.bias_factor == pytest.approx(factor, nan_ok=True)


@pytest.mark.parametrize("case", [*BROKEN, *textbook.EVERY])
def test_a_fit_advises_normalized_only_if_that_works(case):
    member = gc.Divergence(case, **BROKEN[case][0]) if case in BROKEN else textbook.define(case)
    try:
        member.require_chi_squared()
    except ValueError as refusal:
        if "normalized()" in str(refusal):
            member.normalized().require_chi_squared()
        else:
            with pytest.raises(ValueError, match=r"cannot be normalised|not a conjugate pair"):
                member.normalized()
    else:
        assert member.hypotheses["normalisation"].met
