"""What every reader is asked: which file, which part of it, and which fields."""

from __future__ import annotations

import io
import os
import stat
from collections.abc import Callable
from typing import Any, NamedTuple

from fastbatch.preparing.readers.guessing import COMPRESSED_SUFFIXES
from fastbatch.preparing.readers.kinds import Kind, RecordKind, pa
from fastbatch.system.files import is_url


class Source(NamedTuple):
    """An input file as it was when the job began, and the readers' only way to its bytes.

    A corpus's fingerprint covers these four fields, so a fifth would disown every stored corpus.
    """

    path: str
    format: str = ""
    size: int = 0
    modified: int = 0

    @property
    def weight(self) -> int:
        """About how many bytes of text it holds."""
        packed = self.format == "parquet" or self.path.lower().endswith(COMPRESSED_SUFFIXES)
        return self.size * (3 if packed else 1)

    @property
    def in_memory(self) -> bool:
        """Whether it is no file, and so is out of the workers' reach and never seen again."""
        return False

    @property
    def seekable(self) -> bool:
        """Whether it can be entered in the middle without reading up to there."""
        return True

    def changed(self, **fields: Any) -> Source:
        """`_replace`, for which a subclass may have more to carry over."""
        return self._replace(**fields)

    def open(self) -> io.BufferedReader:
        return open(self.path, "rb")

    def open_for(self, span: Span | None) -> io.BufferedReader:
        """As `open`, with a hint of which range of bytes will be read."""
        return self.open()

    def open_arrow(self) -> Any:
        """As `open`, but a file that pyarrow reads without the GIL."""
        return pa.OSFile(os.fsencode(self.path))

    def stat(self) -> Source:
        """The file with the size and the time of change that it has at this moment."""
        status = os.stat(self.path)
        if not stat.S_ISREG(status.st_mode):
            raise ValueError(f"{self.path} is not a regular file; save its contents to one first")
        return self._replace(size=status.st_size, modified=status.st_mtime_ns)

    def check_unchanged(self) -> None:
        if self.stat() != self:
            raise ValueError(
                f"{self.path} changed during the run; make the call again once nothing writes to it"
            )


def place_of(path: str) -> str:
    """The same for all paths that reach a file through links to its folder.

    Two links to the file itself stay two files, as in a cache that stores equal content once.
    """
    folder, name = os.path.split(path)
    return path if is_url(path) else os.path.join(os.path.realpath(folder), name)


class Span(NamedTuple):
    """A part of a file that can be read alone: a range of bytes or of row groups."""

    start: int
    stop: int
    size: int


class Request(NamedTuple):
    """What to read from each file."""

    fields: tuple[str, ...]
    unit: str
    encoding: str | None
    quotes: bool
    delimiter: str | None
    chunk_bytes: int
    kinds: tuple[Kind, ...] = ()  # of `names`; while empty, the first good record decides
    keep: tuple[str, ...] = ()  # more fields, which are stored as they are
    transform: Callable[[dict[str, Any]], Any] | None = None
    record_kind: RecordKind | None = None
    sampling: bool = False  # whether the records will be read again

    @property
    def names(self) -> tuple[str, ...]:
        """The fields that each become a column."""
        return self.fields + self.keep

    @property
    def needed(self) -> tuple[str, ...]:
        """The fields that every record must have, once it is transformed."""
        return (self.record_kind.fields if self.record_kind else ()) + self.names

    @property
    def optional(self) -> tuple[str, ...]:
        return self.record_kind.optional if self.record_kind else ()

    @property
    def whole(self) -> bool:
        """Whether readers give records as Python values, and leave their fields to the workers."""
        return self.transform is not None or self.record_kind is not None
