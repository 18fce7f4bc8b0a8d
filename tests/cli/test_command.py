import contextlib
import errno
import inspect
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.cli import main
from fastbatch.cli import prepare as prepare_command
from tests.platforms import IS_WINDOWS, needs_links, not_on_windows
from tests.store.stores import FIXTURES, replace, snapshot, write

STRATEGIES = ["random", "bucket", "cluster", "pack sequential", "pack best_fit", "pack optimal"]


def test_raw_text_becomes_a_corpus_that_is_described_checked_and_planned(run, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "abc"}\n{"txet": ""}\n{"text": "é"}\n', "utf-8")
    assert "a.jsonl" in run("prepare a.jsonl --out c --workers 1", 1).err
    out, err = run("prepare a.jsonl --out c --eos 256 --on-error skip --workers 1")
    assert out == "c: 2 rows; text: 7 tokens, uint16\n"
    assert err.startswith("fastbatch: warning: ") and err.count("\n") == 1
    assert fb.Corpus.open("c").rows.tolist() == [[97, 98, 99, 256], [195, 169, 256]]
    assert run("verify c") == ("c: 2 rows; all checksums match\n", "")

    text, report = run("info c").out, json.loads(run("info c --json").out)
    assert "text    uint16       7         3   3.5        4     14" in text
    assert "skipped 1 record\n" in text and "a.jsonl" in text
    assert (report["rows"], len(report["skipped"])) == (2, 1)
    assert report["options"]["eos"] == {"text": 256}
    assert report["columns"][0]["tokens"] == 7
    assert run("plan c --max-tokens 8").out.startswith("2 rows, 7 tokens; lengths from 3 to 4")

    before = snapshot(tmp_path / "c")
    assert "--overwrite" in run("prepare lengths.txt --out c --workers 1", 1).err
    assert snapshot(tmp_path / "c") == before
    assert run("prepare lengths.txt --out c --workers 1 --overwrite").out.startswith("c: 4 rows")


def test_every_option_of_prepare_has_a_flag_and_keeps_its_default(run, monkeypatch):
    calls, corpus = [], write("c")
    monkeypatch.setattr(prepare_command, "prepare", lambda **given: calls.append(given) or corpus)
    run("prepare a b --out c")
    run(
        "prepare a --out c --tokenizer t --field x --field y --unit file --eos 0 --workers 3 "
        "--executor ray --on-error skip --overwrite --format csv --encoding latin-1 --no-quotes "
        "--no-special-tokens --shard-bytes 9 --no-progress --delimiter : --append --revision r "
        "--engine tokenizers --keep id --storage-options {} --chat m --prompt p --completion c "
        "--chat-template t --train-on last --special-tokens text"
    )
    assert calls[0] == {"inputs": ["a", "b"], "out": "c"}
    for_functions = {"transform", "transform_version"}
    assert set(calls[1]) == set(inspect.signature(fb.prepare).parameters) - for_functions
    assert (calls[1]["field"], calls[1]["quotes"], calls[1]["eos"]) == (["x", "y"], False, 0)


@pytest.mark.parametrize(("flag", "eos"), [("7", 7), ("True", True), ("</s>", "</s>")])
def test_eos_is_an_id_a_token_or_the_tokenizers_own(run, monkeypatch, flag, eos):
    calls, corpus = [], write("c")
    monkeypatch.setattr(prepare_command, "prepare", lambda **given: calls.append(given) or corpus)
    run(f"prepare a --out c --eos {flag}")
    assert (calls[0]["eos"], type(calls[0]["eos"])) == (eos, type(eos))


def test_kept_columns_and_appends_are_described(run, tmp_path):
    (tmp_path / "a.csv").write_text("text,id\nabc,x\n")
    (tmp_path / "b.csv").write_text("text,id\nd,yz\n")
    run("prepare a.csv --out c --keep id")
    assert run("prepare b.csv --out c --keep id --append").out == (
        "c: 2 rows; text: 4 tokens, uint8; id: str\n"
    )
    text, report = run("info c").out, json.loads(run("info c --json").out)
    assert re.search(r"\nid +str +- +- +- +- +3\n", text)
    assert report["inputs"] == [str(tmp_path / "a.csv"), str(tmp_path / "b.csv")]


def test_wrong_storage_options_are_not_repeated(run):
    assert "hunter2" not in run("prepare a --out c --storage-options key=hunter2", 2).err


def test_both_commands_take_a_delimiter(run, tmp_path):
    (tmp_path / "a.csv").write_text("text,old\tsize\ttext\nx,y\t7\tabc\n")
    assert run(r"prepare a.csv --out c --delimiter \t").out.startswith("c: 1 row; text: 3 tokens")
    (tmp_path / "b.csv").write_text("length:count\n7:2\n")
    assert run("plan b.csv --max-tokens 8 --delimiter :").out.startswith("2 rows, 14 tokens")
    assert "one character" in run("plan b.csv --max-tokens 8 --delimiter ::", 2).err


