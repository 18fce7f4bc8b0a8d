"""`batch_stream`: any planner's batches from an iterable, endless or not."""

from __future__ import annotations

import copy
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from fastbatch.arrays.arguments import as_flag, as_int
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.sharding import Tail
from fastbatch.arrays.types import Array
from fastbatch.loading.batch_pool import PlannedChunk, chunks
from fastbatch.loading.buffered import BufferedOrder, BufferedSteps
from fastbatch.loading.order import Position, Steps
from fastbatch.loading.ranks import Share
from fastbatch.loading.sampler import Iteration, Sampler
from fastbatch.loading.state import Progress, SamplerState, decode, encode
from fastbatch.loading.stream_reader import Checkpoint, StreamReader

T = TypeVar("T")

# Loading may read up to the position, which an endless stream would let it do for ever.
_FURTHEST_ITEM = 2**40


def batch_stream(
    planner: Callable[..., Plan],
    items: Iterable[T],
    buffer: int,
    *,
    length: Callable[[T], Any] = len,  # type: ignore[assignment]
    seed: int | None = 0,
    rank: int | None = None,
    world_size: int | None = None,
    tail: Tail = "split",
    **options: Any,
) -> BatchStream:
    """Lists of `items`, planned `buffer` items at a time, as a `BufferedSampler` plans rows.

    Every rank reads the same stream, and takes its share of each step. If you break out of a loop,
    the next loop continues from there. Once the stream has ended, the next loop starts `items`
    again.

    The result has `state_dict()`, and `load_state_dict(state, replan=False)` resumes on any number
    of ranks. Resuming uses the `state_dict` of `items` if that restores the same items. Otherwise
    it reads the stream again and skips the items already used. If the items' lengths have changed,
    it raises `ValueError`.

    Args:
        length: Gives an item's length, or a tuple of lengths for `cluster`.

    It holds two or three buffers, and on several ranks may read up to eight more to see how the
    stream ends. If `items` raises, the next loop continues with the next item. A generator cannot
    do that, so load the state over a new one.

    >>> import fastbatch as fb
    >>> list(batch_stream(fb.pack, ["abc", "de", "f", "gh"], 4, seed=None, max_tokens=4))
    [['abc', 'f'], ['de', 'gh']]
    """
    # Not by calling iter, which may start workers or open files.
    is_iterable = isinstance(items, Iterable) or hasattr(items, "__getitem__")
    if not is_iterable or isinstance(items, (str, bytes)) or getattr(items, "ndim", 1) == 0:
        raise TypeError(f"items must be iterable, not {type(items).__name__}")
    if not callable(length):
        raise TypeError(f"length must be a function of an item, not {type(length).__name__}")
    reader = StreamReader(items, as_int(buffer, "buffer", 1), length)
    order = _StreamOrder(planner, reader, seed=seed, tail=tail, options=options)
    return BatchStream(order, rank, world_size, None)


class BatchStream(Sampler):
    """What `batch_stream` returns: a sampler of items, with no epochs and no length."""

    order: _StreamOrder

    def __repr__(self) -> str:
        return f"batch_stream({self.order}{self._ranks.describe()})"

    def __bool__(self) -> bool:
        return True

    def set_epoch(self, epoch: int) -> None:
        """Does nothing: a stream goes on where it was, whatever a framework calls the pass."""

    def load_state_dict(self, state: Mapping[str, Any], *, replan: bool = False) -> None:
        """Reads on to a saved position, on any number of ranks."""
        # A state of other settings changes nothing. One of other items leaves the start.
        order, replan = self.order, as_flag(replan, "replan")
        progress = decode(state).progress_under(order.planner, order.buffer, replan)
        batches = sum(phase.steps * phase.world_size for phase in progress.phases)
        if (items := progress.point.buffer * order.buffer + batches) > _FURTHEST_ITEM:
            raise ValueError(
                f"the state is at least {items:,} items into the stream, and the limit is 2**40; "
                "load another state, or start the stream again"
            )
        self._seek(Position(0))
        self._cached = None
        super().load_state_dict(state, replan=replan)

    def _current(self) -> Iteration | None:
        return None if self._latest is None or self._latest.is_over else self._latest

    def _next_start(self) -> Position:
        current = self._current()
        return self._position_after(current, current.count) if current else super()._next_start()

    def _batches_of(self, iteration: Iteration) -> Iterator[Array]:
        steps = self._steps_of(iteration)
        assert isinstance(steps, _StreamSteps)
        needed_until = 0
        for batch in steps:
            if iteration.count > needed_until:
                needed_until = steps.release(iteration.count)
            yield batch
            if iteration is not self._latest:
                raise RuntimeError("the stream was moved by another loop, or by a loaded state")


