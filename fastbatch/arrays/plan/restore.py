"""`Plan.restore`: results that came in a plan's order, put back in row order."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Set
from typing import Any

import numpy as np

from fastbatch._core import sorted_order
from fastbatch.arrays.arguments import as_int
from fastbatch.arrays.order import MAX_ROWS
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.casting import fill_item, native
from fastbatch.arrays.ragged.conversion import table_from_rows
from fastbatch.arrays.types import Int64Array


def restore_order(
    outputs: Any, indices: Int64Array, batches: int, size: int | None, fill: Any
) -> Any:
    """`outputs`, one for each of a plan's `indices`, by ascending row number."""
    if size is not None:
        size = as_int(size, "size", 0, MAX_ROWS)
        if (last := indices.max(initial=-1)) >= size:
            raise ValueError(f"the plan has row {last}, which is out of range for size={size}")
    elif fill is not None:
        raise TypeError("fill needs size, the count of all rows, to show which are missing")
    if isinstance(outputs, (str, bytes, Mapping, Set)) or not hasattr(outputs, "__iter__"):
        raise TypeError(f"outputs must be an array or a list, not {type(outputs).__name__}")
    if not isinstance(outputs, Ragged) and not getattr(outputs, "shape", ()):
        outputs = list(outputs)
    if len(outputs) != len(indices):
        way_out = "; join the batches' outputs first, as np.concatenate or list.extend does"
        raise ValueError(
            f"outputs must have one entry for each of the plan's {len(indices)} rows, but "
            f"has {len(outputs)}{way_out if len(outputs) == batches else ''}"
        )
    positions = _first_positions(indices)
    if size is None or size == len(positions):
        return _take(outputs, positions)
    return _spread(_take(outputs, positions), indices[positions], size, fill)


def _take(outputs: Any, positions: Int64Array) -> Any:
    if isinstance(outputs, list):
        return list(map(outputs.__getitem__, positions.tolist()))
    if isinstance(outputs, Ragged) or hasattr(outputs, "iloc"):
        return outputs.take(positions)
    return outputs[positions]


def _spread(outputs: Any, rows: Int64Array, size: int, fill: Any) -> Any:
    """`size` entries: `outputs` at `rows`, and `fill` at the others."""
    if hasattr(outputs, "iloc"):
        filler = {} if fill is None else {"fill_value": fill}
        return outputs.set_axis(rows).reindex(range(size), **filler)
    positions = np.full(size, len(rows))
    positions[rows] = np.arange(len(rows))
    return _take(_with_fill(outputs, fill, size - len(rows)), positions)


def _with_fill(outputs: Any, fill: Any, missing: int) -> Any:
    """`outputs`, and then `fill` as one more entry."""
    if isinstance(outputs, list):
        return [*outputs, fill]
    if isinstance(outputs, Ragged):
        row = np.empty((0, *outputs.step_shape), outputs.dtype) if fill is None else fill
        last = table_from_rows([row], outputs.dtype, name="fill")
        return Ragged.concatenate([outputs, last])
    shape = (1, *outputs.shape[1:])
    if isinstance(outputs, np.ndarray) and outputs.dtype.hasobject:
        entry = np.empty(shape, outputs.dtype)
        entry.fill(fill)
        return np.concatenate([outputs, entry])
    if fill is None:
        raise ValueError(f"{missing} of the rows have no output; pass fill=, such as -1 or NaN")
    if hasattr(outputs, "new_full"):
        if not (outputs.is_floating_point() or outputs.is_complex()):  # PyTorch would wrap or cut
            fill_item(fill, outputs.new_empty(0).cpu().numpy().dtype)
        return sys.modules["torch"].cat([outputs, outputs.new_full(shape, fill)])
    values = np.asarray(outputs)
    item = np.frombuffer(fill_item(fill, native(values.dtype)), native(values.dtype))
    return np.concatenate([values, np.broadcast_to(item, shape)])


def _first_positions(indices: Int64Array) -> Int64Array:
    if indices.min(initial=0) < 0:
        raise ValueError(
            f"the plan has row {indices.min()}, whose place depends on how many rows there are; "
            "restore needs row numbers from 0"
        )
    positions = sorted_order(indices, False, None)
    first: Int64Array = positions[np.diff(indices[positions], prepend=-1) != 0]
    return first
