"""E-values against values that were computed another way."""

import math
from collections import Counter
from functools import cache

import mpmath as mp
import numpy as np
import pytest
from helpers import cells, json_lines, one, small, square, ten_digits, two
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

import sharpnull as sn
from sharpnull.numerics import contour
from sharpnull.numerics.dirichlet import DeficitLaw


def test_shared_cases_alone_and_in_arrays(shared):
    rows = [r for r in json_lines(shared / "cases/evalues.jsonl") if hasattr(sn, r["model"])]
    assert len(rows) >= 60
    for row in rows:
        kind, options = getattr(sn, row["model"]), row["kwargs"]
        alone = sn.evalue(kind(*row["args"], **options), row["hypothesis"])
        assert alone.log_ev == ten_digits(row["log_ev"]), row
        assert abs(alone.ev - math.exp(row["log_ev"])) <= alone.error + 1e-15 * alone.ev, row
        assert alone.error <= 1e-9 * alone.ev
        if "Normal" in row["model"] or row["model"] == "Regression":  # they take no arrays
            continue
        stacked = [np.array([a, np.add(a, 1)] * 8000) for a in row["args"]]
        together = sn.evalue(kind(*stacked, **options), row["hypothesis"])
        assert (together.log_ev[::2] == alone.log_ev).all(), row


def beta_truth(x, n, prior, reference, p0):
    """log ev of p = p0, from the other root of the surprise and the Beta distribution."""
    with mp.workdps(60):
        alpha, beta = x + mp.mpf(prior[0]), n - x + mp.mpf(prior[1])
        a, b, p0 = alpha - reference[0], beta - reference[1], mp.mpf(repr(p0))

        def height(t):
            return -a * mp.log1p(mp.exp(-t)) - b * mp.log1p(mp.exp(t))

        def below(t):
            return mp.betainc(alpha, beta, 0, 1 / (1 + mp.exp(-t)), regularized=True)

        def above(t):
            return mp.betainc(beta, alpha, 0, 1 / (1 + mp.exp(t)), regularized=True)

        t0 = mp.log(p0 / (1 - p0))
        if a * b <= 0:
            return float(mp.log(below(t0) if a > b else above(t0)))
        near = mp.log(a / b)
        far = near + mp.sign(near - t0) * 10**6
        for _ in range(150):
            middle = (near + far) / 2
            near, far = (middle, far) if (height(middle) - height(t0)) * a > 0 else (near, middle)
        low, high = sorted([t0, near])
        return float(mp.log(below(low) + above(high) if a > 0 else below(high) - below(low)))


weights = st.tuples(*[st.sampled_from([0.02, 0.5, 0.9, 1, 2.5, 20, 300])] * 2)


@given(cells(2, small), weights, weights, st.sampled_from([1e-9, 0.013, 0.31, 0.52, 0.9993]))
def test_one_proportion_against_mpmath(c, prior, reference, p0):
    assume(np.any(np.add(c, prior) != reference))
    result = sn.evalue(one(c, prior=prior), f"p = {p0}", stats.beta(*reference))
    assert result.log_ev == ten_digits(beta_truth(c[0], sum(c), prior, reference, p0))


@pytest.mark.parametrize(
    ("c", "prior", "p0"),
    [((8, 12), (20, 20), 0.2), pytest.param((3, 9), (4e3, 4e3), 0.49, marks=pytest.mark.slow)],
)
def test_strong_priors_as_reference(c, prior, p0):
    result = sn.evalue(one(c, prior=prior), f"p = {p0}", "prior")
    assert result.log_ev == ten_digits(beta_truth(c[0], sum(c), prior, prior, p0))


def inverted(a, rho, d):
    """P(D >= d) for one Dirichlet block, by mpmath's inversion of the Laplace transform."""
    n, repeats = sum(a), Counter(filter(None, a))

    @cache  # both are first called at the precision of the inversion
    def log_share(x):
        return mp.log(mp.mpf(x) / n)

    @cache
    def log_g(z):
        cells = (k * (mp.loggamma(rho + z * x) - z * x * log_share(x)) for x, k in repeats.items())
        return sum(cells) - mp.loggamma(rho * len(a) + z * n)

    degree = 80 if d < 10 else 240  # a far tail needs more terms
    with mp.workdps(60):
        tail = mp.invertlaplace(lambda t: -mp.expm1(log_g(1 + t) - log_g(1)) / t, d, degree=degree)
        return float(mp.log(tail))


@pytest.mark.parametrize("a", [(8, 0, 8), (997, 3, 0), (1, 2, 10**9), (0, 1, 1, 2, 5, 9, 30, 0)])
@pytest.mark.parametrize(
    ("rho", "d"),
    [
        (0.5, 0.01),
        (0.5, 7.9),
        (1.0, 2.9),
        (1.0, 7.9),
        (20.0, 2.9),
        pytest.param(20.0, 30.0, marks=pytest.mark.slow),
    ],
)
def test_many_cells_against_mpmath(a, rho, d):
    law = DeficitLaw(np.full(len(a), rho), np.array([0, len(a)]))
    assert law.log_tail(np.array([a], float), np.array([d]))[0][0] == ten_digits(
        inverted(a, rho, d)
    )


