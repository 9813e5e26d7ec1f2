"""Nonlinear regression."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sharpnull.display import in_parts, listed
from sharpnull.distributions.conjugate import LogBeta
from sharpnull.distributions.location import LocationPivot, LocationScale
from sharpnull.distributions.pivots import OfLaw, Pivoted, ScorePivot, choose
from sharpnull.distributions.priors import priors_by_name
from sharpnull.distributions.scales import scale_between
from sharpnull.errors import (
    ConvergenceError,
    DataError,
    OptionError,
    PerfectFitError,
    UnsupportedError,
    shorten,
    suggest,
)
from sharpnull.general import profile
from sharpnull.general.bayes_factors import LogBayesFactor, improper
from sharpnull.general.domains import space_of
from sharpnull.general.inversion import inverted
from sharpnull.general.smooth.profile import QuasiRoot
from sharpnull.general.surprise import Surprise
from sharpnull.general.tests import LIKELIHOOD_METHODS, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import variable
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import plane
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.space import ABOVE_ZERO, REAL
from sharpnull.model import Immutable
from sharpnull.models.estimate.surprise import f_test
from sharpnull.models.formula import columns as user
from sharpnull.models.formula.design import design_of
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import generator

from .curve import curve_of, names_of, sides_of
from .squares import CELLS, Separable, Solution, Squares

if TYPE_CHECKING:
    from sharpnull.general.density.posterior import LogPosterior

_RIVAL = 4  # the log of the main peak's mass over that of one which moves a 95% interval
_PREDICTIVE_DRAWS = 2**13
_FARTHEST = 1e6  # standard errors, past which a limit counts as infinite
_LEAST_REACH = 1e-6  # the least shift of the curve, in sigmas, for a unit on a bounded line


class Nonlinear(Immutable):
    """A curve with normal errors. Its parameters are the names that are not columns, and `sigma`.

    Parameters
    ----------
    formula : str
        Such as "rate ~ vm * conc / (k + conc)". The curve is arithmetic, with the functions of a
        hypothesis, and is never run as Python.
    data : DataFrame or dict
        Rows that lack a value which the formula needs are dropped, and counted in `dropped`.
    start : dict, optional
        Starting values of any parameters. Ordinary curves need none.
    params : dict, optional
        Ranges of any parameters, as `Positive()` or `Interval(lower, upper)`.
    prior : dict, optional
        A SciPy distribution for each parameter of the curve, and perhaps for `sigma`. The default
        is Jeffreys' for the curve, times 1/sigma.

    Attributes
    ----------
    coefficients, standard_errors : dict
        The least-squares estimates, and their errors from the tangent plane.
    deviance : float
        The residual sum of squares.
    n, dropped : int
        The rows used, and the others.

    Methods
    -------
    at(data)
        The same model, with new values of the predictors at which `predictive` predicts.

    Raises
    ------
    DataError
        If the data cannot identify a parameter, which it names, or no fit is found.

    Notes
    -----
    The default interval and test, "profile-t", refer the profile of the sum of squares to Student's
    t, as R's `confint` does for `nls`. The default reference is Jeffreys' factor for the curve, so
    that an e-value does not depend on how the curve is parameterised.

    References
    ----------
    Bates and Watts (1988). Nonlinear Regression Analysis and Its Applications.

    Examples
    --------
    >>> import sharpnull as sn
    >>> enzyme = {"conc": [1, 2, 4, 8, 16, 32], "rate": [2.1, 3.2, 5.1, 6.6, 8.1, 8.8]}
    >>> model = sn.Nonlinear("rate ~ vm * conc / (k + conc)", enzyme)
    >>> [round(limit, 1) for limit in sn.confidence(model, "k").interval()]
    [3.5, 4.5]
    """

    vectorized = has_rstar = shows_marginal = True
    _is_searched = True  # a simulated study starts at its truth
    _new_rows: Floats | None = None

    def __init__(
        self,
        formula: str,
        data: Any,
        start: Mapping[str, float] | None = None,
        params: Mapping[str, Any] | None = None,
        prior: Mapping[str, Any] | None = None,
    ) -> None:
        (left, right), available = sides_of(formula), user.column_names(data)
        self.curve = curve = curve_of(formula, tuple(n for n in names_of(right) if n in available))
        names, extras = curve.parameters, {f"predictor {x}": x for x in curve.predictors}
        design = design_of(f"{left} ~ 1", data, extras)
        if used := set(design.coding.formula.response.variables) & set(curve.predictors):
            raise DataError(f"the curve uses {min(used)}, which is its own response; drop it")
        self.formula, self.n, self.dropped = formula, design.size, design.dropped
        self.response = design.response.name
        self._described = design.describe().replace(f"{left} ~ 1", formula.strip(), 1)
        if self.n <= len(names):
            raise DataError(
                f"the curve has the parameters {listed(names)}, but only {self.n:,} usable rows; "
                "add data, or check that each column's name is spelled as in the data"
            )
        ranges = dict.fromkeys(names, REAL) | _by_parameter("params", params, names)
        self.space = space = space_of(ranges | {"sigma": ABOVE_ZERO})
        if space.size != len(space.columns):
            raise DataError("each parameter of a curve is one number; give params no shapes")
        self.priors = priors_by_name(prior, space.columns)
        if self.priors and (bare := [name for name in names if name not in self.priors]):
            raise DataError(f"the prior lacks {listed(bare)}; give one for each, or for none")
        x = np.array([column.numbers() for column in design.extras.values()]).reshape(-1, self.n)
        scales = [*map(scale_between, space.lower[:-1], space.upper[:-1])]
        self.squares = Squares(curve, x, design.response.numbers().copy(), scales)
        self._start = self._start_of(_by_parameter("start", start, names))
        try:
            self._fit  # noqa: B018 (a model is fitted when it is made)
        except ConvergenceError as problem:
            raise DataError(str(problem)) from None

    @np.errstate(all="ignore")
    def _start_of(self, given: dict[str, Any]) -> Floats:
        values = np.full(len(self.curve.parameters), np.nan)
        for name, value in given.items():
            at = int(self.space.columns[name])
            low, high = self.space.lower[at], self.space.upper[at]
            if not (isinstance(value, Real) and low < float(value) < high):
                raise DataError(
                    f"the start of {name} is {shorten(value)}; give a number between {low:g} and "
                    f"{high:g}"
                )
            values[at] = value
        return self.squares.on_line(values)

    # Least squares

    @cached_property
    @np.errstate(all="ignore")
    def _fit(self) -> Solution:
        squares, names, free = self.squares, self.curve.parameters, np.ones(len(self._start), bool)
        fit = squares.best(self._start, free, self._is_searched)
        if fit.squares == math.inf:
            raise ConvergenceError(
                "the curve is undefined in some row at every value that was tried; give start=, "
                "and look for a log or a root of a predictor that is 0 or negative"
            )
        reaches = np.hypot.reduce(fit.slopes, 1) / math.sqrt(fit.squares / self.n or 1)
        if len(ends := np.flatnonzero(self.space.bounded[:-1] & (reaches < _LEAST_REACH))):
            raise ConvergenceError(
                f"the best fit has {names[ends[0]]} at an end of its range, or the data cannot "
                "identify it; widen the range, or write that value into the formula"
            )
        if not squares.is_settled(fit):
            if kinked := squares.at_kink(fit):
                return kinked
            errors = np.hypot.reduce(np.linalg.pinv(fit.slopes), 0) / np.abs(fit.point).clip(1e-300)
            lost = [names[at] for at in fit.lost(free) or [int(errors.argmax())]]
            raise ConvergenceError(
                f"the data cannot identify {listed(lost)}: the curve fits as well at other values, "
                "or ever better. Fix or drop one, check that none is a misspelt column, or give "
                "start= or params="
            )
        if math.sqrt(fit.squares) < squares.rounding:
            raise PerfectFitError("the curve fits every row exactly, so sigma is 0; check the data")
        return fit

    @cached_property
    def _root(self) -> Floats:
        """Of the covariance of the curve's parameters, on their lines."""
        triangle = np.linalg.qr(self._fit.slopes.T, mode="r")
        return np.linalg.inv(np.asarray(triangle)) * math.sqrt(self.deviance / self._dof)

    @property
    def _dof(self) -> int:
        return self.n - len(self._start)

    @property
    def coefficients(self) -> dict[str, float]:
        """The least-squares estimates."""
        values = self.squares.natural(self._fit.point)
        return dict(zip(self.curve.parameters, values.tolist(), strict=True))

    @property
    def standard_errors(self) -> dict[str, float]:
        """From the tangent plane, as R's `nls` has them."""
        pairs = zip(self.squares.scales, self._fit.point, strict=True)
        errors = np.hypot.reduce(self._root, 1) * np.exp([s.log_slope(t) for s, t in pairs])
        return dict(zip(self.curve.parameters, errors.tolist(), strict=True))

    @property
    def deviance(self) -> float:
        """The residual sum of squares."""
        return self._fit.squares

    @np.errstate(all="ignore")
    def band(self, x: Floats, level: float) -> Floats:
        """The fitted curve at predictors by row, and its limits by the tangent plane."""
        squares = self.squares
        there = Squares(self.curve, x, np.zeros(x.shape[1]), squares.scales).at(self._fit.point)
        errors = np.hypot.reduce(self._root.T @ there.slopes, 0)
        law = LocationScale(-there.residuals, errors, np.full(len(errors), float(self._dof)))
        return np.array([law.centre, *law.central(law.data, 1 - level)])

    def describe(self) -> str:
        return self._described

    def caveats(self, columns: frozenset[int]) -> list[str]:
        """Of a posterior that has been searched, as a classical answer does not need that."""
        if "log_posterior" not in vars(self):
            return []
        main, *others = vars(self.log_posterior).get("peaks", [None])
        if not any(peak.log_mass > main.log_mass - _RIVAL for peak in others):
            return []
        return [
            "Other values fit about as well, as a mirror image does. Bayesian answers cover them "
            "all, and confidence limits one; to rule them out, give ranges with params=."
        ]

    def quality(self) -> dict[str, float]:
        log_likelihood = -self.n / 2 * (math.log(math.tau * self.deviance / self.n) + 1)
        return {
            "residual sum of squares": self.deviance,
            "AIC": 2 * (self.space.dim - log_likelihood),
        }

    # Classical inference

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        base, size = quantity.base, len(self._start)
        if base == variable(size) and method in (None, "chi2"):
            law = LogBeta.gamma(np.array([self._dof / 2]), np.array([self.deviance / 2]), -0.5)
            return Pivoted(OfLaw("chi2", law), lambda: np.log([self.deviance / self._dof]) / 2)
        if size in base.columns:
            return super().pivot(quantity, method)
        method = choose(method, ("profile-t", "rstar", *LIKELIHOOD_METHODS), "a curve")
        if base == variable(column := min(base.columns)) and method == "wald":
            error = np.hypot.reduce(self._root[[column]], 1)
            wald = LocationScale(self._fit.point[[column]], error, np.array([float(self._dof)]))
            return Pivoted(LocationPivot(method, wald), lambda: wald.centre)
        if method in ("rstar", "wald"):
            return super().pivot(quantity, method)
        if ratio := inverted(self, quantity, method):
            return ratio
        if base == variable(column):
            plain = Pivoted(_Profile(self, column), lambda: self._fit.point[[column]])
        else:
            plain = profile.pivot(self, quantity, "likelihood")
        if method == "likelihood":
            return plain
        pivot = QuasiRoot(_ExtraSquares(plain.pivot, self.n, self._dof), 1.0, self._dof)
        pivot.method = method
        return plain._replace(pivot=pivot)

    def test(self, options: TestOptions) -> TestOutcome:
        """Several equations in the curve's parameters get the F test of the extra squares."""
        hypothesis = options.hypothesis
        is_of_curve = options.equations and len(self._start) not in hypothesis.columns
        if not (is_of_curve and options.method in (None, "f", "profile-t")):
            return super().test(options)
        options.only_two_sided()
        dof, (count, excess) = np.array([float(self._dof)]), self._extra_squares(hypothesis)
        return f_test("f", dof * excess, count, dof)._replace(tolerance=1e-6)

    @np.errstate(all="ignore")
    def _extra_squares(self, hypothesis: Hypothesis) -> tuple[int, float]:
        """The number of equations, and what they add to the squares, as a share of those."""
        face = plane(hypothesis)
        if face and not any(value.terms for value in face.solved.values()):
            free = ~np.isin(np.arange(len(self._start)), list(face.solved))
            start = np.where(free, self._fit.point, self.squares.on_line(face.affine[1][:-1]))
            found = self.squares.best(start, free) if np.isfinite(start).all() else None
            if found and found.squares < math.inf and not (free.any() and found.lost(free)):
                return len(face.solved), max(found.squares / self.deviance - 1, 0.0)
        best = self.fit(hypothesis)
        return self.space.dim - best.dim, float(np.expm1(2 * best.fit.deficit[0] / self.n))

    # The likelihood and the posterior

    @cached_property
    @np.errstate(all="ignore")
    def _is_smooth(self) -> bool:
        """Whether the fit has no pole among the data, so that the prior can rule those out."""
        point = self._fit.point if self._is_searched else self._start
        return not self.curve.has_pole(self.squares.natural(point), self.squares.x)

    def _near(self) -> tuple[Floats, Floats]:
        root = np.zeros((self.space.size,) * 2)
        root[:-1, :-1], root[-1, -1] = self._root, (2 * self._dof) ** -0.5
        sigma = math.sqrt(self.deviance / self._dof)
        return np.append(self.squares.natural(self._fit.point), sigma), root

    @cached_property
    def log_posterior(self) -> "LogPosterior":
        """Simulated studies keep plain coordinates, in which they share their work."""
        linear = [at for at in self.curve.linear if not self.space.bounded[at]]
        is_bent = 0 < len(linear) < len(self._start) and self._is_searched and not self.priors
        bend = Separable(self.squares, self.space, linear) if is_bent else None
        return self._density("the curve's posterior", self.log_posterior_at, bend)

    @np.errstate(all="ignore")
    def _logs(self, theta: Floats, has_volume: bool) -> Floats:
        """Rows of the log likelihood, and if asked of the log of Jeffreys' factor."""
        logs, squares = np.zeros((2, len(theta))), self.squares
        for part in in_parts(len(theta), 1 + CELLS // (self.n * self.space.size), "Evaluating"):
            points, sigma = theta[part, :-1], theta[part, -1]
            if has_volume:
                values, slopes = self.curve.jets(points, squares.x)
                logs[1, part] = _log_volume(slopes)
                if self._is_smooth:
                    logs[1, part] -= np.where(self.curve.has_pole(points, squares.x), np.inf, 0)
            else:
                values = self.curve.values(points, squares.x)
            values = values - squares.y
            sums = np.einsum("ij,ij->i", values, values)
            logs[0, part] = -self.n * np.log(sigma) - sums / (2 * sigma**2)
        return np.fmax(logs, -np.inf)

    def log_likelihood_at(self, theta: Floats) -> Floats:
        return self._logs(theta, False)[0]

    @np.errstate(all="ignore")
    def _log_given_prior(self, theta: Floats) -> Floats:
        """All but Jeffreys' factor."""
        logs = np.zeros(len(theta)) if "sigma" in self.priors else -np.log(theta[:, -1])
        for name, prior in self.priors.items():
            logs += prior.log_density(self.space.value(name, theta))
        return logs

    def log_prior_at(self, theta: Floats) -> Floats:
        return self._log_given_prior(theta) + (0 if self.priors else self._logs(theta, True)[1])

    def log_posterior_at(self, theta: Floats) -> Floats:
        return self._logs(theta, not self.priors).sum(axis=0) + self._log_given_prior(theta)

    @property
    def prior(self) -> str:
        words = [f"{name} ~ {prior.words}" for name, prior in self.priors.items()]
        words = words or ["Jeffreys' for the curve"]
        return ", ".join(words if "sigma" in self.priors else [*words, "1/sigma"])

    def surprise(self, reference: Any) -> Surprise:
        from sharpnull.general.density.surprise import DensitySurprise

        if self.priors or reference not in (None, "jeffreys"):
            return super().surprise(reference)

        def log_surprise(theta: Floats) -> Floats:
            return self.log_likelihood_at(theta) + self._log_given_prior(theta)

        return DensitySurprise(
            self, self.log_posterior, "Jeffreys' for the curve", None, log_surprise
        )

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        if "sigma" not in self.priors:
            raise improper(self.prior)
        return super().log_bayes_factor(hypothesis, null_prior)

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        own = self.squares
        for point in theta:
            with np.errstate(all="ignore"):
                means, start = self.curve.values(point[:-1], own.x), own.on_line(point[:-1])
            if not np.isfinite(means).all():
                raise OptionError(f"the curve is undefined at {self.space.describe(point)}")
            squares = Squares(self.curve, own.x, rng.normal(means, point[-1]), own.scales)
            yield self.replace(squares=squares, _start=start, _is_searched=False)

    def at(self, data: Any) -> Self:
        """The same model, with new values of the predictors at which `predictive` predicts."""
        if isinstance(data, Mapping):
            data = {name: [v] if np.isscalar(v) else v for name, v in data.items()}
        given = user.load(data, self.curve.predictors, ())
        if not all(isinstance(x, np.ndarray) and np.isfinite(x).all() for x in given.values()):
            raise DataError(f"give numbers for {listed(self.curve.predictors)}, with none missing")
        return self.replace(_new_rows=np.array([*given.values()], float))

    def predict(self, size: float, before_data: bool) -> Any:
        """The mean of `size` further values at each new row."""
        from scipy import stats

        from sharpnull.models.likelihoods.predictive import mixture

        if before_data:
            raise OptionError("a curve predicts from its posterior alone; drop before_data")
        if (x := self._new_rows if self.curve.predictors else np.zeros((0, 1))) is None:
            raise UnsupportedError(
                "a curve predicts at given values of its predictors; use "
                "predictive(model.at({'x': [...], ...}))"
            )
        sample = self.sample(_PREDICTIVE_DRAWS, generator(None))
        with np.errstate(all="ignore"):
            means = self.curve.values(sample.theta[:, :-1], x)
        if not np.isfinite(means[sample.weights > 0]).all():
            raise DataError("the curve is undefined at some of the new values; drop those")
        means, spreads = np.nan_to_num(means), sample.theta[:, -1] / math.sqrt(size)
        return mixture(stats.norm, lambda row: (means[:, row], spreads), sample, x.shape[1])


def _by_parameter(option: str, given: Any, names: tuple[str, ...]) -> dict[str, Any]:
    if not isinstance(given, Mapping | None):
        raise DataError(f"{option} is {shorten(given)}; give a dict by parameter")
    for name in (name for name in given or () if name not in names):
        raise DataError(
            f"{option} names {shorten(name)}, which is no parameter of the curve; a name that a "
            f"column has is a predictor; {suggest(name, names)}"
        )
    return dict(given or {})


def _log_volume(slopes: Floats) -> Floats:
    """Half the log determinant of their products, by Gram and Schmidt. It overwrites them."""
    logs = np.zeros(len(slopes))
    for at in range(slopes.shape[1]):
        own, later = slopes[:, at], slopes[:, at + 1 :]
        squares = np.einsum("ij,ij->i", own, own)
        logs += np.log(squares) / 2
        later -= np.einsum("ikj,ij->ik", later, own / squares[:, None])[:, :, None] * own[:, None]
    return np.where(logs < np.inf, logs, -np.inf)


class _Profile(profile.Profile):
    """Of one parameter. Each fit starts from the nearest that is known."""

    def __init__(self, model: Nonlinear, column: int) -> None:
        self._model, self._column, self._known = model, column, [model._fit.point]
        centre, spread = model._fit.point[column], float(np.hypot.reduce(model._root[column]))
        most = 700 - abs(centre) if model.space.bounded[column] else _FARTHEST * spread
        super().__init__(self._deficit, float(centre), spread, most)

    def _deficit(self, t: float, side: int) -> float:
        model, column = self._model, self._column
        t = min(max(t, self.centre - self.most), self.centre + self.most)
        start = min(self._known, key=lambda point: abs(point[column] - t)).copy()
        start[column] = t
        found = model.squares.best(start, np.arange(len(start)) != column)
        if found.squares < math.inf:
            self._known.append(found.point)
        return model.n / 2 * math.log(max(found.squares / model.deviance, 1))

    def _limit(self, z: float) -> float:
        model = self._model
        if 1e-3 < abs(z) < math.sqrt(10 * model.n) and not model.curve.has_kink:
            squares, side = model.deviance * math.exp(z * z / model.n), 1 if z > 0 else -1
            if (found := model.squares.limit(model._fit, self._column, squares, side)) is not None:
                return found
        return super()._limit(z)


class _ExtraSquares(ScorePivot):
    """The root of the extra sum of squares, over that of the residual mean square, is about t."""

    def __init__(self, root: Any, rows: int, dof: int) -> None:
        self.root, self.rows, self.dof = root, rows, dof
        self.data, self.tolerance = root.data, root.tolerance

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        r = self.root.score(data, t, side)
        return np.copysign(np.sqrt(self.dof * np.expm1(r * r / self.rows)), r)

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        r = np.copysign(np.sqrt(self.rows * np.log1p(z * z / self.dof)), z)
        return self.root.at_score(data, r, side)
