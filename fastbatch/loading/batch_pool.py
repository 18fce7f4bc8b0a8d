"""Makes steps a buffer at a time: fill a buffer, plan it, and shard its batches among the ranks.

Planned batches wait in a pool. A *chunk* is all but one of the pool's whole steps. The rest waits
for the next buffers, so that no batch is split or dropped at the end of a buffer.

Progress is a `ReplayPoint`, from which the pool can be made again, and the phases since. That point
moves up with the chunks, so resuming plans a buffer or two.
"""

from __future__ import annotations

import functools
from array import array
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from fastbatch._core import fingerprint, subkey
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.plan import joined
from fastbatch.arrays.plan.sharding import Sharding, Spans, halve, shard
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading.planner import Planner, plan_fingerprint
from fastbatch.loading.sharded_plan import ShardedPlan
from fastbatch.loading.state import Phase, Progress, ReplayPoint, Waiting, too_many_steps

# After this many changes of ranks or planner, a state lists the waiting batches and drops its past.
_MOST_PHASES = 4
# A stream may be endless, so it is given up after this many dropped items in a row.
_MOST_DROPPED = 1_000_000
_EMPTY = Plan((), (0,))


class Buffer(NamedTuple):
    rows: Int64Array
    lengths: Array | int  # or only their count
    fingerprint: int  # of the lengths
    is_last: bool


class Buffers(Protocol):
    """The rows of an epoch or of a stream, in numbered buffers."""

    last: int | None  # the number of the last buffer, if that is known from the start
    lookahead: int  # how many may be read before they are needed

    def read(self, buffer: int) -> Buffer: ...

    def lengths(self, rows: Int64Array) -> Array | int:
        """The lengths of some rows of the buffers read, or only their count."""

    def keep(self, buffer: int, rows: Int64Array) -> None:
        """Hears that only these rows of a buffer are in any batch."""
        return None


class PlannedChunk(NamedTuple):
    sharded: ShardedPlan
    start: Progress  # before the chunk's first step, taken or not
    is_last: bool


def fingerprint_of(lengths: Array | int) -> int:
    return lengths if isinstance(lengths, int) else fingerprint(lengths, are_lengths=True)


def chunks(
    buffers: Buffers, planner: Planner, epoch: int, progress: Progress
) -> Iterator[PlannedChunk]:
    """The chunks from the one that `progress` has reached, under its last phase."""
    point, phases = progress.point, progress.phases
    pool = _BatchPool(buffers, planner.named(phases[0].planner), epoch, point)
    finished: tuple[Phase, ...] = ()  # since the replay point
    before = point.steps  # the epoch's steps before this chunk
    split_early, unsplit_point = progress.split_early, None
    for number, phase in enumerate(phases):
        if number:
            is_replanned = phase.planner != phases[number - 1].planner
            pool.change_phase(planner.named(phase.planner) if is_replanned else None)
        to_replay, since, least = phase.steps, 0, 2 * phase.world_size
        while True:
            is_low = 0 < len(pool.plan) < least and not pool.is_last
            if is_low and not to_replay and len(finished) >= _MOST_PHASES:
                point, finished, since = pool.listing_point(before), (), 0
            pool.fill(least)
            if splits := pool.splits_due(phase, before):
                if split_early or not (to_replay or point is unsplit_point):
                    pool.split(splits)
                    split_early = True
                else:  # the state's steps were taken without, so none is made until they are past
                    unsplit_point = point
            sharding = pool.shard(phase, before)
            count = sharding.num_steps
            if to_replay <= count:
                if number < len(phases) - 1:
                    break
                so_far = (*finished, phase._replace(steps=since))
                start = Progress(so_far, pool.fingerprint(), point, split_early)
                yield PlannedChunk(ShardedPlan(pool.plan, sharding, to_replay), start, pool.is_last)
            if pool.is_last:
                if to_replay > count:
                    raise too_many_steps(phase.steps, phase.steps - to_replay + count)
                return
            pool.take(sharding, count)
            to_replay, before, since = max(to_replay - count, 0), before + count, since + count
            if reached := pool.replay_point(before):
                point, finished, since = reached, (), 0
        pool.take(sharding, to_replay)
        before += to_replay
        finished += (phase._replace(steps=since + to_replay),)


