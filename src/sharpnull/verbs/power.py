"""The verb `power`."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from sharpnull.display import Report, Result, show
from sharpnull.errors import OptionError, check_choice, check_share, shorten
from sharpnull.general.designs import PowerOptions, Powers
from sharpnull.general.null_laws import CalibrationOptions
from sharpnull.general.surprise import checked_reference
from sharpnull.general.tests import SIDES
from sharpnull.model import Model
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import Seed, hit_rate

from .asking import ask


class Power(Result):
    """The result of `power`.

    Attributes
    ----------
    hypothesis, test : str
        As given.
    alpha : float
        The level.
    truth : dict
        The parameters' values.
    power : float or array
        The chance of rejecting. It is an array if the truth holds arrays.
    error : float or array
        Its standard error if it was simulated, and otherwise a bound.
    size : float
        The test's largest chance of rejecting a true hypothesis. For two rates, for Welch's test,
        and where the outcomes are too many to list, it is the chance at the point of the hypothesis
        nearest the truth.
    method : str
        "exact" or "simulation".

    Methods
    -------
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    power : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> found = sn.power(sn.Binomial(0, 50), "p = 0.5", {"p": [0.6, 0.7]}, test="exact")
    >>> found.power.round(3), round(found.size, 4)
    (array([0.237, 0.782]), 0.0328)
    """

    fields = ("hypothesis", "test", "alpha", "truth", "power", "size", "error", "method")

    def __init__(self, plan: PowerOptions, found: Powers) -> None:
        self.hypothesis, self.alpha, self.test = plan.hypothesis.text, plan.alpha, plan.test
        self.truth, self.method, self.design = plan.truth, found.method, found.design
        self.power, self.error = (v if v.ndim else v.item() for v in found[:2])
        self._size, self._draws = found.size, found.draws

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.power)

    @cached_property
    def size(self) -> float:
        """The test's largest chance of rejecting a true hypothesis.

        For two rates, for Welch's test, and where the outcomes are too many to list, it is
        the chance at the point of the hypothesis nearest the truth.
        """
        return self._size()

    @property
    def varied(self) -> dict[str, Floats]:
        """The parts of the truth that differ from one power to the next."""
        return {name: v for name, v in self.truth.items() if self.shape and v.shape == self.shape}

    def to_frame(self) -> Any:
        return super().to_frame().with_columns(**{k: v.ravel() for k, v in self.varied.items()})

    def report(self) -> Report:
        size, is_exact = f"{self.size:.3g}", self.method == "exact"
        if self._draws:
            error = hit_rate(round(self.size * self._draws), self._draws)[1]
            size += f" (± {error:.2g}, simulated)"
        if self.shape:
            more = {} if is_exact else {"error": self.error}
            rows = self.preview(**self.varied, power=self.power, **more)
        else:
            spread = "exact" if is_exact else f"± {self.error:.2g}, simulated"
            rows = [["power", f"{self.power:.4g} ({spread})"], ["truth", truth_text(self.truth)]]
        rows += [["size", size], ["design", self.design]]
        return Report(f"Power of {describe_test(self.test, self.hypothesis, self.alpha)}", rows)


def truth_text(truth: Mapping[str, Floats]) -> str:
    return ", ".join(f"{name} = {show(value)}" for name, value in truth.items())


def describe_test(test: str, hypothesis: str, alpha: float) -> str:
    name = "calibrated e-value" if test == "evalue" else test
    return f"the {name} test of {hypothesis}, at alpha = {alpha:g}"


def checked_truth(truth: Any) -> dict[str, Floats]:
    values = {}
    with suppress(AttributeError, TypeError, ValueError):
        values = {name: np.array(value, float) for name, value in truth.items()}
    if not values or not all(v.size and np.isfinite(v).all() for v in values.values()):
        raise OptionError(
            f"truth is {shorten(truth)}, but must map parameters to finite numbers, "
            "as in {'p1': 0.3, 'p2': 0.5}"
        )
    return values


def checked_plan(
    options: CalibrationOptions, truth: Any, test: str | None, alternative: str
) -> PowerOptions:
    check_choice("alternative", alternative, SIDES)
    test = "evalue" if test is None else test
    if test == "evalue" and alternative != "two-sided":
        raise OptionError(
            f"an e-value takes no alternative={alternative!r}; write a one-sided null, "
            "such as 'p <= 0.5'"
        )
    return PowerOptions(options, checked_truth(truth), test, alternative)


def power(
    model: Model,
    hypothesis: str,
    truth: Mapping[str, Any],
    alpha: float = 0.05,
    test: str | None = None,
    alternative: str = "two-sided",
    reference: Any = None,
    draws: int | None = None,
    rng: Seed = None,
) -> Power:
    """The chance that a test rejects the hypothesis, if the parameters are as stated.

    For counts it sums over the outcomes, and simulates only where they are too many.

    Parameters
    ----------
    model : Model
        The design and prior. Its outcomes are not used, so `Binomial(0, 50)` will do.
    hypothesis : str
        The null. For non-inferiority, give the margin: "risk_difference <= -0.1".
    truth : dict
        Values that fix every parameter, such as {"p1": 0.3, "p2": 0.5}. Arrays give a
        power curve. A locus takes {"alleles": frequencies, "f": inbreeding}.
    alpha : float
        The level of the test.
    test : str, optional
        "evalue", the default, for the test of `calibrate`; or a method of `pvalue`.
    alternative : {"two-sided", "greater", "less"}
        As for `pvalue`.
    reference : str or SciPy distribution, optional
        As for `evalue`.
    draws : int, optional
        The number of data sets, where they are simulated.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.

    Returns
    -------
    Power
        With `power`, its `error`, and the test's `size`.

    References
    ----------
    Cohen (1988). Statistical Power Analysis for the Behavioral Sciences, 2nd ed.

    Examples
    --------
    >>> import sharpnull as sn
    >>> design = sn.TwoBinomials(0, 100, 0, 100)
    >>> round(sn.power(design, "p1 = p2", {"p1": 0.3, "p2": 0.5}, test="exact").power, 4)
    0.7924
    """
    model, parsed = ask(model, hypothesis, "power")
    if model.shape:
        raise OptionError(
            f"power takes one design, not an array of shape {model.shape}; call it for each, "
            "or use sample_size"
        )
    options = CalibrationOptions(
        parsed, checked_reference(reference), check_share("alpha", alpha), draws, rng
    )
    plan = checked_plan(options, truth, test, alternative)
    return Power(plan, model.power(plan))
