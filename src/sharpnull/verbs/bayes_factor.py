"""The verb `bayes_factor`."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from sharpnull.display import Report, Result, show, show_log
from sharpnull.distributions.priors import ScalarPrior
from sharpnull.errors import OptionError, UnsupportedError, check_share
from sharpnull.general.bayes_factors import LogBayesFactor
from sharpnull.general.effects import Effect, Sensitivity
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.model import Model

from .asking import TooManyError, ask, marks_rows

_MOST_QUICK = 100  # data sets, whose integrals take up to a few seconds


class BayesFactor(Result):
    """The result of `bayes_factor`.

    Attributes
    ----------
    hypothesis : str
        As given.
    bf01, log_bf01 : float
        How many times likelier the data are under the hypothesis than otherwise, and its log.
    error : float
        That of `log_bf01`: a standard error if it was sampled, and otherwise a bound.
    prior, null_prior : str
        The priors under the alternative and under the hypothesis, in words.

    Methods
    -------
    posterior_null(prior=None)
        The posterior probability of the hypothesis, from its prior one. By default that is what the
        model's prior gives it, or else 0.5.
    sensitivity()
        The factor as the effect's prior is made up to 8 times narrower and wider.
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    bayes_factor : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.bayes_factor(sn.Binomial(14, 20), "p = 0.5").posterior_null(0.5), 3)
    0.437
    """

    fields = ("hypothesis", "bf01", "log_bf01", "error", "prior", "null_prior")

    def __init__(
        self,
        model: Model,
        hypothesis: Hypothesis,
        factor: LogBayesFactor,
        effect: tuple[Effect, ScalarPrior] | None = None,
    ) -> None:
        self.model, self._effect = model, effect
        self.hypothesis, self._columns = hypothesis.text, hypothesis.columns
        self.prior, self.null_prior = factor.prior or model.prior, factor.null_prior
        self._factor = factor

    @cached_property
    def log_bf01(self) -> Any:
        return self.model.expand(self._factor.log_bf01 + 0.0)

    @cached_property
    def bf01(self) -> Any:
        """How many times likelier the data are under the hypothesis than otherwise."""
        with np.errstate(over="ignore"):
            return self.model.expand(np.exp(self._factor.log_bf01))

    @cached_property
    def error(self) -> Any:
        """The error of `log_bf01`: a standard error if it was sampled, and otherwise a bound."""
        logs = np.nan_to_num(self._factor.log_bf01, posinf=0, neginf=0)
        return self.model.expand(self._factor.tolerance * (1 + np.abs(logs)) + self._factor.error)

    def posterior_null(self, prior: float | None = None) -> Any:
        """The posterior probability of the hypothesis, from its prior probability.

        By default that is what the model's prior gives it, or else 0.5.
        """
        p = self._factor.prior_null if prior is None else check_share("prior", prior)
        log_odds = self._factor.log_bf01 + math.log(p / (1 - p))
        return self.model.expand(np.exp(-np.logaddexp(0, -log_odds)))

    def sensitivity(self) -> Sensitivity:
        """The factor as the effect's prior is made up to 8 times narrower and wider."""
        if self._effect is None or self.shape:
            raise OptionError(
                "only one data set's Bayes factor with a prior on its effect has a width to vary; "
                "give bayes_factor effect=, such as stats.norm(0, 1)"
            )
        effect, prior = self._effect
        return effect.sensitivity(prior, self.log_bf01)

    def text(self) -> str:
        """One table's factor, and which way it points."""
        odds = f"{show_log(abs(self.log_bf01))} to 1 {'for' if self.log_bf01 >= 0 else 'against'}"
        spread = f" ± {self.error:.1%}" if self.error > 5e-4 else ""
        return f"{show_log(self.log_bf01)}{spread} ({odds} the hypothesis)"

    def report(self) -> Report:
        title = f"Bayes factor for {self.hypothesis}"
        setting = [["prior", self.prior], ["prior under the hypothesis", self.null_prior]]
        note = (
            "A Bayes factor depends on the prior however large the sample: a wider prior "
            "favours a sharp hypothesis."
        )
        if self.shape:
            rows = self.preview(bf01=self.bf01, log_bf01=self.log_bf01)
            return Report(title, rows + setting, [note])
        start = f"from a prior probability of {show(self._factor.prior_null)}"
        rows = [
            ["Bayes factor", self.text()],
            ["posterior probability", f"{self.posterior_null():.3g}, {start}"],
            ["data", self.model.describe()],
        ]
        return Report(title, rows + setting, [note, *self.model.caveats(self._columns)])


