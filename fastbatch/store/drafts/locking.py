"""One writer at a time for a corpus's folder."""

import contextlib
import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from fastbatch.system.mounts import has_local_locks
from fastbatch.system.notices import notify

# Hand-written on POSIX locks: the flock of locking libraries is inherited by workers that outlive
# a killed writer. POSIX locks do not exclude threads, hence this set of (process, folder).
_held: set[tuple[int, Path]] = set()
_held_guard = threading.RLock()


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Creates `folder` and holds a lock file in it. Removes both if nothing else is left."""
    busy = BlockingIOError(f"another writer is at work in {folder.parent}; wait for it to end")
    owner, path = os.getpid(), folder / "lock"
    key = (owner, folder.resolve())
    with _held_guard:
        if key in _held:
            raise busy
        _held.add(key)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with open(path, "ab") as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # The last holder may have removed the file between our opening and locking it.
                if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    raise busy
            except (BlockingIOError, PermissionError, FileNotFoundError):
                raise busy from None
            except OSError as error:  # some cluster file systems have no locks
                if error.errno not in (errno.ENOLCK, errno.ENOSYS, errno.ENOTSUP):
                    raise
                _warn(folder, "has no locks")
            try:
                if has_local_locks(folder):
                    _warn(folder, "has no locks across machines")
                yield
            finally:
                if os.getpid() == owner:  # not in a forked child
                    path.unlink(missing_ok=True)
    finally:
        _held.discard(key)
        with contextlib.suppress(OSError):
            folder.rmdir()


def _warn(folder: Path, lack: str) -> None:
    notify(
        f"the file system of {folder.parent} {lack}, so a second writer there would go unnoticed "
        "and could spoil the corpus; make sure that only one runs at a time"
    )
