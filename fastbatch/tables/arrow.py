"""A column of an Arrow table, borrowed in the form that its type calls for."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from fastbatch._core import decode_texts
from fastbatch.arrays.arguments import as_int64, counted_from_start
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.arrow import nests_from_arrow, null_rows, take_from_chunks
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.system.extras import require
from fastbatch.tables.columns import Column, Numbers, Objects
from fastbatch.tables.kinds import FLOAT_DECIMALS_BELOW, Kind, naming

pa = require("pyarrow", "corpus")

_AS_PYTHON = operator.methodcaller("as_py")
_MADE_AT_FIRST_USE = ("_borrowed", "_text", "_coded_text")


class ArrowColumn(Objects):
    """Rows `order`, or all, of a chunked array."""

    def __init__(self, name: str, array: Any, order: Int64Array | None = None) -> None:
        super().__init__(name, len(array if order is None else order), self._read_objects)
        self._array, self._order = array, order

    def __getstate__(self) -> dict[str, Any]:
        # Or a pickle would hold the values twice.
        return {key: value for key, value in vars(self).items() if key not in _MADE_AT_FIRST_USE}

    def to_arrow(self) -> Any:
        if self._order is None:
            return self._array
        return with_wide_offsets(self._array).take(self._order)

    def take_arrow(self, rows: Int64Array) -> Any:
        array = self._array.cast(without_views(self._array.type))
        return take_from_chunks(array, self._stored(rows))

    def for_batches(self) -> Column:
        array, order = self._array, self._order
        if pa.types.is_dictionary(array.type) and _kind_of(array.type.value_type).dtype is not None:
            if len(array) and not (array.null_count or len(null_rows(_entries(array).chunks))):
                with naming(self.name):
                    return _borrow_dictionary(array, order)
            array = decode_dictionary(array)
        array = decimals_as_floats(array)
        kind, nulls = _kind_of(array.type), null_rows(array.chunks)
        if kind.dtype is None or len(nulls):
            return _ArrowObjects(self.name, array, order, kind, nulls)
        with naming(self.name):
            numbers = _as_numbers(array, kind)
        if order is None:
            return numbers
        # A copy of single numbers takes no more memory than a view's row numbers would.
        return numbers.select(order) if kind.has_lists else Numbers.of_array(numbers.plain[order])

    def _read_objects(self, rows: Int64Array) -> list[Any]:
        if self._text is not None:
            stored = rows if self._order is None else self._order[rows]
            return decode_texts(*self._text, as_int64(stored, "rows"))
        if self._coded_text is not None:
            return list(self._coded_text.take(rows))
        # Arrow's own `take` would first join the chunks of the whole column.
        return list(map(_AS_PYTHON, map(self._array.__getitem__, self._stored(rows).tolist())))

    @functools.cached_property
    def _text(self) -> tuple[tuple[tuple[Array, ...], ...], Int64Array] | None:
        """The chunks and their first rows for `decode_texts`, if all rows are text."""
        array = self._array
        if not is_text(without_views(array.type)) or array.null_count:
            return None
        chunks = [chunk for chunk in array.chunks if len(chunk)]
        return tuple(map(_text_buffers, chunks)), np.cumsum([0, *map(len, chunks)], dtype=np.int64)

    @functools.cached_property
    def _coded_text(self) -> Column | None:
        """This column, if it is a dictionary of text and every row has a code."""
        array = self._array
        if not pa.types.is_dictionary(array.type) or array.null_count or not len(array):
            return None
        is_of_text = is_text(without_views(array.type.value_type))
        return _borrow_dictionary(array, self._order) if is_of_text else None

    def _stored(self, rows: Int64Array) -> Int64Array:
        return counted_from_start(rows, len(self)) if self._order is None else self._order[rows]


class _ArrowObjects(ArrowColumn):
    """Text and other objects, or numbers with nulls among them."""

    def __init__(
        self, name: str, array: Any, order: Int64Array | None, kind: Kind, nulls: Int64Array
    ) -> None:
        super().__init__(name, array, order)
        self.kind, self.is_in_arrays = kind, kind.dtype is not None
        self.nulls = nulls if order is None else np.flatnonzero(np.isin(order, nulls))
        self._lengths: Int64Array | None = None

    def for_batches(self) -> Column:
        return self

    def lengths(self, rows: Int64Array) -> Int64Array:
        if not self.kind.depth:
            return super().lengths(rows)
        self.refuse_nulls(rows)
        if self._lengths is None:
            lengths = require("pyarrow.compute", "corpus").list_value_length(self._array)
            self._lengths = np.asarray(lengths.fill_null(0), np.int64)
        return self._lengths[self._stored(rows)]

    def convert(self, rows: Int64Array, dtype: np.dtype[Any]) -> Numbers:
        self.refuse_nulls(rows)
        if self.kind.depth and self._borrowed is not None:
            if dtype == self.kind.dtype:
                return self._borrowed.select(self._stored(rows))
            return self._borrowed.convert(self._stored(rows), dtype, rows)
        taken = pa.chunked_array([take_from_chunks(self._array, self._stored(rows))])
        return _as_numbers(taken, self.kind).convert(None, dtype, rows)

    @functools.cached_property
    def _borrowed(self) -> Numbers | None:
        """All stored lists, with whatever lies under their nulls. None for the rarer types."""
        chunks = list(map(_without_nulls, self._array.chunks))
        if any(chunk is None for chunk in chunks):
            return None
        return _as_numbers(pa.chunked_array(chunks, self._array.type), self.kind)


class _Dictionary(Column):
    """Rows `order`, or all, of a dictionary of numbers or text, decoded as they are read."""

    is_in_arrays = True

    def __init__(self, array: Any, order: Int64Array | None) -> None:
        entries = _entries(array)
        self.kind, self._order = _kind_of(entries.type), order
        self.entries: Column = (
            ArrowColumn("", entries) if self.kind.dtype is None else _as_numbers(entries, self.kind)
        )
        codes = [Numbers.of_array(chunk.indices.to_numpy()).values for chunk in array.chunks]
        self._codes = Ragged.concatenate(codes)
        self._first_rows = np.cumsum([0, *map(len, array.chunks)])
        self._first_entries = np.cumsum([0, *map(len, entries.chunks)])

    def __len__(self) -> int:
        return len(self._codes if self._order is None else self._order)

    def entries_of(self, rows: Int64Array) -> Int64Array:
        """Which of the `entries` each of those rows holds."""
        stored = counted_from_start(rows, len(self)) if self._order is None else self._order[rows]
        codes = self._codes.take(stored).values.astype(np.int64)
        if len(self._first_entries) > 2:  # each chunk has entries of its own
            codes += self._first_entries[self._first_rows.searchsorted(stored, "right") - 1]
        return codes

    def take(self, rows: Int64Array) -> Any:
        return self.entries.take(self.entries_of(rows))

    def lengths(self, rows: Int64Array) -> Int64Array:
        return self.entries.lengths(self.entries_of(rows))

    def convert(self, rows: Int64Array, dtype: np.dtype[Any]) -> Numbers:
        assert isinstance(self.entries, Numbers)
        return self.entries.convert(self.entries_of(rows), dtype, rows)


def _text_buffers(chunk: Any) -> tuple[Array, ...]:
    """The offsets or the views of an array of text, and then its bytes. All are borrowed."""
    index, *data = (np.frombuffer(buffer or b"", np.uint8) for buffer in chunk.buffers()[1:])
    start, stop = chunk.offset, chunk.offset + len(chunk)
    if pa.types.is_string_view(chunk.type):
        return index[16 * start : 16 * stop].view(np.int32).reshape(-1, 4), *data
    size = 8 if pa.types.is_large_string(chunk.type) else 4
    return index[size * start : size * (stop + 1)].view(f"i{size}"), *data


def _borrow_dictionary(array: Any, order: Int64Array | None) -> Column:
    array.validate(full=True)  # a code past its own chunk's entries would read the next chunk's
    column = _Dictionary(array, order)
    if column.kind.has_lists:  # a view of the lists is small beside them, and kernels read it
        return column.entries.select(column.entries_of(np.arange(len(column))))
    return column


def _entries(array: Any) -> Any:
    """The dictionary of each chunk, or only one if all chunks have the same."""
    own = [chunk.dictionary for chunk in array.chunks]
    return pa.chunked_array(own[:1] if all(map(own[0].equals, own[1:])) else own)


def _without_nulls(chunk: Any) -> Any:
    """The same memory without the bitmaps that mark nulls, or None if it is not that simple."""
    kind, types, children = chunk.type, pa.types, None
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        children = [_without_nulls(chunk.values)]
        if children[0] is None:
            return None
    elif not (types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)):
        return None
    buffers = [None, *chunk.buffers()[1 : kind.num_buffers]]
    return pa.Array.from_buffers(kind, len(chunk), buffers, 0, chunk.offset, children)


def decode_dictionary(array: Any) -> Any:
    """A chunked array of dictionaries as its plain values."""
    plain = without_views(array.type.value_type)
    chunks = [chunk.dictionary.cast(plain).take(chunk.indices) for chunk in array.chunks]
    return pa.chunked_array(chunks, plain)


def plain_values(array: Any) -> Any:
    """A chunked array in a type that all of Arrow's functions take: no dictionary, and no views."""
    if pa.types.is_dictionary(array.type):
        return decode_dictionary(array)
    return array.cast(without_views(array.type))


