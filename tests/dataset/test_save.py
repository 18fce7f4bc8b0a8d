"""A saved view opens as the same batches, or nothing is written."""

import datetime
import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.dataset import saving
from tests.store.stores import FIXTURES, signed, skip_fsync, snapshot

open_set = fb.DataSet.open


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    skip_fsync(monkeypatch)


def every_kind():
    """The columns of the stored fixture of version 3."""
    return {
        "id": ["a", "", "ü\0", "007"],
        "input_ids": [[1, 2, 3], [], [70000], [4, 5]],
        "words": [["x", "y", "z"], [], ["w"], ["u", "v"]],
        "frames": [np.full((n, 2), n, np.float16) for n in (1, 4, 0, 3)],
        "nested": [[[1], [2, 3]], [[7]], [], [[4], [], [5], [6]]],
        "deep": [[[[1.5], []]], [[], [[2.5, 3.5]]], [], []],
        "image": np.arange(24, dtype=np.uint8).reshape(4, 2, 3),
        "vector": np.arange(8, dtype=np.float32).reshape(4, 2),
        "large": np.array([0, 1, 2**62, 3], np.uint64),
        "flag": [True, False, True, True],
        "meta": [{"a": [1, None]}, {"b": "é"}, {}, {"a": {"b": 1.5}}],
    }


def plain(batch):
    return [
        (name, (v.dtype, v.shape, v.tolist()) if isinstance(v, np.ndarray) else v)
        for name, v in batch.items()
    ]


def assert_same(one, other, **options):
    assert len(one) == len(other)
    assert list(map(plain, one.loader(3, **options))) == list(
        map(plain, other.loader(3, **options))
    )


def saved(ds, path, **options):
    ds.save(path, **options)
    fb.Corpus.open(path).verify()
    return open_set(path)


@settings(max_examples=15)
@given(st.lists(st.integers(-4, 3), max_size=9))
def test_any_selection_keeps_every_kind_of_column(tmp_path_factory, positions):
    view = open_set(every_kind()).select(positions)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(saving, "_COPIED_AT_ONCE", 2)
        copy = saved(view, tmp_path_factory.mktemp("saved"))
    assert_same(view, copy)
    assert_same(view, copy, packed=True)
    assert_same(view, pickle.loads(pickle.dumps(copy)))
    numeric = {name: kind for name, kind in view.columns.items() if kind.shape and name != "words"}
    assert numeric.items() <= copy.columns.items()


@pytest.mark.parametrize(
    "derive",
    [
        lambda ds: ds.truncate(2),
        lambda ds: ds.truncate({"nested": 1, "input_ids": 2}, keep_last=1),
        lambda ds: ds.chunk(2, overlap=1),
        lambda ds: ds + ds[::-1],
        lambda ds: ds.encode("words", {"x": 2}, unknown=1),
    ],
)
def test_derived_sets_are_saved_from_memory_and_from_a_corpus(tmp_path, derive):
    ds = open_set(every_kind())
    for number, source in enumerate([ds, saved(ds, tmp_path / "whole")]):
        assert_same(derive(ds), saved(derive(source), tmp_path / str(number)))


def test_every_kind_of_column_spans_shards(tmp_path, monkeypatch):
    monkeypatch.setitem(fb.CorpusWriter.__init__.__kwdefaults__, "shard_bytes", 1)
    ds = open_set(every_kind())
    assert_same(ds, saved(ds, tmp_path), seed=0)
    assert fb.Corpus.open(tmp_path).shard_count == 4


def test_an_arrow_table_is_saved(tmp_path):
    pa = pytest.importorskip("pyarrow")
    names = ("id", "input_ids", "words", "nested", "flag")
    table = pa.table({name: every_kind()[name] for name in names})
    view = open_set(pa.Table.from_batches(table.to_batches(3))).select([3, 0, 2])
    assert_same(view, saved(view, tmp_path))


def test_the_stored_fixture_opens():
    corpus = fb.Corpus.open(FIXTURES / "corpus_v3_saved")
    corpus.verify()
    given, ds = every_kind(), open_set(every_kind())
    assert_same(ds, open_set(corpus))
    assert_same(ds + ds, open_set([corpus, corpus]))
    assert (len(corpus), corpus.rows.tolist()) == (4, given["input_ids"])
    assert list(corpus.columns) == list(given)
    for name in ("id", "words", "nested", "deep", "flag", "meta"):
        assert corpus.columns[name].tolist() == given[name]
    assert np.array_equal(corpus.columns["image"], given["image"])


