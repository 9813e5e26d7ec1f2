"""A curve with its data and its band."""

import numpy as np
from matplotlib.axes import Axes

from sharpnull.errors import OptionError
from sharpnull.models.nonlinear.model import Nonlinear

from .figures import BLUE, GREY, finish, use_log_scale

_POINTS, _MANY = 400, 1000
_WIDE = 200  # a ratio of doses that needs a log scale


def draw(ax: Axes, model: Nonlinear, level: float) -> None:
    if len(names := model.curve.predictors) != 1:
        raise OptionError(
            f"the curve has {len(names)} predictors, and plot draws it against one; plot a "
            "parameter's confidence function instead"
        )
    (x,), y = model.squares.x, model.squares.y
    grid = np.linspace(x.min(), x.max(), _POINTS)
    if x.max() > _WIDE * x.min() > 0 and np.median(x) < x.max() / 10:
        grid = np.geomspace(x.min(), x.max(), _POINTS)
        use_log_scale(ax, x.max() / x.min())
    fitted, low, high = model.band(grid[None], level)
    label = f"{100 * level:.10g}% limits of the curve, by its tangent plane"
    ax.fill_between(grid, low, high, color=BLUE, alpha=0.2, linewidth=0, label=label)
    ax.plot(grid, fitted, color=BLUE)
    is_dense = len(x) > _MANY
    ax.scatter(x, y, 3 if is_dense else 18, GREY, linewidths=0, rasterized=is_dense)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(model.response, parse_math=False)
    finish(ax)
