"""The posterior of one or two quantities from a sample, and their marginal e-value."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sharpnull.display import Interval, Remarks
from sharpnull.distributions.laws import Marginal, SampledLaw, undefined
from sharpnull.distributions.scales import LINE, POSITIVE, UNIT, Scale, scale_between, scale_of
from sharpnull.errors import ConvergenceError, DataError, HypothesisError, OptionError, check_choice
from sharpnull.general.functions import is_flat, marginal_reference
from sharpnull.general.optimise.objective import Best, Fit, Objective
from sharpnull.general.optimise.search import search_union
from sharpnull.general.surprise import Surprise, Tail, marginal_remarks, refuse_draws
from sharpnull.hypothesis.expression import Expression, call, number
from sharpnull.hypothesis.formula import Constraint, all_of, some_of
from sharpnull.hypothesis.parse import Sides, Written
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.ranges import value_range
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.numerics import Bools, Floats, Ints, chains
from sharpnull.numerics.density import Estimated, Neighbourhood, estimated_density, is_rounded
from sharpnull.numerics.logspline import VERSIONS, LogSpline1D
from sharpnull.numerics.roots import intervals_above
from sharpnull.numerics.sampling import Seed

from .samples import Chains, Sample, share

# These are by trial, on tests/marginals.py and tests/models/draws.
_LEAST_SIZE = 20  # effective draws
_LEAST_DISTINCT, _MOST_TIED = 25, 0.2  # values of a continuous quantity, and the share of one
_MOST_VISITS = 20  # to one value, for each to other common ones, which rounding gives them all
MOST_MISSING = 12.0  # a gap that should hold more draws than this lies beyond them
_CLEAR_FALL = 0.3  # in the log density, over the last draws; at a bound, noise gives 0.1
_MOST_LOST = (1e-12, 1e-9)  # the weight of draws where a quantity is undefined, and overflows
_MOST_COUNTED = 20_000  # draws at which every version of the surprise is computed


class MassBand(NamedTuple):
    """A mass, its limits within two errors of the density, and the error of counting it."""

    value: float
    least: float
    most: float
    counting: float

    @property
    def error(self) -> float:
        return math.hypot(max(self.most - self.value, self.value - self.least) / 2, self.counting)


class MarginalEstimate:
    """The estimated density of some quantities, and its surprise."""

    def __init__(self, space: ParameterSpace, draws: Chains, reference: Any) -> None:
        self.space, self.chains, values = space, draws, draws.theta
        shares = [_checked_ranks(*pair) for pair in zip(space.columns, values.T, strict=True)]
        self.size = min(map(self.chains.size, shares))
        self.r_hat = max(chains.r_hat(self.chains.by_chain(column)) for column in shares)
        if self.size < _LEAST_SIZE:
            raise ConvergenceError(
                f"the {len(values):,} draws of {self.space.names()} are worth {self.size:.0f} "
                f"independent ones (the least is {_LEAST_SIZE}), and R-hat is {self.r_hat:.2f}. "
                "Run the sampler until its chains agree, and keep the draws in their order"
            )
        if len(shares) == 2 and abs(np.corrcoef(shares).flat[1]) > 1 - 1e-9:
            raise DataError(
                f"each of {self.space.names()} is a function of the other, so they have no joint "
                "density; test one of them"
            )
        self.density = estimated_density(values, _repeats(self.chains, shares))
        self.name, self._reference = marginal_reference(reference, space)
        # The surprise is known at these points: the edges of bins, or the draws themselves.
        self.step = -(-len(values) // _MOST_COUNTED)
        fit = self.density
        self.grid = fit.edges[:, None] if isinstance(fit, LogSpline1D) else values[:: self.step]
        self.heights = self.log_surprise(self.grid)
        if not np.isfinite(self.heights).all():
            raise OptionError(
                f"the reference ({self.name}) is 0 or infinite at some of the draws; "
                "it must be positive wherever the posterior is"
            )

    def log_surprise(self, points: Floats, versions: int = VERSIONS + 1) -> Floats:
        """By version of the density, and row of points."""
        return self.density.log_density(points, versions) - self._reference(points)

    def surrounds(self, point: Floats) -> bool:
        """Whether there are draws past a point in every direction."""
        theta = self.chains.theta
        gaps = (theta - point) / theta.std(axis=0)
        if len(point) == 1:
            return bool(gaps.min() <= 0 <= gaps.max())
        angles = np.sort(np.arctan2(*gaps.T))
        return bool(np.diff(angles, append=angles[0] + math.tau).max() <= math.pi)

    def rises_from(self, point: Floats, nearest: float) -> Floats:
        """How far the log surprise of each draw in the nearest share lies above a point's."""
        theta = self.chains.theta[:: self.step]
        gaps = np.linalg.norm((theta - point) / theta.std(axis=0), axis=1)
        near = theta[gaps <= np.quantile(gaps, nearest)]
        (heights,) = self.log_surprise(np.vstack([point, near]), 1)
        return heights[1:] - heights[0]

    def mass_below(self, levels: Floats, misfit: float) -> MassBand:
        """The mass whose surprise is at most a level, which is given by version.

        Each point's height above the level is moved by two of its standard errors, either
        way. Unlike the spread of the mass over versions, that stays honest at a flat top.
        A `misfit` in the level widens the band on its side.
        """
        theta, fit = self.chains.theta, self.density
        margins = self.heights - levels[:, None]
        errors = np.sqrt(np.mean((margins[1:] - margins[0]) ** 2, axis=0))
        below = (margins[0] <= 0).astype(float)
        if isinstance(fit, LogSpline1D):
            below = np.interp(theta[:, 0], fit.edges, below)
        else:
            below = np.repeat(below, self.step)[: len(theta)]
        size = self.chains.size(below)
        errors *= math.sqrt(max(1.0, self.density.size / size))
        margins = margins[0] + np.array([[0], [2], [-2]]) * errors
        margins[1:] -= [[min(misfit, 0)], [max(misfit, 0)]]
        if isinstance(fit, LogSpline1D):
            low = np.minimum(margins[:, 1:], margins[:, :-1])
            shares = np.clip(-low / np.maximum(np.abs(np.diff(margins)), 1e-12), 0, 1)
            masses = shares @ fit.masses[0]
            masses += fit.beyond * ((margins[:, [0, -1]] <= 0).sum(axis=1) - 2 * masses)
        else:
            masses = (margins <= 0).mean(axis=1)
            size = min(size, len(self.grid))
        value, least, most = np.minimum(masses, 1).tolist()
        size = min(size, self.density.size)
        return MassBand(value, least, most, math.sqrt(value * (1 - value) / size + 1 / size**2))


