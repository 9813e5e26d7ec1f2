"""The best point of a hypothesis under a loss."""

from functools import cached_property

import numpy as np

from sharpnull.errors import ConvergenceError
from sharpnull.general.optimise.objective import (
    Best,
    Fit,
    Objective,
    best_of_union,
    meets,
    raise_if_failed,
)
from sharpnull.hypothesis.expression import Array, Expression
from sharpnull.hypothesis.formula import Clause
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import Face, polyhedron
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.numerics import Floats, Ints

from .minima import Loss, Minimum, Planes, inverse_root, minimise
from .rays import WORK

_SEARCH_POINTS = 20_000  # about what a search from many starts costs
_KEPT = 16  # answers, as one comparison asks for the same several times


class Embedding:
    """A loss's x as a model's parameters, which are real or positive.

    `basis` @ x gives the real ones, and the logs of the others. It mixes only real ones.
    """

    def __init__(self, space: ParameterSpace, basis: Floats) -> None:
        self.space, self.basis = space, basis

    @cached_property
    def inverse(self) -> Floats:
        return np.asarray(np.linalg.inv(self.basis), float)

    @np.errstate(all="ignore")
    def points(self, x: Floats) -> Floats:
        theta = x @ self.basis.T
        theta[:, self.space.bounded] = np.exp(theta[:, self.space.bounded])
        return theta

    @np.errstate(all="ignore")
    def places(self, theta: Array) -> Array:
        flat = theta.copy()
        flat[:, self.space.bounded] = np.log(flat[:, self.space.bounded])
        return flat @ self.inverse.T

    def row(self, base: Expression) -> Floats | None:
        """The weights on x that give a quantity's base on the line of its range, if any do."""
        columns = sorted(base.columns)
        if not (base.is_linear and columns) or base.constant:
            return None
        weights = np.array([float(base.terms[column]) for column in columns])
        if self.space.bounded[columns].any() and weights.tolist() != [1]:
            return None
        return weights @ self.basis[columns]

    def equations(self, face: Face) -> tuple[Floats, Floats] | None:
        """A face's equations in the real parameters and the logs, if they are linear in those."""
        rows, targets = face.equations(range(self.space.size))
        positive = rows[:, self.space.bounded].any(axis=1)
        if np.count_nonzero(rows[positive]) > positive.sum():
            return None
        targets[positive] = np.log(targets[positive])
        return rows, targets


