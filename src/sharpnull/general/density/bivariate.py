"""A log density of two parameters, integrated over the whole plane of their flat coordinates."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sharpnull.distributions.univariate import Univariate
from sharpnull.errors import ConvergenceError
from sharpnull.general.optimise.peaks import LogDensity, Peak
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.chebyshev_2d import ChebyshevTiles, allowed_error
from sharpnull.numerics.quadrature import Integral, Interpolant, Panels, chebyshev, integrate

from .quadrature import NEGLIGIBLE, with_tails

# These are by trial, on tests/rugged_densities.py.
_GOAL = 5e-7  # the relative error of a whole integral, for six digits
_OUTER, _INNER = 1e-7, 2e-8  # that of one panel
_WORST = 1e-4  # that of a slice, past which the density is refused
_MOST_PANELS = 600_000  # for one batch of slices
# Knots in asinh of standard deviations, and more for tails that still matter past the last.
_KNOTS = np.array([-24, -12, -6, -3.5, -1.8, 0, 1.8, 3.5, 6, 12, 24])
_FARTHER = (36, 48, 72, 96, 144, 192)
_LEFT_OUT = 20  # the log of an integral over that of the tails which it may leave out
_BULK = 3.0  # how far below the top of a set its mass lies
_STEPS = np.linspace(0, 1, 10)[1:-1]  # between low knots, where a ridge may return as a ring does
_DEEPEST = 1e8  # below the top, past which a rise hints at no mass: a ridge is 1e-4 of its length
_RADII = np.array([0, 1.2, 2, 2.8, 4, 8, 24])  # knots along a ray, in the same unit
_FIRST_RAYS, _MOST_RAYS = 32, 256
_HOPEFUL = 0.01  # a change from half the rays, past which more will not reach the goal
_FARTHEST_HUB = 2.0  # from the peak, in standard deviations
_NOISE = 1.0  # the log of a slice's mass over its tolerance, below which it counts as none
_UNDERFLOW = 700  # a fall in the log, past which exp gives 0
_BESIDE = np.outer([-1, 1], [1e-6, 1e-4, 1e-2]).ravel()  # knots by a mark, for a set that is small
_JUMP = 1e-12  # knots lie so far to each side of an edge, so that no panel ends on it
_CELLS, _ZOOMS = 8, 17  # which narrow a bracket to 4e-16 of it, or to 6e-11 about a turn
_MOST_TURNS = 2  # of an edge among the nodes of a panel, past which they may not follow it
_MOST_HALVINGS, _MOST_WAVY = 20, 50_000  # of such panels, and their number at once
_UNSEEN = 25  # below the floor, where the waves of an edge are not followed

# At rows of flat coordinates: the log density, and perhaps a margin; see `Integrand`.
Surface: TypeAlias = Callable[[Floats], Floats | tuple[Floats, Floats]]
# From those rows and the density there: at least 0 in the set that is to be measured.
Margin: TypeAlias = Callable[[Floats, Floats], Floats]
# At some places, each on one of several lines.
OnLines: TypeAlias = Callable[[Ints, Floats], Floats]


class Region(NamedTuple):
    """A set of flat coordinates, whose boundary lies where one of its `edges` changes sign."""

    margin: Callable[[Floats], Floats]
    edges: Sequence[Callable[[Floats], Floats]]
    islands: Callable[[int, Floats], Floats]  # points of its narrow parts, by axis and spreads


class Bivariate:
    """Nested quadrature, with knots at every peak. Each slice is integrated by itself."""

    def __init__(
        self, log_f: LogDensity, peaks: list[Peak], rounding_error: float, is_plain: bool
    ) -> None:
        """`rounding_error` is that of a point, in widths; no integral can be more exact.

        A density that `is_plain` is first tried along rays from its one peak.
        """
        self._exact, self._peak = log_f, peaks[0] if is_plain else None
        self._rounding = rounding_error
        self._inner = _INNER + 4 * rounding_error
        self._outer_tolerance = _OUTER + 8 * rounding_error
        self._centres = np.array([peak.x for peak in peaks])
        self._covariances = np.array([peak.root @ peak.root.T for peak in peaks])
        self._spreads = np.sqrt(np.diagonal(self._covariances, axis1=1, axis2=2))
        self._areas = np.array([abs(np.linalg.det(peak.root)) for peak in peaks])
        self._root, self._guess = peaks[0].root, peaks[0].log_mass
        self._lowest = self._guess - _DEEPEST
        # Ripples cost least along the outer axis, where all slices share their knots.
        self._outer = int((np.ptp(self._centres, axis=0) / self._spreads[0]).argmax())
        around = np.array(list(product([-5, -2, 0, 2, 5], repeat=2)))
        self._landmarks = np.vstack([peak.x + around @ peak.root.T for peak in peaks])
        self._blank = self.patched(log_f)
        self._log_f = self._blank.fork(_BULK)  # which `total` fits, for all shares to start from

    def patched(self, f: LogDensity) -> ChebyshevTiles:
        """A function that has about this density's shape, made cheap to call."""
        return ChebyshevTiles(
            f, self._centres[0], self._spreads[0], self._landmarks, self._rounding
        )

    @cached_property
    def total(self) -> Integral:
        found = self._by_rays(self._exact, self._centres[0], self._guess)
        log_f, no_marks = self._log_f, np.zeros((0, 2))
        return found or self._integral(log_f, log_f, self._outer, self._guess, no_marks)

    def log_share(
        self, margin: Margin, guess: float, marks: Floats, hub: Floats | None = None
    ) -> Integral:
        """The log probability of a set. `guess` is about that, and `marks` matter to it.

        The set may be the outside of a loop about a `hub`.
        """

        def masked(log_f: LogDensity, x: Floats) -> tuple[Floats, Floats]:
            return (logs := log_f(x)), margin(x, logs)

        whole, part = self.total, None
        if hub is not None:
            part = self._by_rays(partial(masked, self._exact), hub, whole.log_value + guess)
        if part is None:
            log_f, axis = self._log_f.fork(_BULK - guess), self._axis_for(margin)
            f = partial(masked, log_f)
            part = self._integral(log_f, f, axis, whole.log_value + guess, marks)
        return self._share(part)

    def log_share_of(self, region: Region, guess: float, marks: Floats) -> Integral:
        """The same for a set with several edges, which may lie too close for a margin to show."""
        log_part, axis = self.total.log_value + guess, self._axis_for(lambda x, _: region.margin(x))
        marks = np.vstack([marks, region.islands(axis, self._spreads[0])])
        log_f = self._log_f.fork(_BULK - guess)
        return self._share(self._integral(log_f, region, axis, log_part, marks))

    def _share(self, part: Integral) -> Integral:
        whole = self.total
        log_share = min(part.log_value - whole.log_value, 0.0)
        fitting = float(allowed_error(min(-log_share, 1e3)))
        return Integral(log_share, part.error + whole.error + fitting)

    def _axis_for(self, margin: Margin) -> int:
        """The outer axis. Slices must cross a set's edge, as only they can locate it."""
        inner = 1 - self._outer
        x = self._centres[0] + np.outer([-1, 0.3, 1], np.eye(2)[inner]) * self._spreads[0]
        margins = margin(x, self._exact(x))
        return inner if np.allclose(margins, margins[0], rtol=1e-12, atol=0) else self._outer

    @np.errstate(all="ignore")
    def _by_rays(self, f: Surface, hub: Floats, guess: float) -> Integral | None:
        """By the trapezoid rule in the angle; None unless that converges as for a smooth f."""
        if (peak := self._peak) is None or not peak.distances(hub[None])[0] < _FARTHEST_HUB:
            return None
        knots = self._knots(guess)
        radii = np.append(_RADII, knots[knots > _RADII[-1]])

        def along(turns: Floats) -> tuple[Floats, Floats]:
            rays = np.column_stack([np.cos(math.tau * turns), np.sin(math.tau * turns)])
            steps, owner = rays @ peak.root.T, np.arange(len(rays)).repeat(len(radii) - 1)

            def at(owner: Ints, u: Floats) -> Any:
                x = hub + steps[owner] * np.sinh(u)[:, None]
                return _stretched(f(x), np.log(math.pi * self._areas[0] * np.sinh(2 * u)))

            ends = np.tile(radii[:-1], len(rays)), np.tile(radii[1:], len(rays))
            return integrate(at, owner, *ends, self._inner, guess - 3).totals(len(rays))

        found = np.array(along((np.arange(_FIRST_RAYS) + 0.1) / _FIRST_RAYS))
        while True:
            count, top = found.shape[1], found[0].max()
            masses, errors = np.exp(found - top)
            coarser = np.array([masses[::2].mean(), masses[::4].mean()]) / masses.mean()
            change, before = np.abs(coarser - 1)
            error = change + errors.sum() / masses.sum() + self._inner
            if error < _GOAL / 2 and before < math.sqrt(_GOAL) and top > guess - 4:
                return Integral(top + math.log(masses.mean()), error)
            if count == _MOST_RAYS or not change < _HOPEFUL:
                return None
            between = np.array(along((np.arange(count) + 0.5 + 0.1 * count / _FIRST_RAYS) / count))
            found = np.stack([found, between], axis=2).reshape(2, -1)

    @np.errstate(all="ignore")
    def _knots(self, guess: float) -> Floats:
        """Out to where the tails add nothing to an integral whose log is about `guess`."""
        turns = np.linspace(0, math.tau, 8, endpoint=False)
        rays = np.column_stack([np.cos(turns), np.sin(turns)]) @ self._root.T

        def log_tail(u: float) -> float:
            logs = self._exact(self._centres[0] + math.sinh(u) * rays)
            return float(logs.max()) + 2 * u + math.log(self._areas[0])

        knots, before = _KNOTS, log_tail(_KNOTS[-2])
        for farther in _FARTHER:
            # A tail that does not fall is noise, as an improper one has been refused.
            if not guess - _LEFT_OUT < (now := log_tail(knots[-1])) < before:
                break
            knots, before = np.union1d(knots, [-farther, farther]), now
        return knots

    def _outer_knots(self, axis: int, marks: Floats, knots: Floats = _KNOTS) -> Floats:
        others = self._centres[1:, axis, None] + self._spreads[1:, axis, None] * [-3, 0, 3]
        places = np.append(others, marks[np.isfinite(marks)])
        u = np.arcsinh((places - self._centres[0, axis]) / self._spreads[0, axis])
        return np.unique(np.append(knots, u))

    @np.errstate(all="ignore")
    def _slices(
        self,
        log_f: LogDensity,
        f: Surface | Region,
        axis: int,
        places: Floats,
        floor: float = -math.inf,
        knots: Floats = _KNOTS,
    ) -> Floats:
        """The log integral of f, which is the density or a part, across some places on one axis.

        The `floor` of `integrate` is that at the peak. A far slice stands for a wider strip, so
        its own is lower.
        """
        spreads, other = self._spreads[:, axis], 1 - axis
        z = (places[:, None] - self._centres[:, axis]) / spreads
        means = self._centres[:, other] + z.clip(-6, 6) * self._covariances[:, 0, 1] / spreads
        widths = self._areas / spreads
        marks = means[:, 1:, None] + widths[1:, None] * [-3, 0, 3]
        marks = np.arcsinh((marks - means[:, :1, None]) / widths[0])
        marks[~(np.abs(z[:, 1:]) < 8)] = 0  # a peak so far from the slice needs no knots
        knots = np.sort(np.hstack([np.tile(knots, (len(z), 1)), marks.reshape(len(z), -1)]))
        strips = np.log(np.hypot(1, z[:, 0]))

        def on(surface: Surface, owner: Ints, u: Floats) -> Any:
            x = np.empty((len(u), 2))
            x[:, axis], x[:, other] = places[owner], means[owner, 0] + widths[0] * np.sinh(u)
            return surface(x)

        def at(surface: Surface, owner: Ints, u: Floats) -> Any:
            return _stretched(on(surface, owner, u), np.log(widths[0] * np.cosh(u)) + strips[owner])

        owner = np.arange(len(z)).repeat(knots.shape[1]).reshape(knots.shape)
        heights = at(log_f, owner.ravel(), knots.ravel()).reshape(knots.shape)
        kept = self._may_matter(knots, heights, floor, partial(at, log_f))
        panels = owner[:, 1:][kept], knots[:, :-1][kept], knots[:, 1:][kept]
        if isinstance(f, Region):
            cuts = [
                _crossings(partial(on, edge), *panels, partial(at, log_f), floor)
                for edge in f.edges
            ]
            lines, low, high = _cut(*panels, cuts)
            holds = on(f.margin, lines, (low + high) / 2) >= 0
            panels, f = (lines[holds], low[holds], high[holds]), log_f
        found = integrate(
            partial(at, f), *panels, self._inner, floor, True, _MOST_PANELS, self._lowest
        )
        logs, errors = found.totals(len(z))
        scale = np.maximum(logs, max(floor, self._guess - _UNDERFLOW))
        if (errors > scale + math.log(_WORST + 100 * self._rounding)).any():
            raise ConvergenceError("the density is too rough or noisy to integrate")
        if f is not log_f:  # what little a set holds may be noise, which would look like peaks
            logs[logs < floor + math.log(self._inner) + _NOISE] = -np.inf
        return logs - strips

    @np.errstate(all="ignore")
    def _integral(
        self, log_f: LogDensity, f: Surface | Region, axis: int, guess: float, marks: Floats
    ) -> Integral:
        """`guess` is about the log of the answer, and `marks` are points that matter to it."""
        centre, spread = self._centres[0, axis], self._spreads[0, axis]
        usual = self._knots(guess)
        knots = self._outer_knots(axis, marks[:, axis], usual)
        if isinstance(f, Region):
            marks = marks[np.isfinite(marks).all(axis=1)]
            beside = np.arcsinh((marks[:, axis, None] - centre) / spread) + _BESIDE
            knots = np.union1d(knots, beside)

        def across(surface: Surface | Region, _: Ints | None, u: Floats) -> Floats:
            floor = guess - math.log(spread) - 2
            logs = self._slices(log_f, surface, axis, centre + spread * np.sinh(u), floor, usual)
            return logs + np.log(spread * np.cosh(u))

        heights = across(log_f, None, knots)[None]
        kept = self._may_matter(knots[None], heights, guess, partial(across, log_f))[0]

        def over(low: Floats, high: Floats, tolerance: float, floor: float) -> Panels:
            owner = np.zeros(len(low), int)
            return integrate(
                partial(across, f), owner, low, high, tolerance, floor, True, lowest=self._lowest
            )

        low, high = knots[:-1][kept], knots[1:][kept]
        if isinstance(f, Region):
            low, high = self._cut_at_edges(f, axis, low, high, guess, marks)
        panels = over(low, high, self._outer_tolerance, guess - 3)
        (value,), (error,) = panels.totals(1)
        if value < guess - 4 and guess > -math.inf:  # so accuracy was measured against too much
            is_lost = value == -math.inf and guess >= self._guess - 500
            guess = self._guess - _UNDERFLOW if is_lost else value
            return self._integral(log_f, f, axis, guess, marks)
        if value == -math.inf:
            return Integral(value, 0.0)
        # Each turn of a set's edge leaves an error in one panel, and there may be hundreds.
        if (excess := math.exp(error - value) / (_GOAL + 40 * self._rounding)) > 1:
            tolerance = self._outer_tolerance / (2 * min(excess, 30))
            worst = panels.log_error > value + math.log(tolerance)
            finer = over(panels.low[worst], panels.high[worst], tolerance, value)
            both = (np.append(old[~worst], new) for old, new in zip(panels, finer, strict=True))
            (value,), (error,) = Panels(*both).totals(1)
        return Integral(value, math.exp(error - value) + self._outer_tolerance)

    def _cut_at_edges(
        self, region: Region, axis: int, low: Floats, high: Floats, guess: float, marks: Floats
    ) -> tuple[Floats, Floats]:
        """Outer panels, cut where a line through a mark meets an edge, which may be a slice."""
        centre, spread = self._centres[0, axis], self._spreads[0, axis]

        def on(f: LogDensity, owner: Ints, u: Floats) -> Floats:
            x = marks[owner]
            x[:, axis] = centre + spread * np.sinh(u)
            return f(x)

        owner = np.arange(len(marks)).repeat(len(low))
        panels = owner, np.tile(low, len(marks)), np.tile(high, len(marks))
        floor, cuts = guess - math.log(self._areas[0]), []
        for edge in region.edges:
            u = _crossings(partial(on, edge), *panels, partial(on, self._exact), floor)[1]
            cuts += [(np.zeros(len(u), int), u + step) for step in (-_JUMP, _JUMP)]
        return _cut(np.zeros(len(low), int), low, high, cuts)[1:]

    def _may_matter(
        self, knots: Floats, heights: Floats, floor: float, log_f: Callable[[Ints, Floats], Floats]
    ) -> Bools:
        """Which panels to keep, from rows of heights at their knots: those by a rise or by mass."""
        top = heights.max(axis=1, keepdims=True)
        least = top - NEGLIGIBLE if floor == -math.inf else floor - NEGLIGIBLE / 1.5
        marked = (_are_peaks(heights) & (heights > self._lowest)) | (heights > least)
        marked |= (top == -np.inf) & (np.abs(knots) < 6)  # the support may lie between knots
        kept, is_wide = marked[:, 1:] | marked[:, :-1], np.diff(knots) > 0
        is_near = np.fmax(heights[:, 1:], heights[:, :-1]) > self._lowest
        is_near &= np.abs(knots[:, 1:] + knots[:, :-1]) < 24
        rows, at = np.nonzero(~kept & is_wide & is_near & (top > least - 1e3))
        if len(rows):
            u = knots[rows, at, None] + np.diff(knots)[rows, at, None] * _STEPS
            between = log_f(rows.repeat(len(_STEPS)), u.ravel()).reshape(u.shape)
            line = np.column_stack([heights[rows, at], between, heights[rows, at + 1]])
            kept[rows, at] = _are_peaks(line)[:, 1:-1].any(axis=1)
        return kept & is_wide

    def marginal(self, axis: int, unit: float, low: float, high: float) -> Univariate:
        """The law of one coordinate, on the line t where that is `unit` t."""
        centre, spread = self._centres[0, axis] / unit, self._spreads[0, axis] / abs(unit)
        cheap = self._blank.fork(math.inf)

        def exact(t: Floats) -> Floats:
            return self._slices(cheap, cheap, axis, unit * t) if len(t) else t

        fitted = Interpolant(exact, centre, spread, self._inner)

        def log_f(t: Floats) -> Floats:
            logs, near = np.empty(len(t)), np.abs(t - centre) < 27 * spread
            logs[near], logs[~near] = fitted(t[near]), exact(t[~near])
            return logs

        u = self._outer_knots(axis, np.zeros(0))
        knots = np.sort(centre + spread * np.sign(unit) * np.sinh(u[np.abs(u) < 12]))
        if math.isfinite(low) or math.isfinite(high):
            knots = np.unique(np.append(knots.clip(-15, 15), np.clip(centre, -16, 16)))
        return with_tails(log_f, knots, low, high, 3 * self._inner)


