"""The verb `decide`."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from sharpnull.display import Report, Result, show_probability
from sharpnull.errors import EmptyHypothesisError, OptionError, check_share
from sharpnull.general.surprise import checked_reference
from sharpnull.model import Model
from sharpnull.numerics.sampling import SURE, Seed

from .asking import ask, marks_rows
from .evalue import EValue, measure, setting_rows


@dataclass(frozen=True)
class Loss:
    """Losses under which rejecting at a small e-value is a Bayes rule.

    A value is "better" if its surprise exceeds that of every value in the hypothesis.

    Parameters
    ----------
    false_rejection : float
        The loss from rejecting when the true value is not better.
    false_retention : float
        The loss from not rejecting when it is better.
    retention : float
        A further loss from not rejecting, whatever the truth.

    Attributes
    ----------
    threshold : float
        (retention + false_retention) / (false_rejection + false_retention). Below this e-value,
        rejecting has the smaller expected loss.

    References
    ----------
    Madruga and others (2001); see Stern and others, The e-value and the Full Bayesian Significance
    Test: logical properties and philosophical consequences. arXiv:2205.08010.

    Examples
    --------
    >>> import sharpnull as sn
    >>> sn.Loss(false_rejection=19, false_retention=1).threshold
    0.05
    """

    false_rejection: float
    false_retention: float
    retention: float = 0.0

    def __post_init__(self) -> None:
        a, c, b = losses = self.false_rejection, self.false_retention, self.retention
        numbers = all(isinstance(loss, Real) and 0 <= loss < math.inf for loss in losses)
        if not (numbers and a > b and b + c > 0):
            raise OptionError(
                f"{self} makes one action best whatever the data; give losses of at least 0, "
                "with false_rejection above retention and some loss for not rejecting"
            )

    @property
    def threshold(self) -> float:
        """Below this e-value, rejecting has the smaller expected loss."""
        total = self.false_rejection + self.false_retention
        return (self.retention + self.false_retention) / total


class Decision(Result):
    """The result of `decide`.

    Attributes
    ----------
    hypothesis, kind : str
        As in an `EValue`.
    verdict : str
        "reject", "accept" or "agnostic".
    threshold : float
        As given, or that of the `Loss`.
    ev, ev_complement : float
        The e-values of the hypothesis and of its complement.
    error : float
        The larger error of those two.
    settled : bool
        Whether other random draws would give the same verdict. If not, it is "agnostic".

    Methods
    -------
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    decide : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> decision = sn.decide(sn.Binomial(14, 20), "p > 0.5", threshold=0.1)
    >>> decision.verdict, round(decision.ev_complement, 4)
    ('accept', 0.0608)
    """

    fields = (
        *("hypothesis", "verdict", "threshold", "ev", "ev_complement"),
        *("error", "kind", "settled"),
    )

    def __init__(self, evidence: EValue, opposite: EValue | None, threshold: float) -> None:
        """`opposite` is the complement's e-value; None if the hypothesis leaves no doubt of it."""
        model = self.model = evidence.model
        self.evidence, self.threshold = evidence, threshold
        self.hypothesis, self.kind, self.ev = evidence.hypothesis, evidence.kind, evidence.ev
        is_everything = self.kind == "composite" and (evidence.tail.log_ev == 0).any()
        self._log_other = np.full(len(evidence.tail.log_ev), -np.inf if is_everything else 0.0)
        self.error, self.settled = evidence.error, _is_settled(evidence, threshold)
        if opposite:
            self._log_other = opposite.tail.log_ev
            self.error = np.maximum(self.error, opposite.error)[()]
            self.settled &= _is_settled(opposite, threshold)
        self.ev_complement, cut = model.expand(np.exp(self._log_other)), math.log(threshold)
        verdicts = np.select(
            [evidence.tail.log_ev < cut, self._log_other < cut], ["reject", "accept"], "agnostic"
        )
        self.verdict = model.expand(verdicts) if self.shape or self.settled else "agnostic"

    def report(self) -> Report:
        title = f"Decision on {self.hypothesis}, at a threshold of {self.threshold:.4g}"
        setting = setting_rows(self.evidence)
        notes = ["The threshold is not an error rate; calibrate gives one that is."]
        if self.kind == "sharp":
            notes.insert(0, "A sharp hypothesis is never accepted: its complement's e-value is 1.")
        if self.shape:
            rows = self.preview(verdict=self.verdict, ev=self.ev, complement=self.ev_complement)
            return Report(title, rows + setting, notes)
        if not self.settled:
            notes.append(
                "It is too close to call: an e-value lies within its error of the threshold."
            )
        rows = [
            ["verdict", self.verdict],
            ["e-value", self.evidence.text()],
            ["e-value of the complement", show_probability(self._log_other[0])],
            ["data", self.model.describe()],
        ]
        notes += self.model.caveats(self.evidence.parsed.columns)
        return Report(title, rows + setting, notes)


@marks_rows
def decide(
    model: Model, hypothesis: str, threshold: float | Loss, reference: Any = None, rng: Seed = None
) -> Decision:
    """Reject, accept or remain agnostic: the generalised FBST.

    It rejects if the hypothesis's e-value is below the threshold, and accepts if that of
    its complement is. Verdicts on different hypotheses then never contradict each other.

    Parameters
    ----------
    model : Model
        The data and prior: one data set, or an array of them.
    hypothesis : str
        As for `evalue`.
    threshold : float or Loss
        Between 0 and 1. No value suits every problem, so there is no default.
    reference : str or SciPy distribution, optional
        As for `evalue`.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.

    Returns
    -------
    Decision
        With its `verdict`.

    References
    ----------
    Esteves, Izbicki, Stern and Stern (2016). The logical consistency of simultaneous agnostic
    hypothesis tests. Entropy 18, 256.

    Examples
    --------
    >>> import sharpnull as sn
    >>> coin = sn.Binomial(14, 20)
    >>> [sn.decide(coin, h, 0.05).verdict for h in ("p < 0.4", "p = 0.5", "p > 0.4")]
    ['reject', 'agnostic', 'accept']
    """
    cut = (
        threshold.threshold if isinstance(threshold, Loss) else check_share("threshold", threshold)
    )
    model, parsed = ask(model, hypothesis, "decide")
    surprise = model.surprise_for(parsed, checked_reference(reference))
    evidence, opposite = _sharpened(partial(measure, model, parsed, surprise, rng=rng), cut), None
    if evidence.kind == "composite" and (evidence.tail.log_ev == 0).any():
        with suppress(EmptyHypothesisError):  # the hypothesis is everything
            opposite = _sharpened(partial(evidence.of_complement, rng), cut)
    return Decision(evidence, opposite, cut)


def _is_settled(evidence: EValue, threshold: float) -> bool:
    if evidence.is_bound:
        return bool(evidence.ev < threshold)
    return not evidence.is_sampled or bool(
        np.all(abs(evidence.ev - threshold) > SURE * evidence.error)
    )


def _sharpened(find: Callable[..., EValue], threshold: float) -> EValue:
    """The e-value, from more points while it is too close to the threshold to call."""
    evidence = find()
    for draws in (2**18, 2**20):
        if evidence.method == "importance" and not _is_settled(evidence, threshold):
            evidence = find(draws=draws)
    return evidence
