"""The common odds ratio of stratified tables as a model, and tests that they share one."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, cast

import numpy as np

from sharpnull.display import progress
from sharpnull.distributions.laws import Law
from sharpnull.distributions.pivots import Pivot, Pivoted, Wald, choose
from sharpnull.distributions.scales import POSITIVE
from sharpnull.distributions.tails import LOG_HALF, Statistic, normal_scores
from sharpnull.distributions.univariate import QuadratureLaw
from sharpnull.errors import UnsupportedError
from sharpnull.general.bayes_factors import LogBayesFactor, of_laws, refuse_null_prior
from sharpnull.general.density.quadrature import with_tails
from sharpnull.general.designs import PowerOptions, Powers
from sharpnull.general.effects import Effect
from sharpnull.general.functions import is_flat, reference_of
from sharpnull.general.line_surprise import LineSurprise
from sharpnull.general.null_laws import (
    CalibrationOptions,
    ListedLaw,
    NullLaw,
    law_at_edges,
    line_law,
)
from sharpnull.general.simulate import rejection_rate
from sharpnull.general.surprise import MarginalOptions, Surprise
from sharpnull.general.tests import LIKELIHOOD_METHODS, SIDES, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import variable
from sharpnull.hypothesis.formula import Constraint, Formula, Named, all_of, rewritten
from sharpnull.hypothesis.parse import Written
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.hypothesis.space import ABOVE_ZERO, ParameterSpace
from sharpnull.model import Immutable
from sharpnull.models.counts.kernels.fits import expected_table
from sharpnull.models.counts.model import CountModel
from sharpnull.models.counts.power import true_cells
from sharpnull.models.counts.tests import at_equality
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.sampling import check_draws, generator

from .conditional import ConditionalLikelihood, FirstCells, log_odds_ratio

METHODS = ("exact", "midp", "mantel-haenszel")
_COCHRAN = ("chi2", "chi2-cc")
_HOMOGENEITY = ("tarone", "breslow-day", "tarone-adjusted")
_MOST_KURTOSIS = 2.5  # the strata's mean, past which the plain test's size passes 6.5%
_MOST_BIAS = 0.11  # of that statistic, in its standard deviations, for a size of about 6%
_SPACE = ParameterSpace({"odds_ratio": ABOVE_ZERO})
_SIMULATIONS = 400  # for the power of the calibrated e-value


class CommonOddsRatio(Immutable):
    """It rests on the likelihood given every margin, which holds no baseline risk."""

    vectorized = True

    def __init__(self, strata: CountModel) -> None:
        self.space, self.strata, self.shape = _SPACE, strata, strata.shape
        self.groups, self.source = strata.groups, strata.source
        self.unanswered = strata.unanswered

    @property
    def prior(self) -> str:
        return "Jeffreys', for the conditional likelihood"

    def describe(self) -> str:
        return self.strata.describe()

    def expand(self, values: np.ndarray[Any, Any]) -> Any:
        return self.strata.expand(values)

    def with_rows(self, rows: Ints, unanswered: dict[int, str]) -> "CommonOddsRatio":
        return CommonOddsRatio(self.strata.with_rows(rows, unanswered))

    @cached_property
    def _rows(self) -> list[ConditionalLikelihood]:
        return [ConditionalLikelihood(row.reshape(-1, 4)) for row in self.strata.distinct]

    def log_likelihood_at(self, theta: Floats) -> Floats:
        return self._rows[0].log_likelihood(np.log(theta[:, 0]))

    def log_prior_at(self, theta: Floats) -> Floats:
        return self._rows[0].log_prior(t := np.log(theta[:, 0])) - t

    def _law_of(self, log_f: Callable[[ConditionalLikelihood, Floats], Floats]) -> QuadratureLaw:
        return QuadratureLaw(
            [with_tails(partial(log_f, row), row.knots, 0, math.inf, 1e-11) for row in self._rows]
        )

    @cached_property
    def _posterior(self) -> QuadratureLaw:
        return self._law_of(lambda row, t: row.log_likelihood(t) + row.log_prior(t))

    def law(self, quantity: Quantity) -> Law | None:
        return self._posterior if quantity.base == variable(0) else None

    def mass(
        self, hypothesis: Hypothesis, draws: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        return self._posterior.mass(hypothesis.readings[0].intervals)

    def surprise(self, reference: Any) -> LineSurprise:
        law = self._posterior
        if not isinstance(reference, str | None):
            name, log_reference = reference_of(reference, self.space)
            return LineSurprise.against(
                self, law, POSITIVE, name, lambda t: log_reference(np.exp(t)[:, None])
            )
        if is_flat(reference):
            return LineSurprise(
                self, law, "flat in the log", lambda row, t: law.laws[row].log_density(t)
            )
        return LineSurprise(
            self, law, str(reference), lambda row, t: self._rows[row].log_likelihood(t)
        )

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        """One parameter is its own marginal."""
        return self.surprise(options.reference)

    @cached_property
    def likelihood(self) -> Surprise:
        return self.surprise("prior")

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        refuse_null_prior(null_prior, hypothesis)
        null = hypothesis.readings[0]
        if null.point is None or math.isinf(null.point):
            before = self._law_of(lambda row, t: row.log_prior(t))
            return of_laws(self._posterior, before, null, hypothesis, self.prior)
        raise UnsupportedError("Jeffreys' prior is too wide to weigh against a single value")

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        null = hypothesis.readings[0].intervals
        return log_odds_ratio("the common log odds ratio", null, self.strata.distinct)

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        if method in LIKELIHOOD_METHODS or quantity.base != variable(0):
            return super().pivot(quantity, method)
        return common_pivot(self.strata.distinct, method)

    def test(self, options: TestOptions) -> TestOutcome:
        if options.method in LIKELIHOOD_METHODS or not options.readings:
            return super().test(options)
        return test_common(self.strata.distinct, options.readings[0], options)

    def _log_evalues(self, row: int, k: Ints, options: CalibrationOptions) -> Floats:
        under_prior = not is_flat(options.reference)
        return self._rows[row].log_evalues(k, options.hypothesis.readings[0].intervals, under_prior)

    def null_law(self, row: int, seen: float, options: CalibrationOptions) -> NullLaw:
        """Given the margins, the e-value depends on the sum of the first cells alone."""
        likelihood, null = self._rows[row], options.hypothesis.readings[0]
        if not (isinstance(options.reference, str | None) and null.ends):
            raise UnsupportedError(
                "calibrating a common odds ratio needs a named reference, and a hypothesis with "
                "an edge"
            )
        own = self._log_evalues(row, np.zeros(1, int), options)[0]

        def log_evs_of(k: Ints) -> Floats:
            log_evs = self._log_evalues(row, k, options)
            return np.where(np.isclose(log_evs, own, 1e-7, 1e-8), seen, log_evs)

        def at(t: float) -> ListedLaw:
            mean, variance, _ = likelihood.seen.moments(t)
            ends = -int(likelihood.seen.room[1]), int(likelihood.seen.room[-1])
            weights = partial(likelihood.log_chances, t=t)
            found = line_law(
                log_evs_of, weights, ends, (round(mean), math.sqrt(variance)), seen, options, 10**5
            )
            return ListedLaw("conditional", how, *found)

        how = "listing every sum of the first cells, given the margins"
        return law_at_edges(null, how, at)

    def power(self, plan: PowerOptions) -> Powers:
        if plan.test != "evalue":
            return self.strata.power(self._for_every_stratum(plan))
        options, theta = plan.calibration, true_cells(self.strata, plan.truth)
        draws, rng = check_draws(options.draws, _SIMULATIONS), generator(options.rng)

        def log_p(others: CountModel) -> Floats:
            tables, index = np.unique(others.cells, axis=0, return_inverse=True)
            each = (CommonOddsRatio(others.with_cells(cells[None])) for cells in tables)
            logs = [one._log_p(options) for one in progress(each, "Simulating", len(tables))]
            return np.array(logs)[index.ravel()]

        points = theta.reshape(-1, self.strata.space.size)
        rates = [rejection_rate(self.strata, p, log_p, plan.alpha, draws, rng) for p in points]
        return Powers.simulated(rates, theta.shape[:-1], lambda: plan.alpha, self.describe())

    def _log_p(self, options: CalibrationOptions) -> float:
        """The calibrated e-value of one data set."""
        with suppress(UnsupportedError):  # strata that say nothing reject nothing
            seen = self._log_evalues(0, np.zeros(1, int), options)[0]
            return self.null_law(0, seen, options).log_tail(seen)
        return 0.0

    def _for_every_stratum(self, plan: PowerOptions) -> PowerOptions:
        """The classical tests of every stratum's ratio are those of the common one."""
        space, hypothesis = self.strata.space, plan.hypothesis
        ratios = [space.parameters["odds_ratio"].element(k) for k in range(space.size // 4)]

        def for_each(member: Constraint | Named) -> Formula:
            e, relation = cast(Constraint, member)
            return all_of(*(Constraint(e.substitute([r].__getitem__), relation) for r in ratios))

        every = Hypothesis(hypothesis.text, space, Written(rewritten(hypothesis.formula, for_each)))
        side = SIDES[plan.alternative] * hypothesis.readings[0].direction
        options = plan.calibration._replace(hypothesis=every)
        return plan._replace(calibration=options, alternative=list(SIDES)[side])


class Conditional(Pivot):
    """Exact or mid-P tails given every margin (Birch 1964). A row holds a data set's index."""

    tolerance = 1e-9

    def __init__(self, method: str, cells: Floats) -> None:
        self.method, self.share = method, 0.5 if method == "midp" else 1.0
        self.data = np.arange(len(cells), dtype=float)[:, None]
        self._cells, self._laws = cells, dict[float, FirstCells]()

    def _law(self, row: float) -> FirstCells:
        if row not in self._laws:
            self._laws[row] = FirstCells(self._cells[int(row)].reshape(-1, 4))
        return self._laws[row]

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        pairs = zip(data[:, 0], t.tolist(), strict=True)
        return np.array([self._law(row).log_tail(side, self.share, at) for row, at in pairs], float)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("count", self._cells[data[:, 0].astype(int), ::4].sum(axis=1))

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        goals = zip(data[:, 0], log_share.tolist(), normal_scores(log_share).tolist(), strict=True)
        limits = [self._law(row).quantile(side, self.share, *goal) for row, *goal in goals]
        return np.array(limits, float)

    def median(self, data: Floats) -> Floats:
        def median(law: FirstCells) -> float:
            return law.quantile(1, 0.5, LOG_HALF, 0.0) if len(law.tables) else 0.0

        return np.array([median(self._law(row)) for row in data[:, 0]], float)


def _strata(cells: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """The four cells, with the strata along the last axis, and their total or 1."""
    a, b, c, d = (cells[:, i::4] for i in range(4))
    return a, b, c, d, np.maximum(a + b + c + d, 1)


def _mantel_haenszel(cells: Floats) -> tuple[Floats, Floats]:
    """The log estimate, and its error by Robins, Breslow and Greenland (1986)."""
    a, b, c, d, n = _strata(cells)
    r, s = a * d / n, b * c / n
    with np.errstate(all="ignore"):
        top, bottom = r.sum(axis=1, keepdims=True), s.sum(axis=1, keepdims=True)
        parts = ((a + d) / top + (b + c) / bottom) * (r / top + s / bottom) / (2 * n)
        variance = parts.sum(axis=1)
        return np.log(top / bottom)[:, 0], np.sqrt(np.where(np.isnan(variance), np.inf, variance))


def common_pivot(cells: Floats, method: str | None) -> Pivoted:
    """The sample value is Mantel and Haenszel's, whatever the method."""
    method = choose(method, (*METHODS, *LIKELIHOOD_METHODS), "a common odds ratio")
    centre, error = _mantel_haenszel(cells)
    found: Pivot = Conditional(method, cells)
    if method == "mantel-haenszel":
        found = Wald(method, np.where(np.isnan(centre), 0, centre), error)
    return Pivoted(found, lambda: centre)


def test_common(cells: Floats, null: ScalarHypothesis, options: TestOptions) -> TestOutcome:
    choices = [*METHODS, *(_COCHRAN if at_equality(null) else ()), *LIKELIHOOD_METHODS]
    method = choose(options.method, choices, str(options.hypothesis))
    if method in METHODS:
        return TestOutcome.of(common_pivot(cells, method).pivot, null, options)
    a, b, c, d, n = _strata(cells)
    excess = ((a * d - b * c) / n).sum(axis=1)
    variance = ((a + b) * (c + d) * (a + c) * (b + d) / (n * n * np.maximum(n - 1, 1))).sum(axis=1)
    return TestOutcome.of_excess(method, excess, variance, null, options)


def test_homogeneity(cells: Floats, options: TestOptions) -> TestOutcome:
    """Breslow and Day's (1980) test, by default with Tarone's (1985) correction.

    Small strata get the hypergeometric variance's factor n / (n - 1), and sparse ones a
    statistic that is shrunk to chi-square's variance. Those keep its size.
    """
    options.only_two_sided("has no direction")
    method = choose(options.method, _HOMOGENEITY, "homogeneity")
    a, b, c, d, _ = _strata(cells)
    sizes = 2 * np.maximum(np.minimum(a + b, c + d), 1)
    bias = (1 / (sizes - 1)).sum(axis=1) / np.sqrt(2 * max(sizes.shape[1] - 1, 1))
    is_adjusted = (method == _HOMOGENEITY[2]) | ((bias > _MOST_BIAS) & (options.method is None))
    statistic, freedom = np.zeros((2, len(cells)))
    for row, t in enumerate(_mantel_haenszel(cells)[0]):
        if np.isfinite(t):  # otherwise every table fits exactly
            every = cells[row].reshape(-1, 4).tolist()
            tables = [table for table in every if min(table[::3]) + min(table[1:3])]
            moments = [_residual(np.exp(t), *table) for table in tables]
            residual, variance, kurtosis = np.transpose(moments)
            is_sparse = kurtosis.mean() > _MOST_KURTOSIS
            is_adjusted[row] |= is_sparse and options.method is None
            if is_adjusted[row]:
                variance /= 1 - 1 / np.sum(tables, axis=1)
            correction = 0 if method == "breslow-day" else residual.sum() ** 2 / variance.sum()
            statistic[row] = (residual**2 / variance).sum() - correction
            freedom[row] = len(tables) - 1
            if is_adjusted[row] and is_sparse and freedom[row] > 0:
                # The statistic's variance is 2 + kurtosis for each degree of freedom, and not 2.
                excess = max(statistic[row] - freedom[row], 0)
                statistic[row] -= excess * (1 - (1 + kurtosis.mean() / 2) ** -0.5)
    if is_adjusted.any():
        method = _HOMOGENEITY[2] if is_adjusted.all() else "tarone or tarone-adjusted"
    return TestOutcome.of_chi2(method, np.maximum(statistic, 0), freedom)


def _residual(psi: float, a: float, b: float, c: float, d: float) -> tuple[float, float, float]:
    """The first cell less its fit at an odds ratio, its variance, and its excess kurtosis."""
    fitted = np.array(expected_table(a, b, c, d, psi))
    variance = 1 / np.sum(1 / fitted)
    shares = variance / fitted
    kurtosis = (3 * (shares**2 @ [1, -1, -1, 1]) ** 2 - 2 * np.sum(shares**3)) / variance
    return a - fitted[0], variance, kurtosis
