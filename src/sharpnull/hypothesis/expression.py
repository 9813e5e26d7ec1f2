"""Expressions in a model's variables, in a form where equal means identical.

An expression is a constant plus a weighted sum of atoms, and an atom is a variable
or a function of expressions. Weights are exact fractions, so that `1 - p` loses no
digits at p = 0.999999999 and 0.1 + 0.2 is 0.3.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

Function: TypeAlias = Literal[
    "mul", "div", "pow", "log", "exp", "abs", "lgamma", "sin", "cos", "arctan", "tanh"
]
Array: TypeAlias = "np.ndarray[Any, Any]"


class Call(NamedTuple):
    function: Function
    arguments: tuple[Expression, ...]


Atom: TypeAlias = "int | Call"  # an int is the index of a variable


def number(value: float | Fraction) -> Fraction:
    """A fraction of bounded size. A float is read as the decimal that it prints as."""
    if isinstance(value, float):
        if not math.isfinite(value):
            raise OverflowError
        return Fraction(repr(value))
    if max(value.numerator.bit_length(), value.denominator.bit_length()) > 500:
        return Fraction(float(value))
    return value if type(value) is Fraction else Fraction(value)


class Expression:
    """constant + Σ weight * atom. Immutable."""

    def __init__(
        self, constant: Fraction | int = 0, terms: Mapping[Atom, Fraction] | None = None
    ) -> None:
        self.constant = number(constant)
        self.terms = {atom: number(w) for atom, w in (terms or {}).items() if w}

    @cached_property
    def _key(self) -> tuple[Fraction, frozenset[tuple[Atom, Fraction]]]:
        return self.constant, frozenset(self.terms.items())

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.constant, self.terms)

    @cached_property
    def _hash(self) -> int:
        return hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self._key == other._key

    @property
    def is_linear(self) -> bool:
        return all(isinstance(atom, int) for atom in self.terms)

    def weights(self, columns: Iterable[int]) -> Array:
        """Those of some variables in its linear part."""
        return np.array([float(self.terms.get(column, 0)) for column in columns])

    def __add__(self, other: Expression | Fraction | int) -> Expression:
        return total([self, _lift(other)])

    def __sub__(self, other: Expression | Fraction | int) -> Expression:
        return total([self, _lift(-other)]) if other else self

    def __neg__(self) -> Expression:
        return self * -1

    def __mul__(self, other: Expression | Fraction | int) -> Expression:
        if not isinstance(other, Expression) and other == 1:
            return self
        other = _lift(other)
        if self.terms and other.terms:
            return _atom("mul", self, other)
        factor, rest = (other, self) if self.terms else (self, other)
        scaled = {atom: w * factor.constant for atom, w in rest.terms.items()}
        return Expression(rest.constant * factor.constant, scaled)

    def __truediv__(self, other: Expression | Fraction | int) -> Expression:
        if not isinstance(other, Expression) and other == 1:
            return self
        other = _lift(other)
        return _atom("div", self, other) if other.terms else self * (1 / other.constant)

    def __pow__(self, exponent: Expression | Fraction | int) -> Expression:
        exponent = _lift(exponent)
        if exponent.terms:
            return call("exp", exponent * call("log", self))
        k = exponent.constant
        if not self.terms:
            if k.denominator == 1 and abs(k) <= 64:
                return Expression(self.constant**k.numerator)
            return Expression(Fraction(math.pow(self.constant, k)))
        if k <= 0:
            return Expression(1) / self**-k if k else Expression(1)
        return self if k == 1 else _atom("pow", self, exponent)

    def calls(self) -> Iterator[Call]:
        """Every function call within, innermost first, each once."""
        yield from self._calls

    @cached_property
    def _calls(self) -> dict[Call, None]:
        found: dict[Call, None] = {}
        for atom in self.terms:
            if isinstance(atom, Call):
                for argument in atom.arguments:
                    found.update(argument._calls)
                found[atom] = None
        return found

    def nonnegative_arguments(self) -> Iterator[Expression]:
        """Those of its logs and roots."""
        for function, (u, *power) in self.calls():
            if function == "log" or (function == "pow" and power[0].constant.denominator > 1):
                yield u

    def replace(self, old: Call, new: Expression) -> Expression:
        """The expression with one call replaced wherever it stands."""
        if old not in self._calls:
            return self
        return self.rebuild(lambda e: e.replace(old, new), {old: new})

    def rebuild(
        self,
        change: Callable[[Expression], Expression],
        known: Mapping[Call, Expression] | None = None,
    ) -> Expression:
        """The expression with each call's arguments changed, or its `known` value."""
        parts = [Expression(self.constant)]
        for atom, weight in self.terms.items():
            if isinstance(atom, int):
                part = variable(atom)
            elif known and atom in known:
                part = known[atom]
            else:
                part = call(atom.function, *map(change, atom.arguments))
            parts.append(part * weight)
        return total(parts)

    @cached_property
    def columns(self) -> frozenset[int]:
        """The variables on which it depends."""
        parts = [self, *(part for call in self.calls() for part in call.arguments)]
        return frozenset(atom for part in parts for atom in part.terms if isinstance(atom, int))

    def substitute(self, value: Callable[[int], Expression]) -> Expression:
        """The expression with each variable replaced."""
        done: dict[Atom, Expression] = {column: value(column) for column in self.columns}

        def of(e: Expression) -> Expression:
            return total([Expression(e.constant), *(done[a] * w for a, w in e.terms.items())])

        for atom in self.calls():
            done[atom] = call(atom.function, *map(of, atom.arguments))
        return of(self)

    def shifted(self, by: int) -> Expression:
        """The expression with `by` added to the column of each variable."""
        return self.substitute(lambda column: variable(column + by))

    @cached_property
    def _floats(self) -> tuple[float, Array, Array, list[tuple[Call, float]]]:
        linear = {a: float(w) for a, w in self.terms.items() if isinstance(a, int)}
        calls = [(a, float(w)) for a, w in self.terms.items() if isinstance(a, Call)]
        indices, weights = np.array(list(linear), int), np.array(list(linear.values()))
        return float(self.constant), indices, weights, calls

    def evaluate(self, points: Array, memo: dict[Call, Array] | None = None) -> Array:
        """The value at each row of `points`, which may be complex for derivatives.

        Roots and logs take a negative argument as 0; clauses state their domains
        as constraints. The caller decides on NumPy's warnings.
        """
        memo = {} if memo is None else memo
        constant, indices, weights, calls = self._floats
        value: Array = points[:, indices] @ weights + constant
        for atom, weight in calls:
            if atom not in memo:
                memo[atom] = _evaluate_call(atom, points, memo)
            value = value + weight * memo[atom]
        return value

    def add_gradient(
        self, points: Array, memo: dict[Call, Array], weight: Array, out: Array
    ) -> None:
        """Add weight times the gradient to each row of `out`, by reverse differentiation."""
        adjoints: dict[Call, Array] = {}

        def spread(e: Expression, adjoint: Array) -> None:
            _, indices, weights, calls = e._floats
            out[:, indices] += adjoint[:, None] * weights
            for atom, w in calls:
                adjoints[atom] = adjoints.get(atom, 0) + w * adjoint

        spread(self, weight)
        for atom in reversed(self._calls):
            values = [argument.evaluate(points, memo) for argument in atom.arguments]
            for argument, slope in zip(atom.arguments, slopes_of(atom, *values), strict=False):
                spread(argument, adjoints[atom] * slope)


