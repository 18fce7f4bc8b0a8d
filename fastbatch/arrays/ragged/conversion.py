"""Rows as users hold them, turned into the table that kernels read."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Mapping, Set
from typing import Any

import numpy as np

from fastbatch._core import RowError, RowTable, Walk, array_of
from fastbatch.arrays.ragged.casting import RowName, cast, common_dtype, native
from fastbatch.arrays.ragged.nest import Nest, outer_row_holding
from fastbatch.arrays.ragged.views import TableHolder
from fastbatch.arrays.types import Array, Int64Array

_INT64 = np.dtype(np.int64)


def unwrap_corpus(rows: Any) -> Any:
    """The `rows` of a `Corpus`, which lives in a higher layer and is no sequence; else `rows`."""
    if hasattr(type(rows), "__getitem__") or hasattr(type(rows), "__iter__"):
        return rows
    inner = getattr(rows, "rows", None)
    return inner if isinstance(inner, TableHolder) else rows


def table_from_rows(
    rows: Any, dtype: np.dtype[Any] | None = None, *, name: str = "rows", item: str = "row"
) -> RowTable:
    """The table of anything that `Ragged.from_rows` takes, borrowed where it can be.

    Errors call the argument `name` and one of its rows `item`, as in "series 3 of targets".
    """
    label = item + " {}"
    if name != "rows":
        label += " of " + name.replace("{", "{{").replace("}", "}}")
    table, _ = select_rows(rows, None, name, label, dtype)
    if dtype is None or dtype == table.dtype:
        return table
    return cast_rows(table, None, dtype, None, label)


def select_rows(
    rows: Any, indices: Int64Array | None, name: str, label: str, dtype: np.dtype[Any] | None = None
) -> tuple[RowTable, Int64Array | None]:
    """A table, and which of its rows are `rows[indices]` (None for all). No other row is read.

    Values that must be converted anyway become `dtype`; borrowed ones keep their own.
    """
    source = read_rows(rows, indices, False, name, label)
    if isinstance(source, Walk):
        return table_from_walk(source, dtype, indices, label), None
    return (source.table(), None) if isinstance(source, Nest) else (source, indices)


def read_rows(
    rows: Any, indices: Int64Array | None, nested: bool, name: str = "rows", label: str = "row {}"
) -> RowTable | Walk | Nest:
    """The table of all `rows` where that takes no reading, else what rows `indices` hold."""
    if isinstance(rows, TableHolder):
        return rows._table
    if type(rows) is list or type(rows) is tuple:
        return Walk(rows, indices, nested, label)
    if isinstance(rows, RowTable):
        return rows
    if isinstance(rows := unwrap_corpus(rows), TableHolder):
        return rows._table
    if hasattr(type(rows), "collate") and hasattr(type(rows), "column"):  # a higher layer's DataSet
        raise TypeError(f"{name} must be rows, not a DataSet; pass its column(key)")
    # pandas offers the Arrow protocol for any column, but would need pyarrow and a copy for it.
    if not isinstance(getattr(rows, "dtype", None), np.dtype):
        from fastbatch.arrays.ragged.arrow import is_arrow, read_arrow

        if is_arrow(rows):
            return read_arrow(rows, indices, nested)
    array = None if isinstance(rows, (str, bytes)) else _array_of(rows, name)
    if array is not None:
        if array.ndim >= 2 and not array.dtype.hasobject:
            return RowTable((array,), None, native(array.dtype), array.shape[2:])
        if array.shape == (0,) and not array.dtype.hasobject:
            return RowTable((), None, native(array.dtype), ())
    sequence = rows if array is None else array
    if isinstance(rows, (str, bytes, Mapping, Set)) or not np.iterable(sequence):
        raise TypeError(f"{name} must be a sequence of rows, not {type(rows).__name__}")
    indexable = hasattr(sequence, "__getitem__") and hasattr(sequence, "__len__")
    sequence = sequence if indexable else lasting_rows(sequence)
    return Walk(
        sequence if indices is None or indexable else list(sequence), indices, nested, label
    )


def lasting_rows(rows: Any) -> Any:
    """`rows`, but a generator's arrays are copied as they come, since it may refill one buffer."""
    return rows if operator.length_hint(rows) else map(_kept, rows)


