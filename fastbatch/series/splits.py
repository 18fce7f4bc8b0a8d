"""Where a layout is cut into parts for training and testing."""

from __future__ import annotations

import itertools
import warnings
from typing import Any

import numpy as np

from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.lengths import cut_points
from fastbatch.arrays.order import permutation
from fastbatch.arrays.types import Int64Array
from fastbatch.series.layout import Layout


def split_layout(
    layout: Layout,
    fractions: tuple[float, ...],
    by: str,
    at: Any,
    last: int | None,
    seed: int | None,
    context: bool,
) -> list[Layout]:
    """See `Windows.split`."""
    check_choice(by, "by", ("time", "series"))
    ways = bool(fractions) + (at is not None) + (last is not None)
    if ways != 1 or (by == "series" and not fractions):
        raise ValueError(
            'give either fractions, as in split(0.8, 0.2), or at= or last= with by="time"'
        )
    if seed is not None and by == "time":
        raise ValueError('seed shuffles whole series, so it needs by="series"')
    if by == "series":
        cuts = _cuts_between_series(layout, fractions, seed)
    elif fractions:
        cuts = [layout.start + cut for cut in cut_points(fractions, layout.stop - layout.start)]
    elif last is not None:
        cuts = [np.maximum(layout.stop - as_int(last, "last", 1), layout.start)]
    else:
        cuts = _cuts_at(layout, at)
    parts: list[Layout] = []
    for start, stop in itertools.pairwise([layout.start, *cuts, layout.stop]):
        part = layout.between(start, stop, context)
        if not part.window_count:
            why = _why_empty(layout, part, by, context, is_first=not parts)
            raise ValueError(f"part {len(parts)} would have no window: {why}")
        parts.append(part)
    return parts


def _cuts_between_series(
    layout: Layout, fractions: tuple[float, ...], seed: int | None
) -> list[Int64Array]:
    """A series that belongs before a cut is cut at its end, and any other at its start."""
    dealt = np.unique(layout.firsts.series)
    if seed is not None:
        dealt = dealt[permutation(len(dealt), seed)]
    places = np.zeros_like(layout.start)
    places[dealt] = np.arange(len(dealt))
    points = cut_points(fractions, np.array([len(dealt)], np.int64))
    return [np.where(places < point, layout.stop, layout.start) for point in points]


def _cuts_at(layout: Layout, at: Any) -> list[Int64Array]:
    timeline = layout.source.timeline
    if timeline.times is None:
        raise ValueError(
            "at= needs windows with times; give fractions or last=, or number the steps with "
            "times=np.arange(n)"
        )
    instants = list(at) if np.iterable(at) and not isinstance(at, str) else [at]
    cuts = [timeline.steps_before(instant) for instant in instants]
    if not cuts or any((a > b).any() for a, b in itertools.pairwise(cuts)):
        raise ValueError("at must be one time, or a list of rising times")
    if any(map(timeline.was_cut_elsewhere, instants)):
        warnings.warn(
            f"at={at!r} has no zone, so it is read in the zone of the times; earlier releases "
            "read it in UTC, and cut elsewhere. Give it a zone to say which you mean",
            stacklevel=4,
        )
    return [np.clip(cut, layout.start, layout.stop) for cut in cuts]


def _why_empty(whole: Layout, part: Layout, by: str, context: bool, is_first: bool) -> str:
    if by == "series":
        return f"only {len(np.unique(whole.firsts.series))} series have any; move the cuts"
    if is_first:
        return f"in it, {part.why_no_window()}; move the cuts"
    if not context:
        return (
            f"in it, {part.why_no_window()}; move the cuts, or pass context=True to let it read "
            "its inputs from before the cut"
        )
    longest, geometry = (part.stop - part.start).max(initial=0), part.geometry
    return (
        f"no window has its target of {geometry.target_size} steps in it, where the longest "
        f"series has {longest}; move the cuts" + ', or pass align="end"' * (geometry.stride > 1)
    )
