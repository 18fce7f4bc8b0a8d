"""Steps made a buffer at a time: fill a buffer, plan it, deal its batches out to the ranks.

Batches wait in a pool. A *round* fills the pool from the next buffers, and deals out all but one of
its whole steps. The rest waits for the next round, so that no batch is split or dropped at the end
of a buffer, and the last round has enough rows to split.

A position is an `Anchor`, where the pool held nothing but the end of the buffers' own plans, and
the stretches since. The anchor moves up with each round, so resuming plans a buffer or two.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from fastbatch._core import fingerprint, subkey
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.sharding import Deal, Spans, deal
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading.sampler.planner import Planner, plan_key
from fastbatch.loading.sampler.schedule import Dealt, too_many_steps
from fastbatch.loading.sampler.state import Anchor, Progress, Stretch


class Buffers(Protocol):
    """The rows of an epoch or of a stream, in numbered buffers."""

    last: int | None  # the number of the last buffer, if that is known from the start

    def rows(self, buffer: int) -> Int64Array: ...

    def lengths(self, rows: Int64Array) -> Array | int:
        """The lengths of some rows of the buffers read, or only their count."""

    def ends_with(self, buffer: int) -> bool:
        """Whether a buffer that was read is the last."""


class Round(NamedTuple):
    dealt: Dealt
    start: Progress  # the position before the round's first step, taken or not
    is_last: bool


def rounds(buffers: Buffers, planner: Planner, epoch: int, progress: Progress) -> Iterator[Round]:
    """The rounds from the one that `progress` has reached, under its last stretch."""
    anchor, stretches = progress.anchor, progress.stretches
    pool = _Pool(buffers, planner.as_in(stretches[0].planning), epoch, anchor)
    finished: tuple[Stretch, ...] = ()  # since the anchor
    before = anchor.steps  # the epoch's steps before this round
    for number, stretch in enumerate(stretches):
        if number:
            replanned = stretch.planning != stretches[number - 1].planning
            pool.change(planner.as_in(stretch.planning) if replanned else None)
        to_replay, since = stretch.steps, 0
        while True:
            pool.fill(2 * stretch.world_size)
            steps = pool.deal(stretch, before)
            if to_replay <= steps.num_steps:
                if number < len(stretches) - 1:
                    break
                so_far = (*finished, stretch._replace(steps=since))
                start = Progress(so_far, pool.fingerprint(), anchor)
                yield Round(Dealt(pool.plan, steps, to_replay), start, pool.is_last)
            if pool.is_last:
                if to_replay > steps.num_steps:
                    raise too_many_steps(stretch.steps, stretch.steps - to_replay + steps.num_steps)
                return
            pool.take(steps, steps.num_steps)
            to_replay = max(to_replay - steps.num_steps, 0)
            before, since = before + steps.num_steps, since + steps.num_steps
            if reached := pool.anchor(before):
                anchor, finished, since = reached, (), 0
        pool.take(steps, to_replay)
        before += to_replay
        finished += (stretch._replace(steps=since + to_replay),)


class _Planned(NamedTuple):
    batches: int
    key: int  # a fingerprint of the buffer's lengths


class _Pool:
    """The batches that are planned and not yet taken, oldest first."""

    def __init__(self, buffers: Buffers, planner: Planner, epoch: int, anchor: Anchor) -> None:
        self._buffers, self._planner, self._epoch = buffers, planner, epoch
        self._next, self._skipped = anchor.buffer, anchor.batch
        self._planned: list[_Planned] = []  # the buffers from the anchor's on
        self._changed = 0  # how many of the oldest batches are not the end of their plans
        self.plan, self.is_last = _EMPTY, False

    def fill(self, least: int) -> None:
        """Plans buffers until there are `least` batches.

        A last buffer, which may be tiny, comes with the one before it where it can be foreseen.
        """
        plans, count = [self.plan], len(self.plan)
        while not self.is_last and (count < least or self._next == self._buffers.last):
            rows = self._buffers.rows(self._next)
            lengths = self._buffers.lengths(rows)
            plan = self._plan(rows, lengths)
            key = lengths if isinstance(lengths, int) else fingerprint(lengths)
            self._planned.append(_Planned(len(plan), key))
            plans.append(plan[self._skipped :] if self._skipped else plan)
            self.is_last = self._buffers.ends_with(self._next)
            count, self._next, self._skipped = count + len(plans[-1]), self._next + 1, 0
        self.plan = _joined(plans)

    def deal(self, stretch: Stretch, before: int) -> Deal:
        world_size, spans = stretch.world_size, Spans.of(self.plan)
        fixed = None if stretch.num_batches is None else stretch.num_batches - before
        steps = len(self.plan) // world_size - 1
        if not self.is_last and (fixed is None or steps < fixed):
            return deal(self.plan, spans, world_size, "drop", steps)
        self.is_last = True
        try:
            return deal(self.plan, spans, world_size, stretch.tail, fixed)
        except ValueError:
            if fixed is None:
                raise
            way_out = 'raise it, or pass tail="drop"' if steps + 1 >= fixed else "lower it"
            raise ValueError(
                f"num_batches={stretch.num_batches} cannot be met: after {before} steps, "
                f"{len(self.plan)} batches are planned for {world_size} ranks; {way_out}"
            ) from None

    def take(self, steps: Deal, count: int) -> None:
        """Removes the first `count` steps. What a finished epoch dropped stays dropped."""
        plan, left = self.plan, steps.left_after(count)
        if self.is_last and count == steps.num_steps:
            left = left.select(np.arange(0))
        costs = None if plan.costs is None else left.costs(plan.offsets, plan.costs)
        self.plan = Plan._of(*left.gather(plan.indices), costs=costs, shuffled=plan.shuffled)
        self._changed = max(self._changed - (len(plan) - len(self.plan)), 0)

    def change(self, planner: Planner | None) -> None:
        """Begins another stretch, perhaps with another planner."""
        if planner is not None:
            self._planner = planner
            rows = np.sort(self.plan.indices)
            self.plan = self._plan(rows, self._buffers.lengths(rows))
        self._changed = len(self.plan)

    def anchor(self, steps: int) -> Anchor | None:
        """Where a new pool would have to start to hold just these batches, if it can."""
        if self._changed:
            return None
        waiting, buffers = len(self.plan), 0
        while waiting > 0:
            buffers += 1
            waiting -= self._planned[-buffers].batches
        del self._planned[:-buffers]
        return Anchor(self._next - buffers, -waiting, steps)

    def fingerprint(self) -> str:
        keys = (buffer.key for buffer in self._planned)
        return f"{functools.reduce(subkey, keys, plan_key(self.plan)):016x}"

    def _plan(self, rows: Int64Array, lengths: Array | int) -> Plan:
        if not len(rows):
            return _EMPTY
        # Each buffer is planned as an epoch of its own, so that it has an order of its own.
        return self._planner.plan_rows(rows, lengths, subkey(self._epoch, self._next))


_EMPTY = Plan((), (0,))


def _joined(plans: list[Plan]) -> Plan:
    plans = [plan for plan in plans if len(plan)]
    if len(plans) < 2:
        return plans[0] if plans else _EMPTY
    sizes = np.concatenate([[0], *(plan.sizes for plan in plans)])
    costs = [plan.costs for plan in plans if plan.costs is not None]
    return Plan._of(
        np.concatenate([plan.indices for plan in plans]),
        sizes.cumsum(),
        costs=np.concatenate(costs) if len(costs) == len(plans) else None,
        shuffled=all(plan.shuffled for plan in plans),
    )
