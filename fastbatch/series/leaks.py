"""Refuses windows from which a model could read its own target."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.arguments import as_int64
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.series.data import SeriesData
from fastbatch.series.runs import values_at

# The first round of steps tells most columns apart. Those that still agree are compared further.
_STEPS_AT_ONCE = 128
_MOST_STEPS = 1 << 15


class _Default(int):
    """A number that can be told from an equal one that the user passed."""


DEFAULT_LEAD = _Default(0)


def refuse_target_among_inputs(data: SeriesData, lead: int, same_parts: Collection[str]) -> None:
    """`same_parts` are the parts that the arguments alone show to hold the target.

    A `lead` of 0 or less is the user's word that the target may be read, as by an autoencoder.
    """
    target = data.parts.get("y")
    if target is None or (lead is not DEFAULT_LEAD and lead <= 0):
        return
    for name, part in data.parts.items():
        is_past = name == "x" and lead > 0 and not target.is_per_series
        if name == "y" or is_past:
            continue
        has_steps = not (part.is_per_series or target.is_per_series)
        if name in same_parts or (has_steps and _share_a_column(target.rows, part.rows)):
            role, way_out = name, f"leave it out of {name}"
            if name == "x":
                role = "features"
                way_out = "pass lead=1 to forecast the next step" if has_steps else "leave it out"
            raise ValueError(
                f"the target is among the inputs, in {role}, so a model could copy it; "
                f"{way_out}, or pass lead=0 if that is meant"
            )


def _share_a_column(targets: Ragged, inputs: Ragged) -> bool:
    """Whether a column of `targets` varies, and equals one of `inputs` at evenly spread steps."""
    dtypes = targets.dtype, inputs.dtype
    offsets = offsets_from_lengths(targets.lengths)
    total = int(offsets[-1])
    if not total or any(dtype.kind not in "biuf" for dtype in dtypes):
        return False
    # A copy may have been rounded, so floats are compared in the narrower dtype.
    floats = [dtype for dtype in dtypes if dtype.kind == "f" and dtype.itemsize in (4, 8)]
    common = min(floats, default=np.dtype(np.float64)) if len(floats) == 2 else np.float64
    sample = range(0, total, -(-total // _MOST_STEPS))
    rounds = -(-len(sample) // _STEPS_AT_ONCE)
    # A hash of each column's values so far, so that memory does not grow with the sample.
    wanted, given = ([0] * math.prod(rows.step_shape) for rows in (targets, inputs))
    low = high = np.full(len(wanted), np.nan)
    for first in range(rounds):
        steps = as_int64(sample[first::rounds], "steps")
        series = row_holding(offsets[:-1], steps)
        y, x = (
            _columns(rows, series, steps - offsets[series], common) for rows in (targets, inputs)
        )
        wanted, given = _hashed(wanted, y), _hashed(given, x)
        if set(wanted).isdisjoint(given):
            return False
        low, high = np.fmin(low, np.fmin.reduce(y, 1)), np.fmax(high, np.fmax.reduce(y, 1))
    return bool((np.isin(wanted, given) & (low < high)).any())


def _columns(rows: Ragged, series: Int64Array, steps: Int64Array, dtype: Any) -> Array:
    shape = len(steps), math.prod(rows.step_shape)
    with np.errstate(over="ignore"):
        return values_at(rows, series, steps).reshape(shape).T.astype(dtype, order="C")


def _hashed(hashes: list[int], columns: Array) -> list[int]:
    return list(map(hash, zip(hashes, map(np.ndarray.tobytes, columns))))
