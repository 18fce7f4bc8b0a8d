"""Nested Python lists, read once into arrays, so that an epoch touches no Python object."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbatch._core import Walk, take_column
from fastbatch.arrays.ragged.conversion import values_of
from fastbatch.arrays.ragged.nest import Nest, NestTable
from fastbatch.arrays.types import Int64Array


class NestedRows:
    """`rows` as arrays of `dtype`. An object that many rows share, as a paragraph, is held once.

    Errors call row `i` `numbers[i]`.
    """

    def __init__(self, rows: list[Any], dtype: np.dtype[Any], numbers: Int64Array) -> None:
        addresses = np.fromiter(map(id, rows), np.uint64, len(rows))
        _, firsts, self._entries = np.unique(addresses, return_index=True, return_inverse=True)
        walk = Walk(take_column(rows, firsts, None), None, True, "row {}")
        self.depth = len(walk.offsets)
        self._table = NestTable([Nest(walk.offsets, values_of(walk, dtype, numbers[firsts]))])

    def take(self, rows: Int64Array) -> Nest:
        return self._table.take(self._entries[rows])
