"""Rows to and from Arrow lists, sharing their values."""

from __future__ import annotations

import math
import sys
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core.integers import as_int64, check_offsets
from fastbatch._core.rows import RowTable
from fastbatch.arrays.extras import require
from fastbatch.arrays.types import Array, Int64Array

# What it costs in memory to describe one block, as NumPy views or as an Arrow chunk. Blocks with
# fewer bytes of values than that are joined, once there are enough of them to matter.
_VIEW_BYTES = 256
_CHUNK_BYTES = 2048
_FEW_BLOCKS = 4096


class _Chunk(NamedTuple):
    values: Array
    offsets: Int64Array
    null_rows: Int64Array  # those that are null or hold a null


class _UnevenLists(ValueError):
    """Inner lists differ in length, so they cannot be features."""


def is_arrow(rows: object) -> bool:
    """Whether `table_from_arrow` knows how to look inside `rows`."""
    kind = type(rows)
    return (
        hasattr(kind, "__arrow_c_array__")
        or hasattr(kind, "__arrow_c_stream__")
        or _is_datasets_column(rows)
    )


def table_from_arrow(array: Any) -> RowTable:
    """The table of an Arrow column of lists, or of a column of a Hugging Face `Dataset`."""
    if not is_arrow(array):
        raise TypeError(
            "array must be an Arrow array, a Polars or pandas Series or a datasets column, "
            f"not {type(array).__name__}; for other rows use Ragged.from_rows"
        )
    pa = require("pyarrow", "corpus")
    if not _is_datasets_column(array):
        if hasattr(array, "__arrow_c_stream__"):
            return _read(pa, pa.chunked_array(array), None)
        return _read(pa, pa.chunked_array([pa.array(array)]), None)
    column, order = _unwrap_datasets_column(array)
    if order is None:
        return _read(pa, column, None)
    try:
        return _read(pa, column, order)
    except _UnevenLists:  # perhaps only in rows that were filtered out
        return _read(pa, column.take(order), None)


def table_to_arrow(table: RowTable, type: Any = None) -> Any:
    """A large-list array, chunked if the rows lie on several blocks, and cast to `type`."""
    pa = require("pyarrow", "corpus")
    if table.dtype.kind not in "biufmM":
        raise TypeError(f"Arrow lists are made of numbers, bools or times, not of {table.dtype}")
    blocks = list(zip(table.values, table.offsets))
    if not blocks or _are_crumbs(table, None, len(blocks), _CHUNK_BYTES):
        blocks = [table.take()]
    chunks = [_write_block(pa, values, offsets, table.step_shape) for values, offsets in blocks]
    array = chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks)
    return array if type is None else array.cast(type)


def _is_datasets_column(rows: object) -> bool:
    return isinstance(rows, getattr(sys.modules.get("datasets.arrow_dataset"), "Column", ()))


def _unwrap_datasets_column(column: Any) -> tuple[Any, Int64Array | None]:
    """The stored column, and the rows of it that `select`, `filter` or `shuffle` left."""
    source = column.source
    if _is_datasets_column(source):
        parent, order = _unwrap_datasets_column(source)
        return parent.flatten()[parent.type.get_field_index(column.column_name)], order
    if source.format["type"] == "custom":
        raise ValueError(
            "this data set has a transform, which its stored columns do not show: "
            "apply it with map, or remove it with with_format(None)"
        )
    # `data` is the table before any selection, and no public name gives the selection.
    selection = source._indices
    order = None if selection is None else as_int64(selection.column(0).to_numpy(), "indices")
    return source.data.column(column.column_name), order


