"""Ratios, and other quantities whose values are tested through a plainer one.

`a / b = r` is the test of `a - r b = 0`, and `abs(a) = r` that of two values of `a`. Inverting
those tests keeps the model's own method. For a ratio it gives Fieller's set.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from sharpnull.distributions.pivots import LOG_2, Pivot, Pivoted
from sharpnull.distributions.scales import LINE, scale_between, scale_of
from sharpnull.distributions.tails import Statistic, normal_scores
from sharpnull.errors import HypothesisError
from sharpnull.hypothesis.expression import Call, Expression, variable
from sharpnull.hypothesis.formula import Constraint
from sharpnull.hypothesis.intervals import Intervals
from sharpnull.hypothesis.parse import Written
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity, quantity_of, signed_denominator
from sharpnull.numerics import EPS, Floats
from sharpnull.numerics.roots import intervals_above, invert
from sharpnull.numerics.sampling import generator

from .tests import TestOptions, TestOutcome

if TYPE_CHECKING:
    from sharpnull.model import Model

_FARTHEST = 70.0  # in asinh of a quantity's usual size, or on the line of a bounded one
_GAP_STEP = 2.0  # in the same unit
_GAP_GRID = np.arange(-14.0, 15.0, _GAP_STEP)  # out to 600,000 times that size
_FAR = 1e10  # times a ratio's scale, where its p-value has reached its limit to ten digits
# In that scale, from 1e-5 to 1e5. It is finest near 1, where Welch's degrees change fastest.
_CREST_GRID = 10 ** np.sinh(np.linspace(-2.3, 2.3, 25))
_CREST_WITHIN = 1e-4  # of a crest's bracket, which gives its height to the square of that
# That size need only be right within a few factors of ten, so a few points give it.
_SCATTERED, _SCATTER_ALPHA = 9, 0.3  # they lie within about a standard error of each estimate
# The methods that do not depend on the parameterisation.
_INVARIANT = ("likelihood", "rstar", "bartlett", "implied-likelihood", "chi2", "chi2-cc")


def _sign_tails(model: Model, method: str | None, e: Expression) -> tuple[Pivot, Floats]:
    """The pivot that tests the sign of an expression, and the log p of e ≥ 0 and of e ≤ 0."""
    null = Hypothesis("a sign", model.space, Written(Constraint(e, ">="))).plainest
    assert null
    pivot = model.pivot(null.quantity, method).pivot
    return pivot, np.array([pivot.log_least_tail(side) for side in (null.intervals, null.outside)])


def _degrees(pivot: Pivot) -> Floats:
    """The degrees of freedom of a t, or 0 for any other pivot."""
    is_t = pivot.method in ("t", "welch", "hsu")
    found = pivot.statistic(pivot.data, np.zeros(len(pivot.data))) if is_t else None
    return np.ravel(found.df if found and found.df is not None else 0.0)


def _wedge_p(model: Model, method: str | None, wedge: Hypothesis) -> tuple[Pivot, Floats]:
    """The data can miss it across either edge, so the two one-sided p-values add."""
    (pivot, first), (_, second) = (_sign_tails(model, method, e) for e in wedge.wedge)
    return pivot, np.minimum(np.logaddexp(first, second[::-1]).min(axis=0), 0)


def wedge_test(model: Model, options: TestOptions) -> TestOutcome:
    """Of a null that two linear functions share their sign, as `x / z <= c` is."""
    options.only_two_sided("is not a single value, so it sets its own direction")
    pivot, log_p = _wedge_p(model, options.method, options.hypothesis)
    null = options.hypothesis.scalar
    side = options.side_on(null) * (null.direction or 1) if null else 0
    return TestOutcome(pivot.method, log_p, side, None, pivot.tolerance)


class Inverted(Pivot):
    """A tail is the largest one-sided p-value at t or beyond, so that it never falls.

    The limits are then the hull of the values that the two-sided test keeps.
    """

    def __init__(self, model: Model, quantity: Quantity, method: str | None, inner: Pivot):
        self.model, self.quantity, self._asked, self._inner = model, quantity, method, inner
        self.method, self.tolerance, self.data = inner.method, inner.tolerance, np.zeros((1, 1))
        self.scale = scale_between(quantity.low, quantity.high)
        self._denominator = signed_denominator(quantity.base, model.space)

    @cached_property
    def _variables(self) -> dict[int, tuple[Quantity, Pivoted]]:
        own = {c: quantity_of(variable(c), self.model.space) for c in self.quantity.base.columns}
        return {column: (one, self.model.pivot(one, None)) for column, one in own.items()}

    @np.errstate(all="ignore")
    def estimate(self) -> Floats:
        theta = np.zeros((1, self.model.space.size))
        for column, (quantity, own) in self._variables.items():
            theta[:, column] = scale_of(quantity).from_line(own.estimate())
        return self.scale.to_line(self.quantity.base.evaluate(theta))

    @cached_property
    @np.errstate(all="ignore")
    def _bulks(self) -> dict[int, Floats]:
        """The ends of each variable's interval of about a standard error."""
        return {
            column: scale_of(quantity).from_line(np.ravel(own.central(own.data, _SCATTER_ALPHA)))
            for column, (quantity, (own, _)) in self._variables.items()
        }

    @cached_property
    @np.errstate(all="ignore")
    def _unit(self) -> float:
        """The usual size of the quantity, from points scattered over the variables' intervals."""
        theta = generator(None).random((_SCATTERED, self.model.space.size))
        for column, (low, high) in self._bulks.items():
            theta[:, column] = low + (high - low) * theta[:, column]
        size = float(np.median(np.abs(self.quantity.base.evaluate(theta))))
        return size if 0 < size < math.inf else 1.0

    def _place(self, u: float) -> float:
        u = min(max(u, -_FARTHEST), _FARTHEST)
        return self._unit * math.sinh(u) if self.scale is LINE else u

    @np.errstate(all="ignore")
    def _that(self, t: float, side: int) -> Hypothesis:
        value = float(self.scale.from_line(np.array(self._place(t) if math.isinf(t) else t)))
        return Hypothesis.that(self.quantity, value, side, self.model.space)

    def _log_p(self, t: float, side: int) -> float:
        """Of the value t: against greater ones for side 1, less for -1, and both for 0."""
        signs = partial(_sign_tails, self.model, self._asked)
        if self._denominator and math.isinf(t):
            at_pole = float(signs(self._denominator)[1].min())
            if t * side > 0:
                return 0.0
            return min(at_pole if side else at_pole + LOG_2, 0)
        try:
            hypothesis = self._that(t, -side)
            edges, null = hypothesis.wedge, hypothesis.plainest
        except HypothesisError:  # the quantity has no such value
            return -math.inf
        if edges:
            return float(np.minimum(*(signs(e)[1] for e in edges)).max())
        if null is None or null.is_as_written:
            if self._denominator and side and t == 0:  # a numerator that is never negative
                return self._log_p(side * EPS * self._unit, side)
            return -math.inf if all(c.constraints for c in hypothesis.clauses) else 0.0
        pivot = self.model.pivot(null.quantity, self._asked).pivot
        found = pivot.log_least_tail(null.intervals) if side else pivot.log_p_of(null.intervals, 0)
        return float(found[0])

    @cached_property
    @np.errstate(all="ignore")
    def _changes(self) -> dict[float, float]:
        """The values of a ratio about which its test changes law, each with a scale.

        A fixed law has none. But Welch's degrees of freedom move with each sample's share of the
        variance, and Hsu's jump where a sample drops out of the test, as at 0 and at the pole.
        The scale is the distance at which that sample weighs as much as the rest.
        """
        if not (bottom := self._denominator):
            return {}
        alone, _ = _sign_tails(self.model, self._asked, bottom)
        if self.method != "hsu" and np.array_equal(_degrees(alone), _degrees(self._inner)):
            return {}
        (ratio,) = self.quantity.base.terms
        assert isinstance(ratio, Call)
        above, below = (e.weights(self._bulks) for e in ratio.arguments)
        spreads = np.ptp(list(self._bulks.values()), axis=1)
        values, changes = above / below, {}
        for t in np.unique(values[below != 0]).tolist():
            rest = np.where(values == t, 0, above - t * below)
            size = math.hypot(*rest * spreads) / np.hypot.reduce((below * spreads)[values == t])
            changes[t] = abs(float(size)) if 0 < abs(size) < math.inf else self._unit
        return changes

    @cached_property
    def _has_moving_degrees(self) -> bool:
        """Any other test, such as r*, changes law only in a jump, and is costly to survey."""
        return bool(self._changes) and bool(_degrees(self._inner).any())

    @cached_property
    def _jumps(self) -> list[float]:
        """The values just beside each of those, and beside the pole."""
        return [
            t + sign * step
            for t, size in self._changes.items()
            for step in (max(size / _FAR, 4 * EPS * abs(t)), size * _FAR)
            for sign in (-1, 1)
        ]

    @cached_property
    @np.errstate(all="ignore")
    def _survey(self) -> dict[float, float]:
        """The log p-value on a rising grid that follows those changes."""
        steps = np.concatenate([-_CREST_GRID, _CREST_GRID])
        grid = np.concatenate(
            [[self._estimate], *(t + h * steps for t, h in self._changes.items())]
        )
        return {t: self._log_p(t, 0) for t in np.unique(grid[np.isfinite(grid)]).tolist()}

    @np.errstate(all="ignore")
    def _turns(self, sign: int) -> list[float]:
        """The p-value's peaks away from the estimate for a sign of 1, and its troughs for -1."""
        from scipy.optimize import minimize_scalar

        grid, depths = list(self._survey), -sign * np.array(list(self._survey.values()))
        turns = []
        for i in np.flatnonzero(depths[1:-1] < np.minimum(depths[:-2], depths[2:])):
            low, middle, high = grid[i : i + 3]
            if middle != self._estimate:
                found = minimize_scalar(
                    lambda t: -sign * self._log_p(t, 0),
                    bounds=(low, high),
                    method="bounded",
                    options={"xatol": _CREST_WITHIN * (high - low)},
                )
                turns.append(float(found.x) if found.fun < depths[i + 1] else middle)
        return turns

    @cached_property
    @np.errstate(all="ignore")
    def _crests(self) -> dict[float, dict[int, float]]:
        """The values where the p-value may peak away from the estimate, with their log tails."""
        crests = self._jumps + (self._turns(1) if self._has_moving_degrees else [])
        return {t: {side: self._log_p(t, side) for side in (1, -1)} for t in crests}

    @cached_property
    def _estimate(self) -> float:
        return float(self.estimate()[0])

    @cached_property
    def _at_pole(self) -> float:
        return self._log_p(-math.inf, 1)

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        logs = np.array([self._log_p(at, side) for at in t.tolist()])
        if not (side and self._denominator):
            return logs
        for crest, tails in self._crests.items():
            estimate = self._estimate
            is_nearer = (min(estimate, crest) < t) & (t < max(estimate, crest))
            outermost = np.maximum if side * (estimate - crest) > 0 else np.minimum
            logs = np.where(is_nearer, outermost(logs, tails[side]), logs)
        return np.maximum(logs, self._at_pole)  # the pole lies beyond

    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        return self.log_tail(data, t, 0)

    def log_p_of(self, intervals: Intervals, side: int) -> Floats:
        """A range that misses the estimate fits best at an end, whatever lies beyond that."""
        parts = []
        for low, high in intervals:
            if 0 < high - low < math.inf and not low < self._estimate < high:
                parts += [self.log_two_sided(self.data, np.array([end])) for end in (low, high)]
            else:
                parts.append(super().log_p_of([(low, high)], side))
            # One tail alone is half of a two-sided test. As a test by itself, it is a wedge's.
            way = side if low == high else math.isinf(low) - math.isinf(high)
            if self._denominator and way and math.isfinite(end := high if way > 0 else low):
                with suppress(HypothesisError):
                    if (null := self._that(end, -way)).wedge:
                        parts.append(_wedge_p(self.model, self._asked, null)[1])
        return np.max(parts, axis=0)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("z", -normal_scores(self.log_tail(data, t, 1)))

    def _crossing(self, rising: Callable[[float], float], goal: float) -> float:
        """Where a function of t reaches a goal."""
        start = float(np.nan_to_num(self._estimate, posinf=0, neginf=0))
        start = math.asinh(start / self._unit) if self.scale is LINE else start
        u = invert(lambda u: rising(self._place(u)), goal, start, step=0.1)
        return self._place(u) if abs(u) < _FARTHEST else math.copysign(math.inf, u)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        @cache
        def score(t: float) -> float:
            return side * float(normal_scores(self.log_tail(data, np.array([t]), side))[0])

        least = self._at_pole if self._denominator else -math.inf
        goals = zip(log_share, normal_scores(log_share).tolist(), strict=True)
        ends = (self._crossing(score, side * z) if p > least else -side * np.inf for p, z in goals)
        return np.array(list(ends))

    def median(self, data: Floats) -> Floats:
        return np.array([self._crossing(lambda t: self._log_p(t, 1) - self._log_p(t, -1), 0)])

    @np.errstate(all="ignore")
    def keeps_infinity(self, alpha: float) -> bool:
        """Whether this is a ratio whose denominator may be 0."""
        if not self._denominator:
            return False
        pole = max(self._jumps, default=math.inf)
        return self._log_p(pole, 0) > math.log(alpha)

    @np.errstate(all="ignore")
    def gaps(self, alpha: float) -> Floats:
        if self._has_moving_degrees:
            turns = {t: self._log_p(t, 0) for t in [*self._crests, *self._turns(-1)]}
            grid, logs = np.array(sorted((self._survey | turns).items())).T
            ends = intervals_above(
                lambda t: -self.log_two_sided(self.data, t), grid, -math.log(alpha), -logs
            )
            return ends[np.isfinite(ends).all(axis=1)]
        return self._only_gap(alpha) if self.keeps_infinity(alpha) else super().gaps(alpha)

    def _only_gap(self, alpha: float) -> Floats:
        """Under a fixed law the p-value has one trough, beside the lowest point of any grid."""
        from scipy.optimize import minimize_scalar

        def log_p(u: float) -> float:
            return self._log_p(self._place(u), 0)

        lowest = min(_GAP_GRID.tolist(), key=log_p)
        trough = minimize_scalar(
            log_p, bounds=(lowest - _GAP_STEP, lowest + _GAP_STEP), method="bounded"
        ).x
        past = _GAP_GRID[-1] + _GAP_STEP + 1  # any trough
        grid = np.array([-past, trough, past])
        ends = intervals_above(lambda u: -np.array(list(map(log_p, u))), grid, -math.log(alpha))
        return np.array([self._place(u) for u in ends[:1].ravel().tolist()]).reshape(-1, 2)


@np.errstate(all="ignore")
def inverted(model: Model, quantity: Quantity, method: str | None) -> Pivoted | None:
    """None unless the values are tested through another quantity, and that gains something."""
    base, space = quantity.base, model.space
    if base.is_linear or method == "wald" or max(base.columns) >= space.size:
        return None
    anywhere = space.coordinates.from_flat(generator(None).random((1, space.dim)))
    if not math.isfinite(value := float(base.evaluate(anywhere)[0])):
        return None
    null = Hypothesis.that(quantity, value, 0, space).plainest
    if null is None or null.is_as_written or null.quantity.base == base:
        return None
    inner = model.pivot(null.quantity, method).pivot
    is_invariant = inner.method in _INVARIANT and not signed_denominator(base, space)
    if is_invariant or not inner.has_cdf:
        return None
    found = Inverted(model, quantity, method, inner)
    return Pivoted(found, found.estimate)
