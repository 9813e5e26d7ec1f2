"""All that normal rows say: their number, their means and their sums of squares and products."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from sharpnull.errors import DataError
from sharpnull.models.gaussian.least_squares import triangle, upper_factor
from sharpnull.models.measurements import MIN_SPREAD, measurements
from sharpnull.numerics import Floats

MAX_COLUMNS = 100
_BLOCK = 8000  # rows that are centred at a time, within the cache
_IN_CACHE = 100_000  # rows of a pair that are centred at once
# Shares of a column's spread that the earlier ones leave unexplained:
_SAFE = 0.03  # above it, the sums of squares keep twelve digits
_SINGULAR = 1e-6  # below it, a correlation is within 1e-12 of 1
_ROUNDING = 2e-14  # a spread below this share of the mean is that of a rounded constant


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
