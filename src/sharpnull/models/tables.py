"""Counts in categories, and in two-way tables."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from functools import lru_cache
from itertools import combinations, combinations_with_replacement, product
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import show
from sharpnull.errors import DataError, check_choice
from sharpnull.general.effects import Effect
from sharpnull.hypothesis.expression import Expression, total, variable
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.space import Parameter
from sharpnull.model import Designs
from sharpnull.models.counts.cells import CellRegion, CellSpace
from sharpnull.models.counts.checks import Counts, all_in_one, check
from sharpnull.models.counts.kernels.margins import Conditioned, Margins, Multinomials
from sharpnull.numerics import Bools, Floats, Ints

from .counts.model import CountModel
from .counts.regions import Null


class MultinomialSpace(CellSpace):
    def __init__(self, k: int) -> None:
        super().__init__([k])
        self.declare("p", np.arange(k))
        self.named["uniform"] = lambda: (variable(i) - Fraction(1, k) for i in range(1, k))

    def named_region(self, name: str) -> CellRegion:
        return self.factorised(1 / self.size, -1, -1, [])


class TableSpace(CellSpace):
    def __init__(self, rows: int, columns: int, fixed: str | None) -> None:
        super().__init__([columns] * rows if fixed else [rows * columns])
        self.height, self.width, self.fixed = rows, columns, fixed
        self.declare("p", np.arange(self.size).reshape(rows, columns))
        # Rows share one distribution exactly when rows and columns are independent.
        self.named = dict.fromkeys(["independence", "homogeneity"], self._alike_equations)
        if rows == columns and not fixed:
            pairs = list(combinations(range(rows), 2))
            self.named["symmetry"] = lambda: (self._p(i, j) - self._p(j, i) for i, j in pairs)
        if self.size == 4:
            a, b, c, d = map(variable, range(4))
            self.aliases["odds_ratio"] = Parameter((), lambda: a * d / (b * c))
            self.usual = "odds_ratio"

    def named_region(self, name: str) -> CellRegion:
        i, j = np.divmod(np.arange(self.size), self.width)
        if name == "symmetry":
            larger = np.maximum(i, j)
            pair = larger * (larger + 1) // 2 + np.minimum(i, j)
            return self.factorised(np.where(i == j, 1, 0.5), pair, -1, [int(pair.max()) + 1])
        if self.fixed:
            return self.factorised(1, j, -1, [self.width])
        return self.factorised(1, i, self.height + j, [self.height, self.width])

    def _p(self, i: int, j: int) -> Expression:
        return variable(i * self.width + j)

    def _alike_equations(self) -> Iterator[Expression]:
        if self.size == 4 and not self.fixed:
            yield self._p(0, 0) * self._p(1, 1) - self._p(0, 1) * self._p(1, 0)
            return
        rows, columns = range(self.height), range(self.width)
        row = [total(self._p(i, j) for j in columns) for i in rows]
        column = [total(self._p(i, j) for i in rows) for j in columns]
        for i, j in product(rows[1:], columns[1:]):
            yield self._p(i, j) - (self._p(0, j) if self.fixed else row[i] * column[j])


_multinomial_space = lru_cache(maxsize=64)(MultinomialSpace)
_table_space = lru_cache(maxsize=64)(TableSpace)


class Multinomial(CountModel):
    """Counts in two or more categories, with probabilities `p[0]`, `p[1]`, ...

    The named hypothesis is `uniform`.

    Parameters
    ----------
    counts : array_like
        A vector, or an array with the categories along its last axis.
    prior : array_like, float or str, optional
        Dirichlet parameters, one number for all, or "jeffreys". The default is uniform.

    References
    ----------
    Agresti (2002). Categorical Data Analysis, 2nd ed.

    Examples
    --------
    >>> import sharpnull as sn
    >>> peas = sn.Multinomial([315, 108, 101, 32])
    >>> round(sn.pvalue(peas, "p = [9/16, 3/16, 3/16, 1/16]", "chi2").p, 4)
    0.9254
    """

    def __init__(self, counts: ArrayLike, prior: Any = None) -> None:
        given = Counts("counts", counts, cell_axes=1)
        if given.values.ndim < 1 or given.values.shape[-1] < 2:
            raise DataError(
                f"counts has shape {given.values.shape}, but needs at least 2 "
                "categories along its last axis; give a count for each, as in [5, 9, 6]"
            )
        space = _multinomial_space(given.values.shape[-1])
        self._record(space, given.values, check(given), prior)

    counts = property(lambda self: self._counts(self.cells, (self.space.size,)))
    _arguments = ("counts",)

    def _describe_one(self) -> str:
        return f"counts {show(self.counts)}"

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        return lambda n: cls(all_in_one(n, np.shape(truth.get("p", 0))), prior=prior)


class Table(CountModel):
    """A two-way table, with probabilities `p[i, j]`.

    The named hypotheses are `independence` and `homogeneity`, which both say that
    all rows have one distribution, and `symmetry` for a square table of one sample.

    Parameters
    ----------
    counts : array_like
        A table, or an array with rows and columns along its last two axes.
    fixed : {None, "rows"}
        None if only the total was fixed, so that all of `p` sums to 1. "rows" if each
        row is a sample of its own, so that each row of `p` sums to 1.
    prior : array_like, float or str, optional
        Dirichlet parameters in the table's shape, one number for all, or "jeffreys".
        The default is uniform.

    Methods
    -------
    from_rows(frame, outcome, group, ...)
        From a table with one row for each subject; see `sharpnull.from_rows`.

    References
    ----------
    Agresti (2002). Categorical Data Analysis, 2nd ed.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.pvalue(sn.Table([[12, 3, 5], [4, 9, 7]]), "independence").p, 4)
    0.0376
    """

    space: TableSpace

    def __init__(
        self, counts: ArrayLike, fixed: Literal["rows"] | None = None, prior: Any = None
    ) -> None:
        if fixed is not None:
            check_choice("value of fixed (transpose to fix columns):", fixed, ["rows"])
        given = Counts("counts", counts, cell_axes=2)
        if given.values.ndim < 2 or min(given.values.shape[-2:]) < 2:
            raise DataError(
                f"counts has shape {given.values.shape}, but a table needs at least 2 "
                "rows and 2 columns; use Multinomial for a single row"
            )
        space = _table_space(*given.values.shape[-2:], fixed)
        self._record(space, given.values, check(given), prior)

    @classmethod
    def from_rows(
        cls,
        frame: Any,
        outcome: str,
        group: str,
        *,
        groups: Any = None,
        frequency: str | None = None,
        fixed: Literal["rows"] | None = None,
        prior: Any = None,
    ) -> Self:
        """From a table with one row for each subject; see `sharpnull.from_rows`."""
        from sharpnull.models.formula.subjects import Subjects

        return Subjects(frame, outcome, group, None, groups, frequency).table(cls, fixed, prior)

    counts = property(lambda self: self._counts(self.cells, (self.space.height, self.space.width)))
    fixed = property(lambda self: self.space.fixed)
    _arguments = ("counts", "fixed")

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        from .stratified.conditional import of_two_by_two

        return of_two_by_two(hypothesis, self.distinct)

    def _describe_one(self) -> str:
        rows, columns = self.counts.shape
        fixed = ", row totals fixed" if self.fixed else ""
        return f"{rows} x {columns} table of {self.counts.sum()}{fixed}"

    def reference_set(self, null: Null, table: Floats) -> Conditioned | None:
        k = self.space.height
        if not null.name:
            return super().reference_set(null, table)
        if null.name != "symmetry":
            return Margins(table.reshape(k, -1))
        pairs = [
            sorted({i * k + j, j * k + i}) for i, j in combinations_with_replacement(range(k), 2)
        ]
        return Multinomials(table, pairs, (1 + np.eye(k).ravel()) / 2)

    def degrees_of_freedom(self, null: Null, used: Bools) -> Ints:
        """Empty rows, columns and pairs are left out."""
        if not null.name:
            return super().degrees_of_freedom(null, used)
        grid = used.reshape(-1, self.space.height, self.space.width)
        if null.name == "symmetry":
            return np.triu(grid, 1).sum(axis=(1, 2))
        rows, columns = (np.maximum(grid.any(axis=axis).sum(axis=1) - 1, 0) for axis in (2, 1))
        return rows * columns

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        return lambda n: cls(all_in_one(n, np.shape(truth.get("p", 0))), prior=prior)
