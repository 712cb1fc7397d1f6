"""Whether a problem has no optimum because F has no minimum, and the weights can grow for ever."""

from dataclasses import replace

import numpy as np

from gelcvx.divergences.convex import Convex
from gelcvx.inner.feasibility.certificate import HullCertificate, Position, certify
from gelcvx.inner.rows import Rows
from gelcvx.inner.statement import HULL, Statement


def free_direction(statement: Statement, G: Convex) -> HullCertificate | None:
    """The exact verdict on the changes of the weights that F favours, if any meets no constraint.

    Its rows are those that have no bound on that side.
    """
    if statement.normalize or G.has_zero_inside:
        return None
    rows, sign = statement.rows, 1.0 if G.domain[1] <= 0 else -1.0
    X = statement.matrix if sign > 0 else statement.matrix.negated()
    if rows.bounded:
        X = X.rows(np.flatnonzero(np.isinf(rows.upper if sign > 0 else rows.lower)))
    if not (n := X.shape[0]):
        return None
    target = statement.target.directions(len(statement.names))
    changes = replace(statement, matrix=X, rows=Rows(np.ones(n)), target=target)
    verdict = certify(changes, HULL)
    return None if verdict.position is Position.OUTSIDE else verdict
