"""Adjusted means: each row's prediction at each level, averaged over the rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sharpnull.display import listed
from sharpnull.distributions.scales import LINE, POSITIVE, UNIT, Scale
from sharpnull.errors import DataError, OptionError, UnsupportedError, shorten, suggest
from sharpnull.models.estimate.groups import GroupSpace
from sharpnull.models.formula.columns import variables_of, with_whole_levels
from sharpnull.models.formula.design import Design
from sharpnull.models.formula.factors import Category
from sharpnull.models.formula.subjects import chosen_groups
from sharpnull.numerics import Floats, Ints

from .estimates import OfGroups, triangular
from .sandwich import Influence, Sandwich, sampling_weights

MAX_MEANS = 1000
_OUTCOMES: dict[str, tuple[Scale, tuple[str, ...]]] = {
    "mean": (LINE, ("difference",)),
    "risk": (UNIT, ("risk_difference", "risk_ratio", "odds_ratio")),
    "Poisson risk": (POSITIVE, ("risk_ratio", "risk_difference")),
    "rate": (POSITIVE, ("rate_ratio", "rate_difference")),
}


class Means(OfGroups):
    """The result of `by`. Its parameters are `mean[level]`, or `mean[level, subgroup]`."""

    def __init__(
        self,
        fit: Influence,
        sandwich: Sandwich | None,
        described: str,
        group: str,
        within: str | None,
        groups: Sequence[Any] | None,
    ) -> None:
        if fit.mean is None:
            raise UnsupportedError(
                "this model predicts no mean", "its coefficients, whose exp are the adjusted ratios"
            )
        design = fit.design
        self.moments = sandwich.moments if sandwich and sandwich.kind == "hc3" else None
        levels = _levels(design, group, groups)
        subgroups = _subgroups(design, group, within)
        scale, contrasts = _OUTCOMES[fit.outcome]
        space = GroupSpace("mean", levels, scale, contrasts, subgroups and subgroups.levels)
        if space.size > MAX_MEANS:
            raise DataError(f"that is {space.size:,} means, and the limit is {MAX_MEANS:,}")
        averages = _Averages(fit, subgroups)
        parts = [averages.at(group, level) for level in levels]
        means, gradients, predictions = map(np.concatenate, zip(*parts, strict=True))
        centres = scale.to_line(means)
        stretch = np.exp(-scale.log_slope(centres))[:, None]
        self.directions = stretch * gradients @ fit.root
        names = [space.label(at) for at in range(space.size)]
        lengths = np.maximum(np.hypot.reduce(self.directions, 1, keepdims=True), 1e-300)
        if np.linalg.matrix_rank(self.directions / lengths, 1e-7) < space.size:
            raise _tied(group)
        if sandwich is None:
            factor, dof = self.directions, fit.dof
        else:
            if (is_lone := sandwich.rests_on_one(self.directions)).any():
                unit = "row" if sandwich.codes is None else "cluster"
                raise DataError(
                    f"{names[is_lone.argmax()]} needs a level that has a single {unit}, whose "
                    "residuals cannot show its error; pool such levels, or drop their term"
                )
            steps = self.directions @ sandwich.steps
            # The rows over which it averages are a sample too.
            if scale is not LINE or "weights" in design.extras:
                steps += stretch * averages.steps(sandwich, means, predictions)
            factor, dof = sandwich.root_of(sandwich.covariance(steps), names), sandwich.dof
        self._hold(space, centres, triangular(factor), dof, scale)
        self.groups, self.within = tuple(map(str, levels)), within
        layout = "{} against {}".format(*levels) if len(levels) == 2 else listed(self.groups)
        inner = f", within {within}" if within else ""
        self._described = f"adjusted means by {group} ({layout}){inner}, from {described}"


def _labels(design: Design, role: str, name: object) -> Category:
    known = variables_of(design.coding.formula.factors)
    if name not in known:
        remedy = suggest(name, known) if known else "add it"
        if "(" in str(name):
            remedy = "make it a column of the data, and use that in the formula"
        raise OptionError(
            f"{role} is {shorten(name)}, which is not a predictor in the formula; {remedy}"
        )
    column = design.given[str(name)]
    labels = column if isinstance(column, Category) else Category.of(column)
    return with_whole_levels(labels)


def _levels(design: Design, group: str, groups: Sequence[Any] | None) -> list[Any]:
    levels = chosen_groups(groups, _labels(design, "by", group).levels, group)
    if len(levels) > len(design.names):
        raise _tied(group)
    return levels


def _subgroups(design: Design, group: str, within: str | None) -> Category | None:
    if within is None:
        return None
    labels = _labels(design, "within", within)
    if within == group or not any({group, within} <= {*t.variables} for t in design.terms.values()):
        raise OptionError(
            f"the formula gives {group} one effect at every {within}; for subgroups, add "
            f"{group} * {within} to it"
        )
    if len(labels.levels) > len(design.names):
        raise _tied(within)
    return labels


def _tied(name: str) -> DataError:
    return DataError(
        f"the formula does not give each value of {name} a mean of its own; write C({name}) in "
        "it, or name two values with groups=(one, other)"
    )


class _Averages:
    """Over all rows, or those of each subgroup. A row weighs what it stands for."""

    def __init__(self, fit: Influence, subgroups: Category | None) -> None:
        self.fit, weights = fit, sampling_weights(fit.design)
        rows = fit.scores.shape[1]
        codes: Ints = subgroups.codes[fit.places] if subgroups else np.zeros(rows, int)
        own = np.ones(rows) if weights is None else weights[fit.places]
        own = own if fit.sizes is None else own * fit.sizes
        self.shares = (codes == np.arange(codes.max() + 1)[:, None]) * own  # of one copy of a row
        self.shares /= self._counted(self.shares).sum(axis=1, keepdims=True)

    def _counted(self, values: Floats) -> Floats:
        return values if self.fit.counts is None else values * self.fit.counts

    def at(self, group: str, level: Any) -> tuple[Floats, Floats, Floats]:
        """The means, their gradients in the coefficients, and each row's prediction."""
        fit = self.fit
        assert fit.mean
        columns = [column[fit.places] for column in fit.design.columns_if(group, level)]
        eta = np.zeros(len(columns[0]))
        for coefficient, column in zip(fit.coefficients, columns, strict=True):
            eta += coefficient * column
        predictions, slopes = fit.mean(eta)
        shares = self._counted(self.shares)
        pulls = shares * slopes
        gradients = np.column_stack([pulls @ column for column in columns])
        return shares @ predictions, gradients, predictions[None]

    def steps(self, sandwich: Sandwich, means: Floats, predictions: Floats) -> Floats:
        """How far each cluster moves the means by its own predictions."""
        gaps = predictions[:, None] - means.reshape(len(predictions), -1, 1)
        steps = sandwich.summed((gaps * self.shares).reshape(len(means), -1))
        if sandwich.kind != "hc3":
            return steps
        return steps / np.tile(1 - sandwich.summed(self.shares), (len(predictions), 1))
