"""Grids of times. Each series has its own, whose step 0 is its first time."""

from __future__ import annotations

import datetime
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.series.runs import Runs, unbroken_runs, values_at
from fastbatch.series.timeline.times import as_step
from fastbatch.series.timeline.zones import Zone
from fastbatch.system.extras import require

# Steps are counted in int64, with room to add a window's span.
_MAX_STEPS = 2**62
# The share of a step by which a float time may miss the grid, beside its rounding error.
FLOAT_SLACK = 1e-3


class OffGridError(ValueError):
    def __init__(self, series: int, row: int) -> None:
        self.series, self.row = series, row


class Placed(NamedTuple):
    """Times on a grid: their unbroken `rows`, and the step at which each of those runs starts."""

    grid: FixedGrid | CalendarGrid
    rows: Runs
    first_steps: Int64Array


def is_frequency(step: Any) -> bool:
    """Whether `step` is text such as "B", or one of pandas' offsets."""
    return isinstance(step, str) or hasattr(step, "rollforward")


def place(times: Ragged, zones: list[Zone], step: Any) -> Placed:
    """Lays `times`, of which there is at least one, on the grid of `step`."""
    if not is_frequency(step):
        return _place_fixed(times, step)
    if times.dtype.kind not in "Mm":
        raise TypeError(f"step must be a number for times of {times.dtype}, not {step!r}")
    pd = require("pandas", "calendar")
    try:
        offset = pd.tseries.frequencies.to_offset(step)
    except (ValueError, OverflowError) as error:
        raise ValueError(f'step must be a frequency such as "1h", "B" or "MS": {error}') from None
    if offset.n < 1:
        raise ValueError("step must be positive")
    # A day is 24 hours only where clocks are never changed.
    if isinstance(offset, pd.offsets.Day):
        if not any(zones):
            return _place_fixed(times, datetime.timedelta(days=offset.n))
    elif isinstance(offset, pd.offsets.Tick):
        return _place_fixed(times, pd.Timedelta(offset))
    if times.dtype.kind != "M":
        raise TypeError(f"step={step!r} needs dates, but the times are {times.dtype}")
    if len(zones) > 1:
        raise ValueError(f"step={step!r} needs one zone for all series; convert them to one")
    return _place_on_calendar(times, zones[0], offset)


class FixedGrid(NamedTuple):
    """Step k of series s is at `anchors[s] + k * step`, with `step` in the unit of the times."""

    anchors: Array
    step: Any

    def times_at(self, series: Int64Array, steps: Int64Array) -> Array:
        anchors = self.anchors[series]
        kind = np.float64 if anchors.dtype.kind == "f" else np.int64
        times: Array = (anchors.astype(kind) + steps * kind(self.step)).astype(anchors.dtype)
        return times

    def steps_at(self, series: Int64Array, times: Array) -> Int64Array:
        """The steps of `times`, or -1 for those that lie between two."""
        anchors = self.anchors[series]
        if times.dtype.kind == "f":
            elapsed = times.astype(np.float64) - anchors
            steps = np.rint(elapsed / self.step)
            rounding = 2 * np.finfo(times.dtype).eps * (abs(times) + abs(anchors))
            is_off = abs(elapsed - steps * self.step) > FLOAT_SLACK * self.step + rounding
        else:  # as unsigned, since the times may be further apart than an int64 holds
            elapsed = (times.astype(np.int64) - anchors.astype(np.int64)).view(np.uint64)
            steps, rest = np.divmod(elapsed, np.uint64(self.step))
            is_off = rest != 0
        if steps.max(initial=0) >= _MAX_STEPS:
            raise ValueError("the times of a series cover 2**62 steps or more; give a longer step")
        return np.where(is_off, -1, steps.astype(np.int64))


def _place_fixed(times: Ragged, step: Any) -> Placed:
    """Reads only the ends of each run, so that memory does not grow with the steps."""
    step = as_step(step, times, is_exact=True)
    rows = unbroken_runs(times, step)
    firsts = values_at(times, rows.series, rows.start)
    anchors = np.zeros(len(times), times.dtype)
    anchors[rows.series[rows.start == 0]] = firsts[rows.start == 0]
    grid = FixedGrid(anchors, step)
    first_steps = grid.steps_at(rows.series, firsts)
    last_steps = grid.steps_at(rows.series, values_at(times, rows.series, rows.stop - 1))
    # No interval in a run is longer than the step, so if they add up, none is shorter either.
    is_off = (first_steps < 0) | (last_steps - first_steps != rows.lengths - 1)
    if is_off.any():
        series = int(rows.series[is_off.argmax()])
        steps = grid.steps_at(np.array([series]), times[series])
        raise OffGridError(series, int((np.diff(steps, prepend=-1) < 1).argmax()))
    return Placed(grid, rows, first_steps)


class CalendarGrid(NamedTuple):
    """Step k of series s is on date `first[s] + k * offset.n` of a calendar, at `clock[s]`.

    The calendar is the dates of `offset.base` from `start` on, as clocks in `zone` show them.
    """

    offset: Any
    zone: Zone
    start: Any
    first: Int64Array
    clock: Array
    dtype: np.dtype[Any]

    def times_at(self, series: Int64Array, steps: Int64Array) -> Array:
        pd = require("pandas", "calendar")
        places = self.first[series] + steps * self.offset.n
        periods = int(places.max(initial=0)) + 1
        calendar = pd.date_range(self.start, periods=periods, freq=self.offset.base)
        times = calendar[places] + self.clock[series]
        if self.zone is not None:
            is_earlier = np.ones(len(times), bool)  # of two times that clocks show alike
            times = times.tz_localize(self.zone, ambiguous=is_earlier, nonexistent="shift_forward")
            times = times.tz_convert(None)
        instants: Array = times.to_numpy().astype(self.dtype)
        return instants


def _place_on_calendar(times: Ragged, zone: Zone, offset: Any) -> Placed:
    pd = require("pandas", "calendar")
    lengths, values = times.lengths, times.values
    unbroken_runs(times, None)  # which checks that the times rise
    local = pd.DatetimeIndex(values.astype(np.promote_types(values.dtype, "M8[s]")))
    if zone is not None:
        local = local.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    dates = local if isinstance(offset, pd.offsets.BusinessHour) else local.normalize()
    calendar = pd.date_range(dates.min(), dates.max(), freq=offset.base)
    places, clocks = calendar.get_indexer(dates), (local - dates).to_numpy()

    offsets = offsets_from_lengths(lengths)
    heads = np.minimum(offsets[:-1], len(values) - 1)  # an empty series has no first row
    grid = CalendarGrid(offset, zone, dates.min(), places[heads], clocks[heads], times.dtype)
    series = np.repeat(np.arange(len(lengths)), lengths)
    steps, rest = np.divmod(places - grid.first[series], offset.n)
    is_off = (places < 0) | (rest != 0)
    is_off[1:] |= (steps[1:] <= steps[:-1]) & (series[1:] == series[:-1])
    if not is_off.any():
        # On the day that clocks skip a series' time of day, the next time that they show will do.
        moved = np.flatnonzero(clocks != grid.clock[series])
        is_off[moved] = grid.times_at(series[moved], steps[moved]) != values[moved]
    if is_off.any():
        at = int(is_off.argmax())
        raise OffGridError(int(series[at]), int(at - offsets[series[at]]))
    runs = Runs.listing(series, steps, 1)
    first_rows = offsets_from_lengths(runs.lengths)[:-1] - offsets[runs.series]
    return Placed(grid, Runs(runs.series, first_rows, first_rows + runs.lengths), runs.start)
