"""A hypothesis, parsed once. Nothing else in the library looks at its text."""

from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import chain, islice

import numpy as np

from sharpnull.display import listed
from sharpnull.errors import EmptyHypothesisError, HypothesisError, OptionError, shorten, suggest
from sharpnull.numerics import Bools, Floats

from .clauses import clauses_of
from .expression import Array, Call, Expression, number, variable
from .formula import All, Clause, Constraint, Formula, Some, constraints_in, negate
from .intervals import blur
from .parse import Written, checked_arithmetic, parse, parse_value
from .quantity import Quantity, as_own_base, quantity_of
from .ranges import value_range
from .scalar import (
    ScalarHypothesis,
    is_ratio_of_scales,
    restate,
    scalar_readings,
    searched_intervals,
)
from .space import Domain, ParameterSpace

# The factors of a lone variable, and of its odds.
_ON_LINE: list[tuple[list[int], list[int]]] = [([0], []), ([0], [1])]
_ROUNDING = 5e-15  # of a sum, as a share of its terms' sizes


class Hypothesis:
    """A set of parameter values, as a union of clauses.

    >>> from sharpnull.hypothesis.space import ABOVE_ZERO
    >>> space = ParameterSpace({"a": ABOVE_ZERO, "b": ABOVE_ZERO})
    >>> parse_hypothesis("b <= 2 * a and a >= 0", space).scalar.quantity.name
    'b / a'
    """

    def __init__(self, text: str, space: ParameterSpace, written: Written) -> None:
        self.text, self.space = text, space
        self.formula, self.sides, self.scalars = written
        with checked_arithmetic(text):
            self.clauses = clauses_of(self.formula, space)
        if not self.clauses:
            raise self.nothing_meets()

    def __str__(self) -> str:
        """The text in quotes, cut to fit in a message."""
        return shorten(self.text)

    @classmethod
    def that(
        cls, quantity: Quantity, value: float, side: int, space: ParameterSpace
    ) -> "Hypothesis":
        """That a quantity's base has this value; with side 1 or more, and with -1 or less."""
        gap = quantity.base - number(value)
        formula = Constraint(gap * side, ">=") if side else Constraint(gap, "=")
        return cls(f"a value of {quantity.name}", space, Written(formula))

    def nothing_meets(self) -> EmptyHypothesisError:
        hint = " (probabilities run from 0 to 1, so 5% is 0.05, and those of one group sum to 1)"
        return EmptyHypothesisError(
            f"found no parameter value that meets {self}; check that its parts agree and that "
            f"each value is in its parameter's range{hint if self.space.simplices else ''}"
        )

    def undecided(self) -> HypothesisError:
        """A search that finds nothing does not show that there is nothing."""
        return HypothesisError(
            f"found no parameter value that meets {self}, or one of its alternatives, and "
            "could not prove that there is none; check that its parts agree, drop any alternative "
            "that cannot hold, or write it with simpler constraints"
        )

    @cached_property
    def complement(self) -> "Hypothesis":
        """It raises EmptyHypothesisError if that is plainly empty."""
        return Hypothesis(self.text, self.space, Written(negate(self.formula), self.sides))

    @cached_property
    def name(self) -> str | None:
        """The model's own hypothesis, if this is just that."""
        (clause, *others) = self.clauses
        is_alone = len(clause.names) == 1 and not (others or clause.constraints)
        return clause.names[0] if is_alone else None

    @property
    def is_sharp(self) -> bool:
        """Whether every clause holds an equation, so that it has no probability."""
        return all(clause.is_sharp for clause in self.clauses)

    @cached_property
    def columns(self) -> frozenset[int]:
        """The variables that it names."""
        return frozenset().union(*(c.expression.columns for c in constraints_in(self.formula)))

    @cached_property
    def explicit(self) -> list[Clause]:
        """The clauses, with named hypotheses written out as equations."""
        return [written_out(clause, self.space) for clause in self.clauses]

    @cached_property
    def explicit_columns(self) -> frozenset[int]:
        """The variables of those clauses."""
        return frozenset().union(*(clause.columns for clause in self.explicit))

    @property
    def equations(self) -> list[Expression]:
        """Its expressions that are 0, if it is equations and nothing else; otherwise none."""
        clause, *others = self.explicit
        if others or any(relation != "=" for _, relation in clause.constraints):
            return []
        return [e for e, _ in clause.constraints]

    def holds(self, theta: Floats) -> Bools:
        """Which rows of points meet the hypothesis."""
        return self.margin(theta) >= 0

    @np.errstate(all="ignore")
    def margin(self, theta: Floats) -> Floats:
        """For each row of points, a number that is at least 0 just where it holds."""
        points, margin = self.space.extend(theta), np.full(len(theta), -np.inf)
        memo: dict[Call, Array] = {}
        for clause in self.explicit:
            least = np.full(len(theta), np.inf)
            for e, relation in clause.constraints:
                value = e.evaluate(points, memo)
                least = np.minimum(least, -np.abs(value) if relation == "=" else value)
            margin = np.fmax(margin, least)
        return margin

    @np.errstate(all="ignore")
    def holds_exactly(self, theta: Floats) -> Bools:
        """The same for point masses, at which < is not ≤ and rounding must not decide."""

        def meets(formula: Formula) -> Bools:
            if isinstance(formula, All | Some):
                parts = np.reshape([meets(part) for part in formula.parts], (-1, len(theta)))
                return np.asarray((np.all if isinstance(formula, All) else np.any)(parts, axis=0))
            assert isinstance(formula, Constraint)
            e, relation = formula
            value = e.evaluate(points)
            terms = [Expression(0, {atom: w}).evaluate(points) for atom, w in e.terms.items()]
            size = abs(float(e.constant)) + np.nan_to_num(np.abs(terms), posinf=0).sum(axis=0)
            tied = np.abs(value) <= _ROUNDING * size
            holds = tied if relation == "=" else np.where(tied, relation == ">=", value > 0)
            for argument in e.nonnegative_arguments():
                holds &= argument.evaluate(points) >= 0
            return holds

        points = self.space.extend(theta)
        return meets(self.formula)

    @cached_property
    def readings(self) -> list[ScalarHypothesis]:
        """Each quantity that it is about, if it is about one.

        p1 = p2 is about their difference, their ratio and their odds ratio. The order does
        not depend on how the hypothesis was written.
        """
        space = self.space
        for name in {name for clause in self.clauses for name in clause.names}:
            if len(list(islice(space.named[name](), 2))) > 1:
                return []
        with checked_arithmetic(self.text):
            found = scalar_readings(self.explicit, self.sides, space)
        if space.dim == 1 and max(self.columns, default=0) < space.size:
            plain = [reading for reading in found if reading.quantity.factors in _ON_LINE]
            return plain or [self._searched()]
        atoms = {atom for e, _ in constraints_in(self.formula) for atom in e.terms}
        if found and len(atoms) == 1 and isinstance(atoms.pop(), int):
            return found  # restating it would only find that variable again
        with suppress(HypothesisError):
            (quantity, *others), restated = self.restated
            if not others and all(quantity.base != known.quantity.base for known in found):
                own = restated.readings[0]._replace(is_as_written=len(quantity.base.columns) > 1)
                found.append(own._replace(quantity=as_own_base(quantity, space)))
        return found

    @property
    def blur(self) -> float:
        """The relative error of its probability that comes of rounding a thin interval's ends."""
        each = (blur(r.intervals, r.quantity.low, r.quantity.high) for r in self.readings)
        return max(each, default=0.0)

    def _searched(self) -> ScalarHypothesis:
        if not (intervals := searched_intervals(self.explicit, self.space)):
            raise self.undecided()
        is_whole = not all(clause.constraints for clause in self.explicit)
        return ScalarHypothesis(quantity_of(variable(0), self.space), intervals, 0, is_whole)

    @cached_property
    def scalar(self) -> ScalarHypothesis | None:
        """The reading whose quantity the text compares with a number, or else the first."""
        alone = [s.left if s.left.terms else s.right for s in self.sides if s.has_number]
        written = (reading for reading in self.readings if reading.quantity.expression in alone)
        return next(chain(written, self.readings), None)

    @cached_property
    def plainest(self) -> ScalarHypothesis | None:
        """The reading that every spelling shares: p1 - p2 before p1 / p2, but p1 - 2 p2 after."""

        def rank(reading: ScalarHypothesis) -> tuple[int, ...]:
            base = reading.quantity.base
            is_scales = is_ratio_of_scales(reading.quantity, self.space)
            is_weighted = len({abs(weight) for weight in base.terms.values()}) > 1
            return reading.is_as_written, not is_scales, is_weighted, len(list(base.calls()))

        return min(self.readings, key=rank, default=None)

    @cached_property
    def wedge(self) -> tuple[Expression, ...]:
        """Two linear functions, if it says just that they share their sign, as x / z ≤ c does."""
        if len(self.clauses) != 2 or not all(c.is_linear and not c.is_sharp for c in self.clauses):
            return ()
        first, second = ([e for e, _ in clause.constraints] for clause in self.clauses)
        if len(first) != 2 or {-e for e in first} != set(second):
            return ()
        return () if self.plainest and not self.plainest.is_as_written else tuple(first)

    def reading(self, base: Expression) -> ScalarHypothesis | None:
        """The reading whose quantity has this base."""
        return next((found for found in self.readings if found.quantity.base == base), None)

    @cached_property
    def restated(self) -> tuple[list[Quantity], "Hypothesis"]:
        """The one or two quantities that it concerns, and itself with those as its variables."""
        if any(clause.names for clause in self.clauses):
            raise HypothesisError(f"{self} is a named hypothesis; write it as an equation")
        quantities, written = restate(Written(self.formula, self.sides), self.space, self.text)
        ranges = {q.name: value_range(q.expression, self.space) for q in quantities}
        space = ParameterSpace(
            {name: Domain(float(low), float(high)) for name, (low, high) in ranges.items()}
        )
        return quantities, Hypothesis(self.text, space, written)


