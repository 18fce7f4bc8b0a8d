import errno
import gzip
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

import fastbatch as fb
from fastbatch.preparing.readers import inputs as input_reader
from tests.platforms import needs_signals
from tests.preparing.preparing import files_of, jsonl, sentences, texts_of

pytestmark = pytest.mark.filterwarnings("ignore:skipped")

TEXTS = sentences(400)


class Flaky:
    """A tokenizer that counts its texts, and raises `error` at one of them."""

    def __init__(self, at=None, error=ZeroDivisionError, shift=0):
        self.at, self.error, self.shift, self.count = at, error, shift, 0

    def __call__(self, texts):
        if self.at in texts:
            raise self.error
        self.count += len(texts)
        return [[len(text) + self.shift] for text in texts]


@pytest.fixture(params=["a.jsonl", "a.jsonl.gz"])
def source(request, tmp_path):
    data = (
        jsonl(TEXTS[:200]) + b"broken\n" + jsonl(TEXTS[200:390]) + b"broken\n" + jsonl(TEXTS[390:])
    )
    path = tmp_path / request.param
    path.write_bytes(gzip.compress(data, 0) if path.suffix == ".gz" else data)
    return path


def run(source, out, tokenizer, **options):
    options = {"on_error": "skip", "shard_bytes": 4000, "workers": 1, **options}
    # The attributes of `Flaky` differ from call to call, and its ids do not depend on them.
    return fb.prepare(source, out, tokenizer=tokenizer, transform_version="1", **options)


def crash(source, out, **options):
    with pytest.raises(ZeroDivisionError):
        run(source, out, Flaky(TEXTS[350]), **options)
    with pytest.raises(FileNotFoundError):
        fb.Corpus.open(out)


def test_a_run_goes_on_near_where_it_stopped(source, tmp_path):
    crash(source, tmp_path / "out")
    again = Flaky()
    corpus = run(source, tmp_path / "out", again, workers=2)
    assert again.count < 170
    assert [bad["line"] for bad in corpus.skipped] == [201, 392]
    run(source, tmp_path / "calm", Flaky())
    assert files_of(tmp_path / "out") == files_of(tmp_path / "calm")


def test_a_finished_file_is_not_read_again(source, tmp_path, monkeypatch):
    first, last = tmp_path / "first.txt", tmp_path / "last.txt"
    first.write_text("first")
    last.write_text("last")
    with pytest.raises(ZeroDivisionError):
        run([first, source, last], tmp_path / "out", Flaky("last"))
    paths, read = set(), input_reader.read
    monkeypatch.setattr(input_reader, "read", lambda *a: paths.add(a[0].path) or read(*a))
    assert len(run([first, source, last], tmp_path / "out", Flaky())) == 402
    assert paths == {str(first), str(last)}


def cut_short(path):
    os.truncate(path, path.stat().st_size - 2)


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("damage", [cut_short, flip_a_bit, os.remove])
@pytest.mark.parametrize(
    "files", ["shards/*values*", "shards/*offsets*", "**/*skipped*", "**/*.receipt"]
)
def test_a_shard_that_was_damaged_meanwhile_is_made_again(source, tmp_path, files, damage):
    crash(source, tmp_path / "out")
    damage(min(tmp_path.glob(f"out/{files}")))
    run(source, tmp_path / "out", Flaky())
    run(source, tmp_path / "calm", Flaky())
    assert files_of(tmp_path / "out") == files_of(tmp_path / "calm")


def test_changed_inputs_or_options_are_refused(source, tmp_path):
    out = tmp_path / "out"
    crash(source, out)
    for name, value in [("eos", 1), ("shard_bytes", 5000), ("unit", "file")]:
        with pytest.raises(ValueError, match=f"unfinished work with other .*{name}"):
            run(source, out, Flaky(), **{name: value})
    with pytest.raises(ValueError, match="unfinished work with other tokenizer"):
        run(source, out, Flaky(shift=1))
    os.utime(source, (0, 0))
    with pytest.raises(ValueError, match="unfinished work with other inputs"):
        run(source, out, Flaky())
    assert len(run(source, out, Flaky(), overwrite=True)) == len(TEXTS)


def cut_at(texts, most):
    return [list(text.encode())[:most] for text in texts]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda texts: cut_at(texts, 512), lambda texts: cut_at(texts, 1024)),
        (lambda ts: [[min(len(t), 512)] for t in ts], lambda ts: [[min(len(t), 999)] for t in ts]),
        (lambda texts, n=512: cut_at(texts, n), lambda texts, n=1024: cut_at(texts, n)),
        (partial(cut_at, most=512), partial(cut_at, most=1024)),
    ],
)
def test_a_function_with_another_constant_is_another_tokenizer(tmp_path, before, after):
    """The first chunk, which is short, gets the same ids from both."""
    source, out = tmp_path / "a.txt", tmp_path / "out"
    source.write_text("short\n" * 1000 + "long" * 200)
    assert len(run(source, out, before)) == len(run(source, out, before)) == 1001
    with pytest.raises(FileExistsError):
        run(source, out, after)


def test_skipping_goes_on_from_a_run_that_a_bad_record_stopped(source, tmp_path):
    with pytest.raises(ValueError, match="line 201"):
        run(source, tmp_path / "out", Flaky(), on_error="raise")
    run(source, tmp_path / "out", Flaky(TEXTS[100]))
    run(source, tmp_path / "calm", Flaky())
    assert files_of(tmp_path / "out") == files_of(tmp_path / "calm")


def test_what_an_earlier_run_skipped_is_still_refused(source, tmp_path):
    crash(source, tmp_path / "out")
    with pytest.raises(ValueError, match="line 201"):
        run(source, tmp_path / "out", Flaky(), on_error="raise")


