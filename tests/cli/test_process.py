"""The program as a process: what it imports, its console, its pipes and its signals."""

import os
import signal
import subprocess
import sys

import pytest

from tests.commands import (
    run,
    table,
)
from tests.samples import noise

posix = pytest.mark.skipif(os.name != "posix", reason="uses POSIX signals")


def python(*args, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run([sys.executable, *args], check=False, **options)


def imported(*args):
    result = python("-X", "importtime", "-m", "gelcvx", *args, text=True)
    assert result.returncode == 0, result.stderr
    return {line.rpartition("|")[2].strip().split(".")[0] for line in result.stderr.splitlines()}


def test_help_and_verify_stay_light():
    modules = imported("--help")
    assert "click" in modules and not modules & {"cvxpy", "pandas", "numpy"}
    run("duality", table(u=[-1, 2]), "--save", "c.json")
    modules = imported("verify", "c.json", "c.U.csv")
    assert "flint" in modules and not modules & {"cvxpy", "clarabel", "numba"}


def test_a_console_that_is_not_utf8():
    run("hull", table(人=[-1, 2]), "--save", "c.json")
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = python("-m", "gelcvx", "verify", "c.json", "c.U.csv", env=environment)
    assert (result.returncode, result.stderr) == (0, b"")
    assert b"sum omega_i" in result.stdout and rb"\u4eba" in result.stdout


@posix
def test_a_closed_pipe():
    run("hull", table(u=[-1, 2]), "--save", "c.json")
    reader, writer = os.pipe()
    os.close(reader)
    result = python("-m", "gelcvx", "verify", "c.json", "c.U.csv", stdout=writer)
    os.close(writer)
    assert (result.returncode, result.stderr) == (-signal.SIGPIPE, b"")


INTERRUPTED = """
import signal, subprocess, sys, os, clarabel
from gelcvx.checker import load_certificate
from gelcvx.cli import main

def solver(*args, make=clarabel.DefaultSolver):
    class Solver:
        def solve(self, real=make(*args)):
            subprocess.Popen(["sh", "-c", f"sleep 0.05; kill -INT {os.getpid()}"])
            try:
                return real.solve()
            finally:
                print("the solve returned", flush=True)
    return Solver()

clarabel.DefaultSolver = solver
signal.signal(signal.SIGINT, signal.default_int_handler)
main(sys.argv[1:])
"""


@posix
def test_ctrl_c_does_not_wait_for_clarabel():
    data = table(**dict(zip("abcde", noise(0, 30_000, 5).T, strict=True)))
    result = python("-c", INTERRUPTED, "duality", data)
    assert (result.returncode, result.stdout, result.stderr) == (-signal.SIGINT, b"", b"")
