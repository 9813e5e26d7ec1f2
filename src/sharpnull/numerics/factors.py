"""The law of a deficit that is a sum over independent blocks of any conjugate kind.

Each block contributes factors to the Laplace transform; `contour` defines them.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from . import Floats
from .contour import GAMMA, saddle_tail, suits_talbot, talbot_tail
from .jit import Kernel, scratch
from .series import TERMS, TOLERANCE, bernoulli_table, series_tail


class Factors(NamedTuple):
    """One column a factor. `a` and `shift` have one row a data set."""

    a: Floats
    shift: Floats
    rho: tuple[float, ...]
    power: tuple[float, ...]

    @classmethod
    def of_rates(cls, a: Floats, shift: Floats, rho: tuple[float, ...]) -> "Factors":
        """Surprises x^a exp(-x) under references x^(rho - 1) exp(-shift x)."""
        shifts = np.concatenate([np.full(a.shape, GAMMA), shift], axis=1)
        return cls(np.concatenate([a, a], axis=1), shifts, rho * 2, (1.0,) * (2 * len(rho)))

    @classmethod
    def of_one(cls, *factors: tuple[float, float, float, float]) -> "Factors":
        """One data set's factors, each given as (a, shift, rho, power)."""
        a, shift, rho, power = zip(*factors, strict=True)
        return cls(np.array([a]), np.array([shift]), rho, power)

    @classmethod
    def product(cls, blocks: Sequence["Factors"]) -> "Factors":
        a, shift, rho, power = zip(*blocks, strict=True)
        return cls(np.hstack(a), np.hstack(shift), tuple(chain(*rho)), tuple(chain(*power)))

    def log_tail(self, levels: Floats) -> tuple[Floats, Floats]:
        """log P(D ≥ level) for each row, and a bound on the error of that log."""
        out = np.empty((2, len(levels)))
        _factor_tails(self.a, self.shift, levels, *_tables(self.rho, self.power), out)
        return out[0], out[1]


def excess_roots(y: Floats) -> Floats:
    """The negative and the positive w with exp(w) - 1 - w = y, by Newton's method."""
    with np.errstate(all="ignore"):
        w = np.array([-y - np.sqrt(2 * y), np.log1p(y + np.sqrt(2 * y))])
        for _ in range(8):
            w -= np.nan_to_num((np.expm1(w) - w - y) / np.expm1(w))
    return w


@lru_cache(maxsize=64)
def _tables(rho: tuple[float, ...], power: tuple[float, ...]) -> tuple[Floats, ...]:
    values, rows = np.unique(np.array(rho, float), return_inverse=True)
    return np.array(power, float), rows.astype(float), values, bernoulli_table(values)


@Kernel
def _factor_tails(
    exponents: Floats,
    shifts: Floats,
    levels: Floats,
    powers: Floats,
    table_rows: Floats,
    rho_values: Floats,
    table: Floats,
    out: Floats,
) -> None:
    most = len(powers)
    a, rho, power, shift = scratch(most), scratch(most), scratch(most), scratch(most)
    table_row, work = scratch(most), scratch(2 * (TERMS + 1 + most))
    for row in range(len(exponents)):
        size = gammas = 0
        nu = 0.0
        rises = negative = shifted = False
        for is_gamma in (True, False):  # the series wants the gamma functions first
            gammas = size
            for i in range(most):
                x, s = exponents[row][i], shifts[row][i]
                if (s == GAMMA) == is_gamma and not (is_gamma and x == 0.0):
                    a[size], shift[size], power[size] = x, s, powers[i]
                    table_row[size], rho[size] = table_rows[i], rho_values[int(table_rows[i])]
                    nu += 0.0 if is_gamma else power[size] * rho[size]
                    rises, negative = rises or x > 0.0 or not is_gamma, negative or x < 0.0
                    shifted = shifted or s > 0.0
                    size += 1
        d = levels[row]
        if not (d > 0.0 or (negative and d > -math.inf)):
            log_ev, error = 0.0, 0.0
        elif d == math.inf or (d >= 0.0 and not rises):
            log_ev, error = -math.inf, 0.0
        else:
            log_ev, error = 0.0, math.inf
            if not (negative or shifted):
                log_ev, error = series_tail(d, nu, a, rho, power, table_row, gammas, table, work)
            if error > TOLERANCE * max(1.0, -log_ev):
                g = (a, rho, power, shift, size)
                log_ev, error = talbot_tail(d, g) if suits_talbot(d, g) else saddle_tail(d, g)
        out[0, row], out[1, row] = log_ev, error
