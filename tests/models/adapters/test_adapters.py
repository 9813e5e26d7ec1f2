"""PyMC and NumPyro themselves. These tests skip without them; .ci/adapters runs them."""

import pickle
import sys

import densities
import numpy as np
import pytest
from densities import EFFECTS, ERRORS, agrees
from scipy import integrate, stats

import sharpnull as sn

# The libraries warn about their own futures and about short chains.
pytestmark = pytest.mark.filterwarnings("ignore")

COIN = sn.evalue(sn.Binomial(14, 20), "p = 0.5").ev


@pytest.fixture(scope="module")
def pm():
    return pytest.importorskip("pymc")


@pytest.fixture(scope="module")
def numpyro():
    return pytest.importorskip("numpyro")


def by_pymc(pm, model):
    options = {"chains": 2, "cores": 1, "compute_convergence_checks": False}
    return pm.sample(1000, tune=500, model=model, random_seed=1, progressbar=False, **options)


def by_numpyro(numpyro, model, *args):
    import jax

    nuts = numpyro.infer.NUTS(model)
    mcmc = numpyro.infer.MCMC(nuts, num_warmup=500, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(1), *args)
    return mcmc


def check_coin(model, fit):
    joint = sn.evalue(model, "p = 0.5")
    assert round(joint.ev, 3) == 0.061
    assert agrees(joint, COIN)
    assert agrees(sn.evalue(model, "odds = 1"), COIN)
    assert agrees(sn.evalue(model, "p = 0.5", method="mcmc"), COIN, 0.3)
    assert joint.marginal.ev == pytest.approx(COIN, rel=1e-6)
    assert "marginal e-value" in str(joint)
    assert agrees(sn.evalue(sn.Draws(fit), "p = 0.5"), COIN, 0.3)


def check_schools(centred, non_centred, first="theta[0]"):
    for model in (centred, non_centred):
        result = sn.evalue(model, f"{first} = 0", reference="prior")
        assert agrees(result, densities.schools_ev(), 0.02)
        assert list(result.marginal.theta_star) == [first]
    assert sn.evalue(non_centred, "theta[0] = theta[1]").null_dim == 9
    with pytest.raises(sn.OptionError, match=r"unbounded.*reference='prior'.*marginal"):
        sn.evalue(centred, "theta[0] = 0")
    check_hierarchy(centred, non_centred)


def check_ranges(model):
    """A simplex, an interval and a rate, whose log density has a further term."""
    parts = {"w": sn.Multinomial([3, 9, 5]), "q": sn.Binomial(2, 9), "r": sn.Poisson(4, 2)}
    exact = sn.evalue(sn.Independent(**parts), "w.p[0] = w.p[1] and q.p = 0.5 and r.rate = 1")
    result = sn.evalue(model, "w[0] = w[1] and q = 3 and r = 1")
    assert agrees(result, exact.ev)
    assert (result.dim, result.null_dim, result.marginal) == (4, 1, None)


def test_the_coin_in_pymc(pm):
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1)
        pm.Deterministic("odds", p / (1 - p))
        pm.Binomial("x", 20, p, observed=pm.Data("heads", 14))
    fit = by_pymc(pm, model)
    ours = sn.from_pymc(model, fit)
    pm.set_data({"heads": 3}, model)
    check_coin(ours, fit)
    check_coin(pickle.loads(pickle.dumps(ours)), fit)
    for draws in (fit, fit.posterior):  # with the sampler's log density, and without
        with pytest.raises(sn.DataError, match=r"as it stands.*set_data"):
            sn.from_pymc(model, draws)
    pm.set_data({"heads": 14}, model)
    assert sn.from_pymc(model, fit.posterior).draws


def test_the_coin_in_numpyro(numpyro):
    def model(heads):
        p = numpyro.sample("p", numpyro.distributions.Beta(1, 1))
        numpyro.deterministic("odds", p / (1 - p))
        numpyro.sample("x", numpyro.distributions.Binomial(20, p), obs=heads)

    fit = by_numpyro(numpyro, model, 14)
    check_coin(sn.from_numpyro(model, fit, 14), fit)
    with pytest.raises(sn.DataError, match=r"no draws of x.*observed data"):
        sn.from_numpyro(model, fit, None)
    assert sn.from_numpyro(model, fit.get_samples(), 14).draws
    for draws, heads in [(fit, 13), (fit.get_samples(), 8)]:
        with pytest.raises(sn.DataError, match=r"as it stands.*arguments"):
            sn.from_numpyro(model, draws, heads)


