"""Files as users save them give the rows of a clean file, or a message that names the cure."""

import bz2
import gzip
import lzma
import re
import zipfile
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import dask
import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from distmargin.files.conversion import Column
from distmargin.files.fileset import FileSet
from distmargin.files.formats import text
from distmargin.files.options import ReadOptions
from distmargin.files.survey import survey
from distmargin.files.training import Roles, TrainingData


def load(pattern, label="species", *, ignore=(), categorical=(), notes=None, **options):
    fileset = FileSet(str(pattern), ReadOptions(**options), filter(None, [label]))
    roles = Roles.resolve(fileset, [label] if label else [], None, ignore, categorical)
    return TrainingData(fileset, roles, None, ([] if notes is None else notes).append)


def read(*arguments, **options):
    """The columns that training would see, with None for missing cells."""
    with dask.config.set({"dataframe.convert-string": False}):
        parts = load(*arguments, **options).collections()[0].to_delayed()
        return plain(pd.concat(part.astype(object) for part in dask.compute(*parts)))


def pieces_of(fileset, n_workers):
    label = Column(len(fileset.names) - 1, "label", "text", is_label=True)
    return survey(fileset.files, [label], n_workers, "synchronous")[1]


def plain(frame):
    return {name: [None if pd.isna(v) else v for v in frame[name]] for name in frame}


def written(content, name="data.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def csv(frame, **settings):
    return frame.to_csv(index=False, lineterminator="\n", **settings)


def with_line(content, number, line):
    lines = content.split("\n")
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


def rejoined(frame, separator, end=""):
    return (
        csv(frame, sep="\t")
        .replace("smooth, pale", '"smooth, pale"')
        .replace("\t", separator)
        .replace("\n", end + "\n")
    )


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 256)


