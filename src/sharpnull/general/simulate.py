"""Error rates of any model that can simulate its data."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from sharpnull.display import progress
from sharpnull.distributions.scales import scale_between, scale_of
from sharpnull.errors import ConvergenceError, EmptyHypothesisError, OptionError, UnsupportedError
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import check_draws, generator, hit_rate

from .designs import CoverageOptions, Coverages, PowerOptions, Powers, no_exact_power, true_points
from .null_laws import ALPHA_TIE, CalibrationOptions, NullLaw, simulated, with_ties
from .optimise.objective import Best

if TYPE_CHECKING:
    from sharpnull.model import Model

    from .density.ranking import Ranking

_Known: TypeAlias = "tuple[Model, tuple[Floats, Floats] | None]"  # with its log ev and that error

# Data sets, where each e-value takes a search or not. They give a rate of 5% to ± 1.1% and 0.7%.
_SLOW, _FAST = 400, 1000
_TOGETHER = 200  # data sets whose searches run as one
_RANKED = 500  # and those that a `Ranking` takes at once, among which 25 would be rejected
_TRIES = 2  # pilots, lest one odd data set put all on the slow route
_SEARCH_ERROR = 1e-9  # of their log e-values
_FEW_PARAMETERS = 8  # up to which those searches take about a second
_COVERED = 11  # true values, over three standard errors on each side of the estimate
_SPAN = 0.75  # which is this many widths of a 95% interval
_TIED = 4  # errors of a sampled log e-value, within which it may equal that seen
_FAILURES = 5  # data sets that lack an e-value may raise the p-value by alpha over this
_PILOTS = 15  # data sets whose median fit stands for the hypothesis near the truth; set by hand


def nearest_edge(find: Callable[[Hypothesis], Best], hypothesis: Hypothesis) -> Best:
    """The hypothesis's best point, or its edge's if it holds the mode."""
    best = find(hypothesis)
    if best.dim == hypothesis.space.dim and best.fit.deficit[0] == 0:
        with suppress(EmptyHypothesisError):  # the hypothesis may have no outside
            return best._replace(fit=find(hypothesis.complement).fit)
    return best


def _replicates(
    model: Model, theta: Floats, count: int, rng: np.random.Generator
) -> Iterator[Model]:
    return progress(
        model.replicates(np.broadcast_to(theta, (count, len(theta))), rng), "Simulating", count
    )


def _log_evalues(
    model: Model,
    theta: Floats,
    options: CalibrationOptions,
    rng: np.random.Generator,
    ranking: Ranking | None,
    seen: float,
    size: float,
    count: int,
) -> Floats:
    """log ev of data sets drawn at a point. One within its error of that seen is a tie.

    `size` is that of a test whose threshold they are to give, or 0.
    """
    found, failures = list[Floats](), 0
    others = _replicates(model, theta, count, rng)
    if ranking:
        pairs = _ranked(ranking, others, options, seen, size)
    else:
        pairs = _with_log_evalues(model, others, options)
    for other, known in pairs:
        try:
            pair = known or other.surprise(options.reference).log_evalues(options.hypothesis, rng)
        except (ConvergenceError, UnsupportedError) as problem:
            failures += 1
            if failures > count * options.alpha / _FAILURES or other.shape:
                raise ConvergenceError(
                    f"{failures} of the first {len(found) + 1} simulated data sets have no "
                    f"e-value: {problem}"
                ) from problem
            found.append(np.array([-np.inf]))  # which can only raise the p-value
        else:
            log_evs, errors = pair
            with np.errstate(invalid="ignore"):
                log_evs = np.where(np.abs(log_evs - seen) <= _TIED * errors, seen, log_evs)
            found.append(np.ravel(other.expand(log_evs)))
    return np.concatenate(found)


def _ranking(model: Model, theta: Floats, options: CalibrationOptions) -> Ranking | None:
    """From the first pilot drawn at a point that suits the quick route."""
    for pilot in model.replicates(np.tile(theta, (_TRIES, 1)), generator(None)):
        with suppress(ConvergenceError, UnsupportedError):
            if ranking := pilot.surprise(options.reference).ranking(options.hypothesis):
                return ranking
    return None


def _ranked(
    ranking: Ranking, others: Iterator[Model], options: CalibrationOptions, seen: float, size: float
) -> Iterator[_Known]:
    while batch := list(islice(others, _RANKED)):
        surprises: list[Any] = [other.surprise(options.reference) for other in batch]
        for other, row in zip(batch, ranking.log_evalues(surprises, seen, size), strict=True):
            yield other, None if math.isnan(row[0]) else (row[:1], row[1:])


def _with_log_evalues(
    model: Model, others: Iterator[Model], options: CalibrationOptions
) -> Iterator[_Known]:
    """Each model, with its log e-value and error if a batch of them is cheaper together."""
    surprise = model.surprise(options.reference)
    if surprise.is_cheap:
        with suppress(UnsupportedError):
            surprise.maximise(options.hypothesis)  # which shows whether it takes a search
    for first in others:
        if first.shape or not surprise.is_cheap:
            yield first, None
            continue
        batch = [first, *islice(others, _TOGETHER - 1)]
        surprises = [other.surprise(options.reference) for other in batch]
        log_evs = surprise.log_evalues_together(surprises, options.hypothesis)
        for i, other in enumerate(batch):
            yield other, None if log_evs is None else (log_evs[[i]], np.full(1, _SEARCH_ERROR))


def simulated_law(
    model: Model, seen: float, options: CalibrationOptions, usual: int = _FAST
) -> NullLaw:
    """At the hypothesis's best point, for a model of one data set."""
    rng, surprise = generator(options.rng), model.surprise(options.reference)
    best = nearest_edge(surprise.maximise, options.hypothesis)
    theta = best.fit.theta[0]
    if not surprise.is_cheap or (not best.certain and model.space.dim > _FEW_PARAMETERS):
        next(model.replicates(theta[None], generator(None)))  # which may refuse for a better reason
        options.refuse_if_quick()
    if not (best.certain and surprise.is_cheap):
        usual = _SLOW
    how = "random data sets at the hypothesis's best point"
    ranking = _ranking(model, theta, options)
    draw = partial(_log_evalues, model, theta, options, rng, ranking, seen, options.alpha)
    law = simulated(draw, seen, options, usual, how)
    law.approximate = best.dim > 0
    return law


