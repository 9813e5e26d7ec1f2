"""Meta-regression: the moderators' design, and studies whose means are linear in it."""

import math
from collections.abc import Iterable, Sequence, Sized
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from sharpnull.distributions.priors import ScalarPrior
from sharpnull.errors import DataError, OptionError, shorten
from sharpnull.general.summaries import Question
from sharpnull.hypothesis.space import ABOVE_ZERO, ParameterSpace
from sharpnull.models.formula import columns as user
from sharpnull.models.formula import terms as by_term
from sharpnull.models.formula.design import Coding, design_of
from sharpnull.models.formula.parse import parse_formula
from sharpnull.models.gaussian.least_squares import (
    first_dependency,
    rank_deficiency,
    triangle,
    upper_factor,
)
from sharpnull.numerics import Floats, Ints

from .measures import SomeRows
from .studies import Ends, Given, Studies

MAX_COEFFICIENTS = 100  # as each value of tau takes a factorisation
_CELLS = 2**21  # of the matrices that are factorised together


class Moderators(NamedTuple):
    """`rows` are the studies that lack no value, and `matrix` has their design."""

    text: str
    names: list[str]
    terms: dict[str, by_term.Term]
    coding: Coding
    rows: Ints
    matrix: Floats
    aliased: tuple[str, ...]

    def space(self, effects: str) -> ParameterSpace:
        others = {"tau": ABOVE_ZERO} if effects == "random" else {}
        return by_term.coefficient_space(self.names, by_term.term_columns(self.terms), others)

    def questions(self, space: ParameterSpace) -> list[Question]:
        return [row for row in by_term.term_questions(self.terms, space) if row.label != "tau"]

    def label(self, name: str) -> str:
        return by_term.term_label(self.terms, name)

    def notes(self, names: Sequence[str], columns: Iterable[int]) -> list[str]:
        dropped = [f"An empty cell drops {name}." for name in self.aliased]
        return by_term.term_notes(self.terms, names, columns) + dropped

    def level(self, contrast: Floats) -> float:
        """How far a contrast moves when every estimate rises by 1: 1 for a mean, 0 for a slope."""
        if self.names[0] == "Intercept":
            return float(contrast[0, 0])
        rise = np.linalg.lstsq(self.matrix, np.ones(len(self.matrix)), rcond=None)[0]
        return round(float(contrast[0] @ rise), 9)


def formula_of(text: Any, columns: Sequence[str]) -> tuple[str, str]:
    """The moderators as a whole formula, and its response, which is none of these columns."""
    left, _, right = text.rpartition("~") if isinstance(text, str) else ("", "", "")
    if left.strip() or not right.strip():
        raise OptionError(
            f"moderators is {shorten(text)}; give the right side of a formula, such as '~ latitude'"
        )
    response = "effect"
    while response in columns or response in text:
        response += "_"
    return f"{response} ~ {right.strip()}", response


def moderators_of(text: Any, data: Any, count: int) -> Moderators:
    data, kept = data if isinstance(data, SomeRows) else (data, np.ones(count, bool))
    if data is None:
        raise OptionError("the moderators need their values; give data=, with a row for each study")
    available = user.column_names(data)
    formula, response = formula_of(text, available)
    parsed = parse_formula(formula, available)
    names = user.variables_of(parsed.factors)
    user.check_columns(data, {*parsed.named, *names} - {response})
    used = dict.fromkeys([*names, *parsed.named])
    columns = {name: data[name] for name in used if name != response}
    for name, column in columns.items():
        if (size := len(column) if isinstance(column, Sized) else 1) != len(kept):
            raise DataError(
                f"{name} has {size:,} values for {len(kept):,} studies; give one for each study"
            )
    columns[response] = np.where(kept, 0, np.nan)
    design = design_of(formula, user.FileColumns(columns, user.place_in(data)), reserved=["tau"])
    size, rows = len(design.names), len(design.rows)
    if size >= rows or size > MAX_COEFFICIENTS:
        raise DataError(
            f"the moderators take {size:,} coefficients for {rows:,} studies; there must be fewer "
            f"coefficients than studies, and at most {MAX_COEFFICIENTS}. Drop a term"
        )
    if (dependent := first_dependency(triangle(design.columns))) is not None:
        raise DataError(rank_deficiency([design.names[j] for j in dependent]))
    among_kept, matrix = kept.cumsum()[design.rows] - 1, np.column_stack(design.columns)
    shown = formula.removeprefix(response).strip()
    return Moderators(
        shown, design.names, design.terms, design.coding, among_kept, matrix, design.aliased
    )


class FitsByTau(NamedTuple):
    """By value of tau: the coefficients, an upper triangular root of their covariance, and more."""

    centres: Floats
    roots: Floats
    q: Floats
    log_top: Floats


