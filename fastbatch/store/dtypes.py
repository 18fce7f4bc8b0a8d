"""Which dtype a column gets, and whether rows fit it."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.casting import as_dtype, cast
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.store.manifest import DTYPES
from fastbatch.store.shard_files import CHUNK_BYTES

# int32 comes before uint32, which Megatron and most of PyTorch cannot read.
_BY_SIZE = ("uint8", "int8", "uint16", "int16", "int32", "uint32", "int64", "uint64")
_RANGES = {np.dtype(name): (np.iinfo(name).min, np.iinfo(name).max) for name in _BY_SIZE}


def smallest_dtype(least: int, most: int) -> np.dtype[Any]:
    """The smallest integer dtype that holds `least` and `most`.

    >>> smallest_dtype(0, 50256), smallest_dtype(-100, 50256)
    (dtype('uint16'), dtype('int32'))
    """
    for dtype, (low, high) in _RANGES.items():
        if low <= least and most <= high:
            return dtype
    raise ValueError(f"no integer dtype holds both {least} and {most}")


def dtype_holding(column: str, integers: list[int], has_floats: bool) -> np.dtype[Any]:
    """The dtype of a column with these extreme `integers`, and perhaps with floats."""
    if not has_floats:
        return smallest_dtype(min(integers), max(integers))
    largest = max(integers, key=abs)
    if abs(largest) > 2**53:
        raise ValueError(
            f'column "{column}" holds fractions and also the integer {largest}, which a float '
            "would round; make all its values integers, or text"
        )
    return np.dtype(np.float64)


def as_column_dtype(dtype: Any, column: str) -> np.dtype[Any] | None:
    """`dtype` as one that a corpus stores. None stands for the smallest that holds the ids."""
    dtype = as_dtype(dtype)
    if dtype is not None and dtype.name not in DTYPES:
        raise ValueError(
            f'the dtype of column "{column}" must be one of {", ".join(DTYPES)}, not {dtype}'
        )
    return None if dtype is None else np.dtype(dtype.name)


def row_chunks(rows: Ragged, start: int, stop: int) -> Iterator[tuple[int, Array, Int64Array]]:
    """Rows `start` to `stop`, a few megabytes at a time: first row, values, offsets from 0."""
    steps = max(1, CHUNK_BYTES // (rows.dtype.itemsize * math.prod(rows.step_shape)))
    for base in range(start, stop, CHUNK_BYTES // 8):
        numbers = np.arange(base, min(base + CHUNK_BYTES // 8, stop), dtype=np.int64)
        ends = rows._table.lengths(numbers).cumsum()
        first = 0
        while first < len(numbers):
            last = int(ends.searchsorted(ends[first] + steps, "right"))
            yield base + first, *rows._table.take(numbers[first:last])
            first = last


def check_fit(rows: Ragged, dtype: np.dtype[Any] | None, column: str, first_row: int) -> None:
    """Refuses rows that `dtype` would change, other than by rounding a float to a float."""
    if rows.dtype.kind not in ("biu" if dtype is None else "biuf"):
        if rows.lengths.any():
            wanted = "integers" if dtype is None else dtype
            raise TypeError(f'column "{column}" holds {wanted}, but the rows are {rows.dtype}')
    elif dtype is not None and dtype != rows.dtype:
        for first, values, offsets in row_chunks(rows, 0, len(rows)):
            starts = offsets * math.prod(rows.step_shape)
            cast(values, dtype, partial(_name_row, column, first_row + first, starts))


def _name_row(column: str, first_row: int, starts: Int64Array, position: int) -> str:
    return f'row {first_row + row_holding(starts, position)} of column "{column}"'
