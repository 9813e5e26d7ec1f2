"""The posterior probability of a composite hypothesis, from a log density."""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from sharpnull.distributions.univariate import QuadratureLaw
from sharpnull.errors import ConvergenceError
from sharpnull.general.optimise.constraints import FeasibleSet, feasible_set
from sharpnull.general.optimise.objective import Objective
from sharpnull.general.optimise.search import search
from sharpnull.general.sampling.samples import share
from sharpnull.hypothesis.expression import Expression
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import is_proved_empty
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.quadrature import Integral

from .bivariate import Region
from .exploration import kronecker
from .posterior import LogPosterior

_LEAST_SHARE = 1e-300
# In standard deviations. These are by trial, on tests/general/density/test_regions.py.
_REACH = 2.8  # the asinh of the farthest point that is moved onto a clause
_NARROW = 0.15  # a part of a set that may lie between the slices of a quadrature
_STIFF = 0.01  # how far a point moves across the slices, for each step along them
_POINTS, _MOST_ISLANDS = 600, 40  # with more islands, those points may have missed some
_UNSEEN = 25  # a fall in the log density, from the densest of the points


def log_mass(
    density: LogPosterior, hypothesis: Hypothesis, draws: int, rng: np.random.Generator
) -> Integral:
    """The log probability of a composite hypothesis, and the error of that log."""
    space = density.space
    if space.dim == 1 and max(hypothesis.columns, default=0) < space.size:
        law = QuadratureLaw([density.line])
        return Integral(law.log_mass(hypothesis.readings[0].intervals)[0], law.tolerance)
    if space.dim == 2:
        guess, marks = _densest(density, hypothesis)
        with suppress(ConvergenceError), np.errstate(all="ignore"):
            marks = space.coordinates.to_flat(marks)
            return density.plane.log_share_of(_region(density, hypothesis), guess, marks)
    sample = density.sample(draws, rng)
    value, error = share(sample, hypothesis.holds(sample.theta))
    value = max(value, _LEAST_SHARE)  # as the weights of all hits may underflow
    return Integral(math.log(value), error / value)


def _region(density: LogPosterior, hypothesis: Hypothesis) -> Region:
    space = hypothesis.space

    def points(flat: Floats) -> Floats:
        return space.coordinates.inside(space.coordinates.from_flat(flat))

    def edge(e: Expression, flat: Floats) -> Floats:
        return np.broadcast_to(e.evaluate(space.extend(points(flat))), len(flat))

    def islands(axis: int, spreads: Floats) -> Floats:
        parts = (feasible_set(space, clause) for clause in hypothesis.explicit)
        curved = [part for part in parts if part and not part.is_linear]
        return np.vstack([np.empty((0, 2)), *(_islands(density, c, axis, spreads) for c in curved)])

    each = dict.fromkeys(e for clause in hypothesis.explicit for e, _ in clause.constraints)
    edges = [partial(edge, e) for e in each]
    return Region(lambda flat: hypothesis.margin(points(flat)), edges, islands)


def _islands(density: LogPosterior, part: FeasibleSet, axis: int, spreads: Floats) -> Floats:
    """A point of each piece of a clause that is narrow along an axis of the flat coordinates.

    Scattered points are moved onto the clause. One is on an island if, after a step to either
    side, it can return to the clause only by stepping back.
    """
    coordinates = density.space.coordinates

    def placed(flat: Floats, steps: Floats) -> Floats:
        x = coordinates.unflatten(flat)
        frames = np.stack([coordinates.unflatten(flat + step) - x for step in np.diag(steps)], 2)
        x, met = part.project(x, frames)
        return np.where(met[:, None], coordinates.flatten(x), np.nan)

    def distinct(flat: Floats, cells: Floats) -> Floats:
        return flat[np.unique(np.round(cells), return_index=True, axis=0)[1]]

    cube = 2 * kronecker(2, _POINTS, np.random.default_rng(0)) - 1
    starts = [peak.x + np.sinh(_REACH * cube) @ peak.root.T for peak in density.peaks[:4]]
    flat = placed(coordinates.flatten(density.free(np.vstack(starts))), _NARROW * spreads)
    flat = flat[np.isfinite(flat).all(axis=1)]
    flat = distinct(flat, flat / (_NARROW * spreads))
    heights = density.log_density(density.places(coordinates.from_flat(flat)))
    flat = flat[heights > heights.max(initial=-np.inf) - _UNSEEN]
    is_outer = np.arange(2) == axis
    step, steps = _NARROW * spreads * is_outer, _NARROW * spreads * np.where(is_outer, _STIFF, 1)
    for side in (-1, 1):
        gone = side * (placed(flat + side * step, steps) - flat)[:, axis]
        flat = flat[~(gone > 0.9 * step[axis])]
    flat = distinct(flat, flat[:, axis] / spreads[axis] * 1e7)
    if len(flat) > _MOST_ISLANDS:
        raise ConvergenceError("the set has too many islands to integrate")
    return flat


@np.errstate(all="ignore")
def _densest(density: LogPosterior, hypothesis: Hypothesis) -> tuple[float, Floats]:
    """About the log probability of a hypothesis, and a point in each of its clauses.

    A clause that is small, or far out, could lie between the nodes of a quadrature.
    """
    space, main = density.space, density.peaks[0]

    def deficit(theta: Floats, _: Ints) -> Floats:
        return main.height - density.log_density(density.places(theta))

    objective = Objective(deficit, *density.search_starts(), tolerance=1e-4, starts=8)
    found = [search(space, clause, objective) for clause in hypothesis.explicit]
    for clause, best in zip(hypothesis.explicit, found, strict=True):
        if best is None and not is_proved_empty(space, clause):
            raise hypothesis.undecided()
    fits = [best.fit for best in found if best]
    if not fits:
        raise hypothesis.nothing_meets()
    return -max(min(fit.deficit[0] for fit in fits), 0), np.vstack([fit.theta for fit in fits])
