"""A column is `Numbers`, which kernels read in place, or `Objects`, which Python reads."""

from __future__ import annotations

import copy
import functools
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence, Sized
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastbatch._core import RowTable, Walk, measure, offsets_from_lengths, take_column
from fastbatch.arrays.arguments import as_int, as_int64, as_position, counted_from_start
from fastbatch.arrays.ragged import Ragged, views
from fastbatch.arrays.ragged.casting import cast, is_number, native
from fastbatch.arrays.ragged.conversion import (
    as_array,
    cast_nest,
    table_from_rows,
    table_from_walk,
    values_of,
)
from fastbatch.arrays.ragged.nest import Nest
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.system.extras import require
from fastbatch.tables.kinds import Kind, kind_of_values, naming, null_error

RowNumbers: TypeAlias = "range | Int64Array"

_ROWS_AT_ONCE = 1024  # bounds the memory of a pass over all values


def in_pieces(rows: RowNumbers, size: int) -> Iterator[Int64Array]:
    """`rows` as arrays of at most `size`, so that a pass over a billion takes little memory."""
    for start in range(0, len(rows), size):
        yield as_int64(rows[start : start + size], "rows")


def is_whole(rows: Any, column: Sized) -> bool:
    """Whether `rows` is the range of all of a column's rows, so that none has to be looked up."""
    return isinstance(rows, range) and rows == range(len(column))


class Cut(NamedTuple):
    """Which items of each row are kept: `max_length` at most.

    Attributes:
        keep_end: Whether they are the last ones, and not the first.
        keep_last: How many of them are the row's final items, though the others are its first.
        starts: For each row, the item to begin at. It excludes the other two.
    """

    max_length: int
    keep_end: bool = False
    keep_last: int = 0
    starts: Int64Array | None = None

    def of_ragged(self, rows: Ragged) -> Ragged:
        if self.starts is not None:
            return Ragged._of(views.cut_from(rows, self.starts, self.max_length))
        return Ragged._of(views.truncate(rows, self.max_length, self.keep_end, self.keep_last))

    def for_rows(self, rows: Int64Array) -> Cut:
        """The same cut, of a column of only those rows."""
        return self if self.starts is None else self._replace(starts=self.starts[rows])

    def lengths(self, whole: Int64Array) -> Int64Array:
        """The lengths that rows of those lengths have once they are cut."""
        left = whole if self.starts is None else np.maximum(whole - self.starts, 0)
        return np.minimum(left, self.max_length)

    def runs(self, lengths: Int64Array) -> tuple[Int64Array, Int64Array]:
        """The starts and the stops of the two runs of items that each row keeps, as `(rows, 2)`."""
        first = np.minimum(0 if self.starts is None else self.starts, lengths)
        kept = self.lengths(lengths)
        last = kept if self.keep_end else np.minimum(kept, self.keep_last)
        return np.stack([first, lengths - last], 1), np.stack([first + kept - last, lengths], 1)


