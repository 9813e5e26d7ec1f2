"""The columns of an interaction that an empty cell leaves without a coefficient.

They are those that R's `lm` reports as NA: each is a linear combination of earlier ones.
Other dependencies are left for the model to refuse, as they are mistakes more often.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sharpnull.numerics import Floats, Ints

from .factors import Category, Value
from .parse import Factor

# Of a column's length. Rounding leaves about 1e-15 of a dependent column, and codes as close
# as the years 2020 and 2021 leave 1e-7 of an independent one.
_TOLERANCE = 1e-11


class Alias(NamedTuple):
    """In the data, `column` is the sum of other columns with these weights."""

    column: int
    weights: dict[int, float]


def aliases_of(
    terms: Sequence[tuple[Factor, ...]],
    spans: Sequence[range],
    values: Mapping[Factor, Value],
    columns: Sequence[Floats],
) -> list[Alias]:
    """`spans` are the columns of each term."""
    interacting = {factor for term in terms if len(term) > 1 for factor in term}
    cells = {factor: _cells(values[factor]) for factor in interacting}
    found: dict[int, Alias] = {}
    for term, span in zip(terms, spans, strict=True):
        discrete = [cell for factor in term if (cell := cells.get(factor))]
        if len(discrete) < 2:
            continue
        shape = [len(cell.levels) for cell in discrete]
        if math.prod(shape) > np.iinfo(np.intp).max:
            continue
        cell_of_row = np.ravel_multi_index([cell.codes for cell in discrete], shape)
        firsts = np.unique(cell_of_row, return_index=True)[1]
        if len(firsts) == math.prod(shape):
            continue
        rows: Ints | slice = firsts if len(discrete) == len(term) else slice(None)
        within = (at for other, at in zip(terms, spans, strict=True) if set(other) <= set(term))
        used = [j for at in within for j in at if j not in found]
        for alias in _dependent(np.array([columns[j][rows] for j in used]).T):
            if used[alias.column] in span:
                weights = {used[j]: weight for j, weight in alias.weights.items()}
                found[used[alias.column]] = Alias(used[alias.column], weights)
    return list(found.values())


def _cells(value: Value) -> Category | None:
    """A category, or a column of two values such as 0 and 1, divides the rows into cells."""
    if isinstance(value, Category):
        return value
    if isinstance(value, np.ndarray):
        low, high = value.min(), value.max()
        if low < high and ((value == low) | (value == high)).all():
            return Category([low, high], (value == high).astype(np.intp))
    return None


def _dependent(matrix: Floats) -> list[Alias]:
    """Gram-Schmidt in the order of the columns, each projected twice to keep its accuracy."""
    lengths = np.linalg.norm(matrix, axis=0)
    lengths[lengths == 0] = 1
    small = np.asarray(np.linalg.qr(matrix / lengths, mode="r"))
    basis = np.empty((len(small), len(small)))
    kept: list[int] = []
    dropped: list[int] = []
    for j, rest in enumerate(small.T):
        known = basis[: len(kept)]
        for _ in range(2):
            rest = rest - (known @ rest) @ known
        if (size := np.linalg.norm(rest)) > _TOLERANCE:
            basis[len(kept)] = rest / size
            kept.append(j)
        else:
            dropped.append(j)
    weights = np.linalg.lstsq(small[:, kept], small[:, dropped])[0]
    aliases = []
    for j, row in zip(dropped, weights.T, strict=True):
        used = ((k, w) for k, w in zip(kept, row, strict=True) if abs(w) > _TOLERANCE)
        aliases.append(Alias(j, {k: w * lengths[j] / lengths[k] for k, w in used}))
    return aliases