def test_many_chains_in_numpyro(numpyro):
    import cloudpickle
    import jax

    def model():
        numpyro.sample("b", numpyro.distributions.Normal(np.array([0.5, 3.0])))

    options = {"num_chains": 128, "chain_method": "vectorized", "progress_bar": False}
    fit = numpyro.infer.MCMC(numpyro.infer.NUTS(model), num_warmup=100, num_samples=20, **options)
    fit.run(jax.random.key(0))
    ours = sn.from_numpyro(model, fit)
    assert ours.draws.describe() == "2,560 draws in 128 chains"
    result = sn.evalue(pickle.loads(cloudpickle.dumps(ours)), "b[0] = 0")
    assert agrees(result, np.exp(-1 / 8))


@pytest.fixture(scope="module")
def by_bambi():
    bambi, pd = pytest.importorskip("bambi"), pytest.importorskip("pandas")
    from pytensor import config
    from pytensor.compile import Mode

    rng = np.random.default_rng(0)
    x, group = rng.normal(10, 1, 60), np.tile(["a", "b", "c"], 20)
    data = pd.DataFrame({"x": x, "y": x + rng.normal(size=60), "g": group})
    data = data.assign(site=np.repeat([2, 3, 5, 8], 15), kind=rng.choice(["u", "v", "w"], 60))

    def fitted(formula, is_brief=False, **options):
        """A brief fit has real draws and their density. To compile it would take far longer."""
        model = bambi.Model(formula, data, **options)
        how = {"chains": 2, "cores": 1, "progressbar": False, "compute_convergence_checks": False}
        if is_brief:
            how |= {
                "draws": 200,
                "tune": 50,
                "nuts": {"max_treedepth": 3, "early_max_treedepth": 3},
            }
            how |= {"compile_kwargs": {"mode": Mode("py", "fast_compile")}}
        with config.change_flags(cxx=""):
            fit = model.fit(**{"draws": 1000, "tune": 300, **how}, random_seed=1)
        assert len(np.unique(fit.sample_stats["lp"])) > 200  # a stuck chain would match any density
        return model, fit, data

    return fitted


def test_bambi_has_its_own_names_and_intercept(by_bambi):
    import bambi

    flat = bambi.Prior("Flat")
    priors = {"Intercept": flat, "common": flat, "sigma": bambi.Prior("HalfFlat")}
    model, fit, data = by_bambi("y ~ x + g", priors=priors)
    ours, line = sn.from_pymc(model, fit), sn.Regression("y ~ x + g", data)
    for null, theirs in [("Intercept = 4", "Intercept = 4"), ("g[c] = 1", "`g[T.c]` = 1")]:
        # Under a flat prior the posterior is the likelihood, as the deficit of the line is.
        best = sn.evalue(line, theirs, reference="prior").theta_star
        found = sn.evalue(ours, null).theta_star
        assert (found["Intercept"], found["x"]) == pytest.approx(
            (best["Intercept"], best["x"]), 1e-3
        )
    mean = sn.posterior(ours, "Intercept").mean
    assert mean == pytest.approx(line.coefficients["Intercept"], abs=0.05)
    with pytest.raises(sn.DataError, match=r"give the bambi\.Model itself"):
        sn.from_pymc(model.backend.model, fit)


def test_bambi_with_groups_and_a_categorical_response(by_bambi):
    model, fit, _ = by_bambi("kind ~ x + g + (1|site)", is_brief=True, family="categorical")
    ours = pickle.loads(pickle.dumps(sn.from_pymc(model, fit)))  # it matched the stored density
    for name, labels in [("g", ("w", "b")), ("1|site", ("w", "5"))]:
        array = fit.posterior[name]
        mean = array.sel(dict(zip(array.dims[2:], labels, strict=True))).mean()
        assert sn.posterior(ours.draws, f"{name}[{', '.join(labels)}]").mean == pytest.approx(mean)


