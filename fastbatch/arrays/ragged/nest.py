"""Lists within lists, held as offsets for each level and the values end to end."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import RowTable, offsets_from_lengths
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


class NestTable:
    """The rows of `nests` end to end, from which any can be gathered. It borrows their values."""

    def __init__(self, nests: Sequence[Nest]) -> None:
        self._lengths = np.concatenate([np.diff(nest.offsets[0]) for nest in nests])
        # For each level under the first, a table of the lengths of each row's lists there.
        self._levels = []
        bounds = [nest.offsets[0] for nest in nests]
        for level in range(1, len(nests[0].offsets)):
            lengths = [np.diff(nest.offsets[level]) for nest in nests]
            self._levels.append(RowTable(lengths, bounds, lengths[0].dtype, ()))
            bounds = [nest.offsets[level][own] for nest, own in zip(nests, bounds)]
        values = [nest.values for nest in nests]
        self._values = RowTable(values, bounds, values[0].dtype, values[0].shape[1:])

    def take(self, rows: Int64Array) -> Nest:
        """A copy of those rows."""
        lengths = [self._lengths[rows], *(level.take(rows)[0] for level in self._levels)]
        return Nest(list(map(offsets_from_lengths, lengths)), self._values.take(rows)[0])
