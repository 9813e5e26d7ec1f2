"""Probabilities of thin, small and far sets, and marginal e-values on a plateau."""

import math

import numpy as np
import pytest
from scipy import stats

import sharpnull as sn

PLANE = {"x": sn.Real(), "y": sn.Real()}
NORMAL = sn.Density(lambda x, y: -(x**2 + y**2) / 2, PLANE, vectorized=True)


def between(low, high, law=stats.norm):
    return law.cdf(high) - law.cdf(low)


@pytest.mark.parametrize(
    ("hypothesis", "truth"),
    [
        ("0.3 < x < 0.301", between(0.3, 0.301)),
        ("abs(x - y - 1) < 0.001", between(0.999, 1.001, stats.norm(0, math.sqrt(2)))),
        ("4 < x^2 + y^2 < 4.01", between(4, 4.01, stats.chi2(2))),
        ("2 < x / y < 2.01", between(2, 2.01, stats.cauchy)),
        ("(x - 1.3)^2 + (y + 0.7)^2 < 0.0001", stats.ncx2.cdf(1e-4, 2, 2.18)),
        ("0.5 < x < 0.51 and 1 < y < 1.01", between(0.5, 0.51) * between(1, 1.01)),
        ("0.5 < x < 0.501 or y > 3", 1 - (1 - between(0.5, 0.501)) * stats.norm.cdf(3)),
        ("abs(x^2 - 1) < 0.002 and y > 0", between(math.sqrt(0.998), math.sqrt(1.002))),
        ("x > 5 and y < -6", stats.norm.sf(5) * stats.norm.sf(6)),
        ("sin(20 * x) > 0", 0.5),
        (
            "((x - 1)^2 + y^2 - 0.0001) * ((x + 0.4)^2 + (y - 1)^2 - 0.0001) < 0",
            stats.ncx2.cdf(1e-4, 2, [1, 1.16]).sum(),
        ),
        (
            "1 < x^2 + y^2 < 1.01 and 2 < x / y < 2.01",
            between(1, 1.01, stats.chi2(2)) * between(2, 2.01, stats.cauchy),
        ),
    ],
)
def test_a_set_whose_edges_lie_close_or_meet(hypothesis, truth):
    found = sn.probability(NORMAL, hypothesis)
    assert abs(found.value - truth) <= found.error < 1e-6 * truth


def test_a_set_of_very_many_islands_is_sampled():
    found = sn.probability(NORMAL, "sin(17 * x + 5 * y) + sin(19 * y - 7 * x) > 1.9")
    phases = np.linspace(0, math.tau, 100_000, endpoint=False)  # which are uniform
    truth = np.arccos(np.minimum(1.9 - np.sin(phases), 1)).mean() / math.pi
    assert abs(found.value - truth) < 4 * found.error < truth / 2


@pytest.mark.parametrize(("df", "limit"), [(0.5, 1), (1, 1e7), (2, 1e12)])
def test_heavy_tails_are_followed_as_far_as_they_matter(df, limit):
    def logpdf(x, y):
        return -(df + 2) / 2 * np.log1p((x**2 + y**2) / df)

    found = sn.probability(sn.Density(logpdf, PLANE, vectorized=True), f"x > {limit}")
    assert abs(found.value - stats.t.sf(limit, df)) <= found.error < 1e-6 * found.value


def test_a_sampled_set_whose_points_have_no_weight():
    model = sn.Density(
        lambda x: (39 * np.log(x) - x).sum(axis=-1), {"x": sn.Positive(shape=3)}, vectorized=True
    )
    found = sn.probability(model, "x[0] > 1000")
    assert found.value < found.error < 1e-4


@pytest.mark.parametrize("value", [0.3, 0.999])
def test_a_flat_marginal_has_no_tangent_set(value):
    params = {"x": sn.Interval(0, 1), "y": sn.Real()}
    model = sn.Density(lambda x, y: -((y - x / 2) ** 2) / 2, params, vectorized=True)
    assert sn.evalue(model, f"x = {value}", marginal=True).ev == 1
