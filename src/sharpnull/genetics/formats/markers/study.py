"""What a reader is given, what it finds, and the study that is made of that."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from sharpnull.errors import FileError, OptionError, shorten
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.tables.cells import MISSING, is_void
from sharpnull.tables.reader import Sheet

T = TypeVar("T")

_AS_SPACES = str.maketrans(',;"', "   ")


class Declined(Exception):
    """The input does not have this reader's layout. A `FileError` says that it has, and is bad."""


@dataclass(frozen=True, eq=False)
class Source:
    """An input, and what the user said of it."""

    path: Path
    text: str  # empty for a workbook, Parquet or a frame
    read_table: Callable[[bool], Sheet]  # with a header, or with every row as data
    by: str | None
    missing: frozenset[str]
    forced: bool  # whether the layout was named
    id_column: str | None
    _made: dict[object, Any] = field(default_factory=dict)

    @cached_property
    def table(self) -> Sheet:
        return self.read_table(True)

    def once(self, make: Callable[["Source"], T]) -> T:
        """What two readers both need is made for the first."""
        if make not in self._made:
            self._made[make] = make(self)
        return self._made[make]

    def error(self, line: int, problem: str) -> FileError:
        return FileError(f"{self.path}, line {line}: {problem}")

    def refuse_by(self, layout: str) -> None:
        if self.by is not None:
            raise OptionError(
                f"{self.path} is a {layout} file, which sets its own populations; drop --by"
            )


def split_lines(text: str) -> Iterator[tuple[int, list[str]]]:
    """The number and the words of each line that has any, whatever a spreadsheet put between."""
    for number, line in enumerate(re.finditer(r".*\n", text), 1):
        if words := line[0].translate(_AS_SPACES).split():
            yield number, words


class Calls(NamedTuple):
    """One locus as it was written: two places in `labels` for each individual."""

    name: str
    labels: list[str]
    places: Ints
    lines: Ints
    haploid: bool = False
    recessive: str = ""  # the allele that the file declares to be so

    @classmethod
    def of_numbers(cls, name: str, alleles: Ints, lines: Ints, haploid: bool = False) -> "Calls":
        """From two numbers an individual, where 0 is a missing allele."""
        numbers, places = np.unique(alleles, return_inverse=True)
        labels = [str(number) if number else "" for number in numbers.tolist()]
        return cls(name, labels, places.reshape(-1, 2), lines, haploid)


class Reading(NamedTuple):
    """All that a reader found. `populations` and `sexes` have one entry an individual."""

    loci: list[Calls]
    populations: Sequence[str]
    sexes: Sequence[str] | None = None
    unread: Sequence[str] = ()  # the columns that are no loci
    zero_is_allele: bool = False  # if the layout shows it; else the genotypes decide
    has_half_calls: bool = False  # whether the format itself says that a lone allele is a half call
    repeats: Ints | None = None  # the individuals that each entry stands for, if not one


class Locus(NamedTuple):
    """The genotypes at one locus. Alleles are numbered from 0, and missing is -1."""

    name: str
    calls: NDArray[np.signedinteger[Any]]  # two alleles a row
    unfit: str  # why it cannot be tested, if so
    counts: Floats | None = None  # in place of calls, each population's table and its missing


class Markers(NamedTuple):
    """A study: its loci, and the population of each of their rows."""

    loci: list[Locus]
    populations: list[str]
    population_of: Ints
    repeats: Ints | None
    notes: list[str]  # what was read, for the summary


_NO_CALL = {code.upper() for code in MISSING} | {
    *("-9", "-1", "?", "??", "-", "--", "N", "NN", "ND", "NONE", "MISSING", "UNKNOWN"),
    *("UNDETERMINED", "NO CALL", "NOCALL", "NO AMP", "NOAMP", "INVALID", "FAIL", "FAILED"),
}
_NUMBER = re.compile(r"-?[0-9]{1,15}([.,][0-9]{0,15})?(E[-+][0-9]{1,2})?")
_SIZE = re.compile(r"[<>*]?[0-9]+([.:][0-9X]+)*[A-Z*']?")  # 9.3, <7, 10.x, 11b, *02:01
_BASES = re.compile(r"[ACGT]+|[BDI]|INS|DEL")
_SEX_LINKED = re.compile(r"(?i)AMEL|Y.?indel|D[XY][SF]\d|Y.?GATA|HPRTB|chr[XYZW][\W_]|[XYZW]:\d")
# Half calls are rare. If a 0 is in more than this share of the unlike pairs, it may be an allele.
_MOST_HALF_CALLS = 0.1
# The chance, over a whole file, of taking an autosomal locus for a sex-linked one.
_SEX_LINKED_LEVEL = 0.01
# Typing errors and mislabelled individuals leave a few heterozygous males at an X-linked locus.
_ERROR_RATIO = 0.1


