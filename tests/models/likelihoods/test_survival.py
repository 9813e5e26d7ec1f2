"""Survival against its definitions, written out subject by subject."""

import itertools
import math

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import integrate, optimize, special, stats

import sharpnull as sn
from sharpnull.general.smooth.rays import Sums


def study(seed, n=50, tied=False):
    rng = np.random.default_rng(seed)
    x, arm = rng.normal(size=n), np.arange(n) % 2
    entry = rng.exponential(3, n) * (rng.random(n) < 0.6)
    wait, end = rng.exponential(8 * np.exp(-0.5 * x - 0.6 * arm)), rng.exponential(15, n)
    time = entry + np.minimum(wait, end)
    if tied:
        entry, time = np.floor(entry), np.ceil(time)
    levels = {"few": rng.integers(3, size=n), "pairs": np.arange(n) // 2}
    return {"time": time, "event": wait <= end, "entry": entry, "x": x, "arm": arm, **levels}


def comparisons(data, entry, strata):
    """For each stratum's event times: who fails then, and who is at risk."""
    groups = data[strata] if strata else np.zeros(len(data["time"]))
    for group, time in set(zip(groups[data["event"]], data["time"][data["event"]], strict=True)):
        at_risk = (groups == group) & (data["time"] >= time)
        if entry:
            at_risk &= data["entry"] < time
        yield at_risk & data["event"] & (data["time"] == time), at_risk


def efron(data, beta, entry=None, strata=None):
    eta, total = beta[0] * data["x"] + beta[1] * data["arm"], 0.0
    for cases, at_risk in comparisons(data, entry, strata):
        for k in range(cases.sum()):
            shares = np.log1p(-k / cases.sum() * cases[at_risk])
            total -= np.logaddexp.reduce(eta[at_risk] + shares)
        total += eta[cases].sum()
    return total


def assert_is_the_peak(model, log_likelihood, point):
    assert model.max_log_likelihood == pytest.approx(log_likelihood(point), rel=1e-11)
    steps, corners = 1e-3 * np.eye(len(point)), [(1, 1), (-1, -1), (1, -1), (-1, 1)]
    assert max(abs(log_likelihood(point + s) - log_likelihood(point - s)) for s in steps) < 1e-6
    hessian = [
        [sum(i * j * log_likelihood(point + i * u + j * v) for i, j in corners) for u in steps]
        for v in steps
    ]
    errors = np.sqrt(np.linalg.inv(np.divide(hessian, -4e-6)).diagonal())[: len(model.columns)]
    assert list(model.standard_errors.values()) == pytest.approx(errors, rel=1e-4)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("entry", [None, "entry"])
@pytest.mark.parametrize("strata", [None, "few", "pairs"])
def test_coxs_model_is_efrons_likelihood(tied, entry, strata):
    data = study(0, 120 if strata == "pairs" else 40, tied)
    model = sn.Survival("time ~ x + arm", data, "event", entry=entry, strata=strata)
    point = np.array(list(model.coefficients.values()))
    assert_is_the_peak(model, lambda beta: efron(data, beta, entry, strata), point)
    # Risks here span far more than a float can.
    far = efron(data, [900, -40], entry, strata) - model.max_log_likelihood
    found = sn.pvalue(model, "x = 900 and arm = -40", "likelihood")
    assert found.log_p == pytest.approx(far, rel=1e-10)
    assert np.diff(model.log_likelihood_at(np.array([point, [900, -40]]))) == pytest.approx(far)
    risks = point[0] * data["x"] + point[1] * data["arm"]
    signs = [
        np.sign(risks[cases][:, None] - risks[at_risk & ~cases]).ravel()
        for cases, at_risk in comparisons(data, entry, strata)
    ]
    assert model.concordance == pytest.approx((np.concatenate(signs).mean() + 1) / 2)


LAWS = {
    "weibull": lambda eta, shape: stats.weibull_min(shape, scale=np.exp(eta)),
    "exponential": lambda eta, _: stats.expon(scale=np.exp(eta)),
    "lognormal": lambda eta, sigma: stats.lognorm(sigma, scale=np.exp(eta)),
}


@pytest.mark.parametrize("family", LAWS)
@pytest.mark.parametrize("entry", [None, "entry"])
def test_parametric_models_are_scipys_laws(family, entry):
    data = study(1)
    model = sn.Survival("time ~ x", data, "event", family, entry)

    def log_likelihood(point):
        law = LAWS[family](point[0] + point[1] * data["x"], point[-1])
        logs = np.where(data["event"], law.logpdf(data["time"]), law.logsf(data["time"]))
        return (logs - (law.logsf(data["entry"]) if entry else 0)).sum()

    names = model.parameters[: model.space.dim]
    point = np.array([sn.confidence(model, name).estimate for name in names])
    assert_is_the_peak(model, log_likelihood, point)
    assert "time ratio" in str(sn.confidence(model, "x"))


def test_one_coefficient_is_integrated_to_five_digits():
    data = study(2, 16)
    model = sn.Survival("time ~ arm", data, "event")
    grid = np.linspace(-14, 16, 601)
    density = np.exp([efron(data, [0, b]) for b in grid])
    result = sn.evalue(model, "arm = 0")
    ((low, high),) = result.tangent_set
    assert (high, efron(data, [0, low])) == pytest.approx((0, efron(data, [0, 0])), abs=1e-7)

    def mass(first, last):
        area = integrate.fixed_quad(
            np.vectorize(lambda b: math.exp(efron(data, [0, b]))), first, last, n=30
        )
        return area[0] / np.trapezoid(density, grid)

    assert result.ev == pytest.approx(1 - mass(low, high), rel=1e-5)
    assert sn.posterior(model).level(-1, 2) == pytest.approx(mass(-1, 2), rel=1e-5)
    assert "hazard ratio" in str(sn.posterior(model))


def test_the_weibull_evalue_and_posterior_are_sums_over_a_grid():
    data = study(3, 14)
    model = sn.Survival("time ~ 1", data, "event", "weibull")
    eta, shape = np.ix_(np.linspace(-3, 12, 900), np.arange(1, 1001) / 200)
    z = shape * (np.log(data["time"])[:, None, None] - eta)
    logs = (data["event"][:, None, None] * (z + np.log(shape)) - np.exp(z)).sum(axis=0)
    logs += stats.invweibull.logpdf(shape, 1)
    weights = np.exp(logs) / np.exp(logs).sum()
    result = sn.evalue(model, "shape = 0.5")
    assert (
        abs(result.ev - weights[logs <= logs[:, 99].max()].sum())
        < 3 * result.error + 1e-3 * result.ev
    )
    density = 200 * weights[:, 199].sum()
    assert sn.posterior(model, "shape").pdf(1) == pytest.approx(density, rel=5e-3)
    assert sn.bayes_factor(model, "shape = 1").bf01 == pytest.approx(density * math.e, rel=5e-3)


def test_without_censoring_the_default_nears_the_exact_tests():
    data = study(4, 14) | {"event": np.ones(14, bool)}
    model = sn.Survival("time ~ x + arm + C(few)", data, "event", "lognormal")
    exact = sn.Regression("log(time) ~ x + arm + C(few)", data)
    for name in ("x", "sigma"):
        limits = sn.confidence(model, name).interval()
        low, high = sn.confidence(exact, name).cdf(limits)
        assert 0.935 < high - low < 0.96
        assert max(low, 1 - high) < 0.04
    text = "`C(few)[T.1]` = 1 and `C(few)[T.2]` = -1"
    assert sn.pvalue(model, text).log_p == pytest.approx(sn.pvalue(exact, text).log_p, rel=0.1)
    assert sn.confidence(model, "shape").lower == pytest.approx(
        1 / sn.confidence(model, "sigma").upper
    )


@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_an_arm_without_events_has_an_infinite_limit(family):
    data = study(5, 30)
    data["event"] &= data["arm"] == 0
    model = sn.Survival("time ~ x + arm", data, "event", family)
    curve = sn.confidence(model, "arm", "likelihood")
    assert (
        curve.estimate == model.coefficients["arm"] == (-math.inf if family == "cox" else math.inf)
    )
    assert curve.estimate in curve.interval()
    with pytest.raises(sn.UnsupportedError, match=r'arm unbounded; give prior="weak"'):
        sn.posterior(model, "x")
    if family == "cox":
        best = optimize.minimize_scalar(lambda b: -efron(data, [b, curve.upper]))
        assert 2 * (model.max_log_likelihood + best.fun) == pytest.approx(stats.chi2.ppf(0.95, 1))


def test_a_predictor_that_orders_the_times():
    data = study(6, 40)
    data["x"] = -np.log(data["time"])
    curve = sn.confidence(sn.Survival("time ~ x", data, "event"), method="likelihood")
    assert curve.upper == math.inf
    assert -2 * efron(data, [curve.lower, 0]) == pytest.approx(stats.chi2.ppf(0.95, 1))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "truth"),
    [
        ({}, [0.4, -0.5]),
        ({"entry": "entry", "strata": "few"}, [0.4, -0.5]),
        ({"family": "weibull", "entry": "entry"}, [2, 0.4, -0.5, 1.5]),
        ({"family": "lognormal"}, [2, 0.4, -0.5, 0.7]),
    ],
)
def test_simulated_studies_follow_the_truth(options, truth):
    model = sn.Survival("time ~ x + arm", study(7, 400), "event", **options)
    others = list(model.replicates(np.tile(truth, (60, 1)), np.random.default_rng(0)))
    names = model.parameters[: len(truth)]
    found = [[sn.confidence(other, name).estimate for name in names] for other in others]
    assert (np.abs(np.mean(found, axis=0) - truth) < 4 * stats.sem(found)).all()
    if "family" not in options:  # whose baseline keeps the number of events, and so the precision
        error = np.mean([other.standard_errors["arm"] for other in others])
        assert error == pytest.approx(model.standard_errors["arm"], rel=0.06)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"time": [3, -1, 2, 5]}, {}, "row 1: time is -1, but a time cannot be negative"),
        ({"time": [3, 0, 2, 5]}, {"family": "weibull"}, "row 1: time is 0.*above 0"),
        ({"event": [0, 0, 0, 0]}, {}, "no event in any of the 4 rows"),
        ({"event": [1, 2, 2, 1]}, {}, r"either may mean yes; say which, as in I\(event == 2\)"),
        ({"event": [1, 0, 2, 1]}, {}, "row 2: event is 2, but the event must be yes or no"),
        ({"start": [0, 4, 0, 0]}, {"entry": "start"}, "row 1: start is 4, but entry must come"),
        ({}, {"strata": "x"}, "no risk set tells the effect of x"),
        ({"x": [2, 2, 2, 2]}, {}, "rank-deficient"),
        ({"time": [3, 4, 4, 3]}, {"family": "lognormal"}, "no maximum"),
        ({}, {"family": "weibull", "strata": "x"}, "put them in the formula"),
        ({}, {"family": "gompertz"}, "cox, weibull"),
    ],
)
def test_bad_input_is_named(changes, options, message):
    data = {"time": [3, 4, 2, 5], "event": [1, 1, 0, 1], "x": [0, 1, 1, 0]} | changes
    with pytest.raises(sn.SharpnullError, match=message):
        sn.Survival("time ~ x", data, "event", **options)


