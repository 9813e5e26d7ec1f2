"""Where else a density may have peaks: scans of its ranges, and sequential Monte Carlo.

A row of `ranges` holds a flat coordinate's bounds, and its multiple of their line.

In `tempered`, particles start from a wide law, and are moved and resampled while that turns into
the density. They find modes and ridges that no climb leads to, but are too few to weigh them.
"""

import numpy as np

from sharpnull.general.optimise.peaks import LogDensity, Peak
from sharpnull.general.sampling.importance import effective_size
from sharpnull.numerics import Bools, Floats, Ints

# These, and the reach of each scan, are by trial on tests/separated_modes.py.
_MOST_STARTS = 8  # from each kind of scan, by each of two rankings
_REACHES = [2.5, 4.0, 7.0]  # of a lattice, in asinh of standard deviations
_UNDER = 3  # standard deviations, within which a point lies under a known peak
_TOWARD, _TANGENT = 0.05, 1e-3  # of the way to a peak: to see a valley, and to measure a slope
_WIDTH = 8.0  # of the starting law of an unbounded variable, in the peak's standard deviations
_MOVES = 6  # at each temperature
_KEPT = 0.6  # the effective share of the particles after each cooling
_COOLINGS = np.geomspace(1, 1e-12, 80)  # shares of the way that is left
MOST_STAGES, _SETTLING = 60, 3  # in all, and at the density itself


def lattice(ranges: Floats, peak: Peak, size: int, rng: np.random.Generator) -> Floats:
    """Points that are even in a bounded variable, and otherwise lie near and far from the peak."""
    cube = kronecker(len(ranges), size, rng)
    reach = np.resize(_REACHES, (size, 1))
    x = peak.x + np.linalg.norm(peak.root, axis=1) * np.sinh(reach * (2 * cube - 1))
    x[::4] = np.sinh(4 * (2 * cube[::4] - 1))
    bounded = np.isfinite(ranges[:, :2]).all(axis=1)
    x[:, bounded] = np.log(cube[:, bounded] / (1 - cube[:, bounded]))
    return x


def _among(known: list[Peak], size: int, rng: np.random.Generator) -> Floats:
    """Points in boxes that hold the known peaks, about their middle or about the origin.

    In many dimensions, a lattice that reaches far has hardly a point where all are moderate.
    """
    places = np.array([peak.x for peak in known])
    spreads = np.linalg.norm(known[0].root, axis=1)
    x = 2 * kronecker(places.shape[1], size, rng) - 1
    x[::2] *= np.sqrt(3 * np.mean(places**2)) + 3 * spreads
    x[1::2] *= np.geomspace(6, 60, len(x[1::2]))[:, None] * spreads + np.ptp(places, axis=0) / 2
    x[1::2] += places.mean(axis=0)
    return x


def kronecker(dim: int, size: int, rng: np.random.Generator) -> Floats:
    steps = rng.random(dim) + np.arange(size)[:, None] * _irrationals(dim)
    return steps - np.floor(steps)


def _irrationals(dim: int) -> Floats:
    """Steps whose multiples fill the unit cube evenly: powers of the root of x^(dim+1) = x + 1."""
    root = 2.0
    for _ in range(60):
        root = (1 + root) ** (1 / (dim + 1))
    return root ** -np.arange(1.0, dim + 1)


