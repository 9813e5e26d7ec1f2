"""`sharpnull loci`."""

import sys
from io import StringIO
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from .documents import Markup, document, print_text
from .process import tune_for_one_job

_NOT_FORWARDED = ("path", "out", "format", "uncalibrated", "seed")  # the others are the library's


def loci(
    path: Path,
    /,
    *,
    out: Annotated[Path | None, Parameter(alias="-o")] = None,
    format: Markup | None = None,
    by: str | None = None,
    samples: Path | None = None,
    keep: Path | None = None,
    nonfounders: bool = False,
    autosomes: str | None = None,
    pooled: bool = False,
    over: str | None = None,
    alternative: str = "two-sided",
    alpha: float = 0.05,
    midp: bool = False,
    uncalibrated: bool = False,
    report: Path | None = None,
    layout: str | None = None,
    single: str | None = None,
    missing: Annotated[list[str] | None, Parameter(allow_leading_hyphen=True)] = None,
    sheet: str | None = None,
    encoding: str | None = None,
    id_column: str | None = None,
    draws: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
) -> None:
    """Test forensic or ecological markers for Hardy-Weinberg equilibrium, by population.

    Parameters
    ----------
    path
        A GENEPOP, FSTAT, GenAlEx or STRUCTURE file, a table of genotypes, or a VCF, BCF, BGEN or
        PLINK set.
    out
        A .tsv, .csv, .xlsx or .parquet file. The default is CSV on standard output.
    format
        Print the table for a document, in place of CSV: markdown or latex.
    by
        The column of populations. The default is one named pop, population or group.
    samples
        For a VCF or the like: a population map, or a sheet with a column id.
    keep
        For a VCF or the like: a file with the ids of the samples to count.
    nonfounders
        Count the samples that have a parent named too.
    autosomes
        Their number, where the chromosomes' names leave it in doubt.
    pooled
        Test everyone together.
    over
        Combine the tests over loci, populations or all: a row for each population, for each
        locus, or for the whole study.
    alternative
        two-sided, less for a shortage of heterozygotes, or greater for an excess.
    alpha
        The level of each verdict.
    midp
        Give mid-P values.
    uncalibrated
        Save time by leaving out the calibrated p-value of each e-value.
    report
        An HTML file to write, with a grid of loci by populations.
    layout
        wide, packed, long, matrix, genalex, genepop, triangle, fstat or structure. The default
        is the one that accounts for the file.
    single
        Whether a table's genotype with one allele is missing or homozygous.
    missing
        More codes for a missing allele, such as OL or 999, with commas between.
    sheet
        The sheet of a workbook.
    encoding
        Of a text file that is neither Unicode nor Windows-1252, such as cp1251 or shift-jis.
    id_column
        The column of the samples' ids, in a table or in --samples.
    draws
        The permutations for a large locus. The default is enough for an error of 0.002.
    seed
        The seed of the permutations. The default is fixed.
    workers
        The number of threads. The default is one for each core, up to 16.
    """
    options = {name: value for name, value in locals().items() if name not in _NOT_FORWARDED}
    tune_for_one_job()
    from sharpnull.genetics.loci import loci as test_loci
    from sharpnull.tables.writer import write_table

    out = None if str(out) == "-" else out
    summary = StringIO()
    frame = test_loci(path, out, calibrated=not uncalibrated, rng=seed, summary=summary, **options)
    if format:
        print_text(document(frame, "Tests of Hardy-Weinberg equilibrium", format))
    elif out is None:
        write_table(frame, None)
    print(summary.getvalue(), end="", file=sys.stderr)
