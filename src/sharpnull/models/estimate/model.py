"""Estimates with standard errors, and what they know in closed form."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import show
from sharpnull.distributions.conjugate import LogBeta
from sharpnull.distributions.laws import Law
from sharpnull.distributions.location import (
    LocationPivot,
    LocationScale,
    Relinked,
    chance_outside,
    distance_at,
    fall_at,
    log_beyond,
)
from sharpnull.distributions.pivots import LOG_2, OfLaw, Pivoted, ScorePivot, choose
from sharpnull.distributions.priors import STANDARD_NORMAL
from sharpnull.distributions.scales import LINE, POSITIVE, UNIT, Scale
from sharpnull.errors import DataError, HypothesisError, UnsupportedError, check_share
from sharpnull.general.bayes_factors import LogBayesFactor, predicts_nothing
from sharpnull.general.designs import PowerOptions, Powers, true_points
from sharpnull.general.effects import Effect, KnownEffect, effect_in, is_weighable
from sharpnull.general.functions import reference_of
from sharpnull.general.inversion import inverted
from sharpnull.general.null_laws import CalibrationOptions, NullLaw, Pivotal
from sharpnull.general.summaries import Question, tested
from sharpnull.general.surprise import MarginalOptions, Surprise
from sharpnull.general.tests import SIDES, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.formula import Clause
from sharpnull.hypothesis.intervals import has_two_sides
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import plane, polyhedron
from sharpnull.hypothesis.quantity import Quantity, powers_in, quantity_of, thresholds
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.hypothesis.space import ABOVE_ZERO, REAL, ParameterSpace
from sharpnull.model import Model
from sharpnull.models.conjugate import ConjugateModel
from sharpnull.models.measurements import figures, refuse, without_spread
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.quadrature import log_integral
from sharpnull.numerics.roots import invert

from .contrasts import ContrastLaw, ContrastRoot, Pair, link_of
from .surprise import ContrastSurprise, EstimateSurprise, f_test, log_outside

_PLAIN, _RATIO = ParameterSpace({"theta": REAL}), ParameterSpace({"theta": ABOVE_ZERO})
_LEAST_DF, _MOST_DF = 0.5, 1e13
_LOPSIDED = 0.1  # how far from the middle an estimate may lie, in half widths of its interval


class Estimate(ConjugateModel):
    """An estimate that is normal or Student about the parameter `theta`. The prior is flat.

    Parameters
    ----------
    value, se : float or array
        The estimate and its standard error. Arrays broadcast together, and each element is a
        data set of its own.
    df : float or array, optional
        The degrees of freedom of the standard error, if it is itself estimated.
    log : bool
        Whether `value` is a ratio, and `se` the standard error of its log. `theta` is then the
        ratio, so no effect is `theta = 1`, and the prior and reference are flat in its log.
    cov : matrix, optional
        In place of `se`, the covariance of a list of estimates, or with `log` that of their logs.
        They are then the parameters of one model, jointly normal or Student.
    names : list of str, optional
        Those of these parameters. By default the index of a pandas Series, or `theta1`, `theta2`…

    Methods
    -------
    from_interval(low, high, level=0.95, log=False, ...)
        From a published confidence interval.
    from_fit(fit)
        From a statsmodels fit.

    Raises
    ------
    DataError
        If a standard error is not above 0, or a number is missing, or a covariance is singular.

    References
    ----------
    Altman and Bland (2011). How to obtain the P value from a confidence interval. BMJ 343, d2304.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.evalue(sn.Estimate(0.5, 0.2), "theta = 0").ev, 4)
    0.0124
    >>> hazard_ratio = sn.Estimate.from_interval(0.65, 0.95, log=True)
    >>> round(sn.probability(hazard_ratio, "theta < 0.9").value, 3)
    0.919
    >>> two = sn.Estimate([1.2, 0.5], cov=[[0.09, 0.03], [0.03, 0.13]], names=["a", "b"], df=30)
    >>> round(sn.pvalue(two, "a = b").p, 4)
    0.0903
    """

    # On the line of `scale`, the parameters are centre + root T, with T spherical. It holds an
    # array of single estimates, or one set of correlated ones.
    centres: Floats  # by data set and parameter
    roots: Floats  # by data set, a triangular root of the covariance
    dof: Floats | None  # by data set; None if T is normal
    scale: Scale = LINE  # which rises
    row_arrays = ("centres", "roots", "dof")
    _terms: Mapping[str, Any] = {}  # those of a fit
    _notes: Sequence[str] = ()
    is_doubtful = False  # whether what is asked has fewer degrees of freedom than `dof`

    def __init__(
        self,
        value: ArrayLike,
        se: ArrayLike | None = None,
        df: ArrayLike | None = None,
        *,
        log: bool = False,
        cov: ArrayLike | None = None,
        names: Sequence[str] | None = None,
    ) -> None:
        if (se is None) == (cov is None) or (cov is None and names is not None):
            raise DataError(
                "give either se, for one estimate or an array of separate ones, or cov and any "
                "names, for several estimates in one model"
            )
        if cov is not None:
            self._hold_several(value, cov, names, df, log)
            return
        (values, errors, *dof), shape = figures(value=value, se=se, **_given(df=df))
        rule = "a standard error is above 0; give the root of the variance, or use from_interval"
        self.unanswered = without_spread("se", errors, shape, rule)
        _check_df(dof, shape)
        self.space, self.scale = (_RATIO, POSITIVE) if log else (_PLAIN, LINE)
        self.centres = (_logs(values, shape) if log else values.copy())[:, None]
        self.roots, self.dof = errors.copy()[:, None, None], dof[0].copy() if dof else None
        self.roots[list(self.unanswered)] = 1
        self.shape = shape

    def _hold_several(self, value: Any, cov: Any, names: Any, df: Any, log: bool) -> None:
        from .fits import given_covariance, root_of

        labels, values, covariance = given_covariance(value, cov, names)
        space = ParameterSpace(dict.fromkeys(labels, ABOVE_ZERO if log else REAL))
        centres = _logs(values, values.shape) if log else values
        dof, shape = figures(df=df) if df is not None else ([], ())
        if shape:
            raise DataError(f"df has shape {shape}; estimates with a covariance share one number")
        _check_df(dof, ())
        root = root_of(centres, covariance, labels)
        self._hold(space, centres, root, dof[0].item() if dof else None, POSITIVE if log else LINE)

    def _hold(
        self, space: ParameterSpace, centres: Floats, root: Floats, df: Any = None, on: Scale = LINE
    ) -> None:
        """Become one set of correlated estimates, which are given on the line of a scale."""
        self.space, self.centres, self.roots = space, centres[None].copy(), root[None]
        self.scale, self.dof = on, None if df is None else np.array([df], float)

    @classmethod
    def from_interval(
        cls,
        low: ArrayLike,
        high: ArrayLike,
        level: float = 0.95,
        log: bool = False,
        *,
        estimate: ArrayLike | None = None,
        df: ArrayLike | None = None,
    ) -> Self:
        """From a published confidence interval.

        Parameters
        ----------
        low, high : float or array
            Its limits.
        level : float
            Its level.
        log : bool
            Whether it is symmetric in the log, as that of an odds, risk or hazard ratio is.
        estimate : float or array, optional
            The published estimate, which must lie near the middle. By default, the middle.
        df : float or array, optional
            The degrees of freedom, for an interval from a t test.

        Returns
        -------
        Estimate
            With the standard errors that those imply.

        Raises
        ------
        DataError
            If the limits are swapped, those of a ratio are not above 0, or the estimate lies
            farther from the middle than rounding explains.
        """
        log_tail = math.log((1 - check_share("level", level)) / 2)
        given = {"low": low, "high": high} | _given(estimate=estimate, df=df)
        columns, shape = figures(**given)
        named = dict(zip(given, columns, strict=True))
        ends, interval = columns[:2], "the interval runs from {} to {}"
        rule = "give the lower limit first, then a higher one"
        refuse(ends[0] >= ends[1], shape, interval, rule, *ends)
        if log:
            rule = (
                "a ratio's interval cannot hold 0; for a difference or a log ratio drop log=True, "
                "and for a limit that was rounded to 0 give more digits"
            )
            refuse(ends[0] <= 0, shape, interval, rule, *ends)
        _check_df([named["df"]] if "df" in named else [], shape)
        first, last = np.log(ends) if log else ends
        middle = np.exp((first + last) / 2) if log else (first + last) / 2
        if estimate is not None:
            _check_middle(named["estimate"], ends[0], ends[1], middle, log, shape)
        unit = LocationScale(0 * first, 0 * first + 1, named.get("df"))
        errors = (last - first) / 2 / unit.quantile(unit.data, np.full(len(first), log_tail), -1)
        values = named.get("estimate", middle)
        return cls(values.reshape(shape), errors.reshape(shape), df, log=log)

    @classmethod
    def from_fit(cls, fit: Any) -> Self:
        """The coefficients of a statsmodels fit, with their covariance, robust or not.

        The parameters have the fit's names, and a term such as `C(race)` stands for all its
        coefficients. They are Student if the fit uses t tests, and otherwise normal. A mixed
        model gives its fixed effects, and a clustered fit the terms that have a covariance.

        Parameters
        ----------
        fit : statsmodels results
            Or anything with named `params` and `cov_params()`.

        Returns
        -------
        Estimate
            With the standard errors that those imply.

        Raises
        ------
        DataError
            If the covariance is singular or not finite.
        """
        from sharpnull.models.formula.terms import coefficient_space, term_columns

        from .fits import coefficients_of

        model, found = object.__new__(cls), coefficients_of(fit)
        space = coefficient_space(found.names, term_columns(found.terms), {})
        df = getattr(fit, "df_resid_inference", None) or getattr(fit, "df_resid", None)
        is_student = df and getattr(fit, "use_t", False)
        model._hold(space, found.values, found.root, df if is_student else None)
        model._terms, model._notes = found.terms, found.notes
        return model

    @property
    def value(self) -> Any:
        """The estimate; for a fit, an array of them."""
        return self._shaped(self.scale.from_line(self.centres))

    @property
    def se(self) -> Any:
        """Its standard error, or for a ratio that of its log."""
        return self._shaped(np.hypot.reduce(self.roots, 2))

    @property
    def cov(self) -> Any:
        """The covariance of several, on the scale of `se`."""
        return self.se**2 if self.space.size == 1 else self.roots[0] @ self.roots[0].T

    @property
    def df(self) -> Any:
        return None if self.dof is None else self.expand(self.dof)

    def _shaped(self, values: Floats) -> Any:
        """Values by data set and parameter, in the shape that the user gave."""
        return self.expand(values[:, 0] if self.space.size == 1 else values)

    def describe(self) -> str:
        if self.shape:
            return f"{math.prod(self.shape):,} estimates"
        df = "" if self.dof is None else f", {show(self.df)} degrees of freedom"
        if self.space.size > 1:
            return f"{self.space.size} estimates and their covariance{df}"
        of = "" if self.scale is LINE else f" of its {self.scale_name}"
        return f"{show(self.value)}, standard error{of} {show(self.se)}{df}"

    def __repr__(self) -> str:
        return f"Estimate({self.describe()})"

    def questions(self) -> list[Question]:
        """A parameter that must be positive is a ratio. Groups have their contrasts tested."""
        if any(at.ndim for at in self.space.columns.values()):
            return super().questions()
        return [
            tested(name, self.space, 1 if self.space.bounded[at] else 0)
            for name, at in self.space.columns.items()
        ]

    def caveats(self, columns: frozenset[int]) -> list[str]:
        if not self._terms:
            return []
        from sharpnull.models.formula.terms import term_notes

        return [*term_notes(self._terms, self.parameters, columns), *self._notes]

    def row_label(self, name: str) -> str:
        if not self._terms:
            return name
        from sharpnull.models.formula.terms import term_label

        return term_label(self._terms, name)

    # The likelihood and the posterior

    @property
    def is_ratio(self) -> bool:
        return self.scale is POSITIVE

    @cached_property
    def scale_name(self) -> str:
        return "log" if self.is_ratio else "log odds"

    @property
    def has_student_tails(self) -> bool:
        return self.dof is not None

    @property
    def prior(self) -> str:
        return "flat" if self.scale is LINE else f"flat in the {self.scale_name}"

    def weights(self, base: Expression) -> Floats | None:
        """Those of the parameters in a quantity's base, if it is normal or Student on its line."""
        columns, scale = range(self.space.size), self.scale
        if base.is_linear:
            is_own = len(base.terms) == 1 and scale in (POSITIVE, UNIT)
            return base.weights(columns) if scale is LINE or is_own else None
        if scale not in (POSITIVE, UNIT):
            return None
        powers = powers_in(base, self.space)
        own = {variable(column): powers.get(variable(column), 0) for column in columns}
        wanted = own | ({-p + 1: -power for p, power in own.items()} if scale is UNIT else {})
        if not powers or powers != {factor: power for factor, power in wanted.items() if power}:
            return None
        return np.array(list(own.values()), float)

    def _equation(self, e: Expression) -> Floats | None:
        """Weights and a target, if e = 0 is linear on the line of a scale that bends."""
        row, terms = np.zeros(self.space.size + 1), list(e.terms.items())
        if e.is_linear and len(terms) == 2 and not (e.constant or sum(e.terms.values())):
            row[sorted(e.columns)] = 1, -1
            return row
        if e.is_linear and len(terms) == 1:
            value = np.array([-e.constant / terms[0][1]], float)
            row[[*e.columns, -1]] = 1, self.scale.to_line(value)[0]
            return row
        for base, _, at in thresholds(e, self.space):
            if (weights := self.weights(base)) is not None:
                return np.append(weights, np.log(float(at)))
        return None

    @np.errstate(all="ignore")
    def plane_of(self, clause: Clause) -> tuple[Floats, Floats] | None:
        """Independent rows of weights and their targets, if it is linear equations on the line."""
        if not clause.constraints or any(relation != "=" for _, relation in clause.constraints):
            return None
        if self.scale is LINE:
            shape = polyhedron(self.space, clause, False)
            faces = shape.faces if shape else ()
            return faces[0].equations(range(self.space.size)) if faces else None
        kept = np.zeros((0, self.space.size + 1))
        for e, _ in clause.constraints:
            if (row := self._equation(e)) is None or not np.isfinite(row).all():
                return None
            if np.linalg.matrix_rank(tried := np.vstack([kept, row])) > len(kept):
                kept = tried
        is_consistent = np.linalg.matrix_rank(kept[:, :-1]) == len(kept)
        return (kept[:, :-1], kept[:, -1]) if is_consistent else None

    def _rank(self, hypothesis: Hypothesis) -> int:
        """How many such equations it is; 0 if it is anything else."""
        found = self.plane_of(hypothesis.explicit[0]) if hypothesis.equations else None
        return len(found[1]) if found else 0

    def law(self, quantity: Quantity, before_data: bool = False) -> Law | None:
        if law := self._linear_law(quantity):
            return law
        if pair := self._pair(quantity):
            return ContrastLaw(pair, self.dof)
        if not (quantity.base.is_linear and len(columns := list(quantity.base.columns)) == 1):
            return None
        errors = np.hypot.reduce(self.roots[:, columns[0]], 1)
        own = LocationScale(self.centres[:, columns[0]], errors, self.dof)
        return Relinked(own, self._scale_of(columns[0]))

    def _scale_of(self, column: int) -> Scale:
        return self.scale

    def _pair(self, quantity: Quantity) -> Pair | None:
        if self.scale is LINE or not (found := link_of(quantity.base, self.space)):
            return None
        columns, link = found
        return Pair(self.centres[0, columns], self.roots[0, columns], self.scale, link, quantity)

    def _linear_law(self, quantity: Quantity) -> LocationScale | None:
        if (weights := self.weights(quantity.base)) is None:
            return None
        if len(weights) == 1:
            return LocationScale(self.centres[:, 0], self.roots[:, 0, 0], self.dof)
        errors = np.hypot.reduce(weights @ self.roots, 1)
        return LocationScale(self.centres @ weights, errors, self.dof)

    def linear_reading(self, hypothesis: Hypothesis) -> ScalarHypothesis | None:
        linear = (r for r in hypothesis.readings if self.weights(r.quantity.base) is not None)
        null = next(linear, None)
        if null and null.point is not None and math.isinf(null.point):
            if not self.is_ratio:
                raise hypothesis.nothing_meets()
            raise HypothesisError(
                f"{null.quantity.name} is a ratio, so it is above 0 and cannot meet {hypothesis}; "
                "no effect is a ratio of 1"
            )
        return null

    @np.errstate(all="ignore")
    def falls(self, theta: Floats, rows: Ints) -> Floats:
        """Of the log likelihood, at a point for each of some data sets."""
        gaps = self.scale.to_line(theta) - self.centres[rows]
        if self.space.size == 1:
            z = gaps[:, 0] / self.roots[rows, 0, 0]
        else:
            z = np.hypot.reduce(np.linalg.solve(self.roots[0], gaps.T), 0)
        return fall_at(z, None if self.dof is None else self.dof[rows], self.space.size)

    def log_likelihood_at(self, theta: Floats) -> Floats:
        return -self.falls(theta, np.zeros(len(theta), int))

    def log_prior_at(self, theta: Floats) -> Floats:
        return -self.scale.log_slope(self.scale.to_line(theta)).sum(axis=1)

    def _noise(self, row: int, draws: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Normal errors, and how many times too large an estimate of their size would be."""
        errors = rng.standard_normal((draws, self.space.size)) @ self.roots[row].T
        if self.dof is None:
            return errors, np.ones(draws)
        return errors, np.sqrt(rng.chisquare(self.dof[row], draws) / self.dof[row])

    def draw(self, row: int, draws: int, rng: np.random.Generator) -> Floats:
        errors, sizes = self._noise(row, draws, rng)
        with np.errstate(all="ignore"):
            return self.scale.from_line(self.centres[row] + errors / sizes[:, None])

    def of_row(self, row: int) -> Self:
        dof = None if self.dof is None else self.dof[[row]]
        return self.replace(centres=self.centres[[row]], roots=self.roots[[row]], dof=dof, shape=())

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        """The given standard errors are taken for the true ones."""
        errors, sizes = self._noise(0, len(theta), rng)
        centres, roots = self.scale.to_line(theta) + errors, sizes[:, None, None] * self.roots[0]
        dof = None if self.dof is None else self.dof[:1].repeat(len(theta))
        every = self.replace(centres=centres, roots=roots, dof=dof, shape=(len(theta),))
        if self.space.size == 1:
            yield every
        else:
            yield from map(every.of_row, range(len(theta)))

    # The e-value

    def conjugate_surprise(self, reference: Any) -> EstimateSurprise:
        """The flat reference, the prior and Jeffreys' are all the same."""
        name = reference or "flat"
        return EstimateSurprise(self, self.prior if name == "flat" else name)

    def surprise(self, reference: Any) -> Surprise:
        if isinstance(reference, str | None):
            return self.conjugate_surprise(reference)
        from sharpnull.general.line_surprise import LineSurprise

        if self.space.size > 1 or not (law := self.law(quantity_of(variable(0), self.space))):
            return Model.surprise(self, reference)
        name, log_reference = reference_of(reference, self.space)
        return LineSurprise.against(
            self, law, self.scale, name, lambda t: log_reference(self.scale.from_line(t)[:, None])
        )

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        """One parameter is its own marginal."""
        if self.space.size == 1:
            return self.surprise(options.reference)
        hypothesis = options.hypothesis
        if options.is_plain and (face := plane(hypothesis)) and self._rank(hypothesis) > 1:
            z = distance_at(self.fit(hypothesis).fit.deficit, self.dof, self.space.size)
            return ContrastSurprise(self, face, z, self.dof)
        return super().marginal_surprise(options)

    # Classical inference

    def _method(self, method: str | None, subject: str, exact: str = "t") -> str:
        choices = ["wald", "likelihood"] if self.dof is None else [exact, "wald", "likelihood"]
        return choose(method, choices, subject)

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        if (law := self._linear_law(quantity)) is None:
            is_usual = method in (None, self._method(None, quantity.name))
            of_pair = "likelihood" if self.dof is None else "t"
            if (pair := self._pair(quantity)) and method in (None, of_pair):
                root = ContrastRoot(pair)
                return self._with_dof(Pivoted(root, lambda: root.centre))
            if not pair and is_usual and (bent := self.law(quantity)):
                pivot = OfLaw(self._method(None, quantity.name), bent)
                return Pivoted(pivot, lambda: bent.median(bent.data))
            if self.dof is None or method not in (None, "t") or self.space.size == 1:
                return super().pivot(quantity, method)
            from sharpnull.general import profile

            ratio = inverted(self, quantity, method)
            return ratio or self._with_dof(profile.pivot(self.normal, quantity, "likelihood"))
        method = self._method(method, quantity.name)
        if method == "likelihood" and self.dof is not None:
            return super().pivot(quantity, method)
        own = LocationScale(law.centre, law.spread) if method == "wald" else law
        return Pivoted(LocationPivot(method, own), lambda: own.centre)

    @cached_property
    def normal(self) -> Self:
        """The same estimates, were their covariance known."""
        return self.replace(dof=None)

    def _with_dof(self, plain: Pivoted) -> Pivoted:
        """The fewest standard errors that reach a value are about Student's t."""
        if self.dof is None:
            return plain
        from sharpnull.general.smooth.profile import QuasiRoot

        pivot = QuasiRoot(cast(ScorePivot, plain.pivot), 1.0, self.df)
        pivot.method = "t"
        return plain._replace(pivot=pivot)

    def test(self, options: TestOptions) -> TestOutcome:
        hypothesis = options.hypothesis
        if self.linear_reading(hypothesis) or self.space.size == 1:
            return super().test(options)
        rank, is_f = self._rank(hypothesis), self.dof is not None and options.method in (None, "f")
        if not rank and options.equations and is_f:
            rank = self.space.size - self.normal.fit(hypothesis).dim
        if not rank or options.readings:
            return super().test(options)
        method = self._method(options.method, "several equations", "f")
        if method == "likelihood":
            return super().test(options)
        options.only_two_sided()
        squares = 2 * self.normal.fit(hypothesis).fit.deficit
        return f_test(method, squares, rank, self.dof if method == "f" else None)

    # Bayes factors and prediction

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        raise no_default_effect()

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        null = self.linear_reading(hypothesis)
        if not (null and is_weighable(null.intervals) and (law := self._linear_law(null.quantity))):
            return None
        base = null.quantity.base
        link = "logit" if base.is_linear and self.scale is UNIT else "log"
        name, values = f"{link}({self.space.text(base)})", null.intervals
        weights = cast(Floats, self.weights(null.quantity.base))
        if self.scale is not LINE and len(used := np.flatnonzero(weights)) == 2:
            if weights[used[0]] < 0:  # the first against the second, however it was written
                weights, values = -weights, [(-high, -low) for low, high in reversed(values)]
                law = LocationScale(-law.centre, law.spread, law.dof)
            if weights[used].tolist() == [1, -1]:
                link = "logit" if self.scale is UNIT else "log"
                name = " - ".join(f"{link}({self.space.label(at)})" for at in used.tolist())
        if self.scale is LINE:
            quantity, values = effect_in(null, self.space)
            name = quantity.name
            for step in quantity.steps:
                a, b = float(step.a), float(step.b)
                law = LocationScale(a * law.centre + b, abs(a) * law.spread, law.dof)
        own, default = law, None if self.scale is LINE else STANDARD_NORMAL

        def log_likelihood(rows: Ints, x: Floats) -> Floats:
            return own.log_density(own.data[rows], x)

        return KnownEffect(name, values, log_likelihood, own.centre, own.spread, default)

    def predict(self, size: float, before_data: bool) -> Any:
        """The estimate of a study with `size` times the information. Several run along an axis."""
        from scipy import stats

        if before_data:
            raise predicts_nothing(self.prior)
        if self.scale not in (LINE, POSITIVE):
            raise UnsupportedError(f"SciPy has no law whose {self.scale_name} is normal")
        centre, spread = self._shaped(self.centres), self.se * math.sqrt(1 + 1 / size)
        if self.dof is None and not self.is_ratio:
            return stats.norm(centre, spread)
        if self.dof is None:
            return stats.lognorm(spread, scale=np.exp(centre))
        if self.is_ratio:
            raise UnsupportedError(
                "SciPy has no law whose log is Student's", "an Estimate of the log"
            )
        return stats.t(self.df, centre, spread)

    # Error rates

    def log_size(self, null: ScalarHypothesis, z: Floats) -> Floats:
        """The largest chance, under the hypothesis, of an estimate z standard errors outside it.

        At one end of an interval, the other end counts fully if the error is only estimated.
        """
        both, law = log_beyond(z, self.dof), self._linear_law(null.quantity)
        if not has_two_sides(null.intervals):
            return both - LOG_2
        if self.dof is not None or len(null.intervals) > 1 or not law:
            return both
        ((low, high),) = null.intervals
        return np.logaddexp(both, log_beyond(z + (high - low) / law.spread, None)) - LOG_2

    def null_law(self, row: int, seen: float, options: CalibrationOptions) -> NullLaw:
        """The distance in standard errors decides the e-value."""
        one, hypothesis = self.of_row(row), options.hypothesis
        null, rank = one.linear_reading(hypothesis), one._rank(hypothesis)
        if not (isinstance(options.reference, str | None) and (null or rank)):
            return Model.null_law(one, 0, seen, options)
        surprise = one.conjugate_surprise(options.reference)

        def log_tails(deficits: Floats) -> Floats:
            z = distance_at(deficits, one.dof, one.space.size)
            return one.log_size(null, z) if null else log_outside(z, one.dof, rank)

        how = "the distance in standard errors, which alone decides it"
        deficit = float(surprise.maximise(hypothesis).fit.deficit[0])
        return Pivotal(how, log_tails, lambda deficits: surprise.log_tail(deficits)[0], deficit)

    def power(self, plan: PowerOptions) -> Powers:
        """The given standard error is taken for the true one."""
        null = self.linear_reading(plan.hypothesis)
        is_named = plan.test == "evalue" and isinstance(plan.calibration.reference, str | None)
        is_own = is_named or plan.test == ("wald" if self.dof is None else "t")
        if not (null and is_own and (law := self._linear_law(null.quantity))):
            return super().power(plan)
        kept = list(null.intervals)
        if plan.test != "evalue" and SIDES[plan.alternative]:
            side, point = plan.test_options().side_on(null), kept[0][0]
            kept = [(-math.inf, point) if side > 0 else (point, math.inf)]
        log_tails = np.log([plan.alpha / (1 + has_two_sides([ends])) for ends in kept])
        unit = LocationScale(np.zeros(1), np.ones(1), self.dof)
        reach = unit.quantile(unit.data.repeat(len(kept), axis=0), log_tails, -1)
        if plan.test == "evalue":

            def falling(z: float) -> float:
                return -float(self.log_size(null, np.array([max(z, 0)]))[0])

            reach[:] = max(invert(falling, -math.log(plan.alpha), reach[0], 0.3), 0)
        points, shape = true_points(self.space, plan.truth)
        values = self.scale.to_line(points) @ cast(Floats, self.weights(null.quantity.base))
        gaps = (np.array(kept) - values[:, None, None]) / law.spread
        found = np.array([_rejected(ends, reach, self.dof) for ends in gaps])
        error = np.full(shape, 1e-9)
        return Powers(found.reshape(shape), error, lambda: plan.alpha, "exact", self.describe())


def no_default_effect() -> UnsupportedError:
    return UnsupportedError(
        "it needs a prior on the effect, and in unknown units there is no default; give effect=, "
        "such as stats.norm(0, 0.5), or --effect norm,0,0.5"
    )


def _rejected(kept: Floats, reach: Floats, dof: Floats | None) -> float:
    """The chance that a standard normal lies `reach` estimated errors outside every interval."""

    def chance(sizes: Floats) -> Floats:
        pairs = zip(kept, reach, strict=True)
        return chance_outside((low - far * sizes, high + far * sizes) for (low, high), far in pairs)

    if dof is None:
        return float(chance(np.ones(1))[0])
    law = LogBeta.gamma(dof / 2, dof / 2, 0.5)  # of the log of an estimated error over the true one

    def log_f(t: Floats) -> Floats:
        return np.log(chance(np.exp(t))) + law.log_density(law.data.repeat(len(t), axis=0), t)

    return math.exp(log_integral(log_f, law.knots(0), 1e-10).log_value)


def _logs(values: Floats, shape: tuple[int, ...]) -> Floats:
    rule = "a ratio is above 0; if this is its log already, drop log=True"
    refuse(values <= 0, shape, "value is {}", rule, values)
    return np.log(values)


def _given(**arguments: Any) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if value is not None}


