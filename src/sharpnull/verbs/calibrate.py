"""The verb `calibrate`."""

import math
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from sharpnull.display import Report, Result, progress, show_estimate, show_probability
from sharpnull.errors import OptionError, check_share, shorten
from sharpnull.general.null_laws import (
    CalibrationOptions,
    NullLaw,
    PriorPredictive,
    is_rejected,
    with_ties,
)
from sharpnull.general.surprise import checked_reference
from sharpnull.model import Model
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import Seed

from .asking import ask, marks_rows
from .evalue import EValue, measure, setting_rows


class Balance(NamedTuple):
    """A threshold, its two prior-averaged error rates, and the error of those."""

    threshold: Any
    false_rejection: Any
    false_retention: Any
    error: Any


class Calibration(Result):
    """The result of `calibrate`.

    Attributes
    ----------
    hypothesis : str
        As given.
    alpha : float
        The level.
    ev, log_ev : float
        The e-value of the data.
    p, log_p : float
        The calibrated p-value: the chance under the hypothesis of an ev no larger.
    error : float
        The standard error of a simulated `p`, and otherwise a bound.
    threshold, log_threshold : float
        The test rejects when ev is at most this. It is 0 if no data could reject.
    size : float
        The test's largest chance of rejecting a true hypothesis.
    method : str
        "enumeration", "conditional", "pivot", "quadrature", "maximum" or "simulation".
    reject, settled : bool
        Whether `p` is at most `alpha`, and whether other random draws would say the same. A
        simulation goes on until they would, up to 16 times its usual length. If it is still too
        close to call, neither is true; but with `draws`, `reject` is the Monte Carlo test of that
        length.
    approximate : bool
        Whether the law is that at θ* alone, so that the size may exceed `alpha`.

    Methods
    -------
    balanced(weight=1.0)
        The threshold that minimises a weighted sum of the two prior-averaged error rates.
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    calibrate : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> test = sn.calibrate(sn.Table([[12, 3, 5], [4, 9, 7]]), "independence")
    >>> test.reject, round(test.ev, 2), round(test.threshold, 3), test.method
    (True, 0.13, 0.174, 'conditional')
    """

    fields = (
        *("hypothesis", "alpha", "ev", "log_ev", "threshold", "log_threshold", "size"),
        *("p", "log_p", "error", "reject", "method", "approximate", "settled"),
    )

    def __init__(
        self, evidence: EValue, options: CalibrationOptions, rows: Floats, laws: list[NullLaw]
    ) -> None:
        """`rows` has log p, its error, if it is settled, and an array's threshold and size."""
        model = self.model = evidence.model
        self.hypothesis, self.alpha = evidence.hypothesis, options.alpha
        self.evidence, self._options, self._rows = evidence, options, rows
        self.ev, self.log_ev, self._laws = evidence.ev, evidence.log_ev, laws
        self.method = " or ".join(law.method for law in laws)
        self.how = ", or ".join(law.how for law in laws)
        self.approximate = any(law.approximate for law in laws)
        self.log_p, self.error = (model.expand(column + 0.0) for column in rows.T[:2])
        self.p, self.settled = model.expand(np.exp(rows[:, 0])), model.expand(rows[:, 2] > 0)
        is_decided = (rows[:, 2] > 0) | (options.draws is not None)
        self.reject = model.expand(is_decided & is_rejected(np.exp(rows[:, 0]), self.alpha))

    @property
    def law(self) -> NullLaw:
        """The law of the e-value under the hypothesis, for one data set."""
        return self._laws[0]

    @cached_property
    def _cut(self) -> Floats:
        return self._rows[:, 3:] if self.shape else np.array([self.law.threshold(self.alpha)])

    @property
    def log_threshold(self) -> Any:
        return self.model.expand(self._cut[:, 0] + 0.0)

    @property
    def threshold(self) -> Any:
        """The test rejects when ev is at most this. It is 0 if no data could reject."""
        return self.model.expand(np.exp(self._cut[:, 0] * (1 - 1e-10)))

    @property
    def size(self) -> Any:
        """The test's largest chance of rejecting a true hypothesis: at most `alpha`."""
        return self.model.expand(self._cut[:, 1])

    def balanced(self, weight: float = 1.0) -> Balance:
        """The threshold that minimises a weighted sum of prior-averaged error rates.

        A false rejection counts `weight` times as much as a false retention. The
        priors are those of `bayes_factor`. Unlike a fixed alpha, it shrinks as the
        sample grows (Pericchi and Pereira 2016).
        """
        if not (isinstance(weight, Real) and 0 < float(weight) < math.inf):
            raise OptionError(f"weight is {shorten(weight)}; give a positive number, such as 1")
        rows = [
            _balance(self.model.prior_predictive(row, self._options), weight)
            for row in range(len(self._rows))
        ]
        return Balance(*map(self.model.expand, np.reshape(rows, (-1, 4)).T))

    def text(self) -> str:
        """One data set's calibrated p-value, with its error if it was simulated."""
        log_p = self.log_p
        shown = show_estimate(log_p, self.error) if self.law.draws else show_probability(log_p)
        return f"{shown}, approximate" if self.approximate else shown

    def report(self) -> Report:
        title = f"Calibrated e-value test of {self.hypothesis}, at alpha = {self.alpha:g}"
        setting = setting_rows(self.evidence)
        notes = (
            [f"The e-value's law under the hypothesis comes from {self.how}."] if self.how else []
        )
        if self.approximate:
            notes[0] += " Elsewhere in the hypothesis the size may exceed alpha."
        if self.shape:
            rows = self.preview(ev=self.ev, threshold=self.threshold, p=self.p, error=self.error)
            return Report(title, rows + setting, notes)
        spread = f" ± {self.law.error(self.size):.2g}" if self.law.draws else ""
        verdict = "reject" if self.reject else "do not reject"
        rows = [
            ["verdict", verdict if self.settled else "too close to call"],
            ["calibrated p-value", self.text()],
            ["e-value", show_probability(self.log_ev)],
            ["threshold", show_probability(self.log_threshold)],
            ["its size", f"{self.size:.3g}{spread}"],
            ["data", self.model.describe()],
        ]
        if self.size == 0:
            notes.append("No data of this size could reject at this alpha.")
        if not self.settled:
            notes.append("Other random draws could put p on the other side of alpha; raise draws.")
        elif not self.reject:
            notes.append("Not rejecting does not show that the hypothesis is true.")
        notes += self.model.caveats(self.evidence.parsed.columns)
        return Report(title, rows + setting, notes)


