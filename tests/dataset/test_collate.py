"""`DataSet.collate`, `truncate` and `encode`."""

import copy
import gc
import json
import pickle
import sys
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.dataset.test_open import plain
from tests.reference import leaves

DATA = {"x": [[1, 2], [3], [4, 5, 6]], "t": [[7], [8], [9]], "m": [[True] * n for n in (2, 1, 3)],
        "y": [0, 1, 2], "id": ["a", "b", "c"]}  # fmt: skip


class OnDemand(fb.Data):
    def get_size(self):
        return 3

    def get_one(self, idx):
        assert type(idx) is int
        return {key: column[idx] for key, column in DATA.items()}


@pytest.fixture(params=["opened", "classic", "on demand"])
def ds(request):
    if request.param == "opened":
        return fb.DataSet.open(DATA, length_key="x")
    return fb.DataSet(DATA if request.param == "classic" else OnDemand(), "train", length_key="x")


def test_columns_come_in_their_order_and_added_arrays_last(ds):
    batch = ds.collate([-2, 0], keys=["id", "y", "x"], masks=True, index="at", side="left", fill=9)
    assert list(plain(batch).items()) == [
        ("x", [[9, 3], [1, 2]]),
        ("y", [1, 0]),
        ("id", ["b", "a"]),
        ("x_lengths", [1, 2]),
        ("x_mask", [[False, True], [True, True]]),
        ("at", [1, 0]),
    ]


def test_options_go_by_column_and_num_rows_adds_empty_rows(ds):
    options = {"fill": {"y": -100, "x": 5}, "dtype": {"x": "int32"}, "length": {"x": 3}}
    batch = ds.collate([1], num_rows=2, index="at", multiple_of={"t": 2}, **options)
    assert plain(batch) == {
        "x": [[3, 5, 5], [5, 5, 5]], "t": [[8, 0], [0, 0]], "m": [[True], [False]], "y": [1, -100],
        "id": ["b", None], "x_lengths": [1, 0], "t_lengths": [1, 0], "m_lengths": [1, 0],
        "at": [1, -1],
    }  # fmt: skip
    assert (batch["x"].dtype, batch["t"].dtype) == (np.int32, np.int64)
    assert ds.collate([], num_rows=1, length=2)["x"].tolist() == [[0, 0]]


def test_packed_columns_are_those_as_long_in_every_row(ds):
    assert plain(ds.collate([1, 0], packed=True, length=4, fill=50_000)) == {
        "x": [[3, 1, 2, 50_000]], "t": [[8], [7]], "m": [[True, True, True, False]], "y": [1, 0],
        "id": ["b", "a"], "t_lengths": [1, 1], "position_ids": [[0, 0, 1, 0]],
        "segment_ids": [[1, 2, 2, 0]], "cu_seqlens": [0, 1, 3, 4],
    }  # fmt: skip
    assert "t_lengths" in ds.collate([1], packed=True)  # though in this batch it is as long
    batch = ds.collate([2], packed=True, multiple_of=2, num_rows=2)
    assert (batch["cu_seqlens"].tolist(), batch["y"].tolist()) == ([0, 3, 4, 4], [2, 0])


def test_a_plan_of_packs_gives_a_line_for_each(ds):
    assert ds.collate(fb.pack(ds.lengths("x"), 4), packed=True)["x"].shape == (2, 4)
    assert ds.collate(fb.group(3, 2), packed=True)["x"].tolist() == [[1, 2, 3], [4, 5, 6]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"keys": ["z"]}, "no column 'z'; the columns are"),
        ({"fill": {"z": 0}}, "in fill, there is no column 'z'"),
        ({"index": "y"}, "column 'y' and index= would both come as 'y'"),
        ({"index": "x_lengths"}, "the lengths of column 'x' and index="),
        ({"length": 2}, "column 'x': row 2 has 3 tokens, more than length=2"),
        ({"num_rows": 2}, "3 rows, more than num_rows=2"),
        ({"dtype": {"y": bool}}, "column 'y': row 2 has the value 2"),
        ({"fill": 0.5}, "column 'x': fill has the value 0.5"),
        ({"packed": True, "keys": ["t"]}, "none of \\['t'\\] is the length_key column"),
        ({"packed": True, "length": 5}, "column 'x': .*6 tokens, more than length=5"),
    ],
)
def test_a_bad_option_is_named(ds, options, message):
    with pytest.raises((KeyError, ValueError), match=message):
        ds.collate(**options)


def test_a_column_that_clashes_with_an_added_array_is_named():
    ds = fb.DataSet.open(
        {"x": [[1]], "x_mask": [[1]], "segment_ids": [0]}, length_key="x", aligned=[]
    )
    assert len(ds.collate()) == 5
    for options in ({"masks": True}, {"packed": True}):
        with pytest.raises(ValueError, match="would both come as"):
            ds.collate(**options)
    with pytest.raises(ValueError, match="column '\\*x' and column 'x'"):
        fb.DataSet({"*x": [[0]], "x": [[2]]}, "train", {"x": [[1]]}).collate()


