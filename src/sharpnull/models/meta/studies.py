"""Random effects: their likelihood, posteriors, confidence functions and surprise.

Given tau the likelihood is normal in mu, which leaves one dimension for quadrature, and the
tangent set holds an interval of mu. With moderators, mu stands for a contrast of the
coefficients, and that interval is an ellipsoid of them.
"""

import math
from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from sharpnull.distributions.laws import HEAVY_TAILS, Law
from sharpnull.distributions.location import LocationPivot, LocationScale
from sharpnull.distributions.pivots import Pivot, Widened
from sharpnull.distributions.priors import ScalarPrior
from sharpnull.distributions.scales import LINE, Scale
from sharpnull.distributions.tails import LOG_HALF, Statistic, normal_scores
from sharpnull.distributions.univariate import QuadratureLaw
from sharpnull.errors import ConvergenceError, UnsupportedError
from sharpnull.general.density.quadrature import with_tails
from sharpnull.general.optimise.objective import Best, Fit, Objective, best_of_union
from sharpnull.general.sampling.samples import share
from sharpnull.general.surprise import ExactSurprise, deficit_error
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.formula import Clause
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import polyhedron
from sharpnull.hypothesis.scalar import scalar_readings
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.model import Model
from sharpnull.models.estimate.surprise import log_outside
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.quadrature import chebyshev, integrate, log_integral
from sharpnull.numerics.roots import invert
from sharpnull.numerics.special import log_complement, log_gamma_tail

_CELLS = 2**18  # of values of tau by studies, at a time
_MANY = 400  # studies, from which their sums are interpolated: 5 times quicker at 10,000
_PANEL = 0.5  # the width of each piece of that, on the line
_STEP = 0.25  # in asinh(tau / unit), in which each study's term bends on a scale of 1
_FAR = np.array([0.5, 1.5, 4, 10, 22, 45])  # on the same line; the slowest tail falls as exp(-u)
_ZOOM = np.linspace(0, 1, 33)  # which narrows the bracket of a peak 16 times
_TOLERANCE = 1e-10
_TOGETHER = 128  # integrals
_NO_MARKS = np.zeros(0)
# Hartung and Knapp's interval holds its level if either is so at REML's tau:
_EVEN = 0.6  # the weights' effective number of studies, less 1, is this share of the most
_LIGHT = 0.1  # no study has this share of the weight
_ENOUGH = 20  # studies a parameter, as in a regression
_CLEAR = 4.5  # the fall at tau = 0 that puts the peak three standard errors from it
_INSIDE = np.linspace(0, 1, 9)  # the first knots across a stretch of the tangent set
_EVERY = (-math.inf, math.inf)

Ends: TypeAlias = tuple[Any, Any]  # of an interval, or the values of several contrasts twice


class Given(NamedTuple):
    """At each value of tau: mu's estimate and its precision, Q, and the log likelihood there."""

    centre: Floats
    precision: Floats
    q: Floats
    log_top: Floats
    log_det: Floats | None = None  # of the coefficients' precision, if there are moderators

    @property
    def log_restricted(self) -> Floats:
        """REML's likelihood of tau, which has mu integrated out."""
        return self.log_top - (np.log(self.precision) if self.log_det is None else self.log_det) / 2


