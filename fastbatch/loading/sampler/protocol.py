"""What every sampler offers to `Loader` and the adapters, and the position that all of them keep.

The position is an epoch and a `Pass`. A pass runs over a `Schedule`: from the epoch's start, or
from the progress of a state that was loaded in that epoch. It counts the batches that it hands
out, and a state is its starting point plus that count. A pass left early runs again from the same
point; handing out the last batch uses up the loaded progress, and moves on to the next epoch.

A kind of sampler only says what its progress is (any small value that compares and pickles), how
that is stored, and which schedule follows from it.
"""

from __future__ import annotations

import copy
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from fastbatch.arrays.arguments import as_flag, as_int
from fastbatch.arrays.order import as_seed_part, epoch_after
from fastbatch.arrays.types import Int64Array
from fastbatch.loading.sampler.lightning_check import warn_of_stale_length
from fastbatch.loading.sampler.ranks import Ranks, Share

Batch = TypeVar("Batch")
T = TypeVar("T")


class Start(NamedTuple):
    """Where a pass begins: in an epoch, after some progress in it or after none."""

    epoch: int
    progress: Any = None


class Schedule(ABC):
    """One rank's batches from a `Start` to the end of its epoch. Reading it moves no position."""

    taken: int  # the epoch's steps before the start

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Any]: ...

    @abstractmethod
    def __getitem__(self, step: int) -> Any: ...

    @abstractmethod
    def step_tokens(self) -> Int64Array:
        """The tokens of each step of the whole epoch, on all ranks."""

    def ends_after(self, steps: int) -> bool:
        """A pass asks only this, so a schedule whose `len` is costly or endless overrides it."""
        return steps == len(self)


class Converted(Schedule):
    """A schedule with each of its batches passed through `convert`."""

    def __init__(self, batches: Schedule, convert: Callable[[Any], Any]) -> None:
        self._batches, self._convert, self.taken = batches, convert, batches.taken

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        return map(self._convert, self._batches)

    def __getitem__(self, step: int) -> Any:
        return self._convert(self._batches[step])

    def step_tokens(self) -> Int64Array:
        return self._batches.step_tokens()

    def ends_after(self, steps: int) -> bool:
        return self._batches.ends_after(steps)


@dataclass
class Pass:
    """One iteration over a schedule."""

    start: Start
    share: Share
    complete: bool  # whether its last batch was handed out
    given: int = 0
    # A loader that draws ahead still counts batches of a pass that the sampler has left behind.
    left_behind: bool = False
    has_successor: bool = False  # whether a later iterator has been asked for


class _Cached(NamedTuple):
    start: Start
    share: Share
    schedule: Schedule


def fixed_length(sampler: Sampler[Any]) -> int | None:
    """`len(sampler)`, if `num_batches` gives it without planning. A loaded position may differ."""
    return None if sampler._loaded else sampler.num_batches


def is_endless(sampler: Sampler[Any]) -> bool:
    """Whether a pass never ends."""
    return sampler.num_rows is None and sampler.num_batches is None


