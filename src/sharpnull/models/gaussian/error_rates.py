"""Exact power and calibration for Gaussian models, the latter under the prior 1/sigma."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from sharpnull.display import progress
from sharpnull.distributions.conjugate import LogBeta
from sharpnull.distributions.laws import BetaLaw
from sharpnull.distributions.location import Student, chance_outside
from sharpnull.distributions.scales import UNIT
from sharpnull.errors import UnsupportedError
from sharpnull.general.designs import Growth, PowerOptions, Powers, check_one_truth, true_points
from sharpnull.general.null_laws import (
    CalibrationOptions,
    NullLaw,
    Pivotal,
    PriorPredictive,
    prior_predictive,
)
from sharpnull.general.simulate import nearest_edge
from sharpnull.general.tests import LIKELIHOOD_METHODS, SIDES
from sharpnull.hypothesis.intervals import Intervals, distance, has_two_sides
from sharpnull.hypothesis.polyhedron import plane
from sharpnull.hypothesis.quantity import scales_in
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.numerics import Floats
from sharpnull.numerics.factors import excess_roots
from sharpnull.numerics.quadrature import log_integral
from sharpnull.numerics.roots import bisect
from sharpnull.numerics.sampling import generator

from .pivots import students

if TYPE_CHECKING:
    from .model import GaussianModel


def _nodes(count: int) -> tuple[Floats, Floats, Floats]:
    """Both tails at evenly spaced normal scores, and weights that give a mean."""
    from scipy.special import ndtr

    z = np.linspace(-7, 7, count)
    weights = np.exp(-z * z / 2)
    return ndtr(z), ndtr(-z), weights / weights.sum()


class _OfOneQuantity:
    """A t test rejects where the estimate is so many estimated errors outside the hypothesis.

    The estimate is normal, and its estimated error is averaged out by the trapezoid rule.
    That gives the noncentral t law, and also Welch's test and tests of equivalence.
    """

    def __init__(self, model: "GaussianModel", null: ScalarHypothesis, plan: PowerOptions) -> None:
        from scipy.special import betaincinv

        self.quantity, alpha, intervals = null.quantity.base, plan.alpha, null.intervals
        self.units, self.sigmas, self.dofs = [], [], []  # of each sample in the quantity
        for sample, at in zip(model.samples, model.places, strict=True):
            weights = self.quantity.weights(at[:-1])
            if weights.any():
                self.units.append(sample.likelihood.linear(weights)[1])
                self.sigmas.append(at[-1])
                self.dofs.append(sample.rows - sample.size)
        if side := SIDES[plan.alternative] * null.direction:
            (point, _), *_ = intervals
            intervals = [(-math.inf, point) if side > 0 else (point, math.inf)]
        self.intervals, self.is_hsu = intervals, plan.test == "hsu"
        judged = [intervals if plan.test == "evalue" else [ends] for ends in intervals]
        self.tails = [alpha / (1 + has_two_sides(part)) for part in judged]
        # The sum of the samples' chi-squares is independent of the first one's share.
        half = sum(self.dofs) / 2
        smooth = half > 15 and len(intervals) == 1
        count = 161 if smooth else 4001 if len(self.dofs) == 1 else 1201
        first, last = excess_roots(np.array([28 / half])).ravel().tolist()
        w = np.linspace(first, last, count)
        self.total, self.weights = 2 * half * np.exp(w), np.exp(half * (w - np.expm1(w)))
        self.shares, self.share_weights = np.ones((1, 1)), np.ones(1)
        if len(self.dofs) > 1:
            below, above, self.share_weights = _nodes(141)
            a, b = np.divide(self.dofs, 2)
            self.shares = np.column_stack([betaincinv(a, b, below), betaincinv(b, a, above)])

    def error_of(self, point: Floats) -> float:
        return math.hypot(*self.units * point[self.sigmas])

    def power(self, point: Floats, value: float) -> tuple[float, float]:
        """At these sigmas and this value of the quantity; and the error of the rule."""
        from scipy.special import stdtrit

        error = self.error_of(point)
        parts = (self.units * point[self.sigmas] / error) ** 2 * self.shares / self.dofs
        dof = parts.sum(axis=1) ** 2 / (parts**2 / self.dofs).sum(axis=1)
        dof = np.full(len(dof), min(self.dofs)) if self.is_hsu else dof
        spread = np.sqrt(np.outer(parts.sum(axis=1), self.total))
        kept = []
        for (low, high), tail in zip(self.intervals, self.tails, strict=True):
            reach = -stdtrit(dof, tail)[:, None] * spread
            kept.append(((low - value) / error - reach, (high - value) / error + reach))
        chances = chance_outside(kept)

        def average(step: int) -> float:
            by_share = np.average(chances[::step, ::step], 1, self.weights[::step])
            return float(np.average(by_share, 0, self.share_weights[::step]))

        fine, coarse = average(1), average(2)
        return fine, abs(fine - coarse) + 1e-9


def _t_null(model: "GaussianModel", plan: PowerOptions) -> ScalarHypothesis | None:
    """The hypothesis as one about a linear function of one or two samples' coefficients."""
    for null in plan.test_options().readings:
        if len(students(model, model.kernels(), null.quantity.base)) in (1, 2):
            return null
    return None


