"""The certificate of the global optimum, and the bounds that it rests on."""

from dataclasses import replace

import numpy as np
import pytest

import gelcvx as gc
from gelcvx.proofs.branching import Cell, Tree
from tests.fits import fit, model
from tests.samples import MEMBERS, dense_scan, iv_sample

DIVERGENCES = [
    *MEMBERS,
    gc.cressie_read(-2),
    gc.cressie_read(2),
    gc.jeffreys(),
    gc.bounded_logit(0.3, 4),
]


@pytest.mark.parametrize("divergence", DIVERGENCES, ids=repr)
@pytest.mark.parametrize("weak", [1, 2, 4])
def test_a_cell_is_never_bounded_above_a_value_in_it(divergence, weak):
    rng = np.random.default_rng(weak)
    y, D, W = iv_sample(weak, controls=2, tails=4)
    built = gc.IVModel(y, D, W, frequency_weights=rng.integers(1, 4, 200))
    estimate, informative = built.fit(divergence).estimate, 0
    tree = Tree(estimate, weak, estimate.statistic / 2)
    tree.goal = 0.9 * tree.goal
    home = np.linalg.lstsq(tree.axes.T, estimate.minima[0].point.x)[0]
    for _ in range(30):
        size = 10 ** rng.uniform(-3, 0)
        outer = size * rng.uniform(0.2, 2) * (weak < 4)
        centre, half = home + size * rng.normal(size=weak), size * rng.random(weak) / 3
        cell = Cell(0.0, centre, half, outer * rng.choice([0, 0.7]), outer)
        bound, _ = tree._bound(cell)
        informative += bound > 0.5 * tree.goal
        for _ in range(8):
            x = (centre + half * rng.choice([-1, 0, 1], weak)) @ tree.axes
            if tree.shells is not None:
                delta = rng.normal(size=4 - weak)
                x += rng.choice([cell.inner, outer]) * delta / np.linalg.norm(delta) @ tree.shells.S
            assert bound <= built.solve(built.system.moments.theta(x), divergence).value + 1e-12
    assert informative


@pytest.mark.parametrize("name", MEMBERS)
@pytest.mark.parametrize("case", ["mroz", "card", "campbell_mankiw_smoothed"])
def test_reference_fits_are_certified(case, name):
    found = fit(case, name)
    proof = found.certify_global()
    assert proof.certified and proof.fit is found and not proof.improved
    assert found.statistic - 1e-4 <= proof.lower <= proof.upper == found.statistic


def test_six_parameters():
    assert gc.IVModel(*iv_sample(0, 500, 2, 4, 5)).fit().certify_global().certified


@pytest.mark.parametrize("name", MEMBERS)
def test_a_local_minimum_is_exposed_and_the_better_fit_returned(name):
    exposed = 0
    for seed in range(25):
        y, D, W = iv_sample(seed, n=100, excluded=10, strength=2)
        local = gc.IVModel(y, D, W).fit(name, effort=0)
        proof = local.certify_global()
        if proof.improved:
            exposed += 1
            least = min(dense_scan(y, D, W, name))
            assert not proof.certified and proof.lower <= least < local.statistic
            assert proof.fit.statistic == proof.upper <= min(least, proof.lower + 1e-4)
    assert exposed


@pytest.mark.parametrize(
    "options", [{"bounds": {"educ": (0.1, None)}}, {"restrictions": {"educ": 0}}]
)
def test_bounds_and_restrictions_are_the_scope_of_the_proof(options):
    proof = model("mroz").fit(**options).certify_global()
    assert proof.certified and proof.lower > fit("mroz", "EL").statistic + 0.9


def test_a_local_minimum_within_bounds_is_exposed():
    y, D, W = iv_sample(0, n=100, excluded=10, strength=2)
    built = gc.IVModel(y, D, W)
    found = built.fit(bounds=[(-50, 50)])
    point = found.estimate.minima[1]
    proof = replace(found, estimate=replace(found.estimate, minima=(point,))).certify_global()
    assert proof.improved and proof.upper == pytest.approx(found.statistic)


def test_a_spent_budget_leaves_valid_bounds():
    found = fit("cigarettes_clustered", "EL")
    proof = found.certify_global(budget=1e-9)
    assert not proof.certified and "budget" in str(proof)
    assert 0 <= proof.lower < found.statistic == proof.upper


@pytest.mark.parametrize(("case", "name"), [("euler", "EL"), ("mroz", "ETEL"), ("mroz", "GMM")])
def test_other_fits_are_refused(case, name):
    with pytest.raises(ValueError, match="global certificate"):
        fit(case, name).certify_global()
