"""Marginal e-values from draws, against the densities that the draws came from."""

import math
import pickle
import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from marginals import CURVED, HARD, TABLE
from scipy import signal, stats

import sharpnull as sn
from sharpnull.numerics.density import Neighbourhood, estimated_density

NOISE = np.random.default_rng(3).normal(size=(3, 4000))
A, B, C = NOISE[0] + 2, 0.6 * NOISE[0] + 0.8 * NOISE[1] + 1, np.exp(NOISE[2] / 2)
FIT = sn.Draws({"a": A, "b": B, "c": C})


def agrees(result, truth):
    return abs(result.ev - truth) <= 3 * result.error <= 0.1 + 0.1 * truth


@pytest.mark.slow
def test_the_error_is_under_half_of_fbsts_and_is_stated_honestly():
    ratios, covered = [], []
    for case in TABLE:
        estimates, errors = case.runs(30)
        misses = np.abs(estimates - case.ev)
        ratios.append(np.sqrt(np.mean(misses**2)) / case.fbst_error)
        covered.append(np.mean(misses <= 2 * errors))
    assert stats.gmean(ratios) <= 0.5
    assert max(ratios) <= 1.2
    assert np.mean(covered) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("case", HARD, ids=lambda case: case.name)
def test_the_error_is_honest_on_hard_shapes(case):
    misses, errors = case.runs(4 if np.ndim(case.nulls) == 1 else 2)
    assert np.mean(misses <= 2 * errors) >= 0.75
    assert np.median(errors) < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("case", CURVED, ids=lambda case: case.name)
def test_a_mode_on_a_curved_bound_is_not_smoothed_away(case):
    misses, errors = case.runs(4)[:, :, 0]
    assert np.median(misses) < 0.15
    assert np.mean(misses <= 2 * errors) >= 0.75


def test_a_small_clump_at_the_null_widens_the_error():
    x = A[:600].copy()
    x[::100] = NOISE[1, :6] / 1000  # too few to fit, but the highest density by far
    result = sn.evalue(sn.Draws(x), "theta = 0")
    assert result.ev + 2 * result.error > 0.9


def test_few_draws_and_a_thin_ridge():
    few = NOISE.T[:100, :2]
    assert Neighbourhood(estimated_density(few, 8), few, np.zeros(2)).misfit() == 0
    assert agrees(sn.evalue(sn.Draws({"a": A, "b": A + NOISE[1] / 1e4}), "a = 1 and b = 1"), 0.6065)


def test_resampled_draws_count_once():
    copies = A[np.random.default_rng(0).integers(400, size=4000)]
    few, copied = (sn.evalue(sn.Draws(x), "theta = 0.5").error for x in (A[:400], copies))
    assert 0.7 < copied / few < 1.5


def test_no_bound_is_claimed_where_draws_lie_past_the_null():
    last = np.sort(A)[1]
    apart = np.where(B > 1, A, A + 30)
    ring = (5 + C / 10) * np.exp(100j * A)
    for samples, hypothesis in [
        (A, f"theta = {last}"),
        (A, f"theta <= {last}"),
        (apart, "theta = 17"),
        (np.column_stack([ring.real, ring.imag]), "theta = 0"),
    ]:
        result = sn.evalue(sn.Draws(samples), hypothesis)
        assert result.ev - 2 * result.error < 0.001
        assert not result.is_bound
        assert "beyond the sample" not in " ".join(str(result).split())


def test_a_clause_past_a_bound_does_not_hide_another():
    draws = sn.Draws(np.random.default_rng(0).exponential(size=4000))
    assert agrees(sn.evalue(draws, "theta = -0.01 or theta = 4"), math.exp(-4))


def test_a_result_can_be_pickled():
    for hypothesis, reference in [("a = 0", stats.norm(0, 2)), ("a > 1 and b < 0", None)]:
        result = sn.evalue(FIT, hypothesis, reference)
        assert str(pickle.loads(pickle.dumps(result))) == str(result)


@pytest.mark.slow
def test_the_error_allows_for_autocorrelation():
    rng, rho, results = np.random.default_rng(0), 0.9, []
    for _ in range(60):
        chains = signal.lfilter([math.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=(4, 1100)))
        results.append(sn.evalue(sn.Draws(chains[:, 100:]), "theta = 1.5"))
    scores = [(r.ev - 2 * stats.norm.sf(1.5)) / r.error for r in results]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.3


