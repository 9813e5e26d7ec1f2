"""Calibration, power and coverage for rates and Gaussian models."""

import numpy as np
import pytest
from scipy import stats

import sharpnull as sn

rng = np.random.default_rng(4)
X = {"a": rng.normal(size=12), "b": rng.normal(size=12)}


def line(rng, a=0.0, sigma=1.0, prior=None):
    return sn.Regression("y ~ a + b", X | {"y": 3 + a * X["a"] + rng.normal(0, sigma, 12)}, prior)


@pytest.fixture(scope="module")
def lines():
    """One to ask, 1,500 without an effect, and 1,000 with one."""
    source = np.random.default_rng(0)
    return line(source), *([line(source, a) for _ in range(n)] for a, n in ((0, 1500), (0.5, 1000)))


@pytest.mark.slow
@pytest.mark.parametrize("null", ["a = 0", "a = b = 0", "a <= 0", "sigma = 1", "sigma >= 1"])
def test_a_regression_s_threshold_has_its_size_and_power(lines, null):
    first, models, sloping = lines
    test = sn.calibrate(first, null, 0.1)
    assert (test.method, test.size) == ("pivot", pytest.approx(0.1))
    rejected = np.array([sn.evalue(model, null).ev for model in models]) <= test.threshold
    assert rejected.mean() == pytest.approx(0.1, abs=3 * (0.09 / 1500) ** 0.5)
    assert [sn.calibrate(model, null, 0.1).reject for model in models[:40]] == list(rejected[:40])
    if "sigma" not in null:
        power = sn.power(models[0], null, {"Intercept": 3, "a": 0.5, "b": 0, "sigma": 1}, 0.1).power
        hits = [sn.evalue(model, null).ev <= test.threshold for model in sloping]
        assert np.mean(hits) == pytest.approx(power, abs=0.05)


@pytest.mark.parametrize("null", ["a = 0.9", "a = b = 1", "a >= 0.9", "abs(a) > 2", "1 < a < 2"])
def test_the_calibrated_p_value_is_the_classical_one(null):
    model = line(np.random.default_rng(1))
    assert sn.calibrate(model, null).p == pytest.approx(sn.pvalue(model, null).p, rel=1e-9)


@pytest.mark.parametrize("n", [2, 5, 400])
def test_power_is_noncentral_t(n):
    mu, design = np.array([0, 0.2, 3]), sn.Normal(np.arange(n))
    found = sn.power(design, "mu = 0", {"mu": mu, "sigma": 2}, test="t", alternative="greater")
    assert found.power == pytest.approx(
        stats.nct.sf(stats.t.isf(0.05, n - 1), n - 1, mu / 2 * n**0.5)
    )


@pytest.mark.parametrize("null", ["mu1 = mu2", "abs(mu1 - mu2) >= 3"])
def test_welch_s_power_by_simulation(null):
    x, y = (rng.normal(mu, sd, (200_000, n)) for mu, sd, n in ((1, 2, 5), (0, 1, 9)))

    def p(shift, side):
        return stats.ttest_ind(x - shift, y, axis=1, equal_var=False, alternative=side).pvalue

    ps = p(0, "two-sided") if "abs" not in null else np.maximum(p(3, "less"), p(-3, "greater"))
    truth = {"mu1": 1, "mu2": 0, "sigma1": 2, "sigma2": 1}
    found = sn.power(sn.TwoNormals(x[0], y[0]), null, truth, test="t")
    assert found.power == pytest.approx((ps <= 0.05).mean(), abs=0.004)


def test_simulated_laws():
    model = sn.TwoNormals(X["a"], X["b"] + 0.8)
    test = sn.calibrate(model, "mu1 = mu2")
    assert test.approximate
    assert test.p == pytest.approx(sn.pvalue(model, "mu1 = mu2").p, abs=0.002)
    parts = sn.Independent(a=sn.Poisson(9, 2), b=sn.Poisson(3))
    joint = sn.calibrate(parts, "a.rate = 2 and b.rate = 4")
    arrays = sn.calibrate(sn.TwoPoissons(9, 2, 3, 1), "rate1 = 2 and rate2 = 4")
    assert abs(joint.p - arrays.p) < 4 * joint.error
    mixed = sn.Independent(a=sn.Binomial(19, 20), b=sn.Normal(X["a"]))
    assert sn.calibrate(mixed, "a.p = 0.5 and b.mu = 0", draws=100).reject


