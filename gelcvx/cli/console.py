"""How the program meets its surroundings: exit statuses, signals, output and errors."""

import codecs
import io
import json
import math
import signal
import sys
import threading
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from enum import IntEnum
from typing import Any, NoReturn

import click


class Exit(IntEnum):
    """1 is left to Python, which gives it to a crash; 2 is also click's status for bad usage."""

    SUCCESS = 0
    BAD_INPUT = 2
    INFEASIBLE = 3
    INCONCLUSIVE = 4


class BadInput(click.ClickException):
    exit_code = Exit.BAD_INPUT


class Program(click.Group):
    """A group that answers a user's mistake with a message, and stops when it is told to."""

    def main(self, *args: Any, **options: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="gelcvx-spell")
        with ExitStack() as stack:
            # Python's own handler would wait for Clarabel, or any compiled call, to return.
            stack.enter_context(
                _handling(signal.SIGINT, signal.default_int_handler, signal.SIG_DFL)
            )
            if hasattr(signal, "SIGPIPE"):
                stack.enter_context(_handling(signal.SIGPIPE, signal.SIG_IGN, signal.SIG_DFL))
            return super().main(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            raise  # click ends quietly on it
        except (ValueError, TypeError, OSError, ImportError) as error:
            raise BadInput(str(error)) from error
        except MemoryError as error:
            raise BadInput(f"the problem does not fit in memory. {error}") from error


@contextmanager
def _handling(number: int, expected: Any, handler: Any) -> Iterator[None]:
    """Swap a signal's handler for a while, unless someone else has chosen it."""
    ours = threading.current_thread() is threading.main_thread()
    if not ours or signal.getsignal(number) is not expected:
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, expected)


@contextmanager
def writing() -> Iterator[None]:
    """While a file is written, Ctrl-C unwinds instead of killing, so that no draft is left."""
    with _handling(signal.SIGINT, signal.SIG_DFL, signal.default_int_handler):
        yield


@contextmanager
def needs_extra(extra: str, purpose: str, package: str) -> Iterator[None]:
    """Name a missing optional package, with the command that installs it."""
    try:
        yield
    except ImportError:
        install = f'In a clone of gelcvx, run: pip install ".[{extra}]"'
        raise ImportError(f"{purpose} needs the package {package}. {install}") from None


_ASCII = {"–": "-", "−": "-", "≤": "<=", "≥": ">=", "…": "...", "×": "x", "·": "*", "∞": "inf"}
_ASCII |= {"²": "^2", "±": "+-", "Σ": "sum", "λ": "lambda", "\u0302": "^"}


def _spell(error: UnicodeError) -> tuple[str, int]:
    """Write what the console cannot show in ASCII: θ as theta, ≤ as <=, others as escapes."""
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    name = unicodedata.name(character, "")
    if name.startswith("GREEK SMALL LETTER"):
        spelt = name.split()[-1].lower()
    else:
        spelt = character.encode("ascii", "backslashreplace").decode()
    return _ASCII.get(character, spelt), error.start + 1


codecs.register_error("gelcvx-spell", _spell)


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity: they become null, "inf" and "-inf"."""
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    return value


def finish(status: Exit, parts: list[Any], record: Mapping[str, Any], as_json: bool) -> NoReturn:
    """Print the result, as paragraphs or as one JSON object, and exit with its status."""
    if as_json:
        content = _strict({"outcome": status.name.lower(), **record})
        click.echo(json.dumps(content, indent=2, allow_nan=False))
    else:
        click.echo("\n\n".join(map(str, parts)))
    raise click.exceptions.Exit(status)
