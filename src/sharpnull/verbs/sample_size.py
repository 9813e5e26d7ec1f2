"""The verb `sample_size`."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

from sharpnull.display import Report, Result
from sharpnull.errors import OptionError, UnsupportedError, check_share, shorten
from sharpnull.general.designs import PowerOptions, Powers, first_and_stable
from sharpnull.general.null_laws import CalibrationOptions
from sharpnull.general.surprise import checked_reference
from sharpnull.general.tests import TestOptions
from sharpnull.hypothesis.parsed import parse_hypothesis
from sharpnull.model import Designs, Model

from .power import checked_plan, checked_truth, describe_test, truth_text

_MANY = 10**6  # the size of the design from which the growth of the evidence is judged


class SampleSize(Result):
    """The result of `sample_size`. With two groups, n is the size of the first.

    Attributes
    ----------
    hypothesis, test : str
        As given.
    alpha : float
        The level.
    truth : dict
        The parameters' values.
    target : float
        The power that was asked for.
    n : int
        The first size whose power reaches the target.
    n_stable : int
        The size from which the power stays at the target or above.
    power, power_stable : float
        The powers at those two sizes.
    design, design_stable : str
        Those two designs, in words.
    curve : dict
        The power at each size that was tried.

    Methods
    -------
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    sample_size : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> found = sn.sample_size(sn.TwoBinomials, "p1 = p2", {"p1": 0.3, "p2": 0.5}, test="exact")
    >>> found.design, round(found.power, 4)
    ('groups of 102 and 102', 0.8061)
    """

    fields = (
        *("hypothesis", "test", "alpha", "truth", "target", "n", "power", "n_stable"),
        *("power_stable", "design", "design_stable"),
    )
    shape = ()

    def __init__(
        self, plan: PowerOptions, target: float, found: dict[int, Powers], first: int, stable: int
    ) -> None:
        self.hypothesis, self.alpha, self.test = plan.hypothesis.text, plan.alpha, plan.test
        self.truth, self.target, self.n, self.n_stable = plan.truth, target, first, stable
        self.curve = {n: float(found[n].power) for n in sorted(found)}
        self.power, self.power_stable = self.curve[first], self.curve[stable]
        self.design, self.design_stable = found[first].design, found[stable].design

    def report(self) -> Report:
        rows = [
            ["first reached with", self.design, f"power {self.power:.4g}"],
            ["kept from", self.design_stable, f"power {self.power_stable:.4g}"],
            ["truth", truth_text(self.truth)],
        ]
        note = (
            "For counts, power rises in a sawtooth: between those sizes it dips below the target."
        )
        test = describe_test(self.test, self.hypothesis, self.alpha)
        return Report(
            f"Sample size for a power of {self.target:g} in {test}",
            rows,
            [note] if self.n < self.n_stable else [],
        )


def designs_of(kind: type[Model] | Model, truth: Any, ratio: float, prior: Any) -> Designs:
    """The design that `sample_size` tries at each n."""
    if isinstance(kind, Model):
        kind.resized(_MANY)  # which most models refuse
        if ratio != 1 or prior is not None:
            raise OptionError(
                "a planned model has its own allocation and prior; drop ratio and prior"
            )
        return kind.resized
    if not (isinstance(kind, type) and issubclass(kind, Model)):
        raise OptionError(
            f"sample_size takes a class of models first, such as TwoBinomials, not {shorten(kind)}"
        )
    if not (isinstance(ratio, Real) and 1e-3 <= float(ratio) <= 1e3):
        raise OptionError(f"ratio is {shorten(ratio)}; give a number from 0.001 to 1000")
    return kind.designs(checked_truth(truth), ratio, prior)


def sample_size(
    model_type: type[Model] | Model,
    hypothesis: str,
    truth: Mapping[str, Any],
    power: float = 0.8,
    ratio: float = 1,
    alpha: float = 0.05,
    test: str | None = None,
    alternative: str = "two-sided",
    prior: Any = None,
    reference: Any = None,
) -> SampleSize:
    """The sample size at which a test reaches a power, by exact power at each size.

    Parameters
    ----------
    model_type : type
        A class of models, such as `TwoBinomials`. For `Survival`, the parameter is
        `hazard_ratio`, and n is the number of events in both groups.
    hypothesis : str
        The null.
    truth : dict
        Values that fix every parameter, as for `power`.
    power : float
        The target.
    ratio : float
        The second group has `ratio` times the size of the first, rounded up.
    alpha : float
        The level of the test.
    test : str, optional
        As for `power`. Where the e-value has no exact power, the default is that of `pvalue`.
    alternative : {"two-sided", "greater", "less"}
        As for `pvalue`.
    prior : array_like or str, optional
        That of the model, for the e-value.
    reference : str or SciPy distribution, optional
        As for `evalue`.

    Returns
    -------
    SampleSize
        With `n`, the first size that reaches the target, and `n_stable`, from which it is kept.

    References
    ----------
    Cohen (1988). Statistical Power Analysis for the Behavioral Sciences, 2nd ed.

    Examples
    --------
    >>> import sharpnull as sn
    >>> found = sn.sample_size(sn.Binomial, "p <= 0.5", {"p": 0.7}, test="exact")
    >>> found.n, found.n_stable
    (37, 42)
    """
    target, alpha = check_share("power", power), check_share("alpha", alpha)
    if not alpha < target <= 0.9999:
        raise OptionError(
            f"power is {target:g}; give a target above alpha ({alpha:g}), up to 0.9999"
        )
    design = designs_of(model_type, truth, ratio, prior)
    large, found = design(_MANY), dict[int, Powers]()
    parsed = parse_hypothesis(hypothesis, large.space)
    options = CalibrationOptions(parsed, checked_reference(reference), alpha)
    plan = checked_plan(options, truth, test, alternative)._replace(exact_only=True)
    try:
        growth = large.growth(plan, _MANY)
    except UnsupportedError:
        if test is not None or prior is not None or reference is not None:
            raise
        plan = plan._replace(test=large.test(TestOptions(plan.hypothesis)).method)
        growth = large.growth(plan, _MANY)
    if ratio != 1 and growth.groups == 1:
        raise OptionError(f"ratio is {ratio:g}, but this design has one group; drop it")
    if not growth.divergence > 0:
        raise OptionError(
            f"the truth ({truth_text(plan.truth)}) meets {shorten(hypothesis)}, so no sample has a "
            f"power of {target:g} against it; give the effect that you hope to detect"
        )

    def power_at(n: int) -> float:
        if n > growth.most:
            raise OptionError(
                f"a power of {target:g} needs a sample past the limit of {growth.most:,}; "
                "look for a larger effect or a lower power"
            )
        if n not in found:
            found[n] = design(n).power(plan)
        return float(found[n].power)

    step = growth.step
    units = growth._replace(
        divergence=step * growth.divergence,
        variance=step * growth.variance,
        least=math.ceil(growth.least / step),
    )
    first, stable = first_and_stable(lambda k: power_at(step * k), units, alpha, target)
    return SampleSize(plan, target, found, step * first, step * stable)
