"""GLM against closed forms, sums on grids, linear programming and R."""

import itertools
import math
import pickle
from contextlib import suppress

import mpmath
import numpy as np
import polars as pl
import pytest
from helpers import json_lines
from matplotlib.figure import Figure
from scipy import integrate, optimize, special, stats

import sharpnull as sn

RATES = {"y": [4, 11], "arm": [0, 1], "years": [3.0, 2.0]}
TWO_RATES = sn.GLM("y ~ arm", RATES, "poisson", exposure="years")
RATIO = stats.betaprime(11, 4, scale=3 / 2)  # the posterior of its rate ratio


def trial(seed, n=60):
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=n), np.arange(n) % 2
    eta = 0.6 * x + 0.8 * arm - 0.5
    counts = rng.poisson(np.exp(eta + 1) * rng.gamma(2, 0.5, n))
    site = np.resize(["a", "b", "c"], n)
    return {"x": x, "arm": arm, "site": site, "y": rng.logistic(size=n) < eta, "count": counts}


def test_the_cases_from_r(shared):
    rows = json_lines(shared / "cases/models.jsonl")
    rows = [row for row in rows if row["model"] in ("GLM", "Survival", "Regression")]
    assert len(rows) > 30
    for row in rows:
        data = pl.read_csv(shared / "data/regression" / row["data"])
        model = getattr(sn, row["model"])(data=data, **row["kwargs"])
        result = getattr(sn, row["verb"])(model, **row["call"])
        for field, value in row["expected"].items():
            own = 2 * result.error if field == "ev" else 0
            assert abs(getattr(result, field) - value) <= row["tol"] * abs(value) + own, row


@pytest.mark.parametrize(
    ("family", "link", "law"),
    [
        ("binomial", "logit", lambda eta, _: stats.binom(7, special.expit(eta))),
        ("binomial", "probit", lambda eta, _: stats.binom(7, special.ndtr(eta))),
        ("binomial", "cloglog", lambda eta, _: stats.binom(7, -np.expm1(-np.exp(eta)))),
        ("poisson", None, lambda eta, _: stats.poisson(7 * np.exp(eta))),
        ("negative-binomial", None, lambda eta, t: stats.nbinom(t, t / (t + 7 * np.exp(eta)))),
    ],
)
def test_the_fit_maximises_scipys_likelihood(family, link, law):
    data = trial(0)
    x, y = data["x"], np.minimum(data["count"], 7)
    size = {"trials" if family == "binomial" else "exposure": "n"}
    model = sn.GLM("y ~ x", {"x": x, "y": y, "n": np.full(60, 7)}, family, link, **size)
    point = np.array([*model.coefficients.values(), model.theta][: model.space.dim])

    def log_likelihood(at):
        return law(at[0] + at[1] * x, at[-1]).logpmf(y).sum()

    assert model.max_log_likelihood == pytest.approx(log_likelihood(point), rel=1e-12)
    assert model.aic == pytest.approx(2 * len(point) - 2 * log_likelihood(point))
    steps = 1e-3 * np.eye(len(point))
    slopes = [log_likelihood(point + step) - log_likelihood(point - step) for step in steps]
    assert np.abs(slopes).max() < 1e-6
    corners = [(1, 1), (-1, -1), (1, -1), (-1, 1)]
    hessian = [
        [sum(i * j * log_likelihood(point + i * u + j * v) for i, j in corners) for u in steps]
        for v in steps
    ]
    errors = np.sqrt(np.linalg.inv(np.divide(hessian, -4e-6)).diagonal())
    assert list(model.standard_errors.values()) == pytest.approx(errors[:2], rel=1e-5)
    if family != "binomial":
        best = law(np.log(np.maximum(y, 1e-12) / 7), point[-1]).logpmf(y).sum()
        assert model.deviance == pytest.approx(2 * (best - log_likelihood(point)))


def test_rows_of_trials_equal_rows_of_people():
    groups = {"dose": [0, 1, 3], "y": [1, 4, 6], "n": [9, 12, 8]}
    people = {
        "dose": np.repeat(groups["dose"], groups["n"]),
        "y": np.repeat(["yes", "no"] * 3, [1, 8, 4, 8, 6, 2]),
    }
    one = sn.GLM("y ~ dose", groups, "binomial", trials="n", prior="weak")
    other = sn.GLM("y ~ dose", people, "binomial", prior="weak")
    for method in ("likelihood", "wald", "rstar"):
        limits = [sn.confidence(model, method=method).interval() for model in (one, other)]
        assert limits[0] == pytest.approx(limits[1], rel=1e-6)
    factors = [sn.bayes_factor(model, "dose = 0") for model in (one, other)]
    assert abs(factors[0].log_bf01 - factors[1].log_bf01) < 3 * factors[0].error
    cases, controls = (people["dose"][people["y"] == word] for word in ("yes", "no"))
    area = stats.mannwhitneyu(cases, controls).statistic / len(cases) / len(controls)
    assert one.concordance == other.concordance == pytest.approx(area)


