"""Writing shards, and giving the finished ones a common dtype.

Any process that sees the corpus's folder may write a shard, and may write the same one again.
"""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.store.dtypes import check_fit, dtype_holding, row_chunks, smallest_dtype
from fastbatch.store.manifest import (
    MAX_STEP_AXES,
    Manifest,
    ManifestColumn,
    Shard,
    StoredFile,
    decode_manifest,
    encode_manifest,
)
from fastbatch.store.shard_files import (
    OFFSETS,
    ArrayWriter,
    LinesWriter,
    check_content,
    check_shard,
    chunks,
    map_array,
    read_lines,
)
from fastbatch.system.files import write_whole

# The suffix of a finished shard's own manifest, by which any release sees that work is unfinished.
FINISHED = ".receipt"
# Every append maps every shard, so it joins the last ones once this many in a row are small.
_MOST_SMALL_SHARDS = 16
_SMALL_SHARD_STEPS = 1 << 16


class FinishedShard(NamedTuple):
    """A shard whose files are all written, with any JSON that its task stored in `notes`."""

    shard: Shard
    columns: tuple[ManifestColumn, ...]  # as this shard has them, maybe narrower than the corpus
    skipped: StoredFile | None  # the list of the records that its task skipped
    ranges: list[list[int]]  # the lowest and highest integer of each column that has no set dtype
    notes: Any


class Workspace(NamedTuple):
    """Where the shards of an unfinished corpus go. It pickles small, to be sent to tasks."""

    shards: Path
    scratch: Path
    dtypes: dict[str, np.dtype[Any] | None]
    holds: dict[str, str]  # as `ManifestColumn.holds`, for the columns that it names

    def finished(self, name: str) -> FinishedShard | None:
        """The shard `name`, if its manifest is whole. `forget_if_damaged` checks its files."""
        try:
            own = decode_manifest(self.manifest_path(name).read_bytes())
            (shard,) = own.shards
        except (FileNotFoundError, ValueError):
            return None
        return FinishedShard(shard, own.columns, own.skipped, **own.options)

    def forget_if_damaged(self, name: str) -> None:
        """Marks a shard as unfinished if one of its files is damaged, so it is written again."""
        part = self.finished(name)
        if part is None:
            return
        try:
            check_shard(self.shards, part.shard, part.columns)
            if part.skipped:
                read_lines(self.shards, part.skipped)
        except (FileNotFoundError, ValueError):
            self.manifest_path(name).unlink()

    def manifest_path(self, name: str) -> Path:
        return self.scratch / f"{name}{FINISHED}"


