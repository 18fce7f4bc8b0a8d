"""What a sampler needs of windows: a fingerprint, and a lazy order that draws them by weight."""

from __future__ import annotations

import zlib
from typing import Any

import numpy as np

from fastbatch._core import draw_windows, fingerprint, offsets_from_lengths
from fastbatch.arrays.arguments import as_int, check_choice, seed_key
from fastbatch.arrays.plan.lazy import LazyPlan
from fastbatch.arrays.ragged.conversion import as_array
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading import RowSource
from fastbatch.series.arguments import name_series
from fastbatch.series.index import WindowIndex
from fastbatch.series.runs import values_at
from fastbatch.system.stamped import short_checksum_of

# At most this many evenly spread series are read. Stored states depend on it.
_SAMPLED_SERIES = 4096
# More draws than any epoch takes.
_ENDLESS = 2**62
# The runs' shares are whole numbers with this sum, which a float64 holds exactly.
_ALL_SHARES = 2**53


class WindowsSource(RowSource):
    """Lets a loader's state recognise a set of windows."""

    def __init__(self, index: WindowIndex) -> None:
        self._index = index

    def fingerprint(self) -> str:
        """Of where each window lies, and of the first, middle and last step of some series."""
        index, geometry = self._index, self._index.geometry
        rows = index.data.parts["x"].rows
        lengths = rows.lengths
        series = np.flatnonzero(lengths)
        series = series[:: len(series) // _SAMPLED_SERIES + 1]
        steps = (lengths[series, None] - 1) * np.arange(3) // 2
        values = values_at(rows, series.repeat(3), steps.ravel())
        if np.can_cast(values.dtype, np.float64):  # so that the dtype does not count
            values = values.astype(np.float64)
        places = lengths, index.runs.series, index.runs.start, index.counts
        shape = geometry.size, geometry.stride, geometry.dilation, index.span
        keys = [fingerprint(np.ascontiguousarray(numbers)) for numbers in places]
        return short_checksum_of([shape, keys, zlib.crc32(values.tobytes())])


def run_weights(index: WindowIndex, weights: Any) -> Array:
    """The weight of each run of windows, where a series' weight is spread evenly over its own."""
    count, series, counts = len(index.start), index.runs.series, index.counts
    if isinstance(weights, str):
        check_choice(weights, "weights", ("series",))
        weights = np.ones(count)
    elif hasattr(weights, "keys") and index.data.names is not None:
        weights = _by_name(weights, index.data.names)
    weights = as_array(weights, "weights")
    if weights.dtype.kind not in "biuf" or weights.shape != (count,):
        raise ValueError(
            f'weights must be "series", or one number for each of the {count} series, not '
            f"{weights.dtype} of shape {weights.shape}"
        )
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(
            "weights must be finite and not negative, but "
            f"{name_series(index.data.names, bad[:1])} has {weights[bad[0]]}"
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