def test_plan_counts_what_each_strategy_costs(run):
    out, err = run("plan lengths.txt --max-tokens 18 --json")
    report = json.loads(out)
    found = {line["strategy"]: (line["batches"], line["slots"]) for line in report["strategies"]}
    assert found == dict(zip(STRATEGIES, [(2, 22), (2, 15), (2, 15), (1, 18), (1, 18), (1, 18)]))
    assert report["strategies"][0]["padding"] == pytest.approx(7 / 22)
    assert report["strategies"][0]["budget_used"] == pytest.approx(15 / 36)
    assert (report["rows"], report["tokens"], err) == (4, 15, "")
    text = run("plan lengths.txt --max-tokens 18").out
    assert all(f"\n{strategy} " in text for strategy in STRATEGIES)
    assert "31.82%" in text and "fewer than 1 batch." in text


def test_the_printed_calls_give_the_plans_and_keep_both_limits(run):
    lengths = np.random.default_rng(0).integers(0, 50, 300)
    np.save("lengths.npy", lengths)
    line = "plan lengths.npy --max-tokens 200 --batch-size 6 --buckets 3 --seed 5 --json"
    for outcome in json.loads(run(line).out)["strategies"]:
        plan = eval(outcome["call"], {"fastbatch": fb, "lengths": lengths})
        assert (len(plan), plan.stats(lengths).slots) == (outcome["batches"], outcome["slots"])
        assert plan.sizes.max() <= 6
        assert max(plan[b : b + 1].stats(lengths).slots for b in range(len(plan))) <= 200


@pytest.mark.parametrize(
    ("options", "rows", "tokens"),
    [("4 --oversize split", 6, 15), ("3 --oversize split", 6, 15), ("4 --oversize drop", 3, 6)],
)
def test_long_rows_are_split_or_dropped_on_request_and_counted(run, options, rows, tokens):
    report = json.loads(run(f"plan lengths.txt --json --max-tokens {options}").out)
    assert (report["rows"], report["tokens"], report["oversize_rows"]) == (rows, tokens, 1)
    assert "1 row of over" in run(f"plan lengths.txt --max-tokens {options}").out


def test_plan_says_which_column_it_takes_and_adds_up_several(run):
    write("c", {"a": [[1], [2]], "b": [[3, 4], []]}, {"a": None, "b": None})
    out, err = run("plan c --max-tokens 9")
    assert out.startswith("2 rows, 2 tokens") and "column a alone" in err
    assert run("plan c --max-tokens 9 --field a --field b").out.startswith("2 rows, 4 tokens")


def test_every_command_reads_megatron(run):
    fb.Corpus.open(FIXTURES / "megatron_v1").to_megatron("m")
    assert "no checksums" in run("verify m.idx").out
    assert json.loads(run("info m.bin --json").out)["format"] == "megatron"
    assert run("plan m --max-tokens 9").out.startswith("3 rows, 6 tokens")


def test_an_empty_corpus_is_described_and_empty_rows_are_planned(run):
    write("none", [])
    write("blank", [[], []])
    assert run("info none").out.startswith("none: 0 rows in 0 shards")
    assert "holds no rows" in run("plan none --max-tokens 9", 1).err
    assert run("plan blank --max-tokens 9").out.startswith("2 rows, 0 tokens")


def test_the_plot_shows_every_strategy(run, tmp_path):
    run("plan lengths.txt --max-tokens 18 --plot waste.SVG")
    picture = (tmp_path / "waste.SVG").read_text("utf-8")
    assert all(
        label in picture for label in [*STRATEGIES, "31.82% padding", "2 batches", "of 4 rows"]
    )


def test_a_full_disk_leaves_the_old_plot(run, tmp_path, monkeypatch):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "a.svg").write_text("old")
    before = snapshot(tmp_path)
    monkeypatch.setattr(os, "fsync", fsync)
    assert f"{tmp_path}: No space" in run("plan lengths.txt --max-tokens 9 --plot a.svg", 1).err
    assert snapshot(tmp_path) == before


