"""The certificate file: versioned JSON, tied to its data by a hash and sealed by a digest."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from flint import fmpq
from numpy.typing import ArrayLike

from gelcvx.arrays import column_names, require_finite
from gelcvx.checker.enclosure import check_enclosure_claim, describe_enclosure_claim
from gelcvx.checker.hull import check_hull_claim, describe_hull_claim
from gelcvx.checker.matrices import Matrix, as_data, dense, is_sparse
from gelcvx.checker.reading import Claim, Refusal, require
from gelcvx.checker.region import check_region_claim, describe_region_claim
from gelcvx.checker.spread import check_spread_claim, describe_spread_claim
from gelcvx.display import Report
from gelcvx.files import PathLike, atomic_write

FORMAT = "gelcvx certificate"
#: Version 2 adds the "problem" of a claim, and hull witnesses that list only a few rows.
VERSIONS = (1, 2)
#: A matrix is hashed so many cells at a time, so that a sparse one is never dense as a whole.
_HASHED_AT_ONCE = 1 << 20
_KINDS: dict[str, tuple[Callable[[Claim, Matrix], bool], Callable[..., list[str]]]] = {
    "hull": (check_hull_claim, describe_hull_claim),
    "enclosure": (check_enclosure_claim, describe_enclosure_claim),
    "spread": (check_spread_claim, describe_spread_claim),
    "region": (check_region_claim, describe_region_claim),
}
_MALFORMED = (LookupError, TypeError, ValueError, ArithmeticError, AttributeError)


@dataclass(frozen=True, repr=False)
class Verdict(Report):
    """The checker's answer. `reason` is what was proved if `valid`, else why nothing was."""

    valid: bool
    reason: str

    def __bool__(self) -> bool:
        return self.valid

    def __str__(self) -> str:
        return f"{'Valid' if self.valid else 'REFUSED'}: {self.reason}"


def data_hash(U: Matrix) -> str:
    """SHA-256 of the text "n,m;" and then the rows as little-endian doubles, with −0 as 0."""
    hashed, step = hashlib.sha256(b"%d,%d;" % U.shape), _HASHED_AT_ONCE // U.shape[1] + 1
    for start in range(0, U.shape[0], step):
        hashed.update(np.ascontiguousarray(dense(U[start : start + step]) + 0.0, dtype="<f8").data)
    return hashed.hexdigest()


