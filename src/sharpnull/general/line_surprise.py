"""The surprise of one variable whose law is known: its turns, and where it crosses a level."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import product, takewhile
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sharpnull.display import Interval, Remarks
from sharpnull.distributions.laws import Law
from sharpnull.distributions.location import LocationScale, distance_at, fall_at, log_beyond
from sharpnull.distributions.scales import Scale, scale_of
from sharpnull.distributions.univariate import QuadratureLaw
from sharpnull.hypothesis.intervals import Intervals, merged, nearest_in, outside
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity, apply, quantity_of
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.hypothesis.space import Domain, ParameterSpace
from sharpnull.numerics import Floats
from sharpnull.numerics.roots import intervals_above, invert

from .functions import is_flat, marginal_reference
from .optimise.objective import Best, Fit
from .surprise import ExactSurprise, deficit_error, marginal_remarks

if TYPE_CHECKING:
    from sharpnull.model import Model

_MOST_TURNS = 2000  # that are placed exactly; any others are rounding
_ROUNDING = 1e-13  # relative, of a log surprise: a few hundred units in the last place
_CELLS, _MOST_ZOOMS = 16, 16  # each zoom keeps two cells, so all narrow a bracket to 4e-15 of it
_CUT_ERROR = 1e-10  # of a mass, from that rounding in the places at which a level cuts it
_PLATEAU = 0.01  # the least mass of one: a smooth peak holds far less within its noise
_TIE = 0.005  # of the rounding of a log surprise: a few units in the last place
_NUDGE = 1e-4  # of a spread: the step of a difference that places a peak
_LARGEST = 1e300  # which stands for infinity where differences are taken
# A surprise has no limit if its log changes so much over this outer share of the grid. Both are
# set by hand.
_DRIFT, _OUTER = 1e-2, 0.1


def _rounding(height: Any) -> Any:
    """Of a log surprise, whose terms may be of size 1 though it is near 0."""
    return _ROUNDING * (4 + abs(height))


class Heights:
    """One data set's log surprise, on a grid of t between whose points it is monotone."""

    @np.errstate(all="ignore")
    def __init__(self, log_surprise: Callable[[Floats], Floats], grid: Floats) -> None:
        self._log_surprise = log_surprise
        grid = grid[np.isfinite(grid)]
        heights = self.at(grid)
        finite = np.clip(heights, -_LARGEST, _LARGEST)
        # A level step, as between two knots that all but coincide, must not hide a turn.
        steps = np.flatnonzero(np.abs(np.diff(finite)) > _ROUNDING * (1 + np.abs(finite[1:])))
        rise = np.diff(finite)[steps]
        turns = np.flatnonzero(np.sign(rise[:-1]) != np.sign(rise[1:]))
        sizes = np.abs(rise[turns]) + np.abs(rise[turns + 1])
        turns = turns[np.argsort(-sizes)[:_MOST_TURNS]]
        low, high = grid[steps[turns]], grid[steps[turns + 1] + 1]
        sign = np.sign(rise[turns, None])
        best, rows = low, np.arange(len(turns))
        for _ in range(_MOST_ZOOMS if len(turns) else 0):
            trials = np.linspace(low, high, _CELLS + 1, axis=1)
            values = sign * self.at(trials.ravel()).reshape(trials.shape)
            at = values.argmax(axis=1)
            low, best, high = (trials[rows, np.clip(at + k, 0, _CELLS)] for k in (-1, 0, 1))
            if (np.ptp(values, axis=1) < _ROUNDING * (1 + np.abs(values[:, 0]))).all():
                break
        self.grid, order = np.unique(np.append(grid, best), return_index=True)
        self.heights = np.append(heights, self.at(best))[order]
        self.limits = np.array([self._limit(end) for end in (0, -1)])

    @np.errstate(all="ignore")
    def at(self, t: Floats) -> Floats:
        logs = self._log_surprise(t)
        return np.where(np.isnan(logs), -np.inf, logs)

    def _limit(self, end: int) -> float:
        """At an end of the line: infinite if the surprise still drifts at the end of the grid."""
        outer = self.grid[end]
        inner = outer - _OUTER * (outer - np.median(self.grid))
        drift = self.heights[end] - self.at(np.array([inner]))[0]
        return float(drift * np.inf if abs(drift) > _DRIFT else self.heights[end])

    def best(self, low: float, high: float) -> tuple[float, float]:
        """The greatest log surprise between two places, and where it is."""
        ends = np.array([low, high])
        at_ends = self.at(np.nan_to_num(ends, posinf=0, neginf=0))
        at_ends[ends == -np.inf], at_ends[ends == np.inf] = self.limits
        inside = (low < self.grid) & (self.grid < high)
        heights = np.append(at_ends, self.heights[inside])
        places = np.append(ends, self.grid[inside])
        return float(heights.max()), float(places[heights.argmax()])

    def above(self, level: float) -> Intervals:
        """Where the log surprise exceeds a level by more than rounding."""
        if math.isfinite(level):
            level += _rounding(level)
        grid, heights = self.grid, self.heights
        for end, limit in zip((0, -1), self.limits, strict=True):
            while heights[end] > level > limit and abs(grid[end]) < _LARGEST:
                # It crosses farther out, so the grid goes four times as far.
                outer = grid[[end]] + 3 * (grid[end] - np.median(self.grid))
                at = len(grid) if end else 0
                grid, heights = np.insert(grid, at, outer), np.insert(heights, at, self.at(outer))
        ends = intervals_above(self.at, grid, level, heights)
        return [(low, high) for low, high in ends.tolist()]


