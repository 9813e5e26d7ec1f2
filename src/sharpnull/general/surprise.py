"""The two steps of an e-value, which every model provides."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sharpnull.display import Interval, Remarks
from sharpnull.errors import ConvergenceError, OptionError, UnsupportedError, check_choice
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.numerics import EPS, Bools, Floats
from sharpnull.numerics.sampling import Seed, check_draws, generator, proportion
from sharpnull.numerics.standardised import LEAST_EXPECTED, normal_deficit

from .functions import is_flat
from .optimise.objective import Best, Fit, Objective, raise_if_failed

if TYPE_CHECKING:
    from sharpnull.model import Model

    from .density.ranking import Ranking

METHODS = ("auto", "exact", "monte-carlo")
REFERENCES = ("flat", "prior", "jeffreys")
FEW_EXPECTED = f"an expected count is below {LEAST_EXPECTED}"
_WORST_ERROR = 1e-6  # of an exact log ev: well short of its usual ten digits, but past those shown
_ULPS = 8  # of rounding in a deficit, which is a short sum of logs
_APART = 0.01  # of the highest of some levels, the least gap between them
_WITHIN_REACH = (1e-200, 1e-60, 1e-12, 0.5)  # masses of tangent sets


class MarginalOptions(NamedTuple):
    """The arguments of a marginal `evalue`."""

    hypothesis: Hypothesis
    reference: Any = None
    draws: int | None = None
    rng: Seed = None

    @property
    def reading(self) -> ScalarHypothesis | None:
        """A given reference is that of the quantity as written. A flat one knows no spelling."""
        return self.hypothesis.plainest if is_flat(self.reference) else self.hypothesis.scalar

    @property
    def is_plain(self) -> bool:
        """Whether the reference is flat and no draws are asked for, so a closed form may serve."""
        return self.draws is None and is_flat(self.reference)


class Tail(NamedTuple):
    """log ev by row, the error of that log, and how they were found."""

    method: str
    log_ev: Floats
    log_error: Floats
    diagnostics: Mapping[str, Any] | None = None
    bound: bool = False  # whether log_ev is only an upper bound

    @classmethod
    def of(cls, method: str, log_ev: float, log_error: float, diagnostics: Any = None) -> Tail:
        """That of a single data set."""
        return cls(method, np.array([log_ev]), np.array([log_error]), diagnostics)

    @classmethod
    def at_most(cls, method: str, log_ev: float, diagnostics: Any) -> Tail:
        return cls(method, np.array([log_ev]), np.ones(1), diagnostics, bound=True)

    def error_of(self, log_ev: Floats) -> Floats:
        """The relative error of an approximation to this: its distance, and this one's error."""
        ratio = np.exp(np.minimum(self.log_ev - log_ev, 700))
        return np.abs(ratio - 1) + ratio * self.log_error


