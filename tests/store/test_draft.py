"""A corpus appears whole or not at all, wherever its writer stops."""

import contextlib
import itertools
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import fastbatch as fb
from fastbatch.store.draft import Draft
from fastbatch.store.shards import ShardWriter
from tests.platforms import needs_flock, needs_fork
from tests.store.stores import ROWS, replace, skip_fsync, snapshot, write

PARTS = {"a": [[1], [2, 3]], "b": [], "c": [[300]]}
NEW_ROWS = [[1], [2, 3], [300]]
JOB = {"inputs": ["x"], "eos": None}


def run_job(path, job=JOB, overwrite=False, stop_before=None):
    """Works as `prepare` does, and returns the shards that it had to write."""
    written = []
    with Draft(path, {"text": None}, job=job, overwrite=overwrite) as draft:
        if draft.complete:
            return written
        workspace = pickle.loads(pickle.dumps(draft.workspace))
        for name, rows in PARTS.items():
            if name == stop_before:
                return written
            if workspace.finished(name) is None:
                with ShardWriter(workspace, name) as shard:
                    shard.append(rows)
                    shard.finish({"name": name})
                written.append(name)
        notes = [workspace.finished(name).notes for name in PARTS]
        draft.publish(list(PARTS), options={"eos": None}, skipped=notes)
    return written


def rows_or_none(path):
    try:
        corpus = fb.Corpus.open(path)
    except FileNotFoundError as error:
        assert "is not a corpus" in str(error) or "does not exist" in str(error)
        return None
    corpus.verify()
    return corpus.rows.tolist()


def killed_at(step, work):
    """Runs `work` in a child that dies before its `step`th change to a folder. Did it die?"""
    child = os.fork()
    if child:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 9)
        return status == 9
    steps = itertools.count()

    def die_in_time(event, _):
        changes = ("os.rename", "os.remove", "os.rmdir", "os.mkdir")
        if event in changes and next(steps) == step:
            os._exit(9)

    try:
        sys.addaudithook(die_in_time)
        work()
        os._exit(0)
    finally:
        os._exit(1)


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("overwrite", [False, True])
def test_after_a_kill_at_any_step_the_same_job_gives_the_same_bytes(
    tmp_path, monkeypatch, overwrite
):
    skip_fsync(monkeypatch)
    run_job(tmp_path / "undisturbed")
    seen = []
    for step in itertools.count():
        path = tmp_path / str(step)
        if overwrite:
            write(path)
        if not killed_at(step, lambda path=path: run_job(path, overwrite=overwrite)):
            break
        seen.append(rows_or_none(path))
        with contextlib.suppress(FileExistsError):  # killed when only tidying up was left
            run_job(path, overwrite=overwrite)
        assert snapshot(path) == snapshot(tmp_path / "undisturbed"), step
    assert [rows for rows, _ in itertools.groupby(seen)] == [ROWS if overwrite else None, NEW_ROWS]


def test_finished_shards_are_kept_and_damaged_ones_written_again(tmp_path):
    assert run_job(tmp_path, stop_before="c") == ["a", "b"]
    with pytest.raises(FileNotFoundError, match="unfinished"):
        fb.Corpus.open(tmp_path)
    (cut,) = tmp_path.glob("shards/a-values*")
    replace(cut, cut.read_bytes()[:-1])
    assert run_job(tmp_path, stop_before="c") == ["a"]
    (manifest,) = tmp_path.glob(".unfinished/*/b.receipt")
    replace(manifest, manifest.read_bytes().replace(b'"b"', b'"x"'))
    assert run_job(tmp_path) == ["b", "c"]
    corpus = fb.Corpus.open(tmp_path)
    assert (corpus.rows.tolist(), corpus.shard_count) == (NEW_ROWS, 2)
    assert (corpus.options, corpus.skipped) == ({"eos": None}, [{"name": name} for name in PARTS])


def test_a_damaged_list_of_skipped_records_fails_verify(tmp_path):
    run_job(tmp_path)
    (path,) = tmp_path.glob("shards/skipped*")
    replace(path, path.read_bytes()[:-5])
    with pytest.raises(ValueError, match=f"{path.name} is damaged"):
        fb.Corpus.open(tmp_path).verify()


def test_another_job_may_not_take_over_unfinished_work_unasked(tmp_path):
    run_job(tmp_path, stop_before="c")
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match="unfinished work with other eos;"):
        run_job(tmp_path, {**JOB, "eos": 0})
    with pytest.raises(ValueError, match="unfinished work"):
        write(tmp_path)
    assert snapshot(tmp_path) == before
    assert run_job(tmp_path, {**JOB, "eos": 0}, overwrite=True) == list(PARTS)


