"""From a formula and data to the columns of a regression."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from sharpnull.errors import DataError, shorten
from sharpnull.models.measurements import check_range
from sharpnull.numerics import Floats, Ints

from . import columns as user
from .columns import Column, Place
from .factors import (
    Basis,
    Category,
    Part,
    Value,
    evaluate,
    part_columns,
    part_width,
    parts_of,
    width,
)
from .memory import free_memory
from .parse import Factor, Formula, parse_factor, parse_formula, refuse
from .terms import Term, references_of, setting_of

MAX_COEFFICIENTS = 2000
_LABELS = ("strata", "group")  # the extras that are read as labels
MAX_CELLS = 500_000_000
_SMALL_CELLS = 2_000_000  # of a design that any machine has room for
# Measured peaks, rounded up: copies of a column that must be made, and of one that is at hand.
_FIT_COPIES, _RESIDUAL_COPIES = (4, 2.25), (7, 6.25)
MAX_FREQUENCY = 1e12  # in all, at which a log likelihood still has three decimals

# Of a column's length. Rounding leaves about 1e-15 of a dependent column, and codes as close
# as the years 2020 and 2021 leave 1e-7 of an independent one.
_DEPENDENT = 1e-11


class Alias(NamedTuple):
    """In the data, `column` is the sum of other columns with these weights."""

    column: int
    weights: dict[int, float]


@dataclass(frozen=True, eq=False)
class Coding:
    """How predictors become columns. It holds no rows, so a fitted model can keep it."""

    formula: Formula
    parts: list[list[Part]]  # of each term
    factor_names: dict[Factor, str]
    levels: dict[str, list[Any]]  # of the data's columns that are categories
    state: dict[Any, Any]
    kept: list[int]  # among all the columns of the parts
    aliases: list[Alias]

    def rows_at(self, data: Any) -> Floats:
        """The design's rows for new values of the predictors."""
        if isinstance(data, Mapping):
            data = {name: [v] if np.isscalar(v) else v for name, v in data.items()}
        given = user.load(data, user.variables_of(self.formula.factors), self.levels)
        for name, column in given.items():
            if (missing := user.missing_in(column)).any():
                raise DataError(
                    f"{name} is missing in row {missing.argmax()}; give every predictor"
                )
            given[name] = self._as_fitted(name, column)
        return np.column_stack(self.columns_of(given))

    def columns_of(self, given: Mapping[str, Floats | Category]) -> list[Floats]:
        """The design's columns, for predictors that are complete and have the fit's levels."""
        text, factors = self.formula.text, self.formula.factors
        values = {factor: evaluate(text, factor, given, self.state) for factor in factors}
        size = next(map(user.length, given.values()), 1)
        names, columns = _columns(text, self.parts, values, self.factor_names, size)
        if not all(np.isfinite(column).all() for column in columns):
            raise refuse(text, "it is undefined or infinite at some of the new values")
        for column_at, weights in self.aliases:
            shares = np.array([columns[j] * w for j, w in weights.items()]).reshape(-1, size)
            gap = np.abs(columns[column_at] - shares.sum(axis=0))
            if (outside := gap > 1e-9 * np.abs(shares).sum(axis=0)).any():
                raise DataError(
                    f"row {outside.argmax()} falls in a cell that the data leave empty, so "
                    f"nothing predicts it; drop that row, or the term of {names[column_at]}"
                )
        return [columns[j] for j in self.kept]

    def _as_fitted(self, name: str, column: Floats | Category) -> Floats | Category:
        if not isinstance(column, Category):
            return column
        if name not in self.levels:
            raise DataError(f"{name} is {shorten(column.levels[0])}; give numbers, as in the data")
        try:
            return column.recoded(self.levels[name])
        except ValueError as problem:
            raise DataError(f"in the new values of {name}, {problem}") from None


