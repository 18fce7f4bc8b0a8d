"""`BufferedSampler`: a `BatchSampler` that plans a buffer of rows at a time."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import subkey
from fastbatch.arrays.arguments import as_int, length_range, seed_key
from fastbatch.arrays.lengths import with_row_numbers
from fastbatch.arrays.order import LazyPermutation
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.sharding import Tail
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading.sampler.planner import Planner, as_lengths, count_of, lengths_fingerprint
from fastbatch.loading.sampler.protocol import Schedule, Start
from fastbatch.loading.sampler.rounds import Round, rounds
from fastbatch.loading.sampler.sampler import BatchSampler
from fastbatch.loading.sampler.state import Progress

# A buffer is about this many runs of neighbouring rows, so that it touches few pages of a file.
# These two decide what a seed gives.
_RUNS_IN_A_BUFFER = 1024
_LONGEST_RUN = 256
# The data is recognised by this many of its rows, and by those of the buffers in use.
_SAMPLED_ROWS = 64


class BufferedSampler(BatchSampler):
    """A `BatchSampler` for more rows than each rank should plan: it plans `buffer` at a time.

    A buffer is short runs of rows from all over the data, in a new order each epoch. Every row
    comes once an epoch, on equal steps, and a state resumes on any ranks. Starting or resuming
    plans two or three buffers. `len`, `remaining` and `step_tokens` plan the whole epoch, unless
    `num_batches` answers the first two; `step_tokens` gives 0 for the steps before a resume.

    Args:
        lengths: As for a `BatchSampler`, or a `Ragged`. Only a buffer's are read at a time, so
            they may be a memory map.
        buffer: The rows that the planner is given at once.

    >>> import fastbatch as fb
    >>> list(BufferedSampler(fb.pack, [3, 2, 1, 2, 2, 2], 4, seed=None, max_tokens=4))
    [[0, 2], [1, 3], [4, 5]]
    """

    def __init__(
        self,
        planner: Callable[..., Plan],
        lengths: Any,
        buffer: int,
        *,
        seed: int | None = 0,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Tail = "split",
        num_batches: int | None = None,
        **options: Any,
    ) -> None:
        self._buffer = as_int(buffer, "buffer", 1)
        super().__init__(
            planner,
            lengths,
            seed=seed,
            rank=rank,
            world_size=world_size,
            tail=tail,
            num_batches=num_batches,
            **options,
        )

    def _open(self, lengths: Any) -> tuple[Any, str]:
        if not (isinstance(lengths, Ragged) or (isinstance(lengths, np.ndarray) and lengths.ndim)):
            lengths = as_lengths(lengths)
        count = count_of(lengths)
        sample = np.arange(0, count, count // _SAMPLED_ROWS + 1)
        return lengths, lengths_fingerprint(_lengths_of(lengths, sample), count)

    def _make_schedule(self, start: Start) -> Schedule:
        return _BufferedSchedule(self._buffers(start), self._planner, start, self.rank)

    def _progress_after(self, start: Start, steps: int) -> Progress:
        schedule = self._schedule(start)
        assert isinstance(schedule, _BufferedSchedule)
        return schedule.progress_after(steps)

    def _plans_fingerprint(self, start: Start) -> str | None:
        return next(rounds(self._buffers(start), self._planner, *start)).start.plan

    def _buffers(self, start: Start) -> _Runs:
        assert self._buffer is not None
        return _Runs(self.lengths, self._buffer, self._planner.seed, start.epoch)


def _lengths_of(lengths: Any, rows: Int64Array) -> Array | int:
    if isinstance(lengths, int):
        return len(rows)
    if isinstance(lengths, Ragged):
        return lengths._table.lengths(rows)
    try:
        chosen: Any = as_lengths(np.asarray(lengths[rows]))
        length_range(chosen.ravel())
    except ValueError as error:
        raise with_row_numbers(error, rows) from None
    return chosen  # type: ignore[no-any-return]


class _Runs:
    """An epoch's rows as runs of neighbours, in a lazily shuffled order, cut into buffers."""

    def __init__(self, lengths: Any, size: int, seed: int | None, epoch: int) -> None:
        self._lengths, self._size, self._rows = lengths, size, count_of(lengths)
        self._run = min(max(min(size, self._rows) // _RUNS_IN_A_BUFFER, 1), _LONGEST_RUN)
        self._order = LazyPermutation(self._rows // self._run, seed, epoch)
        # The rows are rotated first, so that each epoch's runs start elsewhere.
        key = seed_key(seed, epoch)
        self._rotation = 0 if key is None else subkey(key, 0) % max(self._rows, 1)
        self.last: int | None = max(self._rows - 1, 0) // size

    def ends_with(self, buffer: int) -> bool:
        return (buffer + 1) * self._size >= self._rows

    def rows(self, buffer: int) -> Int64Array:
        start, stop = (min(edge * self._size, self._rows) for edge in (buffer, buffer + 1))
        first, end = start // self._run, -(-stop // self._run)
        # The rows that make no whole run come last.
        runs = np.append(self._order[first:end], len(self._order))
        rows = np.add.outer(runs * self._run, np.arange(self._run)).ravel()
        rows = rows[start - first * self._run :][: stop - start] - self._rotation
        return np.asarray(rows % max(self._rows, 1))

    def lengths(self, rows: Int64Array) -> Array | int:
        return _lengths_of(self._lengths, rows)


class _Mark(NamedTuple):
    """All that is kept of a round once it is over."""

    start: Progress
    first: int  # its first step, counted from the schedule's; negative if it was begun before
    stop: int
    is_last: bool


class _BufferedSchedule(Schedule):
    def __init__(self, buffers: _Runs, planner: Planner, start: Start, rank: int) -> None:
        progress: Progress = start.progress
        self._buffers, self._planner, self._epoch = buffers, planner, start.epoch
        self._progress, self._rank = progress, rank
        self.taken = progress.anchor.steps + sum(stretch.steps for stretch in progress.stretches)
        self._marks: dict[int, _Mark] = {}
        self._latest: tuple[int, Round] | None = None

    def __len__(self) -> int:
        fixed = self._progress.stretches[-1].num_batches
        return self._mark_of(None).stop if fixed is None else fixed - self.taken

    def __iter__(self) -> Iterator[list[int]]:
        return itertools.chain.from_iterable(
            each.dealt.batches(self._rank) for each in self._rounds(0)
        )

    def __getitem__(self, step: int) -> list[int]:
        step = range(len(self))[step] if step < 0 else step
        number, latest = self._number_of(step + 1), self._latest
        mark = self._marks[number]
        if step >= mark.stop:
            raise IndexError(f"step {step} is out of range: there are {mark.stop}")
        if latest is None or latest[0] != number:
            latest = self._latest = number, next(self._rounds(number))
        return latest[1].dealt.batch(step - mark.first, self._rank)

    def ends_after(self, steps: int) -> bool:
        newest = self._marks[self._newest()]
        return newest.is_last and steps == newest.stop

    def step_tokens(self) -> Int64Array:
        tokens = [np.zeros(self.taken, np.int64)]
        for dealt, _, _ in self._rounds(0):
            lengths = self._buffers.lengths(dealt.plan.indices[:])
            tokens.append(dealt.step_tokens(lengths)[dealt.taken :])
        return np.concatenate(tokens)

    def progress_after(self, steps: int) -> Progress:
        mark = self._mark_of(steps)
        return mark.start.after(steps - mark.first)

    def _newest(self) -> int:
        """The furthest round that has been planned, at least the first."""
        if not self._marks:
            next(self._rounds(0))
        return len(self._marks) - 1

    def _mark_of(self, steps: int | None) -> _Mark:
        return self._marks[self._number_of(steps)]

    def _number_of(self, steps: int | None) -> int:
        """The round that is under way after `steps` steps, or the last. Plans as far as that."""
        marks, known = self._marks, self._newest()
        ahead = self._rounds(known)
        while not marks[known].is_last and (steps is None or marks[known].stop < steps):
            next(ahead)
            known = len(marks) - 1
        if steps is None:
            return known
        return bisect.bisect_left(range(known), steps, key=lambda number: marks[number].stop)

    def _rounds(self, number: int) -> Iterator[Round]:
        """The rounds from that one on. Each leaves its mark."""
        progress, begins = self._progress, 0
        if number:  # a position at the very start of a round would replay as the end of the last
            progress, begins = self._marks[number].start.after(1), self._marks[number].first + 1
        for each in rounds(self._buffers, self._planner, self._epoch, progress):
            first = begins - each.dealt.taken
            begins += len(each.dealt.to_come(self._rank))
            self._marks.setdefault(number, _Mark(each.start, first, begins, each.is_last))
            number += 1
            yield each
