"""Where input files are, on the local disk or behind a URL, and the way to their bytes."""

from __future__ import annotations

import glob
import hashlib
import io
import os
import re
import stat
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl

from fastbatch.files.conventions import FILE_KEYS
from fastbatch.files.formats import COMPRESSED_SUFFIXES
from fastbatch.files.records import Span
from fastbatch.files.redaction import clean_message, clean_url
from fastbatch.system.extras import require
from fastbatch.system.files import as_path, expand_home, is_url, without_file_scheme
from fastbatch.system.stamped import checksum_of

_BUFFER_BYTES = 64 << 10
# What the stores call a file's version: by its content, or else by its time.
_CONTENT_KEYS = ("ETag", "etag", "md5Hash", "crc32c", "Content-MD5", "Digest", "blob_id", "CRC")
_TIME_KEYS = ("LastModified", "Last-Modified", "last_modified", "mtime", "updated", "created")
# A request costs as much time as megabytes do, so reading in order asks for ever more at once.
_SMALLEST_REQUEST, _LARGEST_REQUEST = 64 << 10, 8 << 20
# Parquet and Arrow from a server that sends only whole files must be held in memory.
_LARGEST_DOWNLOAD = 64 << 20
_RETRY_SECONDS: tuple[float, ...] = (0.1, 1, 4)  # the pause before each further try of a request
# A remote file's `modified` has its version in this many bits, and above them a checksum of the
# part of the query that chooses the file, since its `path` must not show the query.
VERSION_BITS = 64

_T = TypeVar("_T")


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
            raise _changed(self)


def _changed(file: InputFile) -> ValueError:
    return ValueError(
        f"{file.path} changed during the run; make the call again once nothing writes to it"
    )


def check_all_unchanged(files: Sequence[InputFile]) -> None:
    """Asks the stores afresh, but for each listing only once."""
    for store in {file.store for file in files if isinstance(file, _RemoteFile)}:
        store.refresh()
    for file in files:
        file.check_unchanged()


def real_path(path: str) -> str:
    """The same for all paths that reach a file through links to its folder.

    Two links to the file itself stay two files, as in a cache that stores equal content once.
    """
    folder, name = os.path.split(path)
    return clean_url(path) if is_url(path) else os.path.join(os.path.realpath(folder), name)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


class Store:
    """The file system that one path or glob points into. This one is the local disk.

    Its paths have forward slashes, and `pattern` is that path or glob as the file system spells it.
    """

    def __init__(self, entry: Any) -> None:
        self.pattern = as_path(entry, "an input").as_posix()
        self._entry = expand_home(os.fsdecode(entry))  # the working folder's own name is no glob

    @property
    def root(self) -> str:
        """The part of `pattern` above its first wildcard."""
        fixed, *rest = re.split(r"[*?[]", self.pattern, maxsplit=1)
        return fixed.rpartition("/")[0] if rest else fixed

    def names_in(self, folder: str) -> list[str]:
        """What a folder holds, which is nothing if there is no such folder."""
        with self.connect(folder) as system:
            return list(system.ls(folder, detail=False)) if system.isdir(folder) else []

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


def as_storage_options(options: object) -> Mapping[str, Any]:
    if not (options is None or isinstance(options, Mapping)):
        raise TypeError(f"storage_options must be a dict, not {type(options).__name__}")
    return options or {}


def open_store(entry: Any, storage_options: Mapping[str, Any]) -> Store:
    """The store of a path, a glob or a URL."""
    if is_url(entry) and not entry.startswith("file://"):
        return _RemoteStore(entry, storage_options)
    return Store(without_file_scheme(entry) if is_url(entry) else entry)


