"""Every layout of markers gives the study that was written, and other files are refused."""

import gzip
import io
import random

import marker_studies as studies
import numpy as np
import polars as pl
import pytest
from cohorts import FUZZ_ROUNDS, mutate
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from marker_studies import WRITERS, Study, lines

import sharpnull as sn
from sharpnull.cli import main
from sharpnull.genetics.formats.markers.read import LAYOUTS, read_markers
from sharpnull.genetics.formats.source import TableOptions

STUDY = Study.random()


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("markers")

    def read(content, name="m.txt", by=None, single=None, missing=None, **options):
        if isinstance(content, str | bytes):
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
            content = folder / name
        return read_markers(content, TableOptions(**options), by, single, missing)

    return read


def tables(markers):
    """As `Study.tables`, but the counts are sorted within homozygotes and heterozygotes."""
    populations = [markers.populations[i] for i in markers.population_of]
    calls = np.stack([locus.calls + 1 for locus in markers.loci], axis=1)
    return summarised(Study([locus.name for locus in markers.loci], populations, calls))


def summarised(study):
    """What no renaming of the alleles changes: who shares which of them, at each locus."""
    found = []
    for name, calls in zip(study.loci, study.calls.swapaxes(0, 1), strict=True):
        carriers = [np.nonzero(calls == allele)[0].tolist() for allele in set(calls.flat) - {0}]
        found.append((name, sorted(carriers)))
    return list(map(str, study.populations)), found


def names(markers):
    return [locus.name for locus in markers.loci]


@pytest.mark.slow
@settings(max_examples=15, phases=[Phase.generate])
@given(
    seed=st.integers(0, 2**32),
    sizes=st.lists(st.integers(8, 20), min_size=1, max_size=3),
    alleles=st.lists(st.integers(1, 6), min_size=1, max_size=4),
    stem=st.sampled_from(["Ots{}", "loc-{}", "SNP_{}", "D{}S1358", "rs464{}", "Pop{}", "é{}x"]),
    f=st.sampled_from([0, 0.5]),
)
def test_one_study_in_every_layout(read, seed, sizes, alleles, stem, f):
    loci = [stem.format(j + 1) for j in range(len(alleles))]
    study = Study.random(seed, sizes, alleles, f, names=loci)
    for kind, write in WRITERS.items():
        layout, text = kind.split()[0], write(study)
        assert tables(read(text, layout=layout)) == summarised(study), kind
        try:
            found = read(text)
        except sn.FileError as problem:  # a few numbers may not show that they are genotypes
            message = str(problem)
        else:
            assert tables(found) == summarised(study), kind
            assert f"({layout})" in found.notes[0]
            continue
        assert "--layout" in message
        assert kind in ("packed", "packed colon"), message


@pytest.mark.parametrize("kind", WRITERS)
def test_each_layout_gives_one_table_however_it_is_saved(read, tmp_path, kind):
    text = WRITERS[kind](STUDY)
    for content in (
        text.replace("\n", "\r\n").encode("utf-16"),
        text.replace("\n", "\r").encode("utf-8-sig"),
        gzip.compress(text.rstrip().encode()),
        "\n" + text.replace("\n", " \n\n"),
    ):
        assert tables(read(content)) == summarised(STUDY)
    for name, content in (("a", text), ("b", studies.wide(STUDY))):
        (tmp_path / name).write_text(content)
    one, other = (sn.loci(tmp_path / name, calibrated=False) for name in "ab")
    assert one.equals(other)


@pytest.mark.parametrize("kind", WRITERS)
def test_a_wrong_layout_is_refused(read, kind):
    """But to whoever insists, nearly any table has pairs of columns or packed cells."""
    for layout in set(LAYOUTS) - {kind.split()[0], "wide", "packed"}:
        with pytest.raises(sn.FileError):
            read(WRITERS[kind](STUDY), layout=layout)


@pytest.mark.parametrize("kind", ["wide", "wide blank", "packed", "long", "genalex"])
def test_workbooks(read, kind):
    from xlsxwriter import Workbook

    data = io.BytesIO()
    with Workbook(data, {"strings_to_numbers": True}) as book:
        sheet = book.add_worksheet()
        for i, line in enumerate(WRITERS[kind](STUDY).splitlines()):
            sheet.write_row(i, 0, line.replace("\t", ",").split(","))
    assert tables(read(data.getvalue(), "m.xlsx")) == summarised(STUDY)


