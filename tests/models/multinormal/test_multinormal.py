"""E-values and joint tests of normal rows, against their definitions."""

import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import integrate, optimize, special, stats
from statsmodels.stats import multivariate

import sharpnull as sn


def rows(seed, n, width, mixing=0.4):
    rng = np.random.default_rng(seed)
    mixed = np.eye(width) + mixing * rng.normal(size=(width, width))
    return rng.normal(size=(n, width)) @ mixed + rng.normal(0, 0.3, width)


def log_surprise(data, mu, covariance, reference="flat"):
    """For each of many means and covariances, from the density as it is defined."""
    n, width = data.shape
    power = n + {"flat": width + 1, "prior": 0, "jeffreys": -1}[reference]
    gaps = data - mu[..., None, :]
    squares = (gaps @ np.linalg.inv(covariance) * gaps).sum(axis=(-1, -2))
    return -(power * np.linalg.slogdet(covariance)[1] + squares) / 2


def at_best_point(data, found, reference="flat"):
    mu, sigma, rho = (found.theta_star[name] for name in ("mu", "sigma", "rho"))
    return log_surprise(data, mu, rho * np.outer(sigma, sigma), reference)


def tail_of_two_columns(deficit, n, power):
    """By Bartlett's decomposition, the deficit is a sum over two chi-squares and three normals."""

    def part(w):
        return power / 2 * (math.expm1(w) - w)

    def beyond(level, dof, rest):
        ends = [optimize.brentq(lambda w: part(w) - level, 0, far, xtol=1e-15) for far in (-99, 9)]
        low, high = power * np.exp(ends)
        middle, half = np.mean(ends), np.ptp(ends) / 2

        def inside(angle):
            w = middle + half * math.sin(angle)
            x = power * math.exp(w) / 2
            density = math.exp(dof / 2 * math.log(x) - x - math.lgamma(dof / 2))
            return density * rest(max(level - part(w), 1e-300)) * half * math.cos(angle)

        within = integrate.fixed_quad(np.vectorize(inside), -np.pi / 2, np.pi / 2, n=60)[0]
        return special.chdtr(dof, low) + special.chdtrc(dof, high) + within

    return beyond(deficit, n - 1, lambda d: beyond(d, n - 2, lambda d: special.gammaincc(1.5, d)))


@pytest.mark.parametrize(
    ("n", "rho", "reference"),
    [
        (3, 0, "flat"),
        (12, -0.5, "flat"),
        (40, 0.9, "prior"),
        (8, 0.3, "jeffreys"),
        (500, 0, "flat"),
    ],
)
def test_a_correlations_evalue_matches_a_quadrature(n, rho, reference):
    data = rows(n, n, 2)
    power = n + {"flat": 3, "prior": 0, "jeffreys": -1}[reference]
    mean, sums = data.mean(axis=0), np.cov(data.T) * (n - 1)

    def fall(logs):
        covariance = np.outer(np.exp(logs), np.exp(logs)) * [[1, rho], [rho, 1]]
        top = log_surprise(data, mean, sums / power, reference)
        return top - log_surprise(data, mean, covariance, reference)

    best = optimize.minimize(fall, [0, 0], method="Nelder-Mead", tol=1e-12)
    expected = tail_of_two_columns(best.fun, n, power)
    found = sn.evalue(sn.Correlation(*data.T), f"rho = {rho}", reference)
    assert (found.method, found.null_dim, found.dim) == ("exact", 4, 5)
    assert found.ev == pytest.approx(expected, rel=1e-8, abs=0)


@pytest.mark.parametrize(
    ("width", "n", "mixing", "text"),
    [(3, 6, 0.2, "sphericity"), (6, 25, 0.15, "independence"), (8, 15, 0.1, "mu = 1")],
)
def test_evalues_match_plain_simulation(width, n, mixing, text):
    data, draws, rng = rows(width, n, width, mixing), 20_000, np.random.default_rng(0)
    covariances = stats.invwishart(n - 1, np.cov(data.T) * (n - 1)).rvs(draws, rng)
    steps = np.linalg.cholesky(covariances / n) @ rng.normal(size=(draws, width, 1))
    found = sn.evalue(model := sn.MultiNormal(data), text)
    logs = log_surprise(data, data.mean(axis=0) + steps[:, :, 0], covariances)
    share = np.mean(logs <= at_best_point(data, found))
    error = math.sqrt(found.ev * (1 - found.ev) / draws)
    assert 0.01 < found.ev < 0.99
    assert abs(share - found.ev) < 3.5 * error
    assert (
        abs(sn.evalue(model, text, method="monte-carlo", draws=draws).ev - found.ev) < 3.5 * error
    )


