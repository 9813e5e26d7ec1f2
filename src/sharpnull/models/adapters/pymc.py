"""A PyMC or Bambi model as a density.

A Bambi model's parameters differ from the variables of the PyMC model inside it. Bambi centres its
predictors and moves the intercept back in the fit, leaves the standardised group effects out of
the fit, and orders the axes in its own way.
"""

import math
import pickle
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from sharpnull.errors import DataError, UnsupportedError, require, shorten
from sharpnull.hypothesis.labels import Axes, axis_of
from sharpnull.hypothesis.space import Domain
from sharpnull.models.density import Density
from sharpnull.numerics import Floats

from . import charts
from .charts import Chart
from .fitted import Fitted, Program, Terms, extra_terms, unsupported

# Those whose Jacobians are ours, but for a constant.
_USUAL_TRANSFORMS = ("log", "logodds", "interval", "simplex", "ordered", "zerosum")
_OTHER_STEPS = ("accept", "nstep_in")  # Metropolis and Slice move on from where NUTS stored lp
Dims = dict[str, tuple[str, ...]]  # by variable


def _is_bambi(model: object) -> bool:
    bambi = sys.modules.get("bambi")
    return bambi is not None and isinstance(model, bambi.Model)


class _Centring(NamedTuple):
    """For each intercept, the mean of the columns of each term beside it."""

    means: Mapping[str, Mapping[str, Floats]]

    def __call__(self, values: dict[str, Floats]) -> dict[str, Floats]:
        """Rows of Bambi's parameters as PyMC's variables."""
        centred = dict(values)
        for intercept, terms in self.means.items():
            shape = values[intercept].shape
            for term, means in terms.items():
                slopes = values[term].reshape(shape[0], len(means), -1)
                centred[intercept] = centred[intercept] + (means @ slopes).reshape(shape)
        return centred


def _term_name(term: Any) -> str:
    return str(term.alias or term.name)


def _components(model: Any) -> list[Any]:
    return list(model.distributional_components.values())


def _centring_of(model: Any) -> _Centring:
    means = {}
    for component in _components(model):
        if model.center_predictors and component.intercept_term and component.common_terms:
            means[_term_name(component.intercept_term)] = {
                _term_name(term): np.atleast_1d(np.mean(term.data, axis=0, dtype=float))
                for term in component.common_terms.values()
            }
    return _Centring(means)


def _in_bambi_order(dims: tuple[str, ...], coords: list[str]) -> tuple[str, ...]:
    """A variable's dimensions as the fit has them: as declared in the model, with groups last."""
    return tuple(sorted(dims, key=lambda dim: (dim.endswith("__factor_dim"), coords.index(dim))))


def _with_offsets(model: Any, posterior: Any) -> Any:
    """The draws, with each group effect over its standard deviation where that was sampled."""
    offsets = {}
    for component in _components(model):
        for term in component.group_specific_terms.values():
            name = _term_name(term)
            sigma = f"{name}_{term.hyperprior_alias.get('sigma', 'sigma')}"
            is_sampled = f"{name}_offset" in model.backend.model.named_vars
            if is_sampled and name in posterior and sigma in posterior:
                offsets[f"{name}_offset"] = posterior[name] / posterior[sigma]
    return posterior.assign(offsets)