@pytest.mark.parametrize("kind", ["wide", "wide blank", "wide twice", "packed", "long"])
def test_frames(read, kind):
    pd = pytest.importorskip("pandas")
    text = WRITERS[kind](STUDY).replace("\t", ",")
    for frame in (
        pl.read_csv(text.encode()),
        pd.read_csv(io.StringIO(text), na_values=["0"]),
        pd.read_csv(io.StringIO(text), index_col=0),
    ):
        assert tables(read(frame)) == summarised(STUDY)
    assert sn.loci(frame, calibrated=False)["n"].sum() == STUDY.calls.all(axis=2).sum()
    with pytest.raises(sn.OptionError, match="give a path, or a polars"):
        sn.loci([1, 2])


def with_columns(text, before=None, after=None):
    rows = [line.split(",") for line in text.splitlines()]
    for place, columns in ((2, before), (None, after)):
        for name, cell in (columns or {}).items():
            for i, row in enumerate(rows):
                row.insert(place or len(row), cell(i) if i else name)
    return lines(rows)


@pytest.mark.parametrize("kind", ["wide", "packed", "packed slash", "wide from R"])
def test_descriptions_of_samples_are_no_loci(read, kind):
    before = {"Cohort": lambda i: 2019 + i % 3, "State": lambda i: ("GA", "CA", "AA")[i % 3]}
    after = {"Size 1": lambda i: 100 + i, "Size 2": lambda i: 101 + i, "time": lambda i: "12:12"}
    after |= {"x_coord": lambda i: i / 7, "PC1": lambda i: i / 9, "PC2": lambda i: -i / 11}
    found = read(with_columns(WRITERS[kind](STUDY), before, after))
    assert tables(found) == summarised(STUDY)
    assert all(name in found.notes[1] for name in [*before, *after])


@pytest.mark.parametrize("kind", ["wide", "packed slash"])
def test_a_lone_snp_needs_both_homozygotes(read, kind):
    after = {"Origin": lambda i: ("AA", "CA")[i % 2]}
    assert names(read(with_columns(WRITERS[kind](STUDY), after=after))) == STUDY.loci
    after = {"LCT": lambda i: ("AA", "AG", "GG")[i % 3]}
    assert names(read(with_columns(WRITERS[kind](STUDY), after=after))) == [*STUDY.loci, "LCT"]


@pytest.mark.parametrize(
    ("loci", "ends"),
    [("WXZ", ("{}", "{}")), (["101", "102", "LAT"], ("{}-1", "{}-2")), ("ABC", ("{}1", "{}2"))],
)
def test_loci_with_unusual_names(read, loci, ends):
    text = studies.wide(STUDY._replace(loci=list(loci)), *ends, ("Fish", "Lake"))
    assert names(read(text)) == list(loci)


def test_a_column_of_kits_does_not_make_a_table_long(read):
    after = {"Assay": lambda i: ("GlobalFiler", "Fusion")[i % 2]}
    assert tables(read(with_columns(studies.wide(STUDY), after=after))) == summarised(STUDY)


def test_coordinates_are_not_a_blank_heading(read):
    after = {"plot": lambda i: i % 4, "X": lambda i: i, "Y": lambda i: 2 * i}
    assert names(read(with_columns(studies.wide(STUDY), after=after))) == STUDY.loci


def test_the_columns_of_a_long_table_may_come_in_any_order(read):
    rows = [line.split("\t")[::-1] for line in studies.long(STUDY).splitlines()]
    assert tables(read(lines(rows))) == summarised(STUDY)


def test_pairs_need_not_stand_together(read):
    assert names(read("A-1,B-1,A-2,B-2\n7,8,7,9\n7,8,8,8\n")) == ["A", "B"]


