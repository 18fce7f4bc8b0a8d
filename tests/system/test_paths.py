"""Paths that a corpus cannot be written to: URLs, and mounts that lack something."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

import fastbatch as fb
from fastbatch.system import maps, mounts
from tests.platforms import needs_flock, not_on_windows
from tests.store.stores import FIXTURES, ROWS, snapshot, write

RAW = FIXTURES / "prepared_v1/raw/a.jsonl"
WRITERS = {
    "prepare": lambda path: fb.prepare(RAW, path),
    "CorpusWriter": write,
    "to_megatron": lambda path: fb.Corpus.open(FIXTURES / "corpus_v1").to_megatron(path),
}
TAKE_A_PATH = {
    **WRITERS,
    "Plan.save": lambda path: fb.group([1], 1).save(path),
    "Plan.load": fb.Plan.load,
}


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


@pytest.mark.parametrize("name", TAKE_A_PATH)
@pytest.mark.parametrize(
    "url", ["s3://bucket/x", "https://me:secret@host/x", "cache::gs://b/x", Path("s3://bucket/x")]
)
def test_a_url_is_not_taken_for_a_folder(tmp_path, monkeypatch, name, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="must be a local path, not a URL") as caught:
        TAKE_A_PATH[name](url)
    assert "secret" not in str(caught.value)
    assert snapshot(tmp_path) == {}


@not_on_windows("allows no colon in a name")
def test_a_folder_may_have_a_colon_in_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert write("./s3:/bucket").rows.tolist() == ROWS
    assert fb.Corpus.open(Path("s3:/bucket")).rows.tolist() == write("run:1/c").rows.tolist()


@pytest.mark.parametrize("name", WRITERS)
def test_a_mount_without_rename_is_refused_before_the_work(tmp_path, monkeypatch, name):
    monkeypatch.setattr(os, "replace", failing(errno.ENOSYS))
    with pytest.raises(OSError, match=r"cannot rename a file.*local disk"):
        WRITERS[name](tmp_path / "out")
    assert snapshot(tmp_path) == {}


def test_a_mount_without_memory_maps_is_refused_before_the_first_row(tmp_path, monkeypatch):
    monkeypatch.setattr(maps, "map_file", failing(errno.ENODEV))
    with pytest.raises(OSError, match="cannot map a file"):
        fb.CorpusWriter(tmp_path / "out", None)
    assert snapshot(tmp_path) == {}


@needs_flock
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_mount_without_locks_still_takes_one_writer_at_a_time(tmp_path, monkeypatch, code):
    monkeypatch.setattr("fcntl.flock", failing(code))
    with fb.CorpusWriter(tmp_path / "out", None):
        for _ in range(2):
            with pytest.raises(BlockingIOError, match=r"another writer.*delete .*writer$"):
                fb.CorpusWriter(tmp_path / "out", None)
    fb.CorpusWriter(tmp_path / "out", None, overwrite=True).close()
    assert not (tmp_path / "out/.unfinished").exists()


@needs_flock
def test_without_locks_a_writer_that_was_killed_here_is_no_obstacle(tmp_path, monkeypatch):
    marker = tmp_path / "out/.unfinished/writer"
    script = "import filelock, os, sys\nwith filelock.SoftFileLock(sys.argv[1]): os._exit(0)"
    subprocess.run([sys.executable, "-c", script, marker], check=True)
    assert marker.exists()
    monkeypatch.setattr("fcntl.flock", failing(errno.ENOLCK))
    assert write(tmp_path / "out").rows.tolist() == ROWS


@not_on_windows("has no list of mounts")
@pytest.mark.parametrize(
    ("mount", "is_local"),
    [
        ("nfs host:/data rw,vers=3,nolock,local_lock=all", True),
        ("fuse.gcsfuse bucket rw,user_id=0", True),
        ("nfs4 host:/data rw,local_lock=none", False),
    ],
)
def test_locks_of_one_machine_are_backed_by_a_file(tmp_path, monkeypatch, mount, is_local):
    device = tmp_path.stat().st_dev
    (tmp_path / "mounts").write_text(
        "1 0 999:999 / /other rw - fuse.s3fs other rw\n"
        f"2 1 {os.major(device)}:{os.minor(device)} / /data rw shared:1 - {mount}\n"
    )
    monkeypatch.setattr(mounts, "_MOUNTS", tmp_path / "mounts")
    with fb.CorpusWriter(tmp_path / "out", None):
        assert (tmp_path / "out/.unfinished/writer").exists() == is_local


def test_a_file_url_leads_to_its_path(tmp_path):
    write(tmp_path / "c")
    assert fb.Corpus.open((tmp_path / "c").as_uri()).rows.tolist() == ROWS
    assert len(fb.DataSet.open((tmp_path / "c").as_uri())) == len(ROWS)
    assert len(fb.prepare(f"file://{RAW}", tmp_path / "a")) == len(fb.prepare(RAW, tmp_path / "b"))


@pytest.mark.parametrize("rows", [ROWS, [[0x0A0D, 0x1A1A]]], ids=["the same", "others"])
def test_an_open_corpus_may_be_replaced_and_keeps_its_rows(tmp_path, rows):
    old = write(tmp_path / "c")
    assert write(tmp_path / "c", rows, overwrite=True).rows.tolist() == rows
    assert old.rows.tolist() == ROWS
    del old  # Windows has kept its files; the next writer removes them
    write(tmp_path / "c", rows, overwrite=True)
    write(tmp_path / "fresh", rows)
    assert snapshot(tmp_path / "c") == snapshot(tmp_path / "fresh")
