"""Confidence functions: p-values as functions of the parameter, and their inverses."""

import math
from abc import abstractmethod
from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from sharpnull.errors import check_choice
from sharpnull.hypothesis.intervals import Intervals
from sharpnull.numerics import EPS, Floats

from .laws import Law
from .scales import LINE, Scale
from .tails import Statistic, Tails, normal_scores

LOG_2 = math.log(2)
_UNDERFLOW = -700.0


def choose(method: str | None, choices: Collection[str], subject: str) -> str:
    """The method that was asked for, or else the first."""
    if method is None:
        return next(iter(choices))
    check_choice(f"method for {subject}:", method, choices)
    return method


class Pivot(Tails):
    """One method's tests of every value of one parameter."""

    method: str
    has_cdf = True
    has_mid_p = True  # unless its two curves differ for another reason than discrete data
    tolerance = 1e-10  # of log p, relative to 1 - log p

    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        smaller = np.minimum(self.log_tail(data, t, 1), self.log_tail(data, t, -1))
        return np.minimum(smaller + LOG_2, 0)

    def log_p(self, data: Floats, t: Floats, side: int) -> Floats:
        return self.log_tail(data, t, side) if side else self.log_two_sided(data, t)

    def log_p_of(self, intervals: Intervals, side: int) -> Floats:
        """The p-value of a union of intervals of t, which is the largest of theirs.

        A half line is a one-sided null, so the outside of an interval gets the two
        one-sided tests of equivalence. `side` applies to a single value.
        """
        data, parts = self.data, []
        for low, high in intervals:
            if low == high:
                parts.append(self.log_p(data, np.full(len(data), low), side))
                continue
            doubling = LOG_2 if math.isfinite(high - low) else 0
            parts.append(np.minimum(self.log_least_tail([(low, high)]) + doubling, 0))
        return parts[0] if len(parts) == 1 else np.max(parts, axis=0)

    def mid_score(self, data: Floats, t: Floats) -> Floats:
        """The normal score of the mid-p, which is the mean of the two one-sided curves."""
        from scipy.special import ndtri_exp

        below, above = (self.log_tail(data, t, side) for side in (1, -1))
        small, large = np.minimum(below, above), np.maximum(below, above)
        strict = np.minimum(np.log(-np.expm1(large)), small)
        mid = np.where(small < _UNDERFLOW, small, np.logaddexp(small, strict) - LOG_2)
        mid = mid if self.has_mid_p else np.minimum(small, -LOG_2)
        return (np.where(below < above, 1, -1) * ndtri_exp(mid)).clip(-1e150, 1e150)

    def log_least_tail(self, intervals: Intervals) -> Floats:
        """The smaller one-sided p-value of the ends of whichever interval fits best."""
        data, best = self.data, np.full(len(self.data), -np.inf)
        for low, high in intervals:
            ends = [(t, way) for t, way in ((high, 1), (low, -1)) if t != way * math.inf]
            tails = [self.log_tail(data, np.full(len(data), t), way) for t, way in ends]
            best = np.maximum(best, np.min(tails, axis=0) if tails else 0)
        return best

    def gaps(self, alpha: float) -> Floats:
        """For one data set, the ranges between its limits that the test rejects, as rising rows."""
        return np.empty((0, 2))

    def counternull(self, data: Floats, t: Floats) -> Floats:
        """The value beyond the median whose p-value is that of t."""
        greater, less = self.log_tail(data, t, 1), self.log_tail(data, t, -1)
        low = greater < less
        found = np.empty(len(data))
        for side, rows, log_share in ((-1, low, greater), (1, ~low, less)):
            share = self._matching(data[rows], t[rows], log_share[rows])
            ends = self.quantile(data[rows], np.maximum(share, -1e300), side)
            found[rows] = np.where(share == -np.inf, -side * np.inf, ends)
        return found

    def _matching(self, data: Floats, t: Floats, log_tail: Floats) -> Floats:
        return log_tail


def log_p_of_excess(excess: Floats, variance: Floats, side: int, corrected: bool) -> Floats:
    """Of a count's excess over its mean, taken as normal, less half a count if corrected."""
    from scipy.special import log_ndtr

    gap = side * excess if side else np.abs(excess)
    if corrected:
        gap = gap - 0.5
    log_p = log_ndtr(-gap / np.sqrt(np.where(variance > 0, variance, 1)))
    if not side:
        log_p = log_p + LOG_2
    return np.where(variance > 0, np.minimum(log_p, 0), 0.0)


