"""What the tables of `loci` show, in sentences."""

import math
from typing import Any

import polars as pl

from sharpnull.display import show_probability

from .analysis import Analysis

_AGAINST = {
    0: "two-sided",
    1: "against an excess of heterozygotes",
    -1: "against a shortage of heterozygotes",
}
_ROWS = {"loci": "populations", "populations": "loci"}
_CAUSES = "as mixed populations, inbreeding and null alleles all cause"


def sentences(analysis: Analysis) -> list[str]:
    lines = [_overall(analysis)] if analysis.tests > 1 or analysis.over else []
    lines += analysis.markers.notes
    if analysis.over is None:
        lines += _of_singles(analysis)
    elif analysis.over in _ROWS:
        tested = analysis.table.drop_nulls("p")
        rows = f"of {len(tested):,} {_ROWS[analysis.over]}"
        lines.append(_rejections("score", tested, analysis.options.alpha, rows))
    if analysis.over is not None and analysis.tests:
        lines.append(
            "Tests over many tables take the loci to be unlinked. A joint ev can be near 1 or "
            "near 0 even in equilibrium, so read p_calibrated."
        )
    return [*lines, "E-values use a uniform prior and a flat reference."]


def show_p(row: dict[str, Any]) -> str:
    """A row's p-value, with its standard error if it was sampled."""
    text = show_probability(row["log10_p"] * math.log(10))
    has_error = row["p_error"] is not None and row["p_error"] > 1e-300
    return f"{text} ± {row['p_error']:.1g}" if has_error else text


def _overall(analysis: Analysis) -> str:
    row, options = analysis.overall("all").row(0, named=True), analysis.options
    if row["p"] is None:
        return "Overall there is nothing to test: no locus that is tested varies in a population."
    fis = "" if row["fis"] is None else f"Fis = {row['fis']:.3f}, and "
    verdict = "rejects" if row["verdict"] == "rejected" else "does not reject"
    found = doubt = ""
    if row["verdict"] == "rejected":
        way = "a shortage" if row["sign"] > 0 else "an excess"
        if row["sign"] * (row["fis"] or 0) < 0:
            doubt = (
                f" The test weighs rare alleles most, and there finds {way} of heterozygotes; Fis "
                "weighs common ones most, and points the other way."
            )
        elif not options.side:
            found = f", with {way} of heterozygotes"
    return (
        f"Overall, the score test {verdict} equilibrium{found}: {fis}p = {show_p(row)} "
        f"({_AGAINST[options.side]}; tests combined: {row['tests']:,}).{doubt}"
    )


def _rejections(test: str, tested: pl.DataFrame, alpha: float, rows: str) -> str:
    return (
        f"The {test} test rejects equilibrium in {(tested['verdict'] == 'rejected').sum():,} "
        f"{rows} at alpha = {alpha:g}, where chance alone would give up to "
        f"{alpha * len(tested):.1f}, and in {(tested['p_holm'] <= alpha).sum():,} after Holm's "
        "correction."
    )


def _of_singles(analysis: Analysis) -> list[str]:
    frame, options = analysis.singles, analysis.options
    tested = frame.filter(pl.col("tests") > 0)
    rejected, untested = tested.filter(verdict="rejected"), frame["p"].null_count()
    lines = [
        f"Tests: {len(tested):,}. Monomorphic: {len(frame) - len(tested) - untested:,}. "
        f"Not tested: {untested:,}.",
        _rejections(
            "one-sided exact" if options.side else "exact", tested, options.alpha, "of them"
        ),
    ]
    shortages = (rejected["sign"] > 0).sum()
    if 2 * shortages > len(rejected) > 2 * options.alpha * len(tested):
        lines.append(f"Most of those have a shortage of heterozygotes, {_CAUSES}.")
    if sparse := tested["sev"].null_count():
        lines.append(
            f"Tests with a genotype expected fewer than 5 times: {sparse:,}. There sev is left "
            "out, and the prior outweighs the data: a large ev is no support for equilibrium."
        )
    return lines
