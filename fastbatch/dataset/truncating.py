"""`DataSet.truncate`: the columns that have an entry for each token, cut together."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.views import closing_markers
from fastbatch.arrays.types import Int64Array
from fastbatch.classic.contents import Contents, all_in_memory
from fastbatch.dataset.table import Aligned, Table, columns_of
from fastbatch.tables.columns import Column, Cut, Numbers, Objects
from fastbatch.tables.kinds import Kind
from fastbatch.tables.schema import PACK_LENGTHS, POSITIONS, Schema, role_of


def truncate_columns(
    table: Table,
    ds: Any,
    max_length: int | Mapping[str, int],
    keep: Literal["start", "end"],
    keep_last: int | None,
) -> tuple[dict[str, Any], str | None, Aligned]:
    """The data of a set with its long rows cut, its `length_key`, and what is aligned with that."""
    check_choice(keep, "keep", ("start", "end"))
    limits = _limits(table.schema, max_length)
    if keep_last is not None:
        keep_last = as_int(keep_last, "keep_last", 0, min(limits.values()))
    whole, schema = whole_table(table, ds)
    main_key, aligned = schema.length_column, table.aligned
    owners: dict[str, tuple[str, Cut]] = {}
    columns: dict[str, Any] = {}
    for key, limit in limits.items():
        own = _schema_for(table, schema, key, limits)
        last = _closing_markers(own, key, keep) if keep_last is None else keep_last
        cut = Cut(limit, keep == "end", min(last, limit))
        names = columns_to_cut(table, own, key, "truncate")
        for name in names:
            other, other_cut = owners.setdefault(name, (key, cut))
            if other_cut != cut:
                raise ValueError(
                    f"column {name!r} goes with both {other!r} and {key!r}, which would be cut "
                    "differently; leave one of them out of max_length, or pass aligned= to "
                    "DataSet.open"
                )
            columns[name] = cut_column(name, schema.lists(name), cut)
        if main_key in names:
            aligned = found_aligned(table, names)
    if main_key not in owners and not isinstance(aligned, tuple):
        # Cut rows may be as long as the others by chance.
        aligned = (aligned or {}) | dict.fromkeys(owners if main_key else limits, False)
    data = {}
    for stored, column in whole.data.items():
        # Paths would lead to the whole rows again, so what they led to takes their place.
        name = stored.removeprefix("*")
        data[name if name in columns else stored] = columns.get(name, column)
    return data, main_key, aligned


def key_to_cut(schema: Schema, purpose: str) -> str:
    """The `length_key`, which must name a column of lists."""
    key = schema.required_key(purpose)
    if not (isinstance(key, str) and schema.holds_lists(key)):
        lists = list(filter(schema.holds_lists, schema.names))
        raise ValueError(
            f"{purpose} needs a length_key that names a column of lists, one of {lists}"
        )
    return key


def whole_table(table: Table, ds: Any) -> tuple[Contents, Schema]:
    """All rows of a set in memory, and their schema."""
    whole, schema = all_in_memory(ds), table.schema
    if table.contents.fetch is not None:
        columns = columns_of(whole, table.valid.all)
        schema = Schema(columns, schema.length_column, table.aligned).for_view(table.valid.all)
    return whole, schema


def columns_to_cut(table: Table, schema: Schema, key: str, purpose: str) -> list[str]:
    """The schema's `key`, the columns that are aligned with it, and the lengths of its packs."""
    names = [name for name in schema.names if schema.is_aligned(name, purpose)]
    for name in names:
        schema.check_lengths(name, key, table.valid.all())
    packs = schema.token_columns(key, labels=False, masks=False).pack_lengths
    return [*names, packs] if packs else names


def found_aligned(table: Table, names: list[str]) -> Aligned:
    """What a set is told once `names` are cut, since cut rows may be as long by chance."""
    names = [name for name in names if role_of(name) != PACK_LENGTHS]
    if isinstance(table.aligned, tuple):
        return tuple(names)
    return {name: name in names for name in table.schema.names}


def cut_column(name: str, column: Column, cut: Cut) -> Any:
    """One of the `columns_to_cut`, cut, as a set's `data` holds it."""
    if role_of(name) in (POSITIONS, PACK_LENGTHS):
        # The final tokens move up. A jump in their positions would look like a new sequence.
        cut = cut._replace(keep_last=0)
    if role_of(name) == PACK_LENGTHS:
        return _CutPackLengths(name, column, cut)
    return column.cut(cut).plain


