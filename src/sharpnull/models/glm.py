"""Generalised linear models for yes-or-no outcomes, proportions, counts and ordered grades."""

from collections.abc import Collection
from copy import copy
from functools import cached_property
from typing import Any, Self

import numpy as np

from sharpnull.errors import DataError, OptionError, UnsupportedError, check_choice, shorten
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import DEFAULT_DRAWS, generator
from sharpnull.numerics.special import log_gamma_tail

from .adjusted.sandwich import Influence, Sandwich
from .counts.checks import MAX_COUNT
from .formula.columns import Column, with_whole_levels
from .formula.design import Design
from .formula.factors import Category
from .likelihoods.counts import (
    BinomialLoss,
    Cloglog,
    Logit,
    NegativeBinomialLoss,
    PoissonLoss,
    Probit,
)
from .likelihoods.model import SmoothModel, is_weak
from .likelihoods.ordinal import OrdinalLoss
from .likelihoods.priors import THETA
from .likelihoods.rows import MeanLoss, PredictorLoss, Predictors

FAMILIES: dict[str, dict[str, Any]] = {  # by link, the default first
    "binomial": {"logit": Logit, "probit": Probit, "cloglog": Cloglog},
    "poisson": {"log": PoissonLoss},
    "negative-binomial": {"log": NegativeBinomialLoss},
    "ordinal": {"logit": OrdinalLoss},
}
_PLAIN_DISPERSION, _PLAIN_CHANCE = 1.25, 0.01  # a dispersion that matters, and is no accident
_FEW_SPARE = 10  # degrees of freedom, on which a sandwich is too rough to use
_PREDICTIVE_DRAWS, _FEWEST_DRAWS = 2**14, 2**10
_PREDICTIVE_WORK = 5e7  # in the units of `Loss.points_within`
MAX_CATEGORIES = 100


