"""Egger's test for small-study effects, and the points of a funnel plot."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from sharpnull.display import Interval, Report, Result, show, show_probability
from sharpnull.distributions.pivots import choose
from sharpnull.errors import DataError, UnsupportedError
from sharpnull.models.estimate.model import Estimate
from sharpnull.numerics import Floats
from sharpnull.verbs.confidence import confidence
from sharpnull.verbs.curve import interval_text
from sharpnull.verbs.pvalue import pvalue

if TYPE_CHECKING:
    from .model import MetaAnalysis

_FEW = 10  # studies, below which the test has little power
_TIED = ("odds ratio", "risk ratio", "Hedges' g")  # measures whose errors follow their estimates
_LEAST_SCATTER = 1e-12  # of the estimates about their line, in standard errors: more than rounding


class Funnel(Result):
    """The result of `MetaAnalysis.funnel`. Effects are on the scale of the fit, so logs of ratios.

    Attributes
    ----------
    label, estimate, fitted, se : array
        By study, with the mean that the model gives it.
    slope, interval, p, method
        The rise of the effect with `predictor`, its 95% interval and the test that it is 0. They
        are None where the studies allow no test, and the printed result says why.
    """

    model: Any
    fields = ("label", "estimate", "fitted", "se", "predictor", "slope", "interval", "p", "method")

    def __init__(self, model: MetaAnalysis, method: str | None) -> None:
        self.model, self.label = model, np.array(model.labels)
        self.estimate, self.fitted, self.se = model.estimates, model.fitted, model.se
        source = model.counts or model.means
        if method == "egger-sizes" and not source:
            raise UnsupportedError("that needs the groups' sizes", "from_counts or from_means")
        methods = ["egger-sizes"] * bool(source) + ["egger-random", "egger"]
        self.method = choose(method, methods, "a funnel")
        self.predictor, predictor = "standard error", self.se
        if source and self.method == "egger-sizes":
            self.predictor, predictor = "√(1/n1 + 1/n2)", np.sqrt((1 / source.sizes).sum(axis=1))
        self.slope: float | None = None
        self.interval: Interval | None = None
        self.p: float | None = None
        if line := self._regression(predictor):
            curve, self._log_p = confidence(*line), pvalue(line[0], f"{line[1]} = 0").log_p
            self.slope, self.interval = curve.estimate, curve.interval()
            self.p = math.exp(self._log_p)

    def _regression(self, predictor: Floats) -> tuple[Any, str] | None:
        """The model of the slope, and its name there."""
        model = self.model
        others = model.moderators.matrix.T if model.moderators else [np.ones(len(predictor))]
        data = {f"x{j}": column for j, column in enumerate(others)} | {"slope": predictor}
        try:
            line = type(model)(self.estimate, self.se, moderators="0 + .", data=data)
        except DataError:
            return None
        if self.method != "egger":
            return line.replace(means=model.means), "slope"
        studies = line.studies
        centre, root = studies.fit(0.0)
        if (scatter := math.sqrt(line.q / studies.dof)) < _LEAST_SCATTER:
            return None
        return Estimate(centre[-1], root[-1, -1] * scatter, studies.dof), "theta"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.se.shape

    def test_text(self) -> str:
        if self.p is None:
            return "none: the studies are too few, or too alike in precision"
        return f"{show_probability(self._log_p)} ({self.method})"

    def report(self) -> Report:
        rows, notes = [["p-value", self.test_text()], ["data", self.model.describe()]], []
        if self.interval:
            limits = f"95% confidence {interval_text(self.interval)}"
            rows.insert(0, ["slope", f"{show(self.slope)} on {self.predictor}, {limits}"])
            if len(self.se) < _FEW:
                notes.append(f"With under {_FEW} studies, the test will miss most asymmetry.")
            is_tied = self.model.counts or self.model.measure in _TIED
            if is_tied and self.method != "egger-sizes":
                notes.append(
                    "This measure's standard error follows its estimate, which can pass for "
                    "asymmetry. The default test of counts or means is free of that."
                )
        notes.append(
            "Asymmetry need not be publication bias: small studies may differ in other ways."
        )
        return Report("Egger's test: do smaller studies find other effects?", rows, notes)
