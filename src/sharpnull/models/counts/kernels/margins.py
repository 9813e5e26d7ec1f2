"""The tables that share a sufficient statistic with a given one: listed, or drawn."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from sharpnull.errors import OptionError
from sharpnull.numerics import EPS, Floats, Ints
from sharpnull.numerics.sampling import batches
from sharpnull.numerics.special import STIRLING_FROM, TWO_PI, log_total, stirling_series

from .hypergeometric import log_factorial_excess

MOST_CELLS = 10_000_000  # in all the tables of a list
MOST_DRAWN = 10**9  # by NumPy's hypergeometric sampler
_MOST_IN_BATCH = 10_000  # tables, so that sampling can stop early
_FEW_CELLS = 4096  # below which a table of the counts' weights is not worth making; a rough choice
_LEAST_MEAN = 1e-290  # any count over it is still a float
_SMALL_EXCESS = np.array([log_factorial_excess(float(k)) for k in range(int(STIRLING_FROM))])


def grow(cells: int, bounds: Callable[[Ints, int], tuple[Ints, Ints]]) -> Ints | None:
    """Fill cell after cell with each count that those before it allow."""
    tables = np.zeros((1, cells), np.int64)
    for cell in range(cells):
        low, high = bounds(tables, cell)
        sizes = high - low + 1
        if sizes.sum(dtype=float) * cells > MOST_CELLS:
            return None
        if sizes.max() > 1:
            tables = np.repeat(tables, sizes, axis=0)
        tables[:, cell] = np.arange(len(tables)) + np.repeat(low + sizes - sizes.cumsum(), sizes)
    return tables


def _log_ways(total: int, cells: int) -> float:
    """To share a total among cells."""
    if not cells:
        return 0.0
    return math.lgamma(total + cells) - math.lgamma(total + 1) - math.lgamma(cells)


def may_fit(log_tables: float, cells: int) -> bool:
    return log_tables < math.log(MOST_CELLS / cells)


def table_batches(draws: int, cells: int) -> Iterator[int]:
    return batches(draws, cells, _MOST_IN_BATCH)


class Conditioned(ABC):
    """Tables whose probability is proportional to Π expected^x / x!, with a fixed total."""

    expected: Floats

    @abstractmethod
    def listed(self) -> tuple[Ints, Floats] | None:
        """Every table as a row of cells, with its log probability; None if too many."""

    @abstractmethod
    def sample(self, draws: int, rng: np.random.Generator) -> Iterator[Ints]:
        """Independent tables, in batches."""

    def log_weight(self, tables: Ints) -> Floats:
        return log_weight(tables, self.expected)

    def _normalised(self, tables: Ints | None) -> tuple[Ints, Floats] | None:
        if tables is None:
            return None
        weight = self.log_weight(tables)
        weight -= weight.max()
        return tables, weight - log_total(weight)


def log_weight(tables: Ints, expected: Floats) -> Floats:
    """log Π expected^x / x!, but for a constant. It keeps its digits at huge counts."""
    if tables.size < _FEW_CELLS:
        return _log_poisson(tables.astype(float), expected).sum(axis=1)
    weight = np.zeros(len(tables))
    for counts, mean in zip(tables.T, expected[:, None], strict=True):
        least = counts.min()
        if counts.max() - least < len(counts):  # look each count up
            weight += _log_poisson(np.arange(least, counts.max() + 1.0), mean)[counts - least]
        else:
            weight += _log_poisson(counts.astype(float), mean)
    return weight


def _log_poisson(counts: Floats, mean: Floats) -> Floats:
    large = np.maximum(counts, STIRLING_FROM)
    excess = np.where(
        counts < STIRLING_FROM,
        _SMALL_EXCESS.take(counts.astype(np.int64), mode="clip"),
        stirling_series(large) + 0.5 * np.log(TWO_PI * large),  # type: ignore[type-var]
    )
    growth = np.log1p(np.maximum((counts - mean) / np.maximum(mean, _LEAST_MEAN), EPS - 1))
    logs = (counts - mean) - counts * growth - excess
    return np.where((mean == 0) & (counts > 0), -np.inf, logs)


class Multinomials(Conditioned):
    """Independent multinomials on groups of cells, each with the total that was seen."""

    def __init__(self, table: Floats, groups: Sequence[Sequence[int]], shares: Floats) -> None:
        self.table, self.shares = table.astype(np.int64), shares
        self.groups = [list(group) for group in groups]
        self._group_of = {cell: group for group in self.groups for cell in group}
        self.expected = np.zeros(len(table))
        for group in self.groups:
            self.expected[group] = table[group].sum() * shares[group]

    def listed(self) -> tuple[Ints, Floats] | None:
        def bounds(tables: Ints, cell: int) -> tuple[Ints, Ints]:
            group = self._group_of[cell]
            left = self.table[group].sum() - tables[:, group].sum(axis=1)
            later = any(self.shares[other] > 0 for other in group if other > cell)
            if not later:
                return left, left
            return 0 * left, left if self.shares[cell] > 0 else 0 * left

        ways = sum(
            _log_ways(self.table[g].sum(), int((self.shares[g] > 0).sum())) for g in self.groups
        )
        cells = len(self.table)
        return self._normalised(grow(cells, bounds)) if may_fit(ways, cells) else None

    def sample(self, draws: int, rng: np.random.Generator) -> Iterator[Ints]:
        for size in table_batches(draws, len(self.table)):
            tables = np.empty((size, len(self.table)), np.int64)
            for group in self.groups:
                tables[:, group] = rng.multinomial(
                    self.table[group].sum(), self.shares[group], size
                )
            yield tables


class Margins(Conditioned):
    """Two-way tables with the row and column totals of a given one, under independence."""

    def __init__(self, table: Floats) -> None:
        self.shape = table.shape
        self.rows, self.columns = (table.sum(axis=axis).astype(np.int64) for axis in (1, 0))
        self.expected = np.outer(table.sum(axis=1), table.sum(axis=0)).ravel() / max(table.sum(), 1)

    def listed(self) -> tuple[Ints, Floats] | None:
        def bounds(tables: Ints, cell: int) -> tuple[Ints, Ints]:
            i, j = divmod(cell, self.shape[1])
            grid = tables.reshape(-1, *self.shape)
            needed = self.rows[i] - grid[:, i, :j].sum(axis=1)
            free = self.columns[j:] - grid[:, :i, j:].sum(axis=1)
            return np.maximum(needed - free[:, 1:].sum(axis=1), 0), np.minimum(needed, free[:, 0])

        rows, columns = self.rows[self.rows > 0], self.columns[self.columns > 0]
        ways = sum(_log_ways(total, len(columns)) for total in rows)  # Good's approximation
        ways += sum(_log_ways(total, len(rows)) for total in columns)
        ways -= _log_ways(rows.sum(), len(rows) * len(columns)) + 1
        cells = len(self.expected)
        return self._normalised(grow(cells, bounds)) if may_fit(ways, cells) else None

    def sample(self, draws: int, rng: np.random.Generator) -> Iterator[Ints]:
        """Cell by cell. SciPy's `random_table` needs memory in proportion to the total."""
        if self.rows.sum() >= MOST_DRAWN:
            raise OptionError(
                f"random tables need a total below {MOST_DRAWN:,}, and this one has "
                f"{self.rows.sum():,}; use the method 'chi2'"
            )
        for size in table_batches(draws, len(self.expected)):
            tables = np.empty((*self.shape, size), np.int64)
            free = np.repeat(self.columns[:, None], size, axis=1)
            for row, total in zip(tables[:-1], self.rows, strict=False):
                needed, later = np.full(size, total), free.sum(axis=0)
                for j, here in enumerate(free):
                    later -= here
                    row[j] = rng.hypergeometric(here, later, needed)
                    needed -= row[j]
                free -= row
            tables[-1] = free
            yield tables.reshape(-1, size).T
