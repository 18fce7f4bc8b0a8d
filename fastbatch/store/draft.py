"""A corpus under construction, and the step that makes it appear.

Shards go straight to their final names, which depend on their content, so they never disturb an
older corpus in the folder. Nothing refers to them until one rename puts the manifest in place.
"""

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from fastbatch.arrays.arguments import as_flag
from fastbatch.arrays.threads import get_num_threads
from fastbatch.store.dtypes import as_column_dtype
from fastbatch.store.manifest import (
    DEFAULT_COLUMN,
    FILE_NAME,
    MANIFEST,
    SHARDS,
    UNFINISHED,
    Manifest,
    ManifestColumn,
    decode_manifest,
    encode_manifest,
    read_manifest,
)
from fastbatch.store.shard_files import OFFSETS, LinesWriter, link_error, map_array
from fastbatch.store.shards import (
    FINISHED,
    FinishedShard,
    Workspace,
    common_columns,
    join_small_tail,
    widen,
)
from fastbatch.store.sidecars import SIDECAR_VERSIONS, sidecar_name
from fastbatch.system.files import (
    PathLike,
    as_path,
    remove_unless_in_use,
    sync_file,
    sync_folder,
    write_whole,
)
from fastbatch.system.mounts import check_writable, has_local_locks
from fastbatch.system.notices import notify
from fastbatch.system.stamped import checksum_of

_JOB = "job.json"  # what a scratch folder's shards depend on; without this file they are discarded
_BASE = "corpus to append to"  # the key of the job that holds the checksum of that corpus
# A file system commits its journal once for all the files that wait for it together.
_SYNCS_AT_ONCE = 16
_PUBLISHED = "published"  # a copy of the manifest, made just before the real one


