"""The tables that `loci` gives of one study: single tests, and those over many."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property, partial

import numpy as np
import polars as pl

from sharpnull.display import progress
from sharpnull.genetics.formats.markers.study import Markers
from sharpnull.genetics.scheduling import Pool
from sharpnull.genetics.statistics import STATISTICS, statistics
from sharpnull.models.genotypes.levene import allele_counts
from sharpnull.models.genotypes.model import Genotypes
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.jit import compiling
from sharpnull.numerics.multiplicity import holm
from sharpnull.verbs.asking import strict
from sharpnull.verbs.calibrate import calibrate
from sharpnull.verbs.evalue import evalue

from .evidence import LOG_EV_TIE, LociOptions, calibrated_p, joint_log_ev
from .score import Parts, PartsByRow, ScoreLaw, score_test
from .tally import Tables, Tally, estimates, tally

_SINGLE_NAMES = (*STATISTICS, "p_calibrated", "p_calibrated_error")
_MANY_TABLES = 500  # whose e-values take longer to interpret than compiled code takes to load
_TASK_WORK = 2**16  # in alleles to the sixth power: 1,024 tables of two, or one of seven


def single_tests(tally: Tally, options: LociOptions, pool: Pool) -> dict[str, Floats]:
    """The statistics of each row of the tally, with nan where there is none."""
    out = np.full((len(_SINGLE_NAMES), len(tally.frame)), np.nan)
    chunks = [list(_chunks(tables)) for tables in tally.tables]
    tasks = [
        partial(_test_tables, chunk, tables.alleles, options)
        for tables, own in zip(tally.tables, chunks, strict=True)
        for chunk in own
    ]
    found = iter(list(progress(pool.in_order(tasks), "Testing", len(tasks))))
    for tables, own in zip(tally.tables, chunks, strict=True):
        out[:, tables.rows] = np.hstack([next(found) for _ in own])[:, tables.places]
    return {name: values for name, values in zip(_SINGLE_NAMES, out, strict=True) if name != "f"}


def _chunks(tables: Tables) -> Iterator[Floats]:
    size = max(_TASK_WORK // tables.alleles**6, 1)
    return (tables.distinct[i : i + size] for i in range(0, len(tables.distinct), size))


def _test_tables(tables: Floats, alleles: int, options: LociOptions) -> Floats:
    with compiling(len(tables) >= _MANY_TABLES):
        tested = np.ones(len(tables), bool)
        values = statistics(
            tables, alleles, tested, options.midp, options.draws, options.seed, side=options.side
        )
        calibrated = np.full((2, len(tables)), np.nan)
        if options.calibrated:
            minor = allele_counts(tables, alleles)[:, 1]
            is_short = (minor < 2 * options.calibration_draws()) & (alleles == 2)
            if is_short.any():
                calibrated[0, is_short] = _calibrate_snps(tables[is_short])
            for row in np.flatnonzero(~is_short):
                calibrated[:, row] = _calibrate(tables[row], options)
    return np.vstack([*(values[name] for name in STATISTICS), calibrated])


def _calibrate_snps(tables: Floats) -> Floats:
    """As `_calibrate`, with one call for all the e-values, which makes it ten times as fast."""
    copies, law_of = np.unique(allele_counts(tables, 2), axis=0, return_inverse=True)
    varied = np.flatnonzero(copies[:, 1])
    listed = [ScoreLaw(row).tables() for row in copies[varied]]
    others = [own for own, _ in listed]
    log_evalues = strict(evalue)(Genotypes(np.vstack([tables, *others])), "equilibrium").log_ev
    seen, *log_evalues_of, _ = np.split(log_evalues, np.cumsum([len(tables), *map(len, others)]))
    p = np.ones(len(tables))
    for law, own, (_, log_chances) in zip(varied, log_evalues_of, listed, strict=True):
        rows = np.flatnonzero(law_of.ravel() == law)
        p[rows] = (own <= seen[rows, None] * (1 - LOG_EV_TIE)) @ np.exp(log_chances)
    return np.minimum(p, 1)


def _calibrate(table: Floats, options: LociOptions) -> tuple[float, float]:
    """The e-value's tail given the allele counts, and its standard error if it was simulated."""
    model = Genotypes(table)
    test = strict(calibrate)(
        model, "equilibrium", rng=options.seed, draws=options.calibration_draws()
    )
    if test.method != "simulation":
        return test.p, np.nan
    if draws := options.calibration_draws(test.p):
        test = strict(calibrate)(model, "equilibrium", rng=options.seed + 1, draws=draws)
    return test.p, test.error


_OVERALL_NAMES = ("log10_p", "p_error", "sign", "log10_ev", "p_calibrated", "p_calibrated_error")
# The individuals that the draws of all rows may pair, at about 3 ns each: for a table that was
# asked for, and for a summary or a margin of the report.
_BUDGET, _QUICK_BUDGET = 2e9, 2e8
# The sets of tables that all rows may list for their calibration, and the range for one row.
_LISTED, _LISTED_EACH = 1_000_000, (200, 20_000)
_MANY_ROWS = 100  # whose kernels take longer to interpret than compiled code takes to load


