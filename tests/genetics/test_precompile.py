"""The second process of a first scan."""

import io
import subprocess
import sys

import numba
import numpy as np
import pytest

import sharpnull as sn
from sharpnull.genetics import precompile, scanning
from sharpnull.numerics.jit import Kernel


def test_it_compiles_just_the_signatures_that_a_scan_calls(tmp_path, monkeypatch):
    calls, compiled = set(), Kernel.compiled

    def noted(kernel, *arguments):
        calls.add((kernel, *map(numba.typeof, arguments)))
        compiled(kernel, *arguments)

    rows = 9000
    codes = np.random.default_rng(0).bytes(10 * rows)
    (tmp_path / "a.bed").write_bytes(b"\x6c\x1b\x01" + codes)
    (tmp_path / "a.bim").write_text("".join(f"1 v{i} 0 {i + 1} A G\n" for i in range(rows)))
    (tmp_path / "a.fam").write_text("".join(f"0 s{i} 0 0 1 -9\n" for i in range(40)))
    monkeypatch.setattr(Kernel, "compiled", noted)
    monkeypatch.setattr(scanning, "_ROWS_AT_ONCE", 1)
    precompile.precompile()
    ahead = calls.copy()
    calls.clear()
    sn.scan(tmp_path / "a.bed", io.BytesIO())
    assert len(ahead) > 5
    assert ahead < calls


@pytest.mark.parametrize("compilations", [0, 2])
def test_one_starts_if_anything_compiles_and_ends_with_the_scan(compilations, monkeypatch):
    started, start = [], subprocess.Popen

    def noted(*arguments, **options):
        started.append(start(*arguments, **options))
        return started[-1]

    monkeypatch.setattr(subprocess, "Popen", noted)
    with precompile.second_process():
        for _ in range(compilations):
            numba.njit(lambda: 1)()
    assert [process.returncode is not None for process in started] == [True] * (compilations > 0)


def test_a_scan_does_without_it(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    with precompile.second_process():
        assert numba.njit(lambda: 1)() == 1
