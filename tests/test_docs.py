"""The commands in the manual run, and print what it shows. Its Python examples are doctests."""

import doctest
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib as mpl
import pytest
from helpers import slow_for
from matplotlib import pyplot

from sharpnull.cli import main

ROOT = Path(__file__).parents[1]
COMMAND = re.compile(r"^\$ sharpnull ((?:.*\\\n)*.*)\n((?:(?!\$ |```).*\n)*)", re.MULTILINE)
WORKED = sorted(ROOT.glob("docs/worked-*.md"))
PAGES = sorted({*ROOT.glob("docs/*.md")} - {*WORKED})
PAGES = [page for page in PAGES if COMMAND.search(page.read_text("utf-8"))]


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A folder of the files that the pages name."""
    folder = tmp_path_factory.mktemp("inputs")
    for script in ROOT.glob("tests/doc_inputs/*.py"):
        runpy.run_path(str(script))["write"](folder)
    return folder


@pytest.mark.parametrize("name", slow_for([page.name for page in PAGES], ["nonlinear.md"]))
def test_commands(name, inputs, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(inputs, tmp_path, dirs_exist_ok=True))
    run_commands(ROOT / "docs" / name, capsys)


@pytest.mark.parametrize("page", WORKED, ids=lambda page: page.name)
def test_a_worked_analysis_ends_in_a_document(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert not doctest.testfile(str(page), False, optionflags=flags, encoding="utf-8").failed
    run_commands(page, capsys)
    if not shutil.which("pdflatex"):
        pytest.skip("no TeX")
    (document,) = tmp_path.glob("*.tex")
    log = subprocess.check_output(["pdflatex", "-halt-on-error", document.name], timeout=60)
    assert b"Overfull" not in log


def run_commands(page, capsys):
    for line, shown in COMMAND.findall(page.read_text("utf-8")):
        if "--scheduler" not in line:  # test_scan_cluster.py starts a cluster
            assert main(shlex.split(line.replace("\\\n", " "), comments=True)) == 0, line
            printed = "".join(capsys.readouterr())
            for part in shown.split("..."):
                assert " ".join(part.split()) in " ".join(printed.split()), line


@pytest.mark.slow
def test_the_examples_draw_the_manuals_figures(tmp_path, monkeypatch):
    mpl.use("agg")
    monkeypatch.setattr(sys, "argv", ["example", str(tmp_path)])
    for script in ROOT.glob("examples/*.py"):
        runpy.run_path(str(script))
    pyplot.close("all")
    assert {p.name for p in tmp_path.iterdir()} == {p.name for p in ROOT.glob("docs/images/*")}


def test_ci_runs_the_readmes_test_command():
    _, command = re.findall(r"```sh\n(.*)\n```", (ROOT / "README.md").read_text("utf-8"))
    assert command in (ROOT / ".ci/run").read_text().splitlines()