def overall_tests(
    parts: PartsByRow, row_of: Ints, options: LociOptions, pool: Pool, quick: bool
) -> dict[str, Floats]:
    """The statistics of each row, with nan where there is none. `quick` gives only p."""
    rows = int(row_of.max()) + 1
    tasks = (
        partial(_test_parts, own, row, rows, options, quick)
        for row, own in enumerate(parts.grouped(row_of))
    )
    found = np.array(list(progress(pool.in_order(tasks), "Testing overall", rows)))
    values = dict(zip(_OVERALL_NAMES, found.T, strict=True))
    values |= {"p": 10 ** values["log10_p"], "ev": 10 ** values["log10_ev"]}
    return values | {"sev": np.full(rows, np.nan)}


def _test_parts(
    parts: list[Parts], row: int, rows: int, options: LociOptions, quick: bool
) -> Floats:
    out = np.full(len(_OVERALL_NAMES), np.nan)
    if not parts:
        return out
    rng = np.random.default_rng([options.seed, row])
    budget = (_QUICK_BUDGET if quick else _BUDGET) / rows
    with compiling(rows >= _MANY_ROWS):
        tail = score_test(parts, options.side, options.midp, options.draws, rng, budget)
        out[:3] = tail.log_p / math.log(10), tail.error, tail.sign
        if not quick:
            out[3] = joint_log_ev(parts) / math.log(10)
            if options.calibrated:
                most = int(np.clip(_LISTED / rows, *_LISTED_EACH))
                out[4:] = calibrated_p(parts, options, rng, most)
    return out


OVER = {"loci": "population", "populations": "locus", "all": None}  # and what a row is then
_COLUMNS = (
    *("population", "locus", "n", "missing", "n_alleles", "het_observed", "het_expected", "f"),
    *("ev", "sev", "p", "p_error", "p_holm", "p_calibrated", "p_calibrated_error"),
    *("log10_ev", "log10_p", "verdict", "status"),
)


class Analysis:
    """Each table is computed once, when it is first asked for. The pool must still be open.

    Besides the columns that are written, `sign` is 1 where the test points to a shortage of
    heterozygotes.
    """

    def __init__(self, markers: Markers, options: LociOptions, pool: Pool, over: str | None):
        self.markers, self.options, self.over = markers, options, over
        self._pool, self._tally = pool, tally(markers)
        self._names = {
            "population": pl.Series(markers.populations, dtype=pl.String),
            "locus": pl.Series([locus.name for locus in markers.loci], dtype=pl.String),
        }
        self._overall: dict[str, pl.DataFrame] = {}

    @property
    def table(self) -> pl.DataFrame:
        """The one that was asked for."""
        if self.over is None:
            return self.singles.select(*_COLUMNS, "fis")
        return self.overall(self.over).select(*_COLUMNS, "tests", "fis")

    @property
    def tests(self) -> int:
        """The pairs of a population and a locus that are polymorphic."""
        return self._tally.frame.filter(pl.col("n_alleles") > 1, pl.col("reason").is_null()).height

    @cached_property
    def singles(self) -> pl.DataFrame:
        """A row for each population and locus."""
        options = self.options if self.over is None else self.options._replace(calibrated=False)
        frame = self._tally.frame
        rows = estimates(frame, pl.int_range(pl.len()))
        rows = rows.with_columns(**{key: names[frame[key]] for key, names in self._names.items()})
        values = single_tests(self._tally, options, self._pool)
        sign = (
            pl.lit(-options.side) if options.side else pl.col("fis").fill_null(pl.col("f")).sign()
        )
        return self._finished(rows, values).with_columns(sign=sign)

    def overall(self, over: str) -> pl.DataFrame:
        """A row for each population, each locus or the whole; with only p, unless asked for."""
        if over not in self._overall:
            frame, key = self._tally.frame, OVER[over]
            row_of = frame[key] if key else pl.zeros(len(frame), pl.Int64, eager=True)
            labels = {k: names if k == key else pl.lit("all") for k, names in self._names.items()}
            monomorphic = pl.when(pl.col("tests") == 0).then(pl.lit("monomorphic"))
            rows = estimates(frame, pl.lit(row_of))
            rows = rows.with_columns(**labels, reason=pl.col("reason").fill_null(monomorphic))
            quick = over != self.over
            values = overall_tests(self._parts, row_of.to_numpy(), self.options, self._pool, quick)
            self._overall[over] = self._finished(rows, values)
        return self._overall[over]

    @cached_property
    def _parts(self) -> PartsByRow:
        return PartsByRow(self._tally)

    def _finished(self, rows: pl.DataFrame, values: Mapping[str, Floats]) -> pl.DataFrame:
        holm = _holm(values["p"], rows["tests"].to_numpy() > 0)
        rows = rows.hstack(pl.DataFrame({**values, "p_holm": holm}, nan_to_null=True))
        rejected = pl.col("p") <= self.options.alpha * (1 + 1e-12)
        verdict = rejected.replace_strict({True: "rejected", False: "not rejected"}, default=None)
        status = ("not tested: " + pl.col("reason")).fill_null("ok")
        return rows.with_columns(verdict=verdict, status=status)


def _holm(p: Floats, is_test: Bools) -> Floats:
    """Holm's (1979) adjustment over the tests. A monomorphic locus, which cannot reject, has 1."""
    adjusted = np.where(np.isnan(p), np.nan, 1.0)
    adjusted[is_test] = holm(p[is_test])
    return adjusted
