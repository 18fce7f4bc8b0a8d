"""Files as read-only arrays over memory maps.

Hand-written: `mmap` and `np.memmap` hold a descriptor for each file, and a corpus has thousands.
"""

import errno
import os
import stat
import sys
from typing import Any

import numpy as np

from fastbatch._core import map_file
from fastbatch.system.files import PathLike

if sys.platform == "win32":
    from msvcrt import get_osfhandle

    def handle_of(descriptor: int) -> int:
        """What `map_file` takes for an open file."""
        return get_osfhandle(descriptor)

    def _open(path: PathLike, follow_links: bool) -> int:
        if not follow_links and os.path.islink(path):
            raise OSError(errno.ELOOP, "it is a symbolic link", os.fspath(path))
        if os.path.isdir(path):  # Windows would only say "permission denied"
            raise ValueError(f"{path} is not a plain file")
        return os.open(path, os.O_RDONLY | os.O_BINARY)

else:

    def handle_of(descriptor: int) -> int:
        return descriptor

    def _open(path: PathLike, follow_links: bool) -> int:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        return os.open(path, os.O_RDONLY | os.O_NONBLOCK | (0 if follow_links else os.O_NOFOLLOW))


def map_bytes(path: PathLike) -> np.ndarray[Any, Any]:
    """A whole file as a read-only uint8 array."""
    data, _ = map_with_head(path, 0, follow_links=True)
    return data


def map_with_head(
    path: PathLike, head_bytes: int, *, follow_links: bool
) -> tuple[np.ndarray[Any, Any], bytes]:
    """Also the file's first bytes: through the map, the system would read megabytes around them."""
    descriptor = _open(path, follow_links)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{path} is not a plain file")
        if status.st_size == 0:
            return np.frombuffer(b"", np.uint8), b""
        return map_file(handle_of(descriptor), status.st_size), os.read(descriptor, head_bytes)
    except OSError as error:
        hint = "; raise the limit on address space (ulimit -v) or on maps (vm.max_map_count)"
        reason = f"{error.strerror}{hint if error.errno == errno.ENOMEM else ''}"
        raise OSError(error.errno, f"cannot map the file: {reason}", os.fspath(path)) from None
    finally:
        os.close(descriptor)
