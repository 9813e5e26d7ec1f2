"""The two steps of an e-value for any density."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from sharpnull.display import Interval
from sharpnull.distributions.tails import LOG_HALF
from sharpnull.distributions.univariate import QuadratureLaw, Univariate
from sharpnull.errors import ConvergenceError, check_choice
from sharpnull.general.line_surprise import LineSurprise
from sharpnull.general.optimise.objective import Best, Fit, Objective
from sharpnull.general.sampling import importance
from sharpnull.general.sampling.importance import Collapse, Plan, Sampler, check_weights
from sharpnull.general.sampling.samples import Chains
from sharpnull.general.surprise import Surprise, Tail, refuse_draws
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.numerics import EPS, Bools, Floats
from sharpnull.numerics.sampling import Seed, check_draws, generator
from sharpnull.numerics.standardised import normal_log_ev

from .mode import NO_DEFICIT, SurpriseMaximiser, bad_reference, unbounded
from .posterior import LogPosterior
from .ranking import Ranking

if TYPE_CHECKING:
    from sharpnull.model import Model

METHODS = ("auto", "quadrature", "importance", "mcmc", "laplace")
# These are by trial, on tests/general/density.
_GOOD_ERROR = 0.02  # relative; a default run goes on until it is reached
_FAIR_ERROR = 0.05  # or this, after a collapse: about what MCMC would give
_FIRST_POINTS, _MOST_POINTS = 2**14, 2**18  # of that run; the first doubles past four dimensions
_MOST_COLLAPSED = 2**16  # points, past which more do not mend collapsed weights
_WIDENINGS, _FEW_PEAKS = 2, 8  # of a proposal that collapses, if it has some peaks but so few
_RANKING_POINTS, _CHECKING_POINTS = 2**12, 2**13  # for a simulated data set; to check Laplace
_SMALL_TAIL = 0.02  # which lies too far from the bulk for one proposal to serve both
_LOG_NEARLY_ALL = math.log(0.95)
_MOST_CANCELLED = 1e8  # the log reference over the log surprise, which then has half its digits


class DensitySurprise(Surprise):
    """By quadrature for one or two parameters, and otherwise by sampling."""

    def __init__(
        self,
        model: Model,
        posterior: LogPosterior,
        name: str,
        log_reference: Callable[[Floats], Floats] | None,
        direct: Callable[[Floats], Floats] | None = None,
    ) -> None:
        """`direct` is the log surprise, where it can be had without subtracting."""
        self.model, self.space, self.posterior, self.name = model, model.space, posterior, name
        self._log_reference, self._direct = log_reference, direct
        self._evaluations = posterior.logpdf.evaluations

    @np.errstate(all="ignore")
    def log_surprise(self, theta: Floats, logpdf: Floats | None = None) -> Floats:
        """Unnormalised, by row; nan where rounding leaves nothing of it."""
        if self._direct is not None:
            return self._direct(theta)
        logpdf = self.posterior.logpdf(theta) if logpdf is None else logpdf
        if self._log_reference is None:
            return logpdf
        values = logpdf - (reference := self._log_reference(theta))
        return np.where(np.abs(reference) > _MOST_CANCELLED * (1 + np.abs(values)), np.nan, values)

    def in_bulk(self, theta: Floats) -> tuple[Floats, Floats]:
        """The log density and the log surprise, with no probe for rounding at the bounds."""
        logpdf = self.posterior.logpdf.raw(theta)
        is_flat = self._direct is None and self._log_reference is None
        return logpdf, logpdf if is_flat else self.log_surprise(theta, logpdf)

    def ranking(self, hypothesis: Hypothesis) -> Ranking | None:
        ranking = Ranking(self, hypothesis)
        return ranking if ranking.serves() else None

    @cached_property
    def maximiser(self) -> SurpriseMaximiser:
        return SurpriseMaximiser(self.posterior, self.log_surprise, self.name)

    @property
    def objective(self) -> Objective | None:
        return self.maximiser.objective if self.space.dim > 1 else None

    def _on_line(self, law: Univariate) -> LineSurprise:
        coordinates = self.space.coordinates

        def log_surprise(_: int, t: Floats) -> Floats:
            return self.log_surprise(coordinates.inside(coordinates.from_line(t))) - law.log_total

        median = np.array([law.quantile(LOG_HALF, 1)])
        with np.errstate(all="ignore"):
            if not np.isfinite(log_surprise(0, median)[0]):
                point = self.space.describe(coordinates.from_line(median)[0])
                raise bad_reference(self.name, point)
        line = LineSurprise(self.model, QuadratureLaw([law]), self.name, log_surprise)
        if not line.is_bounded(0):
            raise unbounded(self.space.label(0), self.name)
        return line

    @cached_property
    def line(self) -> LineSurprise:
        """The same surprise, for one parameter."""
        return self._on_line(self.posterior.line)

    @property
    def height(self) -> float:
        """The highest log surprise, unnormalised."""
        if self.space.dim == 1:
            return float(self.line.tops[0] + self.posterior.line.log_total)
        return self.maximiser.height

    def maximise(self, hypothesis: Hypothesis) -> Best:
        if self.space.dim == 1 and max(hypothesis.columns, default=0) < self.space.size:
            return self.line.maximise(hypothesis)
        best = self.maximiser.best_of(hypothesis)
        if 0 < best.fit.deficit[0] < math.inf:
            wiser = self.posterior.with_peak_above(best.fit.theta[0])
            if wiser is not self.posterior:
                self.posterior = wiser
                del self.maximiser
                best = self.maximiser.best_of(hypothesis)
        return best

    def log_evalues(self, hypothesis: Hypothesis, rng: Seed = None) -> tuple[Floats, Floats]:
        if self.space.dim == 1:
            with np.errstate(all="ignore"):
                line = self._on_line(self.posterior.scanned(thorough=False))
                log_ev = line.log_evalues(hypothesis)[0]
            return log_ev, np.full(1, 1e-8)
        tail = self.tail(self.maximise(hypothesis), "auto", _RANKING_POINTS, rng)
        return tail.log_ev, np.zeros(1) if tail.bound else tail.log_error

    def tail(self, best: Best, method: str, draws: int | None, rng: Seed) -> Tail:
        methods = [name for name in METHODS if name != "quadrature" or self.space.dim <= 2]
        check_choice(f"method for a {type(self.model).__name__}:", method, methods)
        size = None if draws is None else check_draws(draws)
        if method in ("laplace", "quadrature"):
            refuse_draws(draws, f"the method is {method!r}")
        if method == "mcmc" and self.posterior.given is not None:
            refuse_draws(draws, "the model's own draws are used")
        deficit, random = float(best.fit.deficit[0]), generator(rng)
        if deficit in (0, math.inf):
            return Tail.of("searched", 0.0 - deficit, 0.0, {})
        with np.errstate(all="ignore"):
            tail = self._by(method, best.fit, size, random)
        spent = self.posterior.logpdf.evaluations - self._evaluations
        return tail._replace(diagnostics={**(tail.diagnostics or {}), "evaluations": spent})

    def _quadrature(self, fit: Fit) -> Tail:
        if self.space.dim == 1:
            return Tail("quadrature", *self.line.log_tail(fit.deficit))
        plane, coordinates = self.posterior.plane, self.space.coordinates
        level = self.height - fit.deficit[0]
        own = None
        if self._direct or self._log_reference:
            own = plane.patched(
                lambda flat: self.log_surprise(coordinates.inside(coordinates.from_flat(flat)))
            )

        def margin(flat: Floats, logs: Floats) -> Floats:
            if own:
                return level - own(flat)
            return level - logs + coordinates.log_jacobian(coordinates.unflatten(flat))

        marks = coordinates.to_flat(np.vstack([fit.theta, self.maximiser.theta]))
        marks = np.vstack([marks, 2 * marks[1] - marks[0]])  # a small tangent set's far side
        found = plane.log_share(margin, -fit.deficit[0], marks, marks[1])
        # Under a normal posterior log ev moves as the level does; under a flat one, far more.
        excess = -found.log_value / fit.deficit[0] - 1
        rounding = self.maximiser.objective.tolerance * max(0.1, excess)
        return Tail.of("quadrature", found.log_value, found.error + rounding)

    def _by(self, method: str, fit: Fit, size: int | None, rng: np.random.Generator) -> Tail:
        """For "auto", the first that serves of quadrature, importance sampling and MCMC."""
        dim, deficit = self.space.dim, float(fit.deficit[0])
        if method == "quadrature":
            return self._quadrature(fit)
        if method == "auto" and size is None and dim <= 2:
            with suppress(ConvergenceError):
                return self._quadrature(fit)
        if method == "laplace":
            return Tail.of(method, normal_log_ev(deficit, dim), 0.0)
        if method == "importance":
            return self._importance(deficit, size, rng)
        notes = {}
        if method == "auto" and self.posterior.suits_importance:
            try:
                return self._importance(deficit, size, rng)
            except Collapse as failure:
                notes["importance_failed"] = str(failure).partition(". ")[0]
            for milder in (dim + 25, dim / 2 + 3 * math.sqrt(dim) + 7):  # far tails, yet in reach
                if deficit > 1.5 * milder and (tail := self._bound(milder, size, rng)):
                    return tail
        chains = self.posterior.chains(size if method == "mcmc" else None, rng)
        return self._count(deficit, chains, notes)

    def _bound(self, deficit: float, size: int | None, rng: np.random.Generator) -> Tail | None:
        """The e-value at a level that is within reach, as a bound on one that is not."""
        try:
            tail = self._importance(deficit, size, rng)
        except Collapse:
            return None
        log_ev = tail.log_ev + np.log1p(3 * tail.log_error)
        return tail._replace(log_ev=log_ev, log_error=np.ones(1), bound=True)

    def _importance(self, deficit: float, size: int | None, rng: np.random.Generator) -> Tail:
        """The steps that `importance` describes, with more points until the error is small."""
        posterior, level = self.posterior, self.height - deficit
        sampler = posterior.sampler(posterior.target(self.log_surprise), deficit, rng)
        plan = sampler.around(level, tail_only=sampler.rough_share(level) < _SMALL_TAIL)
        count = size or (_FIRST_POINTS if sampler.dim <= 4 else 2 * _FIRST_POINTS)
        goal, widenings = _GOOD_ERROR, _WIDENINGS if 1 < sampler.modes <= _FEW_PEAKS else 0
        while True:
            last = size is not None or count >= _MOST_POINTS
            try:
                tail = self._weigh(sampler, plan, count, rng)
            except Collapse:
                if widenings:
                    sampler, widenings, goal = sampler.widened(plan), widenings - 1, _FAIR_ERROR
                    plan = sampler.around(level, plan.tail_only)
                    continue
                if last or count > _MOST_COLLAPSED:
                    raise
                plan = sampler.around(level, plan.tail_only)  # as a fit may go astray by chance
            else:
                if last or tail.log_error[0] < goal:
                    return tail
            count = min(4 * count, _MOST_POINTS)

    def _weigh(self, sampler: Sampler, plan: Plan, count: int, rng: np.random.Generator) -> Tail:
        points = whole = self.posterior.draw(sampler, plan.mixture, count, rng)
        if plan.tail_only:
            whole = self.posterior.draw(sampler, sampler.bulk, max(count // 8, 2048), rng)
        below = plan.below(points)
        check_weights(whole.log_w)
        health = check_weights(below) | {"modes": sampler.modes}
        (part, part_shares), (total, shares) = map(importance.log_means, (below, whole.log_w))
        if sampler.misses_mass(total):
            raise Collapse("the proposal misses part of the posterior. Use method='mcmc'")
        # A small tangent set gets so many points that its weights are uneven by design.
        judged = below[below > -np.inf] if part - total > _LOG_NEARLY_ALL else whole.log_w
        mixture = sampler.bulk if plan.tail_only else plan.mixture
        missed, unseen = self.posterior.check_reach(mixture, judged)
        if unseen and not plan.tail_only:  # how far those points would move the e-value
            in_tail = np.mean(sampler.target(missed)[1] <= plan.level)
            unseen *= in_tail / math.exp(part - total) - 1
        spread = importance.standard_error(part_shares - shares)
        error = math.hypot(spread, plan.hidden_error(points), unseen)
        return Tail.of("importance", min(part - total, 0.0), error, health)

    def _count(self, deficit: float, chains: Chains, notes: dict[str, Any]) -> Tail:
        deficits = self.height - self.log_surprise(chains.theta)
        if np.isnan(deficits).any():
            raise self.posterior.logpdf.complaint(chains.theta[np.isnan(deficits).argmax()])
        tail = chains.tail("mcmc", deficits, deficit)
        return tail._replace(diagnostics={**(tail.diagnostics or {}), **notes})

    def log_error(self, best: Best, tail: Tail) -> Floats:
        if tail.method == "searched":
            is_inside = np.isfinite(self.space.coordinates.free(best.fit.theta)).all()
            if best.fit.deficit[0] or best.dim == self.space.dim or not is_inside:
                return tail.log_error
            # A deficit within rounding counts as 0, so the peak may lie just beside the hypothesis.
            least = self.line.level_error(best) if self.space.dim == 1 else np.array([NO_DEFICIT])
            return 2 * least ** (self.space.dim / 2)
        is_line = self.space.dim == 1 and tail.method == "quadrature"
        if is_line and not self.line.is_plateau(0, self.line.tops[0] - best.fit.deficit[0]):
            return self.line.log_error(best, tail) + best.fit.error
        if tail.method != "laplace":
            return tail.log_error + (best.fit.error + EPS)
        ev = max(math.exp(tail.log_ev[0]), 1e-300)
        try:
            return self.tail(best, "auto", _CHECKING_POINTS, None).error_of(np.log([ev]))
        except ConvergenceError:
            return np.array([max(ev, 1 - ev) / ev])

    def mass_above(
        self, hypothesis: Hypothesis, level: float, draws: int, rng: np.random.Generator
    ) -> tuple[float, float]:
        if self.space.dim == 1:
            return self.line.mass_above(hypothesis, level, draws, rng)
        sample = self.posterior.weighted(draws, rng)  # which alone gives the density's constant
        theta = sample.theta
        return sample.mass_above(hypothesis.holds(theta), self.log_surprise(theta), level)

    def tangent_sets(self, fit: Fit) -> list[list[Interval]]:
        return self.line.tangent_sets(fit)

    @cached_property
    def _mean_height(self) -> float:
        try:
            sample = self.posterior.given or self.posterior.sample(2**12, generator(None))
        except ConvergenceError:
            return math.nan
        used = np.flatnonzero(sample.weights > 1e-12)[:: 1 + len(sample.theta) // 2**13]
        heights = self.log_surprise(sample.theta[used])
        return float(np.average(heights, weights=sample.weights[used]))

    @property
    def mean_deficit(self) -> float:
        return self.height - self._mean_height

    def is_regular(self, fit: Fit) -> Bools:
        """Whether the mean deficit is a normal posterior's: within a tenth, or less in many."""
        normal = self.space.dim / 2
        allowed = min(max(0.75, normal / 30), normal / 10)
        return np.array([abs(self.mean_deficit - normal) <= allowed])
