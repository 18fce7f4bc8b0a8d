"""Records as Python objects: from JSON, from the user's own dicts, and from `transform`."""

from collections.abc import Mapping, Sized
from typing import Any

from fastbatch.preparing.readers.kinds import Kind, kind_of_value, wanted
from fastbatch.preparing.readers.records import Fault, Record, Records, missing_field
from fastbatch.preparing.readers.sources import Request

ABSENT = object()
_NAMES = {
    str: "text",
    list: "a list",
    dict: "an object",
    int: "a number",
    float: "a number",
    bool: "a boolean",
    type(None): "null",
}
_PLAIN = frozenset(_NAMES)


def describe(value: Any) -> str:
    return _NAMES.get(type(value)) or f"of type {type(value).__name__}"


def look_up(record: Mapping[Any, Any], field: str) -> Any:
    """The value of `field`, or else of the path that it spells; `ABSENT` if there is neither."""
    if field in record:
        return _plain(record[field])
    value: Any = record
    for name in field.split("."):
        if not isinstance(value, Mapping) or name not in value:
            return ABSENT
        value = value[name]
    return _plain(value)


def absent(record: Mapping[Any, Any], field: str) -> str:
    """The reason to give for `ABSENT`. It lists the fields as deep as the path leads."""
    prefix = ""
    for name in field.split(".")[:-1]:
        if not isinstance(record.get(name), Mapping):
            break
        record, prefix = record[name], f"{prefix}{name}."
    return missing_field(field, (f"{prefix}{name}" for name in record))


def _plain(value: Any) -> Any:
    """`value` in the types of JSON, if it is an array, a NumPy number, a tuple or bytes."""
    if isinstance(value, (list, tuple)):
        return list(value) if _PLAIN.issuperset(map(type, value)) else list(map(_item, value))
    return _item(value)


def _item(value: Any) -> Any:
    if type(value) in _PLAIN:
        return value
    if isinstance(value, bytes):
        return value.decode("utf-8", "surrogateescape")
    return value.tolist() if hasattr(value, "tolist") else value


class Objects:
    """Collects the good records, and the reasons why the others are bad.

    Of a good record it takes the fields, or all of it if the request is for whole records.
    """

    def __init__(self, request: Request) -> None:
        self._request, self._names = request, request.names
        self._kept = [name in request.keep for name in self._names]
        self.kinds: list[Kind] = list(request.kinds)  # while empty, a good record decides
        # An empty list does not tell whether the later ones hold numbers or booleans.
        self._undecided: set[int] = set()
        self._rows: list[list[Any]] = []
        self._whole: list[Record] = []
        self.bad: list[Fault] = []

    def add(self, place: int, record: Any, size: int = 0) -> bool:
        """Whether the record is good. `size` is about how many bytes it came from."""
        reason = None
        if not isinstance(record, (dict, Mapping)):
            reason = f"the record is {describe(record)}, not a JSON object"
        elif self._request.whole:
            self._whole.append(Record(place, record, size))
        else:
            reason = self._add_fields(record)
        if reason:
            self.bad.append(Fault(place, reason))
        return not reason

    def last_size(self) -> int:
        """About how many bytes the fields of the last good record hold."""
        return sum(8 + (len(value) if isinstance(value, Sized) else 0) for value in self._rows[-1])

    def take(self, places: int, position: int) -> Records:
        """What was added since the last call."""
        columns = [kind.array(values) for values, kind in zip(zip(*self._rows), self.kinds)]
        records = Records(columns, self.bad, places, position, whole=self._whole)
        self._rows, self._whole, self.bad = [], [], []
        return records

    def _add_fields(self, record: Mapping[Any, Any]) -> str | None:
        row, kinds = [], []
        for number, field in enumerate(self._names):
            value = look_up(record, field)
            if value is ABSENT:
                return absent(record, field)
            kind = self.kinds[number] if self.kinds else None
            if kind is None or not kind.matches(value):
                found = kind_of_value(value, self._kept[number])
                if found is None:
                    return f"field {field!r} is {describe(value)}, {wanted(self._kept[number])}"
                if kind and not (number in self._undecided and type(value) is list):
                    what = found.noun if self._kept[number] else describe(value)
                    return f"field {field!r} is {what}, but {kind.noun} in the first record"
                kind = found
            if fault := kind.check_value(value):
                return f"field {field!r} {fault}"
            row.append(value)
            kinds.append(kind)
        if self._undecided or not self.kinds:
            open_to_change = self._undecided or range(len(row))
            self._undecided = {number for number in open_to_change if row[number] == []}
            self.kinds = kinds
        self._rows.append(row)
        return None
