"""`prepare` and what the first release stored, which knew none of the later options.

`fixtures/prepared_v1` holds inputs, and what commit 3856dd9 made of them with `OPTIONS` while they
lay in `ORIGINAL_FOLDER` with a modification time of 0: a whole corpus, and one stopped by an error.
"""

import json
import os
import shutil
from functools import partial
from types import SimpleNamespace

import pytest
import tokenizers

import fastbatch as fb
from fastbatch.files.stores import InputFile
from fastbatch.preparing.jobs import identity, run
from fastbatch.preparing.readers import inputs as input_reader
from tests.preparing.preparing import files_of, texts_of
from tests.preparing.tokenizers.families import FAMILIES, define, save
from tests.store.stores import FIXTURES

pytestmark = pytest.mark.filterwarnings("ignore:skipped")

ORIGINAL_FOLDER = "/tmp/raw"
OPTIONS = {"eos": 10, "on_error": "skip", "shard_bytes": 30, "workers": 1}
TEXTS = ["one\n", "two\n", "three\n", "four\n", "five\n"]


def without_history(folder):
    """The files of a corpus but for one, which the first release neither writes nor reads."""
    files = files_of(folder)
    (history,) = (name for name in files if name.startswith("shards/history."))
    return {name: data for name, data in files.items() if name != history}


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A copy of the fixture, whose inputs go by their original paths: those are fingerprinted."""
    folder = shutil.copytree(FIXTURES / "prepared_v1", tmp_path / "stored")
    for path in (folder / "raw").iterdir():
        os.utime(path, (0, 0))

    class Moved(InputFile):
        def here(self):
            return InputFile(str(folder / "raw" / os.path.basename(self.path)), self.format)

        def open(self, span=None):
            return self.here().open()

        def stat(self):
            return moved(self.here().stat())

    def moved(source):
        return Moved(*source._replace(path=f"{ORIGINAL_FOLDER}/{os.path.basename(source.path)}"))

    find = input_reader.find_sources
    monkeypatch.setattr(input_reader, "find_sources", lambda *given: list(map(moved, find(*given))))
    return folder


@pytest.mark.parametrize("later", [{}, {"delimiter": None}])
def test_the_same_call_returns_a_released_corpus(stored, later):
    before = files_of(stored)
    corpus = fb.prepare(stored / "raw", stored / "finished", **OPTIONS, **later)
    assert texts_of(corpus.rows) == TEXTS
    assert files_of(stored) == before


def test_the_same_call_writes_the_released_bytes(stored):
    fb.prepare(stored / "raw", stored / "new", **OPTIONS)
    assert without_history(stored / "new") == files_of(stored / "finished")


def test_a_released_corpus_takes_an_append_once_its_inputs_are_entered(stored):
    out, more = stored / "finished", stored / "raw" / "d.txt"
    originals, before = sorted((stored / "raw").iterdir()), files_of(out)
    more.write_text("six")
    for inputs in (more, [*originals, more], originals[:2]):
        with pytest.raises(ValueError, match="does not list its inputs"):
            fb.prepare(inputs, out, **OPTIONS, append=True)
    assert files_of(out) == before and fb.Corpus.open(out).inputs == []
    assert len(fb.prepare(originals, out, **OPTIONS, append=True).inputs) == 3
    assert without_history(out) == before
    corpus = fb.prepare(stored / "raw", out, **OPTIONS, append=True)
    assert (texts_of(corpus.rows), len(corpus.skipped)) == ([*TEXTS, "six\n"], 1)


def test_a_later_option_is_recorded_where_it_is_not_the_default(stored):
    with pytest.raises(FileExistsError, match="overwrite=True"):
        fb.prepare(stored / "raw", stored / "finished", **OPTIONS, delimiter=";")
    for _ in range(2):
        corpus = fb.prepare(stored / "raw", stored / "new", **OPTIONS, delimiter=";")
        assert (corpus.options["delimiter"], texts_of(corpus.rows)) == (";", TEXTS)


def test_unfinished_work_records_a_later_option_only_where_it_is_not_the_default(stored):
    stopping = {**OPTIONS, "on_error": "raise"}
    with pytest.raises(ValueError, match="line 2"):
        fb.prepare(stored / "raw", stored / "new", **stopping)
    (job,) = stored.glob("new/.unfinished/*/job.json")
    assert "delimiter" not in job.read_text()
    with pytest.raises(ValueError, match="unfinished work with other delimiter;"):
        fb.prepare(stored / "raw", stored / "new", **OPTIONS, delimiter=";")


def test_released_unfinished_work_is_refused_and_left_whole(stored):
    before = files_of(stored)
    with pytest.raises(ValueError, match=r"with other version of fastbatch.*overwrite=True"):
        fb.prepare(stored / "raw", stored / "unfinished", **OPTIONS)
    assert files_of(stored) == before
    fb.prepare(stored / "raw", stored / "unfinished", **OPTIONS, overwrite=True)
    assert without_history(stored / "unfinished") == files_of(stored / "finished")


def test_unfinished_work_of_the_last_release_is_refused_since_its_rows_may_differ(
    tmp_path, monkeypatch
):
    """It did not read a chat's system field, for one, and took special tokens as they came."""
    (tmp_path / "a.jsonl").write_text('{"text": "a"}\n{')
    call = partial(fb.prepare, tmp_path / "a.jsonl", tmp_path / "out", shard_bytes=5, workers=1)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="line 2"):
        patch.setattr(run, "_DRAFT_VERSION", 4)
        call()
    with pytest.raises(ValueError, match=r"with other version of fastbatch.*overwrite=True"):
        call(on_error="skip")