def test_long_and_awkward_designs_lose_nothing():
    rng = np.random.default_rng(1)
    n = 20_000
    x = rng.normal(size=(n, 2))
    y = rng.logistic(size=n) < 0.3 * x[:, 0] + 0.1 * x[:, 0] ** 2
    data = {"u": x[:, 0], "year": x[:, 0] + 2000, "y": y}
    plain, far = (sn.GLM(f"y ~ {v} + I({v}**2)", data, "binomial") for v in ("u", "year"))
    design = np.vander(x[:, 0], 3, increasing=True)
    residuals = y - special.expit(design @ list(plain.coefficients.values()))
    assert np.abs(residuals @ design).max() < 1e-7
    assert sn.confidence(far, far.columns[2]).interval() == pytest.approx(
        sn.confidence(plain, plain.columns[2]).interval(), rel=1e-7
    )


def test_an_outlier_is_not_separation():
    data = trial(0)
    data["x"][0], data["y"][0] = 1e8, True
    rest = {name: column[1:] for name, column in data.items()}
    one, other = (sn.GLM("y ~ x + arm", rows, "binomial") for rows in (data, rest))
    assert one.coefficients == pytest.approx(other.coefficients)
    assert one.standard_errors == pytest.approx(other.standard_errors, rel=1e-4)


def grid_evalue(logs, level):
    weights = np.exp(logs - logs.max())
    return weights[logs <= level].sum() / weights.sum()


@pytest.mark.parametrize("value", [1.0, 0.0, -1.5, 5.0])
def test_the_evalue_is_a_sum_over_a_grid(value):
    first, second = np.ix_(np.linspace(-7, 3, 1500), np.linspace(-2.5, 4, 1401))
    logs = 4 * first - 3 * np.exp(first) + 11 * second - 2 * np.exp(second)
    level = 15 * math.log(15 / (3 + 2 * math.exp(value))) + 11 * value - 15
    for method in ("auto", "importance"):
        result = sn.evalue(TWO_RATES, f"arm = {value}", method=method)
        assert abs(result.ev - grid_evalue(logs, level)) < 3 * result.error + 1e-3 * result.ev
        assert method != "auto" or result.error < 0.01 * result.ev


@pytest.mark.parametrize("reference", ["flat", "prior"])
def test_the_negative_binomials_evalue_holds_its_heavy_tail(reference):
    y = np.array([0, 1, 1, 2, 3, 3, 5, 9, 0, 4])
    eta, u = np.ix_(np.linspace(-6, 14, 801), np.linspace(-7, 16, 300))
    theta = np.exp(u)
    likelihood = sum(stats.nbinom.logpmf(k, theta, theta / (theta + np.exp(eta))) for k in y)
    natural = likelihood - 2 * np.log1p(theta)
    surprise, weights = natural if reference == "flat" else likelihood, np.exp(natural + u)
    result = sn.evalue(sn.GLM("y ~ 1", {"y": y}, "negative-binomial"), "Intercept = 0", reference)
    expected = weights[surprise <= surprise[240].max()].sum() / weights.sum()
    assert abs(result.ev - expected) < 3 * result.error + 5e-3 * expected


def test_many_small_sites_match_their_gamma_laws():
    rng = np.random.default_rng(0)
    y = 1 + rng.poisson(2 * rng.gamma(3, 1 / 3, 120))
    model = sn.GLM("y ~ 0 + C(site)", {"y": y, "site": np.arange(120)}, "poisson")
    rates = rng.gamma(y, size=(40_000, 120))
    deficits = special.kl_div(y, rates).sum(axis=1)
    expected = np.mean(deficits >= special.kl_div(y, 2.5).sum())
    result = sn.evalue(model, "site = log(2.5)")
    assert 0.01 < expected < 0.99
    assert abs(result.ev - expected) < 3 * math.hypot(result.error, 0.0025)
    assert result.error < 0.02 * result.ev


def test_nonlinear_and_composite_hypotheses():
    def deficit(intercept, arm):
        return special.kl_div([4, 11], np.exp([intercept, intercept + arm]) * [3, 2]).sum()

    circle = optimize.minimize_scalar(lambda a: deficit(np.cos(a), np.sin(a)), bounds=(0, 2))
    assert sn.evalue(TWO_RATES, "Intercept^2 + arm^2 = 1").fit.deficit == pytest.approx(circle.fun)
    corner = sn.evalue(TWO_RATES, "Intercept >= 2 and arm >= 1")
    assert corner.fit.deficit == pytest.approx(deficit(2, 1))
    assert sn.evalue(TWO_RATES, "arm > 0").ev == 1
    assert sn.evalue(TWO_RATES, "abs(arm) < 0.2").ev == sn.evalue(TWO_RATES, "arm = 0.2").ev


