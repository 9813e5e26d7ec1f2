"""What every picture shares: its colours, and writing it to a file."""

import warnings
from io import BytesIO
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from sharpnull.errors import OptionError
from sharpnull.tables.output import whole_file

FORMATS = (".png", ".svg", ".pdf")
# The palette of Okabe and Ito, which colour-blind readers can tell apart. Lines differ too.
BLUE, RED, GREEN = "#0072B2", "#D55E00", "#009E73"
PINK, ORANGE, SKY = "#CC79A7", "#E69F00", "#56B4E9"
GREY = "#666666"
LOG_SCALE = " (log scale)"
_STYLES = ((BLUE, "-"), (RED, "--"), (GREEN, "-."), (PINK, ":"), (ORANGE, "-"), (SKY, "--"))


def style(index: int, width: float = 1.8) -> dict[str, Any]:
    """The colour and dashes of the index-th line."""
    colour, dashes = _STYLES[index % len(_STYLES)]
    return {"color": colour, "linestyle": dashes, "linewidth": width}


def is_main(artist: Artist) -> bool:
    """Whether it is a result's own line, and not a guide."""
    return isinstance(artist, Line2D) and (artist.get_color(), artist.get_linestyle()) in _STYLES


def use_log_scale(axes: Axes, span: float) -> None:
    """For an x axis whose ends are in this ratio, with plain numbers as labels."""
    axes.set_xscale("log")
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if span < 300 else (1,)))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())


def name_scales(axes: Axes) -> None:
    """Say on each logarithmic axis that it is one."""
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log" and not axis.label.get_text().endswith(LOG_SCALE):
            axis.label.set_text(axis.label.get_text() + LOG_SCALE)


def finish(axes: Axes, *entries: Any, columns: int = 1) -> Legend:
    """Name the scales, open the frame, and put the legend beneath."""
    name_scales(axes)
    axes.spines[["top", "right"]].set_visible(False)
    return axes.legend(
        *entries,
        loc="upper center",
        bbox_to_anchor=(0.5, 0),
        borderaxespad=3.8,  # in font sizes, to clear the axis's label at any height
        frameon=False,
        fontsize=9,
        ncols=columns,
    )


def check_format(path: Path) -> None:
    if path.suffix.lower() not in FORMATS:
        raise OptionError(f"cannot draw {path}; end its name with {', '.join(FORMATS)}")


def render(figure: Figure, path: Path) -> None:
    """Write the figure whole, in the format that the name asks for."""
    check_format(path)
    stream = BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure.savefig(stream, format=path.suffix[1:].lower(), dpi=130, bbox_inches="tight")
    with whole_file(path) as file:
        file.write(stream.getvalue())
