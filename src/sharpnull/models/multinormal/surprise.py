"""The scatter of normal rows, its surprise, and the hypotheses whose best point has a closed form.

A reference is a power of the determinant of the covariance.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from sharpnull.errors import DataError, OptionError, UnsupportedError, shorten
from sharpnull.general.line_surprise import MarginalLineSurprise, UnimodalHeights
from sharpnull.general.optimise.objective import Best, Fit, Objective, stacked
from sharpnull.general.surprise import REFERENCES, Surprise, unscaled
from sharpnull.hypothesis.expression import Array, Expression, variable
from sharpnull.hypothesis.formula import Clause
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import Face, eliminate, polyhedron
from sharpnull.models.conjugate import ConjugateModel, ConjugateSurprise
from sharpnull.models.gaussian.least_squares import triangle, upper_factor
from sharpnull.models.measurements import MIN_SPREAD, measurements
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.contour import GAMMA
from sharpnull.numerics.factors import Factors

from .fisher import FisherZ
from .space import Margin, NormalSpace, on_margin

MAX_COLUMNS = 100
_BLOCK = 8000  # rows that are centred at a time, within the cache
_IN_CACHE = 100_000  # rows of a pair that are centred at once
# Shares of a column's spread that the earlier ones leave unexplained:
_SAFE = 0.03  # above it, the sums of squares keep twelve digits
_SINGULAR = 1e-6  # below it, a correlation is within 1e-12 of 1
_ROUNDING = 2e-14  # a spread below this share of the mean is that of a rounded constant
_PROBES = 1000
ROWS_A_COLUMN = 20
_FAR = 1e4  # in standard deviations, a mean from which a search moves the origin
_MOST_SEARCHED = 20  # columns, whose 230 parameters take up to a minute
_FLAT = "flat in the means and covariances"


class Scatter(NamedTuple):
    rows: int
    means: Floats
    root: Floats  # upper triangular; root.T @ root is the sums about the means

    @classmethod
    def of(cls, names: Sequence[str], given: Sequence[Any]) -> "Scatter":
        """From columns as users give them."""
        columns = [measurements(name, values) for name, values in zip(names, given, strict=True)]
        rows = len(columns[0])
        if any(len(column) != rows for column in columns):
            pairs = zip(names, columns, strict=True)
            found = ", ".join(f"{name} has {len(column)}" for name, column in pairs)
            raise DataError(f"the columns differ in length ({found}); give each one value a row")
        if rows <= len(columns):
            raise DataError(
                f"there are {rows} rows of {len(columns)} columns, so their covariance is "
                f"singular; give at least {len(columns) + 1} rows, each a subject"
            )
        means, sums = _moments(columns)
        figures = means.tolist(), sums.diagonal().tolist()
        for name, column, mean, squares in zip(names, columns, *figures, strict=True):
            if math.isnan(mean):
                raise DataError(
                    f"{name} is missing in row {np.isnan(column).argmax()}; drop the rows that are "
                    "not complete, or fill them"
                )
            if not squares > rows * max(_ROUNDING * abs(mean), MIN_SPREAD) ** 2:
                raise DataError(
                    f"{name} is the same in every row, or varies by under {MIN_SPREAD:g}, so the "
                    "covariance is singular; drop that column, or rescale it"
                )
        root = _cholesky(sums)
        if root is None:
            root = triangle([np.ones(rows), *columns])[1:, 1:]
            _check_rank(names, root)
        return cls(rows, means, root)

    @classmethod
    def of_pair(cls, x: Any, y: Any) -> "Scatter":
        """Two plain arrays that need no care take a third of the time."""
        if _is_plain(x) and _is_plain(y) and 2 < (rows := len(x)) == len(y) <= _IN_CACHE:
            with np.errstate(all="ignore"):
                means = [float(np.add.reduce(x)) / rows, float(np.add.reduce(y)) / rows]
                dx, dy = x - means[0], y - means[1]
                one, other, both = math.sqrt(dx.dot(dx)), math.sqrt(dy.dot(dy)), float(dx.dot(dy))
            is_moderate = min(one, other) > 1e-50 and one + other < 1e50
            if is_moderate and abs(means[0]) / one + abs(means[1]) / other < 1e4:
                left = other * other - (both / one) ** 2
                if left > (_SAFE * other) ** 2:
                    root = np.array([[one, both / one], [0.0, math.sqrt(left)]])
                    return cls(rows, np.array(means), root)
        return cls.of("xy", (x, y))

    @property
    def sums(self) -> Floats:
        return self.root.T @ self.root

    def margin(self, columns: Sequence[int]) -> "Scatter":
        if list(columns) == list(range(len(self.means))):
            return self
        at = list(columns)
        return Scatter(self.rows, self.means[at], upper_factor(self.root[:, at]))

    def z(self, pair: tuple[int, int]) -> float:
        """The atanh of two columns' correlation, which keeps its digits near 1."""
        if pair == (0, 1):
            return math.asinh(self.root[0, 1] / self.root[1, 1])
        one, other = self.root[:, pair[0]], self.root[:, pair[1]]
        unit = one / math.sqrt(one @ one)
        rest = other - unit * (along := unit @ other)
        return math.asinh(along / math.sqrt(rest @ rest))

    def gap(self, matrix: Floats, target: Floats) -> Floats:
        """The shortest g for which the means plus root.T @ g meet matrix @ mu = target."""
        q, t = np.linalg.qr(self.root @ matrix.T)
        return np.asarray(q @ np.linalg.solve(t.T, target - matrix @ self.means), float)