def _read(pa: Any, column: Any, order: Int64Array | None) -> RowTable:
    """The table of rows `order` of a chunked array, or of all."""
    if not _is_list(pa, getattr(column.type, "storage_type", column.type)):
        way_out = "; pick one column of the table" if pa.types.is_struct(column.type) else ""
        raise TypeError(
            f"array must be of type list, large_list or fixed_size_list, not {column.type}{way_out}"
        )
    chunks, nulls, first_row = [], [], 0
    for array in [chunk for chunk in column.chunks if len(chunk)] or [pa.nulls(0, column.type)]:
        chunks.append(chunk := _read_chunk(pa, array, first_row))
        nulls.append(chunk.null_rows + first_row)
        first_row += len(array)
    _refuse_nulls(np.concatenate(nulls), order)

    # A chunk without steps cannot tell how long its inner lists are.
    model = next((chunk.values for chunk in chunks if len(chunk.values)), chunks[0].values)
    blocks, first_row = [], 0
    for values, offsets, _ in chunks:
        if len(values) and values.shape[1:] != model.shape[1:]:
            raise _uneven(first_row + _row_of(offsets, 0))
        blocks.append(values if len(values) else model[:0])
        first_row += len(offsets) - 1
    table = RowTable(blocks, [chunk.offsets for chunk in chunks], model.dtype, model.shape[1:])
    return table if order is None else _select(table, order)


