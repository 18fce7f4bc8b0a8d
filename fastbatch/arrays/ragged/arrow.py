"""Rows read from a column of Arrow lists."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import RowError, RowTable, as_int64, check_offsets, offsets_from_lengths
from fastbatch.arrays.arguments import counted_from_start
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.ragged.nest import Nest, outer_row_holding
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.system.extras import is_instance, require

# The bytes that NumPy's views of one memory block take.
_VIEW_BYTES = 256
# Up to this many memory blocks are always borrowed, however small they are.
_FEW_BLOCKS = 4096


class _Chunk(NamedTuple):
    values: Array
    offsets: Int64Array
    null_rows: Int64Array  # those that are null or hold a null


class _UnevenLists(RowError):
    """Inner lists of a row differ in length, so they cannot be features."""


def _uneven_lists(row: int) -> _UnevenLists:
    fault = (
        "has an inner list that is null or of another length than the first; "
        "inner lists are features, and only pad() takes them in different lengths"
    )
    return _UnevenLists(fault, row)


def is_arrow(rows: object) -> bool:
    """Whether `table_from_arrow` knows how to look inside `rows`."""
    kind = type(rows)
    return (
        hasattr(kind, "__arrow_c_array__")
        or hasattr(kind, "__arrow_c_stream__")
        or _is_datasets_column(rows)
    )


def as_chunked(array: Any) -> Any:
    """A column that has the Arrow PyCapsule protocol, as pyarrow's chunked array."""
    pa = require("pyarrow", "corpus")
    return pa.chunked_array(array if hasattr(array, "__arrow_c_stream__") else [pa.array(array)])


def stored_rows(dataset: Any) -> Int64Array | None:
    """The rows of a `datasets.Dataset`'s `data` that `select`, `filter` or `shuffle` left.

    None stands for all.
    """
    if dataset.format["type"] == "custom":
        raise ValueError(
            "this data set has a transform, which its stored columns do not show: "
            "apply it with map, or remove it with with_format(None)"
        )
    selection = dataset._indices  # no public name gives it
    return None if selection is None else as_int64(selection.column(0).to_numpy(), "indices")


def table_from_arrow(array: Any) -> RowTable:
    """The table of an Arrow column of lists, or of a column of a Hugging Face `Dataset`."""
    if not is_arrow(array):
        raise TypeError(
            "array must be a datasets column or have the Arrow PyCapsule protocol, as Arrow arrays "
            "and the Series of Polars and of recent pandas do, "
            f"not {type(array).__name__}; for other rows use Ragged.from_rows"
        )
    pa = require("pyarrow", "corpus")
    return _read_all(pa, *_open_column(pa, array))


def read_arrow(array: Any, indices: Int64Array | None, nested: bool) -> RowTable | Nest:
    """The table of all rows where that takes no copy, else a copy of rows `indices` alone.

    With `nested`, inner lists are levels, unless their type fixes their length.
    """
    pa = require("pyarrow", "corpus")
    column, order = _open_column(pa, array)
    depth = _count_levels(pa, column.type) if nested else 1
    if indices is None and depth == 1:
        return _read_all(pa, column, order)
    count = len(column if order is None else order)
    rows = np.arange(count) if indices is None else indices
    positions = counted_from_start(rows, count)
    stored = positions if order is None else order[positions]
    return _read_nest(pa, take_from_chunks(column, stored), depth, rows)


def nests_from_arrow(column: Any, depth: int) -> list[Nest]:
    """Each chunk of an array of lists `depth` deep, without nulls. The values are borrowed."""
    pa = require("pyarrow", "corpus")
    chunks = _filled_chunks(pa, column)
    return [_read_nest(pa, chunk, depth, np.arange(len(chunk))) for chunk in chunks]


def _filled_chunks(pa: Any, column: Any) -> list[Any]:
    """The chunks that have rows, or else one without."""
    return [chunk for chunk in column.chunks if len(chunk)] or [pa.nulls(0, column.type)]