class Design(NamedTuple):
    """A regression's data, in the rows that lack nothing.

    Attributes
    ----------
    columns, names
        Of the design matrix. A column may share its memory with the user's data.
    terms
        By name, without the intercept.
    response, extras
        Each gives `numbers()`, `yes_or_no()` or `groups()`, and errors that name a row.
    rows, dropped
        The rows that were kept, counted from 0, and the number of the others.
    aliased
        The columns that an empty cell of an interaction dropped.
    frequencies
        How many rows each stands for, if the extras have a "frequency". Rows of 0 are left out.
    given
        The data's own columns that it uses.
    """

    columns: list[Floats]
    names: list[str]
    terms: dict[str, Term]
    response: Column
    extras: dict[str, Column]
    rows: Ints
    dropped: int
    aliased: tuple[str, ...]
    coding: Coding
    frequencies: Floats | None
    given: Mapping[str, Floats | Category]

    def columns_if(self, name: str, level: Any) -> list[Floats]:
        """The columns, had every row this value of one predictor."""
        column = self.given[name]
        if isinstance(column, Category):
            column = column._replace(codes=np.full(len(self.rows), column.levels.index(level)))
        else:
            column = np.full(len(self.rows), float(level))
        return self.coding.columns_of({**self.given, name: column})

    @property
    def size(self) -> int:
        """The number of rows that the kept ones stand for."""
        return len(self.rows) if self.frequencies is None else int(self.frequencies.sum())

    def describe(self) -> str:
        """The formula, the rows, and whatever was dropped, for a printed result."""
        clauses = [f"{self.coding.formula.text.strip()}, {self.size:,} rows"]
        if self.frequencies is not None:
            clauses[0] += f" by the frequency {self.extras['frequency'].name}"
        if self.dropped:
            clauses.append(f"{self.dropped:,} with missing values dropped")
        if self.aliased:
            listed = ", ".join(self.aliased[:10])
            more = f" and {len(self.aliased) - 10:,} more" if self.aliased[10:] else ""
            cells = "empty cells" if self.aliased[1:] else "an empty cell"
            clauses.append(f"{listed}{more} dropped for {cells}")
        for factor, name in self.coding.factor_names.items():
            if factor.column is not None and factor.name.replace("`", "") != name:
                clauses.append(f"the column {factor.name} is called {name}")
        return "; ".join(clauses)


