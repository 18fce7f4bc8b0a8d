"""`Keys`: what `together`, `within` and `distinct` know of each row."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import as_batches, number_keys
from fastbatch.arrays.arguments import as_int64
from fastbatch.arrays.types import Int64Array


class Keys(NamedTuple):
    """Keys as numbers from 0, in order of first appearance, which is the same in every process.

    Attributes:
        option: The argument that gave them, as errors name it.
        numbers: One for each row, or `(n, k)` for `distinct`.
        values: The key that each number stands for.
    """

    option: str
    numbers: Int64Array
    values: Any

    @staticmethod
    def of(keys: Any, option: str, rows: int, several: bool = False) -> Keys:
        """From one integer for each of `rows`, or `several` for each."""
        is_table = several and np.ndim(keys) == 2
        given = np.asanyarray(keys).ravel() if is_table else keys
        is_hash = isinstance(given, np.ndarray) and given.dtype == np.uint64  # may pass 2**63 - 1
        flat = as_int64(given.view(np.int64) if is_hash else given, option)
        if (count := len(keys) if is_table else len(flat)) != rows:
            raise ValueError(f"{option} must have a key for each of {rows} rows, but has {count}")
        numbers, distinct = number_keys(flat)
        values = np.empty(distinct, np.uint64 if is_hash else np.int64)
        values.view(np.int64)[numbers] = flat
        return Keys(option, numbers.reshape(np.shape(keys)) if is_table else numbers, values)

    def name(self, number: int) -> str:
        """A key as the user knows it."""
        value = self.values[number]
        return f"key {value.tolist() if hasattr(value, 'tolist') else value!r} of {self.option}"

    def name_at(self, row: int) -> str:
        return self.name(self.numbers[row])

    def select(self, rows: Int64Array) -> Keys:
        return self._replace(numbers=self.numbers[rows])


def by_key(items: Int64Array, keys: Int64Array) -> tuple[Int64Array, Int64Array]:
    """The items with each key side by side, in order of first appearance, and their offsets.

    >>> [array.tolist() for array in by_key(np.arange(3), np.array([7, 5, 7]))]
    [[0, 2, 1], [0, 2, 3]]
    """
    return as_batches(items, *number_keys(keys))
