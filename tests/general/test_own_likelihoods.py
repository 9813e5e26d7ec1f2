"""Users' likelihoods with few data, with nulls on a bound, and with rounding noise there."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import integrate, optimize, special, stats

import sharpnull as sn


@dataclass(frozen=True)
class Sample(sn.Model):
    y: np.ndarray
    params = {"mu": sn.Real(), "sigma": sn.Positive()}  # noqa: RUF012
    vectorized = True

    def log_likelihood(self, mu, sigma):
        return -len(self.y) * np.log(sigma) - ((self.y - mu[:, None]) ** 2).sum(1) / 2 / sigma**2

    def simulate(self, rng, mu, sigma):
        return Sample(rng.normal(mu, sigma, len(self.y)))


@pytest.mark.slow
@pytest.mark.parametrize("n", [3, 5, 10])
def test_the_default_interval_of_a_small_sample_covers(n):
    y = np.random.default_rng(n).normal(1e3, 1e-2, n)
    mean, sigma = (sn.confidence(Sample(y), name) for name in ("mu", "sigma"))
    assert mean.method == sigma.method == "rstar"
    t = (np.array(mean.interval()) - y.mean()) / stats.sem(y)
    assert 0.94 < np.diff(stats.t.cdf(t, n - 1))[0] < 0.951
    squares = n * y.var() / np.array(sigma.interval()) ** 2
    assert 0.94 < -np.diff(stats.chi2.cdf(squares, n - 1))[0] < 0.951
    assert sn.pvalue(Sample(y), f"mu = {mean.upper}").p == pytest.approx(0.05, rel=1e-4)


def test_rstar_of_a_normal_mean_has_its_closed_form():
    y = np.random.default_rng(0).normal(1, 1, 4)
    t = y.mean() / stats.sem(y)
    root, q = np.sqrt(4 * np.log1p(t * t / 3)), abs(t) * np.sqrt(4 / 3) / (1 + t * t / 3)
    found = sn.pvalue(Sample(y), "mu = 0")
    assert abs(found.p - 2 * stats.norm.sf(root + np.log(q / root) / root)) < found.error < 1e-3


def test_the_joint_test_of_a_small_sample_is_near_the_exact_one():
    def ratio(y):
        return (y**2).sum(-1) - 4 - 4 * np.log(y.var(-1))

    y, null = np.array([1.9, 0.2, 2.3, 0.6]), np.random.default_rng(0).normal(size=(10**5, 4))
    exact = np.mean(ratio(null) >= ratio(y))
    plain, found = (sn.pvalue(Sample(y), "mu = 0 and sigma = 1", m) for m in ("likelihood", None))
    assert abs(found.p - exact) < abs(plain.p - exact)


def zero_inflated(y):
    def log_likelihood(extra, mean):
        zeros = (y == 0).sum()
        rest = (len(y) - zeros) * (np.log1p(-extra) - mean) + y.sum() * np.log(mean)
        return zeros * np.log(extra + (1 - extra) * np.exp(-mean)) + rest

    return log_likelihood, sn.Density(
        lambda extra, mean: log_likelihood(extra, mean) - mean,
        {"extra": sn.Interval(0, 1), "mean": sn.Positive()},
        vectorized=True,
        log_prior=lambda extra, mean: -mean,
    )


def test_a_null_on_a_bound():
    y = np.repeat(np.arange(5), [9, 5, 6, 4, 2])
    f, model = zero_inflated(y)
    top = -optimize.minimize(lambda x: -f(*x), [0.2, 2], method="Nelder-Mead", tol=1e-10).fun
    test = sn.pvalue(model, "extra = 0")
    assert test.statistic_name == "chi-bar2"
    assert test.p == pytest.approx(stats.chi2.sf(2 * (top - f(0, y.mean())), 1) / 2, rel=1e-5)
    assert sn.confidence(model, "extra").pvalue(0) == pytest.approx(test.p)
    joint = stats.chi2.sf(2 * (top - f(0, 2)), [1, 2]).mean()
    assert sn.pvalue(model, "extra = 0 and mean = 2").p == pytest.approx(joint, rel=1e-5)

    def weight(mean, extra):
        return np.exp(f(extra, mean) - mean - top)

    null, whole = integrate.quad(weight, 0, 9, (0,))[0], integrate.dblquad(weight, 0, 1, 0, 9)[0]
    assert sn.bayes_factor(model, "extra = 0").bf01 == pytest.approx(null / whole, rel=1e-5)
    assert sn.bayes_factor(model, "extra = 1").log_bf01 == -np.inf
    assert sn.pvalue(zero_inflated(y[6:])[1], "extra = 0").p == 1


def test_a_likelihood_that_stays_high_up_to_a_bound_is_still_tested():
    y = np.repeat(np.arange(7), [21, 22, 24, 17, 10, 4, 2])
    f, density = zero_inflated(y)

    class Inflated(sn.Model):
        params = {"extra": sn.Interval(0, 1), "mean": sn.Positive()}  # noqa: RUF012
        log_likelihood, vectorized = staticmethod(f), True

    top = -optimize.minimize(lambda x: -f(*x), [0.2, 2], method="Nelder-Mead", tol=1e-10).fun
    truth = stats.chi2.sf(2 * (top - f(0, y.mean())), 1) / 2
    for model in (Inflated(), density):
        assert sn.pvalue(model, "extra = 0").p == pytest.approx(truth, rel=1e-5)


@pytest.mark.parametrize("shape", [0.5, 2])
def test_a_prior_with_no_density_on_the_bound_still_gives_a_bayes_factor(shape):
    def log_prior(p):
        return special.xlogy(shape - 1, p)

    params = {"p": sn.Interval(0, 1)}
    model = sn.Density(lambda p: 10 * np.log1p(-p) + log_prior(p), params, log_prior=log_prior)
    right = special.beta(shape, 1) / special.beta(shape, 11)
    assert sn.bayes_factor(model, "p = 0").bf01 == pytest.approx(right)


@pytest.mark.parametrize("null", ["share = 0", "shift = 0"])
def test_a_mixture_with_one_component_has_no_chi_square_law(null):
    y = np.random.default_rng(3).normal(size=40) + 2.5 * (np.arange(40) < 4)

    def logpdf(share, shift):
        share, shift = share[:, None], shift[:, None]
        return np.log(1 - share + share * np.exp(y * shift - shift**2 / 2)).sum(1)

    params = {"share": sn.Interval(0, 1), "shift": sn.Interval(-4, 4)}
    model = sn.Density(logpdf, params, vectorized=True, log_prior=lambda share, shift: 0 * share)
    with pytest.raises(sn.UnsupportedError, match=r"has no effect on the likelihood.*calibrate"):
        sn.pvalue(model, null)
    with pytest.raises(sn.UnsupportedError, match="has no effect on the likelihood"):
        sn.confidence(model, null.split()[0]).interval()
    assert 0 < sn.pvalue(model, "share = 0.3").p < 1


def negative_binomial(y, is_stable):
    values, times = np.unique(y, return_counts=True)

    def logpdf(mu, alpha):
        m, a = mu[:, None], alpha[:, None]
        if not is_stable:
            return stats.nbinom.logpmf(values, 1 / a, 1 / (1 + a * m)) @ times - mu - alpha
        rising = np.log1p(a * np.append(0, np.arange(y.max()))).cumsum(axis=1)[:, values]
        zero = np.where(a > 1e-200, np.log1p(a * m) / a, m)
        return (rising + values * np.log(m / (1 + a * m)) - zero) @ times - mu - alpha

    params = {"mu": sn.Positive(), "alpha": sn.Positive()}
    return sn.Density(logpdf, params, vectorized=True, log_prior=lambda mu, alpha: -mu - alpha)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("verb", "field"), [(sn.evalue, "ev"), (sn.pvalue, "p"), (sn.bayes_factor, "bf01")]
)
def test_rounding_noise_near_a_bound_changes_no_answer(verb, field):
    y = np.random.default_rng(1).negative_binomial(6, 0.6, 50)
    noisy, stable = negative_binomial(y, False), negative_binomial(y, True)
    for null in ("alpha = 0", "alpha = 0.3"):
        right = getattr(verb(stable, null), field)
        assert getattr(verb(noisy, null), field) == pytest.approx(right, rel=1e-3)


def test_degrees_of_freedom_whose_estimate_is_infinite():
    y = np.random.default_rng(0).uniform(-1.7, 1.7, 40)

    def logpdf(nu):
        constant = special.gammaln((nu + 1) / 2) - special.gammaln(nu / 2) - np.log(nu) / 2
        return 40 * constant - (nu + 1) / 2 * np.log(1 + y**2 / nu).sum()

    curve = sn.confidence(sn.Density(logpdf, {"nu": sn.Positive()}, log_prior=lambda nu: 0.0))
    assert curve.estimate == curve.upper == np.inf
    fall = (stats.norm.logpdf(y) - stats.t.logpdf(y, curve.lower)).sum()
    assert 2 * fall == pytest.approx(stats.chi2.ppf(0.95, 1), rel=1e-4)


def test_fine_detail_near_a_bound_is_no_spike():
    model = sn.Density(
        lambda x, y: -50 * (x - 0.5) ** 2 + np.tanh(1e-7 / x) - y**2 / 2,
        {"x": sn.Interval(0, 1), "y": sn.Real()},
        vectorized=True,
    )
    assert sn.evalue(model, "y = 2").ev == pytest.approx(np.exp(-2), rel=1e-4)


def test_a_chance_clump_of_draws_does_not_swell_the_error_of_a_marginal_evalue(monkeypatch):
    misfits = iter([4.0, 0.0, 4.0, 3.5])
    monkeypatch.setattr("sharpnull.numerics.density.Neighbourhood.misfit", lambda _: next(misfits))
    model = sn.Density(lambda x: -(x**2).sum(1) / 2, {"x": sn.Real(3)}, vectorized=True)
    once, twice = (sn.evalue(model, "x[0] = 1.5", marginal=True, draws=20_000) for _ in range(2))
    assert abs(once.ev - 2 * stats.norm.sf(1.5)) < 2 * once.error < 0.02 < twice.error


def test_the_gamma_function_in_a_hypothesis():
    params = {"x": sn.Interval(0.5, 6), "y": sn.Real()}
    model = sn.Density(lambda x, y: -8 * (x - 3) ** 2 - 8 * (y - 4) ** 2, params, vectorized=True)
    x = np.linspace(0.5, 6, 10**6)
    least = np.min(8 * (x - 3) ** 2 + 8 * (special.gamma(x) - 4) ** 2)
    for text in ("y = gamma(x)", "log(y) = lgamma(x)", "2 * y = gamma(3) * gamma(x)"):
        assert sn.evalue(model, text).ev == pytest.approx(np.exp(-least), rel=1e-5)
    with pytest.raises(sn.HypothesisError, match="found no parameter value"):
        sn.evalue(model, "gamma(x) < 0.88")  # its least is 0.8856
    with pytest.raises(sn.HypothesisError, match="undefined"):
        sn.evalue(model, "y = gamma(-1.5)")