def test_the_whole_column_decides_the_type_and_edits_are_seen():
    data = {"y": [1, 2.5], "steps": [[], np.ones((1, 3), np.float32)], "q": ["a", "b"]}
    ds = fb.DataSet(data, "train")
    for batch in (ds.collate([0], length=2), ds.select([0]).collate(length=2)):
        assert batch["y"].dtype == np.float64
        assert (batch["steps"].shape, batch["steps"].dtype) == ((1, 2, 3), np.float32)
    data["q"][:] = [[1], [2]]
    data["y"] = [1, 2]
    assert (ds.collate()["q"].tolist(), ds.collate()["y"].dtype) == ([[1], [2]], np.int64)


def test_a_null_matters_only_in_a_valid_row():
    data = {"y": [1, None, 2]}
    assert fb.DataSet(data, "train", valid_idxs=[2, 0]).collate()["y"].tolist() == [2, 1]
    ds = fb.DataSet(data, "train", valid_idxs=[2, 0, 1])
    for read in (lambda: ds.collate([2]), lambda: ds.loader(1)):
        with pytest.raises(ValueError, match="column 'y' has a null in row 1"):
            read()
    data["y"][1] = 7
    assert ds.collate()["y"].tolist() == [2, 1, 7]


def test_paths_are_followed_in_a_set_and_in_its_batches():
    ds = fb.DataSet({"*x": [[0, 1], [0, 0]]}, "train", {"x": [[[[1], [2, 3]], [[4]]]]})
    expected = {"x": [[[4, 0], [0, 0]], [[1, 0], [2, 3]]], "x_lengths": [1, 2]}
    assert plain(ds.collate()) == plain(ds.take([0, 1]).collate()) == expected
    assert ds.collate(keys="x", length=(3, 4), fill={"x": 1})["x"].shape == (2, 3, 4)


def test_a_batch_runs_no_python_for_each_row():
    pa = pytest.importorskip("pyarrow")
    data = {key: column * 100 for key, column in {**DATA, "n": [[[1]], [], [[2, 3]]]}.items()}

    def calls(ds, rows):
        events, positions = [], list(range(rows))
        gc.disable()  # a collection runs callbacks and finalizers, which would be counted
        try:
            sys.setprofile(lambda *event: events.append(event))
            ds.collate(positions)
        finally:
            sys.setprofile(None)
            gc.enable()
        return len(events)

    for ds in (fb.DataSet(data, "train"), fb.DataSet.open(data), fb.DataSet.open(pa.table(data))):
        ds.collate()
        assert calls(ds, 300) < calls(ds, 30) + 30


@pytest.mark.parametrize(("keep", "x"), [("start", [4, 5]), ("end", [5, 6])])
def test_truncate_cuts_the_columns_that_are_as_long_together(ds, keep, x):
    short = ds.select([2, 1]).truncate(2, keep)
    assert [plain(row) for row in short] == [
        {"x": x, "t": [9], "m": [True, True], "y": 2, "id": "c"},
        {"x": [3], "t": [8], "m": [True], "y": 1, "id": "b"},
    ]
    assert short.collate(packed=True)["m"].shape == (1, 3)
    assert ds.lengths("x").tolist() == [2, 1, 3]


def test_truncate_copies_no_token_and_follows_paths():
    ds = fb.DataSet.open({"x": [[1, 2], [3]], "other": [[1, 2, 3]] * 2}, length_key="x")
    assert np.shares_memory(ds.truncate(1)[0]["x"], ds[0]["x"])
    assert ds.truncate(1).lengths("other").tolist() == [3, 3]
    ds = fb.DataSet({"*p": [[0]]}, "", {"p": [[[1, 2], [3]]]}, length_key="p")
    for whole in (ds, ds.take([0])):
        assert list(whole.truncate(1)) == [{"p": [[1, 2]]}]
    with pytest.raises(ValueError, match="truncate needs a column of numeric rows"):
        fb.DataSet.open({"words": [["a"]]}).truncate(1)


@pytest.mark.parametrize("in_arrow", [False, True])
@pytest.mark.parametrize("length_key", [None, "words"])
def test_truncate_keeps_words_beside_their_tags(in_arrow, length_key):
    table = {"words": [["a", "b", "c"]], "tags": [[1, 2, 3]], "id": ["xyz"], "answers": [["a"] * 4]}
    source = pytest.importorskip("pyarrow").table(table) if in_arrow else table
    (row,) = fb.DataSet.open(source, length_key=length_key, aligned=["words", "tags"]).truncate(
        2, "end"
    )
    assert plain(row) == {"words": ["b", "c"], "tags": [2, 3], "id": "xyz", "answers": ["a"] * 4}


def test_a_worker_is_sent_only_the_columns_that_it_reads():
    data = {"x": [[1], [2]], "text": ["unread"] * 2, "*p": [[0], [0]]}
    loader = fb.DataSet(data, "", {"p": ["unread too"]}).loader(2, keys=["x"])
    sent = pickle.dumps(loader.fetch)
    assert b"unread" not in sent and pickle.loads(sent)([1])["x"].tolist() == [[2]]


