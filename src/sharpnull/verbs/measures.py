"""The verbs `evidence_value` and `discrepancy`, two relatives of the e-value."""

import math
from numbers import Real
from typing import Any

import numpy as np

from sharpnull.display import Report, Result
from sharpnull.errors import HypothesisError, OptionError, shorten
from sharpnull.general.surprise import checked_reference
from sharpnull.hypothesis.clauses import clauses_of
from sharpnull.hypothesis.formula import Constraint
from sharpnull.hypothesis.parse import Written
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.model import Model
from sharpnull.numerics.sampling import Seed, check_draws, fixed_seed, generator

from .asking import ask, marks_rows


class Measure(Result):
    """The result of `evidence_value` or `discrepancy`.

    Attributes
    ----------
    value
        The measure, from 0 to 1.
    error
        Its standard error if it was sampled, and otherwise a bound.
    """

    fields = ("measure", "hypothesis", "value", "error", "prior")

    value: Any
    error: Any

    def __init__(
        self,
        measure: str,
        model: Model,
        hypothesis: Hypothesis,
        found: tuple[Any, ...],
        reading: str,
    ) -> None:
        self.measure, self.model, self.hypothesis = measure, model, hypothesis.text
        self._columns = hypothesis.columns
        self.value, self.error = found if model.shape else map(float, found)
        self.prior, self._reading = model.prior, reading

    def report(self) -> Report:
        if self.shape:
            rows = self.preview(value=self.value, error=self.error)
        else:
            error = f" ± {self.error:.1g}" if self.error > 1e-7 else ""
            rows = [["value", f"{self.value:.4g}{error}"], ["data", self.model.describe()]]
        title = f"Bayesian {self.measure} of {self.hypothesis}"
        notes = [self._reading, *self.model.caveats(self._columns)]
        return Report(title, [*rows, ["prior", self.prior]], notes)


@marks_rows
def discrepancy(
    model: Model, hypothesis: str, draws: int | None = None, rng: Seed = None
) -> Measure:
    """The Bayesian discrepancy measure of one equation.

    It is |2 G - 1|, where G is the posterior probability that the left side is below
    the right: the mass of the equal-tailed interval that ends at the hypothesis. It
    needs no reference density. Unlike the e-value, a *large* one speaks against the
    hypothesis.

    Parameters
    ----------
    model : Model
        The data and prior: one data set, or an array of them.
    hypothesis : str
        One equation between numbers, such as "p1 = p2".
    draws : int, optional
        How many draws to take where there is no closed form or quadrature; 100,000 by default.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.

    Returns
    -------
    Measure
        With its `value`, from 0 to 1, and its `error`.

    References
    ----------
    Bertolino, Manca, Musio, Racugno and Ventura (2024). doi:10.1007/s10260-024-00745-1.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.discrepancy(sn.Binomial(14, 20), "p = 0.5").value, 4)
    0.9216
    """
    model, parsed = ask(model, hypothesis, "discrepancy")
    equations = [sides.left - sides.right for sides in parsed.sides if sides.is_equation]
    if len(equations) != 1 or parsed.clauses != clauses_of(
        Constraint(equations[0], "="), model.space
    ):
        raise HypothesisError(
            f"discrepancy takes one equation between numbers, such as 'p1 = p2', not "
            f"{shorten(hypothesis)}; use evalue for several, or probability for a range"
        )
    seed = fixed_seed(rng)

    def side(sign: int) -> tuple[Any, Any]:
        half = Hypothesis(hypothesis, model.space, Written(Constraint(equations[0] * sign, ">=")))
        value, error = model.mass(half, check_draws(draws), generator(seed))
        return model.expand(value), model.expand(error)

    # With a point mass at the hypothesis, the two sides sum to more than 1.
    below, error = side(-1)
    tail = below if np.all(below <= 0.5) else np.minimum(below, side(1)[0])
    reading = "Values near 1 speak against the hypothesis. A small one is no proof of it."
    found = np.maximum(1 - 2 * tail, 0.0), 2 * error
    return Measure("discrepancy", model, parsed, found, reading)


@marks_rows
def evidence_value(
    model: Model,
    hypothesis: str,
    nu: float = 0,
    reference: Any = None,
    draws: int | None = None,
    rng: Seed = None,
) -> Measure:
    """The evidence value of the Full Bayesian Evidence Test.

    It is the posterior probability that the hypothesis holds and that the surprise is
    at least `nu`. With `nu=0` it is the probability of the hypothesis.

    Parameters
    ----------
    model : Model
        The data and prior: one data set, or an array of them.
    hypothesis : str
        Usually a range, such as "0.45 <= p <= 0.55". Write "not (...)" for the evidence
        against it; the two sum to 1 only if `nu` is 0.
    nu : float
        A level of the posterior density divided by the reference. For `Draws`, that is
        the marginal density of the hypothesis's quantities, and otherwise the joint one.
    reference : str or SciPy distribution, optional
        As for `evalue`. A flat one is 1, and any other must integrate to 1.
    draws : int, optional
        How many draws to take where there is no closed form or quadrature; 100,000 by default.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.

    Returns
    -------
    Measure
        With its `value`, from 0 to 1, and its `error`.

    References
    ----------
    Kelter. The R package fbst 2.2, function fbet.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.evidence_value(sn.Binomial(14, 20), "0.4 <= p <= 0.6", nu=1).value, 4)
    0.1465
    """
    model, parsed = ask(model, hypothesis, "evidence_value")
    reference = checked_reference(reference)
    if isinstance(nu, bool) or not isinstance(nu, Real) or not 0 <= float(nu) < math.inf:
        raise OptionError(f"nu is {shorten(nu)}; give a level of the surprise, such as 0 or 1")
    size, source = check_draws(draws), generator(rng)
    if nu == 0:
        model.surprise_for(parsed, reference)  # it plays no part, but a wrong one is still refused
        found = tuple(map(model.expand, model.mass(parsed, size, source)))
    elif model.shape:
        raise OptionError("with nu above 0, evidence_value takes one data set at a time")
    else:
        found = model.surprise_for(parsed, reference).mass_above(parsed, math.log(nu), size, source)
    reading = (
        "It is the posterior probability that the hypothesis holds and that the posterior "
        f"density is at least {nu:g} times the reference."
    )
    return Measure("evidence value", model, parsed, found, reading)
