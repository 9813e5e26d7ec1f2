"""The verb `summary`."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from numbers import Real
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from sharpnull.display import (
    Header,
    Interval,
    Remarks,
    Report,
    Result,
    listed,
    progress,
    show,
    show_probability,
)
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
from sharpnull.hypothesis.parsed import parse_quantity
from sharpnull.hypothesis.quantity import quantity_of
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.model import Model
from sharpnull.numerics.sampling import Seed

from .asking import by_row, require_model
from .confidence import Confidence, confidence
from .evalue import LESSON, MARGINAL, READING, EValue, evalue, measure, sev_text
from .posterior import Posterior, posterior
from .pvalue import PValue, pvalue

if TYPE_CHECKING:
    import polars as pl

T = TypeVar("T")
MOST_ROWS = 2000
MOST_DIGITS = 15

USUAL_COLUMNS = ("estimate", "interval", "p-value", "e-value")
_LIMITS = ("estimate", "lower", "upper")
_PROBABILITIES = {
    "p": "p-value",
    "ev": "e-value",
    "sev": "standardised e-value",
    "marginal_ev": "marginal e-value",
}
_LESSONS = {
    "sev": "Free parameters inflate the e-value. The standardised one corrects for that, and in "
    "large samples is uniform under the hypothesis.",
    "marginal_ev": MARGINAL,
}
_TYPE_II = (
    "A type II row tests its term without the interactions that contain it, whatever the reference "
    "levels. What follows is about the coefficients beneath such a row."
)
_SHOWN_TESTS = 10  # of a summary of many outcomes
_SAMPLED = 1e-5  # a relative error that is not only rounding
_MOST_DECIMALS = 5  # that one row may impose on the others
_LARGEST_FIXED = 1e9  # past which a number has an exponent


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
        return _report(self)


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
        return _outcomes_report(self)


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


# What a printed summary says


def ratio_of(model: Model, name: str) -> str | None:
    """The ratio as which the row of this parameter, or the rows of this term, are shown."""
    known = (model.space.parameters | model.space.aliases).get(name)
    if known is None:
        return model.ratio_name(parse_quantity(name, model.space))
    first = known.element(*[0] * len(known.shape))
    return model.ratio_name(quantity_of(first, model.space, name))


def _report(table: Summary) -> Report:
    rows = sorted(table.rows, key=lambda row: not _ratio(row))
    ratios = Counter(row.ratio_name for row in rows if row.ratio_name)
    measures = {row.question.measure for row in rows if row.curve}
    plain = (measures.pop() if len(measures) == 1 else "") or "estimate"
    heading = min(ratios, key=len, default=plain)  # not the ratio of such ratios
    kind = _kind_of_evalue(rows)
    names = {"p-value": "p", "e-value": kind}
    is_joint = bool(rows[0].adjustment)  # an e-value is about its own row alone
    usual = USUAL_COLUMNS[:-1] if is_joint else USUAL_COLUMNS
    wanted = [names.get(name, name) for name in table.columns or usual]
    decimals = table.digits
    if decimals is None:
        decimals = max((d for d in map(_decimals, rows) if d <= _MOST_DECIMALS), default=0)
    columns = {name: [_cell(row, name, table, decimals) for row in rows] for name in wanted}
    columns = {name: cells for name, cells in columns.items() if table.columns or any(cells)}

    headings = _PROBABILITIES | {"estimate": heading}
    headings["interval"] = f"{100 * table.level:.10g}% {'simultaneous ' * is_joint}interval"
    headings["p"] = "adjusted p-value" if is_joint else "p-value"
    header = Header(["", *(headings.get(name, name) for name in columns)])
    header.right = [i for i, name in enumerate(columns, 1) if name in ("interval", *_LIMITS)]
    labels = [
        "  " * bool(row.question.term)
        + _label(row)
        + (" (not a ratio)" if ratios and row.curve and not row.ratio_name else "")
        for row in rows
    ]
    cells = [_aligned(c) if i in header.right else c for i, c in enumerate(columns.values(), 1)]

    size = f"Data: {table.model.describe()}."
    if table.quality:
        size += f" Fit: {', '.join(f'{k} {show(value)}' for k, value in table.quality.items())}."
    shown = [name for name in columns if name in _PROBABILITIES and name != "p"]
    notes = [size, _methods(rows, table.model, shown), *_caveats(table), *_reasons(table)]
    lessons = [*(_LESSONS[name] for name in shown if name in _LESSONS), *[LESSON] * bool(shown)]
    return Report(
        f"Summary of the {type(table.model).__name__} model",
        [header, *zip(labels, *cells, strict=True)],
        [*filter(None, notes), *[READING] * bool(shown)],
        Remarks(notes=lessons),
    )


def _outcomes_report(table: Summary) -> Report:
    """The tests of effects with the least p-values; for a document, every row in its order."""
    rows, (size,), model = table.rows, table.shape, table.model
    log_p = np.full((*model.shape, len(rows)), np.inf)
    for at, row in enumerate(rows):
        log_p[:, at] = row.test.log_p if row.test and row.question.is_effect else np.inf
    is_whole = table.shows_every_row or size <= _SHOWN_TESTS
    shown = range(size) if is_whole else np.argsort(log_p, None, "stable")[:_SHOWN_TESTS]
    names = {"p-value": "p", "e-value": _kind_of_evalue(rows)}
    wanted = [names.get(name, name) for name in table.columns or USUAL_COLUMNS]
    headings = _PROBABILITIES | {"interval": f"{100 * table.level:.10g}% interval"}
    lines: list[list[str]] = [Header(["outcome", "", *(headings.get(n, n) for n in wanted)])]
    for outcome, at in (divmod(int(place), len(rows)) for place in shown):
        cells = (_outcome_cell(rows[at], outcome, name, table.digits) for name in wanted)
        lines.append([str(model.row_names[outcome]), _label(rows[at]), *cells])
    notes = [f"Data: {model.describe()}.", *_caveats(table), *_reasons(table)]
    if not is_whole:
        order = "least p-values" if (log_p < np.inf).any() else "first"
        notes.insert(0, f"These are the {order} of {size:,} rows; see to_frame().")
    notes += ["No p-value allows for the other tests; see adjust.", READING] * bool(table.tests)
    return Report(f"Summary of {len(model.row_names):,} outcomes", lines, notes)


def _outcome_cell(row: Row, outcome: int, column: str, digits: int | None) -> str:
    if column == "interval":
        low, high = (_outcome_cell(row, outcome, name, digits) for name in ("lower", "upper"))
        return low if low in ("", "undefined") else f"{low} to {high}"
    value = row.field(column)
    if isinstance(value, np.ndarray):
        value = value[outcome]
    if not isinstance(value, float):
        return "" if value is None else str(value)
    if column in _PROBABILITIES and value == value:
        found = _result(row, column)
        if column == "sev":
            return _rounded(value, f"{value:.3g}" if value else "<1e-300", digits)
        log = found.log_p if column == "p" else found.log_ev
        return _rounded(value, show_probability(log[outcome]), digits)
    return _number(value, digits, True) if digits is not None and column in _LIMITS else show(value)


def _label(row: Row) -> str:
    label = row.model.row_label(row.question.label)
    return f"{label} (type II)" if row.question.ignored else label


def _ratio(row: Row) -> str | None:
    """A term stands with its coefficients."""
    is_term = row.question.parameter is None and row.question.null is not None
    return ratio_of(row.model, row.question.label) if is_term else row.ratio_name


def _kind_of_evalue(rows: list[Row]) -> str:
    """The field that is not inflated by free parameters, if one serves every row."""
    inflated = [row for row in rows if row.evidence and row.evidence.null_dim]
    if inflated and all(_is_reliable(row.evidence) for row in inflated):
        return "sev"
    return "marginal_ev" if any(row.marginal for row in inflated) else "ev"


def _is_reliable(evidence: Any) -> bool:
    return bool(np.delete(evidence.sev_reliable, list(evidence.unanswered)).all())


def _limits(row: Row) -> list[float | None]:
    """The estimate and its limits, on the scale that is printed."""
    return [*map(row.field, ("ratio", "ratio_lower", "ratio_upper") if row.ratio_name else _LIMITS)]


def _decimals(row: Row) -> int:
    """Enough for three digits of the estimate or its interval's width, and two of that width."""
    values = [v for v in _limits(row) if v is not None and math.isfinite(v)]
    sizes = [max(map(abs, values), default=0) / 10, max(values, default=0) - min(values, default=0)]
    return max(0, *(1 - math.floor(math.log10(size)) for size in sizes if size), 0)


