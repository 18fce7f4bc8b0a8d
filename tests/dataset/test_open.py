"""`DataSet.open`, and the views of a set."""

import pickle
from collections import UserDict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb

pa = pytest.importorskip("pyarrow")

COLUMNS = {
    "text": ["a", "b", "c"],
    "x": [[1, 2, 3], [], [4]],
    "y": [1, 0, 1],
    "weight": [1.0, 0.5, 2.0],
    "good": [True, False, True],
    "nested": [[[1], [2, 3]], [], [[]]],
    "words": [["a"], [], ["b", "c"]],
    "meta": [{"n": 1}, {"n": 2}, {"n": 3}],
}


def plain(batch):
    return {key: v.tolist() if hasattr(v, "tolist") else v for key, v in batch.items()}


def records(columns):
    return [dict(zip(columns, row)) for row in zip(*columns.values())]


def frame(columns):
    return pytest.importorskip("pandas").DataFrame(columns, index=[7, 2, 0])


def arrow_frame(columns):
    return pa.table(columns).to_pandas(types_mapper=pytest.importorskip("pandas").ArrowDtype)


def chunked(columns):
    table = pa.table(columns)
    return pa.concat_tables([table[:1], table[1:1], table[1:]])


def polars(columns):
    return pytest.importorskip("polars").DataFrame(columns)


def datasets(columns):
    return pytest.importorskip("datasets").Dataset.from_dict(columns)


def shuffled_datasets(columns):
    """With a row of nulls that is filtered out."""
    stored = {key: [column[2], None, column[0], column[1]] for key, column in columns.items()}
    return datasets(stored).select([2, 3, 0])


def columns_of(make):
    def by_column(columns):
        table = make(columns)
        return {key: table[key] for key in columns}

    by_column.__name__ = f"columns of {make.__name__}"
    return by_column


ARROW = [pa.table, pa.record_batch, chunked, arrow_frame, polars, columns_of(chunked)]
HUGGING_FACE = [datasets, shuffled_datasets, columns_of(shuffled_datasets)]
SOURCES = [dict, UserDict, records, frame, columns_of(frame), columns_of(polars), *ARROW]
SOURCES += [pytest.param(make, marks=pytest.mark.frameworks) for make in HUGGING_FACE]


@pytest.mark.parametrize("make", SOURCES)
def test_every_source_gives_the_same_rows_and_batches(make):
    ds = fb.DataSet.open(make(COLUMNS), length_key="x")
    assert (len(ds), ds.length_key, ds.data_type) == (3, "x", None)
    assert [plain(row) for row in pickle.loads(pickle.dumps(ds))] == records(COLUMNS)
    assert plain(ds.collate([2, 0])) == {
        "text": ["c", "a"],
        "x": [[4, 0, 0], [1, 2, 3]],
        "y": [1, 1],
        "weight": [2.0, 1.0],
        "good": [True, True],
        "nested": [[[0, 0], [0, 0]], [[1, 0], [2, 3]]],
        "words": [["b", "c"], ["a"]],
        "meta": [{"n": 3}, {"n": 1}],
        "x_lengths": [1, 3],
        "nested_lengths": [1, 2],
    }
    for positions in ([1], []):
        batch = ds.select(positions).collate()
        assert batch["nested"].shape == (len(positions), 0, 0)
        dtypes = [batch[key].dtype for key in ("x", "y", "weight", "good", "nested")]
        assert dtypes == [np.int64, np.int64, np.float64, bool, np.int64]
    assert next(ds.get_batches(2))[1].data["text"] == ["a", "b"]
    assert (ds + ds).collate([5])["x"].tolist() == [[4]]


@pytest.mark.parametrize("make", [dict, records, frame, *ARROW])
@pytest.mark.parametrize(
    "column",
    [[1, None, 2], [0.5, None, 1.0], ["a", None, "b"], [[1], None, []], [[1], [2, None], []],
     [[[1]], [[None]], []], [["a"], [None], []]],
    ids=str,
)  # fmt: skip
def test_a_null_is_named(make, column):
    ds = fb.DataSet.open(make({"y": [1, 2, 3], "bad": column}))
    for read in (ds.collate, lambda: ds.loader(1), lambda: ds[1], lambda: ds.column("bad")):
        with pytest.raises(ValueError, match="column 'bad' has a null in row 1"):
            read()
    others = fb.DataSet.open({"y": [3, 1], "bad": column[::-2]})
    assert plain(next(iter(ds.select([2, 0]).loader(2)))) == plain(others.collate())


