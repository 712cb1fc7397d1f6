"""Whether the least T is reached with the rows that have a dummy of their own fitted exactly.

The search considers only such θ. Call any other θ a miss. At a miss, the dummy's moment can be met
only by giving those rows no weight in all, which costs F(0) for each. If the constraints leave the
dummy free, a miss can always be mended at no cost to the other rows. If they bear on it, a miss may
have the lower T. It is then no estimate, because T is flat in the dummy's coefficient there.
"""

from dataclasses import dataclass, replace

import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.divergence import Divergence
from gelcvx.moments.system import System
from gelcvx.numerics.rank import null_space
from gelcvx.outer.constraints import Constraints
from gelcvx.outer.criteria.base import Criterion
from gelcvx.outer.criteria.quadratic import Quadratic

#: A sum this much smaller than its terms is taken to be 0.
_CANCELLED = 1e-9


def _effect_on(rows: Array, directions: Array) -> Array:
    """``rows @ directions``, with exact zeros where the terms cancel."""
    effect = rows @ directions
    return np.where(np.abs(effect) > _CANCELLED * (np.abs(rows) @ np.abs(directions)), effect, 0.0)


@dataclass(frozen=True, eq=False)
class ExactFit:
    """The exact rows of a model, as one estimator sees them under one set of constraints."""

    system: System
    criterion: Criterion
    constraints: Constraints
    measure: Divergence  # whose F makes up T

    @property
    def unpinned(self) -> Constraints:
        """The user's own constraints. Those that fit the exact rows come before them."""
        own = self.constraints.linear[len(self.system.exact.pinned) :]
        return replace(self.constraints, linear=own)

    @property
    def is_contested(self) -> bool:
        """Whether the user's constraints may bear on the dummies."""
        given, directions = self.unpinned, self.system.exact.directions
        moved = directions.any(axis=1)
        bounded = np.isfinite(given.lower[moved]).any() or np.isfinite(given.upper[moved]).any()
        restricted = _effect_on(given.linear[:, :-1], directions).any()
        return bool(bounded or restricted) or any(h.depends_on(directions) for h in given.functions)

    @property
    def loosened(self) -> Constraints:
        """The constraints, without any part that bears on the dummies."""
        given, exact = self.unpinned, self.system.exact
        moved = exact.directions.any(axis=1)
        effect = _effect_on(given.linear[:, :-1], exact.directions)
        harmless = null_space(effect.T).T @ given.linear if effect.any() else given.linear
        return Constraints(
            given.names,
            np.vstack([exact.pinned, harmless]),
            np.where(moved, -np.inf, given.lower),
            np.where(moved, np.inf, given.upper),
            tuple(h for h in given.functions if not h.depends_on(exact.directions)),
        )

    @property
    def cost_of_a_miss(self) -> float:
        """A lower bound on what the exact rows alone add to T at a miss."""
        if isinstance(self.criterion, Quadratic):
            # The dummy's moment has no variance, so efficient GMM gives it infinite weight.
            return np.inf if self.criterion.efficient else 0.0
        if self.system.adjustment is not None:  # the extra row can balance them
            return 0.0
        sampling, exact = self.system.sampling, self.system.exact
        plain = sampling.labels is None and not (sampling.bandwidth or len(sampling.weights))
        each = 2 * self.criterion.moments.factor * self.measure.F_at_zero
        return each * exact.fewest if plain else each

    @property
    def others_bound_it(self) -> bool:
        """Whether T at a miss is at least that cost plus the T of the other rows.

        Otherwise, weights of both signs on the exact rows can help to meet the other moments.
        """
        signed = self.measure.allows_negative_weights
        return self.system.exact.self_contained or not (signed or self.system.adjustment)

    def scope_of_a_proof(self, statistic: float) -> tuple[Constraints, float]:
        """Constraints under which to bound the search's T, and a cap on that bound.

        The lesser of the bound and the cap then holds for the user's own U and constraints.
        """
        if not len(self.system.exact.rows) or statistic <= self.cost_of_a_miss:
            return self.constraints, np.inf
        if self.others_bound_it:
            return self.loosened, np.inf
        return self.constraints, self.cost_of_a_miss

    def refusal(self, estimator: str) -> str:
        exact, sampling = self.system.exact, self.system.sampling
        names = np.array(self.system.names)[exact.directions.any(axis=1)]
        return (
            f"{len(exact.rows)} row(s), from row {sampling.given_row(exact.rows[0])}, have a dummy "
            f"of their own, and the bounds or restrictions on {', '.join(names)} bear on it. "
            f"{estimator} may then do better to ignore those rows than to fit them, "
            "which leaves the dummy's coefficient without effect. Leave it free, or drop those "
            "rows and their dummy."
        )
