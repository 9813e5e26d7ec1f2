"""Large files, plain or compressed, as a sequence of small packets.

The blocks of a BGZF file stay compressed, so that whoever gets them can inflate them.
"""

import codecs
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple, cast

from isal import igzip, isal_zlib

from sharpnull.errors import FileError, require

from .output import note_read

_PACKET = 2**16
_BUFFER = 2**18  # many blocks of BGZF for each call on the system
_BGZF_HEADER = 18
_ZSTANDARD_STEP = 2**11  # bytes, which inflate to 64 MiB at most
_ISAL_ERROR = cast(type[Exception], isal_zlib.error)


class Packet(NamedTuple):
    data: bytes
    size: int  # once inflated
    packed: bool = False


def corrupt(name: str, what: object) -> FileError:
    return FileError(f"{name} is cut short or corrupt ({what}); copy or write the file again")


@contextmanager
def reading(name: object) -> Iterator[None]:
    """A fault of the system becomes an error that names the file."""
    try:
        yield
    except OSError as problem:
        raise FileError(
            f"cannot read {name}: {problem.strerror or problem}; check the name and the file"
        ) from None


def inflate(packets: Iterable[Packet], name: str) -> bytes:
    try:
        return b"".join(
            [
                isal_zlib.decompress(data, 31, size + 1) if packed else data
                for data, size, packed in packets
            ]
        )
    except _ISAL_ERROR as problem:
        raise corrupt(name, problem) from None