def test_a_curved_hypothesis_in_large_data_equals_its_straight_form():
    model = sn.GLM("y ~ x + arm", trial(3, 12_000), "binomial")
    curved, straight = (sn.pvalue(model, h).p for h in ("x^3 + x = arm^3 + arm", "x = arm"))
    assert curved == pytest.approx(straight, rel=1e-5)


def test_the_posterior_is_a_beta_prime_law_far_into_its_tails():
    law = sn.posterior(TWO_RATES, "exp(arm)")
    assert RATIO.cdf(law.interval(0.99)) == pytest.approx([0.005, 0.995], abs=4 * law.error * 0.01)
    assert law.mean == pytest.approx(RATIO.mean(), rel=2e-3)
    for ratio in (2, 0.01, 1e-6):
        found = sn.probability(TWO_RATES, f"exp(arm) < {ratio}")
        assert abs(found.value - RATIO.cdf(ratio)) < 3 * found.error < 0.02 * found.value
    other = optimize.brentq(lambda r: r * RATIO.pdf(r) - RATIO.pdf(1), 5, 100)
    marginal = sn.evalue(TWO_RATES, "arm = 0").marginal
    assert abs(marginal.ev - RATIO.cdf(1) - RATIO.sf(other)) < 3 * marginal.error
    risk = sn.probability(TWO_RATES, "Intercept > 0 and Intercept + arm < 2")
    expected = stats.gamma.sf(3, 4) * stats.gamma.cdf(2 * math.e**2, 11)
    assert abs(risk.value - expected) < 4 * risk.error


def test_bayes_factors_match_integrals():
    counts, spread = np.array([4, 11, 6]), 2.5 / math.sqrt(1 / 3)
    model = sn.GLM("y ~ g", {"y": counts, "g": list("abc")}, "poisson", prior="weak")
    b, c = np.ix_(*[np.linspace(-8, 8, 800)] * 2)

    def likelihood(b, c):  # with the flat intercept integrated out
        return np.exp(11 * b + 6 * c - 21 * np.log(1 + np.exp(b) + np.exp(c)))

    prior_b, prior_c = (stats.norm.pdf(t, scale=spread) * 16 / 799 for t in (b, c))
    joint = likelihood(b, c) * prior_b * prior_c
    odds, corner = (
        joint[mask].sum() / joint[~mask].sum() for mask in (b + 0 * c > 0, (b > 0) & (c > 0))
    )
    for text, expected in {
        "g = 0": likelihood(0, 0) / joint.sum(),
        "g[T.b] = 0": (likelihood(0, c) * prior_c).sum() / joint.sum(),
        "g[T.b] > 0": odds,
        "g > 0": 3 * corner,
    }.items():
        found = sn.bayes_factor(model, text)
        assert abs(found.log_bf01 - math.log(expected)) < 4 * found.error + 1e-3, text
    effect = stats.norm(0.5, 0.7)
    t = np.linspace(-6, 8, 2000)
    expected = RATIO.pdf(1) / np.trapezoid(RATIO.pdf(np.exp(t)) * np.exp(t) * effect.pdf(t), t)
    weak = sn.GLM("y ~ arm", RATES, "poisson", exposure="years", prior="weak")
    for fit in (TWO_RATES, weak):
        found = sn.bayes_factor(fit, "arm = 0", effect=effect)
        assert abs(found.log_bf01 - math.log(expected)) < 4 * found.error
    with pytest.raises(sn.UnsupportedError, match='prior="weak"'):
        sn.bayes_factor(TWO_RATES, "arm = 0")


def test_predictions_match_the_conjugate_ones():
    further = sn.predictive(TWO_RATES.at({"arm": [0, 1]}), 2)
    exact = stats.nbinom([4, 11], [3 / 5, 2 / 4])
    counts = np.arange(25)[:, None]
    assert further.cdf(counts) == pytest.approx(exact.cdf(counts), abs=2 * further.error)
    assert further.mean() == pytest.approx(exact.mean(), rel=0.01)
    assert further.var() == pytest.approx(exact.var(), rel=0.03)
    assert further.rvs((4000, 2), random_state=0).mean(axis=0) == pytest.approx(
        exact.mean(), rel=0.05
    )
    coin = sn.predictive(sn.GLM("y ~ 1", {"y": [5], "n": [12]}, "binomial", trials="n"), 6)
    expected = stats.betabinom(6, 5, 7).pmf(range(7))
    assert pickle.loads(pickle.dumps(coin)).pmf(range(7)) == pytest.approx(expected, abs=coin.error)


@pytest.mark.parametrize("rows", [20_000, pytest.param(300_000, marks=pytest.mark.slow)])
def test_a_prediction_from_many_rows_keeps_its_error(rows):
    """The rare arm's rate stays uncertain, however many rows the other has."""
    counts, arm = np.random.default_rng(0).poisson(2, rows), np.arange(rows) < 3
    model = sn.GLM("y ~ arm", {"y": counts, "arm": arm * 1.0}, "poisson")
    further, exact = sn.predictive(model.at({"arm": 1}), 2), stats.nbinom(counts[:3].sum(), 3 / 5)
    assert further.cdf(range(20)) == pytest.approx(exact.cdf(range(20)), abs=2 * further.error)


