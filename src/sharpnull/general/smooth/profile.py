"""Confidence functions from the signed root of the likelihood ratio, and from r*.

Barndorff-Nielsen's r* corrects r by a quantity q. Here q is in the form of a tangent exponential
model, for which the loss supplies the canonical parameter.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from sharpnull.distributions.location import Student
from sharpnull.distributions.pivots import ScorePivot, outward, rstar_shift
from sharpnull.distributions.scales import scale_between
from sharpnull.distributions.tails import LOG_HALF, Statistic, normal_scores
from sharpnull.errors import ConvergenceError, SharpnullError, UnsupportedError
from sharpnull.general.optimise.constraints import COMPLEX_STEP
from sharpnull.hypothesis.expression import Expression
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import plane
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.numerics import Floats
from sharpnull.numerics.quadrature import Interpolant
from sharpnull.numerics.roots import Derivatives, solve
from sharpnull.numerics.special import log_gamma_tail

from .fits import Fits
from .minima import Expansion, Minimum, Planes, inverse_root, solved, thin

# Values with no reason given are round numbers, set by hand. tests/models/likelihoods holds the
# limits that they give, under separation too.
_TOLERANCE = 1e-7  # of a signed root, which is about what Newton's method leaves
_LEVEL = 1e-7  # a deficit that shows that the likelihood does not level off on that side
_LEAST_GONE, _BEYOND = 3.0, 10  # that is probed so many times as far as the fit went, or this far
_STEEP, _PARALLEL = 1e-3, 1 - 1e-10  # a slope that is no rounding, and a cosine that is 1
_ALIKE = 6  # decimals to which two directions must agree
_AT_CENTRE = 1e-3  # a root so small that rounding in its square spoils a slope
_NEAR = 0.1  # standard errors from the estimate, within which r* is 0/0 and is interpolated
_BESIDE = np.array([-_NEAR, _NEAR])
_LEAST_SLOPE, _MOST_SLOPE = 0.1, 3  # of r* against r, outside which it is not trusted
# With so large a correction, or so few rows for each variable, r* is probed farther out.
_LARGE, _FEW_ROWS = 0.5, 5
_VAST = 1.9  # a correction that would all but put the estimate outside its 95% interval
_PROBES = (-4, -2, -1, -_NEAR, _NEAR, 1, 2, 4)
_CERTAIN = 6.0  # a root that no correction would bring into doubt
_BLURRED = 1e4  # standard errors, past which rounding spoils the correction of a level profile
_FARTHEST = 200.0  # the log of a positive parameter that is as good as infinite
_MANY = 100  # values, which take more fits than a few panels of an interpolant, at 17 each
_STRAIGHT = 20  # standard errors, within which a limit is sought on a nearly straight line
_REACH = 25.0  # in asinh of those: a limit 7e11 standard errors away counts as infinite
_MOST_FAILURES = 5  # fits that may fail in the search for one limit
_WORST_MISS = 1e-3  # of a limit's score; a larger one shows a jump


class Constrained(NamedTuple):
    """The best fit at one value: its signed root, and the Hessian of the Lagrangian."""

    root: float
    x: Floats
    hessian: Floats
    normal: Floats  # the quantity's gradient


class SignedRoot(ScorePivot):
    """Of a linear function of x. Its `estimate` may be infinite, or nan if every value fits."""

    method = "likelihood"
    tolerance = _TOLERANCE

    def __init__(self, fits: Fits, row: Floats, is_log: bool) -> None:
        self.fits, self.row, self.data = fits, row, np.zeros((1, 1))
        self._most = _FARTHEST if is_log else math.inf
        self.centre = self.origin = float(row @ fits.mode.x)
        self.open = {-1: False, 1: False}  # whether the likelihood levels off on each side
        self.is_finite = fits.mode.attained or bool(fits.is_determined(row))
        if self.is_finite:
            self.spread = float(fits.errors(row[None])[0])
        else:
            self.origin, self.spread = float(row @ fits.loss.start), float(np.linalg.norm(row))
            self.open = self._open_sides()

    def _open_sides(self) -> dict[int, bool]:
        """Functions that move alike along the flat axes share them, as all levels of a category do
        when its reference is separated.
        """
        moves, known = self.row @ self.fits.flat_axes, self.fits.open_sides
        way = tuple(np.round(moves / np.linalg.norm(moves), _ALIKE).tolist())
        if way not in known:
            known[way] = {side: self._levels_off(side) for side in (-1, 1)}
        return known[way]

    @cached_property
    def _planes(self) -> Planes:
        return Planes(self.fits.loss, self.fits.mode, self.row[None])

    def _is_barred(self, x: Floats, side: int) -> bool:
        """Whether, among the flat axes, a convex loss rises at x just as this function moves.

        It rises nowhere along a way on which it levels off, so no such way leads to that side.
        """
        fits = self.fits
        own, pull = np.array([side * self.row, fits.loss.expand(x).gradient]) @ fits.flat_axes
        along = float(pull @ own / np.linalg.norm(own))
        return fits.loss.convex and along > max(_STEEP, _PARALLEL * float(np.linalg.norm(pull)))

    @np.errstate(all="ignore")
    def _levels_off(self, side: int) -> bool:
        """A profile that has not risen ten times as far out as the fit went is taken not to."""
        fits, axes = self.fits, self.fits.flat_axes
        gone = max(float(np.linalg.norm(fits.mode.x - fits.loss.start)), _LEAST_GONE)
        reach = _BEYOND * gone * float(np.linalg.norm(self.row @ axes))
        way = axes @ (self.row @ axes)
        way, back = side * way / (self.row @ way), abs(self.centre - self.origin)
        if fits.loss.values((fits.mode.x + reach * way)[None])[0] < fits.mode.value + _LEVEL:
            return True
        if self._is_barred(fits.mode.x + back * way, side):
            return False
        for step in sorted([back, reach / 20, reach / 4, reach]):
            try:
                if fits.deficit(self._at(self.centre + side * step)) > _LEVEL:
                    return False
            except ConvergenceError:  # which far out is overflow, and no rise
                if step < reach / 4:
                    raise
                break
        return True

    @property
    def estimate(self) -> float:
        if all(self.open.values()):
            return math.nan
        if any(self.open.values()):
            return math.inf if self.open[1] else -math.inf
        return self.centre

    @property
    def open_axes(self) -> int:
        """The number of flat axes that holding this function would close."""
        return max(self.fits.axes_closed_by(self._at(self.origin).hessian), 1)

    def _at(self, t: float) -> Minimum:
        return self._planes.at(np.array([min(max(t, -self._most), self._most)]))

    def _side(self, t: float) -> int:
        return 1 if t > self.centre else -1

    def _derivatives(self, t: float) -> Derivatives:
        side = self._side(t)
        if t == self.centre or self.open[side]:
            return 0.0, 0.0, 0.0
        if math.isinf(t) and not (t > 0 and self._most < t):
            return t, 0.0, 0.0
        at = self._at(t)
        root = side * math.sqrt(2 * self.fits.deficit(at))
        if abs(root) < _AT_CENTRE or not at.attained:
            return root, 0.0, 0.0
        tangent = self._planes.tangent(at)[:, 0]
        slope = float(at.gradient @ tangent) / root
        return root, slope, (float(tangent @ at.hessian @ tangent) - slope * slope) / root

    def constrained(self, t: float) -> Constrained:
        at = self._at(t)
        root = self._side(t) * math.sqrt(2 * self.fits.deficit(at))
        return Constrained(root, at.x, at.hessian, self.row)

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        return side * _at_each(lambda at: self._derivatives(at)[0], t, self.origin, self.spread)

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        return np.array([self._limit(side * score) for score in z.tolist()])

    def _limit(self, z: float) -> float:
        if z == 0:
            return self.estimate
        if math.isinf(z) or self.open[1 if z > 0 else -1]:
            return math.copysign(math.inf, z)
        return _solve(self._derivatives, z, self.origin, self.spread, z if self.is_finite else 0.0)


class AdjustedRoot(SignedRoot):
    """Of a scale with an infinite estimate, by Cox and Reid's (1987) adjusted profile.

    The coefficients have used up some of the spread, and r* cannot allow for that there.
    """

    @cached_property
    def _kept(self) -> Floats:
        """The directions that the data determine."""
        return solved(self.fits.flat_axes.T)[1]

    def _log_information(self, at: Minimum) -> float:
        return _log_det(self._kept.T @ at.hessian @ self._kept)

    def _derivatives(self, t: float) -> Derivatives:
        root = super()._derivatives(t)[0]
        if 0 < abs(root) < math.inf:
            lost = self._log_information(self.fits.mode) - self._log_information(self._at(t))
            root = math.copysign(math.sqrt(max(root**2 - max(lost, 0), 0)), root)
        return root, 0.0, 0.0


def _at_each(f: Callable[[float], float], t: Floats, centre: float, spread: float) -> Floats:
    """Many values are interpolated, unless a panel reaches far beyond them, where fits fail."""
    each = partial(outward, f, centre)
    if len(t) > _MANY:
        with suppress(ConvergenceError, UnsupportedError):
            return Interpolant(each, centre, 2 * spread, _TOLERANCE)(t)
    return each(t)


def _solve(
    score: Callable[[float], Derivatives], z: float, origin: float, spread: float, start: float
) -> float:
    """In asinh of many standard errors, where a near limit is linear and a far one is in reach."""
    unit, failures, least_miss = _STRAIGHT * spread, 0, math.inf

    def stretched(_: None, u: float) -> Derivatives:
        nonlocal failures, least_miss
        u = min(max(u, -_REACH), _REACH)
        try:
            value, slope, bend = score(origin + unit * math.sinh(u))
        except (ConvergenceError, UnsupportedError):  # the limit may still lie nearer
            failures += 1
            if failures > _MOST_FAILURES:
                raise _irregular() from None
            return math.copysign(math.inf, u), 0.0, 0.0
        if math.isinf(value):
            failures += 1
        if not slope and least_miss == math.inf and abs(value - z) > _WORST_MISS:
            slope = 1 / spread  # Wald's, which gives the secant a good first step
        least_miss = min(least_miss, abs(value - z))
        speed = unit * math.cosh(u)
        return value, slope * speed, bend * speed**2 + slope * unit * math.sinh(u)

    u = solve(stretched, None, z, math.asinh(start / _STRAIGHT), 1 / _STRAIGHT)
    if abs(u) >= _REACH:
        return math.copysign(math.inf, u)
    if least_miss > _WORST_MISS * max(1, abs(z)):
        raise _irregular()
    return origin + unit * math.sinh(u)


def _irregular() -> UnsupportedError:
    return UnsupportedError(
        "with so little data for each parameter, the likelihood is too irregular there for this "
        "method",
        "fewer terms, or another method",
    )


class TangentModel:
    """The exponential family nearest to the data, in the directions that they determine."""

    @np.errstate(all="ignore")
    def __init__(self, fits: Fits) -> None:
        self.fits, axes = fits, fits.flat_axes
        self._kept = thin(solved(axes.T)[1]) if axes.shape[1] else None
        self._canonical = fits.loss.canonical(fits.mode.x)
        self._at_mode, jacobian = self._parameter(fits.mode.x)
        self._log_scale = _log_det(self._within(fits.mode.hessian)) / 2 - _log_det(jacobian)

    def _along(self, rows: Floats) -> Floats:
        return rows if self._kept is None else rows @ self._kept

    def _within(self, matrix: Floats) -> Floats:
        return self._along(self._along(matrix).T).T

    def _parameter(self, x: Floats) -> tuple[Floats, Floats | None]:
        """With its Jacobian, unless that is the identity."""
        if self._canonical is None:
            return self._along(x), None
        value, jacobian = self._canonical(x)
        return self._along(value), self._within(jacobian)

    @np.errstate(all="ignore")
    def log_q(self, x: Floats, hessian: Floats, normals: Floats, pulls: Floats) -> float:
        """At the best fit on a surface. `pulls` weigh its normals, to say which way to measure."""
        (value, jacobian), normals = self._parameter(x), self._along(normals)
        if not math.isfinite(log_volume := _log_det(jacobian)):
            return math.nan
        gaps = self._at_mode - value
        if jacobian is not None:
            gaps = np.asarray(np.linalg.solve(jacobian, gaps), float)
        # Bordered by the normals, the Hessian has the determinant that it has within the surface.
        corner = np.zeros((len(normals), len(normals)))
        bordered = np.block([[corner, normals], [normals.T, self._within(hessian)]])
        log_volume += self._log_scale - _log_det(bordered) / 2
        return float(np.log(abs(pulls @ normals @ gaps)) + log_volume)

    @np.errstate(all="ignore")
    def modified_ratio(self, x: Floats, local: Expansion, normals: Floats, w: float) -> float:
        """Skovgaard's (2001) w*, which for one equation is the square of r*."""
        if w < _NEAR**2:
            return w
        # Only the shape of the tested block matters. A scale is kept apart, as its mean slope is.
        information, scales = local.hessian.copy(), self.fits.space.bounded
        information[scales], information[:, scales] = 0, 0
        information[scales, scales] = self.fits.mode.hessian[scales, scales]
        spreads = self._along(normals) @ inverse_root(self._within(information))[0]
        covariance = spreads @ spreads.T
        pulls = np.linalg.solve(normals @ normals.T, normals @ local.gradient).astype(float)
        log_q = self.log_q(x, local.hessian, normals, pulls) + np.linalg.slogdet(covariance)[1] / 2
        root = math.sqrt(w)
        return max(root + _shift(root, log_q, pulls @ covariance @ pulls, len(normals)), 0.0) ** 2


