"""The law of a count model's e-value under a hypothesis, by the best route there is."""

import math
from collections.abc import Callable
from functools import cached_property, partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sharpnull.display import in_parts, progress
from sharpnull.errors import OptionError, UnsupportedError
from sharpnull.general.null_laws import (
    CalibrationOptions,
    ListedLaw,
    NullLaw,
    PriorPredictive,
    Worst,
    line_cuts,
    line_law,
    line_reach,
    prior_predictive,
    simulated,
    with_ties,
)
from sharpnull.general.optimise.objective import raise_if_failed
from sharpnull.general.simulate import nearest_edge
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.sampling import generator

from .cells import INBREEDING, SHARE, CellSpace
from .kernels.margins import Conditioned, Multinomials, grow, log_weight, table_batches
from .regions import Null, null_of
from .surprise import CellSurprise

if TYPE_CHECKING:
    from .model import CountModel

_MANY = 30  # tables, from which it pays to look for those alike
MOST_TABLES = 1_100_000
MOST_SLOW_TABLES = 3000  # where each needs an optimiser or a quadrature
MOST_WIDE_TABLES = 30_000  # for a largest tail, with over two free parameters
MOST_NEAR = 4 * MOST_TABLES  # where only the likely ones are listed
_CHUNK = 2**22
_LINE_CELLS = 2**17  # of lines at a time, so that they stay in the cache
LONG_LINE = 2000  # trials, past which the largest tail of a range is at one of its ends
_FEW_CELLS = 12  # up to which a thousand searches take about a second
_GIVEN = "given the totals that the hypothesis leaves free"
_ENUMERATION = ("enumeration", "listing every outcome")


def is_slow(model: "CountModel", options: CalibrationOptions) -> bool:
    closed = null_of(options.hypothesis).is_closed_form
    return not (closed and model.surprise(options.reference).is_cheap)


def log_evalues_of(model: "CountModel", tables: Ints, options: CalibrationOptions) -> Floats:
    """Of other tables. Where the surprise is unbounded on the hypothesis, ev is 1."""
    if not np.all(model.weights) and not np.all(tables + np.asarray(model.weights)):
        raise UnsupportedError(
            f"under the improper prior ({model.prior}) some outcomes have no e-value, so it has "
            "no law; use a positive prior, such as 'jeffreys'"
        )
    hypothesis, surprise = options.hypothesis, model.surprise(options.reference)
    size = 2**19 // tables.shape[1] + 1
    if not isinstance(surprise, CellSurprise):
        return _in_batches(lambda at: _of(model, tables[at], options), len(tables), 20, "E-values")

    def deficits_of(at: slice) -> Floats:
        fit = surprise.of(tables[at]).best(hypothesis).fit
        raise_if_failed(fit, hypothesis, lambda _: " for one of the possible outcomes")
        return fit.deficit

    most = 1000 if is_slow(model, options) else size
    deficits = _in_batches(deficits_of, len(tables), most, "Best points")
    first, index = _alike(surprise, tables, deficits)
    tables, deficits = tables[first], deficits[first]

    def tails_of(at: slice) -> Floats:
        return surprise.of(tables[at]).log_tail(deficits[at])[0]

    return _in_batches(tails_of, len(tables), size, "E-values")[index]


def _of(model: "CountModel", tables: Ints, options: CalibrationOptions) -> Floats:
    others = model.with_cells(tables)
    return others.expand(others.surprise(options.reference).log_evalues(options.hypothesis)[0])


def _in_batches(work: Callable[[slice], Floats], count: int, size: int, label: str) -> Floats:
    return np.concatenate([np.empty(0), *map(work, in_parts(count, size, label))])


