"""Likelihoods of a linear predictor, and those that are sums over independent rows."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from sharpnull.display import progress
from sharpnull.errors import DataError
from sharpnull.general.smooth.minima import (
    Canonical,
    Expansion,
    Loss,
    descend,
    inverse_root,
    quick_root,
    thin,
)
from sharpnull.models.gaussian.least_squares import first_dependency, rank_deficiency, triangle
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.frequencies import repeated

_BLOCK_CELLS = 2**16  # of the design at a time, so that they stay in the cache
_MOST_PRODUCTS = 2**20  # of pairs of cells in a row, past which SciPy's own product is as quick
_ROUNDING = 1e-27  # a column that varies by less, in mean square, is a rounded constant
_WELL_POSED = 1e-4  # the least share of a column that the earlier ones must leave unexplained
# A rare reference level leaves less, and is not worth losing the zeros.
_WELL_POSED_IF_SPARSE = 1e-5


def blocks(rows: int, width: int) -> Iterator[slice]:
    height = max(_BLOCK_CELLS // width, 1024)
    return (slice(start, start + height) for start in range(0, rows, height))


def gram(matrix: Any, weights: Floats) -> Floats:
    """matrix diag(weights) matrix.T. BLAS halves the work if the two factors are one."""
    if not isinstance(matrix, np.ndarray):
        return ((matrix * weights).tocsr() @ matrix.T).toarray()
    if len(weights) < 500 or not weights.min() >= 0:
        return (matrix * weights) @ matrix.T
    scaled = matrix * np.sqrt(weights)
    return scaled @ scaled.T


def _products(matrix: Any) -> Any:
    """A sparse matrix that maps weights to a sparse one's `gram`; None if it would be too large."""
    from scipy.sparse import csc_array

    by_row, (size, rows) = matrix.tocsc(), matrix.shape
    counts = np.diff(by_row.indptr).astype(np.int64)
    ends = np.append(0, np.cumsum(counts**2))
    if ends[-1] > _MOST_PRODUCTS:
        return None
    row = np.arange(rows).repeat(counts**2)
    one, other = by_row.indptr[row] + np.divmod(np.arange(ends[-1]) - ends[row], counts[row])
    cells = by_row.indices[one] * size + by_row.indices[other]
    return csc_array((by_row.data[one] * by_row.data[other], cells, ends), (size * size, rows))


