"""The laws that every answer obeys, as checks on one quantity of one model.

A check raises AssertionError where its law is broken, and the verb's own error where a question is
refused. See "The laws" in the manual.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.special import bdtrc, ndtri

from sharpnull.errors import ConvergenceError, DataError, HypothesisError, UnsupportedError
from sharpnull.general.domains import Real
from sharpnull.models.density import Density
from sharpnull.models.estimate.model import Estimate
from sharpnull.models.independent import Independent
from sharpnull.verbs.combine import combine
from sharpnull.verbs.compare import compare
from sharpnull.verbs.summary import ratio_of, summary

from .answers import MOST_ERRORS, TOLERANCE, Answers, Number, agree, at_most, require, total

ALPHA = 0.05
LARGEST_SIZE = 0.065
_USUAL_SIZE = 0.055  # a simulation goes on only while it has rejected more than this share
_BATCH = 200
_FALSE_ALARMS = 0.001  # the chance that one look calls a size of LARGEST_SIZE too large
_NEAR = 0.02  # beside a limit, as a share of the interval's width
_SKEW = 4  # a two-sided p-value is twice the one-sided, or somewhat more on skewed counts
_UNDERFLOW = 1e-300
_CLOSE = 0.25  # in normal scores: how near the schools come with large data

OF_VALUES = ("evalue", "marginal evalue", "pvalue", "bayes_factor")
OF_RANGES = ("evalue", "pvalue", "probability", "bayes_factor")


class Check(NamedTuple):
    """One case of one law. `run` may return the two answers that it compared."""

    law: str
    verb: str
    question: str
    run: Callable[[], Any]


class Question(NamedTuple):
    """A quantity, and two of its values with `value` < `other`."""

    quantity: str
    value: float
    other: float

    def that(self, relation: str) -> str:
        return f"{self.quantity} {relation} {self.value!r}"

    @property
    def between(self) -> str:
        return f"{self.value!r} <= {self.quantity} <= {self.other!r}"

    def asked(self) -> Iterator[tuple[str, str]]:
        """Each verb, with each form of hypothesis that it takes."""
        yield from ((verb, self.that("=")) for verb in OF_VALUES)
        yield from ((verb, self.that("<=")) for verb in OF_RANGES)
        yield from ((verb, self.between) for verb in ("evalue", "probability"))


def complement(says: Answers, question: Question) -> Iterator[Check]:
    """H and not H share a probability of 1, and a union has its best part's e-value."""

    def adds_to(whole: float, verb: str, parts: list[str]) -> None:
        agree(total(*(says(verb, part) for part in parts)), Number(whole))

    def union(one: str, other: str) -> None:
        agree(says("evalue", f"{one} or {other}"), max(says("evalue", one), says("evalue", other)))

    for relations in (["<", "=", ">"], ["<", ">="], ["=", "!="]):
        parts = [question.that(relation) for relation in relations]
        work = partial(adds_to, 1, "probability", parts)
        yield Check("Complement", "probability", ", ".join(parts), work)
    halves = [question.that("<="), question.that(">")]
    work = partial(adds_to, 0, "bayes_factor", halves)
    yield Check("Complement", "bayes_factor", ", ".join(halves), work)
    for relation in ("=", ">="):
        one, other = question.that("="), f"{question.quantity} {relation} {question.other!r}"
        yield Check("Complement", "evalue", f"{one} or {other}", partial(union, one, other))


def nested(says: Answers, verb: str, part: str, whole: str) -> Check:
    """The larger of two hypotheses has no smaller an answer."""

    def run() -> None:
        small, large = says(verb, part), says(verb, whole)
        require(at_most(small, large), f"{small} for the part, but {large} for the whole")

    return Check("Nesting", verb, f"{part} within {whole}", run)


def nesting(says: Answers, question: Question) -> Iterator[Check]:
    """A range fares no worse than its parts, however far off they lie."""

    def keeps_its_values(relation: str, side: int) -> None:
        whole = says("pvalue", question.that(relation)).value
        for steps in (0, 3, 1000):
            value = question.value + side * steps * (question.other - question.value)
            with suppress(HypothesisError):  # the quantity never has that value
                p = says("pvalue", f"{question.quantity} = {value!r}").value
                require(p < ALPHA or p < _SKEW * whole, f"p = {whole:.3g}, but {p:.3g} at {value}")

    for verb in ("evalue", "probability"):
        for part, whole in pairwise([question.that("="), question.between, question.that(">=")]):
            yield nested(says, verb, part, whole)
    for relation, side in (("<=", -1), (">=", 1)):
        work = partial(keeps_its_values, relation, side)
        yield Check("Nesting", "pvalue", question.that(relation), work)


def same_set(says: Answers, verb: str, one: str, other: str) -> Check:
    """Two spellings get one answer."""
    return Check(
        "Spelling", verb, f"{one} as {other}", lambda: agree(says(verb, one), says(verb, other))
    )


