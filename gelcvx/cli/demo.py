"""The package's main job, on the Mroz data: three routes to each estimate, and the evidence."""

from collections.abc import Iterator
from typing import Any, NoReturn

import click
import pandas as pd

import gelcvx as gc
from gelcvx.cli.console import Exit, finish
from gelcvx.cli.options import MEMBERS
from gelcvx.cli.records import duality_record, fit_record, hull_record
from gelcvx.models.base import Model

METHODS = ("newton", "primal", "dual")
#: How far a CVXPY route may be from Newton's: in T, and in θ measured in standard errors.
T_TOLERANCE, THETA_TOLERANCE = 1e-5, 1e-3
INFEASIBLE = (5.0, 0.0, 0.0, 0.0)
_FITS = "{:<11}{:<8}{:>12}{:>12}{:>13}{:>10}{:>11}  {}"
_CHECKS = "{:<11}{:>15}{:>15}{:>10}{:>10}  {}"


def run(as_json: bool) -> NoReturn:
    model = gc.IVModel.from_formula(gc.datasets.MROZ_FORMULA, gc.datasets.mroz())
    failures: list[str] = []
    record: dict[str, Any] = {"formula": gc.datasets.MROZ_FORMULA, "fits": [], "duality": []}
    try:
        for line in _story(model, record, failures):
            if not as_json:  # line by line, since the conic fits take some seconds
                click.echo(line)
    except gc.EstimationError as error:
        failures.append(str(error))
    verdict = "FAILED: " + "; ".join(failures) if failures else "All checks passed."
    status = Exit.INCONCLUSIVE if failures else Exit.SUCCESS
    finish(status, [verdict], record | {"failures": failures}, as_json)


def _story(model: Model, record: dict[str, Any], failures: list[str]) -> Iterator[str]:
    yield f"Mroz (1987), {len(model.moments(INFEASIBLE))} women: {record['formula']}\n"
    yield "1. Newton, the CVXPY primal and the CVXPY dual give the same estimate.\n"
    yield _FITS.format("", "method", "educ", "std. error", "T", "T off by", "θ off by", "agrees")
    newton = []
    for name in MEMBERS:
        for method in METHODS:
            fit = model.fit(name, method=method)
            newton += [fit] * (method == "newton")
            record["fits"].append(fit_record(fit))
            cells = f"{fit.params['educ']:.8f}", f"{fit.std_errors['educ']:.8f}"
            if method == "newton":
                yield _FITS.format(name, method, *cells, f"{fit.statistic:.9f}", *[""] * 3).rstrip()
                continue
            T_off = abs(fit.statistic - newton[-1].statistic)
            shifts: pd.Series = (fit.params - newton[-1].params) / newton[-1].std_errors
            theta_off = shifts.abs().max(skipna=False)
            agrees = T_off <= T_TOLERANCE and theta_off <= THETA_TOLERANCE
            failures += [f"the {method} fit of {name} differs from Newton's"] * (not agrees)
            offs = f"{T_off:.0e}", f"{theta_off:.0e} se", _word(agrees)
            yield _FITS.format("", method, *cells, f"{fit.statistic:.9f}", *offs)

    yield "\n2. Theorem 1 holds at each estimate: the two programs are solved independently.\n"
    yield _CHECKS.format("", "primal Q", "dual Q", "gap", "residual", "holds")
    for fit in newton:
        report = fit.check_duality()
        record["duality"].append(duality_record(report))
        failures += [f"{fit.estimator}: {failure}" for failure in report.failures]
        values = (f"{side.value:.10f}" for side in (report.primal, report.dual))
        errors = f"{abs(report.gap):.0e}", f"{max(report.residuals.values()):.0e}"
        yield _CHECKS.format(fit.estimator, *values, *errors, _word(report.holds))

    yield f"\n3. θ = ({', '.join(f'{x:g}' for x in INFEASIBLE)}) is infeasible, with a proof.\n"
    certificate = model.check_hull(INFEASIBLE)
    verified = certificate.verify(model.moments(INFEASIBLE))
    record["hull"] = hull_record(certificate) | {"theta": INFEASIBLE, "verified": verified}
    failures += [f"the position is {certificate.position}"] * (certificate.position != "outside")
    failures += ["the checker refused the certificate"] * (not verified)
    yield f"{certificate}\n{certificate.explain()}"
    yield f"Rechecked in exact arithmetic, with no solver: {_word(verified)}\n"


def _word(passed: bool) -> str:
    return "yes" if passed else "NO"
