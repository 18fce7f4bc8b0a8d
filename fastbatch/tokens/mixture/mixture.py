"""`Mixture`: several corpora as one endless sequence of blocks, weighted in tokens."""

from __future__ import annotations

from typing import Any

from fastbatch._core import Gather
from fastbatch.arrays.arguments import as_flag, as_int
from fastbatch.arrays.flattening import MAX_TOKENS
from fastbatch.arrays.order import as_seed_part
from fastbatch.arrays.types import Array
from fastbatch.loading import Loader, make_loader
from fastbatch.loading.transforms import Transform
from fastbatch.store import check_vocabularies
from fastbatch.tokens.mixture.order import MixedOrder, as_epoch_length
from fastbatch.tokens.mixture.sources import Sources, open_sources
from fastbatch.tokens.sources import block_gather


class Mixture:
    """An endless sequence of blocks of `size` tokens, each cut from the documents of one source.

    At every point, each source is less than one block away from its share of the `weights`. A
    source gives all its blocks, shuffled, before it repeats any, and each pass over it moves the
    block boundaries. Its documents stay in their stored order and are not indexed.

    Args:
        sources: A dict by name, or a list. Each is rows of token ids, a `DataSet` or its view, a
            `Corpus`, or the path of a corpus or of Megatron's files. The sources in a list are
            named "0", "1" and so on.
        weights: Each source's share of the tokens, on any scale, as a dict or a list like
            `sources`. 0 pauses a source.
        size: The tokens in a block.
        overlap: How many tokens at the end of a block are repeated in the next, as for `Blocks`.
        seed: The same on every rank. None means no shuffling.
        check_tokenizers: False mixes corpora even if their vocabularies differ.

    >>> sources = {"a": [[1, 2, 3], [4, 5, 6]], "b": [[7, 8]]}
    >>> batch = next(iter(Mixture(sources, {"a": 2, "b": 1}, 2, seed=None).loader(3)))
    >>> batch["input_ids"].tolist(), batch["position_ids"].tolist(), batch["source"].tolist()
    ([[1, 2], [7, 8], [3, 4]], [[0, 1], [0, 1], [0, 0]], [0, 1, 0])
    """

    def __init__(
        self,
        sources: Any,
        weights: Any,
        size: int,
        *,
        overlap: int = 0,
        seed: int | None = 0,
        check_tokenizers: bool = True,
    ) -> None:
        self._size = size = as_int(size, "size", 1, MAX_TOKENS)
        overlap = as_int(overlap, "overlap", 0, size - 1)
        self._seed = None if seed is None else as_seed_part(seed, "seed")
        opened = open_sources(sources, weights)
        if as_flag(check_tokenizers, "check_tokenizers"):
            check_vocabularies({f"sources[{s.name!r}]": s.tokens.rows for s in opened})
        self._sources = Sources(opened, size, overlap)

    def __repr__(self) -> str:
        parts = (
            f"{name!r} {100 * share:.3g}% ({count:,} blocks)"
            for (name, share), count in zip(self.weights.items(), self.blocks.values())
        )
        overlap = f", overlap {self._sources.overlap:,}" if self._sources.overlap else ""
        return f"Mixture(blocks of {self._size:,} tokens{overlap}: {', '.join(parts)})"

    @property
    def names(self) -> list[str]:
        """The sources' names. A batch's `source` holds positions in this list."""
        return [source.name for source in self._sources.each]

    @property
    def weights(self) -> dict[str, float]:
        """Each source's share of the tokens, by name. They sum to 1."""
        largest = max(source.weight for source in self._sources.each)
        shares = [source.weight / largest for source in self._sources.each]
        total = sum(shares)
        return {name: share / total for name, share in zip(self.names, shares)}

    @property
    def blocks(self) -> dict[str, int]:
        """How many blocks each source gives in one pass over it, by name."""
        return dict(zip(self.names, self._sources.table.counts))

    def loader(
        self,
        batch_size: int,
        *,
        steps: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        num_batches: int | None = None,
        num_workers: int = 0,
        causal_labels: bool = False,
        transform: Transform | None = None,
    ) -> Loader[dict[str, Array]]:
        """A `Loader` of dicts of `input_ids`, `position_ids`, `segment_ids` and `source`.

        The first three have the shape `(batch_size, size)`. A new segment starts at each document
        and each block. A step takes the next `world_size * batch_size` blocks. The state counts the
        blocks taken from each source. So you can resume with a different number of ranks, batch
        size, weights or sources, and no block is repeated.

        Args:
            steps: The number of steps in an epoch, including those taken before resuming. The next
                epoch continues with the next blocks. Without it, the loader is endless and has no
                `len`.
            rank, world_size: As for a `BatchSampler`.
            num_batches: Another name for `steps`, as in other loaders.
            num_workers: Threads that fetch ahead, for files that are slow to read.
            causal_labels: Adds `labels`. If a source has a loss mask, the labels respect it, and
                the batch also has `loss_mask`.
            transform: As in `DataSet.loader`.
        """
        return make_loader(
            self._gather(causal_labels),
            MixedOrder(self._sources, self._seed, batch_size),
            rank=rank,
            world_size=world_size,
            num_batches=as_epoch_length(steps, num_batches),
            num_workers=num_workers,
            transform=transform,
        )

    def _gather(self, causal_labels: bool) -> Gather:
        """What makes the batch of the blocks that the sampler has named."""
        sources = self._sources
        tokens = [source.tokens for source in sources.each]
        return block_gather(sources.table, sources.masks, tokens, causal_labels)
