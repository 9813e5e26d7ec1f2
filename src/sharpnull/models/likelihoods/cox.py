"""Cox's partial likelihood with Efron's rule for ties, its risk sets, and concordance.

Event times are numbered, stratum after stratum, and a subject is at risk for one run of them.
One subject's risk may be e^30 times another's, so a plain difference of running sums will not do.
While the risks are alike, such sums are kept to twice the precision. Past that a tree serves, which
subtracts nothing but needs n log n memory.
"""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from sharpnull.general.smooth.minima import Canonical, Expansion
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.frequencies import count_below, summing_rule
from sharpnull.numerics.sampling import generator

from .accelerated import censoring_times
from .rows import PredictorLoss, blocks, gram

WIDEST = 500.0  # the range of predictors whose exps can share one scale
_ALIKE = 25.0  # one whose least exp keeps 11 digits in a sum of a million, at twice the precision
_MOST_LOOPS = 40  # strata that are summed one by one
_CELLS = 2**16  # subjects times points at a time, so that they stay in the cache
_FEW_ROWS, _STUDIES = 40, 256


class RelativeRisks(NamedTuple):
    """The subjects' relative risks, each divided by exp(top) of the event time in question."""

    tops: Floats  # by event time
    sums: Callable[[Any], Floats]  # by event time, of risk times a value by subject
    spread: Callable[[Floats], Floats]  # by subject, of risk times a value by event time


