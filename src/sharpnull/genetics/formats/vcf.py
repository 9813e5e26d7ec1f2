"""VCF text, plain or compressed, and what BCF shares with it."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sharpnull.errors import FileError, OptionError, shorten
from sharpnull.genetics.kernels import fields, vcf
from sharpnull.genetics.kernels.fields import Singles
from sharpnull.genetics.kernels.text import Bytes, Spans, line_edges, split_on_tabs
from sharpnull.genetics.status import Status
from sharpnull.numerics import Bools, Ints
from sharpnull.tables.streams import Packet, Stream, corrupt, inflate, opened

from .cohort import (
    BARE_CALLS,
    UNSURE_DOSAGES,
    WEAK_CALLS,
    Classes,
    Cohort,
    Region,
    Sites,
    gathered,
    have_passed,
)
from .source import CallOptions

MAX_RECORD = 2**27
MAX_HEADER = 2**26
_BLOCK = 2**23
FIRST_RECORDS = 2**16  # bytes whose FORMAT shows what a file holds
_SHORTEST = 12  # bytes of a record
_FIXED = ("#CHROM", "POS", "ID", "REF", "ALT", "QUAL", "FILTER", "INFO", "FORMAT")
_LIKELIHOODS = ("PL", "GL", "LPL")
_FAULTS = {
    vcf.TOO_FEW: "has fewer samples than the header",
    vcf.TOO_MANY: "has more samples than the header",
    vcf.BAD_CALL: "has a GT that is not like 0/1, 1|2, 0 or ./.",
    vcf.NO_SUCH_ALLELE: "has a GT with an allele that ALT does not list",
    vcf.CORRUPT: "does not hold the fields that it announces",
    vcf.BAD_NUMBER: "has text in a FORMAT field of numbers",
}


class Screen(NamedTuple):
    """What is asked of the FORMAT fields besides GT."""

    least: Mapping[str, float] = {}  # a call with less in one of these is missing
    dosage: str | None = None  # the field of a file's dosages
    passed: bool = False
    has_likelihoods: bool = False


@dataclass(frozen=True)
class RecordBlock(ABC):
    """Records of VCF or BCF."""

    name: str
    sites: Sites
    screen: Screen

    @abstractmethod
    def _count(self, rows: Ints, labels: vcf.Labels, k: int, out: Ints, faults: Ints) -> None:
        """Run the kernel of `kernels.vcf`."""

    @abstractmethod
    def _read(self, rows: Ints, key: str, faults: Ints, sizes: Bytes, out: Singles) -> None:
        """Run the kernel of `kernels.fields`."""

    def _check(self, rows: Ints, faults: Ints) -> None:
        if len(bad := np.flatnonzero(faults > 0)):
            place = self.sites.name(rows[bad[0]])
            raise corrupt(self.name, f"the record at {place} {_FAULTS[faults[bad[0]]]}")

    def _field(
        self, rows: Ints, key: str, samples: int, width: int
    ) -> tuple[Singles, Bytes, Bools]:
        """The values, how many each sample has, and the rows that lack the field."""
        out, faults = np.empty((len(rows), samples, width), np.float32), np.zeros_like(rows)
        if key in ("LAA", "LPL"):  # which are used though they are short
            out[:] = np.nan
        sizes = np.zeros(out.shape[:2], np.uint8)
        if samples:
            self._read(rows, key, faults, sizes, out)
        self._check(rows, faults)
        absent = (faults == fields.ABSENT) | (samples == 0)
        out[absent] = np.nan
        return out, sizes, absent

    def _weak(self, rows: Ints, classes: Classes, lost: Counter[str]) -> Bools:
        """As in plink2, a call without a depth or a quality is not held to it."""
        weak = np.zeros((len(rows), len(classes.labels)), bool)
        for key, least in self.screen.least.items():
            values, _, absent = self._field(rows, key, weak.shape[1], 1)
            weak |= values[..., 0] < least
            lost[f"Variants without {key}, whose calls are not held to it"] += int(absent.sum())
        return weak & (classes.labels < classes.count)

    def _tallies(self, rows: Ints, alleles: int, classes: Classes, apart: Bools | None) -> Ints:
        """After the classes come the samples left out, and then any that are set apart."""
        out = classes.blank(len(rows), alleles, spare=1 if apart is None else 2)
        labels, faults = classes.labels[None], np.zeros_like(rows)
        if apart is not None:
            labels = np.where(apart, np.uint16(classes.count + 1), labels)
        if labels.size:
            self._count(rows, labels, alleles, out, faults)
        else:
            out[..., vcf.FLAG] = vcf.NO_GT
        self._check(rows, faults)
        return out

    def tally(self, rows: Ints, alleles: int, classes: Classes, lost: Counter[str]) -> Ints:
        weak = self._weak(rows, classes, lost) if self.screen.least else None
        out = self._tallies(rows, alleles, classes, weak)
        own = out[:, : classes.count]
        if self.screen.dosage and len(gaps := rows[own[..., vcf.MISSING].any(axis=1)]):
            dosages = self._field(gaps, self.screen.dosage, len(classes.labels), 1)[0][..., 0]
            given = ~np.isnan(dosages) & (classes.labels < classes.count)
            uncalled = self._tallies(gaps, alleles, classes, given)[:, -1, vcf.MISSING]
            lost[UNSURE_DOSAGES] += int(uncalled.sum())
        if weak is not None:
            lost[WEAK_CALLS] += int(out[:, -1, : vcf.MISSING].sum())
            own[..., vcf.MISSING] = classes.sizes - own[..., : vcf.MISSING].sum(axis=2)
        own[own[:, 0, vcf.FLAG] == vcf.NO_GT, :, vcf.MISSING] = classes.sizes
        return own

    def phreds(
        self, rows: Ints, alleles: int, classes: Classes, lost: Counter[str]
    ) -> tuple[Singles, Ints]:
        """PL, -10 GL or LPL, by row, sample and genotype; and why a row cannot be tested.

        The first genotype's is nan for a sample with neither diploid likelihoods nor such a call.
        """
        samples, width = len(classes.labels), alleles * (alleles + 1) // 2
        out, sizes, absent = self._field(rows, "PL", samples, width)
        if absent.any():
            logs, sizes[absent], lacking = self._field(rows[absent], "GL", samples, width)
            out[absent], absent[absent.copy()] = -10 * logs, lacking
        if absent.any():
            out[absent], sizes[absent], lacking = self._local(rows[absent], alleles, samples)
            absent[absent.copy()] = lacking
        if (lone := self.sites.alleles[rows] < 2).any():  # one allele has one genotype
            out[lone, :, 1:], sizes[lone] = np.inf, fields.AS_MANY
        is_known = sizes == fields.AS_MANY
        is_bare = (sizes == fields.FEWER) & (classes.labels < classes.count) & ~absent[:, None]
        if self.screen.least:
            weak = self._weak(rows, classes, lost)
            lost[WEAK_CALLS] += int((weak & is_known).sum())
            is_known, is_bare = is_known & ~weak, is_bare & ~weak
        out[..., 0][~is_known] = np.nan
        if len(gaps := np.flatnonzero(is_bare.any(axis=1))):
            row, sample, genotype = self._calls(rows[gaps], alleles, classes, is_bare[gaps])
            out[gaps[row], sample] = np.where(np.arange(width) == genotype[:, None], 0, np.inf)
            lost[BARE_CALLS] += len(row)
        polyploid = ((sizes == fields.MORE) & (classes.labels < classes.count)).any(axis=1)
        return out, np.select([absent, polyploid], [Status.NO_LIKELIHOODS, Status.POLYPLOID])

    def _local(self, rows: Ints, alleles: int, samples: int) -> tuple[Singles, Bytes, Bools]:
        """As `_field`, for LPL. It has the genotypes of the reference and the alleles in LAA."""
        i, j = np.tril_indices(alleles)
        local, sizes, absent = self._field(rows, "LPL", samples, len(i))
        others, _, unlisted = self._field(rows, "LAA", samples, alleles - 1)
        listed = np.insert(others, 0, 0, axis=2)
        high = np.maximum(listed[..., i], listed[..., j])
        low = np.minimum(listed[..., i], listed[..., j])
        cells = np.where((low >= 0) & (high < alleles), high * (high + 1) / 2 + low, len(i))
        out = np.full((len(rows), samples, len(i) + 1), np.inf, np.float32)
        np.put_along_axis(out, cells.astype(np.int64), local, axis=2)
        is_whole = ~np.isnan(out[..., :-1]).any(axis=2) & (listed[..., 1] > 0)
        sizes = np.maximum(sizes * (sizes == fields.MORE), is_whole)
        return out[..., :-1], sizes, absent | unlisted

    def _calls(
        self, rows: Ints, alleles: int, classes: Classes, wanted: Bools
    ) -> tuple[Ints, Ints, Ints]:
        """The row, sample and genotype of the wanted diploid calls, in any order within a class.

        Joint callers leave the likelihoods out of reference calls, and mark an empty one by a 0.
        """
        for key in ("GQ", "DP"):
            wanted = wanted & (self._field(rows, key, wanted.shape[1], 1)[0][..., 0] != 0)
        counts = self._tallies(rows, alleles, classes, ~wanted)[:, : classes.count, : vcf.FLAG]
        members = np.argsort(classes.labels, kind="stable")
        row, place = np.nonzero(wanted[:, members] & (counts.sum(axis=(1, 2)) > 0)[:, None])
        genotype = np.repeat(np.indices(counts.shape)[2].ravel(), counts.ravel())
        is_diploid = genotype < alleles * (alleles + 1) // 2
        return row[is_diploid], members[place[is_diploid]], genotype[is_diploid]


@dataclass(frozen=True)
class VcfBlock(RecordBlock):
    text: Bytes
    spans: Spans

    def _count(self, rows: Ints, labels: vcf.Labels, k: int, out: Ints, faults: Ints) -> None:
        vcf.tally_text.compiled(self.spans[rows], self.text, labels, k, out, faults)

    def _read(self, rows: Ints, key: str, faults: Ints, sizes: Bytes, out: Singles) -> None:
        code = int.from_bytes(key.encode())
        fields.text_field.compiled(self.spans[rows], self.text, code, faults, sizes, out)


class VcfPiece(NamedTuple):
    name: str
    packets: list[Packet]
    has_samples: bool
    screen: Screen
    chromosomes: None = None

    def load(self) -> VcfBlock:
        data = inflate(self.packets, self.name)
        if not data.endswith(b"\n"):  # 0/1 cut short would pass for the haploid call 0
            if self.has_samples and re.fullmatch(rb"[\d.]+", data.rpartition(b"\t")[2]):
                raise corrupt(self.name, "its last line has no end")
            data += b"\n"
        text = np.frombuffer(data, np.uint8)
        edges, width = line_edges(data), len(_FIXED) + 1
        # Lines too short to be records would cost more memory than their text.
        if (short := np.diff(edges) < _SHORTEST).any():
            in_short = np.repeat(short, np.diff(edges))
            if (filled := in_short & (text > 32)).any():
                raise self._broken(data, edges[edges <= filled.argmax()][-1])
            edges = np.append(0, np.diff(edges)[~short].cumsum())
            text = np.frombuffer(data := text[~in_short].tobytes(), np.uint8)
        spans, counts = np.empty((len(edges) - 1, width, 2), np.uint32), np.empty_like(edges[1:])
        split_on_tabs.compiled(text, edges, spans, counts)
        wrong = (counts > 0) & (counts < (width if self.has_samples else width - 2))
        wrong |= (counts > 0) & (text[edges[:-1]] == ord("#"))
        if wrong.any():
            raise self._broken(data, edges[wrong.argmax()])
        spans = spans if counts.all() else spans[counts > 0]
        lines, edges = gathered(text, spans, range(5))
        # A control character would upset the five fields of a line.
        if np.count_nonzero(lines < 32) != 5 * len(spans):
            raise corrupt(self.name, "a record holds bytes that are not text")
        sites = Sites.parse(lines, edges, self.name)
        if self.screen.passed:
            sites = sites._replace(passed=have_passed(text, spans, _FIXED.index("FILTER")))
        return VcfBlock(self.name, sites, self.screen, text, spans)

    def _broken(self, data: bytes, start: int) -> FileError:
        line = shorten(data[start : start + 80].partition(b"\n")[0].decode(errors="replace"))
        return corrupt(self.name, f"{line} is not a whole record, with tabs between its fields")


class VariantCalls(Cohort):
    """What VCF and BCF share: a header in text."""

    def __init__(self, stream: Stream, header: bytes) -> None:
        super().__init__(stream.name)
        self._stream = stream
        *lines, last = header.rstrip().split(b"\n")
        names = last.decode(errors="backslashreplace").split("\t")
        if tuple(name.upper() for name in names[:9]) not in (_FIXED, _FIXED[:-1]):
            raise FileError(
                f"{self.name}: the header ends with {shorten(last.decode(errors='replace'))}; it "
                f"must end with {' '.join(_FIXED)} and the samples, with tabs between them"
            )
        self.samples = {"IID": [name.strip() for name in names[9:]]}
        for line in lines:
            self.header.read(line)
        declared = header_lines(header.decode(errors="replace"), "FORMAT")
        self._declared = {line["ID"] for line in declared if "ID" in line}
        self._contigs: dict[str, int] = {}  # by which a BCF and its index number them

    def _take_options(self, options: CallOptions, first: Collection[str]) -> None:
        """`first` has the keys of the first records' FORMAT, which a header need not declare."""
        keys = {*self._declared, *first}
        has_likelihoods = any(key in first for key in _LIKELIHOODS)
        self.uses_likelihoods = options.likelihoods or (has_likelihoods and "GT" not in first)
        if options.likelihoods and keys.isdisjoint(_LIKELIHOODS):
            raise OptionError(f"{self.name} has no PL or GL field; scan it without --likelihoods")
        asked = {"DP": options.min_depth, "GQ": options.min_quality}
        least = {key: value for key, value in asked.items() if value is not None}
        if absent := [key for key in least if key not in keys]:
            option = "--min-depth" if absent[0] == "DP" else "--min-quality"
            raise OptionError(
                f"{self.name} has no FORMAT field {absent[0]}; scan it without {option}"
            )
        dosage = next((key for key in ("DS", "GP") if key in keys), None)
        self._screen = Screen(least, dosage, options.passed, has_likelihoods)
        if dosage and first and "GT" not in first and not self.uses_likelihoods:
            self.notes = [
                f"{self.name} has dosages and no calls; make calls of them with: plink2 --vcf "
                f"FILE dosage={dosage} --make-pgen"
            ]

    def indexed(self) -> Collection[str] | None:
        from .index import open_index

        if self._stream.path is None:
            return None
        index, notes = open_index(self._stream.path, self._contigs)
        self.notes += notes
        if index is None:
            return None
        self._index = index
        return index.contigs

    def seek(self, regions: Sequence[Region]) -> None:
        self._stream.keep_only(self._index.spans(regions))

    def block_size(self, rows: int) -> int:
        return min(_BLOCK, rows * min(32 + 2 * self.size, 256))


