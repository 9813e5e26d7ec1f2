"""The report of `loci`: a grid of loci by populations, with the overall tests at its edges."""

from html import escape
from typing import Any

import numpy as np
import polars as pl

from sharpnull.genetics import page

from .analysis import Analysis
from .summary import show_p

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
