"""A Stan program as a density, which CmdStan's method `log_prob` evaluates."""

import json
import re
import subprocess
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from sharpnull.errors import DataError, FileError, UnsupportedError, require, shorten
from sharpnull.hypothesis.labels import axis_of
from sharpnull.hypothesis.space import Domain
from sharpnull.models.density import Density
from sharpnull.models.draws.model import Draws
from sharpnull.numerics import Floats

from . import charts
from .charts import Chart, Shape
from .fitted import STORED_DIFFERS, Fitted, Program, Terms, other_density, unsupported

_TYPES: dict[str, Callable[[Shape], Domain | Chart]] = {
    "simplex": lambda shape: Domain(shape=shape, simplex=True),
    "row_stochastic_matrix": lambda shape: Domain(shape=shape, simplex=True),
    "ordered": charts.ordered,
    "positive_ordered": partial(charts.ordered, lower=0.0),
    "sum_to_zero_vector": charts.zero_sum,
    "sum_to_zero_matrix": partial(charts.zero_sum, count=2),
    "cholesky_factor_corr": charts.correlation_factor,
    "corr_matrix": charts.correlation,
    "cholesky_factor_cov": charts.cholesky_factor,
    "cov_matrix": charts.covariance,
}
_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.S)  # or a string, which may look like one
_BLOCK = re.compile(r"(?:^|\})\s*parameters\s*\{(.*?(?:;\s*))\}", re.S)
_BOUND = re.compile(r"\b(lower|upper)\s*=\s*(.*?)\s*(?=,\s*(?:lower|upper)\s*=|$)", re.S)
_BRACKETS = re.compile(r"\[[^][]*\]")
_COMPARED = 40  # draws at which the stored log density is checked
_ROUNDED = 2e-5, 0.02  # rtol and atol, as CmdStan may have written those with six digits
_CAUSES = "Give from_stan the model and the data that sample had"


def from_stan(model: Any, fit: Any, data: Any = None, *, prior_data: Any = None) -> Density:
    """The joint posterior density of a Stan program, in its parameters as declared.

    The Jacobians of Stan's transforms are left out. Hypotheses may name what the `parameters`
    block declares, with indices from 1.

    Parameters
    ----------
    model : cmdstanpy.CmdStanModel
        With its Stan file.
    fit : cmdstanpy.CmdStanMCMC
        What `model.sample` returned.
    data : dict or path, optional
        As `sample` had them. A file must be JSON.
    prior_data : dict, optional
        Changes to the data that leave only the prior, such as `{"N": 0, "y": []}` or brms's
        `{"prior_only": 1}`. They separate the likelihood from the prior, which `bayes_factor`,
        `confidence`, `pvalue` and `reference="prior"` need.

    Returns
    -------
    Density
        With the fit's draws. It cannot simulate data.

    Raises
    ------
    DataError
        If the draws do not come from the program with these data, or a bound is neither a
        number nor a variable of the data.

    References
    ----------
    Carpenter and others (2017). Stan: a probabilistic programming language. Journal of
    Statistical Software 76(1).

    Examples
    --------
    >>> import cmdstanpy, pathlib, sharpnull as sn
    >>> _ = pathlib.Path("coin.stan").write_text('''
    ...     data { int n, heads; }
    ...     parameters { real<lower=0, upper=1> p; }
    ...     model { heads ~ binomial(n, p); }''')
    >>> coin, data = cmdstanpy.CmdStanModel(stan_file="coin.stan"), {"n": 20, "heads": 14}
    >>> fit = coin.sample(data, seed=1, show_progress=False)
    >>> round(sn.evalue(sn.from_stan(coin, fit, data), "p = 0.5").ev, 4)
    0.0608
    """
    stan = require("cmdstanpy", "stan", "from_stan")
    if not (isinstance(model, stan.CmdStanModel) and isinstance(fit, stan.CmdStanMCMC)):
        raise DataError(
            "from_stan takes a CmdStanModel and then what its sample method returned, not a "
            f"{type(model).__name__} and a {type(fit).__name__}"
        )
    if model.stan_file is None:
        raise DataError("the model has only an executable; give CmdStanModel stan_file= too")
    data, arrays = _mapping(data), fit.stan_variables()
    declarations = dict(_declarations(model.code()))
    if not declarations or declarations.keys() != model.src_info()["parameters"].keys():
        raise DataError(
            f"{model.stan_file} must declare its parameters itself, with no #include among them "
            "and no tuple; or use Draws(fit) for a marginal e-value"
        )
    arrays = {name: arrays[name] for name in declarations if np.size(arrays.get(name, ()))}
    if not arrays:
        raise other_density("they hold none of its parameters", _CAUSES)
    shapes = {name: array.shape[1:] for name, array in arrays.items()}
    variables = {n: _variable(n, *declarations[n], shapes[n], data) for n in shapes}
    posterior = _LogProb(model, data, variables)
    doubt: UnsupportedError | None = UnsupportedError(
        "a Stan program does not tell its prior from its likelihood",
        'from_stan with prior_data=, the data that leave only the prior, as in {"N": 0, "y": []}',
    )
    prior = None
    if prior_data is not None:
        if unknown := [name for name in _mapping(prior_data) if name not in data]:
            raise DataError(f"prior_data names {shorten(unknown[0])}, which the data lack")
        prior, doubt = _LogProb(model, data | _mapping(prior_data), variables), None
    labels = {name: tuple(axis_of(range(1, k + 1)) for k in shapes[name]) for name in shapes}
    why = "a Stan program does not say how its data arise"
    program = Program("Stan", variables, Terms(posterior, prior), {}, labels, why, doubt)
    fitted = Fitted(program, Draws(arrays, fit.chains, axes=["draw"]))
    _check_fit(fitted, posterior, prior, fit.method_variables()["lp__"].T.ravel())
    return fitted


