"""Lists within lists, held as offsets for each level and the values end to end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from fastbatch._core import RowTable, offsets_from_lengths
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.types import Array, Int64Array


class Nest(NamedTuple):
    """`offsets[k]` says where each list of level k starts: in the next level, or in `values`."""

    offsets: list[Int64Array]
    values: Array

    @staticmethod
    def of_rows(numbers: Any, levels: Sequence[Any], rows: Int64Array) -> Nest:
        """A copy of some rows of `Ragged`s: one of numbers, and one of lengths per inner level."""
        values, bounds = numbers._table.take(rows)
        if not levels:
            return Nest([bounds], values)
        taken = [level._table.take(rows) for level in levels]
        return Nest([taken[0][1], *(offsets_from_lengths(sizes) for sizes, _ in taken)], values)

    def tolist(self) -> list[Any]:
        items: list[Any] = self.values.tolist()
        for offsets in reversed(self.offsets):
            bounds = offsets.tolist()
            items = list(map(items.__getitem__, map(slice, bounds, bounds[1:])))
        return items

    def table(self) -> RowTable:
        """The table of a nest of one level."""
        return RowTable((self.values,), self.offsets, self.values.dtype, self.values.shape[1:])


def outer_row_holding(levels: list[Int64Array], positions: Any, numbers: Int64Array | None) -> Any:
    """`row_holding` through all `levels` of offsets, last to first. Row `i` is `numbers[i]`."""
    for offsets in reversed(levels):
        positions = row_holding(offsets, positions)
    return positions if numbers is None else numbers[positions]
