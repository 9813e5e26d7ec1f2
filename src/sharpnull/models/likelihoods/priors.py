"""The prior of a regression's coefficients, and of its one other parameter."""

import math
from collections.abc import Callable
from copy import copy
from typing import NamedTuple

import numpy as np

from sharpnull.distributions.laws import Law
from sharpnull.distributions.univariate import QuadratureLaw, Univariate
from sharpnull.general.sampling.samples import Weighted
from sharpnull.general.smooth.minima import Expansion, Loss
from sharpnull.hypothesis.expression import Expression
from sharpnull.numerics import Floats

from .rows import Derivatives

WEAK = 2.5  # the standard deviation of a coefficient, for one of its predictor


class ScalePrior(NamedTuple):
    """`jet` is that of -log of the density of u, the parameter's log.

    `height` is the same for a factor in u by which the flat prior of the coefficients is raised.
    """

    name: str
    words: str
    jet: Callable[[Floats], Derivatives]
    draw: Callable[[np.random.Generator, int], Floats]  # values of u
    height: Callable[[Floats], Derivatives] | None = None
    factor: str = ""  # that height, in words

    def joint(self, u: Floats) -> Floats:
        """The jet of the two together."""
        return np.add(self.jet(u), self.height(u) if self.height else 0)


def _logistic(u: Floats) -> Derivatives:
    slope = np.tanh(u / 2)
    return 2 * np.logaddexp(0, u) - u, slope, 0.5 / np.cosh(u / 2) ** 2


def _exponential(name: str, words: str, sign: int) -> ScalePrior:
    """exp(sign u) is exponential."""

    def jet(u: Floats) -> Derivatives:
        scale = np.exp(sign * u)
        return scale - sign * u, sign * (scale - 1), scale

    return ScalePrior(name, words, jet, lambda rng, n: sign * np.log(rng.exponential(size=n)))


# A flat prior on theta, or with delayed entry on any power of the shape, has no posterior.
THETA = ScalePrior(
    "theta", "theta / (1 + theta) uniform", _logistic, lambda rng, n: rng.logistic(size=n)
)
SHAPE = _exponential("shape", "1 / shape exponential with mean 1", -1)
SIGMA = _exponential("sigma", "sigma exponential with mean 1", 1)


def time_prior(
    is_weibull: bool, data: Floats, slopes: int, frequencies: Floats | None = None
) -> ScalePrior:
    """For the shape or sigma of times, whose data are those of an AcceleratedLoss.

    A subject seen from 0 to its event tells of a coefficient, and another mostly of that times the
    shape. A prior flat in the first would draw the shape toward 0, by a power for each coefficient.
    """
    logs, events, *entries = data
    scale, sign = (SHAPE, 1) if is_weibull else (SIGMA, -1)
    is_late = entries[0] > -np.inf if entries else np.zeros(len(logs), bool)
    # Late entry says so little of the shape that two more powers count: the intercept's, and one
    # that levels the prior of the shape's log.
    late = float(np.average(is_late, weights=frequencies))
    power = late + slopes * float(np.average(is_late | (events == 0), weights=frequencies))
    if not power:
        return scale
    # As sigma grows, lognormal entrants lie further out, where a coefficient moves the log hazard
    # by less: its error is sigma / (m(z) - z), with m(z) = hazard sigma the normal hazard. That is
    # near sigma (1/2 + hazard sigma), within 8% for m from 0.1 up.
    hazard = 0.0
    if entries and not is_weibull:
        seen, followed = np.average([events, logs - entries[0]], axis=1, weights=frequencies)
        hazard = seen / followed
    log_hazard = math.log(2 * hazard) if hazard else -math.inf

    def height(u: Floats) -> Derivatives:
        bend = np.logaddexp(0, u + log_hazard)
        share = -np.expm1(-bend)
        slope = -sign * (power + late)
        return power * bend + slope * u, power * share + slope, power * share * (1 - share)

    divisor = f" / (1 + {2 * hazard:.3g} sigma)^{power:.3g}" if hazard else ""
    return scale._replace(height=height, factor=f"shape^{power + late:.3g}{divisor}")


