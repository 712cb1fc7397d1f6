"""From a command's arguments to the library's objects: a model, a fit or a matrix U."""

import unicodedata
from pathlib import Path
from typing import Any

import click
import numpy as np
import pandas as pd

import gelcvx as gc
from gelcvx.arrays import as_counts
from gelcvx.cli.cells import Notation
from gelcvx.cli.console import Exit, finish
from gelcvx.cli.options import ReadingFlags, SamplingFlags, SearchFlags
from gelcvx.cli.reading import Table, read_table
from gelcvx.cli.records import hull_record
from gelcvx.display import assignments
from gelcvx.models.base import Model
from gelcvx.moments.syntax import parse
from gelcvx.outer.parameters import as_theta
from gelcvx.results import Fit


def member(divergence: str | float) -> Any:
    """What --divergence stands for."""
    return divergence if isinstance(divergence, str) else gc.cressie_read(divergence)


def composed(text: str) -> str:
    """Accents in the form that the names of the columns are given."""
    return unicodedata.normalize("NFC", text)


def open_table(path: Path, options: dict[str, Any]) -> Table:
    table = read_table(path, ReadingFlags.of(options))
    if table.sheets:
        click.echo(f"Reading the first worksheet, {table.sheets[0]!r}; see --sheet.", err=True)
    table.refuse_totals()
    return table


def categories_in(formula: str) -> list[str]:
    """The columns that a formula uses only as labels, as in C(state)."""
    parsed = parse(composed(formula))
    return [name for name in parsed.names if name not in parsed.values]


def read_model(path: Path, formula: str, options: dict[str, Any]) -> Model:
    table, sampling = open_table(path, options), SamplingFlags.of(options).given()
    adjusted = sampling.pop("adjusted", False)
    for key in sampling.keys() & {"frequency_weights", "sampling_weights"}:
        sampling[key] = table.numbers(composed(sampling[key]))
    if "clusters" in sampling:
        sampling["clusters"] = composed(sampling["clusters"])
    table.require_distinct([sampling.get("clusters"), *categories_in(formula)])
    with table.explaining():
        model = gc.IVModel.from_formula(composed(formula), table.frame, **sampling)
    return model.adjusted() if adjusted else model


def estimate(model: Model, divergence: str | float, search: SearchFlags, as_json: bool) -> Fit:
    """The fit. If there is none, say why and exit as infeasible or inconclusive."""
    settings = search.given()
    bounds = {composed(name): (low, high) for name, low, high in settings.pop("bound", ())}
    if len(bounds) < len(search.bound):
        raise ValueError("--bound names a parameter twice")
    try:
        return model.fit(member(divergence), bounds=bounds or None, **settings)
    except gc.InfeasibleError as error:
        assert error.certificate is not None and error.theta is not None
        theta = dict(zip(model.names, error.theta.tolist(), strict=True))
        reason = "No feasible θ was found. Try --adjusted, or --divergence CUE."
        miss = f"The nearest miss is {assignments(theta.items())}"
        record = {"reason": reason, "theta": theta, "hull": hull_record(error.certificate)}
        finish(Exit.INFEASIBLE, [f"{reason}\n{miss}.", error.certificate], record, as_json)
    except gc.EstimationError as error:
        finish(Exit.INCONCLUSIVE, [f"No estimate: {error}"], {"reason": str(error)}, as_json)


def read_moments(
    path: Path, formula: str | None, options: dict[str, Any]
) -> tuple[pd.DataFrame, Any, dict[str, float] | None]:
    """U, its frequency weights and its θ: from a model, or from a file that holds U itself."""
    if formula is None:
        return *_read_U(path, options), None
    if options["columns"] is not None:
        raise ValueError("--columns picks the columns of U, so it does not apply with a FORMULA")
    model, theta = read_model(path, formula, options), options["theta"]
    if theta is None:
        theta = estimate(model, options["divergence"], SearchFlags(), options["as_json"]).params
    elif isinstance(theta, dict):
        theta = {composed(name): value for name, value in theta.items()}
    theta = as_theta(theta, model.names, "--theta")
    named = dict(zip(model.names, theta.tolist(), strict=True))
    with np.errstate(all="ignore"):
        U = model.system.frame(theta)
    if not np.isfinite(U.to_numpy()).all():
        raise ValueError("the moments overflow at this --theta")
    return U, model.system.frequency_weights, named


def _read_U(path: Path, options: dict[str, Any]) -> tuple[pd.DataFrame, Any]:
    flags = SamplingFlags.of(options)
    flags.refuse(tuple(flags.given().keys() - {"frequency_weights"}), "without a FORMULA")
    if options["theta"] is not None:
        raise ValueError("--theta does not apply without a FORMULA")
    table = open_table(path, options)
    counts = flags.frequency_weights and composed(flags.frequency_weights)
    if options["columns"] is None:
        names = [name for name in table.frame.columns if name != counts]
        _require_moments(table, names, Notation(ReadingFlags.of(options)))
    else:
        names = [composed(name.strip()) for name in options["columns"].split(",")]
    for name in (name for name in names if names.count(name) > 1):
        raise ValueError(f"the moments need different names, but {name!r} is repeated")
    U = pd.DataFrame(table.matrix(names), columns=names)
    if counts is None:
        return U, None
    values = table.matrix([counts])[:, 0]
    with table.explaining():
        return U, as_counts(values, len(U))


def _require_moments(table: Table, names: list[str], notation: Notation) -> None:
    """Without --columns every column is a moment, so each must look like one."""
    pick = "name the columns of U with --columns"
    if not names or "" in names:
        raise ValueError(
            f"a column has no name. If it is an index, {pick}; if a title is above the header, "
            "give --skip-rows with the number of rows above the header"
        )
    for name in (name for name in names if notation.read(name) is not None):
        raise ValueError(f"the header has {name!r}. If it is data, give --no-header; else {pick}")
    if 0 < len(table.strays) < len(names):
        try:
            table.numbers(next(iter(table.strays)))
        except ValueError as error:
            raise ValueError(f"{error}. If the column is not a moment, {pick}") from None
