"""What the `hull` command advises when no weights give the moments a mean of 0."""

from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from gelcvx.display import Report, block
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.inner.feasibility.nearest import nearest_target


@dataclass(frozen=True, repr=False, eq=False)
class NearestMeans(Report):
    """Means that weights can give: each at most `distance` times its mean magnitude from 0."""

    distance: float
    means: pd.Series
    moved: list[str]

    def record(self) -> dict[str, Any]:
        return {"distance": self.distance, "means": self.means.to_dict()}

    def __str__(self) -> str:
        if not self.moved:
            return "No change of the means is enough, or else any change is"
        rows = [(name, f"{self.means[name]:.6g}") for name in self.moved]
        return block("Weights exist if these moments may have these means, in the place of 0", rows)


def nearest_means(certificate: HullCertificate) -> NearestMeans:
    statement, domain = certificate.statement, certificate.weight_domain
    if statement.admits_zero(domain):  # or else ω near 0 would do
        statement = replace(statement, normalize=True)
    total, sizes = statement.total_weight, statement.matrix.scales(statement.rows.base)
    found = nearest_target(statement, domain, total * sizes, pose=lambda posed: posed)
    return NearestMeans(found.distance, found.target / total, list(found.moved.index))
