"""The user's columns, from a dict or any data frame, as numbers or categories."""

import datetime
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sharpnull.errors import DataError, shorten, suggest
from sharpnull.forking import is_forked
from sharpnull.models.measurements import is_missing, is_number, measurements
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.tables.cells import MISSING, NUMERAL, alike, is_void, quantity_among

from .factors import Category
from .parse import Factor

_TIMES = ("date", "time", "duration", "period")
TRUTHS = {"1": True, "yes": True, "y": True, "true": True, "t": True}
TRUTHS |= {"0": False, "no": False, "n": False, "false": False, "f": False}

Place = Callable[[int], str]


class FileColumns(dict[str, Any]):
    """Columns that know the line of a file from which each row came."""

    def __init__(
        self, columns: Mapping[str, Any], place: Place, frequency: str | None = None
    ) -> None:
        """`frequency` is the user's column of them, or else the file's case weight."""
        super().__init__(columns)
        self.place, self.frequency = place, frequency


class Column(NamedTuple):
    """A response, or a column such as the events, in the rows that a design kept."""

    role: str
    name: str
    values: Floats | Category
    rows: Ints  # each value's row in the data, from 0
    place: Place

    def fault(self, wrong: Bools, rule: str) -> DataError:
        """An error that gives the first wrong value, its row or line, and the rule."""
        at, values = int(wrong.argmax()), self.values
        if isinstance(values, Category):
            shown = shorten(values.levels[values.codes[at]])
        else:
            shown = f"{values[at]:.12g}"
        return DataError(f"{self.place(int(self.rows[at]))}: {self.name} is {shown}, but {rule}")

    def require(self, holds: Bools, rule: str) -> None:
        """Refuse the first row that breaks a rule, such as "a time must be above 0; drop it"."""
        if not holds.all():
            raise self.fault(~holds, rule)

    def numbers(self) -> Floats:
        if not isinstance(self.values, Category):
            return self.values
        is_text = np.array([not NUMERAL.fullmatch(str(level)) for level in self.values.levels])
        rule = f"the {self.role} must be one column of numbers, not text or categories; convert it"
        raise self.fault(is_text[self.values.codes], rule)

    def yes_or_no(self, remedy: str = "recode it") -> Bools:
        """From 1 and 0, yes and no, or true and false. Any other pair could mean either."""
        labels = self.values if isinstance(self.values, Category) else None
        if labels is None:
            numbers = self.numbers()
            is_one: Bools = numbers == 1
            if (is_one | (numbers == 0)).all():
                return is_one
            labels = Category.of(numbers)
        levels = [int(x) if is_number(x) and x % 1 == 0 else x for x in labels.levels]
        meanings = [TRUTHS.get(str(level).strip().lower()) for level in levels]
        if None not in meanings:
            return np.array(meanings, bool)[labels.codes]
        if len(levels) == 2:
            name = self.name if self.name.isidentifier() else f"`{self.name}`"
            raise DataError(
                f"{self.name} holds {shorten(levels[0])} and {shorten(levels[1])}, and either "
                f"may mean yes; say which, as in I({name} == {shorten(levels[1])}) or "
                f"I({name} == {shorten(levels[0])})"
            )
        unknown = np.array([meaning is None for meaning in meanings])
        rule = f"the {self.role} must be yes or no, true or false, or 1 or 0; {remedy}"
        raise self.fault(unknown[labels.codes], rule)

    def check_is_labels(self, given: Any) -> None:
        """Refuse measurements that are text, or that a few cells such as "<5" have made text."""
        labels = self.groups()
        check_is_category(self.name, given, labels)
        is_text = np.array([not NUMERAL.fullmatch(str(level)) for level in labels.levels])
        if 0 < is_text.mean() < 0.5 and not _kind(given).startswith(("cat", "enum")):
            name = self.name if self.name.isidentifier() else f"`{self.name}`"
            remedy = f"convert it to plain numbers, or write C({name}) for categories"
            raise self.fault(is_text[labels.codes], f"most of its values are numbers; {remedy}")

    def groups(self) -> Category:
        return self.values if isinstance(self.values, Category) else Category.of(self.values)


