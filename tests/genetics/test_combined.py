"""One test over the groups of a variant."""

import math
from collections import Counter
from fractions import Fraction
from functools import cache
from itertools import product

import mpmath
import numpy as np
import polars as pl
import pytest
from cohorts import COUNTS, Cohort, as_printed
from helpers import ten_digits
from scipy import stats

import sharpnull as sn
from sharpnull.cli import main
from sharpnull.genetics import combined


def combine(tables, **options):
    """For counts by variant and group."""
    variant, group = np.indices(np.shape(tables)[:2]).reshape(2, -1)
    counts = pl.DataFrame(np.reshape(tables, (-1, 3)), ["AA", "AB", "BB"], orient="row")
    return sn.scan(counts.with_columns(id=variant, pop=group), by="pop", combine=True, **options)


def drawn(variants, sizes, seed, f=0.0, low=0.02):
    """Each group has its own allele frequency."""
    rng = np.random.default_rng(seed)
    q = rng.uniform(low, 1 - low, (variants, len(sizes)))
    het = 2 * q * (1 - q) * (1 - f)
    return rng.multinomial(sizes, np.stack([1 - q - het / 2, het, q - het / 2], axis=-1))


def levene(hom1, het, hom2):
    n, a, b = hom1 + het + hom2, 2 * hom1 + het, 2 * hom2 + het
    ways = math.factorial(n) * 2**het // math.prod(map(math.factorial, (hom1, het, hom2)))
    return Fraction(ways, math.comb(a + b, a))


@cache
def pairings(copies):
    """The ways to pair labelled copies, by their number of heterozygotes."""
    if not any(copies):
        return {0: 1}
    first, *rest = sorted(filter(None, copies))
    ways, left = Counter(), [first - 1, *rest]
    for allele, partners in enumerate(left):
        if partners:
            others = tuple(sorted(n - (i == allele) for i, n in enumerate(left)))
            for heterozygotes, count in pairings(others).items():
                ways[heterozygotes + (allele > 0)] += partners * count
    return ways


