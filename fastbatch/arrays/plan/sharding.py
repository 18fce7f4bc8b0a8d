"""Shards a plan's batches among ranks, in steps of one batch for each."""

from __future__ import annotations

import zlib
from typing import Literal, NamedTuple, Protocol, TypeAlias

import numpy as np

from fastbatch._core import RowTable, shuffled_range
from fastbatch.arrays.arguments import as_int
from fastbatch.arrays.order import argsort
from fastbatch.arrays.types import Int64Array

Tail: TypeAlias = Literal["split", "drop", "repeat", "uneven"]
TAILS = ("split", "drop", "repeat", "uneven")
MAX_WORLD_SIZE = 1 << 24


class Batches(Protocol):
    """What sharding reads of a `Plan`."""

    indices: Int64Array
    offsets: Int64Array
    costs: Int64Array | None
    shuffled: bool
    together: Int64Array | None


class Spans(NamedTuple):
    """Batches as runs of a plan's `indices`, so that sharding them never copies a row number.

    Span `s` is `indices[starts[s]:stops[s]]`: batch `origins[s]` of the plan, or a part of it.
    """

    starts: Int64Array
    stops: Int64Array
    origins: Int64Array

    @classmethod
    def of(cls, plan: Batches) -> Spans:
        offsets = plan.offsets
        return cls(offsets[:-1], offsets[1:], np.arange(len(offsets) - 1, dtype=np.int64))

    def select(self, chosen: Int64Array) -> Spans:
        return Spans(self.starts[chosen], self.stops[chosen], self.origins[chosen])

    def gather(self, indices: Int64Array) -> tuple[Int64Array, Int64Array]:
        """A copy of the spans' row numbers, and the offset of each span in it."""
        # Span s is row 2 * s of this table, whose odd rows are never read.
        bounds = np.empty(2 * len(self.starts), np.int64)
        bounds[::2], bounds[1::2] = self.starts, self.stops
        table = RowTable((indices,), (bounds,), indices.dtype, ())
        return table.take(np.arange(0, 2 * len(self.starts), 2, dtype=np.int64))

    def costs(self, offsets: Int64Array, batch_costs: Int64Array) -> Int64Array:
        """Each span's share of its batch's cost, by rows."""
        costs = batch_costs[self.origins]
        sizes, whole = self.stops - self.starts, (offsets[1:] - offsets[:-1])[self.origins]
        cut = np.flatnonzero(sizes != whole)
        # In two terms, since cost x rows may not fit 64 bits.
        each, rest = np.divmod(costs[cut], whole[cut])
        costs[cut] = each * sizes[cut] + (rest * (sizes[cut] / whole[cut])).astype(np.int64)
        return costs


class Sharding(NamedTuple):
    """At step `s`, rank `r` takes span `steps[s, r]`, but the last `idle` ranks miss the last."""

    spans: Spans
    steps: Int64Array
    idle: int = 0

    @property
    def num_steps(self) -> int:
        return len(self.steps)

    def steps_of(self, rank: int) -> int:
        """How many steps `rank` takes."""
        return len(self.steps) - (self.idle > 0 and rank >= self.steps.shape[1] - self.idle)

    def bounds(self, steps: slice, ranks: int | slice) -> tuple[Int64Array, Int64Array]:
        """Where those ranks' batches start and stop in the plan: a row for each of `steps`."""
        chosen = self.steps[steps, ranks]
        return self.spans.starts[chosen], self.spans.stops[chosen]

    def span(self, step: int, rank: int) -> tuple[int, int]:
        """`bounds` of one batch."""
        chosen = self.steps[step, rank]
        return self.spans.starts[chosen], self.spans.stops[chosen]

    def left_after(self, steps: int) -> Spans:
        """The spans that no rank took in the first `steps` steps, each once."""
        left = np.ones(len(self.spans.starts), bool)
        left[self.steps[:steps]] = False
        return self.spans.select(np.flatnonzero(left))  # NumPy is slow to select by a random mask


def as_world_size(world_size: object) -> int:
    return as_int(world_size, "world_size", 1, MAX_WORLD_SIZE)


def as_rank(rank: object, world_size: int) -> int:
    number = as_int(rank, "rank")
    if number >= world_size:
        raise ValueError(f"rank must be less than world_size={world_size}, not {number}")
    return number


