"""Records that are in memory: a table, a `datasets.Dataset`, or an iterable of dicts."""

import pickle
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from functools import partial
from typing import Any

from fastbatch.files import records
from fastbatch.files.arrow_files import pa, table_bytes
from fastbatch.files.records import Chunk, ReadError, find_column, missing_field
from fastbatch.files.stores import InputFile
from fastbatch.preparing.readers.fields import ChunkBuilder, Request, check_batches
from fastbatch.system.extras import is_instance

_FORMAT = "records"
# Input of unknown size gets the shards of this many bytes, which are the largest usual ones.
_ASSUMED_BYTES = 256 << 20
_DATASET_BATCH_ROWS = 1024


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
    if any(is_instance(value, "datasets", name) for name in ("DatasetDict", "IterableDatasetDict")):
        raise TypeError(f"inputs has the splits {', '.join(map(str, value))}; give one of them")
    if is_instance(value, "datasets", "Dataset"):
        size = table_bytes(value.data.table) * len(value) // max(value.data.num_rows, 1)
        return _source("<table>", size, partial(_read_dataset, value))
    if is_instance(value, "pandas", "DataFrame"):
        return _source("<table>", int(value.memory_usage().sum()), partial(_read_frame, value))
    # A single column has no schema, and is a list of paths or of dicts.
    if hasattr(value, "__arrow_c_stream__") and hasattr(value, "schema"):
        size = value.estimated_size() if is_instance(value, "polars", "DataFrame") else 0
        if isinstance(value, (pa.Table, pa.RecordBatch)):
            size = table_bytes(value)
        return _source("<table>", size, partial(_read_table, value))
    if isinstance(value, Mapping) and value and all(map(_is_column, value.values())):
        lengths = {name: len(column) for name, column in value.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"the columns of inputs must be of one length, not {lengths}")
        columns = [c.to_pylist() if hasattr(c, "to_pylist") else c for c in value.values()]
        rows = (dict(zip(lengths, row)) for row in zip(*columns))
        return _source("<table>", 0, partial(_read_dicts, rows))
    return None


def from_dicts(dicts: Iterable[Any]) -> InputFile:
    return _source("<records>", 0, partial(_read_dicts, dicts))


def _source(name: str, size: int, start: Callable[[Request], Iterator[Chunk]]) -> InputFile:
    source = InMemory(name, _FORMAT, size)
    source._start = start
    return source


def _is_column(value: Any) -> bool:
    return isinstance(value, Sized) and not isinstance(value, (str, bytes, Mapping))


def _read_table(table: Any, request: Request) -> Iterator[Chunk]:
    reader = pa.RecordBatchReader.from_stream(table)
    yield from check_batches(reader.schema, reader, request)


def _read_dataset(dataset: Any, request: Request) -> Iterator[Chunk]:
    if dataset.format["type"] == "custom":  # its own transform makes the records
        yield from _read_dicts(dataset, request)
    elif request.as_records:  # only the library can decode such features as JSON and images
        dataset = dataset.select_columns(_needed(dataset.column_names, request))
        yield from _read_dicts(dataset.with_format(None), request)
    else:
        # This follows the order and the choice of rows that `shuffle` or `filter` left.
        tables = dataset.with_format("arrow").iter(_DATASET_BATCH_ROWS)
        batches = (batch for table in tables for batch in table.combine_chunks().to_batches())
        yield from check_batches(dataset.data.schema, batches, request)


def _read_frame(frame: Any, request: Request) -> Iterator[Chunk]:
    frame = frame.rename(columns=str)
    frame = frame[_needed(list(frame.columns), request)]
    try:
        table = None if request.as_records else pa.Table.from_pandas(frame, None, False, nthreads=1)
    except (pa.ArrowException, UnicodeError, OverflowError):
        table = None  # a column of mixed objects, whose bad rows are found one by one
    if table is None:
        rows = frame.itertuples(index=False, name=None)
        names = list(frame.columns)
        yield from _read_dicts((dict(zip(names, row)) for row in rows), request)
    else:
        yield from _read_table(table, request)


def _needed(names: list[str], request: Request) -> list[str]:
    """The columns to read. The others may be of any type, or dear to decode."""
    if request.transform:
        return names
    needed = set()
    for field in (*request.required, *request.optional):
        places = {find_column(name, names) for name in (field, field.partition(".")[0])} - {None}
        if not places and field in request.required:
            raise ReadError(0, missing_field(field, names))
        needed |= places
    return [name for place, name in enumerate(names) if place in needed]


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
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        reason = f"the record cannot be copied for a worker ({error}); leave that value out"
        raise ReadError(place, reason) from None
    return pickle.loads(data), len(data)
