"""The least squares of a curve: starting values, Levenberg and Marquardt's steps, and limits.

A point is on the whole line in each parameter, so that a step cannot leave a range.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sharpnull.display import in_parts
from sharpnull.distributions.scales import LINE, Scale
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.numerics import EPS, Bools, Floats

from .curve import Curve

# These are by trial, on NIST's problems and those of tests/models/test_nonlinear.py.
_GUESSES, _MOST_GUESSES = 48, 3000  # for one parameter that is not linear; and in all
_PERIODS = 40  # times as many, for a curve with a sine, whose peaks are narrow
_GUESSED_ROWS = 200
_STARTS = 3  # of the best guesses, for each such parameter
_KINKED = 2  # times as many, for a curve with a kink
_EVALUATIONS = 400  # of one descent, for each parameter
_LOST = 1e-9  # the share of a parameter's effect that the others must leave unexplained
_SETTLED = 1e-5  # of the residuals, the share that a further step may still explain
_NUDGE = 1e-3  # of the residuals, the share by which a step to each side of a kink moves them
_LIMIT_STEPS = 30
_FAR = 1e150
CELLS = 2**17  # of all the points that are taken at a time, so that they stay in the cache


class Solution(NamedTuple):
    point: Floats
    squares: float
    residuals: Floats
    slopes: Floats  # by parameter and row

    def lost(self, free: Bools) -> list[int]:
        """The parameters whose effect is nil, or is that of the others."""
        lengths = np.hypot.reduce(self.slopes[free], 1)
        units = self.slopes[free] / np.maximum(lengths, 1e-300)[:, None]
        _, sizes, axes = np.linalg.svd(units.T, False)
        is_lost = (np.abs(axes[sizes < _LOST]) > 0.01).any(axis=0)
        return np.flatnonzero(free)[is_lost].tolist()

    def gain(self) -> float:
        """The root of the sum of squares that one step of Gauss and Newton's would explain."""
        return float(np.hypot.reduce(self.residuals @ np.linalg.qr(self.slopes.T)[0]))


