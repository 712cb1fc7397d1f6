"""A weight for every row, from a witness that lists a few."""

import numpy as np
from flint import fmpq

from gelcvx.checker import exact
from gelcvx.checker.matrices import dense
from gelcvx.checker.reading import dot
from gelcvx.checker.targets import read_target
from gelcvx.inner.feasibility.active_set import combination_of_rows
from gelcvx.inner.feasibility.working_set import SmallWitness, held_columns
from gelcvx.inner.statement import Statement
from gelcvx.numerics.rationals import inside, to_column, to_matrix, to_rational


def full_weights(statement: Statement, witness: SmallWitness) -> list[fmpq]:
    """Every waiting row takes one small step off its end, and the listed rows make up for it."""
    rows, resting = witness.rows, witness.resting
    omega = to_matrix(resting.values).entries()
    for i in np.flatnonzero(rows.at_the_domain(resting.sides)).tolist():
        omega[i] = rows.domain[int(resting.sides[i] > 0)]
    for i, w in zip(witness.listed, witness.omega, strict=True):
        omega[i] = w
    if not witness.waiting.any():
        return omega
    inward, totals = np.where(witness.waiting, -resting.sides, 0), witness.totals()
    moved, held = (
        exact.totals(rows.X, rows.base, inward.astype(float)),
        held_columns(statement, totals),
    )
    X = dense(rows.X[witness.with_room])
    masses = combination_of_rows(to_matrix(X[:, held]), to_column([-moved[j] for j in held]))
    assert masses is not None  # the witness shows that those rows span the waiting ones
    drift = [
        x + dot(masses, to_matrix(column).entries()) for x, column in zip(moved, X.T, strict=True)
    ]
    steps = {
        i: mass / to_rational(rows.base[i])
        for i, mass in zip(witness.with_room, masses, strict=True)
    }
    lead, target = (
        int(statement.normalize),
        read_target(statement.target.claim(), len(statement.names)),
    )
    free = [j for j in range(lead, len(totals)) if j not in held and j in statement.columns]

    def is_short_enough(length: fmpq) -> bool:
        s = [
            x + length * drift[j] if j in free else x if fixed is None else fixed
            for j, x, fixed in zip(
                range(lead, len(totals)), totals[lead:], target.fixed, strict=True
            )
        ]
        has_room = all(inside(omega[i] + length * x, *rows.range_of(i)) for i, x in steps.items())
        return has_room and target.allows(s)

    low, high = rows.ends
    narrowest = min(float(np.min((high - low)[witness.waiting])), 2.0)
    length = fmpq(2) ** (int(np.frexp(narrowest)[1]) - 2)
    while not is_short_enough(length):
        length /= 16
    for i in np.flatnonzero(inward).tolist():
        omega[i] += length * int(inward[i])
    for i, step in steps.items():
        omega[i] += length * step
    return omega
