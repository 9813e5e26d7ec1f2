"""The verb `combine`."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from sharpnull.distributions.location import LocationPivot
from sharpnull.distributions.pivots import Pivoted, ScorePivot
from sharpnull.distributions.scales import Scale, scale_between
from sharpnull.errors import OptionError
from sharpnull.general.inversion import Inverted
from sharpnull.hypothesis.expression import variable
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity, quantity_of
from sharpnull.hypothesis.space import Domain, ParameterSpace
from sharpnull.model import Immutable
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.roots import bisect, invert_score

from .confidence import Confidence

_ONE_ERROR = math.log(math.erfc(0.5**0.5) / 2)  # the log tail beyond one standard error
_STEP = 0.05  # on a log scale, for the curvature of a log likelihood
_FARTHEST = 300.0  # on the line of a bounded quantity
_MOST_ROUNDS = 8  # of weights at the pooled value, which settle in about four
_FEW_DF = 50  # below which an estimated error is too noisy to set its study's weight
_INFLATION = 3  # over their degrees of freedom: what such studies add to the variance of a pool
_WEAK_DENOMINATOR = 0.001  # the p-value of its being 0; about the F of 10 asked of an instrument
_MANY = 20  # studies with events, beyond which the small biases of their mid-p scores add up


def _rows(curve: Confidence) -> Ints:
    """For each study that has an answer, its row of the curve's data."""
    rows = curve.model.expand(np.arange(len(curve.tails.data)))
    return np.delete(rows, list(curve.unanswered))


class _Study:
    """The rows of one confidence function, on a line that all share."""

    def __init__(self, curve: Confidence, shared: Scale) -> None:
        self.curve, self.shared, self.data = curve, shared, curve.tails.data
        self.rows = _rows(curve)
        if isinstance(curve.tails, Inverted) and curve.tails.keeps_infinity(_WEAK_DENOMINATOR):
            raise OptionError(
                f"the data of {curve.model.describe()} leave the sign of the denominator of "
                f"{curve.parameter} in doubt, which would bias the pool; combine the numerators "
                "and the denominators apart"
            )
        ends = [
            curve.tails.quantile(self.data, np.full(len(self.data), _ONE_ERROR), s) for s in (1, -1)
        ]
        self.errors = (ends[1] - ends[0]) / 2
        self.is_one_sided = np.isinf(ends[0]) != np.isinf(ends[1])
        self.ends = shared.to_line(curve.scale.from_line(np.concatenate(ends)))
        shown = curve.tails.statistic(self.data, np.where(np.isfinite(ends[0]), ends[0], 1))
        dof = shown.df if shown and shown.name == "t" and shown.df is not None else np.inf
        self.dof = np.broadcast_to(dof, len(self.data))[self.rows]
        if (ends[0] >= ends[1]).any():
            raise OptionError(
                f"the {curve.method} interval of {curve.model.describe()} has no width, so it "
                "would overrule every other study; use the method 'exact' or 'midp'"
            )

    def own_line(self, t: Floats) -> Floats:
        quantity, scale = self.curve.quantity, self.curve.scale
        own = scale.to_line(self.shared.from_line(t).clip(scale.low, scale.high))
        is_bounded = math.isfinite(quantity.low) or math.isfinite(quantity.high)
        is_closed = isinstance(self.curve.tails, LocationPivot)  # and t's tails may reach so far
        return own.clip(-_FARTHEST, _FARTHEST) if is_bounded and not is_closed else own

    def scores(self, t: Floats) -> Floats:
        """By value and row."""
        data, places = np.tile(self.data, (len(t), 1)), self.own_line(t).repeat(len(self.data))
        z = self.curve.scale.sign * self.curve.tails.mid_score(data, places)
        return z.reshape(len(t), -1)[:, self.rows]

    def weights(self, t: float, spread: float) -> Floats:
        """The root of each row's information at t."""
        curve, at = self.curve, np.array([t])
        own, model, quantity = self.own_line(at), curve.model, curve.quantity
        roots, bent = 1 / self.errors, None
        # A count's interval is wider where the count is rarer, which would bias the pool. The
        # curvature of its log likelihood depends on the margins alone.
        if model.is_discrete and quantity.low == 0:
            base = scale_between(quantity.low, quantity.high)
            values = base.from_line(own + _STEP * np.arange(-1, 2))
            points = (Hypothesis.that(quantity, value, 0, model.space) for value in values.tolist())
            before, here, after = (model.fit(point).fit.deficit for point in points)
            roots = np.sqrt(np.maximum(before - 2 * here + after, 0)) / _STEP
        elif self.is_one_sided.any():  # as a regression's curve is, if an arm has no events
            step = _STEP * spread
            before, here, after = self.scores(t + step * np.arange(-1, 2)) ** 2 / 2
            bent = np.sqrt(np.maximum(before - 2 * here + after, 0)) / step
        slope = np.exp(self.shared.log_slope(at) - curve.scale.log_slope(own))
        found: Floats = np.nan_to_num(roots * slope)[self.rows]
        return found if bent is None else np.where(self.is_one_sided[self.rows], bent, found)


