"""The verb `evalue`. No printed sentence may read as proof of the hypothesis."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from sharpnull.display import Interval, Remarks, Report, Result, listed, show, show_probability
from sharpnull.errors import EmptyHypothesisError, SharpnullError
from sharpnull.general.optimise.objective import Best
from sharpnull.general.surprise import MarginalOptions, Surprise, Tail, checked_reference
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.model import Model
from sharpnull.numerics import Bools, Floats
from sharpnull.numerics.sampling import DEFAULT_DRAWS, Seed, generator
from sharpnull.numerics.special import log_gamma_tail
from sharpnull.numerics.standardised import is_blurred, standardise

from .asking import ask, marks_rows

READING = "A small e-value is evidence against the hypothesis. A large one is not proof of it."
LESSON = (
    "A large e-value only says that the data do not contradict the hypothesis. It is not the "
    "chance that the hypothesis is true."
)
MARGINAL = (
    "The marginal e-value integrates the other parameters out, and has a flat reference. "
    "Nuisance parameters do not inflate it."
)

Rows: TypeAlias = Sequence[Sequence[str]]


class EValue(Result):
    """The result of `evalue`. For an array of data sets, its numbers are arrays.

    Attributes
    ----------
    hypothesis : str
        As given.
    ev, log_ev : float
        The e-value in support of the hypothesis, and its natural log, which does not underflow.
    ev_against : float
        1 - ev: the posterior mass of the tangent set.
    error : float
        The standard error of a sampled ev, and otherwise a bound.
    is_bound : bool
        Whether ev is only an upper bound, as the hypothesis lies beyond every draw.
    sev : float or None
        The standardised e-value, which in large samples is uniform under the hypothesis. A
        composite hypothesis, or one on a boundary, has none.
    sev_reliable : bool
        Whether the data are enough for `sev`.
    method : str
        "exact"; "searched" if all but the best point is exact; "quadrature", "importance", "mcmc",
        "laplace" or "monte-carlo"; or "marginal" for a density estimated from draws.
    theta_star : dict
        The best point of the hypothesis.
    certain : bool
        Whether that comes from a closed form or a convex problem. If not, it is the best that a
        search from many starts found.
    dim, null_dim : int
        The dimensions of the parameter space and of the hypothesis.
    kind : str
        "sharp" if `null_dim` is below `dim`, else "composite".
    tangent_set : list of Interval or None
        For one parameter, the values whose surprise exceeds that of the best point.
    prior, reference : str
        In words.
    diagnostics : dict or None
        How well a sampler did.
    marginal : EValue or None
        For a model with draws, the marginal e-value under a flat reference.

    Methods
    -------
    of_complement()
        The e-value of the hypothesis's complement.
    explain()
        The printed answer, with how to read it.
    to_dict(), to_frame(), to_markdown(), to_latex()
        The fields as a dict or a polars frame, and the printed table for a document.

    See Also
    --------
    evalue : Which returns it.

    Examples
    --------
    >>> import sharpnull as sn
    >>> result = sn.evalue(sn.Binomial(14, 20), "p = 0.5")
    >>> round(result.ev_against, 4), result.method, result.kind
    (0.9392, 'exact', 'sharp')
    """

    fields = (
        *("hypothesis", "ev", "ev_against", "log_ev", "sev", "sev_reliable", "error"),
        *("method", "theta_star", "dim", "null_dim", "kind", "tangent_set"),
        *("prior", "reference", "is_bound", "diagnostics", "certain"),
    )

    def __init__(
        self, model: Model, hypothesis: Hypothesis, surprise: Surprise, best: Best, tail: Tail
    ) -> None:
        self.model, self.hypothesis, self.parsed = model, hypothesis.text, hypothesis
        self.certain = best.certain
        self.method = "searched" if tail.method == "exact" and not best.certain else tail.method
        self.is_sampled = self.method not in ("exact", "searched", "quadrature")
        self.is_bound, self.reference = tail.bound, surprise.name
        self.dim, self.null_dim = surprise.space.dim, best.dim
        self.kind = "sharp" if best.dim < self.dim else "composite"
        # These have a row for each distinct table.
        self.surprise, self.best, self.fit = surprise, best, best.fit
        self.tail, self._log_ev = tail, tail.log_ev

    @cached_property
    def ev(self) -> Any:
        """The e-value in support of the hypothesis."""
        return self.model.expand(np.exp(self._log_ev))

    @cached_property
    def ev_against(self) -> Any:
        """1 - ev: the posterior mass of the tangent set."""
        return self.model.expand(0.0 - np.expm1(self._log_ev))

    @cached_property
    def log_ev(self) -> Any:
        """The natural log of ev, which stays finite where ev underflows."""
        return self.model.expand(self._log_ev + 0.0)

    @cached_property
    def error(self) -> Any:
        """The standard error of a sampled ev, or a bound on that of an exact one."""
        relative = self.surprise.log_error(self.best, self.tail)
        return self.model.expand(relative * np.exp(self._log_ev))

    @cached_property
    def sev(self) -> Any:
        """The standardised e-value, or None for a composite hypothesis or one on a boundary.

        It removes the effect of nuisance parameters, and in large samples is uniform
        under the hypothesis. Read it only where `sev_reliable` is true.
        """
        if self.kind == "composite" or self.surprise.is_on_boundary(self.best):
            return None
        return self.model.expand(self._standardised[0])

    @cached_property
    def _standardised(self) -> tuple[Floats, Bools]:
        """By row: sev, and whether it is known. Where ev is all but 1, the deficit tells it."""
        sev = standardise(self._log_ev, self.dim, self.null_dim)
        is_known = np.ones(len(sev), bool)
        if self.null_dim and (self.dim > 2 or self.method == "monte-carlo"):
            blurred = is_blurred(self._log_ev, self.tail.log_error) & (self.fit.deficit > 0)
            if blurred.any():
                normal = self.surprise.normal_deficits(np.where(blurred, self.fit.deficit, 0))
                is_known = ~blurred | (normal > 0)
                rows = blurred & is_known
                shape = np.full(rows.sum(), (self.dim - self.null_dim) / 2)
                sev[rows] = np.exp(log_gamma_tail(shape, normal[rows]))
        return sev, is_known

    @cached_property
    def sev_reliable(self) -> Any:
        """Whether there is a `sev`, and the data are enough for it.

        Every count expected at θ* must be at least 5, or there must be 20 rows a
        coefficient.
        """
        regular = self.surprise.is_regular(self.fit)
        is_inside = not self.surprise.is_on_boundary(self.best)
        reliable = regular & (self.kind == "sharp") & is_inside
        return self.model.expand(reliable & self._standardised[1] if reliable.any() else reliable)

    @cached_property
    def theta_star(self) -> dict[str, Any]:
        """Each parameter where the surprise is highest within the hypothesis.

        A ratio that is 0/0 there is None for one table, and nan in an array.
        """
        point = {}
        for name, values in self.surprise.point(self.fit).items():
            value = self.model.expand(values)
            point[name] = None if isinstance(value, float) and value != value else value
        return point

    @cached_property
    def tangent_set(self) -> list[Interval] | list[list[Interval]] | None:
        """For one parameter, the intervals whose surprise exceeds that of θ*."""
        if self.dim > 1:
            return None
        sets = self.surprise.tangent_sets(self.fit)
        rows = self.model.expand(np.arange(len(sets)))
        if not self.shape:
            return sets[0]
        return [[] if i in self.model.unanswered else sets[row] for i, row in enumerate(rows.flat)]

    @property
    def prior(self) -> str:
        return self.model.prior

    @cached_property
    def marginal(self) -> "EValue | None":
        """The marginal e-value under a flat reference, for a model that shows one, as a fit does.

        It is None for other models, or if the hypothesis has no marginal e-value.
        """
        if self.surprise.is_marginal or not self.model.shows_marginal:
            return None
        with suppress(SharpnullError):
            surprise = self.model.marginal_surprise(MarginalOptions(self.parsed))
            return measure(self.model, self.parsed, surprise)
        return None

    def of_complement(self, rng: Seed = None, draws: int | None = None) -> "EValue":
        """It raises EmptyHypothesisError if the hypothesis is everything."""
        return measure(self.model, self.parsed.complement, self.surprise, draws=draws, rng=rng)

    def text(self) -> str:
        """One data set's e-value, with its error and its method."""
        is_searched = not self.certain and self.method != "searched"
        return f"{self.estimate()} ({self.method}{', searched' if is_searched else ''})"

    def estimate(self) -> str:
        shown = show_probability(self.log_ev)
        if self.is_bound:
            return f"below {shown}"
        if not self.is_sampled:
            return shown
        if self.log_ev < -700:
            return f"{shown} ± {self.surprise.log_error(self.best, self.tail)[0]:.0%}"
        return f"{shown} ± {self.error:.2g}"

    @property
    def diagnostics(self) -> dict[str, Any] | None:
        """How well a sampler did; None for an exact e-value."""
        return None if self.tail.diagnostics is None else dict(self.tail.diagnostics)

    def report(self) -> Report:
        title = f"Full Bayesian Significance Test of {self.hypothesis}"
        if self.shape:
            return Report(title, self._array_rows(), [READING])
        first: Rows = []
        advice = "calibrate"
        if not self.sev_reliable and (test := self.model.fallback_test(self.parsed)):
            from .pvalue import PValue

            shown = PValue(self.model, self.parsed, test.outcome).text()
            first = [[test.label, f"{shown} ({test.note})" if test.note else shown]]
            advice = f"the {test.label}"
        remarks, own = self.model.remarks(self.parsed), self.surprise.remarks()
        rows = [*first, *_standardised_rows(self), ["e-value", self.text()], *mass_rows(self)]
        rows += [*remarks.rows, *_route_rows(self), ["data", self.model.describe()]]
        rows += [*_hypothesis_rows(self), *setting_rows(self)]
        notes = [meaning(self, advice), *own.notes, *remarks.notes, *sampling_notes(self)]
        lessons = [MARGINAL, LESSON] if self.marginal else [LESSON]
        return Report(title, rows, [*notes, READING], Remarks(notes=lessons))

    def _array_rows(self) -> Rows:
        columns = {"ev": self.ev, "log_ev": self.log_ev}
        if self.kind == "sharp" and self.null_dim:
            columns = {"sev": np.where(self.sev_reliable, self.sev, np.nan)} | columns
        if self.is_sampled:
            columns["error"] = self.error
        searched = [] if self.certain else [["best points", "searched"]]
        return self.preview(**columns) + searched + setting_rows(self)


