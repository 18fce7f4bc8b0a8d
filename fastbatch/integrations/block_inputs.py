"""What a `Collator` asks of `Blocks` or a `Mixture`, which are read only a batch at a time."""

from __future__ import annotations

from typing import Any

from fastbatch.arrays.flattening import Flat
from fastbatch.arrays.labels import as_tokens
from fastbatch.arrays.types import Int64Array
from fastbatch.tokens.blocks import Blocks, as_flat
from fastbatch.tokens.mixture import Mixture


def check_blocks(
    blocks: Blocks | Mixture, length: int | None, multiple_of: int, unread: dict[str, Any]
) -> None:
    """Refuses blocks of anything but ids, and the options of a `Collator` that cannot hold."""
    if isinstance(blocks, Blocks):
        as_tokens(blocks._rows, "rows")
    for name, value in unread.items():
        if value is not None and (name != "labels" or value is not False):
            raise ValueError(f"{name} belongs to whole rows, and does not go with blocks")
    if length not in (None, blocks._size) or blocks._size % multiple_of:
        raise ValueError(
            f"blocks have {blocks._size} tokens and are not padded; choose their size instead of "
            "length or multiple_of"
        )


def read_blocks(blocks: Blocks | Mixture, indices: Int64Array) -> Flat:
    """A line for each block, so that dense attention costs one block's square.

    Flash attention reads the bounds through all lines, as if they were one.
    """
    batch = blocks._fetch(indices)
    ids, positions, segments = batch["input_ids"], batch["position_ids"], batch["segment_ids"]
    if ids.min(initial=0) < 0:
        raise ValueError(f"a block holds the id {ids.min()}, but ids are from 0 to 2**63 - 1")
    return as_flat(ids, positions, segments)
