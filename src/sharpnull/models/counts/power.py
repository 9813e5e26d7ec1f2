"""The power of tests on counts, and the exact coverage of their intervals."""

import math
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from sharpnull.display import progress
from sharpnull.distributions.scales import UNIT, Scale, scale_between, scale_of
from sharpnull.errors import OptionError, shorten
from sharpnull.general.designs import (
    CoverageOptions,
    Coverages,
    Growth,
    PowerOptions,
    Powers,
    beside_limits,
    check_one_truth,
)
from sharpnull.general.null_laws import conditional_rejections, with_ties, within_groups
from sharpnull.general.simulate import evalue_power
from sharpnull.general.tests import SIDES, TestOptions
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.sampling import check_draws, generator, proportion

from .cells import OF_TWO_GROUPS, SHARE
from .null_law import (
    LONG_LINE,
    MOST_NEAR,
    MOST_TABLES,
    Maximised,
    Outcomes,
    SupremumOverNull,
    at_point,
    cuts_along,
    edge_near,
    free_step,
    is_slow,
    log_evalues_of,
    most_for_maximum,
    most_tables,
    null_law,
)
from .regions import null_of
from .surprise import CellSurprise
from .tests import UNCONDITIONAL
from .two_groups import other_group

if TYPE_CHECKING:
    from .model import CountModel


MOST_OUTCOMES = {SHARE: 20_001} | dict.fromkeys(OF_TWO_GROUPS, 100_000)  # for an exact coverage
_MANY_TABLES = 20_000  # from which it pays to seek only the cuts of a test
_REACH = 6.5  # standard deviations, beyond which a normal law has under 1e-10


