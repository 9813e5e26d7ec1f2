"""The posterior mass whose surprise is at most a level, by adaptive importance sampling.

Points x come from a *proposal* q, and each has the weight w = p(x) / q(x), where p is the
unnormalised posterior. The e-value is the mean of w [log s(x) ≤ level] over the mean of w.
Here s is the surprise, and the *level* is its log at the best point of the hypothesis. Points
above the level are *inside* the tangent set, and the others form the *tail*.

The proposal is a mixture, with a `Component` for each peak. That is a `Transport`, a map from x
to a z in which the posterior is nearly spherical, and a `Radial` law of log |z|. Directions of z
are uniform. The level is then nearly a sphere, so the radial law alone can aim points at it.
Some components have a *stretched* twin, which guards the tails along the axes of z.

1. `Sampler` starts from a normal approximation at each peak. It draws and refits in turn, until
   the weights are even. That gives `bulk`, the proposal for the whole posterior.
2. `Sampler.around` adapts again, to a *tempered* posterior p s^(power - 1), whose power makes
   the level typical. A level that no point comes near is approached in stages.
3. It then spends the radii at the level and on each side of it, and returns a `Plan`.
4. `draw` takes the final points, from independent *scrambles* of a Sobol sequence.
5. `check_weights` and `Sampler.misses_mass` refuse weights that cannot be trusted.
6. `log_means` gives the two means, and their spread over the scrambles gives the error.

`DensitySurprise._importance` runs these steps. After a refusal in step 5 it tries again, with
further components from `Sampler.widened`, or with a fresh plan and more points.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from sharpnull.errors import ConvergenceError
from sharpnull.general.optimise.peaks import Peak, moments
from sharpnull.numerics import Bools, Floats, Ints

from .transport import Transport, leaders

# These are by trial, and tests/general/density holds the hard cases.
# They change the variance and not the mean, as weights are those of the proposal that was used.
_POINTS_A_TERM = 5  # of a transport, in a round of adaptation
_LEAST_ROUND, _MOST_ROUND = 2**9, 2**12  # points for each peak
_LEAST_POINTS = 20  # about a peak, to refit its component
_MOST_ROUNDS, _MOST_STAGES = 7, 30  # at the level itself, and in all
_EVEN, _FAIR = 0.5, 0.15  # effective shares of the points: enough, and enough once gains stop
_LEAST_GAIN = 1.1  # the factor by which a round must raise that share
_CLIPPED = 12  # largest weights, which are made equal when radii or a power are fitted
_LEAN = 0.6  # over √dim: how far a fit ignores the reference, which makes the level rounder
# For a transport that fits poorly: whether to reverse its coordinates, the misfit at which to
# start afresh, and the multiple of that misfit which the fresh fit must beat.
_RESTARTS = ((False, 0.03, 1.2), (True, 0.1, 0.7))
# Relative shares of the radii: past the level, at it, tempered, and inside the tangent set.
_TAIL_SHARE, _LEVEL_SHARE, _TEMPERED_SHARE, _INSIDE_SHARE = 0.5, 0.4, 0.05, 0.3
_AT_LEVEL = 0.1  # the share of the points that count as lying at the level
_DEFENSIVE_SHARE, _DEFENSIVE_SCALE = 0.06, 0.7  # of a wide piece, which bounds the weights
_STRETCHES, _STRETCHED_SHARE = np.array([2.0, 4, 10]), 0.2  # see `_stretched`
_MOST_TWINS = 4  # as each costs several components' time at every point
_SCOUTS, _HEAVY, _CLUSTERS = 2**14, 400, 4  # points, their heaviest, and components for those
_EVEN_SHARE = 0.5  # that the peaks divide equally, beside a share of 1 that goes by their masses

# These, by trial too, decide what is refused and what error is reported.
SCRAMBLES = 16
_LEAST_SIZE = 100  # effective draws
_MOST_MISSED, _MOST_ERRORS = 0.02, 4  # of the mass: a share, plus so many standard errors
_NEGLIGIBLE = 1e-3  # a relative weight
_WINDOW, _LEAST_WINDOW, _WINDOW_BIAS = 0.1, 3, 0.005  # see `Plan`

_WORST_K = 0.7  # Pareto's k, past which a mean converges too slowly (Vehtari et al. 2024)
_HALF_CELL = 2.0**-31  # of Sobol's grid of 30 bits, which keeps points off 0
_LOG_RADII = -60, 100  # within which the square of a radius is far from overflow
_NODES = np.sinh(np.linspace(-8, 8, 81))  # in scales; t(2) has 2e-7 beyond each end

# By row: the log posterior density, unnormalised, and the log surprise.
Target: TypeAlias = Callable[[Floats], tuple[Floats, Floats]]


class Collapse(ConvergenceError):
    """Importance sampling failed, where MCMC may not."""


class Piece(NamedTuple):
    """A two-piece t(2) law, with a scale on each side of its median."""

    share: float
    median: float
    below: float
    above: float


class Radial:
    """A law of log |z|: a mixture of pieces, as a histogram."""

    def __init__(self, pieces: list[Piece]) -> None:
        edges = [mid + _NODES * np.where(_NODES < 0, low, high) for _, mid, low, high in pieces]
        self._edges = np.unique(np.clip(edges, *_LOG_RADII))
        cdf = np.zeros(len(self._edges))
        for share, median, below, above in pieces:
            t = (self._edges - median) / np.where(self._edges < median, below, above)
            cdf += share * t / np.sqrt(2 + t * t)
        self._cdf = (cdf - cdf[0]) / (cdf[-1] - cdf[0])
        density = np.diff(self._cdf) / np.diff(self._edges)
        self._log_density = np.log(np.concatenate([[0], density, [0]]))

    def quantile(self, u: Floats) -> Floats:
        return np.interp(u, self._cdf, self._edges)

    def log_density(self, log_radius: Floats) -> Floats:
        return self._log_density[np.searchsorted(self._edges, log_radius)]


class Component(NamedTuple):
    transport: Transport
    radial: Radial
    share: float = 1.0  # of the points, relative to the other components'
    is_stretched: bool = False  # whether each z has one coordinate times one of `_STRETCHES`

    def log_density(self, x: Floats) -> Floats:
        from scipy.special import logsumexp

        z, log_det = self.transport.forward(x)
        square = np.einsum("ij,ij->i", z, z)
        if self.is_stretched:
            rest = np.maximum(square[:, None] - z**2, 0)
            each = [self._at(rest + (z / factor) ** 2) - math.log(factor) for factor in _STRETCHES]
            value = logsumexp(each, axis=(0, 2)) - math.log(len(_STRETCHES) * z.shape[1]) + log_det
        else:
            value = self._at(square) + log_det
        return np.where(np.isnan(value), -np.inf, value)

    def _at(self, square: Floats) -> Floats:
        """The log density of an unstretched z, from |z|²."""
        dim, log_radius = self.transport.dim, np.log(square) / 2
        log_sphere = math.log(2) + dim / 2 * math.log(math.pi) - math.lgamma(dim / 2)
        return self.radial.log_density(log_radius) - dim * log_radius - log_sphere

    def points(self, cube: Floats) -> Floats:
        """From uniform rows, whose columns give the radius, the direction and any stretch."""
        from scipy.special import ndtri

        dim = self.transport.dim
        z = ndtri(cube[:, 1 : dim + 1])
        z *= (np.exp(self.radial.quantile(cube[:, 0])) / np.linalg.norm(z, axis=1))[:, None]
        if self.is_stretched:
            which, axis = np.divmod((cube[:, -1] * len(_STRETCHES) * dim).astype(int), dim)
            z[np.arange(len(z)), axis] *= _STRETCHES[which]
        x, log_radius = self.transport.inverse(z), np.log(np.linalg.norm(z, axis=1))
        # Far out, overflow or rounding can lose a point. It then gets no weight.
        maps_back = np.abs(self.transport.log_radius(x) - log_radius) < 0.1
        x[~maps_back] = np.nan
        return x


class Points(NamedTuple):
    """With the logs of p, s and w. They lie in blocks of equal length, one for each scramble."""

    x: Floats
    log_p: Floats
    log_s: Floats
    log_w: Floats


class Plan(NamedTuple):
    """A proposal for one level.

    Far out, the mass past the level lies in a shell too thin to hit, while the volume of the
    shells changes only over `width / _WINDOW`. It is then read from a normal window of that
    width, which has the shell's mass and mean, at a bias below 1%. A width of 0 is no window.
    """

    mixture: list[Component]
    level: float
    tail_only: bool
    width: float

    def below(self, points: Points) -> Floats:
        """Log weights whose mean is the mass at or below the level."""
        depth = self.level - points.log_s
        if not self.width:
            return np.where(depth >= 0, points.log_w, -np.inf)
        window = -(((depth - 1) / self.width) ** 2) / 2 - math.log(self.width * math.tau**0.5)
        return np.where(np.isfinite(depth), points.log_w + depth + window, -np.inf)

    def hidden_error(self, points: Points) -> float:
        """A relative error that scrambles may not show: that of one point at the level."""
        if self.width:
            return _WINDOW_BIAS
        nearest = np.argsort(np.abs(points.log_s - self.level))[:9]
        log_w = np.median(points.log_w[nearest])
        return float(np.nan_to_num(np.exp(log_w - np.logaddexp.reduce(self.below(points)))))


class Sampler:
    """Proposals for one posterior: for its bulk, and for the two sides of any level."""

    def __init__(self, target: Target, peaks: list[Peak], rng: np.random.Generator) -> None:
        self.target, self.peaks, self.rng = target, peaks, rng
        self.dim = dim = len(peaks[0].x)
        self.modes = len(peaks)
        median, spread = math.log(dim) / 2, 1 / math.sqrt(2 * dim)  # of a normal law's log |z|
        wide = Piece(share=0.2, median=median, below=1, above=1)
        radial = Radial([Piece(1, median, spread, spread), wide])
        mixture = [Component(Transport(p.x, p.root, _order(target, p)), radial) for p in peaks]
        wanted = 2 ** math.ceil(math.log2(_POINTS_A_TERM * mixture[0].transport.terms))
        self._size = min(_MOST_ROUND, max(_LEAST_ROUND, wanted)) * len(peaks)
        points = draw(target, mixture + _stretched(mixture), self._size, 1, rng)
        self._fitted, self._bulk_points = self._adapt(mixture, points, math.inf, 0.0)
        cells = self._by_peak(self._bulk_points)
        self.bulk = _shared(self._fitted, [[cell.log_w for cell in cells]])

    def around(self, level: float, tail_only: bool) -> Plan:
        """How to weigh the mass at or below the level, and unless `tail_only` the rest."""
        lean = _LEAN / math.sqrt(self.dim)
        mixture, points = self._adapt(self._fitted, self._bulk_points, level, lean)
        cells = self._by_peak(points)
        power, _ = _tempered(max(cells, key=lambda cell: len(cell.x)), level)
        width = _WINDOW / power
        if not (tail_only and width > _LEAST_WINDOW):
            width = 0.0
        mixture = [_aimed(*pair, level, tail_only) for pair in zip(mixture, cells, strict=True)]
        masses = [[cell.log_w[cell.log_s <= level] for cell in cells]]
        if not tail_only:
            masses.append([cell.log_w for cell in cells])
        return Plan(_shared(mixture, masses), level, tail_only, width)

    def widened(self, plan: Plan) -> Sampler:
        """With further components, for clusters of the points that a plan gives too seldom.

        They cover shoulders that have no peak, as where a mixture's component is all but empty.
        """
        from scipy.cluster.vq import kmeans, vq

        points = draw(self.target, plan.mixture, _SCOUTS, 1, self.rng)
        heavy = np.argsort(-points.log_w)[: min(_HEAVY, np.isfinite(points.log_w).sum())]
        x, log_p = points.x[heavy], points.log_p[heavy]
        z = x / x.std(axis=0)
        labels = vq(z, kmeans(z, z[:_CLUSTERS])[0])[0]
        further = [
            moments(x[at])._replace(height=float(np.median(log_p[at])) + self.dim / 2)
            for at in labels == np.unique(labels)[:, None]
            if at.sum() > 2 * self.dim
        ]
        wider = Sampler(self.target, self.peaks + further, self.rng)
        wider.modes = self.modes
        return wider

    def rough_share(self, level: float) -> float:
        """The mass at or below the level, from the points that adaptation left."""
        points = self._bulk_points
        weights = np.exp(points.log_w - points.log_w.max())
        return float(weights[points.log_s <= level].sum() / weights.sum())

    def misses_mass(self, log_mass: float) -> bool:
        """Whether a total falls short of what adaptation saw, by more than that one's noise."""
        log_w = self._bulk_points.log_w
        clipped = np.minimum(log_w, np.sort(log_w)[-5])  # so that no lucky point decides
        seen = np.logaddexp.reduce(clipped) - math.log(len(log_w))
        noise = math.sqrt(max(1 / effective_size(log_w) - 1 / len(log_w), 0))
        return bool(seen - log_mass > _MOST_MISSED + _MOST_ERRORS * noise)

    def _adapt(
        self, mixture: list[Component], points: Points, level: float, lean: float
    ) -> tuple[list[Component], Points]:
        """Refit and draw again, until the level is reached and the weights are even."""
        best, best_evenness = (mixture, points), -1.0
        rounds, stage = 0, math.inf
        for _ in range(_MOST_STAGES):
            stage = level if rounds else max(level, _next_stage(points, stage))
            pairs = zip(mixture, self._by_peak(points), strict=True)
            mixture = [_refit(*pair, stage, lean, onward=stage > level) for pair in pairs]
            points = draw(self.target, mixture + _stretched(mixture), self._size, 1, self.rng)
            if stage > level:
                continue
            tempered = [_tempered(cell, stage)[1] for cell in self._by_peak(points)]
            evenness = sum(map(effective_size, tempered)) / self._size
            has_stalled = _FAIR < evenness < _LEAST_GAIN * best_evenness
            if evenness > best_evenness:
                best, best_evenness = (mixture, points), evenness
            rounds += 1
            if evenness > _EVEN or has_stalled or rounds == _MOST_ROUNDS:
                break
        return best

    def _by_peak(self, points: Points) -> list[Points]:
        """The points that have weight, by the peak whose normal approximation is highest there."""
        usable = np.isfinite(points.log_w + points.log_s)
        points = Points(*(column[usable] for column in points))
        heights = [peak.height - peak.distances(points.x) ** 2 / 2 for peak in self.peaks]
        owners = np.argmax(heights, axis=0)
        return [Points(*(c[owners == k] for c in points)) for k in range(len(self.peaks))]


