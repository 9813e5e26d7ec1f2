"""What arrays of Gaussian models share: a question with no formula for all rows goes by row."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np

from sharpnull.display import progress
from sharpnull.distributions.laws import Law
from sharpnull.distributions.pivots import Pivot, Pivoted
from sharpnull.distributions.scales import Scale
from sharpnull.distributions.tails import Tails, by_data_set
from sharpnull.general.bayes_factors import LogBayesFactor
from sharpnull.general.null_laws import CalibrationOptions, NullLaw
from sharpnull.general.optimise.objective import Best, Fit
from sharpnull.general.surprise import ExactSurprise
from sharpnull.general.tests import TestOptions, TestOutcome
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.models.conjugate import ConjugateModel
from sharpnull.numerics import Floats
from sharpnull.numerics.factors import Factors

from .model import GaussianModel
from .surprise import GaussianSurprise

Part = TypeVar("Part", Law, Pivot)


class GaussianArray(ConjugateModel):
    has_student_tails = True

    def row(self, row: int) -> GaussianModel:
        raise NotImplementedError

    def usual_pivot(self, quantity: Quantity, method: str | None) -> Pivoted | None:
        """That of all the rows at once, if there is one."""
        raise NotImplementedError

    def each(self) -> Iterator[GaussianModel]:
        return progress(map(self.row, range(self.rows)), "Rows", self.rows)

    @property
    def prior(self) -> str:
        return self.row(0).prior

    def draw(self, row: int, draws: int, rng: np.random.Generator) -> Floats:
        return self.row(row).draw(0, draws, rng)

    def law(self, quantity: Quantity, before_data: bool = False) -> Law | None:
        if self.row(0).law(quantity) is None:
            return None
        return StackedLaw([law for model in self.each() if (law := model.law(quantity))])

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        if found := self.usual_pivot(quantity, method):
            return found
        parts = [model.pivot(quantity, method) for model in self.each()]
        pivot = StackedPivot([part.pivot for part in parts])
        return Pivoted(pivot, lambda: np.concatenate([part.estimate() for part in parts]))

    def test(self, options: TestOptions) -> TestOutcome:
        for null in options.readings:
            if found := self.usual_pivot(null.quantity, options.method):
                return TestOutcome.of(found.pivot, null, options)
        return TestOutcome.stacked([model.test(options) for model in self.each()])

    def null_law(self, row: int, seen: float, options: CalibrationOptions) -> NullLaw:
        return self.row(row).null_law(0, seen, options)

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        parts = [model.log_bayes_factor(hypothesis, null_prior) for model in self.each()]
        logs = np.concatenate([part.log_bf01 for part in parts])
        return parts[0]._replace(log_bf01=logs, tolerance=max(part.tolerance for part in parts))


class _Stacked(Tails, Generic[Part]):
    """The laws or pivots of single data sets, as one. A row holds the index of its part."""

    def __init__(self, parts: Sequence[Part]) -> None:
        self.parts: Sequence[Part] = parts
        self.data = np.arange(len(parts), dtype=float)[:, None]
        self.method, self.tolerance = parts[0].method, max(part.tolerance for part in parts)

    def _each(
        self, data: Floats, x: Floats, work: Callable[[Part, Floats, Floats], Floats]
    ) -> Floats:
        out, groups = np.empty(len(data)), by_data_set(data)
        for index, rows in progress(groups, "Rows", len(groups)):
            part = self.parts[index]
            out[rows] = work(part, part.data.repeat(len(rows), axis=0), x[rows])
        return out

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return self._each(data, t, lambda part, own, t: part.log_tail(own, t, side))

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        return self._each(data, log_share, lambda part, own, share: part.quantile(own, share, side))


class StackedLaw(_Stacked[Law], Law):
    """The parts must be smooth."""

    def log_density(self, data: Floats, t: Floats) -> Floats:
        return self._each(data, t, lambda part, own, t: part.log_density(own, t))

    def mean(self, scale: Scale) -> Floats:
        return np.concatenate([part.mean(scale) for part in self.parts])


class StackedPivot(_Stacked[Pivot], Pivot):
    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        return self._each(data, t, lambda part, own, t: part.log_two_sided(own, t))


class ArraySurprise(ExactSurprise):
    model: GaussianArray
    irregular = GaussianSurprise.irregular

    def __init__(self, model: GaussianArray, reference: Any) -> None:
        self._first = first = model.row(0).conjugate_surprise(reference)
        self.model, self.space, self.name = model, model.space, first.name
        self.extra_power = first.kernels[0].power - first.samples[0].rows  # of sigma

    @cached_property
    def each(self) -> list[GaussianSurprise]:
        return [one.conjugate_surprise(self.name) for one in self.model.each()]

    def factors_at(self, sizes: Floats) -> Factors:
        """Under the prior 1/sigma, those for sizes by sample and row.

        Rows differ only in the power of sigma, which is twice each sample's first exponent.
        """
        a, shift, rho, power = self._first.factors
        a, shift = a.repeat(sizes.shape[1], axis=0), shift.repeat(sizes.shape[1], axis=0)
        a[:, ::2] = (sizes.T + self.extra_power) / 2
        return Factors(a, shift, rho, power)

    def best_by_row(self, hypothesis: Hypothesis) -> Best:
        parts = [one.best(hypothesis) for one in progress(self.each, "Rows", self.model.rows)]
        fit = Fit(*map(np.concatenate, zip(*(part.fit for part in parts), strict=True)))
        return Best(fit, parts[0].dim, all(part.certain for part in parts))

    def draw_log_ratios(
        self, row: int, theta: Floats, draws: int, rng: np.random.Generator
    ) -> Floats:
        return self.each[row].draw_log_ratios(0, theta, draws, rng)

    def mass_above(
        self, hypothesis: Hypothesis, level: float, draws: int, rng: np.random.Generator
    ) -> tuple[float, float]:
        return self._first.mass_above(hypothesis, level, draws, rng)
