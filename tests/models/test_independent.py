import math
import pickle

import numpy as np
import pytest
from helpers import ten_digits
from scipy import optimize, stats

import sharpnull as sn

X, Y = [4.9, 5.3, 5.1, 4.7], [5.2, 7.9, 6.1, 8.4, 6.6]


@pytest.mark.parametrize("reference", ["flat", "jeffreys"])
@pytest.mark.parametrize(
    ("parts", "joint", "ours", "theirs"),
    [
        (
            [sn.Binomial(7, 34), sn.Binomial(1, 34)],
            sn.TwoBinomials(7, 34, 1, 34),
            "a.p = b.p",
            "p1 = p2",
        ),
        (
            [sn.Binomial(7, 34), sn.Binomial(0, 9)],
            sn.TwoBinomials(7, 34, 0, 9),
            "a.p > 0.4 and b.odds = 1",
            "p1 > 0.4 and p2 = 0.5",
        ),
        (
            [sn.Poisson(9, 2), sn.Poisson(3)],
            sn.TwoPoissons(9, 2, 3, 1),
            "a.rate = 4 * b.rate",
            "rate_ratio = 4",
        ),
        ([sn.Normal(X), sn.Normal(Y)], sn.TwoNormals(X, Y), "a.mu = b.mu", "mu1 = mu2"),
        (
            [sn.Normal(X), sn.Normal(Y)],
            sn.TwoNormals(X, Y),
            "a.mu = 5 or b.sigma > 3",
            "mu1 = 5 or sigma2 > 3",
        ),
    ],
)
def test_it_agrees_with_the_models_of_two_groups(parts, joint, ours, theirs, reference):
    one = sn.evalue(sn.Independent(a=parts[0], b=parts[1]), ours, reference)
    other = sn.evalue(joint, theirs, reference)
    assert one.log_ev == ten_digits(other.log_ev)
    assert (one.dim, one.null_dim) == (other.dim, other.null_dim)


@pytest.mark.parametrize("reference", ["flat", "prior", {"b": "prior"}])
def test_a_conjunction_over_three_families(reference):
    parts = {"a": sn.Binomial(14, 20), "b": sn.Poisson(5, prior=(2, 1)), "c": sn.Normal(X)}
    claims = {"a": "p = 0.5", "b": "rate = 2", "c": "mu = 4.8"}
    model = pickle.loads(pickle.dumps(sn.Independent(**parts)))
    text = " and ".join(f"{name}.{claim}" for name, claim in claims.items())
    exact, sampled = (
        sn.evalue(model, text, reference, method) for method in ("auto", "monte-carlo")
    )
    assert abs(exact.ev - sampled.ev) < 4 * sampled.error
    assert exact.theta_star["a.odds"] == 1
    if reference == "flat":  # the bounds of Borges and Stern
        evs = [sn.evalue(parts[name], claim).ev for name, claim in claims.items()]
        assert math.prod(evs) < exact.ev < 1 - math.prod(1 - ev for ev in evs)


def test_a_part_s_named_hypothesis():
    model = sn.Independent(a=sn.Genotypes([9, 2, 6]), b=sn.Poisson(5))
    claims = [f"{h} and b.rate > 9" for h in ("a.equilibrium", "a.p[1]^2 = 4 * a.p[0] * a.p[2]")]
    named, spelled = (sn.evalue(model, h) for h in claims)
    assert named.log_ev == ten_digits(spelled.log_ev)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"a": sn.Poisson(1)}, "two or more"),
        ({"a": sn.Poisson(1), "b": sn.Draws({"x": np.arange(100.0)})}, "with a density"),
        ({"a": sn.Poisson(1), "b": 3}, "b is 3"),
        ({"a": sn.Poisson(1), "b": sn.Poisson([1, 2])}, "b is an array"),
    ],
)
def test_bad_parts(parts, message):
    with pytest.raises(sn.DataError, match=message):
        sn.Independent(**parts)


def test_a_part_may_have_a_long_name():
    name, parts = "treatment_arm_of_the_second_trial", (sn.TwoBinomials(3, 9, 6, 9), sn.Poisson(3))
    long = sn.evalue(sn.Independent(**{name: parts[0]}, b=parts[1]), f"{name}.odds_ratio = 1")
    assert long.ev == sn.evalue(sn.Independent(a=parts[0], b=parts[1]), "a.odds_ratio = 1").ev


def test_a_long_chain_of_dots_is_refused():
    both = sn.Independent(a=sn.Binomial(3, 9), b=sn.Poisson(3))
    with pytest.raises(sn.HypothesisError, match="nested past the limit"):
        sn.evalue(both, "a" + ".a" * 900)


def test_an_improper_part_leaves_no_bayes_factor():
    both = sn.Independent(a=sn.Binomial(3, 20), b=sn.Poisson(7, 25))
    with pytest.raises(sn.UnsupportedError, match="improper"):
        sn.bayes_factor(both, "a.p = b.rate")


@pytest.mark.parametrize(
    "text", ["a.mu = b.mu", "a.mu = b.mu + 0.3", "(a.mu - b.mu) / a.sigma = 1"]
)
def test_a_large_offset_costs_a_search_no_digits(text):
    a, b = np.random.default_rng(0).integers(-20, 20, (2, 12)) / 4
    near, far = (sn.Independent(a=sn.Normal(a + at), b=sn.Normal(b + at)) for at in (0, 1.7e12))
    assert sn.evalue(far, text).ev == pytest.approx(sn.evalue(near, text).ev, rel=1e-10)
    assert sn.pvalue(far, text).p == pytest.approx(sn.pvalue(near, text).p, rel=1e-10)
    with pytest.raises(sn.UnsupportedError, match="too far from 0"):
        sn.confidence(far, "a.mu - b.mu", "wald")