def test_events_of_another_coding_are_a_comparison():
    data = study(8)
    data["status"] = 1 + data["event"]
    fits = [sn.Survival("time ~ x", data, e) for e in ("event", "status == 2", "I(status == 2)")]
    assert fits[0].coefficients == fits[1].coefficients == fits[2].coefficients


def test_several_columns_of_strata_are_crossed():
    data = study(0)
    data["both"] = 2 * data["few"] + data["arm"]
    one, other = (
        sn.Survival("time ~ x", data, "event", strata=s) for s in (["few", "arm"], "both")
    )
    assert one.coefficients == pytest.approx(other.coefficients)
    assert "stratified by few and arm" in one.describe()


@pytest.mark.parametrize("span", [10, 24, 26, 100])
def test_late_entries_of_great_risk_do_not_swamp_the_others(span):
    data = study(1)
    data["x"] = 1.0 * (data["entry"] > 3)
    model = sn.Survival("time ~ x + arm", data, "event", entry="entry")
    found = np.diff(model.log_likelihood_at(np.array([[0, 0], [span, 0.3]])))
    truth = efron(data, [span, 0.3], "entry") - efron(data, [0, 0], "entry")
    assert found == pytest.approx(truth, rel=1e-12)


def test_rstar_ignores_the_order_of_tied_rows():
    data = study(0, tied=True)
    models = (
        sn.Survival("time ~ x + arm", {name: c[::step] for name, c in data.items()}, "event")
        for step in (1, -1)
    )
    one, other = (sn.pvalue(model, "arm = 0", "rstar").p for model in models)
    assert one == pytest.approx(other, rel=1e-9)


