"""Rows read from a column of Arrow lists, and written as one. Both ways share the values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastbatch._core import RowError, RowTable, as_int64, check_offsets, offsets_from_lengths
from fastbatch.arrays.arguments import counted_from_start
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.ragged.nest import Nest, outer_row_holding
from fastbatch.arrays.ragged.views import TableHolder, on_blocks, select
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.system.extras import is_instance, require

# The bytes that Arrow's description of one chunk takes.
_CHUNK_BYTES = 2048
# Up to this many memory blocks are always lent to Arrow, however small they are.
_FEW_BLOCKS = 4096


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
    return _read_all(*_open_column(array))


def read_arrow(array: Any, indices: Int64Array | None, nested: bool) -> RowTable | Nest:
    """The table of all rows where that takes no copy, else a copy of rows `indices` alone.

    With `nested`, inner lists are levels, unless their type fixes their length.
    """
    column, order = _open_column(array)
    depth = _count_levels(column.type) if nested else 1
    if indices is None and depth == 1:
        return _read_all(column, order)
    count = len(column if order is None else order)
    rows = np.arange(count) if indices is None else indices
    positions = counted_from_start(rows, count)
    return _copy_rows(column, positions if order is None else order[positions], depth, rows)


def nests_from_arrow(column: Any, depth: int) -> list[Nest]:
    """Each chunk of lists `depth` deep, at least one. The values are borrowed, nulls unchecked."""
    pa = require("pyarrow", "corpus")
    nests, first_row = [], 0
    for chunk in [chunk for chunk in column.chunks if len(chunk)] or [pa.nulls(0, column.type)]:
        nests.append(_read_nest(chunk, depth, range(first_row, first_row + len(chunk))))
        first_row += len(chunk)
    return nests


def null_rows(chunks: list[Any]) -> Int64Array:
    """The rows of `chunks`, laid end to end, that are null or hold a null, in ascending order."""
    found, first_row = [np.empty(0, np.int64)], 0
    for chunk in chunks:
        if _may_hold_nulls(chunk):
            rows = np.flatnonzero(np.asarray(chunk.is_null()))
            if _is_list(chunk.type):
                items, offsets, _ = _open_lists(chunk)
                rows = np.union1d(rows, row_holding(offsets, null_rows([items])))
            found.append(rows + first_row)
        first_row += len(chunk)
    return np.concatenate(found)


def _may_hold_nulls(array: Any) -> bool:
    """Arrow knows this without a pass over the rows, but counts what lies outside a slice too."""
    array = getattr(array, "storage", array)
    return bool(array.null_count) or (_is_list(array.type) and _may_hold_nulls(array.values))


def _open_column(array: Any) -> tuple[Any, Int64Array | None]:
    """A chunked array of lists, and which of its rows `array` has (None for all)."""
    is_from_datasets = _is_datasets_column(array)
    column, order = (
        _unwrap_datasets_column(array) if is_from_datasets else (as_chunked(array), None)
    )
    if not _is_list(column.type):
        is_table = require("pyarrow", "corpus").types.is_struct(column.type)
        raise TypeError(
            "array must be of type list, large_list or fixed_size_list, or a list view, "
            f"not {column.type}{'; pick one column of the table' if is_table else ''}"
        )
    return column, order


def _count_levels(kind: Any) -> int:
    """How deep the last list lies whose length may vary. A tensor's inner axes are features."""
    levels, depth = 1, 0
    while hasattr(kind, "value_field"):
        depth += 1
        levels = levels if hasattr(kind, "list_size") else depth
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


def _copy_rows(column: Any, rows: Int64Array, depth: int, numbers: Int64Array) -> Nest:
    """Those rows of a chunked array, which errors call `numbers`."""
    taken = take_from_chunks(column, rows)
    nest = _read_nest(taken, depth, numbers)
    _refuse_nulls(np.unique(numbers[null_rows([taken])]))
    return nest


