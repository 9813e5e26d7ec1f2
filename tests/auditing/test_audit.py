"""A seeded sample of the audit, and proof that each law can fail."""

import inspect
from itertools import cycle

import numpy as np
import pytest
from scipy import optimize, stats

import sharpnull as sn
from auditing.crossing import audit, generator, judge
from auditing.designs import DESIGNS
from sharpnull.hypothesis.parsed import parse_hypothesis
from sharpnull.testing import _Plain, laws
from sharpnull.testing.answers import Answers, Number, renamed

LARGEST_IN_CI = 10**4


@pytest.mark.slow
@pytest.mark.parametrize("name", DESIGNS)
def test_a_study_of_each_design_keeps_the_laws(name):
    design, seed = DESIGNS[name], list(DESIGNS).index(name)
    sizes = [n for n in design.sizes if design.ordinary <= n <= LARGEST_IN_CI]
    outcomes = list(audit(name, seed, sizes[seed % len(sizes)]))
    assert [outcome for outcome in outcomes if outcome.verdict == "broken"] == []
    assert "kept" in [outcome.verdict for outcome in outcomes]


def test_a_posterior_whose_mass_lies_far_past_its_profile_states_its_error():
    """Late entrants let the coefficients widen as sigma squared, so a large sigma keeps mass."""
    name = "delayed-lognormal"
    model = DESIGNS[name].draw(generator(name, 8000), 30).model
    drawn = sn.posterior(model, "shape", draws=200_000)
    for seed in range(3):
        found = sn.probability(model, "shape <= 3.1", rng=seed)
        assert abs(found.value - drawn.cdf(3.1)) < 2 * np.hypot(found.error, drawn.error) < 0.04


def test_the_default_method_does_not_follow_the_reference_level():
    study = DESIGNS["ordinal"].draw(generator("ordinal", 8003), 30_000)
    models = study.model, study.twins["renamed"].answers().model
    assert len({sn.pvalue(model, "g = 0").method for model in models}) == 1


def test_a_part_finds_its_own_best_point_beside_a_density():
    """A search of them all ends at a correlation matrix that is not positive definite."""
    part = DESIGNS["multinormal"].draw(generator("multinormal", 9005), 6).model
    other = sn.Density(lambda theta: -(theta**2) / 2, {"theta": sn.Real()}, vectorized=True)
    found = []
    for model, name in ((part, "rho"), (sn.Independent(a=part, b=other), "a.rho")):
        hypothesis = parse_hypothesis(f"{name}[0, 1] = -0.9999", model.space)
        found.append(model.surprise(None).maximise(hypothesis).fit.deficit[0])
    assert found[1] == pytest.approx(found[0])


@pytest.mark.parametrize(("n", "product"), [(1, 0.1), (10, 0.7)])
def test_pearsons_test_takes_the_middle_of_a_ridge_of_best_fits(n, product):
    expected = n * np.array([product**0.5, 1 - product**0.5])
    statistic = 2 * ((np.abs([n, 0] - expected) - 0.5) ** 2 / expected).sum()
    for model in (sn.TwoBinomials(n, n, n, n), sn.TwoBinomials([0, n], [2, n], [0, n], [3, n])):
        found = sn.pvalue(model, f"p1 * p2 = {product}").statistic
        assert np.ravel(found)[-1] == pytest.approx(statistic, rel=1e-6)


def test_the_likelihood_is_climbed_on_its_own_scale():
    """With values of 1e7 and six rows, the guide of the search makes a heavier peak at a = 0."""
    model = DESIGNS["nonlinear-decay"].draw(generator("nonlinear-decay", 11010), 6).model
    t = sn.pvalue(model, "a = 1e7").statistic
    deficit = model.fit(parse_hypothesis("a = 1e7", model.space)).fit.deficit[0]
    assert deficit == pytest.approx(3 * np.log1p(t**2 / 4), rel=1e-6)


def test_r_star_gives_way_where_its_correction_soars():
    """Nearly separated rows raise r by 8 at the estimate, which would put it outside the limits."""
    study = DESIGNS["binary-probit"].draw(generator("binary-probit", 12006), 15)
    for model in (study.model, study.twins["renamed"].answers().model):
        found, plain = (sn.confidence(model, "x", method) for method in (None, "likelihood"))
        assert found.lower < plain.lower < plain.upper < found.upper
        for hypothesis in ("x = 5 and z = 0", "x^3 + z = 30"):
            assert sn.pvalue(model, hypothesis).p > sn.pvalue(model, hypothesis, "likelihood").p


def test_r_star_gives_way_where_its_correction_is_level_but_vast():
    """x1 nearly separates these rows, which lowers r by 2.6 at the estimate of x2."""
    x2 = [1.1, -0.52, -0.14, 1.89, -0.57, 3.11, -0.54, 0.46]
    rows = {"y": [0, 0, 1, 0, 1, 0, 1, 0], "x1": [0, 0, 0, 0, 0, 1, 1, 0], "x2": x2}
    model = sn.GLM("y ~ x1 + x2", rows, "binomial")
    found, plain = (sn.confidence(model, "x2", method) for method in (None, "likelihood"))
    assert found.lower < plain.lower < plain.upper < found.upper


def test_far_slices_add_no_mass_to_a_set_that_they_miss():
    study = DESIGNS["density_of_a_sample"].draw(generator("density_of_a_sample", 14005), 4)
    models = study.model, study.twins["as a Normal"].answers().model
    found, exact = (sn.probability(model, "sigma <= 375.6") for model in models)
    assert abs(found.value - exact.value) < found.error < 1e-6 * exact.value


