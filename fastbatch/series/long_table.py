"""A long table, with one row for each step, sorted and cut into series."""

from __future__ import annotations

import warnings
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.arguments import check_choice
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.casting import cast, common_dtype
from fastbatch.arrays.types import Array, DTypeLike, Int64Array
from fastbatch.files.records import FileOptions
from fastbatch.series.arguments import (
    Categories,
    choose_categories,
    covariate_dtype,
    name_series,
    real_dtype,
)
from fastbatch.series.data import SeriesData, TableInfo
from fastbatch.series.index import WindowIndex
from fastbatch.series.times import zone_of
from fastbatch.system.extras import require
from fastbatch.system.terminal import first_few
from fastbatch.tables.arrow import decimals_as_floats, is_text, plain_values
from fastbatch.tables.cells import odd_cell
from fastbatch.tables.grouping import (
    comparable,
    first_values,
    group_rows,
    missing_in,
    read_times,
    without_missing,
)
from fastbatch.tables.reading import is_one_name, names_in, open_table

pa = require("pyarrow", "corpus")
pc = require("pyarrow.compute", "corpus")

# Columns are converted this much at a time, which bounds the memory and is enough for the threads.
_TILE_BYTES = 16 << 20
# The name in a batch of each role that has a value for each step.
_PART_NAMES = {"features": "x", "targets": "y", "future": "future"}
# In these roles, text becomes codes.
_TEXT_ROLES = ("future", "static", "labels")


class _NumericColumn(NamedTuple):
    """A column in which what is `missing` reads as NaN or zero. `missing` is None if nothing is."""

    values: Array
    missing: Array | None


