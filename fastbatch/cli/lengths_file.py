"""Files of lengths: one on each line, a `.npy` array, or a table. None needs an extra."""

from __future__ import annotations

import gzip
import io
import re
import tokenize
import zlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np

from fastbatch.arrays.arguments import as_int64, length_range
from fastbatch.arrays.types import Int64Array
from fastbatch.files import csv_files
from fastbatch.files.formats import binary_format, find_encoding
from fastbatch.files.records import ReadError, ReadOptions, Record, Span, find_column, missing_field
from fastbatch.files.stores import InputFile

# A few bytes of a histogram, or a few megabytes of gzip, can stand for more than any memory holds.
MAX_ROWS = 1_000_000_000
MAX_UNPACKED_BYTES = 1 << 30
# A spreadsheet's #N/A or #DIV/0! is a missing length, and must not pass for a comment.
_COMMENT = re.compile(r"^[ \t]*#(?![A-Z][A-Z/0]+[!?]|N/A).*", re.MULTILINE)
_HEADER = re.compile(r"\s*[^\s0-9#-]")  # a first line that cannot be meant as a length
# The header of a lone column must not be a first length that is missing or badly written.
_COLUMN_NAME = re.compile(r"(?!(nan|na|n/a|null|none|inf)$)[^\W\d]\S*( \D+)?", re.IGNORECASE)
_NUMBER = re.compile(r"[0-9]{1,30}(\.[0-9]{0,30})?([eE][-+]?[0-9]{1,2})?")
_MAYBE_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}[.,][0-9]{3}")
_TOTAL = re.compile(r"\W*(grand )?(totals?|sum)\W*", re.IGNORECASE)
_TABLE_ADVICE = (
    "a table needs the header length,count or a --field, and a --delimiter unless that is a "
    "comma, a semicolon, a tab or a bar"
)


class _FileInMemory(InputFile):
    """A table that was read already, since it may come from a pipe."""

    data: bytes

    def open(self, span: Span | None = None) -> io.BufferedReader:
        return io.BufferedReader(io.BytesIO(self.data))


def read_lengths(path: Path, field: str | None = None, delimiter: str | None = None) -> Int64Array:
    """The lengths in a file, which may be gzipped. `field` names a table's column of them."""
    try:
        data = path.read_bytes()
        if binary_format(data) == "gzip":
            data = _unpack(data)
        stored_as = binary_format(data)
        if stored_as == "npy":
            return _read_array(data, field)
        if stored_as:
            advice = "save the lengths as text or .npy, gzipped or not"
            raise ReadError(0, f"this is {stored_as} data; {advice}")
        mark, codec = find_encoding(data, "utf-8")
        text = io.TextIOWrapper(io.BytesIO(data[len(mark) :]), codec, "replace").read()
        if field is not None and (plain := _read_plain_table(text, field, delimiter)) is not None:
            return plain
        text = _COMMENT.sub("", text) if "#" in text else text
        if (plain := _read_digits(_without_lone_header(text, field))) is not None:
            return plain
        if field is not None or _HEADER.match(text):
            lengths = _read_table(data, field, delimiter)
            # A lone line such as [5, 6, 7] is no header, and the list's reader names it.
            if len(lengths) or field is not None or "length" in text.lower():
                return lengths
        return _read_list(text)
    except ReadError as error:
        where = f"line {error.line}: " if error.line else ""
        raise ValueError(f"{path}: {where}{error.reason}") from None


def _without_lone_header(text: str, field: str | None) -> str:
    """The text that may be a bare list of the lengths, without a first line that names them."""
    name, _, rest = text.partition("\n")
    if field is not None:
        return rest if name == field and name.isidentifier() else ""
    return rest if name.isidentifier() and _COLUMN_NAME.fullmatch(name) else text


def _read_digits(text: str) -> Int64Array | None:
    """NumPy takes lines of plain digits. Any other text needs a closer look at each line."""
    if text.strip() and not text.encode().translate(None, b"0123456789\n"):
        lengths = np.fromstring(text, np.int64, sep="\n")
        if lengths.max() < 10**18:  # NumPy clips what it cannot hold
            return lengths
    return None


def _read_plain_table(text: str, field: str, delimiter: str | None) -> Int64Array | None:
    """One pattern takes a table of several columns, unless `_read_table` might find fault."""
    if "\0" in text or "\ufffd" in text:  # the second stands for bytes that did not decode
        return None
    header, _, body = text.rstrip("\n").partition("\n")
    mark = next((mark for mark in ",;\t|" if mark in header), ",")
    names, gap = header.split(mark), re.escape(mark)
    is_plain = all(map(str.isidentifier, names)) and 1 < len(set(names)) == len(names)
    if not (is_plain and field in names and delimiter in (None, mark)):
        return None
    cell, before = rf'(?:[^{gap}"\n]*|(?:"[^"\n]*")+)', names.index(field)
    line = f"(?:{cell}{gap}){{{before}}}([0-9]+)(?:{gap}{cell}){{{len(names) - before - 1}}}"
    cells = re.findall(f"^{line}$", body, re.MULTILINE)
    if len(cells) <= body.count("\n") or _choose_columns(names, field) != (field, None):
        return None
    lengths = _read_digits("\n".join(cells))
    has_sum = lengths is not None and (lengths.cumsum() == 2 * lengths).any()
    return None if has_sum and re.search("total|sum", body.lower()) else lengths