def test_a_tail_that_the_proposal_misses_is_in_the_error():
    """Seven studies for five coefficients leave tau the tail of Cauchy's law."""
    model = DESIGNS["meta_regression-0"].draw(generator("meta_regression-0", 14005), 7).model
    found, exact = (sn.probability(one, "x > 15.4") for one in (_Plain(model), model))
    assert abs(found.value - exact.value) < 2 * found.error < exact.value


def test_knots_that_coincide_do_not_hide_the_mode():
    """The log of the ratio has the density exp(2t) / (1 + exp(t))^5."""
    law, near = stats.betaprime(2, 3), 0.674
    other = optimize.brentq(lambda r: r * law.pdf(r) - near * law.pdf(near), 0.5, 2 / 3)
    for text in (f"p[0] / p[3] = {near}", f"1 / (p[0] / p[3])^2 = {near**-2}"):
        found = sn.evalue(sn.Multinomial([1, 0, 0, 2]), text, marginal=True)
        assert found.ev == pytest.approx(law.cdf(other) + law.sf(near), rel=1e-8)


def test_every_public_model_has_a_design():
    public = {getattr(sn, name) for name in sn.__all__}
    models = {kind for kind in public if inspect.isclass(kind) and issubclass(kind, sn.Model)}
    drawn = [one.draw(generator(name, 0), one.sizes[2]).model for name, one in DESIGNS.items()]
    assert models - {sn.Model} <= set(map(type, drawn))
    assert any(type(model).__base__ is sn.Model for model in drawn)


def test_names_are_replaced_whole():
    names = {"x": "(2 * x)", "b": "c", "e": "f"}
    assert renamed("x / x2 + g[T.b] = 1e-3", names) == "(2 * x) / x2 + g[T.b] = 1e-3"


MODEL = sn.Binomial(14_000, 20_000)
QUESTION = laws.Question("p", 0.703, 0.707)


class Faulty(Answers):
    """The right answers, but for one verb at hypotheses that hold some text."""

    def __init__(self, verb, text, factor):
        super().__init__(MODEL)
        self.fault = verb, text, factor

    def __call__(self, verb, hypothesis):
        right, (faulty, text, factor) = super().__call__(verb, hypothesis), self.fault
        return Number(right.value * factor) if verb == faulty and text in hypothesis else right


def every_check(says):
    checks = [*laws.of_any_data(says, QUESTION, True), *laws.scale(says, "p = 0.703", ["pvalue"])]
    checks += laws.alike("Symmetry", "itself", says, Answers(MODEL), QUESTION.asked())
    return checks


@pytest.mark.parametrize(
    ("law", "verb", "text", "factor"),
    [
        ("Complement", "probability", "!=", 0.999),
        ("Complement", "evalue", " or ", 0.999),
        ("Nesting", "probability", "<= p <=", 2),
        ("Nesting", "pvalue", "<=", 0.01),
        ("Spelling", "marginal evalue", "log", 1.001),
        ("Duality", "pvalue", "p = ", 1.3),
        ("Symmetry", "bayes_factor", "p = ", 1.001),
        ("Scale", "pvalue", "p = ", 2),
        ("Parts", "evalue", "p = ", 1.001),
        ("Two routes", "probability", "<=", 1.001),
    ],
)
def test_a_planted_fault_breaks_its_law(law, verb, text, factor):
    def is_broken(says):
        checks = (check for check in every_check(says) if check.law == law)
        return any(judge(check.run)[0] == "broken" for check in checks)

    assert is_broken(Faulty(verb, text, factor))
    assert not is_broken(Answers(MODEL))


def test_a_prior_that_overrules_the_data_breaks_its_law():
    laws.prior(Answers(sn.Binomial(700, 1000)), "p").run()
    with pytest.raises(AssertionError, match="the median"):
        laws.prior(Answers(sn.Binomial(700, 1000, (100, 100))), "p").run()


def test_a_size_is_kept_broken_or_undecided():
    assert laws.size(cycle(np.arange(20) < 1)) == (10, 200)
    with pytest.raises(AssertionError, match=r"8\.0%"):
        laws.size(cycle(np.arange(25) < 2))
    with pytest.raises(sn.ConvergenceError, match="undecided"):
        laws.size(iter([False] * 30))


def test_crashes_and_warnings_count_as_broken():
    assert judge(lambda: 1 / 0)[0] == judge(lambda: np.log(np.zeros(1)))[0] == "broken"
    assert judge(lambda: sn.Binomial(3, 2))[0] == "refused"


def test_a_search_that_fails_far_out_shows_no_end_of_a_range():
    model = sn.TwoBinomials(0, 10, 3, 13)
    found, exact = (sn.confidence(m, "odds_ratio", "likelihood") for m in (_Plain(model), model))
    assert found.upper == pytest.approx(exact.upper, rel=1e-6)


def test_rounding_gives_no_limit_to_a_level_profile():
    model = DESIGNS["delayed-lognormal"].draw(generator("delayed-lognormal", 20000), 30).model
    near, far = (sn.pvalue(model, f"x = {value}").p for value in (-3e4, -1e6))
    assert far == pytest.approx(near, rel=1e-4)


def test_the_order_of_parts_does_not_choose_a_marginal():
    share, rate = sn.Binomial(18, 40), sn.Poisson(21, 40)
    models = sn.Independent(a=share, b=rate), sn.Independent(b=rate, a=share)
    one, other = (sn.evalue(model, "a.p = b.rate", marginal=True) for model in models)
    assert abs(one.ev - other.ev) < 3 * np.hypot(one.error, other.error)
