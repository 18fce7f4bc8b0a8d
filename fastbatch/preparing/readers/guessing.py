"""Every guess at how a file was saved: format, compression, encoding, delimiter and header.

These rules are frozen. Stored corpora were read by them, and a new guess that suits one file
misreads another. Correct a wrong result; for anything else, give the user an option.
`fastbatch plan` reads files of lengths without pyarrow, so this module must not need it.
"""

import codecs
import csv
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fastbatch.preparing.readers.cells import table_reader
from fastbatch.preparing.readers.records import MAX_CELLS, Unreadable, missing_field

COMPRESSED_SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
_EXTENSIONS = {
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "text": (".txt", ".text"),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".arrows", ".feather", ".ipc"),
}
_SIGNATURES = {
    "parquet": rb"PAR1",
    "arrow": rb"ARROW1|\xff\xff\xff\xff",
    "npy": rb"\x93NUMPY",
    "gzip": rb"\x1f\x8b",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "bzip2": rb"BZh[1-9](1AY&SY|\x17rE8P)",
    "xz": rb"\xfd7zXZ\x00",
}
_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# The likeliest comes first.
DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|", "lengths": ",;\t| "}
_HEADER_LINES, _TITLE_LINES, _LENGTHS_HEADER_LINES = 50, 10, 20
_LENGTH_NAMES = {"length", "lengths", "len"}
_COUNT_NAMES = {"count", "counts", "frequency", "freq"}
_MISSING = {"na", "n/a", "nan", "null", "none", "inf", "true", "false"}
_WORD = re.compile(r"[^\W\d]{2}|^[^\W\d]")  # not the e of 1e-3
COMMENT = re.compile(r"#(?![A-Z][A-Z/0]+[!?]|N/A)")  # not a spreadsheet's #DIV/0! or #N/A


def format_by_name(path: str) -> str | None:
    stem, extension = os.path.splitext(path.lower())
    if extension in COMPRESSED_SUFFIXES:
        extension = os.path.splitext(stem)[1]
    return next((name for name, known in _EXTENSIONS.items() if extension in known), None)


def binary_format(head: bytes) -> str | None:
    """The format or compression that a file's first bytes announce, if any."""
    return next((name for name, start in _SIGNATURES.items() if re.match(start, head)), None)


def text_format(head: bytes) -> str:
    """The format of a file whose name does not tell, from the start of its text in UTF-8."""
    return "json" if re.match(rb'\s*(\[\s*)?\{\s*"', head) else "text"


def is_json_lines(head: bytes) -> bool:
    """Whether JSON begins with neither an array nor a line that leaves its value open."""
    return not re.match(rb"\s*(\[|[^\r\n]*[\[{,][ \t]*[\r\n])", head)


