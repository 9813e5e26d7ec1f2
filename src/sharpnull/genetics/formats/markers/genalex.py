"""GenAlEx sheets of codominant data.

The first row counts the loci, the samples, the populations and the samples of each. The second
has a title and the populations' names, and the third the headings: the sample, its population,
and two columns a locus. Other columns may follow.
"""

import re
from collections import Counter
from dataclasses import replace

import numpy as np

from sharpnull.errors import shorten
from sharpnull.tables.grid import unused_name
from sharpnull.tables.reader import Sheet

from .columns import (
    find_pairs,
    is_nameless,
    paired_calls,
    populations_of,
    read_columns,
    refuse_repeats,
    sexes_of,
)
from .study import Declined, Reading, Source

# The counts, below any lines of one cell.
_START = re.compile(r'(?:[^,;\t|\n]*+[,;\t| ]*+\n)*?(?:[ "]*+[0-9]++[ "]*+[,;\t|]){3}[ "]*[0-9]')
_TITLE_LINES = 10  # searched for the counts
_NOT_GENALEX = "its first row does not count the loci, the samples and the populations"
_REMEDY = "correct the first row, or give --layout wide to read the table without it"


def read_genalex(source: Source) -> Reading:
    if source.text and not _START.match(source.text[:100_000]):
        raise Declined(_NOT_GENALEX)
    grid = source.read_table(False)
    rows = [_cells(grid, row) for row in range(min(len(grid), _TITLE_LINES))]
    top = next((i for i, row in enumerate(rows) if sum(map(bool, row)) > 1), len(rows))
    if len(rows) < top + 4 or not _has_header(*rows[top : top + 3]):
        raise Declined(_NOT_GENALEX)
    count, people, groups = map(int, rows[top][:3])
    sizes = list(map(int, rows[top][3 : 3 + groups]))
    table = _below(grid, top + 2)
    if not people == sum(sizes) == len(table):
        raise source.error(
            grid.lines[top],
            f"this GenAlEx sheet announces {people:,} samples, and populations of {sum(sizes):,} "
            f"in all, but has {len(table):,} rows of them; {_REMEDY}",
        )

    ids, labels, *others = table.columns
    headings = others[: 2 * count]
    pairs = list(find_pairs(headings, set(headings)))
    in_twos = [headings[i : i + 2] for i in range(0, len(headings), 2)]
    if len(headings) != 2 * count or [pair.columns for pair in pairs] != in_twos:
        raise source.error(
            grid.lines[top + 2],
            f"this GenAlEx sheet announces {count:,} loci, but {shorten(others)} are not that "
            "many pairs of columns; only diploid, codominant data can be tested",
        )
    if source.by or table.frame[labels].is_not_null().any():
        populations = populations_of(source, table, table.column(source.by or labels))
    else:
        names = [name or f"Pop{i}" for i, name in enumerate(rows[top + 1][3 : 3 + groups], 1)]
        populations = table.frame[labels].clone().scatter(range(people), np.repeat(names, sizes))
    found = Counter(populations)
    if not source.by and sorted(found.values()) != sorted(filter(None, sizes)):
        raise source.error(
            grid.lines[top],
            f"this GenAlEx sheet announces populations of {shorten(sizes)}, but its second "
            f"column has {shorten(dict(found))}; {_REMEDY}",
        )
    refuse_repeats(source, table, table.text(ids), populations)
    columns = read_columns(table, headings)
    unread = [n for n in others[2 * count :] if not is_nameless(n) or table.frame[n].count()]
    loci = [paired_calls(name, columns[a], columns[b], table.lines) for name, (a, b), _ in pairs]
    return Reading(loci, populations.to_list(), sexes_of(table), unread)


def _cells(grid: Sheet, row: int) -> list[str]:
    return ["" if cell is None else str(cell).strip() for cell in grid.frame.row(row)]


def _has_header(counts: list[str], titles: list[str], headings: list[str]) -> bool:
    def are_counts(cells: list[str]) -> bool:
        return all(re.fullmatch(r"[0-9]{1,9}", cell) for cell in cells)

    if len(counts) < 4 or not are_counts(counts[:3]) or not 0 < int(counts[2]) <= len(counts) - 3:
        return False
    sizes = counts[3 : 3 + int(counts[2])]
    return int(counts[0]) > 0 and are_counts(sizes) and not are_counts(titles[1:3] + headings[1:2])


def _below(grid: Sheet, header: int) -> Sheet:
    """The table that has this row for its header."""
    names: dict[str, str] = {}
    for column, heading in zip(grid.columns, _cells(grid, header), strict=True):
        names[unused_name(heading or column, names)] = column
    frame = grid.frame[header + 1 :].rename({column: name for name, column in names.items()})
    return replace(grid, frame=frame, lines=grid.lines[header + 1 :])
