"""The model protocol: what a verb may ask of a model, and the general answer to each question.

A family overrides the methods that it knows in closed form. The general routes are imported
where they are used, so that a closed form never waits for them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from sharpnull.display import Remarks
from sharpnull.errors import DataError, OptionError, UnsupportedError, shorten
from sharpnull.hypothesis.expression import Expression
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity, quantity_of
from sharpnull.hypothesis.ranges import value_range
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.sampling import Seed, check_draws, check_kept, generator
from sharpnull.pickling import Portable

if TYPE_CHECKING:
    from sharpnull.distributions.laws import Law, Marginal
    from sharpnull.distributions.pivots import Pivoted
    from sharpnull.general.bayes_factors import LogBayesFactor
    from sharpnull.general.density.posterior import LogPosterior
    from sharpnull.general.designs import CoverageOptions, Coverages, Growth, PowerOptions, Powers
    from sharpnull.general.effects import Effect
    from sharpnull.general.functions import RowFunction
    from sharpnull.general.null_laws import CalibrationOptions, NullLaw, PriorPredictive
    from sharpnull.general.optimise.objective import Best
    from sharpnull.general.optimise.peaks import Bend
    from sharpnull.general.sampling.samples import Chains, Sample
    from sharpnull.general.simultaneous import Contrasts
    from sharpnull.general.summaries import Question
    from sharpnull.general.surprise import MarginalOptions, Surprise
    from sharpnull.general.tests import Fallback, TestOptions, TestOutcome

_BLANKS: dict[str, Any] = {"f": np.nan, "b": False, "U": "undefined"}  # by the kind of dtype

Designs: TypeAlias = Callable[[int], "Model"]  # by sample size


class Model(Portable):
    """An immutable record of data and a prior. Subclass it, and every verb serves your model.

    Give it `params` and `log_likelihood`. Add `log_prior` unless the prior is flat, and
    `simulate` for `calibrate`, `power`, `coverage` and tests that hold with few data. The other
    methods have general defaults, which a model may override where it knows better;
    `sharpnull.testing.check_model` holds each override against its default.

    Attributes
    ----------
    params : dict
        Each parameter's name, with `Real()`, `Positive()`, `Interval(lower, upper)` or
        `Simplex(size)`. It may be a property.
    vectorized : bool
        Whether `log_likelihood` and `log_prior` take many points at once, along a first axis.
    parameters : tuple of str
        The names that a hypothesis may use.
    prior : str
        The prior, in words.
    shape : tuple of int
        That of an array of data sets; () for one.

    Methods
    -------
    log_likelihood(**theta), log_prior(**theta)
        You give these: logs up to a constant, with each parameter by keyword.
    simulate(rng, **theta)
        You may give this: a model of new data, drawn at those parameters.
    describe()
        The data, in words.
    surprise(reference), marginal_surprise(options)
        The two steps of an e-value.
    law(...), mass(...), sample(...), predict(...), log_bayes_factor(...), effect_of(...)
        The answers to the Bayesian verbs.
    pivot(...), test(...), fit(...)
        Those to the classical verbs.
    null_law(...), power(...), coverage(...)
        Error rates.

    References
    ----------
    Pereira and Stern (1999). Evidence and credibility: full Bayesian significance test for precise
    hypotheses. Entropy 1, 99.

    Examples
    --------
    >>> import dataclasses, numpy as np, sharpnull as sn
    >>> @dataclasses.dataclass(frozen=True)
    ... class Waiting(sn.Model):
    ...     times: np.ndarray
    ...     params = {"rate": sn.Positive()}
    ...
    ...     def log_likelihood(self, rate):
    ...         return len(self.times) * np.log(rate) - rate * self.times.sum()
    >>> round(sn.pvalue(Waiting(np.array([0.3, 2.1, 1.4, 4.0])), "rate = 1").p, 4)
    0.133
    """

    # What a model of your own declares. The verbs look them up by name, as a subclass may give
    # them as attributes, properties or methods of any keywords.
    log_likelihood: Callable[..., Any] | None = None
    log_prior: Callable[..., Any] | None = None
    simulate: Callable[..., Any] | None = None
    vectorized = False

    shape: tuple[int, ...] = ()  # of an array of data sets
    row_arrays: tuple[str, ...] = ()  # the attributes that hold those, along their first axis
    row_names: Sequence[Any] = ()  # of those, if they are the outcomes of one study
    groups: tuple[str, ...] = ()  # the groups' names, if the data came with any
    source = ""  # where those data came from, in words
    can_be_part = True  # of an Independent
    is_discrete = False  # whether the data are counts
    shows_marginal = False  # whether a printed e-value has the marginal one beside it

    # The record

    @cached_property
    def space(self) -> ParameterSpace:
        from sharpnull.general.domains import space_of

        if dataclasses.is_dataclass(self):
            for name in {field.name for field in dataclasses.fields(self)} & _RESERVED:
                raise DataError(f"the field {name} hides Model.{name}; give it another name")
        return space_of(getattr(self, "params", {}))

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names that a hypothesis may use."""
        return tuple(self.space.parameters)

    @property
    def prior(self) -> str:
        """The prior, in words."""
        return "flat" if self.log_prior is None else "that of log_prior"

    def describe(self) -> str:
        """The data, in words."""
        return f"a {type(self).__name__} model of {self.space.names()}"

    def expand(self, values: np.ndarray[Any, Any]) -> Any:
        """Values by row as values for every data set; a scalar for one.

        Inside the library, values have one row for each distinct data set.
        """
        if not self.shape:
            return values.item() if values.ndim == 1 else values[0]
        if self.unanswered and values.dtype.kind in _BLANKS:
            is_blank = np.zeros(len(values), bool)
            is_blank[list(self.unanswered)] = True
            values = np.where(is_blank, _BLANKS[values.dtype.kind], values.T).T
        return values.reshape(self.shape + values.shape[1:])

    @cached_property
    def unanswered(self) -> dict[int, str]:
        """Why some data sets of an array have no answer, by their place in the flattened array.

        Harmless data stand in for those, and `expand` blanks what comes of them.
        """
        return {}

    def with_rows(self, rows: Ints, unanswered: dict[int, str]) -> Self:
        """The array of the data sets at these places."""
        arrays = {name: getattr(self, name) for name in self.row_arrays}
        taken = {name: array[rows.ravel()] for name, array in arrays.items() if array is not None}
        return self.replace(**taken, shape=rows.shape, unanswered=unanswered)

    def locate(self, bad: Bools) -> str:
        """' in row 3' for the first data set that a mask by row marks."""
        return place(first(self.expand(bad))) if self.shape else ""

    def submodel(self, columns: frozenset[int]) -> Model:
        """The model that answers questions about these variables: itself, or a reduced one."""
        return self

    def submodel_for(self, hypothesis: Hypothesis) -> Model:
        """The same for a hypothesis, which may be a named one that is about no variable."""
        return self.submodel(hypothesis.columns)

    def quantities(self, hypothesis: Hypothesis) -> list[Quantity]:
        """Those whose estimates speak to a hypothesis: its one quantity, or what it names."""
        if hypothesis.scalar:
            return [hypothesis.scalar.quantity]
        return [quantity_of(e, self.space) for e in hypothesis.scalars if e.terms]

    def remarks(self, hypothesis: Hypothesis) -> Remarks:
        """What a printed answer must add, lest a reader mistake the hypothesis."""
        return Remarks(notes=self.caveats(hypothesis.columns))

    def caveats(self, columns: frozenset[int]) -> list[str]:
        """What every printed answer about these variables must add."""
        return []

    def row_label(self, name: str) -> str:
        """A parameter or a term, as a printed table names it."""
        return name

    def ratio_name(self, quantity: Quantity) -> str | None:
        """What the exp of a quantity is called, such as "odds ratio", if results should show it."""
        return None

    def questions(self) -> list[Question]:
        """The rows of `summary`. By default, every parameter, tested against no effect."""
        from sharpnull.general.summaries import questions

        return questions(self.space)

    def group_contrasts(self, against: object) -> Contrasts:
        """Those of each group with one, or for None of all pairs, for a simultaneous summary."""
        raise OptionError(
            f"pairs and against are for the means of groups, which this {type(self).__name__} is "
            'not; give a regression\'s model.by("arm"), or from_rows of a number'
        )

    def quality(self) -> dict[str, float]:
        """Figures of the whole fit, for the foot of `summary`."""
        return {}

    def fallback_test(self, hypothesis: Hypothesis) -> Fallback | None:
        """What an e-value prints where there is no standardised one, such as an exact test."""
        return None

    # The likelihood and the prior at rows of points, each up to a constant

    def log_likelihood_at(self, theta: Floats) -> Floats:
        return self._declared("log_likelihood")(theta)

    def log_prior_at(self, theta: Floats) -> Floats:
        if self.log_prior is None:
            return np.zeros(len(theta))
        return self._declared("log_prior")(theta)

    def log_posterior_at(self, theta: Floats) -> Floats:
        return self.log_likelihood_at(theta) + self.log_prior_at(theta)

    def _declared(self, name: str) -> RowFunction:
        if name not in self._functions:
            from sharpnull.general.functions import LogFunction

            if (function := getattr(self, name)) is None:
                raise self.lacks(name)
            self._functions[name] = LogFunction(name, function, self.space, self.vectorized)
        return self._functions[name]

    @cached_property
    def _functions(self) -> dict[str, RowFunction]:
        return {}

    def lacks(self, ingredient: str) -> UnsupportedError:
        """The error of a general route that needs something which the model does not have."""
        return UnsupportedError(f"that needs {ingredient}, which this {type(self).__name__} lacks")

    def _density(
        self, name: str, log_density: Callable[[Floats], Floats], bend: Bend | None = None
    ) -> LogPosterior:
        from sharpnull.general.density.posterior import LogPosterior
        from sharpnull.general.functions import RowFunction

        self._check_single()
        function = RowFunction(name, log_density, self.space, self.vectorized)
        return LogPosterior(function, None, self._near, bend)

    def _near(self) -> tuple[Floats, Floats] | None:
        """A point near the peak, and about a root of the covariance in flat coordinates."""
        return None

    @cached_property
    def _steady_likelihood(self) -> RowFunction:
        return self._density("log_likelihood", self.log_likelihood_at).logpdf

    def _check_single(self) -> None:
        if self.shape:
            raise UnsupportedError(
                "there is no closed form for that, so it takes one data set at a time"
            )

    @cached_property
    def log_posterior(self) -> LogPosterior:
        return self._density("log_likelihood", self.log_posterior_at)

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Model]:
        """Models of this design, which between them hold one data set drawn at each point."""
        if self.simulate is None:
            raise self.lacks("simulate")
        params = getattr(self, "params", {})
        for point in theta:
            values = {name: point[at].copy() for name, at in self.space.columns.items()}
            other = self.simulate(rng, **values)
            if not isinstance(other, Model):
                raise DataError(
                    f"simulate returned {shorten(other)}; it must return a {type(self).__name__} "
                    "for the data that it has simulated"
                )
            if type(other).space is Model.space and getattr(other, "params", None) is params:
                vars(other).setdefault("space", self.space)  # which costs more than a small fit
            yield other

    # The e-value

    def surprise(self, reference: Any) -> Surprise:
        """The posterior over a reference. By default: quadrature, or importance sampling."""
        from sharpnull.general.density.surprise import DensitySurprise
        from sharpnull.general.functions import reference_of

        if not isinstance(reference, str | None):
            return DensitySurprise(self, self.log_posterior, *reference_of(reference, self.space))
        if reference == "jeffreys":
            raise OptionError(
                "reference='jeffreys' cannot be worked out from a log density; give a SciPy "
                "distribution, or write the model as a Density with log_reference="
            )
        direct = self._steady_likelihood if reference == "prior" else None
        return DensitySurprise(self, self.log_posterior, reference or "flat", None, direct)

    def surprise_for(self, hypothesis: Hypothesis, reference: Any) -> Surprise:
        """That of an e-value by default: the joint one, if the model has one."""
        return self.surprise(reference)

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        """That of the hypothesis's own quantity. By default: from its law, or from draws."""
        from sharpnull.general.line_surprise import MarginalLineSurprise
        from sharpnull.general.sampling.estimated import EstimatedSurprise
        from sharpnull.general.sampling.samples import equally_weighted

        null = options.reading
        if null and options.draws is None and (law := self.law(null.quantity)) and law.smooth:
            return MarginalLineSurprise.of(self, law, null.quantity, options.reference)
        self._check_single()
        count, random = check_draws(options.draws), generator(options.rng)

        def draw() -> Chains:
            return equally_weighted(self.sample(count, random))

        return EstimatedSurprise(draw(), options.hypothesis, options.reference, draw)

    # The posterior

    def law(self, quantity: Quantity) -> Law | None:
        """The posterior of a quantity's base, on the line of its range, if it needs no sampling."""
        return self.log_posterior.law(quantity)

    def can_vanish(self, e: Expression) -> bool:
        """Whether the posterior reaches either side of an expression's 0."""
        low, high = value_range(e, self.space)
        return bool(low < 0 < high)

    @property
    def has_student_tails(self) -> bool:
        """Whether they fall as a power, so that the exp of a parameter has no mean."""
        return False

    def sample(self, draws: int, rng: np.random.Generator) -> Sample:
        """Points from the posterior, with weights."""
        return self.log_posterior.sample(draws, rng)

    def marginal(self, quantity: Quantity, draws: int | None, rng: Seed) -> Marginal:
        """The posterior of one quantity. By default: quadrature, or weighted draws."""
        from sharpnull.distributions.laws import Marginal
        from sharpnull.distributions.scales import scale_of

        if law := self.law(quantity):
            return Marginal(law.exactly(scale_of(quantity)), law)
        return self.sampled_marginal(quantity, draws, rng)

    def sampled_marginal(self, quantity: Quantity, draws: int | None, rng: Seed) -> Marginal:
        from sharpnull.general.sampling.estimated import estimated_marginal

        sample = self.sample(check_kept(draws), generator(rng))
        return estimated_marginal(sample, self.space, quantity)

    def mass(
        self, hypothesis: Hypothesis, draws: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """The posterior probability of a hypothesis, and its error, by row."""
        from sharpnull.general.density.mass import log_mass

        if hypothesis.is_sharp:
            return np.zeros(1), np.zeros(1)
        log_value, error = log_mass(self.log_posterior, hypothesis, draws, rng)
        return np.exp([log_value]), error * np.exp([log_value])

    def predict(self, size: float, before_data: bool) -> Any:
        """The law of further data, as a frozen SciPy distribution."""
        raise self.lacks("predict(size, before_data)")

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        """By default, the ratio of marginal likelihoods, with its error."""
        from sharpnull.general import bayes_factors

        bayes_factors.refuse_null_prior(null_prior, hypothesis)
        prior = self._density("log_prior", self.log_prior_at)
        return bayes_factors.log_bayes_factor(self.log_posterior, prior, hypothesis, self.prior)

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        """The one quantity that it tests, for a Bayes factor from a prior on that alone."""
        from sharpnull.general.effects import JointEffect

        return None if self.shape else JointEffect.of(self, hypothesis)

    # Classical inference, in which the prior plays no part

    def fit(self, hypothesis: Hypothesis) -> Best:
        """The likeliest point of a hypothesis, and the fall of the log likelihood there."""
        return self.likelihood.maximise(hypothesis)

    @cached_property
    def likelihood(self) -> Surprise:
        """The likelihood, as a surprise whose best points `fit` gives."""
        from sharpnull.general.density.mode import LIKELIHOOD, log_guide
        from sharpnull.general.density.surprise import DensitySurprise

        guided = self._density(
            "log_likelihood", lambda t: self._steady_likelihood(t) + log_guide(self.space, t)
        )
        guided.most_doubt = np.inf  # its peaks matter, and not its mass
        return DensitySurprise(self, guided, LIKELIHOOD, None, self._steady_likelihood)

    @property
    def is_declared(self) -> bool:
        """Whether the likelihood is a user's own, which may be irregular in ways unknown."""
        return self.log_likelihood is not None

    @property
    def has_rstar(self) -> bool:
        """Whether `replicates` gives single data sets, from which r* can be worked out."""
        return self.simulate is not None

    def bartlett(self, columns: frozenset[int]) -> float:
        """A factor that keeps a likelihood-ratio test of these variables within its size."""
        return 1.0

    def covariance_root(self, theta: Floats) -> Floats | None:
        """In flat coordinates, from the information at the fit; None if the peak is not regular."""
        from sharpnull.general.profile import covariance_by_differences

        return covariance_by_differences(self, theta)

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        """The confidence function of a quantity's base. By default: r*, the profile, or Wald."""
        from sharpnull.general import profile
        from sharpnull.general.inversion import inverted

        self._check_single()
        return inverted(self, quantity, method) or profile.pivot(self, quantity, method)

    def test(self, options: TestOptions) -> TestOutcome:
        """By default, the test of the quantity's `pivot`, or else the likelihood-ratio test."""
        from sharpnull.general.tests import TestOutcome

        if options.hypothesis.wedge and options.method != "wald":
            from sharpnull.general.inversion import wedge_test

            return wedge_test(self, options)
        for null in options.readings:
            return TestOutcome.of(self.pivot(null.quantity, options.method).pivot, null, options)
        from sharpnull.general.profile import joint_test

        return joint_test(self, options)

    def estimating_equation(self, quantity: Quantity) -> Floats | None:
        """For pooling counts: rows (a, b, u, v), such that b x - a has mean 0 and variance u + v x.

        That is at the true x, which is the base's odds, ratio, rate or difference. The variance
        need only be right on average.
        """
        return None

    # Error rates, by default from simulation

    def null_law(self, row: int, seen: float, options: CalibrationOptions) -> NullLaw:
        """The law of one data set's log ev under the hypothesis; `seen` is its own."""
        from sharpnull.general.simulate import simulated_law

        return simulated_law(self, seen, options)

    def power(self, plan: PowerOptions) -> Powers:
        from sharpnull.general.simulate import simulated_power

        return simulated_power(self, plan)

    def coverage(self, options: CoverageOptions) -> Coverages:
        from sharpnull.general.simulate import simulated_coverage

        return simulated_coverage(self, options)

    def prior_predictive(self, row: int, options: CalibrationOptions) -> PriorPredictive:
        """Data sets of this design, with their chances under the priors of the Bayes factor."""
        raise self.lacks("draws from its prior")

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        """A design for each sample size."""
        raise UnsupportedError(
            f"sample_size cannot lay out a {cls.__name__}; try designs with power"
        )

    def resized(self, n: int) -> Model:
        """This design with n rows like its own, for a model whose design is more than a size."""
        kind = type(self).__name__
        raise UnsupportedError(
            f"sample_size cannot grow this {kind}: it takes a class of models first, such as "
            "TwoBinomials, or a Regression. Otherwise try designs with power"
        )

    def growth(self, plan: PowerOptions, n: int) -> Growth:
        """How the evidence grows with the sample, judged from this design of size n."""
        raise self.lacks("an exact power")


_FREE_NAMES = {"vectorized", "groups", "source"}  # which a field of a user's model may take
_RESERVED = {name for name in vars(Model) if not name.startswith("_")} - _FREE_NAMES


class Immutable(Model):
    """A model whose attributes are set once, by its constructor."""

    def __setattr__(self, name: str, value: object) -> None:
        if name in vars(self):
            raise AttributeError(f"a {type(self).__name__} is immutable; make a new one")
        vars(self)[name] = value

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.describe()})"


def place(index: tuple[int, ...]) -> str:
    """' in row 3' for a table of an array, and nothing for a lone table."""
    if not index:
        return ""
    return f" in row {index[0] if len(index) == 1 else index}"


def first(bad: Bools) -> tuple[int, ...]:
    """The index of the first true element."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(bad), bad.shape))
