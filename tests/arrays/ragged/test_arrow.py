import gc
import itertools
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb

ROWS = [[1, 2, 3], [], [4], [5, 6]]
LIST_TYPES = [pa.list_, pa.large_list]
row_lists = st.lists(st.lists(st.integers(0, 99), max_size=4), max_size=8)


def address(array):
    return array.__array_interface__["data"][0]


@given(row_lists, st.sampled_from(LIST_TYPES), st.booleans(), st.data())
def test_any_chunks_and_slices_give_their_rows(rows, list_type, features, data):
    if features:
        rows = [[[value, -value] for value in row] for row in rows]
    kind = list_type(pa.list_(pa.int32(), 2) if features else pa.int32())
    whole = pa.array(rows, kind)
    cuts = sorted(data.draw(st.lists(st.integers(0, len(rows)), min_size=2, max_size=5)))
    column = pa.chunked_array([whole[a:b] for a, b in itertools.pairwise(cuts)], kind)
    ragged = fb.Ragged.from_arrow(column)
    assert ragged.tolist() == rows[cuts[0] : cuts[-1]]
    assert (ragged.dtype, ragged.step_shape) == (np.int32, (2,) if features else ())
    back = pa.array(ragged)
    back.validate(full=True)
    assert back.to_pylist() == rows[cuts[0] : cuts[-1]]


@pytest.mark.parametrize("list_type", LIST_TYPES)
def test_values_are_borrowed_read_only_and_kept_alive(list_type):
    array = pa.array(ROWS, list_type(pa.int16()))
    ragged = fb.Ragged.from_arrow(array[2:])
    assert address(ragged[0]) == array.values.buffers()[1].address + 3 * 2
    assert not ragged[0].flags.writeable
    del array
    gc.collect()
    assert pickle.loads(pickle.dumps(ragged)).tolist() == ragged.tolist() == ROWS[2:]


@pytest.mark.parametrize("dtype", ["u1", "i2", "u8", "f2", "f4", "f8", "?", "M8[ms]", "m8[ns]"])
def test_dtypes_survive_the_round_trip(dtype):
    values = np.array([1, 0, 1, 1, 0]).astype(dtype)
    back = fb.Ragged.from_arrow(pa.array(fb.Ragged(values, [0, 2, 2, 5]))[1:])
    assert back.dtype == values.dtype and back.lengths.tolist() == [0, 3]
    assert np.array_equal(back.values, values[2:])


def test_fixed_size_lists_and_tensors_are_rows():
    stack = np.arange(24).reshape(4, 3, 2)
    lists = pa.array(stack.tolist(), pa.list_(pa.list_(pa.int64(), 2), 3))
    tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(stack)
    for array in (lists, tensors):
        assert fb.Ragged.from_arrow(array[1:3]).tolist() == stack[1:3].tolist()
    steps = pa.ListArray.from_arrays([0, 1, 4], tensors)
    assert fb.Ragged.from_arrow(steps)[1].tolist() == stack[1:].tolist()
    permuted = pa.fixed_shape_tensor(pa.int64(), [3, 2], permutation=[1, 0])
    with pytest.raises(TypeError, match="permuted"):
        fb.Ragged.from_arrow(pa.ExtensionArray.from_storage(permuted, tensors.storage))


def test_inner_lists_of_equal_length_are_features():
    kind = pa.list_(pa.list_(pa.int64()))
    chunks = [[[]], [[[1, 2]], [[3, 4], [5, 6]]]]
    ragged = fb.Ragged.from_arrow(pa.chunked_array(chunks, kind))
    assert ragged.step_shape == (2,) and ragged.tolist() == chunks[0] + chunks[1]
    for odd in ([[], [[7]]], [[[7, 8]], [[7, 8], [9]]], [[[7, 8]], [None]]):
        with pytest.raises(ValueError, match="row 4 has an inner list"):
            fb.Ragged.from_arrow(pa.chunked_array([*chunks, odd], kind))


def test_polars_columns_are_borrowed():
    series = pl.concat([pl.Series(ROWS), pl.Series(ROWS)], rechunk=False)[1:]
    first, second = fb.Ragged.from_arrow(series), fb.Ragged.from_arrow(series)
    assert first.tolist() == (ROWS + ROWS)[1:]
    assert address(first[1]) == address(second[1])
    pairs = pl.Series([[[1, 2]], [[3, 4], [5, 6]]], dtype=pl.List(pl.Array(pl.Float32, 2)))
    assert fb.Ragged.from_arrow(pairs[1:]).tolist() == [[[3, 4], [5, 6]]]
    assert pl.Series(pa.array(first)).to_list() == first.tolist()


