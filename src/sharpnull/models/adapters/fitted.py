"""A model that was fitted with a probabilistic programming library."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from sharpnull.display import listed
from sharpnull.errors import (
    ConvergenceError,
    DataError,
    ImproperError,
    OptionError,
    UnsupportedError,
)
from sharpnull.general.bayes_factors import LogBayesFactor
from sharpnull.general.density.draws_check import are_balanced, matches_record
from sharpnull.general.density.posterior import LogPosterior
from sharpnull.general.density.surprise import DensitySurprise
from sharpnull.general.designs import PowerOptions, Powers
from sharpnull.general.effects import Effect
from sharpnull.general.functions import LogFunction, is_flat
from sharpnull.general.optimise.peaks import ascend, curvature
from sharpnull.general.summaries import Question, no_effect
from sharpnull.general.surprise import Surprise
from sharpnull.hypothesis.labels import Axes
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.space import Domain, ParameterSpace
from sharpnull.models.density import Density
from sharpnull.models.draws.columns import columns_of
from sharpnull.models.draws.model import Draws
from sharpnull.numerics import Floats

from .charts import Chart, Shape

STORED_DIFFERS = "the log density that the sampler stored is not the model's"
Function = Callable[..., Any]  # of the variables by keyword, with many points along a first axis

# For a ridge of the likelihood. Lengths are in standard deviations of the posterior.
_FLAT = 1e-4  # the likelihood's share of the precision, under a prior 100 times as narrow as it
_STEP = 2e-3  # of differences, whose error must be well below that
_ZOOM = 100  # of an ascent, so that it stops this much nearer the top, where a ridge is level
_STRIDE, _MOST_STEPS = 3, 300  # of that ascent
_AT_BOUND = 5  # a move in the log of a bounded variable that shows its maximum to be an end
_ROUNDING = 1e-10  # relative, of a log likelihood


class Terms(NamedTuple):
    """Log densities. With no likelihood, that is the posterior less the prior."""

    posterior: Function
    prior: Function | None = None
    likelihood: Function | None = None

    @classmethod
    def of(cls, both: Function) -> "Terms":
        """From a function whose two columns are the prior and the likelihood."""
        return cls(
            lambda **values: both(**values).sum(axis=1),
            lambda **values: both(**values)[:, 0],
            lambda **values: both(**values)[:, 1],
        )


class Program(NamedTuple):
    """What an adapter reads off a model."""

    library: str
    variables: Mapping[str, Domain | Chart]
    terms: Terms
    deterministics: Mapping[str, tuple[Shape, Function]] = {}
    labels: Mapping[str, Axes] = {}
    # From a generator and the variables: the terms of new data at each point. Or why there is none.
    simulate: Callable[..., Iterable[Terms]] | str = ""
    doubt: UnsupportedError | None = None  # if the prior cannot be told from the likelihood

    @property
    def shapes(self) -> dict[str, Shape]:
        """Of the variables and the deterministics."""
        shapes = {name: variable.shape for name, variable in self.variables.items()}
        return shapes | {name: shape for name, (shape, _) in self.deterministics.items()}

    @property
    def charts(self) -> dict[str, Chart]:
        return {name: v for name, v in self.variables.items() if isinstance(v, Chart)}

    def free_name(self, name: str) -> str:
        if not isinstance(chart := self.variables[name], Chart):
            return name
        name = f"{name}_{chart.suffix}"
        while name in self.shapes:
            name += "_"
        return name

    def declared(self, free: Mapping[str, Floats]) -> dict[str, Floats]:
        values = {name: free[self.free_name(name)] for name in self.variables}
        return values | {name: chart.value(values[name]) for name, chart in self.charts.items()}

    def log_jacobian(self, /, **free: Floats) -> Any:
        """The log volume of the declared variables for a unit volume of the free ones."""
        curved = {name: c.log_jacobian for name, c in self.charts.items() if c.log_jacobian}
        terms = (function(free[self.free_name(name)]) for name, function in curved.items())
        return sum(term.sum(axis=tuple(range(1, term.ndim))) for term in terms)

    def at(self, function: Function, /, **free: Floats) -> Any:
        return np.asarray(function(**self.declared(free)))

    def density(self, function: Function, /, **free: Floats) -> Any:
        return self.at(function, **free) + self.log_jacobian(**free)


class Fitted(Density):
    """The joint density of a model's declared variables, with the fit's draws."""

    def __init__(self, program: Program, fit: Any) -> None:
        shapes, charts, draws = program.shapes, program.charts, fit
        if fit is not None and not isinstance(fit, Draws):
            draws = Draws(columns_of(fit, declared=shapes))
        given = {} if draws is None else draws.space.parameters
        labels = {name: p.axes for name, p in given.items() if p.shape == shapes.get(name)}
        self.program = program = program._replace(labels=labels | dict(program.labels))
        domains = {
            program.free_name(name): variable.domain if isinstance(variable, Chart) else variable
            for name, variable in program.variables.items()
        }
        is_curved = any(chart.log_jacobian for chart in charts.values())
        super().__init__(
            partial(program.density, program.terms.posterior),
            domains,
            program.log_jacobian if is_curved else None,
            vectorized=True,
            draws=self._freed(draws) if draws and charts else draws,
        )
        for space in [self.space, self.draws.space] if self.draws else [self.space]:
            for name, (shape, function) in program.deterministics.items():
                space.compute(name, shape, partial(self.at, function))
            for name, chart in charts.items():
                space.express(name, program.free_name(name), chart.value)
            space.label_axes(program.labels)

    def _freed(self, draws: Draws) -> Draws:
        program = self.program
        space = ParameterSpace({n: Domain(shape=v.shape) for n, v in program.variables.items()})
        chains = draws.on(space).chains
        values = {name: chains.theta[:, at] for name, at in space.columns.items()}
        return Draws(self._free(values), chains.lengths, axes=["draw"])

    def _free(self, declared: Mapping[str, Floats]) -> dict[str, Floats]:
        """Values by name, with those of each constrained variable as those of its free one."""
        values = dict(declared)
        for name, chart in self.program.charts.items():
            if name in values:
                given, free = values.pop(name), None
                if given.shape[-len(chart.shape) :] == chart.shape:
                    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
                        free = chart.free(given)
                slack = 1e-4 * np.abs(given).max()  # for values that were rounded
                if free is None or not np.allclose(chart.value(free), given, 0, slack):
                    raise OptionError(
                        f"the values of {name} must have the shape {chart.shape}, and meet the "
                        "constraint with which the model declares it"
                    )
                values[self.program.free_name(name)] = free
        return values

    def check_fit(self, stored: Floats | None, causes: str) -> None:
        """Refuse draws of another density. `stored` is the sampler's log density at each."""
        if self.draws is None:
            return
        if stored is None:
            if not are_balanced(self._logpdf, self.space, self.draws.chains):
                raise other_density("they are not spread as its density is", causes)
        elif not matches_record(self._logpdf, self.space, self.draws.chains, stored):
            raise other_density(STORED_DIFFERS, causes)

    def _check_draws(self) -> None:
        """The adapter calls `check_fit` instead, with what it knows of the sampler."""

    def _named(self, theta: Floats) -> dict[str, Floats]:
        return {name: theta[:, at] for name, at in self.space.columns.items()}

    def at(self, function: Function, theta: Floats) -> Floats:
        """A function of the declared variables, at rows of points."""
        return self.program.at(function, **self._named(theta))

    @property
    def prior(self) -> str:
        return f"that of the {self.program.library} model"

    def describe(self) -> str:
        fit = "" if self.draws is None else f"; {self.draws.describe()}"
        declared = {n: Domain(shape=v.shape) for n, v in self.program.variables.items()}
        return f"a {self.program.library} model of {ParameterSpace(declared).names()}{fit}"

    def questions(self) -> list[Question]:
        """About the declared variables, and not the free ones that stand for them."""
        space, program = self.space, self.program
        free = [space.columns[program.free_name(name)] for name in program.charts]
        hidden = {space.label(int(column)) for at in free for column in at.flat}
        rows = [row for row in super().questions() if row.label not in hidden]
        return rows + [no_effect(name, space) for name in space.expressed.values()]

    # The prior and the likelihood apart

    def log_prior_at(self, theta: Floats) -> Floats:
        if self.program.doubt:
            raise self.program.doubt.with_traceback(None)
        assert self.program.terms.prior
        prior = partial(self.program.density, self.program.terms.prior)
        return LogFunction("the prior", prior, self.space, True)(theta)

    def log_likelihood_at(self, theta: Floats) -> Floats:
        if self.program.doubt or self.program.terms.likelihood is None:
            return super().log_likelihood_at(theta)
        return self._data_term(theta)

    @cached_property
    def _data_term(self) -> LogFunction:
        assert self.program.terms.likelihood
        likelihood = partial(self.program.at, self.program.terms.likelihood)
        return LogFunction("the likelihood", likelihood, self.space, True)

    def surprise(self, reference: Any) -> Surprise:
        if isinstance(reference, str) and reference == "prior":
            direct = self._data_term if self.program.terms.likelihood else self.log_likelihood_at
            return DensitySurprise(self, self.log_posterior, "prior", None, direct)
        if self._log_reference is None:
            return super().surprise(reference)
        if not is_flat(reference):
            raise OptionError(
                "a model with a correlation or covariance matrix takes the reference 'flat' or "
                "'prior'; use one of those, or marginal=True"
            )
        return DensitySurprise(self, self.log_posterior, "flat", self._log_reference)

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        try:
            return super().log_bayes_factor(hypothesis, null_prior)
        except UnsupportedError:
            raise
        except ConvergenceError as problem:  # which would cost `compare` its other answers
            raise UnsupportedError(
                f"the marginal likelihoods are out of reach: {str(problem).partition('. ')[0]}",
                "a non-centred form, or bayes_factor of Draws(fit) with effect=",
            ) from problem

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        """None for a hyperparameter, as `effect=` holds it fixed in the priors of the others."""
        effect, columns = super().effect_of(hypothesis), hypothesis.columns
        is_felt = effect and _enters(self.log_likelihood_at, self.log_posterior, columns)
        return effect if is_felt else None

    @cached_property
    def _ridge(self) -> str:
        return _ridge_of(self.log_likelihood_at, self.log_posterior)

    @cached_property
    def likelihood(self) -> Surprise:
        if self._ridge:
            raise UnsupportedError(
                f"the likelihood has no single maximum along {self._ridge}, so only the prior "
                "fixes that, as in a hierarchical model",
                "posterior, evalue or bayes_factor",
            )
        return super().likelihood

    # New data

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        program = self.program
        if isinstance(program.simulate, str):
            raise UnsupportedError(f"that needs new data, but {program.simulate}")
        for terms in program.simulate(rng, **program.declared(self._named(theta))):
            posterior = partial(program.density, terms.posterior)
            logpdf = LogFunction("the model", posterior, self.space, True)
            other = program._replace(terms=terms)
            yield self.replace(program=other, _logpdf=logpdf, draws=None, shows_marginal=False)

    @cached_property
    def has_rstar(self) -> bool:
        with suppress(UnsupportedError):
            theta = self.space.coordinates.from_flat(np.zeros((1, self.space.dim)))
            return not self._ridge and any(self.replicates(theta, np.random.default_rng(0)))
        return False

    def power(self, plan: PowerOptions) -> Powers:
        return super().power(plan._replace(truth=self._free(plan.truth)))


