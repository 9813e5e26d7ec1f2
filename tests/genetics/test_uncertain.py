"""Tests from genotype likelihoods, and the options that screen calls."""

import gzip
import math
import random
import shutil
import subprocess

import numpy as np
import polars as pl
import pytest
from cohorts import (
    COUNTS,
    FUZZ_ROUNDS,
    Cohort,
    as_printed,
    mutate,
    records,
    sequenced,
    to_bcf,
    write_vcf,
)
from scipy import optimize, special, stats

import sharpnull as sn
from sharpnull.genetics.kernels import likelihoods as kernel


def both(folder, rows, **options):
    path = write_vcf(folder, rows)
    frame = sn.scan(path, **options)
    assert sn.scan(to_bcf(path), **options).equals(frame)
    return frame


def findings(phreds):
    samples, out = phreds.shape[1], np.zeros((len(phreds), 1, kernel.FINDINGS))
    groups = np.arange(samples), np.array([0, samples])
    kernel.likelihood_tests.compiled(phreds.astype(np.float32), 2, *groups, out)
    return out[:, 0]


def on_a_grid(phreds, size=700):
    """The e-value and the p-value, by the midpoint rule and SciPy's optimisers."""
    rows, weights = np.unique(phreds, axis=0, return_counts=True)

    def log_likelihood(*theta):
        terms = (
            w * np.log(np.tensordot(10 ** (-r / 10), theta, 1))
            for r, w in zip(rows, weights, strict=True)
        )
        return sum(terms)

    def at(a, b):
        y = np.sin(a) ** 2
        return log_likelihood((1 - y) * np.cos(b) ** 2, (1 - y) * np.sin(b) ** 2, y)

    q = np.sin(np.linspace(0, math.pi / 2, 100_001)) ** 2
    null = log_likelihood((1 - q) ** 2, 2 * q * (1 - q), q * q).max()
    a, b = (np.indices((size, size)) + 0.5) * math.pi / 2 / size
    logs = at(a, b)
    start = a.flat[logs.argmax()], b.flat[logs.argmax()]
    best = -optimize.minimize(lambda x: -at(*x), start, method="Nelder-Mead", tol=1e-10).fun
    mass = np.exp(logs - best) * np.sin(2 * a) * np.sin(2 * b) * np.cos(a) ** 2
    return mass[logs <= null].sum() / mass.sum(), special.chdtrc(1, max(2 * (best - null), 0))


@pytest.mark.parametrize(("samples", "depth", "f"), [(8, 2, 0), (40, 1, 0), (60, 4, 0.5)])
def test_against_a_grid(tmp_path, samples, depth, f):
    phreds = sequenced(3, samples, depth, f=f, low=0.02)
    if depth == 1:  # likelihoods that no reads would give, with two peaks under equilibrium
        phreds[0] = [[0, 12, 1]] * 30 + [[3, 9, 0]] * 10
    frame = both(tmp_path, records(phreds), likelihoods=True)
    for row, own in zip(frame.iter_rows(named=True), phreds, strict=True):
        ev, p = on_a_grid(own)
        assert abs(row["ev"] - ev) <= row["ev_error"] + 0.002 * ev  # the grid's own error
        assert row["ev_error"] <= 0.005 * row["ev"]
        assert row["p"] == pytest.approx(p, rel=1e-4)
        assert row["missing"] == (~own.any(axis=1)).sum()
        assert sum(row[name] for name in COUNTS) == samples


def test_the_stated_error_holds_where_the_law_is_known():
    """Calls that are all but certain take the quadrature, and have the e-value of counts."""
    rng = np.random.default_rng(0)
    counts = (10 ** rng.uniform(-0.5, rng.uniform(0.5, 3.3, (1500, 1)), (1500, 3))).astype(int)
    counts = counts[counts.any(axis=1)]
    found = np.array([findings(np.repeat(150 - 150 * np.eye(3), c, 0)[None])[0] for c in counts])
    errors = abs(
        np.expm1(found[:, kernel.LOG_EV] - sn.evalue(sn.Genotypes(counts), "equilibrium").log_ev)
    )
    assert (found[:, kernel.OUTCOME] == kernel.UNCERTAIN).all()
    assert np.mean(errors > found[:, kernel.ERROR]) < 0.003
    assert errors.max() < 0.03
    assert found[:, kernel.ERROR].max() <= 0.005


@pytest.mark.slow
@pytest.mark.parametrize("depth", [2, 4, 30])
def test_the_size_at_any_depth(depth):
    p = special.chdtrc(1, 2 * findings(sequenced(3000, 500, depth))[:, kernel.DEFICIT])
    for alpha in (0.05, 0.01):
        low, high = stats.binom.interval(0.999, len(p), alpha)
        assert low <= (p < alpha).sum() <= high


