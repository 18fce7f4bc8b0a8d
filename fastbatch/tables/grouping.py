"""The rows of a long table, grouped by key and ordered by time.

It is a counting sort: each row is given its destination once, and each column is scattered there.
A table is usually in time order already, so times are compared only to see that it is.
"""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import offsets_from_lengths, place_in_groups, scatter, thread_count
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.system.extras import require
from fastbatch.tables.arrow import (
    ArrowColumn,
    decimals_as_floats,
    is_text,
    plain_values,
    with_wide_offsets,
)
from fastbatch.tables.columns import Column

pa = require("pyarrow", "corpus")
pc = require("pyarrow.compute", "corpus")

# Keys are hashed in pieces of this many rows, which bounds the memory and lets threads share them.
_PIECE_ROWS = 1 << 20
# What text in ISO 8601 may stand for. Arrow refuses each type that would lose a part of the text.
_TIME_TYPES = (
    pa.date32(),
    *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC")),
)


class RowGroups(NamedTuple):
    """Row r of the table becomes row `destinations[r]`, and group g is the rows between
    `offsets[g]` and `offsets[g + 1]` of those.

    Attributes:
        destinations: None if the rows are grouped as they are stored.
        first_rows: A row of the table from each group, the first that is stored.
        times: The times in their new order, if there are any.
    """

    destinations: Array | None
    offsets: Int64Array
    first_rows: Int64Array
    times: Array | None = None

    def arrange(self, values: Array) -> Array:
        """The values of the table's rows, in their new order."""
        if self.destinations is None:
            return values
        arranged = np.empty(len(values), values.dtype)
        self.scatter([values], 0, arranged[:, None])
        return arranged

    def scatter(self, columns: Sequence[Array], start: int, target: Array) -> None:
        """Writes the table's rows from `start` on to their rows of a matrix."""
        rows = slice(start, start + len(columns[0]))
        if self.destinations is None:
            scatter(columns, None, target[rows])
        else:
            scatter(columns, self.destinations[rows], target)

    def stored_row(self, position: int) -> int:
        """The table's row that goes to `position`. It searches all rows, so it is for errors."""
        if self.destinations is None:
            return position
        return int((self.destinations == position).argmax())


def group_rows(keys: Mapping[Any, Any], times: Array | None, row_count: int) -> RowGroups:
    """A group for each distinct combination of `keys`, in their sorted order.

    `keys` has chunked Arrow arrays without nulls, by the names of their columns. Within a group
    the rows follow `times`, and where those tie or are None, they stay as they are stored.
    """
    if keys:
        numbers, group_count = _group_numbers(keys)
    else:
        numbers, group_count = np.zeros(row_count, _row_dtype(row_count)), 1
    offsets, is_reordered = place_in_groups(numbers, group_count)
    groups = RowGroups(numbers if is_reordered else None, offsets, offsets[:-1])
    if is_reordered:
        groups = groups._replace(first_rows=_rows_that_go_to(offsets[:-1], numbers))
    return groups if times is None else _in_time_order(groups, groups.arrange(times))


def _row_dtype(row_count: int) -> type[np.integer[Any]]:
    return np.int32 if row_count < 2**31 else np.int64


def _group_numbers(keys: Mapping[Any, Any]) -> tuple[Array, int]:
    """The number of each row's group, and the count of groups."""
    (name, key), *others = keys.items()
    numbers, count = _ranks_of(key, name)
    for name, key in others:
        ranks, rank_count = _ranks_of(key, name)
        if count * rank_count >= 2**63:
            raise ValueError("the columns of by have too many distinct values; join them into one")
        pairs = np.multiply(numbers, rank_count, dtype=np.int64)
        pairs += ranks
        numbers, count = _ranks_of(pa.chunked_array([pairs]), name)
    return numbers, count


