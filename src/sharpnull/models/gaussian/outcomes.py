"""The regressions of many outcomes on one design, as an array."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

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
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.tabulated import MANY_POINTS, tabulated

from .arrays import ArraySurprise, GaussianArray
from .effects import LEVELS, about_one_value, of_coefficients
from .fits import fits_of
from .model import GaussianModel
from .surprise import ROWS_A_COEFFICIENT

if TYPE_CHECKING:
    from .regression import Regression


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
        self.fits, self.unanswered = fits_of(responses, weights, sample.frame)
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
