"""A regression on a smooth likelihood: its fit, tests, intervals and posterior."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from functools import cached_property, lru_cache, partial
from typing import Any, Self

import numpy as np

from sharpnull.display import listed, progress
from sharpnull.distributions.laws import Marginal
from sharpnull.distributions.pivots import Pivot, Pivoted, Wald, choose
from sharpnull.distributions.scales import scale_of
from sharpnull.distributions.tails import Statistic
from sharpnull.errors import DataError, ImproperError, UnsupportedError, check_choice, shorten
from sharpnull.general import profile
from sharpnull.general.bayes_factors import LogBayesFactor, refuse_null_prior
from sharpnull.general.effects import Effect
from sharpnull.general.functions import is_flat
from sharpnull.general.inversion import inverted
from sharpnull.general.line_surprise import MarginalLineSurprise
from sharpnull.general.optimise.objective import Best
from sharpnull.general.sampling.samples import Weighted, share
from sharpnull.general.smooth.fits import Embedding, Fits
from sharpnull.general.smooth.marginal import LinearLaw
from sharpnull.general.smooth.minima import Planes, inverse_root, minimise, solved
from sharpnull.general.smooth.profile import (
    AdjustedRoot,
    ModifiedRoot,
    QuasiRoot,
    SeparatedRoot,
    SignedRoot,
    TangentModel,
    curved_root,
    surface,
)
from sharpnull.general.smooth.surprise import SmoothSurprise, sample_of
from sharpnull.general.surprise import MarginalOptions, Surprise
from sharpnull.general.tests import LIKELIHOOD_METHODS, TestOptions, TestOutcome
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.space import ABOVE_ZERO, REAL, ParameterSpace
from sharpnull.models.adjusted.model import RegressionModel
from sharpnull.models.adjusted.sandwich import Influence
from sharpnull.models.formula.design import Design
from sharpnull.models.formula.terms import (
    TermColumns,
    coefficient_space,
    other_terms,
    ratio_among,
    term_columns,
    term_notes,
)
from sharpnull.numerics import Floats
from sharpnull.numerics.beta import log_beta_cdf
from sharpnull.numerics.sampling import Seed, fixed_seed, generator

from .priors import THETA, WEAK, Penalised, Prior, ScalePrior
from .rows import PredictorLoss

_SOARING = 1.0  # a rise in a joint test's root, past which near separation is suspected
_MANY_ROWS = 5000  # below which r* takes no time to speak of
_ROWS_EACH = 5  # for each parameter, with fewer of which r* may overshoot
_LEAST_SPARE = 4  # rows beyond the coefficients, for a family that estimates its own spread
_SLIGHT = 0.2  # twice the most that r* may add to r, where r is to serve instead
_MOST_LEVELS = 6  # as many as `compare` shows
_KEPT = 16  # posteriors, as one comparison asks for the same several times
_NEAR = 10.0  # standard errors, past which a law without marks has ended


class SmoothModel(RegressionModel):
    vectorized = True
    _methods: tuple[str, ...] = ("rstar", *LIKELIHOOD_METHODS)
    family: str
    _loss: PredictorLoss
    _embedding: Embedding
    _has_baseline: bool  # whether a coefficient is a contrast, and so its exp a ratio
    _prior: Prior
    _cuts: tuple[str, ...] = ()  # the names of an ordinal response's, which follow the columns

    def _build(
        self, design: Design, basis: Floats, spreads: Floats | None, scale: ScalePrior | None
    ) -> None:
        """`spreads` are those of the design's columns under the weak prior, and else None."""
        self._keep(design)
        self.n, terms = design.size, term_columns(self.terms)
        self.space = _space(self.columns, terms, self._cuts, scale and scale.name)
        self.shows_marginal = self.space.dim > 1
        whole = np.eye(self.space.dim)
        whole[: len(basis), : len(basis)] = basis
        precisions, self._has_own_prior = np.zeros(len(basis)), spreads is not None
        if spreads is not None:
            precisions[: len(spreads)] = (spreads / WEAK) ** 2
        self._embedding, self._prior = Embedding(self.space, whole), Prior(whole, precisions, scale)

    @cached_property
    def _fits(self) -> Fits:
        return Fits(self._loss, self._embedding)

    # What a summary of the fit needs

    @cached_property
    def _estimates(self) -> dict[str, float]:
        values = self._fits.theta[0].copy()
        unbounded = self._undetermined(self._fits)
        for column in progress(unbounded, "Unbounded coefficients", len(unbounded)):
            is_log = bool(self.space.bounded[column])
            found = SignedRoot(self._fits, self._embedding.basis[column], is_log).estimate
            values[column] = math.exp(found) if is_log else found
        return dict(zip(self.space.columns, values.tolist(), strict=True))

    @property
    def coefficients(self) -> dict[str, float]:
        """The estimates. Under separation one is infinite, or nan if every value fits as well."""
        return {name: self._estimates[name] for name in self.columns}

    @property
    def standard_errors(self) -> dict[str, float]:
        """From the observed information; infinite where the estimate is."""
        errors = self._fits.errors(self._embedding.basis)
        return dict(zip(self.columns, errors.tolist(), strict=False))

    @cached_property
    def max_log_likelihood(self) -> float:
        """With every constant, as R's `logLik` has. For Cox's model it is the partial one."""
        return self._loss.constant() - self._fits.mode.value

    @property
    def aic(self) -> float:
        """Akaike's criterion."""
        return 2 * self.space.dim - 2 * self.max_log_likelihood

    # What printed results add

    def _undetermined(self, fits: Fits) -> list[int]:
        """The variables along which a loss levels off."""
        if fits.mode.attained:
            return []
        return np.flatnonzero(~fits.is_determined(self._embedding.basis)).tolist()

    def _separated(self, fits: Fits) -> str:
        """The coefficients among those, in words. If there are slopes, they are the cause."""
        names = [self.columns[c] for c in self._undetermined(fits) if c < len(self.columns)]
        return listed([name for name in names if name != "Intercept"] or names)

    def caveats(self, columns: frozenset[int]) -> list[str]:
        notes = term_notes(self.terms, self.parameters, columns)
        if separated := self._separated(self._fits):
            notes.append(
                f"There is no finite estimate of {separated}, as happens when a level has no "
                "events or a predictor separates the outcomes. The default limits and tests allow "
                "for that, but Wald's say nothing of those coefficients."
            )
        return notes + self._lasting_notes()

    def _ignoring(self, ignored: tuple[str, ...]) -> Self:
        """The same rows, without these terms."""
        terms, kept, gone = other_terms(self.terms, self.parameters[: self.space.dim], ignored)
        columns = tuple(self.columns[j] for j in kept if j < len(self.columns))
        free = solved(self._embedding.basis[gone])[1]
        basis, scale = self._embedding.basis[kept] @ free, self._prior.scale
        matrix = free[: len(self.columns), : len(columns)].T @ self._loss.matrix
        space = _space(columns, term_columns(terms), self._cuts, scale and scale.name)
        return self.replace(
            terms=terms,
            columns=columns,
            space=space,
            _loss=self._loss.with_matrix(matrix),
            _embedding=Embedding(space, basis),
            _prior=Prior(basis, np.delete(self._prior.precisions, gone), scale),
            _described=f"{self._described}; ignoring {', '.join(ignored)}",
        )

    def quantities(self, hypothesis: Hypothesis) -> list[Quantity]:
        """Without the levels of a term that has too many to show, such as a trial's sites."""
        found = super().quantities(hypothesis)
        long = {c for t in self.terms.values() if len(t.columns) > _MOST_LEVELS for c in t.columns}
        return found if len(found) <= _MOST_LEVELS else [q for q in found if q.name not in long]

    def ratio_name(self, quantity: Quantity) -> str | None:
        return ratio_among(self.terms, self.columns, quantity.expression, self._ratio)

    @property
    def _ratio(self) -> str | None:
        return self._loss.ratio if self._has_baseline else None

    # Robust errors

    def _influence(self, design: Design, weights: Floats | None) -> Influence:
        return self._influence_of(self._loss, design, weights)

    @np.errstate(all="ignore")
    def _influence_of(
        self, loss: PredictorLoss, design: Design, weights: Floats | None
    ) -> Influence:
        """A scale that only weighs the rows, as theta does, is taken as known."""
        counts, places, fits = loss.frequencies, loss.places, self._fits
        if weights is not None:
            loss = loss.weighted(weights := weights[places])
            fits = Fits(loss, self._embedding)
        if separated := self._separated(fits):
            raise DataError(
                f"there is no finite estimate of {separated}, and so no robust error; pool or drop "
                "the levels that have no events, or use the model's own tests, which allow for that"
            )
        size = self.space.dim - (self._prior.scale is THETA)
        root = inverse_root(fits.mode.hessian[:size, :size])[0]
        scores, spans = (root.T @ part[:size] for part in loss.influence(fits.mode.x))
        if weights is not None:
            scores, spans = scores * weights, spans * np.sqrt(weights)
        basis = self._embedding.basis[: len(self.columns), :size]
        coefficients = basis @ fits.mode.x[:size]
        return Influence(
            design, coefficients, basis @ -root, scores, spans, counts, places, ratio=self._ratio
        )

    # The likelihood

    def log_likelihood_at(self, theta: Floats) -> Floats:
        with np.errstate(all="ignore"):
            logs = -self._loss.values(self._embedding.places(theta))
        return np.where(np.isnan(logs), -np.inf, logs)

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        source = self._loss.repeated()
        for x in self._embedding.places(theta):
            with np.errstate(all="ignore"):
                loss = source.redrawn(x, rng)
            yield self.replace(_loss=loss)

    def fit(self, hypothesis: Hypothesis) -> Best:
        return self._fits.best(hypothesis)

    @cached_property
    def likelihood(self) -> Surprise:
        return SmoothSurprise(self, "prior", self._fits)

    def covariance_root(self, theta: Floats) -> Floats:
        return self._embedding.basis @ self._fits.mode.root

    # Tests and intervals

    def _default_method(self, columns: Collection[int]) -> str:
        """r*, unless the data are so many that it would take time and change nothing."""
        loss, mode = self._loss, self._fits.mode
        if loss.scaled and (spare := self.n - len(self.columns)) < _LEAST_SPARE:
            raise UnsupportedError(
                f"{self.n} rows leave {spare} to estimate {self.parameters[len(self.columns)]}, "
                f"and with fewer than {_LEAST_SPARE} no test holds its size",
                'more rows, fewer terms, or method="rstar" for a rough answer',
            )
        if self.n < _MANY_ROWS:
            return "rstar"
        # How far one standard error of these variables can move each row's law, and the scale.
        spreads = self._embedding.basis[sorted(columns)] @ mode.root
        steps = (mode.root @ np.linalg.qr(spreads.T)[0]).T
        moves = steps[:, : len(loss.matrix)] @ loss.matrix
        if self._has_baseline and "Intercept" not in self.columns:
            # Cuts, or Cox's baseline, take up a shift of all rows, as from a new reference level.
            moves -= loss.total(moves)[:, None] / loss.size
        moves = loss.rate(mode.x) * np.sqrt(np.einsum("ij,ij->j", moves, moves))
        usual = loss.total(moves) / loss.size / math.sqrt(len(steps))
        if loss.scaled:
            usual += np.linalg.norm(steps[:, -1]) + mode.root[-1] @ mode.root[-1]
        return "likelihood" if self.space.dim * usual + moves.max() < _SLIGHT else "rstar"

    def _method(self, method: str | None, columns: Collection[int], subject: str) -> str:
        return choose(method or self._default_method(columns), self._methods, subject)

    def _quasi_scale(self) -> tuple[float, int]:
        """The dispersion and its degrees of freedom, for a family that has the method quasi."""
        raise NotImplementedError

    def _share_left(self, tested: int) -> float:
        """Of the observations, once the parameters that are not tested have taken one each."""
        return 1 - (self.space.dim - tested) / max(self._loss.observations, self.space.dim)

    @cached_property
    def _tangent(self) -> TangentModel:
        return TangentModel(self._fits)

    def test(self, options: TestOptions) -> TestOutcome:
        hypothesis = options.hypothesis
        if options.readings or not hypothesis.is_sharp:
            return super().test(options)
        method = self._method(options.method, hypothesis.columns, str(hypothesis))
        if method in LIKELIHOOD_METHODS:
            return super().test(options._replace(method=method))
        plain = super().test(options._replace(method="likelihood"))
        fits, best = self._fits, self.fit(hypothesis)
        ratio, count = 2 * float(best.fit.deficit[0]), self.space.dim - best.dim
        if method == "quasi":
            dispersion, df = self._quasi_scale()
            shown = Statistic("F", np.array([ratio / count / dispersion]), count, df)
            log_odds = math.log(df * dispersion / ratio) if ratio else math.inf
            log_p = np.array([log_beta_cdf(df / 2, count / 2, log_odds)])
            return plain._replace(method=method, log_p=log_p, statistic=lambda: shown)
        x = self._embedding.places(best.fit.theta)[0]
        with np.errstate(all="ignore"):
            normals, local = surface(fits, hypothesis, x, count)
        modified = math.inf
        if fits.is_determined(normals).all():
            modified = self._tangent.modified_ratio(x, local, normals, ratio)
        if math.sqrt(modified) < math.sqrt(ratio) + _SOARING or self._are_regular(normals):
            ratio = modified
        else:
            ratio *= self._share_left(count)
            count += max(fits.axes_closed_by(local.hessian), 1)
        found = TestOutcome.of_chi2(method, np.array([ratio]), np.array([float(count)]))
        return found._replace(tolerance=ModifiedRoot.tolerance)

    def _are_regular(self, rows: Floats) -> bool:
        """Whether r* serves for each of these linear functions."""
        pivots = (self._modified(SignedRoot(self._fits, row, is_log=False)) for row in rows)
        is_finite = self._fits.is_determined(rows).all()
        return bool(is_finite) and all(isinstance(pivot, ModifiedRoot) for pivot in pivots)

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        method = self._method(method, quantity.base.columns, shorten(quantity.name))
        fits = self._fits
        if (row := self._embedding.row(quantity.base)) is None:
            return self._curved_pivot(quantity, method)
        root = SignedRoot(fits, row, is_log=quantity.low == 0)
        found: Pivot = root
        if method == "wald":
            found = Wald(method, np.array([root.centre]), fits.errors(row[None]))
            found.tolerance = root.tolerance
        elif method == "quasi":
            found = QuasiRoot(root, *self._quasi_scale())
        elif method == "rstar":
            found = self._modified(root)
        return Pivoted(found, lambda: np.array([root.estimate]))

    @property
    def _is_large(self) -> bool:
        """Whether r* needs no check."""
        return self.n >= max(_MANY_ROWS, _ROWS_EACH * self.space.dim)

    def _modified(self, root: SignedRoot) -> Pivot:
        def widened() -> SeparatedRoot:
            return SeparatedRoot(root, root.open_axes, self._share_left(1))

        if not root.is_finite:
            if self._loss.scaled and root.row[-1]:
                root = AdjustedRoot(self._fits, root.row, is_log=True)
            return widened()
        found = ModifiedRoot(self._tangent, root.constrained, root.centre, root.spread)
        return found if self._is_large else found.checked(widened)

    def _curved_pivot(self, quantity: Quantity, method: str) -> Pivoted:
        fits, columns = self._fits, sorted(quantity.base.columns)
        if not fits.is_determined(self._embedding.basis[columns]).all():
            names = listed([self.parameters[c] for c in self._undetermined(fits) if c in columns])
            raise UnsupportedError(
                f"{shorten(quantity.name)} is not linear, and {names} has no finite estimate",
                "a linear function of the coefficients, and transform() its result",
            )
        if ratio := inverted(self, quantity, method):
            return ratio
        found = profile.pivot(self, quantity, "wald" if method == "wald" else "likelihood")
        if method in LIKELIHOOD_METHODS:
            return found
        plain = found.pivot
        assert isinstance(plain, profile.Profile)
        if method == "quasi":
            return found._replace(pivot=QuasiRoot(plain, *self._quasi_scale()))
        modified = curved_root(self._tangent, quantity, plain.centre, plain.spread)
        widened = partial(SeparatedRoot, plain, 1, self._share_left(1))
        return found._replace(pivot=modified if self._is_large else modified.checked(widened))

    # The posterior

    @property
    def prior(self) -> str:
        words = "flat on the coefficients"
        if self._prior.hessian is not None:
            words = f"weak: normal with SD {WEAK:g} on each standardised predictor"
        if not (scale := self._prior.scale):
            return words
        return f"{words}{f', times {scale.factor}' if scale.height else ''}; {scale.words}"

    def log_prior_at(self, theta: Floats) -> Floats:
        x = self._embedding.places(theta)
        with np.errstate(all="ignore"):
            return -self._prior.values(x) - (x[:, -1] if self._prior.scale else 0)

    def _penalised(self, prior: Prior, natural: bool) -> Fits:
        if prior.is_flat:
            return self._fits
        near = self._fits.mode.x if self._fits.mode.attained else None
        return Fits(Penalised(self._loss, prior, natural, near), self._embedding)

    def _proper(self, prior: Prior, natural: bool) -> Fits:
        if not (fits := self._penalised(prior, natural)).mode.attained:
            remedy = "add data, or drop terms"
            if self._prior.hessian is None:
                remedy = 'give prior="weak" (--prior weak)'
            raise ImproperError(
                f"the posterior is improper, as the data leave {self._separated(fits)} unbounded; "
                f"{remedy}"
            )
        return fits

    @cached_property
    def _posterior(self) -> Fits:
        """Of the coefficients and the log of the scale."""
        return self._proper(self._prior, natural=False)

    @cached_property
    def _flat_surprise(self) -> SmoothSurprise:
        """Flat as the prior is, with any height that it has, which would else move the peak."""
        if (scale := self._prior.scale) is None:
            return SmoothSurprise(self, "flat", self._posterior)
        if (height := scale.height) is None:
            return SmoothSurprise(self, "flat", self._proper(self._prior, True), lambda x: x[:, -1])
        level = copy(self._prior)
        level.scale = scale._replace(height=None)
        fits, name = self._proper(level, natural=True), f"flat, times {scale.factor}"
        return SmoothSurprise(self, name, fits, lambda x: x[:, -1] - height(x[:, -1])[0])

    def surprise(self, reference: Any) -> Surprise:
        if is_flat(reference):
            return self._flat_surprise
        density = self._posterior  # which refuses an improper posterior
        if not (isinstance(reference, str) and reference == "prior"):
            return super().surprise(reference)
        extra = None if density is self._fits else lambda x: -self._prior.values(x)
        return SmoothSurprise(self, "prior", self._fits, extra, self._prior.log_constant)

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        null = options.reading if options.draws is None else None
        if null and (law := self.law(null.quantity, null.ends, options.rng)):
            surprise = MarginalLineSurprise.of(self, law, null.quantity, options.reference)
            surprise.method = law.method
            return surprise
        options.hypothesis.restated  # noqa: B018 (it refuses many quantities before any are drawn)
        return super().marginal_surprise(options)

    @cached_property
    def _laws(self) -> dict[object, LinearLaw]:
        return {}

    def law(
        self, quantity: Quantity, marks: Sequence[float] = (), rng: Seed = None
    ) -> LinearLaw | None:
        """`marks` are values on its line at which it must be accurate, however far out."""
        if (row := self._embedding.row(quantity.base)) is None:
            return None
        density = self._posterior
        farthest = np.abs(np.subtract(marks, row @ density.mode.x)).max(initial=0)
        is_near = len(marks) and farthest < _NEAR * density.errors(row[None])[0]
        usual = self.law(quantity, (), rng) if is_near else None
        if usual and all(map(usual.covers, marks)):
            return usual
        key = quantity.base, tuple(marks), fixed_seed(rng)
        if key not in self._laws:
            if len(self._laws) >= _KEPT:
                self._laws.clear()
            self._laws[key] = LinearLaw(density.loss, density.mode, row, marks, generator(key[2]))
        return self._laws[key]

    def held_law(
        self, row: Floats, middle: float, width: float, marks: Sequence[float]
    ) -> LinearLaw:
        """Under separation, the posterior of row @ x if its own prior is normal.

        What is unbounded even then stays far out, where the likelihood is level and its flat
        prior cancels from a Bayes factor.
        """
        fits = self._penalised(self._prior, natural=False)
        at, axes = Planes(fits.loss, fits.mode, row[None]).at(np.array([middle])), fits.flat_axes
        curvatures, turns = np.linalg.eigh(axes.T @ at.hessian @ axes)
        level = (axes @ turns[:, curvatures <= fits.loss.least_curvature]).T * self.n**0.5
        level -= np.outer(level @ row, row) / (row @ row)
        rows, targets = np.vstack([row / width, level]), np.append(middle / width, level @ at.x)
        loss = Penalised(self._loss, self._prior.holding(rows, targets), False, at.x)
        return LinearLaw(loss, minimise(loss), row, marks, generator(None))

    def sample(self, draws: int, rng: np.random.Generator, deficit: float = 0) -> Weighted:
        return sample_of(self._posterior, draws, rng, deficit)

    def marginal(self, quantity: Quantity, draws: int | None, rng: Seed) -> Marginal:
        if draws is None and (law := self.law(quantity, rng=rng)):
            return Marginal(scale_of(quantity), law)
        return self.sampled_marginal(quantity, draws, rng)

    def mass(
        self, hypothesis: Hypothesis, draws: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        density = self._posterior
        if hypothesis.is_sharp:
            return np.zeros(1), np.zeros(1)
        for null in hypothesis.readings:
            if law := self.law(null.quantity, null.ends, rng):
                return law.mass(null.intervals)
        sample = sample_of(density, draws, rng)
        value, error = np.array(share(sample, hypothesis.holds(sample.theta)))[:, None]
        return value, error

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        from .bayes_factors import log_bayes_factor

        refuse_null_prior(null_prior, hypothesis)
        return log_bayes_factor(self, self._prior, self._posterior, hypothesis)

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        from .bayes_factors import effect_of

        return effect_of(self, self._prior, self._embedding, hypothesis)


def is_weak(prior: object) -> bool:
    name = "flat" if prior is None else prior.lower() if isinstance(prior, str) else prior
    check_choice("prior", name, ("flat", "weak"))
    return name == "weak"


@lru_cache(maxsize=64)
def _space(
    names: tuple[str, ...], terms: TermColumns, cuts: tuple[str, ...], scale: str | None
) -> ParameterSpace:
    others = dict.fromkeys(cuts, REAL) | ({} if scale is None else {scale: ABOVE_ZERO})
    space = coefficient_space(names, terms, others)
    if scale == "sigma":
        space.derive("shape", space.parameters[scale].element() ** -1)
    return space
