"""The verb `compare`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, ClassVar, TypeVar

import numpy as np

from sharpnull.display import Remarks, Report, Result, any_of, show
from sharpnull.distributions.scales import scale_of
from sharpnull.errors import (
    ConvergenceError,
    HypothesisError,
    OptionError,
    UnsupportedError,
    check_share,
)
from sharpnull.general.null_laws import CalibrationOptions
from sharpnull.general.surprise import checked_reference
from sharpnull.general.tests import TestOptions
from sharpnull.hypothesis.intervals import has_two_sides
from sharpnull.hypothesis.parsed import Hypothesis, parse_quantity
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.model import Model
from sharpnull.numerics.sampling import Seed

from .asking import ask, by_row
from .bayes_factor import BayesFactor, bayes_factor_of
from .calibrate import Calibration, calibrated
from .confidence import Confidence
from .curve import interval_text, ratio_text
from .evalue import (
    READING,
    EValue,
    details,
    headline,
    mass_rows,
    meaning,
    measure,
    sampling_notes,
    setting_rows,
)
from .posterior import Posterior
from .probability import Probability, probability
from .pvalue import STATISTIC_FIELDS, PValue

T = TypeVar("T")
_OF_SUBJECT = (
    *("parameter", "estimate", "lower", "upper"),
    *("posterior_median", "posterior_lower", "posterior_upper"),
)
_MOST_PARAMETERS = 6
_OFTEN_MISSING = ("calibrated p-value", "Bayes factor")  # whatever the data, so `explain` says why


class Comparison(Result):
    """The result of `compare`. It has the fields of `evalue`, and those below.

    Attributes
    ----------
    evalue, pvalue, calibration, bayes_factor, probability : result or None
        The result of each verb, if it applies.
    confidence, posterior : dict
        Their results for each parameter of interest, by name.
    left_out : dict
        Why each missing answer is missing. Its fields are None.
    p, log_p, p_error, statistic, df, df_denominator : float
        From `pvalue`.
    calibrated_p, calibrated_error : float
        From `calibrate`.
    calibrated_approximate : bool
        Whether that law holds at the best point alone.
    bf01, log_bf01, posterior_probability, posterior_error : float
        From `bayes_factor` and `probability`.
    p_method, statistic_name, calibrated_method, null_prior : str
        What those rest on.
    level : float
        Of the intervals.
    intervals : dict
        For each parameter: its estimate, and confidence and posterior limits.
    parameter : str
        The one that the hypothesis is most about.
    estimate, lower, upper, posterior_median, posterior_lower, posterior_upper : float
        Its estimate and confidence limits, and its posterior median and central limits.

    Methods
    -------
    explain()
        The printed answer with the details that it leaves out, and how to read it.
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    compare : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> answers = sn.compare(sn.TwoBinomials(7, 34, 1, 34), "risk_ratio = 1")
    >>> answers.parameter, round(answers.estimate), round(answers.lower, 3)
    ('risk_ratio', 7, 0.976)
    """

    _BORROWED: ClassVar[dict[str, tuple[str, str]]] = {
        "p": ("pvalue", "p"),
        "log_p": ("pvalue", "log_p"),
        "p_method": ("pvalue", "method"),
        "p_error": ("pvalue", "error"),
        "calibrated_p": ("calibration", "p"),
        "calibrated_error": ("calibration", "error"),
        "calibrated_method": ("calibration", "method"),
        "calibrated_approximate": ("calibration", "approximate"),
        "bf01": ("bayes_factor", "bf01"),
        "log_bf01": ("bayes_factor", "log_bf01"),
        "null_prior": ("bayes_factor", "null_prior"),
        "posterior_probability": ("probability", "value"),
        "posterior_error": ("probability", "error"),
    }
    _BORROWED |= {name: ("pvalue", name) for name in STATISTIC_FIELDS}
    _BORROWED |= {name: ("evalue", name) for name in EValue.fields}
    fields = (
        *EValue.fields,
        *(name for name in _BORROWED if name not in EValue.fields),
        "level",
        "intervals",
        *_OF_SUBJECT,
    )

    def __init__(self, model: Model, hypothesis: Hypothesis, level: float) -> None:
        """`compare` fills in the answers."""
        self.model, self.level = model, level
        self.hypothesis, self.parsed = hypothesis.text, hypothesis
        self.evalue: EValue | None = None
        self.pvalue: PValue | None = None
        self.calibration: Calibration | None = None
        self.bayes_factor: BayesFactor | None = None
        self.probability: Probability | None = None
        self.confidence: dict[str, Confidence] = {}
        self.posterior: dict[str, Posterior] = {}
        self.left_out: dict[str, str] = {}
        self.subject: str | None = None  # the name of the quantity that it is most about

    def __getattr__(self, name: str) -> Any:
        if name in _OF_SUBJECT:
            return self._of_subject[name]
        if name not in self._BORROWED:
            raise AttributeError(f"a Comparison has no field {name!r}")
        verb, field = self._BORROWED[name]
        result = getattr(self, verb)
        return None if result is None else getattr(result, field)

    @property
    def unanswered(self) -> dict[int, str]:
        curves = [*self.posterior.values(), *self.confidence.values()]
        results = [*curves, self.bayes_factor, self.probability, self.pvalue, self.evalue]
        return {row: why for one in results if one for row, why in one.unanswered.items()}

    @cached_property
    def intervals(self) -> dict[str, dict[str, Any]]:
        found: dict[str, dict[str, Any]] = {}
        for name, curve in self.confidence.items():
            try:
                limits = curve.interval(self.level)
            except (ConvergenceError, HypothesisError):
                self.left_out["confidence interval"] = f"the search for a limit of {name} failed"
            else:
                found[name] = {
                    "estimate": curve.estimate,
                    "method": curve.method,
                    "confidence": limits,
                }
        for name, law in self.posterior.items():
            found.setdefault(name, {}).update(median=law.median, posterior=law.interval(self.level))
        return found

    @cached_property
    def _of_subject(self) -> dict[str, Any]:
        found = self.intervals.get(self.subject or "", {})
        limits, credible = (found.get(kind, (None, None)) for kind in ("confidence", "posterior"))
        values = self.subject, found.get("estimate"), *limits, found.get("median"), *credible
        return dict(zip(_OF_SUBJECT, values, strict=True))

    @property
    def null_values(self) -> list[float]:
        """Those at which the hypothesis begins or ends, on the parameter that it is most about."""
        if self.subject is None:
            return []
        quantity = parse_quantity(self.subject, self.model.space)
        null = self.parsed.reading(quantity.base)
        return scale_of(quantity).from_line(np.array(null.ends)).tolist() if null else []

    def _estimate_rows(self, name: str, as_ratio: bool) -> list[list[str]]:
        """The confidence limits and the posterior's, perhaps as an odds, rate or hazard ratio."""
        found, level, texts = self.intervals[name], f"{100 * self.level:.10g}%", []
        for centre, kind in (("estimate", "confidence"), ("median", "posterior")):
            if kind not in found:
                continue
            if as_ratio:
                text = ratio_text(found[centre], found[kind], f"{level} {kind}")
            else:
                value = "undefined" if found[centre] is None else show(found[centre])
                limits = interval_text(found[kind])
                if kind == "confidence":
                    limits = self.confidence[name].region_text(self.level, found[kind])
                text = f"{value}, {level} {kind} {limits}"
            if kind == "confidence":
                texts += [f"{text} ({found['method']})", *self._one_sided(name, as_ratio)]
            else:
                error = self.posterior[name].error
                texts.append(f"{text} (sampled, level ± {error:.1g})" if error > 1e-5 else text)
        label = self.model.row_label(name)
        if as_ratio and label == name and len(self.intervals) == 1:
            label = self._ratio_name(name)
        elif as_ratio:
            texts = [f"{self._ratio_name(name)} {text}" for text in texts]
        return [["" if i else label, text] for i, text in enumerate(texts)]

    def _one_sided(self, name: str, as_ratio: bool) -> list[str]:
        """One-sided tests, as those of equivalence are too, leave their whole size in each tail."""
        curve = self.confidence[name]
        null, level = self.parsed.reading(curve.quantity.base), 2 * self.level - 1
        if not (self.pvalue and null and null.ends and level > 0) or has_two_sides(null.intervals):
            return []
        if curve.method != self.pvalue.method or curve.model is not self.model:
            return []
        curve = curve.transform(np.exp) if as_ratio else curve
        limits = curve.region_text(level, curve.interval(level))
        size = f"{1 - self.level:.10g}"
        return [f"{100 * level:.10g}% confidence {limits}, for a one-sided test at {size}"]

    def _ratio_name(self, name: str) -> str:
        return (self.posterior | self.confidence)[name].ratio_name or ""

    def _answer_rows(self) -> list[Sequence[str]]:
        rows: list[Sequence[str]] = []
        if self.evalue:
            rows += [["e-value", headline(self.evalue)], *mass_rows(self.evalue)]
        if tail := self.calibration:
            rows.append(["calibrated p-value", f"{tail.text()} ({tail.method})"])
        if test := self.pvalue:
            parts = f"{test.text()} ({test.method}, {test.alternative})", test.statistic_text()
            rows.append(["p-value", ", ".join(filter(None, parts))])
        if self.bayes_factor:
            return [*rows, ["Bayes factor", self.bayes_factor.text()]]
        reason = self.left_out["Bayes factor"]
        return [*rows, ["Bayes factor", f"none: {reason[reason.find('; give ') + 1 :].strip()}"]]

    def _setting_rows(self) -> list[Sequence[str]]:
        priors = []
        if self.evalue:
            is_flat = self.reference == "flat"
            kind = "a flat reference" if is_flat else f"the reference {self.reference}"
            priors.append(f"{self.prior}, with {kind}")
        elif self.posterior or self.bayes_factor:
            priors.append(self.model.prior)
        if self.bayes_factor and self.bayes_factor.prior != self.model.prior:
            priors.append(f"for the Bayes factor, {self.bayes_factor.prior}")
        rows = [["" if i else "prior", text] for i, text in enumerate(priors)]
        return [["data", self.model.describe()], *rows]

    def _reasons(self, answers: Iterable[str]) -> list[str]:
        """Why each of these is missing, with those that share a reason together."""
        names = defaultdict(list)
        for name in answers:
            names[self.left_out[name]].append(name)
        return [f"No {any_of(missing)}: {reason}." for reason, missing in names.items()]

    def _explanation(self) -> Remarks:
        if not self.evalue:
            return Remarks()
        rows, lessons = details(self.evalue)
        rows = [["e-value in full", self.evalue.text()], *rows]
        factor = self.bayes_factor
        if factor and factor.prior == self.model.prior and self.kind == "sharp" and self.null_dim:
            rows.append(["Bayes factor's null prior", factor.null_prior])
        meanings = [meaning(self.evalue, "the p-value" if self.pvalue else "")]
        if tail := self.calibration:
            meanings.append(
                "If the hypothesis held, the chance of an e-value as small as this one would be "
                f"{'at most ' if tail.method == 'maximum' else ''}{tail.text()}. That is the "
                "calibrated p-value; compare it, and not the e-value, with an error rate such as "
                "0.05."
            )
        return Remarks(rows, [*meanings, *lessons])

    def report(self) -> Report:
        title = f"What the data say about {self.hypothesis}"
        reading = [READING] if self.evalue else []
        if self.shape:
            columns = {name: getattr(self, name) for name in ("calibrated_p", "ev", "p", "bf01")}
            table = self.preview(**{name: v for name, v in columns.items() if v is not None})
            shared = setting_rows(self.evalue) if self.evalue else []
            return Report(title, table + shared, [*self._reasons(self.left_out), *reading])
        estimates, coefficients = [], []
        for name in sorted(self.intervals, key=lambda name: name != self.subject):
            is_ratio = bool(self._ratio_name(name))
            estimates += self._estimate_rows(name, is_ratio)
            coefficients += self._estimate_rows(name, False) if is_ratio else []
        if coefficients and any(self.null_values):  # the hypothesis gives a number on their scale
            estimates, coefficients = estimates + coefficients, []
        remarks, more = self.model.remarks(self.parsed), self._explanation()
        usual = [name for name in self.left_out if name in _OFTEN_MISSING]
        warnings = self._reasons(name for name in self.left_out if name not in usual)
        warnings += [*remarks.notes, *(sampling_notes(self.evalue) if self.evalue else [])]
        more = Remarks(
            [*coefficients, *remarks.rows, *more.rows], [*more.notes, *self._reasons(usual)]
        )
        rows = [*estimates, *self._answer_rows(), *self._setting_rows()]
        return Report(title, rows, [*warnings, *reading], more)


