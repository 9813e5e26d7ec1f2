"""One number that depends on the parameters, in a form that does not depend on its spelling.

A quantity is a monotone function of its *core*: a sum of variables, or a product of powers of
sums that are never negative, scaled and turned in one standard way. So `p2 - p1` has the core
of `p1 - p2`, and `logit(p1) - logit(p2)` that of the odds ratio.
"""

import math
from collections.abc import Iterable
from fractions import Fraction
from functools import reduce
from typing import Any, Literal, NamedTuple, cast

from .expression import Call, Expression, call, variable
from .ranges import Bound, value_range
from .space import ParameterSpace


class Link(NamedTuple):
    """A monotone function: a x + b, x to the power a, log or exp."""

    kind: Literal["affine", "power", "log", "exp"]
    a: Fraction = Fraction(1)
    b: Fraction = Fraction(0)

    @property
    def inverse(self) -> "Link":
        if self.kind in ("log", "exp"):
            return Link("exp" if self.kind == "log" else "log")
        return Link(self.kind, 1 / self.a, -self.b / self.a)

    def of(self, e: Expression) -> Expression:
        if self.kind == "affine":
            return e * self.a + self.b
        return e**self.a if self.kind == "power" else call(self.kind, e)


class Quantity(NamedTuple):
    """`expression` is `steps` applied to `base`, which runs from `low` to `high`.

    The base is the core, unless the space prefers another function of it. Laws and pivots are
    those of the base, on the line of its range.
    """

    name: str
    expression: Expression
    base: Expression
    low: Bound
    high: Bound
    steps: tuple[Link, ...]

    @property
    def sign(self) -> int:
        """1 if the quantity rises with its base, and otherwise -1."""
        return _sign(self.steps)

    @property
    def is_positive_ratio(self) -> bool:
        """Whether the base is one whose reciprocal is as natural, so that its log is the scale."""
        is_ratio = any(atom.function == "div" for atom in self.base.calls())
        return is_ratio and (self.low, self.high) == (0, math.inf)

    @property
    def factors(self) -> tuple[list[int], list[int]]:
        """The variables above and below the line, if the base is such a plain ratio."""
        return plain_factors(self.base) or ([], [])


class Threshold(NamedTuple):
    """An expression has the sign of `sign` (base - value)."""

    base: Expression
    sign: int
    value: Fraction


def quantity_of(e: Expression, space: ParameterSpace, name: str | None = None) -> Quantity:
    core, steps = decompose(e, space)
    base, low, high = space.base(core)
    if base != core:
        steps = [step.inverse for step in reversed(decompose(base, space)[1])] + steps
    return Quantity(name or space.text(e), e, base, low, high, _shortened(steps))


def decompose(e: Expression, space: ParameterSpace) -> tuple[Expression, list[Link]]:
    """The core of an expression, and the steps that lead from the core to it."""
    if e.is_linear:
        e = space.sparsest(e)
    if not e.terms:
        return e, []
    first = min(e.columns) if e.is_linear else next(iter(e.terms))
    lead = e.terms[first]
    body, last = (e - e.constant) / lead, Link("affine", lead, e.constant)
    inner, steps = _unwrapped(body, space)
    if inner is None:
        return body, [last]
    if isinstance(inner, Expression):
        core, earlier = decompose(inner, space)
        return core, [*earlier, *steps, last]
    core, earlier = _product_core(inner, space)
    return core, [*earlier, *steps, last]


class _Monomial(NamedTuple):
    """scale times a product of powers of sums that are never negative."""

    scale: Fraction
    powers: dict[Expression, Fraction]

    def times(self, other: "_Monomial", k: Fraction | int = 1) -> "_Monomial":
        """The product with the k-th power of another."""
        powers = dict(self.powers)
        for factor, power in other.powers.items():
            powers[factor] = powers.get(factor, Fraction(0)) + k * power
        scale = self.scale * (Expression(other.scale) ** k).constant
        return _Monomial(scale, {factor: power for factor, power in powers.items() if power})


_ONE = _Monomial(Fraction(1), {})


def _unwrapped(
    body: Expression, space: ParameterSpace
) -> tuple[Expression | _Monomial | None, list[Link]]:
    """What lies within the outermost monotone function, if there is one."""
    calls = [atom for atom in body.terms if isinstance(atom, Call)]
    if len(calls) < len(body.terms):
        return None, []
    if len(calls) == 1 and calls[0].function in ("log", "exp"):
        return calls[0].arguments[0], [Link(cast(Any, calls[0].function))]
    if any(atom.function != "log" for atom in calls):
        found = _monomial(body, space)
        return found if found and found.powers else None, []
    product = _ONE
    for atom in calls:
        factor = _monomial(atom.arguments[0], space)
        if factor is None or factor.scale <= 0:
            return None, []
        product = product.times(factor, body.terms[atom])
    return product if product.powers else None, [Link("log")]


def _monomial(e: Expression, space: ParameterSpace) -> _Monomial | None:
    if not e.terms:
        return _Monomial(e.constant, {})
    if e.is_linear:
        low, high = space.linear_range(e)
        if low < 0 < high or not (e := space.without_subtraction(e)).terms:
            return None
        scale = abs(e.terms[min(e.columns)]) * (1 if low >= 0 else -1)
        return _Monomial(scale, {e / scale: Fraction(1)})
    (atom, weight), *others = e.terms.items()
    if others or e.constant or isinstance(atom, int) or len(atom.arguments) < 2:
        return None
    first, second = (_monomial(argument, space) for argument in atom.arguments)
    if first is None or second is None:
        return None
    weighted = _Monomial(weight, {})
    if atom.function == "pow":
        return weighted.times(first, second.scale) if first.scale > 0 else None
    return weighted.times(first).times(second, 1 if atom.function == "mul" else -1)