def find_encoding(head: bytes, chosen: str | None) -> tuple[bytes, str]:
    """The byte-order mark that a file starts with, if any, and its codec."""
    for mark, codec in _MARKS.items():
        if head.startswith(mark):
            return mark, codec
    # Without a mark, UTF-16 shows in the zero high bytes of its spaces and line ends.
    even, odd = head[::2].count(0), head[1::2].count(0)
    utf16 = "utf-16-be" if even > odd else "utf-16-le"
    if chosen is not None:
        return b"", {"utf-16": utf16, "utf-32": "utf-32-le"}.get(chosen, chosen)
    lopsided = max(even, odd) > max(1, 8 * min(even, odd), len(head) // 64)
    return b"", utf16 if lopsided else "utf-8"


def find_column(field: str, names: Sequence[str]) -> int | None:
    """Where `field` is in a header: spelled exactly, or else apart from case and outer spaces."""
    found = [i for i, name in enumerate(names) if name == field] or [
        i for i, name in enumerate(names) if name.strip().casefold() == field.strip().casefold()
    ]
    if len(found) > 1:
        raise Unreadable(0, f"{len(found)} columns are named {field!r}; rename all but one")
    return found[0] if found else None


class Header(NamedTuple):
    """The row of a table that names its columns."""

    line: int  # from 1, and so also the number of lines above the first record
    delimiter: str
    names: list[str]
    columns: Sequence[int] = ()  # where the wanted fields are among `names`
    spaced: bool = False  # whether a space follows each delimiter, and so is no part of a field


def first_lines(lines: Iterator[str]) -> list[str]:
    """Takes from `lines` those among which `find_header` looks."""
    head, size = [], 0
    for line in lines:
        head.append(line)
        size += len(line)
        if line.strip() and (len(head) >= _HEADER_LINES or size > 1 << 20):
            break
    return head


def find_header(head: list[str], fields: Sequence[str], delimiters: str, quotes: bool) -> Header:
    """The first row that names every field, with only titles above it."""
    head = [line[:MAX_CELLS] for line in head]
    tables = [_rows(head, delimiter, quotes) for delimiter in delimiters]
    rows = [row for table in tables for row in _possible_headers(table)]
    for row in sorted(rows, key=lambda row: row.line):
        columns = [find_column(field, row.names) for field in fields]
        found = [column for column in columns if column is not None]
        if found == columns and not any(_is_record(row, table) for table in tables):
            return _with_spacing(row._replace(columns=found), head)
    # The likeliest header is the first row of several cells.
    rows.sort(key=lambda row: (len(row.names) < 2, row.line, -len(row.names)))
    names = rows[0].names if rows else []
    absent = next((field for field in fields if find_column(field, names) is None), fields[0])
    raise Unreadable(0, missing_field(absent, names) + " (a table needs a header row)")


def first_header(head: list[str], delimiters: str, quotes: bool) -> Header:
    """The first row, where no field's name is known by which to tell a header from a title."""
    head = [line[:MAX_CELLS] for line in head]
    tables = [_rows(head, delimiter, quotes) for delimiter in delimiters]
    rows = [row for table in tables for row in _possible_headers(table)]
    if not rows:
        raise Unreadable(0, "a table needs a header row")
    return _with_spacing(min(rows, key=lambda row: (row.line, -len(row.names))), head)


def _with_spacing(row: Header, head: list[str]) -> Header:
    gap = row.delimiter + " "
    gaps = head[row.line - 1].count(gap) - sum(name.count(gap) for name in row.names)
    return row._replace(spaced=0 < len(row.names) - 1 <= gaps)


def _rows(head: list[str], delimiter: str, quotes: bool) -> list[Header]:
    reader = table_reader(head, delimiter, quotes, skipinitialspace=True)
    return [Header(reader.line_num, delimiter, cells) for cells in reader]


def _is_record(row: Header, table: list[Header]) -> bool:
    """Whether, at another delimiter, `row` is in a record that is as wide as a header above it."""
    above = {len(other.names) for other in table if other.line < row.line}
    rest = [other for other in table if other.line >= row.line and other.names][:2]
    widths = {len(other.names) for other in rest if other.delimiter != row.delimiter}
    return len(widths) == 1 and widths <= above - {1}


def _possible_headers(table: list[Header]) -> Iterator[Header]:
    """Each row that has only titles above it.

    A title is narrower than the row, is a comment, or has a blank row under it.
    Without that rule, a data cell that happens to read "text" would pass for a header.
    """
    rows = [row._replace(names=list(row.names)) for row in table]
    for row in rows:
        while row.names and not row.names[-1].strip():
            row.names.pop()
    widest_above, title_ended = 0, False
    for number, row in enumerate(rows):
        cells = row.names
        if len(cells) > widest_above:
            yield row
        if not cells:
            # A blank row ends a title only if two filled rows follow: some tables have a blank
            # row after every record.
            table_follows = all(below.names for below in rows[number + 1 : number + 3])
            if widest_above and not title_ended and row.line <= _TITLE_LINES and table_follows:
                widest_above, title_ended = 0, True
        elif widest_above or len(cells) > 1 or not cells[0].startswith(("#", "sep=")):
            filled = sum(1 for cell in cells if cell.strip())
            merged = cells[0].strip() and 2 * filled <= len(cells)  # labels over several columns
            widest_above = max(widest_above, filled if merged else len(cells))


class LengthsLayout(NamedTuple):
    """Where a file of lengths has them."""

    skip: int  # the lines of title and header
    delimiter: str | None = None  # None where a line is one length
    width: int = 1
    columns: Sequence[int] = (0,)  # that of the lengths and, in a histogram, that of the counts
    doubts: Sequence[str] = ()  # the guesses that could lose or gain rows, as warnings


def decode_lengths(data: bytes, doubts: list[str]) -> str:
    """The text of a file of lengths. It begins in ASCII, so two bytes tell UTF-16 from UTF-8."""
    likely = "utf-8" if b"\0" not in data[:2] else "utf-16-le" if data[0] else "utf-16-be"
    mark, codec = find_encoding(data[:4], likely)
    # Only a title or another column can hold more than ASCII, so its encoding does not matter.
    text = data[len(mark) :].decode(codec, "replace").removesuffix("\x1a")
    if "\0" in text:
        raise ValueError("this is neither text nor a .npy array of lengths")
    if not mark and codec != "utf-8":
        doubts.append(f"there is no byte-order mark, and it is read as {codec} on a guess")
    text = text.replace("\ufeff", "")  # of files that were joined
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def find_lengths(text: str, field: str | None, delimiters: str) -> LengthsLayout:
    """Unlike a table of texts, this file may lack a header, and its data shows by its digits."""
    lines = itertools.islice(re.finditer(r".*\n|.+", text), _LENGTHS_HEADER_LINES)
    head = [line.group().rstrip("\n") for line in lines]
    above = list(itertools.takewhile(lambda line: not _is_data(line), head))
    wanted = _LENGTH_NAMES if field is None else {field.strip().lower()}
    for (number, line), delimiter in itertools.product(enumerate(above, 1), delimiters):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        names = [cell.strip("# \t").lower() for cell in cells]
        if delimiter == " ":
            names = list(filter(None, names))
        places = [place for place, name in enumerate(names) if name in wanted]
        counts = [place for place, name in enumerate(names) if name in _COUNT_NAMES - wanted]
        # Words between spaces are a title, unless they are just the header of a histogram.
        is_title = delimiter == " " and field is None and (len(names) != 2 or not counts)
        if not places or len(names) < 2 or is_title:
            continue
        if len(places) > 1 or len(counts) > 1:
            raise ValueError(f"line {number}: the header repeats a column: {line[:80]!r}")
        layout = LengthsLayout(number, delimiter, len(names), places + counts)
        return _rows_or_histogram(layout, names, head, field)

    titles = [line.strip("\"' \t") for line in above]
    for number, title in enumerate(titles, 1):
        if title.lstrip("# ").lower() in wanted:
            return LengthsLayout(number)
    if field is not None:
        raise ValueError(f"no header names the column {field!r}; the file begins {head[:1]}")
    if above == head:  # no number is in sight, so this is no title
        return LengthsLayout(0)
    if '""' in above:  # with no header below it, an empty cell is a missing length
        return LengthsLayout(above.index('""'))
    doubtful = [title for title in titles if title and not COMMENT.match(title)]
    return LengthsLayout(len(above), doubts=[f"taking {t[:80]!r} for a title" for t in doubtful])


def _rows_or_histogram(
    layout: LengthsLayout, names: list[str], head: list[str], field: str | None
) -> LengthsLayout:
    """Whether each line is one row, or as many as the column that is named like a count says."""
    length, *count = (names[place] for place in layout.columns)
    others = [place for place, name in enumerate(names) if name and place not in layout.columns]
    header = f"line {layout.skip}: the header {head[layout.skip - 1][:80]!r}"
    as_rows = f"pass --field {length} if each line is one row"
    if not count:
        if others and field is None:
            raise ValueError(f"{header} has no column named count; name one so, or {as_rows}")
        return layout
    below = csv.reader(head[layout.skip :], delimiter=layout.delimiter or ",")
    first = next(filter(any, below), [])
    # A histogram's other columns are figures, such as shares; a list of files names them.
    has_words = any(_WORD.search(cell.strip(' "')) for i, cell in enumerate(first) if i in others)
    may_be_rate = count[0].startswith("freq")  # as that of a sound file's samples
    if others and field is not None:
        doubt = (
            f"taking each line for one row, whatever its {count[0]!r}; for a histogram, name the "
            "columns length and count, and leave out --field"
        )
        doubts = [] if has_words and may_be_rate else [doubt]
        return layout._replace(columns=layout.columns[:1], doubts=doubts)
    if has_words and may_be_rate:
        raise ValueError(
            f"{header} may be a histogram's or not; keep its two columns alone, or {as_rows}"
        )
    doubt = f"taking {count[0]!r} for the number of rows of each length"
    if has_words:
        return layout._replace(doubts=[f"{doubt}; {as_rows}"])
    if may_be_rate and length not in _LENGTH_NAMES:
        return layout._replace(doubts=[f"{doubt}; name it count if it is, and otherwise remove it"])
    return layout


def _is_data(line: str) -> bool:
    """Whether a line is meant as a number, even a bad one, and so must not pass for a title."""
    cell = line.strip("\"' \t,;")
    starts_as_number = re.match(r"[-−+.(\[]?\d", cell) and not re.search(r"\s[^\W\d]{2}", cell)
    is_error = cell.startswith("#") and not COMMENT.match(cell)
    return bool(starts_as_number) or is_error or cell.lower() in _MISSING
