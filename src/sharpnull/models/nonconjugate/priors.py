"""Priors for one proportion or rate that are not Beta or Gamma densities."""

import copy
import math
from collections.abc import Mapping
from functools import cached_property
from numbers import Real
from types import MappingProxyType
from typing import Any

import numpy as np

from sharpnull.display import listed
from sharpnull.errors import DataError, shorten
from sharpnull.models.counts.cells import CellSpace
from sharpnull.models.counts.priors import describe, dirichlet_weights, unwrap
from sharpnull.models.gamma_priors import describe_gammas, gamma_parameters, unwrap_gamma
from sharpnull.numerics import Floats

MAX_MASSES = 10_000
_PAIR = CellSpace([2])


class Continuous:
    """A SciPy distribution, of the old or the new interface, cut to the range from 0 to `top`."""

    def __init__(self, given: Any, top: float = 1.0) -> None:
        self.given, self.top = given, top
        try:
            low, high = map(float, given.support())
            self.low, self.high = max(low, 0.0), min(high, top)
            self.share = float(given.cdf(self.high) - given.cdf(self.low))
        except (TypeError, ValueError):
            self.share = math.nan
        if not self.share > 1e-6:
            raise DataError(
                f"the distribution {self._name()} is not one law with mass between 0 and {top:g}; "
                "give it single, valid parameters, as in scipy.stats.triang(0.5)"
            )
        self._is_cut = self.share < 1 - 1e-12

    def log_pdf(self, p: Floats) -> Floats:
        return np.asarray(self.given.logpdf(p), float) - math.log(self.share)

    def between(self, low: float, high: float) -> float:
        return float(self.given.cdf(high) - self.given.cdf(low)) / self.share

    def quantiles(self, shares: Floats) -> Floats:
        inverse = getattr(self.given, "ppf", None) or self.given.icdf
        return np.asarray(inverse(self.given.cdf(self.low) + self.share * shares), float)

    def _name(self) -> str:
        if not hasattr(self.given, "dist"):
            text = str(self.given)
            return type(self.given).__name__ if " at 0x" in text else text
        named = [f"{key}={value}" for key, value in self.given.kwds.items()]
        return f"{self.given.dist.name}({', '.join([*map(str, self.given.args), *named])})"

    def describe(self) -> str:
        return self._name() + f", cut to 0 to {self.top:g}" * self._is_cut


class MixedPrior:
    """A prior for one proportion or rate with point masses.

    Parameters
    ----------
    masses : dict of float to float
        The prior probability of each of some values of p, or of the rate.
    rest : pair of float, str or SciPy distribution, optional
        How the remaining probability is spread: Beta parameters, "jeffreys" or a
        continuous SciPy distribution. The default is uniform. For a rate, give a Gamma
        density's shape and rate, or a SciPy distribution.

    Methods
    -------
    describe()
        The prior, in words.

    References
    ----------
    Kass and Raftery (1995). Bayes factors. Journal of the American Statistical Association 90.

    Examples
    --------
    >>> import sharpnull as sn
    >>> maybe_fair = sn.Binomial(14, 20, prior=sn.MixedPrior({0.5: 0.5}, rest=(1, 1)))
    >>> round(sn.probability(maybe_fair, "p = 0.5").value, 3)
    0.437
    """

    top = 1.0  # of the parameter's range; see `as_nonconjugate`

    def __init__(self, masses: Mapping[float, float], rest: Any = None) -> None:
        if not isinstance(masses, Mapping) or not all(
            isinstance(x, Real) and 0 <= float(x) < math.inf
            for pair in masses.items()
            for x in pair
        ):
            raise DataError(
                f"masses is {shorten(masses)}, but must map values of the parameter to "
                "probabilities, none of them negative, as in {0.5: 0.5}"
            )
        total = math.fsum(masses.values())
        if total > 1 + 1e-9 or len(masses) > MAX_MASSES:
            raise DataError(
                f"the {len(masses):,} masses sum to {total:g}; give at most {MAX_MASSES:,}, "
                "with a sum of at most 1"
            )
        self._masses = {float(p): float(mass) for p, mass in sorted(masses.items()) if mass}
        self.spread = 0.0 if total > 1 - 1e-9 else 1 - total
        self._rest = rest

    @cached_property
    def rest(self) -> Continuous | tuple[float, float]:
        """A distribution, or the parameters of a Beta or Gamma density."""
        if isinstance(self._rest, Continuous):
            return self._rest
        if _is_continuous(self._rest, self.top):
            return Continuous(self._rest, self.top)
        if self.top == 1:
            a, b = np.broadcast_to(dirichlet_weights(self._rest, _PAIR, "rest of the prior"), 2)
        else:
            given = self._rest if self.spread else (1, 1)
            ((a, b),) = gamma_parameters(given, 1, "rest of the prior").pairs
        if not min(a, b) > 0:
            raise DataError(
                f"rest is {self._conjugate(a, b)}, which is improper, so it cannot be weighed "
                "against point masses; use positive parameters, such as (0.5, 0.5)"
            )
        return float(a), float(b)

    def _conjugate(self, a: float, b: float) -> str:
        if self.top == 1:
            return describe(a if a == b else (a, b), _PAIR)
        return describe_gammas(gamma_parameters((a, b), 1, "prior"))

    @property
    def masses(self) -> Mapping[float, float]:
        return MappingProxyType(self._masses)

    def describe(self) -> str:
        """The prior, in words."""
        rest = self.rest
        smooth = rest.describe() if isinstance(rest, Continuous) else self._conjugate(*rest)
        symbol = "p" if self.top == 1 else "rate"
        parts = [f"{mass:.4g} on {symbol} = {p:g}" for p, mass in self.masses.items()]
        if not parts:
            return smooth
        return f"{listed(parts)}, and the rest {smooth}" if self.spread > 0 else listed(parts)

    def __repr__(self) -> str:
        if "rest" in vars(self):
            return f"<{self.describe()}>"
        return f"MixedPrior({shorten(self._masses)}, rest={shorten(self._rest)})"


def _is_continuous(given: Any, top: float) -> bool:
    plain = unwrap if top == 1 else unwrap_gamma
    return hasattr(given, "logpdf") and hasattr(given, "support") and plain(given) is given


def as_nonconjugate(given: Any, top: float = 1.0) -> MixedPrior | None:
    """A prior that is not conjugate as a `MixedPrior`; None for anything else.

    `top` is 1 for a proportion, and infinite for a rate.
    """
    if given is None:
        return None
    law = getattr(given, "dist", given)
    if isinstance(given, MixedPrior):
        prior = given
    elif _is_continuous(given, top):
        prior = MixedPrior({}, given)
    elif hasattr(law, "xk"):  # scipy.stats.rv_discrete(values=...)
        prior = MixedPrior(dict(zip(law.xk.tolist(), law.pk.tolist(), strict=True)))
    else:
        return None
    if prior.top != top:
        prior = copy.copy(prior)
        prior.top = top
        vars(prior).pop("rest", None)
    if (last := max(prior.masses, default=0)) > top:
        raise DataError(f"the prior has a mass on {last:g}, but a proportion runs from 0 to 1")
    prior.rest  # noqa: B018 (it checks the parameters)
    return prior
