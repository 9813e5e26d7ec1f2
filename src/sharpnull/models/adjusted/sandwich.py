"""How far each cluster moves a fit, and how many degrees of freedom the sum of their squares has.

Vectors here are whitened: in their coordinates the information of the whole fit is the identity.
A row that is in no cluster is a cluster of its own.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from sharpnull.display import listed
from sharpnull.errors import DataError
from sharpnull.models.formula.design import Design
from sharpnull.numerics import Bools, Floats, Ints

KINDS = ("hc3", "hc1", "hc0")
_WHOLE = 1 - 1e-6  # a leverage of 1, but for rounding
_INVOLVED = 1e-6  # the share of a contrast's variance that one cluster alone may inform
_SINGULAR = 1e-12  # the least eigenvalue of a correlation matrix
_SLIGHT = 0.002  # a leverage, times the number of equations, that leaves ample degrees of freedom
_MOST_WORK = 2e8  # multiplications, for the covariances between clusters


class Influence(NamedTuple):
    """A fit, and the part that each row plays in it. Rows run along the last axis."""

    design: Design
    coefficients: Floats
    root: Floats  # from a whitened step to the coefficients
    scores: Floats  # a row's step to the fit, from that without it, if its leverage is slight
    spans: Floats  # a row's information is the outer product of this
    counts: Floats | None  # how many such rows each stands for
    places: Ints | slice = slice(None)  # each one's row of the design
    dof: float | None = None  # of the residuals, if the usual law is Student's
    ratio: str | None = None  # what the exp of a coefficient is called
    mean: Callable[[Floats], tuple[Floats, Floats]] | None = None  # the inverse link, and its slope
    outcome: str = ""  # what that mean is: a "mean", "risk", "Poisson risk" or "rate"
    sizes: Floats | None = None  # the trials or the exposure of each row


def sampling_weights(design: Design) -> Floats | None:
    """With a mean of 1, which changes no answer."""
    if (column := design.extras.get("weights")) is None:
        return None
    weights = column.numbers()
    column.require(weights > 0, "a sampling weight must be above 0; correct it, or drop that row")
    return weights / np.average(weights, weights=design.frequencies)


class Sandwich:
    """`steps` has a column for each cluster: how far the fit moves when it is added."""

    def __init__(self, influence: Influence, kind: str) -> None:
        self.influence, self.kind, design = influence, kind, influence.design
        self.codes, self.counts, self.dof = None, influence.counts, influence.dof
        rows = influence.scores.shape[1] if self.counts is None else int(self.counts.sum())
        self.clusters, self.factor = rows, 1.0
        if column := design.extras.get("group"):
            labels = column.groups()
            self.codes, self.counts = labels.codes[influence.places], None
            self.clusters, self.dof = len(labels.levels), len(labels.levels) - 1.0
            if self.clusters == 1:
                raise DataError(
                    f"{column.name} is the same in every row, and one cluster cannot show how "
                    "clusters vary; check that column, or drop cluster="
                )
        if kind == "hc1":
            spare = max(rows - len(influence.coefficients), 1)
            self.factor = self.clusters / (self.clusters - 1) * (rows - 1) / spare
        elif kind == "hc3" and column:
            self.factor = (self.clusters - 1) / self.clusters
        self._lone = np.zeros((0, len(influence.scores)))
        self._batches = [self._inflation(*batch) for batch in self._by_size()]
        self.steps = self.summed(influence.scores)
        if kind == "hc3":
            self._leave_out()

    def summed(self, values: Floats) -> Floats:
        """Values by row as values by cluster."""
        if self.codes is None:
            return values
        counts = self.influence.counts
        values = values if counts is None else values * counts
        return np.array([np.bincount(self.codes, row, self.clusters) for row in values])

    def _by_size(self) -> list[tuple[Ints | slice, Floats]]:
        """The clusters of each number of rows, and their spans by cluster, row and variable."""
        spans, counts = self.influence.spans, self.influence.counts
        if self.codes is None:
            return [(slice(None), spans.T[:, None])]
        spans = spans if counts is None else spans * np.sqrt(counts)
        sizes, order = np.bincount(self.codes), np.argsort(self.codes, kind="stable")
        starts, batches = sizes.cumsum() - sizes, list[tuple[Ints | slice, Floats]]()
        large = np.flatnonzero(sizes > len(spans))
        for size in np.unique(sizes[sizes <= len(spans)]):
            members = np.flatnonzero(sizes == size)
            batches.append((members, spans.T[order[starts[members, None] + np.arange(size)]]))
        if len(large):  # each is as good as the root of its information
            blocks = (spans.take(order[starts[g] : starts[g] + sizes[g]], axis=1) for g in large)
            values, axes = np.linalg.eigh(np.array([block @ block.T for block in blocks]))
            batches.append((large, (axes * np.sqrt(values.clip(0))[:, None]).transpose(0, 2, 1)))
        return batches

    def _inflation(self, members: Ints | slice, spans: Floats) -> tuple[Ints | slice, Floats]:
        """W such that 1 + W'W inverts the information that is left without a cluster."""
        if spans.shape[1] > 1:
            spans = np.linalg.eigh(spans @ spans.transpose(0, 2, 1))[1].transpose(0, 2, 1) @ spans
        leverages = np.einsum("grd,grd->gr", spans, spans)
        if (is_whole := leverages > _WHOLE).any():
            self._lone = np.vstack([self._lone, spans[is_whole]])
        left = np.where(is_whole, np.inf, 1 - leverages)
        return members, spans / np.sqrt(left)[..., None]

    def _leave_out(self) -> None:
        """One step of Newton's method for each cluster, which for least squares is exact."""
        self.steps = self.steps.copy()
        for members, w in self._batches:
            pulls = np.einsum("grd,dg->gr", w, self.steps[:, members])
            self.steps[:, members] += np.einsum("grd,gr->dg", w, pulls)

    def rests_on_one(self, directions: Floats) -> Bools:
        """Whether each needs what a single cluster alone tells, so that no residual shows it."""
        lone = ((directions @ self._lone.T) ** 2).sum(axis=1)
        return lone > _INVOLVED * (directions**2).sum(axis=1)

    def covariance(self, steps: Floats) -> Floats:
        return self.factor * ((steps if self.counts is None else steps * self.counts) @ steps.T)

    def root_of(self, covariance: Floats, names: Sequence[str]) -> Floats:
        """A root of such a covariance, which must not be singular."""
        errors = np.sqrt(covariance.diagonal())
        with np.errstate(all="ignore"):
            values, axes = np.linalg.eigh(np.nan_to_num(covariance / errors / errors[:, None]))
        clusters = self.clusters
        if clusters <= len(names):
            raise DataError(
                f"{clusters:,} clusters cannot give the covariance of {len(names):,} estimates; "
                "drop terms, so that there are fewer of them than clusters"
            )
        if values[0] < _SINGULAR:
            raise DataError(
                f"the residuals give no covariance of {listed(names)}, as when every row of a "
                "level has the same response; drop that level, or pool it with another"
            )
        return errors[:, None] * axes * np.sqrt(values)

    @cached_property
    def _most_inflation(self) -> float:
        return max(float(np.einsum("grd,grd->gr", w, w).max()) for _, w in self._batches)

    def moments(self, contrasts: Floats) -> tuple[float, float] | None:
        """The jackknife's bias, as a factor, and its degrees of freedom; None if they are ample.

        They are those under the fitted model, of the Wishart law with the same total variance
        (Bell and McCaffrey 2002; Pustejovsky and Tipton 2018).
        """
        count, size = contrasts.shape
        if self._most_inflation * count < _SLIGHT:
            return None
        contrasts = np.linalg.qr(contrasts.T)[0]
        counts = np.ones(self.steps.shape[1]) if self.counts is None else self.counts
        batches = [(counts[members], w, w @ contrasts) for members, w in self._batches]
        mean = sum(np.tensordot(n[:, None, None] * p, p, ((0, 1), (0, 1))) for n, _, p in batches)
        turn, variance = np.linalg.inv(np.linalg.cholesky(mean)).T, 0.0
        is_cheap = len(counts) * (size * count) ** 2 < _MOST_WORK
        pairs = np.zeros((size * count,) * 2 if is_cheap else (0, 0))
        for n, w, pulls in batches:
            variance += float(n @ _squares(pulls := pulls @ turn))
            if is_cheap:  # the residuals of two clusters are slightly correlated
                shared = w.transpose(0, 2, 1) @ pulls
                flat = shared.reshape(len(n), -1)
                pairs += (flat.T * n) @ flat
                variance -= float(n @ _squares(shared))
        if is_cheap:
            pairs = pairs.reshape(size, count, size, count)
            variance += (pairs * (pairs + pairs.transpose(0, 3, 2, 1))).sum()
        dof = count * (count + 1) / variance if variance > 0 else math.inf
        return self.factor * float(np.trace(mean)) / count, float(dof)


def _squares(factors: Floats) -> Floats:
    """tr(A²) + tr(A)², for A = F'F with each F of a stack."""
    if factors.shape[1] > factors.shape[2]:
        factors = factors.transpose(0, 2, 1)
    products = factors @ factors.transpose(0, 2, 1)
    return (products**2).sum(axis=(1, 2)) + np.einsum("gii->g", products) ** 2