def _is_plain(x: object) -> bool:
    return type(x) is np.ndarray and x.ndim == 1 and x.dtype == np.float64


def _moments(columns: list[Floats]) -> tuple[Floats, Floats]:
    """The second pass also takes back the rounding of the first."""
    rows = len(columns[0])
    origin = np.array([0.0] + [column.sum() / rows for column in columns])
    block, sums = np.ones((len(origin), min(rows, _BLOCK))), np.zeros((len(origin),) * 2)
    for start in range(0, rows, _BLOCK):
        block = block[:, : rows - start]
        for i, column in enumerate(columns, 1):
            np.subtract(column[start : start + _BLOCK], origin[i], out=block[i])
        sums += block @ block.T
    slips = sums[0, 1:] / rows
    return origin[1:] + slips, sums[1:, 1:] - slips[:, None] * sums[0, 1:]


def _cholesky(sums: Floats) -> Floats | None:
    """None if it would lose digits."""
    try:
        root = np.asarray(np.linalg.cholesky(sums).T, float)
    except np.linalg.LinAlgError:
        return None
    pairs = zip(root.diagonal().tolist(), sums.diagonal().tolist(), strict=True)
    return root if all(left > _SAFE * math.sqrt(whole) for left, whole in pairs) else None


def _check_rank(names: Sequence[str], root: Floats) -> None:
    scaled = root / np.hypot.reduce(root)
    for last in np.flatnonzero(scaled.diagonal() < _SINGULAR)[:1].tolist():
        weights = np.abs(np.linalg.solve(scaled[:last, :last], scaled[:last, last]))
        others = ", ".join(names[i] for i in range(last) if weights[i] > 100 * _SINGULAR)
        raise DataError(
            f"the covariance is singular: {names[last]} is a linear function of "
            f"{others}, to six digits; drop one of these columns"
        )


def bartlett(dof: int, width: int, draws: int, rng: np.random.Generator) -> Floats:
    """Lower triangular factors of standard Wishart matrices."""
    factors = np.tril(rng.standard_normal((draws, width, width)))
    chi = np.sqrt(rng.chisquare(dof - np.arange(width), (draws, width)))
    factors[:, range(width), range(width)] = chi
    return factors


@lru_cache(maxsize=256)
def face_of(space: NormalSpace, clause: Clause) -> Face | None:
    """Of linear equations alone. The bounds, of which there may be thousands, are not checked."""
    if not clause.is_linear or any(c.relation != "=" for c in clause.constraints):
        return None
    if clause.guards:
        shape = polyhedron(space, clause, False)
        return shape.faces[0] if shape and shape.faces else None
    solved = eliminate({}, (c.expression for c in clause.constraints))
    return None if solved is None else Face(space.size, solved, ())


