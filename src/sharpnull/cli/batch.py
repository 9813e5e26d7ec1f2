"""`sharpnull batch`."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import polars as pl
from cyclopts import Parameter

from sharpnull.errors import FileError, OptionError, check_choice, check_share
from sharpnull.general.tests import LIKELIHOOD_METHODS, SIDES
from sharpnull.hypothesis.parsed import parse_hypothesis, parse_quantity
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.model import Model
from sharpnull.numerics import Floats
from sharpnull.numerics.multiplicity import ADJUSTMENTS
from sharpnull.tables.grid import unused_name
from sharpnull.tables.output import check_outputs
from sharpnull.tables.reader import Sheet, read_table
from sharpnull.tables.writer import check_format, write_table
from sharpnull.verbs.asking import strict
from sharpnull.verbs.confidence import confidence
from sharpnull.verbs.curve import Curve
from sharpnull.verbs.evalue import evalue
from sharpnull.verbs.posterior import posterior
from sharpnull.verbs.pvalue import pvalue

from .analysis import USUAL_READING, Options, Reading, Words
from .batch_rows import by_rows
from .columns import Layout, expected_names, fitting, parse_mapping
from .documents import Markup, check_length, document, print_text
from .meaning import check_estimates
from .process import tune_for_one_job
from .registry import kinds_of

Verb = Callable[[Model], Mapping[str, Any]]

SHOWN_FAULTS = 5


def batch(
    file: Path,
    /,
    *,
    model: str,
    out: Annotated[Path | None, Parameter(name=["--out", "-o"])] = None,
    format: Markup | None = None,
    columns: Words = None,
    null: str | None = None,
    parameter: str | None = None,
    method: str | None = None,
    alternative: str = "two-sided",
    adjust: str | None = None,
    level: float = 0.95,
    prior: Words = None,
    reference: str = "flat",
    rows: int | None = None,
    fixed: str | None = None,
    log: bool = False,
    interval_level: float | None = None,
    plot: Path | None = None,
    label: str | None = None,
    reading: Reading = USUAL_READING,
) -> int:
    """Analyse each row of a table, and append the results.

    A bad row gets its line number and fault in the column `status`. The others are still
    computed, and the exit status is then 1.

    Parameters
    ----------
    file
        A CSV, TSV, Excel, Parquet, SPSS, Stata or SAS file.
    model
        With the columns that it needs: binomial (x, n), proportions (x1, n1, x2, n2), poisson
        (count, exposure), rates (x1, t1, x2, t2), hwe (AA, AB, BB), multinomial or table
        (counts1, counts2, ...), estimate (value and se, or lower and upper), or means (mean, sd,
        n; or mean1, sd1, n1, mean2, sd2, n2).
    out
        A .csv, .tsv, .xlsx or .parquet file. The default is to print CSV.
    format
        Print the table for a document, in place of CSV: markdown or latex.
    columns
        Columns with other names, such as x1=events n1=events+others, or counts=red,green,blue.
    null
        The hypothesis. The defaults are p = 0.5, equal groups, equilibrium, uniform,
        independence and no effect. For the model's usual parameter, a value will do.
    parameter
        What gets an estimate and limits, such as risk_ratio.
    method
        Of the p-value and the limits, such as exact, midp or score.
    alternative
        Of the p-value: two-sided, greater or less.
    adjust
        Add p_holm or p_bh, corrected for the number of rows that were tested: holm or bh.
    level
        Of the limits.
    prior
        Beta, Dirichlet or Gamma parameters, such as 4,6, or jeffreys. The default is uniform.
    reference
        The e-value's reference density: flat, prior or jeffreys.
    rows
        For a table, its number of rows, 2 by default. Its counts are listed row by row.
    fixed
        For a table, "rows" if each row is a sample of its own.
    log
        The estimates or limits are ratios, which are normal in their logs.
    interval_level
        Of the columns lower and upper, 0.95 by default.
    plot
        Draw a forest plot to this .png, .svg or .pdf file.
    label
        The column that labels the plot's rows, or several, as in author+year.
    """
    kinds = kinds_of(model)
    mapping = parse_mapping(kinds, columns or [])
    kinds[0].hypothesis(null)  # which may need one
    check_choice("alternative", alternative, SIDES)
    check_share("level", level)
    if adjust is not None:
        check_choice("adjustment", adjust := adjust.lower(), ADJUSTMENTS)
    if label and not plot:
        print("sharpnull: --label has no use without --plot", file=sys.stderr)
    check_outputs([out, plot], [file])

    expect = expected_names(kinds, mapping)
    table = read_table(file, expect=expect, keep_overlong=True, **asdict(reading))
    settings = {"prior": Options(prior=prior).parsed_prior(), "rows": rows, "fixed": fixed}
    settings |= {"log": log, "interval_level": interval_level}
    layout = Layout(table, fitting(table, kinds, mapping)[0], mapping, settings)
    if not len(table):
        raise FileError(f"{file} has a header but no rows; add one row for each analysis")
    check_estimates(table, layout, trusts_names=not null)
    check_format(out, len(table))
    if format:
        check_length(len(table))
    if plot:
        from sharpnull.plots.forest import check_forest

        check_forest(plot, len(table))
    labels = layout.labels(table, label) if plot else []

    # A fault in the options would fail every row, so harmless ones are tried first. The general
    # routes take one data set at a time, which is too slow unless their method was asked for.
    hypothesis, is_singly = layout.kind.hypothesis(null, log), method in LIKELIHOOD_METHODS
    trial = layout.build(layout.harmless()[0] if is_singly else layout.harmless())
    name, is_named = (parameter, True) if parameter else _subject(trial, hypothesis)
    limits, curve = _limits(trial, name, method, level, needed=is_named or bool(plot))
    verbs = [
        limits,
        _evidence(hypothesis, reference),
        _test(trial, hypothesis, method, alternative),
    ]
    if adjust and not verbs[-1]:
        raise OptionError(f"{hypothesis!r} has no p-value to adjust; drop --adjust")
    family = layout.data_rows(table, layout.read(table)[0], False) if adjust else None
    tune_for_one_job()
    results, faults = _run([verb for verb in verbs if verb], trial, layout, table)

    if plot and curve:
        from sharpnull.plots.forest import forest

        how = f"limits ({curve.method})" if "estimate" in results else "posterior limits"
        quantity = parse_quantity(curve.parameter, trial.space)
        line, is_ratio = _null_value(layout, hypothesis, quantity), bool(log or quantity.factors[1])
        title = f"{curve.parameter}, {100 * level:g}% {how}"
        forest(labels, results, title, line, is_ratio and curve.scale.low == 0, plot)
    added = {name: pl.Series(values, nan_to_null=True) for name, values in results.items()}
    added["status"] = _status(table, faults)
    if adjust and family is not None:
        tested = family[~np.isnan(results["log_p"][family])]
        adjusted = np.full(len(table), np.nan)
        adjusted[tested] = ADJUSTMENTS[adjust](results["p"][tested])
        added[f"p_{adjust}"] = pl.Series(adjusted, nan_to_null=True)
    frame = _joined(table, added)
    text = format and document(frame, f"Tests of {hypothesis}", format, list(added))
    if out or not text:
        write_table(frame, out)
    if text:
        print_text(text)
    if faults:
        for row in sorted(faults)[:SHOWN_FAULTS]:
            print(f"sharpnull: line {table.lines[row]}: {faults[row]}", file=sys.stderr)
        print(
            f"sharpnull: {len(faults):,} of {len(table):,} rows are bad; see the column status",
            file=sys.stderr,
        )
    return 1 if faults else 0


def _subject(trial: Model, text: str) -> tuple[str | None, bool]:
    """What gets limits, if not the usual parameter; and whether the hypothesis names it alone."""
    hypothesis, space = parse_hypothesis(text, trial.space), trial.space
    for name, parameter in space.parameters.items():
        if not parameter.shape and hypothesis.scalars == (parameter.element(),):
            return name, True
    if not (hypothesis.scalar and space.usual and (quantities := trial.quantities(hypothesis))):
        return None, False
    # p1 = p2 is about three contrasts, of which p1 / p2 = 1 singles out one.
    by_base = {quantity.base: quantity.name for quantity in quantities}
    written, usual = hypothesis.scalar.quantity.base, parse_quantity(None, space).base
    is_singled_out = written in by_base and any(pair.has_number for pair in hypothesis.sides)
    if usual in by_base and (written == usual or not is_singled_out):
        return None, False
    return by_base.get(written, quantities[0].name), False


def _evidence(hypothesis: str, reference: str) -> Verb:
    def verb(model: Model) -> dict[str, Any]:
        result = strict(evalue)(model, hypothesis, reference)
        found = {"ev": result.ev, "log_ev": result.log_ev}
        if result.kind == "sharp" and result.null_dim:
            found["sev"] = np.where(result.sev_reliable, result.sev, np.nan)
        return found

    return verb


def _test(trial: Model, hypothesis: str, method: str | None, alternative: str) -> Verb | None:
    """None if there is no classical test, and none was asked for."""

    def verb(model: Model) -> dict[str, Any]:
        result = strict(pvalue)(model, hypothesis, method, alternative)
        error = result.error if result.sampled else np.nan
        return {"p": result.p, "log_p": result.log_p, "p_error": error}

    try:
        verb(trial)
    except OptionError:
        if method or SIDES[alternative]:
            raise
        return None
    return verb


def _limits(
    trial: Model, parameter: str | None, method: str | None, level: float, needed: bool
) -> tuple[Verb | None, Curve | None]:
    """Confidence limits, or else posterior ones if limits were asked for; and the trial's curve."""

    def classical(model: Model) -> dict[str, Any]:
        curve = strict(confidence)(model, parameter, method)
        estimate = np.nan if curve.estimate is None else curve.estimate
        return {"estimate": estimate, **curve.interval(level)._asdict()}

    def credible(model: Model) -> dict[str, Any]:
        curve = strict(posterior)(model, parameter)
        return {"median": curve.median, **curve.interval(level)._asdict()}

    for choice in dict.fromkeys([method, None]):  # a test such as barnard has no limits
        try:
            curve = confidence(trial, parameter, method := choice)
        except OptionError:
            continue
        return classical, curve
    return (credible, posterior(trial, parameter)) if needed else (None, None)


