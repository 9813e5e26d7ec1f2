"""Densities with many modes, ridges, odd units and large offsets."""

import math

import numpy as np
import pytest
import rugged_densities as rugged
import separated_modes
from densities import agrees
from scipy import special, stats

import sharpnull as sn
from sharpnull.general.sampling.importance import Component, Piece, Radial, draw
from sharpnull.general.sampling.transport import Transport


@pytest.mark.parametrize(
    ("kind", "seed", "vectorized"),
    [
        (rugged.frequency, 33, False),
        (rugged.frequency_and_more, 16, True),
        (rugged.narrow_modes, 10, False),
        (rugged.narrow_modes, 12, True),
        (rugged.narrow_modes_in_a_plane, 8, True),
        (rugged.ridge, 3, False),
        (rugged.ridge, 4, True),
        (rugged.outliers, 8, True),
    ],
)
def test_one_or_two_parameters_give_six_digits(kind, seed, vectorized):
    assert rugged.relative_miss(*rugged.problem(kind, seed), vectorized) < 1e-6


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        (separated_modes.unequal_widths, 3),
        (separated_modes.unequal_widths, 20),
        (separated_modes.unequal_widths, 29),
        (separated_modes.unequal_shapes, 2),
        pytest.param(separated_modes.unequal_shapes, 41, marks=pytest.mark.slow),
        (separated_modes.symmetries, 0),
        pytest.param(separated_modes.wave, 3, marks=pytest.mark.slow),
    ],
)
def test_separated_modes_are_found(kind, seed):
    assert separated_modes.outcome(kind, seed) == "right"


def test_searches_that_keep_finding_modes_are_refused(monkeypatch):
    monkeypatch.setattr("sharpnull.general.density.posterior._MOST_ROUNDS", 1)
    assert separated_modes.outcome(separated_modes.unequal_widths, 3) == "refused"


def test_a_proposal_that_misses_half_of_a_ring_is_caught():
    def logpdf(x):
        radius = np.hypot(x[:, 0], x[:, 1])
        return -50 * (radius - 3) ** 2 + 0.7 * x[:, 0] / radius - (x[:, 2:] ** 2).sum(1) / 2

    posterior = sn.Density(logpdf, {"x": sn.Real(3)}, vectorized=True).log_posterior
    with np.errstate(all="ignore"):
        far_side = np.mean(posterior._particles[:, 0] < 0)
        assert far_side == pytest.approx(2 * stats.vonmises.sf(np.pi / 2, 0.7), abs=0.1)
        peak = posterior.peaks[0]
        radial = Radial([Piece(1, 0, 0.3, 0.3)])
        near = [Component(Transport(peak.x, peak.root, np.arange(3)), radial)]
        target = posterior.target(lambda theta, logs: logs)
        log_w = draw(target, near, 2**12, 1, np.random.default_rng(0)).log_w
        with pytest.raises(sn.ConvergenceError, match="misses part of the posterior"):
            posterior.check_reach(near, log_w)


@pytest.mark.slow
def test_walkers_do_not_agree_by_staying_in_a_spike():
    def logpdf(x):
        squares = (x**2).sum(1) / 2
        return np.logaddexp(-squares, -10 * np.log(30) - squares / 900)

    model = sn.Density(logpdf, {"x": sn.Real(10)}, vectorized=True)
    with pytest.raises(sn.ConvergenceError, match="MCMC did not converge"):
        sn.evalue(model, "x[0] = 4", method="mcmc", draws=200_000)


def _student(offsets, units):
    """With 3 degrees of freedom and correlations of a half."""
    dim = len(units)
    precision = np.linalg.inv((1 + np.eye(dim)) / 2)

    def logpdf(x):
        z = (x - offsets) / units
        return -(3 + dim) / 2 * np.log1p((z @ precision * z).sum(-1) / 3)

    return sn.Density(logpdf, {"x": sn.Real(dim)}, vectorized=True)


