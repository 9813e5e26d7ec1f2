"""`sharpnull scan`."""

import os
import signal
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from sharpnull.errors import OptionError

from .documents import Markup, print_text
from .process import tune_for_one_job

_NOT_FORWARDED = ("paths", "out", "format", "scheduler")  # the others are the library's own


def _is_pipe(path: Path | None) -> bool:
    return path is not None and (str(path) == "-" or (os.path.exists(path) and not path.is_file()))


def scan(
    *paths: Path,
    out: Annotated[Path | None, Parameter(alias="-o")] = None,
    format: Markup | None = None,
    samples: Path | None = None,
    keep: Path | None = None,
    by: list[str] | None = None,
    combine: bool = False,
    nonfounders: bool = False,
    region: list[str] | None = None,
    build: str | None = None,
    autosomes: str | None = None,
    likelihoods: bool = False,
    min_depth: float | None = None,
    min_quality: float | None = None,
    passed: bool = False,
    ref_first: bool = False,
    alternative: str = "two-sided",
    midp: bool = False,
    threshold: float | None = None,
    failed: Path | None = None,
    only_excess: bool = False,
    report: Path | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    na: str | None = None,
    layout: str | None = None,
    id_column: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
) -> None:
    """Test every variant of a cohort for Hardy-Weinberg equilibrium.

    Parameters
    ----------
    paths
        PLINK sets (.bed or .pgen), VCF, BCF, BGEN or tables of counts; - for standard input.
    out
        A .tsv, .tsv.gz, .csv or .parquet file. The default is TSV on standard output.
    format
        With -o, print the summary for a document: markdown or latex.
    samples
        A sheet with a column id, and any of sex, father, mother and others for --by; or a
        population map without a header, whose second column is pop.
    keep
        A file with the ids of the samples to count.
    by
        A column of the samples, to test each of its groups; COLUMN=VALUE tests one. Given
        twice, each combination is a group.
    combine
        With --by, make one test a variant, of the heterozygotes of all groups added up.
    nonfounders
        Count the samples that have a parent named too.
    region
        Such as 22 or chr1:1000-2000. It may be given more than once.
    build
        GRCh37, GRCh38 or CHM13, which place the pseudo-autosomal regions of X, or none.
    autosomes
        The number of autosomes. The next four numbers stand for X, Y, XY and MT. A Roman
        numeral such as XVI makes X the tenth. The default is what the file shows, or else 22.
    likelihoods
        Test from the PL or GL of a VCF or BCF, which suits low depth.
    min_depth
        A call with a lower DP is missing.
    min_quality
        A call with a lower GQ is missing.
    passed
        Leave out the variants whose FILTER is neither PASS nor a dot.
    ref_first
        The first allele of a BGEN variant is the reference, and not the last.
    alternative
        two-sided, less for a shortage of heterozygotes, or greater for an excess.
    midp
        Give mid-P values.
    threshold
        List the ids with a p-value below this, for plink's --exclude.
    failed
        The file for that list. The default is the output's name with .exclude.
    only_excess
        List only the variants with an excess of heterozygotes.
    report
        An HTML file to write, with plots and the worst variants.
    sheet
        The sheet of a workbook of samples or of counts.
    decimal
        The decimal mark, "." or ",", if a table of counts leaves it in doubt.
    encoding
        Of a table that is neither Unicode nor Windows-1252, such as cp1251 or shift-jis.
    na
        What NA is in a column of --by: a label, or missing.
    layout
        That of a table of counts whose columns fit more than one: counts, ab, hardy, hardy.x,
        gcount, hwe or frqx.
    id_column
        The column of ids in the sheet of samples, or in a table of counts.
    workers
        The number of threads. The default is one for each core, up to 16.
    scheduler
        The address of a Dask scheduler, whose workers then do the work.
    """
    options = {name: value for name, value in locals().items() if name not in _NOT_FORWARDED}
    if not paths:
        raise OptionError(
            "scan needs a file of genotypes, as in: sharpnull scan cohort.bed -o out.tsv"
        )
    to_stdout = out is None or str(out) == "-"
    if format and to_stdout:
        raise OptionError(f"--format {format} prints the summary, so give -o for the table")
    tune_for_one_job()
    from sharpnull.genetics import scan as cohort
    from sharpnull.genetics.precompile import second_process
    from sharpnull.genetics.scheduling import check_workers

    if any(_is_pipe(path) for path in (*paths, samples, keep)):
        import polars  # noqa: F401

        # Its handler of Ctrl-C would not end a wait for a pipe.
        signal.signal(signal.SIGINT, signal.getsignal(signal.SIGINT))
    table = sys.stdout.buffer if to_stdout else out
    progress = not (to_stdout and sys.stdout.isatty())
    with second_process() if check_workers(workers) > 1 and not scheduler else nullcontext():
        summary = cohort.scan(paths, table, executor=scheduler, progress=progress, **options)
    print(summary, file=sys.stderr)
    if format:
        print_text(summary.to_latex() if format == "latex" else summary.to_markdown())
