import array
import collections
import contextlib
import gc
import itertools
import signal
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.arrays.ragged.conversion import table_from_rows
from tests.arrays.layouts import MEMORY, ROWS
from tests.platforms import needs_signals

from_rows = fb.Ragged.from_rows


def objects(items):
    result = np.empty(len(items), object)
    for i, item in enumerate(items):
        result[i] = item
    return result


CONTAINERS = [list, tuple, iter, collections.deque, collections.UserList, objects]
ROW_KINDS = [
    *CONTAINERS,
    bytes,
    bytearray,
    lambda row: array.array("h", row),
    lambda row: np.array(row, np.uint64),
    lambda row: np.array(row, ">i4"),
    lambda row: np.ma.array(row, np.int8),
    lambda row: list(np.array(row, np.int16)),
    lambda row: [np.array(value) for value in row],
]


@given(ROWS, st.sampled_from(CONTAINERS), st.sampled_from([None, "int8", "float32"]), st.data())
def test_any_mix_of_containers_gives_the_same_rows(rows, outer, dtype, data):
    given_rows = outer([data.draw(st.sampled_from(ROW_KINDS))(row) for row in rows])
    ragged = from_rows(given_rows, dtype)
    assert ragged.tolist() == rows
    assert ragged.dtype == dtype if dtype else ragged.dtype.kind in "iu"


@given(
    st.lists(st.lists(st.integers(-(2**53), 2**53) | st.floats(allow_nan=False) | st.booleans()))
)
def test_mixed_numbers_keep_their_values(rows):
    assert from_rows(rows).tolist() == rows


def test_ranges_are_rows():
    assert from_rows([range(3), range(0), range(9, 0, -4)]).tolist() == [[0, 1, 2], [], [9, 5, 1]]


@pytest.mark.parametrize("memory", ["plain", "strided", "reversed", "unaligned", "read-only"])
def test_numpy_rows_of_one_dtype_are_borrowed(memory):
    first, second = (MEMORY[memory](np.arange(n * 2, dtype="f4").reshape(n, 2)) for n in (3, 2))
    rows = [[], first, np.array([]), second, ()]
    for ragged in from_rows(rows), from_rows(iter(rows), "float32"):
        assert ragged.tolist() == [[], first.tolist(), [], second.tolist(), []]
        assert np.shares_memory(ragged[1], first) and np.shares_memory(ragged[3], second)
    assert not np.shares_memory(from_rows(rows, copy=True)[1], first)


def test_an_array_is_one_borrowed_stack():
    stack = np.arange(24).reshape(2, 3, 4)
    ragged = from_rows(stack)
    assert (ragged.tolist(), ragged.step_shape) == (stack.tolist(), (4,))
    assert np.shares_memory(ragged.values, stack) and "blocks" not in repr(ragged)


def test_a_ragged_is_kept_unless_converted_or_copied():
    ragged = from_rows([[1, 2], [3]])
    assert from_rows(ragged) is ragged and from_rows(ragged, "int64") is ragged
    for other in from_rows(ragged, "uint8"), from_rows(ragged, copy=True):
        assert other.tolist() == ragged.tolist()
        assert not np.shares_memory(other.values, ragged.values)


def test_a_growable_buffer_is_not_held():
    row = bytearray(b"ab")
    ragged = from_rows([row])
    row += b"c"
    assert ragged.tolist() == [[97, 98]]


def test_columns_of_pandas_and_arrow_are_rows():
    import pandas as pd
    import pyarrow as pa

    rows = [[1, 2], [], [3]]
    assert fb.pad(pd.Series(rows, index=[7, 5, 0]), [0, 2]).tolist() == [[1, 2], [3, 0]]
    column = pa.array(rows)
    assert np.shares_memory(from_rows(column).values, column.values.to_numpy())
    assert fb.pad(column, [2, 0]).tolist() == [[3, 0], [1, 2]]
    with pytest.raises(ValueError, match=r"row 1 .* null"):
        from_rows([pa.array([1]), pa.array([1, None])])


@pytest.mark.frameworks
def test_tensors_are_rows():
    import torch

    rows = [torch.tensor([1, 2], dtype=torch.int32), torch.tensor([3], dtype=torch.int32)]
    assert (from_rows(rows).tolist(), from_rows(rows).dtype) == ([[1, 2], [3]], np.int32)
    assert fb.pad([list(row) for row in rows]).tolist() == [[1, 2], [3, 0]]
    assert fb.unpad(torch.ones(1, 2), mask=torch.tensor([[1, 0]])).tolist() == [[1]]
    with pytest.raises(TypeError, match=r"row 1 .*detach"):
        from_rows([torch.ones(1), torch.ones(1, requires_grad=True)])


