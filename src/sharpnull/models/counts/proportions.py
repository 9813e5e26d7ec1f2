"""The methods for one proportion and for two, which may be paired.

A row of data holds successes and failures, group by group. Each method treats the
two alike, so the upper side is the lower side of the mirrored table, at -t.
"""

import math
from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import numpy as np

from sharpnull.distributions.laws import BetaLaw
from sharpnull.distributions.pivots import LOG_2, Pivot, ScorePivot, Wald
from sharpnull.distributions.scales import SIGNED_UNIT, UNIT
from sharpnull.distributions.tails import LOG_HALF, Statistic, normal_scores, refuse_nan
from sharpnull.numerics import Floats, contrasts
from sharpnull.numerics.beta import log_beta_cdf
from sharpnull.numerics.jit import Kernel
from sharpnull.numerics.quadrature import log_integral
from sharpnull.numerics.roots import invert
from sharpnull.numerics.special import log_add

from .cells import PAIRED_DIFFERENCE, SHARE
from .kernels import discrete, scores
from .laws import KINDS


def _facing(cells: Floats, side: int) -> Floats:
    if side > 0:
        return cells
    return cells[:, ::-1].copy() if cells.shape[1] == 2 else cells.take([2, 3, 0, 1], axis=1)


class Central(Pivot):
    """Exact or mid-P tails of the binomial, or of a 2x2 table given its margins."""

    def __init__(self, method: str, cells: Floats) -> None:
        self.method, self.data = method, cells
        self.share = 0.5 if method.endswith("midp") else 1.0

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return discrete.tails.values(_facing(data, side), side * t, self.share)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("count", data[:, 0])

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        z = normal_scores(log_share)
        return side * discrete.limits.values(_facing(data, side), log_share, z, self.share)

    def median(self, data: Floats) -> Floats:
        half = np.full(len(data), LOG_HALF)
        low, high = (Central("midp", data).quantile(data, half, side) for side in (1, -1))
        return np.where((low == -np.inf) & (high == np.inf), 0.0, low)


class Ordered(Central):
    """Two-sided tests that rank outcomes by probability, or by Blaker's rule."""

    has_cdf = False

    def log_two_sided(self, data: Floats, t: Floats) -> Floats:
        return discrete.ordered_tails.values(data, t, self.share, self.method == "blaker")

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        """The limit of the two-sided test whose size is twice the share."""
        arguments = log_share + LOG_2, normal_scores(log_share), self.share, self.method == "blaker"
        return side * discrete.ordered_limits.values(_facing(data, side), *arguments)

    def _matching(self, data: Floats, t: Floats, log_tail: Floats) -> Floats:
        return self.log_two_sided(data, t) - LOG_2 - 1e-12


class Melded(Pivot):
    """Two Clopper-Pearson curves combined (Fay, Proschan and Brittain 2015).

    Where the proportions are equal, its p-value is that of Fisher's central test.
    """

    tolerance = 1e-9

    def __init__(self, kind: int, method: str, cells: Floats) -> None:
        self.kind, self.method, self.data = kind, method, cells

    def _shapes(self, data: Floats, side: int) -> Floats:
        return _facing(data, side) + np.array([0.0, 1.0, 1.0, 0.0])

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        if not t.any():
            return Central("exact", data).log_tail(data, t, side)
        shapes = self._shapes(data, side)
        return refuse_nan(contrasts.evaluate.values(shapes, side * t, self.kind, contrasts.BELOW))

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("count", data[:, 0])

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        arguments = log_share, normal_scores(log_share), self.kind, contrasts.BELOW
        return side * refuse_nan(contrasts.quantiles.values(self._shapes(data, side), *arguments))

    def median(self, data: Floats) -> Floats:
        return refuse_nan(contrasts.melded_medians.values(data, self.kind))