def test_eight_schools_in_pymc(pm):
    def fitted(centred):
        with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
            mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
            if centred:
                theta = pm.Normal("theta", mu, tau, dims="school")
            else:
                theta = pm.Deterministic(
                    "theta", mu + tau * pm.Normal("eta", shape=8), dims="school"
                )
            pm.Normal("y", theta, ERRORS, observed=EFFECTS)
        return sn.from_pymc(model, by_pymc(pm, model))

    check_schools(fitted(True), fitted(False), "theta[A]")


def test_eight_schools_in_numpyro(numpyro):
    dist = numpyro.distributions

    def model(centred):
        mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
        with numpyro.plate("schools", 8):
            if centred:
                theta = numpyro.sample("theta", dist.Normal(mu, tau))
            else:
                eta = numpyro.sample("eta", dist.Normal())
                theta = numpyro.deterministic("theta", mu + tau * eta)
            numpyro.sample("y", dist.Normal(theta, ERRORS), obs=EFFECTS)

    check_schools(*(sn.from_numpyro(model, by_numpyro(numpyro, model, c), c) for c in (1, 0)))


def test_numpyro_keeps_its_precision_and_its_arrays(numpyro):
    import jax

    group, y, normal = np.arange(320) % 2, np.linspace(0, 1, 320), numpyro.distributions.Normal

    def model():
        means = numpyro.sample("means", normal().expand([2]))
        numpyro.sample("y", normal(means[group] * y, 1), obs=y)

    def in_float32():
        return jax.jit(lambda point: numpyro.infer.util.log_density(model, (), {}, point)[0])

    before = (kept := in_float32())({"means": np.ones(2)})
    ours = sn.from_numpyro(model)
    assert sn.evalue(ours, "means[0] = means[1]").ev > 0.99
    for function in (kept, in_float32()):
        after = function({"means": np.ones(2)})
        assert (after, after.dtype) == (before, np.float32)


def test_ranges_and_potentials_in_pymc(pm):
    with pm.Model() as model:
        pm.Multinomial("counts", 17, pm.Dirichlet("w", np.ones(3)), observed=[3, 9, 5])
        pm.Binomial("x", 9, (pm.Uniform("q", 1, 5) - 1) / 4, observed=2)
        r = pm.HalfFlat("r", default_transform=None)
        pm.Potential("events", 4 * pm.math.log(r) - 2 * r)
    check_ranges(sn.from_pymc(model))


def test_ranges_and_factors_in_numpyro(numpyro):
    import jax.numpy as jnp

    dist = numpyro.distributions

    def model():
        w = numpyro.sample("w", dist.Dirichlet(np.ones(3)))
        numpyro.sample("counts", dist.Multinomial(17, w), obs=np.array([3, 9, 5]))
        q = numpyro.sample("q", dist.Uniform(1, 5))
        numpyro.sample("x", dist.Binomial(9, (q - 1) / 4), obs=2)
        r = numpyro.sample("r", dist.ImproperUniform(dist.constraints.positive, (), ()))
        numpyro.factor("events", 4 * jnp.log(r) - 2 * r)

    check_ranges(sn.from_numpyro(model))


def test_a_clear_coefficient_among_twenty_in_pymc(pm):
    rng = np.random.default_rng(0)
    design, noise = np.linalg.qr(rng.normal(size=(1000, 20))).Q, rng.normal(size=1000)
    y = noise - design @ (design.T @ noise) + 4 * design[:, 1]
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Flat("beta", shape=20), pm.HalfFlat("sigma"), observed=y)
    result = sn.evalue(sn.from_pymc(model), "beta[1] = 0")
    assert result.ev > 0.6
    assert result.sev_reliable
    assert result.sev == pytest.approx(2 * stats.norm.sf(4 / y.std()), rel=0.5)


Y = np.array([0.3, 2.1, 1.4, 0.9, -0.4, 1.7])