def _log_det(matrix: Floats | None) -> float:
    return 0.0 if matrix is None else float(np.linalg.slogdet(matrix)[1])


def _shift(root: float, log_q: float, rao: float = 1.0, df: int = 1) -> float:
    """What r* adds to r. Far out, r serves where that has no value."""
    if math.isfinite(shift := rstar_shift(root, log_q, rao, df)):
        return shift
    if abs(root) < _CERTAIN:
        raise _irregular()
    return 0.0


class ModifiedRoot(ScorePivot):
    method = "rstar"
    tolerance = 1e-4

    def __init__(
        self,
        tangent: TangentModel,
        constrained: Callable[[float], Constrained],
        centre: float,
        spread: float,
        nearby: "ModifiedRoot | None" = None,
    ) -> None:
        """`nearby` is a quick guess at it, whose limits serve only where this one confirms them."""
        self.tangent, self.constrained, self.data = tangent, constrained, np.zeros((1, 1))
        self.centre, self.spread, self.nearby = centre, spread, nearby

    def _terms(self, t: float) -> tuple[float, float]:
        """r, and what r* adds to it."""
        root, x, hessian, normal = self.constrained(t)
        if not 0 < abs(root) < math.inf:
            return root, 0.0
        log_q = self.tangent.log_q(x, hessian, normal[None], np.ones(1))
        return root, _shift(root, log_q)

    def _added(self, gaps: Floats) -> Floats:
        return np.array([self._terms(self.centre + gap * self.spread)[1] for gap in gaps.tolist()])

    @cached_property
    def _beside_centre(self) -> Floats:
        return self._added(_BESIDE)

    @cached_property
    def _across_centre(self) -> Floats:
        """The coefficients of a cubic for the correction, which in small samples is bent."""
        added = np.append(self._beside_centre, self._added(2 * _BESIDE))
        return np.polyfit(np.append(_BESIDE, 2 * _BESIDE), added, 3)

    def checked(self, widened: Callable[[], ScorePivot]) -> ScorePivot:
        """Itself, if it rises somewhat as r does. Near separation it may fall, or soar."""
        loss, quick = self.tangent.fits.loss, self.nearby or self
        with suppress(ConvergenceError, UnsupportedError):
            roots, added = _BESIDE, quick._beside_centre
            size = np.abs(added).max()
            if size > _LARGE or loss.size < _FEW_ROWS * len(loss.start):
                roots, added = np.transpose(
                    [quick._terms(self.centre + self.spread * k) for k in _PROBES]
                )
            rises, steps = np.diff(roots + added), np.diff(roots)
            if (_LEAST_SLOPE * steps < rises).all():
                soars = size > _VAST or (rises >= _MOST_SLOPE * steps).any()
                return _Wider(widened(), self) if soars else self
        return widened()

    def _modified(self, t: float) -> float:
        if math.isinf(t):
            return t
        gap = (t - self.centre) / self.spread
        if abs(gap) > _BLURRED and abs(root := self.constrained(t).root) < _CERTAIN:
            return root + float(self._added(np.sign([gap]) * _BLURRED)[0])
        if abs(gap) >= _NEAR:
            return sum(self._terms(t))
        root = self.constrained(t).root if abs(gap) > _AT_CENTRE else gap
        return root + float(np.polyval(self._across_centre, gap))

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        return side * _at_each(self._modified, t, self.centre, self.spread)

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        return np.array([self._limit(goal) for goal in (side * z).tolist()])

    def _limit(self, z: float) -> float:
        if math.isinf(z):
            return z
        if self.nearby:
            with suppress(SharpnullError):
                t = self.nearby._limit(z)
                if abs(self._modified(t) - z) < self.tolerance / 4:
                    return t
        return _solve(lambda t: (self._modified(t), 0.0, 0.0), z, self.centre, self.spread, z)


