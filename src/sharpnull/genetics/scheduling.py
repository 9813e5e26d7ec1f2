"""Running pieces of work on threads or on a Dask cluster, and getting them back in order."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import (
    BrokenExecutor,
    CancelledError,
    Executor,
    Future,
    ThreadPoolExecutor,
    wait,
)
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple, TypeVar

from sharpnull.errors import OptionError, require, shorten

T = TypeVar("T")

MAX_WORKERS = 256
_DEFAULT_MOST = 16  # more threads add memory, and wait for the one that reads and writes
_CONNECT_SECONDS = 10
_WAKE_SECONDS = 0.1


class Pool(NamedTuple):
    executor: Executor
    workers: int

    def in_order(self, tasks: Iterable[Callable[[], T]]) -> Generator[T, None, None]:
        """The results, reading only a little ahead so that memory stays bounded."""
        pending: deque[Future[T]] = deque()
        try:
            for task in tasks:
                pending.append(self.executor.submit(_call, task))
                if len(pending) > self.workers + 1:
                    yield _result(pending.popleft())
            while pending:
                yield _result(pending.popleft())
        except Exception as problem:
            lost = isinstance(problem, BrokenExecutor | CancelledError)
            if lost or type(problem).__module__.startswith("distributed"):
                raise OptionError(
                    f"the workers could not finish ({shorten(problem, 200)}); see that the "
                    "cluster is up, and that each worker has sharpnull and 500 MB of memory"
                ) from problem
            raise
        finally:
            for future in pending:
                future.cancel()


def _result(future: Future[T]) -> T:
    """Under the handler of Ctrl-C that polars sets, one long wait could not be interrupted."""
    while not future.done():
        wait([future], _WAKE_SECONDS)
    return future.result()


def _call(task: Callable[[], T]) -> T:
    return task()


def check_workers(workers: int | None) -> int:
    if workers is None:
        available = getattr(os, "sched_getaffinity", None)
        return min(len(available(0)) if available else os.cpu_count() or 1, _DEFAULT_MOST)
    if isinstance(workers, bool) or workers not in range(1, MAX_WORKERS + 1):
        raise OptionError(
            f"workers is {shorten(workers)}; give a whole number from 1 to {MAX_WORKERS}"
        )
    return int(workers)


@contextmanager
def open_pool(workers: int | None, executor: Any = None) -> Iterator[Pool]:
    """Threads, or the given executor, Dask client or address of a Dask scheduler.

    polars hangs in a forked process, so as many threads stand in for a pool that forks.
    """
    count = check_workers(workers)
    if _forks(executor):
        count, executor = workers or executor._max_workers, None
    with ExitStack() as stack:
        if executor is None:
            executor = ThreadPoolExecutor(count)
            stack.callback(executor.shutdown, wait=False, cancel_futures=True)
        if isinstance(executor, str):
            executor = stack.enter_context(_connect(executor))
        if hasattr(executor, "get_executor"):
            if workers is None:
                count = min(max(2 * sum(executor.nthreads().values()), count), MAX_WORKERS)
            executor = executor.get_executor(pure=False)
        if not isinstance(executor, Executor):
            raise OptionError(
                f"executor is {shorten(executor)}; give a concurrent.futures.Executor, a Dask "
                "Client or the address of its scheduler"
            )
        yield Pool(executor, count)


def _forks(executor: Any) -> bool:
    """A ProcessPoolExecutor has no public way to tell."""
    context = getattr(executor, "_mp_context", None)
    return context is not None and context.get_start_method() == "fork"


def _connect(address: str) -> Any:
    distributed = require("distributed", "dask", "a scan on a cluster")
    try:
        return distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as problem:
        raise OptionError(
            f"cannot reach a Dask scheduler at {shorten(address)} ({problem}); start one with "
            "`dask scheduler`, and give the address that it prints"
        ) from None
