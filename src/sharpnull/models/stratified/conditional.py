"""A common log odds ratio t given every stratum's margins: its law, likelihood and effect.

The law of the sum of the first cells is convolved once, at a t that puts the sum seen near its
mean. The law at any other t is an exponential tilt of that one, so far tails keep their digits.
"""

import math
from contextlib import suppress
from functools import partial

import numpy as np

from sharpnull.distributions.priors import STANDARD_NORMAL
from sharpnull.errors import UnsupportedError
from sharpnull.general.effects import KnownEffect, is_weighable
from sharpnull.hypothesis.intervals import Intervals
from sharpnull.hypothesis.parsed import Hypothesis, parse_quantity
from sharpnull.models.counts.kernels.discrete import log_probabilities
from sharpnull.models.counts.kernels.fits import expected_cell
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.quadrature import Interpolant, integrate
from sharpnull.numerics.roots import Derivatives, invert, solve
from sharpnull.numerics.special import log_complement

_FAR = 200.0  # beyond this t, every stratum's first cell is at an end of its range
_MOST_LISTED = 400  # outcomes of a stratum that are summed together with the others'
_MANY_SUMS = 1000  # from which their e-values are interpolated
_KNOTS = np.sinh(np.linspace(-4, 4, 11))  # in standard errors
_KEPT = 64  # likelihoods, which is more than are integrated together


