"""The statistics of genotype tables, for scans and loci alike."""

import math
from typing import Any

import numpy as np

from sharpnull.models.genotypes.biallelic import exact_log_p, fit_equilibrium
from sharpnull.models.genotypes.levene import allele_counts, carried_alleles, cell_index
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.dirichlet import DeficitLaw
from sharpnull.numerics.sampling import Seed
from sharpnull.numerics.standardised import are_enough, standardise

STATISTICS = ("f", "ev", "sev", "p", "log10_ev", "log10_p", "p_error")
_THREE_GENOTYPES = DeficitLaw(np.ones(3), np.array([0, 3]))


def row_sums(counts: Floats) -> Floats:
    """For short rows this is five times as fast as `sum`."""
    return np.einsum("ij->i", counts)


def heterozygosity(tables: Floats, alleles: int) -> tuple[Floats, Floats]:
    """The heterozygotes seen, and those expected from the allele frequencies."""
    if alleles == 2:  # the same by columns, which is five times as fast
        hom1, het, hom2 = tables.T
        first, second = 2 * hom1 + het, 2 * hom2 + het
        return het, first * second / np.maximum(first + second, 1)
    people, copies = row_sums(tables), allele_counts(tables, alleles)
    pairs = row_sums(copies * (2 * people[:, None] - copies))
    homozygotes = row_sums(tables[:, cell_index(alleles).diagonal()])
    return people - homozygotes, pairs / np.maximum(4 * people, 1)


def statistics(
    tables: Floats,
    alleles: int,
    tested: Bools,
    midp: bool,
    draws: int | None = None,
    rng: Seed = None,
    side: int = 0,
) -> dict[str, Floats]:
    """`STATISTICS` for the tested rows, which may end with males; nan where there is none."""
    if tables.shape[1] == 3 and tested.all():
        return _two_alleles(np.ascontiguousarray(tables), midp, side)
    out = dict(zip(STATISTICS, np.full((len(STATISTICS), len(tables)), np.nan), strict=True))
    genotypes = alleles * (alleles + 1) // 2
    has_males = tables[:, genotypes:].any(axis=1)
    for chosen, width in ((tested & ~has_males, genotypes), (tested & has_males, None)):
        if chosen.any():
            places = np.flatnonzero(chosen)
            for rows, k, part in carried_alleles(tables[places, :width], alleles):
                where: Any = slice(None) if len(rows) == len(tables) else places[rows]
                for name, values in _test(part, k, midp, draws, rng, side).items():
                    out[name][where] = values
    return out


def _test(
    tables: Floats, alleles: int, midp: bool, draws: int | None, rng: Seed, side: int
) -> dict[str, Floats]:
    if tables.shape[1] == 3:
        return _two_alleles(np.ascontiguousarray(tables), midp, side)
    from sharpnull.models.genotypes.model import Genotypes
    from sharpnull.models.genotypes.tests import equilibrium_log_p
    from sharpnull.verbs.asking import strict
    from sharpnull.verbs.evalue import evalue

    females, males = np.hsplit(tables, [alleles * (alleles + 1) // 2])
    model = Genotypes(females, males if males.size else None)
    evidence = strict(evalue)(model, "equilibrium")
    _, log_p, error = equilibrium_log_p(
        model.distinct, model.space.alleles, "minlike-midp" if midp else "minlike", side, draws, rng
    )
    sev = np.where(evidence.sev_reliable, evidence.sev, np.nan)
    f = inbreeding(*heterozygosity(females, alleles))
    values = as_statistics(f, evidence.log_ev, sev, model.expand(log_p))
    if error is not None:
        values["p_error"] = model.expand(np.where(error > 0, error, np.nan))
    return values


def _two_alleles(tables: Floats, midp: bool, side: int) -> dict[str, Floats]:
    """By the kernels that `evalue` and `pvalue` call, with one fit for both and no model."""
    theta, deficits = fit_equilibrium(tables)
    log_ev = _THREE_GENOTYPES.log_tail(tables, deficits)[0]
    people = tables[:, 0] + tables[:, 1] + tables[:, 2]
    least = people * np.minimum(theta[:, 0], theta[:, 2])  # fewer than the heterozygotes
    regular, sev = are_enough(least[:, None]), np.full(len(tables), np.nan)
    sev[regular] = standardise(log_ev[regular], 2, 1)
    log_p = exact_log_p(tables, side, midp, deficits)
    return as_statistics(inbreeding(*heterozygosity(tables, 2)), log_ev, sev, log_p)


def inbreeding(seen: Floats | Ints, expected: Floats) -> Floats:
    return 1 - seen / np.where(expected > 0, expected, np.nan)


def as_statistics(f: Floats, log_ev: Floats, sev: Floats, log_p: Floats) -> dict[str, Floats]:
    """`STATISTICS` of tests that were not sampled."""
    return {
        "f": f,
        "ev": np.exp(log_ev),
        "sev": sev,
        "p": np.exp(log_p),
        "log10_ev": log_ev / math.log(10) + 0.0,
        "log10_p": log_p / math.log(10) + 0.0,
        "p_error": np.full(len(sev), np.nan),
    }
