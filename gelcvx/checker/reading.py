"""Read the exact numbers of a claim, and refuse a claim that is malformed."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from flint import fmpq, fmpq_mat

from gelcvx.arrays import Array

Claim = Mapping[str, Any]
End: TypeAlias = fmpq | None  # None is infinite


class Refusal(ValueError):
    """The certificate does not prove its claim about these data."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refusal(reason)


def numbers(texts: Sequence[str | int], count: int, what: str) -> list[fmpq]:
    """FLINT reads "p/q" at any length; Python's own int stops at 4,300 digits."""
    require(isinstance(texts, list) and len(texts) == count, f"there must be {count} {what}")
    return [fmpq(text) for text in texts]


def ends(texts: Sequence[str | None], count: int) -> list[End]:
    require(isinstance(texts, list) and len(texts) == count, f"there must be {count} ends")
    return [None if text is None else fmpq(text) for text in texts]


def interval(texts: Sequence[str | None]) -> tuple[End, End]:
    low, high = (None if text is None else fmpq(text) for text in texts)
    require(low is None or high is None or low < high, "a domain is empty")
    return low, high


def inside(x: fmpq, low: End, high: End) -> bool:
    return (low is None or low < x) and (high is None or x < high)


def rational(x: float) -> fmpq:
    return fmpq(*x.as_integer_ratio())


def rational_matrix(U: Array) -> fmpq_mat:
    return fmpq_mat(*U.shape, list(map(rational, U.ravel().tolist())))


def dot(a: Sequence[fmpq], b: Sequence[fmpq]) -> fmpq:
    return sum((x * y for x, y in zip(a, b, strict=True)), fmpq(0))


def times(A: fmpq_mat, x: Sequence[fmpq]) -> list[fmpq]:
    return (A * fmpq_mat(len(x), 1, x)).entries()


def packed(values: Array) -> str:
    """One float for each row as base64 of little-endian doubles, or just one if all are equal."""
    distinct = values[:1] if np.all(values == values[0]) else values
    return base64.b64encode(distinct.astype("<f8").tobytes()).decode("ascii")


def unpacked(text: str, count: int, what: str) -> Array:
    values = np.frombuffer(base64.b64decode(text, validate=True), "<f8").astype(float)
    require(len(values) in (1, count) and not np.isnan(values).any(), f"the {what} are wrong")
    return np.broadcast_to(values, count)
