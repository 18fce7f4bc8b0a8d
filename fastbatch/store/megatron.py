"""Megatron's indexed data set: tokens in `PREFIX.bin`, and where its rows lie in `PREFIX.idx`.

After the header, the index has an int32 length and then an int64 byte position for each row, the
int64 row at which each document starts and the last ends, and optionally a mode byte for each row.
"""

from __future__ import annotations

import os
import struct
from pathlib import Path
from typing import Any

import numpy as np

from fastbatch._core import RowTable, offsets_from_lengths
from fastbatch.arrays.arguments import check_offsets
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.store.dtypes import check_fit, row_chunks
from fastbatch.store.manifest import DEFAULT_COLUMN
from fastbatch.store.shard_files import chunks
from fastbatch.system.files import (
    NewFile,
    removing,
    sync_folder,
)
from fastbatch.system.maps import map_bytes
from fastbatch.system.mounts import check_writable

_MAGIC = b"MMIDIDX\0\0"
_HEADER = struct.Struct("<9sQBQQ")  # magic, version, dtype code, rows, document boundaries
_NAMES = ("uint8", "int8", "int16", "int32", "int64", "float64", "float32", "uint16")
_DTYPES = {code: np.dtype(name) for code, name in enumerate(_NAMES, 1)}
_CODES = {dtype: code for code, dtype in _DTYPES.items()}
_WRITTEN_AS = {"bool": "uint8", "uint32": "int64", "uint64": "int64", "float16": "float32"}
_MAX_LENGTH = 2**31 - 1


def megatron_files(prefix: Path) -> tuple[Path, Path]:
    """The index and the data of a prefix, or of the name of either."""
    index, data = Path(f"{prefix}.idx"), Path(f"{prefix}.bin")
    if prefix.suffix in (".idx", ".bin") and not index.exists():
        return prefix.with_suffix(".idx"), prefix.with_suffix(".bin")
    return index, data


class MegatronPair:
    """A table of rows over the memory map of a `.bin` file."""

    format = "megatron"
    url: str | None = None  # only our own format is fetched
    shard_count = 1
    left_out = 0
    vocabulary = None
    follow_links = True  # the user names both files, so a link is the user's own choice

    def __init__(self, index_path: Path, data_path: Path) -> None:
        self.path, self._data_path = index_path, data_path
        self.options: dict[str, Any] = {}
        self.holds = {DEFAULT_COLUMN: "rows"}
        for path in (index_path, data_path):
            if not path.exists():
                raise FileNotFoundError(f"{path} is missing: Megatron's .idx and .bin go together")
        self.fingerprint = self._stamp()
        index_bytes, data = map_bytes(index_path), map_bytes(data_path)
        if self._stamp() != self.fingerprint:
            raise ValueError(f"{index_path} was replaced while it was being opened; try again")
        try:
            dtype, offsets, self.documents = decode_index(index_bytes)
        except ValueError as error:
            raise ValueError(f"{index_path} {error}") from None
        size = int(offsets[-1]) * dtype.itemsize
        if len(data) != size:
            raise ValueError(
                f"{data_path} is damaged, or is not the file that {index_path.name} describes: "
                f"it has {len(data):,} bytes, and should have {size:,}"
            )
        self.tables = {DEFAULT_COLUMN: RowTable([data.view(dtype)], [offsets], dtype, ())}

    def skipped(self) -> list[dict[str, Any]]:
        return []

    def history(self) -> None:
        return None

    def verify(self) -> None:
        """The format has no checksums, so opening it checks all that can be."""
        MegatronPair(self.path, self._data_path)

    def _stamp(self) -> str:
        stats = map(os.stat, (self.path, self._data_path))
        return " ".join(f"{status.st_size}:{status.st_mtime_ns}" for status in stats)


