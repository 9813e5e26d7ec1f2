"""One proportion, and two."""

import math
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.general.effects import Effect
from sharpnull.hypothesis.expression import variable
from sharpnull.hypothesis.parsed import Hypothesis, parse_quantity
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.model import Designs
from sharpnull.models.counts.cells import OF_TWO_GROUPS, CellSpace
from sharpnull.models.counts.checks import successes_and_failures
from sharpnull.models.counts.two_groups import IN_ORDER, TWO_GROUPS, other_group, with_complements
from sharpnull.models.nonconjugate.model import AnyPrior
from sharpnull.models.nonconjugate.priors import as_nonconjugate
from sharpnull.numerics import Floats

from .counts.model import CountModel

_ONE = CellSpace([2])
_ONE.declare("p", np.array(0))
_ONE.derive("odds", variable(0) / variable(1))
_ONE.usual = "p"


class Binomial(AnyPrior, CountModel):
    """x successes in n trials. The parameters are `p` and `odds`.

    Parameters
    ----------
    x, n : int or array_like
        Counts, or arrays of them that broadcast together.
    prior : pair of float, str, SciPy distribution or MixedPrior, optional
        The two parameters of a Beta density, "jeffreys", a SciPy distribution (cut to
        the range from 0 to 1), or a `MixedPrior`. The default is uniform.

    References
    ----------
    Brown, Cai and DasGupta (2001). Interval estimation for a binomial proportion. Statistical
    Science 16, 101.

    Examples
    --------
    >>> import sharpnull as sn
    >>> coin = sn.Binomial(14, 20, prior=(4, 6))
    >>> round(sn.posterior(coin).mean, 3), round(sn.pvalue(coin, "p = 0.5").p, 4)
    (0.6, 0.0784)
    """

    def __init__(self, x: ArrayLike, n: ArrayLike, prior: Any = None) -> None:
        self.nonconjugate = as_nonconjugate(prior)
        self._record(_ONE, *successes_and_failures(x=x, n=n), None if self.nonconjugate else prior)

    def observed(self) -> Floats:
        return self.distinct

    def log_evidence(self, tables: Floats) -> Floats:
        return self.log_evidence_of(tables) if self.nonconjugate else super().log_evidence(tables)

    def true_cells(self, truth: dict[str, Floats]) -> tuple[Floats | None, str]:
        if truth.keys() == {"odds"}:
            truth = {"p": truth["odds"] / (1 + truth["odds"])}
        return with_complements(truth["p"]) if truth.keys() == {"p"} else None, "p or odds"

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        return lambda n: cls(0, n, prior)

    x = property(lambda self: self._counts(self.cells[:, 0]))
    n = property(lambda self: self._counts(self.cells.sum(axis=1)))
    _arguments = ("x", "n")

    def _describe_one(self) -> str:
        return f"{self.x} of {self.n}"


class TwoBinomials(CountModel):
    """Two independent groups, with x1 successes of n1 and x2 of n2.

    The parameters are `p1`, `p2`, and for the first group against the second,
    `odds_ratio`, `risk_ratio` and `risk_difference`.

    Parameters
    ----------
    x1, n1, x2, n2 : int or array_like
        Counts, or arrays of them that broadcast together.
    prior : array_like or str, optional
        Beta parameters (a, b) for both groups, ((a1, b1), (a2, b2)) for each, or
        "jeffreys". The default is uniform.

    Methods
    -------
    from_rows(frame, outcome, group, ...)
        From a table with one row for each subject; see `sharpnull.from_rows`.

    References
    ----------
    Fay, Proschan and Brittain (2015). Combining one-sample confidence procedures for inference in
    the two-sample case. Biometrics 71, 146.

    Examples
    --------
    >>> import sharpnull as sn
    >>> trial = sn.TwoBinomials(7, 34, 1, 34)
    >>> [round(limit, 3) for limit in sn.confidence(trial, "risk_difference", "score").interval()]
    [0.027, 0.345]
    """

    def __init__(
        self, x1: ArrayLike, n1: ArrayLike, x2: ArrayLike, n2: ArrayLike, prior: Any = None
    ) -> None:
        self._record(TWO_GROUPS, *successes_and_failures(x1=x1, n1=n1, x2=x2, n2=n2), prior)

    @classmethod
    def from_rows(
        cls,
        frame: Any,
        outcome: str,
        group: str,
        *,
        groups: Any = None,
        frequency: str | None = None,
        prior: Any = None,
    ) -> Self:
        """From a table with one row for each subject; see `sharpnull.from_rows`."""
        from sharpnull.models.formula.subjects import Subjects

        return Subjects(frame, outcome, group, None, groups, frequency).two_binomials(cls, prior)

    x1 = property(lambda self: self._counts(self.cells[:, 0]))
    n1 = property(lambda self: self._counts(self.cells[:, :2].sum(axis=1)))
    x2 = property(lambda self: self._counts(self.cells[:, 2]))
    n2 = property(lambda self: self._counts(self.cells[:, 2:].sum(axis=1)))
    _arguments = ("x1", "n1", "x2", "n2")

    def _describe_one(self) -> str:
        return f"{self.x1} of {self.n1} against {self.x2} of {self.n2}"

    free_parameters = "the common proportion"

    def quantities(self, hypothesis: Hypothesis) -> list[Quantity]:
        """All three contrasts if it is about any, each turned as the hypothesis was written."""
        contrast = hypothesis.scalar and self.space.contrast(hypothesis.scalar.quantity.base)
        if not (hypothesis.scalar and contrast and contrast.groups == IN_ORDER):
            return super().quantities(hypothesis)
        turned = "p2 - p1", "p2 / p1", "1 / odds_ratio"
        names = turned if hypothesis.scalar.direction < 0 else OF_TWO_GROUPS
        usual = (parse_quantity(name, self.space) for name in names)
        written = hypothesis.scalar.quantity
        return [written if written.base == quantity.base else quantity for quantity in usual]

    def effect_of(self, hypothesis: Hypothesis) -> Effect | None:
        from .stratified.conditional import of_two_by_two

        return of_two_by_two(hypothesis, self.distinct)

    def true_cells(self, truth: dict[str, Floats]) -> tuple[Floats | None, str]:
        contrasts, groups = truth.keys() & set(OF_TWO_GROUPS), truth.keys() & {"p1", "p2"}
        if len(contrasts) == len(groups) == 1:
            (contrast,), (known,) = contrasts, groups
            other, sign = ("p2", -1) if known == "p1" else ("p1", 1)
            truth[other] = other_group(truth[known], contrast, truth.pop(contrast), sign)
        found = with_complements(truth["p1"], truth["p2"]) if truth.keys() == {"p1", "p2"} else None
        return found, "p1 and p2, or one of them and odds_ratio, risk_ratio or risk_difference"

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        return lambda n: cls(0, n, 0, math.ceil(n * ratio - 1e-9), prior)
