"""Certificates about bounds and targets: saved whole, and refused once their claim is false."""

import copy

import numpy as np
import pytest

import gelcvx as gc
from gelcvx.checker import load_certificate, verify_file
from tests.samples import noise, resealed

X = noise(0, 20, 2) + 1
OPTIONS = {"base_weights": np.linspace(0.5, 2, 20), "bounds": (0.5, 1.5)}
NEAR = np.round(OPTIONS["base_weights"] @ X) + 3


@pytest.mark.parametrize("target", [gc.Between(NEAR, None), gc.Ball(NEAR, 1), gc.Ridge(NEAR, 2)])
def test_a_saved_claim_verifies_against_its_own_data_only(target, tmp_path):
    problem = gc.Problem(X, "ET", target=target, **OPTIONS)
    for proof in (problem.check_hull(), problem.enclose()):
        proof.save(path := tmp_path / "proof.json")
        assert load_certificate(path).content["version"] == 2
        assert verify_file(path, X) and not verify_file(path, X[::-1])


@pytest.mark.parametrize(
    ("target", "field", "loosened"),
    [
        (gc.Between(500, None), "low", ["1", "1"]),
        (gc.Ball(500, 1), "radius", "1000"),
        (gc.Ball(500, 1), "centre", [str(int(x)) for x in NEAR]),
    ],
)
def test_infeasibility_is_refused_for_a_target_within_reach(target, field, loosened):
    claim = gc.Problem(X, target=target, **OPTIONS).check_hull().claim()
    assert claim["position"] == "outside" and resealed("hull", claim, X)
    altered = copy.deepcopy(claim)
    altered["problem"]["target"][field] = loosened
    assert not resealed("hull", altered, X)
    claim["problem"]["bounds"] = None
    assert not resealed("hull", claim, X)


@pytest.mark.parametrize(
    ("target", "field", "value"),
    [
        (gc.Between(NEAR, None), "low", ["0", "0"]),
        (gc.Ball(NEAR, 1), "radius", "2"),
        (gc.Ball(NEAR, 1), "radius", "1/2"),
        (gc.Ridge(NEAR, 2), "strength", "1"),
        (gc.Ridge(NEAR, 2), "strength", "3"),
    ],
)
def test_bounds_on_Q_are_refused_for_another_target(target, field, value):
    claim = gc.Problem(X, "ET", target=target, **OPTIONS).enclose().claim()
    assert resealed("enclosure", claim, X)
    claim["problem"]["target"][field] = value
    assert not resealed("enclosure", claim, X)
