"""The compiled Newton solver for max λ't − Σ c_i G(λ'X_i), the same for every divergence.

With t = 0 and c = 1 this is the inner problem of Equation 4.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gelcvx.arrays import NONE, Array
from gelcvx.compiled import (
    BLOCK,
    CODE,
    FLOAT,
    INT,
    MATRIX,
    OUT_MATRIX,
    OUT_VECTOR,
    VECTOR,
    compiled,
)
from gelcvx.divergences.convex import Convex
from gelcvx.expressions.interpreter import run
from gelcvx.numerics.kernels import (
    add_products,
    add_sum,
    cholesky,
    cholesky_solve,
    combine_rows,
    products,
)


class Outcome(IntEnum):
    CONVERGED = 0  # and the weights show that the problem is strictly feasible
    SEPARATED = 1  # in floats, λ shows that it is not
    ABOVE_CEILING = 2
    SINGULAR = 3  # at the start
    STATIONARY = 4  # converged, but the Hessian is too near singular to show feasibility
    STALLED = 5


CONVERGED, SEPARATED, ABOVE_CEILING, SINGULAR, STATIONARY, STALLED = map(int, Outcome)
#: On the boundary Q grows without end. A Q of this much for each row is taken for infinite.
_HOPELESS = 10.0
#: If the last step moves no weight by more than this share of its distance from an end of its
#: domain, the corrected weights are strictly feasible.
MOST_OF_THE_ROOM = 0.25
#: A weight within this share of a finite end of its domain, or this near 0, may have rounded to it.
_ROUNDED_TO_AN_END = 1e-9
#: Where g' is under this, G is flat, and a change of one rounding in the weight means nothing.
_FLAT, _ONE_ROUNDING = 1e-14, 1e-15
#: A step must gain this share of what its quadratic model promises, and be at least so long.
_SUFFICIENT_GAIN, _SHORTEST = 0.1, 1e-12
#: The iteration has converged when the weights err by less than this.
_WEIGHT_ERROR = 1e-13
#: It is at the floor of rounding error if short steps stop shrinking under this share of the value.
_FLOOR = 1e-7
#: The Hessian is formed anew once λ'X_i has typically drifted this far, times m², or by at most
#: `_STALE`; or when a step shrinks the decrement by less than that factor.
_DRIFT_FOR_EACH_ENTRY, _STALE = 1e-5, 0.05
MOST_PASSES = 400


class Ascent(NamedTuple):
    """Where the iteration ended. The value is always a lower bound on Q."""

    outcome: int
    value: float
    lam: Array
    omega: Array
    curvature: Array  # g'(v_i)
    factor: Array  # its lower triangle is the Cholesky factor of Σ c_i g'(v_i) X_i X_i'

    @property
    def converged(self) -> bool:
        return self.outcome == CONVERGED


def ascend(
    XT: Array,
    G: Convex,
    start: Array = NONE,
    *,
    scale: Array = NONE,
    counts: Array = NONE,
    target: Array = NONE,
    ceiling: float = np.inf,
    patience: int = 4,
    passes: int = MOST_PASSES,
) -> Ascent:
    """Maximise from `start`, or from 0. Row i is scale_i times column i of XT.

    The iteration stops as soon as the value passes `ceiling`. `patience` is the number of steps
    allowed after the value has converged while some weight still heads for an end of its domain.
    It stalls after so many `passes` over the rows.
    """
    m, n = XT.shape
    lam = start.copy() if len(start) else np.zeros(m)
    omega, curvature, factor = np.empty(n), np.empty(n), np.empty((m, m))
    tape = G.jet
    outcome, value = _newton(
        XT, scale, counts, target, tape.code, tape.constants, tape.registers, *G.slope_range,
        ceiling, patience, passes, lam, omega, curvature, factor,
    )  # fmt: skip
    if G.rounding_ends and outcome == CONVERGED:
        # A weight that has rounded to its bound looks settled, so the other rows must span.
        free = np.all(
            [np.abs(omega - end) > _ROUNDED_TO_AN_END * (abs(end) or 1) for end in G.rounding_ends],
            axis=0,
        )
        share = free * curvature * (scale**2 if len(scale) else 1.0)
        if not (free.all() or cholesky(products(XT, XT, share))):
            outcome = STATIONARY
    return Ascent(outcome, value, lam, omega, curvature, factor)


@compiled(VECTOR, INT, INT, OUT_VECTOR)
def _multiply(factors: Array, start: int, size: int, x: Array) -> None:
    if len(factors):
        block = factors[start:]
        for i in range(size):
            x[i] *= block[i]


@compiled(
    MATRIX, VECTOR, VECTOR, CODE, MATRIX, OUT_MATRIX, FLOAT, FLOAT, VECTOR, INT,
    OUT_VECTOR, OUT_VECTOR, OUT_VECTOR, OUT_MATRIX, reorder=True,
)  # fmt: skip
def _sweep(
    XT: Array, scale: Array, counts: Array, code: Array, constants: Array, R: Array,
    low: float, high: float, lam: Array, refresh: int,
    omega: Array, curvature: Array, gradient: Array, H: Array,
) -> tuple[float, float]:  # fmt: skip
    """One pass over the rows. Returns Σ c_i G(v_i), and the most that Σ c_i ω_i v_i could be."""
    total = reach = 0.0
    v, level, g, h = R[0], R[1], R[2], R[3]
    for start in range(0, XT.shape[1], BLOCK):
        size = min(BLOCK, XT.shape[1] - start)
        combine_rows(XT, start, size, lam, scale, v)
        run(code, constants, R, size)
        _multiply(counts, start, size, level)
        _multiply(counts, start, size, v)
        kept = omega[start:]
        for i in range(size):
            total += level[i]
            reach += v[i] * (high if v[i] > 0.0 else low)
            kept[i] = g[i]
        if not total < np.inf:
            break
        _multiply(counts, start, size, g)
        _multiply(scale, start, size, g)
        add_sum(XT, start, size, g, gradient)
        if refresh:
            kept = curvature[start:]
            for i in range(size):
                kept[i] = h[i]
            for factors in (counts, scale, scale):
                _multiply(factors, start, size, h)
            add_products(XT, XT, start, size, h, 1, H)
    return total, reach


@compiled(MATRIX, VECTOR, VECTOR, VECTOR, FLOAT, FLOAT, OUT_VECTOR, reorder=True)
def _correct(
    XT: Array, scale: Array, step: Array, curvature: Array, low: float, high: float, omega: Array
) -> bool:
    """Apply a Newton step to the weights, after which they meet the constraint.

    Returns whether every weight stayed well inside (low, high), which shows strict feasibility.
    A small Newton decrement would not: ET reaches one on the boundary too.
    """
    dv, strays = np.empty(BLOCK), 0
    for start in range(0, len(omega), BLOCK):
        size = min(BLOCK, len(omega) - start)
        combine_rows(XT, start, size, step, scale, dv)
        w, h = omega[start:], curvature[start:]
        for i in range(size):
            change, room = h[i] * dv[i], min(w[i] - low, high - w[i])
            rounding = _ONE_ROUNDING * abs(w[i]) if h[i] < _FLAT else 0.0
            strays += not abs(change) <= MOST_OF_THE_ROOM * room + rounding
            w[i] -= change
    return strays == 0


@compiled(
    MATRIX, VECTOR, VECTOR, VECTOR, CODE, MATRIX, INT, FLOAT, FLOAT, FLOAT, INT, INT,
    OUT_VECTOR, OUT_VECTOR, OUT_VECTOR, OUT_MATRIX,
)  # fmt: skip
def _newton(
    XT: Array, scale: Array, counts: Array, target: Array,
    code: Array, constants: Array, registers: int, low: float, high: float,
    ceiling: float, patience: int, passes: int,
    lam: Array, omega: Array, curvature: Array, H: Array,
) -> tuple[int, float]:  # fmt: skip
    m, n = XT.shape
    R, trial, gradient, step = np.empty((registers, BLOCK)), np.empty(m), np.empty(m), np.empty(m)
    for j in range(m):
        step[j] = 0.0
    value, decrement, drift, length = -np.inf, np.inf, 0.0, 1.0
    refresh, sound, first = 1, True, True
    for _ in range(passes):
        linear = terms = 0.0
        for j in range(m):
            trial[j] = lam[j] - length * step[j]
            gradient[j] = -target[j] if len(target) else 0.0
            linear -= gradient[j] * trial[j]
            terms += abs(gradient[j] * trial[j])
            for k in range(m if refresh else 0):
                H[j, k] = 0.0
        total, reach = _sweep(
            XT, scale, counts, code, constants, R, low, high, trial, refresh,
            omega, curvature, gradient, H,
        )  # fmt: skip
        noise = _ONE_ROUNDING * (n + 10 * abs(total) + terms)
        gain = 0.0 if first else _SUFFICIENT_GAIN * length * decrement
        if not (total < np.inf and linear - total >= value + gain - noise):
            if first or length < _SHORTEST:
                return (SINGULAR if first else STALLED), value
            length, refresh = length / 2, 1
            continue
        value = linear - total
        for j in range(m):
            lam[j], step[j] = trial[j], gradient[j]
        if value > ceiling:
            return ABOVE_CEILING, value
        if reach <= linear and not first:
            return SEPARATED, value
        if refresh:
            sound, drift = cholesky(H), 0.0
            if first and not sound:
                return SINGULAR, value
        previous, decrement = decrement, cholesky_solve(H, step)
        if not decrement < np.inf:
            return STALLED, value
        # After the step, the weights err by its size times the distance from the Hessian's λ.
        size = np.sqrt(decrement / n)
        drift += size
        at_floor = refresh and previous / 4 < decrement < _FLOOR * value and length < 1.0
        if size * drift < _WEIGHT_ERROR or at_floor:
            inside = _correct(XT, scale, step, curvature, low, high, omega)
            if inside or patience == 0:
                for j in range(m):
                    lam[j] -= step[j]
                if not inside:
                    return STALLED, value + decrement / 2
                return (CONVERGED if sound else STATIONARY), value + decrement / 2
            patience, drift = patience - 1, np.inf  # a row may have reached a bound since
        # A Hessian costs about m/4 passes over the rows, so wide problems reuse it for longer.
        stale = drift > min(_STALE, _DRIFT_FOR_EACH_ENTRY * m * m)
        refresh = int(stale or decrement > _STALE * previous or not sound)
        length, first = 1.0, False
    return STALLED, value


def ascend_for_each_sign(
    X: Array, G: Convex, signs: Array, adjustment: float = 0.0
) -> tuple[Array, Array]:
    """Q and λ of X with its rows multiplied by each row of `signs`. Q is inf off the interior.

    With an `adjustment`, each of those matrices gets one more row: −adjustment times its mean.
    """
    XT = np.zeros((X.shape[1], len(X) + bool(adjustment)))
    XT[:, : len(X)] = X.T
    values, lam, tape = np.empty(len(signs)), np.zeros((len(signs), len(XT))), G.jet
    _for_each_sign(
        XT, signs, adjustment, tape.code, tape.constants, tape.registers, *G.slope_range,
        values, lam,
    )  # fmt: skip
    return values, lam


@compiled(OUT_MATRIX, MATRIX, FLOAT, CODE, MATRIX, INT, FLOAT, FLOAT, OUT_VECTOR, OUT_MATRIX)
def _for_each_sign(
    XT: Array, signs: Array, adjustment: float, code: Array, constants: Array, registers: int,
    low: float, high: float, values: Array, lam: Array,
) -> None:  # fmt: skip
    (m, rows), n = XT.shape, signs.shape[1]
    scale, omega, curvature = np.empty(rows), np.empty(rows), np.empty(rows)
    H, none = np.empty((m, m)), np.empty(0)
    for draw in range(len(signs)):
        for i in range(rows):
            scale[i] = signs[draw, i] if i < n else -adjustment / n
        for j in range(m if rows > n else 0):
            XT[j, n] = 0.0
            for i in range(n):
                XT[j, n] += scale[i] * XT[j, i]
        outcome, value = _newton(
            XT, scale, none, none, code, constants, registers, low, high,
            _HOPELESS * rows, 4, MOST_PASSES, lam[draw], omega, curvature, H,
        )  # fmt: skip
        values[draw] = np.inf if outcome in (SEPARATED, ABOVE_CEILING) else value