class LongTable:
    """The series of a table.

    A *role* is an argument of `from_table` that names columns, and `roles` has each as it was
    given. With `missing="mask"`, nulls are left for the batch to mask; else they are recorded, to
    leave windows out.
    """

    def __init__(
        self,
        source: Any,
        roles: dict[str, Any],
        missing: str,
        categories: Categories,
        ties: str,
        file_options: FileOptions,
    ) -> None:
        check_choice(missing, "missing", ("drop", "mask"))
        check_choice(ties, "ties", ("error", "keep"))
        self._roles, self._missing, self._categories = roles, missing, categories
        self._ties = ties
        self._names = {role: self._listed_names(role) for role in roles}
        wanted = [name for each in self._names.values() for name in each]
        self._table = open_table(source, "table", wanted=wanted, file_options=file_options)
        self._check_names()
        self._columns = self._table.read(wanted)
        self._row_count = len(next(iter(self._columns.values())))
        self._bad_rows: dict[str, Array] = {}  # by role, the rows with a missing value
        self._missing_counts: dict[Any, int] = {}  # by column
        self._present: dict[str, Ragged] = {}  # see `Part`

        by = self._names["by"]
        keys = {name: without_missing(self._columns[name].to_arrow(), name, "by") for name in by}
        self._time_column, times = self._read_times()
        self._groups = group_rows(keys, times, self._row_count)
        del times  # which may be a copy
        self._offsets, self._times = self._groups.offsets, self._groups.times
        self._keys, self._series_names = self._name_series(keys)
        self._refuse_repeated_times()
        self._is_past = self._find_past_rows()  # in sorted order

    def series_data(
        self, step: Any, fill: Any, dtype: DTypeLike | None, target_dtype: DTypeLike | None
    ) -> SeriesData:
        """Reads the other columns. The arguments are those of `from_table`."""
        if self._times is None and step is not None:
            raise ValueError("step needs time, the column that it is measured in")
        x_dtype, y_dtype = real_dtype(dtype, "the dtype of features"), None
        if self._names["targets"] or self._names["labels"]:
            y_dtype = real_dtype(target_dtype, "the dtype of targets")
        return SeriesData.from_arguments(
            self._read_steps("features", x_dtype),
            targets=self._read_steps("targets", y_dtype),
            labels=self._read_entries("labels", y_dtype),
            future=self._read_steps("future", x_dtype),
            static=self._read_entries("static", x_dtype),
            valid=self._read_valid(),  # after the features, whose nulls it includes
            times=None if self._times is None else self._as_series(self._times, "time"),
            step=step,
            ties=self._ties,
            missing=self._missing,
            fill=fill,
            categories=self._categories,
            table=self._info(),
        )

    def parts_with_a_target(self) -> list[str]:
        """The parts of a batch that are read from a column of `targets` or `labels`."""
        own = {role: set(map(self._table.spelling, names)) for role, names in self._names.items()}
        targets = own["targets"] | own["labels"]
        roles = [role for role in ("features", "future", "static") if own[role] & targets]
        return [_PART_NAMES.get(role, role) for role in roles]

    def names_that_may_hold_text(self) -> list[Any]:
        return [name for role in _TEXT_ROLES for name in self._names[role]]

    def warn_of_missing_values(self, index: WindowIndex) -> None:
        """Counts the nulls in a warning, unless `index` has all that it would have without them."""
        if not self._bad_rows:
            return
        if self._bad_rows.keys().isdisjoint(("features", "valid")):
            complete = WindowIndex.whole(index.geometry, index.data._replace(known={}))
            if complete.window_count == index.window_count:
                return
        worst = sorted(self._missing_counts.items(), key=lambda item: -item[1])
        counts = first_few([f"{count:,} in {name!r}" for name, count in worst], 20)
        bad = np.count_nonzero(np.logical_or.reduce(list(self._bad_rows.values())))
        warnings.warn(
            f"{bad:,} of {self._row_count:,} steps have a missing value, and no window will read "
            f'them unless you pass missing="mask": {counts}',
            stacklevel=3,
        )

    def _listed_names(self, role: str) -> list[Any]:
        names = self._roles[role]
        if names is None and role != "features":
            return []
        return [names] if role in ("time", "valid") else names_in(names, role)

    def _check_names(self) -> None:
        for role, names in self._names.items():
            for name in names:
                if not self._table.has(name):
                    known = first_few(self._table.names, 20, repr)
                    raise ValueError(
                        f"{role} names column {name!r}, but the table has only {known}"
                    )

    def _read(self, name: Any) -> Any:
        """A column as a chunked Arrow array of plain values."""
        return plain_values(self._columns[name].to_arrow())

    def _read_numbers(self, name: Any, role: str) -> _NumericColumn:
        """A column of numbers. In the roles that allow it, text becomes codes."""
        column = decimals_as_floats(self._read(name))
        if is_text(column.type) and self._table.is_from_files:
            self._refuse_spoilt_numbers(column, name, role)
        if is_text(column.type) and role in _TEXT_ROLES:
            found, declared = column.unique().drop_null(), self._columns[name].categories
            texts = choose_categories(self._categories, name, found.to_pylist(), declared)
            column = pc.index_in(column, pa.array(texts, column.type)).cast(pa.int64())
        if pa.types.is_null(column.type):
            column = column.cast(pa.float64())
        is_float = pa.types.is_floating(column.type)
        if not (is_float or pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            raise TypeError(
                f"{role} column {name!r} must hold numbers, not {column.type}; convert it first"
            )
        missing = missing_in(column)
        if missing is not None and not is_float:
            column = column.fill_null(pa.scalar(0).cast(column.type))
        return _NumericColumn(column.to_numpy(), missing)

    def _refuse_spoilt_numbers(self, texts: Any, name: Any, role: str) -> None:
        """One odd cell makes a file's column text, and codes in place of prices would go unseen."""
        takes_text = role in _TEXT_ROLES
        if not (takes_text and name in self._categories) and (cell := odd_cell(texts)):
            other = ", or if these are categories, list them in categories=" * takes_text
            raise TypeError(
                f"{role} column {name!r} is text, since it has {cell}; write numbers as in "
                f"1234.5 and leave missing ones empty{other}"
            )

    def _read_times(self) -> tuple[Any, Array | None]:
        """The time column in Arrow and in NumPy."""
        name = self._roles["time"]
        return (None, None) if name is None else read_times(self._columns[name].to_arrow(), name)

    def _name_series(self, keys: dict[Any, Any]) -> tuple[Any, Any]:
        """The `keys` and the `names` of a `TableInfo`."""
        arrays, values = {}, []
        for name, key in keys.items():
            array = pa.chunked_array([first_values(key, self._groups)])
            values.append(_as_python(array))
            if pa.types.is_dictionary(key.type) and is_text(array.type):
                array = array.dictionary_encode()  # Polars joins no text to categories
            arrays[self._table.spelling(name)] = array
        if not values:
            return arrays, None
        return arrays, values[0] if len(values) == 1 else list(zip(*values))

    def _refuse_repeated_times(self) -> None:
        if self._times is None or self._ties == "keep":
            return
        groups, times = self._groups, comparable(self._times)
        is_repeated = times[1:] == times[:-1]
        is_repeated[groups.offsets[1:-1] - 1] = False  # the next row begins another series
        if count := np.count_nonzero(is_repeated):
            at = int(is_repeated.argmax())
            series = name_series(self._series_names, [row_holding(groups.offsets[:-1], at)])
            raise ValueError(
                f"{series} has {self._roles['time']!r} {self._times[at]} twice, in rows "
                f"{groups.stored_row(at)} and {groups.stored_row(at + 1)} ({count} repeats in "
                'all); merge or remove them, or add a column to by, or pass ties="keep"'
            )

    def _find_past_rows(self) -> Array | None:
        """True up to a series' last row with a value in a column that is not known ahead.

        The rows after it supply only `future`. The result is None if there can be no such row.
        """
        ahead = set(map(self._table.spelling, self._names["future"]))
        if not ahead:
            return None
        is_observed = None
        for name in self._names["features"] + self._names["targets"]:
            if self._table.spelling(name) not in ahead:
                missing = missing_in(self._read(name))
                if missing is None:
                    return None
                is_observed = ~missing if is_observed is None else is_observed | ~missing
        if is_observed is None:
            return None
        seen = _true_before(self._groups.arrange(is_observed))
        is_past: Array = seen[:-1] < np.repeat(seen[self._offsets[1:]], np.diff(self._offsets))
        return is_past

    def _read_steps(self, role: str, dtype: np.dtype[Any] | None) -> Ragged | None:
        """The columns of a role side by side, or one named column without that axis.

        For `future`, `dtype` is the features'.
        """
        names, has_axis = self._names[role], not is_one_name(self._roles[role])
        if not names:
            return None
        columns = [self._read_numbers(name, role) for name in names]
        dtype = _dtype_of([column.values for column in columns], dtype, role == "future")
        steps = np.empty((self._row_count, len(columns)), dtype)
        height = max(_TILE_BYTES // (dtype.itemsize * len(columns)), 256)
        for start in range(0, len(steps), height):
            rows = slice(start, start + height)
            tile = [_cast(column, rows, dtype, name) for name, column in zip(names, columns)]
            self._groups.scatter(tile, start, steps)
        if self._missing == "drop":
            self._record_missing(dict(zip(names, columns)), role)
        elif dtype.kind != "f" and any(column.missing is not None for column in columns):
            present = np.ones(steps.shape, bool)
            for number, column in enumerate(columns):
                if column.missing is not None:
                    present[:, number] = ~self._groups.arrange(column.missing)
            present = present if has_axis else present[:, 0]
            self._present[_PART_NAMES[role]] = self._as_series(present, role)
        return self._as_series(steps if has_axis else steps[:, 0], role)

    def _read_entries(self, role: str, dtype: np.dtype[Any] | None) -> Array | None:
        """The one value that each series has in each column of a role.

        For `static`, `dtype` is the features'.
        """
        names = self._names[role]
        if not names:
            return None
        columns = [self._value_of_each_series(name, role) for name in names]
        dtype = _dtype_of(columns, dtype, role == "static")
        columns = [self._cast_entries(c, dtype, name) for name, c in zip(names, columns)]
        return columns[0] if is_one_name(self._roles[role]) else np.stack(columns, axis=1)

    def _cast_entries(self, entries: Array, dtype: np.dtype[Any], name: Any) -> Array:
        names = self._series_names
        return cast(entries, dtype, lambda s: f"column {name!r} of {name_series(names, [s])}")

    def _value_of_each_series(self, name: Any, role: str) -> Array:
        values, missing = self._read_numbers(name, role)
        values, offsets = self._groups.arrange(values), self._offsets
        if missing is not None:
            is_given = ~self._groups.arrange(missing)
            values, offsets = values[is_given], _true_before(is_given)[offsets]
        counts = np.diff(offsets)
        if not counts.all():
            raise ValueError(
                f"{role} column {name!r} has no value for "
                f"{name_series(self._series_names, np.flatnonzero(counts == 0))}; fill it in"
            )
        entries: Array = values[offsets[:-1]]
        differs = values != np.repeat(entries, counts)
        if differs.any():
            series = name_series(self._series_names, [row_holding(offsets[:-1], differs.argmax())])
            instead = "targets" if role == "labels" else "features or future"
            raise ValueError(
                f"{role} column {name!r} changes within {series}; pass such a column as {instead}"
            )
        return entries

    def _read_valid(self) -> Ragged | None:
        """True on the steps where the column of `valid` is, and where no feature is missing."""
        name, bad = self._roles["valid"], self._bad_rows.get("features")
        if name is None:
            return None if bad is None else self._as_series(self._groups.arrange(~bad), "valid")
        column = self._read_numbers(name, "valid")
        if column.values.dtype != bool:
            raise TypeError(f"valid column {name!r} must hold bools, not {column.values.dtype}")
        if self._missing == "drop":
            self._record_missing({name: column}, "valid")
        flags = column.values if bad is None else column.values & ~bad
        return self._as_series(self._groups.arrange(flags), "valid")

    def _record_missing(self, columns: dict[Any, _NumericColumn], role: str) -> None:
        is_past = None if role == "future" else self._is_past
        if is_past is not None and self._groups.destinations is not None:
            is_past = is_past[self._groups.destinations]
        for name, (_, missing) in columns.items():
            if missing is not None and is_past is not None:
                missing = missing & is_past
            if missing is not None and missing.any():
                self._missing_counts[name] = int(np.count_nonzero(missing))
                self._bad_rows[role] = self._bad_rows.get(role, False) | missing
        # A missing feature makes its step not valid. The others matter only where they are read.
        if role in self._bad_rows and role in ("targets", "future"):
            present = self._groups.arrange(~self._bad_rows[role])
            self._present[_PART_NAMES[role]] = self._as_series(present, role)

    def _info(self) -> TableInfo:
        """Call this last, since reading columns adds to it."""
        column = self._time_column
        time = None if column is None else self._table.spelling(self._roles["time"])
        time_type, zone = getattr(column, "type", None), zone_of(column)
        return TableInfo(self._series_names, self._keys, time, time_type, zone, self._present)

    def _as_series(self, steps: Array, role: str) -> Ragged:
        """Sorted `steps` as series. Only `future` and the times run past a series' end."""
        if self._is_past is None or role in ("future", "time"):
            return Ragged(steps, self._offsets)
        return Ragged(steps[self._is_past], _true_before(self._is_past)[self._offsets])


def _as_python(column: Any) -> list[Any]:
    """Arrow alone would give pandas' periods and intervals as the numbers that store them."""
    is_from_pandas = getattr(column.type, "extension_name", "").startswith("pandas.")
    return list(column.to_pandas() if is_from_pandas else column.to_pylist())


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


def _cast(column: _NumericColumn, rows: slice, dtype: np.dtype[Any], name: Any) -> Array:
    """What is missing becomes NaN, or zero in a dtype that has no NaN."""
    values, missing = column.values[rows], None if column.missing is None else column.missing[rows]
    if missing is not None and values.dtype.kind == "f" and dtype.kind != "f":
        values = np.where(missing, 0, values)
    values = cast(values, dtype, lambda i: f"row {rows.start + i} of column {name!r}")
    if missing is not None and column.values.dtype.kind != "f" and dtype.kind == "f":
        values[missing] = np.nan
    return values
