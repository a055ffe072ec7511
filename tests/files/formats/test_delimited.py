"""Quotes, headers and totals cost no row, and invent none."""

import csv

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from test_reading import csv as as_csv
from test_reading import plain, read, with_line, written

from distmargin.files.fileset import FileSet
from distmargin.files.formats.base import Span
from distmargin.files.options import NO_QUOTE, ReadOptions


def cells_of(path, **options):
    [file] = FileSet(str(path), ReadOptions(header=True, **options)).files
    batches = list(file.read(Span(), [0, 1]))
    return [[cell for batch in batches for cell in batch.columns[i].tolist()] for i in (0, 1)]


def as_spark_writes(cell):
    """Only a cell that needs quotes gets them, and only inside them does a backslash escape."""
    if not set(cell) & set('",\n'):
        return cell
    return '"{}"'.format(cell.replace("\\", "\\\\").replace('"', '\\"'))


WORDS = st.lists(st.text("n,\"\\\n '", max_size=6).map("x{}".format), min_size=1, max_size=8)


@settings(max_examples=150)
@given(words=WORDS, quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
def test_standard_csv_keeps_its_backslashes_and_apostrophes(tmp_path_factory, words, quoting):
    path = tmp_path_factory.getbasetemp() / "standard.csv"
    pd.DataFrame({"a": words, "b": words[::-1]}).to_csv(path, index=False, quoting=quoting)
    assert cells_of(path, separator=",") == [words, words[::-1]]


@settings(max_examples=150)
@given(words=WORDS)
def test_a_backslash_escapes_only_inside_quotes(tmp_path_factory, words):
    words = ['a "5" pipe', *words]
    path = tmp_path_factory.getbasetemp() / "spark.csv"
    rows = zip(map(as_spark_writes, words), map(as_spark_writes, words[::-1]), strict=True)
    path.write_text("a,b\n" + "".join(f"{a},{b}\n" for a, b in rows))
    assert cells_of(path, separator=",") == [words, words[::-1]]


def test_an_escape_beyond_the_sample_is_read(monkeypatch):
    monkeypatch.setattr("distmargin.files.formats.delimited._SAMPLE_BYTES", 64)
    found = cells_of(written("a,b\n" + "plain,\\N\n" * 300 + '"5\\" pipe",C:\\new\n'))
    assert [column[-2:] for column in found] == [["plain", '5" pipe'], ["\\N", "C:\\new"]]


@pytest.mark.parametrize("separator", [",", ", ", "\t", " "])
def test_single_quotes(separator):
    rows = [
        ["'the age'", "species"],
        ["'40, or 49'", "'yes'"],
        ["'O\\'Brien'", "no"],
        ["'it''s \"so\"'", "'no'"],
        ["'?'", "yes"],
    ]
    name = written("".join(separator.join(row) + "\n" for row in rows))
    assert read(name) == {
        "the age": ["40, or 49", "O'Brien", 'it\'s "so"', None],
        "species": ["yes", "no", "no", "yes"],
    }


def test_apostrophes_that_are_no_quotes():
    assert cells_of(written("a,b\n'tis,0\nboys',1\n"))[0] == ["'tis", "boys'"]
    assert cells_of(written("a,b\n'x',0\n\"y, z\",1\n"))[0] == ["'x'", "y, z"]
    assert cells_of(written("a,b\n'x',0\ny,1\n"), quote='"')[0] == ["'x'", "y"]


@pytest.mark.parametrize("gap", [1, 10])
@pytest.mark.parametrize("name", ["size", "species"])
def test_two_stray_quotes_do_not_swallow_the_rows_between(gap, name):
    rows = pd.DataFrame({"x": range(20), "size": "plain", "species": ["oak", "elm"] * 10})
    rows.loc[[3, 3 + gap], name] = ['"wide', '12"']
    written(as_csv(rows, quoting=csv.QUOTE_NONE))
    with pytest.raises(ValueError, match=rf"line 5: a quote .* {gap + 1} lines.*--quote none"):
        read("data.csv")
    assert read("data.csv", quote=NO_QUOTE) == plain(rows)
    assert len(read("data.csv", quote='"')["x"]) == 20 - gap


def test_stray_quotes_are_found_beside_proper_ones():
    name = written('town,size,species\n"Ely, UK","wide,0\nRome,12",1\nRome,plain,0\n')
    with pytest.raises(ValueError, match=r"line 2: a quote .* joins 2 lines"):
        read(name)


def test_a_title_is_not_taken_for_a_header_of_one_name():
    name = written("Survey,\nbark,kind\nrough,oak\nflaky,elm\n")
    with pytest.raises(ValueError, match=r"a title, or .*--skip-lines"):
        read(name, "-1", header=True)
    assert read(name, "-1", header=True, skip_lines=1)["kind"] == ["oak", "elm"]


def test_a_cell_of_two_lines_is_not_taken_for_two_rows():
    name = written('text,species\n"Dear Ann, hello\nbye",oak\nhi,elm\n')
    assert read(name)["text"] == ["Dear Ann, hello\nbye", "hi"]


@pytest.mark.parametrize("separator", [",", "§"])
def test_only_some_rows_end_in_a_separator(separator):
    name = written('a,b\n1,2\n"3,",4,,\n5,6\n'.replace(",", separator))
    assert cells_of(name, separator=separator) == [["1", f"3{separator}", "5"], ["2", "4", "6"]]


@pytest.mark.parametrize("header", ["a,", ",b", "a,,c", "a,b,", "a,,", ",,", ","])
def test_a_header_with_blank_names_costs_no_row(header):
    name = written(
        header + "\n" + "".join(f"{f'{i}.5,' * header.count(',')}{i % 2}\n" for i in range(9))
    )
    if header in ("a,,", ",,", ","):
        with pytest.raises(ValueError, match="header that lacks names"):
            read(name, "-1", header=True)
    else:
        assert len(read(name, "-1", header=True, categorical=["0"]).popitem()[1]) == 9


@pytest.mark.parametrize("word", ["Total", "Grand total:", "Gesamt", ""])
def test_a_closing_total_is_refused(trees, word):
    rows = trees[["bark", "height", "rings"]].assign(
        **dict.fromkeys("abc", trees.index % 2), species=trees.index % 3
    )
    total = ",".join([word, *(f"{each:g}" for each in rows.iloc[:, 1:].sum())])
    with pytest.raises(ValueError, match="the last row is a total"):
        read(written(with_line(as_csv(rows), 122, total)))


def test_a_category_named_total_is_data():
    assert len(read(written("damage,species\nTotal,1\nslight,0\nTotal,1\n"))["damage"]) == 3


def test_two_separators_that_both_fit_are_refused():
    name = written("1,5;2,5;0\n3,5;4,25;1\n")
    with pytest.raises(ValueError, match=r"commas or by semicolons.*--separator"):
        read(name, "-1")
    assert read(name, "-1", decimal=",")["column1"] == [2.5, 4.25]
    assert read(written("Smith, J\t1\nJones, K\t0\n"), "-1")["column0"] == ["Smith, J", "Jones, K"]


def test_arff_is_refused_with_a_cure_that_works():
    head = "% Trees\n\n@RELATION trees\n@attribute a numeric\n@attribute b {x,y}\n@data\n"
    name = written(head + "1,'x'\n2,'y'\n", "trees.txt")
    with pytest.raises(ValueError, match=r"is ARFF.*--skip-lines"):
        read(name, "-1")
    assert read(name, "-1", skip_lines=6, header=False)["column1"] == ["x", "y"]
