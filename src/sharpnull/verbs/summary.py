"""The verb `summary`."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sharpnull.display import Interval, Report, Result, progress
from sharpnull.errors import (
    ConvergenceError,
    HypothesisError,
    OptionError,
    UnsupportedError,
    check_choice,
    check_share,
    shorten,
)
from sharpnull.general.simultaneous import Simultaneous
from sharpnull.general.summaries import Question, estimated, no_effect, tested
from sharpnull.general.surprise import MarginalOptions
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.model import Model
from sharpnull.numerics.sampling import Seed

from .arrays import by_row
from .asking import require_model
from .confidence import Confidence, confidence
from .evalue import EValue, evalue, measure
from .posterior import Posterior, posterior
from .pvalue import PValue, pvalue
from .summary_report import USUAL_COLUMNS, outcomes_report, ratio_of, summary_report

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")
MOST_ROWS = 2000
MOST_DIGITS = 15


class Row:
    """The answers to one question. `left_out` gets the reason for each that is missing."""

    def __init__(
        self, model: Model, question: Question, level: float, method: str | None, rng: Seed
    ) -> None:
        model = question.model() if question.model else model
        self.model, self.question, self.rng = model, question._replace(model=None), rng
        self.left_out: dict[str, str] = {}
        self.knows_method = False
        self.refusal: OptionError | None = None  # of the method
        self.curve: Confidence | Posterior | None = None
        self.interval: Interval | None = None
        self.test: PValue | None = None
        self.evidence: EValue | None = None
        if name := question.parameter:
            self.curve = self._by(method, lambda m: confidence(model, name, m), "interval")
            if self.curve is None:
                self.curve = self._attempt(lambda: posterior(model, name, rng=rng), "interval")
            if curve := self.curve:
                self.left_out.clear()
                self.interval = self._attempt(lambda: curve.interval(level), "interval")
        if null := question.hypothesis:
            self.test = self._by(method, lambda m: pvalue(model, null, m, rng=rng), "p-value")
            self.evidence = self._attempt(lambda: evalue(model, null, rng=rng), "e-value")
        self.own_test, self.adjustment = self.test, ""

    def adjust(self, joint: Any, name: str) -> None:
        """Have its p-value allow for the other rows of a family."""
        self.adjustment = name
        if self.test:
            log_p, share = joint.adjusted(self.test.log_p)
            error = np.array([share * math.exp(log_p)]) if joint.is_sampled else None
            changes = {"method": name, "log_p": np.array([log_p]), "error": error}
            self.test = self.test.revised(**changes, tolerance=max(share, 1e-7))

    def _attempt(self, work: Callable[[], T], answer: str) -> T | None:
        try:
            return work()
        except UnsupportedError as problem:
            self.left_out[answer] = problem.reason
        except ConvergenceError as problem:
            self.left_out[answer] = str(problem)
        return None

    def _by(self, method: str | None, work: Callable[[str | None], T], answer: str) -> T | None:
        """By the method asked for, or by the default where this row has no such method."""
        try:
            found = self._attempt(lambda: work(method), answer)
        except OptionError as problem:
            if method is None:
                raise
            self.refusal = problem
            return self._attempt(lambda: work(None), answer)
        self.knows_method |= found is not None
        return found

    @property
    def hypothesis(self) -> str | None:
        null, ignored = self.question.hypothesis, self.question.ignored
        return f"{null}, ignoring {', '.join(ignored)}" if ignored else null

    @property
    def estimate(self) -> Any:
        if isinstance(self.curve, Posterior):
            return self.curve.median
        return None if self.curve is None else self.curve.estimate

    @property
    def ratio_name(self) -> str | None:
        return self.curve.ratio_name if self.curve else None

    @cached_property
    def marginal(self) -> EValue | None:
        if (joint := self.evidence) is None or joint.dim == 1 or joint.surprise.is_marginal:
            return joint

        def work(model: Model) -> EValue:
            surprise = model.marginal_surprise(MarginalOptions(joint.parsed, rng=self.rng))
            return measure(model, joint.parsed, surprise, rng=self.rng)

        with suppress(HypothesisError):  # it is about too many quantities to have one
            return self._attempt(partial(by_row, joint.model, work), "marginal e-value")
        return None

    def field(self, name: str) -> Any:
        """One cell of the table, or None."""
        if name in _OF_RATIO:
            log = self.field(_OF_RATIO[name]) if self.ratio_name else None
            with np.errstate(over="ignore"):
                return None if log is None else float(np.exp(log))
        if name == "interval_method" and isinstance(self.curve, Posterior):
            return "posterior"
        owner, attribute, _ = _COLUMNS[name]
        return getattr(getattr(self, owner) if owner else self, attribute, None)


# For each column: the part of a row that holds it, its name there, and its type.
_COLUMNS: dict[str, tuple[str, str, type]] = {
    "label": ("question", "label", str),
    "hypothesis": ("", "hypothesis", str),
    "estimate": ("", "estimate", float),
    "lower": ("interval", "lower", float),
    "upper": ("interval", "upper", float),
    "interval_method": ("curve", "method", str),
    "ratio_name": ("", "ratio_name", str),
    "ratio": ("", "", float),
    "ratio_lower": ("", "", float),
    "ratio_upper": ("", "", float),
    "p": ("test", "p", float),
    "log_p": ("test", "log_p", float),
    "p_error": ("test", "error", float),
    "p_method": ("test", "method", str),
    "statistic_name": ("test", "statistic_name", str),
    "statistic": ("test", "statistic", float),
    "df": ("test", "df", float),
    "df_denominator": ("test", "df_denominator", float),
    "ev": ("evidence", "ev", float),
    "log_ev": ("evidence", "log_ev", float),
    "error": ("evidence", "error", float),
    "sev": ("evidence", "sev", float),
    "sev_reliable": ("evidence", "sev_reliable", bool),
    "marginal_ev": ("marginal", "ev", float),
    "marginal_error": ("marginal", "error", float),
}
_OF_RATIO = {"ratio": "estimate", "ratio_lower": "lower", "ratio_upper": "upper"}


class Summary(Result):
    """The result of `summary`. Each column is a list by row, with None where it does not apply.

    Attributes
    ----------
    outcome : list
        For a regression of many outcomes, that of each row. One with no answer has nan.
    label, hypothesis : list of str
        The term or parameter, and what is tested.
    estimate, lower, upper, interval_method : list
        From `confidence`. A model with no likelihood gives its posterior's median and limits,
        with the method "posterior".
    ratio_name, ratio, ratio_lower, ratio_upper : list
        For a log ratio, such as a logistic coefficient: its name and the exp of those three.
    p, log_p, p_error, p_method, statistic_name, statistic, df, df_denominator : list
        From `pvalue`.
    ev, log_ev, error, sev, sev_reliable, marginal_ev, marginal_error : list
        From `evalue`, joint and marginal.
    level : float
        Of the intervals.
    quality : dict
        Figures of the whole fit, such as its AIC.
    tests : dict
        The result of `pvalue` for each term but an intercept, before any adjustment for pairs.
        These are what `adjust` corrects.
    left_out : dict
        For each missing answer, the reason by label.

    Methods
    -------
    explain()
        The printed table, with how to read it.
    to_dict(), to_frame(), to_markdown(), to_latex()
        The table as data, or for a document.

    See Also
    --------
    summary : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> sn.summary(sn.TwoPoissons(22, 10, 5, 8)).label
    ['rate1', 'rate2', 'rate_ratio']
    """

    fields = (*_COLUMNS, "level", "quality")

    def __init__(
        self,
        model: Model,
        rows: list[Row],
        level: float,
        columns: list[str] | None,
        digits: int | None,
    ) -> None:
        self.model, self.rows, self.level = model, rows, level
        self.columns, self.digits = columns, digits
        self.quality = model.quality()

    def __getattr__(self, name: str) -> Any:
        if name not in _COLUMNS:
            raise AttributeError(f"a Summary has no field {name!r}")
        return [row.field(name) for row in self.rows]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows),)

    @property
    def tests(self) -> dict[str, PValue]:
        rows = (row for row in self.rows if row.question.is_effect and not row.question.term)
        return {row.question.label: row.own_test for row in rows if row.own_test}

    @property
    def left_out(self) -> dict[str, dict[str, str]]:
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for row in self.rows:
            for answer, reason in row.left_out.items():
                found[answer][row.question.label] = reason
        return dict(found)

    def to_frame(self) -> pl.DataFrame:
        """A polars frame with a row for each term or parameter, and null where there is none."""
        import polars as pl

        schema: dict[str, Any] = {name: kind for name, (_, _, kind) in _COLUMNS.items()}
        columns = {"outcome": names} if (names := self.outcome) else {}
        columns |= {name: self.field(name) for name in schema}
        for name, value in ({"level": self.level} | self._source()).items():
            columns[name] = [value] * self.shape[0]
        if reasons := self.unanswered:
            columns["unanswered"] = [*map(reasons.get, range(self.shape[0]))]
        return pl.DataFrame(columns, schema_overrides=schema, strict=False)

    def report(self) -> Report:
        return summary_report(self)


class OutcomeSummary(Summary):
    """That of many outcomes. The rows of the first come first, and `outcome` names each row's."""

    def __getattr__(self, name: str) -> Any:
        by_question = super().__getattr__(name)
        cells = np.empty((len(self.rows), *self.model.shape), object)
        for at, values in enumerate(by_question):
            cells[at] = values
        return cells.T.ravel().tolist()

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows) * len(self.model.row_names),)

    @property
    def outcome(self) -> list[Any]:
        return [name for name in self.model.row_names for _ in self.rows]

    @property
    def unanswered(self) -> dict[int, str]:
        return {
            outcome * len(self.rows) + at: reason
            for at, row in enumerate(self.rows)
            for result in filter(None, (row.curve, row.evidence, row.test))
            for outcome, reason in result.unanswered.items()
        }

    def report(self) -> Report:
        return outcomes_report(self)


