"""Intervals so thin, and posteriors so flat, that rounding limits the answer."""

import math

import numpy as np
import pytest
from scipy import stats

import sharpnull as sn

PAIR = sn.Independent(a=sn.Binomial(14, 20), b=sn.Estimate(0, 1))
SCHOOLS = sn.MetaAnalysis([28, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18])
BELL = sn.Density(lambda x: -((x - 0.5) ** 2) / 2, {"x": sn.Real()}, log_prior=lambda x: 0 * x)


@pytest.mark.parametrize("width", [1e-8, 1e-12])
@pytest.mark.parametrize(
    ("model", "text", "density"),
    [
        (sn.Binomial(14, 20), "abs(p - 0.5) < {}", stats.beta(15, 7).pdf(0.5)),
        (sn.Binomial(14, 20), "abs(p - 0.99) < {}", stats.beta(15, 7).pdf(0.99)),
        (sn.Poisson(9, 3), "abs(rate - 30) < {}", stats.gamma(10, scale=1 / 3).pdf(30)),
        (sn.Estimate(0.5, 1, df=1), "abs(theta - 100) < {}", stats.cauchy.pdf(99.5)),
        (BELL, "abs(x - 12) < {}", stats.norm.pdf(11.5)),
        (PAIR, "abs(a.p - 0.6) < {} and b.theta > 0", stats.beta(15, 7).pdf(0.6) / 2),
    ],
)
def test_a_thin_interval_holds_its_width_times_the_density(model, text, density, width):
    found = sn.probability(model, text.format(width))
    assert abs(found.value - 2 * width * density) <= found.error < 1e-12 / width * found.value


def test_an_interval_thinner_than_the_rounding_of_its_tails_keeps_its_digits():
    found = sn.probability(sn.Estimate(0.5, 1), "abs(theta) < 1e-17")
    assert found.value == pytest.approx(2e-17 * stats.norm.pdf(0.5), rel=1e-10, abs=0)


def test_a_thin_interval_may_hold_a_pole():
    model = sn.TwoBinomials(0, 5, 0, 5, prior="jeffreys")
    beyond = sn.probability(model, "p1 - p2 > 0.0001").value
    assert sn.probability(model, "abs(p1 - p2) < 0.0001").value == pytest.approx(1 - 2 * beyond)


def test_a_thin_box_of_a_meta_analysis_is_in_proportion_to_its_width():
    wide, thin = (sn.probability(SCHOOLS, f"abs(tau - 3) < {w} and mu > 2") for w in (1e-5, 1e-11))
    assert abs(thin.value - wide.value / 1e6) <= thin.error


@pytest.mark.parametrize("width", [1e-8, 1e-11])
def test_the_bayes_factor_of_a_thin_interval_is_that_of_its_point(width):
    found = sn.bayes_factor(sn.Binomial(14, 20), f"abs(p - 0.5) < {width}")
    assert found.bf01 == pytest.approx(stats.beta(15, 7).pdf(0.5), rel=1e-8)
    truth = stats.norm.logpdf(0.5) - stats.norm(0, math.sqrt(2)).logpdf(0.5)
    for model, name in [(sn.Estimate(0.5, 1), "theta"), (BELL, "x")]:
        found = sn.bayes_factor(model, f"abs({name} - 1) < {width}", effect=stats.norm())
        assert abs(found.log_bf01 - truth) <= found.error + width < 1e-14 / width + 1e-7


@pytest.mark.parametrize("slope", [1e-3, 1e-6, 1e-9, 1e-12])
def test_the_error_of_a_nearly_flat_density_covers_the_rounding_of_its_heights(slope):
    found = sn.evalue(sn.Density(lambda p: slope * p, {"p": sn.Interval(0, 1)}), "p = 0.3")
    assert abs(found.ev - math.expm1(0.3 * slope) / math.expm1(slope)) <= found.error


def test_so_does_that_of_two_parameters():
    params = dict.fromkeys("ab", sn.Interval(0, 1))
    found = sn.evalue(sn.Density(lambda a, b: 1e-6 * a, params, vectorized=True), "a = 0.3")
    assert abs(found.ev - math.expm1(3e-7) / math.expm1(1e-6)) <= found.error < 0.01


def test_a_true_tie_adds_no_error():
    steps = sn.Density(lambda p: np.log(1 + (p > 0.3) + (p > 0.6)), {"p": sn.Interval(0, 1)})
    found = sn.evalue(steps, "p = 0.5")
    assert abs(found.ev - 0.9 / 2.1) <= found.error < 1e-8


@pytest.mark.parametrize("gap", [1e-3, 1e-5, 1e-7])
def test_an_evalue_beside_the_lowest_point_of_a_hollow_posterior(gap):
    found = sn.evalue(sn.Binomial(0, 0, prior="jeffreys"), f"p = 0.5 + {gap}")
    assert abs(found.ev - 2 / math.pi * math.asin(2 * gap)) <= found.error < 1e-14


def test_an_interval_that_rounding_closes_is_refused():
    model = sn.Poisson(32882211, 2, prior=(2, 1))
    with pytest.raises(sn.HypothesisError, match="widen it"):
        sn.probability(model, "10960737.00838956 < rate < 10960737.008389568")
