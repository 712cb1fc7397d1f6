"""The usual designs. Each call returns a function ``design(rng, n)`` that knows its `truth`."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gelcvx.arrays import Array, require_between, require_count
from gelcvx.models.base import Model
from gelcvx.models.function import MomentModel
from gelcvx.models.linear import IVModel

__all__ = [
    "Design",
    "hall_horowitz",
    "linear_iv",
    "many_instruments",
    "misspecified",
    "weak_instruments",
]


@dataclass(frozen=True, repr=False)
class Design:
    """A way to draw a model of n observations, with a label and the true θ."""

    label: str
    draw: Callable[[np.random.Generator, int], Model]
    truth: tuple[float, ...]

    def __call__(self, rng: np.random.Generator, n: int) -> Model:
        return self.draw(rng, n)

    def __repr__(self) -> str:
        return self.label


def _design(
    name: str, draw: Callable[..., Model], truth: float, **settings: float | None
) -> Design:
    given = ", ".join(f"{key}={value:g}" for key, value in settings.items() if value is not None)
    return Design(f"{name}({given})", partial(draw, **settings), (truth,))


def linear_iv(
    instruments: int = 3,
    *,
    strength: float | None = None,
    concentration: float | None = None,
    endogeneity: float = 0.5,
    skewness: float = 0.0,
) -> Design:
    """y = θx + ε and x = π·Σ_j W_j + v, with θ = 1 and ε and v of unit variance.

    The first instrument is the constant and the others are standard normal. Without the
    constant, skewed errors would leave every third moment of U at zero.

    Parameters
    ----------
    instruments : Their number m.
    strength : mπ², the mean square of the part of x that they explain; 1 by default.
    concentration : n·mπ², to give in place of `strength`, so that they weaken as n grows.
    endogeneity : The correlation of ε and v.
    skewness : That of ε, which is normal at 0 and otherwise a standardised gamma variable. At 2
        it is exponential.
    """
    require_count(instruments, "instruments", 1)
    if strength is not None and concentration is not None:
        raise ValueError("give strength or concentration, not both")
    if concentration is None:
        strength = 1.0 if strength is None else strength
    for argument, value in (("strength", strength), ("concentration", concentration)):
        if value is not None and not 0 <= value < math.inf:
            raise ValueError(f"{argument} must be finite and not negative, not {value!r}")
    require_between(endogeneity, "endogeneity", -1, 1)
    require_between(skewness, "skewness", -20, 20)
    return _design(
        "linear_iv", _linear_iv, 1.0, instruments=instruments, strength=strength,
        concentration=concentration, endogeneity=endogeneity, skewness=skewness,
    )  # fmt: skip


def many_instruments(
    instruments: int = 20, *, endogeneity: float = 0.5, skewness: float = 0.0
) -> Design:
    """`linear_iv` with a strength of 0.5 spread over many instruments."""
    return linear_iv(instruments, strength=0.5, endogeneity=endogeneity, skewness=skewness)


def weak_instruments(
    instruments: int = 5, *, endogeneity: float = 0.5, skewness: float = 0.0
) -> Design:
    """`linear_iv` with a concentration of 10 at every sample size."""
    return linear_iv(instruments, concentration=10.0, endogeneity=endogeneity, skewness=skewness)


def _linear_iv(
    rng: np.random.Generator,
    n: int,
    *,
    instruments: int,
    strength: float | None,
    concentration: float,
    endogeneity: float,
    skewness: float,
) -> Model:
    WT = np.ones((instruments, n))
    WT[1:] = rng.standard_normal((instruments - 1, n))
    noise = rng.standard_normal(n)
    if abs(skewness) < 1e-6:  # the gamma variable would be normal, but for cancellation
        error = rng.standard_normal(n)
    else:
        error = rng.standard_gamma(4 / skewness**2, n) * (skewness / 2) - 2 / skewness
    pi = math.sqrt((concentration / n if strength is None else strength) / instruments)
    x = pi * WT.sum(axis=0) + endogeneity * error + math.sqrt(1 - endogeneity**2) * noise
    return IVModel(x + error, x, WT.T)


def hall_horowitz(moments: int = 2, *, sd: float = 0.4) -> Design:
    """Hall and Horowitz's (1996) asset-pricing moments Z·(exp(μ − θ(X1 + X2) + 3·X2) − 1), θ = 3.

    X1 and X2 are independent N(0, sd²), and μ = −9·sd²/2. The instruments Z are 1, X2, and
    `moments` − 2 further independent N(0, sd²) variables. The search starts at the truth.
    """
    require_count(moments, "moments", 2)
    require_between(sd, "sd", 0, 3)
    return _design("hall_horowitz", _hall_horowitz, 3.0, moments=moments, sd=sd)


def _hall_horowitz(rng: np.random.Generator, n: int, *, moments: int, sd: float) -> Model:
    ZT = sd * rng.standard_normal((moments, n))
    data = 3 * ZT[1] - 4.5 * sd**2, ZT[0] + ZT[1], ZT
    ZT[0] = 1.0
    return MomentModel(_pricing_errors, data, [3.0], ["theta"])


def _pricing_errors(theta: Array, data: tuple[Array, Array, Array]) -> Array:
    offset, growth, ZT = data
    return (ZT * np.expm1(offset - theta[0] * growth)).T


def misspecified(sd: float = 0.8) -> Design:
    """Schennach's (2007) moments x − θ and (x − θ)² − 1, for x from N(0, sd²).

    No θ meets both unless `sd` is 1. The `truth` is the centre of symmetry, 0. Where a
    sample's variance is below 1/2, GMM's first step has two equal minima.
    """
    require_between(sd, "sd", 0, math.inf)
    return _design("misspecified", _misspecified, 0.0, sd=sd)


def _misspecified(rng: np.random.Generator, n: int, *, sd: float) -> Model:
    return MomentModel(_unit_variance, sd * rng.standard_normal(n), [0.0], ["theta"])


def _unit_variance(theta: Array, x: Array) -> Array:
    deviation = x - theta[0]
    return np.array([deviation, deviation**2 - 1]).T
