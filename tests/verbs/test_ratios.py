"""Ratios have two branches, and a function of a parameter keeps that parameter's method."""

import numpy as np
import pytest
from scipy import stats

import sharpnull as sn

RNG = np.random.default_rng(2)
X, Z = RNG.normal(size=(2, 30))
DATA = {"x": X, "z": Z, "y": X + 0.15 * Z + RNG.normal(size=30)}
SLOPES = sn.Regression("y ~ x + z", DATA)
GAINS = np.array([1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4])


def fiellers_roots(estimates, covariance, critical):
    (aa, ab), (_, bb) = np.outer(estimates, estimates) - critical**2 * covariance
    return np.sort(np.roots([bb, -2 * ab, aa]))


def test_the_set_of_a_ratio_of_slopes_is_fiellers():
    design = np.column_stack([X, Z, np.ones(30)])
    slopes, (squares,), *_ = np.linalg.lstsq(design, DATA["y"])
    covariance = squares / 27 * np.linalg.inv(design.T @ design)[:2, :2]
    first, last = fiellers_roots(slopes[:2], covariance, stats.t.isf(0.025, 27))
    curve = sn.confidence(SLOPES, "x / z")
    assert np.ravel(curve.region()) == pytest.approx([-np.inf, first, last, np.inf])
    assert curve.interval() == (-np.inf, np.inf)
    assert "-inf to -3.229, or 1.536 to inf" in str(curve)
    assert sn.confidence(SLOPES, "z / x").region() == [pytest.approx((1 / first, 1 / last))]
    assert curve.region(1 - 1e-9) == [(-np.inf, np.inf)]


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-6, 1, 1e7])
def test_the_set_of_a_general_ratio_is_fiellers_in_any_units(unit):
    both = sn.Independent(a=sn.Estimate(6 * unit, unit), b=sn.Estimate(1.0, 1.0))
    first, last = unit * fiellers_roots([6, 1], np.eye(2), stats.norm.isf(0.025))
    found = np.ravel(sn.confidence(both, "a.theta / b.theta").region())
    assert found == pytest.approx([-np.inf, first, last, np.inf], rel=1e-5, abs=0)


def test_a_one_sided_ratio_is_no_surer_than_the_sign_of_its_denominator():
    either = sn.pvalue(SLOPES, "z <= 0").p + sn.pvalue(SLOPES, "x <= 0").p
    for text in ("x / z <= 0", "x * z <= 0", "z / x <= 0", "not x / z > 0"):
        assert sn.pvalue(SLOPES, text).p == pytest.approx(either)
    assert sn.pvalue(SLOPES, "-2 < x / z < 1").p < 0.05  # it lies between the half lines


@pytest.mark.parametrize(
    ("model", "quantity"),
    [
        (sn.Estimate(0.3, 0.2), "1 / theta"),
        (sn.Normal(GAINS[:4]), "sigma / mu"),
        (sn.TwoNormals(X[:5] + 2, Z[:7] + 0.5), "mu1 / mu2"),
        (sn.TwoBinomials(7, 34, 1, 34), "1 / (p1 - p2)"),
        (sn.TwoBinomials(7, 34, 1, 34), "p1 / (p1 + p2)"),
        (sn.GLM("y ~ x + z", DATA | {"y": DATA["y"] > 0}, "binomial"), "x / z"),
        (SLOPES, "abs(x - z)"),
        (SLOPES, "x^2 + x"),
    ],
)
def test_the_default_test_rejects_just_outside_the_set_and_the_cdf_rises(model, quantity):
    curve = sn.confidence(model, quantity)
    ends = [end for end in np.ravel(curve.region()).tolist() if np.isfinite(end)]
    assert ends
    for end in ends:
        test = sn.pvalue(model, f"{quantity} = {end!r}")
        assert (test.p, test.method) == (pytest.approx(0.05, rel=1e-5), curve.method)
    values = [-np.inf, -1e3, -30, -3, -0.3, 0, 0.2, 0.9, 3, 30, 1e3, np.inf]
    assert np.diff(curve.cdf(values)).min() > -1e-9


@pytest.mark.parametrize("n", [2, 10])
def test_a_standardised_mean_gets_the_noncentral_t(n):
    x = GAINS[:n]
    t = x.mean() / x.std(ddof=1) * np.sqrt(n)
    limits = np.array(sn.confidence(sn.Normal(x), "mu / sigma").interval())
    assert stats.nct.sf(t, n - 1, limits * np.sqrt(n)) == pytest.approx([0.025, 0.975])
    tolerance = sn.confidence(sn.Normal(x), "mu + 2 * sigma").upper
    factor = stats.nct.ppf(0.975, n - 1, 2 * np.sqrt(n)) / np.sqrt(n)
    assert tolerance == pytest.approx(x.mean() + factor * x.std(ddof=1))


