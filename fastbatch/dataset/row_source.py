"""What a sampler asks about the rows of a set: a fingerprint, and their counts of labels."""

from __future__ import annotations

import zlib
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.arguments import as_int64
from fastbatch.arrays.types import Int64Array
from fastbatch.dataset.label_counts import label_counts
from fastbatch.dataset.table import Table
from fastbatch.tables.schema import IDS, LABELS, PACK_LENGTHS, TOKEN_COLUMNS, prefix_of

# So many evenly spread rows stand for a table's values. Stored states depend on this number.
_SAMPLED_ROWS = 64


class TableSource(NamedTuple):
    """The `RowSource` of a table's valid rows."""

    table: Table
    causal_labels: bool

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds only the columns that the methods below read."""
        schema, roles = self.table.schema, (IDS, LABELS, PACK_LENGTHS, *TOKEN_COLUMNS)
        names = [name for name in schema.names if prefix_of(name, *roles) is not None]
        key = schema.length_key
        if not isinstance(key, str):
            names += schema.names[:1] + schema.numeric_lists()
        elif self.table.contents.length_key:
            names.append(key)
        else:
            names += key, *schema.numeric_lists()[:1]
        return TableSource, (self.table.only(names), self.causal_labels)

    def fingerprint(self) -> str:
        """Of the valid rows' numbers, and of some integers, which show a table in another order."""
        rows = self.table.valid.all()
        if len(rows) > 1 and not isinstance(rows, range) and (np.diff(rows) == 1).all():
            rows = range(rows[0], rows[-1] + 1)
        is_run = len(rows) < 2 or (isinstance(rows, range) and rows.step == 1)
        checksum = zlib.crc32(as_int64(rows[:1] if is_run else rows, "rows").tobytes())
        sample = as_int64(rows[:: len(rows) // _SAMPLED_ROWS + 1], "rows")
        schema = self.table.schema
        key = schema.length_key if self.table.contents.fetch is None else None
        if isinstance(key, str) and schema.holds_tokens(key):
            column = schema.column(key)
            sample = sample[~np.isin(sample, column.nulls)]  # `keys` may leave such a column out
            tokens = schema.lists(key).convert(sample, column.kind.dtype).values
            checksum = zlib.crc32(tokens.values.astype(np.int64).tobytes(), checksum)
        return f"{len(rows)}:{checksum:08x}"

    def first_list_column(self) -> tuple[str, Int64Array] | None:
        """The column that older states were planned by, unless it is still the `length_key`."""
        table = self.table
        first = next(iter(table.schema.numeric_lists()), None)
        if first is None or table.contents.length_key or table.schema.length_key == first:
            return None
        return first, table.contents.lengths(table.valid.all(), first)

    def label_counts(self) -> Int64Array:
        return np.concatenate(
            [np.empty(0, np.int64), *label_counts(self.table, self.causal_labels)]
        )