def derivatives(fits: Fits, e: Expression, x: Floats) -> tuple[Floats, Floats]:
    """The gradient and Hessian in x of an expression, by complex steps."""
    coordinates, basis = fits.space.coordinates, fits.embedding.basis
    theta = coordinates.point((x + 1j * COMPLEX_STEP * np.eye(len(x))) @ basis.T)
    slopes = np.zeros_like(theta)
    e.add_gradient(theta, {}, np.ones(len(x)), slopes)
    slopes = coordinates.pull_back(theta, slopes) @ basis
    return slopes[0].real, slopes.imag / COMPLEX_STEP


def curved_root(
    tangent: TangentModel, quantity: Quantity, centre: float, spread: float
) -> ModifiedRoot:
    """For a quantity that is not linear in x. A quick fit goes on from the nearest one known."""
    from sharpnull.general.optimise.search import continue_from

    fits, scale = tangent.fits, scale_between(quantity.low, quantity.high)
    known = {centre: fits.theta}

    def constrained(t: float, quick: bool = False) -> Constrained:
        hypothesis = Hypothesis.that(quantity, float(scale.from_line(np.array(t))), 0, fits.space)
        near = known[min(known, key=lambda at: abs(at - t))]
        fit = continue_from(hypothesis, fits.objective, near) if quick else None
        fit = fit or fits.best(hypothesis).fit
        known[t] = fit.theta
        x = fits.embedding.places(fit.theta)[0]
        _, gradient, hessian = fits.loss.expand(x)
        normal, bend = derivatives(fits, quantity.base, x)
        root = math.copysign(math.sqrt(2 * max(fit.deficit[0], 0)), t - centre)
        return Constrained(root, x, hessian - gradient @ normal / (normal @ normal) * bend, normal)

    nearby = ModifiedRoot(tangent, partial(constrained, quick=True), centre, spread)
    return ModifiedRoot(tangent, constrained, centre, spread, nearby)


