"""One source for scalars and batches.

A kernel is plain Python on floats. Small jobs run it as it stands, on lists, so
that one test never waits for a compiler. Large jobs run it through numba, which
is imported on first need. Kernels index as ``a[i][j]``, which suits both, and
avoid ``math.lgamma``, ``cmath.log`` and ``**``, whose last digit differs between
the two, so that both give the same bits.
"""

import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any, TypeVar, cast

import numpy as np

from . import Floats

F = TypeVar("F", bound=Callable[..., Any])

# Interpreting this many cells takes about as long as loading compiled code.
PATIENCE = 30_000
_LATER_PATIENCE = 1200  # most of that time goes to numba itself, so a further kernel loads sooner
_LOADING = 0.7  # the same in seconds, for a loop of calls
_MANY_ROWS = 500  # fewer take a second or less, even by the dearest route
_HANDFUL = 64  # hard rows, which take as long as loading a further kernel
_SLOW_CALL = 1e-4  # shorter calls are not worth a compiler, however many
_OPTIONS: dict[str, Any] = {"error_model": "numpy"}

_unregistered: dict[Callable[..., Any], dict[str, Any]] = {}  # helpers, with their own options
_lock = threading.Lock()
_switch = threading.Lock()
_eager = ContextVar("eager", default=False)


@contextmanager
def compiling(is_eager: bool = True) -> Iterator[None]:
    """Within it, this thread runs every kernel compiled: for jobs known to be large."""
    token = _eager.set(is_eager)
    try:
        yield
    finally:
        _eager.reset(token)


def helper(function: F) -> F:
    """Let kernels call a function. It is not wrapped, and must not allocate or return an array."""
    _unregistered[function] = {}
    return function


def inlined(function: F) -> F:
    """A helper of some inner loop, where a call would cost as much as its work."""
    _unregistered[function] = {"forceinline": True}
    return function


def reordered(function: F) -> F:
    """An inlined helper whose sums may be reordered and its products fused, to vectorise them.

    Its last bits then depend on the processor, so it suits only kernels that are always compiled.
    """
    _unregistered[function] = {"forceinline": True, "fastmath": {"reassoc", "contract"}}
    return function


def scratch(size: int) -> Floats:
    """Zeroed working space for a kernel: a list, or an array when compiled."""
    return cast(Floats, [0.0] * size)


def planes(rows: int, size: int) -> Floats:
    """The same with two axes, where the loop sets each value before it reads it."""
    return cast(Floats, [[0.0] * size for _ in range(rows)])


class _TimedRows(list[Any]):
    """Rows that may be read only for as long as it takes to load compiled code."""

    def __init__(self, rows: list[Any]) -> None:
        super().__init__(rows)
        self._deadline = time.monotonic() + _LOADING

    def __getitem__(self, index: Any) -> Any:
        if time.monotonic() > self._deadline:
            raise TimeoutError
        return super().__getitem__(index)


