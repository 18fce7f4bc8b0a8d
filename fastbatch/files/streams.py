"""The text of a file as UTF-8, in blocks of whole records, however it is compressed and encoded."""

import bz2
import codecs
import io
import lzma
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastbatch.files import conventions, records
from fastbatch.files.formats import (
    COMPRESSED_SUFFIXES,
    binary_format,
    find_encoding,
    without_compression,
)
from fastbatch.files.records import ReadError, Span, is_io_failure, too_large
from fastbatch.files.stores import InputFile
from fastbatch.system.extras import require
from fastbatch.system.notices import notify

# A CR at the end of a buffer may be half of a CRLF, so it counts only once its successor is seen.
_NEWLINE = rb"(?:\n|\r\n|\r(?=[^\n]))"
LINE_END = re.compile(_NEWLINE)
PARAGRAPH_END = re.compile(_NEWLINE + rb"[ \t]*" + _NEWLINE)
FILE_END = re.compile(rb"\A\Z.")  # never matches

_HEAD_BYTES = 4096
_COMPRESSED_READ_BYTES = 8192
# How gzip, zstd, xz and bzip2 begin, up to where `binary_format` knows them.
_COMPRESSED_STARTS = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ\x00"]
_COMPRESSED_STARTS += [b"BZh%d1AY&SY" % level for level in range(1, 10)]
_DAMAGED = "the compressed data is damaged or cut short"
_REFETCH = 'fetch it again, or if it is the text that you want, pass format="text" (--format text)'

# Bytes that do not decode become invalid UTF-8, so their record is reported with its line.
_KEEP_INVALID = "fastbatch.keep_invalid"
codecs.register_error(_KEEP_INVALID, lambda error: ("\udcff", error.end))


class TextBlock(NamedTuple):
    data: bytearray
    first_line: int
    last_line: int
    position: int  # about how many bytes of the file were read so far


class TextStream(AbstractContextManager["TextStream"]):
    """The UTF-8 bytes of a file or of a span of it: decompressed, and without a byte-order mark.

    `any_text` says that the user asked for plain text, even where it looks like a failed download.
    """

    def __init__(
        self,
        file: InputFile,
        encoding: str | None,
        span: Span | None = None,
        any_text: bool = False,
    ) -> None:
        self._file, self._encoding, self._stop = file, encoding, span.stop if span else None
        self._raw = file.open(span)
        try:
            self._bytes = decompressed(self._raw)
            head = self._bytes.peek(_HEAD_BYTES)[:_HEAD_BYTES]
            mark, codec = find_encoding(head, encoding or "utf-8")
            self.head = head[len(mark) :]  # the start of the file's text, whatever the span
            self._text = None
            if codec != "utf-8":
                self.head = self.head.decode(codec, _KEEP_INVALID).encode("utf-8", "surrogatepass")
                self._text = io.TextIOWrapper(self._bytes, codec, _KEEP_INVALID, newline="")
            self._check_start(head, codec, any_text)
            self._bytes.read(len(mark))
            if span:
                self._raw.seek(max(span.start, len(mark)))
        except BaseException:
            self._raw.close()
            raise

    def __exit__(self, *error: object) -> None:
        self._bytes.close()
        self._raw.close()

    @property
    def position(self) -> int:
        return self._raw.tell()

    def read(self, size: int) -> bytes:
        """The next bytes, about `size` of them; none only at the end."""
        if self._text:
            return self._text.read(size).encode("utf-8", "surrogatepass")
        if self._stop is not None:
            size = min(size, self._stop - self.position)
        return self._bytes.read(size)

    def blocks(self, boundary: re.Pattern[bytes], size: int) -> Iterator[TextBlock]:
        """Blocks that each end at the first `boundary` after `size` bytes."""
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
            self.check_for_nul(data, line)
            lines = count_lines(data) + (data[-1] not in b"\r\n")
            yield TextBlock(data, line, line + lines - 1, self.position)
            if not match:
                return
            line += lines

    def spans(self, boundary: re.Pattern[bytes], size: int) -> list[Span] | None:
        """Cuts the file at a `boundary` about every `size` bytes, if reading can start there."""
        if not self._file.seekable or self._bytes is not self._raw or self._text:
            return None
        spans, start = [], 0
        while start < self._file.size:
            # The first span must reach past a byte-order mark.
            offset = self._raw.seek(start + max(size, len(codecs.BOM_UTF8)))
            match = self._read_to(boundary, bytearray(), 0)
            stop = offset + match.end() if match else self._file.size
            spans.append(Span(start, stop, stop - start))
            start = stop
        return spans

    def check_for_nul(self, data: bytes | bytearray, first_line: int) -> None:
        """NUL is valid UTF-8, but it mostly means that the file is something else."""
        if (index := data.find(0)) < 0:
            return
        cause = "the text holds NUL characters, as UTF-16, an archive or a damaged file would"
        if self._encoding != "utf-8":
            raise ReadError(
                first_line + count_lines(data[:index]),
                f'{cause}; name its encoding, as in encoding="utf-16-le" (--encoding), or pass '
                'encoding="utf-8" to keep them as text in a file of UTF-8',
            )
        notify(f"{self._file.path}: {cause}; they are kept as text")

    def _check_start(self, stored: bytes, codec: str, any_text: bool) -> None:
        """Checks that the file is what its name and the options say, as far as its start shows."""
        path = self._file.path
        if self._bytes is self._raw and path.lower().endswith(COMPRESSED_SUFFIXES):
            # A download that failed at once leaves a few bytes, or zeros.
            if any(start.startswith(stored.rstrip(b"\0")) for start in _COMPRESSED_STARTS):
                raise ReadError(0, f"{_DAMAGED} (the file holds none of it)")
            # In another format, anything but the data fails to parse.
            if self._file.format == "text" and not any_text:
                raise ReadError(
                    0, f"the name says that it is compressed, but it is not; {_REFETCH}"
                )
        if stored and codec in ("utf-16", "utf-32"):
            choice = f'encoding="{codec}-le" or encoding="{codec}-be"'
            raise ReadError(0, f"the file has no byte-order mark, so {codec} needs {choice}")
        if conventions.LFS_POINTER.match(self.head):
            raise ReadError(0, "the file is a Git LFS pointer, not the data; run `git lfs pull`")
        if conventions.ARCHIVE.match(stored):
            way = "unpack it, or give its files by a URL such as zip://*.jsonl::file:///data/a.zip"
            raise ReadError(0, f"the file is an archive; {way}")
        is_markup = without_compression(path).lower().endswith(conventions.MARKUP_SUFFIXES)
        if not (any_text or is_markup) and conventions.ERROR_PAGE.match(self.head):
            raise ReadError(0, f"the file is a web page or a server's error message; {_REFETCH}")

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


