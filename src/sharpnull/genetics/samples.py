"""The samples that a sheet or a list names, and their groups."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from sharpnull.errors import FileError, OptionError, shorten, suggest
from sharpnull.numerics import Bools, Ints
from sharpnull.tables.grid import fold
from sharpnull.tables.labels import as_labels

from .formats.cohort import MAX_GROUPS, Cohort, People, as_frame, as_people, check_unique
from .formats.oxford import read_oxford
from .formats.plink import read_samples
from .formats.source import TableOptions, is_path

if TYPE_CHECKING:
    from sharpnull.tables.reader import Sheet


def _with_id(*words: str) -> tuple[str, ...]:
    return tuple(word + end for end in (" id", "id", "-id", ".id", "") for word in words)


# The names that a sheet may give to PLINK's columns.
COLUMNS = {
    "IID": ("IID", "id", "sample", *_with_id("sample", "individual"), "sample name"),
    "FID": ("FID", "family id", "familyid"),
    "PAT": ("PAT", *_with_id("father", "paternal", "sire", "dad")),
    "MAT": ("MAT", *_with_id("mother", "maternal", "dam", "mom")),
    "SEX": ("sex", "gender"),
}
_NO_GROUP = ("-9", "NONE")  # PLINK's missing phenotype and missing category
_ROLES = {"IID": "ids", "PAT": "fathers", "MAT": "mothers", "SEX": "sexes"}
# Files without a header, by their number of columns.
_BARE = (
    ("a population map", ("IID", "pop")),
    ("a population map", ("IID", "pop", "group")),
    ("PLINK's list of clusters", ("FID", "IID", "pop")),
    ("a .fam file", ("FID", "IID", "PAT", "MAT", "SEX", "PHENO1")),
)


class Listing(NamedTuple):
    """One way to read a file of samples. Its columns are text, and IID is among them."""

    layout: str
    frame: pl.DataFrame
    is_bare: bool = False  # whether no header vouches for it


class SampleSheet:
    def __init__(self, source: Any, options: TableOptions, by: Sequence[str]) -> None:
        suffix = Path(source).suffix.lower() if is_path(source) else ""
        self.quoted: frozenset[str] = frozenset()
        if suffix in (".fam", ".sample"):
            path = Path(source)
            frame = as_frame(read_samples(path)) if suffix == ".fam" else read_oxford(path, options)
            self.name, self._columns = str(source), []
            self._listings = [Listing(f"a {suffix} file", frame)]
            return
        sheet = options.read(source, [*COLUMNS["IID"], *COLUMNS["SEX"]])
        self.name, self.quoted, self._columns = str(sheet.path), sheet.quoted, sheet.columns
        self._listings = _headed(sheet, options.id_column)
        if not self._listings and suffix == ".ped":  # GATK's pedigree is a .fam by another name
            self._listings = [Listing("a .fam file", as_frame(read_samples(Path(source))))]
        elif not self._listings and suffix not in (".parquet", ".pq") and is_path(source):
            is_grouped = any(fold(text.partition("=")[0]) == "pop" for text in by)
            self._listings = _bare(_text(options.read(source, header=False)), is_grouped)

    def listed(self, cohort: Cohort, kept: Bools) -> tuple[People, str]:
        """The sheet's rows in the order of the cohort, and a note. It may list others too."""
        people = as_frame(cohort.samples)
        layout, rows, _ = self._listing(people)
        key = _key(people, rows, cohort.name)
        check_unique(as_people(rows.select(key)), key, self.name)
        absent = people.filter(kept).join(rows, key, "anti", maintain_order="left")
        if len(absent):
            raise FileError(
                f"{self.name} lacks {len(absent):,} of the samples of {cohort.name}, the first "
                f"being {shorten(absent['IID'][0])}; add them, or leave them out with --keep"
            )
        listed = people.select(key).join(rows, key, "left", maintain_order="left")
        return as_people(listed), f"Read {self.name} as {layout}: {len(rows):,} samples."

    def _listing(self, people: pl.DataFrame) -> Listing:
        """The reading that finds the most of the cohort's samples."""
        found = []
        for listing in self._listings:
            frame = as_named_in(listing.frame, people)
            count = people["IID"].is_in(frame["IID"].implode()).sum()
            if not listing.is_bare or (count and _starts_with_data(frame, people)):
                found.append((count, listing._replace(frame=frame)))
        if not found:
            raise FileError(
                f"{self.name} has no column 'id', and is no population map of these samples; name "
                f"the column of their ids with --id-column ({suggest('id', self._columns)})"
            )
        most = max(count for count, _ in found)
        best, *rivals = [listing for count, listing in found if count == most]
        for rival in rivals:
            if most and not rival.frame["IID"].equals(best.frame["IID"]):
                raise FileError(
                    f"{self.name} fits the samples both as {best.layout} and as {rival.layout}; "
                    "give it a header in which one column is named IID, or give --id-column"
                )
        return best


