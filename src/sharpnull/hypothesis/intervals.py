"""Unions of closed intervals on the line of a `Scale`."""

import math
from collections.abc import Iterable, Sequence

import numpy as np

from sharpnull.numerics import EPS, Floats

from .ranges import Bound

Intervals = Sequence[tuple[float, float]]


def merged(intervals: Iterable[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    """The same set as disjoint intervals, in order."""
    found: list[tuple[float, float]] = []
    for low, high in sorted(intervals):
        if found and low <= found[-1][1]:
            found[-1] = found[-1][0], max(high, found[-1][1])
        else:
            found.append((low, high))
    return tuple(found)


def point_of(intervals: Intervals) -> float | None:
    """Their one value, if they hold no more."""
    (low, high), *rest = intervals
    return low if low == high and not rest else None


def outside(intervals: Intervals) -> Intervals:
    """The closure of the complement of disjoint intervals that are in order."""
    ends = [-math.inf, *(end for interval in intervals for end in interval), math.inf]
    return list(zip(ends[::2], ends[1::2], strict=True))


def on_line(value: Bound, low: Bound, high: Bound) -> float:
    """A value's place on the line of `scale_between(low, high)`, from exact fractions."""
    if not low < value < high:
        return -math.inf if value <= low else math.inf
    if math.isinf(high):
        return float(value) if math.isinf(low) else math.log(value - low)
    if math.isinf(low):
        return -math.log(high - value)
    if (low, high) == (-1, 1):
        return math.atanh(value)
    share = (value - low) / (high - low)
    if share < 0.999:  # as the scale has it, while that keeps the digits of 1 - share
        return float(np.log(float(share) / (1 - float(share))))
    return -math.log(1 / share - 1)


def blur(intervals: Intervals, low: Bound, high: Bound) -> float:
    """The largest share of an interval's width that is in doubt, as `on_line` rounds its ends."""
    shares = [0.0]
    for first, last in intervals:
        if 0 < last - first < math.inf:
            size = max(-first, last)
            of_value = 0 if math.isinf(low) and math.isinf(high) else 1
            if math.isfinite(high - low):
                of_value += math.ceil(math.exp(min(size, 7)))
            shares.append(2 * EPS * (size + of_value) / (last - first))
    return max(shares)


def distance(t: float, intervals: Intervals) -> float:
    """The step from t to the nearest point of some intervals."""
    return min((min(max(t, low), high) - t for low, high in intervals), key=abs)


def has_two_sides(intervals: Intervals) -> bool:
    """Whether an estimate can miss some part of the hypothesis on either side."""
    return any(math.isfinite(high - low) for low, high in intervals)


def nearest_in(intervals: Intervals, values: Floats) -> Floats:
    """The point of the intervals that lies nearest to each value."""
    nearest, *others = (values.clip(low, high) for low, high in intervals)
    for other in others:
        nearest = np.where(np.abs(other - values) < np.abs(nearest - values), other, nearest)
    return nearest