def _number(value: float | None, decimals: int, is_asked: bool) -> str:
    if value is None or not abs(value) < _LARGEST_FIXED:
        return "undefined" if value is None else show(value)
    is_lost = value and not is_asked and abs(value) < 10.0**-decimals
    return f"{value:.2g}" if is_lost else f"{value:z.{decimals}f}"


def _cell(row: Row, column: str, table: Summary, decimals: int) -> str:
    if column in _PROBABILITIES:
        return _probability(row, column, table.digits)
    if column not in ("interval", *_LIMITS):
        value = row.field(column)
        return "" if value is None else show(value) if isinstance(value, float) else str(value)
    if not (row.curve if column == "estimate" else row.interval):
        return ""
    is_asked = table.digits is not None
    decimals = decimals if is_asked else max(decimals, _decimals(row))
    texts = [_number(value, decimals, is_asked) for value in _limits(row)]
    if column != "interval":
        return texts[_LIMITS.index(column)]
    curve, limits = row.curve, row.interval
    is_whole = curve and limits == (curve.scale.low, curve.scale.high)
    if limits and is_whole and isinstance(curve, Confidence) and not row.ratio_name:
        return curve.region_text(table.level, limits)  # perhaps two half lines
    return " to ".join(texts[1:])


def _result(row: Row, column: str) -> Any:
    return row.test if column == "p" else row.marginal if column == "marginal_ev" else row.evidence