def check_sample(model):
    """A normal sample with mu ~ N(0, 2) and sigma ~ LogNormal(0, 1)."""

    def evidence(spread):
        def joint(sigma):
            law = stats.multivariate_normal(np.zeros(6), sigma**2 * np.eye(6) + spread**2)
            return law.pdf(Y) * stats.lognorm.pdf(sigma, 1)

        return integrate.quad(joint, 0.05, 50, points=[1, 3])[0]

    factor = sn.bayes_factor(model, "mu = 0")
    assert factor.bf01 == pytest.approx(evidence(0) / evidence(2), 1e-4)
    factor = sn.bayes_factor(model, "mu = 0", effect=stats.norm(0, 0.5))
    assert factor.bf01 == pytest.approx(evidence(0) / evidence(0.5), 1e-4)
    t = stats.ttest_1samp(Y, 0)
    plain = stats.chi2.sf(6 * np.log1p(t.statistic**2 / 5), 1)
    assert sn.pvalue(model, "mu = 0", method="likelihood").p == pytest.approx(plain, 1e-5)
    # The simulated data correct that for six values, where it is half the exact p-value.
    assert sn.pvalue(model, "mu = 0").p == pytest.approx(t.pvalue, 0.1)
    limits = sn.confidence(model, "mu").interval()
    assert limits == pytest.approx(tuple(t.confidence_interval()), abs=0.03)
    # The log likelihood ratio of the truth to another mean shows the simulated law.
    points = np.full((2, 2), 2.0)
    points[:, model.space.columns["mu"]] = 3, 5

    def ratios(count):
        others = model.replicates(points[[0] * count], np.random.default_rng(0))
        return [other.log_likelihood_at(points) @ [1, -1] for other in others]

    assert stats.kstest(ratios(1000), stats.norm(3, 6**0.5).cdf).pvalue > 1e-3
    assert ratios(2) == ratios(2)


def check_hierarchy(centred, non_centred):
    for model in (centred, non_centred):
        with pytest.raises(sn.UnsupportedError, match=r"no single maximum along (mu|tau|eta)"):
            sn.pvalue(model, "mu = 0")
    with pytest.raises(sn.OptionError, match="that this model can weigh"):
        sn.bayes_factor(centred, "mu = 0", effect=stats.norm(0, 5))


def test_a_sample_in_pymc(pm):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 2), pm.LogNormal("sigma"), observed=pm.Data("seen", Y))
    check_sample(pickle.loads(pickle.dumps(sn.from_pymc(model))))


def test_a_sample_in_numpyro(numpyro):
    def model():
        mu = numpyro.sample("mu", numpyro.distributions.Normal(0, 2))
        sigma = numpyro.sample("sigma", numpyro.distributions.LogNormal())
        numpyro.sample("y", numpyro.distributions.Normal(mu, sigma), obs=Y)  # with no plate

    check_sample(sn.from_numpyro(model))


def test_error_rates_in_pymc(pm):
    with pm.Model() as model:
        pm.Normal("y", pm.Flat("mu"), 1, observed=1)
    model = sn.from_pymc(model)
    result = sn.calibrate(model, "mu = 0", draws=100, rng=1)
    assert abs(result.p - 2 * stats.norm.sf(1)) < 3 * result.error < 0.15
    with pytest.raises(sn.UnsupportedError, match="improper"):
        sn.bayes_factor(model, "mu = 0")


def test_a_maximum_on_a_bound_is_no_ridge(pm):
    with pm.Model() as model:
        pm.Binomial("x", 20, pm.Beta("p", 1, 1, shape=2), observed=[0, 7])
    upper = sn.confidence(sn.from_pymc(model), "p[0]", method="likelihood").interval().upper
    assert upper == pytest.approx(-np.expm1(-stats.chi2.ppf(0.95, 1) / 40), 1e-4)


def test_a_potential_beside_data_may_be_a_prior(pm):
    with pm.Model() as model:
        mu = pm.Flat("mu")
        pm.Potential("pull", -(mu**2) / 2)
    alone = sn.from_pymc(model)
    assert sn.pvalue(alone, "mu = 2").p == pytest.approx(2 * stats.norm.sf(2), 1e-5)
    with pytest.raises(sn.UnsupportedError, match="pull cannot be simulated"):
        sn.calibrate(alone, "mu = 2")
    with model:
        pm.Normal("y", mu, 1, observed=0)
    answers = sn.compare(sn.from_pymc(model), "mu = 2")
    assert answers.ev == pytest.approx(2 * stats.norm.sf(8**0.5), 1e-5)
    for name in ("p-value", "Bayes factor", "confidence interval"):
        assert "pull may belong to the prior" in answers.left_out[name]