def summary(
    model: Model,
    parameters: str | Sequence[str] | Mapping[str, float | None] | None = None,
    level: float = 0.95,
    method: str | None = None,
    rng: Seed = None,
    columns: str | Sequence[str] | None = None,
    digits: int | None = None,
    *,
    pairs: bool = False,
    against: object = None,
) -> Summary:
    """A row for each term or parameter: its estimate, interval, p-value and e-value.

    An effect is tested against 0, and a ratio against 1. A term of several coefficients is tested
    as a whole, and then each of them alone. A parameter with no natural null is only estimated.
    A regression's term that is also in an interaction gets the type II test, which adjusts for
    every term that does not contain it, and so does not depend on the reference levels.

    Parameters
    ----------
    model : Model
        One data set, or a `Regression` of many outcomes, each of which gets these rows.
    parameters : list of str or dict, optional
        The rows to give: terms, parameters or arithmetic on them. A dict also gives each one's
        null value, or None for no test. Where a row prints a ratio, its null is a ratio too.
    level : float
        Of the intervals.
    method : str, optional
        Of the intervals and tests, in each row that has such a method.
    rng : int or Generator, optional
        For whatever is sampled. The default seed is fixed.
    columns : list of str, optional
        Those to print, in order: "estimate", "interval", "p-value" and "e-value", which are the
        default, or any column of the frame. The frame itself keeps them all.
    digits : int, optional
        The decimals of printed estimates and limits. P-values and e-values then have as many,
        but at least three. By default, there are enough for the narrowest interval.
    pairs : bool
        For the means of groups: a row for each pair, with Tukey's simultaneous intervals and
        p-values.
    against : str or number, optional
        The same for each group against this one, which is Dunnett's test.

    Returns
    -------
    Summary
        It prints with the fit's size and quality beneath.

    Raises
    ------
    OptionError
        For any other array of data sets, or more than 2,000 rows.

    References
    ----------
    Pereira and Stern (1999), Entropy 1, 99-110.

    Examples
    --------
    >>> import sharpnull as sn
    >>> line = sn.Regression("y ~ x", {"x": [0, 1, 2, 3, 4], "y": [0.9, 3.2, 4.8, 7.1, 9.0]})
    >>> table = sn.summary(line, {"x": 2})
    >>> round(table.estimate[0], 2), round(table.p[0], 2)
    (2.01, 0.87)
    """
    require_model(model, "summary")
    level = check_share("level", level)
    if columns is not None:
        columns = (
            list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]
        )
        for name in columns or [""]:
            check_choice("column", name, list(dict.fromkeys([*USUAL_COLUMNS, *_COLUMNS])))
    if digits is not None and (isinstance(digits, bool) or digits not in range(MOST_DIGITS + 1)):
        raise OptionError(
            f"digits is {shorten(digits)}; give a whole number from 0 to {MOST_DIGITS}"
        )
    if model.shape and not model.row_names:
        raise OptionError("summary takes one data set; for an array, use compare(...).to_frame()")
    if bool(pairs) + (against is not None) + (parameters is not None) > 1:
        raise OptionError("parameters, pairs and against each choose the rows; give only one")
    if family := model.group_contrasts(against) if pairs or against is not None else None:
        questions = family.questions
    else:
        questions = model.questions() if parameters is None else _chosen(model, parameters)
    if not 0 < len(questions) <= MOST_ROWS:
        raise OptionError(
            f"that summary has {len(questions):,} rows, but may have 1 to {MOST_ROWS:,}; name "
            "those that you need with parameters=[...]"
        )
    asked = progress(questions, "summary", len(questions))
    joint = family and Simultaneous(family.factor, family.dof, rng)
    each = joint.level(level) if joint else level
    rows = [Row(model, question, each, method, rng) for question in asked]
    for row in rows if joint else ():
        row.adjust(joint, "tukey" if pairs else "dunnett")
    if method is not None and not any(row.knows_method for row in rows):
        unused = OptionError(f"no row has the method {shorten(method)}; drop it")
        raise next((row.refusal for row in rows if row.refusal), unused)
    kind = OutcomeSummary if model.shape else Summary
    return kind(model, rows, level, columns, None if digits is None else int(digits))