class Column(ABC):
    """One entry for each row.

    Attributes:
        kind: What it holds. None for Python objects that nobody has looked at yet.
        nulls: The rows that are null or hold a null, in ascending order. Reading one is an error.
        categories: Those that a pandas `Categorical` or a Polars `Enum` declares, in its order.
        is_in_arrays: Whether `convert` reads its numbers without making Python objects of them.
    """

    kind: Any
    name = ""  # for errors
    nulls: Int64Array = np.empty(0, np.int64)
    categories: Any = None
    is_in_arrays = False
    _plain: Any = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def take(self, rows: Int64Array) -> Any:
        """A copy of those rows: a `Ragged`, an array or a list."""

    @abstractmethod
    def lengths(self, rows: Int64Array) -> Int64Array:
        """The lengths of those rows. A single integer is its own length."""

    @abstractmethod
    def convert(self, rows: Int64Array, dtype: np.dtype[Any]) -> Numbers:
        """Those rows as numbers of `dtype`. A value that it cannot hold is an error."""

    def with_nulls(self, rows: Int64Array) -> list[Any]:
        """Those rows as a list, whether or not they are null."""
        return list(self.take(rows))

    def to_arrow(self) -> Any:
        """All rows as a chunked Arrow array, with their nulls. It borrows where it can."""
        return self.take_arrow(np.arange(len(self)))

    def take_arrow(self, rows: Int64Array) -> Any:
        """Those rows as an Arrow array, with their nulls."""
        if self.kind is None or self.kind.dtype is None or len(self.nulls):
            return arrow_from_values(self.name, self.with_nulls(rows))
        return self.convert(rows, self.kind.dtype).to_arrow()

    def for_batches(self) -> Column:
        """This column with its kind and nulls known, and as `Numbers` if it can be.

        `read_table` leaves that work to this call, since those who want Arrow do not need it.
        """
        return self

    def as_lists(self) -> Column:
        """Arrays of one shape, as lists along their first axis."""
        lists = copy.copy(self)
        lists.kind, lists._plain = Kind(self.kind.dtype, 1, self.kind.step_shape[1:]), None
        return lists

    def cut(self, cut: Cut) -> Column:
        """A view in which each row has only some of its items."""
        return _CutColumn(self, cut)

    def select(self, rows: Int64Array) -> Column:
        """A view of those rows, which count from 0."""
        return _Selected(self, rows)

    @property
    def plain(self) -> Any:
        """The column as users know it, a `Ragged`, an array or a list; or else itself."""
        return self if self._plain is None else self._plain

    def __getitem__(self, row: int | slice) -> Any:
        if isinstance(row, slice):
            return self.take(np.arange(*row.indices(len(self))))
        return self.take(np.array([as_position(row, len(self), "row")]))[0]

    def _take_items(self, rows: Int64Array) -> list[Any]:
        """`[self[row] for row in rows]` in one read. `take_columns` looks for this method."""
        return list(self.take(rows))

    def __repr__(self) -> str:
        return f"Column({len(self):,} rows)"


class Numbers(Column):
    """Lists of numbers nested to any depth, or at depth 0 an array of one shape for each row.

    Attributes:
        values: Each row's numbers end to end.
        levels: For each level of lists under the first, the lengths of each row's lists there.
    """

    is_in_arrays = True

    def __init__(self, values: Ragged, kind: Kind, levels: Sequence[Ragged] = ()) -> None:
        self.values, self.kind, self.levels = values, kind, tuple(levels)
        self._plain = values if kind.depth == 1 else None

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbers, (self.values, self.kind, self.levels)  # the values, and those only once

    @staticmethod
    def of_rows(rows: Ragged) -> Numbers:
        return Numbers(rows, Kind(rows.dtype, 1, rows.step_shape))

    @staticmethod
    def of_array(array: Array) -> Numbers:
        """A row for each entry of the first axis."""
        dtype = native(array.dtype)
        steps = array[:, None] if array.ndim == 1 else array
        values = Ragged._of(RowTable((steps,), None, dtype, steps.shape[2:]))
        column = Numbers(values, Kind(dtype, 0, array.shape[1:]))
        column._plain = array
        return column

    @staticmethod
    def of_nests(nests: Sequence[Nest]) -> Numbers:
        """The rows of `nests` end to end. Their values are borrowed."""
        levels, bounds = [], [nest.offsets[0] for nest in nests]
        for level in range(1, len(nests[0].offsets)):
            lengths = [np.diff(nest.offsets[level]) for nest in nests]
            levels.append(Ragged._of(RowTable(lengths, bounds, lengths[0].dtype, ())))
            bounds = [nest.offsets[level][own] for nest, own in zip(nests, bounds)]
        dtype, step_shape = nests[0].values.dtype, nests[0].values.shape[1:]
        values = RowTable([nest.values for nest in nests], bounds, dtype, step_shape)
        return Numbers(Ragged._of(values), Kind(dtype, 1 + len(levels), step_shape), levels)

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, row: int | slice) -> Any:
        if not (self.kind.depth or self.kind.step_shape or isinstance(row, slice)):
            stored = self.values[as_position(row, len(self), "row")]
            if len(stored) == 1 and np.can_cast(stored.dtype, self.kind.dtype):
                return self.kind.dtype.type(stored[0])
        return super().__getitem__(row)

    def take(self, rows: Int64Array) -> Any:
        if self.kind.depth == 1:
            return self.values.take(rows)
        if self.kind.depth == 0:
            return self.convert(rows, self.kind.dtype).plain
        return self.nest(rows).tolist()

    def lengths(self, rows: Int64Array) -> Int64Array:
        if self.kind.depth or self.kind.step_shape:
            return (self.levels[0] if self.levels else self.values)._table.lengths(rows)
        if self.kind.dtype.kind not in "iu":
            raise TypeError(f"it must hold sequences or their lengths, not {self.kind.dtype}")
        lengths = as_int64(self.take(rows), "it")
        as_int(lengths.min(initial=0), "a length")
        return lengths

    def convert(self, rows: Any, dtype: np.dtype[Any], named: Any = None) -> Numbers:
        """With `named`, errors call the `i`th row `named[i]`, and `rows` may be None for all."""
        named = rows if named is None else named
        nest = cast_nest(self.nest(rows), dtype, named)
        if self.kind.depth:
            return Numbers.of_nests([nest])
        return Numbers.of_array(nest.values.reshape(len(named), *self.kind.step_shape))

    def to_arrow(self) -> Any:
        pa = require("pyarrow", "corpus")
        if self.levels:
            offsets, values = self.nest()
            array = _array_to_arrow(values)
            for bounds in reversed(offsets):
                array = pa.LargeListArray.from_arrays(bounds, array)
        elif self.kind.depth:
            array = self.values.__arrow_array__()
        else:
            stacked = self.take(np.arange(len(self))) if self._plain is None else self._plain
            array = _array_to_arrow(stacked)
        return _chunked(array)

    def cut(self, cut: Cut) -> Column:
        return super().cut(cut) if self.levels else Numbers.of_rows(cut.of_ragged(self.values))

    def select(self, rows: Int64Array) -> Numbers:
        """A view of those rows."""
        levels = [level.select(rows) for level in self.levels]
        return Numbers(self.values.select(rows), self.kind, levels)

    def nest(self, rows: Any = None) -> Nest:
        """A copy of those rows, or of all, as offsets for each level."""
        return Nest.of_rows(self.values, self.levels, rows)


