"""One linear model: its data, its conjugate prior, and the shape of its density."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from sharpnull.display import show
from sharpnull.errors import DataError, PerfectFitError, shorten, suggest
from sharpnull.hypothesis.expression import Array
from sharpnull.models.measurements import MIN_SPREAD
from sharpnull.numerics import Floats
from sharpnull.numerics.compensated import product

from .least_squares import Frame, first_dependency, named, rank_deficiency, shift_by, upper_factor

MAX_SHAPE = 1e7


@dataclass(frozen=True, eq=False)
class GaussianKernel:
    """sigma^-power exp(-(residual² + |r (beta - centre)|²) / 2 sigma²), with r triangular.

    A point is a row of the coefficients beta and then sigma. Where data lie far from the
    origin, `r` and `centre` round away digits that `frame` keeps. So linear functions of
    beta go through `linear` and `equations`.
    """

    r: Floats
    centre: Floats
    residual: float
    power: float
    frame: Frame | None = None

    @classmethod
    def of(cls, triangle: Floats, power: float) -> GaussianKernel:
        """From the R factor of the design with the response as its last column."""
        r = triangle[:-1, :-1]
        right = triangle[:-1, -1]
        centre = np.asarray(right / r[0] if len(r) == 1 else np.linalg.solve(r, right), float)
        return cls(r, centre, float(triangle[-1, -1]), power)

    @classmethod
    def in_frame(cls, frame: Frame, power: float) -> GaussianKernel:
        local, basis = cls.of(frame.triangle, power), frame.matrix[:-1, :-1]
        centre = basis @ local.centre - frame.matrix[:-1, -1]
        return cls(local.r @ np.linalg.inv(basis), centre, local.residual, power, frame)

    def with_power(self, power: float) -> GaussianKernel:
        return GaussianKernel(self.r, self.centre, self.residual, power, self.frame)

    def centred(self) -> GaussianKernel:
        """That of beta less the rounded centre."""
        exact = [self.linear(weights)[0] for weights in np.eye(len(self.r))]
        slips = [float(value - Fraction(c)) for value, c in zip(exact, self.centre, strict=True)]
        return GaussianKernel(self.r, np.array(slips), self.residual, self.power)

    @cached_property
    def local(self) -> GaussianKernel:
        """The same kernel in the coordinates of its frame."""
        return self.of(self.frame.triangle, self.power) if self.frame else self

    @cached_property
    def inverse(self) -> Floats:
        if self.frame:
            return self.frame.matrix[:-1, :-1] @ self.local.inverse
        return np.asarray(1 / self.r if len(self.r) == 1 else np.linalg.inv(self.r), float)

    @property
    def sigma(self) -> float:
        """Its value at the highest point."""
        return self.residual / math.sqrt(self.power)

    @property
    def mode(self) -> Floats:
        return np.append(self.centre, self.sigma)

    @property
    def dof(self) -> float:
        """As a density, the degrees of freedom of the coefficients' Student t marginal."""
        return self.power - len(self.r) - 1

    def deficit(self, theta: Floats) -> Floats:
        """How far the log lies below its highest value, at each row of points."""
        return self._deficit((theta[:, :-1] - self.centre) @ self.r.T, theta[:, -1])

    def gradient(self, theta: Array) -> Array:
        """That of the deficit in beta and log sigma, at points that may be complex."""
        sigma = theta[:, -1:]
        gap = (theta[:, :-1] - self.centre) @ self.r.T / sigma
        squares = (gap * gap).sum(axis=1, keepdims=True)
        spread = self.power * (1 - (self.sigma / sigma) ** 2) - squares
        return np.hstack([gap @ self.r / sigma, spread])

    @property
    def log_top(self) -> float:
        """As a density, the log of its highest value."""
        half = self.dof / 2
        volume = len(self.r) * math.log(math.tau) / 2 - np.linalg.slogdet(self.r)[1]
        volume += math.lgamma(half) - half * math.log(self.residual**2 / 2) - math.log(2)
        return float(-self.power * (math.log(self.sigma) + 0.5) - volume)

    def _deficit(self, gap: Floats, sigma: Floats) -> Floats:
        w = 2 * np.log(self.sigma / sigma)
        squares = ((gap / sigma[:, None]) ** 2).sum(axis=1)
        return (self.power * (np.expm1(w) - w) + squares) / 2

    def linear(self, weights: Floats) -> tuple[Fraction, float]:
        """weights beta at the centre, unrounded, and its standard deviation where sigma is 1."""
        if not self.frame:
            return Fraction(float(weights @ self.centre)), math.hypot(*weights @ self.inverse)
        (moved,), (lost,) = self.frame.move(np.append(weights, 0)[None])
        value, unit = self.local.linear(moved[:-1])
        return value - Fraction(moved[-1]) - Fraction(lost[-1]), unit

    def equations(self, matrix: Floats, targets: Floats) -> tuple[Floats, Floats]:
        """matrix beta = target, as equations in r (beta - centre) of the same determinant.

        The first row of `targets` is the target, and any others are changes in it.
        """
        if not self.frame:
            sides = targets.copy()
            sides[0] -= matrix @ self.centre
            return matrix @ self.inverse, sides
        rows, lost = self.frame.move(np.column_stack([matrix, targets[0]]))
        changes = targets[1:]
        if len(rows) > 1:  # moving may leave them nearly parallel, so take each from the others
            t = np.asarray(np.linalg.qr((rows[:, :-1] @ self.local.inverse).T, mode="r"))
            mix = np.linalg.inv(t / t.diagonal()[:, None]).T
            rows, changes = product(mix, rows)[0] + mix @ lost, changes @ mix.T
        return self.local.equations(rows[:, :-1], np.vstack([rows[:, -1], changes]))

    def gaps(self, matrix: Floats, targets: Floats) -> Floats:
        """The shortest r (beta - centre) that meets `equations`, then its change with each."""
        whitened, sides = self.equations(matrix, targets)
        if len(matrix) == 1:
            length = math.hypot(*whitened[0])
            return np.outer(sides / length, whitened / length)
        q, t = np.linalg.qr(whitened.T)
        # Reversed, the transpose of t is upper triangular, and solving needs no pivots.
        return np.asarray((q[:, ::-1] @ np.linalg.solve(t.T[::-1, ::-1], sides.T[::-1])).T, float)

    def best(
        self, matrix: Floats, target: Floats, slope: Floats, sigma: float | None
    ) -> tuple[Floats, float]:
        """The highest point with matrix beta = target + slope sigma, and its deficit."""
        fixed = moving = np.zeros(len(self.r))
        if len(matrix):
            fixed, moving = self.gaps(matrix, np.array([target, slope]))
        if sigma is None:  # the positive root of a quadratic
            size = math.hypot(self.residual, *fixed)
            lean = float(moving @ (fixed / size))
            root = abs(lean) + math.hypot(lean, 2 * math.sqrt(self.power))
            sigma = size * (root / (2 * self.power) if lean > 0 else 2 / root)
        gap = fixed + moving * sigma
        deficit = float(self._deficit(gap[None], np.array([sigma]))[0])
        point = np.append(self.centre + self.inverse @ gap, sigma)
        return point, deficit if deficit > 1e-30 * self.power or deficit != deficit else 0.0

    def draw(self, draws: int, rng: np.random.Generator) -> Floats:
        """Rows of points, with this as their density."""
        sigma = self.residual / np.sqrt(rng.chisquare(self.dof, (draws, 1)))
        steps = rng.standard_normal((draws, len(self.r))) @ self.inverse.T
        return np.hstack([self.centre + sigma * steps, sigma])


