"""Files, folders and globs on this machine."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from fastbatch.preparing.readers.finding.folders import Listing, is_hidden, parts
from fastbatch.preparing.readers.sources import Source, place_of


class LocalListing(Listing):
    def __init__(self, entry: str, out: Path) -> None:
        super().__init__(entry)
        matches = [entry] if os.path.lexists(entry) else glob.glob(entry, recursive=True)
        if not matches:
            raise FileNotFoundError(f"no file or folder matches {entry}")
        output = os.path.realpath(out)
        seen = {output}
        for match in sorted(matches, key=parts):
            if os.path.commonpath([os.path.realpath(match), output]) == output:
                if match == entry:
                    raise ValueError(
                        f"the input {entry} is inside out; choose another output folder"
                    )
            elif os.path.isdir(match):
                self.walked.update(_walk(match, seen))
            else:
                self.matched.add(match)

    def place(self, path: str) -> str:
        return place_of(path)

    def source(self, path: str) -> Source:
        # `abspath` would shorten "link/.." as text, which leads to another folder.
        return Source(
            self.place(path) if os.pardir in parts(path) else os.path.abspath(path)
        ).stat()

    def read(self, path: str) -> bytes | None:
        return Path(path).read_bytes() if os.path.isfile(path) else None


def _walk(folder: str, seen: set[str]) -> Iterator[str]:
    """The files under `folder`, but not hidden ones. Links are followed, to each folder once."""
    real = os.path.realpath(folder)
    if real in seen:
        return
    seen.add(real)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if is_hidden(entry.name):
            continue
        if entry.is_dir():
            yield from _walk(entry.path, seen)
        else:
            yield entry.path
