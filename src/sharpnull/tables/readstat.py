"""The files of SPSS, Stata and SAS, through pyreadstat."""

import math
import re
from collections.abc import Callable
from datetime import date
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl

from sharpnull.errors import FileError, require

from .grid import unused_name, whole_if_possible

# The start of each format, its name, and pyreadstat's reader.
_FORMATS = (
    (rb"\$FL[23]", "an SPSS file", "read_sav"),
    (rb".{40}ASCII SPSS PORT FILE", "an SPSS portable file", "read_por"),
    (rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01", "a Stata file", "read_dta"),
    (rb"\0{12}\xc2\xea\x81\x60", "a SAS data set", "read_sas7bdat"),
    (rb"HEADER RECORD\*{7}LIB", "a SAS transport file", "read_xport"),
)
_TRANSPORT_RECORD = 80  # bytes; the format gives no count of its rows
_SEGMENT = 252  # bytes of a very long text that SPSS keeps in each 32 words
_DAY = 86_400  # seconds
_NO_ANSWER = re.compile(
    r"(?i)missing\b.*|unknown|refus(?:ed|al)|(?:do(?:n.t| not) know|no answer|dk|n/a)\b.*"
    r"|not (?:applicable|answered|asked|known|recorded|stated)"
)


def format_of(data: bytes) -> tuple[str, str] | None:
    """The name and the reader of a file that starts so, if it is one of these."""
    found = ((name, read) for mark, name, read in _FORMATS if re.match(mark, data[:100], re.S))
    return next(found, None)


def read_statistical(
    path: Path, data: bytes, name: str, reader: str, encoding: str | None
) -> tuple[pl.DataFrame, dict[str, pl.Series], dict[str, str], str | None]:
    """The table, the `codes` and `gaps` of its `Sheet`, and the column of case weights.

    A column shows its value labels if each of its values has one. Values that the file declares
    missing are null.
    """
    library = require("pyreadstat", "readstat", f"reading {path}, {name},")
    options = {"encoding": encoding} if encoding and reader != "read_por" else {}

    def read(**more: Any) -> Any:
        return getattr(library, reader)(BytesIO(data), output_format="polars", **options, **more)

    try:
        if reader == "read_xport" and len(data) % _TRANSPORT_RECORD:
            raise ValueError("it is cut short")
        if reader == "read_xport" and data.count(b"HEADER RECORD*******MEMB") > 1:
            raise ValueError("it holds several data sets, and one is read")
        frame, about = _with_true_times(read, _DAY * (1000 if reader == "read_dta" else 1))
        weight = _case_weight(data, reader, about)
    except (library.ReadstatError, library.PyreadstatError, ValueError, OverflowError) as problem:
        raise FileError(
            f"cannot read {path} as {name} ({problem}); copy or write it again, or if its text "
            "is at fault, give --encoding"
        ) from None
    columns, codes, gaps = [], {}, {}
    for column in map(_plain, frame):
        labels = (
            about.variable_value_labels.get(column.name, {}) if column.dtype.is_numeric() else {}
        )
        values = column.drop_nulls().unique().sort().to_list() if labels else []
        shown: list[str] = []
        for value in (value for value in values if labels.get(value)):
            shown.append(unused_name(labels[value], shown))
            if values != [0, 1] and _NO_ANSWER.fullmatch(labels[value]):
                gaps[column.name] = f"{value} for {labels[value]!r}"
        if shown and len(shown) == len(values):
            codes[column.name] = column
            column = column.replace_strict(values, shown, return_dtype=pl.Enum(shown))
        columns.append(column)
    return pl.DataFrame(columns), codes, gaps, weight


def _with_true_times(read: Callable[..., Any], day: int) -> tuple[pl.DataFrame, Any]:
    """A duration past a day would wrap, and a date past 9999 fail. Those keep their numbers."""
    try:
        frame, about = read()
    except pl.exceptions.PolarsError:
        frame, about = read(disable_datetime_conversion=True)
    if timed := [column.name for column in frame if column.dtype.is_temporal()]:
        for raw in read(disable_datetime_conversion=True, usecols=timed)[0]:
            if frame[raw.name].dtype == pl.Time:
                fits = raw.is_between(0, day, closed="left")
            else:
                fits = frame[raw.name].cast(pl.Date).is_between(date.min, date.max)
            frame = frame if fits.all() else frame.with_columns(raw)
    return frame, about


def _case_weight(data: bytes, reader: str, about: Any) -> str | None:
    """pyreadstat does not give it. The layouts are those of PSPP's developers' guide."""
    if reader == "read_por":  # records 4, 5 and 6: the count of columns, the digits, the weight
        found = re.search(rb"4\w+/5\w+/6(\w)/(.+)", re.sub(rb"[\r\n]", b"", data[:2000]))
        return found[2][: int(found[1], 30)].decode("latin-1") if found else None
    if reader != "read_sav":
        return None
    order: Any = "little" if data[64] else "big"
    place = declared = int.from_bytes(data[76:80], order)  # in words of 8 bytes
    for name, width in about.variable_storage_width.items():
        if place == 1:
            return str(name)
        segments = (width - 1) // _SEGMENT if width > 256 else 0
        place -= 32 * segments + math.ceil((width - _SEGMENT * segments) / 8)
    if declared:
        raise ValueError("its case weight is none of its columns")
    return None


def _plain(column: pl.Series) -> pl.Series:
    """These programs store whole numbers as floats, and missing text as empty text."""
    if column.dtype == pl.String:
        return column.replace("", None)
    if column.dtype == pl.Null:
        return column.cast(pl.String)
    return whole_if_possible(column.fill_nan(None)) if column.dtype.is_float() else column