def test_a_marginal_evalue_of_a_region_beyond_the_draws():
    data = study(0, 300)
    data["time"] = data["time"] * np.exp(-data["x"] - data["arm"])
    model = sn.Survival("time ~ x + arm", data, "event", "exponential")
    assert sn.evalue(model, "arm > x > 0").marginal.ev < 0.001


@pytest.mark.parametrize("seed", range(2))
def test_a_heavy_tailed_evalue_is_an_integral_over_sigma(seed):
    rng, n = np.random.default_rng(seed), 16
    x = np.column_stack([np.ones(n), rng.normal(size=(n, 3))])
    y = x[:, 1] + rng.normal(0, 0.3, n)
    data = {"t": np.exp(y), "e": np.ones(n), "a": x[:, 1], "b": x[:, 2], "c": x[:, 3]}
    found = sn.evalue(sn.Survival("t ~ a + b + c", data, "e", "lognormal"), "a = 0")
    sigma = np.geomspace(0.01, 50, 40_000)
    free, null = (
        -n * np.log(sigma) - np.linalg.lstsq(columns, y)[1] / (2 * sigma**2) - sigma
        for columns in (x, x[:, [0, 2, 3]])
    )
    weights = np.exp(free) * sigma**5  # four coefficients are integrated out, on a grid of logs
    truth = weights @ stats.chi2.sf(2 * (free - null.max()), 4) / weights.sum()
    assert abs(found.ev - truth) < 2 * found.error < 0.1 * truth  # which is below 1e-5