def _kept(row: Any) -> Any:
    if isinstance(row, np.ndarray):
        return row if isinstance(row, np.memmap) else row.copy()
    return row.clone() if hasattr(row, "clone") else row  # a tensor


def table_from_walk(
    walk: Walk, dtype: np.dtype[Any] | None, numbers: Int64Array | None, label: str = "row {}"
) -> RowTable:
    """The table of a walk of one level. Borrowed rows keep their own dtype."""
    if walk.blocks is not None:
        return RowTable(walk.blocks, None, walk.values.dtypes[0], walk.step_shape)
    return Nest(walk.offsets, values_of(walk, dtype, numbers, label)).table()


def values_of(
    walk: Walk, dtype: np.dtype[Any] | None, numbers: Int64Array | None, label: str = "row {}"
) -> Array:
    """All the steps of a walk over rows `numbers`, end to end, in memory of their own."""
    pieces, shape = walk.values.pieces, (walk.offsets[-1][-1], *walk.step_shape)
    if dtype is None:
        dtype = common_dtype(walk.values.dtypes, pieces) if walk.values.dtypes else _INT64
        if dtype is None:  # the cast to the first dtype will fail, and name the row
            dtype = walk.values.dtypes[0]
    parts, start = [], 0
    for _, group in itertools.groupby(pieces, operator.attrgetter("dtype")):
        run = list(group)
        part = np.concatenate(run, axis=None) if walk.values.borrows or len(run) > 1 else run[0]
        name_row = _row_namer(walk.offsets, walk.step_shape, numbers, label, start)
        parts.append(cast(part, dtype, name_row))
        start += part.size
    if not parts:
        return np.empty(shape, dtype)
    return (parts[0] if len(parts) == 1 else np.concatenate(parts)).reshape(shape)


def cast_rows(
    table: RowTable,
    indices: Int64Array | None,
    dtype: np.dtype[Any],
    numbers: Int64Array | None,
    label: str = "row {}",
) -> RowTable:
    """A copy of rows `indices` as `dtype`. Errors call them rows `numbers`."""
    values, offsets = table.take(indices)
    return cast_nest(Nest([offsets], values), dtype, numbers, label).table()


def cast_nest(
    nest: Nest, dtype: np.dtype[Any], numbers: Int64Array | None, label: str = "row {}"
) -> Nest:
    """`nest` with values of `dtype`. Errors call its rows `numbers`."""
    name_row = _row_namer(nest.offsets, nest.values.shape[1:], numbers, label)
    return Nest(nest.offsets, cast(nest.values, dtype, name_row))


def as_array(values: Any, name: str) -> Array:
    """`np.asarray(values)` of at least one axis, with the checks that rows get."""
    if type(values) is np.ndarray and values.ndim:
        return values
    array = None if isinstance(values, str) else _array_of(values, name)
    if array is None and not isinstance(values, str) and np.iterable(values):
        try:
            return values_of(Walk((values,), None, False, name), None, None, name)
        except RowError as error:  # the walk took the whole argument for a row
            raise ValueError(str(error)) from error.__cause__
    if array is None or not array.ndim:
        raise TypeError(f"{name} must be an array or a sequence, not {type(values).__name__}")
    return array


def _row_namer(
    offsets: list[Int64Array],
    step_shape: tuple[int, ...],
    numbers: Int64Array | None,
    label: str,
    start: int = 0,
) -> Callable[[int], RowName]:
    """Gives `cast` the label of the row that holds flat position `start + i`."""
    return lambda i: RowName(
        label, outer_row_holding(offsets, (start + i) // math.prod(step_shape), numbers)
    )


def _array_of(values: Any, name: str) -> Array | None:
    try:
        return array_of(values)
    except (TypeError, ValueError, RuntimeError) as error:
        kind = ValueError if isinstance(error, ValueError) else TypeError
        raise kind(f"{name} cannot be read as an array: {error}") from error