def from_pymc(model: Any, fit: Any = None) -> Density:
    """The joint posterior density of a PyMC or Bambi model, in its variables as declared.

    The Jacobians of PyMC's transforms are left out. The observed variables make the
    likelihood, and their random draws serve `calibrate` and `power`. Hypotheses may name
    variables, deterministics, and their elements by the labels that ArviZ prints.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        Its data are copied, so a later `set_data` changes nothing here. A Bambi model has
        the parameters of its fit, with the intercept at predictors of 0.
    fit : xarray.DataTree, optional
        What `pymc.sample` or `model.fit` returned. Without it there is no marginal e-value.

    Returns
    -------
    Density
        With the fit's draws, and the prior and the likelihood apart.

    Raises
    ------
    DataError
        If the draws do not come from the model as it stands, or a variable is discrete or
        bounded by another.

    References
    ----------
    Abril-Pla and others (2023). PyMC: a modern, and comprehensive probabilistic programming
    framework in Python. PeerJ Computer Science 9, e1516.

    Examples
    --------
    >>> import pymc as pm, sharpnull as sn
    >>> with pm.Model() as coin:
    ...     heads = pm.Binomial("heads", 20, pm.Beta("p", 1, 1), observed=14)
    >>> round(sn.evalue(sn.from_pymc(coin), "p = 0.5").ev, 4)
    0.0608
    """
    pm = require("pymc", "pymc", "from_pymc")
    outer = model if _is_bambi(model) else None
    if outer:
        if not outer.built:
            outer.build()
        model = outer.backend.model
    if not isinstance(model, pm.Model):
        raise DataError(
            f"from_pymc takes a pymc.Model or a bambi.Model and then its fit, not {shorten(model)}"
        )
    if not model.free_RVs:
        raise DataError("the model has no free variable; give one with a prior on a parameter")
    shown = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
    if outer:
        shown = {name: _in_bambi_order(dims, list(model.coords)) for name, dims in shown.items()}
        program = _program("Bambi", model, shown, _centring_of(outer))
        if outer.response_component.term.is_weighted:
            program = program._replace(simulate="a weighted response has no law to draw from")
    else:
        program = _program("PyMC", model, shown, _Centring({}))
    posterior = getattr(fit, "posterior", fit)
    if hasattr(posterior, "data_vars"):
        posterior = posterior.to_dataset() if hasattr(posterior, "children") else posterior
        posterior = _transposed(_with_offsets(outer, posterior) if outer else posterior, shown)
    fitted, stored = Fitted(program, posterior), _stored(model, program, fit)
    causes = "Undo any set_data or other change since sampling, or sample again"
    if not outer and getattr(posterior, "attrs", {}).get("modeling_interface") == "bambi":
        causes = "Bambi moves the intercept after sampling, so give the bambi.Model itself"
    elif stored is None:
        causes += " (a variational fit is only an approximation)"
    fitted.check_fit(stored, causes)
    return fitted


def _program(library: str, model: Any, shown: Dims, centring: _Centring) -> Program:
    """`shown` gives the dimensions in the order that the fit has them."""
    from pymc.model.transform.conditioning import remove_value_transforms
    from pymc.model.transform.optimization import freeze_dims_and_data
    from pytensor.tensor import stack

    declared = {name: tuple(dims) for name, dims in model.named_vars_to_dims.items()}
    orders = {n: [declared[n].index(d) for d in shown[n]] for n in shown if shown[n] != declared[n]}
    frozen = freeze_dims_and_data(model)
    plain = remove_value_transforms(frozen)
    for rv in plain.free_RVs:  # it leaves on part of a transform's name that has an underscore
        plain.rvs_to_values[rv].name = rv.name
    shapes = plain.eval_rv_shapes()
    domains = {rv.name: _domain(frozen, rv, shapes[rv.name]) for rv in frozen.free_RVs}
    for name in centring.means:
        if not _is_free(domains[name]):
            raise unsupported(name, "bounded at the mean of the predictors")
    for name in orders.keys() & domains.keys():
        if isinstance(domain := domains[name], Chart):
            raise unsupported(name, "constrained along axes that Bambi reorders")
        lower, upper, shape, simplex = domain
        ends = [np.broadcast_to(end, shape).transpose(orders[name]) for end in (lower, upper)]
        domains[name] = Domain(ends[0], ends[1], ends[0].shape, simplex)

    graph = partial(_Graph, orders, centring, plain.value_vars)

    deterministics = {}
    values = plain.replace_rvs_by_values(plain.deterministics)
    for named, value in zip(plain.deterministics, values, strict=True):
        value = value.transpose(orders[named.name]) if named.name in orders else value
        deterministics[named.name] = _shape(plain, value, shapes), graph(value)
    terms = Terms.of(graph(stack([plain.varlogp, plain.datalogp])))
    program = Program(library, domains, terms, deterministics, simulate=_Simulator(plain, graph))
    extra = extra_terms([p.name for p in plain.potentials], len(plain.observed_RVs), "Potential")
    return program._replace(labels=_labels(model, program.shapes, shown), **extra)