@pytest.mark.parametrize("dim", [1, 2, 3, 10])
@pytest.mark.parametrize("seed", range(2))
def test_any_units_and_offsets(dim, seed):
    rng = np.random.default_rng([dim, seed])
    units = 10.0 ** rng.integers(-9, 10, dim)
    offsets = rng.choice([-1e9, 1e9], dim) * np.minimum(units, 1)
    value = offsets[0] + 2.5 * units[0]
    result = sn.evalue(_student(offsets, units), f"x[0] = {value}")
    truth = stats.f.sf(((value - offsets[0]) / units[0]) ** 2 / dim, dim, 3)
    assert agrees(result, truth, 1e-4 if dim < 3 else 0.02)


def test_a_narrow_peak_inside_wide_bounds():
    centres, units = np.array([1e5, 1e-6, 2e4, 3.0]), np.array([1e-3, 1e-9, 1e-3, 1e-3])
    model = sn.Density(
        lambda x: -(((x - centres) / units) ** 2).sum(-1) / 2,
        {"x": sn.Interval(0, 3 * centres, 4)},
        vectorized=True,
    )
    assert agrees(sn.evalue(model, "x[3] = 3.002"), stats.chi2.sf(4, 4))


@pytest.mark.parametrize("dim", [1, 2, 5])
def test_a_peak_too_narrow_for_floating_point_is_not_called_improper(dim):
    with pytest.raises(sn.DataError, match=r"x\[0\] is too narrow beside its size, 1e\+09"):
        sn.evalue(_student(np.full(dim, 1e9), np.full(dim, 1e-7)), "x[0] = 1e9")


def test_two_parameters_need_few_values_of_a_smooth_density():
    model = sn.Density(
        lambda x, y: -(x * x + (y - x * x) ** 2) / 2, {"x": sn.Real(), "y": sn.Real()}
    )
    first, _, again = (sn.evalue(model, f"x = {x}") for x in (2, 5, 2))
    assert first.ev == again.ev == pytest.approx(math.exp(-2), rel=1e-6)
    assert first.diagnostics["evaluations"] < 60_000


@pytest.mark.parametrize("law", [stats.beta(12, 10), stats.beta(8, 4), stats.beta(150, 70)])
def test_draws_of_another_density_are_refused(law):
    with pytest.raises(sn.DataError, match="not spread as the density of logpdf is"):
        sn.Density(
            lambda p: 14 * np.log(p) + 6 * np.log1p(-p),
            {"p": sn.Interval(0, 1)},
            vectorized=True,
            draws={"p": law.rvs((4, 1000), random_state=1)},
        )


@pytest.mark.parametrize("dim", [1, 2, 6])
def test_draws_reveal_a_mode_too_narrow_for_any_scan(dim):
    rng, width, share = np.random.default_rng(2), 1e-3, 0.03
    centre = rng.normal(8, 3, dim)
    height = np.log(share / (1 - share)) - dim * np.log(width)

    def logpdf(x):
        return np.logaddexp(-(x**2).sum(-1) / 2, height - (((x - centre) / width) ** 2).sum(-1) / 2)

    x = rng.normal(size=(4, 1000, dim))
    x = np.where(rng.random((4, 1000, 1)) < share, centre + width * x, x)
    model = sn.Density(logpdf, {"x": sn.Real(dim)}, vectorized=True, draws={"x": x})
    ev = (1 - share) * stats.chi2.sf(4, dim) + share * stats.chi2.sf(2 * height + 4, dim)
    found = sn.evalue(model, "x[0] = -2")
    assert abs(found.ev - ev) < 4 * found.error < 0.005 * ev


def test_a_posterior_that_is_improper_only_in_a_far_corner_is_refused():
    y = np.random.default_rng(1).poisson(6, 40)

    def logpdf(mu, a):  # negative binomial: it falls as mu^(-40 / a), too slowly past a = 40
        r = 1 / a
        ways = special.gammaln(y + r) - special.gammaln(r)
        return np.sum(ways + r * np.log(r / (r + mu)) + y * np.log(mu / (r + mu))) - a

    model = sn.Density(logpdf, {"mu": sn.Positive(), "a": sn.Positive()})
    with pytest.raises(sn.ConvergenceError, match=r"improper.*along mu"):
        sn.posterior(model, "a").interval()
