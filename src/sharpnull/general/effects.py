"""Bayes factors from a prior on the tested effect alone.

The other parameters keep one prior under both hypotheses. So that prior may be improper, as its
constant cancels.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import in_parts, progress
from sharpnull.distributions.priors import STANDARD_NORMAL, ScalarPrior
from sharpnull.distributions.scales import scale_between
from sharpnull.errors import ConvergenceError, OptionError, UnsupportedError
from sharpnull.hypothesis.intervals import Intervals, outside, point_of
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity, quantity_of
from sharpnull.hypothesis.ranges import value_range
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.hypothesis.space import REAL, ParameterSpace
from sharpnull.numerics import EPS, Floats, Ints
from sharpnull.numerics.density import Neighbourhood
from sharpnull.numerics.quadrature import Integral, integrate
from sharpnull.numerics.sampling import generator

from .bayes_factors import DRAWS, LogBayesFactor, null_face, on_face, vanishes
from .density.mass import log_mass
from .density.posterior import LogPosterior
from .functions import RowFunction
from .sampling.estimated import MOST_MISSING, MarginalEstimate
from .sampling.samples import Chains, share

if TYPE_CHECKING:
    from sharpnull.model import Model

_TOLERANCE, _WORST_ERROR = 1e-10, 1e-4  # of an integral: the aim, and what spoils a printed digit
_WIDEST = 8  # times as wide or narrow: the priors of `sensitivity`, three doublings each way
_ROWS = 32  # data sets that are integrated together
# In asinh of standard errors. At the farthest, a level likelihood times any usual tail has no mass.
_KNOTS = np.array([-30, -12, -5, -2.8, -1.6, 0, 1.6, 2.8, 5, 12, 30])
_FARTHEST = 150.0
_WIDEST_GAP = 6  # in draws that the density would put there; chance leaves a wider one in 400
_LEAST_EVEN = 0.3  # the share of the draws that weights must leave, lest they miss a tail


LogLikelihood = Callable[[Ints, Floats], Floats]  # of each data set, at its value of the effect


class Sensitivity(NamedTuple):
    """log BF01 with the effect's prior so many times as wide; nan where it cannot be had."""

    effect: str
    prior: ScalarPrior
    factors: Floats
    log_bf01: Floats


class Effect(ABC):
    """The one quantity that a hypothesis tests, as `Model.effect_of` returns it.

    `null` holds the values that the hypothesis allows it, and `support` those that it can take.
    """

    name: str  # as it reads after "a prior on"
    null: Intervals
    support = (-math.inf, math.inf)
    default: ScalarPrior | None = None
    setting = ""  # what else the factor assumes, in words
    widths = 37  # that `sensitivity` tries

    @abstractmethod
    def log_bf01(self, prior: ScalarPrior) -> tuple[Floats, Floats]:
        """By row, the log Bayes factor and its error."""

    @property
    def point(self) -> float | None:
        return point_of(self.null)

    def log_bayes_factor(self, prior: ScalarPrior) -> LogBayesFactor:
        is_cut = prior.knots[0] < self.support[0] or prior.knots[-1] > self.support[1]
        words = f"{prior.words} on {self.name}{', cut to its range' if is_cut else ''}"
        share, under_null, rounding = 0.5, "a point mass", 0.0
        if self.point is None:
            inside, other = self.prior_masses(prior)
            share, under_null = 1 / (1 + math.exp(other - inside)), "the prior, cut to it"
            rounding = self._rounding(prior) / math.exp(min(inside, other))
        log_bf01, error = self.log_bf01(prior)
        error = error + rounding
        return LogBayesFactor(log_bf01, under_null, share, error=error, prior=words + self.setting)

    @np.errstate(all="ignore")
    def _rounding(self, prior: ScalarPrior) -> float:
        """Of the prior masses, which are differences of tails at the hypothesis's ends."""
        ends = np.ravel(self.null)
        ends = ends[(prior.knots[0] < ends) & (ends < prior.knots[-1])]
        tails = [min(prior.tail(x, 1), prior.tail(x, -1)) for x in ends.tolist()]
        moves = np.nan_to_num(np.abs(ends) * np.exp(prior.log_density(ends)), posinf=0)
        return 8 * EPS * float(sum(tails) + moves.sum())

    def sensitivity(self, prior: ScalarPrior, log_bf01: float) -> Sensitivity:
        """A prior stretches from the tested value or its only end, or else about its median."""
        ends = [end for end in prior.knots[[0, -1]].tolist() if math.isfinite(end)]
        centre = ends[0] if len(ends) == 1 else prior.median
        if self.point is not None and self.point in ends:
            centre = self.point
        factors = np.geomspace(1 / _WIDEST, _WIDEST, self.widths)
        logs = np.full(len(factors), np.nan)
        for i, factor in enumerate(progress(factors.tolist(), "Varying the prior", len(factors))):
            with suppress(OptionError, ConvergenceError):
                logs[i] = self.reweigh(prior.widened(factor, centre), prior, log_bf01)
        return Sensitivity(self.name, prior, factors, logs)

    def reweigh(self, prior: ScalarPrior, used: ScalarPrior, log_bf01: float) -> float:
        """log BF01 under another prior than that used."""
        return float(self.log_bf01(prior)[0][0])

    def prior_masses(self, prior: ScalarPrior) -> tuple[float, float]:
        """The log prior masses of the hypothesis and of its alternative. A point's counts as 1."""
        first, last = self.support
        inside, other = (
            sum(prior.mass(max(low, first), min(high, last)) for low, high in part)
            for part in (self.null, outside(self.null))
        )
        if self.point is not None:
            inside = 1.0
        if not min(inside, other) > EPS:
            side = "the hypothesis" if inside < other else "its alternative"
            raise OptionError(
                f"the prior {prior.words} on {self.name} leaves no probability for {side}; "
                "give one that covers it"
            )
        return math.log(inside), math.log(other)


