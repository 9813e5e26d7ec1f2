"""Curves and SciPy's families, against closed forms, SciPy's own fits and plain quadrature."""

import json

import numpy as np
import polars as pl
import pytest
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import sharpnull as sn
from sharpnull.cli import main
from sharpnull.models.nonlinear.curve import curve_of

RNG = np.random.default_rng(0)
X = np.linspace(0, 10, 30)
DATA = {"x": X, "y": RNG.normal(5 * np.exp(-0.3 * X), 0.3)}
DECAY = sn.Nonlinear("y ~ a * exp(-k * x)", DATA)
CURVES = {
    "low + (high - low) / (1 + (x / c)^h)": {"low": 1, "high": 9, "c": 3, "h": 2.5},
    "top / (1 + exp((mid - x) / s))": {"top": 9, "mid": 4, "s": 1.2},
    "a * exp(-b * exp(-c * x))": {"a": 9, "b": 4, "c": 0.6},
    "a * (exp(-k * x) - exp(-m * x))": {"a": 15, "k": 0.2, "m": 1.3},
    "b + a * exp(-((x - m) / w)^2)": {"b": 1, "a": 8, "m": 6, "w": 1.1},
    "a * sin(w * x + p)": {"a": 5, "w": 4.1, "p": 0.4},
    "a * tanh(k * x) + arctan(b * x) + lgamma(x + c^2)": {"a": 5, "k": 0.3, "b": 9, "c": 2},
}


@pytest.mark.parametrize("text", CURVES)
def test_derivatives_are_those_of_differences(text):
    curve = curve_of(f"y ~ {text}", ("x",))
    point = np.array([CURVES[text][name] for name in curve.parameters], float)
    with np.errstate(all="ignore"):
        steps = 1e-6 * np.eye(len(point))
        rises = curve.values(point + steps, X[None]) - curve.values(point - steps, X[None])
        assert curve.jets(point, X[None])[1] == pytest.approx(rises / 2e-6, abs=1e-6)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e5])
@pytest.mark.parametrize("text", list(CURVES)[:-1])
def test_ordinary_curves_need_no_start_in_any_units(text, unit):
    curve = curve_of(f"y ~ {text}", ("x",))
    with np.errstate(all="ignore"):
        y = curve.values(np.array([CURVES[text][n] for n in curve.parameters], float), X[None])
    y += np.random.default_rng(1).normal(0, 0.2, len(X))
    best = sn.Nonlinear(f"y ~ {text}", {"x": X, "y": y}, CURVES[text]).deviance
    assert sn.Nonlinear(f"y ~ {text}", {"x": unit * X, "y": y / unit}).deviance == pytest.approx(
        best / unit**2
    )


def test_the_profile_is_that_of_least_squares():
    def squares(k):
        return np.linalg.lstsq(np.exp(-k * X)[:, None], DATA["y"])[1][0]

    best = optimize.minimize_scalar(squares, (0.2, 0.4), tol=1e-12)
    assert (DECAY.coefficients["k"], DECAY.deviance) == pytest.approx((best.x, best.fun))
    for limit in sn.confidence(DECAY, "k").interval(0.99):
        assert (squares(limit) / best.fun - 1) * 28 == pytest.approx(stats.f.isf(0.01, 1, 28))
        assert sn.pvalue(DECAY, f"log(2) / k = {np.log(2) / limit}").p == pytest.approx(0.01, 1e-5)
    cov = optimize.curve_fit(lambda x, a, k: a * np.exp(-k * x), X, DATA["y"])[1]
    assert list(DECAY.standard_errors.values()) == pytest.approx(cov.diagonal() ** 0.5, 1e-4)


def test_a_straight_line_however_written_is_a_regression():
    line, bent = sn.Regression("y ~ x", DATA), sn.Nonlinear("y ~ a - exp(b) * x", DATA)
    found = sn.evalue(bent, "exp(b) = 0.35")
    assert found.ev == pytest.approx(sn.evalue(line, "x = -0.35").ev, abs=4 * found.error)
    p = sn.pvalue(line, "Intercept = 4 and x = -0.4").p
    assert sn.pvalue(bent, "a = 4 and exp(b) = 0.4").p == pytest.approx(p, 1e-5)
    own, other = (sn.predictive(model.at({"x": [3, 12]}), 4) for model in (bent, line))
    assert own.cdf(other.ppf(0.9)) == pytest.approx(0.9, abs=4 * own.error)
    assert own.cdf(own.ppf(0.2)) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ a * b * exp(-k * x)", {}, "cannot identify a, b"),
        ("y ~ a * exp(-k * time)", {}, "misspelt column"),
        ("y ~ a * exp(-k * x)", {"params": {"k": sn.Interval(1, 2)}}, "k at an end"),
        ("y ~ a * exp(-k * x)", {"start": {"x": 1}}, "no parameter"),
        ("y ~ a * exp(-k * x)", {"prior": {"a": stats.norm()}}, "lacks k"),
        ("y ~ a * log(x - 20)", {}, "undefined"),
        ("y ~ a * open(x)", {}, "unknown function"),
        ("y ~ a * y", {}, "its own response"),
        ("y ~ 2 * x", {}, "parameters"),
    ],
)
def test_a_bad_curve(formula, options, message):
    with pytest.raises(sn.SharpnullError, match=message):
        sn.Nonlinear(formula, DATA, **options)


