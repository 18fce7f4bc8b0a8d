"""Files of lengths: one a line, a table or a histogram with a header, or a `.npy` array."""

import csv
import gzip
import io
import re
import tokenize
import warnings
import zlib
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

import numpy as np

from fastbatch.arrays.arguments import as_int64, length_range
from fastbatch.arrays.types import Int64Array
from fastbatch.cli import lengths_layout
from fastbatch.files.formats import binary_format

MAX_ROWS = 1_000_000_000  # of a histogram, which a few bytes can make larger than any memory
MAX_UNPACKED_BYTES = 1 << 30  # and so can a few megabytes of gzip
MAX_LINE = 1 << 20  # characters
# Among fewer rows than this, one is often the sum of the others by chance.
_ROWS_FOR_A_TOTAL = 6
_TOTAL = re.compile(r"\W*(grand )?(totals?|sum|all)\W*", re.IGNORECASE)
_PLAIN = re.compile(r"[0-9]{1,18}")
_DECIMAL = re.compile(r"\+?[0-9]{1,30}(\.[0-9]{0,30})?([eE][-+]?[0-9]{1,2})?")
_SPACED_THOUSANDS = re.compile(r"[0-9]{1,3}([\xa0\u202f'’_][0-9]{3}){1,6}")
_MARKED_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}([.,][0-9]{3})+")


def read_lengths(path: Path, field: str | None = None, delimiter: str | None = None) -> Int64Array:
    """The lengths in a file, which may be gzipped. `field` names a table's column of them."""
    data = path.read_bytes()
    try:
        if binary_format(data) == "gzip":
            data = _unpack(data)
        stored_as = binary_format(data)
        if stored_as == "npy":
            return _from_npy(data, field)
        if stored_as:
            raise ValueError(
                f"this is {stored_as} data; save the lengths as text or .npy, gzipped or not"
            )
        doubts: list[str] = []
        text = lengths_layout.decode_lengths(data, doubts)
        _check_lines(text)
        layout = lengths_layout.find_lengths(text, field, delimiter or lengths_layout.DELIMITERS)
        body = "".join(text.split("\n", layout.skip)[layout.skip :])
        lengths = _from_text(body, layout)
        for doubt in [*doubts, *layout.doubts, *_find_total(lengths, body, layout)]:
            warnings.warn(f"{path}: {doubt}", stacklevel=1)
        return lengths
    except (ValueError, TypeError, EOFError, csv.Error, zlib.error, gzip.BadGzipFile) as error:
        raise ValueError(f"{path}: {error}") from None


def _unpack(data: bytes) -> bytes:
    with gzip.open(io.BytesIO(data)) as file:
        file.seek(MAX_UNPACKED_BYTES)  # which keeps nothing that it passes
        if file.read(1):
            raise ValueError(
                f"it unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 20:,} MiB; "
                "save the lengths as a histogram under the header length,count, or as .npy"
            )
    return gzip.decompress(data)


def _check_lines(text: str) -> None:
    start = 0
    while len(text) - start > MAX_LINE:
        end = text.rfind("\n", start, start + MAX_LINE + 1)
        if end < 0:
            line = text.count("\n", 0, start) + 1
            raise ValueError(
                f"line {line} is longer than the limit of {MAX_LINE:,} characters; "
                "write one length on each line"
            )
        start = end + 1


