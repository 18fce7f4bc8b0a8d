"""Columns that stay in Arrow's memory or on disk, and are read a batch at a time."""

from __future__ import annotations

import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastbatch._core import take_column
from fastbatch.arrays.arguments import as_position, counted_from_start
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.ragged.arrow import nest_table_from_arrow
from fastbatch.arrays.ragged.casting import cast
from fastbatch.arrays.ragged.nest import Nest, NestTable
from fastbatch.arrays.types import Int64Array
from fastbatch.dataset.kinds import Kind

_AS_PYTHON = operator.methodcaller("as_py")


class BorrowedColumn(ABC):
    """A column that knows its kind without being read."""

    kind: Kind

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Int64Array) -> Any:
        """Those rows: an array of single numbers, and else a list."""

    def __getitem__(self, row: int) -> Any:
        return self.take(np.array([as_position(row, len(self), "row")]))[0]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self):,} rows)"


class ArrowColumn(BorrowedColumn):
    """Text, other objects or nested lists in a chunked array: its rows `order`, or all."""

    def __init__(self, array: Any, order: Int64Array | None, kind: Kind) -> None:
        self.array, self.order, self.kind = array, order, kind

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowColumn, (self.array, self.order, self.kind)  # without what is cached

    def __len__(self) -> int:
        return len(self.array if self.order is None else self.order)

    def take(self, rows: Int64Array) -> list[Any]:
        # Arrow's own `take` would first join the chunks of the whole column.
        return list(map(_AS_PYTHON, map(self.array.__getitem__, self.stored(rows).tolist())))

    def stored(self, rows: Int64Array) -> Int64Array:
        """Where those rows are in `array`."""
        return rows if self.order is None else self.order[rows]

    def lengths(self, rows: Int64Array) -> Int64Array:
        """The lengths of those rows, which must be lists."""
        return self._lengths[self.stored(rows)]

    def take_nest(self, rows: Int64Array) -> Nest:
        """Those rows, which must be nested lists of numbers, as arrays."""
        return self._nests.take(self.stored(rows))

    @functools.cached_property
    def _nests(self) -> NestTable:
        return nest_table_from_arrow(self.array, self.kind.depth)

    @functools.cached_property
    def _lengths(self) -> Int64Array:
        from pyarrow import compute

        return np.asarray(compute.list_value_length(self.array).fill_null(0), np.int64)


class LazyObjects(BorrowedColumn):
    """Objects that `rows[i]` makes when asked, as a `datasets` column decodes images."""

    kind = Kind()

    def __init__(self, rows: Any, key: str) -> None:
        self._rows, self._key = rows, key

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: Int64Array) -> list[Any]:
        return take_column(self._rows, rows, self._key)


class KeptColumn(BorrowedColumn):
    """The numbers or strings that `prepare` kept, of one corpus or of several end to end.

    Integers come as int64, since arithmetic on the narrow type that they are stored in would wrap.
    """

    def __init__(self, parts: Sequence[Any]) -> None:
        self._parts = parts
        self._starts = np.cumsum([0, *map(len, parts)])
        dtypes = {part.dtype for part in parts}
        if len({dtype.hasobject for dtype in dtypes}) > 1:
            raise TypeError("it holds text in one corpus and numbers in another")
        dtype = np.result_type(*dtypes)
        if dtype.kind in "iu" and np.can_cast(dtype, np.int64):
            dtype = np.dtype(np.int64)
        self.kind = Kind(None if dtype.hasobject else dtype)

    def __len__(self) -> int:
        return int(self._starts[-1])

    def take(self, rows: Int64Array) -> Any:
        if len(self._parts) == 1:
            return self._take_from(0, rows)
        rows = counted_from_start(rows, len(self))
        owners = row_holding(self._starts, rows)
        taken = np.empty(len(rows), self.kind.dtype or object)
        for owner in np.unique(owners).tolist():
            own = owners == owner
            taken[own] = self._take_from(owner, rows[own])
        return taken.tolist() if self.kind.dtype is None else taken

    def _take_from(self, part: int, rows: Int64Array) -> Any:
        values, dtype = self._parts[part].take(rows - self._starts[part]), self.kind.dtype
        return values if dtype is None else cast(values, dtype, lambda at: f"row {rows[at]}")
