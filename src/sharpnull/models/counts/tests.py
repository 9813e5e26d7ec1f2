"""Which classical method serves which question about counts, and the tests of a whole table."""

import math
from functools import lru_cache, partial
from typing import TYPE_CHECKING, cast

import numpy as np

from sharpnull.display import progress
from sharpnull.distributions.pivots import Pivoted, choose
from sharpnull.distributions.scales import POSITIVE, scale_between
from sharpnull.distributions.tails import Statistic
from sharpnull.errors import OptionError
from sharpnull.general import profile
from sharpnull.general.optimise.objective import raise_if_failed
from sharpnull.general.tests import LIKELIHOOD_METHODS, TestOptions, TestOutcome
from sharpnull.hypothesis.parsed import Hypothesis
from sharpnull.hypothesis.quantity import Quantity
from sharpnull.hypothesis.scalar import ScalarHypothesis
from sharpnull.numerics import Bools, Floats, Ints
from sharpnull.numerics.sampling import check_draws, fixed_seed, generator, p_value_error
from sharpnull.numerics.special import log_total
from sharpnull.numerics.standardised import LEAST_EXPECTED

from .cells import OF_TWO_GROUPS, SHARE, CellSpace, Contrast
from .kernels.margins import Conditioned
from .proportions import METHODS, sample_value
from .regions import Null, null_of

if TYPE_CHECKING:
    from .model import CountModel

_ENOUGH_HITS = 2500  # by default, sampling stops once the error is 2% of p
_EITHER = "chi2 or chi2-cc"  # in an array, by each table's own counts
_TIE = 1e-9  # relative, of two log likelihoods: well above what a search leaves
PEARSON = ("chi2", "chi2-cc")
UNCONDITIONAL = ("barnard", "boschloo")
WHOLE_TABLE = ("minlike", "minlike-midp", "exact", "monte-carlo")
MOST_UNCONDITIONAL = 100_000


def exact_test(model: "CountModel", null: Null, method: str, options: TestOptions) -> TestOutcome:
    """The probability of the tables that are no likelier than the one seen."""
    draws, seed = check_draws(options.draws), fixed_seed(options.rng)
    tie_share = 0.5 if method == "minlike-midp" else 1.0

    def log_p_and_error(table: Floats) -> tuple[float, float]:
        law = cast(Conditioned, model.reference_set(null, table))
        if (seen := law.log_weight(table.astype(np.int64)[None])[0]) == -np.inf:
            return -np.inf, 0.0
        slack = 1e-13 * (abs(seen) + len(table) * math.sqrt(table.sum() + 1))

        def counted(tables: Ints) -> Floats:
            gap = law.log_weight(tables) - seen
            return np.where(np.abs(gap) <= slack, tie_share, gap < 0)

        if method != "monte-carlo" and (listed := law.listed()):
            weights = counted(listed[0])
            return min(log_total(listed[1][weights > 0] + np.log(weights[weights > 0])), 0.0), 0.0
        hits = done = 0
        for tables in law.sample(draws, generator(seed)):
            hits, done = hits + counted(tables).sum(), done + len(tables)
            if options.draws is None and hits >= _ENOUGH_HITS:
                break
        p = (hits + 1) / (done + 1)  # counting the table seen makes it valid
        return math.log(p), p_value_error(p, done)

    tables = progress(model.distinct, "Exact tests", model.rows)
    log_p, error = np.reshape([*map(log_p_and_error, tables)], (-1, 2)).T
    return TestOutcome(method, log_p, 0, error if error.any() else None)


def pearson_test(model: "CountModel", null: Null, method: str, options: TestOptions) -> TestOutcome:
    """Against the best fit within the null. Empty rows, columns and pairs are left out."""
    fit = null.fit(model.distinct)
    raise_if_failed(fit, options.hypothesis, model.locate)
    statistic, used = _pearson(model, _central(model, null.hypothesis, fit.theta), method)
    df = model.degrees_of_freedom(null, used).astype(float)
    return TestOutcome.of_chi2(method, statistic, df)


def _central(model: "CountModel", hypothesis: Hypothesis, theta: Floats) -> Floats:
    """These best fits, or the middle of a ridge of them, so that no search's whim decides.

    Empty cells can leave one: where every trial succeeds, all points of `p1 * p2 = c` fit alike.
    """
    rows = np.flatnonzero(_may_tie(model))
    if not len(rows) or all(clause.is_linear for clause in hypothesis.clauses):
        return theta
    from scipy.special import xlogy

    counts, theta = model.distinct[rows], theta.copy()
    middle = null_of(hypothesis).fit(np.where(counts > 0, counts, 0.5)).theta
    best, other = (xlogy(counts, points).sum(axis=1) for points in (theta[rows], middle))
    is_tied = np.isfinite(best) & np.isclose(other, best, rtol=_TIE, atol=0)
    theta[rows[is_tied]] = middle[is_tied]
    return theta