def decode_index(data: Array) -> tuple[np.dtype[Any], Int64Array, Int64Array]:
    """An index's dtype, offsets and documents, checked. A `ValueError` lacks the file's name."""
    if not _MAGIC.startswith(data[: len(_MAGIC)].tobytes()):
        raise ValueError("is not a Megatron index: it does not begin with MMIDIDX")
    if len(data) < _HEADER.size:
        raise ValueError(f"is damaged: it has {len(data)} bytes, and its header {_HEADER.size}")
    _, version, code, rows, boundaries = _HEADER.unpack_from(data.data)
    if version != 1:
        raise ValueError(f"has format version {version}, and fastbatch reads version 1")
    if code not in _DTYPES:
        raise ValueError(f"has the unknown dtype code {code}")
    size = _HEADER.size + 12 * rows + 8 * boundaries
    if len(data) not in (size, size + rows):
        raise ValueError(f"is damaged: it has {len(data):,} bytes, and should have {size:,}")

    dtype = _DTYPES[code]
    lengths = np.frombuffer(data.data, "<i4", rows, _HEADER.size)
    positions = np.frombuffer(data.data, "<i8", rows, _HEADER.size + 4 * rows)
    documents = np.frombuffer(data.data, "<i8", boundaries, _HEADER.size + 12 * rows)
    try:  # on copies, since the index's arrays are unaligned
        offsets = offsets_from_lengths(lengths.copy())
        if boundaries:
            check_offsets(documents.copy(), rows, "document", "rows")
    except ValueError as error:
        raise ValueError(f"is damaged: {error}") from None
    row = 0
    for found, starts in zip(chunks(positions), chunks(offsets[:-1])):
        wrong = np.flatnonzero(found != starts * dtype.itemsize)
        if len(wrong):
            raise ValueError(
                f"is damaged: row {row + wrong[0]} starts at byte {found[wrong[0]]:,}, but the "
                f"rows before it end at byte {starts[wrong[0]] * dtype.itemsize:,}"
            )
        row += len(found)
    return dtype, offsets, documents


def write_megatron(
    rows: Ragged, column: str, documents: Int64Array | None, prefix: Path, overwrite: bool
) -> None:
    """Writes the pair of files. Without `documents`, each row is one."""
    index_path, data_path = megatron_files(prefix)
    if prefix.is_dir() and not index_path.exists():
        raise IsADirectoryError(f"{prefix} is a folder; give a prefix such as {prefix / 'corpus'}")
    for path in (index_path, data_path):
        if path.exists() and not overwrite:
            raise FileExistsError(f"{path} exists; choose another prefix, or pass overwrite=True")
    if rows.step_shape:
        raise ValueError(f"Megatron holds tokens, not steps of shape {rows.step_shape}")
    lengths = rows.lengths
    if len(lengths) and lengths.max() > _MAX_LENGTH:
        raise ValueError(
            f"row {lengths.argmax()} has {lengths.max():,} tokens, and Megatron holds at most "
            f"{_MAX_LENGTH:,} in a row; split the rows first"
        )
    dtype = np.dtype(_WRITTEN_AS.get(rows.dtype.name, rows.dtype))
    check_fit(rows, dtype, column, 0)
    if documents is None:
        documents = np.arange(len(rows) + 1, dtype=np.int64)

    folder = index_path.parent
    folder.mkdir(parents=True, exist_ok=True)
    check_writable(folder, folder)
    with NewFile(folder) as index, NewFile(folder) as data:
        for _, values, _ in row_chunks(rows, 0, len(rows)):
            data.write(values.astype(dtype, copy=False))
        index.write(_HEADER.pack(_MAGIC, 1, _CODES[dtype], len(rows), len(documents)))
        for chunk in chunks(lengths):
            index.write(chunk.astype("<i4"))
        for chunk in chunks(offsets_from_lengths(lengths)[:-1]):
            index.write(chunk * dtype.itemsize)
        index.write(documents)
        index.sync()
        data.sync()
        # Two files cannot appear at once. In this order, an index never describes other data.
        with removing(index_path):
            data.commit(data_path)
        index.commit(index_path)
    sync_folder(folder)
