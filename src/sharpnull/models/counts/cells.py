"""The parameter space of a count model: cell probabilities on a product of simplices."""

from collections.abc import Callable, Iterable, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import groupby
from typing import NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.general.optimise.objective import Fit
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.quantity import Quantity, plain_factors
from sharpnull.hypothesis.ranges import Bound
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.hypothesis.space import Domain, ParameterSpace
from sharpnull.models.counts.kernels.fits import Factorisation
from sharpnull.numerics import Floats, Ints

SHARE, PAIRED_DIFFERENCE, INBREEDING = "share", "paired_difference", "f"
OF_TWO_GROUPS = ("risk_difference", "risk_ratio", "odds_ratio")


class CellRegion(Protocol):
    """A connected piece of a hypothesis, which knows its dimension and best point."""

    @property
    def dim(self) -> int: ...

    def fit(self, a: Floats) -> Fit:
        """The maximum of Π θ^a for each row of exponents; nan where it cannot tell."""


class Form(Protocol):
    def fit(self, a: Floats, edges: Ints) -> Fit: ...


class ClosedForm(NamedTuple):
    form: Form
    edges: Ints
    dim: int

    def fit(self, a: Floats) -> Fit:
        return self.form.fit(a, self.edges)


class Contrast(NamedTuple):
    """A quantity with methods of its own, and the groups of cells on whose totals it depends.

    A share has two groups, and is the first's part of them. The contrasts of two groups have the
    four of a 2x2 table. A paired difference has its two cells and all others.
    """

    name: str
    groups: tuple[tuple[int, ...], ...]

    def pooled(self, counts: Floats) -> Floats:
        """By row, the total of each group."""
        if max(map(len, self.groups)) > 1:
            return np.column_stack([counts[:, group].sum(axis=1) for group in self.groups])
        cells = [cell for (cell,) in self.groups]
        return counts if cells == list(range(counts.shape[1])) else counts.take(cells, axis=1)


class Range(NamedTuple):
    """low ≤ quantity ≤ high."""

    quantity: Quantity
    contrast: Contrast
    low: Bound
    high: Bound


