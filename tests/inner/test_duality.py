"""`check_duality` holds where Theorem 1 applies, and fails where it does not."""

import cvxpy as cp
import numpy as np
import pytest

import gelcvx as gc
from gelcvx.inner.methods import ladder, near_boundary
from tests.benchmarks.duality_sweep import gap_over_Q
from tests.samples import GAMMAS, HARD_CASES, MEMBERS, noise

U = noise(0, 40, 3)


@pytest.mark.parametrize("seed", [*range(54), 391])  # 391 has a very small Q
def test_a_slice_of_the_sweep(seed):
    assert gap_over_Q(seed) < 1e-6


def test_twenty_thousand_rows():
    report = gc.check_duality(noise(0, 20_000, 3), "EL")
    assert report.holds
    assert abs(report.gap) < 1e-6 * report.dual.value


@pytest.mark.parametrize("gamma", GAMMAS)
def test_the_constrained_pair_with_frequency_weights(gamma):
    options = {"normalize": True, "frequency_weights": 1 + np.arange(40) % 3}
    report = gc.check_duality(U, gc.cressie_read(gamma), **options)
    assert report.holds
    expected = gc.solve(U, gc.cressie_read(gamma), **options).value
    assert report.primal.value == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("member", MEMBERS)
def test_another_solver(member):
    assert gc.check_duality(U, member, solver="SCS").holds


@pytest.mark.parametrize(
    "case", [c for c in HARD_CASES if c["position"] != "interior"], ids=lambda case: case["name"]
)
def test_a_zero_gap_off_the_interior_does_not_pass(case):
    member = gc.cressie_read(case["gamma"])
    report = gc.check_duality(case["U"], member, normalize=case["normalize"])
    assert abs(report.gap) < 1e-6
    assert not report.holds
    assert not report.hypotheses["strict feasibility"].met
    assert report.certificate.position == case["position"]
    assert report.conclusions["equal values"].met
    assert report.headline != f"Strong duality for {report.primal.divergence.name} holds"


def test_signed_weights_are_not_bound_by_the_hull():
    report = gc.check_duality([1, 2, 3], "CUE")
    assert report.holds
    assert report.dual.value == pytest.approx(6**2 / 14 / 2)


def test_a_mismatched_pair_fails():
    wrong = gc.Divergence("wrong", G=lambda v: -cp.log(1 - v), F=lambda w: cp.kl_div(w, 1))
    report = gc.check_duality(U, wrong)
    assert not report.holds
    assert "the two values differ" in report.failures
    assert report.primal.value == pytest.approx(gc.solve(U, "ET").value, rel=1e-6)
    assert report.dual.value == pytest.approx(gc.solve(U, "EL").value, rel=1e-6)


def test_neither_program_is_polished_by_newton(monkeypatch):
    for module in (ladder, near_boundary):
        monkeypatch.setattr(module, "ascend", lambda *_, **__: pytest.fail("Newton was called"))
    assert gc.check_duality(U, "Hellinger").holds
