"""`DataSet.chunk`: a row for each piece of a long row."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbatch.arrays.arguments import as_int, counted_from_start
from fastbatch.arrays.ragged.views import find_pieces
from fastbatch.dataset.table import Aligned, Table
from fastbatch.dataset.truncating import (
    columns_to_cut,
    cut_column,
    found_aligned,
    key_to_cut,
    whole_table,
)
from fastbatch.tables.columns import Cut


def chunk_columns(
    table: Table, ds: Any, size: int, overlap: int
) -> tuple[dict[str, Any], str, Aligned, tuple[str, ...]]:
    """The pieces of a set's valid rows.

    It gives their data, its `length_key`, what is aligned with that, and the columns in which the
    pieces of one row differ.
    """
    size = as_int(size, "size", 1)
    overlap = as_int(overlap, "overlap", 0, size - 1)
    for name in ("origin", "start"):
        if name in table.schema:
            raise ValueError(f"chunk adds a column {name!r}, but the set has one; rename that")
    key = key_to_cut(table.schema, "chunk")
    _, schema = whole_table(table, ds)
    names = columns_to_cut(table, schema, key, "chunk")
    valid = counted_from_start(table.valid.array(), len(schema.column(key)), "valid row")
    origin, starts = find_pieces(schema.lengths(key, valid), size, overlap)
    rows, cut = valid[origin], Cut(size, starts=starts)
    data = {}
    for name in schema.names:
        column = schema.column(name)
        if name in names:
            data[name] = cut_column(name, schema.lists(name).select(rows), cut)
        elif isinstance(column.plain, np.ndarray) and column.plain.ndim == 1:
            data[name] = column.plain[rows]  # no larger than the row numbers of a view
        else:
            data[name] = column.select(rows).plain
    # The views trust their `starts`, so the user gets an array of their own.
    data |= {"origin": origin, "start": starts.copy()}
    differing = [*names, "start"]
    if (valid[1:] <= valid[:-1]).any() and len(np.unique(valid)) < len(valid):
        differing.append("origin")  # a repeated row has one for each of its positions
    return data, key, found_aligned(table, names), tuple(differing)
