"""The regressions of many outcomes on one design, as an array.

In their least squares, those that have the same rows share a factor.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np

from sharpnull.display import progress
from sharpnull.distributions.conjugate import LogBeta
from sharpnull.distributions.laws import Law
from sharpnull.distributions.location import LocationPivot, LocationScale
from sharpnull.distributions.pivots import LOG_2, OfLaw, Pivoted
from sharpnull.distributions.tails import Statistic
from sharpnull.errors import DataError, UnsupportedError
from sharpnull.general.effects import Effect, effect_in
from sharpnull.general.line_surprise import StudentSurprise
from sharpnull.general.optimise.objective import Best, Fit
from sharpnull.general.summaries import Question
from sharpnull.general.surprise import MarginalOptions, Surprise, deficit_error
from sharpnull.general.tests import TestOptions, TestOutcome
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.intervals import nearest_in
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import Face
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.models.estimate.surprise import ContrastSurprise, log_outside
from sharpnull.models.formula.matrices import Responses
from sharpnull.models.formula.terms import other_terms, term_questions
from sharpnull.models.measurements import MAX_VALUE, MIN_SPREAD
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.compensated import product
from sharpnull.numerics.tabulated import MANY_POINTS, tabulated

from .arrays import ArraySurprise, GaussianArray
from .effects import LEVELS, about_one_value, of_coefficients
from .least_squares import HARMLESS, ROUNDING, Frame, first_dependency, rank_deficiency
from .model import GaussianModel
from .sample import LinearSample, NormalInverseGamma
from .surprise import ROWS_A_COEFFICIENT

_BLOCK_CELLS = 2**16  # of the outcomes at a time, which stay in the cache
_FEWEST_IN_BLOCK = 16  # outcomes
_BY_OUTCOME = ("patterns", "origins", "centres", "residuals")
_UNDEFINED = f"a value is undefined, or past ±{MAX_VALUE:g}, as log(0) is"
_PERFECT = (
    "the fit is perfect, so sigma would be 0: the outcome is constant, or an exact function of the "
    "predictors"
)

if TYPE_CHECKING:
    from .regression import Regression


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
def _fits_of(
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


class RegressionArray(GaussianArray):
    """What `Regression` gives for a matrix response.

    Under the prior 1/sigma, linear questions are answered for all the outcomes at once.
    """

    shows_marginal = True

    def __init__(self, lone: "Regression", responses: Responses, weights: Floats | None) -> None:
        """`lone` is the model of the responses' design, and so of noise."""
        (sample,) = lone.samples
        try:
            sample.likelihood  # noqa: B018
        except DataError as problem:
            raise DataError(str(problem).removesuffix(sample.or_prior)) from None
        self._lone, self.space, self.row_names = lone, lone.space, responses.names
        self.formula, self.terms, self.dropped = lone.formula, lone.terms, lone.dropped
        self.aliased, self.shape = lone.aliased, (len(responses.names),)
        self.fits, self.unanswered = _fits_of(responses, weights, sample.frame)
        self.has_prior, self._columns = sample.prior is not None, range(sample.size)

    def with_rows(self, rows: Ints, unanswered: dict[int, str]) -> Self:
        fits, shape = self.fits.take(rows), rows.shape
        names = self.row_names if shape == self.shape else ()
        return self.replace(fits=fits, shape=shape, unanswered=unanswered, row_names=names)

    def row(self, row: int) -> GaussianModel:
        (sample,) = self._lone.samples
        return self._lone.with_samples([self.fits.sample(row, sample.names, sample.prior)])

    def describe(self) -> str:
        text = f"{self.rows:,} outcomes of {self._lone.describe()}"
        if fewer := np.count_nonzero(self.n < self._lone.n):
            text += f"; {fewer:,} of the outcomes lack values, and have fewer rows"
        return text

    def __repr__(self) -> str:
        return f"Regression({self.describe()})"

    def caveats(self, columns: frozenset[int]) -> list[str]:
        return self._lone.caveats(columns)

    def row_label(self, name: str) -> str:
        return self._lone.row_label(name)

    def questions(self) -> list[Question]:
        return term_questions(self.terms, self.space, self._ignoring)

    def _ignoring(self, ignored: tuple[str, ...]) -> Self:
        if self.has_prior and len(self.fits.sizes) > 1:
            raise UnsupportedError(
                "under a prior, type II tests need outcomes that have the same rows",
                "the default prior, or a dict of the coefficients to test",
            )
        fits = self.fits.orthogonalised(*other_terms(self.terms, self._lone.columns, ignored)[1:])
        lone = self._lone._ignoring(ignored)
        return self.replace(_lone=lone, space=lone.space, fits=fits, unanswered=self.unanswered)

    # The fits

    @cached_property
    def sizes(self) -> Floats:
        return self.fits.by_outcome(self.fits.sizes)

    @cached_property
    def dof(self) -> Floats:
        return self.sizes - len(self.fits.basis)

    @property
    def n(self) -> Floats:
        """The rows that each outcome has."""
        return self.expand(self.sizes)

    @property
    def coefficients(self) -> dict[str, Floats]:
        columns = self.expand(self.fits.coefficients).T.copy()
        return dict(zip(self.parameters, columns, strict=False))

    @property
    def standard_errors(self) -> dict[str, Floats]:
        errors = (self.expand(self._student(row).spread) for row in np.eye(len(self.fits.basis)))
        return dict(zip(self.parameters, errors, strict=False))

    @property
    def deviance(self) -> Floats:
        return self.expand(self.fits.residuals**2)

    def by(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UnsupportedError("that takes one outcome at a time", "a Regression of each column")

    robust = group_contrasts = resized = by

    def weights(self, base: Expression) -> Floats | None:
        """Those of the coefficients, if it is a linear function of them alone."""
        is_linear = base.is_linear and base.terms and not base.constant
        if is_linear and base.columns <= set(self._columns):
            return base.weights(self._columns)
        return None

    def _student(self, weights: Floats) -> "_Students":
        values, lost, roots = self.fits.linear(weights[None])
        units = np.hypot.reduce(roots[:, 0], 1) / np.sqrt(self.fits.sizes - len(weights))
        spreads = self.fits.by_outcome(units) * self.fits.residuals
        return _Students(values[:, 0], spreads, self.dof, lost[:, 0])

    def _usual_law(self, base: Expression) -> Law | None:
        """That of a contrast or of sigma, from the data alone."""
        if (weights := self.weights(base)) is not None:
            return self._student(weights)
        if base == variable(len(self.fits.basis)):
            return LogBeta.gamma(self.dof / 2, self.fits.residuals**2 / 2, -0.5)
        return None

    def face(self, hypothesis: Hypothesis) -> Face | None:
        return self._lone.face_of_coefficients(hypothesis)

    def _distances(self, face: Face) -> Floats | None:
        """How many standard errors away it lies."""
        found = self.fits.nearest(*face.equations(self._columns))
        return found and np.sqrt(found[1] * self.dof) / self.fits.residuals

    # The verbs

    def law(self, quantity: Quantity, before_data: bool = False) -> Law | None:
        law = None if self.has_prior else self._usual_law(quantity.base)
        return law or super().law(quantity)

    def usual_pivot(self, quantity: Quantity, method: str | None) -> Pivoted | None:
        if (law := self._usual_law(quantity.base)) is None:
            return None
        usual = "t" if isinstance(law, _Students) else "chi2"
        name = usual if method is None else self._lone.pivot(quantity, method).pivot.method
        if name not in (usual, "f"):
            return None
        if isinstance(law, _Students):
            return Pivoted(_StudentPivot(name, law), lambda: law.centre)
        return Pivoted(OfLaw(name, law), lambda: np.log(self.fits.residuals / np.sqrt(self.dof)))

    def test(self, options: TestOptions) -> TestOutcome:
        face = None if options.readings else self.face(options.hypothesis)
        is_f = face and self._lone.test(options).method == "f"  # which checks the options
        if not (face and is_f) or (z := self._distances(face)) is None:
            return super().test(options)
        rank = len(face.solved)
        shown = Statistic("F", z * z / rank, rank, self.dof)
        return TestOutcome("f", _log_outside(z, self.dof, rank), statistic=lambda: shown)

    def surprise(self, reference: Any) -> "OutcomeSurprise":
        return OutcomeSurprise(self, reference)

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        if options.is_plain:
            null = options.reading
            if null and isinstance(law := self.law(null.quantity), _Students):
                return StudentSurprise.of(self, law, null.quantity, options.reference)
            if (face := self.face(options.hypothesis)) and len(face.solved) > 1:
                if not self.has_prior and (z := self._distances(face)) is not None:
                    return ContrastSurprise(self, face, z, self.dof)
                z, dof = np.hstack([one.posterior_distance(face) for one in self.each()])
                return ContrastSurprise(self, face, z, dof)
        return super().marginal_surprise(options)

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        if not (hypothesis.scalar and self.weights(hypothesis.scalar.quantity.base) is not None):
            return None
        quantity, null = effect_in(hypothesis.scalar, self.space)
        if not (sides := about_one_value(null)):
            return None
        e = quantity.expression
        law = self._student(e.weights(self._columns))
        t = -law.score(law.data, np.full(self.rows, sides[0] - float(e.constant)))
        units = law.spread * np.sqrt(self.dof) / self.fits.residuals
        level = e.terms.get(0) if self.parameters[0] in LEVELS else None
        return of_coefficients(quantity.name, sides, level, t, self.dof, units, self.sizes)

    def at(self, data: Any) -> Self:
        """The same model, with new values of the predictors at which `predictive` predicts."""
        return self.replace(_lone=self._lone.at(data), unanswered=self.unanswered)

    def predict(self, size: float, before_data: bool) -> Any:
        """The outcomes run along the first axis, and any several new rows along the last."""
        from scipy import stats

        shape = (self.rows, *np.shape(self._lone.predict(size, before_data).args[1]))
        if self.has_prior:
            parts = np.array([one.predict(size, before_data).args for one in self.each()])
        else:
            laws = map(self._student, self._lone._rows_to_predict())
            noise = self.fits.residuals / np.sqrt(self.dof * size)
            parts = np.transpose([(x.dof, x.centre, np.hypot(x.spread, noise)) for x in laws])
        return stats.t(*(self.expand(parts[:, i].reshape(shape)) for i in range(3)))


def _shared(
    log_tail: Callable[[Floats, Floats], tuple[Floats, Floats]], u: Floats, keys: Floats, order: int
) -> tuple[Floats, Floats]:
    """`log_tail(u, keys)`. Many rows with one key have one tail, which is tabulated."""

    def of_key(key: float, rows: Bools | slice) -> tuple[Floats, Floats]:
        return tabulated(lambda x: log_tail(x, np.full(len(x), key)), u[rows], order)

    if len(keys) and (keys == keys[0]).all():
        return of_key(keys[0], slice(None))
    found, (distinct, counts) = np.empty((2, len(u))), np.unique(keys, return_counts=True)
    for key in distinct[counts >= MANY_POINTS]:
        found[:, keys == key] = of_key(key, keys == key)
    rest = np.isin(keys, distinct[counts < MANY_POINTS])
    found[:, rest] = log_tail(u[rest], keys[rest])
    return found[0], found[1]


def _log_outside(z: Floats, dof: Floats, dim: int) -> Floats:
    def log_tail(z: Floats, dof: Floats) -> tuple[Floats, Floats]:
        return log_outside(z, dof, dim), np.zeros(len(z))

    return _shared(log_tail, z, dof, dim)[0]


class _Students(LocationScale):
    """A row also holds what rounding left out of its centre, which counts far from 0."""

    def __init__(self, centre: Floats, spread: Floats, dof: Floats, lost: Floats) -> None:
        self.data = np.array(np.broadcast_arrays(centre, spread, dof, lost)).T
        self.centre, self.spread, self.dof = self.parts(self.data)

    def score(self, data: Floats, t: Floats) -> Floats:
        return (t - data[:, 0] - data[:, 3]) / data[:, 1]

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        z = side * self.score(data, t)
        logs = _log_outside(np.abs(z), data[:, 2], 1) - LOG_2
        return np.where(z > 0, np.log1p(-np.exp(logs)), logs)


class _StudentPivot(LocationPivot):
    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        return _log_outside(np.abs(self.law.score(data, t)), data[:, 2], 1)


class OutcomeSurprise(ArraySurprise):
    model: RegressionArray

    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        if self.model.has_prior:
            parts = zip(self.each, deficits[:, None], strict=True)
            logs, errors = np.hstack([one.factors.log_tail(deficit) for one, deficit in parts])
            return self.converged(logs, errors)

        def log_tail(roots: Floats, sizes: Floats) -> tuple[Floats, Floats]:
            return self.factors_at(sizes[None]).log_tail(roots**2)

        roots = np.sqrt(np.maximum(deficits, 0))
        return self.converged(*_shared(log_tail, roots, self.model.sizes, self.space.dim))

    def level_error(self, best: Best) -> Floats:
        fits, root = self.model.fits, np.sqrt(self.model.sizes)
        lengths = fits.times(np.hypot.reduce(fits.factors, 1)[:, None], np.abs(fits.centres))[:, 0]
        return deficit_error(best.fit, (1 + lengths / fits.residuals) * root + self.space.dim)

    def is_regular(self, fit: Fit) -> Bools:
        return self.model.sizes >= ROWS_A_COEFFICIENT * len(self.model.fits.basis)

    @np.errstate(all="ignore")
    def best(self, hypothesis: Hypothesis) -> Best:
        model, fits = self.model, self.model.fits
        if model.has_prior:
            return self.best_by_row(hypothesis)
        face, found, rank = model.face(hypothesis), None, 0
        if face:
            found, rank = fits.nearest(*face.equations(range(len(fits.basis)))), len(face.solved)
        for null in () if face else hypothesis.readings:
            if (weights := model.weights(null.quantity.base)) is not None:
                centre = fits.linear(weights[None])[0][:, 0]
                nearest = nearest_in(null.intervals, centre)
                found = fits.nearest(weights[None], nearest[:, None])
                rank = all(low == high for low, high in null.intervals)
                if found:
                    found[1][(nearest == centre) & (not rank)] = 0  # whatever rounding left
        if not found:
            return self.best_by_row(hypothesis)
        powers, growth = model.sizes + self.extra_power, found[1] / fits.residuals**2
        if not growth.max() < np.inf:
            return self.best_by_row(hypothesis)
        theta = np.vstack([found[0].T, fits.residuals * np.sqrt((1 + growth) / powers)]).T
        for column, value in face.solved.items() if face else ():
            theta[:, column] = value.evaluate(theta)  # which rounding had all but made it
        fit = Fit(theta, powers / 2 * np.log1p(growth), np.zeros(model.rows))
        return Best(fit, self.space.size - rank)
