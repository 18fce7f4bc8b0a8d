"""The order of `Blocks.loader`, and the fingerprint by which a state knows its tokens."""

from __future__ import annotations

import zlib
from functools import partial
from typing import Any

from fastbatch._core import FIRST_ADDRESS, BlockTable, TokenStream
from fastbatch.arrays.arguments import as_int
from fastbatch.arrays.order import LazyPermutation
from fastbatch.arrays.plan.lazy import group_lazily
from fastbatch.arrays.plan.sharding import Tail
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.loading import PlannedOrder, RowSource
from fastbatch.system.stamped import short_checksum_of

# A stream is recognised by this many evenly spread samples of this many tokens. Stored states
# depend on both.
_SAMPLES = 16
_SAMPLE_TOKENS = 4096


def stream_fingerprint(rows: Ragged, stream: TokenStream) -> str:
    """Of the counts of rows and tokens, and of some tokens with their positions in their rows.

    A small stream is read whole. Neither the dtype of integers nor the files they lie in count.
    """
    checksum, size = 0, min(stream.tokens, _SAMPLE_TOKENS)
    if size:
        last = stream.tokens - size
        starts = {FIRST_ADDRESS + last * sample // (_SAMPLES - 1) for sample in range(_SAMPLES)}
        table = BlockTable([stream], size, size)
        values, positions, _, _ = table.flatten(sorted(starts), addresses=True, as_ids=True)
        checksum = zlib.crc32(values.tobytes() + positions.tobytes())
    return f"{len(rows)}:{stream.tokens}:{checksum:08x}"


def blocks_order(blocks: Any, batch_size: int, seed: int | None, tail: Tail) -> PlannedOrder:
    """Every block once in each epoch. With a seed it names them by address, as their cuts move."""
    stride = blocks._size - blocks._overlap
    return PlannedOrder(
        group_lazily,
        len(blocks),
        seed=seed,
        tail=tail,
        options={"batch_size": as_int(batch_size, "batch_size", 1)},
        source=_BlocksSource(blocks),
        row_length=blocks._size,
        addresses=partial(_addresses, stride),
    )


def _addresses(stride: int, seed: int, epoch: int, blocks: Int64Array) -> Int64Array:
    # No two of any `stride` epochs in a row share a cut.
    return blocks * stride + (FIRST_ADDRESS + LazyPermutation(stride, seed)[epoch % stride])


class _BlocksSource(RowSource):
    def __init__(self, blocks: Any) -> None:
        self._blocks = blocks

    def fingerprint(self) -> str:
        blocks = self._blocks
        tokens = stream_fingerprint(blocks._rows, blocks._stream)
        return short_checksum_of([tokens, blocks._size, blocks._overlap])