class GLM(SmoothModel):
    """A regression of a yes-or-no outcome, a number of successes, a count, or ordered categories.

    The parameters are the design's columns, on the scale of the link, and for the negative
    binomial `theta`. An ordinal model has no intercept, but a `cut[category]` above each category
    but the last. In a hypothesis, a term's name stands for all its coefficients.

    Parameters
    ----------
    formula : str
        As for `Regression`, such as "died ~ arm + age + C(site)".
    data : DataFrame or dict
        Rows that lack a value which the model needs are dropped, and counted in `dropped`.
    family : {"binomial", "poisson", "negative-binomial", "ordinal"}
        A binomial response is 1 or 0, yes or no, or with `trials` a number of successes. The
        negative binomial's variance is mean + mean² / theta. An ordinal response is numbers or
        ordered categories, with proportional odds; a positive coefficient means higher ones.
    link : str, optional
        For the binomial: "logit" (the default), "probit" or "cloglog". Counts have a log link.
    trials : str, optional
        The column of each row's number of trials.
    exposure : str, optional
        The column of each count's exposure, such as person-years. Its log is an offset.
    prior : {"flat", "weak"}, optional
        "weak" is normal with SD 2.5 on each standardised predictor, and flat on the intercept.
        A posterior needs it under separation, and so does a Bayes factor without `effect`.
    frequency : str, optional
        The column of the number of rows that each stands for, as in a table of counts.

    Attributes
    ----------
    coefficients, standard_errors : dict
        The maximum-likelihood fit, by column. Under separation an estimate is infinite.
    max_log_likelihood, aic : float
        With every constant, as R gives them.
    n, dropped : int
        The rows used, and the others.
    events : int
        The sum of the response.
    terms : dict
        Each term's coefficients, and where it is tested if it is also in an interaction.
    deviance : float
        Twice the log likelihood ratio against a model that fits every row.
    dispersion, concordance, theta : float or None
        Pearson's statistic over its degrees of freedom; for the binomial, the area under the ROC
        curve; and for the negative binomial, its estimate.

    Methods
    -------
    at(data)
        The same model, with new values of the predictors at which `predictive` predicts.
    by(group, within=None, groups=None)
        The model of the adjusted risks or rates, whose variance holds though this one is wrong.
    robust(cluster=None, kind="hc3", weights=None)
        The coefficients with a sandwich covariance.

    Raises
    ------
    DataError
        If a response is outside its family's range, there are no events, or the design is
        rank-deficient.
    OptionError
        If the link, `trials` or `exposure` does not suit the family.

    See Also
    --------
    Regression, Survival : For measurements, and for censored times.

    Notes
    -----
    `confidence` and `pvalue` take the methods "rstar", "likelihood", "wald" and "quasi". The
    default is "rstar"; or "likelihood" in large data, and "quasi" for overdispersed counts.
    E-values are sums over rays from the posterior's mode, or over draws, and state their error.

    References
    ----------
    Brazzale, Davison and Reid (2007). Applied Asymptotics: Case Studies in Small-Sample Statistics.

    McCullagh and Nelder (1989). Generalized Linear Models.

    Examples
    --------
    >>> import sharpnull as sn
    >>> doses = {"dose": [0, 1, 2, 3], "cured": [2, 5, 9, 15], "n": [20, 20, 20, 20]}
    >>> model = sn.GLM("cured ~ dose", doses, "binomial", trials="n")
    >>> [round(limit, 2) for limit in sn.confidence(model, "exp(dose)").interval()]
    [1.77, 5.06]
    """

    _loss: MeanLoss
    _methods = (*SmoothModel._methods, "quasi")

    def __init__(
        self,
        formula: str,
        data: Any,
        family: str,
        link: str | None = None,
        trials: str | None = None,
        exposure: str | None = None,
        prior: str | None = None,
        *,
        frequency: str | None = None,
    ) -> None:
        self.family, self.link = checked_family(family, link, trials, exposure)
        kind, weak = FAMILIES[self.family][self.link], is_weak(prior)
        scale = THETA if kind.scaled else None
        extras = {"trials": trials, "exposure": exposure, "frequency": frequency}
        reserved, has_intercept = ["theta"] if scale else [], kind is not OrdinalLoss
        design = self._read(formula, data, extras, reserved=reserved, intercept=has_intercept)
        self._described = design.describe()
        if kind is OrdinalLoss:
            self._build_ordinal(design, weak)
            return
        counts = _successes(design) if self.family == "binomial" else _counts(design.response)[None]
        if not counts[0].any():
            raise DataError(
                f"{design.response.name} has no events in any of the {design.size:,} rows, so "
                "nothing can be fitted; check its coding, or use Binomial or Poisson"
            )
        predictors = Predictors(design.columns, design.names)
        self._loss = loss = kind(predictors.matrix, counts, _offset(design), design.frequencies)
        weights = loss.counted(counts.sum(axis=0)) if trials else design.frequencies
        self._build(design, predictors.basis, predictors.spreads(weights) if weak else None, scale)
        self._has_baseline = "Intercept" in design.names
        self.events = int(loss.total(counts[0]))
        self._is_yes_or_no = exposure is None and trials is None and bool(counts[0].max() == 1)
        self._fits  # noqa: B018 (a model is fitted when it is made)

    def _build_ordinal(self, design: Design, weak: bool) -> None:
        """The cuts take the place of an intercept."""
        grades, size = _grades(design.response), len(design.names)
        ones = np.ones(len(design.rows))
        predictors = Predictors([ones, *design.columns], ["Intercept", *design.names])
        self._grades = grades.levels
        self._cuts = tuple(f"cut[{level}]" for level in grades.levels[:-1])
        basis = np.eye(size + len(self._cuts))
        basis[:size, :size] = predictors.basis[1:, 1:]
        basis[size:, :size] = -predictors.basis[0, 1:]
        spreads = predictors.spreads(design.frequencies)[1:] if weak else None
        self._build(design, basis, spreads, None)
        loss: Any = OrdinalLoss(predictors.matrix[1:], grades.codes, design.frequencies)
        self._loss, self._has_baseline, self._is_yes_or_no = loss, True, False
        self._fits  # noqa: B018

    def _influence_of(
        self, loss: PredictorLoss, design: Design, weights: Floats | None
    ) -> Influence:
        found = super()._influence_of(loss, design, weights)
        if not isinstance(loss, MeanLoss):
            return found
        outcome = "risk" if self.family == "binomial" else "rate"
        if outcome == "rate" and self._is_yes_or_no:
            found, outcome = found._replace(ratio=found.ratio and "risk ratio"), "Poisson risk"
        mean, slope = loss.mean, loss.mean_slope
        sizes = None if loss.offset is None else np.exp(loss.offset)
        if isinstance(loss, BinomialLoss):
            sizes = loss.data.sum(axis=0)
        return found._replace(
            mean=lambda eta: (mean(eta), slope(eta)), outcome=outcome, sizes=sizes
        )

    def _of_means(self, design: Design) -> tuple[Influence, Sandwich | None]:
        """Trials are independent, as they would be in rows of their own, unless they show not.

        So are the events in a table of exposures, whose few residuals could not show their error.
        """
        loss = self._loss
        if isinstance(loss, BinomialLoss) and not (loss.is_binary or self._is_overdispersed):
            loss = loss.by_trial()
        fit = self._influence_of(loss, design, None)
        is_table = self.family == "poisson" and loss.offset is not None and self._spare < _FEW_SPARE
        return fit, None if is_table and not self._is_overdispersed else Sandwich(fit, "hc3")

    def describe(self) -> str:
        if self._cuts:
            order = " < ".join(map(str, self._grades))
            return f"{self._described}; {shorten(order, 80)[1:-1]} (proportional odds)"
        words = [self.family.replace("poisson", "Poisson")]
        if self.family == "binomial":
            words.append(f"{self.link} link")
        if self._is_overdispersed:
            words.append("overdispersed")
        events = f"{self.events:,} event{'s' * (self.events > 1)}"
        return f"{self._described}; {events} ({', '.join(words)})"

    @property
    def theta(self) -> float | None:
        """The negative binomial's estimate, which is infinite if the counts vary as Poisson's."""
        return self._estimates["theta"] if self._loss.scaled else None

    @property
    def deviance(self) -> float:
        """Twice the log likelihood ratio against a model that fits every row."""
        mode = self._fits.mode
        return max(2 * (mode.value - (0 if self._cuts else self._loss.saturated(mode.x))), 0.0)

    @cached_property
    def _spare(self) -> int:
        """The degrees of freedom of the residuals."""
        return self.n - len(self.columns)

    @cached_property
    def dispersion(self) -> float | None:
        """Pearson's statistic over its degrees of freedom; None if there are none."""
        if self._cuts or not self._spare:
            return None
        means, variances = self._loss.moments(self._fits.mode.x)
        squares = (self._loss.data[0] - means) ** 2 / np.maximum(variances, 1e-300)
        return float(self._loss.total(squares) / self._spare)

    @cached_property
    def concordance(self) -> float | None:
        """For the binomial, the area under the ROC curve of the fit."""
        if self.family != "binomial":
            return None
        ranks = np.unique(self._loss.predictor(self._fits.mode.x), return_inverse=True)[1]
        successes, failures = (np.bincount(ranks, c) for c in self._loss.counted(self._loss.data))
        concordant = successes @ (failures.cumsum() - failures / 2)
        return float(concordant / successes.sum() / failures.sum())

    @cached_property
    def _is_overdispersed(self) -> bool:
        """By Pearson's test, and by a score test, which small means do not fool."""
        if self._cuts or self._loss.scaled or self._loss.is_binary:
            return False
        if not (self.dispersion or 0) > _PLAIN_DISPERSION:
            return False
        half = np.array([self._spare]) / 2
        if log_gamma_tail(half, half * self.dispersion)[0] > np.log(_PLAIN_CHANCE):
            return False
        return self._loss.excess_variance(self._fits.mode.x) > 2.33

    def _default_method(self, columns: Collection[int]) -> str:
        """A theta that is infinite has missed a dispersion above 1, as the fit took up the rest."""
        is_missed = self.theta == np.inf and len(self.columns) not in columns
        is_wider = self._is_overdispersed or (is_missed and (self.dispersion or 0) > 1)
        usual = super()._default_method(columns)  # which refuses too few rows
        return "quasi" if is_wider else usual

    def _ignoring(self, ignored: tuple[str, ...]) -> Self:
        """The dispersion stays, as the interactions would pass for more of it."""
        kept = "dispersion", "_is_overdispersed", "_spare"
        return super()._ignoring(ignored).replace(**{name: getattr(self, name) for name in kept})

    def _quasi_scale(self) -> tuple[float, int]:
        if self._cuts:
            raise UnsupportedError("ordered categories have no dispersion", "another method")
        if not self.dispersion:
            raise UnsupportedError(
                "the model fits every row, which leaves no dispersion to estimate", "another method"
            )
        return self.dispersion, self._spare

    def caveats(self, columns: frozenset[int]) -> list[str]:
        notes = super().caveats(columns)
        if self._is_overdispersed:
            remedy = 'Use family="negative-binomial" (--family negative-binomial).'
            if self.family == "binomial":
                remedy = "Look for a missing term, or for clusters within the rows."
            notes.append(
                f"The counts are overdispersed: they vary {self.dispersion:.2g} times as much as "
                "this family allows. The default test and interval, quasi, allow for that, but all "
                f"other answers overstate the evidence. {remedy}"
            )
        if self.family != "binomial" and self._is_yes_or_no:
            notes.append(
                "The response is always 0 or 1, which varies less than a count, so these errors "
                "are too wide. For risk ratios, use robust() (--robust)."
            )
        if self._loss.scaled and len(self.columns) in self._undetermined(self._fits):
            notes.append(
                "The counts vary no more than Poisson counts, so the estimate of theta is infinite."
            )
        return notes

    def quality(self) -> dict[str, float]:
        figures = {"deviance": self.deviance, "AIC": self.aic, "ROC area": self.concordance}
        if self.dispersion and self._loss.data.sum(axis=0).max() > 1:  # not of yes-or-no rows
            figures["dispersion"] = self.dispersion
        return {name: value for name, value in figures.items() if value is not None}

    def at(self, data: Any) -> "GLM":
        """The same model, with new values of the predictors at which `predictive` predicts."""
        other = copy(self)
        vars(other)["new_rows"] = self._coding.rows_at(data)
        return other

    def predict(self, size: float, before_data: bool) -> Any:
        from .likelihoods.predictive import predictive

        if before_data:
            raise OptionError(
                "a GLM's prior is not proper, so it predicts nothing; drop before_data"
            )
        if self._cuts:
            raise UnsupportedError(
                "an ordinal model gives no law of a number",
                "posterior, for a category's chance as a function of its cuts",
            )
        rows = self._rows_to_predict()
        if self.family == "binomial" and size % 1:
            raise OptionError(f"size is {size:g}; give a whole number of further trials")
        afforded = int(self._posterior.loss.points_within(_PREDICTIVE_WORK))
        draws = min(afforded, _PREDICTIVE_DRAWS) if afforded >= _FEWEST_DRAWS else DEFAULT_DRAWS
        sample = self.sample(draws, generator(None))
        return predictive(self.family, self._loss.mean, sample, rows, size)