# Each hypothesis on three columns, as equations in the means, sigmas and correlations.
EQUATIONS = {
    "mu = 0": lambda m, s, r: m,
    "mu[0] + 1 = 2 * mu[2]": lambda m, s, r: [m[0] + 1 - 2 * m[2]],
    "independence": lambda m, s, r: r,
    "rho[0, 1:] = 0": lambda m, s, r: r[:2],
    "rho[2, 0] = -0.6": lambda m, s, r: [r[1] + 0.6],
    "sphericity and mu = 0.5": lambda m, s, r: [*r, *np.diff(s), *(m - 0.5)],
    "rho = 0 and sigma[0] = 2 * sigma[1] and sigma[2] = 1": lambda m, s, r: [
        *r,
        s[0] - 2 * s[1],
        s[2] - 1,
    ],
    "sigma = sigma[0] and rho = rho[0, 1]": lambda m, s, r: [*np.diff(s), *np.diff(r)],
    "sigma[1] = 3 * sigma[2]": lambda m, s, r: [s[1] - 3 * s[2]],
    "sigma[1] = 2": lambda m, s, r: [s[1] - 2],
    "sigma = 1": lambda m, s, r: s - 1,
    "rho[0, 1] = rho[1, 2]": lambda m, s, r: [r[0] - r[2]],
    "rho[0, 1:] = 0.9": lambda m, s, r: r[:2] - 0.9,
    "mu[0] = 0 and rho[0, 1] = 0": lambda m, s, r: [m[0], r[0]],
    "mu[1] = sigma[1]": lambda m, s, r: [m[1] - s[1]],
    "cov[0, 2] = 1": lambda m, s, r: [s[0] * s[2] * r[1] - 1],
}


@pytest.mark.parametrize("text", EQUATIONS)
def test_the_best_point_is_that_of_a_general_optimiser(text):
    data, lower = rows(1, 20, 3), np.tril_indices(3)

    def covariance(x):
        factor = np.zeros((3, 3))
        factor[lower] = x[3:]
        return factor @ factor.T

    def gaps(x):
        sigma = np.sqrt(covariance(x).diagonal())
        rho = (covariance(x) / np.outer(sigma, sigma))[np.triu_indices(3, 1)]
        return EQUATIONS[text](x[:3], sigma, rho)

    best = optimize.minimize(
        lambda x: -log_surprise(data, x[:3], covariance(x)) / 20,
        start := np.append(data.mean(axis=0), np.eye(3)[lower] + 0.1),
        method="SLSQP",
        constraints={"type": "eq", "fun": gaps},
        options={"ftol": 1e-14, "maxiter": 500},
    )
    found = sn.evalue(sn.MultiNormal(data), text)
    top = log_surprise(data, data.mean(axis=0), np.cov(data.T) * 19 / 24)
    assert at_best_point(data, found) == pytest.approx(-20 * best.fun, abs=1e-8)
    assert found.fit.deficit[0] == pytest.approx(top + 20 * best.fun, abs=1e-8)
    assert found.null_dim == 9 - len(gaps(start))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [5, 9])
def test_equal_sigmas_of_unlike_columns_get_the_best_of_many_peaks(seed):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(12, 5)) @ rng.normal(size=(5, 5)) * 10 ** rng.uniform(-1, 1, 5)
    free = np.cov(data.T) * 11 / 18

    def deficit(x):
        """And its gradient, for the correlations of five vectors and the best common sigma."""
        lengths = np.linalg.norm(x.reshape(5, 5), axis=1, keepdims=True)
        unit = x.reshape(5, 5) / lengths
        inverse = np.linalg.inv(unit @ unit.T)
        variance = np.trace(inverse @ free) / 5
        slopes = 18 * (inverse - inverse @ free @ inverse / variance) @ unit
        slopes -= unit * (slopes * unit).sum(axis=1, keepdims=True)
        return -9 * np.linalg.slogdet(inverse @ free / variance)[1], (slopes / lengths).ravel()

    peaks = [optimize.minimize(deficit, x, jac=True).fun for x in rng.normal(size=(30, 25))]
    found = sn.evalue(sn.MultiNormal(data), "sigma = sigma[0]").fit.deficit[0]
    assert max(peaks) > min(peaks) + 1
    assert found == pytest.approx(min(peaks), abs=1e-5)


def test_units_and_origins_change_nothing():
    data = rows(2, 30, 3).round(3)
    moved = sn.MultiNormal(data * [1e-9, 1000, 1000] + [0, 1e12, 1e12])
    for text in ("independence", "mu[1] = mu[2]", "rho[0, 1] = rho[1, 2]"):
        expected = sn.pvalue(sn.MultiNormal(data), text).log_p
        assert sn.pvalue(moved, text).log_p == pytest.approx(expected, rel=1e-5)


