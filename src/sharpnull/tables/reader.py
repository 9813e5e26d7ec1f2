"""The table reader: CSV and its kin, workbooks, Parquet, SPSS, Stata and SAS."""

import gzip
import logging
import zlib
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sharpnull.display import listed
from sharpnull.errors import FileError, check_choice, shorten, suggest
from sharpnull.forking import check_polars

from . import numerals, readstat
from .formats import refuse_foreign
from .grid import Grid, Row, find_header, fold, unused_name
from .labels import as_labels
from .output import note_read
from .streams import is_zstandard, opened
from .totals import SEARCHED, find_totals, labelled_pools, named_totals

MAX_BYTES = 2**31
WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # a zip archive; Excel 97 to 2003
_EVIDENCE_CELLS, _EVIDENCE_COLUMNS = 20_000, 200  # searched for the decimal mark
_SUMMARY_ROWS = 20  # at the end of a table, which may be a block of sums, means and notes


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table from a file.

    `frame` holds the cells as text, null where empty; Parquet columns keep their types.
    `lines` gives each row's line in the file, and `comments` the # lines with theirs.
    `overlong` marks the rows with more cells than the header has.
    """

    path: Path
    frame: pl.DataFrame
    lines: NDArray[np.int64]
    overlong: NDArray[np.bool_]
    comments: tuple[tuple[int, str], ...] = ()
    separator: str | None = None
    decimal: str | None = None
    written: pl.Series | None = None  # a workbook's numerals that are stored as text
    quoted: frozenset[str] = frozenset()  # a sample of the cells that stand in quotes
    codes: dict[str, pl.Series] = field(default_factory=dict)  # behind a column's value labels
    gaps: dict[str, str] = field(default_factory=dict)  # a column's code that is labelled no answer
    weight: str | None = None  # the column by which rows have been repeated

    def __len__(self) -> int:
        return self.frame.height

    @cached_property
    def columns(self) -> list[str]:
        """The header's names, without padding. A repeated name gets " (2)" after it."""
        return self.frame.columns

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for column in self.columns:
            found.setdefault(fold(column), []).append(column)
        return found

    def find(self, name: str) -> str | None:
        """The column that has this name, whatever its case and padding."""
        found = self._folded.get(fold(name), [])
        if name in found:
            found = [name]
        if len(found) > 1 or (found and fold(f"{found[0]} (2)") in self._folded):
            raise FileError(f"{self.path} has more than one column {name!r}; rename all but one")
        return found[0] if found else None

    def column(self, name: str) -> str:
        """Like `find`, but a missing column is an error."""
        found = self.find(name)
        if found is None:
            remedy = suggest(name, self.columns)
            raise FileError(f"{self.path} has no column {shorten(name)}; {remedy}")
        return found

    def text(self, name: str) -> pl.Series:
        """A column as text without padding."""
        return self._as_text(name).str.strip_chars()

    def labels(self, name: str, na: str | None = None) -> pl.Series:
        """A column of categories, null where missing. See `as_labels`."""
        return as_labels(self._as_text(name), na, self.place, self.quoted)

    def place(self, row: int) -> str:
        """Where a row is, for a message."""
        return f"{self.path}, line {self.lines[row]}"

    def take(self, rows: NDArray[np.int64]) -> "Sheet":
        """These rows alone, with their lines."""
        codes = {name: column[rows] for name, column in self.codes.items()}
        lines, overlong = self.lines[rows], self.overlong[rows]
        return replace(self, frame=self.frame[rows], lines=lines, overlong=overlong, codes=codes)

    def data_rows(
        self, values: NDArray[np.float64], are_estimates: bool = False, trusts_labels: bool = True
    ) -> NDArray[np.int64]:
        """The rows that sum up no others, by `find_totals`. Any doubt is an error.

        trusts_labels: false where a row called Total may be a test of its own, as of a score.
        """
        sure, doubtful = find_totals(self.frame, values, are_estimates)
        what = "the pooled estimate" if are_estimates else "the sum"
        if doubtful:
            raise FileError(
                f"{self.place(doubtful[0])}: the row is {what} of its neighbours, so it may be a "
                "total; delete it, or if it is not one, move it in among the other rows"
            )
        rows = np.delete(np.arange(len(self)), sure)
        if trusts_labels:
            rest = self.take(rows)
            rest._refuse(named_totals(rest.frame, SEARCHED))
            rest._refuse(dict.fromkeys(labelled_pools(rest.frame) if are_estimates else (), ""))
        if sure:
            lines = ("line " if len(sure) == 1 else "lines ") + listed(self.lines[sure].tolist())
            _note(f"{self.path}, {lines}: not counted, as a total ({what} of other rows)")
        return rows

    def refuse_total(self, numbers: Sequence[Any] = ()) -> None:
        """Fail if a late row is called a total or an average, or a row sums columns of numbers."""
        self._refuse(named_totals(self.frame, _SUMMARY_ROWS))
        # Among observations, only a sum at an end is beyond chance. Means may stand below it.
        for at in {int(np.nan_to_num(abs(column)).argmax()) for column in numbers if len(self)}:
            end = at + 1 if at else len(self)
            if end > max(len(self) - _SUMMARY_ROWS, len(self) * 0.8):
                sure = find_totals(self.frame[:end], np.column_stack(numbers)[:end])[0]
                self._refuse({at: ""} if at in sure else {})

    def _refuse(self, totals: dict[int, str]) -> None:
        for at, label in totals.items():
            label = label and f" {shorten(label)}"
            raise FileError(
                f"{self.place(at)}: the row{label} looks like a total or an average, not an "
                "observation; delete it, or give it another label and place"
            )

    def numbers(self, name: str) -> NDArray[np.float64]:
        """A column as numbers, with nan for missing values. Any other cell is an error."""
        values, bad = self.try_numbers(name)
        if bad.any():
            row = int(bad.argmax())
            raise FileError(
                f"{self.place(row)}: {self.not_a_number(name, row)}; "
                "correct the cell, or empty it if the value is missing"
            )
        return values

    def not_a_number(self, name: str, row: int) -> str:
        """What is wrong with a cell that `try_numbers` marked."""
        column = self.column(name)
        return f"{column} is {shorten(str(self.frame[row, column]))}, which is not a number"

    def try_numbers(
        self, name: str, whole: bool = False
    ) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """A column as numbers, and which cells are neither numbers nor missing.

        Both kinds of cell are nan. A cell such as 1,234 is an error if neither the file nor
        `decimal` settles its meaning. In a column of `whole` numbers, so is 1.000.
        """
        column = self.column(name)
        if column in self.gaps:
            raise FileError(
                f"{self.path}: {column} has the code {self.gaps[column]}, which would count as a "
                "number; declare it missing, or if it is a measurement remove its label"
            )
        cells = self.codes.get(column, self.frame[column])
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            return cells.cast(pl.Float64).to_numpy(), np.zeros(len(self), bool)
        text = self._as_text(name)
        values = text.cast(pl.Float64, strict=False)
        plain = values.null_count() == text.null_count()
        wary = self._commas_likely or (whole and not self.decimal and self.separator != ",")
        if not plain or (wary and text.str.contains(numerals.AMBIGUOUS).any()):
            text = numerals.tidy(text)
            values = self._in_either_convention(name, text, wary)
        return values.to_numpy(), (values.is_null() & text.is_not_null()).to_numpy()

    def _in_either_convention(self, name: str, text: pl.Series, wary: bool) -> pl.Series:
        point, comma = numerals.read_with(text, "."), numerals.read_with(text, ",")
        values = point.fill_null(comma)
        unsure = (point != comma).fill_null(False)
        if self.written is not None:
            unsure &= text.is_in(numerals.tidy(self.written).implode())
        if not unsure.any():
            return values
        own = numerals.marks_shown(text) if self.written is None else set()
        marks = {self.decimal} if self.decimal else own or self._marks
        if marks == {"."} and self.separator == ";" and not (self.decimal or own):
            # Semicolons suggest decimal commas, and another column's 2.1 may be a version.
            wary = False
        elif len(marks) == 1:
            return comma.zip_with(unsure, values) if "," in marks else values
        if not wary:
            unsure &= text.str.contains(",", literal=True)
        if unsure.any():
            row = unsure.arg_true()[0]
            raise FileError(
                f"{self.place(row)}: {text[row]} in column {name!r} may mean "
                f"{point[row]:g} or {comma[row]:g}; remove the thousands separators, or give "
                'the decimal mark with --decimal "." or --decimal ","'
            )
        return values

    @cached_property
    def _marks(self) -> set[str]:
        """The decimal marks that the first cells of the table's columns of numbers show."""
        if self.written is not None:
            return numerals.marks_shown(numerals.tidy(self.written))
        width = min(len(self.columns), _EVIDENCE_COLUMNS)
        texts = self.frame[: _EVIDENCE_CELLS // width, :width].select(pl.col(pl.String))
        return numerals.marks_of_numeric_columns(texts) if texts.width else set()

    @cached_property
    def _commas_likely(self) -> bool:
        if self.decimal:
            return self.decimal == ","
        return self.separator == ";" or "," in self._marks

    def _as_text(self, name: str) -> pl.Series:
        cells = self.frame[self.column(name)]
        try:
            return cells.cast(pl.String)
        except pl.exceptions.PolarsError:
            raise FileError(
                f"{self.path}: column {name!r} holds {cells.dtype}; use one value a cell"
            ) from None


def read_table(
    path: str | Path,
    *,
    expect: Collection[str] = (),
    header: bool = True,
    comments: bool = False,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    keep_overlong: bool = False,
    text: bytes | None = None,
    weighted: bool = False,
) -> Sheet:
    """Read a table. The format is found from the content, and empty rows are dropped.

    expect: names that the header is likely to hold; they tell it from a title, and pick the
        sheet of a workbook. They need not all be there.
    header: if false, every row is data and the columns are "column 1", "column 2", ...
    comments: set aside the lines that start with #, as in CmdStan's output.
    decimal: "." or ",", for files that leave the meaning of 1,234 open.
    encoding: of a text file that is neither Unicode nor Windows-1252, by Python's name.
    keep_overlong: mark the rows that have more cells than the header, instead of failing.
    text: the file's content, if the caller has it from `as_utf8` already.
    weighted: the caller heeds `weight`, the declared case weight, which is otherwise an error.
    """
    check_polars()
    note_read(path := Path(path))
    if decimal is not None:
        check_choice("decimal mark", decimal, (".", ","))
    data = text or _read_bytes(path)
    if sheet is not None and not data.startswith(WORKBOOKS):
        _note(f"{path} is no workbook, so --sheet has no use")
    if encoding is not None and data.startswith((*WORKBOOKS, b"PAR1")):
        _note(f"{path} is no text file, so --encoding has no use")
    if data.startswith(b"PAR1") and b"\0" in data:
        return _read_parquet(path, data, decimal)
    if kind := readstat.format_of(data):
        frame, codes, gaps, weight = readstat.read_statistical(path, data, *kind, encoding)
        table = replace(typed_sheet(path, frame, decimal), codes=codes, gaps=gaps, weight=weight)
        return _weighted(table, weight, weighted) if weight else table
    refuse_foreign(path, data)

    def header_of(rows: Sequence[Row]) -> Row | None:
        if not rows:
            raise FileError(f"{path} is empty; a table has a header and rows below it")
        return find_header(rows, expect) if header else None

    if data.startswith(WORKBOOKS):
        from .workbook import read_workbook

        grid = read_workbook(path, data, sheet, expect, header_of)
    else:
        from .delimited import read_delimited
        from .encoding import as_utf8

        grid = read_delimited(path, text or as_utf8(path, data, encoding), comments, header_of)
    table = _named(path, grid, decimal)
    if table.overlong.any() and not keep_overlong:
        raise FileError(
            f"{path}, line {table.lines[table.overlong.argmax()]}: the row has more cells than "
            f"the header; name every column, and put quotes around cells that hold "
            f"{table.separator!r}"
        )
    return table


def _note(text: str) -> None:
    logging.getLogger("sharpnull").warning(text)


def _weighted(table: Sheet, name: str, is_heeded: bool) -> Sheet:
    """As in SPSS, a row without a weight above 0 is no case."""
    weights = np.nan_to_num(table.numbers(name)).clip(0)
    if (weights == 1).all():
        return replace(table, weight=None)
    if not is_heeded or (weights % 1).any():
        raise FileError(
            f"{table.path} declares the case weight {name!r}, which only a regression can use, "
            "and only if it is whole; save the file after WEIGHT OFF, and if it is a sampling "
            "weight, give it to a regression as --weights"
        )
    cases = int(weights.sum())
    _note(f"{table.path}: by the case weight {name!r}, {len(table):,} rows count as {cases:,}")
    return table.take(np.flatnonzero(weights))


def _read_bytes(path: Path) -> bytes:
    """A file's content, decompressed if it is gzip or Zstandard."""
    try:
        size = path.stat().st_size
        data = path.read_bytes() if size <= MAX_BYTES else b""
        if data.startswith(b"\x1f\x8b"):
            with gzip.open(BytesIO(data)) as stream:
                # The trailer gives the size modulo 2**32. Deflate packs at most 1032 to 1.
                stated = int.from_bytes(data[-4:], "little")
                size = stated if MAX_BYTES < stated <= 1032 * size < 2**33 else 0
                pieces = []
                while size <= MAX_BYTES and (piece := stream.read(1 << 24)):
                    pieces.append(piece)
                    size += len(piece)
            data = b"".join(pieces) if size <= MAX_BYTES else b""
        elif is_zstandard(data):
            with opened(path) as packed:
                size = len(data := packed.take(MAX_BYTES + 1))
    except (OSError, EOFError, zlib.error) as problem:
        reason = getattr(problem, "strerror", None) or problem
        raise FileError(f"cannot read {path}: {reason}; check the name and the file") from None
    if size > MAX_BYTES:
        raise FileError(f"{path} holds more than {MAX_BYTES >> 30} GiB, the limit; split the file")
    return data


def _read_parquet(path: Path, data: bytes, decimal: str | None) -> Sheet:
    try:
        frame = pl.read_parquet(data)
    except (pl.exceptions.PolarsError, OSError) as problem:
        raise FileError(f"cannot read {path} as Parquet ({problem}); write it again") from None
    return typed_sheet(path, frame, decimal)


def typed_sheet(path: Path, frame: pl.DataFrame, decimal: str | None) -> Sheet:
    """Columns that have types of their own. Messages count rows from 1."""
    rows = np.arange(1, frame.height + 1)
    return Sheet(path, frame, rows, np.zeros(frame.height, bool), decimal=decimal)


def _named(path: Path, grid: Grid, decimal: str | None) -> Sheet:
    """Drop empty rows and nameless empty columns, and name the rest."""
    cells, lines = grid.cells, grid.lines
    empty = np.arange(cells.height)
    for column in cells:
        empty = empty[_blank(column if empty.size == cells.height else column[empty])]
        if not empty.size:
            break
    else:
        keep = np.ones(cells.height, bool)
        keep[empty] = False
        cells, lines = cells.filter(keep), lines[keep]
    given = [name.strip() for name in grid.header.cells] if grid.header else []
    overlong = np.zeros(cells.height, bool)
    columns: dict[str, pl.Series] = {}
    for i, column in enumerate(cells):
        name = given[i] if i < len(given) else ""
        if not name and (blank := _blank(column)).all():
            continue
        if grid.header and i >= len(given):
            overlong |= ~blank
        name = name or f"column {i + 1}"
        if column.min() == "":
            column = column.replace("", None)
        columns[unused_name(name, columns)] = column
    table = Sheet(path, pl.DataFrame(columns), lines, overlong, grid.comments, grid.separator)
    return replace(table, decimal=decimal, written=grid.written, quoted=grid.quoted)


def _blank(column: pl.Series) -> NDArray[np.bool_]:
    return (column.str.strip_chars().str.len_bytes() == 0).fill_null(True).to_numpy()