@pytest.mark.parametrize(
    "cells", [("AA", "AG", "GG", "--"), ("A A", "G A", "G G", "0 0"), ("0/0", "0|1", "1/1", "./.")]
)
def test_snps(read, cells):
    calls = [0] * 4 + [1] * 3 + [2] * 2 + [3]
    rows = [[f"s{i}", cells[c], cells[c], cells[calls[-i - 1]]] for i, c in enumerate(calls)]
    found = read(lines([["id", "SNP_1", "SNP_2", "SNP_3"], *rows]), "m.csv")
    assert names(found) == ["SNP_1", "SNP_2", "SNP_3"]
    assert found.loci[0].calls.tolist() == [[0, 0]] * 4 + [[0, 1]] * 3 + [[1, 1]] * 2 + [[-1, -1]]


def test_two_layouts_that_both_fit_are_not_chosen_between(read):
    text = "id,M_1,M_2\na,AA,AG\nb,AG,AA\nc,GG,GG\n"
    with pytest.raises(sn.FileError, match=r"--layout wide.*--layout packed"):
        read(text)
    assert names(read(text, layout="wide")) == ["M"]
    assert names(read(text, layout="packed")) == ["M_1", "M_2"]


@pytest.mark.parametrize(
    "alleles",
    [("02:01", "03:01", "24:02"), ("A*01", "A*02", "A*03"), ("fast", "slow", "mid"), "ABO", "FSM"],
)
def test_alleles_are_labels(read, alleles):
    rows = [[a, b] for a in alleles for b in alleles]
    assert read(lines([["L-1", "L-2"], *rows])).loci[0].calls.max() == 2


def test_zero(read):
    def called(rows, **options):
        return (
            int((read(f"id,L\n{lines(enumerate(rows))}", **options).loci[0].calls >= 0).sum()) // 2
        )

    assert called(["0/0", "120/124", "120/120", "0/124"]) == 2
    assert called(["0/0", "1/2", "1/1", "2/2"]) == 3
    assert called(["1/2", "1/1"] * 20 + ["0/2"]) == 40
    rows = ["0/0", "0/1", "1/2", "1/1", "0/2", "2/2", "./."]
    with pytest.raises(sn.FileError, match="0 may be one of them"):
        called(rows)
    assert (called(rows, missing=0), called(rows, missing=".")) == (3, 6)


def test_words_for_no_call(read):
    text = "id,L-1,L-2\na,A,G\nb,G,G\nc,A,A\nd,{0},{0}\n"
    for word in ("Undetermined", "no call", "#N/A", "#VALUE!"):
        assert read(text.format(word)).loci[0].calls[-1].tolist() == [-1, -1]
    for word, content in (("Dropout", text), ("OL", text.replace("A", "9").replace("G", "11"))):
        with pytest.raises(sn.FileError, match=rf"line 5: '{word.upper()}' .* --missing"):
            read(content.format(word))
        assert read(content.format(word), missing=["x", word]).loci[0].calls.max() == 1


@pytest.mark.parametrize("told_by", ["M,F", "2,1", "female,male", "amelogenin"])
@pytest.mark.parametrize("lone", [False, True])
def test_sex_linked_loci_are_found_from_the_sexes(read, told_by, lone):
    study = Study.random(1, (120,), (4, 4, 4), missing=0)
    study.calls[2:60, 1, 1] = 0 if lone else study.calls[2:60, 1, 0]  # two are mistyped
    study.calls[:, 2, 1] = study.calls[:, 2, 0]
    study.calls[60:, 2] = 0
    if told_by == "amelogenin":
        sex = {"AM-1": lambda i: "X", "AM-2": lambda i: "YX"[i > 60]}
    else:
        sex = {"Sex": lambda i: told_by.split(",")[i > 60]}
    found = read(with_columns(studies.wide(study), after=sex))
    assert [locus.unfit for locus in found.loci[:3]] == ["", "sex-linked", "sex-linked"]


def test_inbreeding_is_not_taken_for_sex_linkage(read):
    study = Study.random(2, (60,), [2] * 300, f=0.7)
    found = read(with_columns(studies.wide(study), after={"sex": lambda i: "MF"[i % 2]}))
    assert not any(locus.unfit for locus in found.loci)


@pytest.mark.parametrize("title", ["", "Pop", "pop study, 2 ponds", "2 3 300 3", "3", "id,pop,a,a"])
def test_a_genepop_title_may_be_anything(read, title):
    assert tables(read(studies.genepop(STUDY).replace("A study", title))) == summarised(STUDY)


