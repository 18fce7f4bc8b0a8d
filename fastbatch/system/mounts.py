"""What a folder's file system can do. Mounts of object stores and network disks lack some of it."""

import errno
import os
import sys
from pathlib import Path

from fastbatch.system.files import NewFile
from fastbatch.system.maps import map_bytes

# What file systems answer to an operation that they do not have.
_UNSUPPORTED = (errno.ENOSYS, errno.ENOTSUP, errno.EPERM, errno.EINVAL, errno.EXDEV, errno.ENODEV)
_MOUNTS = Path("/proc/self/mountinfo")
# The types and the options of shared mounts on which a lock succeeds, but binds one machine only.
_LOCAL_LOCKS = {
    *("fuse.gcsfuse", "fuse.rclone", "fuse.s3fs", "fuse.sshfs"),
    *("nolock", "local_lock=all", "local_lock=flock", "localflock", "nobrl"),
}


def check_writable(folder: Path, shown: Path) -> None:
    """Does in `folder` all that writing a corpus needs, so that a lack shows before the work."""
    step = "write a file"
    try:
        with NewFile(folder) as old, NewFile(folder) as new:
            old.close()
            new.write(b"first")
            step = "go back in a file that it writes"
            new.rewind()
            new.write(b"again")
            new.close()
            step = "rename a file"
            os.replace(new.path, old.path)
            step = "map a file into memory"
            map_bytes(old.path)
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
        reason = (
            f"its file system cannot {step} ({os.strerror(error.errno)}); "
            "write to a local disk, and copy the result there"
        )
        raise OSError(error.errno, reason, str(shown)) from None


def has_local_locks(folder: Path) -> bool:
    """Whether Linux lists the folder's mount as one whose locks other machines do not see."""
    if sys.platform != "linux":
        return False
    device = folder.stat().st_dev
    try:
        mounts = _MOUNTS.read_text(errors="replace").splitlines()
    except OSError:
        return False
    for line in mounts:
        where, _, what = line.partition(" - ")
        if f"{os.major(device)}:{os.minor(device)}" in where.split()[2:3]:
            return not _LOCAL_LOCKS.isdisjoint(what.replace(",", " ").split())
    return False