def _is_free(domain: Domain | Chart) -> bool:
    if isinstance(domain, Chart) or domain.simplex:
        return False
    return bool(np.isinf(domain.lower).all() and np.isinf(domain.upper).all())


def _labels(model: Any, shapes: dict[str, tuple[int, ...]], dims: Dims) -> dict[str, Axes]:
    labels = {}
    for name in shapes.keys() & dims.keys():
        coords = [model.coords.get(dim) or () for dim in dims[name]]
        pairs = zip(coords, shapes[name], strict=False)
        axes = [axis_of(values) if len(values) == size else None for values, size in pairs]
        if any(axes):
            labels[name] = (*axes, *[None] * (len(shapes[name]) - len(axes)))
    return labels


def _transposed(posterior: Any, dims: Dims) -> Any:
    """The draws, with the axes of each variable in the given order."""
    known = [name for name in dims if name in posterior.data_vars]
    fitting = [name for name in known if set(dims[name]) <= set(posterior[name].dims)]
    return posterior.assign({name: posterior[name].transpose(..., *dims[name]) for name in fitting})


def _stored(model: Any, program: Program, fit: Any) -> Floats | None:
    """The log density that NUTS stored at each draw, where it has the Jacobian that we know."""
    stats = getattr(fit, "sample_stats", {})
    key = next((key for key in ("lp", "logp") if key in stats), None)  # nutpie's is logp
    if key is None or "energy" not in stats or any(other in stats for other in _OTHER_STEPS):
        return None
    for rv in model.free_RVs:
        transform = getattr(model.rvs_to_transforms[rv], "name", None)
        if not _is_free(program.variables[rv.name]) and transform not in _USUAL_TRANSFORMS:
            return None
    if stats[key].dims != ("chain", "draw"):
        return None
    stored = stats[key].reindex(chain=fit.posterior["chain"], draw=fit.posterior["draw"]).values
    return np.asarray(stored).ravel() if np.isfinite(stored).all() else None


def _domain(model: Any, rv: Any, shape: tuple[int, ...]) -> Domain | Chart:
    """The range of a variable is the image of its transform."""
    from pymc import Model

    shape = tuple(map(int, shape))
    if not rv.dtype.startswith("float"):
        raise unsupported(rv.name, "discrete")
    if (transform := model.rvs_to_transforms[rv]) is None:  # which the user may have turned off
        fresh = Model(model=None)
        copy = fresh.register_rv(rv.owner.clone().outputs[rv.index], rv.name)
        transform = fresh.rvs_to_transforms[copy]
    if transform is None:
        return Domain(shape=shape)
    *inner, last = chain = getattr(transform, "transform_list", [transform])
    if last.name == "ordered" and not (inner and last.positive):
        lower, upper, *_ = _range(rv, inner, shape) if inner else Domain()
        if np.ptp(np.arctan(lower)) or np.ptp(np.arctan(upper)):
            raise unsupported(rv.name, "ordered, with bounds that differ by element")
        lower, upper = 0.0 if last.positive else np.min(lower), np.max(upper)
        if lower == -np.inf and upper < np.inf:
            raise unsupported(rv.name, "ordered, with only an upper bound")
        return charts.ordered(shape, lower, upper, 1 if last.ascending else -1)
    match [part.name for part in chain]:
        case ["zerosum"] if sorted(last.zerosum_axes) == [*range(-len(last.zerosum_axes), 0)]:
            return charts.zero_sum(shape, len(last.zerosum_axes))
        case ["cholesky_corr"]:
            return charts.correlation_factor(shape)
        case ["cholesky-cov"]:
            return charts.covariance(shape)
        case ["cholesky-cov-packed"]:
            return charts.packed_triangle(shape[:-1], math.isqrt(2 * shape[-1]))
        case ["simplex"]:
            return Domain(shape=shape, simplex=True)
        case ["circular"]:
            raise unsupported(rv.name, "an angle")
    return _range(rv, chain, shape)


