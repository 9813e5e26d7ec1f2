"""Scans on other executors. The cluster is the test's own, on the loopback interface."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import Executor, ProcessPoolExecutor

import pytest
from cohorts import Cohort, records, sequenced, write_vcf

import sharpnull as sn
from sharpnull.cli import main
from sharpnull.genetics.formats import plink, vcf


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setattr(plink, "GENOTYPE_BLOCK", 300)
    monkeypatch.setattr(vcf, "_BLOCK", 5000)
    wide = Cohort(100, most=4, chromosomes=("1", "X"))
    return [
        Cohort(300, chromosomes=("1", "X")).bed(tmp_path),
        wide.pgen(tmp_path),
        wide.bgzf(tmp_path),
        wide.bcf(tmp_path),
    ]


class Killer(Executor):
    """Kills a worker's process just after handing out the eighth piece."""

    def __init__(self, executor, pid):
        self.executor, self.pid, self.pieces = executor, pid, 0

    def submit(self, *task):
        future = self.executor.submit(*task)
        self.pieces += 1
        if self.pieces == 8:
            os.kill(self.pid, signal.SIGKILL)
        return future


@pytest.mark.slow
@pytest.mark.filterwarnings(
    "ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning"
)
def test_dask_gives_the_same_bytes_though_a_worker_dies(tmp_path, paths):
    from distributed import Client, LocalCluster

    local, remote = tmp_path / "local.tsv", tmp_path / "remote.tsv"
    sn.scan(paths, local)
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        address = cluster.scheduler_address
        assert main(["scan", *map(str, paths), "-o", str(remote), "--scheduler", address]) == 0
        assert remote.read_bytes() == local.read_bytes()
        remote.unlink()
        pids = set(client.run(os.getpid).values())
        killer = Killer(client.get_executor(pure=False), min(pids))
        sn.scan(paths, remote, executor=killer, workers=4)
        assert len(pids - {os.getpid()}) == 2
        assert killer.pieces > 20
        assert remote.read_bytes() == local.read_bytes()


FORKING = """
import multiprocessing, sys
from concurrent.futures import ProcessPoolExecutor
import sharpnull as sn

expected, fork = sn.scan(sys.argv[1]), multiprocessing.get_context("fork")
with ProcessPoolExecutor(2, fork) as pool:
    assert sn.scan(sys.argv[1], executor=pool).equals(expected)
    assert "spawn" in str(pool.submit(sn.scan, sys.argv[1]).exception())
"""


def test_a_pool_that_forks_does_not_hang(paths):
    subprocess.run([sys.executable, "-c", FORKING, paths[0]], check=True, timeout=100)


def test_the_other_methods_run_in_other_processes(tmp_path):
    path, options = write_vcf(tmp_path, records(sequenced(5, 50, 4))), {"by": "pop"}
    options["samples"] = Cohort().sheet(tmp_path)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for method in ({"combine": True}, {"likelihoods": True, "min_depth": 1}):
            expected = sn.scan(path, **options, **method)
            assert sn.scan(path, executor=pool, **options, **method).equals(expected)


def test_a_lost_pool_is_a_clear_error(tmp_path, paths):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        killer = Killer(pool, pool.submit(os.getpid).result())
        with pytest.raises(sn.OptionError, match="could not finish"):
            sn.scan(paths, tmp_path / "o.tsv", executor=killer, workers=20)
    assert not (tmp_path / "o.tsv").exists()
