"""What every table format is read into, and how the header is told from a title."""

from collections.abc import Collection, Sequence
from itertools import zip_longest
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from sharpnull.errors import FileError

from .cells import NUMERAL
from .cells import fold as fold

HEAD_ROWS = 100  # the header is among this many rows that are not empty
MAX_COLUMNS = 200_000
MAX_CELLS = 500_000_000


class Row(NamedTuple):
    line: int
    cells: Sequence[str]


class Grid(NamedTuple):
    """The cells below a header, in columns named by position."""

    cells: pl.DataFrame
    lines: NDArray[np.int64]
    header: Row | None = None
    separator: str | None = None
    comments: tuple[tuple[int, str], ...] = ()
    written: pl.Series | None = None
    quoted: frozenset[str] = frozenset()

    @classmethod
    def from_rows(cls, path: Path, rows: Sequence[Row], width: int) -> "Grid":
        """A grid of at least `width` columns."""
        check_size(path, len(rows), max((len(row.cells) for row in rows), default=0))
        columns = zip_longest([""] * width, *(row.cells for row in rows))
        cells = {str(i): pl.Series(column[1:], dtype=pl.String) for i, column in enumerate(columns)}
        return cls(pl.DataFrame(cells), np.array([row.line for row in rows], dtype=np.int64))


def check_size(path: Path, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise FileError(
            f"{path} has {rows:,} rows of up to {columns:,} cells; the limits are "
            f"{MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells, so split the file"
        )


def unused_name(name: str, taken: Collection[str]) -> str:
    """The name, or the first of "name (2)", "name (3)", ... that is not taken."""
    candidate, copy = name, 1
    while candidate in taken:
        copy += 1
        candidate = f"{name} ({copy})"
    return candidate


def whole_if_possible(floats: pl.Series) -> pl.Series:
    whole = floats.cast(pl.Int64, strict=False)
    return whole if whole.eq_missing(floats).all() else floats


def matches(row: Row, expect: Collection[str]) -> int:
    """How many of the expected names the row holds."""
    return len({fold(name) for name in expect} & set(map(fold, set(row.cells))))


def find_header(rows: Sequence[Row], expect: Collection[str]) -> Row:
    """The first row that has the most expected names and is no title."""
    counts = [matches(row, expect) for row in rows]
    best = max(counts)
    width = median_high([count for count in map(_filled, rows) if count > 1] or [1])
    table = [i for i in range(len(rows)) if not _is_title(rows[i:], width)] or [0]
    named = [i for i, count in enumerate(counts) if count == best]
    first = next((i for i in named if i in table), named[0])
    # One cell among numbers, such as a chromosome X, does not make a header of a row of data.
    is_data = best == 1 and first > table[0] and _has_number(rows[first])
    return rows[table[0] if is_data else first]


def _is_title(rows: Sequence[Row], width: int) -> bool:
    """Whether the first of these rows is a remark, or too short to name the table's columns.

    Half of them is enough, as one name may head a pair.
    """
    row, *below = rows
    if row.cells[0].startswith(("##", "# ")):
        return True
    if not below or all(NUMERAL.fullmatch(cell) for cell in set(below[0].cells) if cell.strip()):
        return False  # no header follows it
    is_short = all(len(row.cells) < len(other.cells) for other in below[:2])
    is_sparse = _filled(row) < max(width / 2, min(width, 2))
    return is_sparse or (is_short and not _has_number(below[0]))


def _filled(row: Row) -> int:
    return len(row.cells) - list(map(str.strip, row.cells)).count("")


def _has_number(row: Row) -> bool:
    return any(map(NUMERAL.fullmatch, row.cells))
