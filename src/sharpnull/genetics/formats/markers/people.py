"""Tables with a row for each individual: what each column could be, and the three layouts.

A locus has two columns in the wide layout, one with both alleles in the packed layout, and one
with 0, 1 or 2 copies of an allele in the matrix.
"""

import re
from collections import Counter
from itertools import groupby

import numpy as np

from sharpnull.errors import FileError, shorten
from sharpnull.tables.cells import NUMERAL
from sharpnull.tables.grid import fold
from sharpnull.tables.reader import Sheet

from .columns import (
    MARKERS,
    SEXES,
    SMALL_SAMPLE,
    MarkerColumn,
    PackedColumn,
    Pair,
    as_packed,
    find_column,
    find_pairs,
    id_column,
    is_nameless,
    paired_calls,
    population_column,
    populations_of,
    read_columns,
    refuse_repeats,
    sexes_of,
)
from .study import Calls, Declined, Reading, Source, tidy

# Headings that end in one of these words describe a sample or a peak, whatever their cells are.
_DESCRIPTION = re.compile(
    r"(?:.*[\W_])?(?:year|date|time|season|zip|postcode|state|country|site|race|ethnicity|plate"
    r"|size|height|area|weight|length|parent|notes?|comments?)(?:[\W_]*[0-9]+\)?)*"
)
_SNP_NAME = re.compile(r"rs\d+|(?i:snp|chr|scaf|scaffold|contig)[-_.]?\d.*|\w+:\d{3}.*")
_OF_MARKERS = {name.replace(" ", "") for name in (*MARKERS, "rs#", "rsid", "chrom", "chr")}


class People:
    """The evidence that all three layouts are judged by."""

    def __init__(self, source: Source) -> None:
        self.source, self.table = source, source.table
        table = source.table
        if not len(table):
            raise Declined("it has no rows below its header")
        self.population, self.ids = population_column(source), id_column(source)
        self.named = {self.population, self.ids, find_column(table, SEXES)} - {None}
        others = [name for name in table.columns if name not in self.named]
        numbers = [name for name in others if NUMERAL.fullmatch(name.partition(" (")[0])]
        if 2 * len(numbers) >= len(others) > 0 and not (self.named or source.forced):
            raise Declined(f"the heading {shorten(numbers[0])} may be a genotype, not a name")
        key = next((n for n in others if re.sub(r"[ .]", "", fold(n)) in _OF_MARKERS), None)
        if key and not source.forced and _names_markers(table, key, self.ids):
            raise Declined(f"the column {shorten(key)} shows that its rows are markers")
        self.columns = read_columns(
            table, [name for name in others if not _DESCRIPTION.fullmatch(fold(name))]
        )
        shaped = (as_packed(column, source.missing) for column in self.columns.values())
        self.packed = {found.column.name: found for found in shaped if found}
        if (
            source.forced
            and not self.named
            and 2 * sum(map(self._is_headed_by_a_call, self.columns)) >= len(self.columns) > 0
        ):
            raise Declined("its first row is an individual, and not a header that names the loci")
        slashed = {name for name, found in self.packed.items() if found.notation == "slash"}
        self.pairs = list(find_pairs(table.columns, set(self.columns) - slashed))
        # A lone column with a notation of its own, beside other loci, may be anything.
        plain = Counter(found.notation for found in self.packed.values() if found.is_plain)
        is_only = len(plain) == 1 and all(p.bare or self.may_be_packed(p) for p in self.pairs)
        self.notations = {kind for kind, n in plain.items() if n > 1 or is_only or kind == "slash"}
        if any(map(_is_snp, self.packed.values())):
            self.notations.add("letters")

    def _is_headed_by_a_call(self, name: str) -> bool:
        heading, found = name.partition(" (")[0], self.packed.get(name)
        own = as_packed(MarkerColumn(name, [heading], np.zeros(1, np.int64)), ())
        is_alike = found and own and own.notation == found.notation
        return bool(is_alike) or tidy(heading) in self.alleles(name) | {"", "0"}

    def alleles(self, name: str) -> set[str]:
        return set(map(tidy, self.columns[name].cells)) - {"", "0", *self.source.missing}

    def share_cells(self, pair: Pair) -> bool:
        return bool(self.alleles(pair.columns[0]) & self.alleles(pair.columns[1]))

    def may_be_packed(self, pair: Pair) -> bool:
        """Whether each of its columns could be a locus of its own."""
        found = [self.packed.get(name) for name in pair.columns]
        return all(found) and any(column and column.is_plain for column in found)

    def reading(self, loci: dict[str, Calls], used: set[str]) -> Reading:
        """The loci, each under its first column, once the other columns are accounted for."""
        source, table = self.source, self.table
        unread = [name for name in table.columns if name not in used and name not in self.named]
        if not source.forced:
            self._check_rows_are_people(loci)
        table.refuse_total()
        populations = populations_of(source, table, self.population)
        if self.ids:
            refuse_repeats(source, table, table.text(self.ids), populations)
        in_order = [loci[name] for name in table.columns if name in loci]
        return Reading(in_order, populations.to_list(), sexes_of(table), unread)

    def _check_rows_are_people(self, loci: dict[str, Calls]) -> None:
        table = self.table
        ends = (str(table.frame[row, 0]) for row in (0, -1))
        if all(_SNP_NAME.fullmatch(end) for end in ends) and not (self.pairs and self.named):
            raise Declined("its first column shows that its rows are SNPs")
        for heading, calls in () if self.named else loci.items():
            if tidy(heading) in map(tidy, calls.labels) or NUMERAL.fullmatch(heading):
                raise Declined(f"the heading {shorten(heading)} may be a genotype, not a name")