@pytest.mark.skipif(not hasattr(pd.Series, "__arrow_c_stream__"), reason="this pandas is too old")
def test_a_pandas_column_is_read_through_arrow():
    assert fb.Ragged.from_arrow(pd.Series(ROWS)).tolist() == ROWS


def test_the_array_capsule_alone_is_enough():
    class Foreign:
        def __arrow_c_array__(self, requested_schema=None):
            return pa.array(ROWS).__arrow_c_array__(requested_schema)

    assert fb.Ragged.from_arrow(Foreign()).tolist() == ROWS


@pytest.mark.parametrize(
    "kind, good, bad",
    [
        (pa.int8(), [1], None),
        (pa.int8(), [1], [2, None]),
        (pa.bool_(), [True], [None]),
        (pa.null(), [], [None]),
        (pa.list_(pa.int8(), 2), [[1, 2]], [[1, 2], None]),
        (pa.list_(pa.int8(), 2), [[1, 2], [3, 4]], [[1, None]]),
    ],
)
def test_a_null_is_an_error_that_names_its_row(kind, good, bad):
    column = pa.chunked_array([[good, good], [good, [], bad, good]], pa.list_(kind))
    with pytest.raises(ValueError, match="row 4 is null or holds a null;"):
        fb.Ragged.from_arrow(column)
    with pytest.raises(ValueError, match="row 1 is null"):
        fb.Ragged.from_arrow(column[3:])
    assert fb.Ragged.from_arrow(column[:4]).tolist() == [good, good, good, []]
    assert fb.Ragged.from_arrow(column[5:]).tolist() == [good]


@pytest.mark.parametrize(
    "array, message",
    [
        (None, "not NoneType"),
        (ROWS, "use Ragged.from_rows"),
        (pa.array([1, 2]), "not int64"),
        (pa.array([["a"]]), "not string"),
        (pa.table({"a": ROWS}), "pick one column"),
        (pl.DataFrame({"a": ROWS}), "pick one column"),
    ],
)
def test_what_is_not_lists_of_numbers_is_refused(array, message):
    with pytest.raises(TypeError, match=message):
        fb.Ragged.from_arrow(array)


def test_offsets_that_go_backwards_are_refused_both_ways():
    offsets = np.array([0, 2, 3])
    ragged = fb.Ragged([1, 2, 3], offsets)
    array = pa.LargeListArray.from_arrays(offsets, [1, 2, 3])
    offsets[1] = 9
    with pytest.raises(ValueError, match="offsets"):
        pa.array(ragged)
    with pytest.raises(ValueError, match="offsets"):
        fb.Ragged.from_arrow(array)


def test_export_shares_each_block():
    rows = [np.arange(6.0).reshape(3, 2), np.ones((1, 2))]
    column = pa.array(fb.Ragged.from_rows(rows))
    assert column.type == pa.large_list(pa.list_(pa.float64(), 2))
    assert [chunk.values.values.buffers()[1].address for chunk in column.chunks] == [
        address(row) for row in rows
    ]


def test_export_takes_strided_stacked_and_empty_rows_and_a_type():
    stack = np.arange(24).reshape(3, 4, 2)[:, ::2]
    assert pa.array(fb.Ragged.from_rows(stack)).to_pylist() == stack.tolist()
    assert pa.array(fb.Ragged(np.arange(8)[::-2], [1, 3, 4])).to_pylist() == [[5, 3], [1]]
    assert pa.array(fb.Ragged(np.empty((2, 0)), [0, 2])).to_pylist() == [[[], []]]
    assert pa.array(fb.Ragged.from_rows([], "int8")).type == pa.large_list(pa.int8())
    kind = pa.list_(pa.int16())
    assert pa.array(fb.Ragged.from_rows(ROWS), type=kind) == pa.array(ROWS, kind)
    assert pa.table({"ids": fb.Ragged.from_rows(ROWS)})["ids"].to_pylist() == ROWS
    with pytest.raises(TypeError, match="complex128"):
        pa.array(fb.Ragged([1j], [0, 1]))


def test_thousands_of_tiny_blocks_become_one_chunk():
    rows = list(np.arange(10_000).reshape(-1, 2))
    array = pa.array(fb.Ragged.from_rows(rows))
    assert isinstance(array, pa.LargeListArray)
    assert array.to_pylist() == [row.tolist() for row in rows]


