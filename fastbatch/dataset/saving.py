"""`DataSet.save`: a set's valid rows as a corpus."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbatch.arrays.arguments import as_flag, counted_from_start
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.dataset.gathering import read_objects
from fastbatch.dataset.table import Table
from fastbatch.store.manifest import DTYPES, MAX_STEP_AXES, ManifestColumn
from fastbatch.store.provenance import tokenizer_record
from fastbatch.store.shard_files import CHUNK_BYTES
from fastbatch.store.values import TIME_TYPES, encode_rows
from fastbatch.store.writer import DescribedWriter
from fastbatch.system.files import PathLike, as_path
from fastbatch.tables.columns import Numbers, Objects, in_pieces, numbers_of
from fastbatch.tables.kinds import Kind, naming, null_error

# Views cost a few bytes a row, and the writer copies them a few megabytes at a time.
_VIEWED_AT_ONCE = 1 << 16
_COPIED_AT_ONCE = 256
_BYTE, _LENGTH = np.dtype(np.uint8), np.dtype(np.int64)


def save_table(table: Table, path: PathLike, overwrite: bool, chunked: tuple[str, ...]) -> None:
    """Writes the valid rows, with what their columns mean and the record of their tokenizer."""
    path, overwrite = as_path(path, "path"), as_flag(overwrite, "overwrite")
    schema = table.schema
    stored = {name: _manifest_columns(table, name) for name in schema.names}
    columns = [column for own in stored.values() for column in own]
    for column in columns:
        if column.holds == "lengths" and column.name in schema:
            raise ValueError(f"save needs the name {column.name!r} itself; rename that column")
    in_memory = {name: schema.column(name) for name in stored if table.contents.fetch is None}
    lists = {
        name: column.values
        for name, column in in_memory.items()
        if isinstance(column, Numbers) and column.kind.depth == 1
    }
    options, sidecars = tokenizer_record(lists)
    options |= _meanings(table)
    if chunked:
        options["chunked"] = list(chunked)
    with DescribedWriter(path, columns, options, sidecars, overwrite=overwrite) as writer:
        for rows, fetched in _pieces(table, _rows_at_once(table)):
            parts = [_encoded(table, own[0], rows, fetched) for own in stored.values()]
            flat = (ragged for part in parts for ragged in part)
            writer.append({column.name: ragged for column, ragged in zip(columns, flat)})


def _manifest_columns(table: Table, name: str) -> list[ManifestColumn]:
    """How a column is stored: its values, and then the lengths of any inner lists."""
    column = table.schema.column(name)
    dtype, depth, shape = column.kind
    if isinstance(column, Objects) and len(column.nulls) and table.contents.fetch is None:
        for rows, _ in _pieces(table, _VIEWED_AT_ONCE):
            column.refuse_nulls(rows)
    if dtype is None:
        return [ManifestColumn(name, _BYTE, (), _holds_of_objects(table, name, depth))]
    if dtype.name not in DTYPES:
        raise _refusal(name, f"it holds {dtype.name}")
    if len(shape) > MAX_STEP_AXES or 0 in shape:
        raise _refusal(name, f"its shape {shape} is empty or has over {MAX_STEP_AXES} axes")
    holds = ("number", "rows", "nested")[min(depth, 2)]
    levels = (f"{name}/lengths{level}" for level in range(1, depth))
    lengths = [ManifestColumn(level, _LENGTH, (), "lengths") for level in levels]
    return [ManifestColumn(name, dtype, shape, holds), *lengths]


def _holds_of_objects(table: Table, name: str, depth: int) -> str:
    """Reads all values, so that one which cannot be stored stops the call before it writes."""
    if isinstance(_first_item(table, name, depth), TIME_TYPES):
        holds = "time_list" if depth else "time"
    else:
        holds = "json_list" if depth else "text"
    for rows, fetched in _pieces(table, _COPIED_AT_ONCE):
        values = read_objects(name, table.schema.column(name), rows, fetched)
        if holds == "text" and not all(issubclass(kind, str) for kind in set(map(type, values))):
            holds = "json"
        _encoded_objects(name, values, holds, rows)
    return holds


def _first_item(table: Table, name: str, depth: int) -> Any:
    """The first value of a column, or the first item in its lists. None if there is none."""
    for rows, fetched in _pieces(table, _COPIED_AT_ONCE):
        for value in read_objects(name, table.schema.column(name), rows, fetched):
            for item in value if depth and np.iterable(value) else [value]:
                return item
    return None


def _encoded_objects(name: str, values: list[Any], holds: str, rows: Int64Array) -> Ragged:
    if type(None) in set(map(type, values)):
        raise null_error(name, rows[[value is None for value in values].index(True)])
    try:
        return encode_rows(values, holds)
    except (TypeError, UnicodeEncodeError) as error:
        if len(values) > 1:  # one at a time, to name the row
            for position, value in enumerate(values):
                _encoded_objects(name, [value], holds, rows[position:])
        what = error if isinstance(error, TypeError) else "text that is not valid Unicode"
        raise _refusal(name, f"row {rows[0]} holds {what}") from None


def _refusal(name: str, why: str) -> TypeError:
    return TypeError(
        f"column {name!r} cannot be saved: {why}. A corpus stores bools, integers, float16 to "
        "float64, text, lists and dicts of those, and dates and times; convert the column, or "
        "leave it out with DataSet.open(ds.to_arrow(), columns=[...])"
    )


def _meanings(table: Table) -> dict[str, Any]:
    """The `length_key` and what is aligned with it, which a part of the rows may not show."""
    schema, key = table.schema, table.schema.length_column
    meanings: dict[str, Any] = {} if key is None else {"length_key": key}
    if isinstance(table.aligned, tuple):
        return meanings | {"aligned": list(map(schema.find, table.aligned))}
    aligned = dict(table.aligned or {})
    if key is not None:
        for name in filter(schema.holds_lists, schema.names):
            with contextlib.suppress(ValueError):  # what is unclear is left open
                aligned[name] = schema.is_aligned(name, "save")
    return meanings | {"aligned": aligned}


def _rows_at_once(table: Table) -> int:
    counts = [_VIEWED_AT_ONCE if table.contents.fetch is None else _COPIED_AT_ONCE]
    for column in map(table.schema.column, table.schema.names):
        dtype, depth, shape = column.kind
        if not isinstance(column, Numbers):
            counts.append(_COPIED_AT_ONCE)
        if dtype is not None and not depth:
            counts.append(max(1, CHUNK_BYTES // (dtype.itemsize * math.prod(shape))))
    return min(counts)


def _pieces(table: Table, size: int) -> Iterator[tuple[Int64Array, Any]]:
    """Some valid rows at a time, with their contents if the user's code must fetch those."""
    contents, schema = table.contents, table.schema
    for rows in in_pieces(table.valid.all(), size):
        if contents.fetch is not None:
            yield rows, contents.fetch(contents.listed(rows))
        else:
            yield counted_from_start(rows, len(schema.column(schema.names[0])), "valid row"), None


def _encoded(table: Table, stored: ManifestColumn, rows: Int64Array, fetched: Any) -> list[Ragged]:
    """Those rows of a column, for each of its `_manifest_columns`."""
    name, column = stored.name, table.schema.column(stored.name)
    kind: Kind = column.kind
    if kind.dtype is None:
        return [
            _encoded_objects(name, read_objects(name, column, rows, fetched), stored.holds, rows)
        ]
    with naming(name):
        if fetched is not None:
            numbers = numbers_of(read_objects(name, column, rows, fetched), kind, kind.dtype, rows)
        elif isinstance(column, Numbers) and kind.depth:
            numbers = column.select(rows)
        else:
            numbers = column.convert(rows, kind.dtype)
    if kind.depth:
        return [numbers.values, *numbers.levels]
    return [Ragged.from_lengths(numbers.plain, np.ones(len(rows), np.int64))]
