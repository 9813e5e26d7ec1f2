"""Inference from a likelihood alone: profiles, r*, Wald's method and likelihood ratios."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from sharpnull.distributions.pivots import LOG_2, Pivot, Pivoted, ScorePivot, Wald, choose, outward
from sharpnull.distributions.scales import LINE, scale_between
from sharpnull.distributions.tails import Statistic
from sharpnull.errors import (
    ConvergenceError,
    EmptyHypothesisError,
    HypothesisError,
    UnsupportedError,
    shorten,
)
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.formula import TRUE, Constraint
from sharpnull.hypothesis.parse import Written
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.ranges import divisors, value_range
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.quadrature import Interpolant
from sharpnull.numerics.roots import invert_score
from sharpnull.numerics.special import log_gamma_tail

from .optimise.constraints import shortest_step
from .optimise.objective import Fit, Objective
from .optimise.peaks import covariance_root, rounding_error
from .skovgaard import Skovgaard
from .tests import LIKELIHOOD_METHODS, TestOptions, TestOutcome, no_test

if TYPE_CHECKING:
    from sharpnull.model import Model

# Values with no reason given are round numbers, set by hand. tests/general/test_own_likelihoods.py
# holds the limits and p-values that they give.
_TOLERANCE = 1e-7  # of a log p-value that rests on a search or on differences
_STEP = 1e-3  # of those differences, in standard errors
_FAR = 8.0  # on the line, from the estimate
_FARTHEST = 700.0  # on the line of a bounded quantity, where exp is about to overflow
_MOST_ERRORS = 1e12  # from the estimate, at which a limit of an unbounded one counts as infinite
_LEVEL = 1e-4  # a deficit that shows that the likelihood has levelled off
_AT_END = 1e-9  # on the line, how well the last value that a quantity can have is known
_CLEAR = 5.0  # a signed root that no search over a meaningless parameter would reach by chance
_AGREE = partial(math.isclose, rel_tol=1e-6, abs_tol=1e-5)  # a quick root and a searched one
_FEW = 3  # values, which take hardly more searches than confirming the two outermost would
_MANY = 60  # values, which take more fits than a few panels of an interpolant, at 17 each

# r* is found at nodes on each side of the estimate, and is straight between them.
_GAP, _LAST_NODE, _MOST_NODES = 0.6, 12.0, 14  # in signed roots; the last has a p of 4e-33
_NEAREST, _STALLED = _GAP / 3, _GAP / 20  # a root at which r* is nearly 0/0; a gain that is none
_MOST_GROWTH = 3  # from one step between nodes to the next
_STEEPEST = 5  # a slope of r* against r, or of r against r*, that shows that it has failed
_RSTAR_TOLERANCE = 1e-4  # the least that is claimed: the square of Skovgaard's step

_CHI_BAR = "chi-bar2"  # half chi-square on its degrees of freedom, and half on one less

# Changes in the log likelihood that show an effect, and none. They are set far apart by hand.
_FELT, _UNFELT = 1e-4, 1e-8
_SUM_ROUNDING = 1e-13  # relative, of a sum of many terms


def whole_space(space: ParameterSpace) -> Hypothesis:
    return Hypothesis("any value", space, Written(TRUE))


class Profile(ScorePivot):
    """The signed root of the likelihood ratio, with the other parameters at their best.

    `deficit(t, side)` is the fall of the log likelihood at t, or with a side, the least fall at t
    or beyond it on that side. Limits use the latter, so that they pass no second peak. `nearby(t)`
    is a quick guess at the fall, which is trusted only where `deficit` confirms it.
    """

    method = "likelihood"
    tolerance = _TOLERANCE

    def __init__(
        self,
        deficit: Callable[[float, int], float],
        centre: float,
        spread: float,
        most: float,
        nearby: Callable[[float], float] | None = None,
        ends: dict[int, float] | None = None,
    ) -> None:
        """Limits farther than `most` from the centre count as infinite. `ends` are of `_Fits`."""
        self.deficit, self.nearby, self.ends = deficit, nearby, {} if ends is None else ends
        self.centre, self.spread, self.most = centre, spread, most
        self.data = np.zeros((1, 1))

    def _signed_root(self, deficit: Callable[[float], float], t: float) -> float:
        if t == self.centre:
            return 0.0
        return math.copysign(math.sqrt(2 * max(deficit(t), 0)), t - self.centre)

    def _signed_roots(self, deficit: Callable[[float], float], t: Floats) -> Floats:
        return outward(partial(self._signed_root, deficit), self.centre, t)

    def _at(self, t: float) -> float:
        return self.deficit(t, 0)

    def _beyond(self, t: float) -> float:
        return self.deficit(t, 1 if t > self.centre else -1)

    def _is_confirmed(self, t: float, root: float) -> bool:
        return _AGREE(self._signed_root(self._beyond, t), root)

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        if self.nearby and len(t) > _FEW and np.isfinite(t - self.centre).all():
            quick = partial(self._signed_roots, self.nearby)
            if len(t) > _MANY:
                found = Interpolant(quick, self.centre, 4 * self.spread, _TOLERANCE)(t)
            else:
                found = quick(t)
            if all(self._is_confirmed(t[at], found[at]) for at in (t.argmin(), t.argmax())):
                return side * found
        return side * self._signed_roots(self._at, t)

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        return np.array([self._limit(side * score) for score in z.tolist()])

    def _limit(self, z: float) -> float:
        if z == 0:
            return self.centre
        if math.isinf(z) or z * self.centre == math.inf:
            return z * math.inf
        if self.nearby:
            t = self._solve(self.nearby, z)
            if t in self.ends.values() or (math.isfinite(t) and self._is_confirmed(t, z)):
                return t
        return self._solve(self._beyond, z)

    def _solve(self, deficit: Callable[[float], float], z: float) -> float:
        start = self.centre if math.isfinite(self.centre) else 0.0
        side = 1 if z > 0 else -1

        @cache
        def is_open() -> bool:
            """Whether the very end of the range fits, as a search fails just short of it."""
            return self.deficit(side * math.inf, side) <= z * z / 2

        @cache
        def root(t: float) -> float:
            if side * (t - start) > _FAR and is_open():
                return 0.0
            found = self._signed_root(deficit, t)
            return z if math.isinf(found) and self._end_within(z) is not None else found

        t = invert_score(root, z, start, self.spread, self.most, step=0.1)
        end = self._end_within(z)
        return t if end is None else end

    def _end_within(self, z: float) -> float | None:
        """The last value that the quantity can have, if that is known and the limit lies there."""
        side = 1 if z > 0 else -1
        end = self.ends.get(side, math.nan)
        if not (math.isfinite(end) and self.nearby):
            return None
        is_within = self.nearby(end - side * _AT_END) <= z * z / 2
        return side * max(side * end, side * self.centre) if is_within else None


class _Fits:
    """The best fits at values of one quantity's base."""

    def __init__(self, model: Model, quantity: Quantity, centre: float, mode: Floats) -> None:
        self.model, self.quantity, self.known = model, quantity, {centre: mode}
        self.mode = mode
        self.scale, self.is_searched = scale_between(quantity.low, quantity.high), True
        self.ends: dict[int, float] = {}  # by side, where the values stop short of their bounds
        self._centre = centre

    def _fit(self, t: float, side: int, quick: bool) -> float:
        with np.errstate(all="ignore"):
            value = float(self.scale.from_line(np.array(t)))
        way = 1 if t > self._centre else -1
        is_past = way * (t - self.ends.get(way, math.nan)) > _AT_END
        if not math.isfinite(value) or (is_past and (quick or side)):
            return math.inf
        try:
            hypothesis = Hypothesis.that(self.quantity, value, side, self.model.space)
            fit = self._continued(hypothesis, t) if quick else None
            if fit is None:
                fit, _, certain = self.model.fit(hypothesis)
                if certain and not side:
                    self.is_searched = False
        except HypothesisError as problem:
            # The search for a limit may step past the last value that the quantity can have.
            if quick or side or isinstance(problem, EmptyHypothesisError):
                if way not in self.ends:
                    self.ends[way] = math.nan  # until a search just past it has failed too
                    with suppress(ConvergenceError, UnsupportedError):
                        end = self._end_before(value, way)
                        if self._fit(end + way * _TOLERANCE, way, quick=False) == math.inf:
                            self.ends[way] = end
                return math.inf
            raise
        self.known[t] = fit.theta
        return float(fit.deficit[0])

    @np.errstate(all="ignore")
    def _end_before(self, value: float, side: int) -> float:
        """The nearest that the quantity comes to a value that it cannot have; or else nan.

        Interval arithmetic overstates a range, and each failed search past its end is slow.
        """
        from .optimise.search import search_union

        space, base, aim = self.model.space, self.quantity.base, self.model.likelihood.objective
        if aim is None or base.is_linear:
            return math.nan
        unit = abs(value - space.evaluate(base, self.mode)[0])

        def gap(theta: Floats, _: Ints) -> Floats:
            return side * (value - base.evaluate(theta)) / unit

        fit = search_union(whole_space(space), Objective(gap, aim.centres, aim.root)).fit
        if not (fit.deficit[0] > 0 and fit.error[0] * unit < _AT_END * abs(value)):
            return math.nan
        return float(self.scale.to_line(space.evaluate(base, fit.theta))[0])

    def _continued(self, hypothesis: Hypothesis, t: float) -> Fit | None:
        """From the nearest known fit, where that spares a search."""
        if self.is_searched and len(self.known) > 1 and (aim := self.model.likelihood.objective):
            from .optimise.search import continue_from

            nearest = min(self.known, key=lambda at: abs(at - t))
            return continue_from(hypothesis, aim, self.known[nearest])
        return None

    @cached_property
    def at_pole(self) -> float:
        """The least fall at which a divisor is 0. Every half line of values reaches there."""
        falls, space = [math.inf], self.model.space
        for e in divisors(self.quantity.base):
            low, high = value_range(e, space)
            if low < 0 < high:
                with suppress(HypothesisError):
                    pole = Hypothesis("a divisor of 0", space, Written(Constraint(e, "=")))
                    falls.append(float(self.model.fit(pole).fit.deficit[0]))
        return min(falls)

    def deficit(self, t: float, side: int) -> float:
        if side and self.at_pole < math.inf:  # a search cannot cross it
            return min(self._fit(t, 0, quick=False), self.at_pole)
        deficit = self._fit(t, side, quick=False)
        if not side and 0 < deficit < math.inf and (error := self.loss_at(self.known[t])):
            raise error
        return deficit

    def nearby(self, t: float) -> float:
        return self._fit(t, 0, quick=True)

    def loss_at(self, theta: Floats) -> UnsupportedError | None:
        return _loss_of_meaning(self.model, self.mode, theta, self.quantity.base.columns)