def measure(
    model: Model,
    hypothesis: Hypothesis,
    surprise: Surprise,
    method: str = "auto",
    draws: int | None = None,
    rng: Seed = None,
) -> EValue:
    """The two steps."""
    best = surprise.maximise(hypothesis)
    return EValue(model, hypothesis, surprise, best, surprise.tail(best, method, draws, rng))


@marks_rows
def evalue(
    model: Model,
    hypothesis: str,
    reference: Any = None,
    method: str = "auto",
    draws: int | None = None,
    rng: Seed = None,
    marginal: bool = False,
) -> EValue:
    """The e-value in support of a hypothesis.

    The surprise is the posterior density divided by a reference density. The
    e-value is the posterior probability that the surprise is no higher than its
    supremum over the hypothesis. A small one is evidence against the hypothesis; a
    large one only says that the data do not contradict it.

    Parameters
    ----------
    model : Model
        The data and prior: one table, or an array of them.
    hypothesis : str
        A name such as "equilibrium", or text such as "p1 = p2" or "0.4 <= p <= 0.6".
    reference : str, SciPy distribution or dict, optional
        "flat" (the default), "prior", "jeffreys", or a SciPy distribution. A `Density`
        with its own `log_reference` takes none.
    method : str
        "auto" and "exact" give ten digits without sampling. "monte-carlo" counts
        posterior draws, as an independent check. For a `Density`, "auto" is
        "quadrature" with one or two parameters, else "importance", or "mcmc" where that
        fails; "laplace" is a quick approximation.
    draws : int, optional
        The size of a sample. "monte-carlo" takes 100,000 draws a table by default, and "importance"
        goes on until the error is below 2% of the e-value.
    rng : int or numpy.random.Generator, optional
        The seed of anything that is sampled. The default is fixed.
    marginal : bool
        Integrate the other parameters out first, and test the hypothesis's own quantity.
        Nuisance parameters then do not inflate the e-value.

    Returns
    -------
    EValue
        With `ev`, its `error`, and the hypothesis's best point.

    Raises
    ------
    HypothesisError
        If the text is no hypothesis about the model, or no value meets it.
    ConvergenceError
        If the answer cannot be vouched for.

    References
    ----------
    Pereira and Stern (1999). Evidence and credibility: full Bayesian significance test for precise
    hypotheses. Entropy 1, 99.

    Pereira and Stern (2020). The e-value: a fully Bayesian significance measure for precise
    statistical hypotheses and its research program. arXiv:2001.10577.

    Examples
    --------
    >>> import sharpnull as sn
    >>> round(sn.evalue(sn.Binomial(14, 20), "p = 0.5").ev, 4)
    0.0608
    >>> sn.evalue(sn.Genotypes([[5, 9, 6], [5, 10, 5]]), "equilibrium").ev.round(4)
    array([0.8989, 1.    ])
    """
    model, parsed = ask(model, hypothesis, "evalue")
    reference = checked_reference(reference)
    if not marginal:
        return measure(model, parsed, model.surprise_for(parsed, reference), method, draws, rng)
    surprise = model.marginal_surprise(MarginalOptions(parsed, reference, draws, rng))
    return measure(model, parsed, surprise, method, None, rng)