def _moderated(weights: Floats, dof: Floats) -> tuple[Floats, float]:
    """Weights that do not follow the scores, and the variance of the sum that they make.

    A small sample whose SD is low by chance gets both a large score and a large weight. So its
    weight is drawn toward that of its size, at the SD that such samples have in common.
    """
    if not (is_small := (dof < _FEW_DF) & (weights > 0)).any():
        return weights, 1.0
    dof, logs = dof[is_small], np.log(weights[is_small])
    by_size = np.log1p(dof) / 2
    by_size += np.average(logs - by_size, weights=dof)
    weights[is_small] = np.exp(by_size + (logs - by_size) * dof / _FEW_DF)
    share = (np.hypot.reduce(weights[is_small]) / np.hypot.reduce(weights)) ** 2
    return weights, 1 + _INFLATION * share * (1 - share) / dof.sum()


class MantelHaenszel(ScorePivot):
    """The sum of the studies' estimating equations, which has no bias however small they are."""

    method = "mantel-haenszel"

    def __init__(self, terms: Floats, quantity: Quantity) -> None:
        self.data, self.is_difference = terms.sum(axis=0, keepdims=True), quantity.low < 0
        self._is_unbounded = quantity.low == -math.inf

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        a, b, u, v = data.T
        if self._is_unbounded:
            x = t.clip(self._place(-_FARTHEST), self._place(_FARTHEST))
        else:
            x = np.tanh(t) if self.is_difference else np.exp(t.clip(-_FARTHEST, _FARTHEST))
        # A difference's variance gets 1 more, lest tables with hardly an event exclude too much.
        return side * (b * x - a) / np.sqrt((u + v * x).clip(0) + self.is_difference)

    def _place(self, u: Any) -> Floats:
        """For a difference of rates, u is the asinh of the events that it amounts to."""
        return np.sinh(u) / self.data[0, 1] if self._is_unbounded else u

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        low, high = np.full((2, len(z)), [[-_FARTHEST], [_FARTHEST]])
        u = bisect(lambda u: self.score(data, self._place(u), 1) < side * z, low, high, 64)[0]
        return np.where(np.abs(u) > _FARTHEST - 1, u * np.inf, self._place(u))


def _with_counts_pooled(curves: Sequence[Confidence]) -> list[Confidence]:
    """Differences become one curve, as do many studies of any other quantity of counts."""
    kept, kinds = [], defaultdict(list)
    for curve in curves:
        if (terms := curve.model.estimating_equation(curve.quantity)) is None:
            kept.append(curve)
        else:
            kinds[curve.parameter, curve.quantity.base].append((curve, terms[_rows(curve)]))
    for kind in kinds.values():
        alike, terms = [curve for curve, _ in kind], np.vstack([rows for _, rows in kind])
        is_difference = alike[0].quantity.low < 0
        if len(terms) > 1 and (is_difference or (terms[:, :2] > 0).sum(axis=0).min() > _MANY):
            pivot = MantelHaenszel(terms, alike[0].quantity)
            studies = IndependentStudies(alike[0].model.space, alike)
            alike = [alike[0].replace(model=studies, tails=pivot, method=pivot.method)]
        kept += alike
    return kept


class InverseNormal(ScorePivot):
    """A weighted sum of normal scores, which is standard normal at the true value."""

    method = "combined"
    tolerance = 1e-8

    @np.errstate(all="ignore")
    def __init__(self, curves: Sequence[Confidence], shared: Scale) -> None:
        self.studies, self.data = [_Study(curve, shared) for curve in curves], np.zeros((1, 1))
        ends = np.concatenate([study.ends for study in self.studies])
        ends = ends[np.isfinite(ends)]
        if not len(ends):
            raise _nothing_known()
        self.centre, self.spread = float(np.median(ends)), float(np.ptp(ends)) or 1.0
        self._is_bounded = math.isfinite(shared.low) or math.isfinite(shared.high)
        dof = np.concatenate([study.dof for study in self.studies])
        for _ in range(_MOST_ROUNDS):
            weights = np.concatenate(
                [study.weights(self.centre, self.spread) for study in self.studies]
            )
            if not weights.any():
                raise _nothing_known()
            weights, inflation = _moderated(weights, dof)
            self.spread = 1 / float(np.hypot.reduce(weights))
            self.weights, last = weights * self.spread / math.sqrt(inflation), self.centre
            # If no study has an event in one group, the median is infinite, and one limit is not.
            self.centre = next((t for t in map(self._where, (0, 1, -1)) if math.isfinite(t)), last)
            if abs(self.centre - last) < 1e-3 * self.spread:
                break

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        return side * np.hstack([study.scores(t) for study in self.studies]) @ self.weights

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        return np.array([self._where(side * score) for score in z.tolist()])

    def _where(self, z: float) -> float:
        def score(t: float) -> float:
            return self.score(self.data, np.array([t]), 1)[0]

        reach = _FARTHEST if self._is_bounded else 1e30 * self.spread
        # Near values first, as a regression cannot be fitted at the farthest.
        gaps = [min(reach, self.spread * (abs(z) + 2) * factor) for factor in (1, 10)] + [reach]
        for side in (-1, 1):
            if not any(side * (score(self.centre + side * gap) - z) > 1e-12 for gap in gaps):
                return side * math.inf
        return invert_score(score, z, self.centre, self.spread, reach, step=0.3)


