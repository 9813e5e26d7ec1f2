"""The verb `coverage`."""

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import Interval, Report, Result, show
from sharpnull.errors import OptionError, check_share, shorten
from sharpnull.general.designs import CoverageOptions, Coverages
from sharpnull.model import Model
from sharpnull.numerics.sampling import Seed

from .asking import ask_about
from .confidence import Confidence
from .posterior import Posterior


class Coverage(Result):
    """The result of `coverage`.

    Attributes
    ----------
    parameter, method : str
        Their names.
    level : float
        The nominal coverage.
    values : array
        Values of the parameter. They include points just beyond the limits, where the coverage is
        lowest, so that for one proportion `minimum` is the true infimum.
    coverage : array
        The chance that the interval holds each value. With two groups it is the least over 200
        values of the nuisance parameter.
    width : array
        The interval's expected width there, which for a ratio may be infinite.
    minimum : float
        The least coverage.
    error : array
        Of each coverage: a standard error if it was simulated, and otherwise a bound.

    Methods
    -------
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    coverage : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.coverage(sn.Binomial(0, 40), "midp").minimum, 3)
    0.927
    """

    fields = ("parameter", "method", "level", "values", "coverage", "width", "minimum", "error")

    def __init__(self, parameter: str, level: float, found: Coverages) -> None:
        self.method, self.values, self.coverage, self.width, self.design, error = found
        self.parameter, self.sampled = parameter, error is not None
        self.error = np.full(len(self.values), 1e-9) if error is None else error
        self.level, self.minimum = level, float(found.coverage.min())

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def report(self) -> Report:
        at = self.values[self.coverage.argmin()]
        spread = f" ± {self.error.max():.2g}, simulated" if self.sampled else ""
        least = f"{self.minimum:.4g}{spread}, at {self.parameter} = {show(at)}"
        rows = [
            ["least coverage found", least],
            ["median coverage", f"{np.median(self.coverage):.4g}"],
            ["median expected width", show(np.median(self.width))],
            ["design", self.design],
        ]
        interval = f"{100 * self.level:g}% {self.method} interval"
        return Report(f"Coverage of the {interval} for {self.parameter}", rows)


def coverage(
    model: Model,
    method: str | None = None,
    level: float = 0.95,
    parameter: str | None = None,
    values: ArrayLike | None = None,
    draws: int | None = None,
    rng: Seed = None,
) -> Coverage:
    """The coverage and expected width of an interval, across the parameter's range.

    It is exact for one or two proportions and for one rate. Otherwise it is simulated, near the
    estimate and with the other parameters at their best fit.

    Parameters
    ----------
    model : Model
        The design. An exact coverage does not use its outcomes.
    method : str, optional
        A method of `confidence`, or "posterior" for the central posterior interval.
    level : float
        That of the interval.
    parameter : str, optional
        As for `confidence`.
    values : array_like, optional
        The true values to try. By default they span the range.
    draws : int, optional
        The number of data sets at each value, where they are simulated.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.

    Returns
    -------
    Coverage
        With the `coverage` and `width` at each of the `values`, and the `minimum`.

    References
    ----------
    Brown, Cai and DasGupta (2001). Interval estimation for a binomial proportion. Statistical
    Science 16, 101.

    Examples
    --------
    >>> import sharpnull as sn
    >>> sn.coverage(sn.Binomial(0, 40), "wald", values=[0.5]).coverage.round(3)
    array([0.919])
    """
    model, quantity = ask_about(model, parameter, "coverage")
    if model.shape:
        raise OptionError(f"coverage takes one design, not an array of shape {model.shape}")
    points = None
    if values is not None:
        given = np.ravel(values)
        if not (given.dtype.kind in "iuf" and given.size and np.isfinite(given).all()):
            raise OptionError(f"values is {shorten(values)}; give finite values of the parameter")
        points = given.astype(float)
    level = check_share("level", level)

    def limits(data: Model) -> tuple[Interval, str]:
        if method == "posterior":
            law = Posterior(data, quantity, data.marginal(quantity, None, None))
            return law.interval(level), method
        curve = Confidence(data, quantity, data.pivot(quantity, method))
        return curve.interval(level), curve.method

    options = CoverageOptions(quantity, limits, points, draws, rng)
    return Coverage(quantity.name, level, model.coverage(options))
