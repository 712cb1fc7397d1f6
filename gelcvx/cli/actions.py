"""What the commands that solve something do. Importing this module imports CVXPY."""

from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

import gelcvx as gc
from gelcvx.cli.console import Exit, finish, needs_extra, writing
from gelcvx.cli.inputs import composed, estimate, member, read_model, read_moments
from gelcvx.cli.options import COMPARISONS, SearchFlags
from gelcvx.cli.records import duality_record, fit_record, hull_record, optimum_record
from gelcvx.cli.repair import nearest_means
from gelcvx.cli.saving import data_path, save_proof, spare
from gelcvx.display import assignments, block
from gelcvx.files import atomic_write
from gelcvx.inner.duality import DualityReport
from gelcvx.outer.parameters import position

Options = dict[str, Any]


def fit(file: Path, formula: str, options: Options) -> NoReturn:
    divergence, verify, budget = options["divergence"], options["verify"], options["budget"]
    if verify and divergence in COMPARISONS:
        raise ValueError(f"--verify is for GEL, and {divergence} is not GEL")
    if budget is not None and not (verify and 0 < budget < np.inf):
        raise ValueError("--budget is the time for --verify, in seconds above 0: give both")
    model = read_model(file, formula, options)
    found = estimate(model, divergence, SearchFlags.of(options), options["as_json"])
    if not verify:
        finish(Exit.SUCCESS, [found], fit_record(found), options["as_json"])
    report = found.check_duality(solver=options["solver"] or "CLARABEL")
    proof = found.certify_global(**({} if budget is None else {"budget": budget}))
    verified = report.holds and proof.certified
    record = fit_record(found) | {"verified": verified, "duality": duality_record(report)}
    finish(
        Exit.SUCCESS if verified else Exit.INCONCLUSIVE,
        [found, report, proof, "Verified." if verified else "NOT verified."],
        record | {"global_optimum": optimum_record(proof)},
        options["as_json"],
    )


def duality(file: Path, formula: str | None, options: Options) -> NoReturn:
    enclose = options["enclose"] or options["save"] is not None
    report, parts, record = _check(gc.check_duality, file, formula, options, enclose=enclose)
    parts, record = [*parts, report], record | duality_record(report)
    save_proof(report.enclosure, options["save"], parts, record)
    finish(_duality_status(report), parts, record, options["as_json"])


def _duality_status(report: DualityReport) -> Exit:
    if report.holds:
        return Exit.SUCCESS
    return Exit.INCONCLUSIVE if report.hypotheses["strict feasibility"].met else Exit.INFEASIBLE


def hull(file: Path, formula: str | None, options: Options) -> NoReturn:
    certificate, parts, record = _check(gc.check_hull, file, formula, options)
    interior = certificate.position == "interior"
    parts += [certificate] if interior else [certificate, certificate.explain()]
    record |= hull_record(certificate)
    if certificate.position == "outside":
        repair = nearest_means(certificate)
        parts.append(repair)
        record["repair"] = repair.record()
    save_proof(certificate, options["save"], parts, record)
    finish(Exit.SUCCESS if interior else Exit.INFEASIBLE, parts, record, options["as_json"])


def _check(
    check: Any, file: Path, formula: str | None, options: Options, **settings: Any
) -> tuple[Any, list[Any], Options]:
    """Run a check at one θ. Returns its result, and the text and JSON that say what U was."""
    if options["save"] is not None:
        spare(file, options["save"], data_path(options["save"]))
    U, counts, theta = read_moments(file, formula, options)
    if options["solver"] is not None:
        settings["solver"] = options["solver"]
    divergence, normalize = member(options["divergence"]), options["normalize"]
    result = check(U, divergence, normalize=normalize, frequency_weights=counts, **settings)
    rows = [("moments", ", ".join(U.columns))]
    if theta is not None:
        rows.append(("θ", assignments(theta.items())))
    about = block(f"U is {len(U)} × {U.shape[1]}", rows)
    return result, [about], {"theta": theta, "rows": len(U), "moments": list(U.columns)}


def profile(file: Path, formula: str, name: str, options: Options) -> NoReturn:
    values, ends, points, plot = (options[key] for key in ("values", "range", "points", "plot"))
    if values is not None and (ends is not None or points is not None):
        raise ValueError("give --values, or --range and --points, but not both")
    if ends is not None and not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError("--range must be two finite numbers, the lower one first")
    figure = None if plot is None else _figure(file, plot)
    model, name = read_model(file, formula, options), composed(name)
    j = position(name, model.names)
    found = estimate(model, options["divergence"], SearchFlags.of(options), options["as_json"])
    centre, error = found.params.iloc[j], found.std_errors.iloc[j]
    if values is None:
        low, high = ends or (centre - 4 * error, centre + 4 * error)
        values = np.linspace(low, high, points or 17)
    heights = found.profile(name, values).iloc[:, -1].to_numpy()
    rises = np.maximum(heights - found.statistic, 0.0)
    reference = found.design.ratio(np.eye(len(model.names))[[j]])
    pvalues = [np.nan if np.isnan(rise) else reference.pvalue(rise) for rise in rises]
    table = pd.DataFrame({"value": values, "T": heights, "LR": rises, "p": pvalues})
    title = f"{found.estimator} profile of {name}: the least T over the other parameters"
    about = [("estimate", f"{centre:.6g}"), ("T", f"{found.statistic:.6f}")]
    if reference.label != "χ²":
        about.append(("p-values", reference.label))
    formats = {"value": "{:.6g}".format, "p": "{:.4f}".format}
    parts = [
        block(title, [*about, *(("note", note) for note in reference.notes)]),
        table.to_string(index=False, formatters=formats, float_format="{:.6f}".format),
    ]
    record = fit_record(found) | {"parameter": name, "profile": table.to_dict("list")}
    if figure is not None:
        gc.plots.profile(found, name, values, ax=figure.subplots())
        with writing(), atomic_write(plot) as draft:
            figure.savefig(draft, dpi=150)
        parts.append(f"Saved {plot}")
        record["saved"] = {"plot": str(plot)}
    finish(Exit.SUCCESS, parts, record, options["as_json"])


def _figure(file: Path, plot: Path) -> Any:
    """A figure that needs no display, made before the fit so that a refusal comes at once."""
    spare(file, plot)
    if plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot must end in .png, .pdf or .svg, not {plot.name!r}")
    with needs_extra("plot", "--plot", "matplotlib"):
        return import_module("matplotlib.figure").Figure(layout="constrained")
