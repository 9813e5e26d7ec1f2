"""The surprise of independent Dirichlet blocks, and its posterior distribution.

The surprise is Π θ^a and the reference Π θ^(rho - 1), so the posterior has
parameters a + rho. Block b holds the cells from edges[b] up to edges[b + 1].
The deficit of θ is Σ a log |a / (n θ)|, where n is the block's sum of a. If no
exponent is negative, that is how far the log surprise lies below its maximum.
Otherwise the surprise has no maximum and the deficit takes both signs. In either
case the e-value is P(D ≥ d).
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from . import EPS, Bools, Floats, Ints
from .contour import GAMMA, saddle_tail, suits_talbot, talbot_tail
from .factors import Factors
from .jit import Kernel, helper, scratch
from .series import TERMS, TOLERANCE, bernoulli_table, series_tail
from .special import deviance
from .trinomial import trinomial_tails

_SLOTS = 256  # in which a row's cells look for their equals
# Room for a, rho, power and shift, for each factor's row of the table, and for the slots.
Work: TypeAlias = tuple[Floats, Floats, Floats, Floats, Floats, Floats]


@helper
def deficit(a: Floats, theta: Floats, edges: Ints) -> float:
    """The deficit of one point. A vanishing surprise outweighs an unbounded one."""
    total = gross = 0.0
    unbounded = False
    for block in range(len(edges) - 1):
        n = 0.0
        for i in range(edges[block], edges[block + 1]):
            n += a[i]
            gross += abs(a[i])
        for i in range(edges[block], edges[block + 1]):
            mean = n * theta[i]
            if a[i] != 0.0 and theta[i] == 0.0:
                if a[i] > 0.0:
                    return math.inf
                unbounded = True
            elif a[i] >= 0.0 and n > 0.0:
                total += deviance(a[i], mean)
            elif a[i] <= 0.0 and n < 0.0:
                total -= deviance(-a[i], -mean)
            elif a[i] != 0.0:
                scale = abs(n) if n != 0.0 else 1.0
                log_ratio = math.log(abs(a[i]) / scale) - math.log(theta[i])
                total += a[i] * log_ratio + mean - a[i]
    if unbounded:
        return -math.inf
    return total if abs(total) > 4.0 * EPS * EPS * gross else 0.0  # the mode, but for rounding


@Kernel
def _deficits(a: Floats, theta: Floats, edges: Ints, out: Floats) -> None:
    for row in range(len(a)):
        out[row] = deficit(a[row], theta[row], edges)


def deficits(a: Floats, theta: Floats, edges: Ints) -> Floats:
    """The deficit of each row's point."""
    return _deficits.values(a, np.ascontiguousarray(theta), edges)


@helper
def _transform(
    exponents: Floats, edges: Ints, table_rows: Floats, rho_values: Floats, work: Work
) -> int:
    """Set out the gamma functions Γ(rho + z a)^power of one row's transform, and count them."""
    a, rho, power, shift, table_row, seen = work
    size = 0
    for block in range(len(edges) - 1):
        n = 0.0
        for i in range(edges[block], edges[block + 1] + 1):
            is_cell = i < edges[block + 1]
            x = exponents[i] if is_cell else n
            if x == 0.0:
                continue
            n += x
            kind = table_rows[i if is_cell else edges[-1] + block]
            slot = int(abs(x)) & (_SLOTS - 1)  # equal cells share one gamma function
            j = int(seen[slot])
            if not (is_cell and j < size and a[j] == x and table_row[j] == kind):
                j = size
                size += 1
                seen[slot] = j
                a[j], power[j], shift[j] = x, 0.0, GAMMA
                table_row[j], rho[j] = kind, rho_values[int(kind)]
            power[j] += 1.0 if is_cell else -1.0
    return size


