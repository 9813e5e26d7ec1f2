"""The verb `plot`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sharpnull.display import Result
from sharpnull.errors import OptionError, check_choice, check_share, shorten
from sharpnull.model import Model
from sharpnull.models.adjusted.means import Means
from sharpnull.models.meta.forest import Forest
from sharpnull.models.meta.funnel import Funnel
from sharpnull.models.meta.model import MetaAnalysis
from sharpnull.models.nonlinear.model import Nonlinear
from sharpnull.models.survival.kaplan_meier import KaplanMeier
from sharpnull.verbs.bayes_factor import BayesFactor
from sharpnull.verbs.calibrate import Calibration
from sharpnull.verbs.compare import Comparison
from sharpnull.verbs.coverage import Coverage
from sharpnull.verbs.curve import Curve
from sharpnull.verbs.evalue import EValue
from sharpnull.verbs.power import Power
from sharpnull.verbs.sample_size import SampleSize
from sharpnull.verbs.summary import Summary, summary

from . import bayes_factors, curves, error_rates, forest, funnel, nonlinear, surprises, survival
from .figures import check_format, finish, is_main, render

_SIZE = (6.4, 4.2)
_OVERLAID = {
    BayesFactor: bayes_factors.draw,
    Power: error_rates.draw_power,
    SampleSize: error_rates.draw_sample_size,
    Coverage: error_rates.draw_coverage,
    Calibration: error_rates.draw_null_law,
}
_WITH_LIMITS: dict[type, Any] = {
    Funnel: funnel.draw,
    KaplanMeier: survival.draw,
    Nonlinear: nonlinear.draw,
}


def plot(
    *results: Result | Model,
    ax: Axes | None = None,
    kind: str = "cdf",
    level: float | None = None,
    labels: Sequence[str] | None = None,
    null: float | Sequence[float] | None = None,
) -> Axes:
    """Draw results.

    An e-value shows its surprise and tangent set. Confidence functions and posteriors
    are overlaid, with their intervals marked, as are those of a comparison. So are
    results of `calibrate`, `power`, `sample_size` or `coverage`, and Bayes factors, which
    are drawn against the width of the effect's prior.

    Parameters
    ----------
    *results : results of verbs, or a model
        Results of one kind, each for one data set. A `MetaAnalysis`, or its `forest()`, gives a
        forest plot, as do a `summary` and the adjusted means of `by`. Its `funnel()` gives a funnel
        plot, and a `KaplanMeier` or a `Nonlinear` its curves.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, a new pyplot figure.
    kind : {"cdf", "curve", "svalue", "density"}
        For confidence functions and posteriors: "cdf"; "curve" for two-sided p-values;
        "svalue" for those in bits; or "density".
    level : float, optional
        Of the marked intervals. The default is a comparison's own, or 0.95.
    labels : sequence of str, optional
        For the legend, one for each result.
    null : float or sequence of float, optional
        Values of the parameter to mark. The default is a comparison's own.

    Returns
    -------
    matplotlib.axes.Axes
        Its `figure` has `savefig`.

    References
    ----------
    Greenland (2019). Valid p-values behave exactly as they should. The American Statistician 73,
    supplement 1, 106.

    Examples
    --------
    >>> import sharpnull as sn
    >>> from matplotlib.figure import Figure
    >>> coin = sn.Binomial(67, 101)
    >>> sn.plot(sn.confidence(coin), sn.posterior(coin), ax=Figure().subplots()).get_xlabel()
    'p'
    """
    check_choice("kind of plot", kind, [*curves.KINDS, "forest"])
    if len(results) == 1 and isinstance(results[0], MetaAnalysis | Forest | Means | Summary):
        return _forest(results[0], ax, level)
    for cls, draw in _WITH_LIMITS.items():
        if len(results) == 1 and isinstance(results[0], cls):
            level = check_share("level", 0.95 if level is None else level)
            draw(ax := _axes(ax, _size(results[0])), results[0], level)
            return ax
    if kind == "forest":
        raise OptionError("a forest plot is of one MetaAnalysis or summary; write plot(model)")
    shown = [part for result in results for part in _parts(result)]
    own = next((r.level for r in results if isinstance(r, Comparison)), 0.95)
    level = own if level is None else check_share("level", level)
    kinds = {Curve if isinstance(result, Curve) else type(result) for result in shown}
    if (
        len(kinds) != 1
        or not kinds <= {Curve, EValue, *_OVERLAID}
        or (EValue in kinds and len(shown) > 1)
    ):
        raise OptionError(
            f"plot cannot draw {', '.join(type(r).__name__ for r in results) or 'nothing'} on one "
            "axes; give one e-value, or confidence functions and posteriors, or results of one "
            "of bayes_factor, calibrate, power, sample_size and coverage"
        )
    if any(result.shape and not isinstance(result, Power | Coverage) for result in shown):
        raise OptionError("plot draws one data set at a time, not an array; pick a row")
    nulls, names = _nulls(results, null, Curve in kinds), _labels(results, labels)
    ax = _axes(ax, _SIZE)
    before = len(ax.get_legend_handles_labels()[0])
    with mpl.rc_context({"text.parse_math": False}):  # names stay text
        if isinstance(shown[0], EValue):
            surprises.draw(ax, shown[0])
        elif isinstance(shown[0], Curve):
            curves.draw(ax, [r for r in shown if isinstance(r, Curve)], kind, level, nulls)
        else:
            for index, result in enumerate(shown):
                _OVERLAID[type(result)](ax, result, index)  # type: ignore[operator]
        handles, texts = ax.get_legend_handles_labels()
        if names and isinstance(shown[0], EValue):
            ax.set_title(names[0], fontsize=10)
        elif names:
            mains = [i for i, line in enumerate(handles[before:], before) if is_main(line)]
            for i, name in zip(mains, names, strict=False):
                texts[i] = name
        kept = [text.replace("_", "-", 1) for text in texts]  # before 3.10, _first would be dropped
        legend = finish(ax, handles, kept, columns=2 if isinstance(shown[0], EValue) else 1)
        for entry, text in zip(legend.get_texts(), texts, strict=True):
            entry.set_text(text)
    return ax


def _forest(
    table: MetaAnalysis | Forest | Means | Summary, ax: Axes | None, level: float | None
) -> Axes:
    if isinstance(table, MetaAnalysis):
        table = table.forest(level=0.95 if level is None else level)
    elif isinstance(table, Means):
        table = summary(table, level=0.95 if level is None else level)
    elif level is not None:
        name = "forest" if isinstance(table, Forest) else "summary"
        raise OptionError(f"a {name} has its own level; give it to {name}(level=...)")
    if isinstance(table, Forest):
        forest.check_forest(None, len(table.weight))
        forest.draw(ax := _axes(ax, forest.size_of(table)), table)
    elif table.model.shape:
        raise OptionError("plot draws the summary of one outcome; fit that column alone")
    else:
        forest.draw_summary(ax := _axes(ax, forest.size_of(table)), table)
    return ax


def _size(result: object) -> tuple[float, float]:
    return survival.size_of(result) if isinstance(result, KaplanMeier) else _SIZE


def _labels(results: Sequence[Any], labels: Sequence[str] | None) -> list[str]:
    """One for each line. A comparison has two: its confidence function, then its posterior."""
    if labels is None:
        return []
    given = [labels] if isinstance(labels, str) or not np.iterable(labels) else list(labels)
    if len(given) != len(results):
        raise OptionError(
            f"there are {len(results)} results and {len(given)} labels; give one each"
        )
    return [
        f"{label}: {type(part).__name__.lower()}" if len(_parts(result)) > 1 else str(label)
        for result, label in zip(results, given, strict=True)
        for part in _parts(result)
    ]


def _nulls(results: Sequence[Any], null: Any, are_curves: bool) -> list[float]:
    if null is None:
        found = (r.null_values for r in results if isinstance(r, Comparison))
        return sorted({value for values in found for value in values})
    values = np.ravel(null)
    if not (are_curves and values.dtype.kind in "iuf" and np.isfinite(values).all()):
        raise OptionError(
            f"null is {shorten(null)}; give numbers, to mark on confidence functions or posteriors"
        )
    return [float(value) for value in values]


def _axes(ax: Axes | None, size: tuple[float, float]) -> Axes:
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, Axes):
        raise OptionError(f"ax is {shorten(ax)}; give one Matplotlib axes")
    return ax


def _parts(result: Any) -> list[Result]:
    """A comparison stands for the curves of the parameter that it is most about."""
    if not isinstance(result, Comparison):
        return [result]
    if (name := result.subject) is None:
        return [result.evalue] if result.evalue else []
    return [found[name] for found in (result.confidence, result.posterior) if name in found]


def save(panels: Sequence[Result], path: Path) -> None:
    """Draw each result on its own axes, side by side, and write the file whole."""
    check_format(path)
    size = 0.85 * _SIZE[0] * len(panels), _SIZE[1] + 0.6
    if isinstance(panels[0], Forest | Summary):
        size = forest.size_of(panels[0])
    figure = Figure(size, layout="constrained")
    for result, ax in zip(panels, figure.subplots(1, len(panels), squeeze=False)[0], strict=True):
        plot(result, ax=ax, kind="curve")
    render(figure, path)


def save_curves(model: KaplanMeier | Nonlinear, level: float, path: Path) -> None:
    figure = Figure(_size(model), layout="constrained")
    plot(model, ax=figure.subplots(), level=level)
    render(figure, path)


def save_comparison(result: Comparison, path: Path) -> None:
    """The e-value's picture and the curves, or whichever of them the model has."""
    panels: list[Result] = []
    if result.evalue and surprises.can_draw(result.evalue):
        panels.append(result.evalue)
    if result.confidence or result.posterior or not panels:
        panels.append(result)
    save(panels, path)
