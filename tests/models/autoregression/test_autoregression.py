"""Autoregressions against statsmodels, a hand-made regression and simulated series."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, signal, stats
from statsmodels.tsa.adfvalues import mackinnoncrit
from statsmodels.tsa.ar_model import AutoReg
from statsmodels.tsa.stattools import adfuller

import sharpnull as sn
from sharpnull.models.autoregression.dickey_fuller import normal_score

TRENDS = {"constant": "c", "linear": "ct"}
WALK = np.random.default_rng(1).normal(size=100).cumsum()


def series(rng, n, root, change=0.0):
    """A stationary one has forgotten its start."""
    errors = rng.normal(size=n + 200 * (root < 1))
    return signal.lfilter([1], [1, -root - change, change], errors)[-n:]


def dickey_fuller(y, lags, trend):
    found = adfuller(y, lags - 1, TRENDS[trend], autolag=None, result_object=True)
    return found.statistic, found.pvalue


def assert_rate(hits, rate):
    assert abs(np.mean(hits) - rate) < 3 * math.sqrt(rate * (1 - rate) / len(hits))


@pytest.mark.parametrize("trend", TRENDS)
def test_the_dickey_fuller_test_is_that_of_statsmodels(trend):
    rng = np.random.default_rng(0)
    for _ in range(150):
        y, lags = series(rng, rng.integers(20, 200), rng.uniform(0.7, 1.02)), rng.integers(1, 5)
        test = sn.pvalue(sn.Autoregression(y, lags, trend), "unit_root", "adf")
        statistic, p = dickey_fuller(y, lags, trend)
        assert test.statistic == pytest.approx(statistic, rel=1e-8)
        assert test.p == pytest.approx(p, abs=0.004)
        assert (test.method, test.alternative) == ("adf", "less")


@pytest.mark.parametrize("trend", TRENDS)
def test_the_table_has_mackinnons_critical_values(trend):
    scores = normal_score(mackinnoncrit(1, TRENDS[trend]), np.zeros(3), trend == "linear")
    assert stats.norm.cdf(scores) == pytest.approx([0.01, 0.05, 0.1], rel=0.015)


def test_each_side_of_the_test_has_its_tail():
    model = sn.Autoregression(WALK, 2)
    p = sn.pvalue(model, "unit_root").p
    for text, side in (("root >= 1", "two-sided"), ("root = 1", "less"), ("-root = -1", "greater")):
        assert sn.pvalue(model, text, alternative=side).p == p
    for text, side in (("root <= 1", "two-sided"), ("unit_root", "greater")):
        assert sn.pvalue(model, text, "adf", side).p == pytest.approx(1 - p)
        assert sn.pvalue(model, text, alternative=side).p == pytest.approx(
            sn.pvalue(model, text, "t", side).p, rel=1e-3
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trend", "lags", "n"), [("constant", 1, 4), ("linear", 1, 8), ("linear", 2, 9)]
)
def test_the_default_test_holds_its_size_in_a_short_walk(trend, lags, n):
    walks = np.random.default_rng(n).normal(size=(600, n)).cumsum(axis=1)
    tests = [sn.pvalue(sn.Autoregression(y, lags, trend), "unit_root") for y in walks]
    assert 0.01 < np.mean([test.p <= 0.05 for test in tests]) < 0.065
    assert (tests[0].method, tests[0].alternative) == ("local-to-unity", "less")


@pytest.mark.parametrize(("name", "truth"), [("lag1", 1.5), ("lag2", -0.5), ("sigma", 1)])
def test_the_other_parameters_hold_their_size_at_a_unit_root(name, truth):
    rng = np.random.default_rng(0)
    models = [sn.Autoregression(series(rng, 27, 1, 0.5), 2, "linear") for _ in range(400)]
    assert 0.005 < np.mean([sn.pvalue(m, f"{name} = {truth}").p < 0.05 for m in models]) < 0.065
    for limit in sn.confidence(models[0], name).interval():
        assert sn.pvalue(models[0], f"{name} = {limit}").p == pytest.approx(0.05)


@pytest.mark.slow
def test_a_drift_misleads_neither_the_interval_nor_the_test_of_an_explosive_root():
    walks = np.random.default_rng(0).normal(1, 1, (400, 50)).cumsum(axis=1)
    models = [sn.Autoregression(y, 1) for y in walks]
    lower, upper = np.transpose([sn.confidence(model).interval() for model in models])
    assert np.mean((lower <= 1) & (upper >= 1)) > 0.935
    for verb in (sn.pvalue, sn.calibrate):
        assert np.mean([verb(model, "root <= 1").p <= 0.05 for model in models]) < 0.065
    assert "trend='linear'" in str(sn.confidence(models[0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trend", "drift", "lags", "change", "n"),
    [
        ("constant", 0, 1, 0, 15),
        ("constant", 0, 2, 0.4, 100),
        ("linear", 0, 1, 0, 60),
        ("linear", 0.5, 3, -0.3, 100),
    ],
)
def test_the_calibrated_test_has_its_size_on_random_walks(trend, drift, lags, change, n):
    rng = np.random.default_rng(n + lags)
    walks = (50 + drift * np.arange(n) + series(rng, n, 1, change) for _ in range(1200))
    p = np.array([sn.calibrate(sn.Autoregression(y, lags, trend), "unit_root").p for y in walks])
    assert_rate(p <= 0.05, 0.05)
    assert_rate(p <= 0.5, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("text", ["unit_root", "root >= 1", "root = 0.85"])
def test_a_simulated_calibration_agrees_with_the_table(text):
    model = sn.Autoregression(series(np.random.default_rng(3), 80, 0.9) + 20, 1, "linear")
    table, simulated = sn.calibrate(model, text), sn.calibrate(model, text, draws=1500)
    assert (table.method, simulated.method) == ("dickey-fuller", "simulation")
    assert abs(table.p - simulated.p) < 3 * simulated.error


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trend", "root", "change"), [("constant", 1, 0), ("linear", 0.93, 0.4), ("linear", 0.4, 0)]
)
def test_no_limit_of_the_root_misses_more_often_than_it_says(trend, root, change):
    rng = np.random.default_rng(4)
    models = (
        sn.Autoregression(series(rng, 100, root, change), 1 + bool(change), trend)
        for _ in range(500)
    )
    lower, upper = np.transpose([sn.confidence(model).interval(0.8) for model in models])
    assert np.mean(lower > root) < 0.1  # as it allows for a drift
    assert_rate(upper < root, 0.1)


def test_the_interval_inverts_its_test():
    model = sn.Autoregression(WALK, 2, "linear")
    for limit in sn.confidence(model).interval(0.9):
        assert sn.pvalue(model, f"root = {limit}").p == pytest.approx(0.1)


def test_the_posterior_is_that_of_the_regression_on_the_lags():
    y = WALK + 1e6
    model = sn.Autoregression(y, 3, "linear")
    columns = {"y": y[3:], "t": np.arange(3, 100), "a": y[2:-1], "b": y[1:-2], "c": y[:-3]}
    by_hand = sn.Regression("y ~ t + a + b + c", columns)
    for ours, theirs in (("unit_root", "a + b + c = 1"), ("lag2 = 0 and trend = 0", "b = t = 0")):
        found = sn.evalue(model, ours)
        assert found.method == "exact"
        assert found.ev == pytest.approx(sn.evalue(by_hand, theirs).ev, rel=1e-8)
    forecast = AutoReg(WALK, 3, "ct").fit().forecast(1)[0]
    assert sn.predictive(model).mean() - 1e6 == pytest.approx(forecast, abs=1e-7)


def test_a_bayes_factor_is_the_savage_dickey_ratio():
    model, prior = sn.Autoregression(WALK, 2), stats.uniform(0, 1)
    law = sn.posterior(model)
    mass = integrate.quad(law.pdf, 0, 1, points=[0.9])[0]
    assert sn.bayes_factor(model, "unit_root", effect=prior).bf01 == pytest.approx(
        law.pdf(1) / mass
    )


def test_the_usual_theory_is_withheld_only_near_a_unit_root():
    near = sn.Autoregression(np.random.default_rng(0).normal(size=300).cumsum(), 2, "linear")
    far = sn.Autoregression(np.diff(near.y), 2, "linear")
    for text in ("trend = 0", "root = 1 and trend = 0"):
        with pytest.raises(sn.UnsupportedError, match="reject too often"):
            sn.pvalue(near, text)
    assert sn.pvalue(far, "trend = 0").method == sn.pvalue(far, "lag1 = 0").method == "t"
    assert sn.pvalue(near, "lag1 = 1").method == "widened"
    assert not sn.evalue(near, "unit_root").sev_reliable
    assert sn.evalue(far, "root = 0").sev_reliable


def test_a_negative_change_keeps_its_size_at_a_unit_root():
    noise = np.random.default_rng(0).normal(size=(300, 60))
    walks = signal.lfilter([1], [1, 0.7], noise).cumsum(axis=1)[:, 30:]
    p = [sn.pvalue(sn.Autoregression(y, 2, "linear"), "change1 = -0.7").p for y in walks]
    assert 0.005 < np.mean(np.less(p, 0.05)) < 0.07  # the t test rejects a quarter


@pytest.mark.slow
def test_power_and_coverage_come_from_whole_series():
    model, rng = sn.Autoregression(WALK - WALK[0], 1), np.random.default_rng(5)
    truth = {"Intercept": 0, "root": 0.88, "sigma": 1}
    found = sn.power(model, "unit_root", truth, test="adf", draws=600)
    walks = (signal.lfilter([1], [1, -0.88], np.r_[0, rng.normal(size=99)]) for _ in range(600))
    hits = [dickey_fuller(y, 1, "constant")[1] <= 0.05 for y in walks]
    assert abs(found.power - np.mean(hits)) < 3 * math.sqrt(2) * found.error
    assert found.size == pytest.approx(0.05, abs=0.025)
    assert sn.coverage(model, "t", values=[1]).coverage[0] < 0.8
    assert sn.coverage(model, values=[1], draws=200).coverage[0] > 0.9


def test_a_simulated_series_goes_on_from_the_first_values():
    model = sn.Autoregression(WALK, 3, "linear")
    point = np.array([[0.5, 0.02, 0.9, 0.3, -0.2, 1e-6]])
    other = next(model.replicates(point, np.random.default_rng(0)))
    assert other.y[:3] == pytest.approx(WALK[:3])
    assert list(other.coefficients.values()) == pytest.approx(point[0, :-1], abs=1e-4)


def test_the_series_of_nelson_and_plosser(shared):
    """At these orders, only unemployment is seen to be stationary."""
    frame = pd.read_csv(shared / "data/regression/nelson_plosser.csv", index_col="year")
    orders = dict(zip(frame, [2, 2, 2, 6, 3, 4, 2, 4, 3, 2, 2, 1, 3, 3], strict=True))
    rejected = []
    for name, lags in orders.items():
        y = frame[name] if name == "bnd" else np.log(frame[name])
        model = sn.Autoregression(y, lags, "linear")
        answers = sn.compare(model, "unit_root")
        assert answers.p == pytest.approx(dickey_fuller(y.dropna(), lags, "linear")[1], abs=0.01)
        assert model.dropped == y.isna().sum()
        rejected += [name] * answers.calibration.reject
        assert (answers.upper < 1) <= answers.calibration.reject
    assert rejected == ["ur"]


@pytest.mark.parametrize(
    ("y", "lags", "message"),
    [
        ([None, 1, 2, 4, None, 3, 1, 5], 1, "missing in row 4, inside the series"),
        (pd.Series(WALK, range(1900, 2000)).drop(1914), 1, "skips from 1913 to 1915 in row 14"),
        (
            pd.Series(WALK, pd.period_range("2000-01", periods=100, freq="M")).drop("2000-04"),
            1,
            "skips from 2000-03 to 2000-05 in row 3",
        ),
        (WALK[:5], 2, "has 5 values, but lags=2 with a constant trend needs at least 6"),
        ([], 1, "has 0 values"),
        (np.arange(20), 1, "a straight line"),
        (np.ones(20), 2, "constant"),
        ([1, 2, "x", 4], 1, "'x' in row 2"),
        (WALK, 0, "lags is 0"),
        (WALK, 1.5, "lags is 1.5"),
    ],
)
def test_bad_input_is_refused(y, lags, message):
    with pytest.raises(sn.DataError, match=message):
        sn.Autoregression(y, lags)