class Source:
    """The data of a fit, which are read again for its residuals. They are not copied."""

    def __init__(
        self, design: Design, data: Any, extras: Mapping[str, str | None], **options: Any
    ) -> None:
        """The other arguments are those that gave the design."""
        self._data, self._extras, self._options = data, extras, options
        self._formula, self._rows = design.coding.formula, len(design.rows)
        self._names = list(design.given)
        self._mark = self._mark_of(design)

    def _mark_of(self, design: Design) -> list[bytes]:
        """What a change to any value, or to the order of the rows, would change."""
        used = (design.given[name] for name in self._names)
        columns = (c.codes if isinstance(c, Category) else c for c in used)
        return [c[:: 1 + len(c) // 16].tobytes() + c.sum().tobytes() for c in columns]

    def again(self, more: Mapping[str, str | None]) -> Design:
        """The same design, with further extras."""
        extras = {**self._extras, **more}
        options = {**self._options, "copies": _RESIDUAL_COPIES}
        design = design_of(self._formula.text, self._data, extras, self._formula, **options)
        if len(design.rows) < self._rows and (names := list(filter(None, more.values()))):
            raise DataError(
                f"{' or '.join(names)} is missing in {self._rows - len(design.rows):,} of the rows "
                "that were fitted; fill it in, or drop those rows and fit again"
            )
        if self._mark_of(design) != self._mark:
            raise DataError("the data have changed since this model was fitted; fit it again")
        return design


def parse_model(
    text: str, available: Sequence[str], extras: Mapping[str, str | None]
) -> tuple[Formula, dict[str, Factor]]:
    """The formula, whose "." leaves out the extras' columns, and each extra that is given."""
    factors = {}
    for role, given in extras.items():
        if given is not None and not isinstance(given, str):
            raise DataError(f"{role} is {shorten(given)}; give the name of a column")
        if given is not None:
            factors[role] = parse_factor(given, available, "C" if role.startswith(_LABELS) else "I")
    taken = user.variables_of(factors.values())
    return parse_formula(text, [name for name in available if name not in taken]), factors


def design_of(
    text: str,
    data: Any,
    extras: Mapping[str, str | None] | None = None,
    parsed: Formula | None = None,
    *,
    intercept: bool = True,
    reserved: Collection[str] = (),
    keep_aliased: bool = False,
    copies: tuple[float, float] = _FIT_COPIES,
) -> Design:
    """The design of a regression.

    Parameters
    ----------
    text, data
        The formula, and a data frame or a dict of columns.
    extras
        Further columns by their role, such as {"event": "status", "entry": None}. One may be
        an expression, such as "status == 2". Roles that begin "strata" or "group" are labels.
    parsed
        The formula as an earlier fit read it, so that "." means the same.
    intercept
        False for a model that absorbs it, as Cox's does. Categories are then coded as if it
        were there, whatever the formula says.
    reserved
        The model's other parameters. A column called `sigma` then gives `I(sigma)`.
    keep_aliased
        Keep the columns of empty cells, for a prior that gives them a meaning.
    copies
        How many times a column's memory the caller will need, if it is made here and if not.
    """
    formula, roles = parse_model(text, user.column_names(data), extras or {})
    formula = parsed or formula
    if not intercept:
        formula = formula._replace(terms=[(), *filter(None, formula.terms)])
    if formula.terms == ([] if intercept else [()]):
        example = "'y ~ 1' has only an intercept" if intercept else "give a predictor"
        raise refuse(text, f"it has no terms; {example}")
    given, rows, dropped, frequencies = _complete_rows(formula, roles, data)
    place = user.place_in(data)
    state: dict[Any, Any] = {}

    def single(role: str, factor: Factor) -> Column:
        value = evaluate(text, factor, given, {})
        if isinstance(value, Basis):
            raise refuse(text, f"its {role} must be one column of numbers")
        _check_defined(factor, value, rows, place)
        return Column(role, factor.name, value, rows, place)

    values = {f: evaluate(text, f, given, state, frequencies) for f in formula.factors}
    for factor, value in values.items():
        _check_defined(factor, value, rows, place)
    factor_names = _factor_names(formula, reserved)
    parts = _parts_within_limits(formula, values, len(rows), copies)
    names, columns = _columns(text, parts, values, factor_names, len(rows))
    spans = _spans(parts, values)
    for term, span in zip(formula.terms, spans, strict=True):
        for j in span if len(term) > 1 else ():
            check_range(names[j], columns[j])
    aliases = [] if keep_aliased else _aliases_of(formula.terms, spans, values, columns)
    gone = {alias.column for alias in aliases} | (set() if intercept else {0})
    kept = [j for j in range(len(names)) if j not in gone]
    _check_distinct([names[j] for j in kept], reserved)

    terms, present = {}, [set(term) for term in formula.terms]
    interactions = [i for i, term in enumerate(formula.terms) if len(term) > 1]
    higher = [formula.terms[i] for i in interactions], [parts[i] for i in interactions]
    for term, span, its_parts in zip(formula.terms, spans, parts, strict=True):
        if term and (own := tuple(names[j] for j in span if j not in gone)):
            factors = tuple(factor_names[factor] for factor in term)
            terms[":".join(factors)] = Term(
                own,
                tuple(user.variables_of(term)),
                setting_of(term, *higher, values, factor_names),
                tuple(names[a.column] for a in aliases if not a.weights.keys().isdisjoint(span)),
                sum(set(term) - {factor} in present for factor in term) > 1,
                factors,
                references_of(its_parts, values, factor_names),
            )
    levels = {name: c.levels for name, c in given.items() if isinstance(c, Category)}
    return Design(
        [columns[j] for j in kept],
        [names[j] for j in kept],
        terms,
        single("response", formula.response),
        {role: single(role, factor) for role, factor in roles.items()},
        rows,
        dropped,
        tuple(names[alias.column] for alias in aliases),
        Coding(formula, parts, factor_names, levels, state, kept, aliases),
        frequencies,
        given,
    )


def _complete_rows(
    formula: Formula, roles: Mapping[str, Factor], data: Any
) -> tuple[dict[str, Floats | Category], Ints, int, Floats | None]:
    """The columns in the rows that lack no value; those rows, how many others, and frequencies."""
    extras = list(roles.values())
    factors = [formula.response, *formula.factors, *extras]
    user.check_columns(data, formula.named)
    given = user.load(data, user.variables_of(factors), user.only_labels(factors))
    missing = np.zeros(next(map(user.length, given.values())), bool)
    for column in given.values():
        missing |= user.missing_in(column)
    if missing.all():
        cause = "every row lacks a value that the formula needs" if len(missing) else "no rows"
        empty = [name for name, column in given.items() if user.missing_in(column).all()]
        raise DataError(
            f"the data have no usable rows ({cause}); check {', '.join(empty or given)}"
        )
    rows = np.flatnonzero(~missing)
    dropped, frequencies = len(missing) - len(rows), None
    if "frequency" in roles:
        every = _frequencies(formula.text, roles["frequency"], given, user.place_in(data))
        rows, dropped = rows[every[rows] > 0], int(every[missing].sum())
        if not len(frequencies := every[rows]):
            name = roles["frequency"].name
            raise DataError(f"the frequency {name} is 0 in every usable row; check that column")
    bare = {factor.column for factor in formula.factors}
    outcomes = {factor.column for factor in (formula.response, *extras)}
    for name, column in given.items():
        if isinstance(column, Category):
            given[name] = labels = column._replace(codes=column.codes[rows]).without_unused()
            user.check_spelling(name, labels, is_outcome=name in outcomes)
            if name in bare:
                user.check_is_category(name, data[name], labels)
        elif len(rows) < len(missing):
            given[name] = column[rows]
    return given, rows, dropped, frequencies


def _frequencies(
    text: str, factor: Factor, given: Mapping[str, Floats | Category], place: Place
) -> Floats:
    """Of every row. One whose frequency is missing counts once, among those that are dropped."""
    if isinstance(value := evaluate(text, factor, given, {}), Basis):
        raise refuse(text, "its frequency must be one column of numbers")
    column = Column("frequency", factor.name, value, np.arange(user.length(value)), place)
    counts = np.where(np.isnan(numbers := column.numbers()), 1, numbers)
    column.require(counts >= 0, "a frequency cannot be negative; correct it, or drop that row")
    column.require(
        counts == np.floor(counts),
        "a frequency is a whole number of rows; give sampling weights to robust(weights=), and "
        "inverse variances as a Regression's precision",
    )
    if (total := counts.sum()) > MAX_FREQUENCY:
        raise DataError(
            f"the frequency {factor.name} adds up to {total:g}, but the limit is "
            f"{MAX_FREQUENCY:g}; check that column"
        )
    return counts


def _check_defined(factor: Factor, value: Value, rows: Ints, place: Place) -> None:
    if factor.column is not None or isinstance(value, Category):
        return
    for column in value.columns.values() if isinstance(value, Basis) else [value]:
        if (bad := ~np.isfinite(column)).any():
            raise DataError(
                f"{place(int(rows[bad.argmax()]))}: {factor.name} is undefined or infinite in "
                f"{bad.sum():,} of {len(column):,} rows, as log(0) and 1/0 are; drop those rows, "
                "or change the transform"
            )
        check_range(factor.name, column)


def _factor_names(formula: Formula, reserved: Collection[str]) -> dict[Factor, str]:
    """A column that is named like a parameter, a factor or an interaction is quoted."""
    taken = {"Intercept", *reserved}
    taken.update(factor.name for factor in formula.factors if factor.column is None)
    taken.update(":".join(f.name for f in term) for term in formula.terms if len(term) > 1)
    if () not in formula.terms:
        taken.remove("Intercept")
    names = {}
    for factor in formula.factors:
        name = factor.name
        if factor.column is not None and name in taken:
            name = f"I({name})" if name.isidentifier() else f"Q({name!r})"
        names[factor] = name.replace("`", "")
    return names


def _check_distinct(names: list[str], reserved: Collection[str]) -> None:
    name, count = Counter([*names, *reserved]).most_common(1)[0]
    if count > 1:
        raise DataError(f"the model has two parameters called {name}; rename a column or a level")


def _parts_within_limits(
    formula: Formula, values: Mapping[Factor, Value], rows: int, copies: tuple[float, float]
) -> list[list[Part]]:
    levels = {f.name: len(v.levels) for f, v in values.items() if isinstance(v, Category)}
    for name, count in levels.items():
        if count == 1:
            raise DataError(f"{name} has only one category in the rows used; drop that term")
    # The design spans every cell of a term, so this is checked before any part is listed.
    size = max(math.prod(width(values[factor]) for factor in term) for term in formula.terms)
    parts, at_hand = [], 0
    if size <= MAX_COEFFICIENTS:
        parts = list(parts_of(formula.terms, values))
        every = [part for term in parts for part in term]
        plain = (part for part in every if len(part) == 1 and part[0].factor.name not in levels)
        size = sum(part_width(part, values) for part in every)
        at_hand = sum(part_width(part, values) for part in plain)
    need = (copies[0] * (size - at_hand) + copies[1] * at_hand) * rows * np.dtype(float).itemsize
    if size > MAX_COEFFICIENTS or size * rows > MAX_CELLS:
        rule = f"the limits are {MAX_COEFFICIENTS:,} coefficients and {MAX_CELLS:,} cells"
        remedy = "drop terms, or convert columns of numbers that are stored as text"
    elif size * rows > _SMALL_CELLS and need > (free := free_memory()):
        rule = f"that needs about {need / 1e9:.2g} GB of memory, where {free / 1e9:.2g} GB is free"
        remedy = "drop terms, or merge rows that are alike and give frequency="
    else:
        return parts
    most = max(levels, key=levels.__getitem__, default=None)
    cause = f" ({most} has {levels[most]:,} categories)" if most else ""
    raise refuse(
        formula.text,
        f"it has at least {size:,} coefficients{cause} for {rows:,} rows, and {rule}; {remedy}",
    )


def _columns(
    text: str,
    parts: Sequence[list[Part]],
    values: Mapping[Factor, Value],
    factor_names: Mapping[Factor, str],
    rows: int,
) -> tuple[list[str], list[Floats]]:
    every = (part for term in parts for part in term)
    pairs = [
        pair for part in every for pair in part_columns(text, part, values, factor_names, rows)
    ]
    # A hypothesis puts backticks around a whole name, so none may stand within.
    return [name.replace("`", "") for name, _ in pairs], [column for _, column in pairs]


def _spans(parts: Sequence[list[Part]], values: Mapping[Factor, Value]) -> list[range]:
    """The columns of each term."""
    widths = (sum(part_width(part, values) for part in term) for term in parts)
    return [range(*ends) for ends in pairwise(accumulate(widths, initial=0))]


def _aliases_of(
    terms: Sequence[tuple[Factor, ...]],
    spans: Sequence[range],
    values: Mapping[Factor, Value],
    columns: Sequence[Floats],
) -> list[Alias]:
    """The columns of an interaction that an empty cell leaves without a coefficient.

    They are those that R's `lm` reports as NA: each is a linear combination of earlier ones.
    Other dependencies are left for the model to refuse, as they are mistakes more often.
    `spans` are the columns of each term.
    """
    interacting = {factor for term in terms if len(term) > 1 for factor in term}
    cells = {factor: _cells(values[factor]) for factor in interacting}
    found: dict[int, Alias] = {}
    for term, span in zip(terms, spans, strict=True):
        discrete = [cell for factor in term if (cell := cells.get(factor))]
        if len(discrete) < 2:
            continue
        shape = [len(cell.levels) for cell in discrete]
        if math.prod(shape) > np.iinfo(np.intp).max:
            continue
        cell_of_row = np.ravel_multi_index([cell.codes for cell in discrete], shape)
        firsts = np.unique(cell_of_row, return_index=True)[1]
        if len(firsts) == math.prod(shape):
            continue
        rows: Ints | slice = firsts if len(discrete) == len(term) else slice(None)
        within = (at for other, at in zip(terms, spans, strict=True) if set(other) <= set(term))
        used = [j for at in within for j in at if j not in found]
        for alias in _dependent(np.array([columns[j][rows] for j in used]).T):
            if used[alias.column] in span:
                weights = {used[j]: weight for j, weight in alias.weights.items()}
                found[used[alias.column]] = Alias(used[alias.column], weights)
    return list(found.values())


def _cells(value: Value) -> Category | None:
    """A category, or a column of two values such as 0 and 1, divides the rows into cells."""
    if isinstance(value, Category):
        return value
    if isinstance(value, np.ndarray):
        low, high = value.min(), value.max()
        if low < high and ((value == low) | (value == high)).all():
            return Category([low, high], (value == high).astype(np.intp))
    return None


def _dependent(matrix: Floats) -> list[Alias]:
    """Gram-Schmidt in the order of the columns, each projected twice to keep its accuracy."""
    lengths = np.linalg.norm(matrix, axis=0)
    lengths[lengths == 0] = 1
    small = np.asarray(np.linalg.qr(matrix / lengths, mode="r"))
    basis = np.empty((len(small), len(small)))
    kept: list[int] = []
    dropped: list[int] = []
    for j, rest in enumerate(small.T):
        known = basis[: len(kept)]
        for _ in range(2):
            rest = rest - (known @ rest) @ known
        if (size := np.linalg.norm(rest)) > _DEPENDENT:
            basis[len(kept)] = rest / size
            kept.append(j)
        else:
            dropped.append(j)
    weights = np.linalg.lstsq(small[:, kept], small[:, dropped])[0]
    aliases = []
    for j, row in zip(dropped, weights.T, strict=True):
        used = ((k, w) for k, w in zip(kept, row, strict=True) if abs(w) > _DEPENDENT)
        aliases.append(Alias(j, {k: w * lengths[j] / lengths[k] for k, w in used}))
    return aliases
