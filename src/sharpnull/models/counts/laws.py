"""The posterior law of one contrast of a count model."""

import numpy as np

from sharpnull.distributions.laws import BetaLaw, Law, finite_ratio
from sharpnull.distributions.scales import POSITIVE, SIGNED_UNIT, Scale
from sharpnull.distributions.tails import normal_scores, refuse_nan
from sharpnull.numerics import Floats, contrasts

from .cells import PAIRED_DIFFERENCE, SHARE, Contrast

KINDS = {
    "odds_ratio": contrasts.ODDS_RATIO,
    "risk_ratio": contrasts.RISK_RATIO,
    "risk_difference": contrasts.DIFFERENCE,
}


class ContrastLaw(Law):
    """A function of two Beta variables, of a kind that `numerics.contrasts` knows."""

    method = "quadrature"
    tolerance = 1e-9

    def __init__(self, shapes: Floats, kind: int) -> None:
        self.data, self.kind = shapes, kind

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return refuse_nan(contrasts.evaluate.values(data, t, self.kind, side))

    def log_density(self, data: Floats, t: Floats) -> Floats:
        finite = np.isfinite(t)
        logs = self.log_tail(data, np.where(finite, t, 1.0), contrasts.DENSITY)
        return np.where(finite, logs, -np.inf)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        z = normal_scores(log_share)
        return refuse_nan(contrasts.quantiles.values(data, log_share, z, self.kind, side))

    def mean(self, scale: Scale) -> Floats:
        a1, b1, a2, b2 = self.data.T
        if self.kind == contrasts.DIFFERENCE and scale is SIGNED_UNIT:
            return a1 / (a1 + b1) - a2 / (a2 + b2)
        if self.kind == contrasts.RISK_RATIO and scale is POSITIVE:
            return finite_ratio(a1 / (a1 + b1) * (a2 + b2 - 1), a2 - 1)
        if self.kind == contrasts.ODDS_RATIO and scale is POSITIVE:
            return finite_ratio(a1, b1 - 1) * finite_ratio(b2, a2 - 1)
        return super().mean(scale)


def posterior_law(shapes: Floats, contrast: Contrast) -> Law | None:
    """From rows of Dirichlet parameters."""
    pooled = contrast.pooled(shapes)
    if contrast.name == SHARE:
        return BetaLaw(pooled)
    if contrast.name in KINDS:
        return ContrastLaw(pooled, KINDS[contrast.name])
    if contrast.name == PAIRED_DIFFERENCE:
        return None
    (rare, common), het = np.sort(pooled[:, ::2], axis=1).T, pooled[:, 1]
    return ContrastLaw(np.column_stack([rare, common + het, het, common]), contrasts.INBREEDING)