WORDS = st.sampled_from([*"abcdé", "ab", ""])


@given(st.data(), st.integers(0, 3), st.sampled_from([list, tuple]))
def test_encode_agrees_with_the_reference(data, depth, container):
    row = WORDS
    for _ in range(depth):
        row = st.lists(row, max_size=3).map(container)
    rows, ids = (
        data.draw(st.lists(row, min_size=1, max_size=5)),
        {"a": 1, "b": 2, "c": 2**40, "é": 3, "ab": 4},
    )
    expected, before = leaves.encode(rows, ids, -5), copy.deepcopy(rows)
    paths = [[0, number] for number in range(len(rows))]
    for ds in (fb.DataSet({"x": rows}, ""), fb.DataSet({"*x": paths}, "", {"x": [rows]})):
        encoded = [plain(row)["x"] for row in ds.encode("x", ids, unknown=-5)]
        assert json.loads(json.dumps(encoded)) == expected  # tuples as lists
    assert rows == before


@given(st.lists(st.recursive(WORDS | st.integers() | st.none(), st.lists, max_leaves=6)))
def test_survey_agrees_with_the_reference(rows):
    from fastbatch._core import survey

    assert survey(rows) == leaves.survey(rows)


def test_a_shared_value_is_encoded_once():
    paragraph = [["a"], ["a", "a"]]
    ds = fb.DataSet({"*x": [["k"], ["k"]], "p": [paragraph] * 2}, "dev", {"x": {"k": paragraph}})
    first, second = ds.encode("*x", {"a": 1}).encode("p", {"a": 1})
    assert first["x"] is second["x"] and first["p"] is second["p"]
    assert first["x"] == [(1,), (1, 1)] and ds.shared["x"]["k"] is paragraph


def test_equal_words_share_their_ids_and_others_never_do():
    words = [list(str(number % 40_000)) for number in range(50_000)]  # more than are remembered
    ids = {digit: 1000 + int(digit) for digit in "0123456789"}
    (row,) = fb.DataSet({"x": [[*words, words[-1].copy()]]}, "").encode("x", ids)
    assert row["x"][:-1] == [tuple(map(ids.get, word)) for word in words]
    assert row["x"][-1] is row["x"][-2]


def test_words_that_differ_in_one_character_or_in_length_get_their_own_ids():
    ids = {"\0": 1, "a": 2, "\x7f": 3, "é": 4}
    words = [
        [*"a" * size, last, *"a" * more] for size in range(19) for more in (0, 8) for last in ids
    ]
    words += [["\0"] * size for size in range(19)]
    (row,) = fb.DataSet({"x": [copy.deepcopy(words) + words]}, "").encode("x", ids)
    assert list(map(list, row["x"])) == leaves.encode(words * 2, ids, None)


def test_encode_names_what_it_cannot_look_up_in_a_valid_row():
    ids = defaultdict(int, a=1)
    rows = [["a"], ["a", "zebra"], None, [3]]
    paths = {"*x": [[number] for number in range(4)]}
    for ds in (fb.DataSet({"x": rows}, ""), fb.DataSet(paths, "", {"x": rows})):
        assert ds.select([0]).encode("x", ids).collate()["x"].tolist() == [[1]]
        with pytest.raises(KeyError, match="'zebra' in row 1, which is not in the vocabulary"):
            ds.encode("x", ids)
        with pytest.raises(ValueError, match="null in row 2"):
            ds.encode("x", ids, unknown=0)
        with pytest.raises(TypeError, match=r"must hold strings .* row 3 holds 3"):
            ds.select([3]).encode("x", ids)
    assert ids == {"a": 1}


@pytest.mark.parametrize("words", [[["a"] * 6] * 4, [[["a"]] * 6] * 4], ids=["flat", "nested"])
def test_encode_decides_the_default_length_key_anew(words):
    table, ids = {"name": ["a"] * 4, "words": words, "labels": [[0, 1]] * 4}, {"a": 1}
    ds = fb.DataSet.open(table).select(range(4))
    assert ds.length_key is None
    ds = ds.encode("words", ids).encode("name", ids)
    assert ds.lengths().tolist() == [6] * 4
    assert [batch["words"].size for batch in ds.loader(max_tokens=12)] == [12, 12]
    assert fb.DataSet.open(table, length_key="labels").encode("words", ids).length_key == "labels"
    texts = fb.DataSet.open({"s": words, "t": words})
    assert texts.encode("t", ids).length_key == "t"
    assert texts.encode("t", ids).encode("s", ids).length_key is None


def test_encoded_columns_are_typed_as_open_would():
    pa = pytest.importorskip("pyarrow")
    ds = fb.DataSet.open(pa.table({"words": [["a", "b"], []], "label": ["b", "a"]}))
    ds = ds.encode("words", {"a": 1, "b": 2}).encode("label", {"a": np.int8(0), "b": 1})
    assert (ds.length_key, ds.column("label").tolist()) == ("words", [1, 0])
    assert fb.DataSet(OnDemand(), "").encode("id", {"a": 3, "b": 4, "c": 5})[2]["id"] == 5