@pytest.mark.slow
def test_the_figure_and_the_command(tmp_path, capsys):
    x, y = sn.plot(DECAY, ax=Figure().subplots()).lines[0].get_data()
    assert y == pytest.approx(DECAY.coefficients["a"] * np.exp(-DECAY.coefficients["k"] * x))
    pl.DataFrame(DATA).write_csv(path := tmp_path / "decay.csv")
    options = ["--nonlinear", "--start", "k=0.5", "--null", "k = 0.3", "--json"]
    assert main(["regression", str(path), DECAY.formula, *options]) == 0
    assert json.loads(capsys.readouterr().out)["p"] == pytest.approx(sn.pvalue(DECAY, "k = 0.3").p)


def test_a_normal_fit_is_a_normal_sample():
    x = RNG.normal(5e6, 3, 15)
    own, exact = sn.Fit(stats.norm, x), sn.Normal(x)
    assert sn.evalue(own, "scale = 2").ev == pytest.approx(sn.evalue(exact, "sigma = 2").ev, 1e-5)
    law = sn.predictive(own)
    assert law.cdf(5e6) == pytest.approx(sn.predictive(exact).cdf(5e6), abs=4 * law.error)


def test_a_censored_fit_is_a_survival_model():
    t = RNG.weibull(1.5, 40) * 1e4
    own = sn.Fit(stats.weibull_min, np.minimum(t, 1e4), t > 1e4, loc=0)
    other = sn.Survival("t ~ 1", {"t": np.minimum(t, 1e4), "e": t <= 1e4}, "e", "weibull")
    limits = sn.confidence(other, "shape", "likelihood").interval()
    assert sn.confidence(own, "c", "likelihood").interval() == pytest.approx(limits, 1e-5)


def test_a_discrete_fit_with_a_prior_is_conjugate():
    k = RNG.poisson(300, 12)
    own = sn.Fit(stats.poisson, k, prior={"mu": stats.gamma(3, scale=100)})
    below = special.gammainc(3 + k.sum(), 300 * 12.01)
    assert sn.probability(own, "mu < 300").value == pytest.approx(below, 1e-5)


@pytest.mark.parametrize(
    ("family", "fixed", "message"),
    [
        (stats.gamma, {}, "loc=0"),
        (stats.uniform, {"loc": 0}, "free scale"),
        (stats.gamma, {"loc": 2}, "x holds 1"),
        (stats.gamma, {"shape": 2}, "no parameter shape"),
        (stats.gamma, {"loc": 0, "a": -1}, "does not allow"),
        (stats.binom, {}, "whole number"),
        (stats.norm(), {}, "without its parameters"),
    ],
)
def test_a_bad_family(family, fixed, message):
    with pytest.raises(sn.DataError, match=message):
        sn.Fit(family, [1, 3, 4, 7, 9], **fixed)


@pytest.mark.slow
def test_a_posterior_through_a_pole_matches_a_grid():
    """Marske's oxygen demand (Bates and Watts 1988). As k passes 0, a goes through infinity."""
    t, y = np.array([1, 2, 3, 4, 5, 7.0]), np.array([8.3, 10.3, 19, 16, 15.6, 19.8])
    model = sn.Nonlinear("y ~ a * (1 - exp(-k * t))", {"t": t, "y": y})
    k = np.linspace(-5, 25, 1500)[:, None]
    shape, slope = -np.expm1(-k * t), t * np.exp(-k * t)
    length = np.linalg.norm(shape, axis=1, keepdims=True)
    unit = shape / length
    across = np.linalg.norm(slope - unit * (unit * slope).sum(axis=1, keepdims=True), axis=1)
    along, least = unit @ y, y @ y - (unit @ y) ** 2
    u = np.sinh(np.linspace(-5, 5, 601))[:, None]  # a, from its fit, in the residuals' length
    squares = least * (1 + u**2)
    weights = np.abs(along + u * least**0.5) / length.T * across * least**0.5 * np.hypot(1, u)
    weights *= squares**-3
    level = -3.5 * np.log(np.interp(1, k[:, 0], least) / 7) - 3.5
    sigmas = np.sqrt(squares[..., None] / stats.chi2.ppf((np.arange(24) + 0.5) / 24, 6))
    below = (-7 * np.log(sigmas) - squares[..., None] / (2 * sigmas**2) < level).mean(axis=2)
    found = sn.evalue(model, "k = 1")
    assert abs(found.ev - np.average(below, weights=weights)) < 3 * found.error < 0.006


