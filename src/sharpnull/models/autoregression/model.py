"""Autoregressions, with tests and error rates that hold near a unit root."""

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import Remarks, show
from sharpnull.distributions.conjugate import LogBeta
from sharpnull.distributions.location import Student, student_tail
from sharpnull.distributions.pivots import Pivoted, Widened, choose
from sharpnull.distributions.tails import Statistic
from sharpnull.errors import DataError, OptionError, UnsupportedError, check_choice, shorten
from sharpnull.general.designs import CoverageOptions, Coverages, PowerOptions, Powers, true_points
from sharpnull.general.effects import Effect, KnownEffect, effect_in, is_weighable
from sharpnull.general.null_laws import CalibrationOptions, NullLaw, Pivotal
from sharpnull.general.optimise.objective import Fit
from sharpnull.general.simulate import (
    rejection_rate,
    simulated_coverage,
    simulated_law,
    simulated_power,
)
from sharpnull.general.summaries import Question, estimated, tested
from sharpnull.general.tests import LIKELIHOOD_METHODS, Fallback, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.space import ABOVE_ZERO, REAL, Parameter, ParameterSpace
from sharpnull.models.gaussian.error_rates import null_law
from sharpnull.models.gaussian.least_squares import frame_of, triangle
from sharpnull.models.gaussian.model import GaussianModel
from sharpnull.models.gaussian.pivots import students
from sharpnull.models.gaussian.sample import LinearSample
from sharpnull.models.gaussian.surprise import GaussianSurprise
from sharpnull.models.measurements import MAX_VALUE, measurements
from sharpnull.numerics import Bools, Floats
from sharpnull.numerics.sampling import check_draws, generator, p_value_error

from .dickey_fuller import TABLE_DRAWS, LocalToUnity, normal_score

_STATIONARY = -50  # a c below which the t test of a trend has a size under about 7%
_MOST_SIGMAS = 1e13  # in a simulated value, whose error then keeps three digits
MAX_LAGS = 500
MAX_CELLS = 5 * 10**8
_SIMULATIONS = 1000
_QUICK_ROWS = 5000  # up to which a simulation takes about a second
_LONG = 55  # degrees of freedom, from which the limiting law of t holds its size
_MEAN_T = (1.53, 2.18)  # minus that of Dickey and Fuller's law, without and with a trend
_DRIFT = 3  # standard errors of the mean change
_DRIFTS = "The series drifts. To tell a steady trend from a random walk, give trend='linear'."
_OF_REGRESSION = ("t", *LIKELIHOOD_METHODS)


