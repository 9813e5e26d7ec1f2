"""Several models with unrelated data, taken as one."""

from __future__ import annotations

import keyword
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from functools import cached_property, lru_cache, partial
from typing import Any, Self, cast

import numpy as np

from sharpnull.distributions.laws import Law, Marginal
from sharpnull.distributions.pivots import Pivoted
from sharpnull.errors import DataError, EmptyHypothesisError, OptionError, UnsupportedError, shorten
from sharpnull.general import profile
from sharpnull.general.bayes_factors import LogBayesFactor
from sharpnull.general.density.posterior import LogPosterior
from sharpnull.general.density.surprise import DensitySurprise
from sharpnull.general.effects import Effect
from sharpnull.general.inversion import inverted
from sharpnull.general.line_surprise import LineSurprise
from sharpnull.general.optimise.objective import Best, Fit, Objective
from sharpnull.general.summaries import Question, estimated, tested
from sharpnull.general.surprise import MarginalOptions, Surprise, checked_reference
from sharpnull.general.tests import LIKELIHOOD_METHODS, Fallback, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import Array, Expression, variable
from sharpnull.hypothesis.formula import (
    All,
    Clause,
    Constraint,
    Formula,
    Named,
    Some,
    constraints_in,
    rewritten,
)
from sharpnull.hypothesis.parse import Sides, Written
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity, apply, quantity_of
from sharpnull.hypothesis.ranges import Bound
from sharpnull.hypothesis.space import Parameter, ParameterSpace
from sharpnull.model import Model
from sharpnull.numerics import EPS, Bools, Floats, Ints
from sharpnull.numerics.factors import Factors
from sharpnull.numerics.sampling import Seed

from .conjugate import ConjugateModel, ConjugateSurprise
from .estimate.model import Estimate
from .gaussian.model import GaussianModel
from .implied import IMPLIED, Implied, by_part

_OF_CURVES = (None, "welch", IMPLIED)  # the methods that join the parts' confidence functions


