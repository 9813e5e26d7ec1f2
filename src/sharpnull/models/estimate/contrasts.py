"""The difference or ratio of two estimates that are normal or Student on a line that bends.

Each is a difference of the two values on a `link`: of themselves, their logs or their log odds.
"""

import math
from typing import NamedTuple

import numpy as np

from sharpnull.distributions.laws import Law
from sharpnull.distributions.location import LocationScale
from sharpnull.distributions.pivots import ScorePivot
from sharpnull.distributions.scales import LINE, POSITIVE, UNIT, Scale, scale_between
from sharpnull.distributions.tails import LOG_HALF
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.quantity import Quantity, powers_in
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.numerics import Floats
from sharpnull.numerics.quadrature import log_integral
from sharpnull.numerics.roots import invert

_GRID = np.linspace(0, 1, 65)
_ZOOMS = 4  # each by a factor of 32, which leaves a limit 13 digits
_MARKS = np.sinh(np.linspace(-4, 4, 17))  # standard errors


def link_of(base: Expression, space: ParameterSpace) -> tuple[list[int], Scale] | None:
    """If it is such a contrast: the first and the second variable, and the link."""
    if len(columns := sorted(base.columns)) != 2:
        return None
    powers = {} if base.is_linear else powers_in(base, space)
    for pair in (columns, columns[::-1]):
        one, other = map(variable, pair)
        if base == one - other:
            return pair, LINE
        if powers == {one: 1, other: -1}:
            return pair, POSITIVE
        if powers == {one: 1, other: -1, -one + 1: -1, -other + 1: 1}:
            return pair, UNIT
    return None


class Pair(NamedTuple):
    centres: Floats  # on the line of `scale`
    rows: Floats  # of a root of their covariance
    scale: Scale
    link: Scale
    quantity: Quantity

    def linked(self, u: Floats) -> Floats:
        return self.link.to_line(self.scale.from_line(u))

    @property
    def line(self) -> Scale:
        """From t to the difference on the link."""
        return scale_between(self.quantity.low, self.quantity.high) if self.link is LINE else LINE

    @property
    def root(self) -> Floats:
        """Lower triangular, for the second estimate and then the first."""
        root = np.asarray(np.linalg.qr(self.rows[::-1].T, mode="r")).T
        return root * np.sign(root.diagonal())


class ContrastRoot(ScorePivot):
    """The fewest standard errors that reach a value. A limit is the extreme on a circle."""

    method, tolerance = "likelihood", 1e-8

    def __init__(self, pair: Pair) -> None:
        self.pair, self.data, self._line, self._root = pair, np.zeros((1, 1)), pair.line, pair.root
        self._first = math.atan2(self._root[1, 1], self._root[1, 0])  # it raises the first fastest
        with np.errstate(all="ignore"):
            self.centre = self._line.to_line(np.array([self._extreme(0.0)]))

    def _extreme(self, z: float) -> float:
        """It lies between the ways that move each estimate fastest."""
        low, high, centres = self._first, math.pi, self.pair.centres[::-1, None]
        for _ in range(_ZOOMS):
            angles = low + (high - low) * _GRID
            steps = z * self._root @ np.array([np.cos(angles), np.sin(angles)])
            other, one = self.pair.linked(centres + steps)
            best = int(np.fmax(z * (one - other), -np.inf).argmax())
            low, high = angles[max(best - 1, 0)], angles[min(best + 1, len(angles) - 1)]
        return float(one[best] - other[best])

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        gaps = [self._extreme(side * at) if math.isfinite(at) else 0.0 for at in z.tolist()]
        return np.where(np.isinf(z), side * z, self._line.to_line(np.array(gaps)))

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        def root(at: float) -> float:
            gap = float(self._line.from_line(np.array(at)))
            if not self._line.low < gap < self._line.high:
                return at * math.inf
            return 0.0 if at == self.centre[0] else invert(self._extreme, gap, 0.0, 1.0)

        return side * np.array([root(at) for at in t.tolist()])


class ContrastLaw(Law):
    """Given the second estimate, the first is normal or Student; the second is integrated out."""

    method, tolerance = "quadrature", 1e-7

    def __init__(self, pair: Pair, dof: Floats | None) -> None:
        self.pair, self.dof, self.data = pair, dof, np.zeros((1, 1))
        self._profile, self._line, self._root = ContrastRoot(pair), pair.line, pair.root
        self._outer = LocationScale(np.zeros(1), np.ones(1), dof)
        self._inner = LocationScale(np.zeros(1), np.ones(1), None if dof is None else dof + 1)
        # Student's tails heap both values at an end of their range, where the density has a pole.
        self.smooth = dof is None

    def _log_integral(self, t: float, side: int) -> float:
        """A tail, or for side 0 the density."""
        pair, dof, ((spread, _), (slope, rest)) = self.pair, self.dof, self._root
        gap = float(self._line.from_line(np.array(t)))
        if not self._line.low < gap < self._line.high:
            return 0.0 if side * t > 0 else -math.inf

        def moved(u: Floats, by: float) -> Floats:
            value = pair.link.from_line(pair.linked(u) + by)
            return pair.scale.to_line(value.clip(pair.scale.low, pair.scale.high))

        def log_f(w: Floats) -> Floats:
            v, rows = np.sinh(w), np.zeros(len(w), int)
            first = moved(pair.centres[1] + spread * v, gap)
            width = rest if dof is None else rest * np.sqrt((dof + v * v) / (dof + 1))
            z, inner = (first - pair.centres[0] - slope * v) / width, self._inner.data[rows]
            logs = self._outer.log_density(self._outer.data[rows], v) + np.log(np.cosh(w))
            if side:
                return np.fmax(logs + self._inner.log_tail(inner, z, side), -np.inf)
            logs += pair.link.log_slope(pair.linked(first)) - pair.scale.log_slope(first)
            logs += self._inner.log_density(inner, z) - np.log(width)
            return np.where(np.isfinite(logs), logs, -np.inf)

        firsts = np.append(pair.centres[0] + math.hypot(slope, rest) * _MARKS, [-np.inf, np.inf])
        places = np.append(_MARKS, (moved(firsts, -gap) - pair.centres[1]) / spread)
        knots = np.arcsinh(places[np.isfinite(places)])
        reach = np.abs(knots).max() + (1 if dof is None else 1 + 25 / dof[0])
        found = log_integral(log_f, np.unique(np.append(knots, [-reach, reach])), 1e-9).log_value
        return min(found, 0.0) if side else found + float(self._line.log_slope(np.array(t)))

    @np.errstate(all="ignore")
    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return np.array([self._log_integral(at, side) for at in t.tolist()])

    def log_density(self, data: Floats, t: Floats) -> Floats:
        return self.log_tail(data, t, 0)

    @np.errstate(all="ignore")
    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        """It is sought by the standard errors that reach it, in which a tail is nearly normal."""

        def place(z: float, way: int) -> float:
            return float(self._profile.at_score(data, np.array([z]), way)[0])

        def solved(share: float, way: int) -> float:
            if share > LOG_HALF:
                return solved(float(np.log(-np.expm1(share))), -way)
            if share == -math.inf:
                return -way * math.inf
            start = float(self._outer.quantile(self._outer.data, np.array([share]), 1)[0])
            z = invert(lambda z: self._log_integral(place(z, way), way), share, start, 0.05)
            return place(z, way)

        return np.array([solved(share, side) for share in log_share.tolist()])

    def knots(self, row: int) -> Floats:
        with np.errstate(all="ignore"):
            places = self._profile.at_score(self.data, _MARKS, 1)
        return np.unique(places[np.isfinite(places)])
