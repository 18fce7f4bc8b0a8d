"""How a loader's state recognises a set of windows."""

from __future__ import annotations

import zlib

import numpy as np

from fastbatch._core import fingerprint
from fastbatch.loading import Source
from fastbatch.series.layout import Layout
from fastbatch.series.runs import values_at
from fastbatch.system.stamped import short_checksum_of

# At most this many evenly spread series are read. Stored states depend on it.
_SAMPLED_SERIES = 4096


class WindowsSource(Source):
    def __init__(self, layout: Layout) -> None:
        self._layout = layout

    def fingerprint(self) -> str:
        """Of where each window lies, and of the first, middle and last step of some series."""
        layout, geometry = self._layout, self._layout.geometry
        rows = layout.source.parts["x"].rows
        lengths = rows.lengths
        series = np.flatnonzero(lengths)
        series = series[:: len(series) // _SAMPLED_SERIES + 1]
        steps = (lengths[series, None] - 1) * np.arange(3) // 2
        values = values_at(rows, series.repeat(3), steps.ravel())
        if np.can_cast(values.dtype, np.float64):  # so that the dtype does not count
            values = values.astype(np.float64)
        places = lengths, layout.firsts.series, layout.firsts.start, layout.counts
        shape = geometry.size, geometry.stride, geometry.dilation, layout.span
        keys = [fingerprint(np.ascontiguousarray(numbers)) for numbers in places]
        return short_checksum_of([shape, keys, zlib.crc32(values.tobytes())])
