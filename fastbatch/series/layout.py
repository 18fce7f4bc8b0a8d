"""`Layout`: which windows a set has, held as runs of their first steps."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.series.geometry import Geometry
from fastbatch.series.runs import Runs, intersection, positions_of, reached_from, union, values_of
from fastbatch.series.source import Part, Source


class Layout(NamedTuple):
    """All that says which windows a set has.

    Attributes:
        start, stop: Steps `start[s]:stop[s]` of series s belong to the set; not all, after `split`.
        firsts: Each run has a window at its start, and then one every `stride` steps. Only
            `select` leaves the runs out of order.
        has_target: False after `last`, whose windows need no step after their own.
    """

    geometry: Geometry
    source: Source
    start: Int64Array
    stop: Int64Array
    firsts: Runs
    has_target: bool = True

    @staticmethod
    def whole(geometry: Geometry, source: Source) -> Layout:
        """The layout of whole series."""
        reads_ahead = any(n != "x" and not p.is_per_series for n, p in source.parts.items())
        if not reads_ahead and (geometry.lead, geometry.target_size) != (0, 1):
            raise ValueError("lead and horizon need targets; to forecast, pass the series again")
        lengths = source.timeline.lengths
        firsts = possible_firsts(geometry, source, has_target=True)
        anchors = 0 if geometry.align == "start" else lengths[firsts.series] - geometry.span
        firsts = firsts.aligned(anchors, geometry.stride)
        return Layout(geometry, source, np.zeros(len(lengths), np.int64), lengths, firsts)

    @property
    def parts(self) -> dict[str, Part]:
        return {n: part for n, part in self.source.parts.items() if self.has_target or n != "y"}

    @property
    def span(self) -> int:
        """The steps that a window needs of its series."""
        return self.geometry.span if self.has_target else self.geometry.input_span

    @property
    def counts(self) -> Int64Array:
        """How many windows each run has."""
        return self.firsts.counts(self.geometry.stride)

    @property
    def window_count(self) -> int:
        return int(self.counts.sum())

    @property
    def has_series(self) -> Array:
        """For each series, whether the set has steps of it, or it is empty and so was not cut."""
        has: Array = (self.start < self.stop) | (self.source.timeline.lengths == 0)
        return has

    def between(self, start: Int64Array, stop: Int64Array, context: bool) -> Layout:
        """The windows in steps `start[s]:stop[s]`; with `context`, their inputs may be earlier."""
        firsts = self.firsts
        earliest = start - (min(self.geometry.target_offset, self.span - 1) if context else 0)
        # Where no cut was made, windows keep the right to begin before the set's first step.
        is_cut = (start > self.start)[firsts.series]
        inside = Runs(
            firsts.series,
            np.where(is_cut, np.maximum(firsts.start, earliest[firsts.series]), firsts.start),
            np.minimum(firsts.stop, stop[firsts.series] - (self.span - 1)),
        )
        kept = inside.start < inside.stop
        firsts = inside.where(kept).aligned(firsts.start[kept], self.geometry.stride)
        return self._replace(start=start, stop=stop, firsts=firsts)

    def sliced(self, first: int, last: int) -> Layout:
        """Windows `first:last`, at a cost that does not grow with their number."""
        stride, numbers = self.geometry.stride, offsets_from_lengths(self.counts)
        low = np.maximum(numbers[:-1], first) - numbers[:-1]
        high = np.minimum(numbers[1:], last) - numbers[:-1]
        kept = low < high
        series, start, _ = self.firsts.where(kept)
        firsts = Runs(series, start + low[kept] * stride, start + (high[kept] - 1) * stride + 1)
        return self._replace(firsts=firsts)

    def listing(self, series: Int64Array, steps: Int64Array) -> Layout:
        """The windows that begin at these `steps` of these `series`, in that order."""
        return self._replace(firsts=Runs.listing(series, steps, self.geometry.stride))

    def covered(self) -> Ragged:
        """The features of the valid rows from each window's first step to its target's last."""
        firsts, stride, source = self.firsts, self.geometry.stride, self.source
        if stride > self.span:  # the windows of a run leave steps between them
            series, steps = positions_of(firsts, stride)
            touched = Runs(series, steps, steps + self.span)
        else:
            touched = firsts._replace(stop=firsts.start + (self.counts - 1) * stride + self.span)
        steps_with_rows = intersection(union(touched), source.valid)
        rows = source.timeline.rows_of(steps_with_rows)
        features = source.parts["x"]
        values = values_of(features.rows, rows)
        if features.present is not None:  # integers, which cannot show their nulls
            values = np.where(values_of(features.present, rows), values, np.nan)
        lengths = np.zeros_like(self.start)
        np.add.at(lengths, rows.series, rows.lengths)
        return Ragged.from_lengths(values, lengths)

    def count_invalid(self) -> int:
        """How many of the set's rows are not valid, or have a null; if masked, no real feature."""
        source = self.source
        if source.masks_missing:
            good = source.known["x"]
        else:
            good = intersection(source.valid, *source.known.values())
        rows = source.timeline.unbroken.within(self.start, self.stop)
        return int(rows.lengths.sum() - good.within(self.start, self.stop).lengths.sum())

    def count_too_short(self) -> int:
        """How many of the set's series have no window because they have too few steps."""
        is_short = self.has_series & (self.stop - self.start < self.span - self.geometry.padding)
        is_short[self.firsts.series] = False  # as in a part that reads its context
        return int(is_short.sum())

    def why_no_window(self) -> str:
        span, stride = self.span - self.geometry.padding, self.geometry.stride
        longest_series = int((self.stop - self.start).max(initial=0))
        reason = f"{span} steps are needed, and the longest series has {longest_series}"
        if longest_series < span:
            return reason
        longest = int(self.source.valid.within(self.start, self.stop).lengths.max(initial=0))
        if longest < longest_series and not self.source.masks_missing:
            reason += f", but the longest run without a bad step or a gap has {longest}"
            if longest < span:
                return reason
        if self.source.known:
            reason += ", but what a window would read is missing"
            return reason + (f" at every multiple of stride={stride}" if stride > 1 else "")
        return f"{reason}, but no run has that many from a multiple of stride={stride} on"


