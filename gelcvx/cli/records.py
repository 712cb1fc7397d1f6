"""The JSON form of each result. docs/command-line.md lists the keys."""

from dataclasses import asdict
from typing import Any

from gelcvx.inner.duality import DualityReport
from gelcvx.inner.feasibility.certificate import HullCertificate
from gelcvx.inner.solution import Solution
from gelcvx.proofs.global_optimum import GlobalCertificate
from gelcvx.results import Fit

Record = dict[str, Any]


def fit_record(fit: Fit) -> Record:
    system = fit.estimate.problem.system
    return {
        "estimator": fit.estimator,
        "method": fit.method.name,
        "params": fit.params.to_dict(),
        "std_errors": fit.std_errors.to_dict(),
        "statistic": fit.statistic,
        "df": fit.df,
        "pvalue": fit.pvalue,
        "covariance": fit.covariance_kind,
        "nobs": fit.nobs,
        "rows_missing": system.sampling.missing,
        "redundant_moments": system.dropped,
        "local_minima": len(fit.local_minima),
    }


def _solution_record(solution: Solution) -> Record:
    return {key: getattr(solution, key) for key in ("status", "solver_status", "value")}


def duality_record(report: DualityReport) -> Record:
    proved = report.enclosure
    return {
        "divergence": report.primal.divergence.name,
        "holds": report.holds,
        "failures": report.failures,
        "primal": _solution_record(report.primal),
        "dual": _solution_record(report.dual),
        "gap": report.gap,
        "multipliers": dict(zip(report.statement.names, report.dual.multipliers, strict=True)),
        "residuals": report.residuals,
        "conclusions": [asdict(conclusion) for conclusion in report.conclusions.values()],
        "hypotheses": [asdict(hypothesis) for hypothesis in report.hypotheses],
        "redundant_moments": report.primal.dropped,
        "enclosure": proved and {key: getattr(proved, key) for key in ("lower", "upper", "width")},
    }


def hull_record(certificate: HullCertificate) -> Record:
    names = ("1",) * certificate.statement.normalize + certificate.names
    return {
        "position": certificate.position,
        "solver_status": certificate.solver_status,
        "multipliers": dict(zip(names, certificate.claim()["multipliers"], strict=True)),
        "face": certificate.face,
        "explanation": str(certificate.explain()),
        "repair": None,
        "conflict": certificate.conflict.names if certificate.conflict else (),
        "redundant_moments": certificate.dropped,
    }


def optimum_record(proof: GlobalCertificate[Fit]) -> Record:
    keys = ("certified", "lower", "upper", "improved", "stopped")
    return {key: getattr(proof, key) for key in keys} | {"params": proof.params.to_dict()}
