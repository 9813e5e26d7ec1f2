"""A multivariate normal sample, and a correlation, under Jeffreys' independence prior."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import listed, show
from sharpnull.distributions.conjugate import LogBeta
from sharpnull.distributions.laws import Law, Marginal
from sharpnull.distributions.location import Student
from sharpnull.distributions.pivots import OfLaw, Pivot, Pivoted, choose
from sharpnull.distributions.priors import ScalarPrior
from sharpnull.distributions.tails import Statistic
from sharpnull.errors import ConvergenceError, DataError, OptionError, UnsupportedError, shorten
from sharpnull.general.bayes_factors import LogBayesFactor, improper, predicts_nothing
from sharpnull.general.designs import Growth, PowerOptions, Powers, check_one_truth, no_exact_power
from sharpnull.general.effects import Effect, KnownEffect, effect_in, is_weighable
from sharpnull.general.null_laws import CalibrationOptions, NullLaw, Pivotal
from sharpnull.general.simulate import simulated_law, simulated_power
from sharpnull.general.summaries import Question, estimated, named, tested
from sharpnull.general.surprise import MarginalOptions, Surprise
from sharpnull.general.tests import LIKELIHOOD_METHODS, Fallback, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import Expression
from sharpnull.hypothesis.intervals import Intervals, has_two_sides
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity, scales_in
from sharpnull.model import Designs
from sharpnull.models.conjugate import ConjugateModel
from sharpnull.models.gaussian.effects import about_one_value, gap_name, standardised
from sharpnull.models.gaussian.error_rates import tail_of_coefficients, tail_of_sigma
from sharpnull.models.measurements import measurements
from sharpnull.numerics import EPS, Floats, Ints
from sharpnull.numerics.sampling import Seed, batches

from .fisher import CorrelationTest, FisherZ, tail_of_correlation, true_correlations
from .space import Margin, NormalSpace, on_margin, space_of
from .surprise import (
    MAX_COLUMNS,
    CorrelationSurprise,
    NormalSurprise,
    RankingSurprise,
    Scatter,
    WishartKernel,
    bartlett,
    cholesky_where_valid,
    face_of,
    structure_of,
)

_PAIR = space_of(("x", "y"), True)
_RANK_METHODS = ("spearman", "kendall")
_UNIFORM = ScalarPrior(
    "Uniform(-1, 1)",
    lambda x: np.where(np.abs(x) <= 1, -math.log(2), -np.inf),
    lambda x, side: (1 + side * min(max(x, -1), 1)) / 2,
    np.array([-1.0, 0.0, 1.0]),
    0.0,
)


class NormalRowsModel(ConjugateModel):
    space: NormalSpace
    scatter: Scatter
    _surprise = NormalSurprise
    _drawn: frozenset[int] | None = None  # the variables that `draw` must fill, if not all

    @property
    def n(self) -> int:
        """The number of rows."""
        return self.scatter.rows

    @property
    def prior(self) -> str:
        return f"det(covariance)^-{(self.space.width + 1) / 2:g}"

    def conjugate_surprise(self, reference: Any) -> NormalSurprise:
        return self._surprise.of(self, self.scatter, reference)

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        if self.space.width > 2 and any(c.names for c in options.hypothesis.clauses):
            options.hypothesis.restated  # noqa: B018 (which refuses a name before any draws)
        null = options.reading if options.is_plain else None
        if null and isinstance(law := self.law(null.quantity), FisherZ) and law.has_one_peak:
            return CorrelationSurprise.of(self, law, null.quantity, options.reference)
        return super().marginal_surprise(options)

    def log_likelihood_at(self, theta: Floats) -> Floats:
        return -WishartKernel(self.space, self.scatter, self.n).deficit(theta)

    def log_prior_at(self, theta: Floats) -> Floats:
        """As a density of the standard deviations and correlations."""
        _, sigma, correlations = self.space.split(theta)
        factors, valid = cholesky_where_valid(correlations)
        logs = np.log(sigma) + (self.space.width + 1) * np.log(factors.diagonal(0, 1, 2))
        return np.where(valid, -logs.sum(axis=1), -np.inf)

    def draw(self, row: int, draws: int, rng: np.random.Generator) -> Floats:
        """The covariance of any of the columns is inverse Wishart."""
        wanted = frozenset(range(self.space.width)) if self._drawn is None else self._drawn
        columns, space, variables = Margin.holding(self.space, wanted)
        rows, means, root = self.scatter.margin(columns)
        dof, width = rows - 1 - (self.space.width - space.width), space.width
        theta, done = np.zeros((draws, self.space.size)), 0
        for size in batches(draws, width * width):
            factors = np.linalg.solve(bartlett(dof, width, size, rng), root[None])
            steps = (rng.standard_normal((size, 1, width)) @ factors)[:, 0] / math.sqrt(rows)
            covariances = np.asarray(factors.transpose(0, 2, 1) @ factors, float)
            theta[done : done + size, variables] = space.join(means + steps, covariances)
            done += size
        return theta

    def mass(
        self, hypothesis: Hypothesis, draws: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        part = self.replace(_drawn=hypothesis.explicit_columns)
        return ConjugateModel.mass(part, hypothesis, draws, rng)

    def sampled_marginal(self, quantity: Quantity, draws: int | None, rng: Seed) -> Marginal:
        part = self.replace(_drawn=quantity.expression.columns)
        return ConjugateModel.sampled_marginal(part, quantity, draws, rng)

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        width = self.space.width
        for point in theta[:, None]:
            (mu,), (sigma,), correlations = self.space.split(point)
            (factor,), (valid,) = cholesky_where_valid(correlations)
            if not valid:
                raise OptionError(
                    f"no covariance has the parameters {self.space.describe(point[0])}; give "
                    "correlations that form a positive definite matrix"
                )
            factor = sigma[:, None] * factor
            means = mu + factor @ rng.standard_normal(width) / math.sqrt(self.n)
            root = (factor @ bartlett(self.n - 1, width, 1, rng)[0]).T
            yield self.replace(scatter=Scatter(self.n, means, root))

    # The posterior

    def law_with(self, base: Expression, dof: int) -> Student | LogBeta | None:
        """Of a linear function of the means or of one sigma, with these degrees of freedom."""
        rows, means, root = self.scatter
        if (weights := self.space.weights_of(base)) is not None:
            spread = math.hypot(*root @ weights) / math.sqrt(rows * dof)
            return Student(dof, float(weights @ means) + float(base.constant), spread)
        if len(scales := scales_in(base, self.space)) == 1:
            squares = (root[:, scales[0] - self.space.width] ** 2).sum(keepdims=True)
            return LogBeta.gamma(np.array([dof / 2]), squares / 2, -0.5)
        return None

    def law(self, quantity: Quantity, before_data: bool = False) -> Law | None:
        dof = self.n - self.space.width
        if pair := self.space.pair_of(quantity.base):
            return FisherZ.sampling(self.scatter.z(pair), dof + 2)  # with r and rho exchanged
        return self.law_with(quantity.base, dof)

    def predict(self, size: float, before_data: bool) -> Any:
        """The mean of `size` further rows."""
        from scipy import stats

        if before_data:
            raise predicts_nothing(self.prior)
        dof = self.n - self.space.width
        shape = self.scatter.sums * (1 / size + 1 / self.n) / dof
        return stats.multivariate_t(self.scatter.means, shape, dof)

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        raise improper(self.prior)

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        """From the two columns of a correlation, or the one that a contrast makes, alone."""
        for reading in hypothesis.readings:
            base = reading.quantity.base
            if (pair := self.space.pair_of(base)) and is_weighable(reading.intervals):
                values = [(math.tanh(low), math.tanh(high)) for low, high in reading.intervals]
                return self._of_correlation(self.space.text(base), values, self.scatter.z(pair))
        if not hypothesis.scalar:
            return None
        quantity, null = effect_in(hypothesis.scalar, self.space)
        law, sides = self.law_with(quantity.expression, self.n - 1), about_one_value(null)
        if not (isinstance(law, Student) and sides):
            return None
        figures = np.array([[(law.centre - sides[0]) / law.spread], [law.dof], [self.n]], float)
        return standardised(gap_name(quantity.name, sides[0], "its SD"), sides[1], *figures)

    def _of_correlation(self, name: str, null: Intervals, z: float) -> Effect:
        law = FisherZ.sampling(0.0, self.n)

        def log_likelihood(rows: Ints, rho: Floats) -> Floats:
            true_z = np.arctanh(rho.clip(EPS - 1, 1 - EPS))
            return law.log_density_about(np.full(len(rho), z), true_z)

        spread = 1 / (math.cosh(z) ** 2 * math.sqrt(self.n))
        effect = KnownEffect(name, null, log_likelihood, np.tanh([z]), np.array([spread]), _UNIFORM)
        effect.support = (-1, 1)
        return effect

    # Classical inference

    def _pivot(self, base: Expression, method: str | None) -> Pivoted | None:
        if pair := self.space.pair_of(base):
            method = choose(method, ("exact", *LIKELIHOOD_METHODS), "a correlation")
            z = self.scatter.z(pair)
            return Pivoted(OfLaw(method, FisherZ.confidence(z, self.n)), lambda: np.array([z]))
        if len(scales := scales_in(base, self.space)) == 2:
            choose(method, (PitmanMorgan.method, *LIKELIHOOD_METHODS), "a ratio of sigmas")
            ratio = PitmanMorgan(self.scatter.margin([at - self.space.width for at in scales]))
            return Pivoted(ratio, lambda: np.array([ratio.centre]))
        if (law := self.law_with(base, self.n - 1)) is None:
            return None
        if (weights := self.space.weights_of(base)) is not None:
            method = choose(method, ("t", "hotelling", *LIKELIHOOD_METHODS), "a mean")
            estimate = float(weights @ self.scatter.means)
        else:
            method = choose(method, ("chi2", *LIKELIHOOD_METHODS), "sigma")
            variances = self.scatter.sums.diagonal() / (self.n - 1)
            estimate = math.log(variances[min(base.columns) - self.space.width]) / 2
        return Pivoted(OfLaw(method, law), lambda: np.array([estimate]))

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        found = None if method in LIKELIHOOD_METHODS else self._pivot(quantity.base, method)
        return found or super().pivot(quantity, method)

    def _joint_test(self, hypothesis: Hypothesis) -> _JointTest | None:
        if len(hypothesis.clauses) > 1:
            return None
        margin, clause = on_margin(self.space, hypothesis.clauses[0])
        if not ((face := face_of(margin.space, clause)) and face.solved):
            return None
        structure, rank, rows = structure_of(margin.space, face), len(face.solved), self.n
        if structure.is_of_means:
            return _JointTest(
                "hotelling",
                "Hotelling's T²",
                tail_of_coefficients(rank, rows - rank, 1, 1),
                lambda d: Statistic("F", np.expm1(2 * d) * (rows - rank) / rank, rank, rows - rank),
            )
        if (factors := structure.wilks(rows)) is None:
            return None

        def log_tail(deficits: Floats) -> Floats:
            logs, errors = np.hstack([factors.log_tail(d * (rows - 1)) for d in deficits[:, None]])
            if (errors > 1e-8 * np.maximum(1, -logs)).any():
                raise ConvergenceError(
                    f"the exact law of the test of {hypothesis} did not converge; use "
                    "method='likelihood'"
                )
            return logs

        name = "Mauchly's W" if structure.is_spherical else "Wilks's lambda"
        symbol = name.partition(" ")[2]
        return _JointTest("exact", name, log_tail, lambda d: Statistic(symbol, np.exp(-2 * d)))

    def test(self, options: TestOptions) -> TestOutcome:
        if options.method in LIKELIHOOD_METHODS:
            return super().test(options)
        for null in options.readings:
            if found := self._pivot(null.quantity.base, options.method):
                return TestOutcome.of(found.pivot, null, options)
        if (joint := self._joint_test(options.hypothesis)) is None:
            return super().test(options)
        choose(options.method, (joint.method, *LIKELIHOOD_METHODS), str(options.hypothesis))
        options.only_two_sided()
        deficit = self.fit(options.hypothesis).fit.deficit / self.n
        log_p = joint.log_tail(deficit) if deficit[0] > 0 else np.zeros(1)
        return TestOutcome(joint.method, log_p, statistic=lambda: joint.statistic(deficit))

    def bartlett(self, columns: frozenset[int]) -> float:
        """That of a partial correlation of these columns, which is as low as any."""
        return 1 - (len(Margin.holding(self.space, columns).columns) + 0.5) / self.n

    def fallback_test(self, hypothesis: Hypothesis) -> Fallback | None:
        with suppress(UnsupportedError):
            if hypothesis.is_sharp and self._pivotal(hypothesis, 1):
                return Fallback("exact p-value", self.test(TestOptions(hypothesis)))
        return None

    # Error rates

    def _pivotal(
        self, hypothesis: Hypothesis, power: float
    ) -> tuple[str, Callable[[Floats], Floats]] | None:
        """The statistic that decides the deficit, and that deficit's log tail."""
        for null in hypothesis.readings:
            base, intervals = null.quantity.base, null.intervals
            if self.space.pair_of(base) and len(null.ends) == 1:
                return "the sample correlation", tail_of_correlation(intervals[0], self.n, power)
            share = 1 if has_two_sides(intervals) else 0.5
            if len(scales_in(base, self.space)) == 2 and len(null.ends) == 1:
                return "Pitman and Morgan's t", tail_of_coefficients(1, self.n - 2, power, share)
            if self.space.weights_of(base) is not None:
                return "the t statistic", tail_of_coefficients(1, self.n - 1, power, share)
            is_sigma = len(scales_in(base, self.space)) == 1
            if is_sigma and (tail := tail_of_sigma(intervals, self.n - 1, power)):
                return "the chi-square statistic", tail
        if joint := self._joint_test(hypothesis):
            return joint.name, lambda deficits: joint.log_tail(deficits / power)
        return None

    def null_law(self, row: int, seen: float, options: CalibrationOptions) -> NullLaw:
        surprise = self.conjugate_surprise(options.reference)
        deficit = float(surprise.maximise(options.hypothesis).fit.deficit[0])
        if not (found := self._pivotal(options.hypothesis, surprise.kernel.power)):
            law = simulated_law(self.replace(_surprise=RankingSurprise), -deficit, options)
            return _OfRanks(law, -deficit, surprise)
        how = f"{found[0]}, which alone decides it"
        return Pivotal(how, found[1], surprise.log_tails, deficit)

    def _correlation_test(self, plan: PowerOptions) -> tuple[CorrelationTest, Floats] | None:
        """The test and the true values of atanh(rho), if it is an exact test of one correlation."""
        for null in plan.test_options().readings if plan.test in ("evalue", "exact") else ():
            if (pair := self.space.pair_of(null.quantity.base)) and len(null.ends) == 1:
                side, is_even = plan.test_options().side_on(null), plan.test == "evalue"
                test = CorrelationTest(null.ends[0], side, self.n, plan.alpha, is_even)
                return test, true_correlations(self.space, pair, plan.truth)
        return None

    def power(self, plan: PowerOptions) -> Powers:
        if found := self._correlation_test(plan):
            test, truths = found
            power = np.reshape([test.power(z) for z in truths.ravel().tolist()], truths.shape)
            error = np.full(truths.shape, 1e-9)
            return Powers(power, error, lambda: test.power(test.null), "exact", f"n = {self.n:,}")
        truth, square = dict(plan.truth), (self.space.width,) * 2
        is_matrix = self.space.parameters["rho"].shape == square
        if is_matrix and "rho" in truth and truth["rho"].shape[-2:] == square:
            truth["rho"] = truth["rho"][(..., *self.space.pairs)]
        return simulated_power(self.replace(_surprise=RankingSurprise), plan._replace(truth=truth))

    def growth(self, plan: PowerOptions, n: int) -> Growth:
        if not (found := self._correlation_test(plan)):
            raise no_exact_power()
        test, truth = found
        check_one_truth(truth.shape)
        gap = float(truth) - test.null
        return Growth(0.0 if gap * test.side < 0 else gap**2 / 2, least=self.space.width + 1)


