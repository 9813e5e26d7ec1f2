"""The regions of a count model's space that a hypothesis describes, and their best points.

The likelihood is a product of three parts: the total of each pair of groups, the split within each
pair, and the shares within each group. A contrast constrains only the splits.

Each clause gets the cheapest routine that is certain for it: a closed form, then a
convex programme if it is linear, and only then a search.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple, cast

import numpy as np

from sharpnull.errors import HypothesisError
from sharpnull.general.optimise.constraints import FEW_STEPS, feasible_set
from sharpnull.general.optimise.objective import Best, Fit, Objective, best_among, best_of, meets
from sharpnull.general.optimise.search import feasible_points, search
from sharpnull.hypothesis.expression import Expression, number, total, variable
from sharpnull.hypothesis.formula import Clause, Constraint
from sharpnull.hypothesis.parsed import Hypothesis, written_out
from sharpnull.hypothesis.polyhedron import is_proved_empty
from sharpnull.hypothesis.quantity import Quantity, Threshold, quantity_of, thresholds
from sharpnull.hypothesis.ranges import Bound
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.dirichlet import deficits
from sharpnull.numerics.special import poisson_deficits

from .cells import OF_TWO_GROUPS, SHARE, CellRegion, CellSpace, ClosedForm, Contrast, Range
from .kernels import interior_point as linear
from .two_groups import TWO_GROUPS

_NEAR, _NEARER = 1e-7, 1e-13  # expected counts at which a cell is tried on its way to 0
MAX_CELLS = 400
MAX_CONSTRAINTS = 400


def cell_objective(space: CellSpace, a: Floats) -> Objective:
    """For rows of exponents."""
    sizes, totals = np.maximum(a, 0.5), space.block_sums(a)
    means, centres = space.block_sums(np.abs(a)), sizes / space.block_sums(sizes)
    signed, offsets = a.min(axis=1) < 0, np.zeros(len(a))
    with np.errstate(all="ignore"):
        if signed.any():  # there the Poisson form is off by a constant
            offsets = deficits(a, centres, space.edges) - poisson_deficits(a, means * centres)
        modes = np.where(signed[:, None], np.nan, space.everything.fit(a).theta)
    return Objective(
        lambda theta, rows: poisson_deficits(a[rows], means[rows] * theta) + offsets[rows],
        centres[:, None],
        np.eye(space.size) / np.sqrt(sizes)[:, None],
        lambda theta, rows: totals[rows] * theta - a[rows],
        modes,
        convex=not signed.any(),
    )


class Searched:
    def __init__(self, space: CellSpace, clause: Clause) -> None:
        self.space, self.clause = space, clause
        feasible = feasible_set(space, clause)
        self.dim = -1 if feasible is None else feasible_points(feasible)[1]

    def _search(self, clause: Clause, a: Floats) -> Fit:
        """An infinite error marks a row for which no descent converged."""
        best = search(self.space, clause, cell_objective(self.space, a))
        if best is None:
            return Fit(np.full(a.shape, np.nan), *np.full((2, len(a)), np.inf))
        return best.fit

    @np.errstate(all="ignore")
    def fit(self, a: Floats) -> Fit:
        a, index = np.unique(a, axis=0, return_inverse=True)
        limits = Fit(np.ones(a.shape), np.full(len(a), np.inf), np.full(len(a), np.inf))
        for cells, rows in _negative_cells(a):
            if len(rows := rows[limits.deficit[rows] > -np.inf]):
                self._approach(cells, a, rows, limits)
        bounded = limits.deficit > -np.inf
        fit = Fit(limits.theta.copy(), limits.deficit.copy(), np.zeros(len(a)))
        for column, values in zip(fit, self._search(self.clause, a[bounded]), strict=True):
            column[bounded] = values
        fit = best_of([fit, limits])
        ran_off = ((fit.theta < 1e-100) & (a < 0)).any(axis=1) & (fit.deficit < np.inf)
        is_mode = (a.min(axis=1) >= 0) & (fit.deficit <= np.minimum(fit.error, 1e-10))
        fit.deficit[ran_off], fit.deficit[is_mode], fit.error[ran_off | is_mode] = -np.inf, 0, 0
        return Fit(*(column[index.ravel()] for column in fit))

    @np.errstate(all="ignore")
    def project(self, a: Floats) -> Fit:
        """Each row's mode, moved onto the clause. The deficit is infinite where that fails."""
        feasible, objective = feasible_set(self.space, self.clause), cell_objective(self.space, a)
        assert feasible is not None
        modes = (a + 1e-9) / self.space.block_sums(a + 1e-9)
        x, met = feasible.place(
            *feasible.pin(feasible.coordinates.free(modes), objective.root), FEW_STEPS
        )
        theta = feasible.points(x)
        deficit = np.where(met, objective.deficit(theta, np.arange(len(a))), np.inf)
        return Fit(theta, deficit, np.zeros(len(a)))

    def _approach(self, cells: list[int], a: Floats, rows: Ints, limits: Fit) -> None:
        """Take the best points as cells with negative exponents near 0, and near it more.

        The surprise can rise without bound there, in a spike that no start would find.
        """
        found = []
        for count in (_NEAR, _NEARER):
            gap = total(map(variable, cells)) - number(count / float(np.abs(a).sum(axis=1).max()))
            constraints = (*self.clause.constraints, Constraint(gap, "="))
            found.append(self._search(self.clause._replace(constraints=constraints), a[rows]))
        near, nearer = found
        fall = near.deficit - nearer.deficit
        unbounded = fall > 1e-3 + np.minimum(near.error + nearer.error, 1)
        nearer.deficit[unbounded], nearer.error[unbounded] = -np.inf, 0
        better = (fall > -1e-3) & (nearer.deficit < limits.deficit[rows])  # the limit may be best
        for column, values in zip(limits, nearer, strict=True):
            column[rows[better]] = values[better]


