"""The long layout: a row for each sample and marker, as GeneMapper exports it."""

import re

import numpy as np
import polars as pl

from sharpnull.errors import shorten
from sharpnull.tables.grid import fold
from sharpnull.tables.labels import check_spellings

from .columns import (
    IDS,
    MARKERS,
    SEXES,
    as_packed,
    filled,
    find_column,
    id_column,
    paired_calls,
    population_column,
    populations_of,
    read_columns,
    refuse_repeats,
    sexes_of,
)
from .study import Calls, Declined, Reading, Source, tidy

_SAMPLES = (*IDS, "sample file", "specimen", "animal")
_GENOTYPES = ("genotype", "call", "gt", "alleles")
_ALLELE = re.compile(r"(?:allele|a)[-. ]*([0-9]+|[ab])(?: - \w+)?")  # Allele1 - Top is Illumina's


def read_long(source: Source) -> Reading:
    table = source.table
    numbers = {name: m[1] for name in table.columns if (m := _ALLELE.fullmatch(fold(name)))}
    headings = sorted(numbers, key=lambda name: numbers[name].zfill(9))
    headings = headings or list(filter(None, [find_column(table, _GENOTYPES)]))
    marker = find_column(table, MARKERS) if headings else None
    sample = id_column(source, _SAMPLES) if marker else None
    if not (marker and sample and len(table)):
        raise Declined("it needs rows under Sample, Marker, and Allele 1 and 2 or Genotype")
    rows = _calls_by_row(source, headings)
    population = population_column(source)
    populations = populations_of(source, table, population)
    ids, markers = filled(source, table, sample), filled(source, table, marker)
    refuse_repeats(source, table, ids, populations, markers)
    check_spellings(markers.unique(maintain_order=True), marker)

    keys = pl.DataFrame({"id": ids, "population": populations, "marker": markers}).with_row_index()
    first_row = keys.select(pl.col("index").min().over("id", "population")).to_series()
    firsts, person = np.unique(first_row.to_numpy(), return_inverse=True)
    loci = []
    for name, index in keys.group_by("marker", maintain_order=True).agg("index").iter_rows():
        places, lines = np.zeros((len(firsts), 2), np.int64), np.zeros(len(firsts), np.int64)
        used, own = np.unique(rows.places[index], return_inverse=True)
        places[person[index]], lines[person[index]] = own.reshape(-1, 2) + 1, table.lines[index]
        loci.append(Calls(name, ["", *(rows.labels[i] for i in used)], places, lines))
    known = {sample, marker, population, find_column(table, SEXES), *headings}
    unread = [name for name in table.columns if name not in known]
    return Reading(loci, populations.gather(firsts).to_list(), sexes_of(table.take(firsts)), unread)


def _calls_by_row(source: Source, headings: list[str]) -> Calls:
    lines = source.table.lines
    first, *others = read_columns(source.table, headings).values()
    if not others:
        if (packed := as_packed(first, source.missing)) is None:
            raise Declined(f"{shorten(first.name)} holds no genotypes such as 6/9.3 or AG")
        return packed.calls(source, lines)
    for column in others[1:]:
        extra = np.array([tidy(cell) not in ("", "0", *source.missing) for cell in column.cells])
        if extra.any():
            raise source.error(
                lines[extra[column.places].argmax()],
                f"{column.name} holds a third allele; delete the rows of ladders, controls and "
                "mixtures, and empty the alleles of any other genotype that has more than two",
            )
    return paired_calls("", first, others[0], lines)
