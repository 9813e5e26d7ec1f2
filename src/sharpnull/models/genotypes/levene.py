"""The law of a genotype table given its allele counts, under equilibrium.

Every way to pair the copies of the alleles is equally likely (Levene 1949). A table
is in VCF order, followed at an X locus by the allele counts of the males.

A table is built one cell at a time, from its last cell to its first. `pool` holds the
copies of each allele still unpaired, and then the males still without an allele. The
cell (i, j) takes x from both pool[i] and pool[j], so the males are the row i = k.
Given the cells before it, x has a hypergeometric law, or on the diagonal Levene's.
"""

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sharpnull.errors import OptionError
from sharpnull.models.counts.kernels.hypergeometric import Table, mirrored, step_up
from sharpnull.models.counts.kernels.margins import Conditioned
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.jit import Kernel, helper

MAX_COPIES = 2**24  # whose log factorials take 128 MB
_FEW_COPIES = 2**13  # up to which those need no SciPy
_BATCH_CELLS, _LEAST_BATCH = 2**17, 16  # about what a cache holds; tables that are worth a call
_MOST_LISTED = 3_300_000  # cells, in all the tables
PEOPLE_PER_CELL = 15  # who can be shuffled in the time that one cell takes to draw
_NEGLIGIBLE = 1e-18  # a probability below the spacing of uniform numbers
_LOG_2 = math.log(2.0)

# The copies of the column's allele, those of it and all earlier alleles, and how
# many of them the row draws, which is -1 on the diagonal.
Step = tuple[int, int, int]
Counts = TypeVar("Counts", Floats, Ints)


@lru_cache(maxsize=2)
def _log_factorials(size: int) -> Floats:
    if size == _FEW_COPIES:  # in a hundredth of the time that SciPy takes to load
        return np.array([math.lgamma(k + 1) for k in range(size + 1)])
    from scipy.special import gammaln

    return gammaln(np.arange(1.0, size + 2))


def log_factorials(copies: int) -> Floats:
    """log k! for k from 0 to `copies`."""
    if copies > MAX_COPIES:
        raise OptionError(
            f"a locus has {copies:,} allele copies, past the limit of {MAX_COPIES:,} for "
            "tests that list or sample its tables; use method='chi2'"
        )
    return _log_factorials(max(_FEW_COPIES, 1 << copies.bit_length()))[: copies + 1]


@helper
def step_at(pool: Ints, i: int, j: int) -> Step:
    total = 0
    for allele in range(j + 1):
        total += pool[allele]
    return pool[j], total, -1 if i == j else pool[i]


@helper
def next_cell(pool: Ints, i: int, j: int, x: int) -> tuple[int, int, int]:
    """Put x in the cell (i, j), and give the next open one as (i, j, index); i is -1 at the end."""
    pool[i] -= x
    pool[j] -= x
    j -= 1
    while i >= 0 and (j < 0 or pool[i] == 0):
        i = j = i - 1
    return i, j, i * (i + 1) // 2 + j


@helper
def first_cell(start: Ints, pool: Ints) -> tuple[int, int, int]:
    """Refill the pool for a new table."""
    for i in range(len(start)):
        pool[i] = start[i]
    return next_cell(pool, len(start) - 1, len(start) - 1, 0)


