import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.arrays.layouts import MEMORY, ROWS, SIDES, many_rows
from tests.platforms import COMPLEX
from tests.reference import padding as reference

LAYOUTS = st.sampled_from(list(MEMORY.values()))
DTYPES = st.sampled_from(["i1", "i2", "f2", "f4", "i8", "f8", *COMPLEX, "g"])


@given(ROWS, DTYPES, SIDES, LAYOUTS, st.sampled_from([9, 64, 200]))
def test_unpad_undoes_pad(rows, dtype, side, layout, length):
    padded, mask = fb.pad(rows, fill=-3, length=length, side=side, dtype=dtype, return_mask=True)
    for given_as in {"lengths": list(map(len, rows))}, {"mask": layout(mask)}, {"fill": -3}:
        ragged = fb.unpad(layout(padded), side=side, **given_as)
        assert (ragged.tolist(), ragged.dtype) == (rows, dtype)


@pytest.mark.parametrize("width", [0, 1, 7, 63, 64, 65, 128, 203])
@pytest.mark.parametrize("step", ["i1", "i2", "i4", "i8", "(3,)i2"])
def test_a_mask_keeps_its_true_cells(simd, width, step):
    generator = np.random.default_rng(width)
    steps = np.arange(width)
    runs = [(a <= steps) & (steps < b) for a in (0, 1, 63, 64) for b in (2, 64, 65, 128, width)]
    holes = [generator.random(width) < share for share in (0, 0.02, 0.5, 0.98, 1)]
    mask = np.array([*runs, *holes, steps != 63, steps != 64])
    padded = np.empty(mask.shape, step)
    padded[...] = generator.integers(0, 100, padded.shape)
    expected = reference.unpad_by_mask(padded.tolist(), mask.tolist())
    other_bytes = (mask * generator.integers(1, 256, mask.shape, np.uint8)).view(bool)
    for flags in mask, other_bytes, mask.astype(np.int64), mask.astype(np.float32):
        assert fb.unpad(padded, mask=flags).tolist() == expected
    assert fb.unpad(np.asfortranarray(padded), mask=mask).tolist() == expected


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "g", "c16"])
@pytest.mark.parametrize("fill", [0.0, -0.0, np.nan, np.inf, 1.0])
@pytest.mark.parametrize("side", ["right", "left"])
def test_a_fill_strips_only_its_run_at_one_side(dtype, fill, side):
    values = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1.0, -1.0]
    padded = np.random.default_rng(0).choice(values, (200, 4)).astype(dtype)
    expected = reference.unpad_by_fill(
        padded.tolist(), lambda x: x == fill or (x != x and fill != fill), side
    )
    assert repr(fb.unpad(padded, fill=fill, side=side).tolist()) == repr(expected)


@pytest.mark.parametrize("dtype", ["i4", "c16"])
def test_a_step_is_padding_only_if_all_its_features_are(dtype):
    padded = np.array([[[1, 1], [0, 1], [0, 0]], [[0, 0]] * 3], dtype)
    assert fb.unpad(padded, fill=0).tolist() == [[[1, 1], [0, 1]], []]


def test_text_and_times_are_unpadded():
    assert fb.unpad(np.array([["a", "", "b", ""]]), fill="").tolist() == [["a", "", "b"]]
    times = np.array([["2020-01-01", "NaT"]], "M8[D]")
    assert fb.unpad(times, fill=np.datetime64("NaT", "D")).lengths.tolist() == [1]


def test_large_batches_are_the_same_on_any_thread_count(threads, simd):
    ragged = many_rows(3000, 300)
    padded, mask = fb.pad(ragged, return_mask=True)
    for given_as in {"lengths": ragged.lengths}, {"mask": mask}, {"fill": 0}:
        rows = fb.unpad(padded, **given_as)
        assert np.array_equal(rows.offsets, ragged.offsets)
        assert np.array_equal(rows.values, ragged.values)
        assert not np.shares_memory(rows.values, padded)


def test_empty_input_gives_empty_rows():
    assert fb.unpad([], fill=0).tolist() == fb.unpad([], mask=[]).tolist() == []
    assert fb.unpad([[], []], lengths=[0, 0]).tolist() == [[], []]
    assert fb.unpad(np.ones((1, 2, 0)), mask=[[1, 0]]).tolist() == [[[]]]


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({}, TypeError, "exactly one"),
        ({"fill": 0, "lengths": [1, 1]}, TypeError, "exactly one"),
        ({"lengths": [1]}, ValueError, "1 entries, but padded has 2 rows"),
        ({"lengths": [1, 4]}, ValueError, "3, but row 1 has length 4"),
        ({"lengths": [-1, 0]}, ValueError, "row 0 has length -1"),
        ({"lengths": [1.0, 1.0]}, TypeError, "lengths"),
        ({"lengths": [1, 2**70]}, ValueError, "lengths"),
        ({"mask": np.ones((2, 2), bool)}, ValueError, r"mask must have shape \(2, 3\)"),
        ({"mask": np.ones((2, 3, 1), bool)}, ValueError, "reshape"),
        ({"mask": [[1, 1, 0], [1, 2, 0]]}, ValueError, r"mask\[1, 1\] is 2"),
        ({"mask": np.full((2, 3), -np.inf)}, ValueError, "only True and False"),
        ({"mask": True}, TypeError, "mask"),
        ({"mask": np.full((2, 3), "1")}, TypeError, "mask"),
        ({"fill": 0.5}, ValueError, "fill"),
        ({"fill": "0"}, TypeError, "fill"),
        ({"fill": 0, "side": "both"}, ValueError, "side"),
    ],
)
def test_bad_options_are_refused(options, kind, message):
    with pytest.raises(kind, match=message):
        fb.unpad(np.ones((2, 3), int), **options)


@pytest.mark.parametrize(
    "padded",
    [None, 3, "ab", [1, 2], np.array(1), np.ones(2), [[1], [1, 2]], np.array([[None]])],
)
def test_what_is_not_a_rectangle_is_refused(padded):
    with pytest.raises((TypeError, ValueError), match="padded"):
        fb.unpad(padded, fill=0)
