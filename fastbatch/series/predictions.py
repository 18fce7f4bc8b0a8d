"""Predictions for windows as a long table, which joins the table that the windows came from."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from fastbatch.arrays.ragged.casting import native
from fastbatch.arrays.ragged.conversion import as_array
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.series.batches import window_layout
from fastbatch.series.index import WindowIndex
from fastbatch.series.runs import positions_of
from fastbatch.system.extras import require

pa = require("pyarrow", "corpus")


def prediction_table(index: WindowIndex, predictions: Any) -> Any:
    """A row for each step ahead of each window."""
    geometry, table = index.geometry, index.data.table
    series, first_steps = positions_of(index.runs, geometry.stride)
    windows = range(len(series))
    labels = index.data.parts.get("y")
    is_labelled = labels is not None and labels.is_per_series
    size, lead = (1, 0) if is_labelled else (geometry.target_size, geometry.lead)
    predicted = _as_column(_by_step(predictions, len(windows), size), None)
    if "y" in index.parts:
        batch = window_layout(index, {"y": index.parts["y"]}, is_named=True).take(windows)
        y, mask = batch["y"], batch.get("y_mask")
        mask = None if mask is None else _by_step(mask, len(y), size)
        actual = _as_column(_by_step(y, len(y), size), mask)
    else:
        actual = pa.nulls(len(predicted), predicted.type)

    series, origins = (
        np.repeat(series, size),
        np.repeat(first_steps + geometry.input_span - 1, size),
    )
    ahead = np.tile(np.arange(lead, lead + size), len(windows))
    keys = {"series": pa.array(series)}
    if table is not None:
        keys = {str(name): key.take(series) for name, key in table.keys.items()}
    has_times = index.data.timeline.times is not None
    time = "step" if not has_times else str(table.time) if table else "time"

    def unused(name: str) -> str:
        """The table's columns keep their names, so that it can be joined by them."""
        while name in keys or (has_times and name == time):
            name = f"forecast_{name}"
        return name

    return pa.table(
        {
            **keys,
            unused("origin"): _times(index, series, origins),
            time if has_times else unused(time): _times(index, series, origins + ahead),
            unused("ahead"): ahead,
            unused("prediction"): predicted,
            unused("actual"): actual,
        }
    )


def _by_step(values: Any, count: int, size: int) -> Array:
    """`values` with a line for each step ahead of each of `count` windows."""
    is_text = isinstance(values, list) and values and all(isinstance(v, str) for v in values)
    array = np.array(values) if is_text else as_array(values, "predictions")
    if array.dtype.kind not in "biufU":
        raise TypeError(f"predictions must be real numbers or text, not {array.dtype}")
    if len(array) != count or (size > 1 and array.shape[1:2] != (size,)):
        shape = f"({count}, {size}, ...)" if size > 1 else f"({count}, ...)"
        raise ValueError(
            f"predictions must have shape {shape}, not {array.shape}: one for each window, in "
            "order. For some of the windows, pass their indices"
        )
    width = int(np.prod(array.shape[2 if size > 1 else 1 :]))
    if not width:
        raise ValueError(f"predictions must have a value for each step, not shape {array.shape}")
    return array.astype(native(array.dtype), copy=False).reshape(count * size, width)


def _as_column(values: Array, mask: Array | None) -> Any:
    """One value for each line, or a list if it has several."""
    flat = pa.array(values.ravel(), mask=None if mask is None else ~mask.ravel())
    width = values.shape[1]
    return flat if width == 1 else pa.FixedSizeListArray.from_arrays(flat, width)


def _times(index: WindowIndex, series: Int64Array, steps: Int64Array) -> Any:
    timeline, table = index.data.timeline, index.data.table
    if timeline.times is None:
        return pa.array(steps)
    times, is_known = timeline.times_at(series, steps)
    if (~is_known & (steps >= 0)).any():
        warnings.warn(
            "times past the end of a series are null: to compute them, the windows need the exact "
            'step between times, such as step="1h" or "MS"',
            stacklevel=4,
        )
    if times.dtype.kind in "Mm":
        times = times.astype(_arrow_unit(times.dtype))
    column = pa.array(times, mask=~is_known)
    if table is not None:
        return column.cast(table.time_type)
    if not any(timeline.zones):
        return column
    zone = timeline.zones[0] if len(timeline.zones) == 1 else "UTC"
    return column.cast(pa.timestamp(column.type.unit, zone))


def _arrow_unit(dtype: np.dtype[Any]) -> str:
    """Arrow has dates, and seconds to nanoseconds."""
    unit = np.datetime_data(dtype)[0]
    if dtype.kind == "M" and unit in "YMWD":
        return "M8[D]"
    return f"{dtype.kind}8[{'s' if unit in 'YMWDhm' else unit}]"