def _evaluate_call(atom: Call, points: Array, memo: dict[Call, Array]) -> Array:
    u = atom.arguments[0].evaluate(points, memo)
    match atom.function:
        case "mul":
            return u * atom.arguments[1].evaluate(points, memo)
        case "div":
            return u / atom.arguments[1].evaluate(points, memo)
        case "pow":
            return _power(u, atom.arguments[1].constant)
        case "log":
            return np.log(np.where(u.real < 0, 0, u))
        case "abs":
            return np.where(u.real < 0, -u, u)
        case "lgamma":
            return _log_gamma(u, 0)
    return getattr(np, atom.function)(u)


def slopes_of(atom: Call, u: Any, v: Any = None) -> list[Array]:
    """The derivatives of a call in its arguments, but for an exponent."""
    match atom.function:
        case "mul":
            return [v, u]
        case "div":
            return [1 / v, -u / v / v]
        case "pow":
            k = atom.arguments[1].constant
            return [float(k) * _power(u, k - 1)]
        case "log":
            return [1 / u]
        case "exp":
            return [np.exp(u)]
        case "abs":
            return [np.where(u.real < 0, -1, 1)]
        case "lgamma":
            return [_log_gamma(u, 1)]
        case "sin":
            return [np.cos(u)]
        case "cos":
            return [-np.sin(u)]
        case "arctan":
            return [1 / (1 + u * u)]
        case "tanh":
            return [1 - np.tanh(u) ** 2]


