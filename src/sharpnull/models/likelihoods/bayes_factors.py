"""Bayes factors for a regression. A flat prior on what is not tested cancels."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from sharpnull.distributions.priors import ScalarPrior
from sharpnull.distributions.scales import scale_of
from sharpnull.errors import ImproperError, UnsupportedError
from sharpnull.general.bayes_factors import LogBayesFactor, no_natural_prior, of_laws, of_odds
from sharpnull.general.effects import Effect, KnownEffect, effect_in, is_weighable
from sharpnull.general.sampling.samples import share
from sharpnull.general.smooth.fits import Embedding, Fits
from sharpnull.general.smooth.marginal import LinearLaw, log_mass
from sharpnull.general.smooth.minima import Planes
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import plane
from sharpnull.numerics import Floats, Ints
from sharpnull.numerics.sampling import DEFAULT_DRAWS, generator

from .priors import WEAK, Prior

if TYPE_CHECKING:
    from .model import SmoothModel

_STILL_RISING, _LEFT_OUT = 0.3, 1e-4  # in logs over the outer half of a law; a share of the prior


def log_bayes_factor(
    model: SmoothModel, prior: Prior, fits: Fits, hypothesis: Hypothesis
) -> LogBayesFactor:
    """`fits` are those of the posterior."""
    columns = sorted(hypothesis.columns)
    if not prior.is_proper[columns].all():
        flat = [hypothesis.space.label(c) for c in columns if not prior.is_proper[c]]
        remedies = [] if "Intercept" in flat else ['prior="weak" (--prior weak)']
        if effect_of(model, prior, fits.embedding, hypothesis):
            remedies.append("effect=")
        remedy = f"give {' or '.join(remedies)}" if remedies else "the intercept has none"
        raise ImproperError(f"that needs a proper prior on what is tested; {remedy}")
    for null in hypothesis.readings:
        if after := model.law(null.quantity, null.ends):
            before = prior.law(null.quantity.base)
            found = of_laws(after, before, null, hypothesis, model.prior)
            return found._replace(tolerance=1e-9, error=after.tolerance)
    if not hypothesis.is_sharp:
        return _of_draws(model, prior, hypothesis)
    face = plane(hypothesis)
    if face is None or (equations := fits.embedding.equations(face)) is None:
        raise no_natural_prior(hypothesis, "values, linear equations and ranges")
    # The posterior density of the equations' left sides, over their prior density.
    (rows, targets), rng = equations, generator(None)
    planes = Planes(fits.loss, fits.mode, rows @ fits.embedding.basis)
    on_plane = log_mass(fits.loss, planes.at(targets), planes.basis, rng)
    whole = log_mass(fits.loss, fits.mode, None, rng)
    log_bf01 = on_plane.log_value + planes.log_volume - whole.log_value
    log_bf01 -= prior.log_density(rows, targets)
    error = math.hypot(on_plane.error, whole.error)
    return LogBayesFactor(np.array([log_bf01]), "the prior, conditioned on it", error=error)


def _of_draws(model: SmoothModel, prior: Prior, hypothesis: Hypothesis) -> LogBayesFactor:
    rng = generator(None)
    sample = model.sample(DEFAULT_DRAWS, rng)
    before = prior.sample(len(sample.theta), rng)
    odds, errors = [], []
    for drawn in (sample, before):
        hits = hypothesis.holds(drawn.theta)
        if hits.all() or not hits.any():
            which = "posterior" if drawn is sample else "prior"
            raise UnsupportedError(
                f"every draw from the {which} lies on one side of {hypothesis}", "evalue"
            )
        value, error = share(drawn, hits)
        odds.append(np.log([value / (1 - value)]))
        errors.append(error / (value * (1 - value)))
    return of_odds(odds[0], odds[1], hypothesis, model.prior)._replace(error=math.hypot(*errors))


class _LinearEffect(Effect):
    """The likelihood of an effect is its posterior over its prior."""

    widths = 13

    def __init__(
        self, model: SmoothModel, prior: Prior, row: Floats, hypothesis: Hypothesis
    ) -> None:
        assert hypothesis.scalar
        self._row = row
        self._model, self._prior, self._marks = model, prior, hypothesis.scalar.ends
        self._quantity, self.null = effect_in(hypothesis.scalar, hypothesis.space)
        self._scale, self.name = scale_of(self._quantity), self._quantity.name
        self.support = self._scale.low, self._scale.high

    def _posterior(self, prior: ScalarPrior) -> tuple[LinearLaw, Callable[[Floats], Floats]]:
        """On the line; and the log density of the prior that it has there."""
        scale, base = self._scale, self._quantity.base
        middle = scale.to_line(np.array([prior.median]))
        marks = [*self._marks, *middle[np.isfinite(middle)].tolist()]
        before = self._prior.law(base) if self._prior.is_proper[list(base.columns)].all() else None

        def log_prior(t: Floats) -> Floats:
            return before.log_density(np.zeros((len(t), 1)), t) if before else 0 * t

        try:
            law = self._model.law(self._quantity, marks)
        except ImproperError:
            if self._prior.hessian is not None:
                raise
            inner = scale.to_line(prior.knots[np.abs(prior.tail(prior.knots, 1) - 0.5) < 0.4])
            width = max(WEAK * float(np.linalg.norm(self._row)), 2 * np.ptp([*inner, *marks]))
            law = self._model.held_law(self._row, marks[-1], width, marks)
            return law, lambda t: log_prior(t) - ((t - marks[-1]) / width) ** 2 / 2
        assert law is not None
        return law, log_prior

    @np.errstate(all="ignore")
    def log_bf01(self, prior: ScalarPrior) -> tuple[Floats, Floats]:
        scale, (law, log_prior) = self._scale, self._posterior(prior)

        def on_line(t: Floats) -> Floats:
            return law.log_density(np.zeros((len(t), 1)), t) - log_prior(t)

        def log_likelihood(_: Ints, values: Floats) -> Floats:
            """Past the ends of the law, where its prior may hide a level likelihood, a line."""
            t = scale.to_line(values)
            inside = t.clip(*law.laws[0].edges[[0, -1]])
            logs, nearer = on_line(inside), on_line(inside - np.sign(t - inside) * law.spread)
            return logs + np.minimum(logs - nearer, 0) * np.abs(t - inside) / law.spread

        ends = scale.from_line(law.centre + law.spread * np.array([0.0, 1.0]))
        known = KnownEffect(self.name, self.null, log_likelihood, ends[:1], np.abs(np.diff(ends)))
        known.support = self.support
        log_bf01, error = known.log_bf01(prior)
        # A likelihood that still rises at an end was taken as level past it.
        edges = law.laws[0].edges[[0, -1]]
        rises = on_line(edges) - on_line((edges + law.centre) / 2)
        first, last = np.sort(scale.from_line(edges))
        if rises.max() > _STILL_RISING and 1 - prior.mass(first, last) > _LEFT_OUT:
            raise ImproperError(
                f"the likelihood of {self.name} rises without end, which the tails of "
                f"{prior.words} do not make up for; give a normal prior"
            )
        return log_bf01, error + law.tolerance


def effect_of(
    model: SmoothModel, prior: Prior, embedding: Embedding, hypothesis: Hypothesis
) -> Effect | None:
    if not hypothesis.scalar or (row := embedding.row(hypothesis.scalar.quantity.base)) is None:
        return None
    effect = _LinearEffect(model, prior, row, hypothesis)
    return effect if is_weighable(effect.null) else None
