"""`PlannedOrder`: each epoch is one plan of all rows, sharded among the ranks."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import subkey
from fastbatch.arrays.arguments import check_choice
from fastbatch.arrays.batching import group
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.lazy import LazyPlan, LazySharding, group_lazily
from fastbatch.arrays.plan.sharding import TAILS, Sharding, Spans, Tail, shard
from fastbatch.arrays.rules import Rules
from fastbatch.arrays.types import Int64Array
from fastbatch.loading.order import CANNOT_COUNT_LABELS, Order, Position, RowSource, Steps
from fastbatch.loading.planner import (
    Planner,
    PlannerName,
    as_lengths,
    count_of,
    group_within,
    lengths_fingerprint,
    plan_fingerprint,
)
from fastbatch.loading.ranks import Share
from fastbatch.loading.sharded_plan import ShardedPlan
from fastbatch.loading.state import Phase, Progress, SamplerState, decode, encode, too_many_steps


class _Replay(NamedTuple):
    """An epoch in the last of some `phases`."""

    epoch: int
    phases: tuple[Phase, ...]
    sharded: ShardedPlan
    taken: int  # the steps of all those phases
    replaced_plans: tuple[int, ...]  # the fingerprints of the earlier plans, if it was replanned

    def fingerprint(self) -> str:
        keys = [*self.replaced_plans, plan_fingerprint(self.sharded.plan)]
        return f"{functools.reduce(subkey, keys):016x}"


class PlannedOrder(Order):
    """The batches of `planner(lengths, seed=seed, epoch=epoch, **options)`.

    Args:
        source: Lets a state record which rows it is of, and `step_tokens` count labels.
        row_length: The tokens in every row, where `lengths` is only their count.
        addresses: Turns `(seed, epoch, row numbers)` into what shuffled batches hold instead.
    """

    buffer: int | None = None
    _is_full = False  # whether every batch must be full
    counts_tokens = True  # false where the lengths stand for floats, such as seconds

    def __init__(
        self,
        planner: Callable[..., Plan | LazyPlan],
        lengths: Any,
        *,
        seed: int | None,
        tail: Tail,
        options: Mapping[str, Any],
        source: RowSource | None = None,
        row_length: int = 1,
        addresses: Callable[[int, int, Int64Array], Int64Array] | None = None,
    ) -> None:
        self.planner = Planner(planner, seed, options)
        self.seed = self.planner.seed
        self._set_lengths(lengths)
        check_choice(tail, "tail", TAILS)
        self.tail, self.source = tail, source
        self.row_length, self.addresses = row_length, addresses
        self.batch_size = self.planner.options.get("batch_size")
        self._cached: tuple[tuple[int, PlannerName | None], Plan | LazyPlan] | None = None
        self._decoded: _Replay | None = None  # left by `decode`, for the steps that follow

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cached": None, "_decoded": None}

    def __str__(self) -> str:
        return f"{self.planner.name}, {self.num_rows:,} rows"

    def keep(self, rules: Rules | None) -> None:
        """Makes every plan keep these rules on which rows meet. Call it before the first."""
        if rules and self.planner.is_lazy:
            raise ValueError("together, within and distinct need a listed plan; use fb.group")
        if rules and rules.together and self.buffer:
            raise ValueError(
                f"{rules.together.option} cannot go with buffer, since the rows of a key may fall "
                "in different buffers; leave buffer out"
            )
        self.planner.rules = rules

    def shuffle(self, is_shuffled: bool) -> None:
        """Shuffles, by the seed or else by 0, or does not. Call it before the first plan."""
        self.planner.seed = (self.seed or 0) if is_shuffled else None

    def drop_last(self) -> None:
        """Makes every batch full, on every rank. Call it before the first plan."""
        if self.planner.function not in (group, group_lazily, group_within):
            raise ValueError(
                "drop_last needs batches of batch_size rows of any length, so it cannot go with "
                "max_tokens, cluster or buckets; num_rows gives every batch one count of rows, and "
                'tail="drop" leaves out a step that not all ranks have'
            )
        if self.buffer and self.batch_size and self.buffer % self.batch_size:
            raise ValueError(
                f"drop_last would leave out rows of every buffer; make buffer={self.buffer} a "
                f"multiple of batch_size={self.batch_size}"
            )
        self.planner.options = {**self.planner.options, "drop_last": True}
        self.tail, self._is_full = "drop" if self.tail == "split" else self.tail, True

    def steps(self, position: Position, share: Share, num_batches: int | None) -> Steps:
        if self._is_full and self.buffer and num_batches is not None:
            raise ValueError("drop_last cannot go with both buffer and num_batches")
        phase = Phase(share.world_size, 0, self.tail, num_batches, self.planner.stored_name)
        progress = (position.progress or Progress()).continued(phase)
        return self._steps_from(position.epoch, progress, share.rank)

    def encode(self, position: Position) -> dict[str, Any]:
        lengths, rules = self._lengths_fingerprint, self.planner.rules
        with_keys = f"{lengths}/{rules.fingerprint}" if rules else lengths
        fingerprints = with_keys, self.planner.fingerprint, self._rows_fingerprint
        progress = position.progress or Progress()
        return encode(
            SamplerState(self.planner.seed, position.epoch, *fingerprints, self.buffer, progress)
        )

    def decode(self, state: Mapping[str, Any], replan: bool) -> Position:
        saved = decode(state)
        if self.source is not None and saved.rows not in (None, self._rows_fingerprint):
            raise saved.refusal("from other data: another selection, split or set of rows")
        lengths, _, keys = str(saved.lengths).partition("/")
        if keys != (self.planner.rules.fingerprint if self.planner.rules else ""):
            raise saved.refusal("with other keys for together, within or distinct")
        as_saved = self._with_saved_lengths(saved._replace(lengths=lengths), replan)
        progress = saved.progress_under(self.planner, self.buffer, replan)
        if not progress.phases:
            return Position(saved.epoch)
        if progress.plan != as_saved._plan_fingerprint(saved.epoch, progress):
            raise saved.refusal(f"when the planner gave another plan for epoch {saved.epoch}")
        if as_saved is not self:
            progress = progress._replace(plan=self._plan_fingerprint(saved.epoch, progress))
        return Position(saved.epoch, progress)

    def check_lengths(self) -> None:
        """Refuses a negative length, in the same pass that finds the fingerprint for a state."""
        _ = self._lengths_fingerprint

    def row_tokens(self, labels: bool) -> Any:
        """What `step_tokens` adds up for each row, or an integer if it counts rows."""
        if not labels:
            if not self.counts_tokens:
                raise ValueError(
                    "step_tokens cannot count lengths that are floats; pass labels=True"
                )
            return self.lengths
        if self.source is None:
            raise ValueError(CANNOT_COUNT_LABELS)
        return self.source.label_counts()

    def replay(self, epoch: int, phases: tuple[Phase, ...]) -> _Replay:
        """The epoch after `phases`. Only the latest plan is held, however often it changed."""
        last, self._decoded = self._decoded, None
        if last and (last.epoch, last.phases) != (epoch, phases[: len(last.phases)]):
            last = None
        for phase in phases[len(last.phases) if last else 0 :]:
            last = self.next_phase(epoch, last, phase)
        assert last is not None
        return last

    def next_phase(self, epoch: int, last: _Replay | None, phase: Phase) -> _Replay:
        """Shards the epoch's plan for the first phase, and for each other what the `last` left."""
        if last is None:
            plan = self._whole_plan(epoch, phase.planner)
            left: Any = range(plan.size) if isinstance(plan, LazyPlan) else Spans.of(plan)
            return _Replay(epoch, (phase,), self._shard(plan, left, phase), phase.steps, ())
        (plan, sharding, taken), replaced = last.sharded, last.replaced_plans
        if taken == sharding.num_steps and not phase.steps:
            return last  # rows that a finished epoch dropped stay so, whatever new ranks could take
        left = sharding.left_after(taken)
        if phase.planner != last.phases[-1].planner:
            replaced += (plan_fingerprint(plan),)
            plan, left = self._replan(plan, left, epoch, self.planner.named(phase.planner))
        sharded = self._shard(plan, left, phase)
        return _Replay(epoch, (*last.phases, phase), sharded, last.taken + phase.steps, replaced)

    def _shard(self, plan: Plan | LazyPlan, left: Any, phase: Phase) -> ShardedPlan:
        if self._is_full and phase.planner == self.planner.stored_name:
            left = _full_batches(plan, left, phase)
        settings = phase.world_size, phase.tail, phase.num_batches
        sharding: Sharding | LazySharding
        if isinstance(plan, LazyPlan):
            sharding = LazySharding(left, plan.batch_size, *settings)
        else:
            try:
                sharding = shard(plan, left, *settings)
            except ValueError:
                if rules := self.planner.rules:  # one key may be the cause
                    rows = left.gather(plan.indices)[0]
                    rules.select(rows).check_ranks(phase.world_size, phase.num_batches)
                raise
        if phase.steps > sharding.num_steps:
            raise too_many_steps(phase.steps, sharding.num_steps)
        return ShardedPlan(plan, sharding, phase.steps)

    def _whole_plan(self, epoch: int, name: PlannerName | None) -> Plan | LazyPlan:
        cached = self._cached  # read once, since Keras asks from several threads
        if cached is None or cached[0] != (epoch, name):
            self._cached = cached = None  # so that two plans are not held at once
            plan = self.planner.named(name).plan(self.lengths, epoch)
            self._cached = cached = (epoch, name), plan
        return cached[1]

    def _replan(
        self, plan: Plan | LazyPlan, left: Any, epoch: int, planner: Planner
    ) -> tuple[Plan | LazyPlan, Any]:
        """The plan of the rows that are `left` of `plan`, and all its batches."""
        if isinstance(plan, Plan):
            # Rows that were too long for the old budget may fit the new one.
            rows = np.concatenate([left.gather(plan.indices)[0], plan.dropped])
        elif planner.is_lazy:  # the same order, cut elsewhere
            lazy: Any = planner.plan(self.lengths, epoch)
            return lazy, range(left.start, lazy.size)
        else:
            rows = plan.indices[left.start :]
        rows = np.sort(rows)
        lengths = len(rows) if isinstance(self.lengths, int) else self.lengths[rows]
        replanned = planner.plan_rows(rows, lengths, epoch)
        return replanned, Spans.of(replanned)

    def _with_saved_lengths(self, saved: SamplerState, replan: bool) -> PlannedOrder:
        """This order, with the lengths that the state has a fingerprint of.

        They may differ from today's only if the plans that the state was saved in ignored them.
        """
        if saved.lengths == self._lengths_fingerprint:
            return self
        # Before version 3, a data set gave its first list column, and blocks their fingerprint.
        older = self.source if saved.rows is None else None
        if older is not None and saved.lengths == self._rows_fingerprint:
            return self
        counted = self._with_lengths(self.num_rows)
        if (replan or older is not None) and saved.lengths == counted._lengths_fingerprint:
            return counted
        if older is not None and (column := older.first_list_column()):
            name, other = column[0], self._with_lengths(column[1])
            if saved.lengths == other._lengths_fingerprint:
                used = [self.planner.named(phase.planner) for phase in saved.progress.phases]
                if any(planner.reads_lengths for planner in used or [self.planner]):
                    raise ValueError(
                        f"the sampler state was planned by the lengths of column {name!r}; to "
                        f"resume it, open the data set with length_key={name!r}"
                    )
                return other
        raise saved.refusal("from other data: the lengths differ")

    def _with_lengths(self, lengths: Any) -> PlannedOrder:
        other = copy.copy(self)
        other._set_lengths(lengths)
        vars(other).pop("_lengths_fingerprint", None)
        return other

    @functools.cached_property
    def _rows_fingerprint(self) -> str | None:
        return None if self.source is None else self.source.fingerprint()

    # A `BufferedOrder` replaces these four.

    def _steps_from(self, epoch: int, progress: Progress, rank: int) -> Steps:
        return _PlannedSteps(self, epoch, progress, rank)

    def _set_lengths(self, lengths: Any) -> None:
        self.lengths: Any = as_lengths(lengths)
        self.num_rows = count_of(self.lengths)

    @functools.cached_property
    def _lengths_fingerprint(self) -> str:
        return lengths_fingerprint(self.lengths, count_of(self.lengths))

    def _plan_fingerprint(self, epoch: int, progress: Progress) -> str | None:
        """That of the plans in which `progress` was made, as they come out now."""
        self._decoded = replay = self.replay(epoch, progress.phases)
        return replay.fingerprint()


