"""`Sampler`: one rank's batches of an `Order`, epoch after epoch, from a position that it keeps."""

from __future__ import annotations

import copy
import operator
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from fastbatch.arrays.arguments import as_flag, as_int
from fastbatch.arrays.order import as_seed_part, epoch_after
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading import callers
from fastbatch.loading.length_check import LengthCheck, refuse_lost_position
from fastbatch.loading.order import Order, Position, Steps
from fastbatch.loading.ranks import Ranks, Share

T = TypeVar("T")


class Settings(NamedTuple):
    """All that decides which steps an order gives."""

    start: Position
    share: Share
    num_batches: int | None


@dataclass
class Iteration:
    """One pass over a sampler."""

    settings: Settings
    steps: Steps | None  # dropped to free its plan, and made again if a state needs it
    is_exact: bool  # whether `count` is of the batches that reached the training loop
    count: int = 0  # the batches handed out
    is_dropped: bool = False  # its iterator has been closed
    is_over: bool = False  # it ended, and the sampler has moved on
    has_successor: bool = False  # a later iterator has been asked for
    count_at_set_epoch: int | None = None
    is_drawn_ahead: bool = False  # by a loader that does not say how far its loop has come
    is_in_order: bool = True  # whether the batches reach the loop in the order they were drawn


def as_lists(batches: Iterator[Array]) -> Iterator[list[Any]]:
    return map(operator.methodcaller("tolist"), batches)


def _refuse_second_sharding(processes: int) -> None:
    if processes > 1:
        raise ValueError(
            f"accelerate would shard this loader's batches again among {processes} processes, "
            "and lose or repeat rows; use data_loader(..., accelerator=accelerator)"
        )