def _stretched(found: Floats | tuple[Floats, Floats], log_slope: Floats) -> Any:
    return (found[0] + log_slope, found[1]) if isinstance(found, tuple) else found + log_slope


def _in_order(owner: Ints, u: Floats) -> Ints:
    """The index that sorts places by line and along it, and drops repeats."""
    order = np.lexsort((u, owner))
    is_new = np.ones(len(order), bool)
    is_new[1:] = (np.diff(owner[order]) > 0) | (np.diff(u[order]) > 0)
    return order[is_new]


def _cut(
    owner: Ints, low: Floats, high: Floats, cuts: list[tuple[Ints, Floats]]
) -> tuple[Ints, Floats, Floats]:
    """Panels, divided at some places on their lines."""
    lines, u = map(np.concatenate, zip((owner, low), (owner, high), *cuts, strict=True))
    opened = np.repeat([1, -1, 0], [len(low), len(low), len(u) - 2 * len(low)])
    order = np.lexsort((u, lines))
    lines, u = lines[order], u[order]
    is_inside = (opened[order].cumsum()[:-1] > 0) & (np.diff(u) > 0)
    return lines[:-1][is_inside], u[:-1][is_inside], u[1:][is_inside]


def _read(f: OnLines, owner: Ints, u: Floats) -> Floats:
    """At a row of places for each line. Where there is no value, it is far below 0."""
    values = f(owner.repeat(u.shape[1]), u.ravel()).reshape(u.shape) if len(u) else u
    return np.nan_to_num(values, nan=-1e300, posinf=1e300, neginf=-1e300)


