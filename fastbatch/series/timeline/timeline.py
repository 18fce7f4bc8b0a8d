"""`Timeline`: which step each row of a series is, and when that step happens."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.series.runs import Runs, intersection, unbroken_runs, values_at
from fastbatch.series.series import name_series
from fastbatch.series.timeline.grids import (
    FLOAT_SLACK,
    CalendarGrid,
    FixedGrid,
    OffGridError,
    is_frequency,
    place,
)
from fastbatch.series.timeline.times import as_step, as_times, count_before
from fastbatch.series.timeline.zones import Zone


class Timeline:
    """On a grid, the steps of a series count its gaps too. Without one, they are its rows.

    `rows` counts the rows of each series, and `with_future` those of its `future`, which may be
    more. `times` has as many as either. `zone` is for times that do not carry their own.

    Attributes:
        lengths: The steps of each series.
        with_future: The same, with those of `future` that follow without a gap.
        unbroken: The runs of all those steps that have rows and no gap.
        zones: The zone of all series, or of each.
    """

    def __init__(
        self,
        rows: Int64Array,
        with_future: Int64Array,
        times: Any,
        step: Any,
        needs_grid: bool,
        zone: Zone,
        names: list[Any] | None,
    ) -> None:
        self.times: Ragged | None = None
        self.zones, self._step = [zone], step
        self._grid: FixedGrid | CalendarGrid | None = None
        self.lengths, self.with_future = rows, with_future
        if times is not None:
            self.times, zones = as_times(times, rows, with_future)
            self.zones = zones if any(zones) else self.zones
        if self.times is None or not np.count_nonzero(timed := self.times.lengths):
            self.unbroken = self._rows = Runs.of_each(np.zeros(len(rows), np.int64), with_future)
            return
        if step is not None and (needs_grid or is_frequency(step)):
            try:
                self._grid, runs, first_steps = place(self.times, self.zones, step)
            except OffGridError as error:
                raise self._off_grid(error, names) from None
        else:
            runs = unbroken_runs(self.times, None if step is None else as_step(step, self.times))
            if with_future is rows:  # there is no `future`, so nothing is left to do
                self.unbroken = self._rows = runs
                return
            first_steps = runs.start

        # Rows of `future` without times follow the last that has one. A gap there ends them.
        stop = np.where(runs.stop == timed[runs.series], with_future[runs.series], runs.stop)
        is_own = runs.start < rows[runs.series]
        self._rows = runs._replace(stop=stop).where(is_own)
        shifts = (first_steps - runs.start)[is_own]
        self.unbroken = self._rows.shifted(shifts)
        is_last = np.diff(self._rows.series, append=-1) != 0
        series = self._rows.series[is_last]
        self.lengths, self.with_future = rows.copy(), np.zeros_like(rows)
        self.lengths[series] += shifts[is_last]
        self.with_future[series] = self.unbroken.stop[is_last]

    def _off_grid(self, error: OffGridError, names: list[Any] | None) -> ValueError:
        assert self.times is not None
        times, utc = self.times[error.series], " UTC" if any(self.zones) else ""
        start = f", which starts at {times[0]}{utc}" if error.row else ""
        return ValueError(
            f"{name_series(names, [error.series])} has the time {times[error.row]}{utc}, which is "
            f"off its grid of step={self._step!r}{start}; round or remove such times, or give "
            'the step that they have, such as "B" for business days, "W-MON" for Mondays or "MS" '
            "for months"
        )

    def steps_of(self, rows: Runs) -> Runs:
        """The steps of these runs of rows, cut at each gap."""
        if self.times is None:
            return rows
        rows = intersection(rows, self._rows)
        if self._grid is None:
            return rows
        run = self._rows.holding(rows.series, rows.start)
        return rows.shifted(self.unbroken.start[run] - self._rows.start[run])

    def rows_of(self, steps: Runs) -> Runs:
        """The rows of these runs of steps, which hold no gap."""
        if self._grid is None:
            return steps
        run = self.unbroken.holding(steps.series, steps.start)
        return steps.shifted(self._rows.start[run] - self.unbroken.start[run])

    def steps_before(self, instant: Any) -> Int64Array:
        """How many steps of each series come before `instant`, those in a gap included."""
        assert self.times is not None
        rows = count_before(self.times, self.zones, instant)
        if self._grid is None:
            return rows
        # Bisects the grid, since the instant may lie in a gap.
        low, high = np.zeros_like(rows), self.lengths.copy()
        while len(series := np.flatnonzero(low < high)):
            middle, times = (low[series] + high[series]) // 2, np.zeros(len(rows), self.times.dtype)
            times[series] = self.times_at(series, middle)[0]
            if times.dtype.kind == "f":  # a step that rounding put just before the instant is at it
                times += FLOAT_SLACK * float(self._step)
            probes = Ragged(times, np.arange(len(times) + 1))
            is_before = count_before(probes, self.zones, instant)[series] > 0
            low[series[is_before]] = middle[is_before] + 1
            high[series[~is_before]] = middle[~is_before]
        return low

    def was_cut_elsewhere(self, instant: Any) -> bool:
        """Whether the first release, which had no grids and read `instant` in UTC, differs."""
        if self.times is None or self._grid is not None or not any(self.zones):
            return False
        return not np.array_equal(self.steps_before(instant), count_before(self.times, [], instant))

    def times_at(self, series: Int64Array, steps: Int64Array) -> tuple[Array, Array]:
        """The times of `steps` of `series`, and whether each can be told."""
        assert self.times is not None
        times, timed = np.zeros(len(steps), self.times.dtype), self.times.lengths
        if not len(steps):
            return times, np.zeros(0, bool)
        run = self.unbroken.holding(series, np.clip(steps, 0, self.with_future[series] - 1))
        rows = steps + (self._rows.start[run] - self.unbroken.start[run])
        has_row = (steps >= 0) & (rows < np.minimum(self._rows.stop[run], timed[series]))
        times[has_row] = values_at(self.times, series[has_row], rows[has_row])
        rest = (steps >= 0) & ~has_row
        if self._grid is not None and rest.any():
            times[rest] = self._grid.times_at(series[rest], steps[rest])
        elif rest.any():
            # Without a grid, `step` is only the longest interval, unless the times all fit one.
            if self._step is None or not self._fits_a_grid():
                return times, has_row
            last_rows = timed[series[rest]] - 1
            lasts = values_at(self.times, series[rest], last_rows)
            grid = FixedGrid(lasts, as_step(self._step, self.times))
            times[rest] = grid.times_at(np.arange(len(lasts)), steps[rest] - last_rows)
        return times, steps >= 0

    def _fits_a_grid(self) -> bool:
        assert self.times is not None
        try:
            place(self.times, self.zones, self._step)
        except ValueError:
            return False
        return True