def _may_tie(model: "CountModel") -> Bools:
    return (model.distinct == 0).sum(axis=1) > 1


def _pearson(model: "CountModel", theta: Floats, method: str) -> tuple[Floats, Bools]:
    """The statistic by row, and the cells that count."""
    counts = model.distinct
    expected = theta * model.space.block_sums(counts)
    is_corrected = _is_small(model)[:, None] if method == _EITHER else method == "chi2-cc"
    residual = np.maximum(np.abs(counts - expected) - np.where(is_corrected, 0.5, 0), 0)
    used = expected > 0
    statistic = np.divide(residual**2, expected, where=used, out=np.zeros(counts.shape)).sum(axis=1)
    statistic[((counts > 0) & ~used).any(axis=1)] = np.inf
    return statistic, used


def _is_small(model: "CountModel") -> Bools:
    return model.distinct.min(axis=1) < LEAST_EXPECTED


def usual_pearson(model: "CountModel") -> str:
    """For one quantity. Small counts need the correction to keep the test within its size."""
    is_small = _is_small(model)
    return "chi2-cc" if is_small.all() else _EITHER if is_small.any() else "chi2"


def pearson_pivot(model: "CountModel", quantity: Quantity, method: str) -> Pivoted:
    """The inverse of `pearson_test`: its signed root at the fits of the profile likelihood."""
    plain, estimate = profile.pivot(model, quantity, "likelihood")
    assert isinstance(plain, profile.SearchedProfile)

    def half(fall: float, t: float) -> float:
        if not 0 < fall < math.inf:
            return fall
        theta = plain.fits.known[t]
        if _may_tie(model)[0]:
            value = float(scale_between(quantity.low, quantity.high).from_line(np.array(t)))
            theta = _central(model, Hypothesis.that(quantity, value, 0, model.space), theta)
        return float(_pearson(model, theta, method)[0][0]) / 2

    found = profile.Profile(
        lambda t, side: half(plain.fits.deficit(t, side), t),
        *(plain.centre, plain.spread, plain.most),
        lambda t: half(plain.fits.nearby(t), t),
        plain.ends,
    )
    found.method = method
    return Pivoted(found, estimate)


@lru_cache(maxsize=256)
def _methods(space: CellSpace, contrast: Contrast) -> tuple[str, ...]:
    """The default is first. For pairs it is exact, as McNemar's test is."""
    cells = [cell for group in contrast.groups for cell in group]
    is_paired = contrast.name == SHARE and len(cells) < len(space.simplex_of(cells[0]))
    return ("exact", *METHODS[SHARE]) if is_paired else tuple(METHODS[contrast.name])


def pivot(model: "CountModel", quantity: Quantity, method: str | None) -> Pivoted | None:
    contrast = model.space.contrast(quantity.base)
    if contrast is None or contrast.name not in METHODS:
        return None
    name, cells = contrast.name, contrast.pooled(model.distinct)
    choices = dict.fromkeys([*_methods(model.space, contrast), *LIKELIHOOD_METHODS])
    if (method := choose(method, choices, quantity.name)) not in METHODS[name]:
        return None

    def estimate() -> Floats:
        scale = POSITIVE if name == SHARE else scale_between(quantity.low, quantity.high)
        with np.errstate(all="ignore"):
            return scale.to_line(sample_value(name, cells))

    return Pivoted(METHODS[name][method](method, cells), estimate)


def at_equality(null: ScalarHypothesis) -> bool:
    """Whether the null is that a contrast is 0 on its line, at most 0 or at least 0."""
    (ends, *others) = null.intervals
    return not others and 0 in ends and all(t == 0 or abs(t) == np.inf for t in ends)


