import bz2
import glob
import gzip
import itertools
import os
import shutil
from functools import partial

import pytest

import fastbatch as fb
from tests.platforms import needs_fork, needs_links
from tests.preparing.preparing import files_of, jsonl, texts_of
from tests.store.stores import snapshot, write
from tests.store.test_draft import killed_at, rows_or_none


@pytest.fixture(autouse=True)
def in_scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()


def put(name, *texts):
    with open(f"in/{name}.jsonl", "wb") as file:
        file.write(jsonl(texts))
    return file.name


append = partial(fb.prepare, out="out", append=True)


def test_only_new_inputs_are_added_and_old_rows_keep_their_numbers(tmp_path):
    put("m", "one", "two")
    before = fb.prepare("in", "out")
    put("a", "three")
    assert texts_of(append("in").rows) == ["one", "two", "three"]
    corpus = append(put("z", "one", "two"))
    corpus.verify()
    assert texts_of(corpus.rows) == ["one", "two", "three", "one", "two"]
    assert corpus.inputs == [str(tmp_path / f"in/{name}.jsonl") for name in "maz"]
    assert texts_of(before.rows) == ["one", "two"]
    stored = snapshot(tmp_path / "out")
    assert len(append("in")) == len(fb.prepare(corpus.inputs, "out")) == 5
    assert snapshot(tmp_path / "out") == stored


def test_the_first_append_makes_the_corpus(tmp_path):
    append(put("a", "one"))
    fb.prepare("in", "plain")
    assert files_of("out") == files_of("plain")


def test_inputs_that_are_gone_do_not_matter():
    os.remove(fb.prepare(put("a", "one"), "out").inputs[0])
    assert texts_of(append(put("b", "two")).rows) == ["one", "two"]


def test_skipped_records_of_every_append_stay_listed():
    append(put("a", "one"))
    for name in "bc":
        with pytest.warns(match="skipped 1 bad"):
            append(put(name, name, None), on_error="skip")
    corpus = append(put("d", "two"))
    assert [os.path.basename(bad["file"]) for bad in corpus.skipped] == ["b.jsonl", "c.jsonl"]
    assert (len(corpus), corpus.options["on_error"]) == (4, "skip")


@pytest.mark.parametrize(
    ("old", "new", "dtype"),
    [(5, 300, "uint16"), (300, 5, "uint16"), (5, -1, "int8"), (200, -1, "int16"), (-1, 5, "int8")],
)
def test_the_dtype_is_the_one_that_a_single_call_would_give(old, new, dtype):
    append(put("a", [old], []))
    corpus = append(put("b", [new]))
    corpus.verify()
    assert (corpus.rows.tolist(), corpus.rows.dtype) == ([[old], [], [new]], dtype)
    assert fb.prepare("in", "single").rows.dtype == dtype
    assert len(os.listdir("out/shards")) == 5


def shifted(shift):
    return lambda texts: [[len(text) + shift] for text in texts]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"eos": 1}, r"with eos \{\}, not \{'text': 1\}"),
        ({"field": "other"}, "with fields"),
        ({"unit": "file"}, "with unit 'line', not 'file'"),
        ({"tokenizer": "bytes"}, "another tokenizer"),
        ({"tokenizer": shifted(1)}, "another tokenizer"),
        ({"overwrite": True}, "pass only one"),
    ],
)
def test_other_options_are_refused(options, message):
    append(put("a", "one"), tokenizer=shifted(0))
    before = files_of("out")
    with pytest.raises(ValueError, match=message):
        append(put("b", "two"), **{"tokenizer": shifted(0), **options})
    assert files_of("out") == before
    assert append("in", tokenizer=shifted(0)).rows.tolist() == [[3], [3]]


@needs_links
def test_an_input_that_changed_or_moved_is_never_added_again(tmp_path):
    append(put("a", "one"))
    (tmp_path / "link").symlink_to("in")
    assert len(append("link")) == 1
    with pytest.raises(ValueError, match=r"copy/a.jsonl has the name, size and time.* of .*in/a"):
        append(shutil.copytree("in", "copy"))
    with pytest.raises(ValueError, match=r"a\.jsonl has changed since it went into"):
        append(put("a", "one", "two"))
    assert len(fb.Corpus.open("out")) == 1


def test_ids_are_not_added_to_text():
    append(put("a", "one"))
    with pytest.raises(ValueError, match="'text' holds lists in the new inputs, but text in"):
        append(put("b", [1]))


def test_a_corpus_of_a_writer_takes_no_append():
    write("out")
    with pytest.raises(ValueError, match="was not made by prepare"):
        append(put("a", [1]))


def test_a_damaged_history_is_named_and_can_be_entered_again(tmp_path):
    append(put("a", "one"))
    append(put("b", "two"))
    (history,) = tmp_path.glob("out/shards/history.*")
    history.write_bytes(history.read_bytes().replace(b"b.jsonl", b"c.jsonl"))
    for call in (fb.Corpus.open("out").verify, partial(append, "in")):
        with pytest.raises(ValueError, match=f"{history.name} is damaged"):
            call()
    history.unlink()
    assert len(append("in").inputs) == 2


def test_after_a_bad_record_the_mended_input_is_appended_without_overwrite():
    append(put("a", "one"), shard_bytes=10)
    with pytest.raises(ValueError, match="line 3") as caught:
        append(put("b", "two", "three", None), shard_bytes=10, workers=1)
    assert "overwrite" not in str(caught.value) and len(fb.Corpus.open("out")) == 1
    with pytest.warns(match="dropped the unfinished append .* other inputs"):
        corpus = append(put("b", "2", "3", "4"), shard_bytes=10)
    assert texts_of(corpus.rows) == ["one", "2", "3", "4"]


