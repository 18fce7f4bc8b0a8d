"""Whole columns of a `DataSet`, and the lengths that it clusters by."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastbatch._core import follow_column, longest_sentences, measure, take_column
from fastbatch.arrays.arguments import as_int, as_int64, length_range
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.dataset.borrowed import ArrowColumn, BorrowedColumn

LengthKey: TypeAlias = str | Callable[[Any], Any] | None
Rows: TypeAlias = "Sequence[Any] | Int64Array"

# Rows that are not in memory are measured this many at a time.
_ROWS_AT_ONCE = 256


class Columns(NamedTuple):
    """What a set holds at one moment. Its methods take row numbers, valid or not.

    Attributes:
        length_key: The set's own, or its `_sort_key` if that is overridden.
        fetch: Gives the `Columns` of some rows through the user's code. None if the rows can be
            read straight from `data`.
    """

    data: Any
    shared: Any
    length_key: LengthKey = None
    fetch: Callable[[Sequence[Any]], Columns] | None = None

    @staticmethod
    def listed(rows: Rows) -> Sequence[Any]:
        """`rows` as the user's code expects them: Python's integers, and not NumPy's."""
        return rows.tolist() if isinstance(rows, np.ndarray) else rows

    def stored_key(self, key: str) -> str:
        """The name in `data` of the column that `key` stands for: `key`, or else `*key`."""
        if not isinstance(key, str):
            raise TypeError(f"key must be the name of a column, not {type(key).__name__}")
        if key in self.data:
            return key
        if f"*{key}" in self.data:
            return f"*{key}"
        raise KeyError(f"there is no column {key!r}; the columns are {list(self.data)}")

    def only(self, keys: list[str]) -> Columns:
        """No more than it takes to read those stored columns, so that a worker is sent no other."""
        if self.fetch is not None:
            return self._replace(length_key=None)
        has_paths = any(key.startswith("*") for key in keys)
        return Columns({key: self.data[key] for key in keys}, self.shared if has_paths else None)

    def read(self, key: str, rows: Rows) -> Any:
        """Those rows of a column, with paths followed. A `Ragged` or an array stays one."""
        if self.fetch is not None:
            return self.fetch(self.listed(rows)).read(key, range(len(rows))) if len(rows) else []
        key = self.stored_key(key)
        column = _take(self.data[key], rows, key)
        return follow_column(column, self.shared, key) if key.startswith("*") else column

    def row(self, number: int) -> dict[str, Any]:
        """One row, with what each `*k` leads to as `k`."""
        if self.fetch is not None:
            return self.fetch((number,)).row(0)
        row = {}
        for key, column in self.data.items():
            values = take_column(column, (number,), key)
            if isinstance(key, str) and key.startswith("*"):
                row[key[1:]] = follow_column(values, self.shared, key)[0]
            elif f"*{key}" not in self.data:
                row[key] = values[0]
        return row

    def read_series(self, key: str, rows: Sequence[Any]) -> Any:
        """`read`, with one series in each row, and no array copied."""
        column = self.stored_array(key)
        if column is not None and not _is_whole(rows, column):
            return take_column(column, rows, key)
        series = self.read(key, rows)
        # Left as it is, an array would count as a single series.
        return Ragged.from_rows(series) if isinstance(series, np.ndarray) else series

    def lengths(self, rows: Rows, key: LengthKey = None) -> Int64Array:
        """The lengths of those rows by `key`, or by `length_key`. An integer is its own length."""
        if key is None:
            key = self.length_key
            if not (isinstance(key, str) or callable(key)):
                return paragraph_lengths(self.data, self.shared, self.listed(rows))
        if callable(key):
            lengths = as_int64(list(map(key, self.listed(rows))), "lengths")
            length_range(lengths)
            return lengths
        column = self.stored_array(key)
        if isinstance(column, np.ndarray) and column.ndim > 1:
            return _lengths(_take(np.broadcast_to(column.shape[1], len(column)), rows, key), key)
        if isinstance(column, Ragged):
            try:
                return column._table.lengths(as_int64(rows, "valid_idxs"))
            except IndexError as error:
                raise IndexError(f"column {key!r}: {error}") from None
        if isinstance(column, ArrowColumn) and column.kind.depth:
            return column.lengths(as_int64(rows, "valid_idxs"))
        parts = [rows] if self.fetch is None else _parts(rows)
        return np.concatenate([_lengths(self.read(key, part), key) for part in parts])

    def stored_array(self, key: str) -> Any:
        """The column itself if it is a `Ragged`, an array or a borrowed one, else None."""
        if self.fetch or not isinstance(key, str) or key not in self.data or key.startswith("*"):
            return None
        column = self.data[key]
        return column if isinstance(column, (Ragged, np.ndarray, BorrowedColumn)) else None


def paragraph_lengths(data: Any, shared: Any, rows: Sequence[Any]) -> Int64Array:
    """The classic sort key: the longest sentence of the paragraph at each row's `*x`."""
    if not rows:
        return np.empty(0, np.int64)
    if isinstance(data, (dict, Mapping)):
        return longest_sentences(take_column(_paths_to_cluster_by(data), rows, "*x"), shared)
    columns = (_paths_to_cluster_by(data.get_by_idxs(part)) for part in _parts(rows))
    return np.concatenate([longest_sentences(column, shared) for column in columns])


def warn_of_labels(data: Any) -> None:
    """Warns of each pandas column in which `column[i]` is not the row at position `i`."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(data, dict):  # another mapping may load what is read
        return
    for key, column in data.items():
        if type(column) is list or not isinstance(column, pandas.Series):
            continue
        if not column.index.equals(pandas.RangeIndex(len(column))):
            warnings.warn(
                f"column {key!r} is a pandas Series whose index is not 0, 1, 2, ..., so it is read "
                "by label and other columns by position, which can mix up rows; use "
                "DataSet.open(frame), or call reset_index(drop=True) first",
                stacklevel=3,
            )


def _is_whole(rows: Rows, column: Any) -> bool:
    return isinstance(rows, range) and rows == range(len(column))


def _parts(rows: Any) -> Iterator[Any]:
    for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE):
        yield rows[start : start + _ROWS_AT_ONCE]


def _take(column: Any, rows: Rows, key: str) -> Any:
    if isinstance(column, BorrowedColumn):
        return column.take(as_int64(rows, "valid_idxs"))
    if not isinstance(column, (Ragged, np.ndarray)) or column.dtype == object:
        return take_column(column, rows, key)
    if _is_whole(rows, column):
        return column
    numbers = as_int64(rows, "valid_idxs")
    try:
        return column.take(numbers) if isinstance(column, Ragged) else column[numbers]
    except IndexError as error:
        raise IndexError(f"column {key!r}: {error}") from None


def _lengths(items: Any, key: str) -> Int64Array:
    if isinstance(items, Ragged):
        return items.lengths
    if isinstance(items, np.ndarray) and items.ndim == 1 and items.dtype.kind in "iu":
        lengths = as_int64(items, f"column {key!r}").copy()
        as_int(lengths.min(initial=0), f"a length in column {key!r}")
        return lengths
    return measure(list(items), key)


def _paths_to_cluster_by(data: Mapping[str, Any]) -> Any:
    if "*x" not in data:
        raise KeyError(
            "there is no column '*x' to cluster by; pass length_key= to DataSet, with a "
            f"function of the row number or one of the columns {list(data)}"
        )
    return data["*x"]
