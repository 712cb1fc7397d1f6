"""The commands that write weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import pandas as pd

import gelcvx as gc
from gelcvx.cli.console import Exit, finish
from gelcvx.cli.inputs import categories_in, composed, member, open_table
from gelcvx.cli.options import ReadingFlags, numbers
from gelcvx.cli.saving import data_path, save_proof, spare
from gelcvx.cli.targets import read_targets
from gelcvx.cli.weighting_records import estimate_record, repair_record, table_record
from gelcvx.cli.writing import Output
from gelcvx.frames import MissingValueError
from gelcvx.weighting.failure import NoWeightsError

Options = dict[str, Any]


def calibrate(file: Path, targets: Path, options: Options) -> NoReturn:
    wanted = [(kind, composed(name)) for kind in ("total", "mean") for name in options[kind]]
    for flag in ("by", "clusters", "strata", "fpc"):
        if options[flag] and not (wanted or (options["jackknife"] and flag != "by")):
            raise ValueError(f"--{flag} is for estimates: give --total or --mean too")
    output = _prepare(options, file, targets)
    table = output.table
    given = read_targets(targets, ReadingFlags.of(options, "targets_"), table.frame)
    if given.tolerance and options["tolerance"] is not None:
        raise ValueError("give --tolerance or a column of tolerances, not both")
    settings = _settings(options, "households", "strata", "fpc")
    for name in (*given.numeric, settings["base_weights"], settings["fpc"]):
        if name in table.strays:
            table.numbers(name)  # raises, with the cell and the flag that would read it
    by = list(map(composed, options["by"]))
    groups = [settings[key] for key in ("households", "clusters", "strata")]
    table.require_distinct([*groups, *by, *given.categorical])
    with _answering(output, options):
        survey = gc.calibrate(
            table.frame,
            given.totals,
            means=given.means,
            population=options["population"],
            tolerance=given.tolerance or options["tolerance"],
            **settings,
        )
        method = "jackknife" if options["jackknife"] else "linearised"
        estimates = [getattr(survey, kind)(name, by=by, method=method) for kind, name in wanted]
        added, record = survey.weights.to_frame(options["column"]), {}
        if options["jackknife"]:
            factors = survey.replicate_factors
            names = [f"{options['column']}_{r + 1}" for r in range(len(factors))]
            added = added.join(survey.replicate_weights.set_axis(names, axis=1))
            record = {"replicate_factors": dict(zip(names, factors, strict=True))}
    _succeed(survey, estimates, added, record, output, options)


def balance(file: Path, formula: str, options: Options) -> NoReturn:
    if options["clusters"] and not options["effect"]:
        raise ValueError("--clusters is for estimates: give --effect too")
    tolerance, settings = _tolerance(options["tolerance"]), _settings(options)
    output = _prepare(options, file)
    for name in (*map(composed, options["effect"]), settings["base_weights"]):
        if name is not None:
            output.table.numbers(name)
    output.table.require_distinct([settings["clusters"], *categories_in(formula)])
    with _answering(output, options):
        balanced = gc.balance(
            output.table.frame,
            composed(formula),
            estimand=options["estimand"],
            tolerance=tolerance,
            **settings,
        )
        estimates = [balanced.effect(composed(name)) for name in options["effect"]]
    added = balanced.weights.to_frame(options["column"])
    _succeed(balanced, estimates, added, {"estimand": balanced.estimand}, output, options)


def _tolerance(given: tuple[str, ...]) -> Any:
    pairs = [text.rpartition("=") for text in given]
    named = {composed(name.strip()): numbers(value) for name, _, value in pairs}
    is_repeated, is_mixed = len(named) < len(pairs), "" in named and len(named) > 1
    if is_repeated or is_mixed or any(len(values) > 1 for values in named.values()):
        raise ValueError("give --tolerance one number, or NAME=NUMBER once for each column")
    if "" in named:
        return named[""][0]
    return {name: values[0] for name, values in named.items()} or None


def _settings(options: Options, *columns: str) -> Options:
    settings = {"divergence": member(options["divergence"]), "bounds": options["bounds"]}
    names = {key: options[key] for key in ("base_weights", "clusters", *columns)}
    return settings | {key: name and composed(name) for key, name in names.items()}


def _prepare(options: Options, file: Path, *others: Path) -> Output:
    paths = [options["output"]]
    if options["save"] is not None:
        paths += [options["save"], data_path(options["save"])]
    if len({path.resolve() for path in paths}) < len(paths):
        raise ValueError("--save and --output would write the same file")
    for source in (file, *others):
        spare(source, *paths)
    output = Output(options["output"], file, ReadingFlags.of(options), open_table(file, options))
    output.require_new([options["column"]])
    return output


@contextmanager
def _answering(output: Output, options: Options) -> Iterator[None]:
    """If there are no weights, say why and what would help, and write no data."""
    with output.table.explaining():
        try:
            yield
        except NoWeightsError as error:
            repair = error.repair
            parts = [
                f"{error.heading}\n{error.explanation}",
                _advice(repair),
                "No weights were written.",
            ]
            record = {
                "reason": error.heading,
                "explanation": error.explanation,
                "repair": repair_record(repair),
            }
            save_proof(error.certificate, options["save"], parts, record)
            finish(Exit.INFEASIBLE, parts, record, options["as_json"])
        except MissingValueError as error:
            raise ValueError(
                f"{error}, with --drop-row. If NA is a level, give --no-default-na"
            ) from None
        except gc.EstimationError as error:
            finish(
                Exit.INCONCLUSIVE,
                [f"No weights: {error}"],
                {"reason": str(error)},
                options["as_json"],
            )


def _advice(repair: gc.Repair) -> str:
    ways = []
    if repair.tolerance is not None:
        table = repair.nearest.reindex(list(repair.tolerance)).assign(
            tolerance=repair.tolerance.values()
        )
        shown = table.to_string(float_format="{:.7g}".format, na_rep="")
        ways.append(f"Weights exist with these tolerances:\n{shown}")
    if repair.bounds is not None:
        low, high = (
            ("-inf" if repair.bounds[0] is None else repair.bounds[0]),
            repair.bounds[1] or "inf",
        )
        ways.append(f"{'They also' if ways else 'Weights'} exist with --bounds {low} {high}")
    return "\n".join(ways) or str(repair)


def _succeed(
    result: gc.Calibration | gc.Balance,
    estimates: list[gc.WeightedEstimate],
    added: pd.DataFrame,
    record: Options,
    output: Output,
    options: Options,
) -> NoReturn:
    parts: list[Any] = [result, *estimates]
    size = result.effective_sample_size
    record |= {
        "targets": table_record(result.table),
        "effective_sample_size": size.to_dict() if isinstance(size, pd.Series) else size,
        "weight_range": result.weight_range,
        "estimates": [estimate_record(estimate) for estimate in estimates],
    }
    if options["save"] is not None:
        save_proof(result.problem.check_hull(), options["save"], parts, record)
    notes = output.write(added)
    record |= {"notes": [*result.notes, *notes], "output": str(output.path)}
    finish(
        Exit.SUCCESS,
        [*parts, "\n".join([f"Wrote {output.path}", *notes])],
        record,
        options["as_json"],
    )
