"""`Corpus`: rows on disk."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.arguments import as_flag, as_int64, as_position, check_choice
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.views import underlying
from fastbatch.arrays.types import Array, Int64Array, Integers
from fastbatch.store.folder import CorpusFolder
from fastbatch.store.manifest import MANIFEST
from fastbatch.store.megatron import MegatronPair, megatron_files, write_megatron
from fastbatch.store.vocabulary import TokenColumn, check_compatible
from fastbatch.system.files import PathLike, as_path
from fastbatch.system.terminal import printable

CorpusFiles = CorpusFolder | MegatronPair

_VALUES_AT_ONCE = 4096


class Corpus:
    """Rows on disk, read through memory maps. `Corpus.open` gives one.

    A corpus, its `rows` and its `columns` pickle as their path, so that a loader's workers share
    the pages. Unpickling after the corpus was replaced is an error.

    Attributes:
        columns: A read-only `Ragged` for each column, by name. A number or a string that
            `prepare` kept for each row comes as `StoredValues`.
    """

    columns: dict[str, Any]
    _files: CorpusFiles

    def __init__(self, path: PathLike, *, follow_links: bool = False) -> None:
        self._attach(_open_files(as_path(path, "path"), as_flag(follow_links, "follow_links")))

    @classmethod
    def open(cls, path: PathLike, *, follow_links: bool = False) -> Corpus:
        """Opens the folder of a corpus, or a Megatron prefix, `.idx` or `.bin`. Reads no rows.

        A missing file is a `FileNotFoundError`, and a damaged one a `ValueError`. So is a shard
        that is a symbolic link, as in the Hugging Face Hub's cache, unless `follow_links`.
        """
        return cls(path, follow_links=follow_links)

    def __len__(self) -> int:
        return len(self.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, _reference(self._files)

    def __repr__(self) -> str:
        columns = ", ".join(f"{name}: {type_name(rows)}" for name, rows in self.columns.items())
        return f"Corpus({str(self.path)!r}, {len(self):,} rows, {printable(columns)})"

    @property
    def path(self) -> Path:
        """The corpus's folder, or Megatron's `.idx` file."""
        return self._files.path

    @property
    def format(self) -> str:
        """Either "fastbatch" or "megatron"."""
        return self._files.format

    @property
    def shard_count(self) -> int:
        """How many shards hold the rows."""
        return self._files.shard_count

    @property
    def rows(self) -> Ragged:
        """The first column."""
        first: Ragged = next(iter(self.columns.values()))
        return first

    @property
    def lengths(self) -> Int64Array:
        """The length of each row of the first column, in a fresh array."""
        return self.rows.lengths

    @property
    def options(self) -> dict[str, Any]:
        """The options that `prepare` made the corpus with; empty for any other."""
        return self._files.options

    @property
    def skipped(self) -> list[dict[str, Any]]:
        """The records that `prepare` left out under `on_error="skip"`: where each is, and why."""
        return self._files.skipped()

    @property
    def left_out(self) -> int:
        """How many blank lines of text, and records that `transform` dropped, were left out."""
        return self._files.left_out

    @property
    def inputs(self) -> list[str]:
        """The paths that `prepare` read, in row order; empty if the corpus does not list them."""
        history = self._files.history()
        return [entry.path for entry in history.inputs] if history else []

    @property
    def engines(self) -> list[str]:
        """The libraries that gave the ids of a Hugging Face tokenizer, with their versions."""
        history = self._files.history()
        return history.engines if history else []

    @property
    def documents(self) -> Int64Array | None:
        """For Megatron, the row at which each document starts and the last ends; else None."""
        return self._files.documents

    def verify(self) -> None:
        """Reads every file and checks it. A `ValueError` names the first that is damaged.

        Megatron's format has no checksums, so there only the index and the sizes are checked.
        """
        self._files.verify()

    def to_megatron(
        self, prefix: PathLike, *, column: str | None = None, overwrite: bool = False
    ) -> None:
        """Writes one column, by default the first, as Megatron's `prefix.idx` and `prefix.bin`.

        Each row is a document, unless the corpus has `documents`.
        """
        column = next(iter(self.columns)) if column is None else column
        check_choice(column, "column", self.columns)
        path, overwrite = as_path(prefix, "prefix"), as_flag(overwrite, "overwrite")
        write_megatron(StoredRows(self._files, column), column, self.documents, path, overwrite)

    def _attach(self, files: CorpusFiles) -> None:
        self._files = files
        self.columns = {
            name: (StoredRows if holds == "rows" else StoredValues)(files, name)
            for name, holds in files.holds.items()
        }


class _CorpusRows(Ragged):
    """Rows that know the corpus and the column whose values they show."""

    __slots__ = ("_column", "_files")
    _column: str
    _files: CorpusFiles

    def split(self, *arguments: Any, **options: Any) -> tuple[Ragged, Int64Array]:
        # These pieces stand directly on the memory maps, so no view leads back to the corpus.
        pieces, origin = super().split(*arguments, **options)
        known = object.__new__(_CorpusRows)
        known._table, known._files, known._column = pieces._table, self._files, self._column
        return known, origin

    @staticmethod
    def _check_vocabularies(named: Mapping[str, Ragged]) -> None:
        check_vocabularies(named)


class StoredRows(_CorpusRows):
    """A column of a corpus: a `Ragged` that pickles as its path."""

    __slots__ = ()

    def __init__(self, files: CorpusFiles, column: str) -> None:
        self._table, self._files, self._column = files.tables[column], files, column

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen_column, (self._column, *_reference(self._files))

    @property
    def _closing_markers(self) -> int:
        vocabulary = self._files.vocabulary
        return vocabulary.closing_markers.get(self._column, 0) if vocabulary else 0


class StoredValues:
    """A column with one number, bool or string for each row. It pickles as its path.

    Attributes:
        dtype: That of the numbers, or `object` for strings.
        rows: The column as it is stored: rows of one number, or of UTF-8 bytes.
    """

    def __init__(self, files: CorpusFiles, column: str) -> None:
        self.rows, self._is_text = StoredRows(files, column), files.holds[column] == "text"
        self.dtype = np.dtype(object) if self._is_text else self.rows.dtype

    @staticmethod
    def _of(rows: StoredRows) -> StoredValues:
        return StoredValues(rows._files, rows._column)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int | slice) -> Any:
        """One value as a Python object, or for a slice what `take` gives."""
        if isinstance(row, slice):
            return self.take(range(len(self))[row])
        stored = self.rows[as_position(row, len(self), "row")]
        return stored.tobytes().decode() if self._is_text else stored.item()

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _VALUES_AT_ONCE):
            values = self[start : start + _VALUES_AT_ONCE]
            yield from values if self._is_text else values.tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a column lies in many files, and becomes an array only as a copy")
        return np.asarray(self[:], self.dtype if dtype is None else dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredValues._of, (self.rows,)

    def __repr__(self) -> str:
        return f"StoredValues({len(self):,} rows, {type_name(self)})"

    def take(self, indices: Integers) -> Array | list[str]:
        """The values of some rows: an array of numbers, or a list of strings."""
        if self._is_text:
            return decode_rows(self.rows, indices)
        taken = self.rows.take(indices)
        if (taken.lengths != 1).any():
            raise ValueError("a row does not hold one number; Corpus.verify names the damaged file")
        return taken.values

    def tolist(self) -> list[Any]:
        """All values, as Python objects."""
        return list(self)


class StoredColumn(NamedTuple):
    files: CorpusFiles
    name: str


def stored_columns(rows: Ragged) -> list[StoredColumn]:
    """The columns of corpora that `rows` is, or is a view of. A copy of rows has none."""
    stored = (part for part in underlying(rows) if isinstance(part, _CorpusRows))
    return list(dict.fromkeys(StoredColumn(part._files, part._column) for part in stored))


def row_origins(rows: Ragged) -> Int64Array | None:
    """A line for each row: the number of its corpus, and that of the append that added it, or 0.

    It is None if no corpus behind `rows` was appended to.
    """
    corpora = [files for files, _ in stored_columns(rows) if isinstance(files, CorpusFolder)]
    if not any(files.manifest.appends for files in corpora):
        return None

    def origins_of(part: Any) -> Int64Array:
        if (view := part._table.view) is not None:
            return np.concatenate(list(map(origins_of, view.parts)))[as_int64(view.rows, "rows")]
        origins = np.zeros((len(part._table), 2), np.int64)
        if isinstance(part, StoredRows) and isinstance(part._files, CorpusFolder):
            origins[:, 0] = corpora.index(part._files)
            origins[list(part._files.manifest.appends), 1] = 1
            origins[:, 1] = origins[:, 1].cumsum()
        return origins

    return origins_of(rows)


def check_vocabularies(named: Mapping[str, Ragged]) -> None:
    """Refuses sets of rows from corpora that give one id two meanings.

    The error calls each set by its key. Rows whose vocabulary is unknown pass. The corpora behind
    one key are not compared with each other, since whoever joined them has had that choice.
    """
    behind = {name: stored_columns(rows) for name, rows in named.items()}
    if len({files for columns in behind.values() for files, _ in columns}) < 2:
        return
    known = []
    for name, columns in behind.items():
        for files, column in columns:
            rows, vocabulary = StoredRows(files, column), files.vocabulary
            if len(rows) and vocabulary and column in vocabulary.columns:
                tokenizer = str(files.options.get("tokenizer"))
                known.append(TokenColumn(name, files.path, tokenizer, vocabulary, rows))
    check_compatible(known)


def decode_rows(rows: Ragged, indices: Integers) -> list[str]:
    """Some rows of UTF-8 bytes, as strings."""
    taken = rows.take(indices)
    data, bounds = taken.values.tobytes(), taken.offsets.tolist()
    return list(map(bytes.decode, map(data.__getitem__, map(slice, bounds, bounds[1:]))))


def type_name(column: Ragged | StoredValues) -> str:
    return "str" if column.dtype == object else column.dtype.name


def _open_files(path: Path, follow_links: bool) -> CorpusFiles:
    if path.name == MANIFEST:
        path = path.parent
    pair = megatron_files(path)
    if (path / MANIFEST).exists() or not any(file.is_file() for file in pair):
        if path.is_dir():
            return CorpusFolder(path, follow_links)
        if path.exists():
            raise ValueError(
                f"{path} is neither a corpus's folder nor Megatron's .idx or .bin; "
                "prepare makes a corpus from a file of text or records"
            )
        raise FileNotFoundError(f"{path} does not exist, as a corpus or as a Megatron prefix")
    return MegatronPair(*pair)


# Columns that are unpickled together share one set of maps.
_unpickled: weakref.WeakValueDictionary[tuple[str, str, bool], CorpusFiles]
_unpickled = weakref.WeakValueDictionary()


def _reference(files: CorpusFiles) -> tuple[str, str, bool]:
    """What a pickle holds in place of the rows: the arguments of `_reopen`."""
    return str(files.path), files.fingerprint, files.follow_links


def _reopen(path: str, fingerprint: str, follow_links: bool) -> Corpus:
    key = (path, fingerprint, follow_links)
    files = _unpickled.get(key) or _open_files(Path(path), follow_links)
    if files.fingerprint != fingerprint:
        raise ValueError(f"{path} has changed since it was pickled; open it again")
    _unpickled[key] = files
    corpus = object.__new__(Corpus)
    corpus._attach(files)
    return corpus


def _reopen_column(column: str, *reference: Any) -> Any:
    return StoredRows(_reopen(*reference)._files, column)