class MultiNormal(NormalRowsModel):
    """Rows from a multivariate normal distribution.

    The parameters are the means `mu[i]`, the standard deviations `sigma[i]` and the correlations
    `rho[i, j]`. An index is a column's name or its position. `rho` alone stands for every pair,
    and `cov[i, j]` is a covariance. The named hypotheses are `independence`, that every
    correlation is 0, and `sphericity`, that the sigmas are also equal.

    Parameters
    ----------
    data : DataFrame, dict or array_like
        A pandas or polars frame, a dict of columns, or an array with a row for each subject.
        It has from 2 to 100 columns of numbers, and more rows than columns.

    Attributes
    ----------
    names : tuple of str
        Those of the columns.
    n : int
        The number of rows.
    means, covariance : ndarray
        The sample's, with n - 1 as the divisor.

    Raises
    ------
    DataError
        For a missing value, with its row and column; or for a singular covariance, with the
        columns that cause it.

    See Also
    --------
    Correlation : The same model of two columns, with shorter names.

    Notes
    -----
    With p columns and the covariance V, the prior is det(V)^(-(p + 1)/2), and the default reference
    is flat in the means and in V. The e-value's second step is exact for any hypothesis.

    References
    ----------
    Pereira and Stern (1999). Evidence and credibility: full Bayesian significance test for precise
    hypotheses. Entropy 1, 99.

    Examples
    --------
    >>> import sharpnull as sn
    >>> extra = sn.MultiNormal({
    ...     "first": [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
    ...     "second": [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
    ... })
    >>> round(sn.pvalue(extra, "mu[first] = mu[second]").p, 4)
    0.0028
    >>> sn.pvalue(extra, "mu = 0").method
    'hotelling'
    """

    def __init__(self, data: Any) -> None:
        names, columns = _columns(data)
        if not 2 <= len(names) <= MAX_COLUMNS:
            remedy = "for one, use Normal" if len(names) < 2 else "give a row for each subject"
            raise DataError(
                f"the data have {len(names):,} column{'s' * (len(names) != 1)}, but a MultiNormal "
                f"takes 2 to {MAX_COLUMNS}; {remedy}"
            )
        if (twice := Counter(names).most_common(1)[0])[1] > 1:
            raise DataError(f"the data have more than one column {twice[0]!r}; rename all but one")
        self.names, self.space = tuple(names), space_of(tuple(names))
        self.scatter = Scatter.of([f"column {n}" if n.isdigit() else n for n in names], columns)

    @property
    def means(self) -> Floats:
        return self.scatter.means.copy()

    @property
    def covariance(self) -> Floats:
        return self.scatter.sums / (self.n - 1)

    def describe(self) -> str:
        is_named = any(self.space.parameters["mu"].axes)
        columns = listed(self.names) if is_named else f"{len(self.names)} columns"
        return f"{self.n:,} rows of {columns}"

    def questions(self) -> list[Question]:
        space, first = self.space, 2 * self.space.width
        rows = [estimated(space.label(column)) for column in range(first)]
        rows += [tested(space.label(column), space, 0) for column in range(first, space.size)]
        return [*rows, named("independence")] if space.width > 2 else rows


