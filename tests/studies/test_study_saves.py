"""Saved studies: they survive a kill, resume, and refuse another study."""

import shutil
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import gelcvx as gc
from gelcvx.studies import Study, load_study
from gelcvx.studies.study import COLUMNS
from tests.samples import DATA

IV = gc.designs.linear_iv(3, skewness=1)
same = partial(pd.testing.assert_frame_equal, check_exact=True)


def scaled(sd, rare=0.0):
    def design(rng, n):
        return gc.MomentModel.mean(rng.normal(0, sd, n) + 50 * (rng.random(n) < rare))

    return design


STOPPED = """
import sys, time, gelcvx as gc
IV = gc.designs.linear_iv(3, skewness=1)

def design(rng, n):
    if rng.bit_generator.seed_seq.spawn_key[1] == 40:
        print("waiting", flush=True)
        time.sleep(100)
    return IV(rng, n)

gc.monte_carlo(design, ["EL", "GMM"], sizes=[20, 50], replications=60, truth=[1], save=sys.argv[1])
"""


def test_kill_and_resume(tmp_path):
    path, drawn = tmp_path / "study.db", []
    command = [sys.executable, "-c", STOPPED, str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
    assert process.returncode == (1 if sys.platform == "win32" else -signal.SIGKILL)
    stopped = load_study(path)
    assert stopped.finished == 80 and not stopped.complete and "80 of 120" in str(stopped)

    def design(rng, n):
        drawn.append(n)
        return IV(rng, n)

    run = partial(gc.monte_carlo, design, ["EL", "GMM"], sizes=[20, 50], replications=60, truth=[1])
    resumed = run(save=path)
    assert 40 <= len(drawn) < 70
    same(resumed.results, run().results)
    same(load_study(path).results, resumed.results)
    assert resumed.complete


HALF_WRITTEN = """
import sqlite3, sys, time
connection = sqlite3.connect(sys.argv[1])
connection.execute("PRAGMA cache_size = 1")
connection.execute("UPDATE results SET estimate = 0, message = hex(zeroblob(9000))")
print("waiting", flush=True)
time.sleep(100)
"""


def test_a_kill_in_the_middle_of_a_write(tmp_path):
    path = tmp_path / "study.db"
    study = gc.monte_carlo(IV, "EL", sizes=20, replications=20, save=path)
    before = path.read_bytes()
    command = [sys.executable, "-c", HALF_WRITTEN, str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.kill()
    assert path.read_bytes() != before
    same(load_study(path).results, study.results)


def test_a_save_can_be_extended(tmp_path):
    run, path = partial(gc.monte_carlo, IV, sizes=[20, 30]), tmp_path / "a ?#%.db"
    short = run(["el"], replications=4, save=path)
    same(run([gc.EL], replications=9, save=path).results, run(["EL"], replications=9).results)
    same(run(["EL"], replications=4, save=path).results, short.results)
    assert load_study(path).replications == 9 and load_study(path).complete


NAMESAKE = gc.Divergence("EL", G=lambda v: cp.exp(v) - 1)


def shrunk(model):
    return model.fit().params / 2


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"design": scaled(2.0)}, "design"),
        ({"design": scaled(1.0, rare=1e-9)}, "rare"),
        ({"estimators": {"a": "ET", "b": shrunk}}, "estimators"),
        ({"estimators": {"a": NAMESAKE, "b": shrunk}}, "estimators"),
        ({"estimators": {"a": "EL", "b": lambda model: model.fit().params / 3}}, "other results"),
        ({"sizes": [20, 30]}, "sizes"),
        ({"seed": 1}, "seed"),
        ({"truth": [0.1]}, "truth"),
        ({"intervals": "lr"}, "intervals"),
        ({"fit_options": {"bounds": (-9, 9)}}, "fit_options"),
    ],
)  # fmt: skip
def test_another_studys_save_is_refused(tmp_path, changes, words):
    call = {"design": scaled(1.0), "estimators": {"a": "EL", "b": shrunk}, "sizes": [20]}
    call |= {"truth": [0], "replications": 3, "save": tmp_path / "study.db"}
    gc.monte_carlo(**call)
    before = call["save"].read_bytes()
    with pytest.raises(ValueError, match=f"different study.*{words}"):
        gc.monte_carlo(**call | changes | {"replications": 5})
    assert call["save"].read_bytes() == before


def test_a_design_that_changes_out_of_sight_is_refused(tmp_path):
    settings = {"sd": 1e-12}

    def design(rng, n):
        return gc.MomentModel.mean(rng.normal(0, settings["sd"], n))

    run = partial(gc.monte_carlo, design, "EL", sizes=20, replications=3, truth=[0])
    run(save=tmp_path / "study.db")
    settings["sd"] *= 1.001
    with pytest.raises(ValueError, match="other results"):
        run(save=tmp_path / "study.db")


FIXTURE = DATA / "study_format_1.db"


def test_format_1_still_opens_and_resumes(tmp_path):
    path = shutil.copy(FIXTURE, tmp_path)
    saved = load_study(path)
    assert isinstance(saved, Study) and saved.complete and saved.truth.to_dict() == {"theta": 0}
    assert tuple(saved.results) == COLUMNS and len(saved.results) == 24
    assert set(saved.results["status"]) == {"ok", "InfeasibleError"}
    assert np.isinf(saved.results["truth_statistic"]).any() and "misspecified" in str(saved)
    with closing(sqlite3.connect(path)) as connection:
        stored = pd.read_sql("SELECT * FROM results", connection).astype({"lr_statistic": float})
    keys = ["n", "replication", "estimator"]
    pd.testing.assert_frame_equal(
        saved.results[stored.columns].sort_values(keys, ignore_index=True),
        stored.sort_values(keys, ignore_index=True),
        check_dtype=False,
    )
    run = partial(gc.monte_carlo, gc.designs.misspecified(), ["EL", "ET"], sizes=[8, 40])
    with pytest.raises(ValueError, match="classical"):  # the default when it was saved
        run(replications=7, save=path)
    assert Path(path).read_bytes() == FIXTURE.read_bytes()
    run = partial(run, replications=7, fit_options={"covariance": "classical"})
    for resumed in (run(save=path), load_study(path)):
        pd.testing.assert_frame_equal(
            resumed.results.drop(columns="message"),
            run().results.drop(columns="message"),
            atol=1e-6,
        )


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("y,x\n" * 100)
    (tmp_path / "cut").write_bytes(FIXTURE.read_bytes()[:-4096])
    shutil.copy(FIXTURE, tmp_path / "newer")
    for name, statement in (("newer", "PRAGMA user_version = 3"), ("other", "CREATE TABLE t (x)")):
        with closing(sqlite3.connect(tmp_path / name)) as connection:
            connection.execute(statement)
    words = {
        "text": "not a whole",
        "cut": "not a whole",
        "newer": "format 3",
        "other": "not a saved",
    }
    for name, message in words.items():
        path = tmp_path / name
        before = path.read_bytes()
        with pytest.raises(ValueError, match=message):
            load_study(path)
        with pytest.raises(ValueError, match=message):
            gc.monte_carlo(IV, "EL", sizes=20, replications=1, save=path)
        assert path.read_bytes() == before
    with pytest.raises(FileNotFoundError):
        load_study(tmp_path / "absent")
    assert not (tmp_path / "absent").exists()