def test_genepop_separators_may_be_numbered(read):
    found = read(studies.genepop(STUDY).replace("Pop ", "Pop"))
    assert (found.populations, np.bincount(found.population_of).tolist()) == (
        ["Pop1", "Pop2"],
        [12, 15],
    )


def test_results_that_genepop_appended_to_a_triangle(read):
    assert read("MN\n2\n5\n9 6\n\nP-value=0.68 (11 matrices)\n").repeats.tolist() == [5, 9, 6]


def test_structure_options(read):
    plain, numbered = (
        studies.structure(STUDY),
        STUDY._replace(loci=["locus 1", "locus 2", "locus 3"]),
    )
    distances = "# a remark\n" + plain.replace("Ots3\n", "Ots3\n-1 0.5 12\n")
    for text in (distances, "id\tpop\tflag\t" + plain, studies.structure(STUDY, extra=())):
        assert tables(read(text)) == summarised(STUDY)
    assert tables(read(studies.structure(STUDY, extra=(0, 7), names=False))) == summarised(numbered)
    one_row = studies.structure(STUDY, 1, (), names=False)
    assert tables(read(one_row, "m.str")) == summarised(numbered)
    with pytest.raises(sn.FileError, match="marker names on top"):
        read(studies.structure(STUDY, 1, names=False), "m.str")
    with_zero = read("a 1 0\na 1 1\nb 1 0\nb 1 0\nc 1 2\nc 1 3\nd 1 -9\nd 1 -9\n")
    assert with_zero.loci[0].calls.tolist() == [[0, 1], [0, 0], [2, 3], [-1, -1]]


def test_genalex_options(read):
    top, titles, table = studies.genalex(STUDY).split("\n", 2)
    extra = {"": lambda i: "", "X": lambda i: i, "Y": lambda i: i, "Region": lambda i: "EW"[i > 5]}
    text = f"{top},2,5,22\n{titles}\n{with_columns(table, after=extra)}"
    assert tables(read(text)) == summarised(STUDY)
    assert read(text, by="region").populations == ["E", "W"]
    unlabelled = studies.genalex(STUDY._replace(populations=[1] * 12 + [2] * 15)).splitlines()
    unlabelled[3:] = [",".join([r.split(",")[0], "", *r.split(",")[2:]]) for r in unlabelled[3:]]
    assert tables(read("\n".join(unlabelled))) == summarised(STUDY)


def without_last_line(text):
    return text[: text.rindex("\n", 0, -1)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (without_last_line(studies.genalex(STUDY)), "announces 27 samples.* has 26"),
        (studies.genalex(STUDY).replace("12,15", "13,14"), r"populations of \[13, 14\]"),
        ("3" + studies.genalex(STUDY)[1:].replace("Ots1,,", "Ots1,B,"), "codominant"),
        ("3" + studies.fstat(STUDY)[1:], "announces 3 samples, but has 2"),
        (studies.fstat(STUDY) + "2 0 0\n", "line 32: found '2' and 2 genotypes"),
        (studies.fstat(STUDY) + "2 0 0 1001001\n", "line 32: '1001001' is not a genotype"),
        (without_last_line(studies.structure(STUDY)), "structure: "),
        (studies.long(STUDY) + "s0\t1\tOts1\tB\t9\t9\n", "line 83: the sample id 's0'"),
        (studies.long(STUDY) + "x\t1\tOts1\tB\t9\t10\t11\n", "line 83: Allele 3 holds a third"),
        (studies.long(STUDY) + "x\t1\tOTS1\tB\t9\t10\n", "both 'Ots1' and 'OTS1'"),
        (studies.packed(STUDY) + "x,2,12-Mar,0,0\n", "line 29: '12-Mar' in 'Ots1'"),
        (studies.packed(STUDY, "{}/{}") + "x,2,1/2/3,,\n", "line 29: '2/3' at 'Ots1'"),
    ],
)
def test_faults_within_a_layout(read, text, message):
    with pytest.raises(sn.FileError, match=message):
        read(text)


