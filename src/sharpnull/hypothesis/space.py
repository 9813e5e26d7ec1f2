"""A model's parameter space: named variables that are real, bounded, or on a simplex.

A point is a row with one column for each element of each variable.
"""

import math
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from sharpnull.display import listed, show
from sharpnull.numerics import Bools, Floats, Ints

from .coordinates import Coordinates
from .expression import Array, Atom, Expression, number, total, variable
from .labels import Axes, index_text
from .ranges import Bound, value_range


class Domain(NamedTuple):
    """Where a variable lies. On a simplex, the elements along the last axis sum to 1."""

    lower: float | Floats = -math.inf
    upper: float | Floats = math.inf
    shape: tuple[int, ...] = ()
    simplex: bool = False


class Parameter(NamedTuple):
    """A name's shape, and the expression of the element at each index."""

    shape: tuple[int, ...]
    element: Callable[..., Expression]
    bare: "Parameter | None" = None  # what the name alone means, if not every element
    axes: Axes = ()  # the labels that a hypothesis gives in place of positions


REAL = Domain()
ABOVE_ZERO = Domain(0.0)

_LIKE_ARITHMETIC = re.compile(r"^\d|[-+*/^=<> ]")
_BATCH = 512  # points at which a computed parameter is evaluated at once


class ParameterSpace:
    """The variables in the order given, and the names that a hypothesis may use.

    >>> space = ParameterSpace({"rate1": ABOVE_ZERO, "rate2": ABOVE_ZERO})
    >>> space.derive("rate_ratio", variable(0) / variable(1))
    >>> space.value("rate_ratio", np.array([[3.0, 2.0]]))
    array([1.5])
    """

    usual: str | None = None  # the parameter that a model is usually asked about

    def __init__(self, domains: Mapping[str, Domain]) -> None:
        self.domains = dict(domains)
        self.parameters: dict[str, Parameter] = {}
        self.aliases: dict[str, Parameter] = {}  # further names, such as a regression's terms
        self.named: dict[str, Callable[[], Iterable[Expression]]] = {}  # and their equations
        self.columns: dict[str, Ints] = {}
        self.labels: dict[int, str] = {}  # for columns that go by another name
        self.simplices: list[range] = []
        self.size = 0
        for name, domain in domains.items():
            start, self.size = self.size, self.size + math.prod(domain.shape)
            self.declare(name, np.arange(start, self.size).reshape(domain.shape))
            if domain.simplex:
                width = domain.shape[-1]
                self.simplices += [range(at, at + width) for at in range(start, self.size, width)]
        self.dim = self.size - len(self.simplices)
        self.lower, self.upper = np.empty((2, self.size))
        self.in_simplex = np.zeros(self.size, bool)
        for name, domain in domains.items():
            at = self.columns[name]
            self.lower[at], self.upper[at] = (0, 1) if domain.simplex else domain[:2]
            self.in_simplex[at] = domain.simplex
        self.bounded = np.isfinite(self.lower) | np.isfinite(self.upper)
        self._computed: dict[str, Callable[[Floats], Floats]] = {}
        self._elements: dict[str, Array] = {}  # of parameters that are arrays of expressions
        self._extra: dict[tuple[str, tuple[int, ...]], int] = {}

    def with_signs(self, positive: Bools, negative: Bools) -> "ParameterSpace":
        """A copy for reading hypotheses, in which some unbounded variables have a known sign."""
        other = copy(self)
        vars(other).pop("coordinates", None)
        other.lower = np.where(positive & ~self.bounded, 0, self.lower)
        other.upper = np.where(negative & ~self.bounded, 0, self.upper)
        other.bounded = self.bounded | positive | negative
        return other

    def declare(self, name: str, columns: Ints) -> None:
        """Add a parameter whose elements are these variables."""
        self.columns[name] = columns
        self.parameters[name] = Parameter(columns.shape, lambda *i: variable(int(columns[i])))

    def derive(self, name: str, expression: Expression) -> None:
        """Add a scalar parameter that is an expression in the variables."""
        self.parameters[name] = Parameter((), lambda: expression)

    def compute(self, name: str, shape: tuple[int, ...], of: Callable[[Floats], Floats]) -> None:
        """Add a parameter that is any function of rows of points.

        Each element that a hypothesis names gets a further column; see `extend`.
        """

        def element(*index: int) -> Expression:
            return variable(self._extra.setdefault((name, index), self.size + len(self._extra)))

        self._computed[name] = of
        self.parameters[name] = Parameter(shape, element)

    def express(self, name: str, source: str, of: Callable[[Array], Array]) -> None:
        """Add a parameter that is a function of a variable, for its numbers and its expressions."""
        at = self.columns[source]
        elements = self._elements[name] = of(np.asarray(np.frompyfunc(variable, 1, 1)(at)))
        self._computed[name] = lambda theta: of(theta[:, at])
        self.parameters[name] = Parameter(elements.shape, lambda *index: elements[index])

    @cached_property
    def expressed(self) -> dict[Expression, str]:
        """The first name of each element of those that is no constant."""
        names: dict[Expression, str] = {}
        for name, elements in self._elements.items():
            for index, e in np.ndenumerate(elements):
                names.setdefault(e, name + index_text(index, self.parameters[name].axes))
        return {e: name for e, name in names.items() if e.terms}

    def label_axes(self, labels: Mapping[str, Axes]) -> None:
        """Have the elements of these parameters go by labels."""
        for name, axes in labels.items():
            self.parameters[name] = self.parameters[name]._replace(axes=axes)

    def extend(self, theta: Floats) -> Floats:
        """Points with the further columns on which expressions may be evaluated."""
        if not self._extra:
            return theta
        names = dict.fromkeys(name for name, _ in self._extra)
        wide = np.hstack([theta, np.empty((len(theta), len(self._extra)))])
        for start in range(0, len(theta), _BATCH):  # a whole parameter may be large
            rows = slice(start, start + _BATCH)
            values = {name: np.moveaxis(self._computed[name](theta[rows]), 0, -1) for name in names}
            for (name, index), column in self._extra.items():
                wide[rows, column] = values[name][index]
        return wide

    def value(self, name: str, theta: Floats) -> Floats:
        """A parameter at each row of points; nan where it is 0/0."""
        if name in self.columns:
            return theta[:, self.columns[name]]
        if name in self._computed:
            return self._computed[name](theta)
        with np.errstate(all="ignore"):
            return self.parameters[name].element().evaluate(theta)

    def evaluate(self, expression: Expression, theta: Floats) -> Floats:
        """An expression at each row of points; nan where it is undefined."""
        with np.errstate(all="ignore"):
            return expression.evaluate(self.extend(theta))

    def label(self, column: int) -> str:
        """A column as a hypothesis would name it."""
        if column in self.labels:
            return self.labels[column]
        if self._elements and (known := self.expressed.get(variable(column))):
            return known
        for (name, index), extra in self._extra.items():
            if extra == column:
                return name + index_text(index, self.parameters[name].axes)
        for name, columns in self.columns.items():
            if (columns == column).any() if columns.ndim else columns.item() == column:
                index = np.argwhere(columns == column)[0].tolist()
                return name + index_text(index, self.parameters[name].axes)
        return f"(1 - {self.label(column - 1)})"  # the second cell of a pair needs no name

    @cached_property
    def _derived(self) -> dict[Expression, str]:
        names = self.aliases | self.parameters
        scalars = (n for n, p in names.items() if not p.shape)
        derived = (n for n in scalars if n not in self.columns and n not in self._computed)
        found = self.expressed | {names[name].element(): name for name in derived}
        return {e: name for e, name in found.items() if len(e.terms) > 1 or not e.is_linear}

    def text(self, e: Expression) -> str:
        """An expression as a user would write it."""

        def operand(u: Expression) -> str:
            is_plain = not u.terms or (not u.constant and list(u.terms.values()) == [1])
            return self.text(u) if is_plain and u.is_linear else f"({self.text(u)})"

        def word(atom: Atom) -> str:
            if isinstance(atom, int):
                label = self.label(atom)
                is_odd = label in self.parameters and _LIKE_ARITHMETIC.search(label)
                return f"`{label}`" if is_odd and len(e.terms) > 1 else label
            if name := self._derived.get(Expression(0, {atom: Fraction(1)})):
                return name
            if sign := {"mul": " * ", "div": " / ", "pow": "^"}.get(atom.function):
                return sign.join(map(operand, atom.arguments))
            return f"{atom.function}({self.text(atom.arguments[0])})"

        if e in self._derived:
            return self._derived[e]
        terms = [
            {1.0: "", -1.0: "-"}.get(float(w), f"{float(w):.15g} * ") + word(atom)
            for atom, w in e.terms.items()
        ]
        if e.constant or not terms:
            terms.append(f"{float(e.constant):.15g}")
        terms.sort(key=lambda term: term.startswith("-"))
        return " + ".join(terms).replace("+ -", "- ")

    def names(self) -> str:
        """The variables and their shapes, in words."""
        names = [name + (str(list(c.shape)) if c.ndim else "") for name, c in self.columns.items()]
        return listed(names)

    def describe(self, theta: Floats) -> str:
        """One point, in words."""
        return listed([f"{name} = {show(theta[at])}" for name, at in self.columns.items()])

    def base(self, core: Expression) -> tuple[Expression, Bound, Bound]:
        """The monotone function of a `Quantity`'s core on which laws are stated, and its range."""
        return core, *value_range(core, self)

    def equivalents(self, base: Expression, value: Fraction) -> list[Expression]:
        """Other expressions that have the sign of base - value."""
        return []

    def simplex_of(self, column: int) -> range:
        """The cells that sum to 1 with this one; none if it is on no simplex."""
        if column >= self.size or not self.in_simplex[column]:
            return range(0)
        return self.simplices[bisect_right(self.simplices, column, key=lambda s: s.start) - 1]

    def _weights_by_simplex(self, e: Expression) -> dict[range, Counter[Fraction]]:
        """How many cells of each simplex that e involves have each weight, 0 too."""
        found: dict[range, Counter[Fraction]] = {}
        for atom, weight in e.terms.items():
            if isinstance(atom, int) and (cells := self.simplex_of(atom)):
                found.setdefault(cells, Counter())[weight] += 1
        return {
            cells: Counter({Fraction(0): len(cells) - counts.total()}) + counts
            for cells, counts in found.items()
        }

    def linear_range(self, expression: Expression) -> tuple[Bound, Bound]:
        """The least and greatest value of a linear expression."""
        low: Bound = expression.constant
        high: Bound = expression.constant
        for column, weight in expression.terms.items():
            assert isinstance(column, int)
            if column >= self.size or not self.bounded[column]:
                return -math.inf, math.inf
            if not self.in_simplex[column]:
                ends = [weight * _bound(end[column]) for end in (self.lower, self.upper)]
                low, high = low + min(ends), high + max(ends)
        for weights in self._weights_by_simplex(expression).values():
            low, high = low + min(weights), high + max(weights)
        return low, high

    def _rebased(
        self, e: Expression, base: Callable[[range, Counter[Fraction]], Fraction]
    ) -> Expression:
        """The same function, with one weight taken from every cell of each simplex."""
        parts = [e]
        for cells, counts in self._weights_by_simplex(e).items():
            if weight := base(cells, counts):
                parts.append(Expression(weight, dict.fromkeys(cells, -weight)))
        return total(parts) if len(parts) > 1 else e

    def sparsest(self, e: Expression) -> Expression:
        """The same function in the fewest cells, and for a pair in the first."""

        def commonest(cells: range, counts: Counter[Fraction]) -> Fraction:
            if len(cells) == 2:
                return e.terms.get(cells[1], Fraction(0))
            return counts.most_common(1)[0][0]

        return self._rebased(e, commonest)

    def homogeneous(self, e: Expression) -> Expression:
        """The same function with no constant, if it concerns the cells of just one simplex."""
        if len(self._weights_by_simplex(e)) != 1:
            return e
        return self._rebased(e, lambda cells, counts: -e.constant)

    def without_subtraction(self, e: Expression) -> Expression:
        """The same function with each linear part of one sign as a plain sum.

        So 1 - p becomes the other cell, which keeps its digits as p nears 1.
        """
        if not self.simplices:
            return e
        if not e.is_linear:
            return e.rebuild(self.without_subtraction)
        low, high = self.linear_range(e)
        if low < 0 < high:
            return e
        return self._rebased(e, lambda _, counts: min(counts) if low >= 0 else max(counts))

    @cached_property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.lower, self.upper, self.simplices)


@lru_cache(maxsize=64)
def _bound(value: float) -> Bound:
    return number(float(value)) if math.isfinite(value) else float(value)
