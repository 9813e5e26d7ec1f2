"""Means, then standard deviations, then the correlation of each pair of columns."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from sharpnull.hypothesis.expression import Array, Expression, call, variable
from sharpnull.hypothesis.formula import Clause
from sharpnull.hypothesis.labels import axis_of, index_text
from sharpnull.hypothesis.parsed import written_out
from sharpnull.hypothesis.space import ABOVE_ZERO, REAL, Domain, Parameter, ParameterSpace
from sharpnull.numerics import Floats, Ints

_OF_PAIR = {
    **dict.fromkeys(["mu1", "mu2"], REAL),
    **dict.fromkeys(["sigma1", "sigma2"], ABOVE_ZERO),
    "rho": Domain(-1.0, 1.0),
}


class NormalSpace(ParameterSpace):
    def __init__(self, names: Sequence[str], is_pair: bool = False) -> None:
        """The parameters of a pair have numbers in their names, and not indices."""
        width = self.width = len(names)
        self.pairs = np.triu_indices(width, 1)
        count = len(self.pairs[0])
        arrays = {
            "mu": Domain(shape=(width,)),
            "sigma": Domain(0.0, shape=(width,)),
            "rho": Domain(-1.0, 1.0, (count,)),
        }
        super().__init__(_OF_PAIR if is_pair else arrays)
        self.at_rho: Ints = np.zeros((width, width), int)  # by pair of columns, its variable
        self.at_rho[self.pairs] = self.at_rho.T[self.pairs] = np.arange(2 * width, self.size)
        pairs = zip(self.pairs[0].tolist(), self.pairs[1].tolist(), strict=True)
        self._pair_at: dict[object, tuple[int, int]] = dict(enumerate(pairs, 2 * width))
        self.named = {"independence": self._independence, "sphericity": self._sphericity}
        self.usual = "rho" if width == 2 else None
        if is_pair:
            self.aliases["mu"] = Parameter((2,), variable)
            self.aliases["sigma"] = Parameter((2,), self._sigma)
            self.aliases["cov"] = Parameter((), lambda: self._covariance(0, 1))
            return
        axis = axis_of(names)
        each = Parameter((count,) if count > 1 else (), lambda k=0: variable(2 * width + k))
        self.parameters["rho"] = Parameter((width, width), self._rho, each)
        self.aliases["cov"] = Parameter((width, width), self._covariance, None, (axis, axis))
        self.label_axes({"mu": (axis,), "sigma": (axis,), "rho": (axis, axis)})
        for column, pair in enumerate(self._pair_at.values(), 2 * width):
            self.labels[column] = "rho" + index_text(pair, (axis, axis))

    def _sigma(self, i: int) -> Expression:
        return variable(self.width + i)

    def _rho(self, i: int, j: int) -> Expression:
        return Expression(1) if i == j else variable(int(self.at_rho[i, j]))

    def _covariance(self, i: int, j: int) -> Expression:
        if i == j:
            return self._sigma(i) ** 2
        # Written so, the product of the sigmas is never 0, and cov = 0 is just rho = 0.
        logs = call("log", self._sigma(i)) + call("log", self._sigma(j))
        return call("exp", logs) * self._rho(i, j)

    def _independence(self) -> Iterator[Expression]:
        return map(variable, range(2 * self.width, self.size))

    def _sphericity(self) -> Iterator[Expression]:
        yield from (self._sigma(i) - self._sigma(self.width - 1) for i in range(self.width - 1))
        yield from self._independence()

    def value(self, name: str, theta: Floats) -> Floats:
        if name == "rho" and self.parameters[name].shape:
            return self.split(theta)[2]
        return super().value(name, theta)

    def split(self, theta: Array) -> tuple[Array, Array, Array]:
        """Rows of points as their means, standard deviations and correlation matrices."""
        width = self.width
        correlations = theta[:, self.at_rho]
        correlations[:, range(width), range(width)] = 1
        return theta[:, :width], theta[:, width : 2 * width], correlations

    def join(self, means: Floats, covariances: Floats) -> Floats:
        """Rows of points, from rows of means and their covariance matrices."""
        (i, j), sigma = self.pairs, np.sqrt(covariances.diagonal(0, 1, 2))
        return np.hstack([means, sigma, covariances[:, i, j] / sigma[:, i] / sigma[:, j]])

    def pair_of(self, e: Expression) -> tuple[int, int] | None:
        """The two columns, if this is just their correlation."""
        return self._pair_at.get(next(iter(e.terms))) if len(e.terms) == 1 else None

    def weights_of(self, e: Expression) -> Floats | None:
        """Each mean's weight, if this is linear in the means alone."""
        if not e.is_linear or max(e.columns) >= self.width:
            return None
        return np.array([float(e.terms.get(i, 0)) for i in range(self.width)])


space_of = lru_cache(maxsize=64)(NormalSpace)


class Margin(NamedTuple):
    """Some of the data's columns, with a space of their own."""

    columns: list[int]
    space: NormalSpace
    variables: Ints  # where its variables lie in the whole space

    @classmethod
    def holding(cls, whole: NormalSpace, variables: frozenset[int]) -> "Margin":
        """The fewest columns that have these variables, and at least one."""
        width, at = whole.width, np.array(list(variables or [0]))
        pairs = [side[at[at >= 2 * width] - 2 * width] for side in whole.pairs]
        columns = np.unique(np.concatenate([at[at < 2 * width] % width, *pairs]))
        space = space_of(tuple(map(str, range(len(columns)))))
        rhos = whole.at_rho[np.ix_(columns, columns)][space.pairs]
        return cls(columns.tolist(), space, np.concatenate([columns, width + columns, rhos]))


@lru_cache(maxsize=256)
def on_margin(whole: NormalSpace, clause: Clause) -> tuple[Margin, Clause]:
    """The columns that a clause is about, and the clause in their space."""
    clause = written_out(clause, whole)
    margin = Margin.holding(whole, clause.columns)
    places = {old: variable(new) for new, old in enumerate(margin.variables.tolist())}

    def moved(e: Expression) -> Expression:
        return e.substitute(places.__getitem__)

    constraints = (c._replace(expression=moved(c.expression)) for c in clause.constraints)
    return margin, Clause((), tuple(constraints), tuple(map(moved, clause.guards)))
