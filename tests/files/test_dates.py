"""Dates are read where they can mean one moment only."""

import datetime as dt

import pyarrow as pa
import pytest
from pyarrow import parquet
from test_reading import column_of, read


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
        "%Y%m%dT%H%M%S",
        "%Y%m%dT%H%M%SZ",
        "%d/%m/%Y",
        "%m/%d/%Y %I:%M:%S %p",
    ],
)
def test_dates_that_can_mean_one_day_only(form):
    moments = [dt.datetime(2020, 9, 13, 0, 5), dt.datetime(1969, 5, 31, 12, 30)]
    texts = [each.strftime(form) for each in [*moments, dt.datetime(2024, 2, 2, 23, 59, 7)]]
    zone = dt.UTC if form.endswith(("GMT", "UTC", "Z")) else None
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