def _crossings(
    edge: OnLines, owner: Ints, low: Floats, high: Floats, log_f: OnLines, floor: float
) -> tuple[Ints, Floats]:
    """The lines and places where an edge changes sign in some panels, or is no longer followed."""
    seen, ends = [], []
    for halvings in range(_MOST_HALVINGS + 1):
        u = np.outer(low, 1 - chebyshev()[0]) + np.outer(high, chebyshev()[0])
        values = _read(edge, owner, u)
        rises = np.sign(np.diff(values))
        is_wavy = (rises[:, 1:] * rises[:, :-1] < 0).sum(axis=1) > _MOST_TURNS
        is_wavy &= np.abs(values).min(axis=1) < 4 * np.ptp(values, axis=1)
        seen.append((owner[~is_wavy].repeat(u.shape[1]), u[~is_wavy], values[~is_wavy]))
        owner, low, high, u = (part[is_wavy] for part in (owner, low, high, u))
        matters = _read(log_f, owner, u).max(axis=1) > floor - _UNSEEN
        ends += [(owner[~matters], end[~matters]) for end in (low, high)]
        owner, low, high = (part[matters] for part in (owner, low, high))
        if not len(owner):
            break
        if halvings == _MOST_HALVINGS or len(owner) > _MOST_WAVY:
            raise ConvergenceError("the edge of the set is too rough to follow")
        middle = (low + high) / 2
        owner, low, high = np.tile(owner, 2), np.append(low, middle), np.append(middle, high)
    owner, u, values = (np.concatenate(part, axis=None) for part in zip(*seen, strict=True))
    order = _in_order(owner, u)
    owner, u, values = _with_turns(edge, owner[order], u[order], values[order])
    at = np.flatnonzero(np.diff(values >= 0) & (np.diff(owner) == 0))
    owner, low, high, first = owner[at], u[at], u[at + 1], values[at, None] >= 0
    for _ in range(_ZOOMS if len(at) else 0):
        step = (high - low) / _CELLS
        inner = low[:, None] + step[:, None] * np.arange(1, _CELLS)
        low = low + step * ((_read(edge, owner, inner) >= 0) == first).cumprod(axis=1).sum(axis=1)
        high = low + step
    lines, places = map(np.concatenate, zip((owner, high), *ends, strict=True))
    return lines, places