def _text(sheet: "Sheet") -> pl.DataFrame:
    flat = pl.all().exclude(pl.List, pl.Struct, pl.Array)
    return sheet.frame.select(flat.cast(pl.String).str.strip_chars())


def _headed(sheet: "Sheet", id_column: str | None) -> list[Listing]:
    """A listing for each column that may hold the ids. IID leaves no doubt."""
    found = {
        name: list(dict.fromkeys(filter(None, map(sheet.find, aliases))))
        for name, aliases in COLUMNS.items()
    }
    father, mother = sheet.find("PID"), sheet.find("MID")
    if father and mother:  # alone, PID may be a patient
        found["PAT"].append(father)
        found["MAT"].append(mother)
    if id_column or sheet.find("IID"):
        found["IID"] = [sheet.column(id_column or "IID")]
    listings = []
    for ids in found["IID"]:
        others = {name: own[0] for name, own in found.items() if own and own[0] != ids}
        chosen = others | {"IID": ids}
        roles = [f"{role} in {chosen[name]!r}" for name, role in _ROLES.items() if name in chosen]
        frame = _text(sheet).drop({"IID"} - {ids}, strict=False)
        frame = frame.rename({column: name for name, column in chosen.items()})
        listings.append(Listing(f"a sheet with {', '.join(roles)}", frame.drop_nulls("IID")))
    return listings


def _bare(cells: pl.DataFrame, is_grouped: bool) -> list[Listing]:
    """Comments and titles are left out: a sample's row has a second cell."""
    if cells.width < 2:
        return []
    is_comment = pl.nth(0).str.starts_with("#")
    cells = cells.filter(~is_comment)
    if len(filled := cells[:, 1].is_not_null().arg_true()):
        cells = cells[filled[0] :]
    cells = cells.select(column.name for column in cells if column.count())
    listings = []
    for layout, names in _BARE:
        if len(names) == cells.width:
            frame = cells.rename(dict(zip(cells.columns, names, strict=True)))
            if names[0] == "IID" and frame["IID"].equals(frame["pop"]):
                continue  # PLINK's doubled ids
            # bcftools lists the sexes so. With --by, M and F may well be populations.
            if len(names) == 2 and not is_grouped and _are_sexes(frame["pop"]):
                layout, frame = "a list of sexes", frame.rename({"pop": "SEX"})
            listings.append(Listing(layout, frame.drop_nulls("IID"), True))
    return listings


def _are_sexes(cells: pl.Series) -> bool:
    return all(re.fullmatch(r"(?i)m|f|u|male|female", c) for c in cells.drop_nulls().unique())


def _starts_with_data(frame: pl.DataFrame, people: pl.DataFrame) -> bool:
    """A header that we do not know names no sample, and its words do not recur below."""
    first = frame.row(0, named=True)
    if first["IID"] in people["IID"]:
        return True
    return any(first[name] in frame[name][1:] for name in frame.columns if name != "IID")


def as_named_in(frame: pl.DataFrame, people: pl.DataFrame) -> pl.DataFrame:
    """With the ids that PLINK writes into a VCF, FID_IID, if those are the cohort's."""
    if "FID" in people.columns:
        return frame
    families = [pl.col("FID")] if "FID" in frame.columns else [pl.col("IID"), pl.lit("0")]
    joined = [frame.with_columns(IID=family + "_" + pl.col("IID")) for family in families]
    return max([frame, *joined], key=lambda f: people["IID"].is_in(f["IID"].implode()).sum())


class SampleList:
    """Ids in one column, or families and ids in two, under an optional header."""

    def __init__(self, source: Any, options: TableOptions) -> None:
        self.name = str(source) if is_path(source) else "keep"
        if not is_path(source) and not hasattr(source, "columns"):
            self._readings = [
                pl.DataFrame({"IID": [str(name).strip() for name in source]}, {"IID": pl.String})
            ]
            return
        sheet = options._replace(sheet=None).read(source, header=False)
        cells = _text(sheet)
        is_headless = sheet.columns[0].startswith("column ")
        first = [fold(cell or "") for cell in (cells.row(0) if is_headless else cells.columns)]
        named = {
            name: cells.columns[first.index(fold(alias))]
            for name in ("FID", "IID")
            for alias in reversed(COLUMNS[name])
            if fold(alias) in first
        }
        if "IID" in named:
            self._readings = [cells[int(is_headless) :].select(**named)]
        elif cells.width == 1:
            self._readings = [cells.select(IID=pl.nth(0))]
        else:
            self._readings = [
                # Names with a space in them, PLINK's two columns, and a population map.
                cells.select(IID=pl.concat_str(pl.all(), separator=" ", ignore_nulls=True)),
                cells.select(FID=pl.nth(0), IID=pl.nth(1).fill_null(pl.nth(0))),
                cells.select(IID=pl.nth(0)),
            ]

    def kept(self, cohort: Cohort) -> Bools:
        people = as_frame(cohort.samples)
        keep = self._ids(people)
        key = _key(people, keep, cohort.name)
        if len(unknown := keep.join(people, key, "anti", maintain_order="left")):
            raise FileError(
                f"{self.name} names {len(unknown):,} unknown to {cohort.name}, the first being "
                f"{shorten(unknown['IID'][0])}; correct or remove those sample ids"
            )
        marked = keep.select(key).unique().with_columns(kept=True)
        joined = people.select(key).join(marked, key, "left", maintain_order="left")
        return joined["kept"].is_not_null().to_numpy()

    def _ids(self, people: pl.DataFrame) -> pl.DataFrame:
        readings = [as_named_in(frame, people) for frame in self._readings]
        known = [frame["IID"].is_in(people["IID"].implode()) for frame in readings]
        if len(readings) == 1 or known[0].all():
            return readings[0]
        _, second, first = readings
        if not known[1].any():
            return first if known[2].any() else second
        # Numbered samples in numbered populations. A family, too, may bear its proband's id.
        repeats = second["IID"].is_duplicated().any() and people["IID"].is_unique().all()
        if repeats and known[2].all():
            raise FileError(
                f"both columns of {self.name} hold ids of the samples, and the second repeats "
                "some; give it a header in which the right one is named IID"
            )
        return second


