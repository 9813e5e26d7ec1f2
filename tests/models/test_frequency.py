"""A row with a frequency is that many rows, and a row with a precision is a rescaled one."""

import pickle

import numpy as np
import pytest

import sharpnull as sn
from sharpnull.numerics.frequencies import summing_rule


def table(rows=30, most=4, seed=0):
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=rows), np.arange(rows) % 2
    time = np.ceil(8 * rng.weibull(1.5, rows) * np.exp(0.3 * x))
    data = {
        "x": x,
        "arm": arm,
        "site": rng.choice(["a", "b", "c"], rows),
        "y": x + rng.normal(size=rows),
        "yes": (rng.random(rows) < 0.4 + 0.2 * arm) * 1,
        "hits": rng.binomial(6, 0.4, rows),
        "trials": np.full(rows, 6),
        "count": rng.negative_binomial(2, 0.3, rows),
        "time": time,
        "entry": time * rng.choice([0, 0.5], rows),
        "seen": (rng.random(rows) < 0.7) * 1,
        "f": rng.integers(0, most, rows),
    }
    data["x"][3], data["f"][3] = np.nan, 2
    return data


def written_out(data):
    return {name: column.repeat(data["f"]) for name, column in data.items()}


MODELS = {
    "linear": lambda d, **f: sn.Regression("y ~ arm + x", d, **f),
    "precision": lambda d, **f: sn.Regression("y ~ arm + x", d, precision="time", **f),
    "logit": lambda d, **f: sn.GLM("yes ~ arm + x", d, "binomial", **f),
    "probit": lambda d, **f: sn.GLM("yes ~ arm + x", d, "binomial", "probit", prior="weak", **f),
    "trials": lambda d, **f: sn.GLM("hits ~ arm + x", d, "binomial", "cloglog", "trials", **f),
    "poisson": lambda d, **f: sn.GLM("count ~ arm + x", d, "poisson", exposure="time", **f),
    "negative": lambda d, **f: sn.GLM("count ~ arm + x", d, "negative-binomial", **f),
    "cox": lambda d, **f: sn.Survival("time ~ arm + x", d, "seen", **f),
    "strata": lambda d, **f: sn.Survival("time ~ arm + x", d, "seen", "cox", "entry", "site", **f),
    "weibull": lambda d, **f: sn.Survival("time ~ arm + x", d, "seen", "weibull", "entry", **f),
    "lognormal": lambda d, **f: sn.Survival(
        "time ~ arm + x", d, "seen", "lognormal", "entry", prior="weak", **f
    ),
}


@pytest.mark.parametrize(("rows", "most"), [(20, 4), (30, 90)])
@pytest.mark.parametrize("name", MODELS)
def test_frequencies_are_repeated_rows(name, rows, most):
    data = table(rows, most)
    one, other = MODELS[name](data, frequency="f"), MODELS[name](written_out(data))
    assert (one.n, one.dropped, one.prior) == (other.n, 2, other.prior)
    assert one.describe().replace(" by the frequency f", "") == other.describe()
    assert one.coefficients == pytest.approx(other.coefficients, rel=1e-7)
    assert one.standard_errors == pytest.approx(other.standard_errors, rel=1e-6)
    assert one.quality() == pytest.approx(other.quality(), rel=1e-7)
    assert one.caveats(frozenset()) == other.caveats(frozenset())
    for text in ("arm = 0", "arm = x = 0"):
        found, wanted = sn.pvalue(one, text), sn.pvalue(other, text)
        assert (found.method, found.p) == (wanted.method, pytest.approx(wanted.p, rel=1e-5))
    found, wanted = sn.evalue(one, "arm = 0"), sn.evalue(other, "arm = 0")
    assert found.ev == pytest.approx(wanted.ev, rel=1e-5, abs=5 * (found.error + wanted.error))
    assert pickle.loads(pickle.dumps(one)).coefficients == one.coefficients


@pytest.mark.parametrize("name", MODELS)
def test_billions_of_rows_are_never_written_out(name):
    data = table()
    few, many = (MODELS[name](data | {"f": data["f"] * k}, frequency="f") for k in (10**5, 10**9))
    assert many.n == few.n * 10**4
    assert many.coefficients == pytest.approx(few.coefficients, rel=1e-4)
    error = many.standard_errors["arm"]
    assert error == pytest.approx(few.standard_errors["arm"] / 100, rel=1e-4)
    low, high = sn.confidence(many, "arm", "likelihood").interval()
    assert high - low == pytest.approx(2 * 1.959964 * error, rel=1e-3)