@np.errstate(all="ignore")
def _lost_variable(model: Model, mode: Floats, theta: Floats, tested: frozenset[int]) -> str | None:
    """An untested variable that moves the likelihood at its mode, but not at another point."""
    space = model.space
    free = space.coordinates.free(space.coordinates.inside(mode))
    steps = np.diag(np.where(space.bounded, 1, np.maximum(1, np.abs(free[0]))) / np.e)
    moved = space.coordinates.point(free + np.vstack([steps, -steps]))
    is_moved = np.tile(moved[: space.size] != moved[space.size :], (2, 1))
    at_mode, at_null = (
        model.log_likelihood_at(np.vstack([point, np.where(is_moved, moved, point)]))
        for point in (mode, theta)
    )
    felt, left = (
        np.abs(logs[1:] - logs[0]).reshape(2, -1).max(axis=0) for logs in (at_mode, at_null)
    )
    is_lost = (felt > _FELT) & (left < _UNFELT + _SUM_ROUNDING * abs(at_null[0]))
    is_lost &= ~is_moved[: space.size, sorted(c for c in tested if c < space.size)].any(axis=1)
    return space.label(int(is_lost.argmax())) if is_lost.any() else None


def _loss_of_meaning(
    model: Model, mode: Floats, theta: Floats, tested: frozenset[int]
) -> UnsupportedError | None:
    """The error to raise if a variable means nothing here, as the place of a bump of no height.

    The likelihood ratio is then the largest of many, and its law is no chi-square.
    """
    if not (name := model.is_declared and _lost_variable(model, mode, theta, tested)):
        return None
    return UnsupportedError(
        f"{name} has no effect on the likelihood at {model.space.describe(theta[0])}, so no "
        "chi-square law holds for the likelihood ratio there",
        "calibrate, which simulates the law if the model has simulate, or bayes_factor",
    )


