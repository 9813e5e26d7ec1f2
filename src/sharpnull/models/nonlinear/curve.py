"""A curve's formula, as values and exact derivatives. Nothing in it is run as Python."""

import re
from collections.abc import Collection, Sequence
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from sharpnull.errors import HypothesisError
from sharpnull.hypothesis.expression import Call, Expression, slopes_of
from sharpnull.hypothesis.parse import parse_value
from sharpnull.hypothesis.space import REAL, ParameterSpace
from sharpnull.models.formula.parse import refuse
from sharpnull.numerics import Bools, Floats

MAX_PARAMETERS = 50
_NAME = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*+)(?!\s*\()")  # and not a function's
_Slopes = dict[int, Any]  # by parameter


def sides_of(formula: object) -> tuple[str, str]:
    if not isinstance(formula, str) or formula.count("~") != 1:
        raise refuse(
            str(formula), "it needs a response, one ~ and a curve, as in y ~ a * exp(-k * x)"
        )
    left, _, right = formula.partition("~")
    return left.strip(), right.strip()


def names_of(text: str) -> list[str]:
    return list(dict.fromkeys(quoted or plain for quoted, plain in _NAME.findall(text)))


class _Sum(NamedTuple):
    """A constant plus multiples of earlier values, by their places."""

    constant: float
    terms: list[tuple[int, float]]

    def value(self, values: list[Any]) -> Any:
        parts = [values[at] if w == 1 else w * values[at] for at, w in self.terms]
        if self.constant or not parts:
            parts.append(np.float64(self.constant))
        return sum(parts[1:], parts[0])

    def slopes(self, slopes: list[_Slopes]) -> _Slopes:
        found: _Slopes = {}
        for at, weight in self.terms:
            _add(found, slopes[at], weight)
        return found


def _add(found: _Slopes, slopes: _Slopes, factor: Any) -> None:
    for parameter, slope in slopes.items():
        part = slope if isinstance(factor, float) and factor == 1 else factor * slope
        found[parameter] = found[parameter] + part if parameter in found else part


def _apply(atom: Call, u: Any, v: Any = None) -> Any:
    """Where a root or a log is undefined, so is the curve."""
    match atom.function:
        case "mul":
            return u * v
        case "div":
            return u / v
        case "pow":
            return u**v
        case "lgamma":
            from scipy.special import gammaln

            return np.where(u > 0, gammaln(u), np.nan)
    return getattr(np, atom.function)(u)


class Curve:
    """Its variables are the parameters and then the predictors. Call it with warnings off."""

    def __init__(self, text: str, parameters: Sequence[str], predictors: Sequence[str]) -> None:
        self.parameters, self.predictors = tuple(parameters), tuple(predictors)
        space = ParameterSpace(dict.fromkeys([*parameters, *predictors], REAL))
        self._expression = e = parse_value(text, space)
        places: dict[object, int] = {at: at for at in range(space.size)}
        places |= {atom: at for at, atom in enumerate(e.calls(), space.size)}

        def plan(part: Expression) -> _Sum:
            terms = [(places[atom], float(weight)) for atom, weight in part.terms.items()]
            return _Sum(float(part.constant), terms)

        self._steps = [(atom, [*map(plan, atom.arguments)]) for atom in e.calls()]
        self._last, size = plan(e), len(parameters)
        self.has_kink = any(atom.function == "abs" for atom in e.calls())
        self.is_periodic = any(atom.function in ("sin", "cos") for atom in e.calls())
        below = (atom.arguments[1] for atom in e.calls() if atom.function == "div")
        poles = (d for d in below if min(d.columns) < size <= max(d.columns))
        self._poles = [*map(plan, poles)]

    def _inputs(self, points: Floats, x: Floats) -> list[Any]:
        return [*(points if points.ndim == 1 else points.T[:, :, None]), *x]

    def _every(self, points: Floats, x: Floats) -> list[Any]:
        values = self._inputs(points, x)
        for atom, arguments in self._steps:
            values.append(_apply(atom, *(argument.value(values) for argument in arguments)))
        return values

    def has_pole(self, points: Floats, x: Floats) -> Bools:
        """Whether a denominator changes sign among the rows, for each of some points."""
        values = self._every(points, x) if self._poles else []
        signs = [np.sign(pole.value(values)) for pole in self._poles]
        return np.asarray(np.any([np.ptp(s, axis=-1) > 1 for s in signs], axis=0))

    def values(self, points: Floats, x: Floats) -> Floats:
        """By row of the data; for rows of points, by point and row. `x` is by predictor and row."""
        values = self._every(points, x)
        return self._last.value(values) + np.zeros((*points.shape[:-1], x.shape[1]))

    def jets(self, points: Floats, x: Floats, is_careful: bool = False) -> tuple[Floats, Floats]:
        """Those values, and their derivatives, with the parameter as the last axis but one."""
        values, size = self._inputs(points, x), len(self.parameters)
        slopes: list[_Slopes] = [{at: 1.0} if at < size else {} for at in range(len(values))]
        for atom, arguments in self._steps:
            given, found = [argument.value(values) for argument in arguments], _Slopes()
            values.append(_apply(atom, *given))
            if any(inner := [argument.slopes(slopes) for argument in arguments]):
                outer = [values[-1]] if atom.function == "exp" else slopes_of(atom, *given)
                for own, factor in zip(inner, outer, strict=False):
                    _add(found, own, factor)
            if is_careful:  # a power of a dose of 0 is level, though its log is infinite
                found = {at: np.where(np.isfinite(slope), slope, 0) for at, slope in found.items()}
            slopes.append(found)
        whole = np.zeros((*points.shape[:-1], size + 1, x.shape[1]))
        whole[..., size, :] = self._last.value(values)
        for at, slope in self._last.slopes(slopes).items():
            whole[..., at, :] = slope
        if not (is_careful or np.isfinite(whole.sum())):
            return self.jets(points, x, is_careful=True)
        return whole[..., size, :], whole[..., :size, :]

    @cached_property
    def linear(self) -> list[int]:
        """Some parameters in all of which together it is linear, and which need no start."""

        def degree(e: Expression, chosen: Collection[int]) -> int:
            return max((of(atom, chosen) for atom in e.terms), default=0)

        def of(atom: Call | int, chosen: Collection[int]) -> int:
            if isinstance(atom, int):
                return int(atom in chosen)
            if (atom, len(chosen)) not in known:
                first, *others = (degree(argument, chosen) for argument in atom.arguments)
                factor = {"mul": (1, 1), "div": (1, 2)}.get(atom.function, (2, 2))
                known[atom, len(chosen)] = min(factor[0] * first + factor[1] * sum(others), 2)
            return known[atom, len(chosen)]

        chosen: list[int] = []
        for at in range(len(self.parameters)):
            known: dict[object, int] = {}
            if degree(self._expression, [*chosen, at]) < 2:
                chosen.append(at)
        return chosen


@lru_cache(maxsize=64)
def curve_of(formula: str, columns: tuple[str, ...]) -> Curve:
    """Names that are not among the columns are parameters, but for pi."""
    text = sides_of(formula)[1]
    names = [name for name in names_of(text) if name in columns or name != "pi"]
    parameters = [name for name in names if name not in columns]
    if not 0 < len(parameters) <= MAX_PARAMETERS:
        rule = (
            f"a curve has 1 to {MAX_PARAMETERS} parameters, which are the names that no column has"
        )
        raise refuse(formula, f"{rule}; for a linear model, use Regression")
    if "sigma" in parameters:
        raise refuse(formula, "sigma is the SD of the errors; give that parameter another name")
    try:
        return Curve(text, parameters, [name for name in names if name in columns])
    except HypothesisError as problem:
        reason = str(problem).partition("this model: ")[2].partition(". Write")[0]
        raise refuse(formula, reason or str(problem)) from None