def _log_gamma(u: Array, order: int) -> Array:
    """It, or its derivative, of a positive number that may carry a complex step."""
    from scipy.special import gammaln, polygamma

    x = np.maximum(u.real, 0)
    value: Array = polygamma(0, x) if order else gammaln(x)
    return value + 1j * u.imag * polygamma(order, x) if np.iscomplexobj(u) else value


def _power(u: Array, k: Fraction) -> Array:
    base = np.where(u.real < 0, 0 if k.denominator > 1 else -u, u)
    return np.where((u.real < 0) & (k % 2 == 1), -1, 1) * base ** float(k)


def _lift(value: Expression | Fraction | int) -> Expression:
    return value if isinstance(value, Expression) else Expression(value)


def _atom(function: Function, *arguments: Expression) -> Expression:
    return Expression(0, {Call(function, arguments): Fraction(1)})


def variable(index: int) -> Expression:
    return Expression(0, {index: Fraction(1)})


def total(parts: Iterable[Expression]) -> Expression:
    constant = Fraction(0)
    terms: dict[Atom, Fraction] = {}
    for part in parts:
        constant += part.constant
        for atom, weight in part.terms.items():
            terms[atom] = terms[atom] + weight if atom in terms else weight
    return Expression(constant, terms)


def call(function: Function, *arguments: Expression) -> Expression:
    """Apply a function, and work it out if its arguments are constant."""
    u = arguments[0]
    match function:
        case "mul":
            return u * arguments[1]
        case "div":
            return u / arguments[1]
        case "pow":
            return u ** arguments[1]
        case _ if u.terms:
            return _atom(function, u)
        case "abs":
            return Expression(abs(u.constant))
        case "exp" | "log" | "sin" | "cos" | "tanh":
            return Expression(Fraction(getattr(math, function)(u.constant)))
        case "arctan":
            return Expression(Fraction(math.atan(u.constant)))
        case "lgamma":
            return Expression(Fraction(math.lgamma(max(float(u.constant), 0.0))))


FUNCTIONS: dict[str, Callable[[Expression], Expression]] = {
    "abs": lambda u: call("abs", u),
    "arctan": lambda u: call("arctan", u),
    "cos": lambda u: call("cos", u),
    "exp": lambda u: call("exp", u),
    "gamma": lambda u: call("exp", call("lgamma", u)),
    "lgamma": lambda u: call("lgamma", u),
    "log": lambda u: call("log", u),
    "logit": lambda u: call("log", u / (-u + 1)),
    "sin": lambda u: call("sin", u),
    "sqrt": lambda u: u ** Fraction(1, 2),
    "tan": lambda u: call("sin", u) / call("cos", u),
    "tanh": lambda u: call("tanh", u),
}
