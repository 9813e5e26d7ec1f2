"""Tests over loci and populations, against hand computation and simulation."""

import io
import itertools
import math
from collections import Counter
from fractions import Fraction
from functools import cache

import marker_studies as studies
import numpy as np
import polars as pl
import pytest
from marker_studies import Study
from scipy.special import ndtri_exp, polygamma

import sharpnull as sn
from sharpnull.cli import main
from sharpnull.genetics.kernels import saddlepoint
from sharpnull.genetics.markers import evidence, score

SMALL = Study.random(5, (5, 4), (3, 2), f=0.3, missing=0)


def run(study, **options):
    return sn.loci(pl.read_csv(studies.wide(study).encode()), **{"calibrated": False} | options)


@cache
def pairings(copies):
    """The chance of each set of genotypes, from every way to pair these copies."""
    if not copies:
        return {(): Fraction(1)}
    law = Counter()
    for i in range(1, len(copies)):
        for rest, chance in pairings(copies[1:i] + copies[i + 1 :]).items():
            law[tuple(sorted([(copies[0], copies[i]), *rest]))] += chance / (len(copies) - 1)
    return law


def samples(study, population=None, locus=None):
    """The genotypes of each polymorphic locus in each population."""
    for group, j in itertools.product(set(study.populations), range(len(study.loci))):
        if population in (None, "all", str(group)) and locus in (None, "all", study.loci[j]):
            pairs = study.calls[np.equal(study.populations, group), j].tolist()
            pairs = tuple(sorted(tuple(sorted(pair)) for pair in pairs if all(pair)))
            if len(set(sum(pairs, ()))) > 1:
                yield pairs


def outcomes(seen):
    for chosen in itertools.product(*(pairings(tuple(sorted(sum(s, ())))).items() for s in seen)):
        yield [sample for sample, _ in chosen], math.prod(chance for _, chance in chosen)


def total_score(seen):
    return sum(
        Fraction(2 * len(pairs), sum(pairs, ()).count(a))
        for pairs in seen
        for a, b in pairs
        if a == b
    )


def joint_ev(seen):
    models = {}
    for i, pairs in enumerate(seen):
        alleles = sorted(set(sum(pairs, ())))
        table = [pairs.count((a, b)) for j, b in enumerate(alleles) for a in alleles[: j + 1]]
        models[f"t{i}"] = sn.Genotypes(table)
    hypothesis = " and ".join(f"{name}.equilibrium" for name in models)
    return sn.evalue(sn.Independent(**models), hypothesis).ev


@pytest.mark.parametrize("over", [None, "loci", "populations", "all"])
@pytest.mark.parametrize("midp", [False, True])
def test_the_score_test_by_hand(over, midp):
    sides = ("less", "greater", "two-sided")
    frames = [run(SMALL, over=over, midp=midp, alternative=side) for side in sides]
    assert len(frames[0]) == {None: 4, "all": 1}.get(over, 2)
    for population, locus, *found in zip(
        frames[0]["population"], frames[0]["locus"], *(frame["p"] for frame in frames), strict=True
    ):
        seen = list(samples(SMALL, population, locus))
        law = [(total_score(other) - total_score(seen), chance) for other, chance in outcomes(seen)]
        tie = sum(chance for gap, chance in law if gap == 0) / (1 + midp)
        less, greater = (tie + sum(c for gap, c in law if sign * gap > 0) for sign in (1, -1))
        assert found[:2] == pytest.approx([float(less), float(greater)], rel=1e-12)
        if over:
            assert found[2] == pytest.approx(float(min(1, 2 * less, 2 * greater)), rel=1e-12)


def test_the_joint_e_value_and_its_calibration_by_hand():
    for row in run(SMALL, over="loci", calibrated=True).iter_rows(named=True):
        seen = list(samples(SMALL, row["population"]))
        assert len(seen) == row["tests"]
        assert row["ev"] == pytest.approx(joint_ev(seen), rel=1e-9)
        tail = sum(c for other, c in outcomes(seen) if joint_ev(other) <= row["ev"] * (1 + 1e-8))
        assert (row["p_calibrated"], row["p_calibrated_error"]) == (
            pytest.approx(float(tail)),
            None,
        )
    assert run(SMALL, over="all")["ev"][0] == pytest.approx(joint_ev(samples(SMALL)), rel=1e-9)


