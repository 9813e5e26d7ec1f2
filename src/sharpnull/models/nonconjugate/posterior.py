"""The posterior and surprise of one proportion or rate under a prior that is not conjugate.

A value is held as two *cells*, whose log ratio is its place t on the line: p and 1 - p,
or a rate and 1. A row of data is successes and failures, or a count and its exposure.
"""

import math
from functools import cache, lru_cache
from typing import Any, cast

import numpy as np
from scipy import stats
from scipy.special import expit, logit, xlogy

from sharpnull.distributions.conjugate import LogBeta
from sharpnull.distributions.laws import BetaLaw, Law
from sharpnull.distributions.scales import POSITIVE, UNIT, Map, Scale
from sharpnull.distributions.univariate import QuadratureLaw, Univariate
from sharpnull.errors import ConvergenceError, DataError, OptionError, UnsupportedError
from sharpnull.general.line_surprise import LineSurprise
from sharpnull.general.optimise.objective import Fit
from sharpnull.general.surprise import FEW_EXPECTED, unscaled
from sharpnull.hypothesis.intervals import Intervals
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.model import Model
from sharpnull.models.counts.kernels.evidence import log_evidence, log_likelihood
from sharpnull.models.gamma_priors import Gammas, describe_gammas, gamma_parameters
from sharpnull.numerics import Bools, Floats
from sharpnull.numerics.special import poisson_deficits
from sharpnull.numerics.standardised import are_enough

from .priors import Continuous, MixedPrior, as_nonconjugate

_PAIR = np.array([0, 2])
_EDGE = 32.0  # the log odds at which a probability stops being told from 1
_FARTHEST = 400.0  # the log of the greatest rate
_SAME_POINT = 1e-13  # relative, as 1 - 0.7 is not quite 0.3
_SCORES = np.array([-16, -8, -4, -2, -1, 0, 1, 2, 4, 8, 16])


class Trials:
    scale: Scale = UNIT

    def cells(self, values: Floats) -> Floats:
        return np.column_stack([values, 1 - values])

    def cells_at(self, t: Floats) -> Floats:
        return expit(np.column_stack([t, -t]))

    def bulk(self, x: float, y: float) -> tuple[float, float]:
        """About where the likelihood lies on the line t, and its spread."""
        return np.log((x + 1) / (y + 1)), np.sqrt(1 / (x + 1) + 1 / (y + 1))

    def log(self, data: Floats, cells: Floats) -> Floats:
        """The log likelihood less its greatest value, by row."""
        return log_likelihood(data, cells, _PAIR)

    def conjugate(self, data: Floats, prior: tuple[float, float]) -> tuple[Law, Floats]:
        """The posterior under the conjugate prior, and the log evidence on the scale of `log`."""
        return BetaLaw(data + prior), log_evidence(data, np.array(prior), _PAIR)