def spelling(says: Answers, question: Question, is_positive: bool) -> Iterator[Check]:
    """A rising or falling function of both sides changes nothing."""
    quantity, value, other = question
    rising, falling = [(f"2 * ({quantity})", 2 * value)], [(f"-({quantity})", -value)]
    if is_positive and 1e-150 < value < 1e150:  # whose square is a float
        rising += [(f"log({quantity})", math.log(value))]
        falling += [(f"1 / ({quantity})^2", value**-2)]
    else:
        unit = abs(value) + abs(other)
        rising += [(f"exp(({quantity}) / {unit!r})", math.exp(value / unit))]
    equations = [f"{text} = {at!r}" for text, at in rising + falling]
    if quantity.count("/") == 1 and not set(quantity) & set("+-"):
        above, below = quantity.split("/")
        equations += [f"{above}= {value!r} * {below}"]
    ranges = [f"{text} <= {at!r}" for text, at in rising] + [f"not {question.that('>')}"]
    ranges += [f"{text} >= {at!r}" for text, at in falling]

    def same_median() -> None:
        own, doubled = (says.result("posterior", text) for text in (quantity, f"2 * ({quantity})"))
        half, error = doubled.median / 2, math.hypot(own.error, doubled.error)
        gap = TOLERANCE * (abs(half) or other - value)  # which steps over a point mass there
        below, above = Number(own.cdf(half - gap), error), Number(own.cdf(half + gap), error)
        holds = at_most(below, Number(0.5)) and at_most(Number(0.5), above)
        require(holds, f"the median is {own.median:.9g}, but that of its double {2 * half:.9g}")

    yield Check("Spelling", "posterior", f"median of {quantity}, doubled", same_median)
    yield from (same_set(says, v, question.that("="), h) for v in OF_VALUES for h in equations)
    yield from (same_set(says, v, question.that("<="), h) for v in OF_RANGES for h in ranges)


def duality(says: Answers, question: Question) -> Iterator[Check]:
    """The default interval holds the values that the default test keeps, and a cdf never falls."""
    quantity, value, other = question
    level = Number(ALPHA)

    def at_limit(side: int) -> None:
        low, high = says.limits(quantity)
        limit = low if side < 0 else high
        step = _NEAR * min(high - low, abs(limit) or other - value)
        beside = [limit - side * step, limit + side * step] if math.isfinite(limit) else []
        for at in [*beside, value] if math.isfinite(high - low) else beside:
            with suppress(HypothesisError):
                p = says("pvalue", f"{quantity} = {at!r}")
                holds = at_most(level, p) if low <= at <= high else at_most(p, level)
                require(holds, f"the interval is {low:.9g} to {high:.9g}, but p = {p} at {at:.9g}")

    def rises() -> None:
        steps = np.array([-1000, -100, -10, -3, -1, 0, 1, 3, 10, 100, 1000])
        cdf = says.result("confidence", quantity).cdf(value + (other - value) * steps)
        require(bool((np.diff(cdf) >= -TOLERANCE).all()), f"the cdf runs {cdf}")

    yield Check("Duality", "confidence", f"lower limit of {quantity}", partial(at_limit, -1))
    yield Check("Duality", "confidence", f"upper limit of {quantity}", partial(at_limit, 1))
    yield Check("Duality", "confidence", f"cdf of {quantity}", rises)


def alike(
    law: str, label: str, says: Answers, twin: Answers, asked: Iterable[tuple[str, str]]
) -> Iterator[Check]:
    """Two models that must answer alike do: the laws of symmetry, of parts and of two routes."""

    def run(verb: str, text: str) -> tuple[Number, Number] | None:
        if verb != "confidence":
            return agree(says(verb, text), twin(verb, text))
        own, others = says.limits(text), twin.limits(text)
        sampled = says.result(verb, text).method == "simulated"
        near = (_NEAR if sampled else TOLERANCE) * np.nan_to_num(own[1] - own[0], posinf=0)
        require(np.allclose(own, others, TOLERANCE, MOST_ERRORS * near), f"{own} against {others}")
        return None

    for verb, text in asked:
        yield Check(law, verb, f"{text}, {label}", partial(run, verb, text))


