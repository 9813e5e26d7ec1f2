"""Points from a posterior, by MCMC if need be, and averages over them with honest errors."""

import math
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from sharpnull.errors import ConvergenceError
from sharpnull.general.optimise.peaks import LogDensity, Peak
from sharpnull.general.surprise import Tail
from sharpnull.numerics import Bools, Floats, chains
from sharpnull.numerics.sampling import generator

from . import importance

# These are by trial, on tests/general/density.
_GOOD_R_HAT, _WORST_R_HAT = 1.02, 1.05  # at which a run stops, and above which it is refused
_FIRST_STEPS, _MOST_EVALUATIONS = 1500, 1_000_000  # of a default run, whose length doubles
_FEW_HITS = 3  # in units of the heaviest: too few for their scatter to show their error


class Chains:
    """Draws of equal weight: one chain after another."""

    def __init__(self, theta: Floats, lengths: list[int], diagnostics: dict[str, Any]) -> None:
        self.theta, self.lengths, self.diagnostics = theta, lengths, diagnostics

    def by_chain(self, values: Floats) -> Floats:
        """One value a draw as a row a chain, each cut to the length of the shortest."""
        places = np.cumsum(self.lengths)[:, None] + np.arange(-min(self.lengths), 0)
        return values[places]

    @cached_property
    def weights(self) -> Floats:
        return np.full(len(self.theta), 1 / len(self.theta))

    def size(self, values: Floats) -> float:
        """How many independent draws the sample is worth, about these values."""
        rows = self.by_chain(values)
        return chains.effective_size(rows) * len(values) / rows.size

    def error(self, values: Floats) -> float:
        """The standard error of the mean of one value a point."""
        return math.sqrt(values.var() / self.size(values))

    def tail(self, method: str, deficits: Floats, level: float) -> Tail:
        """The share of draws whose deficit reaches the level, or a bound if none does."""
        hits = deficits >= level
        size = self.size(chains.ranks(deficits))
        health = self.diagnostics | {"effective_size": size}
        health.setdefault("r_hat", chains.r_hat(self.by_chain(deficits)))
        if not hits.any():
            return Tail.at_most(method, np.log(min(1.0, 3 / size)), health)  # the rule of three
        ev, error = share(self, hits)
        return Tail.of(method, np.log(ev), error / ev, health)


class Weighted:
    """Importance points: one scramble after another, all of one length."""

    def __init__(self, theta: Floats, log_w: Floats, diagnostics: dict[str, Any]) -> None:
        self.theta, self.diagnostics = theta, diagnostics
        self.log_mass, means = importance.log_means(log_w)  # of the unnormalised density
        self.log_mass_error = float(importance.standard_error(means))
        self.weights: Floats = np.exp(log_w - self.log_mass) / len(log_w)

    def size(self, values: Floats) -> float:
        return float(1 / (self.weights @ self.weights))

    def error(self, values: Floats) -> float:
        terms = self.weights * (values - self.weights @ values)
        sums = terms.reshape(importance.SCRAMBLES, -1).sum(axis=1)
        return float(importance.standard_error(importance.SCRAMBLES * sums))

    def mass_above(self, among: Bools, log_surprise: Floats, level: float) -> tuple[float, float]:
        """That of some points whose surprise, once normalised, reaches the level; its error."""
        heights = log_surprise - self.log_mass - level
        value, error = share(self, among & (heights >= 0))
        doubtful = self.weights @ (among & (np.abs(heights) < self.log_mass_error))
        return value, math.hypot(error, doubtful / 2)


# Either has points `theta`, and `weights` that sum to 1.
Sample: TypeAlias = Chains | Weighted


def share(sample: Sample, hits: Bools) -> tuple[float, float]:
    """The probability of an event, and its error.

    A run of all hits or none counts as half a draw short of that, with an error of
    one draw: sampling cannot show that a probability is 0 or 1.
    """
    if hits.any() and not hits.all():
        # Few hits, or scrambles that all agree, understate the error by about one point.
        rarer = sample.weights[hits if hits.mean() < 0.5 else ~hits]
        grain = float(np.median(rarer))
        if rarer.sum() <= _FEW_HITS * rarer.max():  # a few points, which may all be light ones
            grain = max(grain, 1 / len(hits))
        error = math.hypot(sample.error(hits.astype(float)), grain)
        return min(float(sample.weights @ hits), 1.0), error
    step = 1 / sample.size(sample.theta[:, 0])
    return abs(float(hits[0]) - step / 2), step


def equally_weighted(sample: Sample) -> Chains:
    """Its own draws, or as many of equal weight as its points are worth."""
    if isinstance(sample, Chains):
        return sample
    size = int(sample.size(sample.weights))
    at = np.searchsorted(sample.weights.cumsum(), (np.arange(size) + 0.5) / size)
    return Chains(sample.theta[generator(None).permutation(at)], [size], {})


def _count(dim: int) -> int:
    """Of walkers: at least twice the fewest that emcee accepts."""
    return max(32, 4 * dim)


def walkers(
    f: LogDensity, around: list[Peak], rng: np.random.Generator, afield: Floats | None = None
) -> chains.Ensemble:
    """An ensemble that starts at each of some peaks, and half of it at any points afield.

    Walkers that all start together may agree without ever meeting the rest of the posterior.
    """
    dim = len(around[0].x)
    centres = [around[i % len(around)] for i in range(_count(dim))]
    x = np.array([peak.x for peak in centres])
    steps = np.array([peak.root @ rng.normal(size=dim) for peak in centres])
    for _ in range(30):  # each walker must start where the density is positive
        steps[(outside := f(x + steps) == -np.inf)] *= -0.7
        if not outside.any():
            break
    x += steps
    if afield is not None:
        afield = rng.permutation(np.unique(afield, axis=0))[: len(x) // 2]
        x[len(x) - len(afield) :] = afield
    return chains.Ensemble(f, x, rng)


def converged(
    f: LogDensity,
    around: list[Peak],
    afield: Floats,
    evaluations: int | None,
    rng: np.random.Generator,
) -> tuple[Floats, float]:
    """Draws by walker and step, once the walkers agree, and their R-hat."""
    ensemble, dim = walkers(f, around, rng, afield), len(around[0].x)
    most = (evaluations or _MOST_EVALUATIONS) // _count(dim)
    taken, steps = 0, max(20, most if evaluations else min(most, _FIRST_STEPS))
    while True:
        x, taken = ensemble.run(steps), taken + steps
        spreads = np.abs(x - np.median(x, axis=(0, 1)))  # in which walkers may differ too
        r_hat = max(chains.r_hat(each[:, :, i]) for each in (x, spreads) for i in range(dim))
        if r_hat < _GOOD_R_HAT or (steps := min(taken, most - taken)) <= 0:
            break
    if not r_hat <= _WORST_R_HAT:
        raise ConvergenceError(
            f"MCMC did not converge in {taken * len(x):,} evaluations (R-hat is {r_hat:.2f}, "
            f"above {_WORST_R_HAT}). Check that the posterior is proper; then raise draws=, or "
            "fit it with a gradient sampler and give Density its draws="
        )
    return x, r_hat
