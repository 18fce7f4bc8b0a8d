"""`Corpus`: rows on disk."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.arguments import as_flag, as_int64, as_position, check_choice
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.nest import Nest
from fastbatch.arrays.ragged.views import underlying
from fastbatch.arrays.types import Array, Int64Array, Integers
from fastbatch.files.stores import as_storage_options
from fastbatch.store.folder import CorpusFolder
from fastbatch.store.manifest import HOLDS_BYTES, MANIFEST
from fastbatch.store.megatron import MegatronPair, megatron_files, write_megatron
from fastbatch.store.values import decode_rows
from fastbatch.store.vocabulary import (
    TokenColumn,
    as_counts,
    check_compatible,
)
from fastbatch.system.files import PathLike, as_path, is_url, without_file_scheme
from fastbatch.system.terminal import printable

CorpusFiles = CorpusFolder | MegatronPair

_VALUES_AT_ONCE = 4096


class Corpus:
    """Rows on disk, read through memory maps. `Corpus.open` gives one.

    A corpus, its `rows` and its `columns` pickle as their path, so that a loader's workers share
    the pages. Unpickling after the corpus was replaced is an error. A corpus from a URL is fetched
    again by a machine that lacks it, though without the credentials, which no pickle holds.

    Attributes:
        columns: A read-only `Ragged` for each column, by name. Any other kind of column, such as
            a number or a string for each row, comes as `StoredValues`.
    """

    columns: dict[str, Any]
    _files: CorpusFiles

    def __init__(self, path: PathLike, *, follow_links: bool = False) -> None:
        self._attach(_open_files(as_path(path, "path"), as_flag(follow_links, "follow_links")))

    @classmethod
    def open(
        cls,
        path: PathLike,
        *,
        follow_links: bool = False,
        cache: PathLike | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Corpus:
        """Opens the folder of a corpus, or a Megatron prefix, `.idx` or `.bin`. Reads no rows.

        A missing file raises `FileNotFoundError`, and a damaged one `ValueError`. A shard that is a
        symbolic link, as in the Hugging Face Hub's cache, also raises `ValueError` unless
        `follow_links` is set.

        A corpus at a URL is fetched through fsspec, with `storage_options`, and is checked by its
        checksums. That happens once for all processes that share the folder `cache`, which by
        default is `$FASTBATCH_CACHE`, or else `fastbatch` in the user's folder of caches. Each
        call asks the server whether the copy is current. With `FASTBATCH_OFFLINE=1` in the
        environment, the copy that was last fetched from that URL is opened without asking.
        """
        folder = None if cache is None else as_path(cache, "cache")
        storage_options, url = as_storage_options(storage_options), None
        if isinstance(path, str) and path.startswith("file://"):
            path = without_file_scheme(path)
        elif is_url(path):
            from fastbatch.store.fetching import fetch_corpus

            path, url = fetch_corpus(str(path), folder, storage_options)
        corpus = cls(path, follow_links=follow_links)
        corpus._files.url = url
        return corpus

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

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
        """The first column that is a `Ragged`."""
        first: Ragged = self.columns[self._first_ragged()]
        return first

    @property
    def lengths(self) -> Int64Array:
        """The length of each of the `rows`, in a fresh array."""
        return self.rows.lengths

    @property
    def options(self) -> dict[str, Any]:
        """The options that `prepare` made the corpus with, or what `DataSet.save` recorded."""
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
        column = self._first_ragged() if column is None else column
        check_choice(column, "column", self.columns)
        if self._files.holds[column] == "nested":
            raise ValueError(f"column {column!r} has nested lists, which Megatron cannot store")
        path, overwrite = as_path(prefix, "prefix"), as_flag(overwrite, "overwrite")
        write_megatron(StoredRows(self._files, column), column, self.documents, path, overwrite)

    def _first_ragged(self) -> str:
        for name, holds in self._files.holds.items():
            if holds == "rows":
                return name
        raise ValueError(
            f"{self.path} has no column of numeric rows among {list(self.columns)}; read it "
            "through its columns, or with DataSet.open"
        )

    def _attach(self, files: CorpusFiles) -> None:
        self._files = files
        self.columns = {
            name: (StoredRows if holds == "rows" else StoredValues)(files, name)
            for name, holds in files.holds.items()
            if holds != "lengths"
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
    def _closing_markers(self) -> list[int]:
        vocabulary = self._files.vocabulary
        return as_counts(vocabulary.closing_markers.get(self._column, 0) if vocabulary else 0)


class StoredValues:
    """A column with one value for each row. It pickles as its path.

    That is a number, a bool or a string; or from `DataSet.save` an array, nested lists or a dict.

    Attributes:
        dtype: That of the numbers, or `object` for strings, lists and dicts.
        step_shape: That of each array, or of the steps in nested lists. Otherwise it is `()`.
        rows: The column as it is stored: rows of numbers, or of UTF-8 bytes.
    """

    def __init__(self, files: CorpusFiles, column: str) -> None:
        assert isinstance(files, CorpusFolder)
        described, *later = files.manifest.columns[list(files.holds).index(column) :]
        levels = itertools.takewhile(lambda other: other.holds == "lengths", later)
        self.rows = StoredRows(files, column)
        self._holds, self.step_shape = described.holds, described.step_shape
        self._levels = [StoredRows(files, level.name) for level in levels]
        self.dtype = self.rows.dtype if self._holds == "number" else np.dtype(object)

    @staticmethod
    def _of(rows: StoredRows) -> StoredValues:
        return StoredValues(rows._files, rows._column)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, row: int | slice) -> Any:
        """One value as a Python object, or for a slice what `take` gives."""
        if isinstance(row, slice):
            return self.take(range(len(self))[row])
        value = self.take([as_position(row, len(self), "row")])[0]
        return value.item() if isinstance(value, np.generic) else value

    def __iter__(self) -> Iterator[Any]:
        for start in range(0, len(self), _VALUES_AT_ONCE):
            values = self[start : start + _VALUES_AT_ONCE]
            yield from values if self.dtype.hasobject or self.step_shape else values.tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a column lies in many files, and becomes an array only as a copy")
        return np.asarray(self[:], self.dtype if dtype is None else dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return StoredValues._of, (self.rows,)

    def __repr__(self) -> str:
        return f"StoredValues({len(self):,} rows, {type_name(self)})"

    def take(self, indices: Integers) -> Array | list[Any]:
        """The values of some rows: an array of numbers or of arrays, or else a list."""
        if self._holds in HOLDS_BYTES:
            return decode_rows(self.rows, indices, self._holds)
        if self._levels:
            return Nest.of_rows(self.rows, self._levels, as_int64(indices, "indices")).tolist()
        taken = self.rows.take(indices)
        if self.step_shape:
            return taken.values.reshape(len(taken), *self.step_shape)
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


def check_vocabularies(named: Mapping[str, Ragged]) -> None:
    """Refuses sets of rows from corpora that give one id two meanings.

    The error calls each set by its key. Rows whose vocabulary is unknown pass. The corpora behind
    one key are not compared with each other, since whoever joined them has had that choice.
    """
    behind = {name: stored_columns(rows) for name, rows in named.items()}
    if len({files for columns in behind.values() for files, _ in columns}) < 2:
        return
    known = [token_column(name, column) for name, own in behind.items() for column in own]
    check_compatible(list(filter(None, known)))


def token_column(name: str, stored: StoredColumn) -> TokenColumn | None:
    """None for a column whose vocabulary is unknown, or that has no rows."""
    files, column = stored
    rows, vocabulary = StoredRows(files, column), files.vocabulary
    if not (len(rows) and vocabulary and column in vocabulary.columns):
        return None
    return TokenColumn(name, files.path, str(files.options.get("tokenizer")), vocabulary, rows)


def type_name(column: Ragged | StoredValues) -> str:
    is_text = isinstance(column, StoredValues) and column._holds == "text"
    return "str" if is_text else column.dtype.name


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


def _reference(files: CorpusFiles) -> tuple[str, str, bool, str | None]:
    """What a pickle holds in place of the rows: the arguments of `_reopen`."""
    return str(files.path), files.fingerprint, files.follow_links, files.url


def _reopen(path: str, fingerprint: str, follow_links: bool, url: str | None = None) -> Corpus:
    if url is not None and not Path(path, MANIFEST).exists():
        from fastbatch.store.fetching import fetch_again

        path = str(fetch_again(url, fingerprint))
    key = (path, fingerprint, follow_links)
    files = _unpickled.get(key) or _open_files(Path(path), follow_links)
    if files.fingerprint != fingerprint:
        raise ValueError(f"{path} has changed since it was pickled; open it again")
    _unpickled[key], files.url = files, url
    corpus = object.__new__(Corpus)
    corpus._attach(files)
    return corpus


def _reopen_column(column: str, *reference: Any) -> Any:
    return StoredRows(_reopen(*reference)._files, column)
