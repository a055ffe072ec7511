"""Quotes, dates, timestamps and table formats mean what their own documents say."""

import csv
import datetime as dt
import json
import struct
import sys
import uuid
import zlib
from pathlib import Path

import deltalake
import fsspec
import pandas as pd
import pyarrow as pa
import pytest
from fsspec.implementations.local import LocalFileSystem
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet
from test_reading import column_of, pieces_of, plain, read, with_line, written
from test_reading import csv as as_csv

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
    rows = trees[["bark", "height", "rings"]].assign(species=trees.index % 3)
    total = ",".join([word, *(f"{each:g}" for each in rows.iloc[:, 1:].sum())])
    with pytest.raises(ValueError, match="the last row is a total"):
        read(written(with_line(as_csv(rows), 122, total)))


def test_a_category_named_total_is_data():
    assert len(read(written("damage,species\nTotal,1\nslight,0\nTotal,1\n"))["damage"]) == 3


@pytest.mark.parametrize("name", ["data.jsonl", "data.txt.gz"])
def test_json_lines(trees, name, monkeypatch):
    monkeypatch.setattr("distmargin.files.formats.text.BLOCK_BYTES", 512)
    trees.to_json(name, orient="records", lines=True)
    assert read(name) == plain(trees)


def test_json_lines_with_late_keys_and_zones(monkeypatch):
    monkeypatch.setattr("distmargin.files.formats.text.BLOCK_BYTES", 16)
    late = '{"species": "b", "x": 0.5, "at": "2024-01-01T03:00:00+01:00"}'
    found = read(written('\ufeff{"x": 1, "species": "a"}\r\n\n' + late))
    at = dt.datetime(2024, 1, 1, 2, tzinfo=dt.UTC)
    assert found == {"x": [1, 0.5], "at": [None, at], "species": ["a", "b"]}


@pytest.mark.parametrize(
    "content",
    [
        '[{"x": 1, "species": 0}]',
        '# made, today\n{"x": 1, "species": 0}',
        '{\n"x": 1\n}',
        "[1, 0]\n[2, 1]\n",
        '{"x": 1}\n{"x": "a"}',
        '{"x": 1}\n{"x"',
    ],
)
def test_other_json_is_refused(content):
    with pytest.raises(ValueError, match="cannot be read as JSON Lines"):
        read(written(content))


def test_two_separators_that_both_fit_are_refused():
    name = written("1,5;2,5;0\n3,5;4,25;1\n")
    with pytest.raises(ValueError, match=r"commas or by semicolons.*--separator"):
        read(name, "-1")
    assert read(name, "-1", decimal=",")["column1"] == [2.5, 4.25]
    assert read(written("Smith, J\t1\nJones, K\t0\n"), "-1")["column0"] == ["Smith, J", "Jones, K"]


@pytest.mark.parametrize(
    "form",
    [
        "%Y/%m/%d",
        "%Y.%m.%d %H:%M",
        "%d %b %Y",
        "%d-%b-%Y %H:%M:%S",
        "%B %d, %Y",
        "%b %d %Y %I:%M %p",
        "%a, %d %b %Y %H:%M:%S GMT",
        "%Y-%m-%d %H:%M:%S.%f UTC",
        "%d/%m/%Y",
        "%m/%d/%Y %I:%M:%S %p",
    ],
)
def test_dates_that_can_mean_one_day_only(form):
    moments = [dt.datetime(2020, 9, 13, 0, 5), dt.datetime(1969, 5, 31, 12, 30)]
    texts = [each.strftime(form) for each in [*moments, dt.datetime(2024, 2, 2, 23, 59, 7)]]
    zone = dt.UTC if form.endswith(("GMT", "UTC")) else None
    assert column_of(texts) == [dt.datetime.strptime(t, form).replace(tzinfo=zone) for t in texts]


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y %H:%M", "%m-%d-%Y %I:%M %p"])
def test_one_late_date_settles_the_order_of_its_column(form, monkeypatch):
    monkeypatch.setattr("distmargin.files.formats.text.BLOCK_BYTES", 64)
    days = [dt.datetime(2024, 3, day) for day in range(1, 14)]
    assert column_of([each.strftime(form) for each in days]) == days


