"""A sample from any SciPy distribution."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import in_parts, listed, show
from sharpnull.distributions.priors import priors_by_name
from sharpnull.errors import DataError, OptionError, UnsupportedError, shorten, suggest
from sharpnull.general.bayes_factors import LogBayesFactor, improper
from sharpnull.general.domains import space_of
from sharpnull.general.summaries import Question, estimated
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.space import ABOVE_ZERO, REAL, Domain
from sharpnull.model import Immutable
from sharpnull.numerics import Bools, Floats
from sharpnull.numerics.sampling import generator

from .likelihoods.accelerated import censoring_times
from .measurements import measurements

_CELLS = 2**16  # points times values at a time
_TRIED = (2.0, 0.5, 5.0, -0.5)  # values of a shape, from which its range is found
# Along a ridge toward a limiting family, SciPy's densities turn to noise past such a shape or its
# inverse. By then they are within a part in that of their limit, so it stands for all beyond it.
_REACH = 1e5
_PREDICTIVE_DRAWS = 2**13


class Fit(Immutable):
    """A sample from a SciPy distribution. The parameters are SciPy's own, less any fixed.

    Parameters
    ----------
    family : SciPy distribution
        Continuous or discrete, and not frozen, such as `stats.gamma`.
    x : array_like
        The values. Missing ones are dropped, and counted in `dropped`.
    censored : array_like of bool, optional
        True where the value is only known to be above that in `x`.
    prior : dict, optional
        A SciPy distribution for any parameters. The default is flat in `loc` and in the log of
        `scale`. For a positive shape a, a / (1 + a) is uniform; a real one is Cauchy.
    **fixed : float or range
        The values of parameters that are known, such as `loc=0`; or a narrower range for one, as
        `Positive()` or `Interval(lower, upper)`. A discrete family's `loc` is 0 unless given.

    Attributes
    ----------
    n, dropped : int
        The values used, and the others.

    Raises
    ------
    DataError
        If a free `loc` or `scale` would move an end of the family's range, as no usual law of a
        test then holds; or if a value lies outside that range.

    References
    ----------
    Brazzale, Davison and Reid (2007). Applied Asymptotics: Case Studies in Small-Sample Statistics.

    Examples
    --------
    >>> import sharpnull as sn
    >>> from scipy import stats
    >>> waits = sn.Fit(stats.gamma, [2.1, 3.4, 1.2, 5.6, 2.8, 4.1, 3.3, 1.9], loc=0)
    >>> waits.parameters, sn.pvalue(waits, "a = 1").p < 0.05
    (('a', 'scale'), True)
    """

    x: Floats
    censored: Bools
    _parts: list[tuple[Floats, Any]]  # the distinct values and their counts: seen, then censored
    vectorized = is_declared = shows_marginal = True

    def __init__(
        self,
        family: Any,
        x: ArrayLike,
        censored: ArrayLike | None = None,
        prior: Mapping[str, Any] | None = None,
        **fixed: Any,
    ) -> None:
        from scipy import stats

        if not isinstance(family, stats.rv_continuous | stats.rv_discrete):
            raise DataError(
                f"the family is {shorten(family)}; give one of SciPy's without its parameters, "
                "such as stats.gamma, and fix any of those by name, as in loc=0"
            )
        self.family: Any = family
        self.is_discrete = isinstance(family, stats.rv_discrete)
        self._shapes = (family.shapes or "").replace(",", " ").split()
        names = [*self._shapes, "loc", *([] if self.is_discrete else ["scale"])]
        for name in fixed.keys() - set(names):
            raise DataError(f"{family.name} has no parameter {name}; {suggest(name, names)}")
        fixed = ({"loc": 0} if self.is_discrete else {}) | fixed
        self.fixed = {name: _number(v) for name, v in fixed.items() if isinstance(v, Real)}
        usual = self._valid_shapes()
        ranges = {n: fixed.get(n) or self._range(n, usual) for n in names if n not in self.fixed}
        if not ranges:
            raise DataError(f"every parameter of {family.name} is fixed; leave one free")
        self.space = space_of(ranges)
        self.priors = priors_by_name(prior, self.space.columns)
        values = measurements("x", x)
        is_censored = _marks(censored, len(values))[kept := ~np.isnan(values)]
        self.n, self.dropped = int(kept.sum()), int((~kept).sum())
        self._hold(values[kept], is_censored)
        if (seen := int((~is_censored).sum())) <= self.space.dim or not np.ptp(self.x):
            raise DataError(
                f"x has {seen} values that are not censored, for {listed(list(ranges))}; give more "
                "values than parameters, and not all the same"
            )
        self._check_support(usual)
        self._reach = _REACH * self._largest_shape()

    def _largest_shape(self) -> float:
        """About the most that the data may ask of one that stands in for a fixed loc or scale."""
        gaps, sizes = self.x - self.fixed.get("loc", self.x.mean()), [1.0]
        sizes.append((gaps.mean() / gaps.std()) ** 2)
        if self.is_discrete or "scale" in self.fixed:
            size = np.abs(gaps).max() / self.fixed.get("scale", 1)
            sizes += [size, 1 / size]
        return float(max(sizes))

    @property
    def has_rstar(self) -> bool:
        """It compares two fits on the same simulated values, so both must allow them all."""
        return not self._support_moves

    def _hold(self, x: Floats, censored: Bools) -> None:
        parts = [np.unique(x[rows], return_counts=True) for rows in (~censored, censored)]
        vars(self).update(x=x, censored=censored, _parts=parts)

    def _support(self, shapes: Mapping[str, float]) -> Floats:
        """That of the standard law; nan if these shapes are not allowed."""
        with np.errstate(all="ignore"):
            return np.array(self.family.support(**shapes), float)

    def _allows(self, shapes: Mapping[str, float]) -> bool:
        return not np.isnan(self._support(shapes)[0])

    def _valid_shapes(self) -> dict[str, float]:
        is_sound = math.isfinite(self.fixed.get("loc", 0))
        is_sound &= 0 < self.fixed.get("scale", 1) < math.inf
        choices = [[self.fixed[n]] if n in self.fixed else _TRIED for n in self._shapes]
        for values in product(*choices) if is_sound else ():
            shapes = dict(zip(self._shapes, values, strict=True))
            if self._allows(shapes):
                return shapes
        raise DataError(f"{self.family.name} does not allow {shorten(self.fixed)}; correct those")

    def _range(self, name: str, usual: dict[str, float]) -> Domain:
        if name not in usual:
            return REAL if name == "loc" else ABOVE_ZERO
        tried = (-7.3, 0.01, 0.99, 1.01, 1003.7)
        allowed = [self._allows(usual | {name: value}) for value in tried]
        known = {"11111": REAL, "01111": ABOVE_ZERO, "01100": Domain(0, 1), "00011": Domain(1)}
        if (found := known.get("".join(str(int(a)) for a in allowed))) is None:
            raise DataError(
                f"{name} of {self.family.name} is a whole number, or has an unusual range; fix it, "
                f"as in {name}=2, or give its range, as in {name}=sn.Interval(0, 2)"
            )
        return found

    @np.errstate(all="ignore")
    def _check_support(self, usual: dict[str, float]) -> None:
        """An end that every shape has must stay put, and the data must lie within it."""
        others = [usual | {n: v} for n in usual.keys() - self.fixed.keys() for v in _TRIED]
        tried = [shapes for shapes in [usual, *others] if self._allows(shapes)]
        supports = np.array([self._support(shapes) for shapes in tried])
        ends = np.array([supports[:, 0].min(), supports[:, 1].max()])
        is_moved = bool((supports != ends).any())
        if np.isinf(ends).all() and not self.is_discrete:  # SciPy does not declare Pearson III's
            is_moved |= not all(self.family.pdf([-2, 2], **shapes).all() for shapes in tried)
        self._support_moves = is_moved
        finite = ends[np.isfinite(ends)]
        for name, moves in (("loc", len(finite)), ("scale", finite.any())):
            if moves and name in self.space.columns:
                raise DataError(
                    f"a free {name} would move an end of the range of {self.family.name}, and no "
                    f"usual law of a test then holds; fix it, as in {name}={int(name == 'scale')}"
                )
        low, high = self.fixed.get("loc", 0) + self.fixed.get("scale", 1) * ends
        x = self.x[~self.censored]
        is_outside = (x < low) | (x > high) | (self.is_discrete & (x % 1 > 0))
        for end, place in zip(ends, (low, high), strict=True) if not self.is_discrete else ():
            if not all(np.isfinite(self.family.logpdf(end, **shapes)) for shapes in tried):
                is_outside |= x == place  # where a density is 0 or a pole
        if is_outside.any():
            kind = "whole numbers" if self.is_discrete else "values"
            raise DataError(
                f"x holds {show(x[is_outside][0])}, but {self.family.name} has {kind} between "
                f"{show(low)} and {show(high)}; correct it, or choose another family"
            )

    def describe(self) -> str:
        fixed = ", ".join(f"{name} = {show(value)}" for name, value in self.fixed.items())
        parts = [f"{self.n:,} values from {self.family.name}" + (f" with {fixed}" if fixed else "")]
        counts = {"censored": int(self.censored.sum()), "missing dropped": self.dropped}
        return "; ".join(parts + [f"{count:,} {what}" for what, count in counts.items() if count])

    def questions(self) -> list[Question]:
        return [*map(estimated, self.parameters)]

    def _near(self) -> tuple[Floats, Floats]:
        """The location and scale of the data, and shapes in the middle of their lines."""
        centre = self.fixed.get("loc", float(np.median(self.x)))
        spread = float(np.median(np.abs(self.x - centre))) or float(np.abs(self.x - centre).mean())
        theta, widths = self.space.coordinates.from_flat(np.zeros((1, self.space.dim)))[0], []
        for at, name in enumerate(self.parameters):
            value = {"loc": centre, "scale": spread}.get(name, math.nan)
            if self.space.lower[at] < value < self.space.upper[at]:
                theta[at] = value
            widths.append(spread if name == "loc" and not self.space.bounded[at] else 1.0)
        return theta, np.diag(widths) / math.sqrt(self.n)

    def _arguments(self, theta: Floats) -> dict[str, Any]:
        values = dict(zip(self.parameters, theta.T, strict=True))
        for name in values.keys() & self._shapes if len(values) > 1 else ():
            at = self.space.columns[name]
            if self.space.upper[at] == math.inf and self.space.lower[at] >= 0:
                values[name] = values[name].clip(1 / self._reach, self._reach)
        return self.fixed | values

    @np.errstate(all="ignore")
    def log_likelihood_at(self, theta: Floats) -> Floats:
        density = self.family.logpmf if self.is_discrete else self.family.logpdf
        logs, step = np.zeros(len(theta)), 1 + _CELLS // sum(len(x) for x, _ in self._parts)
        for function, (x, counts) in zip((density, self.family.logsf), self._parts, strict=True):
            for part in in_parts(len(theta), step, "Evaluating") if len(x) else ():
                logs[part] += counts @ function(x[:, None], **self._arguments(theta[part]))
        return np.where(logs < np.inf, logs, -np.inf)

    def _usual_priors(self) -> Iterator[tuple[int, str]]:
        """Each parameter without a prior of the user's, and the kind that it has."""
        for at, name in enumerate(self.parameters):
            low, high = self.space.lower[at], self.space.upper[at]
            if name in ("loc", "scale"):
                kind = "flat" if name == "loc" else "flat in its log"
            elif math.isfinite(high - low):
                kind = "flat"
            else:
                kind = "log-logistic" if math.isfinite(low) else "Cauchy"
            if name not in self.priors:
                yield at, kind

    @np.errstate(all="ignore")
    def log_prior_at(self, theta: Floats) -> Floats:
        logs = np.zeros(len(theta))
        for name, prior in self.priors.items():
            logs += prior.log_density(self.space.value(name, theta))
        for at, kind in self._usual_priors():
            if kind == "flat in its log":
                logs -= np.log(theta[:, at])
            elif kind == "log-logistic":
                logs -= 2 * np.log1p(theta[:, at] - self.space.lower[at])
            elif kind == "Cauchy":
                logs -= 2 * np.log(np.hypot(1, theta[:, at]))
        return logs

    @property
    def prior(self) -> str:
        words = [f"{name} ~ {prior.words}" for name, prior in self.priors.items()]
        words += [f"{self.parameters[at]} {kind}" for at, kind in self._usual_priors()]
        return ", ".join(words)

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        if {"loc", "scale"} & (self.space.columns.keys() - self.priors.keys()):
            raise improper(self.prior)
        return super().log_bayes_factor(hypothesis, null_prior)

    def replicates(self, theta: Floats, rng: np.random.Generator) -> Iterator[Self]:
        """Censoring follows the Kaplan-Meier law of that seen."""
        for point in theta:
            x = self.family.rvs(**self._arguments(point), size=self.n, random_state=rng)
            ends = np.full(self.n, np.inf)
            if self.censored.any():
                ends = censoring_times(self.x, ~self.censored, rng.exponential(size=self.n))
            other = self.replace(dropped=0)
            other._hold(np.minimum(x, ends), x > ends)
            yield other

    def predict(self, size: float, before_data: bool) -> Any:
        from .likelihoods.predictive import mixture

        if before_data or size != 1:
            raise UnsupportedError("a Fit predicts one further value, from its posterior")
        sample = self.sample(_PREDICTIVE_DRAWS, generator(None))
        given = self._arguments(sample.theta)
        shapes = tuple(given[name] for name in (*self._shapes, "loc", "scale") if name in given)
        return mixture(self.family, lambda _: shapes, sample, 1)


def _number(value: Any) -> float:
    """An int where it is whole, as a number of trials must be."""
    return int(value) if float(value).is_integer() and abs(value) < 2**53 else float(value)


def _marks(censored: ArrayLike | None, count: int) -> Bools:
    if censored is None:
        return np.zeros(count, bool)
    marks = measurements("censored", censored)
    if len(marks) != count or not np.isin(marks, (0, 1)).all():
        raise OptionError(
            f"censored is {shorten(censored)}; give true or false for each of the {count:,} values"
        )
    return marks == 1
