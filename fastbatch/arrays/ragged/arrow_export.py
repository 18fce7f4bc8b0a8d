"""Rows as Arrow lists that share their values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fastbatch._core import RowTable, check_offsets
from fastbatch.arrays.ragged.arrow import is_cheaper_to_copy
from fastbatch.arrays.ragged.views import on_blocks
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.system.extras import require

# The bytes that Arrow's description of one chunk takes.
_CHUNK_BYTES = 2048


def table_to_arrow(table: RowTable, type: Any = None) -> Any:
    """A large-list array, chunked if the rows lie on several memory blocks, cast to `type`."""
    pa = require("pyarrow", "corpus")
    if table.dtype.kind not in "biufmM":
        raise TypeError(f"Arrow lists are made of numbers, bools or times, not of {table.dtype}")
    plain = on_blocks(table)
    blocks = [] if plain is None else list(zip(plain.values, plain.offsets))
    if not blocks or is_cheaper_to_copy(table, None, len(blocks), _CHUNK_BYTES):
        blocks = [table.take()]
    chunks = [_write_block(pa, values, offsets, table.step_shape) for values, offsets in blocks]
    array = chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks)
    return array if type is None else array.cast(type)


def _write_block(
    pa: Any, values: Array, offsets: Int64Array | None, step_shape: tuple[int, ...]
) -> Any:
    if offsets is None:
        rows, length = (1, len(values)) if values.ndim == len(step_shape) + 1 else values.shape[:2]
        offsets = np.arange(rows + 1, dtype=np.int64) * length
        values = values.reshape(rows * length, *step_shape)
    else:
        # Arrow follows offsets without checking them, so it gets a checked copy.
        offsets = offsets.copy()
        check_offsets(offsets, len(values), "row", "values")
        values = values[offsets[0] : offsets[-1]]
        offsets -= offsets[0]
    items = pa.array(np.require(values, requirements=["C", "A"]).reshape(-1))
    for axis in range(len(step_shape), 0, -1):
        kind = pa.list_(items.type, values.shape[axis])
        items = pa.Array.from_buffers(
            kind, math.prod(values.shape[:axis]), [None], children=[items]
        )
    return pa.LargeListArray.from_arrays(offsets, items)
