"""Solve one of the two programs with a conic solver, and check its answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, NamedTuple

import cvxpy as cp
import numpy as np

from gelcvx.arrays import Array
from gelcvx.divergences.convex import Convex
from gelcvx.divergences.parabolas import ExactForm, in_a_program
from gelcvx.inner import programs
from gelcvx.inner.methods.candidate import Candidate, scale_of
from gelcvx.inner.methods.lower_bound import lower_bound
from gelcvx.inner.methods.preconditioning import Preconditioned
from gelcvx.inner.methods.upper_bound import upper_bound
from gelcvx.numerics.solvers import require_memory, run_solver

#: The most that an "optimal" value may be off, as a share of `scale_of` it.
ACCURACY = 4e-7
#: Below this, no setting of the solver gives Q to that relative accuracy.
_NEGLIGIBLE = 1e-6
#: The most that the solver's weights may have to move to meet the constraints.
_NEAR = 1e-2
#: The gap that Clarabel may leave for each row in its first, quick solve.
_QUICK_GAP = 1e-9
#: On exponential cones, Clarabel changes to a safer scaling after a step shorter than this. With
#: its own default of 0.1 it takes a third more iterations on a few hundred rows.
_SHORT_STEP = 0.5
#: Its ever more careful solves: that gap, and how far toward a cone's boundary a step may go.
_CAREFUL, _FINER, _FINEST = (1e-11, 0.8), (1e-12, 0.7), (1e-13, 0.5)
#: The last resort at an inequality, and the residual that it may leave.
_LAST, _LAST_RESIDUAL = (1e-14, 0.9), 1e-12
#: Clarabel stalls if asked for residuals under the first. The second is a gap relative to Q.
_LEAST_RESIDUAL, _RELATIVE_GAP = 1e-10, 1e-12
#: SCS is a first-order method, which seldom gets further than this.
_SCS = {"eps": 1e-9, "max_iters": 20000}

Settings = dict[str, Any]


class _Reading(NamedTuple):
    """What a solver returned. The dual gives no weights unless it is asked to."""

    status: str
    mu: Array | None
    s: Array | None
    omega: Array | None


@dataclass(frozen=True)
class Program(ABC):
    """One of the two programs. G and F are the side that it is written in, and its conjugate."""

    problem: Preconditioned
    G: Convex
    F: Convex
    solver: str
    #: How far toward a cone's boundary a step may go in the quick solve.
    quick_step: ClassVar[float]

    @abstractmethod
    def readings(self, schedule: list[Settings]) -> Iterator[_Reading]:
        """One solve for each of the settings."""

    @abstractmethod
    def value(self, lower: float, omega: Array, s: Array) -> float:
        """The program's own objective at the solver's point."""

    def candidates(self) -> Iterator[Candidate]:
        """Ever more careful solves. The answers are the solver's own: nothing polishes them."""
        X = self.problem.form.X
        require_memory(X.shape[0], X.values.size // X.shape[0])
        runs = map(self._checked, self.readings(self._schedule()))
        for run in runs:
            candidate, error = run
            if candidate.accurate and error > ACCURACY * max(abs(candidate.value), _NEGLIGIBLE):
                candidate, _ = min(run, next(runs, run), key=lambda pair: pair[1])
            yield candidate

    def _run(
        self, build: Callable[[ExactForm], cp.Problem], side: ExactForm, settings: Settings
    ) -> tuple[cp.Problem, str]:
        """Solve the program, again and again if the side enters by tangents."""
        while True:
            status = run_solver(program := build(side), self.solver, **settings)
            if not side.refine():
                return program, status

    def _schedule(self) -> list[Settings]:
        if self.solver.upper() == cp.SCS:
            return [dict(_SCS)]
        if self.solver.upper() != cp.CLARABEL:
            return [{}]
        form = self.problem.form

        # The value is recomputed from the point, and errs by the square of the point's error. So
        # the solver's own gap, a sum over n cones, need only be small per row.
        def tolerances(per_row: float, step: float) -> Settings:
            return {
                "tol_gap_abs": per_row * form.X.shape[0],
                "tol_gap_rel": _RELATIVE_GAP,
                "tol_feas": max(per_row, _LEAST_RESIDUAL),
                "max_step_fraction": step,
                "accept_unknown": True,
                "equilibrate_enable": False,
            }

        careful = [
            tolerances(*_CAREFUL),
            tolerances(*_FINER) | {"equilibrate_enable": True},
            tolerances(*_FINEST),
        ]
        if form.has_only_equalities:
            quick = {"iterative_refinement_enable": False, "min_switch_step_length": _SHORT_STEP}
            return [tolerances(_QUICK_GAP, self.quick_step) | quick, *careful]
        # At an inequality the error is of first order, so the quick solve would seldom do.
        return [
            *careful,
            tolerances(*_LAST) | {"equilibrate_enable": True, "tol_feas": _LAST_RESIDUAL},
        ]

    @np.errstate(all="ignore")
    def _checked(self, reading: _Reading) -> tuple[Candidate, float]:
        """Recompute the value, and bound its error by the dual below and the primal above."""
        form, (status, point, s, omega) = self.problem.form, reading
        if point is None or s is None:
            return Candidate.nothing(form, status), np.inf
        if not all(np.isfinite(x).all() for x in (point, s, omega) if x is not None):
            return Candidate.nothing(form, status), np.inf
        s = form.totals.nearest(s, s)[0]
        lower, reward, mu, implied, curvature, s = lower_bound(form, self.G, self.F, point, s)
        omega = implied if omega is None else np.clip(omega, *form.rows.ends(self.F.domain))
        value = self.value(lower, omega, s)
        upper = upper_bound(form, self.problem.spanning, self.F, s, mu, omega, curvature)
        error = max(abs(value - lower), abs(value - upper.value))
        # A right value is not enough: the weights that go with it must nearly meet the constraint.
        near = np.all(np.abs(upper.omega - omega) <= _NEAR * (1 + np.abs(omega)))
        if not (near and np.isfinite(lower + upper.value + value)):
            error = np.inf
        candidate = Candidate(
            value=value,
            lam=mu,
            omega=omega,
            solver_status=status,
            accurate=bool(error < ACCURACY * scale_of(value, form)),
            interior=upper.interior,
            totals=s,
            reward=reward,
        )
        return candidate, error


class Primal(Program):
    quick_step = 0.95

    def readings(self, schedule: list[Settings]) -> Iterator[_Reading]:
        form, F = self.problem.form, in_a_program(self.F)
        for settings in schedule:
            program, status = self._run(partial(programs.primal, form), F, settings)
            price, omega = program.constraints[0].dual_value, program.var_dict["omega"].value
            mu = None if price is None else -price
            yield _Reading(status, mu, form.totals.solved_primal(program), omega)

    def value(self, lower: float, omega: Array, s: Array) -> float:
        form = self.problem.form
        return float(form.rows.base @ self.F.level(omega)[0] + form.totals.nearest(s, s)[1])


class Dual(Program):
    quick_step = 0.9  # longer ones stall on many rows

    def readings(self, schedule: list[Settings]) -> Iterator[_Reading]:
        G = in_a_program(self.G)
        for settings in schedule:
            yield self._solve(G, settings, with_weights=False)
        # Where g jumps or is very steep, λ does not give the weights, but the solver can.
        yield self._solve(G, schedule[:2][-1], with_weights=True)

    def _solve(self, G: ExactForm, settings: Settings, *, with_weights: bool) -> _Reading:
        form = self.problem.form
        build = partial(programs.dual, form, with_weights=with_weights)
        program, status = self._run(build, G, settings)
        mass = program.constraints[-1].dual_value if with_weights else None
        omega = None if mass is None else mass / form.rows.base
        s = form.totals.solved_dual(program.constraints)
        return _Reading(status, program.var_dict["lam"].value, s, omega)

    def value(self, lower: float, omega: Array, s: Array) -> float:
        return lower
