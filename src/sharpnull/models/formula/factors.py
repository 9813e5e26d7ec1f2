"""The values of a formula's factors, and the columns that code its terms.

A factor's tree is walked, and never run as Python. A category in a term gets a column for each
level, or one fewer where earlier terms already span the rest. The rule is patsy's, and the
columns and their names are formulaic's.
"""

import ast
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import reduce
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from sharpnull.display import progress
from sharpnull.errors import DataError, shorten
from sharpnull.numerics import Bools, Floats, Ints

from .parse import CODINGS, ELEMENTWISE, STATEFUL, Factor, refuse

MAX_DEGREE = 100  # of a polynomial or a spline

_ARITHMETIC: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
}
_COMPARISONS: dict[type, np.ufunc] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}


class Treatment(NamedTuple):
    """Each level against a reference, which is the first unless one is named."""

    reference: Any = None


class Category(NamedTuple):
    """`codes` index `levels`, and are -1 where the label is missing."""

    levels: list[Any]
    codes: Ints
    ordered: bool = False
    contrasts: Any = Treatment()  # or one of formulaic's, or a matrix with a row for each level

    @classmethod
    def of(cls, values: np.ndarray[Any, Any]) -> "Category":
        """From an array of numbers, truths or text."""
        levels, codes = np.unique(values, return_inverse=True)
        found = cls(levels.tolist(), codes)
        return found.with_levels([level for level in found.levels if level == level])

    def with_levels(self, levels: Sequence[Any]) -> "Category":
        """The same labels in a new order. Those that `levels` lacks become missing."""
        index = {level: i for i, level in enumerate(levels)}
        moved = np.array([*(index.get(level, -1) for level in self.levels), -1])
        return self._replace(levels=list(levels), codes=moved[self.codes])

    def without_unused(self) -> "Category":
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        if counts.all():
            return self
        return self.with_levels([self.levels[i] for i in np.flatnonzero(counts)])

    def recoded(self, levels: Sequence[Any]) -> "Category":
        """With these levels, among which each of its labels must be."""
        own = self.without_unused()
        known = set(levels)
        spelled = [x if x in known else levels[index_of(x, levels)] for x in own.levels]
        return own._replace(levels=spelled).with_levels(levels)

    def width(self, reduced: bool) -> int:
        if reduced and isinstance(self.contrasts, np.ndarray):
            return int(self.contrasts.shape[1])
        return len(self.levels) - reduced

    def coding(self, reduced: bool) -> tuple[list[str], Floats]:
        """What follows the factor's name in each column's, and each level's row of values."""
        if reduced and isinstance(self.contrasts, np.ndarray):
            return [f"[{j + 1}]" for j in range(self.width(reduced))], self.contrasts
        if not isinstance(self.contrasts, Treatment | np.ndarray):
            matrix = self.contrasts.get_coding_matrix(self.levels, reduced_rank=reduced)
            form = self.contrasts.get_factor_format(self.levels, reduced_rank=reduced)
            fields = self.contrasts.get_coding_column_names(self.levels, reduced_rank=reduced)
            return [form.format(name="", field=field) for field in fields], matrix.to_numpy(float)
        identity = np.eye(len(self.levels))
        if not (reduced and isinstance(self.contrasts, Treatment)):
            return [f"[{level}]" for level in self.levels], identity
        named = self.contrasts.reference
        reference = 0 if named is None else index_of(named, self.levels)
        others = [i for i in range(len(self.levels)) if i != reference]
        return [f"[T.{self.levels[i]}]" for i in others], identity[:, others]


def index_of(label: Any, levels: Sequence[Any]) -> int:
    """The level that a label names. A number names the one level that is written like it."""
    if label in levels:
        return levels.index(label)
    alike = [i for i, level in enumerate(levels) if _is_same_number(label, level)]
    if len(alike) != 1:
        raise ValueError(
            f"{shorten(label)} is not one of the categories {shorten(list(levels), 200)}"
        )
    return alike[0]


def _is_same_number(one: Any, other: Any) -> bool:
    if isinstance(one, str) != isinstance(other, str):
        with suppress(ValueError):
            return float(str(one).replace(",", ".")) == float(str(other).replace(",", "."))
    return False


