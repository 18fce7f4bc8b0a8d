"""The files in a corpus's folder of shards: `.npy` arrays, and `.jsonl` lists of skipped records.

Each is written as a stream, named for its content, and read through a memory map.
"""

import contextlib
import errno
import hashlib
import json
import math
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastbatch.arrays.arguments import check_offsets
from fastbatch.arrays.threads import get_num_threads
from fastbatch.arrays.types import Array
from fastbatch.store.manifest import ManifestColumn, Shard, StoredFile
from fastbatch.system.files import NewFile, remove_unless_in_use
from fastbatch.system.maps import map_bytes, map_with_head

OFFSETS = np.dtype(np.int64)
CHUNK_BYTES = 4 << 20  # bounds a temporary copy, and the work between two checks for Ctrl-C
_LARGE_BYTES = 1 << 20  # this much takes several times longer to hash than a thread to start


def npy_header(count: int, dtype: np.dtype[Any], step_shape: tuple[int, ...]) -> bytes:
    """A version 1.0 header whose size does not depend on `count`, so it can be written last.

    Hand-written: these bytes are hashed into a file's name, and NumPy's could change.
    """
    shape = (count, *step_shape)
    text = f"{{'descr': '{dtype.str}', 'fortran_order': False, 'shape': {shape}, }}"
    longest = 10 + len(text) - len(str(count)) + 20
    size = -(-longest // 64) * 64 - 10
    return b"\x93NUMPY\x01\x00" + size.to_bytes(2, "little") + text.ljust(size - 1).encode() + b"\n"


def chunks(array: Array) -> Iterator[Array]:
    step = max(1, CHUNK_BYTES // (array.itemsize * math.prod(array.shape[1:])))
    return (array[start : start + step] for start in range(0, len(array), step))


def stored_name(label: str, content: bytes, suffix: str) -> str:
    """A name made from the content, so a new corpus overwrites no file of the one it replaces."""
    return f"{label}.{hashlib.sha256(content).hexdigest()[:16]}.{suffix}"


class ArrayWriter:
    """An array that grows along its first axis, in a temporary file in `scratch`."""

    def __init__(self, scratch: Path, dtype: np.dtype[Any], step_shape: tuple[int, ...]) -> None:
        self.dtype, self.step_shape, self.count = dtype, step_shape, 0
        self._hash = hashlib.sha256()
        self._hashing: threading.Thread | None = None
        self._file = NewFile(scratch)
        self._file.write(self._header())

    def append(self, steps: Array) -> None:
        """Adds `steps`, whose values the dtype must hold, and which must not change afterwards.

        Another thread hashes a large chunk, and the disk takes it, while the next is gathered.
        """
        for chunk in chunks(steps):
            chunk = np.ascontiguousarray(chunk, self.dtype)
            is_large = chunk.nbytes >= _LARGE_BYTES
            self._wait_for_hash()
            if is_large and get_num_threads() > 1:
                self._hashing = threading.Thread(target=self._hash.update, args=[chunk.data])
                self._hashing.start()
            else:
                self._hash.update(chunk.data)
            self._file.write(chunk)
            if is_large:
                self._file.start_writing_back()
        self.count += len(steps)

    def recast(self, dtype: np.dtype[Any], step_shape: tuple[int, ...]) -> None:
        """Writes what was appended again, in `dtype`. Only an empty array may change shape."""
        old, old_dtype, start = self._file, self.dtype, len(self._header())
        old.close()
        try:
            ArrayWriter.__init__(self, old.path.parent, dtype, step_shape)
            self.append(map_bytes(old.path)[start:].view(old_dtype).reshape(-1, *step_shape))
        finally:
            self._wait_for_hash()
            remove_unless_in_use(old.path)

    def commit(self, folder: Path, label: str, *, sync: bool = True) -> StoredFile:
        self._wait_for_hash()
        name = stored_name(label, self._header() + self._hash.digest(), "npy")
        self._file.rewind()
        self._file.write(self._header())
        self._file.commit(folder / name, sync=sync)
        return StoredFile(name, self.count, self._hash.hexdigest())

    def close(self) -> None:
        """Removes the file, unless it was committed."""
        self._file.discard()

    def _wait_for_hash(self) -> None:
        if self._hashing is not None:
            self._hashing.join()
            self._hashing = None

    def _header(self) -> bytes:
        return npy_header(self.count, self.dtype, self.step_shape)


def _map_stored(
    folder: Path, stored: StoredFile, head_bytes: int = 0, *, follow_links: bool = False
) -> tuple[Array, bytes]:
    """`map_with_head` of a file among the shards."""
    path = f"{folder}{os.sep}{stored.file}"
    try:
        return map_with_head(path, head_bytes, follow_links=follow_links)
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} is missing: the corpus is incomplete") from None
    except OSError as error:
        if error.errno != errno.ELOOP or not os.path.islink(path):
            raise
        raise link_error(path) from None


def link_error(path: object) -> ValueError:
    return ValueError(
        f"{path} is a symbolic link, and a corpus may not point outside its folder; "
        "if you trust it, read it with Corpus.open(path, follow_links=True) (--follow-links), "
        "or else copy it with cp -rL"
    )


def map_array(
    folder: Path,
    stored: StoredFile,
    dtype: np.dtype[Any],
    step_shape: tuple[int, ...] = (),
    *,
    follow_links: bool = False,
) -> Array:
    """The array in a file among the shards. Reads only its header."""
    header = npy_header(stored.count, dtype, step_shape)
    data, head = _map_stored(folder, stored, len(header), follow_links=follow_links)
    size = len(header) + stored.count * dtype.itemsize * math.prod(step_shape)
    if len(data) != size:
        raise ValueError(
            f"{folder / stored.file} is damaged: it has {len(data):,} bytes, "
            f"and should have {size:,}"
        )
    if head != header:
        raise ValueError(
            f"{folder / stored.file} is damaged: its header is not that of "
            f"{dtype} in the shape {(stored.count, *step_shape)}"
        )
    return np.ndarray((stored.count, *step_shape), dtype, data, len(header))


def check_content(folder: Path, stored: StoredFile, array: Array) -> None:
    """Refuses an `array` that does not have the checksum of `stored`."""
    digest = hashlib.sha256()
    for chunk in chunks(array):
        digest.update(chunk.data)
    if digest.hexdigest() != stored.sha256:
        raise ValueError(f"{folder / stored.file} is damaged: its checksum does not match")


def check_shard(
    folder: Path, shard: Shard, columns: Sequence[ManifestColumn], *, follow_links: bool = False
) -> None:
    """Reads a shard's files. A `ValueError` names the first that is damaged."""
    for column, values, offsets in zip(columns, shard.values, shard.offsets):
        steps = map_array(
            folder, values, column.dtype, column.step_shape, follow_links=follow_links
        )
        bounds = map_array(folder, offsets, OFFSETS, follow_links=follow_links)
        check_content(folder, values, steps)
        check_content(folder, offsets, bounds)
        try:
            check_offsets(bounds, len(steps), "row", "values")
            if bounds[0] != 0 or bounds[-1] != len(steps):
                raise ValueError(f"offsets must run from 0 to {len(steps)}")
        except ValueError as error:
            raise ValueError(f"{folder / offsets.file} is damaged: {error}") from None


class LinesWriter:
    """JSON values, one on each line. Their temporary file in `scratch` is made on first use."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._hash, self.count = scratch, hashlib.sha256(), 0
        self._file: NewFile | None = None

    def append(self, value: Any) -> None:
        line = json.dumps(value).encode() + b"\n"
        self._file = self._file or NewFile(self._scratch)
        self._hash.update(line)
        self._file.write(line)
        self.count += 1

    def commit(self, folder: Path, label: str) -> StoredFile | None:
        if self._file is None:
            return None
        name = stored_name(label, self._hash.digest(), "jsonl")
        self._file.commit(folder / name)
        return StoredFile(name, self.count, self._hash.hexdigest())

    def close(self) -> None:
        """Removes the file, unless it was committed."""
        if self._file is not None:
            self._file.discard()


def read_lines(folder: Path, stored: StoredFile, *, follow_links: bool = False) -> list[Any]:
    """The values that a `LinesWriter` stored, after a check of the file."""
    data, _ = _map_stored(folder, stored, follow_links=follow_links)
    check_content(folder, stored, data)
    with contextlib.suppress(ValueError, RecursionError):
        values = list(map(json.loads, data.tobytes().splitlines()))
        if len(values) == stored.count:
            return values
    raise ValueError(
        f"{folder / stored.file} is damaged: it does not hold {stored.count:,} records"
    )