def exact_log_p(tables, alternative="two-sided", midp=False, alleles=2):
    """In whole numbers."""
    total, seen, pairs = {0: 1}, 0, list(zip(*np.tril_indices(alleles), strict=True))
    for table in np.asarray(tables).tolist():
        cells = list(zip(pairs, table, strict=False))
        copies = tuple(sum(pair.count(i) * n for pair, n in cells) for i in range(alleles))
        seen += sum(n for (i, j), n in cells if i != j)
        if alleles == 2:
            (a, b), n = copies, sum(copies) // 2
            hets = range(a % 2, min(a, b) + 1, 2)
            law = {h: math.comb(n, h) * math.comb(n - h, (a - h) // 2) << h for h in hets}
        else:
            law = pairings(copies)
        before, total = total, Counter()
        for (s, x), (h, y) in product(before.items(), law.items()):
            total[s + h] += x * y
    ties = (2 - midp) * total[seen]
    less = 2 * sum(x for s, x in total.items() if s < seen) + ties
    greater = 2 * sum(x for s, x in total.items() if s > seen) + ties
    ways = {"less": less, "greater": greater, "two-sided": 2 * min(less, greater)}[alternative]
    return min(float(mpmath.log(mpmath.mpf(ways) / (2 * sum(total.values())))), 0.0)


@pytest.mark.parametrize("midp", [False, True])
@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
def test_small_groups_against_whole_numbers(alternative, midp):
    tables = [
        *drawn(25, [6, 6, 9], 0, 0.3).tolist(),
        *drawn(25, [6, 20, 9], 0, -0.6, low=0.4).tolist(),
        [[2, 0, 1]] * 3,
        [[0, 30, 0]] * 3,
        [[4, 0, 0], [0] * 3, [3, 1, 0]],
        [[10**5, 0, 1], [10**6, 2, 0], [3, 1, 0]],
    ]
    frame = combine(tables, alternative=alternative, midp=midp)
    expected = [exact_log_p(groups, alternative, midp) for groups in tables]
    assert list(frame["log10_p"] * math.log(10)) == pytest.approx(expected, rel=1e-10, abs=1e-10)
    assert frame["p_error"].is_null().all()


@pytest.mark.parametrize("sizes", [[300], [900, 500], [100, 150, 200, 50], [20] * 26])
@pytest.mark.parametrize("f", [-0.4, 0.0, 0.1, 0.9])
def test_p_is_exact_far_into_both_tails(sizes, f):
    tables = drawn(3, sizes, 1, f, low=0.3)
    expected = [exact_log_p(groups) for groups in tables]
    assert list(combine(tables)["log10_p"] * math.log(10)) == pytest.approx(expected, abs=1e-10)


def test_the_far_corner_of_many_groups():
    """No other set of tables is without heterozygotes."""
    tables = [[[10 + i % 7, 0, 10 + i % 7] for i in range(300)]]
    expected = math.log10(2) + sum(math.log10(levene(*table)) for table in tables[0])
    assert combine(tables)["log10_p"][0] == ten_digits(expected)


@pytest.mark.parametrize("alternative", ["less", "greater"])
def test_one_large_group_has_the_one_sided_test_of_a_plain_scan(alternative):
    tables = np.vstack([drawn(5, [3_000_000], 1, f, low=0.3) for f in (-0.01, 0.0, 0.5)])
    plain = sn.scan(pl.DataFrame(tables[:, 0], ["AA", "AB", "BB"]), alternative=alternative)
    found = combine(tables, alternative=alternative)
    assert list(found["log10_p"]) == pytest.approx(list(plain["log10_p"]), rel=1e-9, abs=1e-9)


def test_equal_allele_counts_give_the_score_test_of_loci():
    groups = [[4, 12, 4], [6, 8, 6], [3, 14, 3]]
    calls = [call for table in groups for call in np.repeat(["7/7", "7/9", "9/9"], table)]
    study = pl.DataFrame({"pop": np.repeat(list("abc"), 20), "A": calls})
    assert combine([groups])["p"][0] == pytest.approx(sn.loci(study, over="all")["p"][0])


def test_only_excess_follows_the_side_of_the_test(tmp_path):
    """Groups with one copy of an allele have no other table, yet they pull f below 0."""
    tables = [[(20, 0, 5)] + [(1, 1, 0)] * 60, [(4, 12, 4)] * 61]
    options = {"threshold": 1e-3, "only_excess": True}
    summary = combine(tables, out=tmp_path / "a.tsv", **options)
    frame = sn.scan(tmp_path / "a.tsv", failed=tmp_path / "b.exclude", **options)
    assert (frame["f"] < 0).all()
    assert (frame["excess"].to_list(), summary.excess, summary.shortage) == ([0, 1], 1, 1)
    assert (tmp_path / "a.exclude").read_text() == (tmp_path / "b.exclude").read_text() == "1\n"
    with pytest.raises(sn.OptionError, match="--only-excess needs genotype calls"):
        sn.scan(frame.drop("excess"), failed=tmp_path / "c", **options)
    with pytest.raises(sn.OptionError, match="drop --only-excess"):
        combine(tables, out=tmp_path / "a.tsv", alternative="less", **options)


@pytest.mark.parametrize("sizes", [[1] * 4, [5, 9], [30, 2000, 7], [100] * 26, [20_000] * 3])
@pytest.mark.parametrize("f", [0.0, 0.2])
def test_the_e_value_is_that_of_independent_models(sizes, f):
    tables = drawn(4, sizes, 2, f, low=0.0)
    for groups, row in zip(tables, combine(tables).iter_rows(named=True), strict=True):
        parts = {f"g{i}": sn.Genotypes(table) for i, table in enumerate(groups)}
        hypothesis = " and ".join(f"{name}.equilibrium" for name in parts)
        result = sn.evalue(sn.Independent(**parts), hypothesis)
        assert row["log10_ev"] * math.log(10) == ten_digits(result.log_ev)
        assert row["sev"] == (pytest.approx(result.sev) if result.sev_reliable else None)


@pytest.mark.parametrize(("groups", "n"), [(4, 1), (3, 2)])
def test_empty_cells_in_every_group(groups, n):
    """The deficit of n heterozygotes alone is -n log θ, and θ is Beta(n + 1, 2)."""

    def transform(t):
        return (1 - (mpmath.rf(n + 1, 2) / mpmath.rf(n + 1 + n * t, 2)) ** groups) / t

    expected = float(mpmath.invertlaplace(transform, groups * n * mpmath.log(2)))
    parts = {f"g{i}": sn.Genotypes([0, n, 0]) for i in range(groups)}
    general = sn.evalue(sn.Independent(**parts), " and ".join(f"{g}.equilibrium" for g in parts))
    assert general.ev == pytest.approx(expected, rel=1e-9)
    assert combine([[[0, n, 0]] * groups])["ev"][0] == pytest.approx(expected, rel=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("sizes", [[400, 250, 100], [96] * 26])
def test_the_size_with_very_different_frequencies(sizes):
    tables = drawn(4000, sizes, 3, low=0.05)
    frame = combine(tables)
    for alpha in (0.05, 0.01):
        low, high = stats.binom.interval(0.999, len(frame), alpha)
        assert (frame["p"] < alpha).sum() <= high
        assert low <= (combine(tables, midp=True)["p"] < alpha).sum() <= high
    assert frame["p"].min() > 1e-6
    assert (combine(tables.sum(axis=1, keepdims=True))["p"] < 1e-6).mean() > 0.3


def test_groups_add_power():
    tables = drawn(300, [96] * 26, 4, f=0.2, low=0.2)
    assert (combine(tables)["p"] < 1e-6).mean() > 0.9
    assert (combine(tables.reshape(-1, 1, 3))["p"] < 1e-6).mean() < 0.01


def cells(calls, sex, on_x, alleles):
    """A group's table, with the males' alleles after it."""
    table = np.zeros((alleles + 1, alleles), int)
    for (a, b), is_male in zip(np.sort(calls), on_x & (sex == 1), strict=True):
        if a >= 0 and (a == b or not is_male):
            table[alleles if is_male else b, a] += 1
    return np.append(table[np.tril_indices(alleles)], table[-1])


def test_males_and_more_alleles(tmp_path):
    cohort = Cohort(16, 45, most=3, chromosomes=("1", "X"))
    options = {"samples": cohort.sheet(tmp_path), "by": "pop"}
    frame = sn.scan(cohort.vcf(tmp_path), combine=True, **options)
    assert frame.columns[-4:] == ["male_ref", "male_alt", "groups", "excess"]
    assert frame.select(COUNTS).equals(
        sn.scan(tmp_path / "c.vcf", samples=options["samples"])[COUNTS]
    )
    for row, calls, k in zip(
        frame.iter_rows(named=True), cohort.calls, cohort.alleles, strict=True
    ):
        members = [cohort.population == name for name in set(cohort.population)]
        tables = [cells(calls[own], cohort.sex[own], row["chrom"] == "X", k) for own in members]
        assert math.log(row["p"]) == pytest.approx(exact_log_p(tables, alleles=k), abs=1e-10)
        if len(set(calls[calls >= 0])) == k:
            parts = {
                f"g{i}": sn.Genotypes(t[:-k], t[-k:] if t[-k:].any() else None)
                for i, t in enumerate(tables)
            }
            hypothesis = " and ".join(f"{name}.equilibrium" for name in parts)
            assert row["ev"] == pytest.approx(sn.evalue(sn.Independent(**parts), hypothesis).ev)


def inbred(frequencies, sizes, f, seed):
    """Tables of many alleles by group, each followed by no males."""
    q, (i, j) = np.array(frequencies), np.tril_indices(len(frequencies))
    chances = (1 - f) * q[i] * q[j] * (2 - (i == j)) + f * q[i] * (i == j)
    return np.pad(np.random.default_rng(seed).multinomial(sizes, chances), [(0, 0), (0, len(q))])


@pytest.mark.parametrize("frequencies", [[0.5, 0.45, 0.05], [0.2] * 5, [0.9, 0.04, 0.03, 0.03]])
@pytest.mark.parametrize("f", [-0.03, 0.3, 1.0])
def test_many_alleles_against_whole_numbers(frequencies, f):
    tables, k = inbred(frequencies, [12, 1, 15, 7], f, 0), len(frequencies)
    for alternative, side in (("less", -1), ("greater", 1)):
        found = combined.combined_statistics(tables[None], k, np.array([True]), side, False)
        expected = exact_log_p(tables, alternative, alleles=k)
        assert found["log10_p"][0] * math.log(10) == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("f", [-0.04, 0.05, 0.5])
def test_sampling_agrees_with_the_convolution(f):
    tables = inbred([0.3, 0.3, 0.2, 0.1, 0.05, 0.05], [40] * 3, f, 5)
    exact = combined.combined_statistics(tables[None], 6, np.array([True]), 0, False)
    log_p, error, excess = combined._sampled(tables[:, :-6], 6, 0, False)
    assert np.isnan(exact["p_error"][0])
    assert abs(math.exp(log_p) - exact["p"][0]) < 4 * error < math.exp(log_p)
    assert excess == exact["excess"][0]


def test_many_common_alleles_are_sampled(tmp_path):
    cohort = Cohort(1, 600)
    cohort.calls = np.random.default_rng(0).integers(0, 6, (1, 600, 2))
    cohort.sites = [("1", 1, "a", "G", "A,C,T,GG,GA")]
    frame = sn.scan(cohort.vcf(tmp_path), samples=cohort.sheet(tmp_path), by="pop", combine=True)
    assert 0 < frame["p_error"][0] < 0.01 < frame["p"][0]


def test_the_threshold_uses_it_and_its_table_reads_back(tmp_path, capsys):
    path, out = tmp_path / "t.csv", tmp_path / "o.tsv"
    rows = ["mixed,N,90,10,0", "mixed,S,0,10,90", "bad,N,35,28,35", "bad,S,35,28,35"]
    path.write_text("\n".join(["id,pop,AA,AB,BB", *rows]))
    options = ["-o", str(out), "--threshold", "1e-6", "--report", str(tmp_path / "r.html")]
    assert main(["scan", str(path), "--by", "pop", "--combine", *options]) == 0
    assert (tmp_path / "o.exclude").read_text() == "bad\n"
    assert "2 variants (one test over the groups)" in capsys.readouterr().err
    frame = sn.scan(path, by="pop", combine=True)
    assert frame["f"][0] == pytest.approx(1 - 20 / 19)
    assert sn.scan(out, threshold=1e-6, failed=tmp_path / "again").equals(as_printed(frame))
    assert (tmp_path / "again").read_text() == "bad\n"
    assert sn.scan(sn.scan(path, by="pop"), combine=True).equals(frame)
    with pytest.raises(sn.OptionError, match="--by"):
        sn.scan(path, combine=True)
    with pytest.raises(sn.FileError, match="scan them apart"):
        sn.scan([path, out])
