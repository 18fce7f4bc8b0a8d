"""A set's columns as users inspect them: their types, a summary, and an Arrow table."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from fastbatch.arrays.arguments import as_int64, counted_from_start
from fastbatch.classic.contents import all_in_memory
from fastbatch.classic.valid_rows import ValidRows
from fastbatch.dataset.table import Table, columns_of
from fastbatch.system.extras import require
from fastbatch.system.terminal import first_few, printable
from fastbatch.tables.columns import Column, Objects, RowNumbers, is_whole

_SHOWN_COLUMNS = 20
_PEEKED_ROWS = 64  # in which a value is looked for, to tell text from other objects


class ColumnType(NamedTuple):
    """What each row of a column holds. In `shape`, None is an axis whose length varies."""

    kind: Literal["numbers", "text", "objects"]
    dtype: np.dtype[Any]
    shape: tuple[int | None, ...]

    def __str__(self) -> str:
        item = self.dtype.name if self.kind == "numbers" else self.kind
        axes = ", ".join("?" if size is None else str(size) for size in self.shape)
        return f"{item}[{axes}]" if axes else item


def column_types(table: Table) -> dict[str, ColumnType]:
    return {name: _type_of(table.schema.column(name)) for name in table.schema.names}


def _type_of(column: Column) -> ColumnType:
    dtype, depth, step_shape = column.kind
    shape = (None,) * depth + step_shape
    if dtype is not None:
        return ColumnType("numbers", dtype, shape)
    rows = np.setdiff1d(np.arange(min(len(column), _PEEKED_ROWS)), column.nulls)
    values = (column.with_nulls(row)[0] for row in rows[:, None])
    items = (item for value in values for item in (value if depth else [value]))
    is_text = isinstance(next(items, None), str)
    return ColumnType("text" if is_text else "objects", np.dtype(object), shape)


def summary(table: Table) -> str:
    """The columns with their types, the `length_key`, and the columns that are aligned with it."""
    schema = table.schema
    columns = [f"{name}: {kind}" for name, kind in column_types(table).items()]
    parts = [first_few(columns, _SHOWN_COLUMNS)]
    if isinstance(key := schema.length_key, str):
        parts.append(f"length_key={key!r}")
        if aligned := [name for name in schema.names if name != key and schema.is_aligned(name)]:
            parts.append(f"aligned=[{first_few(aligned, _SHOWN_COLUMNS, repr)}]")
    return printable("; ".join(parts))


def arrow_table(ds: Any) -> Any:
    """The valid rows of a set, with paths followed."""
    pa, valid = require("pyarrow", "corpus"), ValidRows(ds)
    columns = columns_of(all_in_memory(ds), valid.all)
    return pa.table({name: _arrow_rows(own, valid.all()) for name, own in columns.items()})


def _arrow_rows(column: Column, valid: RowNumbers) -> Any:
    if column.kind is None and isinstance(column, Objects):
        column = column.surveyed(valid)
    if is_whole(valid, column):
        return column.to_arrow()  # it is borrowed where it can be
    return column.take_arrow(counted_from_start(as_int64(valid, "valid_idxs"), len(column)))