def _is_exact(model: "GaussianModel", plan: PowerOptions) -> bool:
    """Whether it is a t or an F test, or an e-value that those decide."""
    if plan.test.startswith("wilcoxon"):
        raise UnsupportedError(
            f"the power of the {plan.test} test depends on more than means and sigmas; simulate "
            "data sets and count its rejections"
        )
    if plan.test == "evalue":
        is_classical = len(model.samples) == 1 and not model.samples[0].prior
    else:
        is_classical = model.test(plan.test_options()).method not in LIKELIHOOD_METHODS
    return is_classical and bool(_t_null(model, plan) or model.linear_test(plan.hypothesis))


def _design(model: "GaussianModel") -> str:
    return "n = " + " and ".join(f"{sample.rows:,}" for sample in model.samples)


def powers(model: "GaussianModel", plan: PowerOptions) -> Powers | None:
    if not _is_exact(model, plan):
        return None
    (points, shape), alpha = true_points(model.space, plan.truth), plan.alpha
    if (null := _t_null(model, plan)) is None:
        power = _of_equations(model, plan, points).reshape(shape)
        return Powers(power, np.full(shape, 1e-9), lambda: alpha, "exact", _design(model))
    test, values = _OfOneQuantity(model, null, plan), null.quantity.base.evaluate(points)
    power, error = np.transpose([test.power(*pair) for pair in zip(points, values, strict=True)])

    def size() -> float:
        ends = [t for interval in test.intervals for t in interval if math.isfinite(t)]
        return max(test.power(points[0], t)[0] for t in ends) if len(test.dofs) > 1 else alpha

    return Powers(power.reshape(shape), error.reshape(shape), size, "exact", _design(model))


def _noncentrality(
    model: "GaussianModel", plan: PowerOptions, points: Floats
) -> tuple[int, Floats]:
    """The number of equations, and that of their F statistic at each point."""
    (sample,), face = model.samples, plane(plan.hypothesis)
    assert face
    matrix, target = face.equations(range(sample.size))
    changes = np.vstack([target, target - points[:, :-1] @ matrix.T])
    gaps = sample.likelihood.gaps(matrix, changes)[1:] / points[:, -1:]
    return len(matrix), (gaps**2).sum(axis=1)


def _of_equations(model: "GaussianModel", plan: PowerOptions, points: Floats) -> Floats:
    from scipy import stats

    (sample,), (rank, centre) = model.samples, _noncentrality(model, plan, points)
    dofs = rank, sample.rows - sample.size
    return np.asarray(stats.ncf.sf(stats.f.isf(plan.alpha, *dofs), *dofs, centre.clip(1e-14, 1e9)))