class KnownEffect(Effect):
    """One whose likelihood is known, with the other parameters integrated or conditioned out."""

    def __init__(
        self,
        name: str,
        null: Intervals,
        log_likelihood: LogLikelihood,
        centres: Floats,
        spreads: Floats,
        default: ScalarPrior | None = None,
    ) -> None:
        """`centres` and `spreads` say roughly where each data set's likelihood lies."""
        self.name, self.null, self.default = name, null, default
        self._log_likelihood, self._centres, self._spreads = log_likelihood, centres, spreads

    @np.errstate(all="ignore")
    def log_bf01(self, prior: ScalarPrior) -> tuple[Floats, Floats]:
        before, rows = self.prior_masses(prior), np.arange(len(self._centres))
        found = np.empty((2, len(rows)))
        for at in in_parts(len(rows), _ROWS, "Integrating"):
            part = rows[at]
            other, other_error = self._integrals(part, prior, outside(self.null))
            if self.point is None:
                inside, error = self._integrals(part, prior, self.null)
            else:
                inside = self._log_likelihood(part, np.full(len(part), self.point))
                error = np.zeros(len(part))
            found[:, part] = inside - other - (before[0] - before[1]), error + other_error
        if not (found[1] < _WORST_ERROR * (1 + np.abs(found[0]))).all():
            raise ConvergenceError(
                f"the likelihood could not be integrated over the prior {prior.words}; give one "
                "that is smoother, or nearer the data"
            )
        return found[0], found[1]

    def _integrals(self, rows: Ints, prior: ScalarPrior, over: Intervals) -> tuple[Floats, Floats]:
        """The log integral of the likelihood times the prior, and its error."""
        first, last = max(self.support[0], prior.knots[0]), min(self.support[1], prior.knots[-1])
        centres, spreads = self._centres[rows], self._spreads[rows]

        def stretched(x: ArrayLike) -> Floats:
            gaps = np.ravel(np.clip(x, first, last)) - centres[:, None]
            return np.arcsinh(gaps / spreads[:, None]).clip(-_FARTHEST, _FARTHEST)

        def log_f(owner: Ints, u: Floats) -> Floats:
            x = (centres[owner] + spreads[owner] * np.sinh(u)).clip(first, last)
            logs = self._log_likelihood(rows[owner], x) + prior.log_density(x)
            logs += np.log(spreads[owner] * np.cosh(u))
            return np.where(logs < np.inf, logs, -np.inf)  # a pole at an end of the support

        ends = stretched(over)
        knots = np.sort(np.hstack([np.tile(_KNOTS, (len(rows), 1)), stretched(prior.knots), ends]))
        low, high = knots[:, :-1, None], knots[:, 1:, None]
        within = (ends[:, None, ::2] <= low) & (high <= ends[:, None, 1::2]) & (low < high)
        kept = within.any(axis=2)
        panels = integrate(log_f, np.nonzero(kept)[0], low[kept, 0], high[kept, 0], _TOLERANCE)
        logs, errors = panels.totals(len(rows))
        blurs = np.nan_to_num(2 * EPS * np.abs(ends[:, ::2]) / np.diff(ends)[:, ::2], posinf=0)
        return logs, np.nan_to_num(np.exp(errors - logs)) + blurs.sum(axis=1)


