"""The difference of two proportions that were measured on the same pairs.

A row of data holds the pairs that differ one way, those that differ the other way, and the rest.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from sharpnull.distributions.laws import BetaLaw
from sharpnull.distributions.pivots import Pivot, Wald
from sharpnull.distributions.scales import SIGNED_UNIT
from sharpnull.distributions.tails import LOG_HALF, Statistic, normal_scores
from sharpnull.numerics import Floats
from sharpnull.numerics.beta import log_beta_cdf
from sharpnull.numerics.quadrature import log_integral
from sharpnull.numerics.roots import invert
from sharpnull.numerics.special import log_add


class _OfPairs(Pivot):
    """The upper side is the lower side of the mirrored counts, at -t."""

    tolerance = 1e-9

    def __init__(self, method: str, cells: Floats) -> None:
        self.method, self.data = method, cells

    @abstractmethod
    def log_below(self, b: float, c: float, rest: float, difference: float) -> float:
        """The log p-value of a difference, against greater ones."""

    @np.errstate(all="ignore")
    def _tail(self, b: float, c: float, rest: float, t: float) -> float:
        return self.log_below(b, c, rest, math.tanh(t))

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return np.fromiter(map(self._tail, *_counts(data, side), side * t), float)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("count", data[:, 0])

    def _limit(self, b: float, c: float, rest: float, log_share: float, z: float) -> float:
        tail, n = partial(self._tail, b, c, rest), b + c + rest + 2
        if tail(-math.inf) >= log_share:
            return -math.inf
        spread = math.sqrt(b + c + 1) / n
        return invert(tail, log_share, math.atanh((b - c) / n) + z * spread, 0.3 * spread)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        limits = map(self._limit, *_counts(data, side), log_share, normal_scores(log_share))
        return side * np.fromiter(limits, float)

    def _median(self, b: float, c: float, rest: float) -> float:
        def balance(t: float) -> float:
            return self._tail(b, c, rest, t) - self._tail(c, b, rest, -t)

        with np.errstate(divide="ignore"):
            t = float(np.arctanh((b - c) / max(b + c + rest, 1)))
        return t if b == c or math.isinf(t) else invert(balance, 0.0, t, 0.1 * abs(t))

    def median(self, data: Floats) -> Floats:
        return np.fromiter(map(self._median, *_counts(data, 1)), float)


def _counts(data: Floats, side: int) -> tuple[list[float], list[float], list[float]]:
    b, c, rest = data.T.tolist()
    return (b, c, rest) if side > 0 else (c, b, rest)


class PairedMelded(_OfPairs):
    """The difference is θ (2β - 1), for the share θ of pairs that differ, and β of those one way.

    Their Clopper-Pearson curves are melded (Fay and Lumbard 2021). At 0 the p-value is that of
    the exact McNemar test.
    """

    def log_below(self, b: float, c: float, rest: float, difference: float) -> float:
        if b + c == 0 and difference >= 0:
            return 0.0
        if abs(difference) == 1:
            return 0.0 if difference > 0 or b + rest == 0 else -math.inf
        if difference == 0:
            return log_beta_cdf(b, c + 1, 0.0) if b else 0.0
        # The curve of θ is the one that makes the tail larger.
        m, others = (b + c, rest + 1) if difference > 0 else (b + c + 1, rest)
        edge = math.log(abs(difference) / (1 - abs(difference)))
        if b == 0:  # then β is 0
            return 0.0 if difference > 0 or not others else log_beta_cdf(others, m, -edge)
        if not others:  # then θ is 1
            return log_beta_cdf(b, c + 1, 2 * math.atanh(difference))

        def log_f(u: Floats) -> Floats:
            ratio = np.clip(difference * (1 + np.exp(-u)), -1, 1)
            share = BetaLaw(np.tile([m, others], (len(u), 1)))
            way = BetaLaw(np.tile([b, c + 1], (len(u), 1)))
            below = way.log_tail(way.data, 2 * np.arctanh(ratio), 1)
            return share.log_density(share.data, u) + below

        centre, spread = math.log(m / others), math.sqrt(1 / m + 1 / others)
        knots = np.append(centre + spread * np.array([-6, -2, 2, 6]), max(centre, edge) + 60)
        knots = np.unique(np.maximum(np.append(knots, edge), edge))
        found = log_integral(log_f, knots, 1e-10).log_value
        return min(log_add(found, log_beta_cdf(m, others, edge)) if difference > 0 else found, 0.0)


class Tango(_OfPairs):
    """The score test, with the variance at the best fit under the null (Tango 1998)."""

    def log_below(self, b: float, c: float, rest: float, difference: float) -> float:
        from scipy.special import log_ndtr

        n = b + c + rest
        if n == 0 or b - c == n * difference:
            return LOG_HALF
        linear = (2 * n - b + c) * difference - b - c
        root = math.sqrt(max(linear**2 + 8 * n * c * difference * (1 - difference), 0))
        variance = (root - linear) / 2 + n * difference * (1 - difference)
        return float(log_ndtr((n * difference - b + c) / np.sqrt(np.maximum(variance, 0))))

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("z", -normal_scores(self.log_tail(data, t, 1)))


def _wald(method: str, cells: Floats) -> Pivot:
    b, c, n = cells[:, 0], cells[:, 1], np.maximum(cells.sum(axis=1), 1)
    variance = np.where(cells.any(axis=1), (b + c - (b - c) ** 2 / n) / n**2, np.inf)
    return Wald(method, (b - c) / n, np.sqrt(variance), SIGNED_UNIT)


METHODS: dict[str, Callable[[str, Floats], Pivot]] = {
    "exact": PairedMelded,
    "score": Tango,
    "wald": _wald,
}