def test_rstar_is_its_formula_and_near_the_conditional_mid_p():
    exact = sn.TwoPoissons(11, 2, 4, 3)
    for ratio in (0.5, 1, 2, 12):
        text = f"exp(arm) = {ratio}"
        share = 2 * ratio / (3 + 2 * ratio)
        q = math.log(11 / 2 / (4 / 3) / ratio) * math.sqrt(4 * 11 / 15)
        r = math.copysign(
            math.sqrt(2 * special.kl_div([11, 4], [15 * share, 15 - 15 * share]).sum()), q
        )
        p = sn.pvalue(TWO_RATES, text, "rstar", "greater").p
        assert p == pytest.approx(stats.norm.sf(r + math.log(q / r) / r), rel=1e-5)
        mid = sn.pvalue(exact, f"rate_ratio = {ratio}", "midp", "greater").p
        assert stats.norm.isf(p) == pytest.approx(stats.norm.isf(mid), abs=0.08)


@pytest.mark.parametrize("method", ["likelihood", "rstar"])
def test_limits_follow_any_rewriting_of_a_quantity(method):
    model = sn.GLM("y ~ x + arm", trial(1), "binomial", "probit")
    curve = sn.confidence(model, "arm", method)
    limits = np.array(curve.interval())
    assert sn.confidence(model, "arm^3 + arm", method).interval() == pytest.approx(
        limits**3 + limits, rel=1e-4
    )
    assert curve.pvalue(limits) == pytest.approx(0.05)
    assert (np.diff(curve.cdf(np.linspace(-1, 3, 300))) > 0).all()


def test_a_site_without_events_has_an_infinite_limit():
    data = {"y": [7, 0, 5, 9], "site": list("abcc"), "arm": [0, 0, 0, 1]}
    model = sn.GLM("y ~ arm + site", data, "poisson")
    curve = sn.confidence(model, "site[T.b]", "likelihood")
    upper = math.log(math.expm1(stats.chi2.ppf(0.95, 1) / 14))  # as the deficit is 7 log(1 + e^b)
    assert (curve.estimate, *curve.interval()) == (-math.inf, -math.inf, pytest.approx(upper))
    assert curve.pvalue(0) == pytest.approx(stats.chi2.sf(14 * math.log(2), 1))
    assert sn.confidence(model, "site[T.b]", "wald").interval() == (-math.inf, math.inf)
    # The default is the conditional mid-P: given 7 events in all, site b has none.
    assert sn.pvalue(model, "site[T.b] = 0").p == pytest.approx(0.5**7)
    assert sn.confidence(model, "exp(site[T.b])").upper == pytest.approx(20 ** (1 / 7) - 1)
    alone = sn.GLM("y ~ arm", {"y": [5, 9], "arm": [0, 1]}, "poisson")
    for method in ("likelihood", "wald", "rstar"):
        limits = [sn.confidence(fit, "arm", method).interval() for fit in (model, alone)]
        assert limits[0] == pytest.approx(limits[1], rel=1e-4)
    for verb in (sn.evalue, sn.probability, sn.bayes_factor):
        with pytest.raises(sn.UnsupportedError, match=r'site\[T.b\] unbounded; give prior="weak"'):
            verb(model, "arm > 0")
    answers = sn.compare(model, "arm = 0")
    assert (answers.ev, answers.p) == (None, pytest.approx(sn.pvalue(alone, "arm = 0").p))
    assert "no finite estimate of site[T.b]" in str(answers)
    assert 0 < sn.compare(sn.GLM("y ~ arm + site", data, "poisson", prior="weak"), "arm = 0").ev < 1


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_limits_are_infinite_just_where_a_linear_program_says(link):
    seen = set()
    for seed in range(12):
        data = trial(seed, 11)
        model = sn.GLM("y ~ x + arm", data, "binomial", link)
        signed = (
            np.column_stack([np.ones(11), data["x"], data["arm"]]) * (2 * data["y"] - 1)[:, None]
        )
        for name, row in zip(model.columns, np.eye(3), strict=True):
            programs = (
                optimize.linprog(s * row, -signed, np.zeros(11), bounds=(-1, 1)) for s in (1, -1)
            )
            expected = tuple(program.fun < -1e-9 for program in programs)
            assert tuple(np.isinf(sn.confidence(model, name).interval())) == expected
            seen.add(expected)
    assert len(seen) >= 3


