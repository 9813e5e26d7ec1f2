"""An array of published means, or of pairs of them. What is not about means goes row by row."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.distributions.laws import Law
from sharpnull.distributions.location import LocationPivot, LocationScale
from sharpnull.distributions.pivots import Pivoted
from sharpnull.errors import DataError
from sharpnull.general.effects import Effect, effect_in
from sharpnull.general.optimise.objective import Best, Fit
from sharpnull.general.surprise import deficit_error
from sharpnull.hypothesis.expression import Expression, variable
from sharpnull.hypothesis.intervals import nearest_in
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.models.measurements import figures, refuse, without_spread
from sharpnull.numerics import Bools, Floats, Ints

from .arrays import ArraySurprise, GaussianArray
from .effects import about_one_value, gap_name, of_two_means, standardised
from .model import GaussianModel
from .pivots import needs_hsu
from .surprise import ROWS_A_COEFFICIENT

_MOST = 1e13  # values in a sample


def checked_summaries(
    given: Mapping[str, ArrayLike],
) -> tuple[Floats, tuple[int, ...], dict[int, str]]:
    """The means, SDs and sizes, each by group and row; the rows' shape; and `unanswered`."""
    (columns, shape), unanswered = figures(**given), dict[int, str]()
    if 0 in shape:
        raise DataError("the arrays are empty; give at least one summary")
    for name, column in zip(given, columns, strict=True):
        if name.startswith("sd"):
            rule = "a standard deviation is above 0; for a standard error, multiply it by √n"
            unanswered |= without_spread(name, column, shape, rule)
        elif name.startswith("n"):
            rule = f"a size is a whole number from 2 to {_MOST:g}; give the mean, the SD and then n"
            is_bad = (column < 2) | (column > _MOST) | (column % 1 > 0)
            refuse(is_bad, shape, name + " is {}", rule, column)
    table = np.array([columns[0::3], columns[1::3], columns[2::3]])
    table[1][:, list(unanswered)] = 1
    return table, shape, unanswered


class Summaries(GaussianArray):
    def __init__(
        self,
        space: ParameterSpace,
        table: Floats,
        shape: tuple[int, ...],
        build: Callable[[Floats], GaussianModel],
    ) -> None:
        self.space, self.table, self.shape, self._build = space, table, shape, build
        self.means, self.sds, self.sizes = table

    def with_rows(self, rows: Ints, unanswered: dict[int, str]) -> "Summaries":
        table = self.table[..., rows.ravel()]
        return Summaries(self.space, table, rows.shape, self._build).replace(unanswered=unanswered)

    def row(self, row: int) -> GaussianModel:
        return self._build(self.table[..., row])

    def describe(self) -> str:
        samples = "one sample" if len(self.means) == 1 else "two samples"
        return f"{self.rows:,} summaries of {samples}"

    def __repr__(self) -> str:
        return f"<{self.describe()}>"

    def is_usual(self, base: Expression) -> bool:
        """Whether it is the one mean, or the first less the second."""
        return base == (variable(0) if len(self.means) == 1 else variable(0) - variable(1))

    @cached_property
    def student(self) -> LocationScale:
        """The law of the usual quantity; for two groups, Welch's approximation to it."""
        parts = self.sds**2 / self.sizes
        variance = parts.sum(axis=0)
        dof = 1 / ((parts / variance) ** 2 / (self.sizes - 1)).sum(axis=0)
        return LocationScale(self.means[0] - self.means[1:].sum(axis=0), np.sqrt(variance), dof)

    def surprise(self, reference: Any) -> "SummarySurprise":
        return SummarySurprise(self, reference)

    def law(self, quantity: Quantity, before_data: bool = False) -> Law | None:
        if len(self.means) == 1 and self.is_usual(quantity.base):
            return self.student
        return super().law(quantity)

    def usual_pivot(self, quantity: Quantity, method: str | None) -> Pivoted | None:
        if not self.is_usual(quantity.base):
            return None
        name = self.row(0).pivot(quantity, method).pivot.method  # which checks the method
        if name not in ("t", "f", "welch", "hsu"):
            return None
        law, dofs = self.student, self.sizes - 1
        by_hsu = needs_hsu(dofs) if method is None else np.array(name == "hsu")
        if by_hsu.any():
            dof = np.where(by_hsu, dofs.min(axis=0), law.data[:, 2])
            law = LocationScale(law.centre, law.spread, dof)
            name = "hsu" if by_hsu.all() else "t or hsu"
        return Pivoted(LocationPivot(name, law), lambda: law.centre)

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        if not (hypothesis.scalar and self.is_usual(hypothesis.scalar.quantity.base)):
            return None
        quantity, null = effect_in(hypothesis.scalar, self.space)
        if not (sides := about_one_value(null)) or abs(quantity.expression.terms[0]) != 1:
            return None
        points = np.hstack([self.means.T, self.sds.T])
        gap = quantity.expression.evaluate(points) - sides[0]
        name = gap_name(quantity.name, sides[0])
        if len(self.means) == 2:
            return of_two_means(name, sides[1], gap, self.sds, self.sizes)
        n = self.sizes[0]
        return standardised(name, sides[1], gap / self.student.spread, n - 1, n)

    def predict(self, size: float, before_data: bool) -> Any:
        from scipy import stats

        at = slice(None) if np.ndim(self.row(0).predict(size, before_data).args[0]) else 0
        spreads = self.sds * np.sqrt(1 / self.sizes + 1 / size)
        return stats.t(*(self.expand(part[at].T) for part in (self.sizes - 1, self.means, spreads)))


