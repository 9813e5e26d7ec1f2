"""What the commands do to their process."""

import atexit
import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # of mallopt(3)


def tune_for_one_job() -> None:
    """Settings for a process that does one job. Idle BLAS threads would slow its start.

    Each piece of the job reuses the memory of the last, as fresh pages cost more than its sums.
    glibc also reserves 64 MB for each thread, which a cluster's `ulimit -v` counts in full.
    """
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if sys.platform == "linux":
        import ctypes
        import resource

        mallopt = getattr(ctypes.CDLL(None), "mallopt", lambda *_: None)
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # the most that it takes
        mallopt(_M_TRIM_THRESHOLD, 2**26)
        if resource.getrlimit(resource.RLIMIT_AS)[0] != resource.RLIM_INFINITY:
            mallopt(_M_ARENA_MAX, 1)


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """Searching the libraries' objects for garbage, as they load and at exit, is slow."""
    limits = gc.get_threshold()
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*limits)
