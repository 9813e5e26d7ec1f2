"""The protocol: a model from outside the package, and every model against every verb."""

import math
import pickle
import subprocess
import sys
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from helpers import slow_for
from matplotlib.figure import Figure
from scipy import optimize, stats

import sharpnull as sn


@dataclass(frozen=True)
class Waiting(sn.Model):
    times: np.ndarray
    params = {"rate": sn.Positive()}  # noqa: RUF012

    def log_likelihood(self, rate):
        return len(self.times) * np.log(rate) - rate * self.times.sum()

    def log_prior(self, rate):
        return -rate

    def simulate(self, rng, rate):
        return type(self)(rng.exponential(1 / rate, len(self.times)))


@dataclass(frozen=True)
class FastWaiting(Waiting):
    vectorized = True


@dataclass(frozen=True)
class Unsimulated(FastWaiting):
    simulate = None


N = 12
WAITING = Waiting(np.random.default_rng(0).exponential(0.5, N))
FAST = FastWaiting(WAITING.times)
TOTAL = WAITING.times.sum()
GAMMA = stats.gamma(N + 1, scale=1 / (TOTAL + 1))


def six_digits(value):
    return pytest.approx(value, rel=1e-6, abs=0)


def deficit(rate):
    return N * math.log(N / TOTAL / rate) + rate * TOTAL - N


@pytest.mark.parametrize("rate", [0.01, 1, 2.5, 30])
def test_a_model_of_ones_own_matches_its_closed_forms(rate):
    sharp, root = f"rate = {rate}", math.sqrt(2 * deficit(rate))
    same = sn.Poisson(N, TOTAL, prior=(1, 1))  # whose likelihood has the same shape
    assert sn.evalue(WAITING, sharp).ev == six_digits(sn.evalue(same, sharp).ev)
    assert sn.evalue(WAITING, sharp, "prior").ev == six_digits(sn.evalue(same, sharp, "prior").ev)
    assert sn.evalue(WAITING, sharp, marginal=True).ev == six_digits(sn.evalue(same, sharp).ev)
    assert sn.probability(WAITING, f"rate > {rate}").value == six_digits(GAMMA.sf(rate))
    assert sn.bayes_factor(WAITING, sharp).bf01 == six_digits(GAMMA.pdf(rate) * math.exp(rate))
    odds = GAMMA.cdf(rate) / GAMMA.sf(rate) / math.expm1(rate)
    assert sn.bayes_factor(WAITING, f"rate < {rate}").bf01 == six_digits(odds)
    assert sn.pvalue(WAITING, sharp, "likelihood").p == six_digits(2 * stats.norm.sf(root))
    exact = min(stats.gamma.logcdf(rate * TOTAL, N), stats.gamma.logsf(rate * TOTAL, N))
    assert sn.pvalue(WAITING, sharp).log_p == pytest.approx(math.log(2) + exact, rel=3e-3)
    wald = abs(rate * TOTAL / N - 1) * math.sqrt(N)
    assert sn.pvalue(WAITING, sharp, "wald").log_p == six_digits(
        math.log(2) + stats.norm.logsf(wald)
    )


def test_its_intervals_match_their_closed_forms():
    law = sn.posterior(WAITING)
    assert (law.mean, *law.interval(0.9)) == six_digits((GAMMA.mean(), *GAMMA.interval(0.9)))
    half = stats.chi2.ppf(0.95, 1) / 2
    limits = [optimize.brentq(lambda r: deficit(r) - half, N / TOTAL, end) for end in (1e-3, 50)]
    assert sn.confidence(WAITING, method="likelihood").interval() == six_digits(limits)
    exact = TOTAL / stats.gamma.ppf([0.975, 0.025], N)
    assert sn.confidence(WAITING, "1 / rate").interval() == pytest.approx(exact, rel=1e-3)


@pytest.mark.slow
def test_its_error_rates_match_the_law_of_its_total():
    totals = np.linspace(1, 40, 4000)
    evs = sn.evalue(sn.Poisson(N, totals, prior=(1, 1)), "rate = 1").ev
    chances = {rate: np.gradient(stats.gamma.cdf(totals, N, scale=1 / rate)) for rate in (1, 2)}
    test = sn.calibrate(FAST, "rate = 1", draws=200)
    assert abs(test.p - chances[1][evs <= test.ev].sum()) < 3 * test.error
    order = np.argsort(evs)
    rejected = order[chances[1][order].cumsum() <= 0.05]
    found = sn.power(FAST, "rate = 1", {"rate": 2}, draws=200)
    assert abs(found.power - chances[2][rejected].sum()) < 3 * found.error < 0.4


