"""`from_rows`, which picks the model for an outcome; and the one model that only it makes."""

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
from sharpnull.model import Model
from sharpnull.numerics import Floats

from .binomial import TwoBinomials
from .estimate.groups import GroupSpace
from .estimate.surprise import f_test
from .formula.columns import column_names
from .formula.factors import Category
from .formula.subjects import Subjects
from .gaussian.normal import NormalSamples, TwoNormals
from .implied import IMPLIED, Implied
from .stratified.model import Stratified
from .tables import Table

MAX_GROUPS = 100
_LEAST_DF = 4  # in each group, and more with more groups, for Welch's test to hold its size


def from_rows(
    frame: Any,
    outcome: str,
    group: str,
    strata: str | None = None,
    *,
    groups: Sequence[Any] | None = None,
    frequency: str | None = None,
    prior: Any = None,
) -> Model:
    """The model that compares groups, from a table with one row for each subject.

    Rows with a missing value are dropped and counted. Every result names the groups, and says
    which is set against which. Each of the four classes has a `from_rows` of its own too.

    Parameters
    ----------
    frame : data frame or dict of columns
        The subjects.
    outcome : str
        A column, or an expression such as "status == 2". Write "C(grade)" if numbers are labels.
    group : str
        The column of groups.
    strata : str, optional
        The column of centres or studies.
    groups : sequence, optional
        The labels to compare, the first against the second. By default the one that sorts last is
        set against the one that sorts first, as in a regression: 1 against 0.
    frequency : str, optional
        The column of the number of subjects that each row stands for.
    prior : array_like, str or NormalInverseGamma, optional
        As for the model.

    Returns
    -------
    Model
        For two groups, a `TwoBinomials` if the outcome is yes or no, a `Stratified` if there are
        strata too, and a `TwoNormals` if it is a number. A number in more groups gives the model
        of `mean[level]` and `sigma[level]`, whose `homogeneity` gets Welch's test. Otherwise it is
        a `Table` with a row for each group.

    See Also
    --------
    Regression : To adjust for other columns.

    Examples
    --------
    >>> import sharpnull as sn
    >>> trial = {"arm": ["drug"] * 4 + ["placebo"] * 4, "cured": [1, 1, 1, 0, 0, 1, 0, 0]}
    >>> sn.from_rows(trial, "cured", "arm", groups=("drug", "placebo")).describe()
    'cured by arm, drug (p1) against placebo (p2): 3 of 4 against 1 of 4'
    """
    subjects = Subjects(frame, outcome, group, strata, groups, frequency)
    if strata is not None:
        return subjects.stratified(Stratified, prior)
    if subjects.is_yes_or_no and len(subjects.group.levels) == 2:
        return subjects.two_binomials(TwoBinomials, prior)
    if subjects.is_yes_or_no:
        return subjects.table(Table, None, prior)
    if isinstance(subjects.outcome.values, Category):
        if outcome in column_names(frame):
            subjects.outcome.check_is_labels(frame[outcome])
        return subjects.table(Table, None, prior)
    if len(subjects.group.levels) > 2:
        return subjects.normal_groups(NormalGroups.of_groups, prior)
    return subjects.two_normals(TwoNormals, prior)


class NormalGroups(NormalSamples):
    """Three or more normal samples, whose parameters are `mean[level]` and `sigma[level]`."""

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
