"""`DataSet.truncate`: the columns that have an entry for each token, cut together."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.ragged import Ragged
from fastbatch.classic.contents import all_in_memory
from fastbatch.dataset.table import Table, columns_of
from fastbatch.tables.columns import Column
from fastbatch.tables.schema import PACK_LENGTHS, Schema


def truncate_columns(
    table: Table, ds: Any, max_length: int, keep: Literal["start", "end"]
) -> tuple[dict[str, Any], str, tuple[str, ...]]:
    """The data of a set with its long rows cut, its `length_key`, and the columns that were cut."""
    max_length = as_int(max_length, "max_length", 1)
    check_choice(keep, "keep", ("start", "end"))
    schema = table.schema
    key = schema.required_key("truncate")
    if not (isinstance(key, str) and schema.holds_lists(key)):
        lists = list(filter(schema.holds_lists, schema.names))
        raise ValueError(
            f"truncate needs a length_key that names a column of lists, one of {lists}"
        )
    aligned = tuple(name for name in schema.names if schema.is_aligned(name, "truncate"))
    whole = all_in_memory(ds)
    if table.contents.fetch is not None:
        schema = Schema(columns_of(whole, table.valid.all), key).for_view(table.valid.all)
    cut: dict[str, Any] = {}
    for name in aligned:
        schema.check_lengths(name, key, table.valid.all())
        cut[name] = schema.lists(name).truncate(max_length, keep == "end").plain
    for name in schema.beside(key, PACK_LENGTHS):
        cut[name] = _cut_pack_lengths(schema.lists(name), max_length, keep == "end")
    data = {}
    for stored, column in whole.data.items():
        # Paths would lead to the whole rows again, so what they led to takes their place.
        name = stored.removeprefix("*")
        data[name if name in cut else stored] = cut.get(name, column)
    return data, key, aligned


def _cut_pack_lengths(column: Column, max_length: int, keep_end: bool) -> Ragged:
    """The lengths of the sequences in each stored pack, once the pack is cut."""
    rows = np.arange(len(column))
    (bounds,), lengths = column.convert(rows, np.dtype(np.int64)).nest(rows)
    tokens, owners = offsets_from_lengths(lengths), np.repeat(rows, np.diff(bounds))
    if keep_end:
        outside = tokens[bounds[1:]][owners] - tokens[1:]
    else:
        outside = tokens[:-1] - tokens[bounds[:-1]][owners]
    kept = np.minimum(lengths, max_length - outside)
    return Ragged.from_lengths(kept[kept > 0], np.bincount(owners[kept > 0], minlength=len(rows)))
