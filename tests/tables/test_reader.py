import csv
import gzip
import io

import numpy as np
import openpyxl
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sharpnull.errors import FileError, OptionError
from sharpnull.tables import reader as module
from sharpnull.tables.reader import read_table
from sharpnull.tables.writer import write_table

CLEAN = "id,site,dose\n007,Zürich,1.5\n008,São_Paulo,-20\n009,Besançon,0.25\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content, name="t.csv", **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(path, **options)

    return read


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


@pytest.mark.parametrize("expect", [(), ("dose",)])
@pytest.mark.parametrize(
    ("content", "first_line"),
    [
        (CLEAN, 2),
        (EUROPEAN, 2),
        (CLEAN.replace(",", "\t"), 2),
        (CLEAN.replace(",", ", "), 2),
        (CLEAN.replace(",", "   ").replace("\n", " \n  "), 2),
        (CLEAN.replace("\n", "\r\n").encode("utf-8-sig"), 2),
        (CLEAN.replace("\n", "\r"), 2),
        (CLEAN.replace("\n", ",\n"), 2),
        (CLEAN.encode("utf-16"), 2),
        (CLEAN.encode("cp1252"), 2),
        (gzip.compress(CLEAN.encode(), mtime=0), 2),
        (CLEAN.replace("id,site,dose", "#ID, Site ,DOSE"), 2),
        ("Doses by site\n\n" + CLEAN + ",,\n \n", 4),
        ("# made by, with, for\n" + CLEAN, 3),
        ("sep=;\n" + EUROPEAN, 3),
    ],
)
def test_files_as_people_save_them(read, content, first_line, expect):
    table = read(content, "t.txt", expect=expect)
    assert table.text("id").to_list() == ["007", "008", "009"]
    assert table.text("site").to_list() == ["Zürich", "São_Paulo", "Besançon"]
    assert table.numbers("dose").tolist() == [1.5, -20, 0.25]
    assert table.lines.tolist() == [first_line + i for i in range(3)]
    assert len(table.columns) == 3


@pytest.mark.parametrize("note", ["plain", '5" pipe'])
def test_line_numbers_count_empty_lines_and_breaks_in_cells(read, note):
    table = read(f'a,b\n1,"two\nlines"\n\n2,{note}\n3,{note}\n')
    assert table.lines.tolist() == [2, 5, 6]
    assert table.frame["b"].to_list() == ["two\nlines", note, note]


def test_comments_are_set_aside_only_on_request(read):
    table = read("# v = 2\nlp__,a\n# Adaptation, ended\n1,2\n3,4\n# end\n", comments=True)
    assert table.numbers("a").tolist() == [2, 4]
    assert [line for line, _ in table.comments] == [1, 3, 6]
    assert read("trial,x\n#1,2\n#2,4\n").text("trial").to_list() == ["#1", "#2"]


@pytest.mark.parametrize("title", ["", "Title\n", "Study 7, wave 2\n", "Study,2024,,,\n\n"])
def test_a_header_with_gaps_loses_no_row(read, title):
    table = read(f"{title}id,LocA,,LocB,\na,1,2,3,4\nb,1,2,3,4\n")
    assert table.text("id").to_list() == ["a", "b"]


def test_a_cell_that_has_an_expected_name_is_no_header(read):
    table = read("chrom,events,total\n1,3,9\nX,4,9\n", expect=["x", "n"])
    assert (table.columns, len(table)) == (["chrom", "events", "total"], 2)


def test_a_column_of_lists_shows_no_decimal_mark(read):
    assert read("dose\tarms\n1.250\t1,2\n2.500\t1,2,3\n").numbers("dose").tolist() == [1.25, 2.5]


def test_a_file_without_a_header(read):
    table = read("f1 a 0 0 1\nf2  b 0 0 2\n", "t.fam", header=False)
    assert table.text("column 2").to_list() == ["a", "b"]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("n;x\n1,234;a\n0,5;b\n", [1.234, 0.5]),
        ("n;x\n1.234;0,5\n12;1,5\n", [1234, 12]),
        ("n;x\n1 234,5;a\n\u22123;b\n", [1234.5, -3]),
        ('n,x\n"1,234",0.5\n7,1\n', [1234, 7]),
        ('n,x\n"1,234",a\n"1,234,567",b\n', [1234, 1234567]),
        ("n,x\n1.234,a\nNA,b\n,c\n", [1.234, np.nan, np.nan]),
        ("n\tx\n1.234\ta\n2\tb\n", [1.234, 2]),
    ],
)
def test_the_file_shows_its_decimal_mark(read, content, values):
    np.testing.assert_array_equal(read(content).numbers("n"), values)