@lru_cache(maxsize=2**12)
def tidy(cell: str) -> str:
    """An allele's one spelling: 9,3 is 9.3, and 09 and 9.0 are 9. It is empty for no call."""
    label = unicodedata.normalize("NFKC", cell).strip().upper().replace("\u2212", "-")
    if _NUMBER.fullmatch(label):
        number = Decimal(label.replace(",", "."))
        is_plain = number != int(number) and "E" not in label
        label = f"{number:f}" if is_plain else f"{number.normalize():f}"
    return "" if label in _NO_CALL or is_void(cell) else label


def study_of(source: Source, reading: Reading, layout: str, single: str | None) -> Markers:
    """Number the alleles of each locus, and say what was read."""
    loci = [_relabelled(calls, list(map(tidy, calls.labels))) for calls in reading.loci]
    absent = set(source.missing)
    if not reading.zero_is_allele and not _zero_is_allele(source, loci, single):
        absent.add("0")
    loci = [_relabelled(c, ["" if x in absent else x for x in c.labels]) for c in loci]
    for calls in loci:
        _refuse_strays(source, calls)
    unfit = list(_reasons(loci, reading.sexes))
    diploid = [calls for calls, why in zip(loci, unfit, strict=True) if not why]
    halves = _count_halves(source, diploid, single is not None or reading.has_half_calls)

    populations = {name: i for i, name in enumerate(dict.fromkeys(reading.populations))}
    people = len(reading.populations) if reading.repeats is None else int(reading.repeats.sum())
    notes = [
        f"Read {layout}. Individuals: {people:,}. Loci: {len(loci):,}. "
        f"Populations: {len(populations):,}."
    ]
    if reading.unread:
        notes.append(_listed("Columns not read as loci", reading.unread))
    if linked := [c.name for c, why in zip(loci, unfit, strict=True) if why == "sex-linked"]:
        notes.append(_listed("Sex-linked, and not tested", linked))
    if dominant := [c.name for c, why in zip(loci, unfit, strict=True) if why == "dominant"]:
        notes.append(_listed("Declared to have a recessive allele, and not tested", dominant))
    if any("0" in calls.labels for calls in loci):
        notes.append("0 is taken for an allele.")
    text = source.text.upper() if source.missing else ""
    if text and (unseen := sorted(code for code in source.missing if code not in text)):
        notes.append(_listed("Codes of --missing that the file does not hold", unseen))
    if halves:
        notes.append(f"Genotypes with one allele, taken as {single or 'missing'}: {halves:,}.")
    elif single:
        notes.append("--single found nothing to act on, as no genotype has one allele.")
    return Markers(
        [_locus(calls, why, single) for calls, why in zip(loci, unfit, strict=True)],
        list(populations),
        np.array([populations[name] for name in reading.populations]),
        reading.repeats,
        notes,
    )


def _listed(title: str, names: Sequence[str]) -> str:
    return textwrap.shorten(f"{title} ({len(names):,}): {', '.join(names[:100])}.", 300)


def _relabelled(calls: Calls, labels: list[str]) -> Calls:
    """Labels become distinct, place 0 is that of no call, and the lower place comes first."""
    distinct = {label: i for i, label in enumerate(sorted({"", *labels}))}
    given = np.array([distinct[label] for label in labels], np.int32).take(calls.places)
    places: Ints = np.empty_like(given, given.dtype)
    np.minimum(given[:, 0], given[:, 1], out=places[:, 0])
    np.maximum(given[:, 0], given[:, 1], out=places[:, 1])
    return calls._replace(labels=list(distinct), places=places)


def _heterozygous(calls: Calls) -> Bools:
    low, high = calls.places.T
    return (low > 0) & (low != high)


def _zero_is_allele(source: Source, loci: list[Calls], single: str | None) -> bool:
    """Beside sizes or bases a 0 is no call. Among alleles numbered 1, 2, ... it may be one."""
    loci = [calls for calls in loci if not _SEX_LINKED.match(calls.name)]
    labels = {label for calls in loci for label in calls.labels} - {""}
    if "0" in source.missing or not {"0", "1"} <= labels:
        return False
    unlike = with_zero = 0
    for calls in loci:
        pairs = calls.places[_heterozygous(calls)]
        unlike += len(pairs)
        if "0" in calls.labels:
            with_zero += int((pairs == calls.labels.index("0")).sum())
    is_binary = len(labels) == 2
    if source.missing or (is_binary and with_zero):
        return is_binary or with_zero > 0
    if is_binary or (with_zero > _MOST_HALF_CALLS * unlike and single is None):
        raise FileError(
            f"{source.path} numbers its alleles, and 0 may be one of them or a missing call "
            f"({with_zero:,} genotypes pair it with another); name the code of a missing call, "
            "as in --missing 0 or --missing NA"
        )
    return False