def extra_terms(names: list[str], others: int, kind: str) -> dict[str, Any]:
    """The fields of a program that has bare log terms, beside so many observed variables.

    A lone one must be the likelihood. Among other terms it may as well be a prior.
    """
    if not names:
        return {}
    doubt = UnsupportedError(
        f"the {kind} {names[0]} may belong to the prior or to the likelihood",
        "a distribution in its place, observed if it is for data",
    )
    why = f"the {kind} {names[0]} cannot be simulated"
    return {"simulate": why, "doubt": doubt if len(names) + others > 1 else None}


def other_density(evidence: str, causes: str) -> DataError:
    return DataError(
        f"the fit's draws do not come from the model as it stands: {evidence}. {causes}. "
        "Or leave out the fit, or use Draws(fit) for a marginal e-value"
    )


def unsupported(name: str, kind: str) -> DataError:
    """The error for a variable whose values have no density on a space."""
    remedy = "sum it out of the model, or use" if kind == "discrete" else "use"
    return DataError(
        f"the variable {name} is {kind}, and a joint e-value needs continuous variables with "
        f"fixed ranges; {remedy} Draws(fit) for the marginal e-value of another quantity"
    )


# Whether a likelihood fixes its variables without the prior, as a hierarchical one does not


@np.errstate(all="ignore")
def _ridge_of(log_likelihood: Callable[[Floats], Floats], posterior: LogPosterior) -> str:
    """The variables along which it is level at the maximum that is nearest the posterior."""
    space, columns = posterior.space, posterior.space.coordinates.flat_columns
    try:
        start, _, root = posterior.peaks[0]
    except ImproperError:  # which leaves the likelihood to the general route
        return ""

    def f(x: Floats) -> Floats:
        logs = log_likelihood(posterior.points(x))
        return np.where(logs < np.inf, logs, -np.inf)

    def room(x: Floats) -> Floats:
        return np.full(len(x), _STRIDE * _ZOOM)

    top, _ = ascend(lambda x: f(x) * _ZOOM**2, start[None], root / _ZOOM, _MOST_STEPS, room)
    inner = ~(space.bounded[columns] & (np.abs(top[0] - start) > _AT_BOUND))
    if not inner.any():
        return ""
    basis = np.zeros((space.dim, inner.sum()))
    basis[inner] = np.linalg.qr(root[inner].T).R.T
    unit = np.eye(inner.sum())
    bends = curvature(lambda u: f(top + u @ basis.T), 0 * unit[0], f(top)[0], unit, _STEP)
    values, vectors = np.linalg.eigh(bends)
    level = basis @ vectors[:, np.abs(values) < _FLAT]
    shares = np.linalg.norm(level, axis=1) / np.linalg.norm(root, axis=1)
    return listed([space.label(column) for column in columns[shares > shares.max() / 10]])


def _enters(
    log_likelihood: Callable[[Floats], Floats], posterior: LogPosterior, columns: frozenset[int]
) -> bool:
    """Whether it changes with these variables."""
    peak, at = posterior.peaks[0], sorted(columns)
    steps = np.random.default_rng(0).normal(size=(2, len(peak.x)))
    one, other = posterior.points(peak.x + steps @ peak.root.T)
    moved = one.copy()
    moved[at] = other[at]
    before, after = log_likelihood(np.array([one, moved]))
    return not abs(after - before) < _ROUNDING * (1 + abs(before))
