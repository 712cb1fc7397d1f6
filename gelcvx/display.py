"""The text and notebook forms that all results share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from html import escape


def cell(value: object) -> str:
    """A value as it appears in a report."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def assignments(pairs: Iterable[tuple[object, float]]) -> str:
    """Named values on one line, as in "a = 1, b = 2.5"."""
    return ", ".join(f"{name} = {x:.6g}" for name, x in pairs)


def abridged(items: Sequence[object], most: int) -> str:
    """The first `most` items on one line, and an ellipsis if there are more."""
    shown = ", ".join(map(str, items[:most]))
    return f"{shown}, …" if len(items) > most else shown


def nearest_hint(name: object, names: Sequence[str]) -> str:
    """What to say after a name that is not one of `names`."""
    near = get_close_matches(str(name), names, n=1)
    return f"did you mean {near[0]!r}?" if near else f"they are {abridged(names, 30)}"


def block(title: str, rows: Iterable[tuple[str, object]]) -> str:
    """A title over aligned label and value lines."""
    rows = list(rows)
    width = max((len(label) for label, _ in rows), default=0)
    return "\n".join([title, *(f"  {label:<{width}}  {cell(value)}" for label, value in rows)])


class Report:
    """Base of the results. A subclass defines ``__str__`` and is declared with ``repr=False``."""

    __slots__ = ()

    def __str__(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return f"<pre>{escape(str(self))}</pre>"


class Text(str):
    """A string that a prompt or a notebook shows as it would print."""

    __slots__ = ()
    _repr_html_ = Report._repr_html_

    def __repr__(self) -> str:
        return str.__str__(self)
