"""Reads a file by the reader of its format, and puts its faults into words."""

from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from fastbatch.preparing.readers import columnar, delimited, memory, text
from fastbatch.preparing.readers.json_files import lines, values
from fastbatch.preparing.readers.kinds import kind_of
from fastbatch.preparing.readers.records import NO_FIELD, NOT_TEXT, Fault, Records, Unreadable
from fastbatch.preparing.readers.sources import Request, Source, Span
from fastbatch.system.notices import notify
from fastbatch.system.terminal import printable


class Format(NamedTuple):
    """How to read a file, and how to cut it into spans of some size, where that is possible."""

    read: Callable[[Source, Request, Span | None], Iterator[Records]]
    split: Callable[[Source, Request, int], list[Span] | None] | None = None
    place: str = "line"


FILE_FORMATS = {
    "jsonl": Format(lines.read, lines.split),
    "json": Format(values.read, values.split),
    "text": Format(text.read, text.split),
    # A table cannot be cut: only the text before a line end tells whether it is inside quotes.
    "csv": Format(delimited.read),
    "tsv": Format(delimited.read),
    "parquet": Format(columnar.read_parquet, columnar.split_parquet, "row"),
    "arrow": Format(columnar.read_arrow, None, "row"),  # it has no list of its batches' sizes
}
FORMATS = FILE_FORMATS | {memory.FORMAT: Format(memory.read, None, "row")}
_OTHER_VALUES = (
    "choose another with field= (--field); numbers are stored by keep= (--keep), messages by "
    "chat= (--chat), and transform= can make text of anything else"
)


@dataclass(eq=False)
class Refused(ValueError):
    """Bad input that ends the attempt. A worker does not know on which line its span starts."""

    source: Source
    fault: Fault
    skippable: bool = False

    def describe(self, lines_before: int = 0) -> str:
        """The fault in words, with its file and its line or row."""
        place, reason = self.fault
        where = f", {FORMATS[self.source.format].place} {lines_before + place}" if place else ""
        return printable(f"{self.source.path}{where}: {reason}")

    def for_user(self, lines_before: int = 0) -> ValueError:
        ways = ["choose with field= (--field)"] if self.fault.reason.startswith(NO_FIELD) else []
        if self.skippable:
            ways.append('pass on_error="skip" (--on-error skip) to leave out such records')
        elif NOT_TEXT in self.fault.reason:
            ways.append(_OTHER_VALUES)
        message = self.describe(lines_before)
        error = ValueError(f"{message}; {', or '.join(ways)}" if ways else message)
        error.__cause__ = self.__cause__  # what the user's transform raised
        return error


def read(
    source: Source, request: Request, span: Span | None = None
) -> Generator[Records, None, None]:
    """The records of a file or a span of it. Raises `Refused` where it cannot go on."""
    try:
        for records in FORMATS[source.format].read(source, request, span):
            for warning in records.warnings:
                notify(f"{source.path}: {warning}")
            if not records.rows:
                records = records._replace(columns=[])
            for field, column, kind in zip(request.names, records.columns, request.kinds):
                if column.type == kind.arrow_type:
                    continue
                found = kind_of(field, column.type, field in request.keep).plural
                if found != kind.plural:
                    here = f"field {field!r} holds {found} here"
                    raise Unreadable(0, f"{here}, but {kind.plural} in the first file")
            yield records
    except Unreadable as error:
        raise Refused(source, Fault(error.place, error.reason)) from None


def split(source: Source, request: Request, size: int) -> list[Span] | None:
    """Spans of about `size` bytes, or None for a file that cannot be entered in the middle."""
    splitter = FORMATS[source.format].split
    try:
        return splitter(source, request, size) if splitter else None
    except Unreadable:
        return None  # reading meets the fault again, and reports it in its turn