def is_text(arrow_type: Any) -> bool:
    return bool(pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type))


def without_views(arrow_type: Any) -> Any:
    """Polars gives text as views, which few of Arrow's functions take."""
    if pa.types.is_large_list(arrow_type):
        return pa.large_list(arrow_type.value_field.with_type(without_views(arrow_type.value_type)))
    if pa.types.is_struct(arrow_type):
        return pa.struct([field.with_type(without_views(field.type)) for field in arrow_type])
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return plain.get(arrow_type, arrow_type)


def decimals_as_floats(array: Any) -> Any:
    """An array of decimals as float64, unless one is too large. Any other array is returned."""
    if not pa.types.is_decimal(array.type):
        return array
    array.validate()  # it may come from a damaged file
    floats = array.cast(pa.float64())
    is_too_large = np.abs(floats.to_numpy(zero_copy_only=False)) >= FLOAT_DECIMALS_BELOW
    return array if is_too_large.any() else floats


def with_wide_offsets(array: Any) -> Any:
    """`take` joins the chunks of an array, which together may pass 32-bit offsets."""
    if array.get_total_buffer_size() < 2**31:
        return array
    if pa.types.is_list(array.type):
        return array.cast(pa.large_list(array.type.value_field))
    wide = {pa.string(): pa.large_string(), pa.binary(): pa.large_binary()}
    return array.cast(wide.get(array.type, array.type))


