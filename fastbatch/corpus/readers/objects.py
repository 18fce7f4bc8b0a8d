"""JSON objects, checked one at a time and gathered into columns."""

from __future__ import annotations

from typing import Any

from fastbatch.corpus.readers.records import (
    IDS,
    TEXT,
    Bad,
    Records,
    Request,
    is_encodable,
    missing_field,
    pa,
)

_NAMES = {
    str: "text",
    list: "a list",
    dict: "an object",
    int: "a number",
    float: "a number",
    bool: "a boolean",
    type(None): "null",
}


class Objects:
    """Collects the fields of the good objects, and the reasons why the others are bad."""

    def __init__(self, request: Request) -> None:
        self.fields, self.types = request.fields, request.types
        self.rows: list[list[Any]] = []
        self.bad: list[Bad] = []

    def add(self, place: int, record: Any) -> None:
        reason = self._find_fault(record)
        if reason:
            self.bad.append(Bad(place, reason))
            return
        row = [record[field] for field in self.fields]
        self.types = self.types or tuple(TEXT if type(value) is str else IDS for value in row)
        self.rows.append(row)

    def take(self, places: int, position: int) -> Records:
        """What was added since the last call."""
        columns = list(map(pa.array, zip(*self.rows), self.types or ()))
        records = Records(columns, self.bad, places, position)
        self.rows, self.bad = [], []
        return records

    def _find_fault(self, record: Any) -> str | None:
        if type(record) is not dict:
            return f"the record is {_NAMES[type(record)]}, not a JSON object"
        for i, field in enumerate(self.fields):
            if field not in record:
                return missing_field(field, record)
            fault = _find_value_fault(record[field], self.types[i] if self.types else None)
            if fault:
                return f"field {field!r} {fault}"
        return None


def _find_value_fault(value: Any, expected: Any) -> str | None:
    if type(value) not in (str, list):
        return f"is {_NAMES[type(value)]}, not text or a list of integers"
    if expected is not None and (type(value) is str) != (expected == TEXT):
        first = "text" if expected == TEXT else "a list of integers"
        return f"is {_NAMES[type(value)]}, but {first} in the first record"
    if type(value) is str:
        return None if is_encodable(value) else "holds a lone surrogate, which is not Unicode text"
    if set(map(type, value)) - {int}:
        return "is a list of something other than integers"
    if value and not -(2**63) <= min(value) <= max(value) < 2**63:
        return "holds an integer that does not fit in 64 bits"
    return None