def test_it_is_compared_drawn_and_joined():
    answers = sn.compare(WAITING, "rate = 1")
    assert list(answers.left_out) == ["calibrated p-value"]
    assert "call calibrate" in answers.explain()
    for result in (answers, answers.evalue):
        assert sn.plot(result, ax=Figure().subplots()).get_xlabel() == "rate"
    both = sn.Independent(a=FAST, b=sn.Poisson(9, 2))
    same = sn.Independent(a=sn.Poisson(N, TOTAL, prior=(1, 1)), b=sn.Poisson(9, 2))
    for hypothesis in ("a.rate = b.rate", "a.rate = 1 and b.rate = 3"):
        assert sn.evalue(both, hypothesis).ev == six_digits(sn.evalue(same, hypothesis).ev)
        one, other = (sn.pvalue(model, hypothesis, "likelihood").p for model in (both, same))
        assert one == six_digits(other)
    assert sn.confidence(both, "a.rate").upper == sn.confidence(FAST).upper


def test_a_missing_ingredient_is_named():
    class Flat(sn.Model):
        params = {"mu": sn.Real()}  # noqa: RUF012

        def log_likelihood(self, mu):
            return -((mu - 2) ** 2) / 2

    assert sn.evalue(Flat(), "mu = 0").ev == six_digits(2 * stats.norm.sf(2))
    for verb, ingredient in ((sn.calibrate, "simulate"), (sn.bayes_factor, "improper")):
        with pytest.raises(sn.UnsupportedError, match=ingredient):
            verb(Flat(), "mu = 0")


def test_a_field_may_not_hide_the_protocol():
    @dataclass(frozen=True)
    class Clashing(Waiting):
        shape: float = 2.0

    with pytest.raises(sn.DataError, match=r"hides Model\.shape"):
        sn.evalue(Clashing(WAITING.times), "rate = 1")


def test_a_wrong_override_is_caught():
    @dataclass(frozen=True)
    class Wrong(Unsimulated):
        def law(self, quantity):
            return sn.Poisson(N + 1, TOTAL).law(quantity)

    with pytest.raises(AssertionError, match=r"fails for Wrong\.marginal"):
        sn.testing.check_model(Wrong(WAITING.times))


def test_an_override_that_ignores_the_default_reference_is_caught():
    @dataclass(frozen=True)
    class Wrong(Unsimulated):
        def surprise(self, reference):
            surprise = super().surprise("prior")
            surprise.name = reference or "flat"
            return surprise

    with pytest.raises(AssertionError, match=r"fails for Wrong\.surprise \(flat\)"):
        sn.testing.check_model(Wrong(WAITING.times))


RNG = np.random.default_rng(1)
X, Y = RNG.normal(1, 2, (2, 14))
PRIOR = sn.NormalInverseGamma(0, 1, 2, 2)
TRIAL = dict(zip("xzt", np.random.default_rng(2).exponential(size=(3, 60)), strict=True))
TRIAL |= {"y": np.arange(60) % 3 > 0, "k": np.arange(60) % 7 * (np.arange(60) % 4)}
MODELS = {
    "Binomial": (sn.Binomial(14, 20, prior=(2, 3)), None),
    "any prior": (sn.Binomial(14, 20, prior=stats.triang(0.5)), None),
    "TwoBinomials": (sn.TwoBinomials(7, 34, 3, 34), "risk_difference"),
    "Multinomial": (sn.Multinomial([5, 9, 6]), "p[0]"),
    "Table": (sn.Table([[8, 3], [5, 9]]), None),
    "Genotypes": (sn.Genotypes([13, 8, 9]), None),
    "Stratified": (sn.Stratified([3, 6], [10, 9], [5, 7], [8, 10]), None),
    "Poisson": (sn.Poisson(7, 2.5, prior=(2, 1)), None),
    "TwoPoissons": (sn.TwoPoissons(22, 10, 5, 4, prior=(2, 1)), None),
    "Normal": (sn.Normal(X, PRIOR), "sigma"),
    "TwoNormals": (sn.TwoNormals(X, Y), None),
    "Regression": (sn.Regression("y ~ x", {"x": X, "y": Y}, PRIOR), None),
    "Autoregression": (sn.Autoregression(np.cumsum([*X, *Y]), 2, "linear"), None),
    "Correlation": (sn.Correlation(X, X + Y), None),
    "MultiNormal": (sn.MultiNormal({"x": X, "y": Y}), "sigma[y]"),
    "summary": (sn.Normal.from_summary(1, 2, 14), None),
    "Estimate": (sn.Estimate(0.5, 0.2, df=8), None),
    "ratio": (sn.Estimate.from_interval(0.6, 0.9, log=True), None),
    "MetaAnalysis": (sn.MetaAnalysis(X[:7], np.linspace(0.5, 2, 7)), None),
    "common effect": (sn.MetaAnalysis(X[:7], np.linspace(0.5, 2, 7), "common"), None),
    "GLM": (sn.GLM("y ~ x + z", TRIAL, "binomial", prior="weak"), "x"),
    "GLM of counts": (sn.GLM("k ~ x", TRIAL, "negative-binomial"), "x"),
    "Cox": (sn.Survival("t ~ x", TRIAL, "y"), None),
    "Weibull": (sn.Survival("t ~ x", TRIAL, "y", "weibull"), "shape"),
    "Independent": (sn.Independent(a=sn.Binomial(14, 20), b=sn.Poisson(5)), None),
    "adjusted": (sn.GLM("y ~ x + z", TRIAL, "binomial").robust(), "x"),
    "Density": (
        sn.Density(lambda a: -(a**2), {"a": sn.Real()}, log_prior=lambda a: -(a**2) / 9),
        None,
    ),
    "Draws": (sn.Draws({"a": RNG.normal(size=2000)}), None),
    "Waiting": (Unsimulated(WAITING.times), None),  # docs/new-model.md checks one that simulates
}
SLOW = ["Multinomial", "Table", "Genotypes", "TwoPoissons", "Normal", "TwoNormals", "Regression"]
SLOW += ["Autoregression", "Correlation", "MultiNormal", "GLM of counts", "Cox", "Weibull"]
SLOW += ["any prior", "Stratified", "summary", "MetaAnalysis", "GLM", "Independent", "Density"]
ALWAYS = ["evalue", "marginal evalue", "posterior", "probability", "compare", "decide"]