class ShardWriter(AbstractContextManager["ShardWriter"]):
    """Streams rows into a shard. Leaving the `with` block without `finish` leaves nothing."""

    def __init__(self, workspace: Workspace, name: str) -> None:
        self.rows, self._workspace, self._name = 0, workspace, name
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

        Unlike in a `CorpusWriter`, a column without a set dtype takes floats, and becomes float64.
        """
        columns = as_columns(rows, self._workspace.dtypes, self.rows, allow_floats=True)
        self.write(columns, 0, len(columns[0]))

    def write(self, columns: list[Ragged], start: int, stop: int) -> None:
        """Adds rows `start` to `stop` of what `as_columns` gave. A column has one step shape."""
        for number, dtype in enumerate(self._workspace.dtypes.values()):
            file = self._values[number]
            for _, values, offsets in row_chunks(columns[number], start, stop):
                self._offsets[number].append(offsets[1:] + file.count)
                if not len(values):
                    continue
                wanted = self._dtype_so_far(number, values) if dtype is None else dtype
                if (wanted, values.shape[1:]) != (file.dtype, file.step_shape):
                    file.recast(wanted, values.shape[1:])
                file.append(values)
        self.rows += stop - start

    def _dtype_so_far(self, number: int, values: Array) -> np.dtype[Any]:
        """The smallest dtype for what a column holds so far, and `values`."""
        if values.dtype.kind != "f":
            bounds = [*self._ranges[number], int(values.min()), int(values.max())]
            self._ranges[number] = [min(bounds), max(bounds)]
        has_floats = "f" in (values.dtype.kind, self._values[number].dtype.kind)
        return dtype_holding(list(self._workspace.dtypes)[number], self._ranges[number], has_floats)

    def finish(self, notes: Any = None, *, sync: bool = True) -> None:
        """Gives the files their names, and then writes a manifest of them. `notes` is any JSON.

        On the machine that publishes, `sync=False` leaves the wait for the disk to `Draft.publish`.
        A shard that a power cut damages before then fails its checksums, and is written again.
        """
        workspace, folder, name = self._workspace, self._workspace.shards, self._name
        values, offsets = (
            tuple(
                file.commit(folder, f"{name}-{kind}{n}", sync=sync) for n, file in enumerate(files)
            )
            for kind, files in (("values", self._values), ("offsets", self._offsets))
        )
        columns = tuple(
            ManifestColumn(column, file.dtype, file.step_shape)
            for column, file in zip(workspace.dtypes, self._values)
        )
        skipped = self.skipped.commit(folder, f"{name}-skipped")
        options = {"ranges": self._ranges, "notes": notes}
        own = Manifest(columns, (Shard(self.rows, values, offsets),), options, skipped)
        data = encode_manifest(own, indent=None)
        write_whole(workspace.manifest_path(name), data, workspace.scratch, sync=False)

    def discard(self) -> None:
        self.skipped.close()
        for file in self._values + self._offsets:
            file.close()


def as_columns(
    rows: Any,
    dtypes: Mapping[str, np.dtype[Any] | None],
    first_row: int,
    *,
    allow_floats: bool = False,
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
        if not (allow_floats and dtype is None and column.dtype.kind == "f"):
            check_fit(column, dtype, name, first_row)
    return columns


def common_columns(
    workspace: Workspace, parts: Sequence[FinishedShard], base: Manifest | None
) -> tuple[ManifestColumn, ...]:
    """The columns that hold the new `parts`, and the rows of `base`, which they are added to."""
    if base is not None and not any(part.shard.rows for part in parts):
        return base.columns  # without a record, the workspace's columns are guesses
    columns = []
    for number, (name, dtype) in enumerate(workspace.dtypes.items()):
        filled = [part.columns[number] for part in parts if part.shard.values[number].count]
        bounds = [0, *(bound for part in parts for bound in part.ranges[number])]
        floats = any(column.dtype.kind == "f" for column in filled)
        if dtype is None and base is not None:
            dtype = _dtype_for_append(workspace, base, number, bounds, floats)
        elif dtype is None:
            dtype = dtype_holding(name, bounds, floats)
        shape = filled[0].step_shape if filled else ()
        columns.append(ManifestColumn(name, dtype, shape, workspace.holds.get(name, "rows")))
    return tuple(columns)


def _dtype_for_append(
    workspace: Workspace, base: Manifest, number: int, bounds: list[int], floats: bool
) -> np.dtype[Any]:
    """The dtype for the old values and the new. Reads the old only if their dtype is too small."""
    name, old, _, _ = base.columns[number]
    if old.kind == "f":
        return dtype_holding(name, bounds, True)
    if not floats and np.iinfo(old).min <= min(bounds) and max(bounds) <= np.iinfo(old).max:
        return old
    for shard in base.shards:
        for chunk in chunks(map_array(workspace.shards, shard.values[number], old)):
            bounds = [min(*bounds, int(chunk.min())), max(*bounds, int(chunk.max()))]
    return dtype_holding(name, bounds, floats)


def join_small_tail(
    workspace: Workspace, shards: list[Shard], columns: Sequence[ManifestColumn]
) -> list[Shard]:
    """The shards, with a long run of small ones at their end written again as one."""
    start, folder = len(shards), workspace.shards
    while start and _steps(shards[start - 1]) < _SMALL_SHARD_STEPS:
        start -= 1
    tail = shards[start:]
    if len(tail) < _MOST_SMALL_SHARDS:
        return shards
    for shard in tail:  # the new checksums must not vouch for damaged rows
        check_shard(folder, shard, tuple(columns))
    all_values, all_offsets = [], []
    for n, (_, dtype, step_shape, _) in enumerate(columns):
        with (
            closing(ArrayWriter(workspace.scratch, dtype, step_shape)) as values,
            closing(ArrayWriter(workspace.scratch, OFFSETS, ())) as offsets,
        ):
            offsets.append(np.zeros(1, OFFSETS))
            for shard in tail:
                offsets.append(map_array(folder, shard.offsets[n], OFFSETS)[1:] + values.count)
                values.append(map_array(folder, shard.values[n], dtype, step_shape))
            all_values.append(values.commit(folder, f"joined-values{n}"))
            all_offsets.append(offsets.commit(folder, f"joined-offsets{n}"))
    rows = sum(shard.rows for shard in tail)
    return [*shards[:start], Shard(rows, tuple(all_values), tuple(all_offsets))]


def _steps(shard: Shard) -> int:
    return sum(stored.count for stored in shard.values + shard.offsets)


def widen(
    workspace: Workspace,
    shard: Shard,
    own: Sequence[ManifestColumn],
    wanted: Sequence[ManifestColumn],
) -> Shard:
    """The shard in the `wanted` dtypes. A column in another dtype is written to a new file."""
    folder, values = workspace.shards, list(shard.values)
    for number, (old, new) in enumerate(zip(own, wanted)):
        if (old.dtype, old.step_shape) == (new.dtype, new.step_shape):
            continue
        steps = map_array(folder, values[number], old.dtype, old.step_shape)
        check_content(folder, values[number], steps)
        with closing(ArrayWriter(workspace.scratch, new.dtype, new.step_shape)) as file:
            file.append(steps)
            label, _, _ = values[number].file.partition(".")
            values[number] = file.commit(folder, label)
    return shard._replace(values=tuple(values))
