"""Reading a corpus in fastbatch's own format."""

from functools import cached_property, partial
from pathlib import Path
from typing import Any

from fastbatch._core import RowTable
from fastbatch.store.manifest import MANIFEST, SHARDS, UNFINISHED, read_manifest
from fastbatch.store.shard_files import OFFSETS, check_shard, link_error, map_array, read_lines
from fastbatch.store.sidecars import History, read_history, sidecar_name
from fastbatch.store.vocabulary import (
    Vocabulary,
    read_vocabulary,
    verify_vocabulary,
    vocabulary_from_history,
)


class CorpusFolder:
    """The manifest in `path`, and a table of rows over the memory maps of each column."""

    format = "fastbatch"
    documents = None
    url: str | None = None  # where it was fetched from, without secrets

    def __init__(self, path: Path, follow_links: bool) -> None:
        self.path, self._shards = path, path / SHARDS
        self.follow_links = follow_links
        self._map = partial(map_array, self._shards, follow_links=follow_links)
        if not (path / MANIFEST).exists():
            unfinished = (path / UNFINISHED).exists()
            why = "it is unfinished; run its job again" if unfinished else f"it has no {MANIFEST}"
            raise FileNotFoundError(f"{path} is not a corpus: {why}")
        if self._shards.is_symlink() and not follow_links:
            raise link_error(self._shards)
        self.manifest = read_manifest(path)
        while True:
            try:
                self.tables = self._map_columns()
                break
            except FileNotFoundError:
                # A writer may have replaced the corpus since we read its manifest.
                stale, self.manifest = self.manifest, read_manifest(path)
                if self.manifest.checksum == stale.checksum:
                    raise
        self.fingerprint, self.options = self.manifest.checksum, self.manifest.options
        self.shard_count, self.left_out = len(self.manifest.shards), self.manifest.left_out
        self.holds = {column.name: column.holds for column in self.manifest.columns}

    def history(self) -> History | None:
        return read_history(self.sidecar_path("history"))

    @cached_property
    def vocabulary(self) -> Vocabulary | None:
        """What the ids mean, if that is known."""
        if stored := read_vocabulary(self.sidecar_path("vocabulary")):
            return stored
        history = self.history()
        return vocabulary_from_history(history, self.options) if history else None

    def sidecar_path(self, kind: str) -> Path:
        return self._shards / sidecar_name(kind, self.manifest)

    def skipped(self) -> list[dict[str, Any]]:
        stored = self.manifest.skipped
        if stored is None:
            return []
        records = read_lines(self._shards, stored, follow_links=self.follow_links)
        if not all(isinstance(record, dict) for record in records):
            raise ValueError(f"{self._shards / stored.file} is damaged: a line is not a record")
        return records

    def verify(self) -> None:
        for shard in self.manifest.shards:
            check_shard(self._shards, shard, self.manifest.columns, follow_links=self.follow_links)
        self.skipped()
        self.history()
        verify_vocabulary(self.sidecar_path("vocabulary"))

    def _map_columns(self) -> dict[str, RowTable]:
        shards, tables = self.manifest.shards, {}
        for number, column in enumerate(self.manifest.columns):
            name, dtype, step_shape, _ = column
            values = [self._map(shard.values[number], dtype, step_shape) for shard in shards]
            offsets = [self._map(shard.offsets[number], OFFSETS) for shard in shards]
            if column.holds_arrays:  # the kernels read an array as a row along its first axis
                tables[name] = RowTable(values, None, dtype, step_shape[1:])
            else:
                tables[name] = RowTable(values, offsets, dtype, step_shape)
        return tables
