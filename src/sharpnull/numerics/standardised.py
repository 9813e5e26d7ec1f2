"""The standardised e-value, and when the counts are enough for it."""

import math

import numpy as np

from . import Bools, Floats
from .jit import Kernel
from .special import log_gamma_tail

LEAST_EXPECTED = 5  # the usual rule for a chi-square test
_LEAST_ERRORS = 10  # that 1 - ev must exceed, for one sure digit


def are_enough(expected: Floats) -> Bools:
    """Whether every expected count of each row is enough for large-sample theory."""
    return expected.min(axis=1) >= LEAST_EXPECTED * (1 - 1e-9)


@Kernel
def _one_of_two(log_ev: Floats, out: Floats) -> None:
    for row in range(len(log_ev)):
        out[row] = math.erfc(math.sqrt(abs(log_ev[row])))


def standardise(log_ev: Floats, dim: int, null_dim: int) -> Floats:
    """1 - F[dim - null_dim](F[dim]⁻¹(1 - ev)), with F the chi-square distribution."""
    if null_dim == 0:
        return np.exp(log_ev)
    if dim == 2:  # the inverse is elementary, which spares a locus the import of SciPy
        return _one_of_two.values(np.ascontiguousarray(log_ev))
    from scipy.special import gammaincc

    return np.asarray(gammaincc((dim - null_dim) / 2, normal_deficit(log_ev, dim)), float)


def normal_log_ev(deficit: float, dim: int) -> float:
    """That of a normal posterior, which for any other is Laplace's approximation."""
    return log_gamma_tail(np.array([dim / 2]), np.array([deficit]))[0]


def normal_deficit(log_ev: Floats, dim: int) -> Floats:
    """The deficit at which a normal posterior would have this e-value."""
    from scipy import special

    deficit = np.empty(len(log_ev))
    low = log_ev < -1
    deficit[low] = special.gammainccinv(dim / 2, np.exp(log_ev[low]))
    deficit[~low] = special.gammaincinv(dim / 2, 0.0 - np.expm1(log_ev[~low]))
    return deficit


def is_blurred(log_ev: Floats, log_error: Floats) -> Bools:
    """Whether 1 - ev has underflowed, or is known too poorly to be inverted."""
    against = -np.expm1(log_ev)
    return (against < 0.5) & (against < _LEAST_ERRORS * log_error + 1e-290)