class SearchedProfile(Profile):
    """That of any model, where a value may lie on a bound, or leave a variable no meaning."""

    def __init__(self, fits: _Fits, centre: float, spread: float, most: float) -> None:
        super().__init__(fits.deficit, centre, spread, most, fits.nearby, fits.ends)
        self.fits, base = fits, fits.quantity.base
        self._columns = [c for c in base.columns if base == variable(c) and c < len(fits.mode[0])]

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        from scipy.special import log_ndtr

        root = math.sqrt(2 * max(self.fits.at_pole, 0))
        return super().log_tail(data, t, side).clip(log_ndtr(-root), log_ndtr(root))

    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        """The data can miss a variable's bound on one side only."""
        tails = super().log_tail(data, t, 1), super().log_tail(data, t, -1)
        log_p = np.minimum(np.minimum(*tails) + LOG_2, 0)
        if not self._columns:
            return log_p
        return np.where(np.isinf(t) & (log_p < 0), log_p - LOG_2, log_p)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        found = super().statistic(data, t)
        if found and self._columns and np.isinf(t).all():
            return Statistic(_CHI_BAR, found.value**2, 1)
        return found

    @cached_property
    @np.errstate(all="ignore")
    def _doubts(self) -> list[tuple[float, UnsupportedError]]:
        """The signed root at a bound or at 0, if another variable has no meaning there."""
        found, scale = [], self.fits.scale
        for column, value in product(self._columns, {scale.low, 0.0, scale.high}):
            theta = self.fits.mode.copy()
            theta[:, column] = value
            if (
                math.isfinite(value)
                and scale.low <= value <= scale.high
                and (error := self.fits.loss_at(theta))
            ):
                t = float(scale.to_line(np.array(value)))
                found.append((self._signed_root(self._beyond, t), error))
        return found

    def _limit(self, z: float) -> float:
        for root, error in self._doubts:
            if z * root > 0 and abs(z) < abs(root) < _CLEAR:  # it would exclude that value
                raise error
        return super()._limit(z)


