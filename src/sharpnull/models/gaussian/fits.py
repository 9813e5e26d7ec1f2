"""Least squares for many outcomes of one design. Those that have the same rows share a factor."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from sharpnull.display import progress
from sharpnull.errors import DataError
from sharpnull.models.formula.matrices import Responses
from sharpnull.models.measurements import MAX_VALUE, MIN_SPREAD
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.compensated import product

from .least_squares import HARMLESS, ROUNDING, Frame, first_dependency, rank_deficiency
from .sample import LinearSample, NormalInverseGamma

_BLOCK_CELLS = 2**16  # of the outcomes at a time, which stay in the cache
_FEWEST_IN_BLOCK = 16  # outcomes
_BY_OUTCOME = ("patterns", "origins", "centres", "residuals")
_UNDEFINED = f"a value is undefined, or past ±{MAX_VALUE:g}, as log(0) is"
_PERFECT = (
    "the fit is perfect, so sigma would be 0: the outcome is constant, or an exact function of the "
    "predictors"
)


class OutcomeFits(NamedTuple):
    """An outcome's coefficients are its origin + basis @ its centre, as in a `Frame`.

    A pattern is a set of rows, which some outcomes have and no more.
    """

    basis: Floats
    factors: Floats  # by pattern: R of the design @ basis
    sizes: Floats  # by pattern: the number of rows
    patterns: Ints  # this and the rest by outcome
    origins: Floats  # 0, unless the outcome is far larger than its residuals
    centres: Floats
    residuals: Floats

    def take(self, rows: Ints) -> Self:
        return self._replace(**{name: getattr(self, name)[rows] for name in _BY_OUTCOME})

    def sample(
        self, row: int, names: Sequence[str], prior: NormalInverseGamma | None
    ) -> LinearSample:
        """One outcome's data."""
        factor, size = self.factors[self.patterns[row]], int(self.sizes[self.patterns[row]])
        matrix, triangle = np.eye(len(names)), np.eye(len(names)) * self.residuals[row]
        triangle[:-1] = np.column_stack([factor, factor @ self.centres[row]])
        if not (self.origins[row].any() or self.has_basis):
            return LinearSample(triangle, size, names, prior)
        matrix[:-1] = np.column_stack([self.basis, -self.origins[row]])
        frame = Frame(matrix, triangle)
        return LinearSample(triangle @ np.linalg.inv(matrix), size, names, prior, frame)

    @property
    def has_basis(self) -> bool:
        return bool(np.count_nonzero(self.basis) > len(self.basis))

    def by_outcome(self, values: Floats) -> Floats:
        """From numbers by pattern."""
        if len(values) == 1:
            return np.broadcast_to(values, self.patterns.shape)
        return values[self.patterns]

    def times(self, matrices: Floats, vectors: Floats) -> Floats:
        """Each outcome's vector, by the matrix of its pattern."""
        if len(matrices) == 1:
            return np.dot(matrices[0], vectors.T).T
        terms = (matrices[self.patterns, :, j] * x[:, None] for j, x in enumerate(vectors.T))
        return np.asarray(sum(terms))

    def linear(self, matrix: Floats) -> tuple[Floats, Floats, Floats]:
        """matrix @ beta by outcome, what rounding left out, and its roots by pattern."""
        moved = product(matrix, self.basis)[0] if self.has_basis else matrix
        values, roots = (moved @ self.centres.T).T, moved @ np.linalg.inv(self.factors)
        if not self.origins.any():
            return values, np.zeros((1, len(matrix))), roots
        far, lost = product(self.origins, matrix.T)
        whole = far + (values + lost)
        return whole, (far - whole) + (values + lost), roots

    def nearest(self, matrix: Floats, targets: Floats) -> tuple[Floats, Floats] | None:
        """The best coefficients with matrix @ beta = targets, and the squares that they add.

        It is None if the equations are so nearly parallel that this would lose digits.
        """
        values, lost, roots = self.linear(matrix)
        q, t = np.linalg.qr(roots.transpose(0, 2, 1))
        if (np.abs(t.diagonal(0, 1, 2)) * HARMLESS < np.hypot.reduce(roots, 2)).any():
            return None
        gaps = self.times(np.linalg.inv(t).transpose(0, 2, 1), targets - values - lost)
        steps = self.times(self.basis @ np.linalg.inv(self.factors) @ q, gaps)
        steps += self.coefficients
        return steps, np.einsum("ij,ij->i", gaps, gaps)

    @property
    def coefficients(self) -> Floats:
        is_plain = not (self.has_basis or self.origins.any())
        return self.centres if is_plain else self.origins + (self.basis @ self.centres.T).T

    def orthogonalised(self, first: list[int], last: list[int]) -> Self:
        """As `LinearSample.orthogonalised` is for one outcome."""
        order, size = [*first, *last], len(first)
        factors = _upright_qr((self.factors @ np.linalg.inv(self.basis))[..., order])[1]
        slopes = np.linalg.solve(factors[:, :size, :size], factors[:, :size, size:])
        factors[:, :size, size:] = 0
        centres = self.coefficients[:, order]
        centres[:, :size] += self.times(np.asarray(slopes, float), centres[:, size:])
        basis, origins = np.eye(len(order)), np.zeros_like(centres)
        return self._replace(basis=basis, factors=factors, origins=origins, centres=centres)