class _StreamOrder(BufferedOrder):
    """A buffered order of the items that a reader gives. Each epoch reads them from the start."""

    def __init__(self, planner: Callable[..., Plan], reader: StreamReader, **settings: Any) -> None:
        super().__init__(planner, 0, reader.size, **settings)
        self.reader, self.num_rows, self._epoch_read = reader, None, 0

    def __str__(self) -> str:
        return f"{self.planner.name}, buffer {self.buffer:,}"

    def steps(self, position: Position, share: Share, num_batches: int | None) -> Steps:
        return super().steps(position, share, None)  # only the stream says where it ends

    def _steps_from(self, epoch: int, progress: Progress, rank: int) -> Steps:
        return _StreamSteps(self, epoch, progress, rank)

    def chunks(self, epoch: int, progress: Progress) -> Iterator[PlannedChunk]:
        if epoch != self._epoch_read:
            self._rewind(epoch)
        return chunks(self.reader, self.planner, 0, progress)

    def encode(self, position: Position) -> dict[str, Any]:
        progress, planner = position.progress or Progress(), self.planner
        before, sample = Checkpoint(), None
        if first := progress.point.first_buffer(self.buffer):
            _, _, before, sample = self.reader.held[first]
        fingerprints = f"{before.key:016x}", planner.fingerprint, sample
        state = SamplerState(planner.seed, 0, *fingerprints, self.buffer, progress)
        # The source's own state need not be JSON, so the checksum leaves it out.
        return encode(state) | {"source": copy.deepcopy(before.source)}

    def decode(self, state: Mapping[str, Any], replan: bool) -> Position:
        saved = decode(state)
        saved = saved._replace(progress=saved.progress_under(self.planner, self.buffer, replan))
        try:
            if not self._seek_by_own_state(saved, state.get("source")):
                self._rewind(0)
                if difference := self._read_to(saved):
                    raise ValueError(
                        f"the stream differs from the one that the state was saved on: "
                        f"{difference}; give the same items in the same order, from their start"
                    )
        except BaseException:
            self._rewind(0)
            raise
        return Position(0, saved.progress)

    def _rewind(self, epoch: int) -> None:
        self.reader.start_at(0, Checkpoint())
        self._epoch_read = epoch

    def _seek_by_own_state(self, saved: SamplerState, source: Any) -> bool:
        """Whether the stream's own state is there, and is seen to lead to the saved items."""
        reader, first = self.reader, saved.progress.point.first_buffer(self.buffer)
        if source is None or not first or not hasattr(reader.source, "load_state_dict"):
            return False
        self._epoch_read = 0
        reader.start_at(first, Checkpoint(int(saved.lengths, 16), source))
        if self._read_to(saved) is None:
            held = reader.held[first]
            if saved.rows is None:  # then only lengths that vary show which items these are
                return bool((held.lengths != held.lengths[0]).any())
            if saved.rows == held.sample:
                return True
        warnings.warn(
            "the stream's own state led to other items, as it does behind a shuffle buffer; "
            f"reading past the first {first * reader.size:,} items instead",
            stacklevel=5,
        )
        return False

    def _read_to(self, saved: SamplerState) -> str | None:
        """Reads on to the saved position, and says what is not as it was then."""
        reader, progress = self.reader, saved.progress
        first = progress.point.first_buffer(self.buffer)
        for buffer in range(reader.first, progress.point.buffer):
            if reader.read(buffer).is_last:
                return f"it ends before item {progress.point.buffer * reader.size:,}"
            if buffer < first:
                reader.release(buffer + 1)
            elif progress.point.waiting:
                rows = progress.point.waiting.as_plan().indices
                reader.keep(buffer, rows[rows // reader.size == buffer])
        if f"{reader.checkpoint(first).key:016x}" != saved.lengths:
            return f"its first {first * reader.size:,} items have other lengths"
        if not progress.phases:
            return None
        other = f"the items from {first * reader.size:,} on give other batches"
        try:
            return None if self._plan_fingerprint(0, progress) == progress.plan else other
        except ValueError as error:
            return f"{other} ({error})"


class _StreamSteps(BufferedSteps):
    """Arrays of items. They can be read once, in order, and end only when the stream does."""

    _order: _StreamOrder

    def __len__(self) -> int:
        raise TypeError("a stream has no len()")

    def __iter__(self) -> Iterator[Array]:
        reader = self._order.reader
        for sharded, _, _ in self._chunks():
            if places := list(sharded.batches(self._rank, reader.places)):
                yield from map(reader.items().__getitem__, places)

    def __getitem__(self, step: int) -> Array:
        raise TypeError("a stream can only be read in order")

    def end_after(self, steps: int) -> bool:
        return False

    def step_tokens(self, labels: bool) -> Array:
        raise TypeError("a stream has no epoch to count")

    def release(self, steps: int) -> int:
        """Lets go of what no position after `steps` steps needs. Says when to ask again."""
        marks, reader = self._marks, self._order.reader
        while marks[0].stop < steps:
            del marks[0]
        reader.release(marks[0].start.point.first_buffer(reader.size))
        return marks[0].stop