def possible_firsts(geometry: Geometry, source: Source, has_target: bool) -> Runs:
    """Every step at which a window may begin, whatever the stride."""
    lengths, y = source.timeline.lengths, source.parts.get("y") if has_target else None
    span = geometry.span if has_target else geometry.input_span
    offset, size = geometry.target_offset, geometry.target_size
    earliest = -geometry.padding
    if y is not None and not y.is_per_series:  # the target's last step must be in the series
        earliest = max(earliest, 1 - offset - size)

    if not source.masks_missing:
        valid = source.valid
        if "future" in source.parts:
            valid = valid.within(np.zeros_like(lengths), lengths)
        count = len(lengths)
        sets = [fitting(valid, 0, span, earliest, count)]
        if has_target:
            sets += [fitting(runs, offset, size, earliest, count) for runs in source.known.values()]
        return intersection(*sets)

    sets = [Runs.of_each(np.full_like(lengths, earliest), lengths - (span - 1))]
    lasts = reached_from(source.known["x"], geometry.size, geometry.dilation, lengths)
    sets.append(lasts.shifted(1 - geometry.input_span))
    if y is not None and not y.is_per_series:
        sets.append(reached_from(source.known["y"], size, 1, lengths).shifted(1 - offset - size))
    firsts = intersection(*sets)
    if y is not None and y.is_per_series:
        return firsts.where(np.isin(firsts.series, source.known["y"].series))
    return firsts


def fitting(runs: Runs, offset: int, size: int, earliest: int, count: int) -> Runs:
    """The first steps from which the `size` steps at `offset` lie in one of `runs`.

    Steps before any of the `count` series fit too, back to the first step `earliest`.
    """
    start = runs.start - offset
    if earliest < -offset:
        start[runs.start == 0] = earliest
    reach = offset + size - 1
    fits = Runs(runs.series, start, runs.stop - reach).not_empty()
    if earliest < -reach:  # steps that all lie before a series need no run that begins it
        return union(fits, Runs.of_each(np.full(count, earliest), np.full(count, -reach)))
    return fits