def _ranks_of(key: Any, name: Any) -> tuple[Array, int]:
    """The rank of each row's value among the distinct values, and the count of those."""
    ranks = np.empty(len(key), _row_dtype(len(key)))
    pieces = [slice(start, start + _PIECE_ROWS) for start in range(0, len(key), _PIECE_ROWS)]
    if not pieces:
        return ranks, 0

    def encode(rows: slice) -> Any:
        """Numbers a piece's values in the order in which they appear, and returns them."""
        values = plain_values(key[rows])
        if isinstance(values.type, pa.BaseExtensionType):  # such as pandas' Period
            values = values.cast(values.type.storage_type)
        if pa.types.is_floating(values.type):
            values = pc.add(values, 0.0)  # -0.0 is 0.0
        chunks = values.dictionary_encode().chunks  # which all have the same dictionary
        np.concatenate([chunk.indices.to_numpy() for chunk in chunks], out=ranks[rows])
        return chunks[-1].dictionary

    def renumber(rows: slice, own_ranks: Array) -> None:
        ranks[rows] = own_ranks.take(ranks[rows])

    try:
        with ThreadPoolExecutor(thread_count()) as pool:
            run = pool.map if len(pieces) > 1 else map
            dictionaries = pa.chunked_array(list(run(encode, pieces)))
            distinct = dictionaries.unique().sort()
            found = pc.index_in(dictionaries, distinct).to_numpy()
            bounds = np.cumsum([len(dictionary) for dictionary in dictionaries.chunks])
            list(run(renumber, pieces, np.split(found, bounds[:-1])))
    except pa.ArrowException:
        raise TypeError(f"by column {name!r} holds {key.type}, which cannot be sorted") from None
    return ranks, len(distinct)


def _rows_that_go_to(positions: Int64Array, destinations: Array) -> Int64Array:
    """The row whose destination is each of `positions`, which ascend."""
    is_wanted = np.zeros(len(destinations), bool)
    is_wanted[positions] = True
    found, count = [], 0
    for start in range(0, len(destinations), _PIECE_ROWS):
        found.append(start + np.flatnonzero(is_wanted[destinations[start : start + _PIECE_ROWS]]))
        count += len(found[-1])
        if count == len(positions):  # which is soon, in a table that is in time order
            break
    rows = np.concatenate(found)
    return rows[np.argsort(destinations[rows])]


def _in_time_order(groups: RowGroups, times: Array) -> RowGroups:
    """`groups` with the rows of each sorted by `times`, which are arranged by them."""
    plain = comparable(times)
    goes_back = plain[1:] < plain[:-1]
    goes_back[groups.offsets[1:-1] - 1] = False  # the next row begins another group
    if not goes_back.any():
        return groups._replace(times=times)
    # Sort all rows by time, and then place them in their groups again.
    dtype, group_count = _row_dtype(len(times)), len(groups.offsets) - 1
    by_time = np.argsort(plain, kind="stable")
    places = np.repeat(np.arange(group_count, dtype=dtype), np.diff(groups.offsets))[by_time]
    place_in_groups(places, group_count)
    moves = groups._replace(destinations=by_time).arrange(places)
    del by_time, places
    return groups._replace(
        destinations=moves if groups.destinations is None else moves[groups.destinations],
        times=groups._replace(destinations=moves).arrange(times),
    )


def comparable(times: Array) -> Array:
    """Datetimes as integers, which NumPy compares faster since it looks for no NaT."""
    return times.view(np.int64) if times.dtype.kind in "Mm" else times


def missing_in(column: Any) -> Array | None:
    """Where a column is null or NaN, or None if it nowhere is."""
    if pa.types.is_dictionary(column.type):
        entries = pa.chunked_array([c.dictionary for c in column.chunks], column.type.value_type)
        if missing_in(entries) is not None:
            column = plain_values(column)
    is_float = pa.types.is_floating(column.type)
    if not (column.null_count or is_float):
        return None
    missing: Array = np.isnan(column.to_numpy()) if is_float else column.is_null().to_numpy()
    return missing if missing.any() else None


def without_missing(column: Any, name: Any, role: str) -> Any:
    """A column that says where a row belongs, so that none of it may be missing."""
    missing = missing_in(column)
    if missing is not None:
        raise ValueError(
            f"{role} column {name!r} is missing in row {missing.argmax()} "
            f"({np.count_nonzero(missing)} rows in all); fill or remove those rows"
        )
    return column


def read_times(column: Any, name: Any) -> tuple[Any, Array]:
    """A time column in Arrow and in NumPy. Text is parsed if it is in ISO 8601."""
    column = without_missing(plain_values(column), name, "time")
    if is_text(column.type) and len(column):
        column = _parse_times(column, name)
    times = column.to_numpy() if len(column) else np.empty(0, np.int64)
    if times.dtype.kind not in "iufMm":
        raise TypeError(
            f"time column {name!r} must hold numbers or datetimes, not {column.type}; "
            "parse it first"
        )
    return column, times