def _alike(surprise: CellSurprise, tables: Ints, deficits: Floats) -> tuple[Ints, Ints]:
    """One table for each tail that must be computed, and the place of each table's among them.

    Under an even prior, the law of the deficit ignores the order of blocks, and of their cells.
    """

    def mixed(code: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
        for _ in range(2):
            code = (code + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)  # 2^64 over φ
            code ^= code >> np.uint64(29)
        return code

    if len(tables) < _MANY or not surprise.is_even:
        return np.arange(len(tables)), np.arange(len(tables))
    blocks = np.add.reduceat(mixed(tables.astype(np.uint64)), surprise.space.edges[:-1], axis=1)
    rounded = (deficits.view(np.uint64) + np.uint64(128)) >> np.uint64(8)  # to 13 digits
    codes = mixed(blocks).sum(axis=1) + mixed(rounded)
    _, first, index = np.unique(codes, return_index=True, return_inverse=True)
    return first, index


def most_tables(slow: bool, usual: int = MOST_TABLES) -> int:
    return MOST_SLOW_TABLES if slow else usual


def most_for_maximum(space: CellSpace, slow: bool) -> int:
    """Two proportions, or three cells, have quick e-values."""
    return most_tables(slow, MOST_TABLES if space.dim <= 2 else MOST_WIDE_TABLES)


class Outcomes:
    """Tables with given block totals: every choice of one row from each block's list."""

    def __init__(self, space: CellSpace, totals: Floats, blocks: list[Ints]) -> None:
        self.space, self.totals, self.blocks = space, totals, blocks
        self.shape = tuple(map(len, blocks))

    @classmethod
    def listing(
        cls,
        space: CellSpace,
        totals: Floats,
        most: int,
        near: Floats | None = None,
        reach: float = 0,
    ) -> "Outcomes | None":
        """All of them, or those within `reach` standard deviations of some points' range.

        `totals` has each cell's block total. The answer is None past `most` tables.
        """
        low, high = np.zeros(space.size), totals
        if near is not None:
            slack = reach * np.sqrt(totals * near * (1 - near)) + reach**2 / 4
            low = np.maximum(totals * near - slack, 0).min(axis=0)
            high = np.minimum(totals * near + slack, totals).max(axis=0)
        blocks: list[Ints] = []
        for block in map(slice, space.edges, space.edges[1:]):
            found = _compositions(int(totals[block.start]), low[block], high[block])
            if found is None or len(found) * math.prod(map(len, blocks)) > most:
                return None
            blocks.append(found)
        return cls(space, totals, blocks)

    @cached_property
    def tables(self) -> Ints:
        grid = np.empty((*self.shape, self.space.size), np.int64)
        for axis, (block, start) in enumerate(zip(self.blocks, self.space.edges, strict=False)):
            later = (None,) * (len(self.shape) - axis - 1)
            grid[..., start : start + block.shape[1]] = block[:, *later]
        return grid.reshape(-1, self.space.size)

    def pick(self, places: Ints) -> Ints:
        """Some rows of `tables`, without listing them all."""
        index = np.unravel_index(places, self.shape)
        return np.hstack([block[at] for block, at in zip(self.blocks, index, strict=True)])

    def linear(self, weights: Ints) -> Ints:
        """`tables @ weights`, without listing them."""
        parts = np.split(weights, self.space.edges[1:-1])
        return reduce(np.add.outer, map(np.matmul, self.blocks, parts)).ravel()

    @cached_property
    def _log_ways(self) -> list[Floats]:
        from scipy.special import gammaln

        return [gammaln(b.sum(axis=1) + 1.0) - gammaln(b + 1.0).sum(axis=1) for b in self.blocks]

    def _log_by_block(self, points: Floats) -> list[Floats]:
        with np.errstate(divide="ignore"):
            logs = np.split(np.maximum(np.log(points), -1e200), self.space.edges[1:-1], axis=1)
        return [
            p @ b.T + ways for p, b, ways in zip(logs, self.blocks, self._log_ways, strict=True)
        ]

    def log_chances(self, point: Floats) -> Floats:
        """Of each table, at one parameter value."""
        logs = reduce(np.add.outer, (block[0] for block in self._log_by_block(point[None])))
        return np.where(logs > -1e199, logs, -np.inf).ravel()

    def likely(self, points: Floats) -> Bools:
        """Tables that hold all but about 1e-10 of the chance at each parameter value."""
        parts = np.array_split(points, len(points) * max(self.shape) // _CHUNK + 1)
        falls = []
        for part in filter(len, parts):
            blocks = self._log_by_block(part)
            falls.append([(logs - logs.max(axis=1, keepdims=True)).max(axis=0) for logs in blocks])
        nearest = (np.max(block, axis=0) for block in zip(*falls, strict=True))
        return (reduce(np.add.outer, nearest) > -22 - 2 * self.space.dim).ravel()

    def log_peaks(self) -> Floats:
        """The log chance of each table at its own best fit."""
        from scipy.special import xlogy

        parts = (xlogy(b, b / max(b[0].sum(), 1)).sum(axis=1) for b in self.blocks)
        return reduce(np.add.outer, map(np.add, parts, self._log_ways)).ravel()

    def expect(self, points: Floats, values: Floats | Bools) -> Floats:
        """The mean of a value of each table, at each parameter value."""
        # Chances below 1e-150 are dropped, as their products would be slow subnormal numbers.
        grid = values.reshape(self.shape[0], -1).astype(float)
        size, means = _CHUNK // max(grid.shape) + 1, [np.empty(0)]
        for start in range(0, len(points), size):
            blocks = self._log_by_block(points[start : start + size])
            first, *rest = (np.exp(np.where(logs > -345, logs, -np.inf)) for logs in blocks)
            part = first @ grid
            for chances in rest:
                part = np.einsum("ki,kij->kj", chances, part.reshape(*chances.shape, -1))
            means.append(part[:, 0])
        return np.concatenate(means)


def _compositions(total: int, low: Floats, high: Floats) -> Ints | None:
    least, most = low.astype(np.int64), np.ceil(high).astype(np.int64)

    def bounds(tables: Ints, cell: int) -> tuple[Ints, Ints]:
        left = total - tables.sum(axis=1)
        first = np.maximum(left - most[cell + 1 :].sum(), least[cell])
        return first, np.minimum(left - least[cell + 1 :].sum(), most[cell])

    return grow(len(low), bounds)


class SupremumOverNull:
    """The largest chance of a set of tables over a hypothesis.

    The best fits of all the tables are points of the hypothesis that lie much closer
    together than a standard deviation. The highest of them are then climbed, by fitting
    ever smaller perturbations of their expected counts.
    """

    def __init__(self, outcomes: Outcomes, null: Null) -> None:
        self.outcomes, self.null = outcomes, null
        self._effort = 16 if null.is_closed_form else 8
        rng, tables = np.random.default_rng(0), outcomes.tables
        seeds = _thinned(np.sqrt(tables), 0.3, self._effort * 250, rng) ** 2
        sparse = seeds[(seeds.min(axis=1) <= 2)][: 25 * self._effort]  # fill in below a count of 1
        seeds = np.vstack([seeds, np.maximum(sparse + rng.uniform(-1, 1, sparse.shape), 0)])
        theta, deficit, _ = null.nearby(seeds)
        theta = np.vstack([theta[deficit < np.inf], null.centre])
        edge = np.append(deficit[deficit < np.inf] > 1e-6, True)
        roots = np.sqrt(theta * np.maximum(outcomes.totals, 1))
        parts = _thinned(roots[edge], 0.1, 2000, rng), _thinned(roots[~edge], 0.1, 300, rng)
        self.points = np.vstack(parts) ** 2 / np.maximum(outcomes.totals, 1)

    def highest(self, region: Bools, enough: float = math.inf) -> tuple[float, Floats]:
        """The largest chance and where it is, or the first found that exceeds `enough`."""
        chances = self.outcomes.expect(self.points, region)
        order = np.argsort(-chances)[: self._effort]
        chances, points = chances[order], self.points[order]
        rng, totals = np.random.default_rng(0), np.maximum(self.outcomes.totals, 1)
        for turn in range(12 if self.null.dim and 0 < chances[0] <= enough else 0):
            noise = rng.normal(0, 0.15 * 0.55**turn, (3, *points.shape))
            moved = (np.sqrt(points * totals) + np.concatenate([noise, -noise])) ** 2
            trials, deficits, _ = self.null.nearby(moved.reshape(-1, len(totals)))
            gained = np.where(deficits < np.inf, self.outcomes.expect(trials, region), 0)
            found = np.vstack([chances, gained.reshape(6, -1)])
            best, each = found.argmax(axis=0), np.arange(len(points))
            chances = found[best, each]
            points = np.vstack([points, trials])[best * len(each) + each]
            order = np.argsort(-chances)[: max(2, len(points) * 2 // 3)]
            chances, points = chances[order], points[order]
        return min(float(chances[0]), 1.0), points[0]


def _thinned(rows: Floats, spacing: float, most: int, rng: np.random.Generator) -> Floats:
    """One row from each cube of a lattice, and at most so many, in random order."""
    keys = np.round(rows / spacing) @ rng.uniform(1, 2, rows.shape[1])
    return rows[rng.permutation(np.unique(keys, return_index=True)[1])[:most]]


class Maximised(NullLaw):
    """The largest tail, over a hypothesis, of a log e-value that each table has."""

    method = "maximum"
    how = "listing every outcome, and taking the largest tail over the hypothesis"

    def __init__(self, envelope: SupremumOverNull, log_evs: Floats, start: Floats) -> None:
        self.envelope, self.log_evs = envelope, log_evs
        self._worst = start

    def _at(self, point: Floats) -> ListedLaw:
        log_chances = self.envelope.outcomes.log_chances(point)
        return ListedLaw(self.method, self.how, self.log_evs, log_chances)

    def log_tail(self, log_ev: float) -> float:
        point = self.envelope.highest(self.log_evs <= with_ties(log_ev))[1]
        return max(self._at(theta).log_tail(log_ev) for theta in (point, self._worst))

    def threshold(self, alpha: float) -> tuple[float, float]:
        log_ev = math.inf
        while True:  # each point that exceeds alpha lowers the threshold to its own
            own = self._at(self._worst).threshold(alpha)[0]
            log_ev = min(own, self.log_evs[with_ties(self.log_evs) < log_ev].max(initial=-np.inf))
            size, point = self.envelope.highest(self.log_evs <= with_ties(log_ev), alpha)
            if size <= alpha * (1 + 1e-12) or log_ev == -np.inf:
                return log_ev, size
            self._worst = point

    def steps(self) -> tuple[Floats, Floats]:
        log_evs = np.unique(self.log_evs[self.log_evs > -25])
        marks = np.searchsorted(log_evs, -20 * np.linspace(1, 0, 150) ** 2)
        log_evs = log_evs[np.unique(marks.clip(0, len(log_evs) - 1))]
        outcomes, points = self.envelope.outcomes, self.envelope.points[:300]
        regions = (self.log_evs <= with_ties(log_ev) for log_ev in log_evs)
        tails = [outcomes.expect(points, region).max() for region in regions]
        return log_evs, np.array(tails)

    def error(self, p: float) -> float:
        return 1e-6 * p


def law_along(
    table: Floats,
    step: Ints,
    expected: Floats,
    log_evs_of: Callable[[Ints], Floats],
    seen: float,
    options: CalibrationOptions,
    most: int,
) -> tuple[Floats, Floats]:
    """The `line_law` of the tables `table + k step`, with chances as Π expected^x / x!."""
    base, moving = table.astype(np.int64), step != 0
    first = -(base[step > 0] // step[step > 0]).min()
    last = (base[step < 0] // -step[step < 0]).min(initial=2**52)
    cell = int(np.argmax(moving))
    mode = int(np.clip(round((expected[cell] - base[cell]) / step[cell]), first, last))
    spread = (step[moving] ** 2 / np.maximum(expected[moving], 1e-9)).sum() ** -0.5
    return line_law(
        lambda k: log_evs_of(base + k[:, None] * step),
        lambda k: log_weight(base + k[:, None] * step, expected),
        (first, last),
        (mode, spread),
        seen,
        options,
        most,
    )


def cuts_along(
    tables: Ints, step: Ints, expected: Floats, log_evs_of: Callable[[Ints], Floats], alpha: float
) -> Floats:
    """The `line_cuts` of the line through each table, as counts in the first cell that rises."""
    cell, moving = int(np.argmax(step == 1)), np.flatnonzero(step)
    spread = (step**2 / np.maximum(expected, 1e-9)).sum(axis=1).min() ** -0.5
    reach = line_reach(spread, alpha)
    moves, starts = np.arange(2 * reach + 1), np.rint(expected[:, cell]).astype(np.int64) - reach
    bases = tables + (starts - tables[:, cell])[:, None] * step
    # The hypothesis fixes the ratio of these means, so those of one line serve them all.
    means = np.maximum(expected[expected[:, moving].min(axis=1).argmax(), moving], 1e-300)

    def cuts_of(at: slice) -> Floats:
        logs = np.zeros((len(bases[at]), len(moves)))
        for firsts, move, mean in zip(bases[at].T[moving], step[moving], means, strict=True):
            least, span = firsts.min(), abs(move) * 2 * reach
            counts = np.arange(least, firsts.max() + span + 1) - (span if move < 0 else 0)
            falls = np.where(counts < 0, np.inf, np.log(np.maximum(counts, 1) / mean).cumsum())
            logs -= sliding_window_view(falls, span + 1)[firsts - least, ::move]
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        return line_cuts(
            weights, lambda rows, k: log_evs_of(bases[at][rows] + k[:, None] * step), alpha
        ).ravel()

    cuts = _in_batches(cuts_of, len(bases), _LINE_CELLS // len(moves) + 1, "Critical values")
    return starts[:, None] + cuts.reshape(-1, 2)


def free_step(model: "CountModel", null: Null) -> Ints | None:
    """The one way in which a table can change while a sufficient statistic stays fixed."""
    if null.dim != model.space.dim - 1:
        return None
    for reading, (name, groups) in model.space.contrast_readings(null.hypothesis.readings):
        if (value := reading.point) is None or max(map(len, groups)) > 1:
            continue
        moves = {SHARE: [1, -1]}
        if math.isfinite(value):
            moves["odds_ratio"] = [1, -1, -1, 1]
        if value == 0:
            moves[INBREEDING] = [1, -2, 1]
        if name in moves:
            step = np.zeros(model.space.size, np.int64)
            step[np.ravel(groups)] = moves[name]
            return step
    return None


def null_law(model: "CountModel", row: int, seen: float, options: CalibrationOptions) -> NullLaw:
    space, table = model.space, model.distinct[row]
    null, totals = null_of(options.hypothesis), space.block_sums(table)
    slow = is_slow(model, options)
    most = most_tables(slow, MOST_TABLES // (10 if options.quick else 1))
    is_costly = space.size > _FEW_CELLS and any(piece.is_searched for piece in null.pieces)
    if is_costly or (totals.max() > 100 and not model.surprise(options.reference).is_cheap):
        options.refuse_if_quick()
    log_evs_of = partial(log_evalues_of, model, options=options)
    route = ("conditional", f"listing every outcome {_GIVEN}") if null.dim else _ENUMERATION

    def along(step: Ints, theta: Floats) -> ListedLaw:
        found = law_along(
            table, step, totals * theta, log_evs_of, seen, options, most_tables(slow, MOST_NEAR)
        )
        return ListedLaw(*route, *found)

    def drawn(how: str, law: Conditioned, approximate: bool) -> ListedLaw:
        rng = generator(options.rng)

        def log_evs(draws: int) -> Floats:
            batches = progress(law.sample(draws, rng), "Simulating")
            return np.concatenate([*map(log_evs_of, batches)])

        found = simulated(log_evs, seen, options, 1000 if slow else 10_000, f"random tables {how}")
        found.approximate = approximate
        return found

    if (step := free_step(model, null)) is not None:
        return along(step, null.fit(table[None]).theta[0])
    if law := model.reference_set(null, table):
        listed = law.listed()
        if not listed or len(listed[0]) > (options.draws or most):
            return drawn(_GIVEN if null.dim else "under the hypothesis", law, False)
        # Far tables have the costliest e-values, and together add under 1e-10 to a tail.
        tables, logs = listed
        own = logs[(tables == table).all(axis=1)].max(initial=-np.inf)
        kept = logs >= min(own, math.log(options.alpha)) - 23 - math.log(len(logs))
        return ListedLaw(*route, log_evs_of(tables[kept]), logs[kept])
    if space.size == 2 and totals[0] > LONG_LINE and (ends := options.hypothesis.readings[0].ends):
        points = space.coordinates.from_line(np.array(ends))
        return Worst(Maximised.how, [along(np.array([1, -1]), theta) for theta in points])
    edge = edge_near(options.hypothesis, table)
    most = max(min(most, most_for_maximum(space, slow)), 0 if slow else options.draws or 0)
    if outcomes := Outcomes.listing(space, totals, most):
        return Maximised(SupremumOverNull(outcomes, null), log_evs_of(outcomes.tables), edge)
    if law := model.reference_set_at_edge(null, table):
        return drawn("given the margins, at the hypothesis's edge", law, True)
    return drawn("at the hypothesis's best point", at_point(model, table, edge), True)


def edge_near(hypothesis: Hypothesis, counts: Floats) -> Floats:
    """The best fit of some counts within the hypothesis, or on its edge if they meet it."""
    return nearest_edge(lambda h: null_of(h).best(counts[None]), hypothesis).fit.theta[0]


def at_point(model: "CountModel", table: Floats, theta: Floats) -> Multinomials:
    return Multinomials(table, model.space.simplices, theta / model.space.block_sums(theta))


def predictive_tables(
    model: "CountModel", row: int, options: CalibrationOptions
) -> PriorPredictive:
    """The Bayes factor of each table turns its chance under one prior into that under the other."""
    from scipy.special import softmax

    space, model = model.space, model.with_cells(model.distinct[[row]])
    model.log_bayes_factor(options.hypothesis, None)  # which may refuse
    slow, draws = is_slow(model, options), 0
    if outcomes := Outcomes.listing(space, space.block_sums(model.cells[0]), most_tables(slow)):
        tables = outcomes.tables
        chances = softmax(model.log_evidence(tables.astype(float)) + outcomes.log_peaks())
    elif not model.is_conjugate:
        raise OptionError(
            f"under this prior a balanced threshold takes up to {MOST_SLOW_TABLES:,} trials; "
            "use a Beta prior"
        )
    else:
        draws, rng = options.simulations(1000 if slow else 100_000), generator(options.rng)
        before = model.with_cells(np.zeros((1, space.size)))
        points = (before.draw(0, size, rng) for size in table_batches(draws, space.size))
        parts = [other.cells for theta in points for other in model.replicates(theta, rng)]
        tables, chances = np.vstack(parts).astype(np.int64), np.full(draws, 1 / draws)
    others = model.with_cells(tables)
    factor = others.log_bayes_factor(options.hypothesis, None)
    factor = factor._replace(log_bf01=others.expand(factor.log_bf01))
    is_composite = null_of(options.hypothesis).is_composite
    return prior_predictive(
        log_evalues_of(model, tables, options), chances, factor, is_composite, draws
    )