def every_time():
    """The columns of the stored fixture of times."""
    noon, east = datetime.datetime(2024, 2, 29, 12, 0, 0, 5), datetime.timedelta(hours=5.5)
    return {
        "day": [datetime.date(1, 1, 1), noon.date()],
        "zoned": [noon.replace(tzinfo=datetime.timezone(east))] * 2,
        "exact": np.array([1, -(2**62)], "datetime64[ns]"),
        "events": [[], [noon, noon + east]],
    }


def test_times_keep_their_type_and_value(tmp_path):
    ds = open_set(every_time())
    for copy in (saved(ds, tmp_path), open_set(FIXTURES / "corpus_v3_times")):
        assert repr(list(copy)) == repr(list(ds))
        assert copy.columns == ds.columns


def test_an_event_log_is_saved(tmp_path):
    pytest.importorskip("pyarrow")
    times = ["2024-01-02 10:00:00Z", "2024-01-01 09:00:00Z", "2024-01-01 08:00:00Z"]
    log = open_set({"user": list("aba"), "item": [7, 8, 9], "at": times}, by="user", time="at")
    assert_same(log.truncate(1, "end"), saved(log, tmp_path).truncate(1, "end"))


def test_nanoseconds_are_not_dropped(tmp_path):
    pandas = pytest.importorskip("pandas")
    with pytest.raises(TypeError, match="row 1 holds a time with nanoseconds"):
        open_set({"at": [pandas.Timestamp(1000), pandas.Timestamp(1001)]}).save(tmp_path)


def test_the_pieces_of_a_row_stay_in_one_part_after_saving(tmp_path):
    pieces = open_set({"x": [[row] * 6 for row in range(8)]}).chunk(2)
    copy = saved(pieces, tmp_path)
    for before, after in zip(pieces.split(0.5, 0.5, seed=0), copy.split(0.5, 0.5, seed=0)):
        assert_same(before, after)
    for ds in (pieces, copy):
        for by in ("x", ["origin", "start"]):
            with pytest.raises(ValueError, match="call split before chunk"):
                ds.split(0.5, 0.5, by=by)


def test_a_nested_column_without_its_lengths_is_damage(tmp_path):
    open_set({"x": [[[1], [2]]]}).save(tmp_path)
    content = json.loads((tmp_path / "manifest.json").read_text())
    del content["columns"][1]["holds"]
    (tmp_path / "manifest.json").write_bytes(signed(content))
    with pytest.raises(ValueError, match="must follow each nested column"):
        fb.Corpus.open(tmp_path)


@pytest.mark.parametrize(
    ("columns", "version"),
    [({"x": [[1]]}, 1), ({"x": [[1]], "y": [1], "z": ["a"]}, 2), ({"y": [1], "x": [[1]]}, 3)],
)
def test_the_lowest_version_is_written(tmp_path, columns, version):
    open_set(columns).save(tmp_path)
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == version


def test_a_part_keeps_what_the_whole_table_showed(tmp_path):
    columns = {"src": [[1, 2], [3], [4]], "tgt": [[5, 6], [7, 8], [9, 9]], "t": [[1, 1], [1], [1]]}
    view = open_set(columns, length_key="src")[:1]
    copy = saved(view, tmp_path)
    assert copy.length_key == "src"
    assert_same(view.truncate(1), copy.truncate(1))
    assert open_set(tmp_path, length_key="tgt").length_key == "tgt"
    assert open_set(tmp_path, columns="tgt").length_key == "tgt"


