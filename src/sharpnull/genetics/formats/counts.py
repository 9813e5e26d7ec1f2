"""Tables of genotype counts: our own, and those that PLINK writes.

The tests of `--combine` and `--likelihoods` need the genotypes, so their stored rows are read as
they stand. They can still be cut to a region, held to a threshold and drawn in a report.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from sharpnull.errors import FileError, OptionError, shorten
from sharpnull.genetics.kernels.vcf import FLAG, MISSING
from sharpnull.genetics.statistics import STATISTICS
from sharpnull.genetics.status import STATUSES, Status
from sharpnull.numerics import Floats, Ints
from sharpnull.tables.reader import Sheet
from sharpnull.tables.writer import unguarded

from .cohort import (
    FEMALE,
    MALE,
    MAX_GROUPS,
    SITE_COLUMNS,
    Classes,
    Cohort,
    Listed,
    Method,
    Sites,
    as_people,
)
from .scan_table import COUNTS, OWN_COLUMNS, schema
from .source import TableOptions


class CountLayout(NamedTuple):
    title: str
    genotypes: tuple[str, ...]  # hom_ref, het and hom_alt
    males: tuple[str, ...] = ()  # with the reference allele, and with any other
    missing: str = "missing"
    ref: tuple[str, ...] = ("ref", "A2")
    alt: tuple[str, ...] = ("alt", "A1")
    derived: str = ""  # a pattern of the columns that follow from the counts


_HARDY = r"(FEMALE_|MALE_)?([OE]\(HET_A1\)|A1_FREQ|(ONLY_)?(MID)?P)|REF|ALT1?|PROVISIONAL_REF\?"
LAYOUTS = {
    "counts": CountLayout(
        "a table of counts",
        ("hom_ref", "het", "hom_alt"),
        ("male_ref", "male_alt"),
        derived=r"n_alleles|f|s?ev|p|log10_(ev|p)|p_error",
    ),
    "ab": CountLayout(
        "a table of AA, AB and BB",
        ("AA", "AB", "BB"),
        ("A", "B"),
        ref=("ref", "A1"),
        alt=("alt", "A2"),
    ),
    "hardy": CountLayout(
        "PLINK's .hardy",
        ("HOM_A1_CT", "HET_A1_CT", "TWO_AX_CT"),
        ref=("A1",),
        alt=("AX",),
        derived=_HARDY,
    ),
    "hardy.x": CountLayout(
        "PLINK's .hardy.x",
        ("FEMALE_HOM_A1_CT", "FEMALE_HET_A1_CT", "FEMALE_TWO_AX_CT"),
        ("MALE_A1_CT", "MALE_AX_CT"),
        ref=("A1",),
        alt=("AX",),
        derived=_HARDY,
    ),
    "gcount": CountLayout(
        "PLINK's .gcount",
        ("HOM_REF_CT", "HET_REF_ALT_CTS", "TWO_ALT_GENO_CTS"),
        ("HAP_REF_CT", "HAP_ALT_CTS"),
        "MISSING_CT",
        derived=r"OBS_CT|PROVISIONAL_REF\?",
    ),
    "frqx": CountLayout(
        "PLINK's .frqx",
        ("C(HOM A2)", "C(HET)", "C(HOM A1)"),
        ("C(HAP A2)", "C(HAP A1)"),
        "C(MISSING)",
    ),
    "hwe": CountLayout("PLINK's .hwe", ("GENO",), derived=r"TEST|[OE]\(HET\)|P"),
}
HEADINGS = {name for layout in LAYOUTS.values() for name in layout.genotypes}


def choose_layout(sheet: Sheet, given: str | None) -> str:
    """The key of the layout whose columns the table has."""
    if given is not None:
        for name in LAYOUTS[given].genotypes:
            sheet.column(name)
        return given
    fitting = [key for key, layout in LAYOUTS.items() if all(map(sheet.find, layout.genotypes))]
    if "hwe" in fitting and not sheet.text("GENO").str.contains(r"^\d+/\d+/\d+$").any():
        fitting.remove("hwe")
    if not fitting:
        raise FileError(
            f"{sheet.path} is no format of genotypes that a scan knows, and its columns "
            f"{shorten(', '.join(sheet.columns[:20]), 100)} fit no --layout of counts; name them "
            "hom_ref, het and hom_alt, or AA, AB and BB; or if each row is a person, use "
            "sharpnull loci"
        )
    if len(fitting) > 1:
        seen = " and ".join(", ".join(LAYOUTS[key].genotypes) for key in fitting)
        options = " or ".join(f"--layout {key}" for key in fitting)
        raise FileError(f"{sheet.path} has both the columns {seen}; say which with {options}")
    if fitting == ["ab"] and (others := _other_genotypes(sheet)):
        raise FileError(
            f"{sheet.path} has the column {others[0]!r} besides AA, AB and BB, so these may not be "
            "all the genotypes; test more alleles with sharpnull batch --model genotypes, or "
            "ignore the other columns with --layout ab"
        )
    return fitting[0]


def _other_genotypes(sheet: Sheet) -> list[str]:
    """Columns such as BA, BC and OO. Alone, AC and AF are more likely those of a VCF."""
    pairs = {c.upper(): c for c in sheet.columns if re.fullmatch(r"[A-Za-z]{2}", c)}
    return [
        column
        for pair, column in pairs.items()
        if pair not in ("AA", "AB", "BB")
        and (pair == "BA" or pair[0] == pair[1] or (pair[0] == "B" and f"A{pair[1]}" in pairs))
    ]


@dataclass(frozen=True)
class StoredPiece(Listed):
    rows: pl.DataFrame
    site_of: Ints

    def tally(self, rows: Ints, alleles: int, classes: Classes, lost: Counter[str]) -> Ints:
        raise NotImplementedError("stored rows are not counted again")


class StoredCohort(Cohort):
    layout = "the results of a scan"

    def __init__(self, sheet: Sheet, method: Method) -> None:
        super().__init__(sheet.path)
        self.stored = method
        self.notes = ["Its tests need the genotypes, so they are copied and not made again."]
        self.own_groups = ["group"] if sheet.find("group") else []
        columns = {}
        for name, kind in schema(method, bool(self.own_groups)).items():
            if name == "excess" and not sheet.find(name):
                columns[name] = pl.repeat(None, len(sheet), dtype=pl.Int64, eager=True)
            elif kind is str:
                columns[name] = sheet.text(name)
            else:
                numbers = pl.Series(sheet.numbers(name), nan_to_null=True)
                columns[name] = numbers.cast(kind, strict=False)
        self._rows = rows = pl.DataFrame(columns)
        if method == Method.COMBINED:
            self.has_sides = rows["excess"].count() >= rows["p"].count()
        needed = pl.col("hom_ref", "het", "hom_alt", "p", "log10_p", "log10_ev", *self.own_groups)
        lacking = (pl.col("status") == "ok") & pl.any_horizontal(needed.is_null())
        if len(bad := rows.select(lacking).to_series().arg_true()):
            raise FileError(f"{sheet.place(bad[0])}: a tested row lacks a result; scan again")
        people = rows.select(pl.sum_horizontal("hom_ref", "het", "hom_alt", "missing"))
        self._site_of = np.arange(len(rows))
        self.samples = {"IID": [""]}
        if self.own_groups:  # a variant starts with a new site, or where the groups start over
            site, group = pl.struct(SITE_COLUMNS), pl.col("group")
            is_new = site.ne_missing(site.shift()) | (group == group.first())
            self._site_of = rows.select(is_new.cum_sum().cast(pl.Int64) - 1).to_series().to_numpy()
            self.samples = as_people(rows.select("group").unique().with_columns(IID="group"))
        self.counted_people = int(np.bincount(self._site_of, people.to_series()).max(initial=0))

    def pieces(self, rows: int) -> Iterator[StoredPiece]:
        edges = np.append(0, np.bincount(self._site_of).cumsum())
        for start in range(0, len(edges) - 1, rows):
            own = edges[start : start + rows + 1]
            self.progress = own[-1] / edges[-1]
            sites = Sites.from_frame(self._rows[own[:-1]], self.name)
            site_of = self._site_of[own[0] : own[-1]] - start
            yield StoredPiece(sites, self._rows[own[0] : own[-1]], site_of)


_ID_ENDS = ("", "id", " id", ".id", " name")
_SITE_NAMES = {
    "chrom": ("chrom", "chr", "chromosome"),
    "pos": ("pos", "bp", "position"),
    # The last is that of R's and pandas' row labels.
    "id": (
        "id",
        *(word + end for word in ("snp", "variant", "marker", "rs", "locus") for end in _ID_ENDS),
        "column 1",
    ),
}
_MALE_COUNTS, _ABSENT = slice(3, 5), 5  # after the three genotypes
_COMPARED, _MOST_NESTED = 100, 64  # the variants and groups that are searched for sums
_RESULTS = (*COUNTS, *STATISTICS, "male_ref", "male_alt")
_STATUSES = {text: code for code, text in STATUSES.items()}


@dataclass(frozen=True)
class CountPiece(Listed):
    """Each stratum has two stand-ins: a male for its haploid counts, then a female."""

    counts: Ints  # by variant and stratum: the three genotypes, the males, the missing
    flags: Ints  # by variant and stratum
    lists: dict[tuple[int, int], list[int]]  # the tallies of more than two alleles
    results: Floats | None  # by variant and stratum: an earlier scan's `_RESULTS`, and its status

    def copied(self, rows: Ints, classes: Classes) -> dict[str, Floats]:
        """Those results, by row and class."""
        assert self.results is not None
        out = np.empty((len(rows), classes.count + 1, len(_RESULTS) + 1))
        out[:, classes.labels[1::2]] = self.results[rows]
        cells = out[:, :-1].reshape(-1, out.shape[2]).T
        return dict(zip((*_RESULTS, "status"), cells, strict=True))

    def tally(self, rows: Ints, alleles: int, classes: Classes, lost: Counter[str]) -> Ints:
        out, genotypes = classes.blank(len(rows), alleles, spare=1), alleles * (alleles + 1) // 2
        for stratum, (male, female) in enumerate(classes.labels.reshape(-1, 2).tolist()):
            counts = self.counts[rows, stratum]
            out[:, female, :3] += counts[:, :3]
            out[:, male, genotypes : genotypes + 2] += counts[:, _MALE_COUNTS]
            out[:, female, MISSING] += counts[:, _ABSENT]
            out[:, female, FLAG] = self.flags[rows, stratum]
            for i, row in enumerate(rows.tolist() if alleles > 2 else []):
                if cells := self.lists.get((row, stratum)):
                    out[i, female, :genotypes] += cells[:genotypes]
                    out[i, male, genotypes:MISSING] += cells[genotypes:]
        return out[:, :-1]


def open_table(source: Any, options: TableOptions, by: Sequence[str], combine: bool) -> Cohort:
    """From a path or a frame."""
    sheet = options.read(source, HEADINGS)
    tidied = pl.col(pl.String).str.strip_chars().replace("", None)
    sheet = replace(sheet, frame=sheet.frame.with_columns(tidied))
    if _is_scan_table(sheet):
        texts = sheet.frame.select(pl.col(pl.String))
        sheet = replace(sheet, frame=sheet.frame.with_columns(map(unguarded, texts)))
        for method, (column, _) in OWN_COLUMNS.items():
            if sheet.find(column):
                if by:
                    raise OptionError(f"{sheet.path} holds results, so --by cannot apply")
                return StoredCohort(sheet, method)
    return CountCohort(sheet, choose_layout(sheet, options.layout), by, options.id_column, combine)


class CountCohort(Cohort):
    """The columns in `by` part the rows of one variant into strata."""

    def __init__(
        self, sheet: Sheet, key: str, by: Sequence[str], ids: str | None, combine: bool
    ) -> None:
        super().__init__(sheet.path)
        layout = LAYOUTS[key]
        self.layout = layout.title
        is_ours = key == "counts" and _is_scan_table(sheet)
        if is_ours and sheet.find("group") and not by:
            by = self.own_groups = ["group"]
        by = [sheet.column(name if sheet.find(name) else name.partition("=")[0]) for name in by]
        if key == "hwe" and sheet.find("TEST") not in by:
            sheet, self.notes = _one_test(sheet)

        names = _SITE_NAMES | {"ref": layout.ref, "alt": layout.alt}
        found = {name: next(filter(sheet.find, given), None) for name, given in names.items()}
        found["id"] = sheet.column(ids) if ids else found["id"]
        self._sites = _sites(sheet, found)
        # A .hardy row tests one allele against the others, which is a test of two.
        self._pooled = key.startswith("hardy")
        self._lists: dict[int, list[int]] = {}
        males = layout.males if all(map(sheet.find, layout.males)) else ()
        cells, genotypes = sheet, layout.genotypes
        if not is_ours:
            sheet.refuse_total()
        if key == "hwe":
            cells, genotypes = _split_geno(sheet), LAYOUTS["counts"].genotypes
        elif key == "gcount":
            cells = self._take_lists(sheet, [*genotypes, *males])
        self._counts = np.zeros((len(sheet) + 1, 6), np.int64)  # the last for an absent row
        for i, name in enumerate(genotypes):
            self._counts[:-1, i] = _whole_numbers(cells, name, required=True)
        if key == "ab" and males and _describe_alleles(sheet, self._counts[:-1]):
            males = ()
        for i, name in [*enumerate(males, _MALE_COUNTS.start), (_ABSENT, layout.missing)]:
            if sheet.find(name):
                self._counts[:-1, i] = _whole_numbers(cells, name, required=False)
        if not males and (lone := list(filter(sheet.find, layout.males))) and key != "ab":
            raise FileError(f"{self.name} has the column {lone[0]!r}; give both {layout.males}")

        self._flags, self._stated = np.zeros(len(sheet) + 1, np.int64), np.full(len(sheet), -1)
        if males:
            self._take_sexes(sheet, males[0], is_ours)
        used = [*found.values(), *layout.genotypes, *males, layout.missing, *by]
        unused = self._unused(sheet, [*used, "status"] if is_ours else used, layout.derived)
        self._results: Floats | None = None
        if is_ours:
            self._take_results(sheet)
        elif key in ("ab", "counts") and not by:
            sheet.refuse_total(list(self._counts[:-1, :3].T + 0.0))
        self._refuse_percentages(sheet)
        if combine:
            self._align_alleles()
        self._part_strata(sheet, list(dict.fromkeys(by)), bool(males))
        if combine and by and len(sheet):
            if not is_ours:
                self._check_ids(sheet)
                self._check_order(sheet, unused, bool(found["id"] or found["pos"]))
            self._drop_totals(sheet)
        people = np.bincount(self._variant, self._counts[:-1].sum(axis=1))
        self.counted_people = int(people.max(initial=0))

    def _take_lists(self, sheet: Sheet, names: Sequence[str]) -> Sheet:
        """Set aside the multi-allelic rows of a .gcount file, whose cells hold lists."""
        wide = self._sites["alt"].str.contains(",").fill_null(False)
        cells = pl.DataFrame([sheet.text(name) for name in names])
        for row in wide.arg_true():
            k = self._sites["alt"][row].count(",") + 2
            parts = [str(cell).split(",") for cell in cells.row(row)]
            parts += [["0"], ["0"] * (k - 1)][len(parts) - 3 :]
            if list(map(len, parts)) != [1, k - 1, k * (k - 1) // 2, 1, k - 1] or not all(
                x.isdecimal() and len(x) < 12 for part in parts for x in part
            ):
                raise FileError(
                    f"{sheet.place(row)}: the counts do not fit {k} alleles; "
                    "write the file again with plink2 --geno-counts"
                )
            hets, others = iter(parts[1]), iter(parts[2])
            table = [next(others if j else hets) for i in range(1, k) for j in range(i + 1)]
            self._lists[row] = list(map(int, parts[0] + table + parts[3] + parts[4]))
        zeroed = cells.select(
            pl.when(wide).then(pl.lit("0")).otherwise(c).alias(c) for c in cells.columns
        )
        return replace(sheet, frame=sheet.frame.with_columns(zeroed))

    def _take_sexes(self, sheet: Sheet, column: str, is_ours: bool) -> None:
        """Males that are counted apart show a variant to be X-linked, where nothing else does."""
        if is_ours:
            is_linked = sheet.text(column).is_not_null().to_numpy()
        else:
            has_males = self._counts[:-1, _MALE_COUNTS].any(axis=1)
            is_linked = has_males & self._sites["chrom"].is_null().to_numpy()
            if is_linked.any():
                note = f"Rows taken as X-linked, as they count males apart: {is_linked.sum():,}."
                self.notes.append(note)
        self._stated[is_linked] = Status.X_LINKED

    def _take_results(self, sheet: Sheet) -> None:
        """What an earlier scan knew of each row, and its counts do not show."""
        status = sheet.text("status").replace_strict(_STATUSES, return_dtype=pl.Int64).to_numpy()
        self._flags[:-1] = np.where(status <= Status.MERGED, status, 0)
        self._stated[(status == Status.OK) & (self._stated < 0)] = Status.OK
        self._stated[np.isin(status, (Status.NO_SEXES, Status.NO_BUILD))] = Status.NO_SEXES
        self._stated[status == Status.HAPLOID] = Status.HAPLOID
        # The three counts merge further alleles, so the tests of such rows can only be copied.
        is_merged = self._sites["alt"].str.contains(",").fill_null(False).to_numpy()
        if is_merged.any() and all(map(sheet.find, _RESULTS)):
            cells = np.column_stack([*map(sheet.numbers, _RESULTS), status])
            self._results = np.vstack([cells, [*[np.nan] * len(_RESULTS), Status.NO_CALLS]])

    def _refuse_percentages(self, sheet: Sheet) -> None:
        name = sheet.find("n") or sheet.find("total")
        if not (name and (abs(self._counts[:-1].sum(axis=1) - 100) <= 1).all()):
            return
        if (odd := abs(sheet.try_numbers(name)[0] - 100) > 1).any():
            raise FileError(
                f"{sheet.place(int(odd.argmax()))}: the genotypes add up to 100 and not to {name}, "
                f"so they may be percentages; give counts, or delete {name}"
            )

    def _align_alleles(self) -> None:
        """PLINK 1.9 puts each group's own minor allele first."""
        ref, alt = pl.col("ref"), pl.col("alt")
        pair = pl.min_horizontal(ref, alt).alias("low"), pl.max_horizontal(ref, alt).alias("high")
        aligned = self._sites.with_columns(
            pl.col("ref", "alt").first().over("chrom", "pos", "id", *pair)
        )
        swapped = (aligned["ref"] != self._sites["ref"]).fill_null(False).arg_true().to_numpy()
        self._sites, self._counts[swapped] = aligned, self._counts[swapped][:, [2, 1, 0, 4, 3, 5]]

    def _check_ids(self, sheet: Sheet) -> None:
        """No variant may be tested in parts, as its rows are written in two ways."""
        name = pl.col("id").str.to_lowercase().replace(".", None)
        rows = self._sites.with_columns(stratum=self._stratum, variant=self._variant)
        is_split = (pl.n_unique("stratum") == pl.len()) & (pl.n_unique("variant") > 1)
        is_split = is_split.over(name) & name.is_not_null()
        is_blank = pl.col("id").is_null() & pl.col("pos").is_null() & name.is_not_null().any()
        if len(odd := rows.select(is_split | is_blank).to_series().arg_true()):
            raise FileError(
                f"{sheet.place(odd[0])}: the id is empty, or another group spells it, its place or "
                "its alleles otherwise; write these alike on every row of a variant"
            )

    def _check_order(self, sheet: Sheet, unused: Sequence[str], is_named: bool) -> None:
        """Rows that no id tells apart are matched by their order, if nothing speaks against it."""
        site = _numbered(self._sites)
        repeats = site.max(initial=0) < self._variant.max(initial=0)
        if is_named and not repeats:
            return
        variant = pl.lit(self._variant)
        for name in unused:
            if repeats or sheet.try_numbers(name)[1].any():
                differs = sheet.text(name).to_frame().select(pl.nth(0).n_unique().over(variant) > 1)
                if differs.to_series().any():
                    raise FileError(
                        f"{self.name}: rows that would be taken for one variant differ in "
                        f"{name!r}; if it names the variants give --id-column, and else delete it"
                    )
        sizes = pl.DataFrame({"site": site, "size": np.bincount(self._variant)[self._variant]})
        is_uneven = sizes.select(pl.col("size").n_unique().over("site") > 1).to_series()
        if len(odd := is_uneven.arg_true()):
            raise FileError(
                f"{sheet.place(odd[0])}: no id tells this variant from others, and the groups have "
                "unequal numbers of such rows; give each variant its own id, in a column id"
            )

    def _drop_totals(self, sheet: Sheet) -> None:
        """A group that sums up the others would count everyone twice."""
        firsts = np.unique(self._stratum, return_index=True)[1]
        sums = [np.bincount(self._stratum, column) for column in self._counts[:-1, :3].T]
        kept = sheet.take(firsts).data_rows(np.column_stack(sums))
        self._counts[:-1][~np.isin(self._stratum, kept)] = 0
        early = self._variant < _COMPARED
        cells = np.zeros((len(firsts), self._variant[early].max() + 1, 3))
        cells[self._stratum[early], self._variant[early]] = self._counts[:-1][early, :3]
        if (total := _nested_group(cells.reshape(len(firsts), -1))) is not None:
            raise FileError(
                f"{sheet.place(firsts[total])}: this group is the sum of others at every variant, "
                "so --combine would count its people twice; delete its rows"
            )

    def _part_strata(self, sheet: Sheet, by: Sequence[str], has_males: bool) -> None:
        """Number each row's stratum and variant. A site's repeats in a stratum are variants too."""
        self._variant, self._stratum = np.arange(len(sheet)), np.zeros(len(sheet), np.int64)
        strata = pl.DataFrame({"IID": [""]})
        if by:
            labels = pl.DataFrame([sheet.text(name) for name in by])
            self._stratum, strata = _numbered(labels), labels.unique(maintain_order=True)
            if len(strata) > MAX_GROUPS:
                raise OptionError(
                    f"{by[0]} parts {self.name} into {len(strata):,} groups, past the limit of "
                    f"{MAX_GROUPS:,}; choose a column of populations"
                )
            sites = self._sites.with_columns(stratum=self._stratum)
            repeat = pl.int_range(pl.len()).over(sites.columns)
            self._variant = _numbered(sites.with_columns(stratum=repeat))
        sexes = [MALE, FEMALE] if has_males else [0, 0]
        people = strata[np.arange(len(strata)).repeat(2)].with_columns(
            IID=pl.int_range(pl.len()).cast(pl.String),
            SEX=pl.Series(sexes * len(strata), dtype=pl.Int64).cast(pl.String),
        )
        self.samples = as_people(people)

    def _unused(self, sheet: Sheet, used: Sequence[str | None], derived: str) -> list[str]:
        known = {sheet.find(name) for name in used if name}
        unused = [c for c in sheet.columns if c not in known and not re.fullmatch(derived, c, re.I)]
        if unused:
            self.notes.append(f"Columns that are not used: {shorten(', '.join(unused), 200)}.")
        return unused

    def chromosomes(self) -> Mapping[str, int | None]:
        return dict.fromkeys(self._sites["chrom"].drop_nulls().unique())

    def pieces(self, rows: int) -> Iterator[CountPiece]:
        order = np.argsort(self._variant, kind="stable")
        edges = np.append(0, np.bincount(self._variant).cumsum())
        strata, variants = self.size // 2, len(edges) - 1
        rows = max(1, min(rows, 2**18 // max(strata, 1)))
        for start in range(0, variants, rows):
            end = min(start + rows, variants)
            own = order[edges[start] : edges[end]]
            place = np.full((end - start, strata), -1)
            place[self._variant[own] - start, self._stratum[own]] = own
            self.progress = end / variants
            yield self._piece(order[edges[start:end]], place)

    def _piece(self, first: Ints, place: Ints) -> CountPiece:
        """`place` has the table's row for each variant and stratum, or -1."""
        frame = self._sites[first]
        stated = np.append(self._stated, -1)[place].max(axis=1)
        sites = Sites.from_frame(frame, self.name)._replace(stated=stated)
        unnamed = (frame["ref"].is_null() | frame["alt"].is_null()).to_numpy()
        sites.alleles[unnamed | self._pooled] = 2
        flags, lists = self._flags[place], {}
        for row, stratum in np.argwhere((sites.alleles > 2)[:, None] & (place >= 0)).tolist():
            if cells := self._lists.get(place[row, stratum]):
                lists[row, stratum] = cells
            else:
                flags[row, stratum] = flags[row, stratum] or Status.MERGED
        results = None if self._results is None else self._results[place]
        return CountPiece(sites, self._counts[place], flags, lists, results)


def _nested_group(counts: Floats) -> int | None:
    """A row that adds up smaller ones, in any order. Only spare columns can show that."""
    order = np.argsort(counts.sum(axis=1))
    distinct = np.unique(counts[order], axis=1)
    for i in range(2, min(len(order), _MOST_NESTED, distinct.shape[1] // 2)):
        is_part = np.linalg.lstsq(distinct[:i].T, distinct[i], rcond=None)[0] > 0.5
        if is_part.sum() > 1 and (is_part @ distinct[:i] == distinct[i]).all():
            return int(order[i])
    return None


def _is_scan_table(sheet: Sheet) -> bool:
    if not all(map(sheet.find, ("status", "male_ref", "male_alt"))):
        return False
    is_known = sheet.text("status").is_in(list(_STATUSES)).fill_null(False)
    if sheet.find("log10_ev") and len(odd := (~is_known).arg_true()):
        sheet.refuse_total()
        raise FileError(
            f"{sheet.place(odd[0])}: status is {shorten(sheet.text('status')[odd[0]] or '')}, "
            "which no scan writes; correct it, or delete the row"
        )
    return bool(is_known.all())


def _sites(sheet: Sheet, found: Mapping[str, str | None]) -> pl.DataFrame:
    blank = pl.repeat(None, len(sheet), dtype=pl.String, eager=True)
    sites = pl.DataFrame({name: sheet.text(c) if c else blank for name, c in found.items()})
    if found["pos"]:
        return sites.with_columns(pos=pl.Series(sheet.numbers(found["pos"]), nan_to_null=True))
    return sites


def _numbered(frame: pl.DataFrame) -> Ints:
    """Equal rows get one number, in the order in which they first appear."""
    keys = frame.rename(lambda name: f"key {name}")
    first = keys.with_row_index().select(pl.col("index").first().over(keys.columns)).to_series()
    return first.rank("dense").to_numpy().astype(np.int64) - 1


def _one_test(sheet: Sheet) -> tuple[Sheet, list[str]]:
    """PLINK 1.9 has rows for everyone, the cases and the controls. Its filter uses the last."""
    if not sheet.find("TEST"):
        return sheet, []
    tests = sheet.text("TEST").str.to_uppercase().fill_null("")
    cases, controls = ((tests == name).to_numpy() for name in ("AFF", "UNAFF"))
    filled = sheet.text("GENO").str.contains("[1-9]").fill_null(False).to_numpy()
    everyone = ~(cases | controls)
    if (controls & filled).any():
        if everyone.sum() > controls.sum():
            raise FileError(
                f"{sheet.path} has rows of controls for only some variants; choose the rows with "
                "--by TEST=UNAFF or --by TEST=ALL"
            )
        note = (
            "Only the controls are tested, since a true association upsets equilibrium among "
            "cases; --by TEST tests all three kinds of row."
        )
        return sheet.take(np.flatnonzero(controls)), [note]
    notes = ["There are no controls, so the cases are tested."] if (cases & filled).any() else []
    return sheet.take(np.flatnonzero(everyone if everyone.any() else cases)), notes


def _split_geno(sheet: Sheet) -> Sheet:
    """A .hwe file has A1/het/A2 in one cell."""
    parts = sheet.text("GENO").str.splitn("/", 3)
    columns = parts.struct.rename_fields(["hom_alt", "het", "hom_ref"]).struct.unnest()
    return replace(sheet, frame=columns)


def _describe_alleles(sheet: Sheet, counts: Ints) -> bool:
    """Whether the columns A and B name the alleles or count their copies, and so hold no males."""
    (a, is_text), (b, _) = sheet.try_numbers("A"), sheet.try_numbers("B")
    copies = 2 * counts[:, [0, 2]] + counts[:, [1]]
    return bool(is_text.all() or (np.column_stack([a, b]) == copies).all())


def _whole_numbers(sheet: Sheet, name: str, required: bool) -> Ints:
    values = sheet.try_numbers(name, whole=True)[0]
    if not required:
        values = np.where(np.isnan(sheet.numbers(name)), 0, values)
    if (bad := ~((values >= 0) & (values < 1e12) & (values == np.floor(values)))).any():
        row = int(bad.argmax())
        raise FileError(
            f"{sheet.place(row)}: {name} is {shorten(sheet.text(name)[row] or '')}; a count is a "
            "whole number from 0 to 10^12"
        )
    return values.astype(np.int64)
