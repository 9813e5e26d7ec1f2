"""A regression's coefficients with a sandwich covariance."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from sharpnull.display import listed
from sharpnull.errors import DataError
from sharpnull.general.summaries import Question
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.models.formula.terms import (
    coefficient_space,
    other_terms,
    ratio_among,
    term_columns,
    term_notes,
    term_questions,
)

from .estimates import Adjusted, triangular
from .means import Means
from .sandwich import Sandwich


class Robust(Adjusted):
    """The result of `robust`. Its parameters are the coefficients."""

    sandwich: Sandwich
    shows_marginal = True

    def __init__(self, sandwich: Sandwich, described: str, notes: Callable[[], list[str]]) -> None:
        fit, self.sandwich, self._lasting_notes = sandwich.influence, sandwich, notes
        self.moments = sandwich.moments if sandwich.kind == "hc3" else None
        design, unit = fit.design, "row" if sandwich.codes is None else "cluster"
        is_lone = sandwich.rests_on_one(fit.root)
        left = [name for name, lone in zip(design.names, is_lone, strict=True) if lone]
        if is_lone.all():
            raise DataError(
                f"every coefficient rests on a single {unit}, whose residuals cannot show its "
                f"error; a level needs two {unit}s or more"
            )
        if left:
            self._notes = [
                f"{listed(left)} rest{'s' * (len(left) == 1)} on a single {unit}, whose residuals "
                "show no error, so that is left out."
            ]
        self.columns = tuple(name for name in design.names if name not in left)
        self._terms = {n: t for n, t in design.terms.items() if set(t.columns).isdisjoint(left)}
        self.directions, self._described = fit.root[~is_lone], described
        axes = np.linalg.qr(self.directions.T)[0]
        covariance = axes.T @ sandwich.covariance(sandwich.steps) @ axes
        factor = self.directions @ axes @ sandwich.root_of(covariance, self.columns)
        space = coefficient_space(self.columns, term_columns(self._terms), {})
        self._hold(space, fit.coefficients[~is_lone], triangular(factor), sandwich.dof)

    @property
    def coefficients(self) -> dict[str, float]:
        """The estimates."""
        return dict(zip(self.columns, self.centres[0].tolist(), strict=True))

    @property
    def standard_errors(self) -> dict[str, float]:
        """The robust ones."""
        return dict(zip(self.columns, np.hypot.reduce(self.roots[0], 1).tolist(), strict=True))

    def by(
        self, group: str, within: str | None = None, groups: Sequence[Any] | None = None
    ) -> Means:
        """The adjusted means, with these errors and weights. See `Regression.by`."""
        return Means(self.sandwich.influence, self.sandwich, self._described, group, within, groups)

    def ratio_name(self, quantity: Quantity) -> str | None:
        ratio = self.sandwich.influence.ratio
        return ratio_among(self._terms, self.columns, quantity.expression, ratio)

    def questions(self) -> list[Question]:
        return term_questions(self._terms, self.space, self._ignoring)

    def _ignoring(self, ignored: tuple[str, ...]) -> "Robust":
        """The other coefficients as a fit without these terms has them, to first order."""
        terms, kept, gone = other_terms(self._terms, self.columns, ignored)
        turn, columns = np.eye(len(self.columns))[kept], tuple(self.columns[j] for j in kept)
        turn[:, gone] = -np.linalg.lstsq(self.directions[gone].T, self.directions[kept].T)[0].T
        return self.replace(
            _terms=terms,
            columns=columns,
            space=coefficient_space(columns, term_columns(terms), {}),
            directions=turn @ self.directions,
            centres=(turn @ self.centres[0])[None],
            roots=triangular(turn @ self.roots[0])[None],
        )

    def caveats(self, columns: frozenset[int]) -> list[str]:
        notes = term_notes(self._terms, self.parameters, columns)
        return [*notes, *self._notes, *self._lasting_notes(), *super().caveats(columns)]