def test_counts_that_vary_too_little_or_too_much():
    data = trial(0)
    assert "negative-binomial" in str(sn.pvalue(sn.GLM("count ~ arm", data, "poisson"), "arm = 0"))
    even = {"y": [3, 4, 3, 4, 9, 8, 9, 10], "arm": [0] * 4 + [1] * 4}
    poisson, wider = (sn.GLM("y ~ arm", even, name) for name in ("poisson", "negative-binomial"))
    assert "overdispersed" not in str(sn.compare(poisson, "arm = 0"))
    assert wider.theta == sn.confidence(wider, "theta").upper == math.inf
    assert wider.coefficients == pytest.approx(poisson.coefficients)
    assert "theta is infinite" in " ".join(str(sn.compare(wider, "arm = 0")).split())
    # Far from the estimate, a finite theta explains the misfit.
    y = np.array(even["y"])
    best = optimize.minimize_scalar(
        lambda t: -stats.nbinom.logpmf(y, t, t / (t + y.mean())).sum(), bounds=(1, 1e4)
    )
    statistic = 2 * (poisson.max_log_likelihood + best.fun)
    found = sn.pvalue(wider, "arm = 0", "likelihood").p
    assert found == pytest.approx(stats.chi2.sf(statistic, 1), rel=1e-6)


def test_results_show_ratios_and_levels():
    model = sn.GLM("y ~ arm * site", trial(2, 120), "binomial")
    curve = sn.confidence(model, "arm")
    assert f"odds ratio    {math.exp(curve.estimate):.4g}, 95% interval" in str(curve)
    assert "\n  rate ratio  " in str(sn.compare(TWO_RATES, "arm = 0"))
    assert "ratio of odds ratios" in str(sn.confidence(model, "`arm:site[T.b]`"))
    for other in (sn.confidence(model, "Intercept + arm"), curve.transform(np.exp)):
        assert "odds ratio" not in str(other)
    for result in (curve, sn.posterior(model, "arm"), sn.evalue(model, "arm = 0")):
        assert "where site is a" in " ".join(str(result).split())
        assert sn.plot(result, ax=Figure().subplots()).get_xlabel() == "arm (log odds ratio)"


@pytest.mark.parametrize(("family", "column"), [("binomial", "y"), ("negative-binomial", "count")])
def test_simulated_data_follow_the_truth(family, column):
    model = sn.GLM(f"{column} ~ x + arm", trial(0, 400), family)
    truth = [0.5, -0.4, 0.3, 1.5][: model.space.dim]
    others = model.replicates(np.tile(truth, (60, 1)), np.random.default_rng(0))
    found = [[*other.coefficients.values(), other.theta][: len(truth)] for other in others]
    assert (np.abs(np.mean(found, axis=0) - truth) < 4 * stats.sem(found)).all()


def test_calibration_is_near_the_large_sample_answer():
    model = sn.GLM("y ~ x + arm", trial(0, 200), "binomial")
    test = sn.calibrate(model, "arm = 0.5", draws=300)
    assert abs(test.p - sn.pvalue(model, "arm = 0.5").p) < 3 * test.error


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([0, 1, 2, 1], {}, "row 2: y is 2, but the response must be yes or no.*column of trials"),
        ([1, 2, 2, 1], {}, r"either may mean yes; say which, as in I\(y == 2\)"),
        ([0, 0, 0, 0], {}, "no events"),
        ([1, 1, 1, 1], {}, "an event in every trial"),
        ([0, 1, 6, 1], {"trials": "n"}, "row 2: y is 6, but successes cannot outnumber n"),
        ([0, 0.5, 1, 1], {"trials": "n"}, "row 1: y is 0.5.*not their share"),
        ([0, 0, 1, 1], {"trials": "x"}, "row 0: x is 0, but a row needs at least one trial"),
        ([0, 1, -1, 1], {"family": "poisson"}, "row 2: y is -1, but .* whole number"),
        ([0, 1, 1, 1], {"family": "poisson", "exposure": "x"}, "row 0: x is 0, but an exposure"),
        ([0, 1, 1, 0], {"formula": "y ~ x + I(2 * x)"}, "linear combination of x"),
        ([0, 1, 1, 0], {"formula": "y ~ x + n"}, "n is a linear combination of Intercept"),
        ([0, 1, 1, 0], {"family": "binomal"}, "did you mean 'binomial'"),
        ([0, 1, 1, 0], {"family": "gaussian"}, "use Regression"),
        ([0, 1, 1, 0], {"link": "log"}, "logit, probit, cloglog"),
        ([0, 1, 1, 0], {"exposure": "n"}, "exposure is for counts"),
        ([0, 1, 1, 0], {"prior": (0, 1)}, "flat, weak"),
    ],
)
def test_bad_input_is_named(y, options, message):
    data = {"y": y, "x": [0, 1, 2, 3], "n": [5] * 4}
    with pytest.raises(sn.SharpnullError, match=message):
        sn.GLM(**{"formula": "y ~ x", "data": data, "family": "binomial"} | options)


def test_rstar_is_poissons_where_theta_is_infinite():
    data = {"y": [3, 4, 5, 4, 9, 8, 10, 9], "arm": [0] * 4 + [1] * 4}
    one, other = (sn.GLM("y ~ arm", data, family) for family in ("poisson", "negative-binomial"))
    assert other.theta == math.inf
    found, plain = (sn.pvalue(model, "arm = 0.4", "rstar").p for model in (other, one))
    assert found == pytest.approx(plain, rel=1e-4)


