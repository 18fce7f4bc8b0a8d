"""`balance`: one batch split among the ranks, so that none has to wait."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fastbatch._core import (
    as_batches,
    as_int,
    as_int64,
    deal_to_cheapest,
    dearest_first,
    even_out,
    length_range,
    sorted_order,
)
from fastbatch.arrays.arguments import as_flag
from fastbatch.arrays.lengths import as_limit, oversize_error
from fastbatch.arrays.packing.packing import pack
from fastbatch.arrays.packing.parts import fill_empty_parts
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.costs import as_costs, batch_costs
from fastbatch.arrays.types import Array, Int64Array, Integers


def balance(
    costs: Sequence[float] | Array,
    parts: int,
    *,
    lengths: Integers | None = None,
    max_tokens: int | None = None,
    equal_rows: bool = False,
) -> Plan:
    """Splits the rows into exactly `parts` batches, the dearest as cheap as can be found quickly.

    No batch is empty. `Plan.restore` puts the batches' outputs back in row order.

    Args:
        costs: What each row costs, such as its length or its length squared.
        parts: The number of batches, such as one for each rank.
        lengths: Each row's tokens, where those are not its cost.
        max_tokens: The most tokens in a batch. If no split within it is found, a `ValueError`.
        equal_rows: Gives every batch the same number of rows, which `parts` must divide.

    >>> plan = balance([8, 7, 6, 5, 4], 2)
    >>> plan.tolist(), plan.costs.tolist()
    ([[2, 3, 4], [0, 1]], [15, 15])
    """
    row_costs, parts = as_costs(costs, "costs"), as_int(parts, "parts", 1)
    rows, equal_rows = len(row_costs), as_flag(equal_rows, "equal_rows")
    if rows < parts or (equal_rows and rows % parts):
        kind = "equal batches" if equal_rows else "batches that each have one"
        raise ValueError(f"{rows} rows cannot be split into parts={parts} {kind}")
    capacity = as_limit(max_tokens, "max_tokens"), rows // parts if equal_rows else rows

    order, in_order, tokens = dearest_first(row_costs, _as_tokens(lengths, row_costs, max_tokens))
    dealt = deal_to_cheapest(in_order, tokens, capacity, parts, 0)
    part_of = dealt[0] if dealt else _any_split(tokens, capacity, parts)
    even_out(in_order, tokens, capacity, parts, part_of)
    indices, offsets = as_batches(order, part_of, parts)
    return Plan._of(indices, offsets, costs=batch_costs(row_costs, indices, offsets))


def _as_tokens(lengths: Integers | None, costs: Array, max_tokens: int | None) -> Int64Array | None:
    """What each row counts against `max_tokens`, if anything."""
    if lengths is None and max_tokens is None:
        return None
    if lengths is None and costs.dtype.kind == "f":
        raise ValueError("max_tokens needs lengths, since the costs are not whole tokens")
    tokens = as_int64(costs if lengths is None else lengths, "lengths")
    if len(tokens) != len(costs):
        raise ValueError(f"there are {len(costs)} costs, but {len(tokens)} lengths")
    _, longest = length_range(tokens)
    if max_tokens is not None and longest > max_tokens:
        too_long, way_out = np.flatnonzero(tokens > max_tokens), "raise it, or split the rows first"
        raise oversize_error(tokens, too_long, f"max_tokens={max_tokens}", way_out)
    return tokens


def _any_split(tokens: Int64Array, capacity: tuple[int, int], parts: int) -> Int64Array:
    """Each row's part in a split that heeds only the tokens, for when the budget is tight."""
    part_of, order = np.empty(len(tokens), np.int64), sorted_order(tokens, True, None)
    if dealt := deal_to_cheapest(tokens[order].astype(float), tokens[order], capacity, parts, 0):
        part_of[order] = dealt[0]
        return part_of
    max_tokens, max_rows = capacity
    packs = pack(tokens, max_tokens, max_rows=max_rows)
    if len(packs) > parts:
        raise ValueError(
            f"no split of {sum(tokens.tolist()):,} tokens into {parts} batches of max_tokens="
            f"{max_tokens} was found; raise max_tokens, or parts (best fit takes {len(packs)})"
        )
    part_of[packs.indices] = np.repeat(np.arange(len(packs)), packs.sizes)
    return fill_empty_parts(part_of, parts)