class Studies:
    """Estimates and their variances. `prior` is that of tau, or None if it is flat."""

    size = 1  # coefficients
    lever = 1.0  # about how far mu moves, when the studies' means move by 1
    is_berger_deely = False  # whether the prior is theirs: tau times the weights' geometric mean

    def __init__(self, values: Floats, variances: Floats, prior: ScalarPrior | None = None) -> None:
        self.values, self.variances, self.prior = values, variances, prior
        self.unit = math.sqrt(variances.min())
        self.support = (max(prior.knots[0], 0), prior.knots[-1]) if prior else (0.0, math.inf)
        self._origin = values[variances.argmin()]
        self._gaps = values - self._origin
        self._panels: dict[float, Floats] = {}

    def __len__(self) -> int:
        return len(self.values)

    @property
    def dof(self) -> int:
        return len(self) - self.size

    def like(self, values: Floats, variances: Floats, prior: ScalarPrior | None = None) -> Self:
        """Other studies of the same design."""
        return type(self)(values, variances, prior)

    def about(self, contrasts: Floats) -> Self:
        """The same studies, with these rows of weights on the coefficients in the place of mu."""
        return self

    def given(self, tau: Floats) -> Given:
        centre, *rest = self._in_parts(self._sums, tau)
        return Given(self._origin + centre, *rest)

    def _in_parts(
        self, f: Callable[..., tuple[Floats, ...]], *arrays: Floats
    ) -> tuple[Floats, ...]:
        """A function of arrays with a row for each tau, in bounded memory."""
        if (len(arrays[0]) - 1) * min(len(self), _MANY) * self.size <= _CELLS:
            return f(*arrays)
        halves = zip(*(np.array_split(array, 2) for array in arrays), strict=True)
        found = (self._in_parts(f, *half) for half in halves)
        return tuple(map(np.concatenate, zip(*found, strict=True)))

    def _sums(self, tau: Floats) -> tuple[Floats, ...]:
        return self._summed(tau) if len(self) < _MANY else self._interpolated(tau)

    def _interpolated(self, tau: Floats) -> tuple[Floats, ...]:
        """Chebyshev panels are exact to rounding, as no pole lies within π/2 of the line."""
        nodes, matrix = chebyshev()
        cells, within = np.divmod(self.to_line(np.fmin(np.abs(tau), 1e150)) / _PANEL, 1)
        distinct, index = np.unique(cells, return_inverse=True)
        for cell in set(distinct.tolist()) - self._panels.keys():
            sums = self._summed(self.unit * np.sinh((cell + nodes) * _PANEL))
            self._panels[cell] = matrix @ np.column_stack(sums)
        shape = -1, len(nodes), self.size * (self.size + 1) + 2
        panels = np.reshape([self._panels[cell] for cell in distinct.tolist()], shape)
        basis = np.polynomial.chebyshev.chebvander(2 * within - 1, len(nodes) - 1)
        return tuple((basis[:, None] @ panels[index])[:, 0].T)

    def _summed(self, tau: Floats) -> tuple[Floats, ...]:
        weights = 1 / (self.variances[:, None] + tau * tau)
        precision = np.add.reduce(weights)
        centre = self._gaps @ weights / precision
        q = np.add.reduce(weights * np.square(self._gaps[:, None] - centre))
        return centre, precision, q, (np.add.reduce(np.log(weights)) - q) / 2

    def fit(self, tau: float) -> tuple[Floats, Floats]:
        """The coefficients' estimates, and a triangular root of their covariance."""
        given = self.given(np.array([tau]))
        return given.centre, given.precision[:, None] ** -0.5

    def means(self, coefficients: Floats) -> Floats:
        """Each study's."""
        return coefficients.repeat(len(self))

    def log_likelihood(self, coefficients: Floats, tau: Floats) -> Floats:
        given = self.given(tau)
        return given.log_top - given.precision * (coefficients[:, 0] - given.centre) ** 2 / 2

    def draw(self, tau: Floats, rng: np.random.Generator) -> Floats:
        """Coefficients from their posterior at each tau."""
        given = self.given(tau)
        return rng.normal(given.centre, given.precision**-0.5)[:, None]

    def distances(self, tau: Floats, ends: Ends) -> tuple[Floats, Floats]:
        """The highest log likelihood at each tau, and chi-square for mu between these ends."""
        given = self.given(tau)
        gaps = np.minimum(np.maximum(given.centre, ends[0]), ends[1]) - given.centre
        return given.log_top, given.precision * gaps * gaps

    def nearest(self, tau: float, ends: Ends) -> Floats:
        """The likeliest coefficients that put mu between these ends."""
        return np.minimum(np.maximum(self.given(np.array([tau])).centre, ends[0]), ends[1])

    def reach(self, ends: Ends) -> float:
        """How far the studies' means must move, to put mu between these ends."""
        return float(max(ends[0] - self.values[0], self.values[0] - ends[1], 0))

    @property
    def typical_variance(self) -> float:
        """That of a study, as I² takes it."""
        weights = np.sort(1 / self.variances)
        # Σw - Σw² / Σw, as a sum over pairs, which does not cancel where one study outweighs all.
        return float(self.dof / (2 * (weights[1:] / weights.sum()) @ weights.cumsum()[:-1]))

    def log_prior(self, tau: Floats) -> Floats | float:
        return self.prior.log_density(tau) if self.prior else 0.0

    @property
    def usual_prior(self) -> ScalarPrior:
        """A proper prior of tau in any units. Its median is that of the standard errors."""
        unit = float(np.median(np.sqrt(self.variances)))
        return ScalarPrior(
            f"lomax(1, scale={unit:.4g})",
            lambda tau: np.where(tau < 0, -np.inf, math.log(unit) - 2 * np.log(unit + np.abs(tau))),
            lambda tau, side: (side > 0) - side * unit / (unit + max(tau, 0)),
            unit * np.array([0, 0.1, 1, 10, 1e3, np.inf]),
            unit,
            unit,
        )

    def grid(self, reach: float = 0.0) -> Floats:
        """Values of tau between which a likelihood has no hidden peak, and past which it falls.

        `reach` is how far mu may lie from the estimates.
        """
        top = math.asinh(3 * (self._range + reach) / self.unit) + 2 * _STEP
        grid = self.unit * np.sinh(np.arange(0, top, _STEP))
        if self.prior:
            knots = self.prior.knots
            grid = np.unique(np.append(grid, knots[np.isfinite(knots)]).clip(*self.support))
        return grid

    @cached_property
    def _range(self) -> float:
        return float(self.values.max() - self.values.min())

    def peaks(self, f: Callable[[Floats], Floats], grid: Floats) -> list[tuple[float, float]]:
        """The height and place of each local maximum of a function of tau, within a grid."""
        heights = f(grid).tolist()
        padded, found = [-math.inf, *heights, -math.inf], []
        for at, height in enumerate(heights):
            if not padded[at] < height >= padded[at + 2]:
                continue
            low, high = grid[max(at - 1, 0)], grid[min(at + 1, len(grid) - 1)]
            for _ in range(8 if self.prior else 3):  # a prior may have a kink
                trials = low + (high - low) * _ZOOM
                best = int((values := f(trials)).argmax())
                low, high = trials[max(best - 1, 0)], trials[min(best + 1, len(trials) - 1)]
            top, place = float(values[best]), float(trials[best])
            if height >= top - 1e-14 * (len(self) + abs(top)):  # as at tau = 0, where f is level
                top, place = height, float(grid[at])
            elif 0 < best < len(trials) - 1 and not self.prior:  # the vertex of a parabola
                before, after = values[best - 1], values[best + 1]
                shift = (after - before) / (2 * (2 * top - before - after))
                top, place = top + shift * (after - before) / 4, place + shift * (high - low) / 2
            found.append((top, place))
        return found or [(-math.inf, float(grid[0]))]

    @cached_property
    def reml(self) -> float:
        """The estimate of tau by restricted maximum likelihood."""
        return max(self.peaks(lambda tau: self.given(tau).log_restricted, self.grid()))[1]

    def to_line(self, tau: Floats) -> Floats:
        """The line on which tau is integrated: even in it near 0, and in its log far out."""
        return np.arcsinh(tau / self.unit)

    def on_line(self, u: Floats) -> tuple[Floats, Given, Floats]:
        """tau, the fit there, and the log posterior density of u up to a constant."""
        tau = (self.unit * np.sinh(u)).clip(*self.support)
        given = self.given(tau)
        logs = given.log_restricted + np.log(np.cosh(u))
        if self.is_berger_deely:
            with np.errstate(divide="ignore"):
                logs += np.log(tau) + (2 * given.log_top + given.q) / len(self)
        elif self.prior:
            logs += self.log_prior(tau)
            logs[~(logs < np.inf)] = -np.inf  # a pole at an end of its support
        return tau, given, logs

    @cached_property
    def _bulk(self) -> Floats:
        grid = self.to_line(self.grid())
        mode = grid[self.on_line(grid)[2].argmax()]
        around = mode + np.arange(-9, 9.1, 1.5) / math.sqrt(2 * len(self))  # in standard errors
        return np.concatenate([around, grid if self.prior else grid[::3], grid[-1] + _FAR])

    def knots(self, marks: Floats) -> Floats:
        """On the line, for an integral over the posterior in which these places matter too."""
        ends = self.to_line(np.minimum(self.support, 1e150))  # whose square is still a float
        far = marks.max(initial=ends[0]) + _FAR
        return np.unique(np.concatenate([self._bulk, marks, far]).clip(*ends))

    def crossings(self, f: Callable[[Floats], Floats], grid: Floats) -> tuple[Floats, bool]:
        """Where f, monotone between a grid's points, passes 0; and whether it starts above.

        Two zooms take far fewer calls of f than `intervals_above`, which goes on to the last digit.
        """
        above = f(grid) > 0
        at = np.flatnonzero(above[1:] != above[:-1])
        low, high, rows = grid[at], grid[at + 1], np.arange(len(at))
        for _ in range(2):
            trials = low[:, None] + (high - low)[:, None] * _ZOOM
            values = f(trials.ravel()).reshape(trials.shape)
            passed = (values[:, 1:] > 0) != above[at, None]
            passed[:, -1] = True  # whatever rounding says this time
            cell = passed.argmax(axis=1)
            low, high = trials[rows, cell], trials[rows, cell + 1]
        first, last = values[rows, cell], values[rows, cell + 1]
        return low + (high - low) * np.fmin(np.fmax(first / (first - last), 0), 1), bool(above[0])