class _BatchPool:
    """The batches that are planned and not yet taken, oldest first."""

    def __init__(self, buffers: Buffers, planner: Planner, epoch: int, point: ReplayPoint) -> None:
        self._buffers, self._planner, self._epoch = buffers, planner, epoch
        self._next, self._skipped = point.buffer, point.batch
        self._foreseen: dict[int, tuple[int, int, bool]] = {}  # of `_look_ahead`, by buffer
        self._changed = 0  # how many of the oldest batches are not the end of a buffer's plan
        self.plan, self.is_last = point.waiting.as_plan() if point.waiting else _EMPTY, False
        self._forget_buffers()

    def fill(self, least: int) -> None:
        """Plans buffers until there are `least` batches.

        A last buffer, which may be tiny, comes with the one before it where it can be foreseen.
        """
        plans, count, dropped = [self.plan], len(self.plan), 0
        while not self.is_last and (count < least or self._next == self._buffers.last):
            buffer, plan = self._plan_buffer(self._next)
            dropped = 0 if len(plan) else dropped + len(buffer.rows)
            if dropped > _MOST_DROPPED and self._buffers.last is None and not buffer.is_last:
                raise ValueError(
                    f"more than {_MOST_DROPPED:,} items of the stream in a row were dropped; "
                    "raise the budget, or split or filter the items first"
                )
            self._foreseen.pop(self._next, None)
            self._fingerprints.append(buffer.fingerprint)
            if len(plan.indices) < len(buffer.rows):
                self._buffers.keep(self._next, plan.indices)
            if len(plan):
                self._sizes.append((self._next, len(plan)))
                plans.append(plan[self._skipped :] if self._skipped else plan)
                count += len(plans[-1])
            self._next, self._skipped, self.is_last = self._next + 1, 0, buffer.is_last
        self.plan = joined(plans)

    def splits_due(self, phase: Phase, before: int) -> int:
        """How often to split these batches, where later ones could not fill the last step."""
        plan, world_size = self.plan, phase.world_size
        if phase.tail != "split" or world_size == 1 or self.is_last:
            return 0
        held_back = world_size + len(plan) % world_size
        # A batch of n rows can be split n - 1 times.
        now = len(plan.indices) - len(plan)
        waiting = int(plan.offsets[-1] - plan.offsets[-1 - held_back]) - held_back
        if waiting >= now or not (ahead := self._look_ahead(world_size - 1 - waiting)):
            return 0
        count, later = len(plan) + ahead[0], ahead[1]
        needed = -count % world_size
        if phase.num_batches is not None:
            needed = (phase.num_batches - before) * world_size - count
        return min(needed - later, now) if needed > waiting + later else 0

    def split(self, times: int) -> None:
        self._hold(halve(Spans.of(self.plan), times))
        self._changed = len(self.plan)

    def shard(self, phase: Phase, before: int) -> Sharding:
        """The next chunk's steps, after `before` steps of the epoch."""
        world_size = phase.world_size
        fixed = None if phase.num_batches is None else phase.num_batches - before
        spans, steps = Spans.of(self.plan), len(self.plan) // world_size - 1
        if not self.is_last and (fixed is None or steps < fixed):
            return shard(self.plan, spans, world_size, "drop", steps)
        self.is_last = True
        try:
            return shard(self.plan, spans, world_size, phase.tail, fixed)
        except ValueError:
            if rules := self._planner.rules:  # one key may be the cause
                rules.select(self.plan.indices).check_ranks(world_size, None)
            if fixed is None:
                raise
            way_out = 'raise it, or pass tail="drop"' if steps + 1 >= fixed else "lower it"
            raise ValueError(
                f"num_batches={phase.num_batches} cannot be met: after {before} steps, "
                f"{len(self.plan)} batches are planned for {world_size} ranks; {way_out}"
            ) from None

    def take(self, sharding: Sharding, count: int) -> None:
        """Removes the first `count` steps. What a finished epoch dropped stays dropped."""
        left, size = sharding.left_after(count), len(self.plan)
        if self.is_last and count == sharding.num_steps:
            left = left.select(np.arange(0))
        self._hold(left)
        self._changed = max(self._changed - (size - len(self.plan)), 0)

    def change_phase(self, planner: Planner | None) -> None:
        if planner is not None:
            self._planner, self._foreseen = planner, {}
            rows = np.sort(self.plan.indices)
            self.plan = self._plan(rows, self._buffers.lengths(rows), self._next)
        self._changed = len(self.plan)

    def replay_point(self, steps: int) -> ReplayPoint | None:
        """Where a new pool would start, if these batches are just the end of the buffers' plans."""
        if self._changed:
            return None
        waiting, first = len(self.plan), len(self._sizes)
        while waiting > 0:
            first -= 1
            waiting -= self._sizes[first][1]
        buffer = self._sizes[first][0]
        del self._sizes[:first], self._fingerprints[: buffer - self._next]
        return ReplayPoint(buffer, -waiting, steps)

    def listing_point(self, steps: int) -> ReplayPoint:
        """A replay point that lists the waiting batches, whatever they came from."""
        self._forget_buffers()
        return ReplayPoint(self._next, 0, steps, Waiting.of(self.plan))

    def fingerprint(self) -> str:
        return f"{functools.reduce(subkey, self._fingerprints, plan_fingerprint(self.plan)):016x}"

    def _forget_buffers(self) -> None:
        self._changed = len(self.plan)
        self._sizes: list[tuple[int, int]] = []  # each buffer that has batches, and their count
        self._fingerprints = array("Q")  # of the lengths since the replay point
        if len(self.plan):
            self._fingerprints.append(fingerprint_of(self._buffers.lengths(self.plan.indices)))

    def _look_ahead(self, enough: int) -> tuple[int, int] | None:
        """The later buffers' batches and possible splits, if the splits are not `enough`."""
        batches = splits = 0
        for number in range(self._next, self._next + self._buffers.lookahead):
            if splits >= enough:
                break
            if number not in self._foreseen:
                buffer, plan = self._plan_buffer(number)
                self._foreseen[number] = len(plan), len(plan.indices) - len(plan), buffer.is_last
            own_batches, own_splits, is_last = self._foreseen[number]
            batches, splits = batches + own_batches, splits + own_splits
            if is_last:
                return batches, splits
        return None

    def _hold(self, spans: Spans) -> None:
        plan = self.plan
        costs = None if plan.costs is None else spans.costs(plan.offsets, plan.costs)
        self.plan = Plan._of(*spans.gather(plan.indices), costs=costs, shuffled=plan.shuffled)

    def _plan_buffer(self, number: int) -> tuple[Buffer, Plan]:
        buffer = self._buffers.read(number)
        return buffer, self._plan(buffer.rows, buffer.lengths, number)

    def _plan(self, rows: Int64Array, lengths: Array | int, buffer: int) -> Plan:
        if not len(rows):
            return _EMPTY
        # Each buffer is planned as an epoch of its own, so that it has an order of its own.
        return self._planner.plan_rows(rows, lengths, subkey(self._epoch, buffer))