def _balance(found: PriorPredictive, weight: float) -> tuple[float, float, float, float]:
    order = np.argsort(found.log_evs)
    log_evs, null, other = (values[order] for values in found[:3])
    last = np.append(True, np.append(log_evs[1:] > with_ties(log_evs[:-1]), True))
    first, second = np.append(0, null.cumsum()), np.append(other[::-1].cumsum()[::-1], 0)
    best = np.flatnonzero(last)[np.argmin((weight * first + second)[last])]
    variance = max(
        (null[:best] ** 2).sum() - first[best] ** 2 / len(null),
        second[best] * (1 - second[best]) / len(null),
    )
    error = max(math.sqrt(variance), 1 / found.draws) if found.draws else 1e-9
    threshold = math.exp(log_evs[best - 1] * (1 - 1e-10)) if best else 0.0
    return threshold, first[best], second[best], error


@marks_rows
def calibrate(
    model: Model,
    hypothesis: str,
    alpha: float = 0.05,
    rng: Seed = None,
    draws: int | None = None,
    reference: Any = None,
) -> Calibration:
    """How small an e-value must be to reject at a known error rate.

    It finds the law of the e-value under the hypothesis: by listing the outcomes, given
    a sufficient statistic where there is one; from a pivot; as the largest tail over
    the hypothesis; or failing those, by simulation. The result says which.

    Parameters
    ----------
    model : Model
        The data and prior: one data set, or an array of them.
    hypothesis : str
        As for `evalue`.
    alpha : float
        The largest allowed chance of rejecting a true hypothesis.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.
    draws : int, optional
        The number of data sets, where they are simulated. Tables of counts are listed instead,
        if there are no more than this.
    reference : str or SciPy distribution, optional
        As for `evalue`.

    Returns
    -------
    Calibration
        With the calibrated p-value `p`, the `threshold` and the verdict `reject`.

    References
    ----------
    Pereira and Stern (1999). Evidence and credibility: full Bayesian significance test for precise
    hypotheses. Entropy 1, 99.

    Hope (1968). A simplified Monte Carlo significance test procedure. Journal of the Royal
    Statistical Society B 30, 582.

    Examples
    --------
    >>> import sharpnull as sn
    >>> test = sn.calibrate(sn.Binomial(14, 20), "p = 0.5")
    >>> round(test.ev, 4), round(test.p, 4), round(test.threshold, 4), round(test.size, 4)
    (0.0608, 0.1153, 0.0184, 0.0414)
    """
    model, parsed = ask(model, hypothesis, "calibrate")
    reference = checked_reference(reference)
    options = CalibrationOptions(parsed, reference, check_share("alpha", alpha), draws, rng)
    return calibrated(measure(model, parsed, model.surprise_for(parsed, reference)), options)


def calibrated(evidence: EValue, options: CalibrationOptions) -> Calibration:
    """Each data set's tail. Of an array's laws, only one of each kind is kept."""
    model, log_evs = evidence.model, evidence.tail.log_ev.tolist()
    if len(log_evs) > 100:
        options.refuse_if_quick()
    rows, laws = np.zeros((len(log_evs), 5)), dict[str, NullLaw]()
    for row in progress(range(len(rows)), "Calibrating", len(rows)):
        law = model.null_law(row, log_evs[row], options)
        log_p = law.log_tail(log_evs[row])
        rows[row, :3] = log_p, law.error(p := math.exp(log_p)), law.is_settled(p, options.alpha)
        if model.shape:
            rows[row, 3:] = law.threshold(options.alpha)
        if law.approximate or law.method not in laws:
            laws[law.method] = law
    return Calibration(evidence, options, rows, list(laws.values()))
