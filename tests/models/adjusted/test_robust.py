"""Sandwich errors against their definitions: refits, and sums written out."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sharpnull as sn

RNG = np.random.default_rng(0)
SITE = np.arange(60).repeat(RNG.integers(1, 9, 60))
N = len(SITE)
DATA = {"site": SITE, "x": RNG.normal(size=N), "g": RNG.choice(list("abc"), N)}
DATA |= {"y": RNG.normal(DATA["x"]), "k": RNG.poisson(2, N), "e": RNG.integers(0, 2, N)}
DATA |= {"t": RNG.integers(1, 30, N), "w": RNG.uniform(1, 9, N), "f": RNG.integers(1, 4, N)}
MODELS = {
    "linear": lambda data, **more: sn.Regression("y ~ x + g", data, **more),
    "logit": lambda data, **more: sn.GLM("e ~ x + g", data, "binomial", **more),
    "probit": lambda data, **more: sn.GLM("e ~ x + g", data, "binomial", "probit", **more),
    "poisson": lambda data, **more: sn.GLM("k ~ x + g", data, "poisson", **more),
    "ordinal": lambda data, **more: sn.GLM("I(minimum(k, 3)) ~ x + g", data, "ordinal", **more),
    "cox": lambda data, **more: sn.Survival("t ~ x + g", data, "e", **more),
    "weibull": lambda data, **more: sn.Survival("t ~ x + g", data, "e", "weibull", **more),
}


def rows(chosen, data=DATA):
    return {name: column[chosen] for name, column in data.items()}


def estimates(model):
    return np.array(list(model.coefficients.values()))


@pytest.mark.parametrize("name", MODELS)
def test_the_jackknife_is_that_of_refits(name):
    make = MODELS[name]
    steps = np.array([estimates(make(rows(g != SITE))) for g in range(60)]) - estimates(make(DATA))
    model = make(DATA).robust("site")
    near = 1e-10 if name == "linear" else 0.06  # one step of Newton's method stands for a refit
    assert model.se == pytest.approx(np.sqrt((steps**2).sum(axis=0) * 59 / 60), near)
    assert model.df == 59


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_hc0_is_the_derivative_in_each_clusters_weight(name):
    fit = MODELS[name](DATA | {"t": DATA["t"] + np.arange(N) / N})

    def moved(g, by):
        data = DATA | {"t": DATA["t"] + np.arange(N) / N, "v": DATA["w"] * (1 + by * (g == SITE))}
        return estimates(MODELS[name](data).robust(weights="v"))

    steps = np.array([(moved(g, 1e-3) - moved(g, -1e-3)) / 2e-3 for g in range(60)])
    assert fit.robust("site", "hc0", "w").cov == pytest.approx(steps.T @ steps, 1e-4, 1e-8)


@pytest.mark.parametrize("cluster", [None, "site"])
@pytest.mark.parametrize("name", MODELS)
def test_a_frequency_is_so_many_rows(name, cluster):
    short = MODELS[name](DATA, frequency="f").robust(cluster, weights="w")
    long = MODELS[name](rows(np.arange(N).repeat(DATA["f"]))).robust(cluster, weights="w")
    assert short.cov == pytest.approx(long.cov, 1e-6)
    assert sn.pvalue(short, "g = 0").p == pytest.approx(sn.pvalue(long, "g = 0").p, 1e-6)


@pytest.mark.parametrize("kind", ["hc0", "hc1", "hc3"])
def test_rows_alone(kind):
    x = np.column_stack([np.ones(N), DATA["x"]])
    pull = np.linalg.pinv(x)
    residuals, leverages = DATA["y"] - x @ pull @ DATA["y"], (x @ pull).diagonal()
    factor = {"hc0": 1, "hc1": N / (N - 2), "hc3": (1 - leverages) ** -2}[kind]
    model = sn.Regression("y ~ x", DATA).robust(kind=kind)
    assert model.cov == pytest.approx(pull * factor * residuals**2 @ pull.T)


def test_a_far_origin_changes_no_slope():
    far = sn.Regression("y ~ x", DATA | {"x": DATA["x"] + 1e8}).robust("site")
    assert far.se[1] == pytest.approx(sn.Regression("y ~ x", DATA).robust("site").se[1], 1e-6)


def test_a_small_group_gets_its_own_degrees_of_freedom():
    y, small = RNG.normal(size=403), np.arange(403) < 3
    model = sn.Regression("y ~ small", {"y": y, "small": small * 1}).robust()
    parts = np.array([1 / 2, 1 / 399])  # the expected squares of each group's error
    test = sn.pvalue(model, "small = 0")
    assert test.method == "satterthwaite"
    assert test.df == pytest.approx(parts.sum() ** 2 / (parts**2 @ parts))
    assert test.p == pytest.approx(2 * stats.t.sf(abs(model.value[1] / model.se[1]), test.df))
    assert sn.evalue(model, "small = 0", marginal=True).ev == pytest.approx(test.p)
    assert not sn.evalue(model, "small = 0").sev_reliable
    assert sn.pvalue(model, "small = 0", "t").df == 401


@pytest.mark.slow
@pytest.mark.parametrize("null", ["`arm[T.1]` = 0", "arm = 0"])
def test_few_treated_clusters_keep_the_size(null):
    rng, site = np.random.default_rng(1), np.arange(30).repeat(4)
    arm = np.array(list("0123"))[np.where(site < 9, 1 + site // 3, 0)]
    rejected = 0
    for _ in range(500):
        data = {"y": rng.normal(size=30)[site] + rng.normal(size=120), "arm": arm, "site": site}
        data["arm"] = pd.Categorical(arm)
        rejected += sn.pvalue(sn.Regression("y ~ arm", data).robust("site"), null).p < 0.05
    assert rejected <= 0.065 * 500


def test_the_clusters_own_effects_are_left_out():
    model = sn.Regression("y ~ x + C(site)", DATA).robust("site")
    assert model.columns == ("x",)
    assert "single cluster" in str(sn.summary(model))


def test_type_two_rows_do_not_depend_on_labels():
    def p(data):
        return sn.summary(sn.Regression("y ~ x * g", data).robust()).tests["x"].p

    assert p(DATA) == pytest.approx(p(DATA | {"g": np.where(DATA["g"] == "a", "z", DATA["g"])}))


def test_a_poisson_fit_of_yes_or_no_points_to_risk_ratios():
    fit = sn.GLM("e ~ x", DATA, "poisson")
    assert "robust()" in str(sn.pvalue(fit, "x = 0"))
    assert sn.confidence(fit.robust(), "x").ratio_name == "risk ratio"


def test_it_survives_pickling_and_a_dot_keeps_its_columns():
    data = pd.DataFrame({name: DATA[name] for name in ("y", "x")})
    fit = sn.Regression("y ~ .", data)
    data["site"] = SITE
    assert pickle.loads(pickle.dumps(fit)).robust("site").columns == ("Intercept", "x")


@pytest.mark.parametrize(
    ("changes", "given", "message"),
    [
        ({"site": 0 * SITE}, {"cluster": "site"}, "one cluster"),
        ({"site": SITE % 3}, {"cluster": "site"}, "3 clusters cannot"),
        ({"site": np.where(SITE == 2, np.nan, SITE)}, {"cluster": "site"}, "site is missing in"),
        ({"w": DATA["w"] - 2}, {"weights": "w"}, "must be above 0"),
        ({}, {"cluster": "centre"}, "not a column"),
        ({}, {"kind": "hc2"}, "hc3"),
    ],
)
def test_bad_input(changes, given, message):
    with pytest.raises(sn.SharpnullError, match=message):
        MODELS["linear"](DATA | changes).robust(**given)


def test_changed_data_a_prior_and_separation_are_refused():
    fit = MODELS["linear"](data := {name: column.copy() for name, column in DATA.items()})
    data["x"][5] += 1
    with pytest.raises(sn.DataError, match="have changed"):
        fit.robust()
    with pytest.raises(sn.OptionError, match="prior"):
        MODELS["logit"](DATA, prior="weak").robust()
    with pytest.raises(sn.DataError, match="no finite estimate"):
        MODELS["logit"](DATA | {"e": DATA["e"] * (DATA["g"] != "c")}).robust()