def test_a_term_of_many_levels_is_tested_whole():
    data = trial(0, 200) | {"site": np.arange(200) % 9}
    model = sn.GLM("y ~ x + C(site)", data, "binomial")
    found = sn.compare(model, "site = x = 0")
    assert list(found.intervals) == ["x"]
    assert "effect=" not in found.left_out["Bayes factor"]


def test_large_data_match_the_conjugate_law():
    rng, n = np.random.default_rng(0), 200_000
    data = {"arm": np.arange(n) % 2, "y": rng.poisson(1.0, n)}
    model = sn.GLM("y ~ arm", data, "poisson")
    first, second = (data["y"][arm::2].sum() for arm in (0, 1))
    ratio = stats.betaprime(second, first)
    for value in (0.99, 0.9):
        found = sn.probability(model, f"exp(arm) < {value}")
        assert abs(found.value - ratio.cdf(value)) < 3 * found.error < 2e-3 * found.value
    rates = [stats.gamma(count, scale=2 / n) for count in (first, second)]
    found = sn.probability(model, "Intercept < 0 and Intercept + arm < 0")
    assert abs(found.value - rates[0].cdf(1) * rates[1].cdf(1)) < 3 * found.error < 0.01


def test_a_chain_of_equations_has_a_marginal_evalue():
    model = sn.GLM("y ~ x + arm", trial(0), "binomial")
    chain, pair = (sn.evalue(model, text).marginal for text in ("x = arm = 0", "x = 0 and arm = 0"))
    assert abs(chain.ev - pair.ev) < 3 * pair.error


def large_counts(family, size, link=None):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, 60))
    counts = {
        "negative-binomial": size * stats.gamma.ppf(stats.norm.cdf(z), 3) / 3,
        "poisson": size + z * math.sqrt(size),
        "binomial": 0.3 * size + z * math.sqrt(0.21 * size),
    }
    data = {"x": x, "y": np.round(counts[family]), "n": np.full(60, size)}
    return data, sn.GLM("y ~ x", data, family, link, "n" if family == "binomial" else None)


@pytest.mark.parametrize(
    ("family", "link"),
    [("negative-binomial", None), ("poisson", None)]
    + [("binomial", link) for link in ("logit", "probit", "cloglog")],
)
def test_evalues_do_not_depend_on_the_size_of_counts(family, link):
    models = [large_counts(family, size, link)[1] for size in (1e7, 2e12)]
    for errors in (0.02, 2):
        nulls = [m.coefficients["x"] + errors * m.standard_errors["x"] for m in models]
        small, large = (sn.evalue(m, f"x = {at}") for m, at in zip(models, nulls, strict=True))
        assert large.ev_against == pytest.approx(small.ev_against, rel=2e-3)
        assert 1 - large.sev == pytest.approx(math.erf(errors / math.sqrt(2)), rel=0.04)


@pytest.mark.parametrize("family", ["negative-binomial", "poisson", "binomial"])
def test_the_likelihood_of_large_counts_keeps_its_digits(family):
    data, model = large_counts(family, 2e12)
    with mpmath.workdps(40):
        (a, b), total = map(mpmath.mpf, model.coefficients.values()), 0
        for x, y, n in zip(*(map(mpmath.mpf, column) for column in data.values()), strict=True):
            eta, t = a + b * x, mpmath.mpf(model.theta or 1)
            total += y * eta - mpmath.loggamma(y + 1)
            if family == "poisson":
                total -= mpmath.exp(eta)
            elif family == "binomial":
                total += mpmath.loggamma(n + 1) - mpmath.loggamma(n - y + 1)
                total -= n * mpmath.log1p(mpmath.exp(eta))
            else:
                total += mpmath.loggamma(y + t) - mpmath.loggamma(t) + t * mpmath.log(t)
                total -= (y + t) * mpmath.log(t + mpmath.exp(eta))
    assert model.max_log_likelihood == pytest.approx(float(total), abs=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "mean"), [(2, 2), (2, 4), (3, 3), (4, 2)])
def test_the_default_test_of_few_counts_holds_its_size(groups, mean):
    size = 0
    for y in itertools.combinations_with_replacement(range(4 * mean + 1), groups):
        chance = stats.poisson.pmf(y, mean).prod() * len(set(itertools.permutations(y)))
        if any(y) and chance > 1e-5:
            model = sn.GLM("y ~ g", {"y": y, "g": list("abcd"[:groups])}, "poisson")
            size += chance * (sn.pvalue(model, "g = 0").p < 0.05)
    assert 0.015 < size < 0.065


