"""The surprise of estimates, which depends on a point's distance in standard errors alone."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sharpnull.display import Interval, Remarks
from sharpnull.distributions.conjugate import LogBeta
from sharpnull.distributions.location import distance_at, fall_at, log_beyond
from sharpnull.distributions.scales import LINE, POSITIVE, UNIT
from sharpnull.distributions.tails import Statistic
from sharpnull.errors import UnsupportedError
from sharpnull.general.optimise.objective import Best, Fit, Objective
from sharpnull.general.surprise import ExactSurprise, marginal_remarks
from sharpnull.general.tests import TestOutcome
from sharpnull.hypothesis.expression import Array, variable
from sharpnull.hypothesis.formula import Clause
from sharpnull.hypothesis.intervals import nearest_in
from sharpnull.hypothesis.parsed import Hypothesis, written_out
from sharpnull.hypothesis.polyhedron import Face
from sharpnull.hypothesis.space import REAL, ParameterSpace
from sharpnull.model import Model
from sharpnull.models.conjugate import ConjugateSurprise
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.contour import GAMMA
from sharpnull.numerics.factors import Factors
from sharpnull.numerics.special import log_gamma_tail

if TYPE_CHECKING:
    from .model import Estimate

_ENOUGH = 20  # degrees of freedom a parameter, for the standardised e-value


def log_outside(z: Floats, dof: Floats | None, dim: int) -> Floats:
    """The log chance that so many spherical errors have a length above z: chi-square's, or F's."""
    if dim == 1:
        return log_beyond(z, dof)
    if dof is None:
        return log_gamma_tail(np.full(len(z), dim / 2), z * z / 2)
    law = LogBeta(np.full(len(z), dim / 2), dof / 2, np.zeros(len(z)))
    with np.errstate(divide="ignore"):
        return law.log_tail(law.data, 2 * np.log(z) - np.log(dof), -1)


def f_test(method: str, squares: Floats, count: int, dof: Floats | None) -> TestOutcome:
    """Of so many equations, from their squared distance. With a known error it is chi-square's."""
    shown = Statistic("chi2", squares, count)
    if dof is not None:
        shown = Statistic("F", squares / count, count, dof)
    return TestOutcome(method, log_outside(np.sqrt(squares), dof, count), statistic=lambda: shown)


