"""What power, sample size and coverage are asked and answer, and the search for a size."""

import math
from collections.abc import Callable, Iterator, Mapping
from itertools import count, pairwise
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from sharpnull.display import Interval, listed, progress
from sharpnull.errors import MISSPELT, OptionError, UnsupportedError, shorten, suggest
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import Seed

from .null_laws import CalibrationOptions
from .tests import SIDES, TestOptions

_HAIR = 1e-12  # a relative step off an edge, which rounding will not undo


class PowerOptions(NamedTuple):
    """A test, and the parameter values at which to find its power."""

    calibration: CalibrationOptions
    truth: Mapping[str, Floats]
    test: str  # "evalue" or a method of `pvalue`
    alternative: str
    exact_only: bool = False

    @property
    def hypothesis(self) -> Hypothesis:
        return self.calibration.hypothesis

    @property
    def alpha(self) -> float:
        return self.calibration.alpha

    def test_options(self, rng: Seed = None) -> TestOptions:
        return TestOptions(self.hypothesis, self.test, SIDES[self.alternative], rng=rng)


class Powers(NamedTuple):
    """The arrays have the shape of the truth."""

    power: Floats
    error: Floats
    size: Callable[[], float]
    method: str  # "exact" or "simulation"
    design: str  # in words
    draws: int = 0  # behind the size, if that is simulated

    @classmethod
    def simulated(
        cls,
        rates: list[tuple[float, float]],
        shape: tuple[int, ...],
        size: Callable[[], float],
        design: str,
        draws: int = 0,
    ) -> "Powers":
        """From the rate of rejection at each true point, with its error."""
        power, error = (column.reshape(shape) for column in np.transpose(rates))
        return cls(power, error, size, "simulation", design, draws)


class Growth(NamedTuple):
    """How the designs of every size n compare, for a search of the sample size."""

    divergence: float  # of the truth from the hypothesis, for each unit of n
    variance: float = math.inf  # of the count that the test rests on, for each unit of n
    least: int = 1
    most: int = 10**9
    step: int = 1  # sizes are multiples of it
    groups: int = 1


class CoverageOptions(NamedTuple):
    """An interval, and the true values at which to judge it."""

    quantity: Quantity
    limits: Callable[[Any], tuple[Interval, str]]  # a model's interval, and its method's name
    values: Floats | None
    draws: int | None = None
    rng: Seed = None


class Coverages(NamedTuple):
    method: str
    values: Floats
    coverage: Floats
    width: Floats
    design: str  # in words
    error: Floats | None = None  # if it was simulated


def _spelled_out(space: ParameterSpace, truth: Mapping[str, Floats]) -> dict[str, Floats]:
    """With each name that stands for plain variables, as a regression's term does, as those."""
    found = dict(truth)
    for name in truth.keys() & space.aliases.keys():
        alias = space.aliases[name]
        names = [space.text(alias.element(*index)) for index in np.ndindex(alias.shape)]
        if set(names) <= space.columns.keys() - truth.keys():
            values = found.pop(name)
            if alias.shape and values.shape[-1:] not in ((), alias.shape):
                raise OptionError(f"the truth's {name} needs one value for each of {listed(names)}")
            for k, own in enumerate(names):
                found[own] = values[..., k] if alias.shape and values.shape else values
    return found


def true_points(
    space: ParameterSpace, truth: Mapping[str, Floats]
) -> tuple[Floats, tuple[int, ...]]:
    """The truth as rows of points, and the shape that its arrays have beyond the parameters'."""
    truth = _spelled_out(space, truth)
    for name in truth.keys() - space.parameters.keys():
        raise OptionError(
            f"the truth names {shorten(name)}; {suggest(name, space.parameters, MISSPELT)}"
        )
    if truth.keys() != space.columns.keys():
        raise OptionError(
            f"the truth gives {', '.join(truth)}, but must fix each parameter once; give "
            f"{shorten(', '.join(space.columns), 200)}"
        )
    try:
        outer = (
            truth[name].shape[: truth[name].ndim - at.ndim] for name, at in space.columns.items()
        )
        shape = np.broadcast_shapes(*outer)
        points = np.empty((*shape, space.size))
        for name, at in space.columns.items():
            points[..., at] = truth[name]
    except ValueError:
        raise OptionError("the truth's arrays differ in shape; give them one length") from None
    points = points.reshape(-1, space.size)
    if (bad := ((points <= space.lower) | (points >= space.upper)).any(axis=0)).any():
        i = int(bad.argmax())
        below = f" and below {space.upper[i]:g}" if space.upper[i] < math.inf else ""
        raise OptionError(f"the truth's {space.label(i)} must be above {space.lower[i]:g}{below}")
    return points, shape


def check_one_truth(shape: tuple[int, ...]) -> None:
    if shape:
        raise OptionError("sample_size takes one truth, not arrays; call it for each")


