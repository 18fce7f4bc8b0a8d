"""The `.jsonl` files among a corpus's shards, which list the records that were skipped."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fastbatch.store.formats.manifest import StoredFile
from fastbatch.store.formats.npy import stored_name
from fastbatch.system.files import NewFile


class LinesWriter:
    """JSON values, one a line, in a temporary file in `scratch` that the first of them creates."""

    def __init__(self, scratch: Path) -> None:
        self._scratch, self._hash, self.count = scratch, hashlib.sha256(), 0
        self._file: NewFile | None = None

    def append(self, value: Any) -> None:
        line = json.dumps(value).encode() + b"\n"
        self._file = self._file or NewFile(self._scratch)
        self._hash.update(line)
        self._file.write(line)
        self.count += 1

    def commit(self, folder: Path, label: str) -> StoredFile | None:
        if self._file is None:
            return None
        name = stored_name(label, self._hash.digest(), "jsonl")
        self._file.commit(folder / name)
        return StoredFile(name, self.count, self._hash.hexdigest())

    def discard(self) -> None:
        if self._file is not None:
            self._file.discard()


def read_lines(folder: Path, stored: StoredFile | None) -> Iterator[Any]:
    """The values in a file whose checksum the caller trusts."""
    if stored is not None:
        with (folder / stored.file).open("rb") as lines:
            yield from map(json.loads, lines)