def components(study, j, populations):
    """b and c of Weir and Cockerham (1984), equations 3 and 4, summed over the alleles."""
    groups = [study.calls[np.equal(study.populations, group), j] for group in populations]
    groups = [pairs[pairs.all(axis=1)] for pairs in groups]
    n, r, b, c = np.array([len(pairs) for pairs in groups]), len(groups), 0, 0
    for allele in np.unique(np.vstack(groups)) if n.mean() > 1 else ():
        p = np.array([(pairs == allele).mean() for pairs in groups])
        h = np.array([((pairs == allele).sum(axis=1) == 1).mean() for pairs in groups])
        n_bar, p_bar, h_bar = n.mean(), n @ p / n.sum(), n @ h / n.sum()
        s2 = n @ (p - p_bar) ** 2 / ((r - 1) * n_bar) if r > 1 else 0
        within = p_bar * (1 - p_bar) - (r - 1) / r * s2 - (2 * n_bar - 1) / (4 * n_bar) * h_bar
        b, c = b + n_bar / (n_bar - 1) * within, c + h_bar / 2
    return b, c


@pytest.mark.parametrize("over", [None, "loci", "populations", "all"])
def test_fis_by_hand(over):
    study = Study.random(3, (9, 14, 5), (4, 2, 1, 6), f=0.2, missing=0.15)
    study.calls[:9, 1] = study.calls.max(axis=(0, 2))[1]  # monomorphic in one population
    frame = run(study, over=over)
    assert frame.columns[-1] == "fis"
    for population, locus, fis in frame.select("population", "locus", "fis").rows():
        groups = [1, 2, 3] if population == "all" else [int(population)]
        loci = [j for j, name in enumerate(study.loci) if locus in (name, "all")]
        b, c = np.sum([components(study, j, groups) for j in loci], axis=0)
        assert fis == (pytest.approx(b / (b + c), abs=1e-12) if b + c > 1e-12 else None)
    assert frame["n"].sum() == study.calls.all(axis=2).sum()


def test_monomorphic_loci_are_no_tests():
    study, summary = Study.random(1, (30,), (3, 3, 1, 1, 1), f=0.6), io.StringIO()
    frame = run(study, summary=summary)
    low, high = sorted(frame["p"][:2])
    assert sorted(frame["p_holm"]) == pytest.approx([2 * low, max(high, 2 * low), 1, 1, 1])
    text = " ".join(summary.getvalue().split())
    assert text.startswith("Overall, the score test rejects equilibrium, with a shortage")
    assert "Tests: 2. Monomorphic: 3." in text
    assert "would give up to 0.1," in text
    by_locus = run(study, over="populations")
    assert by_locus["status"].to_list() == ["ok"] * 2 + ["not tested: monomorphic"] * 3
    only = study._replace(loci=study.loci[:2], calls=study.calls[:, :2])
    assert run(study, over="all")["p", "ev"].equals(run(only, over="all")["p", "ev"])


def test_nothing_to_test():
    summary = io.StringIO()
    frame = sn.loci(pl.DataFrame({"DYS19": ["9/9", "8/8"]}), over="all", summary=summary)
    assert frame.select("n", "p", "status").row(0) == (2, None, "not tested: sex-linked")
    assert summary.getvalue().startswith("Overall there is nothing to test")


@pytest.mark.parametrize(
    ("f", "side"), [(0, "less"), (0.3, "less"), (0.9, "less"), (1, "less"), (-1, "greater")]
)
@pytest.mark.parametrize("listed", [True, False])
def test_sampling_agrees_with_convolution(monkeypatch, f, side, listed):
    study = Study.random(7, (16,), (3, 4, 3, 3), f=f)
    if f < 0:
        study.calls[:] = (
            np.sort(study.calls.swapaxes(0, 1).reshape(4, -1)).reshape(4, 2, -1).transpose(2, 0, 1)
        )
    exact = run(study, over="all", alternative=side).row(0, named=True)
    monkeypatch.setattr(score, "_convolved", lambda parts: None)
    if not listed:
        monkeypatch.setattr(score, "_LOG_MOST_TABLES", 0)
    row = run(study, over="all", alternative=side).row(0, named=True)
    assert exact["p_error"] is None
    assert 0 < row["p_error"] <= min(0.002, 0.15 * row["p"])
    assert abs(row["p"] - exact["p"]) <= 4 * row["p_error"]


