"""Confidence functions of a rate, and of the ratio and difference of two.

A Poisson count is binomial in a vast number of trials. Given the total of two counts,
the first is binomial, and its odds are the ratio of their means.
"""

import math

import numpy as np

from sharpnull.distributions.conjugate import VAST, shared_limits, tolerance_at
from sharpnull.distributions.pivots import LOG_2, Pivot, Pivoted, choose
from sharpnull.distributions.tails import Statistic
from sharpnull.general.tests import LIKELIHOOD_METHODS
from sharpnull.hypothesis.expression import Expression
from sharpnull.models.counts.cells import SHARE
from sharpnull.models.counts.proportions import METHODS
from sharpnull.numerics import Floats
from sharpnull.numerics.beta import log_beta_cdf
from sharpnull.numerics.roots import invert

# Each method for a rate, and its counterpart for a proportion. The default is first.
_SAME = ("midp", "exact", "minlike", "minlike-midp", "blaker", "likelihood", "jeffreys")
_METHODS = {name: name for name in _SAME} | {"score": "wilson", "wald": "logit"}
_MOST_MELDED = 100_000  # events, past which the likelihood serves as well


def rate_pivot(x: Floats, t: Floats, groups: list[int], method: str | None) -> Pivoted:
    """For one group's rate, or the ratio of two, from rows of counts x and exposures t."""
    method = choose(method, _METHODS, "a rate")
    cells, exposures = np.full((2, len(x), 2), VAST)
    cells[:, : len(groups)] = x[:, groups]
    exposures[:, : len(groups)] = t[:, groups]
    shift = np.log(exposures[:, 1] / exposures[:, 0])
    found = Shifted(method, METHODS[SHARE][_METHODS[method]](_METHODS[method], cells), shift)
    found.tolerance = tolerance_at(x)

    def estimate() -> Floats:
        with np.errstate(all="ignore"):
            rates = cells / exposures
            return np.log(rates[:, 0] / rates[:, 1])

    return Pivoted(found, estimate)


def subtracted_multiple(base: Expression) -> float:
    """It is above 0 if the base is the first rate less that multiple of the second."""
    return -float(base.terms.get(1, 0)) if base.is_linear and 0 in base.terms else 0


def difference_pivot(x: Floats, t: Floats, base: Expression, method: str | None) -> Pivoted | None:
    """For the first rate less a multiple of the second."""
    weight = subtracted_multiple(base)
    if weight <= 0 or x.max() > _MOST_MELDED or method in LIKELIHOOD_METHODS:
        return None
    method = choose(method, ("midp", "exact", *LIKELIHOOD_METHODS), "a difference of rates")
    exposures = t / [1, weight]
    return Pivoted(Difference(method, x, exposures), lambda: x / exposures @ [1, -1])


class Shifted(Pivot):
    """Another pivot, at t less a shift. A row holds its data and then the shift."""

    def __init__(self, method: str, inner: Pivot, shift: Floats) -> None:
        self.method, self.inner, self.has_cdf = method, inner, inner.has_cdf
        self.data = np.column_stack([inner.data, shift])

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return self.inner.log_tail(data[:, :-1].copy(), t - data[:, -1], side)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return self.inner.statistic(data[:, :-1].copy(), t - data[:, -1])

    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        return self.inner.log_two_sided(data[:, :-1].copy(), t - data[:, -1])

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        inner = shared_limits(self.inner.quantile, data[:, :-1].copy(), log_share, side)
        return inner + data[:, -1]

    def median(self, data: Floats) -> Floats:
        return self.inner.median(data[:, :-1].copy()) + data[:, -1]

    def counternull(self, data: Floats, t: Floats) -> Floats:
        return self.inner.counternull(data[:, :-1].copy(), t - data[:, -1]) + data[:, -1]


class Difference(Pivot):
    """Two rates' exact curves, melded as those of two proportions are. A row is (x1, t1, x2, t2).

    The mid-P curve is the mean of the two exact ones. At 0 it is that of the ratio at 1.
    """

    tolerance = 1e-9

    def __init__(self, method: str, counts: Floats, exposures: Floats) -> None:
        self.method, self.data = method, np.dstack([counts, exposures]).reshape(-1, 4)

    def _tail(self, row: list[float], t: float) -> float:
        x1, t1, x2, t2 = row
        exact = _log_tails(x1, t1, x2 + 1, t2, t)[0]
        if self.method == "exact":
            return exact
        return float(np.logaddexp(exact, _log_tails(x1 + 1, t1, x2, t2, t)[0])) - LOG_2

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        rows = (data if side > 0 else np.roll(data, 2, axis=1)).tolist()
        return np.array(list(map(self._tail, rows, (side * t).tolist())), float)

    def _limit(self, row: list[float], log_share: float) -> float:
        x1, t1, x2, t2 = row
        centre, spread = x1 / t1 - x2 / t2, math.hypot((x1 + 1) ** 0.5 / t1, (x2 + 1) ** 0.5 / t2)
        z = invert(lambda z: self._tail(row, centre + spread * z), log_share, 0.0, 1.0)
        return centre + spread * z

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        rows = (data if side > 0 else np.roll(data, 2, axis=1)).tolist()
        return side * np.array(list(map(self._limit, rows, log_share.tolist())), float)

    def median(self, data: Floats) -> Floats:
        midp = Difference("midp", data[:, ::2], data[:, 1::2])
        return midp.quantile(data, np.full(len(data), -LOG_2), 1)


def _log_tails(a: float, t1: float, b: float, t2: float, t: float) -> tuple[float, float]:
    """log P(D ≤ t) and log P(D > t), for D = Gamma(a) / t1 - Gamma(b) / t2 and whole shapes.

    For t ≥ 0, D > t where a Poisson and a negative binomial count add to less than a.
    """
    from scipy.special import gammaln, xlogy

    if t < 0:
        return _log_tails(b, t2, a, t1, -t)[::-1]
    if a == 0 or t1 * t == math.inf:
        return 0.0, -math.inf
    k, odds = np.arange(a), math.log(t1 / t2)
    poisson = xlogy(k, t1 * t) - t1 * t - gammaln(k + 1)
    other, beyond = np.where(k == 0, 0.0, -np.inf), -math.inf
    if b:
        other = gammaln(b + k) - gammaln(b) - gammaln(k + 1) + k * odds
        other, beyond = other - (b + k) * np.logaddexp(0, odds), log_beta_cdf(a, b, odds)
    at_least = np.logaddexp.accumulate(np.append(beyond, other[:0:-1]))
    alone = log_beta_cdf(a, VAST, math.log(t1 * t / VAST)) if t1 * t / VAST else -math.inf
    below = np.logaddexp.reduce(poisson + at_least, initial=alone)
    above = np.logaddexp.reduce(poisson + np.logaddexp.accumulate(other)[::-1])
    return min(float(below), 0.0), min(float(above), 0.0)