@pytest.mark.parametrize(
    "column",
    [[1, "2"], [1, [2]], [[1], [[2]]], [[1], ["a"]], ["a", ["b"]], [1, []], [[1], [[]]],
     [[1], b"a"], [[1.5], 2], [[1], {2}], [np.ones((1, 2)), np.ones((1, 3))]],
    ids=str,
)  # fmt: skip
def test_a_mixed_column_is_named(column):
    with pytest.raises(TypeError, match=r"column 'bad' is mixed: row 0 .* but row 1"):
        fb.DataSet.open({"bad": column})


@pytest.mark.parametrize(
    ("column", "dtype"),
    [
        ([[1], [], (2, 2**40)], "int64"),
        ([[1], [2.5]], "float64"),
        ([[1], [True]], "int64"),
        ([[1], [2**63]], "uint64"),
        ([[1], np.int8([2])], "int64"),
        ([[1], range(2)], "int64"),
    ],
    ids=str,
)
def test_lists_that_begin_with_an_integer_take_the_dtype_of_all_their_values(column, dtype):
    rows = fb.DataSet.open({"x": column}).column("x")
    assert (rows.dtype, rows.tolist()) == (dtype, list(map(list, column)))


def test_aligned_is_no_dict():
    with pytest.raises(TypeError, match="aligned must be a list of column names"):
        fb.DataSet.open({"x": [[1]], "y": [[2]]}, aligned={"y": False})


def test_other_bad_sources_are_named():
    loop = []
    loop.append(loop)
    for source, message in [
        ({"a": [1], "b": [1, 2]}, "column 'b' has 2 rows, but column 'a' has 1"),
        ([{"a": 1}, {"a": 1, "b": 2}], "row 1 has the key 'b', but row 0 has not"),
        ([{"a": 1}, 2], "item 1 is of type int"),
        ({"a": "text"}, "column 'a' must be a sequence"),
        ({"a": [loop]}, "column 'a'.*contains itself"),
        ({"a": [10**30]}, "column 'a'.*64 bits"),
        ({0: [1]}, "name must be a string"),
        ({"*a": [1]}, "column of paths"),
        (pa.table([[1], [2]], ["a", "a"]), "2 columns named 'a'"),
        (pa.array([1]), "source must be a corpus .* not Int64Array"),
        (frame({"a": [1, 2, 3]})["a"], "source must be a corpus .* not Series"),
        ({}, "at least one column"),
        ([], "empty list"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            fb.DataSet.open(source)
    with pytest.raises(KeyError, match="no column 'z'"):
        fb.DataSet.open(COLUMNS, length_key="z")


def test_numeric_and_list_columns_are_borrowed():
    values, labels = np.arange(6, dtype=np.uint16), np.arange(3)
    table = pa.table({"x": pa.LargeListArray.from_arrays([0, 1, 3, 6], values), "y": labels})
    train, _ = fb.DataSet.open(table).split(0.7, 0.3)
    assert np.shares_memory(train.column("x")[1], values)
    assert np.shares_memory(train.data["y"], labels)


def test_a_type_that_fixes_the_shape_is_stacked():
    images = np.arange(12, dtype=np.float32).reshape(3, 2, 2)
    table = pa.table({
        "image": pa.FixedShapeTensorArray.from_numpy_ndarray(images),
        "pair": pa.array([[1, 2]] * 3, pa.list_(pa.int8(), 2)),
        "steps": pa.array([[[1, 2]], [], []], pa.list_(pa.list_(pa.float32(), 2))),
        "class": pa.array(["a", "b", "a"]).dictionary_encode(),
    })  # fmt: skip
    batch = fb.DataSet.open(table).collate([2, 1], multiple_of=4)
    assert list(batch) == ["image", "pair", "steps", "class", "steps_lengths"]
    assert np.array_equal(batch["image"], images[[2, 1]])
    assert (batch["pair"].shape, batch["steps"].shape) == ((2, 2), (2, 0, 2))
    assert batch["class"] == ["a", "b"]


@given(st.data(), st.sampled_from([pa.list_, pa.large_list]))
def test_nested_arrow_lists_in_any_chunks_come_as_pythons_do(data, lists):
    words = st.lists(st.integers(0, 9), max_size=3)
    rows = [[[[1]]], *data.draw(st.lists(st.lists(st.lists(words, max_size=3), max_size=3)))]
    column, cut = (
        pa.array(rows, lists(lists(lists(pa.int8())))),
        data.draw(st.integers(0, len(rows))),
    )
    ds = fb.DataSet.open({"x": pa.chunked_array([column[:cut], column[:0], column[cut:]])})
    positions = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1)))
    options = {"masks": True, "fill": -300, "multiple_of": 2, "side": "left"}
    expected = fb.DataSet({"x": rows}, "").collate(positions, **options)
    for each in (ds, pickle.loads(pickle.dumps(ds))):
        batch = each.collate(positions, **options)
        assert plain(batch) == plain(expected) and batch["x"].dtype == np.int64