def test_calls_fail_at_low_depth_and_likelihoods_do_not(tmp_path):
    path, options = write_vcf(tmp_path, records(sequenced(40, 1000, 3))), {"threshold": 1e-6}
    calls = sn.scan(path, tmp_path / "o.tsv", **options)
    assert calls.shortage > 20
    assert "Low sequencing depth" in " ".join(calls.sentences())
    assert sn.scan(path, tmp_path / "o.tsv", likelihoods=True, **options).failed == 0


@pytest.mark.parametrize("depth", [60, 300])
def test_high_depth_gives_the_e_value_of_the_counts(tmp_path, depth):
    path = write_vcf(tmp_path, records(sequenced(30, 200, depth, f=0.15, low=0.01)))
    weighed, counted = sn.scan(path, likelihoods=True), sn.scan(path)
    assert weighed.columns == [*counted.columns, "ev_error"]
    assert weighed[COUNTS].equals(counted[COUNTS])
    assert ((weighed["ev"] - counted["ev"]).abs() <= weighed["ev_error"]).all()
    assert weighed["f"].to_list() == pytest.approx(counted["f"].to_list(), abs=1e-4)


def test_every_way_to_store_them(tmp_path):
    phreds = sequenced(5, 30, 6)
    expected = both(tmp_path, records(phreds), likelihoods=True)
    assert both(tmp_path, records(phreds, "PL")).equals(expected)  # unasked
    for rows in (records(phreds, "GL"), records(phreds, "GL")[:2] + records(phreds, "PL")[2:]):
        for path in (write_vcf(tmp_path, rows), to_bcf(tmp_path / "c.vcf")):
            assert sn.scan(path)["ev"].to_list() == pytest.approx(list(expected["ev"]), rel=1e-3)
    spelled = ["1 1 . A C GL -0.5,0,-inf -1e-1,-2.50E+0,-30 0,-.5,-7. .,.,. nan,nan,nan"]
    plain = sn.scan(write_vcf(tmp_path, ["1 1 . A C PL 5,0,999 0,24,299 0,5,70 . 0,0,0"]))
    assert sn.scan(write_vcf(tmp_path, spelled))["ev"][0] == pytest.approx(plain["ev"][0], 1e-4)


def test_records_of_every_form(tmp_path):
    sure = "0,200,200,200,200,200 200,200,200,0,200,200 200,200,200,200,200,0"
    frame = both(
        tmp_path,
        [
            "1 1 . A C GT:PL ./.:0,200,200 0/0:200,0,200 1/1:200,200,0 ./.",
            f"1 2 . A T,C GT:PL {' '.join(f'./.:{pl}' for pl in sure.split())} 0:0,200,200",
            f"1 3 . A T,C PL {sure} 200,0,200,200,200,200",
            "1 4 . A T,C PL 200,200,0,200,200,200 200,200,200,200,0,200 200,200,200,200,200,0 .",
            "1 5 . A . PL 0 0 . 0",
            "1 6 . A C GT 0/0 0/1 0/1 1/1",
            "1 7 . A C PL 0,9,9,9 0,3,30 0,3,30 .",
            "1 8 . A C PL 0,0,0 . 0,30 .",
            "Y 9 . A C PL 0,3,300 . . .",
        ],
        likelihoods=True,
    )
    assert [status.removeprefix("not tested: ") for status in frame["status"]] == [
        *("ok", "ok", "likelihoods of more than two alleles", "ok", "ok", "no PL or GL field"),
        *("polyploid calls", "no diploid calls", "Y chromosome"),
    ]
    assert frame[[0, 1, 2, 3, 4], COUNTS].rows() == [
        *[(1, 1, 1, 1)] * 2,
        *[(1, 2, 1, 0), (0, 1, 2, 1), (3, 0, 0, 1)],
    ]
    assert (
        frame["ev"][[0, 1, 3]].to_list()
        == [sn.evalue(sn.Genotypes([1, 1, 1]), "equilibrium").ev] * 3
    )
    assert frame.filter(pl.col("status") != "ok").select("ev", "p", "ev_error").count().row(0) == (
        0,
        0,
        0,
    )