class Moderated(Studies):
    """Studies whose means are `design @ coefficients`. The first of `contrasts` is their mu."""

    def __init__(
        self, values: Floats, variances: Floats, design: Floats, prior: ScalarPrior | None = None
    ) -> None:
        super().__init__(values, variances, prior)
        self.design, self.size = design, design.shape[1]
        self.contrasts = np.eye(1, self.size)
        # Each tau fits residuals on orthogonal columns, heaviest study first, so that neither a
        # large offset nor a very precise study costs digits.
        self._order = variances.argsort()
        basis, factor = np.linalg.qr(design[self._order])
        signs = np.sign(factor.diagonal())
        basis, self._to_design = basis * signs, np.linalg.inv(factor) * signs
        start = values[self._order] @ basis
        self._start = self._to_design @ start
        self._rows = np.column_stack([basis, values[self._order] - basis @ start])

    def like(self, values: Floats, variances: Floats, prior: ScalarPrior | None = None) -> Self:
        return type(self)(values, variances, self.design, prior)

    def about(self, contrasts: Floats) -> Self:
        other = copy(self)
        other.contrasts = contrasts
        other.lever = math.sqrt(len(self)) * float(np.hypot.reduce(contrasts[0] @ self._to_design))
        return other

    @cached_property
    def _range(self) -> float:
        """The root of the residual sum of squares, past which both likelihoods fall."""
        return float(np.hypot.reduce(self._rows[:, -1]))

    def _summed(self, tau: Floats) -> tuple[Floats, ...]:
        if (len(tau) - 1) * self._rows.size > _CELLS:
            halves = map(self._summed, np.array_split(tau, 2))
            return tuple(map(np.concatenate, zip(*halves, strict=True)))
        spreads = np.sqrt(self.variances[self._order] + np.fmin(np.abs(tau), 1e150)[:, None] ** 2)
        factors = upper_factor(self._rows / spreads[:, :, None])
        roots = self._to_design @ np.linalg.inv(factors[:, :-1, :-1])
        steps, q = (roots @ factors[:, :-1, -1:])[:, :, 0], factors[:, -1, -1] ** 2
        log_top = -np.log(spreads).sum(axis=1) - q / 2
        return *steps.T, *roots.reshape(len(tau), self.size**2).T, q, log_top

    def _fits(self, tau: Floats) -> FitsByTau:
        sums, size = np.array(self._sums(tau)).T, self.size
        roots = sums[:, size:-2].reshape(len(tau), size, size)
        return FitsByTau(self._start + sums[:, :size], roots, sums[:, -2], sums[:, -1])

    def given(self, tau: Floats) -> Given:
        def given(tau: Floats) -> tuple[Floats, ...]:
            centres, roots, q, log_top = self._fits(tau)
            errors = np.hypot.reduce(self.contrasts[0] @ roots, 1)
            log_det = -2 * np.log(roots.diagonal(0, 1, 2)).sum(axis=1)
            return centres @ self.contrasts[0], errors**-2, q, log_top, log_det

        return Given(*self._in_parts(given, tau))

    def fit(self, tau: float) -> tuple[Floats, Floats]:
        fits = self._fits(np.array([tau]))
        return fits.centres[0], fits.roots[0]

    def means(self, coefficients: Floats) -> Floats:
        return self.design @ coefficients

    def log_likelihood(self, coefficients: Floats, tau: Floats) -> Floats:
        def logs(coefficients: Floats, tau: Floats) -> tuple[Floats]:
            centres, roots, _, log_top = self._fits(tau)
            z = np.linalg.solve(roots, (coefficients - centres)[:, :, None])
            return (log_top - (z * z).sum(axis=(1, 2)) / 2,)

        return self._in_parts(logs, coefficients, np.broadcast_to(tau, len(coefficients)))[0]

    def draw(self, tau: Floats, rng: np.random.Generator) -> Floats:
        def points(tau: Floats) -> tuple[Floats]:
            centres, roots, *_ = self._fits(tau)
            return (centres + (roots @ rng.standard_normal((len(tau), self.size, 1)))[:, :, 0],)

        return self._in_parts(points, tau)[0]

    def _steps(self, fits: FitsByTau, ends: Ends) -> Floats:
        """The shortest, in standard errors, that put the contrasts between these ends."""
        values = fits.centres @ self.contrasts.T
        rotations, factors = np.linalg.qr((self.contrasts @ fits.roots).transpose(0, 2, 1))
        gaps = (values.clip(*ends) - values)[:, :, None]
        return (rotations @ np.linalg.solve(factors.transpose(0, 2, 1), gaps))[:, :, 0]

    def distances(self, tau: Floats, ends: Ends) -> tuple[Floats, Floats]:
        def both(tau: Floats) -> tuple[Floats, Floats]:
            fits = self._fits(tau)
            return fits.log_top, np.square(self._steps(fits, ends)).sum(axis=1)

        log_top, squares = self._in_parts(both, tau)
        return log_top, squares

    def nearest(self, tau: float, ends: Ends) -> Floats:
        fits = self._fits(np.array([tau]))
        point = fits.centres[0] + fits.roots[0] @ self._steps(fits, ends)[0]
        values = self.contrasts @ point  # which rounding has left a little off
        return point + np.linalg.pinv(self.contrasts) @ (values.clip(*ends) - values)

    def reach(self, ends: Ends) -> float:
        unweighted = FitsByTau(self._start[None], self._to_design[None], np.zeros(1), np.zeros(1))
        return float(np.hypot.reduce(self._steps(unweighted, ends)[0]))

    @property
    def typical_variance(self) -> float:
        weights = 1 / self.variances[self._order]
        basis = np.linalg.qr(self._rows[:, :-1] * np.sqrt(weights)[:, None])[0]
        return float(self.dof / (weights @ (1 - np.square(basis).sum(axis=1))))
