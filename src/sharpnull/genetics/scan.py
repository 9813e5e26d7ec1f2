"""The verb `scan`: it runs the tasks, and writes their table, list and report."""

from __future__ import annotations

import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from sharpnull.errors import FileError, OptionError, check_choice, shorten
from sharpnull.forking import check_polars
from sharpnull.tables.output import all_or_none, check_outputs, whole_file, writing

from .chromosomes import Karyotype, check_autosomes, check_build, split_regions
from .formats.cohort import FILTERED, WEAK_CALLS
from .formats.plink import close_readers
from .formats.registry import files_of
from .formats.scan_table import Schema, TextFormat, format_for, parquet_writer
from .formats.source import CallOptions, TableOptions, is_path
from .panel import Selection
from .scanning import Outcome, Scan, Settings
from .scheduling import open_pool
from .status import SIDES
from .summary import ScanSummary, some_names

if TYPE_CHECKING:
    import polars as pl

Location = str | os.PathLike[str]
_PATIENCE = 1.0  # seconds before a bar
_UNRECORDED = ("path", "workers", "executor", "progress")  # the last three change no result


@all_or_none()
def scan(
    path: Location | Iterable[Location] | Any,
    out: Location | BinaryIO | None = None,
    *,
    samples: Location | Any | None = None,
    keep: Location | Iterable[str] | None = None,
    by: str | Iterable[str] | None = None,
    combine: bool = False,
    nonfounders: bool = False,
    region: str | Iterable[str] | None = None,
    build: str | None = None,
    autosomes: int | str | None = None,
    likelihoods: bool = False,
    min_depth: float | None = None,
    min_quality: float | None = None,
    passed: bool = False,
    ref_first: bool = False,
    alternative: str = "two-sided",
    midp: bool = False,
    threshold: float | None = None,
    failed: Location | None = None,
    only_excess: bool = False,
    report: Location | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    na: str | None = None,
    layout: str | None = None,
    id_column: str | None = None,
    workers: int | None = None,
    executor: Any = None,
    progress: bool = False,
) -> Any:
    """Test every variant of a cohort for Hardy-Weinberg equilibrium.

    Each gets its exact e-value (uniform prior, flat reference) and exact p-value.

    Parameters
    ----------
    path : path, DataFrame, or a list of them
        A .bed or .pgen set, VCF, BCF, BGEN, or a table of counts in a file or in a polars or pandas
        frame; "-" for standard input. Several are scanned in turn.
    out : path or binary stream, optional
        A .tsv, .tsv.gz, .csv or .parquet file, written whole or not at all, or an open
        stream. Memory then does not grow with the number of variants.
    samples : path or DataFrame, optional
        A sheet with a column id, and any of sex, father, mother and others for `by`; or a
        population map without a header, whose second column is pop.
    keep : path or iterable of str, optional
        The ids of the samples to count, or a file of them.
    by : str or list of str, optional
        A column of the samples or of a table of counts, to test each of its groups;
        "COLUMN=VALUE" tests one. Several columns give a group for each combination.
    combine : bool
        With `by`, give one row a variant: the joint e-value of equilibrium in every group,
        and the exact test of their heterozygotes added up.
    nonfounders : bool
        Count the samples that have a parent named too.
    region : str or list of str, optional
        Such as "22" or "chr1:1000-2000".
    build : {"GRCh37", "GRCh38", "CHM13", "none"}, optional
        This places the pseudo-autosomal regions of X.
    autosomes : int or str, optional
        The number of autosomes. The next four numbers stand for X, Y, XY and MT. A Roman
        numeral such as "XVI" makes X the tenth. The default is what the file shows, or else 22.
    likelihoods : bool
        Test from the PL or GL of a VCF or BCF, with the likelihood-ratio p-value. A file
        without GT is tested so unasked.
    min_depth, min_quality : float, optional
        In a VCF or BCF, a call with a lower DP or GQ is missing.
    passed : bool
        Leave out the variants whose FILTER is neither PASS nor a dot.
    ref_first : bool
        The first allele of a BGEN variant is the reference, and not the last.
    alternative : {"two-sided", "less", "greater"}
        Whether p tests for any departure, a shortage of heterozygotes or an excess.
    midp : bool
        Count half of the probability of the tables as likely as the one seen.
    threshold : float, optional
        List the ids with p below this. Where ids are lacking or shared, chrom:pos:ref:alt serves.
    failed : path, optional
        The file for that list. The default is `out` with the ending .exclude.
    only_excess : bool
        List only the variants with too many heterozygotes.
    report : path, optional
        An HTML file to write, with plots and the worst variants.
    sheet, decimal, encoding : str, optional
        For a sheet of samples or a table of counts: the workbook's sheet, the decimal mark if
        the file leaves it in doubt, and an encoding other than Unicode and Windows-1252.
    na : {"label", "missing"}, optional
        What NA is in a column of `by`, where it could be either.
    layout : {"counts", "ab", "hardy", "hardy.x", "gcount", "hwe", "frqx"}, optional
        That of a table of counts whose columns fit more than one.
    id_column : str, optional
        The column of ids in the sheet of samples, or in a table of counts.
    workers : int, optional
        The number of threads, or with `executor` that of the pieces under way.
    executor : concurrent.futures.Executor, dask.distributed.Client or str, optional
        Where the pieces run. Text is the address of a Dask scheduler.
    progress : bool
        Show a bar after a second, if standard error is a terminal.

    Returns
    -------
    polars.DataFrame or ScanSummary
        One row for each variant and group, or with `out` the summary.

    Raises
    ------
    FileError
        If an input is broken or ambiguous, or an output cannot be written.
    OptionError
        If an option is unknown or cannot apply.

    References
    ----------
    Wigginton, Cutler and Abecasis (2005). A note on exact tests of Hardy-Weinberg equilibrium.
    American Journal of Human Genetics 76, 887.

    Graffelman and Weir (2016). Testing for Hardy-Weinberg equilibrium at bi-allelic genetic markers
    on the X chromosome. Heredity 116, 558.

    Examples
    --------
    >>> import polars as pl, sharpnull as sn
    >>> counts = pl.DataFrame({"hom_ref": [5, 50], "het": [9, 10], "hom_alt": [6, 40]})
    >>> sn.scan(counts)["log10_p"].round(2).to_list()
    [-0.17, -16.48]
    """
    options = {name: value for name, value in locals().items() if name not in _UNRECORDED}
    check_polars()
    check_choice("alternative", alternative, SIDES)
    if not (side := SIDES[alternative]):
        del options["alternative"]
    if only_excess and side < 0:
        raise OptionError("--alternative less tests for a shortage, so drop --only-excess")
    inputs = _inputs(path)
    table = Path(out) if isinstance(out, str | os.PathLike) else None
    listing = _list_path(threshold, failed, only_excess, table)
    page = None if report is None else Path(report)
    sources = [file for files in inputs if isinstance(files, list) for file in files]
    sources += [Path(p) for p in (samples, keep) if isinstance(p, str | os.PathLike)]
    check_outputs([table, listing, page], sources)
    form = format_for(table) if table else None if out is None else TextFormat()
    tables = _table_options(TableOptions(sheet, decimal, encoding, na, layout, id_column), samples)
    columns = [] if by is None else [by] if isinstance(by, str) else list(map(str, by))
    _check_least({"min_depth": min_depth, "min_quality": min_quality})
    listed = Path(samples) if isinstance(samples, str | os.PathLike) else None
    job = Scan(
        inputs,
        tables,
        CallOptions(likelihoods, min_depth, min_quality, passed, ref_first, listed),
        Selection(samples, keep, columns, nonfounders, tables),
        Karyotype(check_autosomes(autosomes), check_build(build)),
        None if region is None else split_regions(region),
        Settings(
            combine, side, midp, threshold, only_excess, form, form is None or page is not None
        ),
    )
    summary = ScanSummary(threshold=threshold, side=side)
    frames: list[pl.DataFrame] = []

    with ExitStack() as lasting:
        failures = digest = None
        if listing:
            from .failures import Failures

            failures = Failures(lasting.enter_context(_spool(listing)))
        if page:
            from .report import Digest

            digest = Digest(threshold)
        with ExitStack() as stack:
            stack.callback(close_readers)
            pool = stack.enter_context(open_pool(workers, executor))
            stream = stack.enter_context(whole_file(table)) if table else out
            writer = stack.enter_context(_Writer(stream, form, frames))
            advance = stack.enter_context(_progress_bar(progress))
            for outcome in stack.enter_context(closing(job.outcomes(pool, summary))):
                writer.write(outcome, summary.inputs[-1].name)
                if failures and outcome.ids is not None:
                    failures.add(outcome.ids)
                if digest and outcome.frame is not None:
                    digest.add(outcome.frame)
                advance(outcome.progress, summary.variants)
            _check_found(summary, region)
            summary.notes += _idle_options(summary, options)
        if page and digest:
            from .page import command_line
            from .report import render

            given = [files[0] if isinstance(files, list) else files for files in inputs]
            options |= {"out": table, "by": columns, "region": job.regions}
            if isinstance(keep, list):
                options["keep"] = f"<{len(keep):,} ids>"
            with whole_file(page) as file:
                file.write(render(summary, digest, command_line("scan", given, options)))
        if listing and failures:
            text, notes = failures.listing()
            with whole_file(listing) as file:
                file.write(text)
            summary.notes += [f"The ids that fail are in {listing}.", *notes]
    if out is not None:
        return summary
    import polars as pl

    return pl.concat(frames)


