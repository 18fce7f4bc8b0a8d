"""`truncate` by column and with `keep_last`, and `chunk`, against Python's slices."""

import gzip
import json
import pickle

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.preparing.tokenizers import families

LENGTHS = st.lists(st.integers(0, 12), min_size=1, max_size=5)
CONTAINERS = st.sampled_from([fb.DataSet.open, lambda data: fb.DataSet.open(pa.table(data))])
PER_TOKEN = ["input_ids", "loss_mask", "words", "letters", "boxes"]


def truncated(row, size, keep="start", keep_last=0):
    if len(row) <= size:
        return row
    last = size if keep == "end" else keep_last
    return row[: size - last] + row[len(row) - last :]


def starts_of(length, size, overlap):
    starts = [0]
    while starts[-1] + size < length:
        starts.append(starts[-1] + size - overlap)
    return starts


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return list(map(plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def records_of(lengths):
    records = []
    for number, length in enumerate([5, 7, *lengths]):
        ids = [20 * number + step + 1 for step in range(length)]
        records.append(
            {
                "input_ids": ids,
                "loss_mask": [token % 2 for token in ids],
                "words": list(map(str, ids)),
                "letters": [[token] * (token % 3) for token in ids],
                "boxes": [[token, -token] for token in ids],
                "question": [number] * 30,
                "title": f"row {number}",
                "label": number,
            }
        )
    return records


def columns(records):
    return {key: [record[key] for record in records] for key in records[0]}


def check(ds, records):
    """Rows, batches and packs of `ds`, also once pickled, are those of the `records`."""
    expected = fb.DataSet.open(records, aligned=PER_TOKEN)
    for each in (ds, pickle.loads(pickle.dumps(ds))):
        assert plain(list(each)) == records
        assert each.lengths().tolist() == [len(record["input_ids"]) for record in records]
    keys = [key for key in records[0] if key not in ("letters", "boxes")]
    for options in ({"side": "left"}, {"packed": True, "causal_labels": True}):
        batch = next(iter(ds.loader(len(ds), max_tokens=10**4, keys=keys, index="i", **options)))
        assert plain(batch) == plain(expected.collate(batch["i"], keys=keys, index="i", **options))
    letters = ds.collate(keys=["letters"])["letters"]
    for row, record in zip(letters, records):
        assert row[row > 0].tolist() == [token for word in record["letters"] for token in word]


@st.composite
def cuts(draw):
    size = draw(st.integers(1, 9))
    return size, draw(st.sampled_from(["start", "start", "end"])), draw(st.integers(0, size))


@given(LENGTHS, st.lists(cuts(), min_size=1, max_size=3), CONTAINERS)
def test_truncating_keeps_the_last_tokens_of_all_aligned_columns(lengths, cuts, open_set):
    records = records_of(lengths)
    ds = open_set(columns(records))
    for size, keep, last in cuts:
        ds = ds.truncate(size, keep, keep_last=last)
        records = [r | {k: truncated(r[k], size, keep, last) for k in PER_TOKEN} for r in records]
    check(ds, records)


@given(LENGTHS, cuts(), st.integers(1, 6), CONTAINERS, st.data())
def test_chunks_cut_the_aligned_columns_and_repeat_the_rest(lengths, cut, size, open_set, data):
    records, overlap = records_of(lengths), data.draw(st.integers(0, size - 1))
    chosen = [0, *data.draw(st.lists(st.integers(-len(records), len(records) - 1), max_size=4))]
    ds = open_set(columns(records)).select(chosen)
    if data.draw(st.booleans()):
        ds = ds.truncate(cut[0], cut[1], keep_last=cut[2])
        records = [r | {key: truncated(r[key], *cut) for key in PER_TOKEN} for r in records]
    expected = []
    for origin, record in enumerate(records[row] for row in chosen):
        for start in starts_of(len(record["input_ids"]), size, overlap):
            pieces = {key: record[key][start : start + size] for key in PER_TOKEN}
            expected.append(record | pieces | {"origin": origin, "start": start})
    check(ds.chunk(size, overlap=overlap), expected)


@given(LENGTHS, st.integers(1, 6), st.data())
def test_split_with_an_overlap_copies_nothing(lengths, size, data):
    rows, overlap = columns(records_of(lengths))["input_ids"], data.draw(st.integers(0, size - 1))
    ragged = fb.Ragged.from_rows(rows)
    pieces, origin = ragged.split(size, overlap=overlap)
    assert list(zip(origin.tolist(), pieces.tolist())) == [
        (number, row[start : start + size])
        for number, row in enumerate(rows)
        for start in starts_of(len(row), size, overlap)
    ]
    assert np.shares_memory(pieces[0], ragged.values)


@given(LENGTHS, st.lists(cuts(), min_size=1, max_size=3), st.integers(1, 5))
def test_every_gather_reads_rows_with_a_gap(threads, simd, lengths, cuts, block):
    rows = columns(records_of(lengths))["input_ids"]
    view = fb.Ragged.from_rows(rows, "uint8")
    for size, keep, last in cuts:
        view = fb.DataSet.open({"x": view}).truncate(size, keep, keep_last=last).column("x")
        view = fb.Ragged.concatenate([view, fb.Ragged.from_rows([[-1] * 8], "int16")])
        rows = [*(truncated(row, size, keep, last) for row in rows), [-1] * 8]
    tokens = [token for row in rows for token in row]
    assert view.tolist() == pa.array(view).to_pylist() == rows
    assert fb.flatten(view).values.ravel().tolist() == tokens
    padded = fb.pad(view, length=3, truncate=True, dtype="int64")
    assert padded.tolist() == [[*row, 0, 0, 0][:3] for row in rows]
    blocks = fb.Blocks(view, block)
    taken = blocks.take(range(len(blocks))).ravel().tolist()
    assert taken == tokens[: len(blocks) * block]


def test_windows_slide_over_rows_with_a_gap():
    ds = fb.DataSet.open({"x": [[1, 2, 3, 4, 5]]}).truncate(3, keep_last=1)
    assert ds.windows("x", 2).take([0, 1]).tolist() == [[1, 2], [2, 5]]
    assert fb.Windows(ds.column("x"), 2).take([0, 1]).tolist() == [[1, 2], [2, 5]]


def test_cut_sets_read_the_tokens_where_they_lie():
    values = np.arange(10)
    ds = fb.DataSet.open({"x": fb.Ragged(values, [0, 10])})
    cut = ds.truncate(6, keep_last=1).truncate(3, keep_last=1)
    chunks = ds.chunk(6, overlap=2)
    values += 100
    assert cut.collate()["x"].tolist() == [[100, 101, 109]]
    assert chunks.collate()["x"][:, 0].tolist() == [100, 104]


def test_each_named_column_is_cut_with_its_own():
    data = {
        "query_input_ids": [[1, 2, 3], [4]],
        "query_attention_mask": [[1, 1, 1], [1]],
        "passage": [[5, 6], [7, 8, 9, 10, 11]],
        "tags": [list("ab"), list("cdefg")],
        "scores": [[1.0] * 9, [2.0] * 9],
    }
    ds = fb.DataSet.open(data).truncate({"query_input_ids": 2, "passage": 3}, keep_last=1)
    assert columns(plain(list(ds))) == data | {
        "query_input_ids": [[1, 3], [4]],
        "query_attention_mask": [[1, 1], [1]],
        "passage": [[5, 6], [7, 8, 11]],
        "tags": [list("ab"), list("cdg")],
    }
    assert ds.length_key is None


def test_columns_that_a_cut_makes_as_long_stay_apart():
    ds = fb.DataSet.open({"input_ids": [[1] * 4, [2]], "labels": [[3] * 9, [4]]}, aligned=[])
    ds = ds.truncate({"input_ids": 3, "labels": 3}).truncate(2)
    assert (ds.lengths().tolist(), ds.lengths("labels").tolist()) == ([2, 1], [3, 1])
    ds = fb.DataSet.open({"src": [[1] * 4, [2]], "tgt": [[3] * 9, [4]]})
    assert ds.truncate({"src": 3, "tgt": 3}).length_key is None


def test_stored_packs_keep_their_bounds():
    data = {"input_ids": [[1, 2, 3, 4, 5, 6]], "seq_lengths": [[2, 4]]}
    chunks = fb.DataSet.open(data).chunk(4, overlap=1)
    assert plain(chunks.column("seq_lengths")) == [[2, 2], [3]]
    ds = fb.DataSet.open({"input_ids": [[1, 2, 3, 4, 5]], "position_ids": [[0, 1, 2, 3, 4]]})
    pack = ds.truncate(3, keep_last=1).collate(packed=True)
    assert (pack["position_ids"].tolist(), pack["cu_seqlens"].tolist()) == ([[0, 1, 2]], [0, 3])


def test_chunks_repeat_arrays_paths_and_nulls():
    data = {"x": [[1, 2, 3], [4]], "vector": np.eye(2), "*doc": [[1], [0]], "note": [None, "b"]}
    chunks = fb.DataSet(data, "dev", {"doc": ["no", "yes"]}, length_key="x").chunk(2)
    batch = chunks.collate(keys=["vector", "doc"])
    assert plain(batch) == {"vector": [[1, 0], [1, 0], [0, 1]], "doc": ["yes", "yes", "no"]}
    assert chunks.collate([2])["note"] == ["b"]
    with pytest.raises(ValueError, match="null"):
        chunks.collate([1])
    assert len(chunks.select([]).truncate(1)) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ds: ds.truncate({}), "at least one column"),
        (lambda ds: ds.truncate({"text": 2}), "no column 'text'"),
        (lambda ds: ds.truncate({"start": 2}), "'start', whose rows are not lists"),
        (lambda ds: ds.truncate({"input_ids": 0}), r"max_length\['input_ids'\]"),
        (lambda ds: ds.truncate({"input_ids": 2, "loss_mask": 1}), "'loss_mask' goes with both"),
        (lambda ds: ds.truncate(2, keep_last=3), "keep_last"),
        (lambda ds: ds.chunk(2, overlap=2), "overlap"),
        (lambda ds: ds.chunk(2), "adds a column 'start'"),
        (lambda ds: ds.column("input_ids").split(2, overlap=2), "overlap"),
    ],
)
def test_a_bad_cut_is_named(call, message):
    ds = fb.DataSet.open({"input_ids": [[1, 2, 3]], "loss_mask": [[1, 1, 1]], "start": [0]})
    with pytest.raises((ValueError, KeyError), match=message):
        call(ds)


