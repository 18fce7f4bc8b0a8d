"""One window for each series, counted from its end: to predict from, or to test on."""

from __future__ import annotations

import warnings

import numpy as np

from fastbatch.arrays.arguments import as_int
from fastbatch.arrays.types import Int64Array
from fastbatch.series.layout import Layout, fitting, possible_firsts
from fastbatch.series.runs import Runs, intersection
from fastbatch.series.series import name_series


def last_windows(layout: Layout, skip: bool) -> Layout:
    """The final window of each series, without a target."""
    geometry, source = layout.geometry, layout.source
    layout = layout._replace(has_target=False)
    steps, wanted = layout.stop - geometry.input_span, np.flatnonzero(layout.has_series)
    firsts = _only(steps, wanted, possible_firsts(geometry, source, has_target=False))
    needed = f"cannot give the last {geometry.size} steps"
    _check_given(layout, wanted, firsts, needed + _why_not(layout), skip)
    if "future" in source.parts:
        known = [source.valid] + ([source.known["future"]] if "future" in source.known else [])
        if source.masks_missing:
            known = [Runs.of_each(np.zeros_like(steps), source.timeline.with_future)]
        offset, size = geometry.target_offset, geometry.target_size
        fits = [fitting(runs, offset, size, -geometry.padding, len(steps)) for runs in known]
        wanted, firsts = firsts.series, intersection(firsts, *fits)
        needed = (
            "cannot give the future for the horizon: it must run "
            f"{max(geometry.span - geometry.input_span, 0)} steps past the last, with no gap or "
            "null. In a table, add rows with null features and targets"
        )
        _check_given(layout, wanted, firsts, needed, skip)
    return layout._replace(firsts=firsts)


def backtests(layout: Layout, folds: int, every: int | None, skip: bool) -> list[Layout]:
    """The test part of each fold, the earliest first. Its `start` is where its training ends."""
    geometry = layout.geometry
    folds = as_int(folds, "folds", 1)
    every = geometry.target_size if every is None else as_int(every, "every", 1)
    if "y" not in layout.parts or layout.parts["y"].is_per_series:
        raise ValueError("backtest needs windows with targets")
    longest = int((layout.stop - layout.start).max(initial=0))
    if (folds - 1) * every >= longest:
        raise ValueError(
            f"{folds} folds, {every} steps apart, do not fit: the longest series has {longest}"
        )
    possible = possible_firsts(geometry, layout.source, has_target=True)
    tests = []
    for fold in range(folds):
        stop = layout.stop - (folds - 1 - fold) * every
        steps = stop - geometry.span
        # Training may use nothing after the inputs, which were all that was known, and no target.
        start = steps + min(geometry.input_span, geometry.target_offset)
        wanted = np.flatnonzero(layout.has_series)
        # A target may begin before its series, under a mask, but never before a cut.
        is_inside = (steps + geometry.target_offset >= layout.start) | (layout.start == 0)
        firsts = _only(steps, wanted[is_inside[wanted]], possible)
        needed = f"cannot give the test window of fold {fold}{_why_not(layout)}"
        _check_given(layout, wanted, firsts, needed, skip)
        stop = np.maximum(stop, layout.start)
        start = np.clip(start, layout.start, stop)
        tests.append(layout._replace(start=start, stop=stop, firsts=firsts))
    earliest = layout.between(layout.start, tests[0].start, context=False)
    if not earliest.window_count:
        raise ValueError(
            f"fold 0 would have no window to train on: {earliest.why_no_window()}; ask for fewer "
            "folds, or a smaller every"
        )
    return tests


def _only(steps: Int64Array, series: Int64Array, possible: Runs) -> Runs:
    """The window at `steps[s]` of each s in `series`, where that is possible."""
    return intersection(Runs(series, steps[series], steps[series] + 1), possible)


def _why_not(layout: Layout) -> str:
    if layout.source.masks_missing:
        return ": too few steps, or none with a value. Try min_size"
    return ': too few steps, or a bad step or a gap among them. Try min_size or missing="mask"'


def _check_given(layout: Layout, wanted: Int64Array, given: Runs, needed: str, skip: bool) -> None:
    lacking = np.setdiff1d(wanted, given.series)
    if not len(lacking):
        return
    message = f"{name_series(layout.source.names, lacking)} {needed}"
    if not len(given.series):
        raise ValueError(message)
    if not skip:
        raise ValueError(f"{message}, or pass skip=True to leave such series out")
    warnings.warn(f"left out: {message}", stacklevel=4)