class Structure:
    """What a face says of the means, of the standard deviations and of the correlations."""

    def __init__(self, space: NormalSpace, face: Face) -> None:
        width, solved = space.width, face.solved
        self.space, self.width = space, width
        self.means = {c: e for c, e in solved.items() if c < width}
        self.sigmas = {c - width: e for c, e in solved.items() if width <= c < 2 * width}
        self.rhos = {c: e for c, e in solved.items() if c >= 2 * width}
        self.ties_means = any(max(e.columns, default=0) >= width for e in self.means.values())
        self.is_of_means = not (self.sigmas or self.rhos or self.ties_means)

    def equations(self) -> tuple[Floats, Floats]:
        """Those of the means, as a matrix and targets."""
        return Face(self.width, self.means, ()).equations(range(self.width))

    @property
    def blocks(self) -> Bools | None:
        """Which columns may be correlated, if it says only that groups of them are independent."""
        if self.sigmas or any(e != Expression() for e in self.rhos.values()):
            return None
        linked = ~np.isin(self.space.at_rho, list(self.rhos))
        return linked if (linked @ linked == linked).all() else None

    @property
    def _is_diagonal(self) -> bool:
        return sum(e == Expression() for e in self.rhos.values()) == len(self.space.pairs[0])

    @property
    def _has_one_sigma(self) -> bool:
        last = variable(2 * self.width - 1)
        return list(self.sigmas.values()) == [last] * (self.width - 1)

    @property
    def _has_one_rho(self) -> bool:
        last = variable(self.space.size - 1)
        return list(self.rhos.values()) == [last] * (len(self.space.pairs[0]) - 1)

    @property
    def is_spherical(self) -> bool:
        return self._has_one_sigma and self._is_diagonal

    def best_covariance(self, free: Floats) -> Floats | None:
        """From that which would be best with no constraint; None if it takes a search."""
        width = self.width
        if (linked := self.blocks) is not None:
            return np.where(linked, free, 0)
        if self._is_diagonal:
            return self._best_diagonal(free.diagonal())
        if len(self.sigmas) == width - 1 and self._has_one_rho:
            return self._best_symmetric(free)
        if width == 2 and not self.sigmas and abs(rho := float(self.rhos[4].constant)) < 1:
            sigma = np.sqrt(free.diagonal())
            inflation = (1 - rho * free[0, 1] / sigma.prod()) / ((1 - rho) * (1 + rho))
            return inflation * np.outer(sigma, sigma) * [[1, rho], [rho, 1]]
        return None

    @cached_property
    def _ties(self) -> tuple[Ints, Floats] | None:
        """Each sigma as a positive multiple of a free one, or of 1, whose index is the width."""
        groups, multiples = np.arange(self.width), np.ones(self.width)
        for i, e in self.sigmas.items():
            if len(e.terms) + bool(e.constant) != 1 or max(e.columns, default=0) >= 2 * self.width:
                return None
            groups[i] = min(e.columns, default=2 * self.width) - self.width
            multiples[i] = e.constant or next(iter(e.terms.values()))
        return (groups, multiples) if multiples.min() > 0 else None

    def _best_diagonal(self, variances: Floats) -> Floats | None:
        if self._ties is None:
            return None
        groups, multiples = self._ties
        pooled = np.bincount(groups, variances / multiples**2)[groups] / np.bincount(groups)[groups]
        return np.diag(np.where(groups == self.width, 1, pooled) * multiples**2)

    def _best_symmetric(self, free: Floats) -> Floats | None:
        """Compound symmetry: one correlation, and sigmas in fixed ratios."""
        if self._ties is None or (self._ties[0] != self.width - 1).any():
            return None
        units = np.outer(self._ties[1], self._ties[1])
        scaled = free / units
        pooled = scaled.diagonal().mean(), scaled[self.space.pairs].mean()
        return units * np.where(np.eye(self.width, dtype=bool), *pooled)

    def wilks(self, rows: int) -> Factors | None:
        """The law of the deficit at a power of rows - 1, if the hypothesis holds.

        Under independent groups, sphericity or compound symmetry, the moments of the likelihood
        ratio are ratios of gamma functions.
        """
        half, width = (rows - 1) / 2, self.width
        if self.means:
            return None
        if (linked := self.blocks) is not None:
            below = [(half, GAMMA, -i / 2, -1.0) for i in np.tril(linked, -1).sum(axis=1).tolist()]
        elif self._has_one_sigma and (self._is_diagonal or self._has_one_rho):
            multiplicities = [width] if self._is_diagonal else [1, width - 1]  # of the eigenvalues
            below = [(half * count, GAMMA, 0.0, -1.0) for count in multiplicities]
        else:
            return None
        return Factors.of_one(*((half, GAMMA, -i / 2, 1.0) for i in range(width)), *below)


