"""Records that are in memory: a table, a `datasets.Dataset`, or an iterable of dicts."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

from fastbatch.files import records
from fastbatch.files.arrow_files import read_batches
from fastbatch.files.records import Chunk, ReadError, missing_field
from fastbatch.files.stores import InputFile
from fastbatch.preparing.readers.fields import ChunkBuilder, Request, check_arrow
from fastbatch.tables.reading import TableReader, is_table, open_table

_FORMAT = "records"
# Input of unknown size gets the shards of this many bytes, which are the largest usual ones.
_ASSUMED_BYTES = 256 << 20


class InMemory(InputFile):
    """It is read for samples and then for the corpus, though an iterator can be read once.

    So a reading gets the chunks of the samples again, and goes on where those stopped.
    """

    _start: Callable[[Request], Iterator[Chunk]] | None = None
    _chunks: Iterator[Chunk] | None = None
    _seen: deque[Chunk]

    @property
    def in_memory(self) -> bool:
        return True

    @property
    def unpacked_size(self) -> int:
        return self.size or _ASSUMED_BYTES

    def stat(self) -> InputFile:
        return self

    def __getstate__(self) -> None:
        """Workers are sent chunks, and need no more of their source than its name."""

    def read(self, request: Request) -> Iterator[Chunk]:
        if self._start:
            self._chunks, self._start, self._seen = self._start(request), None, deque()
        if self._chunks and request.sampling:
            yield from list(self._seen)
            for chunk in self._chunks:
                self._seen.append(chunk)
                yield chunk
        elif self._chunks:
            chunks, self._chunks = self._chunks, None
            while self._seen:
                yield self._seen.popleft()
            yield from chunks
        else:
            raise RuntimeError("records in memory can be read only in the process that has them")


def from_table(value: Any) -> InputFile | None:
    """`value` as a source, if it is a table."""
    if not is_table(value):
        return None
    table = open_table(value, "inputs")
    return _source("<table>", table.nbytes(), partial(_read_table, table))


def from_dicts(dicts: Iterable[Any]) -> InputFile:
    return _source("<records>", 0, partial(_read_dicts, dicts))


def _source(name: str, size: int, start: Callable[[Request], Iterator[Chunk]]) -> InputFile:
    source = InMemory(name, _FORMAT, size)
    source._start = start
    return source


def _read_table(table: TableReader, request: Request) -> Iterator[Chunk]:
    names = _needed(table, request)
    # Records must not pass through Arrow, which gives each dict the keys of all the others.
    batches = table.batches(names) if table.is_arrow or not request.as_records else None
    if batches is None:  # then the bad rows of a column of mixed objects are found one by one
        yield from _read_dicts(table.records(names), request)
    else:
        yield from check_arrow(read_batches(*batches, request.read_options()), request)


def _needed(table: TableReader, request: Request) -> list[Any]:
    """The columns to read. The others may be of any type, or costly to decode."""
    if request.transform:
        return table.names
    needed = []
    for field in (*request.required, *request.optional):
        column = field if table.has(field) else field.partition(".")[0]
        if table.has(column):
            needed.append(column)
        elif field in request.required:
            raise ReadError(0, missing_field(field, map(str, table.names)))
    return list(dict.fromkeys(needed))


def _read_dicts(dicts: Iterable[Any], request: Request) -> Iterator[Chunk]:
    builder, place, taken, position = ChunkBuilder(request), 0, 0, 0
    for place, record in enumerate(dicts, 1):
        if request.as_records and isinstance(record, Mapping):
            record, size = _copy(record, place)
            builder.add(place, record, size)
        elif builder.add(place, record):
            size = builder.last_size()
        else:
            size = len(builder.bad[-1].reason)
        if size > records.MAX_RECORD_BYTES:
            raise records.too_large(place)
        taken += size
        if taken >= request.chunk_bytes:
            taken, position = 0, position + taken
            yield builder.take(place, position)
    yield builder.take(place, position + taken)


def _copy(record: Mapping[Any, Any], place: int) -> tuple[Any, int]:
    """A copy and its size: `transform` may change a record, and a generator may use it again."""
    try:
        data = pickle.dumps(dict(record), pickle.HIGHEST_PROTOCOL)
    except (pickle.PicklingError, TypeError, AttributeError, RecursionError) as error:
        reason = f"the record cannot be copied for a worker ({error}); leave that value out"
        raise ReadError(place, reason) from None
    return pickle.loads(data), len(data)
