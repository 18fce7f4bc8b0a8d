"""CSV and TSV, through `csv`, which unlike pyarrow tells each record's line and a broken quote.

Stored corpora were read by this search for the header, and a new guess that suits one file
misreads another. Correct a rule that gives a wrong result; for anything else, add an option.
"""

import importlib.util
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from fastbatch.files import records
from fastbatch.files.records import (
    NOT_UTF8,
    BadLine,
    Chunk,
    ReadError,
    ReadOptions,
    Record,
    Span,
    as_texts,
    find_column,
)
from fastbatch.files.stores import InputFile
from fastbatch.files.streams import LINE_END, TextBlock, TextStream, count_lines

_MAX_CELLS = 1 << 20  # in a record; each takes eight times the memory of its delimiter
_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}  # the likeliest comes first
_HEADER_LINES, _TITLE_LINES = 50, 10  # the most lines in which each is looked for
_LINE_END = re.compile(r"\r\n?|\n")
_NO_QUOTES = "if quotation marks are ordinary text in this file, pass quotes=False (--no-quotes)"
_ONE_COLUMN = 'if commas are ordinary text in this file, pass format="tsv" (--format tsv)'
_REPEATED = "the header is repeated"

# `csv.field_size_limit` is too low for documents, and belongs to the whole process: to raise it
# even for a moment would show in other threads. A private copy of `_csv` has a limit of its own.
_spec: Any = importlib.util.find_spec("_csv")
_csv: Any = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_csv)
_csv.field_size_limit(2**31 - 1)  # what a C long holds everywhere; `_Body` limits the whole record


class _Row(NamedTuple):
    """One of a file's first rows, as it reads with one of the possible delimiters."""

    line: int  # from 1, so for the header also the number of lines above the first record
    delimiter: str
    cells: list[str]


class _Text:
    """The decoded text of a file, from which whole lines are taken."""

    def __init__(self, blocks: Iterator[TextBlock]) -> None:
        self._blocks, self._text, self._start = blocks, "", 0

    def take(self, size: int = 1) -> str:
        """The fewest lines that have `size` characters, or all that are left."""
        while not (line_end := _LINE_END.search(self._text, self._start + size - 1)):
            if (block := next(self._blocks, None)) is None:
                break
            rest = self._text[self._start :]
            self._text, self._start = rest + block.data.decode("utf-8", "surrogateescape"), 0
        start, self._start = self._start, line_end.end() if line_end else len(self._text)
        return self._text[start : self._start]

    def lines(self) -> Iterator[str]:
        return iter(self.take, "")

    def put_back(self, lines: str) -> None:
        self._text, self._start = lines + self._text[self._start :], 0


def read(file: InputFile, options: ReadOptions, span: Span | None) -> Iterator[Chunk]:
    """Chunks whose columns are Arrow arrays of text. Chunks of records need no pyarrow."""
    with TextStream(file, options.encoding) as stream:
        text = _Text(stream.blocks(LINE_END, options.chunk_bytes))
        head = _first_lines(text.lines())
        if not any(map(str.strip, head)):
            return
        header = _find_header(head, options, options.delimiter or _DELIMITERS[file.format])
        header_line = head[header.line - 1]
        _check_cells(header.line, _count_cells(header_line, header.delimiter, options.quotes))
        text.put_back("".join(head[header.line :]))
        body = _Body(text, header, _has_spaces(header, header_line), options)
        # A stored corpus's shards were cut between these chunks, so their ends must not move.
        while run := text.take(options.chunk_bytes):
            chunk = body.read(run)
            yield chunk._replace(position=stream.position, delimiter=header.delimiter)


def _reader(lines: Iterable[str], delimiter: str, quotes: bool, **dialect: bool) -> Any:
    quoting = _csv.QUOTE_MINIMAL if quotes else _csv.QUOTE_NONE
    return _csv.reader(lines, delimiter=delimiter, quoting=quoting, **dialect)