def checked_family(
    family: Any, link: Any, trials: str | None, exposure: str | None
) -> tuple[str, str]:
    if isinstance(family, str):
        family = family.lower().replace("_", "-").replace(" ", "-")
    if family in ("gaussian", "normal"):
        raise OptionError(f"the family {family!r} is a linear model; use Regression")
    if family == "quasipoisson":
        raise OptionError(f'{family} has no likelihood; use "negative-binomial"')
    check_choice("family", family, FAMILIES)
    link = next(iter(FAMILIES[family])) if link is None else link
    link = link.lower() if isinstance(link, str) else link
    check_choice(f"link for the {family} family:", link, FAMILIES[family])
    if family == "ordinal" and (exposure or trials):
        raise OptionError("an ordinal row has no trials or exposure; give a count as frequency")
    if family == "binomial" and exposure is not None:
        raise OptionError("exposure is for counts; drop it, or give the number of trials as trials")
    if family != "binomial" and trials is not None:
        raise OptionError("trials is for the binomial family; drop it, or give it as exposure")
    return family, link


def _counts(column: Column, remedy: str = "") -> Floats:
    values = column.numbers()
    rule = f"the {column.role} must be a whole number from 0 to {MAX_COUNT:g}"
    is_count = (values >= 0) & (values <= MAX_COUNT) & (values == np.floor(values))
    column.require(is_count, f"{rule}; {remedy or 'give counts, and any denominator as exposure'}")
    return values