@pytest.fixture
def prepare(tmp_path):
    source = tmp_path / "texts.jsonl"
    source.write_text('{"text": "xyzxyzxyz"}\n{"text": "x"}\n')
    tokenizer = families.save(tmp_path / "tokenizer", families.FAMILIES["RoBERTa"])
    return lambda name, **options: fb.prepare(
        source, tmp_path / name, tokenizer=str(tokenizer), field="text", workers=1, **options
    )


def test_closing_markers_survive_views_joins_and_pickling(prepare):
    corpus = prepare("marked")
    ds = fb.DataSet.open(corpus)
    for view in (
        ds,
        ds.select([1, 0]),
        ds + ds,
        ds.truncate(6),
        ds.truncate(6) + ds,
        ds.truncate(6, "end"),
        fb.DataSet.open([corpus, prepare("marked")]),
        fb.DataSet.open({"text": corpus.rows.select([0])}),
    ):
        expected = [truncated(row, 4, keep_last=1) for row in view.column("text").tolist()]
        assert {row[-1] for row in expected} == {families.END}
        for each in (view, pickle.loads(pickle.dumps(view))):
            assert each.truncate(4).column("text").tolist() == expected
            assert each.truncate({"text": 4}).column("text").tolist() == expected
    for view in (ds.chunk(6), ds.truncate(6, keep_last=0)):
        assert view.truncate(4)[0]["text"].tolist() == corpus.rows[0][:4].tolist()