class _ModifiedProfile(SearchedProfile):
    """r*, as a rising function of the signed root that is straight between some nodes."""

    method = "rstar"

    def fitted(self, skovgaard: Skovgaard) -> bool:
        """Find the nodes, and tell whether there are enough."""
        nodes = sorted([*self._walk(-1), *self._walk(1)])
        if len(nodes) < 2:
            return False
        roots = np.array([root for root, _ in nodes])
        theta = np.vstack([self.fits.known[t] for _, t in nodes])
        shifts, error = skovgaard.shifts([self.fits.quantity.base], theta, roots)
        # Far out the correction may fail, so only the run of nodes about the estimate is kept.
        slopes = np.diff(roots + shifts) / np.diff(roots)
        runs = np.append(0, np.cumsum(~((slopes > 1 / _STEEPEST) & (slopes < _STEEPEST))))
        kept = runs == runs[np.abs(roots).argmin()]
        self._roots, self._modified = roots[kept], (roots + shifts)[kept]
        bend = np.abs(np.diff(slopes[kept[1:] & kept[:-1]])).max(initial=0.0)
        self.tolerance = max(error, bend * _GAP / 8, _RSTAR_TOLERANCE)  # a chord's error
        return bool(kept.sum() > 1)

    def scaled(self, factor: float) -> Pivot:
        """In place of r*, the root of the likelihood ratio times Bartlett's factor."""
        self.method, self._roots = "bartlett", np.array([0.0, 1.0])
        self._modified = self._roots * math.sqrt(factor)
        return self

    def _walk(self, side: int) -> Iterator[tuple[float, float]]:
        """Signed roots, evenly apart but for the far ones, and their places."""
        t, root, step = self.centre, 0.0, side * _GAP * self.spread
        with suppress(ConvergenceError, UnsupportedError):
            for _ in range(_MOST_NODES):
                t += step
                before, root = root, self._signed_root(self.fits.nearby, t)
                if not _STALLED < side * (root - before) < math.inf:
                    return
                if abs(root) > _NEAREST:
                    yield root, t
                if abs(root) > _LAST_NODE:
                    return
                gap = max(_GAP, abs(root) / 2 - 1)
                step *= min(gap / abs(root - before), _MOST_GROWTH)

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        return side * _through(super().score(data, t, 1), self._roots, self._modified)

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        return super().at_score(data, _through(side * z, self._modified, self._roots), 1)


