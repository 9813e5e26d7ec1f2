"""What confidence functions and posteriors share: two tails, and their inverses."""

import math
from abc import ABC, abstractmethod
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from sharpnull.errors import ConvergenceError
from sharpnull.numerics import Floats, Ints

LOG_HALF = math.log(0.5)


class Statistic(NamedTuple):
    """A test's statistic by row, and its degrees of freedom. A z or t rises with the estimate."""

    name: str
    value: Floats
    df: Floats | float | None = None
    df_denominator: Floats | float | None = None  # of an F

    def turned(self, direction: int) -> "Statistic":
        """For a contrast that was written the other way round."""
        is_turned = direction < 0 and self.name in ("z", "t")
        return self._replace(value=-self.value) if is_turned else self


class Tails(ABC):
    """The two tails of one parameter, on the line t of its `Scale`.

    Side 1 rises with t: it is P(T ≤ t), or the p-value against greater values.
    Side -1 falls. `data` has a row for each distinct data set, and the methods take
    any selection of those rows, with one t or one log share for each.
    """

    data: Floats

    @abstractmethod
    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats: ...

    @abstractmethod
    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        """Where that tail reaches the share; infinite if it never falls so low."""

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        """That of the test of t, if it has one."""
        return None

    def central(self, data: Floats, alpha: float) -> tuple[Floats, Floats]:
        log_share = np.full(len(data), math.log(alpha / 2))
        return self.quantile(data, log_share, 1), self.quantile(data, log_share, -1)

    def median(self, data: Floats) -> Floats:
        return self.quantile(data, np.full(len(data), LOG_HALF), 1)


def by_data_set(data: Floats) -> list[tuple[int, Ints]]:
    """For rows that hold the index of a data set: each index, and the rows that have it."""
    order = np.argsort(data[:, 0], kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(data[order, 0])) + 1)
    return [(int(data[rows[0], 0]), rows) for rows in groups if len(rows)]


def normal_scores(log_share: Floats) -> Floats:
    if len(log_share) and -700 < log_share[0] < -0.1 and (log_share == log_share[0]).all():
        return np.full(len(log_share), NormalDist().inv_cdf(math.exp(log_share[0])))
    from scipy.special import ndtri_exp  # which takes longer to load than most analyses

    return ndtri_exp(log_share)


def refuse_nan(values: Floats) -> Floats:
    """Refuse the nan by which a kernel says that it did not converge."""
    if np.isnan(values).any():
        raise ConvergenceError(
            "a quadrature did not converge for these counts; use a prior whose parameters are "
            "at least 0.01, or another method"
        )
    return values
