"""The estimators that a fit can name."""

from __future__ import annotations

from dataclasses import dataclass

from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import CUE, EL, ET, HELLINGER, as_divergence


@dataclass(frozen=True)
class Estimator:
    """GEL has a `divergence`; ETEL and ETHD also an `outer` one; GMM has a number of `steps`."""

    name: str
    divergence: Divergence = CUE
    outer: Divergence | None = None
    steps: int = 0

    @property
    def is_gel(self) -> bool:
        return not self.steps and self.outer is None


_OTHERS = (
    Estimator("ETEL", ET, outer=EL),
    Estimator("ETHD", ET, outer=HELLINGER),
    Estimator("2SLS", steps=1),
    Estimator("GMM", steps=2),
    Estimator("iterated GMM", steps=500),
)


def as_estimator(given: Divergence | str) -> Estimator:
    for other in _OTHERS:
        if isinstance(given, str) and given.lower() == other.name.lower():
            return other
    try:
        divergence = as_divergence(given)
    except ValueError as error:
        raise ValueError(f"{error}, or one of {', '.join(o.name for o in _OTHERS)}") from None
    divergence.require_chi_squared()
    return Estimator(divergence.name, divergence)