def count_steps(count: int, world_size: int, tail: Tail, num_batches: int | None) -> int:
    """How many steps `count` batches take."""
    needed = -(-count // world_size)
    if num_batches is None:
        return count // world_size if tail == "drop" else needed
    if num_batches < needed and tail != "drop":
        raise ValueError(
            f"num_batches={num_batches} is too few: {count} batches on {world_size} ranks take "
            f'{needed} steps; raise it, or pass tail="drop"'
        )
    return num_batches


def shard(
    plan: Batches, spans: Spans, world_size: int, tail: Tail, num_batches: int | None = None
) -> Sharding:
    """Arranges `spans` of `plan` in whole steps: `num_batches` of them, if that is given."""
    count = len(spans.starts)
    steps = count_steps(count, world_size, tail, num_batches)
    total = steps * world_size
    if world_size == 1 and steps <= count:
        return Sharding(spans, np.arange(steps, dtype=np.int64)[:, None])
    if total > count and tail == "uneven" and num_batches is None:
        last = np.minimum(np.arange(total - world_size, total), count - 1)
        whole = shard(plan, spans, world_size, "drop")
        return Sharding(spans, np.vstack([whole.steps, last]), total - count)
    if total > count and (tail != "repeat" or num_batches is not None):
        # Rows that stay together count as one, so a batch is split only between groups.
        edges = None if plan.together is None else _group_edges(plan, plan.together)
        if edges is not None:
            starts, stops = edges.searchsorted(spans.starts), edges.searchsorted(spans.stops)
            spans = Spans(starts, stops, spans.origins)
        sizes = spans.stops - spans.starts
        most = int(np.maximum(sizes, 1).sum())
        # Repeats may fill up the last step, but never make one of their own.
        if most + (world_size - 1 if tail == "repeat" else 0) < total:
            items = "rows" if edges is None else "groups of rows that stay together"
            raise too_few_rows(int(sizes.sum()), count, steps, world_size, num_batches, items)
        spans = halve(spans, min(most, total) - count)
        if edges is not None:
            spans = Spans(edges[spans.starts], edges[spans.stops], spans.origins)
    order = np.arange(total, dtype=np.int64)
    order[len(spans.starts) :] %= len(spans.starts)

    if plan.shuffled and plan.costs is not None and world_size > 1 and steps > 1:
        order = order[_by_similar_cost(spans.costs(plan.offsets, plan.costs)[order], world_size)]
    return Sharding(spans, order.reshape(steps, world_size))


def _group_edges(plan: Batches, together: Int64Array) -> Int64Array:
    """The positions in the plan's rows where a batch or a run of one key starts or stops."""
    keys, is_edge = together[plan.indices], np.zeros(len(plan.indices) + 1, bool)
    is_edge[1:-1] = keys[1:] != keys[:-1]
    is_edge[plan.offsets] = True
    return np.flatnonzero(is_edge)


def too_few_rows(
    rows: int,
    batches: int,
    steps: int,
    world_size: int,
    num_batches: int | None,
    items: str = "rows",
) -> ValueError:
    if num_batches is None:
        way_out = 'pass tail="drop" or "repeat"'
    elif (steps - 1) * world_size < batches:
        way_out = 'pass tail="repeat"'
    else:
        way_out = "lower num_batches"
    return ValueError(
        f"{rows} {items} in {batches} batches are too few to split into {steps} for "
        f"each of {world_size} ranks; {way_out}, or use fewer ranks"
    )


def halve(spans: Spans, times: int) -> Spans:
    """Halves the span with most rows, the first of equals, `times` times over."""
    starts, stops, origins = spans
    while times:
        # No half made in this round is as large as a span chosen in it.
        sizes = stops - starts
        large = np.flatnonzero(sizes > (sizes.max() + 1) // 2)
        chosen = np.sort(large[argsort(sizes[large], descending=True)[:times]])
        middles = stops[chosen] - sizes[chosen] // 2
        starts = np.insert(starts, chosen + 1, middles)
        stops = np.insert(stops, chosen, middles)
        origins = np.insert(origins, chosen, origins[chosen])
        times -= len(chosen)
    return Spans(starts, stops, origins)


def _by_similar_cost(costs: Int64Array, world_size: int) -> Int64Array:
    """An order of randomly ordered `costs` in which each step holds neighbours in cost."""
    ranking = argsort(costs).astype("<i8", copy=False)
    # A plan does not know its seed, but the ranking is as random as the plan.
    key = zlib.crc32(ranking.data)
    # Within a step the batches keep their random order, so no rank always has the costliest.
    steps = np.sort(ranking.reshape(-1, world_size), axis=1)
    return steps[shuffled_range(len(steps), key)].ravel()