class UnimodalHeights(Heights):
    """A smooth log surprise that falls without end on both sides of one peak. It needs no grid."""

    limits = np.full(2, -np.inf)

    def __init__(self, height: Callable[[float], float], near: float, spread: float) -> None:
        def fall(t: float) -> float:
            return height(t - _NUDGE * spread) - height(t + _NUDGE * spread)

        self._height, self._spread = height, spread
        self._mode = invert(fall, 0.0, near, spread)
        self.heights = np.array([height(self._mode)])

    def best(self, low: float, high: float) -> tuple[float, float]:
        nearest = min(max(self._mode, low), high)
        return self._height(nearest), nearest

    def above(self, level: float) -> Intervals:
        top = float(self.heights[0])
        if not math.isfinite(level) or (deficit := top - level) <= _rounding(level):
            return [(-math.inf, math.inf)] if level == -math.inf else []

        def score(t: float) -> float:
            return math.copysign(math.sqrt(2 * max(top - self._height(t), 0)), t - self._mode)

        low, high = (
            invert(score, z, self._mode + z * self._spread, abs(z) * self._spread / 10)
            for z in (-math.sqrt(2 * deficit), math.sqrt(2 * deficit))
        )
        return [(low, high)]


class LineSurprise(ExactSurprise):
    """A deficit is measured from the highest point of the grid, as there may be no maximum."""

    method = "quadrature"
    unbounded_where = "its density has a pole"

    def __init__(
        self, model: Model, law: Law, name: str, log_surprise: Callable[[int, Floats], Floats]
    ) -> None:
        """`log_surprise(row, t)` is on the line of the space's one variable, as `law` is."""
        self.model, self.space, self.law, self.name = model, model.space, law, name
        rows = range(len(law.data))
        self.rows = [self._heights(row, partial(log_surprise, row)) for row in rows]
        self.tops = np.array([row.heights[row.heights < np.inf].max() for row in self.rows])

    @property
    def _noise(self) -> float:
        """Of a log surprise that is itself an integral, beyond its rounding."""
        is_integral = self.is_marginal and isinstance(self.law, QuadratureLaw)
        return self.law.tolerance if is_integral and self.model.space.dim > 1 else 0.0

    @np.errstate(invalid="ignore")
    def _heights(self, row: int, log_surprise: Callable[[Floats], Floats]) -> Heights:
        """A stretch that is level within the noise is made level, lest the noise rank it."""
        found, noise = Heights(log_surprise, self.law.knots(row)), self._noise
        is_level = np.pad(np.abs(np.diff(found.heights)) < noise, 1)
        levels = []
        for first, last in np.flatnonzero(np.diff(is_level)).reshape(-1, 2):
            heights, ends = found.heights[first : last + 1], (found.grid[first], found.grid[last])
            is_even = last > first + 1 and np.ptp(heights) < noise
            if is_even and self._log_mass(row, [ends]) > math.log(_PLATEAU):
                levels.append(np.median(heights))

        def levelled(t: Floats) -> Floats:
            logs = log_surprise(t)
            for level in levels:
                logs = np.where(np.abs(logs - level) < noise, level, logs)
            return logs

        return Heights(levelled, found.grid) if levels else found

    @classmethod
    def against(
        cls, model: Model, law: Law, scale: Scale, name: str, reference: Callable[[Floats], Floats]
    ) -> Self:
        """From the log reference density of the values on a scale, as a function of t."""

        def log_surprise(row: int, t: Floats) -> Floats:
            logs = law.log_density(law.data[np.full(len(t), row)], t)
            return logs - scale.log_slope(t) - reference(t)

        return cls(model, law, name, log_surprise)

    def reading(self, hypothesis: Hypothesis) -> ScalarHypothesis:
        return hypothesis.readings[0]

    def points(self, t: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.space.coordinates.from_line(t)

    @np.errstate(all="ignore")
    def best(self, hypothesis: Hypothesis) -> Best:
        intervals = self.reading(hypothesis).intervals
        found = [max(row.best(*ends) for ends in intervals) for row in self.rows]
        heights, places = np.reshape(found, (-1, 2)).T
        deficits = self.tops - heights
        deficits[np.abs(deficits) < _rounding(self.tops)] = 0.0
        dim = 1 if any(low < high for low, high in intervals) else 0
        return Best(Fit(self.points(places), deficits, np.zeros(len(deficits))), dim, dim == 0)

    def _log_mass(self, row: int, intervals: Intervals) -> float:
        data = self.law.data[[row]]
        parts = [self.law.log_between(data, low, high)[0] for low, high in intervals if low < high]
        return min(float(np.logaddexp.reduce(parts, initial=-np.inf)), 0.0)

    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        log_ev, error = np.zeros((2, len(deficits)))
        for index, (row, top) in enumerate(zip(self.rows, self.tops, strict=True)):
            if deficits[index] == np.inf:
                log_ev[index] = -np.inf
            elif tangent := row.above(top - deficits[index]):
                log_ev[index] = self._log_mass(index, outside(tangent))
                error[index] = self.law.tolerance
        return log_ev, error

    def level_error(self, best: Best) -> Floats:
        deficits = np.nan_to_num(best.fit.deficit, posinf=0)
        rounding = _rounding(np.abs(self.tops) + np.abs(deficits))
        return 2 * rounding + self._noise * (deficits > 0)  # of two heights

    def is_plateau(self, row: int, level: float) -> bool:
        """Whether a stretch has this height to the last digits, and so is a true tie."""
        grid, heights = self.rows[row].grid, self.rows[row].heights
        is_at = np.abs(heights - level) < _TIE * _rounding(level)
        steps = np.flatnonzero(is_at[:-1] & is_at[1:])
        level_parts = merged(zip(grid[steps], grid[steps + 1], strict=True))
        return self._log_mass(row, level_parts) > math.log(_PLATEAU)

    def is_bounded(self, row: int) -> bool:
        return bool(self.rows[row].limits.max() < np.inf)

    def draw_log_ratios(
        self, row: int, theta: Floats, draws: int, rng: np.random.Generator
    ) -> Floats:
        if not isinstance(self.law, QuadratureLaw) or self.is_marginal:
            return super().draw_log_ratios(row, theta, draws, rng)
        coordinates = self.space.coordinates
        with np.errstate(all="ignore"):
            t = coordinates.to_flat(theta[None])[0, 0] / coordinates.line_units[0]
        return self.rows[row].at(self.law.laws[row].draw(draws, rng)) - self.rows[row].best(t, t)[0]

    def mass_above(
        self, hypothesis: Hypothesis, level: float, draws: int, rng: np.random.Generator
    ) -> tuple[float, float]:
        pairs = product(self.reading(hypothesis).intervals, self.rows[0].above(level))
        both = [(max(one[0], other[0]), min(one[1], other[1])) for one, other in pairs]
        value = math.exp(self._log_mass(0, both))
        return value, (value * self.law.tolerance + _CUT_ERROR) if value > 0 else 0.0

    def tangent_sets(self, fit: Fit) -> list[list[Interval]]:
        sets = []
        for row, level in zip(self.rows, self.tops - fit.deficit, strict=True):
            with np.errstate(all="ignore"):
                ends = self.points(np.ravel(row.above(level)))[:, 0].reshape(-1, 2)
            sets.append(sorted(Interval(min(pair), max(pair)) for pair in ends.tolist()))
        return sets


class MarginalLineSurprise(LineSurprise):
    """That of one quantity of a model, with the other parameters integrated out."""

    is_marginal = True
    quantity: Quantity

    @classmethod
    def of(cls, model: Model, law: Law, quantity: Quantity, reference: Any) -> Self:
        """A flat reference is flat in the quantity's base, or in its log if that is a ratio."""
        in_log = is_flat(reference) and quantity.is_positive_ratio
        kept = ("affine",) if is_flat(reference) and not in_log else ("affine", "power")
        steps = tuple(takewhile(lambda step: step.kind in kept, quantity.steps))
        if steps != quantity.steps:
            quantity = quantity_of(apply(steps, quantity.base), model.space)
        scale = scale_of(quantity)
        space = ParameterSpace({quantity.name: Domain(scale.low, scale.high)})
        name, log_reference = marginal_reference(reference, space)

        def on_line(t: Floats) -> Floats:
            return -scale.log_slope(t) if in_log else log_reference(scale.from_line(t)[:, None])

        surprise = cls.against(model, law, scale, "flat in the log" if in_log else name, on_line)
        surprise.space, surprise.quantity = space, quantity
        return surprise

    def reading(self, hypothesis: Hypothesis) -> ScalarHypothesis:
        return hypothesis.reading(self.quantity.base) or hypothesis.readings[0]

    def points(self, t: Floats) -> Floats:
        return scale_of(self.quantity).from_line(t)[:, None]

    def remarks(self) -> Remarks:
        return marginal_remarks([self.quantity.name])


class StudentSurprise(MarginalLineSurprise):
    """That of Student laws under a flat reference, whose e-value is the two-sided tail."""

    method = "exact"
    law: LocationScale

    def __init__(self, model: Model, law: LocationScale, name: str, log_surprise: object) -> None:
        self.model, self.law, self.name = model, law, name

    def best(self, hypothesis: Hypothesis) -> Best:
        law, intervals = self.law, self.reading(hypothesis).intervals
        dim = int(any(low < high for low, high in intervals))
        nearest = nearest_in(intervals, law.centre)
        scores = np.where(dim and nearest == law.centre, 0, law.score(law.data, nearest))
        return Best(Fit(self.points(nearest), fall_at(scores, law.dof), np.zeros(len(scores))), dim)

    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        log_ev = log_beyond(distance_at(deficits, self.law.dof), self.law.dof)
        return log_ev, np.where(deficits > 0, self.law.tolerance, 0)

    def level_error(self, best: Best) -> Floats:
        return deficit_error(best.fit, 1.0)

    def is_bounded(self, row: int) -> bool:
        return True

    def tangent_sets(self, fit: Fit) -> list[list[Interval]]:
        reach = self.law.spread * distance_at(fit.deficit, self.law.dof)
        ends = np.sort(np.hstack([self.points(self.law.centre + way * reach) for way in (-1, 1)]))
        return [[Interval(low, high)] if low < high else [] for low, high in ends.tolist()]