class Draft(contextlib.AbstractContextManager["Draft"]):
    """Locks the folder `path` for writing, until `close` or the end of the `with` block.

    `dtypes` gives each column's dtype, or None for the smallest that holds its ids. `job` is a
    JSON dict of all that the shards depend on: finished shards are kept for a later draft with an
    equal one, and another is refused unless `overwrite`. Without a `job`, nothing is kept.
    `base` is the manifest of the corpus in `path`, if the new rows are to follow its own.

    Attributes:
        workspace: What a task needs to write a shard.
        complete: Whether this job was killed after it had published, so nothing is left to do.
    """

    def __init__(
        self,
        path: PathLike,
        dtypes: Mapping[str, Any],
        *,
        holds: Mapping[str, str] | None = None,
        job: Mapping[str, Any] | None = None,
        base: Manifest | None = None,
        overwrite: bool = False,
    ) -> None:
        self.path, overwrite = as_path(path, "path"), as_flag(overwrite, "overwrite")
        if not dtypes:
            raise ValueError("a corpus needs at least one column")
        if not all(isinstance(name, str) for name in dtypes):
            raise TypeError(f"the names of columns must be strings, not {list(dtypes)}")
        checked = {name: as_column_dtype(dtype, name) for name, dtype in dtypes.items()}
        if self.path.exists() and not self.path.is_dir():
            raise NotADirectoryError(f"{self.path} is a file, and a corpus is a folder")
        for folder in (self.path / SHARDS, self.path / UNFINISHED):
            if folder.is_symlink():
                raise link_error(folder)

        columns = [(name, str(dtype)) for name, dtype in checked.items()]
        if base is not None and job is not None:
            job = {**job, _BASE: base.checksum}
        self._base = base
        self._job = None if job is None else json.loads(json.dumps({**job, "dtypes": columns}))
        scratch = self.path / UNFINISHED / checksum_of(self._job)[:16]
        self.workspace = Workspace(self.path / SHARDS, scratch, checked, dict(holds or {}))
        with contextlib.ExitStack() as stack:
            if not self.path.exists():
                stack.callback(_remove_if_empty, self.path)
            stack.enter_context(_locked(scratch.parent))
            self._begin(overwrite)
            stack.callback(self._discard_if_no_work)
            self._on_close = stack.pop_all()

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish(
        self,
        names: Sequence[str],
        *,
        columns: tuple[ManifestColumn, ...] | None = None,
        options: Mapping[str, Any] | None = None,
        skipped: Iterable[dict[str, Any]] = (),
        left_out: int = 0,
        sidecars: Mapping[str, bytes] | None = None,
    ) -> None:
        """Makes the shards `names`, in that order, the corpus, and removes what it replaces.

        Without `columns`, their dtypes and shapes are found from the shards.
        """
        workspace, base, parts = self.workspace, self._base, list(map(self._finished, names))
        columns = columns or common_columns(
            workspace, parts, base if base and base.shards else None
        )
        shards = [widen(workspace, s, base.columns, columns) for s in base.shards] if base else []
        shards = join_small_tail(workspace, shards, columns)
        shards += [widen(workspace, p.shard, p.columns, columns) for p in parts if p.shard.rows]
        with contextlib.closing(LinesWriter(workspace.scratch)) as lines:
            for record in skipped:
                lines.append(record)
            listed = lines.commit(workspace.shards, "skipped")
        appends, old_rows = (base.appends, sum(s.rows for s in base.shards)) if base else ((), 0)
        if old_rows and any(part.shard.rows for part in parts):
            appends += (old_rows,)
        data = encode_manifest(
            Manifest(columns, tuple(shards), {**(options or {})}, listed, left_out, appends=appends)
        )
        if sidecars:
            self.store_sidecars(sidecars, decode_manifest(data))
        files = [workspace.shards / f.file for p in parts for f in p.shard.values + p.shard.offsets]
        with ThreadPoolExecutor(_SYNCS_AT_ONCE) as threads:
            list(threads.map(sync_file, files))
        sync_folder(self.workspace.shards)
        write_whole(self.workspace.scratch / _PUBLISHED, data, self.workspace.scratch)
        write_whole(self.path / MANIFEST, data, self.workspace.scratch)
        sync_folder(self.path)
        self.discard()

    def store_sidecars(self, sidecars: Mapping[str, bytes], manifest: Manifest) -> None:
        """Writes the content of each kind of sidecar, for the corpus that has this `manifest`."""
        for kind, data in sidecars.items():
            path = self.workspace.shards / sidecar_name(kind, manifest)
            write_whole(path, data, self.workspace.scratch)

    @staticmethod
    def remove_leftovers(path: Path) -> None:
        """Removes what a writer left beside a whole corpus, if it was killed after publishing."""
        if (path / UNFINISHED).exists():
            with contextlib.suppress(FileExistsError):
                Draft(path, {DEFAULT_COLUMN: None}).close()

    @staticmethod
    def unfinished_job(path: Path) -> dict[str, Any]:
        """The `job` of the unfinished work in `path`, which is empty if there is none."""
        for file in path.glob(f"{UNFINISHED}/*/{_JOB}"):
            with contextlib.suppress(ValueError, TypeError, OSError):
                if _has_work(file.parent):
                    return dict(json.loads(file.read_bytes()))
        return {}

    def close(self) -> None:
        """Unlocks the folder. A job's finished shards stay, for the next draft."""
        self._on_close.close()

    def _discard_if_no_work(self) -> None:
        if self.workspace.scratch.exists() and not _has_work(self.workspace.scratch):
            self.discard()

    def _begin(self, overwrite: bool) -> None:
        scratch, manifest = self.workspace.scratch, self.path / MANIFEST
        self.complete = False
        for folder in self._scratch_folders():
            with contextlib.suppress(FileNotFoundError):
                if (folder / _PUBLISHED).read_bytes() == manifest.read_bytes():
                    self.complete = folder == scratch and self._job is not None
                    self.discard()
        if self.complete:
            return
        resumable = [folder for folder in self._scratch_folders() if _has_work(folder)]
        if self._scratch_folders() and not resumable:
            self.discard()
        if self._base is not None:
            if read_manifest(self.path).checksum != self._base.checksum:
                raise BlockingIOError(f"another writer has just changed {self.path}; try again")
        elif os.path.lexists(manifest) and not overwrite:
            raise FileExistsError(
                f"{self.path} already holds a corpus; choose another folder, or pass "
                "overwrite=True (--overwrite) to replace it, or read it with Corpus.open"
            )
        if resumable and scratch not in resumable:
            if not overwrite:
                self._check_may_discard(resumable[0])
            self.discard()
        try:
            self.workspace.shards.mkdir(exist_ok=True)
            scratch.mkdir(exist_ok=True)
            for leftover in scratch.glob(".*.tmp"):
                remove_unless_in_use(leftover)
            check_writable(scratch, self.path)
            if self._job is not None:
                write_whole(scratch / _JOB, json.dumps(self._job).encode(), scratch)
            names = [path.stem for path in scratch.glob(f"*{FINISHED}")]
            with ThreadPoolExecutor(get_num_threads()) as threads:
                list(threads.map(self.workspace.forget_if_damaged, names))
        except BaseException:
            if not _has_work(scratch):
                self.discard()
            raise

    def _check_may_discard(self, folder: Path) -> None:
        """Refuses to drop another job's unfinished work, unless one append follows another.

        `overwrite` cannot be the way out of an append, since it would replace the old rows too.
        """
        before, changes = {}, "other inputs or options"
        with contextlib.suppress(ValueError, TypeError):
            before, now = dict(json.loads((folder / _JOB).read_bytes())), self._job
            if now is not None:
                keys = [key for key in {**before, **now} if before.get(key) != now.get(key)]
                changes = f"other {', '.join(keys)}"
        if self._base is not None and _BASE in before:
            notify(f"dropped the unfinished append in {self.path}, which had {changes}")
            return
        afresh = "pass overwrite=True (--overwrite)"
        if self._base is not None:
            afresh = f"remove {folder.parent}"
        raise ValueError(
            f"{self.path} holds unfinished work with {changes}; run it again as it was, or "
            f"{afresh} to start afresh"
        )

    def _scratch_folders(self) -> list[Path]:
        return sorted(path for path in self.workspace.scratch.parent.iterdir() if path.is_dir())

    def discard(self) -> None:
        """Removes all unfinished work, and every shard that the manifest does not name."""
        for folder in self._scratch_folders():
            # First, so that a killed attempt's workers can move no more files among the shards.
            for leftover in folder.glob(".*.tmp"):
                remove_unless_in_use(leftover)
        # An unreadable manifest may yet be mended, so its shards stay.
        with contextlib.suppress(ValueError, FileNotFoundError):
            published = os.path.lexists(self.path / MANIFEST)
            kept = set()
            if published:
                manifest = read_manifest(self.path)
                kept = {sidecar_name(kind, manifest) for kind in SIDECAR_VERSIONS}
                kept |= manifest.file_names()
            for name in os.listdir(self.workspace.shards):
                if name not in kept and FILE_NAME.fullmatch(name):
                    remove_unless_in_use(self.workspace.shards / name)
            if not published:
                _remove_if_empty(self.workspace.shards)
        for folder in self._scratch_folders():
            (folder / _JOB).unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)

    def _finished(self, name: str) -> FinishedShard:
        part = self.workspace.finished(name)
        if part is None:
            raise FileNotFoundError(
                f"shard {name} of {self.path} is missing or cut short; run the job again"
            )
        for column, values, offsets in zip(part.columns, part.shard.values, part.shard.offsets):
            map_array(self.workspace.shards, values, column.dtype, column.step_shape)
            map_array(self.workspace.shards, offsets, OFFSETS)
        return part


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Creates `folder` and holds a lock file in it. Removes both if nothing else is left."""
    import filelock  # reading a corpus does not need it

    owner, path = os.getpid(), folder / "lock"
    # A writer may be closed on another thread. A mere file can outlive a crash, so `marker` is
    # used only where the file system's own lock does not bind every machine.
    lock = filelock.FileLock(path, blocking=False, thread_local=False, fallback_to_soft=False)
    marker = filelock.SoftFileLock(folder / "writer", blocking=False, thread_local=False)
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock.acquire()
    except (filelock.Timeout, FileNotFoundError):  # the second if the other has just ended
        raise BlockingIOError(
            f"another writer is at work in {folder.parent}; wait for it to end"
        ) from None
    except OSError as error:  # some cluster file systems have no locks
        if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
            raise
    try:
        if not lock.is_locked or has_local_locks(folder):
            _claim(marker, folder.parent)
        yield
    finally:
        if os.getpid() == owner:  # not in a forked child
            marker.release()
            # Before the release, so that no other writer holds a file that is then removed.
            # Where a held file cannot be removed, filelock removes it in the release.
            remove_unless_in_use(path)
            lock.release()
            _remove_if_empty(folder)


def _claim(marker: Any, out: Path) -> None:
    """Creates the file that stands in for a lock. One from a dead process here is taken over."""
    try:
        marker.acquire()
    except TimeoutError:
        raise BlockingIOError(
            f"another writer is at work in {out}, whose file system has no locks across machines; "
            f"wait for it to end, or if it was killed, delete {marker.lock_file}"
        ) from None


def _has_work(scratch: Path) -> bool:
    return (scratch / _JOB).exists() and any(scratch.glob(f"*{FINISHED}"))


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
