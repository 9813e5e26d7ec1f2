"""PLINK's file sets: genotypes in .bed or .pgen, variants in .bim or .pvar, and their samples.

The formats are described at https://www.cog-genomics.org/plink/2.0/formats.
"""

import mmap
import os
import re
import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import repeat
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sharpnull.errors import FileError, require, shorten
from sharpnull.genetics.kernels.popcount import count_codes
from sharpnull.genetics.kernels.text import Bytes, Spans, line_edges, split_on_spaces, split_on_tabs
from sharpnull.genetics.kernels.vcf import MISSING
from sharpnull.numerics import Bools, Ints
from sharpnull.tables.streams import Stream, corrupt, inflate, opened, reading

from .cohort import (
    UNSURE_DOSAGES,
    Classes,
    Cohort,
    Contigs,
    Listed,
    People,
    Sites,
    gathered,
    have_passed,
    text_frame,
)

MAX_LINE = 2**24
MAX_COLUMNS = 100_000
_TEXT_BLOCK = 2**21
_SITE_FIELDS = ("CHROM", "POS", "ID", "REF", "ALT")
_BIM = ("CHROM", "ID", "CM", "POS", "ALT", "REF")
_FAM = ("FID", "IID", "PAT", "MAT", "SEX", "PHENO1")


class _Layout(NamedTuple):
    names: Sequence[str]
    line: int  # the number of the first line after the header
    has_header: bool


def _layout(stream: Stream, plain: Sequence[str], optional: str, contigs: Contigs) -> _Layout:
    """Read past the header. A file without one has the `plain` columns."""
    stream.expect_text()
    number = 1
    while block := inflate(stream.lines(1, MAX_LINE), stream.name):
        for line in re.finditer(rb"[^\n]*\n|[^\n]+", block):
            words = line[0].split(None, MAX_COLUMNS)
            if len(words) > MAX_COLUMNS:
                raise FileError(
                    f"{stream.name}, line {number}: there are more than {MAX_COLUMNS:,} fields, "
                    "the limit; check that its lines end with a line feed"
                )
            if words and not words[0].startswith(b"#"):
                stream.put_back(block[line.start() :])
                short = len(words) == len(plain) - 1
                names = tuple(name for name in plain if not (short and name == optional))
                if plain == _FAM:
                    names += tuple(f"PHENO{i}" for i in range(2, len(words) - 4))
                return _Layout(names, number, False)
            number += 1
            if words and words[0].upper() in (b"#CHROM", b"#FID", b"#IID"):
                stream.put_back(block[line.end() :])
                names = tuple(word.decode(errors="backslashreplace") for word in words)
                return _Layout((names[0][1:], *names[1:]), number, True)
            contigs.read(line[0])
    return _Layout(plain, number, False)


def _fields(stream: Stream, layout: _Layout, width: int) -> Iterator[tuple[Bytes, Spans]]:
    """Blocks of text, with the spans of the first `width` fields of its filled lines.

    PLINK ignores further fields. They pass only if they cannot be part of a name with a space.
    """
    number, names = layout.line, layout.names
    while block := inflate(stream.lines(_TEXT_BLOCK, MAX_LINE), stream.name):
        block = block if block.endswith(b"\n") else block + b"\n"
        text, edges = np.frombuffer(block, np.uint8), line_edges(block)
        counts = np.empty(len(edges) - 1, np.int64)
        # Lines too short to be right get no spans, which bounds the memory.
        fits = len(counts) * width <= len(text)
        spans = np.empty((len(counts), width * fits, 2), np.uint32)
        split_on_spaces.compiled(text, edges, spans, counts)
        filled = np.flatnonzero(counts)
        wrong = counts[filled] < len(names)
        if len(filled) < len(counts) and not wrong.any():  # leave out the empty lines
            edges = np.append(0, edges[filled + 1])
            spans = np.empty((len(filled), width, 2), np.uint32)
            split_on_spaces.compiled(text, edges, spans, np.empty_like(filled))
        # What follows the columns that we need, such as the INFO of a .pvar, may hold spaces.
        is_last = width == len(names)
        if is_last and not wrong.any() and (extra := counts[filled] > width).any():
            if names == _BIM:
                wrong = extra & _is_shifted(text, spans)
            elif (cells := _tabbed(text, edges, width)) is not None:
                spans = cells
            elif not layout.has_header or np.ptp(counts[filled]):
                wrong = extra
        if wrong.any():
            line = filled[wrong.argmax()]
            raise FileError(
                f"{stream.name}, line {number + line}: found {counts[line]} fields, "
                f"but every line needs the same {len(names)}, {shorten(' '.join(names))}, "
                "separated by spaces or tabs; a header must start with #"
            )
        number += len(counts)
        if len(spans):
            yield text, spans