# What a printed e-value says, here and in the results of other verbs


def headline(result: EValue) -> str:
    """The one e-value to read: standardised or marginal, if free parameters inflate the joint."""
    joint, searched = result.estimate(), "" if result.certain else ", searched"
    if _is_inflated(result) and result.sev_reliable:
        return f"{sev_text(result)}, standardised for {_free(result)} ({joint} before{searched})"
    if result.log_ev < 0 and result.marginal:
        return f"{result.marginal.estimate()}, marginal ({joint} jointly{searched})"
    return result.text() + (f", inflated by {_free(result)}" if _is_inflated(result) else "")


def details(result: EValue) -> Remarks:
    """What a headline leaves out."""
    rows = [*_standardised_rows(result), *_route_rows(result), *_hypothesis_rows(result)]
    marginal = [MARGINAL] if result.marginal else []
    return Remarks(rows, [*result.surprise.remarks().notes, *marginal, LESSON])


def meaning(result: EValue, advice: str) -> str:
    """`advice` is where to turn if there is no standardised e-value."""
    if result.kind == "composite" and result.log_ev == 0:
        return (
            "The hypothesis holds the best-fitting parameter value, so its e-value is 1 "
            "however close the contest. Judge it by its posterior probability and by the "
            "e-value of its complement."
        )
    if not _is_inflated(result):
        return _tangent_sentence(result)
    free = _free(result).replace("free ", "")
    inflation = f"The hypothesis leaves {free} free, which inflates the e-value."
    if result.sev_reliable:
        return (
            f"{inflation} Read the standardised e-value, which corrects for that: in large "
            f"samples, if the hypothesis held, {_percent(result.sev)} of data sets would speak "
            "against it at least this strongly."
        )
    return (
        f"{inflation} Here the usual correction fails, so an e-value that is not small says "
        f"little{f'; see {advice}' if advice else ''}."
    )


