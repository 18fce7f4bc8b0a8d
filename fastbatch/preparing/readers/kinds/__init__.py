"""The kinds of field. Each knows its Arrow type, its checks, and the columns that it becomes.

Readers and workers ask a field's kind, and never which kind it is.
"""

from typing import Any

from fastbatch.preparing.readers.kinds.base import Kind, RecordKind, Rendered, null_rows, pa, pc
from fastbatch.preparing.readers.kinds.kept import KEPT
from fastbatch.preparing.readers.kinds.tokens import IDS, TEXT, decode
from fastbatch.preparing.readers.records import NOT_TEXT, Unreadable

__all__ = [
    "TEXT", "Kind", "RecordKind", "Rendered", "decode", "kind_of", "kind_of_value", "null_rows",
    "pa", "pc", "wanted",
]  # fmt: skip


def kind_of(field: str, arrow_type: Any, kept: bool = False) -> Kind:
    """The kind of a column. `kept` says whether it is stored as it is."""
    for kind in KEPT if kept else (TEXT, IDS):
        if kind.accepts(arrow_type):
            return kind
    expected = wanted(kept) if kept else f"{NOT_TEXT} lists of integers"
    raise Unreadable(0, f"field {field!r} holds {arrow_type}, {expected}")


def kind_of_value(value: Any, kept: bool) -> Kind | None:
    return next((kind for kind in (KEPT if kept else (TEXT, IDS)) if kind.matches(value)), None)


def wanted(kept: bool) -> str:
    """What a field may hold, as the end of a message about what it does hold."""
    if kept:
        return "but keep= takes text, numbers, booleans, and lists of numbers or of booleans"
    return f"{NOT_TEXT} a list of integers"