SAME_TABLE = {
    "clean": csv,
    "semicolons": lambda f: csv(f, sep=";"),
    "tabs": lambda f: csv(f, sep="\t"),
    "bars": lambda f: csv(f, sep="|"),
    "aligned with spaces": lambda f: rejoined(f.astype(object).fillna("?"), "   "),
    "byte-order mark": lambda f: "\ufeff" + csv(f),
    "CRLF": lambda f: csv(f).replace("\n", "\r\n"),
    "CR": lambda f: csv(f).replace("\n", "\r"),
    "doubled CR": lambda f: csv(f).replace("\n", "\r\r\n"),
    "mixed line ends": lambda f: csv(f).replace("\n", "\r\n", 40),
    "no last line end": lambda f: csv(f).rstrip(),
    "blank rows": lambda f: with_line(with_line(csv(f), 9, "  "), 5, ",,,") + "\n\n,,,\n",
    "title": lambda f: "Survey of 2024\n\n" + csv(f),
    "title in a spreadsheet": lambda f: "Survey,,,\nExported,2024-01-31,,\n,,,\n" + csv(f),
    "comments": lambda f: "# made by hand, with care\n# second line\n" + csv(f),
    "separator line": lambda f: "sep=;\n" + csv(f, sep=";"),
    "padded": lambda f: rejoined(f, " , "),
    "trailing separator": lambda f: rejoined(f, ",", ","),
    "trailing separator below the header": lambda f: rejoined(f, ",", ",").replace(",\n", "\n", 1),
    "all quoted": lambda f: csv(f, quoting=1),
    "question marks": lambda f: csv(f, na_rep="?"),
    "NA": lambda f: csv(f, na_rep="NA"),
    "exponents": lambda f: csv(f, float_format="%+.2e"),
    "decomposed accent": lambda f: csv(f).replace("é", "e\u0301", 5),
    "pandas index": lambda f: f.to_csv(),
    "R row names": lambda f: f.to_csv(index_label=False),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_an_untidy_file_reads_as_a_clean_one(trees, form):
    assert read(written(SAME_TABLE[form](trees))) == plain(trees)


@pytest.mark.parametrize("label", ["3", "-1"])
@pytest.mark.parametrize("above", ["", "Survey of 2024\n"])
def test_a_file_without_a_header_keeps_its_first_row(trees, label, above):
    found = read(written(above + csv(trees, header=False, na_rep="?")), label)
    assert list(found.values()) == list(plain(trees).values())


def test_a_table_of_words_needs_no_header(trees):
    words = trees[["bark", "species"]]
    for header in (True, False):
        name = written(csv(words, header=header))
        assert len(read(name, "-1", header=header or None).popitem()[1]) == len(words)
    with pytest.raises(ValueError, match="--header or --no-header"):
        read(written("2023,2024,kind\n1,2,0\n3,4,1\n"), "-1")
    assert read("data.csv", "KIND ") == {"2023": [1, 3], "2024": [2, 4], "kind": [0, 1]}


def test_compressed_files_and_urls(trees):
    content = csv(trees).encode()
    with zipfile.ZipFile("data.zip", "w") as archive:
        archive.writestr("inner.csv", content)
    trees.to_parquet("inside.parquet.gz", compression="gzip")
    fsspec.filesystem("memory").pipe_file("/reading/data.csv", content)
    for name in [
        written(gzip.compress(content), "data.csv.GZ"),
        written(bz2.compress(content), "data.bz2"),
        written(lzma.compress(content), "data.xz"),
        written(pa.compress(content, "zstd", asbytes=True), "data.csv.zst"),
        written(gzip.compress(trees.to_parquet()), "outside.parquet.gz"),
        written(content, "it's [a]; $copy.csv"),
        "inside.parquet.gz",
        "data.zip",
        "zip://*.csv::data.zip",
        "memory://reading",
    ]:
        assert read(name) == plain(trees), name


def test_damaged_and_foreign_files_are_named(trees):
    content = csv(trees).encode()
    with zipfile.ZipFile("two.zip", "w") as archive:
        archive.writestr("a.csv", content)
        archive.writestr("b.csv", content)
    for name, cause in {
        written(gzip.compress(content)[:-30], "cut.csv.gz"): "cannot be read",
        written(trees.to_parquet()[:-30], "cut.parquet"): "cannot be read",
        written(Path("two.zip").read_bytes(), "book.xlsx"): "Save it as CSV",
        "two.zip": "holds 2 files",
        written("", "empty.csv"): "is empty",
        written("height,species\n", "header.csv"): "no labelled rows",
        written("a,a,species\n1,2,x\n", "twice.csv"): "2 columns named 'a'",
        "absent.csv": "does not exist",
        "absent*.csv": "no files",
    }.items():
        with pytest.raises(ValueError, match=f"{re.escape(name)}.*{cause}"):
            read(name)


@pytest.mark.parametrize(
    ("write", "advice", "options"),
    [
        (lambda f: csv(f, sep=";", decimal=","), "'height'.*--decimal ,", {"decimal": ","}),
        (
            lambda f: csv(f).encode("cp1252"),
            r"line \d+: .*--encoding cp1252",
            {"encoding": "cp1252"},
        ),
        (lambda f: csv(f).encode("utf-16"), "--encoding utf-16", {"encoding": "utf-16"}),
        (
            lambda f: csv(f.assign(rings=f["rings"].map("{:,}".format))),
            "'rings'.*--thousands ,",
            {"thousands": ","},
        ),
        (
            lambda f: csv(f.assign(height=f["height"].astype(object).fillna("not measured"))),
            "line 2: 'not measured' in column 'height'.*--missing 'not measured'",
            {"missing": ("not measured",)},
        ),
    ],
)
def test_what_is_ambiguous_is_refused_with_the_option_that_settles_it(
    trees, write, advice, options
):
    name = written(write(trees))
    with pytest.raises(ValueError, match=f"data.csv.*{advice}"):
        read(name)
    assert read(name, **options) == plain(trees)


def test_decimal_commas_are_not_taken_for_separators():
    name = written("a;b;species\n" + "1,5;2,5;0\n3,5;4,25;1\n" * 5)
    assert read(name, decimal=",")["b"] == [2.5, 4.25] * 5
    with pytest.raises(ValueError, match=r"'1\.234' in column 'a'"):
        read(written("a;species\n1.234;0\n3,5;1\n"), decimal=",")
    assert read("data.csv", decimal=",", thousands=".")["a"] == [1234, 3.5]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("number", [2, 50, 122])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("1.5,7,rough", "length of 3"),
        ("1.5,7,rough,oak,9", "length of 5"),
        ('1.5,7,rough,"oak', "quote"),
        ("#1.5,7,rough,oak", "'#1.5' in column 'height'"),
        ("1.5,7,rough,", "--drop-unlabelled"),
        ("height,rings,bark,species", "'height' in column 'height'"),
    ],
)
def test_no_row_is_dropped_in_silence(trees, number, line, cause):
    with pytest.raises(ValueError, match=f"data.csv, line {number}: .*{cause}"):
        read(written(with_line(csv(trees), number, line)))