class Basis(NamedTuple):
    """Several columns from one factor, as of a spline, by what follows the factor's name."""

    columns: dict[str, Floats]
    spans_intercept: bool


Value = Floats | Category | Basis


@contextmanager
def refusing(text: str, factor: Factor) -> Iterator[None]:
    """What goes wrong with a factor becomes an error about the formula."""
    try:
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            yield
    except DataError:
        raise
    except RecursionError:
        raise refuse(text, "it is nested too deeply") from None
    except (ValueError, TypeError, LookupError, ArithmeticError, RuntimeError) as problem:
        reason = str(problem).partition("\n")[0].rstrip(".")[:300]
        raise refuse(text, f"in {factor.name[:100]}, {reason}") from None


def evaluate(
    text: str,
    factor: Factor,
    data: Mapping[str, Floats | Category],
    state: dict[Any, Any],
    frequencies: Floats | None = None,
) -> Value:
    """`state` keeps what the first data taught, such as levels and knots, for later data."""
    if factor.column is not None:
        return data[factor.column]
    with refusing(text, factor):
        value = _Walker(data, state, frequencies).value(factor.tree)
        if isinstance(value, np.ndarray) and value.dtype.kind == "U":
            value = Category.of(value)
        if isinstance(value, Category):
            return value.recoded(state.setdefault(factor, value.levels))
        if isinstance(value, dict) or np.ndim(value) == 2:
            return _basis(value)
        numbers = _numbers(value)
        if numbers.ndim != 1:
            raise ValueError("the result is not a column")
        return numbers


def evaluate_by_element(text: str, factor: Factor, data: Mapping[str, Floats | Category]) -> Floats:
    """For a matrix of outcomes, whose last axis is the rows."""
    for node in ast.walk(factor.tree):
        if isinstance(node, ast.Call) and (name := ast.unparse(node.func)) in ("C", *STATEFUL):
            raise refuse(text, f"{name} takes one column; transform the matrix beforehand")
    with refusing(text, factor):
        return np.asarray(_numbers(_Walker(data, {}, None).value(factor.tree)))


def _basis(value: Any) -> Basis:
    from formulaic.utils.cast import as_columns

    columns = {f"[{key}]": np.asarray(column, float) for key, column in as_columns(value).items()}
    about = getattr(value, "__formulaic_metadata__", None)
    return Basis(columns, bool(about and about.spans_intercept))


def _numbers(value: Any) -> Any:
    """Truths count as 0 and 1, and whole numbers are floats, whose powers cannot run away."""
    if isinstance(value, Category | str | list | tuple | None):
        shown = value.levels[0] if isinstance(value, Category) else value
        raise ValueError(f"{shorten(shown)} is not a number")
    return np.asarray(value, float)


def _truths(value: Any) -> Bools:
    numbers = _numbers(value)
    if not np.isin(numbers, (0, 1)).all():
        raise ValueError("&, | and ~ take comparisons, each in brackets")
    return numbers == 1


def _compare(left: Any, operator: ast.cmpop, right: Any) -> Any:
    compare = _COMPARISONS[type(operator)]
    is_equality = isinstance(operator, ast.Eq | ast.NotEq)
    if isinstance(left, Category) and isinstance(right, str | int | float):
        if not (is_equality or left.ordered):
            raise ValueError("labels have no order")
        if not is_equality:
            return compare(left.codes, index_of(right, left.levels))
        with suppress(ValueError):  # no row has the label
            return compare(left.codes, index_of(right, left.levels))
        return compare(left.codes, -1)
    if is_equality and isinstance(right, Category):
        return compare(_labels(left), _labels(right))
    one, other = _numbers(left), _numbers(right)
    if np.isnan(one).any() or np.isnan(other).any():
        raise ValueError("a side of the comparison is undefined in some rows")
    return compare(one, other)


def _labels(value: Any) -> Any:
    is_category = isinstance(value, Category)
    return np.array(value.levels, object)[value.codes] if is_category else np.array(value, object)