def growth(model: "GaussianModel", plan: PowerOptions, n: int) -> Growth:
    points, shape = true_points(model.space, plan.truth)
    check_one_truth(shape)
    if not _is_exact(model, plan):
        raise UnsupportedError(
            "sample_size needs an exact power, which this test lacks",
            "test='t' (--test t) for means",
        )
    if (null := _t_null(model, plan)) is None:
        square = _noncentrality(model, plan, points)[1][0]
    else:
        error = _OfOneQuantity(model, null, plan).error_of(points[0])
        square = (distance(null.quantity.base.evaluate(points)[0], null.intervals) / error) ** 2
    least = max(model.samples[0].size, int(n / model.samples[-1].rows + 1e-6)) + 1
    return Growth(float(square / (2 * n)), least=least, groups=len(model.samples))


LogTail = Callable[[Floats], Floats]  # of deficits, under the hypothesis


def tail_of_coefficients(rank: int, dof: int, power: float, share: float) -> LogTail:
    """The deficit is (power / 2) log(1 + rank F / dof). One side has half the tail."""
    law = LogBeta(np.array([rank / 2]), dof / 2, np.zeros(1))

    def log_tail(deficits: Floats) -> Floats:
        x = 2 * deficits / power
        log_odds = x + np.log(-np.expm1(-x))
        return math.log(share) + law.log_tail(law.data.repeat(len(x), axis=0), log_odds, -1)

    return log_tail


def tail_of_sigma(intervals: Intervals, dof: int, power: float) -> LogTail | None:
    """The deficit is (power / 2) (exp(w) - 1 - w), where power exp(w) is chi-square."""
    (low, high), *others = intervals
    if others or math.isfinite(low) + math.isfinite(high) != 1 + (low == high):
        return None
    law = LogBeta.gamma(np.array([dof / 2]), np.array([power / 2]))

    def log_tail(deficits: Floats) -> Floats:
        data, roots = law.data.repeat(len(deficits), axis=0), excess_roots(2 * deficits / power)
        sides = zip(roots, (1, -1), (low, high), strict=True)
        tails = [law.log_tail(data, w, side) for w, side, end in sides if math.isfinite(end)]
        return np.logaddexp.reduce(tails)

    return log_tail


def _of_sigma_ratio(
    null: ScalarHypothesis, dofs: Sequence[int], powers: Sequence[float]
) -> LogTail | None:
    """The deficit depends on the log odds w of the first sample's share of the sums of squares."""
    if len(null.intervals) > 1 or len(null.ends) != 1:
        return None
    law, (one, other) = LogBeta(np.array([dofs[0] / 2]), dofs[1] / 2, np.zeros(1)), powers
    centre = math.log(one / other)

    def deficit(gap: Floats) -> Floats:
        share = one / (one + other)
        log_sum = np.logaddexp(math.log(1 - share), math.log(share) + gap)
        return ((one + other) * log_sum - one * gap) / 2

    def log_tail(deficits: Floats) -> Floats:
        tails, data = [], law.data.repeat(len(deficits), axis=0)
        for side, end in zip((1, -1), null.intervals[0], strict=True):
            if math.isfinite(end):
                far = -side * (2 * deficits / min(powers) + 30)
                gap, _ = bisect(lambda gap: deficit(gap) < deficits, np.zeros(len(far)), far, 70)
                tails.append(law.log_tail(data, centre + gap, side))
        return np.logaddexp.reduce(tails)

    return log_tail


def _of_two_means(
    errors: Floats, dofs: Sequence[int], powers: Sequence[float], share: float
) -> LogTail:
    """For samples whose means have these true standard errors.

    Given the first sample's share of the chi-squares, the deficit is reached once the estimate
    lies a known multiple of their root from the null, which is a Student tail.
    """
    weights, total = errors / math.hypot(*errors), sum(dofs)
    shares, student = BetaLaw(np.array([dofs]) / 2), Student(total, 0.0, 1.0)

    def reach(deficit: float, w: Floats) -> Floats:
        """The farthest that the two means can be moved apart, by any split of the deficit."""
        roots = weights * np.sqrt(UNIT.from_line(np.column_stack([w, -w])))
        best = np.zeros((len(w), 1))
        for width in 30 / 16.0 ** np.arange(6):  # in the log odds of the split
            splits = best + width * np.linspace(-1, 1, 33)
            parts = [
                np.sqrt(np.expm1(2 * deficit * UNIT.from_line(side * splits) / power))
                for side, power in zip((1, -1), powers, strict=True)
            ]
            moved = roots[:, :1] * parts[0] + roots[:, 1:] * parts[1]
            best = np.take_along_axis(splits, moved.argmax(axis=1)[:, None], 1)
        return moved.max(axis=1)

    def log_f(deficit: float, w: Floats) -> Floats:
        tail = student.log_tail(student.data, math.sqrt(total) * reach(deficit, w), -1)
        return tail + shares.log_density(shares.data.repeat(len(w), axis=0), w)

    def log_tail(deficits: Floats) -> Floats:
        spread = math.sqrt(2 / dofs[0] + 2 / dofs[1])
        marks = np.array([-200, -30, -8, -3, 0, 3, 8, 30, 200])
        knots = math.log(dofs[0] / dofs[1]) + spread * marks
        logs = [log_integral(partial(log_f, d), knots, 1e-9).log_value for d in deficits.tolist()]
        return math.log(2 * share) + np.array(logs)

    return log_tail


