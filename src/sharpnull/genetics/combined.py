"""One test over the groups of a variant: are they all in equilibrium?"""

import math

import numpy as np

from sharpnull.errors import ConvergenceError, OptionError
from sharpnull.models.genotypes.levene import (
    MAX_COPIES,
    allele_counts,
    carried_alleles,
    cell_index,
    log_factorials,
)
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.standardised import LEAST_EXPECTED, standardise

from .kernels.heterozygotes import summed_log_tails
from .kernels.joint import joint_fit, joint_log_ev
from .statistics import STATISTICS, as_statistics, inbreeding

_NAMES = (*STATISTICS, "excess")
_LOG_2 = math.log(2.0)
_ROUNDING = 1e-9  # of a log p
_BUDGET = 2e7  # the individuals that the draws for one variant may pair


def combined_statistics(
    tables: Ints, alleles: int, tested: Bools, side: int, midp: bool
) -> dict[str, Floats]:
    """The statistics of tables by variant and group, each followed by the males' alleles."""
    out = dict(zip(_NAMES, np.full((len(_NAMES), len(tables)), np.nan), strict=True))
    places = np.flatnonzero(tested)
    for rows, k, part in carried_alleles(tables[places], alleles) if len(places) else ():
        for name, values in _test(np.ascontiguousarray(part), k, side, midp).items():
            out[name][places[rows]] = values
    return out


def _test(tables: Ints, k: int, side: int, midp: bool) -> dict[str, Floats]:
    (count, groups, width), genotypes = tables.shape, k * (k + 1) // 2
    people = np.einsum("ijk->ij", tables[..., :genotypes])
    males = np.einsum("ijk->ij", tables[..., genotypes:])

    d, least, expected = joint_fit(tables, k)
    edges = np.append(0, np.tile([genotypes, k], groups).cumsum())
    log_ev = joint_log_ev(tables.reshape(count, groups * width), edges, d)
    if np.isnan(log_ev).any():
        raise ConvergenceError("a joint e-value could not be computed; scan the groups apart")
    sev = np.full(count, np.nan)
    regular = np.flatnonzero(least >= LEAST_EXPECTED)
    dims = ((genotypes - 1) * (people[regular] > 0) + (k - 1) * (males[regular] > 0)).sum(axis=1)
    null_dims = (k - 1) * (people[regular] + males[regular] > 0).sum(axis=1)
    for dim, null_dim in set(zip(dims.tolist(), null_dims.tolist(), strict=True)):
        rows = regular[(dims == dim) & (null_dims == null_dim)]
        sev[rows] = standardise(log_ev[rows], dim, null_dim)

    if (copies := 2 * int(people.max(initial=0))) > MAX_COPIES:
        raise OptionError(
            f"a group has {copies:,} allele copies, past the limit of {MAX_COPIES:,} for "
            "--combine; test the groups apart"
        )
    tails, error = np.full((count, 2), np.nan), np.full(count, np.nan)
    summed_log_tails.compiled(tables, k, 0.5 if midp else 1.0, log_factorials(copies), tails)
    excess = np.full(count, side > 0) if side else tails[:, 1] < tails[:, 0] - _ROUNDING
    log_p = np.minimum(np.where(excess, tails[:, 1], tails[:, 0]) + (0 if side else _LOG_2), 0.0)
    for row in np.flatnonzero(np.isnan(log_p)):
        log_p[row], error[row], excess[row] = _sampled(tables[row, :, :genotypes], k, side, midp)

    seen = people.sum(axis=1) - tables[..., cell_index(k).diagonal()].sum(axis=(1, 2))
    values = as_statistics(inbreeding(seen, expected), log_ev, sev, log_p)
    return values | {"p_error": error, "excess": excess.astype(float)}


def _sampled(tables: Ints, k: int, side: int, midp: bool) -> tuple[float, float, bool]:
    """By the score test of `loci`, with one weight for all homozygotes: log p, error and side."""
    from .markers.score import Parts, ScoreLaw, score_test

    parts = []
    for _, carried, own in carried_alleles(tables.astype(float), k):
        for copies, table in zip(allele_counts(own, carried), own.astype(np.int64), strict=True):
            if copies.all():
                parts.append(Parts(ScoreLaw(copies, is_even=True), table[None]))
    rng = np.random.default_rng(tables.ravel().tolist())
    tail = score_test(parts, side, midp, None, rng, _BUDGET)
    return tail.log_p, tail.error, tail.sign < 0