class Objects(Column):
    """Python objects, which `read(rows)` gives as a list: text, or lists not yet converted.

    With `plain`, they are the items of that sequence.
    """

    stored: Numbers | None = None  # the rows of bytes that `read` decodes, if there are such

    def __init__(
        self,
        name: str,
        size: int,
        read: Callable[[Int64Array], Any],
        kind: Kind | None = None,
        plain: Any = None,
    ) -> None:
        self.name, self._size, self._read, self.kind, self._plain = name, size, read, kind, plain

    @staticmethod
    def of_sequence(name: str, items: Any, kind: Kind | None = None) -> Objects:
        return Objects(name, len(items), functools.partial(_items, items, name), kind, items)

    def __len__(self) -> int:
        return self._size

    def surveyed(self, rows: RowNumbers) -> Objects:
        """This column, with the kind and the nulls that those rows show."""
        is_own_list = type(self._plain) is list and is_whole(rows, self)
        values = self._plain if is_own_list else self.with_nulls(as_int64(rows, "rows"))
        kind, nulls = kind_of_values(values, self.name, rows)
        column = Objects(self.name, self._size, self._read, kind, None if nulls else self._plain)
        if nulls:
            column.nulls = np.unique(counted_from_start(as_int64(rows, "rows")[nulls], self._size))
        return column

    def refuse_nulls(self, rows: Int64Array) -> None:
        if len(self.nulls):
            rows = counted_from_start(rows, self._size)
            nearest = self.nulls.take(self.nulls.searchsorted(rows), mode="clip")
            if (is_null := nearest == rows).any():
                raise null_error(self.name, rows[is_null.argmax()])

    def take(self, rows: Int64Array) -> list[Any]:
        self.refuse_nulls(rows)
        return self.with_nulls(rows)

    def with_nulls(self, rows: Int64Array) -> list[Any]:
        return list(self._read(rows))

    def lengths(self, rows: Int64Array) -> Int64Array:
        return measure(self.take(rows), self.name)

    def convert(self, rows: Int64Array, dtype: np.dtype[Any]) -> Numbers:
        return numbers_of(self.take(rows), self.kind, dtype, rows)


