"""What the reader of every format is asked for, and what it gives back.

A `line` counts from 1 at the start of the span that is read. In Parquet and Arrow it is a row.
Corpora store the reasons for skipped records, so to reword one changes their bytes.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.system.extras import require

MAX_RECORD_BYTES = 64 << 20
NO_FIELD = "there is no field"
NOT_UTF8 = 'the text is not valid UTF-8; name its encoding, as in encoding="cp1252" (--encoding)'


class ReadOptions(NamedTuple):
    """What to read from a file, and how."""

    fields: tuple[str, ...] = ()  # names, or paths such as "doc.body"
    optional_fields: tuple[str, ...] = ()  # these are read too, from a table that has them
    all_fields: bool = False  # if so, `fields` only help to find the header of a CSV file
    as_records: bool = False  # whether to give a dict for each record, and no columns
    # The Arrow type of each of `fields`, if known. JSON Lines is then decoded much faster.
    types: tuple[Any, ...] = ()
    unit: str = "line"  # what makes a record in plain text
    format: str | None = None  # if the user named it; "text" makes even an error page text
    encoding: str | None = None
    quotes: bool = True
    delimiter: str | None = None
    chunk_bytes: int = 256 << 10
    batch_rows: int | None = None  # the most in a chunk of Parquet, if memory need not be bounded


class FileOptions(NamedTuple):
    """How to reach and decode a source that is files. `prepare` has the same options."""

    encoding: str | None = None
    delimiter: str | None = None
    quotes: bool = True
    storage_options: Mapping[str, Any] | None = None

    def refuse_unused(self, what: str, *used: str) -> None:
        """An option that does nothing for a source that is `what` is a mistake."""
        for name, value in self._asdict().items():
            if name not in used and value is not self._field_defaults[name]:
                raise ValueError(f"{name} is given, but it does nothing for {what}; leave it out")


class Span(NamedTuple):
    """A part of a file that can be read alone: a range of bytes or of row groups."""

    start: int
    stop: int
    size: int  # in bytes


class Record(NamedTuple):
    """A record as Python values."""

    line: int
    value: Any
    size: int  # about how many bytes it came from


class BadLine(NamedTuple):
    """A record that cannot be used. Reading goes on after it."""

    line: int
    reason: str


class Chunk(NamedTuple):
    """Consecutive records of a file, either as `columns` or as `records`."""

    last_line: int
    position: int  # about how many bytes of the file were read so far
    columns: Mapping[str, Any] = {}  # an Arrow array or a Python sequence for each field
    records: Sequence[Record] = ()
    bad: Sequence[BadLine] = ()
    delimiter: str = ""  # between the cells of CSV
    left_out: int = 0  # the blank lines of plain text

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values()), self.records))


@dataclass(eq=False)
class ReadError(ValueError):
    """Bad input that reading cannot go past. Line 0 stands for the whole file."""

    line: int
    reason: str
    text: str | None = None  # the value at fault, where its line is not known


def too_large(line: int) -> ReadError:
    limit = f"{MAX_RECORD_BYTES >> 20} MiB"
    return ReadError(line, f"the record is larger than the limit of {limit}; split it first")


def is_io_failure(error: BaseException) -> bool:
    """Whether the disk or the network failed. A damaged file can raise `OSError` too."""
    return isinstance(error, ConnectionError) or bool(getattr(error, "errno", None))


def matching_names(wanted: Any, names: Sequence[Any]) -> list[int]:
    """Where `names` has `wanted`: spelled exactly, or else apart from case and outer spaces."""
    found = [i for i, name in enumerate(names) if name == wanted]
    if found or not isinstance(wanted, str):
        return found
    folded = wanted.strip().casefold()
    return [i for i, name in enumerate(names) if str(name).strip().casefold() == folded]


def find_column(field: str, names: Sequence[str]) -> int | None:
    """The place in a header of the one name that matches `field`."""
    found = matching_names(field, names)
    if len(found) > 1:
        raise ReadError(0, f"{len(found)} columns are named {field!r}; rename all but one")
    return found[0] if found else None


def missing_field(field: str, present: Iterable[str]) -> str:
    """The reason to give when `field` is not among `present`."""
    names = list(present)
    listed = ", ".join(repr(name[:60]) for name in names[:20]) + ", …" * (len(names) > 20)
    return f"{NO_FIELD} {field!r}; the fields are: {listed or 'none'}"


def as_texts(strings: Sequence[str]) -> Any:
    """An Arrow array of large strings."""
    # From buffers, since `pyarrow.array` imports pandas, which takes longer than loading GPT-2.
    pa = require("pyarrow", "corpus")
    encoded = [string.encode() for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def utf8_rows(texts: Any) -> Ragged:
    """The bytes of each text, without a copy."""
    if not len(texts):  # Arrow lets an empty array have no offsets
        return Ragged(np.empty(0, np.uint8), np.zeros(1, np.int64))
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return Ragged(np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]], ends - ends[0])


def utf8_size(text: str) -> int:
    """The number of bytes that `text` was decoded from."""
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogateescape"))


def is_encodable(text: str) -> bool:
    """Whether `text` is free of lone surrogates, which stand for bytes that did not decode."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
