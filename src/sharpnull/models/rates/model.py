"""One Poisson rate and two: their record, Bayesian answers, confidence functions and surprise.

The surprise is rate^a exp(-t rate) for each group. For confidence functions, a Poisson count is
binomial in a vast number of trials. Given the total of two counts, the first is binomial, and its
odds are the ratio of their means.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import Interval, show
from sharpnull.distributions.conjugate import VAST, LogBeta, shared_limits, tolerance_at
from sharpnull.distributions.laws import Law
from sharpnull.distributions.pivots import LOG_2, Pivot, Pivoted, choose
from sharpnull.distributions.tails import Statistic
from sharpnull.errors import DataError, OptionError, shorten
from sharpnull.general.bayes_factors import LogBayesFactor, improper, predicts_nothing
from sharpnull.general.designs import CoverageOptions, Coverages, Growth, PowerOptions, Powers
from sharpnull.general.null_laws import CalibrationOptions, NullLaw, PriorPredictive
from sharpnull.general.optimise.objective import Fit, Objective
from sharpnull.general.surprise import FEW_EXPECTED, unscaled
from sharpnull.general.tests import LIKELIHOOD_METHODS
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import Face, plane
from sharpnull.hypothesis.quantity import Quantity, scales_in
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.hypothesis.space import ABOVE_ZERO, ParameterSpace
from sharpnull.model import Designs, first, place
from sharpnull.models.conjugate import ConjugateModel, ConjugateSurprise
from sharpnull.models.counts.cells import SHARE
from sharpnull.models.counts.checks import Counts, check
from sharpnull.models.counts.proportions import METHODS
from sharpnull.models.gamma_priors import Gammas, describe_gammas, gamma_parameters
from sharpnull.models.nonconjugate.model import AnyPrior
from sharpnull.models.nonconjugate.priors import as_nonconjugate
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.beta import log_beta_cdf
from sharpnull.numerics.factors import Factors, excess_roots
from sharpnull.numerics.roots import invert
from sharpnull.numerics.special import poisson_deficits
from sharpnull.numerics.standardised import are_enough

LEAST_EXPOSURE, MAX_EXPOSURE = 1e-100, 1e100


_ONE = ParameterSpace({"rate": ABOVE_ZERO})
_TWO = ParameterSpace({"rate1": ABOVE_ZERO, "rate2": ABOVE_ZERO})
_TWO.derive("rate_ratio", variable(0) / variable(1))
_TWO.usual = "rate_ratio"
# Each method for a rate, and its counterpart for a proportion. The default is first.
_SAME = ("midp", "exact", "minlike", "minlike-midp", "blaker", "likelihood", "jeffreys")
_METHODS = {name: name for name in _SAME} | {"score": "wilson", "wald": "logit"}
_MOST_MELDED = 100_000  # events, past which the likelihood serves as well
_NEAR_ZERO = 1e-100


class RateModel(ConjugateModel):
    """Independent Poisson counts. The arrays have one row a data set and one column a group."""

    is_discrete = True
    row_arrays = ("counts", "exposures")
    counts: Floats
    exposures: Floats
    gammas: Gammas  # the prior

    def _record(self, space: ParameterSpace, prior: Any, **given: ArrayLike) -> None:
        items = list(given.items())
        counts = [Counts(*item) for item in items[::2]]
        exposures = [_Exposures(*item) for item in items[1::2]]
        shape = check(*counts, *exposures)
        data = np.empty((2, *shape, space.size))
        for i, (count, exposure) in enumerate(zip(counts, exposures, strict=True)):
            data[0, ..., i], data[1, ..., i] = count.values, exposure.values
        x, t = data.reshape(2, -1, space.size)
        gammas = gamma_parameters(prior, space.size, "prior")
        self.space, self.shape, self.counts, self.exposures = space, shape, x, t
        self.gammas, self._names = gammas, tuple(given)
        if 0 in gammas.shapes and (improper := (x + gammas.shapes == 0).any(axis=1)).any():
            raise DataError(
                f"the prior {self.prior} has shape 0 and the count is 0"
                f"{place(first(improper.reshape(shape)))}, so the posterior is improper; "
                "use a positive shape, or 'jeffreys'"
            )

    def with_counts(self, counts: Floats | Ints, row: int = 0) -> Self:
        """Rows of other counts, with the prior and one row's exposures."""
        exposures = self.exposures[[row]].repeat(len(counts), axis=0)
        return self.replace(counts=counts.astype(float), exposures=exposures, shape=(len(counts),))

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        for start in range(0, len(theta), 2**16):
            yield self.with_counts(rng.poisson(theta[start : start + 2**16] * self.exposures[0]))

    def _count(self, group: int) -> Any:
        return self.expand(self.counts[:, group].astype(np.int64))

    def _exposure(self, group: int) -> Any:
        return self.expand(self.exposures[:, group])

    def __repr__(self) -> str:
        shown = [f"{name}={show(getattr(self, name))}" for name in self._names]
        if not self.is_conjugate:
            shown.append(f"prior={self.given_prior}")
        elif set(self.gammas.pairs) != {(1, 0)}:
            pairs = self.gammas.pairs
            shown.append(f"prior={pairs[0] if len(set(pairs)) == 1 else pairs}")
        return f"{type(self).__name__}({', '.join(shown)})"

    def describe(self) -> str:
        if self.shape:
            return f"{math.prod(self.shape):,} sets of {type(self).__name__} counts"
        groups = zip(self.counts[0], self.exposures[0], strict=True)
        return " against ".join(f"{x:.0f} in an exposure of {t:g}" for x, t in groups)

    @property
    def prior(self) -> str:
        return describe_gammas(self.gammas)

    def shapes_and_rates(self, before_data: bool) -> tuple[Floats, Floats]:
        """Those of the posterior, or one row for the prior."""
        if before_data:
            return np.array([self.gammas.shapes]), np.array([self.gammas.rates])
        return self.counts + self.gammas.shapes, self.exposures + self.gammas.rates

    @property
    def given_prior(self) -> object:
        return self.gammas.pairs

    def conjugate_surprise(self, reference: Any) -> RateSurprise:
        return RateSurprise(self, self.counts, self.exposures, self.gammas, reference)

    def log_likelihood_at(self, theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return -poisson_deficits(self.counts[:1], self.exposures[:1] * theta)

    def log_prior_at(self, theta: Floats) -> Floats:
        from scipy.special import xlogy

        shapes, rates = self.gammas
        return xlogy(np.subtract(shapes, 1), theta).sum(axis=1) - theta @ rates

    def log_rate_reading(self, hypothesis: Hypothesis) -> ScalarHypothesis | None:
        """The hypothesis as one about a lone rate or about rate1 / rate2, if it is that."""
        for null in hypothesis.readings:
            if len(scales_in(null.quantity.base, self.space)) == self.space.size:
                return null
        return None

    def draw(self, row: int, draws: int, rng: np.random.Generator) -> Floats:
        shapes = self.counts[row] + self.gammas.shapes
        rates = rng.standard_gamma(shapes, (draws, len(shapes)))
        rates /= self.exposures[row] + self.gammas.rates
        return rates

    def law(self, quantity: Quantity, before_data: bool = False) -> Law | None:
        shapes, rates = (values.T for values in self.shapes_and_rates(before_data))
        match scales_in(quantity.base, self.space):
            case [i]:
                return LogBeta.gamma(shapes[i], rates[i])
            case [i, j]:
                return LogBeta(shapes[i], shapes[j], np.log(rates[j] / rates[i]))
        return None

    def predict(self, size: float, before_data: bool) -> Any:
        """The count in a further exposure. Two groups run along the last axis."""
        from scipy import stats

        if before_data and not np.all(self.gammas):
            raise predicts_nothing(self.prior, "give it a positive shape and rate")
        shapes, rates = self.shapes_and_rates(before_data)
        shape = (*self.shape, 2) if self.space.size > 1 else self.shape
        full = (
            np.broadcast_to(v, self.counts.shape).reshape(shape)[()]
            for v in (shapes, rates / (rates + size))
        )
        return stats.nbinom(*full)

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        if not np.all(self.gammas):
            raise improper(self.prior)
        face = plane(hypothesis)
        x, t, tolerance = self.counts.T, self.exposures.T, 10 * tolerance_at(self.counts)

        def gain(*log_rates: Floats) -> Floats:
            parts = zip(self.gammas.pairs, x, t, log_rates, strict=True)
            return np.asarray(sum(_log_gain(*part) for part in parts))

        if face and len(face.solved) == 2 and null_prior is None:
            logs = np.log(face.affine[1])[:, None].repeat(self.rows, axis=1)
            return LogBayesFactor(gain(*logs), "a point mass", tolerance=tolerance)
        if not (face and self.space.size == 2 and self.log_rate_reading(hypothesis)):
            return self.bayes_factor_of_laws(hypothesis, null_prior)
        ratio = face.affine[0][0, 1]
        (shape1, rate1), (shape2, rate2) = self.gammas.pairs
        prior = Gammas(((shape1 + shape2) / 2,), ((rate1 * ratio + rate2) / 2,))
        if null_prior is not None:
            prior = gamma_parameters(null_prior, 1, "null_prior")
        if not np.all(prior):
            raise improper(describe_gammas(prior))
        (pair,), total, exposure = prior.pairs, x[0] + x[1], ratio * t[0] + t[1]
        at = np.log((pair[0] + total) / (pair[1] + exposure))
        log_bf01 = gain(at + math.log(ratio), at) - _log_gain(pair, total, exposure, at)
        words = f"{describe_gammas(prior)}, on {'the common rate' if ratio == 1 else 'rate2'}"
        return LogBayesFactor(log_bf01, words, tolerance=tolerance)

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        x, t = self.counts, self.exposures
        if groups := scales_in(quantity.base, self.space):
            return rate_pivot(x, t, groups, method)
        return difference_pivot(x, t, quantity.base, method) or super().pivot(quantity, method)

    def estimating_equation(self, quantity: Quantity) -> Floats | None:
        x, t = self.counts.T, self.exposures.T
        match scales_in(quantity.base, self.space):
            case [i]:
                return np.column_stack([x[i], t[i], 0 * t[i], t[i]])
            case [i, j]:
                one, other = t[[i, j]] / (t[i] + t[j])
                variance = (x[i] + x[j]) * one * other
                return np.column_stack([x[i] * other, x[j] * one, 0 * one, variance])
        if (weight := subtracted_multiple(quantity.base)) > 0:
            t = t / np.array([[1.0], [weight]])
            one, other = t / t.sum(axis=0)
            size, variance = t[0] * other, (x[0] + x[1]) * one * other
            excess = x[0] * other - x[1] * one
            return np.column_stack([excess, size, variance, size * (other - one)])
        return None

    def null_law(self, row: int, seen: float, options: CalibrationOptions) -> NullLaw:
        from .error_rates import null_law

        return null_law(self.with_counts(self.counts[[row]], row), seen, options)

    def prior_predictive(self, row: int, options: CalibrationOptions) -> PriorPredictive:
        from .error_rates import predictive_counts

        return predictive_counts(self.with_counts(self.counts[[row]], row), options)

    def power(self, plan: PowerOptions) -> Powers:
        from .error_rates import powers, with_both_rates

        return powers(self, plan) or super().power(plan._replace(truth=with_both_rates(plan.truth)))

    def growth(self, plan: PowerOptions, n: int) -> Growth:
        from .error_rates import growth

        return growth(self, plan, n)


class Poisson(AnyPrior, RateModel):
    """A count of events over an exposure, such as person-years. The parameter is `rate`.

    Parameters
    ----------
    count, exposure : float or array_like
        Numbers, or arrays of them that broadcast together.
    prior : pair of float, str, SciPy distribution or MixedPrior, optional
        The (shape, rate) of a Gamma density, "jeffreys", any SciPy distribution, or a
        `MixedPrior`. The default is uniform.

    References
    ----------
    Garwood (1936). Fiducial limits for the Poisson distribution. Biometrika 28, 437.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.evalue(sn.Poisson(8, exposure=120), "rate = 0.02").ev, 4)
    0.0049
    """

    def __init__(self, count: ArrayLike, exposure: ArrayLike = 1, prior: Any = None) -> None:
        self.nonconjugate = as_nonconjugate(prior, math.inf)
        self._record(_ONE, None if self.nonconjugate else prior, count=count, exposure=exposure)

    def observed(self) -> Floats:
        return np.hstack([self.counts, self.exposures])

    def coverage(self, options: CoverageOptions) -> Coverages:
        from .error_rates import exact_coverage

        if options.quantity.expression == variable(0):
            return exact_coverage(self, options)
        return super().coverage(options)

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        return lambda n: cls(1, n, prior)

    count = property(lambda self: self._count(0))
    exposure = property(lambda self: self._exposure(0))


class TwoPoissons(RateModel):
    """Two independent groups, with x1 events in an exposure of t1 and x2 in t2.

    The parameters are `rate1`, `rate2` and `rate_ratio`, the first over the second.

    Parameters
    ----------
    x1, t1, x2, t2 : float or array_like
        Numbers, or arrays of them that broadcast together.
    prior : array_like or str, optional
        A Gamma density's (shape, rate) for both groups, a pair of those, or "jeffreys".
        The default is uniform.

    References
    ----------
    Gelman, Carlin, Stern, Dunson, Vehtari and Rubin (2013). Bayesian Data Analysis, 3rd ed.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.evalue(sn.TwoPoissons(22, 1000, 2, 400), "rate_ratio = 1").ev, 4)
    0.0552
    """

    def __init__(
        self, x1: ArrayLike, t1: ArrayLike, x2: ArrayLike, t2: ArrayLike, prior: Any = None
    ) -> None:
        self._record(_TWO, prior, x1=x1, t1=t1, x2=x2, t2=t2)

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        """n is the first exposure."""
        return lambda n: cls(1, n, 1, ratio * n, prior)

    x1 = property(lambda self: self._count(0))
    t1 = property(lambda self: self._exposure(0))
    x2 = property(lambda self: self._count(1))
    t2 = property(lambda self: self._exposure(1))


class _Exposures(Counts):
    """They are converted as counts are, but need not be whole."""

    def __init__(self, name: str, given: ArrayLike) -> None:
        super().__init__(name, given)
        bad = ~((self.values >= LEAST_EXPOSURE) & (self.values <= MAX_EXPOSURE))
        self.bad = bad if bad.any() else None

    def refuse(self, shape: tuple[int, ...], row: tuple[int, ...]) -> None:
        if self.bad is not None and np.broadcast_to(self.bad, shape)[row]:
            item = np.broadcast_to(self._raw, shape).item(row)
            raise DataError(
                f"{self.name} is {shorten(item).removesuffix('.0')}{place(row)}: an exposure "
                f"is a positive number, from {LEAST_EXPOSURE:g} to {MAX_EXPOSURE:g}; give the "
                "time or size over which the events were counted"
            )


def _log_gain(prior: tuple[float, float], x: Floats, t: Floats, log_rate: Floats) -> Floats:
    """log posterior / prior at a rate, which is the log likelihood there less the log evidence."""
    laws = (LogBeta.gamma(prior[0] + k * x, prior[1] + k * t) for k in (1, 0))
    after, before = (law.log_density(law.data, log_rate) for law in laws)
    return after - before


def rate_pivot(x: Floats, t: Floats, groups: list[int], method: str | None) -> Pivoted:
    """For one group's rate, or the ratio of two, from rows of counts x and exposures t."""
    method = choose(method, _METHODS, "a rate")
    cells, exposures = np.full((2, len(x), 2), VAST)
    cells[:, : len(groups)] = x[:, groups]
    exposures[:, : len(groups)] = t[:, groups]
    shift = np.log(exposures[:, 1] / exposures[:, 0])
    found = Shifted(method, METHODS[SHARE][_METHODS[method]](_METHODS[method], cells), shift)
    found.tolerance = tolerance_at(x)

    def estimate() -> Floats:
        with np.errstate(all="ignore"):
            rates = cells / exposures
            return np.log(rates[:, 0] / rates[:, 1])

    return Pivoted(found, estimate)


def subtracted_multiple(base: Expression) -> float:
    """It is above 0 if the base is the first rate less that multiple of the second."""
    return -float(base.terms.get(1, 0)) if base.is_linear and 0 in base.terms else 0


def difference_pivot(x: Floats, t: Floats, base: Expression, method: str | None) -> Pivoted | None:
    """For the first rate less a multiple of the second."""
    weight = subtracted_multiple(base)
    if weight <= 0 or x.max() > _MOST_MELDED or method in LIKELIHOOD_METHODS:
        return None
    method = choose(method, ("midp", "exact", *LIKELIHOOD_METHODS), "a difference of rates")
    exposures = t / [1, weight]
    return Pivoted(Difference(method, x, exposures), lambda: x / exposures @ [1, -1])


class Shifted(Pivot):
    """Another pivot, at t less a shift. A row holds its data and then the shift."""

    def __init__(self, method: str, inner: Pivot, shift: Floats) -> None:
        self.method, self.inner, self.has_cdf = method, inner, inner.has_cdf
        self.data = np.column_stack([inner.data, shift])

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return self.inner.log_tail(data[:, :-1].copy(), t - data[:, -1], side)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return self.inner.statistic(data[:, :-1].copy(), t - data[:, -1])

    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        return self.inner.log_two_sided(data[:, :-1].copy(), t - data[:, -1])

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        inner = shared_limits(self.inner.quantile, data[:, :-1].copy(), log_share, side)
        return inner + data[:, -1]

    def median(self, data: Floats) -> Floats:
        return self.inner.median(data[:, :-1].copy()) + data[:, -1]

    def counternull(self, data: Floats, t: Floats) -> Floats:
        return self.inner.counternull(data[:, :-1].copy(), t - data[:, -1]) + data[:, -1]


class Difference(Pivot):
    """Two rates' exact curves, melded as those of two proportions are. A row is (x1, t1, x2, t2).

    The mid-P curve is the mean of the two exact ones. At 0 it is that of the ratio at 1.
    """

    tolerance = 1e-9

    def __init__(self, method: str, counts: Floats, exposures: Floats) -> None:
        self.method, self.data = method, np.dstack([counts, exposures]).reshape(-1, 4)

    def _tail(self, row: list[float], t: float) -> float:
        x1, t1, x2, t2 = row
        exact = _log_tails(x1, t1, x2 + 1, t2, t)[0]
        if self.method == "exact":
            return exact
        return float(np.logaddexp(exact, _log_tails(x1 + 1, t1, x2, t2, t)[0])) - LOG_2

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        rows = (data if side > 0 else np.roll(data, 2, axis=1)).tolist()
        return np.array(list(map(self._tail, rows, (side * t).tolist())), float)

    def _limit(self, row: list[float], log_share: float) -> float:
        x1, t1, x2, t2 = row
        centre, spread = x1 / t1 - x2 / t2, math.hypot((x1 + 1) ** 0.5 / t1, (x2 + 1) ** 0.5 / t2)
        z = invert(lambda z: self._tail(row, centre + spread * z), log_share, 0.0, 1.0)
        return centre + spread * z

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        rows = (data if side > 0 else np.roll(data, 2, axis=1)).tolist()
        return side * np.array(list(map(self._limit, rows, log_share.tolist())), float)

    def median(self, data: Floats) -> Floats:
        midp = Difference("midp", data[:, ::2], data[:, 1::2])
        return midp.quantile(data, np.full(len(data), -LOG_2), 1)


def _log_tails(a: float, t1: float, b: float, t2: float, t: float) -> tuple[float, float]:
    """log P(D ≤ t) and log P(D > t), for D = Gamma(a) / t1 - Gamma(b) / t2 and whole shapes.

    For t ≥ 0, D > t where a Poisson and a negative binomial count add to less than a.
    """
    from scipy.special import gammaln, xlogy

    if t < 0:
        return _log_tails(b, t2, a, t1, -t)[::-1]
    if a == 0 or t1 * t == math.inf:
        return 0.0, -math.inf
    k, odds = np.arange(a), math.log(t1 / t2)
    poisson = xlogy(k, t1 * t) - t1 * t - gammaln(k + 1)
    other, beyond = np.where(k == 0, 0.0, -np.inf), -math.inf
    if b:
        other = gammaln(b + k) - gammaln(b) - gammaln(k + 1) + k * odds
        other, beyond = other - (b + k) * np.logaddexp(0, odds), log_beta_cdf(a, b, odds)
    at_least = np.logaddexp.accumulate(np.append(beyond, other[:0:-1]))
    alone = log_beta_cdf(a, VAST, math.log(t1 * t / VAST)) if t1 * t / VAST else -math.inf
    below = np.logaddexp.reduce(poisson + at_least, initial=alone)
    above = np.logaddexp.reduce(poisson + np.logaddexp.accumulate(other)[::-1])
    return min(float(below), 0.0), min(float(above), 0.0)


class RateSurprise(ConjugateSurprise):
    closed = True
    irregular = FEW_EXPECTED

    def __init__(
        self,
        model: ConjugateModel,
        counts: Floats,
        exposures: Floats,
        prior: Gammas,
        reference: Any,
    ) -> None:
        self.model, self.space, self._exposures = model, model.space, exposures
        groups = model.space.size
        if isinstance(reference, str | None):
            self.name = reference or "flat"
            given = prior.pairs if self.name == "prior" else self.name
            self._reference = gamma_parameters(given, groups, "reference")
        else:
            self._reference = gamma_parameters(reference, groups, "reference")
            self.name = describe_gammas(self._reference)
        self.a, self.t = counts, exposures
        if prior != self._reference:
            shapes, rates = np.subtract(prior, self._reference)
            self.a, self.t = self.a + shapes, self.t + rates
            if (light := (self.t <= 0).any(axis=1)).any():
                raise OptionError(
                    f"the reference {self.name} falls faster than the posterior"
                    f"{model.locate(light)}, so the surprise has no maximum; give it a "
                    "smaller rate, or use reference='prior'"
                )

    @cached_property
    def factors(self) -> Factors:
        return Factors.of_rates(self.a, self._reference.rates / self.t, self._reference.shapes)

    @property
    def sharpness(self) -> Floats:
        return np.sqrt(np.abs(self.a).sum(axis=1))

    @cached_property
    def objective(self) -> Objective:
        a, t = self.a, self.t
        sizes, signed = np.maximum(a, 0.5), a.min(axis=1, keepdims=True) < 0
        return Objective(
            lambda theta, rows: poisson_deficits(a[rows], t[rows] * theta),
            (sizes / t)[:, None],
            np.eye(self.space.size) / np.sqrt(sizes)[:, None],
            lambda theta, rows: t[rows] * theta - a[rows],
            np.where(signed, np.nan, a / t),
            convex=not signed.any(),
        )

    def log_normalised(self, theta: Floats) -> Floats:
        from scipy.special import gammaln, xlogy

        def log_volume(shapes: Floats, rates: Floats) -> float:
            return float((gammaln(shapes) - shapes * np.log(rates)).sum())

        shapes, rates = np.array(self._reference)
        if self.name != "flat" and not (shapes.all() and rates.all()):
            raise unscaled(self.name)
        scale = 0.0 if self.name == "flat" else log_volume(shapes, rates)
        logs = (xlogy(self.a[0], theta) - self.t[0] * theta).sum(axis=1)
        return logs + scale - log_volume(self.a[0] + shapes, self.t[0] + rates)

    def stationary(self, face: Face) -> list[Fit]:
        a, t = self.a, self.t
        matrix, offset = face.affine
        slope = matrix[0, 1] if len(matrix) > 1 else 0.0
        if not slope:
            return [self._at(face.place(np.maximum(a, 0) / t))]
        # rate1 = offset + slope rate2
        line, total, cost = matrix[:, 1], a[:, 0] + a[:, 1], t @ matrix[:, 1]
        if not offset[0]:
            rate2 = np.maximum(total, _NEAR_ZERO * (a[:, 0] != 0)) / cost
            fit = self._at(rate2[:, None] * line)
            fit.deficit[total < 0] = -np.inf
            return [fit]
        square, linear = cost * slope, cost * offset[0] - slope * total
        constant = -a[:, 1] * offset[0]
        half = -(linear + np.copysign(np.sqrt(linear**2 - 4 * square * constant), linear)) / 2
        return [
            self._at(offset + root[:, None] * line) for root in (half / square, constant / half)
        ]

    def _at(self, theta: Floats) -> Fit:
        deficit = poisson_deficits(self.a, self.t * theta)
        if self.a.min(initial=0) >= 0:
            deficit[deficit < 1e-31 * self.a.sum(axis=1)] = 0.0  # the mode, but for rounding
        return Fit(theta, deficit, np.zeros(len(theta)))

    def is_regular(self, fit: Fit) -> Bools:
        return are_enough(self._exposures * fit.theta)

    def tangent_sets(self, fit: Fit) -> list[list[Interval]]:
        a, t, level = self.a[:, 0], self.t[:, 0], fit.deficit
        with np.errstate(all="ignore"):
            w = excess_roots(level / a)  # log(rate / mode)
            ends = np.where(a > 0, a / t * np.exp(w), [np.zeros(len(a)), fit.theta[:, 0]])
        ends[:, level == np.inf] = [[0.0], [np.inf]]
        return [[Interval(low, high)] if low < high else [] for low, high in ends.T.tolist()]