def place_in(data: Any) -> Place:
    return data.place if isinstance(data, FileColumns) else _row


def _row(row: int) -> str:
    return f"row {row}"


def column_names(data: Any) -> list[str]:
    names = getattr(getattr(data, "dtype", None), "names", None)
    if isinstance(data, Mapping):
        names = data.keys()
    elif hasattr(data, "columns") and hasattr(data, "shape"):
        names = data.columns
    if names is None:
        raise DataError(f"the data are {shorten(data)}; give a data frame or a dict of columns")
    return [name for name in names if isinstance(name, str)]


def variables_of(factors: Iterable[Factor]) -> list[str]:
    return list(dict.fromkeys(name for factor in factors for name in factor.variables))


def only_labels(factors: Sequence[Factor]) -> set[str]:
    """The columns that stand nowhere but in C() or in a comparison with a label."""
    elsewhere = {name for factor in factors for name in (factor.column, *factor.as_numbers)}
    return set(variables_of(factors)) - elsewhere


def check_columns(data: Any, names: Iterable[str]) -> None:
    available = Counter(column_names(data))
    for name in names:
        if name not in available:
            remedy = suggest(name, available)
            raise DataError(f"the formula names {shorten(name)}, which is not a column; {remedy}")
        if available[name] > 1:
            raise DataError(f"the data have more than one column {name!r}; rename all but one")


def load(data: Any, names: Sequence[str], labels: Collection[str]) -> dict[str, Floats | Category]:
    """The named columns. Text, and whatever `labels` names, becomes a category."""
    check_columns(data, names)
    columns = {name: _column(name, data[name], name in labels) for name in names}
    lengths = {name: length(column) for name, column in columns.items()}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{name} has {size}" for name, size in lengths.items())
        raise DataError(f"the columns differ in length ({found}); give each one value a row")
    return columns


def length(column: Floats | Category) -> int:
    return len(column.codes if isinstance(column, Category) else column)


def missing_in(column: Floats | Category) -> Bools:
    return column.codes < 0 if isinstance(column, Category) else np.isnan(column)


def check_is_category(name: str, given: Any, column: Category) -> None:
    """Refuse text that looks like measurements, unless its type says that it is a category."""
    if _kind(given).startswith(("cat", "enum")):
        return
    if (example := quantity_among([str(level) for level in column.levels])) is not None:
        quoted = name if name.isidentifier() else f"`{name}`"
        raise DataError(
            f"{name} holds text such as {shorten(example)}, which looks like a quantity or a "
            f"date; convert it to plain numbers, or write C({quoted}) for "
            f"{len(column.levels):,} categories"
        )


def check_spelling(name: str, column: Category, is_outcome: bool) -> None:
    """Two spellings of a label would split its group. An outcome's Yes and yes are one."""
    words = [level for level in column.levels if isinstance(level, str)]
    if pair := alike(word for word in words if not (is_outcome and word.strip().lower() in TRUTHS)):
        raise DataError(
            f"{name} has the labels {shorten(pair[0])} and {shorten(pair[1])}, which differ only "
            "in case or spaces; spell each group one way, and different groups differently"
        )


def _kind(given: Any) -> str:
    return str(getattr(given, "dtype", "")).lower()