def _check_df(columns: list[Floats], shape: tuple[int, ...]) -> None:
    for df in columns:
        rule = f"degrees of freedom run from {_LEAST_DF} to {_MOST_DF:g}; leave them out if unknown"
        refuse((df < _LEAST_DF) | (df > _MOST_DF), shape, "df is {}", rule, df)


@np.errstate(all="ignore")
def _check_middle(
    value: Floats, low: Floats, high: Floats, middle: Floats, log: bool, shape: tuple[int, ...]
) -> None:
    """An estimate may miss the middle by a unit in the last digit that the three numbers show."""
    fault, shown = "the estimate is {}, and its interval runs from {} to {}", (value, low, high)
    is_outside = (value < low) | (value > high)
    refuse(is_outside, shape, fault, "it must lie within; check the order", *shown)
    miss = np.abs(value - middle)
    off = miss > _LOPSIDED * (middle * np.log(high / low) if log else high - low) / 2
    unit = np.zeros(len(value))
    for step in 10.0 ** np.arange(-6, 1) if off.any() else ():
        scaled = np.array(shown) / step
        unit[(np.abs(scaled - np.rint(scaled)) < 1e-6).all(axis=0)] = step
    is_ratio = (not log) & (low > 0) & (np.abs(value - np.sqrt(low * high)) < miss / 3)
    off &= miss > 1.000001 * np.where(is_ratio, np.minimum(unit, 0.1), unit)  # as 2.0 shows a digit
    remedy = "a difference, drop log=True" if log else "a ratio, give log=True (--log)"
    rule = (
        f"that is far from symmetric; if it is {remedy}. To use the interval alone, leave the "
        "estimate out"
    )
    refuse(off, shape, fault, rule, *shown)
