"""The columns that `DataSet.open` makes a set of: chosen, and grouped if the table is long."""

from __future__ import annotations

from functools import partial
from typing import Any

from fastbatch.dataset.table import Aligned
from fastbatch.files.records import FileOptions
from fastbatch.tables.columns import Column
from fastbatch.tables.reading import TableReader, names_in, open_table
from fastbatch.tables.schema import LengthKey


def read_columns(
    source: Any,
    columns: Any,
    by: Any,
    time: Any,
    static: Any,
    length_key: LengthKey,
    check_tokenizers: bool,
    file_options: FileOptions,
) -> tuple[dict[Any, Column], LengthKey, Aligned, tuple[str, ...]]:
    """The columns, their `length_key`, what is known to be aligned, and what `chunk` has cut."""
    wanted = None if columns is None else names_in(columns, "columns")
    has_static = not (static is None or (isinstance(static, (list, tuple)) and not static))
    read = partial(open_table, source, check_tokenizers=check_tokenizers, file_options=file_options)
    if by is None:
        if time is not None or has_static:
            raise ValueError("time and static need by, the column whose keys become the rows")
        table = read(wanted=wanted)
        found, length_key, aligned = _with_saved_meanings(table, wanted, length_key)
        return found, length_key, aligned, table.saved_chunked if "origin" in found else ()
    from fastbatch.tables.grouping import group_table  # which loads pyarrow

    keys = names_in(by, "by")
    times = [] if time is None else names_in([time], "time")
    singles = names_in(static, "static") if has_static else []
    named = keys + times + singles
    table = read(wanted=wanted and wanted + named)
    # A column has one name, however the arguments spell it. The first spelling is kept.
    names: dict[Any, Any] = {}
    for name in (wanted or table.names) + named:
        names.setdefault(table.spelling(name), name)
    keys, times, singles = (
        [names[table.spelling(name)] for name in role] for role in (keys, times, singles)
    )
    grouped = group_table(table.read(names.values()), keys, times[0] if times else None, singles)
    lists = tuple(name for name in grouped if name not in keys + singles)
    aligned = lists if lists and length_key in (None, *lists) else None
    return grouped, length_key, aligned, ()


def _with_saved_meanings(
    table: TableReader, wanted: list[Any] | None, length_key: LengthKey
) -> tuple[dict[Any, Column], LengthKey, Aligned]:
    """What `save` recorded holds unless its `length_key` is left out, or another is chosen."""
    columns, key, saved = table.read(wanted), table.saved_key, table.saved_aligned
    if length_key not in (None, key) or key not in (None, *columns):
        return columns, length_key, None
    if isinstance(saved, dict):
        return columns, key, {name: saved[name] for name in columns if name in saved}
    if isinstance(saved, list):
        return columns, key, tuple(name for name in saved if name in columns)
    return columns, key, None
