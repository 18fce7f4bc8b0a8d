"""Streaming readers: any supported file, as blocks of records in Arrow arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from fastbatch.corpus.readers import columnar, delimited, json_values, jsonl, text
from fastbatch.corpus.readers.records import TEXT, Records, Request, Span, Unreadable
from fastbatch.corpus.readers.sources import Source


class Format(NamedTuple):
    """How to read a file, and how to cut it into spans of some size, where that is possible."""

    read: Callable[[str, Request, Span | None], Iterator[Records]]
    split: Callable[[str, Request, int], list[Span] | None]
    place: str = "line"


FORMATS = {
    "jsonl": Format(jsonl.read, jsonl.split),
    "json": Format(json_values.read, json_values.split),
    "text": Format(text.read, text.split),
    "csv": Format(partial(delimited.read, delimiters=",;\t|"), delimited.split),
    "tsv": Format(partial(delimited.read, delimiters="\t,;|"), delimited.split),
    "parquet": Format(columnar.read_parquet, columnar.split_parquet, "row"),
    "arrow": Format(columnar.read_arrow, columnar.split_arrow, "row"),
}


def read(source: Source, request: Request, span: Span | None = None) -> Iterator[Records]:
    """The records of a file or a span of it. Raises `Unreadable` where it cannot go on."""
    for records in FORMATS[source.format].read(source.path, request, span):
        if not records.rows:
            records = records._replace(columns=[])
        for field, column, expected in zip(request.fields, records.columns, request.types or ()):
            if column.type != expected:
                here, first = ("lists", "text") if expected == TEXT else ("text", "lists")
                raise Unreadable(
                    0, f"field {field!r} holds {here} here, but {first} in the first file"
                )
        yield records


def describe(source: Source, place: int, reason: str) -> str:
    """A fault in words, with its file and its line or row."""
    where = f", {FORMATS[source.format].place} {place}" if place else ""
    return f"{source.path}{where}: {reason}"
