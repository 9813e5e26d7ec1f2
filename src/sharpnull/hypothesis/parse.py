"""Text to a formula, through `ast` and a list of allowed nodes. Nothing is run."""

import ast
import math
import operator
import re
import warnings
from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from keyword import iskeyword
from typing import Any, NamedTuple

import numpy as np

from sharpnull.display import listed
from sharpnull.errors import MISSPELT, HypothesisError, UnsupportedError, shorten, suggest

from .expression import FUNCTIONS, Array, Expression, number, total
from .formula import All, Constraint, Formula, Named, Some, negate
from .labels import by_position, index_text
from .space import ParameterSpace

MAX_LENGTH = 50_000
MAX_DEPTH = 50
MAX_ELEMENTS = 50_000

_SPELLINGS = {
    "=": "==",
    "^": "**",
    "≤": "<=",
    "≥": ">=",
    "≠": "!=",
    "\N{MINUS SIGN}": "-",
    "AND": "and",
    "OR": "or",
    "NOT": "not",
}
_OF = {"hypothesis": "about", "parameter": "of"}
_WORD = re.compile(r"\b[^\W\d][\w.]*")
_TOKEN = re.compile(r"`[^`]+`|[<>!=]=|[=^≤≥≠\N{MINUS SIGN}]|\s+|" + _WORD.pattern)
_NUMBER = re.compile(r"\d+\.?\d*")
_ALIAS = re.compile(r"_quoted\d+_")
_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_RELATIONS: dict[type, Callable[[Expression], Formula]] = {
    ast.Eq: lambda e: Constraint(e, "="),
    ast.GtE: lambda e: Constraint(e, ">="),
    ast.Gt: lambda e: Constraint(e, ">"),
    ast.LtE: lambda e: Constraint(-e, ">="),
    ast.Lt: lambda e: Constraint(-e, ">"),
    ast.NotEq: lambda e: negate(Constraint(e, "=")),
}


class Sides(NamedTuple):
    """Two numbers that a hypothesis compares, in the order written."""

    left: Expression
    right: Expression
    is_equation: bool

    @property
    def has_number(self) -> bool:
        return not (self.left.terms and self.right.terms)

    @property
    def gap(self) -> Expression:
        """The difference, which rises with the first side that holds a parameter."""
        return self.left - self.right if self.left.terms else self.right - self.left


class Written(NamedTuple):
    """What a text says, the comparisons in it, and the scalars that it names."""

    formula: Formula
    sides: tuple[Sides, ...] = ()
    scalars: tuple[Expression, ...] = ()


def parse(text: str, space: ParameterSpace) -> Written:
    """What the text states about a model's parameters."""
    if text in space.named:
        return Written(Named(text))
    reader = _Reader(text, space)
    with checked_arithmetic(text):
        formula = reader.formula(reader.tree(), 0)
    if reader.scalars and not any(e.terms for e in reader.scalars):
        raise reader.error("a reference level is 0 by definition, so name another level")
    if reader.elements:
        return Written(formula, tuple(reader.sides), tuple(reader.scalars))
    if (first := _NUMBER.search(text)) and first[0] in space.parameters:  # a column such as 2020
        return parse(f"{text[: first.start()]}`{first[0]}`{text[first.end() :]}", space)
    raise reader.error("it names no parameter")


def names_in(text: str) -> list[str]:
    """What may be names of parameters, for a reader that must find them before there is a model."""
    tokens = [token for token in _TOKEN.findall(text) if token[0] == "`" or _WORD.match(token)]
    stems = [token.partition(".")[0] for token in tokens if token[0] != "`"]  # beta.1 is of beta
    return list(dict.fromkeys([token.strip("`") for token in tokens] + stems))


def parse_value(text: str, space: ParameterSpace) -> Expression:
    """One parameter, or one number computed from several, such as `p[0] + p[1]`."""
    reader = _Reader(
        f"`{text}`" if text in space.parameters and "`" not in text else text, space, "parameter"
    )
    with checked_arithmetic(text):
        values = reader.value(reader.tree(), 0)
    if values.shape and text.strip() in space.aliases:
        names = listed([space.text(e) for e in values.flat])
        raise reader.error(f"it stands for {values.size} parameters, so name one of {names}")
    if values.shape or not values.item().terms:
        raise reader.error("it must be one number that depends on the parameters, as p[0] is")
    return values.item()


@contextmanager
def checked_arithmetic(text: str) -> Iterator[None]:
    """Report undefined arithmetic on the constants of a hypothesis."""
    try:
        yield
    except (HypothesisError, UnsupportedError):
        raise
    except (ArithmeticError, ValueError):
        raise HypothesisError(
            f"cannot use the hypothesis {shorten(text)}: a number in it is undefined "
            "or beyond 1e308, as in 1/0, log(0) or exp(1000); use finite numbers"
        ) from None


def _array(items: list[Expression], shape: tuple[int, ...] = ()) -> Array:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _can_stand(name: str) -> bool:
    """Whether a name without backticks cannot be taken for a number or an operator."""
    is_operator = _SPELLINGS.get(name, name) in ("and", "or", "not") or not name.strip("=<>+-*/^ ")
    return not is_operator and not _NUMBER.fullmatch(name)


