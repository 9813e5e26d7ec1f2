"""E-values of densities, against models and formulas that give them exactly."""

import copy
import math

import densities
import numpy as np
import pytest
from densities import EFFECTS, ERRORS, agrees
from scipy import special, stats

import sharpnull as sn
from sharpnull.general.sampling import importance
from sharpnull.general.sampling.transport import Transport

UNIT = {"p": sn.Interval(0, 1)}
COIN = sn.evalue(sn.Binomial(14, 20), "p = 0.5").ev


def coin(p):
    return 14 * np.log(p) + 6 * np.log1p(-p)


@pytest.mark.slow
def test_the_truth_is_within_two_errors_and_the_variance_beats_counting():
    covered, gains = [], []
    for family in densities.FAMILIES:
        for dim in (2, 5, 10):
            problem = family(dim)
            for seed, ev in enumerate([0.3, 0.05, 1e-3]):
                result = sn.evalue(
                    problem.model(), problem.at(ev), method="importance", rng=seed + dim
                )
                assert agrees(result, ev), (family.__name__, dim, ev)
                covered.append(abs(result.ev - ev) <= 2 * result.error)
                gains.append(ev * (1 - ev) / result.diagnostics["evaluations"] / result.error**2)
    assert np.mean(covered) >= 0.9
    assert stats.gmean(gains) >= 10


@pytest.mark.parametrize(
    ("family", "dim", "ev"),
    [(family, 10, 1e-12) for family in densities.FAMILIES]
    + [(family, 20, 0.05) for family in densities.FAMILIES[1::3]],
)
def test_far_tails_and_many_dimensions(family, dim, ev):
    problem = family(dim)
    result = sn.evalue(problem.model(), problem.at(ev))
    assert result.ev == pytest.approx(ev, rel=0.1, abs=0)
    assert agrees(result, ev)
    assert (result.dim, result.null_dim) == (dim, dim - 1)


@pytest.mark.parametrize(
    ("name", "domain", "to_p", "log_slope", "null"),
    [
        ("p", sn.Interval(0, 1), lambda p: p, lambda p: 0 * p, 0.5),
        ("u", sn.Real(), special.expit, lambda u: stats.logistic.logpdf(u), 0),
        ("q", sn.Interval(0, 1), np.sqrt, lambda q: -np.log(4 * q) / 2, 0.25),
    ],
)
def test_a_change_of_parameter_that_carries_the_reference(name, domain, to_p, log_slope, null):
    model = sn.Density(
        lambda **v: coin(to_p(v[name])) + log_slope(v[name]),
        {name: domain},
        log_reference=lambda **v: log_slope(v[name]),
        vectorized=True,
    )
    assert agrees(sn.evalue(model, f"{name} = {null}"), COIN, 0.002)


def test_the_likelihood_principle():
    laws = lambda p: stats.binom.logpmf(14, 20, p), lambda p: stats.nbinom.logpmf(6, 14, p)
    one, other = (sn.evalue(sn.Density(f, UNIT, vectorized=True), "p = 0.5") for f in laws)
    assert one.ev == pytest.approx(other.ev, abs=one.error)
    assert agrees(one, COIN, 0.002)


@pytest.mark.parametrize(
    ("x", "n", "hypothesis"),
    [
        (14, 20, "p <= 0.5"),
        (14, 20, "p = 0.701"),
        (14, 20, "p < 0.2 or p > 0.9"),
        (0, 6, "p = 0.3"),
        (6, 6, "logit(p) = 0"),
        (5_230_000, 10**7, "p = 0.5"),
    ],
)
def test_one_proportion(x, n, hypothesis):
    model = sn.Density(lambda p: x * math.log(p) + (n - x) * math.log1p(-p), UNIT)
    ours, exact = (sn.evalue(m, hypothesis) for m in (model, sn.Binomial(x, n)))
    assert ours.log_ev == pytest.approx(exact.log_ev, abs=0.05 if n > 20 else 0.005)
    assert np.ravel(ours.tangent_set) == pytest.approx(np.ravel(exact.tangent_set), abs=1e-6)
    assert ours.kind == exact.kind


@pytest.mark.parametrize("gap", [0, 1e-7, 8e-7])
def test_a_point_that_rounding_cannot_tell_from_the_mode(gap):
    model = sn.Density(lambda x: -((x - 0.8) ** 2) / 2, {"x": sn.Real()})
    result = sn.evalue(model, f"x = 0.8 + {gap}")
    assert result.ev == 1
    assert math.erf(gap / math.sqrt(2)) < result.error < 1e-5