class Prior:
    """Normal with mean 0 on each coefficient that has a precision, and flat on the others."""

    def __init__(self, basis: Floats, precisions: Floats, scale: ScalePrior | None) -> None:
        """`basis` @ x are the coefficients and then the log scale."""
        self.precisions, self.scale = precisions, scale
        rows = basis[: len(precisions)]
        self.is_proper = np.append(precisions > 0, [True] if scale else np.zeros(0, bool))
        self.hessian = (rows.T * precisions) @ rows if precisions.any() else None
        self.centre: Floats = np.zeros(len(basis))

    def holding(self, rows: Floats, targets: Floats) -> "Prior":
        """A flat prior, but standard normal on rows @ x - targets."""
        other = copy(self)
        other.hessian, other.centre = rows.T @ rows, np.linalg.pinv(rows) @ targets
        return other

    @property
    def is_flat(self) -> bool:
        return self.hessian is None and self.scale is None

    @property
    def log_constant(self) -> float:
        """The log density of the parameters that have one, plus `values`."""
        return float(np.log(self.precisions[self.precisions > 0] / math.tau).sum() / 2)

    def law(self, base: Expression) -> Law:
        """That of a linear function of coefficients with a proper prior, or of the log scale."""
        columns = sorted(base.columns)
        if columns[0] < len(self.precisions):
            weights = np.array([float(base.terms[column]) for column in columns])
            spread = math.sqrt(weights**2 @ (1 / self.precisions[columns]))
            knots = spread * np.array([-40.0, -8, -3, 0, 3, 8, 40])
            return QuadratureLaw([Univariate(lambda t: -((t / spread) ** 2) / 2, knots)])
        assert self.scale
        jet, knots = self.scale.jet, np.array([-60.0, -20, -6, -2, 0, 2, 6, 20, 60])
        return QuadratureLaw([Univariate(lambda u: -jet(u)[0], knots)])

    def sample(self, draws: int, rng: np.random.Generator) -> Weighted:
        """Coefficients with a flat prior are left at 0."""
        spreads = np.where(self.precisions > 0, self.precisions, np.inf) ** -0.5
        theta = spreads * rng.standard_normal((draws, len(spreads)))
        if self.scale:
            theta = np.column_stack([theta, np.exp(self.scale.draw(rng, draws))])
        return Weighted(theta, np.zeros(draws), {})

    def values(self, x: Floats) -> Floats:
        """-log of the density of x, up to a constant."""
        found = np.zeros(len(x)) if self.scale is None else self.scale.joint(x[:, -1])[0]
        if self.hessian is not None:
            gaps = x - self.centre
            found = found + np.einsum("ij,ij->i", gaps @ self.hessian, gaps) / 2
        return found

    def log_density(self, rows: Floats, targets: Floats) -> float:
        """Of independent linear functions of the coefficients, or of the log scale alone."""
        size, log_density = len(self.precisions), 0.0
        if (own := rows[:, size:].any(axis=1)).any():
            assert self.scale
            log_density -= float(self.scale.jet(targets[own])[0][0])
        used = self.precisions > 0
        spreads = rows[~own][:, :size][:, used] / np.sqrt(self.precisions[used])
        factor = np.linalg.cholesky(spreads @ spreads.T)
        z = np.linalg.solve(factor, targets[~own])
        log_volume = np.log(factor.diagonal() * math.sqrt(math.tau)).sum()
        return log_density - float(z @ z / 2 + log_volume)


class Penalised(Loss):
    """A likelihood times a prior: the density of x, or with `natural` that of the parameters."""

    def __init__(self, likelihood: Loss, prior: Prior, natural: bool, near: Floats | None) -> None:
        """`near` is the likelihood's own minimum, if it has one."""
        self.likelihood, self.prior, self.near = likelihood, prior, near
        self.jacobian = float(natural and prior.scale is not None)
        self.start, self.rows, self.work = likelihood.start, likelihood.rows, likelihood.work
        self.noise, self.floor, self.convex = likelihood.noise, likelihood.floor, likelihood.convex
        self.scaled = likelihood.scaled
        keeps_one_minimum = likelihood.has_one_minimum and prior.hessian is None
        self.has_one_minimum = likelihood.convex or keeps_one_minimum

    @property
    def size(self) -> float:
        return self.likelihood.size

    @property
    def is_coercive(self) -> bool:
        return self.prior.scale is not None or self.likelihood.is_coercive

    def guess(self) -> Floats:
        return self.start if self.near is None else self.near

    def values(self, x: Floats) -> Floats:
        return self.likelihood.values(x) + self.prior.values(x) + self.jacobian * x[:, -1]

    def expand(self, x: Floats) -> Expansion:
        value, gradient, hessian = self.likelihood.expand(x)
        if self.prior.hessian is not None:
            gradient = gradient + self.prior.hessian @ (x - self.prior.centre)
            hessian = hessian + self.prior.hessian
        if self.prior.scale is not None:
            _, slope, bend = self.prior.scale.joint(x[-1:])
            gradient[-1] += slope[0] + self.jacobian
            hessian[-1, -1] += bend[0]
        value += float(self.prior.values(x[None])[0] + self.jacobian * x[-1])
        return Expansion(value, gradient, hessian)
