import gzip
import json
import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

import fastbatch as fb
from tests.preparing.preparing import files_of, jsonl, sentences

TEXTS = ["", *sentences(100)]


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl(TEXTS))
    return tmp_path / "a.jsonl"


@pytest.fixture
def trained():
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel()
    tokenizer.train_from_iterator(TEXTS, trainers.BpeTrainer(vocab_size=80, show_progress=False))
    return tokenizer


def own_ids(tokenizer, texts, **options):
    return [encoding.ids for encoding in tokenizer.encode_batch(texts, **options)]


def test_saved_truncation_padding_and_dropout_are_turned_off(source, tmp_path, trained):
    expected = own_ids(trained, TEXTS)
    trained.enable_truncation(3)
    trained.enable_padding(length=50)
    trained.model.dropout = 0.5
    trained.save(str(tmp_path / "tokenizer.json"))
    for given in (tmp_path / "tokenizer.json", str(tmp_path), trained):
        corpus = fb.prepare(source, tmp_path / "out", tokenizer=given, overwrite=True)
        assert (corpus.rows.tolist(), corpus.rows.dtype) == (expected, np.uint8)
    assert trained.truncation and trained.padding


def test_special_tokens_are_added_unless_declined_and_always_fit(source, tmp_path, trained):
    trained.post_processor = processors.TemplateProcessing("S $A", special_tokens=[("S", 70000)])
    for add in (True, False):
        corpus = fb.prepare(source, tmp_path / str(add), tokenizer=trained, add_special_tokens=add)
        assert corpus.rows.tolist() == own_ids(trained, TEXTS, add_special_tokens=add)


def test_other_processes_give_the_same_bytes(source, tmp_path, trained):
    options = {"tokenizer": trained, "shard_bytes": 2000}
    before = dict(os.environ)
    fb.prepare(source, tmp_path / "threads", **options)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        fb.prepare(source, tmp_path / "processes", executor=pool, **options)
    assert files_of(tmp_path / "threads") == files_of(tmp_path / "processes")
    assert dict(os.environ) == before


def test_an_empty_document_holds_only_the_end_marker(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl(["", "ab"]))
    for eos, dtype in [(0, np.uint8), (256, np.uint16), (2**40, np.int64)]:
        rows = fb.prepare(tmp_path / "a.jsonl", tmp_path / str(eos), eos=eos).rows
        assert (rows.tolist(), rows.dtype) == ([[eos], [97, 98, eos]], dtype)


def test_one_late_wide_id_widens_the_whole_corpus(source, tmp_path):
    def tokenize(texts):
        return [[5, 70000] if text == TEXTS[-1] else [5] * bool(text) for text in texts]

    rows = fb.prepare(source, tmp_path / "out", tokenizer=tokenize, shard_bytes=2000).rows
    assert (rows.tolist(), rows.dtype) == (tokenize(TEXTS), np.int32)


@pytest.mark.parametrize(
    "function",
    [
        lambda texts: [[1]],
        lambda texts: None,
        lambda texts: texts,
        lambda texts: [text.split() for text in texts],
        lambda texts: [1 for _ in texts],
        lambda texts: [[1.5] for _ in texts],
        lambda texts: [[[1, 2]] for _ in texts],
        lambda texts: [[2**70] for _ in texts],
        lambda texts: {"input_ids": [[1] for _ in texts]},
    ],
)
def test_a_function_must_return_ids_for_each_text(source, tmp_path, function):
    with pytest.raises((TypeError, ValueError), match="a list of integer ids for each text"):
        fb.prepare(source, tmp_path / "out", tokenizer=function)


def test_a_tokenizer_that_cannot_be_used_is_named(source, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"none\.json"):
        fb.prepare(source, tmp_path / "out", tokenizer="none.json")
    with pytest.raises(ValueError, match=r"is not a tokenizer\.json"):
        fb.prepare(source, tmp_path / "out", tokenizer=source)
    with pytest.raises(ValueError, match=r"the tokenizer .* failed: .*UNK"):
        fb.prepare(source, tmp_path / "out", tokenizer=Tokenizer(models.WordLevel({"a": 0}, "UNK")))


@pytest.mark.frameworks
def test_gpt2_tokens_equal_the_tokenizers_own(source, tmp_path):
    from transformers import AutoTokenizer

    name = "openai-community/gpt2"
    wrapped = AutoTokenizer.from_pretrained(name)
    expected = [[*ids, 50256] for ids in wrapped(TEXTS)["input_ids"]]
    for given in (name, wrapped):
        rows = fb.prepare(source, tmp_path / "out", tokenizer=given, eos=50256, overwrite=True).rows
        assert (rows.tolist(), rows.dtype) == (expected, np.uint16)


@pytest.mark.frameworks
def test_gpt2_tokens_of_real_text(data_dir, tmp_path):
    name, path = "openai-community/gpt2", data_dir / "text" / "gsm8k_test.jsonl.gz"
    records = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    corpus = fb.prepare(path, tmp_path, tokenizer=name, field=["question", "answer"])
    for field in ("question", "answer"):
        expected = own_ids(Tokenizer.from_pretrained(name), [record[field] for record in records])
        assert corpus.columns[field].tolist() == expected