class CountTest:
    """One test on one design: which tables it rejects."""

    def __init__(self, model: "CountModel", plan: PowerOptions) -> None:
        self.model, self.plan, self.options = model, plan, plan.calibration
        self.null = null_of(plan.hypothesis)
        self.totals = model.space.block_sums(model.cells[0])
        usual = 400 if plan.test == "evalue" else 1000
        self.draws = check_draws(self.options.draws, usual)
        self.step = free_step(model, self.null)
        if plan.test == "evalue":
            self.slow = is_slow(model, plan.calibration)
            is_line = self.step is not None
            self.conditional = is_line or bool(model.reference_set(self.null, model.cells[0]))
            self.needs_all = not self.conditional and model.space.size > 2
            return
        # This also checks the method.
        self.is_two_sided = not model.test(plan.test_options()).side
        self.conditional, self.needs_all = False, plan.test in UNCONDITIONAL
        lists_tables = self.step is None and "chi2" not in plan.test
        self.slow = model.space.size > 4 and (lists_tables or not self.null.is_closed_form)

    @cached_property
    def whole(self) -> Outcomes | None:
        space, is_needed = self.model.space, self.plan.exact_only
        most = most_tables(self.slow) if is_needed else most_for_maximum(space, self.slow)
        return Outcomes.listing(space, self.totals, most)

    def exact_powers(self, points: Floats) -> Floats | None:
        """At all the points together, or else at each alone, which needs fewer outcomes."""
        if (together := self.chances(points)) is not None or len(points) == 1:
            return together
        found = []
        for point in progress(points, "Powers", len(points)):
            if (chance := self.chances(point[None])) is None:
                return None
            found.append(chance)
        return np.concatenate(found)

    def chances(self, points: Floats) -> Floats | None:
        """Of rejecting at each point; None if there are too many outcomes."""
        space, near, most = self.model.space, None, most_tables(self.slow, MOST_NEAR)
        if self.plan.test == "evalue" and self.step is not None:
            few = Outcomes.listing(space, self.totals, most, points, _REACH)
            if few and (region := self._by_cuts(few, points)) is not None:
                return few.expect(points, region)
        if not self.needs_all:
            places, reach = points, _REACH
            if self.plan.test == "evalue":  # it also needs the tables likely under the hypothesis
                places = np.vstack([points, self.null.fit(points * self.totals).theta])
                reach += 1 + math.sqrt(-math.log(self.options.alpha))
            near = Outcomes.listing(space, self.totals, most, places, reach)
        if near and (self.conditional or self.plan.test != "evalue"):
            return near.expect(points, self._region(near, points))
        if near:  # one proportion, whose threshold does not depend on the data
            cut = null_law(self.model, 0, 0.0, self.options).threshold(self.options.alpha)[0]
            log_evs = log_evalues_of(self.model, near.tables, self.options)
            return near.expect(points, log_evs <= with_ties(cut))
        return self.whole.expect(points, self._region(self.whole, points)) if self.whole else None

    def size(self, point: Floats) -> float:
        is_long_line = self.model.space.size == 2 and self.totals[0] > LONG_LINE
        if self.whole and not is_long_line:
            region = self._region(self.whole, None)
            return SupremumOverNull(self.whole, self.null).highest(region)[0]
        edge = edge_near(self.options.hypothesis, point * self.totals)
        if (exact := self.chances(edge[None])) is not None:
            return float(exact[0])
        return self.simulate(edge)[0]

    def simulate(self, point: Floats) -> tuple[float, float]:
        options, rng = self.options._replace(draws=None), generator(self.options.rng)
        if self.plan.test == "evalue" and not self.conditional:
            edge = edge_near(options.hypothesis, point * self.totals)
            return evalue_power(self.model, self.options, point, edge, rng)
        law = at_point(self.model, self.model.cells[0], point)

        plan = self.plan
        inner = math.ceil(10 / options.alpha) - 1  # draws for each table's own p-value

        def log_p(table: Ints) -> float:
            if plan.test != "evalue":
                return self._log_p(table[None], plan.test, plan.alternative, inner, rng)[0]
            one = self.model.with_cells(table[None])
            seen = float(log_evalues_of(one, table[None], options)[0])
            return null_law(one, 0, seen, options._replace(draws=inner, rng=rng)).log_tail(seen)

        def trial(size: int) -> Bools:
            tables = np.vstack(list(law.sample(size, rng)))
            cuts = self._cuts(tables, tables.min(axis=0)) if plan.test == "evalue" else None
            if cuts is not None:
                counts = tables[:, np.argmax(self.step == 1)]
                return (counts < cuts[0]) | (counts > cuts[1])
            logs = [*map(log_p, progress(tables, "Simulating", size))]
            return np.array(logs) <= math.log(options.alpha) + 1e-12

        return proportion(trial, self.draws, self.model.space.size)

    def _log_p(
        self, tables: Ints, method: str, alternative: str, draws: int | None = None, rng: Any = None
    ) -> Floats:
        others = self.model.with_cells(tables)
        options = TestOptions(self.plan.hypothesis, method, SIDES[alternative], draws, rng)
        return others.expand(others.test(options).log_p)

    def _region(self, outcomes: Outcomes, points: Floats | None) -> Bools:
        """It is right for the tables that are likely at the points, or under the hypothesis."""
        alpha = self.options.alpha
        if self.plan.test == "evalue":
            region = self._by_cuts(outcomes, None) if points is None else None
            return self._calibrated(outcomes, points) if region is None else region
        if self.plan.test == "barnard":
            log_evs = self._log_p(outcomes.tables, "chi2", self.plan.alternative)
            # A table with an empty margin has z = 0, and no z ≤ 0 ever rejects.
            return self._below_threshold(outcomes, log_evs, alpha)
        if self.plan.test == "boschloo":
            sides = ("greater", "less") if self.is_two_sided else (self.plan.alternative,)
            by_side = (self._log_p(outcomes.tables, "exact", side) for side in sides)
            alpha /= len(sides)
            return np.any([self._below_threshold(outcomes, own, alpha) for own in by_side], axis=0)
        return self._classical(outcomes)

    def _calibrated(self, outcomes: Outcomes, points: Floats | None) -> Bools:
        """Far tables have the costliest e-values, so only those that matter get one."""
        tables, alpha = outcomes.tables, self.options.alpha
        kept = np.ones(len(tables), bool) if points is None else outcomes.likely(points)
        negligible = math.log(alpha) - 24
        if not self.conditional:
            kept |= self.slow
            if not kept.all():  # no table is likelier than at its best fit
                kept |= -self.null.fit(tables.astype(float)).deficit > negligible
            log_evs = np.full(len(tables), -np.inf)
            log_evs[kept] = log_evalues_of(self.model, tables[kept], self.options)
            return self._below_threshold(outcomes, log_evs, alpha)
        groups = self._statistic(outcomes)
        logs = within_groups(outcomes.log_chances(self.null.centre), groups)
        kept |= (np.bincount(groups, kept) > 0)[groups] & (logs > negligible)
        log_evs = log_evalues_of(self.model, tables[kept], self.options)
        kept[kept] = conditional_rejections(log_evs, logs[kept], groups[kept], alpha)
        return kept

    def _cuts(self, tables: Ints, least: Ints) -> Floats | None:
        """Of the line through each table, if the e-value falls toward its ends.

        It may rise again where the `least` counts that matter make the surprise unbounded.
        """
        surprise = self.model.surprise(self.options.reference)
        if self.step is None or not isinstance(surprise, CellSurprise):
            return None
        expected = self.null.fit(tables.astype(float)).theta * self.totals
        least = np.minimum(least, (expected - _REACH * np.sqrt(expected)).min(axis=0).clip(0))
        if not surprise.of(least[None]).is_bounded(0):
            return None
        log_evs_of = partial(log_evalues_of, self.model, options=self.options)
        cuts = cuts_along(tables, self.step, expected, log_evs_of, self.options.alpha)
        return None if np.isnan(cuts).any() else cuts.T

    def _by_cuts(self, outcomes: Outcomes, points: Floats | None) -> Bools | None:
        """The region of the calibrated test, from two cuts on each line of tables."""
        if self.step is None or (count := math.prod(outcomes.shape)) < _MANY_TABLES:
            return None
        labels = self._statistic(outcomes)
        used = np.arange(count) if points is None else np.flatnonzero(outcomes.likely(points))
        members = np.full(labels.max() + 1, -1)
        members[labels[used]] = used
        least = np.hstack([block.min(axis=0) for block in outcomes.blocks])
        if (found := self._cuts(outcomes.pick(members[members >= 0]), least)) is None:
            return None
        cuts = np.full((2, len(members)), [[-np.inf], [np.inf]])
        cuts[:, members >= 0] = found
        counts = outcomes.linear(np.eye(len(least), dtype=np.int64)[np.argmax(self.step == 1)])
        return (counts < cuts[0].take(labels)) | (counts > cuts[1].take(labels))

    def _below_threshold(self, outcomes: Outcomes, log_evs: Floats, alpha: float) -> Bools:
        envelope = SupremumOverNull(outcomes, self.null)
        cut = Maximised(envelope, log_evs, envelope.points[0]).threshold(alpha)[0]
        return log_evs <= with_ties(cut)

    def _statistic(self, outcomes: Outcomes) -> Ints:
        """A label for each value of the sufficient statistic."""
        if self.step is not None:  # slide each table along its line to a common place
            cell, units = int(np.argmax(self.step == 1)), np.eye(len(self.step), dtype=np.int64)
            fixed = np.append(self.model.space.edges[1:] - 1, cell)  # by the totals, and the slide
            weights = np.delete(units - self.step[:, None] * units[cell], fixed, axis=0)
            columns = [*map(outcomes.linear, weights)]
        else:
            columns = [*self.model.sufficient_statistic(self.null, outcomes.tables).T]
        labels = np.zeros(math.prod(outcomes.shape), np.int64)
        for column in columns:
            labels = labels * (np.ptp(column) + 1) + (column - column.min())
            if labels.max() > len(labels):
                labels = np.unique(labels, return_inverse=True)[1]
        return labels

    def _classical(self, outcomes: Outcomes) -> Bools:
        """Along a long last axis of two cells, only test where the verdict changes."""
        plan, block = self.plan, outcomes.blocks[-1]
        lines, width = math.prod(outcomes.shape[:-1]), len(block)

        def rejects(tables: Ints) -> Bools:
            log_p = self._log_p(tables, plan.test, plan.alternative)
            return log_p <= math.log(plan.alpha) + 1e-12

        if block.shape[1] > 2 or lines == 1 or width < 64:
            return rejects(outcomes.tables)
        # Half of the local standard deviation apart, and never less than 1.
        total = block[0].sum()
        steps = np.arcsin(np.sqrt(block[:, 0] / total)) * 4 * math.sqrt(total)
        marks = np.union1d(np.unique(steps.astype(int), return_index=True)[1], [width - 1])
        coarse = rejects(outcomes.pick((np.arange(lines)[:, None] * width + marks).ravel()))
        coarse = coarse.reshape(lines, -1)
        verdicts = coarse[:, marks.searchsorted(np.arange(width), "right") - 1].ravel()
        changes = np.flatnonzero(
            verdicts != coarse[:, marks.searchsorted(np.arange(width))].ravel()
        )
        verdicts[changes] = rejects(outcomes.pick(changes))
        return verdicts