class Surprise(ABC):
    """A model's posterior density relative to a reference density.

    The deficit of a point is how far its log surprise lies below the highest.
    """

    space: ParameterSpace  # of its points
    name: str  # the reference, in words
    irregular = "the posterior is far from normal"  # why `is_regular` may be false
    is_marginal = False  # whether nuisance parameters are integrated out
    is_cheap = False  # whether it takes microseconds where the best point is certain

    @abstractmethod
    def maximise(self, hypothesis: Hypothesis) -> Best:
        """Step 1: the best point of the hypothesis."""

    @abstractmethod
    def tail(self, best: Best, method: str, draws: int | None, rng: Seed) -> Tail:
        """Step 2: the posterior mass no higher than that point. It checks the options."""

    @property
    def objective(self) -> Objective | None:
        """What a search for its best points minimises, if it has one."""
        return None

    def log_error(self, best: Best, tail: Tail) -> Floats:
        """The whole error of log ev, where that costs more than `tail` should."""
        return tail.log_error

    def log_evalues(self, hypothesis: Hypothesis, rng: Seed = None) -> tuple[Floats, Floats]:
        """log ev by row and its sampling error, only as exact as ranking data sets needs."""
        tail = self.tail(self.maximise(hypothesis), "auto", None, rng)
        return tail.log_ev, tail.log_error

    def log_evalues_together(
        self, others: Sequence[Surprise], hypothesis: Hypothesis
    ) -> Floats | None:
        """Those of other single data sets like this one, if together they cost far less."""
        return None

    def ranking(self, hypothesis: Hypothesis) -> Ranking | None:
        """A quick route for other data sets that were drawn as this one was, if it suits them."""
        return None

    @abstractmethod
    def mass_above(
        self, hypothesis: Hypothesis, level: float, draws: int, rng: np.random.Generator
    ) -> tuple[float, float]:
        """P(the hypothesis holds and the normalised log surprise reaches the level); its error."""

    def point(self, fit: Fit) -> dict[str, Floats]:
        """Each parameter at the best point, by row."""
        return {name: self.space.value(name, fit.theta) for name in self.space.parameters}

    def remarks(self) -> Remarks:
        """Further rows and sentences for a printed e-value."""
        return Remarks()

    def is_on_boundary(self, best: Best) -> bool:
        """Whether the best point lies on an edge of the space, where no chi-square law holds."""
        return False

    def is_regular(self, fit: Fit) -> Bools:
        """Whether the data are enough for large-sample theory."""
        return np.zeros(len(fit.deficit), bool)

    def normal_deficits(self, deficits: Floats) -> Floats:
        """Those at which a normal posterior has the same e-values; nan if they are not known.

        It is asked where an e-value is too near 1 to tell, as it is in many dimensions. Each
        deficit is then nearly a fixed multiple of the normal one, as in Bartlett's correction.
        """
        return deficits * self.space.dim / 2 / self.mean_deficit

    @property
    def mean_deficit(self) -> float:
        """Under the posterior; nan if it is not known."""
        return np.nan

    def tangent_sets(self, fit: Fit) -> list[list[Interval]]:
        """For a surprise of one dimension, where it exceeds that of each point."""
        raise NotImplementedError


def marginal_remarks(names: Iterable[str], source: str = "") -> Remarks:
    note = (
        f"This is a marginal e-value{source}. It integrates the other parameters out, so it "
        "differs from the joint e-value."
    )
    return Remarks([["marginal of", " and ".join(names)]], [note])


def refuse_draws(draws: int | None, reason: str) -> None:
    if draws is not None:
        raise OptionError(f"draws={draws} has no use, as {reason}; drop it")


def checked_reference(reference: Any) -> Any:
    """A user's `reference`, as models take it: a name is known, and in lower case.

    None stands for the model's default, which is flat unless a `Density` has its own.
    """
    if isinstance(reference, str):
        check_choice("reference", reference := reference.lower(), REFERENCES)
    return reference


def deficit_error(fit: Fit, sharpness: Floats | float) -> Floats:
    """With that from rounding θ*, which lies `sharpness` standard deviations from the origin."""
    size = np.where(np.isfinite(fit.deficit), np.abs(fit.deficit), 0)
    return fit.error + _ULPS * EPS * (size + np.sqrt(2 * size) * sharpness)


