"""Sliding windows over series."""

from fastbatch.series.windows import Windows, window_starts

__all__ = ["Windows", "window_starts"]
