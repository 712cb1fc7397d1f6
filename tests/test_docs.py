"""The code in the manual runs, and prints what the manual shows."""

import re
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in p.read_text("utf-8")
]
BLOCK = re.compile(r"```python\n(.*?)```\n(?:\n```text\n(.*?)```)?", re.DOTALL)
NUMBER = re.compile(r"[-+]?\d+\.?\d*(?:e[-+]?\d+)?")


def words_and_numbers(text):
    return NUMBER.sub(" ", text).split(), [float(x) for x in NUMBER.findall(text)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("Agg")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "manual"}
    for code, shown in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(code, page.name, "exec"), namespace)
        words, numbers = words_and_numbers(capsys.readouterr().out)
        if shown:  # solvers' residuals differ between machines, so small numbers may too
            assert words == words_and_numbers(shown)[0]
            assert numbers == pytest.approx(words_and_numbers(shown)[1], rel=1e-3, abs=1e-4)
