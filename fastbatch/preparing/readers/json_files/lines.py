"""JSON Lines: pyarrow parses a chunk at once, and `json` goes through one that it refuses."""

import codecs
import json
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import permutations
from typing import Any

import numpy as np

from fastbatch.preparing.readers.columnar import column_at
from fastbatch.preparing.readers.kinds import Kind, pa
from fastbatch.preparing.readers.objects import Objects
from fastbatch.preparing.readers.records import NOT_UTF8, TOO_DEEP, Fault, Records
from fastbatch.preparing.readers.sources import Request, Source, Span
from fastbatch.preparing.readers.streams import (
    LINE_END,
    Chunk,
    Stream,
    count_lone_crs,
    plain_newlines,
)
from fastbatch.system.extras import require

arrow_json = require("pyarrow.json", "corpus")


def split(source: Source, request: Request, size: int) -> list[Span] | None:
    with Stream(source, request.encoding) as stream:
        return stream.spans(LINE_END, size)


def read(source: Source, request: Request, span: Span | None) -> Iterator[Records]:
    objects = Objects(request)
    with Stream(source, request.encoding, span) as stream:
        for chunk in stream.chunks(LINE_END, request.chunk_bytes):
            kinds = [] if request.whole else objects.kinds
            columns = kinds and _parse_clean(chunk.data, request.names, kinds)
            if columns:
                records = Records(columns, [], chunk.last, chunk.position)
            else:
                records = _parse_by_line(chunk, objects)
            yield records._replace(warnings=stream.warnings)


def _parse_clean(data: bytearray, fields: Sequence[str], kinds: Sequence[Kind]) -> list[Any] | None:
    """The columns of a chunk in which every line is empty or a good record, else None."""
    if count_lone_crs(data):
        data = plain_newlines(data)
    count = _count_objects(data)
    options = _parse_options(tuple(fields), tuple(kind.json_type for kind in kinds))
    if not count or options is None:
        return None
    try:
        one_block = arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1)
        table = arrow_json.read_json(pa.BufferReader(data), one_block, options)
        table.validate(full=True)  # the parser lets bytes through that are not UTF-8
    except pa.ArrowInvalid:
        return None
    if len(table) != count:
        return None
    batch = table.combine_chunks().to_batches()[0]
    columns = []
    for field, kind in zip(fields, kinds):
        column = _column(batch, field, data)
        if not kind.is_clean(column):
            return None
        columns.append(column if column.type == kind.arrow_type else column.cast(kind.arrow_type))
    return columns


def _count_objects(data: bytearray) -> int:
    """The lines that are not empty, if each begins an object, else 0.

    pyarrow takes any white space between objects, and old releases crash on a bare `null`.
    """
    view = np.frombuffer(data, np.uint8)
    firsts = view[:1].tobytes() + view[1:][view[:-1] == ord("\n")].tobytes()
    return 0 if firsts.translate(None, b"{\r\n") else firsts.count(b"{")


@lru_cache(maxsize=16)
def _parse_options(fields: tuple[str, ...], types: tuple[Any, ...]) -> Any:
    """Options that ask for these fields alone, or None if one of them lies inside another."""
    # A name with a dot is asked for twice: as it is, and as a path.
    leaves = {
        path: leaf
        for field, leaf in zip(fields, types)
        for path in ((field,), tuple(field.split(".")))
    }
    if any(one == other[: len(one)] for one, other in permutations(leaves, 2)):
        return None
    return arrow_json.ParseOptions(pa.schema(_nest(leaves)), False, "ignore")


def _column(batch: Any, field: str, data: bytearray) -> Any:
    """The column of that name, or that of the path if no record has the name."""
    column = batch.column(field)
    if "." not in field or column.null_count < len(column):
        return column
    # pyarrow gives a null both for a name that is absent and for one that holds null.
    spellings = {json.dumps(field, ensure_ascii=escapes) for escapes in (True, False)}
    if any(spelling.encode() in data for spelling in spellings):
        return column
    return column_at(batch, field.split("."))


def _nest(leaves: dict[tuple[str, ...], Any]) -> list[tuple[str, Any]]:
    """The names and types of a schema that has each type at its path."""
    nested = []
    for name in dict.fromkeys(path[0] for path in leaves):
        below = {path[1:]: leaf for path, leaf in leaves.items() if path[0] == name}
        nested.append((name, below[()] if () in below else pa.struct(_nest(below))))
    return nested


def _parse_by_line(chunk: Chunk, objects: Objects) -> Records:
    data = bytes(plain_newlines(chunk.data))
    for place, line in enumerate(data.split(b"\n"), chunk.first):
        # Files that were joined with `cat` have byte-order marks in the middle.
        line = line.removeprefix(codecs.BOM_UTF8)
        if not line.strip():
            continue
        try:
            objects.add(place, json.loads(line.decode()), len(line))
        except UnicodeDecodeError:
            objects.bad.append(Fault(place, NOT_UTF8))
        except json.JSONDecodeError as error:
            reason = f"the line is not valid JSON ({error.msg}: column {error.colno})"
            if line.strip() in (b"{", b"[", b"[{"):
                reason += '; for records that span lines, pass format="json" (--format json)'
            objects.bad.append(Fault(place, reason))
        except (ValueError, RecursionError):
            objects.bad.append(Fault(place, TOO_DEEP))
    return objects.take(chunk.last, chunk.position)
