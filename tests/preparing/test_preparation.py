import gzip
import json
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

import fastbatch as fb
from tests.preparing.preparing import files_of, jsonl, read, sentences, texts_of


@pytest.fixture
def mixed(tmp_path):
    """A folder with small files, a big one that can be split, and big ones that cannot."""
    folder, texts = tmp_path / "in", sentences(900)
    folder.mkdir()
    for number in range(30):
        (folder / f"0-{number:02}.txt").write_text(
            "\n".join(texts[number * 2 : number * 2 + 2]), "utf-8"
        )
    (folder / "1.jsonl").write_bytes(jsonl(texts[60:400]))
    (folder / "2.txt").write_bytes(b"")
    (folder / "3.jsonl.gz").write_bytes(gzip.compress(jsonl(texts[400:700]), 0))
    (folder / "4.csv").write_text("\n".join(["text", *texts[700:]]), "utf-8")
    return folder, texts


def test_the_corpus_is_the_same_bytes_for_any_workers_and_executor(mixed, tmp_path):
    folder, texts = mixed
    corpus = fb.prepare(folder, tmp_path / "one", workers=1, shard_bytes=8000)
    corpus.verify()
    assert texts_of(corpus.rows) == texts
    fb.prepare(folder, tmp_path / "five", workers=5, shard_bytes=8000)
    with ThreadPoolExecutor(3) as pool:
        fb.prepare(folder, tmp_path / "pool", executor=pool, shard_bytes=8000)
        assert pool.submit(int, "7").result() == 7
    assert files_of(tmp_path / "one") == files_of(tmp_path / "five") == files_of(tmp_path / "pool")


@pytest.mark.parametrize(
    "pack", [bytes, lambda data: gzip.compress(data, 0)], ids=["plain", "gzip"]
)
def test_one_file_keeps_every_worker_busy(pack):
    together, seen = threading.Barrier(3, timeout=300), {threading.current_thread()}

    def tokenize(texts):
        if threading.current_thread() not in seen:
            seen.add(threading.current_thread())
            together.wait()
        return [list(text.encode()) for text in texts]

    texts = sentences(200)
    assert (
        read("a.jsonl", pack(jsonl(texts)), tokenizer=tokenize, workers=3, shard_bytes=2000)
        == texts
    )
    assert len(seen) == 4


def test_several_fields_stay_aligned_and_lists_are_stored_as_they_are(tmp_path):
    records = [
        {"prompt": "a", "answer": "b", "labels": [-100, 70000]},
        {"prompt": "lost", "answer": None, "labels": [1]},
        {"prompt": "", "answer": "cd", "labels": []},
    ]
    path = tmp_path / "a.jsonl"
    path.write_text("\n".join(map(json.dumps, records)))
    fields = ["prompt", "answer", "labels"]
    with pytest.warns(UserWarning, match="skipped 1 bad record"):
        corpus = fb.prepare(
            path, tmp_path / "out", field=fields, eos={"answer": 0}, on_error="skip"
        )
    assert {name: rows.tolist() for name, rows in corpus.columns.items()} == {
        "prompt": [[97], []],
        "answer": [[98, 0], [99, 100, 0]],
        "labels": [[-100, 70000], []],
    }
    assert [rows.dtype for rows in corpus.columns.values()] == [np.uint8, np.uint8, np.int32]
    reason = "field 'answer' is null, not text or a list of integers"
    assert corpus.skipped == [{"file": str(path), "line": 2, "reason": reason}]
    assert corpus.options["fields"] == fields