def parts(says: Answers, question: Question) -> Iterator[Check]:
    """A model keeps its answers and warnings inside Independent, combine, summary and compare."""
    model, quantity, sharp = says.model, question.quantity, question.that("=")

    def in_summary(verb: str, field: str) -> None:
        own = says(verb, sharp)
        null = math.exp(question.value) if ratio_of(model, quantity) else question.value
        found = getattr(summary(model, {quantity: null}), field)[0]
        require(found is not None, "summary leaves it out")
        agree(own, Number(found, own.error))

    def in_compare(verb: str, name: str, field: str) -> None:
        own, found = says.result(verb, sharp), getattr(compare(model, sharp), name)
        require(found is not None, "compare leaves it out")
        agree(*(Number(getattr(one, field), one.error) for one in (own, found)))

    def combined() -> None:
        curve = says.result("confidence", quantity)
        pooled = combine(curve)
        require(set(curve.notes) <= set(pooled.notes), f"combine drops one of {curve.notes}")
        sides = ("lower", "upper")  # which differ for an exact curve; the pool takes its mid-p
        least, most = sorted(Number(curve.cdf(question.value, side)) for side in sides)
        found = Number(pooled.cdf(question.value))
        is_between = at_most(least, found) and at_most(found, most)
        require(is_between, f"the cdf is {least} to {most}, but {found} once combined")

    for verb, field in (("evalue", "ev"), ("pvalue", "p")):
        yield Check("Parts", verb, f"{sharp} in summary", partial(in_summary, verb, field))
        yield Check("Parts", verb, f"{sharp} in compare", partial(in_compare, verb, verb, field))
    yield Check("Parts", "confidence", f"{quantity} in combine", combined)
    with suppress(DataError):  # not every model can be a part
        yield from _in_independent(says, question)


def _in_independent(says: Answers, question: Question) -> Iterator[Check]:
    known = says.model.space.parameters | says.model.space.aliases
    stems = {name.partition("[")[0] for name in known}
    names = {stem: f"a.{stem}" for stem in stems}
    normal = Density(lambda theta: -(theta**2) / 2, {"theta": Real()}, vectorized=True)
    exact = Answers(Independent(a=says.model, b=Estimate(0.0, 1.0)), names)
    general = Answers(Independent(a=says.model, b=normal), names)

    def product() -> None:
        half = Number(*(number / 2 for number in says("probability", question.that("<="))))
        agree(exact("probability", f"{question.that('<=')} and b.theta > 0"), half)

    own = [(verb, text) for verb, text in question.asked() if verb != "evalue"]
    own += [("confidence", question.quantity)]
    yield from alike("Parts", "in Independent", says, exact, own)
    joint = [("evalue", question.that("="))]
    yield from alike("Parts", "beside an Estimate or its Density", exact, general, joint)
    yield Check("Parts", "probability", f"{question.that('<=')} and another part's half", product)


def two_routes(says: Answers, question: Question) -> Iterator[Check]:
    """A probability is the same by the hypothesis and by the quantity's own posterior."""

    def run() -> tuple[Number, Number]:
        law = says.result("posterior", question.quantity)
        by_law = Number(law.cdf(question.value), law.error)
        return agree(says("probability", question.that("<=")), by_law)

    yield Check("Two routes", "posterior", question.that("<="), run)


def scale(says: Answers, sharp: str, verbs: Sequence[str]) -> Iterator[Check]:
    """With large data, `sev` is near the p-value and the marginal e-value."""

    def run(verb: str) -> None:
        joint, other = says.result("evalue", sharp), says(verb, sharp)
        if not joint.sev_reliable:
            raise UnsupportedError("sev is not reliable")
        ends = other.value + MOST_ERRORS * other.error * np.array([1, -1])
        least, most = -ndtri(ends.clip(_UNDERFLOW, 1) / 2)
        score = -ndtri(max(joint.sev, _UNDERFLOW) / 2)
        slack = _CLOSE * max(1, score / 2)
        near = least - slack <= score <= most + slack
        require(near, f"sev is {joint.sev:.4g}, against {other}")

    yield from (Check("Scale", verb, sharp, partial(run, verb)) for verb in verbs)


def prior(says: Answers, quantity: str) -> Check:
    """With informative data, the posterior median lies in the middle of the confidence function."""

    def run() -> None:
        median = says.result("posterior", quantity).median
        low, high = says.result("confidence", quantity).interval(0.8)
        require(low <= median <= high, f"the median {median:.6g} is not in {low:.6g} to {high:.6g}")

    return Check("Prior", "posterior", quantity, run)


def size(rejections: Iterator[bool]) -> tuple[int, int]:
    """Require that few of these tests of a true null reject. Return how many did, of how many.

    Raises ConvergenceError if they run out before that is shown either way.
    """
    rejected = tried = 0
    while batch := list(islice(rejections, _BATCH)):
        rejected, tried = rejected + sum(batch), tried + len(batch)
        if tried >= _BATCH and rejected <= _USUAL_SIZE * tried:
            return rejected, tried
        chance = float(bdtrc(rejected - 1, tried, LARGEST_SIZE))
        require(chance > _FALSE_ALARMS, f"wrong in {rejected} of {tried}: {rejected / tried:.1%}")
    if tried < _BATCH or rejected > LARGEST_SIZE * tried:
        raise ConvergenceError(f"undecided: wrong in {rejected} of {tried}; simulate more")
    return rejected, tried


def of_any_data(says: Answers, question: Question, is_positive: bool) -> Iterator[Check]:
    """The checks that need nothing but the model."""
    for law in (complement, nesting, duality, parts, two_routes):
        yield from law(says, question)
    yield from spelling(says, question, is_positive)