def test_a_short_first_row_is_not_taken_for_a_title(trees):
    with pytest.raises(ValueError, match=r"line 1: .*length of 2"):
        read(written("1.5,7\n" + csv(trees, header=False)), "-1")


def test_quotes_and_apostrophes_inside_cells():
    rows = '\'tis,0\nboys\',1\n5" pipe,0\n"a ""b""",1\n'
    assert read(written("w,species\n" + rows))["w"] == ["'tis", "boys'", '5" pipe', 'a "b"']
    assert read(written('w,species\n"a \\"b\\", c",0\n"d",1\n'))["w"] == ['a "b", c', "d"]


@settings(max_examples=12)
@given(
    words=st.lists(st.text('ab,"\n é', max_size=12).map("x{}x".format), min_size=2, max_size=25),
    workers=st.integers(1, 7),
    compressed=st.booleans(),
)
def test_every_row_is_in_one_piece_however_a_file_is_cut(
    tmp_path_factory, words, workers, compressed
):
    path = tmp_path_factory.mktemp("cut") / ("data.csv.gz" if compressed else "data.csv")
    pd.DataFrame({"word": words, "label": range(len(words))}).to_csv(path, index=False)
    fileset = FileSet(str(path), ReadOptions(quote='"'), ["label"])
    pieces = pieces_of(fileset, workers)
    found = [
        [word for batch in piece.file.read(piece.span, [0]) for word in batch.columns[0].tolist()]
        for piece in pieces
    ]
    assert [word for piece in found for word in piece] == words
    assert [len(piece) for piece in found] == [piece.n_rows for piece in pieces]


@pytest.mark.parametrize("name", ["data.csv", "data.csv.gz", "data.parquet"])
def test_one_file_is_shared_evenly_between_workers(trees, name):
    trees.to_parquet(name) if "parquet" in name else trees.to_csv(name, index=False)
    pieces = pieces_of(FileSet(name, ReadOptions()), 3)
    assert [piece.n_rows for piece in pieces] == pytest.approx([40, 40, 40], abs=8)
    rows = [batch.columns[3] for piece in pieces for batch in piece.file.read(piece.span, [3])]
    assert pa.chunked_array(rows).to_pylist() == trees["species"].tolist()


@pytest.mark.usefixtures("small_blocks")
def test_a_long_compressed_file_is_not_held_whole():
    pd.DataFrame({"x": range(20_000), "species": 1}).to_csv("data.csv.gz", index=False)
    pieces = pieces_of(FileSet("data.csv.gz", ReadOptions()), 1)
    assert 1 < len(pieces) <= 8
    assert sum(piece.n_rows for piece in pieces) == 20_000