def effect_in(null: ScalarHypothesis, space: ParameterSpace) -> tuple[Quantity, Intervals]:
    """What an effect's prior is on, and its values under the hypothesis.

    That is the quantity as it was written, but for any function that bends it: `exp(b) = 1`
    is about b.
    """
    quantity = null.quantity
    if any(step.kind != "affine" for step in quantity.steps):
        quantity = quantity_of(quantity.base, space)
    with np.errstate(all="ignore"):
        ends = scale_between(quantity.low, quantity.high).from_line(np.array(null.intervals))
    for step in quantity.steps:
        ends = float(step.a) * ends + float(step.b)
    return quantity, sorted((low, high) for low, high in np.sort(ends).tolist())


def is_weighable(null: Intervals) -> bool:
    """Whether a hypothesis is one finite value, or has some length and leaves some."""
    if (point := point_of(null)) is not None:
        return math.isfinite(point)
    return all(any(low < high for low, high in part) for part in (null, outside(null)))


class _OfQuantity(Effect):
    def __init__(self, hypothesis: Hypothesis, quantity: Quantity, null: Intervals) -> None:
        self.hypothesis, self.quantity, self.null = hypothesis, quantity, null
        self.name = quantity.name
        low, high = value_range(quantity.expression, hypothesis.space)
        self.support = float(low), float(high)


class JointEffect(_OfQuantity):
    """A variable of any model, or a linear function of its unbounded ones.

    The others have the model's prior given the tested value, or given an end of the tested range.
    """

    widths = 7  # as each takes an integral over all parameters
    model: Model
    _under_null: Integral | None = None

    @classmethod
    def of(cls, model: Model, hypothesis: Hypothesis) -> JointEffect | None:
        space = model.space
        if not hypothesis.scalar or max(hypothesis.columns, default=space.size) >= space.size:
            return None
        quantity, null = effect_in(hypothesis.scalar, space)
        columns = sorted(quantity.base.columns)
        if not (quantity.base.is_linear and is_weighable(null)) or space.simplices:
            return None
        if len(columns) > 1 and space.bounded[columns].any():
            return None
        effect = cls(hypothesis, quantity, null)
        effect.model = model
        return effect

    def _density(self, prior: ScalarPrior | None) -> LogPosterior:
        model, expression = self.model, self.quantity.expression
        column = min(expression.columns)
        slope = float(expression.terms[column])
        edge = next(x for ends in self.null for x in ends if self._is_inside(x))

        def log_density(theta: Floats) -> Floats:
            values, pinned = expression.evaluate(theta), theta.copy()
            pinned[:, column] = 0
            pinned[:, column] = (edge - expression.evaluate(pinned)) / slope
            logs = model.log_likelihood_at(theta) + model.log_prior_at(pinned)
            return logs + prior.log_density(values) + math.log(abs(slope)) if prior else logs

        function = RowFunction("log_likelihood", log_density, model.space, model.vectorized)
        return LogPosterior(function, None)

    def _is_inside(self, value: float) -> bool:
        return value == self.point or self.support[0] < value < self.support[1]

    def log_bf01(self, prior: ScalarPrior) -> tuple[Floats, Floats]:
        rng, after, before = generator(None), self._density(prior), self.prior_masses(prior)
        if self.point is None:
            sides = self.hypothesis, self.hypothesis.complement
            inside, other = (log_mass(after, side, DRAWS, rng) for side in sides)
        else:
            inside, other = self._at_point(), after.log_total(DRAWS, rng)
        log_bf01 = inside.log_value - other.log_value - (before[0] - before[1])
        return np.array([log_bf01]), np.array([math.hypot(inside.error, other.error)])

    def _at_point(self) -> Integral:
        if self._under_null is None:
            assert self.point is not None
            own = self.quantity._replace(base=self.quantity.expression)
            face = null_face(Hypothesis.that(own, self.point, 0, self.model.space))
            if face is None:
                raise UnsupportedError(
                    f"{self.hypothesis} lies on the edge of the parameter space, where this model "
                    "has no marginal likelihood"
                )
            if vanishes(self.model.log_likelihood_at, self.model.space, face):
                return Integral(-math.inf, 0.0)
            self._under_null = on_face(self._density(None), face, generator(None))
        return self._under_null


