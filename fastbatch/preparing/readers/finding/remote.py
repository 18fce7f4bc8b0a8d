"""Files, folders and globs behind URLs, through fsspec."""

import glob
import io
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fastbatch.preparing.readers.finding.folders import Listing, is_hidden, parts
from fastbatch.preparing.readers.finding.secrets import clean_message, clean_url
from fastbatch.preparing.readers.kinds import pa
from fastbatch.preparing.readers.sources import Source, Span
from fastbatch.system.extras import require
from fastbatch.system.stamped import checksum_of

# What the stores call a file's version: by its content, or else by its time.
_CONTENT_KEYS = ("ETag", "etag", "md5Hash", "crc32c", "Content-MD5", "Digest", "blob_id", "CRC")
_TIME_KEYS = ("LastModified", "Last-Modified", "last_modified", "mtime", "updated", "created")
# A request costs as much time as megabytes do, so reading in order asks for ever more at once.
_LEAST_REQUEST, _MOST_REQUEST = 64 << 10, 8 << 20
_MOST_HELD = 64 << 20  # of a table from a server that sends only whole files


class _Store:
    """The file system of one URL. It has the secrets, and so has no `repr` that shows them."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self.url, self._options = url, dict(options)
        self.is_web = url.lower().startswith(("http://", "https://"))
        if self.is_web:  # sizes and ranges must count the file's own bytes
            self._options["headers"] = {"Accept-Encoding": "identity", **options.get("headers", {})}

    @contextmanager
    def connect(self, shown: str, advice: str = "see the URL and storage_options") -> Iterator[Any]:
        """The file system and the URL's path in it. Its errors come out with no secret."""
        core = require("fsspec.core", "remote")
        try:
            yield core.url_to_fs(self.url, **self._options)
        except Exception as error:  # each client has its own classes
            cause = error.__cause__ or error
            detail = clean_message(f"{type(cause).__name__}: {cause}", self.url, self._options)
            if isinstance(error, ImportError):
                raise ImportError(f"{shown} needs a package ({error})") from None
            raise ConnectionError(f"{shown} cannot be read ({detail}); {advice}") from None


class Remote(Source):
    """The four fields hold no secret, and are all that a manifest or a message gets."""

    store: _Store
    key: str  # the file's path in its store
    has_ranges: bool = True

    @property
    def seekable(self) -> bool:
        return self.has_ranges

    def changed(self, **fields: Any) -> Source:
        source = self._replace(**fields)
        vars(source).update(vars(self))
        return source

    def open(self) -> io.BufferedReader:
        return self.open_for(None)

    def open_for(self, span: Span | None) -> io.BufferedReader:
        return io.BufferedReader(_RemoteFile(self, span))

    def open_arrow(self) -> Any:
        if self.has_ranges:
            return pa.PythonFile(self.open(), "r")
        if self.size > _MOST_HELD:
            raise ValueError(f"the server of {self.path} sends no ranges; download the file first")
        with self.open() as file:
            return pa.BufferReader(file.read())

    def stat(self) -> Source:
        with self.store.connect(self.path) as (system, _):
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
        return self.changed(size=int(info["size"]), modified=int(checksum_of(version)[:15], 16))


