"""A set's valid rows by position, and the parts of them that views keep."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from fastbatch._core import take_column
from fastbatch.arrays.arguments import as_int, as_int64, seed_key
from fastbatch.arrays.lengths import cut_points
from fastbatch.arrays.order import permutation
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.ragged.views import as_choice
from fastbatch.arrays.types import Int64Array
from fastbatch.dataset.orders import RowsInUse, valid_rows

RowNumbers: TypeAlias = "range | Int64Array"

_UINT64 = np.dtype(np.uint64)


class ValidRows:
    """The first `num_examples` of `valid_idxs`. Making it and finding a batch read no other row."""

    def __init__(self, ds: RowsInUse) -> None:
        rows, self.count = ds.valid_idxs, as_int(ds.num_examples, "num_examples")
        is_array = isinstance(rows, np.ndarray) and rows.ndim == 1
        if not (is_array or type(rows) in (range, list, tuple)) or len(rows) < self.count:
            rows = valid_rows(ds)
        self._rows = rows

    def all(self) -> RowNumbers:
        """The row numbers of all positions."""
        rows = self._rows[: self.count]
        return rows if isinstance(rows, range) else as_int64(rows, "valid_idxs")

    def positions(self, positions: Any) -> Int64Array:
        """`positions`, checked, and counted from the start."""
        if isinstance(positions, range) and positions:
            self.positions([positions[0], positions[-1]])  # before a huge range is listed
        array = as_int64(positions, "positions")
        # As unsigned integers, negative positions are too large as well. On a batch, `argmax`
        # takes a fraction of the time of `max`.
        unsigned = array.view(_UINT64)
        if not len(array) or unsigned.item(unsigned.argmax()) < self.count:
            return array
        outside = array[(array < -self.count) | (array >= self.count)]
        if len(outside):
            raise IndexError(
                f"position {outside[0]} is out of range: there are {self.count} valid rows"
            )
        return np.where(array < 0, array + self.count, array)

    def numbers(self, positions: Int64Array) -> Int64Array:
        """The row numbers at checked positions."""
        rows = self._rows
        if isinstance(rows, range):
            is_identity = rows.start == 0 and rows.step == 1
            return positions if is_identity else positions * rows.step + rows.start
        if isinstance(rows, np.ndarray):
            return as_int64(rows[positions], "valid_idxs")
        return as_int64(take_column(rows, positions, "valid_idxs"), "valid_idxs")

    def idxs(self, positions: Any) -> tuple[int, ...]:
        """The row numbers of a batch, or of a step of packs, as `get_batches` gives them."""
        positions = positions.indices if isinstance(positions, Plan) else positions
        return tuple(self.numbers(self.positions(positions)).tolist())

    def chosen(self, choice: Any) -> RowNumbers:
        """The row numbers at integers, a range, a slice or a mask. A range stays one."""
        choice = as_choice(choice, self.count, "positions")
        if not isinstance(choice, slice):
            return self.numbers(choice)
        rows = self.all()[choice]
        return rows if isinstance(rows, range) else rows.copy()


def split_rows(
    rows: RowNumbers, size: int, fractions: tuple[float, ...], seed: int | None
) -> list[RowNumbers]:
    """`rows`, of a set of `size` rows, in parts that share none. Each part keeps their order."""
    seed_key(seed, 0)
    count, distinct = len(rows), None
    if not isinstance(rows, range) or (rows and (rows[0] < 0) != (rows[-1] < 0)):
        distinct = _distinct(as_int64(rows, "valid_idxs"), size)
        count = count if distinct is None else int(distinct.max()) + 1
    cuts = [int(cut[0]) for cut in cut_points(fractions, np.array([count]))]
    bounds = list(zip([0, *cuts], [*cuts, count]))
    for part, (start, stop) in enumerate(bounds):
        if start == stop:
            raise ValueError(
                f"part {part} of the split would be empty: {float(fractions[part]):g} of "
                f"{count} rows is less than one; raise that fraction"
            )
    if seed is None and distinct is None:
        return [rows[start:stop] for start, stop in bounds]
    owners = np.empty(count, np.min_scalar_type(len(bounds)))
    order = permutation(count, seed)
    for part, (start, stop) in enumerate(bounds):
        owners[order[start:stop]] = part
    del order
    numbers, owners = as_int64(rows, "valid_idxs"), owners if distinct is None else owners[distinct]
    return [numbers[owners == part] for part in range(len(bounds))]


def _distinct(rows: Int64Array, size: int) -> Int64Array | None:
    """If a row repeats, the number of each among the distinct rows, by first appearance."""
    rows = np.where(rows < 0, rows + size, rows)
    if (rows[1:] > rows[:-1]).all():
        return None
    _, firsts, inverse = np.unique(rows, return_index=True, return_inverse=True)
    return None if len(firsts) == len(rows) else firsts.argsort().argsort()[inverse]