@Kernel
def _tails(
    exponents: Floats,
    levels: Floats,
    edges: Ints,
    table_rows: Floats,
    rho_values: Floats,
    table: Floats,
    out: Floats,
) -> None:
    """By the series or Talbot's contour. The error is infinite where neither serves."""
    most = len(table_rows)
    a, rho, power, shift = scratch(most), scratch(most), scratch(most), scratch(most)
    table_row = scratch(most)
    work = (a, rho, power, shift, table_row, scratch(_SLOTS))
    terms = scratch(2 * (TERMS + 1 + most))
    for row in range(len(exponents)):
        size = _transform(exponents[row], edges, table_rows, rho_values, work)
        positive = negative = False
        for i in range(size):
            positive, negative = positive or a[i] > 0.0, negative or a[i] < 0.0
        d = levels[row]
        if d == -math.inf or (d <= 0.0 and not negative):
            log_ev, error = 0.0, 0.0
        elif d == math.inf or (d >= 0.0 and not positive):
            log_ev, error = -math.inf, 0.0
        else:
            log_ev, error = 0.0, math.inf
            if not negative:
                log_ev, error = series_tail(d, 0.0, a, rho, power, table_row, size, table, terms)
            if error > TOLERANCE * max(1.0, -log_ev):
                g = (a, rho, power, shift, size)
                log_ev, error = talbot_tail(d, g) if suits_talbot(d, g) else (0.0, math.inf)
        out[0, row], out[1, row] = log_ev, error


@Kernel
def _saddle_tails(
    exponents: Floats,
    levels: Floats,
    edges: Ints,
    table_rows: Floats,
    rho_values: Floats,
    out: Floats,
) -> None:
    """A kernel of its own, as it takes a second to compile and no scan of two alleles needs it."""
    most = len(table_rows)
    a, rho, power, shift = scratch(most), scratch(most), scratch(most), scratch(most)
    work = (a, rho, power, shift, scratch(most), scratch(_SLOTS))
    for row in range(len(exponents)):
        size = _transform(exponents[row], edges, table_rows, rho_values, work)
        out[0, row], out[1, row] = saddle_tail(levels[row], (a, rho, power, shift, size))


def _redo(kernel: Callable[..., None], rows: Bools, a: Floats, levels: Floats, *rest: Any) -> None:
    """Run a kernel on some rows, and put its answers in their places in the last argument."""
    if len(left := rows.nonzero()[0]):
        found = np.empty((2, len(left)))
        kernel(a[left], levels[left], *rest[:-1], found)
        rest[-1][:, left] = found


class DeficitLaw:
    """The posterior law of the deficit under one reference, for any exponents."""

    def __init__(self, rho: Floats, edges: Ints) -> None:
        self.rho = rho
        self.edges = edges
        self._is_trinomial = len(edges) == 2 and rho.tolist() == [1.0, 1.0, 1.0]

    @cached_property
    def _tables(self) -> tuple[Floats, Floats, Floats]:
        totals = np.add.reduceat(self.rho, self.edges[:-1])
        values, rows = np.unique(np.append(self.rho, totals), return_inverse=True)
        return rows.astype(float), values, bernoulli_table(values)

    def log_tail(self, a: Floats, levels: Floats) -> tuple[Floats, Floats]:
        """log P(D ≥ level) for each row, and a bound on the error of that log."""
        out = np.empty((2, len(a)))
        rows, values, table = self._tables
        if self._is_trinomial:
            trinomial_tails(a, levels, table[0], out)
            is_left = out[1] > TOLERANCE
            _redo(_tails.finish, is_left, a, levels, self.edges, rows, values, table, out)
        else:
            _tails(a, levels, self.edges, rows, values, table, out)
        _redo(_saddle_tails, out[1] == math.inf, a, levels, self.edges, rows, values, out)
        return out[0], out[1]

    def factors(self, a: Floats) -> Factors:
        """The same law, in the form that joins with those of other models."""
        starts = self.edges[:-1]
        a, rho = (np.append(v, np.add.reduceat(v, starts, -1), -1) for v in (a, self.rho))
        power = np.repeat([1.0, -1.0], [len(self.rho), len(starts)])
        return Factors(a, np.full(a.shape, GAMMA), tuple(rho.tolist()), tuple(power.tolist()))


def sample_log_cells(alpha: Floats, edges: Ints, draws: int, rng: np.random.Generator) -> Floats:
    """The logs of Dirichlet draws, one draw a row. Tiny shapes do not underflow."""
    shape = (draws, len(alpha))
    small = alpha < 1
    logs = np.log(rng.standard_gamma(alpha + small, shape))
    logs[:, small] -= rng.standard_exponential((draws, small.sum())) / alpha[small]
    totals = np.logaddexp.reduceat(logs, edges[:-1], axis=1)
    return logs - np.repeat(totals, np.diff(edges), axis=1)
