"""The result of a simulation study, and its summary."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gelcvx.arrays import Array, require_level
from gelcvx.display import Report, block

Row = tuple[Any, ...]
OK = "ok"
KEYS = ("n", "replication", "estimator", "parameter")
NUMBERS = (
    "estimate", "std_error", "lr_statistic", "statistic", "df", "pvalue", "truth_statistic",
    "free", "infeasible", "wald_pvalue", "lr_pvalue", "truth_pvalue",
)  # fmt: skip
COLUMNS = (*KEYS, *NUMBERS, "status", "message")
MEASURES = ("mean_bias", "median_bias", "rmse", "test_size", "lr_size", "coverage", "infeasible")
_TYPES = dict.fromkeys(COLUMNS, str) | dict.fromkeys(NUMBERS, float) | dict.fromkeys(KEYS[:2], int)


@dataclass(frozen=True, repr=False, eq=False)
class Study(Report):
    """What `monte_carlo` found.

    Attributes
    ----------
    results : One row for each sample size `n`, `replication`, `estimator` and `parameter`.
        `statistic`, `df` and `pvalue` are the test of overidentification. `truth_statistic` is
        T at the true θ, and `free` the number of free parameters. `lr_statistic` tests this
        parameter's true value, if ``intervals="lr"``. `infeasible` is 1 if the origin is not
        inside the sample's hull at the truth. `wald_pvalue` and `lr_pvalue` are the fit's own
        tests of this parameter's true value, and `truth_pvalue` its joint LR test of the true θ.
        `status` is "ok", or the kind of failure, which `message` explains. The numbers are then
        NaN, except that a truth which is infeasible for the estimator has `truth_pvalue` 0.
    settings : What defines the study, as plain data.
    replications : How many were asked for, at each size.
    """

    results: pd.DataFrame
    settings: Mapping[str, Any]
    replications: int

    @classmethod
    def of(cls, rows: Iterable[Row], settings: Mapping[str, Any], replications: int) -> Study:
        """Put rows in the order of the settings, whatever order they came in."""
        results = pd.DataFrame(list(rows), columns=list(COLUMNS)).astype(_TYPES)
        orders = {
            "n": settings["sizes"],
            "estimator": list(settings["estimators"]),
            "parameter": list(settings["truth"]),
        }

        def rank(column: pd.Series) -> Any:
            order = orders.get(column.name)
            return column if order is None else pd.Index(order).get_indexer(column)

        return cls(
            results.sort_values(list(KEYS), key=rank, ignore_index=True), settings, replications
        )

    @property
    def sizes(self) -> list[int]:
        return list(self.settings["sizes"])

    @property
    def truth(self) -> pd.Series:
        return pd.Series(self.settings["truth"], name="truth")

    @property
    def finished(self) -> int:
        """How many samples have been run, over all the sizes."""
        return len(self.results) // (len(self.settings["estimators"]) * len(self.truth))

    @property
    def complete(self) -> bool:
        """False for the save of a study that was stopped."""
        return self.finished == self.replications * len(self.sizes)

    @property
    def failures(self) -> pd.DataFrame:
        """The failed fits by size, estimator and kind: their count, and the first of them."""
        results = self.results
        failed = results[(results["status"] != OK) & (results["parameter"] == self.truth.index[0])]
        return failed.groupby(["n", "estimator", "status"], sort=False).agg(
            count=("replication", "size"),
            first=("replication", "first"),
            message=("message", "first"),
        )

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """One row for each size, estimator and parameter; `<measure>_se` is a simulation error.

        `test_size` is the rate at which the test of overidentification rejects, and `lr_size`
        that of the joint LR test of the true θ, both nominally 1 − `level`. `coverage` is that of
        each parameter's Wald or LR interval. `infeasible` is a share of all the samples. The other
        measures are over the fits that did not fail, except that `lr_size`
        counts an infeasible truth as rejected even where the fit failed.
        """
        require_level(level)
        keys, truth = ["n", "estimator", "parameter"], self.settings["truth"]
        rows = [
            (*key, *_measure(part, truth[key[2]], level, self.settings["intervals"]))
            for key, part in self.results.groupby(keys, sort=False)
        ]
        measures = [name + suffix for name in MEASURES for suffix in ("", "_se")]
        columns = [*keys, "replications", "failed", *measures]
        return pd.DataFrame(rows, columns=columns).set_index(keys)

    def __str__(self) -> str:
        count = f"{self.replications} at each size, seed {self.settings['seed']}"
        rows = [("design", self.settings["label"]), ("replications", count)]
        if not self.complete:
            planned = self.replications * len(self.sizes)
            rows.append(("unfinished", f"{self.finished} of {planned} samples have been run"))
        rows.append(("nominal", f"5% tests, 95% {self.settings['intervals']} intervals"))
        parts = [block("Simulation study (simulation errors in brackets)", rows)]
        if self.finished:
            summary = self.summary()
            table = summary[["failed"]].copy()
            for name in MEASURES:
                table[name] = list(map(_with_error, summary[name], summary[f"{name}_se"]))
            parts.append((table if len(self.truth) > 1 else table.droplevel(2)).to_string())
        if len(failures := self.failures):
            lines = [
                (f"n = {n}, {label}", f"{row['count']} × {kind}, such as: {row['message']}")
                for (n, label, kind), row in failures.iterrows()
            ]
            parts.append(block("Failures, which the measures of estimates and tests omit", lines))
        return "\n\n".join(parts)


def _with_error(value: float, error: float) -> str:
    """The value to the second digit of its error."""
    if np.isnan(value):
        return ""
    if not 0 < error < np.inf:
        return f"{value:.4g}"
    places = max(1 - int(np.floor(np.log10(error))), 0)
    return f"{value:.{places}f} ({error:.{places}f})"


def _measure(part: pd.DataFrame, truth: float, level: float, intervals: str) -> Row:
    cell = {name: part[name].to_numpy() for name in NUMBERS}
    miss = cell["estimate"] - truth
    errors = miss[~np.isnan(miss)]
    mse, mse_error = _mean(errors**2)
    rmse = np.sqrt(mse)
    has_joint_test = ~np.isnan(cell["truth_statistic"]) & (cell["free"] > 0)
    has_joint_test |= cell["truth_pvalue"] == 0
    has_interval = ~np.isnan(cell["lr_statistic" if intervals == "lr" else "std_error"])

    def rejects(column: str, tested: Any) -> Array:
        """1 or 0 for each sample that was tested. A test with no p-value does not reject."""
        return (cell[column][tested] <= 1 - level).astype(float)

    return (
        len(part), len(part) - len(errors),
        *_mean(errors),
        *_median(errors),
        rmse, mse_error / (2 * rmse) if rmse else mse_error,
        *_mean(rejects("pvalue", cell["df"] > 0)),
        *_mean(rejects("truth_pvalue", has_joint_test)),
        *_mean(1 - rejects(f"{intervals}_pvalue", has_interval)),
        *_mean(cell["infeasible"][~np.isnan(cell["infeasible"])]),
    )  # fmt: skip


def _mean(x: Array) -> tuple[float, float]:
    if len(x) < 2:
        return (x[0] if len(x) else np.nan), np.nan
    return x.mean(), x.std(ddof=1) / np.sqrt(len(x))


def _median(x: Array) -> tuple[float, float]:
    """The error is a quarter of the width of the order statistics' two-error interval."""
    if len(x) < 5:
        return (np.median(x) if len(x) else np.nan), np.nan
    low, middle, high = np.quantile(x, 0.5 + np.array([-1, 0, 1]) / np.sqrt(len(x)))
    return middle, (high - low) / 4
