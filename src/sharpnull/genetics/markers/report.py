"""The report of `loci`: a grid of loci by populations, the overall tests, and some sentences."""

import math
from html import escape
from typing import Any

import numpy as np
import polars as pl

from sharpnull.display import show_probability
from sharpnull.genetics import page

from .analysis import Analysis

MOST_CELLS, MOST_POPULATIONS, MOST_ROWS = 10_000, 100, 1000
_COLUMNS = (
    *("p", "fis", "population", "locus", "p_holm", "n", "missing", "n_alleles"),
    *("het_observed", "het_expected", "ev", "p_calibrated", "p_error"),
)
_NAME_WIDTH = 60  # characters
_STYLE = f"""
.grid {{ border-collapse: separate; border-spacing: 0; }}
.grid td, .grid thead th {{ text-align: right; padding: .25em .45em; border: 1px solid #fff; }}
.grid th span {{ display: block; max-width: min(9em, 26vw); overflow: hidden;
                 text-overflow: ellipsis; }}
.grid thead th {{ z-index: 1; }}
.grid thead th span {{ margin-left: auto; }}
.grid tr > :first-child {{ position: sticky; left: 0; background: #e8edf3; padding: .25em .45em; }}
.grid thead tr > :first-child {{ z-index: 2; }}
.grid tbody tr:first-child td {{ border-bottom: 2px solid {page.GREY}; }}
.grid td:nth-child(2) {{ border-right: 2px solid {page.GREY}; }}
.grid td {{ background: #f6f8fa; max-width: none; }}
.grid small {{ display: block; }}
.key span {{ display: inline-block; padding: .1em .5em; margin: .15em 0; }}
:is(.grid, .key) .shortage {{ background: #f6d3cd; }}
:is(.grid, .key) .excess {{ background: #cfe0f4; }}
:is(.grid, .key) .holm {{ color: #fff; font-weight: 600; }}
:is(.grid, .key) .shortage.holm {{ background: {page.RED}; }}
:is(.grid, .key) .excess.holm {{ background: {page.BLUE}; }}
"""

Row = dict[str, Any]
_AGAINST = {
    0: "two-sided",
    1: "against an excess of heterozygotes",
    -1: "against a shortage of heterozygotes",
}
_ROWS = {"loci": "populations", "populations": "loci"}
_CAUSES = "as mixed populations, inbreeding and null alleles all cause"


def render(analysis: Analysis, sentences: list[str], name: str, command: str) -> bytes:
    alpha = analysis.options.alpha
    parts = [
        page.record({"Input": name}, command),
        page.heading("Summary"),
        page.bullets(sentences),
        page.heading("Loci by populations"),
        page.hint(
            "Each cell has Fis, with its p-value below. The first row and column hold the score "
            "tests over loci and over populations. A row of colour points to a fault of that "
            "locus, such as a null allele, and a column to a mixed or inbred population. A dash "
            "is a locus that is monomorphic or not tested."
        ),
        f'<p class="key">Rejected at {alpha:g}, with too few heterozygotes: '
        '<span class="shortage">alone</span> <span class="shortage holm">after Holm</span>. '
        'With too many: <span class="excess">alone</span> '
        '<span class="excess holm">after Holm</span>.</p>',
        *_grid(analysis),
        page.heading("The smallest p-values"),
        page.hint("Click a heading to sort."),
        _smallest(analysis.singles),
    ]
    return page.page(f"Hardy-Weinberg tests of {name}", parts, _STYLE)


def _grid(analysis: Analysis) -> list[str]:
    by_population, by_locus = analysis.overall("loci"), analysis.overall("populations")
    populations = _worst(by_population, MOST_POPULATIONS)
    loci = _worst(by_locus, MOST_CELLS // len(populations))
    notes = [
        page.hint(f"Only the {len(shown):,} {kind} with the smallest overall p-values are shown.")
        for kind, shown, frame in (
            ("populations", populations, by_population),
            ("loci", loci, by_locus),
        )
        if len(shown) < len(frame)
    ]
    tops = by_population[populations].to_dicts()
    rows = [("All loci", [*analysis.overall("all").to_dicts(), *tops])]
    for locus, margin in zip(loci, by_locus[loci].to_dicts(), strict=True):
        cells = analysis.singles[np.array(populations) * len(by_locus) + locus]
        rows.append((margin["locus"], [margin, *cells.to_dicts()]))
    names = ["Locus", "All", *(top["population"] for top in tops)]
    head = "".join(_heading(name, "col") for name in names)
    alpha = analysis.options.alpha
    body = "\n".join(
        f"<tr>{_heading(name, 'row')}{''.join(_cell(cell, alpha) for cell in cells)}</tr>"
        for name, cells in rows
    )
    table = f'<table class="grid"><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>'
    return [*notes, f'<div class="scroll" tabindex="0">{table}</div>']


def _worst(frame: pl.DataFrame, most: int) -> list[int]:
    """The rows with the smallest p-values, in their own order."""
    return sorted(frame["log10_p"].arg_sort(nulls_last=True).head(most))


def _heading(name: str, scope: str) -> str:
    text = escape(name[:_NAME_WIDTH])
    return f'<th scope="{scope}" title="{text}"><span>{text}</span></th>'


def _cell(row: Row, alpha: float) -> str:
    if row["p"] is None or row["f"] is None:
        reason = "monomorphic" if row["status"] == "ok" else row["status"]
        return f'<td title="{escape(reason)}">&ndash;</td>'
    marks = []
    if row["verdict"] == "rejected":
        marks.append("shortage" if row["sign"] > 0 else "excess")
        if row["p_holm"] <= alpha:
            marks.append("holm")
    fis = "&ndash;" if row["fis"] is None else f"{round(row['fis'], 2) + 0:.2f}"
    title = f"n = {row['n']:,}, p = {show_p(row)}, after Holm {row['p_holm']:.2g}"
    shown = f"{row['p']:.2g}" if row["p"] >= 0.001 else f"{row['p']:.0e}".replace("e-0", "e-")
    return (
        f'<td class="{" ".join(marks)}" title="{escape(title)}">{fis}'
        f"<small>{shown if row['p'] > 1e-300 else '&lt;1e-300'}</small></td>"
    )


def _smallest(frame: pl.DataFrame) -> str:
    tested = frame.filter(pl.col("tests") > 0)
    worst = tested.sort("log10_p", maintain_order=True).head(MOST_ROWS)
    names = [name for name in _COLUMNS if worst[name].count()]
    rows = [
        [page.probability(row[f"log10_{n}"]) if n in ("p", "ev") else row[n] for n in names]
        for row in worst.iter_rows(named=True)
    ]
    return page.table(names, rows, "p")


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
