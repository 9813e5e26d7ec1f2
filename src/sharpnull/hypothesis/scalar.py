"""Hypotheses about one quantity: unions of intervals of it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np

from sharpnull.errors import HypothesisError, shorten
from sharpnull.numerics import Floats
from sharpnull.numerics.roots import bisect

from .clauses import clauses_of
from .expression import Expression, variable
from .formula import Clause, Constraint, Formula, Named, Relation, constraints_in, rewritten
from .intervals import Intervals, merged, on_line, outside, point_of
from .parse import Sides, Written
from .quantity import Quantity, Threshold, in_terms_of, quantity_of, thresholds
from .space import ParameterSpace

MOST_SIDES = 20  # comparisons in which the order of a contrast is sought
_GRID = np.sinh(np.linspace(-6, 6, 20_001))  # on the line, where a constraint's roots are sought


class ScalarHypothesis(NamedTuple):
    """The closure of a hypothesis, as disjoint intervals on the line of a quantity's base.

    `direction` is 1 if the side that was written first rises along that line, -1 if it
    falls, and 0 if it does neither. The quantity is turned as it was written.
    """

    quantity: Quantity
    intervals: Intervals
    direction: int = 1
    certain: bool = True  # unless the ends were searched for
    is_as_written: bool = False  # whether another spelling of the set may lack this reading

    @property
    def point(self) -> float | None:
        return point_of(self.intervals)

    @property
    def outside(self) -> Intervals:
        return outside(self.intervals)

    @property
    def ends(self) -> list[float]:
        return sorted({t for ends in self.intervals for t in ends if math.isfinite(t)})


def scalar_readings(
    clauses: Sequence[Clause], sides: Sequence[Sides], space: ParameterSpace
) -> list[ScalarHypothesis]:
    """Each quantity of which the clauses are a union of intervals, the plainest first."""
    found = []
    written = [quantity_of(_contrast(pair), space) for pair in sides[:MOST_SIDES]]
    for base, intervals in _intervals_by_base(clauses, space).items():
        if base.is_linear or len(base.columns) > 1:
            direction = _direction(base, sides, space)
            quantity = _as_written(base, direction, written, space)
            found.append(ScalarHypothesis(quantity, intervals, direction))
    return sorted(found, key=lambda reading: not is_ratio_of_scales(reading.quantity, space))


def is_ratio_of_scales(quantity: Quantity, space: ParameterSpace) -> bool:
    """Two rates, two sigmas or two cells of a table are compared by their ratio."""
    match quantity.factors:
        case [top], [bottom]:
            cells = space.simplex_of(top)
            are_scales = bool(np.isinf(space.upper[[top, bottom]]).all())
            return are_scales or (len(cells) > 2 and bottom in cells)
    return False


def _contrast(sides: Sides) -> Expression:
    """What a comparison sets against a number."""
    left, right, _ = sides
    if sides.has_number:
        return left if left.terms else right
    return sides.gap - sides.gap.constant


def _intervals_by_base(
    clauses: Sequence[Clause], space: ParameterSpace
) -> dict[Expression, Intervals]:
    table: list[list[tuple[Relation, dict[Expression, Threshold]]]] = []
    bases: list[Expression] | None = None
    for clause in clauses:
        table.append([])
        for e, relation in clause.constraints:
            own = {threshold.base: threshold for threshold in thresholds(e, space)}
            bases = [base for base in (own if bases is None else bases) if base in own]
            if not bases:
                return {}
            table[-1].append((relation, own))
    found: dict[Expression, Intervals] = {}
    for base in bases or []:
        _, _, _, least, most, _ = quantity_of(base, space, "base")
        spans = []
        for row in table:
            low, high = -math.inf, math.inf
            for relation, own in row:
                t, sign = on_line(own[base].value, least, most), own[base].sign
                low = max(low, t) if relation == "=" or sign > 0 else low
                high = min(high, t) if relation == "=" or sign < 0 else high
            if low <= high:
                spans.append((low, high))
        if spans:
            found[base] = merged(spans)
    return found


def _direction(base: Expression, sides: Sequence[Sides], space: ParameterSpace) -> int:
    """From the first comparison that is about this base, with equations first."""
    for pair in sorted(sides[:MOST_SIDES], key=lambda pair: not pair.is_equation):
        above = _intervals_by_base(clauses_of(Constraint(pair.gap, ">="), space), space)
        if len(intervals := above.get(base, ())) == 1:
            low, high = map(math.isfinite, intervals[0])
            if low != high:
                return 1 if low else -1
    return 0 if sides else 1


def _as_written(
    base: Expression, direction: int, written: list[Quantity], space: ParameterSpace
) -> Quantity:
    """The quantity as the text has it, or else its base, turned the way that the text runs."""
    for quantity in written:
        if quantity.base == base and quantity.sign != -direction:
            return quantity
    if direction >= 0 or (base.is_linear and len(base.terms) == 1):
        return quantity_of(base, space)
    if base.is_linear:
        return quantity_of(Expression(0, dict(reversed((-base).terms.items()))), space)
    quantity = quantity_of(base, space)
    match quantity.factors:
        case [top], [bottom]:
            return quantity_of(variable(bottom) / variable(top), space)
    return quantity_of(Expression(1) / base if quantity.low == 0 else -base, space)


@np.errstate(all="ignore")
def searched_intervals(clauses: Sequence[Clause], space: ParameterSpace) -> Intervals:
    """Any hypothesis about a space of one dimension, from the roots of its constraints."""

    def values(e: Expression, t: Floats) -> Floats:
        return e.evaluate(space.coordinates.from_line(t))

    def slopes(e: Expression, t: Floats) -> Floats:
        step = 1e-7 * (1 + np.abs(t))
        return values(e, t + step) - values(e, t - step)

    def roots(f: Callable[[Floats], Floats], grid: Floats) -> Floats:
        seen = f(grid)
        at = np.flatnonzero(np.diff(seen > 0) & ~np.isnan(np.diff(seen)))
        return bisect(lambda t: (f(t) > 0) == (seen[at] > 0), grid[at], grid[at + 1], 60)[0]

    far = np.geomspace(_GRID[-1], 1e300, 3000)[: 0 if space.bounded[0] else None]
    grid, found = np.concatenate([-far[::-1], _GRID, far]), list[tuple[float, float]]()
    for clause in clauses:
        points = [np.zeros(0)]
        for e, _ in clause.constraints:
            # Between its turns a constraint is monotone, and at one it may just touch 0.
            turns = roots(partial(slopes, e), grid)
            points += [turns, roots(partial(values, e), np.union1d(grid, turns))]
        ends = np.unique(np.concatenate([*points, [-np.inf, np.inf]]))
        lows, highs = np.append(ends, ends[:-1]), np.append(ends, ends[1:])
        inner = np.concatenate([ends[1:2] - 1, ends[1:-1], ends[-2:-1] + 1])
        middles = np.append(ends, np.nan_to_num((inner[1:] + inner[:-1]) / 2))
        met = np.ones(len(lows), bool)
        for e, relation in clause.constraints:
            slack = np.where(lows == highs, 1e-12 * (1 + abs(e.constant)), 0).astype(float)
            value = values(e, middles)
            met &= np.abs(value) <= slack if relation == "=" else value >= -slack
        found += zip(lows[met].tolist(), highs[met].tolist(), strict=True)
    return merged(found)


def restate(written: Written, space: ParameterSpace, text: str) -> tuple[list[Quantity], Written]:
    """The one or two quantities of a hypothesis, and what it says with those as variables.

    They are a lone variable; else the expressions that are compared; else two variables.
    """
    compared = [e for e, _ in constraints_in(written.formula) if e.terms]
    columns = sorted(frozenset[int]().union(*(e.columns for e in compared)))
    gaps = [pair.gap for pair in written.sides[:MOST_SIDES] if pair.gap.terms]
    parts: list[Quantity] = []
    for e in chain(gaps, compared):
        if len(parts) < 3 and not any(in_terms_of(e, part, space) for part in parts):
            body = e - e.constant
            scale = next(iter(body.terms.values())) if len(body.terms) == 1 else 1
            parts.append(quantity_of(body / scale, space))
    by_column = len(columns) in (1, 2) and len(parts) >= len(columns)
    if by_column:
        parts = [quantity_of(variable(column), space) for column in columns]
    if not 0 < len(parts) <= 2:
        raise HypothesisError(
            f"{shorten(text)} concerns {'more than two quantities' if parts else 'no quantity'}, "
            "but a marginal density serves one or two; test them in turn, or get the joint "
            "e-value from Density, from_pymc or from_numpyro"
        )

    def change(e: Expression) -> Expression:
        if by_column or not e.terms:
            return e.substitute(lambda column: variable(columns.index(column)))
        found = ((in_terms_of(e, part, space), index) for index, part in enumerate(parts))
        return next(new.shifted(index) for new, index in found if new)

    def changed(member: Constraint | Named) -> Formula:
        assert isinstance(member, Constraint)
        return member._replace(expression=change(member.expression))

    sides = (Sides(change(s.gap), Expression(), s.is_equation) for s in written.sides[:MOST_SIDES])
    return parts, Written(rewritten(written.formula, changed), tuple(sides))
