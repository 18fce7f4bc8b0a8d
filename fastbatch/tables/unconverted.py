"""One column as its container holds it. Nothing is converted until a caller asks for a form."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastbatch._core import Walk
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.arrow import as_chunked, is_arrow, stored_rows
from fastbatch.arrays.ragged.casting import NUMBER_KINDS, cast, is_number
from fastbatch.arrays.ragged.conversion import as_array, table_from_walk
from fastbatch.arrays.types import Int64Array
from fastbatch.system.extras import is_instance, require
from fastbatch.tables.columns import Column, Numbers, Objects, arrow_from_values, as_column
from fastbatch.tables.kinds import Kind, decimal_as_float, naming


def read_column(name: str, items: Any) -> Column:
    """Any container of one column."""
    if type(items) is list:
        return _SequenceColumn(name, items)
    if isinstance(items, (Ragged, Column)):
        return as_column(name, items)
    if is_instance(items, "fastbatch.store.corpus", "StoredValues"):
        return stored_column(name, [items], check_tokenizers=False)
    if is_instance(items, "pandas", "Series"):
        return _PandasColumn(name, items)
    if is_instance(items, "pandas", "Index") or _is_pandas_array(items):
        return _PandasColumn(name, require("pandas", "calendar").Series(items, copy=False))
    if is_instance(items, "datasets.arrow_dataset", "Column"):
        if is_instance(items.source, "datasets", "Dataset"):
            return datasets_column(items.source, stored_rows(items.source), items.column_name)
    elif is_arrow(items) and not is_instance(items, "pandas", "DataFrame"):
        column = _arrow_column(name, as_chunked(items))
        column.categories = declared_categories(items)
        return column
    elif isinstance(items, np.ndarray) and items.ndim:
        return _SequenceColumn(name, items)
    elif hasattr(items, "__array__") or isinstance(items, range):
        with naming(name):
            return _SequenceColumn(name, as_array(items, "it"))
    if isinstance(items, (str, bytes, Mapping, set, frozenset)) or not np.iterable(items):
        raise TypeError(
            f"column {name!r} must be a sequence with one entry for each row, "
            f"not {type(items).__name__}"
        )
    return _SequenceColumn(name, items if isinstance(items, Sequence) else list(items))


def declared_categories(items: Any) -> Any:
    """Those of a pandas `Categorical` or a Polars `Enum`, in its order; else None."""
    dtype: Any = getattr(items, "dtype", None)
    is_declared = is_instance(dtype, "pandas", "CategoricalDtype")
    return dtype.categories if is_declared or is_instance(dtype, "polars", "Enum") else None


def list_column(name: str, items: list[Any]) -> Column:
    """Python objects as a column. Numbers and flat lists of them are converted at once."""
    if (rows := _lists_of_numbers(items)) is not None:
        return Numbers.of_rows(rows)
    column = Objects.of_sequence(name, items).surveyed(range(len(items)))
    kind = column.kind
    if kind.dtype is None or kind.depth > 1 or len(column.nulls):
        return column
    with naming(name):
        if kind.depth:
            return Numbers.of_rows(Ragged.from_rows(items))
        array = cast(as_array(items, "it"), kind.dtype, "row {}".format) if items else np.empty(0)
    return Numbers.of_array(array)


def _lists_of_numbers(items: list[Any]) -> Ragged | None:
    """The usual column, of flat lists of Python's numbers, in one pass. None for any other."""
    first = items[0] if items else None
    if not (type(first) in (list, tuple) and first and type(first[0]) in (int, float)):
        return None
    try:
        walk = Walk(items, None, False, "row {}")
        return None if walk.values.borrows else Ragged._of(table_from_walk(walk, None, None))
    except (TypeError, ValueError):
        return None  # the survey then finds the nulls, or names the mixed rows


class _SequenceColumn(Objects):
    """A Python sequence or a NumPy array."""

    def __init__(self, name: str, items: Any) -> None:
        super().__init__(name, len(items), functools.partial(_entries_at, items))
        self._items = items

    def to_arrow(self) -> Any:
        items = self._items
        if isinstance(items, np.ndarray) and items.ndim > 1 and is_number(items.dtype):
            return as_column(self.name, items).to_arrow()
        return arrow_from_values(self.name, items)

    def for_batches(self) -> Column:
        if not isinstance(self._items, np.ndarray):
            return _objects_for_batches(self.name, list(self._items))
        with naming(self.name):
            array = as_array(self._items, "it")
        if array.dtype == object:
            return _objects_for_batches(self.name, array.tolist())
        return as_column(self.name, array)