class Grouping(NamedTuple):
    by: Sequence[str]
    na: str | None
    quoted: Collection[str]  # the cells that the sheet has in quotes

    def groups(
        self, samples: People, kept: Bools, cohort: Cohort, notes: list[str]
    ) -> tuple[list[str], Ints]:
        """The names of the groups, and each sample's number, or -1."""
        people, by = as_frame(samples), self.by
        wanted = [_column_and_value(text, people) for text in by]
        labels = {}
        # A column needs labels only for the samples that a chosen value leaves.
        for column, only in sorted(wanted, key=lambda pair: not pair[1]):
            cells = people[column].set(pl.Series(~kept), None)
            labels[column, only] = found = self._labels(cells, only, people["IID"], cohort)
            absent = found.is_null().to_numpy()
            if not only and (lost := (kept & absent).sum()):
                what = "Samples" if cohort.counted_people is None else "Rows"
                number = f": {lost:,}" if cohort.counted_people is None else ""
                notes.append(f"{what} left out as they have no {column}{number}.")
            kept = kept & ~absent
        table = pl.DataFrame({str(i): labels[pair] for i, pair in enumerate(wanted)})
        names = table.select(pl.concat_str(pl.all(), separator="/")).to_series()
        groups = names.drop_nulls().unique().sort().to_list()
        if len(groups) < table.drop_nulls().n_unique():
            raise OptionError("two groups get one name once joined by /; rename their values")
        if len(groups) > MAX_GROUPS:
            raise OptionError(
                f"{' and '.join(by)} has {len(groups):,} values, past the limit of "
                f"{MAX_GROUPS:,} groups; choose a column of populations"
            )
        numbers = names.replace_strict(
            groups, range(len(groups)), default=-1, return_dtype=pl.Int64
        )
        return groups, numbers.to_numpy()

    def _labels(self, cells: pl.Series, only: str, ids: pl.Series, cohort: Cohort) -> pl.Series:
        """Null for a sample in no group. Asking for one value says what NA would be."""

        def place(row: int) -> str:
            return f"sample {shorten(ids[row])}" if cohort.counted_people is None else cohort.name

        cells = cells.set(cells.is_in(_NO_GROUP).fill_null(False), None)
        na = self.na or ("label" if only or cohort.own_groups else None)
        labels = as_labels(cells, na, place, self.quoted)
        if not only:
            return labels
        if only not in labels:
            remedy = suggest(only, labels.drop_nulls().unique().sort().to_list())
            raise OptionError(f"no sample has {cells.name} {shorten(only)}; {remedy}")
        return labels.set(labels.ne_missing(only), None)


def _column_and_value(text: str, people: pl.DataFrame) -> tuple[str, str]:
    """From COLUMN or COLUMN=VALUE."""
    columns = {fold(alias): c for c in people.columns for alias in COLUMNS.get(c, ())}
    columns |= {fold(column): column for column in people.columns}
    name, _, only = (text, "", "") if fold(text) in columns else text.partition("=")
    if fold(name) not in columns:
        raise OptionError(
            f"--by names no column of the samples: {shorten(name)}; "
            f"{suggest(name, people.columns)}; or give a sheet with --samples"
        )
    return name if name in people.columns else columns[fold(name)], only.strip()


def _key(people: pl.DataFrame, other: pl.DataFrame, name: str) -> list[str]:
    """The columns that tell the samples apart: the id, with the family where ids repeat."""
    if people["IID"].n_unique() == len(people):
        return ["IID"]
    key = ["FID", "IID"] if "FID" in other.columns and "FID" in people.columns else ["IID"]
    remedy = "give every sample its own id, or its family in a column FID"
    check_unique(as_people(people.select(key)), key, name, remedy)
    return key
