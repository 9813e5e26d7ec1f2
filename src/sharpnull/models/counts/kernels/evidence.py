"""Likelihoods of counts, relative to their maximum, so that huge samples keep their digits."""

import math

import numpy as np

from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.dirichlet import deficits
from sharpnull.numerics.jit import Kernel
from sharpnull.numerics.special import TWO_PI, deviance, stirling_error


def log_likelihood(counts: Floats, theta: Floats, edges: Ints) -> Floats:
    """Σ x log θ less its greatest value, by row. Each block of θ sums to 1."""
    return -deficits(np.ascontiguousarray(counts), theta, edges)


@Kernel
def _dirichlet(shapes: Floats, theta: Floats, edges: Ints, out: Floats) -> None:
    for row in range(len(shapes)):
        total = 0.0
        for block in range(len(edges) - 1):
            size = 0.0
            for i in range(edges[block], edges[block + 1]):
                size += shapes[row][i]
            total += stirling_error(size) - 0.5 * math.log(size / TWO_PI)
            for i in range(edges[block], edges[block + 1]):
                a = shapes[row][i]
                total -= stirling_error(a) - 0.5 * math.log(a / TWO_PI)
                total -= deviance(a, size * theta[row][i])
        out[row] = total


def log_ordinate(counts: Floats, weights: Floats, edges: Ints) -> tuple[Floats, Floats]:
    """The posterior mean θ under a Dirichlet prior, and log prior / posterior there.

    By Bayes's theorem, adding the log likelihood at θ gives the log evidence.
    """
    shapes = counts + weights
    theta = shapes / np.repeat(np.add.reduceat(shapes, edges[:-1], axis=1), np.diff(edges), axis=1)
    before = _dirichlet.values(np.tile(weights, (len(counts), 1)), theta, edges)
    return theta, before - _dirichlet.values(shapes, theta, edges)


def log_evidence(counts: Floats, weights: Floats, edges: Ints) -> Floats:
    """The log of the prior mean of the likelihood, on the scale of `log_likelihood`."""
    theta, ordinate = log_ordinate(counts, weights, edges)
    return ordinate + log_likelihood(counts, theta, edges)
