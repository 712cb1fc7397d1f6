"""The errors by which a fit says that it has no estimate."""

from gelcvx.arrays import Array
from gelcvx.inner.feasibility.certificate import HullCertificate


class EstimationError(ValueError):
    """The model has no estimate on these data; the message says why."""


class InfeasibleError(EstimationError):
    """Nothing feasible was found, and `certificate` is the exact verdict.

    For a fit that verdict is at `theta`, the nearest miss.
    """

    def __init__(
        self, message: str, theta: Array | None = None, certificate: HullCertificate | None = None
    ) -> None:
        super().__init__(message)
        self.theta, self.certificate = theta, certificate
