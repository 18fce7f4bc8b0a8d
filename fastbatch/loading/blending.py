"""`blend`: one stream of draws from several data sets."""

from __future__ import annotations

from collections.abc import Sequence

from fastbatch._core import as_weights, blend_draws
from fastbatch.arrays.arguments import as_int, as_int64, seed_key
from fastbatch.arrays.types import Array, Int64Array, Integers

# Draws are timed in floating point, which must still tell neighbouring draws well apart.
MAX_DRAWS = 1 << 36


def blend(
    sizes: Integers,
    weights: Sequence[float] | Array,
    n: int,
    *,
    seed: int | None = None,
    epoch: int = 0,
    start: int = 0,
) -> tuple[Int64Array, Int64Array]:
    """The `(source, row)` arrays of `n` draws from data sets of `sizes` rows.

    At every point, each source is less than one draw away from its share of the `weights`. A source
    gives all its rows before it repeats any. They come in order, or with a seed in a new random
    order on each pass. The sequence of sources depends on the weights alone, so batch the draws
    before sharding them, or a rank may see only one source.

    With `start`, the draws begin at that position. Seeking there replays at most the draws between
    two consecutive draws of the rarest source.

    >>> sources, rows = blend([100, 2], [1, 1], 6)
    >>> sources.tolist(), rows.tolist()
    ([0, 1, 0, 1, 0, 1], [0, 0, 1, 1, 2, 0])
    """
    sizes = as_int64(sizes, "sizes")
    shares = as_weights(weights, len(sizes), "sizes")
    n, key = as_int(n, "n", 0, MAX_DRAWS), seed_key(seed, epoch)
    return blend_draws(sizes, shares, as_int(start, "start", 0, MAX_DRAWS - n), n, key)
