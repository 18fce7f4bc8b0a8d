"""Warnings from readers and tokenizers reach the user once, wherever the task ran."""

import gzip
import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import pytest

import fastbatch as fb
from fastbatch.preparing.readers import inputs
from fastbatch.system.notices import notify, show
from tests.preparing.preparing import jsonl, sentences

TEXTS = sentences(200)
EXPECTED = ["odd text", "200 texts were seen"]


class Noisy:
    def __init__(self, fail_at=None):
        self.fail_at = fail_at

    def __call__(self, texts):
        if self.fail_at in texts:
            raise ZeroDivisionError
        notify("odd text")
        notify("texts were seen", len(texts))
        return [[1]] * len(texts)


def warnings_of(source, **options):
    with pytest.warns(UserWarning) as caught:
        fb.prepare(source, source.parent / "out", shard_bytes=2000, **options)
    assert {warning.filename for warning in caught} == {__file__}
    return [str(warning.message) for warning in caught]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl(TEXTS))
    return tmp_path / "a.jsonl"


def test_from_another_process(source):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert warnings_of(source, tokenizer=Noisy(), executor=pool) == EXPECTED


def test_from_threads_and_from_the_shards_of_an_earlier_attempt(source):
    options = {"transform_version": "1"}
    with pytest.raises(ZeroDivisionError):
        fb.prepare(
            source, source.parent / "out", tokenizer=Noisy(TEXTS[150]), shard_bytes=2000, **options
        )
    assert warnings_of(source, tokenizer=Noisy(), **options) == EXPECTED


def test_from_a_file_that_the_calling_process_reads(tmp_path, monkeypatch):
    def noisy(*arguments):
        for records in read(*arguments):
            notify("records were read", records.rows)
            yield records
        notify("the end")

    read = inputs.read
    monkeypatch.setattr(inputs, "read", noisy)
    (tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(jsonl(TEXTS), 0))
    assert warnings_of(tmp_path / "a.jsonl.gz") == ["200 records were read", "the end"]


def test_a_flood_is_cut_short():
    with pytest.warns(UserWarning) as caught:
        show({f"file {number}": 0 for number in range(1020)})
    assert len(caught) == 21 and str(caught[-1].message).startswith("1,000 more")
