"""What every reader of genotypes offers to a scan.

A cohort comes in pieces. A piece is cheap to make and can be pickled, so that a
thread or another machine can load it and count its calls.
"""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from io import BytesIO
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self, TypeAlias

import numpy as np

from sharpnull.errors import FileError, shorten
from sharpnull.genetics.kernels import text
from sharpnull.genetics.kernels.popcount import sample_mask
from sharpnull.genetics.kernels.text import Bytes, Spans
from sharpnull.genetics.kernels.vcf import Labels, tally_width
from sharpnull.numerics import Bools, Ints

if TYPE_CHECKING:  # it takes a tenth of a second to import, and a plain scan needs none of it
    import polars as pl

# Text columns under the file's own names, IID among them.
People: TypeAlias = Mapping[str, Sequence[str | None]]

SITE_COLUMNS = ("chrom", "pos", "id", "ref", "alt")
MAX_GROUPS = 1000
NO_END = 2**62
MALE, FEMALE, SEXES = 1, 2, 3  # as in PLINK, where 0 is unknown
# Why a call was not counted, as the summary words it.
UNSURE_DOSAGES = "Dosages too far from a whole number to give a call, and so missing"
WEAK_CALLS = "Calls below the least depth or quality, and so missing"
BARE_CALLS = "Calls without whole likelihoods, and so taken as certain"
FILTERED = "Variants left out as they have a FILTER other than PASS"
_CONTIG = re.compile(rb"[<,] ?ID=([^,>]+)")
_LENGTH = re.compile(rb"[<,] ?length=(\d{1,15})")
_CHROMOSOME_SET = re.compile(rb"##chrSet=<.*?(autosomePairCt|haploidAutosomeCt)=(\d{1,6})")


def as_frame(people: People) -> pl.DataFrame:
    import polars as pl

    return pl.DataFrame(people, dict.fromkeys(people, pl.String))


def as_people(frame: pl.DataFrame) -> People:
    return frame.to_dict(as_series=False)


def check_unique(
    people: People, key: list[str], name: str, remedy: str = "give every sample its own id"
) -> None:
    if len(set(people["IID"])) < len(people["IID"]):
        counts = Counter(zip(*(people[column] for column in key), strict=True))
        for row, count in counts.items():
            if count > 1:
                repeated = shorten(row[key.index("IID")])
                raise FileError(f"{name} has the duplicate sample id {repeated}; {remedy}")


def gathered(source: Bytes, spans: Spans, columns: Sequence[int]) -> tuple[Bytes, Ints]:
    """The chosen fields as lines of TSV, and the edges of those lines."""
    lines, edges = np.empty(len(source) + len(spans), np.uint8), np.empty(len(spans) + 1, np.int64)
    text.gather.compiled(spans, source, np.array(columns), lines, edges)
    return lines[: edges[-1]], edges


def text_frame(lines: Bytes, names: Sequence[str]) -> pl.DataFrame:
    """Lines of TSV without quoting. Bytes that are not UTF-8 show as escapes."""
    import polars as pl

    data = lines.tobytes()
    if not data.isascii():
        data = data.decode(errors="backslashreplace").encode()
    # The header keeps polars from taking the first bytes for a compressed file.
    data = b"\t".join([b"x"] * len(names)) + b"\n" + data
    schema = dict.fromkeys(names, pl.String)
    return pl.read_csv(data, has_header=False, separator="\t", quote_char=None, schema=schema)[1:]


def have_passed(source: Bytes, spans: Spans, column: int) -> Bools:
    filters = text_frame(gathered(source, spans, [column])[0], ["FILTER"]).to_series()
    return filters.str.to_uppercase().is_in(["PASS", "."]).fill_null(True).to_numpy()


class Method(Enum):
    """What a row tests."""

    CALLS = auto()
    COMBINED = auto()
    LIKELIHOODS = auto()


class Region(NamedTuple):
    chromosome: str
    start: int = -1  # which a variant without a position has
    end: int = NO_END