def _order(target: Target, peak: Peak) -> Ints:
    """The coordinates, first those that most change the spread of the others, as a scale does.

    That is how far the others' curvatures differ, a standard deviation to each side of the peak.
    """
    dim = len(peak.x)
    if not leaders(dim):
        return np.arange(dim)
    u, _, vt = np.linalg.svd(peak.root / np.linalg.norm(peak.root, axis=1, keepdims=True))
    steps = u @ vt @ peak.root.T  # whitened, and yet each as near to its own axis as may be
    centres = peak.x + np.vstack([steps, -steps])
    moved = centres[:, None] + np.vstack([steps, -steps])
    ends = target(moved.reshape(-1, dim))[0].reshape(2 * dim, 2, dim)
    bends = 2 * target(centres)[0][:, None] - ends.sum(axis=1)
    changes = np.nan_to_num(bends[:dim] - bends[dim:], posinf=0, neginf=0)
    np.fill_diagonal(changes, 0)
    return np.argsort(-np.abs(changes).sum(axis=1))


def _next_stage(points: Points, stage: float) -> float:
    """The next level down: one that some points reach, and about thrice as deep at most."""
    log_s = points.log_s[np.isfinite(points.log_s + points.log_w)]
    if not len(log_s):
        return -math.inf
    top, usual, low = np.quantile(log_s, [0.99, 0.4, 0.02])
    return float(max(low, top - 3 * (top - min(stage, usual)) - 3))