def _chosen(model: Model, parameters: Any) -> list[Question]:
    names = [parameters] if isinstance(parameters, str) else parameters
    if not isinstance(names, Sequence | Mapping) or not all(isinstance(n, str) for n in names):
        raise OptionError(
            f"parameters is {shorten(parameters)}; give a list of names, or a dict of null values"
        )
    if isinstance(names, Mapping):
        return [_with_null(model, name, value) for name, value in names.items()]
    usual, questions = model.questions(), []
    for name in names:
        synonyms = _synonyms(name, model.space)
        own = [question for question in usual if {question.label, question.term} & synonyms]
        elements = [question for question in usual if question.label.startswith(f"{name}[")]
        elements = [question for question in elements if "]:" not in question.label]
        is_term = name in model.space.aliases and model.space.aliases[name].shape
        if own or elements:
            questions += own or elements
        else:
            questions.append(_tested(model, name, 0) if is_term else no_effect(name, model.space))
    return questions


def _synonyms(name: str, space: ParameterSpace) -> set[str]:
    """The names of one term, such as site and C(site)."""
    if not (name in space.aliases and (term := space.aliases[name]).shape):
        return {name}
    alike = {other: p for other, p in space.aliases.items() if p.shape == term.shape}
    return {other for other, p in alike.items() if p.element(0) == term.element(0)}


def _with_null(model: Model, name: str, value: Any) -> Question:
    if value is None:
        return estimated(name)
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise OptionError(f"the null value of {name} is {shorten(value)}; give a number, or None")
    if ratio := ratio_of(model, name):
        if value <= 0:
            raise OptionError(
                f"the null value of {name} is {value}, but its row shows the {ratio}; give a "
                "positive ratio, such as 1 for no effect"
            )
        value = math.log(value)
    return _tested(model, name, float(value))


def _tested(model: Model, name: str, value: float) -> Question:
    question = tested(name, model.space, value)
    known = (model.space.parameters | model.space.aliases).get(name)
    return question._replace(parameter=None) if known and known.shape else question