def test_hotellings_test_is_that_of_statsmodels():
    data = rows(3, 14, 4)
    model, contrasts = sn.MultiNormal(data), np.diff(data)
    for text, values in (("mu = 0", data), ("mu = mu[0]", contrasts)):
        expected, found = multivariate.test_mvmean(values), sn.pvalue(model, text)
        assert (found.p, found.statistic) == pytest.approx((expected.pvalue, expected.statistic))
        assert sn.calibrate(model, text).p == pytest.approx(found.p)


def test_a_contrast_has_the_answers_of_its_differences():
    data = rows(4, 12, 3)
    model, plain = sn.MultiNormal(data), sn.Normal(data[:, 0] - data[:, 2])
    for verb, field in ((sn.pvalue, "p"), (sn.bayes_factor, "bf01"), (sn.calibrate, "p")):
        expected = getattr(verb(plain, "mu = 0.5"), field)
        assert getattr(verb(model, "mu[0] - mu[2] = 0.5"), field) == pytest.approx(expected)
    expected = sn.confidence(sn.Normal(data[:, 1]), "sigma").interval()
    assert sn.confidence(model, "sigma[1]").interval() == pytest.approx(expected)


def test_one_column_against_the_rest_is_the_f_test_of_their_regression():
    columns = dict(zip("yabc", rows(5, 15, 4).T, strict=True))
    expected = sn.pvalue(sn.Regression("y ~ a + b + c", columns), "a = b = c = 0").p
    assert sn.pvalue(sn.MultiNormal(columns), "rho[y, 1:] = 0").p == pytest.approx(expected, 1e-9)


@pytest.mark.parametrize("n", [3, 10, 5000])
def test_the_sphericity_of_two_columns_has_its_closed_form(n):
    data = rows(6, n, 2)
    w = np.linalg.det(np.cov(data.T)) / (np.trace(np.cov(data.T)) / 2) ** 2
    found = sn.pvalue(sn.MultiNormal(data), "sphericity")
    assert (found.statistic, found.log_p) == pytest.approx((w, (n - 2) / 2 * math.log(w)), 1e-9)


@pytest.mark.parametrize(
    ("width", "n", "text"),
    [
        (5, 7, "independence"),
        (3, 6, "sphericity"),
        (4, 6, "rho[:2, 2:] = 0"),
        (4, 8, "sigma = sigma[0] and rho = rho[0, 1]"),
        (3, 5, "rho[0, 1] <= 0"),
    ],
)
def test_exact_calibrations_are_uniform_in_small_samples(width, n, text):
    data = np.random.default_rng(7).normal(size=(150, n, width))
    p = np.array([sn.calibrate(sn.MultiNormal(one), text).p for one in data])
    assert stats.kstest(p[p < 0.5], stats.uniform(0, 0.5).cdf).pvalue > 0.005
    assert stats.binomtest((p < 0.5).sum(), len(p)).pvalue > 0.005


def test_a_hundred_columns_agree_with_the_sums_of_independent_parts():
    n, width, draws, rng = 120, 100, 4000, np.random.default_rng(8)
    model, i = sn.MultiNormal(rng.normal(size=(n, width))), np.arange(1, width)
    test = sn.pvalue(model, "independence")
    lambdas = rng.beta((n - 1 - i) / 2, i / 2, (draws, width - 1)).prod(axis=1)
    assert test.p == pytest.approx(np.mean(lambdas <= test.statistic), abs=0.025)
    found, power = sn.evalue(model, "independence"), n + width + 1
    x = rng.chisquare(n - 1 - np.arange(width), (draws, width)) / power
    deficits = power * (x - 1 - np.log(x)).sum(axis=1) + rng.chisquare(5050, draws)
    middle = np.array([np.median(deficits) / 2])
    assert np.exp(found.surprise.log_tail(middle)[0]) == pytest.approx(0.5, abs=0.025)


def test_posteriors_match_draws_of_the_inverse_wishart():
    data = rows(9, 9, 4)
    model, draws = sn.MultiNormal(data), stats.invwishart(8, np.cov(data.T) * 8).rvs(40_000, 0)
    sigma = np.sqrt(draws.diagonal(0, 1, 2))
    steps = np.random.default_rng(1).normal(size=len(draws)) / 3
    for name, values in {
        "rho[1, 3]": draws[:, 1, 3] / sigma[:, 1] / sigma[:, 3],
        "sigma[2]": sigma[:, 2],
        "mu[0]": data[:, 0].mean() + sigma[:, 0] * steps,
        "cov[0, 3]": draws[:, 0, 3],
    }.items():
        found = sn.posterior(model, name).cdf(np.quantile(values, [0.1, 0.5, 0.9]))
        assert found == pytest.approx([0.1, 0.5, 0.9], abs=0.008), name


