"""CSV and TSV, through `csv`, which unlike pyarrow tells each record's line and a broken quote."""

import io
import re
from collections.abc import Iterator
from itertools import chain

from fastbatch.preparing.readers import guessing, records
from fastbatch.preparing.readers.cells import BrokenQuotes, table_reader
from fastbatch.preparing.readers.kinds import TEXT
from fastbatch.preparing.readers.records import (
    NOT_UTF8,
    Fault,
    Record,
    Records,
    Unreadable,
    is_encodable,
)
from fastbatch.preparing.readers.sources import Request, Source, Span
from fastbatch.preparing.readers.streams import LINE_END, Stream

_NO_QUOTES = "if quotation marks are ordinary text in this file, pass quotes=False (--no-quotes)"
_ONE_COLUMN = 'if commas are ordinary text in this file, pass format="tsv" (--format tsv)'
_REPEATED = "the header is repeated"


def read(source: Source, request: Request, span: Span | None) -> Iterator[Records]:
    with Stream(source, request.encoding) as stream:
        lines = chain.from_iterable(
            io.StringIO(chunk.data.decode("utf-8", "surrogateescape"), newline="")
            for chunk in stream.chunks(LINE_END, request.chunk_bytes)
        )
        head = guessing.first_lines(lines)
        if not any(map(str.strip, head)):
            return
        header = _find_header(
            head, request, request.delimiter or guessing.DELIMITERS[source.format]
        )
        places = _find_places(header, request)
        table = _Table(chain(head[header.line :], lines), header, list(places.values()), request)
        while taken := table.take(request.chunk_bytes):
            rows, bad = taken
            chunk = Records([], bad, table.line, stream.position, stream.warnings)
            if request.whole:
                whole = [row._replace(value=dict(zip(places, row.value))) for row in rows]
                yield chunk._replace(whole=whole)
            else:
                columns = zip(*(row.value for row in rows))
                yield chunk._replace(columns=[TEXT.array(column) for column in columns])


def _find_header(head: list[str], request: Request, delimiters: str) -> guessing.Header:
    try:
        header = guessing.find_header(head, request.needed, delimiters, request.quotes)
    except Unreadable:
        _check_cells(len(head), _count_cells(head[-1], delimiters[0], request.quotes))
        if not request.transform:  # which may make the fields of others
            raise
        header = guessing.first_header(head, delimiters, request.quotes)
    cells = _count_cells(head[header.line - 1], header.delimiter, request.quotes)
    _check_cells(header.line, cells)
    return header


def _find_places(header: guessing.Header, request: Request) -> dict[str, int]:
    """Where each field to read is among a record's cells."""
    if request.transform:
        named = [name for name in header.names if name]
        if len(set(named)) < len(named):
            raise Unreadable(header.line, "two columns have one name; rename all but one")
        return {name: place for place, name in enumerate(header.names) if name}
    places = {field: guessing.find_column(field, header.names) for field in request.optional}
    found = {field: place for field, place in places.items() if place is not None}
    return dict(zip(request.needed, header.columns)) | found


def _count_cells(line: str, delimiter: str, quotes: bool) -> int:
    """The cells of a line, without making them."""
    if quotes:
        line = re.sub(f'"(?<![^ {re.escape(delimiter)}]")[^"]*(?:""[^"]*)*', "", line)
    return line.count(delimiter) + 1


def _check_cells(place: int, count: int) -> None:
    if count > records.MAX_CELLS:
        reason = f"the record has more cells than the limit of {records.MAX_CELLS:,}"
        raise Unreadable(place, f"{reason}; see that the delimiter and the line ends are right")


