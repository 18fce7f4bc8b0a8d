import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.arrays.layouts import ROWS, SIDES, held, many_rows, row_numbers
from tests.reference import padding as reference

LIMITS = st.none() | st.integers(0, 10)


def check(given_rows, rows, depth, indices, length, fill=0, dtype=None, step_shape=(), **options):
    """Compares pad, with and without `out`, with the reference on the same `rows` as lists."""
    chosen = rows if indices is None else [rows[i] for i in indices]
    options["length"], step = length, np.full(step_shape, fill).tolist()
    expected, shape = reference.pad(chosen, depth, fill=step, **options)
    flags, _ = reference.pad(reference.all_true(chosen, depth), depth, fill=False, **options)
    options |= {"fill": fill, "dtype": dtype, "truncate": True}
    padded, mask = fb.pad(given_rows, indices, return_mask=True, **options)
    assert (padded.shape, padded.tolist()) == (shape + step_shape, expected)
    assert (mask.shape, mask.dtype, mask.tolist()) == (shape, bool, flags)
    assert padded.ctypes.data % 64 == 0 and (dtype is None or padded.dtype == dtype)
    out = np.full_like(padded, 111)
    assert fb.pad(given_rows, indices, out=out, **options) is out
    assert out.tolist() == expected


def test_empty_rows_are_padded_and_come_back():
    padded = fb.pad([[1, 2], [], [3]])
    assert padded.tolist() == [[1, 2], [0, 0], [3, 0]]
    assert fb.unpad(padded, fill=0).tolist() == [[1, 2], [], [3]]


@pytest.mark.parametrize("dtype", [None, "int8", "int64", "float32", "complex128"])
@given(ROWS, LIMITS, st.sampled_from([1, 4, 40]), SIDES, st.sampled_from([0, -1, 7]), st.data())
def test_pad_agrees_with_the_reference(dtype, rows, limit, multiple_of, side, fill, data):
    indices = data.draw(st.none() | row_numbers(len(rows)))
    given_rows = data.draw(held(rows) | st.sampled_from([rows, list(map(np.array, rows))]))
    check(given_rows, rows, 1, indices, [limit], fill, dtype, multiple_of=multiple_of, side=side)


@given(ROWS, LIMITS, SIDES, st.sampled_from([None, "float32"]), st.data())
def test_trailing_axes_are_features(rows, limit, side, dtype, data):
    rows = [[[value, -value, 0] for value in row] for row in rows]
    ragged = data.draw(held(rows, "float64", (3,)))
    check(ragged, rows, 1, None, [limit], -2, dtype, (3,), side=side)


def nested(depth):
    return st.lists(nested(depth - 1), max_size=3) if depth else st.integers(1, 100)


@pytest.mark.parametrize("depth", [2, 3, 4])
@given(st.sampled_from([1, 2]), SIDES, st.sampled_from([0, 300]), st.data())
def test_nested_lists_are_padded_on_every_level(depth, multiple_of, side, fill, data):
    rows = data.draw(nested(depth + 1))
    indices = data.draw(st.none() | row_numbers(len(rows)))
    length = [data.draw(st.none() | st.integers(0, 3)) for _ in range(depth - 1)]
    length.append(data.draw(st.sampled_from([None, 0, 2, 70])))
    check(rows, rows, depth, indices, length, fill, "int32", multiple_of=multiple_of, side=side)


def test_large_batches_are_the_same_on_any_thread_count(threads, simd):
    ragged = many_rows(1500, 200, "uint16")
    indices = np.random.default_rng(1).permutation(1500)
    padded, mask = fb.pad(ragged, indices, fill=-100, dtype="int64", return_mask=True)
    assert np.array_equal(mask, np.arange(200) < ragged.lengths[indices, None])
    assert np.array_equal(padded[mask], ragged.take(indices).values)
    assert (padded[~mask] == -100).all()
    pairs = [[ragged[a], ragged[b]] for a, b in indices.reshape(-1, 2)]
    assert np.array_equal(fb.pad(pairs, fill=-100, dtype="int64"), padded.reshape(-1, 2, 200))


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(("dtype", "fill"), [("i1", 0), ("i2", -2), ("i4", 300), ("c16", 1)])
def test_many_short_words_do_not_spill_into_each_other(threads, side, dtype, fill):
    words = iter(many_rows(3000, 20).tolist())
    rows = [[[next(words) for _ in range((i + j) % 19)] for j in range(i % 5)] for i in range(120)]
    check(rows, rows, 3, None, [None, None, 17], fill, dtype, side=side)


def test_arrays_within_lists_keep_their_features():
    step = np.array([[1, 2]])
    padded, mask = fb.pad([[[[3, 4], [5, 6]]], [step, step]], return_mask=True)
    assert padded.tolist() == [[[[3, 4], [5, 6]], [[0, 0], [0, 0]]], [[[1, 2], [0, 0]]] * 2]
    assert mask.shape == (2, 2, 2)
    with pytest.raises(ValueError, match=r"row 1 is an array of shape \(1, 2\)"):
        fb.pad([[[1], [2, 3]], step])


@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("U3", "ab"), ("U20", "-"), ("S1", b"x"), ("M8[s]", np.datetime64(5, "s")), ("g", 1.5)],
)
def test_any_fixed_size_dtype_is_padded(dtype, fill):
    row = np.array([1, 2]).astype(dtype)
    padded = fb.pad([row], length=99, fill=fill)
    assert list(padded[0]) == [*row, *[fill] * 97]
    assert fb.pad([row], length=3)[0, 2] == np.zeros(1, dtype)[0]


