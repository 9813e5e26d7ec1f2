"""Linear regression."""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from sharpnull.errors import UnsupportedError
from sharpnull.hypothesis.space import ABOVE_ZERO, ParameterSpace
from sharpnull.model import Designs
from sharpnull.models.adjusted.model import RegressionModel
from sharpnull.models.adjusted.sandwich import Influence
from sharpnull.models.formula.design import Design
from sharpnull.models.formula.matrices import has_matrix_response, responses_of
from sharpnull.models.formula.terms import (
    TermColumns,
    coefficient_space,
    other_terms,
    term_columns,
    term_notes,
)
from sharpnull.numerics import Floats

from .least_squares import frame_of, triangle
from .model import GaussianModel
from .sample import LinearSample, NormalInverseGamma, check_prior


@lru_cache(maxsize=64)
def _space(names: tuple[str, ...], terms: TermColumns) -> ParameterSpace:
    return coefficient_space(names, terms, {"sigma": ABOVE_ZERO})


def _identity(eta: Floats) -> tuple[Floats, Floats]:
    return eta, np.ones(1)


def _weights(design: Design) -> tuple[Floats | None, float]:
    """Of each row's squares; and the mean log precision."""
    counts = design.frequencies
    if (column := design.extras.get("precision")) is None:
        return counts, 0.0
    precisions = column.numbers()
    column.require(precisions > 0, "a precision must be above 0; correct it, or drop that row")
    weights = precisions if counts is None else precisions * counts
    return weights, float(np.average(np.log(precisions), weights=counts))


def _sample(design: Design, weights: Floats | None, prior: Any = None) -> LinearSample:
    columns = [*design.columns, design.response.numbers()]
    factor, names = triangle(columns, weights), [*design.names, design.response.name]
    return LinearSample(factor, design.size, names, prior, frame_of(columns, factor, weights))