def evalue_power(
    model: Model,
    options: CalibrationOptions,
    truth: Floats,
    edge: Floats,
    rng: np.random.Generator,
    ranking: Ranking | None = None,
) -> tuple[float, float]:
    """And its error, which allows for that of the threshold: that is simulated at the edge."""
    draws = check_draws(options.draws, _FAST)
    at_edge, count = ranking and _ranking(model, edge, options), options.simulations(_FAST)
    null = np.sort(_log_evalues(model, edge, options, rng, at_edge, math.nan, options.alpha, count))
    rank = options.alpha * (len(null) + 1) - 1
    spread = math.sqrt(options.alpha * (1 - options.alpha) * len(null))
    cuts = null[np.clip([rank - spread, rank, rank + spread], 0, len(null) - 1).astype(int)]
    seen = cuts[1] if ranking else math.nan
    log_evs = _log_evalues(model, truth, options, rng, ranking, seen, 0.0, draws)
    low, hits, high = (int((with_ties(log_evs) < cut).sum()) for cut in cuts)
    power, error = hit_rate(hits, draws)
    return power, math.hypot(error, (high - low) / 2 / draws)


def rejection_rate(
    model: Model,
    theta: Floats,
    log_p: Callable[[Any], Floats | float],
    alpha: float,
    draws: int,
    rng: np.random.Generator,
) -> tuple[float, float]:
    """And its error, for data drawn at a point. `log_p` tests each data set of a model."""
    logs = np.hstack([log_p(other) for other in _replicates(model, theta, draws, rng)])
    return hit_rate(int((logs <= math.log(alpha) + ALPHA_TIE).sum()), draws)


def simulated_power(model: Model, plan: PowerOptions) -> Powers:
    points, shape = true_points(model.space, plan.truth)
    options, rng = plan.calibration, generator(plan.calibration.rng)
    if plan.exact_only:
        raise no_exact_power()
    draws = check_draws(options.draws, _FAST)

    def edge(theta: Floats, ranking: Ranking | None) -> Floats:
        """A point of the hypothesis near the truth: where data drawn there would put it."""
        others = model.replicates(np.tile(theta, (_PILOTS, 1)), rng)
        surprises: list[Any] = [other.surprise(options.reference) for other in others]
        found = ranking.edges(surprises) if ranking else np.full(1, np.nan)
        if np.isnan(found).any():
            fits = [nearest_edge(surprise.maximise, plan.hypothesis) for surprise in surprises]
            found = np.vstack([best.fit.theta for best in fits])
        ranks = np.argsort(np.argsort(found, axis=0), axis=0)
        return found[np.abs(ranks - (len(found) - 1) / 2).sum(axis=1).argmin()]

    def log_p(other: Any) -> Floats:
        return other.expand(other.test(plan.test_options(rng=rng)).log_p)

    def of_test(theta: Floats) -> tuple[float, float]:
        return rejection_rate(model, theta, log_p, plan.alpha, draws, rng)

    def of_evalue(theta: Floats) -> tuple[float, float]:
        ranking = _ranking(model, theta, options)
        return evalue_power(model, options, theta, edge(theta, ranking), rng, ranking)

    def size() -> float:
        return of_test(edge(points[0], _ranking(model, points[0], options)))[0]

    design = model.describe()
    if plan.test == "evalue":
        return Powers.simulated([*map(of_evalue, points)], shape, lambda: plan.alpha, design)
    rates = [*map(of_test, points)]
    return Powers.simulated(rates, shape, size, design, draws)


def simulated_coverage(model: Model, options: CoverageOptions) -> Coverages:
    """The other parameters are at their best fit, given each true value."""
    quantity, rng = options.quantity, generator(options.rng)
    draws = check_draws(options.draws, _SLOW)
    scale, base = scale_of(quantity), scale_between(quantity.low, quantity.high)
    limits, method = options.limits(model)
    values = options.values
    if values is None:
        with np.errstate(all="ignore"):
            low, high = scale.to_line(np.array(limits, float))
        if not math.isfinite(high - low):
            raise OptionError(
                f"these data leave {quantity.name} unbounded; give the true values to try"
            )
        spaced = (low + high) / 2 + (high - low) * np.linspace(-_SPAN, _SPAN, _COVERED)
        values = np.sort(scale.from_line(spaced))
    if not ((scale.low < values) & (values < scale.high)).all():
        raise OptionError(
            f"values of {quantity.name} must lie between {scale.low:g} and {scale.high:g}"
        )
    found = np.empty((3, len(values)))
    of_base = base.from_line(scale.to_line(values)).tolist()
    for i, value in enumerate(values):
        theta = model.fit(Hypothesis.that(quantity, of_base[i], 0, model.space)).fit.theta[0]
        others = _replicates(model, theta, draws, rng)
        ends = np.vstack([np.column_stack(options.limits(other)[0]) for other in others])
        found[:2, i] = hit_rate(int(((ends[:, 0] <= value) & (value <= ends[:, 1])).sum()), draws)
        found[2, i] = np.mean(ends[:, 1] - ends[:, 0])
    return Coverages(method, values, found[0], found[2], model.describe(), found[1])
