"""Set the precision of ball arithmetic."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from flint import ctx

_LOCK = threading.RLock()


@contextmanager
def precision(bits: int) -> Iterator[None]:
    """Work at `bits`. FLINT's precision is one global, so threads take turns."""
    with _LOCK, ctx.workprec(bits):
        yield