def _with_turns(
    edge: OnLines, owner: Ints, u: Floats, values: Floats
) -> tuple[Ints, Floats, Floats]:
    """A grid, with the places where an edge turns back from 0: it may cross and return there."""
    sizes = np.abs(values)
    is_least = (sizes[1:-1] < sizes[:-2] * (1 - 1e-12)) & (sizes[1:-1] <= sizes[2:])
    is_least &= (owner[:-2] == owner[2:]) & ((values[:-2] >= 0) == (values[2:] >= 0))
    if not len(at := 1 + np.flatnonzero(is_least)):
        return owner, u, values
    low, high, sign = u[at - 1], u[at + 1], np.where(values[at - 1, None] >= 0, 1, -1)
    for _ in range(_ZOOMS):
        step = (high - low) / _CELLS
        inner = low[:, None] + step[:, None] * np.arange(1, _CELLS)
        best = low + step * (1 + (sign * _read(edge, owner[at], inner)).argmin(axis=1))
        low, high = best - step, best + step
    values = np.append(values, _read(edge, owner[at], best[:, None]))
    order = _in_order(owner := np.append(owner, owner[at]), u := np.append(u, best))
    return owner[order], u[order], values[order]


def _are_peaks(rows: Floats) -> Bools:
    padded = np.pad(rows, ((0, 0), (1, 1)), constant_values=-np.inf)
    return (rows >= padded[:, :-2]) & (rows >= padded[:, 2:]) & (rows > -np.inf)