@pytest.mark.parametrize("prior", [None, "jeffreys"])
@pytest.mark.parametrize("null", ["rate = 3", "rate >= 3"])
def test_one_rate_by_enumeration(null, prior):
    counts = np.arange(80)
    model = sn.Poisson(counts, 2, prior)
    ev = sn.evalue(model, null).ev
    tails = (ev[None] <= ev[:, None] * (1 + 1e-9)) @ stats.poisson.pmf(counts, 6)
    assert sn.calibrate(model, null).p[:40] == pytest.approx(tails[:40], rel=1e-8, abs=0)
    found = sn.power(sn.Poisson(0, 2, prior), null, {"rate": 1})
    assert found.power == pytest.approx(stats.poisson.pmf(counts, 2) @ (tails <= 0.05))
    assert found.size == pytest.approx(stats.poisson.pmf(counts, 6) @ (tails <= 0.05))


@pytest.mark.parametrize("null", ["rate1 = rate2", "rate_ratio <= 1.2"])
def test_two_rates_by_enumeration(null):
    x1, x2 = np.indices((32, 18))
    grid, chances = (
        sn.TwoPoissons(x1, 2, x2, 3),
        stats.poisson.pmf(x1, 7) * stats.poisson.pmf(x2, 2.1),
    )
    truth, design = {"rate2": 0.7, "rate_ratio": 5}, sn.TwoPoissons(0, 2, 0, 3)
    for test, p in (("evalue", sn.calibrate(grid, null).p), ("midp", sn.pvalue(grid, null).p)):
        found = sn.power(design, null, truth, test=test)
        assert found.power == pytest.approx(chances[p <= 0.05].sum(), abs=1e-8)
    assert sn.power(design, null, truth).size <= 0.05


def test_the_exposure_for_a_power():
    found = sn.sample_size(sn.Poisson, "rate <= 1", {"rate": 1.5}, test="exact")
    t = np.arange(1, 80)
    enough = stats.poisson.sf(stats.poisson.isf(0.05, t), 1.5 * t) >= 0.8
    assert (found.n, found.n_stable) == (t[enough][0], t[~enough][-1] + 1)


def test_coverage_of_a_rate():
    counts = np.arange(100)
    low, high = stats.gamma.ppf(0.025, counts + 1e-300), stats.gamma.isf(0.025, counts + 1)
    found = sn.coverage(sn.Poisson(0, 2), "exact", values=[4])
    assert found.coverage == pytest.approx(
        stats.poisson.pmf(counts, 8) @ ((low <= 8) & (high >= 8))
    )
    assert (
        sn.coverage(sn.Poisson(0, 2), "exact").minimum >= 0.95 > sn.coverage(sn.Poisson(0)).minimum
    )


@pytest.mark.slow
def test_balanced_thresholds():
    counts, model = np.arange(200), sn.Poisson(3, 2, (2, 1))
    found = sn.calibrate(model, "rate = 2").balanced()
    rejected = sn.evalue(sn.Poisson(counts, 2, (2, 1)), "rate = 2").ev <= found.threshold
    assert found.false_rejection == pytest.approx(stats.poisson.pmf(counts, 4) @ rejected)
    assert found.false_retention == pytest.approx(stats.nbinom.pmf(counts, 2, 1 / 3) @ ~rejected)
    prior, source = sn.NormalInverseGamma(0, 1, 3, 2), np.random.default_rng(0)
    found = sn.calibrate(sn.Normal(X["a"], prior), "mu = 0", draws=1000).balanced()
    sigmas = (2 / source.gamma(3, size=1000)) ** 0.5
    evs = np.array(
        [sn.evalue(sn.Normal(source.normal(0, s, 12), prior), "mu = 0").ev for s in sigmas]
    )
    assert (evs <= found.threshold).mean() == pytest.approx(found.false_rejection, abs=0.04)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sn.power(sn.Poisson(0), "rate = 1", {"rate": -1}), "above 0"),
        (lambda: sn.power(sn.Poisson(0), "rate = 1", {"rate": 1e14}), "limit"),
        (lambda: sn.power(sn.Normal([1, 2]), "mu = 0", {"mu": 1}), "must fix each parameter"),
        (lambda: sn.sample_size(sn.Normal, "mu > 0", {"mu": 1, "sigma": 1}), "meets"),
        (lambda: sn.sample_size(sn.Regression, "a = 0", {"a": 1}), "depends on its design"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(sn.OptionError, match=message):
        call()


@pytest.mark.parametrize(
    ("kind", "hypothesis", "truth"),
    [
        (sn.Binomial, "p = 0.5", {"p": 0.8}),
        (sn.Poisson, "rate = 1", {"rate": 2}),
        (sn.Normal, "mu = 0", {"mu": 1, "sigma": 1}),
    ],
)
def test_one_group_takes_no_ratio(kind, hypothesis, truth):
    with pytest.raises(sn.OptionError, match="has one group"):
        sn.sample_size(kind, hypothesis, truth, ratio=3)