@lru_cache(maxsize=256)
def structure_of(space: NormalSpace, face: Face) -> Structure:
    return Structure(space, face)


def cholesky_where_valid(correlations: Floats) -> tuple[Floats, Bools]:
    """Lower factors, and which matrices have one. The others get the identity."""
    valid = np.asarray(np.isfinite(correlations).all(axis=(1, 2)))
    valid[valid] = np.linalg.eigvalsh(correlations[valid])[:, 0] > 1e-15 * correlations.shape[1]
    usable = np.where(valid[:, None, None], correlations, np.eye(correlations.shape[1]))
    return np.asarray(np.linalg.cholesky(usable), float), valid


@dataclass(frozen=True, eq=False)
class WishartKernel:
    """|V|^(-power/2) exp(-trace(V⁻¹ S) / 2), for the sums of squares and products S about mu."""

    space: NormalSpace
    scatter: Scatter
    power: float

    def on(self, margin: Margin) -> "WishartKernel":
        """Its highest values, as a function of some columns' parameters."""
        return WishartKernel(margin.space, self.scatter.margin(margin.columns), self.power)

    @cached_property
    def mode(self) -> Floats:
        return self.space.join(self.scatter.means[None], self.scatter.sums[None] / self.power)

    @cached_property
    def sharpness(self) -> float:
        """About how many posterior standard deviations the mode lies from the origin."""
        rows, means, root = self.scatter
        sizes = np.abs(means) * math.sqrt(rows) + np.hypot.reduce(root)
        collinear = np.hypot.reduce(root) / root.diagonal()
        return float(np.linalg.norm(sizes * collinear / root.diagonal())) * math.sqrt(self.power)

    @np.errstate(all="ignore")
    def deficit(self, theta: Floats) -> Floats:
        """How far the log lies below its highest value; inf where there is no such covariance."""
        (rows, means, root), (mu, sigma, correlations) = self.scatter, self.space.split(theta)
        factor, valid = cholesky_where_valid(correlations)
        data = np.empty((len(theta), len(root), len(root) + 1))
        data[:, :, :-1], data[:, :, -1] = root.T, math.sqrt(rows) * (mu - means)
        white = np.linalg.solve(factor, data / sigma[:, :, None])
        w = 2 * np.log(white.diagonal(0, 1, 2) / math.sqrt(self.power))
        squares = (np.tril(white, -1) ** 2).sum(axis=(1, 2)) + (white[:, :, -1] ** 2).sum(axis=1)
        deficit = (self.power * (np.expm1(w) - w).sum(axis=1) + squares) / 2
        return np.where(valid & (sigma > 0).all(axis=1) & ~np.isnan(deficit), deficit, np.inf)

    def gradient(self, theta: Array, _: Ints) -> Array:
        """That of the deficit in free coordinates, at points that may be complex."""
        (rows, means, root), (mu, sigma, correlations) = self.scatter, self.space.split(theta)
        inverse, gap = np.linalg.inv(correlations), ((mu - means) / sigma)[:, :, None]
        scaled = np.concatenate([root.T / sigma[:, :, None], math.sqrt(rows) * gap], axis=2)
        pulled, (i, j) = inverse @ scaled, self.space.pairs
        of_rho = (self.power * inverse - pulled @ pulled.transpose(0, 2, 1))[:, i, j]
        of_sigma = (self.power - (pulled * scaled).sum(axis=2)) / sigma
        slopes = np.hstack([math.sqrt(rows) * pulled[:, :, -1] / sigma, of_sigma, of_rho])
        return self.space.coordinates.pull_back(theta, slopes)

    def objective(self, scouts: bool = False) -> Objective:
        """With `scouts`, a search also starts from correlations of 0 and of nearly 1.

        Moving a few correlations from their estimates may leave no valid matrix.
        """
        (rows, _, root), width = self.scatter, self.space.width
        spreads = np.where(np.arange(self.space.size) < 2 * width, math.sqrt(0.5), 2.0)
        frame = np.diag(spreads / math.sqrt(self.power))
        frame[:width, :width] = root.T / math.sqrt(rows * self.power)
        centres = self.mode.repeat(3 if scouts and width > 2 else 1, axis=0)
        centres[1:, 2 * width :] = np.array([[0.0], [0.9]])[: len(centres) - 1]
        return Objective(
            lambda theta, _: self.deficit(theta),
            centres[None],
            frame[None],
            self.gradient,
            self.mode,
            tolerance=1e-12 + 1e-15 * self.sharpness,
            starts=64 if width < 9 else 8,  # as a step costs the sixth power of the width
            steps=2000,  # along the curved edge of the valid matrices, each is short
        )

    def probes(self) -> Floats:
        """Points from which to search, with correlations of many signs and sizes.

        Where a hypothesis makes sigmas too large, the columns that have too little variance crowd
        together, and each choice of their signs is a local maximum.
        """
        (_, means, root), width, rng = self.scatter, self.space.width, np.random.default_rng(0)
        sizes, ridges = 10 ** rng.uniform(-2, 1, (2, _PROBES, 1, 1))
        scale = math.sqrt((root**2).sum() / width)
        shared = scale * sizes * rng.choice([-1, 1], (_PROBES, 1, width))
        sums = self.scatter.sums + shared * shared.transpose(0, 2, 1)
        sums += (scale * ridges / 30) ** 2 * np.eye(width)
        return self.space.join(np.tile(means, (_PROBES, 1)), sums / self.power)

    def best_on(self, face: Face) -> Fit | None:
        """The highest point of a face's plane; None if it takes a search."""
        structure, (rows, means, root) = structure_of(self.space, face), self.scatter
        fixes_some_means = 0 < len(structure.means) < len(means)
        if structure.ties_means or (fixes_some_means and not structure.is_of_means):
            return None
        gap = self.scatter.gap(*structure.equations()) if structure.means else np.zeros(len(means))
        shift = gap @ root
        free = (self.scatter.sums + rows * np.outer(shift, shift)) / self.power
        if (covariance := structure.best_covariance(free)) is None:
            return None
        theta = self.space.join((means + shift)[None], covariance[None])
        for column, expression in face.solved.items():
            theta[:, column] = expression.evaluate(theta)
        if structure.is_of_means:
            deficit = np.array([self.power / 2 * math.log1p(rows * float(gap @ gap))])
        else:
            deficit = self.deficit(theta)
            deficit[deficit < 1e-28 * self.power] = 0
        return Fit(theta, deficit, np.zeros(1)) if deficit[0] < np.inf else None

    def completed(self, margin: Margin, theta: Floats) -> Floats:
        """The highest point with these parameters for some columns.

        The regression of the other columns on those stays at its best fit.
        """
        if len(at := margin.columns) == self.space.width:
            return theta
        (_, means, root), (mu, sigma, correlations) = self.scatter, margin.space.split(theta)
        q, t = np.linalg.qr(root[:, at])
        slopes, rest = np.linalg.solve(t, q.T @ root), root - q @ (q.T @ root)
        own = correlations * sigma[:, None] * sigma[:, :, None]
        covariances = slopes.T @ own @ slopes + rest.T @ rest / self.power
        whole = self.space.join(means + (mu - means[at]) @ slopes, covariances)
        whole[:, margin.variables] = theta
        return whole