def _is_frame(value: object) -> bool:
    if value is None or is_path(value) or isinstance(value, list | tuple):
        return False  # without the import below
    from sharpnull.tables.frames import is_frame

    return is_frame(value)


def _inputs(path: Any) -> list[Any]:
    """Each frame, and the files of each path."""
    given = [path] if is_path(path) or _is_frame(path) else path
    given = list(given) if isinstance(given, Iterable) else []
    if not given or not all(is_path(source) or _is_frame(source) for source in given):
        raise OptionError(
            f"path is {shorten(path)}; give the name of a file of genotypes, a frame of counts, "
            "or a list of them"
        )
    return [files_of(Path(source)) if is_path(source) else source for source in given]


def _table_options(options: TableOptions, samples: object) -> TableOptions:
    if not (samples is None or is_path(samples) or _is_frame(samples)):
        raise OptionError(f"samples is {shorten(samples)}; give the name of a file, or a frame")
    if options.na is not None:
        from sharpnull.tables.labels import NA_CHOICES

        check_choice("meaning of NA", options.na, NA_CHOICES)
    if options.layout is not None:
        from .formats.counts import LAYOUTS

        check_choice("layout", options.layout, LAYOUTS)
    return options


def _check_least(options: dict[str, float | None]) -> None:
    for name, value in options.items():
        is_number = isinstance(value, Real) and not isinstance(value, bool)
        if value is not None and not (is_number and 0 <= value < math.inf):
            raise OptionError(f"{name} is {shorten(value)}; give a number from 0 up, such as 10")


