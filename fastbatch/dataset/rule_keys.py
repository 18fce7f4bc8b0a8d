"""The columns that `together`, `within` and `distinct` name, as a key for each row."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastbatch._core import number_keys
from fastbatch.arrays.keys import Keys
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.rules import Rules
from fastbatch.arrays.types import Int64Array
from fastbatch.dataset.table import Table
from fastbatch.tables.columns import in_pieces
from fastbatch.tables.kinds import null_error

_ROWS_AT_ONCE = 1 << 16
# Keys are kept only for errors, which show so many characters, or bytes of ids.
_SHOWN = 64


def rules_of(
    table: Table, together: Any, within: Any, distinct: Any, budgeted: Iterable[str]
) -> Rules | None:
    """The rules for the valid rows, if any column is named."""
    given = {"together": together, "within": within, "distinct": distinct}
    keys = {rule: None if own is None else _keys(table, rule, own) for rule, own in given.items()}
    return Rules(**keys, budgeted=tuple(budgeted)) if any(keys.values()) else None


def _keys(table: Table, rule: str, given: Any) -> Keys:
    names = given if rule == "distinct" and isinstance(given, (list, tuple)) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        several = ", or a list of them" * (rule == "distinct")
        raise TypeError(f"{rule} must be a column's name{several}, not {given!r:.60}")
    option, rows = f"{rule}={given!r}", table.valid.array()
    for name in names:
        if name not in table.schema:
            raise ValueError(f"{option}: there is no column {name!r} among {table.schema.names}")
    if len(names) == 1 and table.contents.fetch is None:
        kind = table.schema.column(names[0]).kind
        if kind.dtype is not None and kind.dtype.kind in "iu" and not kind.has_lists:
            return Keys.of(table.read(names[0], rows), option, len(rows))
    return _numbered_keys(table, names, option, rows)


def _numbered_keys(table: Table, names: Any, option: str, rows: Int64Array) -> Keys:
    """The columns share their keys: one row's query may be another's passage."""
    first_seen: dict[Any, int] = {}
    positions, firsts = itertools.count(), [np.empty(0, np.int64)]
    for name, piece in itertools.product(names, in_pieces(rows, _ROWS_AT_ONCE)):
        values = _hashable(table.read(name, piece), name, piece)
        try:
            firsts.append(np.fromiter(map(first_seen.setdefault, values, positions), np.int64))
        except TypeError:
            raise TypeError(f"{option}: column {name!r} must hold numbers, text or ids") from None
    numbers = number_keys(np.concatenate(firsts))[0].reshape(len(names), len(rows))
    by_row = numbers[0] if len(names) == 1 else np.ascontiguousarray(numbers.T)
    return Keys(option, by_row, list(map(_shown, first_seen)))


def _hashable(values: Any, name: str, rows: Int64Array) -> Iterable[Any]:
    """A column's entries as keys of a dict. Ids become their bytes."""
    if isinstance(values, np.ndarray):
        values = values.tolist() if values.ndim == 1 else Ragged.from_rows(values)
    elif isinstance(values, list) and isinstance(values[0], (list, tuple, np.ndarray)):
        return map(tuple, values)
    if isinstance(values, Ragged):
        if values.dtype.kind not in "iub" and values.lengths.any():
            raise TypeError(f"column {name!r} must hold numbers, text or ids, not lists of floats")
        ids = Ragged.from_lengths(values.values.astype(np.int64), values.lengths)
        return map(_IdBytes, map(np.ndarray.tobytes, ids))
    objects = np.fromiter(values, object, len(rows))
    is_null = (objects != objects) | np.equal(objects, None)  # type: ignore[call-overload]
    if is_null.any():
        raise null_error(name, rows[is_null.argmax()])
    return objects


class _IdBytes(bytes):
    """A row of int64 ids."""

    __slots__ = ()


def _shown(key: Any) -> Any:
    if isinstance(key, _IdBytes):
        return np.frombuffer(key[:_SHOWN], np.int64).tolist() + [...] * (len(key) > _SHOWN)
    return key[:_SHOWN] + "..." if isinstance(key, str) and len(key) > _SHOWN else key
