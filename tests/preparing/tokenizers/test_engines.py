"""The choice of an engine, and its three guards."""

import hashlib
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
import tokenizers

import fastbatch as fb
from fastbatch.arrays.ragged import Ragged
from fastbatch.files.records import as_texts
from fastbatch.preparing.tokenizers import fast as fast_engine
from fastbatch.preparing.tokenizers.fast import Fastokens
from fastbatch.preparing.tokenizers.loading import load_tokenizer
from tests.preparing.tokenizers.families import (
    FAMILIES,
    START,
    TOKENIZERS_0,
    TOO_OLD_FOR_FASTOKENS,
    VOCABULARY,
    added,
    awkward_texts,
    byte_level,
    define,
    own_ids,
    save,
    split_by,
    unicode_sweep,
)

pytestmark = pytest.mark.skipif(TOO_OLD_FOR_FASTOKENS, reason="needs tokenizers 0.22")
INSTALLED = f"tokenizers {tokenizers.__version__}"


def compare(tmp_path, family, texts):
    file = save(tmp_path, FAMILIES[family]) / "tokenizer.json"
    tokenizer = load_tokenizer(file)
    assert tokenizer.engine.startswith("fastokens") == (TOKENIZERS_0 or family != "SmolLM2")
    assert tokenizer.encode(as_texts(texts)).tolist() == own_ids(file, texts)
    assert tokenizer.encode_plain(as_texts(texts[:99])).tolist() == own_ids(file, texts[:99], False)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_admitted_kind_gives_the_tokenizers_own_ids(tmp_path, family):
    compare(tmp_path, family, awkward_texts())


@pytest.mark.large
@pytest.mark.parametrize("family", ["GPT-2", "Qwen2", "Llama 3", "gpt-oss"])
def test_each_admitted_way_to_split_is_right_all_over_unicode(tmp_path, family):
    compare(tmp_path, family, unicode_sweep())


def test_the_engine_changes_neither_ids_nor_fingerprint(tmp_path):
    folder, texts = save(tmp_path, define()), as_texts(awkward_texts(50))
    fast, plain = load_tokenizer(folder), load_tokenizer(folder, engine="tokenizers")
    assert (fast.engine.split()[0], plain.engine) == ("fastokens", INSTALLED)
    assert fast.encode(texts).tolist() == plain.encode(texts).tolist()
    saved = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).to_str()
    assert fast.fingerprint([]) == plain.fingerprint([])
    assert fast.fingerprint([]) == hashlib.sha256(saved.encode()).hexdigest()


def test_saved_truncation_and_padding_reach_no_engine(tmp_path):
    cut = {"direction": "Right", "max_length": 3, "strategy": "LongestFirst", "stride": 0}
    fill = {"strategy": {"Fixed": 40}, "direction": "Right", "pad_to_multiple_of": None}
    fill |= {"pad_id": 0, "pad_type_id": 0, "pad_token": "!"}
    folder = save(tmp_path, define(truncation=cut, padding=fill))
    for engine, name in [("auto", "fastokens"), ("tokenizers", "tokenizers")]:
        tokenizer = load_tokenizer(folder, engine=engine)
        assert tokenizer.engine.startswith(name)
        assert tokenizer.encode(as_texts(["bcdefg", ""])).lengths.tolist() == [6, 0]