def test_paths_are_followed_and_a_data_is_fetched(tmp_path):
    class Rows(fb.Data):
        def get_size(self):
            return 600

        def get_one(self, idx):
            return {"x": [idx] * (idx % 3 + 1), "name": str(idx), "y": idx / 2}

    paths = fb.DataSet({"*x": [[1], [0]]}, "dev", {"x": [[7], [8, 9]]}).select([0, 1])
    assert saved(paths, tmp_path / "paths").column("x").tolist() == [[8, 9], [7]]
    view = fb.DataSet(Rows(), "dev").select(range(599, 0, -2))
    assert_same(view, saved(view, tmp_path / "data"))


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ([b"a", b"b"], "'bad' cannot be saved: row 0 holds a value of type bytes"),
        (["a", datetime.date(2020, 1, 1)], "row 1 holds a value of type date"),
        ([{"a": 1}, {1: 1}], "row 1 holds a dict with a key that is not text"),
        (["a", "\ud800"], "row 1 holds text that is not valid Unicode"),
        (np.array([1j, 2j]), "'bad' cannot be saved: it holds complex128"),
        (np.array([1, 2], "timedelta64[ns]"), "'bad' cannot be saved"),
        ([datetime.date(2020, 1, 1), "a"], "row 1 holds a value of type str among times"),
        ([[1], None], "'bad' has a null in row 1"),
        (["a", None], "'bad' has a null in row 1"),
    ],
)
def test_what_cannot_be_stored_is_refused_before_writing(tmp_path, monkeypatch, bad, message):
    monkeypatch.setattr(saving, "DescribedWriter", lambda *_, **__: pytest.fail("it wrote"))
    with pytest.raises((TypeError, ValueError), match=message):
        open_set({"input_ids": [[1], [2]], "bad": bad}).save(tmp_path)


def test_a_null_outside_the_view_does_no_harm(tmp_path):
    view = open_set({"x": [[1], None], "y": ["a", None]})[:1]
    assert_same(view, saved(view, tmp_path))


def test_saving_over_the_source_needs_overwrite_and_is_safe(tmp_path):
    view = saved(open_set(every_kind()), tmp_path)[::-1]
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        view.save(tmp_path)
    assert snapshot(tmp_path) == before
    assert_same(open_set(every_kind())[::-1], saved(view, tmp_path, overwrite=True))
    assert_same(open_set(every_kind())[::-1], view)


def test_the_tokenizers_record_is_kept(tmp_path):
    pytest.importorskip("tokenizers")
    from tests.preparing.tokenizers import families

    tokenizer = str(families.save(tmp_path / "tokenizer", families.FAMILIES["RoBERTa"]))
    texts = [{"text": "xyzxyzxyz"}, {"text": "x"}]
    marked, raw, with_eos = (
        open_set(fb.prepare(texts, tmp_path / name, field="text", workers=1, **options))
        for name, options in (
            ("marked", {"tokenizer": tokenizer}),
            ("raw", {"tokenizer": "bytes"}),
            ("eos", {"tokenizer": tokenizer, "eos": 7}),
        )
    )
    copy, raw_copy = saved(marked[::-1], tmp_path / "a"), saved(raw[::-1], tmp_path / "b")
    assert copy.truncate(4)[1]["text"].tolist()[3] == families.END
    assert len(copy + marked) == len(raw_copy + raw) == 4
    for one, other in ((copy, raw), (marked, raw_copy), (copy, raw_copy)):
        with pytest.raises(ValueError, match="different vocabularies"):
            one + other
    with pytest.raises(ValueError, match="pass keep_last="):
        saved(marked + with_eos, tmp_path / "c").truncate(4)


def test_memory_does_not_grow_with_the_rows(tmp_path):
    ds = open_set({"x": [np.zeros(50_000, np.int64)], "image": np.zeros((1, 100, 1000))})
    view = ds.select(np.zeros(100, np.int64))  # 120 MB
    tracemalloc.start()
    try:
        view.save(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


KILLED = """
import os, sys
import fastbatch as fb
left, replace = int(sys.argv[2]), os.replace
def counted(*paths):
    global left
    if (left := left - 1) < 0:
        os._exit(9)  # at once, with no cleaning up, as in a kill
    replace(*paths)
os.replace = counted
fb.DataSet.open({"x": [[2]] * 5}).save(sys.argv[1], overwrite=True)
"""


@pytest.mark.parametrize("has_old", [False, True])
def test_a_kill_at_any_rename_leaves_the_old_corpus_or_none(tmp_path, has_old):
    if has_old:
        open_set({"x": [[1]]}).save(tmp_path)
    for renames in range(20):
        command = [sys.executable, "-c", KILLED, str(tmp_path), str(renames)]
        if (status := subprocess.run(command, check=False).returncode) == 0:
            break
        assert status == 9
        if has_old:
            assert open_set(tmp_path).column("x").tolist() == [[1]]
        else:
            with pytest.raises(FileNotFoundError, match="unfinished"):
                open_set(tmp_path)
    assert renames > 3
    assert open_set(tmp_path).column("x").tolist() == [[2]] * 5