def test_a_difference_of_means_gets_welchs_test():
    both = sn.Independent(a=sn.Normal(X), b=sn.Normal(Y))
    welch = stats.ttest_ind(X, Y, equal_var=False)
    found = sn.pvalue(both, "a.mu = b.mu")
    assert (found.method, found.p) == ("welch", pytest.approx(welch.pvalue))
    assert sn.confidence(both, "a.mu - b.mu").interval() == pytest.approx(
        welch.confidence_interval()
    )
    assert sn.pvalue(both, f"a.mu / b.mu = {sn.confidence(both, 'a.mu / b.mu').upper}").p == (
        pytest.approx(0.05)
    )


def test_three_means_join_their_t_tests():
    groups = [np.array(x) for x in (X, Y, [5.5, 6.1])]

    def squares(mu):
        return sum(stats.norm.isf(stats.ttest_1samp(x, mu).pvalue / 2) ** 2 for x in groups)

    least = optimize.minimize_scalar(squares, bounds=(4.9, 5.8), options={"xatol": 1e-9}).fun
    model = sn.Independent(**dict(zip("abc", map(sn.Normal, groups), strict=True)))
    found = sn.pvalue(model, "a.mu = b.mu = c.mu")
    assert (found.method, found.p) == ("implied-likelihood", pytest.approx(stats.chi2.sf(least, 2)))


@pytest.mark.slow
def test_two_correlations_join_their_exact_curves():
    pairs = [sn.Correlation(*xy) for xy in np.random.default_rng(3).normal(size=(2, 2, 6))]
    curves, both = list(map(sn.confidence, pairs)), sn.Independent(a=pairs[0], b=pairs[1])
    grid = np.linspace(-0.95, 0.95, 1901)
    least = sum(stats.norm.ppf(curve.cdf(grid)) ** 2 for curve in curves).min() * 10 / 11
    assert sn.pvalue(both, "a.rho = b.rho").p == pytest.approx(stats.chi2.sf(least, 1), rel=1e-4)
    curve = sn.confidence(both, "a.rho - b.rho")
    assert curve.estimate == pytest.approx(pairs[0].r - pairs[1].r)
    assert sn.pvalue(both, f"a.rho - b.rho = {curve.lower}").p == pytest.approx(0.05, rel=1e-5)


def test_the_spelling_of_a_tie_between_tables_does_not_matter():
    both = sn.Independent(a=sn.TwoBinomials(7, 20, 0, 20), b=sn.TwoBinomials(3, 20, 5, 20))
    texts = "a.odds_ratio = b.odds_ratio", "log(b.odds_ratio) - log(a.odds_ratio) = 0"
    one, other = (sn.pvalue(both, text) for text in texts)
    assert (one.method, one.p) == ("implied-likelihood", pytest.approx(other.p))


@pytest.mark.parametrize(
    ("part", "claim"),
    [
        (sn.Estimate(0.5, 0.6, log=True), "theta = 1"),
        (sn.Binomial(14, 20, prior="jeffreys"), "p = 0.5"),
    ],
)
@pytest.mark.parametrize("reference", [None, {"a": "prior"}])
def test_a_part_keeps_its_reference_beside_any_model(part, claim, reference):
    normal = sn.Density(lambda theta: -(theta**2) / 2, {"theta": sn.Real()}, vectorized=True)
    exact, general = (
        sn.evalue(sn.Independent(a=part, b=other), f"a.{claim}", reference)
        for other in (sn.Estimate(0, 1), normal)
    )
    assert general.ev == pytest.approx(exact.ev, rel=1e-5)
    own = sn.evalue(sn.Independent(a=part, b=normal), f"a.{claim}", marginal=True)
    assert own.ev == sn.evalue(part, claim, marginal=True).ev
    assert str(pickle.loads(pickle.dumps(own))) == str(own)


def test_a_part_keeps_its_point_masses():
    fair = sn.Binomial(14, 20, prior=sn.MixedPrior(masses={0.5: 0.5}, rest=(1, 1)))
    both = sn.Independent(a=fair, b=sn.Binomial(6, 10))
    one, other = 1 / (1 + 1 / (21 * stats.binom.pmf(14, 20, 0.5))), stats.beta(7, 5).sf(0.5)
    assert sn.probability(both, "a.p = 0.5 and b.p > 0.5").value == pytest.approx(one * other)
    either = sn.probability(both, "a.p = 0.5 or b.p > 0.5").value
    assert either == pytest.approx(one + other - one * other)
    with pytest.raises(sn.UnsupportedError, match="point masses"):
        sn.probability(both, "a.p = 0.5 and b.p > a.p")


def test_a_part_keeps_its_refusals_and_warnings():
    two = sn.MetaAnalysis([0.1, 0.5], [0.2, 0.3])
    uneven = sn.MetaAnalysis([0, 3], [0.2, 0.3], "common")
    both = sn.Independent(a=two, b=uneven)
    for verb in (sn.evalue, sn.probability):
        with pytest.raises(sn.UnsupportedError, match="tau improper"):
            verb(both, "a.mu > b.mu")
    assert "b: The studies differ" in str(sn.pvalue(both, "a.mu = b.mu"))
    assert "differ" not in str(sn.pvalue(both, "a.mu = 0"))


def test_a_summary_tests_what_the_parts_would():
    ratio = sn.Estimate(0.5, 0.3, log=True)
    found = sn.summary(sn.Independent(a=ratio, b=sn.Poisson(5)))
    assert found.p[0] == sn.pvalue(ratio, "theta = 1").p
