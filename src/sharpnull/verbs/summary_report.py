"""What a printed summary says."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from sharpnull.display import Header, Remarks, Report, listed, show, show_probability
from sharpnull.hypothesis.parsed import parse_quantity
from sharpnull.hypothesis.quantity import quantity_of
from sharpnull.model import Model

from .confidence import Confidence
from .evalue import LESSON, MARGINAL, READING, sev_text

Table: TypeAlias = Any  # a Summary, whose module imports this one
Row: TypeAlias = Any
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


def ratio_of(model: Model, name: str) -> str | None:
    """The ratio as which the row of this parameter, or the rows of this term, are shown."""
    known = (model.space.parameters | model.space.aliases).get(name)
    if known is None:
        return model.ratio_name(parse_quantity(name, model.space))
    first = known.element(*[0] * len(known.shape))
    return model.ratio_name(quantity_of(first, model.space, name))


def summary_report(table: Table) -> Report:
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


def outcomes_report(table: Table) -> Report:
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
    label = str(row.model.row_label(row.question.label))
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


def _cell(row: Row, column: str, table: Table, decimals: int) -> str:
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
    is_whole = row.interval == (row.curve.scale.low, row.curve.scale.high)
    if is_whole and isinstance(row.curve, Confidence) and not row.ratio_name:
        return row.curve.region_text(table.level, row.interval)  # perhaps two half lines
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


def _caveats(table: Table) -> list[str]:
    notes = [note for row in table.rows if row.curve for note in row.curve.notes]
    notes = notes or table.model.caveats(frozenset())
    if any(row.question.ignored for row in table.rows):
        notes = [_TYPE_II, *notes]
    return list(dict.fromkeys(notes))


def _reasons(table: Table) -> list[str]:
    notes = []
    for answer, by_label in table.left_out.items():
        labels = _labels_by_value((table.model.row_label(k), why) for k, why in by_label.items())
        notes += [f"No {answer} for {listed(names)}: {why}." for why, names in labels.items()]
    return notes