def sev_text(result: EValue) -> str:
    if result.sev <= 1e-300:
        return "<1e-300"
    return f"{'below ' if result.is_bound else ''}{show_probability(math.log(result.sev))}"


def _is_inflated(result: EValue) -> bool:
    return bool(result.kind == "sharp" and result.null_dim and result.log_ev > -math.inf)


def _standardised_rows(result: EValue) -> Rows:
    if not _is_inflated(result):
        return []
    if result.sev_reliable:
        return [["standardised e-value", sev_text(result)]]
    reason = result.surprise.irregular
    if result.surprise.is_on_boundary(result.best):
        reason = "the best point lies on the boundary"
    return [["standardised e-value", f"not given: {reason}"]]


def _route_rows(result: EValue) -> Rows:
    marginal = [["marginal e-value", result.marginal.estimate()]] if result.marginal else []
    return [*result.surprise.remarks().rows, *marginal, *_sampling_rows(result)]


def _hypothesis_rows(result: EValue) -> Rows:
    size = f"{result.kind}, {result.null_dim} of {result.dim} dimensions"
    return [["hypothesis", size], ["its best point", _point(result)]]


def setting_rows(result: EValue) -> list[list[str]]:
    return [["prior", result.prior], ["reference", result.reference]]


def _point(result: EValue) -> str:
    """The best point, without scalars that follow from the others."""
    parts = [
        f"{name} = {show(value)}"
        for name, value in result.theta_star.items()
        if value is not None and (np.ndim(value) or not _is_derived(result, name))
    ]
    return listed(parts)


