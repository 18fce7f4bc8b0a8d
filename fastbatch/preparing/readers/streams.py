"""A text file as chunks of UTF-8 that end where a record does, however it is stored."""

import codecs
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

import numpy as np

from fastbatch.preparing.readers import records
from fastbatch.preparing.readers.compression import decompressed, is_cut_at_start
from fastbatch.preparing.readers.guessing import COMPRESSED_SUFFIXES, find_encoding
from fastbatch.preparing.readers.records import Unreadable, too_large
from fastbatch.preparing.readers.sources import Source, Span

# A CR at the end of a buffer may be half of a CRLF, so it counts only once its successor is seen.
_NEWLINE = rb"(?:\n|\r\n|\r(?=[^\n]))"
LINE_END = re.compile(_NEWLINE)
PARAGRAPH_END = re.compile(_NEWLINE + rb"[ \t]*" + _NEWLINE)
FILE_END = re.compile(rb"\A\Z.")  # never matches

_HEAD_BYTES = 4096
_DAMAGED = "the compressed data is damaged or cut short"
_NOT_COMPRESSED = (
    "the name says that the file is compressed, but it is not; see that it is the data and no "
    "failed download, and rename it"
)
_LFS_POINTER = "the file is a Git LFS pointer, not the data; run `git lfs pull`"
_HOLDS_NUL = (
    "the text holds NUL characters, as an archive, a damaged file or another encoding would; "
    "unpack it, or name its encoding with encoding= (--encoding)"
)

# Bytes that do not decode become invalid UTF-8, so their record is reported with its line.
_MARK_INVALID = "fastbatch.mark_invalid"
codecs.register_error(_MARK_INVALID, lambda error: ("\udcff", error.end))


class Chunk(NamedTuple):
    data: bytearray
    first: int  # the number of its first line, from 1 at the start of the span
    last: int
    position: int


class Stream(AbstractContextManager["Stream"]):
    """The UTF-8 bytes of a file or of a span of it: decompressed, and without a byte-order mark."""

    def __init__(self, source: Source, encoding: str | None, span: Span | None = None) -> None:
        self._raw, self._size = source.open_for(span), source.size
        self.warnings: list[str] = []  # about what was read so far
        try:
            self._file = decompressed(self._raw)
            head = self._read_stored(_HEAD_BYTES)
            if self._file is self._raw and source.path.lower().endswith(COMPRESSED_SUFFIXES):
                if is_cut_at_start(head):
                    raise Unreadable(0, f"{_DAMAGED} (the file holds none of it)")
                self.warnings.append(_NOT_COMPRESSED)
            mark, codec = find_encoding(head, encoding)
        except BaseException:
            self._raw.close()
            raise
        if not mark and codec != (encoding or "utf-8"):
            self.warnings.append(
                f"the file has no byte-order mark, and is read as {codec} on a guess; "
                f'name its encoding, as in encoding="{codec}" or encoding="utf-8" (--encoding)'
            )
        new_decoder = codecs.getincrementaldecoder(codec)
        self._decoder = None if codec == "utf-8" else new_decoder(_MARK_INVALID)
        self.seekable = source.seekable and self._file is self._raw and self._decoder is None
        self._stop = span.stop if span else None
        self.head = self._pending = self._transcode(head[len(mark) :], final=not head)
        if self.head.startswith(b"version https://git-lfs"):
            self.warnings.append(_LFS_POINTER)
        if span:
            self.seek(max(span.start, len(mark)))

    def __exit__(self, *error: object) -> None:
        self._file.close()
        self._raw.close()

    def seek(self, offset: int) -> None:
        self._raw.seek(offset)
        self._pending = b""

    @property
    def position(self) -> int:
        return self._raw.tell()

    def read(self, size: int) -> bytes:
        """The next bytes, about `size` of them; none only at the end."""
        data, self._pending = self._pending, b""
        if self._stop is not None:
            size = min(size, self._stop - self.position)
        while not data:
            stored = self._read_stored(size)
            data = self._transcode(stored, final=not stored)
            if not stored:
                break
        return data

    def chunks(self, boundary: re.Pattern[bytes], size: int) -> Iterator[Chunk]:
        """Chunks that each end at the first `boundary` after `size` bytes."""
        rest, line = bytearray(), 1
        while True:
            data, match = rest, self._read_to(boundary, rest, size)
            if not data:
                return
            end = match.start() if match else len(data)
            if end > records.MAX_RECORD_BYTES:
                start = max((m.end() for m in boundary.finditer(data, 0, size + 2)), default=0)
                if end - start > records.MAX_RECORD_BYTES:
                    raise too_large(line + count_lines(data[:start]))
            if match:
                rest = data[match.end() :]
                del data[match.end() :]
            if b"\0" in data and _HOLDS_NUL not in self.warnings:
                self.warnings = [*self.warnings, _HOLDS_NUL]
            lines = count_lines(data) + (data[-1] not in b"\r\n")
            yield Chunk(data, line, line + lines - 1, self.position)
            if not match:
                return
            line += lines

    def spans(self, boundary: re.Pattern[bytes], size: int) -> list[Span] | None:
        """Cuts the file about every `size` bytes, if it can be entered in the middle."""
        if not self.seekable:
            return None
        spans, start = [], 0
        while start < self._size:
            # The first span must reach past a byte-order mark.
            offset = start + max(size, len(codecs.BOM_UTF8))
            self.seek(offset)
            match = self._read_to(boundary, bytearray(), 0)
            stop = offset + match.end() if match else self._size
            spans.append(Span(start, stop, stop - start))
            start = stop
        return spans

    def _read_to(
        self, boundary: re.Pattern[bytes], data: bytearray, size: int
    ) -> re.Match[bytes] | None:
        """Extends `data` to a boundary past `size`, the end, or the limit on a record."""
        start = size
        while True:
            # Every boundary begins with a line end, to which `find` gets far sooner than `re`.
            start = _next_line_end(data, start)
            if match := boundary.search(data, start):
                return match
            room = size + records.MAX_RECORD_BYTES + _HEAD_BYTES - len(data)
            more = room > 0 and self.read(min(room, abs(size - len(data)) + _HEAD_BYTES))
            if not more:
                return None
            data += more

    def _read_stored(self, size: int) -> bytes:
        try:
            stored: bytes = self._file.read(size)
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            if records.is_failure_to_read(error):
                raise
            raise Unreadable(0, f"{_DAMAGED} ({error})") from None
        return stored

    def _transcode(self, stored: bytes, final: bool) -> bytes:
        if self._decoder is None:
            return stored
        return self._decoder.decode(stored, final).encode("utf-8", "surrogatepass")


def _next_line_end(data: bytearray, start: int) -> int:
    """The first LF or CR from `start`, or else where to go on looking once `data` has grown."""
    end = max(start, len(data))
    for mark in b"\n\r":
        if (found := data.find(mark, start, end)) >= 0:
            end = found
    return end


def count_lines(data: bytearray) -> int:
    """The line ends in `data`: LF, CRLF or CR."""
    # NumPy counts six times as fast as `bytes.count`, and without the GIL.
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) + count_lone_crs(data)


def count_lone_crs(data: bytearray) -> int:
    """The CRs that no LF follows."""
    if b"\r" not in data:
        return 0
    view = np.frombuffer(data, np.uint8)
    followers = view.take(np.flatnonzero(view == ord("\r")) + 1, mode="clip")
    return int(np.count_nonzero(followers != ord("\n")))


def plain_newlines(data: bytearray) -> bytearray:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
