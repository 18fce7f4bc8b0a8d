"""What the user gave as `inputs`, turned into a list of sources in a fixed order."""

from fastbatch.preparing.readers.finding.inputs import find_sources

__all__ = ["find_sources"]