def test_offsets_give_instants_and_do_not_mix_with_wall_clocks():
    noon = dt.datetime(1970, 1, 1, 12, tzinfo=dt.UTC)
    assert column_of(["1970-01-01T18:00+06:00", "1970-01-01 12:00Z", ""]) == [noon, noon, None]
    with pytest.raises(ValueError, match=r"line 3: .*no time zone"):
        column_of(["1970-01-01T18:00+06:00", "1970-01-02 12:00"])


@pytest.mark.parametrize("doubtful", ["13/13/2024", "13-Sep-20", "31.01.24", "2024/02/30"])
def test_one_doubtful_date_is_refused_and_shown(doubtful):
    with pytest.raises(ValueError, match=doubtful):
        column_of(["31/01/2024", "2024/03/01", doubtful])


def test_spark_s_timestamps_beyond_the_range_of_nanoseconds():
    moments = [dt.datetime(1, 1, 2), dt.datetime(2020, 1, 1, 6), dt.datetime(9999, 12, 31)]
    table = pa.table({"until": pa.array(moments, pa.timestamp("us")), "species": [0, 1, 0]})
    parquet.write_table(table, "t.pq", use_deprecated_int96_timestamps=True, store_schema=False)
    assert read("t.pq")["until"] == moments


def in_order(columns):
    return sorted(zip(*(columns[name] for name in sorted(columns)), strict=True), key=repr)


@pytest.mark.parametrize("settings", [{}, {"delta.columnMapping.mode": "name"}])
def test_a_delta_table_gives_its_current_rows(trees, settings):
    trees = trees.astype({"rings": float})
    deltalake.write_deltalake("lake/table", trees, partition_by=["bark"], configuration=settings)
    deltalake.DeltaTable("lake/table").delete("species = 'oak'")
    expected = in_order(plain(trees[trees["species"] != "oak"]))
    for pattern in ("lake/table", "lake", "lake/table/*/*.parquet"):
        assert in_order(read(pattern)) == expected


def test_a_delta_table_under_any_path_and_one_partition_of_it(trees):
    rows = trees.assign(bark=["it's", "flaky", "rough"] * 40)
    for each in (rows.assign(species="old"), rows):
        deltalake.write_deltalake("lake/env=prod", each, partition_by=["bark"], mode="overwrite")
    assert in_order(read("lake/env=prod")) == in_order(plain(rows))
    assert set(read("lake")["env"]) == {"prod"}
    assert in_order(read("lake/env=prod/bark=it*")) == in_order(plain(rows[rows.bark == "it's"]))
    with pytest.raises(ValueError, match="only some of its files"):
        read("lake/env=prod/bark=[fr]*")


def test_the_pieces_of_a_delta_table_hold_each_row_once():
    for start in range(0, 60, 10):
        deltalake.write_deltalake("table", pa.table({"a": range(start, start + 10)}), mode="append")
    pieces = pieces_of(FileSet("table", ReadOptions()), 4)
    deltalake.write_deltalake("table", pa.table({"a": [99]}), mode="append")
    batches = [batch for each in pieces for batch in each.file.read(each.span, [0])]
    assert len(pieces) == 4
    assert sorted(cell for each in batches for cell in each.columns[0].tolist()) == [*range(60)]


def test_a_shallow_clone_is_read_and_a_name_in_another_case_refused():
    rows = pa.table({"size": [1, 2], "species": [0, 1]})
    deltalake.write_deltalake("table", rows)
    [part], log = Path("table").glob("*.parquet"), Path("_delta_log", f"{0:020}.json")
    Path("clone/_delta_log").mkdir(parents=True)
    ("clone" / log).write_text(
        ("table" / log).read_text().replace(part.name, part.resolve().as_uri())
    )
    assert read("clone") == rows.to_pydict()
    parquet.write_table(rows.rename_columns(["Size", "species"]), part)
    with pytest.raises(ValueError, match="'Size' in another letter case"):
        read("table")


