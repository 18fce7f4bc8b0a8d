"""Finds a file that is a compressed or unpacked copy of another, whatever its name and time."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from fastbatch.files.formats import compression_suffix
from fastbatch.files.records import ReadError
from fastbatch.files.stores import InputFile
from fastbatch.files.streams import decompressed

_HEAD_BYTES, _BLOCK_BYTES = 64 << 10, 1 << 20


def find_repacked(
    new: Sequence[InputFile], old: Sequence[InputFile]
) -> tuple[InputFile, InputFile] | None:
    """A new file and an old one that hold the same bytes under different compressions.

    Only local files are compared. An old one that is gone, or has changed, can be recognised only
    in a gzip file, which records the size and the time of what it was made from.
    """
    new, old = ([file for file in files if os.path.isabs(file.path)] for files in (new, old))
    new, old = _compressed_otherwise(new, old), _compressed_otherwise(old, new)
    by_head: dict[bytes | None, list[InputFile]] = defaultdict(list)
    by_record: dict[bytes | None, InputFile] = {}
    for file in old:
        if os.path.isfile(file.path) and file.stat() == file:
            by_head[_checksum(file, _HEAD_BYTES)].append(file)
        elif file.size and file.modified >= 10**9 and not compression_suffix(file.path):
            by_record[_as_gzip_records(file.modified // 10**9, file.size)] = file
    by_head.pop(None, None)
    whole: dict[InputFile, bytes | None] = {}
    for file in new:
        if original := by_record.get(_gzip_record(file)):
            return file, original
        for original in _compressed_otherwise(by_head[_checksum(file, _HEAD_BYTES)], [file]):
            whole |= {each: _checksum(each) for each in (file, original) if each not in whole}
            if whole[file] and whole[file] == whole[original]:
                return file, original
    return None


def _compressed_otherwise(
    files: Sequence[InputFile], others: Sequence[InputFile]
) -> list[InputFile]:
    """Those of `files` whose compression is not that of all the `others`."""
    suffixes = {compression_suffix(other.path) for other in others}
    return [file for file in files if suffixes - {compression_suffix(file.path)}]


def _checksum(file: InputFile, head_bytes: int | None = None) -> bytes | None:
    """That of the unpacked bytes, or of the first ones. None for an empty or a damaged file."""
    with suppress(ReadError), file.open() as raw, decompressed(raw) as content:
        if head := content.read(head_bytes or _BLOCK_BYTES):
            digest = hashlib.sha256(head)
            while not head_bytes and (block := content.read(_BLOCK_BYTES)):
                digest.update(block)
            return digest.digest()
    return None


def _as_gzip_records(seconds: int, size: int) -> bytes:
    return b"".join((number % 2**32).to_bytes(4, "little") for number in (seconds, size))


def _gzip_record(file: InputFile) -> bytes | None:
    """The time in a gzip file's header, and the size in its last four bytes."""
    with file.open() as raw:
        header = raw.read(8)
        if len(header) < 8 or not header.startswith(b"\x1f\x8b"):
            return None
        raw.seek(-4, os.SEEK_END)
        return header[4:] + raw.read()
