"""What rows and batches cost: in time, which `shard` and `balance` even out, and in padding."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from fastbatch._core import RowError, length_range, measure_batches
from fastbatch.arrays.arguments import check_number
from fastbatch.arrays.lengths import as_columns
from fastbatch.arrays.types import Array, Int64Array

# A plan's costs are integers. Fractions are scaled up to at least this many bits before rounding.
_LEAST_BITS = 16


def as_costs(costs: Any, name: str) -> Array:
    """One finite number of at least 0 for each row, as integers or as float64."""
    try:
        array = np.asarray(costs)
    except (TypeError, ValueError):
        array = np.asarray(None)
    is_masked = type(costs) is not np.ndarray and np.ma.is_masked(costs)
    if array.ndim != 1 or array.dtype.kind not in "iuf" or is_masked:
        raise TypeError(f"{name} must be a sequence of numbers, one for each row")
    numbers = np.ascontiguousarray(array, np.float64 if array.dtype.kind == "f" else np.int64)
    # `argmin` and `argmax` both find a NaN, which then fails the comparison.
    if (
        len(array)
        and not 0 <= numbers.item(numbers.argmin()) <= numbers.item(numbers.argmax()) < 2**63
    ):
        row = np.flatnonzero(~((numbers >= 0) & (numbers < 2**63)))[0]
        raise RowError(f"has {array[row]}", row, name + " must be from 0 to 2**63 - 1, but row {}")
    return numbers


def as_quadratic(quadratic: Any) -> float:
    check_number(quadratic, "quadratic")
    if not 0 < quadratic < 2**63:
        raise ValueError("quadratic must be a positive number of tokens, such as 24576")
    return float(quadratic)


def attention_costs(lengths: Array, quadratic: float) -> Array:
    """`L + L**2 / quadratic` of each length: attention doubles the cost at `quadratic` tokens."""
    tokens = lengths.astype(np.float64)
    longest = float(tokens.max(initial=0))
    if longest + longest * longest / quadratic >= 2**63:
        raise ValueError(
            f"with quadratic={quadratic:g}, the cost of a row of {longest:.0f} tokens passes "
            "2**63 - 1; raise quadratic"
        )
    return tokens + tokens * tokens / quadratic


def batch_costs(row_costs: Array, indices: Int64Array, offsets: Int64Array) -> Int64Array:
    """The sum over each batch of what `as_costs` gave."""
    if len(indices) and not -len(row_costs) <= indices.min() <= indices.max() < len(row_costs):
        row = max(indices.min(), indices.max(), key=abs)
        raise IndexError(f"the plan has row {row}, but there are {len(row_costs)} costs")
    if row_costs.dtype.kind != "f":
        return measure_batches(row_costs, indices, offsets)[0]
    batches = np.repeat(np.arange(len(offsets) - 1), offsets[1:] - offsets[:-1])
    sums = np.bincount(batches, row_costs[indices], len(offsets) - 1)
    whole, most = np.rint(sums), float(sums.max(initial=0))
    if most >= 2**63:
        raise ValueError(f"the cost of batch {sums.argmax()} passes 2**63 - 1")
    if most < 2**_LEAST_BITS and (whole != sums).any():
        whole = np.rint(np.ldexp(sums, _LEAST_BITS + 1 - math.frexp(most)[1]))
    return whole.astype(np.int64)


def count_slots(
    lengths: Any, indices: Int64Array, offsets: Int64Array, widths: Int64Array | None, packed: bool
) -> tuple[int, int]:
    """The tokens and the slots of a plan with these arrays."""
    ones = np.ones(len(offsets) - 1, np.int64)
    tokens = slots = 0
    for column in as_columns(lengths):
        length_range(column)
        sums, longest = measure_batches(column, indices, offsets)
        width = widths if widths is not None else sums if packed else longest
        tokens += _exact_dot(ones, sums)
        slots += _exact_dot(ones if packed else offsets[1:] - offsets[:-1], width)
    return tokens, slots


def _exact_dot(counts: Int64Array, sizes: Int64Array) -> int:
    if int(counts.sum()) * int(sizes.max(initial=0)) < 1 << 63:
        return int(counts @ sizes)
    return int(sum(map(operator.mul, counts.tolist(), sizes.tolist())))
