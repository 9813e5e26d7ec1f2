"""The binomial likelihood, under each link. Its data are the successes and the failures."""

import math
from abc import abstractmethod
from statistics import NormalDist
from typing import Self

import numpy as np

from sharpnull.general.smooth.minima import Canonical
from sharpnull.numerics import Floats

from .deviances import best_log_chances, binomial_deviance, rounding_of
from .rows import Derivatives, MeanLoss, Terms, normal_tail, normal_tail_derivatives


class BinomialLoss(MeanLoss):
    def _prepare(self) -> None:
        successes, failures = self.total(self.data).tolist()
        self.is_binary = bool(self.data.sum() == self.rows)
        if not self.is_binary:
            self.noise = rounding_of(self.data.min(axis=0)) * self.size / self.rows
        self.begin_at(self.link((successes + 0.5) / (successes + failures + 1)))

    @staticmethod
    @abstractmethod
    def link(p: float) -> float: ...

    @property
    def observations(self) -> float:
        return float(self.total(self.data).sum())

    def repeated(self) -> Self:
        return self if self.is_binary else super().repeated()

    def by_trial(self) -> Self:
        """The same loss with a yes-or-no row for each row's successes, and one for its failures."""
        outcomes, rows = np.nonzero(self.data)
        counts = self.counted(self.data)[outcomes, rows]
        other = type(self)(self.matrix[:, rows], np.eye(2)[:, outcomes], None, counts)
        other.places = rows
        return other

    def redrawn(self, x: Floats, rng: np.random.Generator) -> Self:
        """A yes-or-no row that stands for several parts into its successes and its failures."""
        trials = self.counted(self.data.sum(axis=0))
        successes = rng.binomial(trials.astype(np.int64), self.mean(self.predictor(x)))
        other = type(self)(self.matrix, np.array([successes, trials - successes]))
        return other if self.frequencies is None else other.by_trial()

    @staticmethod
    def _deviances(log_odds: Floats, data: Floats) -> Floats:
        """The losses of rows of many trials."""
        successes, failures = np.maximum(data, 1)
        return binomial_deviance(data[0], data[1], log_odds - np.log(successes / failures))

    def constant(self) -> float:
        logs = best_log_chances(self.data).sum(axis=0) - best_log_chances(self.data.sum(axis=0))
        return float(self.total(logs))

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        trials, chances = self.data.sum(axis=0), self.mean(self.predictor(x))
        return trials * chances, trials * chances * (1 - chances)

    def excess_variance(self, x: Floats) -> float:
        """From the products of the residuals of each two trials in a row."""
        (successes, failures), chances = self.data, self.mean(self.predictor(x))
        trials = successes + failures
        squares = successes * (1 - chances) ** 2 + failures * chances**2
        variance = 2 * self.counted(trials * (trials - 1)) @ (chances * (1 - chances)) ** 2
        excess = self.total((successes - trials * chances) ** 2 - squares)
        return float(excess / math.sqrt(variance)) if variance else 0.0


class Logit(BinomialLoss):
    ratio = "odds ratio"

    @staticmethod
    def link(p: float) -> float:
        return math.log(p / (1 - p))

    @staticmethod
    def mean(eta: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return 1 / (1 + np.exp(-eta))

    @staticmethod
    def mean_slope(eta: Floats) -> Floats:
        odds = np.exp(-np.abs(eta))
        return odds / (1 + odds) ** 2

    def losses(self, eta: Floats, data: Floats, u: Floats) -> Floats:
        if not self.is_binary:
            return self._deviances(eta, data)
        eta *= data[1] - data[0]
        if eta.max() < 700:
            # A sum needs each loss only to 1e-16, and log1p may take three times as long as log.
            return np.log(np.add(np.exp(eta, out=eta), 1, out=eta), out=eta)
        return np.logaddexp(0, eta)

    def terms(self, eta: Floats, data: Floats, u: float) -> Terms:
        successes, failures = data
        size, sign = np.abs(eta), np.copysign(1.0, eta)
        odds, trials = np.exp(-size), successes + failures
        # The outcomes that the predictor speaks against, and how many of them it expects.
        against, likelier = (trials + sign * (failures - successes)) / 2, 1 / (1 + odds)
        expected = trials * odds * likelier
        losses = np.log1p(odds) + against * size if self.is_binary else self._deviances(eta, data)
        return Terms(losses, sign * (against - expected), expected * likelier)

    def slopes(self, eta: Floats, data: Floats) -> Floats:
        return (data[0] + data[1]) / (1 + np.exp(-eta)) - data[0]

    def canonical(self, mode: Floats) -> Canonical | None:
        return None


class _OtherLink(BinomialLoss):
    @abstractmethod
    def jets(self, eta: Floats) -> tuple[Derivatives, Derivatives]:
        """Those of -log P(success) and of -log P(failure)."""

    def terms(self, eta: Floats, data: Floats, u: float) -> Terms:
        success, failure = self.jets(eta)
        terms = Terms(*(data[0] * a + data[1] * b for a, b in zip(success, failure, strict=True)))
        if self.is_binary:
            return terms
        return terms._replace(loss=self._deviances(failure[0] - success[0], data))

    def outcomes(self, x: Floats) -> tuple[Floats, Floats]:
        losses = np.array([jet[0] for jet in self.jets(self.predictor(x))])
        return np.eye(2)[..., None] * np.ones(self.rows), self.data.sum(axis=0) * np.exp(-losses)


class Probit(_OtherLink):
    work = 5

    @staticmethod
    def link(p: float) -> float:
        return NormalDist().inv_cdf(p)

    @staticmethod
    def mean(eta: Floats) -> Floats:
        return np.exp(-normal_tail(-eta))

    @staticmethod
    def mean_slope(eta: Floats) -> Floats:
        return np.exp(-eta * eta / 2) / math.sqrt(math.tau)

    def losses(self, eta: Floats, data: Floats, u: Floats) -> Floats:
        if self.is_binary:
            return normal_tail(eta * (data[1] - data[0]))
        return self._deviances(normal_tail(eta) - normal_tail(-eta), data)

    def jets(self, eta: Floats) -> tuple[Derivatives, Derivatives]:
        value, slope, bend = normal_tail_derivatives(-eta)
        return (value, -slope, bend), normal_tail_derivatives(eta)


class Cloglog(_OtherLink):
    ratio = "hazard ratio"
    work = 2

    @staticmethod
    def link(p: float) -> float:
        return math.log(-math.log1p(-p))

    @staticmethod
    def mean(eta: Floats) -> Floats:
        return -np.expm1(-np.exp(np.minimum(eta, 600)))

    @staticmethod
    def mean_slope(eta: Floats) -> Floats:
        return np.exp(eta - np.exp(np.minimum(eta, 600)))

    def _values(self, eta: Floats) -> tuple[Floats, Floats]:
        """Below -40 the loss of a success is linear, and the rate is too small to count."""
        rate = np.exp(eta.clip(-40, 600))
        return np.maximum(-40 - eta, 0) - np.log(-np.expm1(-rate)), rate

    def losses(self, eta: Floats, data: Floats, u: Floats) -> Floats:
        success, failure = self._values(eta)
        if self.is_binary:
            return np.where(data[0] > 0, success, failure)
        return self._deviances(failure - success, data)

    def jets(self, eta: Floats) -> tuple[Derivatives, Derivatives]:
        rate = np.exp(eta.clip(-600, 600))
        slope = rate * np.exp(-rate) / -np.expm1(-rate)
        bend = slope * np.where(rate < 1e-6, rate / 2, rate + slope - 1)
        return (self._values(eta)[0], -slope, bend), (rate, rate, rate)
