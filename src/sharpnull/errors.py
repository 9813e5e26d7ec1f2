"""The errors that sharpnull raises. Each gives the value, the rule and the remedy."""

from collections.abc import Collection
from importlib import import_module
from numbers import Real
from types import ModuleType


class SharpnullError(Exception):
    """The base of every error. Its message gives the value, the rule and the remedy.

    See Also
    --------
    DataError, HypothesisError, OptionError, FileError, ConvergenceError, MissingExtraError

    Examples
    --------
    >>> import sharpnull as sn
    >>> try:
    ...     sn.Binomial(21, 20)
    ... except sn.SharpnullError as problem:
    ...     print(type(problem).__name__)
    DataError
    """


class DataError(SharpnullError, ValueError):
    """Data or a prior that the model cannot take. It is a ValueError.

    See Also
    --------
    SharpnullError : The base of every error.

    Examples
    --------
    >>> import sharpnull as sn
    >>> sn.Binomial(21, 20)
    Traceback (most recent call last):
    sharpnull.errors.DataError: x is 21 but n is 20: ...
    """


class HypothesisError(SharpnullError, ValueError):
    """Text that is not a hypothesis about the model, or that nothing meets. It is a ValueError.

    See Also
    --------
    SharpnullError : The base of every error.

    Examples
    --------
    >>> import sharpnull as sn
    >>> sn.evalue(sn.Binomial(14, 20), "q = 0.5")
    Traceback (most recent call last):
    sharpnull.errors.HypothesisError: unknown parameter 'q' ...
    """


class EmptyHypothesisError(HypothesisError):
    """No parameter value meets it. Of a complement, that means the hypothesis is everything."""


class OptionError(SharpnullError, ValueError):
    """An option that is unknown, or that cannot serve this question. It is a ValueError.

    See Also
    --------
    SharpnullError : The base of every error.

    Examples
    --------
    >>> import sharpnull as sn
    >>> sn.confidence(sn.Binomial(14, 20)).interval(95)
    Traceback (most recent call last):
    sharpnull.errors.OptionError: level is 95, but must lie between 0 and 1; did you mean 0.95?
    """


class FileError(SharpnullError, ValueError):
    """A file that cannot be read or written. It is a ValueError.

    See Also
    --------
    SharpnullError : The base of every error.

    Examples
    --------
    >>> import sharpnull as sn
    >>> sn.read_draws("absent.csv")
    Traceback (most recent call last):
    sharpnull.errors.FileError: ...absent.csv...
    """


class ConvergenceError(SharpnullError, ArithmeticError):
    """A numerical routine could not vouch for its answer. It is an ArithmeticError.

    See Also
    --------
    SharpnullError : The base of every error.

    Examples
    --------
    >>> import sharpnull as sn
    >>> try:
    ...     sn.evalue(sn.Density(lambda mu: 0.0, {"mu": sn.Real()}), "mu = 0")
    ... except sn.ConvergenceError as problem:
    ...     print(problem)
    the posterior is improper...
    """


class UnsupportedError(OptionError):
    """The model lacks something that a verb needs. `compare` prints the `reason`, and goes on.

    Parameters
    ----------
    reason : str
        What the model lacks. It is an attribute too.
    instead : str
        What to use in its place.

    See Also
    --------
    OptionError : Its base.

    Examples
    --------
    >>> import sharpnull as sn
    >>> sn.predictive(sn.Density(lambda mu: -(mu**2), {"mu": sn.Real()}))
    Traceback (most recent call last):
    sharpnull.errors.UnsupportedError: that needs predict(size, before_data), which ...
    """

    def __init__(self, reason: str, instead: str = "") -> None:
        super().__init__(reason, instead)
        self.reason, self._instead = reason, instead

    def __str__(self) -> str:
        return f"{self.reason}. Use {self._instead}" if self._instead else self.reason


class ImproperError(UnsupportedError, ConvergenceError):
    """A posterior or a prior that has no finite integral."""


class PerfectFitError(UnsupportedError, DataError):
    """Data with no spread, which have no posterior, though a classical test may serve them."""


class MissingExtraError(SharpnullError, ImportError):
    """A feature needs a package that the core does not install. It is an ImportError.

    See Also
    --------
    SharpnullError : The base of every error.

    Examples
    --------
    >>> from sharpnull.errors import require
    >>> require("absent", "pgen", "Reading .pgen")
    Traceback (most recent call last):
    sharpnull.errors.MissingExtraError: Reading .pgen needs absent ... pip install "sharpnull[pgen]"
    """


def require(module: str, extra: str, feature: str) -> ModuleType:
    """Import a module that belongs to an extra, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as problem:
        raise MissingExtraError(
            f"{feature} needs {module.partition('.')[0]} ({problem}); "
            f'run: pip install "sharpnull[{extra}]"'
        ) from problem


def shorten(value: object, width: int = 60) -> str:
    """The repr of a value, cut to fit in a message."""
    text = repr(value)
    return text if len(text) <= width else text[: width - 3] + "..."


MISSPELT = 0.75  # how alike the names of one parameter are; risk_ratio and rate_ratio are less


def suggest(name: object, choices: Collection[str], likeness: float = 0.5) -> str:
    """The remedy for an unknown name: the nearest choice, then as many as fit. It quotes signs."""
    import textwrap
    from difflib import get_close_matches

    nearest = get_close_matches(str(name).lower()[:60], choices, n=1, cutoff=likeness)
    lead = f"did you mean {nearest[0]!r}? Use" if nearest else "use"
    shown = (choice if any(map(str.isalnum, choice)) else repr(choice) for choice in choices)
    return textwrap.shorten(f"{lead} one of: {', '.join(shown)}", 400, placeholder=" ...")


def check_share(option: str, value: object) -> float:
    """Refuse a level, alpha or power that is not strictly between 0 and 1."""
    number = float(value) if isinstance(value, Real) else 0.0
    if 0 < number < 1:
        return number
    remedy = f"did you mean {number / 100:.10g}?" if 1 < number < 100 else "give it as a fraction"
    raise OptionError(f"{option} is {shorten(value)}, but must lie between 0 and 1; {remedy}")


def check_choice(option: str, value: object, choices: Collection[str]) -> None:
    """Refuse a value that is not among the choices."""
    if not isinstance(value, str) or value not in choices:
        raise OptionError(f"unknown {option} {shorten(value)}; {suggest(value, choices)}")