class ExactSurprise(Surprise):
    """Monte Carlo remains on offer, as a check that rests on the definition alone."""

    model: Model
    method = "exact"
    unbounded_where = "a count is 0"

    @abstractmethod
    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        """The log chance of a deficit at least so large, and a bound on the error of that log."""

    def level_error(self, best: Best) -> Floats:
        """A bound on the error of each deficit, with that from rounding θ*."""
        return deficit_error(best.fit, 1.0)

    def draw_log_ratios(
        self, row: int, theta: Floats, draws: int, rng: np.random.Generator
    ) -> Floats:
        """log s(θ) - log s(theta) for posterior draws θ of one row."""
        raise OptionError("this e-value has no Monte Carlo check; drop the method")

    def is_bounded(self, row: int) -> bool:
        """Whether the surprise has a maximum, so that no deficit is negative."""
        return True

    @abstractmethod
    def best(self, hypothesis: Hypothesis) -> Best:
        """`maximise`, with a deficit of -inf where the surprise is unbounded on the hypothesis."""

    def maximise(self, hypothesis: Hypothesis) -> Best:
        best = self.best(hypothesis)
        if _any(unbounded := best.fit.deficit == -np.inf):
            raise UnsupportedError(
                f"the surprise is unbounded on {hypothesis}"
                f"{self.model.locate(unbounded)}, so the e-value would be 1 whatever "
                f"the other counts: where {self.unbounded_where}, the posterior under the prior "
                f"({self.model.prior}) outgrows the reference ({self.name}); "
                "use reference='prior'"
            )
        raise_if_failed(best.fit, hypothesis, self.model.locate)
        return best

    def log_evalues(
        self, hypothesis: Hypothesis, rng: Seed = None, beyond: float = math.inf
    ) -> tuple[Floats, Floats]:
        """Where the surprise is unbounded on the hypothesis, ev is 1.

        Deficits past `beyond` get an ev of 0, which spares the costliest tails.
        """
        fit = self.best(hypothesis).fit
        raise_if_failed(fit, hypothesis, self.model.locate)
        log_ev = self.log_tail(np.where(fit.deficit > beyond, np.inf, fit.deficit))[0]
        return log_ev, np.zeros(len(log_ev))

    def converged(self, log_ev: Floats, error: Floats) -> tuple[Floats, Floats]:
        """The tail and its error, unless that error is too large."""
        if not _any(error > _WORST_ERROR):  # the usual case, which must be quick
            return log_ev, error
        if _any(failed := error > _WORST_ERROR * np.maximum(1, -log_ev)):
            raise ConvergenceError(
                f"the exact e-value did not converge{self.model.locate(failed)}; "
                "use method='monte-carlo'"
            )
        return log_ev, error

    def tail(self, best: Best, method: str, draws: int | None, rng: Seed) -> Tail:
        methods = dict.fromkeys([*METHODS, self.method])
        check_choice(f"method for a {type(self.model).__name__}:", method, methods)
        if method == "monte-carlo":
            return Tail(method, *self._sample(best.fit, check_draws(draws), generator(rng)))
        if draws is not None:
            raise OptionError(
                f"draws={draws} has no use in an exact e-value; drop it, or add "
                "method='monte-carlo'"
            )
        return Tail(self.method, *self.log_tail(best.fit.deficit))

    def log_error(self, best: Best, tail: Tail) -> Floats:
        if tail.method != self.method:
            return tail.log_error
        moved = self.log_tail(best.fit.deficit + self.level_error(best))[0]
        finite = np.isfinite(tail.log_ev) & np.isfinite(moved)
        shift = np.subtract(tail.log_ev, moved, where=finite, out=np.zeros(len(moved)))
        shift[np.isfinite(tail.log_ev) & ~finite & (best.fit.deficit > 0)] = 1  # it may be 0
        return tail.log_error + np.abs(shift) + np.where(tail.log_ev == 0, 0, EPS)

    def normal_deficits(self, deficits: Floats) -> Floats:
        """Their ratio to the deficit is smooth, so it is carried on from levels within reach."""
        from scipy.special import gammaincinv

        dim, ratios, weights = self.space.dim, [], []
        nodes = gammaincinv(dim / 2, _WITHIN_REACH)
        # In few dimensions the lowest crowd together, and a curve through them would be noise.
        nodes = nodes[np.diff(nodes, append=np.inf) > _APART * nodes[-1]]
        for node in nodes:
            try:
                normal = normal_deficit(self.log_tail(np.where(deficits > 0, node, 0))[0], dim)
            except ConvergenceError:
                return np.full(len(deficits), np.nan)
            ratios.append(np.where((normal > 0) & (normal < np.inf), normal / node, np.nan))
            weights.append(np.prod([(deficits - x) / (node - x) for x in nodes if x != node], 0))
        return deficits * np.sum(np.multiply(ratios, weights), axis=0)

    def _sample(self, fit: Fit, draws: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
        log_ev, error = np.zeros((2, len(fit.deficit)))
        for row, (theta, deficit) in enumerate(zip(fit.theta, fit.deficit, strict=True)):
            if deficit == np.inf:
                log_ev[row] = -np.inf
            elif deficit > 0 or not self.is_bounded(row):
                ev, spread = proportion(
                    lambda size: self.draw_log_ratios(row, theta, size, rng) <= 0,  # noqa: B023
                    draws,
                    len(theta),
                )
                log_ev[row], error[row] = math.log(ev), spread / ev
        return log_ev, error


def _any(mask: Bools) -> bool:
    return bool(mask[0] if len(mask) == 1 else mask.any())


def unscaled(reference: str) -> OptionError:
    return OptionError(
        f"nu is a level of the surprise, so the reference ({reference}) needs a known scale; "
        "use 'flat', a proper Beta, Dirichlet or Gamma density, or write the model as a Density"
    )
