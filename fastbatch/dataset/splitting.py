"""`DataSet.split`: rows dealt into parts that share none."""

from __future__ import annotations

import numpy as np

from fastbatch.arrays.arguments import as_int64, seed_key
from fastbatch.arrays.lengths import cut_points
from fastbatch.arrays.order import permutation
from fastbatch.arrays.types import Int64Array
from fastbatch.tables.columns import RowNumbers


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