def _successes(design: Design) -> Floats:
    """And the failures."""
    response = design.response
    if (column := design.extras.get("trials")) is None:
        successes = response.yes_or_no("recode it, or name a column of trials").astype(float)
        failures = 1 - successes
    else:
        successes = _counts(response, "give the number of successes, not their share")
        failures = _counts(column, "correct it") - successes
        response.require(failures >= 0, f"successes cannot outnumber {column.name}; correct it")
        column.require(successes + failures > 0, "a row needs at least one trial; drop it")
    if not failures.any():
        raise DataError(
            f"{response.name} is an event in every trial, so nothing can be fitted; check its "
            "coding, or bound the risk with Binomial"
        )
    return np.array([successes, failures])


def _grades(response: Column) -> Category:
    grades, name = with_whole_levels(response.groups().without_unused()), response.name
    if not grades.ordered and any(isinstance(level, str) for level in grades.levels):
        raise DataError(
            f"{name} holds text, whose order is not known; list it from the lowest up, as in "
            f"C({name}, levels={shorten(grades.levels, 100)})"
        )
    if not 2 <= len(grades.levels) <= MAX_CATEGORIES:
        raise DataError(
            f"{name} has {len(grades.levels):,} distinct values, but an ordinal response has 2 to "
            f"{MAX_CATEGORIES}; check the column, or round it"
        )
    return grades


def _offset(design: Design) -> Floats | None:
    if (column := design.extras.get("exposure")) is None:
        return None
    values = column.numbers()
    column.require(values > 0, "an exposure must be above 0; drop that row, and give no logs")
    return np.log(values)
