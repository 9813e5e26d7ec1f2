"""A clause of linear constraints as the faces of a polyhedron, in exact arithmetic.

The best point of the polyhedron is a stationary point of one of its faces. A model
that knows those in closed form needs no search. The same arithmetic proves clauses empty.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property, lru_cache
from itertools import combinations, product
from typing import NamedTuple, cast

import numpy as np

from sharpnull.numerics import Bools, Floats

from .expression import Call, Expression, total, variable
from .formula import Clause, Constraint, never_holds
from .parsed import Hypothesis
from .ranges import Bound, value_range
from .space import ParameterSpace

MAX_INEQUALITIES = 4
MAX_DENSE_EQUATIONS = 30
_MOST_PAIRS = 2000  # of inequalities that one elimination may join
_MOST_BOXES = 3000  # which take about half a second


class Face:
    """The points where each solved variable equals its expression in the free ones.

    Variables are solved in the order of their columns, so an expression holds only
    later columns.
    """

    def __init__(self, size: int, solved: Mapping[int, Expression], walls: Iterable[Expression]):
        self.size, self.solved = size, solved
        self.walls = list(walls)  # each is at least 0 on the face

    @cached_property
    def affine(self) -> tuple[Floats, Floats]:
        """The matrix and offset that give all variables from the values of the free ones."""
        matrix, offset = np.eye(self.size), np.zeros(self.size)
        for column, expression in self.solved.items():
            matrix[column, column], offset[column] = 0.0, expression.constant
            for other, weight in expression.terms.items():
                matrix[column, cast(int, other)] = weight
        return matrix, offset

    def equations(self, columns: Sequence[int]) -> tuple[Floats, Floats]:
        """The face's equations in these variables as a matrix and targets, with the others at 0."""
        matrix, offset = self.affine
        solved = [column for column in columns if column in self.solved]
        return np.equal.outer(solved, columns) - matrix[solved][:, list(columns)], offset[solved]

    def place(self, theta: Floats) -> Floats:
        """Rows of points, with their solved variables set from their free ones."""
        matrix, offset = self.affine
        return theta @ matrix.T + offset

    def holds(self, theta: Floats) -> Bools:
        inside = np.ones(len(theta), bool)
        for wall in self.walls:
            inside &= wall.evaluate(theta) >= 0
        return inside


class Polyhedron(NamedTuple):
    faces: list[Face]  # the first is the whole
    dim: int


EMPTY = Polyhedron([], -1)


@lru_cache(maxsize=256)
def polyhedron(space: ParameterSpace, clause: Clause, closed: bool) -> Polyhedron | None:
    """None unless the clause is linear and small, and is empty or has an interior.

    With `closed`, the faces where a variable is on its bound count too.
    """
    is_computed = any(c >= space.size for e, _ in clause.constraints for c in e.columns)
    if is_computed or not clause.is_linear:
        return None
    equations = [e for e, relation in clause.constraints if relation == "="]
    equations += [total(map(variable, cells)) - 1 for cells in space.simplices]
    if sum(len(e.terms) > 2 for e in equations) > MAX_DENSE_EQUATIONS:
        return None
    whole = eliminate({}, equations)
    if whole is None:
        return EMPTY
    guards = [guard.substitute(lambda c: whole.get(c, variable(c))) for guard in clause.guards]
    if Expression() in guards:
        return EMPTY
    signs = _walls(whole, _bounds(space, range(space.size)))
    walls = _walls(whole, [e for e, relation in clause.constraints if relation != "="])
    walls = [wall for wall in walls if wall not in signs]
    if len(walls) > MAX_INEQUALITIES:
        return None
    if not _can_hold(walls + signs, []):
        strict = _walls(whole, [e for e, relation in clause.constraints if relation == ">"])
        strict += [] if closed else signs
        return None if _can_hold(strict, walls + signs) else EMPTY
    active = [wall for wall in (walls + signs if closed else walls) if wall.terms]
    faces: dict[frozenset[tuple[int, Expression]], Face] = {}
    for count in range(len(active) + 1):
        for chosen in combinations(active, count):
            if (solved := eliminate(whole, chosen)) is None:
                continue
            rest = _walls(solved, active)
            on_bound = not closed and Expression() in _walls(solved, signs)
            if not on_bound and all(wall.terms or wall.constant >= 0 for wall in rest):
                face = Face(space.size, solved, (wall for wall in rest if wall.terms))
                faces.setdefault(frozenset(solved.items()), face)
    return Polyhedron(list(faces.values()), space.size - len(whole))


def plane(hypothesis: Hypothesis) -> Face | None:
    """The hypothesis as one face, if it is linear equations and nothing else."""
    if not hypothesis.equations:
        return None
    shape = polyhedron(hypothesis.space, hypothesis.explicit[0], False)
    return shape.faces[0] if shape and shape.faces else None


def _bounds(space: ParameterSpace, columns: Iterable[int]) -> list[Expression]:
    """Expressions that are at least 0 within the ranges of these variables."""
    walls = []
    for column in columns:
        low, high = space.linear_range(variable(column))
        if low > -math.inf:
            walls.append(variable(column) - Fraction(low))
        if high < math.inf and not space.simplex_of(column):
            walls.append(-variable(column) + Fraction(high))
    return walls