def test_text_and_ids_are_never_mixed_in_a_column(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": [1]}')
    (tmp_path / "b.txt").write_text("b")
    with pytest.raises(ValueError, match=r"b\.txt: field 'text' holds text here, but lists"):
        fb.prepare(tmp_path, tmp_path / "out")


@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.json", "a.csv"])
@pytest.mark.parametrize("data", [b"", b"\n\n", b"\xef\xbb\xbf"])
def test_empty_input_gives_an_empty_corpus(name, data):
    assert read(name, data) == []


def test_skipping_every_record_is_an_error():
    with pytest.raises(ValueError, match=r"every record is bad; .* line 1: there is no field 'x'"):
        read("a.jsonl", jsonl("abc"), field="x", on_error="skip")


def test_an_existing_corpus_is_never_replaced_unasked(tmp_path):
    source, out = tmp_path / "a.txt", tmp_path / "out"
    source.write_text("a")
    fb.prepare(source, out)
    written = (out / "manifest.json").stat()
    assert fb.prepare(source, out).rows.tolist() == [[97]]
    assert (out / "manifest.json").stat().st_ino == written.st_ino
    with pytest.raises(FileExistsError, match="overwrite"):
        fb.prepare(source, out, eos=0)
    source.write_text("bb")
    with pytest.raises(FileExistsError, match="overwrite"):
        fb.prepare(source, out)
    assert fb.prepare(source, out, overwrite=True).rows.tolist() == [[98, 98]]


def test_the_bar_shows_rate_and_time_left_on_stderr_only_when_wanted(mixed, tmp_path, capsys):
    fb.prepare(mixed[0], tmp_path / "quiet")
    assert capsys.readouterr() == ("", "")
    fb.prepare(mixed[0], tmp_path / "loud", progress=True, shard_bytes=8000)
    out, err = capsys.readouterr()
    assert not out and "100%" in err and "<00:00" in err and "B/s" in err


@pytest.mark.parametrize(
    "pack", [bytes, lambda data: gzip.compress(data, 0)], ids=["plain", "gzip"]
)
def test_memory_does_not_grow_with_the_input(tmp_path, pack):
    import pyarrow as pa

    (tmp_path / "a.jsonl").write_bytes(pack(jsonl(["word " * 200]) * 16_000))
    held = []

    def tokenize(texts):
        held.append(pa.total_allocated_bytes() + tracemalloc.get_traced_memory()[0])
        return fb.Ragged.from_lengths(np.ones(1000 * len(texts), np.uint8), [1000] * len(texts))

    tracemalloc.start()
    try:
        fb.prepare(tmp_path / "a.jsonl", tmp_path / "out", tokenizer=tokenize, workers=2)
    finally:
        tracemalloc.stop()
    assert max(held) - held[0] < 8_000_000


@pytest.mark.parametrize(
    ("name", "value", "kind"),
    [
        *((name, 1.5, TypeError) for name in ("tokenizer", "field", "unit", "eos", "workers")),
        *((name, 1.5, TypeError) for name in ("executor", "on_error", "format", "encoding", "out")),
        *((name, "no", TypeError) for name in ("overwrite", "quotes", "progress")),
        *(
            (name, "x", ValueError)
            for name in ("unit", "executor", "on_error", "format", "encoding")
        ),
        *((name, 2**64, ValueError) for name in ("eos", "workers", "shard_bytes")),
        *((name, -1, ValueError) for name in ("eos", "workers", "shard_bytes")),
        ("add_special_tokens", None, TypeError),
        ("encoding", "base64", ValueError),
        ("eos", True, ValueError),
        ("append", "no", TypeError),
        ("engine", "x", ValueError),
        ("revision", "main", ValueError),
        ("eos", {"other": 1}, ValueError),
        ("keep", 1.5, TypeError),
        ("keep", "text", ValueError),
        ("keep", ["a", "a"], ValueError),
        ("transform", "x", TypeError),
        ("storage_options", "x", TypeError),
        ("field", [], ValueError),
        ("field", ["a", "a"], ValueError),
        ("field", [1], TypeError),
        ("inputs", None, TypeError),
        ("inputs", [b"a"], TypeError),
        ("inputs", "", ValueError),
    ],
)
def test_a_wrong_argument_is_named_and_nothing_is_written(tmp_path, name, value, kind):
    (tmp_path / "a.txt").write_text("a")
    with pytest.raises(kind, match=name.removesuffix("s")):
        fb.prepare(**{"inputs": tmp_path / "a.txt", "out": tmp_path / "out", name: value})
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore:skipped 2 bad")
def test_a_stream_of_many_chunks_keeps_each_row_and_lists_each_bad_line(tmp_path):
    """A worker joins a stream's chunks, some of which have bad lines, and integers or floats."""
    scores = [n + 0.5 if n % 900 == 899 else n for n in range(3000)]
    lines = [json.dumps({"text": f"{n} " * 200, "score": score}) for n, score in enumerate(scores)]
    lines[1000], lines[1300] = "{", "[]"
    data = "\n".join(lines).encode()
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(data, 1))
    corpus = fb.prepare(
        tmp_path / "a.jsonl.gz",
        tmp_path / "out",
        keep="score",
        on_error="skip",
        shard_bytes=2 << 20,
    )
    good = [n for n in range(3000) if n not in (1000, 1300)]
    assert texts_of(corpus.columns["text"]) == [f"{n} " * 200 for n in good]
    assert np.asarray(corpus.columns["score"]).tolist() == [scores[n] for n in good]
    assert [record["line"] for record in corpus.skipped] == [1001, 1301]


def test_an_empty_arrow_batch_needs_no_offsets(tmp_path):
    texts = pa.array(["a", "bc"], pa.large_string())
    empty = pa.Array.from_buffers(texts.type, 0, [None, pa.py_buffer(b""), pa.py_buffer(b"")])
    with pa.ipc.new_stream(tmp_path / "a.arrow", pa.schema({"text": texts.type})) as stream:
        for column in (empty, texts):
            stream.write_batch(pa.record_batch({"text": column}))
    assert texts_of(fb.prepare(tmp_path / "a.arrow", tmp_path / "out").rows) == ["a", "bc"]
