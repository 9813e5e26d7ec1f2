"""Normal and Student laws, and the law of a sum of two Student variables."""

import math
from collections.abc import Iterable
from fractions import Fraction
from itertools import pairwise
from typing import Any

import numpy as np

from sharpnull.errors import ConvergenceError
from sharpnull.numerics import Floats
from sharpnull.numerics.quadrature import log_integral
from sharpnull.numerics.roots import invert
from sharpnull.numerics.special import stirling_error

from .conjugate import shared_limits
from .laws import HEAVY_TAILS, BetaLaw, Law
from .pivots import LOG_2, OfLaw
from .scales import LINE, POSITIVE, Scale, scale_between
from .tails import LOG_HALF, Statistic, normal_scores

_LAST_NORMAL = 36.0  # standard errors, beyond which a normal tail underflows
_CENTRAL = 1e-15  # a log share this near that of a half is the median's, but for rounding


def student_tail(dof: float | Floats, x: Floats) -> Floats:
    """log P(T ≤ x), also where that underflows."""
    from scipy.special import stdtr

    with np.errstate(divide="ignore"):
        logs = np.log(stdtr(dof, -np.abs(x)))
    if (far := (logs < -600) & np.isfinite(x)).any():
        own = np.broadcast_to(dof, x.shape)[far]
        law = BetaLaw(np.column_stack([own / 2, np.full(len(own), 0.5)]))
        logs[far] = LOG_HALF + law.log_tail(law.data, np.log(own) - 2 * np.log(abs(x[far])), 1)
    return np.where(x > 0, np.log1p(-np.exp(logs)), logs)


def student_peak(dof: float) -> float:
    """The log density at 0."""
    half = dof / 2
    peak = half * math.log1p(1 / dof) - 0.5 + stirling_error(half + 0.5) - stirling_error(half)
    return peak - math.log(2 * math.pi) / 2


def log_beyond(z: Floats, dof: Floats | None) -> Floats:
    """log P(|T| ≥ z), for z ≥ 0. With no degrees of freedom, T is normal."""
    from scipy.special import erfc, log_ndtr

    if dof is not None:
        return np.minimum(student_tail(dof, -z) + LOG_2, 0)
    logs = np.minimum(z, _LAST_NORMAL)
    logs *= math.sqrt(0.5)
    np.log(erfc(logs, out=logs), out=logs)
    if z.max(initial=0) > _LAST_NORMAL:
        far = z > _LAST_NORMAL
        logs[far] = log_ndtr(-z[far]) + LOG_2
    return logs


def fall_at(z: Floats, dof: Floats | float | None, dim: int = 1) -> Floats:
    """How far the log density falls at z standard errors from its centre, in so many dimensions."""
    with np.errstate(over="ignore", divide="ignore"):
        if dof is None:
            return 0.5 * z * z
        return (dof + dim) / 2 * np.logaddexp(0, 2 * np.log(np.abs(z)) - np.log(dof))


def distance_at(fall: Floats, dof: Floats | None, dim: int = 1) -> Floats:
    """The inverse of `fall_at`."""
    if dof is None:
        return np.sqrt(2 * fall)
    with np.errstate(over="ignore"):
        half = fall / (dof + dim)
        return np.exp(half) * np.sqrt(-dof * np.expm1(-2 * half))


def chance_outside(intervals: Iterable[tuple[Floats, Floats]]) -> Floats:
    """That of a standard normal variable, for intervals in rising order, which may overlap."""
    from scipy.special import ndtr

    ends: list[Any] = [(0, -np.inf), *intervals, (np.inf, 0)]
    gaps = (ndtr(stop) - ndtr(start) for (_, start), (stop, _) in pairwise(ends))
    return np.asarray(sum(np.maximum(gap, 0) for gap in gaps))


class LocationScale(Law):
    """centre + spread T. A row holds those two, and the degrees of freedom unless T is normal."""

    def __init__(self, centre: Floats, spread: Floats, dof: Floats | None = None) -> None:
        self.data = np.array([centre, spread] if dof is None else [centre, spread, dof], float).T
        self.centre, self.spread, self.dof = self.parts(self.data)

    def parts(self, data: Floats) -> tuple[Any, Any, Any]:
        """The centre, spread and degrees of freedom of some rows."""
        return data[:, 0], data[:, 1], data[:, 2] if data.shape[1] > 2 else None

    def score(self, data: Floats, t: Floats) -> Floats:
        centre, spread, _ = self.parts(data)
        return (t - centre) / spread

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        from scipy.special import log_ndtr

        z, dof = side * self.score(data, t), self.parts(data)[2]
        return log_ndtr(z) if dof is None else student_tail(dof, z)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        dof = self.parts(data)[2]
        return Statistic("z" if dof is None else "t", 0 - self.score(data, t), dof)

    def log_density(self, data: Floats, t: Floats) -> Floats:
        _, spread, dof = self.parts(data)
        if isinstance(dof, np.ndarray):
            distinct, index = np.unique(dof, return_inverse=True)
            peak: Any = np.array([student_peak(value) for value in distinct.tolist()])[index]
        else:
            peak = -math.log(math.tau) / 2 if dof is None else student_peak(dof)
        return peak - fall_at(self.score(data, t), dof) - np.log(spread)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        centre, spread, dof = self.parts(data)
        with np.errstate(all="ignore"):
            return centre + side * spread * self._scores(log_share, dof)

    def _scores(self, log_share: Floats, dof: Any) -> Floats:
        """The quantiles of T. dof / (dof + T²) is a Beta variable."""
        if dof is None:
            return normal_scores(log_share)
        both = np.minimum(log_share, np.log(-np.expm1(log_share))) - LOG_HALF  # in the two tails
        law = BetaLaw(np.full((len(both), 2), 0.5))
        law.data[:, 0] = dof / 2
        odds = shared_limits(law.quantile, law.data, both.clip(-1e300, -_CENTRAL), 1)
        z = np.where(both > -np.inf, np.sqrt(dof) * np.exp(-odds / 2), np.inf)
        return np.copysign(np.where(both > -_CENTRAL, 0, z), log_share - LOG_HALF)

    def mean(self, scale: Scale) -> Floats:
        if scale is POSITIVE:
            with np.errstate(over="ignore"):
                log_mean = self.centre + self.spread**2 / 2
                return np.exp(log_mean + (0 if self.dof is None else np.inf))
        if scale is not LINE:
            return super().mean(scale)
        if self.dof is not None and np.any(self.dof <= 1):
            raise ConvergenceError(HEAVY_TAILS)
        return np.array(self.centre, ndmin=1)