@pytest.mark.frameworks
class TestDatasetsColumns:
    @pytest.fixture
    def dataset(self, tmp_path):
        import datasets

        for part in range(3):
            ids = [[10 * part + row] * (row % 4) for row in range(10)]
            columns = {"ids": ids, "meta": [{"a": [0], "b": row} for row in ids]}
            datasets.Dataset.from_dict(columns).save_to_disk(tmp_path / str(part))
        parts = [datasets.load_from_disk(tmp_path / str(part)) for part in range(3)]
        return datasets.concatenate_datasets(parts)

    @pytest.mark.parametrize(
        "view",
        [
            lambda ds: ds,
            lambda ds: ds.select(range(5, 25)),
            lambda ds: ds.select([8, 9, 10, 11, 3, 3, 29, 0, 1]),
            lambda ds: ds.filter(lambda row: len(row["ids"]) != 2),
            lambda ds: ds.filter(lambda row: False),
            lambda ds: ds.shuffle(seed=1),
            lambda ds: ds.shuffle(seed=1).select(range(4, 20)).with_format("numpy"),
        ],
    )
    def test_a_view_gives_its_own_rows_without_a_copy(self, dataset, view):
        chosen = view(dataset)
        expected = [list(row) for row in chosen["ids"]]
        ragged = fb.Ragged.from_arrow(chosen["ids"])
        assert ragged.tolist() == expected == fb.Ragged.from_arrow(chosen["meta"]["b"]).tolist()
        assert pa.array(ragged).to_pylist() == expected
        stored = {address(row) for row in fb.Ragged.from_arrow(dataset["ids"])}
        assert all(address(row) in stored for row in ragged if len(row))

    def test_only_faults_in_the_chosen_rows_count(self):
        import datasets

        dataset = datasets.Dataset.from_dict(
            {"ids": [[1], None, [2, None], [3]], "pairs": [[[1, 2]], [[3]], [], [[4, 5]]]}
        )
        assert fb.Ragged.from_arrow(dataset.select([3, 0])["ids"]).tolist() == [[3], [1]]
        assert fb.Ragged.from_arrow(dataset.select([3, 2])["pairs"]).tolist() == [[[4, 5]], []]
        with pytest.raises(ValueError, match=r"row 2 is null or holds a null \(2 rows do\)"):
            fb.Ragged.from_arrow(dataset.select([3, 0, 1, 2])["ids"])
        with pytest.raises(ValueError, match="row 2 has an inner list"):
            fb.Ragged.from_arrow(dataset.select([3, 0, 1])["pairs"])

    def test_a_selection_of_uneven_inner_lists_is_padded(self):
        import datasets

        dataset = datasets.Dataset.from_dict({"words": [[[1], [2, 3]], None, [[4]]]}).select([2, 0])
        assert fb.pad(dataset["words"]).tolist() == [[[4, 0], [0, 0]], [[1, 0], [2, 3]]]
        assert fb.pad(dataset["words"], [-2]).tolist() == [[[4]]]

    def test_shuffled_rows_are_a_view_that_pickles(self):
        import datasets

        dataset = datasets.Dataset.from_dict({"ids": [[i] for i in range(5000)]}).shuffle(seed=0)
        ragged = fb.Ragged.from_arrow(dataset["ids"])
        assert repr(ragged).endswith("a view)") and ragged.tolist() == dataset[:]["ids"]
        assert pickle.loads(pickle.dumps(ragged, 0)).tolist() == ragged.tolist()
        assert fb.Windows(dataset["ids"], 1).take([0, 1]).tolist() == dataset[:2]["ids"]

    def test_a_transform_is_not_ignored(self, dataset):
        with pytest.raises(ValueError, match="has a transform"):
            fb.Ragged.from_arrow(dataset.with_transform(lambda batch: batch)["ids"])


def nested_lists(depth):
    inner = st.integers(-5, 5) if depth == 1 else nested_lists(depth - 1)
    return st.lists(inner, max_size=3)


@given(st.data(), st.integers(1, 3), st.sampled_from([pa.list_, pa.large_list]))
def test_a_column_is_padded_on_every_level_as_its_lists_are(data, depth, list_of):
    kind = pa.int16()
    for _ in range(depth):
        kind = list_of(kind)
    chunks = data.draw(st.lists(nested_lists(depth + 1), max_size=4))
    column = pa.chunked_array(chunks, kind)[data.draw(st.integers(0, 1)) :]
    rows = column.to_pylist()
    numbers = st.lists(st.integers(-len(rows), len(rows) - 1)) if rows else st.just([])
    indices = data.draw(st.none() | numbers)
    options = {
        "length": data.draw(st.tuples(*[st.none() | st.integers(0, 4)] * depth)),
        "side": data.draw(st.sampled_from(["left", "right"])),
        "dtype": data.draw(st.sampled_from(["int16", "float32"])),
        "truncate": True,
        "fill": 9,
        "return_mask": True,
    }
    for got, wanted in zip(fb.pad(column, indices, **options), fb.pad(rows, indices, **options)):
        assert got.dtype == wanted.dtype and np.array_equal(got, wanted)


