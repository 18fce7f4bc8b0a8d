"""A special token in a user's text stops the job, or is its letters, or is the token."""

import gzip
import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest

import fastbatch as fb
from fastbatch.cli import main
from tests.preparing.preparing import files_of, jsonl
from tests.preparing.tokenizers.families import (
    END,
    FAMILIES,
    START,
    TOKENIZERS_0,
    VOCABULARY,
    added,
    define,
    own_ids,
    save,
)

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
B = VOCABULARY["b"]


def letters(tmp_path, family, text):
    """The ids of a text under a tokenizer that has no added tokens and no markers."""
    bare = FAMILIES[family] | {"added_tokens": [], "post_processor": None}
    return own_ids(save(tmp_path / "bare", bare) / "tokenizer.json", [text])[0]


@pytest.mark.parametrize("family", ["GPT-2", "RoBERTa", "Llama 3"])
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_by_default_it_stops_the_job_and_names_the_choice(tmp_path, rows_of, family, on_error):
    folder = save(tmp_path / "model", FAMILIES[family])
    words = r"a\.jsonl, line 3: the text 'a</s>b' holds .* token '</s>'.*\"text\".*\"keep\""
    with pytest.raises(ValueError, match=words):
        rows_of("b", "", "a</s>b", tokenizer=folder, on_error=on_error)
    records = [{"q": "a", "a": "b"}, {"q": "a<", "a": "s>"}]
    with pytest.raises(ValueError, match=r"row 2: .*special token '<s>'"):
        options = {"prompt": "q", "completion": "a", "on_error": on_error}
        fb.prepare(records, tmp_path / "pairs", tokenizer=folder, **options)
    with pytest.raises(ValueError, match="special_tokens must be"):
        rows_of("b", special_tokens="letters")


@pytest.mark.parametrize("shard_bytes", [None, 20])
@pytest.mark.parametrize("name", ["a.txt", "a.jsonl", "a.jsonl.gz", "a.csv"])
def test_the_error_has_the_line_of_a_plain_document(tmp_path, name, shard_bytes):
    texts = ["b"] * 30 + ["a</s>b", "b"]
    data = jsonl(texts) if "jsonl" in name else "\n".join(texts).encode()
    data = (b"text\n" if "csv" in name else b"\n") + data
    (tmp_path / name).write_bytes(gzip.compress(data) if "gz" in name else data)
    options = {"tokenizer": save(tmp_path / "model", FAMILIES["GPT-2"]), "shard_bytes": shard_bytes}
    with pytest.raises(ValueError, match="line 32: the text 'a</s>b'"):
        fb.prepare(tmp_path / name, tmp_path / "out", **options)


def test_text_encodes_the_letters_inside_the_tokenizers_own_markers(tmp_path, rows_of):
    options = {"tokenizer": save(tmp_path / "model", FAMILIES["RoBERTa"]), "special_tokens": "text"}
    spelt, plain = [START, *letters(tmp_path, "RoBERTa", "<s>b</s>"), END], [START, B, END]
    assert rows_of("b", "<s>b</s>", "b", **options) == [plain, spelt, plain]
    records = [{"q": "", "a": "b"}, {"q": "<s>b", "a": "</s>"}]
    corpus = fb.prepare(records, tmp_path / "pairs", prompt="q", completion="a", **options)
    assert corpus.columns["input_ids"].tolist() == [plain, spelt]
    untrained = 1 + len(letters(tmp_path, "RoBERTa", "<s>b"))
    assert corpus.columns["loss_mask"].tolist()[1] == [n >= untrained for n in range(len(spelt))]


def test_keep_adds_no_second_marker(tmp_path, rows_of):
    options = {"tokenizer": save(tmp_path / "model", FAMILIES["RoBERTa"]), "special_tokens": "keep"}
    assert rows_of("<s>b</s>", "<s>b", "b</s>", "b", **options) == [[START, B, END]] * 4
    assert rows_of("b</s>b", "</s>", **options) == [[START, B, END, B, END], [START, END]]
    records = [{"q": "<s>b", "a": "b"}, {"q": "b", "a": "b</s>"}]
    corpus = fb.prepare(records, tmp_path / "pairs", prompt="q", completion="a", **options)
    row = [START, *letters(tmp_path, "RoBERTa", "bb"), END]
    assert corpus.columns["input_ids"].tolist() == [row, row]
    assert [(mask[0], mask[-1]) for mask in corpus.columns["loss_mask"]] == [(False, True)] * 2


