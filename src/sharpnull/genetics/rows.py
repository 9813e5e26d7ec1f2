"""From a block of variants to the rows of a scan: the conventions for sex and ploidy."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sharpnull.models.genotypes.levene import allele_counts, cell_index
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.distinct import distinct_rows

from .formats.cohort import FEMALE, MALE, SEXES, SITE_COLUMNS, Block, Method
from .formats.scan_table import COUNTS, Results, Schema, schema
from .formats.vcf import RecordBlock
from .kernels.cache import ResultCache
from .kernels.printing import HANDLE_MARKS
from .kernels.vcf import FLAG, MISSING, tally_width
from .panel import Panel
from .statistics import row_sums, statistics
from .status import MAX_ALLELES, STATUSES, Status

if TYPE_CHECKING:
    import polars as pl

_BATCH_CELLS = 2**20
_ROUNDING = 1e-6
_COPIED = "Variants of more than two alleles, whose tests are copied and not made again"
_GROUP_BITS, _KIND_BITS = 10, 5
INEXACT, BELOW, EXCESS = 32, 64, 128  # marks of a row, besides its status

Columns = dict[str, Floats | Ints]  # of the table; the status and the group are numbers


class Rows(NamedTuple):
    """A row for each chosen site and each group. Those of an earlier scan are a frame."""

    site_of: Ints
    marks: Ints  # the status, and the bits above
    table: Results | pl.DataFrame


class Rules(NamedTuple):
    panel: Panel
    method: Method
    side: int
    midp: bool
    threshold: float | None
    is_stored: bool  # whether the input holds results, which are copied
    cache: ResultCache | None = None  # where the rows are wanted as text alone

    @property
    def groups(self) -> list[str] | None:
        """Those that have rows of their own."""
        return None if self.method == Method.COMBINED else self.panel.groups

    @property
    def schema(self) -> Schema:
        return schema(self.method, self.groups is not None)


class Batch(NamedTuple):
    """Rows of a block that share their number of alleles, and whether they are X-linked."""

    block: Block
    rows: Ints
    alleles: int
    on_x: bool
    kinds: Ints
    lost: Counter[str]  # calls that were not counted, by the reason


def scan_block(block: Block, chosen: Ints, kinds: Ints, rules: Rules, lost: Counter[str]) -> Rows:
    groups = len(rules.groups or [None])
    result_of = np.empty((len(kinds), groups), np.int64)
    test = {
        Method.CALLS: _counted,
        Method.COMBINED: _combined,
        Method.LIKELIHOODS: _from_likelihoods,
    }
    found: list[tuple[slice, Columns]] = []
    count = 0
    for batch in batches(block, chosen, kinds, rules.panel.by_group.count, lost):
        columns, index = test[rules.method](batch, rules)
        size = len(columns["status"])
        index = np.arange(size) if index is None else index
        if count:
            index = np.where(index < 0, index, index + count)
        result_of[batch.rows] = index.reshape(-1, groups)
        found.append((slice(count, count + size), columns))
        count += size
    names = list(rules.schema)[len(SITE_COLUMNS) :]
    cells = np.empty((len(names), count))
    for name, column in zip(names, cells, strict=True):
        for part, columns in found:
            column[part] = columns.get(name, np.nan)
    site_of, order = np.repeat(chosen, groups), result_of.take(chosen, axis=0).ravel()
    marks = _marks(dict(zip(names, cells, strict=True)), rules)
    results = Results(block.sites, site_of, cells, order, rules.schema, rules.groups or [], marks)
    return Rows(site_of, results.of_rows(marks, order & HANDLE_MARKS), results)


def stored_rows(table: pl.DataFrame, site_of: Ints, chosen: Ints, rules: Rules) -> Rows:
    """Those of an earlier scan."""
    kept = np.isin(site_of, chosen)
    table = table.filter(kept)
    status = table["status"].replace_strict(list(STATUSES.values()), list(STATUSES)).to_numpy()
    values = {column.name: column.to_numpy() for column in table if column.dtype.is_numeric()}
    return Rows(site_of[kept], _marks(values | {"status": status}, rules), table)


def batches(
    block: Block, chosen: Ints, kinds: Ints, groups: int, lost: Counter[str]
) -> Iterator[Batch]:
    listed = block.sites.alleles[chosen]
    kinds = np.where(listed > MAX_ALLELES, Status.TOO_MANY_ALLELES, kinds[chosen])
    codes = 2 * np.maximum(listed, 2) + (kinds == Status.X_LINKED)
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        places, (alleles, on_x) = np.flatnonzero(codes == code), divmod(code, 2)
        size = max(1, _BATCH_CELLS // (tally_width(alleles) * groups))
        for start in range(0, len(places), size):
            own = places[start : start + size]
            yield Batch(block, chosen[own], alleles, bool(on_x), kinds[own], lost)


def tallies(batch: Batch, panel: Panel) -> tuple[Ints, int]:
    """One tally for each row and group, and the number of alleles that it has room for."""
    block, rows, alleles, on_x, _, lost = batch
    if alleles > MAX_ALLELES:
        tally, alleles = panel.by_group.blank(len(rows), 2), 2
        tally[..., MISSING] = panel.by_group.sizes
    elif on_x:
        tally = _by_sex(block.tally(rows, alleles, panel.by_sex, lost), alleles)
    else:
        tally = block.tally(rows, alleles, panel.by_group, lost)
    return np.ascontiguousarray(tally), alleles


def _by_sex(tally: Ints, alleles: int) -> Ints:
    """One tally a group: the females' genotypes and the males' alleles. The rest is missing."""
    tally = tally.reshape(len(tally), -1, SEXES, tally.shape[2])
    genotypes, males = alleles * (alleles + 1) // 2, tally[:, :, MALE]
    merged = tally[:, :, FEMALE].copy()
    homozygous = males[..., cell_index(alleles).diagonal()]
    merged[..., genotypes:MISSING] = males[..., genotypes:MISSING] + homozygous
    merged[..., MISSING] = tally[..., :FLAG].sum(axis=(2, 3)) - merged[..., :MISSING].sum(axis=2)
    merged[..., FLAG] = tally[..., FLAG].max(axis=2)
    return merged


def _keys(tally: Ints, batch: Batch, wanted: Ints | None = None) -> Floats:
    """Each tally, and a tag for all else that its result depends on: alleles, kind and group."""
    _, groups, width = tally.shape
    site = batch.block.sites.alleles[batch.rows] << _KIND_BITS | batch.kinds
    tags = ((site << _GROUP_BITS)[:, None] + np.arange(groups)).ravel()
    tally = tally.reshape(-1, width)
    if wanted is not None:
        tally, tags = tally.take(wanted, axis=0), tags[wanted]
    keys = np.empty((len(tally), width + 1))
    keys[:, :-1], keys[:, -1] = tally, tags
    return keys


def _counted(batch: Batch, rules: Rules) -> tuple[Columns, Ints | None]:
    """Each group's own test, and its place among the results. Equal tallies are tested once."""
    block: Any = batch.block
    if batch.alleles > 2 and getattr(block, "results", None) is not None and not rules.side:
        classes = rules.panel.by_group
        batch.lost[_COPIED] += len(batch.rows)
        groups = np.tile(np.arange(classes.count), len(batch.rows))
        return block.copied(batch.rows, classes) | {"group": groups}, None
    tally, alleles = tallies(batch, rules.panel)
    handles = new = None
    if rules.cache and alleles == 2 and not batch.on_x:
        is_usual = (block.sites.alleles[batch.rows] == 2) & (batch.kinds == Status.OK)
        handles = rules.cache.find(tally, is_usual)
        new = np.flatnonzero(handles == 0)
    keys, index = distinct_rows(_keys(tally, batch, new))
    cells = keys[:, :-3] if batch.on_x else keys[:, : alleles * (alleles + 1) // 2]

    def test(tested: Bools) -> dict[str, Floats]:
        if rules.groups is None:
            return statistics(cells, alleles, tested, rules.midp, side=rules.side)
        # Small groups share most of their tables.
        tables, places = distinct_rows(np.column_stack([cells, tested]))
        values = statistics(tables[:, :-1], alleles, tables[:, -1] > 0, rules.midp, side=rules.side)
        return values if places is None else {name: x[places] for name, x in values.items()}

    if handles is not None:
        handles[new] = np.arange(len(keys)) if index is None else index
        index = handles
    return _results(keys, alleles, batch.on_x, test), index


def _combined(batch: Batch, rules: Rules) -> tuple[Columns, Ints | None]:
    """One test over the groups, beside their counts added up."""
    from .combined import combined_statistics

    tally, alleles = tallies(batch, rules.panel)
    total = np.einsum("ijk->ik", tally)
    total[:, FLAG] = tally[..., FLAG].max(axis=1)
    tables = tally[..., :MISSING].copy()
    if not batch.on_x:
        tables[..., -alleles:] = 0

    def test(tested: Bools) -> dict[str, Floats]:
        groups = (np.einsum("ijk->ij", tables) > 0).sum(axis=1).astype(float)
        values = combined_statistics(tables, alleles, tested, rules.side, rules.midp)
        return values | {"groups": groups}

    return _results(_keys(total[:, None], batch), alleles, batch.on_x, test), None


def _from_likelihoods(batch: Batch, rules: Rules) -> tuple[Columns, Ints | None]:
    """Each group's test from its likelihoods."""
    from .uncertain import likelihood_statistics

    block, rows, alleles, on_x, kinds, lost = batch
    assert isinstance(block, RecordBlock)
    groups = rules.panel.by_group.count
    status, counts, values = likelihood_statistics(
        block, rows, alleles, on_x, rules.panel, rules.side, lost
    )
    if not on_x:
        status = np.where(kinds.repeat(groups) > 0, kinds.repeat(groups), status)
    for column in values.values():
        column[status != Status.OK] = np.nan
    counts = np.column_stack([block.sites.alleles[rows].repeat(groups), counts])
    values |= dict(zip(COUNTS, counts.T, strict=True))
    return {**values, "status": status, "group": np.tile(np.arange(groups), len(rows))}, None


def _results(
    keys: Floats, alleles: int, on_x: bool, test: Callable[[Bools], dict[str, Floats]]
) -> Columns:
    """For tallies that end with their tags. `test` takes the rows that can be tested."""
    genotypes = alleles * (alleles + 1) // 2
    missing, flag, tags = keys[:, -3:].T.astype(np.int64)
    site, group = tags >> _GROUP_BITS, tags & (2**_GROUP_BITS - 1)
    listed, kind = site >> _KIND_BITS, site & (2**_KIND_BITS - 1)
    diploid, single = keys[:, :genotypes], keys[:, genotypes:-3]
    people, haploid = row_sums(diploid), row_sums(single)
    hom_alt = row_sums(diploid[:, cell_index(alleles).diagonal()[1:]])
    tables = keys[:, :-3] if on_x else diploid

    status = np.where(people > 0, Status.OK, Status.NO_CALLS)
    status[(people == 0) & (haploid > 0) & on_x] = Status.NO_FEMALES
    if len(few := np.flatnonzero(listed < 2)):
        status[few[allele_counts(tables[few], alleles).all(axis=1)]] = Status.UNLISTED
    status = np.where(flag > 0, flag, status)
    status = status if on_x else np.where(kind > 0, kind, status)

    values = test(status == Status.OK)
    het, absent = people - diploid[:, 0] - hom_alt, missing if on_x else missing + haploid
    values |= dict(zip(COUNTS, (listed, diploid[:, 0], het, hom_alt, absent), strict=True))
    if on_x:
        values |= {"male_ref": single[:, 0], "male_alt": haploid - single[:, 0]}
    return {**values, "status": status, "group": group}


def _marks(values: Mapping[str, Floats], rules: Rules) -> Ints:
    marks = values["status"].astype(np.int64)
    marks[values["p_error"] > 0] |= INEXACT
    marks[values["p"] < (rules.threshold or 0)] |= BELOW
    if rules.side:
        return marks | EXCESS * (rules.side > 0)
    # Given the allele counts, f has the mean -1 / (2 n - 1) in equilibrium.
    people = values["hom_ref"] + values["het"] + values["hom_alt"]
    excess = values["f"] * (2 * people - 1) < -1 - _ROUNDING
    if "excess" in values:
        excess = np.where(np.isnan(values["excess"]), excess, values["excess"] > 0)
    return marks | EXCESS * excess
