"""`Timeline`: which step each row of a series is, and when that step happens.

Times may lie on a grid. Each series has its own, whose step 0 is its first time.
"""

from __future__ import annotations

import datetime
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.series.arguments import name_series
from fastbatch.series.runs import Runs, intersection, unbroken_runs, values_at
from fastbatch.series.times import Zone, as_step, as_times, count_before
from fastbatch.system.extras import require

# Steps are counted in int64, with room to add a window's span.
_MAX_STEPS = 2**62
# The share of a step by which a float time may miss the grid, beside its rounding error.
_FLOAT_SLACK = 1e-3
_SHORTEST_MONTH = 28


class _OffGridError(ValueError):
    def __init__(self, series: int, row: int) -> None:
        self.series, self.row = series, row


class _TimesOnGrid(NamedTuple):
    """The unbroken runs of `rows`, and the step of `grid` at which each starts."""

    grid: _FixedGrid | _CalendarGrid
    rows: Runs
    first_steps: Int64Array


class Timeline:
    """On a grid, the steps of a series count its gaps too. Without one, they are its rows.

    `rows` counts the rows of each series, and `future_lengths` those of its `future`, which may be
    more. `times` has as many as either. `zone` is for times that do not carry their own.

    Attributes:
        lengths: The steps of each series.
        future_lengths: The same, with those of `future` that follow without a gap.
        unbroken: The runs of all those steps that have rows and no gap.
        zones: The zone of all series, or of each.
    """

    def __init__(
        self,
        rows: Int64Array,
        future_lengths: Int64Array,
        times: Any,
        step: Any,
        needs_grid: bool,
        zone: Zone,
        names: list[Any] | None,
        keeps_ties: bool,
    ) -> None:
        self.times: Ragged | None = None
        self.zones, self._step = [zone], step
        self._grid: _FixedGrid | _CalendarGrid | None = None
        self.lengths, self.future_lengths = rows, future_lengths
        if times is not None:
            self.times, zones = as_times(times, rows, future_lengths)
            self.zones = zones if any(zones) else self.zones
        if self.times is None or not np.count_nonzero(time_counts := self.times.lengths):
            self.unbroken = self._rows = Runs.one_per_series(
                np.zeros(len(rows), np.int64), future_lengths
            )
            return
        if step is not None and (needs_grid or _is_frequency(step)):
            if keeps_ties:
                raise ValueError(
                    'a frequency, or a step with missing="mask", makes a grid with one row for '
                    'each time; leave out step, or merge equal times in place of ties="keep"'
                )
            try:
                self._grid, runs, first_steps = _place_on_grid(self.times, self.zones, step)
            except _OffGridError as error:
                raise self._off_grid(error, names) from None
        else:
            longest = None if step is None else as_step(step, self.times)
            runs = _runs_without_gaps(self.times, longest, keeps_ties)
            if future_lengths is rows:  # there is no `future`, so nothing is left to do
                self.unbroken = self._rows = runs
                return
            first_steps = runs.start

        # Rows of `future` without times follow the last that has one. A gap there ends them.
        stop = np.where(
            runs.stop == time_counts[runs.series], future_lengths[runs.series], runs.stop
        )
        is_own = runs.start < rows[runs.series]
        self._rows = runs._replace(stop=stop).filter(is_own)
        shifts = (first_steps - runs.start)[is_own]
        self.unbroken = self._rows.shifted(shifts)
        is_last = np.diff(self._rows.series, append=-1) != 0
        series = self._rows.series[is_last]
        self.lengths, self.future_lengths = rows.copy(), np.zeros_like(rows)
        self.lengths[series] += shifts[is_last]
        self.future_lengths[series] = self.unbroken.stop[is_last]

    def _off_grid(self, error: _OffGridError, names: list[Any] | None) -> ValueError:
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
        run = self._rows.run_at(rows.series, rows.start)
        return rows.shifted(self.unbroken.start[run] - self._rows.start[run])

    def rows_of(self, steps: Runs) -> Runs:
        """The rows of these runs of steps, which hold no gap."""
        if self._grid is None:
            return steps
        run = self.unbroken.run_at(steps.series, steps.start)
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
                times += _FLOAT_SLACK * float(self._step)
            probes = Ragged(times, np.arange(len(times) + 1))
            is_before = count_before(probes, self.zones, instant)[series] > 0
            low[series[is_before]] = middle[is_before] + 1
            high[series[~is_before]] = middle[~is_before]
        return low

    def times_at(self, series: Int64Array, steps: Int64Array) -> tuple[Array, Array]:
        """The times of `steps` of `series`, and whether each is known."""
        assert self.times is not None
        times, time_counts = np.zeros(len(steps), self.times.dtype), self.times.lengths
        if not len(steps):
            return times, np.zeros(0, bool)
        run = self.unbroken.run_at(series, np.clip(steps, 0, self.future_lengths[series] - 1))
        rows = steps + (self._rows.start[run] - self.unbroken.start[run])
        has_row = (steps >= 0) & (rows < np.minimum(self._rows.stop[run], time_counts[series]))
        times[has_row] = values_at(self.times, series[has_row], rows[has_row])
        rest = (steps >= 0) & ~has_row
        if self._grid is not None and rest.any():
            times[rest] = self._grid.times_at(series[rest], steps[rest])
        elif rest.any():
            # Without a grid, `step` is only the longest interval, unless the times all fit one.
            if self._step is None or not self._fits_a_grid():
                return times, has_row
            last_rows = time_counts[series[rest]] - 1
            lasts = values_at(self.times, series[rest], last_rows)
            grid = _FixedGrid(lasts, as_step(self._step, self.times))
            times[rest] = grid.times_at(np.arange(len(lasts)), steps[rest] - last_rows)
        return times, steps >= 0

    def _fits_a_grid(self) -> bool:
        assert self.times is not None
        try:
            _place_on_grid(self.times, self.zones, self._step)
        except ValueError:
            return False
        return True