def test(model: "CountModel", options: TestOptions) -> TestOutcome | None:
    """None if only the general tests serve."""
    null_of(options.hypothesis)  # which refuses one that nothing meets
    route = _route(options.hypothesis, options.method, options.side)
    if route is None:
        return _of_table(model, options)
    method, null, contrast = route
    if method in LIKELIHOOD_METHODS and method not in METHODS[contrast.name]:
        return None
    cells = contrast.pooled(model.distinct)
    if method in (*PEARSON, *UNCONDITIONAL) and contrast.name in OF_TWO_GROUPS:
        return _of_equality(cells, method, null, options)
    own = method.replace("chi2", "wilson")
    found = TestOutcome.of(METHODS[contrast.name][own](own, cells), null, options)
    if own == method:
        return found
    return found._replace(method=method, statistic=partial(_squared, found))


def _squared(outcome: TestOutcome) -> Statistic | None:
    z = outcome.statistic() if outcome.statistic else None
    return z and Statistic("chi2", z.value**2, 1)


@lru_cache(maxsize=256)
def _route(
    hypothesis: Hypothesis, method: str | None, side: int
) -> tuple[str, ScalarHypothesis, Contrast] | None:
    """The method, and the contrast that it tests; None if the hypothesis is about none."""
    space = cast(CellSpace, hypothesis.space)
    every = space.contrast_readings(TestOptions(hypothesis, method, side).readings)
    if not (readings := [pair for pair in every if pair[1].name in METHODS]):
        return None
    if method is not None and hypothesis.name:
        readings.sort(key=lambda pair: pair[1].name != "odds_ratio")
    elif method is not None:  # the contrast that was written has the first claim on a method
        readings.sort(key=lambda pair: pair[0] is not hypothesis.scalar)
    null, contrast = readings[0]
    if contrast.name in OF_TWO_GROUPS and at_equality(null):  # then every contrast says the same
        readings += [(null, contrast._replace(name=name)) for name in OF_TWO_GROUPS]
        alone = [*PEARSON, *UNCONDITIONAL]
    else:
        alone = list(PEARSON) if any(c.name == SHARE for _, c in readings) else []
    choices = [*(m for _, c in readings for m in _methods(space, c)), *alone, *LIKELIHOOD_METHODS]
    method = choose(method, dict.fromkeys(choices), str(hypothesis))
    own = method.replace("chi2", "wilson")
    return method, *next((pair for pair in readings if own in METHODS[pair[1].name]), readings[0])


def _of_equality(
    cells: Floats, method: str, null: ScalarHypothesis, options: TestOptions
) -> TestOutcome:
    """The tests of two proportions that have no intervals."""
    if method in PEARSON:
        return TestOutcome.of_excess(method, *_excess(cells), null, options)
    from .kernels.unconditional import TOLERANCE, log_unconditional

    if (total := cells.sum(axis=1).max(initial=0)) > MOST_UNCONDITIONAL:
        raise OptionError(
            f"{method} takes at most {MOST_UNCONDITIONAL:,} subjects, not {total:,.0f}; at that "
            "size the method 'exact' or 'midp' loses almost no power"
        )

    def log_p(side: int) -> Floats:
        return np.array(
            [log_unconditional(row, side, method == "boschloo") for row in cells], float
        )

    def pooled_z() -> Statistic:
        excess, variance = _excess(cells)
        z = excess / np.sqrt(np.where(variance > 0, variance, np.inf))
        return Statistic("z", z).turned(null.direction)

    found = TestOutcome.along(method, log_p, null, options)
    return found._replace(tolerance=TOLERANCE, statistic=pooled_z if method == "barnard" else None)


def _excess(cells: Floats) -> tuple[Floats, Floats]:
    """Of the first cell of a 2x2 table over its fit, and the variance of that."""
    a, b, c, d = cells.T
    n = np.maximum(a + b + c + d, 1)
    return (a * d - b * c) / n, (a + b) * (c + d) * (a + c) * (b + d) / n**3


def _of_table(model: "CountModel", options: TestOptions) -> TestOutcome | None:
    null = null_of(options.hypothesis)
    is_equations = all(c.relation == "=" for c in null.pieces[0].clause.constraints)
    if len(null.pieces) > 1 or null.is_composite or not is_equations:
        return None
    is_one_sided = options.side and options.readings
    if options.method in LIKELIHOOD_METHODS or (is_one_sided and not options.method):
        return None
    options.only_two_sided()
    is_exact = model.reference_set(null, np.ones(model.space.size)) is not None
    choices = [*(WHOLE_TABLE if is_exact else ()), *PEARSON, *LIKELIHOOD_METHODS]
    method = choose(options.method, choices, str(options.hypothesis))
    if method not in PEARSON:
        return exact_test(model, null, method, options)
    if options.method is None and options.readings:
        method = usual_pearson(model)
    return pearson_test(model, null, method, options)