def _is_snp(column: PackedColumn) -> bool:
    """No other column has two kinds of homozygote, such as AA and GG."""
    homozygotes = {pair for pair in column.halves if pair and pair[0] and pair[0] == pair[1]}
    return column.notation == "letters" and len(homozygotes) > 1


def _names_markers(table: Sheet, key: str, ids: str | None) -> bool:
    """Such a heading may also be that of a locus, or of the kit that a sample was typed with."""
    pairs = list(find_pairs(table.columns, set(table.columns)))
    if any(key in pair.columns for pair in pairs):
        return False
    if pairs and ids and table.frame[ids].n_unique() == len(table):
        return False
    found = [as_packed(column, ()) for column in read_columns(table, [key]).values()]
    return not any(column and column.is_plain for column in found)


# Such a heading names no locus, so some other row or column must.
_GENERIC = re.compile(r"(?i)allele?s?(?:[\W_]*[12ab])?")
# Times and small measurements have the other notations too.
_UNMISTAKABLE = {"slash", "letters", "6 digits"}


def read_wide(source: Source) -> Reading:
    people = source.once(People)
    pairs = [pair for pair in people.pairs if source.forced or _is_paired_locus(people, pair)]
    used = {name for pair in pairs for name in pair.columns}
    whole = [
        found
        for name, found in people.packed.items()
        if name not in used
        and found.is_plain
        and found.notation in _UNMISTAKABLE & people.notations
    ]
    if not pairs and not (source.forced and whole):
        raise Declined("no two headings name one locus, as TH01-1 and TH01-2 do")
    if not source.forced:
        _check_pairs(people, pairs, used)
    lines, loci = source.table.lines, {}
    for pair in pairs:
        first, second, *more = (people.columns[name] for name in pair.columns)
        if any(people.alleles(column.name) for column in more):
            raise FileError(
                f"{source.path} has the columns {shorten(pair.columns)} for one locus; a locus "
                "takes two, named like TH01-1 and TH01-2"
            )
        loci[first.name] = paired_calls(pair.name, first, second, lines)
    loci |= {found.column.name: found.calls(source, lines) for found in whole}
    return people.reading(loci, used | set(loci))