def _repeats(sample: Chains, shares: list[Floats]) -> float:
    """How many draws tell as much about fine detail as one independent draw."""
    count = len(sample.theta)
    by_order = count / min(sample.size(np.cos(20 * column)) for column in shares)
    # Resampling, as by Pathfinder or a particle filter, scatters copies that no lag shows.
    distinct, copies = np.unique(sample.theta[:, 0], return_counts=True)
    return by_order if is_rounded(distinct) else max(by_order, float(copies @ copies / count))


def is_continuous(values: Floats) -> bool:
    """Whether no value has a mass of its own. A chain may stick at one, but does not return."""
    _, counts = np.unique(values, return_counts=True)
    if len(counts) < _LEAST_DISTINCT or counts.max() > _MOST_TIED * len(values):
        return False
    if counts.max() < _MOST_VISITS:
        return True
    moves = values[np.append(True, values[1:] != values[:-1])]
    visits = np.sort(np.unique(moves, return_counts=True)[1])
    return bool(visits[-1] < _MOST_VISITS * visits[-_LEAST_DISTINCT // 2])


def _checked_ranks(label: str, values: Floats) -> Floats:
    if (bad := ~np.isfinite(values)).any():
        raise DataError(
            f"{label} is undefined at {bad.sum():,} of the draws; test a quantity that every "
            "draw has"
        )
    if not is_continuous(values):
        _, counts = np.unique(values, return_counts=True)
        raise DataError(
            f"the draws of {label} take {len(counts):,} distinct values, and one of them "
            f"{counts.max():,} times, so it has no density to estimate. For a discrete quantity "
            "use probability(); for rounded draws, save more digits"
        )
    return chains.ranks(values)


def _plainly(hypothesis: Hypothesis, theta: Floats) -> Hypothesis:
    """The same set in words that do not depend on its spelling, if it is about one quantity.

    A variable has the sign that all its draws have, so that `a / b <= 1` may be `a <= b`.
    """
    null, space = hypothesis.plainest, hypothesis.space
    if not (null and null.quantity.base.is_linear):
        signed = space.with_signs(theta.min(axis=0) > 0, theta.max(axis=0) < 0)
        with suppress(HypothesisError):  # it lies beyond those signs
            if hypothesis.columns & set(np.flatnonzero(signed.bounded != space.bounded)):
                written = Written(hypothesis.formula, hypothesis.sides)
                if found := Hypothesis(hypothesis.text, signed, written).plainest:
                    readings = Hypothesis(hypothesis.text, signed, _in_words(found)).readings
                    null = next((r for r in readings if r.quantity.base.is_linear), found)
    if null is None or null.is_as_written:
        return hypothesis
    return Hypothesis(hypothesis.text, space, _in_words(null))


def _in_words(null: ScalarHypothesis) -> Written:
    """As ranges of the quantity in which a flat reference is flat."""
    quantity, line = null.quantity, null.quantity.base
    if quantity.is_positive_ratio:
        line, scale = call("log", line), LINE
    elif all(step.kind == "affine" for step in quantity.steps):
        line, scale = quantity.expression, scale_of(quantity)
    else:
        scale = scale_between(quantity.low, quantity.high)
    ranges = []
    for interval in null.intervals:
        with np.errstate(all="ignore"):
            ends = zip(sorted(scale.from_line(np.array(interval)).tolist()), (1, -1), strict=True)
        bounds = ((line - number(end)) * way for end, way in ends if math.isfinite(end))
        ranges.append(all_of(*(Constraint(bound, ">=") for bound in bounds)))
    return Written(some_of(*ranges), (Sides(line, Expression(), True),))


class EstimatedSurprise(Surprise):
    """That of one or two quantities, from draws."""

    irregular = "the marginal posterior is far from normal"
    is_marginal = True

    def __init__(
        self,
        draws: Chains,
        hypothesis: Hypothesis,
        reference: Any,
        redraw: Callable[[], Chains] | None = None,
    ) -> None:
        """The density is that of the hypothesis's quantities. Its complement has the same."""
        self._plainly = partial(_plainly, theta=draws.theta) if is_flat(reference) else None
        self._space, self._redraw = hypothesis.space, redraw
        self._tested, restated = self._restated(hypothesis)
        own = Chains(self._quantities(draws), draws.lengths, draws.diagnostics)
        self.marginal = MarginalEstimate(restated.space, own, reference)
        self.space, self.name = restated.space, self.marginal.name
        self._inside: list[tuple[Best, Bools]] = []  # the points of the grid in each hypothesis

    def _quantities(self, draws: Chains) -> Floats:
        space, quantities = self._space, self._tested
        return np.column_stack([space.evaluate(q.expression, draws.theta) for q in quantities])

    def _restated(self, hypothesis: Hypothesis) -> tuple[list[Quantity], Hypothesis]:
        """A reference that is given is that of the quantities as written."""
        return (self._plainly(hypothesis) if self._plainly else hypothesis).restated

    def maximise(self, hypothesis: Hypothesis) -> Best:
        null = self._restated(hypothesis)[1]
        marginal = self.marginal
        heights, grid = marginal.heights[0], marginal.grid
        top, inside = grid[heights.argmax()], null.holds(grid)

        def deficit(points: Floats, _: Ints) -> Floats:
            fall = 10 * np.log1p(np.maximum(marginal.density.missing(points) - MOST_MISSING, 0))
            return heights.max() - marginal.log_surprise(points, 1)[0] + fall

        start = grid[inside][heights[inside].argmax()] if inside.any() else top
        coordinates = self.space.coordinates
        centres = coordinates.inside(np.array([start, top]))
        free = coordinates.free(coordinates.inside(marginal.chains.theta))
        root = np.diag(np.subtract(*np.quantile(free, [0.84, 0.16], axis=0)) / 2)
        objective = Objective(
            deficit, centres[None], root[None], modes=top[None], tolerance=1e-3, starts=16
        )
        best = search_union(null, objective)
        if not math.isfinite(best.fit.deficit[0]):
            raise OptionError(
                f"the reference ({self.name}) is 0 or infinite at "
                f"{marginal.space.describe(best.fit.theta[0])}; it must be positive there"
            )
        fit = Fit(best.fit.theta, np.maximum(best.fit.deficit, 0.0), np.zeros(1))
        best = Best(fit, best.dim, best.dim == 0)
        self._inside.append((best, inside))
        return best

    def tail(self, best: Best, method: str, draws: int | None, rng: Seed) -> Tail:
        check_choice("method for Draws:", method, ("auto",))
        refuse_draws(draws, "the model's own are used")
        marginal, fit = self.marginal, best.fit
        inside = next(inside for found, inside in self._inside if found is best)
        health = marginal.chains.diagnostics | {"effective_size": marginal.size}
        health["r_hat"] = marginal.r_hat
        levels = np.hstack([marginal.log_surprise(fit.theta), marginal.heights[:, inside]])
        among = inside.any() or marginal.surrounds(fit.theta[0])
        near = Neighbourhood(marginal.density, marginal.chains.theta, fit.theta[0])
        misfit = near.misfit() if among else 0.0
        rise, doubt = near.rise_at_bound()
        if misfit and self._redraw:  # a clump or a gap that is no chance shows again
            fresh = self._quantities(self._redraw())
            if not Neighbourhood(marginal.density, fresh, fit.theta[0]).misfit():
                misfit = 0.0
        levels[:, 0] += rise
        band = marginal.mass_below(levels.max(axis=1), max(doubt, misfit) if doubt else misfit)
        if fit.deficit[0] == 0:
            band = band._replace(value=1.0)
        if not among:
            # At 95%, each of two tails that no draw reached holds under 3 draws' worth.
            least, most = 6 / marginal.size, band.value + 2 * band.error
            if marginal.density.missing(fit.theta)[0] > MOST_MISSING:
                most = least
            falls = marginal.rises_from(fit.theta[0], 0.02).mean() > _CLEAR_FALL
            if most <= least or (falls and most < 0.5) or near.thins_out():
                return Tail.at_most("marginal", np.log(min(max(least, most), 1.0)), health)
            if np.median(marginal.rises_from(fit.theta[0], 0.5)) > 0:
                # It is no mode, so the density may yet fall to 0 past the last draw.
                band = band._replace(least=0.0)
        ev = max(band.value, 0.5 / len(marginal.chains.theta))
        return Tail.of("marginal", np.log(ev), band.error / ev, health)

    def mass_above(
        self, hypothesis: Hypothesis, level: float, draws: int, rng: np.random.Generator
    ) -> tuple[float, float]:
        null = self._restated(hypothesis)[1]
        marginal = self.marginal
        theta, step = marginal.chains.theta, marginal.step
        inside = null.holds(theta)
        parts = np.array_split(theta, step)
        high = np.concatenate([marginal.log_surprise(part, 1)[0] >= level for part in parts])
        value, error = share(marginal.chains, inside & high)
        versions = (inside[::step] & (marginal.log_surprise(theta[::step]) >= level)).mean(axis=1)
        return value, math.hypot(error, np.sqrt(np.mean((versions[1:] - versions[0]) ** 2)))

    def is_regular(self, fit: Fit) -> Bools:
        heights = self.marginal.log_surprise(self.marginal.chains.theta[:: self.marginal.step], 1)
        return np.array([abs(2 * (heights.max() - heights.mean()) / self.space.dim - 1) < 0.1])

    def remarks(self) -> Remarks:
        return marginal_remarks(self.space.columns, ", from a density that is estimated from draws")

    def tangent_sets(self, fit: Fit) -> list[list[Interval]]:
        marginal = self.marginal
        grid = np.unique(marginal.grid)
        grid = np.union1d(grid, (grid[1:] + grid[:-1]) / 2)
        level = marginal.heights[0].max() - fit.deficit[0]
        ends = intervals_above(lambda x: marginal.log_surprise(x[:, None], 1)[0], grid, level)
        pairs = np.clip(ends, grid[0], grid[-1]).tolist() if fit.deficit[0] else []
        return [[Interval(*pair) for pair in pairs]]


class EstimatedLaw(SampledLaw):
    """The law of a weighted or autocorrelated sample, with a log-spline density."""

    def __init__(self, sample: Sample, values: Floats, scale: Scale) -> None:
        self._scale, self._even = scale, values
        if not isinstance(sample, Chains):  # equally spaced quantiles stand for the weights
            order = np.argsort(values)
            order = order[sample.weights[order] > 0]
            shares = np.cumsum(sample.weights[order]) - sample.weights[order] / 2
            even = (np.arange(len(values)) + 0.5) / len(values)
            self._even = np.interp(even, shares, values[order])
        with np.errstate(divide="ignore"):
            t = scale.to_line(self._even).clip(-1e300, 1e300)
        # The sample is worth as many independent draws as at its worst quantile.
        cuts = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
        errors = [share(sample, values <= limit)[1] for limit in np.quantile(self._even, cuts)]
        super().__init__(1, lambda _: t, float(np.min(cuts * (1 - cuts) / np.square(errors))))
        self.method = "draws" if isinstance(sample, Chains) else "importance"

    @cached_property
    def _density(self) -> Estimated:
        return estimated_density(self._even[:, None], max(1.0, len(self._even) / self.effective))

    def log_density(self, data: Floats, t: Floats) -> Floats:
        if not is_continuous(self._even):
            raise OptionError("the draws take too few distinct values to have a density; use cdf")
        values = self._scale.from_line(t)[:, None]
        logs = self._density.log_density(values, 1)[0] + self._scale.log_slope(t)
        return np.where(self._density.missing(values) <= MOST_MISSING, logs, -np.inf)


def estimated_marginal(sample: Sample, space: ParameterSpace, quantity: Quantity) -> Marginal:
    """On a scale that keeps to the range, so that a log or a logit can be taken of the result."""
    values = space.evaluate(quantity.expression, sample.theta)
    lost = sample.weights @ np.column_stack([np.isnan(values), np.isinf(values)])
    if (lost > _MOST_LOST).any():
        raise undefined(quantity)
    values = np.nan_to_num(values)
    low, high = value_range(quantity.expression, space)
    # Bare draws declare no range, so their signs stand for it.
    seems_positive = isinstance(sample, Chains) and not space.bounded.any() and values.min() > 0
    scale = POSITIVE if low >= 0 or seems_positive else LINE
    if (low, high) == (0, 1):
        scale = UNIT
    return Marginal(scale, EstimatedLaw(sample, values, scale))
