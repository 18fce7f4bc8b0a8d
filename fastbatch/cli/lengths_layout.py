"""How a file of lengths was saved: its encoding, its delimiter, its title and its header."""

import csv
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from fastbatch.files.formats import find_encoding

DELIMITERS = ",;\t| "  # the likeliest comes first
_LENGTHS_HEADER_LINES = 20
_LENGTH_NAMES = {"length", "lengths", "len"}
_COUNT_NAMES = {"count", "counts", "frequency", "freq"}
_MISSING = {"na", "n/a", "nan", "null", "none", "inf", "true", "false"}
_WORD = re.compile(r"[^\W\d]{2}|^[^\W\d]")  # not the e of 1e-3
COMMENT = re.compile(r"#(?![A-Z][A-Z/0]+[!?]|N/A)")  # not a spreadsheet's #DIV/0! or #N/A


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