def _mapping(data: Any) -> dict[str, Any]:
    if data is None or isinstance(data, Mapping):
        return dict(data or {})
    try:
        return dict(json.loads(Path(data).read_text()))
    except (OSError, TypeError, ValueError) as problem:
        raise FileError(
            f"cannot read the data {shorten(data)}: {problem}; give a dict or a JSON file"
        ) from None


def _declarations(code: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each parameter's name, with its type and what stands in its angle brackets."""
    block = _BLOCK.search(_COMMENT.sub(" ", code))
    for statement in block[1].split(";")[:-1] if block else []:
        before, _, rest = statement.partition("<")
        limits, _, after = rest.rpartition(">")
        bare = f"{before} {after}"
        while _BRACKETS.search(bare):
            bare = _BRACKETS.sub(" ", bare)
        kind, *names = (word for word in re.findall(r"\w+", bare) if word != "array")
        yield from ((name, (kind, limits)) for name in names)


def _variable(
    name: str, kind: str, limits: str, shape: Shape, data: Mapping[str, Any]
) -> Domain | Chart:
    if kind == "cholesky_factor_cov" and shape[-1] != shape[-2]:
        raise unsupported(name, "a Cholesky factor that is not square")
    if kind in _TYPES:
        return _TYPES[kind](shape)
    if kind not in ("real", "vector", "row_vector", "matrix"):
        raise unsupported(name, f"a {kind}")
    ends: dict[str, Any] = {}
    for end, text in _BOUND.findall(limits):
        sign, bound = -1 if text.startswith("-") else 1, text.removeprefix("-").strip()
        if bound not in data and not re.fullmatch(r"[\d.]+([eE][-+]?\d+)?", bound):
            raise DataError(
                f"the {end} bound of {name} is {shorten(text)}, but must be a number or a name "
                "in data=; pass it as data, or use Draws(fit) for a marginal e-value"
            )
        ends[end] = np.broadcast_to(sign * np.asarray(data.get(bound, bound), float), shape)
    return Domain(**ends, shape=shape)


def _check_fit(
    fitted: Fitted, posterior: "_LogProb", prior: "_LogProb | None", stored: Floats
) -> None:
    assert fitted.draws is not None
    rows = np.linspace(0, len(stored) - 1, _COMPARED, dtype=int)
    coordinates = fitted.space.coordinates
    theta = coordinates.inside(fitted.draws.chains.theta[rows])
    theta = coordinates.point(coordinates.free(theta))  # so that a rounded simplex sums to 1
    agrees = np.isclose(fitted.at(partial(posterior, 1), theta), stored[rows], *_ROUNDED)
    if agrees.mean() <= 0.75:
        raise other_density(STORED_DIFFERS, _CAUSES)
    if prior and not np.isfinite(fitted.at(prior, theta)).all():
        raise DataError(
            "with prior_data the program rejects some of the fit's draws; give data that leave "
            "the prior and the parameters as they are"
        )


class _LogProb:
    """One launch of the executable serves many points, up to the first that Stan rejects."""

    def __init__(
        self, model: Any, data: Mapping[str, Any], variables: Mapping[str, Domain | Chart]
    ) -> None:
        from cmdstanpy import write_stan_json

        with TemporaryDirectory() as folder:
            write_stan_json(path := str(Path(folder, "data.json")), data)
            self._data = Path(path).read_bytes()
        self._file, self._variables = Path(model.exe_file).resolve(), variables
        self._built = self._file.stat().st_mtime_ns
        self._header = ",".join(
            ".".join([name, *(str(i + 1) for i in reversed(index))])  # the first runs fastest
            for name, variable in variables.items()
            for index in np.ndindex(variable.shape[::-1])
        )

    def __call__(self, jacobian: int = 0, /, **values: Floats) -> Floats:
        if not self._file.exists() or self._file.stat().st_mtime_ns != self._built:
            raise FileError(f"{self._file} is gone or was compiled again; call from_stan again")
        rows = len(next(iter(values.values())))
        table = np.hstack([values[name].reshape(rows, -1, order="F") for name in self._variables])
        logs, usable = np.full(rows, -np.inf), np.isfinite(table).all(axis=1)
        lines = [",".join(map(repr, row)) for row in table[usable].tolist()]
        with TemporaryDirectory() as folder:
            Path(folder, "data.json").write_bytes(self._data)
            logs[usable] = self._logs(Path(folder), jacobian, lines)
        return logs

    def _logs(self, folder: Path, jacobian: int, lines: list[str]) -> list[float]:
        logs, size = list[float](), len(lines)
        while part := lines[len(logs) : len(logs) + size]:
            found = self._launch(folder, jacobian, part)
            if found is None and len(part) > 1:
                size = len(part) // 2
                continue
            found = found or []
            logs += found + [-np.inf] * (len(found) < len(part))
            size = 2 * len(found) + 16
        return logs

    def _launch(self, folder: Path, jacobian: int, lines: list[str]) -> list[float] | None:
        """None if rounding has broken a constraint at some point, so that Stan takes none."""
        (folder / "points.csv").write_text("\n".join([self._header, *lines, ""]))
        (output := folder / "logs.csv").write_text("")
        command = f"log_prob jacobian={jacobian} constrained_params=points.csv data file=data.json"
        command += " random seed=1 output file=logs.csv sig_figs=18"
        run = subprocess.run(
            [self._file, *command.split()], cwd=folder, capture_output=True, check=False
        )
        rows = [row for row in output.read_text().splitlines() if not row.startswith("#")]
        if rows:
            return [float(row.partition(",")[0]) for row in rows[1:]]
        if b"_free" in run.stderr:
            return None
        said = " ".join(run.stderr.decode(errors="replace").split())
        raise DataError(f"CmdStan stopped with: {said[:300]}. {_CAUSES}")