@dataclass(frozen=True, eq=False, repr=False)
class NormalInverseGamma:
    """sigma² is inverse gamma, and given sigma the coefficients are normal.

    Parameters
    ----------
    mean : float, array_like or dict
        The coefficients' mean: one number for all, one each, or a dict by name.
    precision : float, array_like or dict
        The coefficients' covariance is sigma² / precision. Give one number for all, one
        each, a dict by name, or a matrix. For a mean, it is the number of observations
        that the prior is worth.
    shape, scale : float
        The density of sigma² is proportional to (sigma²)^-(shape + 1) exp(-scale / sigma²).

    References
    ----------
    Gelman, Carlin, Stern, Dunson, Vehtari and Rubin (2013). Bayesian Data Analysis, 3rd ed.

    Examples
    --------
    >>> import sharpnull as sn
    >>> prior = sn.NormalInverseGamma(mean=0, precision=1, shape=2, scale=0.5)
    >>> round(sn.posterior(sn.Normal([1, 2, 3], prior), "mu").median, 3)
    1.5
    """

    mean: Any
    precision: Any
    shape: float
    scale: float

    def __post_init__(self) -> None:
        for name in ("mean", "precision"):
            given = getattr(self, name)
            if isinstance(given, Mapping):
                value: Any = {key: _finite(name, item) for key, item in given.items()}
            else:
                value = _finite(name, given)
            object.__setattr__(self, name, value)
        for name, limit in (("shape", MAX_SHAPE), ("scale", 1e200)):
            value = _finite(name, getattr(self, name))
            if value.ndim or not 0 < value <= limit:
                raise DataError(
                    f"the prior's {name} is {show(value)}; give one number above 0 and up to "
                    f"{limit:g}, or leave out the prior for 1/sigma"
                )
            object.__setattr__(self, name, float(value))

    def __repr__(self) -> str:
        shown = (f"{name}={_shown(value)}" for name, value in vars(self).items())
        return f"NormalInverseGamma({', '.join(shown)})"

    def centre(self, names: Sequence[str]) -> Floats:
        """The mean of each coefficient."""
        size = len(names)
        return np.broadcast_to(_by_coefficient("mean", self.mean, names, [(), (size,)]), size)

    def triangle(self, names: Sequence[str], frame: Frame | None = None) -> Floats:
        """The prior as rows of data: the R factor of a design and its response."""
        size = len(names)
        equations = np.column_stack([np.eye(size), self.centre(names)])
        precision = _by_coefficient("precision", self.precision, names, [(), (size,), (size, size)])
        if precision.ndim < 2:
            precision = np.diag(np.broadcast_to(precision, size))
        triangle = np.zeros((size + 1, size + 1))
        try:
            if not np.allclose(precision, precision.T, rtol=1e-8, atol=0):
                raise np.linalg.LinAlgError
            triangle[:-1, :-1] = np.linalg.cholesky(precision).T
        except np.linalg.LinAlgError:
            raise DataError(
                f"the prior's precision is {_shown(self.precision)}; it must be positive, or a "
                "symmetric positive definite matrix, and a small number makes the prior vague"
            ) from None
        triangle[:-1] = triangle[:-1, :-1] @ (frame.move(equations)[0] if frame else equations)
        triangle[-1, -1] = np.sqrt(2 * self.scale)
        return triangle


