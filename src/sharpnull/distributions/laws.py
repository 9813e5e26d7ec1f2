"""Posterior laws of one parameter."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sharpnull.errors import ConvergenceError, UnsupportedError, shorten
from sharpnull.hypothesis.intervals import Intervals
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.numerics import Floats, contrasts
from sharpnull.numerics.quadrature import integrate

from .scales import POSITIVE, UNIT, Scale
from .tails import Tails, by_data_set, normal_scores

HEAVY_TAILS = (
    "the posterior mean is infinite, or its tails are too heavy to integrate; use the median"
)
_THIN = 0.01  # of a tail: an interval that holds less would lose digits as a difference of two
_SETTLED = 1e-8  # the relative error past which an integral of the density has failed
_HEAVY_INDEX = 0.75  # a tail has no mean from 1, and well before that draws cannot find it


class Law(Tails):
    """A probability law of t. Both tails hold their end point."""

    method = "exact"
    tolerance = 1e-10  # relative, of a probability
    smooth = True  # whether it has a density, and no point masses
    far = 100.0  # a t at which the density shows its limit at the end of the range

    def exactly(self, scale: Scale) -> Scale:
        """The scale, with no rounding at any point masses."""
        return scale

    def knots(self, row: int) -> Floats:
        """Places on the line, between which the density of one data set has no surprises."""
        log_shares = -np.logaddexp(0, np.linspace(0, 5, 12) ** 2)
        data = self.data[np.full(len(log_shares), row)]
        inner = np.unique([self.quantile(data, log_shares, side) for side in (1, -1)])
        inner = inner[np.isfinite(inner)]
        steps = (inner[-1] - inner[0]) * 4.0 ** np.arange(-1, 3)
        return np.concatenate([inner[0] - steps[::-1], inner, inner[-1] + steps])

    @abstractmethod
    def log_density(self, data: Floats, t: Floats) -> Floats:
        """That of t, without any point masses."""

    def is_heavy(self, scale: Scale) -> bool:
        """Whether `mean` would only be noise. An integral checks that for itself."""
        return False

    def mean(self, scale: Scale) -> Floats:
        """The mean of the values, by row. Subclasses add their closed forms."""
        return np.array([self.expect(row, scale.from_line) for row in self.data])

    def expect(self, row: Floats, f: Callable[[Floats], Floats]) -> float:
        from scipy.integrate import tanhsinh

        def integrand(t: Floats) -> Floats:
            flat = t.ravel()
            weight = np.exp(self.log_density(np.tile(row, (len(flat), 1)), flat))
            return np.where(weight > 0, weight * f(flat), 0).reshape(t.shape)

        rows, log_shares = np.tile(row, (3, 1)), np.log([1e-14, 1e-4, 0.3])
        knots = np.append(self.quantile(rows, log_shares, 1), self.quantile(rows, log_shares, -1))
        knots = np.unique(np.append(knots, np.clip(0, knots.min(), knots.max())))  # a kink at 0
        with np.errstate(all="ignore"):
            parts = tanhsinh(integrand, knots[:-1], knots[1:], rtol=1e-10, maxlevel=7)
            size = np.abs(parts.integral).sum()
            beyond = 1e-14 * np.abs(f(knots[[0, -1]])).sum()
        if not parts.error.sum() + beyond <= 1e-7 * size < math.inf:
            raise ConvergenceError(HEAVY_TAILS)
        return float(parts.integral.sum())

    def log_mass(self, intervals: Intervals) -> Floats:
        """The log probability of disjoint intervals of t, by row."""
        total = np.full(len(self.data), -np.inf)
        for low, high in intervals:
            if low < high:
                total = np.logaddexp(total, self.log_between(self.data, low, high))
        return np.minimum(total, 0)

    def mass(self, intervals: Intervals) -> tuple[Floats, Floats]:
        """That probability itself, and its error."""
        value = np.exp(self.log_mass(intervals))
        return value, self.error(self.data, value)

    def log_between(self, data: Floats, low: float | Floats, high: float | Floats) -> Floats:
        """log P(low ≤ T ≤ high), from whichever tail loses fewer digits, or else the density."""

        def tail(t: float | Floats, side: int) -> Floats:
            return self.log_tail(data, np.full(len(data), t), side)

        below, above = tail(high, 1), tail(low, -1)
        with np.errstate(all="ignore"):
            excluded = np.where(below < above, tail(low, 1) - below, tail(high, -1) - above)
            logs = np.minimum(below, above) + np.log(-np.expm1(np.fmin(excluded, 0)))
        if self.smooth and (thin := (excluded > -_THIN) & (low < high)).any():
            rows, ends = data[thin], np.broadcast_arrays(low, high, thin)
            owners, low, high = np.arange(len(rows)), ends[0][thin], ends[1][thin]
            panels = integrate(
                lambda at, t: self.log_density(rows[at], t), owners, low, high, self.tolerance / 10
            )
            with np.errstate(invalid="ignore"):  # at a pole, where the tails serve
                found, error = panels.totals(len(rows))
                logs[thin] = np.where(error - found < math.log(_SETTLED), found, logs[thin])
        return logs

    def error(self, data: Floats, shares: Floats) -> Floats:
        """The error of probabilities."""
        return self.tolerance * shares


class BetaLaw(Law):
    """The log odds of a Beta variable. A row holds its two parameters."""

    def __init__(self, shapes: Floats) -> None:
        self.data = shapes

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return contrasts.evaluate_one.values(data, t, side)

    def log_density(self, data: Floats, t: Floats) -> Floats:
        return self.log_tail(data, t, contrasts.DENSITY)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        return contrasts.quantiles_of_one.values(data, log_share, normal_scores(log_share), side)

    def mean(self, scale: Scale) -> Floats:
        a, b = self.data.T
        if scale.log_slope is UNIT.log_slope:
            return a / (a + b)
        if scale.log_slope is POSITIVE.log_slope:
            return finite_ratio(a, b - 1)
        return super().mean(scale)


def finite_ratio(top: Floats, bottom: Floats) -> Floats:
    """A moment, which is infinite unless its denominator is positive."""
    return np.divide(top, bottom, where=bottom > 0, out=np.full(len(top), np.inf))


class SampledLaw(Law):
    """The law of draws of t. `draws(i)` gives those of data set i, the same each time.

    `effective` is how many independent draws they are worth.
    """

    method = "monte-carlo"
    smooth = False

    def __init__(self, rows: int, draws: Callable[[int], Floats], effective: float) -> None:
        self.data = np.arange(rows, dtype=float)[:, None]
        self.effective = effective
        self._draws, self._last = draws, (-1, np.zeros(0))

    def _sorted(self, row: int) -> Floats:
        if (last := self._last)[0] != row:
            self._last = last = row, np.sort(self._draws(row))
        return last[1]

    def _each(self, data: Floats, x: Floats, work: Callable[[Floats, Floats], Floats]) -> Floats:
        out = np.empty(len(data))
        for index, rows in by_data_set(data):
            out[rows] = work(self._sorted(index), x[rows])
        return out

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        def count(draws: Floats, t: Floats) -> Floats:
            size = len(draws)
            hits = draws.searchsorted(t, "right") if side > 0 else size - draws.searchsorted(t)
            # Draws cannot show that a probability is 0 or 1.
            return np.log(np.where(np.isinf(t), hits, np.clip(hits, 0.5, size - 0.5)) / size)

        with np.errstate(divide="ignore"):
            return self._each(data, t, count)

    def log_between(self, data: Floats, low: float | Floats, high: float | Floats) -> Floats:
        """Draws at either end count."""
        return super().log_between(data, np.nextafter(low, -np.inf), np.nextafter(high, np.inf))

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        shares = np.exp(log_share) if side > 0 else -np.expm1(log_share)
        return self._each(data, shares, np.quantile)

    def log_density(self, data: Floats, t: Floats) -> Floats:
        """From the spacing of the draws around t."""

        def density(draws: Floats, t: Floats) -> Floats:
            size = len(draws)
            at = draws.searchsorted(t)
            reach = np.clip(np.minimum(at, size - at) // 2, 2, int(size**0.8 / 4) + 2)
            low, high = np.maximum(at - reach, 0), np.minimum(at + reach, size - 1)
            value = (high - low) / size / (draws[high] - draws[low])
            return np.log(np.where((at > 0) & (at < size), value, 0))

        with np.errstate(divide="ignore"):
            return self._each(data, t, density)

    def expect(self, row: Floats, f: Callable[[Floats], Floats]) -> float:
        return float(f(self._sorted(int(row[0]))).mean())

    @np.errstate(all="ignore")
    def is_heavy(self, scale: Scale) -> bool:
        """By Hill's estimate of the tail index, from the farthest draws."""
        for row in range(len(self.data)):
            values = scale.from_line(self._sorted(row))
            far = np.sort(np.abs(values - values[len(values) // 2]))[-math.isqrt(len(values)) :]
            if far[0] > 0 and not np.log(far[1:] / far[0]).mean() < _HEAVY_INDEX:
                return True
        return False

    def error(self, data: Floats, shares: Floats) -> Floats:
        return np.maximum(np.sqrt(shares * (1 - shares) / self.effective), 1 / self.effective)


class Marginal(NamedTuple):
    """A quantity's posterior law, and the map from the law's line to the quantity's values."""

    scale: Scale
    law: Law


def undefined(quantity: Quantity) -> UnsupportedError:
    return UnsupportedError(
        f"{shorten(quantity.name)} is undefined for some values of the parameters; "
        "keep the arguments of log and sqrt positive"
    )
