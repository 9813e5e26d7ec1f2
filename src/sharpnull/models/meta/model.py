"""Meta-analysis: estimates about one effect, or about effects that vary."""

import math
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from keyword import iskeyword
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import listed
from sharpnull.distributions.laws import Law
from sharpnull.distributions.pivots import OfLaw, Pivot, Pivoted, Widened, choose
from sharpnull.distributions.priors import STANDARD_NORMAL, ScalarPrior, priors_by_name
from sharpnull.distributions.univariate import QuadratureLaw
from sharpnull.errors import (
    DataError,
    ImproperError,
    OptionError,
    UnsupportedError,
    check_choice,
    shorten,
)
from sharpnull.general.bayes_factors import LogBayesFactor
from sharpnull.general.effects import Effect, KnownEffect, effect_in, is_weighable
from sharpnull.general.inversion import inverted
from sharpnull.general.profile import Profile, on_bound
from sharpnull.general.sampling.samples import Chains, Sample, share
from sharpnull.general.summaries import Question, tested
from sharpnull.general.surprise import Surprise
from sharpnull.general.tests import Fallback, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import Expression, call, total, variable
from sharpnull.hypothesis.intervals import blur
from sharpnull.hypothesis.parsed import Hypothesis, parse_quantity
from sharpnull.hypothesis.quantity import Quantity, in_terms_of, quantity_of
from sharpnull.hypothesis.space import ABOVE_ZERO, REAL, ParameterSpace
from sharpnull.model import Immutable, Model
from sharpnull.models.estimate.model import Estimate, no_default_effect
from sharpnull.models.estimate.surprise import f_test
from sharpnull.models.measurements import MIN_SPREAD, figures, refuse
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.special import log_gamma_tail

from .measures import Counted, Measured, SomeRows, counted, measured
from .studies import (
    Box,
    NormalMixture,
    QProfile,
    RandomEffectsSurprise,
    Studies,
    WidenedQProfile,
    berger_deely,
    box_of,
    contrast_of,
    is_balanced,
    log_averaged_p,
    log_box,
    pooled,
    tau_law,
)

if TYPE_CHECKING:
    from sharpnull.models.implied import Implied

    from .forest import Forest
    from .funnel import Funnel
    from .moderators import Moderators

MAX_STUDIES = 100_000
# A pool's bias in standard errors: that which takes a 95% interval to 92%, and that which puts
# the truth outside it.
_NOTABLE_BIAS, _FATAL_BIAS = 0.5, 2.0
# What takes a 5% test to 6.3%: a shift in standard errors, or an error so many times too small.
_NOTABLE_SHIFT, _NOTABLE_STRETCH = 0.33, 1.05
_MANY_STUDIES = 1000  # for each coefficient
_LEAST_DOF = 2  # for the flat prior, under which tau's tail is tau^-dof


