"""`DataSet.truncate`: the columns that have an entry for each token, cut together."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.classic.contents import all_in_memory
from fastbatch.dataset.table import Table, columns_of
from fastbatch.tables.columns import Column, Numbers, Objects
from fastbatch.tables.kinds import Kind
from fastbatch.tables.schema import Schema


def truncate_columns(
    table: Table, ds: Any, max_length: int, keep: Literal["start", "end"]
) -> tuple[dict[str, Any], str, dict[str, bool]]:
    """The data of a set with its long rows cut, its `length_key`, and which columns were cut."""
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
    if packs := schema.token_columns(key, labels=False, masks=False).pack_lengths:
        cut[packs] = _CutPackLengths(packs, schema.lists(packs), max_length, keep == "end")
    data = {}
    for stored, column in whole.data.items():
        # Paths would lead to the whole rows again, so what they led to takes their place.
        name = stored.removeprefix("*")
        data[name if name in cut else stored] = cut.get(name, column)
    return data, key, {name: name in aligned for name in schema.names}


class _CutPackLengths(Objects):
    """The lengths of the sequences in each stored pack once it is cut, worked out when read."""

    is_in_arrays = True

    def __init__(self, name: str, whole: Column, max_length: int, keep_end: bool) -> None:
        super().__init__(name, len(whole), self._read_cut, Kind(np.dtype(np.int64), 1))
        self._whole, self.nulls = whole, whole.nulls
        self._max_length, self._keep_end = max_length, keep_end

    def take(self, rows: Int64Array) -> Any:
        return self._cut(rows)

    def lengths(self, rows: Int64Array) -> Int64Array:
        return self._cut(rows).lengths

    def convert(self, rows: Int64Array, dtype: np.dtype[Any]) -> Numbers:
        return Numbers.of_rows(self._cut(rows)).converted(np.arange(len(rows)), dtype, rows)

    def _read_cut(self, rows: Int64Array) -> list[Any]:
        is_null = np.isin(rows, self.nulls)
        cut = iter(self._cut(rows[~is_null]))
        return [None if null else next(cut) for null in is_null]

    def _cut(self, rows: Int64Array) -> Ragged:
        packs = np.arange(len(rows))
        (bounds,), lengths = self._whole.convert(rows, self.kind.dtype).nest(packs)
        tokens, owners = offsets_from_lengths(lengths), np.repeat(packs, np.diff(bounds))
        if self._keep_end:
            outside = tokens[bounds[1:]][owners] - tokens[1:]
        else:
            outside = tokens[:-1] - tokens[bounds[:-1]][owners]
        kept = np.minimum(lengths, self._max_length - outside)
        counts = np.bincount(owners[kept > 0], minlength=len(packs))
        return Ragged.from_lengths(kept[kept > 0], counts)
