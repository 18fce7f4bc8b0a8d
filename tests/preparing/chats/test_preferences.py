"""Each side of a preference pair is what `prepare` makes of that field alone."""

import json

import pytest

import fastbatch as fb
from fastbatch.cli import main
from tests.preparing.chats.chatting import chat, small_tokenizer
from tests.preparing.tokenizers.families import FAMILIES, save

SIDES = ["chosen", "rejected"]
NAMES = [f"{side}_{name}" for side in SIDES for name in ("input_ids", "loss_mask")]


def write(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def assert_sides_are_as_alone(tmp_path, records, argument, **options):
    path = write(tmp_path / "a.jsonl", records)
    both = fb.prepare(path, tmp_path / "both", shard_bytes=400, **{argument: SIDES}, **options)
    assert list(both.columns) == NAMES and len(both) == len(records)
    for side in SIDES:
        alone = fb.prepare(path, tmp_path / side, **{argument: side}, **options)
        for name, column in alone.columns.items():
            assert both.columns[f"{side}_{name}"].tolist() == column.tolist()


def test_completions_of_text(tmp_path):
    records = [{"q": f"é{n}: ", "chosen": "y" * n, "rejected": "no</s>"} for n in range(1, 30)]
    options = {"tokenizer": save(tmp_path / "t", FAMILIES["RoBERTa"]), "special_tokens": "text"}
    assert_sides_are_as_alone(tmp_path, records, "completion", prompt="q", **options)


@pytest.mark.frameworks
@pytest.mark.parametrize("prompt", [None, "q"])
def test_chats_and_completions_of_messages(tmp_path, prompt):
    records = []
    for n in range(20):
        chosen, rejected = chat(f"Q{n}", "A", "R", "B" * n), chat(f"Q{n}", "A", "R", "é</s>")
        start = 3 if prompt else 0
        sides = {"chosen": chosen[start:], "rejected": rejected[start:]}
        records.append({"q": chosen[:3], "system": "S" * (n % 2), **sides})
    options = {"tokenizer": small_tokenizer(), "prompt": prompt, "special_tokens": "text"}
    assert_sides_are_as_alone(tmp_path, records, "completion" if prompt else "chat", **options)


def test_a_record_that_is_bad_on_one_side_is_left_out_of_all(tmp_path):
    def words(texts):
        return [[len(word) for word in text.split()] for text in texts]

    answers = [("a", "bb"), ("", "b"), ("a", None), ("a", " "), (" ", "b"), ("ccc", "d")]
    records = [{"q": "q ", "n": n, **dict(zip(SIDES, pair))} for n, pair in enumerate(answers)]
    options = {"prompt": "q", "completion": SIDES, "keep": "n", "tokenizer": words}
    with pytest.raises(ValueError, match="row 2: the field 'chosen' is empty"):
        fb.prepare(records, tmp_path, **options)
    with pytest.warns(UserWarning, match="skipped 4"):
        corpus = fb.prepare(records, tmp_path, on_error="skip", **options)
    assert list(corpus.columns["n"]) == [0, 5]
    assert corpus.columns["chosen_input_ids"].tolist() == [[1, 1], [1, 3]]
    assert corpus.columns["rejected_input_ids"].tolist() == [[1, 2], [1, 1]]


def test_the_command_line_makes_appends_and_shows_pairs(tmp_path, capsys):
    out = str(tmp_path / "out")
    for name in "ab":
        path = write(tmp_path / f"{name}.jsonl", [{"q": name, "chosen": "y", "rejected": "no"}])
        sides = ["--completion", "chosen", "--completion", "rejected"]
        main(["prepare", str(path), "--out", out, "--append", "--prompt", "q", *sides])
    main(["show", out, "1"])
    shown = capsys.readouterr().out
    assert "\nb⟦y⟧\n" in shown and "\nb⟦no⟧\n" in shown
    batch = next(iter(fb.DataSet.open(out).loader(2, causal_labels=True)))
    assert batch["rejected_labels"].tolist() == [[-100, *b"no"]] * 2


def test_pairs_of_two_vocabularies_are_not_joined(tmp_path):
    records, options = [{"q": "a", "chosen": "b", "rejected": "c"}], {"prompt": "q"}
    tokenizers = {"bytes": "bytes", "model": save(tmp_path / "t", FAMILIES["GPT-2"])}
    for name, tokenizer in tokenizers.items():
        fb.prepare(records, tmp_path / name, tokenizer=tokenizer, completion=SIDES, **options)
    with pytest.raises(ValueError, match="different vocabularies"):
        fb.DataSet.open([fb.Corpus.open(tmp_path / name) for name in tokenizers])
