"""The columns that `DataSet.open` makes a set of: chosen, and grouped if the table is long."""

from __future__ import annotations

from typing import Any

from fastbatch.tables.columns import Column
from fastbatch.tables.reading import names_in, open_table, read_table


def read_columns(
    source: Any, columns: Any, by: Any, time: Any, static: Any, check_tokenizers: bool
) -> tuple[dict[Any, Column], tuple[Any, ...]]:
    """The columns, and the names of those that `by` made lists of."""
    wanted = None if columns is None else names_in(columns, "columns")
    has_static = not (static is None or (isinstance(static, (list, tuple)) and not static))
    if by is None:
        if time is not None or has_static:
            raise ValueError("time and static need by, the column whose keys become the rows")
        return read_table(source, wanted, check_tokenizers=check_tokenizers), ()
    from fastbatch.tables.grouping import group_table  # which loads pyarrow

    keys = names_in(by, "by")
    times = [] if time is None else names_in([time], "time")
    singles = names_in(static, "static") if has_static else []
    named = keys + times + singles
    table = open_table(source, wanted=wanted and wanted + named, check_tokenizers=check_tokenizers)
    # A column has one name, however the arguments spell it. The first spelling is kept.
    names: dict[Any, Any] = {}
    for name in (wanted or table.names) + named:
        names.setdefault(table.spelling(name), name)
    keys, times, singles = (
        [names[table.spelling(name)] for name in role] for role in (keys, times, singles)
    )
    grouped = group_table(table.read(names.values()), keys, times[0] if times else None, singles)
    return grouped, tuple(name for name in grouped if name not in keys + singles)
