"""A prompt and its completion as text, and the arguments. None of it needs transformers."""

import json
import re
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import Tokenizer

import fastbatch as fb
from tests.preparing.chats.chatting import chat, rows_of
from tests.preparing.tokenizers.families import END, FAMILIES, START, TOKENIZERS_0, VOCABULARY, save

PAIR = {"prompt": "q", "completion": "a"}


@pytest.fixture
def columns(tmp_path):
    def prepare(*pairs, family=None, **options):
        if family:
            options["tokenizer"] = save(tmp_path / "tokenizer", FAMILIES[family])
        records = [{"q": prompt, "a": completion} for prompt, completion in pairs]
        corpus = fb.prepare(records, tmp_path / "out", overwrite=True, **PAIR, **options)
        assert list(corpus.columns) == ["input_ids", "loss_mask"]
        return [column.tolist() for column in corpus.columns.values()]

    return prepare


def test_the_completion_and_eos_are_trained_on(columns):
    assert columns(("é", "b"), ("", "c"), eos=0) == [
        [[195, 169, 98, 0], [99, 0]],
        [[False, False, True, True], [True, True]],
    ]
    assert columns(("a", "b"), train_on="all")[1] == [[True, True]]


def test_a_token_across_the_join_stays_whole_and_is_trained_on(columns):
    ids = [VOCABULARY[token] for token in ("x", ":", "Ġy", "e", "s")]
    assert columns(("x: ", "yes"), family="GPT-2") == [[ids], [[0, 0, 1, 1, 1]]]


def test_markers_stand_once_around_the_joined_text(columns):
    x, y = VOCABULARY["x"], VOCABULARY["y"]
    expected = [[[START, x, y, END]] * 2, [[0, 0, 1, 1]] * 2]
    assert columns(*[("x", "y")] * 2, family="RoBERTa") == expected
    assert columns(*[("x", "y")] * 2, family="RoBERTa", eos=True) == expected
    assert columns(*[("x", "y")] * 2, family="RoBERTa", eos=END) == expected


def test_a_completion_ends_with_the_tokenizers_own_end_token_unless_eos_is_false(columns):
    x, y, options = VOCABULARY["x"], VOCABULARY["y"], {"add_special_tokens": False}
    assert columns(("x", "y"), family="RoBERTa", **options) == [[[x, y, END]], [[0, 1, 1]]]
    assert columns(("x", "y"), family="RoBERTa", eos=False, **options) == [[[x, y]], [[0, 1]]]
    assert columns(("x", "y")) == [[[*b"xy"]], [[0, 1]]]


def test_a_function_may_be_the_tokenizer(columns):
    def words(texts):
        return [[len(word) for word in text.split()] for text in texts]

    assert columns(("a bb ", "ccc d"), ("a b", "b c"), tokenizer=words) == [
        [[1, 2, 3, 1], [1, 2, 1]],
        [[0, 0, 1, 1], [0, 1, 1]],
    ]


@pytest.mark.skipif(not TOKENIZERS_0, reason="only tokenizers 0.x gives offsets")
@pytest.mark.parametrize("family", ["GPT-2", "SmolLM2", "Qwen2"])
@settings(max_examples=2)
@given(st.lists(st.tuples(*[st.text("a1 \né語!", min_size=1)] * 2), min_size=50, max_size=50))
def test_masks_are_those_of_the_tokenizers_own_offsets(columns, family, pairs):
    reference = Tokenizer.from_str(json.dumps(FAMILIES[family] | {"post_processor": None}))
    encodings = [reference.encode(prompt + completion) for prompt, completion in pairs]
    masks = [[end > len(q) for _, end in each.offsets] for each, (q, _) in zip(encodings, pairs)]
    assert columns(*pairs, family=family) == [[each.ids for each in encodings], masks]