def test_without_fastokens_the_installed_tokenizers_does_the_work(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastokens", None)
    assert load_tokenizer(save(tmp_path, define())).engine == INSTALLED


def test_a_bad_engine_or_revision_is_named(tmp_path):
    with pytest.raises(ValueError, match="engine"):
        load_tokenizer("bytes", engine="gigatoken")
    with pytest.raises(TypeError, match="revision"):
        load_tokenizer("bytes", revision=1)
    for given in ("bytes", len, save(tmp_path, define())):
        with pytest.raises(ValueError, match="revision is given"):
            load_tokenizer(given, revision="main")


@pytest.fixture
def wrong_on(monkeypatch):
    """Makes fastokens give a wrong last id for each text that holds a given string."""
    right = Fastokens.encode

    def spoil(trigger):
        def encode(self, strings, add_special_tokens):
            ids = right(self, strings, add_special_tokens)
            values, hit = ids.values.copy(), np.array([trigger in s for s in strings], bool)
            values[ids.offsets[1:][hit] - 1] ^= 1
            return Ragged(values, ids.offsets)

        monkeypatch.setattr(Fastokens, "encode", encode)

    return spoil


@pytest.mark.parametrize(
    "definition",
    [
        define(normalizer={"type": "Lowercase"}),
        define(pre_tokenizer=byte_level(add_prefix_space=True)),
        define(pre_tokenizer=split_by(r"\w+|\W")),
        define(added_tokens=[added(START, "word", single_word=True)]),
        define({"unk_token": "!"}),
        define({"byte_fallback": True}),
    ],
)
def test_an_untested_component_never_reaches_the_fast_engine(tmp_path, wrong_on, definition):
    wrong_on("zebra")  # which the probe would miss
    tokenizer = load_tokenizer(save(tmp_path, definition))
    assert tokenizer.engine == INSTALLED
    expected = own_ids(tmp_path / "tokenizer.json", ["a zebra"])
    assert tokenizer.encode(as_texts(["a zebra"])).tolist() == expected


@pytest.mark.parametrize("trigger", ["quick", "\x00", "\U00010d40", "<mask>"])
def test_an_engine_that_fails_the_probe_is_not_used(tmp_path, wrong_on, trigger):
    wrong_on(trigger)
    tokenizer = load_tokenizer(save(tmp_path, define()))
    assert tokenizer.engine == INSTALLED
    expected = own_ids(tmp_path / "tokenizer.json", [trigger])
    assert tokenizer.encode(as_texts([trigger])).tolist() == expected


@pytest.mark.parametrize("texts", [["zebra"], ["a zebra"] * 9000, ["", "zebra " * 9000, ""]])
def test_an_engine_that_fails_the_sample_stops_the_work(tmp_path, wrong_on, texts):
    wrong_on("zebra")
    tokenizer = load_tokenizer(save(tmp_path, define()))
    assert tokenizer.engine.startswith("fastokens")
    with pytest.raises(RuntimeError, match=r'different ids for .*zebra.*engine="tokenizers"'):
        tokenizer.encode(as_texts(texts))


@pytest.mark.parametrize("row_bytes", [10, 1500, 1_000_000])
def test_the_sample_is_a_thousandth_and_always_the_same(tmp_path, monkeypatch, row_bytes):
    tokenizer, samples = load_tokenizer(save(tmp_path, define())), []
    assert tokenizer.engine.startswith("fastokens")  # so the probe is over
    reference = tokenizer._engines.reference
    encode = reference.encode
    monkeypatch.setattr(reference, "encode", lambda *a: samples.append(a[0]) or encode(*a))
    text = " ".join(map(str, range(200_000)))[:1_000_000]
    texts = as_texts([text[start : start + row_bytes] for start in range(0, len(text), row_bytes)])
    for _ in range(2):
        tokenizer.encode(texts)
    assert samples[0] == samples[1]
    assert 900 <= len("".join(samples[0])) <= 1000


def test_a_vocabulary_that_lacks_a_byte_gives_the_tokenizers_own_ids(tmp_path):
    vocabulary = {("ZZ" if token == "Z" else token): n for token, n in VOCABULARY.items()}
    merges = [merge for merge in define()["model"]["merges"] if "Z" not in merge]
    file = save(tmp_path, define({"vocab": vocabulary, "merges": merges})) / "tokenizer.json"
    texts, tokenizer = ["ab", "aZa", "Z", "", "cd", "a Zebra", "ef"], load_tokenizer(file)
    assert tokenizer.engine.startswith("fastokens")
    assert tokenizer.encode(as_texts(texts)).tolist() == own_ids(file, texts)


def test_a_wrong_engine_leaves_no_corpus_and_the_way_out_works(tmp_path, rows_of, wrong_on):
    wrong_on("zebra")
    folder = save(tmp_path / "model", define())
    with pytest.raises(RuntimeError, match="different ids"):
        rows_of("zebra", tokenizer=folder)
    with pytest.raises((ValueError, FileNotFoundError)):
        fb.Corpus.open(tmp_path / "out")
    expected = own_ids(folder / "tokenizer.json", ["zebra"])
    assert rows_of("zebra", tokenizer=folder, engine="tokenizers") == expected


def test_other_processes_give_the_same_ids(tmp_path, rows_of):
    file, texts = save(tmp_path / "model", FAMILIES["Qwen2"]) / "tokenizer.json", awkward_texts(99)
    loaded = tokenizers.Tokenizer.from_file(str(file))
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        for given in (file, loaded):
            rows = rows_of(*texts, tokenizer=given, executor=pool, special_tokens="keep")
            assert rows == own_ids(file, texts)


def test_no_engine_is_still_loading_after_a_call_that_tokenized_nothing(tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text('{"text": "a"}')
    arguments, folder = (tmp_path / "a.jsonl", tmp_path / "out"), save(tmp_path / "model", define())
    fb.prepare(*arguments, tokenizer=folder)
    monkeypatch.setattr(fast_engine, "_load", lambda *_: time.sleep(0.2))
    before = set(threading.enumerate())
    fb.prepare(*arguments, tokenizer=folder)
    assert set(threading.enumerate()) <= before
    with pytest.raises(ValueError, match="no field"):
        fb.prepare(*arguments, tokenizer=folder, field="other")
    assert set(threading.enumerate()) <= before


def test_saved_dropout_is_turned_off(tmp_path):
    tokenizer = load_tokenizer(save(tmp_path, define({"dropout": 0.9})))
    assert tokenizer.encode(as_texts(["ab"] * 50)).tolist() == [[VOCABULARY["ab"]]] * 50


@pytest.mark.skipif(
    not TOKENIZERS_0, reason="only tokenizers 0.x keeps this setting in the tokenizer"
)
def test_a_loaded_tokenizer_that_splits_special_tokens_still_does(tmp_path):
    loaded = tokenizers.Tokenizer.from_file(str(save(tmp_path, define()) / "tokenizer.json"))
    loaded.encode_special_tokens = True
    tokenizer = load_tokenizer(loaded)
    assert tokenizer.encode(as_texts(["<s>"])).tolist() == [[VOCABULARY[c] for c in "<s>"]]
    assert tokenizer.fingerprint([]).endswith(" split")