def _limits(schema: Schema, max_length: int | Mapping[str, int]) -> dict[str, int]:
    """The most tokens of each column that the user names, or else of the `length_key`."""
    if not isinstance(max_length, Mapping):
        limit = as_int(max_length, "max_length", 1)
        return {key_to_cut(schema, "truncate"): limit}
    if not max_length:
        raise ValueError("max_length must name at least one column")
    limits = {}
    for name, limit in max_length.items():
        if not schema.holds_lists(schema.find(name)):
            raise ValueError(f"max_length names column {name!r}, whose rows are not lists")
        limits[schema.find(name)] = as_int(limit, f"max_length[{name!r}]", 1)
    return limits


def _schema_for(table: Table, schema: Schema, key: str, limits: Mapping[str, int]) -> Schema:
    """The schema with `key` as its `length_key`. The other columns in `limits` stand alone."""
    main_key, told = schema.length_key, table.aligned or {}
    if key == main_key and len(limits) == 1:
        return schema
    if isinstance(table.aligned, tuple):
        listed = set(map(schema.find, table.aligned))
        told = {name: name in listed for name in schema.names}
    # What a set was told is about its own length_key.
    if key == main_key or (isinstance(main_key, str) and told.get(key)):
        answers = told | {main_key: True}
    elif main_key is None:
        answers = {name: False for name, is_aligned in told.items() if not is_aligned}
    else:
        is_complete = isinstance(table.aligned, tuple)
        answers = {name: False for name, is_aligned in told.items() if is_aligned or is_complete}
    columns = {name: schema.column(name) for name in schema.names}
    return Schema(columns, key, dict.fromkeys(limits, False) | answers).for_view(table.valid.all)


def _closing_markers(schema: Schema, key: str, keep: str) -> int:
    """The default of `keep_last`: how many markers the tokenizer put at the end of each row."""
    column = schema.column(key)
    if keep == "end" or not isinstance(column, Numbers):
        return 0
    counts = sorted(closing_markers(column.values))
    if len(counts) > 1:
        raise ValueError(
            f"column {key!r} joins rows that are known to end with different numbers of markers "
            f"such as [SEP], {counts}; pass keep_last=, or truncate the parts before joining them"
        )
    return counts[0]


class _CutPackLengths(Objects):
    """The lengths of the sequences in each stored pack once it is cut, worked out when read."""

    is_in_arrays = True

    def __init__(self, name: str, whole: Column, cut: Cut) -> None:
        super().__init__(name, len(whole), self._read_cut, Kind(np.dtype(np.int64), 1))
        self._whole, self.nulls = whole, whole.nulls
        self._kept = cut

    def take(self, rows: Int64Array) -> Any:
        return self._cut(rows)

    def lengths(self, rows: Int64Array) -> Int64Array:
        return self._cut(rows).lengths

    def convert(self, rows: Int64Array, dtype: np.dtype[Any]) -> Numbers:
        return Numbers.of_rows(self._cut(rows)).convert(None, dtype, rows)

    def _read_cut(self, rows: Int64Array) -> list[Any]:
        is_null = np.isin(rows, self.nulls)
        cut = iter(self._cut(rows[~is_null]))
        return [None if null else next(cut) for null in is_null]

    def _cut(self, rows: Int64Array) -> Ragged:
        packs = np.arange(len(rows))
        (bounds,), lengths = self._whole.convert(rows, self.kind.dtype).nest()
        tokens, owners = offsets_from_lengths(lengths), np.repeat(packs, np.diff(bounds))
        starts, stops = self._kept.for_rows(rows).runs(np.diff(tokens[bounds]))
        # Where each sequence lies in its pack, and how much of that the pack's two runs hold.
        first = (tokens[:-1] - tokens[bounds[:-1]][owners])[:, None]
        held = np.minimum(first + lengths[:, None].astype(np.int64), stops[owners])
        kept = np.maximum(held - np.maximum(first, starts[owners]), 0).sum(axis=1)
        counts = np.bincount(owners[kept > 0], minlength=len(packs))
        return Ragged.from_lengths(kept[kept > 0], counts)