class _Table:
    """The records under a header."""

    def __init__(
        self, lines: Iterator[str], header: guessing.Header, places: list[int], request: Request
    ) -> None:
        self._header, self._places, self.line = header, places, header.line
        self._lines: list[str] = []  # those of the current record
        self._size = self._bytes = self._cells = 0  # its characters, bytes and cells
        self._marked = False  # whether it began with a byte-order mark, as a joined file does
        self._guessed, self._quotes = request.delimiter is None, request.quotes
        dialect = {"strict": True, "skipinitialspace": header.spaced}
        self._reader = table_reader(self._watch(lines), header.delimiter, request.quotes, **dialect)

    def _watch(self, lines: Iterator[str]) -> Iterator[str]:
        for line in lines:
            self._size += len(line)
            self._bytes += records.utf8_size(line)
            if self._bytes > records.MAX_RECORD_BYTES + 2:
                raise records.too_large(self.line + 1)
            if not self._lines:
                self._marked = line.startswith("\ufeff")
                line = line.lstrip("\ufeff")
            if self._size >= records.MAX_CELLS:
                # A record's later lines begin inside quotes.
                quoted = '"' + line if self._lines else line
                self._cells += _count_cells(quoted, self._header.delimiter, self._quotes) - 1
                _check_cells(self.line + 1, self._cells + 1)
            self._lines.append(line)
            yield line

    def take(self, size: int) -> tuple[list[Record], list[Fault]] | None:
        """The good and the bad records in about `size` more characters; None at the end."""
        rows: list[Record] = []
        bad: list[Fault] = []
        first = self.line
        while size > 0:
            self._lines.clear()
            self._size = self._bytes = self._cells = 0
            try:
                row = self._check(next(self._reader))
            except StopIteration:
                break
            except BrokenQuotes as error:
                row = f"the quotes are broken ({error}); {_NO_QUOTES}"
                if len(self._lines) > 1:
                    # Skipping would lose the good records that the open quote swallowed.
                    last = self.line + len(self._lines)
                    raise Unreadable(self.line + 1, f"from here to line {last} {row}") from None
            if isinstance(row, str):
                bad.append(Fault(self.line + 1, row))
            elif row:
                rows.append(Record(self.line + 1, row, self._size))
            self.line += len(self._lines)
            size -= self._size
        return (rows, bad) if self.line > first else None

    def _check(self, cells: list[str]) -> list[str] | str:
        """The fields of a record, none for a blank row, or the reason why it is bad."""
        delimiter, names, columns = self._header.delimiter, self._header.names, self._header.columns
        width, lines = len(names), self._lines
        # A spreadsheet saves a blank row as bare delimiters. Those are a record of empty texts
        # only where no other column could tell the two apart.
        blank = delimiter + ("\r\n" if width == 1 else " \r\n")
        if not lines[0].strip(blank) and not 1 < len(columns) == len(cells) == width:
            return []
        if len(cells) < width or any(map(str.strip, cells[width:])):
            reason = f"the header has {width} fields and this record {len(cells)}, at {delimiter!r}"
            # With one column, nothing shows that a file was saved with another delimiter.
            doubtful = self._guessed and width == 1 and delimiter == ","
            return f"{reason}; {_ONE_COLUMN}" if doubtful else reason
        # In one column, only a mark tells a second header from a text that reads the same.
        if cells[0] in names and (width > 1 or self._marked):
            if cells[:width] == names:
                return _REPEATED
            if sorted(cells[:width]) == sorted(names):
                reason = f"{_REPEATED} with its columns in another order; give each table as a file"
                raise Unreadable(self.line + 1, reason)
        if delimiter == "\t" and len(lines) > 1:
            self._check_tabs(width)
        row = [cells[place] for place in self._places]
        return row if all(map(is_encodable, row)) else NOT_UTF8

    def _check_tabs(self, width: int) -> None:
        """In TSV that was written without quoting, two stray quotation marks would join records."""
        if all(line.count("\t") == width - 1 for line in self._lines):
            reason = f"these {len(self._lines)} lines are either one quoted record or one record "
            other = "; if not, pass a delimiter= (--delimiter) that no text holds" * (width == 1)
            raise Unreadable(self.line + 1, f"{reason}each; {_NO_QUOTES}{other}")