def test_a_folder_is_read_without_the_right_to_look_above_it(trees):
    class Guarded(LocalFileSystem):
        protocol = "guarded"

        @classmethod
        def _strip_protocol(cls, path):
            return super()._strip_protocol(path.removeprefix("guarded://"))

        def isdir(self, path):
            if "/mine" not in path:
                raise PermissionError(path)
            return super().isdir(path)

    fsspec.register_implementation("guarded", Guarded, clobber=True)
    Path("mine").mkdir()
    trees.to_parquet("mine/a.parquet")
    assert read(f"guarded://{Path('mine').resolve()}") == plain(trees)


def test_a_column_added_to_a_delta_table_is_missing_in_older_files():
    deltalake.write_deltalake("table", pa.table({"a": [1], "species": ["x"]}))
    later = pa.table({"a": [2], "species": ["y"], "b": ["new"]})
    deltalake.write_deltalake("table", later, mode="append", schema_mode="merge")
    assert in_order(read("table")) == [(1, None, "x"), (2, "new", "y")]


def z85(content):
    digits = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
    words = struct.unpack(f">{len(content) // 4}I", content)
    return "".join(digits[word // 85**power % 85] for word in words for power in (4, 3, 2, 1, 0))


def test_a_deletion_vector_removes_its_rows():
    """deltalake writes none, so this one is laid out by the protocol: one Roaring array."""
    rows = pa.table({"a": range(6), "species": [0, 1] * 3, "p": ["a b"] * 6})
    enabled = {"delta.enableDeletionVectors": "true"}
    deltalake.write_deltalake("my table", rows, partition_by=["p"], configuration=enabled)
    log, name = Path("my table/_delta_log"), uuid.UUID(int=7)
    bitmap = struct.pack("<IQIIIHHIHH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 1, 4)
    stored = struct.pack(f">BI{len(bitmap)}sI", 1, len(bitmap), bitmap, zlib.crc32(bitmap))
    (log.parent / f"deletion_vector_{name}.bin").write_bytes(stored)
    vector = {"storageType": "u", "pathOrInlineDv": z85(name.bytes), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": 2}
    actions = map(json.loads, (log / f"{0:020}.json").read_text().splitlines())
    [added] = [action["add"] for action in actions if "add" in action]
    changes = [
        {"remove": {"path": added["path"], "dataChange": True}},
        {"add": {**added, "deletionVector": vector}},
    ]
    (log / f"{1:020}.json").write_text("\n".join(map(json.dumps, changes)))
    assert sorted(pa.table(deltalake.DeltaTable("my table").scan())["a"].to_pylist()) == [
        0,
        2,
        3,
        5,
    ]
    assert read("my table")["a"] == [0, 2, 3, 5]


def test_a_delta_table_names_its_extra(trees, monkeypatch):
    deltalake.write_deltalake("table", trees)
    monkeypatch.delitem(sys.modules, "distmargin.files.formats.delta", raising=False)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ImportError, match=r"Delta table.*\[delta\]"):
        read("table")


@pytest.mark.parametrize("pattern", ["table", "table/data", "table/data/*.parquet", "."])
@pytest.mark.parametrize(
    ("kind", "mark"), [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/x.properties")]
)
def test_other_table_formats_are_refused_by_name(trees, kind, mark, pattern):
    for path, content in {mark: b"{}", "data/a.parquet": trees.to_parquet()}.items():
        Path("table", path).parent.mkdir(parents=True)
        Path("table", path).write_bytes(content)
    with pytest.raises(ValueError, match=f"table is in the {kind} table format.*to Parquet"):
        read(pattern)


def test_arff_is_refused_with_a_cure_that_works():
    head = "% Trees\n\n@RELATION trees\n@attribute a numeric\n@attribute b {x,y}\n@data\n"
    name = written(head + "1,'x'\n2,'y'\n", "trees.txt")
    with pytest.raises(ValueError, match=r"is ARFF.*--skip-lines"):
        read(name, "-1")
    assert read(name, "-1", skip_lines=6, header=False)["column1"] == ["x", "y"]