def bayes_factor_of(
    model: Model, hypothesis: Hypothesis, null_prior: Any, effect: Any, quick: bool = False
) -> BayesFactor:
    """The model's own prior comes first, unless the effect has been given one.

    With `quick`, a default effect is not weighed for many data sets.
    """
    if effect is None:
        try:
            factor = model.log_bayes_factor(hypothesis, null_prior)
        except UnsupportedError:
            if quick and math.prod(model.shape) > _MOST_QUICK:
                raise TooManyError("for so many data sets, call bayes_factor") from None
            tested = model.effect_of(hypothesis) if null_prior is None else None
            if tested is None or (prior := tested.default) is None:
                raise
        else:
            return BayesFactor(model, hypothesis, factor)
    else:
        prior = ScalarPrior.of(effect, "effect")
        if null_prior is not None:
            raise OptionError(
                "with effect=, both hypotheses share all other priors; drop null_prior"
            )
        if (tested := model.effect_of(hypothesis)) is None:
            raise OptionError(
                f"effect= is the prior of one mean, coefficient, log odds ratio or such, and "
                f"{hypothesis} is no value or range of one that this model can weigh; drop "
                "it, or give the model a proper prior"
            )
    return BayesFactor(model, hypothesis, tested.log_bayes_factor(prior), (tested, prior))


@marks_rows
def bayes_factor(
    model: Model, hypothesis: str, null_prior: Any = None, effect: Any = None
) -> BayesFactor:
    """How much likelier the data are under a hypothesis than under its alternative.

    A sharp hypothesis gets a prior mass of its own, and a proper prior serves the
    alternative: that of `effect`, else the model's, else a default for the effect. For a
    composite hypothesis, that prior is cut in two.

    Parameters
    ----------
    model : Model
        The data and prior: one table, or an array of them.
    hypothesis : str
        A value, an equality such as "p1 = p2", a named hypothesis, or a range.
    null_prior : array_like or NormalInverseGamma, optional
        The prior of the parameters that a sharp hypothesis leaves free, such as the
        common proportion or the allele frequencies. By default each takes the mean
        of the prior parameters of the cells that it enters: uniform stays uniform.
    effect : SciPy distribution, optional
        The prior of the tested effect alone. For Gaussian models that is the standardised
        effect, with the default Cauchy(0, √2/2). For a ratio it is its log, with the default
        Normal(0, 1). Otherwise it is the quantity itself, and for `Draws` it must be the prior
        that the fit used.

    Returns
    -------
    BayesFactor
        `bf01` is the factor in favour of the hypothesis, and `prior` says what it rests on.

    References
    ----------
    Kass and Raftery (1995). Bayes factors. Journal of the American Statistical Association 90.

    Rouder, Speckman, Sun, Morey and Iverson (2009). Bayesian t tests for accepting and rejecting
    the null hypothesis. Psychonomic Bulletin & Review 16, 225.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.bayes_factor(sn.Binomial(14, 20), "p = 0.5").bf01, 4)
    0.7763
    >>> gains = sn.Normal([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
    >>> round(1 / sn.bayes_factor(gains, "mu = 0").bf01, 5)
    17.25888
    """
    model, parsed = ask(model, hypothesis, "bayes_factor")
    return bayes_factor_of(model, parsed, null_prior, effect)