@pytest.mark.parametrize(
    ("hypothesis", "truth", "of", "dims"),
    [
        ("a = 0", 2 * stats.norm.sf(2), ["a"], (1, 0)),
        ("exp(a) = 1", 2 * stats.norm.sf(2), ["a"], (1, 0)),
        ("a <= 0.5 or a >= 5", 2 * stats.norm.sf(1.5), ["a"], (1, 1)),
        ("a = b", 2 * stats.norm.sf(1 / 0.8**0.5), ["a - b"], (1, 0)),
        ("-0.1 < b - a < 0.1", 2 * stats.norm.sf(0.9 / 0.8**0.5), ["b - a"], (1, 1)),
        ("a + log(c) = 0", 2 * stats.norm.sf(2 / 1.25**0.5), ["a + log(c)"], (1, 0)),
        ("a = 0 and b = 1", math.exp(-2 / 0.64), ["a", "b"], (2, 0)),
        ("a = 0 and b < 9", math.exp(-2), ["a", "b"], (2, 1)),
        ("a = b and log(c) + a = 2", math.exp(-0.625 / 0.84), ["a - b", "log(c) + a"], (2, 0)),
    ],
)
def test_quantities(hypothesis, truth, of, dims):
    result = sn.evalue(FIT, hypothesis)
    assert agrees(result, truth)
    assert list(result.theta_star) == of
    assert (result.dim, result.null_dim, result.method) == (*dims, "marginal")
    assert "marginal e-value" in " ".join(str(result).split())


@pytest.mark.slow
def test_two_quantities_that_are_far_from_normal():
    rng = np.random.default_rng(1)
    x, scores = rng.exponential(size=(20, 4000)), []
    for row in x:
        draws = sn.Draws({"x": row, "y": rng.normal(row)})
        result = sn.evalue(draws, "x = 1 and y = 3")
        scores.append((result.ev - stats.gamma.sf(3, 1.5)) / result.error)
    assert np.sqrt(np.mean(np.square(scores))) < 1.3


@pytest.mark.parametrize("width", [0.1, 0.3])
@pytest.mark.parametrize("order", ["a = 0 and b = {}", "b = {} and a = 0"])
def test_two_quantities_on_a_curved_ridge(width, order):
    a, noise = np.random.default_rng(4).normal(size=(2, 4000))
    result = sn.evalue(sn.Draws({"a": a, "b": a * a + width * noise}), order.format(2 * width))
    assert abs(result.ev - math.exp(-2)) < 3 * result.error < 0.07


def test_two_quantities_on_a_ring():
    rng = np.random.default_rng(4)
    points = rng.normal(5, 0.5, 4000) * np.exp(2j * np.pi * rng.random(4000))
    radii = stats.norm.ppf((np.arange(10_000) + 0.5) / 10_000, 5, 0.5)
    truth = np.mean(stats.norm.pdf(radii, 5, 0.5) / radii <= stats.norm.pdf(6, 5, 0.5) / 6)
    result = sn.evalue(sn.Draws({"a": points.real, "b": points.imag}), "a = 3.6 and b = 4.8")
    assert abs(result.ev - truth) < 3 * result.error < 0.1


def test_a_reference_and_the_tangent_set():
    result = sn.evalue(FIT, "a = 0", stats.norm(0, 2))
    assert agrees(result, stats.norm.cdf(-2) + stats.norm.sf(16 / 3 - 2))
    assert np.ravel(sn.evalue(FIT, "a = 0").tangent_set) == pytest.approx([0, 4], abs=0.15)


def test_a_null_beyond_the_draws_gives_a_bound():
    for hypothesis in ("a = -9", "a < -9", "c = 0", "a = 0 and b = 4"):
        result = sn.evalue(FIT, hypothesis)
        assert result.is_bound
        assert 1 / 4000 < result.ev < 20 / 4000
        assert "below" in str(result)


def test_a_null_just_past_the_draws_at_a_mode_is_no_bound():
    result = sn.evalue(sn.Draws(np.random.default_rng(0).exponential(size=4000)), "theta = 0")
    assert result.ev > 0.9
    assert not result.is_bound


def test_a_null_on_a_bound_where_the_density_is_neither_zero_nor_highest():
    law, rng = stats.truncnorm(-1, 9), np.random.default_rng(0)
    evs = [sn.evalue(sn.Draws(law.rvs(4000, rng)), "theta = -1").ev for _ in range(15)]
    assert np.median(np.abs(np.array(evs) - law.sf(1))) < 0.04


