"""Hardy-Weinberg equilibrium for two alleles: its best point, and its classical tests.

`side` is 0 for a two-sided test, 1 for an excess of heterozygotes, -1 for a shortage.
"""

import math

import numpy as np

from sharpnull.models.counts.kernels.hypergeometric import (
    log_factorial_excess,
    log_minlike,
    log_upper_tail,
    mirrored,
)
from sharpnull.numerics import Floats
from sharpnull.numerics.jit import Kernel, helper
from sharpnull.numerics.special import deviance


@helper
def equilibrium_deficit(hom1: float, het: float, hom2: float) -> float:
    """The log of the highest likelihood over the highest in equilibrium."""
    if het * het == 4.0 * hom1 * hom2:
        return 0.0
    first, second = 2.0 * hom1 + het, 2.0 * hom2 + het
    unit = 0.5 / (first + second)
    homozygous = deviance(hom1, first * first * unit) + deviance(hom2, second * second * unit)
    return homozygous + deviance(het, 2.0 * first * second * unit)


@Kernel
def _fits(counts: Floats, out: tuple[Floats, Floats]) -> None:
    points, deficits = out
    for row in range(len(counts)):
        hom1, het, hom2 = counts[row][0], counts[row][1], counts[row][2]
        first, second = 2.0 * hom1 + het, 2.0 * hom2 + het
        copies = first + second
        p, q = (first / copies, second / copies) if copies > 0.0 else (0.5, 0.5)
        points[row, 0], points[row, 1], points[row, 2] = p * p, 2.0 * p * q, q * q
        deficits[row] = equilibrium_deficit(hom1, het, hom2)


def fit_equilibrium(counts: Floats) -> tuple[Floats, Floats]:
    """The best genotype frequencies in equilibrium and their deficit, for counts from 0 up."""
    _fits(counts, out := (np.empty(counts.shape), np.empty(len(counts))))
    return out


@helper
def _log_peak(hom1: float, het: float, hom2: float) -> float:
    """What `log_conditional` holds besides the deficit."""
    n = hom1 + het + hom2
    total = log_factorial_excess(n) - log_factorial_excess(2.0 * n)
    total += log_factorial_excess(2.0 * hom1 + het) + log_factorial_excess(2.0 * hom2 + het)
    total -= log_factorial_excess(hom1) + log_factorial_excess(het) + log_factorial_excess(hom2)
    return total


@helper
def log_conditional(hom1: float, het: float, hom2: float) -> float:
    """The log probability of the genotypes given the allele counts (Levene 1949)."""
    return _log_peak(hom1, het, hom2) - equilibrium_deficit(hom1, het, hom2)


@Kernel
def _exact(counts: Floats, deficits: Floats, side: int, share: float, out: Floats) -> None:
    for row in range(len(counts)):  # a loop without branches of its own overlaps its rows
        out[row] = _log_peak(counts[row][0], counts[row][1], counts[row][2]) - deficits[row]
    log_share = math.log(share)
    for row in range(len(counts)):
        hom1, het, hom2 = counts[row][0], counts[row][1], counts[row][2]
        if 2.0 * min(hom1, hom2) + het < 2.0:  # no other table has these alleles
            out[row] = log_share
            continue
        table = (0.5 * (het - 1.0), hom1, hom2, 0.5 * het, 1.0)
        log_p0 = float(out[row])
        if side == 0:
            out[row] = log_minlike(table, log_p0, share)
        else:
            table = table if side > 0 else mirrored(table)
            out[row] = log_upper_tail(table, log_p0, share)


def exact_log_p(counts: Floats, side: int, midp: bool, deficits: Floats | None = None) -> Floats:
    """The exact test of Wigginton, Cutler and Abecasis (2005), given any deficits at hand."""
    deficits = fit_equilibrium(counts)[1] if deficits is None else deficits
    return _exact.values(counts, deficits, side, 0.5 if midp else 1.0)


def chi2_log_p(counts: Floats, side: int, corrected: bool) -> Floats:
    """Pearson's test. Yates's correction never carries a residual past zero."""
    from scipy.special import log_ndtr

    hom1, het, hom2 = counts.T
    first, second = 2 * hom1 + het, 2 * hom2 + het
    polymorphic = first * second > 0
    alleles = np.maximum(2 * (first + second), 1)
    excess = (het * het - 4 * hom1 * hom2) / alleles
    statistic = np.zeros(len(counts))
    for size, pairs in ((1, first**2), (2, 2 * first * second), (1, second**2)):
        residual = np.maximum(size * np.abs(excess) - 0.5 * corrected, 0)
        statistic += residual**2 * alleles / np.maximum(pairs, 1)
    z = np.copysign(np.sqrt(statistic), excess)
    log_p = log_ndtr(-side * z) if side else math.log(2) + log_ndtr(-np.abs(z))
    return np.where(polymorphic, np.minimum(log_p, 0.0), 0.0)