class _PandasColumn(Objects):
    """A Series, which is read by position. For Arrow and for batches, NaN is a null."""

    def __init__(self, name: str, series: Any) -> None:
        super().__init__(name, len(series), series.take)
        self._series, self.categories = series, declared_categories(series)

    def to_arrow(self) -> Any:
        series = self._series
        if hasattr(self.categories, "freq"):  # pyarrow 18 fails on categories of periods
            series = series.astype(self.categories.dtype)
        return arrow_from_values(self.name, series)

    def for_batches(self) -> Column:
        name, series = self.name, self._series
        if getattr(series.dtype, "storage", None) == "pyarrow":
            return _arrow_column(name, self.to_arrow()).for_batches()
        is_null = series.isna()
        if is_null.any():
            return _objects_for_batches(name, series.astype(object).where(~is_null, None).tolist())
        dtype = getattr(series.dtype, "numpy_dtype", series.dtype)
        if isinstance(dtype, np.dtype) and dtype.kind in NUMBER_KINDS:
            return as_column(name, series.to_numpy(dtype))
        return _objects_for_batches(name, series.tolist())


def _is_pandas_array(items: Any) -> bool:
    return is_instance(items, "pandas.api.extensions", "ExtensionArray")


def _entries_at(items: Sequence[Any], rows: Int64Array) -> list[Any]:
    return list(map(items.__getitem__, rows.tolist()))


def _objects_for_batches(name: str, items: list[Any]) -> Column:
    first = next((item for item in items if item is not None), None)
    if is_instance(first, "decimal", "Decimal"):
        floats = list(map(decimal_as_float, items))
        if set(map(type, floats)) <= {float, type(None)}:
            items = floats
    return list_column(name, items)


def _arrow_column(name: str, array: Any, order: Int64Array | None = None) -> Column:
    from fastbatch.tables.arrow import ArrowColumn  # which loads pyarrow

    return ArrowColumn(name, array, order)


def datasets_column(dataset: Any, order: Int64Array | None, name: str) -> Column:
    """A column of a `datasets.Dataset` whose `stored_rows` are `order`."""
    if getattr(dataset.features[name], "decode", False):  # an image or a sound
        # It has no `plain` form, since to learn the kind of that would decode every row.
        items = dataset.with_format(None)[name]
        return Objects(name, len(items), functools.partial(_entries_at, items), Kind())
    return _arrow_column(name, dataset.data.column(name), order)


def stored_column(name: str, parts: list[Any], check_tokenizers: bool) -> Column:
    """A column of one corpus, or of several end to end."""
    from fastbatch.store.values import decode_rows

    def joined(rows: list[Ragged]) -> Ragged:
        if len(rows) == 1:
            return rows[0]
        return Ragged.concatenate(rows, check_tokenizers=check_tokenizers)

    with naming(name):
        if len({isinstance(part, Ragged) for part in parts}) > 1:
            raise TypeError("it holds lists in one corpus and single values in another")
        if isinstance(parts[0], Ragged):
            return Numbers.of_rows(joined(parts))
        forms = {(part._holds, part.step_shape, len(part._levels)) for part in parts}
        if {holds for holds, _, _ in forms} == {"text", "number"}:
            raise TypeError("it holds text in one corpus and numbers in another")
        if len(forms) > 1:
            raise TypeError("its values differ in kind or shape between the corpora")
        (holds, shape, inner_levels), stored = forms.pop(), [part.rows for part in parts]
        if holds == "nested" or shape:
            levels = [joined(list(level)) for level in zip(*[part._levels for part in parts])]
            rows, depth = joined(stored), 1 + inner_levels if levels else 0
            return Numbers(rows, Kind(rows.dtype, depth, shape), levels)
        dtype = np.result_type(*[part.dtype for part in parts])
        if dtype.hasobject:
            rows, kind = joined(stored), Kind(None, int(holds.endswith("_list")))
            column = Objects(
                name, len(rows), functools.partial(decode_rows, rows, holds=holds), kind
            )
            column.stored = Numbers.of_rows(rows)
            return column
        if dtype.kind in "iu" and np.can_cast(dtype, np.int64):
            dtype = np.dtype(np.int64)  # arithmetic on the narrow stored type would wrap
        # A view widens only integers, so a corpus of another sort of number is converted.
        if len({rows.dtype if rows.dtype.kind in "bf" else None for rows in stored}) > 1:
            stored = [Ragged.from_rows(rows, dtype) for rows in stored]
        return Numbers(joined(stored), Kind(dtype))
