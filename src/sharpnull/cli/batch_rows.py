"""Running an analysis on arrays, so that one row's error does not stop the others."""

import math
import os
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sharpnull.display import progress
from sharpnull.errors import SharpnullError
from sharpnull.numerics import Bools, Floats, Ints

Analysis = Callable[[Floats], Mapping[str, Any]]

_FEW = 4  # rows; below this, halving gains nothing
_PIECE = 50_000  # rows; fixed, so that sampled results do not depend on the machine
_MOST_THREADS = 8  # beyond which reading and writing take most of the time


def _side_by_side(work: Callable[[Ints], Ints], pieces: list[Ints]) -> list[Ints]:
    """The kernels release the GIL. These threads, unlike an executor's, end at Ctrl-C."""
    if len(pieces) < 2:
        return [*map(work, pieces)]
    from multiprocessing.pool import ThreadPool

    with ThreadPool(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        return [*progress(pool.imap(work, pieces), "Analysing", len(pieces))]


def by_rows(
    analysis: Analysis, names: list[str], values: Floats, rows: Ints, doubtful: Bools
) -> tuple[dict[str, Floats], dict[int, str]]:
    """Each result for every row of values, nan except in `rows`, and the rows' errors.

    `analysis` takes one row of values or many. Doubtful rows are tried alone, and a part
    that fails is halved until the rows at fault stand alone too.
    """
    results = {name: np.full(len(values), np.nan) for name in names}
    faults: dict[int, str] = {}

    def run(part: Ints | int) -> None:
        for name, result in analysis(values[part]).items():
            results[name][part] = result

    def failed(part: Ints) -> Ints:
        try:
            run(part)
        except SharpnullError:
            return part
        return part[:0]

    sure = rows[~doubtful[rows]]
    pieces = np.array_split(sure, math.ceil(len(sure) / _PIECE)) if len(sure) else []
    left = np.concatenate([rows[doubtful[rows]], *_side_by_side(failed, pieces)])
    # Rows that repeat are tried once.
    _, first, index = np.unique(values[left], axis=0, return_index=True, return_inverse=True)
    distinct = left[first]
    parts = [distinct[~doubtful[distinct]]]
    alone = distinct[doubtful[distinct]].tolist()
    while parts:
        if len(part := parts.pop()) < _FEW:
            alone += part.tolist()
        elif len(failed(part)):
            parts += np.array_split(part, 2)
    for row in alone:
        try:
            run(row)
        except SharpnullError as problem:
            faults[row] = str(problem)
    originals = distinct[index.ravel()]
    for column in results.values():
        column[left] = column[originals]
    pairs = zip(left.tolist(), originals.tolist(), strict=True) if faults else ()
    return results, {row: faults[original] for row, original in pairs if original in faults}