def is_proved_empty(space: ParameterSpace, clause: Clause) -> bool:
    """Whether no point can meet a clause. False means only that no proof was found."""
    constraints = [*clause.constraints, *(Constraint(guard, ">") for guard in clause.guards)]
    columns = set[int]().union(*(e.columns for e, _ in constraints))
    simplices = {cells for column in columns if (cells := space.simplex_of(column))}
    constraints += [Constraint(total(map(variable, cells)) - 1, "=") for cells in simplices]
    columns = columns.union(*simplices)
    return _relaxation_is_empty(space, constraints, columns) or _boxes_are_empty(
        constraints, {c: value_range(variable(c), space) for c in columns}
    )


def _relaxation_is_empty(
    space: ParameterSpace, constraints: list[Constraint], columns: set[int]
) -> bool:
    """With each function in the constraints taken as a further variable, within its range."""
    walls, places = _bounds(space, columns), dict[Call, Expression]()
    for atom in (atom for e, _ in constraints for atom in e.terms):
        if isinstance(atom, Call) and atom not in places:
            places[atom] = variable(max(columns) + 1 + len(places))
            low, high = value_range(Expression(0, {atom: Fraction(1)}), space)
            walls += [places[atom] - Fraction(low)] if low > -math.inf else []
            walls += [-places[atom] + Fraction(high)] if high < math.inf else []
    equations = [e for e, relation in constraints if relation == "=" and e.is_linear]
    planes = eliminate({}, equations) or {}
    with suppress(ArithmeticError, ValueError):
        for e, relation in constraints:
            on_planes = e.substitute(lambda c: planes.get(c, variable(c)))
            if never_holds(*value_range(on_planes, space), relation):
                return True
    linear = [(e.rebuild(lambda u: u, places), relation) for e, relation in constraints]
    solved = eliminate({}, [e for e, relation in linear if relation == "="])
    if solved is None:
        return True
    strict = [e for e, relation in linear if relation == ">"]
    walls += [e for e, relation in linear if relation == ">="]
    return not _can_hold(_walls(solved, strict), _walls(solved, walls))


class _Box(dict[int, tuple[Bound, Bound]]):
    """A range for each variable."""

    def linear_range(self, expression: Expression) -> tuple[Bound, Bound]:
        ends = [[w * end for end in self[cast(int, c)]] for c, w in expression.terms.items()]
        return expression.constant + sum(map(min, ends)), expression.constant + sum(map(max, ends))


def _boxes_are_empty(constraints: list[Constraint], whole: dict[int, tuple[Bound, Bound]]) -> bool:
    """By halving the space until interval arithmetic rules out every part."""

    def bent(ends: tuple[Bound, Bound]) -> list[float]:
        return [math.atan(math.asinh(end)) for end in ends]  # which makes a half line short

    boxes = [_Box(whole)]
    for _ in range(_MOST_BOXES):
        if not boxes:
            return True
        box = boxes.pop()
        if not any(never_holds(*value_range(e, box), relation) for e, relation in constraints):
            column = max(box, key=lambda c: np.ptp(bent(box[c])))
            low, high = box[column]
            middle = Fraction(math.sinh(min(max(math.tan(sum(bent(box[column])) / 2), -700), 700)))
            if not low < middle < high:
                return False
            boxes += [_Box(box | {column: ends}) for ends in ((low, middle), (middle, high))]
    return False


def _substitute(e: Expression, solved: Mapping[int, Expression]) -> Expression:
    changes = [
        (solved[c] - variable(c)) * w
        for c, w in e.terms.items()
        if isinstance(c, int) and c in solved
    ]
    return total([e, *changes]) if changes else e


def _first(e: Expression) -> int:
    return min(cast(Iterable[int], e.terms))


def eliminate(
    known: Mapping[int, Expression], equations: Iterable[Expression]
) -> dict[int, Expression] | None:
    """Gauss-Jordan elimination; None if the equations clash."""
    solved = dict(known)
    for equation in equations:
        e = _substitute(equation, solved)
        if e.terms:
            column = _first(e)
            new = {column: variable(column) - e / e.terms[column]}
            solved |= {c: _substitute(v, new) for c, v in solved.items() if column in v.terms} | new
        elif e.constant:
            return None
    return solved


def _walls(solved: Mapping[int, Expression], walls: Iterable[Expression]) -> list[Expression]:
    """The distinct inequalities in the free variables."""
    reduced = (_substitute(wall, solved) for wall in walls)
    return list(dict.fromkeys(e / abs(e.terms[_first(e)]) if e.terms else e for e in reduced))


def _can_hold(strict: list[Expression], weak: list[Expression]) -> bool:
    """Whether some can be > 0 and others ≥ 0 at once, by Fourier-Motzkin elimination.

    Where that would take too long, the answer is that they may.
    """
    walls = dict.fromkeys(weak, False) | dict.fromkeys(strict, True)
    while columns := [_first(wall) for wall in walls if wall.terms]:
        column = min(columns)
        up, down = ([w for w in walls if w.terms.get(column, 0) * s > 0] for s in (1, -1))
        rest = {w: is_strict for w, is_strict in walls.items() if column not in w.terms}
        if len(up) * len(down) > _MOST_PAIRS:
            return True
        for u, d in product(up, down):
            joined = u / u.terms[column] - d / d.terms[column]
            rest[joined] = rest.get(joined, False) or walls[u] or walls[d]
        walls = rest
    return all(w.constant > 0 or (w.constant == 0 and not s) for w, s in walls.items())
