"""The verb `pvalue`."""

from functools import cached_property
from typing import Any

import numpy as np

from sharpnull.display import Report, Result, show, show_estimate, show_probability
from sharpnull.distributions.tails import Statistic
from sharpnull.errors import check_choice
from sharpnull.general.tests import SIDES, TestOptions, TestOutcome
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.model import Model
from sharpnull.numerics.sampling import Seed

from .asking import ask, marks_rows

STATISTIC_FIELDS = ("statistic_name", "statistic", "df", "df_denominator")


class PValue(Result):
    """The result of `pvalue`.

    Attributes
    ----------
    hypothesis, method, alternative : str
        What was tested, and how.
    p, log_p : float
        The p-value, and its natural log, which does not underflow.
    error : float
        The standard error of a sampled p, and otherwise a bound.
    sampled : bool
        Whether any p-value is an estimate from random tables.
    statistic_name : str or None
        Such as "t". That of an exact test is the "count" that it refers to its law.
    statistic, df, df_denominator : float or None
        Its value and degrees of freedom, where it has them; an "F" has two.

    Methods
    -------
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    pvalue : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> test = sn.pvalue(sn.Normal.from_summary(1.58, 1.23, 10), "mu = 0")
    >>> test.statistic_name, round(test.statistic, 3), round(test.df), round(test.p, 4)
    ('t', 4.062, 9, 0.0028)
    """

    fields = (
        *("hypothesis", "p", "log_p", "method", "alternative", "error", "sampled"),
        *STATISTIC_FIELDS,
    )

    def __init__(self, model: Model, hypothesis: Hypothesis, outcome: TestOutcome) -> None:
        self.model = model
        self.hypothesis = hypothesis.text
        self.method = outcome.method
        self.alternative = list(SIDES)[outcome.side]
        self.sampled = outcome.error is not None
        self._outcome, self._parsed = outcome, hypothesis

    def revised(self, **changes: Any) -> "PValue":
        """With some fields of its outcome changed."""
        return PValue(self.model, self._parsed, self._outcome._replace(**changes))

    @cached_property
    def p(self) -> Any:
        return self.model.expand(np.exp(self._outcome.log_p))

    @cached_property
    def log_p(self) -> Any:
        """The natural log of p, which stays finite where p underflows."""
        return self.model.expand(self._outcome.log_p + 0.0)

    @cached_property
    def error(self) -> Any:
        """The standard error of a sampled p, or a bound on the numerical error of another."""
        _, log_p, _, sampled, tolerance, _ = self._outcome
        bound = tolerance * np.exp(log_p) * (1 - np.maximum(log_p, -1e300))
        return self.model.expand(bound if sampled is None else np.maximum(sampled, bound))

    @cached_property
    def _statistic(self) -> Statistic | None:
        return self._outcome.statistic() if self._outcome.statistic else None

    def _by_row(self, name: str) -> Any:
        if (values := getattr(self._statistic, name, None)) is None:
            return None
        return self.model.expand(np.broadcast_to(values, self._outcome.log_p.shape) + 0.0)

    statistic_name = property(lambda self: getattr(self._statistic, "name", None))
    statistic = property(lambda self: self._by_row("value"))
    df = property(lambda self: self._by_row("df"))
    df_denominator = property(lambda self: self._by_row("df_denominator"))

    def statistic_text(self) -> str:
        """As papers give it, such as t(18) = 2.1; nothing for a count, which the data show."""
        if self.statistic_name in (None, "count"):
            return ""
        freedom = ", ".join(show(df) for df in (self.df, self.df_denominator) if df is not None)
        return f"{self.statistic_name}{f'({freedom})' if freedom else ''} = {show(self.statistic)}"

    def text(self) -> str:
        """One table's p-value, with its error if it was sampled."""
        return (
            show_estimate(self.log_p, self.error) if self.sampled else show_probability(self.log_p)
        )

    def report(self) -> Report:
        how = f"{self.method}, {self.alternative}{', sampled' if self.sampled else ''}"
        title = f"Test of {self.hypothesis} ({how})"
        if self.shape:
            more = {"error": self.error} if self.sampled else {}
            return Report(title, self.preview(p=self.p, log_p=self.log_p, **more))
        statistic = [["statistic", text]] if (text := self.statistic_text()) else []
        rows = [["p-value", self.text()], *statistic, ["data", self.model.describe()]]
        return Report(title, rows, self.model.caveats(self._parsed.columns))


@marks_rows
def pvalue(
    model: Model,
    hypothesis: str,
    method: str | None = None,
    alternative: str = "two-sided",
    draws: int | None = None,
    rng: Seed = None,
) -> PValue:
    """The p-value of a classical test. The prior plays no part.

    Parameters
    ----------
    model : Model
        The data: one table, or an array of them.
    hypothesis : str
        The null. An inequality such as "risk_difference <= -0.1" is a one-sided null,
        and "p < 0.4 or p > 0.6" gives the two one-sided tests of equivalence.
    method : str, optional
        Any method of `confidence`, or a test alone such as "barnard" or "chi2". An
        unknown one gets a list of those that fit.
    alternative : {"two-sided", "greater", "less"}
        For an equation, "two-sided", or that its first side is "greater" or "less". For
        Hardy-Weinberg equilibrium, "greater" is an excess of heterozygotes.
    draws : int, optional
        How many tables to draw, for a test with too many to list.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.

    Returns
    -------
    PValue
        With `p`, its `error`, and the test's statistic.

    References
    ----------
    Agresti (2002). Categorical Data Analysis, 2nd ed.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.pvalue(sn.TwoBinomials(7, 34, 1, 34), "p1 = p2").p, 4)
    0.0544
    """
    model, parsed = ask(model, hypothesis, "pvalue")
    check_choice("alternative", alternative, SIDES)
    options = TestOptions(parsed, method, SIDES[alternative], draws, rng)
    return PValue(model, parsed, model.test(options))