class Sampler:
    """One rank's batches of an `Order`, epoch after epoch, from a position that can be saved.

    The position is where the latest pass started, plus the batches that it has handed out.
    """

    def __init__(
        self, order: Order, rank: int | None, world_size: int | None, num_batches: int | None
    ) -> None:
        self.order, self._ranks = order, Ranks(rank, world_size)
        self.num_batches = num_batches
        self._epoch = 0
        self._loaded: Position | None = None
        self._resumes = False  # whether the loaded position's epoch still starts there
        self._latest: Iteration | None = None
        self._cached: tuple[Settings, Steps] | None = None
        self._length_check = LengthCheck()

    def __getstate__(self) -> dict[str, Any]:
        # A copy goes its own way, and a pickle carries no plan.
        own = {name: copy.copy(vars(self)[name]) for name in ("_ranks", "_latest", "_length_check")}
        if own["_latest"]:
            own["_latest"].steps = None
        return vars(self) | own | {"_cached": None}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.order}, epoch {self.epoch}{self._ranks.describe()})"

    def __len__(self) -> int:
        """The batches of the whole epoch; once its last is handed out, those of the next."""
        current = self._current()
        has_ended = current and (self._is_complete(current) or self._is_abandoned(current))
        length = self.steps(epoch_after(self._epoch) if has_ended else self._epoch).epoch_length
        self._length_check.reported = length, self._ranks.current()
        return length

    def __iter__(self) -> Iterator[list[Any]]:
        return self.iterate(as_lists, is_exact=False)

    @property
    def batch_size(self) -> int | None:
        """The `batch_size` given to the planner, if any. Accelerate reads it."""
        return self.order.batch_size

    @property
    def epoch(self) -> int:
        """The epoch in progress, or about to begin."""
        return self._epoch

    @property
    def remaining(self) -> int:
        """How many batches this rank has left in this epoch."""
        if current := self._current():
            return len(self._steps_of(current)) - current.count
        return len(self.steps(self._epoch))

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
        self._surveyed_epochs = 0  # of `fix_length`

    @property
    def sampler(self) -> Sampler:
        """The sampler itself: Lightning sends `set_epoch` to `batch_sampler.sampler`."""
        # Accelerate reads this too, through one more call, before it shards a loader.
        frame = sys._getframe(1).f_back
        if frame and callers.runs(frame, callers.ACCELERATE_PREPARES):
            _refuse_second_sharding(frame.f_locals["num_processes"])
        return self

    @property
    def is_endless(self) -> bool:
        """Whether a pass has no known end."""
        return self.order.num_rows is None and self.num_batches is None

    @property
    def known_length(self) -> int | None:
        """`len`, if `num_batches` gives it without planning. A loaded position may differ."""
        return None if self._resumes else self.num_batches

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass. A loaded position in that epoch is kept."""
        epoch = as_seed_part(epoch, "epoch")
        self._forget_finished_resume()
        caller = sys._getframe(1)
        if callers.counts_passes(caller.f_back):
            # Such a count knows nothing of a loaded position, or of an epoch that the user set.
            own = self._next_start().epoch
            epoch = own if self._resumes else max(epoch, own)
            if epoch == self._epoch:
                return
        elif callers.runs(caller, callers.LIGHTNING_SETS_EPOCH):
            self._check_lightning(epoch, caller.f_back and caller.f_back.f_locals.get("self"))
        if self._latest:
            self._leave_pass(self._latest, epoch)
        self._epoch = epoch

    def step_tokens(self, *, labels: bool = False) -> Int64Array:
        """The tokens in each step of this epoch, summed over all ranks, to weight the loss by.

        With `labels`, it counts the labels that are trained on, for the loader of a `DataSet`. A
        resumed epoch includes the steps already taken. If `lengths` was given as a count, it counts
        rows instead of tokens. After a pass that stopped at its last batch, call `set_epoch` to get
        the next epoch's.
        """
        current = self._current()
        if current and self._is_abandoned(current):
            steps = self.steps(epoch_after(self._epoch))
        else:
            steps = self._steps_of(current) if current else self.steps(self._epoch)
        return steps.step_tokens(as_flag(labels, "labels"))

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position, as a small JSON-serializable dict that is the same on every rank.

        If your loader prefetches, pass `consumed`: how many of this pass's batches were used.
        """
        iteration = self._current() if consumed is None else self._latest
        count = iteration.count if iteration else 0
        steps = count if consumed is None else as_int(consumed, "consumed")
        if steps > count:
            raise ValueError(f"consumed={steps}, but this pass has handed out {count} batches")
        if iteration and steps and not iteration.is_in_order and not self._is_complete(iteration):
            raise ValueError(
                "with in_order=False the batches that came are not the first ones, so a resumed "
                "run would lose rows; save between epochs, or leave in_order out"
            )
        if iteration and iteration.is_drawn_ahead and consumed is None:
            raise ValueError(
                "the DataLoader has drawn batches ahead of the loop, which a resumed run would "
                "lose; pass state_dict(consumed=batches_used), or use data_loader(...), with "
                "accelerator= under accelerate"
            )
        if iteration is None or (consumed == 0 and iteration.has_successor):
            return self.order.encode(self._next_start())
        return self.order.encode(self._position_after(iteration, steps))

    def load_state_dict(self, state: Mapping[str, Any], *, replan: bool = False) -> None:
        """Resumes from a saved position, on any number of ranks.

        Each row that the epoch had not yet reached comes exactly once. If the state was saved after
        an epoch's last batch, the next pass is empty. A state that is damaged, or was saved with
        different rows, lengths, options or seed, raises `ValueError` and changes nothing.

        With `replan`, the state may be from another batch size, budget or planner: the epoch's
        remaining rows are then planned with this sampler's options.
        """
        position = self.order.decode(state, as_flag(replan, "replan"))
        if position.progress and self._ranks.can_settle():
            self._steps(self._settings(position))  # which refuses too few rows for these ranks
        self._seek(position)

    # The rest is for `Loader` and the adapters.

    def assign_ranks(
        self, rank: int, world_size: int, framework: str, *, replace: bool = True
    ) -> None:
        """Takes the data-parallel rank and size that `framework` has for this process.

        They replace the defaults. A `rank` or `world_size` given otherwise is a `ValueError`.
        Without `replace`, ranks that were assigned before stay.
        """
        if replace or not self._ranks.are_assigned:
            self._ranks.assign(Share(rank, world_size), framework)

    def check_ranks(self) -> None:
        """Raises if the processes would repeat or lose rows."""
        if conflict := self._ranks.conflict():
            raise ValueError(conflict)

    def steps(self, epoch: int) -> Steps:
        """The batches that a pass in `epoch` would give, for a framework that asks by number."""
        return self._steps(self._settings(self._start_in(epoch)))

    def fix_length(self, epochs: Callable[[int], int]) -> int:
        """Gives all epochs the length of the longest, for a framework that reads `len` once.

        It plans the first `epochs(the longest so far)` epochs. A shorter epoch's batches are split.
        A later epoch that is still longer takes the order of one of those that were planned.
        """
        longest = planned = 0
        while not planned or (longest and planned < epochs(longest)):
            longest, planned = max(longest, self.steps(planned).epoch_length), planned + 1
        if longest and self.num_batches is None:
            self.num_batches, self._surveyed_epochs = longest, planned
        return longest

    def iterate(
        self,
        deliver: Callable[[Iterator[Array]], Iterable[T]],
        *,
        is_exact: bool = True,
        is_in_order: bool = True,
    ) -> Generator[T, None, None]:
        """A pass that counts what `deliver` makes of the batches, however far that reads ahead.

        `is_exact` says that the results go straight to the training loop.
        """
        if self._latest:
            self._latest.has_successor = True
        return self._iterate(deliver, is_exact, is_in_order)

    def begin(self, is_exact: bool) -> tuple[Iteration, Steps]:
        """Starts a pass, whose `count` the caller keeps."""
        share, current = self._ranks.settle(), self._current()
        if current and share.world_size > 1 and self._was_left_shuffled(current):
            raise RuntimeError(
                f"the last pass was left after {current.count} batches, and this rank cannot know "
                f"that the others left it too; call set_epoch({epoch_after(self._epoch)}) on "
                f"every rank for a new order, or set_epoch({self._epoch}) for the same"
            )
        settings = self._settings(self._next_start())
        if self._latest:
            self._latest.steps = None  # so that two plans are not held at once
        self._latest = Iteration(settings, self._steps(settings), is_exact)
        self._epoch = settings.start.epoch
        self._resumes &= self._loaded is not None and self._loaded.epoch == self._epoch
        return self._latest, self._steps_of(self._latest)

    def _iterate(
        self, deliver: Callable[[Iterator[Array]], Iterable[T]], is_exact: bool, is_in_order: bool
    ) -> Generator[T, None, None]:
        iteration, conflict = self.begin(is_exact)[0], self._ranks.conflict()
        iteration.is_in_order = is_in_order
        iteration.is_drawn_ahead = not is_exact and callers.is_drawing_ahead()
        try:
            for item in deliver(self._batches_of(iteration)):
                iteration.count += 1
                yield item
                if conflict:  # only now, since a peek may come before the process group
                    raise ValueError(conflict)
                del item  # or it would be held while the next is made
        finally:
            iteration.is_dropped = True
        if iteration is self._current():
            iteration.is_over, iteration.steps = True, None
            self._epoch, self._resumes = epoch_after(self._epoch), False

    def _check_lightning(self, epoch: int, loop: Any) -> None:
        """Refuses an epoch that Lightning's `loop` would not run whole behind a plain loader."""
        if not self._resumes:
            refuse_lost_position(loop)
        latest = self._latest
        was_cut = bool(latest and latest.count and not self._is_complete(latest))
        was_reloaded = bool(latest and latest.has_successor)
        self._length_check.check(self, epoch, was_cut, was_reloaded)

    def _leave_pass(self, latest: Iteration, epoch: int) -> None:
        """What becomes of the latest pass when the next is to be in `epoch`."""
        if latest.settings.start.epoch != epoch:
            if self.is_endless:  # its epochs are only labels, so nothing is repeated
                self._seek(self._next_start()._replace(epoch=epoch))
            self._latest = None
        elif self._is_complete(latest):
            latest.is_over = True
        else:
            latest.count_at_set_epoch = latest.count

    def _batches_of(self, iteration: Iteration) -> Iterator[Array]:
        return iter(self._steps_of(iteration))

    def _current(self) -> Iteration | None:
        """The pass that the position is in."""
        latest = self._latest
        if latest is None or latest.is_over:
            return None
        # Ignore batches that were read before the ranks were set.
        is_on_these_ranks = latest.settings.share == self._ranks.current()
        return latest if is_on_these_ranks or self._is_complete(latest) else None

    def _next_start(self) -> Position:
        """Where a pass that starts now begins."""
        current = self._current()
        if current is None:
            return self._start_in(self._epoch)
        if self._is_complete(current) or self._was_left_shuffled(current):
            return self._start_in(epoch_after(self._epoch))
        if current.count_at_set_epoch == current.count:
            return self._start_in(self._epoch)
        if self.order.num_rows is None and self._was_left(current):  # a mixture goes on
            return self._position_after(current, current.count)
        return current.settings.start

    def _was_left(self, iteration: Iteration) -> bool:
        """Whether the loop took more than a peek but not all, and has not set the epoch since."""
        is_past_peek = iteration.is_exact and iteration.count > 1
        is_overruled = iteration.count_at_set_epoch == iteration.count
        return is_past_peek and not is_overruled and not self._is_complete(iteration)

    def _was_left_shuffled(self, iteration: Iteration) -> bool:
        return self._was_left(iteration) and self._steps_of(iteration).shuffled

    def _is_abandoned(self, iteration: Iteration) -> bool:
        """Whether it cannot go on, so that the next batch will be the next epoch's."""
        return iteration.is_dropped and self._was_left_shuffled(iteration)

    def _is_complete(self, iteration: Iteration) -> bool:
        """Whether its last batch has been handed out."""
        return iteration.is_over or self._steps_of(iteration).end_after(iteration.count)

    def _seek(self, position: Position) -> None:
        self._epoch, self._loaded, self._resumes = position.epoch, position, True
        self._latest = None

    def _forget_finished_resume(self) -> None:
        """Once a resumed epoch's last batch is handed out, that epoch is whole again."""
        if self._resumes and self._latest and self._latest.count:
            self._resumes = not self._is_complete(self._latest)

    def _start_in(self, epoch: int) -> Position:
        self._forget_finished_resume()
        if self._resumes and self._loaded and self._loaded.epoch == epoch:
            return self._loaded
        return self.order.start_of(epoch, self._loaded, self.world_size, self.num_batches)

    def _position_after(self, iteration: Iteration, count: int) -> Position:
        start = iteration.settings.start
        if not count:
            return start
        return Position(start.epoch, self._steps_of(iteration).progress_after(count))

    def _settings(self, start: Position) -> Settings:
        return Settings(start, self._ranks.current(), self.num_batches)

    def _steps_of(self, iteration: Iteration) -> Steps:
        if iteration.steps is None:
            iteration.steps = self._steps(iteration.settings)
        return iteration.steps

    def _steps(self, settings: Settings) -> Steps:
        cached = self._cached  # read once, since Keras asks from several threads
        if cached is None or cached[0] != settings:
            self._cached = cached = None  # so that two plans are not held at once
            make = self._steps_of_fixed_length if self._surveyed_epochs else self.order.steps
            self._cached = cached = settings, make(*settings)
        return cached[1]

    def _steps_of_fixed_length(self, start: Position, share: Share, length: int | None) -> Steps:
        steps = self.order.steps(start, share, None)
        if len(steps) > (length or 0):
            start = Position(start.epoch % self._surveyed_epochs)
            steps = self.order.steps(start, share, None)
        return steps if len(steps) == length else self.order.steps(start, share, length)