@pytest.mark.parametrize(("cell", "mark"), [("1,234", "."), ("1.234", ",")])
def test_an_ambiguous_number_is_refused_until_the_mark_is_given(read, cell, mark):
    content = f"n;x\n5;1\n{cell};2\n"
    with pytest.raises(FileError, match=f"line 3: {cell} in column 'n' may mean"):
        read(content).numbers("n")
    assert read(content, decimal=mark).numbers("n").tolist() == [5, 1234]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (bytes(range(256)) * 9, "is not text"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "cannot read"),
        (CLEAN * 50 + "\0", "is not text"),
        (b"PK\x03\x04 broken", "as a workbook"),
        (b"PAR1\0 broken", "as Parquet"),
        ("m,x\n1,2\n", "no column 'n'"),
        ("n,n\n1,2\n", "more than one column"),
        ("n,x\n1,2\n3 mg,4\n", "line 3: n is '3 mg'"),
        ("n,x\n1,2\n3,4,5\n6,7\n", "line 3: the row has more cells"),
        ("n\n1,5\n2,5\n", "line 2: the row has more cells"),
        ('n,x\n1,"open\n3,4\n', "line 2: a quoted cell"),
    ],
)
def test_bad_files_name_the_cause(read, content, message):
    with pytest.raises(FileError, match=message):
        read(content).numbers("n")


def test_an_unknown_decimal_mark_gets_choices_that_can_be_read(read):
    with pytest.raises(OptionError) as refusal:
        read(CLEAN, decimal="x")
    assert str(refusal.value) == "unknown decimal mark 'x'; use one of: '.', ','"


def test_size_limit_holds_after_decompression(read, monkeypatch):
    monkeypatch.setattr(module, "MAX_BYTES", 1000)
    with pytest.raises(FileError, match="the limit"):
        read(gzip.compress(b"1,2\n" * 1000))


def test_workbooks(read):
    rows = [["Title"], [], ["id", "n"], ["007", 1.234], [8, 2], ["x", "few"], [None, "#DIV/0!"]]
    table = read(workbook(notes=[["a", "b"]], data=rows), expect=["n"])
    assert table.text("id").to_list() == ["007", "8", "x", None]
    values, bad = table.try_numbers("n")
    assert values[:2].tolist() == [1.234, 2]
    assert table.lines[bad].tolist() == [6]
    with pytest.raises(FileError, match="name one with --sheet"):
        read(workbook(a=rows, b=rows))
    assert len(read(workbook(a=rows, b=rows[:4]), sheet="B")) == 1


def test_only_a_workbook_s_text_cells_can_have_a_decimal_comma(read):
    rows = [["n", "x"], ["1.200", "1 234,125"], [1.234, "0,5"]]
    for decimal in (None, ","):
        table = read(workbook(data=rows), decimal=decimal)
        assert table.numbers("n").tolist() == [1200, 1.234]
        assert table.numbers("x").tolist() == [1234.125, 0.5]


@pytest.mark.parametrize("name", ["o.csv", "o.tsv", "o.csv.gz", "o.parquet", "o.xlsx"])
def test_what_is_written_reads_back(tmp_path, name):
    write_table(pl.DataFrame({"id": ["007", "a,\tb"], "x": [-1e-300, 0.1]}), tmp_path / name)
    table = read_table(tmp_path / name)
    assert table.text("id").to_list() == ["007", "a,\tb"]
    assert table.numbers("x").tolist() == [-1e-300, 0.1]


def test_formulas_stay_text_and_numbers_stay_numbers(tmp_path):
    cells = ["=1+1", "@x", "-2+3", "+A1", "-2.5", "-0,5", "+1e3", "a=b", "-"]
    write_table(pl.DataFrame({"=h": cells}), tmp_path / "o.tsv")
    expected = ["'=h", *("'" + cell for cell in cells[:4]), *cells[4:]]
    assert (tmp_path / "o.tsv").read_text().split() == expected


def test_a_workbook_keeps_text_as_text(tmp_path):
    cells = ["=1+1", "007", "1.50", "1234567890123456", "-2.5", "12", None, "a b"]
    write_table(pl.DataFrame({"a": cells}), tmp_path / "o.xlsx")
    found = openpyxl.load_workbook(tmp_path / "o.xlsx").active["A"][1:]
    assert [cell.value for cell in found] == [*cells[:4], -2.5, 12, *cells[6:]]
    assert found[0].data_type == "s"


@given(st.lists(st.lists(st.text('ab1,"\n', min_size=1), min_size=2, max_size=2), max_size=4))
def test_quoted_cells_come_back_as_written(tmp_path_factory, rows):
    rows = [[str(i), *row] for i, row in enumerate([["a", "b"]] * 3 + rows)]
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([["i", "x", "y"], *rows])
    assert [list(row) for row in read_table(path).frame.rows()] == rows


def test_another_columns_point_does_not_make_a_comma_a_thousands_mark(tmp_path):
    path = tmp_path / "rates.csv"
    path.write_text("exposure;version;dose\n1,250;2.1;1.250\n12,500;3.4;2.125\n")
    assert read_table(path).numbers("dose").tolist() == [1.25, 2.125]
    with pytest.raises(FileError, match="may mean"):
        read_table(path).numbers("exposure")


@pytest.mark.parametrize("name", ["out.json", "out.zip", "out.xls"])
def test_a_name_that_promises_another_format_is_refused(name, tmp_path):
    with pytest.raises(FileError, match="cannot write"):
        write_table(pl.DataFrame({"a": [1]}), tmp_path / name)
    assert not list(tmp_path.iterdir())
