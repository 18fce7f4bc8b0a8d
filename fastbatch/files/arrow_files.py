"""Parquet, and Arrow's file and stream formats.

A chunk's columns are Arrow arrays as they were stored. Arrow does not check a file as it reads it,
and a wrong offset crashes whatever follows, so validate a column before you use it.
"""

import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from fastbatch.files import records
from fastbatch.files.records import Chunk, ReadError, ReadOptions, Record, Span, find_column
from fastbatch.files.stores import InputFile
from fastbatch.system.extras import require

pa = require("pyarrow", "corpus")
pc = require("pyarrow.compute", "corpus")

LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)
# Parquet's metadata tells only the encoded size, which a dictionary makes tiny.
_MAX_BATCH_ROWS = 1024
_STREAM_START, _STREAM_END = b"\xff\xff\xff\xff", b"\xff\xff\xff\xff\0\0\0\0"
_NO_END = (
    "the Arrow stream has no end marker, so it may be cut short; fetch it again, or if it is "
    "whole, give pyarrow.ipc.open_stream(path) as inputs"
)


def split_parquet(file: InputFile, options: ReadOptions, size: int) -> list[Span] | None:
    """Runs of row groups, unless one group alone is much larger than `size`."""
    with _open(file, "Parquet") as stored:
        metadata, total = _parquet().read_metadata(stored), stored.size()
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


def read_parquet(file: InputFile, options: ReadOptions, span: Span | None) -> Iterator[Chunk]:
    with _open(file, "Parquet") as stored:
        table = _parquet().ParquetFile(
            stored, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        paths = _find_paths(table.schema_arrow, options)
        names = None if options.all_fields else [".".join(path) for path in paths.values()]
        done = 0
        for number in range(span.start, span.stop) if span else range(table.num_row_groups):
            group = table.metadata.row_group(number)
            rows = options.chunk_bytes * group.num_rows // max(group.total_byte_size, 1)
            rows = min(max(rows, 1), options.batch_rows or _MAX_BATCH_ROWS)
            for batch in table.iter_batches(rows, [number], names, use_threads=False):
                position = file.size * (done + len(batch)) // max(table.metadata.num_rows, 1)
                yield from _as_chunks(batch, paths, options, done, position)
                done += len(batch)


def read_arrow(file: InputFile, options: ReadOptions, span: Span | None) -> Iterator[Chunk]:
    with _open(file, "Arrow") as stored:
        start = stored.read_at(6, 0)
        if start == b"ARROW1":
            reader = pa.ipc.open_file(stored)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            stored.seek(0)
            batches = reader = pa.ipc.open_stream(stored)
        yield from read_batches(reader.schema, batches, options)
        if start.startswith(_STREAM_START):
            if stored.tell() < stored.size():
                reason = "the file goes on after its Arrow stream; give each stream as a file"
                raise ReadError(0, reason)
            if stored.read_at(8, stored.size() - 8) != _STREAM_END:
                raise ReadError(0, _NO_END)


def read_batches(schema: Any, batches: Iterable[Any], options: ReadOptions) -> Iterator[Chunk]:
    """The chunks of Arrow record batches, from a file or from memory."""
    paths = _find_paths(schema, options)
    done = position = 0
    for batch in batches:
        position += batch.get_total_buffer_size()
        yield from _as_chunks(batch, paths, options, done, position)
        done += len(batch)


def table_bytes(table: Any) -> int:
    """The size of an Arrow table or batch. For a slice of view types it may be too high."""
    try:
        return int(table.nbytes)
    except pa.ArrowTypeError:  # older releases of pyarrow have no `nbytes` for view types
        return int(table.get_total_buffer_size())


def column_at(batch: Any, path: Sequence[str]) -> Any:
    """A column, or a field inside it, which is null wherever a struct around it is."""
    column = batch.column(path[0])
    for name in path[1:]:
        column.validate()
        column = pc.struct_field(column, [column.type.get_field_index(name)])
    return column


def null_rows(values: Any) -> Any:
    return np.flatnonzero(values.is_null() if values.null_count else [])


def decode_utf8(binary: Any) -> Any:
    """A `large_binary` array as text, with a null for each value that is not UTF-8."""
    try:
        return binary.cast(pa.large_string())
    except pa.ArrowInvalid:
        return pa.array(map(_decode_or_none, binary.to_pylist()), pa.large_string())


def _decode_or_none(value: bytes | None) -> str | None:
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError:
        return None


def _parquet() -> Any:
    """Imported on use, since it loads the clients of every object store, in 17 MB."""
    return require("pyarrow.parquet", "corpus")


@contextmanager
def _open(file: InputFile, format_name: str) -> Iterator[Any]:
    with file.open_arrow() as stored:
        try:
            yield stored
        except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
            if records.is_io_failure(error):
                raise
            reason = f"this is not a whole {format_name} file ({str(error).strip()})"
            raise ReadError(0, reason) from None


def _find_paths(schema: Any, options: ReadOptions) -> dict[str, list[str]]:
    """The path through structs to each field to read, as the file spells it."""
    if options.all_fields:
        if len(set(schema.names)) < len(schema.names):
            raise ReadError(0, "two columns have one name; rename all but one")
        return {name: [name] for name in schema.names}
    paths = {}
    for field in options.fields + options.optional_fields:
        steps = [field] if find_column(field, schema.names) is not None else field.split(".")
        path: list[str] = []
        inside = pa.struct(schema)
        for step in steps:
            names = [child.name for child in inside] if pa.types.is_struct(inside) else []
            index = find_column(step, names)
            if index is None:
                break
            path, inside = [*path, names[index]], inside[index].type
        if len(path) == len(steps):
            paths[field] = path
        elif field in options.fields:
            present = [".".join([*path, name]) for name in names] or schema.names
            raise ReadError(0, records.missing_field(field, present))
    return paths


def _as_chunks(
    batch: Any, paths: dict[str, list[str]], options: ReadOptions, done: int, position: int
) -> Iterator[Chunk]:
    """A batch that follows `done` rows: as one chunk of columns, or as several of records."""
    columns = {field: column_at(batch, path) for field, path in paths.items()}
    if not options.as_records:
        yield Chunk(done + len(batch), position, columns)
        return
    batch = pa.record_batch(columns)
    batch.validate(full=True)
    decode = _json_decoder(pa.struct(batch.schema))
    step = max(1, options.chunk_bytes * len(batch) // max(table_bytes(batch), 1))
    for start in range(0, len(batch), step):
        part, first = batch.slice(start, step).to_pylist(), done + start + 1
        # Arrow cannot measure a part: a slice of string views, as from Polars, counts all the text.
        size = len(pickle.dumps(part))
        if size > records.MAX_RECORD_BYTES:
            for row, value in enumerate(part, first):
                if len(pickle.dumps(value)) > records.MAX_RECORD_BYTES:
                    raise records.too_large(row)
        size //= len(part)
        values = map(decode, part) if decode else part
        dicts = [Record(row, value, size) for row, value in enumerate(values, first)]
        yield Chunk(dicts[-1].line, position, records=dicts)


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