def test_simulated_calibration_agrees_with_the_list(monkeypatch):
    study = Study.random(11, (12,), (2, 3, 2), f=0.35)
    exact = run(study, over="all", calibrated=True).row(0, named=True)
    monkeypatch.setattr(evidence, "_listed_p", lambda parts, most: None)
    row = run(study, over="all", calibrated=True).row(0, named=True)
    assert exact["p_calibrated_error"] is None
    assert abs(row["p_calibrated"] - exact["p_calibrated"]) <= 4 * row["p_calibrated_error"]


@pytest.mark.parametrize("table", [[3, 4, 3], [9, 1, 6], [40, 30, 9, 0, 7, 2], [5000, 9700, 5100]])
def test_the_saddlepoint_follows_the_e_value(table):
    result = sn.evalue(sn.Genotypes(table), "equilibrium")
    law = score.ScoreLaw(score.Pairings.like(table, math.isqrt(2 * len(table))).pool[:-1])
    counts = np.array([count for count in table if count], float)
    sizes = np.array([[sum(table)], [len(table)], [1.0]])
    d = evidence._deficits(law, np.array([table]))
    found = saddlepoint.normal_scores(np.zeros(len(counts), int), counts, counts**0, sizes, d)
    assert found[0] == pytest.approx(-ndtri_exp(result.log_ev), abs=0.05)
    x = np.geomspace(1e-3, 1e9, 50)
    for order, found in enumerate(np.transpose(list(map(saddlepoint.polygammas, x)))):
        assert found == pytest.approx(
            polygamma(order, x), rel=1e-10 if order == 2 else 1e-12, abs=0
        )


def test_calibration_finds_inbreeding_where_the_joint_e_value_is_1():
    row = run(
        Study.random(0, (800,), [40] * 18, f=0.05, even=0.3), over="all", calibrated=True, draws=200
    )
    assert (row["log10_ev"][0], row["p_calibrated"][0]) == (0, pytest.approx(1 / 201))


@pytest.mark.slow
def test_size():
    """Each population is a study in equilibrium, of loci that can and cannot be listed."""
    count = 400
    frame = run(Study.random(0, [20] * count, (2, 3, 9)), over="loci", calibrated=True, draws=199)
    for name, level in itertools.product(("p", "p_calibrated"), (0.05, 0.5)):
        error = math.sqrt(level * (1 - level) / count)
        assert (frame[name] <= level).mean() == pytest.approx(level, abs=3 * error), name


def test_the_seed_alone_decides_the_draws():
    study = Study.random(2, (25, 25), (8, 9))
    one, other = (run(study, over="loci", draws=500, workers=n) for n in (1, 3))
    assert one.equals(other)
    assert not one.equals(run(study, over="loci", draws=500, rng=1))


def test_genepops_own_example(shared):
    """The tests of the R package genepop expect 0.3329, with a standard error of 0.0048."""
    frame = sn.loci(shared / "data/str/genepop_sample.txt", over="all", alternative="less")
    assert frame["p"][0] == pytest.approx(0.3329, abs=2 * 0.0048)


def test_the_command(tmp_path, capsys):
    (tmp_path / "m.txt").write_text(studies.genepop(SMALL))
    assert main(["loci", str(tmp_path / "m.txt"), "--over", "loci", "--alternative", "less"]) == 0
    out, err = capsys.readouterr()
    frame = pl.read_csv(out.encode())
    assert frame["p"].to_list() == run(SMALL, over="loci", alternative="less")["p"].to_list()
    assert frame.columns == [*run(SMALL).columns[:-1], "tests", "fis"]
    assert err.startswith("Overall, the score test")
    assert main(["loci", str(tmp_path / "m.txt"), "--over", "locus"]) == 2
    assert "did you mean 'loci'" in capsys.readouterr().err