def _first_lines(lines: Iterator[str]) -> list[str]:
    """Takes from `lines` those in which the header is looked for."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if line.strip() and (len(head) >= _HEADER_LINES or size > 1 << 20):
            break
    return head


def _find_header(head: list[str], options: ReadOptions, delimiters: str) -> _Row:
    """The first row that names every field, with only titles above it."""
    tables = [_parse_head(head, delimiter, options.quotes) for delimiter in delimiters]
    candidates = [row for table in tables for row in _possible_headers(table)]
    try:
        if options.fields:
            return _row_that_names(options.fields, candidates, tables)
    except ReadError:
        _check_cells(len(head), _count_cells(head[-1], delimiters[0], options.quotes))
        if not options.all_fields:
            raise
    # No name is known by which to tell the header from a title, so only their shapes can.
    if not candidates:
        raise ReadError(0, "a table needs a header row")
    candidates.sort(key=lambda row: (row.line, -len(row.cells)))
    headers = (row for row in candidates if _heads_a_table(row, tables, head[row.line - 1]))
    return next(headers, candidates[0])


def _heads_a_table(header: _Row, tables: list[list[_Row]], line: str) -> bool:
    """Whether `header` has several names, and the next rows have as many cells.

    A single column of sentences with a comma in each is none: those commas have a space after them.
    """
    table = next(table for table in tables if table[0].delimiter == header.delimiter)
    below = [row.cells for row in table if row.line > header.line and any(row.cells)][:2]
    width = len(header.cells)
    if width < 2 or not below or (header.line > 1 and _has_spaces(header, line)):
        return False
    has_numbers = any(re.fullmatch(r"[-\d.,]+", cell) for cell in header.cells)
    fits = all(len(cells) >= width and not any(cells[width:]) for cells in below)
    return fits and not (has_numbers and header.line > 1)


def _parse_head(head: list[str], delimiter: str, quotes: bool) -> list[_Row]:
    lines = (line[:_MAX_CELLS] for line in head)
    reader = _reader(lines, delimiter, quotes, skipinitialspace=True)
    return [_Row(reader.line_num, delimiter, cells) for cells in reader]


def _possible_headers(table: list[_Row]) -> Iterator[_Row]:
    """Each row that has only titles above it, without its empty last cells.

    A title is narrower than the row, is a comment, or has a blank row under it.
    Without that rule, a data cell that happens to read "text" would pass for a header.
    """
    rows = [row._replace(cells=list(row.cells)) for row in table]
    for row in rows:
        while row.cells and not row.cells[-1].strip():
            row.cells.pop()
    widest_above, title_ended = 0, False
    for number, row in enumerate(rows):
        cells = row.cells
        if len(cells) > widest_above:
            yield row
        if not cells:
            # A blank row ends a title only if two filled rows follow: some tables have a blank
            # row after every record.
            table_follows = all(below.cells for below in rows[number + 1 : number + 3])
            if widest_above and not title_ended and row.line <= _TITLE_LINES and table_follows:
                widest_above, title_ended = 0, True
        elif widest_above or len(cells) > 1 or not cells[0].startswith(("#", "sep=")):
            filled = sum(1 for cell in cells if cell.strip())
            merged = cells[0].strip() and 2 * filled <= len(cells)  # labels over several columns
            widest_above = max(widest_above, filled if merged else len(cells))


def _row_that_names(
    fields: Sequence[str], candidates: list[_Row], tables: list[list[_Row]]
) -> _Row:
    for row in sorted(candidates, key=lambda row: row.line):
        columns = [find_column(field, row.cells) for field in fields]
        if None not in columns and not any(_is_record(row, table) for table in tables):
            return row
    # The error lists the fields of the likeliest header, which is the first row of several cells.
    ranked = sorted(candidates, key=lambda row: (len(row.cells) < 2, row.line, -len(row.cells)))
    names = ranked[0].cells if ranked else []
    absent = next((field for field in fields if find_column(field, names) is None), fields[0])
    raise ReadError(0, records.missing_field(absent, names) + " (a table needs a header row)")


def _is_record(row: _Row, table: list[_Row]) -> bool:
    """Whether, at another delimiter, `row` is in a record that is as wide as a header above it."""
    above = {len(other.cells) for other in table if other.line < row.line}
    rest = [other for other in table if other.line >= row.line and other.cells][:2]
    widths = {len(other.cells) for other in rest if other.delimiter != row.delimiter}
    return len(widths) == 1 and widths <= above - {1}


def _has_spaces(header: _Row, line: str) -> bool:
    """Whether a space follows each delimiter of the header, and so is no part of any field."""
    gap = header.delimiter + " "
    gaps = line.count(gap) - sum(name.count(gap) for name in header.cells)
    return 0 < len(header.cells) - 1 <= gaps


def _find_columns(header: _Row, options: ReadOptions) -> dict[str, int]:
    """Where each field to read is among a record's cells."""
    if options.all_fields:
        named = [name for name in header.cells if name]
        if len(set(named)) < len(named):
            raise ReadError(header.line, "two columns have one name; rename all but one")
        return {name: index for index, name in enumerate(header.cells) if name}
    fields = options.fields + options.optional_fields
    found = {field: find_column(field, header.cells) for field in fields}
    return {field: index for field, index in found.items() if index is not None}