def test_a_fault_in_nested_arrow_lists_is_named():
    ds = fb.DataSet.open(chunked({"x": [[[1]], [[2], [300, 4]]]}))
    with pytest.raises(ValueError, match="column 'x': row 1 has the value 300"):
        ds.collate([1], dtype="int8")
    with pytest.raises(ValueError, match="column 'x': row 1 has a list of 2 items"):
        ds.collate([1], length=(None, 1))


def test_pandas_own_dtypes_are_read():
    pd = pytest.importorskip("pandas")
    times = pd.date_range("2021-03-01", periods=2, tz="Asia/Tokyo")
    table = pd.DataFrame({"n": pd.array([1, 2], "Int8"), "c": pd.Categorical([*"ab"]), "t": times})
    assert plain(fb.DataSet.open(table).collate()) == {"n": [1, 2], "c": [*"ab"], "t": [*times]}


def test_polars_categories_come_as_strings():
    pl = pytest.importorskip("polars")
    table = polars({"c": [*"aba"], "e": [*"bba"]}).cast(
        {"c": pl.Categorical, "e": pl.Enum([*"ab"])}
    )
    assert fb.DataSet.open(table).collate() == {"c": [*"aba"], "e": [*"bba"]}


def write_corpus(path, rows, dtype):
    with fb.CorpusWriter(path, dtype=dtype) as writer:
        writer.append(rows)
    return path


def test_corpora_open_end_to_end_and_pickle_as_their_paths(tmp_path):
    first = write_corpus(tmp_path / "a", [[1] * 50_000, [2]], "uint16")
    second = write_corpus(tmp_path / "b", [[70_000]], "int32")
    for source, last in [(str(first), 2), ([fb.Corpus.open(first), second], 70_000)]:
        _, part = fb.DataSet.open(source).split(0.5, 0.5)
        stored = pickle.dumps(part.loader(1))
        assert len(stored) < 5000
        tokens = list(pickle.loads(stored))[-1][part.length_key]
        assert (tokens.tolist(), tokens.dtype) == ([[last]], np.int64)


def prepared(path, rows):
    return fb.prepare(rows, path, field="ids", keep=list(rows[0])[1:], workers=1)


def test_what_prepare_kept_comes_beside_the_tokens(tmp_path):
    rows = [
        {"ids": [1, 2], "label": 0, "weight": 0.5, "good": True, "name": "é", "tags": [5, 6]},
        {"ids": [3], "label": 200, "weight": 1.5, "good": False, "name": "", "tags": [7]},
        {"ids": [70_000], "label": -1, "weight": 2, "good": True, "name": "b", "tags": [-8]},
    ]
    first, second = prepared(tmp_path / "a", rows[:2]), prepared(tmp_path / "b", rows[2:])
    assert (fb.DataSet.open(first).column("label") - 1).tolist() == [-1, 199]
    ds = pickle.loads(pickle.dumps(fb.DataSet.open([first, second.path])))
    assert [plain(row) for row in ds] == rows
    (batch,) = ds.select([2, 0]).loader(max_tokens=3, packed=True, buffer=2)
    assert plain(batch) == {
        "ids": [[1, 2, 70_000]], "label": [0, -1], "weight": [0.5, 2.0], "good": [True, True],
        "name": ["é", "b"], "tags": [[5, 6, -8]], "position_ids": [[0, 1, 0]],
        "segment_ids": [[1, 1, 2]], "cu_seqlens": [0, 2, 3],
    }  # fmt: skip
    assert ds.encode("name", {"b": 1}, unknown=0).collate()["name"].tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"y": "a"}, "column 'y': it holds text in one corpus and numbers in another"),
        ({"y": [1]}, "column 'y': it holds lists in one corpus and single values in another"),
        ({"y": 0.5}, "column 'y': row 0 has the value 9007199254740993, which float64 cannot"),
        ({"z": 1}, r"has the columns \['ids', 'z'\], but .* has \['ids', 'y'\]"),
    ],
)
def test_corpora_that_disagree_are_named(tmp_path, other, message):
    first = prepared(tmp_path / "a", [{"ids": [1], "y": 2**53 + 1}])
    with pytest.raises((TypeError, ValueError), match=message):
        fb.DataSet.open([first, prepared(tmp_path / "b", [{"ids": [1]} | other])]).collate()


def test_only_the_subclass_is_a_sequence():
    classic = fb.DataSet({"*x": [[1], [0]], "y": [5, 6]}, "dev", {"x": "ab"})
    assert np.array([classic, classic]).shape == (2,)
    view = classic.select([1, 0])
    assert (len(view), view[-1], list(view[:1])) == (2, {"x": "b", "y": 5}, [{"x": "a", "y": 6}])
    assert view.select([]) and not len(view.select([]))
    with pytest.raises(IndexError, match="row 2 is out of range"):
        view[2]
    with pytest.raises(TypeError, match="column\\('y'\\)"):
        view["y"]