@pytest.mark.parametrize(
    ("rows", "dtype"),
    [
        ([], "int64"),
        ([[], []], "int64"),
        ([[], np.empty(0, "f4")], "float32"),
        ([np.empty(0, "f8"), np.ones(1, "i1"), []], "int8"),
        ([[True], [False]], "bool"),
        ([[True], [2]], "int64"),
        ([[1], [2.5]], "float64"),
        ([[1], [2j]], "complex128"),
        ([[2**63 - 1, -(2**63)]], "int64"),
        ([[1], [2**64 - 1]], "uint64"),
        ([[2**60, 0.5, 2**61]], "float64"),
        ([[np.float32(1.5), np.float32(2)]], "float32"),
        ([[np.float32(1.5), 0.1]], "float64"),
        ([[np.int8(1), 1000]], "int64"),
        ([np.array([2**60 + 1], "u8"), np.array([-1], "i1")], "int64"),
        ([np.array([200], "u1"), np.array([-1], "i1")], "int16"),
        ([np.array(["a"]), np.array(["bcd"])], "U3"),
        ([[np.datetime64("2020-01-01")], [np.datetime64("2020-01-01T00:00:01")]], "M8[s]"),
    ],
)
def test_the_inferred_dtype_holds_every_value(rows, dtype):
    ragged = from_rows(rows)
    assert ragged.dtype == dtype
    assert [list(row) for row in ragged] == [list(row) for row in rows]


def test_inner_lists_of_equal_length_are_features():
    rows = [[], [[1, 2], [3, 4]], np.array([[5, 6]]), [np.array([7, 8])]]
    ragged = from_rows(rows)
    assert ragged.tolist() == [[], [[1, 2], [3, 4]], [[5, 6]], [[7, 8]]]
    assert ragged.step_shape == (2,)
    assert from_rows([[], np.empty((0, 3))]).step_shape == (3,)
    assert from_rows([[[], []]]).values.shape == (2, 0)


def containing_itself():
    row = []
    row.append(row)
    return row


BAD_ROWS = [
    (None, TypeError, "rows must be a sequence of rows, not NoneType"),
    (7, TypeError, "not int"),
    ("ab", TypeError, "not str"),
    (b"ab", TypeError, "not bytes"),
    ({0: [1]}, TypeError, "not dict"),
    (np.array(1), TypeError, "sequence of rows"),
    ([1, 2], TypeError, "row 0 is a single int"),
    (np.arange(2), TypeError, "row 0 is a single int64"),
    ([[1], None], TypeError, "row 1 is None"),
    ([[1], [2, None]], TypeError, r"row 1, at \[1\], is None"),
    ([[1], "ab"], TypeError, "row 1 is a string"),
    ([[1], ["2"]], TypeError, r"row 1, at \[0\], is a string"),
    ([[1], {1, 2}], TypeError, "row 1 is of type set"),
    ([[1], {"input_ids": [1]}], TypeError, "row 1 is of type dict"),
    ([[1], [object()]], TypeError, r"row 1, at \[0\], is of type object"),
    ([[1], np.array(["a"])], TypeError, "row 1 has dtype <U1"),
    ([[1], np.array([1], "m8[s]")], TypeError, "row 1 has dtype timedelta64"),
    ([[1], [[2]]], ValueError, "mixed nesting: row 1"),
    ([[[1]], [2]], ValueError, "mixed nesting: row 1"),
    ([[[]], [2]], ValueError, "mixed nesting: row 1"),
    ([[1, []]], ValueError, r"mixed nesting: row 0, at \[1\]"),
    ([np.ones(2), np.ones((2, 2))], ValueError, "mixed nesting: row 1"),
    ([np.ones((2, 2)), np.ones(2)], ValueError, "mixed nesting: row 1"),
    ([np.ones((2, 2)), np.ones((2, 3))], ValueError, "row 1 is an array of shape .2, 3.* have 2 f"),
    ([[], containing_itself()], ValueError, "row 1 .* contains itself"),
    ([np.ones((1,) * 31)], ValueError, "row 0 is nested more than"),
    ([[1], [2**64]], ValueError, "row 1.* 64 bits"),
    ([[1], [-(10**5000)]], ValueError, "row 1.* 64 bits"),
    ([[2**63], [-1]], ValueError, "row 1 has the value -1"),
    ([[0.5], [2**53 + 1]], ValueError, "row 1 has the value 9007199254740993"),
    ([[2**53 + 1], [0.5]], ValueError, "row 0 has the value 9007199254740993"),
    ([[1], range(2**62)], ValueError, "row 1"),
    ([[1], np.ma.array([1], mask=[1])], ValueError, "row 1 .* masked"),
    ([np.broadcast_to(np.int8(1), 2**62)] * 2, ValueError, r"2\*\*62 at row 1"),
]