def check_constraints(model):
    """c ~ N([0, 3], 1) in order, z ~ N(0, 1) sums to 0, and L is a factor of LKJ(3)."""
    for null, deficit in [
        ("c[0] = c[1]", 9 / 4),
        ("z[2] = 1", 3 / 4),
        ("L[1, 0] = 0.6", -5 * np.log(0.8)),
        ("L[2, 1] = 0.6", -4 * np.log(0.8)),
    ]:
        result = sn.evalue(model, null, method="laplace")
        assert (result.fit.deficit[0], result.dim) == (pytest.approx(deficit, 1e-5), 7)
    assert result.theta_star["c"] == pytest.approx([0, 3], abs=1e-4)
    inside = sn.probability(model, "L[2, 0] * L[1, 0] + L[2, 1] * L[1, 1] > 0.4")
    assert abs(inside.value - stats.beta(3.5, 3.5).sf(0.7)) < 4 * inside.error < 0.01
    assert {"c[1]", "z[2]", "L[2, 2]"} <= {question.label for question in model.questions()}


def test_constrained_variables_in_pymc(pm):
    with pm.Model() as model:
        pm.Normal("c", [0, 3], transform=pm.distributions.transforms.ordered)
        pm.ZeroSumNormal("z", shape=3)
        pm.LKJCorr("L", n=3, eta=3)
    check_constraints(sn.from_pymc(model))


def test_constrained_variables_in_numpyro(numpyro):
    dist = numpyro.distributions

    def model():
        c = numpyro.sample("c", dist.ImproperUniform(dist.constraints.ordered_vector, (), (2,)))
        numpyro.sample("y", dist.Normal(c), obs=np.array([0.0, 3]))
        numpyro.sample("z", dist.ZeroSumNormal(1, (3,)))
        numpyro.sample("L", dist.LKJCholesky(3, 3))

    check_constraints(sn.from_numpyro(model))


def test_an_ordinal_response_in_bambi(by_bambi):
    model, fit, _ = by_bambi("kind ~ x", is_brief=True, family="cumulative")
    ours = sn.from_pymc(model, fit)  # it matched the stored density
    mean = fit.posterior["threshold"].mean(["chain", "draw"]).values[1]
    label = fit.posterior["threshold"].coords[fit.posterior["threshold"].dims[2]].values[1]
    assert sn.posterior(ours.draws, f"threshold[{label}]").mean == pytest.approx(mean)


def test_pymc_variables_that_are_refused_by_name(pm):
    for declare, kind in [
        (lambda: pm.Poisson("z", 3), "discrete"),
        (lambda: pm.VonMises("z", 0, 1), "an angle"),
        (lambda: pm.Uniform("z", 0, pm.HalfNormal("top")), "bounded by another"),
    ]:
        with pm.Model() as model:
            declare()
        with pytest.raises(sn.DataError, match=f"variable z is {kind}"):
            sn.from_pymc(model)


def test_numpyro_variables_that_are_refused_by_name(numpyro):
    dist = numpyro.distributions
    for law, kind in [
        (lambda: dist.Poisson(3), "discrete"),
        (lambda: dist.VonMises(0, 1), "an angle"),
        (lambda: dist.Uniform(0, numpyro.sample("top", dist.HalfNormal())), "bounded by another"),
    ]:
        with pytest.raises(sn.DataError, match=f"variable z is {kind}"):
            sn.from_numpyro(lambda law: numpyro.sample("z", law()), None, law)


@pytest.mark.parametrize("library", ["pymc", "numpyro", "stan"])
def test_a_missing_extra_names_the_pip_command(library, monkeypatch):
    monkeypatch.setitem(sys.modules, library.replace("stan", "cmdstanpy"), None)
    with pytest.raises(sn.MissingExtraError, match=rf'pip install "sharpnull\[{library}\]"'):
        getattr(sn, f"from_{library}")(print, None)