def _categorise(data: Category | Floats, contrasts: Any = None, *, levels: Any = None) -> Category:
    """C()."""
    if not isinstance(data, Category):
        data = Category.of(np.asarray(data))
        if data.codes.ndim != 1 or (data.codes < 0).any():
            raise ValueError("the labels must be one column, defined in every row")
    if levels is not None:
        data = data.recoded(list(dict.fromkeys(levels)))._replace(ordered=True)
    if isinstance(contrasts, list):
        matrix = np.array(contrasts, float)
        if matrix.ndim != 2 or len(matrix) != len(data.levels):
            raise ValueError(f"the contrasts need a row for each of {len(data.levels)} levels")
        return data._replace(contrasts=matrix)
    if contrasts is None:
        return data
    if not isinstance(contrasts, Treatment) and not hasattr(contrasts, "get_coding_matrix"):
        raise ValueError("the second argument must be a coding, such as Treatment('b') or Sum")
    return data._replace(contrasts=contrasts)


class _Walker(NamedTuple):
    data: Mapping[str, Floats | Category]
    state: dict[Any, Any]
    frequencies: Floats | None

    def value(self, node: ast.expr) -> Any:
        match node:
            case ast.Name(column):
                return self.data[column]
            case ast.Constant(int() | float() | str() | None as constant):
                return constant
            case ast.List(items) | ast.Tuple(items):
                return [self.value(item) for item in items]
            case ast.UnaryOp(ast.USub(), ast.Constant(int() as whole)):
                return -whole  # it may be a level
            case ast.UnaryOp(ast.USub(), operand):
                return (-_numbers(self.value(operand)))[()]
            case ast.UnaryOp(ast.UAdd(), operand):
                return self.value(operand)
            case ast.UnaryOp(ast.Invert(), operand):
                return ~_truths(self.value(operand))
            case ast.BinOp(left, ast.BitAnd(), right):
                return _truths(self.value(left)) & _truths(self.value(right))
            case ast.BinOp(left, ast.BitOr(), right):
                return _truths(self.value(left)) | _truths(self.value(right))
            case ast.BinOp(_, ast.BitXor(), _):
                raise ValueError("a power is written ** rather than ^")
            case ast.BinOp(left, operator, right) if type(operator) in _ARITHMETIC:
                sides = _numbers(self.value(left)), _numbers(self.value(right))
                result = _ARITHMETIC[type(operator)](*sides)
                if np.ndim(result) or np.isfinite(result):
                    return result
            case ast.Compare(first, operators, others):
                values = [self.value(side) for side in (first, *others)]
                return reduce(np.logical_and, map(_compare, values, operators, values[1:]))
            case ast.Call(ast.Name(name), arguments, keywords):
                options = {str(keyword.arg): self.value(keyword.value) for keyword in keywords}
                return self._call(node, name, [self.value(item) for item in arguments], options)
        raise ValueError(f"{shorten(ast.unparse(node))} is not arithmetic on columns")

    def _call(
        self, node: ast.expr, name: str, arguments: list[Any], options: dict[str, Any]
    ) -> Any:
        if any(option.startswith("_") for option in options):
            raise ValueError(f"{name} has no such option")
        if name == "C":
            return _categorise(*arguments, **options)
        if CODINGS.get(name) == "Treatment":
            return Treatment(*arguments, *options.values())
        if name == "I" or name in ELEMENTWISE:
            return _elementwise(name, arguments, options)
        if name not in CODINGS and name not in STATEFUL:
            raise ValueError(f"{shorten(name)} is not a function")

        from formulaic.transforms import TRANSFORMS

        if name in CODINGS:
            return TRANSFORMS[CODINGS[name]](*arguments, **options)
        column, *settings = arguments
        _check_settings(name, settings, options)
        state = self.state.setdefault(node, {})
        if self.frequencies is not None:
            from .repeats import state_of

            state |= state_of(name, _numbers(column), self.frequencies, settings, options)
        return TRANSFORMS[name](_numbers(column), *settings, **options, _state=state)


