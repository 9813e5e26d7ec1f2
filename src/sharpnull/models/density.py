"""A model that is any log posterior."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from sharpnull.errors import DataError, OptionError, shorten
from sharpnull.general.density.draws_check import are_balanced
from sharpnull.general.density.posterior import LogPosterior
from sharpnull.general.density.surprise import DensitySurprise
from sharpnull.general.domains import space_of
from sharpnull.general.functions import LogFunction
from sharpnull.general.sampling.estimated import EstimatedSurprise
from sharpnull.general.surprise import MarginalOptions, Surprise, refuse_draws
from sharpnull.model import Immutable
from sharpnull.models.draws.model import Draws
from sharpnull.numerics import Floats


class Density(Immutable):
    """A posterior that is given by its log density, up to a constant.

    Parameters
    ----------
    logpdf : callable
        The log prior plus the log likelihood, called with each parameter by keyword.
        It is the density of the parameters as declared: add no Jacobian for their ranges.
    params : dict
        Each name with `Real()`, `Positive()`, `Interval(lower, upper)` or `Simplex(size)`.
        The first three take `shape=`.
    log_reference : callable, optional
        The log of the e-value's reference density, called as `logpdf` is. The default
        is flat in the parameters as declared.
    vectorized : bool
        Whether the functions take many points at once, along a first axis.
    draws : Draws, dict of arrays, frame or fit, optional
        Posterior draws of every parameter, in any form that `Draws` takes. They start
        the search, serve `method="mcmc"`, and give a marginal e-value. They are refused
        if they fail a test of detailed balance under `logpdf`.
    log_prior : callable, optional
        The log prior density. It separates the likelihood from the prior, which
        `reference="prior"`, `confidence`, `pvalue` and `bayes_factor` need.
    simulate : callable, optional
        `simulate(rng, **theta)` returns a new Density, for data that it has simulated at those
        parameters. It serves `calibrate`, and corrects tests and intervals for few data.

    References
    ----------
    Pereira and Stern (1999). Evidence and credibility: full Bayesian significance test for precise
    hypotheses. Entropy 1, 99.

    Examples
    --------
    >>> import numpy as np, sharpnull as sn
    >>> coin = sn.Density(lambda p: 14 * np.log(p) + 6 * np.log1p(-p), {"p": sn.Interval(0, 1)})
    >>> round(sn.evalue(coin, "p = 0.5").ev, 3)
    0.061
    """

    is_declared = True

    def __init__(
        self,
        logpdf: Callable[..., Any],
        params: Mapping[str, Any],
        log_reference: Callable[..., Any] | None = None,
        vectorized: bool = False,
        draws: Any = None,
        *,
        log_prior: Callable[..., Any] | None = None,
        simulate: Callable[..., Density] | None = None,
    ) -> None:
        space = space_of(params)
        if simulate is not None and not callable(simulate):
            raise DataError(
                f"simulate is {shorten(simulate)}; give a function simulate(rng, **theta) "
                "that returns a Density for new data"
            )
        if draws is not None:
            draws = Draws.of(draws, space)
        self.space, self.vectorized = space, vectorized
        self.simulate, self.log_prior = simulate, log_prior
        self.draws: Draws | None = draws
        self.shows_marginal, self.can_be_part = draws is not None, log_reference is None
        self._logpdf = LogFunction("logpdf", logpdf, space, vectorized)
        self._log_reference = log_reference and LogFunction(
            "log_reference", log_reference, space, vectorized
        )
        if log_prior is not None:
            self._declared("log_prior")  # which checks it
        self._check_draws()

    def _check_draws(self) -> None:
        if self.draws and not are_balanced(self._logpdf, self.space, self.draws.chains):
            raise DataError(
                "the draws are not spread as the density of logpdf is. Check that they are from "
                "a converged fit of this model to these data, with no warm-up, and that logpdf "
                "holds the prior and no Jacobian; or leave out draws="
            )

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.describe()}>"

    @property
    def prior(self) -> str:
        return "that in logpdf"

    def describe(self) -> str:
        return f"a density of {self.space.names()}"

    @cached_property
    def log_posterior(self) -> LogPosterior:
        return LogPosterior(self._logpdf, self.draws.chains if self.draws else None)

    def log_posterior_at(self, theta: Floats) -> Floats:
        return self._logpdf(theta)

    def log_prior_at(self, theta: Floats) -> Floats:
        return self._declared("log_prior")(theta)

    def log_likelihood_at(self, theta: Floats) -> Floats:
        prior = self.log_prior_at(theta)
        values = self._logpdf(theta) - prior
        return np.where(np.abs(prior) > 1e8 * (1 + np.abs(values)), np.nan, values)  # all rounding

    def surprise(self, reference: Any) -> Surprise:
        if self._log_reference is not None:
            if reference is not None:
                raise OptionError(
                    f"reference={shorten(reference)} clashes with the Density's own "
                    "log_reference; give only one of them"
                )
            return DensitySurprise(self, self.log_posterior, "log_reference", self._log_reference)
        if not (isinstance(reference, str) and reference == "prior"):
            return super().surprise(reference)
        if self.log_prior is None:
            raise OptionError(
                "reference='prior' cannot be worked out from logpdf; give Density log_prior="
            )
        return DensitySurprise(self, self.log_posterior, "prior", self.log_prior_at)

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        if self.draws is None or self.space.dim <= 2:
            return super().marginal_surprise(options)
        refuse_draws(options.draws, "the model's own are used")
        return EstimatedSurprise(self.draws.chains, options.hypothesis, options.reference)