class Squares:
    def __init__(self, curve: Curve, x: Floats, y: Floats, scales: Sequence[Scale]) -> None:
        self.curve, self.x, self.y, self.scales = curve, x, y, scales
        self._bent = [(at, scale) for at, scale in enumerate(scales) if scale is not LINE]
        self.rounding = 100 * EPS * float(np.hypot.reduce(y))  # of the residuals' length

    def natural(self, points: Floats) -> Floats:
        values = points.copy() if self._bent else points
        for at, scale in self._bent:
            values[..., at] = scale.from_line(points[..., at])
        return values

    def on_line(self, values: Floats) -> Floats:
        points = values.copy()
        for at, scale in self._bent:
            points[..., at] = scale.to_line(values[..., at])
        return points

    def at(self, point: Floats) -> Solution:
        values, slopes = self.curve.jets(self.natural(point), self.x)
        for at, scale in self._bent:
            slopes[at] *= np.exp(scale.log_slope(point[at]))
        residuals = self.y - values
        squares = float(residuals @ residuals)
        return Solution(point, squares if squares < math.inf else math.inf, residuals, slopes)

    def descend(self, start: Floats, free: Bools) -> Solution:
        """By MINPACK, which takes a step to where the curve is undefined as one too long."""
        from scipy.optimize import leastsq

        last = [self.at(start)]

        def at(values: Floats) -> Solution:
            (point := start.copy())[free] = values
            if point.tobytes() != last[0].point.tobytes():
                last[0] = self.at(point)
            return last[0]

        def misses(values: Floats) -> Floats:
            found = at(values)
            return found.residuals if found.squares < math.inf else np.full(len(self.y), _FAR)

        def slopes(values: Floats) -> Floats:
            return -at(values).slopes[free]

        if last[0].squares == math.inf or not free.any():
            return last[0]
        options: Any = {"ftol": 1e-15, "xtol": 1e-10, "maxfev": _EVALUATIONS * len(start)}
        return at(leastsq(misses, start[free], (), slopes, True, True, **options)[0])

    def is_settled(self, found: Solution) -> bool:
        if found.squares == math.inf or found.lost(np.ones(len(found.point), bool)):
            return False
        return found.gain() <= _SETTLED * math.sqrt(found.squares) + self.rounding

    def at_kink(self, found: Solution) -> Solution | None:
        """The fit, if one parameter lies at a corner of its profile, as a broken stick's may."""
        every = np.ones(len(found.point), bool)
        if not self.curve.has_kink or found.lost(every):
            return None
        steps = _NUDGE * math.sqrt(found.squares) / np.hypot.reduce(found.slopes, 1)
        for axis in np.eye(len(every), dtype=bool):
            below, held, above = (
                self.descend(found.point + side * steps * axis, ~axis) for side in (-1, 0, 1)
            )
            gain = held._replace(slopes=held.slopes[~axis]).gain()
            is_least = held.squares < min(below.squares, above.squares)
            if is_least and gain <= _SETTLED * math.sqrt(held.squares):
                return held
        return None

    def best(self, start: Floats, free: Bools, is_searched: bool = True) -> Solution:
        """From a start, in which nan is unknown; and from any guess that beats where that leads."""
        is_whole = not np.isnan(start).any()
        found = self.descend(start, free) if is_whole else None
        is_good = bool(
            found and (self.is_settled(found) if free.all() else found.squares < math.inf)
        )
        if found and is_good and not is_searched:
            return found
        kept = ~free if is_whole else ~np.isnan(start)
        found = self._improved(found, start, kept, free, is_good)
        others = [at for at in np.flatnonzero(~kept).tolist() if at not in self.curve.linear]
        if found and len(others) > 1 and not is_good:  # each is guessed anew, beside the rest
            for at in 2 * others:
                kept = ~np.isin(np.arange(len(start)), [at, *self.curve.linear]) | ~free
                found = self._improved(found, found.point, kept, free, True) or found
        return found or Solution(start, math.inf, self.y, np.zeros((len(start), len(self.y))))

    def _improved(
        self, found: Solution | None, start: Floats, kept: Bools, free: Bools, is_good: bool
    ) -> Solution | None:
        """A fit that `is_good` is left only for a guess that is better as it stands."""
        guesses, squares = self._guesses(start, kept)
        is_good &= not self.curve.has_kink  # as each gap between rows may hold a minimum
        for guess, own in zip(guesses, squares, strict=True):
            if found and is_good and not own < 0.99 * found.squares:
                break
            other = self.descend(guess, free)
            if found is None or other.squares < found.squares * (1 - 1e-7):
                found = other
        return found

    def _guesses(self, start: Floats, kept: Bools) -> tuple[Floats, Floats]:
        """The best few and their sums of squares. Linear parameters are solved for at each.

        The others take values of a predictor or of the response, or sizes that suit one.
        """
        linear = [at for at in self.curve.linear if not kept[at]]
        guessed = [at for at in range(len(start)) if not kept[at] and at not in linear]
        count = _GUESSES * 4 ** (len(guessed) - 1) * (_PERIODS if self.curve.is_periodic else 1)
        count = min(count, _MOST_GUESSES) if guessed else 1
        rng, x, y = np.random.default_rng(0), self.x, self.y
        if len(y) > _GUESSED_ROWS:  # at random, as even steps would give a sine false periods
            rows = rng.choice(len(y), _GUESSED_ROWS, replace=False)
            x, y = x[:, rows], y[rows]
        points = np.tile(self.natural(start), (count, 1))
        points[:, guessed] = _plausible(np.vstack([x, y]), (count, len(guessed)), rng)
        for at, scale in self._bent:
            is_outside = ~((scale.low < points[:, at]) & (points[:, at] < scale.high))
            points[is_outside, at] = scale.from_line(rng.normal(0, 2, is_outside.sum()))
        if self.curve.has_kink and guessed:  # between rows, as a descent stalls on one
            shares = rng.random((count, 1))
            points[::2] = (shares * points + (1 - shares) * points[::-1])[::2]
        points[:, linear] = 0
        values, slopes = self.curve.jets(points, x)
        misses, slopes = y - values, slopes[:, linear]
        lengths = np.sqrt((slopes**2).sum(axis=2, keepdims=True)).clip(1e-150)
        slopes = np.nan_to_num(slopes / lengths, posinf=0, neginf=0)
        information = slopes @ slopes.transpose(0, 2, 1) + 1e-12 * np.eye(len(linear))
        solved = np.linalg.solve(information, slopes @ np.nan_to_num(misses)[:, :, None])
        misses -= (solved * slopes).sum(axis=1)
        points[:, linear] = (solved / lengths)[:, :, 0]
        squares, points = (misses**2).sum(axis=1) * len(self.y) / len(y), self.on_line(points)
        # Of guesses that fit alike, as mirror images do, one with fewer negative values leads.
        squares *= 1 + 1e-9 * (points < 0).sum(axis=1)
        usable = np.flatnonzero(np.isfinite(squares) & np.isfinite(points).all(axis=1))
        starts = _STARTS * len(guessed) * (_KINKED if self.curve.has_kink else 1)
        chosen = usable[np.argsort(squares[usable])[: starts or 1]]
        return points[chosen], squares[chosen]

    def limit(self, fit: Solution, column: int, squares: float, side: int) -> float | None:
        """The farthest value of a parameter with this sum of squares; None if that is not quick.

        Each step goes to the farthest point of the ellipsoid that the tangent plane gives.
        """
        found, last = fit, math.inf
        for _ in range(_LIMIT_STEPS):
            rotation, triangle = np.linalg.qr(found.slopes.T)
            if not np.abs(triangle.diagonal()).min() > 0:
                return None
            inverse, pull = np.linalg.inv(triangle), found.residuals @ rotation
            if not (room := squares - found.squares + pull @ pull) > 0:
                room = 0.0
            way = inverse[column] / np.hypot.reduce(inverse[column])
            move = pull + side * math.sqrt(room) * way
            step, size = inverse @ move, math.sqrt(move @ move / (squares - fit.squares))
            if size < 1e-5 and room:  # the limit's own error is about the square of that
                return float(found.point[column] + step[column])
            if not size < 2 * last:
                return None
            found, last = self.at(found.point + step), size
            if found.squares == math.inf:
                return None
        return None


