"""`BatchSampler` and `BufferedSampler`: a `Sampler` of any planner's batches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastbatch._core import length_range
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.lazy import LazyPlan
from fastbatch.arrays.plan.sharding import Tail
from fastbatch.arrays.rules import Rules
from fastbatch.arrays.types import Integers
from fastbatch.loading.buffered import BufferedOrder
from fastbatch.loading.planned import PlannedOrder
from fastbatch.loading.planner import count_of
from fastbatch.loading.sampler import Sampler


class BatchSampler(Sampler):
    """Yields one rank's batches as lists of row numbers, in a new order each epoch.

    Each epoch's plan is `planner(lengths, seed=seed, epoch=epoch, **options)`, shared among the
    ranks as `Plan.shard` does it. The epoch advances when a pass is exhausted, or when a new pass
    starts after the last batch was handed out. A pass left unfinished is run again from its start,
    unless a `Loader` or `data_loader` counted its batches.

    Args:
        planner: `group`, `cluster`, `bucket`, `pack`, or your own function that returns a `Plan`.
        lengths: The rows' lengths, or their count. `group` is given the count either way.
        seed: The same on every rank. None means no shuffling.
        rank: This process's. When a pass starts it defaults to that of `torch.distributed`,
            else 0.
        world_size: The number of ranks, which defaults likewise, else to 1.
        tail: What to do where the batches do not divide evenly among the ranks.
        num_batches: Splits batches until each rank has this many in every epoch.
        together: An integer key for each row. A batch has all the rows of a key, or none.
        within: An integer key for each row. The rows of a batch all have one key.
        distinct: An integer key for each row, or `(n, k)` for several. No two rows of a batch have
            the same key.

    >>> import fastbatch as fb
    >>> sampler = BatchSampler(fb.cluster, [9, 2, 8, 3], seed=None, max_tokens=9)
    >>> len(sampler), list(sampler), sampler.epoch
    (3, [[1, 3], [2], [0]], 1)
    """

    order: PlannedOrder

    def __init__(
        self,
        planner: Callable[..., Plan | LazyPlan],
        lengths: Integers | int,
        *,
        seed: int | None = 0,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Tail = "split",
        num_batches: int | None = None,
        together: Integers | None = None,
        within: Integers | None = None,
        distinct: Integers | None = None,
        **options: Any,
    ) -> None:
        order = PlannedOrder(planner, lengths, seed=seed, tail=tail, options=options)
        order.keep(Rules.of(count_of(order.lengths), together, within, distinct))
        if not isinstance(order.lengths, int):
            length_range(order.lengths)  # which refuses a negative one
        super().__init__(order, rank, world_size, num_batches)

    @property
    def lengths(self) -> Any:
        """The rows' lengths as an array, or their count if that was given."""
        return self.order.lengths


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
        together: Refused, since the rows of a key may fall in different buffers.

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
        together: Integers | None = None,
        within: Integers | None = None,
        distinct: Integers | None = None,
        **options: Any,
    ) -> None:
        order = BufferedOrder(planner, lengths, buffer, seed=seed, tail=tail, options=options)
        order.keep(Rules.of(count_of(order.lengths), together, within, distinct))
        Sampler.__init__(self, order, rank, world_size, num_batches)
