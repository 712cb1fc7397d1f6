"""Numba settings and argument types, shared by the compiled loops."""

from collections.abc import Callable
from typing import Any

from numba import njit, types

#: Rows handled at a time: small enough for the cache, large enough to hide loop overhead.
BLOCK = 512

# Explicit signatures keep each loop to one compiled version, whatever arrays users bring.
VECTOR = types.Array(types.float64, 1, "C", readonly=True)
MATRIX = types.Array(types.float64, 2, "C", readonly=True)
CODE = types.Array(types.int64, 2, "C", readonly=True)
OUT_VECTOR = types.float64[::1]
OUT_INDICES = types.int64[::1]
OUT_MATRIX = types.float64[:, ::1]
FLOAT, INT = types.float64, types.int64


def compiled(*arguments: Any, reorder: bool = False) -> Callable[[Callable[..., Any]], Any]:
    """Compile once per installation. `reorder` lets sums be reordered, so that they vectorise."""
    return njit(
        arguments,
        cache=True,
        nogil=True,
        error_model="numpy",
        no_cfunc_wrapper=True,
        fastmath={"contract", "reassoc", "nsz"} if reorder else {"contract"},
    )
