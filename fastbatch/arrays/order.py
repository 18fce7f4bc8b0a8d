"""Orders of rows: random, sorted by length, or random without being stored."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, overload

import numpy as np

from fastbatch._core import Lazy, shuffled_range, sorted_order
from fastbatch.arrays.arguments import as_flag, as_int, as_int64, as_integers, as_position, seed_key
from fastbatch.arrays.types import Int64Array, Integers

# An int64 array of more rows than this cannot exist.
MAX_ROWS = (1 << 60) - 1
_ITERATION_CHUNK = 4096
_LARGEST_SEED = (1 << 64) - 1


def as_seed_part(value: object, name: str) -> int:
    """A seed or an epoch, as an `int`."""
    return as_int(value, name, 0, _LARGEST_SEED)


def epoch_after(epoch: int) -> int:
    """The next epoch. Epochs only choose orders, so the last is followed by the first."""
    return (epoch + 1) & _LARGEST_SEED


def permutation(n: int, seed: int | None, epoch: int = 0) -> Int64Array:
    """`0..n-1` in a uniformly random order, or in order if `seed` is None.

    The order is a function of `(n, seed, epoch)` alone: the same in every release, on every
    platform and for any number of threads. The generator is wyrand, keyed by SplitMix64 from the
    seed and the epoch. It shares no state with NumPy or `random`, and is not for cryptography.

    >>> sorted(permutation(5, seed=0).tolist())
    [0, 1, 2, 3, 4]
    """
    n, key = as_int(n, "n", 0, MAX_ROWS), seed_key(seed, epoch)
    return np.arange(n, dtype=np.int64) if key is None else shuffled_range(n, key)


def argsort(
    lengths: Integers, *, descending: bool = False, seed: int | None = None, epoch: int = 0
) -> Int64Array:
    """The row numbers, sorted by length in linear time.

    The sort is stable. With a seed, rows of equal length are shuffled instead, by the same
    generator as in `permutation`.

    >>> argsort([5, 2, 5, 1]).tolist(), argsort([5, 2, 5, 1], descending=True).tolist()
    ([3, 1, 0, 2], [0, 2, 1, 3])
    """
    if descending is not False:
        descending = as_flag(descending, "descending")
    return sorted_order(as_integers(lengths, "lengths"), descending, seed_key(seed, epoch))


class LazyPermutation:
    """A random order of `0..n-1` in constant memory, for `n` up to 2**63 - 1.

    Any position is computed directly, by an eight-round Feistel network whose keys SplitMix64 makes
    from the seed and the epoch. The order is a function of `(n, seed, epoch)` alone. It equals the
    order of `permutation` for `n` up to 1,024, and differs above that.

    >>> order = LazyPermutation(10**15, seed=0)
    >>> order.take([0, -1]).tolist() == [order[0], order[10**15 - 1]]
    True
    """

    __slots__ = ("_epoch", "_lazy", "_n", "_seed")

    def __init__(self, n: int, seed: int | None, epoch: int = 0) -> None:
        self._n, self._seed, self._epoch = as_int(n, "n"), seed, epoch
        self._lazy = Lazy(self._n, seed_key(seed, epoch))

    def __len__(self) -> int:
        return self._n

    @overload
    def __getitem__(self, position: int | np.integer[Any]) -> int: ...
    @overload
    def __getitem__(self, position: slice) -> Int64Array: ...
    def __getitem__(self, position: int | np.integer[Any] | slice) -> int | Int64Array:
        """The value at one position, or an array of those in a slice."""
        if isinstance(position, slice):
            start, stop, step = position.indices(self._n)
            if step == 1:
                return self._lazy.between(start, stop)
            return self.take(range(start, stop, step))
        start = as_position(position, len(self), "position")
        return int(self._lazy.between(start, start + 1)[0])

    def __iter__(self) -> Iterator[int]:
        starts = range(0, len(self), _ITERATION_CHUNK)
        return itertools.chain.from_iterable(
            self[start : start + _ITERATION_CHUNK].tolist() for start in starts
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyPermutation, (self._n, self._seed, self._epoch)

    def __repr__(self) -> str:
        return f"LazyPermutation({self._n}, seed={self._seed}, epoch={self._epoch})"

    def take(self, positions: Integers | range) -> Int64Array:
        """The values at `positions`, which count from the end if negative."""
        return self._lazy.take(as_int64(positions, "positions"))
