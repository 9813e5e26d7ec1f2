"""`sharpnull meta`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from sharpnull.errors import DataError, FileError, OptionError
from sharpnull.models.formula.files import predictors_in
from sharpnull.models.formula.terms import no_effects
from sharpnull.models.meta.measures import MEASURES_OF_MEANS
from sharpnull.models.meta.model import MetaAnalysis
from sharpnull.models.meta.moderators import formula_of
from sharpnull.numerics import Floats
from sharpnull.tables.output import check_outputs
from sharpnull.tables.reader import Sheet, read_table

from .analysis import DEFAULTS, USUAL_READING, Options, Reading, Words, parse_distribution
from .batch_rows import by_rows
from .columns import Layout, expected_names, fitting, parse_mapping
from .meaning import check_estimates, check_studies
from .registry import KINDS, Kind, spelled_out

(_COUNTS,), _ESTIMATES = KINDS["proportions"], KINDS["estimate"]
(_MEANS,) = KINDS["normals"]


def meta(
    file: Path,
    /,
    *,
    columns: Words = None,
    measure: str | None = None,
    log: bool = False,
    exponentiate: bool = False,
    interval_level: float | None = None,
    effects: Literal["random", "common"] = "random",
    label: str | None = None,
    moderators: str | None = None,
    funnel: Path | None = None,
    null: str | None = None,
    reading: Reading = USUAL_READING,
    options: Options = DEFAULTS,
) -> None:
    """Pool the studies of a table. --plot draws their forest plot.

    --prior is that of tau, such as halfnorm,0,0.5, which two studies need. The default is flat.
    --method is hartung-knapp (the default), wald or likelihood.

    Parameters
    ----------
    file
        A CSV, TSV, Excel, Parquet, SPSS, Stata or SAS file, with a row for each study. Its
        columns are estimate and se (or variance); lower and upper; the counts x1, n1, x2 and n2;
        or mean1, sd1, n1, mean2, sd2 and n2. metafor's names, such as yi, vi and ai, are known too.
    columns
        Columns with other names, such as x1=tpos n1=tpos+tneg.
    measure
        For counts: odds_ratio (the default), risk_ratio or risk_difference. For means: difference
        (the default) or smd.
    log
        The estimates or limits are ratios, to be pooled by their logs. Any se is that of the log.
    exponentiate
        The estimates are logs of ratios already; show the ratios.
    interval_level
        Of the columns lower and upper, 0.95 by default.
    effects
        Whether the true effect varies between studies.
    label
        The column that names the studies, or several, as in author+year.
    moderators
        The right side of a formula, such as "latitude + C(design)", for a meta-regression.
    funnel
        Print Egger's test, and draw the funnel plot to this .png, .svg or .pdf file.
    null
        A value of the pooled effect, or a hypothesis such as "tau = 0". The default is no effect,
        or that the moderators have none.
    """
    kinds = _ESTIMATES if log or exponentiate else [_COUNTS, _MEANS, *_ESTIMATES]
    if measure:
        is_of_means = measure.upper() in MEASURES_OF_MEANS or measure in MEASURES_OF_MEANS.values()
        kinds = [_MEANS if is_of_means else _COUNTS]
    if bool(measure) + log + exponentiate > 1:
        raise OptionError(
            "give one of --measure (for counts or means), --log (for ratios) and "
            "--exponentiate (for logs)"
        )
    mapping = parse_mapping(kinds, columns or [])
    check_outputs([options.plot, funnel], [file])
    expect = expected_names(kinds, mapping)
    table = read_table(file, expect=expect, **asdict(reading))
    settings = {"log": log, "interval_level": interval_level}
    layout = Layout(table, _kind(table, fitting(table, kinds, mapping)), mapping, settings)
    check_estimates(table, layout, trusts_names=not (null or exponentiate))
    table = table.take(layout.data_rows(table, layout.read(table)[0]))
    values, studies = _studies(table, layout)
    check_studies(table, layout, values, label)
    prior = options.prior and parse_distribution(options.prior, "--prior")
    more = effects, layout.labels(table, label), prior or None
    by: dict[str, Any] = {}
    if moderators is not None:
        data = predictors_in(table, formula_of(moderators, table.columns)[0])
        by = {"moderators": moderators, "data": data}
    if layout.kind is _COUNTS:
        x1, n1, x2, n2 = values.T
        model = MetaAnalysis.from_counts(x1, n1, x2, n2, measure or "odds_ratio", *more, **by)
    elif layout.kind is _MEANS:
        m1, s1, n1, m2, s2, n2 = values.T
        model = MetaAnalysis.from_means(
            m1, s1, n1, m2, s2, n2, measure or "difference", *more, **by
        )
    else:
        ratio = "ratio" if log or exponentiate else None
        model = MetaAnalysis(studies.centres[:, 0], studies.se, *more, ratio=ratio, **by)

    if model.moderators:
        hypothesis = null or no_effects(model.moderators.names)
        options = replace(options, summary=True)
    else:
        hypothesis = spelled_out(null or ("1" if model.ratio else "0"), model.ratio or "mu")
    is_of_mu = options.method not in ("q-profile", "cochran")
    forest = model.forest(options.method if is_of_mu else None, options.level)
    result, before = options.compare(model, hypothesis), options.summaries(model)
    if funnel:
        before["funnel"] = model.funnel()
    for picture, path in ((forest, options.plot), (before.get("funnel"), funnel)):
        if picture and path:
            from sharpnull.plots.plot import save

            save([picture], path)
    options.emit(result, studies=forest, **before)


def _kind(table: Sheet, kinds: list[Kind]) -> Kind:
    if kinds[0] in (_COUNTS, _MEANS) and len(kinds) > 1:
        one, other = ({_COUNTS: "counts", _MEANS: "means"}.get(k, "estimates") for k in kinds[:2])
        raise FileError(
            f"{table.path} has both {one} and {other}; for the {one} give --measure, and for "
            f"the {other} name one of their columns, as in --columns {kinds[1].names[0]}=NAME"
        )
    return kinds[0]


def _studies(table: Sheet, layout: Layout) -> tuple[Floats, Any]:
    """The values, and each study's own model. A pool needs them all, so any fault is an error."""
    if not len(table):
        raise FileError(f"{table.path} has a header but no rows; add one row for each study")

    def check(part: Floats) -> dict[str, Floats]:
        layout.build(part)
        return {}

    check(layout.harmless())  # which finds a fault in the options
    values, faults = layout.read(table)
    if not faults:
        faults = by_rows(check, [], values, np.arange(len(values)), layout.doubtful(values))[1]
    if layout.kind is _COUNTS:
        empty = np.flatnonzero((values[:, 1::2] == 0).any(axis=1)).tolist()
        faults = dict.fromkeys(empty, "a group has no subjects") | faults
    if faults:
        row = min(faults)
        others = f" ({len(faults):,} rows are bad in all)" if len(faults) > 1 else ""
        raise DataError(f"{table.place(row)}{others}: {faults[row]}. Correct the row, or delete it")
    return values, layout.build(values)