def _negative_cells(a: Floats) -> Iterator[tuple[list[int], Ints]]:
    """Each cell, and each row's whole set of cells, whose exponents are negative; and the rows."""
    negative = a < 0
    for cell in np.flatnonzero(negative.any(axis=0)).tolist():
        yield [cell], np.flatnonzero(negative[:, cell])
    for pattern in np.unique(negative[negative.sum(axis=1) > 1], axis=0):
        yield np.flatnonzero(pattern).tolist(), np.flatnonzero((negative == pattern).all(axis=1))


class Polytope:
    """The constraints in standard form: each inequality gets a slack variable.

    Cells and slacks that the constraints force to 0 are taken out, which gives the
    true dimension and leaves the interior that the solver needs.
    """

    def __init__(self, space: CellSpace, constraints: list[Constraint]) -> None:
        self.space = space
        k = space.size
        matrix = np.zeros((len(constraints) + len(space.edges) - 1, k + len(constraints)))
        target = np.ones(len(matrix))
        for row, (e, relation) in enumerate(constraints):
            size = max(map(abs, e.terms.values()))
            for cell, weight in e.terms.items():
                assert isinstance(cell, int)
                matrix[row, cell] = weight / size
            matrix[row, k + row] = -(relation != "=")
            target[row] = -e.constant / size
        for row, (start, stop) in enumerate(pairwise(space.edges), len(constraints)):
            matrix[row, start:stop] = 1

        live = np.count_nonzero(matrix, axis=0) > 0
        live[live] = linear.support(matrix[:, live], target)
        slack = dict(zip(constraints, live[k:], strict=True))
        self.support = live[:k]
        self.is_empty = not live.any() or any(
            c.relation == ">" and not loose for c, loose in slack.items()
        )
        self.constraints = [c if loose else c._replace(relation="=") for c, loose in slack.items()]
        rows = linear.independent_rows(matrix[:, live])
        self._matrix, self._target = matrix[rows][:, live], target[rows]
        self.dim = int(live.sum()) - len(rows)

    def fit(self, a: Floats) -> Fit:
        fit = Fit(np.zeros(a.shape), np.full(len(a), np.nan), np.zeros(len(a)))
        rows = np.flatnonzero((a >= 0).all(axis=1))
        free = int(self.support.sum())
        weights = np.zeros((len(rows), self._matrix.shape[1]))
        weights[:, :free] = a[rows][:, self.support]
        x, gap = linear.weighted_centre(weights, self._matrix, self._target)
        fit.theta[np.ix_(rows, self.support)] = x[:, :free]
        found = deficits(a[rows], fit.theta[rows], self.space.edges)
        fit.deficit[rows] = np.where(gap < np.inf, found * (found > gap), np.nan)
        fit.error[rows] = np.where(found > gap, gap, 0)
        return fit