class Autoregression(GaussianModel):
    """A time series that depends on its own past, with normal errors.

    Each value is `Intercept + trend * t + root * y[t-1]`, plus `change1`, `change2`, ... times the
    earlier changes, plus an error with the SD `sigma`. So `root` is the sum of the lag
    coefficients `lag1`, `lag2`, ..., and the hypothesis `unit_root` is `root = 1`. The likelihood
    is conditional on the first `lags` values, and the prior is 1/sigma.

    Parameters
    ----------
    y : array_like
        The values in order of time, evenly spaced. Missing ones before the first or after the
        last are dropped, and counted in `dropped`.
    lags : int
        The order of the autoregression. The model has one lagged change fewer, so this is one
        more than the `maxlag` of statsmodels' `adfuller`.
    trend : {"constant", "linear"}
        A series that drifts or grows needs "linear". Its time t is 0 at the first value.

    Raises
    ------
    DataError
        If the series has a gap, is too short for its lags, or is fitted perfectly.

    See Also
    --------
    Regression : For predictors that are not the response's own past.

    References
    ----------
    Said and Dickey (1984). Testing for unit roots in autoregressive-moving average models of
    unknown order. Biometrika 71, 599.

    Examples
    --------
    >>> import numpy as np, sharpnull as sn
    >>> walk = sn.Autoregression(np.random.default_rng(1).normal(size=100).cumsum(), lags=2)
    >>> round(sn.calibrate(walk, "unit_root").p, 2), round(sn.pvalue(walk, "unit_root").p, 2)
    (0.72, 0.71)
    >>> [round(limit, 2) for limit in sn.confidence(walk).interval()]
    [0.9, 1.05]
    """

    can_be_part = False  # as the joint model's error rates would be those of a regression
    y: Floats
    lags: int
    has_trend: bool
    has_mean = True  # whether simulations use the intercept, the trend and the first values

    def __init__(self, y: ArrayLike, lags: int, trend: str = "constant") -> None:
        check_choice("trend", trend, ("constant", "linear"))
        if isinstance(lags, bool) or not isinstance(lags, Integral) or not 0 < lags <= MAX_LAGS:
            raise DataError(
                f"lags is {shorten(lags)}; give the order of the autoregression, a whole number "
                f"from 1 to {MAX_LAGS}"
            )
        values, self.dropped = unbroken(y)
        self.lags, self.has_trend = int(lags), trend == "linear"
        if len(values) < (least := 2 * self.lags + self.at_root + 1):
            raise DataError(
                f"y has {len(values)} values, but lags={lags} with a {trend} trend needs at least "
                f"{least}; give a longer series, or fewer lags"
            )
        if len(values) * self.lags > MAX_CELLS:
            raise DataError(
                f"{len(values):,} values times {lags} lags is past the limit of {MAX_CELLS:,}; "
                "give a shorter series, or fewer lags"
            )
        try:
            self._record(values).samples[0].posterior  # noqa: B018
        except DataError:
            raise DataError(
                "y is constant, a straight line or another exact function of its own past, or "
                "varies by under 1e-100, so sigma would be 0; check the data, or give fewer lags"
            ) from None

    def _record(self, y: Floats) -> Self:
        self.y, self.space = y, _space(self.lags, self.has_trend)
        columns = [column[:-1] for column in predictors(y, self.lags, self.has_trend)]
        columns.append(y[self.lags :])
        factor, names = triangle(columns), [*self.parameters[:-1], "y"]
        sample = LinearSample(factor, len(y) - self.lags, names, None, frame_of(columns, factor))
        self.samples, self.places = (sample,), (list(range(len(names))),)
        return self

    @property
    def coefficients(self) -> dict[str, float]:
        """The least-squares estimates."""
        return dict(zip(self.parameters, self.samples[0].likelihood.centre.tolist(), strict=False))

    def describe(self) -> str:
        lags = f"{self.lags} lag{'s' if self.lags > 1 else ''}"
        trend = "a linear trend" if self.has_trend else "a constant"
        text = f"a series of {len(self.y):,} values, with {lags} and {trend}"
        return self._with_dropped(text, "missing at its ends")

    def questions(self) -> list[Question]:
        fixed = self.parameters[: self.at_root]
        *changes, sigma = self.parameters[self.at_root + 1 :]
        rows = [tested("root", self.space, 1), *(tested(name, self.space, 0) for name in changes)]
        return [*rows, *map(estimated, (*fixed, sigma))]

    def remarks(self, hypothesis: Hypothesis) -> Remarks:
        if not hypothesis.reading(variable(self.at_root)):
            return Remarks()
        rows = [["estimated root", show(self.student.centre)]]
        return Remarks(rows, self.caveats(hypothesis.columns))

    def caveats(self, columns: frozenset[int]) -> list[str]:
        if self.at_root not in columns or (1 - self.student.centre) > 4 * self.student.spread:
            return []
        steps = np.diff(self.y)
        drifts = not self.has_trend and abs(steps.sum()) > _DRIFT * steps.std() * len(steps) ** 0.5
        return [
            *([_DRIFTS] if drifts else []),
            "Near 1, the estimated root is biased low. So a random walk often gets a small "
            "e-value, above all a marginal one, and a posterior interval below 1. For an error "
            "rate, read the p-value or the calibrated one.",
        ]

    def fallback_test(self, hypothesis: Hypothesis) -> Fallback | None:
        null = hypothesis.reading(variable(self.at_root))
        if not null or null.point != 1:
            return None
        return Fallback("Dickey-Fuller p-value", self.test(TestOptions(hypothesis)))

    # The root

    @property
    def at_root(self) -> int:
        """Its column, which follows those of the intercept and the trend."""
        return 1 + self.has_trend

    @cached_property
    def student(self) -> Student:
        """The root's estimate and standard error."""
        return students(self, self.kernels(), variable(self.at_root))[0]

    @np.errstate(divide="ignore", over="ignore")
    def c_of(self, roots: Floats) -> Floats:
        """The c of the series with one lag that behaves as this one does, at each root.

        The changes' coefficients are at their best fit given the root.
        """
        fit, at = self.samples[0].likelihood, self.at_root
        slope = fit.inverse[at + 1 :].sum(axis=0) @ fit.inverse[at] / (fit.inverse[at] ** 2).sum()
        damping = 1 - fit.centre[at + 1 :].sum() - slope * (roots - fit.centre[at])
        step = (roots - 1) / np.maximum(damping, 1 / self.n)
        # This is about n log(1 + step), but keeps the bias of t right down to a root of -1.
        return self.n * step / np.clip(1 + step / 2, 0, 1)

    def signed_root(self, t: Floats) -> Floats:
        """That of the likelihood ratio, whose law reaches its limit far sooner than that of t.

        It counts fewer rows than there are, by a rule that simulations of short series bear out.
        """
        dof = self.student.dof
        rows = (dof + self.at_root + (0.75 if self.lags == 1 else -0.5)) / (1 + dof**-2)
        return np.sign(t) * math.sqrt(rows) * np.sqrt(np.log1p(t * t / dof))

    def is_stationary(self, root: float) -> bool:
        """Whether it lies so far below 1 that a regression's large-sample theory holds."""
        return bool(self.c_of(np.array([root]))[0] < _STATIONARY)

    # The posterior, and new series

    def conjugate_surprise(self, reference: Any) -> GaussianSurprise:
        return _Surprise(self, self.samples, self.places, reference)

    def predict(self, size: float, before_data: bool) -> Any:
        if size != 1:
            raise UnsupportedError("an autoregression predicts one step ahead", "size=1")
        return super().predict(size, before_data)

    def _rows_to_predict(self) -> Floats:
        return np.array([[column[-1] for column in predictors(self.y, self.lags, self.has_trend)]])

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        """A coefficient itself. Its predictor is the response, so none is standardised."""
        if not hypothesis.scalar:
            return None
        quantity, null = effect_in(hypothesis.scalar, self.space)
        terms = students(self, self.kernels(), quantity.expression)
        if not (terms and is_weighable(null)):
            return None
        (law,) = terms
        where = np.array([[law.centre], [law.spread]])
        return KnownEffect(quantity.name, null, lambda _, x: law.log_density(law.data, x), *where)

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        """Whole new series, as the predictors are as random as the response."""
        lags = [self.space.aliases[f"lag{j + 1}"].element() for j in range(self.lags)]
        start = self.y[: self.lags] if self.has_mean else np.zeros(self.lags)
        fixed = np.array(predictors(self.y, self.lags, self.has_trend)[: self.at_root])[:, :-1]
        coefficients = np.column_stack([lag.evaluate(theta) for lag in lags])
        for point, own in zip(theta, coefficients, strict=True):
            shocks = point[-1] * rng.standard_normal(self.n)
            if self.has_mean:
                shocks += point[: self.at_root] @ fixed
            y = continued(start, own, shocks)
            if not np.abs(y).max() < min(MAX_VALUE, _MOST_SIGMAS * point[-1]):
                raise OptionError(
                    f"at {self.space.describe(point)}, a series of {self.n:,} values explodes "
                    "until its errors are lost in rounding; try a smaller root"
                )
            other = object.__new__(type(self))
            other.lags, other.has_trend, other.dropped = self.lags, self.has_trend, 0
            yield other._record(y)

    # Classical inference

    def _local_to_unity(self) -> LocalToUnity:
        def score(roots: Floats) -> Floats:
            t = (self.student.centre - roots) / self.student.spread
            return -normal_score(self.signed_root(t), self.c_of(roots), self.has_trend)

        return LocalToUnity(self.student, score)

    @property
    def _is_far(self) -> bool:
        """From a unit root, even two standard errors above the estimate."""
        return self.is_stationary(self.student.centre + 2 * self.student.spread)

    def _is_usual(self, columns: frozenset[int], base: Expression | None) -> bool:
        """Whether a regression's large-sample theory holds for these variables, or this quantity.

        At any root it does for sigma, the changes and a sum that holds one, but for a bias that
        `_widened` allows for.
        """
        if base and base.is_linear and self.at_root < max(columns) < self.space.size - 1:
            columns -= {self.at_root}
        return min(columns, default=0) > self.at_root or self._is_far

    def _has_usual_test(self, hypothesis: Hypothesis) -> bool:
        null = hypothesis.scalar
        return self._is_usual(hypothesis.explicit_columns, null.quantity.base if null else None)

    def _too_near(self, subject: object, instead: str) -> UnsupportedError:
        return UnsupportedError(
            f"with a root as near 1 as {show(self.student.centre)}, the usual tests of {subject} "
            "reject too often",
            instead,
        )

    def _widened(self, quantity: Quantity) -> Pivoted | None:
        """Near a unit root, least squares understates sigma and the coefficients of the past.

        The root's own bias pulls whatever is correlated with it, often the other way.
        """
        base, at, dof = quantity.base, self.at_root, self.student.dof
        if self._is_far or not base.is_linear:
            return None
        if base == variable(self.space.size - 1):
            squares = np.array([self.samples[0].likelihood.residual ** 2])
            fewer = dof * (1 - 1.5 * at / (dof + 4))
            laws = [LogBeta.gamma(np.array([d / 2]), squares / 2, -0.5) for d in (dof, fewer)]
            return Pivoted(Widened(*laws), lambda: np.log(squares / dof) / 2)
        if not (terms := students(self, self.kernels(), base)):
            return None
        fit = self.samples[0].likelihood
        changes = fit.centre[at + 1 :]
        biases = [self.student.spread * _MEAN_T[at - 1], *(at + (2 + at) * changes) / self.n]
        bias = sum(float(base.terms.get(at + i, 0)) * one for i, one in enumerate(biases))
        (law,) = terms
        weights = base.weights(range(len(fit.centre)))
        slope = weights @ fit.inverse @ fit.inverse[at] / (fit.inverse[at] ** 2).sum()
        shifts = bias, slope * biases[0]
        biased = (Student(dof, law.centre + shift, law.spread) for shift in shifts)
        return Pivoted(Widened(law, *biased), lambda: np.array([law.centre]))

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        if quantity.base == variable(self.at_root):
            chosen = choose(method, [LocalToUnity.method, *_OF_REGRESSION], "the root")
            if chosen == LocalToUnity.method:
                return Pivoted(self._local_to_unity(), lambda: np.array([self.student.centre]))
        elif method is None and not self._is_usual(quantity.base.columns, quantity.base):
            raise self._too_near(quantity.name, "posterior")
        elif method in (None, Widened.method) and (found := self._widened(quantity)):
            return found
        return super().pivot(quantity, method)

    def test(self, options: TestOptions) -> TestOutcome:
        hypothesis = options.hypothesis
        if not (null := hypothesis.reading(variable(self.at_root))):
            if options.method is None and not self._has_usual_test(hypothesis):
                raise self._too_near(hypothesis, "calibrate")
            for own in options.readings if options.method in (None, Widened.method) else ():
                if widened := self._widened(own.quantity):
                    return TestOutcome.of(widened.pivot, own, options)
            return super().test(options)
        is_unit = null.ends == [1]
        side = options.side_on(null) or -is_unit
        usual = "adf" if is_unit and side < 0 and self.student.dof >= _LONG else LocalToUnity.method
        methods = [usual, *(["adf"] if is_unit else []), LocalToUnity.method, *_OF_REGRESSION]
        method = choose(options.method, dict.fromkeys(methods), str(hypothesis))
        if method in _OF_REGRESSION:
            return super().test(options)
        if method == "adf":
            found = self._dickey_fuller(side, null.direction or 1)
        else:
            if options.method is None and null.point == 1:
                options = options._replace(side=side * null.direction)
            found = TestOutcome.of(self._local_to_unity(), null, options)
        error = p_value_error(math.exp(found.log_p[0]), TABLE_DRAWS)
        return found._replace(error=np.array([error]), tolerance=0.0)

    def _dickey_fuller(self, side: int, direction: int) -> TestOutcome:
        from scipy.special import log_ndtr

        t = np.array([(self.student.centre - 1) / self.student.spread])
        log_p = log_ndtr(-side * normal_score(t, np.zeros(1), self.has_trend))
        statistic = Statistic("t", t).turned(direction)
        return TestOutcome("adf", log_p, side * direction, statistic=lambda: statistic)

    # Error rates. Where the root alone is in question, no answer depends on the fitted intercept
    # and trend. But simulating with them would give a random walk a drift that it does not have.

    def _for(self, columns: frozenset[int]) -> "Autoregression":
        return self.replace(has_mean=min(columns, default=0) < self.at_root)

    def null_law(self, row: int, seen: float, options: CalibrationOptions) -> NullLaw:
        hypothesis = options.hypothesis
        null = hypothesis.reading(variable(self.at_root))
        if null and len(null.ends) == 1 and options.draws is None:
            return _RootLaw(self, null.intervals[0], options)
        if self.n > _QUICK_ROWS:
            is_usual = options.draws is None and not null and self._has_usual_test(hypothesis)
            if is_usual and (law := null_law(self, options)):
                law.approximate = True
                return law
            options.refuse_if_quick()
        return simulated_law(self._for(hypothesis.explicit_columns), seen, options)

    def power(self, plan: PowerOptions) -> Powers:
        null = plan.hypothesis.reading(variable(self.at_root))
        if not null or len(null.ends) != 1:
            return simulated_power(self, plan)
        points, shape = true_points(self.space, plan.truth)
        options, rng = plan.calibration, generator(plan.calibration.rng)
        draws = check_draws(options.draws, _SIMULATIONS)

        def log_p(data: Autoregression) -> float:
            if plan.test == "evalue":
                return _RootLaw(data, null.intervals[0], options).log_tail(0.0)
            return float(data.test(plan.test_options()).log_p[0])

        def size() -> float:
            edge = points[0].copy()
            edge[self.at_root] = null.ends[0]
            centred = self.replace(has_mean=False)
            return rejection_rate(centred, edge, log_p, plan.alpha, draws, rng)[0]

        rates = [rejection_rate(self, point, log_p, plan.alpha, draws, rng) for point in points]
        return Powers.simulated(rates, shape, size, self.describe(), draws)

    def coverage(self, options: CoverageOptions) -> Coverages:
        return simulated_coverage(self._for(options.quantity.base.columns), options)


