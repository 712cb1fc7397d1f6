"""Certificate files: what is written is accepted, and a damaged file is not."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gelcvx as gc
from gelcvx.checker import SavedCertificate, load_certificate, verify_file
from gelcvx.checker.document import digest
from gelcvx.files import atomic_write
from tests.samples import DATA, MEMBERS, noise

FRAME = pd.DataFrame({"wage": [-1, 2, 0.5, -0.25, 3], "educ": [1, -1, 0.1, -2, 0.75]})
LINE = np.column_stack([np.arange(1, 6), np.ones(5), np.ones(5), np.arange(1, 6)])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "certificate.json"


@pytest.mark.parametrize(
    ("name", "data", "statement"),
    [
        ("hull", FRAME, "Position interior"),
        ("boundary", FRAME.clip(lower=[0, -9]), "only with 3 of the 5 rows at an end"),
        ("outside", FRAME + 2.5, "Position outside"),
        ("enclosure", FRAME, "Cressie–Read divergence with γ = -1"),
        ("formula", FRAME, "Hypothesis, not checked: this formula is convex between 0 and inf"),
        ("region", LINE, "No θ in the box -inf ≤ mean ≤ inf is strictly feasible"),
    ],
)
def test_version_1_files_stay_valid(name, data, statement, path):
    original = DATA / f"certificate_v1_{name}.json"
    verdict = verify_file(original, data)
    assert verdict.valid and statement in str(verdict)
    assert not verify_file(original, data + 1e-15)
    load_certificate(original).save(path)
    assert json.loads(path.read_text()) == json.loads(original.read_text())


def test_the_checker_imports_no_search():
    code = f"""
import sys
from gelcvx.checker import verify_file
for name in ("hull", "enclosure", "formula"):
    assert verify_file({str(DATA)!r} + f"/certificate_v1_{{name}}.json", {FRAME.values.tolist()})
banned = ("cvxpy", "numba", "scipy", "clarabel", "gelcvx.divergences", "gelcvx.inner")
assert not [name for name in sys.modules if name.startswith(banned)]
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("U", [[-1, 2, 3], [0, 2, 3], [1, 2, 3]])
@pytest.mark.parametrize("divergence", ["EL", "ET", "CUE", gc.cressie_read(2 / 3)], ids=repr)
@pytest.mark.parametrize("options", [{}, {"normalize": True, "frequency_weights": [2, 1, 5]}])
def test_round_trips(U, divergence, options, path):
    for result in (gc.check_hull(U, divergence, **options), gc.enclose(U, divergence, **options)):
        result.save(path)
        saved = load_certificate(path)
        assert saved.verify(U).valid and not saved.verify([-5, 2, 3]).valid
        assert saved.exact("raw_weights") == result.raw_weights
        assert saved.exact("multipliers") == result.multipliers
    assert (saved.exact("lower"), saved.exact("upper")) == (result.exact_lower, result.exact_upper)


def test_numbers_past_pythons_limit_on_digits(path):
    claim = gc.check_hull([-1, 1]).claim() | {"raw_weights": ["7" * 9000 + "/3"] * 2}
    SavedCertificate.of("hull", claim, np.array([[-1.0], [1.0]]), ["U0"]).save(path)
    assert verify_file(path, [-1, 1]) and load_certificate(path).exact("raw_weights")[0] > 10**8000
    rng = np.random.default_rng(0)
    U = rng.normal(size=(50, 25)) * 2.0 ** rng.choice([-900, 0], (50, 25))
    U = np.vstack([U, -U.sum(axis=0)])
    gc.check_hull(U).save(path)
    assert verify_file(path, U)
    assert max(map(len, load_certificate(path).claim["raw_weights"])) > 2 * 4300


def test_columns_are_matched_by_name(path):
    gc.check_hull(FRAME).save(path)
    assert verify_file(path, FRAME[["educ", "wage"]].assign(note=np.nan))
    assert verify_file(path, FRAME.values) and verify_file(path, FRAME.values, ["wage", "educ"])
    assert "hash" in verify_file(path, FRAME.values, ["educ", "wage"]).reason
    assert "'educ'" in verify_file(path, FRAME.rename(columns={"educ": "age"})).reason
    assert not verify_file(path, FRAME[::-1]) and not verify_file(path, FRAME.values.reshape(2, 5))
    with pytest.raises(ValueError, match="names"):
        verify_file(path, FRAME.values, ["wage"])


def test_the_verdict_says_what_is_left_out(path):
    U = FRAME.assign(mix=0.1 * FRAME.wage + 0.3 * FRAME.educ)
    gc.enclose(U).save(path)
    assert "This leaves out" in str(verify_file(path, U))
    gc.enclose(U := FRAME.assign(twice=2 * FRAME.wage)).save(path)
    assert verify_file(path, U) and "leaves out" not in str(verify_file(path, U))


def test_an_edit_without_a_new_digest_is_refused(path):
    gc.enclose(FRAME).save(path)
    path.write_text(path.read_text().replace('"EL"', '"ET"'))
    assert "altered" in verify_file(path, FRAME).reason


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff\xfe\x00", b"[]", b'{"format": "other"}', b"[" * 10**5]
    + [b'{"format": "gelcvx certificate", "version": %d}' % version for version in (1, 2)],
    ids=range(7),
)
def test_other_files_raise(content, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=r"certificate\.json"):
        verify_file(path, FRAME)


@pytest.mark.parametrize("name", ["hull", "enclosure", "formula", "region"])
def test_malformed_claims_are_refused_without_an_error(name):
    content = load_certificate(DATA / f"certificate_v1_{name}.json").content
    for key in content["claim"]:
        for junk in ("1/0", "x", [[]], {"a": 1}, 0.5):
            altered = content | {"claim": content["claim"] | {key: junk}}
            saved = SavedCertificate(altered | {"digest": digest(altered)})
            assert not saved.verify(LINE if name == "region" else FRAME), (key, junk)


def test_a_later_edit_does_not_reach_a_certificate(path):
    certificate = gc.check_hull(U := np.array([1.0, 2.0]))
    U[0] = -1
    certificate.save(path)
    assert verify_file(path, [1.0, 2.0]) and not verify_file(path, U)
    assert "positive in every row" in certificate.explain()


def test_a_false_claim_is_not_saved(path):
    false = replace(gc.check_hull([-1.0, 2.0]), statement=gc.check_hull([1.0, 2.0]).statement)
    with pytest.raises(ValueError, match="not saved"):
        false.save(path)
    assert not path.exists()


def test_an_infinite_value_of_a_users_divergence_points_to_the_hull(path):
    with pytest.raises(ValueError, match=r"certificate\.save"):
        gc.enclose([1, 2], gc.jeffreys()).save(path)


def test_writing_is_atomic(path, tmp_path):
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as draft:
        draft.write_text("half")
        raise KeyboardInterrupt
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    with atomic_write(path) as draft:
        draft.write_text("new")
    assert path.read_text() == "new" and list(tmp_path.iterdir()) == [path]
    with pytest.raises(FileNotFoundError, match="no folder"):
        gc.check_hull([1]).save(tmp_path / "absent" / "file.json")
    with pytest.raises(ValueError, match="not a regular file"):
        gc.check_hull([1]).save(tmp_path)


@pytest.mark.parametrize("member", MEMBERS)
def test_a_large_enclosure_round_trips(member, path):
    enclosure = gc.enclose(U := noise(0, 5000, 4), member)
    enclosure.save(path)
    assert verify_file(path, U) and enclosure.width < 1e-20
