"""Plain text: a line, a paragraph or the file is a document."""

import codecs
import re
from collections.abc import Iterator

import numpy as np

from fastbatch.preparing.readers import streams
from fastbatch.preparing.readers.kinds import decode, null_rows, pa, pc
from fastbatch.preparing.readers.records import NOT_UTF8, Fault, Record, Records, Unreadable
from fastbatch.preparing.readers.sources import Request, Source, Span
from fastbatch.preparing.readers.streams import FILE_END, LINE_END, PARAGRAPH_END, Chunk, Stream

_BOUNDARIES = {"line": LINE_END, "paragraph": PARAGRAPH_END, "file": FILE_END}
UNITS = tuple(_BOUNDARIES)
_BLANK_LINES = re.compile(rb"(\n(?:[ \t]*\n)+)")
# Files that were joined with `cat` have byte-order marks in the middle.
_MARKS = re.compile(rb"^(?:%b)+" % codecs.BOM_UTF8, re.MULTILINE)


def split(source: Source, request: Request, size: int) -> list[Span] | None:
    if request.unit == "file":
        return None
    with Stream(source, request.encoding) as stream:
        return stream.spans(_BOUNDARIES[request.unit], size)


def read(source: Source, request: Request, span: Span | None) -> Iterator[Records]:
    if len(request.needed) > 1 and not request.transform:
        raise Unreadable(0, f"plain text has one field, but {len(request.needed)} were asked for")
    with Stream(source, request.encoding, span) as stream:
        chunk = None
        for chunk in stream.chunks(_BOUNDARIES[request.unit], request.chunk_bytes):
            yield _parse(chunk, request)._replace(warnings=stream.warnings)
        if chunk is None and request.unit == "file":
            yield _parse(Chunk(bytearray(), 1, 1, 0), request)


def _parse(chunk: Chunk, request: Request) -> Records:
    unit, data = request.unit, bytes(streams.plain_newlines(chunk.data))
    if codecs.BOM_UTF8[:1] in data and codecs.BOM_UTF8 in data:  # one byte is found far sooner
        data = _MARKS.sub(b"", data)
    if unit == "line":
        lines = pc.split_pattern(pa.array([data], pa.large_binary()), b"\n").values
        texts = decode(lines)
        filled = pc.fill_null(pc.not_equal(pc.ascii_trim(texts, " \t"), ""), True)
        texts, places = texts.filter(filled), np.flatnonzero(filled)
    elif unit == "paragraph":
        # With blank lines on both sides, paragraphs and gaps alternate between two empty strings.
        pieces = _BLANK_LINES.split(b"\n\n" + data + b"\n\n")
        texts = decode(pa.array(pieces[2:-1:2], pa.large_binary()))
        if texts.null_count or request.whole:
            places = np.cumsum([piece.count(b"\n") for piece in pieces])[1::2] - 2
    else:
        texts, places = decode(pa.array([data], pa.large_binary())), np.zeros(1, np.intp)
    bad = []
    if texts.null_count:
        bad = [Fault(chunk.first + int(places[i]), NOT_UTF8) for i in null_rows(texts)]
    if request.whole:
        name = "text" if request.transform else request.needed[0]
        whole = [
            Record(chunk.first + place, {name: text}, len(text))
            for place, text in zip(places.tolist(), texts.to_pylist())
            if text is not None
        ]
        return Records([], bad, chunk.last, chunk.position, whole=whole)
    return Records([texts.drop_null()], bad, chunk.last, chunk.position)
