"""What curves and hazards say, each as estimates with a covariance."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from sharpnull.display import listed, show
from sharpnull.distributions.pivots import Pivoted, choose
from sharpnull.distributions.scales import POSITIVE, Scale
from sharpnull.errors import DataError, UnsupportedError
from sharpnull.general.designs import Growth, PowerOptions, true_points
from sharpnull.general.tests import TestOptions, TestOutcome
from sharpnull.hypothesis.expression import variable
from sharpnull.hypothesis.formula import Clause
from sharpnull.hypothesis.parsed import Hypothesis, parse_hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.space import ABOVE_ZERO, REAL, ParameterSpace
from sharpnull.models.adjusted.estimates import OfGroups
from sharpnull.models.estimate.fits import root_of
from sharpnull.models.estimate.groups import GroupSpace
from sharpnull.models.estimate.model import Estimate
from sharpnull.numerics import Floats

from .curves import LOG_LOG, log_rank

if TYPE_CHECKING:
    from .kaplan_meier import KaplanMeier

# With fewer subjects in a group, times the root of the degrees of freedom, or fewer events
# expected in one, the log-rank test rejects over 6.5% of true nulls. By simulation.
_FEW_SUBJECTS, _FEW_EXPECTED = 15, 2.0
_LARGEST_SIZE = 0.0625
_Z = 1.959963984540054  # at which a median's law meets its confidence limits
_MOST_SKEW = 0.9


class SurvivalAt(OfGroups):
    """The result of `KaplanMeier.at`."""

    scale_name = "log-log"

    def __init__(self, curves: "KaplanMeier", time: float) -> None:
        parts = []
        for label, curve in zip(curves.groups, curves.curves, strict=True):
            at = int(curve.times.searchsorted(time, "right")) - 1
            if at < 0 or not curve.survival[at]:
                fault = "no event" if at < 0 else "no survivor"
                raise DataError(
                    f"{curves.subject(label)} has {fault} by {show(time)}, so its survival has no "
                    "standard error; choose another time, or give the counts to Binomial"
                )
            parts.append(curve.log_log[:, at])
        centres, errors = np.transpose(parts)
        space = GroupSpace("survival", curves.groups, LOG_LOG, ("difference", "ratio"))
        self._hold(space, centres, np.diag(errors), on=LOG_LOG)
        self.groups = curves.groups
        self._described = f"survival at {show(time)}{curves.layout}, from {curves.describe()}"


class RestrictedMeans(OfGroups):
    """The result of `KaplanMeier.restricted_mean`."""

    def __init__(self, curves: "KaplanMeier", time: float) -> None:
        parts = []
        for label, curve in zip(curves.groups, curves.curves, strict=True):
            mean, terms = curve.restricted_mean(time)
            if not terms.any():
                raise DataError(
                    f"{curves.subject(label)} has no event before {show(time)} that leaves a "
                    "survivor, so its mean has no standard error; choose a later time"
                )
            used, deaths = terms > 0, curve.deaths[: len(terms)]
            shortfall = terms @ (1 / curve.at_risk[: len(terms)]) / terms.sum()
            dof = 2 * terms.sum() ** 2 / (terms**2 / deaths).sum()
            parts.append([mean, math.sqrt(terms.sum()), min(dof, deaths[used].sum()), shortfall])
        centres, errors, self._dofs, self._shortfalls = np.transpose(parts)
        self.directions, self.moments = np.diag(errors), self._moments
        self._hold(GroupSpace("mean", curves.groups), centres, self.directions)
        self.groups = curves.groups
        words = f"mean survival up to {show(time)}{curves.layout}"
        self._described = f"{words}, from {curves.describe()}"

    def _moments(self, contrasts: Floats) -> tuple[float, float]:
        """As for a sandwich. Each group's variance rests on its events, and is a little small."""
        count, shares = len(contrasts), (np.linalg.qr(contrasts.T)[0] ** 2).sum(axis=1)
        dof = count * (count + 1) / (2 * shares**2 @ (1 / self._dofs))
        return 1 - float(shares @ self._shortfalls) / count, float(dof)


class Medians(Estimate):
    """Each median's log is a smooth function of a normal score that meets its confidence limits.

    A median that the data do not bound is not asked about, and has a stand-in.
    """

    space: GroupSpace
    scale_name = "normal scores"
    shows_marginal = True

    def __init__(self, whole: "KaplanMeier") -> None:
        low, middle, high = np.where(whole.is_bounded, whole.log_limits, [[-1], [0], [1]])
        errors = (high - low) / (2 * _Z)
        skews = ((high + low) / 2 - middle) / (math.hypot(1, _Z) - 1) / errors
        self._figures = np.array([middle, errors, skews.clip(-_MOST_SKEW, _MOST_SKEW)])
        self.whole = whole
        self._hold(whole.medians, middle, np.diag(errors), on=_skewed(*self._figures))

    def describe(self) -> str:
        return self.whole.describe()

    def caveats(self, columns: frozenset[int]) -> list[str]:
        return self.whole.caveats(columns)

    def plane_of(self, clause: Clause) -> None:
        """Each median has a line of its own."""

    def _pair(self, quantity: Quantity) -> None:
        """For the same reason."""

    def _scale_of(self, column: int) -> Scale:
        return _skewed(*self._figures[:, column])

    def pivot(self, quantity: Quantity, method: str | None) -> Pivoted:
        if method != "likelihood" and self.law(quantity):
            return self.whole.pivot(quantity, method)
        return super().pivot(quantity, method)