def _through(x: Floats, nodes: Floats, values: Floats) -> Floats:
    at = np.searchsorted(nodes, x).clip(1, len(nodes) - 1) - 1
    return values[at] + (x - nodes[at]) * (np.diff(values) / np.diff(nodes))[at]


def _methods(model: Model, columns: frozenset[int]) -> tuple[str, ...]:
    if model.bartlett(columns) < 1:
        return ("bartlett", *LIKELIHOOD_METHODS)
    return ("rstar", *LIKELIHOOD_METHODS) if model.has_rstar else LIKELIHOOD_METHODS


def _no_rstar() -> UnsupportedError:
    return UnsupportedError(
        "r* needs a smooth likelihood with a curved peak inside the parameter space",
        "method='likelihood'",
    )


def pivot(model: Model, quantity: Quantity, asked: str | None) -> Pivoted:
    method = choose(asked, _methods(model, quantity.base.columns), shorten(quantity.name))
    space, scale = model.space, scale_between(quantity.low, quantity.high)
    theta = model.fit(whole_space(space)).fit.theta
    value = space.evaluate(quantity.base, theta)
    if np.isnan(value[0]):
        raise UnsupportedError(f"these data give no estimate of {quantity.name}", "posterior")
    with np.errstate(all="ignore"):
        centre = scale.to_line(value.clip(scale.low, scale.high))
        root = model.covariance_root(theta)
        error = (
            math.nan if root is None else math.hypot(*_slopes(space, quantity.base, theta, root))
        )
        spread = error / np.exp(scale.log_slope(centre))[0]
    if method == "wald":
        if not 0 < error < math.inf:
            raise _no_wald()
        _check_digits(space, theta, root)
        found: Pivot = Wald(method, value, np.array([error]), scale)
        found.tolerance = _TOLERANCE
        return Pivoted(found, lambda: centre)
    fits = _Fits(model, quantity, centre[0], theta)
    if root is None and scale is not LINE and _FAR < abs(centre[0]) < math.inf:
        beyond = math.copysign(min(abs(centre[0]) + 2 * _FAR, _FARTHEST / 2), centre[0])
        if fits.deficit(beyond, 0) < _LEVEL:  # the search stopped on its way to an end
            centre = centre * math.inf
    spread = spread if 0 < spread < math.inf else 1.0
    most = _MOST_ERRORS * spread if scale is LINE else _FARTHEST
    if method == "rstar" and root is not None and math.isfinite(centre[0]):
        modified = _ModifiedProfile(fits, centre[0], spread, most)
        if modified.fitted(Skovgaard(model, theta, root)):
            return Pivoted(modified, lambda: centre)
    if method == "bartlett":
        modified = _ModifiedProfile(fits, centre[0], spread, most)
        return Pivoted(modified.scaled(model.bartlett(quantity.base.columns)), lambda: centre)
    if asked == "rstar":
        raise _no_rstar()
    return Pivoted(SearchedProfile(fits, centre[0], spread, most), lambda: centre)


def _no_wald() -> UnsupportedError:
    return UnsupportedError(
        "Wald's method needs a likelihood with a curved peak inside the parameter space",
        "method='likelihood'",
    )