def test_where_other_files_would_be_read_the_corpus_opens_and_the_call_is_refused(stored):
    (stored / "raw/b.csv").rename(stored / "raw/b.other")
    with pytest.warns(match="left out"), pytest.raises(FileExistsError, match="overwrite=True"):
        fb.prepare(stored / "raw", stored / "finished", **OPTIONS)
    corpus = fb.Corpus.open(stored / "finished")
    corpus.verify()
    assert texts_of(corpus.rows) == TEXTS


def test_a_folder_that_is_now_refused_names_the_glob_that_returns_the_corpus(stored):
    files, before = sorted((stored / "raw").iterdir()), files_of(stored / "finished")
    (stored / "raw/d.orc").write_text("0.1 left this out")
    with pytest.raises(ValueError, match="give a glob that leaves it out"):
        fb.prepare(stored / "raw", stored / "finished", **OPTIONS)
    for inputs in (files, stored / "raw/[abc].*"):
        assert texts_of(fb.prepare(inputs, stored / "finished", **OPTIONS).rows) == TEXTS
    assert files_of(stored / "finished") == before


def test_a_corpus_that_did_not_record_its_transforms_variables_names_the_way_on(
    tmp_path, monkeypatch
):
    """A stored one would not serve: each minor version of Python gives a function other code."""
    (tmp_path / "a.txt").write_text("a\nb")
    words = ["b"]
    call = partial(fb.prepare, tmp_path / "a.txt", tmp_path / "out")
    call = partial(call, transform=lambda record: None if record["text"] in words else record)
    with monkeypatch.context() as patch:
        patch.setattr(identity, "Reads", lambda _: SimpleNamespace(checksum=None, unknown=None))
        call()
    with pytest.raises(FileExistsError, match=r"transform_version.*overwrite=True"):
        call()
    assert texts_of(call(transform_version="1").rows) == ["a"]


def test_a_corpus_of_a_models_file_alone_names_the_way_to_its_ids(tmp_path):
    (tmp_path / "a.txt").write_text("b")
    folder = save(tmp_path / "model", define())
    alone = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    call = partial(fb.prepare, tmp_path / "a.txt", tmp_path / "out", tokenizer=folder)
    rows = call().rows.tolist()
    # Another definition under the same name stands for the one that AutoTokenizer makes.
    (folder / "tokenizer.json").write_text(json.dumps(FAMILIES["RoBERTa"]))
    with pytest.raises(FileExistsError, match=r"overwrite=True.*another version of '[^(]*'$"):
        call()
    next(tmp_path.glob("out/shards/vocabulary.*")).unlink()  # 0.1 stored none
    for append in (False, True):
        with pytest.raises((FileExistsError, ValueError), match=r"loaded tokenizers\.Tokenizer"):
            call(append=append)
    assert call(tokenizer=alone).rows.tolist() == rows


def test_completions_that_were_stored_with_no_end_token_name_the_way_on(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"q": "a", "a": "b"}')
    call = partial(fb.prepare, tmp_path / "a.jsonl", tmp_path / "out", prompt="q", completion="a")
    call = partial(call, tokenizer=save(tmp_path / "model", FAMILIES["RoBERTa"]))
    assert call(eos=False).options["eos"] == {}  # as the first release recorded its default
    with pytest.raises(FileExistsError, match=r"Corpus\.open.*eos=False"):
        call()
