"""A set as the table that `collate`, `loader` and `truncate` work on.

A set's attributes may be edited at any time, and its schema takes a pass over the rows. So the
schema is kept, and made anew only when a column is no longer what it was.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastbatch.arrays.arguments import as_int64
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.classic.contents import Contents, contents_of
from fastbatch.classic.valid_rows import ValidRows
from fastbatch.tables.columns import Column, Objects, RowNumbers, as_column
from fastbatch.tables.schema import LengthKey, Schema

T = TypeVar("T")
# The argument `aligned` of `open`, or what cutting found for each column that it saw.
Aligned: TypeAlias = tuple[str, ...] | dict[str, bool] | None

# Of rows that the user's code must fetch, the first this many stand for all.
_SAMPLED_ROWS = 256
# A signature follows each column's first item down its lists, and a list may hold itself.
_DEEPEST_LISTS = 64


@dataclasses.dataclass
class Table:
    """A schema, and which of its rows are in use.

    Attributes:
        contents: Where the rows are read. If it has a `fetch`, the schema holds only a sample.
        aligned: What the schema was told of the columns that go with the `length_key`.
        last_gather: The options of the latest `collate`, and its gather.
    """

    schema: Schema
    valid: ValidRows
    contents: Contents
    aligned: Any = None
    last_gather: tuple[str, Any] | None = None

    @staticmethod
    def of_columns(columns: Mapping[str, Column], length_key: str, aligned: list[str]) -> Table:
        """All rows of `columns`."""
        schema = Schema(columns, length_key, aligned)
        valid = ValidRows.of_count(len(columns[length_key]))
        return Table(schema, valid, Contents(columns, None, length_key), aligned)

    def only(self, names: Collection[str]) -> Table:
        """A table of those columns alone. It is this one if paths or the user's code read rows."""
        contents, key = self.contents, self.schema.length_key
        if contents.fetch or callable(key) or any(name.startswith("*") for name in contents.data):
            return self
        data = {name: column for name, column in contents.data.items() if name in names}
        contents = Contents(data, None, contents.length_key)
        aligned = self.aligned
        if isinstance(aligned, (tuple, list)):
            aligned = [name for name in aligned if name in names]
        schema = Schema(columns_of(contents, self.valid.all), key, aligned)
        return Table(schema.for_view(self.valid.all), self.valid, contents, aligned)

    def read(self, name: str, rows: Int64Array) -> Any:
        """Those rows of a column. Lists of numbers in memory come as one `Ragged`."""
        if self.contents.fetch is not None:
            return self.contents.read(name, rows)
        column = self.schema.column(name)
        if column.kind.depth == 1 and column.kind.dtype is not None:
            return column.convert(rows, column.kind.dtype).values
        return column.take(rows)

    def lengths(self, purpose: str) -> Int64Array:
        """The lengths of the valid rows, by the `length_key`."""
        return self.lengths_by(self.schema.required_key(purpose))

    def lengths_by(self, key: Any) -> Int64Array:
        """The lengths of the valid rows, by a column or by the schema's function."""
        rows = self.valid.all()
        if self.contents.fetch is not None:
            return self.contents.lengths(rows, key if isinstance(key, str) else None)
        return self.schema.lengths(key, rows)


class TableCache(NamedTuple):
    """A set's latest table, and what its schema was made from. A view starts with its parent's."""

    sources: list[Any]  # kept alive, since `signature` holds their ids
    signature: list[Any]
    table: Table

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # ids mean nothing in another process


def table_of(ds: Any, columns: Mapping[str, Column] | None = None) -> Table:
    """The table of a set as it is now. `open` gives the `columns` that the `data` came from."""
    contents, valid = contents_of(ds), ValidRows(ds)
    sources, signature = _signature_of(contents, ds._aligned)
    cache: TableCache | None = ds._table_cache
    if cache is None or cache.signature != signature:
        schema = _schema_of(contents, valid, ds._aligned, columns)
    elif cache.table.valid.rows is valid.rows and cache.table.valid.count == valid.count:
        return cache.table
    else:
        schema = cache.table.schema
    is_sample = contents.fetch is not None
    table = Table(schema if is_sample else schema.for_view(valid.all), valid, contents, ds._aligned)
    ds._table_cache = TableCache(sources, signature, table)
    return table


def found_key(ds: Any) -> LengthKey:
    """The schema's `length_key`. Each classic batch asks, so it only looks for replaced columns."""
    cache, data = ds._table_cache, ds.data
    is_current = (
        cache is not None
        and cache.table.valid.rows is ds.valid_idxs
        and cache.table.contents.length_key is None
        and type(data) is dict
        and list(data) == cache.table.schema.names
        and all(map(operator.is_, data.values(), cache.sources))
    )
    return (cache.table if is_current else table_of(ds)).schema.length_key