def _is_shifted(text: Bytes, spans: Spans) -> Bools:
    """The lines of a .bim without a number for CM, or with a position for an allele."""
    cells = text_frame(gathered(text, spans, [2, 4])[0], ("CM", "ALT"))
    no_distance = cells["CM"].cast(float, strict=False).is_null()
    return (no_distance | cells["ALT"].str.contains(r"^\d\d+$")).to_numpy()


def _tabbed(text: Bytes, edges: Ints, width: int) -> Spans | None:
    """The first `width` cells, if tabs alone part as many on every line."""
    counts = np.empty(len(edges) - 1, np.int64)
    spans = np.empty((len(counts), width + 1, 2), np.uint32)
    split_on_tabs.compiled(text, edges, spans, counts)
    if (counts < width).any():
        return None
    cells = np.ascontiguousarray(spans[:, :width])
    is_control = np.append(0, np.cumsum(text < ord(" ")))
    return cells if (is_control[cells[..., 0]] == is_control[cells[..., 1]]).all() else None


def read_samples(path: Path) -> People:
    """Every column of a .fam or .psam file, as text."""
    with opened(path) as stream:
        layout = _layout(stream, _FAM, "PHENO1", Contigs())
        names = [n.upper() if n.upper() in (*_FAM, "SID") else n for n in layout.names]
        if "IID" not in names or len(set(names)) < len(names):
            raise FileError(
                f"{path} has the columns {shorten(' '.join(names))}; it needs an IID, and a "
                "different name for each column"
            )
        cells: list[str | None] = []
        for text, spans in _fields(stream, layout, len(names)):
            lines = gathered(text, spans, range(len(names)))[0].tobytes()
            words = lines.decode(errors="backslashreplace").replace("\n", "\t").split("\t")[:-1]
            cells += [word or None for word in words] if "" in words else words
    if not cells:
        raise FileError(f"{path} lists no samples; it needs one line for each")
    samples = {name: cells[i :: len(names)] for i, name in enumerate(names)}
    if not layout.has_header and str(samples["IID"][0]).upper() == "IID":
        raise FileError(f"{path} has a header, which a .fam file does not take; remove that line")
    return samples


class VariantFile:
    """A .bim or .pvar file, which may be compressed."""

    def __init__(self, path: Path, with_filter: bool = False) -> None:
        self.path, self._fields = path, (*_SITE_FIELDS, "FILTER") if with_filter else _SITE_FIELDS
        self.contigs = Contigs()  # known once the first sites are read

    def sites(self, rows: int = 2**30) -> Iterator[Sites]:
        """The variants in order, about `rows` at a time."""
        with opened(self.path) as stream:
            layout = _layout(stream, _BIM, "CM", self.contigs)
            names = [name.upper() for name in layout.names]
            if absent := [name for name in self._fields if name not in names]:
                raise FileError(
                    f"{self.path} has no column {absent[0]}; its header needs "
                    f"#{' '.join(self._fields)}"
                )
            columns = [names.index(name) for name in self._fields]
            for text, spans in _fields(stream, layout, max(columns) + 1):
                for part in np.array_split(spans, max(1, round(len(spans) / rows))):
                    sites = Sites.parse(*gathered(text, part, columns[:5]), str(self.path))
                    if "FILTER" in self._fields:
                        sites = sites._replace(passed=have_passed(text, part, columns[-1]))
                    yield sites

    def survey(self) -> tuple[dict[str, int | None], int, Ints]:
        """The chromosomes, the number of variants, and (row, alleles) where those exceed 2."""
        names: dict[str, int | None] = {}
        count, wide = 0, [np.zeros((0, 2), np.int64)]
        for sites in self.sites():
            names.update(dict.fromkeys(sites.chromosomes))
            rows = np.flatnonzero(sites.alleles > 2)
            wide.append(np.column_stack([rows + count, sites.alleles[rows]]))
            count += len(sites.alleles)
        return {name: self.contigs.lengths.get(name) for name in names}, count, np.concatenate(wide)


