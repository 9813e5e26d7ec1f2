"""The columns of a table of markers: who each row is, which name one locus, and their cells."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import polars as pl

from sharpnull.errors import shorten
from sharpnull.numerics import Ints
from sharpnull.tables.cells import is_void
from sharpnull.tables.grid import fold
from sharpnull.tables.labels import check_spellings
from sharpnull.tables.reader import Sheet

from .study import Calls, Source, tidy

POPULATIONS = ("pop", "population", "pop id", "population id", "popid", "group")
IDS = ("sample", "id", "sample id", "sample name", "individual", "individual id", "ind", "iid")
SEXES = ("sex", "gender")
MARKERS = ("marker", "marker name", "locus", "locus name", "snp", "snp name", "snp id", "assay")
EXPECTED = (*POPULATIONS, *IDS)

# No heading, as our reader, pandas, readxl, polars and R rewrite that.
_NAMELESS = re.compile(
    r"|column \d+|Unnamed: \d+|\.\.\.\d+|_+(?:duplicated|UNNAMED)_+\d+|X(?:\.\d+)?"
)
# What they add to a heading that is repeated, and what people add to the second of two.
_SECONDS = (" (2)", ".1", "_duplicated_0", "_1", "_2", ".2", "-2", "b", "_b")
_ENDING = re.compile(
    r"(?i)(.*?[^-_.\s(\[])([-_.\s(\[]*(?:allele[-_.\s]*|(?<=[-_.\s])a)?)([123ab])[)\]]?"
)


class MarkerColumn(NamedTuple):
    """A column's distinct cells, and the place among them of each row's."""

    name: str
    cells: list[str]
    places: Ints


class Pair(NamedTuple):
    """Headings that name one locus. It is `bare` if only a last digit parts them, as in Ots1."""

    name: str
    columns: list[str]
    bare: bool = False


def read_columns(table: Sheet, names: Sequence[str]) -> dict[str, MarkerColumn]:
    """One pass over all the cells, as a pass a column is slow where there are thousands."""
    if not names:
        return {}
    flat = {n: c for n in names if not (c := table.frame.get_column(n)).dtype.is_nested()}
    cells = pl.concat([c if c.dtype == pl.String else c.cast(pl.String) for c in flat.values()])
    cells = cells.rechunk().fill_null("").str.strip_chars()
    words = cells.unique().sort()
    codes = cells.cast(pl.Enum(words)).to_physical().to_numpy().reshape(len(flat), -1)
    columns, spelled = {}, words.to_list()
    numbers: Ints = np.empty(len(words), np.int32)
    for name, row in zip(flat, codes, strict=True):
        is_few = len(words) <= len(row)  # counting is then quicker than sorting
        used = np.bincount(row).nonzero()[0] if is_few else np.unique(row)
        numbers[used] = np.arange(len(used))
        columns[name] = MarkerColumn(name, [spelled[i] for i in used.tolist()], numbers.take(row))
    return columns


def paired_calls(name: str, first: MarkerColumn, second: MarkerColumn, lines: Ints) -> Calls:
    places = np.column_stack([first.places, second.places + len(first.cells)])
    return Calls(name, first.cells + second.cells, places, lines)


def find_column(table: Sheet, names: Sequence[str]) -> str | None:
    """The first of these that the table has, also as SampleName or R's Sample.Name."""
    for name in names:
        for spelling in dict.fromkeys([name, name.replace(" ", ""), name.replace(" ", ".")]):
            if found := table.find(spelling):
                return found
    return None


def id_column(source: Source, names: Sequence[str] = IDS) -> str | None:
    table = source.table
    return table.column(source.id_column) if source.id_column else find_column(table, names)


def population_column(source: Source) -> str | None:
    return source.table.column(source.by) if source.by else find_column(source.table, POPULATIONS)


def populations_of(source: Source, table: Sheet, column: str | None) -> pl.Series:
    if column is None:
        return pl.Series(["all"] * len(table))
    spellings = table.text(column).drop_nulls().str.normalize("NFC")
    check_spellings(spellings.unique(maintain_order=True), column)
    # No one may lack a population, so where NA can be a name, it is one.
    names = table.labels(column, na="label")
    if names.has_nulls():
        row = names.is_null().arg_true()[0]
        cell = table.text(column)[row] or "empty"
        raise source.error(table.lines[row], f"{column} is {cell}; fill it in on every row")
    return names


