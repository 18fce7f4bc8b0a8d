"""Plain text, in which a line, a paragraph or the whole file is a record."""

import codecs
import re
from collections.abc import Iterator

import numpy as np

from fastbatch.files import streams
from fastbatch.files.arrow_files import decode_utf8, null_rows, pa, pc
from fastbatch.files.records import NOT_UTF8, BadLine, Chunk, ReadError, ReadOptions, Record, Span
from fastbatch.files.stores import InputFile
from fastbatch.files.streams import TextBlock, TextStream

_BOUNDARIES = {
    "line": streams.LINE_END,
    "every_line": streams.LINE_END,
    "paragraph": streams.PARAGRAPH_END,
    "file": streams.FILE_END,
}
UNITS = tuple(_BOUNDARIES)
_BLANK_LINES = re.compile(rb"(\n(?:[ \t]*\n)+)")
# Files that were joined with `cat` have byte-order marks in the middle.
_BYTE_ORDER_MARKS = re.compile(rb"^(?:%b)+" % codecs.BOM_UTF8, re.MULTILINE)


def split(file: InputFile, options: ReadOptions, size: int) -> list[Span] | None:
    if options.unit == "file":
        return None
    with TextStream(file, options.encoding, any_text=options.format == "text") as stream:
        return stream.spans(_BOUNDARIES[options.unit], size)


def read(file: InputFile, options: ReadOptions, span: Span | None) -> Iterator[Chunk]:
    """Chunks whose one column is an Arrow array of valid text."""
    if len(options.fields) > 1 and not options.all_fields:
        raise ReadError(0, f"plain text has one field, but {len(options.fields)} were asked for")
    with TextStream(file, options.encoding, span, options.format == "text") as stream:
        block = None
        for block in stream.blocks(_BOUNDARIES[options.unit], options.chunk_bytes):
            yield _parse(block, options)
        if block is None and options.unit == "file":
            yield _parse(TextBlock(bytearray(), 1, 1, 0), options)


def _parse(block: TextBlock, options: ReadOptions) -> Chunk:
    data = bytes(streams.normalize_newlines(block.data))
    if codecs.BOM_UTF8[:1] in data and codecs.BOM_UTF8 in data:  # one byte is found far sooner
        data = _BYTE_ORDER_MARKS.sub(b"", data)
    # `starts` are the lines on which the texts start, from 0.
    left_out = 0
    if options.unit in ("line", "every_line"):
        lines = pa.array([data.removesuffix(b"\n")], pa.large_binary())
        texts = decode_utf8(pc.split_pattern(lines, b"\n").values)
        starts = np.arange(len(texts))
        if options.unit == "line":
            filled = pc.fill_null(pc.not_equal(pc.ascii_trim(texts, " \t"), ""), True)
            texts, starts = texts.filter(filled), np.flatnonzero(filled)
            left_out = len(filled) - len(texts)
    elif options.unit == "paragraph":
        # With blank lines on both sides, paragraphs and gaps alternate between two empty strings.
        pieces = _BLANK_LINES.split(b"\n\n" + data + b"\n\n")
        texts = decode_utf8(pa.array(pieces[2:-1:2], pa.large_binary()))
        if texts.null_count or options.as_records:
            starts = np.cumsum([piece.count(b"\n") for piece in pieces])[1::2] - 2
    else:
        texts, starts = decode_utf8(pa.array([data], pa.large_binary())), np.zeros(1, np.intp)
    bad = []
    if texts.null_count:
        bad = [BadLine(block.first_line + int(starts[row]), NOT_UTF8) for row in null_rows(texts)]
    name = "text" if options.all_fields else options.fields[0]
    if not options.as_records:
        return Chunk(
            block.last_line, block.position, {name: texts.drop_null()}, bad=bad, left_out=left_out
        )
    records = [
        Record(block.first_line + start, {name: text}, len(text))
        for start, text in zip(starts.tolist(), texts.to_pylist())
        if text is not None
    ]
    return Chunk(block.last_line, block.position, records=records, bad=bad, left_out=left_out)
