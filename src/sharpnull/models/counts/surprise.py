"""A count model's posterior density relative to a reference density."""

from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np

from sharpnull.display import Interval
from sharpnull.general.optimise.objective import Best, Fit, Objective
from sharpnull.general.surprise import FEW_EXPECTED, unscaled
from sharpnull.hypothesis.formula import Clause
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.models.conjugate import ConjugateModel, ConjugateSurprise
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.dirichlet import DeficitLaw, deficits, sample_log_cells
from sharpnull.numerics.factors import Factors
from sharpnull.numerics.roots import bisect
from sharpnull.numerics.standardised import are_enough

from .cells import CellSpace
from .priors import Weights, describe, dirichlet_weights
from .regions import cell_objective, null_of, piece_of


@lru_cache(maxsize=64)
def _setting(
    space: CellSpace, prior: Weights, reference: Weights
) -> tuple[Floats | None, DeficitLaw]:
    rho = np.full(space.size, reference)
    return None if prior == reference else prior - rho, DeficitLaw(rho, space.edges)


class CellSurprise(ConjugateSurprise):
    """The two steps of an e-value, for each distinct table of a model."""

    space: CellSpace
    irregular = FEW_EXPECTED

    def __init__(
        self, model: ConjugateModel, counts: Floats, prior: Weights, reference: Any
    ) -> None:
        self.model, self.space = model, cast(CellSpace, model.space)
        self.counts, self._prior, self._reference = counts, prior, reference
        self.weights: Weights
        if isinstance(reference, str | None):
            self.name = reference or "flat"
            self.weights = {"flat": 1.0, "jeffreys": 0.5}.get(self.name, prior)
        else:
            self.weights = dirichlet_weights(reference, self.space, "reference")
            self.name = describe(self.weights, self.space)
        offset, self._law = _setting(self.space, prior, self.weights)
        self.exponents = counts if offset is None else counts + offset

    def of(self, tables: Ints) -> "CellSurprise":
        """That of other tables, each in a row of its own."""
        return CellSurprise(self.model, tables.astype(float), self._prior, self._reference)

    @property
    def is_even(self) -> bool:
        """Whether the prior and the reference treat all cells alike."""
        return np.ndim(self._prior) == np.ndim(self.weights) == 0

    def best(self, hypothesis: Hypothesis) -> Best:
        return null_of(hypothesis).best(self.exponents)

    def of_clause(self, clause: Clause) -> Best | None:
        piece = piece_of(self.space, clause)
        return None if piece.region is None else piece.best(self.exponents)

    @cached_property
    def factors(self) -> Factors:
        return self._law.factors(self.exponents)

    @cached_property
    def objective(self) -> Objective:
        return cell_objective(self.space, self.exponents)

    @property
    def sharpness(self) -> Floats:
        return np.sqrt(np.abs(self.exponents).sum(axis=1))

    def log_normalised(self, theta: Floats) -> Floats:
        from scipy.special import gammaln, xlogy

        def log_volume(shapes: Floats) -> float:
            totals = np.add.reduceat(shapes, self.space.edges[:-1])
            return float(gammaln(shapes).sum() - gammaln(totals).sum())

        if not np.all(self.weights):
            raise unscaled(self.name)
        scale = 0.0 if self.name == "flat" else log_volume(self._law.rho)
        logs = xlogy(self.exponents[0], theta).sum(axis=1)
        return logs + scale - log_volume(self.counts[0] + self._prior)

    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        return self.converged(*self._law.log_tail(self.exponents, deficits))

    def draw_log_ratios(
        self, row: int, theta: Floats, draws: int, rng: np.random.Generator
    ) -> Floats:
        a = self.exponents[row]
        logs = sample_log_cells(a + self._law.rho, self._law.edges, draws, rng)
        used = a != 0
        return (logs[:, used] - np.log(theta[used])) @ a[used]

    def is_regular(self, fit: Fit) -> Bools:
        return are_enough(self.space.block_sums(self.counts) * fit.theta)

    def tangent_sets(self, fit: Fit) -> list[list[Interval]]:
        from scipy.special import expit

        a, levels = self.exponents, fit.deficit
        hollow = a.max(axis=1) < 0  # highest at both ends
        with np.errstate(all="ignore"):
            size = np.where(hollow[:, None], -a, np.maximum(a, 0))
            pivot = np.clip(np.nan_to_num(np.log(size[:, 0] / size[:, 1])), -750, 750)

        def onward(t: Floats) -> Bools:
            theta = expit(np.column_stack([t, -t]))
            return (deficits(a, theta, self._law.edges) < levels) != hollow

        ends = []
        for outer in (-750.0, 750.0):  # each side of the pivot, in the log odds
            near = bisect(onward, pivot, np.full(len(a), outer), 62)[0]
            ends.append(np.where(levels == np.inf, outer > 0, expit(near)).tolist())
        sets = []
        for low, high, split, level in zip(*ends, hollow, levels, strict=True):
            parts = [(0.0, low), (high, 1.0)] if split and level < np.inf else [(low, high)]
            sets.append([Interval(*part) for part in parts if part[0] < part[1]])
        return sets
