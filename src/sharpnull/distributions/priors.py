"""A proper prior of one quantity, such as an effect or a spread."""

import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from sharpnull.errors import DataError, OptionError, shorten, suggest
from sharpnull.numerics import Floats

_TAILS = np.array([0.5, 0.15, 1e-2, 1e-4, 1e-8, 1e-15])  # the shares beyond a prior's knots


class ScalarPrior(NamedTuple):
    """`knots` rise from one end of its support to the other, and show where its mass is."""

    words: str
    log_density: Callable[[Floats], Floats]
    tail: Callable[[Any, int], Any]  # the mass below a value for side 1, and above it for -1
    knots: Floats
    median: float
    scale: float | None = None  # its scale parameter, if it has one

    @classmethod
    def of(cls, law: Any, option: str) -> "ScalarPrior":
        """From a continuous SciPy distribution, frozen or of the newer kind."""
        try:
            inverse = law.ppf if hasattr(law, "ppf") else law.icdf
            with np.errstate(all="ignore"):
                inner = np.asarray(inverse(np.append(_TAILS, 1 - _TAILS)), float)
                knots = np.append(inner, np.array(law.support(), float).reshape(2))
                is_valid = law.logpdf(inner[0]) < np.inf and not np.isnan(knots).any()
        except (AttributeError, TypeError, ValueError):
            is_valid = False
        if not is_valid:
            raise OptionError(
                f"{option} is {shorten(describe_law(law) if hasattr(law, 'dist') else law)}; give "
                "one continuous SciPy distribution with a positive scale, such as stats.norm(0, 1)"
            )
        above = law.sf if hasattr(law, "sf") else law.ccdf

        def tail(x: Any, side: int) -> Any:
            return law.cdf(x) if side > 0 else above(x)

        return cls(describe_law(law), law.logpdf, tail, np.unique(knots), inner[0], _scale_of(law))

    def mass(self, low: float, high: float) -> float:
        side = 1 if low < self.median else -1
        return max(side * float(self.tail(high, side) - self.tail(low, side)), 0.0)

    def widened(self, factor: float, centre: float) -> "ScalarPrior":
        """Stretched by a factor about a centre."""
        return ScalarPrior(
            f"{self.words}, {factor:g} times as wide",
            lambda x: self.log_density(centre + (x - centre) / factor) - math.log(factor),
            lambda x, side: self.tail(centre + (x - centre) / factor, side),
            centre + factor * (self.knots - centre),
            centre + factor * (self.median - centre),
        )


def priors_by_name(given: Any, names: Collection[str]) -> dict[str, ScalarPrior]:
    """From a dict of SciPy distributions for some of these parameters, or None."""
    if not isinstance(given, Mapping | None):
        raise DataError(f"the prior is {shorten(given)}; give a dict of distributions by parameter")
    for name in (name for name in given or () if name not in names):
        raise DataError(
            f"the prior is for {shorten(name)}, which this model lacks; give a dict by "
            f"parameter, and {suggest('', names)}"
        )
    return {
        name: ScalarPrior.of(law, f"the prior of {name}") for name, law in (given or {}).items()
    }


def _scale_of(law: Any) -> float | None:
    if not hasattr(law, "dist"):
        return None
    given = law.args[law.dist.numargs + 1 :]  # after any shapes, and the location
    return float(given[0] if given else law.kwds.get("scale", 1))


def describe_law(law: Any) -> str:
    if not hasattr(law, "dist"):
        return str(law) if hasattr(law, "icdf") else type(law).__name__.removesuffix("_frozen")
    arguments = [*map(_plain, law.args), *(f"{k}={_plain(v)}" for k, v in law.kwds.items())]
    return f"{law.dist.name}({', '.join(arguments)})"


def _plain(value: Any) -> str:
    return f"{value:.6g}" if isinstance(value, float) else repr(value)


def _symmetric(*distances: float) -> Floats:
    return np.array(sorted({sign * x for x in (0, *distances, math.inf) for sign in (-1, 1)}))


# The defaults. They are written out, as scipy.stats takes longer to load than an analysis.
_MEDIUM = math.sqrt(2) / 2  # the scale that R's BayesFactor calls medium
CAUCHY = ScalarPrior(
    "Cauchy(0, 0.7071)",
    lambda x: -np.log(math.pi * _MEDIUM * (1 + (x / _MEDIUM) ** 2)),
    lambda x, side: math.atan2(_MEDIUM, -side * x) / math.pi,
    _symmetric(1, 4, 30),
    0.0,
    _MEDIUM,
)
STANDARD_NORMAL = ScalarPrior(
    "Normal(0, 1)",
    lambda x: -(x * x + math.log(math.tau)) / 2,
    lambda x, side: math.erfc(-side * x / math.sqrt(2)) / 2,
    _symmetric(2, 5, 9),
    0.0,
    1.0,
)