def test_groups_x_and_reading_back(tmp_path):
    phreds, cohort = sequenced(4, 50, 5), Cohort()
    cohort.population[cohort.population == "=west"] = "west"
    path = write_vcf(tmp_path, records(phreds[:2], "PL") + records(phreds[2:], "PL", "X"))
    options = {"samples": cohort.sheet(tmp_path), "by": "pop"}
    frame = sn.scan(path, report=tmp_path / "r.html", **options)
    assert frame.columns[-2:] == ["group", "ev_error"]
    for i, row in enumerate(frame.iter_rows(named=True)):
        own = (cohort.population == row["group"]) & ((cohort.sex == 2) | (row["chrom"] == "1"))
        assert row["ev"] == pytest.approx(
            math.exp(findings(phreds[[i // 3]][:, own])[0, kernel.LOG_EV])
        )
    assert "females alone" in " ".join(sn.scan(path, tmp_path / "o.tsv", **options).notes)
    assert sn.scan(tmp_path / "o.tsv").equals(as_printed(frame))
    assert sn.scan(tmp_path / "o.tsv", tmp_path / "x.tsv", region="X").variants == 2
    for option in ("combine", "midp"):
        with pytest.raises(sn.OptionError, match="needs genotype calls"):
            sn.scan(path, **options, **{option: True})


SCREENED = [
    "1 1 a A C GT:DP:GQ:PL 0/0:9:40:0,9,90 0/1:10:19:9,0,9 1/1:10:20:90,9,0 0/1:.:.:9,0,9 ./.:0",
    "1 2 b A C GT:DP 0/0:300 0/1:3 1/1 0/1:10 0/0:10",
]


def test_least_depth_and_quality(tmp_path):
    assert both(tmp_path, SCREENED, min_depth=10)[COUNTS].rows() == [(0, 2, 1, 2), (2, 1, 1, 1)]
    assert both(tmp_path, SCREENED, min_quality=20)[COUNTS].rows() == [(1, 1, 1, 2), (2, 2, 1, 0)]
    options = {"min_depth": 10, "min_quality": 20}
    assert both(tmp_path, SCREENED, likelihoods=True, **options)["missing"][0] == 3
    summary = sn.scan(tmp_path / "c.vcf", tmp_path / "o.tsv", **options)
    assert "Calls below the least depth or quality, and so missing: 3." in summary.sentences()


@pytest.mark.skipif(not shutil.which("plink2"), reason="plink2 is not installed")
def test_the_screens_agree_with_plink2(shared, tmp_path):
    path = shared / "data/genotypes/1000g_phase3_chr20.vcf.gz"
    options = "--vcf-min-dp 6 --vcf-min-gq 20 --var-filter --make-pgen --memory 1000 --out"
    subprocess.run(
        ["plink2", "--vcf", path, *options.split(), tmp_path / "p"], capture_output=True, check=True
    )
    assert sn.scan(path, min_depth=6, min_quality=20, passed=True).equals(sn.scan(tmp_path / "p"))


def test_variants_that_passed(tmp_path):
    cohort, filters = Cohort(4), ["PASS", "q10", ".", "q10;s50"]
    path, pgen = cohort.vcf(tmp_path), cohort.pgen(tmp_path)
    text = path.read_text()
    for value in filters:
        text = text.replace("\t.\t.\t.\tGT", f"\t9\t{value}\t.\tGT", 1)
    declared = "".join(f'##FILTER=<ID={name},Description="">\n' for name in ("q10", "s50"))
    path.write_text(text.replace("#CHROM", declared + "#CHROM"))
    with pytest.raises(sn.FileError, match="no column FILTER"):
        sn.scan(pgen, passed=True)
    lines = ["\t".join(line.split("\t")[:7]) for line in text.splitlines()[-5:]]
    pgen.with_suffix(".pvar").write_text("\n".join(lines))
    for source in (path, to_bcf(path), pgen):
        assert sn.scan(source, passed=True).equals(sn.scan(path)[::2])
    assert "other than PASS: 2." in str(sn.scan(path, tmp_path / "o.tsv", passed=True))


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("vcf", {"likelihoods": True}, "no PL or GL"),
        ("vcf", {"min_quality": 20}, "no FORMAT field GQ"),
        ("vcf", {"min_depth": -1}, "from 0 up"),
        ("vcf", {"ref_first": True}, "needs BGEN"),
        ("bed", {"likelihoods": True}, "needs VCF or BCF"),
        ("bed", {"min_depth": 5}, "--min-depth needs"),
        ("bed", {"passed": True}, "--passed needs"),
    ],
)
def test_options_that_cannot_apply(tmp_path, kind, options, message):
    with pytest.raises(sn.OptionError, match=message):
        sn.scan(getattr(Cohort(2), kind)(tmp_path), **options)


@pytest.mark.parametrize("kind", ["vcf", "bcf"])
def test_fuzzed_fields_give_results_or_our_errors(tmp_path, kind):
    path = write_vcf(tmp_path, SCREENED + records(sequenced(6, 5, 4), "GT:GL"))
    clean = gzip.decompress(to_bcf(path).read_bytes()) if kind == "bcf" else path.read_bytes()
    start, rng, refused = clean.index(b"s4\n") + 3, random.Random(0), 0
    for _ in range(FUZZ_ROUNDS):
        path.write_bytes(clean[:start] + mutate(clean[start:], rng))
        try:
            frame = sn.scan(path, likelihoods=True, min_depth=2)
        except sn.SharpnullError:
            refused += 1
        else:
            tested = frame.filter(status="ok")
            assert tested["ev"].is_between(0, 1).sum() == tested["p"].count() == len(tested)
    assert 0 < refused < FUZZ_ROUNDS
