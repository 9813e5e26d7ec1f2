"""Tests of equilibrium from genotype likelihoods, which need no calls."""

import math
from collections import Counter

import numpy as np

from sharpnull.errors import ConvergenceError, FileError
from sharpnull.models.genotypes.biallelic import exact_log_p
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.jit import compiling
from sharpnull.numerics.standardised import LEAST_EXPECTED, standardise

from .formats.cohort import FEMALE, SEXES, Classes
from .formats.vcf import RecordBlock
from .kernels import likelihoods as kernel
from .kernels.fields import Singles
from .panel import Panel
from .statistics import as_statistics
from .status import Status

_VALUES = 2**21  # likelihoods that are held at once
_JUDGED = 2**17  # calls of a piece that show whether its likelihoods are sound
_READ = 3.0  # phreds that one more read puts between a homozygote and the heterozygote
_DOUBTFUL = 6  # reads, past which a homozygote is in less than 1% of doubt
_CHANCE = 4.0  # standard deviations, which chance all but never passes in a sound file
# Simulated bands that displace a share h of the homozygotes move z by up to h √n / 2. At this
# h √n a 5% test rejects 6%.
_HARMLESS = 0.6
_MOST_ALLELES = 20  # listed; the likelihoods grow as the square


def likelihood_statistics(
    block: RecordBlock,
    rows: Ints,
    alleles: int,
    on_x: bool,
    panel: Panel,
    side: int,
    lost: Counter[str],
) -> tuple[Ints, Ints, dict[str, Floats]]:
    """By row and group: the status, the counts expected with the missing, and the statistics.

    On X the females are tested alone.
    """
    classes = _females(panel) if on_x else panel.by_group
    members = np.argsort(classes.labels, kind="stable")
    edges = np.append(0, classes.sizes.cumsum())
    found: Floats = np.zeros((len(rows), classes.count, kernel.FINDINGS))
    flags = np.full(len(rows), Status.MANY_UNCERTAIN)
    size = max(1, 2 * _VALUES // (alleles * (alleles + 1) * max(len(members), 1)))
    for start in range(0, len(rows) if alleles <= _MOST_ALLELES else 0, size):
        part = slice(start, start + size)
        phreds, flags[part] = block.phreds(rows[part], alleles, classes, lost)
        kernel.likelihood_tests.compiled(phreds, alleles, members, edges, found[part])
    if (failed := (found[..., kernel.OUTCOME] == kernel.FAILED).any(axis=1)).any():
        raise ConvergenceError(
            f"the likelihoods at {block.sites.name(rows[failed.argmax()])} could not be "
            "maximised; check its PL or GL, or leave it out with --region"
        )
    found = found.reshape(-1, kernel.FINDINGS)

    # Rounding the running totals keeps their sum.
    totals = np.rint(found[:, : kernel.HOM_ALT + 1].cumsum(axis=1)).astype(np.int64)
    counts = np.diff(totals, prepend=0)
    status = np.where(totals[:, -1] > 0, Status.OK, Status.NO_FEMALES if on_x else Status.NO_CALLS)
    status[found[:, kernel.OUTCOME] == kernel.MANY_ALLELES] = Status.MANY_UNCERTAIN
    status = np.where(flags > 0, flags, status.reshape(len(rows), -1).T).T.ravel()
    values = _statistics(found, counts, side)
    lacks_ref = found[:, kernel.FIRST_ALLELE] > 0
    counts[lacks_ref] = counts[lacks_ref] @ [[0, 0, 1], [0, 1, 0], [0, 0, 1]]
    missing = np.tile(panel.by_group.sizes, len(rows)) - totals[:, -1]
    return status, np.column_stack([counts, missing]), values


def are_sound(block: RecordBlock, panel: Panel) -> bool | None:
    """Whether reference calls have their reads' likelihoods, and not the floors of a few bands.

    Where the reference allele is the commoner, its homozygotes outnumber the others at each degree
    of doubt, whatever the depths. Bands leave gaps. None if there are no likelihoods to read.
    """
    classes, rows = panel.by_group, np.flatnonzero(block.sites.alleles == 2)
    try:
        hom_ref, _, hom_alt = block.tally(rows, 2, classes, Counter()).sum(axis=1).T[:3]
        order = np.argsort(-hom_alt, kind="stable")
        rows = rows[order[(hom_ref >= hom_alt)[order]]][: _JUDGED // (len(classes.labels) + 1) + 1]
        phreds = block.phreds(rows, 2, classes, Counter())[0]
    except FileError:
        return None
    first, het, last = phreds[:, classes.labels < classes.count].reshape(-1, 3).T
    if not np.isfinite(first + het).any():
        return None
    if not hom_alt.any():  # as in a file without calls
        return True

    def by_reads(own: Singles, other: Singles) -> Ints:
        is_called = (own < het) & (own < other)
        reads = np.minimum(np.rint((het[is_called] - own[is_called]) / _READ), _DOUBTFUL + 1)
        return np.bincount(reads.astype(np.int64), minlength=_DOUBTFUL + 2)

    ref, alt = by_reads(first, last), by_reads(last, first)
    displaced = (alt - ref - _CHANCE * np.sqrt(alt + ref))[:-1].clip(0).sum()
    return bool(displaced * math.sqrt(classes.sizes.max()) <= _HARMLESS * alt.sum())


def _females(panel: Panel) -> Classes:
    group, sex = np.divmod(panel.by_sex.labels, SEXES)
    return Classes.of(group, sex == FEMALE, panel.by_group.count)


def _statistics(found: Floats, counts: Ints, side: int) -> dict[str, Floats]:
    from scipy.special import log_ndtr

    log_ev, error = found[:, kernel.LOG_EV].copy(), found[:, kernel.ERROR]
    error = np.maximum(error * np.exp(log_ev), math.ulp(0.0))
    if (certain := found[:, kernel.OUTCOME] == kernel.CERTAIN).any():
        from sharpnull.models.genotypes.model import Genotypes
        from sharpnull.verbs.asking import strict
        from sharpnull.verbs.evalue import evalue

        exact = strict(evalue)(Genotypes(counts[certain]), "equilibrium")
        log_ev[certain], error[certain] = exact.log_ev, exact.error
    # Twice the deficit is the likelihood-ratio statistic, on one degree of freedom.
    root = np.sqrt(2 * found[:, kernel.DEFICIT])
    if side:
        log_p = log_ndtr(np.copysign(root, side * found[:, kernel.F]))
    else:
        log_p = np.minimum(math.log(2) + log_ndtr(-root), 0.0)
    is_regular = found[:, kernel.EVIDENCE] >= LEAST_EXPECTED
    # That law fails for a rare genotype. Doubtful calls cannot say more than certain ones would.
    with compiling():
        exact_p = exact_log_p(counts[~is_regular].astype(float), side, False)
    log_p[~is_regular] = np.maximum(log_p[~is_regular], exact_p)
    sev = np.where(is_regular, standardise(log_ev, 2, 1), np.nan)
    return as_statistics(found[:, kernel.F].copy(), log_ev, sev, log_p) | {"ev_error": error}
