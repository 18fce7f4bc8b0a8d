"""CSV and TSV, through `csv`, which unlike pyarrow tells each record's line and a broken quote."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from fastbatch.corpus.readers import records
from fastbatch.corpus.readers.records import (
    NOT_UTF8,
    TEXT,
    Bad,
    Records,
    Request,
    Span,
    Unreadable,
    find_column,
    is_encodable,
    missing_field,
    pa,
    too_large,
)
from fastbatch.corpus.readers.streams import LINE_END, Stream

_HEADER_LINES, _TITLE_LINES = 50, 10
_NO_QUOTES = "if quotation marks are ordinary text in this file, pass quotes=False (--no-quotes)"
_ONE_COLUMN = 'if commas are ordinary text in this file, pass format="tsv" (--format tsv)'


class _Header(NamedTuple):
    line: int
    delimiter: str
    names: list[str]
    columns: list[int]
    spaced: bool  # whether a space follows each delimiter, and so is no part of a field


def split(path: str, request: Request, size: int) -> None:
    """Nothing but the text before it tells whether a line end is inside quotes."""


def read(path: str, request: Request, span: Span | None, delimiters: str) -> Iterator[Records]:
    """Reads a table whose delimiter is the first of `delimiters` that gives it the fields."""
    # The limit belongs to the whole process, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), 2 * records.MAX_RECORD_BYTES))
    with Stream(path, request.encoding) as stream:
        lines = chain.from_iterable(
            io.StringIO(block.data.decode("utf-8", "surrogateescape"), newline="")
            for block in stream.blocks(LINE_END, request.block_bytes)
        )
        head, size = [], 0
        for line in lines:
            head.append(line)
            size += len(line)
            if line.strip() and (len(head) >= _HEADER_LINES or size > 1 << 20):
                break
        if not any(map(str.strip, head)):
            return
        header = _find_header(head, delimiters, request)
        table = _Table(chain(islice(head, header.line, None), lines), header, request)
        while block := table.take(request.block_bytes):
            rows, bad = block
            columns = [pa.array(column, TEXT) for column in zip(*rows)]
            yield Records(columns, bad, table.line, stream.position)


def _reader(lines: Iterable[str], delimiter: str, quotes: bool, **dialect: Any) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting, **dialect)


def _find_header(head: list[str], delimiters: str, request: Request) -> _Header:
    """The first row that names every field, with only titles above it."""
    candidates = [
        row for mark in delimiters for row in _possible_headers(head, mark, request.quotes)
    ]
    for line, delimiter, names in sorted(candidates, key=lambda candidate: candidate[0]):
        columns = [find_column(field, names) for field in request.fields]
        found = [column for column in columns if column is not None]
        if found == columns:
            gap = delimiter + " "
            gaps = head[line - 1].count(gap) - sum(name.count(gap) for name in names)
            spaced = 0 < len(names) - 1 <= gaps
            return _Header(line, delimiter, names, found, spaced)
    # The likeliest header is the first row of several cells.
    _, _, names = min(
        candidates, key=lambda row: (len(row[2]) < 2, row[0], -len(row[2])), default=(0, "", [])
    )
    absent = next(field for field in request.fields if find_column(field, names) is None)
    raise Unreadable(0, missing_field(absent, names) + " (a table needs a header row)")


def _possible_headers(
    head: list[str], delimiter: str, quotes: bool
) -> Iterator[tuple[int, str, list[str]]]:
    """The line and the cells of each row that has only titles above it.

    A title is narrower than the row, is a comment, or has a blank row under it.
    Without that rule, a data cell that happens to read "text" would pass for a header.
    """
    reader = _reader(head, delimiter, quotes, skipinitialspace=True)
    rows = []
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        rows.append((reader.line_num, cells))
    above, set_off = 0, False
    for number, (line, cells) in enumerate(rows):
        if len(cells) > above:
            yield line, delimiter, cells
        if not cells:
            # In a table with blank rows all through, one says nothing.
            next_two = rows[number + 1 : number + 3]
            if above and not set_off and line <= _TITLE_LINES and all(row for _, row in next_two):
                above, set_off = 0, True
        elif above or len(cells) > 1 or not cells[0].startswith(("#", "sep=")):
            filled = sum(1 for cell in cells if cell.strip())
            merged = cells[0].strip() and 2 * filled <= len(cells)  # labels over several columns
            above = max(above, filled if merged else len(cells))


class _Table:
    """The records under a header."""

    def __init__(self, lines: Iterator[str], header: _Header, request: Request) -> None:
        self._header, self.line = header, header.line
        self._lines: list[str] = []  # those of the current record
        self._size = 0
        dialect = {"strict": True, "skipinitialspace": header.spaced}
        self._reader = _reader(self._watch(lines), header.delimiter, request.quotes, **dialect)

    def _watch(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            self._lines.append(line)
            self._size += len(line)
            if self._size > records.MAX_RECORD_BYTES + 2:
                raise too_large(self.line + 1)
            yield line

    def take(self, size: int) -> tuple[list[list[str]], list[Bad]] | None:
        """The good and the bad records in about `size` more characters; None at the end."""
        rows: list[list[str]] = []
        bad: list[Bad] = []
        first = self.line
        while size > 0:
            self._lines.clear()
            self._size = 0
            try:
                row = self._check(next(self._reader))
            except StopIteration:
                break
            except csv.Error as error:
                row = f"the quotes are broken ({error}); {_NO_QUOTES}"
                if len(self._lines) > 1:
                    # Skipping would lose the good records that the open quote swallowed.
                    last = self.line + len(self._lines)
                    raise Unreadable(self.line + 1, f"from here to line {last} {row}") from None
            if isinstance(row, str):
                bad.append(Bad(self.line + 1, row))
            elif row:
                rows.append(row)
            self.line += len(self._lines)
            size -= self._size
        return (rows, bad) if self.line > first else None

    def _check(self, cells: list[str]) -> list[str] | str:
        """The fields of a record, none for a blank row, or the reason why it is bad."""
        _, delimiter, names, columns, _ = self._header
        width, lines = len(names), self._lines
        # A spreadsheet saves a blank row as bare delimiters. Those are a record of empty texts
        # only where no other column could tell the two apart.
        if not lines[0].strip(delimiter + " \r\n") and not 1 < len(columns) == len(cells) == width:
            return []
        if len(cells) < width or any(map(str.strip, cells[width:])):
            reason = f"the header has {width} fields and this record {len(cells)}, at {delimiter!r}"
            # With one column, nothing shows that a file was saved with another delimiter.
            return f"{reason}; {_ONE_COLUMN}" if width == 1 and delimiter == "," else reason
        if width > 1:
            if cells[0].lstrip("\ufeff") == names[0] and cells[1:width] == names[1:]:
                return "the header is repeated"
            if delimiter == "\t" and len(lines) > 1:
                self._check_tabs(width)
        row = [cells[column] for column in columns]
        return row if all(map(is_encodable, row)) else NOT_UTF8

    def _check_tabs(self, width: int) -> None:
        """Much TSV knows no quoting: there, two stray quotation marks would join whole records."""
        if all(line.count("\t") == width - 1 for line in self._lines):
            reason = f"these {len(self._lines)} lines are either one quoted record or one record "
            raise Unreadable(self.line + 1, f"{reason}each; {_NO_QUOTES}")
