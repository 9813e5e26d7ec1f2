"""A user's log density, called on rows of points."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from sharpnull.distributions.priors import describe_law
from sharpnull.errors import DataError, OptionError, SharpnullError, shorten
from sharpnull.hypothesis.space import ParameterSpace
from sharpnull.numerics import Floats

_BATCH = 1024  # points in one call of a vectorized function


class RowFunction:
    """A log density of rows of points, which counts its evaluations."""

    def __init__(
        self, name: str, function: Callable[..., Any], space: ParameterSpace, vectorized: bool
    ) -> None:
        self.name, self.space, self.vectorized = name, space, vectorized
        self._function, self.evaluations = function, 0

    @np.errstate(all="ignore")
    def __call__(self, theta: Floats) -> Floats:
        self.evaluations += len(theta)
        if 0 < len(theta) <= _BATCH:
            return self._batch(theta)
        values = np.empty(len(theta))
        for at in range(0, len(theta), _BATCH):
            values[at : at + _BATCH] = self._batch(theta[at : at + _BATCH])
        return values

    def _batch(self, theta: Floats) -> Floats:
        return np.array(self._function(theta), float)

    def complaint(self, theta: Floats) -> DataError:
        """The error for a point at which the function has no value."""
        return DataError(
            f"{self.name} returned nan at {self.space.describe(theta)}. It must return a number, "
            "or -inf where the density is 0, everywhere in the ranges that params declares; "
            "check the data for missing values, and declare a scale as Positive()"
        )


class LogFunction(RowFunction):
    """A user's function of keywords. It gives nan where that does, or meets an arithmetic error.

    A search strays far from the posterior, where overflow is no fault of the model.
    Callers refuse a nan where it matters, with `complaint`.
    """

    def __init__(
        self, name: str, function: Callable[..., Any], space: ParameterSpace, vectorized: bool
    ) -> None:
        if not callable(function):
            raise DataError(
                f"{name} is {shorten(function)}; give a function that takes "
                f"{', '.join(space.columns)} as keywords and returns a log density"
            )
        super().__init__(name, function, space, vectorized)

    def _batch(self, theta: Floats) -> Floats:
        arguments = {name: theta.take(at, axis=1) for name, at in self.space.columns.items()}
        if self.vectorized:
            return self._numbers(self._call(arguments), len(theta))
        results = []
        for values in zip(*arguments.values(), strict=True):
            try:
                results.append(self._call(dict(zip(arguments, values, strict=True))))
            except SharpnullError:
                raise
            except (ArithmeticError, ValueError):
                results.append(np.nan)
        if all(isinstance(result, float) for result in results):
            return np.array(results)
        return np.concatenate([self._numbers(result, 1) for result in results])

    def _call(self, arguments: dict[str, Any]) -> Any:
        try:
            return self._function(**arguments)
        except TypeError as problem:
            if problem.__traceback__ is None or problem.__traceback__.tb_next is None:
                raise DataError(
                    f"{self.name} must take the keys of params ({', '.join(arguments)}) as "
                    f"keyword arguments: {problem}"
                ) from None
            raise

    def _numbers(self, result: Any, rows: int) -> Floats:
        values = np.asarray(result)
        if values.dtype.kind not in "fiu":
            raise DataError(f"{self.name} returned {shorten(result)}; it must return a number")
        if values.shape == (rows,) or (not self.vectorized and values.size == 1):
            return values.astype(float).reshape(rows)
        rule = (
            f"with vectorized=True each argument has a first axis of {rows} points, and it "
            f"must return the shape ({rows},); sum over the data with axis=-1"
            if self.vectorized
            else "it must return one number; sum the terms of the log density"
        )
        raise DataError(f"{self.name} returned the shape {values.shape}, but {rule}")

    def complaint(self, theta: Floats) -> DataError:
        error = super().complaint(theta)
        arguments = {name: theta[columns] for name, columns in self.space.columns.items()}
        try:
            with np.errstate(all="ignore"):
                if not self.vectorized:
                    self._call(arguments)
        except (ArithmeticError, ValueError) as problem:
            error = DataError(str(error).replace("returned nan", f"raised {problem!r}", 1))
            error.__cause__ = problem
        return error


def log_density_of(distribution: Any) -> Callable[[Floats], Floats]:
    """A SciPy distribution's log density, as a function of rows of one variable."""
    if not callable(getattr(distribution, "logpdf", None)):
        raise OptionError(
            f"the reference is {shorten(distribution)}; use 'flat', 'prior', a continuous "
            "SciPy distribution, or a dict of them by parameter"
        )

    def log_density(values: Floats) -> Floats:
        if not len(values):
            return np.empty(0)
        is_dirichlet = hasattr(distribution, "alpha") and values.ndim == 2
        logs = distribution.logpdf(values.T if is_dirichlet else values)
        return np.asarray(np.reshape(logs, (len(values), -1)).sum(axis=1), float)

    return log_density


def reference_of(reference: Any, space: ParameterSpace) -> tuple[str, Callable[[Floats], Floats]]:
    """A distribution of the only variable, or several by name, as words and a function."""
    if not isinstance(reference, Mapping):
        log_density_of(reference)
        if len(space.columns) > 1:
            raise OptionError(
                "one distribution cannot be the reference of several parameters; give a dict, "
                f"as in {{{next(iter(space.columns))!r}: distribution}}. The others stay flat"
            )
        reference = dict.fromkeys(space.columns, reference)
    if unknown := [name for name in reference if name not in space.columns]:
        raise OptionError(
            f"the reference names {shorten(unknown[0])}; use any of: {', '.join(space.columns)}"
        )
    parts = {name: log_density_of(law) for name, law in reference.items()}

    def log_reference(theta: Floats) -> Floats:
        return sum((f(space.value(name, theta)) for name, f in parts.items()), np.zeros(len(theta)))

    words = [f"{name} ~ {describe_law(law)}" for name, law in reference.items()]
    if len(parts) < len(space.columns):
        words.append("else flat" if parts else "flat")
    return ", ".join(words), log_reference


def is_flat(reference: Any) -> bool:
    return reference is None or (isinstance(reference, str) and reference == "flat")


def marginal_reference(
    reference: Any, space: ParameterSpace
) -> tuple[str, Callable[[Floats], Floats]]:
    """`reference_of` for a marginal density, which cannot tell what its own prior was."""
    if isinstance(reference, str) and not is_flat(reference):
        raise OptionError(
            f"reference={reference!r} cannot be worked out for a marginal density; use 'flat', or "
            "give the quantity's own prior as a SciPy distribution, such as stats.cauchy(0, 1)"
        )
    return reference_of({} if isinstance(reference, str | None) else reference, space)
