"""Contrasts within larger tables have closed forms, which the search must agree with."""

import numpy as np
import pytest
from helpers import cells, small
from hypothesis import given, settings

import sharpnull as sn
from sharpnull.general.null_laws import CalibrationOptions
from sharpnull.hypothesis.parsed import parse_hypothesis
from sharpnull.models.counts.null_law import log_evalues_of
from sharpnull.models.counts.regions import null_of

CONTRASTS = [
    (None, "p[0, 0] = 2 * p[1, 2]"),
    (None, "0.5 <= p[0, 0] / p[1, 2] <= 0.8"),
    (None, "p[0, 0] * p[1, 1] = 3 * p[0, 1] * p[1, 0]"),
    ("rows", "p[0, 0] * p[1, 1] >= 3 * p[0, 1] * p[1, 0]"),
    ("rows", "p[0, 1] - p[1, 2] = 0.2"),
    ("rows", "p[1, 0] / p[0, 0] = 1.5"),
]


@pytest.mark.parametrize(("fixed", "text"), CONTRASTS)
@settings(max_examples=settings().max_examples // 12)
@given(cells(6, small))
def test_closed_forms_agree_with_the_search(fixed, text, counts):
    model = sn.Table(np.reshape(counts, (2, 3)), fixed)
    null = null_of(parse_hypothesis(text, model.space))
    assert null.is_closed_form
    found, searched = null.fit(model.cells), null.pieces[0]._searched.fit(model.cells)
    assert found.deficit == pytest.approx(searched.deficit, abs=1e-7)
    assert model.space.block_sums(found.theta) == pytest.approx(1)


@pytest.mark.parametrize("prior", [None, "jeffreys", (1, 3)])
def test_outcomes_that_share_a_tail_get_their_own_e_values(prior):
    x1, x2 = np.indices((7, 7)).reshape(2, -1) + 1
    model = sn.TwoBinomials(x1, 8, x2, 8, prior=prior)
    options = CalibrationOptions(parse_hypothesis("p1 <= p2", model.space), None, 0.05)
    found = log_evalues_of(model, model.cells.astype(int), options)
    assert found == pytest.approx(sn.evalue(model, "p1 <= p2").log_ev, rel=1e-12)


@pytest.mark.parametrize("method", ["likelihood", "chi2"])
@pytest.mark.parametrize(
    ("quantity", "most"),
    [
        ("1 - p[0]**2 - p[1]**2 - p[2]**2", 2 / 3),
        ("-p[0] * log(p[0]) - p[1] * log(p[1]) - p[2] * log(p[2])", np.log(3)),
    ],
)
def test_an_interval_of_diversity_stops_at_even_shares(quantity, most, method, monkeypatch):
    """Interval arithmetic does not know that end, and each search past it fails slowly."""
    failures, fit = [], sn.Multinomial.fit

    def counted(model, hypothesis):
        try:
            return fit(model, hypothesis)
        except sn.HypothesisError:
            failures.append(hypothesis)
            raise

    monkeypatch.setattr(sn.Multinomial, "fit", counted)
    model = sn.Multinomial([10, 12, 11])
    lower, upper = sn.confidence(model, quantity, method).interval()
    assert upper == pytest.approx(most, rel=1e-12)
    assert len(failures) == 2
    assert sn.pvalue(model, f"{quantity} = {lower!r}", method).p == pytest.approx(0.05, rel=1e-5)
