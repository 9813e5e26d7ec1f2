"""Bayes factors from a likelihood and a prior, as ratios of marginal likelihoods."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from sharpnull.distributions.laws import Law
from sharpnull.distributions.univariate import QuadratureLaw
from sharpnull.errors import ImproperError, OptionError, UnsupportedError
from sharpnull.hypothesis.expression import number, total, variable
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.polyhedron import Face, eliminate, plane
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.hypothesis.space import Domain, ParameterSpace
from sharpnull.numerics import Floats
from sharpnull.numerics.quadrature import Integral
from sharpnull.numerics.sampling import generator

from .functions import RowFunction

if TYPE_CHECKING:  # the samplers load late, as no closed form needs them
    from .density.posterior import LogPosterior

DRAWS = 2**16  # for each integral in more than two dimensions
_DEEPEST = 1e9  # a log prior density beside which rounding leaves nothing of the likelihood
_EXACT = 1e-9  # the relative error of a closed form, whose special functions have ten digits
_CERTAIN = 36  # log odds at which a probability rounds to 1
# A likelihood vanishes at a bound if its log gains so much at so many times the least distance.
# That finds any power of the distance above 0.0015.
_GAIN, _FARTHER = 0.01, 1000
_ROUNDING = 1e-11  # relative, of that log


class LogBayesFactor(NamedTuple):
    """In favour of the hypothesis, by distinct row."""

    log_bf01: Floats
    null_prior: str  # in words
    prior_null: float = 0.5  # the hypothesis's probability, if the model's prior gives it one
    tolerance: float = _EXACT  # of log_bf01, relative to 1 + |log_bf01|
    error: float | Floats = 0.0  # beyond that; a standard error if it was sampled
    prior: str | None = None  # under the alternative, if that is not the model's


def improper(prior: str) -> ImproperError:
    return ImproperError(
        f"the prior ({prior}) is improper, so a Bayes factor would hold an arbitrary constant; "
        "give a proper prior",
        "effect= for a prior on the tested quantity alone, or evalue, which needs none",
    )


def predicts_nothing(prior: str, remedy: str = "") -> OptionError:
    fault = f"the prior ({prior}) is improper, so it predicts nothing"
    return OptionError(f"{fault}; {remedy}" if remedy else fault)


def no_natural_prior(hypothesis: Hypothesis, served: str) -> UnsupportedError:
    why = "has no natural prior" if hypothesis.is_sharp else "has no exact prior probability"
    return UnsupportedError(f"{hypothesis} {why}; Bayes factors here are for {served}", "evalue")


def refuse_null_prior(null_prior: Any, hypothesis: Hypothesis) -> None:
    if null_prior is not None:
        raise OptionError(
            f"null_prior has no use for {hypothesis}: it is for the parameters that a sharp "
            "hypothesis leaves free, as 'p1 = p2' does; drop it"
        )


def of_odds(after: Floats, before: Floats, hypothesis: Hypothesis, prior: str) -> LogBayesFactor:
    """For a composite hypothesis, from its posterior and prior log odds, which hold four masses."""
    if not abs(before[0]) < _CERTAIN:
        raise UnsupportedError(
            f"the prior ({prior}) already settles {hypothesis}; "
            "give some prior probability both to it and to its complement"
        )
    prior_null = 1 / (1 + math.exp(-before[0]))
    return LogBayesFactor(after - before, "the prior, cut to it", prior_null, 4 * _EXACT)


def of_laws(
    after: Law, before: Law, null: ScalarHypothesis, hypothesis: Hypothesis, prior: str
) -> LogBayesFactor:
    """For one quantity, from its posterior and its prior: odds, or the Savage-Dickey ratio."""
    if any(low < high for low, high in null.intervals):
        odds = [
            law.log_mass(null.intervals) - law.log_mass(null.outside) for law in (after, before)
        ]
        found = of_odds(odds[0], odds[1], hypothesis, prior)
        return found._replace(tolerance=4 * max(_EXACT, after.tolerance, before.tolerance))
    if null.point is None or math.isinf(null.point):
        raise no_natural_prior(hypothesis, "one value inside the parameter's range")
    logs = [
        law.log_density(law.data, np.full(len(law.data), null.point)) for law in (after, before)
    ]
    words = "a point mass" if hypothesis.space.dim == 1 else "the prior, conditioned on it"
    return LogBayesFactor(logs[0] - logs[1], words, tolerance=10 * after.tolerance)


def log_bayes_factor(
    after: LogPosterior, before: LogPosterior, hypothesis: Hypothesis, prior: str
) -> LogBayesFactor:
    """Under a sharp hypothesis, the prior is conditioned on its linear equations."""
    from .density.mass import log_mass

    rng, space = generator(None), hypothesis.space
    face = null_face(hypothesis) if hypothesis.is_sharp else None
    if hypothesis.is_sharp and face is None and space.dim > 1:
        raise no_natural_prior(hypothesis, "values, linear equations and ranges")
    try:
        whole = before.log_total(DRAWS, rng)
    except ImproperError:
        raise improper(prior) from None
    if face is None and space.dim == 1:
        one, other = (QuadratureLaw([density.line]) for density in (after, before))
        return of_laws(one, other, hypothesis.readings[0], hypothesis, prior)
    if face is None:
        parts = [
            log_mass(d, h, DRAWS, rng)
            for d in (after, before)
            for h in (hypothesis, hypothesis.complement)
        ]
        logs, errors = np.transpose(parts)
        found = of_odds(logs[:1] - logs[1:2], logs[2:3] - logs[3:], hypothesis, prior)
        return found._replace(error=math.hypot(*errors))
    words = "a point mass" if len(face.solved) == space.size else "the prior, conditioned on it"
    if vanishes(lambda theta: after.logpdf(theta) - before.logpdf(theta), space, face):
        return LogBayesFactor(np.array([-np.inf]), words)
    parts = [
        on_face(after, face, rng),
        on_face(before, face, rng),
        after.log_total(DRAWS, rng),
        whole,
    ]
    logs, errors = np.transpose(parts)
    if not abs(logs[1] - logs[3]) < _DEEPEST:
        raise UnsupportedError(
            f"the prior ({prior}) has no finite, positive density on {hypothesis}"
        )
    return LogBayesFactor(np.array([logs @ [1, -1, -1, 1]]), words, error=math.hypot(*errors))


def null_face(hypothesis: Hypothesis) -> Face | None:
    """The plane of linear equations, which may hold variables on their bounds."""
    from .optimise.constraints import feasible_set

    space, clause = hypothesis.space, hypothesis.explicit[0]
    if (face := plane(hypothesis)) or not hypothesis.equations:
        return face
    region = feasible_set(space, clause)
    if not (region and region.is_linear and len(region.pinned)):
        return None
    values = region.points(np.zeros((1, space.size)))[0].tolist()
    equations = [variable(column) - number(values[column]) for column in region.pinned.tolist()]
    equations += [total(map(variable, cells)) - 1 for cells in space.simplices]
    solved = eliminate({}, equations + region.expressions)
    return Face(space.size, solved, ()) if solved else None


@np.errstate(all="ignore")
def vanishes(log_likelihood: Callable[[Floats], Floats], space: ParameterSpace, face: Face) -> bool:
    """Whether the likelihood falls to 0 on the way to a face that lies on a bound."""
    theta = face.place(space.coordinates.from_flat(np.zeros((1, space.dim))))
    theta = theta.clip(space.lower, space.upper)
    nudge = (space.coordinates.inside(theta) - theta) * ~face.affine[0].any(axis=1)
    near, far = log_likelihood(space.coordinates.inside(theta + np.outer([1, _FARTHER], nudge)))
    return bool(far - near > _GAIN + _ROUNDING * abs(far))


def on_face(density: LogPosterior, face: Face, rng: np.random.Generator) -> Integral:
    """The integral of a density over the variables that some equations leave free."""
    from .density.posterior import LogPosterior

    space = density.space
    free = [column for column in range(space.size) if column not in face.solved]

    def log_density(values: Floats) -> Floats:
        theta = np.zeros((len(values), space.size))
        theta[:, free] = values
        theta = face.place(theta)
        inside = ((space.lower <= theta) & (theta <= space.upper)).all(axis=1)
        logs = np.full(len(theta), -np.inf)
        logs[inside] = density.logpdf(space.coordinates.inside(theta[inside]))
        return logs

    if not free:
        return Integral(float(log_density(np.zeros((1, 0)))[0]), 0.0)
    small = ParameterSpace({space.label(c): Domain(space.lower[c], space.upper[c]) for c in free})
    function = RowFunction(density.logpdf.name, log_density, small, density.logpdf.vectorized)
    return LogPosterior(function, None).log_total(DRAWS, rng)
