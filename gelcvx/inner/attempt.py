"""What one method found, before the hull has had its say."""

from dataclasses import dataclass

from gelcvx.arrays import Array

#: Errors in Q are measured against Q, or against this when Q is smaller.
SMALL_VALUE = 1e-2


@dataclass(frozen=True)
class Attempt:
    """A method's answer to min Σ c_i F(ω_i) subject to X'(c∘ω) = target.

    `accurate` means that the value is right provided the problem is strictly feasible.
    `interior` means that the weights show it to be.
    """

    value: float
    lam: Array
    omega: Array
    solver_status: str
    accurate: bool
    interior: bool