class FirstCells:
    """`strata` has a table a row. Offsets k count from the sum that was seen."""

    def __init__(self, strata: Floats) -> None:
        below, above = strata[:, ::3].min(axis=1), strata[:, 1:3].min(axis=1)
        self.tables, self.repeats = np.unique(strata[below + above > 0], axis=0, return_counts=True)
        self.room = {1: below.sum(), -1: above.sum()}  # by the side whose tail it shrinks
        self.centre = 0.0
        if not len(self.tables):
            return
        aim = 0.0 if min(self.room.values()) else 0.3 if self.room[-1] else -0.3
        a, b, c, d = (self.tables + 0.5).T
        weights = self.repeats / (a + b + c + d)
        self.centre = solve(
            FirstCells.moments, self, aim, math.log(weights @ (a * d) / (weights @ (b * c))), 1
        )
        self.spread = self.moments(self.centre)[1] ** -0.5
        size = 2 ** math.ceil(math.log2(24 / self.spread + 100))
        transform = np.ones(size // 2 + 1, complex)
        for table, repeats in zip(self.tables, self.repeats, strict=True):
            k, chances = first_cell_law(table, self.centre)
            transform *= np.fft.rfft(np.bincount(k.astype(int) % size, chances, size)) ** repeats
        self._chances = np.maximum(np.fft.irfft(transform), 0)  # at k modulo the size
        self._log_seen = self._log_joint(self.centre)

    def moments(self, t: float) -> Derivatives:
        """The mean, variance and third cumulant of k."""
        total = np.zeros(3)
        for table, repeats in zip(self.tables, self.repeats, strict=True):
            k, chances = first_cell_law(table, min(max(t, -_FAR), _FAR))
            mean = chances @ k
            total += repeats * np.array(
                [mean, chances @ (k - mean) ** 2, chances @ (k - mean) ** 3]
            )
        return total[0], total[1], total[2]

    def _log_joint(self, t: float) -> float:
        return float(self.repeats @ log_probabilities.values(self.tables, t))

    def log_chances(self, k: Ints) -> Floats:
        """At the log odds ratio `centre`, for offsets within a few standard deviations."""
        with np.errstate(divide="ignore"):
            return np.log(self._chances[k])

    def log_tail(self, side: int, share: float, t: float) -> float:
        """log (P(side k > 0) + share P(k = 0))."""
        if not len(self.tables) or (share == 1 and not self.room[side]):
            return math.log(share)
        if side * t > side * self.centre:  # the other tail is the smaller
            return log_complement(self._log_small_tail(-side, 1 - share, t))
        return min(self._log_small_tail(side, share, t), 0.0)

    def _log_small_tail(self, side: int, share: float, t: float) -> float:
        near = min(max(t, -_FAR), _FAR)
        k = np.arange(1, min(len(self._chances) // 2, self.room[-side] + 1), dtype=int)
        tilt = np.exp(-abs(near - self.centre) * k)
        total = share * self._chances[0] + self._chances[side * k] @ tilt
        if total <= 0:
            return -math.inf
        beyond = self.room[side] * abs(t - near) if self.room[side] else 0.0
        return math.log(total) + self._log_joint(near) - self._log_seen - beyond

    def quantile(self, side: int, share: float, log_share: float, z: float) -> float:
        if not len(self.tables) or (not self.room[side] and log_share <= math.log(share)):
            return -side * math.inf
        if not self.room[-side] and log_share >= math.log(share):
            return side * math.inf
        guess, step = max(side * self.centre + z * self.spread, -_FAR), 0.3 * self.spread
        return side * invert(lambda u: self.log_tail(side, share, side * u), log_share, guess, step)


def first_cell_law(table: Floats, t: float) -> tuple[Floats, Floats]:
    """The likely offsets of one table's first cell, and their probabilities."""
    a, b, c, d = table.tolist()
    mode = round(expected_cell(a + b, c + d, a + c, b + d, math.exp(t)) - a)
    reach = int(10 * math.sqrt(max(min(a + mode, b - mode, c - mode, d + mode), 0)) + 30)
    k = np.arange(max(mode - reach, -min(a, d)), min(mode + reach, b, c) + 1)
    steps = np.log((b - k[:-1]) * (c - k[:-1]) / ((a + k[1:]) * (d + k[1:]))) + t
    logs = np.append(0, steps.cumsum())
    chances = np.exp(logs - logs.max())
    return k, chances / chances.sum()


class ConditionalLikelihood:
    """`strata` has a table a row. Offsets k count from the sum of the first cells that was seen."""

    def __init__(self, strata: Floats) -> None:
        self.strata, self.seen = strata, FirstCells(strata)
        tables, repeats = self.seen.tables, self.seen.repeats
        if not len(tables):
            raise UnsupportedError(
                "no stratum has both outcomes and both groups, so the data say nothing of a "
                "common odds ratio"
            )
        below, above = tables[:, ::3].min(axis=1), tables[:, 1:3].min(axis=1)
        small = below + above < _MOST_LISTED
        self._large, self._repeats = tables[~small], np.append(repeats[small], repeats[~small])
        self._k = np.arange((below + above)[small].max(initial=0) + 1) - below[small, None]
        (a, b, c, d), k = tables[small].T[:, :, None], self._k[:, :-1]
        with np.errstate(divide="ignore"):
            steps = np.log(
                np.maximum(b - k, 0) * np.maximum(c - k, 0) / ((a + k + 1) * (d + k + 1))
            )
        logs = np.pad(steps.cumsum(axis=1), ((0, 0), (1, 0)))
        self._log_ways = logs - logs[self._k == 0][:, None]
        centre, spread = self.seen.centre, self.seen.spread
        self.knots = np.unique((centre + spread * _KNOTS).clip(-60, 60))
        tolerance = max(1e-12, 2e-13 / spread)  # as rounding grows with the root of the counts
        self.log_likelihood = Interpolant(lambda t: self._terms(t)[0], centre, spread, tolerance)
        # Jeffreys' prior is the root of the information, which is the variance of k.
        self.log_prior = Interpolant(lambda t: self._terms(t)[1] / 2, centre, spread, tolerance)

    def _terms(self, t: Floats) -> Floats:
        """The log likelihood, and the log of the information."""
        near = np.clip(t, -_FAR, _FAR)
        found = np.array([self._at(value) for value in near.tolist()]).reshape(-1, 2).T
        beyond = np.abs(t - near)
        room = np.where(t > 0, self.seen.room[-1], self.seen.room[1])
        return found - [np.where(room > 0, room * beyond, 0), beyond]

    def _at(self, t: float) -> tuple[float, float]:
        logs = self._log_ways + t * self._k
        top = logs.max(axis=1, keepdims=True)
        weights = np.exp(logs - top)
        totals = weights.sum(axis=1)
        variances = [_variance(self._k, weights / totals[:, None])]
        variances += [
            _variance(*np.array(first_cell_law(table, t))[:, None]) for table in self._large
        ]
        large = log_probabilities.values(self._large, t)
        log_chances = np.append(-top[:, 0] - np.log(totals), large)
        return self._repeats @ log_chances, math.log(self._repeats @ np.concatenate(variances))

    def log_chances(self, k: Ints, t: float) -> Floats:
        """Of each sum, up to a constant, by convolutions that are each tilted to a run of them."""
        logs, left = np.empty(len(k)), np.argsort(k)
        while len(left):
            centre = k[left[0]]
            if len(left) > 1:
                centre = min(centre + int(1 / FirstCells(self._moved(centre)).spread), k[left[-1]])
            law = FirstCells(self._moved(centre))
            run = left[k[left] <= centre + int(3 / law.spread)]
            tilt = np.array([law.centre, t])
            own = self.log_likelihood(tilt)
            tilted = law.log_chances(k[run] - centre) + (t - law.centre) * k[run]
            logs[run] = tilted - own[0] + own[1]
            left = left[len(run) :]
        return logs

    def _moved(self, k: int) -> Floats:
        """Tables with the same margins, and a sum of first cells that is greater by k."""
        rooms = self.strata[:, 1:3].min(axis=1) if k > 0 else self.strata[:, ::3].min(axis=1)
        steps = np.sign(k) * np.clip(abs(k) - (rooms.cumsum() - rooms), 0, rooms)
        return self.strata + steps[:, None] * [1, -1, -1, 1]

    def log_evalues(self, k: Ints, intervals: Intervals, under_prior: bool) -> Floats:
        """The log e-value for each sum. Among many, it is smooth but where it reaches 0."""
        exact = partial(self._log_evalues, intervals=intervals, under_prior=under_prior)
        if len(k) < _MANY_SUMS:
            return exact(k.astype(float))
        return np.minimum(Interpolant(exact, np.median(k), len(k) / 4, 1e-8)(k.astype(float)), 0)

    def _log_evalues(self, k: Floats, intervals: Intervals, under_prior: bool) -> Floats:
        """The surprise has one peak, and any sum only tilts it."""

        def log_posterior(rows: Ints, t: Floats) -> Floats:
            return self.log_likelihood(t) + self.log_prior(t) + k[rows] * (t - self.seen.centre)

        def log_surprise(rows: Ints, t: Floats) -> Floats:
            return log_posterior(rows, t) - (self.log_prior(t) if under_prior else 0)

        rows, ends = np.arange(len(k)), np.clip(np.ravel(intervals), -_FAR, _FAR)
        heights = np.array(
            [[log_surprise(rows, np.full(len(k), t + h)) for t in ends] for h in (0, 1e-6)]
        )
        rises = heights[1] > heights[0]
        holds_mode = (rises[::2] & ~rises[1::2] & (ends[::2] < ends[1::2])[:, None]).any(axis=0)
        level = heights[0].max(axis=0)
        knots = np.unique(np.concatenate([self.knots, ends, [-_FAR, -60, 60, _FAR]]))
        lows, highs = np.tile(knots[:-1], len(k)), np.tile(knots[1:], len(k))
        panels = rows.repeat(len(knots) - 1), lows, highs

        def below(rows: Ints, t: Floats) -> tuple[Floats, Floats]:
            return log_posterior(rows, t), level[rows] - log_surprise(rows, t)

        part, whole = (
            integrate(f, *panels, 1e-9, explore=True, most=10**7).totals(len(k))[0]
            for f in (below, log_posterior)
        )
        return np.where(holds_mode, 0.0, np.minimum(part - whole, 0))


def _variance(k: Floats, chances: Floats) -> Floats:
    mean = (chances * k).sum(axis=1, keepdims=True)
    return (chances * (k - mean) ** 2).sum(axis=1)


def of_two_by_two(hypothesis: Hypothesis, tables: Floats) -> KnownEffect | None:
    """None for a larger table."""
    if hypothesis.space.usual != "odds_ratio":
        return None
    null = hypothesis.reading(parse_quantity("odds_ratio", hypothesis.space).base)
    return log_odds_ratio("the log odds ratio", null.intervals, tables) if null else None


def log_odds_ratio(name: str, null: Intervals, tables: Floats) -> KnownEffect | None:
    """A row holds four cells for each stratum. Given the margins, no baseline needs a prior."""
    if not is_weighable(null):
        return None

    recent: dict[int, ConditionalLikelihood | None] = {}

    def likelihood(row: int) -> ConditionalLikelihood | None:
        if row not in recent:
            if len(recent) > _KEPT:
                del recent[next(iter(recent))]
            recent[row] = None
            with suppress(UnsupportedError):  # strata that say nothing leave the factor at 1
                recent[row] = ConditionalLikelihood(tables[row].reshape(-1, 4))
        return recent[row]

    def log_likelihood(rows: Ints, t: Floats) -> Floats:
        logs = np.zeros(len(t))
        for row in np.unique(rows).tolist():
            if found := likelihood(row):
                logs[rows == row] = found.log_likelihood(t[rows == row])
        return logs

    places = np.tile([0.0, 1.0], (len(tables), 1))
    for place, cells in zip(places, tables, strict=True):
        if len((seen := FirstCells(cells.reshape(-1, 4))).tables):
            place[:] = seen.centre, seen.spread
    return KnownEffect(name, null, log_likelihood, places[:, 0], places[:, 1], STANDARD_NORMAL)
