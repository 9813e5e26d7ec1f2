"""The law of the t statistic of a root near 1, and the confidence function that inverts it.

In a series of n rows whose root is 1 + c / n, the law tends to one that depends on c and the trend
alone. At c = 0 it is Dickey and Fuller's, and far from 0 it is normal. The table holds its
quantiles at evenly spaced normal scores, and is written by scripts/dickey_fuller_table.py.
"""

from collections.abc import Callable
from functools import cache
from importlib.resources import files

import numpy as np

from sharpnull.distributions.location import Student
from sharpnull.distributions.pivots import ScorePivot
from sharpnull.distributions.tails import Statistic
from sharpnull.numerics import Floats

TABLE_DRAWS = 250_000  # a sixteenth of those behind it, to allow for its steps and interpolation
_SCORES = np.linspace(-4, 4, 161)
_FAR = 1e9  # a score out to which the quantiles go on with a slope of 1
# Standard errors from the estimate, out to 7e6, at which a confidence function is worked out.
_STEPS = np.sinh(np.sinh(np.linspace(-3.5, 3.5, 501)))


def _squeezed(c: Floats) -> Floats:
    """From -1 to 1. The quantiles near those of the normal law as 1 / √|c|."""
    return np.sign(c) * (1 - 1 / np.sqrt(1 + np.abs(c)))


@cache
def _table(has_trend: bool) -> tuple[Floats, Floats]:
    """Rising values of c, squeezed, and a row of quantiles at `_SCORES` for each."""
    header, *lines = files(__package__).joinpath("dickey_fuller.csv").read_text().splitlines()
    scores, table = np.array(header.split(",")[2:], float), np.loadtxt(lines, delimiter=",")
    table = table[table[:, 0] == has_trend]
    # The cubic through the four nearest scores.
    near = np.clip(scores.searchsorted(_SCORES) - 2, 0, len(scores) - 4)[:, None] + np.arange(4)
    powers = (scores[near] - _SCORES[:, None])[:, :, None] ** np.arange(4)
    quantiles = (table[:, 2:][:, near] * np.linalg.inv(powers)[:, 0]).sum(axis=2)
    return np.r_[-1, _squeezed(table[:, 1]), 1], np.vstack([_SCORES, quantiles, _SCORES])


def normal_score(statistic: Floats, c: Floats, has_trend: bool) -> Floats:
    """That of the chance of a statistic no larger, for each pair."""
    places, table = _table(has_trend)
    at = np.interp(_squeezed(c), places, np.arange(len(places)))
    row = np.minimum(at.astype(int), len(places) - 2)
    quantiles = table[row] + (at - row)[:, None] * (table[row + 1] - table[row])
    inside = statistic.clip(quantiles[:, 0], quantiles[:, -1])
    above = np.maximum((quantiles < inside[:, None]).sum(axis=1), 1)
    low, high = (quantiles[np.arange(len(c)), above + k] for k in (-1, 0))
    score = _SCORES[above] - (_SCORES[1] - _SCORES[0]) * (high - inside) / (high - low)
    return score + (statistic - inside)


class LocalToUnity(ScorePivot):
    """Each value of the root is tested by its own law.

    The score need not rise all the way, so each side takes the envelope that keeps every value
    which its test keeps.
    """

    method = "local-to-unity"
    has_mid_p = False
    tolerance = TABLE_DRAWS**-0.5

    def __init__(self, student: Student, score: Callable[[Floats], Floats]) -> None:
        """`score` gives the normal score of the p-value against greater values, by the table."""
        from scipy.special import ndtri_exp

        self.student, self.data = student, student.data
        roots = np.union1d(student.centre + student.spread * _STEPS, [1.0])
        scores = score(roots)
        self._median = np.interp([0], np.maximum.accumulate(scores), roots)
        # A drift, or a start far from the mean, moves the law toward Student's, which lies higher.
        students = ndtri_exp(student.log_tail(self.data, roots, 1)).clip(max=_SCORES[-1])
        greater = np.maximum(scores, students)
        self._roots = np.r_[-np.finfo(float).max / 2, roots, np.finfo(float).max / 2]
        self._envelopes = {
            1: np.maximum.accumulate(np.r_[-_FAR, greater, _FAR]),
            -1: np.minimum.accumulate(np.r_[-_FAR, scores, _FAR][::-1])[::-1],
        }

    def median(self, data: Floats) -> Floats:
        return self._median

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        return side * np.interp(t, self._roots, self._envelopes[side])

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        scores = self._envelopes[side][1:-1]
        return np.interp(side * z, scores, self._roots[1:-1], -np.inf, np.inf)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("t", (self.student.centre - t) / self.student.spread)