class RiskSets:
    """Subject i is at risk from event time `last[i]` down to `first[i]`.

    Subjects are sorted by stratum and then by falling time, and so are the event times. `first`
    therefore rises, and without delayed entry a risk set is the start of its stratum.
    """

    def __init__(self, first: Ints, stop: Ints, count: int) -> None:
        self.first, self.stop, self.count = first, stop, count
        cuts = np.flatnonzero(np.diff(stop)) + 1
        self._is_nested = len(cuts) < _MOST_LOOPS and (first[cuts] >= stop[cuts - 1]).all()
        self._strata = [slice(*ends) for ends in pairwise([0, *cuts[:_MOST_LOOPS], len(stop)])]
        self._last_at_risk = first.searchsorted(np.arange(count), "right") - 1

    @property
    def work(self) -> float:
        return 2.0 if self._is_nested else 4.0

    @cached_property
    def _by_entry(self) -> tuple[Ints, Ints]:
        """The subjects in the order of `stop`, and how many have left by each event time."""
        gone = np.bincount(self.stop, minlength=self.count)[: self.count].cumsum()
        return np.argsort(self.stop, kind="stable"), gone

    @cached_property
    def _tree(self) -> tuple[Any, Any]:
        """A segment tree: its nodes by subjects, and event times by its nodes."""
        from scipy.sparse import csr_array

        depth = int((self.stop - self.first).max()).bit_length()
        size = -(-self.count // 2**depth) * 2**depth
        low, high, subjects = self.first + size, self.stop + size, np.arange(len(self.first))
        nodes, members = [], []
        for _ in range(depth):
            for ends, odd in ((low, low & 1), (high - 1, high & 1)):
                used = (odd > 0) & (low < high)
                nodes.append(ends[used].astype(np.int32))
                members.append(subjects[used].astype(np.int32))
            low, high = (low + 1) >> 1, high >> 1
        places = np.concatenate(nodes), np.concatenate(members)
        within = csr_array((np.ones(len(places[0])), places), (2 * size, len(subjects)))
        leaves = np.arange(self.count, dtype=np.int32)[:, None] + size
        above = leaves >> np.arange(depth, dtype=np.int32)
        used = np.diff(within.indptr)[above] > 0
        starts = np.append(0, used.sum(axis=1).cumsum()).astype(np.int32)
        return within, csr_array((np.ones(starts[-1]), above[used], starts), (self.count, 2 * size))

    def sums(self, values: Floats, span: float) -> Floats:
        """Along the last axis, which may be overwritten. `span` is that of the log risks."""
        if self._is_nested:
            for stratum in self._strata:
                np.cumsum(values[..., stratum], axis=-1, out=values[..., stratum])
            return values.take(self._last_at_risk, axis=-1)
        if not span < _ALIKE:
            within, above = self._tree
            return (above @ (within @ values.T)).T
        (order, gone), found = self._by_entry, np.zeros((*values.shape[:-1], self.count))
        for part in _split(values):
            left = _running(part.take(order, axis=-1)).take(gone, axis=-1)
            left -= np.cumsum(part, axis=-1, out=part).take(self._last_at_risk, axis=-1)
            found -= left
        return found

    def log_sums(self, logs: Floats) -> Floats:
        """The same in logs, for predictors that span more than WIDEST."""
        for matrix in self._tree:
            filled = np.diff(matrix.indptr) > 0
            terms, logs = logs[:, matrix.indices], np.zeros((len(logs), len(filled)))
            logs[:, filled] = np.logaddexp.reduceat(terms, matrix.indptr[:-1][filled], axis=1)
        return logs

    def _spread(self, values: Floats, span: float) -> Floats:
        if not (self._is_nested or span < _ALIKE):
            within, above = self._tree
            return within.T @ (above.T @ values)
        found = np.zeros(len(self.first))
        if self._is_nested:
            found[self._last_at_risk] = values
            for stratum in self._strata:
                np.cumsum(found[stratum][::-1], out=found[stratum][::-1])
            return found
        for totals in map(_running, _split(values.copy())):
            found += totals[self.stop] - totals[self.first]
        return found

    def weighted(self, eta: Floats) -> RelativeRisks:
        top = eta.max()
        if (span := top - eta.min()) < WIDEST:
            risks = np.exp(eta - top)
            return RelativeRisks(
                np.broadcast_to(top, self.count),
                lambda values: self.sums(risks * values, span),
                lambda values: risks * self._spread(values, span),
            )
        within, of_nodes = _rescaled(self._tree[0], eta)
        above, tops = _rescaled(self._tree[1], of_nodes)
        return RelativeRisks(
            tops,
            lambda values: above @ (within @ np.broadcast_to(values, len(eta))),
            lambda values: within.T @ (above.T @ values),
        )


def _split(values: Floats) -> tuple[Floats, Floats]:
    """Leading digits, so few that every sum of them is exact; and in place, the rest."""
    coarse = np.abs(values)
    unit = np.ldexp(4.0, np.frexp(coarse.sum(axis=-1, keepdims=True))[1])
    np.subtract(np.add(values, unit, out=coarse), unit, out=coarse)
    return coarse, np.subtract(values, coarse, out=values)


def _running(values: Floats) -> Floats:
    """The sums of none, one, two and so on, along the last axis."""
    totals = np.zeros((*values.shape[:-1], values.shape[-1] + 1))
    np.cumsum(values, axis=-1, out=totals[..., 1:])
    return totals


def _rescaled(matrix: Any, logs: Floats) -> tuple[Any, Floats]:
    """The matrix with exp(logs) by column, over the greatest in each row; and the log of that."""
    matrix, sizes = matrix.copy(), np.diff(matrix.indptr)
    logs, tops = logs[matrix.indices], np.zeros(len(sizes))
    tops[sizes > 0] = np.maximum.reduceat(logs, matrix.indptr[:-1][sizes > 0])
    matrix.data = np.exp(logs - tops.repeat(sizes))
    return matrix, tops


class FollowUp(NamedTuple):
    """A subject is at risk after its entry, up to and including its time."""

    times: Floats
    events: Bools
    entries: Floats | None = None
    strata: Ints | None = None
    frequencies: Floats | None = None

    def of(self, subjects: Ints) -> "FollowUp":
        return FollowUp(*(None if part is None else part[subjects] for part in self))  # type: ignore[arg-type]

    @property
    def event_count(self) -> int:
        """The number of events."""
        counts = self.frequencies
        return int(self.events.sum() if counts is None else counts @ self.events)

    @property
    def order(self) -> Ints:
        """By stratum, and then by falling time."""
        if self.strata is None:
            return np.argsort(-self.times)
        return np.lexsort([-self.times, self.strata])

    def keys(self) -> tuple[Floats, Floats]:
        """For the time and the entry, numbers that rise along that order."""
        entries = np.full(len(self.times), -np.inf) if self.entries is None else self.entries
        if self.strata is None:
            return -self.times, -entries
        known = np.unique(self.times)
        start = self.strata * (len(known) + 1.0)
        times, entries = (start - known.searchsorted(t, "right") for t in (self.times, entries))
        return times, entries


class _Steps(NamedTuple):
    """The fit at each step, in the scale of `weighted`.

    A step is an event. With frequencies, a few weighted steps stand for all the events of a time.
    """

    losses: Floats
    weighted: RelativeRisks
    own: Floats  # the risk of each case, if there are ties
    totals: Floats  # the risk of all at risk, less Efron's share of those tied with it


class CoxLoss(PredictorLoss):
    ratio = "hazard ratio"
    _step_weights: Floats | None = None
    _leaving = 1.0  # how far each tied case is taken to have left by the next one's event

    def __init__(self, matrix: Floats, follow_up: FollowUp) -> None:
        """It sorts the matrix in place, a row at a time."""
        self.places = order = follow_up.order
        for row in matrix:
            row[:] = row[order]
        self.matrix, self.follow_up, self.rows = matrix, follow_up.of(order), len(order)
        self.frequencies = self.follow_up.frequencies
        self.start, self.noise = np.zeros(len(matrix)), 1e-14 * self.size
        self.floor = 2e-15 * self.size
        keys, entries = self.follow_up.keys()
        self.cases = np.flatnonzero(self.follow_up.events)
        is_first = np.diff(keys[self.cases], prepend=-np.inf) > 0
        self._is_tied = self.frequencies is not None or not is_first.all()
        # The first event at each time and the time of each event, which without ties are the same.
        self._firsts = self._times = np.flatnonzero(is_first)
        if self._is_tied:
            self._times = is_first.cumsum() - 1
            places = np.arange(len(self.cases)) - self._firsts[self._times]
            self._shares = self._leaving * places / np.bincount(self._times)[self._times]
        self._first_steps, self._step_times = self._firsts, self._times
        if self.frequencies is not None:
            self._condense(self.frequencies[self.cases])
        known = keys[self.cases[self._firsts]]
        self.risk_sets = RiskSets(known.searchsorted(keys), known.searchsorted(entries), len(known))
        self.work = self.risk_sets.work + self._is_tied + len(matrix) / 150

    def with_matrix(self, matrix: Floats) -> Self:
        other = copy(self)
        other.matrix, other.start = matrix, np.zeros(len(matrix))
        return other

    def _condense(self, counts: Floats) -> None:
        """Efron's terms are smooth in the number of tied cases left, so a rule sums them."""
        deaths = np.add.reduceat(counts, self._firsts)
        distinct, kinds = np.unique(deaths, return_inverse=True)
        rules = [summing_rule(int(count)) for count in distinct]
        sizes = np.array([rule.shape[1] for rule in rules])
        self._step_times = np.arange(len(deaths)).repeat(sizes[kinds])
        self._first_steps = sizes[kinds].cumsum() - sizes[kinds]
        shifts = (sizes.cumsum() - sizes)[kinds] - self._first_steps
        places = np.arange(len(self._step_times)) + shifts[self._step_times]
        left, self._step_weights = np.hstack(rules)[:, places]
        self._shares = self._leaving * (1 - left / deaths[self._step_times])

    def of(self, rows: Ints, frequencies: Floats | None) -> Self:
        follow_up = self.follow_up.of(rows)._replace(frequencies=frequencies)
        return type(self)(self.matrix.take(rows, axis=1), follow_up)

    def weighted(self, weights: Floats) -> Self:
        """As in R, each of Efron's steps at a time has the mean weight of its cases."""
        other, counts = copy(self), self.counted(np.ones(self.rows))
        other.frequencies, other._is_tied = counts * weights, True
        other._condense(counts[self.cases])
        means = other._of_cases(np.ones(len(self.cases)))
        means /= np.add.reduceat(counts[self.cases], self._firsts)[other._step_times]
        other._step_weights = other._stepped(means)
        return other

    def _stepped(self, values: Floats) -> Floats:
        """Values by step, times the number of events that each stands for."""
        return values if self._step_weights is None else values * self._step_weights

    def _of_cases(self, own: Floats) -> Floats:
        """By step, the sum over the cases at its time."""
        if self.frequencies is not None:
            own = own * self.frequencies[self.cases]
        return np.add.reduceat(own, self._firsts, axis=-1).take(self._step_times, axis=-1)

    def _at_steps(self, own: Floats) -> Floats:
        """Values by case as values by step, with the same sum at each time."""
        if self.frequencies is None:
            return own
        return self._of_cases(own) / self._of_cases(np.ones(len(self.cases)))

    def _by_event(self, sums: Floats, own: Floats) -> Floats:
        """From sums by event time and the cases' own terms: Efron's sums, by step."""
        if not self._is_tied:
            return sums
        return sums.take(self._step_times, axis=-1) - self._shares * self._of_cases(own)

    def _by_subject(self, steps: _Steps, values: Floats) -> Floats:
        """The transpose: each subject's risk times the values of the events that it is in."""
        if not self._is_tied:
            return steps.weighted.spread(values)
        values = self._stepped(values)
        found = steps.weighted.spread(np.add.reduceat(values, self._first_steps))
        tied = np.add.reduceat(self._shares * values, self._first_steps)
        found[self.cases] -= steps.own * tied[self._times]
        return found

    def _steps(self, x: Floats) -> _Steps:
        eta = x @ self.matrix
        weighted = self.risk_sets.weighted(eta)
        logs = eta[self.cases] - weighted.tops[self._times]
        own = np.exp(logs)
        totals = self._by_event(
            weighted.sums(1.0 if self.frequencies is None else self.frequencies), own
        )
        losses = np.log(totals) - self._at_steps(logs)
        return _Steps(losses, weighted, own if self._is_tied else np.zeros(0), totals)

    def _means(self, steps: _Steps) -> Floats:
        """Of each predictor over the risk set of each event."""
        means = np.empty((len(self.matrix), len(steps.totals)))
        for row, mean in zip(self.matrix, means, strict=True):
            own = steps.own * row[self.cases] if self._is_tied else steps.own
            sums = self._by_event(steps.weighted.sums(self.counted(row)), own)
            np.divide(sums, steps.totals, out=mean)
        return means

    def values(self, x: Floats) -> Floats:
        totals, longest = np.empty(len(x)), max(self.rows, len(self._step_times))
        count = max(_CELLS // longest, min(len(self.matrix) // 4, 32), 1)
        for at in range(0, len(x), count):
            eta = x[at : at + count] @ self.matrix
            eta -= eta.max(axis=1, keepdims=True)
            spans, own = -eta.min(axis=1), eta.take(self.cases, axis=1)
            risks = np.exp(eta, out=eta)
            tied = risks.take(self.cases, axis=1) if self._is_tied else own
            sums = self._by_event(self.risk_sets.sums(self.counted(risks), spans.max()), tied)
            totals[at : at + count] = self._stepped(np.log(sums) - self._at_steps(own)).sum(axis=1)
            if len(wide := np.flatnonzero(spans > WIDEST)):
                totals[at + wide] = self._wide_values(x[at + wide])
        return totals

    def _wide_values(self, x: Floats) -> Floats:
        eta = x @ self.matrix
        logs = self.risk_sets.log_sums(eta + np.log(self.counted(np.ones(self.rows))))
        own = eta[:, self.cases] - logs[:, self._times]
        shares = self._by_event(np.ones(logs.shape), np.exp(own))
        return self._stepped(np.log(shares) - self._at_steps(own)).sum(axis=1)

    def expand(self, x: Floats) -> Expansion:
        steps = self._steps(x)
        means = self._means(steps)
        hessian = -(self._stepped(means) @ means.T)
        del means
        expected = self.counted(self._by_subject(steps, 1 / steps.totals))
        for rows in blocks(self.rows, len(x)):
            hessian += gram(self.matrix[:, rows], expected[rows])
        gradient = self.matrix @ (expected - self.counted(self.follow_up.events.astype(float)))
        return Expansion(float(self._stepped(steps.losses).sum()), gradient, hessian)

    def trends(self, x: Floats, scale: Floats) -> tuple[Floats, Floats]:
        """For the predictors times a function of time: the score, and its variance given x.

        `scale` is that function at each subject's own time.
        """
        steps, is_case = self._steps(x), self.counted(self.follow_up.events.astype(float))
        means, scale = self._means(steps), scale - np.average(scale, weights=is_case)
        by_step = scale[self.cases[self._firsts]][self._step_times]

        def information(weights: Floats) -> Floats:
            expected = self.counted(self._by_subject(steps, weights / steps.totals))
            parts = (gram(self.matrix[:, r], expected[r]) for r in blocks(self.rows, len(x)))
            return sum(parts) - self._stepped(weights * means) @ means.T

        plain, mixed, own = (information(by_step**power) for power in range(3))
        scores = self.matrix @ (is_case * scale) - self._stepped(by_step * means).sum(axis=1)
        return scores, own - mixed @ np.linalg.solve(plain, mixed)

    def canonical(self, mode: Floats) -> Canonical | None:
        """The covariance of loss and score: over subjects, or if few, over simulated studies."""
        is_small = self.size <= _FEW_ROWS
        source = self.repeated()._copies(mode).redrawn(mode, generator(None)) if is_small else self

        def parts(x: Floats) -> Floats:
            found = np.vstack(source._contributions(x))
            return found.reshape(len(found), _STUDIES, -1).sum(axis=2) if is_small else found

        scores = parts(mode)[1:]
        scores -= np.average(scores, 1, source.frequencies, keepdims=True)
        scores = source.counted(scores)

        def at(x: Floats) -> tuple[Floats, Floats]:
            table = scores @ parts(x).T
            return table[:, 0], table[:, 1:]

        return at

    def _copies(self, x: Floats) -> Self:
        """Each in strata of its own. The order of the data, and of tied rows, plays no part."""
        times, events, entries, strata = self.follow_up[:4]
        keys = self.follow_up.keys()
        order = np.lexsort([(x @ self.matrix).round(6), events, keys[1], keys[0]])
        strata = np.zeros(self.rows, int) if strata is None else strata
        strata = (strata[order] + (strata.max() + 1) * np.arange(_STUDIES)[:, None]).ravel()
        order = np.tile(order, _STUDIES)
        copied = FollowUp(times, events, entries).of(order)._replace(strata=strata)
        return type(self)(self.matrix[:, order], copied)

    def _over_ties(self, values: Floats) -> Floats:
        """By case, the mean over the steps at its time."""
        sums = np.add.reduceat(self._stepped(values), self._first_steps)
        return (sums / np.bincount(self._step_times, self._step_weights))[self._times]

    def _residuals(self, steps: _Steps) -> tuple[Floats, Floats, Floats]:
        """By subject: the events expected, its score had it no event, and its score."""
        expected, means = self._by_subject(steps, 1 / steps.totals), self._means(steps)
        at_risk = self.matrix * expected
        for row, mean in zip(at_risk, means, strict=True):
            row -= self._by_subject(steps, mean / steps.totals)
        scores = at_risk.copy()
        for score, row, mean in zip(scores, self.matrix, means, strict=True):
            score[self.cases] += self._over_ties(mean) - row[self.cases]
        return expected, at_risk, scores

    def _contributions(self, x: Floats) -> tuple[Floats, Floats]:
        """A subject's own term, and its effect on the others': the score residuals."""
        losses, _, scores = self._residuals(steps := self._steps(x))
        eta = (x @ self.matrix)[self.cases]
        losses[self.cases] += self._over_ties(steps.losses + self._at_steps(eta)) - eta
        return losses, scores

    def influence(self, x: Floats) -> tuple[Floats, Floats]:
        """A subject's information is taken about its average over the means of its risk sets."""
        expected, spans, scores = self._residuals(self._steps(x))
        return scores, spans / np.sqrt(np.maximum(expected, 1e-12 * expected.max()))

    def redrawn(self, x: Floats, rng: np.random.Generator) -> Self:
        times, events, entries, strata = self.follow_up[:4]
        ends = censoring_times(times, events, rng.exponential(size=self.rows), entries)
        ends = np.minimum(ends, times.max())
        drawn = self._event_times(x, rng)
        follow_up = FollowUp(np.minimum(drawn, ends), drawn <= ends, entries, strata)
        return type(self)(self.matrix.copy(), follow_up)

    def _event_times(self, x: Floats, rng: np.random.Generator) -> Floats:
        """From Breslow's baseline at x, with a constant hazard between the event times seen.

        After the last of a stratum it is 0. Here, event times are numbered in rising order.
        """
        times, _, entries, strata = self.follow_up[:4]
        entries = np.zeros(self.rows) if entries is None else entries
        strata = np.zeros(self.rows, int) if strata is None else strata
        eta = x @ self.matrix
        risks = np.exp(np.maximum(eta - eta.max(), -30))
        totals = self._by_event(self.risk_sets.sums(risks.copy(), np.ptp(eta)), risks[self.cases])
        steps = np.add.reduceat(1 / totals, self._firsts)[::-1]
        cases = self.cases[self._firsts][::-1]
        ends, owners = times[cases], strata[cases]
        earliest = np.full(strata.max() + 1, np.inf)
        np.minimum.at(earliest, strata, entries)
        starts = np.where(np.diff(owners, prepend=-1) == 0, np.roll(ends, 1), earliest[owners])
        widths, before = np.maximum(ends - starts, 1e-300), np.append(0, steps.cumsum())
        at = np.minimum(len(ends) - self.risk_sets.stop, len(ends) - 1)
        is_open = (owners[at] == strata) & (self.risk_sets.stop > 0)
        goals = before[at] + steps[at] * np.clip(entries - starts[at], 0, widths[at]) / widths[at]
        goals += rng.exponential(size=self.rows) / risks
        at = np.clip(before.searchsorted(goals) - 1, at, len(ends) - 1)
        drawn = starts[at] + widths[at] * (goals - before[at]) / steps[at]
        happens = is_open & (goals <= before[-1]) & (owners[at] == strata)
        return np.where(happens, np.maximum(drawn, np.nextafter(entries, np.inf)), np.inf)


class BreslowLoss(CoxLoss):
    _leaving = 0.0


def _smaller_before(
    ranks: Ints, counts: Floats | None, ends: Ints, limits: Ints, own: Floats
) -> float:
    """The number of ranks[:end] below limit, summed over the pairs of an end and a limit.

    `counts` are the frequencies of the ranks, and `own` those of the pairs.
    """
    total, span = 0.0, int(max(ranks.max(), limits.max())) + 1
    for level in range(len(ranks).bit_length()):
        # The first `end` ranks are one aligned block for each bit of that number.
        keys = (np.arange(len(ranks)) >> level) * span + ranks
        used = (ends >> level) & 1 > 0
        block = (ends[used] >> level) - 1
        goals = block * span + limits[used]
        if counts is None:  # the goals may come in any order, and sorted ones are found faster
            total += (count_below(keys, None, np.sort(goals), "left") - (block << level)).sum()
        else:
            below = count_below(keys, counts, goals, "left") - _running(counts)[block << level]
            total += below @ own[used]
    return total


def concordance(follow_up: FollowUp, risks: Floats) -> float | None:
    """Of the pairs in which one subject fails while the other stays at risk, the share in which
    that one has the higher risk. Equal risks count half. None if there is no such pair.
    """
    keys, entries = follow_up.keys()
    events, ranks = follow_up.events, np.unique(risks, return_inverse=True)[1]
    by_time, by_entry = np.lexsort([events, keys]), np.argsort(entries)
    # Those who outlast a case are all who come before it, less those who have not yet entered.
    later = np.sort(keys[~events]).searchsorted(keys[events], "right")
    later += np.sort(keys[events]).searchsorted(keys[events])
    absent = entries[by_entry].searchsorted(keys[events], "right")
    given = follow_up.frequencies
    counts = np.ones(len(events)) if given is None else given
    own = counts[events]
    pairs = (_running(counts[by_time])[later] - _running(counts[by_entry])[absent]) @ own
    twice = 0.0
    for sign, order, ends in ((1, by_time, later), (-1, by_entry, absent)):
        ordered = None if given is None else given[order]
        for tie in (0, 1) if ends.any() else ():
            twice += sign * _smaller_before(ranks[order], ordered, ends, ranks[events] + tie, own)
    return float(twice / 2 / pairs) if pairs else None
