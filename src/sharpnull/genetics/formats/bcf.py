"""BCF 2, the binary form of VCF."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sharpnull.errors import FileError
from sharpnull.genetics.kernels import fields
from sharpnull.genetics.kernels import vcf as calls
from sharpnull.genetics.kernels.fields import Singles
from sharpnull.genetics.kernels.text import Bytes, laid_out
from sharpnull.numerics import Ints
from sharpnull.tables.streams import Stream, corrupt

from .cohort import NO_END, Sites
from .source import CallOptions
from .vcf import (
    FIRST_RECORDS,
    MAX_RECORD,
    RecordBlock,
    Screen,
    VariantCalls,
    check_header_size,
    header_lines,
)

_KEYS = ("GT", "PL", "GL", "LPL", "LAA", "DP", "GQ", "DS", "GP")  # of FORMAT, that a scan may read
_FIRST = 20  # records whose FORMAT shows what a file holds


@dataclass(frozen=True)
class BcfBlock(RecordBlock):
    data: Bytes
    edges: Ints
    keys: Mapping[str, int]

    def _count(self, rows: Ints, labels: calls.Labels, k: int, out: Ints, faults: Ints) -> None:
        starts = self.edges[rows]
        calls.tally_binary.compiled(starts, self.data, self.keys["GT"], labels, k, out, faults)

    def _read(self, rows: Ints, key: str, faults: Ints, sizes: Bytes, out: Singles) -> None:
        fields.binary_field.compiled(
            self.edges[rows], self.data, self.keys[key], faults, sizes, out
        )


class ContigNames(NamedTuple):
    numbers: Ints  # in rising order
    names: Bytes  # each with a tab after it
    edges: Ints


class BcfPiece(NamedTuple):
    name: str
    data: Bytes
    edges: Ints
    keys: Mapping[str, int]  # the header's number for each, or -1
    screen: Screen
    contigs: ContigNames
    chromosomes: None = None

    def load(self) -> BcfBlock:
        numbers, names, starts = self.contigs
        stated = self.data[self.edges[:-1, None] + np.arange(8, 12)].view("<i4").ravel()
        contigs, found = numbers.searchsorted(stated), np.zeros((len(stated), 2), np.int64)
        if is_known := (np.append(numbers, NO_END)[contigs] == stated).all():
            text = np.empty(2 * len(self.data) + np.diff(starts)[contigs].sum(), np.uint8)
            calls.binary_sites.compiled(self.edges, self.data, contigs, names, starts, text, found)
        if not is_known or found[:, 0].min() < 0:
            raise corrupt(self.name, "a record is broken, or names a contig that the header lacks")
        sites = Sites.parse(text[: found[-1, 0]], np.append(0, found[:, 0]), self.name)
        if self.screen.passed:
            sites = sites._replace(passed=found[:, 1] > 0)
        return BcfBlock(self.name, sites, self.screen, self.data, self.edges, self.keys)


def _numbers(header: str, kinds: str, known: dict[str, int]) -> dict[str, int]:
    """The numbers that stand for a header's names: their order, unless IDX says otherwise."""
    following = len(known)
    for line in header_lines(header, kinds):
        if "ID" in line and line["ID"] not in known:
            stated = re.fullmatch(r"[0-9]{1,9}", line.get("IDX", ""))
            known[line["ID"]] = int(stated[0]) if stated else following
            following = max(following, known[line["ID"]] + 1)
    return known


def _records(data: Bytes) -> tuple[Ints, int]:
    """The edges of the whole records, and the size of the next one."""
    edges, found = np.empty(len(data) // 32 + 1, np.int64), np.zeros(2, np.int64)
    calls.find_records.compiled(data, edges, found)
    return edges[: found[0] + 1], int(found[1])


class BcfCohort(VariantCalls):
    layout = "BCF"

    def __init__(self, stream: Stream, options: CallOptions) -> None:
        start = stream.take(9)
        if not start.startswith(b"BCF\x02"):
            raise FileError(f"{stream.name} is not BCF version 2; convert it with bcftools view")
        check_header_size(stream, size := int.from_bytes(start[5:], "little"))
        header = stream.take(size)
        if not 0 < len(header) == size:
            raise corrupt(stream.name, "its header has no end")
        super().__init__(stream, header.rstrip(b"\0"))
        text = header.decode(errors="backslashreplace")
        numbers = _numbers(text, "FILTER|INFO|FORMAT", {"PASS": 0})
        self._keys = {key: numbers.get(key, -1) for key in _KEYS}
        self._contigs = _numbers(text, "contig", {})
        named = {number: name for name, number in self._contigs.items()}
        order = sorted(named)
        names = (re.sub(r"[\x00-\x1f]", " ", named[number]).encode() + b"\t" for number in order)
        self._numbered = ContigNames(np.array(order, np.int64), *laid_out(names))
        self._take_options(options, self._first_keys() if self._declared - {"GT"} else ["GT"])

    def _first_keys(self) -> list[str]:
        head = self._stream.peek(8).ljust(8, b"\0")
        first = 8 + int.from_bytes(head[:4], "little") + int.from_bytes(head[4:], "little")
        data = np.frombuffer(self._stream.peek(min(first, MAX_RECORD) + FIRST_RECORDS), np.uint8)
        starts = _records(data)[0][:-1][:_FIRST].tolist()
        return [
            key
            for key, number in self._keys.items()
            if any(calls.find_field(data, i, number, self.size)[0] > 0 for i in starts)
        ]

    def pieces(self, rows: int) -> Iterator[BcfPiece]:
        needed = 0
        while block := self._stream.take(max(needed, self.block_size(rows))):
            if len(block) < needed:
                raise corrupt(self.name, "its last record has no end")
            edges, needed = _records(data := np.frombuffer(block, np.uint8))
            if needed > MAX_RECORD:
                raise corrupt(
                    self.name, f"a record claims more than the limit of {MAX_RECORD:,} bytes"
                )
            self._stream.put_back(block[edges[-1] :])
            if len(edges) > 1:
                self.progress = self._stream.progress
                yield BcfPiece(self.name, data, edges, self._keys, self._screen, self._numbered)