class Fits:
    def __init__(self, loss: Loss, embedding: Embedding) -> None:
        self.loss, self.embedding, self.space = loss, embedding, embedding.space
        self.mode = minimise(loss)
        self.theta = embedding.points(self.mode.x[None])
        self._known: dict[Clause, Best | None] = {}
        self.open_sides: dict[tuple[float, ...], dict[int, bool]] = {}  # which `SignedRoot` fills

    @cached_property
    def flat_axes(self) -> Floats:
        return self.mode.flat_axes(self.loss)

    def is_determined(self, rows: Floats) -> Array:
        """Whether each linear function of x stays put along the flat axes."""
        moved = np.linalg.norm(rows @ self.flat_axes, axis=-1)
        return moved <= 1e-5 * np.linalg.norm(rows, axis=-1)

    def axes_closed_by(self, hessian: Floats) -> int:
        """Along how many of the flat axes the loss is curved at another fit."""
        curvatures = np.linalg.eigvalsh(self.flat_axes.T @ hessian @ self.flat_axes)
        return int((curvatures > self.loss.least_curvature).sum())

    def errors(self, rows: Floats) -> Floats:
        """The standard errors of linear functions of x; infinite for any that is not determined."""
        if self.mode.attained:
            return np.linalg.norm(rows @ self.mode.root, axis=1)
        within = rows - rows @ self.flat_axes @ self.flat_axes.T
        errors = np.linalg.norm(within @ self.mode.root, axis=1)
        return np.where(self.is_determined(rows), errors, np.inf)

    def deficit(self, at: Minimum) -> float:
        fall = at.value - self.mode.value
        least = 0 if self.mode.attained else 3 * (self.mode.shortfall + self.loss.tolerance)
        return fall if fall > least else 0.0

    def _fit(self, at: Minimum) -> Fit:
        error = 0.0 if at is self.mode else self.loss.tolerance + at.shortfall
        theta = self.embedding.points(at.x[None])
        return Fit(theta, np.array([self.deficit(at)]), np.array([error]))

    def best(self, hypothesis: Hypothesis) -> Best:
        best = best_of_union(hypothesis, self._remembered, closed=False)
        raise_if_failed(best.fit, hypothesis, lambda _: "")
        return best

    def _remembered(self, clause: Clause) -> Best | None:
        if clause not in self._known:
            if len(self._known) >= _KEPT:
                self._known.clear()
            self._known[clause] = self._of_clause(clause)
        best = self._known[clause]
        return best and best._replace(fit=Fit(*(part.copy() for part in best.fit)))

    def _of_clause(self, clause: Clause) -> Best | None:
        if not (clause.constraints or clause.guards):
            return Best(self._fit(self.mode), self.space.dim)
        shape = polyhedron(self.space, clause, False)
        if shape is not None and not shape.faces:
            return None
        planes = [self.embedding.equations(face) for face in shape.faces] if shape else [None]
        if shape is None or any(plane is None for plane in planes):
            return self._searched(clause)
        fits = []
        for face, plane in zip(shape.faces, planes, strict=True):
            assert plane is not None
            at = self.mode
            if face.solved:
                at = Planes(self.loss, at, plane[0] @ self.embedding.basis).at(plane[1])
            fit = self._fit(at)
            fit = fit._replace(theta=face.place(fit.theta))
            if face.holds(fit.theta)[0]:
                fits.append(fit)
                if face is shape.faces[0]:  # the best point without the inequalities meets them
                    break
        if not fits:
            return self._searched(clause)
        return Best(min(fits, key=lambda fit: fit.deficit[0]), shape.dim, self.loss.has_one_minimum)

    @cached_property
    def objective(self) -> Objective:
        embedding, loss, mode = self.embedding, self.loss, self.mode

        def deficit(theta: Floats, _: Ints) -> Floats:
            return loss.values(embedding.places(theta)) - mode.value

        def gradient(theta: Array, rows: Ints) -> Array:
            """Consecutive points that differ only by imaginary steps share one Hessian."""
            x = embedding.places(theta)
            moves = np.flatnonzero(np.diff(theta.real, axis=0).any(axis=1)) + 1
            slopes = []
            for group in np.split(x, moves):
                _, first, second = loss.expand(group[0].real)
                slopes.append(first + 1j * (group.imag @ second))
            return np.vstack(slopes) @ embedding.inverse

        # Along a flat axis, a search takes steps of one standard deviation of the predictors.
        root = inverse_root(mode.hessian + self.flat_axes @ self.flat_axes.T)[0]
        return Objective(
            deficit,
            self.theta[None],
            (embedding.basis @ root)[None],
            gradient,
            self.theta,
            tolerance=10 * loss.tolerance + mode.shortfall,
            starts=16,
            convex=loss.convex,
        )

    def _quadratic(self) -> Objective:
        embedding, mode = self.embedding, self.mode

        def deficit(theta: Floats, _: Ints) -> Floats:
            gaps = embedding.places(theta) - mode.x
            return (gaps @ mode.hessian * gaps).sum(axis=1) / 2

        def gradient(theta: Array, _: Ints) -> Array:
            return (embedding.places(theta) - mode.x) @ mode.hessian @ embedding.inverse

        return self.objective._replace(deficit=deficit, gradient=gradient)

    def _searched(self, clause: Clause) -> Best | None:
        """In large data the starts are compared on the normal approximation."""
        from sharpnull.general.optimise.search import continue_within, search

        if self.loss.points_within(WORK) > _SEARCH_POINTS or not self.mode.attained:
            best = search(self.space, clause, self.objective)
        else:
            best = search(self.space, clause, self._quadratic())
            if best and not meets(self.space, clause, self.theta)[0]:
                fit = continue_within(self.space, clause, self.objective, best.fit.theta)
                if fit is None:
                    raise ConvergenceError("the search for the best point did not converge")
                best = best._replace(fit=fit)
        if best:
            np.maximum(best.fit.deficit, 0, out=best.fit.deficit)
        return best