class Sampler(ABC, Generic[Batch]):
    """One rank's batches, epoch after epoch, from a position that can be saved."""

    def __init__(self, rank: int | None, world_size: int | None, num_batches: int | None) -> None:
        self._ranks = Ranks(rank, world_size)
        self.num_batches = num_batches
        self._epoch = 0
        self._loaded: Start | None = None
        self._pass: Pass | None = None
        self._latest: _Cached | None = None

    @property
    @abstractmethod
    def num_rows(self) -> int | None:
        """How many rows the source has, unless it is endless."""

    @property
    @abstractmethod
    def batch_size(self) -> int | None:
        """The rows in a full batch, if that is fixed."""

    @abstractmethod
    def _continued(self, start: Start) -> Start:
        """`start`, with this sampler's present ranks and settings recorded in its progress."""

    @abstractmethod
    def _make_schedule(self, start: Start) -> Schedule:
        """The schedule from what `_continued` gave."""

    @abstractmethod
    def _encode(self, start: Start, steps: int) -> dict[str, Any]:
        """The state `steps` steps after `start`. With steps, it came from `_continued`."""

    @abstractmethod
    def _decode(self, state: Mapping[str, Any], replan: bool) -> Start:
        """Where a state goes on. One that does not fit this sampler is a `ValueError`."""

    def __getstate__(self) -> dict[str, Any]:
        own = {"_ranks": copy.copy(self._ranks), "_pass": copy.copy(self._pass), "_latest": None}
        return vars(self) | own

    def __len__(self) -> int:
        """The batches of the whole epoch; once its last is handed out, those of the next."""
        schedule = self.schedule(self._next_epoch())
        return schedule.taken + len(schedule)

    def __iter__(self) -> Iterator[Batch]:
        return self.through(iter)

    @property
    def epoch(self) -> int:
        """The epoch in progress, or about to begin."""
        return self._epoch

    @property
    def remaining(self) -> int:
        """The batches of this epoch that this rank has yet to hand out."""
        if current := self._current_pass():
            return 0 if current.complete else len(self._schedule(current.start)) - current.given
        return len(self.schedule(self._epoch))

    @property
    def rank(self) -> int:
        """This process's rank."""
        return self._ranks.current().rank

    @property
    def world_size(self) -> int:
        """The number of ranks."""
        return self._ranks.current().world_size

    @property
    def num_batches(self) -> int | None:
        """The fixed length of an epoch, if any. A new value holds from the next pass on."""
        return self._num_batches

    @num_batches.setter
    def num_batches(self, count: int | None) -> None:
        self._num_batches = None if count is None else as_int(count, "num_batches", 1)

    @property
    def sampler(self) -> Sampler[Batch]:
        """The sampler itself: Lightning sends `set_epoch` to `batch_sampler.sampler`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. A position loaded in that epoch still holds."""
        self._epoch = as_seed_part(epoch, "epoch")
        if self._pass and self._pass.start.epoch != self._epoch:
            self._pass = None
        elif self._pass and self._pass.complete:
            self._pass.left_behind = True
        warn_of_stale_length(self, sys._getframe(1))

    def step_tokens(self) -> Int64Array:
        """The tokens in each step of this epoch, summed over all ranks, to weight the loss by.

        A resumed epoch includes the steps already taken. With a count for lengths, these are rows.
        After a pass that stopped at its last batch, call `set_epoch` to get the next epoch's.
        """
        current = self._current_pass()
        schedule = self._schedule(current.start) if current else self.schedule(self._epoch)
        return schedule.step_tokens()

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position, as a small dict that survives JSON and is the same on every rank.

        Under a loader that draws ahead, `consumed` says how many of this pass's batches were used.
        """
        counted = self._current_pass() if consumed is None else self._pass
        given = counted.given if counted else 0
        steps = given if consumed is None else as_int(consumed, "consumed")
        if steps > given:
            raise ValueError(f"consumed={steps}, but this pass has handed out {given} batches")
        if counted is None or (consumed == 0 and counted.complete and counted.has_successor):
            return self._encode(self._start_in(self._next_epoch()), 0)
        return self._encode(counted.start, steps)

    def load_state_dict(self, state: Mapping[str, Any], *, replan: bool = False) -> None:
        """Seeks to a saved position, on any number of ranks: the epoch's other rows come once.

        After an epoch's last batch, that is a pass with no batches. A state that is damaged, or
        from other lengths, options or seed, is a `ValueError` and changes nothing.

        With `replan`, the state may be from another batch size, budget or planner: the epoch's
        other rows are then planned by this sampler's options.
        """
        start = self._decode(state, as_flag(replan, "replan"))
        self._epoch, self._loaded, self._pass = start.epoch, start, None

    def assign_ranks(
        self, rank: int, world_size: int, framework: str, *, replace: bool = True
    ) -> None:
        """Takes the data-parallel rank and size that `framework` has for this process.

        They replace the defaults. A `rank` or `world_size` given otherwise is a `ValueError`.
        Without `replace`, ranks that were assigned before stay.
        """
        if replace or not self._ranks.are_assigned:
            self._ranks.assign(Share(rank, world_size), framework)

    def schedule(self, epoch: int) -> Schedule:
        """The batches that a pass in `epoch` would give, for a framework that asks by number."""
        return self._schedule(self._continued(self._start_in(epoch)))

    def through(
        self, deliver: Callable[[Iterator[Batch]], Iterable[T]]
    ) -> Generator[T, None, None]:
        """A pass that counts what `deliver` makes of the batches, however far it reads ahead."""
        if self._pass:
            self._pass.has_successor = True
        return self._run_pass(deliver)

    def _run_pass(
        self, deliver: Callable[[Iterator[Batch]], Iterable[T]]
    ) -> Generator[T, None, None]:
        share = self._ranks.settle()
        start = self._continued(self._start_in(self._next_epoch()))
        schedule = self._schedule(start)
        self._epoch = start.epoch
        self._pass = this = Pass(start, share, schedule.ends_after(0))
        if self._loaded and self._loaded.epoch != start.epoch:
            self._loaded = None
        for item in deliver(iter(schedule)):
            this.given += 1
            this.complete = schedule.ends_after(this.given)
            if this.complete and this is self._pass:
                self._loaded = None
            yield item
        if this is self._current_pass():
            this.left_behind, self._epoch, self._loaded = True, epoch_after(start.epoch), None

    def _current_pass(self) -> Pass | None:
        latest = self._pass
        if latest is None or latest.left_behind:
            return None
        # A look at the first batches, before the ranks were known, is no position on these ranks.
        return latest if latest.complete or latest.share == self._ranks.current() else None

    def _next_epoch(self) -> int:
        """The epoch of a pass that starts now."""
        current = self._current_pass()
        return epoch_after(self._epoch) if current and current.complete else self._epoch

    def _start_in(self, epoch: int) -> Start:
        return self._loaded if self._loaded and self._loaded.epoch == epoch else Start(epoch)

    def _schedule(self, start: Start) -> Schedule:
        latest = self._latest  # read once, since Keras asks from several threads
        share = self._ranks.current()
        if latest is None or (latest.start, latest.share) != (start, share):
            self._latest = latest = None  # so that two plans are not held at once
            self._latest = latest = _Cached(start, share, self._make_schedule(start))
        return latest.schedule