class _RemoteStore(Store):
    """It holds the secrets of a URL and its options, so it has no `repr` that shows them."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, dict(options)
        self._is_web = url.lower().startswith(("http://", "https://"))
        self._archive: Any = None  # a file system that fsspec would open again for each use
        self._archive_lock = threading.RLock()
        self._url_to_fs = require("fsspec.core", "corpus").url_to_fs
        with self._reporting_errors(clean_url(url)):
            if self._is_web:
                self._options = _web_options(url, options)
            self._tar_version = self._version_of_tar()
            system, self.pattern = self._url_to_fs(url, **self._options)
        self._archive = None if system.cachable else system
        if self._is_web and clean_url(url).endswith("/"):
            raise ValueError(f"{clean_url(url)} is a page; give a file, or a glob such as *.jsonl")

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_archive": None, "_archive_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _archive_lock=threading.RLock())

    @contextmanager
    def connect(self, path: str, advice: str | None = None) -> Iterator[Any]:
        with self._reporting_errors(self.display(path), advice), self._system() as system:
            yield system

    def request(self, path: str, action: Callable[[Any], _T], advice: str | None = None) -> _T:
        """The result of `action` on the file system. It is tried again after a passing fault."""
        with self.connect(path, advice) as system:
            for seconds in _RETRY_SECONDS:
                try:
                    return action(system)
                except Exception as error:  # each client has its own classes
                    if not _may_pass(error.__cause__ or error):
                        raise
                time.sleep(seconds)
            return action(system)

    def refresh(self) -> None:
        """Forgets the listings that the client has kept."""
        with self._reporting_errors(self.display(self.pattern)):
            version = self._version_of_tar()
        if version is None or version != self._tar_version:
            self._archive, self._tar_version = None, version
        with self.connect(self.pattern) as system:
            system.invalidate_cache()

    def _version_of_tar(self) -> list[Any] | None:
        """A tar has no index and is read whole to be listed, which is needless while this stays."""
        if not (self._url.startswith("tar://") and "::" in self._url):
            return None
        url = self._url.rpartition("::")[2]
        system, path = self._url_to_fs(url, **self._options.get(url.partition("://")[0], {}))
        system.invalidate_cache()
        info = system.info(path)
        version = [info.get(key) for key in _CONTENT_KEYS + _TIME_KEYS]
        return [info.get("size"), *version] if any(version) else None

    def names_in(self, folder: str) -> list[str]:
        # A web server may answer any path with a page.
        return [] if self._is_web else super().names_in(folder)

    def matches(self) -> dict[str, bool]:
        pattern = self.pattern
        if self._is_web and "*" not in re.split("[?#]", pattern)[0]:
            return {pattern: False}  # fsspec would take any page with links for a folder
        found = self.request(pattern, self._find_matches)
        named = set(pattern.split("/"))
        return {
            path: info["type"] == "directory"
            for path, info in found.items()
            if not any(map(is_hidden, set(path.split("/")) - named))
        }

    def _find_matches(self, system: Any) -> dict[str, Any]:
        """fsspec's `glob` would take a folder that it cannot list for an empty one."""
        pattern, root = self.pattern, self.root
        system.invalidate_cache()
        if not self._is_web:
            if system.exists(pattern):
                return {pattern: system.info(pattern)}
            if root and not system.exists(root):
                return {}
        wanted = re.compile(require("fsspec.utils", "corpus").glob_translate(pattern))
        found, folders = {}, [f"{root}/" if self._is_web else root]
        while folders:
            folder = folders.pop()
            for entry in system.ls(folder, detail=True):
                path = entry["name"].rstrip("/")
                is_folder = entry["type"] == "directory"
                if wanted.match(path):
                    found[path if is_folder else entry["name"]] = entry
                may_hold_more = "**" in pattern or path.count("/") < pattern.count("/")
                if is_folder and may_hold_more and len(path) > len(folder):
                    folders.append(entry["name"])
        return found

    def file(self, path: str) -> InputFile:
        file = _RemoteFile(self.display(path))
        file.store, file.key = self, path
        info = file.info()
        size = int(info["size"])
        if self._is_web:
            file.etag = info.get("ETag")
            if size > 1:
                file.has_ranges = self.request(path, partial(_sends_ranges, url=path, size=size))
        if not any(info.get(key) for key in _CONTENT_KEYS + _TIME_KEYS):
            # Nothing but its content tells this file from a later one of the same size.
            digest = hashlib.sha256()
            with file.replace(size=size).open() as content:
                while block := content.read(_LARGEST_REQUEST):
                    digest.update(block)
            file.checksum = digest.hexdigest()
        return file.as_of(info)

    @contextmanager
    def _system(self) -> Iterator[Any]:
        with self._archive_lock:  # an archive is one open file, so threads take turns
            system = self._archive or self._url_to_fs(self._url, **self._options)[0]
            if not system.cachable:
                self._archive = system
                yield system
                return
        yield system

    def identity(self, path: str) -> str:
        return f"{self.display(path)}?{path.partition('?')[2]}"

    def display(self, path: str) -> str:
        url, pattern = self._url, self.pattern.lstrip("/")
        if "::" in re.sub(r"\[.*?]", "", url):  # a chain, such as a file in an archive
            return f"{clean_url(url.rpartition('::')[2])}::{clean_url(path)}"
        start = url[: url.rfind(pattern)] if pattern in url else url.partition("//")[0] + "//"
        return clean_url(start + path.lstrip("/"))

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
            detail = clean_message(f"{type(cause).__name__}: {cause}", self._url, self._options)
            advice = advice or "see the URL and storage_options"
            raise ConnectionError(f"{shown} cannot be read ({detail}); {advice}") from None