def _open_column(pa: Any, array: Any) -> tuple[Any, Int64Array | None]:
    """A chunked array of lists, and which of its rows `array` has (None for all)."""
    order = None
    if _is_datasets_column(array):
        column, order = _unwrap_datasets_column(array)
    else:
        column = as_chunked(array)
    if not _is_list(pa, getattr(column.type, "storage_type", column.type)):
        way_out = "; pick one column of the table" if pa.types.is_struct(column.type) else ""
        raise TypeError(
            "array must be of type list, large_list or fixed_size_list, or a list view, "
            f"not {column.type}{way_out}"
        )
    return column, order


def _count_levels(pa: Any, kind: Any) -> int:
    """How deep the last list lies whose length may vary. A tensor's inner axes are features."""
    levels, depth = 1, 0
    while _is_list(pa, kind):
        depth += 1
        levels = levels if isinstance(kind, pa.FixedSizeListType) else depth
        kind = kind.value_type
    return levels


def take_from_chunks(column: Any, rows: Int64Array) -> Any:
    """`column.take(rows)` as one array. Arrow's own would first join the whole column."""
    pa = require("pyarrow", "corpus")
    if not len(rows):
        return pa.nulls(0, column.type)
    chunks = column.chunks
    first_rows = np.cumsum([0, *map(len, chunks)])
    by_row = np.argsort(rows)
    by_chunk = np.split(rows[by_row], np.searchsorted(rows[by_row], first_rows[1:-1]))
    pieces = [c.take(own - row) for c, own, row in zip(chunks, by_chunk, first_rows) if len(own)]
    if isinstance(column.type, pa.ListType):  # together they may pass 32-bit offsets
        pieces = [piece.cast(pa.large_list(column.type.value_field)) for piece in pieces]
    return pa.concat_arrays(pieces).take(np.argsort(by_row))


def _read_nest(pa: Any, lists: Any, depth: int, numbers: Int64Array) -> Nest:
    """`depth` levels of an array, whose rows errors call `numbers`."""
    offsets: list[Int64Array] = []

    def refuse(nulls: Int64Array) -> None:
        _refuse_nulls(np.unique(outer_row_holding(offsets, nulls, numbers)), None)

    for _ in range(depth - 1):
        refuse(_null_positions(lists))
        lists, bounds, _ = _open_lists(pa, lists)
        offsets.append(bounds)
    try:
        last = _read_chunk(pa, lists, 0)
    except _UnevenLists as error:
        raise _uneven_lists(outer_row_holding(offsets, error.row, numbers)) from None
    refuse(last.null_rows)
    return Nest([*offsets, last.offsets], last.values)


def _read_all(pa: Any, column: Any, order: Int64Array | None) -> RowTable:
    try:
        return _read(pa, column, order)
    except _UnevenLists:
        if order is None:
            raise
    # The uneven lists may all be in rows that were filtered out.
    return _read_nest(pa, take_from_chunks(column, order), 1, np.arange(len(order))).table()


def _is_datasets_column(rows: object) -> bool:
    return is_instance(rows, "datasets.arrow_dataset", "Column")


def _unwrap_datasets_column(column: Any) -> tuple[Any, Int64Array | None]:
    """The stored column, and its `stored_rows`."""
    source = column.source
    if _is_datasets_column(source):
        parent, order = _unwrap_datasets_column(source)
        return parent.flatten()[parent.type.get_field_index(column.column_name)], order
    order = stored_rows(source)
    return source.data.column(column.column_name), order