def test_bad_pairs_are_listed_with_their_lines_and_kept_fields_stay_with_their_rows(tmp_path):
    pairs = [(None, "x"), ("a", "b"), ("a", ""), ("a", 3), ("\ud800", "x"), (chat("x"), "y")]
    records = [{"q": q, "a": a, "n": n} for n, (q, a) in enumerate([*pairs, ("c", "d")])]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.warns(UserWarning, match="skipped 5"):
        corpus = fb.prepare(tmp_path / "a.jsonl", tmp_path / "c", keep="n", on_error="skip", **PAIR)
    assert rows_of(corpus, lambda ids: bytes(ids).decode()) == ["a⟦b⟧", "c⟦d⟧"]
    assert list(corpus.columns["n"]) == [1, 6]
    reasons = {bad["line"]: bad["reason"] for bad in corpus.skipped}
    for line, words in {1: "null", 3: "empty", 4: "a number", 5: "surrogate", 6: "a list"}.items():
        assert words in reasons[line]


@pytest.mark.parametrize("completion", ["a", ["a", "b"]])
@pytest.mark.parametrize("options", [{}, {"chat_template": "{{ 1 }}"}, {"on_error": "skip"}])
def test_whole_chats_after_a_prompt_of_text_are_told_of_chat(tmp_path, completion, options):
    records = [{"q": "Q", "a": chat("Q", "A"), "b": chat("Q", "B")}]
    with pytest.raises(ValueError, match=f"row 1: .*pass chat={re.escape(repr(completion))}"):
        fb.prepare(records, tmp_path, prompt="q", completion=completion, **options)


def test_an_iterator_loses_no_record_to_the_samples(tmp_path):
    records = ({"q": "q", "a": str(n)} for n in range(200))
    corpus = fb.prepare(records, tmp_path, shard_bytes=300, **PAIR)
    assert corpus.rows.tolist() == [list(b"q%d" % n) for n in range(200)]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"prompt": "q"}, ValueError, "go together"),
        ({"prompt": "q", "completion": "q"}, ValueError, "two different"),
        ({"chat": "m", **PAIR}, ValueError, "not both"),
        ({"chat": [1]}, TypeError, "chat must be a field's name"),
        ({"chat": []}, ValueError, "one or more different"),
        ({"prompt": "q", "completion": ["a", "a"]}, ValueError, "one or more different"),
        ({"prompt": "q", "completion": ["a", "q"]}, ValueError, "two different"),
        ({"prompt": ["q"], "completion": "a"}, TypeError, "prompt must be a field's name"),
        ({"prompt": "q", "completion": ["a"], "keep": "a_loss_mask"}, ValueError, "makes itself"),
        ({"train_on": "last"}, ValueError, "need chat"),
        ({"chat_template": "{{ 1 }}"}, ValueError, "need chat"),
        ({**PAIR, "train_on": "user"}, ValueError, "train_on"),
        ({**PAIR, "field": "q"}, ValueError, "keep="),
        ({**PAIR, "keep": "loss_mask"}, ValueError, "makes itself"),
        ({**PAIR, "chat_template": "{{ 1 }}"}, ValueError, "hold text, not messages"),
        ({"chat": "q", "chat_template": "no.jinja"}, FileNotFoundError, "not Jinja text or a file"),
        ({"chat": "q"}, ValueError, "no default chat template; pass chat_template="),
        (
            {"prompt": "n", "completion": "a"},
            ValueError,
            "row 1: .* a number, neither text nor messages$",
        ),
        ({"prompt": "x", "completion": "a"}, ValueError, "no field 'x'; the fields are: 'q'"),
    ],
)
def test_a_wrong_call_is_refused_before_anything_is_written(tmp_path, options, error, words):
    with pytest.raises(error, match=words):
        fb.prepare([{"q": "a", "a": "b", "n": 1}], tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_chats_name_their_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[chat\]"):
        fb.prepare([{"m": chat("a", "b")}], tmp_path, chat="m", chat_template="{{ 1 }}")