def _runs_without_gaps(times: Ragged, step: float | None, keeps_ties: bool) -> Runs:
    """The rows between intervals longer than `step`."""
    if not keeps_ties:
        try:
            return unbroken_runs(times, step)
        except ValueError as error:
            raise ValueError(f'{error}, or allow those with ties="keep"') from None
    # Finds the runs of the distinct times, and widens each to the rows that have them.
    values, offsets = times.values, offsets_from_lengths(times.lengths)
    is_first = np.ones(len(values) + 1, bool)
    is_first[1:-1] = values[1:] != values[:-1]
    is_first[offsets] = True
    firsts = np.flatnonzero(is_first)
    bounds = firsts.searchsorted(offsets)
    series, start, stop = unbroken_runs(Ragged(values[firsts[:-1]], bounds), step)
    start, stop = (firsts[bounds[series] + end] - offsets[series] for end in (start, stop))
    return Runs(series, start, stop)


def _is_frequency(step: Any) -> bool:
    """Whether `step` is text such as "B", or one of pandas' offsets."""
    return isinstance(step, str) or hasattr(step, "rollforward")


def _place_on_grid(times: Ragged, zones: list[Zone], step: Any) -> _TimesOnGrid:
    """Lays `times`, of which there is at least one, on the grid of `step`."""
    if not _is_frequency(step):
        return _place_on_fixed_grid(times, step)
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
            return _place_on_fixed_grid(times, datetime.timedelta(days=offset.n))
    elif isinstance(offset, pd.offsets.Tick):
        return _place_on_fixed_grid(times, pd.Timedelta(offset))
    if times.dtype.kind != "M":
        raise TypeError(f"step={step!r} needs dates, but the times are {times.dtype}")
    if len(zones) > 1:
        raise ValueError(f"step={step!r} needs one zone for all series; convert them to one")
    return _place_on_calendar(times, zones[0], offset)