def filled(source: Source, table: Sheet, column: str) -> pl.Series:
    """A column that may have no empty cell."""
    cells = table.text(column).fill_null("")
    if voids := list(filter(is_void, cells.unique())):
        row = cells.is_in(voids).arg_true()[0]
        raise source.error(
            table.lines[row], f"{column} is {cells[row] or 'empty'}; fill it in on every row"
        )
    return cells


def sexes_of(table: Sheet) -> list[str] | None:
    column = find_column(table, SEXES)
    return table.text(column).fill_null("").to_list() if column else None


def refuse_repeats(source: Source, table: Sheet, ids: pl.Series, *within: pl.Series) -> None:
    """An individual that is counted twice makes every test too strict."""
    rows = pl.DataFrame({str(i): key for i, key in enumerate([ids, *within])}).to_struct()
    repeated = ~rows.is_first_distinct() & (ids != "").fill_null(False)
    if repeated.any():
        row = repeated.arg_true()[0]
        raise source.error(
            table.lines[row],
            f"the sample id {shorten(ids[row])} is a duplicate; give each individual its own id, "
            "and one genotype a locus",
        )


def is_nameless(heading: str) -> bool:
    return bool(_NAMELESS.fullmatch(heading))


def find_pairs(headings: Sequence[str], free: set[str]) -> Iterator[Pair]:
    """The groups of two or more `free` headings that read as one locus, in order."""
    known = set(map(fold, headings))
    # The only headings that another may repeat, which spares the rest a test of every ending.
    firsts = {
        name.removesuffix(ending).rstrip()
        for ending in map(fold, _SECONDS)
        for name in known
        if name.endswith(ending)
    }
    groups: dict[str, Pair] = {}
    previous: Pair | None = None
    for heading in headings:
        # X may be a coordinate, or a locus that is named twice.
        is_name = heading.startswith("X") and bool({fold(f"Y{heading[1:]}"), "x (2)"} & known)
        if heading not in free:
            previous = None
        elif is_nameless(heading) and not is_name:
            if previous is not None and len(previous.columns) == 1:
                previous.columns.append(heading)
                groups[f"/{heading}"] = Pair(previous.columns[0], previous.columns.copy())
                previous.columns.clear()
            previous = None
        else:
            stem, bare = _stem(heading, known, firsts)
            group = groups.setdefault(fold(stem), Pair(stem, [], bare))
            group.columns.append(heading)
            previous = group
    return (group for group in groups.values() if len(group.columns) > 1)


def _stem(heading: str, known: set[str], firsts: set[str]) -> tuple[str, bool]:
    """TH01 of TH01-1, TH01_a, "TH01 Allele 2", TH01b, TH01.1 or "TH01 (2)"; and if it is bare."""
    if fold(heading) in firsts and any(fold(heading + ending) in known for ending in _SECONDS):
        return heading, False
    if repaired := re.fullmatch(r"(.+)(?:\.\.\.\d+|_duplicated_\d+)", heading):
        return repaired[1], False
    if ending := _ENDING.fullmatch(heading[:200]):
        return ending[1], not ending[2] and ending[3].isdigit()
    return heading, False


_ALLELE = r"(0|[1-9][0-9]*(?:\.[0-9])?|[A-Z])"  # 02:01 is one allele of HLA
_NOTATIONS = {
    "slash": re.compile(r"([^/|]+)[/|]([^/|]+)"),
    "mark": re.compile(rf"(?i){_ALLELE} ?[-: ] ?{_ALLELE}"),
    "letters": re.compile(r"(?i)([ACGTBDI])([ACGTBDI])"),
    "digits": re.compile(r"([0-9]{3,6})(?:\.0+)?"),
}
# Both alleles come from one pool, so most second alleles are also seen first. In ids, dates and
# measurements next to none are; in genotypes that are sorted, small samples give about a half.
_LEAST_SHARED = 0.25
# In a measurement of four digits the halves are alike once in a hundred times.
_LEAST_HOMOZYGOUS = 0.04
SMALL_SAMPLE = 20  # below this, true genotypes often miss those shares by chance
_YEARS = range(1900, 2100)


