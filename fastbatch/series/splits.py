"""Parts of a set of windows: splits, the last window of each series, and backtests."""

from __future__ import annotations

import itertools
import warnings
from typing import Any

import numpy as np

from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.lengths import cut_points
from fastbatch.arrays.order import permutation
from fastbatch.arrays.types import Int64Array
from fastbatch.series.arguments import name_series
from fastbatch.series.index import WindowIndex, fitting_first_steps, possible_first_steps
from fastbatch.series.runs import Runs, intersection
from fastbatch.series.times import in_periods


def split_windows(
    index: WindowIndex,
    fractions: tuple[float, ...],
    by: str,
    at: Any,
    last: int | None,
    seed: int | None,
    context: bool,
) -> list[WindowIndex]:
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
        cuts = _cuts_between_series(index, fractions, seed)
    elif fractions:
        cuts = [index.start + cut for cut in cut_points(fractions, index.stop - index.start)]
    elif last is not None:
        cuts = [np.maximum(index.stop - as_int(last, "last", 1), index.start)]
    else:
        cuts = _cuts_at(index, at)
    parts: list[WindowIndex] = []
    for start, stop in itertools.pairwise([index.start, *cuts, index.stop]):
        part = index.between(start, stop, context)
        if not part.window_count:
            why = _why_empty(index, part, by, context, is_first=not parts)
            raise ValueError(f"part {len(parts)} would have no window: {why}")
        parts.append(part)
    if last is not None:
        _check_tests_each_series(index, parts[1], last, context)
    return parts


def _check_tests_each_series(
    whole: WindowIndex, test: WindowIndex, last: int, context: bool
) -> None:
    """Refuses a split by `last` in which the length of a series decides whether it is tested."""
    geometry = whole.geometry
    needed = whole.span - (min(geometry.target_offset, whole.span - 1) if context else 0)
    if last < needed:
        what = "a target takes" if context else "a window takes, without context=True,"
        raise ValueError(
            f"last={last} would test only the series that are too short to be cut, since {what} "
            f"{needed} steps; pass last={needed} or more"
        )
    if geometry.stride > 1 and geometry.align == "start":
        dense = whole._replace(geometry=geometry._replace(stride=1))
        possible = dense.between(test.start, test.stop, context)
        if len(lacking := np.setdiff1d(possible.runs.series, test.runs.series)):
            raise ValueError(
                f"{name_series(whole.data.names, lacking)} would not be tested, since "
                f'stride={geometry.stride} skips the last {last} steps; pass align="end" to the '
                "windows, or raise last"
            )


def _cuts_between_series(
    index: WindowIndex, fractions: tuple[float, ...], seed: int | None
) -> list[Int64Array]:
    """A series that belongs before a cut is cut at its end, and any other at its start."""
    with_windows = np.unique(index.runs.series)
    if seed is not None:
        with_windows = with_windows[permutation(len(with_windows), seed)]
    places = np.zeros_like(index.start)
    places[with_windows] = np.arange(len(with_windows))
    points = cut_points(fractions, np.array([len(with_windows)], np.int64))
    return [np.where(places < point, index.stop, index.start) for point in points]


def _cuts_at(index: WindowIndex, at: Any) -> list[Int64Array]:
    timeline = index.data.timeline
    if timeline.times is None:
        raise ValueError(
            "at= needs windows with times; give fractions or last=, or number the steps with "
            "times=np.arange(n)"
        )
    instants = list(at) if np.iterable(at) and not isinstance(at, str) else [at]
    time_type = index.data.table and index.data.table.time_type
    cuts = [timeline.steps_before(in_periods(instant, time_type)) for instant in instants]
    if not cuts or any((a > b).any() for a, b in itertools.pairwise(cuts)):
        raise ValueError("at must be one time, or a list of rising times")
    return [np.clip(cut, index.start, index.stop) for cut in cuts]


def _why_empty(
    whole: WindowIndex, part: WindowIndex, by: str, context: bool, is_first: bool
) -> str:
    if by == "series":
        return f"only {len(np.unique(whole.runs.series))} series have any; move the cuts"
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