def test_an_input_that_changes_during_the_run_gives_no_corpus(source, tmp_path):
    def touching(texts):
        if TEXTS[-1] in texts:
            os.utime(source, (0, 0))
        return [[1]] * len(texts)

    with pytest.raises(ValueError, match="changed during the run"):
        run(source, tmp_path / "out", touching)
    assert not (tmp_path / "out" / "manifest.json").exists()


def test_a_full_disk_leaves_the_old_corpus_whole(source, tmp_path, monkeypatch):
    old, room = run(source, tmp_path / "out", Flaky()).rows.tolist(), iter(range(12))

    def fsync(descriptor):
        if next(room, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"No space left.*out"):
        patch.setattr(os, "fsync", fsync)
        run(source, tmp_path / "out", Flaky(), eos=0, overwrite=True)
    assert fb.Corpus.open(tmp_path / "out").rows.tolist() == old
    new = run(source, tmp_path / "out", Flaky(), eos=0, overwrite=True)
    assert new.rows.tolist() == [[*row, 0] for row in old]


def test_a_disk_that_is_full_from_the_start_keeps_work_and_gains_none(
    source, tmp_path, monkeypatch
):
    def fsync(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    crash(source, tmp_path / "begun")
    work = files_of(tmp_path / "begun")
    monkeypatch.setattr(os, "fsync", fsync)
    for name in ("begun", "new"):
        with pytest.raises(OSError, match="No space left"):
            run(source, tmp_path / name, Flaky())
    assert files_of(tmp_path / "begun") == work
    assert not (tmp_path / "new").exists()


@needs_signals
def test_ctrl_c_stops_a_long_task_and_leaves_no_thread(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(["x" * 1000] * 2000))
    calls, before = [], set(threading.enumerate())

    def interrupting(texts):
        if threading.current_thread() not in before:
            calls.append(len(texts))
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            while any(tmp_path.glob("out/*/*/*.marker")):
                time.sleep(0.01)
        return [[1]] * len(texts)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fb.prepare(
                tmp_path / "a.txt", tmp_path / "out", tokenizer=interrupting, shard_bytes=1 << 30
            )
    finally:
        signal.signal(signal.SIGINT, previous)
    for thread in set(threading.enumerate()) - before:
        thread.join()
    assert len(calls) == 1


HUNG_RUN = """
import signal, sys, threading, fastbatch as fb

def hang(texts):
    if threading.current_thread() is not threading.main_thread():
        print(flush=True)
        threading.Event().wait()
    return [[1]] * len(texts)

signal.signal(signal.SIGINT, signal.default_int_handler)
fb.prepare(sys.argv[1], sys.argv[2], tokenizer=hang, transform_version="1",
           on_error="skip", shard_bytes=4000)
"""


@needs_signals
def test_one_ctrl_c_ends_a_run_whose_tokenizer_hangs(source, tmp_path):
    command = [sys.executable, "-c", HUNG_RUN, source, tmp_path / "out"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        try:
            assert process.stdout.readline()
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == -signal.SIGINT
        finally:
            process.kill()
    assert len(run(source, tmp_path / "out", Flaky())) == len(TEXTS)


def test_a_worker_on_another_file_system_says_so(source, tmp_path):
    class Elsewhere(ThreadPoolExecutor):
        def submit(self, function, attempt, task):
            return super().submit(
                function, attempt._replace(running_flag=tmp_path / "unmounted"), task
            )

    with Elsewhere() as pool, pytest.raises(OSError, match=r"a worker on .* does not see .*out"):
        run(source, tmp_path / "out", Flaky(), executor=pool)


KILLED_RUN = """
import sys, fastbatch as fb, fastbatch.preparing.jobs.run
print(flush=True)
fb.prepare(sys.argv[1], sys.argv[2], eos=256, on_error="skip", shard_bytes=1000, workers=3)
"""


@pytest.mark.parametrize("rounds", [1, pytest.param(8, marks=pytest.mark.large)])
def test_kill_9_at_random_moments_changes_no_byte(source, tmp_path, rounds):
    start = time.monotonic()
    fb.prepare(source, tmp_path / "calm", eos=256, on_error="skip", shard_bytes=1000)
    duration, rng = time.monotonic() - start, random.Random(rounds)
    command = [sys.executable, "-W", "ignore", "-c", KILLED_RUN, source, tmp_path / "out"]
    for _ in range(rounds):
        for _ in range(2):
            with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=tmp_path) as process:
                assert process.stdout.readline()
                time.sleep(rng.uniform(0, min(duration, 2)))
                process.kill()
        fb.prepare(source, tmp_path / "out", eos=256, on_error="skip", shard_bytes=1000)
        assert files_of(tmp_path / "out") == files_of(tmp_path / "calm")
        shutil.rmtree(tmp_path / "out")


@pytest.mark.parametrize("damaged", [b"row X", b"row\\1"], ids=["text", "bad record"])
def test_no_row_of_a_damaged_download_survives_the_good_one(tmp_path, damaged):
    texts, path = sentences(4000), tmp_path / "a.jsonl.gz"
    good = gzip.compress(jsonl(texts), 0)
    call = partial(fb.prepare, path, tmp_path / "out", shard_bytes=20_000, on_error="skip")
    path.write_bytes(good.replace(b"row 1", damaged, 300))
    os.utime(path, (1, 1))
    with pytest.raises(ValueError, match="damaged or cut short"):
        call()
    assert list(tmp_path.glob("out/**/*.receipt"))
    path.write_bytes(good)
    os.utime(path, (1, 1))
    assert texts_of(call().rows) == texts