class RemoteListing(Listing):
    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        store = self._store = _Store(url, options)
        with store.connect(clean_url(url)) as (system, pattern):
            super().__init__(pattern)
            if store.is_web and "*" not in pattern.partition("?")[0]:
                self.matched.add(pattern)  # fsspec would take any page with links for a folder
            else:
                self._list(system)
        if store.is_web and clean_url(url).endswith("/"):
            raise ValueError(f"{clean_url(url)} is a page; give a file, or a glob such as *.jsonl")
        if not self.matched and not self.walked:
            raise FileNotFoundError(f"no file or folder matches {clean_url(url)}")

    def _list(self, system: Any) -> None:
        system.invalidate_cache()
        if glob.has_magic(self.pattern) and (self._store.is_web or not system.exists(self.pattern)):
            matches = system.glob(self.pattern, detail=True)
        else:
            matches = (
                {self.pattern: system.info(self.pattern)} if system.exists(self.pattern) else {}
            )
        folders: list[str] = []
        for path in sorted(matches, key=parts):
            if matches[path]["type"] != "directory":
                self.matched.add(path)
            elif not (folders and path.startswith(folders[-1])):
                folders.append(path.rstrip("/") + "/")
                self.walked.update(system.find(path))
        named = set(parts(self.pattern))
        for paths in (self.matched, self.walked):
            # An object whose name ends in a slash stands for a folder.
            paths -= {
                p for p in paths if p.endswith("/") or any(map(is_hidden, set(parts(p)) - named))
            }

    def place(self, path: str) -> str:
        return f"{self.shown(path)}?{path.partition('?')[2]}"

    def shown(self, path: str) -> str:
        url, pattern = self._store.url, self.pattern.lstrip("/")
        if "::" in re.sub(r"\[.*?]", "", url):  # a chain, such as a file in an archive
            return f"{clean_url(url.rpartition('::')[2])}::{clean_url(path)}"
        start = url[: url.rfind(pattern)] if pattern in url else url.partition("//")[0] + "//"
        return clean_url(start + path.lstrip("/"))

    def source(self, path: str) -> Source:
        source = Remote(self.shown(path))
        source.store, source.key = self._store, path
        found = source.stat()
        if self._store.is_web and found.size > 1:
            with self._store.connect(source.path) as (system, _):
                source.has_ranges = _sends_ranges(system, path, found.size)
        return source.changed(size=found.size, modified=found.modified)

    def read(self, path: str) -> bytes | None:
        with self._store.connect(self.shown(path)) as (system, _):
            content: bytes | None = system.cat_file(path) if system.isfile(path) else None
        return content


def _sends_ranges(system: Any, url: str, size: int) -> bool:
    with system.open(url, size=size, cache_type="none") as file:
        try:
            file.seek(1)
            file.read(1)
        except ValueError:  # as fsspec says that the server began at the start
            return False
    return True


class _RemoteFile(io.RawIOBase):
    """Counts what arrives: to some clients, a connection that drops is the end of the file."""

    def __init__(self, source: Remote, span: Span | None) -> None:
        self._source, self._span = source, span
        self._at = self._start = 0  # the reader's position, and that of `_held`
        self._held = b""
        self._download: Any = None  # of a server that sends only whole files

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._source.size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        if self._at >= self._source.size:
            return 0
        if not 0 <= self._at - self._start < len(self._held):
            self._fetch(len(buffer))
        part = memoryview(self._held)[self._at - self._start :][: len(buffer)]
        buffer[: len(part)] = part
        self._at += len(part)
        return len(part)

    def close(self) -> None:
        if self._download:
            self._download.close()
        super().close()

    def _fetch(self, wanted: int) -> None:
        source, span = self._source, self._span
        again = "make the same call again to go on from the finished shards"
        with source.store.connect(source.path, again) as (system, _):
            if not source.has_ranges:
                self._download_more(system)
                return
            if span and span.start <= self._at < span.stop:
                ahead = span.stop - self._at
            else:
                ahead = 4 * len(self._held) if self._at == self._start + len(self._held) else 0
            size = max(wanted, _LEAST_REQUEST, min(ahead, _MOST_REQUEST))
            stop = min(self._at + size, source.size)
            data = system.cat_file(source.key, start=self._at, end=stop)
            if len(data) != stop - self._at:
                raise EOFError(f"{len(data):,} bytes came in place of {stop - self._at:,}")
            self._start, self._held = self._at, data

    def _download_more(self, system: Any) -> None:
        source = self._source
        if self._download is None or self._at < self._start:
            if self._download:
                self._download.close()
            self._download = system.open(source.key, block_size=0, size=source.size)
            self._start, self._held = 0, b""
        while (end := self._start + len(self._held)) <= self._at:
            self._start, self._held = (
                end,
                self._download.read(min(_MOST_REQUEST, source.size - end)),
            )
            if not self._held:
                raise EOFError(f"the download ended after {end:,} of {source.size:,} bytes")