def _plausible(columns: Floats, shape: tuple[int, int], rng: np.random.Generator) -> Floats:
    """Values of the columns, their spans and the reciprocals of those, and numbers near 1."""
    chances = np.append(np.full(len(columns) - 1, 5.0), 1)  # the response is the last
    source = rng.choice(len(columns), shape, p=chances / chances.sum())
    values = columns[source, rng.integers(columns.shape[1], size=shape)]
    spans = np.ptp(columns, axis=1)[source] * 10 ** rng.uniform(-1.7, 0.5, shape)
    kinds = [values, spans, 1 / spans, 1 / values, 10 ** rng.uniform(-1, 1, shape)]
    signs = np.where(rng.random(shape) < 0.25, -1, 1)
    return signs * np.choose(rng.choice([0, 0, 1, 1, 2, 2, 3, 4, 4], shape), kinds)


class Separable:
    """A `Bend`, to coordinates in which the posterior is nearly normal in the linear parameters.

    Given the others, those have a least-squares fit. Each is measured from it in its standard
    errors, which straightens the ridge of a x^b, and closes the gap where a passes through
    infinity. They have no bounds, so they are their own flat coordinates.
    """

    def __init__(self, squares: Squares, space: ParameterSpace, linear: list[int]) -> None:
        self._squares, self._space, self._linear = squares, space, linear

    def _triangles(self, flat: Floats) -> Floats:
        """The R factor of their slopes, beside what is left of the response, in sigmas."""
        squares, theta = self._squares, self._space.coordinates.from_flat(flat).copy()
        theta[:, self._linear] = 0
        size = len(self._linear)
        found = np.empty((len(flat), size, size + 1))
        for part in in_parts(len(flat), 1 + CELLS // len(squares.y), "Evaluating"):
            values, slopes = squares.curve.jets(theta[part, :-1], squares.x)
            columns = np.hstack([slopes[:, self._linear], (squares.y - values)[:, None]])
            found[part] = np.asarray(np.linalg.qr(columns.mT, mode="r"))[:, :size]
        signs = np.sign(np.diagonal(found, axis1=1, axis2=2))
        return found * (signs / theta[:, -1:])[:, :, None]

    @np.errstate(all="ignore")
    def bend(self, y: Floats) -> tuple[Floats, Floats]:
        r, x = self._triangles(y), y.copy()
        values, diagonal = y[:, self._linear] + r[:, :, -1], np.diagonal(r, axis1=1, axis2=2)
        for at in reversed(range(len(self._linear))):
            values[:, at] /= diagonal[:, at]
            values[:, :at] -= r[:, :at, at] * values[:, [at]]
        x[:, self._linear] = values
        return x, -np.log(diagonal).sum(axis=1)

    @np.errstate(all="ignore")
    def straighten(self, x: Floats) -> Floats:
        r, y = self._triangles(x), x.copy()
        y[:, self._linear] = np.einsum("ijk,ik->ij", r[:, :, :-1], x[:, self._linear]) - r[:, :, -1]
        return y
