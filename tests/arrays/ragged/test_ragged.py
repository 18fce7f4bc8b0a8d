import gc
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.arrays.layouts import MEMORY, ROWS, held, many_rows, row_numbers
from tests.platforms import COMPLEX
from tests.reference import padding as reference


@given(ROWS, st.data())
def test_every_accessor_agrees_with_the_lists(rows, data):
    ragged = data.draw(held(rows))
    assert (len(ragged), ragged.dtype, ragged.tolist()) == (len(rows), np.int32, rows)
    assert [ragged[i].tolist() for i in range(-len(rows), len(rows))] == rows + rows
    assert ragged.lengths.tolist() == list(map(len, rows))
    values, offsets = ragged.values.tolist(), ragged.offsets.tolist()
    assert len(values) == offsets[-1]
    assert [values[a:b] for a, b in itertools.pairwise(offsets)] == rows
    assert ragged[::-2].tolist() == rows[::-2]
    assert pickle.loads(pickle.dumps(ragged)).tolist() == rows


@given(ROWS, st.sampled_from(["int8", "int32", "float64", *COMPLEX]), st.data())
def test_take_gathers_rows(rows, dtype, data):
    indices = data.draw(row_numbers(len(rows)))
    assert data.draw(held(rows, dtype)).take(indices).tolist() == [rows[i] for i in indices]


def test_take_is_the_same_on_any_thread_count(threads):
    ragged = many_rows(3000, 300)
    indices = np.random.default_rng(1).integers(0, 3000, 4000)
    taken = ragged.take(indices)
    assert np.array_equal(taken.values, np.concatenate([ragged[i] for i in indices]))
    assert not np.shares_memory(taken.values, ragged.values)


@pytest.mark.parametrize("memory", ["plain", "strided", "reversed", "unaligned", "read-only"])
def test_values_are_borrowed(memory):
    values = MEMORY[memory](np.arange(12.0).reshape(6, 2))
    for ragged in fb.Ragged(values, [0, 2, 6]), fb.Ragged.from_lengths(values, [2, 4]):
        assert np.shares_memory(ragged.values, values) and np.shares_memory(ragged[1], values)
        assert ragged[1].tolist() == values[2:].tolist()
        assert ragged[1].flags.writeable == values.flags.writeable


def test_a_row_outlives_its_ragged():
    row = fb.Ragged.from_rows([list(range(1000)), [1]])[0]
    gc.collect()
    fb.Ragged.from_rows([[7] * 1000, [1]])
    assert row.tolist() == list(range(1000))