class IndependentStudies(Immutable):
    """What a combined curve says of its data."""

    def __init__(self, space: ParameterSpace, curves: Sequence[Confidence]) -> None:
        self.space, self.curves = space, curves

    def describe(self) -> str:
        count = sum(len(_rows(curve)) for curve in self.curves)
        return f"{count:,} independent studies" if count > 1 else "1 study"

    def caveats(self, columns: frozenset[int]) -> list[str]:
        notes = [note for curve in self.curves for note in curve.notes]
        if reasons := [reason for curve in self.curves for reason in curve.unanswered.values()]:
            notes.append(
                f"Rows with no answer, {len(reasons):,} in all, are left out: {reasons[0]}."
            )
        return list(dict.fromkeys(notes))

    def ratio_name(self, quantity: Quantity) -> str | None:
        names = {curve.ratio_name for curve in self.curves}
        return names.pop() if len(names) == 1 else None


def _nothing_known() -> OptionError:
    return OptionError("no curve excludes any value, so there is nothing to combine")


def _shared_scale(curves: Sequence[Confidence]) -> Scale:
    """That of the narrowest range. A difference of proportions may join one that is unbounded."""
    first = min(curves, key=lambda curve: curve.scale.high - curve.scale.low)
    ends = first.scale.low, first.scale.high
    for curve in curves:
        own = curve.scale.low, curve.scale.high
        fits = own == ends or (math.isfinite(ends[1] - ends[0]) and own == (-math.inf, math.inf))
        names = {first.parameter, curve.parameter}
        is_other = len(names) > 1 and names <= set(curve.model.parameters)
        if is_other or not fits:
            raise OptionError(
                f"one curve is of {first.parameter}, from {ends[0]:g} to {ends[1]:g}, and another "
                f"of {curve.parameter}, from {own[0]:g} to {own[1]:g}; all must be of one "
                "quantity. Give a published ratio as Estimate(..., log=True), or use transform"
            )
    return scale_between(*ends)


def combine(*curves: Any) -> Confidence:
    """One confidence function from those of independent studies of one common value.

    It sums the curves' normal scores, each weighted by the root of its study's information at
    the pooled value. For normal estimates that is the inverse-variance pool. Exact curves enter
    by their mid-p, so a table with an empty cell counts as it stands, and nothing is added to it.
    Small samples are weighted mostly by their sizes. Differences of risks or of rates, and over 20
    studies of other counts, are pooled by Mantel and Haenszel's method.

    Parameters
    ----------
    *curves : Confidence
        Results of `confidence`, or a list of them, for the same quantity. In one for an array,
        each row is a study.

    Returns
    -------
    Confidence
        Its `estimate` is its median.

    Raises
    ------
    OptionError
        If the curves are plainly of different quantities, or a ratio's denominator may be 0.

    References
    ----------
    Xie, Singh and Strawderman (2011). Confidence distributions and a unifying framework for
    meta-analysis. Journal of the American Statistical Association 106, 320.

    Examples
    --------
    >>> import sharpnull as sn
    >>> trials = sn.confidence(sn.TwoBinomials([0, 2, 1], 120, [4, 7, 5], 118))
    >>> published = sn.confidence(sn.Estimate.from_interval(0.2, 0.9, log=True))
    >>> [round(limit, 2) for limit in sn.combine(trials, published).interval()]
    [0.18, 0.62]
    """
    if len(curves) == 1 and isinstance(curves[0], list | tuple):
        curves = tuple(curves[0])
    for curve in curves or [None]:
        if not isinstance(curve, Confidence):
            raise OptionError(
                f"combine takes results of confidence, not {type(curve).__name__}; write "
                "combine(confidence(one), confidence(other))"
            )
    scale = _shared_scale(curves)
    pivot = InverseNormal(pooled := _with_counts_pooled(curves), scale)
    if [curve.method for curve in pooled] == [MantelHaenszel.method]:
        pivot.method = MantelHaenszel.method
    name = curves[0].parameter
    space = ParameterSpace({name: Domain(scale.low, scale.high)})
    found = Pivoted(pivot, lambda: pivot.median(pivot.data))
    studies = IndependentStudies(space, curves)
    return Confidence(studies, quantity_of(variable(0), space, name), found)
