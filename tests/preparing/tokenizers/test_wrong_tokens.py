"""The ids are those that the user's model is used with, or the call is refused."""

import json
import shutil
import sys
import warnings

import pytest
import tokenizers
from huggingface_hub import hf_hub_download

from fastbatch.preparing.tokenizers.loading import load_tokenizer
from tests.preparing.tokenizers.conftest import COMMITS
from tests.preparing.tokenizers.families import (
    END,
    FAMILIES,
    START,
    TOKENIZERS_0,
    TOOL,
    VOCABULARY,
    added,
    define,
    own_ids,
    save,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
B = VOCABULARY["b"]
BERT = {"type": "BertNormalizer", "clean_text": True, "handle_chinese_chars": True}
BERT |= {"strip_accents": None, "lowercase": True}
METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}


@pytest.mark.parametrize("family", ["gpt-oss", "RoBERTa"])
@pytest.mark.parametrize("eos", [END, "</s>", {"text": END}])
def test_an_eos_that_the_tokenizer_adds_itself(tmp_path, rows_of, family, eos):
    folder = save(tmp_path / "model", FAMILIES[family])
    assert rows_of("b", tokenizer=folder, eos=eos)[0][-2:] == [B, END]
    assert rows_of("b", tokenizer=folder, eos=eos, add_special_tokens=False) == [[B, END]]
    assert rows_of([B], tokenizer=folder, eos=eos) == [[B, END]]


@pytest.mark.parametrize("eos", [TOOL + 1, 2**40])
def test_an_eos_outside_the_vocabulary(tmp_path, rows_of, eos):
    folder = save(tmp_path / "model", define())
    for value in ("b", [B]):
        with pytest.warns(UserWarning, match=f"eos={eos} is not in the vocabulary"):
            assert rows_of(value, tokenizer=folder, eos=eos) == [[B, eos]]
    assert rows_of("b", tokenizer=folder, eos=TOOL) == [[B, TOOL]]
    assert rows_of("b", eos=eos) == [[98, eos]]


def test_an_eos_in_a_gap_of_the_vocabulary(tmp_path, rows_of):
    words = {"type": "WordLevel", "vocab": {"?": 0, "b": 9}, "unk_token": "?"}
    folder = save(tmp_path / "model", {"version": "1.0", "added_tokens": [], "model": words})
    with pytest.warns(UserWarning, match="eos=5 is not in the vocabulary"):
        assert rows_of("b", tokenizer=folder, eos=5) == [[9, 5]]


@pytest.mark.parametrize("family", ["Llama 3", "RoBERTa"])
def test_a_start_marker_before_a_second_field(tmp_path, rows_of, family):
    folder, pair = save(tmp_path / "model", FAMILIES[family]), ["question", "answer"]
    assert rows_of("b", tokenizer=folder, field=pair)[0][:2] == [START, B]
    assert rows_of("b", tokenizer=folder, field=pair, add_special_tokens=False) == [[B]]
    assert rows_of("b", tokenizer=folder)[0][:2] == [START, B]


def test_two_fields_with_end_markers_alone_are_ordinary(tmp_path, rows_of):
    folder = save(tmp_path / "model", FAMILIES["gpt-oss"])
    assert rows_of("b", tokenizer=folder, field=["source", "target"]) == [[B, END]]


@pytest.mark.parametrize(
    ("parts", "file", "settings", "cause"),
    [
        ({}, "tokenizer_config", {"pad_token": "<pad>"}, "the added token '<pad>'"),
        ({}, "tokenizer_config", {"additional_special_tokens": ["<x>"]}, "'<x>'"),
        ({}, "tokenizer_config", {"extra_special_tokens": {"image_token": "<x>"}}, "'<x>'"),
        ({}, "tokenizer_config", {"added_tokens_decoder": {"9": added(9, "<x>")}}, "'<x>'"),
        (
            {},
            "tokenizer_config",
            {"added_tokens_decoder": {START: added(START, "<s>", lstrip=True)}},
            "lstrip of the token '<s>'",
        ),
        ({}, "special_tokens_map", {"mask_token": {"content": "<x>"}}, "'<x>'"),
        ({}, "added_tokens", {"<x>": 9999}, "'<x>'"),
        ({}, "tokenizer_config", {"add_prefix_space": True}, "add_prefix_space"),
        ({}, "tokenizer_config", {"split_special_tokens": True}, "split_special_tokens"),
        ({"normalizer": BERT}, "tokenizer_config", {"do_lower_case": False}, "do_lower_case"),
        ({"normalizer": BERT}, "tokenizer_config", {"strip_accents": False}, "strip_accents"),
        ({"pre_tokenizer": METASPACE}, "tokenizer_config", {"add_prefix_space": False}, "prefix"),
        ({}, "tokenizer_config", {"tokenizer_class": "T5TokenizerFast"}, "T5Tokenizer"),
        ({"normalizer": BERT}, "tokenizer_config", {"tokenizer_class": "GPT2Tokenizer"}, "GPT2"),
    ],
)
def test_a_setting_that_only_transformers_applies_is_refused_without_it(
    tmp_path, rows_of, monkeypatch, parts, file, settings, cause
):
    monkeypatch.setitem(sys.modules, "transformers", None)
    folder, text = save(tmp_path / "model", define(**parts), **{file: settings}), "B <x> <pad>"
    for given in (folder, folder / "tokenizer.json"):
        with pytest.raises(ValueError, match=f"needs transformers.*{cause}.*tokenizers.Tokenizer"):
            rows_of(text, tokenizer=given)
    alone = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    assert rows_of(text, tokenizer=alone) == own_ids(folder / "tokenizer.json", [text])