def _column(name: str, given: Any, as_labels: bool) -> Floats | Category:
    kind = _kind(given)
    if kind.startswith(("int", "uint", "float")):
        if not as_labels:
            return measurements(name, given)
        plain = np.asarray(given)
        # Long codes, such as barcodes, would merge as floats.
        if plain.ndim == 1 and plain.dtype.kind in "iu" and not np.ma.is_masked(given):
            return Category.of(plain)
        if kind.startswith("float"):
            return with_whole_levels(Category.of(measurements(name, given)))
    if kind.startswith(_TIMES) and not as_labels:
        raise DataError(f"{name} holds {kind}; convert it to numbers, such as days from the start")
    if as_labels or kind.startswith(("cat", "enum")):
        return with_whole_levels(_category(name, given, kind, as_labels))
    items = given if np.iterable(given) and not isinstance(given, str) else ()
    first = next((item for item in items if not _is_absent(item)), 0)
    if isinstance(first, str):
        column = _category(name, given, kind, as_labels)
        if not any(map(is_number, column.levels)):
            return column
    try:
        return measurements(name, given)
    except DataError:  # error cells are missing; other text is named again
        return measurements(name, [None if _is_absent(item) else item for item in items] or given)


def _is_absent(item: object) -> bool:
    return is_void(item) if isinstance(item, str) else is_missing(item)


def _category(name: str, given: Any, kind: str, as_labels: bool) -> Category:
    if kind == "category":  # pandas
        typed = getattr(given, "array", given)
        found = Category(typed.categories.tolist(), typed.codes.astype(np.intp), typed.ordered)
    elif kind.startswith("enum"):  # polars
        codes = np.nan_to_num(given.to_physical().to_numpy().astype(float), nan=-1).astype(int)
        found = Category(given.dtype.categories.to_list(), codes, ordered=True)
    elif kind in ("str", "string") and hasattr(given, "factorize"):  # pandas, at its own speed
        codes, labels = given.factorize()
        found = Category(labels.tolist(), codes)
    elif kind in ("string", "categorical") and hasattr(given, "replace_strict") and not is_forked():
        labels = given.drop_nulls().unique()  # polars, whose queries may hang after a fork
        codes = given.replace_strict(labels, range(len(labels)), default=-1).cast(int).to_numpy()
        found = Category(labels.to_list(), codes)
    else:
        found = _factorised(name, given, kind)
    levels = [level for level in found.levels if not _is_absent(level)]
    words = [x for x in levels if isinstance(x, str) and not NUMERAL.fullmatch(x)]
    if as_labels and len(words) < len(levels) and all(w.lower() in MISSING for w in words):
        levels = [level for level in levels if level not in words]  # as in 1, 2, NA
    if not kind.startswith(("category", "enum")) or kind.startswith("categorical"):
        levels.sort(key=lambda level: (0, level) if is_number(level) else (1, str(level)))
    return found.with_levels(levels)


def _factorised(name: str, given: Any, kind: str) -> Category:
    try:
        if isinstance(given, str | Mapping | set) or len(getattr(given, "shape", [0])) != 1:
            raise TypeError
        if kind.startswith("datetime64") and isinstance(given, np.ndarray):
            given = given.astype("datetime64[us]")  # finer ones would be listed as integers
        listed = getattr(given, "to_list", None) or getattr(given, "tolist", None)
        items = listed() if listed else given
        index = {item: i for i, item in enumerate(dict.fromkeys(items))}
        size = len(items)
    except (TypeError, ValueError):
        raise DataError(f"{name} is {shorten(given)}; give one label a row") from None
    codes = np.fromiter(map(index.__getitem__, items), np.intp, size)
    return Category([_plain(item) for item in index], codes)


def _plain(label: Any) -> Any:
    """A label as Python's own number or text, so that it prints and compares as one."""
    if isinstance(label, datetime.date | datetime.time) and not is_missing(label):
        return str(label).removesuffix(" 00:00:00")
    return label.item() if isinstance(label, np.generic) else label


def with_whole_levels(column: Category) -> Category:
    """Codes 1 and 2 keep their names when a missing value has made floats of them."""
    if all(isinstance(level, float) and level.is_integer() for level in column.levels):
        return column._replace(levels=[int(level) for level in column.levels])
    return column
