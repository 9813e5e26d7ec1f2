"""What all count models share: their record, and what they know in closed form."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sharpnull.display import show
from sharpnull.distributions.laws import Law
from sharpnull.distributions.pivots import Pivoted
from sharpnull.errors import DataError, OptionError
from sharpnull.general.bayes_factors import (
    LogBayesFactor,
    improper,
    no_natural_prior,
    predicts_nothing,
    refuse_null_prior,
)
from sharpnull.general.null_laws import CalibrationOptions, NullLaw, PriorPredictive
from sharpnull.general.tests import TestOptions, TestOutcome
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.models.conjugate import ConjugateModel
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.dirichlet import sample_log_cells
from sharpnull.numerics.distinct import distinct_rows
from sharpnull.numerics.special import poisson_deficits

from . import tests
from .cells import CellSpace, ClosedForm
from .kernels.evidence import log_evidence, log_likelihood, log_ordinate
from .kernels.fits import Factorisation
from .kernels.margins import Conditioned, Multinomials
from .laws import posterior_law
from .priors import Weights, describe, dirichlet_weights
from .proportions import mantel_haenszel
from .regions import Null, null_of
from .surprise import CellSurprise

if TYPE_CHECKING:
    from sharpnull.general.designs import CoverageOptions, Coverages, Growth, PowerOptions, Powers


class CountModel(ConjugateModel):
    """An immutable record of counts and a prior: one table, or an array of them."""

    is_discrete = True
    row_arrays = ("cells",)
    space: CellSpace
    cells: Floats  # one row a table
    weights: Weights  # of the prior
    _arguments: tuple[str, ...]  # the attributes that the constructor takes, apart from the prior

    def _record(self, space: CellSpace, cells: Floats, shape: tuple[int, ...], prior: Any) -> None:
        cells = cells.reshape(-1, space.size)
        weights = dirichlet_weights(prior, space)
        self.space, self.shape, self.cells, self.weights = space, shape, cells, weights
        if weights == 0 or (isinstance(weights, tuple) and 0 in weights):
            improper = (self.distinct + weights == 0).any(axis=1)
            if improper.any():
                raise DataError(
                    f"the prior {self.prior} has a 0 where the count is 0"
                    f"{self.locate(improper)}, so the posterior is improper; "
                    "use a positive prior, such as 'jeffreys'"
                )

    def _describe_one(self) -> str:
        """The data of a lone table, in words."""
        raise NotImplementedError

    def __repr__(self) -> str:
        given = {name: getattr(self, name) for name in self._arguments}
        if self.given_prior != 1:
            given["prior"] = self.given_prior
        shown = (
            f"{name}={show(value) if isinstance(value, np.ndarray) else repr(value)}"
            for name, value in given.items()
            if value is not None
        )
        return f"{type(self).__name__}({', '.join(shown)})"

    def describe(self) -> str:
        """The data, in words."""
        if self.shape:
            return f"{math.prod(self.shape):,} tables of {type(self).__name__} counts"
        return ": ".join(filter(None, [self.source, self._describe_one()]))

    @property
    def prior(self) -> str:
        """The prior, in words."""
        return describe(self.weights, self.space)

    def _counts(self, columns: Floats, cell_shape: tuple[int, ...] = ()) -> Any:
        """Some columns of `cells` as integers, in the shape that the user gave."""
        counts = columns.astype(np.int64).reshape(self.shape + cell_shape)
        return counts if counts.ndim else int(counts)

    @cached_property
    def _distinct(self) -> tuple[Floats, Ints | None]:
        return distinct_rows(self.cells)

    @property
    def distinct(self) -> Floats:
        """The rows of `cells` that need computing. `expand` restores the repeats."""
        return self._distinct[0] if self.shape else self.cells

    def expand(self, values: np.ndarray[Any, Any]) -> Any:
        index = self._distinct[1] if self.shape else None
        return super().expand(values if index is None else values.take(index, axis=0))

    def with_cells(self, cells: Floats | Ints) -> Self:
        """The same kind of model and prior, with an array of other tables."""
        return self.replace(cells=np.ascontiguousarray(cells, float), shape=cells.shape[:1])

    @property
    def rows(self) -> int:
        return len(self.distinct)

    @property
    def given_prior(self) -> object:
        return self.weights

    def draw(self, row: int, draws: int, rng: np.random.Generator) -> Floats:
        """Rows of cell probabilities from one distinct table's posterior under `weights`."""
        shapes = self.distinct[row] + self.weights
        return np.exp(sample_log_cells(shapes, self.space.edges, draws, rng))

    def conjugate_surprise(self, reference: Any) -> CellSurprise:
        return CellSurprise(self, self.distinct, self.weights, reference)

    def log_likelihood_at(self, theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return -poisson_deficits(self.cells[:1], self.space.block_sums(self.cells[:1]) * theta)

    def log_prior_at(self, theta: Floats) -> Floats:
        from scipy.special import xlogy

        return xlogy(np.subtract(self.weights, 1), theta).sum(axis=1)

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        totals = np.add.reduceat(self.cells[0], self.space.edges[:-1]).astype(int)
        for part in np.array_split(theta, theta.size // 2**20 + 1):
            blocks = zip(totals, np.split(part, self.space.edges[1:-1], axis=1), strict=True)
            counts = [rng.multinomial(n, p / p.sum(axis=1, keepdims=True)) for n, p in blocks]
            yield self.with_cells(np.hstack(counts))

    def log_evidence(self, tables: Floats) -> Floats:
        """The marginal likelihood of each table, relative to its own highest likelihood."""
        return log_evidence(tables, np.full(self.space.size, self.weights, float), self.space.edges)

    # What each family may know better

    free_parameters = "the free probabilities"  # those that its sharp hypotheses leave, in words

    def true_cells(self, truth: dict[str, Floats]) -> tuple[Floats | None, str]:
        """The cells that a stated truth stands for, if any; and how to state one."""
        shape = self.space.parameters["p"].shape
        usage = f"p, with {' x '.join(map(str, shape))} probabilities"
        if truth.keys() != {"p"} or truth["p"].shape[-len(shape) :] != shape:
            return None, usage
        return truth["p"].reshape(*truth["p"].shape[: -len(shape)], math.prod(shape)), usage

    def reference_set(self, null: Null, table: Floats) -> Conditioned | None:
        """The tables like this one whose law under the null has no unknown parameter."""
        return Multinomials(table, self.space.simplices, null.centre) if null.is_point else None

    def reference_set_at_edge(self, null: Null, table: Floats) -> Conditioned | None:
        """The same at the edge of a composite null, if that is better than its best point."""
        return None

    def sufficient_statistic(self, null: Null, tables: Ints) -> Ints:
        """For each table, the totals that its reference set shares."""
        form = null.region.form if isinstance(null.region, ClosedForm) else None
        if null.dim and isinstance(form, Factorisation):
            factors = np.eye(form.groups[-1] + 1, dtype=np.int64)
            return tables @ (factors[form.first] + factors[form.second])
        return tables[:, :0]

    def degrees_of_freedom(self, null: Null, used: Bools) -> Ints:
        """Of Pearson's test, from the cells of each table whose expected count is not 0."""
        if null.dim:
            return np.full(len(used), self.space.dim - null.dim)
        return np.maximum(np.add.reduceat(used, self.space.edges[:-1], 1, int) - 1, 0).sum(axis=1)

    # The answers to the verbs

    def quantities(self, hypothesis: Hypothesis) -> list[Quantity]:
        """Each contrast that it is about, as p1 = p2 is about three."""
        readings = self.space.contrast_readings(hypothesis.readings if self.space.dim > 1 else [])
        # Of the ratios of two groups' successes and of their failures, the first will do.
        by_name: dict[str, Quantity] = {}
        for null, contrast in readings:
            if contrast.groups == min(c.groups for _, c in readings if c.name == contrast.name):
                by_name[contrast.name] = null.quantity
        return list(by_name.values()) or super().quantities(hypothesis)

    def law(self, quantity: Quantity, before_data: bool = False) -> Law | None:
        contrast = self.space.contrast(quantity.base)
        counts = np.zeros((1, self.space.size)) if before_data else self.distinct
        return contrast and posterior_law(counts + self.weights, contrast)

    def mass(
        self, hypothesis: Hypothesis, draws: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        null_of(hypothesis)  # which refuses one that nothing meets
        return super().mass(hypothesis, draws, rng)

    def predict(self, size: float, before_data: bool) -> Any:
        """Groups, if there are several, run along the last axis before the categories."""
        from scipy import stats

        if size % 1:
            raise OptionError(f"size is {size}; give a whole number of trials")
        counts = np.zeros_like(self.cells) if before_data else self.cells
        shapes, sizes = counts + self.weights, np.diff(self.space.edges)
        if not shapes.all():
            raise predicts_nothing(self.prior, "use 'jeffreys'")
        groups = int((sizes == sizes[0]).sum())  # which leaves out the males of a locus
        by_group = (groups, -1) if groups > 1 else (-1,)
        shapes = shapes[:, : groups * sizes[0]].reshape(*self.shape, *by_group)
        if sizes[0] == 2:
            return stats.betabinom(int(size), shapes[..., 0], shapes[..., 1])
        return stats.dirichlet_multinomial(shapes, np.asarray(int(size)))

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        null, counts = null_of(hypothesis), self.distinct
        if not np.all(self.weights):
            raise improper(self.prior)
        if null.is_composite:
            return self.bayes_factor_of_laws(hypothesis, null_prior)
        if null.is_point:
            refuse_null_prior(null_prior, hypothesis)
            theta = np.tile(null.centre, (len(counts), 1))
            under_null = log_likelihood(counts, theta, self.space.edges)
            return LogBayesFactor(under_null - self.log_evidence(counts), "a point mass")
        if isinstance(null.region, ClosedForm) and isinstance(null.region.form, Factorisation):
            return self._of_factors(null.region.form, null_prior)
        raise no_natural_prior(hypothesis, "fixed values, 'p1 = p2', named hypotheses and ranges")

    def _of_factors(self, form: Factorisation, null_prior: Any) -> LogBayesFactor:
        """Dirichlet priors on the factors, whose counts are sufficient under the hypothesis."""
        space, counts = self.space, self.distinct
        weights = np.full(space.size, self.weights, float)

        def collect(values: Floats) -> Floats:
            totals = np.zeros((form.groups[-1] + 1, len(values)))
            for factors in (form.first, form.second):
                np.add.at(totals, factors, values.T)
            return np.ascontiguousarray(totals[:-1].T)

        sizes = np.diff(form.groups)
        free, shown = np.repeat(sizes > 1, sizes), CellSpace(sizes[sizes > 1].tolist())
        alpha = (collect(weights[None]) / collect(np.ones((1, space.size))))[0]
        if null_prior is not None:
            alpha[free] = dirichlet_weights(null_prior, shown, "null_prior")
        words = describe(dirichlet_weights(alpha[free], shown), shown)
        words = words.replace(" for each group", " each")
        if not alpha.all():
            raise improper(words)
        factors, under_null = log_ordinate(collect(counts), alpha, form.groups)
        factors = np.column_stack([factors, np.ones(len(counts))])
        theta = form.weight * factors[:, form.first] * factors[:, form.second]
        under_null += log_likelihood(counts, theta, space.edges)
        return LogBayesFactor(
            under_null - self.log_evidence(counts), f"{words}, on {self.free_parameters}"
        )

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        if found := tests.pivot(self, quantity, method):
            return found
        from sharpnull.general.inversion import inverted

        if self.shape or method not in (None, *tests.PEARSON):
            return super().pivot(quantity, method)
        found = inverted(self, quantity, None) if method is None else None
        return found or tests.pearson_pivot(self, quantity, method or tests.usual_pearson(self))

    def test(self, options: TestOptions) -> TestOutcome:
        return tests.test(self, options) or super().test(options)

    def estimating_equation(self, quantity: Quantity) -> Floats | None:
        contrast = self.space.contrast(quantity.base)
        return contrast and mantel_haenszel(contrast.name, contrast.pooled(self.distinct))

    def null_law(self, row: int, seen: float, options: CalibrationOptions) -> NullLaw:
        from .null_law import null_law

        return null_law(self, row, seen, options)

    def prior_predictive(self, row: int, options: CalibrationOptions) -> PriorPredictive:
        from .null_law import predictive_tables

        return predictive_tables(self, row, options)

    def power(self, plan: PowerOptions) -> Powers:
        from .power import powers

        return powers(self, plan)

    def growth(self, plan: PowerOptions, n: int) -> Growth:
        from .power import growth

        return growth(self, plan, n)

    def coverage(self, options: CoverageOptions) -> Coverages:
        from .power import exact_coverage

        return exact_coverage(self, options) or super().coverage(options)
