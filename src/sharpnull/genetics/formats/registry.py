"""Finding the reader for a file of genotypes, or else the command that converts it."""

import codecs
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from sharpnull.errors import FileError, OptionError
from sharpnull.tables.streams import Stream, opened, reading

from .bcf import BcfCohort
from .cohort import Cohort
from .plink import BedCohort, PgenCohort
from .source import CallOptions, TableOptions
from .vcf import VcfCohort


class GenotypeFormat(NamedTuple):
    name: str
    endings: tuple[str, ...]
    start: bytes | None  # a pattern that the content starts with
    remedy: str


def _plink2(options: str) -> str:
    return f"convert it with: plink2 {options} --make-pgen --out converted"


_CALL = "call genotypes first, with: bcftools mpileup -f REFERENCE.fa {file} | bcftools call -mv"
# Those with a pattern come first, since .gen is the ending of two formats.
_FORMATS = (
    GenotypeFormat(
        "a BAM or CRAM file of reads", (".bam", ".cram", ".sam"), rb"BAM\x01|CRAM[\1-\4]", _CALL
    ),
    GenotypeFormat(
        "a GDS file",
        (".gds",),
        rb"COREARRAY",
        'convert it in R with: SeqArray::seqGDS2VCF("{path}", "converted.vcf.gz"), or for '
        "SNPRelate's with snpgdsGDS2BED",
    ),
    GenotypeFormat(
        "a bzip2, xz, zip or tar archive",
        (".zip", ".tar", ".tgz"),
        rb"(?s)BZh\d1AY&SY|\xfd7zXZ\0|.{257}ustar",
        "unpack it with bzip2 -dk, xz -dk, unzip or tar -xf",
    ),
    GenotypeFormat(
        "an index",
        (".tbi", ".csi", ".bgi"),
        rb"(TBI|CSI)\x01",
        "give the file that it belongs to: sharpnull scan {prefix}",
    ),
    GenotypeFormat(
        "a HapMap file",
        (".hmp", ".hmp.txt"),
        rb"rs#\s+alleles\s",
        "convert it with TASSEL: run_pipeline.pl -h {file} -export converted -exportType VCF",
    ),
    GenotypeFormat(
        "a GENEPOP file",
        (".genepop",),
        rb"(?is).*?[\r\n]\s*pop\d*[ \t]*[\r\n][^\r\n]*,",
        "test it with: sharpnull loci {file}",
    ),
    GenotypeFormat(
        "PLINK's table of dosages by variant",
        (".traw",),
        rb"CHR\s+SNP\s+\(C\)M\s+POS\s+COUNTED",
        _plink2(
            "--import-dosage {file} skip0=1 skip1=2 id-delim=_ chr-col-num=1 pos-col-num=4 "
            "ref-first --fam {prefix}.fam"
        ),
    ),
    GenotypeFormat(
        "PLINK's table of dosages by sample",
        (".raw",),
        rb"FID\s+IID\s+PAT\s+MAT\s+SEX\s+PHENOTYPE\s+\S+_",
        "test it with: sharpnull loci {file}, or scan the set that it was exported from",
    ),
    GenotypeFormat("a PLINK text set", (".ped", ".map"), None, _plink2("--pedmap {prefix}")),
    GenotypeFormat(
        "a transposed PLINK text set", (".tped", ".tfam"), None, _plink2("--tfile {prefix}")
    ),
    GenotypeFormat(
        "an Oxford .gen file",
        (".gen",),
        None,
        _plink2("--gen {file} ref-last --sample {prefix}.sample"),
    ),
)


def _foreign_error(path: Path, start: bytes) -> FileError | None:
    """The error for a format that is known by its first bytes, or else by its name."""
    name = re.sub(r"(?i)\.(gz|bgz|zst)$", "", str(path))
    by_content = [form for form in _FORMATS if form.start and re.match(form.start, start)]
    by_name = [form for form in _FORMATS if name.lower().endswith(form.endings)]
    if not (found := by_content + by_name):
        return None
    prefix = re.sub(r"\.\w+$", "", name)
    remedy = found[0].remedy.format(
        path=path, file=shlex.quote(str(path)), prefix=shlex.quote(prefix)
    )
    return FileError(f"{path} is {found[0].name}, which a scan does not read; {remedy}")


# The genotypes, then the endings that the variants and the samples may have.
_SETS = {
    ".bed": ((".bim", ".bim.zst"), (".fam",)),
    ".pgen": ((".pvar", ".pvar.zst", ".bim"), (".psam", ".fam")),
}
_RECORDS = (VcfCohort.layout, BcfCohort.layout)
_SERVED = {
    **dict.fromkeys(("likelihoods", "min_depth", "min_quality"), _RECORDS),
    "passed": (*_RECORDS, PgenCohort.layout),
    "ref_first": ("BGEN",),
}
_HEAD = 2**16  # bytes in which a format shows itself
_QUICK_TABLE = 2**22  # bytes that are tried as a table, whatever the name says


