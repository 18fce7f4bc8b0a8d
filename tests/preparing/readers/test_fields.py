"""Nested fields, `keep=` and `transform=`, on every kind of input that has records."""

import json
import random
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest

import fastbatch as fb
from tests.preparing.preparing import files_of, read, read_skipping, sentences, texts_of

TEXTS = sentences(30)
RECORDS = [
    {"doc": {"body": text, "n": n}, "id": f"{n:03}", "score": n / 2, "good": n > 3, "at": [n] * n}
    for n, text in enumerate(TEXTS)
]


def reusing_one_dict(records):
    shared = {}
    for record in records:
        shared.update(record)
        yield shared


WRITERS = {
    "jsonl": lambda path, records: path.write_text("\n".join(map(json.dumps, records))),
    "json": lambda path, records: path.write_text(json.dumps(records, indent=1)),
    "parquet": lambda path, records: pq.write_table(pa.Table.from_pylist(records), path, 7),
    "arrow": lambda path, records: pyarrow.feather.write_feather(
        pa.Table.from_pylist(records), path
    ),
}
IN_MEMORY = {
    "list": list,
    "generator": reusing_one_dict,
    "columns": lambda records: pa.Table.from_pylist(records).to_pydict(),
    "pyarrow": pa.Table.from_pylist,
    "batches": lambda records: pa.Table.from_pylist(records).to_reader(7),
    "pandas": lambda records: pd.DataFrame(records, index=range(len(records), 0, -1)),
    "polars": pl.DataFrame,
}


@pytest.fixture(params=[*WRITERS, *IN_MEMORY])
def prepare(request, tmp_path):
    """Prepares records, which it first puts into one kind of input."""

    def call(records, **options):
        if request.param in WRITERS:
            inputs = tmp_path / f"a.{request.param}"
            WRITERS[request.param](inputs, records)
        else:
            inputs = IN_MEMORY[request.param](records)
        return fb.prepare(inputs, tmp_path / "out", **{"shard_bytes": 1000, **options})

    return call


@pytest.mark.parametrize("transform", [None, dict])
def test_kept_fields_stay_beside_their_rows_and_get_no_eos(prepare, transform):
    keep = ["id", "doc.n", "score", "good", "at"]
    corpus = prepare(RECORDS, field="doc.body", keep=keep, eos=10, transform=transform)
    assert list(corpus.columns) == ["doc.body", *keep] and corpus.shard_count > 1
    assert texts_of(corpus.rows) == [f"{text}\n" for text in TEXTS]
    assert corpus.columns["doc.n"].tolist() == list(range(30))
    for name in ("id", "score", "good", "at"):
        assert corpus.columns[name].tolist() == [record[name] for record in RECORDS]


def test_a_field_of_that_very_name_wins_over_a_path(prepare):
    records = [{"doc": {"body": "path"}, "doc.body": "name"}]
    assert texts_of(prepare(records, field="doc.body").rows) == ["name"]


def test_a_wrong_path_lists_the_fields_where_it_ends(prepare):
    with pytest.raises(ValueError, match=r"no field 'doc.text'.*: 'doc.body', 'doc.n'"):
        prepare(RECORDS, field="doc.text")


@pytest.mark.parametrize("change", [{"doc": None}, {"doc": {"body": None, "n": 0}}, {"id": None}])
def test_a_null_leaves_its_record_out_of_every_column(prepare, change):
    records = [*RECORDS[:20], RECORDS[20] | change, *RECORDS[21:]]
    with pytest.warns(match="skipped 1 bad"):
        corpus = prepare(records, field="doc.body", keep="id", on_error="skip")
    assert texts_of(corpus.rows) == TEXTS[:20] + TEXTS[21:]
    assert corpus.columns["id"].tolist() == [f"{n:03}" for n in range(30) if n != 20]
    (bad,) = corpus.skipped
    assert bad["file"].endswith(".json") or bad.get("row", bad.get("line")) == 21


def late_and_loud(record):
    """Changes its argument, as many a user's function does."""
    doc = record["doc"]
    doc["body"] += "!"
    return {"text": doc["body"], "n": np.int64(doc["n"])} if doc["n"] > 19 else None


def test_a_transform_makes_the_fields_and_what_it_leaves_out_is_counted(prepare):
    corpus = prepare(RECORDS, transform=late_and_loud, keep="n")
    assert texts_of(corpus.rows) == [f"{text}!" for text in TEXTS[20:]]
    assert corpus.columns["n"].tolist() == list(range(20, 30))
    assert (corpus.left_out, corpus.skipped) == (20, [])
    assert [record["doc"]["body"] for record in RECORDS] == TEXTS


def test_a_transform_may_leave_out_every_record(prepare):
    corpus = prepare(RECORDS, transform=lambda record: None)
    assert (len(corpus), corpus.left_out) == (0, 30)


def test_a_fault_in_a_transform_is_never_skipped(prepare):
    def transform(record):
        return {"text": str(1 / (record["doc"]["n"] - 20))}

    message = r"(line|row) \d+: transform raised ZeroDivisionError"
    with pytest.raises(ValueError, match=message) as caught:
        prepare(RECORDS, transform=transform, on_error="skip")
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("prepare", ["jsonl", "generator"], indirect=True)
def test_a_transform_that_remembers_records_is_refused(prepare):
    """It would lose the first records, which it is given twice."""
    seen = set()

    def unique(record):
        return None if record["id"] in seen else seen.add(record["id"]) or record

    with pytest.raises(ValueError, match=r"transform kept .* generator"):
        prepare(RECORDS, field="id", transform=unique)


