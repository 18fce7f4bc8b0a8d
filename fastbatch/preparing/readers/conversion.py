"""Checked chunks into the rows of a corpus's columns. This is the workers' part of reading."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.files.records import BadLine, Chunk, ReadError, Record
from fastbatch.files.stores import InputFile
from fastbatch.preparing.readers.fields import (
    MISSING,
    ChunkBuilder,
    Request,
    describe,
    describe_missing,
    look_up,
)
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos, end_rows


def convert(
    chunk: Chunk, source: InputFile, request: Request, tokenizer: Tokenizer, eos: Mapping[str, Eos]
) -> Chunk:
    """The chunk with the corpus's columns, or with none if no record is good.

    Raises `ReadError` where it cannot go on.
    """
    chunk = select_fields(chunk, request)
    arrays, bad = list(chunk.columns.values()), chunk.bad
    columns: dict[str, Ragged] = {}
    if request.record_kind and chunk.records:
        columns, refused = request.record_kind.for_source(source).columns(chunk.records, tokenizer)
        if refused:
            bad = sorted([*bad, *refused.values()])
            good = np.delete(np.arange(len(chunk.records)), list(refused))
            if not len(good):
                return chunk._replace(columns={}, records=(), bad=bad)
            arrays = [array.take(good) for array in arrays]
    for name, kind, array in zip(request.names, request.kinds, arrays):
        rows, end = kind.rows(array, tokenizer), eos.get(name)
        columns[name] = rows if end is None else end_rows(rows, end, tokenizer)
    return chunk._replace(columns=columns, records=(), bad=bad)


def select_fields(chunk: Chunk, request: Request) -> Chunk:
    """Transforms a chunk's records and takes their fields. Also counts those that are left out.

    The result has columns, and its records hold only the fields of the request's `record_kind`.
    """
    if not chunk.records:
        return chunk
    builder = ChunkBuilder(request._replace(transform=None, record_kind=None))
    kind, records, left_out = request.record_kind, [], chunk.left_out
    absent, has_columns = dict.fromkeys(request.optional), bool(request.names)
    for line, record, size in chunk.records:
        if request.transform:
            record = _transform(line, record, request)
            if record is None:
                left_out += 1
                continue
        if kind is None:
            builder.add(line, record)
            continue
        values = absent.copy()
        for name in (*filter(record.__contains__, absent), *kind.fields):
            values[name] = look_up(record, name)
            if values[name] is MISSING:
                builder.bad.append(BadLine(line, describe_missing(record, name)))
                break
        else:
            if not has_columns or builder.add(line, record):
                records.append(Record(line, values, size))
    selected = builder.take(chunk.last_line, chunk.position)
    bad = sorted([*chunk.bad, *selected.bad])
    return selected._replace(records=records, bad=bad, left_out=left_out)


def _transform(line: int, record: Any, request: Request) -> Any:
    """An error in the function is never skipped: that would turn a bug into lost rows."""
    assert request.transform
    try:
        result = request.transform(record)
    except Exception as error:
        raise ReadError(line, f"transform raised {type(error).__name__}: {error}") from error
    if result is not None and not isinstance(result, (dict, Mapping)):
        reason = f"transform must return a dict or None, but its result is {describe(result)}"
        raise ReadError(line, reason)
    return result


def dtypes(request: Request, tokenizer: Tokenizer, eos: Mapping[str, Eos]) -> dict[str, Any]:
    """The dtype of each column, or None where only the rows can tell."""
    found = dict(request.record_kind.dtypes(tokenizer)) if request.record_kind else {}
    for name, kind in zip(request.names, request.kinds):
        found[name] = kind.dtype(tokenizer, eos.get(name))
    return found


def size(chunk: Chunk, request: Request) -> int:
    """About how many bytes a chunk holds. Shards are cut by it, so it must never change."""
    values = sum(kind.size(column) for kind, column in zip(request.kinds, chunk.columns.values()))
    values += sum(record.size for record in chunk.records)
    return values + 8 * chunk.rows + sum(len(bad.reason) for bad in chunk.bad)