def statistic_of_excess(excess: Floats, variance: Floats, corrected: bool) -> Statistic:
    """The chi-square of the same test."""
    gap = np.maximum(np.abs(excess) - 0.5, 0) if corrected else excess
    return Statistic("chi2", gap**2 / np.where(variance > 0, variance, np.inf), 1)


def rstar_shift(root: float, log_q: float, rao: float = 1.0, df: int = 1) -> float:
    """What r* adds to r, the root of the likelihood ratio: log(q / r) / r.

    For `df` equations it gives the root of Skovgaard's (2001) w*, with Rao's score statistic.
    """
    log_root = np.log(abs(root))
    log_gamma = df * np.log(rao) / 2 + (2 - df) * log_root - log_q
    return float(-log_gamma / root)


def outward(f: Callable[[float], float], centre: float, t: Floats) -> Floats:
    """f at each t, taken from the centre outward, so that each fit starts near the last."""
    found, order = np.empty(len(t)), np.argsort(np.abs(t - centre))
    found[order] = [f(at) for at in t[order].tolist()]
    return found


class ScorePivot(Pivot):
    """A statistic that is standard normal in large samples, and rises with t."""

    @abstractmethod
    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        """The normal score of the tail on that side."""

    @abstractmethod
    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        """The inverse of `score`."""

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        from scipy.special import log_ndtr

        with np.errstate(all="ignore"):
            return log_ndtr(self.score(data, t, side))

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        with np.errstate(all="ignore"):
            return self.at_score(data, normal_scores(log_share), side)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        with np.errstate(all="ignore"):  # a continuity correction makes the sides differ
            above, below = -self.score(data, t, 1), -self.score(data, t, -1)
        return Statistic("z", np.maximum(above, 0) - np.maximum(below, 0))


class Wald(ScorePivot):
    """An estimate that is normal with a known error: a row holds the two.

    They are on the line t, or on the scale `natural` if one is given. An infinite
    error excludes no value, and an error of 0 excludes all but the estimate.
    """

    def __init__(self, method: str, centre: Floats, error: Floats, natural: Scale = LINE) -> None:
        self.method, self.natural = method, natural
        self.data = np.empty((len(centre), 2))
        self.data[:, 0], self.data[:, 1] = centre, error

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        gap, error = side * (self.natural.from_line(t) - data[:, 0]), data[:, 1]
        met = (error == 0) & (np.abs(gap) <= 2 * EPS * np.abs(data[:, 0]))
        return np.where(met, np.inf, np.where(error < np.inf, gap / error, 0))

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        value = np.where(z == 0, data[:, 0], data[:, 0] + side * z * data[:, 1])
        value = np.where((data[:, 1] < np.inf) | (z == 0), value, np.copysign(np.inf, side * z))
        return self.natural.to_line(value.clip(self.natural.low, self.natural.high))


class OfLaw(Pivot):
    def __init__(self, method: str, law: Law) -> None:
        self.method, self.law, self.data, self.tolerance = method, law, law.data, law.tolerance

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return self.law.log_tail(data, t, side)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        return self.law.quantile(data, log_share, side)

    def central(self, data: Floats, alpha: float) -> tuple[Floats, Floats]:
        return self.law.central(data, alpha)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return self.law.statistic(data, t)


class Pivoted(NamedTuple):
    """A pivot on the line of a quantity's base, and the sample value there by row."""

    pivot: Pivot
    estimate: Callable[[], Floats]


class Widened(Pivot):
    """It keeps each value that any law keeps: the usual one, or those with its worst biases."""

    method = "widened"
    has_mid_p = False

    def __init__(self, usual: Tails, *biased: Tails) -> None:
        self.laws, self.data = (usual, *biased), np.zeros((1, 1))

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        rows = np.zeros(len(t), int)
        return np.max([law.log_tail(law.data[rows], t, side) for law in self.laws], axis=0)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        rows = np.zeros(len(log_share), int)
        ends = [side * law.quantile(law.data[rows], log_share, side) for law in self.laws]
        return side * np.min(ends, axis=0)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return self.laws[0].statistic(self.laws[0].data, t)
