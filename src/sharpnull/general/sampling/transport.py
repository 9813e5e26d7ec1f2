"""A change of coordinates that makes a density nearly spherical.

Each coordinate in turn is centred and scaled by simple functions of those before it,
which straightens correlations, bends and *funnels*, in which one coordinate sets the spread of
another. An asymmetric sinh-arcsinh function (Jones and Pewsey 2009) then takes out its skew. The
map is fitted by least squares to values of the log density, so one that it can match is matched
without sampling noise.
"""

from __future__ import annotations

import math
from copy import copy
from typing import NamedTuple

import numpy as np

from sharpnull.numerics import Floats, Ints

# These, and the damping of the fit, are by trial on tests/general/density.
MAX_TERMS = 640  # which bounds the cost of a fit; past it, only the first coordinates move others
_BEND = 3.0  # where the tails begin, in standard deviations
_CAP, _FUNNEL_CAP = 200, 30  # and where a coordinate's effect on the others levels off
_STEEP = 0.25  # a funnel as steep as that of a mean and a sigma from eight values
_RIDGE = 1e-3  # the penalty on the squares of the terms
_MOST_STEPS, _LEAST_GAIN = 12, 0.03  # of a fit, and the share of the loss that one must gain


class _Pass(NamedTuple):
    """The stages of the map at each row."""

    y: Floats  # centred and scaled
    shrink: Floats
    w: Floats  # asinh(y)
    right: Floats
    left: Floats
    z: Floats
    log_det: Floats


def _bounded(log_scale: Floats) -> Floats:
    return np.clip(log_scale, -40, 40)  # far from overflow


