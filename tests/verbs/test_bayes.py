import math
import pickle
from itertools import pairwise

import mpmath
import numpy as np
import pytest
from helpers import any_size, cells, one, small, ten_digits, two
from hypothesis import example, given, settings
from hypothesis import strategies as st
from scipy import integrate, special, stats

import sharpnull as sn

FEW = settings(max_examples=settings.default.max_examples // 4)
shapes = st.sampled_from([0.01, 0.5, 1, 3.5])


def disguised(law):
    """The same law, which the library cannot recognise as a Beta."""

    class Plain(stats.rv_continuous):
        _pdf, _logpdf, _cdf, _ppf = map(staticmethod, (law.pdf, law.logpdf, law.cdf, law.ppf))

    return Plain(a=0, b=1, shapes="", name="plain")()


def test_kallen_figures():
    for prior, expected in [(None, (0.6612, 0.5820, 0.7348)), ((4, 6), (0.6405, 0.5636, 0.7128))]:
        law = sn.posterior(sn.Binomial(67, 101, prior))
        assert (law.median, *law.interval(0.9)) == pytest.approx(expected, abs=5e-5)


@given(cells(2), shapes, shapes)
def test_one_proportion_against_scipy(counts, a, b):
    law, beta = sn.posterior(one(counts, prior=(a, b))), stats.beta(counts[0] + a, counts[1] + b)
    assert law.interval() == pytest.approx(beta.interval(0.95), rel=1e-9, abs=1e-300)
    assert law.mean == pytest.approx(beta.mean())
    at = beta.mean()
    if at < 0.999:
        assert (law.cdf(at), law.pdf(at)) == pytest.approx((beta.cdf(at), beta.pdf(at)), rel=1e-7)


@FEW
@given(cells(4), shapes)
def test_three_contrasts_agree_on_which_is_greater(counts, weight):
    model = two([min(count, 10**7) for count in counts], prior=weight)
    found = [
        sn.posterior(model, name).cdf(value)
        for name, value in (("odds_ratio", 1), ("risk_ratio", 1), ("risk_difference", 0))
    ]
    swapped = two(model.cells[0, [2, 3, 0, 1]], prior=weight)
    found.append(sn.probability(swapped, "p1 > p2").value)
    assert found == pytest.approx([found[0]] * 4, rel=1e-9, abs=1e-300)


@pytest.mark.parametrize(
    ("model", "parameter"),
    [
        (sn.TwoBinomials(7, 34, 3, 34), "odds_ratio"),
        (sn.TwoBinomials(7, 34, 3, 34, "jeffreys"), "risk_ratio"),
        (sn.TwoBinomials(0, 5, 400, 1000), "risk_difference"),
        (sn.Genotypes([5, 9, 6]), "f"),
        (sn.Genotypes([2, 300, 9000], prior="jeffreys"), "f"),
        (sn.Genotypes([80, 0, 50], males=[3, 4]), "f"),
        (sn.Multinomial([5, 9, 6]), "p[0] + p[2]"),
        (sn.Binomial(14, 20), "odds"),
    ],
)
def test_quadrature_against_draws_and_its_own_density(model, parameter):
    # A term that is always 0 hides the quantity from the closed forms.
    hidden = f"({parameter}) + 1 + abs({parameter} + 9) - sqrt(({parameter} + 9)^2)"
    law, drawn = sn.posterior(model, parameter), sn.posterior(model, hidden)
    assert law.method != drawn.method == "monte-carlo"
    low, high = law.interval(0.8)
    for value, share in ((low, 0.1), (law.median, 0.5), (high, 0.9)):
        assert drawn.cdf(value + 1) == pytest.approx(share, abs=4 * drawn.error)
    assert drawn.mean - 1 == pytest.approx(law.mean, abs=0.02 * (high - low))
    kink = 1 if "ratio" in parameter else 0
    area = (
        integrate.fixed_quad(law.pdf, max(low, kink), max(high, kink), n=40)[0]
        if high > kink
        else 0
    )
    area += integrate.fixed_quad(law.pdf, low, min(high, kink), n=40)[0] if low < kink else 0
    assert area == pytest.approx(0.8, rel=1e-5)
    first, last = law.interval(0.8, "hpd")
    assert law.level(first, last) == pytest.approx(0.8, rel=1e-8)
    assert law.pdf(first) == pytest.approx(law.pdf(last), rel=1e-7) or last == 1


def test_inbreeding_against_a_double_integral():
    def density(het, q):
        cells = np.array([q - het / 2, het, 1 - q - het / 2])
        return np.prod(cells ** np.array([2, 4, 1])) * math.factorial(9) / (2 * 24)

    for f in (-0.3, 0.0, 0.4):

        def edge(q, f=f):
            return min(2 * q * (1 - q) * (1 - f), 2 * min(q, 1 - q))

        knots = [0, max(-f / (1 - f), 0), min(1 / (1 - f), 1), 1]
        above = sum(integrate.dblquad(density, a, b, 0, edge)[0] for a, b in pairwise(knots))
        assert sn.probability(sn.Genotypes([2, 4, 1]), f"f > {f}").value == pytest.approx(
            above, rel=1e-9
        )


def test_intervals_at_a_boundary_and_transforms():
    law = sn.posterior(sn.Binomial(0, 9))
    assert law.interval(0.9, "hpd") == pytest.approx((0, 1 - 0.1**0.1), rel=1e-10, abs=0)
    assert law.pdf([-1, 0, 1]) == pytest.approx([0, 10, 0])
    assert sn.posterior(sn.Binomial(0, 9, "jeffreys")).pdf(0) == math.inf
    assert sn.posterior(sn.Binomial(9, 9), "odds").mean == math.inf
    logs = sn.posterior(sn.Binomial(14, 20)).transform(lambda p: -np.log(p))
    assert logs.mean == pytest.approx(special.psi(22) - special.psi(15), rel=1e-9)
    assert logs.pdf(0.4) == pytest.approx(stats.beta.pdf(math.exp(-0.4), 15, 7) * math.exp(-0.4))
    assert logs.cdf(0.4) == pytest.approx(stats.beta.sf(math.exp(-0.4), 15, 7))
    assert law.transform(lambda p: 1 / p).to_dict()["mean"] is None
    many = sn.posterior(sn.Binomial([0, 14, 9], [9, 20, 9])).interval(0.9, "hpd")
    assert many.lower == pytest.approx(
        [0, sn.posterior(sn.Binomial(14, 20)).interval(0.9, "hpd")[0], 0.1**0.1]
    )


def test_probability():
    coin = sn.Binomial(14, 20)
    beta = stats.beta(15, 7)
    assert sn.probability(coin, "p < 0.5 or p > 0.9").value == pytest.approx(
        beta.cdf(0.5) + beta.sf(0.9)
    )
    assert sn.probability(coin, "p * (1 - p) > 0.21").value == pytest.approx(
        beta.cdf(0.7) - beta.cdf(0.3)
    )
    assert sn.probability(coin, "p = 0.5").value == 0
    assert sn.probability(sn.Binomial(900, 1000), "p < 0.5").value == pytest.approx(
        stats.beta.cdf(0.5, 901, 101), rel=1e-9, abs=0
    )
    ordered = sn.probability(sn.Multinomial([0, 0, 0]), "p[0] < p[1] < p[2]")
    assert ordered.value == pytest.approx(1 / 6, abs=4 * ordered.error)


@FEW
@example([0, 0], (0.5, 0.5))
@example([247, 0], (0.5, 0.5))
@given(
    cells(2, st.one_of(small, st.integers(0, 10**9))),
    st.sampled_from([(1, 1), (0.5, 0.5), (4, 60)]),
)
def test_any_scipy_prior_matches_the_conjugate_route(counts, prior):
    plain, conjugate = one(counts, prior=disguised(stats.beta(*prior))), one(counts, prior=prior)
    assert not plain.is_conjugate
    assert sn.posterior(plain).interval() == pytest.approx(
        sn.posterior(conjugate).interval(), rel=1e-7
    )
    assert sn.posterior(plain).mean == pytest.approx(sn.posterior(conjugate).mean, rel=1e-7)
    for verb, field in ((sn.evalue, "log_ev"), (sn.bayes_factor, "log_bf01")):
        found, expected = (getattr(verb(model, "p = 0.3"), field) for model in (plain, conjugate))
        assert found == pytest.approx(expected, rel=1e-7, abs=1e-7)


def test_a_prior_with_jumps_and_two_modes():
    prior = stats.rv_histogram(([8, 1, 6], [0.1, 0.4, 0.6, 0.95]), density=True)()
    model, likelihood = sn.Binomial(5, 10, prior), stats.beta(6, 6)

    def mass(low, high):
        return np.diff(likelihood.cdf(np.clip([0.1, 0.4, 0.6, 0.95], low, high))) @ [8, 1, 6]

    assert sn.posterior(model).cdf(0.7) == pytest.approx(mass(0, 0.7) / mass(0, 1), rel=1e-10)
    result = sn.evalue(model, "p = 0.3")
    (a, b), (c, d) = result.tangent_set
    assert (a, b, c) == pytest.approx((0.3, 0.4, 0.6))
    assert 6 * likelihood.pdf(d) == pytest.approx(8 * likelihood.pdf(0.3))
    assert result.ev_against == pytest.approx((mass(a, b) + mass(c, d)) / mass(0, 1), rel=1e-9)
    check = sn.evalue(model, "p = 0.3", method="monte-carlo")
    assert check.ev == pytest.approx(result.ev, abs=4 * check.error)
    assert sn.evalue(model, "p = 0.05").ev == 0
    assert sn.evalue(model, "p < 0.45").ev == 1
    assert sn.evalue(model, "p = 0.5", "prior").ev == 1
    assert "cut to" in sn.Binomial(5, 10, stats.norm(0.5, 0.3)).prior
    assert sn.evalue(
        sn.Binomial(5, 10, stats.Normal(mu=0.5, sigma=0.1)), "p = 0.5"
    ).ev == pytest.approx(1)


def test_point_masses_keep_their_jumps():
    prior = sn.MixedPrior(masses={0.5: 0.5, 0.7: 0.2}, rest=(1, 1))
    model = pickle.loads(pickle.dumps(sn.Binomial(14, 20, prior)))
    joint = np.array(
        [0.5 * stats.binom.pmf(14, 20, 0.5), 0.2 * stats.binom.pmf(14, 20, 0.7), 0.3 / 21]
    )
    half, other, rest = joint / joint.sum()
    law, beta = sn.posterior(model), stats.beta(15, 7)
    assert law.cdf(0.5) - law.cdf(0.5 - 1e-12) == pytest.approx(half)
    assert law.level(0.7, 0.7) == pytest.approx(other)
    assert (law.median, law.interval().lower) == (0.7, 0.5)
    assert law.cdf(law.interval().upper) == pytest.approx(0.975)
    assert law.mean == pytest.approx(0.5 * half + 0.7 * other + rest * beta.mean())
    assert law.interval(0.5, "hpd") == (0.7, 0.7)
    assert sn.posterior(model, "odds").level(1, 1) == pytest.approx(half)
    assert sn.probability(model, "p = 0.5").value == pytest.approx(half)
    assert sn.probability(model, "p < 0.5").value == pytest.approx(rest * beta.cdf(0.5))
    assert sn.probability(model, "odds <= 1").value == pytest.approx(rest * beta.cdf(0.5) + half)
    assert sn.bayes_factor(model, "p = 0.7").posterior_null() == pytest.approx(other)
    assert sn.predictive(model, 1).mean() == pytest.approx(law.mean)
    with pytest.raises(sn.OptionError, match="bayes_factor"):
        sn.evalue(model, "p = 0.5")
    for masses in ({0.5: 1.2}, {2: 0.5}, {0.1: 0.6, 0.2: 0.6}, [0.5]):
        with pytest.raises(sn.DataError):
            sn.Binomial(1, 2, sn.MixedPrior(masses))


@pytest.mark.parametrize(
    ("quantity", "values"),
    [
        ("1 - p", [0.7, 0.3]),
        ("100 * p", [30, 70]),
        ("p - 0.3", [0, 0.4]),
        ("1 / odds", [7 / 3, 3 / 7]),
        ("logit(p)", np.log([3 / 7, 7 / 3])),
    ],
)
def test_point_masses_move_with_a_function_of_the_parameter(quantity, values):
    law = sn.posterior(sn.Binomial(7, 20, sn.MixedPrior({0.3: 0.8, 0.7: 0.2})), quantity)
    joint = [0.8, 0.2] * stats.binom.pmf(7, 20, [0.3, 0.7])
    chances = joint / joint.sum()
    assert law.median == pytest.approx(values[0])
    assert law.mean == pytest.approx(chances @ values)
    assert law.level(values, values) == pytest.approx(chances)


def test_the_point_masses_of_a_rate_take_its_units():
    model = sn.Poisson(4, 2, sn.MixedPrior({2: 0.8}, rest=(2, 1)))
    assert sn.posterior(model, "1000 * rate").median == 2000


@given(small)
def test_rule_of_succession(n):
    assert sn.predictive(sn.Binomial(n, n), 1).pmf(1) == pytest.approx((n + 1) / (n + 2))
    next_one = sn.predictive(sn.Binomial(n, n, "jeffreys"), 1)
    assert next_one.pmf(1) / next_one.pmf(0) == pytest.approx(2 * n + 1)
    assert sn.predictive(sn.Binomial(n, n), 9, before_data=True).pmf(4) == pytest.approx(0.1)
    assert sn.predictive(sn.Multinomial([n, 0, 1]), 4).mean()[1] == pytest.approx(4 / (n + 4))
    assert sn.predictive(sn.TwoBinomials(n, n, 0, 2), 1).mean()[1] == pytest.approx(0.25)


@given(cells(4, any_size), st.sampled_from([0.5, 1, 7]))
def test_bayes_factors_against_mpmath(counts, w):
    a, b, c, d = counts

    def evidence(*x, w=w):
        logs = [mpmath.loggamma(k + w) - mpmath.loggamma(w) for k in map(mpmath.mpf, x)]
        return (
            sum(logs)
            - mpmath.loggamma(mpmath.mpf(sum(x)) + w * len(x))
            + mpmath.loggamma(w * len(x))
        )

    with mpmath.workdps(40):
        log, table = mpmath.log, sn.Table([counts[:2], counts[2:]], prior=w)
        alleles, separate = (2 * a + b, 2 * c + b), evidence(a, b) + evidence(c, d)
        for model, hypothesis, null_prior, expected in [
            (
                one(counts, prior=w),
                "p = 0.25",
                None,
                a * log(0.25) + b * log(0.75) - evidence(a, b),
            ),
            (two(counts, prior=w), "p1 = p2", None, evidence(a + c, b + d) - separate),
            (
                two(counts, prior=w),
                "odds_ratio = 1",
                (2, 2),
                evidence(a + c, b + d, w=2) - separate,
            ),
            (
                table,
                "independence",
                None,
                evidence(a + c, b + d) + evidence(a + b, c + d) - evidence(*counts),
            ),
            (
                sn.Genotypes(counts[:3], prior=w),
                "equilibrium",
                None,
                b * log(2) + evidence(*alleles) - evidence(a, b, c),
            ),
        ]:
            assert sn.bayes_factor(model, hypothesis, null_prior).log_bf01 == ten_digits(
                float(expected)
            )


def test_bayes_factor_reports_and_refusals():
    result = sn.bayes_factor(sn.Genotypes([5, 9, 6]), "equilibrium")
    assert "uniform, Beta(1, 1), on the allele frequencies" in str(result)
    assert result.posterior_null(0.2) == pytest.approx(result.bf01 / (result.bf01 + 4))
    ranged, below = sn.bayes_factor(sn.Binomial(14, 20), "p <= 0.25"), stats.beta.cdf(0.25, 15, 7)
    assert (ranged.bf01, ranged.posterior_null()) == pytest.approx((3 * below / (1 - below), below))
    with pytest.raises(sn.OptionError, match="improper"):
        sn.bayes_factor(sn.Binomial(14, 20, (0, 0)), "p = 0.5")
    with pytest.raises(sn.OptionError, match="improper"):
        sn.bayes_factor(sn.TwoBinomials(1, 2, 3, 4), "p1 = p2", null_prior=(0, 0))
    with pytest.raises(sn.OptionError, match="Use evalue"):
        sn.bayes_factor(sn.TwoBinomials(1, 2, 3, 4), "risk_ratio = 2")
