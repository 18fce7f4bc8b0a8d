"""Describes a batch of windows to the compiled layout that writes it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastbatch._core import WindowLayout, WindowPart
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.casting import cast, fill_item
from fastbatch.arrays.types import Array
from fastbatch.series.data import Part, SeriesData
from fastbatch.series.index import WindowIndex


def window_layout(
    index: WindowIndex, parts: dict[str, Part], *, is_named: bool = False
) -> WindowLayout:
    """The layout of `parts`. With masks or covariates, a batch is a dict whatever `is_named` is."""
    data, runs = index.data, index.runs
    is_masked = data.masks_missing or index.geometry.min_size is not None
    _fill_of(data, "x")  # a bad fill is an error even where nothing is filled
    return WindowLayout(
        [_window_part(index, name, part, is_masked) for name, part in parts.items()],
        index.geometry.stride,
        runs.series,
        runs.start,
        index.counts,
        first_row=None if is_masked else data.timeline.rows_of(runs).start,
        pieces=_pieces_of(data) if is_masked else None,
        checked_cast=_checked_cast,
        is_named=is_named or is_masked or not parts.keys() <= {"x", "y"},
    )


def layout_with_series(index: WindowIndex, name: str) -> WindowLayout:
    """The layout of a batch that also has the number of each window's series, under `name`."""
    if not isinstance(name, str):
        raise TypeError(f'index must be a name, such as "series", not {type(name).__name__}')
    if name in ("x", "y", "future", "static", "x_mask", "y_mask"):
        raise ValueError(f"index={name!r} is the name of another array; choose another")
    numbers = np.arange(len(index.start) + 1, dtype=np.int64)
    series = Part(Ragged(numbers[:-1], numbers), numbers.dtype, is_per_series=True, present=None)
    return window_layout(index, index.parts | {name: series})


def _window_part(index: WindowIndex, name: str, part: Part, is_masked: bool) -> WindowPart:
    geometry, masks_missing = index.geometry, index.data.masks_missing
    steps: tuple[int | None, int | None, int] = geometry.target_offset, geometry.horizon, 1
    if part.is_per_series:
        steps = None, None, 1
    elif name == "x":
        steps = 0, geometry.size, geometry.dilation
    # With `min_size` alone, only the steps before a series have no value.
    may_begin_early = not part.is_per_series and geometry.target_offset < geometry.padding
    if not (masks_missing or (is_masked and (name == "x" or may_begin_early))):
        return WindowPart(name, part.rows, steps, part.dtype)
    # A series' entry lacks a value only as NaN, so the dtype of codes need not hold the fill.
    needs_fill = not part.is_per_series or part.rows.dtype.kind == "f"
    return WindowPart(
        name,
        part.rows,
        steps,
        part.dtype,
        fill=_fill_of(index.data, name) if needs_fill else None,
        mask_name=f"{name}_mask" if name in ("x", "y") else None,
        present=part.present if masks_missing else None,
        fills_nan=masks_missing,
    )


def _pieces_of(data: SeriesData) -> tuple[Array, ...]:
    """The runs of steps that have rows, as csrc/masked_windows.h describes them."""
    valid, timeline = data.valid, data.timeline
    first_piece = np.searchsorted(valid.series, np.arange(len(timeline.lengths) + 1))
    return first_piece, valid.start, valid.stop, timeline.rows_of(valid).start


def _fill_of(data: SeriesData, name: str) -> bytes:
    fill = data.fill.get(name, 0) if isinstance(data.fill, Mapping) else data.fill
    try:
        return fill_item(fill, data.parts[name].dtype)
    except ValueError as error:
        raise ValueError(f"for {name}, {error}. fill may be a dict with a value for each") from None


def _checked_cast(values: Array, dtype: np.dtype[Any], name: str, windows: Array) -> Array:
    return cast(values, dtype, lambda at: f"{name} of window {windows[at // values[0].size]}")
