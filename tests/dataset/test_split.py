"""Splits that stay put as the data grows, and splits by key or class.

`fixtures/corpus_v3` is what `prepare` made of 10, 5 and 5 lines, in three calls.
"""

import json
import shutil
import uuid
from pathlib import Path

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.system.stamped import SHA256

pa = pytest.importorskip("pyarrow")
FIXTURE = Path(__file__).parents[1] / "fixtures" / "corpus_v3"


def append(out, numbers):
    records = [{"text": f"{n:04}", "odd": n % 2} for n in numbers]
    return fb.prepare(records, out, keep="odd", append=True, workers=1)


def texts(parts):
    return [{bytes(row).decode() for row in part.column("text").tolist()} for part in parts]


@pytest.mark.parametrize(
    "split",
    [
        lambda ds: ds.split(0.9, 0.1, seed=0),
        lambda ds: ds.split(0.8, 0.1, 0.1, seed=1, stratify="odd"),
        lambda ds: ds.truncate(4).select(ds.column("odd") == 1).split(0.5, 0.5, seed=0),
        lambda ds: ds.split(0.5, 0.5, seed=0)[1].split(0.5, 0.5, seed=0),
        lambda ds: (ds + ds.get_empty()).split(0.5, 0.5, seed=0),
    ],
)
def test_an_append_moves_no_row_to_another_part(tmp_path, split):
    before = texts(split(fb.DataSet.open(append(tmp_path, range(1000)))))
    for numbers in (range(1000, 1100), range(1100, 1200)):
        after = texts(split(fb.DataSet.open(append(tmp_path, numbers))))
        assert all(old < new for old, new in zip(before, after))
        assert sum(map(len, after)) == len(set().union(*after))
        before = after


def test_corpora_that_are_opened_together_grow_in_any_order(tmp_path):
    paths = [tmp_path / "a", tmp_path / "b"]
    append(paths[0], range(15)), append(paths[1], range(15, 30))
    before = texts(fb.DataSet.open(paths).split(0.7, 0.3, seed=0))
    for turn, path in enumerate([paths[1], paths[0], paths[1]]):
        append(path, range(30 + 7 * turn, 37 + 7 * turn))
        after = texts(fb.DataSet.open(paths).split(0.7, 0.3, seed=0))
        assert all(old < new for old, new in zip(before, after))
        before = after


def test_appends_of_one_row_reach_every_part(tmp_path):
    append(tmp_path, range(10))
    for number in range(10, 20):
        ds = fb.DataSet.open(append(tmp_path, [number]))
    assert [len(part) for part in ds.split(0.8, 0.1, 0.1, seed=0)] == [16, 2, 2]
    assert [part.valid_idxs for part in ds.split(0.9, 0.1)] == [range(18), range(18, 20)]


def test_the_stored_appends_give_the_same_split():
    corpus = fb.Corpus.open(FIXTURE)
    corpus.verify()
    held_out = fb.DataSet.open(corpus).split(0.8, 0.2, seed=0)[1].valid_idxs.tolist()
    assert held_out[:2] == sorted(fb.permutation(10, 0)[8:])
    assert held_out[2:] == [10 + fb.permutation(5, 0, 1)[4], 15 + fb.permutation(5, 0, 2)[4]]


@pytest.mark.parametrize("appends", [[15, 10], [0], [20], ["10"], [1.5], 10])
def test_impossible_appends_are_damage(tmp_path, appends):
    manifest = shutil.copytree(FIXTURE, tmp_path / "c") / "manifest.json"
    content = json.loads(manifest.read_text()) | {"appends": appends}
    del content[SHA256.key]
    manifest.write_text(json.dumps(SHA256.add(content)))
    with pytest.raises(ValueError, match='"appends"'):
        fb.Corpus.open(manifest)


def held_out(table, by="k", seed=None):
    return fb.DataSet.open(table).split(0.75, 0.25, by=by, seed=seed)[1].valid_idxs.tolist()


