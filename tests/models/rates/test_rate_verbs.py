"""Tests, limits, posteriors and Bayes factors for rates."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

import sharpnull as sn
from sharpnull.models.rates.model import _METHODS

counts = st.one_of(st.integers(0, 5), st.integers(0, 300), st.integers(0, 10**6))


@given(counts, st.floats(1e-6, 1e6))
def test_garwood_and_mid_p_limits(x, t):
    model = sn.Poisson(x, t)
    low, high = sn.confidence(model, method="exact").interval(0.9)
    assert low == pytest.approx(stats.gamma.ppf(0.05, x) / t if x else 0, rel=1e-10)
    assert high == pytest.approx(stats.gamma.isf(0.05, x + 1) / t, rel=1e-10)
    law = stats.poisson(sn.confidence(model).interval(0.9).upper * t)
    assert law.cdf(x) - law.pmf(x) / 2 == pytest.approx(0.05, rel=1e-8)
    assert sn.confidence(model).estimate == pytest.approx(x / t)


@pytest.mark.parametrize(("x", "mean"), [(10, 4.5), (0, 3.2), (2, 9.1), (150, 120.3)])
def test_two_sided_tests_of_one_rate(x, mean):
    def p(method):
        return sn.pvalue(sn.Poisson(x, 2), f"rate = {mean / 2}", method).p

    pmf = stats.poisson.pmf(np.arange(500), mean)
    tails = np.minimum(pmf.cumsum(), pmf[::-1].cumsum()[::-1])
    assert p("minlike") == pytest.approx(pmf[pmf <= pmf[x]].sum(), rel=1e-9)
    assert p("blaker") == pytest.approx(pmf[tails <= tails[x]].sum(), rel=1e-9)
    assert p("score") == pytest.approx(2 * stats.norm.sf(abs(x - mean) / mean**0.5), rel=1e-9)
    assert p("likelihood") == pytest.approx(stats.chi2.sf(2 * special.kl_div(x, mean), 1), rel=1e-9)


@pytest.mark.parametrize("method", _METHODS)
@pytest.mark.parametrize("model", [sn.Poisson([7, 1, 4000], 2.5), sn.TwoPoissons([7, 90], 3, 2, 5)])
def test_each_interval_inverts_its_test(model, method):
    curve = sn.confidence(model, method=method)
    for limit, inward in zip(curve.interval(), (1e-7, -1e-7), strict=True):
        assert (curve.pvalue(limit * (1 + inward)) > 0.05).all()
        assert (curve.pvalue(limit * (1 - inward)) < 0.05).all()


def test_two_rates_are_binomial_given_their_total():
    model, share = sn.TwoPoissons(11, 800, 23, 3011), 800 / 3811
    for null, method, alternative in [("=", "minlike", "two-sided"), ("<=", "exact", "greater")]:
        expected = stats.binomtest(11, 34, share, alternative).pvalue
        assert sn.pvalue(model, f"rate1 {null} rate2", method).p == pytest.approx(expected)
    assert sn.pvalue(model, "rate_ratio = 1").p == pytest.approx(sn.confidence(model).pvalue(1))
    assert sn.pvalue(sn.TwoPoissons(0, 1, 0, 2), "rate_ratio = 1").p == 1


def test_edges_and_far_tails():
    assert sn.pvalue(sn.Poisson([0, 2]), "rate = 0", "exact").p.tolist() == [1, 0]
    far = sn.pvalue(sn.Poisson(0, 1000), "rate >= 5", "exact")
    assert far.log_p == pytest.approx(-5000)


def test_posteriors():
    curve, law = sn.posterior(sn.Poisson(7, 2, (2, 1))), stats.gamma(9, scale=1 / 3)
    assert curve.interval(0.9) == pytest.approx(law.interval(0.9), rel=1e-10)
    assert (curve.mean, curve.pdf(2), curve.cdf(2)) == pytest.approx((3, law.pdf(2), law.cdf(2)))
    low, high = curve.interval(kind="hpd")
    assert law.pdf(low) == pytest.approx(law.pdf(high))
    model, law = sn.TwoPoissons(7, 2, 3, 5), stats.betaprime(8, 4, scale=2.5)
    assert sn.posterior(model).mean == pytest.approx(law.mean())
    assert sn.probability(model, "rate1 > 2 * rate2").value == pytest.approx(law.sf(2), rel=1e-10)
    assert sn.posterior(model, "rate1 - rate2").mean == pytest.approx(4 - 0.8, abs=0.02)
    assert sn.probability(model, "rate1 - rate2 = 1").value == 0


def evidence(prior, *groups):
    """Groups (x, t) that share one rate."""

    def joint(rate):
        likelihood = math.prod(stats.poisson.pmf(x, rate * t) for x, t in groups)
        return likelihood * stats.gamma.pdf(rate, prior[0], scale=1 / prior[1])

    return integrate.quad(joint, 0, 60, epsabs=0)[0]


def test_bayes_factors_and_predictions():
    prior = (2, 0.5)
    one, two = sn.Poisson(7, 2, prior), sn.TwoPoissons(7, 2, 3, 5, prior)
    first, second = evidence(prior, (7, 2)), evidence(prior, (3, 5))
    expected = {
        "rate1 = rate2": evidence(prior, (7, 2), (3, 5)),
        "rate1 = 2": stats.poisson.pmf(7, 4) * second,
        "rate1 = 2 and rate2 = 1": stats.poisson.pmf(7, 4) * stats.poisson.pmf(3, 5),
    }
    for null, value in expected.items():
        assert sn.bayes_factor(two, null).bf01 == pytest.approx(value / first / second)
    value = evidence((3, 1), (7, 4), (3, 5)) / first / second
    assert sn.bayes_factor(two, "rate_ratio = 2", (3, 1)).bf01 == pytest.approx(value)
    assert sn.bayes_factor(one, "rate = 2").bf01 == pytest.approx(stats.poisson.pmf(7, 4) / first)
    above = sn.bayes_factor(one, "rate > 3")
    assert above.posterior_null() == pytest.approx(stats.gamma.sf(3, 9, scale=0.4))
    assert sn.predictive(one, 3).pmf(4) == pytest.approx(evidence(prior, (7, 2), (4, 3)) / first)
    assert sn.predictive(two, 2, before_data=True).pmf(7) == pytest.approx([first] * 2)
    with pytest.raises(sn.OptionError, match="improper"):
        sn.bayes_factor(sn.Poisson(7), "rate = 2")


@pytest.mark.parametrize("reference", ["flat", "prior", "jeffreys"])
@pytest.mark.parametrize(("x", "t"), [(7, 2), (0, 3), (5000, 4000)])
def test_quadrature_agrees_with_the_gamma_prior(x, t, reference):
    disguised = stats.gengamma(2.5, 1, scale=0.5)
    general, conjugate = sn.Poisson(x, t, disguised), sn.Poisson(x, t, (2.5, 2))
    for null in ("rate = 1.3", "rate >= 4"):
        one, other = (sn.evalue(model, null, reference) for model in (general, conjugate))
        assert one.log_ev == pytest.approx(other.log_ev, rel=1e-8)
        assert np.ravel(one.tangent_set) == pytest.approx(np.ravel(other.tangent_set), rel=1e-7)
    for ask in (
        (
            lambda m: sn.evalue(m, "rate = 1.3", disguised).ev,
            lambda m: (*sn.posterior(m).interval(), sn.posterior(m).mean, sn.posterior(m).pdf(1.2)),
            lambda m: [sn.bayes_factor(m, null).log_bf01 for null in ("rate = 1", "rate < 1.3")],
            lambda m: sn.predictive(m, 0.3).pmf([0, 2]),
        )
        if reference == "flat"
        else ()
    ):
        assert ask(general) == pytest.approx(ask(conjugate), rel=1e-7)


@pytest.mark.parametrize("rest", [stats.uniform(1, 5), stats.pareto(2), stats.lognorm(1), (2, 0.5)])
def test_point_masses_beside_any_law(rest):
    law = stats.gamma(2, scale=2) if isinstance(rest, tuple) else rest
    model = sn.Poisson(7, 2, sn.MixedPrior({3: 0.4}, rest))

    def below(end):
        return integrate.quad(
            lambda r: law.pdf(r) * stats.poisson.pmf(7, 2 * r), 0, end, points=[1, min(end, 6)]
        )[0]

    atom, spread = 0.4 * stats.poisson.pmf(7, 6), 0.6 * below(60)
    assert sn.bayes_factor(model, "rate = 3").posterior_null() == pytest.approx(
        atom / (atom + spread)
    )
    assert sn.probability(model, "rate < 3").value == pytest.approx(
        0.6 * below(3) / (atom + spread)
    )
    assert sn.posterior(model).level(3, 3) == pytest.approx(atom / (atom + spread))
    assert sn.predictive(model, 1).mean() == pytest.approx(sn.posterior(model).mean)
