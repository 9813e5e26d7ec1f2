"""Small-sample corrections of the likelihood ratio, for any model that can simulate its data.

They are Skovgaard's: r* for one quantity, and w* for several equations. Both need a canonical
parameter, which is here the covariance of the score at the estimate with the log likelihood at
another point. Simulated data sets give that covariance, as in R's likelihoodAsy (Pierce and Bellio
2017), and none of them is fitted. In an exponential family, their noise cancels.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sharpnull.distributions.pivots import rstar_shift
from sharpnull.hypothesis.expression import Expression
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import generator

from .optimise.peaks import curvature, rounding_error

if TYPE_CHECKING:
    from sharpnull.model import Model

_STEP = 0.01  # of differences, in standard errors; their error is of the order of its square
_FIRST, _MOST = 16, 1024  # data sets: at first, for every four parameters; and enough to stop at
_GROWTH = 4  # of their number in each round, which halves the noise
_SETTLED = 0.01  # a change in r* that needs no more of them: 2% of a p-value of 0.05
_JUDGED = 3.5  # the largest root at which that change counts, where p is 0.0005


class Skovgaard:
    """In coordinates u that are 0 at the estimate, and whose information there is the identity."""

    def __init__(self, model: Model, mode: Floats, root: Floats) -> None:
        self.model, self.mode, self.root, self.dim = model, mode, root, len(root)
        self._steps = _STEP * np.vstack([np.eye(self.dim), -np.eye(self.dim)])
        self._origin = model.space.coordinates.to_flat(mode)

    def _at(self, f: Callable[[Floats], Floats], u: Floats) -> Floats:
        return f(self.model.space.coordinates.from_flat(self._origin + u @ self.root.T))

    def _slopes(self, values: Floats) -> Floats:
        """From values at the steps about a point, along the last axis."""
        return (values[..., : self.dim] - values[..., self.dim :]) / (2 * _STEP)

    @np.errstate(all="ignore")
    def shifts(
        self, equations: Sequence[Expression], theta: Floats, roots: Floats, df: int = 1
    ) -> tuple[Floats, float]:
        """What to add to the root of the likelihood ratio at each constrained fit; its error."""
        flat = self.model.space.coordinates.to_flat(theta) - self._origin
        u, rng = np.asarray(np.linalg.solve(self.root, flat.T).T, float), generator(None)
        count, last = _FIRST * math.ceil(self.dim / 4), np.full(len(u), np.inf)
        judged = max(_JUDGED, np.abs(roots).min())
        while True:
            others = list(self.model.replicates(self.mode.repeat(count, axis=0), rng))
            shifts = self._shifts(others, equations, df, u, roots)
            change = np.nanmax(np.abs(shifts - last)[np.abs(roots) <= judged], initial=0.0)
            if (change < _SETTLED and count > 2 * _FIRST) or count >= _MOST:
                return shifts, change / 2 + rounding_error(self._origin[0], self.root) / _STEP
            count, last = _GROWTH * count, shifts

    def _shifts(
        self,
        others: list[Model],
        equations: Sequence[Expression],
        df: int,
        u: Floats,
        roots: Floats,
    ) -> Floats:
        def simulated(rows: Floats) -> Floats:
            return self._at(lambda t: np.array([o.log_likelihood_at(t) for o in others]), rows)

        def gaps(theta: Floats) -> Floats:
            return np.array([self.model.space.evaluate(e, theta) for e in equations])

        # By data set, by point from the estimate on, and by step from none on.
        around = np.vstack([0 * u[0], u])[:, None] + np.vstack([0 * u[0], self._steps])
        logs = simulated(around.reshape(-1, self.dim)).reshape(len(others), *around.shape[:2])
        scores = self._slopes(logs[:, 0, 1:])
        scores -= scores.mean(axis=0)
        canonical = np.einsum("mi,mps->pis", scores, logs - logs[:, :1, :1])
        jacobians = self._slopes(canonical[:, :, 1:])
        own = partial(self._at, self.model.log_likelihood_at)

        def information(x: Floats, pull: Any, of: Callable[[Floats], Floats]) -> Floats:
            """Minus the Hessian of the log likelihood, less a combination of other functions."""

            def f(rows: Floats) -> Floats:
                return own(rows) - pull @ of(rows)

            return curvature(f, x, f(x[None])[0], np.eye(self.dim), _STEP)

        def shift(x: Floats, gap: Floats, jacobian: Floats, root: float) -> float:
            gradient = self._slopes(own(x + self._steps))
            normals = self._slopes(self._at(gaps, x + self._steps))
            if not np.isfinite(jacobian).all() or not np.isfinite(normals + gradient).all():
                return math.nan
            along = np.linalg.svd(normals).Vh[df:].T
            held = information(x, np.linalg.lstsq(normals.T, gradient)[0], partial(self._at, gaps))
            score, free = np.linalg.lstsq(jacobian.T, gradient, 0)[0], np.eye(self.dim)
            if df > 1:  # for one equation, it cancels
                free = information(x, score, lambda v: scores.T @ simulated(v))
            volumes = [
                np.linalg.det(m) for m in (along.T @ held @ along, free, along.T @ free @ along)
            ]
            volume = np.log(volumes) @ [0.5, 0.5, -0.5]
            volume += np.linalg.slogdet(jacobians[0])[1] - np.linalg.slogdet(jacobian)[1]
            rao = float(gradient @ np.linalg.pinv(free) @ gradient)
            return rstar_shift(root, np.log(score @ gap) - volume, rao, df)

        gaps_to_mode = canonical[0, :, 0] - canonical[1:, :, 0]
        return np.array(list(map(shift, u, gaps_to_mode, jacobians[1:], roots)))
