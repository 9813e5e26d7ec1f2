"""How a verb reads its model and its question, and marks the data sets that have no answer."""

import math
from collections.abc import Callable
from functools import wraps
from inspect import unwrap
from typing import Any, TypeVar, cast

import numpy as np

from sharpnull.errors import HypothesisError, OptionError, SharpnullError, UnsupportedError, shorten
from sharpnull.hypothesis.parsed import Hypothesis, parse_hypothesis, parse_quantity
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.model import Model, place
from sharpnull.numerics import Ints

T = TypeVar("T")
Verb = TypeVar("Verb", bound=Callable[..., Any])

_PROBES = 40  # data sets; if none of them has an answer, the fault is the question's


def ask(model: Model, hypothesis: object, verb: str) -> tuple[Model, Hypothesis]:
    """The model that answers, and the hypothesis as that model reads it."""
    require_model(model, verb)
    parsed = parse_hypothesis(hypothesis, model.space)
    other = model.submodel_for(parsed)
    return other, parsed if other is model else parse_hypothesis(hypothesis, other.space)


def ask_about(model: Model, parameter: object, verb: str) -> tuple[Model, Quantity]:
    """The same for a parameter."""
    require_model(model, verb)
    quantity = parse_quantity(parameter, model.space)
    other = model.submodel(quantity.expression.columns)
    return other, quantity if other is model else parse_quantity(parameter, other.space)


def require_model(model: object, verb: str) -> None:
    if not isinstance(model, Model):
        raise OptionError(
            f"{verb} takes a model first, not {shorten(model)}; wrap the data, as in "
            "Binomial(14, 20) or Genotypes([5, 9, 6])"
        )


class TooManyError(UnsupportedError):
    """The fault is the size of the array, and no data set's."""


def by_row(model: Model, work: Callable[[Model], T]) -> T:
    """`work(model)`. If that fails for an array, the data sets at fault are found and marked."""

    def fault(rows: Ints) -> str | None:
        try:
            work(model.with_rows(rows, {}))
        except SharpnullError as problem:
            return str(problem).replace(place((0,)), "")
        return None

    try:
        return work(model)
    except SharpnullError as problem:
        if isinstance(problem, HypothesisError | TooManyError) or not model.shape:
            raise
        rows = np.arange(math.prod(model.shape)).reshape(model.shape)
        # Data sets that repeat are tried once.
        alike = np.ravel(model.expand(np.arange(rows.size)))
        _, distinct, index = np.unique(alike, return_index=True, return_inverse=True)
        probes = (part[-1:] for part in np.array_split(distinct, min(len(distinct), _PROBES)))
        if (good := next((p for p in probes if not fault(p)), None)) is None:
            raise
    reasons, parts = {}, np.array_split(distinct, 2)
    while parts:
        if len(part := parts.pop()) and (reason := fault(part)):
            if len(part) == 1:
                reasons[int(part[0])] = reason
            else:
                parts += np.array_split(part, 2)
    originals = enumerate(distinct[index].tolist())
    unanswered = {row: reasons[original] for row, original in originals if original in reasons}
    rows.flat[list(unanswered)] = good[0]
    return work(model.with_rows(rows, unanswered | model.unanswered))


def marks_rows(verb: Verb) -> Verb:
    """The verb, run `by_row`."""

    @wraps(verb)
    def marking(model: Any, *args: Any, **options: Any) -> Any:
        if not (isinstance(model, Model) and model.space and model.shape):
            return verb(model, *args, **options)
        return by_row(model, lambda rows: verb(rows, *args, **options))

    return cast(Verb, marking)


def strict(verb: Verb) -> Verb:
    """The verb without that, for a caller that deals with a row's error itself."""
    return cast(Verb, unwrap(verb))