def powers(model: "CountModel", plan: PowerOptions) -> Powers:
    theta = true_cells(model, plan.truth)
    points, test = theta.reshape(-1, model.space.size), CountTest(model, plan)
    *others, last = (f"{n:,.0f}" for n in test.totals[model.space.edges[:-1]])
    design = f"groups of {', '.join(others)} and {last}" if others else f"n = {last}"
    shape, size = theta.shape[:-1], partial(test.size, points[0])
    if (exact := test.exact_powers(points)) is not None:
        power = np.minimum(exact, 1).reshape(shape)
        return Powers(power, np.full(shape, 1e-9), size, "exact", design)
    if plan.exact_only:
        raise OptionError(
            f"the exact power of this test with {design} is past the limit on outcomes "
            f"({MOST_TABLES:,} in all, or {MOST_NEAR:,} near the truth); for two groups use "
            "test='score', and for larger tables try sizes with power, which simulates"
        )
    return Powers.simulated([*map(test.simulate, points)], shape, size, design, test.draws)


def growth(model: "CountModel", plan: PowerOptions, n: int) -> Growth:
    space, theta = model.space, true_cells(model, plan.truth)
    check_one_truth(theta.shape[:-1])
    counts = theta * space.block_sums(model.cells[0])
    deficit = null_of(plan.hypothesis).fit(counts[None]).deficit[0]
    variances = np.where(theta > 0, counts * (1 - theta), np.inf)
    variance = np.minimum.reduceat(variances, space.edges[:-1]).sum()
    most = 10**7 if space.size == 2 else 10**6
    divergence = deficit / n if deficit > 1e-12 else 0.0
    return Growth(divergence, variance / n, most=most, groups=len(space.simplices))