class _Selected(Objects):
    """Some rows of a column, which are looked up as they are read."""

    def __init__(self, whole: Column, rows: Int64Array) -> None:
        super().__init__(whole.name, len(rows), self._read_selected, whole.kind)
        self._whole, self._rows = whole, rows
        self.is_in_arrays, self.categories = whole.is_in_arrays, whole.categories
        if len(whole.nulls):
            self.nulls = np.flatnonzero(np.isin(rows, whole.nulls))

    def lengths(self, rows: Int64Array) -> Int64Array:
        return self._whole.lengths(self._rows[rows])

    def convert(self, rows: Int64Array, dtype: np.dtype[Any]) -> Numbers:
        # A row that is chosen many times is converted, and held, only once.
        distinct, entries = np.unique(self._rows[rows], return_inverse=True)
        converted = self._whole.convert(distinct, dtype)
        if self.kind.depth:
            return converted.select(entries)
        return converted.convert(entries, dtype)

    def _read_selected(self, rows: Int64Array) -> list[Any]:
        return self._whole.with_nulls(self._rows[rows])


class _CutColumn(Objects):
    """Lists of objects or nested lists, which are cut as they are read."""

    def __init__(self, whole: Column, cut: Cut) -> None:
        super().__init__(whole.name, len(whole), self._read_cut, whole.kind)
        self._whole, self._cut = whole, cut
        self.nulls, self.is_in_arrays = whole.nulls, whole.is_in_arrays

    def lengths(self, rows: Int64Array) -> Int64Array:
        return self._cut.for_rows(rows).lengths(self._whole.lengths(rows))

    def convert(self, rows: Int64Array, dtype: np.dtype[Any]) -> Numbers:
        if not (self.is_in_arrays and len(rows)):
            return super().convert(rows, dtype)
        if self.kind.depth > 1:
            pieces = in_pieces(rows, _ROWS_AT_ONCE)
            return Numbers.of_nests([cast_nest(self._cut_nest(p), dtype, p) for p in pieces])
        whole = self._whole.convert(rows, self.kind.dtype).values
        cut = Numbers.of_rows(self._cut.for_rows(rows).of_ragged(whole))
        return cut if dtype == self.kind.dtype else cut.convert(None, dtype, rows)

    def _cut_nest(self, rows: Int64Array) -> Nest:
        offsets, values = self._whole.convert(rows, self.kind.dtype).nest()
        starts, stops = self._cut.for_rows(rows).runs(np.diff(offsets[0]))
        cut = [offsets_from_lengths((stops - starts).sum(axis=1))]
        # At each level, a row keeps two runs of that level's items: from `starts` to `stops`.
        starts, stops = ((ends + offsets[0][:-1, None]).ravel() for ends in (starts, stops))
        for bounds in offsets[1:]:
            cut.append(offsets_from_lengths(np.diff(bounds)[numbers_between(starts, stops)]))
            starts, stops = bounds[starts], bounds[stops]
        return Nest(cut, values[numbers_between(starts, stops)])

    def _read_cut(self, rows: Int64Array) -> list[Any]:
        items, cut = self._whole.with_nulls(rows), self._cut
        if cut.starts is None and not (cut.keep_last or len(self.nulls)):  # one slice fits all
            kept = slice(-cut.max_length, None) if cut.keep_end else slice(cut.max_length)
            return list(map(operator.itemgetter(kept), items))
        lengths = np.fromiter(map(operator.length_hint, items), np.int64, len(items))
        starts, stops = cut.for_rows(rows).runs(lengths)
        return list(map(_two_runs, items, starts.tolist(), stops.tolist()))


def _two_runs(row: Any, starts: list[int], stops: list[int]) -> Any:
    if not hasattr(row, "__len__"):  # a null
        return row
    first, last = row[starts[0] : stops[0]], row[starts[1] : stops[1]]
    if not (len(first) and len(last)):
        return last if len(last) else first
    return first + last if isinstance(row, (list, tuple)) else np.concatenate([first, last])


def numbers_between(starts: Any, stops: Int64Array) -> Int64Array:
    """The numbers from each start up to its stop, end to end."""
    offsets = offsets_from_lengths(stops - starts)
    numbers: Int64Array = np.repeat(starts - offsets[:-1], stops - starts)
    return numbers + np.arange(offsets[-1])