def _list_path(
    threshold: float | None, failed: Location | None, only_excess: bool, table: Path | None
) -> Path | None:
    if threshold is None:
        if failed is not None or only_excess:
            raise OptionError("--failed and --only-excess need a --threshold, such as 1e-6")
        return None
    if isinstance(threshold, bool) or not (isinstance(threshold, Real) and 0 < threshold <= 1):
        raise OptionError(
            f"threshold is {shorten(threshold)}; give a p-value above 0 and at most 1, such as 1e-6"
        )
    if failed is not None:
        return Path(failed)
    if table is None or (table.exists() and not table.is_file()):
        raise OptionError(
            "--threshold writes a list of ids; name it with --failed, or name the table with --out"
        )
    return table.with_name(table.name.removesuffix(".gz")).with_suffix(".exclude")


def _check_found(summary: ScanSummary, region: object) -> None:
    if not summary.variants:
        names = some_names([source.name for source in summary.inputs])
        if FILTERED in summary.lost:
            raise FileError(f"{names}: no variant has the FILTER PASS; scan without --passed")
        if region is None:
            raise FileError(f"{names}: there are no variants to scan; check the file")
        raise FileError(
            f"{names}: there are no variants in the region {shorten(region)}, so there is "
            "nothing to scan; check the file and its chromosomes"
        )


def _idle_options(summary: ScanSummary, options: dict[str, Any]) -> list[str]:
    """A sentence for each option that was given, and found nothing to act on."""
    has_table = summary.has_counts or options["samples"] is not None
    acted = {
        "passed": FILTERED in summary.lost,
        **dict.fromkeys(("min_depth", "min_quality"), WEAK_CALLS in summary.lost),
        **dict.fromkeys(("sheet", "decimal", "id_column"), has_table),
        "encoding": has_table or is_path(options["keep"]),
        "layout": summary.has_counts,
        "na": options["by"] is not None,
    }
    given = [name for name in acted if options[name] is not None and options[name] is not False]
    idle = [name for name in given if not acted[name]]
    return [f"--{name.replace('_', '-')} found nothing to act on." for name in idle]


@contextmanager
def _spool(listing: Path) -> Iterator[Any]:
    """A temporary file beside the list, since the usual folder may live in memory."""
    folder = None if listing.is_char_device() else listing.parent
    with writing(listing), tempfile.TemporaryFile(dir=folder) as file:
        yield file


class _Writer(ExitStack):
    """Puts the rows into the stream, or without one among `frames`.

    The first piece gives the columns, so nothing is written until an input proves readable.
    """

    def __init__(self, stream: Any, form: TextFormat | None, frames: list[pl.DataFrame]) -> None:
        super().__init__()
        self._stream, self._form = stream, form
        self._append: Callable[[pl.DataFrame], None] = frames.append
        self._schema: Schema | None = None

    def write(self, outcome: Outcome, origin: str) -> None:
        if self._schema is None:
            self._schema = outcome.schema
            if self._form:
                self._put(self._form.header(self._schema))
            elif self._stream is not None:
                self._append = self.enter_context(parquet_writer(self._stream, self._schema))
        if outcome.schema != self._schema:
            odd = sorted(set(outcome.schema) ^ set(self._schema))
            raise FileError(
                f"{origin} and the inputs before it differ in the column {odd[0]} of their "
                "results; scan them apart"
            )
        if self._form:
            self._put(outcome.text)
        elif outcome.frame is not None:
            self._append(outcome.frame)

    def _put(self, text: Any) -> None:
        with writing("the table"):
            self._stream.write(text)
            self._stream.flush()


@contextmanager
def _progress_bar(wanted: bool) -> Iterator[Callable[[float | None, int], object]]:
    """It appears once the scan has taken a second, so a short one never imports rich."""
    start, bar = time.monotonic(), None

    def advance(done: float | None, variants: int) -> None:
        nonlocal bar
        if bar is None and wanted and time.monotonic() - start > _PATIENCE and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bar.add_task("", total=None)
            stack.enter_context(bar)
        if bar is not None:
            label = f"{variants:,} variants"
            bar.update(bar.task_ids[0], total=done and 1.0, completed=done, description=label)

    with ExitStack() as stack:
        yield advance