def _refuse_strays(source: Source, calls: Calls) -> None:
    """A word among sizes, or among bases and in no heterozygote, is not an allele."""
    alleles = calls.labels[1:]
    strays = [allele for allele in alleles if re.search(r"[/|]", allele)]
    words = [allele for allele in alleles if not _SIZE.fullmatch(allele)]
    others = [word for word in words if not _BASES.fullmatch(word)]
    if words and len(words) < len(alleles):
        copies = np.isin(calls.places, [calls.labels.index(word) for word in words]).sum()
        if 2 * copies < calls.places.size:
            strays += words
    if others and len(others) < len(alleles):
        paired = {calls.labels[i] for i in np.unique(calls.places[_heterozygous(calls)])}
        strays += [word for word in others if word not in paired]
    if strays:
        row = (calls.places == calls.labels.index(strays[0])).any(axis=1).argmax()
        raise source.error(
            calls.lines[row],
            f"{shorten(strays[0])} at {shorten(calls.name)} is not like the other alleles; "
            "correct it (a spreadsheet turns 9.3 into a date), or if it means no call, name it "
            "with --missing",
        )


def _reasons(loci: list[Calls], sexes: Sequence[str] | None) -> Iterator[str]:
    """Why each locus cannot be tested, if so."""
    classes = _sex_classes(loci, sexes)
    level = _SEX_LINKED_LEVEL / len(loci) / max(len(classes), 1)
    for calls in loci:
        if calls.haploid:
            yield "haploid"
        elif calls.recessive in calls.labels[1:]:
            yield "dominant"
        elif _SEX_LINKED.match(calls.name) or calls.labels[1:] == ["X", "Y"]:
            yield "sex-linked"
        else:
            yield "sex-linked" if any(_is_linked(calls, sex, level) for sex in classes) else ""


def _sex_classes(loci: list[Calls], sexes: Sequence[str] | None) -> list[Bools]:
    """Who is of each sex, by its column or else by amelogenin. Which is male does not matter."""
    if sexes is not None:
        labels = [tidy(sex) for sex in sexes]
        initials = np.array([sex if sex.startswith(("X", "Z")) else sex[:1] for sex in labels])
        kinds, counts = np.unique(initials[initials != ""], return_counts=True)
        return [initials == kind for kind in kinds[np.argsort(-counts)[:3]]]  # one may be unknown
    for calls in loci:
        if calls.labels[1:] == ["X", "Y"]:
            return [calls.places[:, 1] == 1, calls.places[:, 1] == 2]
    return []


def _is_linked(calls: Calls, sex: Bools, level: float) -> bool:
    """Whether this sex lacks heterozygotes, as at X or Z; or any calls, as at Y or W."""
    called, heterozygous = calls.places[:, 1] > 0, _heterozygous(calls)
    if heterozygous.any():
        return _lacks(heterozygous[called], sex[called], level)
    return _lacks(called, sex, level)


def _lacks(trait: Bools, group: Bools, level: float) -> bool:
    """Whether a group has next to none of a trait, by Fisher's exact test."""
    size, carriers, inside = (int(np.count_nonzero(x)) for x in (group, trait, trait & group))
    rest = len(group) - size
    if inside * rest >= _ERROR_RATIO * (carriers - inside) * size:
        return False
    ways = [
        _log_choose(size, k) + _log_choose(rest, carriers - k)
        for k in range(max(carriers - rest, 0), inside + 1)
    ]
    return bool(np.logaddexp.reduce(ways) - _log_choose(len(group), carriers) < math.log(level))


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)


def _count_halves(source: Source, loci: list[Calls], is_settled: bool) -> int:
    """The genotypes with one allele. Too many to be failures are not taken for missing."""
    halves = homozygotes = 0
    for calls in loci:
        low, high = calls.places.T
        halves += int(((low == 0) & (high > 0)).sum())
        homozygotes += int(((low > 0) & (low == high)).sum())
    if not is_settled and halves > homozygotes:
        raise FileError(
            f"{source.path} has {halves:,} genotypes with one allele and {homozygotes:,} "
            "homozygotes, so one allele may stand for a homozygote; say which it is with "
            "--single homozygous or --single missing"
        )
    return halves


def _locus(calls: Calls, unfit: str, single: str | None) -> Locus:
    low, high = calls.places.T
    if single == "homozygous":
        low = np.where(low == 0, high, low)
    pairs = np.column_stack([low, high * (low > 0)])
    carried = np.bincount(pairs.ravel(), minlength=1) > 0
    carried[0] = True
    return Locus(calls.name, (carried.cumsum(dtype=np.int32) - 2)[pairs], unfit)
