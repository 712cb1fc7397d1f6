"""The commands. Each imports its work when it runs, so that --help is instant."""

from pathlib import Path
from typing import Any

import click

from gelcvx.cli import options as shared
from gelcvx.cli.console import Exit, Program, finish

_ESTIMATORS = shared.divergence(shared.MEMBERS + shared.COMPARISONS)


@click.group(cls=Program, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="gelcvx")
def main() -> None:
    """Generalized empirical likelihood, with evidence.

    FILE is CSV, TSV, Excel, Stata or Parquet. FORMULA is like "y ~ x + [d ~ z1 + z2]", where d is
    endogenous and z1 and z2 are its instruments.

    Exit status: 0 success, 2 bad input, 3 infeasible or refused, 4 inconclusive.
    """


@main.command()
@shared.as_json
def demo(as_json: bool) -> None:
    """Fit the Mroz data three ways and check the evidence."""
    from gelcvx.cli.demo import run

    run(as_json)


@main.command()
@click.argument("file", type=shared.INPUT)
@click.argument("formula")
@_ESTIMATORS
@click.option("--verify", is_flag=True, help="Check duality, and certify the global optimum.")
@click.option("--budget", type=float, metavar="SECONDS", help="Time for the global certificate.")
@shared.as_json
@shared.search
@shared.design
@shared.reading
def fit(file: Path, formula: str, **options: Any) -> None:
    """Estimate a linear IV model.

    \b
    gelcvx fit mroz.csv "lwage ~ exper + [educ ~ motheduc + fatheduc]" --verify
    """
    from gelcvx.cli import actions

    actions.fit(file, formula, options)


@main.command()
@click.option("--enclose", is_flag=True, help="Also prove bounds on Q. --save implies it.")
@shared.at_theta
def duality(file: Path, formula: str | None, **options: Any) -> None:
    """Check Theorem 1 at one theta.

    The primal and the dual are solved independently. Without FORMULA, the columns of FILE are
    the moments U.
    """
    from gelcvx.cli import actions

    actions.duality(file, formula, options)


@main.command()
@shared.at_theta
def hull(file: Path, formula: str | None, **options: Any) -> None:
    """Decide exactly whether one theta is feasible.

    Without FORMULA, the columns of FILE are the moments U.
    """
    from gelcvx.cli import actions

    actions.hull(file, formula, options)


@main.command()
@click.argument("file", type=shared.INPUT)
@click.argument("formula")
@click.argument("parameter")
@_ESTIMATORS
@click.option("--values", type=shared.numbers, metavar="A,B,...", help="The values to try.")
@click.option(
    "--range",
    type=(float, float),
    metavar="LOW HIGH",
    help="The ends of an even grid.  [default: 4 standard errors each way]",
)
@click.option("--points", type=click.IntRange(2, 10_000), help="Its size.  [default: 17]")
@click.option("--plot", type=shared.output, metavar="PATH", help="Write a PNG, PDF or SVG figure.")
@shared.as_json
@shared.search
@shared.design
@shared.reading
def profile(file: Path, formula: str, parameter: str, **options: Any) -> None:
    """Tabulate or plot T along one parameter.

    At each value of PARAMETER, T is minimised over the others.
    """
    from gelcvx.cli import actions

    actions.profile(file, formula, parameter, options)


@main.command()
@click.argument("file", type=shared.INPUT)
@click.argument("targets", type=shared.INPUT)
@shared.weighting
@click.option("--tolerance", type=float, metavar="SHARE", help="Of each target, such as 0.01.")
@click.option("--population", type=float, metavar="SIZE", help="What the weights sum to.")
@click.option("--households", metavar="COLUMN", help="Their members get equal weights.")
@click.option("--strata", metavar="COLUMN", help="The strata, for standard errors.")
@click.option("--fpc", metavar="COLUMN", help="Clusters in the stratum's population.")
@click.option("--total", multiple=True, metavar="COLUMN", help="Estimate its total. Repeatable.")
@click.option("--mean", multiple=True, metavar="COLUMN", help="Estimate its mean. Repeatable.")
@click.option("--by", multiple=True, metavar="COLUMN", help="Estimate by domain. Repeatable.")
@click.option("--jackknife", is_flag=True, help="Use, and write, recalibrated replicate weights.")
@shared.reading
@shared.reading_targets
def calibrate(file: Path, targets: Path, **options: Any) -> None:
    """Weight a survey to known totals or means.

    TARGETS is a table with the columns variable, level and either total or mean, and perhaps
    tolerance. A numeric variable has an empty level. Each flag for reading FILE has a twin for
    TARGETS, such as --targets-sep.

    \b
    gelcvx calibrate survey.csv targets.csv --base-weights pw -o weighted.csv
    """
    from gelcvx.cli import weighting

    weighting.calibrate(file, targets, options)


@main.command()
@click.argument("file", type=shared.INPUT)
@click.argument("formula")
@shared.weighting
@click.option(
    "--estimand",
    type=click.Choice(["ATT", "ATC", "ATE"], case_sensitive=False),
    default="ATT",
    help="Whose effect.  [default: ATT]",
)
@click.option(
    "--tolerance",
    multiple=True,
    metavar="SDS|NAME=X",
    help="Standard deviations for all columns, or repeatedly one column's own units.",
)
@click.option("--effect", multiple=True, metavar="COLUMN", help="An outcome. Repeatable.")
@shared.reading
def balance(file: Path, formula: str, **options: Any) -> None:
    """Weight treated rows and controls to the same means.

    \b
    gelcvx balance trial.csv "treat ~ age + educ" --effect earnings -o weighted.csv
    """
    from gelcvx.cli import weighting

    weighting.balance(file, formula, options)


@main.command()
@click.argument("certificate", type=shared.INPUT)
@click.argument("data", type=shared.INPUT)
@shared.as_json
@shared.reading
def verify(certificate: Path, data: Path, as_json: bool, **options: Any) -> None:
    """Recheck a saved certificate, with no solver.

    DATA holds the matrix that the certificate is about, such as the NAME.U.csv that --save wrote.
    """
    from gelcvx.checker import load_certificate, verify_file
    from gelcvx.cli.reading import read_table

    saved = load_certificate(certificate)
    table = read_table(data, shared.ReadingFlags.of(options))
    names = list(table.frame.columns)
    # Other columns, such as an identifier, need not be numbers.
    if set(saved.columns) < set(names):
        names = list(dict.fromkeys(saved.columns))
    verdict = verify_file(certificate, table.matrix(names), names)
    record = {"valid": verdict.valid, "kind": saved.kind, "reason": verdict.reason}
    finish(Exit.SUCCESS if verdict else Exit.INFEASIBLE, [verdict], record, as_json)