def _read(pa: Any, column: Any, order: Int64Array | None) -> RowTable:
    """The table of rows `order` of a chunked array, or of all."""
    chunks, nulls, first_row = [], [], 0
    for array in _filled_chunks(pa, column):
        chunks.append(chunk := _read_chunk(pa, array, first_row))
        nulls.append(chunk.null_rows + first_row)
        first_row += len(array)
    _refuse_nulls(np.concatenate(nulls), order)

    # A chunk without steps cannot tell how long its inner lists are.
    example = next((chunk.values for chunk in chunks if len(chunk.values)), chunks[0].values)
    blocks, first_row = [], 0
    for values, offsets, _ in chunks:
        if len(values) and values.shape[1:] != example.shape[1:]:
            raise _uneven_lists(first_row + row_holding(offsets, 0))
        blocks.append(values if len(values) else example[:0])
        first_row += len(offsets) - 1
    table = RowTable(blocks, [chunk.offsets for chunk in chunks], example.dtype, example.shape[1:])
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
            null_rows = np.union1d(
                null_rows, row_holding(offsets, _null_positions(level) // per_step)
            )
        if not _is_list(pa, getattr(level.type, "storage_type", level.type)):
            break
        level, bounds, shape = _open_lists(pa, level)
        if not shape:
            sizes = np.diff(bounds)
            shape = (int(sizes[0]) if len(sizes) else 0,)
            if len(odd := np.flatnonzero(sizes != shape[0])):
                raise _uneven_lists(first_row + row_holding(offsets, odd[0] // per_step))
        step_shape += shape
    values = _as_numpy(pa, level).reshape(steps, *step_shape)
    values.flags.writeable = False
    return _Chunk(values, offsets, null_rows)


def _is_list(pa: Any, kind: Any) -> bool:
    lists = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
    return isinstance(kind, lists) or _is_list_view(pa, kind)


def _is_list_view(pa: Any, kind: Any) -> bool:
    return hasattr(pa, "ListViewType") and isinstance(kind, (pa.ListViewType, pa.LargeListViewType))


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
    if _is_list_view(pa, array.type):
        array.validate(full=True)  # Arrow follows offsets and sizes without checking them
        # The lists may overlap or lie in any order; only then does `flatten` copy.
        lengths = as_int64(array.value_lengths().fill_null(0).to_numpy(), "sizes")
        return array.flatten(), offsets_from_lengths(lengths), ()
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


def _refuse_nulls(null_rows: Int64Array, order: Int64Array | None) -> None:
    if len(null_rows) and order is not None:
        null_rows = np.flatnonzero(np.isin(order, null_rows))
    if len(null_rows):
        others = f" ({len(null_rows):,} rows do)" if len(null_rows) > 1 else ""
        raise RowError(
            f"is null or holds a null{others}; fill or filter out nulls first", null_rows[0]
        )


def _select(table: RowTable, order: Int64Array) -> RowTable:
    """Rows `order` of a table with offsets: a memory block for each run of neighbouring rows."""
    first_rows = np.cumsum(
        [0, *(len(bounds) - 1 for bounds in table.offsets if bounds is not None)]
    )
    starts_run = np.isin(order, first_rows)
    starts_run[1:] |= np.diff(order) != 1
    starts_run[:1] = True
    starts = np.flatnonzero(starts_run)
    if is_cheaper_to_copy(table, order, len(starts), _VIEW_BYTES):
        joined, bounds = table.take(order)
        return RowTable((joined,), (bounds,), table.dtype, table.step_shape)

    rows, counts = order[starts], np.diff(starts, append=len(order))
    values = list(map(table.row, rows.tolist()))
    offsets: list[Any] = [None] * len(values)
    longer = np.flatnonzero(counts > 1)
    blocks = row_holding(first_rows, rows[longer])
    stored: tuple[Any, ...] = table.offsets
    for run, block, row, count in zip(
        longer.tolist(),
        blocks.tolist(),
        (rows[longer] - first_rows[blocks]).tolist(),
        counts[longer].tolist(),
    ):
        values[run], offsets[run] = table.values[block], stored[block][row : row + count + 1]
    return RowTable(values, offsets, table.dtype, table.step_shape)


def is_cheaper_to_copy(
    table: RowTable, rows: Int64Array | None, blocks: int, view_bytes: int
) -> bool:
    """Whether a copy of `rows` is smaller than the views of their memory blocks would be."""
    if blocks <= _FEW_BLOCKS:
        return False
    step_bytes = table.dtype.itemsize * math.prod(table.step_shape)
    return int(table.lengths(rows).sum()) * step_bytes < blocks * view_bytes