def plain_hash(words, seed):
    golden, mask = 0x9E3779B97F4A7C15, 2**64 - 1

    def mix(x):
        x = ((x & mask) ^ (x & mask) >> 30) * 0xBF58476D1CE4E5B9 & mask
        x = (x ^ x >> 27) * 0x94D049BB133111EB & mask
        return x ^ x >> 31

    key = sum(mix(mix(word) + place * golden) for place, word in enumerate(words, 1))
    return mix(mix(seed + golden) + key)


@pytest.mark.parametrize("seed", [0, 2**64 - 1])
@pytest.mark.parametrize(
    ("keys", "words"),
    [
        (list(range(-2500, 2500)), lambda key: [key]),
        ([f"é{n}" * (n % 3) for n in range(200)], str.encode),
        ([[n, 7][: n % 3] for n in range(200)], list),
        ([uuid.UUID(int=n**9) for n in range(200)], lambda key: key.bytes),
    ],
)
def test_a_key_and_the_seed_alone_choose_its_part(keys, words, seed):
    pd = pytest.importorskip("pandas")
    wanted = [row for row, key in enumerate(keys) if plain_hash(words(key), seed) >= 0.75 * 2**64]
    for table in ({"k": keys}, pa.table({"k": keys}), pd.DataFrame({"k": keys})):
        assert held_out(table, seed=seed) == wanted
    classic = fb.DataSet({"k": keys}, "train").split(0.75, 0.25, by="k", seed=seed)
    assert classic[1].valid_idxs.tolist() == wanted


def test_equal_keys_of_other_types_go_to_the_same_part():
    numbers, days = np.arange(100), np.arange(100).astype("M8[D]")
    for dtype in ("u1", "f4", ">i4"):
        assert held_out({"k": numbers.astype(dtype)}) == held_out({"k": numbers})
    for same in (days.astype("M8[ns]"), days.tolist(), pa.array(days)):
        assert held_out({"k": same}) == held_out({"k": days})
    names = pa.array(numbers.astype(str))
    assert held_out({"k": names.dictionary_encode()}) == held_out({"k": numbers.astype(str)})


def test_several_columns_make_one_key():
    rows = np.arange(8000)
    chosen = np.array(held_out({"a": rows % 40, "b": rows % 4000 // 40}, ["a", "b"]))
    assert 1800 < len(chosen) < 2200
    assert (chosen[chosen < 4000] + 4000).tolist() == chosen[chosen >= 4000].tolist()


@pytest.mark.parametrize("seed", [None, 0])
def test_each_class_keeps_its_share(seed):
    labels = ["a"] * 900 + ["b"] * 90 + ["c"] * 10
    parts = fb.DataSet.open({"y": labels}).split(0.8, 0.1, 0.1, stratify="y", seed=seed)
    counts = [[part.column("y").count(label) for label in "abc"] for part in parts]
    assert counts == [[720, 72, 8], [90, 9, 1], [90, 9, 1]]
    singles = fb.DataSet.open({"y": range(100)}).split(0.8, 0.1, 0.1, stratify="y", seed=seed)
    assert list(map(len, singles)) == [80, 10, 10]


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        (np.array([1, np.nan]), {"by": "k"}, "no key in row 1"),
        (["a", None], {"stratify": "k"}, "column 'k'"),
        ([1, None], {"by": "k"}, "column 'k'"),
        ([1, 1], {"by": "k"}, "no key of 'k' falls into it"),
        ([1, 2], {"by": "k", "stratify": "k"}, "give one of them"),
    ],
)
def test_keys_that_cannot_split_are_refused(keys, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fb.DataSet({"k": keys}, "train").split(0.5, 0.5, **options)


@pytest.mark.parametrize("seed", [None, 0])
def test_the_chunks_of_one_row_stay_in_one_part(seed):
    ds = fb.DataSet.open({"x": [[n] * (n + 1) for n in range(20)]})
    wanted = [set(part.valid_idxs) for part in ds.split(0.6, 0.4, seed=seed)]
    chunks = ds.chunk(3, overlap=1)
    for view in (chunks, chunks[:].truncate(2)):
        assert [set(part.column("origin")) for part in view.split(0.6, 0.4, seed=seed)] == wanted
