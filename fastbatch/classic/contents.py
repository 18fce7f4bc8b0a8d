"""How a set's rows are read: from its columns, through paths, or by methods a user replaced."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastbatch._core import ask_row, follow_column, longest_sentences, measure, take_column
from fastbatch.arrays.arguments import as_int64, length_range
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.classic.data import Data
from fastbatch.tables.columns import Column, as_column, is_whole
from fastbatch.tables.kinds import naming
from fastbatch.tables.schema import LengthKey

Method = TypeVar("Method", bound=Callable[..., Any])
Rows: TypeAlias = "Sequence[Any] | Int64Array"

# Rows that are not in memory are measured this many at a time.
_ROWS_AT_ONCE = 256

_STANDARD: dict[str, Callable[..., Any]] = {}


class Contents(NamedTuple):
    """What a set holds at one moment. Its methods take row numbers, valid or not.

    Attributes:
        length_key: The one that the user chose, or its `_sort_key` if that is overridden.
        fetch: Gives the `Contents` of some rows through the user's code. None if the rows can be
            read straight from `data`.
    """

    data: Any
    shared: Any
    length_key: LengthKey = None
    fetch: Callable[[Sequence[Any]], Contents] | None = None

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
            value = ask_row(column, number, key)
            if isinstance(key, str) and key.startswith("*"):
                row[key[1:]] = follow_column([value], self.shared, key)[0]
            elif f"*{key}" not in self.data:
                row[key] = value
        return row

    def read_series(self, key: str, rows: Sequence[Any]) -> Any:
        """`read`, with one series in each row, and no array copied."""
        column = self.stored_array(key)
        if column is not None and not is_whole(rows, column):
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
        if column is not None:
            with naming(key):
                return as_column(key, column).lengths(as_int64(rows, "valid_idxs"))
        parts = [rows] if self.fetch is None else _parts(rows)
        return np.concatenate([measure(list(self.read(key, part)), key) for part in parts])

    def stored_array(self, key: str) -> Any:
        """The column itself if it is a `Ragged`, an array or a `Column`, else None."""
        if self.fetch or not isinstance(key, str) or key not in self.data or key.startswith("*"):
            return None
        column = self.data[key]
        return column if isinstance(column, (Ragged, np.ndarray, Column)) else None


def overridable(method: Method) -> Method:
    """Marks a method of `DataSet` that shortcuts stand in for only while it is not replaced."""
    _STANDARD[method.__name__] = method
    return method


def is_overridden(ds: Any, name: str) -> bool:
    """Whether a subclass, or a patch to the set or its class, has replaced a method."""
    method = getattr(ds, name)
    return getattr(method, "__func__", None) is not _STANDARD[name] or method.__self__ is not ds


def is_in_memory(ds: Any) -> bool:
    """Whether the rows can be read straight from the columns, with no code of the user's."""
    return isinstance(ds.data, (dict, Mapping)) and not is_overridden(ds, "get_by_idxs")


def chosen_key(ds: Any) -> LengthKey:
    """The `length_key` that the user chose: an overridden `_sort_key` first."""
    if is_overridden(ds, "_sort_key"):
        return ds._sort_key  # type: ignore[no-any-return]
    return ds._length_key if hasattr(ds, "_length_key") else ds.length_key  # type: ignore[no-any-return]


def contents_of(ds: Any) -> Contents:
    """What a set holds now."""
    fetch = None if is_in_memory(ds) else partial(_fetch, ds)
    return Contents(ds.data, ds.shared, chosen_key(ds), fetch)


def clustered_contents(ds: Any) -> Contents:
    """`contents_of`, with the `length_key` that an opened set finds for itself."""
    contents = contents_of(ds)
    return contents._replace(length_key=contents.length_key or ds.length_key)


def all_in_memory(ds: Any) -> Contents:
    """All rows of a set, valid or not, read through the user's code if they must be."""
    return contents_of(ds) if is_in_memory(ds) else _fetch(ds, range(ds.get_data_size()))


def data_for_view(ds: Any) -> Any:
    """The `data` of a view of a set, which obeys an overridden `get_by_idxs` too."""
    return _RowsOf(ds) if is_overridden(ds, "get_by_idxs") else ds.data


def _fetch(ds: Any, rows: Sequence[Any]) -> Contents:
    return Contents(ds.get_by_idxs(rows), ds.shared)


class _RowsOf(Data):
    def __init__(self, ds: Any) -> None:
        self._ds = ds

    def get_size(self) -> int:
        return self._ds.get_data_size()  # type: ignore[no-any-return]

    def get_one(self, idx: Any) -> dict[str, Any]:
        return {key: column[0] for key, column in self.get_by_idxs((idx,)).items()}

    def get_by_idxs(self, idxs: Iterable[Any]) -> dict[str, Any]:
        return self._ds.get_by_idxs(idxs)  # type: ignore[no-any-return]


def paragraph_lengths(data: Any, shared: Any, rows: Sequence[Any]) -> Int64Array:
    """The classic sort key: the longest sentence of the paragraph at each row's `*x`."""
    if not rows:
        return np.empty(0, np.int64)
    if isinstance(data, (dict, Mapping)):
        return longest_sentences(take_column(_paths_to_cluster_by(data), rows, "*x"), shared)
    columns = (_paths_to_cluster_by(data.get_by_idxs(part)) for part in _parts(rows))
    return np.concatenate([longest_sentences(column, shared) for column in columns])


def refuse_mixed_labels(data: Any) -> None:
    """Refuses a pandas column, which is read by label, if that would give another row's value."""
    pandas = sys.modules.get("pandas")
    if pandas is None or not isinstance(data, (dict, Mapping)):
        return
    for key, column in data.items():
        if type(column) is list or not isinstance(column, pandas.Series):
            continue
        labels = column.index
        if labels.equals(pandas.RangeIndex(len(column))):
            continue
        others = (getattr(other, "index", None) for other in data.values())
        if labels.is_unique and all(map(labels.equals, others)):
            return  # the columns of one frame, in which a label is the same row of each
        raise ValueError(
            f"column {key!r} is a pandas Series whose index is not 0, 1, 2, ..., so reading it by "
            "label would mix up rows; use DataSet.open(frame), or call reset_index(drop=True) first"
        )


def _parts(rows: Any) -> Iterator[Any]:
    for start in range(0, max(len(rows), 1), _ROWS_AT_ONCE):
        yield rows[start : start + _ROWS_AT_ONCE]


def _take(column: Any, rows: Rows, key: str) -> Any:
    is_array = isinstance(column, (Ragged, np.ndarray)) and column.dtype != object
    if not (is_array or isinstance(column, Column)):
        return take_column(column, rows, key)
    if is_array and is_whole(rows, column):
        return column
    numbers = as_int64(rows, "valid_idxs")
    with naming(key):
        return column[numbers] if isinstance(column, np.ndarray) else column.take(numbers)


def _paths_to_cluster_by(data: Mapping[str, Any]) -> Any:
    if "*x" not in data:
        raise KeyError(
            "there is no column '*x' to cluster by; pass length_key= to DataSet, with a "
            f"function of the row number or one of the columns {list(data)}"
        )
    return data["*x"]
