"""Estimates whose covariance is itself estimated, and their tests where little informs it."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np

from sharpnull.display import show
from sharpnull.distributions.pivots import Pivoted
from sharpnull.distributions.scales import LINE
from sharpnull.errors import UnsupportedError
from sharpnull.general.inversion import inverted
from sharpnull.general.null_laws import CalibrationOptions, NullLaw
from sharpnull.general.simultaneous import Contrasts
from sharpnull.general.summaries import Question
from sharpnull.general.surprise import MarginalOptions, Surprise
from sharpnull.general.tests import TestOptions, TestOutcome
from sharpnull.hypothesis.expression import Expression
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import plane
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.models.estimate.groups import GroupSpace
from sharpnull.models.estimate.model import Estimate
from sharpnull.models.estimate.surprise import ContrastSurprise, f_test
from sharpnull.numerics import Floats

SATTERTHWAITE = "satterthwaite"
# Sizes of the usual 5% test, between which its degrees of freedom give way to Satterthwaite's.
# That is gradual, so that the confidence set of a ratio has no jump.
_HARMLESS, _TOO_LARGE = 0.0575, 0.065


def triangular(factor: Floats) -> Floats:
    """A root of factor @ factor.T, which keeps the digits that the product may lose."""
    root = np.zeros((len(factor), len(factor)))
    root[:, : factor.shape[1]] = np.transpose(np.linalg.qr(factor.T, mode="r"))
    return root * np.where(root.diagonal() < 0, -1, 1)


class Adjusted(Estimate):
    """`directions` are the gradients of the estimates, on their line, in whitened coordinates."""

    # For contrasts there, as `Sandwich.moments` has it; None if the usual law is to be kept.
    moments: Callable[[Floats], tuple[float, float] | None] | None = None
    directions: Floats
    _described: str

    def describe(self) -> str:
        return self._described

    def of_row(self, row: int) -> Self:
        """A simulated estimate has the very law that the model states."""
        return super().of_row(row).replace(moments=None) if self.shape else self

    # Tests that keep their size

    @cached_property
    def _known(self) -> dict[bytes, tuple[float, float] | None]:
        return {}

    def _shortfall(self, weights: Floats) -> tuple[float, float] | None:
        """For rows of contrasts: the usual test's size and their degrees of freedom, if too few."""
        if self.moments is None:
            return None
        if (key := weights.tobytes()) not in self._known:
            found = self.moments(weights @ self.directions)
            self._known[key] = found and self._size(len(weights), *found)
        return self._known[key]

    def _size(self, count: int, bias: float, dof: float) -> tuple[float, float] | None:
        from scipy.special import chdtri, fdtrc, fdtri

        usual = math.inf if self.dof is None else float(self.dof[0])
        if (left := min(dof, usual, 1e9) - count + 1) <= 0:
            return 1.0, dof
        bound = chdtri(count, 0.05) / count if self.dof is None else fdtri(count, usual, 0.95)
        size = float(fdtrc(count, left, bound * bias * left / (left + count - 1)))
        return (size, left + count - 1) if size > _HARMLESS else None

    def _gradient(self, e: Expression) -> Floats:
        """On the line. On one that bends it is only the signs, which all contrasts share."""
        steps = np.diag(1e-4 * np.hypot.reduce(self.roots[0], 1))
        up, down = (self.scale.from_line(self.centres + side * steps) for side in (1, -1))
        slopes = (self.space.evaluate(e, up) - self.space.evaluate(e, down)) / steps.diagonal()
        if e.is_linear:
            slopes = e.weights(range(len(steps)))
        slopes = np.nan_to_num(slopes, posinf=0, neginf=0)
        if not slopes.any():
            slopes[list(e.columns)] = 1
        return slopes if self.scale is LINE else np.sign(slopes)

    def _widened(self, weights: Floats) -> Self | None:
        """For one contrast: the same estimates with the degrees of freedom that it has."""
        if not (found := self._shortfall(weights[None])):
            return None
        size, dof = found
        share = min((size - _HARMLESS) / (_TOO_LARGE - _HARMLESS), 1)
        usual = 0.0 if self.dof is None else 1 / self.dof[0]
        blend = 1 / (share / dof + (1 - share) * usual)
        return self.replace(dof=np.array([min(blend, 1e9)]), moments=None)

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        if method not in (None, SATTERTHWAITE) or self.moments is None:
            return super().pivot(quantity, None if method == SATTERTHWAITE else method)
        if self.scale is LINE and (ratio := inverted(self, quantity, None)):
            return ratio
        if (wider := self._widened(self._gradient(quantity.base))) is None:
            return super().pivot(quantity, None)
        found = wider.pivot(quantity, None)
        found.pivot.method = SATTERTHWAITE
        return found

    def test(self, options: TestOptions) -> TestOutcome:
        """Several equations get the approximate Hotelling's test of Pustejovsky and Tipton."""
        if options.method == SATTERTHWAITE:
            options = options._replace(method=None)
        usual = super().test(options)
        if options.method or not options.equations or self.moments is None:
            return usual
        if not (found := self._hotelling(options.hypothesis)):
            return usual
        return f_test(SATTERTHWAITE, *found)._replace(tolerance=usual.tolerance)

    def _hotelling(self, hypothesis: Hypothesis) -> tuple[Floats, int, Floats] | None:
        """F times its first degrees of freedom, and both of those."""
        linear = self.plane_of(hypothesis.explicit[0])
        rows = linear[0] if linear else np.array([*map(self._gradient, hypothesis.equations)])
        rows = np.linalg.svd(rows)[2][: np.linalg.matrix_rank(rows)]
        if not (found := self._shortfall(rows)):
            return None
        count, dof = len(rows), found[1]
        if (left := dof - count + 1) < 1:
            raise UnsupportedError(
                f"{count} equations need more than the {show(dof)} degrees of freedom that the "
                "rows or clusters give them",
                "a test of each contrast",
            )
        squares = 2 * self.normal.fit(hypothesis).fit.deficit * left / dof
        return squares, count, np.array([left])

    # The Bayesian answers share one number of degrees of freedom, but a marginal e-value need not.

    def _contrasts_of(self, columns: frozenset[int]) -> Floats:
        """Those that a question about these variables is taken to be about."""
        return np.eye(self.space.size)[sorted(columns)]

    def _has_few(self, columns: frozenset[int]) -> bool:
        return bool(columns and self._shortfall(self._contrasts_of(columns)))

    def submodel(self, columns: frozenset[int]) -> Self:
        if self.is_doubtful or not self._has_few(columns):
            return self
        return self.replace(is_doubtful=True, _known=self._known)

    def submodel_for(self, hypothesis: Hypothesis) -> Self:
        return self.submodel(hypothesis.explicit_columns)

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        if null := options.reading:
            if wider := self._widened(self._gradient(null.quantity.base)):
                return wider.marginal_surprise(options)
        elif (face := plane(options.hypothesis)) and (found := self._hotelling(options.hypothesis)):
            return ContrastSurprise(self, face, np.sqrt(found[0]), found[2])
        return super().marginal_surprise(options)

    def null_law(self, row: int, seen: float, options: CalibrationOptions) -> NullLaw:
        if self.is_doubtful:
            raise UnsupportedError("too few rows or clusters inform that error", "pvalue")
        return super().null_law(row, seen, options)

    def caveats(self, columns: frozenset[int]) -> list[str]:
        if not (self.is_doubtful or self._has_few(columns)):
            return []
        return [
            "Few rows, events or clusters inform this error. Tests, confidence limits and "
            "marginal e-values allow for that; the joint e-value and the posterior are somewhat "
            "too sure."
        ]


class OfGroups(Adjusted):
    """One estimate for each group."""

    space: GroupSpace
    shows_marginal = True

    def questions(self) -> list[Question]:
        return self.space.questions()

    def group_contrasts(self, against: object) -> Contrasts:
        return self.space.family(against, self.roots[0], None if self.moments else self.dof)

    def _contrasts_of(self, columns: frozenset[int]) -> Floats:
        units = super()._contrasts_of(columns)
        return units[1:] - units[0] if len(units) > 1 else units