def test_the_test_of_a_term_is_skovgaards_formula():
    y = np.array([4, 11, 6, 15])
    mean, w = y.mean(), 2 * special.kl_div(y, y.mean()).sum()
    pearson, spans = ((y - mean) ** 2 / mean).sum(), (y - mean) @ np.log(y / mean)
    gamma = pearson**1.5 / math.sqrt(w) / spans * math.sqrt(np.prod(mean / y))
    model = sn.GLM("y ~ g", {"y": y, "g": list("abcd")}, "poisson")
    found = sn.pvalue(model, "g = 0")
    assert (found.method, found.df) == ("rstar", 3)
    assert found.statistic == pytest.approx(w * (1 - math.log(gamma) / w) ** 2, rel=1e-6)
    curved = sn.pvalue(model, "g[T.b] = g[T.c]^3 and g[T.c] = 0 and exp(g[T.d]) = 1")
    assert curved.p == pytest.approx(found.p, rel=1e-4)


def test_overdispersed_counts_get_the_quasi_likelihood_tests():
    data = trial(0)
    model, *smaller = (
        sn.GLM(f"count ~ {s}", data, "poisson") for s in ("arm + site", "site", "arm")
    )
    for text, other, df in zip(("arm = 0", "site = 0"), smaller, (1, 2), strict=True):
        ratio = (other.deviance - model.deviance) / df / model.dispersion
        found = sn.pvalue(model, text)
        assert (found.method, found.p) == ("quasi", pytest.approx(stats.f.sf(ratio, df, 56)))
    curve = sn.confidence(model, "arm")
    assert curve.pvalue(curve.interval()) == pytest.approx(0.05)


def test_large_data_keep_the_plain_root_but_for_a_rare_level():
    data = trial(0, 40_000)
    data["rare"] = np.arange(40_000) < 12
    model = sn.GLM("y ~ x + rare", data, "binomial")
    plain, modified = (sn.confidence(model, "x", method) for method in (None, "rstar"))
    assert plain.method == "likelihood"
    assert modified.cdf(plain.lower) == pytest.approx(0.025, abs=1e-3)
    assert sn.confidence(model, model.columns[-1]).method == "rstar"


@pytest.mark.parametrize("effect", [stats.norm(0, 1), stats.norm(1, 30), stats.cauchy(0, 0.7)])
def test_an_effects_prior_gives_a_bayes_factor_under_separation(effect):
    """With the intercept integrated out, counts of 7 and 0 have a likelihood of (1 + e^b)^-7."""
    mass = integrate.quad(lambda u: special.expit(-effect.ppf(u)) ** 7, 0, 1)[0]
    for formula, rows in (("y ~ arm", slice(2)), ("y ~ arm + other", slice(3))):
        data = {"y": [7, 0, 0], "arm": [0, 1, 0], "other": [0, 0, 1]}
        model = sn.GLM(formula, {name: column[rows] for name, column in data.items()}, "poisson")
        found = sn.bayes_factor(model, "arm = 0", effect=effect)
        assert abs(found.log_bf01 - math.log(0.5**7 / mass)) < 4 * found.error < 0.05


def test_a_likelihood_that_rises_for_ever_needs_a_prior_with_thin_tails():
    model = sn.GLM("y ~ arm", {"y": [0, 3], "n": [3, 3], "arm": [0, 1]}, "binomial", trials="n")
    a, b = np.ix_(np.linspace(-40, 20, 601), np.linspace(-20, 20, 401))
    likelihood = (special.expit(-a) ** 3 * special.expit(a + b) ** 3).sum(axis=0)
    expected = likelihood[200] / np.trapezoid(likelihood * stats.norm.pdf(b[0], 0, 3), b[0])
    found = sn.bayes_factor(model, "arm = 0", effect=stats.norm(0, 3))
    assert abs(found.log_bf01 - math.log(expected)) < 4 * found.error < 0.1
    with pytest.raises(sn.UnsupportedError, match="rises without end"):
        sn.bayes_factor(model, "arm = 0", effect=stats.cauchy())


def test_many_levels_keep_their_own_log_odds_though_some_are_separated():
    rng = np.random.default_rng(0)
    trials = rng.integers(2, 12, 200)
    events = np.append(1, rng.binomial(trials[1:], 0.4))
    data = {"y": events, "n": trials, "site": [f"s{k:03}" for k in range(200)]}
    model = sn.GLM("y ~ site", data, "binomial", trials="n")
    logs = special.logit(events / trials)
    assert {-np.inf, np.inf} < set(logs)
    expected = np.append(logs[0], logs[1:] - logs[0])
    assert list(model.coefficients.values()) == pytest.approx(expected, abs=1e-8)


def test_a_separated_reference_level_leaves_open_only_what_it_must():
    data = {"y": [0, 2, 3, 0, 5, 1], "site": list("abcdef"), "n": [5] * 6}
    found = sn.GLM("y ~ site", data, "binomial", trials="n").coefficients
    expected = [-np.inf, np.inf, np.inf, np.nan, np.inf, np.inf]
    assert list(found.values()) == pytest.approx(expected, nan_ok=True)


