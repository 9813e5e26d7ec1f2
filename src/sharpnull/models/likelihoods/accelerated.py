"""Survival times whose logs are linear in the predictors, with an error of a known law.

The data are the log times, the events, and if there are any, the log times of entry.
"""

import math
from abc import abstractmethod
from typing import Self

import numpy as np

from sharpnull.numerics import Bools, Floats
from sharpnull.numerics.frequencies import count_below, tally

from .rows import NODES, Derivatives, RowLoss, Terms, normal_tail, normal_tail_derivatives

_LAST_ERROR = 8.0  # that an uncensored time can have, for all that a mean can tell


def censoring_times(
    times: Floats,
    events: Bools,
    waits: Floats | float,
    entries: Floats | None = None,
    frequencies: Floats | None = None,
) -> Floats:
    """A censored subject keeps its time. Another draws a later one from the Kaplan-Meier law of
    the censoring, and gets inf where that law has mass left over. `waits` are standard
    exponential draws.
    """
    ends, counts = tally(times[~events], None if frequencies is None else frequencies[~events])
    entered = len(times) if frequencies is None else frequencies.sum()
    if entries is not None:
        entered = count_below(entries, frequencies, ends, "left")
    at_risk = counts + entered - count_below(times, frequencies, ends, "right")
    # The cumulative hazard. One that ends the follow-up of all at risk is as good as infinite.
    hazard = np.append(0, -np.log(np.maximum(1 - counts / at_risk, 1e-300)).cumsum())
    goals = hazard[ends.searchsorted(times)] + waits
    return np.where(events, np.append(ends, np.inf)[hazard.searchsorted(goals) - 1], times)


class AcceleratedLoss(RowLoss):
    """The error is z = (log time - predictor) exp(sign u)."""

    ratio = "time ratio"
    scaled = True
    sign: int

    def _prepare(self) -> None:
        logs, events, *entries = self.data
        self.noise = 1e-15 * float(self.total(np.abs(logs)))
        if entries:
            self.work *= 2
            self.convex = self.has_one_minimum = not self.scaled
        top = float(logs.max())
        self.begin_at(top + math.log(self.total(np.exp(logs - top)) / (self.total(events) + 0.5)))
        if self.scaled:
            self.start[-1] = -self.sign * math.log(max(logs.std(), 1.0))

    @abstractmethod
    def of_error(self, z: Floats, events: Floats) -> Floats:
        """-log of the density for an event, and otherwise of the chance of a larger error."""

    @abstractmethod
    def jet(self, z: Floats, events: Floats) -> Derivatives: ...

    @abstractmethod
    def error_at(self, hazard: Floats) -> Floats:
        """The error that has this cumulative hazard."""

    def _log_rate(self, u: Floats | float) -> Floats | float:
        return self.sign * u if self.scaled else 0.0

    def losses(self, eta: Floats, data: Floats, u: Floats) -> Floats:
        log_rate = self._log_rate(u)
        rate = np.exp(log_rate)
        losses = self.of_error((data[0] - eta) * rate, data[1])
        losses -= data[1] * log_rate
        if len(data) > 2:
            losses -= self.of_error((data[2] - eta) * rate, 0 * data[1])
        return losses

    def terms(self, eta: Floats, data: Floats, u: float) -> Terms:
        log_rate = self._log_rate(u)
        rate = np.exp(log_rate)

        def parts(logs: Floats, events: Floats) -> Floats:
            z = np.maximum((logs - eta) * rate, -1e100)  # entry at time 0 has a log of -inf
            value, slope, bend = self.jet(z, events)
            rise = slope + z * bend
            scale_slope, mixed = self.sign * (z * slope - events), -self.sign * rate * rise
            value = value - events * log_rate
            return np.array([value, -rate * slope, rate**2 * bend, scale_slope, z * rise, mixed])

        found = parts(data[0], data[1])
        if len(data) > 2:
            found -= parts(data[2], 0 * data[1])
        return Terms(*found[: 6 if self.scaled else 3])

    def retreat(self, x: Floats) -> Floats | None:
        return None if self.has_one_minimum else self.start

    def constant(self) -> float:
        return -float(self.counted(self.data[0]) @ self.data[1])

    def rate(self, x: Floats) -> float:
        return float(np.exp(self._log_rate(x[-1])))

    def _hazards(self, x: Floats, logs: Floats) -> Floats:
        """Each row's cumulative hazard at a log time."""
        return self.of_error((logs - self.predictor(x)) * self.rate(x), np.zeros(self.rows))

    def _times(self, x: Floats, hazards: Floats) -> Floats:
        """The log times by which rows have gathered so much hazard since their entry."""
        before = self._hazards(x, self.data[2]) if len(self.data) > 2 else 0
        return self.predictor(x) + self.error_at(before + hazards) / self.rate(x)

    def redrawn(self, x: Floats, rng: np.random.Generator) -> Self:
        logs, events, *entries = self.data
        times = self._times(x, rng.exponential(size=self.rows))
        ends = censoring_times(logs, events > 0, rng.exponential(size=self.rows), *entries)
        return type(self)(self.matrix, np.array([np.minimum(times, ends), times <= ends, *entries]))

    def outcomes(self, x: Floats) -> tuple[Floats, Floats]:
        """Events at Hermite's nodes, or else the median end of the row's follow-up."""
        if self.has_rows_alike:
            return super().outcomes(x)
        logs, events, *entries = self.data
        entered = entries[0] if entries else None
        ends = censoring_times(logs, events > 0, math.log(2), entered, self.frequencies)
        ends = np.minimum(ends, np.maximum(self.predictor(x) + _LAST_ERROR / self.rate(x), logs))
        hazards = self._hazards(x, ends) - sum(self._hazards(x, entry) for entry in entries)
        chances = -np.expm1(-np.maximum(hazards, 1e-100))
        nodes, weights = np.polynomial.hermite_e.hermegauss(NODES)
        shares = np.exp(-normal_tail(nodes))[:, None] * chances
        times = np.vstack([self._times(x, -np.log1p(-shares)), ends])
        data = np.broadcast_arrays(times, np.arange(NODES + 1)[:, None] < NODES, *entries)
        return np.array(data), np.vstack([np.outer(weights / weights.sum(), chances), 1 - chances])


class WeibullLoss(AcceleratedLoss):
    """u is the log of the shape."""

    sign = 1

    def of_error(self, z: Floats, events: Floats) -> Floats:
        return np.exp(z) - events * np.maximum(z, -1e100)

    def jet(self, z: Floats, events: Floats) -> Derivatives:
        hazard = np.exp(z)
        return hazard - events * z, hazard - events, hazard

    def error_at(self, hazard: Floats) -> Floats:
        return np.log(hazard)


class ExponentialLoss(WeibullLoss):
    scaled = False


class LognormalLoss(AcceleratedLoss):
    """u is the log of sigma."""

    sign = -1
    work = 3

    def of_error(self, z: Floats, events: Floats) -> Floats:
        losses, censored = z * z / 2, events == 0
        losses[..., censored] = normal_tail(z[..., censored])
        return losses

    def jet(self, z: Floats, events: Floats) -> Derivatives:
        jet, censored = np.array([z * z / 2, z, np.ones(len(z))]), events == 0
        jet[:, censored] = normal_tail_derivatives(z[censored])
        return jet[0], jet[1], jet[2]

    def error_at(self, hazard: Floats) -> Floats:
        from scipy.special import ndtri_exp

        return -ndtri_exp(-hazard)

    def constant(self) -> float:
        return super().constant() - float(self.total(self.data[1])) * math.log(math.tau) / 2
