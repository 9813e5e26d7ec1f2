"""A log posterior: its peaks, its integrals, samples from it, and the mass of a hypothesis.

It is carried to *flat* coordinates, which have no bounds. Its peaks are found there, and it is
integrated around them: by quadrature in one or two dimensions, and otherwise by sampling.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from copy import copy
from functools import cached_property

import numpy as np

from sharpnull.display import progress
from sharpnull.distributions.laws import Law
from sharpnull.distributions.univariate import QuadratureLaw, Univariate, subdivided
from sharpnull.errors import ConvergenceError, DataError, ImproperError
from sharpnull.general.functions import RowFunction
from sharpnull.general.optimise import peaks
from sharpnull.general.optimise.peaks import Bend, NoPeak, Peak, follow
from sharpnull.general.sampling import importance
from sharpnull.general.sampling.importance import Collapse, Component, Points, Sampler
from sharpnull.general.sampling.samples import Chains, Sample, Weighted, converged, walkers
from sharpnull.hypothesis.expression import variable
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.numerics import Bools, Floats
from sharpnull.numerics.quadrature import Integral
from sharpnull.numerics.sampling import fixed_seed
from sharpnull.numerics.standardised import normal_log_ev

from .bivariate import Bivariate
from .exploration import MOST_STAGES, apart, lattice, promising, strays, tempered
from .quadrature import MOST_DOUBT, NotIntegrable, scan
from .rounding import Steadied

# These are by trial, on tests/general/density.
_TRIES = [(0.1, 1), (1, 64), (0, 1), (3, 64), (10, 64), (100, 64), (1e4, 64)]  # spreads and counts
_MOST_ROUNDS = 8  # of scans for further peaks
_SCAN = {True: 2**15, False: 2**11}  # points in one, by whether the density is vectorized
_PANELS = {True: 512, False: 128}  # of a scan of one parameter, by the same
_MOST_DRAWN = 1024  # given draws that join a scan, so that a mode with 1% of them has ten
_PARTICLES = {True: 2048, False: 256}  # of a tempered run, by the same
_EVEN = 0.5  # the effective share of importance points, above which they need no second route
_ATTEMPTS = 3  # at a proposal, each adapted afresh, before MCMC
_FEWER, _FINE_TOTAL = 16, 5e-4  # times fewer points serve an integral that they give to this error
_MOST_MISSED = 0.03  # the share of particles that may lie beyond their reach
_LIGHTEST = 10.0  # the log of the mass that is sought over that of a peak which it can ignore
_LIGHTEST_NEW, _LIGHTEST_START = 12, 8  # the same, to go on scanning and to start walkers
_LIGHTEST_RIVAL = 50  # and to make the scans larger
_LOWEST = 30  # how far below the highest a peak of one parameter may lie
_NECK = 100  # a fall in the log density beside a point, which shows a funnel's neck
_STRIDE = 2.0  # in the log of a bounded variable, which levels off toward its bound
_MOST_SEARCHED = 40  # dimensions in which peaks are sought although there are draws
_MOST_CENTRES = 16  # peaks from which a search for a best point starts
_NEAR = 0.1  # standard deviations, over which a change of coordinates is taken as linear

_FINEST = 1e-12  # a relative step, of 4,500 floating-point numbers
_OVERFLOW = 600  # in the log of a bounded variable, whose exp overflows at 710
_TOWARD_OVERFLOW = _OVERFLOW * np.array([0.25, 0.5, 1])
_LOG_UNSEEN = math.log(1e-6)  # the share that may lie past them: the accuracy of an integral
_WALL = 700.0  # where a density that rises toward overflow is about at its highest


class LogPosterior:
    """`theta` is a point of the space, and `x` its flat coordinates with any funnel undone.

    Read `peaks` before using an x, as it is the search for them that finds the funnel.
    """

    def __init__(
        self,
        logpdf: RowFunction,
        given: Chains | None,
        near: Callable[[], tuple[Floats, Floats] | None] = lambda: None,
        bend: Bend | None = None,
    ) -> None:
        """`near` may give a point at which to start, and a root of about the covariance there.

        A model's own `bend` is tried first, from that point.
        """
        self._near, self._bend = near, bend
        self.logpdf, self.space, self.given = Steadied(logpdf), logpdf.space, given
        self._coordinates = coordinates = self.space.coordinates
        self._bounded = self.space.bounded[coordinates.flat_columns]
        self.most_doubt = MOST_DOUBT
        self._funnel: Bend | None = None
        self._last: tuple[tuple[int, int], Sample] | None = None

    def free(self, x: Floats) -> Floats:
        flat = x if self._funnel is None else self._funnel.bend(x)[0]
        return self._coordinates.unflatten(flat)

    def points(self, x: Floats) -> Floats:
        return self._coordinates.inside(self._coordinates.point(self.free(x)))

    def places(self, theta: Floats) -> Floats:
        """The inverse of `points`."""
        flat = self._coordinates.to_flat(self._coordinates.inside(theta))
        return flat if self._funnel is None else self._funnel.straighten(flat)

    def _evaluate(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """The points, and the log density of them and of x."""
        flat, log_det = (x, 0.0) if self._funnel is None else self._funnel.bend(x)
        theta, values, log_p = self._at_flat(flat)
        return theta, values, log_p + log_det

    @np.errstate(over="ignore")
    def _at_flat(self, flat: Floats) -> tuple[Floats, Floats, Floats]:
        coordinates = self._coordinates
        free = coordinates.unflatten(flat)
        theta = coordinates.point(free)
        is_finite, theta = np.isfinite(theta), coordinates.inside(theta)
        if is_finite.all():
            values = self.logpdf(theta)
        else:
            values, rows = np.full(len(flat), -np.inf), is_finite.all(axis=1)
            values[rows] = self.logpdf(theta[rows])
        return theta, values, values + coordinates.log_jacobian(free)

    def log_density(self, x: Floats) -> Floats:
        return _or_impossible(self._evaluate(x)[2])

    def target(self, log_surprise: Callable[[Floats, Floats], Floats]) -> importance.Target:
        """From a function of points and of their `logpdf`."""

        def both(x: Floats) -> tuple[Floats, Floats]:
            theta, values, log_p = self._evaluate(x)
            if (known := values > -np.inf).any():
                values[known] = log_surprise(theta[known], values[known])
            return _or_impossible(log_p), values

        return both

    @property
    def _ranges(self) -> Floats:
        """Each flat coordinate's lower and upper bound, and its multiple of their line."""
        coordinates = self._coordinates
        ends = [end[coordinates.flat_columns] for end in (coordinates.lower, coordinates.upper)]
        return np.column_stack([*ends, coordinates.line_units])

    def _rounding_error(self, x: Floats, root: Floats) -> float:
        """How far rounding moves a point or its coordinates, in the widths of a peak there."""
        theta = self.points(np.vstack([x, x + _NEAR * root.T]))[:, self._coordinates.flat_columns]
        widths = np.abs(theta[1:] - theta[0]).T / _NEAR + np.spacing(np.abs(theta[0]))[:, None]
        return max(peaks.rounding_error(x, root), peaks.rounding_error(theta[0], widths))

    def _check_resolved(self, x: Floats, among: Bools | bool = True) -> None:
        """Refuse a peak so narrow that floating point has only some thousand values across it."""
        space, theta, columns = self.space, self.points(x[None]), self._coordinates.flat_columns
        moves = np.array([1, -1, 100, -100])[:, None, None] * _FINEST * np.eye(len(x))
        plain = np.tile(theta, (4, len(x), 1))
        plain[:, :, columns] *= np.where(space.in_simplex[columns], 1, 1 + moves)
        free = self.points((x * (1 + moves)).reshape(-1, len(x)))
        around = np.vstack([theta, plain.reshape(-1, space.size), free])
        logs = self.logpdf(self._coordinates.inside(around))
        near, far = (logs[0] - logs[1:].reshape(2, 2, 2, -1).mean(axis=2)).transpose(1, 0, 2)
        is_narrow = ((near > 0.1 + 1e-9 * abs(logs[0])) & (far > near + 3)).any(axis=0) & among
        if is_narrow.any():
            column = columns[is_narrow.argmax()]
            raise DataError(
                f"the posterior of {space.label(column)} is too narrow beside its size, "
                f"{theta[0, column]:.6g}, for floating point to follow; make the parameter its "
                "distance from that value, and subtract the same from the data"
            )

    def _improper(self, direction: Floats) -> ImproperError:
        sizes = np.abs(direction)
        columns = self._coordinates.flat_columns[sizes >= 0.01 * sizes.max()]
        names = map(self.space.label, columns[:5])
        return ImproperError(
            "the posterior is improper: its density is flat, unbounded or falls too slowly "
            f"along {' with '.join(dict.fromkeys(names))}, so it has no finite integral. Give "
            "that a proper prior, and check that logpdf is the log density and not its negative"
        )

    def _start(self) -> Floats:
        """A place where the density is positive."""
        rng = np.random.default_rng(0)
        if (near := self._near()) and np.isfinite(
            self.log_density(x := self.places(near[0][None]))
        ):
            return x[0]
        if self.given is not None:
            tries = [self.places(self.given.theta[rng.integers(len(self.given.theta), size=8)])]
        else:
            tries = [spread * rng.normal(size=(count, self.space.dim)) for spread, count in _TRIES]
        for x in tries:
            if np.isfinite(values := self.log_density(x)).any():
                return x[values.argmax()]
        theta = self.points(tries[0])
        if np.isnan(value := self.logpdf(theta)[0]):
            raise self.logpdf.complaint(theta[0])
        raise DataError(
            f"{self.logpdf.name} is {value} at {self.space.describe(theta[0])}, and is finite at "
            "no point that was tried; declare each parameter's range in params, or give draws="
        )

    @property
    def _given_x(self) -> Floats:
        assert self.given is not None
        return self.places(self.given.theta)

    @property
    def _some_given_x(self) -> Floats:
        x = self._given_x
        return x[:: 1 + len(x) // _MOST_DRAWN]

    @cached_property
    def _found(self) -> list[Peak] | None:
        """The peaks; None if the density has none that describes its bulk."""
        if self._bend is not None:
            self._funnel = self._bend
            with suppress(NoPeak, ImproperError):
                return self._peaks_from(self._start())
        self._funnel = None
        if self.space.dim == 1:
            return self._peaks_of_line()
        start = self._start()
        if self.given is not None and self.space.dim > _MOST_SEARCHED:
            return None
        try:
            return self._peaks_from(start)
        except NoPeak as failure:
            end, axis = failure.x, self._funnel_axis(failure, start)
        is_scale = np.arange(len(start)) == axis
        self._check_resolved(end, is_scale)
        self._check_resolved(np.where(is_scale, start, end))  # as a funnel's neck is narrow too
        if axis is None:
            return None
        try:
            self._funnel = funnel = follow(self.log_density, start, axis)
        except NoPeak as failure:
            self._check_resolved(end)
            raise self._improper(np.eye(len(start))[axis]) from failure
        if funnel is not None:
            with suppress(NoPeak):
                return self._peaks_from(np.eye(len(start))[axis] * funnel.widest)
        self._funnel = None
        return None

    def _peaks_of_line(self) -> list[Peak]:
        law, unit = self.line, self._ranges[0, 2]
        grid = subdivided(law.edges)
        logs = law.log_f(grid)
        before, after = np.roll(logs, 1), np.roll(logs, -1)
        tops = np.flatnonzero((logs > before) & (logs >= after) & (logs > logs.max() - _LOWEST))
        found: list[Peak] = []
        for at in tops[np.argsort(-logs[tops])][: 2 * peaks.MAX_PEAKS]:
            x, basis = unit * grid[[at]], np.gradient(grid)[[[at]]]
            if not peaks.rises_to(self.log_density, x, found):
                root = peaks.widths(self.log_density, x, logs[at], basis.reshape(1, 1), 1.0)
                found.append(Peak(x, logs[at], root))
        return sorted(found, key=lambda peak: -peak.log_mass)

    def _peaks_from(self, start: Floats) -> list[Peak]:
        f, rng = self.log_density, np.random.default_rng(0)
        given = None if self.given is None else self._given_x
        bounded = self._bounded
        root = np.eye(len(start)) if given is None else peaks.moments(given).root
        if self._funnel is None and (near := self._near()):
            root = near[1]
        elif self._funnel and self._funnel is self._bend and (near := self._near()):
            around = self._coordinates.to_flat(near[0][None]) + _NEAR * near[1].T
            root = (self._funnel.straighten(around) - start).T / _NEAR
        first = peaks.climb(f, start, root, [], np.where(bounded, _STRIDE, np.inf))
        assert first is not None
        self._check_resolved(first.x)
        starts = np.vstack([peaks.bumps(f, first, rng), peaks.scattered(first, rng)])
        if given is not None:
            starts = np.vstack([given[rng.integers(len(given), size=8)], starts])
        found = peaks.more_peaks(f, [first], starts, spikes=self._funnel is None)
        found = self._explored(found, rng)
        self._check_short_of_overflow(found[0])
        room = np.where(bounded, np.maximum(_OVERFLOW / 2 - np.abs(found[0].x), 1), np.inf)
        if (direction := peaks.heavy_direction(f, found[0], room)) is not None:
            raise self._improper(direction / np.linalg.norm(found[0].root, axis=1))
        return found

    def _check_short_of_overflow(self, peak: Peak) -> None:
        if (at_overflow := self._bounded & (np.abs(peak.x) > _OVERFLOW)).any():
            raise self._improper(at_overflow.astype(float))

    @np.errstate(all="ignore")
    def _check_within_floats(self) -> None:
        """Refuse a bounded variable whose log has a tail that outlasts floating point."""
        if self._found is None or self.space.dim == 1:  # one variable's tails are extrapolated
            return
        peak = self._found[0]
        distances = np.concatenate([-_TOWARD_OVERFLOW, _TOWARD_OVERFLOW])
        for axis in np.flatnonzero(self._bounded):
            x = np.tile(peak.x, (len(distances), 1))
            x[:, axis] = distances
            widths = np.abs(distances) / np.linalg.norm(peak.root[axis])
            log_shares = self.log_density(x) - peak.height + np.log(widths)
            if (log_shares > _LOG_UNSEEN).reshape(2, -1).all(axis=1).any():
                name = self.space.label(self._coordinates.flat_columns[axis])
                raise ConvergenceError(
                    f"part of the posterior of {name} lies beyond the range of floating point; "
                    "use its log as the parameter, or give it a prior with lighter tails"
                )

    def _explored(self, found: list[Peak], rng: np.random.Generator) -> list[Peak]:
        """With the peaks that wide scans and any draws show, until they show no more that matter.

        Two peaks make a third likely, so then the scans are larger, and two in a row must agree.
        That leaves out a vastly lighter one, as of the level curve that fits any data badly.
        """
        budget = _SCAN[self.logpdf.vectorized] // (4 if self.space.dim == 2 else 1)
        drawn = np.empty((0, self.space.dim)) if self.given is None else self._some_given_x
        heights = self.log_density(drawn) if len(drawn) else np.empty(0)
        quiet = 0
        for _ in progress(range(_MOST_ROUNDS), "Seeking modes, round"):
            is_rugged = _has_rival(found)
            size = budget * (4 if is_rugged else 1)
            starts = promising(self.log_density, self._ranges, found, size, rng)
            starts = np.vstack([starts, apart(drawn, heights, found)])
            if is_rugged and self.space.dim > 2:
                stages = tempered(self.log_density, self._ranges, found[0], size // 64, rng)
                x, logs = map(np.concatenate, zip(*stages, strict=True))
                starts = np.vstack([starts, strays(self.log_density, x, logs, found, len(x))])
            known, found = found, peaks.more_peaks(self.log_density, found, starts)
            fresh = [peak for peak in found if not any(peak is other for other in known)]
            is_quiet = all(peak.log_mass < found[0].log_mass - _LIGHTEST_NEW for peak in fresh)
            quiet = quiet + 1 if is_quiet else 0
            if quiet >= (2 if _has_rival(found) else 1):
                return found
            if self.space.dim > 2 and _are_too_many(found):
                return found  # for MCMC, whose walkers must then agree
        if self.space.dim > 2 and not quiet and self.given is None:
            raise ConvergenceError(
                f"{_MOST_ROUNDS} searches of the posterior disagree, as the last found a further "
                "mode; remove its symmetries, narrow the ranges, or give draws= from your sampler"
            )
        return found

    def _funnel_axis(self, failure: NoPeak, start: Floats) -> int | None:
        """The coordinate of a funnel's scale. A density that is just flat is refused."""
        x, moved = failure.x, failure.x - start
        sunk = np.where((np.abs(moved) > 5) & (np.abs(moved) < 800), np.abs(moved), 0)
        sunk[self._bounded] *= 1001  # a scale is bounded, so such a variable wins
        around = self.log_density(x + 1e-3 * np.diag(1 + np.abs(x)))
        if not (sunk.any() and around.min() < self.log_density(x[None])[0] - _NECK):
            self._check_resolved(x)
            if failure.direction is not None:
                raise self._improper(failure.direction)
            if np.abs(moved).max() > 1e20:
                raise self._improper(moved)
        return int(sunk.argmax()) if sunk.any() else None

    @property
    def rounding_error(self) -> float:
        """How far rounding moves a point, in the widths of the main peak."""
        return self._rounding_error(self.peaks[0].x, self.peaks[0].root)

    @cached_property
    def peaks(self) -> list[Peak]:
        """Where the posterior's mass is, the heaviest first."""
        with np.errstate(all="ignore"):
            if self._found is not None:
                return self._found
            if self.given is not None:
                return [peaks.moments(self._given_x)]
            # A short run of MCMC shows where the density is wide.
            start = Peak(self._start(), 0.0, 0.1 * np.eye(self.space.dim))
            x = walkers(self.log_density, [start], np.random.default_rng(0)).run(300)
            bulk = peaks.moments(x.reshape(-1, self.space.dim))
            self._check_short_of_overflow(bulk)
            return [bulk]

    def has_one_peak(self, depth: float) -> bool:
        """Whether there is no funnel, and the log mass of any other peak is so much less."""
        main, *others = self.peaks
        is_plain = self._found is not None and self._funnel is None
        return is_plain and all(peak.log_mass < main.log_mass - depth for peak in others)

    @np.errstate(all="ignore")
    def search_starts(self, lead: int = 0) -> tuple[Floats, Floats]:
        """The `centres` and the `root` of an `Objective`. The lead peak sets that root."""
        heaviest = self.peaks[:_MOST_CENTRES]
        heaviest.insert(0, main := heaviest.pop(lead))
        up, down = (self.free(main.x + h * main.root.T) for h in (_NEAR, -_NEAR))
        centres = self.points(np.array([peak.x for peak in heaviest]))
        return centres[None], (up - down).T[None] / (2 * _NEAR)

    def with_peak_above(self, theta: Floats) -> LogPosterior:
        """This posterior, or a copy that also knows of a peak which the point reveals."""
        with np.errstate(all="ignore"):
            if self._found is None:
                return self
            found = peaks.more_peaks(self.log_density, self._found, self.places(theta[None]))
        if len(found) == len(self._found):
            return self
        wiser = copy(self)
        wiser._found = wiser.peaks = found
        return wiser

    @cached_property
    def probes(self) -> Floats:
        """Points all over the space, among which a search may look for starts."""
        most = 1 + 2**17 // self.space.dim**2  # in many dimensions, a probe finds little
        size = min(_SCAN[self.logpdf.vectorized] // 2, most)
        return self.points(lattice(self._ranges, self.peaks[0], size, np.random.default_rng(1)))

    def scanned(self, thorough: bool = True) -> Univariate:
        """The law of the one parameter, on the line of its range."""
        low, high, unit = self._ranges[0]
        panels = _PANELS[self.logpdf.vectorized] if thorough else 0
        draws = None if self.given is None else self._given_x[:, 0] / unit

        def log_f(t: Floats) -> Floats:
            return self.log_density(unit * t[:, None]) + math.log(abs(unit))

        try:
            law = scan(log_f, low, high, panels, draws, self.most_doubt)
        except NotIntegrable:
            raise self._improper(np.ones(1)) from None
        if law.log_total == -math.inf:
            self._start()  # which says why
        theta = self.points(unit * law.edges[:, None])
        holes, heights = np.isnan(self.logpdf(theta)), law.log_f(law.edges)
        beside = np.maximum(np.roll(heights, 1), np.roll(heights, -1)) > heights.max() - 8
        if (holes & beside)[1:-1].any():
            raise self.logpdf.complaint(theta[1 + (holes & beside)[1:-1].argmax()])
        self._check_resolved(unit * law.edges[[heights.argmax()]])
        if law.failed and heights.argmax() in (0, len(heights) - 1):
            raise self._improper(np.ones(1))
        if law.failed:
            raise ConvergenceError(
                f"{self.logpdf.name} is not smooth, so its integral did not converge; it must "
                "be free of noise, and finite inside the range that params declares"
            )
        first, last = (law.quantile(-2.0, side) for side in (1, -1))
        x, width = unit * np.array([first]), np.array([[last - first]])
        law.error += 16 * self._rounding_error(x, width)
        return law

    @cached_property
    def line(self) -> Univariate:
        with np.errstate(all="ignore"):
            return self.scanned()

    @cached_property
    def plane(self) -> Bivariate:
        """For two parameters."""
        self._check_within_floats()
        flat = []
        for peak in self.peaks:
            around = self.free(peak.x + np.vstack([np.zeros(2), _NEAR * peak.root.T]))
            centre, *moved = self._coordinates.flatten(around)
            flat.append(Peak(centre, peak.height, (moved - centre).T / _NEAR))

        def log_f(x: Floats) -> Floats:
            return _or_impossible(self._at_flat(x)[2])

        piled = self._piled_up(log_f, flat[0])
        is_plain = piled is None and self.has_one_peak(math.inf)
        plane = Bivariate(log_f, flat, self.rounding_error, is_plain)
        # Noise can make a high point at overflow, so the integral must show that mass too.
        if piled is not None and plane.total.log_value > flat[0].log_mass + 3:
            raise self._improper(piled)
        return plane

    @np.errstate(all="ignore")
    def _piled_up(self, log_f: Callable[[Floats], Floats], peak: Peak) -> Floats | None:
        """An axis that is high at overflow, though only for far values of the other variable."""
        x = peak.x + np.linalg.norm(peak.root, axis=1) * np.sinh(np.linspace(-6, 6, 201))[:, None]
        for along in np.eye(2, dtype=bool)[self._bounded]:
            walls = np.vstack([np.where(along, side * _WALL, x) for side in (-1, 1)])
            if log_f(walls).max() > peak.height - 10:
                return along.astype(float)
        return None

    def law(self, quantity: Quantity) -> Law | None:
        """By quadrature, for a variable among one or two."""
        if self.space.dim > 2:
            return None
        for axis, column in enumerate(self._coordinates.flat_columns[: self.space.dim].tolist()):
            if quantity.base == variable(column) and not (axis and self.space.in_simplex[column]):
                if self.space.dim == 1:
                    return QuadratureLaw([self.line])
                low, high, unit = self._ranges[axis]
                try:
                    return QuadratureLaw([self.plane.marginal(axis, unit, low, high)])
                except NotIntegrable:
                    raise self._improper(np.eye(2)[axis]) from None
        return None

    def log_total(self, draws: int, rng: np.random.Generator) -> Integral:
        """The integral of the density, and its relative error."""
        if self.space.dim == 1:
            return Integral(self.line.log_total, self.line.error)
        if self.space.dim == 2:
            return self.plane.total
        with suppress(Collapse):
            sample = self.weighted(draws // _FEWER, rng)
            if sample.log_mass_error < _FINE_TOTAL:
                return Integral(sample.log_mass, sample.log_mass_error)
        sample = self.weighted(draws, rng)
        return Integral(sample.log_mass, sample.log_mass_error)

    def sampler(self, target: importance.Target, depth: float, rng: np.random.Generator) -> Sampler:
        """With a component for each peak that matters to the mass below some depth."""
        self._check_within_floats()
        top = self.peaks[0].log_mass
        if self._found is None and self.suits_importance:
            # A proposal would miss the neck, and its weights would not show that.
            raise Collapse(
                "the posterior has funnels that importance sampling cannot follow. Write it in "
                "a non-centred form, or use method='mcmc'"
            )
        log_ev = normal_log_ev(depth, self.space.dim) if depth else 0
        kept = [peak for peak in self.peaks if peak.log_mass > top + log_ev - _LIGHTEST]
        if len(kept) > peaks.MAX_PEAKS:
            raise Collapse(
                f"the posterior has more than {peaks.MAX_PEAKS} modes, too many for importance "
                "sampling; remove its symmetries, or give draws= from your own sampler"
            )
        return Sampler(target, kept, rng)

    def draw(
        self, sampler: Sampler, mixture: list[Component], size: int, rng: np.random.Generator
    ) -> Points:
        """A final sample, in which the density may not be nan where there is mass."""
        points = importance.draw(sampler.target, mixture, size, importance.SCRAMBLES, rng)
        holes = np.isnan(points.log_s)
        if holes.any() and (hole := importance.innermost(points, holes, mixture)) is not None:
            theta = self.points(hole[None])
            if np.isnan(self.logpdf(theta)[0]):
                raise self.logpdf.complaint(theta[0])
        return points

    @cached_property
    def _particles(self) -> Floats:
        """Points spread over the posterior by a route that shares nothing with the samplers.

        If the run never cools to the posterior, they are just its peak.
        """
        size, rng = _PARTICLES[self.logpdf.vectorized], np.random.default_rng(0)
        stages = tempered(self.log_density, self._ranges, self.peaks[0], size, rng)
        return stages[-1][0] if len(stages) < MOST_STAGES else self.peaks[0].x[None]

    def check_reach(self, mixture: list[Component], log_w: Floats) -> tuple[Floats, float]:
        """Hold a proposal whose weights are uneven against the particles, or any given draws.

        Where it has missed a ridge or a shoulder, they outweigh all the points that it drew. If
        few do, this returns those, and their share of the posterior.
        """
        if importance.effective_size(log_w) > _EVEN * len(log_w):
            return np.empty((0, self.space.dim)), 0.0
        x = self._particles if self.given is None else self._some_given_x
        shares = np.array([component.share for component in mixture])
        log_q = importance.log_mixture(mixture, shares, x)
        is_missed = self.log_density(x) - log_q > log_w.max()
        if is_missed.mean() > _MOST_MISSED:
            raise Collapse("the proposal misses part of the posterior. Use method='mcmc'")
        return x[is_missed], float(is_missed.mean())

    def weighted(self, size: int, rng: np.random.Generator) -> Weighted:
        with np.errstate(all="ignore"):
            sampler = self.sampler(self.target(lambda theta, logpdf: logpdf), 0.0, rng)
            points = self.draw(sampler, sampler.bulk, size, rng)
            health = importance.check_weights(points.log_w) | {"modes": len(sampler.peaks)}
            missed, part = self.check_reach(sampler.bulk, log_w := points.log_w)
            # A point without weight may be infinite, which would spoil any sum.
            x = np.where(np.isfinite(log_w)[:, None], points.x, self.peaks[0].x)
            if part:  # they all join one scramble, so that the error is as large as their effect
                lightest = np.argsort(log_w[: len(x) // importance.SCRAMBLES])[: len(missed)]
                log_w[lightest] = np.logaddexp.reduce(log_w) + math.log(part / len(lightest))
                x[lightest] = missed[: len(lightest)]
            return Weighted(self.points(x), log_w, health)

    @np.errstate(all="ignore")
    def chains(self, evaluations: int | None, rng: np.random.Generator) -> Chains:
        """The given draws, or else emcee's, once its walkers agree."""
        if self.given is not None:
            return self.given
        least = self.peaks[0].log_mass - _LIGHTEST_START
        heavy = [peak for peak in self.peaks if peak.log_mass > least]
        x, r_hat = converged(self.log_density, heavy, self._afield(rng), evaluations, rng)
        self._check_resolved(x[-1, 0])
        theta = self.points(x.reshape(-1, self.space.dim))
        return Chains(theta, [x.shape[1]] * len(x), {"r_hat": r_hat, "walkers": len(x)})

    def _afield(self, rng: np.random.Generator) -> Floats:
        """Particles, and as many importance points: even weights that collapse show some mass."""
        found = [self._particles]
        with suppress(Collapse):
            sampler = self.sampler(self.target(lambda theta, logpdf: logpdf), 0.0, rng)
            points = importance.draw(sampler.target, sampler.bulk, 2**14, 1, rng)
            keys = points.log_w + rng.gumbel(size=len(points.x))  # to draw without replacement
            count = min(_PARTICLES[False], np.isfinite(keys).sum())
            found = [rng.permutation(self._particles)[:count], points.x[np.argsort(-keys)[:count]]]
        return np.vstack(found)

    def sample(self, size: int, rng: np.random.Generator) -> Sample:
        """By importance sampling, or by MCMC where that fails. The last one is kept."""
        seed = fixed_seed(rng)
        if self._last is None or self._last[0] != (size, seed):
            self._last = (size, seed), self._sample(size, np.random.default_rng(seed))
        return self._last[1]

    def _sample(self, size: int, rng: np.random.Generator) -> Sample:
        for _ in range(_ATTEMPTS if self.suits_importance else 0):
            with suppress(Collapse):
                return self.weighted(size, rng)
        return self.chains(None, rng)

    @property
    def suits_importance(self) -> bool:
        return self.given is None or self.space.dim <= _MOST_SEARCHED


def _or_impossible(log_p: Floats) -> Floats:
    return np.where(log_p < np.inf, log_p, -np.inf)


def _has_rival(found: list[Peak]) -> bool:
    return any(peak.log_mass > found[0].log_mass - _LIGHTEST_RIVAL for peak in found[1:])


def _are_too_many(found: list[Peak]) -> bool:
    return sum(peak.log_mass > found[0].log_mass - _LIGHTEST for peak in found) > peaks.MAX_PEAKS