class Stream:
    """A file, or standard input, that is read once from start to end."""

    def __init__(self, raw: BufferedReader, path: Path | None) -> None:
        self.name, self._raw = str(path or "standard input"), raw
        self._head = b""
        self._given = 0
        self._packets = self._guarded(self._whole())
        self._waiting: list[Packet] = []  # the next one last
        status = os.fstat(raw.fileno())
        self._size = status.st_size if stat.S_ISREG(status.st_mode) else 0
        self.path = path if self._size else None  # under which it can be opened again

    @property
    def progress(self) -> float | None:
        return self._given / self._size if self._size else None

    def read(self, size: int) -> bytes:
        """The file's own bytes, for the decompressors."""
        data, self._head = self._head[:size], self._head[size:]
        # `read` would go on waiting for a pipe after Ctrl-C, until it had all its bytes.
        while len(data) < size and (more := self._raw.read1(size - len(data))):
            data += more
            self._given += len(more)
        return data

    def readinto(self, buffer: memoryview) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def _whole(self) -> Iterator[Packet]:
        head = self._head = self.read(_BGZF_HEADER)
        if _is_bgzf(head):
            yield from self._blocks()
        elif is_zstandard(head):
            yield from self._zstandard()
        else:
            source = igzip.open(self) if head.startswith(b"\x1f\x8b") else self  # type: ignore[no-untyped-call]
            while data := source.read(_PACKET):
                yield Packet(data, len(data))

    def _guarded(self, packets: Iterator[Packet]) -> Iterator[Packet]:
        with reading(self.name):
            try:
                yield from packets
            except (EOFError, igzip.BadGzipFile, _ISAL_ERROR) as problem:
                raise corrupt(self.name, problem) from None

    def _blocks(self) -> Iterator[Packet]:
        size = 0
        while head := self.read(_BGZF_HEADER):
            length = int.from_bytes(head[16:], "little") + 1
            block = head + self.read(max(length - _BGZF_HEADER, 0))
            size = int.from_bytes(block[-4:], "little")
            if not _is_bgzf(head) or len(block) != length or size > _PACKET:
                raise EOFError("a compressed block is broken")
            yield Packet(block, size, True)
        if size:
            raise EOFError("it lacks the block that ends a BGZF file")

    def _between(self, start: int, end: int) -> Iterator[Packet]:
        """From one virtual offset of BGZF to another: a block's place, and 16 bits within it."""
        (first, skip), (last, stop) = divmod(start, 2**16), divmod(end, 2**16)
        self._head, self._given = b"", self._raw.seek(first)
        blocks = self._blocks()
        while (place := self._given) <= last and (packet := next(blocks, None)):
            if place in (first, last):
                data = inflate([packet], self.name)
                data = data[skip if place == first else 0 : stop if place == last else None]
                packet = Packet(data, len(data))
            yield packet

    def keep_only(self, spans: Sequence[tuple[int, int]]) -> None:
        """From now on, give only these stretches of a BGZF file, between virtual offsets."""
        self._waiting = []
        self._packets = self._guarded(p for span in spans for p in self._between(*span))

    def ends_at(self, offset: int) -> bool:
        """Whether the content of a BGZF file ends at a virtual offset. This uses up the stream."""
        place, within = divmod(offset, 2**16)
        self.keep_only([(place << 16, self._size << 16)])
        return place < self._size and len(self.take(within + 1)) == within

    def _zstandard(self) -> Iterator[Packet]:
        zstandard = require("zstandard", "pgen", f"reading {self.name}")
        context = zstandard.ZstdDecompressor()
        frame = context.decompressobj()  # unlike the library's reader, it tells where a frame ends
        try:
            while packed := self.read(_ZSTANDARD_STEP):
                while packed:
                    if frame.eof:
                        frame = context.decompressobj()
                    data = frame.decompress(packed)
                    packed = frame.unused_data
                    for start in range(0, len(data), _PACKET):
                        part = data[start : start + _PACKET]
                        yield Packet(part, len(part))
        except zstandard.ZstdError as problem:
            raise EOFError(problem) from None
        if not frame.eof:
            raise EOFError("its last Zstandard frame has no end")

    def _take(self, size: int) -> list[Packet]:
        taken = []
        while size > 0:
            packet = self._waiting.pop() if self._waiting else next(self._packets, None)
            if packet is None:
                break
            taken.append(packet)
            size -= packet.size
        return taken

    def take(self, size: int) -> bytes:
        """The next `size` bytes, once inflated, or as many as there are."""
        packets = self._take(size)
        last = inflate(packets[-1:], self.name)
        needed = size - sum(packet.size for packet in packets[:-1])
        self.put_back(last[needed:])
        return inflate([*packets[:-1], Packet(last[:needed], needed)], self.name)

    def exceeds(self, size: int) -> bool:
        """Whether more than `size` bytes are left."""
        packets = self._take(size + 1)
        self._waiting += reversed(packets)
        return sum(packet.size for packet in packets) > size

    def put_back(self, data: bytes) -> None:
        if data:
            self._waiting.append(Packet(data, len(data)))

    def peek(self, size: int) -> bytes:
        packets = self._take(size)
        self._waiting += reversed(packets)
        return inflate(packets, self.name)[:size]

    def expect_text(self) -> None:
        """Skip a byte-order mark, and refuse text that PLINK and htslib cannot read either."""
        start = self.take(_PACKET)
        if b"\0" in start[:512]:
            raise FileError(f"{self.name} is not plain text; save it as UTF-8 or ASCII")
        if b"\r" in start[:-1] and b"\n" not in start:
            raise FileError(
                f"{self.name} ends its lines with a carriage return alone; save it with Unix "
                "or Windows line ends"
            )
        self.put_back(start.removeprefix(codecs.BOM_UTF8))

    def lines(self, size: int, limit: int) -> list[Packet]:
        """About `size` bytes of whole lines; only the file's last may lack its line feed."""
        packets, searched, total = self._take(size), 0, 0
        while searched < len(packets):
            for i in range(len(packets) - 1, searched - 1, -1):
                data = inflate([packets[i]], self.name)
                packets[i] = Packet(data, len(data))
                if end := data.rfind(b"\n") + 1:
                    self._waiting += reversed(packets[i + 1 :])
                    self.put_back(data[end:])
                    return [*packets[:i], Packet(data[:end], end)]
                total += len(data)
            if total > limit:
                raise FileError(
                    f"{self.name} has a line past the limit of {limit:,} bytes; check that it "
                    "is text, and that its lines end with a line feed"
                )
            searched = len(packets)
            packets += self._take(_PACKET)
        return packets


def is_zstandard(head: bytes) -> bool:
    """pzstd starts a file with a frame that is to be skipped."""
    return head.startswith((b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"))


def _is_bgzf(head: bytes) -> bool:
    return head.startswith(b"\x1f\x8b\x08\x04") and head[10:16] == b"\x06\x00BC\x02\x00"


@contextmanager
def opened(path: Path) -> Iterator[Stream]:
    """The path "-" is standard input."""
    is_stdin = str(path) == "-"
    note_read(path)
    with reading(path):
        source = nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb", _BUFFER)
    with source as raw:
        yield Stream(cast(BufferedReader, raw), None if is_stdin else path)