def _count_cells(line: str, delimiter: str, quotes: bool) -> int:
    """The number of cells in a line, without making them."""
    if quotes:
        line = re.sub(f'"(?<![^ {re.escape(delimiter)}]")[^"]*(?:""[^"]*)*', "", line)
    return line.count(delimiter) + 1


def _check_cells(line: int, count: int) -> None:
    if count > _MAX_CELLS:
        reason = f"the record has more cells than the limit of {_MAX_CELLS:,}"
        raise ReadError(line, f"{reason}; see that the delimiter and the line ends are right")


def _plain_bytes(text: str) -> bytes | None:
    """`text` in UTF-8, unless it has a byte-order mark, a NUL or bytes that did not decode."""
    try:
        # In a long run, pyarrow 18 overlooks a line end that closely follows a NUL.
        return None if "\ufeff" in text or "\0" in text else text.encode()
    except UnicodeEncodeError:
        return None


class _Body:
    """The records under a header."""

    def __init__(self, text: _Text, header: _Row, spaced: bool, options: ReadOptions) -> None:
        self._text, self._header, self._spaced, self._options = text, header, spaced, options
        self._columns = _find_columns(header, options)
        self.line = header.line  # the last one before the current record
        self._lines: list[str] = []  # those of the current record
        self._characters = self._bytes = self._cells = 0  # in the current record
        self._after_mark = False  # whether it began with a byte-order mark, as a joined file does
        # A spreadsheet saves a blank row as bare delimiters. Empty texts in quotes are a record.
        self._blank = header.delimiter + ("\r\n" if len(header.cells) == 1 else " \r\n")

    def read(self, run: str) -> Chunk:
        """The records that begin in `run`, which are the lines that were last taken."""
        if self._options.as_records:
            return self._read_one_by_one(run)
        if columns := self._read_at_once(run):
            return Chunk(self.line, 0, columns)
        chunk = self._read_one_by_one(run)
        cells = zip(*(record.value.values() for record in chunk.records))
        return chunk._replace(columns=dict(zip(self._columns, map(as_texts, cells))), records=())

    def _read_at_once(self, run: str) -> dict[str, Any] | None:
        """The columns of the records, unless `_measure` or `_check` might object to any."""
        from fastbatch.files.csv_columns import parse_columns, state_of_quotes  # needs pyarrow

        delimiter, quotes = self._header.delimiter, self._options.quotes
        if self._spaced or not delimiter.isascii() or not (data := _plain_bytes(run)):
            return None
        state, rest = state_of_quotes(data, delimiter) if quotes else "closed", ""
        if state == "open" and (more := _plain_bytes(rest := self._take_until_quotes_close())):
            state, data = state_of_quotes(b'"' + more, delimiter), data + more
        if state == "closed" and len(data) <= records.MAX_RECORD_BYTES:
            columns = parse_columns(data, self._header.cells, delimiter, quotes)
            lines = count_lines(data) + (data[-1] not in b"\r\n")
            if columns and (delimiter != "\t" or len(columns[0]) == lines):  # see `_check_tabs`
                self.line += lines
                return {field: columns[index] for field, index in self._columns.items()}
        self._text.put_back(rest)
        return None

    def _take_until_quotes_close(self) -> str:
        lines, room = [], records.MAX_RECORD_BYTES
        for line in self._text.lines():
            lines.append(line)
            room -= len(line)
            if line.count('"') % 2 or room < 0:
                break
        return "".join(lines)

    def _read_one_by_one(self, run: str) -> Chunk:
        lines = self._measure(chain(io.StringIO(run, newline=""), self._text.lines()))
        dialect = {"strict": True, "skipinitialspace": self._spaced}
        reader = _reader(lines, self._header.delimiter, self._options.quotes, **dialect)
        good, bad, left = [], [], len(run)
        while left > 0:
            self._lines.clear()
            self._characters = self._bytes = self._cells = 0
            try:
                row = self._check(next(reader))
            except _csv.Error as error:
                row = f"the quotes are broken ({error}); {_NO_QUOTES}"
                if len(self._lines) > 1:
                    # Skipping would lose the good records that the open quote swallowed.
                    last = self.line + len(self._lines)
                    raise ReadError(self.line + 1, f"from here to line {last} {row}") from None
            if isinstance(row, str):
                bad.append(BadLine(self.line + 1, row))
            elif row:
                good.append(Record(self.line + 1, row, self._characters))
            self.line += len(self._lines)
            left -= self._characters
        return Chunk(self.line, 0, records=good, bad=bad)

    def _measure(self, lines: Iterator[str]) -> Iterator[str]:
        """Passes the lines on to the parser, and stops a record that grows past a limit."""
        for line in lines:
            self._characters += len(line)
            self._bytes += records.utf8_size(line)
            if self._bytes > records.MAX_RECORD_BYTES + 2:
                raise records.too_large(self.line + 1)
            if not self._lines:
                self._after_mark = line.startswith("\ufeff")
                line = line.lstrip("\ufeff")
            if self._characters >= _MAX_CELLS:
                # A record's later lines begin inside quotes.
                text = '"' + line if self._lines else line
                self._cells += _count_cells(text, self._header.delimiter, self._options.quotes) - 1
                _check_cells(self.line + 1, self._cells + 1)
            self._lines.append(line)
            yield line

    def _check(self, cells: list[str]) -> dict[str, str] | str:
        """The fields of a record, none for a blank row, or the reason why it is bad."""
        delimiter, names = self._header.delimiter, self._header.cells
        width, lines = len(names), self._lines
        if not lines[0].strip(self._blank):
            return {}
        if len(cells) < width or any(map(str.strip, cells[width:])):
            reason = f"the header has {width} fields and this record {len(cells)}, at {delimiter!r}"
            # With one column, nothing shows that a file was saved with another delimiter.
            doubtful = self._options.delimiter is None and width == 1 and delimiter == ","
            return f"{reason}; {_ONE_COLUMN}" if doubtful else reason
        # In one column, only a byte-order mark tells a second header from a text that reads alike.
        if cells[0] in names and (width > 1 or self._after_mark):
            if cells[:width] == names:
                return _REPEATED
            if sorted(cells[:width]) == sorted(names):
                reason = f"{_REPEATED} with its columns in another order; give each table as a file"
                raise ReadError(self.line + 1, reason)
        if delimiter == "\t" and len(lines) > 1:
            self._check_tabs(width)
        row = {field: cells[index] for field, index in self._columns.items()}
        return row if records.is_encodable("".join(row.values())) else NOT_UTF8

    def _check_tabs(self, width: int) -> None:
        """In TSV that was written without quoting, two stray quotation marks would join records."""
        if all(line.count("\t") == width - 1 for line in self._lines):
            reason = f"these {len(self._lines)} lines are either one quoted record or one record "
            other = "; if not, pass a delimiter= (--delimiter) that no text holds" * (width == 1)
            raise ReadError(self.line + 1, f"{reason}each; {_NO_QUOTES}{other}")