def surface(fits: Fits, hypothesis: Hypothesis, x: Floats, count: int) -> tuple[Floats, Expansion]:
    """At the best fit to so many independent equations: their normals, and the Lagrangian."""
    local, face = fits.loss.expand(x), plane(hypothesis)
    if face and (equations := fits.embedding.equations(face)):
        return equations[0] @ fits.embedding.basis, local
    each = [derivatives(fits, e, x) for e, _ in hypothesis.explicit[0].constraints]
    normals, bends = map(np.array, zip(*each, strict=True))
    bend = np.tensordot(np.linalg.lstsq(normals.T, local.gradient)[0], bends, 1)
    return np.linalg.svd(normals)[2][:count], local._replace(hessian=local.hessian - bend)


class SeparatedRoot(ScorePivot):
    """Where the estimate is infinite, r² is chi-square on one more degree for each open axis.

    With one axis the tail is half the likelihood ratio. For a count of 0, that is its mid-P.
    """

    method = "rstar"

    def __init__(self, root: ScorePivot, axes: int, share: float) -> None:
        """`share` is that of the data which the other parameters have not used up."""
        self.root, self.shape, self.share = root, (1 + axes) / 2, share
        self.data, self.tolerance = root.data, root.tolerance

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        roots = self.root.score(data, t, side)
        log_p = log_gamma_tail(np.full(len(t), self.shape), self.share * roots**2 / 2)
        return np.copysign(normal_scores(log_p + LOG_HALF), roots)

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        from scipy.special import gammainccinv, ndtr

        sizes = np.sqrt(2 * gammainccinv(self.shape, 2 * ndtr(-np.abs(z))) / self.share)
        return self.root.at_score(data, np.copysign(sizes, z), side)