class VcfCohort(VariantCalls):
    layout = "VCF"

    def __init__(self, stream: Stream, options: CallOptions) -> None:
        stream.expect_text()
        header = bytearray()
        while block := inflate(stream.lines(1, MAX_RECORD), stream.name):
            last = re.search(rb"\n(?!##)\S.*", b"\n" + block)
            header += block[: last.end()] if last else block
            if last:
                stream.put_back(block[last.end() :])
                break
            check_header_size(stream, len(header))
        super().__init__(stream, bytes(header))
        formats = re.findall(rb"(?m)^(?:[^\t\n]*\t){8}([^\t\n]*)\t", stream.peek(FIRST_RECORDS))
        self._take_options(options, set(b":".join(formats).decode(errors="replace").split(":")))

    def unlisted(self) -> set[str]:
        """A pipe cannot be read twice."""
        names: set[str] = set()
        if self._stream.path is not None:
            with opened(self._stream.path) as stream:
                for piece in VcfCohort(stream, CallOptions()).pieces(_BLOCK):
                    names.update(piece.load().sites.chromosomes)
        return names

    def pieces(self, rows: int) -> Iterator[VcfPiece]:
        while packets := self._stream.lines(self.block_size(rows), MAX_RECORD):
            if any(packet.size for packet in packets):
                self.progress = self._stream.progress
                yield VcfPiece(self.name, packets, self.size > 0, self._screen)


def header_lines(header: str, kinds: str) -> Iterator[dict[str, str]]:
    """The fields of each line like ##FORMAT=<ID=GT,...>, whose kind fits a pattern."""
    for line in re.finditer(rf"(?m)^##(?:{kinds})=<(.*)>", header):
        yield dict(re.findall(r'(\w+)=("(?:[^"\\]|\\.)*"|[^,]*)', line[1]))


def check_header_size(stream: Stream, size: int) -> None:
    if size > MAX_HEADER:
        raise FileError(
            f"{stream.name} has a header past the limit of {MAX_HEADER:,} bytes; check the "
            "file, or shorten its header with bcftools reheader"
        )
