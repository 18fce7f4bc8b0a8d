"""Columns of `keep=` as they read back, and version 2 of the format, which holds them.

`fixtures/corpus_v2` is what `prepare` made of `RECORDS` with `OPTIONS`, in two appends.
"""

import json
import pickle
import shutil

import numpy as np
import pytest

import fastbatch as fb
from tests.store.stores import FIXTURES, replace, signed

RECORDS = [
    {"text": "ab", "label": 1, "score": 1, "good": True, "id": "é", "spans": [0, 1]},
    {"text": "drop", "label": 0, "score": 0, "good": True, "id": "x", "spans": []},
    {"text": "", "label": 0, "score": 2, "good": False, "id": "", "spans": []},
    {"text": "c", "label": 300, "score": 0.5, "good": True, "id": "007", "spans": [-1]},
]
KEPT = ["label", "score", "good", "id", "spans"]
OPTIONS = {"keep": KEPT, "transform": lambda record: None if record["text"] == "drop" else record}


def check(corpus):
    corpus.verify()
    assert (corpus.rows.tolist(), corpus.left_out) == ([[97, 98], [], [99]], 1)
    for name in KEPT:
        assert corpus.columns[name].tolist() == [RECORDS[row][name] for row in (0, 2, 3)]
    dtypes = [column.dtype for column in corpus.columns.values()]
    assert dtypes == ["uint8", "uint16", "float64", "bool", "object", "int8"]


def test_the_fixture_of_version_2_opens_whole():
    corpus = fb.Corpus.open(FIXTURES / "corpus_v2")
    check(corpus)
    assert (corpus.inputs, corpus.engines) == (["<records>"] * 2, [])


@pytest.mark.parametrize("shard_bytes", [1, None])
def test_a_column_widens_from_one_chunk_or_shard_to_the_next(tmp_path, shard_bytes):
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    check(fb.prepare(tmp_path / "a.jsonl", tmp_path / "c", shard_bytes=shard_bytes, **OPTIONS))


@pytest.mark.parametrize("cut", [1, 3])
def test_and_from_one_append_to_the_next(tmp_path, cut):
    (tmp_path / "empty.jsonl").touch()
    for inputs in (tmp_path / "empty.jsonl", RECORDS[:cut], RECORDS[cut:]):
        corpus = fb.prepare(inputs, tmp_path / "c", append=True, **OPTIONS)
    check(corpus)
    empty = (tmp_path / "empty.jsonl").rename(tmp_path / "other.jsonl")
    check(fb.prepare(empty, tmp_path / "c", append=True, **OPTIONS))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (2**60 + 1, 0.5, "which a float would round"),
        (0.5, -(2**60) - 1, "which a float would round"),
        (1, "1", "holds text in the new inputs, but numbers"),
        (True, 2, "holds numbers in the new inputs, but booleans"),
    ],
)
def test_an_append_changes_no_value(tmp_path, old, new, message):
    fb.prepare([{"text": "", "x": old}], tmp_path, keep="x")
    with pytest.raises(ValueError, match=message):
        fb.prepare([{"text": "", "x": new}], tmp_path, keep="x", append=True)
    assert fb.Corpus.open(tmp_path).columns["x"].tolist() == [old]


def test_values_come_one_for_each_row_and_pickle_as_their_path():
    columns = fb.Corpus.open(FIXTURES / "corpus_v2").columns
    labels, ids = pickle.loads(pickle.dumps((columns["label"], columns["id"])))
    assert b"007" not in pickle.dumps(ids)
    assert (len(ids), ids[0], ids[-1], ids[1:], ids.take([2, 0])) == (
        3, "é", "007", ["", "007"], ["007", "é"],
    )  # fmt: skip
    assert (labels[2], type(labels[2]), labels.take([2, 0]).tolist()) == (300, int, [300, 1])
    assert np.asarray(labels).tolist() == [1, 0, 300]
    assert np.asarray(ids).tolist() == ["é", "", "007"]
    assert repr(ids) == "StoredValues(3 rows, str)"
    with pytest.raises(IndexError):
        labels[3]


@pytest.mark.parametrize(
    ("options", "version"), [({}, 1), ({"keep": "spans"}, 1), ({"keep": "id"}, 2), (OPTIONS, 2)]
)
def test_only_what_version_1_cannot_say_makes_a_version_2(tmp_path, options, version):
    fb.prepare(RECORDS, tmp_path, **options)
    assert json.loads((tmp_path / "manifest.json").read_text())["version"] == version


@pytest.mark.parametrize(
    ("column", "holds"), [(0, "text"), (1, "text"), (1, []), (1, "other"), (5, "number")]
)
def test_a_column_that_cannot_hold_what_the_manifest_says_is_refused(tmp_path, column, holds):
    manifest = shutil.copytree(FIXTURES / "corpus_v2", tmp_path / "c") / "manifest.json"
    content = json.loads(manifest.read_text())
    content["columns"][column]["holds"] = holds
    replace(manifest, signed(content))
    with pytest.raises(ValueError, match=r"is damaged|does not hold one number"):
        [column.tolist() for column in fb.Corpus.open(manifest).columns.values()]
