"""A forest plot: one row's estimate and limits a line, with its numbers at the side."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sharpnull.display import show_probability
from sharpnull.errors import OptionError
from sharpnull.numerics import Floats
from sharpnull.verbs.summary import Row, Summary

from .figures import BLUE, GREY, RED, check_format, name_scales, render, use_log_scale

if TYPE_CHECKING:
    from sharpnull.models.meta.forest import Forest

MAX_ROWS = 300
_LABEL_WIDTH = 40
_ROW_HEIGHT = 0.26  # inches
_CHARACTER = 5.6  # points, for a digit of the text's size


def check_forest(path: Path | None, rows: int) -> None:
    """Refuse a plot that cannot be drawn, before any work is done."""
    if path:
        check_format(path)
    if rows > MAX_ROWS:
        raise OptionError(
            f"a forest plot takes at most {MAX_ROWS} rows, not {rows:,}; drop --plot, or plot a "
            "part of the file"
        )


def size_of(result: "Forest | Summary") -> tuple[float, float]:
    """Of a figure that holds its labels too, in inches."""
    if isinstance(result, Summary):
        return 8.5, 1.3 + _ROW_HEIGHT * (len(rows_of(result)) + 1)
    return 9.5, 1.3 + _ROW_HEIGHT * (len(result.weight) + len(result.totals()) + 1)


def _frame(
    ax: Axes, rows: int, seen: Floats, null: float | None, title: str, is_ratio: bool
) -> None:
    seen = np.append(seen, [] if null is None else null)
    seen = seen[np.isfinite(seen) & ((seen > 0) | (not is_ratio))]
    if is_ratio:
        use_log_scale(ax, seen.max() / seen.min() if len(seen) else 1)
    ax.update_datalim(np.column_stack([seen, 0 * seen]))
    ax.autoscale_view()
    ax.set(xlim=ax.get_xlim(), ylim=(rows - 0.3, -0.7), yticks=[])
    ax.set_xlabel(title, parse_math=False)
    name_scales(ax)
    ax.spines[["left", "right", "top"]].set_visible(False)
    if null is not None:
        ax.axvline(null, color=GREY, linewidth=0.8, linestyle="--")


def _intervals(
    ax: Axes, y: Floats, ends: Sequence[Floats], sizes: Floats, colour: str = BLUE
) -> None:
    """`ends` are the estimates and their limits. An arrow marks a limit at the end of its range."""
    (centre, lower, upper), (left, right) = ends, ax.get_xlim()
    ax.hlines(y, lower.clip(left, right), upper.clip(left, right), color=colour)
    shown = (left < centre) & (centre < right)
    ax.scatter(centre[shown], y[shown], sizes[shown], marker="s", color=colour, linewidths=0)
    for end, beyond, marker in ((left, lower < left, "<"), (right, upper > right, ">")):
        if count := beyond.sum():
            ax.plot(np.full(count, end), y[beyond], marker, color=colour, ms=5, clip_on=False)


def _columns(ax: Axes, y: Floats, labels: Iterable[str], columns: Mapping[str, list[str]]) -> None:
    """The labels on the left, and headed columns on the right."""

    def write(side: int, offset: float, row: float, text: str) -> None:
        ax.annotate(
            text,
            (side, row),
            (offset, 0),
            ("axes fraction", "data"),
            "offset points",
            ha="left" if side else "right",
            va="center",
            fontsize=9,
            weight="bold" if row < 0 else "normal",
            parse_math=False,
            annotation_clip=False,
        )

    for row, label in zip(y, labels, strict=True):
        write(0, -10, row, _short(label))
    offset = 12.0
    for heading, cells in columns.items():
        for row, cell in zip([-1, *y], [heading, *cells], strict=False):
            write(1, offset, row, cell)
        offset += _CHARACTER * max(map(len, [heading, *cells])) + 10


def forest(
    labels: Sequence[str],
    results: Mapping[str, Floats],
    title: str,
    null: float | None,
    is_ratio: bool,
    path: Path,
) -> None:
    """Draw the columns that `batch` computes."""
    centre = results["estimate"] if "estimate" in results else results["median"]
    ends, y = [centre, results["lower"], results["upper"]], np.arange(len(labels), dtype=float)
    figure = Figure(figsize=(5, 0.4 + _ROW_HEIGHT * len(labels)))
    ax = figure.add_axes((0, 0, 1, 1))
    _frame(ax, len(y), np.concatenate(ends), null, title, is_ratio)
    _intervals(ax, y, ends, np.full(len(y), 30.0))
    columns = {"estimate (limits)": [*map(_numbers, *ends)]}
    for name, heading in (("log_ev", "e-value"), ("log_p", "p-value")):
        if name in results:
            columns[heading] = ["" if np.isnan(v) else show_probability(v) for v in results[name]]
    _columns(ax, y, labels, columns)
    render(figure, path)


def draw(ax: Axes, result: "Forest") -> None:
    """A square's area is its study's weight, and the diamond spans the pooled interval."""
    count, totals = len(result.weight), result.totals()
    y = np.append(np.arange(count), count + 0.5 + np.arange(len(totals)))
    rows = [[np.nan if value is None else value, *ends] for _, value, ends in totals]
    below = np.reshape(rows, (-1, 3)).T
    ends = np.hstack([[result.estimate, result.lower, result.upper], below])
    is_ratio = bool(result.model.ratio)
    spread = ";  ".join(f"{name}: {text}" for name, text in result.heterogeneity())
    _frame(ax, len(y) + 1, ends.ravel(), float(is_ratio), result.model.measure, is_ratio)
    _beneath(ax, spread)
    _intervals(
        ax, y[:count], [*ends[:, :count]], np.maximum(130 * result.weight / result.weight.max(), 4)
    )
    if result.model.moderators:
        ax.scatter(result.fitted, y[:count], 28, "none", marker="D", edgecolors="black", zorder=3)
    if totals:
        _intervals(ax, y[count + 1 :], [*below[:, 1:]], np.full(len(totals) - 1, 30.0), RED)
        (centre, lower, upper), row = below[:, 0], y[count]
        ax.fill([lower, centre, upper, centre], row + np.array([0, 0.35, 0, -0.35]), color="black")
        ax.axhline(count - 0.25, color=GREY, linewidth=0.5)
    numbers = [_numbers(*values).removeprefix("undefined ") for values in ends.T]
    columns = {
        f"estimate ({100 * result.level:.10g}% interval)": numbers,
        "weight": [f"{weight:.1%}" for weight in result.weight],
    }
    if result.model.moderators:
        columns["fitted ◇"] = [f"{value:.3g}" for value in result.fitted]
    _columns(ax, y, [*result.label, *(name for name, *_ in totals)], columns)


def rows_of(table: Summary) -> list[Row]:
    """The rows of a summary that are effects on one scale."""
    rows = [row for row in table.rows if row.interval]
    rows = [row for row in rows if row.test and row.question.is_effect] or rows
    rows = [row for row in rows if row.ratio_name] or rows
    if not rows:
        raise OptionError("that summary has no interval to draw")
    check_forest(None, len(rows))
    return rows


def draw_summary(ax: Axes, table: Summary) -> None:
    """The tests of several rows at once, such as that of an interaction, stand beneath."""
    rows = rows_of(table)
    is_log = bool(rows[0].ratio_name)
    fields = ("ratio", "ratio_lower", "ratio_upper") if is_log else ("estimate", "lower", "upper")
    ends = np.array([[row.field(name) for row in rows] for name in fields], float)
    stated = [row.question.null for row in rows if row.question.null is not None]
    nulls = {float(np.exp(null)) if is_log else null for null in stated}
    names = dict.fromkeys(row.ratio_name or row.question.measure for row in rows)
    title = " or ".join(filter(None, names)) or "estimate"
    y, is_ratio = np.arange(len(rows), dtype=float), is_log or title.endswith("ratio")
    _frame(ax, len(y), ends.ravel(), nulls.pop() if len(nulls) == 1 else None, title, is_ratio)
    _intervals(ax, y, [*ends], np.full(len(y), 30.0))
    kind = "simultaneous interval" if rows[0].adjustment else "interval"
    columns = {f"estimate ({100 * table.level:.10g}% {kind})": [*map(_numbers, *ends)]}
    if any(row.test for row in rows):
        columns["p-value"] = [row.test.text() if row.test else "" for row in rows]
    _columns(ax, y, [table.model.row_label(row.question.label) for row in rows], columns)
    joint = [(r.question.label, r.test) for r in table.rows if r.test and not r.question.parameter]
    _beneath(ax, ";  ".join(f"{_short(name)}: p = {test.text()}" for name, test in joint))


def _beneath(ax: Axes, text: str) -> None:
    place: Any = {"ha": "center", "va": "top", "size": 8, "parse_math": False}
    ax.annotate(text, (0.5, 0), (0, -4), ax.xaxis.label, "offset points", **place)


def _short(label: str) -> str:
    text = "".join(filter(str.isprintable, " ".join(label.split())))
    return text if len(text) <= _LABEL_WIDTH else text[: _LABEL_WIDTH - 1] + "…"


def _numbers(centre: float, lower: float, upper: float) -> str:
    if np.isnan(lower):
        return "not computed"
    return f"{'undefined' if np.isnan(centre) else f'{centre:.3g}'} ({lower:.3g} to {upper:.3g})"
