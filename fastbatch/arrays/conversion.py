"""Rows as users hold them, turned into the table that kernels read."""

from typing import Any

import numpy as np

from fastbatch._core.integers import offsets_from_lengths
from fastbatch._core.rows import RowTable


def table_from_rows(rows: Any, dtype: "np.dtype[Any] | None") -> RowTable:
    """The table of a `RowTable`, an array or a sequence of rows, borrowed where it can be."""
    if isinstance(rows, RowTable):
        if dtype is None or dtype == rows.dtype:
            return rows
        rows = [rows.row(i) for i in range(len(rows))]
    arrays = [np.asarray(row, dtype) for row in rows]
    filled = [array for array in arrays if len(array)] or [np.empty(0, dtype or np.int64)]
    first = filled[0]
    if all(isinstance(row, np.ndarray) and row.dtype == first.dtype for row in rows):
        return RowTable(arrays, None, first.dtype.newbyteorder("="), first.shape[1:])
    values = np.concatenate(filled)
    offsets = offsets_from_lengths(np.array([len(array) for array in arrays], np.int64))
    return RowTable([values], [offsets], values.dtype, values.shape[1:])