def digest(content: Claim) -> str:
    """SHA-256 of every other field, as compact ASCII JSON with sorted keys."""
    rest = {key: value for key, value in content.items() if key != "digest"}
    text = json.dumps(rest, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


@dataclass(frozen=True, repr=False)
class SavedCertificate(Report):
    """Everything in a certificate file. Nothing in it is to be trusted before `verify`."""

    content: dict[str, Any]

    @classmethod
    def of(
        cls, kind: str, claim: Claim, U: Matrix, names: Sequence[str], notes: Claim | None = None
    ) -> "SavedCertificate":
        version = 2 if {"problem", "rows", "hull", "width"} & set(claim) else 1
        content = {"format": FORMAT, "version": version, "kind": kind, "columns": list(names)}
        content |= {"data_sha256": data_hash(U), "notes": notes or {}, "claim": claim}
        return cls(content | {"digest": digest(content)})

    @property
    def kind(self) -> str:
        return self.content["kind"]

    @property
    def columns(self) -> tuple[str, ...]:
        return tuple(self.content["columns"])

    @property
    def claim(self) -> Claim:
        return self.content["claim"]

    def exact(self, field: str) -> Any:
        """A number or list of numbers in the claim, such as "raw_weights", as fractions."""

        def read(text: str) -> Fraction | float:
            return np.inf if text == "inf" else Fraction(int((x := fmpq(text)).p), int(x.q))

        value = self.claim[field]
        return tuple(map(read, value)) if isinstance(value, list) else read(value)

    def verify(self, U: ArrayLike, names: Sequence[str] | None = None) -> Verdict:
        """Recheck the claim against the data. See `verify_file`."""
        matrix = as_data(U)
        labels = column_names(U, matrix.shape[1], "U") if names is None else tuple(map(str, names))
        if isinstance(names, str) or len(labels) != matrix.shape[1]:
            raise ValueError(f"names must list the {matrix.shape[1]} columns of U, not {names!r}")
        if labels != self.columns and not (_unnamed(labels) or _unnamed(self.columns)):
            if missing := [name for name in self.columns if labels.count(name) != 1]:
                return Verdict(False, f"the data need exactly one column named {missing[0]!r}")
            matrix = matrix[:, [labels.index(name) for name in self.columns]]
            labels = self.columns
        _require_finite(matrix, labels)
        try:
            return Verdict(True, self._check(matrix))
        except Refusal as refusal:
            return Verdict(False, str(refusal))
        except _MALFORMED as error:
            return Verdict(False, f"the claim is malformed ({type(error).__name__}: {error})")

    def _check(self, U: Matrix) -> str:
        require(self.content["digest"] == digest(self.content), "the file was altered after saving")
        same = self.content["data_sha256"] == data_hash(U) and len(self.columns) == U.shape[1]
        require(same, "these are not the data of the certificate: the hash differs")
        check, describe = _KINDS[self.kind]
        # A name with a line break could pass for a line of the verdict.
        names = [name if name.isprintable() else repr(name) for name in self.columns]
        lines = describe(self.claim, names, check(self.claim, U))
        return "\n  ".join(
            [f"{self.kind} certificate, {U.shape[0]} rows of {', '.join(names)}", *lines]
        )

    def save(self, path: PathLike) -> None:
        with atomic_write(path) as draft:
            draft.write_text(json.dumps(self.content, indent=1) + "\n", encoding="ascii")

    def __str__(self) -> str:
        return f"Saved {self.kind} certificate for {', '.join(self.columns)} (not yet verified)"


def _require_finite(U: Matrix, names: Sequence[str] = ()) -> None:
    if not is_sparse(U):
        require_finite(U, "U", names)
    elif not np.isfinite(U.data).all():
        raise ValueError("U has an entry that is not finite")


def _unnamed(names: Sequence[str]) -> bool:
    return all(name == f"U{j}" for j, name in enumerate(names))


def save_claim(
    path: PathLike, kind: str, claim: Claim, U: Matrix, names: Sequence[str], notes: Claim
) -> None:
    """Write a certificate file, but only one that the checker accepts."""
    saved = SavedCertificate.of(kind, claim, U, names, notes)
    if not (verdict := saved.verify(U)):
        raise ValueError(f"not saved: {verdict.reason}")
    saved.save(path)


def accepts(kind: str, claim: Claim, U: ArrayLike) -> bool:
    """Whether the witness in a claim proves it for U, whichever data it was found on."""
    _require_finite(matrix := as_data(U))
    try:
        _KINDS[kind][0](claim, matrix)
    except Refusal:
        return False
    return True


def load_certificate(path: PathLike) -> SavedCertificate:
    """Open a certificate file. Raises ValueError if it is not one, or of an unknown version."""
    try:
        content = json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a {FORMAT}: it is not JSON ({error})") from None
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f'{path} is not a {FORMAT}: it lacks "format": "{FORMAT}"')
    if (version := content.get("version")) not in VERSIONS:
        raise ValueError(f"{path} has format version {version!r}; this gelcvx reads 1 and 2")
    types = {"kind": str, "columns": list, "data_sha256": str, "claim": dict, "digest": str}
    for key, expected in types.items():
        if not isinstance(content.get(key), expected):
            raise ValueError(f"{path} is not a {FORMAT}: it has no valid {key!r}")
    if content["kind"] not in _KINDS or not all(isinstance(x, str) for x in content["columns"]):
        raise ValueError(f"{path} is not a {FORMAT}: its kind or its columns are not valid")
    return SavedCertificate(content)


def verify_file(path: PathLike, U: ArrayLike, names: Sequence[str] | None = None) -> Verdict:
    """Recheck a saved certificate against the data, in exact and ball arithmetic.

    Parameters
    ----------
    path : A file written by the `save` method of a hull certificate, enclosure or region.
    U : The moments. For a region, the columns of y, D and W side by side.
    names : The names of U's columns; by default those that U carries. When both U and the file
        have names, the file's columns are picked by name. Otherwise they go by position.

    A file that is not a certificate at all raises ValueError.
    """
    return load_certificate(path).verify(U, names)
