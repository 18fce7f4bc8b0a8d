import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.reference import windows as reference


@given(
    st.lists(st.integers(0, 40), max_size=12),
    st.integers(1, 6),
    st.integers(1, 5),
    st.integers(1, 3),
    st.sampled_from(["u1", "i2", ">i4", "i8", "u8"]),
)
def test_agrees_with_the_oracle(simd, lengths, size, stride, dilation, dtype):
    starts = fb.window_starts(np.array(lengths, dtype), size, stride=stride, dilation=dilation)
    assert starts.dtype == np.int64
    assert starts.tolist() == reference.window_starts(lengths, size, stride, dilation)


@pytest.mark.parametrize("stride", [1, 3])
@pytest.mark.parametrize(("count", "longest"), [(3, 2_000_000), (200_000, 30)])
def test_tasks_meet_exactly(threads, simd, count, longest, stride):
    lengths = np.random.default_rng(0).integers(0, longest, count)
    counts = np.maximum((lengths - 4) // stride + 1, 0)
    shift = np.cumsum(lengths) - lengths - stride * (np.cumsum(counts) - counts)
    expected = stride * np.arange(counts.sum()) + np.repeat(shift, counts)
    assert np.array_equal(fb.window_starts(lengths, 4, stride=stride), expected)


def test_steps_may_pass_32_bits():
    starts = fb.window_starts([2**62, 2**62 - 1], 2, stride=2**61)
    assert starts.tolist() == [0, 2**61, 2**62, 2**62 + 2**61]


@pytest.mark.parametrize(
    ("lengths", "size", "options", "error", "message"),
    [
        ([3, -1], 2, {}, ValueError, "row 1 has length -1"),
        ([3.0], 2, {}, TypeError, "lengths"),
        (None, 2, {}, TypeError, "lengths"),
        ([2**62, 2**62], 2, {}, ValueError, "total passes"),
        ([2**62], 2, {}, ValueError, "too large"),
        ([3], 0, {}, ValueError, "size must be at least 1"),
        ([3], True, {}, TypeError, "size"),
        ([3], 2, {"stride": 0}, ValueError, "stride"),
        ([3], 2**62, {"dilation": 4}, ValueError, "would cover"),
    ],
)
def test_bad_input_is_refused(lengths, size, options, error, message):
    with pytest.raises(error, match=message):
        fb.window_starts(lengths, size, **options)