def _is_derived(result: EValue, name: str) -> bool:
    parameter = result.model.space.parameters.get(name)
    if parameter is None or result.surprise.is_marginal:
        return False
    expression = parameter.element()
    return not expression.is_linear or len(expression.terms) > 1


def _sampling_rows(result: EValue) -> list[list[str]]:
    health = result.diagnostics or {}
    forms = {
        "effective_size": "effective size {:,.0f}",
        "pareto_k": "Pareto k {:.2f}",
        "r_hat": "R-hat {:.2f}",
    }
    parts = [form.format(health[key]) for key, form in forms.items() if key in health]
    return [["sampling", ", ".join(parts)]] if parts else []


def sampling_notes(result: EValue) -> list[str]:
    notes = []
    if result.is_bound and result.surprise.is_marginal:
        notes.append("The hypothesis lies beyond the sample, so the e-value is only a bound.")
    elif result.is_bound:
        notes.append("No draw fits as badly as the hypothesis, so the e-value is only a bound.")
    if "approximation" in (result.diagnostics or {}):
        notes.append("The draws only approximate the posterior, and the error leaves that out.")
    if (result.diagnostics or {}).get("r_hat", 1) > 1.05:
        notes.append("The chains disagree, which widens the error; run the sampler for longer.")
    return notes


def _percent(share: float) -> str:
    if 0.9995 <= share <= 1:
        return "over 99.9%"
    return "under 0.01%" if share < 1e-4 else f"{100 * share:.3g}%"


def _tangent_sentence(result: EValue) -> str:
    if result.log_ev == 0:
        return "No parameter value fits better than the best one in the hypothesis."
    if result.log_ev == -math.inf:
        return "Almost every parameter value fits better than any in the hypothesis."
    share = _percent(result.ev_against)
    least = "at least " if result.is_bound and share[0].isdigit() else ""
    return (
        "The parameter values that fit better than any in the hypothesis hold "
        f"{least}{share} of the posterior probability."
    )


def _free(result: EValue) -> str:
    return f"{result.null_dim} free parameter{'s' * (result.null_dim > 1)}"


def mass_rows(result: EValue) -> Rows:
    """For a composite hypothesis: its probability, and its complement's e-value if its own is 1."""
    if result.kind != "composite":
        return []
    mass, error = result.model.mass(result.parsed, DEFAULT_DRAWS, generator(None))
    spread = f" ± {error[0]:.1g}" if error[0] > 1e-5 * mass[0] else ""
    rows = [["posterior probability", f"{mass[0]:.3g}{spread}"]]
    if result.log_ev < 0:
        return rows
    try:
        opposite = result.of_complement().estimate()
    except EmptyHypothesisError:
        opposite = "none: the complement is empty"
    except SharpnullError as problem:
        opposite = f"none: {str(problem).partition(';')[0]}"
    return [*rows, ["e-value of the complement", opposite]]
