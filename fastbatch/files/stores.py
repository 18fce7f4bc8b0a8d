"""Where input files are, on the local disk or behind a URL, and the way to their bytes."""

from __future__ import annotations

import glob
import io
import os
import re
import stat
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from fastbatch.files.formats import COMPRESSED_SUFFIXES
from fastbatch.files.records import Span
from fastbatch.system.extras import require
from fastbatch.system.files import as_path, is_url
from fastbatch.system.stamped import checksum_of

_BUFFER_BYTES = 64 << 10
# What the stores call a file's version: by its content, or else by its time.
_CONTENT_KEYS = ("ETag", "etag", "md5Hash", "crc32c", "Content-MD5", "Digest", "blob_id", "CRC")
_TIME_KEYS = ("LastModified", "Last-Modified", "last_modified", "mtime", "updated", "created")
# A request costs as much time as megabytes do, so reading in order asks for ever more at once.
_SMALLEST_REQUEST, _LARGEST_REQUEST = 64 << 10, 8 << 20
# Parquet and Arrow from a server that sends only whole files must be held in memory.
_LARGEST_DOWNLOAD = 64 << 20
# A password may hold a slash, and a path an @: a port's digits tell the second from the first.
_USER = re.compile(r"(?<=://)(?:[^/@:\s]*:(?!\d+/)[^@\s]*@)?(?:[^/?#\s]*@)?")
_QUERY = re.compile(r"(\w://[^?\s]*)\?[^\s'\"]*")
# A shorter value is found by chance in any message.
_SHORTEST_SECRET = 4