def test_the_type_says_which_inner_lists_pad_takes_as_features():
    rows = [[[1, 2]], [[3, 4], [5, 6]]]
    fixed = pa.array(rows, pa.list_(pa.list_(pa.int8(), 2)))
    assert fb.pad(fixed, [0, 1], return_mask=True)[1].tolist() == [[True, False], [True, True]]
    assert fb.pad(pa.array(rows), return_mask=True)[1].shape == (2, 2, 2)
    deep = pa.array([[rows[0]], rows], pa.list_(fixed.type))
    batch, mask = fb.pad(deep, [1], return_mask=True)
    assert batch.tolist() == [[[[1, 2], [0, 0]], [[3, 4], [5, 6]]]] and mask.shape == (1, 2, 2)


def test_only_the_chosen_rows_of_a_column_are_read_and_errors_name_them():
    column = pa.chunked_array([[[[1], [2, 3]], None], [[[4], None], [[5], [None]], [[6], [300]]]])
    assert fb.pad(column, [-1, 0]).tolist() == [[[6, 0], [300, 0]], [[1, 0], [2, 3]]]
    assert fb.flatten(column, [4]).values.tolist() == [[6], [300]]
    assert fb.pad(pl.Series([[1, 2], None, [3]]), [2, 0]).tolist() == [[3, 0], [1, 2]]
    for row in (1, 2, 3):
        with pytest.raises(ValueError, match=f"row {row} is null or holds a null"):
            fb.pad(column, [4, row])
    with pytest.raises(ValueError, match="row 4 has the value 300"):
        fb.pad(column, [0, 4], dtype="int8")
    with pytest.raises(ValueError, match="row 0 has a list of 2 items"):
        fb.pad(column, [4, 0], length=(2, 1))
    with pytest.raises(ValueError, match="row 0 has an inner list"):
        fb.flatten(column, [4, 0])
    for row in (5, -6):
        with pytest.raises(IndexError, match=f"row {row} is out of range for 5 rows"):
            fb.pad(column, [0, row])


@pytest.mark.parametrize(
    "holder",
    [
        pa.array,
        pl.Series,
        lambda values: pa.chunked_array([values]),
        lambda values: pa.table({"a": values}),
        lambda values: pl.DataFrame({"a": values}),
        lambda values: pd.Series(values, dtype="Int64"),
        lambda values: pd.DataFrame({"a": values}, dtype="Int64"),
        lambda values: pd.array(values, "Int64"),
    ],
)
def test_a_null_in_a_row_does_not_become_nan(holder):
    whole = fb.pad([holder([1, 2, 3])])
    assert whole.dtype == np.int64 and whole.ravel().tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match=r"row 1 .* null entries"):
        fb.pad([holder([1, 2, 3]), holder([1, None, 3])])
    with pytest.raises(ValueError, match=r"series .* null entries"):
        fb.Windows(holder([1, None, 3]), 2)


@pytest.mark.parametrize("kind", ["ListViewArray", "LargeListViewArray"])
def test_list_views_are_rows_in_whatever_order_they_lie(kind):
    make, values = getattr(pa, kind).from_arrays, pa.array([1, 2, 3, 4, 5], pa.int32())
    column, rows = make([3, 0, 0, 1], [2, 3, 0, 1], values), [[4, 5], [1, 2, 3], [], [2]]
    assert fb.Ragged.from_arrow(column).tolist() == rows
    assert fb.Ragged.from_rows(pa.chunked_array([column[1:], column])).tolist() == rows[1:] + rows
    assert fb.pad(pa.chunked_array([column, column]), [7, 0]).tolist() == [[2, 0], [4, 5]]
    assert fb.pad(make([3, 0], [1, 1], column)).tolist() == [[[2, 0]], [[4, 5]]]
    assert fb.pad(column, []).shape == (0, 0)

    in_order = fb.Ragged.from_arrow(make([0, 2], [2, 3], values))
    assert np.shares_memory(in_order.values, values.to_numpy())
    with pytest.raises(ValueError, match="row 1 is null"):
        fb.Ragged.from_arrow(make([0, 2], [2, 3], values, mask=pa.array([False, True])))