def _parse_times(texts: Any, name: Any) -> Any:
    """No other spelling is tried, since 01/02/2024 is a day in January or one in February."""
    texts = pc.utf8_trim_whitespace(texts)

    def parse(count: int) -> Any:
        """The first `count` texts as times of one type, or None."""
        for time_type in _TIME_TYPES:
            try:
                texts[:1].cast(time_type)  # a cast is slow to fail on many rows
                return texts[:count].cast(time_type)
            except pa.ArrowInvalid:
                continue
        return None

    if (times := parse(len(texts))) is not None:
        return times
    row = bisect.bisect_left(range(len(texts)), True, key=lambda row: parse(row + 1) is None)
    raise TypeError(
        f"time column {name!r} has {texts[row].as_py()!r:.60} in row {row}; write all times as in "
        "2024-01-31 or 2024-01-31 09:30:00, with a zone in all or in none, or parse it first"
    )


def group_table(
    columns: Mapping[Any, Column], by: Sequence[Any], time: Any, static: Sequence[Any]
) -> dict[Any, Column]:
    """One row for each key. The columns of `by` and `static` have one value, and the rest lists."""
    arrays = {name: column.to_arrow() for name, column in columns.items()}
    keys, times = {name: without_missing(arrays[name], name, "by") for name in by}, None
    if time is not None:
        arrays[time], times = read_times(arrays[time], time)
    groups = group_rows(keys, times, len(arrays[by[0]]))
    del times
    grouped: dict[Any, Column] = {}
    for name, array in arrays.items():
        if name in by:
            array = first_values(array, groups)
        elif name in static:
            array = _value_of_each_group(_arrange_array(array, groups), groups, name)
        elif name == time and pa.types.is_primitive(array.type) and len(array):
            values = pa.array(groups.times).cast(array.type)
            array = pa.LargeListArray.from_arrays(groups.offsets, values)
        else:
            array = pa.LargeListArray.from_arrays(groups.offsets, _arrange_array(array, groups))
        grouped[name] = ArrowColumn(name, pa.chunked_array([array]))
        grouped[name].categories = columns[name].categories
    return grouped


def first_values(column: Any, groups: RowGroups) -> Any:
    """The value of each group's first row, as one array."""
    by_row = np.argsort(groups.first_rows)
    rows = groups.first_rows[by_row]
    # Only the pieces that hold such a row are decoded, and the column is never joined.
    taken = [plain_values(column[:0])]
    for piece in np.split(rows, np.flatnonzero(np.diff(rows // _PIECE_ROWS)) + 1):
        if len(piece):
            taken.append(plain_values(column[piece[0] : piece[-1] + 1]).take(piece - piece[0]))
    values = pa.chunked_array([chunk for part in taken for chunk in part.chunks], taken[0].type)
    return values.combine_chunks().take(np.argsort(by_row))


def _arrange_array(column: Any, groups: RowGroups) -> Any:
    """A chunked array as one array in the new order."""
    column = decimals_as_floats(plain_values(column))
    if getattr(column.type, "extension_name", "") == "pandas.period":  # which no list can hold
        column = pa.chunked_array([pa.array(column.to_pandas().dt.start_time)])
    is_number = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if groups.destinations is not None and is_number and not column.null_count:
        target, start = np.empty((len(column), 1), column.type.to_pandas_dtype()), 0
        for chunk in column.chunks:
            groups.scatter([chunk.to_numpy()], start, target)
            start += len(chunk)
        return pa.array(target[:, 0])
    if groups.destinations is not None:
        order = groups.arrange(np.arange(len(column), dtype=groups.destinations.dtype))
        column = ArrowColumn("", column, order).to_arrow()
    return column.chunk(0) if column.num_chunks == 1 else with_wide_offsets(column).combine_chunks()


def _value_of_each_group(values: Any, groups: RowGroups, name: Any) -> Any:
    """The one value in each group of the arranged `values`. Missing ones are passed over."""
    offsets, missing = groups.offsets, missing_in(pa.chunked_array([values]))
    if missing is not None:
        values = values.filter(~missing)
        offsets = offsets_from_lengths((~missing).view(np.uint8))[offsets]
    counts = np.diff(offsets)
    expected = values.take(np.repeat(offsets[:-1], counts))
    if not values.equals(expected):
        at = bisect.bisect_left(
            range(len(values)), True, key=lambda i: not values[: i + 1].equals(expected[: i + 1])
        )
        row = groups.first_rows[row_holding(offsets[:-1], at)]
        raise ValueError(
            f"static column {name!r} has both {expected[at].as_py()!r:.60} and "
            f"{values[at].as_py()!r:.60} for the key in row {row}; leave it out of static"
        )
    return values.take(pa.array(offsets[:-1], mask=counts == 0))
