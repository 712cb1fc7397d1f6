"""The compiled interpreter that runs a formula's instructions on a block of rows.

One interpreter serves every divergence, so defining a new one compiles nothing.
"""

import math

import numpy as np
from numba import njit

from gelcvx.arrays import Array
from gelcvx.compiled import BLOCK, CODE, INT, MATRIX, OUT_MATRIX, VECTOR, compiled

CONST, AFFINE, ADD, MUL, RECIPROCAL, SQRT, LOG, EXP, SELECT, ROOT_START, ROOT_STEP = range(11)

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_EXP_SERIES = tuple(1 / math.factorial(j) for j in range(13, 1, -1))
_LOG_SERIES = tuple(2 / j for j in range(21, 1, -2))
_SQRT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
_ROOT_STEPS = 200

_inline = njit(error_model="numpy", fastmath={"contract"}, forceinline=True)


# libm's exp and log are calls that stop a loop from vectorising; these two are branch-free.
@_inline
def _exp(x: float, minus: float) -> float:
    """exp(x) − minus, for minus 0 or 1."""
    bounded = -746.0 if x < -746.0 else (710.0 if x > 710.0 else x)
    k = np.rint(bounded * 1.4426950408889634)
    r = (bounded - k * _LN2_HIGH) - k * _LN2_LOW
    series = 0.0
    for coefficient in _EXP_SERIES:
        series = series * r + coefficient
    series = r + r * r * series
    whole = np.int64(k if k == k else 0.0)
    half = whole >> 1  # 2^k in two factors, so that it can overflow and underflow gracefully
    first = np.int64((half + 1023) << 52).view(np.float64)
    second = np.int64((whole - half + 1023) << 52).view(np.float64)
    near = series * first * second + (first * second - minus)
    return near if abs(k) < 64 else (1.0 + series) * first * second - minus


@_inline
def _log(x: float, plus: float) -> float:
    """log(x + plus), for plus 0 or 1."""
    u = x + plus
    tiny = u < 1e-300
    bits = np.float64(u * 2.0**64 if tiny else u).view(np.int64)
    k = (bits - _SQRT_HALF_BITS) >> 52
    f = np.int64(bits - (k << 52)).view(np.float64) - 1.0
    if k == 0 and plus == 1.0:
        f = np.float64(x)  # the digits that x + 1 rounded away
    s = f / (2.0 + f)
    series = 0.0
    for coefficient in _LOG_SERIES:
        series = series * (s * s) + coefficient
    power = np.float64(k) - (64.0 if tiny else 0.0)
    value = power * _LN2_HIGH + (f - s * (f - s * s * series) + power * _LN2_LOW)
    return value if 0.0 < u < np.inf else (-np.inf if u == 0.0 else (u if u > 0.0 else np.nan))


@_inline
def _midpoint(a: float, b: float) -> float:
    """Halve the number of floats between a and b: 64 such steps isolate any root."""
    if a < 0.0 < b:
        return 0.0
    i, j = np.float64(abs(a)).view(np.int64), np.float64(abs(b)).view(np.int64)
    middle = np.int64(i + ((j - i) >> 1)).view(np.float64)
    return middle if b > 0.0 else -middle


@compiled(CODE, MATRIX, OUT_MATRIX, INT)
def run(code: Array, constants: Array, R: Array, size: int) -> None:
    """Run the instructions on the first `size` columns of the registers `R`; x is in row 0."""
    line = 0
    while line < len(code):
        op, to, u, w, z = code[line, 0], code[line, 1], code[line, 2], code[line, 3], code[line, 4]
        a, b = constants[line, 0], constants[line, 1]
        out, first, second, third = R[to], R[u], R[w], R[z]
        if op == AFFINE:
            for i in range(size):
                out[i] = a * first[i] + b
        elif op == MUL:
            for i in range(size):
                out[i] = first[i] * second[i]
        elif op == ADD:
            for i in range(size):
                out[i] = first[i] + second[i]
        elif op == SELECT:
            for i in range(size):
                yes, no = second[i], third[i]
                out[i] = yes if first[i] > 0.0 else no
        elif op == CONST:
            for i in range(size):
                out[i] = a
        elif op == RECIPROCAL:
            for i in range(size):
                out[i] = 1.0 / first[i]
        elif op == SQRT:
            for i in range(size):
                out[i] = np.sqrt(first[i])
        elif op == LOG:
            for i in range(size):
                out[i] = _log(first[i], a)
        elif op == EXP:
            for i in range(size):
                out[i] = _exp(first[i], a)
        elif op == ROOT_START:
            # The three registers after the root hold its bracket and the count of steps.
            start, least, greatest = constants[line, 2], constants[line, 3], constants[line, 4]
            lows, highs = R[to + 1], R[to + 2]
            for i in range(size):
                low = b if first[i] >= greatest else a
                high = low if first[i] <= least else b
                lows[i], highs[i], out[i] = low, high, start if low < high else low
            R[to + 3, 0] = 0.0
        else:
            # A Newton step, kept inside a bracket; `second` is the slope, `third` its derivative.
            lows, highs = R[to + 1], R[to + 2]
            steps = R[to + 3, 0] = R[to + 3, 0] + 1.0
            stalled, patient = steps > 12 and steps % 2 == 0, steps <= 12
            unfinished = 0
            for i in range(size):
                x, low, high = out[i], lows[i], highs[i]
                excess = second[i] - first[i]
                # A slope that has overflowed is on the side of the start that x is on.
                below = excess < 0.0 if abs(excess) < np.inf else x < constants[line, 2]
                new_low, new_high = (x, high) if below else (low, x)
                step = 0.0 if excess == 0.0 else excess / third[i]
                reach = min(max(abs(x), 1.0), min(x - a, b - x))
                close = excess == 0.0 or (abs(step) <= 1e-9 * reach and third[i] < np.inf)
                new = x - step
                if not close and (stalled or not new_low < new < new_high):
                    end = new_high if below else new_low
                    new = end + 0.125 * (x - end)
                    if not (patient and new_low < new < new_high):
                        # Halfway to infinity a formula may overflow, so x is at most squared.
                        far = 16.0 * (1.0 + x * x)
                        new = min(max(_midpoint(new_low, new_high), -far), far)
                live = low < high
                done = close or not new_low < new < new_high
                new = (new if close or not done else x) if live else x
                out[i] = new
                lows[i] = new_low if live and not done else new
                highs[i] = new_high if live and not done else new
                unfinished += live and not done
            if unfinished and steps < _ROOT_STEPS:
                line = code[line, 5]
        line += 1


@compiled(CODE, MATRIX, INT, VECTOR, OUT_MATRIX)
def evaluate(code: Array, constants: Array, registers: int, x: Array, out: Array) -> None:
    """Fill row j of `out` with the j-th formula at each x. Results sit in registers 1, 2, …"""
    R = np.empty((registers, BLOCK))
    for start in range(0, len(x), BLOCK):
        size = min(BLOCK, len(x) - start)
        source, target = x[start:], R[0]
        for i in range(size):
            target[i] = source[i]
        run(code, constants, R, size)
        for j in range(len(out)):
            result, row = R[j + 1], out[j, start:]
            for i in range(size):
                row[i] = result[i]
