"""The verb `confidence`."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import Interval, Report, show
from sharpnull.distributions.pivots import Pivot, Pivoted
from sharpnull.distributions.scales import scale_of
from sharpnull.errors import OptionError, check_choice
from sharpnull.general.tests import SIDES
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.model import Model
from sharpnull.numerics import Floats

from .asking import ask_about, marks_rows
from .curve import Curve, interval_text


class Confidence(Curve):
    """The result of `confidence`: one method's tests of every value of a parameter.

    Attributes
    ----------
    parameter, method : str
        Their names.
    estimate : float or None
        The sample value. For 0/0 it is None, or nan in an array.
    median : float
        The value at which the two one-sided p-values are equal.
    lower, upper : float
        The 95% limits.

    Methods
    -------
    interval(level=0.95)
        The (lower, upper) limits.
    region(level=0.95)
        The confidence set, as a list of intervals. That of a ratio may be two half lines.
    pvalue(value, alternative="two-sided"), log_pvalue(...), svalue(...)
        The p-value of a value, its natural log, and -log2 of it.
    cdf(value, side="lower")
        The confidence that the parameter is at most this value. Exact methods have one curve for
        the "lower" limit and one for the "upper".
    level(low, high)
        The confidence level of a given interval.
    counternull(value)
        The value on the other side of the estimate that has the same p-value.
    transform(f, name=None)
        The same for a monotone function of the parameter.
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    confidence : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> curve = sn.confidence(sn.Binomial(67, 101))
    >>> round(curve.pvalue(0.6), 4), round(curve.svalue(0.6), 2), round(curve.counternull(0.6), 4)
    (0.1941, 2.37, 0.7221)
    """

    fields = ("parameter", "method", "estimate", "median", "lower", "upper")
    tails: Pivot

    def __init__(self, model: Model, quantity: Quantity, found: Pivoted) -> None:
        super().__init__(model, quantity, scale_of(quantity), found.pivot)
        self.method, self.quantity = found.pivot.method, quantity
        self._estimate = found.estimate

    @cached_property
    def estimate(self) -> Any:
        """The sample value. For 0/0 it is None, or nan in an array."""
        t = self._estimate()
        with np.errstate(all="ignore"):
            value = self.model.expand(np.where(np.isnan(t), np.nan, self.scale.from_line(t)))
        return None if not self.shape and math.isnan(value) else value

    def region(self, level: float = 0.95) -> list[Interval]:
        """The confidence set of one data set. That of a ratio may be two half lines."""
        if self.shape:
            raise OptionError("region takes one data set; for an array, use interval")
        low, high = self.interval(level)
        gaps = self.tails.gaps(1 - level)[:: self.scale.sign]
        ends = [low, *(end for gap in gaps for end in self._interval((gap[:1], gap[1:]))), high]
        return list(map(Interval, ends[::2], ends[1::2]))

    def region_text(self, level: float, limits: Interval) -> str:
        """Given the limits at that level, which mostly say all."""
        is_whole = limits == (self.scale.low, self.scale.high)
        return ", or ".join(map(interval_text, self.region(level) if is_whole else [limits]))

    def _need_cdf(self, what: str) -> None:
        if not self.tails.has_cdf:
            raise OptionError(
                f"the method {self.method!r} has no {what}, as its two-sided p-value is not "
                "made of two tails; use pvalue and interval, or the method 'exact' or 'midp'"
            )

    def cdf(self, value: ArrayLike, side: str = "lower") -> Any:
        """The confidence that the parameter is at most this value.

        Exact methods have a curve for the "lower" limit and one for the "upper".
        """
        self._need_cdf("cdf")
        check_choice("side", side, ("lower", "upper"))

        def work(data: Floats, t: Floats, values: Floats) -> Floats:
            logs = self._log_tail(data, t, 1 if side == "lower" else -1)
            return self._cumulative(np.exp(logs) if side == "lower" else 0 - np.expm1(logs), values)

        return self._at(work, value)

    def level(self, low: ArrayLike, high: ArrayLike) -> Any:
        """The confidence level of a given interval."""
        self._need_cdf("level for a given interval")

        def work(data: Floats, first: Floats, last: Floats, low: Floats, high: Floats) -> Floats:
            self._check_order(low, high)
            below = np.exp(self._log_tail(data, first, 1)) * (low > self.scale.low)
            above = np.exp(self._log_tail(data, last, -1)) * (high < self.scale.high)
            return np.maximum(1 - below - above, 0)

        return self._at(work, low, high)

    def log_pvalue(self, value: ArrayLike, alternative: str = "two-sided") -> Any:
        """The natural log of `pvalue`, which stays finite where that underflows."""
        check_choice("alternative", alternative, SIDES)
        side = SIDES[alternative] * self.scale.sign
        return self._at(
            lambda data, t, _: self.tails.log_p(data, t, side) + 0.0, value, inside=True
        )

    def pvalue(self, value: ArrayLike, alternative: str = "two-sided") -> Any:
        """The p-value of this value, against "two-sided", "greater" or "less"."""
        logs = self.log_pvalue(value, alternative)
        return np.exp(logs) if np.ndim(logs) else math.exp(logs)

    def svalue(self, value: ArrayLike, alternative: str = "two-sided") -> Any:
        """-log2 p: as surprising as this many heads in a row (Greenland 2019)."""
        return 0 - self.log_pvalue(value, alternative) / math.log(2)

    def counternull(self, value: ArrayLike) -> Any:
        """The value on the other side of the estimate that has the same p-value."""
        other = self.tails.counternull
        return self._at(lambda data, t, _: self.scale.from_line(other(data, t)), value, inside=True)

    def report(self) -> Report:
        title = f"Confidence function of {self.parameter} ({self.method})"
        if self.shape:
            rows = self.preview(estimate=self.estimate, lower=self.lower, upper=self.upper)
            return Report(f"{title}, with 95% limits", rows)
        rows = [
            ["estimate", "undefined" if self.estimate is None else show(self.estimate)],
            ["median", show(self.median)],
            ["95% interval", self.region_text(0.95, self.interval())],
            *self.ratio_rows(self.estimate),
            ["data", self.model.describe()],
        ]
        return Report(title, rows, self.notes)


@marks_rows
def confidence(model: Model, parameter: str | None = None, method: str | None = None) -> Confidence:
    """The confidence function of a parameter: its p-values and intervals at every level.

    Each interval inverts the test of the same name, so the two agree. The prior
    plays no part.

    Parameters
    ----------
    model : Model
        The data: one table, or an array of them.
    parameter : str, optional
        A name, or arithmetic on names. By default the model's usual one, such as "p".
    method : str, optional
        By default "midp" for one proportion or rate, "exact" for two proportions,
        "t" for means and coefficients, and "likelihood" where nothing exact is known.

    Returns
    -------
    Confidence
        With `estimate`, `interval(level)` and `pvalue(value)`.

    References
    ----------
    Schweder and Hjort (2016). Confidence, Likelihood, Probability.

    Greenland (2019). Valid p-values behave exactly as they should. The American Statistician 73,
    supplement 1, 106.

    Examples
    --------
    >>> import sharpnull as sn
    >>> curve = sn.confidence(sn.Binomial(67, 101))
    >>> [round(limit, 4) for limit in curve.interval(0.9)]
    [0.5828, 0.737]
    >>> round(curve.level(0.63, 0.70), 4)
    0.5429
    """
    model, quantity = ask_about(model, parameter, "confidence")
    return Confidence(model, quantity, model.pivot(quantity, method))
