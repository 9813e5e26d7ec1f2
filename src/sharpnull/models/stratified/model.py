"""Two groups compared within each of several strata, such as the trials of a review."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.errors import DataError, HypothesisError
from sharpnull.general.bayes_factors import LogBayesFactor
from sharpnull.general.effects import Effect
from sharpnull.general.summaries import Question, named, tested
from sharpnull.general.tests import LIKELIHOOD_METHODS, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import Expression, call, number, variable
from sharpnull.hypothesis.formula import Constraint, all_of, some_of
from sharpnull.hypothesis.parse import Written
from sharpnull.hypothesis.parsed import Hypothesis, parse_quantity
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.ranges import Bound
from sharpnull.hypothesis.space import Parameter
from sharpnull.model import Model
from sharpnull.models.counts.cells import CellRegion, CellSpace, ClosedForm, Contrast, Range
from sharpnull.models.counts.checks import successes_and_failures
from sharpnull.models.counts.kernels.fits import OddsRatios, OneOddsRatio, expected_table
from sharpnull.models.counts.kernels.margins import Conditioned, may_fit, table_batches
from sharpnull.models.counts.model import CountModel
from sharpnull.models.counts.regions import Band, Null, null_of
from sharpnull.models.counts.two_groups import other_group, with_complements
from sharpnull.numerics import Floats, Ints

from .common import CommonOddsRatio, test_homogeneity
from .conditional import FirstCells, first_cell_law

MAX_STRATA = 100_000


class Stratified(CountModel):
    """A 2x2 table in each stratum, with x1 successes of n1 against x2 of n2.

    The parameters are `p1[i]`, `p2[i]` and `odds_ratio[i]`; `odds_ratio[:]` is every stratum's.
    `odds_ratio` alone is the common odds ratio, through the conditional likelihood. It has
    Jeffreys' prior, and a flat reference on its log. The named hypotheses are `homogeneity`,
    that the odds ratios are equal, and `independence`, that they are all 1.

    Parameters
    ----------
    x1, n1, x2, n2 : array_like
        Counts with the strata along their last axis, which broadcast together.
    prior : pair of float or str, optional
        Beta parameters (a, b) for every proportion, or "jeffreys". The default is uniform.

    Methods
    -------
    from_rows(frame, outcome, group, strata, ...)
        From a table with one row for each subject; see `sharpnull.from_rows`.

    References
    ----------
    Mantel and Haenszel (1959). Statistical aspects of the analysis of data from retrospective
    studies of disease. Journal of the National Cancer Institute 22, 719.

    Examples
    --------
    >>> import sharpnull as sn
    >>> centres = sn.Stratified([3, 9], [20, 40], [7, 15], [20, 40])
    >>> round(sn.confidence(centres, "odds_ratio").estimate, 3)
    0.431
    """

    space: StratifiedSpace

    def __init__(
        self, x1: ArrayLike, n1: ArrayLike, x2: ArrayLike, n2: ArrayLike, prior: Any = None
    ) -> None:
        cells, shape = successes_and_failures(x1=x1, n1=n1, x2=x2, n2=n2)
        if not (shape and 1 <= shape[-1] <= MAX_STRATA):
            raise DataError(
                f"the counts have shape {shape}, but need from 1 to {MAX_STRATA:,} strata along "
                "their last axis; give lists with a count for each, or use TwoBinomials"
            )
        self._record(_space(shape[-1]), cells, shape[:-1], prior)

    @classmethod
    def from_rows(
        cls,
        frame: Any,
        outcome: str,
        group: str,
        strata: str,
        *,
        groups: Any = None,
        frequency: str | None = None,
        prior: Any = None,
    ) -> Self:
        """From a table with one row for each subject; see `sharpnull.from_rows`."""
        from sharpnull.models.formula.subjects import Subjects

        return Subjects(frame, outcome, group, strata, groups, frequency).stratified(cls, prior)

    def _arm(self, first: int, width: int) -> Any:
        strata = self.cells.reshape(-1, 4)
        return self._counts(strata[:, first : first + width].sum(axis=1), (self.space.strata,))

    x1 = property(lambda self: self._arm(0, 1))
    n1 = property(lambda self: self._arm(0, 2))
    x2 = property(lambda self: self._arm(2, 1))
    n2 = property(lambda self: self._arm(2, 2))
    _arguments = ("x1", "n1", "x2", "n2")

    @cached_property
    def common(self) -> CommonOddsRatio:
        return CommonOddsRatio(self)

    def submodel(self, columns: frozenset[int]) -> Model:
        if self.space.size not in columns:
            return self
        if len(columns) > 1:
            raise HypothesisError(
                "odds_ratio alone is the common odds ratio, whose likelihood holds no other "
                "parameter; write odds_ratio[:] for that of every stratum"
            )
        return self.common

    def _of_common(self, hypothesis: Hypothesis) -> Hypothesis | None:
        """If it puts every odds ratio in the same ranges, the same about the common one."""
        ends = []
        for piece in null_of(hypothesis).pieces:
            bounds = self.space.bounds(piece.region)
            band = piece.region.within if isinstance(piece.region, Band) else None
            if self.space.strata == 1 and band and stratum_of(band.contrast) == 0:
                bounds = OddsRatios(*np.array([[band.low], [band.high]], float))
            if bounds is None or len(set(bounds.low)) > 1 or len(set(bounds.high)) > 1:
                return None
            limits = [Constraint(variable(0) - number(float(bounds.low[0])), ">=")]
            if bounds.high[0] < np.inf:
                limits.append(Constraint(-variable(0) + number(float(bounds.high[0])), ">="))
            ends.append(all_of(*limits))
        return Hypothesis(hypothesis.text, self.common.space, Written(some_of(*ends)))

    def questions(self) -> list[Question]:
        return [tested("odds_ratio", self.space, 1), named("homogeneity")]

    def quantities(self, hypothesis: Hypothesis) -> list[Quantity]:
        if self._of_common(hypothesis):
            return [parse_quantity("odds_ratio", self.space)]
        return [] if hypothesis.name else super().quantities(hypothesis)

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        """Against independence stands a common odds ratio, and not a free one in each stratum."""
        if null_of(hypothesis).region is self.space.independence:
            common = cast(Hypothesis, self._of_common(hypothesis))
            return self.common.log_bayes_factor(common, null_prior)
        return super().log_bayes_factor(hypothesis, null_prior)

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        is_independence = null_of(hypothesis).region is self.space.independence
        common = self._of_common(hypothesis) if is_independence else None
        return self.common.effect_of(common) if common else None

    def test(self, options: TestOptions) -> TestOutcome:
        if options.method not in LIKELIHOOD_METHODS:
            if options.hypothesis.name == "homogeneity":
                return test_homogeneity(self.distinct, options)
            if common := self._of_common(options.hypothesis):
                return self.common.test(options._replace(hypothesis=common))
        return super().test(options)

    def reference_set(self, null: Null, table: Floats) -> Conditioned | None:
        bounds = self.space.bounds(null.region)
        if bounds and (bounds.low == bounds.high).all():
            return Strata(table.reshape(-1, 4), np.log(bounds.low))
        if null.name:
            return Strata(table.reshape(-1, 4), None)
        return super().reference_set(null, table)

    def reference_set_at_edge(self, null: Null, table: Floats) -> Conditioned | None:
        """For odds ratios bounded on one side, as sparse strata have hardly a best point."""
        if (bounds := self.space.bounds(null.region)) is None:
            return None
        low, high = bounds
        if (low > 0).all() and (high == np.inf).all():
            return Strata(table.reshape(-1, 4), np.log(low))
        if (low == 0).all() and (high < np.inf).all():
            return Strata(table.reshape(-1, 4), np.log(high))
        return None

    def sufficient_statistic(self, null: Null, tables: Ints) -> Ints:
        margins = tables[:, ::4] + tables[:, 2::4]
        if null.name == "homogeneity":
            return np.column_stack([margins, tables[:, ::4].sum(axis=1)])
        return margins

    def true_cells(self, truth: dict[str, Floats]) -> tuple[Floats | None, str]:
        if truth.keys() == {"p2", "odds_ratio"}:
            truth["p1"] = other_group(truth["p2"], "odds_ratio", truth.pop("odds_ratio"))
        usage = "p2 for each stratum, and p1 or odds_ratio"
        if truth.keys() != {"p1", "p2"}:
            return None, usage
        cells = with_complements(truth["p1"] + np.zeros(self.space.strata), truth["p2"])
        return cells.reshape(*cells.shape[:-2], -1), usage

    def _describe_one(self) -> str:
        x1, n1, x2, n2 = (counts.sum() for counts in (self.x1, self.n1, self.x2, self.n2))
        strata = "1 stratum" if self.space.strata == 1 else f"{self.space.strata:,} strata"
        return f"{strata}, with {x1} of {n1} against {x2} of {n2} in all"


class StratifiedSpace(CellSpace):
    """`odds_ratio` alone is the common odds ratio, which has the column after the last cell."""

    usual = "odds_ratio"

    def __init__(self, strata: int) -> None:
        super().__init__([2] * (2 * strata))
        self.strata = strata
        self.declare("p1", np.arange(0, self.size, 4))
        self.declare("p2", np.arange(2, self.size, 4))
        self.common = variable(self.size)
        self.labels[self.size] = "odds_ratio"
        self.parameters["odds_ratio"] = Parameter(
            (strata,), self.odds_ratio, Parameter((), lambda: self.common)
        )
        self.named["independence"] = lambda: (
            variable(4 * k) - variable(4 * k + 2) for k in range(strata)
        )
        self.named["homogeneity"] = lambda: (
            call("log", self.odds_ratio(k)) - call("log", self.odds_ratio(0))
            for k in range(1, strata)
        )

    def named_region(self, name: str) -> CellRegion:
        if name == "independence":
            return self.independence
        return ClosedForm(OneOddsRatio(), self.edges, self.strata + 1)

    def linear_range(self, expression: Expression) -> tuple[Bound, Bound]:
        if expression.terms.keys() != {self.size}:
            return super().linear_range(expression)
        is_rising = expression.terms[self.size] > 0
        return (expression.constant, math.inf) if is_rising else (-math.inf, expression.constant)

    def text(self, e: Expression) -> str:
        k = min(e.columns, default=self.size) // 4
        is_ratio = k < self.strata and e == self.odds_ratio(k)
        return f"odds_ratio[{k}]" if is_ratio else super().text(e)

    @cached_property
    def independence(self) -> CellRegion:
        cells = np.arange(self.size)
        return self.factorised(1, cells // 4 * 2 + cells % 2, -1, [2] * self.strata)

    def odds_ratio(self, k: int) -> Expression:
        p1, q1, p2, q2 = map(variable, range(4 * k, 4 * k + 4))
        return p1 * q2 / (q1 * p2)

    def level_sets(
        self, quantity: Quantity, contrast: Contrast
    ) -> Callable[[Fraction], CellRegion] | None:
        if stratum_of(contrast) is None:
            return super().level_sets(quantity, contrast)
        return lambda value: self._within([Range(quantity, contrast, value, value)])

    def joined(self, ranges: list[Range]) -> CellRegion | None:
        is_by_stratum = all(stratum_of(r.contrast) is not None for r in ranges)
        return self._within(ranges) if is_by_stratum else None

    def _within(self, ranges: list[Range]) -> CellRegion:
        low, high = np.zeros(self.strata), np.full(self.strata, np.inf)
        for _, contrast, first, last in ranges:
            low[stratum_of(contrast)], high[stratum_of(contrast)] = first, last
        if (low == 1).all() and (high == 1).all():
            return self.independence
        return ClosedForm(OddsRatios(low, high), self.edges, self.dim - int((low == high).sum()))

    def bounds(self, region: CellRegion | None) -> OddsRatios | None:
        """The range of each odds ratio, if the region is just that."""
        if region is self.independence:
            return OddsRatios(*np.ones((2, self.strata)))
        form = region.form if isinstance(region, ClosedForm) else None
        return form if isinstance(form, OddsRatios) else None

    def value(self, name: str, theta: Floats) -> Floats:
        if name != "odds_ratio":
            return super().value(name, theta)
        with np.errstate(all="ignore"):
            return theta[:, ::4] * theta[:, 3::4] / (theta[:, 1::4] * theta[:, 2::4])


_space = lru_cache(maxsize=64)(StratifiedSpace)


def stratum_of(contrast: Contrast) -> int | None:
    """The stratum whose odds ratio a contrast is, if it is that."""
    k, offset = divmod(contrast.groups[0][0], 4)
    is_whole = not offset and contrast.groups[-1] == (4 * k + 3,)
    return k if contrast.name == "odds_ratio" and is_whole else None


class Strata(Conditioned):
    """Tables, a row each, with these log odds ratios.

    With None they share an unknown ratio, and keep the sum of their first cells too,
    which is sufficient for it (Zelen 1971).
    """

    def __init__(self, tables: Floats, log_ratios: Floats | None) -> None:
        self.tables, self.keeps_sum = tables.astype(np.int64), log_ratios is None
        if log_ratios is None:  # any would do, and this one makes the sum seen likely
            log_ratios = np.full(len(tables), FirstCells(tables).centre)
        self.log_ratios = log_ratios.tolist()
        pairs = zip(tables.tolist(), self.log_ratios, strict=True)
        self.expected = np.ravel(
            [expected_table(a, b, c, d, math.exp(t)) for (a, b, c, d), t in pairs]
        )

    def _moved(self, steps: Ints) -> Ints:
        moved = self.tables + steps[..., None] * np.array([1, -1, -1, 1])
        return moved.reshape(len(steps), self.tables.size)

    def listed(self) -> tuple[Ints, Floats] | None:
        below, above = self.tables[:, ::3].min(axis=1), self.tables[:, 1:3].min(axis=1)
        sizes, free = below + above + 1, below + above > 0
        if not may_fit(np.log(sizes).sum(), self.tables.size):
            return None
        steps = np.zeros((sizes.prod(), len(sizes)), np.int64)
        steps[:, free] = np.indices(sizes[free]).reshape(free.sum(), len(steps)).T
        steps -= below
        return self._normalised(
            self._moved(steps[steps.sum(axis=1) == 0] if self.keeps_sum else steps)
        )

    def sample(self, draws: int, rng: np.random.Generator) -> Iterator[Ints]:
        """To keep the sum, the widest stratum makes it up, and is accepted by its chance."""
        laws = list(map(first_cell_law, self.tables.astype(float), self.log_ratios))
        widest = int(np.argmin([chances.max() for _, chances in laws]))
        for size in table_batches(draws, self.tables.size):
            kept = np.empty((0, len(laws)), np.int64)
            while len(kept) < size:
                steps = np.column_stack([rng.choice(k.astype(int), size, p=p) for k, p in laws])
                if self.keeps_sum:
                    steps[:, widest] -= steps.sum(axis=1)
                    k, chances = laws[widest]
                    chance = np.interp(steps[:, widest], k, chances, 0, 0)
                    steps = steps[rng.random(size) * chances.max() < chance]
                kept = np.vstack([kept, steps])
            yield self._moved(kept[:size])
