"""What Gaussian models share: independent samples, each with its own sigma."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from fractions import Fraction
from typing import Any, NamedTuple, Self

import numpy as np

from sharpnull.display import by_group
from sharpnull.distributions.laws import Law
from sharpnull.distributions.pivots import Pivoted
from sharpnull.distributions.tails import Statistic
from sharpnull.errors import DataError, UnsupportedError
from sharpnull.general.bayes_factors import LogBayesFactor, improper, predicts_nothing
from sharpnull.general.designs import Growth, PowerOptions, Powers
from sharpnull.general.effects import Effect
from sharpnull.general.null_laws import CalibrationOptions, NullLaw, PriorPredictive
from sharpnull.general.surprise import MarginalOptions, Surprise
from sharpnull.general.tests import LIKELIHOOD_METHODS, Fallback, TestOptions, TestOutcome
from sharpnull.hypothesis.formula import All
from sharpnull.hypothesis.parse import Written
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import Face, plane
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.models.conjugate import ConjugateModel
from sharpnull.numerics import EPS, Floats
from sharpnull.numerics.beta import log_beta_cdf
from sharpnull.numerics.frequencies import repeated

from . import pivots
from .pivots import law_of
from .sample import GaussianKernel, LinearSample, NormalInverseGamma, check_prior
from .surprise import GaussianSurprise

_TESTS_OF_MEANS = {"t": "Welch's t", "hsu": "Hsu's t", "noncentral-t": "noncentral t"}


class LinearTest(NamedTuple):
    """An F test of `rank` equations."""

    rank: int
    log_p: float
    statistic: Statistic


class GaussianModel(ConjugateModel):
    samples: tuple[LinearSample, ...]
    places: tuple[list[int], ...]  # each sample's coefficients and sigma among the variables
    values: tuple[Floats, ...] = ()  # by sample, if they are plain samples that can be ranked
    frequencies: tuple[Floats, ...] = ()  # of those values, unless each stands for one
    dropped: int  # rows with a missing value
    has_student_tails = has_rstar = True

    @property
    def n(self) -> int:
        """The number of rows used."""
        return sum(sample.rows for sample in self.samples)

    @property
    def prior(self) -> str:
        parts = [repr(sample.prior) if sample.prior else "1/sigma" for sample in self.samples]
        return by_group(parts)

    def each_value(self, group: int) -> Floats:
        """A sample's values, as often as they were seen."""
        if not self.frequencies:
            return self.values[group]
        return self.values[group][repeated(self.frequencies[group], "a list of the values")]

    def _with_dropped(self, text: str, unit: str) -> str:
        return f"{text}; {self.dropped:,} {unit} dropped" if self.dropped else text

    def conjugate_surprise(self, reference: Any) -> GaussianSurprise:
        return GaussianSurprise(self, self.samples, self.places, reference)

    def log_likelihood_at(self, theta: Floats) -> Floats:
        pairs = zip(self.samples, self.places, strict=True)
        return -np.asarray(sum(sample.likelihood.deficit(theta[:, at]) for sample, at in pairs))

    def log_prior_at(self, theta: Floats) -> Floats:
        logs = np.zeros(len(theta))
        for sample, at in zip(self.samples, self.places, strict=True):
            if sample.prior:
                logs -= sample.update(sample.prior)[0].deficit(theta[:, at])
            else:
                logs -= np.log(theta[:, at[-1]])
        return logs

    def kernels(self, before_data: bool = False) -> list[GaussianKernel]:
        """Each sample's posterior, or its prior if that is proper."""
        return [
            s.update(s.prior)[0] if before_data and s.prior else s.posterior for s in self.samples
        ]

    def draw(
        self, row: int, draws: int, rng: np.random.Generator, before_data: bool = False
    ) -> Floats:
        theta = np.empty((draws, self.space.size))
        for kernel, place in zip(self.kernels(before_data), self.places, strict=True):
            theta[:, place] = kernel.draw(draws, rng)
        return theta

    def with_samples(self, samples: Iterable[LinearSample]) -> Self:
        """For methods that need only what a `LinearSample` holds."""
        return self.replace(samples=tuple(samples), values=())

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        for point in theta:
            pairs = zip(self.samples, self.places, strict=True)
            yield self.with_samples(sample.redrawn(point[at], rng) for sample, at in pairs)

    def face_of_coefficients(self, hypothesis: Hypothesis) -> Face | None:
        """The hypothesis, if it is linear equations in one sample's coefficients."""
        face = plane(hypothesis)
        if face is None or len(self.samples) > 1:
            return None
        return None if self.space.size - 1 in face.solved or face.affine[0][:-1, -1].any() else face

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        face = self.face_of_coefficients(options.hypothesis) if options.is_plain else None
        if not (face and len(face.solved) > 1):
            return super().marginal_surprise(options)
        from sharpnull.models.estimate.surprise import ContrastSurprise

        return ContrastSurprise(self, face, *self.posterior_distance(face))

    def posterior_distance(self, face: Face) -> Floats:
        """Rows of how many standard errors away some equations lie, and the degrees of freedom."""
        (kernel,), (rows, target) = self.kernels(), face.equations(range(self.space.size - 1))
        z = math.hypot(*kernel.gaps(rows, target[None])[0]) * kernel.dof**0.5 / kernel.residual
        return np.array([[z], [kernel.dof]])

    def linear_test(self, hypothesis: Hypothesis) -> LinearTest | None:
        """The F test, where there is one."""
        if (face := self.face_of_coefficients(hypothesis)) is None:
            return None
        (sample,) = self.samples
        fit, (rows, target) = sample.likelihood, face.equations(range(sample.size))
        gap = math.hypot(*fit.gaps(rows, target[None])[0])
        log_odds = 2 * math.log(fit.residual / gap) if gap else math.inf
        dof = sample.rows - sample.size
        with np.errstate(over="ignore"):
            ratio = Statistic("F", np.exp([-log_odds]) * dof / len(rows), len(rows), dof)
        return LinearTest(len(rows), log_beta_cdf(dof / 2, len(rows) / 2, log_odds), ratio)

    def law(self, quantity: Quantity, before_data: bool = False) -> Law | None:
        return law_of(self, self.kernels(before_data), quantity.base)

    def _rows_to_predict(self) -> Floats:
        """Those of the design."""
        return np.ones((1, 1))

    def predict(self, size: float, before_data: bool) -> Any:
        """The mean of `size` further values. Groups or new rows run along the last axis."""
        from scipy import stats

        if before_data and not all(sample.prior for sample in self.samples):
            raise predicts_nothing(self.prior, "give a NormalInverseGamma")
        rows, parts = self._rows_to_predict(), []
        for kernel in self.kernels(before_data):
            moved = np.column_stack([rows, np.zeros(len(rows))])
            if kernel.frame:
                moved = kernel.frame.move(moved)[0]
            centre = moved[:, :-1] @ kernel.local.centre - moved[:, -1]
            leverage = ((moved[:, :-1] @ kernel.local.inverse) ** 2).sum(axis=1)
            spread = kernel.residual * np.sqrt((leverage + 1 / size) / kernel.dof)
            parts.append(np.broadcast_arrays(kernel.dof, centre, spread))
        dof, centre, spread = (np.squeeze(values)[()] for values in np.hstack(parts))
        return stats.t(dof, centre, spread)

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        sample, face = self.samples[0], plane(hypothesis)
        if sample.prior is None or self.samples[-1].prior is None:
            raise improper(self.prior)
        if len(self.samples) > 1 or face is None or face.affine[0][:-1, -1].any():
            return self.bayes_factor_of_laws(hypothesis, null_prior)
        prior = sample.prior if null_prior is None else check_prior(null_prior)
        if prior is None:
            raise improper("1/sigma")
        words = "the same" if null_prior is None else repr(prior)
        words += " for sigma, and given sigma, conditioned on the hypothesis"
        if sample.size in face.solved:
            words = (
                "a point mass" if len(face.solved) > sample.size else "the prior, conditioned on it"
            )
        null, other = _log_evidence(sample, prior, face), _log_evidence(sample, sample.prior, None)
        log_residual = abs(math.log(sample.posterior.residual))
        size = (sample.rows + 2 * sample.prior.shape) * (20 + log_residual)
        return LogBayesFactor(np.array([null - other]), words, tolerance=1e-9 + 8 * EPS * size)

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        from .effects import effect_of

        return effect_of(self, hypothesis)

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        found = None if method in LIKELIHOOD_METHODS else pivots.pivot(self, quantity.base, method)
        return found or super().pivot(quantity, method)

    def test(self, options: TestOptions) -> TestOutcome:
        return pivots.test(self, options) or self._centred_test(options) or super().test(options)

    def _centred_test(self, options: TestOptions) -> TestOutcome | None:
        """r* of several equations, about the estimates: far from 0, its differences lose digits."""
        from sharpnull.general.profile import joint_test

        hypothesis = options.hypothesis
        if options.readings or hypothesis.wedge or options.method not in (None, "rstar"):
            return None
        if len(hypothesis.explicit) != 1:
            return None
        origin = [Fraction(0)] * self.space.size
        for sample, at in zip(self.samples, self.places, strict=True):
            for column, weights in zip(at[:-1], np.eye(sample.size), strict=True):
                origin[column] = sample.likelihood.linear(weights)[0]
        moved = Written(All(hypothesis.explicit[0].moved(origin).constraints))
        centred = self.with_samples(sample.residuals() for sample in self.samples)
        options = options._replace(hypothesis=Hypothesis(hypothesis.text, self.space, moved))
        return joint_test(centred, options)

    def fallback_test(self, hypothesis: Hypothesis) -> Fallback | None:
        """The t or F test of equations in means or coefficients."""
        with suppress(UnsupportedError, DataError):  # the prior alone may make the posterior proper
            if joint := self.linear_test(hypothesis):
                name = "t" if joint.rank == 1 else "F"
                outcome = TestOutcome(name, np.array([joint.log_p]))
                return Fallback("exact p-value", outcome, f"{name} test")
            found = pivots.test(self, TestOptions(hypothesis)) if hypothesis.is_sharp else None
            if found and (name := _TESTS_OF_MEANS.get(found.method, "")):
                if len(self.samples) == 1 or len(hypothesis.columns) == 1:  # of one variance
                    name = found.method
                return Fallback("p-value", found, f"{name} test")
        return None

    def null_law(self, row: int, seen: float, options: CalibrationOptions) -> NullLaw:
        from .error_rates import null_law

        return null_law(self, options) or super().null_law(row, seen, options)

    def prior_predictive(self, row: int, options: CalibrationOptions) -> PriorPredictive:
        from .error_rates import predictive_samples

        return predictive_samples(self, options)

    def power(self, plan: PowerOptions) -> Powers:
        from .error_rates import powers

        return powers(self, plan) or super().power(plan)

    def growth(self, plan: PowerOptions, n: int) -> Growth:
        from .error_rates import growth

        return growth(self, plan, n)


def _log_evidence(sample: LinearSample, prior: NormalInverseGamma, face: Face | None) -> float:
    """The log marginal likelihood, up to a constant.

    On a face, sigma keeps its prior, and given sigma the coefficients are conditioned.
    """
    before, after = sample.update(prior)
    logs = float(np.log(before.r.diagonal() / after.r.diagonal()).sum())
    squares = after.residual**2
    matrix, target = face.equations(range(sample.size)) if face else (np.zeros(0),) * 2
    for sign, kernel in ((1, after), (-1, before)) if len(matrix) else ():
        squares += sign * (kernel.gaps(matrix, target[None]) ** 2).sum()
        root = np.asarray(np.linalg.qr(kernel.equations(matrix, target[None])[0].T, mode="r"))
        logs -= sign * np.log(np.abs(root.diagonal())).sum()
    if face and sample.size in face.solved:
        sigma = float(face.affine[1][-1])
        return logs - sample.rows * math.log(sigma) - (squares / 2 - prior.scale) / sigma**2
    shape = prior.shape + sample.rows / 2
    logs += prior.shape * math.log(prior.scale) - math.lgamma(prior.shape) + math.lgamma(shape)
    return logs - shape * math.log(max(squares / 2, prior.scale))