def last_windows(index: WindowIndex, skip: bool) -> WindowIndex:
    """The final window of each series, without a target."""
    geometry, data = index.geometry, index.data
    index = index._replace(has_target=False)
    steps, wanted = index.stop - geometry.input_span, np.flatnonzero(index.has_series)
    runs = _one_window_each(steps, wanted, possible_first_steps(geometry, data, has_target=False))
    fault = f"cannot give the last {geometry.size} steps"
    _check_all_series(index, wanted, runs, fault + _likely_causes(index), skip)
    if "future" in data.parts:
        known = [data.valid] + ([data.known["future"]] if "future" in data.known else [])
        if data.masks_missing:
            known = [Runs.one_per_series(np.zeros_like(steps), data.timeline.future_lengths)]
        offset, size = geometry.target_offset, geometry.target_size
        fits = [
            fitting_first_steps(each, offset, size, -geometry.padding, len(steps)) for each in known
        ]
        wanted, runs = runs.series, intersection(runs, *fits)
        fault = (
            "cannot give the future for the horizon: it must run "
            f"{max(geometry.span - geometry.input_span, 0)} steps past the last, with no gap or "
            "null. In a table, add rows with null features and targets"
        )
        _check_all_series(index, wanted, runs, fault, skip)
    return index._replace(runs=runs)


def backtests(index: WindowIndex, folds: int, every: int | None, skip: bool) -> list[WindowIndex]:
    """The test part of each fold, the earliest first. Its `start` is where its training ends."""
    geometry = index.geometry
    folds = as_int(folds, "folds", 1)
    every = geometry.target_size if every is None else as_int(every, "every", 1)
    if "y" not in index.parts or index.parts["y"].is_per_series:
        raise ValueError("backtest needs windows with targets")
    longest = int((index.stop - index.start).max(initial=0))
    if (folds - 1) * every >= longest:
        raise ValueError(
            f"{folds} folds, {every} steps apart, do not fit: the longest series has {longest}"
        )
    possible = possible_first_steps(geometry, index.data, has_target=True)
    tests = []
    for fold in range(folds):
        stop = index.stop - (folds - 1 - fold) * every
        steps = stop - geometry.span
        # Training may use nothing after the inputs, which were all that was known, and no target.
        start = steps + min(geometry.input_span, geometry.target_offset)
        wanted = np.flatnonzero(index.has_series)
        # A target may begin before its series, under a mask, but never before a cut.
        is_inside = (steps + geometry.target_offset >= index.start) | (index.start == 0)
        runs = _one_window_each(steps, wanted[is_inside[wanted]], possible)
        fault = f"cannot give the test window of fold {fold}{_likely_causes(index)}"
        _check_all_series(index, wanted, runs, fault, skip)
        stop = np.maximum(stop, index.start)
        start = np.clip(start, index.start, stop)
        tests.append(index._replace(start=start, stop=stop, runs=runs))
    earliest = index.between(index.start, tests[0].start, context=False)
    if not earliest.window_count:
        raise ValueError(
            f"fold 0 would have no window to train on: {earliest.why_no_window()}; ask for fewer "
            "folds, or a smaller every"
        )
    return tests


def _one_window_each(steps: Int64Array, series: Int64Array, possible: Runs) -> Runs:
    """The window at `steps[s]` of each s in `series`, where that is possible."""
    return intersection(Runs(series, steps[series], steps[series] + 1), possible)


def _likely_causes(index: WindowIndex) -> str:
    if index.data.masks_missing:
        return ": too few steps, or none with a value. Try min_size"
    return ': too few steps, or a bad step or a gap among them. Try min_size or missing="mask"'


def _check_all_series(
    index: WindowIndex, wanted: Int64Array, found: Runs, fault: str, skip: bool
) -> None:
    lacking = np.setdiff1d(wanted, found.series)
    if not len(lacking):
        return
    message = f"{name_series(index.data.names, lacking)} {fault}"
    if not len(found.series):
        raise ValueError(message)
    if not skip:
        raise ValueError(f"{message}, or pass skip=True to leave such series out")
    warnings.warn(f"left out: {message}", stacklevel=4)