def written_out(clause: Clause, space: ParameterSpace) -> Clause:
    """The clause with its named hypotheses as equations."""
    equations = (Constraint(e, "=") for name in clause.names for e in space.named[name]())
    return Clause((), (*equations, *clause.constraints), clause.guards)


def parse_hypothesis(text: object, space: ParameterSpace) -> Hypothesis:
    """The hypothesis that a text states. Recent ones are not analysed again."""
    if not isinstance(text, str):
        raise HypothesisError(
            f"the hypothesis is {shorten(text)}, but it must be text that compares "
            f"parameters ({listed(list(space.parameters))}), such as '{space.label(0)} = 0.5'"
        )
    return _parsed(text, space)


@lru_cache(maxsize=256)
def _parsed(text: str, space: ParameterSpace) -> Hypothesis:
    return Hypothesis(text, space, parse(text, space))


def parse_quantity(text: object, space: ParameterSpace) -> Quantity:
    """The parameter, or arithmetic on parameters, that a text names; by default the usual one."""
    if text is None and space.usual is None and space.dim > 1:
        raise OptionError(
            f"this model has many parameters ({space.names()}); name one, as in "
            f"parameter={space.label(0)!r}"
        )
    name = (space.usual or space.label(0)) if text is None else text
    if not isinstance(name, str):
        raise HypothesisError(f"the parameter is {shorten(text)}; {suggest('', space.parameters)}")
    return _quantity(name, space)


@lru_cache(maxsize=256)
def _quantity(text: str, space: ParameterSpace) -> Quantity:
    with checked_arithmetic(text):
        return quantity_of(parse_value(text, space), space, text)