class CellSpace(ParameterSpace):
    """Subclasses add a model's parameters, named hypotheses and closed forms.

    There is one instance for each kind and size of model, so it serves as a cache key.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        runs = ((size, len(list(run))) for size, run in groupby(sizes))
        super().__init__(
            {f"cells{i}": Domain(shape=(n, size), simplex=True) for i, (size, n) in enumerate(runs)}
        )
        self.parameters, self.columns = {}, {}
        self.edges: Ints = np.cumsum([0, *sizes], dtype=np.int64)

    def named_region(self, name: str) -> CellRegion:
        raise NotImplementedError

    def block_sums(self, values: Floats) -> Floats:
        """For each cell (the last axis), the sum over its block."""
        sums = np.add.reduceat(values, self.edges[:-1], axis=-1)
        return np.repeat(sums, np.diff(self.edges), axis=-1)

    def factorised(
        self, weight: ArrayLike, first: ArrayLike, second: ArrayLike, sizes: Sequence[int]
    ) -> ClosedForm:
        """The region θ = weight q[first] q[second], with q on simplices of these sizes."""
        weights = np.full(self.size, weight, float)
        firsts = np.full(self.size, first, np.int64)
        seconds = np.full(self.size, second, np.int64)
        groups = np.cumsum([0, *sizes], dtype=np.int64)
        used = np.zeros(groups[-1] + 1, bool)
        used[firsts[weights > 0]] = used[seconds[weights > 0]] = True
        dim = sum(size - 1 for size, at in zip(sizes, groups, strict=False) if used[at])
        return ClosedForm(Factorisation(weights, firsts, seconds, groups), self.edges, dim)

    def pinned(self, sums: dict[tuple[int, ...], Fraction]) -> ClosedForm | None:
        """The region where disjoint sums of cells have these values; None if empty."""
        groups: list[tuple[Sequence[int], Fraction]] = list(sums.items())
        taken = {cell for cells in sums for cell in cells}
        for block in self.simplices:
            rest = [cell for cell in block if cell not in taken]
            share = Fraction(1) - sum(v for cells, v in sums.items() if cells[0] in block)
            # Values that are typed to 15 digits may miss a sum of 1 by rounding.
            if share < -1e-13 or (share > 1e-13 and not rest):
                return None
            if rest:
                groups.append((rest, max(share, Fraction(0))))
        sizes = [len(cells) for cells, _ in groups]
        first = np.argsort([cell for cells, _ in groups for cell in cells])
        weight = np.repeat([float(share) for _, share in groups], sizes)[first]
        return self.factorised(weight, first, -1, sizes)

    @cached_property
    def everything(self) -> ClosedForm:
        return self.factorised(1, np.arange(self.size), -1, np.diff(self.edges).tolist())

    def _split(self, *cells: int) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Some cells of one simplex, and its others."""
        return cells, tuple(sorted(set(self.simplex_of(cells[0])) - set(cells)))

    def contrast(self, base: Expression) -> Contrast | None:
        """The contrast that a quantity's base is, if any."""
        return _contrast(self, base)

    def _find_contrast(self, base: Expression) -> Contrast | None:
        cells = sorted(base.columns)
        if not cells or cells[-1] >= self.size:
            return None
        together = cells[-1] in self.simplex_of(cells[0])
        weights = [base.terms[cell] for cell in cells] if base.is_linear else []
        if together and set(weights) == {1}:
            return Contrast(SHARE, self._split(*cells))
        if weights == [1, -1] and together:
            return Contrast(PAIRED_DIFFERENCE, ((cells[0],), (cells[1],), self._split(*cells)[1]))
        if weights == [1, -1]:
            return Contrast("risk_difference", self._split(cells[0]) + self._split(cells[1]))
        match plain_factors(base):
            case [top], [bottom] if together:
                return Contrast(SHARE, ((top,), (bottom,)))
            case [top], [bottom]:
                return Contrast("risk_ratio", self._split(top) + self._split(bottom))
            case [a, d], [b, c] if b in self.simplex_of(a) and d in self.simplex_of(c):
                return Contrast("odds_ratio", ((a,), (b,), (c,), (d,)))
        return None

    def contrast_readings(
        self, readings: Iterable[ScalarHypothesis]
    ) -> list[tuple[ScalarHypothesis, Contrast]]:
        """Those of some readings whose quantities have methods of their own."""
        pairs = ((null, self.contrast(null.quantity.base)) for null in readings)
        return [(null, contrast) for null, contrast in pairs if contrast]

    def equivalents(self, base: Expression, value: Fraction) -> list[Expression]:
        """The three contrasts of two groups agree on which proportion is the greater."""
        found = self.contrast(base)
        if not found or found.name not in OF_TWO_GROUPS:
            return []
        equal = 0 if found.name == "risk_difference" else 1
        if value != equal or any(len(self.simplex_of(group[0])) > 2 for group in found.groups):
            return []
        p1, q1, p2, q2 = (variable(cell) for (cell,) in found.groups)
        return [p1 - p2, p1 / p2 - 1, p1 * q2 / (q1 * p2) - 1]

    def level_sets(
        self, quantity: Quantity, contrast: Contrast
    ) -> Callable[[Fraction], CellRegion] | None:
        """The region where a base has each value, if its best point has a closed form."""
        if contrast.name != SHARE or not quantity.base.is_linear:
            return None
        return lambda value: cast(CellRegion, self.pinned({contrast.groups[0]: value}))

    def joined(self, ranges: list[Range]) -> CellRegion | None:
        """The region where several contrasts lie in these ranges, if it has a closed form."""
        return None


_contrast = lru_cache(maxsize=256)(CellSpace._find_contrast)
