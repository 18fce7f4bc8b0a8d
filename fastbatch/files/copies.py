"""Finds a file that is a compressed or unpacked copy of another, whatever its name and time."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress

from fastbatch.files.formats import compression_suffix
from fastbatch.files.reading import read_file
from fastbatch.files.records import ReadError, ReadOptions
from fastbatch.files.stores import InputFile
from fastbatch.files.streams import decompressed

_HEAD_BYTES, _BLOCK_BYTES = 64 << 10, 1 << 20
_GZIP_WITH_NAME = b"\x1f\x8b\x08\x08"

_GzipRecord = tuple[bytes, int, int]  # the name, size and time of what a gzip file was made from


def find_repacked(
    new: Sequence[InputFile], old: Sequence[InputFile]
) -> tuple[InputFile, InputFile] | None:
    """A new file and an old one that hold the same bytes under different compressions.

    Only local files are compared. An old one that is gone, or has changed, can be recognised only
    in a gzip file, which records the name, the size and the time of what it was made from.
    """
    new, old = ([file for file in files if os.path.isabs(file.path)] for files in (new, old))
    new, old = _compressed_otherwise(new, old), _compressed_otherwise(old, new)
    by_head: dict[bytes | None, list[InputFile]] = defaultdict(list)
    by_record: dict[_GzipRecord | None, InputFile] = {}
    for file in old:
        if os.path.isfile(file.path) and file.stat() == file:
            by_head[_checksum(file, _HEAD_BYTES)].append(file)
        elif file.modified >= 10**9:  # to gzip, 0 is no time
            by_record[_as_gzip_records(file)] = file
    by_head.pop(None, None)
    whole: dict[InputFile, bytes | None] = {}
    for file in new:
        if (original := by_record.get(_gzip_record(file))) and not _has_no_rows(file):
            return file, original
        for original in _compressed_otherwise(by_head[_checksum(file, _HEAD_BYTES)], [file]):
            whole |= {each: _checksum(each) for each in (file, original) if each not in whole}
            if whole[file] and whole[file] == whole[original] and not _has_no_rows(file):
                return file, original
    return None


def _compressed_otherwise(
    files: Sequence[InputFile], others: Sequence[InputFile]
) -> list[InputFile]:
    """Those of `files` whose compression is not that of all the `others`."""
    suffixes = {compression_suffix(other.path) for other in others}
    return [file for file in files if suffixes - {compression_suffix(file.path)}]


def _checksum(file: InputFile, head_bytes: int | None = None) -> bytes | None:
    """That of the unpacked bytes, or of the first ones. None if they cannot be read."""
    with suppress(ReadError, OSError), file.open() as raw, decompressed(raw) as content:
        digest = hashlib.sha256(content.read(head_bytes or 0))
        while not head_bytes and (block := content.read(_BLOCK_BYTES)):
            digest.update(block)
        return digest.digest()
    return None


def _has_no_rows(file: InputFile) -> bool:
    """Days without data give equal files, such as a header alone, which repeat no row."""
    with suppress(ReadError), closing(read_file(file, ReadOptions(all_fields=True))) as chunks:
        return not any(chunk.rows or chunk.bad for chunk in chunks)
    return False


def _as_gzip_records(file: InputFile) -> _GzipRecord:
    name = os.fsencode(os.path.basename(file.path))
    return name, file.size % 2**32, file.modified // 10**9 % 2**32


def _gzip_record(file: InputFile) -> _GzipRecord | None:
    """A gzip file has the time and the name in its header, and the size in its last four bytes."""
    with file.open() as raw:
        head = raw.read(_HEAD_BYTES)
        if not head.startswith(_GZIP_WITH_NAME):
            return None
        raw.seek(-4, os.SEEK_END)
        size, seconds = (int.from_bytes(field, "little") for field in (raw.read(), head[4:8]))
    return head[10:].partition(b"\0")[0], size, seconds
