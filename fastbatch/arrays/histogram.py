"""Rows sorted by length, with the histogram that the bucket and pack planners work on."""

from typing import NamedTuple

import numpy as np

from fastbatch._core.order import sort_rows
from fastbatch.arrays.types import Array, Int64Array


class Histogram(NamedTuple):
    """The rows of `order` up to `ends[run]` have `lengths[run]` or less, and those ascend."""

    order: Array
    lengths: Int64Array
    ends: Int64Array

    @property
    def counts(self) -> Int64Array:
        counts = self.ends.copy()
        counts[1:] -= self.ends[:-1]
        return counts

    def up_to(self, longest: int) -> "Histogram":
        """The part with lengths of at most `longest`."""
        if not len(self.lengths) or self.lengths[-1] <= longest:
            return self
        runs = self.lengths.searchsorted(longest, "right")
        rows = self.ends[runs - 1] if runs else 0
        return Histogram(self.order[:rows], self.lengths[:runs], self.ends[:runs])


def sort_by_length(lengths: Array, key: int | None, narrow: bool = True) -> Histogram:
    """A `key` shuffles rows of equal length. With `narrow`, the order may come as uint32."""
    rows = sort_rows(lengths, key, narrow)
    if rows.ends is not None:
        return Histogram(rows.order, rows.lengths, rows.ends)
    is_last = np.ones(len(rows.lengths), bool)
    np.not_equal(rows.lengths[:-1], rows.lengths[1:], out=is_last[:-1])
    return Histogram(rows.order, rows.lengths[is_last], is_last.nonzero()[0] + 1)