def _full_batches(plan: Plan | LazyPlan, left: Any, phase: Phase) -> Any:
    """The full batches that are `left`, unless the phase would split some."""
    if isinstance(plan, LazyPlan):  # after `replan`, its rows may end within a batch
        count = len(left) // plan.batch_size
        left = left[: count * plan.batch_size]
    else:
        count = len(left.starts)
    if phase.num_batches is not None and phase.num_batches * phase.world_size > count:
        raise ValueError(
            f"drop_last leaves {count} full batches, too few for {phase.num_batches} on each of "
            f"{phase.world_size} ranks; lower num_batches"
        )
    return left


class _PlannedSteps(Steps):
    def __init__(self, order: PlannedOrder, epoch: int, progress: Progress, rank: int) -> None:
        self._order, self._epoch, self._progress, self._rank = order, epoch, progress, rank
        self._convert, seed = None, order.planner.seed
        if order.addresses and seed is not None:
            self._convert = functools.partial(order.addresses, seed, epoch)
        self._replay = replay = order.replay(epoch, progress.phases)
        self.taken, self._sharded = replay.taken, replay.sharded
        self._to_come = replay.sharded.to_come(rank)
        self.shuffled = seed is not None or replay.sharded.plan.shuffled

    def __len__(self) -> int:
        return len(self._to_come)

    def __iter__(self) -> Iterator[Int64Array]:
        return self._sharded.batches(self._rank, self._convert)

    def __getitem__(self, step: int) -> Int64Array:
        rows = self._sharded.batch(self._to_come[step], self._rank)
        return self._convert(rows) if self._convert else rows

    @functools.cached_property
    def _fingerprint(self) -> str:
        return self._replay.fingerprint()

    def progress_after(self, steps: int) -> Progress:
        return self._progress.after(steps)._replace(plan=self._fingerprint)

    def step_tokens(self, labels: bool) -> Int64Array:
        lengths, parts, last = self._order.row_tokens(labels), [], None
        for phase in self._replay.phases:
            last = self._order.next_phase(self._epoch, last, phase)
            sharded = last.sharded
            own = lengths if isinstance(lengths, int) else lengths[sharded.plan.indices[:]]
            tokens = sharded.step_tokens(own)
            parts.append(tokens[: sharded.taken])
        parts[-1] = tokens
        return np.concatenate(parts) * (1 if labels else self._order.row_length)
