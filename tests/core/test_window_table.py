import numpy as np
import pytest

from fastbatch._core import RowTable, WindowTable

INDICES = [0, 7, -1, 3]
STARTS = [0, 14, 18, 6]


def table_of(count):
    """Ten windows, two steps apart, with parts that differ in dtype, offset, size and dilation."""
    series = [np.arange(99, dtype=("i2", "f8", "u4")[p % 3]) + p for p in range(count)]
    parts = tuple((p, 1 + p % 4, 1 + p % 2) for p in range(count))
    tables = tuple(RowTable([steps], None, steps.dtype, ()) for steps in series)
    table = WindowTable(tables, parts, 2, np.array([0]), np.array([0]), np.array([10]))
    expected = [
        np.stack([steps[start + offset :: dilation][:size] for start in STARTS])
        for steps, (offset, size, dilation) in zip(series, parts)
    ]
    return table, expected


@pytest.mark.parametrize("count", [2, 3, 40])
def test_each_part_gives_an_array(count, simd):
    table, expected = table_of(count)
    out = [np.zeros_like(part) for part in expected]
    for taken in (table.take(INDICES), table.take(INDICES, out)):
        assert isinstance(taken, tuple)
        for part, wanted in zip(taken, expected, strict=True):
            np.testing.assert_array_equal(part, wanted, strict=True)
    assert all(map(np.array_equal, out, expected))


def test_one_part_gives_a_bare_array():
    table, (expected,) = table_of(1)
    out = np.zeros_like(expected)
    assert table.take(INDICES, out) is out
    assert np.array_equal([out, table.take(INDICES)], [expected] * 2)


def test_out_needs_a_separate_array_for_each_part():
    table, out = table_of(14)
    with pytest.raises(TypeError, match="a tuple of 14 arrays"):
        table.take(INDICES, out[:2])
    with pytest.raises(ValueError, match=r"out\[13\] must not share memory"):
        table.take(INDICES, [*out[:13], out[1]])
