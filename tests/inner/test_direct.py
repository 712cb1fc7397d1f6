"""The compiled route for boxes and common bounds agrees with the primal program, or declines."""

import numpy as np
import pytest

import gelcvx as gc
from gelcvx.inner.methods.direct import Found, solve_dense

MEMBERS = [gc.EL, gc.ET, gc.CUE, gc.HELLINGER, gc.jeffreys(), gc.bounded_logit(0.2, 4)]


def seeded(seed):
    rng = np.random.default_rng(seed)
    n, m = rng.integers(60, 200), rng.integers(2, 7)
    X = (rng.normal(size=(n, m)) @ rng.normal(size=(m, m)) + 1) * 10.0 ** rng.integers(-2, 4, m)
    d = rng.uniform(1, 5, n) * 10.0 ** rng.integers(-3, 4)
    centre = (d * np.exp(0.3 * np.tanh(X[:, 0] / X[:, 0].std()))) @ X / 1.1
    room = d.sum() * X.std(axis=0) * rng.choice([0, 0.02, 0.1, np.inf], m)
    return gc.Problem(
        X,
        MEMBERS[seed % len(MEMBERS)],
        target=gc.Between(centre - room, centre + room * rng.choice([1, 2], m)),
        base_weights=d,
        bounds=[None, (0.7, 1.3), (None, 1.2), (0.8, None)][rng.integers(4)],
        normalize=bool(rng.integers(2)),
    )


def test_it_is_taken_for_most_problems_and_is_then_right():
    taken = 0
    for problem in map(seeded, range(48)):
        if not isinstance(solve_dense(problem.statement, problem.divergence.dual_side), Found):
            continue
        taken += 1
        found, primal = problem.solve(), problem.solve(method="primal")
        assert primal.status == "optimal" and found.value == pytest.approx(primal.value, rel=1e-6)
        assert found.raw_weights == pytest.approx(primal.raw_weights, abs=2e-3)
        totals = (problem.statement.rows.base * found.raw_weights) @ problem.X
        assert found.prices["total"].tolist() == pytest.approx(totals, rel=1e-9)
    assert taken >= 36


@pytest.mark.parametrize("target", [12, gc.Between(12, 13)])
def test_a_cap_that_misses_by_one_rounding_is_declined(target):
    problem = gc.Problem(np.ones(10), "ET", target=target, bounds=(0.9, 1.2))
    assert problem.solve().status == "outside_hull"


def test_a_row_that_reaches_its_bound_in_the_last_steps():
    rng = np.random.default_rng(3)
    X = rng.standard_t(6, (10_000, 20))
    means = X.mean(axis=0) + X.std(axis=0) * rng.normal(0, 0.1, 20)
    d = rng.uniform(0.5, 1.5, len(X))
    options = {"base_weights": d, "bounds": (0.5, 2), "normalize": True}
    problem = gc.Problem(X, "ET", target=means * d.sum(), **options)
    found = solve_dense(problem.statement, gc.ET.dual_side)
    assert np.average(X, axis=0, weights=d * found.omega) == pytest.approx(means)