class _OfKernel(ConjugateSurprise):
    """The first step, for the columns that a clause is about."""

    space: NormalSpace

    def __init__(self, model: ConjugateModel, kernel: WishartKernel, name: str) -> None:
        self.model, self.kernel, self.space, self.name = model, kernel, kernel.space, name

    @cached_property
    def factors(self) -> Factors:
        """The integral of a power of the surprise is a multivariate gamma function."""
        (rows, _, _), width, power = self.kernel.scatter, self.space.width, self.kernel.power
        excess = rows - power  # the reference's power, less width + 1
        gammas = ((power / 2, GAMMA, (excess - 1 - i) / 2, 1) for i in range(width))
        return Factors.of_one(*gammas, (0, 0, width * excess / 2, 1))

    @cached_property
    def objective(self) -> Objective:
        probes = self.kernel.probes() if self.space.width > 2 else None
        return self.kernel.objective(scouts=True)._replace(probes=probes)

    @property
    def sharpness(self) -> float:
        return self.kernel.sharpness

    @cached_property
    def centred(self) -> tuple[Floats, ConjugateSurprise]:
        (rows, means, root), origin = self.kernel.scatter, np.zeros(self.space.size)
        if (np.abs(means) * math.sqrt(rows) < _FAR * root.diagonal()).all():
            return origin, self
        origin[: len(means)] = means
        moved = WishartKernel(self.space, Scatter(rows, 0 * means, root), self.kernel.power)
        return origin, type(self)(self.model, moved, self.name)

    def log_normalised(self, theta: Floats) -> Floats:
        from scipy.special import multigammaln

        if self.name != _FLAT:
            raise unscaled(self.name)
        (rows, _, root), width, power = self.kernel.scatter, self.space.width, self.kernel.power
        top = power * (math.log(power) - 1) + math.log(rows / math.tau) - (rows - 1) * math.log(2)
        top = width * top / 2 - (width + 2) * np.log(root.diagonal()).sum()
        return top - multigammaln((rows - 1) / 2, width) - self.kernel.deficit(theta)

    def stationary(self, face: Face) -> list[Fit] | None:
        fit = self.kernel.best_on(face)
        return fit and [fit]

    def of_clause(self, clause: Clause) -> Best | None:
        if (face := face_of(self.space, clause)) and (fit := self.kernel.best_on(face)):
            return Best(fit, self.space.size - len(face.solved))
        return super().of_clause(clause)

    def by_search(self, clause: Clause) -> Best | None:
        if self.space.width > _MOST_SEARCHED:
            raise UnsupportedError(
                f"that hypothesis on {self.space.width} columns takes a search, whose limit is "
                f"{_MOST_SEARCHED} columns",
                "fewer columns, or independence, sphericity or linear equations in the means",
            )
        best = super().by_search(clause)
        return best if best and best.fit.deficit[0] < np.inf else None  # no valid matrix was found


