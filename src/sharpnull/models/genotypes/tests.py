"""Classical tests of Hardy-Weinberg equilibrium, for any alleles and with males."""

import numpy as np

from sharpnull.distributions.tails import Statistic
from sharpnull.errors import OptionError, check_choice
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import Seed, check_draws, fixed_seed
from sharpnull.numerics.special import log_gamma_tail

from . import biallelic as hwe
from .levene import allele_counts, carried_alleles
from .multiallelic import multiallelic_log_p
from .xlinked import xlinked_log_p

METHODS = ("minlike", "minlike-midp", "chi2", "chi2-cc")


def equilibrium_log_p(
    tables: Floats,
    alleles: int,
    method: str | None = None,
    side: int = 0,
    draws: int | None = None,
    rng: Seed = None,
) -> tuple[str, Floats, Floats | None]:
    """The method's name, log p by row, and the standard error of p by row.

    `side` is 0, 1 for an excess of heterozygotes, or -1 for a shortage. Males have no
    heterozygotes, so a one-sided test is that of the females. Alleles that nobody
    carries are left out.

    With three or more alleles, a row with too many tables to list is sampled: `draws`
    times, or by default until its standard error is below both 0.002 and a tenth of
    p, which 20,000 weighted draws may not reach very far into the tail. The error
    is 0 for the other rows, and None if no row was sampled.
    """
    method = "minlike" if method is None else method
    check_choice("method", method, METHODS)
    draws = None if draws is None else check_draws(draws)
    refined = "-" in method
    if side:
        tables = np.ascontiguousarray(tables[:, : alleles * (alleles + 1) // 2])
    of_two_alleles = hwe.exact_log_p if method.startswith("minlike") else hwe.chi2_log_p
    if tables.shape[1] == 3:
        return method, of_two_alleles(tables, side, refined), None
    log_p, error = np.zeros((2, len(tables)))
    seed, share = fixed_seed(rng), 0.5 if refined else 1.0
    for rows, carried, part in carried_alleles(tables, alleles):
        if part.shape[1] == 3:
            log_p[rows] = of_two_alleles(part, side, refined)
        elif method.startswith("chi2"):
            log_p[rows] = _chi2_log_p(part, carried, side, refined)
        elif carried > 2:
            log_p[rows], error[rows] = multiallelic_log_p(part, carried, side, share, draws, seed)
        else:
            log_p[rows] = xlinked_log_p(part, share)
    return method, log_p, error if error.any() else None


def _chi2_log_p(tables: Floats, alleles: int, side: int, corrected: bool) -> Floats:
    """Pearson's test, or for one side the normal approximation to the score for inbreeding."""
    from scipy.special import log_ndtr

    if side:
        (i, j), (q, females, _) = np.tril_indices(alleles), _margins(tables, alleles)
        if corrected:
            raise OptionError(
                f"chi2-cc has no one-sided form for {alleles} alleles; use 'chi2' or 'minlike'"
            )
        score = (tables[:, i == j] / q).sum(axis=1) - females
        return log_ndtr(side * score / np.sqrt(females * (alleles - 1)))
    value, df = _pearson(tables, alleles, corrected)
    return log_gamma_tail(df / 2, value / 2)


def _margins(tables: Floats, alleles: int) -> tuple[Floats, Floats, Floats]:
    """The allele frequencies, and the numbers of females and of males."""
    copies = allele_counts(tables, alleles)
    genotypes = alleles * (alleles + 1) // 2
    females, males = tables[:, :genotypes].sum(axis=1), tables[:, genotypes:].sum(axis=1)
    return copies / np.maximum(copies.sum(axis=1, keepdims=True), 1), females, males


def _pearson(tables: Floats, alleles: int, corrected: bool) -> tuple[Floats, Floats]:
    """The statistic, and its degrees of freedom."""
    (i, j), (q, females, males) = np.tril_indices(alleles), _margins(tables, alleles)
    expected = np.hstack(
        [q[:, i] * q[:, j] * (2 - (i == j)) * females[:, None], q * males[:, None]]
    )
    expected = expected[:, : tables.shape[1]]
    residual = np.maximum(np.abs(tables - expected) - 0.5 * corrected, 0)
    value = (residual**2 / np.where(expected > 0, expected, 1)).sum(axis=1)
    return value, alleles * (alleles - 1) / 2 + (alleles - 1) * (males > 0)


def equilibrium_statistic(tables: Floats, alleles: int, method: str, side: int) -> Statistic | None:
    """Pearson's, or for an exact test of two alleles the number of heterozygotes."""
    if not method.startswith("chi2"):
        return Statistic("count", tables[:, 1]) if tables.shape[1] == 3 else None
    if side and tables.shape[1] > 3:
        return None
    value, df = np.zeros((2, len(tables)))
    for rows, carried, part in carried_alleles(tables, alleles):
        value[rows], df[rows] = _pearson(part, carried, method == "chi2-cc")
    return Statistic("chi2", value, df)