class _RootLaw(Pivotal):
    """The e-value falls as |t| grows, on each side of the root that the hypothesis closes."""

    method = "dickey-fuller"
    approximate = True

    def __init__(
        self, model: Autoregression, ends: tuple[float, float], options: CalibrationOptions
    ) -> None:
        from scipy.special import log_ndtr

        surprise = model.conjugate_surprise(options.reference)
        power, dof = surprise.kernels[0].power, model.student.dof

        def log_tails(deficits: Floats) -> Floats:
            t = np.sqrt(dof * np.expm1(np.minimum(2 * deficits / power, 700)))
            reach, tails = model.signed_root(t), []
            for side, end in zip((1, -1), ends, strict=True):
                if math.isfinite(end):
                    c = model.c_of(np.full(len(reach), end))
                    tails.append(log_ndtr(side * normal_score(-side * reach, c, model.has_trend)))
            # A drift moves the law toward Student's, as in `LocalToUnity`.
            drifting = student_tail(dof, -t) + math.log(len(tails))
            return np.maximum(np.logaddexp.reduce(tails), drifting)

        seen = float(surprise.maximise(options.hypothesis).fit.deficit[0])
        how = "the limiting law of the root's t statistic, which alone decides it"
        super().__init__(how, log_tails, lambda d: surprise.log_tail(d)[0], seen)

    def error(self, p: float) -> float:
        return p_value_error(p, TABLE_DRAWS)


