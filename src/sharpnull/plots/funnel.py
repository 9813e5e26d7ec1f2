"""A funnel plot: each study's effect against its standard error."""

import numpy as np
from matplotlib.axes import Axes
from scipy.special import ndtri

from sharpnull.models.meta.funnel import Funnel

from .figures import BLUE, GREY, finish, use_log_scale

_MANY = 200  # studies, from which the points are small


def draw(ax: Axes, result: Funnel, level: float) -> None:
    """Without heterogeneity, the shaded funnel would hold that share of the studies."""
    model, bottom = result.model, 1.08 * result.se.max()
    values, centre, name = result.estimate, result.fitted[0], model.measure
    if model.moderators:
        values, centre = values - result.fitted, 0.0
        name = f"residual {'log ' if model.ratio else ''}{name}"
    corners = centre + ndtri(0.5 + level / 2) * bottom * np.array([-1, 0, 1])
    if model.ratio and not model.moderators:
        values, corners = np.exp(values), np.exp(corners)
        use_log_scale(ax, corners[2] / corners[0])
    label = f"{100 * level:.10g}% limits of sampling error"
    ax.fill(corners, [bottom, 0, bottom], color=GREY, alpha=0.15, linewidth=0, label=label)
    ax.axvline(corners[1], color=GREY, linewidth=0.8, linestyle="--")
    size = 28 if len(values) < _MANY else 8
    ax.scatter(values, result.se, size, BLUE, edgecolors="white", linewidths=0.4, zorder=3)
    ax.set(ylim=(bottom, 0), ylabel="standard error" + (" of the log" if model.ratio else ""))
    ax.set_xlabel(name, parse_math=False)
    if result.p is not None:
        ax.set_title(f"Egger's test: p-value {result.test_text()}", fontsize=10)
    finish(ax)