@pytest.mark.parametrize(("n1", "n2"), [(2, 2), (2, 20), (3, 4), (3, 9), (4, 50)])
def test_the_default_test_of_two_means_holds_its_size(n1, n2):
    rng = np.random.default_rng(0)
    for sd in (0.3, 1, 3):
        one, two = rng.normal(0, sd, (20_000, n1)), rng.normal(size=(20_000, n2))
        figures = [f for x in (one, two) for f in (x.mean(1), x.std(1, ddof=1), x.shape[1])]
        p = sn.pvalue(sn.TwoNormals.from_summary(*figures), "mu1 = mu2").p
        assert np.mean(p < 0.05) < 0.068  # 6.5%, and two errors
        assert sn.pvalue(sn.TwoNormals(one[0], two[0]), "mu1 = mu2").p == pytest.approx(p[0])


@pytest.mark.parametrize(("alternative", "sign"), [("greater", "<="), ("less", ">=")])
def test_a_one_sided_test_of_a_ratio_is_that_of_its_wedge(alternative, sign):
    x, z, noise = np.random.default_rng(1).normal(size=(3, 20))
    model = sn.Regression("y ~ x + z", {"x": x, "z": z, "y": x + 0.3 * z + noise})
    for value in (-3, 0, 20):
        wedge = sn.pvalue(model, f"x / z {sign} {value}").p
        one_sided = sn.pvalue(model, f"x / z = {value}", alternative=alternative).p
        assert one_sided == pytest.approx(wedge)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((2.0, 0.9, 2), (1.6, 1.4, 6)),  # Hsu's degrees jump at the pole
        ((-0.5, 1.0, 6), (4.0, 1.0, 2)),  # and at 0
        ((-4.6, 1.0, 4), (0.62, 1.0, 30)),  # Welch's fall towards 0, so the p-value peaks there
    ],
)
def test_the_cdf_of_a_ratio_of_means_rises_though_the_degrees_change(first, second):
    def sample(mean, sd, n):
        return mean + sd * stats.zscore(np.arange(n), ddof=1)

    model = sn.TwoNormals(sample(*first), sample(*second))
    sizes = np.geomspace(1e-4, 1e6, 41)
    values = np.concatenate([-sizes[::-1], [0], sizes])
    for side in ("lower", "upper"):
        assert np.diff(sn.confidence(model, "mu1 / mu2").cdf(values, side)).min() > -1e-9


def two_means(*samples):
    """Each sample is given by its mean, standard error and size."""
    return sn.TwoNormals(
        *(m + se * n**0.5 * stats.zscore(np.arange(n), ddof=1) for m, se, n in samples)
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "quantity"),
    [
        ((1.95, 2.565, 2), (12.73, 1.0, 2), "mu1 / mu2"),  # a crest far beyond the usual size
        ((3.0, 1.0, 2), (3e4, 1.0, 2), "mu1 / mu2"),
        ((4.0, 1.0, 2), (-0.5, 1.0, 6), "mu1 / (mu1 + mu2)"),
        ((-0.5, 1.0, 6), (9.0, 1.0, 2), "mu1 / (mu1 + mu2)"),
        ((9.0, 1.0, 6), (4.0, 1.0, 2), "(mu1 - mu2) / (mu1 + mu2)"),
        ((4.0, 1.0, 6), (9.0, 1.0, 2), "(mu1 - mu2) / (mu1 + mu2)"),
    ],
)
def test_the_cdf_of_a_ratio_rises_wherever_a_sample_drops_out(first, second, quantity):
    sizes = np.geomspace(1e-2, 1e4, 25)
    values = np.unique([-1, 0, 1, *-sizes, *sizes, *np.add.outer([-1, 1], [-1e-3, 1e-3]).ravel()])
    found = sn.confidence(two_means(first, second), quantity).cdf(values)
    assert np.diff(found).min() > -1e-10


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ((40.0, 1.0, 2), (12.0, 1.0, 2)),
        ((12.0, 1.0, 2), (-12.5, 1.0, 2)),
        ((12.0, 1.0, 2), (1.0, 1.0, 2)),  # a third piece about 0
        ((4.2, 1.0, 3), (0.5, 1.0, 3)),
    ],
)
def test_the_region_of_a_ratio_has_every_piece_that_welch_keeps(first, second, sign):
    (m1, se1, n1), (m2, se2, n2) = first, second

    def p_of(t):
        one, other = se1**2, (t * se2) ** 2
        dof = (one + other) ** 2 / (one**2 / (n1 - 1) + other**2 / (n2 - 1))
        return 2 * stats.t.sf(abs(sign * m1 - t * m2) / np.sqrt(one + other), dof)

    region = np.array(sn.confidence(two_means(first, second), f"{sign} * mu1 / mu2").region())
    values = np.sinh(np.linspace(-12, 12, 20_000)) / 10
    is_inside = ((region[:, :1] < values) & (values < region[:, 1:])).any(axis=0)
    assert (is_inside == (p_of(values) > 0.05)).all()
    assert p_of(region[np.isfinite(region)]) == pytest.approx(0.05, rel=1e-7)
