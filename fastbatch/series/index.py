"""`WindowIndex`: which windows a set has, held as runs of their first steps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.series.data import Part, SeriesData
from fastbatch.series.runs import Runs, extended, intersection, positions_of, union, values_of

# Steps before a series are negative, so with `min_size` a span must fit an int64 twice.
_MAX_PADDED_SPAN = 2**62 - 1


class Geometry(NamedTuple):
    """Which steps a window and its target take, counted from the window's first."""

    size: int
    stride: int
    dilation: int
    lead: int
    horizon: int | None
    min_size: int | None
    align: str

    @staticmethod
    def from_arguments(
        size: int,
        stride: int,
        dilation: int,
        lead: int = 0,
        horizon: int | None = 1,
        min_size: int | None = None,
        align: str = "start",
    ) -> Geometry:
        size, dilation = as_int(size, "size", 1), as_int(dilation, "dilation", 1)
        check_choice(align, "align", ("start", "end"))
        geometry = Geometry(
            size,
            as_int(stride, "stride", 1),
            dilation,
            as_int(lead, "lead", max((1 - size) * dilation, -(2**63))),
            None if horizon is None else as_int(horizon, "horizon", 1),
            None if min_size is None else as_int(min_size, "min_size", 1, size),
            align,
        )
        limit = 2**63 - 1 if min_size is None else _MAX_PADDED_SPAN
        if geometry.span > limit:
            raise ValueError(f"a window would cover {geometry.span} steps, more than {limit}")
        return geometry

    @property
    def input_span(self) -> int:
        """The steps from a window's first to its last."""
        return (self.size - 1) * self.dilation + 1

    @property
    def target_offset(self) -> int:
        """How many steps after a window's first its target begins."""
        return self.input_span - 1 + self.lead

    @property
    def target_size(self) -> int:
        return self.horizon or 1

    @property
    def span(self) -> int:
        """The steps from a window's first to its target's last, or to its own if that is later."""
        return max(self.input_span, self.target_offset + self.target_size)

    @property
    def padding(self) -> int:
        """How many steps before its series a window may begin."""
        return (self.size - (self.min_size or self.size)) * self.dilation