def _run(
    verbs: list[Verb], trial: Model, layout: Layout, table: Sheet
) -> tuple[dict[str, Floats], dict[int, str]]:
    names = [name for verb in verbs for name in verb(trial)]

    def analysis(values: Floats) -> dict[str, Any]:
        model = layout.build(values)
        return {name: value for verb in verbs for name, value in verb(model).items()}

    values, faults = layout.read(table)
    readable = np.delete(np.arange(len(table)), list(faults))
    results, more = by_rows(analysis, names, values, readable, layout.doubtful(values))
    if "p_error" in results and np.isnan(results["p_error"]).all():
        del results["p_error"]
    return results, faults | more


def _status(table: Sheet, faults: Mapping[int, str]) -> pl.Series:
    status = pl.repeat("ok", len(table), eager=True)
    if rows := sorted(faults):
        status = status.scatter(rows, [f"line {table.lines[row]}: {faults[row]}" for row in rows])
    return status


def _joined(table: Sheet, added: Mapping[str, pl.Series]) -> pl.DataFrame:
    """The user's columns as they were, then ours."""
    columns = []
    for name, column in added.items():
        if (free := unused_name(name, table.columns)) != name:
            print(f"sharpnull: the file has a column {name}, so ours is {free}", file=sys.stderr)
        columns.append(column.alias(free))
    return table.frame.hstack(columns)


def _null_value(layout: Layout, hypothesis: str, quantity: Quantity) -> float | None:
    """The quantity's value under the hypothesis, if it is the same for different data."""
    model = layout.build(layout.harmless())
    result = evalue(model, hypothesis, "prior")
    one, other = model.space.evaluate(quantity.expression, result.fit.theta)
    return float(one) if result.kind == "sharp" and math.isclose(one, other, abs_tol=1e-9) else None
