"""What one proportion or one rate answers under a prior of any shape."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any

import numpy as np

from sharpnull.distributions.laws import Law
from sharpnull.errors import OptionError, UnsupportedError, shorten
from sharpnull.general.bayes_factors import LogBayesFactor, of_odds, refuse_null_prior
from sharpnull.general.surprise import Surprise
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity, plain_factors
from sharpnull.models.conjugate import ConjugateModel
from sharpnull.numerics import Floats

from .priors import MixedPrior, as_nonconjugate

MOST_PREDICTED = 1000  # the largest count


class AnyPrior(ConjugateModel):
    """It comes before the conjugate family, whose answers stand while `nonconjugate` is None."""

    nonconjugate: MixedPrior | None

    def observed(self) -> Floats:
        """Rows of successes and failures, or of a count and its exposure."""
        raise NotImplementedError

    @property
    def is_conjugate(self) -> bool:
        return self.nonconjugate is None

    @property
    def prior(self) -> str:
        return self.nonconjugate.describe() if self.nonconjugate else super().prior

    @property
    def given_prior(self) -> object:
        return self.nonconjugate or super().given_prior

    def log_prior_at(self, theta: Floats) -> Floats:
        if not self.nonconjugate:
            return super().log_prior_at(theta)
        from .posterior import density_of

        return density_of(self.nonconjugate, self.space.upper[0], "prior").log_pdf(theta[:, 0])

    @cached_property
    def likelihood(self) -> Surprise:
        return self.conjugate_surprise("prior")

    def surprise(self, reference: Any) -> Surprise:
        top = float(self.space.upper[0])
        if not (self.nonconjugate or as_nonconjugate(reference, top)):
            return self.conjugate_surprise(reference)
        from .posterior import NonconjugateSurprise, density_of

        return NonconjugateSurprise(
            self, self.observed(), density_of(self.given_prior, top, "prior"), reference
        )

    def law(self, quantity: Quantity, before_data: bool = False) -> Law | None:
        if not self.nonconjugate:
            return super().law(quantity, before_data)
        from .posterior import nonconjugate_law

        if plain_factors(quantity.base) not in (([0], []), ([0], [1])):
            raise UnsupportedError(
                f"under this prior, {shorten(quantity.name)} has no posterior",
                "posterior(model).transform(f) for a function that only rises or falls",
            )
        return nonconjugate_law(
            self.nonconjugate, np.zeros((1, 2)) if before_data else self.observed()
        )

    def _log_masses(
        self, hypothesis: Hypothesis, before_data: bool = False
    ) -> tuple[Floats, Floats]:
        """The log probabilities of a hypothesis and of its complement, by row."""
        from .posterior import MixedLaw, likelihood_for

        null = hypothesis.readings[0]
        law = self.law(null.quantity, before_data)
        assert law
        if not isinstance(law, MixedLaw):
            return law.log_mass(null.intervals), law.log_mass(null.outside)
        points = hypothesis.holds_exactly(likelihood_for(self.space.upper[0]).cells(law.points))
        return law.log_share(null.intervals, points), law.log_share(null.outside, ~points)

    def mass(
        self, hypothesis: Hypothesis, draws: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        if not self.nonconjugate:
            return super().mass(hypothesis, draws, rng)
        value = np.exp(self._log_masses(hypothesis)[0])
        return value, 1e-9 * value

    def log_evidence_of(self, data: Floats, without: float | None = None) -> Floats:
        """Under the prior, or what is left of it without one point."""
        from .posterior import log_joint

        prior = self.nonconjugate
        assert prior
        kept = np.array([value != without for value in prior.masses] + [True])
        mass = np.array([*prior.masses.values(), prior.spread])[kept].sum()
        if not mass:
            raise UnsupportedError(
                f"the prior ({prior.describe()}) leaves nothing for the alternative; "
                "give the hypothesis a mass below 1"
            )
        logs = log_joint(prior, data)[1][:, kept]
        return np.logaddexp.reduce(logs, axis=1) - math.log(mass)

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        if not (prior := self.nonconjugate):
            return super().log_bayes_factor(hypothesis, null_prior)
        from .posterior import likelihood_for

        refuse_null_prior(null_prior, hypothesis)
        if (t := hypothesis.readings[0].point) is None:
            after, before = (np.subtract(*self._log_masses(hypothesis, b)) for b in (False, True))
            return of_odds(after, before, hypothesis, self.prior)
        likelihood, data = likelihood_for(prior.top), self.observed()
        cells = likelihood.cells_at(np.full(len(data), t))
        value = float(likelihood.cells_at(np.array([t]))[0, 0])
        atom = next((v for v in prior.masses if math.isclose(v, value, rel_tol=1e-13)), None)
        inside, outside = likelihood.log(data, cells), self.log_evidence_of(data, atom)
        if (np.maximum(inside, outside) == -np.inf).any():
            self._log_masses(hypothesis)  # which refuses counts that the prior cannot give
        log_bf01 = inside - outside
        return LogBayesFactor(log_bf01, "a point mass", 0.5 if atom is None else prior.masses[atom])

    def predict(self, size: float, before_data: bool) -> Any:
        if not (prior := self.nonconjugate):
            return super().predict(size, before_data)
        from scipy import stats
        from scipy.special import softmax, xlogy

        from .posterior import nonconjugate_law

        data = np.zeros((1, 2)) if before_data else self.observed()[:1]
        last = size
        if prior.top > 1:
            law = nonconjugate_law(prior, data)
            top = size * math.exp(law.central(law.data, 1e-10)[1][0])
            last = top + 7 * math.sqrt(top) + 12
        elif size % 1:
            raise OptionError(f"size is {size}; give a whole number of trials")
        if self.shape or last > MOST_PREDICTED:
            raise OptionError(
                f"under this prior, predictive takes one data set and counts up to "
                f"{MOST_PREDICTED:,}; use a Beta or Gamma prior for more"
            )
        k = np.arange(int(last) + 1)
        if prior.top > 1:
            after = data + np.column_stack([k, np.full(len(k), size)])
            peak = xlogy(after[:, 0], after[:, 0] / after[:, 1]) - after[:, 0]
            logs = stats.poisson.logpmf(k, size) + peak
        else:
            after = data + np.column_stack([k, size - k])
            peak = xlogy(after, after / after.sum(axis=1, keepdims=True)).sum(axis=1)
            logs = stats.binom.logpmf(k, int(size), 0.5) + peak
        return stats.rv_discrete(values=(k, softmax(logs + self.log_evidence_of(after))))()