def _read_list(text: str) -> Int64Array:
    lines = enumerate(text.split("\n"), 1)
    return np.array([_as_length(line, number) for number, line in lines if line.strip()], np.int64)


def _unpack(data: bytes) -> bytes:
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_UNPACKED_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise ReadError(0, f"the compressed data is damaged or cut short ({error})") from None
    if len(unpacked) > MAX_UNPACKED_BYTES:
        limit = f"{MAX_UNPACKED_BYTES >> 20:,} MiB"
        raise ReadError(0, f"it unpacks to more than the limit of {limit}; save it as .npy")
    return unpacked


def _read_array(data: bytes, field: str | None) -> Int64Array:
    if field is not None:
        raise ReadError(0, f"an array has no column {field!r}")
    try:
        lengths = as_int64(np.load(io.BytesIO(data), allow_pickle=False), "lengths")
        length_range(lengths)
    except (SyntaxError, OverflowError, tokenize.TokenError):
        raise ReadError(0, "the array's header is damaged") from None
    except (ValueError, TypeError, EOFError) as error:
        raise ReadError(0, str(error)) from None
    return lengths


def _read_table(data: bytes, field: str | None, delimiter: str | None) -> Int64Array:
    lengths: list[int] = []
    counts: list[int] = []
    total = 0
    for line, record, _ in _records(data, field or "length", delimiter):
        if not lengths:
            length, count = _choose_columns(list(record), field)
        lengths.append(_as_length(record[length], line))
        if 0 < total == lengths[-1] and any(map(_TOTAL.fullmatch, record.values())):
            raise ReadError(line, "this is the total of the lengths above it; remove the line")
        total += lengths[-1]
        counts.append(1 if count is None else _as_length(record[count], line))
    if sum(counts) > MAX_ROWS:
        reason = f"the counts add up to {sum(counts):,} rows, and the limit is {MAX_ROWS:,}"
        raise ReadError(0, f"{reason}; divide them by a common factor")
    return np.array(lengths, np.int64).repeat(np.array(counts, np.int64))


def _records(data: bytes, field: str, delimiter: str | None) -> Iterator[Record]:
    file = _FileInMemory("the table", "csv", len(data))
    file.data = data
    options = ReadOptions((field,), all_fields=True, as_records=True, delimiter=delimiter)
    for chunk in csv_files.read(file, options, None):
        if chunk.bad:
            raise ReadError(*chunk.bad[0])
        yield from chunk.records


def _choose_columns(names: list[str], field: str | None) -> tuple[str, str | None]:
    """The column of lengths, and for a histogram that of counts."""
    length, count = find_column(field or "length", names), find_column("count", names)
    if field is None and len(names) == 1 and _COLUMN_NAME.fullmatch(names[0].strip()):
        return names[0], None
    if length is None:
        raise ReadError(0, f"{missing_field(field or 'length', names)}; {_TABLE_ADVICE}")
    others = [name for name in names if name != names[length]]
    if len(others) == 1 and count not in (None, length):
        return names[length], others[0]
    may_count = len(others) == 1 and others[0].strip().lower() in ("counts", "frequency", "freq")
    if may_count or (others and field is None):
        advice = f"remove {others[0]!r}" if may_count else f"pass --field {names[length]}"
        raise ReadError(
            0,
            f"the table has the columns {names[:20]}, so it may or may not be a histogram. If it "
            f"is, give it only the columns length and count; if each line is one row, {advice}",
        )
    return names[length], None


def _as_length(cell: str, line: int) -> int:
    text = cell.strip()
    if text.isascii() and text.isdigit() and len(text) <= 18:
        return int(text)
    if _MAYBE_THOUSANDS.fullmatch(text):
        reason = f"{text!r} may have a thousands separator or a decimal mark, or be two columns"
        raise ReadError(line, f"{reason}; write plain integers, under a header for two columns")
    if _NUMBER.fullmatch(text):
        number = Decimal(text)
        if number == int(number) and number < 1 << 63:
            return int(number)
    reason = f"{text[:80]!r} is not a whole number from 0 to 2**63 - 1"
    has_cells = re.search(r"\w[,;\t| ]+\w", text)
    raise ReadError(line, f"{reason}; {_TABLE_ADVICE}" if has_cells else reason)