@pytest.mark.usefixtures("small_blocks")
def test_the_last_row_has_a_say_in_a_column_s_kind():
    rows = "".join(f"{i % 50},,{i % 2}\n" for i in range(1000))
    found = read(written(f"a,b,species\n{rows}0.5,late,1\n"))
    assert (found["a"][-2:], found["b"][-2:]) == ([49, 0.5], [None, "late"])
    with pytest.raises(ValueError, match="line 1,002: 'oops' in column 'a'"):
        read(written(f"a,b,species\n{rows}oops,late,1\n"))


def column_of(values, **options):
    frame = pd.DataFrame({"x": values, "other": 1, "species": np.arange(len(values)) % 2})
    return read(written(csv(frame)), **options).get("x")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["TRUE", "false", ""], [1, 0, None]),
        (
            ["1970-01-02", "1970-01-01T18:00", "NA"],
            [datetime(1970, 1, 2), datetime(1970, 1, 1, 18), None],
        ),
        (["None", "mild", "?"], ["None", "mild", None]),
        (["None", "", "None"], ["None", None, "None"]),
        (["None", "1.5", "nan"], [None, 1.5, None]),
        (["36 months", "60 months"], ["36 months", "60 months"]),
        (["18-24", "25-34", "65+"], ["18-24", "25-34", "65+"]),
        (["10.0.0.1", "1.2.3"], ["10.0.0.1", "1.2.3"]),
        (["", "?"], None),
    ],
)
def test_kinds_of_column(cells, values):
    assert column_of(cells) == values


@pytest.mark.parametrize(
    "cells",
    [
        ["1.5 kg", "2.25 kg"],
        ["$1,200.50", "$13.00"],
        [f"{i}%" for i in range(20)],
        ["(12.5)", "3", "4"],
        ["03/01/2024", "01/02/2024"],
        ["31/01/2024", "01/31/2024", "01/02/2024"],
        ["2024-01-31", "2024-02-01", "soon"],
        [*["unknown"] * 60, *map(str, range(40))],
        [*"0101010101", "x"],
    ],
)
def test_numbers_and_dates_become_categories_only_on_request(cells):
    with pytest.raises(ValueError, match=r"column 'x'.*--categorical x"):
        column_of(cells)
    assert column_of(cells, categorical=["x"]) == cells


@pytest.mark.parametrize(
    "cells", [["2", "4", "more"] * 5, [*map(str, range(200)), "V1", "V2", "V3", "E80", "E81.5"]]
)
def test_a_mixture_that_must_be_categories_is_announced(cells):
    notes = []
    assert column_of(cells, notes=notes) == cells
    assert "'x' mixes numbers with text" in notes[0]


def test_a_number_can_mark_missing_values():
    assert column_of(["-999", "-999.0", "1"], missing=("-999",)) == [None, None, 1]
    found = read(written("x,species\n-1,-1\n2,1\n"), missing=("-1",))
    assert found == {"x": [None, 2], "species": [-1, 1]}


def test_units_and_totals_are_pointed_out():
    notes = []
    column_of(["12kg", "14kg"], notes=notes)
    assert "'12kg', so it is read as categories" in notes[0]
    read(written("species,x\noak,1\nTotal,3\nelm,2\n"), notes=notes)
    assert "the class 'Total'" in notes[1]


@pytest.mark.parametrize(
    ("spellings", "classes"),
    [
        (["1.0", "2.0", "1"], [1, 2]),
        (["+1", "-1"], [-1, 1]),
        (["01", "02", "10"], ["01", "02", "10"]),
        (["True", "FALSE"], [False, True]),
        (["None", "1"], ["1", "None"]),
        (["9007199254740992", "9007199254740993"], ["9007199254740992", "9007199254740993"]),
    ],
)
def test_labels(spellings, classes):
    name = written("x,species\n" + "".join(f"1,{each}\n" for each in spellings))
    assert repr(list(load(name).class_rows)) == repr(classes)
    assert repr(sorted(set(read(name)["species"]))) == repr(classes)


