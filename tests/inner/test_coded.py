"""A matrix of category codes acts as the dense matrix of its indicators does."""

import numpy as np
import pandas as pd
import pytest

import gelcvx as gc
from gelcvx.inner.reading import read_matrix


def mixed_frame(seed, n=120):
    rng = np.random.default_rng(seed)
    first = rng.integers(0, 4, n)
    return pd.DataFrame(
        {
            "x": rng.normal(size=n) * 10.0 ** rng.integers(-3, 4),
            "a": pd.Categorical(first),
            "nested": pd.Categorical(first // 2),
            "z": rng.exponential(size=n),
            "b": pd.Categorical(rng.integers(0, 3, n), categories=range(3 + seed % 2)),
        }
    )


def indicators(frame):
    parts = [pd.get_dummies(c) if c.dtype == "category" else c for _, c in frame.items()]
    return pd.concat(parts, axis=1).to_numpy(float)


@pytest.mark.parametrize("n", [120, 2000, 8000])  # with more rows, more factors are crossed
@pytest.mark.parametrize("seed", range(4))
def test_operations(seed, n):
    frame, rng = mixed_frame(seed, n), np.random.default_rng(seed)
    matrix, X = read_matrix(frame, "X")[0], indicators(frame)
    kept, rows = [0, 2, 3, 7, 9], np.arange(5, 90, 2)
    pairs = [(matrix, X), (matrix.columns(kept), X[:, kept]), (matrix.rows(rows), X[rows])]
    for coded, dense in [*pairs, (matrix.with_constant(), np.c_[np.ones(len(X)), X])]:
        w, lam = rng.random(len(dense)), rng.normal(size=dense.shape[1])
        assert np.array_equal(coded.dense(), dense)
        assert coded.apply(lam) == pytest.approx(dense @ lam)
        assert coded.adjoint(w) == pytest.approx(w @ dense)
        assert coded.magnitudes(w) == pytest.approx(w @ np.abs(dense))
        assert coded.gram(w) == pytest.approx((dense.T * w) @ dense)
        assert len(coded.redundancy()[0]) == np.linalg.matrix_rank(dense / coded.largest())


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("bounds", [None, (0.6, 1.5)])
def test_solutions_and_verdicts(seed, bounds):
    frame, rng = mixed_frame(seed), np.random.default_rng(seed)
    X, base = indicators(frame), rng.uniform(1, 9, len(frame))
    target = (base * rng.uniform(0.7, 1.4, len(X))) @ X
    options = {"target": target, "base_weights": base, "bounds": bounds}
    coded, dense = gc.Problem(frame, "ET", **options), gc.Problem(X, "ET", **options)
    assert coded.solve().status == "optimal"
    assert coded.solve().raw_weights == pytest.approx(dense.solve().raw_weights, rel=1e-8)
    assert coded.check_hull().verify(X)
    target[1] *= 1 + 1e-9  # so the margins disagree
    certificate = gc.Problem(frame, "ET", **options).check_hull()
    assert certificate.position == "outside" and certificate.verify(X)


@pytest.mark.parametrize("sign", [1, -1])
def test_an_entropy_with_no_minimum(sign):
    entropy = gc.Divergence("log", F=lambda w: -np.log(sign * w), domain=sorted([0, sign * np.inf]))
    frame = pd.DataFrame({"a": pd.Categorical(list("xxyyy"))})
    found = gc.solve(frame, entropy, target=[4 * sign, 9 * sign])
    assert found.raw_weights == pytest.approx(sign * np.array([2, 2, 3, 3, 3]))