def test_a_rare_reference_level_keeps_its_digits():
    sizes = np.append(3, np.full(99, 400))
    sites = np.arange(100).repeat(sizes)
    y = np.random.default_rng(0).poisson(3, len(sites))
    model, totals = sn.GLM("y ~ C(site)", {"y": y, "site": sites}, "poisson"), np.bincount(sites, y)
    errors = np.sqrt(1 / totals[0] + np.append(0, 1 / totals[1:]))
    assert list(model.standard_errors.values()) == pytest.approx(errors, rel=1e-6)


def test_an_evalue_does_not_depend_on_those_asked_before():
    rng = np.random.default_rng(0)
    data = {"y": rng.poisson(4, 300), "site": np.resize(list("abcdefghijkl"), 300)}
    used, fresh = (sn.GLM("y ~ site", data, "poisson") for _ in range(2))
    sn.summary(used)
    one, other = (sn.evalue(model, "`site[T.c]` = 0") for model in (used, fresh))
    assert (one.ev, one.error, one.diagnostics) == (other.ev, other.error, other.diagnostics)


@pytest.mark.parametrize("quantity", ["x * exp(arm)", "x * arm"])
def test_limits_of_a_curved_quantity_are_where_its_test_has_their_level(quantity):
    model = sn.GLM("y ~ x + arm", trial(1), "binomial")
    for limit in sn.confidence(model, quantity).interval():
        assert sn.pvalue(model, f"{quantity} = {limit}").p == pytest.approx(0.05, rel=1e-3)


@pytest.mark.parametrize(("more", "fewer"), [(12, 1), (18, 2), (45, 3), (50, 1)])
def test_limits_of_lopsided_pairs_hold_the_conditional_ones(more, fewer):
    """An intercept for each pair doubles the estimate, so a vast correction has a cause."""
    n = more + fewer
    pairs = {"y": [1, 0] * more + [0, 1] * fewer, "x": [1, 0] * n, "pair": np.arange(n).repeat(2)}
    model = sn.GLM("y ~ x + C(pair)", pairs, "binomial")
    found = sn.confidence(model, "x")
    exact = special.logit(stats.beta.ppf([0.025, 0.975], more + 0.5, fewer + 0.5))  # near mid-P's
    assert 0 < found.lower < exact[0] < exact[1] < found.upper
    assert found.lower < found.median < 0.6 * found.estimate
    for limit in found.interval():
        assert sn.pvalue(model, f"x = {limit}").p == pytest.approx(0.05, rel=1e-3)


@pytest.mark.parametrize("gap", [-0.06, 0.02, 0.05])
def test_rstar_is_its_formula_beside_the_estimate(gap):
    """For three pairs to one, the profile and the information have closed forms."""
    pairs = {"y": [1, 0] * 3 + [0, 1], "x": [1, 0] * 4, "pair": np.arange(4).repeat(2)}
    model, best = sn.GLM("y ~ x + C(pair)", pairs, "binomial"), 2 * math.log(3)
    value = best + gap * model.standard_errors["x"]
    p = special.expit(np.array([best, value]) / 2)
    logs, variances = 6 * np.log(p) + 2 * np.log1p(-p), p * (1 - p)
    r = math.copysign(math.sqrt(2 * (logs[0] - logs[1])), gap)
    q = (value - best) * math.sqrt(2 * variances[0]) * (variances[0] / variances[1]) ** 2
    found = special.ndtri(sn.confidence(model, "x").cdf(value))
    assert found == pytest.approx(r + math.log(q / r) / r, abs=1e-5)


def test_an_infinite_theta_allows_for_the_spread_that_the_coefficients_used():
    """With nine coefficients in 20 rows, a quarter of the studies show no overdispersion."""
    rng, lower = np.random.default_rng(0), []
    while len(lower) < 20:
        columns = {f"x{j}": rng.normal(size=20) for j in range(8)}
        counts = rng.negative_binomial(1, 0.25, 20)
        model = sn.GLM(f"y ~ {' + '.join(columns)}", columns | {"y": counts}, "negative-binomial")
        with suppress(sn.ConvergenceError, sn.UnsupportedError):
            if (found := sn.confidence(model, "theta")).estimate == math.inf:
                lower.append(found.lower)
                assert found.cdf(found.lower) == pytest.approx(0.025, rel=1e-3)
    assert sum(limit > 1 for limit in lower) <= 2


def test_a_level_without_counts_says_nothing_of_an_infinite_theta():
    y, x = [4, 5, 3, 6, 5, 4, 7, 6], list(range(8))
    plain = sn.GLM("y ~ x", {"y": y, "x": x}, "negative-binomial")
    rows = {"y": [*y, 0], "x": [*x, 0], "g": [0] * 8 + [1]}
    models = plain, sn.GLM("y ~ x + g", rows, "negative-binomial")
    before, after = (sn.pvalue(model, "theta = 2").log_p for model in models)
    assert after / (6 / 9) == pytest.approx(before / (6 / 8), rel=1e-5)  # the shares of rows left