class MetaAnalysis(Immutable):
    """Studies' estimates, each normal about its own true effect with a known standard error.

    The true effects are normal, with the mean `mu` and the standard deviation `tau`. With
    moderators the mean is linear in them, and the design's columns take the place of `mu`.

    Parameters
    ----------
    estimates, se : array
        One of each for every study. For ratios, give the logs and their standard errors.
    effects : {"random", "common"}
        A common effect has `mu` alone.
    labels : sequence, optional
        The studies' names.
    prior : SciPy distribution or dict, optional
        That of `tau`, or a dict with those of any parameters. The default is flat in each,
        which needs two studies more than there are coefficients: three, for `mu` alone.
    ratio : str, optional
        If the estimates are logs, a name for exp(mu), such as "hazard_ratio".
    moderators : str, optional
        The right side of a formula, such as "~ latitude + C(design)", as for `Regression`.
    data : DataFrame or dict, optional
        The moderators' columns, with a row for each study. A study that lacks a value is left
        out, and results name it.

    Attributes
    ----------
    estimates, se, weights : array
        By study. The weights are the shares in the pooled estimate.
    coefficients : dict
        The estimates of `mu`, or of the design's columns, by name.
    q : float
        Cochran's Q, of what any moderators leave.
    i_squared : float
        I², from 0 to 1: from REML's tau, or for a common effect from Q.

    Methods
    -------
    from_counts(x1, n1, x2, n2, measure="odds_ratio", ...)
        From a 2x2 table for each study.
    from_means(mean1, sd1, n1, mean2, sd2, n2, measure="difference", ...)
        From two groups' summaries for each study.
    at(data)
        The same model, with one value of each moderator at which to pool and predict.
    forest(method=None, level=0.95)
        The table of studies, which `plot` draws.
    funnel(method=None)
        Egger's test, and the funnel that `plot` draws.

    Raises
    ------
    DataError
        If a standard error is not above 0, or a number is missing.

    References
    ----------
    Knapp and Hartung (2003). Improved tests for a random effects meta-regression with a single
    covariate. Statistics in Medicine 22, 2693.

    Viechtbauer (2007). Confidence intervals for the amount of heterogeneity in meta-analysis.
    Statistics in Medicine 26, 37.

    Examples
    --------
    >>> import sharpnull as sn
    >>> schools = sn.MetaAnalysis([28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18])
    >>> [round(limit, 2) for limit in sn.confidence(schools, "mu").interval()]
    [-1.94, 17.31]
    >>> round(sn.pvalue(schools, "tau = 0").p, 3)
    0.696
    """

    vectorized = True
    studies: Studies  # with no prior
    priors: dict[str, ScalarPrior]
    ratio: str | None  # the name of exp(mu), if the estimates are logs
    effects: str
    labels: tuple[str, ...]
    counts: Counted | None = None
    means: Measured | None = None
    moderators: "Moderators | None" = None
    mean: Expression | None = variable(0)  # which is pooled and predicted: mu, or that of `at`
    left_out: tuple[str, ...] = ()  # the labels of studies that say nothing
    incomplete: tuple[str, ...] = ()  # and of those that lack a moderator
    shows_marginal = True

    def __init__(
        self,
        estimates: ArrayLike,
        se: ArrayLike,
        effects: str = "random",
        labels: Iterable[Any] | None = None,
        prior: Any = None,
        *,
        ratio: str | None = None,
        moderators: str | None = None,
        data: Any = None,
    ) -> None:
        check_choice("effects", effects, ("random", "common"))
        (values, errors), shape = figures(estimates=estimates, se=se)
        if len(shape) != 1 or not 1 <= shape[0] <= MAX_STUDIES:
            raise DataError(
                f"the estimates have shape {shape}; give lists with one entry for each study, "
                f"from 1 to {MAX_STUDIES:,}"
            )
        rule = "a standard error is above 0; give the root of the variance"
        refuse(errors < MIN_SPREAD, shape, "se is {}", rule, errors)
        is_name = isinstance(ratio, str) and ratio.isidentifier() and not iskeyword(ratio)
        if ratio is not None and (not is_name or ratio in ("mu", "tau")):
            raise OptionError(f"ratio is {shorten(ratio)}; give a name, such as 'hazard_ratio'")
        self.effects, self.ratio = effects, ratio
        names = _labels(labels, len(values))
        if moderators is None and data is None:
            self.space, self.labels = _space(effects, ratio), names
            self.studies = Studies(values.copy(), errors**2)
        else:
            from .moderators import Moderated, moderators_of

            self.moderators = found = moderators_of(moderators, data, len(values))
            self.space, self.mean = found.space(effects), None
            self.labels = tuple(names[row] for row in found.rows)
            self.incomplete = tuple(np.delete(np.array(names, object), found.rows))
            self.studies = Moderated(values[found.rows], errors[found.rows] ** 2, found.matrix)
        self.priors = _priors(prior, self.space)

    @classmethod
    def from_counts(
        cls,
        x1: ArrayLike,
        n1: ArrayLike,
        x2: ArrayLike,
        n2: ArrayLike,
        measure: str = "odds_ratio",
        effects: str = "random",
        labels: Iterable[Any] | None = None,
        prior: Any = None,
        *,
        moderators: str | None = None,
        data: Any = None,
    ) -> Self:
        """From x1 events among n1 against x2 among n2 in each study.

        A study with an empty cell gets a half added to each of its cells. One with a single
        outcome says nothing of a ratio, and is left out. Where events are rare, prefer
        `Stratified` or `combine`, which add nothing: small counts bias this pool, so its default
        interval is `widened`, or if the bias is gross the counts are refused.

        Parameters
        ----------
        x1, n1, x2, n2 : array
            Counts, one of each for every study.
        measure : {"odds_ratio", "risk_ratio", "risk_difference"}
            Or OR, RR or RD. For a ratio, `mu` and `tau` are those of its log, and the ratio
            itself is a parameter too.
        effects, labels, prior, moderators, data
            As for `MetaAnalysis`.

        Returns
        -------
        MetaAnalysis
            Of the studies' effects in that measure.
        """

        counts = counted(x1, n1, x2, n2, measure)
        names = np.array(_labels(labels, len(counts.kept)), object)
        ratio = counts.measure if counts.measure.endswith("ratio") else None
        given = counts.values, counts.errors, effects, names[counts.kept], prior
        data = None if data is None else SomeRows(data, counts.kept)
        model = cls(*given, ratio=ratio, moderators=moderators, data=data)
        used = counts.of(model.moderators.rows) if model.moderators else counts
        model = model.replace(counts=used, left_out=tuple(names[~counts.kept]))
        if model._bias_in_errors > _FATAL_BIAS:
            raise DataError(
                f"the counts are so small that the pool of the studies' estimates would lie "
                f"{model._bias_in_errors:.1f} standard errors from Mantel and Haenszel's; pool the "
                f"counts themselves, with {'GLM' if moderators else 'Stratified or combine'}"
            )
        return model

    @classmethod
    def from_means(
        cls,
        mean1: ArrayLike,
        sd1: ArrayLike,
        n1: ArrayLike,
        mean2: ArrayLike,
        sd2: ArrayLike,
        n2: ArrayLike,
        measure: str = "difference",
        effects: str = "random",
        labels: Iterable[Any] | None = None,
        prior: Any = None,
        *,
        moderators: str | None = None,
        data: Any = None,
    ) -> Self:
        """From the mean, standard deviation and size of two groups in each study.

        In small groups the standard errors are themselves in doubt. Where that would spoil a
        default interval's level, the interval is `widened`.

        Parameters
        ----------
        mean1, sd1, n1, mean2, sd2, n2 : array
            One of each for every study. An effect is the first group's less the second's.
        measure : {"difference", "smd"}
            Or MD or SMD. The standardised difference is Hedges' g.
        effects, labels, prior, moderators, data
            As for `MetaAnalysis`.

        Returns
        -------
        MetaAnalysis
            Of the studies' effects in that measure.
        """
        means = measured(mean1, sd1, n1, mean2, sd2, n2, measure)
        given = means.values, means.errors, effects, labels, prior
        model = cls(*given, moderators=moderators, data=data)
        return model.replace(means=means.of(model.moderators.rows) if model.moderators else means)

    def at(self, data: Any) -> Self:
        """The same model, with one value of each moderator at which to pool and predict.

        Parameters
        ----------
        data : dict or DataFrame
            Such as {"latitude": 30}.

        Returns
        -------
        MetaAnalysis
            Its `forest` has the mean effect there, and `predictive` that of a new study.
        """
        if not self.moderators:
            raise OptionError("this meta-analysis has no moderators; give moderators=, or drop at")
        rows = self.moderators.coding.rows_at(data)
        if len(rows) != 1 or not rows.any():
            raise DataError(
                f"the new values are {shorten(data)}; give one value of each moderator, at which "
                "the formula does not fix the mean at 0"
            )
        return self.replace(mean=total(variable(j) * x for j, x in enumerate(rows[0].tolist())))

    @cached_property
    def _bias_in_errors(self) -> float:
        if not (self.counts and self.counts.bias):
            return 0.0
        precision = np.sum(1 / (self.se**2 + self.studies.reml**2))
        return abs(self.counts.bias) * math.sqrt(precision)

    def forest(self, method: str | None = None, level: float = 0.95) -> "Forest":
        """The studies with their weights, the pooled estimate, heterogeneity and prediction.

        Parameters
        ----------
        method : str, optional
            Of the pooled interval, as for `confidence`.
        level : float
            Of every interval.

        Returns
        -------
        Forest
            It prints as a table, and `plot` draws it.
        """
        from .forest import Forest

        return Forest(self, method, level)

    def funnel(self, method: str | None = None) -> "Funnel":
        """Egger's test of whether smaller studies find other effects, beyond any moderators.

        Parameters
        ----------
        method : {"egger-sizes", "egger-random", "egger"}, optional
            The first two add a moderator to a random-effects model: √(1/n1 + 1/n2), the default
            where the groups' sizes are known, or else the standard error. The third is Egger's
            own least squares, whose false alarms are many where true effects vary.

        Returns
        -------
        Funnel
            It prints the test, and `plot` draws the studies.
        """
        from .funnel import Funnel

        return Funnel(self, method)

    @property
    def estimates(self) -> Floats:
        """Each study's, which for a ratio is its log."""
        return self.studies.values.copy()

    @property
    def se(self) -> Floats:
        """Their standard errors."""
        return np.sqrt(self.studies.variances)

    @property
    def weights(self) -> Floats:
        """Each study's share in the pooled estimate."""
        weights = 1 / (self.studies.variances + self._tau_estimate**2)
        return weights / weights.sum()

    @property
    def _tau_estimate(self) -> float:
        return self.studies.reml if self.effects == "random" else 0.0

    @property
    def coefficients(self) -> dict[str, float]:
        """The estimates of `mu`, or of the design's columns, at REML's tau."""
        values = self.studies.fit(self._tau_estimate)[0]
        return dict(zip(self.space.columns, values.tolist(), strict=False))

    @property
    def fitted(self) -> Floats:
        """Each study's mean effect, by those estimates."""
        return self.studies.means(self.studies.fit(self._tau_estimate)[0])

    @property
    def measure(self) -> str:
        """What the effects are, in words."""
        source = self.counts or self.means
        name = source.measure if source else self.ratio or "effect"
        return "Hedges' g" if name == "smd" else name.replace("_", " ")

    @property
    def q(self) -> float:
        """Cochran's Q."""
        return float(self.studies.given(np.zeros(1)).q[0])

    @property
    def log_q_p(self) -> float:
        """The log of its p-value."""
        dof = self.studies.dof
        return float(log_gamma_tail(np.array([dof / 2]), np.array([self.q / 2]))[0]) if dof else 0.0

    @property
    def i_squared(self) -> float:
        """I², from 0 to 1: from REML's tau, or for a common effect from Q."""
        if self.effects == "random":
            return self.i_squared_at(self.studies.reml)
        return 1 - self.studies.dof / self.q if self.q > self.studies.dof > 0 else 0.0

    def i_squared_at(self, tau: float) -> float:
        """The share of tau² in its sum with a typical study's variance."""
        return 1 / (1 + self.studies.typical_variance / tau**2) if tau else 0.0

    @property
    def assumption(self) -> str:
        return "random effects" if self.effects == "random" else "common effect"

    def counted(self) -> str:
        return f"{len(self.studies):,} studies" if len(self.studies) > 1 else "1 study"

    def describe(self) -> str:
        of = f" of a log {self.measure}" if self.ratio else ""
        if self.means:
            of = " of Hedges' g" if self.means.measure == "smd" else " of a difference in means"
        spread = f"I² = {self.i_squared:.0%}" if len(self.studies) > 1 else ""
        if self.moderators:
            of, spread = f"{of} {self.moderators.text}", f"residual {spread}"
        return ", ".join(filter(None, [self.counted() + of, self.assumption, spread]))

    def quantities(self, hypothesis: Hypothesis) -> list[Quantity]:
        """Those that it names, and tau beside mu."""
        found = {quantity.name: quantity for quantity in super().quantities(hypothesis)}
        has_ratio = 0 in hypothesis.columns and not self.moderators
        for name in [has_ratio and self.ratio, self.effects == "random" and "tau"]:
            if name:
                found.setdefault(name, parse_quantity(name, self.space))
        return list(found.values())

    def questions(self) -> list[Question]:
        if self.moderators:
            rows = self.moderators.questions(self.space)
        else:
            rows = [tested(self.ratio or "mu", self.space, 1 if self.ratio else 0)]
        if self.effects == "random":
            rows.append(tested("tau", self.space, 0)._replace(is_effect=False))
        return rows

    def row_label(self, name: str) -> str:
        return self.moderators.label(name) if self.moderators else name

    def ratio_name(self, quantity: Quantity) -> str | None:
        contrast = self._contrast(e := quantity.expression)
        if not (self.ratio and self.moderators) or contrast is None or e.constant:
            return None
        names = {0.0: f"ratio of {self.measure}s", 1.0: self.measure}
        return names.get(self.moderators.level(contrast))

    def quality(self) -> dict[str, float]:
        found = {"I²": self.i_squared, "Cochran's Q": self.q} if len(self.studies) > 1 else {}
        if self.moderators and self.effects == "random":
            before = Studies(self.studies.values, self.studies.variances).reml
            if before:
                found["share of tau² explained"] = max(1 - (self.studies.reml / before) ** 2, 0)
        return found

    def caveats(self, columns: frozenset[int] = frozenset()) -> list[str]:
        notes = []
        if self.counts and self.counts.corrected:
            notes.append(
                f"Studies with an empty cell, {self.counts.corrected} of {len(self.studies)}, "
                "have a half added to each cell. Where events are rare, that biases the pooled "
                "estimate; the exact common odds ratio of Stratified adds nothing."
            )
        if self.left_out:
            notes.append(
                f"Left out, as all their subjects had one outcome: {listed(self.left_out)}."
            )
        if self.incomplete:
            notes.append(f"Left out, as they lack a moderator: {listed(self.incomplete)}.")
        if self.moderators:
            notes += self.moderators.notes(self.parameters, columns)
        if self.effects == "common" and self.log_q_p < math.log(0.05):
            notes.append("The studies differ by more than chance, which a common effect ignores.")
        if self.effects == "random" and len(self.studies) > 1 and self.log_q_p > math.log(0.975):
            notes.append(
                "The studies agree more closely than chance would have them; check that they are "
                "independent, and that se holds standard errors."
            )
        return [" ".join(notes)] if notes else []

    @cached_property
    def _common(self) -> "CommonEffect":
        return CommonEffect(self)

    def submodel(self, columns: frozenset[int]) -> Model:
        return self._common if self.effects == "common" and not self.priors else self

    @property
    def _tau_variable(self) -> Expression:
        return variable(self.studies.size)

    def _contrast(self, e: Expression) -> Floats | None:
        return contrast_of(e, self.studies.size)

    # The posterior. A prior for mu, or any coefficient, leaves it to the general quadrature.

    @property
    def prior(self) -> str:
        words = [f"{name} ~ {prior.words}" for name, prior in self.priors.items()]
        flat = " and ".join(name for name in self.space.columns if name not in self.priors)
        return ", ".join([*words, f"flat in {flat}"] if flat else words)

    def log_likelihood_at(self, theta: Floats) -> Floats:
        tau = theta[:, -1] if self.effects == "random" else np.zeros(1)
        return self.studies.log_likelihood(theta[:, : self.studies.size], tau)

    def log_prior_at(self, theta: Floats) -> Floats:
        parts = (p.log_density(self.space.value(name, theta)) for name, p in self.priors.items())
        return sum(parts, np.zeros(len(theta)))

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        studies, size = self.studies, self.studies.size
        bare = self.replace(counts=None, means=None, left_out=(), incomplete=())
        for point in theta:
            spreads = np.sqrt(studies.variances + point[size:].sum() ** 2)
            values = rng.normal(studies.means(point[:size]), spreads)
            yield bare.replace(studies=studies.like(values, studies.variances))

    @cached_property
    def _weighted(self) -> Studies:
        """With the prior of tau, which must leave the posterior proper."""
        studies, prior = self.studies, self.priors.get("tau")
        if prior is None and studies.dof + len(self.priors) < _LEAST_DOF:
            raise ImproperError(
                f"with {self.counted()} the flat prior leaves the posterior of tau improper, as it "
                f"needs {studies.size + _LEAST_DOF}; give tau a proper prior on the scale of the "
                "estimates, such as prior=stats.halfnorm(0, 0.5) for log odds ratios (--prior "
                "halfnorm,0,0.5)"
            )
        return studies.like(studies.values, studies.variances, prior)

    @property
    def _conditional(self) -> Studies | None:
        """The studies, if the coefficients are normal given tau."""
        studies = self._weighted if self.effects == "random" else None
        return None if self.priors.keys() - {"tau"} else studies

    def surprise(self, reference: Any) -> Surprise:
        name = "flat" if reference is None else str(reference)
        if (studies := self._conditional) and name in ("flat", "prior"):
            return RandomEffectsSurprise(self, studies, name)
        if name == "jeffreys":
            raise OptionError(
                "a meta-analysis has no reference 'jeffreys'; use 'flat', 'prior', or a dict of "
                "SciPy distributions by parameter"
            )
        return super().surprise(reference)

    @cached_property
    def likelihood(self) -> Surprise:
        if self.effects == "common":
            return super().likelihood
        return RandomEffectsSurprise(self, self.studies, "prior")

    @cached_property
    def _tau(self) -> QuadratureLaw:
        return tau_law(self._weighted)

    def law(self, quantity: Quantity) -> Law | None:
        if not (studies := self._conditional):
            return super().law(quantity)
        if (contrast := self._contrast(quantity.base)) is not None:
            return NormalMixture(studies.about(contrast))
        return self._tau if quantity.base == self._tau_variable else None

    def sample(self, draws: int, rng: np.random.Generator) -> Sample:
        if not (studies := self._conditional):
            return super().sample(draws, rng)
        with np.errstate(all="ignore"):
            tau = np.exp(self._tau.laws[0].draw(draws, rng))
        return Chains(np.column_stack([studies.draw(tau, rng), tau]), [draws], {})

    def mass(
        self, hypothesis: Hypothesis, draws: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        for null in hypothesis.readings if self._conditional else ():
            if law := self.law(null.quantity):
                return law.mass(null.intervals)
        if hypothesis.is_sharp or self.effects == "common":
            return super().mass(hypothesis, draws, rng)
        clause, *others = hypothesis.clauses
        if (studies := self._conditional) and not others and (box := box_of(clause, self.space)):
            value = np.exp(log_box(studies.about(box.contrasts), box.ends, box.tau))
            rounding = blur([box.ends, box.tau], 0, math.inf)
            return value, (NormalMixture.tolerance + rounding) * value
        if hypothesis.readings and not self._conditional:
            return super().mass(hypothesis, draws, rng)
        sample = self.sample(draws, rng)
        found, error = share(sample, hypothesis.holds(sample.theta))
        return np.array([found]), np.array([error])

    def mean_contrast(self) -> Floats:
        if self.mean is None or (contrast := self._contrast(self.mean)) is None:
            raise UnsupportedError(
                "a meta-regression predicts at given values of its moderators; use "
                "predictive(model.at({'x': ..., ...}))"
            )
        return contrast

    def prediction(self, size: float = 1) -> NormalMixture:
        if not (studies := self._conditional):
            raise UnsupportedError("a prediction needs the flat prior on all but tau")
        return NormalMixture(studies.about(self.mean_contrast()), size)

    def predict(self, size: float, before_data: bool) -> Any:
        """The mean true effect in `size` new studies, without their sampling error."""
        from sharpnull.distributions.frozen import frozen

        if before_data:
            raise OptionError("a meta-analysis predicts from its studies alone; drop before_data")
        contrast = self.mean_contrast()
        if self.effects == "common" and not self.priors:
            from scipy import stats

            given = self.studies.about(contrast).given(np.zeros(1))
            return stats.norm(given.centre[0], given.precision[0] ** -0.5)

        def draw(draws: int, rng: Any) -> Floats:
            theta = self.sample(draws, rng).theta
            return rng.normal(theta[:, :-1] @ contrast[0], theta[:, -1] / math.sqrt(size))

        return frozen(self.prediction(size), draw)

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        if hypothesis.columns == {self.studies.size}:
            raise UnsupportedError(
                "it needs a proper prior on tau; give effect=, such as stats.halfnorm(0, 0.5), or "
                "--effect halfnorm,0,0.5"
            )
        is_of_mu = hypothesis.columns == {0} and not self.moderators
        if is_of_mu or len(self.priors) < self.space.size:
            raise no_default_effect()
        return super().log_bayes_factor(hypothesis, null_prior)

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        """It is mu, a contrast or tau. By default it has the model's prior, if that is proper."""
        if self.effects == "common":
            return self._common.effect_of(hypothesis)
        if not (null := hypothesis.scalar):
            return None
        is_tau = null.quantity.base == self._tau_variable
        if is_tau or not self.moderators:
            null = null._replace(quantity=quantity_of(null.quantity.base, self.space))
        own, values = effect_in(null, self.space)
        contrast = self._contrast(own.expression)
        if not is_weighable(values) or (contrast is None and not is_tau):
            return None
        name = self.space.text(own.expression).strip("`")
        studies, default = self.studies, self.priors.get(name)
        if self.priors.keys() - {"tau", name}:
            effect = super().effect_of(hypothesis)
        elif contrast is None:

            def restricted(_: Ints, tau: Floats) -> Floats:
                return studies.given(tau).log_restricted

            place = np.array([[0.0], [studies.unit]])
            effect = KnownEffect("tau", values, restricted, place[0], place[1])
            flat = "the coefficients" if self.moderators else "mu"
            effect.support, effect.setting = (0, math.inf), f", and flat in {flat}"
            default = default or studies.usual_prior
        else:
            law, shift = NormalMixture(self._weighted.about(contrast)), own.expression.constant
            place = np.array([[law.centre + shift], [law.spread]], float)

            def averaged_over_tau(_: Ints, x: Floats) -> Floats:
                return law.log_density(law.data, x - float(shift))

            effect = KnownEffect(own.name, values, averaged_over_tau, place[0], place[1])
            tau = self.priors.get("tau")
            effect.setting = f", and {tau.words} on tau" if tau else ", and flat in tau"
            default = default or self.usual_prior
        if effect:
            effect.default = default
        return effect

    @property
    def usual_prior(self) -> ScalarPrior | None:
        """That of a log ratio. Other effects, and slopes, have units of their own."""
        return STANDARD_NORMAL if self.ratio and not self.moderators else None

    # Classical inference

    @cached_property
    def _steady(self) -> Self:
        """Without the worst that small counts, or small groups, do to the studies' weights."""
        values, variances = self.studies.values, self.studies.variances
        if self.counts:
            values = values - self.counts.bias
        elif self.means:
            variances = self.means.steady_variances
        return self.replace(studies=self.studies.like(values, variances), counts=None, means=None)

    def _is_in_doubt(self, base: Expression) -> bool:
        """Whether the standard errors, being estimates, would spoil the usual curve of a base."""
        if not (self.counts or self.means):
            return False
        if (contrast := self._contrast(base)) is None:
            return bool(base == self._tau_variable and self.means and self.means.inflates_q)
        if self.counts:
            is_moved = not self.moderators or self.moderators.level(contrast) != 0
            return is_moved and self._bias_in_errors > _NOTABLE_BIAS
        usual, steady = (
            model.studies.about(contrast).given(np.array([self._tau_estimate]))
            for model in (self, self._steady)
        )
        shift = abs(usual.centre[0] - steady.centre[0]) * math.sqrt(usual.precision[0])
        stretch = math.sqrt(usual.precision[0] / steady.precision[0])
        return bool(shift / _NOTABLE_SHIFT + (stretch - 1) / (_NOTABLE_STRETCH - 1) > 1)

    def widened(self, quantity: Quantity, method: str | None) -> Pivoted | None:
        """Where the usual curve is in doubt, the default holds that of the steady studies too."""
        if method not in (None, Widened.method) or not self._is_in_doubt(quantity.base):
            return None
        usual = self.replace(counts=None, means=None).pivot(quantity, None)
        kind = WidenedQProfile if quantity.base == self._tau_variable else Widened
        return usual._replace(pivot=kind(usual.pivot, self._steady.pivot(quantity, None).pivot))

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        if widened := self.widened(quantity, method):
            return widened
        if self.effects == "common":
            return self._common.pivot(quantity, method)
        studies = self.studies
        if not studies.dof:
            raise UnsupportedError("one study cannot show how effects vary", "effects='common'")
        found: Pivot
        if quantity.base == self._tau_variable:
            if method == "wald":
                raise UnsupportedError("Wald's method fails for tau, which may be 0", "'q-profile'")
            methods = "bounded-q-profile", "q-profile", "likelihood"
            method = choose(method or self._of_many, methods, "tau")
            if method == "likelihood":
                found = super().pivot(quantity, method).pivot
            else:
                found = QProfile(studies, bounded=method != "q-profile")
            return Pivoted(
                found, lambda: np.array([math.log(studies.reml) if studies.reml else -np.inf])
            )
        if (contrast := self._contrast(quantity.base)) is None:
            if method or len(quantity.base.columns) == 1:
                return super().pivot(quantity, method)
            if curve := inverted(self, quantity, None):
                return curve
            implied, (base,) = self._implied([quantity.base])
            return implied.of(quantity._replace(base=base))
        method, studies = self._method(method, quantity.name), studies.about(contrast)
        found = usual = pooled(studies, method)
        if method == "berger-deely":
            found = OfLaw(method, NormalMixture(berger_deely(studies)))
        elif method == "likelihood":
            found = self._profile(contrast, usual.data[0, 1])
        return Pivoted(found, lambda: usual.data[:, 0])

    @property
    def _of_many(self) -> str | None:
        """The method for tau among so many studies that the likelihood holds, and gains on Q."""
        return "likelihood" if self.studies.dof >= _MANY_STUDIES * self.studies.size else None

    def _method(self, method: str | None, subject: str) -> str:
        methods = ["hartung-knapp", "berger-deely"]
        if not is_balanced(self.weights):
            methods.reverse()
        return choose(method, [*methods, "wald", "likelihood"], subject)

    def _implied(self, expressions: list[Expression]) -> tuple["Implied", list[Expression]]:
        """The curves of one contrast and of tau, joined; and the expressions in those two."""
        from sharpnull.models.implied import Implied, by_part

        tau, both = self.studies.size, []

        def owners(columns: frozenset[int]) -> set[str]:
            return {"tau" if column == tau else "mu" for column in columns}

        def change(owner: str, part: Expression) -> Expression:
            if owner == "tau" or not self.moderators:
                return part.substitute(lambda column: variable(int(column == tau)))
            both.append(quantity_of(quantity_of(part, self.space).base, self.space))
            own = in_terms_of(part, both[0], self.space)
            if own is None or not both[0].base.is_linear:
                raise UnsupportedError(
                    "a meta-regression has no default test of so curved a question",
                    "method='likelihood' with many studies, or the posterior",
                )
            return own

        changed = [by_part(e, owners, change) for e in expressions]
        bases = both[0].base if both else variable(0), variable(tau)
        both = [quantity_of(base, self.space) for base in bases]
        return Implied(both, [self.pivot(quantity, None) for quantity in both]), changed

    def _profile(self, contrast: Floats, spread: float) -> Pivot:
        surprise = RandomEffectsSurprise(self, self.studies, "prior")

        def deficit(t: float, side: int) -> float:
            box = Box(contrast, (-math.inf if side < 0 else t, math.inf if side > 0 else t))
            return float(surprise.within(box).deficit[0]) if math.isfinite(t) else math.inf

        peak = surprise.within(Box(contrast, (-math.inf, math.inf))).theta[0, :-1]
        return Profile(deficit, float(contrast[0] @ peak), spread, 1e12 * spread)

    def test(self, options: TestOptions) -> TestOutcome:
        if widened := self.widened_test(options):
            return widened
        if self.effects == "common":
            return self._common.test(options) if options.equations else super().test(options)
        null = options.hypothesis.reading(self._tau_variable)
        if null and null.point == -math.inf:
            if options.method in (None, Widened.method) and self._is_in_doubt(null.quantity.base):
                return super().test(options)._replace(side=options.side or 1)
            methods = ("cochran", "q-profile", "likelihood")
            if choose(options.method or self._of_many, methods, "tau = 0") == "likelihood":
                options.only_two_sided("lies on a bound, so it has one side")
                return on_bound(self.fit(options.hypothesis).fit.deficit, 1)._replace(side=1)
            found = super().test(options._replace(method="q-profile"))
            return found._replace(method=options.method or "cochran", side=options.side or 1)
        if not options.equations or options.method == "likelihood":
            return super().test(options)
        box = box_of(options.hypothesis.clauses[0], self.space)
        if box and self.studies.size not in options.hypothesis.columns:
            options.only_two_sided()
            return self._joint_test(box, options.method)
        if options.method:
            return super().test(options)
        implied, equations = self._implied(options.equations)
        return implied.test_of(equations, options)

    def widened_test(self, options: TestOptions) -> TestOutcome | None:
        """Of several contrasts, as `widened` is of one."""
        contrasts = [e for e in options.equations if self._contrast(e) is not None]
        is_asked = options.method in (None, Widened.method)
        if not (is_asked and any(map(self._is_in_doubt, contrasts))):
            return None
        usual, steady = (
            model.test(options._replace(method=None))
            for model in (self.replace(counts=None, means=None), self._steady)
        )
        return usual._replace(method=Widened.method, log_p=np.maximum(usual.log_p, steady.log_p))

    def _joint_test(self, box: Box, method: str | None) -> TestOutcome:
        """Of the values of several contrasts, as of a category's term."""
        method = self._method(method, "several equations")
        studies, rank = self.studies.about(box.contrasts), len(box.contrasts)
        if method == "berger-deely":
            return TestOutcome(method, np.array([log_averaged_p(studies, box.ends[0])]))
        tau, dof = np.array([studies.reml]), np.array([studies.dof], float)
        squares = studies.distances(tau, box.ends)[1]
        if method == "wald":
            return TestOutcome.of_chi2(method, squares, np.array([rank]))
        squares /= np.maximum(studies.given(tau).q / dof, 1)
        return f_test(method, squares, rank, dof)

    def fallback_test(self, hypothesis: Hypothesis) -> Fallback | None:
        if not (hypothesis.is_sharp and hypothesis.scalar and len(self.studies) > 1):
            return None
        try:
            found = self.test(TestOptions(hypothesis))
        except UnsupportedError:
            return None
        return Fallback("p-value", found, found.method)


class CommonEffect(Estimate):
    """A common effect is one pooled estimate, or with moderators one set of coefficients."""

    def __init__(self, whole: MetaAnalysis) -> None:
        self.whole = whole
        self._hold(whole.space, *whole.studies.fit(0.0))

    def describe(self) -> str:
        return self.whole.describe()

    def quantities(self, hypothesis: Hypothesis) -> list[Quantity]:
        return self.whole.quantities(hypothesis)

    def caveats(self, columns: frozenset[int]) -> list[str]:
        return self.whole.caveats(columns)

    def ratio_name(self, quantity: Quantity) -> str | None:
        return self.whole.ratio_name(quantity)

    def row_label(self, name: str) -> str:
        return self.whole.row_label(name)

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        return self.whole.widened(quantity, method) or super().pivot(quantity, method)

    def test(self, options: TestOptions) -> TestOutcome:
        return self.whole.widened_test(options) or super().test(options)

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        if effect := super().effect_of(hypothesis):
            usual = self.whole.usual_prior if effect.name == "mu" else None
            effect.default = self.whole.priors.get(effect.name, usual)
        return effect


def _labels(given: Iterable[Any] | None, count: int) -> tuple[str, ...]:
    if given is None:
        return tuple(f"study {i}" for i in range(1, count + 1))
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    labels = tuple(map(str, given)) if is_list else ()
    if len(labels) != count:
        raise DataError(f"labels is {shorten(given)}; give a list of {count}, one for each study")
    return labels


def _priors(given: Any, space: ParameterSpace) -> dict[str, ScalarPrior]:
    if given is None or (isinstance(given, str) and given.lower() == "flat"):
        return {}
    priors = priors_by_name(given if isinstance(given, Mapping) else {"tau": given}, space.columns)
    if "tau" in priors and not priors["tau"].mass(0, np.inf) > 1e-9:
        raise DataError(
            f"the prior {priors['tau'].words} has no mass above 0, where tau lies; give one such "
            "as stats.halfnorm(0, 0.5)"
        )
    return priors


@lru_cache(maxsize=32)
def _space(effects: str, ratio: str | None) -> ParameterSpace:
    space = ParameterSpace({"mu": REAL} | ({"tau": ABOVE_ZERO} if effects == "random" else {}))
    space.usual = "mu"
    if ratio:
        space.derive(ratio, call("exp", variable(0)))
    return space