class Correlation(NormalRowsModel):
    """Pairs from a bivariate normal distribution, with the correlation `rho`.

    The other parameters are `mu1` and `sigma1` of x, and `mu2` and `sigma2` of y. The named
    hypotheses are `independence`, which is `rho = 0`, and `sphericity`.

    Parameters
    ----------
    x, y : array_like
        At least three values each, paired by position.

    Attributes
    ----------
    n : int
        The number of pairs.
    r : float
        Pearson's sample correlation.

    Raises
    ------
    DataError
        For a missing value, with its row; or if x or y is constant, or they lie on a line.

    See Also
    --------
    MultiNormal : More columns, with the same prior and reference.

    Notes
    -----
    The confidence function inverts Fisher's exact law of r, so at 0 it is the usual t test. The
    default Bayes factor has a uniform prior on rho. `pvalue` also takes the methods "spearman" and
    "kendall", which test independence from the ranks.

    References
    ----------
    Taraldsen. The confidence density for correlation. Sankhya A, doi:10.1007/s13171-021-00267-y.

    Ly, Marsman and Wagenmakers. Analytic posteriors for Pearson's correlation coefficient.
    arXiv:1510.01188.

    Examples
    --------
    >>> import sharpnull as sn
    >>> pairs = sn.Correlation(
    ...     [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0],
    ...     [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4],
    ... )
    >>> round(pairs.r, 4), round(sn.pvalue(pairs, "rho = 0").p, 4)
    (0.7952, 0.006)
    >>> sn.sample_size(sn.Correlation, "rho = 0", {"rho": 0.3}).n
    84
    """

    def __init__(self, x: ArrayLike, y: ArrayLike) -> None:
        self.space, self.scatter = _PAIR, Scatter.of_pair(x, y)
        self._pairs = x, y  # not copied, as that would take as long as the rest

    def test(self, options: TestOptions) -> TestOutcome:
        if (method := str(options.method).lower()) not in _RANK_METHODS:
            return super().test(options)
        from .ranks import rank_test

        null = next((r for r in options.readings if self.space.pair_of(r.quantity.base)), None)
        if null is None or null.ends != [0]:
            raise UnsupportedError(
                f"{method.title()}'s test is of independence, so it takes rho = 0, rho <= 0 or "
                f"rho >= 0, and not {options.hypothesis}"
            )
        again = Scatter.of_pair(*self._pairs)
        if again.rows != self.n or (again.root != self.scatter.root).any():
            raise DataError("x or y has changed since this model was made; make it again")
        x, y = map(measurements, "xy", self._pairs)
        side = options.side_on(null)
        return rank_test(method, x, y, side, options)._replace(side=side * (null.direction or 1))

    @property
    def r(self) -> float:
        return math.tanh(self.scatter.z((0, 1)))

    def describe(self) -> str:
        return f"{self.n:,} pairs, r = {show(self.r)}"

    def questions(self) -> list[Question]:
        return [tested("rho", self.space, 0), *map(estimated, self.parameters[:-1])]

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        if prior is not None:
            raise OptionError(
                f"the prior is {shorten(prior)}, but a Correlation takes none; drop it"
            )
        model = cls([0, 1, 0], [0, 0, 1])
        return lambda n: model.replace(scatter=model.scatter._replace(rows=n))


