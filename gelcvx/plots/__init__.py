"""Figures. Each function draws on `ax`, or on a new figure, and returns the axes."""

try:
    import matplotlib  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        'gelcvx.plots needs Matplotlib: run pip install ".[plot]" in a clone of gelcvx',
        name=error.name,
    ) from error

from gelcvx.plots.cloud import hull
from gelcvx.plots.members import divergences, probabilities, raw_weights
from gelcvx.plots.profiles import primal_dual, profile, region
from gelcvx.plots.quantiles import qq
from gelcvx.plots.weights import balance

__all__ = [
    "balance",
    "divergences",
    "hull",
    "primal_dual",
    "probabilities",
    "profile",
    "qq",
    "raw_weights",
    "region",
]
