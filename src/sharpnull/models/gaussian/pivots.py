"""The marginal laws of Gaussian models; the t, Welch, F, chi-square and Wilcoxon tests.

Under the prior 1/sigma, the posterior of one sample's coefficient or sigma is also its
exact confidence distribution, so the same laws serve.
"""

import math
from collections.abc import Collection, Sequence
from fractions import Fraction
from typing import TYPE_CHECKING, cast

import numpy as np

from sharpnull.distributions.conjugate import LogBeta
from sharpnull.distributions.laws import Law
from sharpnull.distributions.location import Student, StudentSum
from sharpnull.distributions.pivots import OfLaw, Pivot, Pivoted, choose
from sharpnull.distributions.tails import Statistic, normal_scores
from sharpnull.errors import DataError, PerfectFitError, UnsupportedError
from sharpnull.general.tests import LIKELIHOOD_METHODS, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.intervals import Intervals
from sharpnull.hypothesis.quantity import scales_in
from sharpnull.numerics import Bools, Floats
from sharpnull.numerics.quadrature import log_integral
from sharpnull.numerics.roots import invert

from .sample import GaussianKernel

if TYPE_CHECKING:
    from .model import GaussianModel

_RANK_METHODS = ["wilcoxon", "wilcoxon-normal"]
# Where the normal tail in a noncentral t turns: about its middle, and on the way there.
_STEPS, _SCALES = np.array([-8.0, -3, -1, 0, 1, 3, 8]), 10.0 ** np.arange(-16, 3, 2)


def students(
    model: "GaussianModel", kernels: Sequence[GaussianKernel], quantity: Expression
) -> list[Student]:
    """A linear function of the coefficients as a sum with one term for each sample in it."""
    if not quantity.is_linear or model.space.bounded[cast(list[int], list(quantity.terms))].any():
        return []
    laws, constant = [], Fraction(quantity.constant)
    for kernel, at in zip(kernels, model.places, strict=True):
        weights = quantity.weights(at[:-1])
        if weights.any():
            centre, unit = kernel.linear(weights)
            spread = unit * kernel.residual / math.sqrt(kernel.dof)
            laws.append(Student(kernel.dof, constant + centre, spread))
            constant = Fraction()
    return laws


def welch(terms: Sequence[Student]) -> Student:
    """One Student law for a sum, with Satterthwaite's degrees of freedom."""
    spread = math.hypot(*(term.spread for term in terms))
    dof = 1 / sum((term.spread / spread) ** 4 / term.dof for term in terms)
    return Student(dof, sum(term.location for term in terms), spread)


def law_of(
    model: "GaussianModel", kernels: Sequence[GaussianKernel], quantity: Expression
) -> Law | None:
    """For a linear function of the coefficients, a sigma, or the ratio of two sigmas."""
    if terms := students(model, kernels, quantity):
        return None if terms[2:] else StudentSum(*terms) if terms[1:] else terms[0]
    sigmas = {at[-1]: kernel for kernel, at in zip(kernels, model.places, strict=True)}
    match [sigmas[column] for column in scales_in(quantity, model.space)]:
        case [one]:
            return LogBeta.gamma(np.array([one.dof / 2]), np.array([one.residual**2 / 2]), -0.5)
        case [one, other]:
            shift = np.log([one.residual / other.residual])
            return LogBeta(np.array([one.dof / 2]), other.dof / 2, shift, -0.5)
    return None


class Noncentral(Pivot):
    """A linear function of the coefficients plus a multiple of sigma, as in `mu / sigma = 0.5`.

    `law` is the Student law of the first part, and `shift` the second in its standard errors.
    """

    method, tolerance = "noncentral-t", 1e-9

    def __init__(self, law: Student, shift: float) -> None:
        self.law, self.shift, self.data = law, shift, law.data
        half = np.array([law.dof / 2])
        self._ratio = LogBeta.gamma(half, half, 0.5)  # of the log of s / sigma
        self._knots = self._ratio.knots(0)

    def _log_below(self, x: float, shift: float) -> float:
        """log P(Z + shift ≤ x s / sigma)."""
        from scipy.special import log_ndtr

        if math.isinf(x):
            return min(x, 0.0)

        def log_f(w: Floats) -> Floats:
            density = self._ratio.log_density(self._ratio.data.repeat(len(w), axis=0), w)
            return log_ndtr(x * np.exp(w) - shift) + density

        with np.errstate(all="ignore"):
            steps = np.log(np.append(shift + _STEPS, np.copysign(_SCALES, x)) / x)
            knots = np.union1d(self._knots, steps[np.isfinite(steps)])
            return min(log_integral(log_f, knots, 1e-10).log_value, 0.0)

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        scores = side * self.law.score(data, t)
        return np.array([self._log_below(x, side * self.shift) for x in scores.tolist()])

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("z", -normal_scores(self.log_tail(data, t, 1)))

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        def tail(u: float) -> float:
            return self._log_below(float(np.sinh(u)), side * self.shift)

        start = math.asinh(side * self.shift)
        with np.errstate(over="ignore"):
            scores = np.sinh([invert(tail, goal, start, 0.1) for goal in log_share.tolist()])
        return self.law.centre + side * self.law.spread * scores


