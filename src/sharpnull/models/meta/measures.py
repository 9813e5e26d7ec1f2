"""Each study's effect and its standard error, from its counts or its groups' means."""

import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.errors import DataError, check_choice
from sharpnull.models.counts.checks import successes_and_failures
from sharpnull.models.counts.proportions import mantel_haenszel
from sharpnull.models.measurements import MIN_SPREAD, figures, refuse
from sharpnull.numerics import Bools, Floats, Ints

MEASURES = {"OR": "odds_ratio", "RR": "risk_ratio", "RD": "risk_difference"}
MEASURES_OF_MEANS = {"MD": "difference", "SMD": "smd"}
_SMALL_CELL = 10  # below which a count's estimated variance follows its estimate
_NOTABLE_Q = 0.1  # an excess of Q, in its standard deviations, that takes a 5% test to about 6.3%


class SomeRows(NamedTuple):
    """A table of moderators, of whose rows only these have an estimate."""

    data: Any
    kept: Bools


class Counted(NamedTuple):
    """`cells` has every study. The others have those that are `kept`."""

    measure: str
    cells: Floats
    kept: Bools
    values: Floats
    errors: Floats

    def of(self, rows: Ints) -> Self:
        """These of the kept studies alone."""
        cells, kept = self.cells[self.kept][rows], np.ones(len(rows), bool)
        return type(self)(self.measure, cells, kept, self.values[rows], self.errors[rows])

    @property
    def sizes(self) -> Floats:
        """Of the two groups, in each study that is kept."""
        return (self.cells[:, ::2] + self.cells[:, 1::2])[self.kept]

    @property
    def corrected(self) -> int:
        """How many studies had a half added to each cell."""
        return int((self.cells[self.kept] == 0).any(axis=1).sum())

    @property
    def bias(self) -> float:
        """With small counts, how far the inverse-variance pool lies above Mantel and Haenszel's."""
        terms = mantel_haenszel(self.measure, self.cells)
        if terms is None or np.median(self.cells.min(axis=1)) >= _SMALL_CELL:
            return 0.0
        above, below = terms.sum(axis=0)[:2]
        pool = float(np.average(self.values, weights=self.errors**-2))
        if self.measure == "risk_difference":
            return pool - above / below
        return pool - math.log((above or 0.5) / (below or 0.5))


def counted(x1: ArrayLike, n1: ArrayLike, x2: ArrayLike, n2: ArrayLike, measure: str) -> Counted:
    measure = MEASURES.get(str(measure).upper(), measure)
    check_choice("measure", measure, MEASURES.values())
    cells, shape = successes_and_failures(x1=x1, n1=n1, x2=x2, n2=n2)
    if len(shape) != 1:
        raise DataError(f"the counts have shape {shape}; give lists with a count for each study")
    sizes = cells[:, ::2] + cells[:, 1::2]
    rule = "each group needs a subject; drop the study"
    refuse((sizes == 0).any(axis=1), shape, "n1 is {} and n2 is {}", rule, *sizes.T)
    kept = ((cells[:, :2] + cells[:, 2:]).min(axis=1) > 0) | (measure == "risk_difference")
    if len(kept) and not kept.any():
        raise DataError(
            "no study has both outcomes, so none says anything of a ratio; use the measure "
            "'risk_difference'"
        )
    a, b, c, d = (cells + 0.5 * (cells == 0).any(axis=1, keepdims=True))[kept].T
    if measure == "odds_ratio":
        values, variances = np.log(a * d / (b * c)), 1 / a + 1 / b + 1 / c + 1 / d
    elif measure == "risk_ratio":
        values = np.log(a / (a + b) * (c + d) / c)
        variances = b / a / (a + b) + d / c / (c + d)
    else:  # the halves serve its variance alone
        values = cells[:, 0] / sizes[:, 0] - cells[:, 2] / sizes[:, 1]
        variances = a * b / (a + b) ** 3 + c * d / (c + d) ** 3
    return Counted(measure, cells, kept, values, np.sqrt(variances))


class Measured(NamedTuple):
    """`sizes` are those of the two groups, and `dof` those of each estimated variance."""

    measure: str
    sizes: Floats
    dof: Floats
    values: Floats
    errors: Floats

    def of(self, rows: Ints) -> Self:
        """These studies alone."""
        return type(self)(self.measure, *(column[rows] for column in self[1:]))

    @property
    def steady_variances(self) -> Floats:
        """Variances whose weights neither follow the estimates nor overstate what is known.

        That of g is the exact one, at the studies' mean. Weights on f degrees of freedom make a
        pool's variance f / (f - 4) times what it seems. Each f is kept where that is finite.
        """
        if self.measure == "difference":
            return self.errors**2 / (1 - 4 / np.maximum(self.dof, 5))
        base, dof = (1 / self.sizes).sum(axis=1), np.maximum(self.dof, 3)
        square = np.average(self.values, weights=1 / base) ** 2
        excess = np.maximum(_hedges_factor(dof) ** 2 * dof / (dof - 2) - 1, 0)
        return base + (base + square) * excess

    @property
    def inflates_q(self) -> bool:
        """Whether estimated variances raise Q notably. They add about 2 / f to each term."""
        excess = np.mean(2 / self.dof) * math.sqrt(len(self.dof) / 2)
        return self.measure == "difference" and bool(excess > _NOTABLE_Q)


def _hedges_factor(dof: Floats) -> Floats:
    """That which makes a standardised difference unbiased."""
    from scipy.special import poch

    return poch((dof - 1) / 2, 0.5) / np.sqrt(dof / 2)


def measured(
    mean1: ArrayLike,
    sd1: ArrayLike,
    n1: ArrayLike,
    mean2: ArrayLike,
    sd2: ArrayLike,
    n2: ArrayLike,
    measure: str,
) -> Measured:
    measure = MEASURES_OF_MEANS.get(str(measure).upper(), measure)
    check_choice("measure", measure, MEASURES_OF_MEANS.values())
    columns, shape = figures(mean1=mean1, sd1=sd1, n1=n1, mean2=mean2, sd2=sd2, n2=n2)
    if len(shape) != 1:
        raise DataError(f"the means have shape {shape}; give lists with a value for each study")
    for group, (sd, n) in enumerate([columns[1:3], columns[4:]], 1):
        rule = "a standard deviation is above 0; correct it, or drop the study"
        refuse(sd < MIN_SPREAD, shape, f"sd{group} is {{}}", rule, sd)
        rule = "a group's size is a whole number from 2; correct it, or drop the study"
        refuse((n < 2) | (n % 1 > 0), shape, f"n{group} is {{}}", rule, n)
    squares, sizes = np.column_stack(columns[1::3]) ** 2, np.column_stack(columns[2::3])
    values = columns[0] - columns[3]
    if measure == "difference":
        variances = (squares / sizes).sum(axis=1)
        dof = 1 / ((squares / sizes / variances[:, None]) ** 2 / (sizes - 1)).sum(axis=1)  # Welch's
    else:
        dof = sizes.sum(axis=1) - 2
        values *= _hedges_factor(dof) / np.sqrt((squares * (sizes - 1)).sum(axis=1) / dof)
        variances = (1 / sizes).sum(axis=1) + values**2 / (2 * (dof + 2))
    return Measured(measure, sizes, dof, values, np.sqrt(variances))
