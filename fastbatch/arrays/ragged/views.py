"""Views: rows that are chosen, joined or cut, and whose values stay where they are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import RowTable
from fastbatch.arrays.arguments import as_int64, counted_from_start, out_of_range
from fastbatch.arrays.lengths import UNLIMITED
from fastbatch.arrays.types import Int64Array

# The most steps before a gap that the kernels can follow: FB_MAX_HEAD in rows.h.
_MAX_HEAD = 2**24 - 1


class TableHolder:
    """The base of `Ragged`, by which the modules under it know one without importing it."""

    __slots__ = ("_table",)

    def __init__(self, table: RowTable) -> None:
        self._table = table

    def __reduce__(self) -> tuple[Any, ...]:
        return TableHolder, (self._table,)


class View(NamedTuple):
    """Rows `rows` of the `parts` end to end, each cut to `max_length` after its entry in `skips`.

    A row that is cut at its end keeps its final `keep_last` steps, so it has a gap before them.
    The parts are `Ragged`s rather than their tables, so that a corpus pickles as its path. A view
    of a view is one `View` wherever one can describe it, so that finding a row stays quick.
    """

    parts: tuple[TableHolder, ...]
    dtype: np.dtype[Any]
    rows: range | Int64Array
    max_length: int = UNLIMITED
    keep_end: bool = False
    skips: Int64Array | None = None
    keep_last: int = 0

    @property
    def is_uncut_run(self) -> bool:
        """Whether it shows consecutive rows of its parts, whole."""
        is_run = isinstance(self.rows, range) and self.rows.step == 1
        return is_run and self.max_length == UNLIMITED and self.skips is None


def select(source: TableHolder, indices: Any) -> RowTable:
    """The table of rows `indices` of `source`."""
    view = source._table.view or _whole(source)
    chosen = as_choice(indices, len(source._table))
    rows: Any = view.rows
    if isinstance(rows, range) and not isinstance(chosen, slice):
        rows = chosen * rows.step + rows.start
    else:
        rows = rows[chosen]
    if isinstance(rows, range) and len(rows) < 2:  # its step, or its start, may pass 64 bits
        rows = range(rows[0], rows[0] + 1) if rows else range(0)
    skips = None if view.skips is None else view.skips[chosen].copy()
    return RowTable.of_view(view._replace(rows=rows, skips=skips))


def truncate(source: TableHolder, max_length: int, keep_end: bool, keep_last: int = 0) -> RowTable:
    """The table of the rows of `source`, cut to `max_length`. See `View` for `keep_last`."""
    view = source._table.view or _whole(source)
    if max_length >= view.max_length:
        return RowTable.of_view(view)
    if keep_end or keep_last == max_length:
        keep_end, keep_last = True, 0
    if keep_last and max_length > _MAX_HEAD and (source._table.lengths() > max_length).any():
        raise ValueError(f"with keep_last, max_length may be {_MAX_HEAD:,} at most")
    if keep_last and not _covers_gaps(source, max_length, keep_last):
        # A row can have only one gap, so the earlier one is closed by a copy.
        table = source._table
        values, offsets = table.take()
        view = _whole(TableHolder(RowTable((values,), (offsets,), table.dtype, table.step_shape)))
    elif view.max_length != UNLIMITED and (
        view.keep_end != keep_end or keep_last or view.keep_last
    ):
        view = _whole(source)
    return RowTable.of_view(
        view._replace(max_length=max_length, keep_end=keep_end, keep_last=keep_last)
    )


def cut_from(source: TableHolder, starts: Int64Array, max_length: int) -> RowTable:
    """The table of at most `max_length` steps of each row, from its entry in `starts` on."""
    view = source._table.view
    if view is None or view.max_length != UNLIMITED or view.skips is not None:
        view = _whole(source)
    return RowTable.of_view(view._replace(max_length=max_length, skips=starts))


def concatenate(parts: Sequence[TableHolder]) -> RowTable:
    """The table of the rows of all `parts`, in turn."""
    if not parts:
        raise ValueError("parts must hold at least one set of rows")
    filled = {i: part for i, part in enumerate(parts) if len(part._table)} or {0: parts[0]}
    dtype = _common_dtype({i: part._table for i, part in filled.items()})
    flat: list[TableHolder] = []
    for part in filled.values():
        view = part._table.view
        is_whole = view and view.is_uncut_run and len(view.rows) == _count_rows(view.parts)
        flat.extend(view.parts if is_whole else [part])
    return RowTable.of_view(View(tuple(flat), dtype, range(_count_rows(flat))))


def split(source: TableHolder, max_length: int, overlap: int) -> tuple[RowTable, Int64Array]:
    """The table of the pieces of the rows of `source`, and the row that each came from."""
    origin, starts = find_pieces(source._table.lengths(), max_length, overlap)
    view = View((source,), source._table.dtype, origin.copy(), max_length, skips=starts)
    return RowTable.of_view(view), origin


def find_pieces(lengths: Int64Array, size: int, overlap: int) -> tuple[Int64Array, Int64Array]:
    """The row of each piece, and where it starts there. A row's last piece reaches its end."""
    step = size - overlap
    counts = np.maximum(-((overlap - lengths) // step), 1)
    origin = np.repeat(np.arange(len(lengths), dtype=np.int64), counts)
    return origin, (np.arange(len(origin)) - (counts.cumsum() - counts)[origin]) * step


def closing_markers(source: TableHolder) -> set[int]:
    """How many markers of a tokenizer end each row: one count, or more if joined parts differ.

    Corpora live in a higher layer, so their rows bring the count with them.
    """
    view = source._table.view
    if view is None:
        return set(getattr(source, "_closing_markers", [0]))
    if view.skips is not None:
        return {0}
    kept = view.max_length if view.keep_end or view.max_length == UNLIMITED else view.keep_last
    return {min(count, kept) for part in view.parts for count in closing_markers(part)}


def underlying(source: TableHolder) -> Iterator[TableHolder]:
    """The rows that are no views, which `source` is or shows."""
    view = source._table.view
    if view is None:
        yield source
    else:
        for part in view.parts:
            yield from underlying(part)


def on_blocks(table: RowTable) -> RowTable | None:
    """The same rows as a table of memory blocks, or None where that would take a copy."""
    view = table.view
    if view is None:
        return table
    if table.widens or not view.is_uncut_run:
        return None
    values, offsets = [], []
    start, stop = view.rows.start, view.rows.stop
    for part in view.parts:
        count = len(part._table)
        if max(start, 0) < min(stop, count):
            if (plain := on_blocks(part._table)) is None:
                return None
            own_values, own_offsets = _blocks_of_run(plain, max(start, 0), min(stop, count))
            values += own_values
            offsets += own_offsets
        start, stop = start - count, stop - count
    return RowTable(values, offsets, table.dtype, table.step_shape)


def as_choice(indices: Any, count: int, name: str = "indices") -> slice | Int64Array:
    """A choice among `count` rows, checked: a slice, or row numbers from 0 in a fresh array."""
    if isinstance(indices, slice):
        return indices
    if isinstance(indices, range):
        ends = (indices[0], indices[-1]) if indices else (0, 0)
        if indices and not -count <= min(ends) <= max(ends) < count:
            raise out_of_range(max(ends, key=lambda row: max(row, ~row)), count)
        if (ends[0] < 0) == (ends[1] < 0):  # else it passes from the last row to the first
            first, stop = ends[0] % (count or 1), ends[1] % (count or 1) + indices.step
            return slice(first, stop if stop >= 0 else None, indices.step) if indices else slice(0)
    if _is_mask(indices):
        mask = np.asarray(indices)
        if mask.shape != (count,) or mask.dtype != bool or np.ma.is_masked(indices):
            raise ValueError(
                f"{name}, as a mask, must have one bool for each of the {count} rows and no null, "
                f"but has shape {mask.shape} and dtype {mask.dtype}"
            )
        return np.flatnonzero(mask).astype(np.int64, copy=False)
    return counted_from_start(as_int64(indices, name), count)


def _is_mask(indices: Any) -> bool:
    if isinstance(indices, (list, tuple)):
        return bool(indices) and isinstance(indices[0], (bool, np.bool_))
    # NumPy, pandas, Polars, Arrow and PyTorch each have a name of their own for the type.
    kind = getattr(indices, "dtype", getattr(indices, "type", None))
    return kind is not None and "bool" in str(kind).lower()


def _whole(source: TableHolder) -> View:
    return View((source,), source._table.dtype, range(len(source._table)))


def _covers_gaps(source: TableHolder, max_length: int, keep_last: int) -> bool:
    """Whether any gap in a row that is cut like this lies among the steps that are left out."""
    if not source._table.has_gaps:
        return True
    view = source._table.view
    head, earlier_head = max_length - keep_last, view.max_length - view.keep_last
    if view.max_length != UNLIMITED and (keep_last > view.keep_last or head > earlier_head):
        return False
    return all(_covers_gaps(part, max_length, keep_last) for part in view.parts)


def _count_rows(parts: Sequence[TableHolder]) -> int:
    return sum(len(part._table) for part in parts)


def _common_dtype(tables: dict[int, RowTable]) -> np.dtype[Any]:
    """The dtype that holds the values of all parts, which come by number."""
    first = next(iter(tables))
    dtype, step_shape = tables[first].dtype, tables[first].step_shape
    for number, table in tables.items():
        if table.step_shape != step_shape:
            raise ValueError(
                f"part {number} has steps of shape {table.step_shape}, but part {first} has "
                f"{step_shape}"
            )
        if table.dtype == dtype:
            continue
        are_integers = table.dtype.kind in "iu" and dtype.kind in "iu"
        # For uint64 with a signed integer, NumPy's answer is a float.
        if not are_integers or (wide := np.promote_types(dtype, table.dtype)).kind == "f":
            raise TypeError(
                f"part {number} has dtype {table.dtype}, but those before it have {dtype}; only "
                "integers are widened, up to 64 bits: convert with Ragged.from_rows(part, dtype)"
            )
        dtype = wide
    return dtype


def _blocks_of_run(table: RowTable, start: int, stop: int) -> tuple[list[Any], list[Any]]:
    """The values and the offsets of the memory blocks of rows `start` to `stop`, at least one."""
    (first, skipped), (last, last_row) = table.block_of(start), table.block_of(stop - 1)
    values, offsets = list(table.values[first : last + 1]), list(table.offsets[first : last + 1])
    # The last block is cut first, since it may be the first too.
    for block, low, high in ((-1, 0, last_row + 1), (0, skipped, None)):
        if (bounds := offsets[block]) is not None:
            offsets[block] = bounds[low : None if high is None else high + 1]
        elif values[block].ndim > len(table.step_shape) + 1:  # a stack of rows
            values[block] = values[block][low:high]
    return values, offsets
