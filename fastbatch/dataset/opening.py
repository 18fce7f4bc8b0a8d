"""The columns that `DataSet.open` makes a set of: chosen, and grouped if the table is long."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastbatch.dataset.chunking import Pieces, check_origins
from fastbatch.dataset.table import Aligned
from fastbatch.tables.columns import Column
from fastbatch.tables.reading import TableReader, names_in, read_table
from fastbatch.tables.schema import LengthKey


class Opened(NamedTuple):
    """The columns, and what is known of their meaning."""

    columns: dict[Any, Column]
    length_key: LengthKey
    aligned: Aligned = None
    pieces: Pieces = Pieces()


def read_columns(
    open_source: Callable[..., TableReader],
    columns: Any,
    by: Any,
    time: Any,
    static: Any,
    length_key: LengthKey,
) -> Opened:
    """The arguments are those of `DataSet.open`, with `open_table` bound to its source."""
    wanted = None if columns is None else names_in(columns, "columns")
    has_static = not (static is None or (isinstance(static, (list, tuple)) and not static))
    if by is None:
        if time is not None or has_static:
            raise ValueError("time and static need by, the column whose keys become the rows")
        return _with_saved_meanings(open_source(wanted=wanted), wanted, length_key)
    from fastbatch.tables.grouping import group_table  # which loads pyarrow

    keys = names_in(by, "by")
    times = [] if time is None else names_in([time], "time")
    singles = names_in(static, "static") if has_static else []
    named = keys + times + singles
    table = open_source(wanted=wanted and wanted + named)
    # A column has one name, however the arguments spell it. The first spelling is kept.
    names: dict[Any, Any] = {}
    for name in (wanted or table.names) + named:
        names.setdefault(table.spelling(name), name)
    keys, times, singles = (
        [names[table.spelling(name)] for name in role] for role in (keys, times, singles)
    )
    grouped = group_table(table.read(names.values()), keys, times[0] if times else None, singles)
    lists = tuple(name for name in grouped if name not in keys + singles)
    return Opened(grouped, length_key, lists if lists and length_key in (None, *lists) else None)


def _with_saved_meanings(table: TableReader, wanted: Any, length_key: LengthKey) -> Opened:
    """What `save` recorded holds unless its `length_key` is left out, or another is chosen."""
    columns, saved = table.read(wanted), table.saved_aligned
    key: LengthKey = table.saved_key
    pieces = _saved_pieces(table) if table.saved_chunked and "origin" in columns else Pieces()
    aligned: Aligned = None
    if length_key not in (None, key) or key not in (None, *columns):
        key = length_key
    elif isinstance(saved, dict):
        aligned = {name: saved[name] for name in columns if name in saved}
    elif isinstance(saved, list):
        aligned = tuple(name for name in saved if name in columns)
    return Opened(columns, key, aligned, pieces)


def _saved_pieces(table: TableReader) -> Pieces:
    """Several corpora may share the pieces of a row, but only one can hold its first piece."""
    corpora = {corpus.path: corpus for corpus in table.corpora}
    if len(corpora) > 1 and "start" in table.names:
        check_origins(map(_first_origins, corpora.values()))
    return Pieces(table.saved_chunked, object())


def _first_origins(corpus: Any) -> Any:
    origin, start = read_table(corpus, ["origin", "start"]).values()
    return origin.take(np.flatnonzero(start[:] == 0))