def test_too_few_rows_for_a_spread_have_no_default_test():
    data = study(4, 6) | {"event": np.ones(6, bool)}
    model = sn.Survival("time ~ x + arm", data, "event", "weibull")
    with pytest.raises(sn.UnsupportedError, match="6 rows leave 3 to estimate shape"):
        sn.pvalue(model, "x = 0")
    assert sn.pvalue(model, "x = 0", "rstar").p > sn.pvalue(model, "x = 0", "likelihood").p


def test_coxs_default_test_holds_its_size_over_every_order_of_events():
    def rejects(treated):
        data = {"t": np.arange(9), "e": np.ones(9), "arm": np.isin(np.arange(9), treated)}
        return sn.pvalue(sn.Survival("t ~ arm", data, "e"), "arm = 0").p < 0.05

    assert 0.02 < np.mean([rejects(rows) for rows in itertools.combinations(range(9), 3)]) < 0.065


@pytest.mark.parametrize("formula", ["time ~ x + x:log(time)", "I(time - entry) ~ entry + time"])
@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_the_time_may_not_predict_itself(formula, family):
    with pytest.raises(sn.DataError, match="not known until a subject's follow-up ends"):
        sn.Survival(formula, study(0), "event", family)
    assert sn.Survival("I(time - entry) ~ entry + x", study(0), "event", family).n == 50


@pytest.mark.parametrize("unit", [1e-9, 1 / 365.25, 1e6 / 7])
def test_times_that_differ_by_rounding_are_ties(unit):
    data = study(0, 200, tied=True)
    born = unit * np.random.default_rng(0).uniform(1e4, 3e4, 200)
    rounded = {name: (born + unit * data[name]) - born for name in ("time", "entry")}
    assert len(set(rounded["time"])) > len(set(data["time"]))
    one, other = (
        sn.Survival("time ~ x", d, "event", entry="entry") for d in (data, data | rounded)
    )
    assert other.max_log_likelihood == pytest.approx(one.max_log_likelihood, rel=1e-12)


@pytest.mark.parametrize("kind", [np.array, pd.Series, pl.Series, np.ndarray.tolist])
@pytest.mark.parametrize("family", ["cox", "weibull"])
def test_durations_are_days(kind, family):
    data = study(0, tied=True)
    data["time"][0] = np.nan
    spans = {name: (data[name] * 86400e3).astype("timedelta64[ms]") for name in ("time", "entry")}
    spans = {name: kind(column) for name, column in spans.items()}
    one, other = (
        sn.Survival("time ~ x", d, "event", family, "entry") for d in (data, data | spans)
    )
    assert (other.coefficients, other.dropped) == (pytest.approx(one.coefficients), 1)
    assert "in days" in other.describe()
    with pytest.raises(sn.DataError, match="entry does not, so its unit is unknown"):
        sn.Survival("time ~ x", data | {"time": spans["time"]}, "event", family, "entry")


