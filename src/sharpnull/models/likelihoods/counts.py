"""The Poisson and negative binomial likelihoods, with a log link."""

import math
from functools import cached_property
from typing import Self

import numpy as np

from sharpnull.general.smooth.minima import Canonical, Expansion
from sharpnull.numerics import Floats
from sharpnull.numerics.frequencies import tally

from .deviances import (
    LARGEST_LOG,
    best_log_chances,
    binomial_deviance,
    remainder_slopes,
    rounding_of,
    stirling_remainder,
)
from .rows import NODES, Derivatives, MeanLoss, Terms

_FARTHEST = 200.0  # the log of a theta that is as good as infinite
_LEAST_COUNT = 1e-9  # a node that is 0 but for rounding
_MOST_MEAN = 1e17  # that NumPy draws counts from


class PoissonLoss(MeanLoss):
    """The data are the counts, and the log of each that is above 0."""

    ratio = "rate ratio"

    def _prepare(self) -> None:
        counts, offset = self.data[0], self.offset
        self.data = np.array([counts, np.log(np.maximum(counts, 1))])
        self.noise = rounding_of(counts) * self.size / self.rows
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
        return float(self.total(best_log_chances(self.data[0])))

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
    remainders = stirling_remainder(theta) - stirling_remainder(theta + counts)
    return np.log1p(counts / theta) / 2 + remainders


def _spreading_jet(counts: Floats, u: float) -> Derivatives:
    """With its derivatives in u, the log of theta."""
    theta = np.exp([min(u, _FARTHEST)])
    share = counts / (counts + theta)
    own, others = remainder_slopes(theta), remainder_slopes(theta + counts)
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
        return binomial_deviance(counts, np.exp(u), eta - logs)

    def terms(self, eta: Floats, data: Floats, u: float) -> Terms:
        (counts, logs), near = data, np.minimum(eta, LARGEST_LOG)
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