class PackedColumn(NamedTuple):
    """A column whose cells have the shape of genotypes."""

    column: MarkerColumn
    notation: str
    halves: list[tuple[str, str] | None]  # of each distinct cell; None if it cannot be split
    is_plain: bool  # whether the cells show that they are genotypes, and not only their shape
    is_possible: bool  # whether they could be, in a small sample

    def calls(self, source: Source, lines: Ints) -> Calls:
        column = self.column
        if None in self.halves:
            place = self.halves.index(None)
            raise source.error(
                lines[(column.places == place).argmax()],
                f"{shorten(column.cells[place])} in {shorten(column.name)} is not like the other "
                "genotypes; correct it, or if it means no call, name it with --missing",
            )
        labels = [half for halves in self.halves for half in halves or ()]
        return Calls(column.name, labels, 2 * column.places[:, None] + np.arange(2), lines)


def as_packed(column: MarkerColumn, missing: Collection[str]) -> PackedColumn | None:
    """None unless most of the cells that are not missing have one notation."""
    if not any(map(_has_notation, column.cells)):
        return None
    counts = np.bincount(column.places).tolist()
    called = {c: n for c, n in zip(column.cells, counts, strict=True) if _is_call(c, missing)}
    called = called or dict.fromkeys(filter(tidy, column.cells), 1)
    for notation, pattern in _NOTATIONS.items():
        found = [(match, n) for cell, n in called.items() if (match := pattern.fullmatch(cell))]
        if 2 * sum(n for _, n in found) <= sum(called.values()):
            continue
        width = 0
        if notation == "digits":
            longest = max(len(match[1]) for match, _ in found)
            if longest < 4 or all(int(match[1]) in _YEARS for match, _ in found):
                return None
            width = (longest + 1) // 2
            notation = f"{2 * width} digits"
        halves = [_split(cell, notation, width, missing) for cell in column.cells]
        return PackedColumn(column, notation, halves, *_evidence(notation, halves, counts))
    return None


@lru_cache(maxsize=2**12)
def _has_notation(cell: str) -> bool:
    """Three digits are one allele, unless other cells show that a zero was dropped."""
    matches = {name: pattern.fullmatch(cell) for name, pattern in _NOTATIONS.items()}
    digits = matches.pop("digits")
    return any(matches.values()) or bool(digits and len(digits[1]) > 3)


def _is_call(cell: str, missing: Collection[str]) -> bool:
    return tidy(cell) not in ("", "0") and tidy(cell) not in missing


def _split(
    cell: str, notation: str, width: int, missing: Collection[str]
) -> tuple[str, str] | None:
    if not _is_call(cell, missing):
        return "", ""
    if width:  # a spreadsheet drops leading zeros
        if not re.fullmatch(rf"[0-9]{{1,{2 * width}}}", tidy(cell)):
            return None
        first, second = (str(half) if half else "" for half in divmod(int(tidy(cell)), 10**width))
    elif notation == "letters":
        if not re.fullmatch(r"(?i)[-ACGTBDIN0.?]{1,2}", cell):
            return None
        first, second = cell[0], cell[1:]
    else:
        marks = r"[/|]" if notation == "slash" else r"(?<=[^-: ]) ?[-: ] ?"
        first, second, *_ = *re.split(marks, cell, maxsplit=1), ""
    return tidy(first), tidy(second)


def _evidence(
    notation: str, halves: list[tuple[str, str] | None], counts: list[int]
) -> tuple[bool, bool]:
    """Whether the cells are plainly genotypes, and whether they are possibly so."""
    if notation == "slash":
        return True, True
    whole = [(*pair, n) for pair, n in zip(halves, counts, strict=True) if pair and all(pair)]
    firsts, total = {first for first, _, _ in whole}, sum(n for _, _, n in whole)
    shared = sum(n for _, second, n in whole if second in firsts)
    alike = sum(n for first, second, n in whole if first == second)
    is_plain = shared > 0 and shared >= _LEAST_SHARED * total
    if notation == "4 digits":
        is_plain = is_plain and alike >= _LEAST_HOMOZYGOUS * total
    return is_plain, is_plain or total < SMALL_SAMPLE or notation == "letters"
