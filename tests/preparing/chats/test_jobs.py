"""Chats with the rest of `prepare`: other columns, executors, resuming and appending."""

import json
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import pytest

import fastbatch as fb
from tests.preparing.chats.chatting import (
    TEMPLATE,
    chat,
    rows_of,
    shown,
    small_tokenizer,
    tool_chat,
)
from tests.preparing.preparing import files_of

pytestmark = pytest.mark.frameworks

CHATS = [tool_chat() if n % 7 == 0 else chat(f"Q{n}", f"A{n}" + " " * (n % 2)) for n in range(60)]
STOP_AT = []


def write(path, chats):
    records = ({"id": n, "log": {"turns": messages}} for n, messages in enumerate(chats))
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def prepare(*arguments, **options):
    options = {"tokenizer": small_tokenizer(), "chat": "log.turns", "shard_bytes": 900, **options}
    return fb.prepare(*arguments, **options)


def odd_ids(record):
    if record["id"] in STOP_AT:
        raise KeyboardInterrupt
    return record if record["id"] % 2 else None


def test_any_workers_and_executor_give_the_same_bytes(tmp_path):
    call = partial(prepare, write(tmp_path / "a.jsonl", CHATS), keep="id", transform=odd_ids)
    corpus = call(tmp_path / "one", workers=1)
    assert list(corpus.columns) == ["input_ids", "loss_mask", "id"] and corpus.shard_count > 5
    assert rows_of(corpus) == shown(*CHATS[1::2])
    assert (list(corpus.columns["id"]), corpus.left_out) == (list(range(1, 60, 2)), 30)
    call(tmp_path / "threads", workers=4)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        call(tmp_path / "processes", executor=executor)
    for other in ("threads", "processes"):
        assert files_of(tmp_path / other) == files_of(tmp_path / "one")


def test_a_resumed_job_prints_the_time_of_its_first_attempt(tmp_path):
    template = "{{ strftime_now('%Y-%m-%d %H:%M:%S.%f') }}" + TEMPLATE
    path = write(tmp_path / "a.jsonl", CHATS)
    call = partial(prepare, path, tmp_path / "out", chat_template=template, transform=odd_ids)
    call = partial(call, transform_version="1")  # the function reads STOP_AT, which changes
    STOP_AT.append(50)
    with pytest.raises(KeyboardInterrupt):
        call(workers=1)
    STOP_AT.clear()
    finished = set((tmp_path / "out" / "shards").iterdir())
    rows = rows_of(call())
    assert finished and finished < set((tmp_path / "out" / "shards").iterdir())
    assert len({row[:26] for row in rows}) == 1
    assert [row[26:] for row in rows] == shown(*CHATS[1::2])
    assert rows_of(call()) == rows


def test_an_append_needs_the_same_template_and_mask(tmp_path):
    first, second = write(tmp_path / "a.jsonl", CHATS[:9]), write(tmp_path / "b.jsonl", CHATS[9:])
    call = partial(prepare, out=tmp_path / "out", append=True)
    call(first)
    for name, value in {"chat_template": f"-{TEMPLATE}", "train_on": "last"}.items():
        with pytest.raises(ValueError, match=f"was prepared with {name}"):
            call(second, **{name: value})
        with pytest.raises(FileExistsError):
            call(first, append=False, **{name: value})
    for _ in range(2):
        assert rows_of(call([first, second])) == shown(*CHATS)


def test_what_a_corpus_records_of_its_mask_stays_the_same(tmp_path):
    """Otherwise a stored corpus would not answer to its call, or take an append."""
    options = prepare(write(tmp_path / "a.jsonl", CHATS[:1]), tmp_path / "out").options
    recorded = [options[key] for key in ("fields", "chat", "train_on", "chat_template")]
    assert recorded == [[], "log.turns", "assistant", "ea9830904bdf1e38"]