def leaders(dim: int) -> int:
    """How many of the first coordinates move those after them."""
    return max(0, (MAX_TERMS // dim - 5) // 3)


class Transport:
    """A smooth one-to-one map from x to z. It starts as plain whitening.

    Its terms are five for each coordinate (shift, scale and three of shape), and three for each
    link from an earlier one (a slope, a curve and a funnel).
    """

    def __init__(self, centre: Floats, root: Floats, order: Ints) -> None:
        self.dim = dim = len(centre)
        self._centre, self._order = centre, order
        upper = np.linalg.qr(root[order].T).R
        self._root = upper.T * np.sign(np.diag(upper))
        self._whiten = np.linalg.inv(self._root)
        self._log_det = -float(np.log(np.diag(self._root)).sum())
        self._links = np.nonzero(np.tri(dim, k=-1) * (np.arange(dim) < leaders(dim)))
        self.terms = 5 * dim + 3 * len(self._links[0])
        self._set(np.zeros(self.terms))

    def restarted(self, x: Floats, weights: Floats, reverse: bool) -> Transport:
        """The map that whitens weighted points, in this one's order or in the reverse."""
        centre = weights @ x / weights.sum()
        root = (x - centre).T * np.sqrt(weights / weights.sum())
        floor = self.dim / weights.sum() * np.diag(np.linalg.norm(root, axis=1)) / 30
        order = self._order[::-1] if reverse else self._order
        return Transport(centre, np.hstack([root, floor]), order)

    def _set(self, values: Floats) -> None:
        self._values = values
        own = values[: 5 * self.dim].reshape(5, self.dim)
        self._shift, self._log_scale = own[:2]
        self._a, self._b, self._k = np.exp(own[2:])
        self._slopes, self._curves, self._funnels = links = np.zeros((3, self.dim, self.dim))
        links[:, self._links[0], self._links[1]] = values[5 * self.dim :].reshape(3, -1)
        self.has_funnel = bool(np.abs(self._funnels).max() > _STEEP)

    def _capped(self, v: Floats) -> Floats:
        """In a funnel's heavy tails, the slightest link would else wreck the other coordinates."""
        cap = _FUNNEL_CAP if self.has_funnel else _CAP
        return np.clip(v, -cap, cap)

    def _standard(self, x: Floats) -> Floats:
        return (x - self._centre)[:, self._order] @ self._whiten.T

    def _pass(self, v: Floats) -> _Pass:
        a, b, capped = self._a, self._b, self._capped(v)
        log_shrink = -_bounded(self._log_scale + capped @ self._funnels.T)
        shrink = np.exp(log_shrink) / _BEND
        y = (v - self._shift - capped @ self._slopes.T - capped**2 @ self._curves.T) * shrink
        w = np.arcsinh(y)
        right, left = np.exp(a * w), np.exp(-b * w)
        gain = self._k / (a + b)
        slopes = np.log(gain * (a * right + b * left) / np.hypot(1, y)) + log_shrink
        z = _BEND * gain * (right - left)
        return _Pass(y, shrink, w, right, left, z, slopes.sum(axis=1) + self._log_det)

    def forward(self, x: Floats) -> tuple[Floats, Floats]:
        """z and log det dz/dx, by row."""
        at = self._pass(self._standard(x))
        return at.z, at.log_det

    def log_radius(self, x: Floats) -> Floats:
        z = self.forward(x)[0]
        return np.log(np.einsum("ij,ij->i", z, z)) / 2

    def inverse(self, z: Floats) -> Floats:
        a, b = self._a, self._b
        size = np.abs(z) * (a + b) / (_BEND * self._k)
        up, down = np.where(z > 0, a, b), np.where(z > 0, b, a)
        w = np.log1p(size) / up
        for _ in range(50):  # Newton's method on up w = log(size + exp(-down w))
            rest = np.exp(-down * w)
            step = (up * w - np.log(size + rest)) / (up + down * rest / (size + rest))
            w = np.maximum(w - step, 0)  # from below the root, it climbs to it steadily
            if not (np.abs(step) > 1e-6).any():
                break
        v = np.asfortranarray(_BEND * np.sinh(np.copysign(w, z)))
        capped = np.empty_like(v)
        for j in range(self.dim):
            earlier = capped[:, :j]
            log_scale = _bounded(self._log_scale[j] + earlier @ self._funnels[j, :j])
            v[:, j] = v[:, j] * np.exp(log_scale) + self._shift[j]
            v[:, j] += earlier @ self._slopes[j, :j] + earlier**2 @ self._curves[j, :j]
            capped[:, j] = self._capped(v[:, j])
        x = np.empty(z.shape)
        x[:, self._order] = v @ self._root.T
        return x + self._centre

    def _gradient(self, v: Floats, at: _Pass, pull: Floats) -> Floats:
        """By row, the derivatives in the map's terms of log_det + Σ pull z."""
        a, b = self._a, self._b
        gain = _BEND * self._k / (a + b)
        slope = a * at.right + b * at.left
        root = np.hypot(1, at.y)
        by_w = pull * gain * slope + (a * a * at.right - b * b * at.left) / slope - at.y / root
        by_y = by_w / root
        by_shift, by_scale = -by_y * at.shrink, -by_y * at.y - 1
        by_k = pull * at.z + 1
        by_a = at.right * (pull * gain * at.w + (1 + a * at.w) / slope) - by_k / (a + b)
        by_b = at.left * (pull * gain * at.w + (1 - b * at.w) / slope) - by_k / (a + b)
        i, j = self._links
        capped, pushes = self._capped(v)[:, j], by_shift[:, i]
        links = [pushes * capped, pushes * capped**2, by_scale[:, i] * capped]
        return np.hstack([by_shift, by_scale, a * by_a, b * by_b, by_k, *links])

    def fitted(self, x: Floats, log_density: Floats, weights: Floats) -> tuple[Transport, float]:
        """A map under which the density is more nearly a function of |z|, and the misfit.

        Levenberg-Marquardt steps lower a robust loss. The function of |z| is a
        combination of a Gaussian's and a Student t's.
        """
        v, weights = self._standard(x), weights / weights.sum()
        log_density = log_density - weights @ log_density
        best = self
        state = _Misfit(self, v, log_density, weights)
        if state.loss == math.inf:  # a point overflows under this map, so it gives no step
            return self, math.inf
        damping = 1e-3
        for _ in range(_MOST_STEPS if self.terms <= MAX_TERMS else 0):
            normal, right = state.equations()
            for _ in range(6):
                system = normal + np.diag(damping * (np.diag(normal) + 1e-3))
                step = np.linalg.solve(system, right)[: self.terms]
                trial = copy(best)
                trial._set(best._values + step / max(1, np.abs(step).max()))
                moved = _Misfit(trial, v, log_density, weights)
                if moved.loss < state.loss:
                    break
                damping *= 8
            else:
                break
            gain = state.loss - moved.loss
            best, state, damping = trial, moved, damping / 8
            if gain < _LEAST_GAIN * state.loss + 1e-6:
                break
        return best, math.sqrt(state.loss)


class _Misfit:
    """The residuals of a map, after the best function of |z|."""

    def __init__(self, map_: Transport, v: Floats, target: Floats, weights: Floats) -> None:
        self.map, self.v = map_, v
        self.at = at = map_._pass(v)
        square = np.einsum("ij,ij->i", at.z, at.z) / map_.dim
        self.loss = math.inf
        if not np.isfinite(square + at.log_det).all():
            return
        self.basis = np.column_stack([np.ones(len(v)), np.minimum(square, 1e100), np.log1p(square)])
        norms = np.sqrt((weights[:, None] * self.basis**2).sum(axis=0))
        self.basis /= norms
        self.weights: Floats = weights
        for _ in range(3):
            root = np.sqrt(self.weights)
            fit = np.linalg.lstsq(self.basis * root[:, None], (target - at.log_det) * root)[0]
            self.residuals = target - at.log_det - self.basis @ fit
            self.weights = weights / (1 + np.square(self.residuals) / 4)
        fit = fit / norms
        self.pull: Floats = (2 * (fit[1] + fit[2] / (1 + square)) / map_.dim)[:, None] * at.z
        self.ridge = _RIDGE * (weights @ weights)
        self.loss = float(4 * weights @ np.log1p(self.residuals**2 / 4))
        self.loss += float(self.ridge * (map_._values @ map_._values))

    def equations(self) -> tuple[Floats, Floats]:
        root = np.sqrt(self.weights)
        design = np.hstack([self.map._gradient(self.v, self.at, self.pull), self.basis])
        design *= root[:, None]
        normal, right = design.T @ design, design.T @ (root * self.residuals)
        own = np.arange(self.map.terms)
        normal[own, own] += self.ridge
        right[own] -= self.ridge * self.map._values
        return normal, right
