"""What the analyst of a trial asks for, and reads."""

import numpy as np
import pytest

import sharpnull as sn

ROWS = {"y": np.random.default_rng(1).normal(size=30), "arm": ["placebo", "low", "high"] * 10}
TRIAL = sn.Regression("y ~ C(arm, Treatment('placebo'))", ROWS)


def words(result):
    return " ".join(str(result).split())


def test_summary_takes_a_term_by_any_name_and_gives_its_reference_level():
    table = sn.summary(TRIAL, ["arm"])
    assert table.p[0] == sn.pvalue(TRIAL, "arm = 0").p
    assert len(table.label) == 3
    assert "arm: high vs placebo" in words(table)
    assert "has an error" not in words(table)


def test_a_contrast_may_name_the_reference_level():
    model, y = sn.Regression("y ~ arm", ROWS), ROWS["y"]
    contrast = sn.confidence(model, "arm[T.high] - arm[T.low]")
    assert contrast.estimate == pytest.approx(y[2::3].mean() - y[1::3].mean())
    assert sn.pvalue(model, "arm[T.low] = arm[T.high]").p == pytest.approx(contrast.pvalue(0))
    with pytest.raises(sn.HypothesisError, match="0 by definition"):
        sn.pvalue(model, "arm[T.high] = 0")


@pytest.mark.parametrize("null", ["risk_difference <= -0.1", "abs(risk_difference) >= 0.1"])
def test_a_one_sided_test_prints_the_interval_that_agrees(null):
    model = sn.TwoBinomials(160, 200, 166, 200)
    low, high = sn.confidence(model, "risk_difference", "score").interval(0.9)
    assert sn.pvalue(model, f"risk_difference <= {low}", "score").p == pytest.approx(0.05)
    assert f"90% confidence {low:.4g} to {high:.4g}" in words(
        sn.compare(model, null, method="score")
    )
    assert "90%" not in words(sn.compare(TRIAL, "Intercept = 0"))


def test_two_means_have_a_default_sample_size():
    truth = {"mu1": 0.5, "mu2": 0, "sigma1": 1, "sigma2": 1}
    found = sn.sample_size(sn.TwoNormals, "mu1 = mu2", truth)
    assert (found.n, found.test) == (64, "t")  # R's power.t.test gives 63.8


def test_an_error_guesses_at_a_misspelling_but_not_at_another_measure():
    rates = sn.TwoPoissons(3, 1, 5, 1)
    with pytest.raises(sn.HypothesisError, match="did you mean 'rate_ratio'"):
        sn.confidence(rates, "rate_ration")
    with pytest.raises(sn.HypothesisError, match="'risk_ratio'; use one of"):
        sn.confidence(rates, "risk_ratio")