def _upright_qr(matrices: Floats) -> tuple[Floats, Floats]:
    q, r = np.linalg.qr(matrices)
    signs = np.where(r.diagonal(0, -2, -1) < 0, -1, 1)
    return q * signs[..., None, :], r * signs[..., None]


@np.errstate(all="ignore")
def fits_of(
    responses: Responses, weights: Floats | None, frame: Frame | None
) -> tuple[OutcomeFits, dict[int, str]]:
    """The fits, and why some outcomes have none. Another outcome's stands in for those."""
    design, values, gaps, _ = responses
    x, count, width = np.column_stack(design.columns), values.shape[1], len(design.columns)
    basis = frame.matrix[:-1, :-1] if frame else np.eye(width)
    moved, unmoved = product(x, basis)[0] if frame else x, np.linalg.inv(basis)
    counts = np.ones(len(x)) if design.frequencies is None else design.frequencies
    origins, centres = np.zeros((2, width, count))
    residuals, lengths, patterns = np.zeros(count), np.zeros(count), np.zeros(count, int)
    factors, sizes, reasons = list[Floats](), list[float](), dict[int, str]()
    groups = _by_pattern(gaps)
    for rows, outcomes in progress(groups, "Fitting", len(groups)):
        places, size = np.arange(count)[outcomes], counts[rows].sum()
        roots = None if weights is None else np.sqrt(weights[rows])[:, None]
        q, r = _upright_qr(moved[rows] if roots is None else moved[rows] * roots)
        if gaps is not None and (reason := _fault(r @ unmoved, size, design.names)):
            reasons |= dict.fromkeys(places.tolist(), reason)
            continue
        found = _solved(x[rows], basis, q, r, roots, values[:, outcomes][rows])
        origins[:, outcomes], centres[:, outcomes], residuals[outcomes], lengths[outcomes] = found
        patterns[outcomes] = len(factors)
        factors.append(r)
        sizes.append(size)
    is_perfect = residuals <= np.maximum(ROUNDING * lengths, MIN_SPREAD)
    is_undefined = ~(residuals + lengths < MAX_VALUE * np.sqrt(counts.sum()))
    for is_marked, reason in ((is_undefined, _UNDEFINED), (is_perfect, _PERFECT)):
        reasons = dict.fromkeys(np.flatnonzero(is_marked).tolist(), reason) | reasons
    if len(reasons) == count:
        raise DataError(f"no outcome has a fit; in the first, {reasons[0]}; check the data")
    by_outcome = patterns, origins.T, centres.T, residuals
    for part in by_outcome if reasons else ():
        part[list(reasons)] = part[(is_perfect | is_undefined).argmin()]
    fits = OutcomeFits(basis, np.array(factors), np.array(sizes), *by_outcome)
    return fits, dict(sorted(reasons.items()))


def _by_pattern(gaps: np.ndarray | None) -> list[tuple[Ints | slice, Ints | slice]]:
    """Each set of rows, with the outcomes that have just those."""
    if gaps is None:
        return [(slice(None), slice(None))]
    groups: dict[bytes, list[int]] = {}
    for outcome, key in enumerate(np.packbits(gaps, axis=0).T):
        groups.setdefault(key.tobytes(), []).append(outcome)
    return [(np.flatnonzero(~gaps[:, at[0]]), np.array(at)) for at in groups.values()]


def _fault(r: Floats, size: float, names: Sequence[str]) -> str:
    """Why the rows with this factor have no fit, if they have none."""
    if size <= len(names) or len(r) < len(names):
        return f"it has too few rows with a value for {len(names)} coefficients and sigma"
    if (involved := first_dependency(r)) is None:
        return ""
    return "in its rows, " + rank_deficiency([names[i] for i in involved]).partition(";")[0]


def _solved(
    x: Floats, basis: Floats, q: Floats, r: Floats, roots: Floats | None, values: Floats
) -> tuple[Floats, Floats, Floats, Floats]:
    """Origins, centres, residuals, and the lengths of the terms that cancel in those."""
    inverse, weighted = np.linalg.inv(r), x if roots is None else x * roots
    spans = np.array([np.hypot.reduce(weighted) @ np.abs(basis), np.hypot.reduce(r)])

    def fit(y: Floats) -> tuple[Floats, Floats]:
        y = y if roots is None else y * roots
        effects = q.T @ y
        rest = q @ effects
        rest -= y
        return inverse @ effects, np.sqrt(np.einsum("ij,ij->j", rest, rest))

    origins, centres = np.zeros((2, len(r), values.shape[1]))
    residuals, lengths = np.empty((2, values.shape[1]))
    step = max(_BLOCK_CELLS // len(x), _FEWEST_IN_BLOCK)
    for start in range(0, values.shape[1], step):
        at = slice(start, start + step)
        centres[:, at], residuals[at] = fit(values[:, at])
        lengths[at], local_lengths = spans @ np.abs(centres[:, at])
        if len(far := start + np.flatnonzero(local_lengths > HARMLESS * residuals[at])):
            origins[:, far] = basis @ centres[:, far]
            fitted, lost = product(x, origins[:, far])
            centres[:, far], residuals[far] = fit((values[:, far] - fitted) - lost)
    return origins, centres, residuals, lengths
