"""The inputs of `prepare`, files or records in memory: found, and read as checked chunks."""

import itertools
import os
from collections.abc import Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fastbatch.files.finding import find_files
from fastbatch.files.reading import describe_error, read_file
from fastbatch.files.records import NO_FIELD, BadLine, Chunk, ReadError, Span
from fastbatch.files.stores import InputFile
from fastbatch.preparing.readers import memory
from fastbatch.preparing.readers.fields import Request, check_arrow, check_json, look_up
from fastbatch.preparing.readers.kinds import NOT_TEXT, kind_of_column
from fastbatch.system.notices import collecting
from fastbatch.system.terminal import printable

_OTHER_VALUES = (
    "choose another with field= (--field); numbers are stored by keep= (--keep), messages by "
    "chat= (--chat), and transform= can make text of anything else"
)


@dataclass(eq=False)
class InputError(ValueError):
    """Bad input that ends the attempt. A worker does not know on which line its span starts."""

    source: InputFile
    bad: BadLine
    skippable: bool = False
    text: str | None = None  # as in `ReadError`

    def find_line(self, request: Request, span: Span | None) -> None:
        """Reads the file again for the line of `text`. Columns do not keep their rows' lines."""
        if self.text is None or self.source.in_memory:
            return
        transform = request.transform or dict  # any transform makes the chunks hold records
        with collecting(), suppress(InputError):
            for chunk in read(self.source, request._replace(transform=transform), span):
                for line, record, _ in chunk.records:
                    record = transform(record) or {}
                    if any(_is_text(look_up(record, name), self.text) for name in request.fields):
                        self.bad = self.bad._replace(line=line)
                        return

    def for_user(self, lines_before: int = 0) -> ValueError:
        """The error to raise, with the file, the line or row, and the ways out."""
        line, reason = self.bad
        ways = ["choose with field= (--field)"] if reason.startswith(NO_FIELD) else []
        if self.skippable:
            ways.append('pass on_error="skip" (--on-error skip) to leave out such records')
        elif NOT_TEXT in reason:
            ways.append(_OTHER_VALUES)
        message = printable(describe_error(self.source, lines_before + line if line else 0, reason))
        error = ValueError(f"{message}; {', or '.join(ways)}" if ways else message)
        error.__cause__ = self.__cause__  # what the user's transform raised
        return error


def _is_text(value: Any, text: str) -> bool:
    return isinstance(value, str) and value == text


@contextmanager
def errors_of(source: InputFile) -> Iterator[None]:
    """Turns a `ReadError` into an `InputError` that names `source`."""
    try:
        yield
    except ReadError as error:
        bad = BadLine(error.line, error.reason)
        raise InputError(source, bad, text=error.text) from error.__cause__


def find_sources(
    inputs: Any,
    format: str | None,
    encoding: str | None,
    out: Path,
    storage_options: Mapping[str, Any] | None,
) -> list[InputFile]:
    """The files of `inputs`, but none in `out`. Records in memory are one source."""
    if table := memory.from_table(inputs):
        return [table]
    if isinstance(inputs, (str, bytes, os.PathLike)) or not isinstance(inputs, Iterable):
        inputs = [inputs]
    elif isinstance(inputs, (set, frozenset)):
        inputs = sorted(inputs, key=str)
    rest = iter(inputs)
    first = list(itertools.islice(rest, 1))
    if not first:
        raise ValueError("inputs is empty: give at least one file, folder, glob or record")
    entries = itertools.chain(first, rest)
    if isinstance(first[0], Mapping):
        return [memory.from_dicts(entries)]
    return find_files(entries, format, encoding, storage_options, out)


def read(
    source: InputFile, request: Request, span: Span | None = None
) -> Generator[Chunk, None, None]:
    """The checked chunks of a source or a span of it. Raises `InputError` where it cannot go on."""
    with errors_of(source), closing(_checked_chunks(source, request, span)) as chunks:
        for chunk in chunks:
            if chunk.rows:
                _check_kinds(chunk, request)
            yield chunk if chunk.rows else chunk._replace(columns={})


def _checked_chunks(
    source: InputFile, request: Request, span: Span | None
) -> Generator[Chunk, None, None]:
    if isinstance(source, memory.InMemory):
        yield from source.read(request)
        return
    # An error's traceback would keep the file open, and on Windows nobody could then replace it.
    with closing(read_file(source, request.read_options(), span)) as chunks:
        match source.format:
            case "json" | "jsonl":
                yield from check_json(chunks, request)
            case "parquet" | "arrow":
                yield from check_arrow(chunks, request)
            case _:
                yield from chunks


def _check_kinds(chunk: Chunk, request: Request) -> None:
    for (field, values), kind in zip(chunk.columns.items(), request.kinds):
        if values.type != kind.arrow_type:
            found = kind_of_column(field, values.type, field in request.keep).plural
            if found != kind.plural:
                here = f"field {field!r} holds {found} here"
                raise ReadError(0, f"{here}, but {kind.plural} in the first file")