def true_cells(model: "CountModel", truth: Mapping[str, Floats]) -> Floats:
    """With the cells along the last axis."""
    shown = shorten({name: value.tolist() for name, value in truth.items()})
    try:
        with np.errstate(all="ignore"):
            theta, usage = model.true_cells(dict(truth))
    except ValueError:
        theta, usage = None, "arrays whose shapes fit together"
    if theta is None or theta.shape[-1] != model.space.size:
        raise OptionError(f"the truth {shown} does not fix this model's parameters; give {usage}")
    sums = model.space.block_sums(theta)
    if not ((theta >= -1e-12) & (np.abs(sums - 1) < 1e-6)).all():
        raise OptionError(
            f"the truth {shown} is outside the parameter space; every probability must lie "
            "from 0 to 1 (5% is 0.05), and those of one group must sum to 1"
        )
    return np.maximum(theta, 0) / sums


def exact_coverage(model: "CountModel", options: CoverageOptions) -> Coverages | None:
    """For one proportion, or a contrast of two, where those are the whole model."""
    space, quantity, values = model.space, options.quantity, options.values
    contrast, scale = space.contrast(quantity.base), scale_of(quantity)
    in_order = tuple((cell,) for cell in range(space.size))
    if not contrast or contrast.groups != in_order or space.dim != len(space.simplices):
        return None
    totals, most = space.block_sums(model.cells[0]), MOST_OUTCOMES[contrast.name]
    design = "n = " + " and ".join(f"{n:,.0f}" for n in totals[::2])
    if (outcomes := Outcomes.listing(space, totals, most)) is None:
        raise OptionError(
            f"{design} has more outcomes than the limit of {most:,}; try a smaller design"
        )
    if values is not None and not ((scale.low <= values) & (values <= scale.high)).all():
        raise OptionError(
            f"values of {quantity.name} must lie from {scale.low:g} to {scale.high:g}"
        )
    (low, high), method = options.limits(model.with_cells(outcomes.tables))
    with np.errstate(all="ignore"):
        if contrast.name == SHARE:
            if values is None:
                grid = scale.from_line(UNIT.to_line(np.linspace(0, 1, 1001)))
                values = beside_limits(np.append(grid, 1e-12), low, high)
                values = values[(values > scale.low) & (values < scale.high)]
            p = values if scale is UNIT else UNIT.from_line(scale.to_line(values))
            found = _of_one(values, p, low, high)
        else:
            base = scale_between(quantity.low, quantity.high)
            if values is None:
                grid = np.linspace(-0.99, 0.99, 199) if base.low else np.geomspace(0.01, 100, 201)
                grid = grid if scale is base else scale.from_line(base.to_line(grid))
                values = np.union1d(grid, _beyond_limits(outcomes, scale, low, high))
            truths = values if scale is base else base.from_line(scale.to_line(values))
            found = np.empty((2, len(values)))
            for i, value in enumerate(values):
                held = (low <= value) & (value <= high)
                found[:, i] = _of_two(outcomes, contrast.name, truths[i], held, high - low)
    return Coverages(method, values, np.minimum(found[0], 1), found[1], design)