def _read_all(column: Any, order: Int64Array | None) -> RowTable:
    """The table of rows `order` of a chunked array, or of all."""
    try:
        table = _table_of_chunks(column)
    except _UnevenLists:
        if order is None:
            raise
        # The uneven lists may all be in rows that were filtered out.
        return _copy_rows(column, order, 1, np.arange(len(order))).table()
    nulls = null_rows(column.chunks)
    _refuse_nulls(nulls if order is None else np.flatnonzero(np.isin(order, nulls)))
    return table if order is None else select(TableHolder(table), order)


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


def _table_of_chunks(column: Any) -> RowTable:
    nests = nests_from_arrow(column, 1)
    # A chunk without steps cannot tell how long its inner lists are.
    example = next((nest.values for nest in nests if len(nest.values)), nests[0].values)
    blocks, first_row = [], 0
    for (offsets,), values in nests:
        if len(values) and values.shape[1:] != example.shape[1:]:
            raise _uneven_lists(first_row + row_holding(offsets, 0))
        blocks.append(values if len(values) else example[:0])
        first_row += len(offsets) - 1
    return RowTable(blocks, [nest.offsets[0] for nest in nests], example.dtype, example.shape[1:])


def _read_nest(items: Any, depth: int, numbers: Any) -> Nest:
    """`depth` levels of an array; deeper ones are features. Errors call its rows `numbers`."""
    levels = []
    for _ in range(depth):
        items, offsets, shape = _open_lists(items)
        levels.append(offsets)
    steps, step_shape = len(items), shape[1:]
    if step_shape:  # each list is a tensor, whose first axis counts the steps
        levels[-1] = np.arange(len(offsets)) * shape[0]
        steps = int(levels[-1][-1])

    while _is_list(items.type):
        items, offsets, shape = _open_lists(items)
        if not shape:
            sizes = np.diff(offsets)
            shape = (int(sizes[0]) if len(sizes) else 0,)
            if len(odd := np.flatnonzero(sizes != shape[0])):
                step = odd[0] // math.prod(step_shape)
                raise _uneven_lists(outer_row_holding(levels, step, numbers))
        step_shape += shape
    values = _as_numpy(items).reshape(steps, *step_shape)
    values.flags.writeable = False
    return Nest(levels, values)


def _is_list(kind: Any) -> bool:
    """Whether an Arrow type is any kind of list, or is stored as one, as a tensor is."""
    return hasattr(getattr(kind, "storage_type", kind), "value_field")


def _open_lists(array: Any) -> tuple[Any, Int64Array, tuple[int, ...]]:
    """The items of all lists, each list's offset in them, and its shape if the type fixes one."""
    pa = require("pyarrow", "corpus")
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
    if isinstance(array.type, (pa.ListViewType, pa.LargeListViewType)):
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


def _as_numpy(items: Any) -> Array:
    """A view of a flat array, whatever lies under its nulls. Only bools, being bits, are copied."""
    kind, types = items.type, require("pyarrow", "corpus").types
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


def _refuse_nulls(rows: Int64Array) -> None:
    if len(rows):
        others = f" ({len(rows):,} rows do)" if len(rows) > 1 else ""
        raise RowError(f"is null or holds a null{others}; fill or filter out nulls first", rows[0])


def table_to_arrow(table: RowTable, type: Any = None) -> Any:
    """A large-list array, chunked if the rows lie on several memory blocks, cast to `type`."""
    pa = require("pyarrow", "corpus")
    if table.dtype.kind not in "biufmM":
        raise TypeError(f"Arrow lists are made of numbers, bools or times, not of {table.dtype}")
    plain = on_blocks(table)
    blocks = [] if plain is None else list(zip(plain.values, plain.offsets))
    if not blocks or _is_cheaper_to_copy(table, len(blocks)):
        blocks = [table.take()]
    chunks = [_write_block(pa, values, offsets, table.step_shape) for values, offsets in blocks]
    array = chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks)
    return array if type is None else array.cast(type)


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


def _is_cheaper_to_copy(table: RowTable, blocks: int) -> bool:
    """Whether a copy of the rows is smaller than Arrow's descriptions of their memory blocks."""
    step_bytes = table.dtype.itemsize * math.prod(table.step_shape)
    return blocks > _FEW_BLOCKS and int(table.lengths().sum()) * step_bytes < blocks * _CHUNK_BYTES