def _check_digits(space: ParameterSpace, theta: Floats, root: Floats | None) -> None:
    """Differences a thousandth of a standard error long must keep four digits."""
    if (
        root is not None
        and rounding_error(space.coordinates.to_flat(theta)[0], root) > 1e-4 * _STEP
    ):
        raise UnsupportedError(
            "the estimates lie too far from 0 for Wald's differences", "method='likelihood'"
        )


def covariance_by_differences(model: Model, theta: Floats) -> Floats | None:
    coordinates = model.space.coordinates
    x = coordinates.to_flat(theta)[0]

    def f(flat: Floats) -> Floats:
        logs = model.log_likelihood_at(coordinates.from_flat(flat))
        return np.where(np.isnan(logs), -np.inf, logs)

    return covariance_root(f, x) if np.isfinite(x).all() else None


def _slopes(space: ParameterSpace, e: Expression, theta: Floats, root: Floats) -> Floats:
    """Of an expression, along each column of the root, by the five-point rule."""
    x = space.coordinates.to_flat(theta)

    def at(steps: int) -> Floats:
        return space.evaluate(e, space.coordinates.from_flat(x + steps * _STEP * root.T))

    return (8 * (at(1) - at(-1)) - (at(2) - at(-2))) / (12 * _STEP)


def joint_test(model: Model, options: TestOptions) -> TestOutcome:
    """Of several equations: Wilks's likelihood-ratio test, Skovgaard's form of it, or Wald's."""
    hypothesis, space = options.hypothesis, model.space
    if not (equations := hypothesis.equations):
        raise no_test(hypothesis)
    options.only_two_sided()
    columns = hypothesis.explicit_columns
    method = choose(options.method, _methods(model, columns), str(hypothesis))
    best = model.fit(hypothesis)
    half, tolerance, df = best.fit.deficit, _TOLERANCE, space.dim - best.dim
    if method == "bartlett":
        half = half * model.bartlett(columns)
    if method in ("rstar", "wald") or model.is_declared:
        theta = model.fit(whole_space(space)).fit.theta
    if model.is_declared and 0 < half[0] < math.inf:
        if error := _loss_of_meaning(model, theta, best.fit.theta, hypothesis.columns):
            raise error
        is_bound = (best.fit.theta[0] == space.lower) | (best.fit.theta[0] == space.upper)
        if method != "wald" and hypothesis.columns & set(np.flatnonzero(is_bound).tolist()):
            return on_bound(half, df)
    if method == "rstar" and _GAP**2 < half[0] < math.inf:
        with np.errstate(all="ignore"):
            root, plain = model.covariance_root(theta), np.sqrt(2 * half)
        shift = np.full(1, np.nan)
        if root is not None:
            skovgaard = Skovgaard(model, theta, root)
            shift, tolerance = skovgaard.shifts(equations, best.fit.theta, plain, df)
        if plain[0] + shift[0] > 0:
            half, tolerance = (plain + shift) ** 2 / 2, max(tolerance, _RSTAR_TOLERANCE)
        elif options.method:
            raise _no_rstar()
        else:
            method, tolerance = "likelihood", _TOLERANCE
    if method == "wald":
        with np.errstate(all="ignore"):
            if (root := model.covariance_root(theta)) is None:
                raise _no_wald()
        _check_digits(space, theta, root)
        gaps = np.array([[space.evaluate(e, theta)[0] for e in equations]])
        slopes = np.array([[_slopes(space, e, theta, root) for e in equations]])
        half = (shortest_step(slopes, gaps) ** 2).sum(axis=1) / 2
    found = TestOutcome.of_chi2(method, 2 * np.maximum(half, 0), np.full(len(half), float(df)))
    return found._replace(tolerance=tolerance)


def on_bound(half: Floats, df: int) -> TestOutcome:
    """The law is that of one bound in large samples, and errs on the safe side for more."""
    dfs = np.array([k for k in (df, df - 1) if k > 0])
    tails = log_gamma_tail(dfs / 2, half.repeat(len(dfs)))
    log_p = np.logaddexp.reduce(tails, keepdims=True) - LOG_2
    return TestOutcome(
        "likelihood", log_p, 0, None, _TOLERANCE, partial(Statistic, _CHI_BAR, 2 * half, df)
    )