_PAIR = CellSpace([2])


class Pooled(NamedTuple):
    space: CellSpace
    contrast: Contrast
    splits: CellRegion  # in the space of the pooled groups

    @property
    def dim(self) -> int:
        return self.space.dim - len(self.contrast.groups) // 2 + self.splits.dim

    def fit(self, a: Floats) -> Fit:
        signed = a.min(axis=1) < 0
        a = np.maximum(a, 0)
        theta = self.space.everything.fit(a).theta
        before = self.contrast.pooled(theta).copy()
        pairs = np.repeat(before[:, ::2] + before[:, 1::2], 2, axis=1)
        after = pairs * self.splits.fit(self.contrast.pooled(a)).theta
        for group, old, new in zip(self.contrast.groups, before.T, after.T, strict=True):
            even = np.full((len(a), len(group)), 1 / len(group))
            shares = np.divide(theta[:, group], old[:, None], out=even, where=old[:, None] > 0)
            theta[:, group] = shares * new[:, None]
        found = deficits(a, theta, self.space.edges)
        return Fit(theta, np.where(signed, np.nan, found), np.zeros(len(a)))


def _at_odds(odds: Fraction) -> CellRegion:
    return cast(CellRegion, _PAIR.pinned({(0,): odds / (1 + odds)}))


def level_sets(
    space: CellSpace, quantity: Quantity, contrast: Contrast
) -> Callable[[Fraction], CellRegion] | None:
    """The region where a base has each value, if its best point has a closed form."""
    if own := space.level_sets(quantity, contrast):
        return own
    if contrast.name in OF_TWO_GROUPS:
        return lambda value: Pooled(space, contrast, TWO_GROUPS.where(contrast.name, value))
    if contrast.name == SHARE:
        return lambda odds: Pooled(space, contrast, _at_odds(odds))
    return None


# A profile likelihood asks about one contrast at dozens of values.
_quantity_of = lru_cache(maxsize=64)(quantity_of)


class Band(NamedTuple):
    """A range of a contrast. The best point is the mode if inside, or else on an edge."""

    space: CellSpace
    within: Range
    at: Callable[[Fraction], CellRegion]

    @property
    def dim(self) -> int:
        return self.space.dim

    def fit(self, a: Floats) -> Fit:
        quantity, _, low, high = self.within
        mode, is_sum = self.space.everything.fit(a), _is_sum(self.within)
        value = self.space.evaluate(quantity.base, mode.theta)
        value[np.isnan(value)] = 0.0  # 0/0 is a limit of points where the contrast is 0
        signed = mode.deficit == -np.inf
        inside = (float(low) <= value) & (value <= float(high))
        mode.deficit[:] = np.where(inside, 0.0, np.inf)
        # With negative exponents only a sum is sure to have its best on an edge.
        mode.deficit[signed] = np.inf if is_sum else np.nan
        edges = [
            self.at(Fraction(edge))
            for edge in (low, high)
            if quantity.low < edge < quantity.high or (is_sum and signed.any())
        ]
        return best_of([mode, *(edge.fit(a) for edge in edges)])