def test_the_unknown_token_and_other_added_tokens_do_not_count(tmp_path, rows_of):
    tokens = [added(START, "<unk>"), added(END, "</s>"), added(END + 1, "<tool>", special=False)]
    folder = save(tmp_path / "model", define(added_tokens=tokens))
    assert rows_of("<unk><tool>", tokenizer=folder) == [[START, END + 1]]
    (row,) = rows_of("<unk><tool></s>", tokenizer=folder, special_tokens="text")
    assert row == [START, END + 1, *letters(tmp_path, "GPT-2", "</s>")]


@pytest.mark.parametrize("choice", ["text", "keep"])
def test_a_job_that_stopped_goes_on_under_either_choice(tmp_path, choice):
    (tmp_path / "a.jsonl").write_bytes(jsonl([*["b"] * 200, "b</s>b"]))
    folder = save(tmp_path / "model", define())
    call = partial(fb.prepare, tmp_path / "a.jsonl", tokenizer=folder, shard_bytes=500, workers=1)
    with pytest.raises(ValueError, match="special token"):
        call(tmp_path / "out")
    finished = {path: path.stat().st_mtime_ns for path in (tmp_path / "out/shards").glob("*.npy")}
    call(tmp_path / "out", special_tokens=choice)
    assert finished and all(path.stat().st_mtime_ns == time for path, time in finished.items())
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        call(tmp_path / "fresh", special_tokens=choice, executor=executor)
    assert files_of(tmp_path / "out") == files_of(tmp_path / "fresh")
    with pytest.raises(FileExistsError):
        call(tmp_path / "out", special_tokens="keep" if choice == "text" else "text")


def test_a_job_is_not_finished_under_the_other_choice(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(jsonl(["b</s>b"] * 200) + b"{\n")
    options = {"tokenizer": save(tmp_path / "model", define()), "shard_bytes": 500, "workers": 1}
    call = partial(fb.prepare, tmp_path / "a.jsonl", tmp_path / "out", **options)
    with pytest.raises(ValueError, match="line 201"):
        call(special_tokens="text")
    with pytest.raises(ValueError, match='begun with special_tokens="text"'):
        call(special_tokens="keep", on_error="skip")


def test_the_command_line_has_the_choice(tmp_path):
    (tmp_path / "a.jsonl").write_text(json.dumps({"text": "b</s>b"}))
    folder, out = save(tmp_path / "model", define()), tmp_path / "out"
    command = ["prepare", tmp_path / "a.jsonl", "--out", out, "--tokenizer", folder]
    main([*map(str, command), "--special-tokens", "keep", "--eos", "false"])
    assert fb.Corpus.open(out).rows.tolist() == [[B, END, B]]


@pytest.mark.frameworks
@pytest.mark.skipif(not TOKENIZERS_0, reason="transformers needs tokenizers 0.x")
@pytest.mark.parametrize(
    ("model", "token"),
    [
        ("openai-community/gpt2", "<|endoftext|>"),
        ("google-t5/t5-small", "</s>"),
        ("google-bert/bert-base-cased", "[SEP]"),
    ],
)
def test_real_models(rows_of, data_dir, tmp_path, model, token):
    from transformers import AutoTokenizer

    loaded, text = AutoTokenizer.from_pretrained(model), f"a{token}b"
    with pytest.raises(ValueError, match="special token"):
        rows_of(text, tokenizer=model)
    assert rows_of(text, tokenizer=model, special_tokens="keep") == [loaded.encode(text)]
    (row,) = rows_of(text, tokenizer=model, special_tokens="text", add_special_tokens=False)
    assert loaded.convert_tokens_to_ids(token) not in row and len(row) > 3
    wikitext = gzip.decompress((data_dir / "text/wikitext2_valid.txt.gz").read_bytes()).decode()
    lines = [line for line in wikitext.splitlines() if "<unk>" in line][:20]
    assert len(lines) == 20 and rows_of(*lines, tokenizer=model) == loaded(lines)["input_ids"]
