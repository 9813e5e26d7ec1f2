"""Finding the one layout that accounts for an input."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from sharpnull.errors import FileError, OptionError, check_choice, shorten
from sharpnull.genetics.formats.source import TableOptions, is_path
from sharpnull.tables import readstat
from sharpnull.tables.encoding import as_utf8
from sharpnull.tables.formats import refuse_foreign
from sharpnull.tables.frames import frame_sheet, is_frame
from sharpnull.tables.reader import WORKBOOKS, read_table
from sharpnull.tables.streams import opened

from .columns import EXPECTED
from .genalex import read_genalex
from .genepop import read_fstat, read_genepop, read_triangle
from .long import read_long
from .people import read_matrix, read_packed, read_wide
from .structure import read_structure
from .study import Declined, Markers, Reading, Source, study_of, tidy

MAX_BYTES = 2**28


class MarkerLayout(NamedTuple):
    description: str
    read: Callable[[Source], Reading]


# These announce themselves in their first lines, so no other reader needs to be asked.
_ANNOUNCED = {
    "genepop": MarkerLayout("a GENEPOP file", read_genepop),
    "triangle": MarkerLayout("Genepop's triangle of counts", read_triangle),
    "fstat": MarkerLayout("an FSTAT file", read_fstat),
    "genalex": MarkerLayout("a GenAlEx sheet", read_genalex),
}
_TABLES = {
    "wide": MarkerLayout("a table with two columns a locus", read_wide),
    "packed": MarkerLayout("a table with one column a locus", read_packed),
    "long": MarkerLayout("a table with a row for each sample and marker", read_long),
    "structure": MarkerLayout("a STRUCTURE file", read_structure),
}
_MATRIX = {"matrix": MarkerLayout("a table of 0, 1 and 2 copies of an allele", read_matrix)}
LAYOUTS = _ANNOUNCED | _TABLES | _MATRIX
_OTHER_FORMATS = (
    (r"##fileformat=VCF", "a VCF, which cannot come through a pipe; name its file"),
    (r"(?i)\s*(?:#.*\s+)*\[Profile\]", "an Arlequin project; convert it to GENEPOP with PGDSpider"),
    (r"(?i)\s*#NEXUS", "a NEXUS file; convert it to GENEPOP with PGDSpider"),
)


def read_markers(
    given: Any,
    tables: TableOptions,
    by: str | None = None,
    single: str | None = None,
    missing: Any = None,
) -> Markers:
    """The study in a file or a frame. The options are those of `loci`."""
    if single is not None:
        check_choice("single", single, ("missing", "homozygous"))
    if tables.layout is not None:
        check_choice("layout", tables.layout, LAYOUTS)
    source = _source(given, tables, by, _missing_codes(missing))
    name, reading = _reading(source, tables.layout)
    return study_of(source, reading, f"{LAYOUTS[name].description} ({name})", single)


def _source(given: Any, tables: TableOptions, by: str | None, missing: frozenset[str]) -> Source:
    said = by, missing, tables.layout is not None, tables.id_column
    if is_frame(given):
        frame = frame_sheet(given)
        return Source(frame.path, "", lambda header: frame, *said)
    if not is_path(given):
        raise OptionError(f"cannot read {shorten(given)}; give a path, or a polars or pandas frame")
    path, sheet, encoding = Path(given), tables.sheet, tables.encoding
    text = _text(path, encoding)
    expect = (*EXPECTED, *filter(None, (by, tables.id_column)))
    read = partial(read_table, path, expect=expect, sheet=sheet, encoding=encoding, text=text)
    return Source(path, text.decode(errors="replace"), lambda header: read(header=header), *said)


def _text(path: Path, encoding: str | None) -> bytes:
    """The file in UTF-8, or nothing if it is a table in a binary format."""
    with opened(path) as stream:
        if (path.is_file() and path.stat().st_size > MAX_BYTES) or stream.exceeds(MAX_BYTES):
            raise FileError(
                f"{path} holds more than {MAX_BYTES >> 20} MiB, the limit; use `sharpnull scan`"
            )
        data = stream.take(MAX_BYTES)
    if not data.strip():
        raise FileError(f"{stream.name} is empty; give a file of genotypes")
    if not data.startswith((*WORKBOOKS, b"PAR1")) and not readstat.format_of(data):
        refuse_foreign(path, data)
        return as_utf8(path, data, encoding)
    if not path.is_file():
        raise FileError(f"{stream.name} is not text, so it must be a file on disk")
    return b""


def _missing_codes(missing: Any) -> frozenset[str]:
    if missing is None:
        return frozenset()
    many = isinstance(missing, Iterable) and not isinstance(missing, str)
    codes = list(missing) if many else [missing]
    if not all(isinstance(code, str | int | float) for code in codes):
        raise OptionError(f"missing is {shorten(missing)}; give a code such as 'OL', or a list")
    return frozenset(tidy(part) for code in codes for part in str(code).split(","))


def _reading(source: Source, layout: str | None) -> tuple[str, Reading]:
    if layout is not None:
        try:
            return layout, LAYOUTS[layout].read(source)
        except Declined as reason:
            description = LAYOUTS[layout].description
            raise FileError(
                f"{source.path} is not {description}: {reason}; correct it, or change --layout"
            ) from None
    for name, announced in _ANNOUNCED.items():
        try:
            return name, announced.read(source)
        except Declined:
            continue
    for start, what in _OTHER_FORMATS:
        if re.match(start, source.text[:10_000]):
            raise FileError(f"{source.path} is {what}")
    if source.path.suffix == ".012":
        raise FileError(
            f"{source.path} is vcftools' matrix, which names no samples; give the VCF that it was "
            "made from, with --samples for the populations"
        )
    return _only_table(source)


def _only_table(source: Source) -> tuple[str, Reading]:
    """Ask every reader. One that finds its layout with a fault in it has a claim too."""
    claims: dict[str, Reading | FileError] = {}
    reasons, no_table = [], None
    try:
        _ = source.table
    except FileError as problem:
        no_table = problem
    if not no_table:
        try:  # it leaves to the others any table whose columns come in pairs
            return "matrix", read_matrix(source)
        except Declined as reason:
            reasons.append(f"\n  matrix: {reason}")
    for name in ["structure"] if no_table else _TABLES:
        try:
            claims[name] = _TABLES[name].read(source)
        except FileError as problem:
            claims[name] = problem
        except Declined as reason:
            reasons.append(f"\n  {name}: {reason}")
    if len({_outline(claim) for claim in claims.values()}) > 1:
        choices = ", or ".join(f"{_TABLES[name].description} (--layout {name})" for name in claims)
        raise FileError(f"{source.path} may be {choices}; say which")
    for name, claim in claims.items():
        if isinstance(claim, FileError):
            raise claim
        return name, claim
    if no_table:
        raise FileError(
            f"{no_table}. Nor has it another --layout that sharpnull reads:{''.join(reasons)}"
        )
    raise FileError(
        f"{source.path} has no loci in a layout that sharpnull can be sure of. It does not start "
        "as a GENEPOP, FSTAT or GenAlEx file does, and as a table it has the columns "
        f"{shorten(source.table.columns, 120)}:{''.join(reasons)}\n"
        f"Correct it, or name its --layout: {', '.join(LAYOUTS)}"
    )


def _outline(claim: Reading | FileError) -> object:
    """Two readers that find the same loci and populations leave no doubt."""
    if isinstance(claim, FileError):
        return claim
    return tuple(calls.name for calls in claim.loci), tuple(claim.populations)