class ClauseRegion:
    """One clause. `region` is None if no parameter value was found to meet it."""

    def __init__(self, space: CellSpace, clause: Clause) -> None:
        self.space, self.clause = space, clause
        is_named = len(clause.names) == 1 and not clause.constraints
        self.name = clause.names[0] if is_named else None
        self.is_searched = False
        self.region = self._choose()
        self.dim = -1 if self.region is None else self.region.dim
        if not is_named and (twin := next(filter(self._is, space.named), None)):
            self.name, self.region = twin, space.named_region(twin)

    def _is(self, name: str) -> bool:
        """Whether the clause only spells out a named hypothesis.

        Without a search it is one smooth piece, which holds no other of its own dimension.
        """
        clause, space = self.clause, self.space
        is_equations = all(c.relation == "=" for c in clause.constraints) and not clause.names
        if self.is_searched or not is_equations or self.dim != space.named_region(name).dim:
            return False
        counts = np.random.default_rng(0).uniform(1, 3, (2, space.size))
        points = space.named_region(name).fit(counts).theta
        return all(np.abs(space.evaluate(e, points)).max() < 1e-15 for e, _ in clause.constraints)

    def best(self, a: Floats) -> Best:
        assert self.region is not None
        is_relaxed = self.is_searched and len(self.clause.names) == 1
        fit = self._relaxed_fit(a) if is_relaxed else self.region.fit(a)
        left = np.isnan(fit.deficit)
        if not (left[0] if len(left) == 1 else left.any()):
            return Best(fit, self.dim, is_relaxed or not (self.is_searched and fit.deficit.any()))
        for part, rest in zip(fit, self._searched.fit(a[left]), strict=True):
            part[left] = rest
        return Best(fit, self.dim, certain=False)

    def nearby(self, a: Floats) -> Fit:
        """A point that fits each row about as well as the best, at a fraction of the cost."""
        return self._searched.project(a) if self.is_searched else self.best(a).fit

    def _relaxed_fit(self, a: Floats) -> Fit:
        """The named hypothesis's own best point, in the rows where it meets the rest too."""
        fit = piece_of(self.space, Clause(self.clause.names)).best(a).fit
        fit.deficit[~(meets(self.space, self.clause, fit.theta) & (fit.deficit > -np.inf))] = np.nan
        return fit

    def _choose(self) -> CellRegion | None:
        ranges, space = self.ranges, self.space
        region: CellRegion | None
        if self.name:
            region = space.named_region(self.name)
        elif ranges is not None and any(r.low > r.high for r in ranges):
            return None
        elif ranges is not None and len(ranges) == 1:
            at = level_sets(space, *ranges[0][:2])
            assert at
            is_band = ranges[0].low < ranges[0].high
            region = Band(space, ranges[0], at) if is_band else at(Fraction(ranges[0].low))
        elif ranges is not None and _are_pins(ranges):
            region = space.pinned({r.contrast.groups[0]: Fraction(r.low) for r in ranges})
        elif ranges and (joined := space.joined(ranges)):
            region = joined
        elif self._polytope.is_empty:
            return None
        elif all(c.expression.is_linear for c in self.constraints):
            region = self._polytope
        else:
            self.is_searched = True
            return self._searched if self._searched.dim >= 0 else None
        if region is not None and self.clause.guards and region.dim < space.dim:
            centre = region.fit(np.ones((1, space.size))).theta
            guards = map(space.without_subtraction, self.clause.guards)
            if not all(space.evaluate(guard, centre)[0] > 0 for guard in guards):
                return None
        return region

    @cached_property
    def ranges(self) -> list[Range] | None:
        """The clause as a range of each of some contrasts with closed forms, if it is that."""
        if self.clause.names:
            return None
        # An end is (value, nudge), where the nudge moves an open end inward.
        ends: dict[Expression, tuple[Range, tuple[Bound, int], tuple[Bound, int]]] = {}
        for e, relation in self.clause.constraints:
            if not (found := self._recognised(e, ends.keys())):
                return None
            whole, (base, sign, value) = found
            _, low, high = ends.get(base, (whole, (whole.low, 0), (whole.high, 0)))
            end = value, sign * (relation == ">")
            if sign > 0 or relation == "=":
                low = max(low, end)
            if sign < 0 or relation == "=":
                high = min(high, end)
            ends[base] = whole, low, high
        found_ranges = []
        for whole, low, high in ends.values():
            first, last = (low[0], high[0]) if low <= high else (1, 0)  # which is empty
            found_ranges.append(whole._replace(low=first, high=last))
        return found_ranges

    def _recognised(
        self, e: Expression, known: Collection[Expression]
    ) -> tuple[Range, Threshold] | None:
        for threshold in sorted(thresholds(e, self.space), key=lambda t: t.base not in known):
            if contrast := self.space.contrast(threshold.base):
                quantity = _quantity_of(threshold.base, self.space, contrast.name)
                if level_sets(self.space, quantity, contrast):
                    return Range(quantity, contrast, quantity.low, quantity.high), threshold
        return None

    @cached_property
    def constraints(self) -> list[Constraint]:
        explicit = written_out(self.clause, self.space).constraints
        return [c._replace(expression=self.space.sparsest(c.expression)) for c in explicit]

    @staticmethod
    def _check_size(what: str, size: int, limit: int) -> None:
        if size > limit:
            raise HypothesisError(
                f"this hypothesis has no closed form and involves {size:,} {what}, past "
                f"the optimiser's limit of {limit}; pool cells, or use a named hypothesis"
            )

    @cached_property
    def _polytope(self) -> Polytope:
        self._check_size("cells", self.space.size, MAX_CELLS)
        self._check_size("constraints", len(self.constraints), MAX_CONSTRAINTS)
        return Polytope(self.space, [c for c in self.constraints if c.expression.is_linear])

    @cached_property
    def _searched(self) -> Searched:
        flat = self._polytope
        zeros = [Constraint(variable(int(cell)), "=") for cell in np.flatnonzero(~flat.support)]
        curved = [c for c in self.constraints if not c.expression.is_linear]
        clause = Clause((), (*zeros, *flat.constraints, *curved), self.clause.guards)
        return Searched(self.space, clause)