def test_a_transform_may_draw_a_sample(tmp_path):
    draw = random.Random(0).random
    corpus = fb.prepare(
        RECORDS, tmp_path, field="id", transform=lambda r: r if draw() < 0.5 else None
    )
    assert 0 < len(corpus) == 30 - corpus.left_out < 30


def test_a_transform_returns_a_record(tmp_path):
    with pytest.raises(ValueError, match="row 1: transform must return a dict or None"):
        fb.prepare(RECORDS, tmp_path, transform=lambda record: record["id"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_transform_gives_the_same_bytes_in_other_processes(tmp_path):
    options = {"transform": late_and_loud, "keep": "n", "shard_bytes": 500}
    with ProcessPoolExecutor(2) as pool:
        fb.prepare(RECORDS, tmp_path / "there", executor=pool, **options)
    assert files_of(tmp_path / "there") == files_of(
        fb.prepare(RECORDS, tmp_path / "here", **options).path
    )


def test_a_transform_gets_cells_and_plain_text_as_strings():
    def joined(record):
        return {"text": repr(record)}

    assert read("a.csv", b"id;q\n007;a\n", transform=joined) == ["{'id': '007', 'q': 'a'}"]
    assert read("a.txt", b"a\n\n7", transform=joined) == ["{'text': 'a'}", "{'text': '7'}"]


def test_in_json_lines_each_record_has_the_name_or_the_path():
    lines = b'{"a.b": "name"}\n{"a": {"b": "path"}}\n{"a": "text"}\n{"a.b": null, "a": {"b": ""}}'
    for size in (1, None):
        texts, reasons = read_skipping("a.jsonl", lines, field="a.b", shard_bytes=size)
        assert (texts, list(reasons)) == (["name", "path"], [3, 4])


@pytest.mark.parametrize("value", [{"a": 1}, ["a"], [[1]], [1, None], 2**64, "1", True])
def test_a_value_that_its_column_cannot_keep_is_a_bad_record(value):
    lines = "\n".join(json.dumps({"text": "a", "x": x}) for x in (1, value, 2)).encode()
    texts, reasons = read_skipping("a.jsonl", lines, keep="x")
    assert len(texts) == 2 and reasons[2].startswith("field 'x' ")


def test_a_column_of_mixed_objects_has_its_bad_rows_named(tmp_path):
    frame = pd.DataFrame({"text": ["a", 7, "b", np.nan], "unused": [object()] * 4})
    with pytest.warns(match="skipped 2 bad"):
        corpus = fb.prepare(frame, tmp_path, on_error="skip")
    assert (texts_of(corpus.rows), [bad["row"] for bad in corpus.skipped]) == (["a", "b"], [2, 4])


def test_an_iterable_is_read_as_the_work_goes_on(tmp_path):
    given, ahead = [0], []

    def records():
        for given[0] in range(3000):
            yield {"text": str(given[0])}

    def tokenizer(texts):
        ahead.append(given[0] - int(texts[0]))
        return [[int(text)] for text in texts]

    corpus = fb.prepare(records(), tmp_path, tokenizer=tokenizer, shard_bytes=1000, workers=1)
    assert corpus.rows.values.tolist() == list(range(3000)) and max(ahead) < 500


@pytest.mark.parametrize(
    ("inputs", "kind", "message"),
    [
        (["a sentence"], FileNotFoundError, "no file or folder matches a sentence"),
        ([{"text": "a"}, "b"], ValueError, "row 2: the record is text"),
        ({"text": ["a"], "id": [1, 2]}, ValueError, "column 'id' has 2 rows, but column 'text'"),
        (iter([]), ValueError, "inputs is empty"),
    ],
)
def test_what_is_no_table_of_records_is_refused(tmp_path, inputs, kind, message):
    with pytest.raises(kind, match=message):
        fb.prepare(inputs, tmp_path)


@pytest.mark.frameworks
@pytest.mark.parametrize("transform", [None, dict])
def test_a_dataset_gives_the_rows_that_it_shows(tmp_path, transform):
    import datasets

    whole = datasets.Dataset.from_list(RECORDS)
    part = whole.shuffle(seed=0).select(range(9))
    options = {"field": "doc.body", "keep": ["id", "at"], "transform": transform, "overwrite": True}
    for dataset in (part, part.with_format("numpy"), part.to_iterable_dataset()):
        corpus = fb.prepare(dataset, tmp_path, **options)
        assert texts_of(corpus.rows) == [record["doc"]["body"] for record in part]
        assert corpus.columns["id"].tolist() == list(part["id"])
        assert corpus.columns["at"].tolist() == list(part["at"])
    with pytest.raises(TypeError, match="splits train, test; give one"):
        fb.prepare(whole.train_test_split(seed=0), tmp_path, **options)


@pytest.mark.parametrize("options", [{}, {"transform": dict}])
@pytest.mark.parametrize("size", [None, 100])
def test_a_deep_record_is_read(tmp_path, options, size):
    line = b'{"text": "a", "deep": ' + b'{"k": [' * 300 + b"]}" * 300 + b"}\n"
    (tmp_path / "a.json").write_bytes(b"[" + line + b"," + line + b"]")
    corpus = fb.prepare(tmp_path / "a.json", tmp_path / "out", shard_bytes=size, **options)
    assert corpus.rows.tolist() == [[97], [97]]


def test_a_column_that_arrow_lacks_is_no_obstacle_while_unread(tmp_path):
    pl = pytest.importorskip("polars")
    frame = pl.DataFrame({"text": ["a"], "big": pl.Series([1], dtype=pl.Int128)})
    assert fb.prepare(frame, tmp_path).rows.tolist() == [[97]]
