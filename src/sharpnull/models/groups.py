"""Normal samples of three or more groups, each with its own sigma."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from sharpnull.errors import DataError, OptionError, PerfectFitError
from sharpnull.general.simultaneous import Contrasts
from sharpnull.general.summaries import Question
from sharpnull.general.tests import LIKELIHOOD_METHODS, TestOptions, TestOutcome
from sharpnull.hypothesis.expression import variable
from sharpnull.hypothesis.polyhedron import plane
from sharpnull.hypothesis.quantity import quantity_of
from sharpnull.hypothesis.space import ABOVE_ZERO
from sharpnull.numerics import Floats

from .estimate.groups import GroupSpace
from .estimate.surprise import f_test
from .gaussian.normal import NormalSamples
from .implied import IMPLIED, Implied

MAX_GROUPS = 100
_LEAST_DF = 4  # in each group, and more with more groups, for Welch's test to hold its size


class NormalGroups(NormalSamples):
    """Its parameters are `mean[level]` and `sigma[level]`. `from_rows` makes it."""

    space: GroupSpace

    @classmethod
    def of_groups(cls, levels: Sequence[Any], figures: Floats, prior: Any) -> Self:
        """From rows of means, SDs and sizes."""
        if len(levels) > MAX_GROUPS:
            raise DataError(
                f"there are {len(levels):,} groups, and the limit is {MAX_GROUPS}; check that "
                "column, or use Regression"
            )
        for level, (_, sd, n) in zip(levels, figures.T, strict=True):
            if not sd and prior is None:
                cause = "only one value" if n == 1 else "the same value in every row"
                raise PerfectFitError(
                    f"the group {level} has {cause}, and so no spread of its own; leave it out "
                    "with groups=, or use Regression, whose groups share one sigma"
                )
        space = GroupSpace("mean", levels, others={"sigma": ABOVE_ZERO})
        return cls.of_figures(space, figures, [prior] * len(levels))

    def describe(self) -> str:
        return f"{self.source}: {self.n:,} values in {len(self.samples)} groups"

    def questions(self) -> list[Question]:
        return [row for row in self.space.questions() if not row.label.startswith("sigma[")]

    def _errors(self) -> tuple[Floats, Floats, Floats]:
        """Of each mean: its estimate, standard error and degrees of freedom."""
        fits = [(sample.likelihood, sample.rows - 1) for sample in self.samples]
        rows = [(k.centre[0], k.residual / k.r[0, 0] / math.sqrt(dof), dof) for k, dof in fits]
        means, errors, dofs = np.transpose(rows)
        return means, errors, dofs

    def group_contrasts(self, against: object) -> Contrasts:
        return self.space.family(against, np.diag(self._errors()[1]), None)

    def test(self, options: TestOptions) -> TestOutcome:
        """Linear equations in the means get Johansen's test, which for equal means is Welch's."""
        count, hypothesis = len(self.samples), options.hypothesis
        is_of_means = options.equations and max(hypothesis.explicit_columns) < count
        face = plane(hypothesis) if is_of_means else None
        if not face or options.method not in (None, "welch", IMPLIED):
            if face and options.method not in (*LIKELIHOOD_METHODS, "rstar"):
                raise OptionError(
                    f"the method is {options.method!r}; for several means use welch, {IMPLIED}, "
                    "rstar, likelihood or wald"
                )
            return super().test(options)
        options.only_two_sided()
        (rows, targets), (means, errors, dofs) = face.equations(range(count)), self._errors()
        rank, used = len(rows), rows.any(axis=0)
        is_small = dofs[used].min() < max(_LEAST_DF, rank)
        if options.method == IMPLIED or (options.method is None and is_small):
            quantities = [quantity_of(variable(i), self.space) for i in range(count)]
            curves = [self.pivot(quantity, None) for quantity in quantities]
            return Implied(quantities, curves).test_of(options.equations, options)
        axes, triangle = np.linalg.qr((rows * errors).T)
        gaps = np.linalg.solve(triangle.T, rows @ means - targets)
        doubt = ((axes**2).sum(axis=1) ** 2 / dofs).sum()
        ratio = np.array([gaps @ gaps]) / (rank + 2 * doubt * (rank - 1) / (rank + 2))
        return f_test("welch", ratio * rank, rank, np.array([rank * (rank + 2) / (3 * doubt)]))