def with_fresh_table(ds: Any, call: Callable[..., T], *arguments: Any) -> T:
    """`call(table, *arguments)`, and again on a new table if an edit may have made it fail."""
    before, table = ds._table_cache, table_of(ds)
    try:
        return call(table, *arguments)
    except (TypeError, ValueError):
        is_new = before is None or before.table.schema.identity is not table.schema.identity
        if is_new or table.contents.fetch is not None:
            raise
        contents = table.contents
        if contents.shared is None and all(map(_keeps_its_kind, contents.data.values())):
            raise
    ds._table_cache = None
    return call(table_of(ds), *arguments)


def _keeps_its_kind(column: Any) -> bool:
    """Whether no edit in place can make a column hold another kind of value."""
    is_typed = isinstance(column, (Ragged, np.ndarray)) and not column.dtype.hasobject
    return is_typed or isinstance(column, Column)


def _signature_of(contents: Contents, aligned: Any) -> tuple[list[Any], list[Any]]:
    """The objects that a schema is made from, and what shows cheaply that one has changed."""
    data, signature = contents.data, [contents.length_key, aligned, contents.fetch is None]
    if contents.fetch is not None:
        return [data], [*signature, id(data)]
    sources = []
    for key, column in data.items():
        sources.append(column)
        signature += key, id(column), len(column)
        first = column
        for _ in range(_DEEPEST_LISTS):
            if type(first) not in (list, tuple) or not first:
                break
            signature.append(type(first := first[0]))
        if isinstance(key, str) and key.startswith("*") and isinstance(contents.shared, Mapping):
            sources.append(contents.shared.get(key[1:]))
            signature.append(id(sources[-1]))
    return sources, signature


def _schema_of(contents: Contents, valid: ValidRows, aligned: Any, columns: Any) -> Schema:
    if contents.fetch is None:
        return _schema_with_key(columns or columns_of(contents, valid.all), contents, aligned)
    try:
        return _sampled_schema(contents, range(min(_size_of(contents), _SAMPLED_ROWS)), aligned)
    except (TypeError, ValueError, LookupError, OSError):
        # The rows that cannot be read may be just those that were left out.
        return _sampled_schema(contents, valid.all()[:_SAMPLED_ROWS], aligned)


def _size_of(contents: Contents) -> int:
    data = contents.data
    return len(next(iter(data.values()))) if isinstance(data, Mapping) else data.get_size()


def _sampled_schema(contents: Contents, rows: RowNumbers, aligned: Any) -> Schema:
    assert contents.fetch is not None
    sample, all_rows = contents.fetch(contents.listed(rows)), range(len(rows))
    columns = columns_of(sample, lambda: all_rows)
    key, numbers = contents.length_key, as_int64(rows, "valid_idxs")
    if callable(key):
        return Schema(columns, functools.partial(_sample_lengths, contents, numbers), aligned)
    return _schema_with_key(columns, sample._replace(length_key=key), aligned)


def _sample_lengths(contents: Contents, sampled: Int64Array, rows: Int64Array) -> Int64Array:
    return contents.lengths(sampled[rows])


def _schema_with_key(columns: Mapping[str, Column], contents: Contents, aligned: Any) -> Schema:
    for name in columns:
        if not isinstance(name, str):
            raise TypeError(f"a column's name must be a string, not {name!r:.60}; rename it")
    key = contents.length_key
    is_classic = callable(key) or (key is None and "*x" in contents.data)
    return Schema(columns, contents.lengths if is_classic else key, aligned)


def columns_of(contents: Contents, valid_rows: Callable[[], RowNumbers]) -> dict[str, Column]:
    """The columns by the names that they have in a batch: `*x` is `x`, with its paths followed."""
    columns = {}
    for key, items in contents.data.items():
        if not (isinstance(key, str) and key.startswith("*")):
            columns[key] = as_column(key, items)
            continue
        name = key[1:]
        paths = Contents({key: items}, contents.shared)
        if name not in contents.data:
            columns[name] = Objects(name, len(items), functools.partial(paths.read, key))
            continue
        # A batch has both the paths and what they lead to.
        row = valid_rows()[:1]
        pairs = zip(paths.read(key, row), contents.read(name, row))
        if not all(a is b or (hasattr(a, "dtype") and np.array_equal(a, b)) for a, b in pairs):
            raise ValueError(
                f"column {key!r} and column {name!r} would both come as {name!r}; rename one"
            )
    return columns
