"""Columns stay as their container holds them through views, sums, cuts and pickles."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.dataset import table
from fastbatch.tables.columns import Numbers

pa = pytest.importorskip("pyarrow")
open_set = fb.DataSet.open


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_sum_of_two_integer_dtypes_is_a_ragged():
    parts = [fb.Ragged.from_rows([[1, 2]], "uint16"), fb.Ragged.from_rows([[70_000]], "int32")]
    joined = (open_set({"x": parts[0]}) + open_set({"x": parts[1]})).data["x"]
    assert isinstance(joined, fb.Ragged)
    assert joined.tolist() == [[1, 2], [70_000]]


@pytest.mark.parametrize("name", ["loss_mask", "attention_mask", "labels", "seq_lengths"])
def test_a_sum_does_not_drop_what_describes_the_tokens(name):
    text = open_set({"input_ids": [[1, 2]]})
    with pytest.raises(ValueError, match=f"the left one has no column '{name}'"):
        text + open_set({"input_ids": [[3, 4]], name: [[1, 1]]})
    assert list((text + open_set({"input_ids": [[3]], "labels": [0]})).data) == ["input_ids"]


@pytest.mark.parametrize("container", [dict, pa.table])
def test_a_null_outside_the_valid_rows_does_not_stop_a_sum(container):
    left = open_set(container({"x": [[1, 2], None], "z": [1, None]})).select([0])
    batch = (left.truncate(1) + open_set({"x": [[5]], "z": [2]})).collate()
    assert (batch["x"].tolist(), batch["z"].tolist()) == ([[1], [5]], [1, 2])


def test_images_are_decoded_only_for_the_rows_that_are_read(monkeypatch):
    datasets, calls = pytest.importorskip("datasets"), []
    columns = {"x": [[1, 2, 3]] * 30, "image": [{"bytes": b"", "path": "a"}] * 30}
    source = datasets.Dataset(pa.table(columns)).cast_column("image", datasets.Image())
    monkeypatch.setattr(datasets.Image, "decode_example", lambda *_, **__: calls.append(1) or "a")
    ds = open_set(source)
    ds.truncate(2).collate([0])
    pickle.loads(pickle.dumps(ds)).collate([0])
    schema = table.table_of(ds).schema
    with pytest.raises(ValueError, match="length"):
        ds.collate([4], length=2)
    assert table.table_of(ds).schema is schema
    assert 2 <= len(calls) <= 3


def test_a_cut_column_takes_slices():
    words = open_set({"x": [[1, 2], [3]], "w": [["a", "b"], ["c"]]}).truncate(1).data["w"]
    assert (words[:1], words[::-1]) == ([["a"]], [["c"], ["a"]])


def test_a_column_added_after_truncate_is_judged_by_its_lengths():
    ds = open_set({"x": [[1, 2, 3], [4]]}).truncate(5)
    ds.data["tags"] = [[7, 8, 9], [6]]
    assert ds.truncate(2).collate(packed=True)["tags"].tolist() == [[7, 8, 6]]


@given(
    st.lists(st.lists(st.lists(st.lists(st.integers(0, 9), max_size=2), max_size=3), max_size=4)),
    st.integers(1, 3),
    st.sampled_from(["start", "end"]),
)
def test_nested_arrow_lists_are_cut_without_python_objects(rows, size, keep):
    rows = [*rows, [[[1]]]]
    wanted = [row[:size] if keep == "start" else row[-size:] for row in rows]
    ds = open_set(pa.table({"x": rows})).truncate(size, keep)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Numbers, "take", None)
        batch = next(iter(ds.loader(len(rows))))
    np.testing.assert_array_equal(batch["x"], open_set({"x": wanted}).collate()["x"])


def test_lists_beside_a_null_are_borrowed():
    values = np.arange(1_000_000)
    offsets = pa.array(np.arange(0, len(values) + 1, 1000), pa.int32())
    lists = pa.ListArray.from_arrays(offsets, values, mask=pa.array(np.arange(1000) == 1))
    ds = open_set(pa.table({"x": lists.slice(1)}))
    good = ds.select(range(1, 999))
    np.testing.assert_array_equal(next(iter(good.loader(1)))["x"], [values[2000:3000]])
    assert peak_bytes(lambda: (good.loader(1), good.truncate(900).loader(1))) < values.nbytes / 8
    with pytest.raises(ValueError, match="null in row 0"):
        ds.collate([0])


@pytest.mark.parametrize("entries", [[5, 6], [[5], [6, 7]]])
@pytest.mark.parametrize("step", [1, -1])
def test_each_chunk_of_a_dictionary_column_is_read_by_its_own_entries(entries, step):
    chunks = [pa.DictionaryArray.from_arrays([1, 0, 1], e) for e in (entries, entries[::step])]
    column = pa.chunked_array(chunks)
    ds = open_set(pa.table({"y": column}))
    wanted = open_set({"y": column.to_pylist()}).collate()["y"]
    for batch in (ds.collate(), next(iter(pickle.loads(pickle.dumps(ds.loader(6)))))):
        np.testing.assert_array_equal(batch["y"], wanted)
    assert (ds + ds).column("y").tolist() == column.to_pylist() * 2


def test_a_dictionary_column_is_borrowed():
    codes = np.ones(1_000_000, np.int8)
    source = pa.table({"y": pa.DictionaryArray.from_arrays(codes, [0.5, 1.5])})
    assert open_set(source).collate([0])["y"].tolist() == [1.5]
    before = pa.total_allocated_bytes()
    ds = open_set(source)
    assert pa.total_allocated_bytes() - before < codes.nbytes
    assert peak_bytes(lambda: (open_set(source), ds.collate([0]))) < codes.nbytes


def test_truncate_of_a_view_reads_the_bounds_of_no_other_pack():
    count = 200_000
    ids = fb.Ragged.from_lengths(np.ones(4 * count, np.int8), np.full(count, 4))
    bounds = fb.Ragged.from_lengths(np.full(2 * count, 2), np.full(count, 2))
    view = open_set({"input_ids": ids, "seq_lengths": bounds}).select([7])
    assert view.truncate(3).column("seq_lengths").tolist() == [[2, 1]]
    assert peak_bytes(lambda: view.truncate(3)) < count


def test_classic_batches_do_not_look_the_table_over(monkeypatch):
    ds = open_set({"x": [[1, 2], [3]], "y": [0, 1]})
    assert ds.length_key == "x"
    with monkeypatch.context() as patch:
        patch.setattr(table, "table_of", None)
        assert [batch.length_key for _, batch in ds.get_batches(1)] == ["x", "x"]
        assert ds._sort_key(0) == 2
    ds.data["input_ids"] = [[1], [2, 3]]
    assert ds.length_key == "input_ids"


def test_a_pickled_loader_holds_only_the_columns_that_it_reads():
    columns = {"input_ids": [[1, 2, 3], [4, 5]], "loss_mask": [[0, 0, 1], [0, 1]]}
    ds = open_set(columns | {"features": np.zeros((2, 100_000))})
    loader = ds.loader(2, keys=["input_ids"], causal_labels=True)
    stored = pickle.dumps(loader)
    assert len(stored) < 100_000
    copy = pickle.loads(stored)
    assert copy.state_dict() == loader.state_dict()
    assert list(copy.sampler.step_tokens(labels=True)) == [2]


def test_a_mixture_of_the_pieces_of_a_corpus_saves_its_state(tmp_path):
    (tmp_path / "a.txt").write_text("some words in a line\n" * 9)
    corpus = fb.prepare(tmp_path / "a.txt", tmp_path / "corpus", tokenizer="bytes")
    first, second = (fb.Mixture([corpus.rows.split(4)[0]], [1], 8).loader(2) for _ in range(2))
    batches = iter(first)
    next(batches)
    second.load_state_dict(first.state_dict())
    np.testing.assert_array_equal(next(iter(second))["input_ids"], next(batches)["input_ids"])
