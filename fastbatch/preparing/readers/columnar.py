"""Parquet, and Arrow's file and stream formats."""

import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from fastbatch.preparing.readers import records
from fastbatch.preparing.readers.guessing import find_column
from fastbatch.preparing.readers.kinds import Kind, kind_of, pa, pc
from fastbatch.preparing.readers.kinds.tokens import LIST_TYPES
from fastbatch.preparing.readers.records import (
    Fault,
    Record,
    Records,
    Unreadable,
    missing_field,
    too_large,
)
from fastbatch.preparing.readers.sources import Request, Source, Span
from fastbatch.system.extras import require

# Parquet's metadata tells only the encoded size, which a dictionary makes tiny.
_MOST_ROWS = 1024
_STREAM_START, _STREAM_END = b"\xff\xff\xff\xff", b"\xff\xff\xff\xff\0\0\0\0"
_NO_END = "the Arrow stream has no end marker, so it may be cut short; compare the count of rows"


class _Column(NamedTuple):
    field: str
    path: list[str]  # as the file spells it
    kind: Kind | None  # None where records are read whole


def split_parquet(source: Source, request: Request, size: int) -> list[Span] | None:
    """Runs of row groups, unless one group alone is too much for a task."""
    with _open(source, "Parquet") as file:
        metadata, total = _parquet().read_metadata(file), file.size()
    sizes = [metadata.row_group(i).total_byte_size for i in range(metadata.num_row_groups)]
    if not sizes or max(sizes) > 4 * size:
        return None
    spans, start, taken, scale = [], 0, 0, total / max(sum(sizes), 1)
    for stop, group in enumerate(sizes, 1):
        taken += group
        if taken >= size or stop == len(sizes):
            spans.append(Span(start, stop, int(taken * scale)))
            start, taken = stop, 0
    return spans


