"""`SeriesData`: the series that windows are read from, and which of their steps have values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.arguments import check_choice
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import DTypeLike, Int64Array
from fastbatch.series.arguments import (
    Categories,
    as_entries,
    as_series,
    as_valid,
    check_lines_up,
    covariate_dtype,
    real_dtype,
)
from fastbatch.series.runs import Runs, good_runs, intersection, union
from fastbatch.series.timeline import Timeline
from fastbatch.series.times import Zone


class Part(NamedTuple):
    """What one array of a batch is read from, and the dtype that it has there.

    `present` has a bool for each item of `rows`, where a table had nulls that are not NaN in `rows`
    or that no window may read.
    """

    rows: Ragged
    dtype: np.dtype[Any]
    is_per_series: bool
    present: Ragged | None


class TableInfo(NamedTuple):
    """What is kept of a long table beside its numbers.

    Attributes:
        names, keys: Each series' value of `by`: as Python's objects, and as Arrow arrays by column.
        time, time_type: The name and the Arrow type of the time column.
        present: By part, as in `Part`.
    """

    names: list[Any] | None
    keys: dict[Any, Any]
    time: Any
    time_type: Any
    zone: Zone
    present: dict[str, Ragged]


class SeriesData(NamedTuple):
    """What a set of windows shares with its splits and selections.

    Attributes:
        parts: By their names in a batch: `x`, `y`, `future` and `static`.
        valid: The unbroken runs of steps that have a valid row, with those that `future` adds.
        known: By part, where `masks_missing`, the steps with any real value; else those with no
            null, for the parts that have nulls.
        categories: For each column or argument of text, what its codes stand for.
    """

    parts: dict[str, Part]
    timeline: Timeline
    valid: Runs
    known: dict[str, Runs]
    masks_missing: bool
    fill: Any
    categories: Categories
    table: TableInfo | None

    @property
    def names(self) -> list[Any] | None:
        return self.table.names if self.table else None

    @staticmethod
    def from_arguments(
        series: Any,
        *,
        targets: Any,
        labels: Any,
        future: Any,
        static: Any,
        valid: Any,
        times: Any,
        step: Any,
        ties: str,
        missing: str,
        fill: Any,
        categories: Categories,
        dtype: DTypeLike | None = None,
        target_dtype: DTypeLike | None = None,
        table: TableInfo | None = None,
    ) -> SeriesData:
        check_choice(missing, "missing", ("drop", "mask"))
        check_choice(ties, "ties", ("error", "keep"))
        if targets is not None and labels is not None:
            raise ValueError("give targets, for each step, or labels, for each series, not both")
        if times is None and step is not None:
            raise ValueError("step needs times; to start a window every few steps, pass stride")
        masks, names = missing == "mask", table.names if table else None
        x_dtype, y_dtype = real_dtype(dtype, "dtype"), real_dtype(target_dtype, "target_dtype")

        rows = {"x": as_series(series, "series", dtype=x_dtype)}
        lengths = rows["x"].lengths
        if targets is not None:
            rows["y"] = as_series(targets, "targets", dtype=y_dtype)
            check_lines_up(rows["y"], "targets", lengths)
        if labels is not None:
            rows["y"] = as_entries(labels, "labels", len(lengths), categories)
        if future is not None:
            rows["future"] = as_series(future, "future")
            check_lines_up(rows["future"], "future", lengths, may_be_longer=True)
        if static is not None:
            rows["static"] = as_entries(static, "static", len(lengths), categories)

        parts = {}
        for name, values in rows.items():
            wanted = {"x": x_dtype, "y": y_dtype}.get(name, covariate_dtype(values.dtype, x_dtype))
            is_per_series = name == "static" or (name == "y" and labels is not None)
            present = table.present.get(name) if table else None
            parts[name] = Part(values, wanted or values.dtype, is_per_series, present)
            if masks and (values.dtype.kind not in "biuf" or values.dtype.itemsize > 8):
                raise TypeError(
                    f'missing="mask" needs real numbers of up to 64 bits, but {name} has '
                    f"{values.dtype}; convert it first"
                )
        if isinstance(fill, Mapping) and (unknown := [key for key in fill if key not in parts]):
            raise ValueError(f"fill names {unknown[0]!r}, but the parts are {', '.join(parts)}")

        future_lengths = lengths if future is None else rows["future"].lengths
        zone = table.zone if table else None
        timeline = Timeline(
            lengths, future_lengths, times, step, masks, zone, names, ties == "keep"
        )
        valid_steps = _valid_steps(valid, timeline, lengths, future_lengths)
        known = _known_steps(parts, timeline, valid_steps, masks)
        return SeriesData(parts, timeline, valid_steps, known, masks, fill, categories, table)


def _valid_steps(
    valid: Any, timeline: Timeline, lengths: Int64Array, future_lengths: Int64Array
) -> Runs:
    if valid is None:
        return timeline.unbroken
    rows = good_runs(as_valid(valid, lengths))
    if future_lengths is not lengths:
        rows = union(rows, Runs.one_per_series(lengths, future_lengths))
    return timeline.steps_of(rows)


def _known_steps(
    parts: dict[str, Part], timeline: Timeline, valid: Runs, masks: bool
) -> dict[str, Runs]:
    if not masks:
        return {
            name: timeline.steps_of(good_runs(part.present))
            for name, part in parts.items()
            if part.present is not None
        }
    known = {}
    for name in parts.keys() & {"x", "y"}:
        part = parts[name]
        flags = part.rows if part.rows.dtype.kind == "f" else part.present
        if flags is None:
            known[name] = valid
        elif part.is_per_series:
            known[name] = valid.filter(np.isin(valid.series, good_runs(flags).series))
        else:
            known[name] = intersection(valid, timeline.steps_of(good_runs(flags)))
    return known
