"""What every reader gives: chunks of records, and the faults of those that cannot be used."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

MAX_RECORD_BYTES = 64 << 20
MAX_CELLS = 1 << 20  # of a record in CSV; each takes eight times the memory of its delimiter
NO_FIELD = "there is no field"
NOT_TEXT = "not text or"
TOO_DEEP = "the JSON is nested too deeply, or has a huge number"
NOT_UTF8 = 'the text is not valid UTF-8; name its encoding, as in encoding="cp1252" (--encoding)'


class Fault(NamedTuple):
    """Why a record cannot be used. `place` is its line or row, from 1 at the start of the span."""

    place: int
    reason: str


@dataclass(eq=False)
class Unreadable(ValueError):
    """A `Fault` that reading cannot go past. Place 0 stands for the whole file."""

    place: int
    reason: str


class Record(NamedTuple):
    """A whole record, as Python values."""

    place: int
    value: Any
    size: int  # about how many bytes it came from


class Records(NamedTuple):
    """A chunk of records: an Arrow array for each field, or none if no record is good.

    Where the request is for whole records, they are in `whole` instead.
    """

    columns: Sequence[Any]
    bad: list[Fault]
    places: int  # lines or rows of the span that were read so far
    position: int  # about how many bytes of the file were read so far
    warnings: Sequence[str] = ()  # about the file as a whole
    whole: Sequence[Record] = ()

    @property
    def rows(self) -> int:
        return len(self.columns[0]) if self.columns else len(self.whole)


def too_large(place: int) -> Unreadable:
    limit = f"{MAX_RECORD_BYTES >> 20} MiB"
    return Unreadable(place, f"the record is larger than the limit of {limit}; split it first")


def is_failure_to_read(error: BaseException) -> bool:
    """Whether the disk or the network is at fault, and not the file: both raise `OSError`."""
    return isinstance(error, ConnectionError) or bool(getattr(error, "errno", None))


def utf8_size(text: str) -> int:
    """The bytes that `text` was decoded from."""
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogateescape"))


def missing_field(field: str, present: Iterable[str]) -> str:
    """The reason to give when `field` is not among `present`."""
    names = list(present)
    listed = ", ".join(repr(name[:60]) for name in names[:20]) + ", …" * (len(names) > 20)
    return f"{NO_FIELD} {field!r}; the fields are: {listed or 'none'}"


def is_encodable(text: str) -> bool:
    """Whether `text` is free of lone surrogates, which stand for bytes that did not decode."""
    try:
        return text.isascii() or bool(text.encode())
    except UnicodeEncodeError:
        return False
