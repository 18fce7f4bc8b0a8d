"""`StreamReader`: an iterable as numbered buffers, of which those in use are held."""

from __future__ import annotations

import copy
import itertools
import json
import pickle
import zlib
from array import array
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import subkey
from fastbatch.arrays.lengths import with_row_numbers
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading.batch_pool import Buffer, Buffers, fingerprint_of
from fastbatch.loading.planner import as_lengths

# A buffer's items are recognised by about this many of them.
_SAMPLED_ITEMS = 8
_NO_ROWS = np.zeros(0, np.int64)


class Checkpoint(NamedTuple):
    """The stream before one of its buffers."""

    key: int = 0  # a fingerprint of all lengths so far
    source: Any = None  # the stream's own state, if it has one


class HeldBuffer(NamedTuple):
    items: Array  # of objects
    lengths: Array
    before: Checkpoint
    sample: str | None  # a fingerprint of some items, where the stream has its own state


class StreamReader(Buffers):
    """A row is an item's number in the stream."""

    last = None
    lookahead = 8

    def __init__(self, source: Any, size: int, length: Callable[[Any], Any]) -> None:
        self.source, self.size, self._length = source, size, length
        self._initial, self._was_moved = self._source_state(), False
        self.start_at(0, Checkpoint())

    def start_at(self, buffer: int, checkpoint: Checkpoint) -> None:
        """Forgets what was read, and goes on from that buffer."""
        # A source may start every later pass from a loaded state, so it is also moved back.
        if buffer or self._was_moved:
            state = checkpoint.source if buffer else self._initial
            self.source.load_state_dict(copy.deepcopy(state))
            self._was_moved = buffer > 0
        self._iterator: Iterator[Any] | None = None
        self._has_raised = False  # since it last gave an item
        self.first = self._next = buffer
        self._end: int | None = None  # the last buffer, once it has been read
        self._checkpoint = checkpoint  # before the next buffer
        self._pending: list[Any] = []  # the items of the next buffer that have been read
        self.held: dict[int, HeldBuffer] = {}
        self._fingerprints = array("Q")  # of each buffer from the first, held or not

    def read(self, buffer: int) -> Buffer:
        while self._next <= buffer:
            self._read_next()
        lengths = self.held[buffer].lengths if buffer in self.held else _NO_ROWS
        rows = np.arange(buffer * self.size, buffer * self.size + len(lengths))
        return Buffer(rows, lengths, self._fingerprints[buffer - self.first], buffer == self._end)

    def lengths(self, rows: Int64Array) -> Array:
        parts = [buffer.lengths for buffer in self.held.values() if len(buffer.lengths)]
        return np.concatenate(parts or [_NO_ROWS])[self.places(rows)]

    def items(self) -> Array:
        """All the items that are held."""
        return np.concatenate([buffer.items for buffer in self.held.values()])

    def places(self, rows: Int64Array) -> Int64Array:
        """Where `rows` are among `items()`."""
        held = list(self.held)
        if held and held[-1] - held[0] < len(held):  # as always, unless a whole buffer was dropped
            return rows - held[0] * self.size
        buffers, places = np.divmod(rows, self.size)
        return np.asarray(np.searchsorted(held, buffers) * self.size + places)

    def keep(self, buffer: int, rows: Int64Array) -> None:
        if not len(rows) and buffer != self.first:
            self.held.pop(buffer, None)
            return
        items = self.held[buffer].items
        is_dropped = np.ones(len(items), bool)
        is_dropped[rows % self.size] = False
        items[is_dropped] = None

    def checkpoint(self, buffer: int) -> Checkpoint:
        return self._checkpoint if buffer == self._next else self.held[buffer].before

    def release(self, buffer: int) -> None:
        """Lets go of the buffers before that one."""
        self.held = {number: held for number, held in self.held.items() if number >= buffer}
        del self._fingerprints[: buffer - self.first]
        self.first = buffer

    def _read_next(self) -> None:
        self._fill_pending()
        items, first_row = self._pending, self._next * self.size
        if self._length is len and items and isinstance(items[0], Mapping):
            raise TypeError(
                "the items are dicts, whose len counts their keys; pass a length, such as "
                'length=lambda item: len(item["input_ids"])'
            )
        try:
            lengths: Any = as_lengths(list(map(self._length, items)))
            key = fingerprint_of(lengths)
        except ValueError as error:
            raise with_row_numbers(error, np.arange(len(items)) + first_row) from None
        before, after = self._checkpoint, self._source_state()
        sample = None if before.source is None else _sample_fingerprint(items)
        objects = np.fromiter(items, object, len(items))
        self.held[self._next] = HeldBuffer(objects, lengths, before, sample)
        self._fingerprints.append(key)
        if len(items) < self.size and self._end is None:
            self._end = self._next
        self._checkpoint, self._pending = Checkpoint(subkey(before.key, key), after), []
        self._next += 1

    def _fill_pending(self) -> None:
        """Reads a buffer's items. None is lost if the source raises on the way."""
        if self._iterator is None:
            self._iterator = iter(self.source)
        count, had_raised, self._has_raised = len(self._pending), self._has_raised, True
        self._pending += itertools.islice(self._iterator, self.size - count)
        if had_raised and len(self._pending) == count:  # a generator that raised looks finished
            raise RuntimeError(
                f"the stream has given nothing since it raised, after "
                f"{self._next * self.size + count:,} items; load state_dict() into a batch_stream "
                "of a new stream"
            )
        self._has_raised = False

    def _source_state(self) -> Any:
        save = getattr(self.source, "state_dict", None)
        return None if save is None else copy.deepcopy(save())


def _sample_fingerprint(items: list[Any]) -> str | None:
    """Of evenly spread items, as far as they can be serialised."""
    sample = items[:: -max(len(items) // _SAMPLED_ITEMS, 1)]
    try:
        return f"{zlib.crc32(json.dumps(sample, default=_checksum).encode()):08x}"
    except Exception:  # a user's object may fail to pickle in any way
        return None


def _checksum(value: Any) -> int:
    # A tensor's pickle holds its address, which differs from run to run.
    return zlib.crc32(pickle.dumps(np.asarray(value) if hasattr(value, "__array__") else value, 4))
