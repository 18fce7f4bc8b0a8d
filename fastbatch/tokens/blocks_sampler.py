"""The sampler of `Blocks.loader`, and the fingerprint by which a state knows its tokens."""

from __future__ import annotations

import zlib
from typing import Any

from fastbatch._core import FIRST_ADDRESS, BlockTable, TokenStream
from fastbatch.arrays.arguments import as_int
from fastbatch.arrays.order import LazyPermutation
from fastbatch.arrays.plan.lazy import group_lazily
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.loading.sampler import BatchSampler
from fastbatch.loading.sampler.protocol import Converted, Schedule, Start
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


class BlocksSampler(BatchSampler):
    """Every block once in each epoch. With a seed it names them by address, as their cuts move."""

    def __init__(
        self,
        rows: Ragged,
        stream: TokenStream,
        size: int,
        overlap: int,
        batch_size: int,
        **options: Any,
    ) -> None:
        self._size, self._stride = size, size - overlap
        count = len(BlockTable([stream], size, self._stride))
        batch_size = as_int(batch_size, "batch_size", 1)
        super().__init__(group_lazily, count, batch_size=batch_size, **options)
        cut = [stream_fingerprint(rows, stream), size, overlap]
        self._lengths_fingerprint = short_checksum_of(cut)

    def _make_schedule(self, start: Start) -> Schedule:
        numbers, seed, stride = super()._make_schedule(start), self._planner.seed, self._stride
        if seed is None:
            return numbers
        # No two of any `stride` epochs in a row share a cut.
        first = FIRST_ADDRESS + LazyPermutation(stride, seed)[start.epoch % stride]
        return Converted(numbers, lambda batch: [first + block * stride for block in batch])

    def step_tokens(self) -> Int64Array:
        return super().step_tokens() * self._size
