"""A plan that stores no row number, and its share for each rank, both found by arithmetic."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from fastbatch.arrays.arguments import as_flag, as_int
from fastbatch.arrays.order import LazyPermutation
from fastbatch.arrays.plan.sharding import Tail, count_steps, too_few_rows
from fastbatch.arrays.types import Int64Array

# Rows shuffled in one call: enough to hide the call, and few enough to stay in the cache.
_ROWS_AT_ONCE = 8192


class LazyRows(Protocol):
    """Row numbers of which any slice can be worked out, as `LazyPermutation`'s can."""

    def __len__(self) -> int: ...
    def __getitem__(self, positions: slice, /) -> Int64Array: ...


class LazyPlan:
    """The first `size` of `indices`, in batches of `batch_size`. The last may be short."""

    def __init__(
        self, indices: LazyRows, batch_size: int, drop_last: bool = False, shuffled: bool = True
    ) -> None:
        self.indices, self.batch_size = indices, as_int(batch_size, "batch_size", 1)
        self.size, self.shuffled = len(indices), shuffled
        self.batches_at_once = max(_ROWS_AT_ONCE // self.batch_size, 1)
        if as_flag(drop_last, "drop_last"):
            self.size -= self.size % self.batch_size

    def __iter__(self) -> Iterator[Int64Array]:
        size = self.batch_size
        at_once = size * self.batches_at_once
        for start in range(0, self.size, at_once):
            rows = self.indices[start : min(start + at_once, self.size)]
            for first in range(0, len(rows), size):
                yield rows[first : first + size]

    def read(
        self, starts: Int64Array, stops: Int64Array
    ) -> tuple[Int64Array, Int64Array, Int64Array]:
        """The rows of some batches end to end, and where each batch starts and stops in them."""
        if (starts[1:] == stops[:-1]).all():
            rows = self.indices[int(starts[0]) : int(stops[-1])]
        else:
            spans = map(slice, starts.tolist(), stops.tolist())
            rows = np.concatenate(list(map(self.indices.__getitem__, spans)))
        ends = np.cumsum(stops - starts)
        return rows, ends - (stops - starts), ends


def group_lazily(
    count: int, batch_size: int, *, drop_last: bool = False, seed: int | None = None, epoch: int = 0
) -> LazyPlan:
    """The planner for more rows than could be listed: `group`, in `LazyPermutation`'s order."""
    return LazyPlan(LazyPermutation(count, seed, epoch), batch_size, drop_last, seed is not None)


class LazySharding:
    """Positions `rows` of a lazy plan, given to the ranks in turn.

    Each step takes the next positions, so what is left after any step is a range again. Where
    batches must be split, the rows of the last steps are spread evenly over those steps.
    """

    def __init__(
        self, rows: range, batch_size: int, world_size: int, tail: Tail, num_batches: int | None
    ) -> None:
        count = -(-len(rows) // batch_size)
        self.num_steps = count_steps(count, world_size, tail, num_batches)
        total = self.num_steps * world_size
        # An epoch that num_batches cuts short has no more rows after a change of ranks either.
        self._rows = rows if num_batches is None else rows[: total * batch_size]
        self._batch_size, self._world_size = min(batch_size, len(rows)), world_size
        self._whole = self._batches = count
        self.idle = total - count if tail == "uneven" and num_batches is None else 0
        if total > count and (tail not in ("repeat", "uneven") or num_batches is not None):
            if len(rows) + (world_size - 1 if tail == "repeat" else 0) < total:
                raise too_few_rows(len(rows), count, self.num_steps, world_size, num_batches)
            self._batches = min(total, len(rows))
            # As many whole batches as leave a row for each of the others.
            whole = min((len(rows) - self._batches) // max(batch_size - 1, 1), count - 1)
            self._whole = whole - whole % world_size

    def steps_of(self, rank: int) -> int:
        """How many steps `rank` takes: the last `idle` ranks miss the last."""
        return self.num_steps - (self.idle > 0 and rank >= self._world_size - self.idle)

    def bounds(self, steps: slice, ranks: int | slice) -> tuple[Int64Array, Int64Array]:
        """Where those ranks' batches start and stop in the plan: a row for each of `steps`."""
        first, stop, _ = steps.indices(self.num_steps)
        places = ranks if isinstance(ranks, int) else np.arange(self._world_size)[ranks]
        batches = np.add.outer(np.arange(first, stop) * self._world_size, places)
        batches %= max(self._batches, 1)  # for tail="repeat"
        return self._start_of(batches), self._start_of(batches + 1)

    def span(self, step: int, rank: int) -> tuple[int, int]:
        """`bounds` of one batch, without NumPy's cost for each call where the batch is whole."""
        batch = (step * self._world_size + rank) % self._batches
        if batch < self._whole:
            rows = self._rows[batch * self._batch_size : (batch + 1) * self._batch_size]
            return rows.start, rows.stop
        start, stop = self._start_of(np.array([batch, batch + 1])).tolist()
        return start, stop

    def left_after(self, steps: int) -> range:
        """The positions that no rank took in the first `steps` steps."""
        taken = np.array([min(steps * self._world_size, self._batches)])
        return range(self._start_of(taken).item(), self._rows.stop)

    def _start_of(self, batches: Int64Array) -> Int64Array:
        in_whole = min(self._whole * self._batch_size, len(self._rows))
        each, extra = divmod(len(self._rows) - in_whole, max(self._batches - self._whole, 1))
        split = batches - self._whole
        after_whole = in_whole + split * each + np.minimum(split, extra)
        return self._rows.start + np.where(split < 0, batches * self._batch_size, after_whole)
