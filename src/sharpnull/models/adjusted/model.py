"""What every regression on a formula shares: its terms, robust errors and adjusted means."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sharpnull.errors import OptionError, UnsupportedError, check_choice
from sharpnull.general.summaries import Question
from sharpnull.model import Immutable
from sharpnull.models.formula.design import Design, Source, design_of
from sharpnull.models.formula.terms import term_label, term_questions
from sharpnull.numerics import Floats

if TYPE_CHECKING:
    from .means import Means
    from .robust import Robust
    from .sandwich import Influence, Sandwich


class RegressionModel(Immutable):
    _described: str
    _has_own_prior: bool

    def _read(self, formula: str, data: Any, extras: Any, **options: Any) -> Design:
        """The arguments are those of `design_of`. They are kept, for residuals."""
        design = design_of(formula, data, extras, **options)
        self._source = Source(design, data, extras, **options)
        return design

    def _keep(self, design: Design) -> None:
        """All of it that holds no rows."""
        self.formula, self._coding = design.coding.formula.text, design.coding
        self.columns, self.terms = tuple(design.names), design.terms
        self.aliased, self.dropped = design.aliased, design.dropped
        self.new_rows: Floats | None = np.ones((1, 1)) if design.names == ["Intercept"] else None

    def describe(self) -> str:
        return self._described

    def row_label(self, name: str) -> str:
        return term_label(self.terms, name)

    def questions(self) -> list[Question]:
        return term_questions(self.terms, self.space, self._ignoring)

    def _ignoring(self, ignored: tuple[str, ...]) -> Self:
        """The model whose other terms are not adjusted for these."""
        raise NotImplementedError

    def _rows_to_predict(self) -> Floats:
        if self.new_rows is None:
            raise UnsupportedError(
                "a regression predicts at given values of its predictors; use "
                "predictive(model.at({'x': [...], ...}))"
            )
        return self.new_rows

    def _influence(self, design: Design, weights: Any) -> "Influence":
        """Of the fit to its own design, or of a new one with these sampling weights."""
        raise NotImplementedError

    def _of_means(self, design: Design) -> "tuple[Influence, Sandwich | None]":
        """The fit from which `by` takes its covariance."""
        from .sandwich import Sandwich

        return (fit := self._influence(design, None)), Sandwich(fit, "hc3")

    def _lasting_notes(self) -> list[str]:
        """The caveats that robust errors do not answer."""
        return []

    def _design(self, job: str, **extras: str | None) -> Design:
        if self._has_own_prior:
            raise OptionError(f"{job} rests on the data alone, and would drop the prior; give none")
        return self._source.again(extras)

    def robust(
        self, cluster: str | None = None, kind: str = "hc3", weights: str | None = None
    ) -> "Robust":
        """The coefficients with a sandwich covariance, which holds though the variance is wrong.

        Parameters
        ----------
        cluster : str, optional
            The column that says which rows may be correlated, such as the subject or the site.
            With G clusters, the law is t on G - 1 degrees of freedom.
        kind : {"hc3", "hc1", "hc0"}
            With clusters, "hc3" is the jackknife. It alone keeps its size in small samples.
        weights : str, optional
            The column of sampling weights, with which the model is fitted again.

        Returns
        -------
        Estimate
            With `coefficients`, `standard_errors` and `by`.
        """
        from .robust import Robust
        from .sandwich import KINDS, Sandwich, sampling_weights

        kind = kind.lower() if isinstance(kind, str) else kind
        check_choice("kind", kind, KINDS)
        design = self._design("robust", group=cluster, weights=weights)
        sandwich = Sandwich(self._influence(design, sampling_weights(design)), kind)
        words = f"{kind.upper()} errors"
        if cluster is not None:
            name = "jackknife" if kind == "hc3" else kind.upper()
            words = f"{name} errors over {sandwich.clusters:,} clusters of {cluster}"
        if weights is not None:
            words += f", with the sampling weights {weights}"
        return Robust(sandwich, f"{self.describe()}; {words}", self._lasting_notes)

    def by(
        self, group: str, within: str | None = None, groups: Sequence[Any] | None = None
    ) -> "Means":
        """The adjusted means: each row's prediction at each level, averaged over the rows.

        Parameters
        ----------
        group : str
            A column in the formula, such as the arm.
        within : str, optional
            The column of subgroups, with which it must have an interaction.
        groups : sequence, optional
            The levels to compare, the first against the second. By default all, and of two, the
            one that sorts last against the other.

        Returns
        -------
        Estimate
            Of `mean[level]`, with the hypothesis `homogeneity`. Two levels add `difference`; or
            `risk_difference`, `risk_ratio` and `odds_ratio`; or `rate_ratio` and
            `rate_difference`. Subgroups add an index to each, and the hypothesis `no_interaction`.
        """
        from .means import Means

        fit, sandwich = self._of_means(self._design("by"))
        return Means(fit, sandwich, self.describe(), group, within, groups)
