"""When no weights meet the targets: the proof, the reason, and the least change that helps."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gelcvx.display import Text
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.inner.feasibility.facts import plain_facts
from gelcvx.inner.problem import Problem
from gelcvx.outer.errors import InfeasibleError
from gelcvx.weighting.repair import Repair, find_repair
from gelcvx.weighting.request import Request

#: With more entries than this, a repair takes too long to be found before it is asked for.
_MOST_CELLS_AT_ONCE = 400_000


class NoWeightsError(InfeasibleError):
    """No weights meet the targets of `calibrate` or `balance`.

    Attributes
    ----------
    certificate : The exact proof, which ``certificate.verify(problem.X)`` rechecks. It is None
        past 1,500 targets, where the evidence is in floats.
    problem : The `Problem` that has no solution.
    explanation : Why, in the names of the columns.
    repair : The least tolerance, and the tightest bounds, that would give weights.
    """

    def __init__(
        self,
        heading: str,
        problem: Problem,
        certificate: HullCertificate | None,
        requests: Sequence[Request],
    ) -> None:
        self._requests, self.problem = requests, problem
        statement = self.problem.statement
        facts = plain_facts(statement) if certificate is None else [certificate.explain()]
        self.explanation = Text("\n".join(facts))
        advice = "The error's `repair` finds the least tolerance, and the bounds, that would do."
        if certificate is not None and np.prod(statement.matrix.shape) <= _MOST_CELLS_AT_ONCE:
            advice = str(self.repair)
        self.heading = heading
        super().__init__(
            "\n".join(filter(None, [heading, self.explanation, advice])), None, certificate
        )

    @cached_property
    def repair(self) -> Repair:
        return find_repair(self._requests)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker process sends its errors by pickle, which would call `__init__` with `args`."""
        return type(self).__new__, (type(self), *self.args), self.__dict__