def null_law(model: "GaussianModel", options: CalibrationOptions) -> NullLaw | None:
    """None if it must be simulated."""
    if any(sample.prior for sample in model.samples):
        return None
    surprise, hypothesis = model.conjugate_surprise(options.reference), options.hypothesis
    deficit = float(surprise.maximise(hypothesis).fit.deficit[0])

    def log_evalues(deficits: Floats) -> Floats:
        return surprise.log_tail(deficits)[0]

    def pivotal(name: str, log_tail: LogTail | None) -> Pivotal | None:
        how = f"the {name} statistic, which alone decides it"
        return log_tail and Pivotal(how, log_tail, log_evalues, deficit)

    for null in hypothesis.readings:
        base, share = null.quantity.base, 1 if has_two_sides(null.intervals) else 0.5
        used = [i for i, at in enumerate(model.places) if base.columns & set(at)]
        dofs = [model.samples[i].rows - model.samples[i].size for i in used]
        powers = [surprise.kernels[i].power for i in used]
        terms, sigmas = students(model, model.kernels(), base), scales_in(base, model.space)
        if len(sigmas) == 1:
            return pivotal("chi-square", tail_of_sigma(null.intervals, dofs[0], powers[0]))
        if sigmas:
            return pivotal("F", _of_sigma_ratio(null, dofs, powers))
        if len(terms) == 1:
            return pivotal("t", tail_of_coefficients(1, dofs[0], powers[0], share))
        if len(terms) == 2:
            theta = nearest_edge(surprise.maximise, hypothesis).fit.theta[0]
            kernels = [model.kernels()[i] for i in used]
            units = [
                t.spread * k.dof**0.5 / k.residual for t, k in zip(terms, kernels, strict=True)
            ]
            errors = units * theta[[model.places[i][-1] for i in used]]
            how = "a quadrature at the hypothesis's best point"
            law = Pivotal(how, _of_two_means(errors, dofs, powers, share), log_evalues, deficit)
            law.method, law.approximate = "quadrature", True
            return law
    if test := model.linear_test(hypothesis):
        (sample,), (kernel,) = model.samples, surprise.kernels
        dof = sample.rows - sample.size
        return pivotal("F", tail_of_coefficients(test.rank, dof, kernel.power, 1))
    return None


def predictive_samples(model: "GaussianModel", options: CalibrationOptions) -> PriorPredictive:
    hypothesis = options.hypothesis
    factor = model.log_bayes_factor(hypothesis, None)  # which may refuse
    draws, rng = options.simulations(4000), generator(options.rng)
    others = model.replicates(model.draw(0, draws, rng, before_data=True), rng)
    log_evs, log_bf = np.empty((2, draws))
    for i, other in enumerate(progress(others, "Simulating", draws)):
        log_evs[i] = other.surprise(options.reference).log_evalues(hypothesis)[0][0]
        log_bf[i] = other.log_bayes_factor(hypothesis, None).log_bf01[0]
    chances = np.full(draws, 1 / draws)
    return prior_predictive(
        log_evs, chances, factor._replace(log_bf01=log_bf), not hypothesis.is_sharp, draws
    )