def old_age(family, is_late, rows, slopes, seed=0):
    """The shape is 7, and about a fifth of the subjects have their event."""
    rng = np.random.default_rng(seed)
    law = LAWS[family](math.log(80), 7 ** (-1, 1)[family == "weibull"])
    entry = rng.uniform(50, 70, rows) * is_late
    time, end = law.isf(law.sf(entry) * rng.random(rows)), entry + (10 if is_late else 68)
    data = {"t": np.minimum(time, end), "e": time < end, "entry": entry}
    data |= {f"x{j}": column for j, column in enumerate(rng.normal(size=(slopes, rows)))}
    return sn.Survival("t ~ .", data, "e", family, "entry")


@pytest.mark.parametrize("family", ["weibull", "lognormal"])
@pytest.mark.parametrize("is_late", [False, True])
def test_the_posterior_of_the_shape_follows_the_data(family, is_late):
    model = old_age(family, is_late, 300, 15)
    low, high = sn.confidence(model, "shape").interval(0.7)
    assert low < sn.posterior(model, "shape").median < high


@pytest.mark.slow
def test_few_late_entrants_do_not_draw_a_lognormal_shape_to_0():
    """Its likelihood levels off as sigma grows, so the room of the coefficients counts most."""
    models = [old_age("lognormal", True, 200, 9, seed) for seed in range(20)]
    places = [sn.confidence(m, "shape").cdf(sn.posterior(m, "shape").median) for m in models]
    assert 0.3 < np.median(places) < 0.7
    assert min(places) > 0.1


def test_a_posterior_that_widens_with_the_scale_matches_exact_draws():
    """Given the shape, each group's rate is gamma."""
    rng, groups = np.random.default_rng(0), np.arange(100) % 4
    entry = rng.uniform(50, 70, 100)
    time = np.minimum(80 * ((entry / 80) ** 7 + rng.exponential(size=100)) ** (1 / 7), entry + 10)
    seen, members = time < entry + 10, np.eye(4)[groups]
    data = {"t": time / 80, "e": seen, "entry": entry / 80, "g": np.array(list("abcd"))[groups]}
    model = sn.Survival("t ~ 0 + g", data, "e", "weibull", "entry")
    k, counts = np.arange(1, 3000)[:, None] / 100, seen @ members
    totals = (data["t"] ** k - data["entry"] ** k) @ members
    rest = (seen.sum() + 5 - 2) * np.log(k) - 1 / k + k * np.log(data["t"][seen]).sum()
    weights = special.softmax((rest - 4 * np.log(k)).ravel() - np.log(totals) @ counts)

    def log_surprise(at, slopes):
        parts = k[at] * slopes * counts + totals[at] * np.exp(-k[at] * slopes)
        return rest[at, 0] - parts.sum(axis=1) - 5 * np.log(k[at, 0])

    at = rng.choice(len(k), 100_000, p=weights)
    slopes = np.log(totals[at] / rng.gamma(counts, size=(len(at), 4))) / k[at]
    found = sn.probability(model, "shape < 3 and g[a] > g[b]")
    expected = np.mean((k[at, 0] < 3) & (slopes[:, 0] > slopes[:, 1]))
    assert abs(found.value - expected) < 4 * found.error + 0.001
    found = sn.evalue(model, "g[a] = 0.1")
    best = np.array([[found.theta_star[name] for name in model.columns]])
    level = log_surprise([round(100 * found.theta_star["shape"]) - 1], best)
    expected = np.mean(log_surprise(at, slopes) < level)
    assert abs(found.ev - expected) < 3 * found.error + 0.01 * expected < 0.1 * expected


def test_rays_that_draws_do_not_bear_out_are_overruled(monkeypatch):
    model = sn.Survival("time ~ x + arm", study(0, 25), "event", "lognormal")
    truth = sn.evalue(model, "x = 0.3", method="rays")
    monkeypatch.setattr(Sums, "log_ev", truth.log_ev - 0.5)
    monkeypatch.setattr(Sums, "error", 0.001)
    found = sn.evalue(model, "x = 0.3")
    assert found.method == "importance"
    assert abs(found.ev - truth.ev) < 4 * found.error