class WindowIndex(NamedTuple):
    """Where the windows of a set lie in its series.

    Attributes:
        start, stop: Steps `start[s]:stop[s]` of series s belong to the set; not all, after `split`.
        runs: Each run has a window at its start, and then one every `stride` steps. Only
            `select` leaves the runs out of order.
        has_target: False after `last`, whose windows need no step after their own.
    """

    geometry: Geometry
    data: SeriesData
    start: Int64Array
    stop: Int64Array
    runs: Runs
    has_target: bool = True

    @staticmethod
    def whole(geometry: Geometry, data: SeriesData) -> WindowIndex:
        """Every window of the series."""
        reads_ahead = any(n != "x" and not p.is_per_series for n, p in data.parts.items())
        if not reads_ahead and (geometry.lead, geometry.target_size) != (0, 1):
            raise ValueError("lead and horizon need targets; to forecast, pass the series again")
        lengths = data.timeline.lengths
        runs = possible_first_steps(geometry, data, has_target=True)
        anchors = 0 if geometry.align == "start" else lengths[runs.series] - geometry.span
        runs = runs.aligned(anchors, geometry.stride)
        return WindowIndex(geometry, data, np.zeros(len(lengths), np.int64), lengths, runs)

    @property
    def parts(self) -> dict[str, Part]:
        return {n: part for n, part in self.data.parts.items() if self.has_target or n != "y"}

    @property
    def span(self) -> int:
        """The steps that a window needs of its series."""
        return self.geometry.span if self.has_target else self.geometry.input_span

    @property
    def counts(self) -> Int64Array:
        """How many windows each run has."""
        return self.runs.counts(self.geometry.stride)

    @property
    def window_count(self) -> int:
        return int(self.counts.sum())

    @property
    def has_series(self) -> Array:
        """For each series, whether the set has steps of it, or it is empty and so was not cut."""
        has: Array = (self.start < self.stop) | (self.data.timeline.lengths == 0)
        return has

    def between(self, start: Int64Array, stop: Int64Array, context: bool) -> WindowIndex:
        """The windows in steps `start[s]:stop[s]`; with `context`, their inputs may be earlier."""
        runs = self.runs
        earliest = start - (min(self.geometry.target_offset, self.span - 1) if context else 0)
        # Where no cut was made, windows keep the right to begin before the set's first step.
        is_cut = (start > self.start)[runs.series]
        inside = Runs(
            runs.series,
            np.where(is_cut, np.maximum(runs.start, earliest[runs.series]), runs.start),
            np.minimum(runs.stop, stop[runs.series] - (self.span - 1)),
        )
        kept = inside.start < inside.stop
        runs = inside.filter(kept).aligned(runs.start[kept], self.geometry.stride)
        return self._replace(start=start, stop=stop, runs=runs)

    def sliced(self, first: int, last: int) -> WindowIndex:
        """Windows `first:last`, at a cost that does not grow with their number."""
        stride, numbers = self.geometry.stride, offsets_from_lengths(self.counts)
        low = np.maximum(numbers[:-1], first) - numbers[:-1]
        high = np.minimum(numbers[1:], last) - numbers[:-1]
        kept = low < high
        series, start, _ = self.runs.filter(kept)
        runs = Runs(series, start + low[kept] * stride, start + (high[kept] - 1) * stride + 1)
        return self._replace(runs=runs)

    def with_windows_at(self, series: Int64Array, steps: Int64Array) -> WindowIndex:
        """The windows that begin at these `steps` of these `series`, in that order."""
        return self._replace(runs=Runs.from_positions(series, steps, self.geometry.stride))

    def covered(self) -> Ragged:
        """The features of the valid rows from each window's first step to its target's last."""
        runs, stride, data = self.runs, self.geometry.stride, self.data
        if stride > self.span:  # the windows of a run leave steps between them
            series, steps = positions_of(runs, stride)
            touched = Runs(series, steps, steps + self.span)
        else:
            touched = runs._replace(stop=runs.start + (self.counts - 1) * stride + self.span)
        steps_with_rows = intersection(union(touched), data.valid)
        rows = data.timeline.rows_of(steps_with_rows)
        features = data.parts["x"]
        values = values_of(features.rows, rows)
        if features.present is not None:  # integers, which cannot show their nulls
            values = np.where(values_of(features.present, rows), values, np.nan)
        lengths = np.zeros_like(self.start)
        np.add.at(lengths, rows.series, rows.lengths)
        return Ragged.from_lengths(values, lengths)

    def count_invalid(self) -> int:
        """How many of the set's rows are not valid, or have a null; if masked, no real feature."""
        data = self.data
        if data.masks_missing:
            good = data.known["x"]
        else:
            good = intersection(data.valid, *data.known.values())
        rows = data.timeline.unbroken.clipped(self.start, self.stop)
        return int(rows.lengths.sum() - good.clipped(self.start, self.stop).lengths.sum())

    def count_too_short(self) -> int:
        """How many of the set's series have no window because they have too few steps."""
        is_short = self.has_series & (self.stop - self.start < self.span - self.geometry.padding)
        is_short[self.runs.series] = False  # as in a part that reads its context
        return int(is_short.sum())

    def why_no_window(self) -> str:
        span, stride = self.span - self.geometry.padding, self.geometry.stride
        longest_series = int((self.stop - self.start).max(initial=0))
        reason = f"{span} steps are needed, and the longest series has {longest_series}"
        if longest_series < span:
            return reason
        longest = int(self.data.valid.clipped(self.start, self.stop).lengths.max(initial=0))
        if longest < longest_series and not self.data.masks_missing:
            reason += f", but the longest run without a bad step or a gap has {longest}"
            if longest < span:
                return reason
        if self.data.known:
            reason += ", but what a window would read is missing"
            return reason + (f" at every multiple of stride={stride}" if stride > 1 else "")
        return f"{reason}, but no run has that many from a multiple of stride={stride} on"


def possible_first_steps(geometry: Geometry, data: SeriesData, has_target: bool) -> Runs:
    """Every step at which a window may begin, whatever the stride."""
    lengths, y = data.timeline.lengths, data.parts.get("y") if has_target else None
    span = geometry.span if has_target else geometry.input_span
    offset, size = geometry.target_offset, geometry.target_size
    earliest = -geometry.padding
    if y is not None and not y.is_per_series:  # the target's last step must be in the series
        earliest = max(earliest, 1 - offset - size)

    if not data.masks_missing:
        valid = data.valid
        if "future" in data.parts:
            valid = valid.clipped(np.zeros_like(lengths), lengths)
        count = len(lengths)
        sets = [fitting_first_steps(valid, 0, span, earliest, count)]
        if has_target:
            sets += [
                fitting_first_steps(known, offset, size, earliest, count)
                for known in data.known.values()
            ]
        return intersection(*sets)

    sets = [Runs.one_per_series(np.full_like(lengths, earliest), lengths - (span - 1))]
    last_steps = extended(data.known["x"], geometry.size, geometry.dilation, lengths)
    sets.append(last_steps.shifted(1 - geometry.input_span))
    if y is not None and not y.is_per_series:
        sets.append(extended(data.known["y"], size, 1, lengths).shifted(1 - offset - size))
    runs = intersection(*sets)
    if y is not None and y.is_per_series:
        return runs.filter(np.isin(runs.series, data.known["y"].series))
    return runs


def fitting_first_steps(runs: Runs, offset: int, size: int, earliest: int, count: int) -> Runs:
    """The first steps from which the `size` steps at `offset` lie in one of `runs`.

    Steps before any of the `count` series fit too, back to the first step `earliest`.
    """
    start = runs.start - offset
    if earliest < -offset:
        start[runs.start == 0] = earliest
    reach = offset + size - 1
    fits = Runs(runs.series, start, runs.stop - reach).not_empty()
    if earliest < -reach:  # steps that all lie before a series need no run that begins it
        return union(fits, Runs.one_per_series(np.full(count, earliest), np.full(count, -reach)))
    return fits
