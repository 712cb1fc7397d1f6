"""The options that several commands share, and the types that parse them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import click

FORMATS = {
    "csv": (".csv", ".txt"),
    "tsv": (".tsv", ".tab"),
    "excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "stata": (".dta",),
    "parquet": (".parquet", ".pq"),
}
MEMBERS = ("EL", "ET", "Hellinger", "CUE")
COMPARISONS = ("2SLS", "GMM", "iterated GMM", "ETEL", "ETHD")
INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)


def format_of(path: Path) -> str | None:
    return next((kind for kind in FORMATS if path.suffix.lower() in FORMATS[kind]), None)


@dataclass(frozen=True)
class Flags:
    """A group of options. Each field is named after its flag, and has the flag's default."""

    @classmethod
    def of(cls, options: dict[str, Any], prefix: str = "") -> Self:
        return cls(**{field.name: options[prefix + field.name] for field in fields(cls)})

    def given(self) -> dict[str, Any]:
        """The options that differ from their defaults."""
        values = ((field, getattr(self, field.name)) for field in fields(self))
        return {field.name: value for field, value in values if value != field.default}

    def refuse(self, names: tuple[str, ...], where: str) -> None:
        """No option is ignored: raise if one of `names` was given."""
        for name in (name for name in self.given() if name in names):
            raise ValueError(f"--{name.replace('_', '-')} does not apply {where}")


@dataclass(frozen=True)
class ReadingFlags(Flags):
    format: str | None = None
    sep: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: int = 0
    drop_row: tuple[int, ...] = ()
    no_header: bool = False
    decimal: str | None = None
    thousands: str | None = None
    na: tuple[str, ...] = ()
    no_default_na: bool = False
    as_text: tuple[str, ...] = ()


@dataclass(frozen=True)
class SamplingFlags(Flags):
    clusters: str | None = None
    frequency_weights: str | None = None
    sampling_weights: str | None = None
    smoothing: str | None = None
    bandwidth: int | None = None
    adjusted: bool = False


@dataclass(frozen=True)
class SearchFlags(Flags):
    method: str = "newton"
    solver: str | None = None
    covariance: str = "default"
    bound: tuple[tuple[str, float, float], ...] = ()
    effort: float = 1.0


def _number(text: str) -> float:
    """A finite number, which may be a fraction."""
    try:
        return float(Fraction(text)) if "/" in text else _finite(float(text))
    except (ValueError, ArithmeticError):
        raise click.BadParameter(f"{text.strip()!r} is not a finite number") from None


def _finite(value: float) -> float:
    if not math.isfinite(value):
        raise ValueError(value)
    return value


def numbers(text: str) -> list[float]:
    return [_number(part) for part in text.split(",")]


def _theta(text: str) -> list[float] | dict[str, float]:
    """``5,0,0`` in the order of the parameters, or ``educ=0.1,...`` by name."""
    if "=" not in text:
        return numbers(text)
    pairs = [part.rpartition("=") for part in text.split(",")]
    named = {name.strip(): _number(value) for name, _, value in pairs}
    if "" in named or len(named) < len(pairs):
        raise click.BadParameter("name each value once, as in a=1,b=2, or name none")
    return named


def _character(text: str) -> str:
    character = {"tab": "\t", "\\t": "\t", "space": " "}.get(text, text)
    if len(character) != 1 or character.isalnum() or character in '"\r\n':
        raise click.BadParameter(f"give one mark, or 'tab' or 'space', not {text!r}")
    return character