class EstimateSurprise(ConjugateSurprise):
    model: "Estimate"
    irregular = f"there are under {_ENOUGH} degrees of freedom a parameter"

    def __init__(self, model: "Estimate", name: str) -> None:
        self.model, self.space, self.name = model, model.space, name

    @cached_property
    def factors(self) -> Factors:
        half = self.space.size / 2
        if self.model.dof is None:
            return Factors.of_one((0, 0, half, 1))
        a = self.model.dof[0] / 2 + half
        return Factors.of_one((a, GAMMA, -half, 1), (a, GAMMA, 0, -1))

    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        dof, dim = self.model.dof, self.space.size
        log_ev = log_outside(distance_at(deficits, dof, dim), dof, dim)
        return log_ev, np.broadcast_to(1e-12, len(log_ev))

    @property
    def sharpness(self) -> Floats:
        spreads = np.diagonal(self.model.roots, axis1=1, axis2=2)
        return ((np.abs(self.model.centres) + (self.model.scale is not LINE)) / spreads).sum(axis=1)

    def is_bounded(self, row: int) -> bool:
        return True

    def is_regular(self, fit: Fit) -> Bools:
        if self.model.is_doubtful:
            return np.zeros(len(fit.deficit), bool)
        dof = self.model.dof
        return np.ones(len(fit.deficit), bool) if dof is None else dof >= _ENOUGH * self.space.size

    @np.errstate(all="ignore")
    def best(self, hypothesis: Hypothesis) -> Best:
        model, size = self.model, self.space.size
        if (null := model.linear_reading(hypothesis)) is None:
            return super().best(hypothesis)
        weights = model.weights(null.quantity.base)
        assert weights is not None
        centre, spread = model.centres[:, 0], model.roots[:, 0, 0]
        if size > 1:
            centre, spread = model.centres @ weights, np.hypot.reduce(weights @ model.roots, 1)
        nearest = nearest_in(null.intervals, centre)
        z, theta = (nearest - centre) / spread, model.scale.from_line(nearest)[:, None]
        if size > 1:
            step = z / spread * (model.roots[0] @ (weights @ model.roots[0]))
            theta = model.scale.from_line(model.centres + step)
        fit = Fit(theta, fall_at(z, model.dof, size), np.zeros(len(z)))
        is_sharp = all(low == high for low, high in null.intervals)
        return Best(fit, size - is_sharp, null.certain)

    def of_clause(self, clause: Clause) -> Best | None:
        model, clause = self.model, written_out(clause, self.space)
        is_bent = model.scale is not LINE and self.space.size > 1
        if not (plane := is_bent and model.plane_of(clause)):
            return super().of_clause(clause)
        return Best(self._fit_at(self._nearest(*plane)), self.space.size - len(plane[1]))

    def stationary(self, face: Face) -> list[Fit] | None:
        if self.model.scale is not LINE:
            return None
        matrix, target = face.equations(range(self.space.size))
        theta = face.place(self._nearest(matrix, target)) if len(matrix) else self.model.centres
        return [self._fit_at(theta)]

    def _nearest(self, matrix: Floats, target: Floats) -> Floats:
        """The point that meets some linear equations on the line in the fewest standard errors."""
        model = self.model
        rotation, triangle = np.linalg.qr((matrix @ model.roots[0]).T)
        step = rotation @ np.linalg.solve(triangle.T, target - matrix @ model.centres[0])
        return model.scale.from_line(model.centres + model.roots[0] @ step)

    def _fit_at(self, theta: Floats) -> Fit:
        return Fit(theta, self.model.falls(theta, np.zeros(1, int)), np.zeros(1))

    @cached_property
    def objective(self) -> Objective:
        model, inverses = self.model, np.linalg.inv(self.model.roots)

        def gradient(theta: Array, rows: Ints) -> Array:
            gaps = model.scale.to_line(theta) - model.centres[rows]
            inverse = inverses[rows] if model.shape else inverses
            z = (inverse @ gaps[:, :, None]).transpose(0, 2, 1)
            slope = (z @ inverse)[:, 0]
            if model.dof is None:
                return slope
            dof = model.dof[rows, None]
            return slope * (dof + self.space.size) / (dof + (z * z).sum(axis=2))

        modes = model.scale.from_line(model.centres)
        tolerance = 1e-12 + 1e-15 * self.sharpness.max()
        is_convex = model.dof is None and model.scale is LINE
        slope = gradient if model.scale in (LINE, POSITIVE, UNIT) else None  # in free coordinates
        return Objective(
            model.falls, modes[:, None], model.roots, slope, modes, tolerance, convex=is_convex
        )

    def log_normalised(self, theta: Floats) -> Floats:
        size, dof = self.space.size, self.model.dof
        top = -size * math.log(math.tau) / 2 - np.log(self.model.roots[0].diagonal()).sum()
        if dof is not None:
            half = dof[0] / 2
            top += math.lgamma(half + size / 2) - math.lgamma(half) - size / 2 * math.log(half)
        return top + self.model.log_likelihood_at(theta)

    def tangent_sets(self, fit: Fit) -> list[list[Interval]]:
        model = self.model
        reach = model.roots[:, 0] * distance_at(fit.deficit, model.dof)[:, None]
        with np.errstate(over="ignore"):
            ends = model.scale.from_line(model.centres + reach * [-1, 1])
        return [[Interval(low, high)] if low < high else [] for low, high in ends.tolist()]


class ContrastSurprise(ExactSurprise):
    """The marginal one of the contrasts in some linear equations, if they are normal or Student.

    `z` is how many standard errors they lie from their values, so the e-value is an F test's.
    """

    is_marginal, name = True, "flat"

    def __init__(self, model: Model, face: Face, z: Floats, dof: Floats | None) -> None:
        self.model, self._z, self._dof = model, z, dof
        contrasts = [variable(column) - e + e.constant for column, e in face.solved.items()]
        self.space = ParameterSpace(dict.fromkeys(map(model.space.text, contrasts), REAL))
        self._values = np.array([[float(e.constant) for e in face.solved.values()]])

    def best(self, hypothesis: Hypothesis) -> Best:
        """Of the equations, or of their complement, which is dense."""
        dim, is_sharp = self.space.size, hypothesis.is_sharp
        deficit = fall_at(self._z, self._dof, dim) if is_sharp else np.zeros(len(self._z))
        fit = Fit(self._values.repeat(len(deficit), axis=0), deficit, np.zeros(len(deficit)))
        return Best(fit, 0 if is_sharp else dim)

    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        dof, dim = self._dof, self.space.size
        return log_outside(distance_at(deficits, dof, dim), dof, dim), np.full(len(deficits), 1e-10)

    def mass_above(
        self, hypothesis: Hypothesis, level: float, draws: int, rng: np.random.Generator
    ) -> tuple[float, float]:
        raise UnsupportedError("equations hold no mass at any level of the surprise")

    def remarks(self) -> Remarks:
        return marginal_remarks(self.space.columns)