def _probability(row: Row, column: str, digits: int | None) -> str:
    found = _result(row, column)
    if column == "marginal_ev" and not found and row.evidence:  # it is about too many quantities
        kind, name = ("sev", "standardised") if row.evidence.sev_reliable else ("ev", "joint")
        return f"{_probability(row, kind, digits)} ({name})"
    if found is None or (column == "sev" and found.null_dim and not found.sev_reliable):
        return ""
    if column == "p":
        value, text = found.p, found.text()
    elif column == "sev" and found.null_dim:
        value, text = found.sev, sev_text(found).replace("below ", "<")
    else:
        value, text = found.ev, "<" * found.is_bound + show_probability(found.log_ev)
    return _rounded(value, text, digits)


def _rounded(value: float, text: str, digits: int | None) -> str:
    if digits is None or not re.fullmatch(r"[\d.e-]+", text):  # a bound or an error stays
        return str(text)
    places = max(digits, 3)
    return f"<{10**-places:.{places}f}" if value < 10**-places else f"{value:.{places}f}"


def _aligned(cells: list[str]) -> list[str]:
    """Numbers, or pairs of limits, padded so that their decimal points line up."""
    if any(" to " in cell for cell in cells):
        lower, to, upper = zip(*(cell.partition(" to ") for cell in cells), strict=True)
        return [*map("".join, zip(_padded(lower), to, _padded(upper), strict=True))]
    return _padded(cells)


def _padded(cells: Sequence[str]) -> list[str]:
    """Words, such as inf, stay flush right."""
    numbers = {cell: found for cell in cells if (found := re.fullmatch(r"-?\d+([\d.e+-]*)", cell))}
    tail = max((len(found[1]) for found in numbers.values()), default=0)
    padded = [c + " " * (tail - len(numbers[c][1])) if c in numbers else c for c in cells]
    width = max(len(cell) for cell in padded if " to " not in cell) if numbers else 0
    return [cell.rjust(width) for cell in padded]


