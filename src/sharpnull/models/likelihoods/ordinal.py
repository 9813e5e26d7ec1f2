"""The likelihood of proportional odds: P(category k or lower) is logistic in cut k less eta.

A category's chance is that of lying below its upper cut, times that of lying above its lower one,
times 1 - exp(-gap). So the loss is two logistic losses a row, and one term for each gap.
"""

from typing import Self

import numpy as np

from sharpnull.errors import UnsupportedError
from sharpnull.general.smooth.minima import Canonical, Expansion
from sharpnull.numerics import Floats, Ints

from .rows import PredictorLoss, blocks, gram

_CELLS = 2**15  # rows times points at a time, so that they stay in the cache
_TRIES = 100  # to draw a study that has every category


def _expit(x: Floats) -> Floats:
    return 1 / (1 + np.exp(-x))


class OrdinalLoss(PredictorLoss):
    """A point holds the slopes and then the cuts. `codes` count from 0, and take every value."""

    ratio = "odds ratio"

    def __init__(self, matrix: Floats, codes: Ints, frequencies: Floats | None = None) -> None:
        self.matrix, self.codes, self.frequencies = matrix, codes, frequencies
        self.rows, self.work = len(codes), 2.5 + len(matrix) / 150
        self.totals = np.bincount(codes, frequencies).astype(float)
        below = self.totals.cumsum()[:-1]
        self.start = np.append(np.zeros(len(matrix)), np.log(below / (self.size - below)))

    def of(self, rows: Ints, frequencies: Floats | None) -> Self:
        return type(self)(self.matrix.take(rows, axis=1), self.codes[rows], frequencies)

    def with_matrix(self, matrix: Floats) -> Self:
        return type(self)(matrix, self.codes, self.frequencies)

    def _cuts(self, x: Floats) -> Floats:
        """With an infinite one at each end."""
        ends = np.full((*x.shape[:-1], 1), np.inf)
        return np.concatenate([-ends, x[..., len(self.matrix) :], ends], axis=-1)

    def _ends(self, x: Floats, codes: Ints, rows: slice = slice(None)) -> tuple[Floats, Floats]:
        """Each row's lower and upper cut, less its predictor."""
        cuts, eta = self._cuts(x), x[..., : len(self.matrix)] @ self.matrix[:, rows]
        return cuts.take(codes, axis=-1) - eta, cuts.take(codes + 1, axis=-1) - eta

    def _gap_losses(self, x: Floats) -> Floats:
        return -np.log(-np.expm1(-np.maximum(np.diff(self._cuts(x)), 0)))

    def values(self, x: Floats) -> Floats:
        totals, count = self._gap_losses(x) @ self.totals, max(_CELLS // self.rows, 8)
        for first in range(0, self.rows, _CELLS // 8):
            rows = slice(first, first + _CELLS // 8)
            for at in range(0, len(x), count):
                low, high = self._ends(x[at : at + count], self.codes[rows], rows)
                totals[at : at + count] += self.total(_logistic_losses(low, high), rows)
        return totals

    def expand(self, x: Floats) -> Expansion:
        size, count = len(self.matrix), len(self.totals)
        value = float(self._gap_losses(x) @ self.totals)
        # The two infinite cuts have places too, which are dropped at the end.
        gradient, hessian = np.zeros(len(x) + 2), np.zeros((len(x) + 2,) * 2)
        for rows in blocks(self.rows, size + count):
            matrix, codes = self.matrix[:, rows], self.codes[rows]
            low, high = self._ends(x, codes, rows)
            value += self.total(_logistic_losses(low, high), rows)
            below, above = _expit(low), _expit(-high)
            slopes = self.counted(np.array([below, -above]), rows)
            bends = self.counted(np.array([below * _expit(-low), above * _expit(high)]), rows)
            gradient[:size] -= matrix @ slopes.sum(axis=0)
            hessian[:size, :size] += gram(matrix, bends.sum(axis=0))
            by_cut = np.zeros((count + 1, len(codes)))
            for side in (0, 1):
                gradient[size:] += np.bincount(codes + side, slopes[side], count + 1)
                by_cut[codes + side, np.arange(len(codes))] = bends[side]
            hessian[size:, :size] -= by_cut @ matrix.T
            hessian[size:, size:] += np.diag(by_cut.sum(axis=1))
        pushes, gaps = 1 / np.expm1(np.diff(self._cuts(x))), np.diff(np.eye(count + 1))
        gradient[size:] -= gaps @ (self.totals * pushes)
        hessian[size:, size:] += gaps * (self.totals * pushes * (1 + pushes)) @ gaps.T
        hessian[:size, size:] = hessian[size:, :size].T
        kept = np.delete(np.arange(len(gradient)), [size, -1])
        return Expansion(value, gradient[kept], hessian[np.ix_(kept, kept)])

    def _spread(self, codes: Ints, lower: Floats, upper: Floats) -> Floats:
        """From derivatives in each row's two ends to those in x, by variable and row."""
        cuts = np.zeros((len(self.totals) + 1, self.rows))
        cuts[codes, np.arange(self.rows)], cuts[codes + 1, np.arange(self.rows)] = lower, upper
        return np.vstack([-self.matrix * (lower + upper), cuts[1:-1]])

    def _contributions(self, x: Floats, codes: Ints) -> tuple[Floats, Floats]:
        """Each row's loss and gradient, were these its categories."""
        low, high = self._ends(x, codes)
        pushes = 1 / np.expm1(np.diff(self._cuts(x)))[codes]
        losses = _logistic_losses(low, high) + self._gap_losses(x)[codes]
        return losses, self._spread(codes, _expit(low) + pushes, -_expit(-high) - pushes)

    def influence(self, x: Floats) -> tuple[Floats, Floats]:
        low, high = (_expit(end) * _expit(-end) for end in self._ends(x, self.codes))
        whole = np.sqrt(np.maximum(low + high, 1e-300))
        spans = self._spread(self.codes, low / whole, high / whole)
        return self._contributions(x, self.codes)[1], spans

    def canonical(self, mode: Floats) -> Canonical | None:
        """The covariance of the loss with the score at the mode, over each row's categories."""

        def at(x: Floats) -> tuple[Floats, Floats]:
            table = np.zeros((len(x), len(x) + 1))
            for category in range(len(self.totals)):
                codes = np.full(self.rows, category)
                losses, scores = self._contributions(mode, codes)
                own = np.vstack(self._contributions(x, codes))
                table += self.counted(np.exp(-losses)) * scores @ own.T
            return table[:, 0], table[:, 1:]

        return at

    def redrawn(self, x: Floats, rng: np.random.Generator) -> Self:
        """A study that lacks a category has another model, so it is drawn again."""
        eta, cuts = x[: len(self.matrix)] @ self.matrix, x[len(self.matrix) :]
        for _ in range(_TRIES):
            codes = cuts.searchsorted(eta + rng.logistic(size=self.rows))
            if np.bincount(codes, minlength=len(self.totals)).all():
                return type(self)(self.matrix, codes)
        raise UnsupportedError(
            "nearly every study simulated at those cuts lacks some category",
            "cuts that rise, and fewer categories",
        )


def _logistic_losses(low: Floats, high: Floats) -> Floats:
    if max(low.max(), -high.min()) < 300:
        one, other = np.exp(low), np.exp(-high)
        return np.log1p(one + other + one * other)
    return np.logaddexp(0, low) + np.logaddexp(0, -high)