class _RemoteFile(InputFile):
    """Its four fields hold no secret, and are all that a manifest or a message gets."""

    store: _RemoteStore
    key: str  # the file's path in its store
    has_ranges: bool = True
    etag: str | None = None  # from a web server, which must send it with every range
    checksum: str | None = None  # of the content, where the store tells no version

    @property
    def seekable(self) -> bool:
        return self.has_ranges

    def replace(self, **fields: Any) -> InputFile:
        file = self._replace(**fields)
        vars(file).update(vars(self))
        return file

    def open(self, span: Span | None = None) -> io.BufferedReader:
        # Python 3.14 raised the default size to 128 KiB, which reads far past the end of a span.
        return io.BufferedReader(_RemoteReader(self, span), 8192)

    def open_arrow(self) -> Any:
        pa = require("pyarrow", "corpus")
        if self.has_ranges:
            return pa.PythonFile(self.open(), "r")
        if self.size > _LARGEST_DOWNLOAD:
            raise ValueError(f"the server of {self.path} sends no ranges; download the file first")
        with self.open() as file:
            return pa.BufferReader(file.read())

    def stat(self) -> InputFile:
        """It may come from a listing that the client has kept."""
        return self.as_of(self.info())

    def check_unchanged(self) -> None:
        if self.stat() != self:
            self.store.refresh()  # a worker may have kept a listing from an earlier job
            super().check_unchanged()

    def info(self) -> dict[str, Any]:
        info: dict[str, Any] = self.store.request(self.key, lambda system: system.info(self.key))
        if info.get("size") is None:
            raise ValueError(
                f"the server of {self.path} does not tell its size, so a cut copy would pass for "
                "a whole one; download the file first"
            )
        return info

    def as_of(self, info: dict[str, Any]) -> InputFile:
        """The file with the size and the version that `info` tells."""
        version = [str(info[key]) for key in _CONTENT_KEYS if info.get(key)]
        if self.checksum:
            version = [self.checksum]
        elif not version:  # then only the query may tell two files of one path and size apart
            version = [str(info.get(key)) for key in _TIME_KEYS] + self.key.split("?", 1)[1:]
        modified = int(checksum_of(version)[:15], 16)
        query = parse_qsl(self.key.partition("#")[0].partition("?")[2])
        if choice := sorted(pair for pair in query if pair[0].lower() in FILE_KEYS):
            modified |= int(checksum_of(choice)[:15], 16) << VERSION_BITS
        return self.replace(size=int(info["size"]), modified=modified)


def _web_options(url: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """The options of fsspec's HTTP client. The user's own win."""
    import aiohttp

    client = {
        # By default, aiohttp gives up on any download after five minutes.
        "timeout": aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=300),
        "requote_redirect_url": False,
    }
    return {
        # A signature covers the URL as it is spelled, so its escapes must stay.
        "encoded": "%" in url and re.fullmatch(r"[!-~]+", url) is not None and "*" not in url,
        **options,
        "client_kwargs": client | options.get("client_kwargs", {}),
        # Sizes and ranges must count the file's own bytes.
        "headers": {"Accept-Encoding": "identity", **options.get("headers", {})},
    }


def _may_pass(error: BaseException) -> bool:
    """Whether a request that failed so may succeed when it is made again."""
    if isinstance(status := getattr(error, "status", None), int):
        return status in (408, 429) or status >= 500
    return not isinstance(error, (FileNotFoundError, PermissionError, ValueError, TypeError))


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
        etags: set[str] = set()
        data = file.store.request(file.key, partial(self._get, size=size, etags=etags), advice)
        if file.etag and etags - {file.etag.removeprefix("W/")}:
            raise _changed(file)
        return data

    def _get(self, system: Any, size: int, etags: set[str]) -> bytes:
        """The next `size` bytes. It adds the ETag that a web server sends with them to `etags`."""

        async def note_etag(response: Any) -> None:
            if response.ok and "ETag" in response.headers:
                etags.add(response.headers["ETag"].removeprefix("W/"))

        file, start = self._file, self._position
        # This is the only hook by which fsspec's client shows a response.
        hook = {"raise_for_status": note_etag} if file.etag else {}
        if file.has_ranges:
            data: bytes = system.cat_file(file.key, start=start, end=start + size, **hook)
            return _whole(data, size)
        try:
            if self._download is None:
                self._download = system.open(file.key, block_size=0, size=file.size, **hook)
                for done in range(0, start, _LARGEST_REQUEST):  # after a dropped connection
                    self._download_more(min(_LARGEST_REQUEST, start - done))
            return self._download_more(size)
        except Exception:
            if self._download:
                self._download.close()
            self._download = None
            raise

    def _download_more(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size and (more := self._download.read(size - len(data))):
            data += more
        return _whole(bytes(data), size)


def _whole(data: bytes, size: int) -> bytes:
    if len(data) != size:
        raise EOFError(f"{len(data):,} bytes came in place of {size:,}")
    return data