class Sites(NamedTuple):
    """Variants, as lines of TSV with `SITE_COLUMNS` and as what a scan needs of them."""

    lines: Bytes
    edges: Ints
    positions: Ints  # -1 where unknown
    alleles: Ints  # how many the file lists
    chromosomes: list[str]  # one for each run of variants
    run_sizes: Ints
    plain: bool  # whether the lines can go into a table as they are
    stated: Ints | None = None  # the kind of each site where the file itself gives it, else -1
    passed: Bools | None = None  # where that was asked: whether its FILTER is PASS or a dot

    @classmethod
    def parse(cls, lines: Bytes, edges: Ints, origin: str, tidy: bool = True) -> Sites:
        """From writable lines. Odd ones take the long way, through a frame."""
        positions, alleles = np.empty((2, len(edges) - 1), np.int64)
        notes = np.empty(len(edges) - 1, np.uint8)
        text.describe_sites.compiled(lines, edges, positions, alleles, notes)
        noted = np.bitwise_or.reduce(notes)
        if noted & text.ODD_POSITION or lines.max(initial=0) > 127:
            if tidy:
                return cls.from_frame(text_frame(lines, SITE_COLUMNS), origin)
            positions[notes & text.ODD_POSITION > 0] = -1
        starts = np.flatnonzero(notes & text.NEW_CHROMOSOME)
        names = [
            lines[edges[i] : edges[i + 1]].tobytes().partition(b"\t")[0].decode() for i in starts
        ]
        sizes = np.diff(starts, append=len(notes))
        plain = not (noted & text.NEEDS_CARE or (lines == text.QUOTE).any())
        return cls(lines, edges, positions, alleles, names, sizes, plain)

    @classmethod
    def from_frame(cls, frame: pl.DataFrame, origin: str) -> Sites:
        import polars as pl

        value = frame["pos"].cast(pl.Float64, strict=False)  # R writes 100000 as 1e+05
        position = value.cast(pl.Int64, strict=False)
        whole = ((position == value) & (value.abs() < 1e15)).fill_null(False)
        if len(bad := frame.filter(~whole & frame["pos"].is_not_null())):
            raise FileError(
                f"{origin}: variant {shorten(bad['id'][0])} has the position "
                f"{shorten(bad['pos'][0])}, which is not a whole number; check the order "
                "of the columns"
            )
        buffer = BytesIO()
        frame = frame.with_columns(pos=position).select(SITE_COLUMNS)
        frame = frame.with_columns(pl.col(pl.String).str.replace_all(r"[\x00-\x1f]", " "))
        frame.write_csv(buffer, separator="\t", include_header=False, quote_style="never")
        return cls.parse(*text.as_lines(buffer.getvalue()), origin, tidy=False)

    def frame(self) -> pl.DataFrame:
        return text_frame(self.lines, SITE_COLUMNS).cast({"pos": int})

    def name(self, row: int) -> str:
        """chrom:pos, for a message."""
        fields = self.lines[self.edges[row] : self.edges[row + 1]].tobytes().split(b"\t")
        return shorten(b":".join(fields[:2]).decode())


@dataclass(frozen=True, eq=False)
class Classes:
    """Which of `count` tallies each sample enters. The label `count` leaves it out."""

    labels: Labels
    count: int

    @classmethod
    def of(cls, labels: Ints | Labels, kept: Bools, count: int) -> Classes:
        return cls(np.where(kept, labels, count).astype(np.uint16), count)

    @cached_property
    def sizes(self) -> Ints:
        return np.bincount(self.labels, minlength=self.count)[: self.count]

    @cached_property
    def masks(self) -> Bytes:
        return np.array([sample_mask(self.labels == i) for i in range(self.count)])

    def blank(self, rows: int, alleles: int, spare: int = 0) -> Ints:
        return np.zeros((rows, self.count + spare, tally_width(alleles)), np.int64)


class Block(Protocol):
    """Consecutive variants whose calls are at hand."""

    @property
    def sites(self) -> Sites: ...

    def tally(self, rows: Ints, alleles: int, classes: Classes, lost: Counter[str]) -> Ints:
        """By row and class, the tallies that `kernels.vcf` describes. It adds to `lost`."""


class Piece(Protocol):
    @property
    def chromosomes(self) -> Sequence[str] | None:
        """None if only loading can tell."""

    def load(self) -> Block: ...


@dataclass(frozen=True)
class Listed:
    """The base of a piece whose sites are read beforehand, so that it is its own block."""

    sites: Sites

    @property
    def chromosomes(self) -> Sequence[str]:
        return self.sites.chromosomes

    def load(self) -> Self:
        return self


@dataclass
class Contigs:
    """What the header of a VCF, BCF or .pvar file says of its chromosomes."""

    lengths: dict[str, int | None] = field(default_factory=dict)
    autosomes: int | None = None
    haploid: bool = False

    def read(self, line: bytes) -> None:
        if line.startswith(b"##contig=") and (name := _CONTIG.search(line)):
            length = _LENGTH.search(line)
            self.lengths[name[1].decode(errors="backslashreplace")] = length and int(length[1])
        elif stated := _CHROMOSOME_SET.match(line):
            self.autosomes, self.haploid = int(stated[2]), stated[1] == b"haploidAutosomeCt"


class Cohort(ABC):
    """An open file of genotypes."""

    layout: str  # what the summary calls its format
    samples: People
    # A table of counts has no samples. A male and a female stand for each of its groups.
    counted_people: int | None = None  # the most that such a table has at a variant
    own_groups: Sequence[str] = ()  # the columns that group its rows unasked
    stored: Method | None = None  # that of a table whose results are copied
    has_sides: bool = True  # or its stored tests have no direction
    uses_likelihoods: bool = False

    def __init__(self, name: object) -> None:
        self.name, self.header = str(name), Contigs()
        self.notes: list[str] = []  # for the summary
        self.progress: float | None = 0.0  # the share handed out, if the file's size is known

    @property
    def size(self) -> int:
        """The number of samples."""
        return len(self.samples["IID"])

    def chromosomes(self) -> Mapping[str, int | None]:
        """The chromosomes that it lists, and their lengths. This may cost a pass over a .bim."""
        return self.header.lengths

    def unlisted(self) -> Iterable[str]:
        """Where `chromosomes` may lack some, those that a pass over the whole file finds."""
        return ()

    def indexed(self) -> Collection[str] | None:
        """The chromosomes of its index, if it has one."""
        return None

    def seek(self, regions: Sequence[Region]) -> None:
        """Skip what the index shows to lie outside the regions, which use its names."""
        raise NotImplementedError

    @abstractmethod
    def pieces(self, rows: int) -> Iterator[Piece]:
        """The variants in order, about `rows` at a time or fewer."""
