import sys

import pytest

import fastbatch as fb
from tests.preparing.tokenizers.families import FAMILIES, save
from tests.store.stores import write

PAIR = {"prompt": "q", "completion": "a"}


def test_the_trained_part_is_in_brackets_and_kept_fields_follow(run, tmp_path):
    (tmp_path / "a.jsonl").write_text(
        '{"q": "é?\\n", "a": "Yes.", "id": "a7", "votes": [1, 2]}\n', "utf-8"
    )
    run("prepare a.jsonl --out c --prompt q --completion a --eos 256 --keep id --keep votes")
    assert run("show c 0") == (
        "input_ids: 9 tokens, 5 ⟦trained on⟧\né?\n⟦Yes.<256>⟧\nid: a7\nvotes: [1, 2]\n",
        "",
    )
    out, err = run("plan c --max-tokens 16")
    assert out.startswith("1 row, 9 tokens") and "loss_mask" not in err


def test_the_corpus_names_its_tokenizer_or_the_flag_does(run, tmp_path):
    save(tmp_path / "t", FAMILIES["Llama 3"], tokenizer_config={"eos_token": "</s>"})
    fb.prepare([{"q": "Say a", "a": "bc 語"}], "c", tokenizer="t", eos=True, **PAIR)
    assert run("show c 0").out.endswith("\n<s>Say ⟦abc 語</s>⟧\n")
    (tmp_path / "t").rename("u")
    fb.prepare([{"text": "hi"}], "d", tokenizer="./u", add_special_tokens=False)
    (tmp_path / "u").rename("v")
    assert "--tokenizer" in run("show d 0", 1).err
    assert run("show d 0 --tokenizer v").out == "text: 2 tokens\nhi\n"


def test_a_functions_name_is_not_taken_for_a_models(run):
    fb.prepare([{"text": "hi"}], "c", tokenizer=lambda texts: [[104, 999] for _ in texts])
    write("written")
    for corpus in ("c", "written"):
        assert "names no tokenizer" in run(f"show {corpus} 0", 1).err
    assert run("show c 0 --tokenizer bytes").out == "text: 2 tokens\nh<999>\n"


def test_text_can_pass_neither_for_a_bracket_nor_for_a_control_code(run):
    fb.prepare([{"q": "⟦x⟧\x1b[31m", "a": "y"}], "c", **PAIR)
    assert run("show c 0").out.endswith("\n\\u27e6x\\u27e7\\x1b[31m⟦y⟧\n")


def test_a_stream_without_unicode_gets_plain_brackets(run):
    fb.prepare([{"q": "é", "a": "y"}], "c", **PAIR)
    sys.stdout.reconfigure(encoding="ascii")
    assert run("show c 0").out.endswith("\n\\xe9[[y]]\n")


@pytest.mark.parametrize(("row", "status"), [(1, 1), (-1, 2)])
def test_a_row_that_is_not_there_is_refused(run, row, status):
    fb.prepare([{"text": "hi"}], "c")
    assert str(row) in run(f"show c {row}", status).err
