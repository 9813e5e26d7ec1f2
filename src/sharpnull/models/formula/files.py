"""The columns of a file, as a formula needs them."""

import logging
import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from sharpnull.errors import FileError
from sharpnull.numerics import Floats
from sharpnull.tables.reader import Sheet, read_table

from .columns import FileColumns, only_labels, variables_of
from .design import parse_model

_FREQUENCIES = ("Freq", "_FREQ_")  # as the tables of R and SAS name their counts


def read_columns(
    path: Path,
    text: str,
    extras: Mapping[str, str | None] | None = None,
    *,
    na: str | None = None,
    **options: Any,
) -> FileColumns:
    """The data for `design_of(text, data, extras)`. The options are those of `read_table`."""
    extras = extras or {}

    formula, roles = parse_model(text, [], extras)
    expect = [*formula.named, *variables_of(roles.values())]
    table = read_table(path, expect=expect, weighted=True, **options)
    table.refuse_total()
    if table.weight:
        for role, is_frequency in (("frequency", True), ("weights", False)):
            if (own := extras.get(role)) and is_frequency != (table.find(own) == table.weight):
                raise FileError(
                    f"{path} declares the case weight {table.weight!r}, which is a frequency; drop "
                    f"--{role} {own}, or save the file after WEIGHT OFF"
                )
        extras = {**extras, "frequency": extras.get("frequency") or table.weight}
    # The file's columns go by the user's spelling of them.
    present = [name for name in extras.values() if name and table.find(name)]
    _, roles = parse_model(text, present, extras)
    named = [*formula.named, *variables_of(roles.values())]
    spelled = {table.column(name): name for name in named}
    names = [spelled.get(column, column) for column in table.columns]
    formula, roles = parse_model(text, names, extras)

    others = [formula.response, *roles.values()]
    factors = [*others, *formula.factors]
    labels = only_labels(factors)
    numbers = {name for factor in factors for name in factor.as_numbers}
    outcomes = {factor.column for factor in others if factor.column} - numbers
    used = set(variables_of(factors))
    for name in (name for name in names if name not in used and name not in named):
        if not extras.get("frequency") and _holds_frequencies(table, name):
            raise FileError(
                f"{path} has a column {name}, so a row may stand for several; give --frequency "
                f'{name}, or to take each row once, add "- {name}" to the formula'
            )
    columns: dict[str, Any] = dict.fromkeys([*names, *named])  # those not used are never read
    for name in filter(used.__contains__, columns):
        cells = table.frame[table.column(name)]
        is_typed = cells.dtype in (pl.Enum, pl.Categorical)
        if cells.dtype == pl.Duration:
            columns[name] = cells
        elif name in outcomes:
            columns[name] = _outcome(table, name, na)
        elif name in labels or (is_typed and name not in numbers):
            columns[name] = _labels(table, name, na)
        else:
            columns[name] = _numbers_or_labels(table, name, na)
    table.refuse_total([column for column in columns.values() if isinstance(column, np.ndarray)])
    later = variables_of(roles[role] for role in ("group", "weights") if role in roles)
    predictors = variables_of(parse_model(text, names, {})[0].factors)
    if unread := set(later) & set(predictors) - set(formula.named):
        raise FileError(f'"." would take in {min(unread)}; add "- {min(unread)}" to the formula')
    return FileColumns(columns, table.place, extras.get("frequency"))


def read_numbers(path: Path, names: list[str], **options: Any) -> FileColumns:
    """Those of these names that the file has, as columns of numbers."""
    table = read_table(path, expect=names, **options)
    table.refuse_total()
    columns = {name: table.numbers(name) for name in names if table.find(name)}
    table.refuse_total(list(columns.values()))
    for name in table.columns:
        if name not in map(table.column, columns) and _holds_frequencies(table, name):
            raise FileError(
                f"{path} has a column {name}, so a row may stand for several; write those rows "
                "out, or delete that column"
            )
    return FileColumns(columns, table.place)


def predictors_in(table: Sheet, text: str) -> FileColumns:
    """The columns that the right side of a formula names, in a table that is read already."""
    factors = parse_model(text, [], {})[0].factors
    labels, columns = only_labels(factors), {}
    for name in variables_of(factors):
        is_typed = table.frame[table.column(name)].dtype in (pl.Enum, pl.Categorical)
        read = _labels if name in labels or is_typed else _numbers_or_labels
        columns[name] = read(table, name, None)
    return FileColumns(columns, table.place)


def _holds_frequencies(table: Sheet, name: str) -> bool:
    """Whole numbers, so named. A common word needs other columns that cross, as a table's do."""
    if name not in _FREQUENCIES:
        if name.lower() not in ("freq", "frequency", "count", "n"):
            return False
        levels = (column.n_unique() for column in table.frame if column.name != table.column(name))
        if math.prod(levels) > 2 * len(table):
            return False
    counts = table.try_numbers(name)[0]
    return bool((counts > 1).any() and not (counts % 1 > 0).any())


def _outcome(table: Sheet, name: str, na: str | None) -> Floats | pl.Series:
    """Value labels of yes and no outrank their codes, and so does a 1 that means censored."""
    if (codes := table.codes.get(table.column(name))) is not None:
        labels = table.text(name).str.to_lowercase()
        if set(labels.drop_nulls()) <= {"yes", "no", "true", "false"}:
            return labels.is_in(["yes", "true"]).cast(pl.Float64).to_numpy()
        if labels.filter(codes == 1).str.starts_with("censor").any():
            return table.labels(name, na)
    return _numbers_or_labels(table, name, na)


def _numbers_or_labels(table: Sheet, name: str, na: str | None) -> Floats | pl.Series:
    """Labels if no cell is a number."""
    values, is_text = table.try_numbers(name)
    if not is_text.any():
        return values
    return table.labels(name, na) if np.isnan(values).all() else table.numbers(name)


def _labels(table: Sheet, name: str, na: str | None) -> Floats | pl.Series:
    """Labels as they are written, in the file's order of levels or that of their numbers."""
    cells = table.frame[table.column(name)]
    if cells.dtype.is_numeric():
        return cells
    labels = table.labels(name, na)
    levels = labels.drop_nulls().unique().sort().to_list()
    if isinstance(cells.dtype, pl.Enum):
        first = labels.gather(cells.arg_sort()).drop_nulls().unique(maintain_order=True)
        return labels.cast(pl.Enum(first))
    if not all(re.fullmatch(r"[-+]?\d*[.,]?\d+(e[-+]?\d+)?", level) for level in levels):
        return labels.cast(pl.Categorical) if cells.dtype == pl.Categorical else labels
    value = {level: float(level.replace(",", ".")) for level in levels}
    is_usual = (level.replace(",", ".") in (repr(x), f"{x:.0f}") for level, x in value.items())
    if len(set(value.values())) < len(levels):
        _note_equal_numbers(name, value)
    elif all(is_usual) and cells.dtype != pl.Categorical:
        return labels.replace_strict(value, return_dtype=pl.Float64)
    return labels.cast(pl.Enum(sorted(levels, key=value.__getitem__)))


def _note_equal_numbers(name: str, value: Mapping[str, float]) -> None:
    seen: dict[float, str] = {}
    other, label = next((seen[x], s) for s, x in value.items() if seen.setdefault(x, s) != s)
    logging.getLogger("sharpnull").warning(
        "%s has the labels %s and %s, which are two categories; if they are one, spell them alike",
        *(name, other, label),
    )
