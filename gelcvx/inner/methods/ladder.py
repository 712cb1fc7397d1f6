"""The one ladder of recovery: each method offers ever more careful candidates in turn."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gelcvx.divergences.convex import Convex
from gelcvx.divergences.divergence import Divergence
from gelcvx.inner.matrices import Dense
from gelcvx.inner.methods import conic
from gelcvx.inner.methods.candidate import Candidate
from gelcvx.inner.methods.direct import LARGE, passes_for
from gelcvx.inner.methods.near_boundary import as_candidate, in_ever_better_bases
from gelcvx.inner.methods.newton import ascend
from gelcvx.inner.methods.preconditioning import Whitened, precondition
from gelcvx.inner.methods.proximal import resumed, solve_by_proximal_newton
from gelcvx.inner.methods.start import inside_the_domain
from gelcvx.inner.statement import Form
from gelcvx.numerics.kernels import transposed
from gelcvx.numerics.solvers import fits_in_memory, solver_name

#: Very near the boundary only a dense matrix can be put in a basis that is good enough. A sparse
#: one is made dense for that if it has at most so many cells.
_MOST_DENSE_CELLS = 1_000_000


@dataclass(frozen=True)
class Method(ABC):
    """One way to solve a problem. `solver` is the CVXPY solver of a program."""

    name: ClassVar[str]
    solver: str | None = None

    def sides(self, divergence: Divergence) -> tuple[Convex, Convex]:
        """(G, F) as this method sees them: the side that it uses, and that side's conjugate."""
        return divergence.dual_side, divergence.dual_side.conjugate

    def candidates(self, form: Form, divergence: Divergence) -> Iterator[Candidate]:
        """Ever more careful candidates; the caller stops when it has seen enough."""
        G, F = self.sides(divergence)
        if form.totals.rest is None and not form.X.magnitudes(form.rows.base).any():
            yield _unconstrained(form, G, F)
            return
        unit = form.rows.unit
        for candidate in self._candidates(form.scaled(unit), G, F):
            yield candidate.scaled(unit)

    @abstractmethod
    def _candidates(self, form: Form, G: Convex, F: Convex) -> Iterator[Candidate]: ...

    def best(self, form: Form, divergence: Divergence) -> Candidate:
        """The first accurate candidate, for a problem that is known to be strictly feasible."""
        candidates = self.candidates(form, divergence)
        return first_accurate(next(candidates), candidates)

    def if_optimal(self, form: Form, divergence: Divergence) -> Candidate | None:
        """The solution, if the method can show it optimal with no exact verdict on feasibility."""
        for candidate in self.candidates(form, divergence):
            if candidate.accurate or not candidate.interior:
                break
        # With most weights at their bounds, feasibility may be known only to rounding error.
        at_bounds = candidate.accurate and form.rows.bounded
        return candidate if candidate.is_optimal or at_bounds else None


class Newton(Method):
    """The fast path. Dense equalities have a compiled loop, and all else the proximal one."""

    name = "newton"

    def _candidates(self, form: Form, G: Convex, F: Convex) -> Iterator[Candidate]:
        """The primal program is the last resort."""
        for candidate in self._by_steps(form, G, F):
            if G.suits_newton or candidate.is_optimal or candidate.separates:
                yield candidate
            if not G.suits_newton:  # the steps stall at a kink or a blunt end, in any basis
                break
        if candidate.separates and not form.has_only_equalities:
            return
        if not fits_in_memory(form.X.shape[0], form.X.values.size // form.X.shape[0]):
            yield candidate
            return
        for candidate in PrimalProgram()._candidates(form, G, F):
            yield replace(candidate, solver_status=f"{candidate.solver_status}, by the primal")

    def best(self, form: Form, divergence: Divergence) -> Candidate:
        """With feasibility known, a large dense problem seldom needs to be whitened first."""
        if not (
            isinstance(form.X, Dense) and form.has_only_equalities and form.X.values.size > LARGE
        ):
            return super().best(form, divergence)
        unit, XT, G = form.rows.unit, transposed(form.X.values), divergence.dual_side
        base, totals = form.rows.base / unit, form.totals.scaled(unit)
        goal = totals.goal(totals.fixed)
        ascent = ascend(XT, G, counts=base, target=goal, passes=passes_for(XT))
        if not ascent.converged:
            return super().best(form, divergence)
        return as_candidate(ascent, ascent.lam, totals.fixed, float(goal @ ascent.lam)).scaled(unit)

    def _by_steps(self, form: Form, G: Convex, F: Convex) -> Iterator[Candidate]:
        problem = precondition(form)
        if not (isinstance(problem, Whitened) and form.has_only_equalities):
            first = solve_by_proximal_newton(problem, G, F)
            yield problem.restore(first, F)
            if first.solver_status == "stalled" and len(first.totals):
                yield problem.restore(resumed(problem, G, F, first), F)
            if form.has_only_equalities and math.prod(form.X.shape) <= _MOST_DENSE_CELLS:
                yield from self._by_steps(replace(form, X=Dense(form.X.dense())), G, F)
            return
        Y, fixed = problem.form.X.values, form.totals.fixed
        goal, mu = problem.form.totals.goal(fixed), np.zeros(Y.shape[1])
        if not G.has_zero_inside and (start := inside_the_domain(problem.form, G, F)):
            mu = start.mu
        ascent = ascend(transposed(Y), G, mu, counts=form.rows.base, target=goal)
        reward = float(goal @ ascent.lam)
        yield problem.restore(as_candidate(ascent, ascent.lam, fixed, reward), F)
        yield from in_ever_better_bases(form, problem.basis, G, mu)


class _Conic(Method):
    program: ClassVar[type[conic.Program]]

    def _candidates(self, form: Form, G: Convex, F: Convex) -> Iterator[Candidate]:
        problem = precondition(form)
        for candidate in self.program(problem, G, F, self.solver or "CLARABEL").candidates():
            yield problem.restore(candidate, F)


class PrimalProgram(_Conic):
    name, program = "primal", conic.Primal

    def sides(self, divergence: Divergence) -> tuple[Convex, Convex]:
        return divergence.primal_side.conjugate, divergence.primal_side


class DualProgram(_Conic):
    name, program = "dual", conic.Dual


NEWTON = Newton()


def as_method(name: str, solver: str | None = None) -> Method:
    methods = {method.name: method for method in (Newton, PrimalProgram, DualProgram)}
    if name not in methods:
        raise ValueError(f"method must be 'newton', 'primal' or 'dual', not {name!r}")
    if solver is not None:
        if name == Newton.name:
            raise ValueError("solver applies to method='primal' and 'dual', not to 'newton'")
        solver_name(solver)
    return methods[name](solver)  # type: ignore[abstract]


def first_accurate(candidate: Candidate, others: Iterator[Candidate]) -> Candidate:
    while not candidate.accurate and (other := next(others, None)) is not None:
        if np.isfinite(other.value) or not np.isfinite(candidate.value):
            candidate = other
    return candidate


def _unconstrained(form: Form, G: Convex, F: Convex) -> Candidate:
    """Every entry of X is 0, so each weight is at its own best, and λ = 0."""
    (n, m), fixed = form.X.shape, form.totals.fixed
    level, omega, _ = form.rows.jet(G, form.rows.knots(F), np.zeros(n))
    return Candidate(
        value=0.0 - float(form.rows.base @ level),
        lam=np.zeros(m),
        omega=omega,
        solver_status="not needed",
        accurate=True,
        interior=not form.totals.goal(fixed).any(),
        totals=fixed,
        reward=0.0,
    )
