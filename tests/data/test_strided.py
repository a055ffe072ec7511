"""A kernel reads any column as NumPy converts it."""

import numpy as np
import pytest

from distmargin.data.table import ColumnTable

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("step", [1, 3, -1])
def test_every_type_stride_and_length(step):
    raw = np.random.default_rng(0).integers(256, size=8 * 90, dtype=np.uint8)
    kinds = ["f8", "f4", "i8", "i4", "i2", "i1", "u4", "u2", "u1"]
    columns = [raw.view(kind)[::step][:30] for kind in kinds]
    table = ColumnTable(columns)
    for stop in range(1, 31):
        with np.errstate(invalid="ignore"):
            expected = [column[1:stop].astype(np.float64) for column in columns]
        np.testing.assert_array_equal(table.columns(np.arange(len(kinds)), 1, stop), expected)
