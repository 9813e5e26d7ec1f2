"""The likelihoods of counts: binomial under each link; Poisson and negative binomial under the log.

Each is a deviance, which is small near the fit, plus remainders of Stirling's formula. Those pieces
keep their digits however large the counts.
"""

import math
from abc import abstractmethod
from functools import cached_property
from statistics import NormalDist
from typing import Any, Self

import numpy as np

from sharpnull.general.smooth.minima import Canonical, Expansion
from sharpnull.numerics import Floats
from sharpnull.numerics.frequencies import tally
from sharpnull.numerics.special import STIRLING_FROM, stirling_series

from .rows import NODES, Derivatives, MeanLoss, Terms, normal_tail, normal_tail_derivatives

_LARGEST_LOG = 600.0  # past which a deviance is a straight line
_SERIES_FROM = 50.0  # where four terms give the derivatives of Stirling's remainder

_FARTHEST = 200.0  # the log of a theta that is as good as infinite
_LEAST_COUNT = 1e-9  # a node that is 0 but for rounding
_MOST_MEAN = 1e17  # that NumPy draws counts from


def _rounding_of(counts: Floats) -> float:
    """That of a deviance, from the last digit of each linear predictor."""
    return 1e-15 * math.sqrt(counts @ (1 + np.log1p(counts)) ** 2)


def _binomial_deviance(successes: Floats, failures: Floats, gaps: Floats) -> Floats:
    """Half of it. A gap is the log odds less that of the counts, in which 0 stands as 1."""
    fewer, trials = np.minimum(successes, failures), successes + failures
    gaps = np.where(successes <= failures, gaps, -gaps)
    near = np.minimum(gaps, _LARGEST_LOG)
    excess = np.where(fewer > 0, fewer * np.expm1(near), np.exp(near))
    return trials * (np.log1p(excess / trials) + (gaps - near)) - fewer * gaps


def _stirling_remainder(w: Floats) -> Floats:
    """log Γ(w) - (w - ½) log w + w - ½ log 2π."""
    from scipy.special import gammaln

    series: Any = stirling_series  # which serves arrays too
    found: Floats = series(np.maximum(w, STIRLING_FROM))
    small = w[is_small := w < STIRLING_FROM]
    found[is_small] = gammaln(small) - (small - 0.5) * np.log(small) + small
    found[is_small] -= math.log(math.tau) / 2
    return found


def _remainder_slopes(w: Floats) -> tuple[Floats, Floats]:
    """Its first two derivatives."""
    from scipy.special import digamma, zeta

    s = np.maximum(w, _SERIES_FROM) ** -2
    first = s * (-1 / 12 + s * (1 / 120 + s * (-1 / 252 + s / 240)))
    second = s / w * (1 / 6 + s * (-1 / 30 + s * (1 / 42 - s / 30)))
    small = w[is_small := w < _SERIES_FROM]
    first[is_small] = digamma(small) - np.log(small) + 0.5 / small
    second[is_small] = zeta(2, small) - 1 / small - 0.5 / small**2
    return first, second


def _best_log_chances(counts: Floats) -> Floats:
    """The log probability of each Poisson count, if its mean is that count."""
    logs, seen = np.zeros(counts.shape), counts[counts > 0]
    logs[counts > 0] = -np.log(math.tau * seen) / 2 - _stirling_remainder(seen)
    return logs


class BinomialLoss(MeanLoss):
    """The data are the successes and the failures."""

    def _prepare(self) -> None:
        successes, failures = self.total(self.data).tolist()
        self.is_binary = bool(self.data.sum() == self.rows)
        if not self.is_binary:
            self.noise = _rounding_of(self.data.min(axis=0)) * self.size / self.rows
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
        return _binomial_deviance(data[0], data[1], log_odds - np.log(successes / failures))

    def constant(self) -> float:
        logs = _best_log_chances(self.data).sum(axis=0) - _best_log_chances(self.data.sum(axis=0))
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