def _skewed(centre: Any, error: Any, skew: Any) -> Scale:
    """The line is centre + error z, where the log is centre + error (z + skew (√(1 + z²) - 1))."""

    def from_line(u: Floats) -> Floats:
        z = ((u - centre) / error).clip(-1e100, 1e100)
        return np.exp(centre + error * (z + skew * (np.sqrt(1 + z * z) - 1)))

    def to_line(median: Floats) -> Floats:
        w = ((np.log(median) - centre) / error + skew).clip(-1e100, 1e100)
        u = centre + error * (w - skew * np.sqrt(w * w + 1 - skew**2)) / (1 - skew**2)
        return np.where(abs(w) < 1e100, u, w * np.inf)

    def log_slope(u: Floats) -> Floats:
        z = ((u - centre) / error).clip(-1e100, 1e100)
        root = np.sqrt(1 + z * z)
        return centre + error * (z + skew * (root - 1)) + np.log1p(skew * z / root)

    return Scale(to_line, from_line, log_slope, 0, math.inf)


class ScoreTest(Estimate):
    """One step of Newton's method from a named hypothesis, which is all that it is asked.

    Wald's test of that step is the score test.
    """

    shows_marginal = True

    def __init__(self, name: str, method: str, scores: Floats, information: Floats) -> None:
        self._name, self._test_name = name, method
        covariance = np.asarray(np.linalg.inv(information), float)
        space = ParameterSpace({f"step{at + 1}": REAL for at in range(len(scores))})
        space.named[name] = lambda: map(variable, range(len(scores)))
        step = covariance @ scores
        self._hold(space, step, root_of(step, covariance, list(space.columns)))

    def test(self, options: TestOptions) -> TestOutcome:
        if options.method in ("wald", "likelihood"):  # as the general routes ask
            return super().test(options)
        method = choose(options.method, [self._test_name], self._name)
        options.only_two_sided()
        squares = 2 * self.fit(options.hypothesis).fit.deficit
        return TestOutcome.of_chi2(method, squares, np.array([float(self.space.size)]))

    def quantities(self, hypothesis: Hypothesis) -> list[Quantity]:
        return []

    def effect_of(self, hypothesis: Hypothesis) -> None:
        """A step is no estimate of a large effect."""

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> Any:
        raise UnsupportedError("a score test has no alternative to weigh")

    def describe(self) -> str:
        return self.source


class LogRank(ScoreTest):
    def __init__(self, curves: "KaplanMeier") -> None:
        observed, expected, covariance = log_rank(curves.follow_up, curves.codes)
        count, rank = len(observed) - 1, np.linalg.matrix_rank(covariance, 1e-9 * covariance.max())
        if rank < count or not covariance.any():
            raise UnsupportedError(
                f"of {listed(curves.groups)}, some are never at risk beside the others when an "
                "event comes, so the curves cannot be compared"
            )
        super().__init__("homogeneity", "log-rank", (observed - expected)[1:], covariance[1:, 1:])
        self._curves, self.source = curves, curves.describe()
        is_few = min(curve.size for curve in curves.curves) < _FEW_SUBJECTS * math.sqrt(count)
        self.is_doubtful = is_few or bool(expected.min() < _FEW_EXPECTED)

    def test(self, options: TestOptions) -> TestOutcome:
        """In small groups the default is Cox's model's own test of the same hypothesis."""
        if options.method != "rstar" and not (options.method is None and self.is_doubtful):
            return super().test(options)
        options.only_two_sided()
        cox = self._curves.cox()
        return cox.test(TestOptions(parse_hypothesis("group = 0", cox.space), "rstar"))

    def caveats(self, columns: frozenset[int]) -> list[str]:
        note = (
            "With so few subjects or events in a group, the log-rank test rejects too often, and "
            "so does the e-value, which rests on it. The default p-value is Cox's model's."
        )
        return [note] if self.is_doubtful else []


class Trends(ScoreTest):
    """Of the log hazard ratios in time. With few events for each, its statistic runs high."""

    def __init__(self, name: str, scores: Floats, information: Floats, events: int) -> None:
        from scipy.special import chdtrc, chdtri

        count = len(scores)
        left = max(1 - count / events, 1 / events)
        is_few = chdtrc(count, left * chdtri(count, 0.05)) > _LARGEST_SIZE
        self.share = left if is_few else 1.0  # of the statistic that the default keeps
        method = "score-adjusted" if is_few else "score"
        super().__init__(name, method, scores * math.sqrt(self.share), information)

    def test(self, options: TestOptions) -> TestOutcome:
        if options.method != "score":
            return super().test(options)
        plain = self.replace(centres=self.centres / math.sqrt(self.share), _test_name="score")
        return ScoreTest.test(plain, options)


class Events(Estimate):
    """The log hazard ratio of two groups after so many events, by Schoenfeld's variance."""

    def __init__(self, events: int, ratio: float) -> None:
        self._events, space = events, ParameterSpace({"hazard_ratio": ABOVE_ZERO})
        variance = (1 + ratio) ** 2 / ratio / events
        self._hold(space, np.zeros(1), np.sqrt([[variance]]), on=POSITIVE)

    def describe(self) -> str:
        return f"{self._events:,} events in all"

    def growth(self, plan: PowerOptions, n: int) -> Growth:
        truth = self.replace(centres=np.log(true_points(self.space, plan.truth)[0]))
        if len(truth.centres) > 1:
            raise DataError("give sample_size one true hazard_ratio, not an array")
        return Growth(float(truth.fit(plan.hypothesis).fit.deficit[0]) / n, groups=2)
