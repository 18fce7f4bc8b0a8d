import numpy as np
import pytest

import fastbatch as fb
from fastbatch._core import WindowLayout, WindowPart

INDICES = [0, 7, -1, 3]
STARTS = [0, 14, 18, 6]


def layout_of(count):
    """Ten windows, two steps apart, with parts that differ in dtype, offset, size and dilation."""
    parts, expected = [], []
    for p in range(count):
        series = np.arange(99, dtype=("i2", "f8", "u4")[p % 3]) + p
        offset, size, dilation = steps = p, 1 + p % 4, 1 + p % 2
        parts.append(WindowPart(str(p), fb.Ragged.from_rows([series]), steps, series.dtype))
        expected.append(np.stack([series[start + offset :: dilation][:size] for start in STARTS]))
    return WindowLayout(parts, 2, np.array([0]), np.array([0]), np.array([10])), expected


@pytest.mark.parametrize("count", [2, 3, 8])
def test_each_part_gives_an_array(count, simd):
    layout, expected = layout_of(count)
    out = [np.zeros_like(part) for part in expected]
    for taken in (layout.take(INDICES), layout.take(INDICES, out)):
        assert isinstance(taken, tuple)
        for part, wanted in zip(taken, expected, strict=True):
            np.testing.assert_array_equal(part, wanted, strict=True)
    assert all(map(np.array_equal, out, expected))


def test_one_part_gives_a_bare_array():
    layout, (expected,) = layout_of(1)
    out = np.zeros_like(expected)
    assert layout.take(INDICES, out) is out
    assert np.array_equal([out, layout.take(INDICES)], [expected] * 2)


def test_out_needs_a_separate_array_for_each_part():
    layout, out = layout_of(8)
    with pytest.raises(TypeError, match="out must be a pair"):
        layout.take(INDICES, out[:2])
    out[1] = out[7].reshape(-1)[: out[1].size].reshape(out[1].shape)
    with pytest.raises(ValueError, match=r"out\[7\] must not share memory"):
        layout.take(INDICES, out)


def test_more_parts_than_there_is_room_for_are_refused():
    with pytest.raises(ValueError, match="1 to 8 parts"):
        layout_of(9)