def _elementwise(name: str, arguments: list[Any], options: dict[str, Any]) -> Any:
    needed = 1 if name == "I" else getattr(ELEMENTWISE[name], "nin", 3)
    if options or len(arguments) != needed:  # NumPy would write to one more
        raise ValueError(f"{name} takes {needed} argument{'' if needed == 1 else 's'}")
    if name == "I":
        return arguments[0]
    if name == "np.where" and all(isinstance(choice, str) for choice in arguments[1:]):
        return np.where(_numbers(arguments[0]), *arguments[1:])
    if name == "np.clip":
        limits = (None if limit is None else _numbers(limit) for limit in arguments[1:])
        return _numbers(arguments[0]).clip(*limits)
    return ELEMENTWISE[name](*map(_numbers, arguments))


def _check_settings(name: str, settings: list[Any], options: dict[str, Any]) -> None:
    if any(isinstance(s, np.ndarray | Category) for s in (*settings, *options.values())):
        raise ValueError(f"{name} takes one column")
    if name in ("poly", "bs", "cr", "cc"):
        leading = settings[:3] if name == "bs" else settings[:1]
        sizes = (*leading, options.get("df"), options.get("degree"))
        if any(isinstance(size, int | float) and size > MAX_DEGREE for size in sizes):
            raise ValueError(f"the size of {name} must be a number up to {MAX_DEGREE}")


class Coded(NamedTuple):
    factor: Factor
    reduced: bool  # it lacks the column that the intercept stands for


Part = tuple[Coded, ...]  # a product of factors; a term is one or a few


def spans_intercept(value: Value) -> bool:
    return isinstance(value, Category) or (isinstance(value, Basis) and value.spans_intercept)


def width(value: Value, reduced: bool = False) -> int:
    """The number of a factor's columns."""
    if isinstance(value, Category):
        return value.width(reduced)
    return len(value.columns) - reduced if isinstance(value, Basis) else 1


def part_width(part: Part, values: Mapping[Factor, Value]) -> int:
    return math.prod(width(values[factor], reduced) for factor, reduced in part)


def parts_of(
    terms: Sequence[tuple[Factor, ...]], values: Mapping[Factor, Value]
) -> Iterator[list[Part]]:
    """For each term, what it adds to the terms before it."""
    spanned: set[frozenset[Coded]] = set()
    for term in terms:
        choices = [
            (Coded(f, True), None) if spans_intercept(values[f]) else (Coded(f, False),)
            for f in term
        ]
        every = (tuple(coded for coded in pick if coded) for pick in product(*choices))
        new = [part for part in every if frozenset(part) not in spanned]
        spanned.update(map(frozenset, new))
        yield _merged(new)


def _merged(parts: Sequence[Part]) -> list[Part]:
    """A part, and the same times a reduced factor, make one part with that factor in full."""
    merged: list[Part] = []
    for part in sorted(parts, key=len):
        for smaller in merged:
            extra = [coded for coded in part if coded not in smaller]
            if len(part) == len(smaller) + 1 and len(extra) == 1 and extra[0].reduced:
                whole = tuple(Coded(c.factor, False) if c in extra else c for c in part)
                merged = _merged([*(other for other in merged if other != smaller), whole])
                break
        else:
            merged.append(part)
    return merged


def part_columns(
    text: str, part: Part, values: Mapping[Factor, Value], names: Mapping[Factor, str], rows: int
) -> list[tuple[str, Floats]]:
    """The products of the factors' columns, the first factor's changing fastest."""
    if not part:
        return [("Intercept", np.ones(rows))]
    each = []
    for factor, reduced in part:
        with refusing(text, factor):
            found = _factor_columns(values[factor], reduced)
        each.append([(names[factor] + ending, column) for ending, column in found])
    picks = (pick[::-1] for pick in product(*each[::-1]))
    with np.errstate(all="ignore"):
        return [
            (":".join(name for name, _ in pick), reduce(np.multiply, (c for _, c in pick)))
            for pick in picks
        ]


def _factor_columns(value: Value, reduced: bool) -> list[tuple[str, Floats]]:
    if isinstance(value, Category):
        endings, matrix = value.coding(reduced)
        rows = progress(matrix.T, "Coding the design", len(endings))
        return [(end, row.take(value.codes)) for end, row in zip(endings, rows, strict=True)]
    if isinstance(value, Basis):
        return list(value.columns.items())[1 if reduced else 0 :]
    return [("", value)]