class _FixedGrid(NamedTuple):
    """Step k of series s is at `anchors[s] + k * step`, with `step` in the unit of the times."""

    anchors: Array
    step: Any

    def times_at(self, series: Int64Array, steps: Int64Array) -> Array:
        anchors = self.anchors[series]
        kind = np.float64 if anchors.dtype.kind == "f" else np.int64
        starts = anchors.astype(kind)
        if kind is np.int64:  # as unsigned, since the room may be more than an int64 holds
            room = (np.iinfo(f"i{anchors.itemsize}").max - starts).view(np.uint64)
            if (steps.view(np.uint64) > room // np.uint64(self.step)).any():
                raise ValueError(
                    f"a time past the end of a series does not fit {anchors.dtype}; give the times "
                    "in a wider dtype or a longer unit"
                )
        times: Array = (starts + steps * kind(self.step)).astype(anchors.dtype)
        return times

    def steps_at(self, series: Int64Array, times: Array) -> Int64Array:
        """The steps of `times`, or -1 for those that lie between two."""
        anchors = self.anchors[series]
        if times.dtype.kind == "f":
            elapsed = times.astype(np.float64) - anchors
            steps = np.rint(elapsed / self.step)
            rounding = 2 * np.finfo(times.dtype).eps * (abs(times) + abs(anchors))
            is_off = abs(elapsed - steps * self.step) > _FLOAT_SLACK * self.step + rounding
        else:  # as unsigned, since the times may be further apart than an int64 holds
            elapsed = (times.astype(np.int64) - anchors.astype(np.int64)).view(np.uint64)
            steps, rest = np.divmod(elapsed, np.uint64(self.step))
            is_off = rest != 0
        if steps.max(initial=0) >= _MAX_STEPS:
            raise ValueError("the times of a series cover 2**62 steps or more; give a longer step")
        return np.where(is_off, -1, steps.astype(np.int64))


def _place_on_fixed_grid(times: Ragged, step: Any) -> _TimesOnGrid:
    """Reads only the ends of each run, so that memory does not grow with the steps."""
    step = as_step(step, times, is_exact=True)
    rows = unbroken_runs(times, step)
    firsts = values_at(times, rows.series, rows.start)
    anchors = np.zeros(len(times), times.dtype)
    anchors[rows.series[rows.start == 0]] = firsts[rows.start == 0]
    grid = _FixedGrid(anchors, step)
    first_steps = grid.steps_at(rows.series, firsts)
    last_steps = grid.steps_at(rows.series, values_at(times, rows.series, rows.stop - 1))
    # No interval in a run is longer than the step, so if they add up, none is shorter either.
    is_off = (first_steps < 0) | (last_steps - first_steps != rows.lengths - 1)
    if is_off.any():
        series = int(rows.series[is_off.argmax()])
        steps = grid.steps_at(np.array([series]), times[series])
        raise _OffGridError(series, int((np.diff(steps, prepend=-1) < 1).argmax()))
    return _TimesOnGrid(grid, rows, first_steps)


class _CalendarGrid(NamedTuple):
    """Step k of series s is on date `first[s] + k * offset.n` of a calendar, at `clock[s]`.

    The calendar is the dates of `offset.base` from `start` on, as clocks in `zone` show them.
    With `days` those dates begin months, and the step is on day `days[s]`, or the month's last.
    """

    offset: Any
    zone: Zone
    start: Any
    first: Int64Array
    clock: Array
    dtype: np.dtype[Any]
    days: Array | None

    def times_at(self, series: Int64Array, steps: Int64Array) -> Array:
        pd = require("pandas", "calendar")
        places = self.first[series] + steps * self.offset.n
        periods = int(places.max(initial=0)) + 1
        calendar = pd.date_range(self.start, periods=periods, freq=self.offset.base)
        times = calendar[places] + self.clock[series]
        if self.days is not None:
            days = np.minimum(self.days[series], calendar.days_in_month.to_numpy()[places])
            times += (days - 1).astype("m8[D]")
        if self.zone is not None:
            is_earlier = np.ones(len(times), bool)  # of two times that clocks show alike
            times = times.tz_localize(self.zone, ambiguous=is_earlier, nonexistent="shift_forward")
            times = times.tz_convert(None)
        instants: Array = times.to_numpy().astype(self.dtype)
        return instants


def _on_clocks(instants: Any, zone: Zone) -> Any:
    """What clocks in `zone` show at these instants in UTC."""
    return (
        instants if zone is None else instants.tz_localize("UTC").tz_convert(zone).tz_localize(None)
    )


def _months_in(offset: Any) -> int:
    """The months of a `DateOffset` that has only months and years; else 0."""
    units = offset.kwds
    if not units.keys() <= {"months", "years"}:
        return 0
    return max(int(offset.n * (units.get("months", 0) + 12 * units.get("years", 0))), 0)


def _days_of_month(dates: Any, series: Int64Array, starts: Int64Array) -> tuple[Array, Array]:
    """The day of the month that each series keeps, and whether each date is on another.

    Short months cut a day past the 28th, and `pd.date_range` stays on the cut day. So all such days
    fit, and a series keeps the highest since its last date that did not end a month.
    """
    days, rows = dates.day.to_numpy(), np.arange(len(dates))
    since, kept = starts.copy(), np.zeros(len(starts), np.int64)
    np.maximum.at(since, series, np.where(dates.is_month_end, 0, rows))
    np.maximum.at(kept, series, np.where(rows >= since[series], days, 0))
    days = np.minimum(days, _SHORTEST_MONTH)
    return kept, days != days[starts[series]]


def _place_on_calendar(times: Ragged, zone: Zone, offset: Any) -> _TimesOnGrid:
    pd = require("pandas", "calendar")
    lengths, values = times.lengths, times.values
    unbroken_runs(times, None)  # which checks that the times rise
    instants = pd.DatetimeIndex(values.astype(np.promote_types(values.dtype, "M8[s]")))
    local = _on_clocks(instants, zone)
    dates = local if isinstance(offset, pd.offsets.BusinessHour) else local.normalize()
    clocks = (local - dates).to_numpy()
    offsets = offsets_from_lengths(lengths)
    starts = np.minimum(offsets[:-1], len(values) - 1)  # an empty series has no first row
    series = np.repeat(np.arange(len(lengths)), lengths)

    days, is_off = None, np.zeros(len(values), bool)
    if months := _months_in(offset):
        # Adding month after month would never get back to the 30th after February.
        days, is_off = _days_of_month(dates, series, starts)
        dates -= (dates.day.to_numpy() - 1).astype("m8[D]")
        offset = pd.offsets.MonthBegin(months)
    places = pd.date_range(dates.min(), dates.max(), freq=offset.base).get_indexer(dates)

    # A series that begins just as clocks skip ahead shows its time of day only in its second row.
    second = pd.Timedelta(seconds=1)
    is_after_skip = local[starts] - _on_clocks(instants[starts] - second, zone) > second
    clock = clocks[starts + (is_after_skip & (lengths > 1))]
    grid = _CalendarGrid(offset, zone, dates.min(), places[starts], clock, times.dtype, days)
    steps, rest = np.divmod(places - grid.first[series], offset.n)
    is_off |= (places < 0) | (rest != 0)
    is_off[1:] |= (steps[1:] <= steps[:-1]) & (series[1:] == series[:-1])
    if not is_off.any():
        # On the day that clocks skip a series' time of day, the next time that they show will do.
        moved = np.flatnonzero(clocks != grid.clock[series])
        is_off[moved] = grid.times_at(series[moved], steps[moved]) != values[moved]
    if is_off.any():
        at = int(is_off.argmax())
        raise _OffGridError(int(series[at]), int(at - offsets[series[at]]))
    runs = Runs.from_positions(series, steps, 1)
    first_rows = offsets_from_lengths(runs.lengths)[:-1] - offsets[runs.series]
    return _TimesOnGrid(grid, Runs(runs.series, first_rows, first_rows + runs.lengths), runs.start)
