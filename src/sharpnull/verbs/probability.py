"""The verb `probability`."""

import math

from sharpnull.display import Report, Result, show_estimate, show_probability
from sharpnull.errors import HypothesisError
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.model import Model
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import Seed, check_draws, generator

from .asking import ask, marks_rows


class Probability(Result):
    """The result of `probability`.

    Attributes
    ----------
    hypothesis : str
        As given.
    value : float
        The posterior probability.
    error : float
        Its standard error if it was sampled, and otherwise a bound.
    prior : str
        The prior, in words.

    Methods
    -------
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    probability : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> found = sn.probability(sn.Multinomial([5, 9, 16]), "p[0] < p[1] < p[2]")
    >>> round(found.value, 2), round(found.error, 3)
    (0.77, 0.001)
    """

    fields = ("hypothesis", "value", "error", "prior")

    def __init__(self, model: Model, hypothesis: Hypothesis, value: Floats, error: Floats) -> None:
        self.model = model
        self.hypothesis, self._parsed = hypothesis.text, hypothesis
        self.value, self.error = model.expand(value), model.expand(error)
        self.prior = model.prior

    def text(self) -> str:
        """One table's probability, with its error if that shows."""
        log_value = math.log(self.value) if self.value else -math.inf
        sampled = self.error > 1e-5 * self.value
        return show_estimate(log_value, self.error) if sampled else show_probability(log_value)

    def report(self) -> Report:
        title, setting = f"Posterior probability of {self.hypothesis}", [["prior", self.prior]]
        if self.shape:
            return Report(title, self.preview(value=self.value, error=self.error) + setting)
        rows = [["probability", self.text()], ["data", self.model.describe()], *setting]
        note = (
            "A continuous prior gives a sharp hypothesis no probability, whatever the data; "
            "for one, use evalue or bayes_factor."
        )
        notes = [note] if self._parsed.is_sharp and self.value == 0 else []
        return Report(title, rows, [*notes, *self.model.remarks(self._parsed).notes])


@marks_rows
def probability(
    model: Model, hypothesis: str, draws: int | None = None, rng: Seed = None
) -> Probability:
    """The posterior probability of a composite hypothesis.

    It is exact where the hypothesis bounds one parameter, and is otherwise sampled.

    Parameters
    ----------
    model : Model
        The data and prior: one data set, or an array of them.
    hypothesis : str
        Such as "p1 > p2" or "0.4 <= p <= 0.6".
    draws : int, optional
        How many draws to take where there is no closed form or quadrature; 100,000 by default.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.

    Returns
    -------
    Probability
        With its `value` and `error`.

    References
    ----------
    Gelman, Carlin, Stern, Dunson, Vehtari and Rubin (2013). Bayesian Data Analysis, 3rd ed.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.probability(sn.TwoBinomials(51, 100, 50, 100), "p1 > p2").value, 4)
    0.5559
    """
    model, parsed = ask(model, hypothesis, "probability")
    value, error = model.mass(parsed, check_draws(draws), generator(rng))
    if not (value.any() or parsed.is_sharp) and parsed.readings:
        intervals = parsed.readings[0].intervals
        if intervals and all(low == high and math.isfinite(low) for low, high in intervals):
            raise HypothesisError(
                f"the ends of {parsed} agree to about 15 digits, so rounding leaves nothing "
                "between them; widen it"
            )
    return Probability(model, parsed, value, error + parsed.blur * value if value.any() else error)
