"""`BufferedOrder`: an epoch that is planned a buffer of rows at a time."""

from __future__ import annotations

import bisect
import functools
import itertools
import sys
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import length_range, subkey
from fastbatch.arrays.arguments import as_int, seed_key
from fastbatch.arrays.lengths import with_row_numbers
from fastbatch.arrays.order import LazyPermutation
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading.batch_pool import Buffer, Buffers, PlannedChunk, chunks, fingerprint_of
from fastbatch.loading.order import Steps
from fastbatch.loading.planned import PlannedOrder
from fastbatch.loading.planner import as_lengths, count_of, lengths_fingerprint
from fastbatch.loading.state import Progress

# A buffer is about this many runs of neighbouring rows, so that it touches few pages of a file.
# These two decide what a seed gives.
_RUNS_IN_A_BUFFER = 1024
_LONGEST_RUN = 256
# The lengths are recognised by this many of them, and by those of the buffers in use.
_SAMPLED_ROWS = 64


class BufferedOrder(PlannedOrder):
    """A `PlannedOrder` that plans `buffer` rows at a time. `lengths` may also be a `Ragged`."""

    buffer: int

    def __init__(
        self, planner: Callable[..., Plan], lengths: Any, buffer: int, **settings: Any
    ) -> None:
        self.buffer = as_int(buffer, "buffer", 1)
        super().__init__(planner, lengths, **settings)

    def chunks(self, epoch: int, progress: Progress) -> Iterator[PlannedChunk]:
        buffers = _RunBuffers(self.lengths, self.buffer, self.planner.seed, epoch)
        return chunks(buffers, self.planner, epoch, progress)

    def _steps_from(self, epoch: int, progress: Progress, rank: int) -> Steps:
        return BufferedSteps(self, epoch, progress, rank)

    def _set_lengths(self, lengths: Any) -> None:
        is_lazy = isinstance(lengths, Ragged) or (isinstance(lengths, np.ndarray) and lengths.ndim)
        self.lengths = lengths if is_lazy else as_lengths(lengths)
        self.num_rows = count_of(self.lengths)
        _lengths_of(self.lengths, np.arange(min(self.num_rows, 1)))  # which checks their type

    @functools.cached_property
    def _lengths_fingerprint(self) -> str:
        count = count_of(self.lengths)
        sample = np.arange(0, count, count // _SAMPLED_ROWS + 1)
        return lengths_fingerprint(_lengths_of(self.lengths, sample), count)

    def _plan_fingerprint(self, epoch: int, progress: Progress) -> str | None:
        return next(self.chunks(epoch, progress)).start.plan


def _lengths_of(lengths: Any, rows: Int64Array) -> Array | int:
    if isinstance(lengths, int):
        return len(rows)
    if isinstance(lengths, Ragged):
        return lengths._table.lengths(rows)
    try:
        chosen: Any = as_lengths(np.asarray(lengths[rows]))
        length_range(chosen)
    except ValueError as error:
        raise with_row_numbers(error, rows) from None
    return chosen  # type: ignore[no-any-return]


class _RunBuffers(Buffers):
    """An epoch's rows as runs of neighbours, in a lazily shuffled order, cut into buffers."""

    lookahead = sys.maxsize

    def __init__(self, lengths: Any, size: int, seed: int | None, epoch: int) -> None:
        self._lengths, self._size, self._rows = lengths, size, count_of(lengths)
        self._run = min(max(min(size, self._rows) // _RUNS_IN_A_BUFFER, 1), _LONGEST_RUN)
        self._order = LazyPermutation(self._rows // self._run, seed, epoch)
        # The rows are rotated first, so that each epoch's runs start elsewhere.
        key = seed_key(seed, epoch)
        self._rotation = 0 if key is None else subkey(key, 0) % max(self._rows, 1)
        self.last = max(self._rows - 1, 0) // size

    def read(self, buffer: int) -> Buffer:
        start, stop = (min(edge * self._size, self._rows) for edge in (buffer, buffer + 1))
        first, end = start // self._run, -(-stop // self._run)
        # The rows that make no whole run come last.
        runs = np.append(self._order[first:end], len(self._order))
        rows = np.add.outer(runs * self._run, np.arange(self._run)).ravel()
        rows = rows[start - first * self._run :][: stop - start] - self._rotation
        rows %= max(self._rows, 1)
        lengths = self.lengths(rows)
        return Buffer(rows, lengths, fingerprint_of(lengths), stop == self._rows)

    def lengths(self, rows: Int64Array) -> Array | int:
        return _lengths_of(self._lengths, rows)


class _ChunkMark(NamedTuple):
    """All that is kept of a chunk once it is over."""

    start: Progress
    first: int  # its first step, counted from the position; negative if it was begun before
    stop: int
    is_last: bool


class BufferedSteps(Steps):
    def __init__(self, order: BufferedOrder, epoch: int, progress: Progress, rank: int) -> None:
        self._order, self._epoch, self._progress, self._rank = order, epoch, progress, rank
        self.taken = progress.point.steps + sum(phase.steps for phase in progress.phases)
        self.shuffled = order.planner.seed is not None
        self._marks: list[_ChunkMark] = []  # of the chunks planned so far
        self._cached: tuple[_ChunkMark, PlannedChunk] | None = None

    def __len__(self) -> int:
        fixed = self._progress.phases[-1].num_batches
        return self._mark_after(sys.maxsize).stop if fixed is None else fixed - self.taken

    def __iter__(self) -> Iterator[Array]:
        batches = (chunk.sharded.batches(self._rank) for chunk in self._chunks())
        return itertools.chain.from_iterable(batches)

    def __getitem__(self, step: int) -> Array:
        step = range(len(self))[step] if step < 0 else step
        mark, cached = self._mark_after(step + 1), self._cached
        if step >= mark.stop:
            raise IndexError(f"step {step} is out of range: there are {mark.stop}")
        if cached is None or cached[0] is not mark:
            cached = self._cached = mark, next(self._chunks(mark))
        return cached[1].sharded.batch(step - mark.first, self._rank)

    def end_after(self, steps: int) -> bool:
        mark = self._mark_after(steps)
        return mark.is_last and steps == mark.stop

    def progress_after(self, steps: int) -> Progress:
        mark = self._mark_after(steps)
        return mark.start.after(steps - mark.first)

    def step_tokens(self, labels: bool) -> Int64Array:
        lengths, tokens = self._order.row_tokens(labels), [np.zeros(self.taken, np.int64)]
        for sharded, _, _ in self._chunks():
            own = _lengths_of(lengths, sharded.plan.indices[:])
            tokens.append(sharded.step_tokens(own)[sharded.taken :])
        return np.concatenate(tokens)

    def _mark_after(self, steps: int) -> _ChunkMark:
        """That of the chunk which is under way after `steps` steps, or the last. Plans so far."""
        marks = self._marks
        ahead = self._chunks(marks[-1] if marks else None)
        while not marks or (marks[-1].stop < steps and not marks[-1].is_last):
            next(ahead)
        found = bisect.bisect_left(marks, steps, key=lambda mark: mark.stop)
        return marks[min(found, len(marks) - 1)]

    def _chunks(self, mark: _ChunkMark | None = None) -> Iterator[PlannedChunk]:
        """The chunks from the first, or from that of `mark`. Each leaves its mark."""
        progress, stop, marks = self._progress, 0, self._marks
        if mark and mark is not marks[0]:
            # A position at the very start of a chunk would replay as the end of the one before.
            progress, stop = mark.start.after(1), mark.first + 1
        for chunk in self._order.chunks(self._epoch, progress):
            first = stop - chunk.sharded.taken
            stop += len(chunk.sharded.to_come(self._rank))
            if not marks or first > marks[-1].first:
                marks.append(_ChunkMark(chunk.start, first, stop, chunk.is_last))
            yield chunk
