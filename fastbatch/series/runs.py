"""Runs of consecutive positions in many series, and the arithmetic of sets on them."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fastbatch._core import (
    WindowLayout,
    WindowPart,
    find_good_runs,
    find_unbroken_runs,
    intersect_runs,
    offsets_from_lengths,
)
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array


class Runs(NamedTuple):
    """Run r is positions `start[r]:stop[r]` of `series[r]`."""

    series: Int64Array
    start: Int64Array
    stop: Int64Array

    @staticmethod
    def one_per_series(start: Int64Array, stop: Int64Array) -> Runs:
        """One run for each series, where it is not empty."""
        return Runs(np.arange(len(start), dtype=np.int64), start, stop).not_empty()

    @staticmethod
    def from_positions(series: Int64Array, positions: Int64Array, stride: int) -> Runs:
        """These positions of these series in their order, as runs that count by `stride`."""
        starts_run = np.ones(len(series), bool)
        starts_run[1:] = (series[1:] != series[:-1]) | (np.diff(positions) != stride)
        ends_run = np.roll(starts_run, -1)
        return Runs(series[starts_run], positions[starts_run], positions[ends_run] + 1)

    @property
    def lengths(self) -> Int64Array:
        return self.stop - self.start

    def filter(self, kept: Array) -> Runs:
        return Runs(self.series[kept], self.start[kept], self.stop[kept])

    def not_empty(self) -> Runs:
        kept = self.start < self.stop
        return self if np.count_nonzero(kept) == len(kept) else self.filter(kept)

    def clipped(self, start: Int64Array, stop: Int64Array) -> Runs:
        """What lies in `start[s]:stop[s]` of each series s."""
        start, stop = start[self.series], stop[self.series]
        return Runs(
            self.series, np.maximum(self.start, start), np.minimum(self.stop, stop)
        ).not_empty()

    def shifted(self, distance: int | Int64Array) -> Runs:
        return Runs(self.series, self.start + distance, self.stop + distance)

    def aligned(self, anchors: int | Int64Array, stride: int) -> Runs:
        """Each run from its first position that is a multiple of `stride` away from its anchor."""
        if stride == 1:
            return self
        skipped = (anchors % stride - self.start % stride) % stride
        return self._replace(start=self.start + np.minimum(skipped, self.lengths)).not_empty()

    def counts(self, stride: int) -> Int64Array:
        """How many of `start, start + stride, ...` each run holds."""
        return self.lengths if stride == 1 else (self.lengths - 1) // stride + 1

    def run_at(self, series: Int64Array, positions: Int64Array) -> Int64Array:
        """The last run that starts at or before each position. The runs must be in order."""
        extents = np.zeros(int(self.series.max(initial=-1)) + 1, np.int64)
        np.maximum.at(extents, self.series, self.stop)
        offsets = offsets_from_lengths(extents)
        starts = offsets[self.series] + self.start
        return np.searchsorted(starts, offsets[series] + positions, "right") - 1


def good_runs(values: Ragged) -> Runs:
    """The rows that have an item that is true, or for floats one that is not NaN."""
    return Runs(*find_good_runs(values._table))


def unbroken_runs(times: Ragged, step: float | None) -> Runs:
    """The rows between intervals longer than `step`. Times that do not rise are an error."""
    return Runs(*find_unbroken_runs(times._table, step))


def positions_of(runs: Runs, stride: int) -> tuple[Int64Array, Int64Array]:
    """The series and the position of `start, start + stride, ...` in each run."""
    counts = runs.counts(stride)
    offsets = offsets_from_lengths(counts)
    nth = np.arange(offsets[-1]) - np.repeat(offsets[:-1], counts)
    return np.repeat(runs.series, counts), np.repeat(runs.start, counts) + nth * stride


def values_of(rows: Ragged, runs: Runs) -> Array:
    """`np.concatenate([rows[s][start:stop] for s, start, stop in zip(*runs)])`."""
    one_step = WindowPart("values", rows, (0, None, 1), rows.dtype)
    steps = WindowLayout([one_step], 1, runs.series, runs.start, runs.lengths)
    values: Array = steps.take(range(len(steps)))
    return values


def values_at(rows: Ragged, series: Int64Array, positions: Int64Array) -> Array:
    return values_of(rows, Runs(series, positions, positions + 1))


def extended(runs: Runs, count: int, distance: int, stop: Int64Array) -> Runs:
    """Every `p + k * distance` before `stop[s]`, for p in `runs` and k below `count`."""
    runs = runs.clipped(np.zeros_like(stop), stop)
    count = min(count, int(stop.max(initial=0)) // distance + 1)
    if distance == 1:
        room = stop[runs.series] - runs.stop
        return union(runs._replace(stop=runs.stop + np.minimum(count - 1, room)))
    reached = 1
    while reached < count:  # doubles the reach, and joins runs as they come to overlap
        further = min(reached, count - reached)
        shift = further * distance
        runs = union(runs, runs.clipped(np.zeros_like(stop), stop - shift).shifted(shift))
        reached += further
    return runs


def intersection(first: Runs, *others: Runs) -> Runs:
    """The positions in all of some sets, each in order. Runs that touch stay apart."""
    for other in others:
        first = Runs(*intersect_runs(tuple(first), tuple(other)))
    return first


def union(*sets: Runs) -> Runs:
    """The positions in any of `sets`, as the fewest runs, by a sweep over all starts and stops."""
    series = np.concatenate([runs.series for runs in sets] * 2)
    edges = np.concatenate([runs.start for runs in sets] + [runs.stop for runs in sets])
    change = np.repeat(np.array([1, -1], np.int8), len(edges) // 2)
    # The order is stable, so where one run stops and another starts, the start joins them.
    order = _in_order(series, edges)
    inside = np.cumsum(change[order], dtype=np.int64) > 0
    turns = order[np.flatnonzero(np.diff(inside, prepend=False))]
    return Runs(series[turns[::2]], edges[turns[::2]], edges[turns[1::2]])


def _in_order(series: Int64Array, edges: Int64Array) -> Array:
    """`np.lexsort((edges, series))`. One key lets the sort merge what is already in order."""
    low = int(edges.min(initial=0))
    width = int(edges.max(initial=0)) - low + 1
    if (int(series.max(initial=0)) + 1) * width >= 2**62:
        return np.lexsort((edges, series))
    return np.argsort(series * width + (edges - low), kind="stable")