class Relinked(Law):
    """A law on the line of an unusual rising scale, such as the log-log, put on the usual line."""

    def __init__(self, law: LocationScale, scale: Scale) -> None:
        self.law, self.data, self._own = law, law.data, scale
        self._usual = scale_between(scale.low, scale.high)

    @np.errstate(all="ignore")
    def _moved(self, t: Floats) -> Floats:
        return self._own.to_line(self._usual.from_line(t))

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return self.law.log_tail(data, self._moved(t), side)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return self.law.statistic(data, self._moved(t))

    @np.errstate(all="ignore")
    def log_density(self, data: Floats, t: Floats) -> Floats:
        u = self._moved(t)
        slope = self._usual.log_slope(t) - self._own.log_slope(u)
        return np.where(np.isfinite(u), self.law.log_density(data, u) + slope, -np.inf)

    @np.errstate(all="ignore")
    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        return self._usual.to_line(self._own.from_line(self.law.quantile(data, log_share, side)))


class Student(LocationScale):
    """For one data set, so its attributes are numbers. The centre is kept unrounded too."""

    def __init__(self, dof: float, location: Fraction | float, spread: float) -> None:
        self.dof, self.location, self.spread = dof, Fraction(location), spread
        self.centre = float(location)
        self._slip = float(self.location - Fraction(self.centre))  # it counts far from 0
        self.data = np.zeros((1, 1))

    def parts(self, data: Floats) -> tuple[float, float, float]:
        return self.centre, self.spread, self.dof

    def score(self, data: Floats, t: Floats) -> Floats:
        return (t - self.centre - self._slip) / self.spread


class StudentSum(Student):
    """The sum of two independent Student variables: the law of Behrens and Fisher."""

    method = "quadrature"
    tolerance = 1e-9

    def __init__(self, one: Student, other: Student) -> None:
        spread = math.hypot(one.spread, other.spread)
        super().__init__(min(one.dof, other.dof), one.location + other.location, spread)
        terms = sorted((one, other), key=lambda law: law.spread)
        self._narrow, self._wide = (Student(law.dof, 0, 1) for law in terms)
        self._shares = [law.spread / spread for law in terms]

    def _convolve(self, x: float, density: bool) -> float:
        """At x ≤ 0, by an integral over the asinh of the narrow variable."""
        if x == -math.inf:
            return x
        (a, b), data, wide = self._shares, self.data, self._wide

        def log_f(v: Floats) -> Floats:
            u = np.sinh(v)
            rest = (x - a * u) / b
            other = wide.log_density(data, rest) if density else wide.log_tail(data, rest, 1)
            return self._narrow.log_density(data, u) + other + np.log(np.cosh(v))

        marks = np.sinh(np.linspace(-5, 5, 11))
        near = np.arcsinh(np.concatenate([marks, (x + b * marks) / a, a * x + b * marks]))
        reach = np.minimum(np.abs(near).max() + np.array([3, 10, 40]) / min(self.dof, 1), 700)
        whole = log_integral(log_f, np.unique(np.concatenate([near, reach, -reach])))
        if not whole.error < self.tolerance * max(1, -whole.log_value):
            raise ConvergenceError(
                "the posterior of this difference could not be integrated so far from its centre; "
                "use values nearer the data"
            )
        return whole.log_value - density * math.log(b)

    def _tail(self, x: Floats) -> Floats:
        logs = np.array([self._convolve(-abs(value), False) for value in x.tolist()])
        return np.where(x > 0, np.log1p(-np.exp(logs)), logs)

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return self._tail(side * self.score(data, t))

    def log_density(self, data: Floats, t: Floats) -> Floats:
        logs = [self._convolve(-abs(x), True) for x in self.score(data, t).tolist()]
        return np.array(logs) - math.log(self.spread)

    def _scores(self, log_share: Floats, dof: Any) -> Floats:
        """Each is sought in the lower tail, from that of the term with the heavier tails."""
        scores = super()._scores(log_share, dof)
        for i in np.flatnonzero(np.isfinite(scores) & (scores != 0)):
            least = min(log_share[i], math.log(-math.expm1(log_share[i])))
            start = -math.asinh(abs(scores[i]))
            found = invert(lambda v: float(self._tail(np.sinh([v]))[0]), float(least), start, 0.1)
            scores[i] = math.copysign(math.sinh(found), scores[i])
        return scores


class LocationPivot(OfLaw):
    """The z or t test. One tail gives both."""

    law: LocationScale

    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        return log_beyond(np.abs(self.law.score(data, t)), self.law.parts(data)[2])