GENOTYPE_BLOCK = 2**26
_MAGIC = b"\x6c\x1b\x01"


@dataclass(frozen=True)
class BedPiece(Listed):
    path: Path
    start: int

    def tally(self, rows: Ints, alleles: int, classes: Classes, lost: Counter[str]) -> Ints:
        if alleles > 2:
            raise FileError(
                f"{self.path} can hold two alleles a variant, but more are listed at "
                f"{self.sites.name(rows[0])}; split such variants, or use a .pgen file"
            )
        size, stride = len(self.sites.alleles), -(-len(classes.labels) // 4)
        offset = len(_MAGIC) + self.start * stride
        skip = offset % mmap.ALLOCATIONGRANULARITY
        try:
            with reading(self.path), self.path.open("rb") as file:
                length = skip + size * stride
                window = mmap.mmap(
                    file.fileno(), length, offset=offset - skip, access=mmap.ACCESS_READ
                )
        except ValueError:
            raise corrupt(str(self.path), "it shrank during the scan") from None
        codes = np.frombuffer(window, np.uint8, offset=skip)
        out = classes.blank(len(rows), 2)
        count_codes(rows * stride, codes, classes.masks, classes.sizes, out)
        return out


def mismatch(paths: Sequence[Path], what: str) -> FileError:
    return FileError(
        f"{paths[0]} does not match {paths[1].name} and {paths[2].name}: {what}; one of the "
        "three is cut short or belongs to another set"
    )


class BedCohort(Cohort):
    layout = "a PLINK 1 set"

    def __init__(self, paths: Sequence[Path]) -> None:
        super().__init__(paths[0])
        self._paths = paths
        with reading(paths[0]), paths[0].open("rb") as file:
            magic, size = file.read(3), file.seek(0, 2)
        if magic != _MAGIC:
            raise FileError(
                f"{self.name} does not start as a variant-major PLINK 1 .bed file does "
                "(a BED file of genome intervals is another format); write it with "
                "plink2 --make-bed"
            )
        self._variants = VariantFile(paths[1])
        self.samples = read_samples(paths[2])
        self._stride = -(-self.size // 4)
        self._count, spare = divmod(size - len(_MAGIC), self._stride)
        if spare:
            raise mismatch(paths, f"it holds no whole number of variants for {self.size:,} samples")

    def chromosomes(self) -> Mapping[str, int | None]:
        return self._variants.survey()[0]

    def pieces(self, rows: int) -> Iterator[BedPiece]:
        path, end = self._paths[0].absolute(), 0
        for sites in self._variants.sites(max(1, min(rows, GENOTYPE_BLOCK // self._stride))):
            start, end = end, end + len(sites.alleles)
            if end > self._count:
                raise mismatch(
                    self._paths, f"it holds {self._count:,} variants, but more are listed"
                )
            self.progress = end / self._count
            yield BedPiece(sites, path, start)
        if end < self._count:
            raise mismatch(
                self._paths, f"it holds {self._count:,} variants, but {end:,} are listed"
            )


# With fewer samples a count is so short that threads would only fight for the GIL.
_SAMPLES_FOR_THREADS = 20_000
_PGEN_ROWS = 1024

# Opening a reader takes time and memory for every variant, so the last file's are kept.
_idle: dict[bytes, list[Any]] = {}
_turn = threading.Lock()


class PgenFile(NamedTuple):
    path: Path
    samples: int
    variants: int
    multiallelic: Ints  # rows of (variant, alleles)
    key: bytes
    may_have_dosages: bool

    def _open(self) -> Any:
        offsets = None
        if len(self.multiallelic):
            offsets = np.full(self.variants + 1, 2, np.uintp)
            offsets[0], offsets[self.multiallelic[:, 0] + 1] = 0, self.multiallelic[:, 1]
            offsets.cumsum(out=offsets)
        reader = require("pgenlib", "pgen", "reading a .pgen file").PgenReader
        return reader(
            os.fsencode(self.path), self.samples, self.variants, allele_idx_offsets=offsets
        )

    @contextmanager
    def reader(self) -> Iterator[Any]:
        with _turn if self.samples < _SAMPLES_FOR_THREADS else threading.Lock():
            if self.key not in _idle:
                _idle.clear()
            idle = _idle.setdefault(self.key, [])
            try:
                reader = idle.pop()
            except IndexError:
                reader = self._open()
            yield reader
            idle.append(reader)


def _count_each(reader: Any, variants: Ints, width: int) -> Ints:
    """pgenlib fills one row a call. A new view of a row would cost a quarter of that call."""
    counts = np.empty((len(variants), width), np.int64)
    buffer = np.empty((min(len(variants), _PGEN_ROWS), width), np.uint32)
    views = list(buffer)
    for start in range(0, len(variants), _PGEN_ROWS):
        part = variants[start : start + _PGEN_ROWS].tolist()
        deque(map(reader.count, part, views, repeat(None)), maxlen=0)
        counts[start : start + _PGEN_ROWS] = buffer[: len(part)]
    return counts


@dataclass(frozen=True)
class PgenPiece(Listed):
    file: PgenFile
    start: int

    def tally(self, rows: Ints, alleles: int, classes: Classes, lost: Counter[str]) -> Ints:
        out, genotypes = classes.blank(len(rows), alleles), alleles * (alleles + 1) // 2
        variants = rows + self.start
        try:
            with self.file.reader() as reader:
                for i in np.flatnonzero(classes.sizes):
                    everyone = classes.sizes[i] == self.file.samples
                    members = (
                        None if everyone else np.flatnonzero(classes.labels == i).astype(np.uint32)
                    )
                    reader.change_sample_subset(members)
                    counts = _count_each(reader, variants, genotypes + 1)
                    out[:, i, :genotypes], out[:, i, MISSING] = counts[:, :-1], counts[:, -1]
                    if self.file.may_have_dosages and alleles == 2:
                        dosages = np.empty(classes.sizes[i], np.float32)
                        for gap in np.flatnonzero(counts[:, -1]).tolist():
                            reader.read_dosages(variants[gap], dosages)
                            absent = np.count_nonzero(dosages < 0)
                            lost[UNSURE_DOSAGES] += int(counts[gap, -1]) - int(absent)
        except RuntimeError as problem:
            raise corrupt(str(self.file.path), f"pgenlib: {str(problem).strip()}") from None
        return out


def _may_have_dosages(path: Path) -> bool:
    """Not in the modes for hard calls alone, nor where four bits give each record's type."""
    with reading(path), path.open("rb") as file:
        head = file.read(12).ljust(12)
    return head[2] not in (0x01, 0x02) and not (head[2] in (0x10, 0x11) and head[11] & 15 < 4)


class PgenCohort(Cohort):
    layout = "a PLINK 2 set"

    def __init__(self, paths: Sequence[Path], passed: bool) -> None:
        require("pgenlib", "pgen", "reading a .pgen file")
        super().__init__(paths[0])
        self.samples = read_samples(paths[2])
        self._variants = VariantFile(paths[1], passed)
        self._chromosomes, count, multiallelic = self._variants.survey()
        self.header = self._variants.contigs
        if not count or multiallelic[:, 1].max(initial=0) > 255:
            raise mismatch(paths, "it needs at least one variant, and at most 255 alleles at each")
        key, dosages = os.urandom(8), _may_have_dosages(paths[0])
        self._file = PgenFile(paths[0].absolute(), self.size, count, multiallelic, key, dosages)
        try:
            with self._file.reader():
                pass
        except RuntimeError as problem:
            raise mismatch(paths, f"pgenlib says {str(problem).strip()!r}") from None

    def chromosomes(self) -> Mapping[str, int | None]:
        return self._chromosomes

    def pieces(self, rows: int) -> Iterator[PgenPiece]:
        end = 0
        for sites in self._variants.sites(max(1, min(rows, 4 * GENOTYPE_BLOCK // self.size))):
            start, end = end, end + len(sites.alleles)
            self.progress = end / self._file.variants
            yield PgenPiece(sites, self._file, start)


def close_readers() -> None:
    _idle.clear()