def _find_total(lengths: Int64Array, body: str, layout: lengths_layout.LengthsLayout) -> list[str]:
    """A warning, if a line looks like a spreadsheet's sum of those above it, or of all below."""
    if len(layout.columns) > 1 or len(lengths) < 2:
        return []
    total, edges = lengths.sum(dtype=np.float64), (0, len(lengths) - 1)
    sums = {row for row in edges if 0 < total == 2.0 * lengths[row]}
    if layout.width > 1:  # only its label tells a total that has a mean or the like under it
        above = np.cumsum(lengths, dtype=np.float64) - lengths
        sums.update(np.flatnonzero((above > 0) & (above == lengths)).tolist())
    for row, (line, cells) in zip(range(max(sums, default=-1) + 1), _records(body, layout)):
        if row not in sums:
            continue
        unlabelled = layout.width > 1 and len(lengths) > 2 and sum(map(bool, cells)) == 1
        is_no_chance = row in edges and (len(lengths) >= _ROWS_FOR_A_TOTAL or unlabelled)
        if is_no_chance or any(map(_TOTAL.fullmatch, cells)):
            return [
                f"line {line}: {lengths[row]} is the sum of other lengths; "
                "if it is a total, remove it"
            ]
    return []


def _from_npy(data: bytes, field: str | None) -> Int64Array:
    if field is not None:
        raise ValueError(f"an array has no column {field!r}")
    try:
        array = np.load(io.BytesIO(data), allow_pickle=False)
    except (SyntaxError, OverflowError, tokenize.TokenError):
        raise ValueError("the array's header is damaged") from None
    lengths = as_int64(array, "lengths")
    length_range(lengths)
    return lengths


def _from_text(body: str, layout: lengths_layout.LengthsLayout) -> Int64Array:
    if not layout.delimiter and body.strip() and not body.encode().translate(None, b"0123456789\n"):
        lengths = np.fromstring(body, np.int64, sep="\n")
        if lengths.max() < 10**18:  # NumPy clips what it cannot hold
            return lengths

    numbers: list[int] = []
    for line, cells in _records(body, layout):
        try:
            if any(cells[layout.width :]) or len(cells) <= max(layout.columns):
                raise ValueError(f"the header has {layout.width} cells, and this line {len(cells)}")
            for column in layout.columns:
                numbers.append(_integer(cells[column]))
        except ValueError as error:
            raise ValueError(f"line {line}: {error}") from None
    if len(layout.columns) == 1:
        return np.array(numbers, np.int64)
    found, repeats = numbers[::2], numbers[1::2]
    if sum(repeats) > MAX_ROWS:
        raise ValueError(
            f"the counts add up to {sum(repeats):,} rows, and the limit is {MAX_ROWS:,}; "
            "divide them by a common factor"
        )
    return np.array(found, np.int64).repeat(np.array(repeats, np.int64))


def _records(body: str, layout: lengths_layout.LengthsLayout) -> Iterator[tuple[int, list[str]]]:
    """The number and cells of each line that is neither blank nor a comment."""
    if layout.delimiter is None:
        for number, line in enumerate(io.StringIO(body), layout.skip + 1):
            line = line.strip().rstrip(",;")
            if line and not lengths_layout.COMMENT.match(line):
                yield number, [line.strip('"')]
        return
    reader = csv.reader(io.StringIO(body), delimiter=layout.delimiter, skipinitialspace=True)
    for cells in reader:
        cells = [cell.strip() for cell in cells]
        if any(cells) and not (
            lengths_layout.COMMENT.match(cells[0]) and len(cells) != layout.width
        ):
            yield layout.skip + reader.line_num, cells


def _integer(cell: str) -> int:
    if _PLAIN.fullmatch(cell):
        return int(cell)
    if _MARKED_THOUSANDS.fullmatch(cell):
        raise ValueError(
            f"{cell!r} may have a thousands separator or a decimal mark, or be two columns; "
            "write plain integers, under the header length,count for a histogram"
        )
    digits = re.sub(r"\D", "", cell) if _SPACED_THOUSANDS.fullmatch(cell) else cell
    if _DECIMAL.fullmatch(digits):
        number = Decimal(digits)
        if number == int(number) and number < 1 << 63:
            return int(number)
    several = re.search(r"\w[,;\t| ]+\w", cell)
    hint = "; a table needs the header length,count or --field" if several else ""
    raise ValueError(f"{cell[:80]!r} is not a whole number from 0 to 2**63 - 1{hint}")
