"""Confidence functions and posteriors, overlaid."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from sharpnull.display import show
from sharpnull.errors import OptionError
from sharpnull.numerics import Floats
from sharpnull.verbs.confidence import Confidence
from sharpnull.verbs.curve import Curve
from sharpnull.verbs.posterior import Posterior

from .figures import GREY, style, use_log_scale

KINDS = ("cdf", "curve", "svalue", "density")
_MOST_BITS = 12  # on the axis of S-values, unless the null lies higher


def span(curves: Sequence[Curve], nulls: Sequence[float] = ()) -> tuple[float, float, bool]:
    """Values that show every curve and null, and whether they suit a log scale."""
    ratio = all("ratio" in c.parameter and c.scale.low == 0 for c in curves)
    ends = np.array([c.interval(level) for c in curves for level in (0.999, 0.95, 0.2)]).ravel()
    ends = np.append(ends, [value * f for value in nulls for f in (0.9, 1.1)] if ratio else nulls)
    seen = ends[np.isfinite(ends) & ((ends > 0) | (not ratio))]
    low, high = (seen.min(), seen.max()) if len(seen) else (1.0, 1.0)
    if ratio:
        low, high = low / (5 if ends.min() == 0 else 1), high * (5 if ends.max() == np.inf else 1)
        return low, high, high > 5 * low
    margin = 0.05 * (high - low) or 0.5
    least, most = min(c.scale.low for c in curves), max(c.scale.high for c in curves)
    return max(low - margin, least), min(high + margin, most), False


def draw(
    ax: Axes, curves: Sequence[Curve], kind: str, level: float, nulls: Sequence[float] = ()
) -> None:
    for curve in curves:
        if isinstance(curve, Confidence) and not curve.tails.has_cdf:
            if kind == "density":
                raise OptionError(
                    f"the method {curve.method!r} has no density, as it has no cdf; use "
                    "kind='curve', or the method 'midp'"
                )
            kind = "curve" if kind == "cdf" else kind
    low, high, logarithmic = span(curves, nulls)
    if logarithmic:
        use_log_scale(ax, high / low)
    grid = (np.geomspace if logarithmic else np.linspace)(low, high, 300)
    several = len({c.model.describe() for c in curves}) > 1
    for index, curve in enumerate(curves):
        limits = np.array(curve.interval(level))
        marks = np.array([*limits, curve.median])
        before = marks * (1 - 1e-9 * np.sign(marks))  # for a curve that jumps at a mark
        x = np.union1d(grid, np.append(marks, before).clip(low, high))
        x = x[(curve.scale.low <= x) & (x <= curve.scale.high)]
        if isinstance(curve, Posterior):
            what = f"posterior, prior {curve.prior}"
        else:
            what = f"confidence, {curve.method}"
        label = f"{curve.model.describe()}: {what}" if several else what
        for number, y in enumerate(_heights(curve, x, kind)):
            ax.plot(x, y, label=None if number else label, **style(index))
        # The intervals are bars below the curves.
        place, look = ax.get_xaxis_transform(), style(index)
        look["linestyle"] = "-"
        height = 0.025 + 0.03 * index
        ax.plot(
            limits.clip(low, high), [height] * 2, transform=place, solid_capstyle="butt", **look
        )
        ax.plot(marks, [height] * 3, "|", color=look["color"], transform=place)
    names = ", ".join(dict.fromkeys(map(axis_name, curves)))
    if len(groups := {c.model.groups for c in curves}) == 1 and len(pair := groups.pop()) == 2:
        names += ", with group 1 = {} and group 2 = {}".format(*pair)
    top = {"density": ax.get_ylim()[1], "svalue": _most_bits(curves, nulls)}.get(kind, 1.03)
    _mark(ax, kind, level, nulls)
    strip = 0.03 + 0.03 * len(curves)
    ax.set(
        xlim=(low, high),
        ylim=(-top * strip / (1 - strip), top),
        xlabel=names,
        ylabel=_y_label(curves, kind),
    )
    ax.set_yticks([y for y in ax.get_yticks() if -1e-9 <= y <= top])
    ax.set_title(f"Bars mark {100 * level:g}% intervals and medians", fontsize=10)
    ax.axhline(0, color="black", linewidth=0.5)


def axis_name(curve: Curve) -> str:
    """A coefficient is drawn as it is, and not as the ratio that is printed."""
    label = curve.model.row_label(curve.parameter)
    return f"{label} (log {curve.ratio_name})" if curve.ratio_name else label


def _most_bits(curves: Sequence[Curve], nulls: Sequence[float]) -> float:
    at = [np.clip(nulls, curve.scale.low, curve.scale.high) for curve in curves if nulls]
    bits = np.ravel([_heights(c, x, "svalue")[0] for c, x in zip(curves, at, strict=False)])
    return float(1.1 * bits[np.isfinite(bits)].max(initial=_MOST_BITS))


def _mark(ax: Axes, kind: str, level: float, nulls: Sequence[float]) -> None:
    """The nulls, and the heights at which the curves pass their limits."""
    thin: dict[str, Any] = {"color": GREY, "linewidth": 0.8, "zorder": 1}
    alpha = 1 - level
    heights = {"cdf": [alpha / 2, 1 - alpha / 2], "curve": [alpha], "svalue": [-np.log2(alpha)]}
    for i, height in enumerate(heights.get(kind, [])):
        ax.axhline(height, linestyle=":", label=None if i else f"{100 * level:g}% level", **thin)
    for i, value in enumerate(nulls):
        label = None if i else f"null: {', '.join(map(show, nulls))}"
        ax.axvline(value, label=label, **thin)


def _heights(curve: Curve, x: Floats, kind: str) -> list[Floats]:
    if kind == "svalue":
        if isinstance(curve, Confidence):
            return [curve.svalue(x)]
        with np.errstate(divide="ignore"):
            return [-np.log2(_heights(curve, x, "curve")[0])]
    if isinstance(curve, Posterior):
        if kind == "curve":
            return [np.minimum(2 * np.minimum(curve.cdf(x), curve.level(x, np.inf)), 1)]
        return [curve.cdf(x) if kind == "cdf" else curve.pdf(x)]
    assert isinstance(curve, Confidence)
    if kind == "curve":
        return [curve.pvalue(x)]
    sides = ["lower"] if np.allclose(curve.cdf(x), curve.cdf(x, "upper")) else ["lower", "upper"]
    if kind == "cdf":
        return [curve.cdf(x, side) for side in sides]
    middles = (x[1:] + x[:-1]) / 2  # which keep clear of any jump at an end of the range
    step = np.minimum(middles - x[0], x[-1] - middles) / 1000
    slopes = (
        (curve.cdf(middles + step, s) - curve.cdf(middles - step, s)) / (2 * step) for s in sides
    )
    return [np.interp(x, middles, slope) for slope in slopes]


def _y_label(curves: Sequence[Curve], kind: str) -> str:
    names = {
        "cdf": ("confidence", "posterior probability"),
        "curve": ("two-sided p-value", "twice the posterior tail"),
        "svalue": ("S-value in bits", "bits of twice the posterior tail"),
        "density": ("confidence density", "posterior density"),
    }[kind]
    text = ", or ".join(names[i] for i in sorted({isinstance(c, Posterior) for c in curves}))
    return f"cumulative {text}" if kind == "cdf" else text
