"""The verb `loci`: forensic and ecological markers, population by population."""

import inspect
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import polars as pl

from sharpnull.display import wrap
from sharpnull.errors import FileError, OptionError, check_choice, check_share
from sharpnull.forking import check_polars
from sharpnull.numerics.sampling import Seed, check_draws, fixed_seed
from sharpnull.tables.output import all_or_none, check_outputs, whole_file
from sharpnull.tables.writer import check_format, write_table

from .chromosomes import CohortGenome, Genome, Karyotype, check_autosomes, site_kinds
from .failures import VARIANT_NAME
from .formats.cohort import Block
from .formats.markers.columns import POPULATIONS
from .formats.markers.read import read_markers
from .formats.markers.study import Locus, Markers
from .formats.plink import close_readers
from .formats.registry import cohort_files, open_cohort
from .formats.source import CallOptions, TableOptions
from .kernels.vcf import FLAG
from .markers.analysis import OVER, Analysis
from .markers.evidence import LociOptions
from .markers.summary import sentences
from .panel import Panel, Selection
from .rows import batches, tallies
from .scheduling import open_pool
from .status import REASONS, SIDES, Status

MAX_TESTS = 2_000_000
_ROWS_AT_ONCE = 2**14
_REASONS = {0: ""} | REASONS | dict.fromkeys((Status.NO_SEXES, Status.NO_BUILD), "sex-linked")
_NO_CALLS = np.zeros((0, 2), np.int64)


def check_size(loci: int, populations: int) -> None:
    if loci * populations > MAX_TESTS:
        raise FileError(
            f"{loci:,} loci in {populations:,} populations are past the limit of {MAX_TESTS:,} "
            "tests; split or thin the file, or use `sharpnull scan`"
        )


def cohort_markers(
    files: list[Path],
    selection: Selection,
    tables: TableOptions,
    autosomes: int | str | None,
    pooled: bool,
) -> Markers:
    karyotype = Karyotype(check_autosomes(autosomes), None)
    loci: list[Locus] = []
    lost: Counter[str] = Counter()
    with open_cohort(files, tables, CallOptions(), ()) as cohort:
        panel = selection.panel(cohort, () if pooled else POPULATIONS)
        genome, populations = CohortGenome(karyotype, cohort), panel.groups or ["all"]
        for piece in cohort.pieces(_ROWS_AT_ONCE):
            block = piece.load()
            check_size(len(loci) + len(block.sites.alleles), len(populations))
            found = dict(_loci(block, genome.settle(block.sites.chromosomes), panel, lost))
            loci += [found[row] for row in sorted(found)]
    close_readers()
    if not loci:
        raise FileError(f"{cohort.name} has no variants; check the file")
    notes = [
        f"Read {cohort.layout}. Individuals: {panel.by_group.sizes.sum():,}. Loci: {len(loci):,}. "
        f"Populations: {len(populations):,}.",
        *cohort.notes,
        *panel.notes,
        *karyotype.notes(genome.current),
        *(f"{why}: {count:,}." for why, count in (+lost).items()),
    ]
    if panel.groups is None and not pooled:
        notes.append("Everyone is tested together; give populations with --samples or --by.")
    return Markers(loci, populations, np.zeros(0, np.int64), None, notes)