def _as_numbers(array: Any, kind: Kind) -> Numbers:
    if kind.depth > 1:
        return Numbers.of_nests(nests_from_arrow(array, kind.depth))
    if not kind.has_lists:
        return Numbers.of_array(array.to_numpy() if len(array) else np.empty(0, kind.dtype))
    rows = Ragged.from_arrow(array)
    if kind.depth:
        return Numbers.of_rows(rows)
    if array.num_chunks > 1 and len(rows):
        return Numbers(rows, kind)
    return Numbers.of_array(rows.values.reshape(len(rows), *kind.step_shape))


def _kind_of(arrow_type: Any) -> Kind:
    sizes: list[int | None] = []  # of each level of lists, None where it may vary
    item = arrow_type
    while hasattr(item := getattr(item, "storage_type", item), "value_field"):
        sizes.append(getattr(item, "list_size", None))
        item = item.value_type
    # `datasets` stores a tensor as lists that could vary, so its own shape says more.
    sizes = list(getattr(arrow_type, "shape", sizes))
    types = pa.types
    if types.is_null(item):
        dtype = np.dtype(np.int64)
    elif types.is_integer(item) or types.is_floating(item) or types.is_boolean(item):
        dtype = np.dtype(item.to_pandas_dtype())
    else:
        return Kind(None, min(len(sizes), 1))
    depth = max((level + 1 for level, size in enumerate(sizes) if size is None), default=0)
    return Kind(dtype, depth, tuple(size for size in sizes[depth:] if size is not None))
