"""The verb `posterior`."""

import math
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import Interval, Report, show
from sharpnull.distributions.laws import HEAVY_TAILS, Law, Marginal
from sharpnull.errors import ConvergenceError, check_choice, check_share
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.ranges import divisors, growing_calls, value_range
from sharpnull.model import Model
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import Seed

from .asking import ask_about, marks_rows
from .curve import Curve, interval_text


class Posterior(Curve):
    """The result of `posterior`: the marginal posterior law of one parameter.

    Attributes
    ----------
    parameter : str
        Its name.
    method : str
        "exact", "quadrature", or how the law was sampled.
    median : float
        The least value whose `cdf` is at least one half.
    mean : float
        For a positive ratio, it may be infinite. If there is none, it raises `ConvergenceError`.
    lower, upper : float
        The central 95% limits.
    error : float
        That of `cdf` at the median: a standard error if sampled, and otherwise a bound.
    prior : str
        The prior, in words.

    Methods
    -------
    interval(level=0.95, kind="central")
        Limits with equal tails, or for "hpd" the shortest interval.
    cdf(value), pdf(value)
        The distribution function, and the density without any point masses.
    level(low, high)
        The probability of an interval, with its ends.
    transform(f, name=None)
        The same for a monotone function of the parameter.
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    posterior : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> law = sn.posterior(sn.Binomial(67, 101, prior=(4, 6)))
    >>> [round(limit, 4) for limit in law.interval(0.9, kind="hpd")]
    [0.5653, 0.7145]
    """

    fields = ("parameter", "method", "median", "mean", "lower", "upper", "error", "prior")
    tails: Law

    def __init__(self, model: Model, quantity: Quantity, found: Marginal) -> None:
        super().__init__(model, quantity, *found)
        self.method, self._quantity = found.law.method, quantity

    @property
    def prior(self) -> str:
        return self.model.prior

    def _lacks_mean(self) -> bool:
        """A divisor's 0, or an exp in a Student tail, leaves none however far out it lies."""
        model, e = self.model, self._quantity.expression
        if self.parameter != self._quantity.name:  # it was transformed
            return math.isinf(self.scale.high - self.scale.low) and self.tails.is_heavy(self.scale)
        if all(map(math.isfinite, value_range(e, model.space))):
            return False
        exponents = (call.arguments[0] for call in growing_calls(e) if call.function == "exp")
        is_steep = any(value_range(u, model.space)[1] == math.inf for u in exponents)
        if (is_steep and model.has_student_tails) or any(map(model.can_vanish, divisors(e))):
            return True
        return self.tails.is_heavy(self.scale)

    @cached_property
    def mean(self) -> Any:
        """The posterior mean, which for a positive ratio may be infinite."""
        if self._lacks_mean():
            raise ConvergenceError(HEAVY_TAILS)
        scale, slope, offset = self.scale.affine or (self.scale, 1, 0)
        return self.model.expand(slope * self.tails.mean(scale) + offset)

    @cached_property
    def error(self) -> Any:
        """The error of `cdf` at the median: a standard error if sampled, else a bound."""
        data = self.tails.data
        return self.model.expand(self.tails.error(data, np.full(len(data), 0.5)))

    def cdf(self, value: ArrayLike) -> Any:
        """The probability that the parameter is at most this value."""
        return self._at(
            lambda data, t, v: self._cumulative(np.exp(self._log_tail(data, t, 1)), v), value
        )

    def _log_pdf(self, data: Floats, t: Floats) -> Floats:
        """At an end of the range, the limit from within."""
        if math.isinf(self.scale.low) and math.isinf(self.scale.high):
            near = t
        else:
            near = np.where(np.isinf(t), np.copysign(self.tails.far, t), t)
        logs = self.tails.log_density(data, near) - self.scale.log_slope(near)
        if (ends := near != t).any():
            nearer = 0.9 * near[ends]
            within = self.tails.log_density(data[ends], nearer) - self.scale.log_slope(nearer)
            drift = logs[ends] - within
            logs[ends] = np.where(np.abs(drift) > 1e-3, drift * np.inf, logs[ends])
        return np.where(np.isnan(logs), -np.inf, logs)

    def pdf(self, value: ArrayLike) -> Any:
        """The density, without any point masses."""

        def work(data: Floats, t: Floats, values: Floats) -> Floats:
            inside = (self.scale.low <= values) & (values <= self.scale.high)
            return np.where(inside, np.exp(self._log_pdf(data, t)), 0.0)

        return self._at(work, value)

    def level(self, low: ArrayLike, high: ArrayLike) -> Any:
        """The probability of an interval, with its ends."""

        def work(data: Floats, first: Floats, last: Floats, low: Floats, high: Floats) -> Floats:
            self._check_order(low, high)
            shares = np.exp(self.tails.log_between(data, *(first, last)[:: self.scale.sign]))
            return np.where((high < self.scale.low) | (low > self.scale.high), 0.0, shares)

        return self._at(work, low, high)

    def interval(self, level: float = 0.95, kind: str = "central") -> Interval:
        """Limits with equal tails ("central"), or the shortest interval ("hpd")."""
        check_choice("kind of interval", kind, ("central", "hpd"))
        if kind == "central":
            return super().interval(level)
        with np.errstate(all="ignore"):
            return self._interval(self._shortest(1 - check_share("level", level)))

    def _ends(self, rows: Floats, alpha: float, split: Floats) -> tuple[Floats, Floats]:
        """The limits that leave out alpha, in two tails whose log ratio is `split`."""
        data = self.tails.data[rows.ravel().astype(int)]

        def end(side: int) -> Floats:
            log_share = math.log(alpha) - np.logaddexp(0, -side * split.ravel())
            return self.tails.quantile(data, np.maximum(log_share, -700), side).reshape(rows.shape)

        return end(1), end(-1)

    def _shortest(self, alpha: float) -> tuple[Floats, Floats]:
        from scipy.optimize.elementwise import find_root

        law, rows = self.tails, np.arange(len(self.tails.data), dtype=float)
        reach = 4.2 if law.smooth else 3.0
        low, high = np.full((2, len(rows)), [[-reach], [reach]])
        for _ in range(1 if law.smooth else 12):  # narrow a grid in asinh(split)
            grid = np.linspace(low, high, 9 if law.smooth else 33, axis=1)
            first, last = self._ends(rows[:, None] + 0 * grid, alpha, np.sinh(grid))
            width = np.abs(self.scale.from_line(last) - self.scale.from_line(first))
            at = np.nan_to_num(width, nan=np.inf).argmin(axis=1)[:, None] + np.array([-1, 0, 1])
            low, best, high = np.take_along_axis(grid, at.clip(0, grid.shape[1] - 1), 1).T

        def imbalance(point: Floats, rows: Floats) -> Floats:
            data = law.data[rows.astype(int)]
            first, last = (self._log_pdf(data, t) for t in self._ends(rows, alpha, np.sinh(point)))
            return np.nan_to_num(first - last).clip(-1e3, 1e3)

        outward = np.zeros(len(rows))
        if law.smooth:  # inside the range, the density is equal at the two limits
            root = find_root(imbalance, (low, high), args=(rows,), tolerances={"xatol": 1e-11})
            settled = root.success & (root.f_bracket[0] <= 0)
            outward = np.where(settled, 0, np.sign(best) * (np.abs(best) > 2))
            best = np.where(settled, root.x, best)
        split = np.where(outward == 0, np.sinh(best), outward * 700)
        first, last = self._ends(rows, alpha, split)
        return np.where(outward < 0, -np.inf, first), np.where(outward > 0, np.inf, last)

    def _mean_if_any(self) -> Any:
        try:
            return self.mean
        except ConvergenceError:
            return None

    def field(self, name: str) -> Any:
        return self._mean_if_any() if name == "mean" else super().field(name)

    def report(self) -> Report:
        title = f"Posterior of {self.parameter} ({self.method})"
        setting = [["prior", self.prior]]
        if self.shape:
            rows = self.preview(median=self.median, lower=self.lower, upper=self.upper)
            return Report(f"{title}, with 95% central limits", rows + setting)
        mean = self._mean_if_any()
        rows = [
            ["median", show(self.median)],
            ["mean", "none: the tails are too heavy" if mean is None else show(mean)],
            ["95% central interval", interval_text(self.interval())],
            *self.ratio_rows(self.median, "central interval"),
            ["data", self.model.describe()],
        ]
        if self.error > 1e-5:
            rows.insert(3, ["error of a probability", f"up to {self.error:.2g}"])
        return Report(title, rows + setting, self.notes)


@marks_rows
def posterior(
    model: Model, parameter: str | None = None, draws: int | None = None, rng: Seed = None
) -> Posterior:
    """The marginal posterior law of one parameter.

    Parameters
    ----------
    model : Model
        The data and prior: one data set, or an array of them.
    parameter : str, optional
        A name, an element such as "p[0]", or arithmetic on them. By default, the model's usual one.
    draws : int, optional
        How many draws to take where there is no closed form or quadrature; 100,000 by default.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.

    Returns
    -------
    Posterior
        With `median`, `mean`, `interval(level)`, `cdf` and `pdf`.

    References
    ----------
    Gelman, Carlin, Stern, Dunson, Vehtari and Rubin (2013). Bayesian Data Analysis, 3rd ed.

    Examples
    --------
    >>> import sharpnull as sn
    >>> law = sn.posterior(sn.Binomial(67, 101, prior=(4, 6)))
    >>> round(law.median, 4), [round(limit, 4) for limit in law.interval(0.9)]
    (0.6405, [0.5636, 0.7128])
    """
    model, quantity = ask_about(model, parameter, "posterior")
    return Posterior(model, quantity, model.marginal(quantity, draws, rng))