class _Wider(ScorePivot):
    """It excludes only what both do. A vast correction overshoots, but shows a real bias."""

    method, tolerance = "rstar", ModifiedRoot.tolerance

    def __init__(self, widened: ScorePivot, modified: ModifiedRoot) -> None:
        self.widened, self.modified, self.data = widened, modified, widened.data

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        z = self.widened.score(data, t, side)
        with suppress(ConvergenceError, UnsupportedError):
            return self.modified.score(data, t, side).clip(np.minimum(z, 0), np.maximum(z, 0))
        return z

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        t = self.widened.at_score(data, z, side)
        for at in range(len(z)):
            with suppress(ConvergenceError, UnsupportedError):
                if (self.modified.score(data, t[[at]], side) - z[at]) * z[at] <= 0:
                    t[at] = self.modified.at_score(data, z[[at]], side)[0]
        return t


class QuasiRoot(ScorePivot):
    """r over the root of an estimated dispersion is Student's t."""

    method = "quasi"

    def __init__(self, root: ScorePivot, dispersion: float, df: float) -> None:
        self.root, self.law = root, Student(df, 0, dispersion**0.5)
        self.data, self.tolerance = root.data, root.tolerance

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        roots = self.root.score(data, t, side)
        return np.copysign(normal_scores(self.law.log_tail(data, -np.abs(roots), 1)), roots)

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        from scipy.special import log_ndtr

        return self.root.at_score(data, self.law.quantile(data, log_ndtr(z), 1), side)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return self.law.statistic(data, self.root.score(data, t, 1))
