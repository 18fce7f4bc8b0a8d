import pytest
import tokenizers

import fastbatch as fb
from tests.preparing.preparing import jsonl
from tests.preparing.tokenizers.families import END, FAMILIES, START, VOCABULARY, define, save

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
B = VOCABULARY["b"]


@pytest.mark.parametrize(
    "settings",
    [
        {"tokenizer_config": {"eos_token": "</s>"}, "config": {"eos_token_id": START}},
        {"tokenizer_config": {"eos_token": {"content": "</s>"}}},
        {"special_tokens_map": {"eos_token": "</s>"}},
        {"tokenizer_config": {"eos_token": None}, "config": {"eos_token_id": END}},
    ],
)
def test_true_is_the_token_that_the_models_files_name(tmp_path, rows_of, settings):
    folder = save(tmp_path / "model", define(), **settings)
    assert rows_of("b", "", tokenizer=folder, eos=True) == [[B, END], [END]]


def test_true_is_the_end_token_of_a_loaded_tokenizer(tmp_path, rows_of):
    class Wrapped:
        file = save(tmp_path / "model", define()) / "tokenizer.json"
        backend_tokenizer, eos_token = tokenizers.Tokenizer.from_file(str(file)), "<s>"

    assert rows_of("b", tokenizer=Wrapped(), eos=True) == [[B, START]]


def test_true_never_ends_a_row_twice(tmp_path, rows_of):
    adds_it = save(tmp_path / "adds", FAMILIES["gpt-oss"])
    for add in (True, False):
        assert rows_of("b", tokenizer=adds_it, eos=True, add_special_tokens=add) == [[B, END]]
    folder = save(tmp_path / "model", define(), config={"eos_token_id": END})
    options = {"tokenizer": folder, "special_tokens": "keep"}
    for eos in (True, END):
        assert rows_of("b</s>", "", "b", eos=eos, **options) == [[B, END], [END], [B, END]]
        assert rows_of([B, END], [], [B], eos=eos, **options) == [[B, END], [END], [B, END]]
    assert rows_of("b", eos=B, **options) == [[B, B]]
    assert rows_of("b", eos=False, **options) == [[B]]


def test_true_is_not_guessed(tmp_path, rows_of):
    folder = save(tmp_path / "model", define(), config={"eos_token_id": [START, END]})
    with pytest.raises(ValueError, match=r"does not say which token ends a text.*'</s>'"):
        rows_of("b", tokenizer=folder, eos=True)
    for tokenizer in ("bytes", lambda texts: [[1]] * len(texts)):
        with pytest.raises(ValueError, match="does not say which token ends a text; pass"):
            rows_of("b", tokenizer=tokenizer, eos=True)


def test_true_and_its_id_are_different_calls(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl(["b"]))
    folder = save(tmp_path / "model", define(), config={"eos_token_id": END})
    for _ in range(2):
        fb.prepare(tmp_path / "a.jsonl", tmp_path / "out", tokenizer=folder, eos=True)
    with pytest.raises(FileExistsError):
        fb.prepare(tmp_path / "a.jsonl", tmp_path / "out", tokenizer=folder, eos=END)


def test_a_tokens_text_stands_for_its_id(tmp_path, rows_of):
    folder = save(tmp_path / "model", define())
    assert rows_of("b", tokenizer=folder, eos="<s>") == [[B, START]]
    assert rows_of("b", tokenizer=folder, eos="\n") == [[B, VOCABULARY["Ċ"]]]
    assert rows_of("b", eos="\n") == [[98, 10]]
    by_field = {"q": 0, "a": "</s>"}
    assert rows_of("b", tokenizer=folder, field=["q", "a"], eos=by_field) == [[B, END]]


def test_a_text_that_is_not_one_token_is_refused(tmp_path, rows_of):
    words = {"type": "WordLevel", "vocab": {"?": 0, "b": 1}, "unk_token": "?"}
    unknown = save(tmp_path / "words", {"version": "1.0", "added_tokens": [], "model": words})
    for tokenizer in ("bytes", save(tmp_path / "model", define()), unknown):
        for eos in ("eos", ""):
            with pytest.raises(ValueError, match=f"eos '{eos}' is not one token"):
                rows_of("b", tokenizer=tokenizer, eos=eos)