class Regression(RegressionModel, GaussianModel):
    """A linear model with normal errors. The parameters are the design's columns and `sigma`.

    In a hypothesis, a term's name stands for all its coefficients, as in `group = 0`.

    Parameters
    ----------
    formula : str
        Such as "y ~ x + C(group) + x:z + log(dose) + I(x**2)". It may use the data's
        columns and a fixed list of functions, and is never run as Python. A column of text
        is a category. An empty cell of an interaction drops a column, named in `aliased`.
    data : DataFrame or dict
        A pandas or polars frame, or a dict of columns. Rows that lack a value which the
        formula needs are dropped, and counted in `dropped`. In a dict, the response may be a
        matrix or a frame, with a column for each outcome. The model is then an array of them,
        and each has its own rows.
    prior : NormalInverseGamma, optional
        The default is 1/sigma.
    frequency : str, optional
        The column of the number of rows that each stands for, as in a table of counts.
    precision : str, optional
        The column by which each row's variance is divided, such as the number of values of which
        it is the mean. `sigma` is that of a row of precision 1.

    Attributes
    ----------
    coefficients, standard_errors : dict
        The least-squares estimates and their errors, by name.
    n, dropped : int
        The rows used, and the others.
    terms : dict
        Each term's coefficients.

    Methods
    -------
    at(data)
        The same model, with new values of the predictors at which `predictive` predicts.
    by(group, within=None, groups=None)
        The model of the adjusted means. For this one it is exact.
    robust(cluster=None, kind="hc3", weights=None)
        The coefficients with a sandwich covariance.

    References
    ----------
    Wilkinson and Rogers (1973). Symbolic descriptions of factorial models for analysis of variance.
    Applied Statistics 22, 392.

    Examples
    --------
    >>> import sharpnull as sn
    >>> line = sn.Regression("y ~ x", {"x": [0, 1, 2, 3, 4], "y": [0.9, 3.2, 4.8, 7.1, 9.0]})
    >>> {name: round(value, 2) for name, value in line.coefficients.items()}
    {'Intercept': 0.98, 'x': 2.01}
    >>> sn.evalue(line, "Intercept + x = 3").ev > 0.99
    True
    """

    shows_marginal = True

    def __new__(
        cls,
        formula: str,
        data: Any,
        prior: Any = None,
        *,
        frequency: str | None = None,
        precision: str | None = None,
    ) -> Any:
        model, extras = super().__new__(cls), {"frequency": frequency, "precision": precision}
        if not has_matrix_response(formula, data, extras):
            return model
        from .outcomes import RegressionArray

        prior = check_prior(prior)
        found = responses_of(formula, data, extras, reserved=["sigma"], keep_aliased=bool(prior))
        model._fit(found.design, prior)
        return RegressionArray(model, found, _weights(found.design)[0])

    def __init__(
        self,
        formula: str,
        data: Any,
        prior: Any = None,
        *,
        frequency: str | None = None,
        precision: str | None = None,
    ) -> None:
        prior, extras = check_prior(prior), {"frequency": frequency, "precision": precision}
        design = self._read(formula, data, extras, reserved=["sigma"], keep_aliased=bool(prior))
        self._fit(design, prior)
        self.samples[0].posterior  # noqa: B018 (data that have none are refused here)

    def _fit(self, design: Design, prior: NormalInverseGamma | None) -> None:
        self._keep(design)
        precision, response = design.extras.get("precision"), design.response.numbers()
        self.space = _space(self.columns, term_columns(self.terms))
        self._described = design.describe() + (f"; precision {precision.name}" if precision else "")
        self._is_binary = all(np.isin(part, (0, 1)).all() for part in (response[:64], response))
        weights, self._log_precision = _weights(design)
        self.samples, self._has_own_prior = (_sample(design, weights, prior),), prior is not None
        self.places = (list(range(self.space.size)),)

    def _influence(self, design: Design, weights: Floats | None) -> Influence:
        (sample,), response = self.samples, design.response.numbers()
        own = design.extras["precision"].numbers() if "precision" in design.extras else None
        if weights is not None:
            own = weights if own is None else weights * own
            sample = _sample(
                design, own if design.frequencies is None else own * design.frequencies
            )
        fit, matrix = sample.likelihood, np.array(design.columns)
        residuals, spans = response - fit.centre @ matrix, fit.inverse.T @ matrix
        if own is not None:
            residuals, spans = residuals * np.sqrt(own), spans * np.sqrt(own)
        plain = self._plain_influence(design)
        return plain._replace(
            coefficients=fit.centre, root=fit.inverse, scores=spans * residuals, spans=spans
        )

    def _plain_influence(self, design: Design) -> Influence:
        """With the model's own covariance, in which no row has a part of its own."""
        fit, none = self.samples[0].likelihood, np.zeros((0, len(design.rows)))
        dof = self.n - len(self.columns)
        root, counts = fit.inverse * fit.residual / math.sqrt(dof), design.frequencies
        return Influence(
            design, fit.centre, root, none, none, counts, dof=dof, mean=_identity, outcome="mean"
        )

    def _of_means(self, design: Design) -> tuple[Influence, None]:
        return self._plain_influence(design), None

    def at(self, data: Any) -> "Regression":
        """The same model, with new values of the predictors at which `predictive` predicts."""
        return self.replace(new_rows=self._coding.rows_at(data))

    def caveats(self, columns: frozenset[int]) -> list[str]:
        notes = term_notes(self.terms, self.parameters, columns)
        if self._is_binary:
            notes.append(
                f"{self.samples[0].names[-1]} is always 0 or 1, which normal errors do not fit. "
                'For odds ratios, use GLM with family="binomial" (--family binomial).'
            )
        return notes

    def _ignoring(self, ignored: tuple[str, ...]) -> "Regression":
        """The same fit, with these terms made orthogonal to the others. So sigma stays."""
        terms, kept, last = other_terms(self.terms, self.columns, ignored)
        sample = self.samples[0].orthogonalised(kept, last)
        columns = tuple(sample.names[:-1])
        return self.replace(
            samples=(sample,),
            columns=columns,
            terms=terms,
            space=_space(columns, term_columns(terms)),
            _described=f"{self._described}; ignoring {', '.join(ignored)}",
        )

    def quality(self) -> dict[str, float]:
        return {"R²": self.r_squared, "AIC": self.aic}

    def resized(self, n: int) -> "Regression":
        return self.with_samples([self.samples[0].resized(n)])

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        raise UnsupportedError(
            "a regression's power depends on its design, not on n alone; give sample_size a "
            "Regression with the planned predictors and any response"
        )

    @property
    def coefficients(self) -> dict[str, float]:
        """The least-squares estimates."""
        return dict(zip(self.parameters, self.samples[0].likelihood.centre.tolist(), strict=False))

    @property
    def standard_errors(self) -> dict[str, float]:
        """Those of the least-squares estimates."""
        (sample,) = self.samples
        fit = sample.likelihood
        errors = np.linalg.norm(fit.inverse * fit.residual, axis=1) / np.sqrt(self.n - sample.size)
        return dict(zip(self.parameters, errors.tolist(), strict=False))

    @property
    def deviance(self) -> float:
        """The residual sum of squares."""
        return float(self.samples[0].likelihood.residual ** 2)

    @property
    def max_log_likelihood(self) -> float:
        """With every constant, as R's `logLik` has."""
        return self.n / 2 * (self._log_precision - math.log(math.tau * self.deviance / self.n) - 1)

    @property
    def aic(self) -> float:
        """Akaike's criterion, which counts sigma."""
        return 2 * self.space.dim - 2 * self.max_log_likelihood

    @property
    def r_squared(self) -> float:
        """The share of the squares explained: about the mean if there is an intercept, else 0."""
        (sample,) = self.samples
        explained = sample.triangle[int(sample.names[0] == "Intercept") : -1, -1]
        return float(explained @ explained / (explained @ explained + self.deviance))