def test_empty_input_gives_an_empty_batch():
    assert fb.pad([]).shape == (0, 0)
    assert fb.pad(np.ones((3, 2, 5)), [], length=4).shape == (0, 4, 5)
    assert fb.pad([[], [[]]]).shape == (2, 1, 0)
    assert fb.pad([[]], length=(2, 3)).tolist() == [[[0] * 3] * 2]
    assert np.isnan(fb.pad([[]], length=1, fill=np.nan)).tolist() == [[True]]
    assert fb.pad(np.empty((2**40, 0))).shape == (2**40, 0)


def test_multiple_of_may_differ_by_level():
    assert fb.pad([[[1]]], multiple_of=(1, 8)).shape == (1, 1, 8)


@pytest.mark.parametrize("hold", [list, fb.Ragged.from_rows])
def test_a_long_row_is_named(hold):
    with pytest.raises(ValueError, match=r"row 2 has 3 items, more than length=2 \(2 rows do\)"):
        fb.pad(hold([[1] * 4, [1], [1] * 3]), [1, 2, 0], length=2, multiple_of=8)


def test_a_long_inner_list_is_named():
    with pytest.raises(ValueError, match=r"row 2 has a list of 3 items, more than length\[1\]=2"):
        fb.pad([[[1]], [], [[1], [1, 2, 3]]], [1, 0, 2], length=(None, 2))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"indices": [2]}, IndexError, "row 2 is out of range"),
        ({"indices": [0.0]}, TypeError, "indices"),
        ({"indices": [True]}, TypeError, "indices"),
        ({"indices": 0}, TypeError, "indices"),
        ({"length": -1}, ValueError, "length"),
        ({"length": 2.0}, TypeError, "length"),
        ({"length": (2, 2)}, ValueError, "one entry for each level"),
        ({"length": 2**62}, ValueError, "too large"),
        ({"length": 2**63 - 1, "multiple_of": 2}, ValueError, "too large"),
        ({"length": 10**30}, ValueError, "length"),
        ({"multiple_of": 0}, ValueError, "multiple_of"),
        ({"multiple_of": True}, TypeError, "multiple_of"),
        ({"multiple_of": None}, TypeError, "multiple_of"),
        ({"side": "top"}, ValueError, "side"),
        ({"side": None}, TypeError, "side"),
        ({"truncate": "left"}, TypeError, "truncate"),
        ({"return_mask": None}, TypeError, "return_mask"),
        ({"out": [[0, 0], [0, 0]]}, TypeError, "out must be a NumPy array"),
        ({"out": np.zeros((2, 3), "i8")}, ValueError, r"out has shape \(2, 3\).* \(2, 2\)"),
        ({"out": np.zeros(4, "i8")}, ValueError, "out has shape"),
        ({"out": np.zeros((2, 2), "f8")}, TypeError, "out has dtype float64"),
        ({"out": np.zeros((2, 2), np.dtype("i8").newbyteorder())}, TypeError, "out has dtype"),
        ({"out": np.zeros((2, 2), "i8").T}, ValueError, "contiguous"),
        ({"out": np.frombuffer(bytes(32), "i8").reshape(2, 2)}, ValueError, "read-only"),
    ],
)
@pytest.mark.parametrize("hold", [list, fb.Ragged.from_rows])
def test_bad_options_are_refused(hold, options, kind, message):
    with pytest.raises(kind, match=message):
        fb.pad(hold([[1, 2], [3]]), **options)


@pytest.mark.parametrize(
    ("length", "message"),
    [(2, "one entry for each level"), ((1, -1), r"length\[1\]"), ((2**40, 2**40), "too large")],
)
def test_bad_nested_lengths_are_refused(length, message):
    with pytest.raises(ValueError, match=message):
        fb.pad([[[1]]], length=length)


def test_too_many_levels_are_refused():
    with pytest.raises(ValueError, match="nested 29 deep"):
        fb.pad([[]], length=[1] * 100)


def test_an_out_that_overlaps_the_input_is_refused_untouched():
    memory = np.array([0, 1, 2, 3, 4, 5])
    out = memory[:4].reshape(2, 2)
    for rows, indices in [
        (fb.Ragged(memory, [3, 4, 6]), None),
        ([memory[4:], memory[4:2:-1]], None),
        (fb.Ragged([7, 8], memory[:3]), None),
        (fb.Ragged([7, 8], [0, 1, 2]), memory[:2]),
    ]:
        with pytest.raises(ValueError, match="out shares memory"):
            fb.pad(rows, indices, length=2, out=out)
    assert memory.tolist() == [0, 1, 2, 3, 4, 5]
    assert fb.pad(fb.Ragged(memory, [4, 4, 6]), out=out).tolist() == [[0, 0], [4, 5]]


@pytest.mark.large
def test_a_batch_past_two_gigabytes():
    padded = fb.pad([b"ab", b"c"], length=2**30 + 9, side="left", fill=1)
    assert padded[:, -3:].tolist() == [[1, 97, 98], [1, 1, 99]]
    assert fb.unpad(padded, fill=1, side="left").tolist() == [[97, 98], [99]]
    assert fb.pad(fb.Ragged(padded.ravel(), [2**31 + 16, 2**31 + 18])).tolist() == [[1, 99]]
