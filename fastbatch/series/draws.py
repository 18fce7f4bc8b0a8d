"""Windows drawn by weight: a lazy order, which a sampler shards and resumes like any other."""

from __future__ import annotations

from typing import Any

import numpy as np

from fastbatch._core import draw_windows, offsets_from_lengths
from fastbatch.arrays.arguments import as_int, check_choice, seed_key
from fastbatch.arrays.plan.lazy import LazyPlan
from fastbatch.arrays.ragged.conversion import as_array
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.series.layout import Layout
from fastbatch.series.series import name_series

# More draws than any epoch takes.
_ENDLESS = 2**62
# The runs' shares are whole numbers with this sum, which a float64 holds exactly.
_ALL_SHARES = 2**53


def run_weights(layout: Layout, weights: Any) -> Array:
    """The weight of each run of windows, where a series' weight is spread evenly over its own."""
    count, series, counts = len(layout.start), layout.firsts.series, layout.counts
    if isinstance(weights, str):
        check_choice(weights, "weights", ("series",))
        weights = np.ones(count)
    elif hasattr(weights, "keys") and layout.source.names is not None:
        weights = _by_name(weights, layout.source.names)
    weights = as_array(weights, "weights")
    if weights.dtype.kind not in "biuf" or weights.shape != (count,):
        raise ValueError(
            f'weights must be "series", or one number for each of the {count} series, not '
            f"{weights.dtype} of shape {weights.shape}"
        )
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(
            "weights must be finite and not negative, but "
            f"{name_series(layout.source.names, bad[:1])} has {weights[bad[0]]}"
        )
    own = weights[series].astype(np.float64)
    if not own.any():
        raise ValueError("weights must be above 0 for some series that has windows")
    shares: Array = own / own.max() * (counts / np.bincount(series, counts)[series])
    return shares


def _by_name(weights: Any, names: list[Any]) -> list[Any]:
    """A dict or a pandas Series in the order of `names`, since its own order may be any."""
    named = dict(weights.items())
    if lacking := [number for number, name in enumerate(names) if name not in named]:
        raise ValueError(
            f"weights has no entry for {name_series(names, lacking)}; give one for each name, or "
            "a list in the order of the names"
        )
    return [named[name] for name in names]


def draw_by_weight(
    count: int,
    batch_size: int,
    *,
    weights: Array,
    counts: Int64Array,
    is_endless: bool,
    seed: int | None,
    epoch: int,
) -> LazyPlan:
    """The planner of full batches of draws from runs of `counts` windows with these `weights`.

    An endless plan is for a sampler with `num_batches`. Any other has about `count` draws.
    """
    batch_size = as_int(batch_size, "batch_size", 1, _ENDLESS)
    size = _ENDLESS if is_endless else -(-count // batch_size) * batch_size
    draws = _Draws(weights, counts, size, seed_key(seed or 0, epoch))
    return LazyPlan(draws, batch_size, drop_last=True)


class _Draws:
    def __init__(self, weights: Array, counts: Int64Array, size: int, key: Any) -> None:
        sums = np.concatenate([[0], np.cumsum(weights)])
        self._shares = (sums / sums[-1] * _ALL_SHARES).astype(np.int64)
        self._first_window, self._size, self._key = offsets_from_lengths(counts), size, key

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, positions: slice, /) -> Int64Array:
        wanted = range(self._size)[positions]
        return draw_windows(self._shares, self._first_window, self._key, wanted.start, len(wanted))
