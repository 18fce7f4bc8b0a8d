"""`DataSet.chunk`: a row for each piece of a long row."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any, NamedTuple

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


class Pieces(NamedTuple):
    """What a set knows if its rows of one `origin` are the pieces of one row.

    Attributes:
        differing: The columns in which those pieces differ. Empty if its rows are no pieces.
        source: Equal for two sets only if an `origin` stands for the same row in both.
    """

    differing: tuple[str, ...] = ()
    source: Any = None


def chunk_columns(
    table: Table, ds: Any, size: int, overlap: int
) -> tuple[dict[str, Any], str, Aligned, Pieces]:
    """The pieces of a set's valid rows, their `length_key`, and what is aligned with that."""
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
    source = table.schema.identity, zlib.crc32(valid.data)
    return data, key, found_aligned(table, names), Pieces(tuple(differing), source)


def joined_pieces(left: Any, right: Any, joined: Any) -> Pieces:
    """The `Pieces` of `joined`, which is the sum of two sets."""
    if right._pieces.differing and "origin" in right.data and "origin" not in joined.data:
        raise ValueError(
            "cannot add the sets: the right one holds pieces from chunk, and without their "
            "'origin' a split would part them; add the sets first, and then call chunk"
        )
    differing = tuple(dict.fromkeys(left._pieces.differing + right._pieces.differing))
    chunked = [ds for ds in (left, right) if ds._pieces.differing and ds.num_examples]
    sources = {ds._pieces.source for ds in chunked}
    if len(sources) == 1:
        return Pieces(differing, sources.pop())
    if sources and "origin" in joined.data:
        check_origins(ds.column("origin") for ds in chunked)
    return Pieces(differing, object())


def check_origins(of_each_set: Iterable[Any]) -> None:
    """Refuses to join the pieces of different sets if an `origin` is in more than one."""
    numbers, counts = np.unique(np.concatenate([*map(np.unique, of_each_set)]), return_counts=True)
    if (counts > 1).any():
        raise ValueError(
            f"cannot join pieces that were chunked apart: origin {numbers[counts > 1][0]} would "
            "stand for two rows; join the whole rows first, as in (a + b).chunk(size)"
        )
