"""Table formats give their current rows, or are refused by name."""

import json
import struct
import sys
import uuid
import zlib
from pathlib import Path

import deltalake
import fsspec
import pyarrow as pa
import pytest
from fsspec.implementations.local import LocalFileSystem
from pyarrow import parquet
from test_reading import pieces_of, plain, read

from distmargin.files.fileset import FileSet
from distmargin.files.options import ReadOptions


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