def unbroken(y: Any) -> tuple[Floats, int]:
    """The values from the first that is known to the last, and how many lay outside."""
    every = measurements("y", y)
    known = np.flatnonzero(~np.isnan(every))
    if (gaps := np.flatnonzero(np.diff(known) > 1)).size:
        raise DataError(
            f"y is missing in row {known[gaps[0]] + 1}, inside the series, and lags need an "
            "unbroken run of values; fill the gap, or give the part before or after it"
        )
    _check_index(getattr(y, "index", None), known)
    values = every[known]
    values.flags.writeable = False
    return values, len(every) - len(values)


def _check_index(index: Any, rows: Any) -> None:
    """A pandas index of years or periods shows the gap that `dropna` leaves."""
    kind = getattr(index, "inferred_type", None)
    if kind not in ("integer", "period") or len(rows) < 3:
        return
    steps = np.diff(np.asarray(index.asi8 if kind == "period" else index, np.int64)[rows])
    if steps.min() > 0 and (skips := np.flatnonzero(steps > steps.min())).size:
        row = rows[skips[0] + 1]
        raise DataError(
            f"the index of y skips from {index[row - 1]} to {index[row]} in row {row}, and lags "
            "need an unbroken run of values; fill the gap, or if there is none, give y.to_numpy()"
        )