def test_the_normalised_surprise_is_the_posterior_density():
    data = rows(10, 9, 3)
    found = sn.evalue(sn.MultiNormal(data), "sphericity")
    covariance = np.diag(found.theta_star["sigma"] ** 2)
    expected = stats.invwishart(8, np.cov(data.T) * 8).logpdf(covariance)
    expected += stats.multivariate_normal(cov=covariance / 9).logpdf(np.zeros(3))
    assert found.surprise.log_normalised(found.fit.theta)[0] == pytest.approx(expected)


def test_a_simulated_power_is_that_of_the_noncentral_f():
    rho, mu = np.array([[1, 0.5, 0], [0.5, 1, -0.3], [0, -0.3, 1]]), np.array([0.5, 0, 0.4])
    truth = {"mu": 2 * mu, "sigma": 2, "rho": rho}
    found = sn.power(sn.MultiNormal(rows(0, 15, 3)), "mu = 0", truth, test="hotelling")
    expected = stats.ncf.sf(stats.f.isf(0.05, 3, 12), 3, 12, 15 * mu @ np.linalg.solve(rho, mu))
    assert abs(found.power - expected) < 3 * found.error


def test_a_simulated_threshold_is_an_evalue():
    model, text = sn.MultiNormal(rows(13, 8, 2)), "mu = 0 and sigma = 1 and rho = 0"
    test, rng = sn.calibrate(model, text, 0.3, draws=1000), np.random.default_rng(1)
    evs = [sn.evalue(sn.MultiNormal(one), text).ev for one in rng.normal(size=(300, 8, 2))]
    assert np.mean(np.less_equal(evs, test.threshold)) == pytest.approx(0.3, abs=0.09)
    assert np.mean(np.less_equal(evs, test.ev)) == pytest.approx(test.p, abs=0.09)


def test_every_form_of_data_gives_one_answer():
    data, names = rows(11, 10, 3), ["height", "body weight", "age"]
    columns = dict(zip(names, data.T, strict=True))
    expected = sn.evalue(sn.MultiNormal(data.tolist()), "rho[0, 1] = 0").ev
    for given in (columns, pd.DataFrame(columns), pl.DataFrame(columns)):
        assert sn.evalue(sn.MultiNormal(given), "rho[body weight, height] = 0").ev == expected
    assert sn.evalue(sn.MultiNormal(pd.DataFrame(data)), "rho[1, 0] = 0").ev == expected
    assert sn.evalue(sn.MultiNormal(columns), "cov[height, 1] = 0").ev == expected


def test_a_test_with_no_exact_law_holds_its_size_in_few_rows():
    """Bartlett's factor is near the exact law where there is one to hold it against."""
    model = sn.MultiNormal(rows(0, 9, 3))
    partial = "rho[0, 1] = rho[0, 2] * rho[1, 2]"
    x = rows(0, 9, 3)
    exact = sn.pvalue(sn.Regression("a ~ b + c", dict(zip("abc", x.T, strict=True))), "b = 0").p
    found = sn.pvalue(model, partial)
    assert (found.method, found.p) == ("bartlett", pytest.approx(exact, rel=0.03))
    plain, scaled = (sn.pvalue(model, "sigma = sigma[0]", how) for how in ("likelihood", None))
    assert scaled.statistic == pytest.approx(plain.statistic * 5.5 / 9)


def test_correlations_that_no_matrix_has_are_refused():
    with pytest.raises(sn.HypothesisError, match="found no parameter value"):
        sn.evalue(sn.MultiNormal(rows(0, 9, 3)), "rho = -0.6")


A, B = rows(12, 8, 2).T


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"a": A, "b": B, "c": A, "d": B**2}, "singular: c is a linear function of a,"),
        ({"a": A, "b": B, "sq": B**2, "sum": A + B + 5}, "sum is a linear function of a, b,"),
        ({"a": A, "b": np.full(8, 0.1)}, "b is the same in every row"),
        ({"a": A, "b": [*B[:5], None, *B[6:]]}, "b is missing in row 5"),
        (np.c_[A, np.where(np.arange(8) == 2, np.nan, B)], "column 1 is missing in row 2"),
        ({"a": A, "group": list("uvuvuvuv")}, "group is 'u' in row 0"),
        ({"a": A, "b": B[1:]}, "differ in length"),
        (np.c_[A, B].T, "2 rows of 8 columns"),
        (A, "give a data frame"),
        ([[1, 2], [3]], "rows of one length"),
        ({"a": A}, "for one, use Normal"),
        (pd.DataFrame(np.c_[A, B], columns=["a", "a"]), "more than one column 'a'"),
        ({"a": A, "b": [*B[1:], np.inf]}, "b holds inf"),
    ],
)
def test_bad_input_is_refused(data, message):
    with pytest.raises(sn.DataError, match=message):
        sn.MultiNormal(data)