def test_an_append_leaves_an_unfinished_replacement_alone():
    append(put("a", "one"), shard_bytes=10)
    with pytest.raises(ValueError, match="line 3"):
        fb.prepare(put("b", "two", "three", None), "out", shard_bytes=10, overwrite=True)
    with pytest.raises(ValueError, match=r"unfinished work .* or remove .*\.unfinished"):
        append(put("c", "four"), shard_bytes=10)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_kill_at_any_step_leaves_a_whole_corpus_and_the_same_call_finishes(tmp_path):
    """The new ids are wider, so the old shard is written again too."""
    call = partial(fb.prepare, "in", append=True, workers=1, shard_bytes=12)
    put("a", [1, 2])
    call("old")
    put("b", [3], [300])
    call(shutil.copytree("old", "calm"))
    seen = []
    for step in itertools.count():
        out = shutil.copytree("old", tmp_path / str(step))
        if not killed_at(step, partial(call, out)):
            break
        seen.append(rows_or_none(out))
        call(out)
        assert snapshot(out) == snapshot(tmp_path / "calm"), step
    assert [rows for rows, _ in itertools.groupby(seen)] == [[[1, 2]], [[1, 2], [3], [300]]]


@pytest.mark.parametrize("name", ["b.jsonl", "a.jsonl.gz", "a.ndjson"])
def test_an_input_that_was_renamed_or_compressed_is_not_added_again(tmp_path, name):
    append(put("a", "one"))
    path = (tmp_path / "in" / "a.jsonl").rename(tmp_path / "in" / name)
    if name.endswith(".gz"):
        path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(ValueError, match=rf"{name} has the .* of .*a\.jsonl, whose rows"):
        append("in")


@pytest.mark.parametrize("precision", [1, 10**9])
def test_an_input_that_was_renamed_and_compressed_is_not_added_again(tmp_path, precision):
    append(put("a", "one"))
    old, new = tmp_path / "in/a.jsonl", tmp_path / "in/old.jsonl.gz"
    new.write_bytes(gzip.compress(old.read_bytes(), mtime=0))
    os.utime(new, ns=(0, old.stat().st_mtime_ns // precision * precision))
    old.unlink()
    with pytest.raises(ValueError, match=r"old\.jsonl\.gz has the time of change of .*a\.jsonl"):
        append("in")
    os.utime(new, (1, 1))
    assert len(append("in")) == 2


PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress}


@pytest.mark.parametrize(("first", "second"), [("", ".gz"), (".gz", ""), (".gz", ".bz2")])
def test_a_repacked_copy_with_a_new_name_and_time_is_known_by_its_content(tmp_path, first, second):
    text, old, new = b"a" * 100_000, tmp_path / f"a.txt{first}", tmp_path / f"b.txt{second}"
    old.write_bytes(PACKERS[first](text + b"b"))
    append(old)
    new.write_bytes(PACKERS[second](text + b"b"))
    with pytest.raises(ValueError, match=rf"b\.txt{second} is a copy of .*a\.txt{first} but"):
        append(new)
    new.write_bytes(PACKERS[second](text + b"c"))
    assert [row[-1] for row in append(new).rows] == list(b"bc")


def write_gzip(path, data, name, seconds):
    """As `gzip -c name > path` does."""
    with open(path, "wb") as raw, gzip.GzipFile(name, "wb", fileobj=raw, mtime=seconds) as file:
        file.write(data)


def test_a_gzip_copy_of_a_deleted_input_is_known_by_what_gzip_records(tmp_path):
    old, new = tmp_path / "a.txt", tmp_path / "b.txt.gz"
    old.write_bytes(b"one\n")
    os.utime(old, (1000.5, 1000.5))
    append(old)
    old.unlink()
    write_gzip(new, b"one\n", "a.txt", 1000)
    with pytest.raises(ValueError, match=r"b\.txt\.gz is a copy of .*a\.txt"):
        append(new)
    write_gzip(new, b"two\n", "a.txt", 2000)
    assert len(append(new)) == 2
    # Another file of the same size, from the same second.
    write_gzip(tmp_path / "c.txt.gz", b"six\n", "c.txt", 1000)
    assert texts_of(append("c.txt.gz").rows) == ["one", "two", "six"]


@pytest.mark.parametrize(("format", "empty", "full"), [
    ("csv", b"text\n", b"text\none\n"), ("json", b"[]", b'[{"text": "one"}]')
])  # fmt: skip
def test_equal_files_without_rows_are_no_copies(tmp_path, format, empty, full):
    (tmp_path / f"in/a.{format}").write_bytes(full)
    (tmp_path / f"in/b.{format}").write_bytes(empty)
    append("in")
    (tmp_path / f"in/c.{format}.gz").write_bytes(gzip.compress(empty))
    assert texts_of(append("in").rows) == ["one"]


def test_many_small_appends_leave_few_shards():
    for number in range(40):
        corpus = append([{"text": "a" * number, "n": number}], keep="n")
    corpus.verify()
    assert corpus.rows.lengths.tolist() == corpus.columns["n"].tolist() == list(range(40))
    assert len(glob.glob("out/shards/*values0*")) <= 16