def _finite(name: str, given: Any) -> Floats:
    try:
        raw = np.asarray(given)
        if raw.dtype.kind in "iuf" and np.isfinite(raw).all():
            return raw.astype(float)
    except ValueError:
        pass
    raise DataError(f"the prior's {name} is {shorten(given)}; give finite numbers")


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{key!r}: {show(item)}" for key, item in value.items()) + "}"
    return show(value)


def _by_coefficient(
    role: str, given: Any, names: Sequence[str], shapes: list[tuple[int, ...]]
) -> Floats:
    if isinstance(given, Mapping):
        for name in given.keys() - set(names):
            raise DataError(f"the prior's {role} names {shorten(name)}; {suggest(name, names)}")
        given = [given[name] for name in names if name in given and not given[name].ndim]
    values: Floats = np.asarray(given)
    if values.shape not in shapes:
        raise DataError(
            f"the prior's {role} has shape {values.shape}; give one number, or one for each of "
            f"the {len(names)} coefficients {shorten(', '.join(names), 200)}"
        )
    return values


def check_prior(given: Any) -> NormalInverseGamma | None:
    """The prior, with None for 1/sigma."""
    if given is None or (isinstance(given, str) and given.lower() in ("jeffreys", "1/sigma")):
        return None
    if not isinstance(given, NormalInverseGamma):
        raise DataError(
            f"the prior {shorten(given)} does not suit a Gaussian model; give "
            "NormalInverseGamma(mean, precision, shape, scale), or leave it out for 1/sigma"
        )
    return given