@pytest.mark.parametrize("change", [lambda x: 1e8 + x, lambda x: 1e-9 * x, lambda x: x.round(1)])
def test_units_and_rounding(change):
    result = sn.evalue(sn.Draws(change(A)), f"theta = {change(np.float64(0))}")
    assert result.ev == pytest.approx(sn.evalue(FIT, "a = 0").ev, abs=0.002)


def test_every_form_gives_one_answer():
    chain, pair = np.repeat(np.arange(4), 1000), np.column_stack([B, A])
    shuffled = np.arange(4000).reshape(4, -1).T.ravel()
    forms = [
        (sn.Draws({"v": pair.reshape(4, 1000, 2)}), "v[1]"),
        (sn.Draws({"v": pair}, chains=4), "v[1]"),
        (sn.Draws(A.reshape(4, -1).tolist()), "theta"),
        (sn.Draws(pd.Series(A, name="a"), chains=[1000] * 4), "a"),
        (sn.Draws(pl.DataFrame({"chain": chain, "v.1": B, "v.2": A, "lp__": C})), "v[2]"),
        (sn.Draws(pl.DataFrame({"chain": chain, "v.1": B, "v.2": A})), "`v.2`"),
        (sn.Draws(pd.DataFrame({".chain": chain, "v[0, 3]": A}).iloc[shuffled]), "v[0, 3]"),
        (pickle.loads(pickle.dumps(sn.Draws({"a b": A}, 4))), "`a b`"),
    ]
    results = [sn.evalue(draws, f"{name} = 0") for draws, name in forms]
    assert len({(r.ev, r.error, r.model.describe()) for r in results}) == 1


def test_a_composite_hypothesis_that_holds_the_mode():
    result = sn.evalue(FIT, "a > 1")
    assert result.ev == 1
    assert f"{np.mean(A > 1):.3g} ±" in str(result)
    assert re.search(r"complement +0\.3\d* ± 0\.0", str(result))
    assert re.search("complement +below", str(sn.evalue(FIT, "a > -9")))


@pytest.mark.parametrize(
    ("samples", "hypothesis", "message"),
    [
        (A[:50], "theta = 0", "at least 100"),
        ({}, "a = 0", "no parameter"),
        ("chain.csv", "a = 0", "read_draws"),
        ({"a": A, "b": B[:200]}, "a = 0", "begin with the shape"),
        ({"a": np.append(A, np.nan)}, "a = 0", "1 of the draws of a are missing"),
        ({"a": A.round()}, "a = 0", "distinct values"),
        ({"a": np.where(B > 2.5, 0, A)}, "a = 0", "no density"),
        ({"a": np.sort(A)}, "a = 0", "in their order"),
        ({"a": NOISE + np.array([[0], [0], [9]])}, "a = 0", "R-hat"),
        ({"a": A, "b": 2 * A}, "a = 0 and b = 0", "function of the other"),
        ({"a": A, "b": B}, "log(a) = b", "undefined at"),
        ({"a": NOISE.T}, "a = 0", "more than two quantities"),
        ({"v.1": A, "v.2": B}, "v[0] = 0", r"from v\[1\] to v\[2\]"),
        ({"a": A}, "b = 0", "unknown parameter"),
    ],
)
def test_bad_draws(samples, hypothesis, message):
    with pytest.raises(sn.SharpnullError, match=message):
        sn.evalue(sn.Draws(samples), hypothesis)


@pytest.mark.parametrize(
    "options",
    [{"reference": "prior"}, {"reference": stats.expon()}, {"method": "mcmc"}, {"draws": 500}],
)
def test_options_that_draws_cannot_serve(options):
    with pytest.raises(sn.OptionError):
        sn.evalue(FIT, "a = 1", **options)


@pytest.mark.parametrize("name", ["lambda", "beta.1", "in", "fit.lambda"])
def test_a_name_that_python_refuses_needs_no_backticks(name):
    x = np.random.default_rng(0).normal(size=500)
    found = sn.probability(sn.Draws({name: x}), f"{name} > 0.5 AND {name} < 1.e0")
    assert found.value == pytest.approx(np.mean((x > 0.5) & (x < 1)))


@pytest.mark.parametrize("name", ["lambda", "body mass"])
def test_an_error_spells_a_name_as_it_stands(name):
    draws = sn.Draws({name: np.random.default_rng(0).normal(size=500)})
    with pytest.raises(sn.HypothesisError, match=f": '{name} - 1' is not .* '{name} = 0.5'"):
        sn.probability(draws, f"{name} - 1")