def as_column(name: str, items: Any) -> Column:
    """Any sequence as a column. Nothing is read or copied, so later edits show."""
    if isinstance(items, Column):
        return items
    if isinstance(items, Ragged):
        return Numbers.of_rows(items)
    if not isinstance(items, np.ndarray) or items.dtype.hasobject:
        return Objects.of_sequence(name, items)
    if not is_number(items.dtype):
        return Objects.of_sequence(name, items, Kind())
    with naming(name):
        array = as_array(items, "it")
    if array.dtype.isnative and (array.ndim < 3 or array[:1, :1].flags.c_contiguous):
        return Numbers.of_array(array)
    return Objects.of_sequence(name, array, Kind(native(array.dtype), 0, array.shape[1:]))


def as_tokens(rows: Any, name: str, kinds: str = "iu") -> Ragged:
    """`rows` with one item for each token, whose dtype is of one of those `kinds`."""
    ragged = rows if isinstance(rows, Ragged) else Ragged._of(table_from_rows(rows, name=name))
    if ragged.step_shape or (ragged.dtype.kind not in kinds and ragged.lengths.any()):
        raise TypeError(f"{name} must hold one integer for each token, but is {ragged!r}")
    return ragged


def numbers_of(items: list[Any], kind: Kind, dtype: np.dtype[Any], rows: Int64Array) -> Numbers:
    """Python objects of `kind` as numbers of `dtype`. Errors call item `i` row `rows[i]`."""
    if not kind.depth:
        return _stacked(items, kind, dtype, rows)
    # An object that many rows share, such as a paragraph, is converted and held once.
    addresses = np.fromiter(map(id, items), np.uint64, len(items))
    _, firsts, entries = np.unique(addresses, return_index=True, return_inverse=True)
    if len(firsts) == len(items):
        return _as_lists(items, kind, dtype, rows)
    return _as_lists(take_column(items, firsts, None), kind, dtype, rows[firsts]).select(entries)


def _stacked(items: list[Any], kind: Kind, dtype: np.dtype[Any], rows: Int64Array) -> Numbers:
    array = as_array(items, "it") if items else np.empty((0, *kind.step_shape), dtype)
    if array.shape[1:] != kind.step_shape:
        raise TypeError(f"its rows must have the shape {kind.step_shape}")
    each = array.size // max(len(array), 1)
    return Numbers.of_array(cast(array, dtype, lambda at: f"row {rows[at // each]}"))


def _as_lists(items: list[Any], kind: Kind, dtype: np.dtype[Any], rows: Int64Array) -> Numbers:
    walk = Walk(items, None, kind.depth > 1, "row {}")
    if walk.blocks is not None and walk.values.dtypes[0] == dtype and kind.depth == 1:
        return Numbers.of_rows(Ragged._of(table_from_walk(walk, dtype, rows)))
    # Empty lists show neither the levels under them nor the features of their steps.
    offsets = walk.offsets + [np.zeros(1, np.int64)] * (kind.depth - len(walk.offsets))
    values = values_of(walk, dtype, rows)
    if not len(values):
        values = values.reshape(0, *kind.step_shape)
    if (len(offsets), values.shape[1:]) != kind[1:]:
        raise TypeError("its rows are nested in different ways")
    return Numbers.of_nests([Nest(offsets, values)])


def arrow_from_values(name: str, values: Any) -> Any:
    """A sequence, a NumPy array or a pandas Series as a chunked Arrow array."""
    pa = require("pyarrow", "corpus")
    if isinstance(getattr(values, "dtype", None), np.dtype) and not values.dtype.isnative:
        values = values.astype(native(values.dtype))
    try:
        return _chunked(pa.array(values))
    except (pa.ArrowException, TypeError, OverflowError, UnicodeError) as error:
        raise TypeError(f"column {name!r} must hold one kind of value: {error}") from None


def _array_to_arrow(array: Array) -> Any:
    """An entry for each along the first axis. The other axes become lists of a fixed size."""
    return Ragged.from_lengths(array, [len(array)]).__arrow_array__().values


def _chunked(array: Any) -> Any:
    pa = require("pyarrow", "corpus")
    return pa.chunked_array([array]) if isinstance(array, pa.Array) else array


def _items(items: Any, name: str, rows: Int64Array) -> list[Any]:
    if isinstance(items, np.ndarray) and items.dtype.kind in "SUT":
        return items[rows].tolist()  # type: ignore[no-any-return]
    return take_column(items, rows, name)
