"""Reads a file, or cuts it into spans, by the reader of its format."""

from collections.abc import Callable, Generator, Iterator
from typing import NamedTuple

from fastbatch.files import arrow_files, csv_files, json_files, text_files
from fastbatch.files.records import Chunk, ReadError, ReadOptions, Span
from fastbatch.files.stores import InputFile
from fastbatch.system.notices import collecting


class Format(NamedTuple):
    read: Callable[[InputFile, ReadOptions, Span | None], Iterator[Chunk]]
    split: Callable[[InputFile, ReadOptions, int], list[Span] | None] | None = None


FORMATS = {
    "jsonl": Format(json_files.read, json_files.split),
    "json": Format(json_files.read, json_files.split),
    "text": Format(text_files.read, text_files.split),
    # CSV cannot be cut: only the text before a line end tells whether it is inside quotes.
    "csv": Format(csv_files.read),
    "tsv": Format(csv_files.read),
    "parquet": Format(arrow_files.read_parquet, arrow_files.split_parquet),
    "arrow": Format(arrow_files.read_arrow),  # it has no list of its batches' sizes
}


def read_file(
    file: InputFile, options: ReadOptions, span: Span | None = None
) -> Generator[Chunk, None, None]:
    """The chunks of a file or of a span of it. Raises `ReadError` where it cannot go on."""
    yield from FORMATS[file.format].read(file, options, span)


def split_file(file: InputFile, options: ReadOptions, size: int) -> list[Span] | None:
    """Spans of about `size` bytes, or None for a file that must be read from its start."""
    split = FORMATS[file.format].split
    # Reading meets the same warnings and errors again, and reports them in their turn.
    try:
        with collecting():
            return split(file, options, size) if split else None
    except ReadError:
        return None


def line_word(file: InputFile) -> str:
    """What the numbers in the file's errors count."""
    return "row" if file.in_memory or file.format in ("parquet", "arrow") else "line"


def describe_error(file: InputFile, line: int, reason: str) -> str:
    """The message for a bad record or a `ReadError`, with its file and its line or row."""
    where = f", {line_word(file)} {line}" if line else ""
    return f"{file.path}{where}: {reason}"
