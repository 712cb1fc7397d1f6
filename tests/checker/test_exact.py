"""Signs and sums by digits are those of Python's own fractions."""

from fractions import Fraction

import numpy as np
import pytest
from flint import fmpq
from scipy import sparse

from gelcvx.checker import exact


def awkward(rng, shape):
    """Floats of any size, with zeros, whole numbers and the smallest floats among them."""
    spread = rng.choice([1, 30, 300])
    values = rng.normal(size=shape) * 10.0 ** rng.integers(-spread, spread, shape)
    special = rng.choice([0.0, 1.0, -3.0, 5e-324, 0.1], shape)
    return np.where(rng.random(shape) < 0.4, special, values)


def as_fraction(x):
    return Fraction(int(x.p), int(x.q))


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(12))
def test_totals_are_exact(seed, stored):
    rng = np.random.default_rng(seed)
    X, d, omega = awkward(rng, (40, 3)), awkward(rng, 40), awkward(rng, 40)
    masses = [Fraction(a) * Fraction(b) for a, b in zip(d, omega, strict=True)]
    wanted = [sum(w * Fraction(x) for w, x in zip(masses, column, strict=True)) for column in X.T]
    assert list(map(as_fraction, exact.totals(stored(X), d, omega))) == wanted


def test_totals_are_exact_when_every_digit_is_at_its_largest():
    n, x = 20_000, np.nextafter(2.0, 0)
    (found,) = exact.totals(np.full((n, 1), x), np.full(n, x), np.full(n, x))
    assert as_fraction(found) == n * Fraction(x) ** 3


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("seed", range(12))
def test_signs_are_exact_on_a_plane_and_a_rounding_error_from_it(seed, stored):
    rng = np.random.default_rng(seed)
    X = awkward(rng, (60, 3))
    lam = [fmpq(1, 3), fmpq(-2, 7) * fmpq(2) ** int(rng.integers(-3, 3)), fmpq(1)]
    X[:40, 2] = -(X[:40, :2] @ [float(x) for x in lam[:2]])
    X[:5] = np.outer(rng.integers(-9, 9, 5), [3, 0, -1])
    values = [sum(as_fraction(a) * Fraction(x) for a, x in zip(lam, row, strict=True)) for row in X]
    assert exact.signs(stored(X), lam).tolist() == [(v > 0) - (v < 0) for v in values]