class Events(Trials):
    scale = POSITIVE

    def cells(self, values: Floats) -> Floats:
        return np.column_stack([values, np.ones(len(values))])

    def cells_at(self, t: Floats) -> Floats:
        return self.cells(np.exp(np.minimum(t, 709)))

    def bulk(self, x: float, y: float) -> tuple[float, float]:
        return np.log((x + 1) / (y or 1)), 1 / np.sqrt(x + 1)

    def log(self, data: Floats, cells: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return -poisson_deficits(data[:, :1], data[:, 1:] * cells[:, :1])

    def conjugate(self, data: Floats, prior: tuple[float, float]) -> tuple[Law, Floats]:
        after, before = (LogBeta.gamma(*(k * data + prior).T) for k in (1, 0))
        mean = (data[:, 0] + prior[0]) / (data[:, 1] + prior[1])
        top, bottom = (law.log_density(law.data, np.log(mean)) for law in (before, after))
        return after, self.log(data, self.cells(mean)) + top - bottom


def likelihood_for(top: float) -> Trials:
    """That of a parameter whose range ends there."""
    return Trials() if top == 1 else Events()


class QuadraturePosterior(Univariate):
    """A continuous prior times one likelihood, on the log odds s of the prior's range.

    If that range has no upper end, s is the log of the distance from its lower end.
    """

    def __init__(self, prior: Continuous, x: float, y: float) -> None:
        self.prior, self.counts = prior, np.array([x, y])
        self.likelihood = likelihood_for(prior.top)
        self.endless = prior.high == math.inf
        self.width = (prior.low or 1.0) if self.endless else prior.high - prior.low
        first, last = -_EDGE if prior.low else -700.0, _FARTHEST if self.endless else _EDGE
        centre, spread = self.likelihood.bulk(x, y)
        with np.errstate(all="ignore"):
            likely = self.likelihood.scale.from_line(centre + _SCORES * spread)
            marks = self._place(np.append(likely, prior.quantiles(expit(2.0 * _SCORES))))
            far = 2.0 ** np.arange(6, 11)
            knots = np.concatenate([marks[~np.isnan(marks)], np.arange(-32, 33), far, -far])
            knots = np.unique(knots.clip(first, last))
            ends = self.cells(knots[[0, -1]])
            tail_masses = [
                prior.between(prior.low, ends[0, 0]),
                prior.between(ends[1, 0], prior.high),
            ]
            logs = np.log(np.maximum(tail_masses, 0)) + self._log_likelihood(ends)
        super().__init__(self._log_f, knots, logs)
        if self.failed or self.error > 1e-6:
            raise ConvergenceError(
                f"the posterior under the prior {prior.describe()} could not be integrated; "
                "check that its density is finite inside its range and not 0 near the data"
            )

    def cells(self, s: Floats) -> Floats:
        """The value at each position, as the likelihood's cells."""
        low = self.prior.low
        if self.prior.top > 1:
            return self.likelihood.cells(low + self.width * (np.exp if self.endless else expit)(s))
        return [low, 1 - self.prior.high] + self.width * expit(np.column_stack([s, -s]))

    def _place(self, p: Floats) -> Floats:
        with np.errstate(divide="ignore", over="ignore"):
            part = np.maximum((p - self.prior.low) / self.width, 0)
            return np.log(part) if self.endless else logit(np.minimum(part, 1))

    def position(self, t: Floats) -> Floats:
        return self._place(self.likelihood.cells_at(t)[:, 0])

    def on_line(self, s: Floats) -> Floats:
        p, q = self.cells(s).T
        return np.log(p) - np.log(q)

    def log_density(self, t: Floats) -> Floats:
        joint = self.log_joint(self.likelihood.cells_at(t))
        return joint - self.log_total + self.likelihood.scale.log_slope(t)

    def _log_likelihood(self, cells: Floats) -> Floats:
        return self.likelihood.log(np.tile(self.counts, (len(cells), 1)), cells)

    def log_joint(self, cells: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.prior.log_pdf(cells[:, 0]) + self._log_likelihood(cells)

    def _log_f(self, s: Floats) -> Floats:
        slope = s if self.endless else UNIT.log_slope(s)
        return self.log_joint(self.cells(s)) + math.log(self.width) + slope


tilted = lru_cache(maxsize=256)(QuadraturePosterior)


def continuous_part(prior: MixedPrior, counts: Floats) -> tuple[Law, Floats]:
    """The posterior under the prior's `rest`, and the log evidence for it by row."""
    rest = prior.rest
    if isinstance(rest, Continuous):
        laws = [tilted(rest, *row) for row in counts.tolist()]
        return QuadratureLaw(laws), np.array([law.log_total for law in laws], float)
    return likelihood_for(prior.top).conjugate(counts, rest)


def log_joint(prior: MixedPrior, counts: Floats) -> tuple[Law, Floats]:
    """The same law, and by row the log of prior times evidence: each point, then the rest."""
    rest, evidence = continuous_part(prior, counts)
    likelihood = likelihood_for(prior.top)
    points = (likelihood.cells(np.full(len(counts), p)) for p in prior.masses)
    logs = np.column_stack([*(likelihood.log(counts, theta) for theta in points), evidence])
    with np.errstate(divide="ignore"):
        return rest, logs + np.log([*prior.masses.values(), prior.spread])


class MixedLaw(Law):
    """Point masses beside a continuous law. A row holds the index of a data set."""

    smooth = False

    def __init__(self, prior: MixedPrior, counts: Floats) -> None:
        self.rest, joint = log_joint(prior, counts)
        self.method, self.tolerance, self.far = self.rest.method, self.rest.tolerance, self.rest.far
        self.data = np.arange(len(counts), dtype=float)[:, None]
        self.points, self._scale = np.array(list(prior.masses)), likelihood_for(prior.top).scale
        with np.errstate(divide="ignore"):
            self.atoms = self._scale.to_line(self.points)
        total = np.logaddexp.reduce(joint, axis=1, keepdims=True)
        if (total == -np.inf).any():
            raise DataError(
                f"the prior ({prior.describe()}) gives these counts no probability; "
                "leave some of it for other values"
            )
        self.log_weights = joint - total  # of each point, and last of the rest

    def _parts(self, data: Floats) -> tuple[Floats, Floats, Floats]:
        rows = data[:, 0].astype(int)
        return self.log_weights[rows, :-1], self.log_weights[rows, -1], self.rest.data[rows]

    def log_between(self, data: Floats, low: float | Floats, high: float | Floats) -> Floats:
        atoms, weight, rest = self._parts(data)
        first, last = np.reshape(low, (-1, 1)), np.reshape(high, (-1, 1))
        inside = (first <= self.atoms) & (self.atoms <= last)
        held = np.logaddexp.reduce(np.where(inside, atoms, -np.inf), axis=1)
        return np.minimum(np.logaddexp(held, weight + self.rest.log_between(rest, low, high)), 0)

    def log_share(self, intervals: Intervals, points: Bools) -> Floats:
        """The log probability of some intervals' interiors and some of the points."""
        smooth = self.log_weights[:, -1] + self.rest.log_mass(intervals)
        parts = np.column_stack([self.log_weights[:, :-1][:, points], smooth])
        return np.minimum(np.logaddexp.reduce(parts, axis=1), 0)

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return self.log_between(data, -np.inf, t) if side > 0 else self.log_between(data, t, np.inf)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        logs, weight, rest = self._parts(data)
        atoms, masses, share = self.atoms[::side], np.exp(logs[:, ::side]), np.exp(log_share)
        smooth = [self.rest.log_tail(rest, np.full(len(rest), t), side) for t in atoms]
        through = masses.cumsum(axis=1) + np.exp(weight + smooth).T
        passed = through < share[:, None] * (1 - 1e-12)
        # The answer is the first point mass that reaches the share, or lies before it.
        found = np.append(atoms, side * np.inf)[passed.sum(axis=1)]
        with np.errstate(all="ignore"):
            needed = np.log(share - (masses * passed).sum(axis=1)) - weight
        short = needed < 0
        before = self.rest.quantile(rest[short], needed[short], side)
        found[short] = side * np.minimum(side * before, side * found[short])
        return found

    def log_density(self, data: Floats, t: Floats) -> Floats:
        _, weight, rest = self._parts(data)
        return weight + self.rest.log_density(rest, t)

    def mean(self, scale: Scale) -> Floats:
        weights = np.exp(self.log_weights)
        with np.errstate(all="ignore"):
            values = np.tile(np.append(scale.from_line(self.atoms), 0.0), (len(weights), 1))
            if weights[:, -1].any():
                values[:, -1] = self.rest.mean(scale)
            return np.where(weights > 0, weights * values, 0).sum(axis=1)

    def _values(self, scale: Scale) -> Floats:
        """Those of the point masses, from their own digits where that is possible."""
        if scale is self._scale:
            return self.points
        if scale is POSITIVE:  # the odds of a proportion
            return self.points / (1 - self.points)
        if scale.affine:
            inner, slope, offset = scale.affine
            return slope * self._values(inner) + offset
        return scale.from_line(self.atoms)

    @np.errstate(all="ignore")
    def exactly(self, scale: Scale) -> Scale:
        def snapped(plain: Map, keys: Floats, images: Floats, slack: float) -> Map:
            def mapping(x: Floats) -> Floats:
                least = x * (1 - slack * np.sign(x))
                at = np.minimum(np.searchsorted(keys, least), len(keys) - 1)
                return np.where(np.isclose(x, keys[at], slack, 0), images[at], plain(x))

            return mapping

        values, rising = self._values(scale), slice(None, None, scale.sign)
        slack = 0 if scale is self._scale else _SAME_POINT
        return scale._replace(
            to_line=snapped(scale.to_line, values[rising], self.atoms[rising], slack),
            from_line=snapped(scale.from_line, self.atoms, values, 0),
        )


def nonconjugate_law(prior: MixedPrior, counts: Floats) -> Law:
    return MixedLaw(prior, counts) if prior.masses else continuous_part(prior, counts)[0]


class _GammaShape(Continuous):
    """rate^(a - 1) exp(-b rate), which may be improper. It serves only for surprises."""

    low, high, top = 0.0, math.inf, math.inf

    def __init__(self, gammas: Gammas) -> None:
        self.gammas = gammas

    def log_pdf(self, p: Floats) -> Floats:
        ((a, b),) = self.gammas.pairs
        return xlogy(a - 1, p) - b * p

    def between(self, low: float, high: float) -> float:
        """For the slivers at the two ends, of which only that at 0 can matter."""
        (a,) = self.gammas.shapes
        return float(high**a / a) if a and not low else 0.0

    def quantiles(self, shares: Floats) -> Floats:
        ((a, b),) = self.gammas.pairs
        return np.asarray(a / b * np.exp(np.linspace(-9, 9, 19) / math.sqrt(a + 1)) if b else [])

    def describe(self) -> str:
        return describe_gammas(self.gammas)


@cache
def _beta(a: float, b: float) -> Continuous:
    return Continuous(stats.beta(a, b))


def density_of(given: Any, top: float, role: str) -> Continuous:
    """A prior or a reference of any form that has a density."""
    if prior := as_nonconjugate(given, top):
        if prior.masses:
            raise UnsupportedError(
                f"the {role} ({prior.describe()}) has point masses, where there is no density and "
                "so no surprise. An e-value needs no mass on its hypothesis: give it the "
                "continuous part alone",
                "bayes_factor to weigh the masses",
            )
        if isinstance(given := prior.rest, Continuous):
            return given
    if top > 1:
        return _GammaShape(gamma_parameters(given, 1, role))
    return _beta(*cast(tuple[float, float], MixedPrior({}, given).rest))


class NonconjugateSurprise(LineSurprise):
    irregular = FEW_EXPECTED

    def __init__(self, model: Model, data: Floats, prior: Continuous, reference: Any) -> None:
        base: Continuous | None
        if isinstance(reference, str | None):
            name = reference or "flat"
            base = density_of(name, prior.top, "reference") if name == "jeffreys" else None
            base = prior if name == "prior" else base
        else:
            base = density_of(reference, prior.top, "reference")
            name = base.describe()
        if base and not base.low <= prior.low <= prior.high <= base.high:
            raise OptionError(
                f"the reference ({name}) is 0 where the prior ({model.prior}) is not, so "
                "the surprise is infinite there; use one that covers the prior's range"
            )
        laws = [QuadraturePosterior(prior, *row) for row in data.tolist()]
        self._data, self._base = data, base

        def log_surprise(row: int, t: Floats) -> Floats:
            cells = laws[row].likelihood.cells_at(t)
            logs = laws[row].log_joint(cells) - laws[row].log_total
            return logs - base.log_pdf(cells[:, 0]) if base else logs

        super().__init__(model, QuadratureLaw(laws), name, log_surprise)

    def mass_above(
        self, hypothesis: Hypothesis, level: float, draws: int, rng: np.random.Generator
    ) -> tuple[float, float]:
        if isinstance(self._base, _GammaShape):
            ((shape, rate),) = self._base.gammas.pairs
            if not (shape and rate):
                raise unscaled(self.name)
            level += shape * math.log(rate) - math.lgamma(shape)
        return super().mass_above(hypothesis, level, draws, rng)

    def is_regular(self, fit: Fit) -> Bools:
        sizes = self._data[:, 1:] if self.space.size == 1 else self._data.sum(axis=1, keepdims=True)
        return are_enough(sizes * fit.theta)