def test_a_broken_stick_may_break_at_a_row():
    x = np.linspace(0, 10, 40)
    y = np.random.default_rng(3).normal(2 + 0.8 * np.maximum(x - 4, 0), 0.5)
    model = sn.Nonlinear("y ~ a + b * (abs(x - c) + x - c) / 2", {"x": x, "y": y})
    breaks = np.linspace(1, 9, 801)
    least = min(np.polyfit(np.maximum(x - c, 0), y, 1, full=True)[1][0] for c in breaks)
    assert least - 0.01 < model.deviance <= least
    assert model.coefficients["c"] == pytest.approx(x[14])


@pytest.mark.slow
def test_a_mirror_image_is_named_beside_the_posterior():
    y = np.random.default_rng(0).normal(8 * np.exp(-(((X - 5) / 2) ** 2)), 0.3)
    model = sn.Nonlinear("y ~ a * exp(-((x - 5) / w)^2)", {"x": X, "y": y})
    assert "mirror image" in " ".join(str(sn.posterior(model, "w")).split())


@pytest.mark.parametrize(
    ("family", "shapes", "fixed"),
    [
        ("binom", (10, 0.3), {"n": 10}),
        ("betabinom", (10, 2, 3), {"n": 10}),
        ("nbinom", (3, 0.3), {}),
    ],
)
def test_counts_whose_family_has_a_limit_or_a_whole_shape(family, shapes, fixed):
    law = getattr(stats, family)
    x = law.rvs(*shapes, size=100, random_state=0)
    model = sn.Fit(law, x, **fixed)
    given = tuple(fixed.values())
    best = optimize.minimize(
        lambda v: -law.logpmf(x, *given, *v).sum(), shapes[len(given) :], method="Nelder-Mead"
    )
    found = sn.confidence(model, model.parameters[0])
    assert found.estimate == pytest.approx(best.x[0], 1e-3)
    assert found.interval().lower < found.estimate < found.interval().upper


def test_a_range_that_moves_with_a_shape_rules_out_rstar():
    x = stats.genextreme.rvs(0.2, size=60, random_state=1)
    assert sn.confidence(sn.Fit(stats.genextreme, x), "c").method == "likelihood"
    assert not sn.Fit(stats.pearson3, x).has_rstar
    assert sn.Fit(stats.gumbel_r, x).has_rstar


def test_a_predictive_has_its_variance():
    found, n = sn.predictive(sn.Fit(stats.norm, DATA["y"])), len(X)
    exact = DATA["y"].var(ddof=1) * (1 + 1 / n) * (n - 1) / (n - 3)
    assert found.var() == pytest.approx(exact, 0.01)


def test_a_broken_sticks_profile_tries_each_gap():
    x = np.arange(1.0, 16)
    y = np.random.default_rng(2).normal(1 + 0.2 * x + 0.6 * abs(x - 7))
    model = sn.Nonlinear("y ~ a + b * x + c * abs(x - k)", {"x": x, "y": y})
    c = sn.confidence(model, "c").interval().upper
    rests = y[:, None] - c * abs(x[:, None] - np.linspace(1, 15, 14001))
    extra = np.polyfit(x, rests, 1, full=True)[1].min() / model.deviance - 1
    assert 11 * extra == pytest.approx(stats.f.isf(0.05, 1, 11), 1e-4)


def test_a_shape_may_stand_in_for_a_fixed_scale():
    x = np.random.default_rng(0).beta(2, 2e6, 30)
    found = sn.confidence(sn.Fit(stats.beta, x, loc=0, scale=1), "a")
    assert found.estimate == pytest.approx(stats.gamma.fit(x, floc=0)[0], 1e-3)


def test_a_product_that_overflows_at_a_draw_of_no_weight():
    rows = {"x": [1, 2, 4, 8, 16.0], "y": [1.2, 3.4, 3.9, 7.4, 8.1]}
    model = sn.Nonlinear("y ~ a * x / (k + x)", rows, params={"k": sn.Positive()})
    median = sn.posterior(model, "a * k").median
    below = sn.probability(model, f"a * k < {median}")
    assert abs(below.value - 0.5) < 6 * below.error < 0.05
