"""The fields that `prepare` asks for, taken from Python records or Arrow columns and checked.

A checked chunk has an Arrow array for each of `Request.names`, in that order, and no bad value.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, NamedTuple

import numpy as np

from fastbatch.files import records
from fastbatch.files.arrow_files import pa
from fastbatch.files.records import BadLine, Chunk, ReadError, ReadOptions, Record
from fastbatch.preparing.readers.kinds import (
    FieldKind,
    allowed_values,
    kind_of_column,
    kind_of_value,
)
from fastbatch.preparing.readers.masks import RecordKind
from fastbatch.tables.arrow import decimals_as_floats
from fastbatch.tables.kinds import decimal_as_float

MISSING = object()
_JSON_TYPE_NAMES = {
    str: "text",
    list: "a list",
    dict: "an object",
    int: "a number",
    float: "a number",
    bool: "a boolean",
    type(None): "null",
}
_JSON_TYPES = frozenset(_JSON_TYPE_NAMES)


class Request(NamedTuple):
    """What `prepare` reads from each input."""

    fields: tuple[str, ...]
    saved_as: ReadOptions  # the encoding of files, and what makes a record and a cell in them
    chunk_bytes: int
    kinds: tuple[FieldKind, ...] = ()  # of `names`; while empty, the first good record decides
    keep: tuple[str, ...] = ()  # more fields, which are stored as they are
    transform: Callable[[dict[str, Any]], Any] | None = None
    record_kind: RecordKind | None = None
    sampling: bool = False  # whether the records will be read again

    @property
    def names(self) -> tuple[str, ...]:
        """The fields that each become a column."""
        return self.fields + self.keep

    @property
    def required(self) -> tuple[str, ...]:
        """The fields that every record must have, once it is transformed."""
        return (self.record_kind.fields if self.record_kind else ()) + self.names

    @property
    def optional(self) -> tuple[str, ...]:
        return self.record_kind.optional if self.record_kind else ()

    @property
    def as_records(self) -> bool:
        """Whether chunks hold records as dicts, and leave their fields to the workers."""
        return self.transform is not None or self.record_kind is not None

    def read_options(self) -> ReadOptions:
        return self.saved_as._replace(
            fields=self.required,
            optional_fields=self.optional,
            all_fields=self.transform is not None,
            as_records=self.as_records,
            types=() if self.as_records else tuple(kind.arrow_type for kind in self.kinds),
            chunk_bytes=self.chunk_bytes,
        )


def describe(value: Any) -> str:
    return _JSON_TYPE_NAMES.get(type(value)) or f"of type {type(value).__name__}"


def look_up(record: Mapping[Any, Any], field: str) -> Any:
    """The value of `field`, or else of the path that it spells; `MISSING` if there is neither."""
    if field in record:
        return _as_json(record[field])
    value: Any = record
    for name in field.split("."):
        if not isinstance(value, Mapping) or name not in value:
            return MISSING
        value = value[name]
    return _as_json(value)


def describe_missing(record: Mapping[Any, Any], field: str) -> str:
    """The reason to give for `MISSING`. It lists the fields as deep as the path leads."""
    prefix = ""
    for name in field.split(".")[:-1]:
        if not isinstance(record.get(name), Mapping):
            break
        record, prefix = record[name], f"{prefix}{name}."
    return records.missing_field(field, (f"{prefix}{name}" for name in record))


def _as_json(value: Any) -> Any:
    """`value` in the types of JSON, if it is an array, another number, a tuple or bytes."""
    if not isinstance(value, (list, tuple)):
        return value if type(value) in _JSON_TYPES else _item_as_json(decimal_as_float(value))
    if _JSON_TYPES.issuperset(map(type, value)):
        return list(value)
    return list(map(_item_as_json, value))


def _item_as_json(value: Any) -> Any:
    if type(value) in _JSON_TYPES:
        return value
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    return value.tolist() if hasattr(value, "tolist") else value


class ChunkBuilder:
    """Checks records one by one, and collects the good ones and the reasons why others are bad.

    Of a good record it takes the fields, or all of it if the request is for records.
    """

    def __init__(self, request: Request) -> None:
        self._as_records, self._names = request.as_records, request.names
        self._kept = [name in request.keep for name in self._names]
        self._kinds = list(request.kinds)  # while empty, a good record decides
        # An empty list does not tell whether the later ones hold numbers or booleans.
        self._undecided: set[int] = set()
        self._rows: list[list[Any]] = []
        self._records: list[Record] = []
        self.bad: list[BadLine] = []

    def add(self, line: int, record: Any, size: int = 0) -> bool:
        """Whether the record is good. `size` is about how many bytes it came from."""
        reason = None
        if not isinstance(record, (dict, Mapping)):
            reason = f"the record is {describe(record)}, not a JSON object"
        elif self._as_records:
            self._records.append(Record(line, record, size))
        else:
            reason = self._add_fields(record)
        if reason:
            self.bad.append(BadLine(line, reason))
        return not reason

    def last_size(self) -> int:
        """About how many bytes the fields of the last good record hold."""
        return sum(8 + (len(value) if isinstance(value, Sized) else 0) for value in self._rows[-1])

    def take(self, last_line: int, position: int) -> Chunk:
        """What was added since the last call."""
        fields = zip(self._names, self._kinds, zip(*self._rows))
        columns = {name: kind.array(values) for name, kind, values in fields}
        chunk = Chunk(last_line, position, columns, self._records, self.bad)
        self._rows, self._records, self.bad = [], [], []
        return chunk

    def _add_fields(self, record: Mapping[Any, Any]) -> str | None:
        row, kinds = [], []
        for index, field in enumerate(self._names):
            value = look_up(record, field)
            if value is MISSING:
                return describe_missing(record, field)
            kind = self._kinds[index] if self._kinds else None
            if kind is None or not kind.matches(value):
                kept = self._kept[index]
                found = kind_of_value(value, kept)
                if found is None:
                    return f"field {field!r} is {describe(value)}, {allowed_values(kept)}"
                if kind and not (index in self._undecided and type(value) is list):
                    what = found.noun if kept else describe(value)
                    return f"field {field!r} is {what}, but {kind.noun} in the first record"
                kind = found
            if problem := kind.check_value(value):
                return f"field {field!r} {problem}"
            row.append(value)
            kinds.append(kind)
        if self._undecided or not self._kinds:
            open_to_change = self._undecided or range(len(row))
            self._undecided = {index for index in open_to_change if row[index] == []}
            self._kinds = kinds
        self._rows.append(row)
        return None


def check_json(chunks: Iterable[Chunk], request: Request) -> Iterator[Chunk]:
    """Checks the chunks of a JSON file."""
    builder = ChunkBuilder(request)
    for chunk in chunks:
        are_dicts = request.as_records and all(type(it.value) is dict for it in chunk.records)
        if are_dicts or chunk.columns:  # the decoder has checked the types of columns
            yield chunk
            continue
        for record in chunk.records:
            builder.add(*record)
        checked = builder.take(chunk.last_line, chunk.position)
        yield checked._replace(bad=sorted([*chunk.bad, *checked.bad], key=lambda bad: bad.line))


def check_arrow(chunks: Iterable[Chunk], request: Request) -> Iterator[Chunk]:
    """Checks the chunks of Parquet or Arrow, and cuts them to the usual size."""
    for chunk in chunks:
        if request.as_records:
            yield chunk
            continue
        try:
            yield from _check_columns(chunk, request)
        except pa.ArrowException as error:
            raise ReadError(0, f"the Arrow data is damaged ({str(error).strip()})") from None


def _check_columns(chunk: Chunk, request: Request) -> Iterator[Chunk]:
    before = chunk.last_line - chunk.rows
    columns, sizes = {}, np.zeros(chunk.rows, np.int64)
    reasons: dict[int, str] = {}
    for field, stored in chunk.columns.items():
        values = decimals_as_floats(stored)
        checked = kind_of_column(field, values.type, field in request.keep).check_array(values)
        for problem, rows in checked.problems.items():
            reasons = dict.fromkeys(rows.tolist(), f"field {field!r} {problem}") | reasons
        columns[field] = checked.values
        sizes += checked.sizes
    if sizes.max(initial=0) > records.MAX_RECORD_BYTES:
        raise records.too_large(before + 1 + int(np.argmax(sizes > records.MAX_RECORD_BYTES)))
    is_good = np.ones(chunk.rows, bool)
    is_good[list(reasons)] = False
    starts = np.cumsum(sizes + 1) - sizes - 1
    cuts = np.flatnonzero(np.diff(starts // request.chunk_bytes, prepend=-1)).tolist()
    for start, stop in zip(cuts, [*cuts[1:], chunk.rows]):
        bad_rows = start + np.flatnonzero(~is_good[start:stop])
        taken = {field: values[start:stop] for field, values in columns.items()}
        # Both copy: a slice would drag its whole batch along when it is sent to a worker.
        taken = {
            field: part.filter(is_good[start:stop]) if len(bad_rows) else pa.concat_arrays([part])
            for field, part in taken.items()
        }
        bad = [BadLine(before + 1 + row, reasons[row]) for row in bad_rows.tolist()]
        yield Chunk(before + stop, chunk.position, taken, bad=bad)
