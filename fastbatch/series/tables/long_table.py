"""A long table, with one row for each step, sorted and cut into series."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.order import argsort
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.casting import cast, common_dtype
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.series.categories import Categories
from fastbatch.series.series import name_series
from fastbatch.series.source import TableFacts, covariate_dtype
from fastbatch.series.tables.columns import (
    Columns,
    Numbers,
    as_list,
    is_one_name,
    list_names,
    missing_in,
    ranks_of,
)
from fastbatch.series.timeline.zones import zone_of
from fastbatch.system.terminal import first_few

# Columns are interleaved a tile at a time, so that the rows being written stay in the cache.
_TILE_BYTES = 1 << 19
_PARTS = {"features": "x", "targets": "y", "future": "future"}


class LongTable:
    """The series of a table. A *role* is the argument of `from_table` that names some columns.

    With `masks`, nulls are left for the batch to mask; else they are noted, to leave windows out.
    """

    def __init__(self, table: Any, by: Any, time: Any, masks: bool, categories: Categories) -> None:
        self._columns, self._time, self._masks = Columns(table, categories), time, masks
        by = [] if by is None else list_names(by, "by")
        keys = [self._columns.read_complete(name, "by") for name in by]
        self._time_column: Any = None
        self._times = None if time is None else self._read_times(time)
        self._places: Int64Array | None = None  # of each row once sorted; None if they are
        self._offsets: Int64Array | None = None
        self._is_past: Array | None = None  # in sorted order; None if no row is for `future` alone
        self._bad: dict[str, Array] = {}  # by role, the rows with a missing value
        self._missing: dict[Any, int] = {}  # by column, how many values are
        self._present: dict[str, Ragged] = {}
        self._keys: dict[Any, Any] = {}
        self._names: list[Any] | None = None
        if keys or self._times is not None:
            self._sort(keys, by)

    @property
    def times(self) -> Ragged | None:
        return None if self._times is None else self._series_of(self._sorted(self._times), "time")

    @property
    def has_bad_steps(self) -> bool:
        """Whether a null in a feature, or in the column of `valid`, made a step not valid."""
        return "features" in self._bad or "valid" in self._bad

    def facts(self) -> TableFacts:
        """Call this last, since reading columns adds to it."""
        time_type, zone = getattr(self._time_column, "type", None), zone_of(self._time_column)
        return TableFacts(self._names, self._keys, self._time, time_type, zone, self._present)

    def set_future_apart(self, future: Any, **observed: Any) -> None:
        """Ends each series at its last row with a value in a column that is not known ahead."""
        ahead, is_observed = list_names(future, "future"), None
        for role, names in observed.items():
            for name in [] if names is None else list_names(names, role):
                if name not in ahead:
                    missing = missing_in(self._columns.read(name, role))
                    if missing is None:
                        return
                    is_observed = ~missing if is_observed is None else is_observed | ~missing
        if is_observed is not None:
            offsets, seen = self._all_offsets(), _true_before(self._sorted(is_observed))
            self._is_past = seen[:-1] < np.repeat(seen[offsets[1:]], np.diff(offsets))

    def values(self, names: Any, role: str, dtype: np.dtype[Any] | None) -> Ragged:
        """The columns `names` side by side, or one named column without that axis.

        For `future`, `dtype` is the features'.
        """
        listed, is_future = list_names(names, role), role == "future"
        columns = [self._columns.read_numbers(name, role, codes=is_future) for name in listed]
        dtype = _dtype_of([column.values for column in columns], dtype, is_future)
        steps = np.empty((len(columns[0].values), len(columns)), dtype)
        height = max(_TILE_BYTES // (dtype.itemsize * len(columns)), 256)
        for start in range(0, len(steps), height):
            rows = slice(start, start + height)
            tile = [_cast(column, rows, dtype, name) for name, column in zip(listed, columns)]
            steps[rows if self._places is None else self._places[rows]] = np.array(tile).T
        if not self._masks:
            self._note_missing(dict(zip(listed, columns)), role)
        elif dtype.kind != "f" and any(column.missing is not None for column in columns):
            present = np.ones(steps.shape, bool)
            for number, column in enumerate(columns):
                if column.missing is not None:
                    present[:, number] = ~self._sorted(column.missing)
            present = present[:, 0] if is_one_name(names) else present
            self._present[_PARTS[role]] = self._series_of(present, role)
        return self._series_of(steps[:, 0] if is_one_name(names) else steps, role)

    def entries(self, names: Any, role: str, dtype: np.dtype[Any] | None) -> Array:
        """The one value that each series has in each of the columns `names`.

        For `static`, `dtype` is the features'.
        """
        listed = list_names(names, role)
        columns = [self._one_for_each(name, role) for name in listed]
        dtype = _dtype_of(columns, dtype, role == "static")
        columns = [self._cast_entries(c, dtype, name) for name, c in zip(listed, columns)]
        return columns[0] if is_one_name(names) else np.stack(columns, axis=1)

    def valid(self, name: Any) -> Ragged | None:
        """True on the steps where column `name` is, and where no feature was noted as missing."""
        bad = self._bad.get("features")
        if name is None:
            return None if bad is None else self._series_of(self._sorted(~bad), "valid")
        column = self._columns.read_numbers(name, "valid")
        if column.values.dtype != bool:
            raise TypeError(f"valid column {name!r} must hold bools, not {column.values.dtype}")
        if not self._masks:
            self._note_missing({name: column}, "valid")
        flags = column.values if bad is None else column.values & ~bad
        return self._series_of(self._sorted(flags), "valid")

    def missing_report(self) -> str:
        worst = sorted(self._missing.items(), key=lambda item: -item[1])
        counts = first_few([f"{count:,} in {name!r}" for name, count in worst], 20)
        bad = np.count_nonzero(np.logical_or.reduce(list(self._bad.values())))
        return (
            f"{bad:,} of {self._columns.row_count:,} steps have a missing value, and no window "
            f'will read them unless you pass missing="mask": {counts}'
        )

    def _note_missing(self, columns: dict[Any, Numbers], role: str) -> None:
        for name, (_, missing) in columns.items():
            if missing is not None and self._is_past is not None and role != "future":
                is_past = self._is_past if self._places is None else self._is_past[self._places]
                missing = missing & is_past
            if missing is not None and missing.any():
                self._missing[name] = int(np.count_nonzero(missing))
                self._bad[role] = self._bad.get(role, False) | missing
        # A missing feature makes its step not valid. The others matter only where they are read.
        if role in self._bad and role in ("targets", "future"):
            self._present[_PARTS[role]] = self._series_of(self._sorted(~self._bad[role]), role)

    def _cast_entries(self, entries: Array, dtype: np.dtype[Any], name: Any) -> Array:
        return cast(entries, dtype, lambda s: f"column {name!r} of {name_series(self._names, [s])}")

    def _one_for_each(self, name: Any, role: str) -> Array:
        values, missing = self._columns.read_numbers(name, role, codes=True)
        values, offsets = self._sorted(values), self._all_offsets()
        if missing is not None:
            is_given = ~self._sorted(missing)
            values, offsets = values[is_given], _true_before(is_given)[offsets]
        counts = np.diff(offsets)
        if not counts.all():
            raise ValueError(
                f"{role} column {name!r} has no value for "
                f"{name_series(self._names, np.flatnonzero(counts == 0))}; fill it in"
            )
        entries: Array = values[offsets[:-1]]
        differs = values != np.repeat(entries, counts)
        if differs.any():
            series = name_series(self._names, [row_holding(offsets[:-1], differs.argmax())])
            instead = "targets" if role == "labels" else "features or future"
            raise ValueError(
                f"{role} column {name!r} changes within {series}; pass such a column as {instead}"
            )
        return entries

    def _read_times(self, name: Any) -> Array:
        self._time_column = column = self._columns.read_complete(name, "time")
        times: Array = column.to_numpy() if len(column) else np.empty(0, np.int64)
        if times.dtype.kind not in "iufMm":
            raise TypeError(
                f"time column {name!r} must hold numbers or datetimes, not {column.type}; "
                "parse it first"
            )
        return times

    def _sort(self, keys: list[Any], by: list[Any]) -> None:
        ranks = [ranks_of(key, name) for key, name in zip(keys, by)]
        order = None if self._times is None else np.argsort(self._times, kind="stable")
        for rank in reversed(ranks):
            order = argsort(rank) if order is None else order[argsort(rank[order])]
        assert order is not None
        is_first = np.arange(len(order)) == 0
        for rank in ranks:
            in_order = rank[order]
            is_first[1:] |= in_order[1:] != in_order[:-1]
        firsts = np.flatnonzero(is_first)
        self._offsets = np.append(firsts, len(order))
        if (order[1:] < order[:-1]).any():
            self._places = np.empty_like(order)
            self._places[order] = np.arange(len(order))
        if keys:
            self._keys = {name: key.take(order[firsts]) for name, key in zip(by, keys)}
            values = [as_list(key) for key in self._keys.values()]
            for name in self._columns.encoded & set(by):  # Polars joins no text to categories
                self._keys[name] = self._keys[name].dictionary_encode()
            self._names = values[0] if len(values) == 1 else list(zip(*values))
        if self._times is not None:
            times = self._times[order]
            repeats = np.flatnonzero((times[1:] == times[:-1]) & ~is_first[1:])
            if len(repeats):
                at = repeats[0]
                series = row_holding(firsts, at)
                raise ValueError(
                    f"series {self._names[series] if self._names else 0!r} has {self._time!r} "
                    f"{times[at]} twice, in rows {order[at]} and {order[at + 1]} "
                    f"({len(repeats)} repeats in all); merge or remove them, or add a column to by"
                )

    def _all_offsets(self) -> Int64Array:
        return np.array([0, self._columns.row_count]) if self._offsets is None else self._offsets

    def _sorted(self, column: Array) -> Array:
        if self._places is None:
            return column
        steps = np.empty_like(column)
        steps[self._places] = column
        return steps

    def _series_of(self, steps: Array, role: str) -> Ragged:
        """Sorted `steps` as series. Only `future` and the times run past a series' end."""
        if self._is_past is None or role in ("future", "time"):
            return Ragged(steps, self._all_offsets())
        return Ragged(steps[self._is_past], _true_before(self._is_past)[self._all_offsets()])


def _true_before(flags: Array) -> Int64Array:
    """How many of `flags` are true before each position, and before the end."""
    return offsets_from_lengths(flags.view(np.uint8))


def _dtype_of(
    columns: list[Array], dtype: np.dtype[Any] | None, is_covariate: bool
) -> np.dtype[Any]:
    if dtype is not None and not is_covariate:
        return dtype
    common = common_dtype(list({column.dtype for column in columns}), columns)
    assert common is not None  # since all hold real numbers
    return covariate_dtype(common, dtype)


def _cast(column: Numbers, rows: slice, dtype: np.dtype[Any], name: Any) -> Array:
    """What is missing becomes NaN, or zero in a dtype that has no NaN."""
    values, missing = column.values[rows], None if column.missing is None else column.missing[rows]
    if missing is not None and values.dtype.kind == "f" and dtype.kind != "f":
        values = np.where(missing, 0, values)
    values = cast(values, dtype, lambda i: f"row {rows.start + i} of column {name!r}")
    if missing is not None and column.values.dtype.kind != "f" and dtype.kind == "f":
        values[missing] = np.nan
    return values
