"""A posterior that is known only through draws."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sharpnull.distributions.laws import Marginal
from sharpnull.errors import DataError, UnsupportedError
from sharpnull.general.bayes_factors import LogBayesFactor
from sharpnull.general.effects import Effect
from sharpnull.general.sampling.estimated import EstimatedSurprise
from sharpnull.general.sampling.samples import Chains, share
from sharpnull.general.surprise import MarginalOptions, Surprise, refuse_draws
from sharpnull.hypothesis.expression import Expression
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.space import Domain, Parameter, ParameterSpace
from sharpnull.model import Immutable
from sharpnull.numerics import Floats
from sharpnull.numerics.sampling import Seed

from .columns import Columns, Elements, columns_of, elements_of


class Draws(Immutable):
    """Posterior draws. They give the *marginal* e-value of one or two quantities.

    That integrates the other parameters out, so it differs from the joint e-value of
    a `Density`.

    Parameters
    ----------
    samples : array, dict of arrays, frame, fit or sampler
        An array, which is named `theta`; a pandas or polars frame, which may have a `chain`
        column; an ArviZ or xarray object; NumPyro's `MCMC`; or emcee's sampler. An element's
        index is its label: `effect[Choate]` for a coordinate, and `beta[1]` for the column
        `beta.1`. The elements of a plain array count from 0.
    chains : int or sequence of int, optional
        The number of chains, or their lengths, where the form does not show it.
    axes : sequence of str, optional
        What the first axes of the arrays are: ("chain", "draw"), ("draw", "chain") or
        ("draw",). It is needed where the shape allows two readings.
    discard : int, optional
        How many draws to drop from the start of each chain. By default none, but half of
        the steps of an emcee sampler, which keeps its burn-in.

    Raises
    ------
    DataError
        If the axes are in doubt, or there are under 100 draws.

    References
    ----------
    Eilers and Marx (1996). Flexible smoothing with B-splines and penalties. Statistical Science 11,
    89.

    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021). Rank-normalization, folding, and
    localization. Bayesian Analysis 16, 667.

    Examples
    --------
    >>> import numpy as np, sharpnull as sn
    >>> p = np.random.default_rng(1).beta(15, 7, size=(4, 10_000))
    >>> round(sn.evalue(sn.Draws({"p": p}), "p = 0.5").ev, 2)
    0.06
    """

    space: ParameterSpace
    chains: Chains
    can_be_part = False
    _table: Columns
    _elements: dict[str, Elements]

    def __init__(
        self,
        samples: Any,
        chains: int | Sequence[int] | None = None,
        *,
        axes: Sequence[str] | None = None,
        discard: int | None = None,
    ) -> None:
        table = columns_of(samples, chains, axes, discard)
        table.theta.flags.writeable = False
        space = ParameterSpace({name: Domain(shape=shape) for name, shape in table.shapes.items()})
        space.label_axes(table.labels)
        scalars = {name: int(column) for name, column in space.columns.items() if not column.ndim}
        groups = {e.name: e for e in elements_of(scalars) if e.name not in space.parameters}
        for name, group in groups.items():
            space.parameters[name] = Parameter(group.shape, group.element, axes=group.axes)
            space.labels |= group.labels()
        health = {"approximation": table.approximation} if table.approximation else {}
        self.space, self.chains = space, Chains(table.theta, table.lengths, health)
        self._table, self._elements = table, groups

    @classmethod
    def of(cls, samples: Any, space: ParameterSpace) -> Draws:
        """The draws of a space's variables, whose shapes may settle the axes of arrays."""
        if isinstance(samples, Draws):
            return samples.on(space)
        shapes = {name: columns.shape for name, columns in space.columns.items()}
        return cls(columns_of(samples, declared=shapes)).on(space)

    def __repr__(self) -> str:
        return f"<Draws of {self.space.names()}: {self.describe()}>"

    @property
    def prior(self) -> str:
        return "that of the fit"

    def describe(self) -> str:
        table, count = self._table, len(self.chains.lengths)
        text = f"{len(table.theta):,} draws in {count:,} chain{'s' * (count > 1)}"
        if table.discarded:
            text += f", without the first {table.discarded:,} of each"
        if table.approximation:
            text += f"; approximate, by the {table.approximation} method"
        return text

    def check_finite(self, columns: Iterable[int]) -> None:
        for column in (column for column in columns if column < self.space.size):
            if (bad := ~np.isfinite(self.chains.theta[:, column])).any():
                raise DataError(
                    f"{bad.sum():,} of the draws of {self.space.label(column)} are missing or "
                    f"infinite, first draw {bad.argmax() + 1:,}; drop those rows or fix the model"
                )

    def on(self, space: ParameterSpace) -> Draws:
        """The draws of a box's variables, in its order, which must lie in its ranges."""
        chosen = []
        for name, wanted in space.columns.items():
            if name in self._elements:
                group = self._elements[name].columns
                columns = np.array([group[index] for index in sorted(group)])
            else:
                columns = self.space.columns.get(name, wanted.reshape(-1)[:0])
            if columns.size != wanted.size:
                raise DataError(
                    f"the model has {wanted.size} of {name}, but each draw holds "
                    f"{columns.size}; give draws of every parameter, from a fit of this model"
                )
            self.check_finite(columns.flat)
            chosen += columns.ravel().tolist()
        theta = self.chains.theta[:, chosen]
        shapes = {name: columns.shape for name, columns in space.columns.items()}
        draws = Draws(self._table._replace(theta=theta, shapes=shapes, labels={}))
        slack = 1e-6 * np.abs(theta).max(axis=0)  # for draws in float32
        outside = (theta.min(axis=0) < space.lower - slack) | (
            theta.max(axis=0) > space.upper + slack
        )
        for cells in space.simplices:
            outside[cells] |= (np.abs(theta[:, cells].sum(axis=1) - 1) > 1e-4).any()
        if outside.any():
            raise DataError(
                f"some draws of {space.label(int(outside.argmax()))} lie outside the range that "
                "params declares; give draws of the parameters themselves, not of their logs"
            )
        return draws

    def lacks(self, ingredient: str) -> UnsupportedError:
        return UnsupportedError(
            "draws alone hold no likelihood, prior or design", "from_pymc, from_numpyro or a Model"
        )

    def log_prior_at(self, theta: Floats) -> Floats:
        raise self.lacks("a prior")

    def surprise_for(self, hypothesis: Hypothesis, reference: Any) -> Surprise:
        self.check_finite(hypothesis.columns)
        return EstimatedSurprise(self.chains, hypothesis, reference)

    def marginal_surprise(self, options: MarginalOptions) -> Surprise:
        return self.surprise_for(options.hypothesis, options.reference)

    def can_vanish(self, e: Expression) -> bool:
        values = self.space.evaluate(e, self.chains.theta)
        return bool(values.min() < 0 < values.max())

    def law(self, quantity: Quantity) -> None:
        return None

    def sampled_marginal(self, quantity: Quantity, draws: int | None, rng: Seed) -> Marginal:
        refuse_draws(draws, "the model's own are used")
        self.check_finite(quantity.expression.columns)
        return super().sampled_marginal(quantity, draws, rng)

    def sample(self, draws: int, rng: np.random.Generator) -> Chains:
        """Its own draws, whatever number is asked for."""
        return self.chains

    def log_bayes_factor(self, hypothesis: Hypothesis, null_prior: Any) -> LogBayesFactor:
        raise UnsupportedError(
            "draws do not show their prior; give effect=, the tested quantity's prior in the fit"
        )

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        from sharpnull.general.effects import DrawnEffect

        self.check_finite(hypothesis.columns)
        return DrawnEffect.of(self.chains, hypothesis)

    def mass(
        self, hypothesis: Hypothesis, draws: int, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        self.check_finite(hypothesis.columns)
        value, error = share(self.chains, hypothesis.holds_exactly(self.chains.theta))
        return np.array([value]), np.array([error])
