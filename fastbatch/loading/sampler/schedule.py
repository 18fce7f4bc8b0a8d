"""A whole epoch's steps on all ranks, across any number of changes of ranks or of planner."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import offsets_from_lengths, subkey
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.lazy import LazyDeal, LazyPlan
from fastbatch.arrays.plan.sharding import Deal, Spans, deal
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading.sampler.planner import Planning, plan_key
from fastbatch.loading.sampler.protocol import Schedule
from fastbatch.loading.sampler.state import Stretch

_STEPS_AT_ONCE = 4096


class Dealt(NamedTuple):
    """A plan arranged in steps, of which the first `taken` have been taken."""

    plan: Plan | LazyPlan
    deal: Deal | LazyDeal
    taken: int

    def to_come(self, rank: int) -> range:
        return range(self.taken, self.deal.steps_of(rank))

    def batch(self, step: int, rank: int) -> list[int]:
        start, stop = self.deal.span(step, rank)
        rows: list[int] = self.plan.indices[start:stop].tolist()
        return rows

    def batches(self, rank: int) -> Iterator[list[int]]:
        """The batches that `rank` has yet to take."""
        steps, own, indices = self.to_come(rank), slice(rank, rank + 1), self.plan.indices
        for first in steps[::_STEPS_AT_ONCE]:
            some = slice(first, min(first + _STEPS_AT_ONCE, steps.stop))
            starts, stops = self.deal.bounds(some, own)
            for start, stop in zip(starts.ravel().tolist(), stops.ravel().tolist()):
                yield indices[start:stop].tolist()

    def step_tokens(self, lengths: Array | int) -> Int64Array:
        """The tokens of every step. `lengths` are in the plan's order, or a count for one each."""
        starts, stops = self.deal.bounds(slice(None), slice(None))
        if not isinstance(lengths, int):
            columns = 1 if lengths.ndim == 1 else lengths.shape[1]
            before = offsets_from_lengths(lengths.ravel())[::columns]
            starts, stops = before[starts], before[stops]
        tokens = stops - starts
        tokens[-1:, tokens.shape[1] - self.deal.idle :] = 0
        return np.asarray(tokens.sum(axis=1))


# Plans all rows, or only those given, as a stretch did.
PlanBy = Callable[[Planning | None, "Int64Array | None"], Plan | LazyPlan]


def replay(plan: Plan | LazyPlan, stretches: tuple[Stretch, ...], plan_by: PlanBy) -> list[Dealt]:
    """Each stretch's deal: the first of the whole plan, each other of what was left."""
    dealt: list[Dealt] = []
    planning = stretches[0].planning
    left: Any = range(plan.size) if isinstance(plan, LazyPlan) else Spans.of(plan)
    for stretch in stretches:
        if dealt:
            # Rows that a finished epoch dropped stay dropped, whatever the new ranks could take.
            if dealt[-1].taken == dealt[-1].deal.num_steps and not stretch.steps:
                break
            left = dealt[-1].deal.left_after(dealt[-1].taken)
        if stretch.planning != planning:
            planning = stretch.planning
            plan, left = _replan(plan, left, plan_by, planning)
        settings = stretch.world_size, stretch.tail, stretch.num_batches
        steps = (
            LazyDeal(left, plan.batch_size, *settings)
            if isinstance(plan, LazyPlan)
            else deal(plan, left, *settings)
        )
        if stretch.steps > steps.num_steps:
            raise too_many_steps(stretch.steps, steps.num_steps)
        dealt.append(Dealt(plan, steps, stretch.steps))
    return dealt


def too_many_steps(steps: int, most: int) -> ValueError:
    return ValueError(f"the sampler state has {steps} steps in a leg of {most}")


def _replan(
    plan: Plan | LazyPlan, left: Any, plan_by: PlanBy, planning: Planning | None
) -> tuple[Plan | LazyPlan, Any]:
    """The plan of the rows that are `left` of `plan`, and all its batches."""
    if isinstance(plan, Plan):
        # Rows that were too long for the old budget may fit the new one.
        rows = np.concatenate([left.gather(plan.indices)[0], plan.dropped])
    elif planning and planning.name == "group_lazily":  # the same order, cut elsewhere
        lazy: Any = plan_by(planning, None)
        return lazy, range(left.start, lazy.size)
    else:
        rows = plan.indices[left.start :]
    listed: Any = plan_by(planning, np.sort(rows))
    return listed, Spans.of(listed)


def plans_fingerprint(key: int, dealt: list[Dealt]) -> str:
    """Of an epoch's first plan, which has this `key`, and of those that replaced it."""
    for before, after in itertools.pairwise(dealt):
        if after.plan is not before.plan:
            key = subkey(key, plan_key(after.plan))
    return f"{key:016x}"


class PlanSchedule(Schedule):
    """The batches that `rank` takes in what is left of the last of the stretches `dealt`."""

    def __init__(self, dealt: list[Dealt], rank: int, lengths: Array | int) -> None:
        self._dealt, self._rank, self._lengths = dealt, rank, lengths
        self._to_come = dealt[-1].to_come(rank)
        self.taken = sum(stretch.taken for stretch in dealt)

    def __len__(self) -> int:
        return len(self._to_come)

    def __iter__(self) -> Iterator[list[int]]:
        return self._dealt[-1].batches(self._rank)

    def __getitem__(self, step: int) -> list[int]:
        return self._dealt[-1].batch(self._to_come[step], self._rank)

    def step_tokens(self) -> Int64Array:
        tokens, lengths = [], self._lengths
        for dealt in self._dealt:
            own = lengths if isinstance(lengths, int) else lengths[dealt.plan.indices[:]]
            count = None if dealt is self._dealt[-1] else dealt.taken
            tokens.append(dealt.step_tokens(own)[:count])
        return np.concatenate(tokens)
