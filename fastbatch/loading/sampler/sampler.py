"""`BatchSampler`: a planner's batches, epoch after epoch, on one rank of many."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from fastbatch.arrays.arguments import check_choice
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.lazy import LazyPlan
from fastbatch.arrays.plan.sharding import TAILS, Tail
from fastbatch.arrays.types import Int64Array, Integers
from fastbatch.loading.sampler.planner import (
    Planner,
    Planning,
    as_lengths,
    count_of,
    lengths_fingerprint,
    plan_key,
)
from fastbatch.loading.sampler.protocol import Sampler, Schedule, Start
from fastbatch.loading.sampler.schedule import Dealt, PlanSchedule, plans_fingerprint, replay
from fastbatch.loading.sampler.state import Progress, State, Stretch, decode, encode


class _WholePlan(NamedTuple):
    epoch: int
    planning: Planning | None
    plan: Plan | LazyPlan
    key: int


class BatchSampler(Sampler[list[int]]):
    """Yields one rank's batches as lists of row numbers, in a new order each epoch.

    Each epoch's plan is `planner(lengths, seed=seed, epoch=epoch, **options)`, shared among the
    ranks as `Plan.shard` does it. The epoch advances when a pass is exhausted, or when a new pass
    starts after the last batch was handed out. A pass left unfinished is run again from its start.

    Args:
        planner: `group`, `cluster`, `bucket`, `pack`, or your own function that returns a `Plan`.
        lengths: The rows' lengths, or their count. `group` is given the count either way.
        seed: The same on every rank. None means no shuffling.
        rank: This process's. When a pass starts it defaults to that of `torch.distributed`,
            else 0.
        world_size: The number of ranks, which defaults likewise, else to 1.
        tail: What to do where the batches do not divide evenly among the ranks.
        num_batches: Splits batches until each rank has this many in every epoch.

    >>> import fastbatch as fb
    >>> sampler = BatchSampler(fb.cluster, [9, 2, 8, 3], seed=None, max_tokens=9)
    >>> len(sampler), list(sampler), sampler.epoch
    (3, [[1, 3], [2], [0]], 1)
    """

    _buffer: int | None = None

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
        **options: Any,
    ) -> None:
        self._planner = Planner(planner, seed, options)
        self._lengths, self._lengths_fingerprint = self._open(lengths)
        check_choice(tail, "tail", TAILS)
        self._tail = tail
        self._latest_plan: _WholePlan | None = None
        self._fingerprints: dict[Start, str] = {}  # kept so that saving a state never plans
        super().__init__(rank, world_size, num_batches)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_latest_plan": None}

    def __repr__(self) -> str:
        where = f"epoch {self.epoch}{self._ranks.describe()}"
        return f"{type(self).__name__}({self._planner.name}, {self.num_rows:,} rows, {where})"

    @property
    def lengths(self) -> Any:
        """The rows' lengths as an array, or their count if that was given."""
        return self._lengths

    @property
    def num_rows(self) -> int:
        """How many rows there are to plan."""
        return count_of(self._lengths)

    @property
    def batch_size(self) -> int | None:
        """The planner's option of that name, if it was given. Accelerate reads it."""
        return self._planner.options.get("batch_size")

    def _continued(self, start: Start) -> Start:
        fresh = Stretch(self.world_size, 0, self._tail, self.num_batches, self._planner.planning)
        return Start(start.epoch, (start.progress or Progress()).continued(fresh))

    def _make_schedule(self, start: Start) -> Schedule:
        dealt = self._replay(start)
        self._fingerprints[start] = plans_fingerprint(self._whole_plan(start).key, dealt)
        return PlanSchedule(dealt, self.rank, self._lengths)

    def _encode(self, start: Start, steps: int) -> dict[str, Any]:
        progress = self._progress_after(start, steps) if steps else start.progress or Progress()
        fingerprints = self._lengths_fingerprint, self._planner.fingerprint
        return encode(State(self._planner.seed, start.epoch, *fingerprints, self._buffer, progress))

    def _decode(self, state: Mapping[str, Any], replan: bool) -> Start:
        saved = decode(state)
        # `group` needs only a count, so the planner that replaces it may bring the lengths.
        of_count = replan and saved.lengths == lengths_fingerprint(0, self.num_rows)
        if saved.lengths != self._lengths_fingerprint and not of_count:
            raise saved.refusal("from other data: the lengths differ")
        progress = saved.progress_under(self._planner, self._buffer, replan)
        start = Start(saved.epoch, progress)
        if not progress.stretches:
            return start
        if progress.plan != self._plans_fingerprint(start):
            raise saved.refusal(f"when the planner gave another plan for epoch {saved.epoch}")
        # Dealing refuses steps that a plan cannot have, and too few rows for the new ranks.
        self._schedule(self._continued(start) if self._ranks.can_settle() else start)
        return start

    # A `BufferedSampler` replaces these three, and `_make_schedule`.
    def _open(self, lengths: Any) -> tuple[Any, str]:
        """The `lengths` argument as it is kept, and its fingerprint."""
        lengths = as_lengths(lengths)
        return lengths, lengths_fingerprint(lengths, count_of(lengths))

    def _progress_after(self, start: Start, steps: int) -> Progress:
        progress: Progress = start.progress
        return progress.after(steps)._replace(plan=self._fingerprints[start])

    def _plans_fingerprint(self, start: Start) -> str | None:
        """That of the plans which the progress in `start` was made in, as they come out now."""
        was_replanned = len({stretch.planning for stretch in start.progress.stretches}) > 1
        dealt = self._replay(start) if was_replanned else []
        return plans_fingerprint(self._whole_plan(start).key, dealt)

    def _replay(self, start: Start) -> list[Dealt]:
        plan_by = functools.partial(self._plan_by, start.epoch)
        return replay(self._whole_plan(start).plan, start.progress.stretches, plan_by)

    def _whole_plan(self, start: Start) -> _WholePlan:
        """The plan that the epoch began with."""
        epoch, planning = start.epoch, start.progress.stretches[0].planning
        latest = self._latest_plan  # read once, since Keras asks from several threads
        if latest is None or (latest.epoch, latest.planning) != (epoch, planning):
            self._latest_plan = latest = None  # so that two plans are not held at once
            plan = self._plan_by(epoch, planning, None)
            self._latest_plan = latest = _WholePlan(epoch, planning, plan, plan_key(plan))
        return latest

    def _plan_by(
        self, epoch: int, planning: Planning | None, rows: Int64Array | None
    ) -> Plan | LazyPlan:
        planner, lengths = self._planner.as_in(planning), self._lengths
        if rows is None:
            return planner.plan(lengths, epoch)
        return planner.plan_rows(
            rows, len(rows) if isinstance(lengths, int) else lengths[rows], epoch
        )