@given(st.data(), st.sampled_from([range(9), range(8, 0, -2), [3, -1, 3, 0], np.array([5, 1, 2])]))
def test_select_and_take_count_among_the_valid_rows(data, valid):
    ds, size = fb.DataSet({"x": list(range(9))}, "train", valid_idxs=valid), len(valid)
    position = st.integers(-size, size - 1)
    choice = data.draw(
        st.lists(position)
        | st.slices(size)
        | st.builds(range, position, position, st.sampled_from([1, 2, -1]))
        | st.lists(st.booleans(), min_size=size, max_size=size)
    )
    chosen = np.arange(size)[list(choice) if isinstance(choice, range) else choice]
    expected = (np.array(valid)[chosen] % 9).tolist()
    assert [row["x"] for row in ds.select(choice)] == expected
    assert ds.take(chosen).data["x"] == ds.collate(chosen)["x"].tolist() == expected


def test_positions_stop_at_num_examples():
    ds = fb.DataSet({"x": [1, 2, 3]}, "train")
    ds.num_examples = 2
    assert ds.collate([-1])["x"].tolist() == [2]
    for call in (ds.select, ds.take, ds.collate):
        with pytest.raises(IndexError, match="2 is out of range"):
            call([2])


@given(st.lists(st.integers(-20, 19), min_size=1), st.none() | st.integers(0, 9))
def test_the_parts_of_a_split_share_no_row_and_lose_none(valid, seed):
    valid = [*valid, 0, 1, 2, 3]
    ds = fb.DataSet({"x": range(20)}, "train", valid_idxs=valid)
    parts = [[row["x"] for row in part] for part in ds.split(0.5, 0.25, 0.25, seed=seed)]
    assert parts == [[row % 20 for row in valid if row % 20 in part] for part in parts]
    assert sorted(row for part in parts for row in part) == sorted(row % 20 for row in valid)


def test_a_seed_gives_its_split():
    ds = fb.DataSet.open({"x": range(10)})
    assert [part.valid_idxs for part in ds.split(0.7, 0.3)] == [range(7), range(7, 10)]
    assert ds.split(0.7, 0.3, seed=1)[1].valid_idxs.tolist() == sorted(fb.permutation(10, 1)[7:])
    with pytest.raises(ValueError, match="part 1 of the split would be empty"):
        ds.split(0.99, 0.01)
    with pytest.raises(ValueError, match="must sum to 1"):
        ds.split(0.8)


def test_the_parts_of_a_split_code_the_text_of_their_windows_alike():
    train, test = fb.DataSet.open({"x": [[1], [2]], "y": ["walk", "run"]}).split(0.5, 0.5)
    codes = [part.windows("x", 1, labels="y").take([0])[1].item() for part in (train, test)]
    assert codes == [1, 0]
    given = {"labels": ["walk", "run"]}
    assert train.windows("x", 1, labels="y", categories=given).categories == given


def test_an_unshuffled_split_lists_no_row():
    ds = fb.DataSet.open({"y": np.broadcast_to(7, 10**12)})
    _, last = ds.split(0.9, 0.1)
    assert last.collate([-1], index="at")["at"].tolist() == [10**11 - 1]


def test_a_view_obeys_a_subclass():
    class Doubled(fb.DataSet):
        def get_by_idxs(self, idxs):
            return {"x": [row * 2 for row in super().get_by_idxs(idxs)["x"]]}

        def _sort_key(self, idx):
            return 10 - idx

    view = Doubled({"x": [[1], [2], [3]]}, "train").select([2, 0])
    assert (view[0], view.lengths().tolist()) == ({"x": [3, 3]}, [8, 10])
    assert view.collate()["x"].tolist() == [[3, 3], [1, 1]]


def test_iter_plan_takes_a_sampler_or_any_batches():
    ds = fb.DataSet({"x": "abcd"}, "train", valid_idxs=[3, 2, 1])
    sampler = fb.BatchSampler(fb.group, 3, seed=None, batch_size=2)
    for batches in (sampler, iter([[0, 1], np.array([-1])])):
        pairs = [(idxs, batch.data["x"]) for idxs, batch in ds.iter_plan(batches)]
        assert pairs == [((3, 2), ["d", "c"]), ((1,), ["b"])]
    assert sampler.epoch == 1


@pytest.mark.parametrize(
    "call",
    [
        fb.pad,
        fb.flatten,
        fb.Ragged.from_rows,
    ],
)
def test_a_set_in_place_of_rows_is_pointed_to_its_column(call):
    with pytest.raises(TypeError, match=r"not a DataSet; pass its column\(key\)"):
        call(fb.DataSet.open({"ids": [[1, 2, 3], [4]]}))