@pytest.mark.parametrize("name", slow_for(MODELS, SLOW))
def test_every_model_serves_every_verb_as_the_general_routes_do(name):
    model, parameter = MODELS[name]
    served = sn.testing.check_model(model, parameter)
    needed = ALWAYS if isinstance(model, sn.Draws) else [*ALWAYS, "confidence", "pvalue"]
    assert [served[verb] for verb in needed] == ["ok"] * len(needed)
    table = sn.summary(model)
    assert None not in [table.estimate[0], table.lower[0], table.upper[0]]
    assert table.to_frame().height == len(table.label)
    assert table.label[0] in str(table)
    copy = pickle.loads(pickle.dumps(model))
    assert sn.posterior(copy, parameter or copy.space.label(0)).median == pytest.approx(
        sn.posterior(model, parameter or model.space.label(0)).median
    )


def test_a_curve_that_is_pickled_before_it_is_read_gives_the_same_numbers():
    model = sn.Normal.from_summary(396.4, 1187, 40)
    for make, field in (
        (lambda: sn.confidence(model, "sigma / mu"), "upper"),
        (lambda: sn.posterior(model, "sigma"), "mean"),
    ):
        assert getattr(pickle.loads(pickle.dumps(make())), field) == getattr(make(), field)


def test_mass_beyond_floating_point_is_refused():
    normal = sn.Density(lambda x: -(x**2) / 2, {"x": sn.Real()}, vectorized=True)
    both = sn.Independent(a=sn.Estimate(2, 1.5, 1, log=True), b=normal)
    with pytest.raises(sn.ConvergenceError, match=r"a\.theta lies beyond"):
        sn.evalue(both, "a.theta = 1000")


@pytest.mark.parametrize("name", ["Binomial", "Normal", "ratio", "MetaAnalysis", "Independent"])
def test_a_reference_is_read_alike_by_every_model_and_verb(name):
    model = MODELS[name][0]
    null = f"{model.space.label(0)} = 0.7"
    found = sn.evalue(model, null, "PRIOR")
    assert found.ev == sn.evalue(model, null, "prior").ev
    verbs = [sn.evalue, sn.compare, sn.calibrate, sn.evidence_value]
    verbs += [partial(sn.decide, threshold=0.05), partial(sn.power, truth={})]
    for verb in verbs:
        with pytest.raises(sn.OptionError, match="unknown reference 'priro'"):
            verb(model, null, reference="priro")


def test_a_tail_past_floating_point_is_extrapolated_only_if_it_is_a_power_law():
    def density(logpdf):
        return sn.Density(logpdf, {"x": sn.Positive()}, vectorized=True)

    gamma = density(lambda x: -0.995 * np.log(x) - x)
    assert sn.probability(gamma, "x < 1").value == pytest.approx(stats.gamma.cdf(1, 0.005))
    with pytest.raises(sn.ConvergenceError, match="beyond the range"):
        sn.probability(density(lambda x: -np.log1p(np.log(x) ** 2) - np.log(x)), "x < 1")


@pytest.mark.slow
def test_a_sampled_probability_far_in_a_tail_has_an_honest_error():
    def logpdf(mu, s):
        return -12 * np.log(s) - (9 + 10 * mu**2) / (2 * s**2)

    model = sn.Density(logpdf, {"mu": sn.Real(), "s": sn.Positive()}, vectorized=True)
    for limit in (0.2, 0.1):
        found, truth = sn.probability(model, f"s < {limit}"), stats.chi2.sf(9 / limit**2, 10)
        assert abs(found.value - truth) <= 2 * found.error


@pytest.mark.slow
def test_a_limit_may_be_the_last_value_that_a_quantity_can_have():
    upper = sn.confidence(sn.Multinomial([5, 5, 0]), "p[0] * p[1]").upper
    assert upper == pytest.approx(0.25, rel=1e-4)


def test_a_closed_form_waits_for_no_part_of_scipy():
    code = "import sys, sharpnull as sn; sn.evalue(sn.Poisson(7), 'rate = 2'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "numpy" in loaded
    assert "scipy" not in loaded
