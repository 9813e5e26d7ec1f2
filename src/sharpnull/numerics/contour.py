"""The tail of the deficit by inverting its Laplace transform along a contour.

E[exp(-(z - 1) D)] = g(z) / g(1), where g is a product of factors, each raised to
its `power`. A factor whose shift is GAMMA is Γ(rho + z a) (|a| z / e)^(-z a). Any
other is (z + shift)^-rho (1 + shift / z)^(-z a). The exponents a may have either sign.
"""

import cmath
import math
from typing import TypeAlias

import numpy as np

from . import EPS, Floats
from .jit import helper
from .special import STIRLING_FROM, atanh_excess, stirling_series

# a, rho, power and shift by factor, and the number of factors.
Transform: TypeAlias = tuple[Floats, Floats, Floats, Floats, int]
GAMMA = -1.0

# Talbot's contour with the constants of Weideman (2006), for d = 1.
_POINTS = 24
_ANGLES = (np.arange(_POINTS // 2) + 0.5) * 2 * np.pi / _POINTS
_COT = 1 / np.tan(0.6407 * _ANGLES)
_NODES = _POINTS * (-0.6122 + 0.5017 * _ANGLES * _COT + 0.2645j * _ANGLES)
_SLOPES = 0.5017 * (_COT - 0.6407 * _ANGLES * (1 + _COT**2)) + 0.2645j
_WEIGHTS = 2 * np.exp(_NODES) * _SLOPES
# The tests hold Talbot's contour to this bound wherever `suits_talbot` is true.
TALBOT_ERROR = 1e-10

_FAR = 1e30  # which stands for no singularity on a side
_SETTLED = 3e-8  # a relative change on halving the step, whose square is rounding
_MOST_CANCELLED = 1e3  # the sum of the terms' sizes over their sum, which costs three digits
_GOLDEN = (math.sqrt(5.0) - 1.0) / 2.0


@helper
def _log(z: complex) -> complex:
    norm = max(z.real * z.real + z.imag * z.imag, 1e-300)
    return complex(0.5 * math.log(norm), math.atan2(z.imag, z.real))


@helper
def _log_linear(z: complex, log_z: complex, a: float, rho: float, shift: float) -> complex:
    """The log of a factor that is no gamma function."""
    if 8.0 * shift < abs(z.real) + abs(z.imag):
        u = shift / (2.0 * z + shift)
        excess = 2.0 * (u + atanh_excess(u))
    else:
        excess = _log(z + shift) - log_z
    return -rho * log_z - (rho + z * a) * excess


@helper
def _log_transform(z: complex, g: Transform) -> complex:
    """log g(z) up to a constant, for Im z ≥ 0.

    Stirling's leading terms cancel between the factors, so each factor is
    evaluated without them.
    """
    a, rho, power, shift, size = g
    log_z = _log(z)
    total = 0j
    turned = 0.0  # the negative exponents, summed first as they may cancel where z is vast
    for i in range(size):
        r = rho[i]
        if shift[i] != GAMMA:
            total += power[i] * _log_linear(z, log_z, a[i], r, shift[i])
            continue
        alpha = r + a[i]
        offset = math.log1p(r / a[i]) if a[i] > 0.0 else math.log(-alpha / a[i])
        x = z * a[i]
        w = x + r
        reach = 8.0 * abs(r) + STIRLING_FROM + 1.0
        if x.real * x.real + x.imag * x.imag > reach * reach:
            u = r / (x + w)
            excess = 2.0 * (u + atanh_excess(u))  # log(w / |a| z)
            value = x * excess + (r - 0.5) * (log_z + excess - offset)
            if a[i] < 0.0:
                value -= 1j * math.pi * (r - 0.5)
                turned += power[i] * a[i]
        else:
            product = 1.0 + 0j
            steps = 0.0
            while w.real * w.real + w.imag * w.imag < STIRLING_FROM * STIRLING_FROM:
                product *= w
                w += 1.0
                steps += 1.0
            rise = (z - 1.0) * a[i] + steps
            if abs(rise.real) + abs(rise.imag) < alpha / 8.0:
                u = rise / (w + alpha)
                log_w = 2.0 * (u + atanh_excess(u))  # log(w / alpha)
            else:
                log_w = _log(w * (1.0 / alpha))
            value = x * (log_w + offset - log_z) + (r + steps - 0.5) * log_w
            if steps > 0.0:
                value += steps * (math.log(alpha) - 1.0) - _log(product)
        total += power[i] * (value + stirling_series(w))
    return total - 1j * math.pi * turned * z


@helper
def _strip(g: Transform) -> tuple[float, float]:
    """The singularities of g nearest to z = 1, on the left and on the right."""
    a, rho, power, shift, size = g
    left, right = -_FAR, _FAR
    for i in range(size):
        if shift[i] != GAMMA:
            left = max(left, -shift[i])
        elif power[i] > 0.0 and a[i] > 0.0:
            left = max(left, -rho[i] / a[i])
        elif power[i] > 0.0:
            right = min(right, -rho[i] / a[i])
    return left, right


@helper
def suits_talbot(d: float, g: Transform) -> bool:
    """Whether this is a tail of a few cells under a weak reference."""
    a, rho, power, shift, size = g
    weight = decay = 0.0  # g falls as z^-decay, which every empty cell steepens
    for i in range(size):
        decay -= power[i] * (rho[i] - 0.5)
        if shift[i] != GAMMA or a[i] < 0.5 or (power[i] > 0.0 and not 0.5 <= rho[i] <= 1.0):
            return False
        weight += power[i] if power[i] > 0.0 else 0.0
        if power[i] < 0.0 and rho[i] > 3.0:
            return False
    return d > 1.0 and weight <= 4.0 and decay < 3.0


@helper
def talbot_tail(d: float, g: Transform) -> tuple[float, float]:
    """log P(D ≥ d) and its error, from a fixed contour around the left singularity."""
    left = _strip(g)[0]
    at_one = _log_transform(1.0 + 0j, g).real
    total = 0.0
    for j in range(len(_NODES)):
        z = complex(_NODES[j]) * (1.0 / d) + left
        transform = cmath.exp(_log_transform(z, g) - at_one)
        total += (complex(_WEIGHTS[j]) * (1.0 - transform) / (z - 1.0)).imag
    log_ev = math.log(total / d) + (left - 1.0) * d
    return log_ev, TALBOT_ERROR - 4.0 * EPS * log_ev


@helper
def _height(z: float, d: float, g: Transform) -> float:
    """The log of the Bromwich integrand on the real axis, where it is convex."""
    transform = _log_transform(complex(z, 0.0), g).real
    return (z - 1.0) * d + transform - math.log(abs(z - 1.0))


@helper
def _between(pole: float, s: float) -> float:
    """The point with logit s on the way from 1 to the pole."""
    if s < 0.0:
        return 1.0 + (pole - 1.0) / (1.0 + math.exp(-s))
    return pole + (1.0 - pole) / (1.0 + math.exp(s))


@helper
def _saddle(pole: float, d: float, g: Transform) -> float:
    """The lowest point of the integrand between 1 and the pole, by golden section."""
    width = abs(pole - 1.0)
    low = math.log(1e-12 / width)
    high = 0.0 if abs(pole) == _FAR else math.log(width / (1e-13 * abs(pole) + 1e-30))
    s = high - _GOLDEN * (high - low)
    best = _height(_between(pole, s), d, g)
    flat = 0
    while flat < 2 and high - low > 1e-9:
        trial = s + (1.0 - _GOLDEN) * (high - s if high - s > s - low else low - s)
        value = _height(_between(pole, trial), d, g)
        flat = flat + 1 if abs(value - best) < 0.05 and high - low < 1.0 else 0
        if value < best:
            s, trial, best = trial, s, value
        if trial < s:
            low = trial
        else:
            high = trial
    return _between(pole, s)


@helper
def _integrate(
    centre: float, scale: float, tilt: float, d: float, g: Transform
) -> tuple[float, float]:
    """The Bromwich integral in units of its integrand at `centre`, and its error.

    The path is a hyperbola through `centre` that leans left of the vertical by
    `tilt`. The trapezoid rule squares its error each time the step is halved.
    """
    base = _log_transform(complex(centre, 0.0), g).real
    across, along = scale * math.sin(tilt), scale * math.cos(tilt)
    total = gross = 0.5 * along
    previous = math.inf
    step = 0.25
    for level in range(9):
        u = step
        small = 0
        while small < 2:
            grow = math.exp(u)
            cosh, sinh = 0.5 * (grow + 1.0 / grow), 0.5 * (grow - 1.0 / grow)
            move = complex(across * (1.0 - cosh), along * sinh)
            z = centre + move
            exponent = move * d + _log_transform(z, g) - base
            if not exponent.real < 30.0 or u > 100.0:
                return 0.0, math.inf
            slope = complex(along * cosh, across * sinh)
            term = cmath.exp(exponent) * slope * (centre - 1.0) / (z - 1.0)
            total += term.real
            extent = abs(term.real) + abs(term.imag)
            gross += extent
            small = small + 1 if extent < 1e-16 * gross else 0
            u += step if level == 0 else 2.0 * step
        value = total * step / math.pi
        change = abs(value - previous)
        if level >= 2 and change < _SETTLED * value and gross < _MOST_CANCELLED * total:
            change /= value
            return value, change * math.sqrt(change) + 100.0 * EPS * gross / total
        previous = value
        step /= 2.0
    return 0.0, math.inf


@helper
def saddle_tail(d: float, g: Transform) -> tuple[float, float]:
    """log P(D ≥ d) and its error, from a contour through the saddle point.

    It integrates the side of d away from the mean of D, so that the e-value and
    its complement both keep their relative accuracy.
    """
    left, right = _strip(g)
    at_one = _log_transform(1.0 + 0j, g).real
    nudge = 1e-4 * min(1.0, 1.0 - left, right - 1.0)
    ahead = _height(1.0 + nudge, d, g)
    upper = ahead > _height(1.0 - nudge, d, g)
    pole = left if upper else right
    centre = _saddle(pole, d, g)

    room = min(abs(centre - 1.0), abs(centre - pole))
    height = _height(centre, d, g)
    bend = -2.0 * height
    for side in (-0.2, 0.2):
        bend += _height(centre + side * room, d, g)
    scale = room * min(2.0, 0.6 / math.sqrt(max(bend, 1e-3)))

    a, rho, power, shift, size = g
    noise = 0.0
    for i in range(size):
        noise += abs(power[i]) * (30.0 + 4.0 * min(abs(a[i]), 8.0 * abs(rho[i])))
        if shift[i] > 0.0:
            noise += 4.0 * (abs(a[i]) + abs(rho[i])) * math.log1p(shift[i])
    # Lean to the side where exp(z d) decays; if that fails, stand straighter.
    tilt = math.copysign(math.pi / 8.0, d)
    for _ in range(4):
        value, error = _integrate(centre, scale, tilt, d, g)
        if error < math.inf:
            log_tail = height - at_one + math.log(value)
            error += EPS * (noise + 4.0 * abs(log_tail))
            if upper:
                return log_tail, error
            below = math.exp(log_tail)
            return math.log1p(-below), error * below / (1.0 - below)
        tilt /= 8.0
    chernoff = height - at_one + math.log(abs(centre - 1.0))  # a bound on the log of this side
    return 0.0, math.exp(chernoff) if chernoff < -37.0 and not upper else math.inf  # below EPS