def _is_paired_locus(people: People, pair: Pair) -> bool:
    """Ots1 and Ots2 may be two loci, and so may SNP_1 and SNP_2 if their cells are like AG."""
    if people.may_be_packed(pair):
        return not pair.bare and len(pair.columns) == 2 and people.share_cells(pair)
    if pair.bare:
        return len(pair.columns) == 2 and pair.name.lower() != "rs" and people.share_cells(pair)
    if is_nameless(pair.columns[1]) and len(people.table) >= SMALL_SAMPLE:
        return people.share_cells(pair) or min(len(people.alleles(n)) for n in pair.columns) < 2
    return True


def _check_pairs(people: People, pairs: list[Pair], used: set[str]) -> None:
    """Decline if the other columns cast doubt on the pairs."""
    others = [name for name in people.columns if name not in used]
    plain = [name for name in others if name in people.packed and people.packed[name].is_plain]
    if plain and all(map(people.may_be_packed, pairs)):
        raise Declined(f"{shorten(plain[0])} has whole genotypes, as all the pairs have")
    for pair in pairs:
        if not _GENERIC.fullmatch(pair.name):
            continue
        if len(pairs) > 1 or (others and not people.ids) or find_column(people.table, MARKERS):
            raise Declined(f"the heading {shorten(pair.columns[0])} does not name its locus")
    are_weak = all(pair.bare for pair in pairs) and len(pairs) <= len(others)
    for name in others:
        alleles = people.alleles(name)
        is_row_label = name == people.table.columns[0] and len(alleles) >= len(people.table) - 1
        if is_row_label or not alleles or name in plain:
            continue
        may_be_half = (is_nameless(name) and name != "X") or are_weak
        if may_be_half and all(map(NUMERAL.fullmatch, alleles)):
            raise Declined(f"{shorten(name)} may hold alleles, but is in no pair")


def read_packed(source: Source) -> Reading:
    people = source.once(People)
    names = [name for name in people.columns if not _is_row_label(people, name)]
    shaped = [name for name in names if name in people.packed]
    shown = people.notations
    sure = [
        name
        for name in shaped
        if source.forced
        or (people.packed[name].is_possible and people.packed[name].notation in shown)
    ]
    if not sure:
        raise Declined("no column clearly holds genotypes such as 6/9.3, 120:124, AG or 184188")
    block = names[names.index(sure[0]) : names.index(sure[-1]) + 1]
    if not source.forced:
        _check_block(people, set(shaped), shown, block)
    lines, loci = source.table.lines, {}
    for name in block:
        if name in people.packed and (name in sure or people.packed[name].notation in shown):
            loci[name] = people.packed[name].calls(source, lines)
        elif not people.alleles(name):
            loci[name] = Calls(name, [""], np.zeros((len(lines), 2), np.int64), lines)
    return people.reading(loci, set(loci))


def _is_row_label(people: People, name: str) -> bool:
    """A first column of numbers that all differ, in a table that has no other ids."""
    if people.ids or name != people.table.columns[0] or name not in people.packed:
        return False
    return len(people.columns[name].cells) == len(people.table) and not people.packed[name].is_plain


def _check_block(people: People, shaped: set[str], shown: set[str], block: list[str]) -> None:
    """Decline unless the loci stand together, and no other column could be one."""
    for pair in people.pairs:
        if not pair.bare and not shaped.issuperset(pair.columns):
            raise Declined(f"the columns {shorten(pair.columns)} are named as one locus")
    if shown == {"slash"}:
        return  # no other column could be taken for one of these
    if outside := sorted(shaped.difference(block)):
        raise Declined(f"{shorten(outside[0])} has the shape of genotypes, but may be none")
    for name in block:
        is_locus = name in shaped and people.packed[name].notation in shown
        if not is_locus and people.alleles(name):
            raise Declined(f"{shorten(name)} stands among the loci, but holds no genotypes")


_PLACES = {"0": (1, 1), "1": (1, 2), "2": (2, 2), "": (0, 0)}
_ALLELES = ["", "A", "B"]
# Those of PLINK's .raw, and others that are coded 0, 1 and 2 as well.
_NO_LOCI = re.compile(
    r"fid|sid|pat|mat|sex|gender|status|case|batch|(pheno(type)?|trait|cov(ar)?) ?\d*|.+ het"
)