def beside_limits(grid: Floats, low: Floats, high: Floats) -> Floats:
    """A grid of true values, and those on both sides of each limit, where coverage jumps."""
    limits = np.append(low, high)
    return np.unique(np.concatenate([grid, limits * (1 - _HAIR), limits * (1 + _HAIR)]))


def no_exact_power() -> UnsupportedError:
    return UnsupportedError(
        "sample_size needs an exact power, which this test lacks",
        "power, which simulates, at several sizes",
    )


_NORMAL = NormalDist()
_RUN = 4  # consecutive steps of the size, which show how steep the teeth are
_STRIDE = 0.5  # in roots of the size; the long teeth of two groups are over 1.4 apart
# The rest are margins of safety, set by hand. tests/general/test_designs.py checks the search.
_TALLER = 1.3  # how far a tooth may exceed the normal estimate of the chance of one count
_KINK = 4  # how far the power may stray from a chord, in multiples of its gap at the middle
_MOST_GROWTH = 1.5  # from one size to the next, lest a poor guess cost a vast enumeration
_TRUSTED_TURNS = 4  # of the large-sample rule, after which every other turn bisects
_TIMES, _MORE = 20, 200  # so far past the large-sample size, the power must have passed alpha


def _score(power: float) -> float:
    return _NORMAL.inv_cdf(min(max(power, _HAIR), 1 - _HAIR))


def first_and_stable(
    power_at: Callable[[int], float], growth: Growth, alpha: float, target: float
) -> tuple[int, int]:
    """The first size that reaches the target, and that from which all do.

    From one crossing, it walks both ways. A tooth is at most as high as the chance of one count at
    the edge of the critical region, so a walk stops where the power is further from the target.
    """
    crossing = _crossing(power_at, growth, alpha, target)

    def tooth(n: int, *powers: float) -> float:
        height = max(_NORMAL.pdf(_score(power)) for power in powers)
        return _TALLER * height / max(math.sqrt(growth.variance * n), 0.5)

    first = stable = crossing
    for n in progress(_walk(power_at, growth, target, crossing - 1, -1), "Smaller samples"):
        if power_at(n) >= target:
            first = n
        elif power_at(n) + tooth(n, power_at(n), target) < target:
            break
    for n in progress(_walk(power_at, growth, target, crossing, 1), "Larger samples"):
        if power_at(n) < target:
            stable = n + 1
        elif power_at(n) - tooth(n, power_at(n)) >= target:
            break
    return first, stable


def _crossing(power_at: Callable[[int], float], growth: Growth, alpha: float, target: float) -> int:
    """A size that reaches the target where the one below does not.

    In large samples the normal score of the power is linear in the root of the size.
    """
    slope = math.sqrt(2 * growth.divergence)
    guess = ((_score(target) - _score(alpha)) / slope) ** 2
    low, high = growth.least - 1, math.inf
    n = max(growth.least, math.ceil(min(guess, 1e18)))
    for turn in count():
        reached = power_at(n)
        if n > _TIMES * guess + _MORE and reached < alpha:
            raise OptionError(
                f"the power is only {reached:.2g} with {n:,} subjects, so the truth lies on "
                "the side that the test ignores; check the alternative"
            )
        low, high = (low, n) if reached >= target else (n, high)
        if high - low <= 1:
            break
        root = math.sqrt(n) + (_score(target) - _score(reached)) / slope
        aim = min(max(root, 0) ** 2, _MOST_GROWTH * n)
        if turn > _TRUSTED_TURNS and turn % 2:  # teeth can mislead that rule for ever
            aim = min((low + high) / 2, _MOST_GROWTH * n)
        n = int(min(max(math.ceil(aim), low + 1), high - 1))
    return int(high)


def _walk(
    power_at: Callable[[int], float], growth: Growth, target: float, start: int, side: int
) -> Iterator[int]:
    """Sizes from the start on, but for stretches in which the power cannot meet the target."""
    stride = int(_STRIDE * math.sqrt(start))
    if growth.groups == 1 or growth.variance == math.inf or stride < 2 * _RUN:
        yield from count(start) if side > 0 else range(start, growth.least - 1, -1)
        return
    slopes = [power_at(n + 1) - power_at(n) for n in range(start - _RUN // 2, start + _RUN // 2)]

    def after(near: int, far: int) -> Iterator[int]:
        """Those past `near`, up to `far`. A jump shows as a kink, and fine teeth in the slopes."""
        middle = (near + far) // 2
        if abs(far - near) > 1:
            trend = (power_at(far) - power_at(near)) / (far - near)
            kink = abs(power_at(middle) - power_at(near) - trend * (middle - near))
            doubt = _KINK * kink + abs(far - near) * max(abs(slope - trend) for slope in slopes) / 2
            gaps = [power_at(n) - target for n in (near, middle, far)]
            if min(gaps) <= doubt and max(gaps) >= -doubt:
                yield from after(near, middle)
                yield from after(middle, far)
                return
        yield far

    yield start
    stops = (
        count(start, stride) if side > 0 else [*range(start, growth.least, -stride), growth.least]
    )
    for near, far in pairwise(stops):
        yield from after(near, far)
