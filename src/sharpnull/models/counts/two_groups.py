"""The cells of two groups, and the sets on which their contrasts are constant."""

from collections.abc import Callable
from fractions import Fraction
from functools import partial

import numpy as np

from sharpnull.hypothesis.expression import variable
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.numerics import Floats

from .cells import CellRegion, CellSpace, ClosedForm, Contrast
from .kernels.fits import OddsRatios, Segment

IN_ORDER = ((0,), (1,), (2,), (3,))  # the cells of a contrast of the two groups


class TwoBinomialsSpace(CellSpace):
    usual = "odds_ratio"

    def __init__(self) -> None:
        super().__init__([2, 2])
        p1, q1, p2, q2 = map(variable, range(4))
        self.equal = self.factorised(1, [0, 1, 0, 1], -1, [2])
        self.declare("p1", np.array(0))
        self.declare("p2", np.array(2))
        self.derive("odds_ratio", p1 * q2 / (q1 * p2))
        self.derive("risk_ratio", p1 / p2)
        self.derive("risk_difference", p1 - p2)

    def level_sets(
        self, quantity: Quantity, contrast: Contrast
    ) -> Callable[[Fraction], CellRegion] | None:
        if contrast.groups != IN_ORDER:
            return super().level_sets(quantity, contrast)
        return partial(self.where, contrast.name)

    def where(self, contrast: str, value: Fraction) -> CellRegion:
        """The set on which one of the three contrasts has a value."""
        zero = Fraction(0)
        if contrast == "risk_difference":
            above, below = max(value, zero), max(-value, zero)
            return self._line((above, below), (1 - below, 1 - above))
        if contrast == "risk_ratio":
            top = min(Fraction(1), 1 / value)
            return self._line((zero, zero), (value * top, top))
        form = OddsRatios(*np.full((2, 1), float(value)))
        return self.equal if value == 1 else ClosedForm(form, self.edges, 1)

    def _line(self, *ends: tuple[Fraction, Fraction]) -> CellRegion:
        """The straight line between two values of (p1, p2)."""
        if all(p1 == p2 for p1, p2 in ends):
            return self.equal
        start, end = (np.array([p1, 1, 1 - p1, 1, p2, 1, 1 - p2, 1], float) for p1, p2 in ends)
        return ClosedForm(Segment(start, end), self.edges, int(ends[0] != ends[1]))


TWO_GROUPS = TwoBinomialsSpace()


def with_complements(*shares: Floats) -> Floats:
    """Each proportion and one minus it, along the last axis."""
    return np.stack(np.broadcast_arrays(*(part for p in shares for part in (p, 1 - p))), axis=-1)


def other_group(p: Floats, contrast: str, value: Floats | float, sign: int = 1) -> Floats:
    """The first group's proportion from the second's, or with sign -1 the reverse."""
    if contrast == "risk_difference":
        return p + sign * value
    scaled = p * value**sign
    if contrast == "risk_ratio":
        return scaled
    return np.where(value < 0, -1, scaled / (scaled + 1 - p))
