"""The report of a scan: a digest of its rows, the plots of that, and the page."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from numpy.typing import NDArray

from sharpnull.numerics import Floats, Ints

from . import page
from .page import BLUE, GREY, RED
from .summary import ScanSummary, some_names

WORST = 1000
PLOTTED_GROUPS = 50
TRIANGLE_BINS = 120
_WORST_IN_GROUPS = 2000  # shared among them
_LEAST_SHARE = 5
_LEVELS = 4096  # of -log10 p, evenly spaced in its log1p
_PER_E_FOLD = 200
_COARSE = 3  # bits of a level that the Manhattan plot drops
_MOST_POINTS, _GROUP_POINTS = 60_000, 15_000
_POSITION_BITS = 34


def level_value(levels: NDArray[Any]) -> Floats:
    """The -log10 p at which each level starts."""
    return np.expm1(np.asarray(levels / _PER_E_FOLD, np.float64))


@dataclass
class GroupTotals:
    samples: int = 0
    tests: int = 0
    below: int = 0  # the threshold
    least_log10_p: float = 0.0


class Digest:
    """The bins of all tested rows and of each group's, and the worst rows."""

    def __init__(self, threshold: float | None = None) -> None:
        self.bins = Bins(_MOST_POINTS)
        self.bins_of: dict[str, Bins] = {}
        self.groups: dict[str, GroupTotals] = {}
        self.chromosomes: dict[str, int] = {}
        self.worst: pl.DataFrame | None = None
        self._threshold = threshold or 0.0
        self._rows = 0

    def add(self, frame: pl.DataFrame) -> None:
        place = pl.int_range(self._rows, self._rows + len(frame), eager=True)
        self._rows += len(frame)
        is_grouped = "group" in frame.columns
        if is_grouped:
            self._add_totals(frame)
        tested = frame["p"].is_not_null()
        if (rows := frame.filter(tested)).is_empty():
            return
        names = rows["chrom"].fill_null("")
        for name in names.unique(maintain_order=True):
            self.chromosomes.setdefault(name, len(self.chromosomes))
        numbers = {name: self.chromosomes[name] for name in names.unique()}
        plotted = rows.drop("id", "ref", "alt", "status").with_columns(
            chrom=names.replace_strict(numbers, return_dtype=pl.Int64),
            pos=rows["pos"].fill_null(place.filter(tested)),
        )
        self.bins.add(plotted)
        if is_grouped:
            self._add_groups(plotted)
        self._add_worst(rows, is_grouped)

    def _add_totals(self, frame: pl.DataFrame) -> None:
        counts = ("hom_ref", "het", "hom_alt", "missing", "male_ref", "male_alt")
        totals = frame.group_by("group").agg(
            samples=pl.sum_horizontal(counts).max(),
            tests=pl.col("p").count(),
            below=(pl.col("p") < self._threshold).sum(),
            least=pl.col("log10_p").min(),
        )
        for name, samples, tests, below, least in totals.iter_rows():
            found = self.groups.setdefault(name, GroupTotals())
            found.samples = max(found.samples, samples)
            found.tests += tests
            found.below += below
            found.least_log10_p = min(found.least_log10_p, least or 0.0)

    def _add_groups(self, rows: pl.DataFrame) -> None:
        """A group that first finds no room never does, so its bins are whole or absent."""
        parts = {
            str(key[0]): part for key, part in rows.partition_by("group", as_dict=True).items()
        }
        for name in sorted(parts, key=lambda name: (-self.groups[name].samples, name)):
            if name not in self.bins_of and len(self.bins_of) < PLOTTED_GROUPS:
                self.bins_of[name] = Bins(_GROUP_POINTS)
            if name in self.bins_of:
                self.bins_of[name].add(parts[name])

    def _add_worst(self, rows: pl.DataFrame, is_grouped: bool) -> None:
        rank = pl.int_range(pl.len())
        kept = rank < WORST
        if is_grouped:
            share = max(_WORST_IN_GROUPS // len(self.groups), _LEAST_SHARE)
            kept |= rank.over("group") < share
        if self.worst is not None:
            if not is_grouped and len(self.worst) == WORST:
                rows = rows.filter(pl.col("log10_p") < self.worst["log10_p"][-1])
            rows = pl.concat([self.worst, rows])
        keys = rows.select(pl.col("^(log10_p|group)$")).with_row_index()
        worst = rows[keys.sort("log10_p", maintain_order=True).filter(kept)["index"]]
        # Text taken from a frame would keep all of that frame's text alive.
        self.worst = pl.DataFrame(worst.to_dict(as_series=False), worst.schema)


class Bins:
    """Histograms of tested rows, whose chromosomes are numbered."""

    def __init__(self, most_points: int) -> None:
        self.p_levels, self.ev_levels = np.zeros((2, _LEVELS), np.int64)
        self.triangle = np.zeros((TRIANGLE_BINS, TRIANGLE_BINS), np.int64)  # by het, frequency
        self._points, self._most_points = np.zeros(0, np.int64), most_points
        self._shift = 0  # the bits dropped from each place in the genome

    def add(self, rows: pl.DataFrame) -> None:
        levels = _levels(rows["log10_p"])
        self.p_levels += np.bincount(levels, minlength=_LEVELS)
        self.ev_levels += np.bincount(_levels(rows["log10_ev"]), minlength=_LEVELS)
        self._add_triangle(rows.filter(pl.col("n_alleles") <= 2))
        self._add_points(rows, levels)

    def _add_triangle(self, rows: pl.DataFrame) -> None:
        hom_ref, het, hom_alt = (rows[name].to_numpy() for name in ("hom_ref", "het", "hom_alt"))
        people = hom_ref + het + hom_alt
        y, x = (
            np.minimum(TRIANGLE_BINS * c // (2 * people), TRIANGLE_BINS - 1)
            for c in (2 * het, het + 2 * hom_alt)
        )
        counts = np.bincount(y * TRIANGLE_BINS + x, minlength=self.triangle.size)
        self.triangle += counts.reshape(self.triangle.shape)

    def _add_points(self, rows: pl.DataFrame, levels: Ints) -> None:
        """Keep one point for each cell of a grid, which coarsens as the cells fill."""
        number = rows["chrom"].to_numpy()
        position = rows["pos"].clip(0, 2**_POSITION_BITS - 1).to_numpy()
        place = (np.minimum(number, 2**19 - 1) << _POSITION_BITS | position) >> self._shift
        height = _LEVELS >> _COARSE
        points = np.append(self._points, place * height + (levels >> _COARSE))
        while len(points := pl.Series(points).unique().to_numpy()) > self._most_points:
            points = (points // height >> 1) * height + points % height
            self._shift += 1
        self._points = points

    def points(self) -> tuple[Ints, Ints, Floats]:
        """The chromosome's number, the position and -log10 p of each point."""
        place, level = np.divmod(np.sort(self._points), _LEVELS >> _COARSE)
        number, position = np.divmod(place << self._shift, 2**_POSITION_BITS)
        return number, position, level_value((level + 0.5) * 2**_COARSE)


def _levels(log10: pl.Series) -> Ints:
    levels: Floats = np.log1p(-log10.to_numpy()) * _PER_E_FOLD
    return np.minimum(levels, _LEVELS - 1).astype(np.int64)


_LABEL_WIDTH = 0.12  # inches for each letter of the name of a chromosome
_LEGEND_GROUPS = 10  # as many as Matplotlib has colours


def _scale_heights(ax: Axes, top: float, label: str) -> None:
    """Heights past 10 go on a log scale, so that a few do not flatten the rest."""
    if top > 30:
        ax.set_yscale("symlog", linthresh=10, linscale=1.5)
        steps = (1, 2, 5) if top < 1000 else (1,)
        high = [step * 10**i for i in range(1, int(math.log10(top)) + 1) for step in steps]
        ticks = [0, 5, *high] if top > 1000 else [0, 2, 4, 6, 8, *high]
        ax.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
        label += " (compressed above 10)"
    ax.set_ylim(0, 1.1 * max(top, 1))
    ax.set_ylabel(label)


def manhattan(ax: Axes, bins: Bins, chromosomes: Sequence[str], threshold: float | None) -> None:
    number, position, height = bins.points()
    shown, first, index = np.unique(number, return_index=True, return_inverse=True)
    low = position[first]
    spans = np.maximum.reduceat(position, first) - low + 1.0
    spans += 0.1 * spans.mean() * (len(shown) > 1)
    starts = spans.cumsum() - spans if len(shown) > 1 else low
    x = starts[index] + position - low[index]
    for parity, colour in enumerate((BLUE, GREY)):
        ax.plot(x[index % 2 == parity], height[index % 2 == parity], ".", ms=3, color=colour)
    if len(shown) > 1:
        room = _LABEL_WIDTH * spans.sum() / (ax.bbox.width / ax.figure.dpi)
        centres = starts + spans / 2
        ticks, free = {}, -math.inf
        for centre, i in zip(centres.tolist(), shown.tolist(), strict=True):
            name = _printable(chromosomes[i].removeprefix("chr"))
            if centre - room * len(name) / 2 > free:
                ticks[centre], free = name, centre + room * len(name) / 2
        ax.set_xticks(list(ticks), list(ticks.values()), fontsize=8)
        ax.set_xlabel("Chromosome")
    else:
        name = _printable(chromosomes[shown[0]])
        ax.set_xlabel(f"Position on {name}" if name else "Position")
    line = 0.0 if threshold is None else -math.log10(threshold)
    if line:
        ax.axhline(line, color=RED, lw=1, ls="--")
    ax.margins(x=0.01)
    _scale_heights(ax, max(height.max(), line), r"$-\log_{10} p$")


def _printable(name: str) -> str:
    """Other scripts may lack a glyph in the font, and $ would start a formula."""
    return re.sub(r"[^ -~\xa1-\xff]", "?", name[:12]).replace("$", r"\$")


def _quantiles(counts: Ints) -> tuple[Floats, Floats]:
    """The expected and the observed -log10, the highest first."""
    levels = np.flatnonzero(counts)[::-1]
    rank = counts[levels].cumsum() - counts[levels] / 2
    return -np.log10(rank / counts.sum()), level_value(levels + 0.5)


def qq(ax: Axes, bins: Bins) -> None:
    ax.plot(*_quantiles(bins.ev_levels), ".", ms=4, color=GREY, label="e-value")
    ax.plot(*_quantiles(bins.p_levels), ".", ms=4, color=BLUE, label="p-value")
    _finish_qq(ax)


def qq_by_group(ax: Axes, groups: Mapping[str, Bins]) -> None:
    for name, bins in sorted(groups.items()):
        label = f" {_printable(name)}"  # Matplotlib hides a label that starts with _
        style = {"label": label} if len(groups) <= _LEGEND_GROUPS else {"color": BLUE}
        ax.plot(*_quantiles(bins.p_levels), ".-", ms=3, lw=0.6, **style)  # type: ignore[arg-type]
    _finish_qq(ax)


def _finish_qq(ax: Axes) -> None:
    uniform = [0, ax.dataLim.xmax]
    ax.plot(uniform, uniform, color=RED, lw=1, ls="--", label="uniform")
    ax.set_xlabel(r"Expected $-\log_{10}$")
    ax.legend(frameon=False, loc="upper left")
    _scale_heights(ax, ax.dataLim.ymax, r"Observed $-\log_{10}$")


def triangle(ax: Axes, bins: Bins) -> None:
    norm = LogNorm(1, max(bins.triangle.max(), 10))
    image = ax.imshow(
        bins.triangle, "viridis", norm, aspect="auto", origin="lower", extent=(0, 1, 0, 1)
    )
    ax.figure.colorbar(image, ax.inset_axes((0.84, 0.56, 0.03, 0.42)), label="Tests")
    q = np.linspace(0, 1, 101)
    ax.plot([0, 0.5, 1], [0, 1, 0], color=GREY, lw=1)
    ax.plot(q, 2 * q * (1 - q), color=RED, lw=1)
    ax.set(xlabel="Frequency of the alternative allele", ylabel="Share of heterozygotes")


# What a narrow screen must show comes first.
_COLUMNS = (
    *("p", "ev", "group", "id", "chrom", "pos", "f", "hom_ref", "het", "hom_alt", "missing"),
    *("male_ref", "male_alt", "groups", "sev", "p_error", "ev_error", "ref", "alt"),
)
_UNDERFLOW = 1e-300


def render(summary: ScanSummary, digest: Digest, command: str) -> bytes:
    names = some_names([Path(source.name).name for source in summary.inputs], 1)
    people = dict.fromkeys(source.people() for source in summary.inputs)
    facts = {"Samples": "; ".join(people), "Build": ", ".join(summary.builds) or "not stated"}
    parts = [
        page.record(facts, command),
        page.heading("Summary"),
        page.bullets(summary.sentences()),
        page.hint(
            "A small p-value or e-value is evidence against equilibrium. A large one only says "
            "that the data do not contradict it."
        ),
    ]
    if digest.worst is not None:
        groups = sorted(digest.groups)
        if groups:
            parts += [page.heading("Groups"), _groups_table(summary, digest, groups)]
            parts.append(page.picker("Group", "All groups", groups))
        parts.append(page.section(_plots(summary, digest, None), [page.ALL]))
        unplotted = [i for i, name in enumerate(groups) if name not in digest.bins_of]
        for i, name in enumerate(groups):
            if name in digest.bins_of:
                parts.append(page.section(_plots(summary, digest, name), [i]))
        if unplotted:
            note = page.hint(f"Only the {PLOTTED_GROUPS} largest groups have plots of their own.")
            parts.append(page.section([note], unplotted))
        parts += [
            page.heading("The smallest p-values"),
            page.hint("Click a heading to sort."),
            _worst_table(digest.worst, groups),
        ]
    return page.page(f"Hardy-Weinberg scan of {names}", parts)


def _plots(summary: ScanSummary, digest: Digest, group: str | None) -> list[str]:
    bins: Bins = digest.bins if group is None else digest.bins_of[group]
    curves = digest.bins_of if group is None else {}
    of = "" if not digest.groups else " of all groups" if group is None else f" of {group[:60]}"
    manhattan_figure = page.figure(
        f"Manhattan plot{of}",
        "A run of small p-values in one place points to a duplication or a deletion.",
        lambda ax: manhattan(ax, bins, list(digest.chromosomes), summary.threshold),
        (11, 3.2),
        narrow=(5, 3.2),
    )
    qq_figure = page.figure(
        f"QQ plot{of}",
        "Rare variants cannot reach small p-values, so sound data often fall below the line."
        + (" Each curve has the p-values of one group." if curves else ""),
        lambda ax: qq_by_group(ax, curves) if curves else qq(ax, bins),
    )
    pooled = " The counts are those of all groups together." if summary.combined else ""
    triangle_figure = page.figure(
        f"Genotype triangle{of}",
        "Variants with two alleles. Those above the curve of equilibrium have an excess of "
        f"heterozygotes, often from faulty calls; mixed populations fall below it.{pooled}",
        lambda ax: triangle(ax, bins),
    )
    return [manhattan_figure, page.pair(qq_figure, triangle_figure)]


def _groups_table(summary: ScanSummary, digest: Digest, groups: list[str]) -> str:
    names = ["group", "samples", "tests", "smallest p"]
    if summary.threshold is not None:
        names.append(f"p < {summary.threshold:g}")
    rows: list[list[page.Cell]] = []
    for name in groups:
        found = digest.groups[name]
        smallest = page.probability(found.least_log10_p if found.tests else None)
        rows.append([name, found.samples, found.tests, smallest])
        if summary.threshold is not None:
            rows[-1].append(found.below)
    return page.table(names, rows)


def _worst_table(worst: pl.DataFrame, groups: list[str]) -> str:
    """Past the worst of all come the rows that only a group's own view shows."""
    names = [name for name in _COLUMNS if name in worst.columns and worst[name].count()]
    rows = [[_cell(row, name) for name in names] for row in worst.iter_rows(named=True)]
    if not groups:
        return page.table(names, rows, "p")
    number = {name: i for i, name in enumerate(groups)}
    shown: list[list[int | str]] = [[number[name]] for name in worst["group"]]
    for choices in shown[:WORST]:
        choices.append(page.ALL)
    return page.table(names, rows, "p", shown)


def _cell(row: dict[str, Any], name: str) -> page.Cell:
    value: page.Cell = row[name]
    if name in ("p", "ev"):
        return page.probability(row[f"log10_{name}"])
    if name == "sev" and isinstance(value, float) and value < _UNDERFLOW:
        return page.Number(0.0, f"<{_UNDERFLOW:g}")
    return value
