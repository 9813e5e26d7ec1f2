"""One tail at many points, from a polynomial through a few of them."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from . import Floats

LogTail: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]  # with the error of each log

MANY_POINTS = 300  # for fewer, a table saves little
_NODES = 48
_ANGLES = np.pi * (np.arange(_NODES) + 0.5) / _NODES
_TO_COEFFICIENTS = np.cos(np.outer(np.arange(_NODES), _ANGLES)) * 2 / _NODES
_TO_COEFFICIENTS[0] /= 2
_NEGLIGIBLE, _SPARE = 1e-12, 6  # a polynomial has settled if so many last coefficients are so small
_RELATIVE_ERROR = 2e-11  # of a log tail, from the dropped coefficients
_LEBESGUE = 4  # how many times the error at the nodes can grow between them
_NARROWEST = 0.05  # of a range in log(1 + u) that is worth a table


@np.errstate(all="ignore")
def tabulated(log_tail: LogTail, u: Floats, order: int) -> tuple[Floats, Floats]:
    """`log_tail(u)`, for a tail of u ≥ 0 that leaves 1 as u^order does.

    The Chebyshev series is of log(-log tail / u^order), so that the tail and its complement both
    keep their digits. A range on which it does not settle is halved.
    """
    if len(u) < MANY_POINTS:
        return log_tail(u)
    x = np.log1p(u)
    low, high = x.min(), x.max()
    if not _NARROWEST < high - low < np.inf:
        return log_tail(u)
    middle, reach = (high + low) / 2, (high - low) / 2
    nodes = np.expm1(middle + reach * np.cos(_ANGLES))
    logs, errors = log_tail(nodes)
    series = _TO_COEFFICIENTS @ (np.log(-logs) - order * np.log(nodes))
    if not np.abs(series[-_SPARE:]).max() < _NEGLIGIBLE:
        found = np.empty((2, len(u)))
        for half in (x < middle, x >= middle):
            found[0, half], found[1, half] = tabulated(log_tail, u[half], order)
        return found[0], found[1]
    kept = np.flatnonzero(np.abs(series) >= _NEGLIGIBLE).max(initial=0) + 1
    x -= middle
    x *= 2 / reach
    sizes = _chebyshev(x, series[:kept])
    sizes += np.multiply(np.log(u, out=x), order, out=x)
    np.exp(sizes, out=sizes)
    np.multiply(sizes, _RELATIVE_ERROR + _LEBESGUE * (errors / -logs).max(), out=x)
    return np.negative(sizes, out=sizes), x


def _chebyshev(twice: Floats, series: Floats) -> Floats:
    """At half of these values, by Clenshaw's recurrence. New arrays would cost more than sums."""
    last, before, spare = np.zeros((3, len(twice)))
    for degree in reversed(range(len(series))):
        np.multiply(twice, last, out=spare)
        if not degree:
            spare /= 2
        spare -= before
        spare += series[degree]
        last, before, spare = spare, last, before
    return last