def _is_sum(within: Range) -> bool:
    return within.contrast.name == SHARE and within.quantity.base.is_linear


def _are_pins(ranges: list[Range]) -> bool:
    """Whether the ranges fix the values of disjoint sums of cells."""
    cells = [cell for r in ranges for cell in r.contrast.groups[0]]
    fixed = all(_is_sum(r) and r.low == r.high for r in ranges)
    return fixed and len(cells) == len(set(cells))


piece_of = lru_cache(maxsize=256)(ClauseRegion)


class Null:
    """A hypothesis about a count model, ready for any data: the clauses that some value meets."""

    def __init__(self, hypothesis: Hypothesis) -> None:
        self.hypothesis, space = hypothesis, cast(CellSpace, hypothesis.space)
        self.pieces = []
        for clause in hypothesis.clauses:
            if (piece := piece_of(space, clause)).region is not None:
                self.pieces.append(piece)
            elif piece.is_searched and not is_proved_empty(space, written_out(clause, space)):
                raise hypothesis.undecided()
        if not self.pieces:
            raise hypothesis.nothing_meets()
        self.dim = max(piece.dim for piece in self.pieces)
        self.is_composite = self.dim == space.dim
        self.name = self.pieces[0].name if len(self.pieces) == 1 else None
        self.region = self.pieces[0].region if len(self.pieces) == 1 else None

    @property
    def is_closed_form(self) -> bool:
        """Whether a fit takes microseconds, and not an optimiser's milliseconds."""
        return all(isinstance(piece.region, ClosedForm | Pooled | Band) for piece in self.pieces)

    @property
    def is_point(self) -> bool:
        return self.dim == 0 and self.region is not None and not self.pieces[0].is_searched

    def best(self, a: Floats) -> Best:
        return best_among([piece.best(a) for piece in self.pieces])

    def fit(self, a: Floats) -> Fit:
        return self.best(a).fit

    def nearby(self, a: Floats) -> Fit:
        return best_of([piece.nearby(a) for piece in self.pieces])

    @property
    def centre(self) -> Floats:
        """Its best point for even counts."""
        return self.fit(np.ones((1, self.hypothesis.space.size))).theta[0]


null_of = lru_cache(maxsize=256)(Null)
