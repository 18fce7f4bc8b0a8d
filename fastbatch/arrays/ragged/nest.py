"""Lists within lists, held as offsets for each level and the values end to end."""

from __future__ import annotations

from typing import Any, NamedTuple

from fastbatch._core import RowTable
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.types import Array, Int64Array


class Nest(NamedTuple):
    """`offsets[k]` says where each list of level k starts: in the next level, or in `values`."""

    offsets: list[Int64Array]
    values: Array

    def table(self) -> RowTable:
        """The table of a nest of one level."""
        return RowTable((self.values,), self.offsets, self.values.dtype, self.values.shape[1:])


def outer_row_holding(levels: list[Int64Array], positions: Any, numbers: Int64Array | None) -> Any:
    """`row_holding` through all `levels` of offsets, last to first. Row `i` is `numbers[i]`."""
    for offsets in reversed(levels):
        positions = row_holding(offsets, positions)
    return positions if numbers is None else numbers[positions]