@helper
def support(step: Step) -> tuple[int, int]:
    good, total, drawn = step
    if drawn < 0:
        return max(0, good - total // 2), good // 2
    return max(0, good + drawn - total), min(good, drawn)


@helper
def mode(step: Step) -> int:
    good, total, drawn = step
    if drawn < 0:
        return int((good + 1.0) * (good + 2.0) / (2.0 * total + 6.0))
    return int((good + 1.0) * (drawn + 1.0) / (total + 2.0))


@helper
def log_scale(step: Step, lf: Floats) -> float:
    """The part of log P(x) that is the same for every x."""
    good, total, drawn = step
    rows = lf[total // 2] if drawn < 0 else lf[drawn] + lf[total - drawn]
    return float(rows + lf[good] + lf[total - good] - lf[total])


@helper
def log_weight(step: Step, x: int, lf: Floats) -> float:
    """The rest of log P(x)."""
    good, total, drawn = step
    if drawn < 0:
        het = good - 2 * x
        return float(het * _LOG_2 - lf[het] - lf[x] - lf[total // 2 - good + x])
    return -float(lf[x] + lf[good - x] + lf[drawn - x] + lf[total - good - drawn + x])


@helper
def as_table(step: Step, x: int) -> Table:
    """The law around x, for the sums of `hypergeometric`."""
    good, total, drawn = step
    if drawn < 0:
        half = 0.5 * good - x
        return float(x), half, half - 0.5, float(total // 2 - good + x), 1.0
    return float(x), float(good - x), float(drawn - x), float(total - good - drawn + x), 1.0


@helper
def _invert(step: Step, u: float, lf: Floats) -> int:
    """The x of a uniform number, searching outwards from the mode."""
    low, high = support(step)
    if low == high:
        return low
    up = down = peak = mode(step)
    above = below = math.exp(log_scale(step, lf) + log_weight(step, peak, lf))
    u -= above
    while u > 0.0 and above + below > _NEGLIGIBLE:
        above *= step_up(as_table(step, up))
        up += 1
        u -= above
        if u <= 0.0:
            return up
        below *= step_up(mirrored(as_table(step, down)))
        down -= 1
        u -= below
        if u <= 0.0:
            return down
    return peak


@Kernel
def _draw_cells(uniforms: Floats, start: Ints, lf: Floats, out: Ints) -> None:
    pool = start.copy()
    for row in range(len(uniforms)):
        i, j, cell = first_cell(start, pool)
        while i >= 0:
            out[row, cell] = x = _invert(step_at(pool, i, j), uniforms[row, cell], lf)
            i, j, cell = next_cell(pool, i, j, x)


@Kernel
def _shuffle(bits: NDArray[np.uint32], copies: Ints, cell_of: Ints, males: int, out: Ints) -> None:
    one, male = np.uint64(1), len(cell_of) - 1
    for row in range(len(bits)):
        left = np.uint64(len(copies))
        table = out[row]
        for person in range(bits.shape[1]):
            first = male
            if person >= males:
                left -= one
                first = copies[left]
            at = (np.uint64(bits[row, person]) * left) >> np.uint64(32)
            left -= one
            second = copies[at]
            copies[at], copies[left] = copies[left], second
            table[np.uint64(cell_of[np.uint64(first), np.uint64(second)])] += 1


@Kernel
def _log_weights(tables: Ints, k: int, lf: Floats, out: Floats) -> None:
    for row in range(len(tables)):
        total = 0.0
        for count in tables[row]:
            if count > 1:
                total += lf[count]
        for i in range(k):
            total += _LOG_2 * tables[row][i * (i + 3) // 2]
        out[row] = -total


@lru_cache(maxsize=64)
def cell_index(alleles: int) -> Ints:
    """The cell of each pair of alleles, in either order. The last row is the males'."""
    i, j = np.indices((alleles + 1, alleles))
    high = np.maximum(i, j)
    return high * (high + 1) // 2 + np.minimum(i, j)


def allele_counts(tables: Floats, alleles: int) -> Floats:
    """The copies of each allele in each row of tables, those of any males included."""
    cells = cell_index(alleles)
    copies = tables[:, cells[:-1]].sum(axis=2) + tables[:, cells.diagonal()]
    return copies + tables[:, cells[-1]] if tables.shape[1] > cells[-1, 0] else copies


def carried_alleles(tables: Counts, alleles: int) -> Iterator[tuple[Ints, int, Counts]]:
    """Groups of rows, how many alleles they carry (at least 2), and their tables of those.

    Where there were more than two, the alleles are put in order, the commonest first. A row
    may hold a table for each of several groups, which then keep the same alleles.
    """
    if alleles == 2:
        yield np.arange(len(tables)), 2, tables
        return
    totals = tables if tables.ndim == 2 else tables.sum(axis=1)
    copies, cells = allele_counts(np.asarray(totals, float), alleles), cell_index(alleles)
    order = np.argsort(-copies, axis=1, kind="stable")
    carried = np.maximum(np.count_nonzero(copies, axis=1), 2)
    for k in np.unique(carried).tolist():
        rows = np.flatnonzero(carried == k)
        kept, (i, j) = order[rows, :k], np.tril_indices(k)
        columns = cells[kept[:, i], kept[:, j]]
        if tables.shape[-1] > cells[-1, 0]:
            columns = np.hstack([columns, cells[-1][kept]])
        columns = columns if tables.ndim == 2 else columns[:, None]
        yield rows, k, np.take_along_axis(tables[rows], columns, axis=-1)


class Pairings(Conditioned):
    """All the tables that have these allele counts, with their probabilities.

    `males` is the number of hemizygous males, or None for tables without their cells.
    Batches of tables are integer arrays with one table a row.

    >>> law = Pairings.like([1, 2, 1], alleles=2)
    >>> [(t.tolist(), np.exp(log_p).round(3).tolist()) for t, log_p in law.enumerate()]
    [([[0, 4, 0], [1, 2, 1], [2, 0, 2]], [0.229, 0.686, 0.086])]
    """

    def __init__(self, copies: ArrayLike, males: int | None = None) -> None:
        self.pool: Ints = np.append(np.asarray(copies), males or 0).astype(np.int64)
        self.alleles = k = len(self.pool) - 1
        self.cells = k * (k + 1) // 2 + (0 if males is None else k)
        self.copies = int(self.pool[:k].sum())
        self.males = males or 0
        self.pairs = (self.copies - self.males) // 2
        self.log_factorials = log_factorials(self.copies)
        self._batch = max(_LEAST_BATCH, _BATCH_CELLS // self.cells)

    @classmethod
    def like(cls, table: ArrayLike, alleles: int) -> "Pairings":
        """The law that a table, such as a row of `Genotypes.cells`, belongs to."""
        cells = np.asarray(table, float)
        males = cells[alleles * (alleles + 1) // 2 :]
        return cls(allele_counts(cells[None], alleles)[0], int(males.sum()) if len(males) else None)

    @cached_property
    def log_size(self) -> float:
        """The log of an upper bound on the number of tables."""
        return float(log_table_bound(-np.sort(-self.pool[None, :-1]), np.array([self.males]))[0])

    def log_probability(self, tables: Ints) -> Floats:
        lf = self.log_factorials
        scale = lf[self.pairs] + lf[self.males] + lf[self.pool[:-1]].sum() - lf[self.copies]
        return _log_weights.values(tables, self.alleles, lf) + float(scale + self.pairs * _LOG_2)

    log_weight = log_probability

    def enumerate(self) -> Iterator[tuple[Ints, Floats]]:
        """Every table once, in batches, with its log probability. See `log_size` first."""
        k = self.alleles
        pairs = [(i, j) for i in range(k + 1) for j in range(min(i + 1, k))]
        stack = [(self.cells - 1, self.pool[None], np.zeros((1, self.cells), np.int64))]
        while stack:
            cell, pools, tables = stack.pop()
            if cell < 0:
                yield tables, self.log_probability(tables)
                continue
            i, j = pairs[cell]
            good, total = pools[:, j], pools[:, : j + 1].sum(axis=1)
            low = np.maximum(0, good - total // 2 if i == j else good + pools[:, i] - total)
            sizes = (good // 2 if i == j else np.minimum(good, pools[:, i])) - low + 1
            ends = sizes.cumsum()
            rows = max(1, int(np.searchsorted(ends, self._batch)))
            if rows < len(pools):
                stack.append((cell, pools[rows:], tables[rows:]))
            parent = np.repeat(np.arange(rows), sizes[:rows])
            x = np.arange(len(parent)) + (low + sizes - ends)[parent]
            pools, tables = pools[parent], tables[parent]
            tables[:, cell] = x
            pools[:, i] -= x
            pools[:, j] -= x
            stack.append((cell - 1, pools, tables))

    def listed(self) -> tuple[Ints, Floats] | None:
        if self.log_size > math.log(_MOST_LISTED / self.cells):
            return None
        tables, logs = zip(*self.enumerate(), strict=True)
        return np.concatenate(tables), np.concatenate(logs)

    def sample(self, draws: int, rng: np.random.Generator) -> Iterator[Ints]:
        people = self.pairs + self.males
        # Shuffling costs a step for each person, and drawing many steps for each cell.
        shuffled = people < PEOPLE_PER_CELL * self.cells
        most = 2 * _BATCH_CELLS // (people + 1) if shuffled else draws
        batch = max(_LEAST_BATCH, min(self._batch, most))
        copies = np.repeat(np.arange(self.alleles), self.pool[:-1] if shuffled else 0)
        for done in range(0, draws, batch):
            tables = np.zeros((min(batch, draws - done), self.cells), np.int64)
            if shuffled:
                size = len(tables) * people
                bits = rng.integers(2**64, size=size // 2 + 1, dtype=np.uint64).view(np.uint32)
                rows = bits[:size].reshape(len(tables), people)
                _shuffle.compiled(rows, copies, cell_index(self.alleles), self.males, tables)
            else:
                uniforms = rng.random(tables.shape)
                _draw_cells.compiled(uniforms, self.pool, self.log_factorials, tables)
            yield tables


def log_table_bound(copies: Floats | Ints, males: Floats | Ints) -> Floats:
    """`Pairings.log_size` for rows of allele counts that fall from left to right."""
    from scipy.special import gammaln

    # The copies of an allele are shared among the commoner alleles and its homozygote.
    rarer, commoner = copies[:, 1:], np.arange(1, copies.shape[1])
    ways = gammaln(rarer + commoner + 1) - gammaln(rarer + 1) - gammaln(commoner + 1)
    ways[:, :1] = np.log1p(rarer[:, :1] // 2)
    return (ways + np.log1p(np.minimum(rarer, males[:, None]))).sum(axis=1)
