"""The surprise of mu and tau. Its tangent set holds an interval of mu at each tau.

With moderators, that is an ellipsoid of their coefficients.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sharpnull.errors import UnsupportedError
from sharpnull.general.optimise.objective import Best, Fit, Objective, best_of_union
from sharpnull.general.sampling.samples import share
from sharpnull.general.surprise import ExactSurprise, deficit_error
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.formula import Clause
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import polyhedron
from sharpnull.hypothesis.scalar import scalar_readings
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.model import Model
from sharpnull.models.estimate.surprise import log_outside
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.quadrature import integrate

from .studies import Ends, Studies, log_normaliser

_TOLERANCE = 1e-10
_ENOUGH = 20  # studies a parameter, as in a regression
_CLEAR = 4.5  # the fall at tau = 0 that puts the peak three standard errors from it
_INSIDE = np.linspace(0, 1, 9)  # the first knots across a stretch of the tangent set
_EVERY = (-math.inf, math.inf)


class Box(NamedTuple):
    """An interval of one contrast, or the values of several; and an interval of tau."""

    contrasts: Floats
    ends: Ends
    tau: tuple[float, float] = (0, math.inf)


def contrast_of(e: Expression, size: int) -> Floats | None:
    """Its weights as a row, if it is linear in the coefficients alone."""
    if not e.is_linear or size in e.columns:
        return None
    return np.array([[float(e.terms.get(column, 0)) for column in range(size)]])


def box_of(clause: Clause, space: ParameterSpace) -> Box | None:
    """The clause as a box, if it says no more."""
    size, tau = space.size - 1, _EVERY
    own = tuple(c for c in clause.constraints if size not in c.expression.columns)
    if clause.guards:
        return None
    if rest := tuple(c for c in clause.constraints if c not in own):
        readings = scalar_readings([Clause(constraints=rest)], (), space)
        if not (null := next((r for r in readings if r.quantity.base == variable(size)), None)):
            return None
        tau = null.intervals[0]
    low, high = np.exp(tau).tolist()
    if not own:
        return Box(np.eye(1, size), _EVERY, (low, high))
    for null in scalar_readings([Clause(constraints=own)], (), space):
        if (contrast := contrast_of(null.quantity.base, size)) is not None:
            return Box(contrast, null.intervals[0], (low, high))
    are_equations = all(relation == "=" for _, relation in own)
    shape = polyhedron(space, Clause(constraints=own), False) if are_equations else None
    if not (shape and shape.faces and shape.faces[0].solved):
        return None
    contrasts, values = shape.faces[0].equations(range(size))
    return Box(contrasts, (values, values), (low, high))


class RandomEffectsSurprise(ExactSurprise):
    method = "quadrature"

    def __init__(self, model: Model, studies: Studies, name: str) -> None:
        self.model, self.space, self.studies, self.name = model, model.space, studies, name
        self.irregular = f"there are under {_ENOUGH * self.space.size} studies, or tau may be 0"

    def _heights(self, tau: Floats, log_likelihood: Floats) -> Floats:
        """The log surprise."""
        if self.name == "flat" and self.studies.prior:
            return log_likelihood + self.studies.log_prior(tau)
        return log_likelihood

    def _ridge(self, tau: Floats) -> Floats:
        """The highest at each tau."""
        return self._heights(tau, self.studies.given(tau).log_top)

    @np.errstate(all="ignore")
    def log_surprise(self, theta: Floats) -> Floats:
        tau = theta[:, -1]
        return self._heights(tau, self.studies.log_likelihood(theta[:, :-1], tau))

    @cached_property
    def _peaks(self) -> list[tuple[float, float]]:
        with np.errstate(all="ignore"):
            peaks = self.studies.peaks(self._ridge, self.studies.grid())
        if max(peaks)[0] == math.inf:
            raise UnsupportedError(
                f"the prior ({self.model.prior}) has a pole, so the surprise has no highest point",
                "reference='prior'",
            )
        return peaks

    @cached_property
    def top(self) -> float:
        return max(self._peaks)[0]

    @np.errstate(all="ignore")
    def within(self, box: Box) -> Fit:
        """Its best point."""
        studies = self.studies.about(box.contrasts)

        def profile(taus: Floats) -> Floats:
            log_top, squares = studies.distances(taus, box.ends)
            return self._heights(taus, log_top) - squares / 2

        grid = studies.grid(min(studies.reach(box.ends), 1e120))
        if box.tau != (0, math.inf):
            grid = np.unique(grid.clip(*box.tau))
        height, place = max(studies.peaks(profile, grid))
        if not studies.support[0] <= place <= studies.support[1]:
            height = -math.inf
        theta = np.append(studies.nearest(place, box.ends), place)
        rounding = 1e-14 * (len(studies) + abs(self.top))
        deficit = self.top - height if self.top - height > rounding else 0.0
        return Fit(theta[None], np.array([deficit]), np.array([rounding * (deficit > 0)]))

    def best(self, hypothesis: Hypothesis) -> Best:
        size = self.studies.size
        for null in hypothesis.readings:
            contrast = contrast_of(null.quantity.base, size)
            if contrast is not None and len(null.intervals) == 1:
                fit = self.within(Box(contrast, null.intervals[0]))
                return Best(fit, size + (null.point is None))
        return best_of_union(hypothesis, self._of_clause)

    def _of_clause(self, clause: Clause) -> Best | None:
        """A box is searched along tau alone."""
        if box := box_of(clause, self.space):
            fixed = sum(int(np.sum(low == high)) for low, high in (box.ends, box.tau))
            return Best(self.within(box), self.space.size - fixed)
        from sharpnull.general.optimise.search import search

        return search(self.space, clause, self.objective)

    @cached_property
    def objective(self) -> Objective:
        studies = self.studies
        taus = np.array([place for _, place in sorted(self._peaks, reverse=True)])
        centres, roots = zip(*map(studies.fit, taus), strict=True)
        off_edge = np.maximum(taus, min(studies.unit, studies.support[1]) / 3)
        root = np.pad(roots[0], (0, 1))
        root[-1, -1] = len(studies) ** -0.5 + (taus[0] < studies.unit) / 2
        return Objective(
            lambda theta, _: self.top - self.log_surprise(theta),
            np.column_stack([np.array(centres), off_edge])[None],
            root[None],
            modes=np.append(centres[0], taus[0])[None],
            tolerance=1e-10 + 1e-14 * abs(self.top),
            rough=1e-3 if studies.prior else 0.0,  # a prior may end in a wall
        )

    @np.errstate(all="ignore")
    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        found = [self._log_tail(deficit) for deficit in deficits.tolist()]
        return self.converged(*np.array(found).T)

    def _log_tail(self, deficit: float) -> tuple[float, float]:
        if deficit in (0, math.inf):
            return 0 - deficit, 0.0
        studies, level = self.studies, self.top - deficit
        grid = np.append(studies.grid(), [place for _, place in self._peaks])
        # Past the grid the likelihood falls about as tau^-studies.
        widest = math.log1p(studies.variances.max() ** 0.5 / grid.max())
        farthest = math.log(grid.max()) + deficit / len(studies) + widest + 3
        beyond = np.exp(np.linspace(math.log(grid.max()), min(farthest, 340), 8))
        grid = np.unique(np.append(grid, beyond).clip(*studies.support))

        crossings, starts_above = studies.crossings(lambda tau: self._ridge(tau) - level, grid)
        cuts = studies.to_line(crossings)
        knots = studies.knots(cuts)
        edges = np.concatenate([knots[:1], cuts, knots[-1:]])
        is_tangent = (np.arange(len(edges) - 1) % 2 == 0) == starts_above
        starts, widths = edges[:-1][is_tangent], np.diff(edges)[is_tangent]

        # Integral 0 is the mass outside the tangent set's values of tau, and 1 that within them.
        # Each other is the mass that one stretch of them leaves outside in mu. That has a square
        # root at each end, which the cosine smooths away.
        def log_f(owner: Ints, x: Floats) -> Floats:
            bent = owner > 1
            at, angles, u = owner[bent] - 2, math.pi * x[bent], x.copy()
            u[bent] = starts[at] + widths[at] * (1 - np.cos(angles)) / 2
            tau, given, logs = studies.on_line(u)
            z = np.sqrt(2 * np.maximum(self._heights(tau, given.log_top)[bent] - level, 0))
            slopes = math.pi / 2 * widths[at] * np.sin(angles)
            logs[bent] += log_outside(z, None, studies.size) + np.log(slopes)
            return logs

        count, steps = len(starts), len(_INSIDE) - 1
        owners = is_tangent[np.searchsorted(cuts, knots[:-1], "right")]
        values, errors = integrate(
            log_f,
            np.append(owners, np.arange(2, 2 + count).repeat(steps)),
            np.append(knots[:-1], np.tile(_INSIDE[:-1], count)),
            np.append(knots[1:], np.tile(_INSIDE[1:], count)),
            _TOLERANCE,
        ).totals(2 + count)
        total, part = np.logaddexp(*values[:2]), np.logaddexp.reduce(values[2:], initial=values[0])
        of_part = np.exp(errors[0] - part) + np.exp(errors[2:] - part).sum()
        error = of_part + np.exp(errors[1] - total)
        return min(part - total, 0.0), float(np.nan_to_num(error))

    def level_error(self, best: Best) -> Floats:
        theta = best.fit.theta[0]
        errors = self.studies.fit(theta[-1])[1].diagonal()
        sharpness = np.sum(np.abs(theta[:-1]) / errors) + len(self.studies) ** 0.5
        return deficit_error(best.fit, sharpness)

    def draw_log_ratios(
        self, row: int, theta: Floats, draws: int, rng: np.random.Generator
    ) -> Floats:
        drawn = self.model.sample(draws, rng).theta
        return self.log_surprise(drawn) - self.log_surprise(theta[None])

    def mass_above(
        self, hypothesis: Hypothesis, level: float, draws: int, rng: np.random.Generator
    ) -> tuple[float, float]:
        sample = self.model.sample(draws, rng)
        log_total = log_normaliser(self.studies) + math.log(self.studies.unit)
        log_total += self.studies.size / 2 * math.log(math.tau)
        is_high = self.log_surprise(sample.theta) - log_total >= level
        return share(sample, hypothesis.holds(sample.theta) & is_high)

    def is_on_boundary(self, best: Best) -> bool:
        return bool(best.fit.theta[0, -1] == 0)

    def is_regular(self, fit: Fit) -> Bools:
        with np.errstate(all="ignore"):
            is_clear = self.top - self._ridge(np.zeros(1)) > _CLEAR
        return is_clear & (len(self.studies) >= _ENOUGH * self.space.size)