def powers_in(e: Expression, space: ParameterSpace) -> dict[Expression, Fraction]:
    """Those of its factors, if it is a product of powers of sums that are never negative."""
    found = _monomial(e, space)
    return found.powers if found else {}


def _product_core(found: _Monomial, space: ParameterSpace) -> tuple[Expression, list[Link]]:
    """The factors in the order of their variables, with the first to the power 1."""
    factors = sorted(found.powers, key=lambda e: (sorted(e.terms.items()), e.constant))
    lead = found.powers[factors[0]]
    steps = [Link("power", lead), Link("affine", found.scale)]
    if len(factors) == 1:
        core, earlier = decompose(factors[0], space)
        return core, earlier + steps
    top = bottom = Expression(1)
    for factor in factors:
        if (power := found.powers[factor] / lead) > 0:
            top *= factor**power
        else:
            bottom *= factor**-power
    return top / bottom, steps


def plain_factors(e: Expression) -> tuple[list[int], list[int]] | None:
    if e.constant or list(e.terms.values()) != [1]:
        return None
    (atom,) = e.terms
    if isinstance(atom, int):
        return [atom], []
    if atom.function not in ("mul", "div"):
        return None
    first, second = map(plain_factors, atom.arguments)
    if first is None or second is None:
        return None
    above, below = second if atom.function == "mul" else second[::-1]
    return first[0] + above, first[1] + below


def _shortened(steps: list[Link]) -> tuple[Link, ...]:
    """The same function, with neighbours of one kind joined and those that do nothing gone."""
    kept: list[Link] = []
    for step in steps:
        if kept and step.kind == kept[-1].kind and step.kind in ("affine", "power"):
            before = kept.pop()
            step = Link(step.kind, step.a * before.a, step.a * before.b + step.b)
        if kept and {step.kind, kept[-1].kind} == {"log", "exp"}:
            kept.pop()
        elif step not in (Link("affine"), Link("power")):
            kept.append(step)
    return tuple(kept)


def _sign(steps: Iterable[Link]) -> int:
    return math.prod(1 if step.a > 0 else -1 for step in steps)


def thresholds(e: Expression, space: ParameterSpace) -> list[Threshold]:
    """Each way to read the sign of an expression as a base against a value."""
    forms = [e]
    if e.is_linear and e.constant and len(e.terms) > 1:
        forms.append(space.homogeneous(e))
    e = forms[-1]
    if len(e.terms) == 2 and not e.constant:
        one, other = (_monomial(Expression(0, {a: w}), space) for a, w in e.terms.items())
        # A shared factor would cancel, and with it the points where it is 0.
        if one and other and one.scale * other.scale < 0 and not one.powers.keys() & other.powers:
            core, steps = _product_core(one.times(other, -1), space)
            forms.append((apply(steps, core) + 1) * other.scale)
    found = [threshold for form in forms if (threshold := _threshold(form, space))]
    for base, sign, value in list(found):
        alike = (_threshold(form * sign, space) for form in space.equivalents(base, value))
        found += filter(None, alike)
    return list(dict.fromkeys(found))


def _threshold(e: Expression, space: ParameterSpace) -> Threshold | None:
    _, _, base, _, _, steps = quantity_of(e, space, "e")
    if not base.terms:
        return None
    value = Expression()
    try:
        for step in reversed(steps):
            if step.kind == "power" and value.constant <= 0:
                return None
            value = step.inverse.of(value)
    except (ArithmeticError, ValueError):  # the expression never is 0
        return None
    return Threshold(base, _sign(steps), value.constant)


def as_own_base(quantity: Quantity, space: ParameterSpace) -> Quantity:
    """The quantity, with laws to be stated for its own values."""
    e = quantity.expression
    return Quantity(quantity.name, e, e, *value_range(e, space), ())


def in_terms_of(e: Expression, quantity: Quantity, space: ParameterSpace) -> Expression | None:
    """e as a function of a variable 0 that stands for the quantity, if it is a monotone one."""
    own = quantity_of(e, space, "e")
    if own.base != quantity.base:
        return None
    back = [step.inverse for step in reversed(quantity.steps)]
    return apply(_shortened([*back, *own.steps]), variable(0))


def apply(steps: Iterable[Link], e: Expression) -> Expression:
    return reduce(lambda inner, step: step.of(inner), steps, e)


def signed_denominator(base: Expression, space: ParameterSpace) -> Expression | None:
    """That of a ratio of linear functions, if it can have either sign."""
    match list(base.terms):
        case [Call("div", (top, bottom))] if top.is_linear and bottom.is_linear:
            low, high = space.linear_range(bottom)
            return bottom if low < 0 < high else None
    return None


def scales_in(base: Expression, space: ParameterSpace) -> list[int]:
    """[i] for a variable that is any positive number, [i, j] for the ratio of two; else []."""
    above, below = plain_factors(base) or ([], [])
    columns = above + below if len(above) == 1 and len(below) < 2 else []
    is_scale = (
        c < space.size and (space.lower[c], space.upper[c]) == (0, math.inf) for c in columns
    )
    return columns if all(is_scale) else []