@pytest.mark.parametrize(
    ("x", "hypothesis", "ev"), [(14, "p = 0", 0), (0, "p = 0", 1), (14, "p >= 0.7", 1)]
)
def test_a_hypothesis_on_a_bound_or_at_the_mode(x, hypothesis, ev):
    model = sn.Density(lambda p: x * math.log(p) + 6 * math.log1p(-p), UNIT)
    result = sn.evalue(model, hypothesis)
    assert (result.ev, result.error) == (ev, 0)


def test_a_curved_hypothesis_on_a_simplex():
    model = sn.Density(lambda p: np.log(p) @ [5, 3, 12], {"p": sn.Simplex(3)}, vectorized=True)
    exact = sn.evalue(sn.Genotypes([5, 3, 12]), "equilibrium")
    result = sn.evalue(model, "p[2] = (1 - sqrt(p[0]))**2")
    assert agrees(result, exact.ev)
    assert result.theta_star["p"] == pytest.approx(exact.theta_star["p"], abs=1e-5)


@pytest.mark.parametrize(
    ("logpdf", "dim", "hypothesis", "ev"),
    [
        (lambda x: -np.abs(x - 1).sum(-1), 3, "x[0] = 5", stats.gamma.sf(4, 3)),
        (lambda x: np.where(x > 0, -x, -np.inf)[:, 0], 1, "x[0] = 2", math.exp(-2)),
        (lambda x: -(x[:, 0] ** 4), 1, "x[0] = 1", stats.gamma.sf(1, 0.25)),
        (
            lambda x: -(x[:, 0] ** 2) / 2 - 2 * (x[:, 1] - 3 * x[:, 0] ** 2) ** 2,
            2,
            "x[0] = 2",
            math.exp(-2),
        ),
    ],
    ids=["kinks", "wall", "flat top", "banana"],
)
def test_awkward_shapes(logpdf, dim, hypothesis, ev):
    model = sn.Density(logpdf, {"x": sn.Real(dim)}, vectorized=True)
    assert agrees(sn.evalue(model, hypothesis), ev)


@pytest.mark.parametrize(("dim", "direction"), [(5, [3, -1, 0, 2, -2]), (20, np.eye(20)[7])])
def test_a_narrow_second_mode_is_found(dim, direction):
    other = 16 * np.array(direction) / np.linalg.norm(direction)

    def logpdf(x):
        narrow = dim * math.log(2) - 2 * ((x - other) ** 2).sum(-1)
        return np.logaddexp(-(x**2).sum(-1) / 2, narrow)

    square = stats.chi2.isf(0.1, dim)
    model = sn.Density(logpdf, {"x": sn.Real(dim)}, vectorized=True)
    result = sn.evalue(model, f"x = {-math.sqrt(square / dim)}")
    assert agrees(result, (0.1 + stats.chi2.sf(square + 2 * dim * math.log(2), dim)) / 2)


@pytest.mark.parametrize("seed", range(3))
def test_a_funnel_for_each_group_keeps_its_far_tail(seed):
    groups = [[0.3, 1.9], [-1.0, 0.2, 2.5], [4.0, 4.6, 3.1], [0.0, 7.0, 2.0]]
    sizes, means = np.array([len(g) for g in groups]), np.array([np.mean(g) for g in groups])
    squares = sizes * [np.var(g) for g in groups]

    def logpdf(mu, s):
        return -((sizes + 1) * np.log(s) + (squares + sizes * (mu - means) ** 2) / s**2 / 2).sum(-1)

    model = sn.Density(logpdf, {"mu": sn.Real(4), "s": sn.Positive(4)}, vectorized=True)
    exact = sn.Independent(**dict(zip("abcd", map(sn.Normal, groups), strict=True)))
    found = sn.evalue(model, "mu[0] = 500", method="importance", rng=seed)
    assert agrees(found, sn.evalue(exact, "a.mu = 500").ev, relative=0.02)


@pytest.mark.slow
def test_a_banana_with_heavy_tails_states_its_error():
    def logpdf(x):
        squares = x[:, 0] ** 2 + (x[:, 1] - x[:, 0] ** 2 / 2) ** 2 + x[:, 2] ** 2
        return -3.5 * np.log1p(squares / 4)

    model, truth = sn.Density(logpdf, {"x": sn.Real(3)}, vectorized=True), stats.f.sf(75, 3, 4)
    assert all(agrees(sn.evalue(model, "x[0] = 15", rng=seed), truth) for seed in range(6))


def test_the_transport_reaches_every_point_whatever_its_shape():
    rng = np.random.default_rng(0)
    for _ in range(200):
        transport = Transport(np.zeros(1), np.eye(1), np.arange(1))
        transport._set(rng.uniform(-3.5, 3.5, transport.terms) * [0.3, 0.3, 1, 1, 1])
        x = rng.normal(size=(50, 1))
        with np.errstate(all="ignore"):
            z = transport._pass(x).z
            assert transport.inverse(z) == pytest.approx(x, abs=1e-7)