def needs_hsu(dofs: Floats) -> Bools:
    """Whether Welch's 5% test can reject over 6.5% of true nulls, by the samples' degrees.

    The smaller sample's degrees of freedom are Hsu's rule, which keeps the size.
    """
    least = dofs.min(axis=0)
    return (least <= 2) & (dofs.max(axis=0) >= 2 * least)


def _with_sigma(
    model: "GaussianModel", fits: list[GaussianKernel], quantity: Expression
) -> Noncentral | None:
    for fit, (*own, sigma) in zip(fits, model.places, strict=True):
        if quantity.is_linear and {sigma} < quantity.columns <= {*own, sigma}:
            if any(_constant(model, [sigma])):
                raise PerfectFitError("the values are all the same, so sigma has no test")
            weight = quantity.terms[sigma]
            (law,) = students(model, fits, quantity - variable(sigma) * weight)
            return Noncentral(law, float(weight) * fit.residual / fit.dof**0.5 / law.spread)
    return None


def _fits(model: "GaussianModel") -> list[GaussianKernel]:
    """Least squares for each sample. A constant one has a residual of 0, but for rounding."""
    try:
        if model.values:
            return [sample.fit(sample.rows + 1) for sample in model.samples]
        return [sample.likelihood.with_power(sample.rows + 1) for sample in model.samples]
    except DataError as problem:
        raise UnsupportedError(
            f"classical methods need a least-squares fit, but {problem}"
        ) from None


def _constant(model: "GaussianModel", columns: Collection[object]) -> list[str | None]:
    """For each sample that these variables belong to, its name if it has no spread."""
    names: list[str | None] = []
    for sample, at in zip(model.samples, model.places, strict=True):
        if any(column in at for column in columns):
            try:
                sample.likelihood  # noqa: B018
                names.append(None)
            except PerfectFitError:
                names.append(sample.names[-1])
    return names


def _choose(method: str | None, choices: list[str], subject: str) -> str:
    """In any case, since people write F and Welch."""
    return choose(None if method is None else str(method).lower(), choices, subject)


def _ranked(model: "GaussianModel", quantity: Expression) -> list[int]:
    """The samples to rank, if the quantity is a mean or a difference of means."""
    means = {variable(i): i for i in range(len(model.values))}
    for one, x in means.items():
        if quantity == one:
            return [x]
        if (y := means.get(one - quantity)) is not None:
            return [x, y]
    return []


def pivot(
    model: "GaussianModel", quantity: Expression, method: str | None, tested: Intervals = ()
) -> Pivoted | None:
    if str(method).lower() in _RANK_METHODS and (ranked := _ranked(model, quantity)):
        from .ranks import Ranks

        is_normal = str(method).lower() != "wilcoxon"
        ranks = Ranks(*map(model.each_value, ranked), normal=is_normal, tested=tested)
        return Pivoted(ranks, lambda: ranks.median(ranks.data))
    fits = _fits(model)
    if terms := students(model, fits, quantity):
        choices = ["t", *(["welch", "hsu"] if len(terms) > 1 else ["f"]), *LIKELIHOOD_METHODS]
        if method is None and needs_hsu(np.array([term.dof for term in terms])):
            method = "hsu"
        if method is not None and _ranked(model, quantity):
            choices += _RANK_METHODS
        method = _choose(method, choices, "a mean or coefficient")
        if all(constant := _constant(model, quantity.terms)):
            raise PerfectFitError(
                f"the t test needs some spread, but all values are the same within "
                f"{' and '.join(map(str, constant))}; check the data, or use method='wilcoxon'"
            )
        law = welch(terms)
        if method == "hsu":
            law.dof = min(term.dof for term in terms)
        return Pivoted(OfLaw(method, law), lambda: np.array([law.centre]))
    if found := _with_sigma(model, fits, quantity):
        _choose(method, [found.method, *LIKELIHOOD_METHODS], "a mean with its sigma")
        return Pivoted(found, lambda: np.array([found.law.centre + found.shift * found.law.spread]))
    columns = scales_in(quantity, model.space)
    for sample in filter(None, _constant(model, columns)):
        raise PerfectFitError(f"{sample} is the same in every row, so its sigma has no test")
    if (scales := law_of(model, fits, quantity)) is None:
        return None
    method = _choose(method, ["chi2" if len(columns) == 1 else "f", *LIKELIHOOD_METHODS], "sigma")
    sigmas = {at[-1]: k.residual / k.dof**0.5 for k, at in zip(fits, model.places, strict=True)}
    first, *others = (math.log(sigmas[column]) for column in columns)
    estimate = first - sum(others)
    return Pivoted(OfLaw(method, scales), lambda: np.array([estimate]))


def test(model: "GaussianModel", options: TestOptions) -> TestOutcome | None:
    """None if only the general tests serve."""
    if options.method in LIKELIHOOD_METHODS:
        return None
    for null in options.readings:
        if found := pivot(model, null.quantity.base, options.method, null.intervals):
            return TestOutcome.of(found.pivot, null, options)
    _fits(model)
    if (options.side and options.readings) or not (joint := model.linear_test(options.hypothesis)):
        return None
    _choose(options.method, ["f", "t", *LIKELIHOOD_METHODS], "several equations")
    options.only_two_sided()
    return TestOutcome("f", np.array([joint.log_p]), statistic=lambda: joint.statistic)
