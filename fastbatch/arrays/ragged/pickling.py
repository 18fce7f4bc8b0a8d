"""Hands memory-mapped rows to a process that is being spawned by reference, not by value.

Only then: any other pickle may outlive the files, so it holds the values.
"""

from __future__ import annotations

import bisect
import mmap
import os
import stat
import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import RowTable, map_file
from fastbatch.arrays.types import Array
from fastbatch.system.maps import handle_of

_REGION_LIST = "/proc/self/maps" if sys.platform == "linux" else ""
_PROBE_BYTES = 4096


@dataclass(frozen=True)
class _File:
    """Unpickles as a read-only map of the whole file."""

    path: str
    inode: int
    size: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _map_again, (self.path, self.inode, self.size)


@dataclass(frozen=True)
class _View:
    """Unpickles as `array`, which starts `position` bytes into `file`."""

    array: Array
    file: _File
    position: int

    def __reduce__(self) -> tuple[Any, ...]:
        array = self.array
        return np.ndarray, (array.shape, array.dtype, self.file, self.position, array.strides)


class _Region(NamedTuple):
    """Addresses `[start, stop)` show `file` from byte `position` on."""

    start: int
    stop: int
    position: int
    file: _File


def reduce_table(table: RowTable) -> tuple[Any, ...]:
    """What `pickle` needs to rebuild `table`."""
    context = sys.modules.get("multiprocessing.context")
    # Each part of a view pickles in its own way, a corpus as its path.
    if table.view is not None or context is None or context.get_spawning_popen() is None:
        return table.__reduce__()  # type: ignore[return-value]

    arrays = {id(array): array for array in table.values + table.offsets if array is not None}
    if os.path.exists(_REGION_LIST):
        regions = _regions_of_process()
    else:
        regions = _regions_of_memmaps(list(arrays.values()))
    starts = [region.start for region in regions]
    views: dict[int, _View] = {}
    for key, array in arrays.items():
        address = _address(array)
        reaches = [(size - 1) * stride for size, stride in zip(array.shape, array.strides)]
        stop = address + sum(reach for reach in reaches if reach > 0) + array.itemsize
        found = bisect.bisect_right(starts, address + sum(reach for reach in reaches if reach < 0))
        if array.size and found and stop <= (region := regions[found - 1]).stop:
            views[key] = _View(array, region.file, address - region.start + region.position)
    values = [views.get(id(array), array) for array in table.values]
    offsets = [views.get(id(array), array) for array in table.offsets]
    return RowTable, (values, offsets, table.dtype, table.step_shape)


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def _regular_file(path: str) -> _File | None:
    try:
        status = os.stat(path)
        if status.st_ino == 0:  # Windows may not tell it by name while the file is in use
            with open(path, "rb") as file:
                status = os.fstat(file.fileno())
    except OSError:
        return None
    return _File(path, status.st_ino, status.st_size) if stat.S_ISREG(status.st_mode) else None


def _regions_of_process() -> list[_Region]:
    """Every file that Linux has mapped here, whoever asked: NumPy, Arrow or PyTorch."""
    with open(_REGION_LIST, "rb") as listing:
        lines = [line.rstrip(b"\n").split(maxsplit=5) for line in listing]
    regions = []
    for span, access, position, _, inode, path in (line for line in lines if len(line) == 6):
        if b"w" in access and b"p" in access:  # copy on write: it may differ from the file
            continue
        file = _regular_file(os.fsdecode(path))
        if file is not None and file.inode == int(inode):
            start, stop = (int(address, 16) for address in span.split(b"-"))
            regions.append(_Region(start, stop, int(position, 16), file))
    return regions


def _regions_of_memmaps(arrays: list[Array]) -> list[_Region]:
    """The files behind `np.memmap` arrays, for systems that list no regions."""
    roots = {}
    for array in arrays:
        while isinstance(array.base, np.ndarray):
            array = array.base
        if isinstance(array, np.memmap) and array.filename and array.mode != "c":
            roots[_address(array)] = array
    regions = []
    for start, root in sorted(roots.items()):
        file = _regular_file(str(root.filename))
        if file is not None and _still_shows(root, file):
            regions.append(_Region(start, start + root.nbytes, root.offset, file))
    return regions


def _still_shows(root: np.memmap[Any, Any], file: _File) -> bool:
    """Whether `file` has the size, and at both ends the bytes, of the one that `root` mapped."""
    if not isinstance(root.base, mmap.mmap) or root.base.size() != file.size:
        return False
    mapped = np.ravel(root, "K").view(np.uint8)
    stored = np.memmap(file.path, np.uint8, "r", root.offset, len(mapped))
    ends = (slice(_PROBE_BYTES), slice(-_PROBE_BYTES, None))
    return all(np.array_equal(mapped[end], stored[end]) for end in ends)


def _map_again(path: str, inode: int, size: int) -> Array:
    with open(path, "rb") as file:
        status = os.fstat(file.fileno())
        if status.st_ino != inode or status.st_size < size:
            raise ValueError(f"{path} was replaced or cut while a worker was starting to read it")
        return map_file(handle_of(file.fileno()), size)
