"""The e-values of many simulated data sets of one design, as exactly as ranking them needs.

One data set, the *pilot*, takes the whole route, with its search for other modes. If it has one
mode, the others climb together from there, and share one set of importance points, which each
whitens by its own peak. Those near a level that matters get more points. One that fails a check
is left to the whole route.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from sharpnull.errors import ConvergenceError, UnsupportedError
from sharpnull.general.optimise.newton import Summits, newton
from sharpnull.general.optimise.objective import Fit, Objective
from sharpnull.general.optimise.search import continue_from
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.numerics import Bools, Floats, Ints

from .exploration import kronecker

if TYPE_CHECKING:
    from .surprise import DensitySurprise

# These are by trial, on tests/general/density/test_ranking.py.
_MOST_DIM = 12
_UNSEEN = 20  # the log of the main peak's mass over that of one which no data set would raise
_STEPS, _NEAR_PEAK, _NEAR_BEST = 30, 0.3, 1e-3  # of a climb; and the gains at which two end
_POINTS, _FINER = 64, 8  # for each dimension; and the factor for a data set that gets more
_EVEN, _FAIR = 1 / 5, 1 / 16  # the least effective shares of those two samples
_NEAR, _LOW = 0.04, 3  # shares of the data sets that get more: by a level, and in alphas
_REPEATS = 3  # of one value, which show discrete data, whose ties must be exact
_TIE = 0.005  # the error of a finer log ev, for rarer ties among such data
_MOST_UNEVEN = 0.05  # the share of failed samples, past which the rest may miss something too
_MOST_MISS = 0.15  # in the log odds of the pilot's e-value


@cache
def _points(dim: int, count: int) -> tuple[Floats, Floats]:
    """Opposite pairs, with radii of Student's t(2); and their log density, up to a constant."""
    from scipy.special import ndtri

    cube = kronecker(dim if dim != 2 else 1, count // 2, np.random.default_rng(0))
    z = ndtri(cube) if dim != 2 else np.hstack([np.cos(np.pi * cube), np.sin(np.pi * cube)])
    u = (np.arange(count // 2) + 0.5) / (count // 2)
    radii = (1 + math.sqrt(dim)) * u / np.sqrt(1 - u * u)
    z *= (radii / np.linalg.norm(z, axis=1))[:, None]
    return np.vstack([z, -z]), np.tile(1.5 * np.log(1 - u * u) - (dim - 1) * np.log(radii), 2)


class Ranking:
    def __init__(self, pilot: DensitySurprise, hypothesis: Hypothesis) -> None:
        self.pilot, self.hypothesis, self.space = pilot, hypothesis, pilot.space
        self._rng = np.random.default_rng(0)
        self._exact: dict[float, tuple[float, float]] = {}  # by the key of a repeat

    @np.errstate(all="ignore")
    def serves(self) -> bool:
        """Whether the pilot has one mode, and gets the same e-value by both routes."""
        from scipy.special import logit

        pilot = self.pilot
        if self.space.dim > _MOST_DIM or not pilot.posterior.has_one_peak(_UNSEEN):
            return False
        (exact,), _ = pilot.log_evalues(self.hypothesis)
        batch = _Batch(self, [pilot])
        quick = batch.log_evalues(np.arange(1), self._rng)[0]
        odds = logit(np.exp([quick, exact]).clip(1e-3, 1 - 1e-3))
        return bool(abs(odds[0] - odds[1]) < _MOST_MISS)

    @np.errstate(all="ignore")
    def edges(self, others: Sequence[DensitySurprise]) -> Floats:
        """Each best point of the hypothesis, or of its edge if it holds the mode; or nan."""
        batch = _Batch(self, others)
        if self.hypothesis.is_sharp:
            return batch.best.theta
        best, outside = batch.best, batch.fit(self.hypothesis.complement)
        return np.where((best.deficit > outside.deficit)[:, None], best.theta, outside.theta)

    @np.errstate(all="ignore")
    def log_evalues(self, others: Sequence[DensitySurprise], seen: float, alpha: float) -> Floats:
        """Rows of log ev and of the error within which it ties; nan where it is not known.

        Those near `seen`, and those that a test of this size might reject, are the most exact.
        """
        batch, count = _Batch(self, others), len(others)
        rough = batch.log_evalues(np.arange(count), None)
        # A rough value counts points, so unequal data may share it, but not a deficit too.
        ordered, keys = np.sort(rough), (rough - batch.best.deficit).round(8)
        ranks = ordered.searchsorted(seen) + np.array([-1, 1]) * (_NEAR * count + 2)
        low, high = ordered[ranks.astype(int).clip(0, ordered.searchsorted(np.nan) - 1)]
        is_near = (low <= rough) & (rough <= high) & (not math.isnan(seen))
        if alpha:
            is_near |= ~(rough > ordered[min(int(_LOW * alpha * count) + 2, count - 1)])
        found = np.column_stack([rough, np.zeros(count)])
        is_exact = self._repeats(others, keys, is_near)
        rows = np.flatnonzero((is_near | np.isnan(rough)) & batch.is_fitted & ~is_exact)
        found[rows, 0] = batch.log_evalues(rows, self._rng)
        if len(np.unique(keys[rough < 0])) < (rough < 0).sum():
            found[rows, 1] = _TIE
        if np.isnan(found[rows, 0]).sum() > _MOST_UNEVEN * count + 1:
            found[:] = np.nan
        for row in np.flatnonzero(is_exact):
            found[row] = self._exact[keys[row]]
        return found

    def _repeats(self, others: Sequence[DensitySurprise], keys: Floats, is_near: Bools) -> Bools:
        """Which data sets repeat one that has taken the whole route, as those near a level do."""
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        for row in firsts[(counts >= _REPEATS) & is_near[firsts]]:
            if -np.inf < keys[row] < 0 and keys[row] not in self._exact:
                with suppress(ConvergenceError, UnsupportedError):
                    (log_ev,), (error,) = others[row].log_evalues(self.hypothesis)
                    self._exact[keys[row]] = log_ev, error
        return np.isin(keys, list(self._exact))


class _Batch:
    """Each data set's peak in flat coordinates, and its best point of the hypothesis."""

    def __init__(self, ranking: Ranking, others: Sequence[DensitySurprise]) -> None:
        self.others, self.coordinates = others, ranking.space.coordinates
        peak = ranking.pilot.posterior.peaks[0]
        self.peaks: Summits = newton(
            lambda x, rows: self._at(x, rows)[0],
            np.tile(peak.x, (len(others), 1)),
            peak.root,
            _STEPS,
            _NEAR_PEAK,
            lambda x: 2 + peak.distances(x),
        )
        self.best = self.fit(ranking.hypothesis)
        bounds = ranking.space.lower, ranking.space.upper
        is_alike = [
            other.space is ranking.space
            or np.array_equal((other.space.lower, other.space.upper), bounds)
            for other in others
        ]
        self.is_fitted = self.peaks.is_peak & np.isfinite(self.best.deficit) & is_alike

    def _at(self, x: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """The log density of x and the log surprise, at a block of points for each data set."""
        free = self.coordinates.unflatten(x.reshape(-1, x.shape[2]))
        theta = self.coordinates.inside(self.coordinates.point(free))
        blocks = theta.reshape(*x.shape[:2], theta.shape[1])
        logs = np.empty((2, *x.shape[:2]))
        for i, row in enumerate(rows.tolist()):
            logs[0, i], logs[1, i] = self.others[row].in_bulk(blocks[i])
        log_p = logs[0] + self.coordinates.log_jacobian(free).reshape(x.shape[:2])
        return np.where(log_p < np.inf, log_p, -np.inf), logs[1]

    def fit(self, hypothesis: Hypothesis) -> Fit:
        """From each peak; the deficit is below that one's height, and nan if it was not found."""
        coordinates, (x, heights, roots, _) = self.coordinates, self.peaks

        def deficit(theta: Floats, rows: Ints) -> Floats:
            theta, logs = coordinates.inside(theta), np.empty(len(rows))
            starts = np.flatnonzero(np.diff(rows, prepend=-1)).tolist()
            for start, stop in zip(starts, [*starts[1:], len(rows)], strict=True):
                logs[start:stop] = self.others[rows[start]].in_bulk(theta[start:stop])[1]
            return heights[rows] - logs

        moved = coordinates.unflatten((x[:, None] + roots.mT).reshape(-1, x.shape[1]))
        frames = moved.reshape(*x.shape, -1) - coordinates.unflatten(x)[:, None]
        theta = coordinates.from_flat(x)
        noise = _NEAR_BEST + 1e-13 * np.median(np.abs(heights))
        objective = Objective(deficit, theta[:, None], frames.mT, tolerance=noise, steps=_STEPS)
        found = continue_from(hypothesis, objective, theta)
        return found or Fit(theta * np.nan, *np.full((2, len(x)), np.nan))

    def log_evalues(self, rows: Ints, rng: np.random.Generator | None) -> Floats:
        """Rough ones, which are equal for equal data; or with `rng`, finer ones. nan if uneven.

        The finer points are turned at random, so that their errors cancel among data sets.
        """
        (x, heights, roots, _), dim = self.peaks, self.peaks.x.shape[1]
        z, log_q = _points(dim, (_FINER if rng else 1) * _POINTS * max(dim, 2))
        if rng:
            roots = roots @ np.linalg.qr(rng.normal(size=roots.shape)).Q
        found = np.full(len(self.others), np.nan)
        fitted = rows[self.is_fitted[rows]]
        for part in np.array_split(fitted, 1 + len(fitted) * len(z) // 2**15):
            log_p, log_s = self._at(x[part, None] + z @ roots[part].mT, part)
            weights = np.exp(log_p - log_q - heights[part, None])
            level, total = (heights - self.best.deficit)[part, None], weights.sum(axis=1)
            is_even = total**2 > (_FAIR if rng else _EVEN) * len(z) * (weights**2).sum(axis=1)
            shares = (weights * (log_s <= level)).sum(axis=1) / total
            found[part] = np.where(is_even, np.log(shares), np.nan)
        return found[rows]
