"""The columns of a pandas, Polars or Arrow table, or of a dict, read through Arrow."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged.casting import native
from fastbatch.arrays.types import Array
from fastbatch.series.categories import Categories, settle_codes
from fastbatch.system.extras import require
from fastbatch.system.terminal import first_few

pa = require("pyarrow", "corpus")
pc = require("pyarrow.compute", "corpus")


class Numbers(NamedTuple):
    """A column in which what is `missing` reads as NaN or zero. `missing` is None if nothing is."""

    values: Array
    missing: Array | None


class Columns:
    """Reads columns by name. `categories` says what the codes of those with text stand for."""

    def __init__(self, table: Any, categories: Categories) -> None:
        self._table, self._columns = _open(table)
        self.row_count: int | None = None
        self.categories = categories
        self.encoded: set[Any] = set()  # those read so far that hold text as a dictionary

    def read(self, name: Any, role: str) -> Any:
        """A column as a chunked Arrow array of plain values."""
        found = self._columns.count(name) if isinstance(name, Hashable) else 0
        if found > 1:
            raise ValueError(f"{role} names column {name!r}, but the table has {found} of them")
        if found:
            values = self._table[name]
        elif name is not None and name in getattr(getattr(self._table, "index", None), "names", ()):
            values = self._table.index.get_level_values(name)
        else:
            known = first_few(self._columns, 20, repr)
            raise ValueError(f"{role} names column {name!r}, but the table has only {known}")
        if isinstance(getattr(values, "dtype", None), np.dtype) and not values.dtype.isnative:
            values = values.astype(native(values.dtype))
        if hasattr(getattr(getattr(values, "dtype", None), "categories", None), "freq"):
            values = values.astype(values.dtype.categories.dtype)  # pyarrow 18 fails on periods
        try:
            is_arrow = hasattr(values, "__arrow_c_stream__") and not hasattr(values, "iloc")
            column = pa.chunked_array(values) if is_arrow else pa.array(values)
        except (pa.ArrowException, TypeError, OverflowError) as error:
            raise TypeError(
                f"{role} column {name!r} must hold one kind of value: {error}"
            ) from None
        column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
        if self.row_count not in (None, len(column)):
            raise ValueError(f"column {name!r} has {len(column)} rows, not {self.row_count}")
        self.row_count = len(column)
        if pa.types.is_dictionary(column.type):
            plain = _without_views(column.type.value_type)
            if _is_text(plain):
                self.encoded.add(name)
            chunks = [chunk.dictionary.cast(plain).take(chunk.indices) for chunk in column.chunks]
            return pa.chunked_array(chunks, plain)
        return column.cast(_without_views(column.type))

    def read_complete(self, name: Any, role: str) -> Any:
        """A column that says where a row belongs, so that none of it may be missing."""
        column = self.read(name, role)
        missing = missing_in(column)
        if missing is not None:
            raise ValueError(
                f"{role} column {name!r} is missing in row {missing.argmax()} "
                f"({np.count_nonzero(missing)} rows in all); fill or remove those rows"
            )
        return column

    def read_numbers(self, name: Any, role: str, *, codes: bool = False) -> Numbers:
        """A column of numbers, or with `codes` also one of text."""
        column = self.read(name, role)
        if codes and _is_text(column.type):
            column = self._encode(column, name)
        if pa.types.is_decimal(column.type) or pa.types.is_null(column.type):
            column = column.cast(pa.float64())
        is_float = pa.types.is_floating(column.type)
        if not (is_float or pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            raise TypeError(
                f"{role} column {name!r} must hold numbers, not {column.type}; convert it first"
            )
        missing = missing_in(column)
        if missing is not None and not is_float:
            column = column.fill_null(pa.scalar(0).cast(column.type))
        return Numbers(column.to_numpy(), missing)

    def _encode(self, column: Any, name: Any) -> Any:
        dtype = getattr(self._table[name], "dtype", None) if name in self._columns else None
        texts = settle_codes(self.categories, name, column.unique().drop_null().to_pylist(), dtype)
        return pc.index_in(column, pa.array(texts, column.type)).cast(pa.int64())


def _open(table: Any) -> tuple[Any, list[Any]]:
    """Something that gives columns by name, and the names."""
    if isinstance(table, Mapping):
        return table, list(table)
    if hasattr(table, "columns") and (hasattr(table, "iloc") or hasattr(table, "get_column")):
        return table, list(table.columns)
    if hasattr(table, "__arrow_c_stream__"):
        try:
            table = pa.table(table)
        except (pa.ArrowException, TypeError, ValueError):
            pass
        else:
            return table, table.column_names
    raise TypeError(
        "table must be a pandas, Polars or Arrow table, or a dict of columns, "
        f"not {type(table).__name__}"
    )


def is_one_name(names: Any) -> bool:
    return isinstance(names, (str, bytes)) or not np.iterable(names)


def list_names(names: Any, role: str) -> list[Any]:
    if isinstance(names, (set, frozenset)):
        raise TypeError(f"{role} must be a list of columns; a set has no order")
    listed = [names] if is_one_name(names) else list(names)
    if not listed:
        raise ValueError(f"{role} must name at least one column")
    if not all(isinstance(name, Hashable) for name in listed):
        raise TypeError(f"{role} must name columns of the table, not hold values")
    return listed


def _is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))


def _without_views(kind: Any) -> Any:
    """Polars gives text as views, which few of Arrow's functions take."""
    plain = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    return plain.get(kind, kind)


def missing_in(column: Any) -> Array | None:
    """Where a column is null or NaN, or None if it nowhere is."""
    is_float = pa.types.is_floating(column.type)
    if not (column.null_count or is_float):
        return None
    missing: Array = np.isnan(column.to_numpy()) if is_float else column.is_null().to_numpy()
    return missing if missing.any() else None


def as_list(column: Any) -> list[Any]:
    """Arrow alone would give pandas' periods and intervals as the numbers that store them."""
    is_from_pandas = getattr(column.type, "extension_name", "").startswith("pandas.")
    return list(column.to_pandas() if is_from_pandas else column.to_pylist())


def ranks_of(key: Any, name: Any) -> Array:
    """The rank of each row's value among the distinct values."""
    try:
        if isinstance(key.type, pa.BaseExtensionType):  # such as pandas' Period
            key = key.cast(key.type.storage_type)
        if pa.types.is_floating(key.type):
            key = pc.add(key, 0.0)  # -0.0 is 0.0
        distinct = key.unique()
        ranks: Array = pc.index_in(key, distinct.take(pc.sort_indices(distinct))).to_numpy()
    except pa.ArrowException:
        raise TypeError(f"by column {name!r} holds {key.type}, which cannot be sorted") from None
    return ranks
