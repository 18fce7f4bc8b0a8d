"""The layout of a table's windows, with warnings about what its nulls cost."""

from __future__ import annotations

import warnings
from typing import Any

from fastbatch.arrays.arguments import check_choice
from fastbatch.arrays.types import DTypeLike
from fastbatch.series.categories import Categories
from fastbatch.series.geometry import Geometry
from fastbatch.series.layout import Layout
from fastbatch.series.runs import intersection
from fastbatch.series.source import Source, real_dtype
from fastbatch.series.tables.long_table import LongTable
from fastbatch.series.timeline.grids import is_frequency


def read_layout(
    table: Any,
    geometry: Geometry,
    *,
    by: Any,
    features: Any,
    targets: Any,
    labels: Any,
    future: Any,
    static: Any,
    time: Any,
    step: Any,
    valid: Any,
    missing: str,
    fill: Any,
    categories: Categories,
    dtype: DTypeLike | None,
    target_dtype: DTypeLike | None,
) -> Layout:
    """See `Windows.from_table`."""
    check_choice(missing, "missing", ("drop", "mask"))
    if time is None and step is not None:
        raise ValueError("step needs time, the column that it is measured in")
    x_dtype, y_dtype = real_dtype(dtype, "the dtype of features"), None
    if targets is not None or labels is not None:
        y_dtype = real_dtype(target_dtype, "the dtype of targets")
    long = LongTable(table, by, time, missing == "mask", categories)
    if future is not None:
        long.set_future_apart(future, features=features, targets=targets)
    source = Source.checked(
        long.values(features, "features", x_dtype),
        targets=None if targets is None else long.values(targets, "targets", y_dtype),
        labels=None if labels is None else long.entries(labels, "labels", y_dtype),
        future=None if future is None else long.values(future, "future", x_dtype),
        static=None if static is None else long.entries(static, "static", x_dtype),
        valid=long.valid(valid),
        times=long.times,
        step=step,
        missing=missing,
        fill=fill,
        categories=categories,
        table=long.facts(),
    )
    layout = Layout.whole(geometry, source)
    if source.masks_missing:
        return layout
    count = layout.window_count
    if long.has_bad_steps or (source.known and count < _count(geometry, source._replace(known={}))):
        warnings.warn(long.missing_report(), stacklevel=3)
    if "y" in source.known and _was_released(geometry, source, step):
        valid_before = intersection(source.valid, source.known["y"])
        before = _count(geometry, source._replace(valid=valid_before))
        if 0 < before < count:
            warnings.warn(
                f"there are {count:,} windows, where earlier releases gave {before:,}: "
                "a null target leaves out only the windows that read it",
                stacklevel=3,
            )
    return layout


def _count(geometry: Geometry, source: Source) -> int:
    return Layout.whole(geometry, source).window_count


def _was_released(geometry: Geometry, source: Source, step: Any) -> bool:
    """Whether the first release took these options, so that a program may rely on its result."""
    return (
        geometry.lead >= 0
        and geometry.horizon is not None
        and geometry.min_size is None
        and geometry.align == "start"
        and source.parts.keys() == {"x", "y"}
        and not is_frequency(step)
    )
