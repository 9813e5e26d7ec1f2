"""The picture of an e-value: the surprise, its tangent set, and the best point of the null."""

import numpy as np
from matplotlib.axes import Axes

from sharpnull.display import show_probability
from sharpnull.errors import OptionError, SharpnullError
from sharpnull.hypothesis.expression import variable
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity, as_own_base, quantity_of
from sharpnull.models.counts.regions import null_of
from sharpnull.models.counts.surprise import CellSurprise
from sharpnull.numerics import Floats
from sharpnull.verbs.evalue import EValue
from sharpnull.verbs.posterior import Posterior

from .curves import axis_name, span
from .figures import BLUE, GREY, RED, SKY

_TANGENT = "tangent set"


def _is_plane(result: EValue) -> bool:
    return isinstance(result.surprise, CellSurprise) and result.dim == 2


def _subject(result: EValue) -> Quantity | None:
    """The one quantity along which to draw."""
    if result.model.space.dim == 1:
        return quantity_of(variable(0), result.model.space)
    return result.parsed.scalar.quantity if result.parsed.scalar else None


def can_draw(result: EValue) -> bool:
    return _is_plane(result) or _subject(result) is not None


def draw(ax: Axes, result: EValue) -> None:
    if not can_draw(result):
        raise OptionError(
            f"a surprise in {result.dim} dimensions has no picture unless its hypothesis is "
            "about one parameter; plot a posterior, or the result of calibrate"
        )
    (_plane if _is_plane(result) else _profile)(ax, result)
    ax.set_title(f"{result.hypothesis}: e-value {show_probability(result.log_ev)}", fontsize=10)


def _profile(ax: Axes, result: EValue) -> None:
    """With more parameters than one, the highest surprise at each value of this one."""
    quantity, model = _subject(result), result.model
    assert quantity
    law = Posterior(model, quantity, model.marginal(quantity, None, None))
    low, high, _ = span([law])
    theta = result.fit.theta
    is_marginal = result.surprise.is_marginal
    star = theta[0, 0] if is_marginal else model.space.evaluate(quantity.expression, theta)[0]
    if np.isfinite(star):  # the tangent set reaches about as far on the other side
        reach = 1.25 * abs(star - law.median)
        low = max(min(low, law.median - reach), law.scale.low)
        high = min(max(high, law.median + reach), law.scale.high)

    def deficit(value: float) -> float:
        try:
            point = Hypothesis.that(as_own_base(quantity, model.space), value, 0, model.space)
            return float(result.surprise.maximise(point).fit.deficit[0])
        except SharpnullError:  # outside the range, or at a pole
            return np.nan

    x = np.linspace(low, high, 241 if result.method == "exact" or model.space.dim == 1 else 61)
    logs = -np.array([deficit(value) for value in x.tolist()])
    y, level = (np.exp(v - np.nanmax(logs)) for v in (logs, -result.fit.deficit[0]))
    single = model.space.dim == 1 or is_marginal
    ax.plot(x, y, color=BLUE, label="surprise" if single else "highest surprise")
    fine = np.linspace(low, high, 2000)
    heights = np.interp(fine, x, y)
    label = _TANGENT if single else f"reach of the {_TANGENT}"
    ax.fill_between(fine, 0, heights, heights > level, color=SKY, alpha=0.45, lw=0, label=label)
    ax.axhline(level, color=GREY, linewidth=0.8, linestyle="--")
    ax.plot(
        [star], [level], "o", color=RED, label="θ*, the best point of the hypothesis", clip_on=False
    )
    ax.set(xlabel=axis_name(law), ylabel="surprise, relative to its highest")
    ax.set(xlim=(low, high), ylim=(0, 1.05))


def _plane(ax: Axes, result: EValue) -> None:
    """Three cells as de Finetti's triangle, or two proportions as a square."""
    surprise = result.surprise
    assert isinstance(surprise, CellSurprise)
    space, exponents = surprise.space, surprise.exponents
    triangle = space.size == 3

    def place(theta: Floats) -> Floats:
        return np.array([theta[2] + theta[1] / 2, theta[1]] if triangle else theta[::2])

    def cells(x: Floats, y: Floats) -> Floats:
        parts = (1 - x - y / 2, y, x - y / 2) if triangle else (x, 1 - x, y, 1 - y)
        return np.column_stack([part.ravel() for part in parts])

    shapes = exponents[0] + surprise.weights
    totals = space.block_sums(shapes)
    star, centre = place(result.fit.theta[0]), place(shapes / totals)
    spread = np.sqrt(centre * (1 - centre) / totals[[0, -1]]) + 1 / totals[[0, -1]]
    reach = spread * max(5, 2 * (np.abs(star - centre) / spread).max())
    reach = reach if reach.max() < 0.2 else np.ones(2)  # show it whole, unless it would be a dot
    low, high = np.maximum(centre - reach, 0), np.minimum(centre + reach, 1)
    x, y = np.meshgrid(*np.linspace(low, high, 321).T)
    theta = cells(x, y)
    outside = (theta < -1e-12).any(axis=1)
    theta = np.maximum(theta, 1e-12)

    def grid(values: Floats) -> Floats:
        return np.ma.masked_where(outside | np.isnan(values), values).reshape(x.shape)

    fall = grid((np.log(np.maximum(result.fit.theta, 1e-300)) - np.log(theta)) @ exponents[0])
    levels = fall.min() + np.array([0.5, 2, 4.5])
    ax.contour(x, y, fall, levels, colors=BLUE, linewidths=0.5, linestyles="-")
    if fall.min() < 0:
        ax.contourf(x, y, fall, [fall.min(), 0], colors=SKY, alpha=0.5)
    ax.fill([], [], color=SKY, alpha=0.5, label=_TANGENT)
    ax.plot([], [], color=BLUE, linewidth=0.5, label="contours of the surprise")
    null = null_of(result.parsed)
    for piece in null.pieces:
        with np.errstate(all="ignore"):
            gaps = [(c.expression.evaluate(theta), c.relation == "=") for c in piece.constraints]
        slack = np.min([np.ones(len(theta)), *(v for v, equal in gaps if not equal)], axis=0)
        lines = [np.where(slack >= 0, v, np.nan) for v, equal in gaps if equal]
        for values in map(grid, (lines or [slack])[: piece.dim]):
            if values.min() < 0 < values.max():
                ax.contour(x, y, values, [0], colors="black", linewidths=1.6)
        if not lines:
            ax.contourf(x, y, grid(slack), [0, np.inf], colors="black", alpha=0.08)
    ax.plot([], [], color="black", linewidth=1.6, label="the hypothesis")
    ax.plot(*star, "o", color=RED, label="θ*, its best point", clip_on=False, zorder=5)
    if triangle:
        ax.plot([0, 0.5, 1], [0, 1, 0], color=GREY, linewidth=0.8)
    names = ("p[2] + p[1] / 2", "p[1]") if triangle else ("p[0, 0]", "p[1, 0]")
    if "f" in space.parameters:
        names = "frequency of allele B", "frequency of heterozygotes AB"
    elif "p1" in space.parameters:
        names = "p1", "p2"
    ax.set(xlabel=names[0], ylabel=names[1], xlim=(low[0], high[0]), ylim=(low[1], high[1]))