def _next_line_end(data: bytearray, start: int) -> int:
    """The first LF or CR from `start`, or else where to go on looking once `data` has grown."""
    end = max(start, len(data))
    for line_end in b"\n\r":
        if (found := data.find(line_end, start, end)) >= 0:
            end = found
    return end


def count_lines(data: bytes | bytearray) -> int:
    """The line ends in `data`: LF, CRLF or CR."""
    # NumPy counts six times as fast as `bytes.count`, and without the GIL.
    return int(np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n"))) + count_lone_crs(data)


def count_lone_crs(data: bytes | bytearray) -> int:
    """The CRs that no LF follows."""
    if b"\r" not in data:
        return 0
    view = np.frombuffer(data, np.uint8)
    followers = view.take(np.flatnonzero(view == ord("\r")) + 1, mode="clip")
    return int(np.count_nonzero(followers != ord("\n")))


def normalize_newlines(data: bytearray) -> bytearray:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


def decompressed(raw: io.BufferedReader) -> io.BufferedReader:
    """A file that gives what `raw` holds, which is `raw` itself if that is not compressed."""
    # The content decides: xopen alone would go by the name, and take any "BZh" for bzip2.
    match binary_format(raw.peek(16)):
        case "gzip":
            file = require("xopen", "corpus").xopen(raw, "rb", threads=0, format="gz")
        case "zstd":
            file = require("xopen", "corpus").xopen(raw, "rb", threads=0, format="zst")
        case "bzip2":
            file = io.BufferedReader(_AllStreams(raw, bz2.BZ2Decompressor))
        case "xz":
            new_decompressor = partial(lzma.LZMADecompressor, lzma.FORMAT_XZ)
            file = io.BufferedReader(_AllStreams(raw, new_decompressor))
        case _:
            return raw
    return io.BufferedReader(_ReportingDamage(file))


class _ReportingDamage(io.RawIOBase):
    """Turns the errors of a decompressing file into a `ReadError`."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            return int(self._file.readinto(buffer))
        except Exception as error:  # each library has its own classes
            if is_io_failure(error) or isinstance(error, MemoryError):
                raise
            raise ReadError(0, f"{_DAMAGED} ({error})") from None


class _AllStreams(io.RawIOBase):
    """Reads a file of several bzip2 or xz streams, end to end.

    `bz2.open` and `lzma.open`, which xopen calls, silently lose streams after padding or damage.
    """

    def __init__(self, raw: io.BufferedReader, new_decompressor: Callable[[], Any]) -> None:
        self._raw, self._new_decompressor = raw, new_decompressor
        self._decompressor = new_decompressor()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while (stored := self._next_input()) is not None:
            if data := self._decompressor.decompress(stored, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
        return 0

    def _next_input(self) -> bytes | None:
        if self._decompressor.eof:
            stored: bytes = self._decompressor.unused_data
            while not (stored := stored.lstrip(b"\0")):
                if not (stored := self._raw.read(_COMPRESSED_READ_BYTES)):
                    return None
            self._decompressor = self._new_decompressor()
            return stored
        if not self._decompressor.needs_input:
            return b""
        if not (stored := self._raw.read(_COMPRESSED_READ_BYTES)):
            raise EOFError("the file ends in the middle of a stream")
        return stored
