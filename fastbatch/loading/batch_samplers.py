"""`BatchSampler` and `BufferedSampler`: a `Sampler` of any planner's batches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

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
    ranks as `Plan.shard` does it.

    A pass is one loop over the sampler. The epoch advances when a pass finishes, or when a new pass
    starts after the last batch was yielded. If you break out of a pass, the next one repeats that
    epoch from its start, unless a `Loader` or `data_loader` was counting the batches.

    Args:
        planner: `group`, `cluster`, `bucket`, `pack`, or your own function that returns a `Plan`.
        lengths: The rows' lengths, or their count. `group` is given the count either way.
        seed: The same on every rank. None means no shuffling.
        rank: This process's rank. By default it is read from `torch.distributed` when a pass
            starts, or is 0 without that.
        world_size: The number of ranks. By default it too is read from `torch.distributed`, or is
            1.
        tail: What to do if the batches do not divide evenly among the ranks; see `Plan.shard`.
        num_batches: Splits batches until each rank has this many in every epoch.
        together: An integer key for each row. Rows with the same key go into the same batch.
        within: An integer key for each row. All rows of a batch have the same key.
        distinct: An integer key for each row, or `(n, k)` for several. No two rows of a batch have
            the same key.

    Your own planner's limits are read from its options `batch_size`, `max_rows` and `max_tokens`.
    `pack`'s `ranks` cannot go with `distinct`, or with `together` and `max_rows`.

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
        order.check_lengths()
        super().__init__(order, rank, world_size, num_batches)

    @property
    def lengths(self) -> Any:
        """The rows' lengths as an array, or their count if that was given."""
        return self.order.lengths


class BufferedSampler(BatchSampler):
    """A `BatchSampler` for very large data sets, which plans `buffer` rows at a time.

    Each buffer is filled with short runs of rows from all over the data, in a new order each epoch.
    Every row comes once per epoch, all ranks take the same number of steps, and a state can be
    resumed on any number of ranks. Starting or resuming plans two or three buffers. `step_tokens`
    plans the whole epoch, and gives 0 for the steps taken before resuming. `len` and `remaining`
    also plan the whole epoch, unless `num_batches` is set.

    Args:
        lengths: As for a `BatchSampler`, or a `Ragged`. The lengths are read one buffer at a time,
            so they may be a memory map.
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