class Predictors:
    """`matrix` has a row for each column of the design, with a mean square of about 1.

    x @ matrix is the linear predictor, and `basis` @ x are the user's coefficients. A column is
    centred only if it lies far from 0, so that dummies keep their zeros.
    """

    def __init__(self, columns: Sequence[Floats], names: Sequence[str]) -> None:
        size, rows = len(columns), len(columns[0])
        if rows < size:
            raise DataError(
                f"the design has {size:,} coefficients but only {rows:,} usable "
                f"row{'s' * (rows > 1)}; add data or drop terms"
            )
        self.matrix, self.basis = np.empty((size, rows)), np.eye(size)
        # Columns that are views of one array of rows are read in one sweep.
        is_strided = not all(column.flags.contiguous for column in columns)
        for block in blocks(rows, size) if is_strided else ():
            self.matrix[:, block] = [column[block] for column in columns]
        can_centre = (columns[0] == 1).all()
        for j, own in enumerate(progress(self.matrix, "Scaling the design", size)):
            column = own if is_strided else columns[j]
            mean, square = column[:: 1 + rows // 4096].mean(), float(column @ column) / rows
            if can_centre and j and mean * mean > square / 2:
                column = np.subtract(column, mean, out=own)
                spread = float(column @ column) / rows
                self.basis[0, j], square = -mean, spread if spread > _ROUNDING * square else 0.0
            scale = 1 / math.sqrt(square) if square > 1e-200 else 0.0
            np.multiply(column, scale, out=own)
            self.basis[:, j] *= scale
        # Rows in steps are enough to show that a long design is well posed.
        samples = (self.matrix[:, ::step] for step in dict.fromkeys([1 + rows // 2**12, 1]))
        if not any(map(_is_well_posed, samples)):
            self._orthogonalise(columns, names)

    def _orthogonalise(self, columns: Sequence[Floats], names: Sequence[str]) -> None:
        if (involved := first_dependency(triangle(columns))) is not None:
            raise DataError(rank_deficiency([names[j] for j in involved]))
        if not self.basis.diagonal().all():
            name = names[int(np.abs(self.basis.diagonal()).argmin())]
            raise DataError(f"{name} varies too little for the size of its values; rescale it")
        rows = self.matrix.shape[1]
        turn = np.linalg.inv(triangle(list(self.matrix))) * math.sqrt(rows)
        for block in blocks(rows, len(turn)):
            self.matrix[:, block] = turn.T @ self.matrix[:, block]
        self.basis = self.basis @ turn

    def spreads(self, weights: Floats | None = None) -> Floats:
        """The standard deviation of each of the user's columns, over rows of these frequencies."""
        rows = self.matrix.shape[1]
        weights = np.ones(rows) if weights is None else weights
        back, total = np.linalg.inv(self.basis).T, weights.sum()
        means, squares = self.matrix @ weights / total, np.zeros(len(back))
        for block in blocks(rows, len(back)):
            squares += (back @ (self.matrix[:, block] - means[:, None])) ** 2 @ weights[block]
        spreads = np.sqrt(squares / max(total - 1, 1))
        return np.where(spreads > 1e-10 * np.abs(back.diagonal()), spreads, 0.0)  # else a constant


def _is_well_posed(matrix: Floats) -> bool:
    sparse, rows = thin(matrix), matrix.shape[1]
    least = _WELL_POSED if sparse is matrix else _WELL_POSED_IF_SPARSE
    squares = matrix @ matrix.T if sparse is matrix else gram(sparse, np.ones(rows))
    if not squares.diagonal().all():
        return False
    root, is_regular = quick_root(squares / rows)
    return is_regular and bool(np.abs(root).max() ** -2 > least)


class PredictorLoss(Loss):
    """A point holds the coefficients and then, if it is `scaled`, the log of one more parameter."""

    matrix: Floats  # as that of Predictors
    ratio: str | None = None  # what the exp of a coefficient is called
    places: Ints | slice = slice(None)  # each row's among those that it was given
    frequencies: Floats | None = None  # how much each row counts, unless each counts once

    @cached_property
    def size(self) -> float:
        return self.rows if self.frequencies is None else float(self.frequencies.sum())

    def counted(self, values: Floats, rows: slice = slice(None)) -> Floats:
        """Values by row, along the last axis, times the frequencies."""
        return values if self.frequencies is None else values * self.frequencies[rows]

    def total(self, values: Floats, rows: slice = slice(None)) -> Any:
        """Their sum."""
        return values.sum(axis=-1) if self.frequencies is None else values @ self.frequencies[rows]

    def repeated(self) -> Self:
        """The same loss in a form that can be redrawn: with each row as often as it counts."""
        if self.frequencies is None:
            return self
        return self.of(repeated(self.frequencies, "a simulated study"), None)

    @abstractmethod
    def of(self, rows: Ints, frequencies: Floats | None) -> Self:
        """The loss of these rows, with new frequencies."""

    def weighted(self, weights: Floats) -> Self:
        """With sampling weights, by row."""
        return self.of(np.arange(self.rows), self.counted(weights))

    @abstractmethod
    def influence(self, x: Floats) -> tuple[Floats, Floats]:
        """By variable and row: the gradient, and a vector whose square is about the Hessian."""

    @property
    def observations(self) -> float:
        return self.size

    def rate(self, x: Floats) -> float:
        """How fast a row's law changes with its linear predictor."""
        return 1.0

    @abstractmethod
    def with_matrix(self, matrix: Floats) -> Self:
        """The same responses, with other predictors."""

    @abstractmethod
    def redrawn(self, x: Floats, rng: np.random.Generator) -> Self:
        """The same design, with responses drawn at a point."""

    def constant(self) -> float:
        """The log likelihood plus the loss."""
        return 0.0


Derivatives: TypeAlias = tuple[Floats, Floats, Floats]  # values, and their first two derivatives

_CELLS = 2**14  # rows times points at a time, so that they stay in the cache
_THINNING, _RUN = 8, 8  # a fit to 8 rows in every 64 saves two or three passes over them all
_SMALL_LEVERAGE = 0.04
NODES = 6  # of a mean over one row's law
_MANY_ROWS = 2000  # for each coefficient, from which that pays


class Terms(NamedTuple):
    """Each row's loss, and its derivatives in the linear predictor and in the log scale."""

    loss: Floats
    slope: Floats
    curvature: Floats
    scale_slope: Floats = np.zeros(0)
    scale_curvature: Floats = np.zeros(0)
    mixed: Floats = np.zeros(0)


def normal_tail(z: Floats) -> Floats:
    """-log P(Z > z)."""
    from scipy.special import log_ndtr

    return -log_ndtr(-z)


def normal_tail_derivatives(z: Floats) -> Derivatives:
    from scipy.special import erfcx

    hazard = math.sqrt(2 / math.pi) / erfcx(z * math.sqrt(0.5))
    return normal_tail(z), hazard, np.where(z > 1e4, 1.0, hazard * (hazard - z))


class RowLoss(PredictorLoss):
    def __init__(
        self,
        matrix: Floats,
        data: Floats,
        offset: Floats | None = None,
        frequencies: Floats | None = None,
    ) -> None:
        """`matrix` and `data` have a column for each row of the data."""
        self.matrix, self.data, self.offset, self.rows = matrix, data, offset, matrix.shape[1]
        self._thin, self.frequencies = thin(matrix), frequencies
        self.work += np.count_nonzero(matrix[:, 0]) / 8 if self.is_sparse else len(matrix) / 150
        self.start, self.convex = np.zeros(len(matrix) + self.scaled), not self.scaled
        self._prepare()

    @abstractmethod
    def _prepare(self) -> None:
        """Set what depends on the family, such as the start and the noise."""

    def of(self, rows: Ints, frequencies: Floats | None) -> Self:
        matrix, data = self.matrix.take(rows, axis=1), self.data.take(rows, axis=1)
        offset = None if self.offset is None else self.offset[rows]
        return type(self)(matrix, data, offset, frequencies)

    @property
    def is_sparse(self) -> bool:
        return self._thin is not self.matrix

    @cached_property
    def _products(self) -> Any:
        return _products(self._thin) if self.is_sparse else None

    @cached_property
    def _by_row(self) -> Any:
        return self._thin.T.tocsr()

    def _gram(self, matrix: Any, weights: Floats) -> Floats:
        """Of a block of the design, or of all of it if it is sparse."""
        if self._products is None:
            return gram(matrix, weights)
        return (self._products @ weights).reshape(len(self.matrix), -1)

    def with_matrix(self, matrix: Floats) -> Self:
        return type(self)(matrix, self.data, self.offset, self.frequencies)

    def begin_at(self, level: float) -> None:
        """Start where the linear predictor is as near to a constant as the columns allow."""
        if (self.matrix[0] == self.matrix[0, 0]).all():
            self.start[0] = level / self.matrix[0, 0]
        else:
            fit = np.linalg.solve(self.matrix @ self.matrix.T, self.matrix.sum(axis=1))
            self.start[: len(fit)] = level * fit

    @abstractmethod
    def losses(self, eta: Floats, data: Floats, u: Floats) -> Floats:
        """By point and row. `u` is a column of log scales; `eta` may be overwritten."""

    @abstractmethod
    def terms(self, eta: Floats, data: Floats, u: float) -> Terms: ...

    def predictor(self, x: Floats, rows: slice = slice(None)) -> Floats:
        """A sparse design takes all its rows at once."""
        x = x[..., : len(self.matrix)]
        product = (self._by_row @ x.T).T if self.is_sparse else x @ self.matrix[:, rows]
        eta: Floats = np.ascontiguousarray(product)
        if self.offset is not None:
            eta += self.offset[rows]
        return eta

    def values(self, x: Floats) -> Floats:
        # A wide design needs more points at a time, or reading it would be most of the work.
        count = min(len(x), max(_CELLS // self.rows, min(len(self.matrix), 128), 8))
        height, totals = _CELLS // min(max(count, 1), 32), np.zeros(len(x))
        if self.is_sparse:
            count, height = 1 + 8 * _CELLS // self.rows, self.rows
        for first in range(0, self.rows, height):
            rows = slice(first, first + height)
            for at in range(0, len(x), max(count, 1)):
                part = x[at : at + count]
                losses = self.losses(self.predictor(part, rows), self.data[:, rows], part[:, -1:])
                totals[at : at + count] += self.total(losses, rows)
        return totals

    def expand(self, x: Floats) -> Expansion:
        size = len(self.matrix)
        value, gradient, hessian = 0.0, np.zeros(len(x)), np.zeros((len(x), len(x)))
        for rows in [slice(None)] if self.is_sparse else blocks(self.rows, size):
            matrix = self._thin if self.is_sparse else self.matrix[:, rows]
            terms = self.terms(self.predictor(x, rows), self.data[:, rows], x[-1])
            if self.frequencies is not None:
                terms = Terms(*(self.counted(part, rows) for part in terms[: 3 + 3 * self.scaled]))
            value += terms.loss.sum()
            gradient[:size] += matrix @ terms.slope
            hessian[:size, :size] += self._gram(matrix, terms.curvature)
            if self.scaled:
                gradient[size] += terms.scale_slope.sum()
                hessian[size] += np.append(matrix @ terms.mixed, terms.scale_curvature.sum())
        hessian[:, size:] = hessian[size:].T
        return Expansion(float(value), gradient, hessian)

    def influence(self, x: Floats) -> tuple[Floats, Floats]:
        terms = self.terms(self.predictor(x), self.data, x[-1])
        scores, spans = np.zeros((2, len(x), self.rows))
        np.multiply(self.matrix, terms.slope, out=scores[: len(self.matrix)])
        np.multiply(self.matrix, np.sqrt(terms.curvature.clip(0)), out=spans[: len(self.matrix)])
        if self.scaled:
            scores[-1] = terms.scale_slope
        return scores, spans

    def outcomes(self, x: Floats) -> tuple[Floats, Floats]:
        """For means over each row's law at x: data by field, node and row, and their weights."""
        return self.data[:, None], np.ones((1, self.rows))

    def tilts(self, eta: Floats, data: Floats, u: float) -> tuple[Floats, ...]:
        """Each row's whole loss, and its derivatives in the predictor and in any log scale."""
        terms = self.terms(eta, data, u)
        return terms.loss, terms.slope, terms.scale_slope

    @property
    def has_rows_alike(self) -> bool:
        """Whether every row has so many like it that their data can stand in for their law."""
        root = inverse_root(gram(self._thin, self.counted(np.ones(self.rows))))[0]
        whitened = root.T @ self._thin
        return bool(np.einsum("ij,ij->j", whitened, whitened).max() < _SMALL_LEVERAGE)

    def canonical(self, mode: Floats) -> Canonical | None:
        """The covariance of the loss with the score at the mode."""
        data, weights = self.outcomes(mode)
        data = data.reshape(len(data), -1)

        def tilts(x: Floats) -> Floats:
            found = self.tilts(np.tile(self.predictor(x), len(weights)), data, x[-1])
            return np.array(found[: 2 + self.scaled]).reshape(-1, *weights.shape)

        scores = tilts(mode)[1:]
        if len(weights) > 1:
            scores -= (weights * scores).sum(axis=1, keepdims=True) / weights.sum(axis=0)
        scores *= self.counted(weights)

        def at(x: Floats) -> tuple[Floats, Floats]:
            (own, *of_scale), matrix = np.einsum("akn,bkn->abn", scores, tilts(x)), self._thin
            table = np.column_stack(
                [matrix @ own[0], self._gram(matrix, own[1]), matrix @ own[2:].T]
            )
            for loss, slope, scale_slope in of_scale:
                table = np.vstack([table, np.r_[loss.sum(), matrix @ slope, scale_slope.sum()]])
            return table[:, 0], table[:, 1:]

        return at

    def slopes(self, eta: Floats, data: Floats) -> Floats:
        """Those of `terms` without a scale, which a family may know a quicker way to."""
        return self.terms(eta, data, 0.0).slope

    def guess(self) -> Floats:
        """For many rows, the fit to a few of them, and then steps that need no new Hessian."""
        if self.rows < _MANY_ROWS * len(self.start) or self.is_sparse:
            return self.start
        runs = np.arange(self.rows // (_THINNING * _RUN))[:, None] * _THINNING * _RUN
        kept = (runs + np.arange(_RUN)).ravel()
        few = self.of(kept, None if self.frequencies is None else self.frequencies[kept])
        found = descend(few, few.guess())
        if found is None or not found.attained:
            return self.start
        if self.scaled:
            return found.x
        return self._polished(found.x, found.root / math.sqrt(_THINNING))

    @np.errstate(all="ignore")
    def _polished(self, x: Floats, root: Floats) -> Floats:
        """It goes on while each step gains a hundredth of the last or less."""
        last = 1e4 * _THINNING * len(x)
        while True:
            parts = blocks(self.rows, len(x))
            gradient = sum(
                self.matrix[:, rows]
                @ self.counted(self.slopes(self.predictor(x, rows), self.data[:, rows]), rows)
                for rows in parts
            )
            slopes = gradient @ root
            if not (gain := float(slopes @ slopes)) < last / 100:
                return x
            x = x - root @ slopes
            if gain * gain / last < self.tolerance:
                return x
            last = gain


class MeanLoss(RowLoss):
    """That of a generalised linear model. The first row of the data is the response."""

    is_binary = False

    @staticmethod
    @abstractmethod
    def mean(eta: Floats) -> Floats:
        """For one trial, or one unit of exposure."""

    @staticmethod
    @abstractmethod
    def mean_slope(eta: Floats) -> Floats: ...

    @abstractmethod
    def moments(self, x: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of each response."""

    @abstractmethod
    def excess_variance(self, x: Floats) -> float:
        """The score statistic, which is standard normal, for a random effect in each row."""

    def saturated(self, x: Floats) -> float:
        """The loss if every mean were its response."""
        return 0.0
