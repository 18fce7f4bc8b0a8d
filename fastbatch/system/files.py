"""Path arguments, and files that appear whole or not at all."""

import contextlib
import errno
import filecmp
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

PathLike: TypeAlias = "str | os.PathLike[str]"
# A scheme, or a chain of them as fsspec writes it. `Path` leaves one slash of the two.
# A single letter is a drive of Windows.
_SCHEME = re.compile(r"(?:\w+::)*([a-z][a-z0-9+.-]+:)/(/?)", re.ASCII | re.IGNORECASE)


def is_url(value: object) -> bool:
    """Whether `value` is a string such as `s3://bucket/x`."""
    match = isinstance(value, str) and _SCHEME.match(value)
    return bool(match and match[2])


def without_file_scheme(text: str) -> str:
    """The path in a `file://` URL. Any other text stays as it is."""
    if sys.platform == "win32":  # file:///C:/data is C:/data
        text = re.sub(r"^file:///(?=[A-Za-z]:)", "", text)
    return text.removeprefix("file://")


def as_path(value: object, name: str) -> Path:
    """`value` as an absolute path, which a later change of directory does not move."""
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"{name} must be a path, not {type(value).__name__}")
    if not os.fspath(value):
        raise ValueError(f"{name} must be a path, not an empty string")
    text = os.fsdecode(value)
    match = _SCHEME.match(text.replace(os.sep, "/"))
    if match and (match[2] or not os.path.isdir(match[1])):
        # The rest of a URL may hold a password.
        raise ValueError(
            f"{name} must be a local path, not a URL ({match[1]}//...); use a folder on a local "
            "or mounted disk, and copy to or from the store"
        )
    return Path(expand_home(text)).absolute()


def expand_home(path: str) -> str:
    """`path` with a leading `~` as a shell reads it, unless something has that very name."""
    return path if os.path.lexists(path) else os.path.expanduser(path)


def _temporary_name(folder: Path) -> Path:
    return folder / f".{os.urandom(8).hex()}.tmp"


class NewFile(contextlib.AbstractContextManager["NewFile"]):
    """A file under a unique temporary name in `folder`, until `commit` gives it its own.

    As a context manager, it removes the file on leaving unless it was committed.
    """

    def __init__(self, folder: Path) -> None:
        self.path = _temporary_name(folder)
        self._sent = 0  # the bytes that are on their way to the disk
        with self._naming_the_folder():
            self._file = open(self.path, "xb")  # noqa: SIM115

    def __exit__(self, *_: object) -> None:
        self.discard()

    def write(self, data: bytes | memoryview | np.ndarray[Any, Any]) -> None:
        with self._naming_the_folder():
            self._file.write(data if isinstance(data, (bytes, memoryview)) else data.data)

    def rewind(self) -> None:
        """Flushes what was written, and goes back to the start."""
        with self._naming_the_folder():
            self._file.seek(0)
            self._file.flush()

    def close(self) -> None:
        """Closes the file without waiting for the disk."""
        with self._naming_the_folder():
            self._file.close()

    def sync(self) -> None:
        """Closes the file once it is on disk: a full disk shows here at the latest."""
        if not self._file.closed:
            with self._naming_the_folder():
                self._file.flush()
                os.fsync(self._file.fileno())
                self._file.close()

    def commit(self, path: Path, *, sync: bool = True) -> None:
        """Without `sync`, a power cut before `sync_file` may spoil a file that `path` creates."""
        if sync or path.exists():
            self.sync()
        else:
            self.start_writing_back()
            self.close()
        replace_file(self.path, path)

    def discard(self) -> None:
        with contextlib.suppress(OSError):  # closing flushes, which fails again on a full disk
            self._file.close()
        self.path.unlink(missing_ok=True)

    def start_writing_back(self) -> None:
        """At this advice Linux sends what is new to the disk, without waiting for it.

        It would drop from memory what the disk has already, so that part is left out.
        """
        with self._naming_the_folder():
            self._file.flush()
        if sys.platform == "linux":
            with contextlib.suppress(OSError):
                os.posix_fadvise(self._file.fileno(), self._sent, 0, os.POSIX_FADV_DONTNEED)
            self._sent = self._file.tell()

    @contextlib.contextmanager
    def _naming_the_folder(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(self.path.parent)) from None


def write_whole(path: Path, data: bytes, scratch: Path, *, sync: bool = True) -> None:
    """Writes `path` atomically, through the folder `scratch` on the same file system."""
    with NewFile(scratch) as file:
        file.write(data)
        file.commit(path, sync=sync)


def replace_file(new: Path, path: Path) -> None:
    """Renames `new` to `path`. Windows refuses if `path` is in use, unless nothing would change."""
    try:
        os.replace(new, path)
    except PermissionError:
        if sys.platform != "win32" or not path.is_file():
            raise
        if not filecmp.cmp(new, path, shallow=False):
            reason = "the file is read-only or in use; close what has it open, and try again"
            raise PermissionError(errno.EACCES, reason, str(path)) from None
        new.unlink()


@contextlib.contextmanager
def removing(path: Path) -> Iterator[None]:
    """Removes the file, if there is one, and puts it back if the block fails with an `OSError`."""
    aside = _temporary_name(path.parent)
    if path.is_file():
        os.replace(path, aside)
    try:
        yield
    except OSError:
        with contextlib.suppress(FileNotFoundError):
            os.replace(aside, path)
        raise
    finally:
        remove_unless_in_use(aside)


def remove_unless_in_use(path: Path) -> None:
    """Removes a file that is no longer needed. Windows keeps one that is mapped or open."""
    try:
        path.unlink(missing_ok=True)
    except PermissionError:
        if sys.platform != "win32":
            raise


def sync_file(path: Path) -> None:
    """Returns once the file is on disk."""
    # Windows syncs only a file that is open for writing.
    with open(path, "r+b" if sys.platform == "win32" else "rb") as file:
        try:
            os.fsync(file.fileno())
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None


def sync_folder(folder: Path) -> None:
    """Makes the renames into `folder` survive a power cut, where the file system can."""
    if sys.platform == "win32":
        return  # Python cannot open a folder there
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):
            raise
    finally:
        os.close(descriptor)