def read_matrix(source: Source) -> Reading:
    people = source.once(People)
    names = [name for name in people.columns if not _NO_LOCI.fullmatch(fold(name))]
    cells = {name: _codes(people.columns[name], source) for name in names}
    loci = [name for name in names if _holds_copies(people.columns[name], cells[name])]
    if not loci:
        raise Declined("no column holds 0, 1 and 2 copies of an allele")
    block = names[names.index(loci[0]) : names.index(loci[-1]) + 1]
    seen = {code for name in loci for code in cells[name]}
    if (
        "2" not in seen
        and "-1" not in source.missing
        and any("-1" in people.columns[name].cells for name in loci)
    ):
        raise Declined("it may be coded -1, 0 and 1; add 1 to each cell, or give --missing=-1")
    if not source.forced:
        paired = {name for pair in people.pairs if len(pair.columns) == 2 for name in pair.columns}
        if paired.issuperset(loci) or people.notations or 2 * len(loci) < len(names):
            raise Declined(
                "its columns come in pairs, or most hold something other than 0, 1 and 2"
            )
        labels = people.table.text(people.ids or people.table.columns[0])
        is_twice = 2 * labels.n_unique() == len(labels) and labels[::2].equals(labels[1::2])
        if is_twice or not {"0", "1", "2"} <= seen:
            raise Declined("it lacks one of 0, 1 and 2, or has two rows for each individual")
    if not people.table.find("PAT"):  # in a .raw, all the rest are variants
        _refuse_covariates(source, block)
    lines, calls = source.table.lines, {}
    for name in block:
        column = people.columns[name]
        if stray := next((code for code in cells[name] if code not in _PLACES), None):
            raise source.error(
                lines[(column.places == cells[name].index(stray)).argmax()],
                f"{shorten(stray)} at {shorten(name)} is not 0, 1 or 2 copies; if it means no "
                "call, name it with --missing; if the column is no locus, move it before the loci",
            )
        places = np.array([_PLACES[code] for code in cells[name]])[column.places]
        calls[name] = Calls(name, _ALLELES, places, lines)
    _refuse_alleles(source, calls)
    return people.reading(calls, set(calls))


def _refuse_covariates(source: Source, names: list[str]) -> None:
    """A column such as smoker has the cells of a locus. Only its heading and place betray it."""
    stems = [re.sub(r"(?s)\d.*", "0", fold(name)) for name in names]
    shared = Counter(stems)
    if 2 * sum(shared[stem] > 1 for stem in stems) <= len(names):
        return  # the headings follow no pattern
    for end in (0, -1):
        if shared[stems[end]] == 1:
            raise FileError(
                f"{source.path}: {shorten(names[end])} holds 0, 1 or 2, but is not named as the "
                "loci are; delete it or give it to --by if it is no locus, and else move it "
                "in among them"
            )


def _refuse_alleles(source: Source, calls: dict[str, Calls]) -> None:
    """adegenet has a column for each allele, as L1.120 and L1.124, and these add up to 2."""
    for locus, names in groupby(calls, lambda name: name.rpartition(".")[0]):
        own = [calls[name].places == 2 for name in names] if locus else []
        if len(own) > 1 and np.unique(np.sum(own, axis=(0, 2))).tolist() in ([2], [0, 2]):
            raise FileError(
                f"{source.path} has a column for each allele of {shorten(locus)}; write a column "
                'for each locus, as with genind2df(x, sep = "/") in adegenet'
            )


def _codes(column: MarkerColumn, source: Source) -> list[str]:
    return ["" if code in source.missing else code for code in map(tidy, column.cells)]


def _holds_copies(column: MarkerColumn, codes: list[str]) -> bool:
    """Whether its cells repeat, and most of those that are filled are 0, 1 or 2."""
    votes = np.array([0 if not code else 1 if code in _PLACES else -1 for code in codes])
    is_index = len(codes) == len(column.places) > len(_PLACES)
    return bool(votes[column.places].sum() > 0) and not is_index
