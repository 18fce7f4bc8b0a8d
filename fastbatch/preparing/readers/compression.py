"""Compressed files, known by their first bytes. Any may be several streams, end to end."""

import bz2
import gzip
import io
import lzma
from collections.abc import Callable
from functools import partial
from typing import Any

from fastbatch.preparing.readers.guessing import binary_format
from fastbatch.preparing.readers.kinds import pa
from fastbatch.system.extras import require

_INPUT_BYTES = 8192
# zstandard cannot bound its output, and this much input gives at most 64 MiB.
_LONG_WINDOW_INPUT_BYTES = 2048
_LONGEST_WINDOW = 1 << 31
# How gzip, zstd, xz and bzip2 begin, up to where `binary_format` knows them.
_STARTS = [b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ\x00"]
_STARTS += [b"BZh%d1AY&SY" % level for level in range(1, 10)]


def decompressed(raw: io.BufferedReader) -> Any:
    """A file that gives what `raw` holds, which is `raw` itself if that is not compressed."""
    match binary_format(raw.peek(16)):
        case "gzip":
            return gzip.open(raw)
        case "zstd":
            return _Zstd(raw)
        case "bzip2":
            return io.BufferedReader(_AllStreams(raw, bz2.BZ2Decompressor))
        case "xz":
            return io.BufferedReader(
                _AllStreams(raw, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ))
            )
    return raw


def is_cut_at_start(head: bytes) -> bool:
    """Whether a file that should be compressed ends, or turns to zeros, before it shows how."""
    return any(start.startswith(head.rstrip(b"\0")) for start in _STARTS)


class _Zstd:
    """Reads with pyarrow, and with zstandard from a frame whose window is too long for that."""

    def __init__(self, raw: io.BufferedReader) -> None:
        self._raw, self._given = raw, 0
        self._file = self._arrow_file = pa.CompressedInputStream(raw, "zstd")

    def read(self, size: int) -> bytes:
        try:
            data: bytes = self._file.read(size)
        except OSError as error:
            if self._file is not self._arrow_file or "too much memory" not in str(error):
                raise
            self._raw.seek(0)
            self._file = io.BufferedReader(_LongWindows(self._raw))
            for start in range(0, self._given, 1 << 20):
                self._file.read(min(1 << 20, self._given - start))
            data = self._file.read(size)
        self._given += len(data)
        return data

    def close(self) -> None:
        self._arrow_file.close()


class _LongWindows(io.RawIOBase):
    """Hand-written: zstandard's `stream_reader` takes a cut frame for the end of the file."""

    def __init__(self, raw: io.BufferedReader) -> None:
        zstandard = require("zstandard", "corpus")
        self._raw, self._error = raw, zstandard.ZstdError
        self._new = zstandard.ZstdDecompressor(max_window_size=_LONGEST_WINDOW).decompressobj
        self._frame, self._ready = self._new(), io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (count := self._ready.readinto(buffer)):
            stored = self._frame.unused_data or self._raw.read(_LONG_WINDOW_INPUT_BYTES)
            if self._frame.eof:
                if not stored:
                    break
                self._frame = self._new()
            elif not stored:
                raise EOFError("the file ends in the middle of a frame")
            try:
                self._ready = io.BytesIO(self._frame.decompress(stored))
            except self._error as error:
                raise OSError(str(error)) from None
        return count


class _AllStreams(io.RawIOBase):
    """Hand-written: `bz2.open` and `lzma.open` silently lose streams after padding or damage."""

    def __init__(self, raw: io.BufferedReader, new_decompressor: Callable[[], Any]) -> None:
        self._raw, self._new = raw, new_decompressor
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
                if not (stored := self._raw.read(_INPUT_BYTES)):
                    return None
            self._decompressor = self._new()
            return stored
        if not self._decompressor.needs_input:
            return b""
        if not (stored := self._raw.read(_INPUT_BYTES)):
            raise EOFError("the file ends in the middle of a stream")
        return stored
