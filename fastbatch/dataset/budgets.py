"""A loader's budgets by column, and the lengths that its planner counts against them."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import RowError
from fastbatch.arrays.arguments import as_int, check_number
from fastbatch.arrays.lengths import how_many_do
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.dataset.table import Table
from fastbatch.tables.kinds import naming
from fastbatch.tables.schema import Schema

# Planners count in integers, so floats are counted in these parts of 1. Lengths are rounded up and
# budgets down, and a power of two adds no rounding of its own. Stored states depend on it.
_PARTS = 1 << 24
_LARGEST_FLOAT = 1 << 32


class Budget(NamedTuple):
    """One column's budget.

    Attributes:
        given, values: The budget, if any, and each valid row's length, as the user knows them.
        limit, lengths: The same as the integers that a planner gets.
    """

    name: str
    given: float | None
    values: Array
    limit: int | None
    lengths: Int64Array

    def refuse_rows_over(self, most: int) -> None:
        """Names the column and the row now, and not hours into an epoch."""
        if len(long := np.flatnonzero(self.lengths > most)):
            is_within = self.lengths[long[0]] <= self.limit
            rounded = " holds once it is rounded up" if is_within else ""
            fault = (
                f"has a length of {self.values[long[0]]}, more than max_tokens={self.given}"
                f'{rounded} ({how_many_do(len(long))}); pass oversize="drop" or "alone", or cut '
                "the rows first"
            )
            with naming(self.name):
                raise RowError(fault, long[0])


def holds_floats(schema: Schema, name: Any) -> bool:
    """Whether `name` is a column of one float for each row, such as seconds."""
    if not isinstance(name, str) or schema.holds_lists(name):
        return False
    dtype = schema.column(name).kind.dtype
    return dtype is not None and dtype.kind == "f"


def budgets_by_column(schema: Schema, max_tokens: Any, packed: Any) -> dict[str, Any] | None:
    """What `max_tokens` says of each column. None if it counts the `length_key`'s tokens."""
    if isinstance(max_tokens, Mapping):
        if not max_tokens:
            raise ValueError("max_tokens must give a budget for at least one column")
        budgets = {schema.find(name, "max_tokens"): budget for name, budget in max_tokens.items()}
        for name, budget in budgets.items():
            check_number(budget, f"max_tokens[{name!r}]")
        return budgets
    key = schema.length_key
    is_number = isinstance(key, str) and not schema.holds_lists(key)
    is_float = isinstance(max_tokens, (float, np.floating))
    if holds_floats(schema, key) or (is_number and (is_float or isinstance(packed, tuple))):
        return {str(key): max_tokens}
    return dict.fromkeys(packed, max_tokens) if isinstance(packed, tuple) else None


def read_budget(table: Table, name: str, given: Any) -> Budget:
    """Reads the lengths of a column's valid rows."""
    limit = None if given is None else _limit(table.schema, name, given)
    if not holds_floats(table.schema, name):
        lengths = table.lengths_by(name)
        return Budget(name, given, lengths, limit, lengths)
    with naming(name):
        values = np.asarray(table.read(name, table.valid.array()), np.float64)
        if len(bad := np.flatnonzero(~((values >= 0) & (values <= _LARGEST_FLOAT)))):
            raise RowError(f"has {values[bad[0]]}, but a length must be from 0 to 2**32", bad[0])
    lengths = np.ceil(values * _PARTS).astype(np.int64)
    if limit is not None:  # a row as long as the budget fits, however both were rounded
        lengths[(lengths > limit) & (values <= float(given))] = limit
    return Budget(name, given, values, limit, lengths)


def _limit(schema: Schema, name: str, given: Any) -> int:
    """A column's budget as the integer that a planner gets."""
    argument, is_float = f"max_tokens for column {name!r}", holds_floats(schema, name)
    if schema.holds_lists(name) or not (is_float or isinstance(given, (float, np.floating))):
        return as_int(given, argument, 1)
    check_number(given, argument)
    if not 1 / _PARTS <= float(given) <= _LARGEST_FLOAT:
        raise ValueError(f"{argument} must be from 2**-24 to 2**32, not {given}")
    return as_int(math.floor(float(given) * (_PARTS if is_float else 1)), argument, 1)
