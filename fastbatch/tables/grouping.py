"""The rows of a long table, grouped by key and ordered by time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.order import argsort
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.system.extras import require

pa = require("pyarrow", "corpus")
pc = require("pyarrow.compute", "corpus")


class RowGroups(NamedTuple):
    """Group g is the rows `order[offsets[g]:offsets[g + 1]]`.

    `order` is None if the rows are grouped as they are stored.
    """

    order: Int64Array | None
    offsets: Int64Array

    def stored_rows(self, positions: Any) -> Any:
        """The table's row at each of those positions among the grouped rows."""
        return positions if self.order is None else self.order[positions]


def group_rows(keys: Mapping[Any, Any], times: Array | None, row_count: int) -> RowGroups:
    """A group for each distinct combination of `keys`, in their sorted order.

    `keys` has Arrow arrays of plain values without nulls, by the names of their columns. Within a
    group the rows follow `times`, and where those tie or are None, they stay as they are stored.
    """
    ranks = [_ranks_of(key, name) for name, key in keys.items()]
    order = None if times is None else np.argsort(times, kind="stable")
    for rank in reversed(ranks):
        order = argsort(rank) if order is None else order[argsort(rank[order])]
    if order is None:
        return RowGroups(None, np.array([0, row_count], np.int64))
    starts_group = np.zeros(row_count, bool)
    starts_group[:1] = True
    for rank in ranks:
        in_order = rank[order]
        starts_group[1:] |= in_order[1:] != in_order[:-1]
    is_reordered = (order[1:] < order[:-1]).any()
    offsets = np.append(np.flatnonzero(starts_group), row_count)
    return RowGroups(order if is_reordered else None, offsets)


def _ranks_of(key: Any, name: Any) -> Array:
    """The rank of each row's value among the distinct values."""
    try:
        if isinstance(key.type, pa.BaseExtensionType):  # such as pandas' Period
            key = key.cast(key.type.storage_type)
        if pa.types.is_floating(key.type):
            key = pc.add(key, 0.0)  # -0.0 is 0.0
        distinct = key.unique()
        ranks: Array = pc.index_in(key, distinct.take(pc.sort_indices(distinct))).to_numpy()
    except pa.ArrowException:
        raise TypeError(f"by column {name!r} holds {key.type}, which cannot be sorted") from None
    return ranks
