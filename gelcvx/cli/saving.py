"""Save a proof beside its matrix, and never write over the user's data."""

import shlex
from pathlib import Path
from typing import Any

import pandas as pd

from gelcvx.cli.console import writing
from gelcvx.files import atomic_write
from gelcvx.inner.enclosure.result import Enclosure
from gelcvx.inner.feasibility.certificate import HullCertificate


def data_path(certificate: Path) -> Path:
    return certificate.with_suffix(".U.csv")


def spare(source: Path, *outputs: Path) -> None:
    for path in (path for path in outputs if path.exists() and path.samefile(source)):
        raise ValueError(f"writing {path} would overwrite the data; choose another name")


def save_proof(
    proof: HullCertificate | Enclosure | None,
    path: Path | None,
    parts: list[Any],
    record: dict[str, Any],
) -> None:
    """Write the certificate and its U, and add their names to the output."""
    if proof is None or path is None:
        return
    data = data_path(path)
    U = pd.DataFrame(proof.statement.U, columns=list(proof.statement.names))
    with writing(), atomic_write(data) as draft:
        # 17 digits give back every bit, and no reader can take the point for a thousands mark.
        U.to_csv(draft, index=False, float_format="%.16e")
        proof.save(path)
    parts.append(f"Saved. To recheck it: gelcvx verify {shlex.join(map(str, (path, data)))}")
    record["saved"] = {"certificate": str(path), "data": str(data)}