def _loci(
    block: Block, genome: Genome, panel: Panel, lost: Counter[str]
) -> Iterator[tuple[int, Locus]]:
    """Each with its row of the block."""
    names = block.sites.frame().select(VARIANT_NAME).to_series().to_list()
    kinds = site_kinds(block.sites, genome, has_sexes=False)
    for batch in batches(block, np.arange(len(kinds)), kinds, panel.by_group.count, lost):
        tally, alleles = tallies(batch, panel)
        tables = tally[..., : alleles * (alleles + 1) // 2]
        counts = np.dstack([tables, panel.by_group.sizes - tables.sum(axis=2)]).astype(float)
        reasons = np.where(batch.kinds > 0, batch.kinds, tally[..., FLAG].max(axis=1))
        for row, reason, own in zip(batch.rows.tolist(), reasons.tolist(), counts, strict=True):
            yield row, Locus(names[row], _NO_CALLS, _REASONS[reason], own)


@all_or_none()
def loci(
    path: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    by: str | None = None,
    samples: Any | None = None,
    keep: str | os.PathLike[str] | Iterable[str] | None = None,
    nonfounders: bool = False,
    autosomes: int | str | None = None,
    pooled: bool = False,
    over: str | None = None,
    alternative: str = "two-sided",
    alpha: float = 0.05,
    midp: bool = False,
    calibrated: bool = True,
    report: str | os.PathLike[str] | None = None,
    summary: TextIO | None = None,
    layout: str | None = None,
    single: str | None = None,
    missing: str | int | Iterable[str | int] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    id_column: str | None = None,
    draws: int | None = None,
    rng: Seed = None,
    workers: int | None = None,
) -> pl.DataFrame:
    """Test markers for Hardy-Weinberg equilibrium, in each population or overall.

    The verdict rests on the exact test, or with `over` on the score test. Where most genotypes
    are rare the prior outweighs the data, so a large e-value is no support for equilibrium.

    Parameters
    ----------
    path : path, polars.DataFrame or pandas.DataFrame
        A GENEPOP, FSTAT, GenAlEx or STRUCTURE file, a table of genotypes, or a VCF, BCF, BGEN or
        PLINK set.
    out : path, optional
        A .tsv, .csv, .xlsx or .parquet file to write as well.
    by : str, optional
        The column of populations. The default is one named pop, population or group.
    samples, keep, nonfounders, autosomes : optional
        For a VCF, BCF, BGEN or PLINK set, as in `scan`. `samples` gives the populations.
    pooled : bool
        Test everyone together.
    over : {"loci", "populations", "all"}, optional
        Combine the tests into a row for each population, each locus or the whole study.
    alternative : {"two-sided", "less", "greater"}
        Whether to test for any departure, a shortage of heterozygotes or an excess.
    alpha : float
        The level of each verdict.
    midp : bool
        Count half of the probability of the tables as extreme as the one seen.
    calibrated : bool
        Also give the calibrated p-value of each e-value, which takes a third of the time.
    report : path, optional
        An HTML file to write, with a grid of loci by populations.
    summary : text stream, optional
        Where to print the overall result and what was read, such as `sys.stdout`.
    layout : str, optional
        "wide", "packed", "long", "matrix", "genalex", "genepop", "triangle", "fstat" or
        "structure". By default it is the one that accounts for the input.
    single : {"missing", "homozygous"}, optional
        What a genotype with one allele is.
    missing : str, int or a list of them, optional
        More codes for a missing allele, such as "OL" or 999.
    sheet : str, optional
        The sheet of a workbook.
    encoding : str, optional
        Of a text file that is neither Unicode nor Windows-1252.
    id_column : str, optional
        The column of the samples' ids, in a table or in `samples`.
    draws : int, optional
        The permutations for a test too large to enumerate. By default they go on until the
        standard error of p is below 0.002 and a tenth of p.
    rng : int or numpy.random.Generator, optional
        Their seed. The default is fixed.
    workers : int, optional
        The number of threads.

    Returns
    -------
    polars.DataFrame
        One row for each population and locus, or as `over` says.

    Raises
    ------
    FileError
        If the input fits no layout or two, or has a fault within its layout.

    References
    ----------
    Louis and Dempster (1987). An exact test for Hardy-Weinberg and multiple alleles. Biometrics 43,
    805.

    Rousset and Raymond (1995). Testing heterozygote excess and deficiency. Genetics 140, 1413.

    Weir and Cockerham (1984). Estimating F-statistics for the analysis of population structure.
    Evolution 38, 1358.

    Examples
    --------
    >>> import polars as pl
    >>> import sharpnull as sn
    >>> frame = pl.DataFrame({"A": ["7/7", "7/7", "9/9", "9/9"], "B": ["AA", "AA", "GG", "GG"]})
    >>> sn.loci(frame, alternative="less")["p"].round(4).to_list()
    [0.0857, 0.0857]
    >>> row = sn.loci(frame, over="all", alternative="less").row(0, named=True)
    >>> round(row["p"], 4), row["fis"]
    (0.0073, 1.0)
    """
    given = dict(locals())
    check_polars()
    check_choice("alternative", alternative, SIDES)
    if over is not None:
        check_choice("over", over, OVER)
    options = LociOptions(
        check_share("alpha", alpha),
        SIDES[alternative],
        midp,
        calibrated,
        None if draws is None else check_draws(draws),
        fixed_seed(rng),
    )
    table, page = (None if name is None else Path(name) for name in (out, report))
    inputs = [Path(path)] if isinstance(path, str | os.PathLike) else []
    check_outputs([table, page], inputs)
    check_format(table, 0)

    files = cohort_files(inputs[0]) if inputs else None
    of_cohorts = ("samples", "keep", "nonfounders", "autosomes")
    for name in ("layout", "single", "missing") if files else of_cohorts:
        if given[name] is not None and given[name] is not False:
            serves = "does not serve" if files else "serves only"
            raise OptionError(f"--{name} {serves} a VCF, BCF, BGEN or PLINK set; drop it")
    tables = TableOptions(sheet, None, encoding, "label", layout, id_column)
    if files:
        check_outputs([], files)
        selection = Selection(samples, keep, [by] if by and not pooled else [], nonfounders, tables)
        markers = cohort_markers(files, selection, tables, autosomes, pooled)
    else:
        markers = read_markers(path, tables, by, single, missing)
    if pooled:
        markers = markers._replace(populations=["all"], population_of=0 * markers.population_of)
    check_size(len(markers.loci), len(markers.populations))
    with ExitStack() as stack:
        analysis = Analysis(markers, options, stack.enter_context(open_pool(workers)), over)
        frame = analysis.table
        said = sentences(analysis) if page or summary else []
        if page:
            from .markers.report import render

            name = inputs[0].name if inputs else "a frame"
            content = render(analysis, said, name, _command(given))
            stack.enter_context(whole_file(page)).write(content)
        if table:
            write_table(frame, table)
    if summary:
        print("\n".join(map(wrap, said)), file=summary)
    return frame


def _command(given: dict[str, Any]) -> str:
    """The command that equals a call with these arguments."""
    from .page import command_line

    _, *parameters = inspect.signature(loci).parameters.values()
    options = {p.name: given[p.name] for p in parameters if str(given[p.name]) != str(p.default)}
    for name in ("summary", "workers"):
        options.pop(name, None)
    options["uncalibrated"] = not options.pop("calibrated", True)
    options["seed"] = options.pop("rng", None)
    return command_line("loci", [given["path"]], options)