class PoissonLoss(MeanLoss):
    """The data are the counts, and the log of each that is above 0."""

    ratio = "rate ratio"

    def _prepare(self) -> None:
        counts, offset = self.data[0], self.offset
        self.data = np.array([counts, np.log(np.maximum(counts, 1))])
        self.noise = _rounding_of(counts) * self.size / self.rows
        exposure = self.size if offset is None else self.total(np.exp(offset))
        self.begin_at(math.log((self.total(counts) + 0.5) / exposure))

    @staticmethod
    def mean(eta: Floats) -> Floats:
        return np.exp(eta)

    mean_slope = mean

    def losses(self, eta: Floats, data: Floats, u: Floats) -> Floats:
        """Half the deviance, whose terms do not cancel across rows."""
        counts, logs = data
        eta -= logs
        excess = np.expm1(eta)
        excess *= np.maximum(counts, 1)
        excess += counts == 0
        eta *= counts
        return np.subtract(excess, eta, out=excess)

    def terms(self, eta: Floats, data: Floats, u: float) -> Terms:
        (counts, logs), means = data, np.exp(eta)
        slopes = np.where(counts > 0, counts * np.expm1(eta - logs), means)
        return Terms(slopes - counts * (eta - logs), slopes, means)

    @property
    def observations(self) -> float:
        """A Poisson count is the limit of many trials."""
        return self.size if self.scaled else math.inf

    def _rates(self, x: Floats, rng: np.random.Generator) -> Floats:
        return np.exp(np.minimum(self.predictor(x), _FARTHEST))

    def redrawn(self, x: Floats, rng: np.random.Generator) -> Self:
        counts = rng.poisson(np.minimum(self._rates(x, rng), _MOST_MEAN))
        return type(self)(self.matrix, counts[None].astype(float), self.offset)

    def constant(self) -> float:
        return float(self.total(_best_log_chances(self.data[0])))

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        means = np.exp(self.predictor(x))
        return means, means

    def excess_variance(self, x: Floats) -> float:
        counts, means = self.data[0], np.exp(self.predictor(x))
        excess = self.total((counts - means) ** 2 - counts)
        return float(excess / math.sqrt(2 * self.counted(means) @ means))

    def canonical(self, mode: Floats) -> Canonical | None:
        return None


def _spreading(counts: Floats, theta: Floats) -> Floats:
    """How much less likely than Poisson's is a count that equals its mean, in logs."""
    remainders = _stirling_remainder(theta) - _stirling_remainder(theta + counts)
    return np.log1p(counts / theta) / 2 + remainders


def _spreading_jet(counts: Floats, u: float) -> Derivatives:
    """With its derivatives in u, the log of theta."""
    theta = np.exp([min(u, _FARTHEST)])
    share = counts / (counts + theta)
    own, others = _remainder_slopes(theta), _remainder_slopes(theta + counts)
    first, second = theta * (own[0] - others[0]), theta**2 * (own[1] - others[1])
    return _spreading(counts, theta), first - share / 2, first + second + share * (1 - share) / 2


