"""`blend`: one stream of draws from several data sets."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence

import numpy as np

from fastbatch._core import blend_draws
from fastbatch.arrays.arguments import as_int, as_int64, seed_key
from fastbatch.arrays.types import Array, Int64Array, Integers

# Draws are timed in floating point, which must still tell neighbouring draws well apart.
MAX_DRAWS = 1 << 36
# A smaller share never comes due either, and its period could be too large for a float.
_LEAST_SHARE = 1e-200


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
    # Sources are few, and on so few numbers lists are quicker than arrays.
    counts = as_int64(sizes, "sizes").tolist()
    shares = as_weights(weights, len(counts), "sizes")
    n, key = as_int(n, "n", 0, MAX_DRAWS), seed_key(seed, epoch)
    start = as_int(start, "start", 0, MAX_DRAWS - n)
    if counts and (least := min(counts)) < 0:
        as_int(least, f"sizes[{counts.index(least)}]")
    if not n:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    used = [source for source, share in enumerate(shares) if share]
    if not used:
        raise ValueError(f"cannot make {n} draws: no source has a weight above 0")
    if len(used) < len(shares):
        counts, shares = [counts[s] for s in used], [shares[s] for s in used]
    if 0 in counts:
        raise ValueError(f"source {used[counts.index(0)]} has no rows; give it a weight of 0")
    return blend_draws(used, counts, periods_of(shares), start, n, key)


def periods_of(weights: Sequence[float]) -> list[float]:
    """How many draws lie between two of each source, on average, for positive weights."""
    most = max(weights)
    shares = [weight / most for weight in weights]
    # fsum is exact, so the same on every machine.
    total = math.fsum(shares)
    return [total / (share if share > _LEAST_SHARE else _LEAST_SHARE) for share in shares]


def as_weight(weight: object, source: object) -> float:
    """The entry `weights[source]`, checked."""
    if isinstance(weight, bool) or not isinstance(weight, (float, int, numbers.Real)):
        raise TypeError(f"weights[{source!r}] must be a number, not {type(weight).__name__}")
    try:
        share = float(weight)
    except OverflowError:
        share = math.inf
    if not 0 <= share < math.inf:
        raise ValueError(f"weights[{source!r}] must be finite and at least 0, not {share}")
    return share


def as_weights(weights: object, count: int, sources: str) -> list[float]:
    """A checked weight for each of the `count` entries of the argument `sources`."""
    if hasattr(weights, "__array__"):
        weights = np.asanyarray(weights).tolist()
    if not isinstance(weights, Sequence) or isinstance(weights, (str, bytes)):
        raise TypeError(f"weights must be a sequence of numbers, not {type(weights).__name__}")
    if len(weights) != count:
        raise ValueError(
            f"{sources} and weights must have one entry for each source, "
            f"not {count} and {len(weights)}"
        )
    return list(map(as_weight, weights, range(len(weights))))