class InputFile(NamedTuple):
    """A local file as it was when it was found. Subclasses stand for other inputs.

    A corpus's fingerprint covers these four fields: a fifth would change that of stored corpora.
    """

    path: str
    format: str = ""
    size: int = 0
    modified: int = 0

    @property
    def unpacked_size(self) -> int:
        """A rough guess at how many bytes of text it holds."""
        packed = self.format == "parquet" or self.path.lower().endswith(COMPRESSED_SUFFIXES)
        return self.size * (3 if packed else 1)

    @property
    def in_memory(self) -> bool:
        """Whether it stands for records in memory, which no other process or later call sees."""
        return False

    @property
    def seekable(self) -> bool:
        """Whether reading can start in the middle."""
        return True

    def replace(self, **fields: Any) -> InputFile:
        """As `_replace`, but a subclass keeps its other attributes."""
        return self._replace(**fields)

    def open(self, span: Span | None = None) -> io.BufferedReader:
        """The stored bytes, from the start. `span` is a hint of which of them will be read."""
        return io.BufferedReader(io.FileIO(self.path), _BUFFER_BYTES)

    def open_arrow(self) -> Any:
        """As `open`, but a file that pyarrow reads without the GIL."""
        return require("pyarrow", "corpus").OSFile(os.fsencode(self.path))

    def stat(self) -> InputFile:
        """The file with the size and the time of change that it has at this moment."""
        # Stored corpora know a file by its time in nanoseconds, which fsspec rounds.
        status = os.stat(self.path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{self.path} is not a regular file; save its contents to one first")
        return self.replace(size=status.st_size, modified=status.st_mtime_ns)

    def check_unchanged(self) -> None:
        if self.stat() != self:
            raise ValueError(
                f"{self.path} changed during the run; make the call again once nothing writes to it"
            )


def real_path(path: str) -> str:
    """The same for all paths that reach a file through links to its folder.

    Two links to the file itself stay two files, as in a cache that stores equal content once.
    """
    folder, name = os.path.split(path)
    return path if is_url(path) else os.path.join(os.path.realpath(folder), name)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


class Store:
    """The file system that one path or glob points into. This one is the local disk.

    Its paths have forward slashes, and `pattern` is that path or glob as the file system spells it.
    """

    def __init__(self, entry: Any) -> None:
        self.pattern = as_path(entry, "an input").as_posix()
        self._entry = os.fsdecode(entry)  # the working folder's own name is no glob

    def connect(self, path: str) -> AbstractContextManager[Any]:
        """fsspec's file system, for work on `path`."""
        return nullcontext(require("fsspec", "corpus").filesystem("file"))

    def matches(self) -> dict[str, bool]:
        """The paths that `pattern` names or matches, and whether each is a folder."""
        entry = self._entry
        # fsspec's glob would miss the files in linked folders.
        found = [entry] if os.path.lexists(entry) else glob.glob(entry, recursive=True)
        return {Path(path).absolute().as_posix(): os.path.isdir(path) for path in found}

    def file(self, path: str) -> InputFile:
        """The file at `path`, with no format yet."""
        # `abspath` would shorten "link/.." as text, which leads to another folder.
        goes_up = os.pardir in path.split("/")
        return InputFile(real_path(path) if goes_up else os.path.abspath(path)).stat()

    def identity(self, path: str) -> str:
        """What two paths to one file have in common. The path of a folder must end in a slash."""
        return real_path(path)

    def display(self, path: str) -> str:
        """The path as messages show it."""
        return self._entry if path == self.pattern else path


def open_store(entry: Any, storage_options: Mapping[str, Any]) -> Store:
    """The store of a path, a glob or a URL."""
    if is_url(entry) and not entry.startswith("file://"):
        return _RemoteStore(entry, storage_options)
    return Store(entry.removeprefix("file://") if is_url(entry) else entry)


class _RemoteStore(Store):
    """It holds the secrets of a URL and its options, so it has no `repr` that shows them."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        self._is_web = url.lower().startswith(("http://", "https://"))
        if self._is_web:  # sizes and ranges must count the file's own bytes
            self._options["headers"] = {"Accept-Encoding": "identity", **options.get("headers", {})}
        self._url_to_fs = require("fsspec.core", "corpus").url_to_fs
        with self._reporting_errors(_clean_url(url)):
            _, self.pattern = self._url_to_fs(url, **self._options)
        if self._is_web and _clean_url(url).endswith("/"):
            raise ValueError(f"{_clean_url(url)} is a page; give a file, or a glob such as *.jsonl")

    @contextmanager
    def connect(self, path: str, advice: str | None = None) -> Iterator[Any]:
        with self._reporting_errors(self.display(path), advice):
            yield self._url_to_fs(self._url, **self._options)[0]

    def matches(self) -> dict[str, bool]:
        pattern = self.pattern
        if self._is_web and "*" not in pattern.partition("?")[0]:
            return {pattern: False}  # fsspec would take any page with links for a folder
        with self.connect(pattern) as system:
            system.invalidate_cache()
            if not self._is_web and system.exists(pattern):
                found = {pattern: system.info(pattern)}
            else:
                found = system.glob(pattern, detail=True)
        named = set(pattern.split("/"))
        return {
            path: info["type"] == "directory"
            for path, info in found.items()
            if not any(map(is_hidden, set(path.split("/")) - named))
        }

    def file(self, path: str) -> InputFile:
        file = _RemoteFile(self.display(path))
        file.store, file.key = self, path
        now = file.stat()
        if self._is_web and now.size > 1:
            with self.connect(path) as system:
                file.has_ranges = _sends_ranges(system, path, now.size)
        return file.replace(size=now.size, modified=now.modified)

    def identity(self, path: str) -> str:
        return f"{self.display(path)}?{path.partition('?')[2]}"

    def display(self, path: str) -> str:
        url, pattern = self._url, self.pattern.lstrip("/")
        if "::" in re.sub(r"\[.*?]", "", url):  # a chain, such as a file in an archive
            return f"{_clean_url(url.rpartition('::')[2])}::{_clean_url(path)}"
        start = url[: url.rfind(pattern)] if pattern in url else url.partition("//")[0] + "//"
        return _clean_url(start + path.lstrip("/"))

    @contextmanager
    def _reporting_errors(self, shown: str, advice: str | None = None) -> Iterator[None]:
        """Turns any error of a client into a `ConnectionError` that holds no secret."""
        try:
            yield
        except ImportError as error:
            extra = "; install fastbatch with its [remote] extra" if self._is_web else ""
            raise ImportError(f"{shown} needs a package ({error}){extra}") from None
        except Exception as error:  # each client has its own classes
            cause = error.__cause__ or error
            detail = _clean_message(f"{type(cause).__name__}: {cause}", self._url, self._options)
            advice = advice or "see the URL and storage_options"
            raise ConnectionError(f"{shown} cannot be read ({detail}); {advice}") from None


class _RemoteFile(InputFile):
    """Its four fields hold no secret, and are all that a manifest or a message gets."""

    store: _RemoteStore
    key: str  # the file's path in its store
    has_ranges: bool = True

    @property
    def seekable(self) -> bool:
        return self.has_ranges

    def replace(self, **fields: Any) -> InputFile:
        file = self._replace(**fields)
        vars(file).update(vars(self))
        return file

    def open(self, span: Span | None = None) -> io.BufferedReader:
        return io.BufferedReader(_RemoteReader(self, span))

    def open_arrow(self) -> Any:
        pa = require("pyarrow", "corpus")
        if self.has_ranges:
            return pa.PythonFile(self.open(), "r")
        if self.size > _LARGEST_DOWNLOAD:
            raise ValueError(f"the server of {self.path} sends no ranges; download the file first")
        with self.open() as file:
            return pa.BufferReader(file.read())

    def stat(self) -> InputFile:
        with self.store.connect(self.key) as system:
            system.invalidate_cache(self.key)
            info = system.info(self.key)
        if info.get("size") is None:
            raise ValueError(
                f"the server of {self.path} does not tell its size, so a cut copy would pass for "
                "a whole one; download the file first"
            )
        version = [str(info[key]) for key in _CONTENT_KEYS if info.get(key)]
        if not version:  # then only the query may tell two files of one path and size apart
            version = [str(info.get(key)) for key in _TIME_KEYS] + self.key.split("?", 1)[1:]
        return self.replace(size=int(info["size"]), modified=int(checksum_of(version)[:15], 16))


def _sends_ranges(system: Any, url: str, size: int) -> bool:
    with system.open(url, size=size, cache_type="none") as file:
        try:
            file.seek(1)
            file.read(1)
        except ValueError:  # this is how fsspec says that the server began at the start
            return False
    return True


class _RemoteReader(io.RawIOBase):
    """Counts the bytes that arrive: to some clients, a dropped connection is the file's end."""

    def __init__(self, file: _RemoteFile, span: Span | None) -> None:
        self._file, self._span = file, span
        self._position = 0
        self._block, self._block_start = b"", 0  # the bytes that were fetched last
        self._download: Any = None  # from a server that sends only whole files

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.has_ranges

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._file.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._file.size:
            return 0
        if not 0 <= self._position - self._block_start < len(self._block):
            self._block, self._block_start = self._fetch(len(buffer)), self._position
        part = memoryview(self._block)[self._position - self._block_start :][: len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)

    def close(self) -> None:
        if self._download:
            self._download.close()
        super().close()

    def _fetch(self, wanted: int) -> bytes:
        file, span, start = self._file, self._span, self._position
        if span and span.start <= start < span.stop:
            ahead = span.stop - start
        else:
            in_order = start == self._block_start + len(self._block)
            ahead = 4 * len(self._block) if in_order else 0
        size = min(max(wanted, _SMALLEST_REQUEST, min(ahead, _LARGEST_REQUEST)), file.size - start)
        advice = "make the same call again to go on from the finished shards"
        with file.store.connect(file.key, advice) as system:
            if file.has_ranges:
                data: bytes = system.cat_file(file.key, start=start, end=start + size)
            else:
                data = self._download_more(system, size)
            if len(data) != size:
                raise EOFError(f"{len(data):,} bytes came in place of {size:,}")
        return data

    def _download_more(self, system: Any, size: int) -> bytes:
        if self._download is None:
            self._download = system.open(self._file.key, block_size=0, size=self._file.size)
        data = bytearray()
        while len(data) < size and (more := self._download.read(size - len(data))):
            data += more
        return bytes(data)


def _clean_url(url: str) -> str:
    """`url` without its user, password and query."""
    return _USER.sub("", url).partition("?")[0]


def _clean_message(message: str, url: str, options: Mapping[str, Any]) -> str:
    """A client's message without secrets. It may quote the URL, a redirect, or any option."""
    message = _QUERY.sub(r"\1", _USER.sub("", message))
    pieces = [user.removesuffix("@") for user in _USER.findall(url)]
    pieces += [pair.split("=", 1)[-1] for pair in url.partition("?")[2].split("&")]
    secrets = set()
    for piece in [*pieces, *map(unquote, pieces), *_strings_in(options)]:
        secrets |= {piece, *re.split(r"[\s:;]", piece)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    return message


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)
    elif isinstance(value, (str, bytes)):
        yield value if isinstance(value, str) else value.decode("latin-1")
