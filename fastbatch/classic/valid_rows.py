"""A set's valid rows and the row number at each position among them."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any, Protocol

import numpy as np

from fastbatch._core import checked_positions, numbers_at, refuse_mask
from fastbatch.arrays.arguments import as_int, as_int64
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.ragged.views import as_choice
from fastbatch.arrays.types import Int64Array
from fastbatch.tables.columns import RowNumbers


class RowsInUse(Protocol):
    """The two attributes by which a set names its valid rows."""

    valid_idxs: Any
    num_examples: int


def valid_rows(ds: RowsInUse) -> Sequence[Any]:
    """The first `num_examples` of `valid_idxs`."""
    rows = all_valid_rows(ds)
    return rows if ds.num_examples == len(rows) else rows[: ds.num_examples]


def all_valid_rows(ds: RowsInUse) -> Sequence[Any]:
    """`valid_idxs` as a sequence of Python objects, checked against `num_examples`."""
    rows = ds.valid_idxs
    if isinstance(rows, np.ndarray):
        if rows.ndim != 1:
            raise ValueError(f"valid_idxs must be 1-D, not of shape {rows.shape}")
        rows = rows.tolist()
    elif type(rows) not in (range, list, tuple):
        rows = list(rows)
    refuse_mask(rows, "valid_idxs")
    if as_int(ds.num_examples, "num_examples") > len(rows):
        raise ValueError(
            f"num_examples is {ds.num_examples}, but valid_idxs has {len(rows)} rows; "
            "set num_examples whenever you set valid_idxs"
        )
    return rows  # type: ignore[no-any-return]


class ValidRows:
    """The first `num_examples` of `valid_idxs`. Making it and finding a batch read no other row."""

    def __init__(self, ds: RowsInUse) -> None:
        rows, self.count = ds.valid_idxs, as_int(ds.num_examples, "num_examples")
        is_array = isinstance(rows, np.ndarray) and rows.ndim == 1
        if not (is_array or type(rows) in (range, list, tuple)) or len(rows) < self.count:
            rows = valid_rows(ds)
        self.rows = rows

    @staticmethod
    def of_count(count: int) -> ValidRows:
        """All of `count` rows."""
        return ValidRows(SimpleNamespace(valid_idxs=range(count), num_examples=count))

    def all(self) -> RowNumbers:
        """The row numbers of all positions."""
        rows = self.rows[: self.count]
        return rows if isinstance(rows, range) else as_int64(rows, "valid_idxs")

    def array(self) -> Int64Array:
        """`all`, as an array even if it is a range."""
        return as_int64(self.all(), "valid_idxs")

    def numbers(self, positions: Int64Array) -> Int64Array:
        """The row numbers at positions that have been checked."""
        return numbers_at(self.rows, positions)

    def idxs(self, positions: Any) -> tuple[int, ...]:
        """The row numbers of a batch, or of a step of packs, as `get_batches` gives them."""
        positions = positions.indices if isinstance(positions, Plan) else positions
        return tuple(self.numbers(checked_positions(positions, self.count)).tolist())

    def chosen(self, choice: Any) -> RowNumbers:
        """The row numbers at integers, a range, a slice or a mask. A range stays one."""
        choice = as_choice(choice, self.count, "positions")
        if not isinstance(choice, slice):
            return self.numbers(choice)
        rows = self.all()[choice]
        return rows if isinstance(rows, range) else rows.copy()