def _labels_by_value(pairs: Iterable[tuple[str, str]]) -> dict[str, list[str]]:
    labels = defaultdict(list)
    for label, value in pairs:
        labels[value].append(label)
    return labels


def _grouped(pairs: Iterable[tuple[str, str]]) -> str:
    """Each value with the labels that have it, which go unsaid if they are most."""
    labels = _labels_by_value(pairs)
    values = sorted(labels, key=lambda value: -len(labels[value]))
    parts = [f"{value} for {listed(labels[value])}" for value in values]
    if 2 * len(labels[values[0]]) > sum(map(len, labels.values())):
        parts[0] = values[0]
    return "; ".join(parts)


def _methods(rows: list[Row], model: Model, evalues: list[str]) -> str:
    """`evalues` are the fields of them that the table prints."""
    ratios = [(_label(row), row.ratio_name) for row in rows if row.ratio_name]
    nulls = [(row, row.question.null) for row in rows if row.question.null is not None]
    facts = {
        "Estimates": ratios if len({name for _, name in ratios}) > 1 else [],
        "Intervals": [(_label(row), row.field("interval_method")) for row in rows if row.curve],
        "Tests": [(_label(row), row.test.method) for row in rows if row.test],
        "Null value": [(_label(r), show(math.exp(v) if _ratio(r) else v)) for r, v in nulls],
    }
    sentences = [f"{name}: {_grouped(pairs)}." for name, pairs in facts.items() if pairs]
    kinds = {name: {_label(row): _result(row, name) for row in rows} for name in evalues}
    shown = [evidence for results in kinds.values() for evidence in results.values() if evidence]
    if shown or any(row.field("interval_method") == "posterior" for row in rows):
        sentences.append(f"Prior: {model.prior}.")
    if evalues == ["ev"] and any(evidence.null_dim for evidence in shown):
        sentences.append("Free parameters inflate these e-values; see calibrate.")
    for name, results in kinds.items():
        sentences += _errors("marginal e-value" if name == "marginal_ev" else "e-value", results)
    sampled = [getattr(row.curve, "error", 0.0) for row in rows if row.curve]
    if (worst := max(sampled, default=0.0)) > _SAMPLED:
        sentences.append(f"The level of a sampled interval has an error of up to {worst:.1g}.")
    if not all(evidence.certain for evidence in shown):
        sentences.append("Some best points were searched.")
    return " ".join(dict.fromkeys(sentences))


def _relative_error(evidence: Any) -> float:
    """Rounding, which takes a second tail to bound, is left out of a quadrature on one line."""
    surprise, tail = evidence.surprise, evidence.tail
    if surprise.is_marginal and not evidence.is_sampled:
        return float(tail.log_error[0])
    return float(surprise.log_error(evidence.best, tail)[0])


def _errors(kind: str, results: dict[str, Any]) -> list[str]:
    """A sentence on those e-values that were sampled, if any were."""
    known = {label: e for label, e in results.items() if e and not e.is_bound}
    errors = {label: _relative_error(e) for label, e in known.items()}
    if not (sampled := [label for label, error in errors.items() if error > _SAMPLED]):
        return []
    subject = (
        f"Each {kind}" if 2 * len(sampled) > len(known) else f"The {kind} of {listed(sampled)}"
    )
    percent = float(f"{100 * max(errors.values()):.2g}")
    return [f"{subject} has an error of up to {percent:g}% of itself."]


def _caveats(table: Summary) -> list[str]:
    notes = [note for row in table.rows if row.curve for note in row.curve.notes]
    notes = notes or table.model.caveats(frozenset())
    if any(row.question.ignored for row in table.rows):
        notes = [_TYPE_II, *notes]
    return list(dict.fromkeys(notes))


def _reasons(table: Summary) -> list[str]:
    notes = []
    for answer, by_label in table.left_out.items():
        labels = _labels_by_value((table.model.row_label(k), why) for k, why in by_label.items())
        notes += [f"No {answer} for {listed(names)}: {why}." for why, names in labels.items()]
    return notes
