"""The highest surprise of a density: anywhere, and within a hypothesis."""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from sharpnull.errors import ConvergenceError, OptionError, UnsupportedError
from sharpnull.general.optimise.objective import Best, Fit, Objective
from sharpnull.general.optimise.search import search, search_union
from sharpnull.hypothesis.expression import number, variable
from sharpnull.hypothesis.formula import Clause, Constraint
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.numerics import EPS, Floats, Ints

from .posterior import LogPosterior

LIKELIHOOD = "that which makes the surprise the likelihood"  # in place of a reference's name

# These are by trial, on tests/general/density.
_STARTS = {True: 24, False: 8}  # of a search, by whether the density is vectorized
_ROUGH = 1e-3  # the accuracy of a deficit at a kink, or on the way to a bound
_RISE = 0.05  # in the log surprise at each step toward a bound, which shows a spike
_FAR_ABOVE, _FAR_AWAY = 5, 8  # a rise, and standard deviations: a search that has run off
NO_DEFICIT = 1e-7  # the most that may pass for rounding
_NEARER = np.array([1e-3, 1e-6, 1e-9, 1e-12, 1e-15])  # shares of the way from a bound to the peak
_APPROACHES = 12  # bounds that are tried with the other variables free


class SurpriseMaximiser:
    """The highest point, which must exist: the surprise may not be unbounded."""

    def __init__(
        self, posterior: LogPosterior, log_surprise: Callable[[Floats], Floats], reference: str
    ) -> None:
        self.posterior, self.space, self.reference = posterior, posterior.space, reference
        self._log_surprise = log_surprise
        centres, root = posterior.search_starts()
        if reference == LIKELIHOOD:  # the heaviest peak may be the guide's own, on another scale
            heights = np.nan_to_num(log_surprise(centres[0]), nan=-np.inf)
            centres, root = posterior.search_starts(int(heights.argmax()))
        self.height = float(log_surprise(centres[0])[0])
        if not math.isfinite(self.height):
            raise bad_reference(reference, self.space.describe(centres[0, 0]))
        with np.errstate(all="ignore"):
            self._rounding_error = posterior.rounding_error
            noise = 1e-10 + 100 * EPS * (abs(posterior.peaks[0].height) + abs(self.height))
            noise += 4 * self._rounding_error
            starts = _STARTS[posterior.logpdf.vectorized]
            self.objective = Objective(
                self._deficit, centres, root, tolerance=noise, starts=starts, rough=_ROUGH
            )
            self._check_bounds()
            self._climb(np.vstack([centres[0], self._highest_probe()]))

    def _deficit(self, theta: Floats, _: Ints | None = None) -> Floats:
        values = self._log_surprise(theta)
        if (undefined := np.isnan(values)).any():  # on a bound, 0 log 0 stands for its limit
            nudge = self.space.coordinates.inside(theta) - theta
            rows = undefined & nudge.any(axis=1)
            near, far = (self._log_surprise((theta + k * nudge)[rows]) for k in (1, 1000))
            values[rows] = np.where(np.abs(near - far) > 0.01, (near - far) * np.inf, near)
        return self.height - values

    def _highest_probe(self) -> Floats:
        """Of points in and far around the posterior, the one with the highest surprise."""
        main = self.posterior.peaks[0]
        steps = np.random.default_rng(0).normal(size=(64, self.space.dim)) @ main.root.T
        theta = self.posterior.points(main.x + np.geomspace(0.5, 100, 64)[:, None] * steps)
        deficits = self._deficit(theta)
        if np.isnan(close := self.posterior.logpdf(theta[:8])).any():
            raise self.posterior.logpdf.complaint(theta[np.isnan(close).argmax()])
        deficits = np.nan_to_num(deficits, nan=np.inf, neginf=np.inf)
        return theta[[deficits.argmin()]] if deficits.min() < -3 - self.space.dim else theta[:0]

    def _climb(self, starts: Floats) -> None:
        top = search(self.space, Clause(), self.objective._replace(centres=starts[None], starts=0))
        assert top is not None
        self._check(top.fit, "anywhere")
        self.height -= top.fit.deficit[0]
        self.theta = top.fit.theta[0]

    def _check(self, fit: Fit, where: str) -> None:
        (theta,), (deficit,), (error,) = fit
        x = self.posterior.places(theta[None])
        ran_off = deficit < -_FAR_ABOVE and self.posterior.peaks[0].distances(x)[0] > _FAR_AWAY
        if deficit < -1e12 or (error > 100 * self.objective.tolerance and ran_off):
            raise self._unbounded(theta)
        if error == math.inf:
            raise ConvergenceError(
                f"the optimiser did not converge on the highest surprise {where}; it stopped at "
                f"{self.space.describe(theta)}. The log density must be smooth and free of "
                "noise; declare any bounds in params, and do not return -inf for them"
            )

    def _unbounded(self, theta: Floats) -> UnsupportedError:
        main = self.posterior.peaks[0]
        x = self.posterior.places(theta[None])[0]
        far = np.argmax(np.abs(x - main.x) / np.hypot.reduce(main.root, 1))
        return unbounded(self.space.label(self.space.coordinates.flat_columns[far]), self.reference)

    def _check_bounds(self) -> None:
        """Look for a spike at each bound, which a climb from a peak would pass by."""
        space, coordinates, hard = self.space, self.space.coordinates, 0
        for column in np.flatnonzero(space.bounded).tolist():
            for bound in (space.lower[column], space.upper[column]):
                gap = self.objective.centres[0, 0, column] - bound
                if not np.isfinite(gap) or (space.in_simplex[column] and bound):
                    continue
                values = bound + gap * _NEARER
                rows = np.repeat(self.objective.centres[0, :1], len(values), axis=0)
                rows[:, column] = values
                deficits = self._deficit(coordinates.point(coordinates.free(rows)))
                first, second, third, *rest = deficits
                rises = third < second - _RISE and second - third > 0.9 * (first - second)
                # A function with fine detail may rise so far, and yet level off.
                if rises and not any(b > a - _RISE for a, b in pairwise([third, *rest])):
                    raise self._unbounded(rows[2])
                # A fall that quickens may be undone by the other variables.
                quickens = not third - second < 2 * abs(second - first) + 1
                if quickens and space.dim > 1 and (hard := hard + 1) <= _APPROACHES:
                    self._approach(column, bound, gap)

    def _approach(self, column: int, bound: float, gap: float) -> None:
        """Follow the ridge of the surprise as one variable nears its bound."""
        objective, levels = self.objective._replace(tolerance=_ROUGH, rough=0.0, starts=0), [0.0]
        for share in (1e-1, 1e-2, 1e-3, 1e-4, 1e-5):
            pin = Constraint(variable(column) - number(float(bound + gap * share)), "=")
            best = search(self.space, Clause(constraints=(pin,)), objective)
            if best is None or not best.fit.deficit[0] < max(levels[-1], 0) + 20 + self.space.dim:
                return
            levels.append(best.fit.deficit[0])
            objective = objective._replace(centres=best.fit.theta[None])
        falls = -np.diff(levels[-3:])
        if falls.min() > _RISE and falls[1] > 0.7 * falls[0]:
            raise self._unbounded(objective.centres[0, 0])

    @np.errstate(all="ignore")
    def best_of(self, hypothesis: Hypothesis) -> Best:
        objective = self.objective._replace(modes=self.theta[None], probes=self.posterior.probes)
        best = search_union(hypothesis, objective)
        if best.fit.deficit[0] == math.inf:  # the density may be 0 on only a part of it
            best = search_union(hypothesis, objective._replace(starts=20 * objective.starts))
        theta, deficit, error = best.fit
        self._check(best.fit, f"within {hypothesis}")
        if deficit[0] == math.inf and np.isnan(self._deficit(theta)[0]):
            raise self.posterior.logpdf.complaint(theta[0])
        if deficit[0] < -10 * objective.tolerance:  # a higher peak than was known
            before = self.height
            self._climb(self.space.coordinates.inside(theta))
            deficit += self.height - before
        if deficit[0] <= min(10 * objective.tolerance, NO_DEFICIT) + error[0]:
            deficit[0] = error[0] = 0.0
        elif deficit[0] < math.inf:
            error += self._rounding_error * math.sqrt(8 * deficit[0])
        return best._replace(certain=best.dim == 0 and hypothesis.clauses[0].is_linear)


def unbounded(variable: str, reference: str) -> UnsupportedError:
    if reference == LIKELIHOOD:
        return UnsupportedError(
            f"the likelihood has no maximum, as it rises with {variable} toward an end of its range"
        )
    return UnsupportedError(
        f"the surprise is unbounded: as {variable} nears an end of its range, the posterior "
        f"density outgrows the reference ({reference}), as in the funnel of a centred "
        "hierarchical model. Use reference='prior', or the marginal e-value, marginal=True"
    )


def bad_reference(reference: str, point: str) -> OptionError:
    return OptionError(
        f"the reference ({reference}) is 0, infinite or nan at {point}; it must be positive "
        "wherever the posterior is"
    )


def log_guide(space: ParameterSpace, theta: Floats) -> Floats:
    """A proper density with heavy tails, under which the peaks of any likelihood can be found."""
    free = space.coordinates.free(theta)
    logs = -3 * np.log(np.hypot(1, space.coordinates.flatten(free))).sum(axis=1)
    return logs - space.coordinates.log_jacobian(free)
