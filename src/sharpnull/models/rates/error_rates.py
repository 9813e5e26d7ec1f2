"""Calibration, power and coverage for rates, by sums over the counts that matter."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from sharpnull.display import progress
from sharpnull.errors import OptionError, UnsupportedError
from sharpnull.general.designs import (
    CoverageOptions,
    Coverages,
    Growth,
    PowerOptions,
    Powers,
    beside_limits,
    check_one_truth,
    no_exact_power,
    true_points,
)
from sharpnull.general.null_laws import (
    CalibrationOptions,
    ListedLaw,
    NullLaw,
    PriorPredictive,
    conditional_rejections,
    is_rejected,
    law_at_edges,
    prior_predictive,
    within_groups,
)
from sharpnull.general.simulate import simulated_law
from sharpnull.general.surprise import ExactSurprise
from sharpnull.hypothesis.intervals import distance
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.models.counts.kernels.margins import log_weight
from sharpnull.models.counts.null_law import MOST_SLOW_TABLES, MOST_TABLES, law_along
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.sampling import generator

if TYPE_CHECKING:
    from .model import RateModel

_MOST_OUTCOMES = 4 * MOST_TABLES
_MOST_COVERED = 1e5  # expected events


def _means(t: float, exposures: Floats, total: float) -> Floats:
    """The expected counts at a log rate, or at a log ratio given their total."""
    means = exposures * np.array([math.exp(t), 1.0])[: len(exposures)]
    return means if len(means) == 1 else max(total, 1e-9) * means / means.sum()


def _log_evalues(
    model: "RateModel", counts: Ints, options: CalibrationOptions, beyond: float = math.inf
) -> Floats:
    if not all(model.gammas.shapes):
        raise UnsupportedError(
            f"under the improper prior ({model.prior}) a count of 0 has no e-value, so it has "
            "no law; use a positive shape, such as 'jeffreys'"
        )
    surprise = cast(ExactSurprise, model.with_counts(counts).surprise(options.reference))
    return surprise.log_evalues(options.hypothesis, beyond=beyond)[0]


def null_law(model: "RateModel", seen: float, options: CalibrationOptions) -> NullLaw:
    (counts,), (exposures,) = model.counts, model.exposures
    null = model.log_rate_reading(options.hypothesis)
    if not (null and null.ends):
        return simulated_law(model, seen, options, 10_000)
    if slow := not (null.certain and model.surprise(options.reference).is_cheap):
        options.refuse_if_quick()
    step, lone = np.array([1, -1])[: len(counts)], len(counts) == 1
    method = "enumeration" if lone else "conditional"
    how = "listing every count" if lone else "listing every split of the total count"

    def at(t: float) -> ListedLaw:
        means = _means(t, exposures, counts.sum())
        most = MOST_SLOW_TABLES if slow else _MOST_OUTCOMES
        found = law_along(
            counts, step, means, lambda x: _log_evalues(model, x, options), seen, options, most
        )
        return ListedLaw(method, how, *found)

    return law_at_edges(null, how, at)


def predictive_counts(model: "RateModel", options: CalibrationOptions) -> PriorPredictive:
    model.log_bayes_factor(options.hypothesis, None)  # which may refuse
    if not model.is_conjugate:
        raise OptionError("a balanced threshold needs a Gamma prior; give its shape and rate")
    law, draws = model.predict(cast(float, model.exposures[0]), True), 0
    if model.space.size == 1 and (last := np.max(law.isf(1e-12))) < MOST_TABLES:
        counts = np.arange(int(last) + 1)[:, None]
        chances = law.pmf(counts).ravel()
    else:
        draws = options.simulations(100_000)
        counts = law.rvs((draws, model.space.size), random_state=generator(options.rng))
        chances = np.full(draws, 1 / draws)
    factor = model.with_counts(counts).log_bayes_factor(options.hypothesis, None)
    composite = not options.hypothesis.is_sharp
    return prior_predictive(_log_evalues(model, counts, options), chances, factor, composite, draws)


def _window(low: Any, high: Any, reach: float) -> tuple[Any, Any]:
    """The counts that matter for any mean between these two."""
    slack = reach**2 / 3
    first, last = low - reach * np.sqrt(low) - slack, high + reach * np.sqrt(high) + slack
    return np.maximum(first, 0) // 1, last // 1


class RateTest:
    """One test on one design."""

    def __init__(self, model: "RateModel", plan: PowerOptions, null: ScalarHypothesis) -> None:
        self.model, self.plan, self.exposures = model, plan, model.exposures[0]
        self.ends = null.ends

    def _outcomes(self, means: Floats) -> Ints:
        """Those likely at these means, and for a calibrated test, under the hypothesis."""
        reach, total = 6.5, means.sum()
        near = [means]
        if self.plan.test == "evalue":
            reach += math.sqrt(-math.log(self.plan.alpha))
            near += [_means(t, self.exposures, total) for t in self.ends]
        if len(means) == 1:
            starts, stops = _window(np.ravel(near), np.ravel(near), reach)
            self._check((stops - starts).sum())
            counts = np.unique(np.concatenate(list(map(np.arange, starts, stops + 1))))
            return counts.astype(np.int64)[:, None]
        first, last = _window(total, total, 6.5)
        self._check(last - first)
        totals, shares = np.arange(first, last + 1), np.array(near)[:, 0] / total
        low, high = _window(totals * shares.min(), totals * shares.max(), reach)
        sizes = (np.minimum(high, totals) - low + 1).astype(np.int64)
        self._check(sizes.sum())
        x1 = np.arange(sizes.sum()) - np.repeat(sizes.cumsum() - sizes - low, sizes)
        return np.column_stack([x1, totals.repeat(sizes) - x1]).astype(np.int64)

    def _check(self, size: float) -> None:
        is_slow = not self.model.is_conjugate and self.plan.test == "evalue"
        most = MOST_SLOW_TABLES if is_slow else _MOST_OUTCOMES
        if size > most:
            raise OptionError(
                f"this power needs a sum over more than the limit of {most:,} outcomes; use a "
                "smaller exposure, or with so many events, a normal approximation"
            )

    def _rejected(self, counts: Ints) -> Bools:
        plan, options = self.plan, self.plan.calibration
        if plan.test != "evalue":
            log_p = self.model.with_counts(counts).test(plan.test_options()).log_p
            return is_rejected(np.exp(log_p), options.alpha)
        # Under a weak prior the deficit is a log likelihood ratio, and a large one surely rejects.
        gammas, named = self.model.gammas, isinstance(options.reference, str | None)
        is_vague = max(gammas.shapes) <= 1 and not any(gammas.rates)
        weak = named and self.model.is_conjugate and is_vague
        beyond = 12 - math.log(options.alpha) if weak else math.inf
        log_evs = _log_evalues(self.model, counts, options, beyond)
        rejected = np.ones(len(counts), bool)
        totals = counts.sum(axis=1) * (counts.shape[1] - 1)  # one rate has one group
        groups = totals - totals.min()
        for t in self.ends:
            means = _means(t, self.exposures, totals.mean())
            logs = within_groups(log_weight(counts, means), groups)
            rejected &= conditional_rejections(log_evs, logs, groups, plan.alpha)
        return rejected

    def power(self, means: Floats) -> float:
        counts = self._outcomes(means)
        logs = log_weight(counts, means)
        chances = np.exp(logs - logs.max())
        return float(chances[self._rejected(counts)].sum() / chances.sum())


def with_both_rates(truth: Mapping[str, Floats]) -> dict[str, Floats]:
    """A truth that gives one rate and their ratio, as the two rates."""
    values = dict(truth)
    with np.errstate(all="ignore"), suppress(ValueError):
        if values.keys() == {"rate_ratio", "rate2"}:
            values["rate1"] = values.pop("rate_ratio") * values["rate2"]
        elif values.keys() == {"rate_ratio", "rate1"}:
            values["rate2"] = values["rate1"] / values.pop("rate_ratio")
    return values


def powers(model: "RateModel", plan: PowerOptions) -> Powers | None:
    if not ((null := model.log_rate_reading(plan.hypothesis)) and null.ends):
        return None
    points, shape = true_points(model.space, with_both_rates(plan.truth))
    test, means = RateTest(model, plan, null), points * model.exposures[0]
    power = np.reshape([test.power(row) for row in progress(means, "Powers", len(means))], shape)

    def size() -> float:
        return max(test.power(_means(t, test.exposures, means[0].sum())) for t in test.ends)

    return Powers(power, np.full(shape, 1e-8), size, "exact", _design(model))


def _design(model: "RateModel") -> str:
    return "exposure " + " and ".join(f"{t:,.10g}" for t in model.exposures[0])


def growth(model: "RateModel", plan: PowerOptions, n: int) -> Growth:
    from scipy.special import kl_div

    if not ((null := model.log_rate_reading(plan.hypothesis)) and null.ends):
        raise no_exact_power()
    points, shape = true_points(model.space, with_both_rates(plan.truth))
    check_one_truth(shape)
    exposures = model.exposures[0] / n
    means, t = points[0] * exposures, math.log(points[0, 0] / points[0, 1:].prod())
    gap = distance(t, null.intervals)
    divergence = float(kl_div(means, _means(t + gap, exposures, means.sum())).sum())
    variance = float(1 / (1 / means).sum())
    step = 10 ** max(0, math.floor(-math.log10(10 * means.sum())))  # up to 0.1 expected events
    return Growth(
        divergence if abs(gap) > 1e-12 else 0.0, variance, most=10**15, step=step, groups=len(means)
    )


def exact_coverage(model: "RateModel", options: CoverageOptions) -> Coverages:
    """For one rate."""
    values = options.values
    exposure = float(model.exposures[0, 0])
    top = 50.0 if values is None else values.max() * exposure
    if values is not None and not (values.min() > 0 and top <= _MOST_COVERED):
        raise OptionError(f"values of rate must lie above 0 and up to {_MOST_COVERED / exposure:g}")
    counts = np.arange(int(_window(top, top, 8)[1]) + 1)[:, None]
    (low, high), name = options.limits(model.with_counts(counts))
    if values is None:
        values = beside_limits(np.linspace(0, top / exposure, 1001), low, high)
        values = values[(values > 0) & (values <= top / exposure)]
    found = np.empty((2, len(values)))
    for i, rate in enumerate(values):
        first, last = _window(rate * exposure, rate * exposure, 8)
        near = slice(int(first), int(last) + 1)
        logs = log_weight(counts[near], np.array([rate * exposure]))
        chances = np.maximum(np.exp(logs - logs.max()), 1e-300)
        inside = (low[near] <= rate) & (rate <= high[near])
        found[:, i] = np.array([inside, (high - low)[near]]) @ chances / chances.sum()
    return Coverages(name, values, np.minimum(found[0], 1), found[1], _design(model))
