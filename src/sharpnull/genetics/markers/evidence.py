"""The joint e-value of equilibrium in many tables, and its calibration.

The deficits of independent tables add, and their Laplace transforms multiply. Under a uniform
prior and a flat reference that of a table with R cells, whose counts a sum to n, is

    g(z) = Π Γ(1 + z a) a^(-z a) / (Γ(R + z n) n^(-z n)).

So the joint law depends only on how many cells have each count, and on the tables' sizes.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from sharpnull.genetics.kernels.saddlepoint import normal_scores
from sharpnull.models.genotypes.levene import Pairings
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.contour import GAMMA
from sharpnull.numerics.dirichlet import DeficitLaw
from sharpnull.numerics.factors import Factors
from sharpnull.numerics.sampling import p_value_error

from .score import Parts, ScoreLaw

# An e-value costs a hundred times as much as a permutation, so only a small p gets many.
_FEW_DRAWS, _MANY_DRAWS, _SMALL_P = 200, 2000, 0.1


class LociOptions(NamedTuple):
    alpha: float
    side: int
    midp: bool
    calibrated: bool
    draws: int | None
    seed: int

    def calibration_draws(self, first_p: float | None = None) -> int:
        """The tables of a first calibration, or of a second after this p; 0 if it needs none."""
        if first_p is None:
            return min(self.draws or _FEW_DRAWS, _FEW_DRAWS)
        more = min(self.draws or _MANY_DRAWS, _MANY_DRAWS)
        return more if first_p < _SMALL_P and more > _FEW_DRAWS else 0


LOG_EV_TIE = 1e-9  # relative, as e-values of sparse tables differ in a log of -1e-30
_SCORE_TIE = 1e-6  # equal sets of tables, added up in another order, differ by less
_BATCH_CELLS = 2**20


def joint_log_ev(parts: list[Parts]) -> float:
    deficit = math.fsum(float(_deficits(law, tables).sum()) for law, tables in parts)
    cells = np.concatenate([tables.ravel() for _, tables in parts])
    counts, cells_each = np.unique(cells[cells > 0], return_counts=True)
    people, sizes, tables_each = _sizes(parts)
    a = np.append(counts, people)[None]
    rho, power = [1.0] * len(counts) + sizes.tolist(), [*cells_each.tolist(), *-tables_each]
    law = Factors(a, np.full(a.shape, GAMMA), tuple(rho), tuple(power))
    return float(law.log_tail(np.array([deficit]))[0][0])


def _sizes(parts: list[Parts]) -> Floats:
    """Each distinct n and R, and the number of tables that have them."""
    sizes: Counter[tuple[int, int]] = Counter()
    for law, tables in parts:
        sizes[law.pairings.pairs, law.pairings.cells] += len(tables)
    return np.array([(*size, count) for size, count in sizes.items()], float).T


def _deficits(law: ScoreLaw, tables: Ints) -> Floats:
    from scipy.special import kl_div

    return np.maximum(kl_div(tables, law.expected), 0).sum(axis=1)


def calibrated_p(
    parts: list[Parts], options: LociOptions, rng: np.random.Generator, most_listed: int
) -> tuple[float, float]:
    """The chance of a joint e-value this small, given the allele counts, and its error if any."""
    if (p := _listed_p(parts, most_listed)) is not None:
        return p, math.nan
    draws = options.calibration_draws()
    p = _simulated_p(parts, draws, rng)
    if more := options.calibration_draws(p):
        draws, p = more, _simulated_p(parts, more, rng)
    return p, p_value_error(p, draws)


def _listed_p(parts: list[Parts], most: int) -> float | None:
    """From every set of tables, if they are few. The set seen comes last."""
    each, sets = [], 1
    for law, tables in parts:
        if not law.is_listed:
            return None
        listed, log_chances = law.tables()
        for table in tables:
            sets *= len(listed)
            each.append((law, np.vstack([listed, table]), log_chances))
            if sets > most or sets * len(each) > _BATCH_CELLS:
                return None
    cells, deficits, log_chance, stride = [], np.zeros(sets + 1), np.zeros(sets), 1
    for law, tables, log_chances in each:
        chosen = np.append(np.arange(sets) // stride % len(log_chances), -1)
        cells.append(tables[chosen])
        deficits += _deficits(law, tables)[chosen]
        log_chance += log_chances[chosen[:-1]]
        stride *= len(log_chances)
    edges = np.cumsum([0] + [block.shape[1] for block in cells])
    joint = DeficitLaw(np.ones(edges[-1]), edges)
    log_evalues = joint.log_tail(np.hstack(cells) + 0.0, deficits)[0]
    is_as_small = log_evalues[:-1] <= log_evalues[-1] * (1 - LOG_EV_TIE)
    return min(float(np.exp(log_chance[is_as_small]).sum()), 1.0)


class _Histogram:
    """How often each of some whole numbers was seen. They are merged a batch at a time."""

    def __init__(self) -> None:
        self._keys, self._counts = np.zeros(0, np.int64), np.zeros(0)
        self._waiting: list[Ints] = []
        self._size = 0

    def add(self, keys: Ints) -> None:
        self._waiting.append(keys)
        self._size += len(keys)
        if self._size > max(_BATCH_CELLS, len(self._keys)):
            self.merged()

    def merged(self) -> tuple[Ints, Floats]:
        """The distinct numbers, and their counts."""
        if self._waiting:
            keys, counts = np.unique(np.concatenate(self._waiting), return_counts=True)
            self._keys, places = np.unique(np.append(self._keys, keys), return_inverse=True)
            self._counts = np.bincount(places, np.append(self._counts, counts)).astype(np.float64)
            self._waiting, self._size = [], 0
        return self._keys, self._counts


def _simulated_p(parts: list[Parts], draws: int, rng: np.random.Generator) -> float:
    """The set seen is number 0, and counts as one more draw, which makes the test valid."""
    deficits, width = np.zeros(draws + 1), 1 + max(law.pairings.pairs for law, _ in parts)
    histograms = _Histogram()
    for law, seen in parts:
        for sets, tables in _sets(law.pairings, seen, draws, rng):
            deficits += np.bincount(sets, _deficits(law, tables), draws + 1)
            histograms.add((width * sets[:, None] + tables)[tables > 0])
    keys, cells = histograms.merged()
    sets, counts = np.divmod(keys, width)
    scores = normal_scores(sets, counts + 0.0, cells, _sizes(parts), deficits)
    return float(np.mean(scores >= scores[0] - _SCORE_TIE))


def _sets(
    law: Pairings, seen: Ints, draws: int, rng: np.random.Generator
) -> Iterator[tuple[Ints, Ints]]:
    """Batches of tables, with the number of the set to which each belongs."""
    yield np.zeros(len(seen), np.int64), seen
    done = 0
    for tables in law.sample(draws * len(seen), rng):
        yield 1 + np.arange(done, done + len(tables)) % draws, tables
        done += len(tables)
