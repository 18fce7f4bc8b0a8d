"""Files as read-only arrays over memory maps.

Hand-written: `mmap` and `np.memmap` hold a descriptor for each file, and a corpus has thousands.
"""

import errno
import os
import stat
from typing import Any

import numpy as np

from fastbatch._core import map_file
from fastbatch.system.files import PathLike


def map_bytes(path: PathLike) -> np.ndarray[Any, Any]:
    """A whole file as a read-only uint8 array."""
    data, _ = map_with_head(path, 0, follow_links=True)
    return data


def map_with_head(
    path: PathLike, head_bytes: int, *, follow_links: bool
) -> tuple[np.ndarray[Any, Any], bytes]:
    """Also the file's first bytes: through the map, the system would read megabytes around them."""
    # Without O_NONBLOCK, opening a named pipe would wait for ever.
    flags = os.O_RDONLY | os.O_NONBLOCK | (0 if follow_links else os.O_NOFOLLOW)
    descriptor = os.open(path, flags)
    try:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{path} is not a plain file")
        if status.st_size == 0:
            return np.frombuffer(b"", np.uint8), b""
        return map_file(descriptor, status.st_size), os.read(descriptor, head_bytes)
    except OSError as error:
        hint = "; raise the limit on address space (ulimit -v) or on maps (vm.max_map_count)"
        reason = f"{error.strerror}{hint if error.errno == errno.ENOMEM else ''}"
        raise OSError(error.errno, f"cannot map the file: {reason}", os.fspath(path)) from None
    finally:
        os.close(descriptor)