class Independent(ConjugateModel):
    """Models of unrelated data as one, so that a hypothesis can speak of several.

    The posterior and the reference are the products of the parts'. A parameter is
    written with its part's name in front, and so is a named hypothesis: `a.p`,
    `locus.equilibrium`. The e-value of a conjunction is not the product of the
    separate e-values. Any other answer about one part is that part's own. A test that
    ties parts together is Welch's for a sum of means, and otherwise joins the parts'
    confidence functions, so it holds its size in small samples.

    Parameters
    ----------
    **parts : Model
        Models with a density, each of one data set. If all are count, rate or Gaussian
        models with conjugate priors, nothing is sampled for an e-value.

    References
    ----------
    Borges and Stern (2007). The rules of logic composition for the Bayesian epistemic e-values.

    Examples
    --------
    >>> import sharpnull as sn
    >>> both = sn.Independent(a=sn.Binomial(14, 20), b=sn.Poisson(5))
    >>> round(sn.evalue(both, "a.p = 0.5 and b.rate = 2").ev, 4)
    0.0378
    """

    space: JointSpace

    def __init__(self, /, **parts: Model) -> None:
        if len(parts) < 2:
            raise DataError(
                "Independent needs two or more models by name, as in Independent(a=one, b=other)"
            )
        for name, part in parts.items():
            if not name.isidentifier() or keyword.iskeyword(name):
                raise DataError(f"a part is called {shorten(name)}; use a plain word, such as a")
            if not isinstance(part, Model) or not part.can_be_part or isinstance(part, Independent):
                raise DataError(
                    f"{name} is {shorten(part)}, but a part must be a model with a density and no "
                    "reference of its own, and no time series; list each such model by itself, or "
                    "write the whole as one Density"
                )
            if part.shape:
                raise DataError(f"{name} is an array of data sets; give each as a part of its own")
        self.parts = parts = {name: part.submodel(frozenset()) for name, part in parts.items()}
        self.space = _space(tuple((name, part.space) for name, part in parts.items()))
        self.vectorized = all(part.vectorized for part in parts.values())

    def __repr__(self) -> str:
        return f"Independent({', '.join(f'{name}={part!r}' for name, part in self.parts.items())})"

    def describe(self) -> str:
        return "; ".join(f"{name}: {part.describe()}" for name, part in self.parts.items())

    @property
    def prior(self) -> str:
        return "; ".join(f"{name}: {part.prior}" for name, part in self.parts.items())

    @property
    def is_conjugate(self) -> bool:
        return all(
            isinstance(part, ConjugateModel) and part.is_conjugate for part in self.parts.values()
        )

    @property
    def has_rstar(self) -> bool:
        """Estimates alone have no need of it."""
        parts = self.parts.values()
        can_simulate = all(part.has_rstar or isinstance(part, ConjugateModel) for part in parts)
        return can_simulate and not all(isinstance(part, Estimate) for part in parts)

    def _each(self, theta: Floats) -> list[tuple[Model, Floats]]:
        return [(part, theta[:, self.space.spans[name]]) for name, part in self.parts.items()]

    def log_likelihood_at(self, theta: Floats) -> Floats:
        return np.asarray(sum(part.log_likelihood_at(own) for part, own in self._each(theta)))

    def log_prior_at(self, theta: Floats) -> Floats:
        return np.asarray(sum(part.log_prior_at(own) for part, own in self._each(theta)))

    def log_posterior_at(self, theta: Floats) -> Floats:
        return np.asarray(sum(part.log_posterior_at(own) for part, own in self._each(theta)))

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        for point in theta:
            drawn = (next(part.replicates(own, rng)) for part, own in self._each(point[None]))
            alone = (part.replace(shape=()) if part.shape else part for part in drawn)
            yield self.replace(parts=dict(zip(self.parts, alone, strict=True)))

    def draw(self, row: int, draws: int, rng: np.random.Generator) -> Floats:
        return np.hstack(
            [cast(ConjugateModel, part).draw(0, draws, rng) for part in self.parts.values()]
        )

    def conjugate_surprise(self, reference: Any) -> JointSurprise:
        return JointSurprise(self, cast(dict[str, ConjugateModel], self.parts), reference)

    def surprise(self, reference: Any) -> Surprise:
        """Each part keeps its own reference, such as one that is flat in the log of a ratio."""
        if self.is_conjugate:
            return self.conjugate_surprise(reference)
        if isinstance(reference, Mapping) and reference.keys() <= self.space.columns.keys():
            return super().surprise(reference)
        given = _references(self.parts, reference)
        parts = {name: part.surprise(given.get(name)) for name, part in self.parts.items()}
        if (name := _joined_name(parts)) == "flat":
            return GeneralJointSurprise(self, parts, name, None)
        heights = [(_log_surprise(parts[name]), at) for name, at in self.space.spans.items()]

        def log_surprise(theta: Floats) -> Floats:
            return np.asarray(sum(height(theta[:, at]) for height, at in heights))

        return GeneralJointSurprise(self, parts, name, log_surprise)

    @cached_property
    def log_posterior(self) -> LogPosterior:
        for part in self.parts.values():
            part.surprise(None)  # which refuses a posterior that is improper, or has point masses
        return super().log_posterior

    def _among(self, columns: frozenset[int]) -> Iterator[tuple[str, Model, frozenset[int]]]:
        """Each part that has some of these variables, with its own columns of them."""
        for name, at in self.space.spans.items():
            if own := frozenset(c - at.start for c in columns if at.start <= c < at.stop):
                yield name, self.parts[name], own

    def caveats(self, columns: frozenset[int]) -> list[str]:
        parts = self._among(columns)
        return [f"{name}: {note}" for name, part, own in parts for note in part.caveats(own)]

    def questions(self) -> list[Question]:
        """Each parameter is tested at the value that its own model would test."""
        own = {
            f"{name}.{q.label}": q for name, part in self.parts.items() for q in part.questions()
        }
        rows = super().questions()
        for i, row in enumerate(rows):
            if row.parameter and (theirs := own.get(row.label)):
                row = estimated(row.label)
                if theirs.null is not None:
                    row = tested(row.label, self.space, theirs.null)
                rows[i] = row._replace(is_effect=theirs.is_effect)
        return rows

    def bartlett(self, columns: frozenset[int]) -> float:
        """The least of the parts'. That of a Gaussian sample is the t test's."""
        factors = [1.0]
        for _, part, own in self._among(columns):
            samples = part.samples if isinstance(part, GaussianModel) else ()
            factors += [part.bartlett(own), *(1 - (s.size + 0.5) / s.rows for s in samples)]
        return max(min(factors), EPS)

    # A question about one part alone gets that part's answer, but for the joint e-value.

    def _part_with(self, quantity: Quantity) -> tuple[Model, Quantity] | None:
        if len(owners := self.space.owners(quantity.base.columns)) != 1:
            return None
        (name,) = owners
        expression = self.space.to_part(name, quantity.expression)
        base = self.space.to_part(name, quantity.base)
        return self.parts[name], quantity._replace(expression=expression, base=base)

    def part_of(self, hypothesis: Hypothesis) -> tuple[Model, Hypothesis] | None:
        names = [name for clause in hypothesis.clauses for name in clause.names]
        if len(owners := self.space.owners(hypothesis.columns, names)) != 1:
            return None
        (name,) = owners
        own = partial(self.space.to_part, name)

        def local(member: Constraint | Named) -> Formula:
            if isinstance(member, Named):
                return Named(member.name.partition(".")[2])
            return member._replace(expression=own(member.expression))

        sides = tuple(Sides(own(s.left), own(s.right), s.is_equation) for s in hypothesis.sides)
        written = Written(rewritten(hypothesis.formula, local), sides)
        return self.parts[name], Hypothesis(hypothesis.text, self.parts[name].space, written)

    def row_label(self, name: str) -> str:
        prefix, _, own = name.partition(".")
        return f"{prefix}.{self.parts[prefix].row_label(own)}" if prefix in self.parts else name

    def ratio_name(self, quantity: Quantity) -> str | None:
        return found[0].ratio_name(found[1]) if (found := self._part_with(quantity)) else None

    def fallback_test(self, hypothesis: Hypothesis) -> Fallback | None:
        found = self.part_of(hypothesis)
        return found[0].fallback_test(found[1]) if found else None

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        if not (found := self.part_of(options.hypothesis)):
            return super().marginal_surprise(options)
        own = found[0].marginal_surprise(options._replace(hypothesis=found[1]))
        surprise: Any = copy(own)
        surprise.maximise = lambda joint: own.maximise(cast(Any, self.part_of(joint))[1])
        return surprise

    def law(self, quantity: Quantity, before_data: bool = False) -> Law | None:
        return found[0].law(found[1]) if (found := self._part_with(quantity)) else None

    def marginal(self, quantity: Quantity, draws: int | None, rng: Seed) -> Marginal:
        if found := self._part_with(quantity):
            return found[0].marginal(found[1], draws, rng)
        return super().marginal(quantity, draws, rng)

    def mass(
        self, hypothesis: Hypothesis, draws: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Claims that each speak of one part are independent."""
        if found := self.part_of(hypothesis):
            return found[0].mass(found[1], draws, rng)
        formula, claims = hypothesis.formula, defaultdict(list)
        for member in formula.parts if isinstance(formula, All | Some) else ():
            columns = (c for own in constraints_in(member) for c in own.expression.columns)
            claims[frozenset(self.space.owners(columns))].append(member)
        if isinstance(formula, All | Some) and {len(owners) for owners in claims} == {1}:
            with suppress(EmptyHypothesisError):
                written = (Written(type(formula)(tuple(own))) for own in claims.values())
                each = [Hypothesis(hypothesis.text, self.space, own) for own in written]
                values, errors = np.hstack([self.mass(own, draws, rng) for own in each])
                errors += values * [own.blur for own in each]
                if isinstance(formula, Some):
                    value = 0 - np.expm1(np.log1p(-values.clip(max=1 - EPS / 2)).sum())
                    return np.array([value]), np.hypot.reduce(errors, keepdims=True)
                others = np.where(np.eye(len(values)), errors, values).prod(axis=1)
                return values.prod(keepdims=True), np.hypot.reduce(others, keepdims=True)
        if not self.is_conjugate:
            self.log_posterior  # noqa: B018 (point masses may give a sharp hypothesis probability)
        return super().mass(hypothesis, draws, rng)

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        if found := self.part_of(hypothesis):
            return found[0].log_bayes_factor(found[1], null_prior)
        return super().log_bayes_factor(hypothesis, null_prior)

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        found = self.part_of(hypothesis)
        return found[0].effect_of(found[1]) if found else super().effect_of(hypothesis)

    def _implied(self, expressions: list[Expression]) -> tuple[Implied, list[Expression]] | None:
        """If each part enters them by one quantity: the model of those, and them in its terms.

        It is None too where the plain likelihood is the same thing.
        """
        quantities: dict[str, Quantity] = {}
        bases = set()

        def change(name: str, piece: Expression) -> Expression:
            own = quantity_of(self.space.to_part(name, piece), self.parts[name].space)
            quantities.setdefault(name, own)
            bases.add((name, own.base))
            return apply(own.steps, variable(list(quantities).index(name)))

        changed = [by_part(e, self.space.owners, change) for e in expressions]
        if len(bases) > len(quantities):
            return None
        found = [self.parts[name].pivot(own, None) for name, own in quantities.items()]
        if all(pivot.method in LIKELIHOOD_METHODS for pivot, _ in found):
            return None
        return Implied(list(quantities.values()), found), changed

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        if found := self._part_with(quantity):
            return found[0].pivot(found[1], method)
        if through := inverted(self, quantity, method):
            return through
        if method in _OF_CURVES and (implied := self._implied([quantity.base])):
            model, (e,) = implied
            return model.of(quantity._replace(base=e))
        return profile.pivot(self, quantity, method)

    def test(self, options: TestOptions) -> TestOutcome:
        hypothesis = options.hypothesis
        if found := self.part_of(hypothesis):
            return found[0].test(options._replace(hypothesis=found[1]))
        equations = options.equations if options.method in _OF_CURVES else []
        if equations and (implied := self._implied(equations)):
            return implied[0].test_of(implied[1], options)
        return super().test(options)


def _references(parts: Mapping[str, Model], reference: Any) -> Mapping[str, Any]:
    given = reference if isinstance(reference, Mapping) else dict.fromkeys(parts, reference)
    if given.keys() - parts.keys() or not isinstance(reference, Mapping | str | None):
        raise OptionError(
            f"the reference is {shorten(reference)}; give a name for all parts, or a dict "
            f"with a reference for any of {', '.join(parts)}"
        )
    return {name: checked_reference(own) for name, own in given.items()}


def _joined_name(parts: Mapping[str, Surprise]) -> str:
    if len(names := {part.name for part in parts.values()}) == 1:
        return names.pop()
    return "; ".join(f"{name}: {part.name}" for name, part in parts.items())


def _log_surprise(surprise: Surprise) -> Callable[[Floats], Floats]:
    """At rows of points, up to a constant."""
    if isinstance(surprise, DensitySurprise):
        return surprise.log_surprise
    if isinstance(surprise, LineSurprise):
        line, heights = surprise.space.coordinates, surprise.rows[0]
        return lambda theta: heights.at(line.to_flat(theta)[:, 0] / line.line_units)
    objective = cast(Objective, surprise.objective)
    return lambda theta: -objective.deficit(theta, np.zeros(len(theta), int))


class GeneralJointSurprise(DensitySurprise):
    """Some part is not conjugate. One that is still finds its own best point, with no search."""

    model: Independent

    def __init__(
        self,
        model: Independent,
        parts: Mapping[str, Surprise],
        name: str,
        direct: Callable[[Floats], Floats] | None,
    ) -> None:
        super().__init__(model, model.log_posterior, name, None, direct)
        self.parts = {key: own for key, own in parts.items() if isinstance(own, ConjugateSurprise)}

    @np.errstate(all="ignore")
    def maximise(self, hypothesis: Hypothesis) -> Best:
        spans = self.model.space.spans
        alone, owners = self.model.part_of(hypothesis), self.model.space.owners(hypothesis.columns)
        for name, surprise in self.parts.items():
            if alone and name in owners:
                best, theta = surprise.maximise(alone[1]), self.maximiser.theta[None].copy()
                theta[:, spans[name]] = best.fit.theta
                others = self.space.dim - surprise.space.dim
                return Best(best.fit._replace(theta=theta), best.dim + others, certain=False)
        best = super().maximise(hypothesis)
        if best.fit.deficit[0] != np.inf:
            return best
        for name, surprise in self.parts.items():
            # A conjugate density is positive within its bounds, unless the point is impossible.
            theta = best.fit.theta[:, spans[name]]
            is_inside = np.isfinite(surprise.space.coordinates.free(theta)).all()
            if is_inside and not np.isfinite(self.model.parts[name].log_posterior_at(theta)[0]):
                raise hypothesis.undecided()
        return best


class JointSurprise(ConjugateSurprise):
    """Deficits add. A clause that ties no parts together is solved part by part."""

    space: JointSpace
    closed = True  # as a part's may be

    def __init__(
        self, model: Independent, parts: Mapping[str, ConjugateModel], reference: Any
    ) -> None:
        self.model, self.space = model, model.space
        given = _references(parts, reference)
        self.parts: dict[str, ConjugateSurprise] = {}
        for name, part in parts.items():
            if not isinstance(surprise := part.surprise(given.get(name)), ConjugateSurprise):
                raise OptionError(
                    f"a part's reference is {surprise.name}; give a Beta or Gamma density"
                )
            self.parts[name] = surprise
        self.name = _joined_name(self.parts)
        self.irregular = ", or ".join(dict.fromkeys(part.irregular for part in self.parts.values()))

    @cached_property
    def factors(self) -> Factors:
        return Factors.product([part.factors for part in self.parts.values()])

    @property
    def sharpness(self) -> float:
        return float(sum(np.sum(part.sharpness) for part in self.parts.values()))

    @cached_property
    def centred(self) -> tuple[Floats, ConjugateSurprise]:
        origins, parts = zip(*(part.centred for part in self.parts.values()), strict=True)
        if not (origin := np.concatenate(origins)).any():
            return origin, self
        other = copy(self)
        other.parts = dict(zip(self.parts, parts, strict=True))
        vars(other).pop("objective", None)
        return origin, other

    def of_clause(self, clause: Clause) -> Best | None:
        space, found = self.space, []
        expressions = (*(c.expression for c in clause.constraints), *clause.guards)
        if any(len(space.owners(e.columns)) > 1 for e in expressions):
            return self.by_search(clause)
        for name, part in self.parts.items():
            if (best := part.of_clause(space.clause_of(name, clause))) is None:
                return None
            found.append(best)
        theta, deficit, error = map(np.hstack, zip(*(best.fit for best in found), strict=True))
        level = np.inf if np.inf in deficit else deficit.sum()
        fit = Fit(theta, np.array([level]), error.sum(keepdims=True))
        return Best(fit, sum(best.dim for best in found), all(best.certain for best in found))

    @cached_property
    def objective(self) -> Objective:
        from scipy.linalg import block_diag

        parts = [part.objective for part in self.parts.values()]
        pairs = list(zip(parts, self.space.spans.values(), strict=True))

        def gradient(theta: Array, rows: Ints) -> Array:
            return np.hstack(
                [part.gradient(theta[:, at], rows) for part, at in pairs if part.gradient]
            )

        return Objective(
            lambda theta, rows: np.asarray(
                sum(part.deficit(theta[:, at], rows) for part, at in pairs)
            ),
            np.concatenate([part.centres for part in parts], axis=2),
            np.asarray(block_diag(*(part.root[0] for part in parts)), float)[None],
            gradient,
            np.hstack([cast(Floats, part.modes) for part in parts]),
            sum(part.tolerance for part in parts),
            # A Gaussian deficit, whose means are unbounded, is convex only in other variables.
            convex=all(part.convex for part in parts) and bool(self.space.bounded.all()),
        )

    def log_normalised(self, theta: Floats) -> Floats:
        spans = self.space.spans
        return np.asarray(
            sum(part.log_normalised(theta[:, spans[name]]) for name, part in self.parts.items())
        )

    def is_regular(self, fit: Fit) -> Bools:
        spans = self.space.spans
        parts = [
            part.is_regular(fit._replace(theta=fit.theta[:, spans[name]]))
            for name, part in self.parts.items()
        ]
        return np.array([np.all(parts)])


class JointSpace(ParameterSpace):
    """The variables of each part in turn. Its names are the parts', with a prefix."""

    def __init__(self, parts: tuple[tuple[str, ParameterSpace], ...]) -> None:
        self.parts = dict(parts)
        super().__init__(
            {f"{prefix}.{name}": d for prefix, space in parts for name, d in space.domains.items()}
        )
        self.parameters, self.columns, self.spans, start = {}, {}, {}, 0
        for prefix, space in parts:
            self.spans[prefix] = slice(start, start + space.size)
            self.columns |= {
                f"{prefix}.{name}": np.asarray(at + start) for name, at in space.columns.items()
            }
            for joint, own in ((self.parameters, space.parameters), (self.aliases, space.aliases)):
                joint |= {
                    f"{prefix}.{name}": self._moved(prefix, found) for name, found in own.items()
                }
            for name, equations in space.named.items():
                self.named[f"{prefix}.{name}"] = partial(self._equations, prefix, equations)
            start += space.size

    def _from_part(self, prefix: str, e: Expression) -> Expression:
        if max(e.columns, default=0) >= self.parts[prefix].size:
            raise UnsupportedError(
                f"{prefix}.{self.parts[prefix].text(e)} is no variable of the joint model",
                f"the model {prefix} by itself",
            )
        return e.shifted(self.spans[prefix].start)

    def _moved(self, prefix: str, found: Parameter) -> Parameter:
        bare = found.bare and self._moved(prefix, found.bare)
        return Parameter(
            found.shape, lambda *i: self._from_part(prefix, found.element(*i)), bare, found.axes
        )

    def _equations(
        self, prefix: str, own: Callable[[], Iterable[Expression]]
    ) -> Iterator[Expression]:
        return (self._from_part(prefix, e) for e in own())

    def value(self, name: str, theta: Floats) -> Floats:
        prefix, _, rest = name.partition(".")
        return self.parts[prefix].value(rest, theta[:, self.spans[prefix]])

    def owners(self, columns: Iterable[int], names: Iterable[str] = ()) -> set[str]:
        """The parts that some variables and named hypotheses belong to."""
        spans = self.spans.items()
        found = {p for column in columns for p, at in spans if at.start <= column < at.stop}
        return found | {name.partition(".")[0] for name in names}

    def to_part(self, prefix: str, e: Expression) -> Expression:
        return _shifted(e, -self.spans[prefix].start)

    def clause_of(self, prefix: str, clause: Clause) -> Clause:
        """What a clause that ties no parts together says of one of them."""
        names = tuple(n.partition(".")[2] for n in clause.names if n.partition(".")[0] == prefix)
        own = [c for c in clause.constraints if prefix in self.owners(c.expression.columns)]
        constraints = tuple(Constraint(self.to_part(prefix, e), relation) for e, relation in own)
        guards = [e for e in clause.guards if prefix in self.owners(e.columns)]
        return Clause(names, constraints, tuple(self.to_part(prefix, e) for e in guards))

    def base(self, core: Expression) -> tuple[Expression, Bound, Bound]:
        if len(owners := self.owners(core.columns)) != 1:
            return super().base(core)
        (prefix,) = owners
        base, low, high = self.parts[prefix].base(self.to_part(prefix, core))
        return self._from_part(prefix, base), low, high


_shifted = lru_cache(maxsize=256)(Expression.shifted)  # a simulation asks for each many times

_space = lru_cache(maxsize=64)(JointSpace)