def read_parquet(source: Source, request: Request, span: Span | None) -> Iterator[Records]:
    with _open(source, "Parquet") as file:
        table = _parquet().ParquetFile(
            file, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        wanted = _find_columns(table.schema_arrow, request)
        names = None if request.transform else [".".join(column.path) for column in wanted]
        done = 0
        for number in range(span.start, span.stop) if span else range(table.num_row_groups):
            group = table.metadata.row_group(number)
            rows = request.chunk_bytes * group.num_rows // max(group.total_byte_size, 1)
            rows = min(max(rows, 1), _MOST_ROWS)
            for batch in table.iter_batches(rows, [number], names, use_threads=False):
                position = source.size * (done + len(batch)) // max(table.metadata.num_rows, 1)
                yield from _convert(batch, wanted, request, done, position)
                done += len(batch)


def read_arrow(source: Source, request: Request, span: Span | None) -> Iterator[Records]:
    with _open(source, "Arrow") as file:
        start = file.read_at(6, 0)
        if start == b"ARROW1":
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            file.seek(0)
            batches = reader = pa.ipc.open_stream(file)
        last = Records([], [], 0, 0)
        for last in read_batches(reader.schema, batches, request):
            yield last
        if start.startswith(_STREAM_START):
            if file.tell() < file.size():
                reason = "the file goes on after its Arrow stream; give each stream as a file"
                raise Unreadable(0, reason)
            if file.read_at(8, file.size() - 8) != _STREAM_END:
                yield Records([], [], last.places, last.position, [_NO_END])


def read_batches(schema: Any, batches: Iterable[Any], request: Request) -> Iterator[Records]:
    wanted = _find_columns(schema, request)
    done = position = 0
    for batch in batches:
        position += batch.get_total_buffer_size()
        yield from _convert(batch, wanted, request, done, position)
        done += len(batch)


def column_at(batch: Any, path: Sequence[str]) -> Any:
    """A column, or a field inside it, which is null wherever a struct around it is."""
    column = batch.column(path[0])
    for name in path[1:]:
        column.validate()
        column = pc.struct_field(column, [column.type.get_field_index(name)])
    return column


def most_bytes(table: Any) -> int:
    """The size of an Arrow table or batch. For a slice of view types it may be too high."""
    try:
        return int(table.nbytes)
    except pa.ArrowTypeError:  # older releases of pyarrow have no `nbytes` for view types
        return int(table.get_total_buffer_size())


def _parquet() -> Any:
    """Imported on use, since it loads the clients of every object store, in 17 MB."""
    return require("pyarrow.parquet", "corpus")


@contextmanager
def _open(source: Source, name: str) -> Iterator[Any]:
    with source.open_arrow() as file:
        try:
            yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if records.is_failure_to_read(error):
                raise
            raise Unreadable(0, f"this is not a whole {name} file ({str(error).strip()})") from None


def _find_columns(schema: Any, request: Request) -> list[_Column]:
    if request.transform:
        if len(set(schema.names)) < len(schema.names):
            raise Unreadable(0, "two columns have one name; rename all but one")
        return [_Column(name, [name], None) for name in schema.names]
    columns = []
    for field in (*request.needed, *request.optional):
        steps = [field] if find_column(field, schema.names) is not None else field.split(".")
        path: list[str] = []
        inside = pa.struct(schema)
        for step in steps:
            names = [child.name for child in inside] if pa.types.is_struct(inside) else []
            place = find_column(step, names)
            if place is None:
                break
            path, inside = [*path, names[place]], inside[place].type
        if len(path) == len(steps):
            kind = None if request.whole else kind_of(field, inside, field in request.keep)
            columns.append(_Column(field, path, kind))
        elif field in request.needed:
            present = [".".join([*path, name]) for name in names] or schema.names
            raise Unreadable(0, missing_field(field, present))
    return columns


def _whole_records(
    batch: Any, wanted: list[_Column], request: Request, done: int, position: int
) -> Iterator[Records]:
    batch = pa.record_batch({field: column_at(batch, path) for field, path, _ in wanted})
    batch.validate(full=True)
    decode = _json_decoder(pa.struct(batch.schema))
    step = max(1, request.chunk_bytes * len(batch) // max(most_bytes(batch), 1))
    for start in range(0, len(batch), step):
        part, first = batch.slice(start, step).to_pylist(), done + start + 1
        # Arrow cannot measure a part: a slice of string views, as from Polars, counts all the text.
        size = len(pickle.dumps(part))
        if size > records.MAX_RECORD_BYTES:
            for place, value in enumerate(part, first):
                if len(pickle.dumps(value)) > records.MAX_RECORD_BYTES:
                    raise too_large(place)
        size //= len(part)
        values = map(decode, part) if decode else part
        whole = [Record(place, value, size) for place, value in enumerate(values, first)]
        yield Records([], [], whole[-1].place, position, whole=whole)


def _json_decoder(arrow_type: Any) -> Callable[[Any], Any] | None:
    """Parses the parts of a value that have Arrow's JSON type, which pyarrow gives as text.

    `datasets` uses that type for objects whose keys vary, such as tools' schemas. The result is
    None for a type without it.
    """
    if getattr(arrow_type, "extension_name", None) == "arrow.json":
        return _parse_json
    if pa.types.is_struct(arrow_type):
        parts = {child.name: part for child in arrow_type if (part := _json_decoder(child.type))}
        if parts:
            return lambda value: value and value | {n: part(value[n]) for n, part in parts.items()}
    elif isinstance(arrow_type, LIST_TYPES) and (item := _json_decoder(arrow_type.value_type)):
        return lambda value: value and list(map(item, value))
    return None


def _parse_json(text: str | None) -> Any:
    """Arrow does not check such a text. One that is no JSON stays text."""
    with suppress(ValueError, RecursionError):
        return text and json.loads(text)
    return text


def _convert(
    batch: Any, wanted: list[_Column], request: Request, done: int, position: int
) -> Iterator[Records]:
    """The records of a batch that follows `done` rows, in chunks of the usual size."""
    if request.whole:
        yield from _whole_records(batch, wanted, request, done, position)
        return
    columns, sizes = [], np.zeros(len(batch), np.int64)
    reasons: dict[int, str] = {}
    for field, path, kind in wanted:
        assert kind
        column, size, faults = kind.check_array(column_at(batch, path))
        for fault, rows in faults.items():
            reasons = dict.fromkeys(rows.tolist(), f"field {field!r} {fault}") | reasons
        columns.append(column)
        sizes += size
    if sizes.max(initial=0) > records.MAX_RECORD_BYTES:
        raise too_large(done + 1 + int(np.argmax(sizes > records.MAX_RECORD_BYTES)))
    good = np.ones(len(batch), bool)
    good[list(reasons)] = False
    starts = np.cumsum(sizes + 1) - sizes - 1
    cuts = np.flatnonzero(np.diff(starts // request.chunk_bytes, prepend=-1)).tolist()
    for start, stop in zip(cuts, [*cuts[1:], len(batch)]):
        # `take` copies: a slice would drag its whole batch along when it is sent to a worker.
        kept = start + np.flatnonzero(good[start:stop])
        lost = (start + np.flatnonzero(~good[start:stop])).tolist()
        bad = [Fault(done + 1 + row, reasons[row]) for row in lost]
        yield Records([column.take(kept) for column in columns], bad, done + stop, position)
