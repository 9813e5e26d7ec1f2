"""The first scan's last kernels, compiled by a second process while the readers' are.

numba compiles one function at a time, so a thread would not help. The two processes share only
its cache: whatever the second fails to put there, the scan compiles itself.
"""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import numpy as np
from numba.core import event

from sharpnull.models.genotypes.biallelic import exact_log_p
from sharpnull.numerics.jit import compiling

from .formats.cohort import SITE_COLUMNS, Method, Sites
from .formats.scan_table import Results, TextFormat, schema
from .kernels.cache import ResultCache
from .kernels.text import as_lines
from .kernels.vcf import tally_width


class _Starter(event.Listener):
    process: subprocess.Popen[bytes] | None = None

    def on_start(self, _: event.Event) -> None:
        if self.process is None:
            # -P keeps Python files in the folder of the data from being imported.
            command, nothing = [sys.executable, "-P", "-m", __name__], subprocess.DEVNULL
            with suppress(OSError):
                self.process = subprocess.Popen(
                    command, stdin=nothing, stdout=nothing, stderr=nothing
                )

    def on_end(self, _: event.Event) -> None:
        pass


@contextmanager
def second_process() -> Iterator[None]:
    """It starts only if something must be compiled, and does not outlive the scan."""
    starter = _Starter()
    try:
        with event.install_listener("numba:compile", starter):
            yield
    finally:
        if starter.process:
            starter.process.kill()
            starter.process.wait()


def precompile() -> None:
    """On one made-up row. It is under half of the work, so as to be ready when it is needed."""
    with compiling():
        exact_log_p(np.ones((1, 3)), 0, False, np.zeros(1))
    columns, row, cache = schema(Method.CALLS, False), np.zeros(1, np.int64), ResultCache()
    site = Sites.parse(*as_lines(b"1\t1\trs1\tA\tG\n"), "")
    cells = np.zeros((len(columns) - len(SITE_COLUMNS), 1))
    for earlier in (None, cache):  # as for a scan's first piece, and then its others
        TextFormat().print(Results(site, row, cells, row, columns, [], row), earlier)
    cache.find(np.zeros((1, 1, tally_width(2)), np.int64), np.ones(1, bool))


if __name__ == "__main__":
    precompile()