def test_a_missing_extra_is_one_line(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    out, err = run("plan lengths.txt --max-tokens 18")
    assert "pack best_fit" in out and "pack optimal" not in out and "[optimal]" in err
    assert "[plot]" in run("plan lengths.txt --max-tokens 18 --plot a.png", 1).err


HOSTILE = "x\x1b[31m\nFAKE\u202e\x9b"


@not_on_windows("allows no control code in a name")
@pytest.mark.parametrize(
    "line",
    [
        ["info", HOSTILE],
        ["verify", HOSTILE],
        ["plan", HOSTILE, "--max-tokens", "9"],
        ["prepare", "in", "--out", "c", "--field", HOSTILE, "--on-error", "skip"],
        ["prepare", "in", "--out", "c"],
        ["info", f"{HOSTILE}/missing"],
        ["info", "a", HOSTILE],
    ],
)
def test_names_from_files_stay_text_on_a_terminal(run, tmp_path, capsys, line):
    (tmp_path / "in").mkdir()
    record = json.dumps({HOSTILE: "a", "b": "c"})
    (tmp_path / "in" / f"{HOSTILE}.jsonl").write_text(f"{record}\nbroken")
    with pytest.warns(match="skipped"):
        fb.prepare("in", HOSTILE, field=[HOSTILE, "b"], on_error="skip")
    with contextlib.suppress(SystemExit):
        main(line)
    printed = "".join(capsys.readouterr())
    assert r"x\x1b[31m\nFAKE\u202e\x9b" in printed
    assert "\nFAKE" not in printed and printed.replace("\n", "").isprintable()


@needs_links
def test_links_are_followed_on_request(run, tmp_path):
    write("c")
    (tmp_path / "c/shards").symlink_to((tmp_path / "c/shards").rename(tmp_path / "elsewhere"))
    assert "--follow-links" in run("verify c", 1).err
    assert "checksums match" in run("verify c --follow-links").out


def test_verify_names_the_damaged_file(run, tmp_path):
    write("c")
    (path,) = tmp_path.glob("c/shards/*values*")
    replace(path, path.read_bytes()[:-1] + b"\x55")
    out, err = run("verify c", 1)
    assert out == "" and f"{path.name} is damaged" in err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("info nowhere", "nowhere does not exist"),
        ("verify .", "has no manifest.json"),
        ("prepare nowhere --out c", "nowhere"),
        (
            "prepare lengths.txt --out lengths.txt/c --workers 1",
            "already exists" if IS_WINDOWS else "Not a directory",
        ),
        ("plan nowhere --max-tokens 9", "nowhere does not exist"),
        ("plan lengths.txt --max-tokens 8", "row 3 has 9 tokens.*--oversize split or"),
        ("plan lengths.txt --max-tokens 1 --oversize drop", "4 rows do.*--oversize split$"),
        ("plan huge.txt --max-tokens 1 --oversize split", "more than 1,000,000,000 rows"),
        ("plan lengths.txt --max-tokens 9 --field size", "there is no field 'size'"),
        ("plan lengths.txt --max-tokens 9 --plot a.doc", "must end in"),
        ("plan lengths.txt --max-tokens 9 --plot nowhere/a.png", "nowhere does not exist"),
    ],
)
def test_a_mistake_is_one_line_on_stderr(run, tmp_path, line, message):
    (tmp_path / "huge.txt").write_text(f"{2**62}\n" * 3)
    out, err = run(line, 1)
    assert (out, err.count("\n")) == ("", 1)
    assert re.match(f"fastbatch: error: .*{message}", err)


@pytest.mark.parametrize(
    "line", ["", "train", "plan a", "plan a --max-tokens 0", f"plan a --max-tokens {2**63}"]
)
def test_wrong_usage_is_status_2(run, line):
    out, err = run(line, 2)
    assert out == "" and err.startswith("usage: fastbatch")


@pytest.mark.parametrize("command", ["", "prepare", "plan", "info", "show", "verify"])
def test_help_goes_to_stdout(run, command):
    assert run(f"{command} --help").out.startswith(f"usage: fastbatch {command}")


def test_ctrl_c_is_status_130_and_a_traceback_comes_on_request(run, monkeypatch):
    def interrupt(**_):
        raise KeyboardInterrupt

    monkeypatch.setattr(prepare_command, "prepare", interrupt)
    assert run("prepare a --out c", 130).err == "fastbatch: interrupted\n"
    monkeypatch.setenv("FASTBATCH_TRACEBACK", "1")
    with pytest.raises(FileNotFoundError):
        main(["info", "nowhere"])


def test_python_m_runs_it_and_a_closed_pipe_is_quiet():
    command = [sys.executable, "-m", "fastbatch", "info", FIXTURES / "corpus_v1"]
    assert b"3 rows in 2 shards" in subprocess.check_output(command)
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


def test_plan_says_that_a_corpus_has_no_rows_of_numbers(run):
    fb.DataSet.open({"text": ["a"], "label": [1]}).save("out")
    message = run("plan out --max-tokens 8", 1).err
    assert "has no column of numeric rows among ['text', 'label']" in message
