"""The problem that users hold: both programs, their solution, and the proofs about them."""

from __future__ import annotations

import warnings
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from gelcvx.arrays import require_aligned, row_labels
from gelcvx.display import Report, block
from gelcvx.divergences.convex import Convex
from gelcvx.divergences.divergence import Divergence
from gelcvx.divergences.family import as_divergence
from gelcvx.divergences.parabolas import ExactForm, Parabolas
from gelcvx.inner import programs
from gelcvx.inner.duality import DualityReport, check_statement
from gelcvx.inner.enclosure.result import Enclosure, enclose_statement
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.inner.feasibility.linear_programs import check_feasibility
from gelcvx.inner.feasibility.nearest import NearestTarget, nearest_target
from gelcvx.inner.feasibility.tightest import TightestBounds, tightest_bounds
from gelcvx.inner.matrices import Dense
from gelcvx.inner.methods.ladder import as_method
from gelcvx.inner.reading import read_matrix
from gelcvx.inner.rows import Rows
from gelcvx.inner.solution import Observations, Solution
from gelcvx.inner.solve import solve_by_any_route
from gelcvx.inner.statement import Statement
from gelcvx.inner.user_target import as_target
from gelcvx.inner.worst_case import WorstCase, worst_case


class Problem(Report):
    """min Σ d_i F(ω_i) + h(s), with the totals s = Σ d_i ω_i X_i and lower_i ≤ ω_i ≤ upper_i.

    With the defaults it is the primal of Theorem 1. The problem keeps its own copy of the data.

    Parameters
    ----------
    X : A matrix of shape (n, m): an array, a data frame or a SciPy sparse matrix. A categorical
        column of a frame stands for one sparse indicator of each level, named "column=level".
    divergence : Gives F.
    target : Gives h. A number, a vector or a mapping by name fixes the totals; so does the
        default, at 0. `Between`, `Ball` and `Ridge` relax that. A function takes s as a CVXPY
        vector, and returns a convex expression, or a list of constraints and expressions.
    base_weights : The positive d_i, which are 1 by default. Whole numbers act as repeated rows.
    bounds : (lower, upper) for the raw weights ω. Each is a number, one for each row, or None.
    normalize : Add the constraint Σ d_i ω_i = Σ d_i, which gives the constrained pair.
    """

    def __init__(
        self,
        X: Any,
        divergence: Divergence | str = "EL",
        *,
        target: Any = None,
        base_weights: ArrayLike | None = None,
        bounds: tuple[Any, Any] | None = None,
        normalize: bool = False,
    ) -> None:
        self.divergence = as_divergence(divergence)
        matrix, names = read_matrix(X, "U")
        if not isinstance(normalize, bool | np.bool_ | int):
            raise TypeError(f"normalize must be True or False, not {normalize!r}")
        rows = Rows.of(matrix.shape[0], base_weights, bounds, self.divergence.weight_domain)
        if base_weights is not None or bounds is not None:
            labelled = X if hasattr(X, "shape") else None
            require_aligned({"X": labelled, "base_weights": base_weights, "bounds": bounds})
        self.observations = Observations(row_labels(X))
        self.statement = Statement(matrix, names, rows, as_target(target, names), bool(normalize))
        self.statement.target.beside(matrix, rows.base).require_attainable()

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the columns, in the order of the totals."""
        return self.statement.names

    @property
    def X(self) -> Any:
        """A copy of the matrix, as an array or a sparse array. Certificates verify against it."""
        return self.statement.matrix.values.copy()

    def primal(self) -> cp.Problem:
        """The unsolved primal. ω is ``problem.var_dict["omega"]``.

        The first constraint defines the totals, and λ is minus its dual value. With `normalize`,
        its first row is Σ d_i ω_i = Σ d_i.

        X enters as given. A solver's status on this problem does not show feasibility: `solve`
        and `check_duality` rescale X first and check the answer.
        """
        F = self._in_a_program(self.divergence.primal_side)
        return programs.primal(self.statement.as_given(), F)

    def dual(self) -> cp.Problem:
        """The unsolved dual, max −h*(−λ) − Σ d_i G_i(λ'X_i). λ is ``problem.var_dict["lam"]``.

        With `normalize`, its first entry is the multiplier μ of that constraint. The caution under
        `primal` applies here too.
        """
        G = self._in_a_program(self.divergence.dual_side)
        return programs.dual(self.statement.as_given(), G)

    def _in_a_program(self, side: Convex) -> ExactForm:
        """A side that CVXPY's rules cannot write enters by its tangent parabolas at the optimum."""
        if side.total is not None:
            return ExactForm(side)
        cause = f"{side.side} of {self.divergence.name} has no form under CVXPY's rules"
        if (solution := self.solve()).status != "optimal":
            raise ValueError(f"{cause}, and no optimum to touch it at: {solution.status}")
        warnings.warn(
            f"{cause}, so this program holds its tangent parabolas at the optimum. It has the same "
            "optimum, but only until you change it: give any change to Problem instead.",
            stacklevel=3,
        )
        if side.side == "F":
            return Parabolas(side, solution.raw_weights)
        v = self.statement.matrix.apply(solution.multipliers) + (solution.mu or 0.0)
        if self.statement.rows.bounded:
            v = np.clip(v, *self.statement.rows.knots(side.conjugate))
        return Parabolas(side, v)

    def solve(self, *, method: str = "newton", solver: str | None = None) -> Solution:
        """Solve by "newton", the fast path, or by the CVXPY "primal" or "dual" with its `solver`.

        Infeasibility is a status of the result, not an exception.
        """
        found = solve_by_any_route(self.statement, self.divergence, as_method(method, solver))
        found.observations = self.observations
        return found

    def check_duality(self, *, solver: str = "CLARABEL", enclose: bool = False) -> DualityReport:
        """Solve the primal from F and the dual from G, and compare them as Theorem 1 does.

        With `enclose`, the report also holds rigorous bounds on Q, and both values must agree with
        them. That needs G and F to be a conjugate pair.
        """
        enclosure = self.enclose() if enclose else None
        report = check_statement(self.statement, self.divergence, solver, enclosure)
        report.primal.observations = report.dual.observations = self.observations
        return report

    def check_hull(self, *, solver: str = "CLARABEL") -> HullCertificate:
        """Do weights strictly inside the domain of F meet the constraints, or only at its ends?

        In Theorem 1 that asks whether the origin is in the interior of the hull of the rows, on
        its boundary or outside. A CVXPY program decides, and exact arithmetic confirms or
        overrules it.
        """
        return check_feasibility(self.statement, self.divergence.primal_side.domain, solver)

    def enclose(self, *, tolerance: float = 1e-20, budget: float = 60.0) -> Enclosure:
        """Bound Q from both sides, with no rounding error.

        `tolerance` is the width to reach, and `budget` the seconds after which no further
        refinement starts. The bounds are always valid. If they are wider than asked, the result's
        `reason` says why.
        """
        return enclose_statement(self.statement, self.divergence, tolerance, budget)

    def nearest_target(self, scale: Any = None) -> NearestTarget:
        """The least t for which weights meet every total to within t·scale_j, with proof.

        `scale` is a number, a vector or a mapping by name, and is 1 by default. A total whose scale
        is 0 must be met as it is. For a `Ball`, t is added to the radius.
        """
        F = self.divergence.primal_side
        return nearest_target(self.statement, F.domain, scale, self._with, with_ends=F.has_an_end)

    def tightest_bounds(self, which: str = "upper") -> TightestBounds:
        """The pair (lower, upper) with the least cap, the greatest floor or the least width.

        `which` is "upper", "lower" or "both". Those bounds take the place of the problem's own,
        and the other side stays as it is.
        """
        return tightest_bounds(self.statement, self.divergence, which, self._with)

    def worst_case(self, y: ArrayLike, radius: float) -> WorstCase:
        """The least and the greatest Σ π_i y_i over weights whose objective is at most `radius`.

        The weights meet the target and the bounds. Unless the target fixes their sum, it is Σ d_i.
        """
        require_aligned({"X": self.observations, "y": y})
        return worst_case(self.statement, self.divergence, y, radius)

    def _with(self, statement: Statement) -> Problem:
        return pose(statement, self.divergence, self.observations)

    def __str__(self) -> str:
        statement, base = self.statement, self.statement.rows.base
        storage = "dense" if isinstance(statement.matrix, Dense) else "sparse"
        rows = [
            ("X", "{} × {}, {}".format(*statement.matrix.shape, storage)),
            ("target", statement.target.describe()),
        ]
        if np.any(base != 1):
            rows.append(("base weights", f"{base.min():.6g} to {base.max():.6g}"))
        if statement.rows.bounded:
            ends = statement.rows.lower.min(), statement.rows.upper.max()
            rows.append(("bounds on ω", "within [{:.6g}, {:.6g}]".format(*ends)))
        if statement.normalize:
            rows.append(("normalize", "Σ d_i ω_i = Σ d_i"))
        return block(f"{self.divergence.name} problem", rows)


def pose(statement: Statement, divergence: Divergence, observations: Observations) -> Problem:
    """The problem of a statement that needs no checking."""
    problem = Problem.__new__(Problem)
    problem.statement, problem.divergence = statement, divergence
    problem.observations = observations
    return problem