@pytest.mark.parametrize("read", [from_rows, fb.pad, fb.flatten])
@pytest.mark.parametrize(("rows", "kind", "message"), BAD_ROWS, ids=range(len(BAD_ROWS)))
def test_bad_rows_are_named(read, rows, kind, message):
    with pytest.raises(kind, match=message):
        read(rows)


def test_another_object_with_a_table_is_read_as_the_sequence_it_is():
    class Pairs(collections.UserList):
        _table = from_rows([[9]])._table

    assert from_rows(Pairs([[1, 2]])).tolist() == [[1, 2]]


def test_errors_can_name_another_argument():
    for rows, dtype in ([[[1]], [[1, 2]]], None), ([[1], [300]], np.dtype("u1")):
        with pytest.raises(ValueError, match="series 1 of targets"):
            table_from_rows(rows, dtype, name="targets", item="series")


@pytest.mark.parametrize("dtype", ["object", "no such", 5, "U", "(2,)i4"])
def test_a_bad_dtype_is_refused(dtype):
    with pytest.raises(TypeError, match="dtype must be"):
        from_rows([[1]], dtype)


@pytest.mark.parametrize("outer", CONTAINERS)
@pytest.mark.parametrize("read", [fb.pad, lambda *given: fb.flatten(*given).values[None]])
def test_only_the_chosen_rows_are_read(read, outer):
    rows = [None, [1, 2], "text", [None]]
    assert read(outer(rows), [-3]).tolist() == [[1, 2]]
    with pytest.raises(TypeError, match="row 3"):
        read(outer(rows), [1, 3])
    with pytest.raises(IndexError, match="row 4 is out of range for 4 rows"):
        read(outer(rows), [1, 4])


class Meddler:
    def __init__(self, action):
        self.action = action

    def __index__(self):
        self.action()
        return 1


@pytest.mark.parametrize("change", [list.clear, lambda items: items.extend([[1]] * 1000)])
@pytest.mark.parametrize("outer", [True, False])
def test_a_list_that_changes_under_the_loop_is_an_error(change, outer):
    rows = [[1], [1, 2, 3], [4]]
    rows[1][1] = Meddler(lambda: change(rows if outer else rows[1]))
    with pytest.raises(RuntimeError, match=r"changed size") as error:
        from_rows(rows)
    assert "row 1" in str(error.value)


@needs_signals
def test_a_signal_ends_a_long_walk():
    doubled = []
    for _ in range(4):
        doubled = [doubled] * 1000

    endless = itertools.repeat(np.empty(0), 10**8)

    def interrupt(*_):
        raise KeyboardInterrupt

    before = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        for rows in [doubled], endless:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.02)
            with pytest.raises(KeyboardInterrupt):
                from_rows(rows)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert next(endless, None) is not None


def test_no_reference_or_memory_leaks():
    number, real, block = 10**6 + len(ROW_KINDS), 0.5 + len(ROW_KINDS), np.arange(3, dtype="i2")
    row, dtype = [number, number], np.dtype("i2")
    good = [[row, row], [row, [real]], [[row], [row, row]], [block, []], [block, row]]
    bad = [[row, None], [row, [row]], [block, [2**70]], [row, containing_itself()]]
    calls = [from_rows, fb.pad, fb.flatten, lambda rows: fb.pad(rows, [0, 5], dtype=dtype)]
    calls += [lambda rows: fb.pad(rows, dtype=dtype), lambda rows: fb.pad(rows, length=1)]
    calls += [lambda rows: fb.unpad(rows, fill=0).split(1)]

    def run(times):
        for _, call, rows in itertools.product(range(times), calls, good + bad):
            with contextlib.suppress(TypeError, ValueError, IndexError):
                call(rows)
        gc.collect()
        return list(map(sys.getrefcount, [number, real, block, row, dtype, *good, *bad]))

    tracemalloc.start()
    try:
        counts, memory = run(5), tracemalloc.get_traced_memory()[0]
        assert run(50) == counts
        assert tracemalloc.get_traced_memory()[0] - memory < 20_000
    finally:
        tracemalloc.stop()