def _columns(data: Any) -> tuple[list[str], list[Any]]:
    """The names and values of a frame, a dict of columns or an array of rows."""
    if isinstance(data, Mapping):
        return [str(name).strip() for name in data], list(data.values())
    if hasattr(data, "columns") and hasattr(data, "shape"):
        return [str(name).strip() for name in data.columns], [data[name] for name in data.columns]
    if fields := getattr(getattr(data, "dtype", None), "names", None):
        return list(fields), [data[name] for name in fields]
    rows = data
    if not isinstance(data, np.ma.MaskedArray):
        rows = np.asarray(data, getattr(data, "dtype", object))
    if rows.ndim != 2:
        raise DataError(
            f"the data are {shorten(data)}; give a data frame, a dict of columns, or rows of one "
            "length, with a row for each subject"
        )
    return [str(i) for i in range(rows.shape[1])], list(rows.T)


class _JointTest(NamedTuple):
    """Of several equations, whose deficit is the power times a statistic with a known law."""

    method: str
    name: str  # of the statistic, in words
    log_tail: Callable[[Floats], Floats]  # of deficits at a power of 1
    statistic: Callable[[Floats], Statistic]


class PitmanMorgan(Pivot):
    """For the log of sigma1 / sigma2. At the true ratio k, x + k y and x - k y are uncorrelated."""

    method = "pitman-morgan"

    def __init__(self, pair: Scatter) -> None:
        one, other = np.hypot.reduce(pair.root).tolist()
        self.centre, dof = math.log(one / other), pair.rows - 2
        self._law = Student(dof, 0.0, pair.root[1, 1] / other / math.sqrt(dof))
        self.data = self._law.data

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return self._law.log_tail(data, np.sinh(t - self.centre), side)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        return self.centre + np.arcsinh(self._law.quantile(data, log_share, side))

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return self._law.statistic(data, np.sinh(t - self.centre))


class _OfRanks(NullLaw):
    """A simulated law of minus the deficit, as one of log ev."""

    def __init__(self, law: NullLaw, seen: float, surprise: NormalSurprise) -> None:
        self.method, self.how, self.draws = law.method, law.how, law.draws
        self.approximate = law.approximate
        self._law, self._seen, self._surprise = law, seen, surprise

    def log_tail(self, log_ev: float) -> float:
        return self._law.log_tail(self._seen)

    def threshold(self, alpha: float) -> tuple[float, float]:
        rank, size = self._law.threshold(alpha)
        return float(self._surprise.log_tails(np.array([-rank]))[0]), size

    def steps(self) -> tuple[Floats, Floats]:
        ranks, tails = self._law.steps()
        shown = np.unique(np.geomspace(1, len(ranks), 150).round().astype(int)) - 1
        return self._surprise.log_tails(-ranks[shown]), tails[shown]