def _range(rv: Any, chain: list[Any], shape: tuple[int, ...]) -> Domain:
    from pymc.pytensorf import rvs_in_graph

    parts = [part.name for part in chain]
    if parts in (["log"], ["log_exp_m1"]):
        return Domain(0.0, shape=shape)
    if parts == ["logodds"]:
        return Domain(0.0, 1.0, shape)
    if parts != ["interval"]:
        raise unsupported(rv.name, f"under the transform {' and '.join(parts)}")
    ends = []
    for end, missing in zip(chain[0].args_fn(*rv.owner.inputs), (-np.inf, np.inf), strict=True):
        if hasattr(end, "eval") and rvs_in_graph(end):
            raise unsupported(rv.name, "bounded by another variable")
        end = end.eval(mode="FAST_COMPILE") if hasattr(end, "eval") else end
        ends.append(np.broadcast_to(missing if end is None else end, shape).astype(float))
    return Domain(ends[0], ends[1], shape)


def _shape(model: Any, value: Any, shapes: dict[str, tuple[int, ...]]) -> tuple[int, ...]:
    if None not in value.type.shape:
        return tuple(value.type.shape)
    point = {v: np.full(shapes[v.name], 0.5, v.dtype) for v in model.value_vars}
    return tuple(map(int, value.shape.eval(point, on_unused_input="ignore", mode="FAST_COMPILE")))


class _Graph:
    """A graph as a function of many points. It is compiled on first use, and after pickling."""

    def __init__(
        self,
        orders: dict[str, list[int]],
        centring: _Centring,
        inputs: list[Any],
        output: Any,
        data: Sequence[Any] = (),
    ) -> None:
        """`data` are further inputs, which are the same at every point."""
        self._orders, self._centring = orders, centring
        self._inputs, self._output, self._data = inputs, output, data

    def __reduce__(self) -> tuple[Any, ...]:
        import cloudpickle  # as PyMC itself sends graphs to its workers

        parts = self._orders, self._centring, self._inputs, self._output, self._data
        return _loaded, (cloudpickle.dumps(parts),)

    @cached_property
    def function(self) -> Any:
        from pymc.pytensorf import compile as compile_graph

        inputs = [*self._inputs, *self._data]
        function = compile_graph(inputs, self._output, on_unused_input="ignore")
        function.trust_input = True
        return function

    def points(self, values: dict[str, Floats]) -> Iterator[list[Floats]]:
        """The inputs at each."""
        for name in self._orders.keys() & values.keys():
            values[name] = values[name].transpose(0, *np.argsort(self._orders[name]) + 1)
        values = self._centring(values)
        columns = [np.ascontiguousarray(values[v.name], v.dtype) for v in self._inputs]
        return ([c[i, ...] for c in columns] for i in range(len(columns[0])))

    def __call__(self, /, *data: Any, **values: Floats) -> Any:
        function = self.function
        return np.array([function(*point, *data) for point in self.points(values)])


def _loaded(parts: bytes) -> _Graph:
    return _Graph(*pickle.loads(parts))


class _Simulator:
    """New values of the observed variables. One compiled density serves all of them."""

    def __init__(self, model: Any, graph: Callable[..., _Graph]) -> None:
        self._model, self._graph = model, graph

    @cached_property
    def _graphs(self) -> tuple[_Graph, _Graph]:
        from pymc.logprob.basic import conditional_logp
        from pytensor.graph import graph_replace
        from pytensor.tensor import stack

        model = self._model
        free = {rv: model.rvs_to_values[rv] for rv in model.free_RVs}
        data = {rv: rv.type() for rv in model.observed_RVs}
        logs = conditional_logp(free | data)
        both = stack([sum(logs[v].sum() for v in part.values()) for part in (free, data)])
        drawn = graph_replace(model.observed_RVs, free, strict=False)
        return self._graph(drawn), self._graph(both, list(data.values()))

    def __call__(self, rng: np.random.Generator, /, **values: Floats) -> Iterator[Terms]:
        try:
            draw, density = self._graphs
            for point in draw.points(values):
                for state in draw.function.get_shared():
                    state.set_value(np.random.default_rng(rng.integers(2**63)), borrow=True)
                yield Terms.of(partial(density, *map(np.array, draw.function(*point))))
        except NotImplementedError as problem:
            raise UnsupportedError(
                "that needs new data, but PyMC cannot draw an observed variable",
                "a CustomDist with random= or dist=",
            ) from problem