def test_eos_and_older_corpora_have_no_closing_markers(prepare):
    older = prepare("older")
    older._files.sidecar_path("vocabulary").unlink()
    older = prepare("older")
    with_eos = prepare("eos", eos=families.END, add_special_tokens=False)
    for corpus in (older, with_eos, prepare("both", eos=7)):
        assert (
            fb.DataSet.open(corpus).truncate(4)[0]["text"].tolist() == corpus.rows[0][:4].tolist()
        )
    joined = fb.DataSet.open([older, prepare("new")])
    with pytest.raises(ValueError, match="pass keep_last="):
        joined.truncate(4)
    assert joined.truncate(4, keep_last=1)[0]["text"][-1] == families.END


def test_answers_in_overlapping_chunks_of_squad_map_back_to_their_rows(data_dir):
    with gzip.open(data_dir / "squad" / "dev-v1.1.json.gz") as file:
        paragraphs = [p for article in json.load(file)["data"][:3] for p in article["paragraphs"]]
    records = [
        {
            "input_ids": list(map(ord, paragraph["context"])),
            "question": list(map(ord, question["question"])),
            "first": question["answers"][0]["answer_start"],
            "answer": question["answers"][0]["text"],
        }
        for paragraph in paragraphs
        for question in paragraph["qas"]
    ]
    ds = fb.DataSet.open(records)
    overlap = max(len(record["answer"]) for record in records)
    chunks = ds.chunk(overlap + 100, overlap=overlap)
    found, seen = {}, []
    for batch in chunks.loader(max_tokens=8192, seed=0):
        for i, (origin, start) in enumerate(zip(batch["origin"], batch["start"])):
            seen.append((origin, start))
            question = batch["question"][i, : batch["question_lengths"][i]]
            assert question.tolist() == records[origin]["question"]
            first = batch["first"][i] - start
            stop = first + len(batch["answer"][i])
            if first >= 0 and stop <= batch["input_ids_lengths"][i]:
                text = "".join(map(chr, batch["input_ids"][i, first:stop]))
                found.setdefault(origin, set()).add(text)
    assert found == {row: {record["answer"]} for row, record in enumerate(records)}
    assert len(seen) > 2 * len(records)
    assert sorted(seen) == [
        (row, start)
        for row, record in enumerate(records)
        for start in starts_of(len(record["input_ids"]), overlap + 100, overlap)
    ]
