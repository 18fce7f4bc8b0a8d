"""`batch_stream`: any planner's batches from an iterable, endless or not."""

from __future__ import annotations

import copy
import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from fastbatch._core import fingerprint, subkey
from fastbatch.arrays.arguments import as_flag, as_int, check_choice
from fastbatch.arrays.lengths import with_row_numbers
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.sharding import TAILS, Tail
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading.sampler.planner import Planner, as_lengths
from fastbatch.loading.sampler.ranks import Ranks
from fastbatch.loading.sampler.rounds import rounds
from fastbatch.loading.sampler.state import Progress, State, Stretch, decode, encode

T = TypeVar("T")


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
) -> BatchStream[T]:
    """Lists of `items`, planned `buffer` items at a time, as a `BufferedSampler` plans rows.

    Every rank reads the same stream, and takes its share of each step. A loop that is left early
    goes on where it was; after the end, the next one starts `items` again.

    The result has `state_dict()`, and `load_state_dict(state, replan=False)` for any ranks.
    Resuming uses the `state_dict` of `items` if that leads to the same items, and else reads past
    what was used. A stream whose lengths then differ is a `ValueError`.

    Args:
        length: Gives an item's length, or a tuple of lengths for `cluster`.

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
    check_choice(tail, "tail", TAILS)
    reader = _Reader(items, as_int(buffer, "buffer", 1), length)
    return BatchStream(Planner(planner, seed, options), reader, Ranks(rank, world_size), tail)


class _Checkpoint(NamedTuple):
    """The stream before one of its buffers."""

    key: int  # a fingerprint of all lengths so far
    source: Any  # the stream's own state, if it has one


_START = _Checkpoint(0, None)


class _Reader:
    """A stream as numbered buffers, of which the latest are held. A row is an item's number."""

    last: int | None = None

    def __init__(self, items: Any, size: int, length: Callable[[Any], Any]) -> None:
        self.source, self.size, self._length = items, size, length
        self._initial, self._was_moved = self._source_state(), False
        self.start_at()

    def start_at(self, buffer: int = 0, checkpoint: _Checkpoint = _START) -> None:
        """Forgets what was read, and goes on from that buffer."""
        # A source may start every later pass from a loaded state, so it is also moved back.
        if buffer or self._was_moved:
            state = checkpoint.source if buffer else self._initial
            self.source.load_state_dict(copy.deepcopy(state))
            self._was_moved = buffer > 0
        self._iterator: Iterator[Any] | None = None
        self._has_raised = False  # since it last gave an item
        self._first = buffer
        self.items: list[Any] = []
        self._lengths: list[Array] = []
        self._checkpoints = [checkpoint]

    def ends_with(self, buffer: int) -> bool:
        return len(self._lengths[buffer - self._first]) < self.size

    def rows(self, buffer: int) -> Int64Array:
        while self._first + len(self._lengths) <= buffer:
            self._read()
        start = buffer * self.size
        return np.arange(start, start + len(self._lengths[buffer - self._first]))

    def lengths(self, rows: Int64Array) -> Array:
        held = np.concatenate([part for part in self._lengths if len(part)] or [np.zeros(0, int)])
        return held[rows - self.first_row]

    @property
    def first_row(self) -> int:
        """The number of `items[0]`."""
        return self._first * self.size

    def checkpoint(self, buffer: int) -> _Checkpoint:
        return self._checkpoints[buffer - self._first]

    def release(self, buffer: int) -> None:
        """Lets go of the buffers before that one."""
        count, self._first = buffer - self._first, buffer
        del self.items[: count * self.size], self._lengths[:count], self._checkpoints[:count]

    def _read(self) -> None:
        key = self.checkpoint(self._first + len(self._lengths)).key
        start = len(self._lengths) * self.size
        self._hold(start + self.size)
        if (
            self._length is len
            and len(self.items) > start
            and isinstance(self.items[start], Mapping)
        ):
            raise TypeError(
                "the items are dicts, whose len counts their keys; pass a length, such as "
                'length=lambda item: len(item["input_ids"])'
            )
        try:
            lengths: Any = as_lengths(list(map(self._length, self.items[start:])))
            key = subkey(key, fingerprint(lengths, are_lengths=True))
        except ValueError as error:
            rows = np.arange(start, len(self.items)) + self.first_row
            raise with_row_numbers(error, rows) from None
        self._lengths.append(lengths)
        self._checkpoints.append(_Checkpoint(key, self._source_state()))

    def _hold(self, count: int) -> None:
        """Reads until `count` items are held. None is lost if the source raises on the way."""
        if self._iterator is None:
            self._iterator = iter(self.source)
        held, had_raised, self._has_raised = len(self.items), self._has_raised, True
        self.items += itertools.islice(self._iterator, count - held)
        if had_raised and len(self.items) == held:  # a generator that has raised looks finished
            raise RuntimeError(
                f"the stream has given nothing since it raised, after {self.first_row + held:,} "
                "items; load state_dict() into a batch_stream of a new stream"
            )
        self._has_raised = False

    def _source_state(self) -> Any:
        save = getattr(self.source, "state_dict", None)
        return None if save is None else copy.deepcopy(save())