class Jeffreys(Pivot):
    """The posterior under Jeffreys' prior, with the limit 0 for no successes."""

    def __init__(self, method: str, cells: Floats) -> None:
        self.method, self.data = method, cells
        self._law = BetaLaw(cells + 0.5)

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        logs = self._law.log_tail(data + 0.5, t, side)
        return np.where(data[:, int(side < 0)] == 0, np.maximum(logs, LOG_HALF), logs)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        open_ended = (data[:, int(side < 0)] == 0) & (log_share < LOG_HALF)
        return np.where(open_ended, -side * np.inf, self._law.quantile(data + 0.5, log_share, side))


class Wilson(ScorePivot):
    """De Moivre's approximation, with or without half a count's correction."""

    def __init__(self, method: str, cells: Floats) -> None:
        self.method, self.data = method, cells
        self.half = 0.5 if method.endswith("-cc") else 0.0

    def _counts(self, data: Floats, side: int) -> tuple[Floats, Floats]:
        x, y = data.T[::side]
        return (x - self.half, y + self.half) if self.half else (x, y)

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        x, y = self._counts(data, side)
        root = np.exp(np.clip(side * t / 2, -710, 709))
        root[side * t == -np.inf] = 0
        z = (np.where(y > 0, y * root, 0) - np.where(x != 0, x / root, 0)) / np.sqrt(x + y)
        return np.where(x + y > 0, z, 0)

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        x, y = self._counts(data, side)
        p, q = scores.wilson_odds(np.maximum(x, 0), y, -z)
        return side * np.where(x > 0, np.log(p / q), -np.inf)

    def median(self, data: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return np.where(data.any(axis=1), np.log(data[:, 0] / data[:, 1]), 0.0)


class Inverted(ScorePivot):
    """A score from `kernels.scores`."""

    def __init__(
        self, kernel: Kernel, options: tuple[int, ...], method: str, cells: Floats
    ) -> None:
        self.kernel, self.options, self.method, self.data = kernel, options, method, cells

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        return side * self.kernel.values(data, t, False, *self.options)

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        return side * self.kernel.values(_facing(data, side), z, True, *self.options)


class AgrestiCoull(ScorePivot):
    """Wald's interval after adding z²/2 successes and failures. Its test inverts it."""

    def __init__(self, method: str, cells: Floats) -> None:
        self.method, self.data = method, cells

    def score(self, data: Floats, t: Floats, side: int) -> Floats:
        return side * scores.agresti_coull.values(data, t)

    def at_score(self, data: Floats, z: Floats, side: int) -> Floats:
        x, y = data.T[::side]
        p, q = scores.agresti_coull_odds(x, y, -z)
        return side * np.log(np.maximum(p, 0) / np.maximum(q, 0))


def _share_and_variance(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    n = np.maximum(x + y, 1)
    return np.where(x + y > 0, x / n, 0.5), np.where(x + y > 0, x * y / n**3, np.inf)


def _wald(method: str, cells: Floats) -> Pivot:
    p, variance = _share_and_variance(cells[:, 0], cells[:, 1])
    if cells.shape[1] == 2:
        return Wald(method, p, np.sqrt(variance), UNIT)
    p2, variance2 = _share_and_variance(cells[:, 2], cells[:, 3])
    return Wald(method, p - p2, np.sqrt(variance + variance2), SIGNED_UNIT)


def _log_wald(name: str, method: str, cells: Floats) -> Pivot:
    """On the log scale, where an empty cell leaves every value possible."""
    with np.errstate(all="ignore"):
        centre = np.nan_to_num(np.log(sample_value(name, cells)), posinf=np.inf, neginf=-np.inf)
        if name == "risk_ratio":
            x, y = cells[:, ::2], cells[:, 1::2]
            variance = np.where(x > 0, y / (x * (x + y)), np.inf).sum(axis=1)
        else:
            variance = (1 / cells).sum(axis=1)
    return Wald(method, centre, np.sqrt(variance))


def sample_value(name: str, cells: Floats) -> Floats:
    """A contrast of two groups, or else the odds of one; nan for 0/0."""
    with np.errstate(all="ignore"):
        if name == SHARE:
            return cells[:, 0] / cells[:, 1]
        if name == PAIRED_DIFFERENCE:
            return (cells[:, 0] - cells[:, 1]) / cells.sum(axis=1)
        a, b, c, d = cells.T
        if name == "odds_ratio":
            return a * d / (b * c)
        p1, p2 = a / (a + b), c / (c + d)
        return p1 / p2 if name == "risk_ratio" else p1 - p2


def mantel_haenszel(name: str, cells: Floats) -> Floats | None:
    """As `Model.estimating_equation`. Each variance is unbiased in a table of any size."""
    total = np.maximum(cells.sum(axis=1), 1)
    if name == SHARE:
        return np.column_stack([cells, 0 * total, cells.sum(axis=1)])
    if name == PAIRED_DIFFERENCE:
        a, b, _ = cells.T
        return np.column_stack([a - b, cells.sum(axis=1), a + b, b - a])
    if name not in KINDS:
        return None
    a, b, c, d = cells.T
    n1, n2 = a + b, c + d
    if name == "odds_ratio":
        terms = a * d, b * c, 0 * total, ((a + d + 1) * b * c + (b + c + 1) * a * d) / total
    elif name == "risk_ratio":
        terms = a * n2, c * n1, 0 * total, (a * d * n1 + b * c * n2) / total
    else:
        slope = (n1 * n1 * c - n2 * n2 * a + n1 * n2 * (n2 - n1) / 2) / total
        terms = a * d - b * c, n1 * n2, (a * d + b * c) / 2, slope
    return np.column_stack(terms) / total[:, None]


class _OfPairs(Pivot):
    """The difference of two proportions that were measured on the same pairs.

    A row of data holds the pairs that differ one way, those that differ the other, and the rest.
    The upper side is the lower side of the mirrored counts, at -t.
    """

    tolerance = 1e-9

    def __init__(self, method: str, cells: Floats) -> None:
        self.method, self.data = method, cells

    @abstractmethod
    def log_below(self, b: float, c: float, rest: float, difference: float) -> float:
        """The log p-value of a difference, against greater ones."""

    @np.errstate(all="ignore")
    def _tail(self, b: float, c: float, rest: float, t: float) -> float:
        return self.log_below(b, c, rest, math.tanh(t))

    def log_tail(self, data: Floats, t: Floats, side: int) -> Floats:
        return np.fromiter(map(self._tail, *_paired_counts(data, side), side * t), float)

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("count", data[:, 0])

    def _limit(self, b: float, c: float, rest: float, log_share: float, z: float) -> float:
        tail, n = partial(self._tail, b, c, rest), b + c + rest + 2
        if tail(-math.inf) >= log_share:
            return -math.inf
        spread = math.sqrt(b + c + 1) / n
        return invert(tail, log_share, math.atanh((b - c) / n) + z * spread, 0.3 * spread)

    def quantile(self, data: Floats, log_share: Floats, side: int) -> Floats:
        limits = map(self._limit, *_paired_counts(data, side), log_share, normal_scores(log_share))
        return side * np.fromiter(limits, float)

    def _median(self, b: float, c: float, rest: float) -> float:
        def balance(t: float) -> float:
            return self._tail(b, c, rest, t) - self._tail(c, b, rest, -t)

        with np.errstate(divide="ignore"):
            t = float(np.arctanh((b - c) / max(b + c + rest, 1)))
        return t if b == c or math.isinf(t) else invert(balance, 0.0, t, 0.1 * abs(t))

    def median(self, data: Floats) -> Floats:
        return np.fromiter(map(self._median, *_paired_counts(data, 1)), float)


def _paired_counts(data: Floats, side: int) -> tuple[list[float], list[float], list[float]]:
    b, c, rest = data.T.tolist()
    return (b, c, rest) if side > 0 else (c, b, rest)


class PairedMelded(_OfPairs):
    """The difference is θ (2β - 1), for the share θ of pairs that differ, and β of those one way.

    Their Clopper-Pearson curves are melded (Fay and Lumbard 2021). At 0 the p-value is that of
    the exact McNemar test.
    """

    def log_below(self, b: float, c: float, rest: float, difference: float) -> float:
        if b + c == 0 and difference >= 0:
            return 0.0
        if abs(difference) == 1:
            return 0.0 if difference > 0 or b + rest == 0 else -math.inf
        if difference == 0:
            return log_beta_cdf(b, c + 1, 0.0) if b else 0.0
        # The curve of θ is the one that makes the tail larger.
        m, others = (b + c, rest + 1) if difference > 0 else (b + c + 1, rest)
        edge = math.log(abs(difference) / (1 - abs(difference)))
        if b == 0:  # then β is 0
            return 0.0 if difference > 0 or not others else log_beta_cdf(others, m, -edge)
        if not others:  # then θ is 1
            return log_beta_cdf(b, c + 1, 2 * math.atanh(difference))

        def log_f(u: Floats) -> Floats:
            ratio = np.clip(difference * (1 + np.exp(-u)), -1, 1)
            share = BetaLaw(np.tile([m, others], (len(u), 1)))
            way = BetaLaw(np.tile([b, c + 1], (len(u), 1)))
            below = way.log_tail(way.data, 2 * np.arctanh(ratio), 1)
            return share.log_density(share.data, u) + below

        centre, spread = math.log(m / others), math.sqrt(1 / m + 1 / others)
        knots = np.append(centre + spread * np.array([-6, -2, 2, 6]), max(centre, edge) + 60)
        knots = np.unique(np.maximum(np.append(knots, edge), edge))
        found = log_integral(log_f, knots, 1e-10).log_value
        return min(log_add(found, log_beta_cdf(m, others, edge)) if difference > 0 else found, 0.0)


class Tango(_OfPairs):
    """The score test, with the variance at the best fit under the null (Tango 1998)."""

    def log_below(self, b: float, c: float, rest: float, difference: float) -> float:
        from scipy.special import log_ndtr

        n = b + c + rest
        if n == 0 or b - c == n * difference:
            return LOG_HALF
        linear = (2 * n - b + c) * difference - b - c
        root = math.sqrt(max(linear**2 + 8 * n * c * difference * (1 - difference), 0))
        variance = (root - linear) / 2 + n * difference * (1 - difference)
        return float(log_ndtr((n * difference - b + c) / np.sqrt(np.maximum(variance, 0))))

    def statistic(self, data: Floats, t: Floats) -> Statistic | None:
        return Statistic("z", -normal_scores(self.log_tail(data, t, 1)))


def _paired_wald(method: str, cells: Floats) -> Pivot:
    b, c, n = cells[:, 0], cells[:, 1], np.maximum(cells.sum(axis=1), 1)
    variance = np.where(cells.any(axis=1), (b + c - (b - c) ** 2 / n) / n**2, np.inf)
    return Wald(method, (b - c) / n, np.sqrt(variance), SIGNED_UNIT)


Maker = Callable[[str, Floats], Pivot]
_EXACT: dict[str, Maker] = {
    "exact": Central,
    "midp": Central,
    "minlike": Ordered,
    "minlike-midp": Ordered,
    "blaker": Ordered,
}


def _for_two(name: str) -> dict[str, Maker]:
    return {
        **(_EXACT if name == "odds_ratio" else {"exact": partial(Melded, KINDS[name])}),
        "score": partial(Inverted, scores.score, (KINDS[name],)),
        "wald": _wald if name == "risk_difference" else partial(_log_wald, name),
    }


# By the name of the contrast. The first is the default.
METHODS: dict[str, dict[str, Maker]] = {
    SHARE: {
        "midp": Central,
        **_EXACT,
        "wilson": Wilson,
        "wilson-cc": Wilson,
        "wald": _wald,
        "logit": partial(_log_wald, SHARE),
        "jeffreys": Jeffreys,
        "likelihood": partial(Inverted, scores.likelihood, ()),
        "agresti-coull": AgrestiCoull,
    },
    **{name: _for_two(name) for name in KINDS},
    PAIRED_DIFFERENCE: {"exact": PairedMelded, "score": Tango, "wald": _paired_wald},
}
METHODS["risk_difference"]["newcombe"] = partial(Inverted, scores.newcombe, ())