def predictors(y: Floats, lags: int, has_trend: bool) -> list[Floats]:
    """The columns for each value that has its lags, and in a last row for the next value."""
    rows, changes = len(y) - lags + 1, np.diff(y)
    times = [np.arange(lags, len(y) + 1.0)] if has_trend else []
    earlier = [changes[lags - 1 - j :][:rows] for j in range(1, lags)]
    return [np.ones(rows), *times, y[lags - 1 :], *earlier]


def continued(start: Floats, coefficients: Floats, shocks: Floats) -> Floats:
    """The series from these first values on. Its recursion is a banded triangular system."""
    from scipy.linalg.lapack import dtbtrs

    lags = len(start)
    bands = np.tile(np.append(1, -coefficients), (lags + len(shocks), 1)).T
    for j in range(1, lags):
        bands[j, : lags - j] = 0  # the first values are given
    return np.asarray(dtbtrs(bands, np.append(start, shocks)[:, None], uplo="L")[0][:, 0], float)


@lru_cache(maxsize=64)
def _space(lags: int, has_trend: bool) -> ParameterSpace:
    changes = [f"change{j}" for j in range(1, lags)]
    names = ["Intercept", *(["trend"] if has_trend else []), "root", *changes]
    space = ParameterSpace(dict.fromkeys(names, REAL) | {"sigma": ABOVE_ZERO})
    root, *rest = (variable(names.index(name)) for name in ("root", *changes))
    for j, (later, own) in enumerate(zip([*rest, Expression()], [-root, *rest], strict=True), 1):
        space.aliases[f"lag{j}"] = Parameter((), np.array(later - own, object).item)
    space.usual, space.named["unit_root"] = "root", lambda: [root - 1]
    return space


class _Surprise(GaussianSurprise):
    model: Autoregression
    irregular = "the series is short, or the root is near 1"

    def is_regular(self, fit: Fit) -> Bools:
        return super().is_regular(fit) & self.model.is_stationary(fit.theta[0, self.model.at_root])