def promising(
    f: LogDensity, ranges: Floats, known: list[Peak], budget: int, rng: np.random.Generator
) -> Floats:
    """High points of a lattice, and of lines along the axes, that lie under no known peak."""
    peak, dim = known[0], len(ranges)
    x = np.vstack([lattice(ranges, peak, budget // 4, rng), _among(known, budget * 3 // 4, rng)])
    logs = f(x)
    starts = np.vstack([apart(x, logs, known), strays(f, x, logs, known, len(x) // 4)])
    if len(known) > 1:
        starts = np.vstack([starts, _steepest(f, x, logs, known, len(x) // 4)])
    bumps, heights = [], []
    for axis in range(dim):
        one = Peak(peak.x[[axis]], 0.0, peak.root[[axis]])
        line = np.tile(peak.x, (max(budget // (4 * dim), 32), 1))
        line[:, axis] = np.sort(lattice(ranges[[axis]], one, len(line), rng)[:, 0])
        logs = f(line)
        tops = 1 + np.flatnonzero((logs[1:-1] > logs[:-2]) & (logs[1:-1] > logs[2:]))
        bumps.append(line[tops])
        heights.append(logs[tops])
    return np.vstack([starts, apart(np.vstack(bumps), np.concatenate(heights), known)])


def _highest(heights: Floats, count: int) -> Ints:
    return np.argsort(-heights)[: min(count, np.isfinite(heights).sum())]


def strays(f: LogDensity, x: Floats, heights: Floats, known: list[Peak], count: int) -> Floats:
    """Of so many highest points, the first from which a step toward any known peak leads down."""
    rows = _highest(heights, count)
    for peak in known:
        rows = rows[f(x[rows] + _TOWARD * (peak.x - x[rows])) < heights[rows]]
    return x[rows[:_MOST_STARTS]]


def _steepest(f: LogDensity, x: Floats, heights: Floats, known: list[Peak], count: int) -> Floats:
    """Of so many highest points, those that rise toward their peak the most for their depth.

    A narrower peak may lie on the way, and then no step leads down.
    """
    rows = _highest(heights, count)
    x, heights = x[rows], heights[rows]
    owners = np.argmax([peak.height - peak.distances(x) ** 2 / 2 for peak in known], axis=0)
    places, tops = np.array([p.x for p in known]), np.array([p.height for p in known])
    rises = f(x + _TANGENT * (places[owners] - x)) - heights
    return x[np.argsort(-rises / (tops[owners] - heights))[:_MOST_STARTS]]


def apart(x: Floats, heights: Floats, known: list[Peak]) -> Floats:
    """The highest points, and those that lie least deep for their distance from the known peaks."""
    distances = np.array([peak.distances(x) for peak in known])
    is_far = (distances.min(axis=0) > _UNDER) & (heights > -np.inf)
    x, heights, distances = x[is_far], heights[is_far], distances[:, is_far]
    tops = np.array([peak.height for peak in known])
    expected = (tops.max() - tops[:, None] + distances**2 / 2).min(axis=0)
    rankings = -heights, (tops.max() - heights) / expected
    count = min(_MOST_STARTS, len(x) - 1)
    if count < 1:
        return x
    return x[np.unique([np.argpartition(keys, count)[:count] for keys in rankings])]


class _Start:
    """Even in a variable with two bounds, and Student's t(2) about the peak in any other."""

    def __init__(self, is_bounded: Bools, peak: Peak) -> None:
        self.is_bounded, self.centre = is_bounded, peak.x
        self.scale = _WIDTH * np.linalg.norm(peak.root, axis=1)

    def draw(self, size: int, rng: np.random.Generator) -> Floats:
        shape = size, len(self.centre)
        wide = self.centre + self.scale * rng.standard_t(2, shape)
        return np.where(self.is_bounded, rng.logistic(size=shape), wide)

    def log_densities(self, x: Floats) -> Floats:
        """By row and variable, each up to a constant."""
        wide = -1.5 * np.log1p(((x - self.centre) / self.scale) ** 2 / 2)
        return np.where(self.is_bounded, x - 2 * np.logaddexp(0, x), wide)


def tempered(
    f: LogDensity, ranges: Floats, peak: Peak, size: int, rng: np.random.Generator
) -> list[tuple[Floats, Floats]]:
    """The particles and their log densities at each temperature, the coldest last."""
    start = _Start(np.isfinite(ranges[:, 1] - ranges[:, 0]), peak)
    x = np.vstack([peak.x, start.draw(size - 1, rng)])
    heights, left, settled, stages = f(x), 1.0, 0, list[tuple[Floats, Floats]]()
    while settled < _SETTLING and len(stages) < MOST_STAGES:
        gains = heights - start.log_densities(x).sum(axis=1)
        enough = _KEPT * np.isfinite(gains).sum()
        steps = left * _COOLINGS
        step = next((s for s in steps if effective_size(s * gains) >= enough), steps[-1])
        weights = np.exp(step * (gains - gains.max()))
        kept = np.searchsorted(weights.cumsum(), (np.arange(size) + 0.5) / size * weights.sum())
        x, heights, left = x[kept], heights[kept], left - step
        if left == 0:
            settled += 1
        for move in range(_MOVES):
            if move % 3:  # differential evolution (ter Braak 2006), on many scales
                gaps = x[rng.permutation(size)] - x[rng.permutation(size)]
                trial = x + gaps * 10 ** rng.uniform(-2, 0, (size, 1))
                changed = np.zeros(x.shape, bool)
            else:  # one variable starts afresh
                changed = np.arange(x.shape[1]) == rng.integers(x.shape[1], size=(size, 1))
                trial = np.where(changed, start.draw(size, rng), x)
            reached = f(trial)
            rises = start.log_densities(trial) - start.log_densities(x)
            powers = np.where(changed, left - 1, left)  # a fresh draw cancels one of the start
            odds = (1 - left) * (reached - heights) + (powers * rises).sum(axis=1)
            taken = odds > -rng.exponential(size=size)
            x[taken], heights[taken] = trial[taken], reached[taken]
        stages.append((x, heights))
    return stages