def compare(
    model: Model,
    hypothesis: str,
    level: float = 0.95,
    method: str | None = None,
    reference: Any = None,
    rng: Seed = None,
    effect: Any = None,
) -> Comparison:
    """Every answer that applies, in one table.

    It gives the e-value with its calibrated p-value, a classical test, the Bayes factor,
    and confidence and posterior intervals. A calibration that would take more than a
    few seconds is left to `calibrate`.

    Parameters
    ----------
    model : Model
        The data and prior: one data set, or an array of them.
    hypothesis : str
        As for `evalue`.
    level : float
        Of the intervals.
    method : str, optional
        Of the classical test, and of the confidence intervals that have such a method.
    reference : str or SciPy distribution, optional
        As for `evalue`.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.
    effect : SciPy distribution, optional
        As for `bayes_factor`.

    Returns
    -------
    Comparison
        With each verb's result, and in `left_out` the reason for any that is missing.

    References
    ----------
    Pereira and Stern (1999). Evidence and credibility: full Bayesian significance test for precise
    hypotheses. Entropy 1, 99.

    Examples
    --------
    >>> import sharpnull as sn
    >>> answers = sn.compare(sn.Binomial(14, 20), "p = 0.5")
    >>> round(answers.ev, 4), round(answers.p, 4), round(answers.bf01, 4)
    (0.0608, 0.0784, 0.7763)
    """
    model, parsed = ask(model, hypothesis, "compare")
    reference = checked_reference(reference)
    found, refusals = Comparison(model, parsed, check_share("level", level)), []

    def attempt(name: str, work: Callable[[Model], T], of: Model = model) -> T | None:
        try:
            return by_row(of, work)
        except UnsupportedError as problem:
            refusals.append(problem)
            found.left_out[name] = problem.reason
            return None

    def test(model: Model) -> PValue:
        return PValue(model, parsed, model.test(TestOptions(parsed, method, rng=rng)))

    evidence = attempt(
        "e-value", lambda m: measure(m, parsed, m.surprise_for(parsed, reference), rng=rng)
    )
    found.evalue = evidence
    found.pvalue = attempt("p-value", test) if method is None else by_row(model, test)
    if evidence:
        options = CalibrationOptions(parsed, reference, 0.05, None, rng, quick=True)
        found.calibration = attempt("calibrated p-value", lambda _: calibrated(evidence, options))
        if evidence.kind == "composite":
            found.probability = probability(model, hypothesis, rng=rng)
    found.bayes_factor = attempt(
        "Bayes factor", lambda m: bayes_factor_of(m, parsed, None, effect, quick=True)
    )
    if not (evidence or found.pvalue or found.bayes_factor):
        raise refusals[0]
    for asked in model.quantities(parsed)[:_MOST_PARAMETERS]:
        part = model.submodel(asked.expression.columns)
        quantity = asked if part is model else parse_quantity(asked.name, part.space)
        if curve := attempt("confidence interval", partial(_confidence, quantity, method), part):
            found.confidence[quantity.name] = curve
        if law := attempt("posterior interval", partial(_posterior, quantity, rng), part):
            found.posterior[quantity.name] = law
    names = list(found.confidence | found.posterior)
    written = [parsed.scalar.quantity.name] if parsed.scalar else []
    found.subject = next((name for name in written + names if name in names), None)
    return found


def _confidence(quantity: Quantity, method: str | None, model: Model) -> Confidence:
    """By the method of the test, where it has intervals for this quantity."""
    if method is not None:
        with suppress(OptionError):
            return Confidence(model, quantity, model.pivot(quantity, method))
    curve = Confidence(model, quantity, model.pivot(quantity, None))
    if model.is_declared:
        curve.interval()  # which it may refuse
    return curve


def _posterior(quantity: Quantity, rng: Seed, model: Model) -> Posterior:
    return Posterior(model, quantity, model.marginal(quantity, None, rng))