@given(
    st.sampled_from([[2], [3], [2, 2]]),
    cells(4),
    st.sampled_from([0.5, 1.0]),
    st.sampled_from([0.0, 0.5]),
    st.floats(0.01, 12),
)
def test_talbot_keeps_its_bound(sizes, c, rho, half, log_d):
    terms, at = [], 0
    for size in sizes:
        block = [x + half for x in c[at : at + size]]
        terms += [(x, rho, 1.0) for x in block] + [(sum(block), rho * size, -1.0)]
        at += size
    terms = [term for term in terms if term[0]]
    assume(terms)
    arguments = math.exp(log_d), (*zip(*terms, strict=True), [contour.GAMMA] * 9, len(terms))
    assert contour.suits_talbot(*arguments)
    (quick, bound), (slow, other) = contour.talbot_tail(*arguments), contour.saddle_tail(*arguments)
    assert abs(quick - slow) <= bound + other


MODELS = [
    (one, 2, "p = 0.4"),
    (two, 4, "odds_ratio = 2"),
    (two, 4, "risk_difference <= -0.1"),
    (sn.Genotypes, 3, "equilibrium"),
    (lambda c, **o: sn.Genotypes(c[:3], c[3:], **o), 5, "equilibrium"),
    (sn.Multinomial, 6, "uniform"),
    (square, 4, "symmetry"),
    (lambda c, **o: square(c, fixed="rows", **o), 4, "homogeneity"),
]


@pytest.mark.parametrize("reference", ["flat", "prior", "jeffreys"])
@given(
    st.sampled_from(MODELS),
    cells(6, st.integers(0, 12)),
    st.sampled_from([None, "jeffreys", 0.2, 3, 50, 2000]),
)
def test_agrees_with_monte_carlo(reference, case, c, prior):
    build, size, hypothesis = case
    model = build(c[:size], prior=prior)
    try:
        exact = sn.evalue(model, hypothesis, reference)
    except sn.OptionError:
        assert prior in ("jeffreys", 0.2)  # the surprise is unbounded
        assert 0 in c[:size]
        return
    sampled = sn.evalue(model, hypothesis, reference, "monte-carlo", draws=20_000)
    spread = math.sqrt(exact.ev * exact.ev_against / 20_000)
    assert abs(sampled.ev - exact.ev) <= 4.5 * max(sampled.error, spread) + 1e-12


def test_monte_carlo_is_seeded_and_its_error_is_right():
    def run(rng):
        return sn.evalue(sn.Binomial(14, 20), "p = 0.5", method="monte-carlo", draws=2000, rng=rng)

    assert run(None).ev == run(None).ev != run(1).ev
    assert np.std([run(seed).ev for seed in range(200)]) == pytest.approx(run(0).error, rel=0.2)
    beyond = sn.evalue(sn.Binomial(90, 100), "p = 0.1", method="monte-carlo")
    assert 0 < beyond.ev < beyond.error


def test_tangent_set_holds_the_evidence_against():
    for model in (sn.Binomial(14, 20), sn.Binomial(0, 9), sn.Binomial(0, 0, "jeffreys")):
        result = sn.evalue(model, "p = 0.2")
        law = stats.beta(*(model.cells[0] + model.weights))
        mass = sum(law.cdf(upper) - law.cdf(lower) for lower, upper in result.tangent_set)
        assert mass == pytest.approx(result.ev_against, rel=1e-10)


@pytest.mark.parametrize(
    ("model", "hypothesis"),
    [
        (sn.Genotypes([298, 489, 213]), "equilibrium"),
        (sn.Table([[17, 11, 37], [7, 19, 27], [19, 28, 27]]), "independence"),
        (sn.Table([[17, 11, 37], [7, 19, 27], [19, 28, 27]]), "p[0, 0] = 0.1"),
    ],
)
def test_sev_follows_its_definition(model, hypothesis):
    r = sn.evalue(model, hypothesis)
    expected = stats.chi2.sf(stats.chi2.ppf(r.ev_against, r.dim), r.dim - r.null_dim)
    assert r.sev == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize(
    ("model", "hypothesis", "ev"),
    [
        (sn.Binomial(14, 20), "p = 0.5", pytest.approx(0.0608, abs=5e-5)),
        (sn.Binomial(1, 20), "p = 0", 0),
        (sn.Binomial(0, 20), "p = 0", 1),
        (sn.Binomial(0, 0), "p = 0.3", 1),
        (sn.TwoBinomials(0, 0, 3, 9), "odds_ratio = 5", 1),
        (sn.Genotypes([0, 0, 0]), "equilibrium", 1),
        (sn.Genotypes([5, 10, 5]), "equilibrium", 1),
        (sn.TwoBinomials(51, 100, 50, 100), "p1 > p2", 1),
    ],
)
def test_known_values(model, hypothesis, ev):
    assert sn.evalue(model, hypothesis).ev == ev


@pytest.mark.parametrize(
    ("model", "hypothesis"),
    [
        (sn.Binomial(0, 10, "jeffreys"), "p <= 0.2"),
        (sn.Genotypes([10, 1, 0], prior="jeffreys"), "equilibrium"),
        (sn.TwoBinomials(400, 1000, 0, 1000, "jeffreys"), "risk_difference = 0.1"),
        (sn.Multinomial([50, 50, 0], "jeffreys"), "p[0] = p[1]^2"),
    ],
)
def test_unbounded_surprise_is_refused(model, hypothesis):
    with pytest.raises(sn.OptionError, match="reference='prior'"):
        sn.evalue(model, hypothesis)
    assert 0 < sn.evalue(model, hypothesis, "prior").ev <= 1
