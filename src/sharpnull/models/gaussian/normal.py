"""One normal sample, and two."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from sharpnull.display import show
from sharpnull.errors import DataError, PerfectFitError
from sharpnull.hypothesis.space import ABOVE_ZERO, REAL, ParameterSpace
from sharpnull.model import Designs, Model
from sharpnull.models.measurements import measurements
from sharpnull.numerics import Floats
from sharpnull.numerics.frequencies import figures_by_group

from .least_squares import mean_triangle, summary_triangle
from .model import GaussianModel
from .sample import LinearSample, NormalInverseGamma, check_prior

_ONE = ParameterSpace({"mu": REAL, "sigma": ABOVE_ZERO})
_TWO = ParameterSpace({"mu1": REAL, "mu2": REAL, "sigma1": ABOVE_ZERO, "sigma2": ABOVE_ZERO})
_ONE.usual, _TWO.usual = "mu", "mu1 - mu2"


class NormalSamples(GaussianModel):
    figures: Floats | None = None  # the means, SDs and sizes, if those are all that was given

    def _record(self, space: ParameterSpace, priors: list[Any], **given: ArrayLike) -> None:
        groups, dropped = len(given), 0
        values, samples = [], []
        for (name, items), mean, prior in zip(given.items(), space.domains, priors, strict=False):
            every = measurements(name, items)
            x = every[~missing] if (missing := np.isnan(every)).any() else every.copy()
            x.flags.writeable = False
            dropped += len(every) - len(x)
            values.append(x)
            samples.append(_sample(x, [mean, name], check_prior(prior)))
        places = tuple([i, groups + i] for i in range(groups))
        self.space, self.values, self.samples = space, tuple(values), tuple(samples)
        self.places, self.dropped = places, dropped

    @classmethod
    def _of_summaries(cls, space: ParameterSpace, priors: list[Any], **given: ArrayLike) -> Model:
        from .summaries import Summaries, checked_summaries

        table, shape, unanswered = checked_summaries(given)
        if not shape:
            return cls.of_figures(space, table[..., 0], priors)
        if any(map(check_prior, priors)):
            raise DataError("an array of summaries has the prior 1/sigma; give the rows in turn")
        build = partial(cls.of_figures, space, priors=priors)
        return Summaries(space, table, shape, build).replace(unanswered=unanswered)

    @classmethod
    def of_figures(cls, space: ParameterSpace, table: Floats, priors: list[Any]) -> Self:
        """From rows of means, SDs and sizes that have been checked."""
        model, samples, groups = object.__new__(cls), [], table.shape[1]
        rows = table.T.tolist()
        for at, ((mean, sd, n), prior) in enumerate(zip(rows, priors, strict=True)):
            triangle, frame = summary_triangle(int(n), mean, sd * math.sqrt(n - 1))
            names = [name := space.label(at), name.replace("mu", "x", 1)]
            samples.append(LinearSample(triangle, int(n), names, check_prior(prior), frame))
            samples[-1].whole = True
        model.space, model.samples, model.dropped = space, tuple(samples), 0
        model.places, model.figures = tuple([i, groups + i] for i in range(groups)), table
        return model

    def with_samples(self, samples: Iterable[LinearSample]) -> Self:
        return super().with_samples(samples).replace(figures=None)

    def _values(self, group: int) -> Floats:
        if not self.values:
            raise AttributeError(f"this {type(self).__name__} holds a summary, and no values")
        return self.each_value(group)

    @classmethod
    def designs(cls, truth: Mapping[str, Floats], ratio: float, prior: Any) -> Designs:
        """They hold no values."""
        make: Any = cls
        model: Self = (
            make([0, 1], [0, 1], prior) if issubclass(cls, TwoNormals) else make([0, 1], prior)
        )

        def design(n: int) -> Model:
            pairs = zip(model.samples, [n, math.ceil(ratio * n - 1e-9)], strict=False)
            return model.with_samples(
                LinearSample(np.eye(2) * n**0.5, n, s.names, s.prior) for s, n in pairs
            )

        return design

    def describe(self) -> str:
        if self.figures is not None:
            parts = [_in_words(*group) for group in self.figures.T]
        elif self.values:
            parts = [_summary(x) for x in self.values]
        else:
            return "n = " + " and ".join(f"{sample.rows:,}" for sample in self.samples)
        samples = self._with_dropped(" against ".join(parts), "missing")
        return ": ".join(filter(None, [self.source, samples]))


class Normal(NormalSamples):
    """A sample from a normal distribution. The parameters are `mu` and `sigma`.

    Parameters
    ----------
    x : array_like
        The values; for paired data, the differences. Missing ones are dropped and counted.
    prior : NormalInverseGamma, optional
        The default is 1/sigma.

    Methods
    -------
    from_summary(mean, sd, n, prior=None)
        From a published summary.

    References
    ----------
    Student (1908). The probable error of a mean. Biometrika 6, 1.

    Examples
    --------
    >>> import sharpnull as sn
    >>> gains = sn.Normal([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])
    >>> round(sn.evalue(gains, "mu = 0").ev, 4)
    0.0096
    """

    def __init__(self, x: ArrayLike, prior: Any = None) -> None:
        self._record(_ONE, [prior], x=x)

    @classmethod
    def from_summary(cls, mean: ArrayLike, sd: ArrayLike, n: ArrayLike, prior: Any = None) -> Model:
        """From a published summary. Every answer but a rank test is that of the raw data.

        Parameters
        ----------
        mean, sd, n : float or array
            The sample's mean, its standard deviation (with n - 1, and not the standard error)
            and its size. Arrays broadcast together.
        prior : NormalInverseGamma, optional
            For one summary. The default is 1/sigma.

        Returns
        -------
        Model
            A `Normal`, or for arrays a model with the same parameters.

        Examples
        --------
        >>> import sharpnull as sn
        >>> round(sn.pvalue(sn.Normal.from_summary(1.58, 1.23, 10), "mu = 0").p, 4)
        0.0028
        """
        return cls._of_summaries(_ONE, [prior], mean=mean, sd=sd, n=n)

    x = property(lambda self: self._values(0))


class TwoNormals(NormalSamples):
    """Two independent normal samples, with `mu1`, `mu2`, `sigma1` and `sigma2`.

    The variances are not taken to be equal. For that model, use `Regression`.

    Parameters
    ----------
    x1, x2 : array_like
        The values. Missing ones are dropped and counted.
    prior : NormalInverseGamma or a pair of them, optional
        One for both groups, or one each. The default is 1/sigma for each.

    Methods
    -------
    from_summary(mean1, sd1, n1, mean2, sd2, n2, prior=None)
        From the groups' published summaries.
    from_rows(frame, outcome, group, ...)
        From a table with one row for each subject; see `sharpnull.from_rows`.

    References
    ----------
    Welch (1947). The generalization of "Student's" problem when several different population
    variances are involved. Biometrika 34, 28.

    Examples
    --------
    >>> import sharpnull as sn
    >>> groups = sn.TwoNormals([4.9, 5.3, 5.1, 4.7], [5.2, 7.9, 6.1, 8.4, 6.6])
    >>> round(sn.pvalue(groups, "mu1 = mu2").p, 4)
    0.033
    """

    def __init__(self, x1: ArrayLike, x2: ArrayLike, prior: Any = None) -> None:
        self._record(_TWO, _pair(prior), x1=x1, x2=x2)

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

        return Subjects(frame, outcome, group, None, groups, frequency).two_normals(cls, prior)

    @classmethod
    def of_repeats(cls, groups: list[tuple[Floats, Floats]], prior: Any) -> Self:
        """From each group's values and their frequencies."""
        figures = [figures_by_group(x, np.zeros(len(x), int), counts) for x, counts in groups]
        model = cls.of_figures(_TWO, np.hstack(figures), _pair(prior))
        for sample in model.samples:
            with suppress(PerfectFitError):
                sample.posterior  # noqa: B018
        values, frequencies = zip(*groups, strict=True)
        return model.replace(values=values, frequencies=frequencies)

    @classmethod
    def from_summary(
        cls,
        mean1: ArrayLike,
        sd1: ArrayLike,
        n1: ArrayLike,
        mean2: ArrayLike,
        sd2: ArrayLike,
        n2: ArrayLike,
        prior: Any = None,
    ) -> Model:
        """From the published summaries of two groups; see `Normal.from_summary`.

        Parameters
        ----------
        mean1, sd1, n1, mean2, sd2, n2 : float or array
            Each group's mean, standard deviation and size. Arrays broadcast together.
        prior : NormalInverseGamma or a pair, optional
            For one pair of summaries. The default is 1/sigma for each.

        Returns
        -------
        Model
            A `TwoNormals`, or for arrays a model with the same parameters.

        Examples
        --------
        >>> import sharpnull as sn
        >>> groups = sn.TwoNormals.from_summary(0.75, 1.789, 10, 2.33, 2.002, 10)
        >>> round(sn.pvalue(groups, "mu1 = mu2").p, 4)
        0.0794
        """
        given = {"mean1": mean1, "sd1": sd1, "n1": n1, "mean2": mean2, "sd2": sd2, "n2": n2}
        return cls._of_summaries(_TWO, _pair(prior), **given)

    x1 = property(lambda self: self._values(0))
    x2 = property(lambda self: self._values(1))


def _sample(x: Floats, names: list[str], prior: NormalInverseGamma | None) -> LinearSample:
    triangle, frame = mean_triangle(x)
    sample = LinearSample(triangle, len(x), names, prior, frame)
    sample.whole = bool(frame and (x == np.rint(x)).all() and np.abs(x).max() <= 2**53)
    with suppress(PerfectFitError):  # ranks and Welch's test can serve a constant sample
        sample.posterior  # noqa: B018
    return sample


def _summary(x: Floats) -> str:
    if len(x) < 2:
        return f"the value {show(x[0])}" if len(x) else "no values"
    return _in_words(x.mean(), x.std(ddof=1), len(x))


def _in_words(mean: float, sd: float, n: float) -> str:
    return f"{n:,.0f} values, mean {show(mean)}, SD {show(sd)}"


def _pair(prior: Any) -> list[Any]:
    return list(prior) if isinstance(prior, list | tuple) and len(prior) == 2 else [prior] * 2