def _is_python(name: str) -> bool:
    """Whether `ast` reads it as a name, unlike lambda, Stan's beta.1, or m², which it respells."""
    parts = name.split(".")
    return name.isascii() and all(part.isidentifier() and not iskeyword(part) for part in parts)


class _Reader:
    """Every value is a NumPy array of expressions, which gives slices for free."""

    def __init__(self, text: str, space: ParameterSpace, role: str = "hypothesis") -> None:
        self.role = role
        self.text = text
        self.space = space
        self.quoted: dict[str, str] = {}
        self.elements = 0
        self.sides: list[Sides] = []
        self.scalars: dict[Expression, None] = {}
        self.names = ChainMap(space.parameters, space.aliases)

    def error(self, reason: str) -> HypothesisError:
        name, parameter = next(iter(self.space.parameters.items()))
        index = index_text([0] * len(parameter.shape), parameter.axes)
        examples = [*self.space.named, f"{name}{index} = 0.5"]
        if self.role == "parameter":
            examples = [name + index]
        return HypothesisError(
            f"{shorten(self.text)} is not a {self.role} {_OF[self.role]} this model: {reason}. "
            f"Write, for example, {' or '.join(map(repr, examples))}"
        )

    def tree(self) -> ast.expr:
        if len(self.text) > MAX_LENGTH:
            raise self.error(f"it is longer than the limit of {MAX_LENGTH:,} characters")
        labelled = {name: p.axes for name, p in self.names.items() if any(p.axes)}
        source = self._tokens().sub(self._respell, by_position(self.text, labelled)).strip()
        if "#" in source:
            raise self.error("'#' has no meaning here")
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(source, mode="eval").body
        except (RecursionError, MemoryError):
            raise self._too_deep() from None
        except (SyntaxError, ValueError) as problem:
            if "too many nested" in str(problem):
                raise self._too_deep() from None
            raise self.error("it cannot be read as a comparison") from None

    def _tokens(self) -> re.Pattern[str]:
        """With each odd name in the text, such as log(x) or a:b, as one token."""
        odd = [n for n in self.names if n in self.text and not _is_python(n) and _can_stand(n)]
        whole = [
            rf"(?<![\w.]){re.escape(name)}" + (r"(?![\w.])" if name[-1].isalnum() else "")
            for name in sorted(odd, key=len, reverse=True)
        ]
        return re.compile("|".join([*whole, _TOKEN.pattern]))

    def _respell(self, match: re.Match[str]) -> str:
        token = match[0]
        is_odd = token in self.names and not _is_python(token) and _can_stand(token)
        if is_odd or token.startswith("`"):
            alias = f"_quoted{len(self.quoted)}_"
            self.quoted[alias] = token if is_odd else token.strip("`")
            return f" {alias} "
        return " " if token.isspace() else _SPELLINGS.get(token, token)

    def _too_deep(self) -> HypothesisError:
        return self.error(f"it is nested past the limit of {MAX_DEPTH} levels")

    def _deeper(self, depth: int) -> int:
        if depth >= MAX_DEPTH:
            raise self._too_deep()
        return depth + 1

    def _spend(self, elements: int) -> None:
        self.elements += elements
        if self.elements > MAX_ELEMENTS:
            raise self.error(f"it has more than the limit of {MAX_ELEMENTS:,} terms")

    def _source(self, node: ast.expr) -> str:
        try:
            return ast.unparse(node)
        except RecursionError:
            raise self._too_deep() from None

    def _quote(self, node: ast.expr) -> str:
        def written(alias: re.Match[str]) -> str:
            name = self.quoted.get(alias[0], alias[0])
            return name if _can_stand(name) else f"`{name}`"

        return shorten(_ALIAS.sub(written, self._source(node)), 40)

    def formula(self, node: ast.expr, depth: int) -> Formula:
        depth = self._deeper(depth)
        match node:
            case ast.BoolOp(op, values):
                parts = tuple(self.formula(value, depth) for value in values)
                return All(parts) if isinstance(op, ast.And) else Some(parts)
            case ast.UnaryOp(ast.Not(), operand):
                return negate(self.formula(operand, depth))
            case ast.Compare(left, ops, rest) if all(type(o) in _RELATIONS for o in ops):
                sides = [self.value(side, depth) for side in (left, *rest)]
                return All(tuple(map(self._compare, ops, pairwise(sides))))
            case ast.Name(name) if name.lower() in self.space.named:
                self._spend(1)
                return Named(name.lower())
            case ast.Attribute() if (dotted := self._source(node)) in self.space.named:
                self._spend(1)
                return Named(dotted)
            case ast.Name(name) if name not in self.names and self.space.named:
                remedy = suggest(name, self.space.named)
                raise self.error(f"no hypothesis is named {shorten(name)}; {remedy}")
        raise self.error(f"{self._quote(node)} is not a comparison")

    def _compare(self, op: ast.cmpop, sides: tuple[Array, Array]) -> Formula:
        differences = self._combine(operator.sub, *sides)
        self.sides += [
            Sides(left, right, isinstance(op, ast.Eq)) for left, right in np.broadcast(*sides)
        ]
        parts = tuple(map(_RELATIONS[type(op)], differences.flat))
        return Some(parts) if isinstance(op, ast.NotEq) else All(parts)

    def _combine(self, function: Callable[..., Expression], *values: Array) -> Array:
        try:
            together = np.broadcast(*values)
        except ValueError:
            shapes = " and ".join(str(v.shape) for v in values if v.shape)
            raise self.error(f"the shapes {shapes} do not match") from None
        if together.size > 1:
            self._spend(together.size * len(values))
        return _array([function(*items) for items in together], together.shape)

    def value(self, node: ast.expr, depth: int) -> Array:
        depth = self._deeper(depth)
        match node:
            case ast.Constant(int() | float() as x) if not isinstance(x, bool):
                return _array([Expression(number(x))])
            case ast.Name("pi") if "pi" not in self.names:
                return _array([Expression(number(math.pi))])
            case ast.Name() | ast.Attribute():
                return self._elements(self._name(node), ...)
            case ast.Subscript(ast.Name() | ast.Attribute() as base, index):
                return self._elements(self._name(base), self._index(index))
            case ast.List(items) | ast.Tuple(items) if items:
                values = [self.value(item, depth) for item in items]
                if len({v.shape for v in values}) > 1:
                    raise self.error("the rows of a list differ in length")
                return np.stack(values)
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand, depth)
            case ast.UnaryOp(ast.USub(), operand):
                return self._combine(operator.neg, self.value(operand, depth))
            case ast.BinOp(_, ast.Add() | ast.Sub()):
                return self._sum(node, depth)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                sides = self.value(left, depth), self.value(right, depth)
                return self._combine(_OPERATORS[type(op)], *sides)
            case ast.Call(ast.Name(name), arguments, []):
                return self._call(name, [self.value(a, depth) for a in arguments])
        raise self.error(f"{self._quote(node)} is not arithmetic on parameters")

    def _sum(self, node: ast.expr, depth: int) -> Array:
        """A long sum leans left in the tree, but is no deeper for the reader."""
        parts = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            part = self.value(node.right, depth)
            minus = isinstance(node.op, ast.Sub)
            parts.append(self._combine(operator.neg, part) if minus else part)
            node = node.left
        parts = [self.value(node, depth), *reversed(parts)]
        scalars = _array([total(part.item() for part in parts if not part.shape)])
        for part in parts:
            if part.shape:
                scalars = self._combine(operator.add, scalars, part)
        return scalars

    def _call(self, name: str, arguments: list[Array]) -> Array:
        if name == "sum" and arguments:
            return _array([total(e for argument in arguments for e in argument.flat)])
        if name not in FUNCTIONS:
            remedy = suggest(name, [*FUNCTIONS, "sum"])
            raise self.error(f"unknown function {shorten(name)}; {remedy}")
        if len(arguments) != 1:
            raise self.error(f"{name} takes one argument, not {len(arguments)}")
        return self._combine(FUNCTIONS[name], arguments[0])

    def _name(self, node: ast.expr) -> str:
        name = node.id if isinstance(node, ast.Name) else self._source(node)
        name = self.quoted.get(name, name)
        if name not in self.names:
            raise HypothesisError(
                f"unknown parameter {shorten(name)} in {shorten(self.text)}; "
                + suggest(name, [*self.space.parameters, *self.space.aliases], MISSPELT)
            )
        return name

    def _index(self, node: ast.expr | None) -> Any:
        match node:
            case None:
                return None
            case ast.Constant(int() as i) if not isinstance(i, bool):
                return i
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as i)):
                return -i
            case ast.Slice(lower, upper, step):
                return slice(*map(self._index, (lower, upper, step)))
            case ast.Tuple(items) if not any(isinstance(i, ast.Tuple) for i in items):
                return tuple(map(self._index, items))
        raise self.error("an index must be a whole number or a slice")

    def _elements(self, name: str, index: Any) -> Array:
        parameter = self.names[name]
        if index is ... and parameter.bare is not None:
            parameter = parameter.bare
        try:
            if index is not ... and not parameter.shape:
                raise IndexError
            grids = np.indices(parameter.shape, sparse=True)
            picked = [np.broadcast_to(grid, parameter.shape)[index] for grid in grids]
        except (IndexError, TypeError, ValueError, OverflowError):
            last = [size - 1 for size in parameter.shape]
            limit = f"runs from {name}{[0] * len(last)} to {name}{last}"
            raise self.error(f"{name} {limit if last else 'takes no index'}") from None
        shape = np.shape(picked[0]) if picked else ()
        if not math.prod(shape):
            raise self.error(f"a slice of {name} is empty")
        self._spend(math.prod(shape))
        places = zip(*(np.ravel(p).tolist() for p in picked), strict=True) if picked else [()]
        elements = [parameter.element(*place) for place in places]
        self.scalars |= dict.fromkeys(elements)
        return _array(elements, shape)