@pytest.mark.parametrize("name", ["logit", "trials", "negative", "strata", "weibull"])
def test_each_repeated_row_is_simulated_apart(name):
    model = MODELS[name](table(30, 40), frequency="f")
    truth = model._fits.theta.repeat(60, axis=0)
    found = [m.coefficients["arm"] for m in model.replicates(truth, np.random.default_rng(0))]
    assert np.std(found) == pytest.approx(model.standard_errors["arm"], rel=0.3)


@pytest.mark.parametrize(
    "term",
    [
        "center(x)",
        "scale(x)",
        "standardize(x)",
        "scale(x, center=1)",
        "poly(x, 3)",
        "bs(x, df=6)",
        "cr(x, df=3, constraints='center')",
        "0 + cc(x, df=4)",
    ],
)
def test_transforms_learn_from_the_repeated_rows(term):
    data = table(40, 9)
    one = sn.Regression(f"y ~ {term}", data, frequency="f")
    other = sn.Regression(f"y ~ {term}", written_out(data))
    assert one.coefficients == pytest.approx(other.coefficients, rel=1e-8)


@pytest.mark.parametrize(
    ("outcome", "strata", "text", "method"),
    [
        ("yes", None, "p1 = p2", None),
        ("yes", "site", "odds_ratio = 1", None),
        ("site", None, "homogeneity", None),
        ("y", None, "mu1 = mu2", None),
        ("time", None, "mu1 = mu2", "wilcoxon"),
    ],
)
def test_from_rows(outcome, strata, text, method):
    data = table()
    one = sn.from_rows(data, outcome, "arm", strata, frequency="f")
    other = sn.from_rows(written_out(data), outcome, "arm", strata)
    assert one.describe() == other.describe()
    assert sn.pvalue(one, text, method).p == pytest.approx(sn.pvalue(other, text, method).p)


@pytest.mark.parametrize("family", ["weibull", "lognormal"])
def test_the_prior_of_a_type_two_row_counts_the_repeated_rows(family):
    def priors(data, **frequency):
        model = sn.Survival("time ~ arm * x", data, "seen", family, "entry", **frequency)
        return [row.model().prior for row in model.questions() if row.model]

    wanted = priors(written_out(table()))
    assert len(wanted) == 2
    assert priors(table(), frequency="f") == wanted


def test_a_level_that_stands_for_no_rows_is_gone():
    data = {"y": [1, 2, 4, 3, 9], "g": list("aabbc"), "f": [2, 1, 1, 3, 0]}
    model = sn.Regression("y ~ .", data, frequency="f")
    assert (model.columns, model.n, model.dropped) == (("Intercept", "g[T.b]"), 7, 0)


@pytest.mark.parametrize(
    ("role", "values", "words"),
    [
        ("frequency", [1, -1, 2, 1], "row 1: w is -1, but a frequency cannot be negative"),
        ("frequency", [1, 1, 2.5, 1], "row 2: w is 2.5, but a frequency is a whole.*robust"),
        ("frequency", [0, 0, 0, 0], "0 in every usable row"),
        ("frequency", [1, 1, 1, 1e13], "the limit is 1e"),
        ("frequency", list("1x11"), "row 1: w is 'x'"),
        ("precision", [1, 0, 2, 1], "row 1: w is 0, but a precision must be above 0"),
    ],
)
def test_bad_weights(role, values, words):
    with pytest.raises(sn.DataError, match=words):
        sn.Regression("y ~ 1", {"y": [1, 2, 4, 3], "w": values}, **{role: "w"})


def test_precision_is_a_rescaling_of_the_rows():
    data = table()
    root = np.sqrt(data["time"])
    scaled = {"y": data["y"] * root, "one": root, "arm": data["arm"] * root}
    one = sn.Regression("y ~ arm", data, precision="time")
    other = sn.Regression("y ~ 0 + one + arm", scaled)
    for name in ("arm", "sigma"):
        assert sn.confidence(one, name).interval() == pytest.approx(
            sn.confidence(other, name).interval()
        )
    assert one.max_log_likelihood == pytest.approx(other.max_log_likelihood + np.log(root).sum())


@pytest.mark.parametrize("count", [1, 2, 14, 15, 57, 1000, 123_457])
def test_the_rule_that_sums_efrons_terms(count):
    (nodes, weights), each = summing_rule(count), np.arange(1.0, count + 1)
    for f in (np.log, np.reciprocal, lambda j: (j + 0.3) ** -2):
        assert f(nodes) @ weights == pytest.approx(f(each).sum(), rel=1e-12, abs=1e-14)