def log_normaliser(studies: Studies) -> float:
    return log_integral(lambda u: studies.on_line(u)[2], studies.knots(_NO_MARKS)).log_value


@np.errstate(all="ignore")
def tau_law(studies: Studies) -> QuadratureLaw:
    def log_f(t: Floats) -> Floats:
        tau = np.exp(t)
        logs = studies.given(tau).log_restricted + studies.log_prior(tau) + t
        return np.where(logs < np.inf, logs, -np.inf)

    knots = np.log(studies.unit * np.sinh(studies.knots(_NO_MARKS)))
    knots = knots[np.isfinite(knots)]
    core = np.append(knots[0] - np.array([30, 10, 3, 1]), knots)
    return QuadratureLaw([with_tails(log_f, core, 0, math.inf, 1e-11)])


class NormalMixture(Law):
    """The law of mu; or of the mean true effect in `new` further studies."""

    method = "quadrature"
    tolerance = 1e-9

    def __init__(self, studies: Studies, new: float = math.inf) -> None:
        self.studies, self.new, self.data = studies, new, np.zeros((1, 1))
        grid = studies.to_line(studies.grid())
        with np.errstate(all="ignore"):
            _, self._centres, spreads, logs = self._parts(grid)
        self.centre, self.spread = self._centres[logs.argmax()], spreads[logs.argmax()]
        self._narrowest = spreads.min()

    def _parts(self, u: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """tau, the mean and SD of the normal law there, and its log weight."""
        tau, given, logs = self.studies.on_line(u)
        return tau, given.centre, np.sqrt(1 / given.precision + tau * tau / self.new), logs

    @cached_property
    def _log_total(self) -> float:
        return log_normaliser(self.studies)

    @np.errstate(all="ignore")
    def _average(self, t: Floats, log_kernel: Callable[[Floats, Floats], Floats]) -> Floats:
        """Over tau, of a function of each t's normal score and of the SD."""
        if len(t) > _TOGETHER:
            halves = np.array_split(t, 2)
            return np.concatenate([self._average(half, log_kernel) for half in halves])

        def log_f(owner: Ints, u: Floats) -> Floats:
            distinct, index = np.unique(u, return_inverse=True)
            _, centres, spreads, logs = (part[index] for part in self._parts(distinct))
            return logs + log_kernel((t[owner] - centres) / spreads, spreads)

        # A far value is best explained by a tau about as large as its distance.
        distances = np.abs(t - self.centre) / self.studies.lever
        reach = self.studies.to_line(distances.clip(max=1e130)).max(initial=0)
        knots = self.studies.knots(np.arange(reach, 0, -4.0))
        owners = np.arange(len(t)).repeat(len(knots) - 1)
        panels = np.tile(knots[:-1], len(t)), np.tile(knots[1:], len(t))
        logs, errors = integrate(log_f, owners, *panels, _TOLERANCE, most=10**6).totals(len(t))
        if (errors - logs > np.log(1e-6 * (1 + np.abs(logs)))).any():
            raise ConvergenceError("the integral over tau did not converge; use a smoother prior")
        return logs - self._log_total

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        from scipy.special import log_ndtr

        logs, finite = np.where(side * t > 0, 0, -np.inf), np.isfinite(t)
        logs[finite] = self._average(t[finite], lambda z, _: log_ndtr(side * z))
        return np.minimum(logs, 0)

    def log_density(self, data: Floats, t: Floats) -> Floats:
        logs, finite = np.full(len(t), -np.inf), np.isfinite(t)
        logs[finite] = self._average(t[finite], lambda z, spread: -z * z / 2 - np.log(spread))
        return logs - math.log(math.tau) / 2

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        return np.array([self._limit(share, side) for share in log_share.tolist()])

    def _limit(self, log_share: float, side: int) -> float:
        """In asinh of standard errors, where the normal score of even a heavy tail is smooth."""
        if log_share > LOG_HALF:
            log_share, side = log_complement(log_share), -side
        if log_share == -math.inf:
            return -side * math.inf

        def place(u: float) -> float:
            return float(self.centre + side * self.spread * math.sinh(min(max(u, -280), 280)))

        def score(u: float) -> float:
            return float(normal_scores(self.log_tail(self.data, np.array([place(u)]), side))[0])

        z = float(normal_scores(np.array([log_share]))[0])
        return place(invert(score, z, math.asinh(z), 0.1))

    def knots(self, row: int) -> Floats:
        """A precise study that stands apart can give the density a second peak."""
        least, most = self._centres.min(), self._centres.max()
        between = np.linspace(least, most, min(int((most - least) / self._narrowest), 200))
        marks = np.append(np.linspace(-4, 4, 41), [-12, -7, 7, 12])
        around = self.centre + self.spread * np.sinh(marks)
        return np.unique(np.concatenate([around, between, self._centres]))

    def mean(self, scale: Scale) -> Floats:
        """The tails fall as a power, unless the prior of tau ends."""
        with np.errstate(all="ignore"):
            ends = self.centre + self.spread * np.array([-1e6, 1e6])
            grows_fast = not np.isfinite(scale.from_line(ends)).all()
            far = self.studies.knots(_NO_MARKS)[-1:]
            _, _, spread, log_weight = self._parts(far)
        is_heavy = log_weight + np.log(spread / self.spread) > self._log_total - 20
        has_no_mean = is_heavy[0] or (grows_fast and not self.studies.prior)
        if self.studies.support[1] == math.inf and has_no_mean:
            raise ConvergenceError(HEAVY_TAILS)
        if scale is not LINE:
            return super().mean(scale)
        centres = self._parts(self.studies.knots(_NO_MARKS))[1]
        least = centres.min() - np.ptp(centres) - self.spread

        def log_f(u: Floats) -> Floats:
            _, centres, _, logs = self._parts(u)
            return logs + np.log(centres - least)

        above = log_integral(log_f, self.studies.knots(_NO_MARKS)).log_value
        return np.array([least + math.exp(above - self._log_total)])


@np.errstate(all="ignore")
def log_box(studies: Studies, mu: tuple[float, float], tau: tuple[float, float]) -> Floats:
    """The log posterior probability that each lies in its interval."""
    part = copy(studies)
    part.support = max(tau[0], studies.support[0]), min(tau[1], studies.support[1])
    if part.support[0] >= part.support[1]:
        return np.array([-np.inf])
    return NormalMixture(part).log_mass([mu]) + log_normaliser(part) - log_normaliser(studies)


def is_balanced(weights: Floats) -> bool:
    return bool(1 / (weights @ weights) - 1 > _EVEN * (len(weights) - 1) or weights.max() < _LIGHT)


def berger_deely(studies: Studies) -> Studies:
    """With their prior, over which the normal law of mu given tau is averaged."""
    studies = copy(studies)
    studies.is_berger_deely = True
    return studies


@np.errstate(all="ignore")
def log_averaged_p(studies: Studies, values: Floats) -> float:
    """The chi-square p-value of several contrasts' values, averaged over the doubt about tau."""
    studies = berger_deely(studies)

    def log_f(u: Floats) -> Floats:
        tau, _, logs = studies.on_line(u)
        squares = studies.distances(tau, (values, values))[1]
        return logs + log_gamma_tail(np.full(len(u), len(values) / 2), squares / 2)

    reach = float(studies.to_line(np.array(min(studies.reach((values, values)), 1e130))))
    found = log_integral(log_f, studies.knots(np.arange(reach, 0, -4.0))).log_value
    return min(found - log_normaliser(studies), 0.0)


def pooled(studies: Studies, method: str) -> LocationPivot:
    """At REML's tau. Hartung and Knapp scale the error by the scatter, here never downward."""
    given, dof = studies.given(np.array([studies.reml])), np.array([studies.dof], float)
    if method == "wald":
        return LocationPivot(method, LocationScale(given.centre, given.precision**-0.5))
    error = np.sqrt(np.maximum(given.q / dof, 1) / given.precision)
    return LocationPivot(method, LocationScale(given.centre, error, dof))


class QProfile(Pivot):
    """At the true tau, Q is chi-square. At 0 it is Cochran's, and only an excess counts.

    Studies that agree very closely reject every tau. With `bounded`, upper limits take Q as
    scaled up until Cochran's is its law's median, if it is less. Then no interval is empty.
    """

    method = "q-profile"
    has_mid_p = False

    def __init__(self, studies: Studies, bounded: bool) -> None:
        from scipy.special import gammaincinv

        self.studies, self.data, self._shape = studies, np.zeros((1, 1)), studies.dof / 2
        self._at_zero = self._least = self._half_q(np.array([-np.inf]))[0]
        if bounded and (median := gammaincinv(self._shape, 0.5)) > self._at_zero:
            self.method, self._least = "bounded-q-profile", median

    def _half_q(self, t: Floats, side: int = 1) -> Floats:
        tau = np.exp(np.minimum(t, 345))
        half = np.where(t < np.inf, self.studies.given(tau).q / 2, 0)
        if side > 0 or self._least == self._at_zero:
            return half
        if self._at_zero:
            return self._least * half / self._at_zero
        # The estimates are all equal. No Q falls more slowly than this.
        return self._least / (1 + tau**2 / self.studies.variances.max())

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        from scipy.special import gammainc

        half = self._half_q(t, side)
        above = log_gamma_tail(np.full(len(t), self._shape), half)
        if side > 0:
            return above
        with np.errstate(divide="ignore"):
            below = np.log(gammainc(self._shape, half))
            return np.where(above < -1, np.log1p(-np.exp(above)), below)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("Q", 2 * self._half_q(t), 2 * self._shape)

    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        logs = self.log_tail(data, t, 1)
        if (t == -np.inf).all():
            return logs
        return np.where(t == -np.inf, logs, super().log_two_sided(data, t))

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        from scipy.special import gammainccinv, gammaincinv

        targets = (gammainccinv if side > 0 else gammaincinv)(self._shape, np.exp(log_share))
        return np.array([self._where(target, side) for target in targets.tolist()])

    def _where(self, half_q: float, side: int) -> float:
        """1 / Q is nearly linear in tau squared."""
        studies, at_zero = self.studies, self._at_zero if side > 0 else self._least
        if not 0 < half_q < at_zero:
            return -math.inf if half_q else math.inf

        def excess(t: float) -> float:
            ratio = at_zero / self._half_q(np.array([t]), side)[0]
            return math.log(max(ratio - 1, 1e-300))

        target = math.log(at_zero / half_q - 1)
        return invert(excess, target, math.log(studies.unit) + target / 2, 0.5)


class WidenedQProfile(Widened):
    """As for each of its parts, only an excess of Q counts against tau = 0."""

    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        return np.where(t == -np.inf, self.log_tail(data, t, 1), super().log_two_sided(data, t))


class Box(NamedTuple):
    """An interval of one contrast, or the values of several; and an interval of tau."""

    contrasts: Floats
    ends: Ends
    tau: tuple[float, float] = (0, math.inf)


def contrast_of(e: Expression, size: int) -> Floats | None:
    """Its weights as a row, if it is linear in the coefficients alone."""
    if not e.is_linear or size in e.columns:
        return None
    return np.array([[float(e.terms.get(column, 0)) for column in range(size)]])


def box_of(clause: Clause, space: ParameterSpace) -> Box | None:
    """The clause as a box, if it says no more."""
    size, tau = space.size - 1, _EVERY
    own = tuple(c for c in clause.constraints if size not in c.expression.columns)
    if clause.guards:
        return None
    if rest := tuple(c for c in clause.constraints if c not in own):
        readings = scalar_readings([Clause(constraints=rest)], (), space)
        if not (null := next((r for r in readings if r.quantity.base == variable(size)), None)):
            return None
        tau = null.intervals[0]
    low, high = np.exp(tau).tolist()
    if not own:
        return Box(np.eye(1, size), _EVERY, (low, high))
    for null in scalar_readings([Clause(constraints=own)], (), space):
        if (contrast := contrast_of(null.quantity.base, size)) is not None:
            return Box(contrast, null.intervals[0], (low, high))
    are_equations = all(relation == "=" for _, relation in own)
    shape = polyhedron(space, Clause(constraints=own), False) if are_equations else None
    if not (shape and shape.faces and shape.faces[0].solved):
        return None
    contrasts, values = shape.faces[0].equations(range(size))
    return Box(contrasts, (values, values), (low, high))


class RandomEffectsSurprise(ExactSurprise):
    method = "quadrature"

    def __init__(self, model: Model, studies: Studies, name: str) -> None:
        self.model, self.space, self.studies, self.name = model, model.space, studies, name
        self.irregular = f"there are under {_ENOUGH * self.space.size} studies, or tau may be 0"

    def _heights(self, tau: Floats, log_likelihood: Floats) -> Floats:
        """The log surprise."""
        if self.name == "flat" and self.studies.prior:
            return log_likelihood + self.studies.log_prior(tau)
        return log_likelihood

    def _ridge(self, tau: Floats) -> Floats:
        """The highest at each tau."""
        return self._heights(tau, self.studies.given(tau).log_top)

    @np.errstate(all="ignore")
    def log_surprise(self, theta: Floats) -> Floats:
        tau = theta[:, -1]
        return self._heights(tau, self.studies.log_likelihood(theta[:, :-1], tau))

    @cached_property
    def _peaks(self) -> list[tuple[float, float]]:
        with np.errstate(all="ignore"):
            peaks = self.studies.peaks(self._ridge, self.studies.grid())
        if max(peaks)[0] == math.inf:
            raise UnsupportedError(
                f"the prior ({self.model.prior}) has a pole, so the surprise has no highest point",
                "reference='prior'",
            )
        return peaks

    @cached_property
    def top(self) -> float:
        return max(self._peaks)[0]

    @np.errstate(all="ignore")
    def within(self, box: Box) -> Fit:
        """Its best point."""
        studies = self.studies.about(box.contrasts)

        def profile(taus: Floats) -> Floats:
            log_top, squares = studies.distances(taus, box.ends)
            return self._heights(taus, log_top) - squares / 2

        grid = studies.grid(min(studies.reach(box.ends), 1e120))
        if box.tau != (0, math.inf):
            grid = np.unique(grid.clip(*box.tau))
        height, place = max(studies.peaks(profile, grid))
        if not studies.support[0] <= place <= studies.support[1]:
            height = -math.inf
        theta = np.append(studies.nearest(place, box.ends), place)
        rounding = 1e-14 * (len(studies) + abs(self.top))
        deficit = self.top - height if self.top - height > rounding else 0.0
        return Fit(theta[None], np.array([deficit]), np.array([rounding * (deficit > 0)]))

    def best(self, hypothesis: Hypothesis) -> Best:
        size = self.studies.size
        for null in hypothesis.readings:
            contrast = contrast_of(null.quantity.base, size)
            if contrast is not None and len(null.intervals) == 1:
                fit = self.within(Box(contrast, null.intervals[0]))
                return Best(fit, size + (null.point is None))
        return best_of_union(hypothesis, self._of_clause)

    def _of_clause(self, clause: Clause) -> Best | None:
        """A box is searched along tau alone."""
        if box := box_of(clause, self.space):
            fixed = sum(int(np.sum(low == high)) for low, high in (box.ends, box.tau))
            return Best(self.within(box), self.space.size - fixed)
        from sharpnull.general.optimise.search import search

        return search(self.space, clause, self.objective)

    @cached_property
    def objective(self) -> Objective:
        studies = self.studies
        taus = np.array([place for _, place in sorted(self._peaks, reverse=True)])
        centres, roots = zip(*map(studies.fit, taus), strict=True)
        off_edge = np.maximum(taus, min(studies.unit, studies.support[1]) / 3)
        root = np.pad(roots[0], (0, 1))
        root[-1, -1] = len(studies) ** -0.5 + (taus[0] < studies.unit) / 2
        return Objective(
            lambda theta, _: self.top - self.log_surprise(theta),
            np.column_stack([np.array(centres), off_edge])[None],
            root[None],
            modes=np.append(centres[0], taus[0])[None],
            tolerance=1e-10 + 1e-14 * abs(self.top),
            rough=1e-3 if studies.prior else 0.0,  # a prior may end in a wall
        )

    @np.errstate(all="ignore")
    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        found = [self._log_tail(deficit) for deficit in deficits.tolist()]
        return self.converged(*np.array(found).T)

    def _log_tail(self, deficit: float) -> tuple[float, float]:
        if deficit in (0, math.inf):
            return 0 - deficit, 0.0
        studies, level = self.studies, self.top - deficit
        grid = np.append(studies.grid(), [place for _, place in self._peaks])
        # Past the grid the likelihood falls about as tau^-studies.
        widest = math.log1p(studies.variances.max() ** 0.5 / grid.max())
        farthest = math.log(grid.max()) + deficit / len(studies) + widest + 3
        beyond = np.exp(np.linspace(math.log(grid.max()), min(farthest, 340), 8))
        grid = np.unique(np.append(grid, beyond).clip(*studies.support))

        crossings, starts_above = studies.crossings(lambda tau: self._ridge(tau) - level, grid)
        cuts = studies.to_line(crossings)
        knots = studies.knots(cuts)
        edges = np.concatenate([knots[:1], cuts, knots[-1:]])
        is_tangent = (np.arange(len(edges) - 1) % 2 == 0) == starts_above
        starts, widths = edges[:-1][is_tangent], np.diff(edges)[is_tangent]

        # Integral 0 is the mass outside the tangent set's values of tau, and 1 that within them.
        # Each other is the mass that one stretch of them leaves outside in mu. That has a square
        # root at each end, which the cosine smooths away.
        def log_f(owner: Ints, x: Floats) -> Floats:
            bent = owner > 1
            at, angles, u = owner[bent] - 2, math.pi * x[bent], x.copy()
            u[bent] = starts[at] + widths[at] * (1 - np.cos(angles)) / 2
            tau, given, logs = studies.on_line(u)
            z = np.sqrt(2 * np.maximum(self._heights(tau, given.log_top)[bent] - level, 0))
            slopes = math.pi / 2 * widths[at] * np.sin(angles)
            logs[bent] += log_outside(z, None, studies.size) + np.log(slopes)
            return logs

        count, steps = len(starts), len(_INSIDE) - 1
        owners = is_tangent[np.searchsorted(cuts, knots[:-1], "right")]
        values, errors = integrate(
            log_f,
            np.append(owners, np.arange(2, 2 + count).repeat(steps)),
            np.append(knots[:-1], np.tile(_INSIDE[:-1], count)),
            np.append(knots[1:], np.tile(_INSIDE[1:], count)),
            _TOLERANCE,
        ).totals(2 + count)
        total, part = np.logaddexp(*values[:2]), np.logaddexp.reduce(values[2:], initial=values[0])
        of_part = np.exp(errors[0] - part) + np.exp(errors[2:] - part).sum()
        error = of_part + np.exp(errors[1] - total)
        return min(part - total, 0.0), float(np.nan_to_num(error))

    def level_error(self, best: Best) -> Floats:
        theta = best.fit.theta[0]
        errors = self.studies.fit(theta[-1])[1].diagonal()
        sharpness = np.sum(np.abs(theta[:-1]) / errors) + len(self.studies) ** 0.5
        return deficit_error(best.fit, sharpness)

    def draw_log_ratios(
        self, row: int, theta: Floats, draws: int, rng: np.random.Generator
    ) -> Floats:
        drawn = self.model.sample(draws, rng).theta
        return self.log_surprise(drawn) - self.log_surprise(theta[None])

    def mass_above(
        self, hypothesis: Hypothesis, level: float, draws: int, rng: np.random.Generator
    ) -> tuple[float, float]:
        sample = self.model.sample(draws, rng)
        log_total = log_normaliser(self.studies) + math.log(self.studies.unit)
        log_total += self.studies.size / 2 * math.log(math.tau)
        is_high = self.log_surprise(sample.theta) - log_total >= level
        return share(sample, hypothesis.holds(sample.theta) & is_high)

    def is_on_boundary(self, best: Best) -> bool:
        return bool(best.fit.theta[0, -1] == 0)

    def is_regular(self, fit: Fit) -> Bools:
        with np.errstate(all="ignore"):
            is_clear = self.top - self._ridge(np.zeros(1)) > _CLEAR
        return is_clear & (len(self.studies) >= _ENOUGH * self.space.size)