class SummarySurprise(ArraySurprise):
    model: Summaries

    def log_tail(self, deficits: Floats) -> tuple[Floats, Floats]:
        return self.converged(*self.factors_at(self.model.sizes).log_tail(deficits))

    def level_error(self, best: Best) -> Floats:
        model = self.model
        sharpness = (1 + np.abs(model.means) / model.sds) * model.sizes**0.5
        return deficit_error(best.fit, sharpness.sum(axis=0))

    def is_regular(self, fit: Fit) -> Bools:
        return self.model.sizes.min(axis=0) >= ROWS_A_COEFFICIENT

    def best(self, hypothesis: Hypothesis) -> Best:
        model = self.model
        null = next((r for r in hypothesis.readings if model.is_usual(r.quantity.base)), None)
        if null is None:
            return self.best_by_row(hypothesis)
        centre, powers = model.student.centre, model.sizes + self.extra_power
        gap = nearest_in(null.intervals, centre) - centre
        units = model.sds * np.sqrt(1 - 1 / model.sizes)
        moves = gap[None] if len(units) == 1 else _shared(gap, units, powers)
        stretch = np.hypot(1, moves / units)
        sigmas = units * stretch * np.sqrt(model.sizes / powers)
        theta = np.vstack([model.means + moves, sigmas]).T
        fit = Fit(theta, _deficits(moves / units, powers), np.zeros(len(gap)))
        return Best(fit, self.space.size - all(low == high for low, high in null.intervals))


@np.errstate(divide="ignore")
def _deficits(moves: Floats, powers: Floats) -> Floats:
    """With each mean moved by so many of its sample's root mean squares, and sigma at its best."""
    return (powers * np.logaddexp(0, 2 * np.log(np.abs(moves)))).sum(axis=0) / 2


@np.errstate(all="ignore")
def _outer_roots(a: Floats, b: Floats, c: Floats) -> Floats:
    """The least and greatest real root of s³ - a s² + b s - c, which lie between 0 and 1.

    The trigonometric forms hold with the depressed cubic x³ + p x + q.
    """
    p, q = b - a * a / 3, a * b / 3 - c - 2 * a**3 / 27
    size = 2 * np.sqrt(np.maximum(np.abs(p), 1e-200) / 3)
    height = -4 * q / size**3
    angle = np.arccos(height.clip(-1, 1)) / 3
    three = np.cos([angle + 2 * np.pi / 3, angle])
    one = np.where(
        p > 0,
        np.sinh(np.arcsinh(height) / 3),
        np.sign(height) * np.cosh(np.arccosh(np.abs(height)) / 3),
    )
    return a / 3 + size * np.where((p < 0) & (np.abs(height) <= 1), three, one)


def _shared(gap: Floats, units: Floats, powers: Floats) -> Floats:
    """The cheapest moves of two means that change their difference by a gap.

    The first one's share s of it is a root of p1 s (r2 + (1 - s)²) = p2 (1 - s) (r1 + s²).
    """
    with np.errstate(divide="ignore"):
        ratios = units / np.maximum(np.abs(gap), 1e-8 * units.max(axis=0))
    (r1, r2), (p1, p2) = ratios**2, powers / powers.sum(axis=0)
    shares = _outer_roots(1 + p1, p1 * (1 + r2) + p2 * r1, p2 * r1)
    moves = gap * np.array([shares, shares - 1])
    cheapest = _deficits(moves / units[:, None], powers[:, None]).argmin(axis=0)
    return np.take_along_axis(moves, cheapest[None, None], 1)[:, 0]