def test_settings_that_agree_are_ordinary(tmp_path, rows_of):
    agreeing = {"add_prefix_space": False, "do_lower_case": True, "strip_accents": True}
    agreeing |= {"added_tokens_decoder": {START: added(START, "<s>")}, "eos_token": "</s>"}
    folder = save(tmp_path / "model", define(normalizer=BERT))
    for content in (json.dumps(agreeing), '{"pad_token": 3, "extra_special_tokens": 1}'):
        (folder / "tokenizer_config.json").write_text(content)
        assert rows_of("b", tokenizer=folder) == [[B]]


def test_settings_that_cannot_be_read_are_an_error(tmp_path, rows_of, hub):
    folder = save(tmp_path / "model", FAMILIES["RoBERTa"])
    (folder / "tokenizer_config.json").write_text("{")
    for tokenizer in (folder, "org/flaky"):
        with pytest.raises(ValueError, match=r"tokenizer_config\.json .* could not be read"):
            rows_of("b", tokenizer=tokenizer, eos=True)


def test_a_file_that_a_mirror_lacks_is_no_error(rows_of, hub):
    assert rows_of("b", tokenizer="org/mirrored") == [[B]]


def test_a_folder_that_is_named_like_a_model(tmp_path, rows_of, hub, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert rows_of("b", tokenizer="org/tiny") == [[B]]
    (tmp_path / "org/tiny").mkdir(parents=True)
    with pytest.raises(FileNotFoundError, match=r"has no tokenizer\.json.*rename the folder"):
        rows_of("b", tokenizer="org/tiny")
    save(tmp_path / "org/tiny", FAMILIES["gpt-oss"])
    assert rows_of("b", tokenizer="org/tiny") == [[B, END]]
    (tmp_path / "mine").mkdir()
    with pytest.raises(FileNotFoundError, match="AutoTokenizer"):
        rows_of("b", tokenizer=tmp_path / "mine")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tokenizer": "org/gated"}, "is gated: ask for access.*hf auth login"),
        ({"tokenizer": "org/slow"}, r"has no tokenizer\.json.*AutoTokenizer"),
        ({"tokenizer": "org/tyni"}, "check its spelling"),
        ({"tokenizer": "org/closed"}, "refused the request"),
        ({"tokenizer": "org/tiny", "revision": "v9"}, "has no revision 'v9'"),
        ({"tokenizer": "a/b/c"}, "a model that could be fetched"),
    ],
)
def test_a_model_that_cannot_be_had_gets_its_cause_and_the_way_out(rows_of, hub, options, message):
    with pytest.raises(ValueError, match=message):
        rows_of("b", **options)


def test_a_revision_chooses_the_definition_and_the_settings(rows_of, hub):
    assert rows_of("b", tokenizer="org/tiny", eos=True) == [[B, END]]
    for revision in ("v1", COMMITS["v1"]):
        rows = rows_of("b", tokenizer="org/tiny", revision=revision, eos=True)
        assert rows == [[START, B, START]]


@pytest.mark.frameworks
def test_the_real_models_of_these_faults(rows_of):
    for eos in (1, "</s>", True):
        assert rows_of("Hello world", tokenizer="google-t5/t5-small", eos=eos) == [[8774, 296, 1]]
    with pytest.warns(UserWarning, match="eos=50257"):
        assert rows_of("Hello", tokenizer="openai-community/gpt2", eos=50257) == [[15496, 50257]]


@pytest.mark.frameworks
@pytest.mark.skipif(not TOKENIZERS_0, reason="transformers needs tokenizers 0.x")
@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("google/flan-t5-small", None),
        ("HuggingFaceTB/SmolLM2-135M-Instruct", None),
        ("openai-community/gpt2", {"add_prefix_space": True}),
        ("openai-community/gpt2", {"pad_token": "<pad>"}),
    ],
)
def test_the_ids_are_those_of_auto_tokenizer(tmp_path, rows_of, model, settings):
    from transformers import AutoTokenizer

    text, file = "x =    1 <pad> ", hf_hub_download(model, "tokenizer.json")
    if settings:
        model = tmp_path / "model"
        save(model, {}, tokenizer_config={"tokenizer_class": "GPT2Tokenizer", **settings})
        shutil.copy(file, model / "tokenizer.json")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        loaded = AutoTokenizer.from_pretrained(model)
    assert rows_of(text, tokenizer=model, special_tokens="keep") == [loaded.encode(text)]


@pytest.mark.frameworks
@pytest.mark.skipif(not TOKENIZERS_0, reason="transformers needs tokenizers 0.x")
@pytest.mark.parametrize(
    "model", ["openai-community/gpt2", "FacebookAI/roberta-base", "google-bert/bert-base-uncased"]
)
def test_transformers_is_left_out_only_where_it_changes_nothing(rows_of, model):
    from transformers import AutoTokenizer

    texts = ["x =    1 ", " Éa\n\n語 <unk> 12", ""]
    assert load_tokenizer(model, engine="tokenizers").origin.loaded is None
    assert rows_of(*texts, tokenizer=model) == AutoTokenizer.from_pretrained(model)(texts).input_ids


@pytest.mark.frameworks
@pytest.mark.skipif(not TOKENIZERS_0, reason="transformers needs tokenizers 0.x")
def test_a_folder_of_older_files_wins_over_the_model_of_its_name(
    tmp_path, rows_of, hub, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "org/tiny"
    folder.mkdir(parents=True)
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer"}')
    with pytest.raises(ValueError, match="could not load"):
        rows_of("b", tokenizer="org/tiny")
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\na\nb\n")
    assert rows_of("b", tokenizer="org/tiny") == [[2, 6, 3]]
