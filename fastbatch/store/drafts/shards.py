"""Writing one shard. Any process that sees the corpus's folder may, as often as it likes."""

import re
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.store.formats import manifest
from fastbatch.store.formats.dtypes import (
    check_exact_as_float,
    check_fit,
    row_chunks,
    smallest_dtype,
)
from fastbatch.store.formats.lines import LinesWriter
from fastbatch.store.formats.manifest import MAX_STEP_AXES, Column, Manifest, Shard, StoredFile
from fastbatch.store.formats.npy import OFFSETS, ArrayWriter, check_content, map_array, map_stored
from fastbatch.system.files import write_whole

_SHARD_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
# The suffix of a finished shard's own manifest. Every release looks for it, so it cannot change.
FINISHED = ".receipt"


class FinishedShard(NamedTuple):
    """A shard whose files are all written, with what its task wants to remember in `notes`."""

    shard: Shard
    columns: tuple[Column, ...]  # as this shard has them, which may be narrower than the corpus
    skipped: StoredFile | None  # what its task said of each record that it left out
    ranges: list[list[int]]  # the least and most integer of each column whose dtype is still open
    notes: Any


class Workspace(NamedTuple):
    """Where the shards of an unfinished corpus go. It pickles small, to be sent to tasks."""

    shards: Path
    scratch: Path
    dtypes: dict[str, np.dtype[Any] | None]
    holds: dict[str, str]  # as `Column.holds`, for the columns that it names

    def finished(self, name: str) -> FinishedShard | None:
        """The shard `name`, if its manifest is whole. `forget_if_damaged` checks its files."""
        try:
            own = manifest.decode_manifest(self.manifest_path(name).read_bytes())
            (shard,) = own.shards
        except (FileNotFoundError, ValueError):
            return None
        return FinishedShard(shard, own.columns, own.skipped, **own.options)

    def forget_if_damaged(self, name: str) -> None:
        """Reads every file of a finished shard, and has it made again unless all are right."""
        part, folder = self.finished(name), self.shards
        if part is None:
            return
        try:
            for column, values, offsets in zip(part.columns, part.shard.values, part.shard.offsets):
                steps = map_array(folder, values, column.dtype, column.step_shape)
                check_content(folder, values, steps)
                check_content(folder, offsets, map_array(folder, offsets, OFFSETS))
            if part.skipped:
                data, _ = map_stored(folder, part.skipped)
                check_content(folder, part.skipped, data)
        except (FileNotFoundError, ValueError):
            self.manifest_path(name).unlink()

    def manifest_path(self, name: str) -> Path:
        if not _SHARD_NAME.fullmatch(name):
            raise ValueError(f"a shard's name is up to 64 letters, digits, - and _, not {name!r}")
        return self.scratch / f"{name}{FINISHED}"


