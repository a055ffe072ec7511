"""JSON Lines gives the table that pandas wrote, and other JSON is refused."""

import datetime as dt

import pytest
from test_reading import plain, read, written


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