class Kernel:
    """A loop over the rows of its first argument, which fills its last argument."""

    def __init__(self, loop: Callable[..., None], cost: int = 1) -> None:
        self._loop = loop
        self._cost = cost
        self._compiled: Callable[..., None] | None = None
        self._lost = 0.0  # seconds spent interpreting
        self._left = 0  # rows given to `finish`
        self.__doc__ = loop.__doc__

    def __reduce__(self) -> tuple[Any, ...]:
        import pkgutil

        return pkgutil.resolve_name, (f"{self._loop.__module__}:{self._loop.__name__}",)

    @classmethod
    def costing(cls, cost: int) -> Callable[[Callable[..., None]], "Kernel"]:
        """A decorator for a loop that spends `cost` times the usual 10 µs on a cell."""
        return lambda loop: cls(loop, cost)

    def __call__(self, rows: np.ndarray[Any, Any], *rest: Any) -> None:
        if self._lost > _LOADING or _eager.get() or self._is_large(rows):
            return self.compiled(rows, *rest)
        start = time.thread_time()
        inputs = [x.tolist() if type(x) is np.ndarray else x for x in rest[:-1]]
        if len(rows) < _MANY_ROWS:
            self._loop(rows.tolist(), *inputs, rest[-1])
        else:  # rows may cost far more than is usual, so the run may have to start afresh
            outputs = rest[-1] if isinstance(rest[-1], tuple) else rest[-1:]
            before = [output.copy() for output in outputs]
            try:
                self._loop(_TimedRows(rows.tolist()), *inputs, rest[-1])
            except TimeoutError:
                for output, values in zip(outputs, before, strict=True):
                    output[...] = values
                return self.compiled(rows, *rest)
        if (spent := time.thread_time() - start) > _SLOW_CALL:
            self._lost += spent
        return None

    def values(self, rows: np.ndarray[Any, Any], *rest: Any) -> Floats:
        """Run a loop that gives one number for each row."""
        self(rows, *rest, out := np.empty(len(rows)))
        return out

    def finish(self, rows: np.ndarray[Any, Any], *rest: Any) -> None:
        """Run on the hard rows that another kernel left. A handful is not worth a compiler."""
        self._left += len(rows)
        with compiling("numba" in sys.modules and self._left > _HANDFUL):
            self(rows, *rest)

    def _is_large(self, rows: np.ndarray[Any, Any]) -> bool:
        if len(rows) < 2:
            return rows.size > PATIENCE
        patience = _LATER_PATIENCE if "numba" in sys.modules else PATIENCE
        return self._compiled is not None or rows.size * self._cost > patience

    def compiled(self, *arguments: Any) -> None:
        """Run the compiled loop, without the GIL, whatever the size of the job."""
        if self._compiled is None:
            with _lock:
                self._compiled = self._compiled or _compile(self._loop)
        self._compiled(*arguments)


def _ingredients(value: object, seen: set[object]) -> Iterator[bytes]:
    """The source of a function and of all that it calls, and the constants that they name."""
    if isinstance(value, int | float | complex | np.generic | np.ndarray | tuple):
        yield value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode()
    elif isinstance(value, FunctionType) and value not in seen:
        code = value.__code__
        if code.co_filename not in seen:
            yield Path(code.co_filename).read_bytes()
        seen |= {value, code.co_filename}
        for name in code.co_names:
            yield from _ingredients(value.__globals__.get(name), seen)


def _despite_switch(function: Callable[..., Any], *arguments: Any) -> Any:
    """NUMBA_DISABLE_JIT is for the user's own code. Kernels on bytes overflow if interpreted."""
    import numba

    config: Any = numba.config
    with _switch:
        before, config.DISABLE_JIT = config.DISABLE_JIT, 0
        try:
            return function(*arguments)
        finally:
            config.DISABLE_JIT = before


def _compile(loop: Callable[..., None]) -> Callable[..., None]:
    import numba

    with _switch:
        is_off = numba.config.DISABLE_JIT  # type: ignore[attr-defined]
    compiled = _despite_switch(_dispatcher, loop)
    return partial(_despite_switch, compiled) if is_off else compiled


def _dispatcher(loop: Callable[..., None]) -> Callable[..., None]:
    import numba
    from numba import extending

    try:
        from .jit_cache import HELPER_OPTIONS, use_cache
    except (ImportError, AttributeError):  # it stands on numba's private parts, for speed alone
        HELPER_OPTIONS, use_cache = {}, None  # type: ignore[assignment]

    while _unregistered:
        function, own = _unregistered.popitem()
        if function is scratch:
            extending.overload(scratch)(lambda size: lambda size: np.zeros(size))
        elif function is planes:
            extending.overload(planes)(lambda rows, size: lambda rows, size: np.empty((rows, size)))
        else:
            options = _OPTIONS | HELPER_OPTIONS | {"forceinline": False, "fastmath": False} | own
            extending.register_jitable(**options)(function)

    # numba's cache watches the loop's own file alone. Naming the loop after all
    # that it uses keeps an edited helper or constant from running stale.
    digest = zlib.crc32(b"".join(_ingredients(loop, set())))
    named = FunctionType(loop.__code__, loop.__globals__)
    named.__qualname__ = f"{loop.__name__}_{digest:08x}{'' if HELPER_OPTIONS else '_plain'}"
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(named)
    with suppress(RuntimeError):  # no writable place for the cache
        if use_cache is None:
            compiled = numba.njit(nogil=True, cache=True, **_OPTIONS)(named)
        else:
            use_cache(compiled)
    return cast(Callable[..., None], compiled)


helper(scratch)
helper(planes)
