"""Who is counted, and of which sex. Without a sheet, a list or groups, this needs no polars."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sharpnull.errors import FileError, OptionError, shorten
from sharpnull.numerics import Bools, Ints
from sharpnull.tables.cells import ERROR_CELL, MISSING, is_void

from .formats.cohort import FEMALE, MALE, SEXES, Classes, Cohort, People, check_unique
from .formats.source import TableOptions

if TYPE_CHECKING:
    from .samples import SampleList, SampleSheet

_UNKNOWN = (*MISSING, "0", "0.0", "-9", "-9.0", "none", "-", "?", "u", "unknown")
_SEX_CODES = {
    **dict.fromkeys(("1", "1.0", "m", "male", "man", "xy"), MALE),
    **dict.fromkeys(("2", "2.0", "f", "female", "woman", "xx"), FEMALE),
    **dict.fromkeys(_UNKNOWN, 0),
}


class Panel(NamedTuple):
    """The samples of one cohort as a scan counts them."""

    groups: list[str] | None  # None without `by`
    by_group: Classes
    by_sex: Classes  # each group's samples of unknown sex, its males, and its females
    has_sexes: bool
    notes: list[str]


class Selection:
    """The options that choose samples, with their files read once."""

    def __init__(
        self, sheet: Any, keep: Any, by: Sequence[str], nonfounders: bool, options: TableOptions
    ) -> None:
        self.by, self._nonfounders, self._na = by, nonfounders, options.na
        self._sheet: SampleSheet | None = None
        self._keep: SampleList | None = None
        if sheet is not None or keep is not None:
            from . import samples

            self._sheet = None if sheet is None else samples.SampleSheet(sheet, options, by)
            self._keep = None if keep is None else samples.SampleList(keep, options)

    def panel(self, cohort: Cohort, usual: Sequence[str] = ()) -> Panel:
        """Without `by`, the first of the `usual` columns that the samples have groups them."""
        if cohort.counted_people is not None and (self._sheet or self._keep):
            raise OptionError(
                f"{cohort.name} holds counts, not samples, so --samples and --keep cannot apply; "
                "scan the genotypes"
            )
        people, notes = cohort.samples, []
        check_unique(people, [c for c in ("FID", "IID", "SID") if c in people], cohort.name)
        kept, sex = np.ones(cohort.size, bool), _sexes(people, None)
        if self._keep is not None:
            kept = self._keep.kept(cohort)
        if self._sheet is not None:
            listed, note = self._sheet.listed(cohort, kept)
            notes.append(note)
            given = _sexes(listed, self._sheet.name)
            sex, people = np.where(given > 0, given, sex), {**people, **listed}
        by = self.by or cohort.own_groups
        by = by or [column for name in usual for column in people if column.lower() == name][:1]
        if self._sheet is not None and not (by or {"SEX", "PAT", "MAT"} & listed.keys()):
            notes.append(f"{self._sheet.name} changes nothing; name its groups with --by.")
        children = _has_parent(people) & kept
        if self._nonfounders and not children.any():
            notes.append("--nonfounders found nothing to act on, as no sample has a parent named.")
        if not self._nonfounders:
            if children.any():
                notes.append(
                    f"Samples left out as they have a parent named: {children.sum():,} "
                    "(--nonfounders counts them)."
                )
            kept = kept & ~children
        groups, group = None, np.zeros(cohort.size, np.int64)
        if by:
            from .samples import Grouping

            grouping = Grouping(by, self._na, self._sheet.quoted if self._sheet else ())
            groups, group = grouping.groups(people, kept, cohort, notes)
        kept = kept & (group >= 0)
        if cohort.size and not kept.any():
            raise FileError(
                f"no sample of {cohort.name} is left to count; check --keep and --by, or add "
                "--nonfounders, since only samples with 0 for both parents are counted"
            )
        count = len(groups or [0])
        by_group = Classes.of(group, kept, count)
        by_sex = Classes.of(SEXES * group + sex, kept, SEXES * count)
        return Panel(groups, by_group, by_sex, bool(sex[kept].any()), notes)


def _each(meaning: Callable[[str], int], cells: Sequence[str | None]) -> Ints:
    """The meaning of each cell, which is found once for each text. An empty cell has 0."""
    known = {cell: meaning(cell) if cell else 0 for cell in set(cells)}
    return np.fromiter(map(known.__getitem__, cells), np.int64, len(cells))


def _is_name(parent: str) -> bool:
    parent = unicodedata.normalize("NFKC", parent)
    with suppress(ValueError):
        if "_" not in parent and float(parent) in (0.0, -9.0):  # Python reads 0_0 as a number
            return False
    return not (parent.lower() in _UNKNOWN or re.match(ERROR_CELL, parent))


def _has_parent(people: People) -> Bools:
    named = np.zeros(len(people["IID"]), bool)
    for column in {"PAT", "MAT"} & people.keys():
        named |= _each(_is_name, people[column]) > 0
    return named


def _sexes(people: People, sheet: str | None) -> Ints:
    """PLINK takes any odd code as unknown. In a sheet it is more likely a slip."""
    if "SEX" not in people:
        return np.zeros(len(people["IID"]), np.int64)
    codes = [code for code in set(people["SEX"]) if code and not is_void(code)]
    if sheet and (odd := sorted(code for code in codes if code.lower() not in _SEX_CODES)):
        raise FileError(
            f"{sheet} has the sex {shorten(odd[0])}; use male, M or 1, female, F or 2, and "
            "an empty cell where it is unknown"
        )
    meaning = {code: _SEX_CODES.get(code.lower(), 0) for code in codes}
    numbers = {code.removesuffix(".0") for code in meaning}
    if sheet and {"0", "1"} <= numbers and FEMALE not in meaning.values():
        raise FileError(
            f"{sheet} codes sex as 0 and 1, which may mean either; write male and female, or "
            "as in PLINK 1 and 2"
        )
    return _each(lambda code: meaning.get(code, 0), people["SEX"])