def files_of(path: Path) -> list[Path]:
    """The one file, or the three of a PLINK set named by any of them or by their prefix."""
    name = str(path)
    for main, (variants, samples) in _SETS.items():
        end = next((e for e in (main, *variants, *samples) if name.lower().endswith(e)), "")
        if not end and (path.is_file() or not Path(name + main).is_file()):
            continue
        prefix, upper = name[: len(name) - len(end)], name[len(name) - len(end) :].isupper()
        files = []
        for ends in ((main,), variants, samples):
            ends = (end,) if end in ends else ends
            choices = [Path(prefix + (e.upper() if upper else e)) for e in ends]
            files.append(next(filter(Path.exists, choices), choices[0]))
            if not files[-1].exists():
                raise FileError(
                    f"cannot read {files[-1]}: no such file; a PLINK set needs its {main}, "
                    f"{variants[0]} and {samples[0]} files side by side under one name"
                )
        return files
    if name != "-":
        with reading(path):
            path.stat()
    return [path]


def cohort_files(path: Path) -> list[Path] | None:
    """What `files_of` gives, if it is a PLINK set, or a file of VCF, BCF or BGEN."""
    files = files_of(path)
    if len(files) == 1 and path.is_file():
        with opened(path) as stream:
            return files if _records_reader(stream) or _is_bgen(path, stream) else None
    return files if len(files) > 1 else None


def _start(stream: Stream) -> bytes:
    return stream.peek(64).removeprefix(codecs.BOM_UTF8).lstrip().upper()


def _records_reader(stream: Stream) -> type[BcfCohort | VcfCohort] | None:
    start = _start(stream)
    if start.startswith(b"BCF") and start[3:4] < b"\t":
        return BcfCohort
    is_text = start.startswith((b"##FILEFORMAT=VCF", b"#CHROM\tPOS\tID\tREF\tALT\tQUAL"))
    return VcfCohort if is_text else None


def _is_bgen(path: Path, stream: Stream) -> bool:
    return stream.peek(20)[16:] == b"bgen" or path.suffix.lower() == ".bgen"


@contextmanager
def open_cohort(
    source: Any, options: TableOptions, calls: CallOptions, by: Sequence[str], combine: bool = False
) -> Iterator[Cohort]:
    """From a frame, or from what `files_of` gives. An option that it cannot serve is an error."""
    with _opened(source, options, calls, by, combine) as cohort:
        for option, layouts in _SERVED.items():
            if getattr(calls, option) and cohort.layout not in layouts:
                raise OptionError(
                    f"--{option.replace('_', '-')} needs {' or '.join(layouts)}, but "
                    f"{cohort.name} is {cohort.layout}; scan it without that option"
                )
        yield cohort


@contextmanager
def _opened(
    source: Any, options: TableOptions, calls: CallOptions, by: Sequence[str], combine: bool
) -> Iterator[Cohort]:
    """A lone file is known by its content."""
    if not isinstance(source, list):
        yield _count_table(source, options, by, combine)
        return
    path = source[0]
    if len(source) > 1:
        is_bed = path.suffix.lower() == ".bed"
        yield BedCohort(source) if is_bed else PgenCohort(source, calls.passed)
        return
    with opened(path) as stream:
        start = _start(stream)
        if reader := _records_reader(stream):
            yield reader(stream, calls)
            return
        is_bgen = _is_bgen(path, stream)
        foreign = _foreign_error(path, stream.peek(_HEAD).removeprefix(codecs.BOM_UTF8))
    if is_bgen:
        from .bgen import BgenCohort

        if stream.path is None:
            raise FileError(f"{stream.name} is empty, or a pipe; BGEN must be read from a file")
        yield BgenCohort(path, options, calls)
        return
    is_misnamed = re.search(r"(?i)\.[vb]cf(\.(gz|bgz|zst))?$", path.name)
    if is_misnamed or not path.is_file():
        raise foreign or FileError(
            f"{stream.name} is {'not VCF or BCF' if start else 'empty'}; a VCF file is "
            "UTF-8 text that starts with ##fileformat=VCF"
        )
    if foreign and path.stat().st_size > _QUICK_TABLE:
        raise foreign
    try:
        table = _count_table(path, options, by, combine)
    except FileError as problem:
        raise foreign or problem from None
    yield table


def _count_table(source: Any, options: TableOptions, by: Sequence[str], combine: bool) -> Cohort:
    from .counts import open_table

    return open_table(source, options, by, combine)