def _read_chunk(pa: Any, array: Any, first_row: int) -> _Chunk:
    null_rows = _null_positions(array)
    level, offsets, shape = _open_lists(pa, array)
    steps, step_shape = len(level), shape[1:]
    if step_shape:  # each row is a tensor, whose first axis counts the steps
        steps, offsets = len(array) * shape[0], np.arange(len(array) + 1) * shape[0]

    while True:
        per_step = math.prod(step_shape) or 1
        if level.null_count:
            null_rows = np.union1d(null_rows, _row_of(offsets, _null_positions(level) // per_step))
        if not _is_list(pa, getattr(level.type, "storage_type", level.type)):
            break
        level, bounds, shape = _open_lists(pa, level)
        if not shape:
            sizes = np.diff(bounds)
            shape = (int(sizes[0]) if len(sizes) else 0,)
            if len(odd := np.flatnonzero(sizes != shape[0])):
                raise _uneven(first_row + _row_of(offsets, odd[0] // per_step))
        step_shape += shape
    values = _as_numpy(pa, level).reshape(steps, *step_shape)
    values.flags.writeable = False
    return _Chunk(values, offsets, null_rows)


def _is_list(pa: Any, kind: Any) -> bool:
    return isinstance(kind, (pa.ListType, pa.LargeListType, pa.FixedSizeListType))


def _open_lists(pa: Any, array: Any) -> tuple[Any, Int64Array, tuple[int, ...]]:
    """The items of all lists, each list's offset in them, and its shape if the type fixes one."""
    kind, array = array.type, getattr(array, "storage", array)
    if isinstance(array.type, pa.FixedSizeListType):
        size = array.type.list_size
        shape = (size,)
        if isinstance(kind, pa.FixedShapeTensorType):
            if kind.permutation and kind.permutation != sorted(kind.permutation):
                raise TypeError(f"the axes of a tensor must not be permuted, as in {kind}")
            shape = tuple(kind.shape)
        items = array.values.slice(array.offset * size, len(array) * size)
        return items, np.arange(len(array) + 1, dtype=np.int64) * size, shape
    if not len(array):
        return array.values.slice(0, 0), np.zeros(1, np.int64), ()
    width = np.dtype(np.int64 if isinstance(array.type, pa.LargeListType) else np.int32)
    stored = np.frombuffer(array.buffers()[1], width, len(array) + 1, array.offset * width.itemsize)
    offsets = as_int64(stored, "offsets")
    check_offsets(offsets, len(array.values), "row", "values")
    start, stop = int(offsets[0]), int(offsets[-1])
    return array.values.slice(start, stop - start), offsets - start if start else offsets, ()


def _as_numpy(pa: Any, items: Any) -> Array:
    """A view of a flat array, whatever lies under its nulls. Only bools, being bits, are copied."""
    kind, types = items.type, pa.types
    if types.is_null(kind):
        return np.zeros(len(items), np.int64)
    if types.is_boolean(kind):
        return np.asarray(items.fill_null(False))
    if types.is_timestamp(kind) or types.is_duration(kind):
        dtype = np.dtype(f"{'M' if types.is_timestamp(kind) else 'm'}8[{kind.unit}]")
    elif types.is_integer(kind) or types.is_floating(kind):
        dtype = np.dtype(kind.to_pandas_dtype())
    else:
        raise TypeError(f"the lists must hold numbers, bools or times, not {kind}")
    if not len(items):
        return np.empty(0, dtype)
    return np.frombuffer(items.buffers()[1], dtype, len(items), items.offset * dtype.itemsize)


def _null_positions(array: Any) -> Int64Array:
    return np.flatnonzero(np.asarray(array.is_null()) if array.null_count else ())


def _row_of(offsets: Int64Array, steps: Any) -> Any:
    return np.searchsorted(offsets, steps, "right") - 1


def _refuse_nulls(null_rows: Int64Array, order: Int64Array | None) -> None:
    if len(null_rows) and order is not None:
        null_rows = np.flatnonzero(np.isin(order, null_rows))
    if len(null_rows):
        others = f" ({len(null_rows):,} rows do)" if len(null_rows) > 1 else ""
        raise ValueError(
            f"row {null_rows[0]} is null or holds a null{others}; fill or filter out nulls first"
        )


def _uneven(row: int) -> _UnevenLists:
    return _UnevenLists(
        f"row {row} has an inner list that is null or of another length than the first; "
        "inner lists are features, so all must be of one length"
    )


def _select(table: RowTable, order: Int64Array) -> RowTable:
    """Rows `order` of a table with offsets: a block for each run of neighbouring rows."""
    first_rows = np.cumsum(
        [0, *(len(bounds) - 1 for bounds in table.offsets if bounds is not None)]
    )
    starts_run = np.isin(order, first_rows)
    starts_run[1:] |= np.diff(order) != 1
    starts_run[:1] = True
    starts = np.flatnonzero(starts_run)
    if _are_crumbs(table, order, len(starts), _VIEW_BYTES):
        joined, bounds = table.take(order)
        return RowTable((joined,), (bounds,), table.dtype, table.step_shape)

    rows, counts = order[starts], np.diff(starts, append=len(order))
    values = list(map(table.row, rows.tolist()))
    offsets: list[Any] = [None] * len(values)
    longer = np.flatnonzero(counts > 1)
    blocks = _row_of(first_rows, rows[longer])
    stored: tuple[Any, ...] = table.offsets
    for run, block, row, count in zip(
        longer.tolist(),
        blocks.tolist(),
        (rows[longer] - first_rows[blocks]).tolist(),
        counts[longer].tolist(),
    ):
        values[run], offsets[run] = table.values[block], stored[block][row : row + count + 1]
    return RowTable(values, offsets, table.dtype, table.step_shape)


def _are_crumbs(table: RowTable, rows: Int64Array | None, blocks: int, block_bytes: int) -> bool:
    """Whether describing `blocks` blocks takes more memory than a copy of their rows."""
    if blocks <= _FEW_BLOCKS:
        return False
    step_bytes = table.dtype.itemsize * math.prod(table.step_shape)
    return int(table.lengths(rows).sum()) * step_bytes < blocks * block_bytes


def _write_block(
    pa: Any, values: Array, offsets: Int64Array | None, step_shape: tuple[int, ...]
) -> Any:
    if offsets is None:
        rows, length = (1, len(values)) if values.ndim == len(step_shape) + 1 else values.shape[:2]
        offsets = np.arange(rows + 1, dtype=np.int64) * length
        values = values.reshape(rows * length, *step_shape)
    else:
        # Arrow follows offsets without checking them, so it gets a checked copy.
        offsets = offsets.copy()
        check_offsets(offsets, len(values), "row", "values")
        values = values[offsets[0] : offsets[-1]]
        offsets -= offsets[0]
    items = pa.array(np.require(values, requirements=["C", "A"]).reshape(-1))
    for axis in range(len(step_shape), 0, -1):
        kind = pa.list_(items.type, values.shape[axis])
        items = pa.Array.from_buffers(
            kind, math.prod(values.shape[:axis]), [None], children=[items]
        )
    return pa.LargeListArray.from_arrays(offsets, items)