class ShardWriter(AbstractContextManager["ShardWriter"]):
    """Streams rows into a shard. Leaving the `with` block without `finish` leaves nothing."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.rows, self._workspace, self._name = 0, workspace, name
        self._manifest_path = workspace.manifest_path(name)
        self._ranges = [[0, 0] for _ in workspace.dtypes]
        self.skipped = LinesWriter(workspace.scratch)
        self._values: list[ArrayWriter] = []
        self._offsets: list[ArrayWriter] = []
        try:
            for dtype in workspace.dtypes.values():
                first = smallest_dtype(0, 0) if dtype is None else dtype
                self._values.append(ArrayWriter(workspace.scratch, first, ()))
                self._offsets.append(ArrayWriter(workspace.scratch, OFFSETS, ()))
                self._offsets[-1].append(np.zeros(1, OFFSETS))
        except BaseException:
            self.discard()
            raise

    def __exit__(self, *_: object) -> None:
        self.discard()

    def append(self, rows: Any) -> None:
        """Adds rows: a dict of them by column, or for a single column the rows themselves.

        Unlike in a `CorpusWriter`, a column with an open dtype takes floats, and becomes float64.
        """
        columns = as_columns(rows, self._workspace.dtypes, self.rows, open_to_floats=True)
        self.write(columns, 0, len(columns[0]))

    def write(self, columns: list[Ragged], start: int, stop: int) -> None:
        """Adds rows `start` to `stop` of what `as_columns` gave."""
        for number, (name, dtype) in enumerate(self._workspace.dtypes.items()):
            file = self._values[number]
            for _, values, offsets in row_chunks(columns[number], start, stop):
                self._offsets[number].append(offsets[1:] + file.count)
                if not len(values):
                    continue
                if file.count:
                    check_step_shape(name, file.step_shape, values.shape[1:])
                wanted = self._open_dtype(number, values) if dtype is None else dtype
                if (wanted, values.shape[1:]) != (file.dtype, file.step_shape):
                    file.recast(wanted, values.shape[1:])
                file.append(values)
        self.rows += stop - start

    def _open_dtype(self, number: int, values: Array) -> np.dtype[Any]:
        """The smallest dtype for what a column holds so far, and `values`."""
        if values.dtype.kind != "f":
            bounds = [*self._ranges[number], int(values.min()), int(values.max())]
            self._ranges[number] = [min(bounds), max(bounds)]
        if "f" not in (values.dtype.kind, self._values[number].dtype.kind):
            return smallest_dtype(*self._ranges[number])
        check_exact_as_float(list(self._workspace.dtypes)[number], self._ranges[number])
        return np.dtype(np.float64)

    def finish(self, notes: Any = None, *, sync: bool = True) -> None:
        """Gives the files their names, and then writes a manifest of them. `notes` is any JSON.

        Only on the machine that publishes may `sync` be left to `Draft.publish`. A shard that a
        power cut spoils before then fails its checksums, and is made again.
        """
        workspace, folder, name = self._workspace, self._workspace.shards, self._name
        values, offsets = (
            tuple(
                file.commit(folder, f"{name}-{kind}{n}", sync=sync) for n, file in enumerate(files)
            )
            for kind, files in (("values", self._values), ("offsets", self._offsets))
        )
        columns = tuple(
            Column(column, file.dtype, file.step_shape)
            for column, file in zip(workspace.dtypes, self._values)
        )
        skipped = self.skipped.commit(folder, f"{name}-skipped")
        options = {"ranges": self._ranges, "notes": notes}
        own = Manifest(columns, (Shard(self.rows, values, offsets),), options, skipped)
        data = manifest.encode_manifest(own, indent=None)
        write_whole(self._manifest_path, data, workspace.scratch, sync=False)

    def discard(self) -> None:
        self.skipped.discard()
        for file in self._values + self._offsets:
            file.discard()


def as_columns(
    rows: Any,
    dtypes: Mapping[str, np.dtype[Any] | None],
    first_row: int,
    *,
    open_to_floats: bool = False,
) -> list[Ragged]:
    """One `Ragged` for each column, all of one size and all fitting their dtypes."""
    if not isinstance(rows, Mapping):
        if len(dtypes) > 1:
            raise TypeError(
                f"rows must be a dict with the keys {list(dtypes)}, not {type(rows).__name__}"
            )
        rows = dict.fromkeys(dtypes, rows)
    if set(rows) != set(dtypes):
        raise ValueError(f"rows must have the keys {list(dtypes)}, not {list(rows)}")
    columns = [Ragged.from_rows(rows[name]) for name in dtypes]
    if len(set(map(len, columns))) > 1:
        counts = dict(zip(dtypes, map(len, columns)))
        raise ValueError(f"every column must get the same number of rows, not {counts}")
    for (name, dtype), column in zip(dtypes.items(), columns):
        if len(column.step_shape) > MAX_STEP_AXES or 0 in column.step_shape:
            raise ValueError(
                f'column "{name}" has steps of shape {column.step_shape}, but a corpus holds '
                f"at most {MAX_STEP_AXES} feature axes, none of them empty"
            )
        if not (open_to_floats and dtype is None and column.dtype.kind == "f"):
            check_fit(column, dtype, name, first_row)
    return columns


def check_step_shape(column: str, before: tuple[int, ...], now: tuple[int, ...]) -> None:
    if before != now:
        raise ValueError(
            f'column "{column}" has steps of shape {before}, but these rows have shape {now}'
        )
