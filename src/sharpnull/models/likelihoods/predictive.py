"""The law of a further value: its family's, mixed over the posterior."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from sharpnull.general.sampling.samples import Sample, Weighted
from sharpnull.numerics import Floats

_CELLS = 2**20  # values times draws at a time
_WEIGHTLESS = 1e-12  # a draw's share; such a one may lie where its moments overflow
_Discrete: Any = stats.rv_discrete  # whose stubs allow no named shape parameters
_Continuous: Any = stats.rv_continuous


class _Mixture:
    """Its one shape parameter numbers the new rows."""

    weights: Floats
    law: Any  # a SciPy family
    shapes_at: Callable[[int], tuple[Any, ...]]  # that family's, by draw, for one row

    def freeze(self, *arguments: Any, **options: Any) -> Any:
        frozen = super().freeze(*arguments, **options)  # type: ignore[misc]
        frozen.dist = self  # SciPy's copy would lack the draws
        return frozen

    def _argcheck(self, row: Any) -> Any:
        return row >= 0

    def _mixed(self, function: Callable[..., Any], k: Any, rows: Any) -> Floats:
        k, rows = np.broadcast_arrays(k, rows)
        found, step = np.empty(k.size), 1 + _CELLS // len(self.weights)
        for row in np.unique(rows):
            at, shapes = np.flatnonzero(rows == row), self.shapes_at(int(row))
            for part in np.split(at, range(step, len(at), step)):
                found[part] = function(k.ravel()[part, None], *shapes) @ self.weights
        return found.reshape(k.shape)

    def _cdf(self, k: Any, row: Any) -> Floats:
        return self._mixed(self.law.cdf, k, row)

    def _sf(self, k: Any, row: Any) -> Floats:
        return self._mixed(self.law.sf, k, row)

    def _stats(self, row: Any) -> tuple[Floats, Floats, None, None]:
        found = np.empty((2, *np.shape(row)))
        for at, index in np.ndenumerate(row):
            shapes = np.broadcast_arrays(self.weights, *self.shapes_at(int(index)))
            weights, *kept = (values[self.weights > _WEIGHTLESS] for values in shapes)
            means, variances = self.law.stats(*kept)
            mean = means @ weights
            squares = (means - mean) ** 2 if np.isfinite(mean) else np.inf
            found[:, *at] = mean, (variances + squares) @ weights
        return found[0], found[1], None, None

    def _rvs(self, row: Any, size: Any = None, random_state: Any = None) -> Any:
        rows = np.broadcast_to(row, size)
        found = np.empty(rows.shape)
        for index in np.unique(rows):
            picks = random_state.choice(len(self.weights), (rows == index).sum(), p=self.weights)
            shapes = np.broadcast_arrays(*self.shapes_at(int(index)))
            picked = (shape[picks] for shape in shapes)
            found[rows == index] = self.law.rvs(*picked, random_state=random_state)
        return found


class _OfCounts(_Mixture, _Discrete):  # type: ignore[misc]
    def _pmf(self, k: Any, row: Any) -> Floats:
        return self._mixed(self.law.pmf, k, row)


class _OfMeasurements(_Mixture, _Continuous):  # type: ignore[misc]
    def _pdf(self, x: Any, row: Any) -> Floats:
        return self._mixed(self.law.pdf, x, row)

    def _ppf(self, q: Any, row: Any) -> Floats:
        """It lies among those of the draws, whatever the units."""
        from scipy.optimize import brentq

        def one(share: float, at: int) -> float:
            ends = self.law.ppf(share, *self.shapes_at(int(at)))[self.weights > 0]
            low, high = ends.min(), ends.max()
            near = 1e-10 * np.ptp(np.quantile(ends, [0.25, 0.75])) or 1e-300
            return brentq(
                lambda x: float(self._cdf(x, at)) - share, low, high, xtol=near, maxiter=2000
            )

        return np.vectorize(one)(q, row)


def mixture(
    law: Any, shapes_at: Callable[[int], tuple[Any, ...]], sample: Sample, count: int
) -> Any:
    """So many new rows run along the last axis. `error` bounds that of a probability."""
    kind = _OfCounts if isinstance(law, stats.rv_discrete) else _OfMeasurements
    low, high = law.support(*shapes_at(0))
    mixed = kind(a=np.nanmin(low), b=np.nanmax(high), name="predictive", shapes="row")
    mixed.law, mixed.shapes_at = law, shapes_at
    mixed.weights = sample.weights / sample.weights.sum()
    frozen = mixed.freeze(np.arange(count) if count > 1 else 0)
    frozen.error = 0.5 / np.sqrt(sample.size(sample.weights))
    return frozen


def _shapes(
    family: str,
    mean: Callable[[Floats], Floats],
    theta: Floats,
    rows: Floats,
    size: float,
    row: int,
) -> tuple[Any, ...]:
    means = mean(np.minimum(theta[:, : rows.shape[1]] @ rows[row], 300))
    if family == "binomial":
        return int(size), means
    if family == "poisson":
        return (size * means,)
    return theta[:, -1], theta[:, -1] / (theta[:, -1] + size * means)


def predictive(
    family: str, mean: Callable[[Floats], Floats], sample: Weighted, rows: Floats, size: float
) -> Any:
    law = {"binomial": stats.binom, "poisson": stats.poisson}.get(family, stats.nbinom)
    return mixture(law, partial(_shapes, family, mean, sample.theta, rows, size), sample, len(rows))