class NegativeBinomialLoss(PoissonLoss):
    """The variance is mean + mean² / theta. The gamma functions are summed by distinct count."""

    scaled = True
    has_one_minimum = False
    work = 2

    def _prepare(self) -> None:
        super()._prepare()
        self.floor = self.noise

    @cached_property
    def _distinct(self) -> tuple[Floats, Floats]:
        return tally(self.data[0], self.frequencies)

    def losses(self, eta: Floats, data: Floats, u: Floats) -> Floats:
        """The deviance of the count against theta, as if they were successes and failures."""
        counts, logs = data
        u = np.minimum(u, _FARTHEST)
        return _binomial_deviance(counts, np.exp(u), eta - logs)

    def terms(self, eta: Floats, data: Floats, u: float) -> Terms:
        (counts, logs), near = data, np.minimum(eta, _LARGEST_LOG)
        theta, means = math.exp(min(u, _FARTHEST)), np.exp(near)
        excess = np.where(counts > 0, counts * np.expm1(near - logs), means)
        share, rest = means / (means + theta), theta / (means + theta)
        slopes, gaps = rest * excess, excess / (counts + theta)
        rises = np.where(gaps > -0.5, np.log1p(gaps), np.log((means + theta) / (counts + theta)))
        scale_slopes = theta * (rises + (eta - near)) - slopes
        return Terms(
            self.losses(eta, data, np.array(u)),
            slopes,
            (counts + theta) * share * rest,
            scale_slopes,
            scale_slopes - slopes * rest * gaps,
            share * slopes,
        )

    def values(self, x: Floats) -> Floats:
        (counts, repeats), totals = self._distinct, super().values(x)
        theta, step = np.exp(np.minimum(x[:, -1], _FARTHEST)), 1 + 2**16 // len(counts)
        for at in range(0, len(x), step):
            totals[at : at + step] += _spreading(counts, theta[at : at + step, None]) @ repeats
        return totals

    def expand(self, x: Floats) -> Expansion:
        (counts, repeats), (value, gradient, hessian) = self._distinct, super().expand(x)
        own = np.array(_spreading_jet(counts, x[-1])) @ repeats
        gradient[-1] += own[1]
        hessian[-1, -1] += own[2]
        return Expansion(value + own[0], gradient, hessian)

    def retreat(self, x: Floats) -> Floats | None:
        """A finite theta that fits better than Poisson's, whose neighbourhood is level."""
        logs = np.arange(-2, 16 + self.data[1].max(), 3)
        points = np.tile(x, (1 + len(logs), 1))
        points[1:, -1] = logs
        values = self.values(points)
        return points[values.argmin()] if values.min() < values[0] - 10 * self.tolerance else None

    def outcomes(self, x: Floats) -> tuple[Floats, Floats]:
        """Gauss's rule for each row's law, from the recurrence of Meixner's polynomials."""
        if self.has_rows_alike:
            return super().outcomes(x)
        means, k = np.exp(self.predictor(x))[:, None], np.arange(NODES)
        odds, jacobi = means * math.exp(-x[-1]), np.zeros((self.rows, NODES, NODES))
        jacobi[:, k, k] = means + k * (1 + 2 * odds)
        jacobi[:, k[1:], k[:-1]] = np.sqrt(k[1:] * (means + k[:-1] * odds) * (1 + odds))
        nodes, vectors = np.linalg.eigh(jacobi)
        counts = np.maximum(nodes.T, _LEAST_COUNT)
        return np.array([counts, np.log(counts)]), vectors[:, 0].T ** 2

    def tilts(self, eta: Floats, data: Floats, u: float) -> tuple[Floats, ...]:
        loss, slope, scale_slope = super().tilts(eta, data, u)
        counts, places = np.unique(data[0], return_inverse=True)
        value, rise, _ = _spreading_jet(counts, u)
        return loss + value[places], slope, scale_slope + rise[places]

    def canonical(self, mode: Floats) -> Canonical | None:
        """Where no variance exceeds its mean by a millionth, the nearest family is Poisson's."""
        is_poisson = self.predictor(mode).max() - mode[-1] < math.log(1e-6)
        return None if is_poisson else MeanLoss.canonical(self, mode)

    def _rates(self, x: Floats, rng: np.random.Generator) -> Floats:
        theta = math.exp(min(x[-1], _FARTHEST))
        return super()._rates(x, rng) * rng.gamma(theta, 1 / theta, self.rows)

    def saturated(self, x: Floats) -> float:
        counts, repeats = self._distinct
        return float(_spreading_jet(counts, x[-1])[0] @ repeats)

    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        means = np.exp(self.predictor(x))
        return means, means * (1 + means * math.exp(-x[-1]))
