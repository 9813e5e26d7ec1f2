"""A scan as tasks: what each worker does with a piece, and the sum of what comes back."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sharpnull.errors import OptionError
from sharpnull.numerics import Ints
from sharpnull.numerics.jit import compiling

from .chromosomes import (
    CohortGenome,
    Genome,
    Karyotype,
    as_named,
    build_name,
    in_regions,
    regions_of,
    site_kinds,
)
from .formats.cohort import FILTERED, SEXES, Cohort, Method, Piece, Region
from .formats.registry import open_cohort
from .formats.scan_table import Results, Schema, TextFormat
from .formats.source import CallOptions, TableOptions
from .formats.vcf import RecordBlock
from .kernels.cache import ResultCache
from .kernels.text import Bytes
from .panel import Selection
from .rows import BELOW, EXCESS, INEXACT, Rules, scan_block, stored_rows
from .scheduling import Pool
from .status import REASONS, Status
from .summary import ScanInput, ScanSummary, some_names

if TYPE_CHECKING:
    import polars as pl

_FEW = 2000
_ROWS_AT_ONCE = 2**18  # in all the pieces under way


class Settings(NamedTuple):
    """The options that hold for every input."""

    combine: bool
    side: int
    midp: bool
    threshold: float | None
    only_excess: bool
    text: TextFormat | None  # in which the rows are to come back
    wants_frame: bool


class Outcome(NamedTuple):
    """What comes back for one piece."""

    summary: ScanSummary
    schema: Schema
    text: Bytes | bytes
    frame: pl.DataFrame | None
    ids: pl.DataFrame | None  # every id of the piece, and whether it failed
    chromosomes: list[str]
    regions: set[Region]  # those that hold a variant of the piece
    progress: float | None


@dataclass(frozen=True)
class Task:
    """A piece, and all that a worker needs to scan it."""

    piece: Piece
    rules: Rules
    genome: Genome
    regions: Sequence[Region] | None
    settings: Settings
    progress: float | None
    number: int  # among the pieces of its input

    def __call__(self) -> Outcome:
        block, panel, settings = self.piece.load(), self.rules.panel, self.settings
        sites, form = block.sites, settings.text
        chosen, met = np.arange(len(sites.alleles)), set[Region]()
        if self.regions is not None:
            chosen, met = in_regions(sites, self.regions, self.genome)
        lost: Counter[str] = Counter()
        if sites.passed is not None:
            lost[FILTERED] = int((~sites.passed[chosen]).sum())
            chosen = chosen[sites.passed[chosen]]
        kinds = site_kinds(sites, self.genome, panel.has_sexes)
        # The first piece may be the only one, which need not wait for the cache's kernels.
        rules = self.rules if self.number else self.rules._replace(cache=None)
        if rules.is_stored:
            rows = stored_rows(block.rows, block.site_of, chosen, self.rules)  # type: ignore[attr-defined]
        else:
            # A small file is done before its kernels could be compiled for the first time.
            with compiling(len(chosen) > _FEW or self.progress != 1):
                rows = scan_block(block, chosen, kinds, rules, lost)

        summary, ids = _summarise(rows.marks), None
        summary.variants, summary.lost = len(chosen), lost
        if not rules.is_stored and Status.X_LINKED in kinds[chosen]:
            summary.notes = _notes_on_x(self.rules)
        if isinstance(block, RecordBlock) and block.screen.has_likelihoods:
            summary.advises_likelihoods = _judge_likelihoods(block, self.number, self.rules)
        if settings.threshold is not None:
            failing = BELOW | EXCESS if settings.only_excess else BELOW
            failed = np.zeros(len(kinds), bool)
            failed[rows.site_of[rows.marks & failing == failing]] = True
            summary.failed = int(failed.sum())
            ids = sites.frame().with_columns(failed=failed)

        table = rows.table
        text: Bytes | bytes = b""
        if form:
            if isinstance(table, Results):
                text = form.print(table, rules.cache)
            else:
                text = form.encode(table)
            text = form.pack(text)
        frame = None
        if settings.wants_frame:
            frame = table.frame() if isinstance(table, Results) else table
        columns = self.rules.schema
        return Outcome(summary, columns, text, frame, ids, sites.chromosomes, met, self.progress)


def _judge_likelihoods(block: RecordBlock, number: int, rules: Rules) -> bool:
    """Whether to advise them. In use, they must be sound in the pieces 0, 1, 2, 4, 8 and so on."""
    from .uncertain import are_sound

    if rules.method == Method.CALLS:
        return number == 0 and not rules.midp and bool(are_sound(block, rules.panel))
    is_judged = rules.method == Method.LIKELIHOODS and number.bit_count() < 2
    if is_judged and are_sound(block, rules.panel) is False:
        raise OptionError(
            "the likelihoods of this file's reference calls are the floors of a gVCF's bands, so "
            "--likelihoods would reject good variants; scan the calls, with --min-depth 10, or "
            "call the variants again from the reads"
        )
    return False


def _notes_on_x(rules: Rules) -> list[str]:
    if rules.method == Method.LIKELIHOODS:
        return ["On X, likelihoods test the females alone, and the others count as missing."]
    if unknown := rules.panel.by_sex.sizes[::SEXES].sum():
        return [f"Samples missing on X as their sex is unknown: {unknown:,}."]
    return []


def _summarise(marks: Ints) -> ScanSummary:
    counts = np.bincount(marks, minlength=2 * EXCESS).reshape(2, 2, 2, INEXACT)
    statuses = counts.sum(axis=(0, 1, 2)).tolist()
    return ScanSummary(
        tested=statuses[Status.OK],
        not_tested=Counter(
            {why: statuses[status] for status, why in REASONS.items() if statuses[status]}
        ),
        sampled=int(counts[:, :, 1].sum()),
        excess=int(counts[1, 1].sum()),
        shortage=int(counts[0, 1].sum()),
    )


class Scan(NamedTuple):
    """The options, checked, and the inputs: frames, or the lists that `files_of` gives."""

    inputs: Sequence[Any]
    tables: TableOptions
    calls: CallOptions
    selection: Selection
    karyotype: Karyotype
    regions: Sequence[str] | None
    settings: Settings

    def outcomes(self, pool: Pool, summary: ScanSummary) -> Generator[Outcome, None, None]:
        """In the order of the inputs, each of which is opened when its turn comes."""
        unmet, by = list(self.regions or ()), self.selection.by
        for number, source in enumerate(self.inputs):
            with open_cohort(source, self.tables, self.calls, by, self.settings.combine) as cohort:
                rules = self._rules(cohort)
                genome = CohortGenome(self.karyotype, cohort)
                regions = self._regions(cohort, genome)
                summary.add(_introduction(cohort, rules))
                task = partial(Task, rules=rules, regions=regions, settings=self.settings)
                rows = max(_ROWS_AT_ONCE // (pool.workers + 2), 2**12) // rules.panel.by_group.count
                sent: deque[Task] = deque()
                met: set[Region] = set()
                tasks = self._tasks(cohort, genome, number, rows, task, sent)
                with closing(pool.in_order(tasks)) as outcomes:
                    for outcome in outcomes:
                        done = sent.popleft()
                        # Only now are the chromosomes of a VCF's records known.
                        is_blind = done.piece.chromosomes is None
                        if is_blind and genome.settle(outcome.chromosomes) != done.genome:
                            outcome = replace(done, genome=genome.current)()
                        summary.add(outcome.summary)
                        met |= outcome.regions
                        yield outcome
                unmet = [text for text in unmet if met.isdisjoint(regions_of([text], cohort))]
                if genome.current.par is not None:
                    summary.add(ScanSummary(builds=[build_name(genome.current.par)]))
        summary.add(ScanSummary(notes=self.karyotype.notes(genome.current)))
        if unmet:
            summary.notes.append(f"No variant lies in the region {some_names(unmet)}.")

    def _rules(self, cohort: Cohort) -> Rules:
        panel, (combine, side, midp, threshold) = self.selection.panel(cohort), self.settings[:4]
        method = Method.COMBINED if combine else Method.CALLS
        if cohort.uses_likelihoods or cohort.stored:
            method = cohort.stored or Method.LIKELIHOODS
            refused = {
                "--midp": midp,
                "--combine": combine and method != Method.COMBINED,
                "--alternative": side and cohort.stored,
                "--only-excess": self.settings.only_excess and not cohort.has_sides,
            }
            for option in filter(refused.get, refused):
                what = "holds results" if cohort.stored else "is tested from its likelihoods"
                raise OptionError(
                    f"{option} needs genotype calls, but {cohort.name} {what}; scan it without "
                    "that option"
                )
        elif combine and panel.groups is None:
            raise OptionError("--combine makes one test over groups; name their column with --by")
        is_cached = method == Method.CALLS and not self.settings.wants_frame
        cache = ResultCache() if is_cached else None
        return Rules(panel, method, side, midp, threshold, cohort.stored is not None, cache)

    def _regions(self, cohort: Cohort, genome: CohortGenome) -> list[Region] | None:
        """An index is of no use with a threshold, since every id must be seen."""
        if self.regions is None:
            return None
        regions = regions_of(self.regions, cohort)
        if self.settings.threshold is None and (names := cohort.indexed()) is not None:
            cohort.seek(as_named(regions, names, genome.learn(names)))
        return regions

    def _tasks(
        self,
        cohort: Cohort,
        genome: CohortGenome,
        number: int,
        rows: int,
        task: Callable[..., Task],
        sent: deque[Task],
    ) -> Iterator[Task]:
        for i, piece in enumerate(cohort.pieces(rows)):
            if piece.chromosomes is not None:
                genome.settle(piece.chromosomes)
            share = cohort.progress
            done = None if share is None else (number + share) / len(self.inputs)
            sent.append(task(piece, genome=genome.current, progress=done, number=i))
            yield sent[-1]


def _introduction(cohort: Cohort, rules: Rules) -> ScanSummary:
    panel = rules.panel
    groups = None if panel.groups is None else len(panel.groups)
    if cohort.counted_people is None:
        samples, counted = cohort.size, int(panel.by_group.sizes.sum())
    else:
        samples, counted = cohort.counted_people, None
    source = ScanInput(cohort.name, cohort.layout, samples, counted, groups)
    return ScanSummary(
        inputs=[source],
        notes=[*cohort.notes, *panel.notes],
        combined=rules.method == Method.COMBINED,
        likelihoods=rules.method == Method.LIKELIHOODS,
    )