def _foreign():
    rng, people = np.random.default_rng(0), [f"s{i}" for i in range(30)]

    def table(header, cells, separator=","):
        rows = [[name, *rng.choice(cells, len(header) - 1)] for name in people]
        return lines([header, *rows], separator)

    snps = [[f"rs{i}", *rng.choice(["AA", "AG", "GG"], 30)] for i in range(9)]
    vcf = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b\n"
    vcf += lines([[1 + i % 2, i, ". A G . . . GT 0/1 1/1"] for i in range(9)], " ")
    long = studies.long(STUDY)
    return {
        "vcf": "##fileformat=VCFv4.2\n" + vcf.replace(" ", "\t"),
        "vcf without its first line": vcf.replace(" ", "\t"),
        "ped": lines([["f", s, 0, 0, 1, -9, *rng.choice(list("AG"), 6)] for s in people], " "),
        "transposed": lines([["Marker", *people], *snps]),
        "transposed, no heading": lines([["", *people], *snps]),
        "two dosages": table(["id", "SNP_1", "SNP_2"], [0, 1, 2]),
        "haploid": table(["id", "Ots1", "Ots2", "Omy7"], [120, 122, 124]),
        "tetraploid": table(["id", "L-1", "L-2", "L-3", "L-4"], [120, 122, 124]),
        "tetraploid, blank headings": table(["id", "L", "", "", ""], [120, 122, 124]),
        "tetraploid cells": table(["id", "L", "M"], ["1/1/2/2", "1/2/2/2"]),
        "measurements": table(["id", "birth", "growth"], range(1000, 5000)),
        "blank headings first": studies.wide(STUDY, "", "{}"),
        "no header": studies.wide(STUDY).split("\n", 1)[1],
        "two headers": "id,pop,A,,B,,C,\n" + studies.wide(STUDY, "Allele 1", "Allele 2"),
        "long, other headings": long.replace("Marker", "Test").replace("Sample Name", "Who"),
        "long, other marker heading": long.replace("Marker", "Test"),
        "a row an allele": "id,locus,allele\na,L,9\na,L,10\nb,L,9\nb,L,9\n",
        "frequencies": "Allele,TH01,TPOX\n6,0.2,0.1\n7,0.8,0.9\n",
        "arlequin": '[Profile]\n Title="x"\n NbSamples=1\n[Data]\n a 1 120 130\n 122 130\n',
        "genetix": "2 loci\n1 pop\nA\n2 120 122\nB\n2 130 132\nnorth\n1\na 120122 130130\n",
    }


@pytest.mark.parametrize(("kind", "text"), _foreign().items(), ids=list(_foreign()))
def test_other_layouts_are_refused(read, kind, text):
    with pytest.raises(sn.FileError):
        read(text)


@pytest.mark.parametrize("kind", ["packed", "long", "genalex", "fstat", "structure"])
def test_fuzzed_files_give_a_study_or_our_error(read, kind):
    text, rng, refused = WRITERS[kind](Study.random(sizes=(4, 4))), random.Random(kind), 0
    for _ in range(FUZZ_ROUNDS):
        try:
            found = read(mutate(text.encode(), rng))
        except sn.SharpnullError:
            refused += 1
        else:
            assert {len(locus.calls) for locus in found.loci} == {len(found.population_of)}
    assert 0 < refused < FUZZ_ROUNDS


def test_the_command_says_what_it_read(tmp_path, capsys):
    text = studies.wide(STUDY).replace(",0,0", ",-99,OL").replace(",2,", ",Тверь,")
    (tmp_path / "m.csv").write_bytes(text.encode("cp1251"))
    options = ["--encoding", "cp1251", "--missing", "-99,ol", "--layout", "wide", "--uncalibrated"]
    assert main(["loci", str(tmp_path / "m.csv"), *options]) == 0
    out, err = capsys.readouterr()
    assert "(wide). Individuals: 27. Loci: 3. Populations: 2." in " ".join(err.split())
    frame = pl.read_csv(out.encode(), infer_schema_length=None)
    assert frame["population"].unique(maintain_order=True).to_list() == ["1", "Тверь"]
    assert frame["n"].sum() == STUDY.calls.all(axis=2).sum()