class LinearSample:
    """One linear model's data and prior. `names` are the coefficients, then the response."""

    whole = False  # whether it is one sample of whole numbers, whose spread is never rounding

    def __init__(
        self,
        triangle: Floats,
        rows: int,
        names: Sequence[str],
        prior: NormalInverseGamma | None,
        frame: Frame | None = None,
    ) -> None:
        self.triangle, self.rows, self.size = triangle, rows, len(triangle) - 1
        self.names, self.prior, self.frame = names, prior, frame

    @cached_property
    def posterior(self) -> GaussianKernel:
        if self.prior:
            return self.update(self.prior)[1]
        return self.likelihood.with_power(self.rows + 1)

    def redrawn(self, point: Floats, rng: np.random.Generator) -> LinearSample:
        """The same design, with a response drawn at these coefficients and sigma."""
        noise = rng.standard_normal(self.size + 1) * (np.arange(self.size + 1) < self.rows)
        noise[-1] = math.sqrt(rng.chisquare(self.rows - self.size)) if self.rows > self.size else 0
        other = self.triangle.copy()
        other[:, -1] = other[:, :-1] @ point[:-1] + point[-1] * noise
        return LinearSample(other, self.rows, self.names, self.prior)

    def residuals(self) -> LinearSample:
        """The same design, with the residuals of least squares as its response, and no prior."""
        other = self.triangle.copy()
        other[:, -1] = np.append(np.zeros(self.size), self.likelihood.residual)
        return LinearSample(other, self.rows, self.names, None)

    def orthogonalised(self, first: list[int], last: list[int]) -> LinearSample:
        """The same model and prior, with the last columns replaced by their residuals on the first.

        The coefficients of the first are then those of a fit without the last.
        """
        order, size, prior = [*first, *last, self.size], len(first), self.prior
        other, shear = upper_factor(self.triangle[:, order]), np.eye(len(order))
        lengths = np.maximum(np.hypot.reduce(other[:size, :size]), MIN_SPREAD)
        slopes = np.linalg.lstsq(other[:size, :size] / lengths, other[:size, size:-1])[0]
        shear[:size, size:-1], other[:size, size:-1] = -slopes / lengths[:, None], 0
        if prior:
            rows = prior.triangle(self.names[:-1])[:-1, order] @ shear
            root, mean = rows[:, :-1], np.linalg.solve(rows[:, :-1], rows[:, -1])
            prior = NormalInverseGamma(mean, root.T @ root, prior.shape, prior.scale)
        return LinearSample(other, self.rows, [self.names[i] for i in order], prior)

    def resized(self, rows: int) -> LinearSample:
        """So many rows, with the same sums of products for each."""
        factor = math.sqrt(rows / self.rows)
        frame = self.frame and self.frame._replace(triangle=factor * self.frame.triangle)
        return LinearSample(factor * self.triangle, rows, self.names, self.prior, frame)

    def update(self, prior: NormalInverseGamma) -> tuple[GaussianKernel, GaussianKernel]:
        """A prior, and the posterior that these data make of it."""
        names, power = self.names[:-1], self.size + 2 * prior.shape + 1
        rows = prior.triangle(names, self.frame)
        if not self.frame:
            joint = upper_factor(np.vstack([self.triangle, rows]))
            return GaussianKernel.of(rows, power), GaussianKernel.of(joint, power + self.rows)
        joint = upper_factor(np.vstack([self.frame.triangle, rows]))
        own = Frame(shift_by(prior.centre(names)), rows)
        before = GaussianKernel.in_frame(own._replace(triangle=prior.triangle(names, own)), power)
        return before, GaussianKernel.in_frame(Frame(self.frame.matrix, joint), power + self.rows)

    def fit(self, power: float) -> GaussianKernel:
        """The least-squares fit of a design of full rank, even if it is perfect."""
        self._check_rows()
        if self.frame:
            return GaussianKernel.in_frame(self.frame, power)
        return GaussianKernel.of(self.triangle, power)

    def _check_rows(self) -> None:
        if self.rows <= self.size:
            raise DataError(
                f"{self.names[-1]} has {self.rows} usable row{'s' * (self.rows != 1)}, but "
                f"{self.size} coefficient{'s' * (self.size > 1)} and sigma need at least "
                f"{self.size + 1}; add data or drop terms{self.or_prior}"
            )

    @property
    def or_prior(self) -> str:
        if self.prior is None:
            return ", or give a NormalInverseGamma prior"
        return " (with this prior, e-values under a flat reference still work)"

    @cached_property
    def likelihood(self) -> GaussianKernel:
        """It has a highest point, the least-squares fit, or else this is an error."""
        self._check_rows()
        involved = None if self.whole and self.triangle[-1, -1] else first_dependency(self.triangle)
        if involved is None and self.triangle.diagonal().min() >= MIN_SPREAD:
            return self.fit(self.rows)
        if involved is None:
            name = self.names[int(self.triangle.diagonal().argmin())]
            raise DataError(f"{name} varies by less than the limit, {MIN_SPREAD:g}; rescale it")
        *others, last = (self.names[i] for i in involved)
        if involved[-1] < self.size:
            raise DataError(rank_deficiency([*others, last]) + self.or_prior)
        constant = others in ([], ["Intercept"], ["mu"], ["mu1"], ["mu2"])
        cause = (
            "is the same in every row" if constant else f"is an exact function of {named(others)}"
        )
        raise PerfectFitError(
            f"the fit is perfect: {last} {cause}, so sigma would be 0; check the data"
            f"{self.or_prior}"
        )
