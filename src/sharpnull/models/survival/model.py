"""Regression of censored times: Cox's model, and three that are linear in log time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, lru_cache
from typing import Any, NoReturn, Self

import numpy as np

from sharpnull.display import listed, show_probability
from sharpnull.errors import (
    ConvergenceError,
    DataError,
    OptionError,
    UnsupportedError,
    check_choice,
)
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.model import Designs, Model
from sharpnull.models.gaussian.least_squares import named
from sharpnull.models.likelihoods.accelerated import (
    AcceleratedLoss,
    ExponentialLoss,
    LognormalLoss,
    WeibullLoss,
)
from sharpnull.models.likelihoods.cox import BreslowLoss, CoxLoss, FollowUp, concordance
from sharpnull.models.likelihoods.model import SmoothModel, is_weak
from sharpnull.models.likelihoods.priors import time_prior
from sharpnull.models.likelihoods.rows import Predictors
from sharpnull.numerics import Floats
from sharpnull.numerics.special import log_gamma_tail

from .curves import Curve
from .estimates import Events, Trends
from .follow_up import continues_rows, described, follow_up_of, survival_columns, with_days

PARAMETRIC: dict[str, type[AcceleratedLoss]] = {
    "weibull": WeibullLoss,
    "exponential": ExponentialLoss,
    "lognormal": LognormalLoss,
}
_TIES = {"efron": CoxLoss, "breslow": BreslowLoss}
_PROPORTIONAL = "proportional_hazards"
_CLEAR = 0.01  # a p-value at which they clearly are not
_SCALES = {"weibull": {"shape"}, "lognormal": {"sigma", "shape"}}
_TIGHTEST = 18.0  # the log of a shape past which the fit is perfect but for rounding


class Survival(SmoothModel):
    """A regression of the time to an event, which may be censored.

    The parameters are the design's columns. In Cox's model they are log hazard ratios, and there
    is no intercept. In the others they are log time ratios, as in R's `survreg`. The Weibull model
    also has `shape`, and the lognormal has `sigma`, with `shape` for its reciprocal.

    Parameters
    ----------
    formula : str
        As for `Regression`. The response is the time, as in "months ~ arm + age". Durations
        are taken in days.
    data : DataFrame or dict
        Rows that lack a value which the model needs are dropped, and counted in `dropped`.
    event : str
        The column that is 1 or yes where the event was seen, and 0 or no where the time is
        censored. For another coding, give a comparison such as "status == 2".
    family : {"cox", "weibull", "exponential", "lognormal"}, optional
        Cox's model has the hypothesis `proportional_hazards`, with the test of R's `cox.zph`.
    entry : str, optional
        The column of the times after which each subject is at risk.
    strata : str or list of str, optional
        For Cox's model, the column whose levels have their own baseline hazards. Several columns
        are crossed.
    prior : {"flat", "weak"}, optional
        "weak" is normal with SD 2.5 on each standardised predictor, and flat on the intercept.
    frequency : str, optional
        The column of the number of rows that each stands for, as in a table of counts.
    ties : {"efron", "breslow"}, optional
        Cox's model's rule for tied events. Breslow's is the default of SAS and Stata.

    Attributes
    ----------
    coefficients, standard_errors : dict
        The maximum-likelihood fit, by column. That of a level without events is infinite.
    max_log_likelihood, aic : float
        As R gives them. For Cox's model the likelihood is the partial one.
    n, dropped, events : int
        The rows used, the others, and the events seen.
    terms : dict
        Each term's coefficients, and where it is tested if it is also in an interaction.
    concordance : float or None
        Harrell's C of the fit, within strata.

    Methods
    -------
    robust(cluster=None, kind="hc3", weights=None)
        The coefficients with a sandwich covariance.

    Raises
    ------
    DataError
        If a time is negative, the events are not yes or no, there are none, or the design is
        rank-deficient.
    OptionError
        If `strata` is given for a parametric family.

    See Also
    --------
    GLM : Whose tests, intervals and e-values it shares.

    References
    ----------
    Therneau and Grambsch (2000). Modeling Survival Data: Extending the Cox Model.

    Examples
    --------
    >>> import sharpnull as sn
    >>> trial = {
    ...     "weeks": [3, 5, 6, 8, 11, 12, 7, 10, 15, 19, 22, 25],
    ...     "relapsed": [1, 1, 1, 1, 0, 1, 1, 0, 1, 1, 0, 0],
    ...     "treated": [0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1],
    ... }
    >>> model = sn.Survival("weeks ~ treated", trial, event="relapsed")
    >>> round(sn.pvalue(model, "treated = 0").p, 3)
    0.027
    """

    _loss: CoxLoss | AcceleratedLoss

    def __init__(
        self,
        formula: str,
        data: Any,
        event: str,
        family: str = "cox",
        entry: str | None = None,
        strata: str | Sequence[str] | None = None,
        prior: str | None = None,
        *,
        frequency: str | None = None,
        ties: str = "efron",
    ) -> None:
        family = family.lower().replace("-", "") if isinstance(family, str) else family
        check_choice("family", family, ("cox", *PARAMETRIC))
        if strata is not None and family != "cox":
            raise OptionError(f"strata are for Cox's model; for {family}, put them in the formula")
        check_choice("ties", ties := ties.lower() if isinstance(ties, str) else ties, _TIES)
        if ties != "efron" and family != "cox":
            raise OptionError(f"ties are for Cox's model; {family} needs no rule for them")
        kind, weak, reserved = PARAMETRIC.get(family), is_weak(prior), _SCALES.get(family, ())
        extras = survival_columns(event, entry, strata) | {"frequency": frequency}
        data, unit = with_days(data, formula, extras)
        design = self._read(formula, data, extras, intercept=kind is not None, reserved=reserved)
        follow_up, skipped = follow_up_of(design, takes_logs=kind is not None), int(kind is None)
        # Cox's model absorbs an intercept, so its columns may be centred and must not span one.
        ones = [np.ones(len(design.rows))] if skipped else []
        predictors = Predictors([*ones, *design.columns], ["Intercept"][:skipped] + design.names)
        spreads = predictors.spreads(design.frequencies)[skipped:] if weak else None
        logs, scale = _logs(follow_up) if kind else np.zeros(0), None
        if reserved:
            scale = time_prior(family == "weibull", logs, len(design.names) - 1, design.frequencies)
        self._build(design, predictors.basis[skipped:, skipped:], spreads, scale)
        self.family, self.events = family, follow_up.event_count
        if kind is None:
            vars(self)["space"] = _with_proportional_hazards(self.space)
        self._has_baseline = kind is None or "Intercept" in design.names
        self._described = described(design, follow_up) + unit
        del design, ones
        if kind is None:
            self._loss = _TIES[ties](predictors.matrix[1:], follow_up)
        else:
            self._loss = kind(predictors.matrix, logs, None, follow_up.frequencies)
        del follow_up
        self._fit_or_refuse()

    def _fit_or_refuse(self) -> None:
        if isinstance(self._loss, AcceleratedLoss) and self._loss.scaled:
            with suppress(ConvergenceError):
                if self._loss.sign * self._fits.mode.x[-1] < _TIGHTEST:
                    return
            raise DataError(
                f"the {self.family} likelihood has no maximum: {self.events:,} "
                f"event{'s' * (self.events > 1)} cannot fix {len(self.columns):,} "
                f"coefficient{'s' * (len(self.columns) > 1)} and the spread of the times; "
                'drop terms, or use family="exponential" or "cox"'
            )
        fits = self._fits
        if isinstance(self._loss, CoxLoss) and not fits.mode.attained:
            curvatures, axes = np.linalg.eigh(self._loss.expand(self._loss.start).hessian)
            basis = self._embedding.basis
            moved = np.linalg.norm(basis @ axes[:, curvatures < 1e-12 * self.n], axis=1)
            if (at_fault := np.flatnonzero(moved > 1e-5 * np.linalg.norm(basis, axis=1))).size:
                names = named([self.columns[j] for j in at_fault])
                raise DataError(
                    f"no risk set tells the effect of {names}, as happens when a predictor is "
                    "constant within each stratum; drop that term"
                )

    def _ignoring(self, ignored: tuple[str, ...]) -> Self:
        """The prior of the spread depends on the number of slopes."""
        other = super()._ignoring(ignored)
        if isinstance(loss := other._loss, AcceleratedLoss) and loss.scaled:
            is_weibull, slopes = self.family == "weibull", len(loss.matrix) - 1
            other._prior.scale = time_prior(is_weibull, loss.data, slopes, loss.frequencies)
        return other

    def describe(self) -> str:
        family = self.family.title() if self.family in ("cox", "weibull") else self.family
        ties = ", with Breslow's ties" if isinstance(self._loss, BreslowLoss) else ""
        return f"{self._described} ({family}{ties})"

    # Proportional hazards

    @cached_property
    def _trends(self) -> tuple[Floats, Floats]:
        """The score and information of a trend in each coefficient, on Kaplan and Meier's scale."""
        loss, mode = self._loss, self._fits.mode
        assert isinstance(loss, CoxLoss)
        if not mode.attained:
            raise UnsupportedError("a coefficient has no finite estimate, and so no trend in time")
        curve = Curve(loss.follow_up)
        before = np.append(1, curve.survival)[curve.times.searchsorted(loss.follow_up.times)]
        scores, information = loss.trends(mode.x, 1 - before)
        if np.linalg.eigvalsh(mode.root.T @ information @ mode.root)[0] < 1e-10:
            raise UnsupportedError(
                "the events come at too few times to show a trend in every coefficient"
            )
        return scores, information

    def submodel_for(self, hypothesis: Hypothesis) -> Model:
        if not hypothesis.name:
            return self
        return Trends(_PROPORTIONAL, *self._trends, self.events).replace(source=self.describe())

    def _lasting_notes(self) -> list[str]:
        if self.family != "cox":
            return []
        try:
            scores, information = self._trends
        except UnsupportedError:
            return []
        scores = scores * Trends(_PROPORTIONAL, scores, information, self.events).share ** 0.5

        def log_p(columns: Sequence[str]) -> float:
            axes = self._embedding.inverse[:, [self.columns.index(name) for name in columns]]
            axes = np.linalg.qr(axes)[0]
            square = scores @ axes @ np.linalg.solve(axes.T @ information @ axes, scores @ axes)
            return float(log_gamma_tail(np.array([len(columns) / 2]), np.array([square / 2]))[0])

        if (whole := log_p(self.columns)) > math.log(_CLEAR):
            return []
        logs = {name: log_p(term.columns) for name, term in self.terms.items()}
        failing = [name for name in logs if logs[name] <= max(math.log(_CLEAR), min(logs.values()))]
        return [
            f"The hazards are not proportional (p = {show_probability(whole)}), so the hazard "
            f"ratio of {listed(failing)} is an average over the follow-up. Restricted means assume "
            "no such thing: see KaplanMeier (--curves --restricted-mean)."
        ]

    # Planning

    @property
    def _follow_up(self) -> FollowUp:
        """The times of a parametric family are logs."""
        if isinstance(loss := self._loss, CoxLoss):
            return loss.follow_up
        times, events, *entries = loss.data
        return FollowUp(times, events > 0, *entries)._replace(frequencies=loss.frequencies)

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        times, events, entries = self._follow_up[:3]
        if entries is not None and continues_rows(times, events, entries):
            raise UnsupportedError(
                "rows begin where others end, as one subject's do, and a simulated study would "
                "part them",
                "a model with one row for each subject",
            )
        return super().replicates(theta, rng)

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        """Their size is the number of events in two groups, whose parameter is `hazard_ratio`."""
        if prior is not None:
            raise OptionError("the events needed for a hazard ratio take no prior; drop it")
        return lambda events: Events(events, ratio)

    def quality(self) -> dict[str, float]:
        figures = {"AIC": self.aic, "concordance": self.concordance}
        return {name: value for name, value in figures.items() if value is not None}

    def predict(self, size: float, before_data: bool) -> Any:
        raise UnsupportedError(
            "a survival model gives no law of a further time",
            "posterior, for any function of its parameters",
        )

    @cached_property
    def concordance(self) -> float | None:
        """Harrell's C of the fit, within strata; None if no two subjects can be compared."""
        loss, x = self._loss, self._fits.mode.x
        risks = x @ loss.matrix if isinstance(loss, CoxLoss) else -loss.predictor(x)
        return concordance(self._follow_up, risks)


@lru_cache(maxsize=64)
def _with_proportional_hazards(space: ParameterSpace) -> ParameterSpace:
    def refuse() -> NoReturn:
        raise UnsupportedError(f"{_PROPORTIONAL} is about no parameter, so it stands alone")

    other = copy(space)
    other.named = {_PROPORTIONAL: refuse}
    return other


def _logs(follow_up: FollowUp) -> Floats:
    times, events, entries = follow_up[:3]
    with np.errstate(divide="ignore"):
        late = [np.log(entries)] if entries is not None and entries.any() else []
    return np.array([np.log(times), events, *late])