def test_a_transport_under_which_a_point_overflows_has_an_infinite_misfit():
    transport = Transport(np.zeros(1), np.eye(1), np.arange(1))
    x = np.array([[-1.0], [0.0], [1.0], [1e200]])
    with np.errstate(all="ignore"):
        assert transport.fitted(x, np.zeros(4), np.ones(4)) == (transport, math.inf)


def test_a_proposal_that_loses_points_is_caught(monkeypatch):
    aimed = importance._aimed

    def leaky(*arguments):
        part = aimed(*arguments)
        transport = copy.copy(part.transport)
        transport.inverse = lambda z: np.where(z < -0.5, np.nan, part.transport.inverse(z))
        return part._replace(transport=transport)

    monkeypatch.setattr(importance, "_aimed", leaky)
    with pytest.raises(sn.ConvergenceError, match="misses part"):
        sn.evalue(sn.Density(coin, UNIT, vectorized=True), "p = 0.5", method="importance")


def test_units_and_origin_do_not_matter():
    y = np.random.default_rng(0).normal(0.5, 1, 30)

    def ev(shift, unit):
        data = shift + unit * y

        def logpdf(mu, sigma):
            return -31 * np.log(sigma) - ((data - mu[:, None]) ** 2).sum(-1) / 2 / sigma**2

        model = sn.Density(logpdf, {"mu": sn.Real(), "sigma": sn.Positive()}, vectorized=True)
        return sn.evalue(model, f"mu = {shift}")

    plain = ev(0, 1)
    assert all(agrees(ev(*change), plain.ev) for change in [(1e8, 1), (0, 1e8), (0, 1e-8)])


def test_a_clear_coefficient_among_twenty_is_not_called_compatible():
    model = sn.Density(lambda b: -((b - 4) ** 2).sum(-1) / 2, {"b": sn.Real(20)}, vectorized=True)
    result = sn.evalue(model, "b[3] = 0")
    assert result.ev > 0.7
    assert result.sev == pytest.approx(2 * stats.norm.sf(4), rel=0.01)
    assert str(result).splitlines()[1].split()[0] == "standardised"


def test_the_other_methods():
    model = sn.Density(coin, UNIT, vectorized=True)
    mcmc, laplace = (sn.evalue(model, "p = 0.5", method=m) for m in ("mcmc", "laplace"))
    assert agrees(mcmc, COIN)
    assert mcmc.diagnostics["r_hat"] < 1.05
    assert laplace.ev == pytest.approx(stats.chi2.sf(2 * (coin(0.7) - coin(0.5)), 1))
    assert laplace.error == pytest.approx(laplace.ev - COIN, rel=0.05)


def test_mcmc_takes_over_where_importance_sampling_cannot_serve():
    def comb(x):
        return -(x**2) / 200 + np.cos(2 * np.pi * x)

    model = sn.Density(comb, {"x": sn.Real()}, vectorized=True)
    with pytest.raises(sn.ConvergenceError, match="modes"):
        sn.evalue(model, "x = 1", method="importance")
    result = sn.evalue(model, "x = 1", draws=4096)
    heights = comb(np.linspace(-80, 80, 400_001))
    assert result.method == "mcmc"
    assert agrees(result, np.average(heights <= comb(1.0), weights=np.exp(heights)))


def test_given_draws_serve_mcmc_and_a_marginal_evalue():
    draws = {"p": stats.beta(15, 7).rvs((4, 2000), random_state=1)}
    model = sn.Density(coin, UNIT, vectorized=True, draws=draws)
    result = sn.evalue(model, "p = 0.5", method="mcmc")
    assert result.ev == pytest.approx(np.mean(coin(draws["p"]) <= coin(0.5)))
    assert agrees(result.marginal, COIN)
    assert "marginal e-value" in str(result)
    beyond = sn.evalue(model, "p = 0.05", method="mcmc")
    assert beyond.is_bound
    assert 0 < beyond.ev < 1e-3
    assert "below" in str(beyond)


def test_references():
    def jeffreys(p):
        return -0.5 * np.log(p * (1 - p))

    exact = sn.evalue(sn.Binomial(14, 20, "jeffreys"), "p = 0.5", "prior").ev
    model = sn.Density(lambda p: coin(p) + jeffreys(p), UNIT, vectorized=True, log_prior=jeffreys)
    for reference in ("prior", stats.beta(0.5, 0.5), {"p": stats.beta(0.5, 0.5)}):
        assert agrees(sn.evalue(model, "p = 0.5", reference), exact, 0.002)


