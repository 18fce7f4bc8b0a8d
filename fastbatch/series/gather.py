"""`Gather`: the compiled copy of a layout's windows, and the names and dtypes of a batch."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastbatch._core import WindowTable
from fastbatch.arrays.arguments import as_int64
from fastbatch.arrays.ragged.casting import cast, fill_item
from fastbatch.arrays.types import Array, Integers
from fastbatch.series.geometry import Steps
from fastbatch.series.layout import Layout
from fastbatch.series.source import Part, Source


class Gather:
    """Takes `parts` of a layout's windows.

    Attributes:
        shapes: The shape of one window in each array of a batch, by the array's name.
        is_named: Whether a batch is a dict, rather than `x` or `(x, y)`.
        take: The fastest function that gives batches in that form.
    """

    def __init__(self, layout: Layout, parts: dict[str, Part]) -> None:
        geometry, source, firsts = layout.geometry, layout.source, layout.firsts
        is_masked = source.masks_missing or geometry.min_size is not None
        self.is_named = is_masked or not parts.keys() <= {"x", "y"}
        steps = {name: _steps_of(layout, name, part) for name, part in parts.items()}
        self.shapes = {
            name: (() if size is None else (size,)) + parts[name].rows.step_shape
            for name, (_, size, _) in steps.items()
        }
        self._converted = {
            n: part.dtype for n, part in parts.items() if part.dtype != part.rows.dtype
        }
        self._fills = {"x": _fill_of(layout, "x")}  # checked even where nothing is filled
        self._outputs = tuple(parts)
        if is_masked:
            first_row, pieces, fillings = None, _pieces_of(source), self._add_masks(layout, parts)
        else:
            first_row, pieces, fillings = source.timeline.rows_of(firsts).start, None, None
        self.table = WindowTable(
            tuple([part.rows._table for part in parts.values()]),
            tuple(steps.values()),
            geometry.stride,
            firsts.series,
            firsts.start,
            layout.counts,
            first_row,
            pieces,
            fillings,
        )

    def _add_masks(self, layout: Layout, parts: dict[str, Part]) -> tuple[Any, ...]:
        """Adds the masks to the outputs, and returns the `fillings` of a `WindowTable`."""
        masks_missing, fillings = layout.source.masks_missing, []
        for name, part in parts.items():
            fill, needs_mask = bytes(part.rows.dtype.itemsize), False
            if _may_lack_values(layout, name):
                if name in ("x", "y"):
                    self.shapes[f"{name}_mask"], needs_mask = self.shapes[name], True
                # A series' entry lacks a value only as NaN, so codes need not hold the fill.
                if not part.is_per_series or part.rows.dtype.kind == "f":
                    self._fills[name] = _fill_of(layout, name)
                    if name in self._converted:  # then it is filled afterwards, by its mask
                        needs_mask = True
                    else:
                        fill = self._fills[name].tobytes()
            if needs_mask:
                self._outputs += (f"{name}_mask",)
            present = part.present._table if masks_missing and part.present is not None else None
            fillings.append((fill, masks_missing, present, needs_mask))
        return tuple(fillings)

    @property
    def take(self) -> Any:
        if self.is_named:
            return self.take_named
        return self._take_converted if self._converted else self.table.take

    def take_named(self, indices: Integers, out: Any = None) -> dict[str, Array]:
        if out is not None and (not isinstance(out, Mapping) or out.keys() != self.shapes.keys()):
            raise TypeError(f"out must be a dict of the arrays {', '.join(self.shapes)}")
        if self._converted:
            batch = self._convert(indices)
            return batch if out is None else _copy_into(out, batch)
        arrays = None if out is None else [out[name] for name in self._outputs]
        return self._take_outputs(indices, arrays)

    def _take_outputs(self, indices: Integers, out: list[Array] | None) -> dict[str, Array]:
        if len(self._outputs) == 1:
            return {self._outputs[0]: self.table.take(indices, out and out[0], self._outputs)}
        return dict(zip(self._outputs, self.table.take(indices, out, self._outputs)))

    def _take_converted(self, indices: Integers, out: Any = None) -> Any:
        is_pair = len(self.shapes) == 2
        if out is not None:
            if is_pair and not (isinstance(out, (tuple, list)) and len(out) == 2):
                raise TypeError("out must be a pair of arrays (x, y), since there are targets")
            out = dict(zip(self.shapes, out if is_pair else [out]))
        batch = self.take_named(indices, out)
        return tuple(batch.values()) if is_pair else batch["x"]

    def _convert(self, indices: Integers) -> dict[str, Array]:
        numbers = as_int64(indices, "indices")
        batch = self._take_outputs(numbers, None)
        for name, dtype in self._converted.items():
            batch[name] = _as_dtype(batch[name], dtype, name, numbers)
            if name in self._fills and f"{name}_mask" in batch:
                np.copyto(batch[name], self._fills[name], where=~batch[f"{name}_mask"])
        return {name: batch[name] for name in self.shapes}


def _steps_of(layout: Layout, name: str, part: Part) -> Steps:
    if part.is_per_series:
        return Steps(None, None)
    return layout.geometry.input_steps if name == "x" else layout.geometry.target_steps


def _pieces_of(source: Source) -> tuple[Array, ...]:
    valid, timeline = source.valid, source.timeline
    first_piece = np.searchsorted(valid.series, np.arange(len(timeline.lengths) + 1))
    return first_piece, valid.start, valid.stop, timeline.rows_of(valid).start


def _may_lack_values(layout: Layout, name: str) -> bool:
    """With `min_size` alone, only steps before a series do."""
    if name == "x" or layout.source.masks_missing:
        return True
    is_per_series = layout.source.parts[name].is_per_series
    return not is_per_series and layout.geometry.target_offset < layout.geometry.padding


def _fill_of(layout: Layout, name: str) -> Array:
    fill, dtype = layout.source.fill, layout.source.parts[name].dtype
    try:
        item = fill_item(fill.get(name, 0) if isinstance(fill, Mapping) else fill, dtype)
    except ValueError as error:
        raise ValueError(f"for {name}, {error}. fill may be a dict with a value for each") from None
    return np.ndarray((), dtype, item)


def _as_dtype(values: Array, dtype: np.dtype[Any], name: str, windows: Array) -> Array:
    # NumPy calls int64 to float64 safe, though it rounds.
    if np.can_cast(values.dtype, dtype) and dtype.itemsize > values.dtype.itemsize:
        return values.astype(dtype)
    return cast(values, dtype, lambda at: f"{name} of window {windows[at // values[0].size]}")


def _copy_into(out: Mapping[str, Any], batch: dict[str, Array]) -> dict[str, Array]:
    for name, array in batch.items():
        if not isinstance(out[name], np.ndarray) or out[name].dtype != array.dtype:
            raise TypeError(f"out must have a NumPy array of {array.dtype} for {name}")
        if out[name].shape != array.shape:
            raise ValueError(f"out must have shape {array.shape} for {name}, not {out[name].shape}")
        out[name][...] = array
    return {name: out[name] for name in batch}
