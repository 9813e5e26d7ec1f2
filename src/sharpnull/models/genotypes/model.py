"""Genotype counts at one locus."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from functools import cached_property, lru_cache, partial
from itertools import accumulate
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import show
from sharpnull.errors import DataError, shorten
from sharpnull.general.optimise.objective import Fit
from sharpnull.general.tests import LIKELIHOOD_METHODS, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import Expression, total, variable
from sharpnull.hypothesis.parsed import Hypothesis, parse_quantity
from sharpnull.hypothesis.quantity import Quantity, decompose, quantity_of
from sharpnull.hypothesis.ranges import Bound
from sharpnull.hypothesis.space import Parameter
from sharpnull.model import Designs
from sharpnull.models.counts.cells import INBREEDING, CellRegion, CellSpace, ClosedForm, Contrast
from sharpnull.models.counts.checks import Counts, all_in_one, check
from sharpnull.models.counts.kernels.fits import Factorisation, Segment
from sharpnull.models.counts.kernels.margins import Conditioned
from sharpnull.models.counts.model import CountModel
from sharpnull.models.counts.regions import Null
from sharpnull.models.counts.tests import at_equality
from sharpnull.numerics import Floats, Ints

from .biallelic import fit_equilibrium


class Genotypes(CountModel):
    """Genotype counts at a locus with two or more alleles.

    The parameters are the genotype frequencies `p[i]` and the inbreeding coefficient
    `f`. The named hypothesis is `equilibrium`, that of Hardy and Weinberg.

    Parameters
    ----------
    counts : array_like
        Counts in VCF order (AA, AB, BB, AC, BC, CC, ...), or an array with them along
        its last axis.
    males : array_like, optional
        At an X locus, the allele counts of the males; `counts` then holds the females.
        Their frequencies are the parameters `males[i]`, which equal the females'
        allele frequencies under equilibrium.
    prior : array_like, float or str, optional
        Dirichlet parameters, one number for all, or "jeffreys". The default is uniform.
        Parameters for the males may follow those for the genotypes.

    Methods
    -------
    from_triangle(rows, males=None, prior=None)
        From the lower triangle of the textbooks: [[AA], [AB, BB], [AC, BC, CC], ...].

    References
    ----------
    Wigginton, Cutler and Abecasis (2005). A note on exact tests of Hardy-Weinberg equilibrium.
    American Journal of Human Genetics 76, 887.

    Graffelman and Weir (2016). Testing for Hardy-Weinberg equilibrium at bi-allelic genetic markers
    on the X chromosome. Heredity 116, 558.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.evalue(sn.Genotypes([14, 6, 10]), "equilibrium").ev, 4)
    0.0025
    >>> sn.Genotypes.from_triangle([[10], [4, 1], [4, 10, 1]])
    Genotypes(counts=[10, 4, 1, 4, 10, 1])
    """

    space: GenotypeSpace
    _arguments = ("counts", "males")
    free_parameters = "the allele frequencies"

    def __init__(
        self, counts: ArrayLike, males: ArrayLike | None = None, prior: Any = None
    ) -> None:
        given = Counts("counts", counts, cell_axes=1)
        length = given.values.shape[-1] if given.values.ndim else 1
        alleles = math.isqrt(2 * length)
        if alleles < 2 or alleles * (alleles + 1) != 2 * length:
            raise DataError(
                f"counts has {length} genotypes along its last axis, but k alleles give "
                "k (k + 1) / 2: 3, 6, 10, ...; give them as AA, AB, BB, AC, BC, CC, ..., "
                "with a 0 for each that was not seen"
            )
        if males is None:
            self._record(_space(alleles, False), given.values, check(given), prior)
            return
        haploid = Counts("males", males, cell_axes=1)
        if haploid.values.shape[-1:] != (alleles,):
            raise DataError(
                f"males has shape {haploid.values.shape}, but the locus has {alleles} "
                "alleles; give the number of males who carry each allele"
            )
        shape = check(given, haploid)
        cells = np.empty((*shape, length + alleles))
        cells[..., :length], cells[..., length:] = given.values, haploid.values
        self._record(_space(alleles, True), cells, shape, prior)

    @classmethod
    def from_triangle(
        cls, rows: Sequence[Sequence[float]], males: ArrayLike | None = None, prior: Any = None
    ) -> Self:
        """From the lower triangle of the textbooks: [[AA], [AB, BB], [AC, BC, CC], ...]."""
        try:
            lengths = [len(row) for row in rows]
        except TypeError:
            lengths = []
        if not lengths or lengths != list(range(1, len(lengths) + 1)):
            raise DataError(
                f"{shorten(rows)} is not a lower triangle, whose rows have 1, 2, 3, ... "
                "counts; write it as [[AA], [AB, BB], [AC, BC, CC]]"
            )
        return cls([count for row in rows for count in row], males, prior)

    @property
    def counts(self) -> Any:
        size = self.space.genotypes
        return self._counts(self.cells[:, :size], (size,))

    @property
    def males(self) -> Any:
        if not self.space.has_males:
            return None
        return self._counts(self.cells[:, self.space.genotypes :], (self.space.alleles,))

    def _describe_one(self) -> str:
        males = f", males {show(self.males)}" if self.space.has_males else ""
        return f"genotypes {show(self.counts)}{males}"

    def quantities(self, hypothesis: Hypothesis) -> list[Quantity]:
        if hypothesis.name:
            return [parse_quantity("f", self.space)]
        return super().quantities(hypothesis)

    def test(self, options: TestOptions) -> TestOutcome:
        """For `equilibrium`, "greater" is an excess of heterozygotes; for f = 0, a shortage."""
        from .tests import equilibrium_log_p, equilibrium_statistic

        if options.method in LIKELIHOOD_METHODS and not (options.hypothesis.name and options.side):
            return super().test(options)
        side = shown = options.side
        if not options.hypothesis.name:
            null = options.hypothesis.reading(self.space.inbreeding)
            if not (null and at_equality(null) and self.space.size == 3):
                return super().test(options)
            side, shown = -options.side_on(null), options.side_on(null) * (null.direction or 1)
        method, log_p, error = equilibrium_log_p(
            self.distinct, self.space.alleles, options.method, side, options.draws, options.rng
        )
        statistic = partial(equilibrium_statistic, self.distinct, self.space.alleles, method, side)
        return TestOutcome(method, log_p, shown, error, statistic=statistic)

    def reference_set(self, null: Null, table: Floats) -> Conditioned | None:
        from .levene import Pairings

        if null.name:
            return Pairings.like(table, self.space.alleles)
        return super().reference_set(null, table)

    def true_cells(self, truth: dict[str, Floats]) -> tuple[Floats | None, str]:
        """Males, unless they are given, share the females' allele frequencies."""
        k, males = self.space.alleles, truth.pop("males", None)
        i, j = np.tril_indices(k)
        if truth.keys() == {"alleles", "f"} and truth["alleles"].shape[-1:] == (k,):
            q, f = truth["alleles"], truth["f"][..., None]
            by_chance = np.where(i == j, 1, 2) * q[..., i] * q[..., j] * (1 - f)
            truth = {"p": by_chance + np.where(i == j, f * q[..., i], 0)}
        p, usage = super().true_cells(truth)
        usage += ", or alleles (their frequencies) and f"
        if p is None or not self.space.has_males:
            return p if males is None else None, usage
        males = p @ (np.eye(k)[i] + np.eye(k)[j]) / 2 if males is None else males
        return np.concatenate([p, np.broadcast_to(males, (*p.shape[:-1], k))], axis=-1), usage

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        k = np.size(truth.get("alleles", []))
        shape = (k * (k + 1) // 2,) if k else np.shape(truth.get("p", 0))
        return lambda n: cls(all_in_one(n, shape), prior=prior)


class GenotypeSpace(CellSpace):
    usual = "f"

    def __init__(self, alleles: int, males: bool) -> None:
        self.alleles = alleles
        self.genotypes = alleles * (alleles + 1) // 2
        self.has_males = males
        super().__init__([self.genotypes, alleles] if males else [self.genotypes])
        self._pairs = np.tril_indices(alleles)  # in VCF order
        self.declare("p", np.arange(self.genotypes))
        self.parameters["f"] = Parameter((), lambda: self.inbreeding)
        if males:
            self.declare("males", np.arange(self.genotypes, self.size))
        self.named["equilibrium"] = self._equilibrium_equations

    def named_region(self, name: str) -> CellRegion:
        return self.equilibrium

    @cached_property
    def _core(self) -> Expression:
        return decompose(self.inbreeding, self)[0]

    def base(self, core: Expression) -> tuple[Expression, Bound, Bound]:
        is_f = not core.is_linear and core == self._core
        return (self.inbreeding, -1, 1) if is_f else super().base(core)

    def contrast(self, base: Expression) -> Contrast | None:
        if self.alleles == 2 and base == self.inbreeding:
            return Contrast(INBREEDING, ((0,), (1,), (2,)))
        return super().contrast(base)

    def equivalents(self, base: Expression, value: Fraction) -> list[Expression]:
        """For two alleles, f has the sign of 4 p[0] p[2] - p[1]²."""
        if self.size != 3 or value != Fraction(1, 4):
            return super().equivalents(base, value)
        balance = variable(0) * variable(2) / (variable(1) * variable(1))
        return [self.inbreeding] if base == quantity_of(balance, self).base else []

    def level_sets(
        self, quantity: Quantity, contrast: Contrast
    ) -> Callable[[Fraction], CellRegion] | None:
        if contrast.name == INBREEDING and not self.has_males:
            return self._at_inbreeding
        return super().level_sets(quantity, contrast)

    @cached_property
    def equilibrium(self) -> CellRegion:
        i, j = self._pairs
        males = np.arange(self.size - self.genotypes)
        region = self.factorised(
            np.append(np.where(i == j, 1, 2), np.ones_like(males)),
            np.append(i, males),
            np.append(j, np.full_like(males, -1)),
            [self.alleles],
        )
        if self.size > 3:
            return region
        return region._replace(form=_TwoAlleles(*cast(Factorisation, region.form)))

    def _heterozygotes(self) -> Iterator[tuple[Expression, int, int]]:
        for cell, (i, j) in enumerate(zip(*self._pairs, strict=True)):
            if i != j:
                yield variable(cell), int(i), int(j)

    def _frequencies(self) -> list[Expression]:
        parts = [[variable(i * (i + 3) // 2)] for i in range(self.alleles)]
        for p, i, j in self._heterozygotes():
            parts[i].append(p / 2)
            parts[j].append(p / 2)
        return [total(part) for part in parts]

    def _equilibrium_equations(self) -> Iterator[Expression]:
        q = self._frequencies()
        for p, i, j in self._heterozygotes():
            yield p - q[i] * q[j] * 2
        for i in range(1, self.size - self.genotypes):
            yield variable(self.genotypes + i) - q[i]

    @cached_property
    def inbreeding(self) -> Expression:
        """1 - heterozygosity / that expected from the allele frequencies."""
        q = self._frequencies()
        pairs = (u * v * 2 for u, v in zip(q[1:], accumulate(q), strict=False))
        return -(total(p for p, _, _ in self._heterozygotes()) / total(pairs)) + 1

    def _at_inbreeding(self, f: Fraction) -> CellRegion:
        if f == 0:
            return self.equilibrium
        least = max(Fraction(0), -f / (1 - f)) if f < 1 else Fraction(0)
        start, end = (
            np.array([p, p + f * q, 2 * (1 - f) * p, q, q, q + f * p], float)
            for p, q in ((least, 1 - least), (1 - least, least))
        )
        return ClosedForm(Segment(start, end), self.edges, int(f > -1))


_space = lru_cache(maxsize=64)(GenotypeSpace)


class _TwoAlleles(Factorisation):
    """The same fit written out, which is four times as fast and shared with the exact test."""

    def fit(self, a: Floats, edges: Ints) -> Fit:
        if a.min(initial=0) < 0:
            return super().fit(a, edges)
        return Fit(*fit_equilibrium(a), np.zeros(len(a)))