def test_two_tasks_may_write_one_shard_at_once(tmp_path):
    with Draft(tmp_path, {"text": "uint16"}) as draft:
        with (
            ShardWriter(draft.workspace, "0") as first,
            ShardWriter(draft.workspace, "0") as second,
        ):
            first.append(ROWS)
            second.append(ROWS)
            first.finish()
            finished = draft.workspace.finished("0")
            second.finish()
            assert finished and finished == draft.workspace.finished("0")
        with pytest.raises(FileNotFoundError, match="shard 1 of"):
            draft.publish(["0", "1"])
        draft.publish(["0"])
    assert rows_or_none(tmp_path) == ROWS


def test_stopping_after_two_of_three_rows_leaves_no_corpus(tmp_path):
    with (
        pytest.raises(KeyboardInterrupt),
        fb.CorpusWriter(tmp_path / "c", None, shard_bytes=1) as w,
    ):
        w.append(ROWS[:2])
        assert rows_or_none(tmp_path / "c") is None
        raise KeyboardInterrupt
    assert snapshot(tmp_path) == {}


def test_a_corpus_is_replaced_only_on_request_and_only_by_a_whole_one(tmp_path):
    write(tmp_path, shard_bytes=1)
    (tmp_path / "README").write_text("mine")
    (tmp_path / "shards" / "mine.npy").write_text("mine")
    before = snapshot(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        write(tmp_path, [[7]])
    writer = fb.CorpusWriter(tmp_path, "uint16", overwrite=True, shard_bytes=1)
    with pytest.raises(ValueError, match="cannot hold"), writer:
        writer.append([ROWS[0], [7]])  # its first shard is the old corpus's too
        assert rows_or_none(tmp_path) == ROWS
        writer.append([[-1]])
    assert snapshot(tmp_path) == before
    assert write(tmp_path, [[7]], overwrite=True).rows.tolist() == [[7]]
    assert len(list(tmp_path.glob("shards/0*"))) == 2
    assert (tmp_path / "README").exists() and (tmp_path / "shards" / "mine.npy").exists()


def test_a_failed_overwrite_keeps_the_shards_of_a_damaged_manifest(tmp_path):
    write(tmp_path)
    replace(tmp_path / "manifest.json", b"{")
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match="cannot hold"):
        write(tmp_path, [[-1]], overwrite=True)
    assert snapshot(tmp_path) == before
    assert write(tmp_path, [[7]], overwrite=True).rows.tolist() == [[7]]


def test_a_second_writer_is_refused_in_this_process_and_in_another(tmp_path):
    script = "import sys, fastbatch; fastbatch.CorpusWriter(sys.argv[1], None, overwrite=True)"
    with fb.CorpusWriter(tmp_path, "uint16") as writer:
        writer.append(ROWS)
        with pytest.raises(BlockingIOError, match="another writer"):
            write(tmp_path, overwrite=True)
        other = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True)
        assert b"another writer" in other.stderr
    assert rows_or_none(tmp_path) == ROWS


@needs_fork
def test_a_killed_writers_forked_worker_does_not_keep_the_lock(tmp_path):
    script = """if True:
        import os, sys, fastbatch
        writer = fastbatch.CorpusWriter(sys.argv[1], None)
        if os.fork():
            os._exit(9)
        print("the worker runs", flush=True)
        sys.stdin.read()
        os._exit(0)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path], **pipes) as writer:
        assert writer.stdout.readline() and writer.wait() == 9
        assert write(tmp_path).rows.tolist() == ROWS


def test_a_writer_may_be_closed_on_another_thread(tmp_path):
    writer = fb.CorpusWriter(tmp_path, None)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(writer.close).result()
    assert write(tmp_path, overwrite=True).rows.tolist() == ROWS


@needs_flock
def test_a_lock_file_that_its_last_holder_has_removed_is_no_lock(tmp_path, monkeypatch):
    import fcntl

    flock = fcntl.flock

    def after_the_file_is_removed(*arguments):
        (tmp_path / ".unfinished/lock").unlink(missing_ok=True)
        flock(*arguments)

    monkeypatch.setattr(fcntl, "flock", after_the_file_is_removed)
    with pytest.raises(BlockingIOError, match="another writer"):
        write(tmp_path)