def _beyond_limits(outcomes: Outcomes, scale: Scale, low: Floats, high: Floats) -> Floats:
    """Coverage is lowest just beyond a limit, most of all those of nearly empty cells."""
    sparse = np.argsort(np.sort(outcomes.tables, axis=1)[:, :2].sum(axis=1), kind="stable")
    sparse = sparse[: int(np.clip(1e7 / len(sparse), 100, 1000))]
    beyond = np.append(
        low[sparse] - 1e-9 * np.minimum(np.abs(low[sparse]) + 1e-3, 1e3),
        high[sparse] + 1e-9 * np.minimum(np.abs(high[sparse]) + 1e-3, 1e3),
    )
    return beyond[(scale.low < beyond) & (beyond < scale.high)]


def _of_one(values: Floats, p: Floats, low: Floats, high: Floats) -> Floats:
    from scipy.special import gammaln, xlog1py, xlogy

    n = len(low) - 1
    x = np.arange(n + 1)
    log_ways = gammaln(n + 1) - gammaln(x + 1) - gammaln(n + 1 - x)
    band = min(n + 1, int(8 * math.sqrt(n)) + 40)  # the rest is below 1e-14
    found, finite = np.empty((2, len(p))), np.isfinite(high)
    for part in np.array_split(np.arange(len(p)), len(p) * band // 2**20 + 1):
        q, v = p[part, None], values[part, None]
        k = np.clip(n * q - band // 2, 0, n + 1 - band).astype(int) + np.arange(band)
        chances = np.exp(log_ways[k] + xlogy(k, q) + xlog1py(n - k, -q))
        found[0, part] = (chances * ((low[k] <= v) & (v <= high[k]))).sum(axis=1)
        found[1, part] = (chances * np.where(finite, high - low, 0)[k]).sum(axis=1)
    found[1, (p > 0) & ~finite.all()] = np.inf
    return found


def _of_two(
    outcomes: Outcomes, name: str, value: float, held: Bools, widths: Floats
) -> tuple[float, float]:
    """The least coverage over the nuisance parameter, and the expected width there."""
    first, last = 0.0, 1.0
    if name == "risk_difference":
        first, last = max(-value, 0), min(1 - value, 1)
    elif name == "risk_ratio":
        last = 1 / max(value, 1)
    p2 = first + (last - first) * np.sin((np.arange(200) + 0.5) * math.pi / 400) ** 2
    p1 = other_group(p2, name, value).clip(0, 1)
    points = np.column_stack([p1, 1 - p1, p2, 1 - p2])
    chances = outcomes.expect(points, held)
    worst = points[[chances.argmin()]]
    return chances.min(), outcomes.expect(worst, widths)[0] if np.isfinite(widths).all() else np.inf