def output(text: str | Path) -> Path:
    """A file to write. A bad path is refused now, and not after a long solve."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        cause = "it is a folder" if path.is_dir() else f"there is no folder {path.parent}"
        raise click.BadParameter(f"cannot write {path}: {cause}")
    return path


def divergence(names: tuple[str, ...], default: str = "EL") -> Callable[[Any], Any]:
    """--divergence, which gives one of `names` or a float γ."""

    def parse(text: str) -> str | float:
        for name in (name for name in names if name.lower() == text.lower().replace("-", " ")):
            return name
        try:
            return _number(text)
        except click.BadParameter:
            raise click.BadParameter(f"{text!r} is not {', '.join(names)} or a number") from None

    about = f"{', '.join(names)}, or a Cressie-Read gamma such as 2/3.  [default: {default}]"
    return click.option(
        "--divergence", "-d", type=parse, default=default, metavar="NAME", help=about
    )


def _group(*options: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def decorate(command: Any) -> Any:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


as_json = click.option("--json", "as_json", is_flag=True, help="Print one strict JSON object.")
solver = click.option("--solver", metavar="NAME", help="The CVXPY solver.  [default: Clarabel]")


def _reading(prefix: str = "") -> Callable[[Any], Any]:
    """The flags that say how a file is written. Those with a prefix are left out of --help."""

    def option(name: str, **settings: Any) -> Callable[[Any], Any]:
        return click.option(f"--{prefix}{name}", hidden=bool(prefix), **settings)

    return _group(
        option("format", type=_choice(*FORMATS), help="By default, from the extension."),
        option("sep", type=_character, metavar="MARK", help="Such as ';', tab or space."),
        option("encoding", metavar="NAME", help="Such as cp1252 or utf-16.  [default: utf-8]"),
        option("sheet", metavar="NAME", help="The worksheet.  [default: the first]"),
        option(
            "skip-rows",
            type=click.IntRange(0),
            default=0,
            metavar="N",
            help="Rows above the header.",
        ),
        option(
            "drop-row",
            type=click.IntRange(1),
            multiple=True,
            metavar="N",
            help="Leave out row N of the file, such as units or totals. Repeatable.",
        ),
        option("no-header", is_flag=True, help="No row has names: use U0, U1 and so on."),
        option("decimal", type=_choice(".", ","), help="The decimal mark."),
        option("thousands", type=_character, metavar="MARK", help="The thousands separator."),
        option("na", multiple=True, metavar="MARK", help="Means missing too. Repeatable."),
        option("no-default-na", is_flag=True, help="Keep NA, '.' and the like as text."),
        option(
            "as-text",
            multiple=True,
            metavar="COLUMN",
            help="Its cells are codes, such as 1.10. Repeatable.",
        ),
    )


reading, reading_targets = _reading(), _reading("targets-")
design = _group(
    click.option("--clusters", metavar="COLUMN", help="Sum the moments within these groups."),
    click.option("--frequency-weights", metavar="COLUMN", help="How often each row occurs."),
    click.option("--sampling-weights", metavar="COLUMN", help="Inverse selection probabilities."),
    click.option("--smoothing", type=_choice("truncated", "bartlett"), help="For a time series."),
    click.option("--bandwidth", type=int, help="Rows on each side.  [default: from the data]"),
    click.option("--adjusted", is_flag=True, help="Add the row that makes every theta feasible."),
)
search = _group(
    click.option(
        "--method",
        type=_choice("newton", "primal", "dual"),
        default="newton",
        help="The inner solver: Newton (the default) or a CVXPY program.",
    ),
    solver,
    click.option(
        "--covariance",
        type=_choice("default", "classical", "implied", "robust"),
        default="default",
        help="The kind of standard errors.",
    ),
    click.option(
        "--bound",
        type=(str, float, float),
        multiple=True,
        metavar="NAME LOW HIGH",
        help="Keep a parameter in an interval. Repeatable.",
    ),
    click.option("--effort", type=float, default=1.0, help="Scales the number of starts."),
)
at_theta = _group(
    click.argument("file", type=INPUT),
    click.argument("formula", required=False),
    divergence(MEMBERS),
    click.option(
        "--theta",
        type=_theta,
        metavar="VALUES",
        help="Such as 5,0,0 or a=5,b=0,c=0.  [default: the estimate]",
    ),
    click.option("--columns", metavar="NAMES", help="Without FORMULA, U's columns: a,b,c."),
    click.option("--normalize", is_flag=True, help="Also make the weights sum to n."),
    solver,
    click.option(
        "--save",
        type=output,
        metavar="NAME.json",
        help="Write the certificate, and U beside it as NAME.U.csv, for gelcvx verify.",
    ),
    as_json,
    design,
    reading,
)
weighting = _group(
    click.option(
        "--output",
        "-o",
        type=output,
        required=True,
        metavar="PATH",
        help="Write the data and their weights to this CSV, TSV, XLSX or Parquet file.",
    ),
    click.option(
        "--column", default="weight", metavar="NAME", help="The new column.  [default: weight]"
    ),
    divergence(MEMBERS, default="ET"),
    click.option("--base-weights", metavar="COLUMN", help="The design or sampling weights."),
    click.option("--bounds", type=(float, float), metavar="LOW HIGH", help="Limits on final/base."),
    click.option("--clusters", metavar="COLUMN", help="The clusters, for standard errors."),
    click.option(
        "--save",
        type=output,
        metavar="NAME.json",
        help="Write the certificate of feasibility or infeasibility, for gelcvx verify.",
    ),
    as_json,
)