def test_repr_is_short():
    ragged = fb.Ragged.from_rows([np.zeros((2, 3), "f4")] * 1000)
    assert repr(ragged) == "Ragged(1,000 rows, float32, steps of shape (3,), on 1,000 blocks)"


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: fb.Ragged([1, 2, 3], [0, 2, 1]), ValueError, r"row 1 has offsets \[2, 1\]"),
        (lambda: fb.Ragged([1, 2, 3], [0, 4]), ValueError, "within the 3 values"),
        (lambda: fb.Ragged([1], [-1, 1]), ValueError, "row 0"),
        (lambda: fb.Ragged([1], []), ValueError, "is empty"),
        (lambda: fb.Ragged([1], [0.0, 1.0]), TypeError, r"offsets\[0\]"),
        (lambda: fb.Ragged([1], [0, 2**70]), ValueError, r"offsets\[1\]"),
        (lambda: fb.Ragged(None, [0]), TypeError, "values must be"),
        (lambda: fb.Ragged(5, [0]), TypeError, "values must be"),
        (lambda: fb.Ragged("abc", [0]), TypeError, "values must be"),
        (lambda: fb.Ragged([1, None], [0]), TypeError, r"values, at \[1\], is None"),
        (lambda: fb.Ragged(np.array([{}]), [0]), TypeError, "dtype object"),
        (lambda: fb.Ragged(np.ma.array([1], mask=[1]), [0]), ValueError, "masked"),
        (lambda: fb.Ragged.from_lengths([1, 2], [1]), ValueError, "sum to 1, but there are 2"),
        (lambda: fb.Ragged.from_lengths([1], [2, -1]), ValueError, "row 1 has length -1"),
        (lambda: fb.Ragged.from_lengths([], [2**62] * 4), ValueError, r"2\*\*63"),
        (lambda: fb.Ragged.from_lengths([1], [True]), TypeError, "bool"),
        (lambda: fb.Ragged([1], [0, 1])[1], IndexError, "row 1 is out of range"),
        (lambda: fb.Ragged([1], [0, 1])[10**30], IndexError, "out of range"),
        (lambda: fb.Ragged([1], [0, 1])[0.0], TypeError, "integer"),
        (lambda: fb.Ragged([1], [0, 1]).take([0, -2]), IndexError, "row -2 is out of range"),
        (lambda: fb.Ragged([1], [0, 1]).take([-(2**63)]), IndexError, "out of range"),
        (lambda: fb.Ragged([1], [0, 1]).take(None), TypeError, "indices"),
        (lambda: fb.Ragged([1], [0, 1]).split(0), ValueError, "max_length"),
        (lambda: fb.Ragged([1], [0, 1]).split(1.5), TypeError, "max_length"),
    ],
)
def test_bad_arguments_are_refused(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


@pytest.mark.parametrize("bad", [-1, 6, 2**62, -(2**63)])
@pytest.mark.parametrize(
    "use",
    [list, fb.pad, fb.flatten, lambda r: r.take([1]), lambda r: r.split(2), lambda r: r.lengths],
)
def test_offsets_changed_after_the_check_are_not_followed(use, bad):
    offsets = np.array([0, 2, 5])
    ragged = fb.Ragged(np.arange(5), offsets)
    offsets[1] = bad
    with pytest.raises(ValueError, match="offsets of row"):
        use(ragged)


@pytest.mark.parametrize("bad", [-1, 6])
def test_values_checks_changed_offsets_too(bad):
    offsets = np.array([0, 2, 5])
    ragged = fb.Ragged(np.arange(5), offsets)
    offsets[-1] = bad
    with pytest.raises(ValueError, match="offsets of row"):
        _ = ragged.values


def test_a_total_that_overflows_is_refused():
    huge = fb.Ragged(np.broadcast_to(np.int8(1), 2**62), [0, 2**62])
    with pytest.raises(ValueError, match=r"passes 2\*\*63"):
        huge.take([0, 0])
    with pytest.raises(ValueError, match="too large"):
        huge.split(1)


@given(ROWS, st.sampled_from([1, 2, 3, 2**63 - 1]), st.data())
def test_split_agrees_with_slicing(rows, max_length, data):
    pieces, origin = data.draw(held(rows)).split(max_length)
    assert (pieces.tolist(), origin.tolist()) == reference.split(rows, max_length)
    assert origin.dtype == np.int64


@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a[:, :5],
        lambda a: a[::-1, ::-1],
        lambda a: a[:, ::2],
        lambda a: a.transpose(1, 0, 2),
        lambda a: a[:1, 1:],
        lambda a: np.broadcast_to(a[0], a.shape),
        list,
    ],
)
def test_split_copies_nothing(view):
    array = np.arange(48).reshape(4, 6, 2)
    rows = view(array)
    pieces, origin = fb.Ragged.from_rows(rows).split(2)
    assert (pieces.tolist(), origin.tolist()) == reference.split(np.asarray(rows).tolist(), 2)
    assert all(np.shares_memory(piece, array) for piece in pieces)


def test_after_split_every_token_of_a_long_row_is_packed():
    pieces, _ = fb.Ragged.from_lengths(np.arange(1, 10), [7, 2]).split(5)
    flat = fb.flatten(pieces, fb.pack(pieces.lengths, 5))
    assert sorted(flat.values[flat.segment_ids > 0]) == list(range(1, 10))
