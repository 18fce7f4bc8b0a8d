"""Compressed files, known by their first bytes. Any may be several streams, end to end."""

from __future__ import annotations

import bz2
import gzip
import io
import lzma
import re
from collections.abc import Callable
from typing import Any

from fastbatch.corpus.readers.records import pa

_INPUT_BYTES = 8192


def decompressed(raw: io.BufferedReader) -> Any:
    """A file that gives what `raw` holds, which is `raw` itself if that is not compressed."""
    magic = raw.peek(16)
    if magic.startswith(b"\x1f\x8b"):
        return gzip.open(raw)
    if re.match(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", magic):
        return pa.CompressedInputStream(raw, "zstd")
    if re.match(rb"BZh[1-9](1AY&SY|\x17rE8P)", magic):
        return io.BufferedReader(_AllStreams(raw, bz2.BZ2Decompressor))
    if magic.startswith(b"\xfd7zXZ\x00"):
        return io.BufferedReader(_AllStreams(raw, lambda: lzma.LZMADecompressor(lzma.FORMAT_XZ)))
    return raw


class _AllStreams(io.RawIOBase):
    """`bz2.open` and `lzma.open` end in silence at padding, or at a damaged later stream."""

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