def test_the_seed_decides_the_answer():
    model = sn.Density(coin, UNIT, vectorized=True)
    first, other, again = (
        sn.evalue(model, "p = 0.5", draws=4096, rng=rng).ev for rng in (None, 1, None)
    )
    assert first == again != other


def test_the_probability_of_a_hypothesis():
    model = sn.Density(coin, UNIT, vectorized=True)
    found = sn.probability(model, "p > 0.5")
    assert abs(found.value - stats.beta.sf(0.5, 15, 7)) < found.error < 1e-8


def schools_prior(mu, tau, theta):
    spread = (((theta.T - mu) / tau) ** 2).sum(0) / 2
    return -(mu**2) / 50 - np.log1p(tau**2 / 25) - 8 * np.log(tau) - spread


def schools(mu, tau, theta):
    return schools_prior(mu, tau, theta) - (((EFFECTS - theta) / ERRORS) ** 2).sum(-1) / 2


SCHOOLS = {"mu": sn.Real(), "tau": sn.Positive(), "theta": sn.Real(8)}
X, XY = {"x": sn.Real()}, {"x": sn.Real(), "y": sn.Real()}


@pytest.mark.slow
def test_a_centred_funnel_needs_the_prior_as_its_reference():
    model = sn.Density(schools, SCHOOLS, vectorized=True, log_prior=schools_prior)
    for hypothesis in ("theta[0] = 0", "tau = 5"):
        with pytest.raises(sn.OptionError, match=r"unbounded: as tau.*'prior'.*marginal"):
            sn.evalue(model, hypothesis)
    assert agrees(sn.evalue(model, "theta[0] = 0", "prior"), densities.schools_ev())


@pytest.mark.parametrize(
    ("logpdf", "params", "message"),
    [
        (lambda x: 0.0, X, "improper.*along x"),
        (lambda x, y: -x * x, XY, "improper.*along y,"),
        (lambda x, y: -((x + 2 * y) ** 2), XY, "improper.*along x with y"),
        (lambda x: x * x, X, "improper.*not its negative"),
        (lambda x: -np.log1p(x * x) / 2, X, "improper"),
        (lambda x: -np.logaddexp(0, -x), X, "improper"),
        (lambda x: -np.log(x) - x, {"x": sn.Positive()}, "improper"),
        (lambda x: -np.log(x) / 2 - x, {"x": sn.Positive()}, "unbounded"),
        (lambda x: -x * x + hash(x) % 997 / 3000, X, "did not converge"),
        (lambda x: math.nan, X, "returned nan at x ="),
        (lambda x: -x * x / 2 if x < 2.2 else math.nan, X, "returned nan at x = 2.2"),
        (lambda x: math.log(-1), X, "raised ValueError"),
        (lambda x: -math.inf, X, "finite at no point"),
        (lambda x: np.array([x, x]), X, r"shape \(2,\)"),
        (lambda x: None, X, "returned None"),
        (lambda y: 0.0, X, "must take the keys of params"),
    ],
)
def test_a_density_that_cannot_be_vouched_for_is_refused(logpdf, params, message):
    with pytest.raises(sn.SharpnullError, match=message):
        sn.evalue(sn.Density(logpdf, params), "x = 1")


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ({"params": {}}, {}, "params is"),
        ({"params": {"p": (0, 1)}}, {}, "p is declared as"),
        ({"params": {"p": sn.Interval(1, 0)}}, {}, "lower below the upper"),
        ({"params": {"p": sn.Real(0)}}, {}, "shape of p"),
        ({"params": {"p": sn.Simplex(1)}}, {}, "size of 2"),
        ({"params": {"p": sn.Real(10**9)}}, {}, "past the limit"),
        ({"logpdf": 3}, {}, "give a function"),
        ({"logpdf": lambda p: np.sum(p), "vectorized": True}, {}, "first axis"),
        ({"simulate": 3}, {}, "simulate is 3"),
        ({"draws": {"p": np.linspace(-1, 1, 200)}}, {}, "outside the range"),
        ({"draws": {"q": np.linspace(0, 1, 200)}}, {}, "draws of every parameter"),
        ({"log_reference": lambda p: 0.0}, {"reference": "flat"}, "only one"),
        ({}, {"reference": "prior"}, "log_prior="),
        ({}, {"reference": stats.uniform(0, 0.5)}, "must be positive"),
        ({}, {"method": "exact"}, "importance"),
        ({}, {"method": "laplace", "draws": 1000}, "no use"),
        ({}, {"method": "importance", "draws": 100}, "weights collapsed"),
    ],
)
def test_bad_arguments(arguments, options, message):
    with pytest.raises(sn.SharpnullError, match=message):
        sn.evalue(sn.Density(**{"logpdf": coin, "params": UNIT} | arguments), "p = 0.5", **options)