class BatchStream(Generic[T]):
    """What `batch_stream` returns."""

    def __init__(self, planner: Planner, reader: _Reader, ranks: Ranks, tail: Tail) -> None:
        self._planner, self._reader, self._ranks, self._tail = planner, reader, ranks, tail
        self._progress, self._steps = Progress(), 0  # the position: `_steps` after `_progress`

    def __repr__(self) -> str:
        ranks = self._ranks.describe()
        return f"batch_stream({self._planner.name}, buffer {self._reader.size:,}{ranks})"

    def __iter__(self) -> Iterator[list[T]]:
        reader, (rank, world_size) = self._reader, self._ranks.settle()
        fresh = Stretch(world_size, 0, self._tail, None, self._planner.planning)
        for dealt, start, _ in rounds(reader, self._planner, 0, self._position().continued(fresh)):
            for step, rows in enumerate(dealt.batches(rank), dealt.taken + 1):
                if start is not self._progress:
                    reader.release(start.anchor.buffer)
                first, self._progress, self._steps = reader.first_row, start, step
                yield [reader.items[row - first] for row in rows]
                if (self._progress, self._steps) != (start, step):
                    raise RuntimeError("the stream was moved by another loop, or by a loaded state")
        self._progress, self._steps = Progress(), 0
        reader.start_at()

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed out. It is the same on every rank."""
        planner, reader, progress = self._planner, self._reader, self._position()
        key, source = reader.checkpoint(progress.anchor.buffer)
        state = State(planner.seed, 0, f"{key:016x}", planner.fingerprint, reader.size, progress)
        # The source's own state need not be JSON, so the checksum leaves it out.
        return encode(state) | {"source": copy.deepcopy(source)}

    def load_state_dict(self, state: Mapping[str, Any], *, replan: bool = False) -> None:
        """Reads on to a saved position, on any number of ranks."""
        saved, reader = decode(state), self._reader
        progress = saved.progress_under(self._planner, reader.size, as_flag(replan, "replan"))
        source = state.get("source") if hasattr(reader.source, "load_state_dict") else None
        self._progress, self._steps = Progress(), 0
        if source is not None and progress.anchor.buffer:
            reader.start_at(progress.anchor.buffer, _Checkpoint(int(saved.lengths, 16), source))
            if self._difference(saved.lengths, progress) is None:
                self._progress = progress
                return
            warnings.warn(
                "the stream's own state led to other items, as it does behind a shuffle buffer; "
                f"reading past the first {reader.first_row:,} items instead",
                stacklevel=2,
            )
        reader.start_at()
        if difference := self._difference(saved.lengths, progress):
            reader.start_at()
            raise ValueError(
                f"the stream differs from the one that the state was saved on: {difference}; give "
                "the same items in the same order, from their start"
            )
        self._progress = progress

    def _difference(self, lengths: str, progress: Progress) -> str | None:
        """Reads on to `progress`, and says what is not as it was when that was saved."""
        reader, buffer = self._reader, progress.anchor.buffer
        for used in range(reader.first_row // reader.size, buffer):
            if len(reader.rows(used)) < reader.size:
                return f"it ends before item {buffer * reader.size:,}"
            reader.release(used + 1)
        if f"{reader.checkpoint(buffer).key:016x}" != lengths:
            return f"its first {reader.first_row:,} items have other lengths"
        if not progress.stretches:
            return None
        other = f"the items from {reader.first_row:,} on give other batches"
        try:
            replayed = next(rounds(reader, self._planner, 0, progress))
        except ValueError as error:
            return f"{other} ({error})"
        return None if replayed.start.plan == progress.plan else other

    def _position(self) -> Progress:
        return self._progress.after(self._steps) if self._steps else self._progress