def _tempered(points: Points, level: float) -> tuple[float, Floats]:
    """The power of the surprise that makes the level typical, and log weights to match.

    Past the level they soon fall as the posterior's do: the tempered one may be improper.
    """
    excess = points.log_s - level
    inside = excess > 0
    if not inside.any():
        return 1.0, points.log_w
    volumes = _clipped((points.log_w - excess)[inside], _CLIPPED)  # under the reference
    power = min(1.0, volumes.sum() / (volumes @ excess[inside]))
    tempered = power * excess - (power * np.minimum(excess, 0)) ** 2
    return power, points.log_w - excess + np.where(inside, tempered, np.maximum(tempered, excess))


def _refit(old: Component, points: Points, level: float, lean: float, onward: bool) -> Component:
    """Fitted to the tempered posterior. `onward` adds points farther out, for the next stage."""
    if len(points.x) < _LEAST_POINTS:
        return old
    power, log_w = _tempered(points, level)
    # Clipping leaves about two points for each term, unless that is over a quarter of them.
    weights = _clipped(log_w, min(len(log_w) // 4, 2 * old.transport.terms + 40))
    used = weights > _NEGLIGIBLE
    log_target = power * points.log_s + (1 - lean) * (points.log_p - points.log_s)
    x, log_target, weights = points.x[used], log_target[used], weights[used]
    transport, misfit = old.transport.fitted(x, log_target, weights)
    for reverse, poor, margin in _RESTARTS:
        # A funnel's tails are too heavy for the covariance from which a fresh start whitens.
        if misfit > poor and (reverse or not transport.has_funnel):
            fresh = old.transport.restarted(x, weights, reverse).fitted(x, log_target, weights)
            if fresh[1] < margin * misfit:
                transport, misfit = fresh
    pieces = _piece(1, transport.log_radius(points.x), log_w)
    if pieces and onward:
        pieces.append(Piece(share=0.5, median=pieces[0].median + 0.5, below=0.3, above=1.0))
    return _defensive(transport, pieces) if pieces else old


def _aimed(old: Component, points: Points, level: float, tail_only: bool) -> Component:
    """With its radii spent at the level, and on each side of it that is wanted."""
    if len(points.x) < _LEAST_POINTS:
        return old
    radii, log_w = old.transport.log_radius(points.x), points.log_w
    inside, gap = points.log_s > level, np.abs(points.log_s - level)
    close = gap <= np.quantile(gap, _AT_LEVEL)
    pieces = _piece(_TAIL_SHARE, radii, np.where(inside, -np.inf, log_w))
    pieces += _piece(_LEVEL_SHARE, radii, np.where(close, log_w - points.log_s, -np.inf))
    pieces += _piece(_TEMPERED_SHARE, radii, _tempered(points, level)[1])
    if not tail_only:
        pieces += _piece(_INSIDE_SHARE, radii, np.where(inside, log_w, -np.inf))
    return _defensive(old.transport, pieces) if pieces else old


def _piece(share: float, values: Floats, log_w: Floats) -> list[Piece]:
    """One from the median and outer deciles of weighted values; none if those are too few."""
    weights = _clipped(np.where(np.isfinite(values), log_w, -np.inf), _CLIPPED)
    if np.count_nonzero(weights) < 4:
        return []
    order = np.argsort(values)
    order = order[weights[order] > 0]
    mass = np.cumsum(weights[order]) - weights[order] / 2
    low, median, high = np.interp(np.array([0.1, 0.5, 0.9]) * weights.sum(), mass, values[order])
    least = max((high - low) / 10, 1e-9)
    # The deciles of t(2) lie 1.9 scales out, so the piece is a quarter wider than the values.
    below, above = max((median - low) / 1.5, least), max((high - median) / 1.5, least)
    return [Piece(share, median, below, above)]


def _defensive(transport: Transport, pieces: list[Piece]) -> Component:
    wide = Piece(_DEFENSIVE_SHARE, pieces[0].median, _DEFENSIVE_SCALE, _DEFENSIVE_SCALE)
    return Component(transport, Radial([*pieces, wide]))


def _clipped(log_w: Floats, rank: int) -> Floats:
    """Weights whose `rank` largest are made equal (Koblents and Míguez, arXiv:1208.5600)."""
    finite = np.sort(log_w[np.isfinite(log_w)])
    if not len(finite):
        return np.zeros(len(log_w))
    weights = np.exp(np.minimum(log_w - finite[-min(rank, len(finite))], 0))
    return np.where(np.isfinite(log_w), weights, 0)


def _shared(mixture: list[Component], masses: list[list[Floats]]) -> list[Component]:
    """With shares that follow the peaks' parts in some sums, given as log weights by peak."""
    logs = np.array([[np.logaddexp.reduce(w, initial=-1e300) for w in row] for row in masses])
    shares = np.exp(logs - logs.max(axis=1, keepdims=True))
    shares = (shares / shares.sum(axis=1, keepdims=True)).mean(axis=0) + _EVEN_SHARE / len(mixture)
    mixture = [c._replace(share=share) for c, share in zip(mixture, shares.tolist(), strict=True)]
    return mixture + _stretched([c for c in mixture if c.transport.has_funnel])


def _stretched(mixture: list[Component]) -> list[Component]:
    """Twins that reach far along each axis, where uniform directions all but never point.

    A map that is fitted to the bulk may cut one coordinate's tail short, and no weight shows it.
    """
    if len(mixture) > _MOST_TWINS:
        return []
    return [c._replace(share=c.share * _STRETCHED_SHARE, is_stretched=True) for c in mixture]


def draw(
    target: Target, mixture: list[Component], size: int, scrambles: int, rng: np.random.Generator
) -> Points:
    """About `size` points, weighted against the whole mixture (Owen and Zhou 2000)."""
    from scipy.stats import qmc

    dim = mixture[0].transport.dim
    shares = np.array([component.share for component in mixture])
    counts = np.maximum(size / scrambles * shares / shares.sum(), 1).astype(int)
    blocks = []
    for component, each in zip(mixture, counts.tolist(), strict=True):
        engines = (qmc.Sobol(dim + 1 + component.is_stretched, rng=rng) for _ in range(scrambles))
        cube = np.vstack([e.random_base2((each - 1).bit_length())[:each] for e in engines])
        blocks.append(component.points(cube + _HALF_CELL).reshape(scrambles, each, dim))
    x = np.concatenate(blocks, axis=1).reshape(-1, dim)
    log_q = log_mixture(mixture, counts, x)
    usable = np.isfinite(log_q)
    log_p, log_s = np.full((2, len(x)), -np.inf)
    log_p[usable], log_s[usable] = target(x[usable])
    return Points(x, log_p, log_s, np.where(usable, log_p - log_q, -np.inf))


def log_mixture(mixture: list[Component], shares: Floats | Ints, x: Floats) -> Floats:
    log_shares = np.log(shares / shares.sum())[:, None]
    return np.logaddexp.reduce(log_shares + [component.log_density(x) for component in mixture])


def innermost(points: Points, marked: Bools, mixture: list[Component]) -> Floats | None:
    """The marked point of least radius, unless the weight beyond it is negligible."""
    radii = np.fmin.reduce(
        [part.transport.log_radius(points.x) for part in mixture], initial=np.inf
    )
    inner = np.flatnonzero(marked)[radii[marked].argmin()]
    beyond = np.logaddexp.reduce(points.log_w[radii >= radii[inner]], initial=-np.inf)
    matters = beyond > np.logaddexp.reduce(points.log_w) + math.log(_NEGLIGIBLE)
    return points.x[inner] if matters else None


def check_weights(log_w: Floats) -> dict[str, Any]:
    """The diagnostics of importance weights, which must pass."""
    size, k = effective_size(log_w), pareto_k(log_w)
    # Among weights that are nearly equal, the largest have a shape that means nothing.
    are_uneven = size < max(10 * _LEAST_SIZE, len(log_w) / 20)
    if size < _LEAST_SIZE or (are_uneven and k > _WORST_K):
        raise Collapse(
            f"the importance weights collapsed: {len(log_w):,} points are worth {size:.0f} "
            f"(the least is {_LEAST_SIZE}) and Pareto's k is {k:.2f} (the most is {_WORST_K}). "
            "Raise draws=, or use method='mcmc'"
        )
    return {"effective_size": size, "pareto_k": k}


def effective_size(log_w: Floats) -> float:
    """How many draws of equal weight these are worth: (Σ w)² / Σ w²."""
    if not np.isfinite(top := log_w.max(initial=-np.inf)):
        return 0.0
    weights = np.exp(log_w - top)
    return float(weights.sum() ** 2 / (weights @ weights))


def pareto_k(log_w: Floats) -> float:
    """The shape of the largest weights' tail, by the fit of Zhang and Stephens (2009).

    The length of that tail is the rule of Vehtari et al. (2024).
    """
    log_w = np.sort(log_w[np.isfinite(log_w)])
    size = int(min(len(log_w) / 5, 3 * math.sqrt(len(log_w))))
    if size < 5:
        return math.inf
    tail = np.exp(log_w[-size:] - log_w[-1]) - math.exp(log_w[-size - 1] - log_w[-1])
    if not tail[size // 4] > 0:  # ties leave nothing to fit, so only a lone large weight fails
        return 0.0 if tail[-1] < 0.5 else math.inf
    count = 30 + int(math.sqrt(size))
    rates = 1 / tail[-1] + (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * tail[size // 4])
    shapes = np.log1p(-rates[:, None] * tail).mean(axis=1)
    fits = size * (np.log(-rates / shapes) - shapes - 1)
    belief = np.exp(fits - fits.max())
    return float(np.log1p(-(belief @ rates / belief.sum()) * tail).mean())


def log_means(log_w: Floats) -> tuple[float, Floats]:
    """The log of the mean weight, and each scramble's mean relative to that mean."""
    top = float(log_w.max())
    means = np.exp(log_w - top).reshape(SCRAMBLES, -1).mean(axis=1)
    return top + math.log(means.mean()), means / means.mean()


def standard_error(replicates: Floats) -> Floats:
    """Of the mean along the first axis, widened as Student's t is for so few."""
    return replicates.std(axis=0, ddof=3) / math.sqrt(len(replicates))