class NormalSurprise(_OfKernel):
    irregular = f"there are under {ROWS_A_COLUMN} rows a column"

    @classmethod
    def of(cls, model: ConjugateModel, scatter: Scatter, reference: Any) -> "NormalSurprise":
        if not isinstance(reference, str | None):
            raise OptionError(
                f"the reference {shorten(reference)} does not suit a multivariate normal model; "
                f"use one of: {', '.join(REFERENCES)}, or add marginal=True"
            )
        name, space = reference or "flat", cast(NormalSpace, model.space)
        power = scatter.rows + {"flat": space.width + 1, "prior": 0, "jeffreys": -1}[name]
        return cls(model, WishartKernel(space, scatter, power), _FLAT if name == "flat" else name)

    @cached_property
    def objective(self) -> Objective:
        return self.kernel.objective()

    def of_clause(self, clause: Clause) -> Best | None:
        margin, own = on_margin(self.space, clause)
        part = _OfKernel(self.model, self.kernel.on(margin), self.name)
        if (best := part.of_clause(own)) is None:
            return None
        self._has_searched |= part._has_searched
        fit = best.fit._replace(theta=self.kernel.completed(margin, best.fit.theta))
        return Best(fit, best.dim + self.space.dim - margin.space.dim, best.certain)

    def log_evalues_together(
        self, others: Sequence[Surprise], hypothesis: Hypothesis
    ) -> Floats | None:
        from sharpnull.general.optimise.search import search

        if not self._has_searched or self.centred[1] is not self:
            return None
        deficits = np.full(len(others), np.inf)
        for clause in hypothesis.clauses:
            margin, own = on_margin(self.space, clause)
            kernels = (cast(NormalSurprise, other).kernel.on(margin) for other in others)
            best = search(margin.space, own, stacked([k.objective(scouts=True) for k in kernels]))
            if best is None or not np.isfinite(best.fit.deficit + best.fit.error).all():
                return None
            deficits = np.minimum(deficits, best.fit.deficit)
        return self.log_tails(deficits)

    def log_tails(self, deficits: Floats) -> Floats:
        """The log e-value at each deficit."""
        return np.concatenate([self.log_tail(deficit)[0] for deficit in deficits[:, None]])

    def is_regular(self, fit: Fit) -> Bools:
        return np.array([self.kernel.scatter.rows >= ROWS_A_COLUMN * self.space.width])


class RankingSurprise(NormalSurprise):
    """Data sets of one design share the second step, so their deficits alone rank them."""

    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        return -deficits, np.zeros(len(deficits))


class CorrelationSurprise(MarginalLineSurprise):
    """The marginal one of a correlation, under a flat reference."""

    def __init__(self, model: ConjugateModel, law: FisherZ, name: str, _: object) -> None:
        self.model, self.law, self.name = model, law, name
        peak = UnimodalHeights(law.log_height, law.centre, 1 / math.sqrt(law.power))
        self.rows, self.tops = [peak], peak.heights