@pytest.mark.parametrize(
    ("spellings", "advice", "options"),
    [
        (["01", "1"], "--categorical species", {"categorical": ["species"]}),
        (["1.1", "1.10"], "--categorical species", {"categorical": ["species"]}),
        (["EU", "NA"], "--not-missing NA", {"not_missing": ("NA",)}),
    ],
)
def test_doubtful_labels(spellings, advice, options):
    name = written("x,species\n" + "".join(f"1,{each}\n" for each in spellings))
    with pytest.raises(ValueError, match=advice):
        read(name)
    assert read(name, **options)["species"] == spellings


def test_the_files_of_a_folder_may_differ_in_form(trees):
    Path("parts").mkdir()
    shouted = trees[30:60].rename(columns=str.upper).iloc[:, ::-1]
    written(csv(trees[:30]), "parts/part-1.csv")
    written(csv(shouted, sep=";"), "parts/part-2.csv")
    written(csv(trees[60:90], header=False), "parts/part-9.csv")
    trees[90:].astype({"rings": float, "bark": "category"}).to_parquet("parts/part-10.parquet")
    written("", "parts/part-11.csv")
    written("done", "parts/_SUCCESS")
    assert read("parts") == read("parts/part-*") == plain(trees)

    written(csv(trees.drop(columns="rings")), "parts/part-12.csv")
    with pytest.raises(ValueError, match=r"part-12\.csv lacks the column 'rings'.*--ignore"):
        read("parts")
    assert len(read("parts", ignore=["rings"])["bark"]) == 240


def test_a_column_of_numbers_in_one_file_and_strings_in_another(trees):
    trees[:60].to_parquet("a.parquet")
    trees[60:].astype({"rings": str}).to_parquet("b.parquet")
    assert read("*.parquet") == plain(trees)
    notes = []
    assert read("b.parquet", notes=notes)["rings"] == trees["rings"][60:].astype(str).tolist()
    assert "'rings' is stored as text" in notes[0]


def test_folder_names_hold_columns(trees):
    trees.to_parquet("table", partition_cols=["species"])
    assert sorted(
        zip(*read("table").values(), strict=True), key=lambda row: (row[1], row[3])
    ) == sorted(zip(*plain(trees).values(), strict=True), key=lambda row: (row[1], row[3]))


def test_parquet_types():
    columns = {
        "day": [date(1970, 1, 3), None],
        "moment": [datetime(1970, 1, 1, 6), None],
        "day.price": [Decimal("0.10"), None],
        "took": [timedelta(hours=6), None],
        "flag": [True, None],
        "country": ["NA", ""],
        "tags": [[1], []],
        "species": [1.0, 2.0],
    }
    parquet.write_table(pa.table(columns), "data.parquet")
    with pytest.raises(ValueError, match=r"'tags' has the type list.*--ignore tags"):
        read("data.parquet")
    found = read("data.parquet", ignore=["tags"])
    assert [values[0] for values in found.values()] == [
        datetime(1970, 1, 3),
        datetime(1970, 1, 1, 6),
        0.1,
        timedelta(hours=6),
        1,
        "NA",
        1,
    ]
    assert [values[1] for values in found.values()] == [*[None] * 5, "", 2]


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm(zero_based):
    X = sparse.csr_matrix(np.random.default_rng(0).poisson(0.3, (200, 9)) / 4)
    y = np.arange(200) % 3 - 1
    dump_svmlight_file(X, y, "data.txt", zero_based=zero_based, comment="made, for a test")
    features, labels, _ = load("data.txt", None).collections()
    blocks = dask.compute(*features.to_delayed().ravel())
    np.testing.assert_array_equal(sparse.vstack(blocks).toarray(), X.toarray())
    np.testing.assert_array_equal(labels.compute(), y)

    written(with_line(Path("data.txt").read_text(), 150, "1 3:1 2:x"), "data.txt")
    with pytest.raises(ValueError, match=r"data\.txt, line 150: this is not LIBSVM"):
        load("data.txt", None)
