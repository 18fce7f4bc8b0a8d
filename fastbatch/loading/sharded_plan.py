"""`ShardedPlan`: a plan arranged in steps, from which each rank reads its batches."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastbatch._core import Slices, offsets_from_lengths
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.lazy import LazyPlan, LazySharding
from fastbatch.arrays.plan.sharding import Sharding
from fastbatch.arrays.types import Array, Int64Array

# Enough to hide the calls that find their bounds.
_STEPS_AT_ONCE = 4096


class ShardedPlan(NamedTuple):
    """The first `taken` steps have been taken."""

    plan: Plan | LazyPlan
    sharding: Sharding | LazySharding
    taken: int

    def to_come(self, rank: int) -> range:
        return range(self.taken, self.sharding.steps_of(rank))

    def batch(self, step: int, rank: int) -> Int64Array:
        start, stop = self.sharding.span(step, rank)
        return self.plan.indices[start:stop]

    def batches(
        self, rank: int, convert: Callable[[Int64Array], Int64Array] | None = None
    ) -> Iterator[Int64Array]:
        """The batches that `rank` has yet to take, without a Python call for each.

        `convert` replaces the row numbers, of many batches at a time.
        """
        plan, steps = self.plan, self.to_come(rank)
        at_once = plan.batches_at_once if isinstance(plan, LazyPlan) else _STEPS_AT_ONCE

        def from_step(first: int) -> Iterator[Int64Array]:
            some = slice(first, min(first + at_once, steps.stop))
            starts, stops = self.sharding.bounds(some, rank)
            if isinstance(plan, LazyPlan):
                rows, starts, stops = plan.read(starts, stops)
            else:
                rows = plan.indices
            return Slices(convert(rows) if convert else rows, starts, stops)

        return itertools.chain.from_iterable(map(from_step, steps[::at_once]))

    def step_tokens(self, lengths: Array | int) -> Int64Array:
        """The tokens of every step. `lengths` are in the plan's order, or a count for one each."""
        starts, stops = self.sharding.bounds(slice(None), slice(None))
        if not isinstance(lengths, int):
            columns = 1 if lengths.ndim == 1 else lengths.shape[1]
            before = offsets_from_lengths(lengths.ravel())[::columns]
            starts, stops = before[starts], before[stops]
        tokens = stops - starts
        tokens[-1:, tokens.shape[1] - self.sharding.idle :] = 0
        return np.asarray(tokens.sum(axis=1))