class DrawnEffect(_OfQuantity):
    """A quantity of a fit. Its prior is not chosen, but must be the one that the fit used.

    At a point, the factor is the ratio of posterior to prior density, after Savage and Dickey.
    """

    setting = ", which the fit must have used"
    draws: Chains

    @classmethod
    def of(cls, chains: Chains, hypothesis: Hypothesis) -> DrawnEffect | None:
        if not hypothesis.scalar:
            return None
        effect = cls(hypothesis, *effect_in(hypothesis.scalar, hypothesis.space))
        values = hypothesis.space.evaluate(effect.quantity.expression, chains.theta)
        effect.draws = Chains(values[:, None], chains.lengths, chains.diagnostics)
        return effect if is_weighable(effect.null) else None

    def log_bf01(self, prior: ScalarPrior) -> tuple[Floats, Floats]:
        values = self.draws.theta[:, 0]
        if not prior.knots[0] <= values.min() <= values.max() <= prior.knots[-1]:
            raise OptionError(
                f"the draws of {self.name} run from {values.min():g} to {values.max():g}, beyond "
                f"the range of {prior.words}; give the prior that the fit used"
            )
        if self.point is None:
            inside, other = self.prior_masses(prior)
            log_value, error = self._log_odds()
            return np.array([log_value - inside + other]), np.array([error])
        before = float(prior.log_density(np.array([self.point]))[0])
        if not math.isfinite(before):
            raise OptionError(
                f"the prior {prior.words} has no finite, positive density at {self.hypothesis}, "
                "so the fit says nothing of it"
            )
        log_value, error = self._log_density(self.point, prior)
        return np.array([log_value - before]), np.array([error])

    def _beyond(self, what: str) -> UnsupportedError:
        return UnsupportedError(
            f"too few draws lie {what} {self.hypothesis} to estimate its Bayes factor",
            "evalue, which gives a bound",
        )

    def _log_odds(self) -> tuple[float, float]:
        values = self.draws.theta[:, 0]
        hits = np.any([(low <= values) & (values <= high) for low, high in self.null], axis=0)
        if hits.all() or not hits.any():
            raise self._beyond("outside" if hits.all() else "within")
        value, error = share(self.draws, hits)
        return math.log(value / (1 - value)), error / (value * (1 - value))

    def _log_density(self, value: float, prior: ScalarPrior) -> tuple[float, float]:
        from scipy.special import ndtri

        draws, point, log_slope = self.draws, np.array([[value]]), 0.0
        is_edge = value in prior.knots[[0, -1]]
        both = np.vstack([point, draws.theta])
        below, above = prior.tail(both, 1), prior.tail(both, -1)
        scores = np.where(below < above, ndtri(below), -ndtri(above))
        if np.isfinite(scores).all():  # in the prior's normal scores, its own cusps are gone
            log_normal = STANDARD_NORMAL.log_density(scores[0]).item()
            log_slope = prior.log_density(point).item() - log_normal
            point, draws = scores[:1], Chains(scores[1:], draws.lengths, draws.diagnostics)
        marginal = MarginalEstimate(ParameterSpace({self.name: REAL}), draws, None)
        if is_edge:  # no draw can pass it, so the nearest stands in
            point = draws.theta[[np.abs(draws.theta - value).argmin()]]
            gap = abs(point.item() - value) * math.exp(marginal.log_surprise(point, 1).item())
            if gap * marginal.size > _WIDEST_GAP:
                raise self._beyond("near")
        logs = marginal.log_surprise(point)[:, 0]
        error = math.sqrt(np.mean((logs[1:] - logs[0]) ** 2))
        is_missing = marginal.density.missing(point)[0] > MOST_MISSING
        if is_missing or not (marginal.surrounds(point[0]) and error < 1):
            raise self._beyond("near")
        misfit = Neighbourhood(marginal.density, draws.theta, point[0]).misfit()
        return logs[0] + log_slope, math.hypot(error, misfit)

    def reweigh(self, prior: ScalarPrior, used: ScalarPrior, log_bf01: float) -> float:
        values = self.draws.theta[:, 0]
        weights = np.exp(prior.log_density(values) - used.log_density(values))
        evenness = weights.mean() ** 2 / np.mean(weights**2)
        if self.point is None or not evenness > _LEAST_EVEN:
            return math.nan
        return log_bf01 - math.log(weights.mean())
