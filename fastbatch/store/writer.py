"""`CorpusWriter`: rows in, a corpus out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from fastbatch.arrays.arguments import as_int
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import DTypeLike
from fastbatch.store.draft import Draft
from fastbatch.store.manifest import DEFAULT_COLUMN, ManifestColumn
from fastbatch.store.shard_files import OFFSETS
from fastbatch.store.shards import ShardWriter, as_columns
from fastbatch.system.files import PathLike


class CorpusWriter:
    """Streams rows into a corpus, which appears when the `with` block ends without an error.

    `dtype` is a boolean, integer or float dtype, or None for the smallest integer dtype that holds
    the rows. For several columns it is a dict of dtypes by column name; a single column is called
    "tokens". An existing corpus raises `FileExistsError`, unless `overwrite` is set. It then stays
    intact until the new corpus is complete. A shard ends with the row that brings it to
    `shard_bytes`.

    >>> import tempfile
    >>> from fastbatch import Corpus
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     with CorpusWriter(folder, "uint16") as writer:
    ...         writer.append([[1, 2, 3], [4]])
    ...     Corpus.open(folder).rows.tolist()
    [[1, 2, 3], [4]]
    """

    def __init__(
        self,
        path: PathLike,
        dtype: DTypeLike | Mapping[str, DTypeLike | None] | None,
        *,
        overwrite: bool = False,
        shard_bytes: int = 1 << 30,
    ) -> None:
        self._shard_bytes = as_int(shard_bytes, "shard_bytes", 1, 1 << 60)
        dtypes = dtype if isinstance(dtype, Mapping) else {DEFAULT_COLUMN: dtype}
        self._draft = Draft(path, dtypes, overwrite=overwrite)
        self._names: list[str] = []
        self._shard: ShardWriter | None = None
        self._room = 0  # the bytes that the current shard still takes
        self._rows = 0
        self._step_shapes: dict[str, tuple[int, ...]] = {}
        self._state = "open"

    def __enter__(self) -> CorpusWriter:
        self._check_open()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            self._stop("abandoned after an error")

    def __repr__(self) -> str:
        return f"CorpusWriter({str(self._draft.path)!r}, {self._rows:,} rows, {self._state})"

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a CorpusWriter holds open files and cannot be pickled; send it the rows instead"
        )

    def append(self, rows: Any) -> None:
        """Adds rows: anything `Ragged.from_rows` takes, or a dict of that for each column.

        A value that the dtype cannot hold is an error. Rows that are refused leave no trace.
        """
        self._check_open()
        dtypes = self._draft.workspace.dtypes
        columns = as_columns(rows, dtypes, self._rows)
        sizes = np.full(len(columns[0]), OFFSETS.itemsize * len(columns), np.int64)
        shapes = dict(self._step_shapes)
        for (name, dtype), column in zip(dtypes.items(), columns):
            lengths, shape = column.lengths, column.step_shape
            if lengths.any() and shapes.setdefault(name, shape) != shape:
                raise ValueError(
                    f'column "{name}" has steps of shape {shapes[name]}, but these rows have '
                    f"shape {shape}"
                )
            # An unset dtype counts as two bytes, so that shards do not depend on when it widens.
            sizes += lengths * (math.prod(shape) * (2 if dtype is None else dtype.itemsize))
        self._step_shapes = shapes
        try:
            self._write(columns, sizes.cumsum())
        except BaseException:
            self._stop("abandoned after an error")
            raise

    def close(self) -> None:
        """Finishes the corpus, so that it can be opened. The `with` block calls this."""
        if self._state == "closed":
            return
        self._check_open()
        try:
            self._finish_shard()
            self._publish()
            self._stop("closed")
        finally:
            self._stop("abandoned after an error")

    def _publish(self) -> None:
        self._draft.publish(self._names)

    def _write(self, columns: list[Ragged], ends: Any) -> None:
        start = written = 0
        while start < len(ends):
            if self._shard is None:
                self._names.append(f"{len(self._names):05}")
                self._shard = ShardWriter(self._draft.workspace, self._names[-1])
                self._room = self._shard_bytes
            stop = min(int(ends.searchsorted(written + self._room)) + 1, len(ends))
            self._shard.write(columns, start, stop)
            self._room -= int(ends[stop - 1]) - written
            self._rows += stop - start
            start, written = stop, int(ends[stop - 1])
            if self._room <= 0:
                self._finish_shard()

    def _finish_shard(self) -> None:
        if self._shard is not None:
            self._shard.finish(sync=False)
            self._shard = None

    def _check_open(self) -> None:
        if self._state != "open":
            raise ValueError(f"the writer of {self._draft.path} was {self._state}")

    def _stop(self, state: str) -> None:
        if self._state == "open":
            self._state = state
            if self._shard is not None:
                self._shard.discard()
            self._draft.close()


class DescribedWriter(CorpusWriter):
    """A writer that is told what its columns hold, and what to record beside the rows."""

    def __init__(
        self,
        path: PathLike,
        columns: Sequence[ManifestColumn],
        options: Mapping[str, Any],
        sidecars: Mapping[str, bytes],
        *,
        overwrite: bool,
    ) -> None:
        self._columns, self._options, self._sidecars = tuple(columns), options, sidecars
        super().__init__(path, {c.name: c.dtype for c in columns}, overwrite=overwrite)

    def _publish(self) -> None:
        self._draft.publish(
            self._names, columns=self._columns, options=self._options, sidecars=self._sidecars
        )
