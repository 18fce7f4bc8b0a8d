"""`Blocks`: documents end to end, cut into equal blocks for language models."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from fastbatch._core import FIRST_ADDRESS, BlockTable, Gather, TokenStream
from fastbatch.arrays.arguments import as_int, as_position, seed_key
from fastbatch.arrays.flattening import MAX_TOKENS, Flat
from fastbatch.arrays.order import LazyPermutation
from fastbatch.arrays.plan.lazy import group_lazily
from fastbatch.arrays.plan.sharding import Tail
from fastbatch.arrays.types import Array, Int64Array, Integers
from fastbatch.loading import Loader, PlannedOrder, RowSource, make_loader
from fastbatch.loading.transforms import Transform
from fastbatch.system.stamped import short_checksum_of
from fastbatch.tokens.sources import Tokens, block_gather, read_tokens, stream_fingerprint


class Blocks:
    """`rows` end to end, cut into blocks of `size` tokens. A block is copied when it is read.

    `rows` may also be a `Corpus`, or a `DataSet` or its view, whose loss mask is kept. The last
    `overlap` tokens of a block repeat in the next: with `size` one more than the model's context
    and `overlap=1`, every token but the first is predicted once.

    With `seed`, the rows are in the order of `LazyPermutation(len(rows), seed, epoch)`, so each
    epoch has different block boundaries. That order takes 18 bytes per row. Rows in their stored
    order need no index, but `take` builds one, of 10 bytes per row, once it has read enough blocks
    for that to pay off.

    >>> b = Blocks([[1, 2, 3, 4], [5, 6]], 3, overlap=1)
    >>> b.take([0, 1]).tolist(), b.remainder
    ([[1, 2, 3], [3, 4, 5]], 1)
    """

    def __init__(
        self, rows: Any, size: int, *, overlap: int = 0, seed: int | None = None, epoch: int = 0
    ) -> None:
        size = as_int(size, "size", 1)
        overlap = as_int(overlap, "overlap", 0, size - 1)
        seed_key(seed, epoch)
        self.__setstate__((read_tokens(rows, "rows"), size, overlap, seed, epoch))
        if not len(self):
            warnings.warn(
                f"there are no blocks: {size} tokens are needed, and the rows have "
                f"{self._stream.tokens} in all",
                stacklevel=2,
            )

    def __getstate__(self) -> tuple[Tokens, int, int, int | None, int]:
        return self._arguments

    def __setstate__(self, arguments: tuple[Tokens, int, int, int | None, int]) -> None:
        (rows, loss_mask), self._size, self._overlap, seed, epoch = self._arguments = arguments
        order = None if seed is None else LazyPermutation(len(rows), seed, epoch)[:]
        self._rows, self._stream = rows, TokenStream(rows, order)
        cuts = self._size, self._size - self._overlap
        self._table = BlockTable([self._stream], *cuts)
        self._masks = None
        if loss_mask is not None:
            self._masks = BlockTable([TokenStream(loss_mask, order)], *cuts)

    def __repr__(self) -> str:
        overlap = f", overlap {self._overlap:,}" if self._overlap else ""
        return f"Blocks({len(self):,} of {self._size:,} tokens{overlap}, {self.remainder:,} left)"

    @property
    def remainder(self) -> int:
        """How many tokens come after the last whole block, and so are in none."""
        used = len(self) * (self._size - self._overlap) + self._overlap if len(self) else 0
        return self._stream.tokens - used

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, block: int | np.integer[Any]) -> Array:
        """A copy of one block."""
        tokens: Array = self._table.take((as_position(block, len(self), "block"),))[0]
        return tokens

    def __iter__(self) -> Iterator[Array]:
        return map(self.__getitem__, range(len(self)))

    def take(self, indices: Integers) -> Array:
        """Blocks `indices`, in an array of shape `(batch, size)`."""
        return self._table.take(indices)

    def flatten(self, indices: Integers) -> Flat:
        """Blocks `indices`, with what attention needs to keep their rows apart.

        Each block is a pack, and each segment is the part of one row that is in the block.

        >>> flat = Blocks([[1, 2, 3, 4], [5, 6]], 3).flatten([0, 1])
        >>> flat.position_ids.tolist(), flat.segment_ids.tolist(), flat.cu_seqlens.tolist()
        ([[0, 1, 2], [0, 0, 1]], [[1, 1, 1], [1, 2, 2]], [0, 3, 4, 6])
        """
        return as_flat(*self._table.flatten(indices)[:3])

    def batches(
        self, batch_size: int, *, drop_last: bool = False, seed: int | None = None, epoch: int = 0
    ) -> Iterator[Array]:
        """Every block once, as `take` gives them; with `seed`, in `LazyPermutation`'s order."""
        plan = group_lazily(len(self), batch_size, drop_last=drop_last, seed=seed, epoch=epoch)
        return map(self._table.take, plan)

    def loader(
        self,
        batch_size: int,
        *,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Tail = "split",
        num_batches: int | None = None,
        num_workers: int = 0,
        causal_labels: bool = False,
        shuffle: bool | None = None,
        drop_last: bool = False,
        transform: Transform | None = None,
    ) -> Loader[dict[str, Array]]:
        """A `Loader` of dicts of `input_ids`, `position_ids` and `segment_ids`, as `flatten` gives.

        Rows with a loss mask add `loss_mask`, and `causal_labels` adds `labels`. Integer ids come
        as int64. With `seed`, each epoch shuffles the blocks and shifts their boundaries by less
        than one block. The last block may then wrap around to the first row. The other options are
        as in `DataSet.loader`.

        >>> [batch["input_ids"].tolist() for batch in Blocks([[1, 2, 3], [4]], 2).loader(2)]
        [[[1, 2], [3, 4]]]
        """
        order = PlannedOrder(
            group_lazily,
            len(self),
            seed=seed,
            tail=tail,
            options={"batch_size": as_int(batch_size, "batch_size", 1)},
            source=_BlocksSource(self),
            row_length=self._size,
            addresses=partial(_addresses, self._size - self._overlap),
        )
        return make_loader(
            self._gather(causal_labels),
            order,
            rank=rank,
            world_size=world_size,
            num_batches=num_batches,
            num_workers=num_workers,
            shuffle=shuffle,
            drop_last=drop_last,
            transform=transform,
        )

    def _gather(self, causal_labels: bool) -> Gather:
        """What makes the batch of blocks that are named by their numbers, or by their addresses."""
        return block_gather(self._table, self._masks, None, causal_labels)


class _BlocksSource(RowSource):
    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks

    def fingerprint(self) -> str:
        blocks = self._blocks
        tokens = stream_fingerprint(blocks._rows, blocks._stream)
        return short_checksum_of([tokens, blocks._size, blocks._overlap])


def _addresses(stride: int, seed: int, epoch: int, blocks: Int64Array) -> Int64Array:
    """What a shuffled loader names `blocks` by. No two of `stride` epochs in a row share a cut."""
    return blocks * stride + (FIRST_ADDRESS + LazyPermutation(stride, seed)[epoch % stride])


def as_flat(values: Array, positions: Int64Array, segments: Array) -> Flat:
    """A batch of blocks, with the bounds of its segments."""
    if positions.size > MAX_TOKENS:
        raise ValueError(
            f"{positions.size} tokens are more than cu_seqlens can count in int32 "
            f"({MAX_TOKENS}); flatten fewer blocks at a time"
        )
    bounds = np.append(np.flatnonzero(positions == 0), positions.size).astype(np.int32)
    return Flat(values, positions, segments, bounds, int(np.diff(bounds).max(initial=0)))
