"""`read_table`: the columns of a corpus, files, a data frame or Python objects.

This is the one place that knows the containers of tables. Each has a `TableReader`.
"""

from __future__ import annotations

import operator
import os
from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from fastbatch.arrays.ragged.arrow import is_arrow, stored_rows
from fastbatch.files.records import FileOptions, matching_names
from fastbatch.system.extras import is_instance, require
from fastbatch.system.terminal import first_few
from fastbatch.tables.columns import Column, in_pieces
from fastbatch.tables.unconverted import datasets_column, read_column, stored_column

# The rows that are converted at a time, where a table is read in bounded memory.
_ROWS_AT_ONCE = 1024
# These hold a single column, though they export Arrow data as tables do.
_COLUMN_CLASSES = (
    ("pandas", "Series"),
    ("polars", "Series"),
    ("pyarrow", "Array"),
    ("pyarrow", "ChunkedArray"),
    ("datasets.arrow_dataset", "Column"),
)
_NO_FILE_OPTIONS = FileOptions()


def read_table(
    source: Any, names: Collection[Any] | None = None, *, check_tokenizers: bool = True
) -> dict[Any, Column]:
    """The columns `names` of `source`, or all. They are of one length, and not yet converted.

    Ask each for the form that you need: `for_batches()` or `to_arrow()`.
    """
    return open_table(source, wanted=names, check_tokenizers=check_tokenizers).read(names)


def open_table(
    source: Any,
    argument: str = "source",
    *,
    wanted: Collection[Any] | None = None,
    check_tokenizers: bool = True,
    file_options: FileOptions = _NO_FILE_OPTIONS,
) -> TableReader:
    """`read_table` in steps, to look at the names first. Errors call the source `argument`.

    Files are read at once, and of them only the columns `wanted`, if that is given.
    """
    stored = source if isinstance(source, (list, tuple)) else [source]
    if stored and all(map(_is_stored, stored)):
        return _open_stored(stored, argument, wanted, check_tokenizers, file_options)
    file_options.refuse_unused("a table in memory")
    if _has_splits(source):
        splits = ", ".join(map(str, source))
        raise TypeError(f"{argument} has the splits {splits}; give one, as in {argument}[name]")
    if is_instance(source, "datasets", "Dataset"):
        return _HuggingFaceDataset(source, argument)
    if is_instance(source, "pandas", "DataFrame"):
        return _PandasFrame(source, argument)
    if isinstance(source, Mapping):
        return _Dict(source, list(source), argument)
    if _is_arrow_table(source):
        return _open_arrow(source, argument)
    if isinstance(source, (list, tuple)):
        return _Records(source, argument)
    raise _no_table_error(source, argument)


def is_table(value: Any) -> bool:
    """Whether `value` stores columns, unlike a path, a list of records or an iterator of them."""
    if is_instance(value, "datasets", "Dataset"):
        return bool(value.format["type"] != "custom")  # else its transform makes each record
    is_frame = is_instance(value, "pandas", "DataFrame")
    return is_frame or isinstance(value, Mapping) or _is_arrow_table(value)


class TableReader:
    """Reads the columns of a `source` that gives them by name.

    Whatever is read comes under the name that it was asked for by.

    Attributes:
        names: The columns that the table shows, in its order.
        hidden_names: Those that are read only if they are named, such as the levels of an index.
        is_arrow: Whether Arrow holds the values, so that `batches` copies and changes nothing.
        is_from_files: Whether the columns were read from files, in which the user chose no types.
        saved_key, saved_aligned: The `length_key` and `aligned` that `DataSet.save` recorded.
        saved_chunked: If it saved what `chunk` made, the columns in which a row's pieces differ.
        corpora: Those that it joins, if any.
    """

    hidden_names: Sequence[Any] = ()
    is_arrow = False
    is_from_files = False
    saved_key: str | None = None
    saved_aligned: Any = None
    saved_chunked: tuple[str, ...] = ()
    corpora: Sequence[Any] = ()

    def __init__(self, source: Any, names: list[Any], argument: str) -> None:
        self._source, self.names, self._argument = source, names, argument
        self._name_counts = Counter(names)

    def has(self, name: Any) -> bool:
        """Whether some column has this name, apart from case and outer spaces."""
        return bool(self._matches(name))

    def spelling(self, name: Any) -> Any:
        """The table's own name for the one column that `name` stands for."""
        found = self._matches(name)
        if not found:
            known = first_few(self.names, 20, repr)
            raise KeyError(f"there is no column {name!r}; the columns are {known}")
        if len(found) > 1:
            raise ValueError(
                f"{self._argument} has {len(found)} columns named {name!r}; rename all but one"
            )
        return found[0]

    def read(self, names: Collection[Any] | None = None) -> dict[Any, Column]:
        """See `read_table`."""
        spellings = {name: self.spelling(name) for name in (self.names if names is None else names)}
        if not spellings:
            raise ValueError(f"{self._argument} must have at least one column")
        # Each is read once, since it may be an iterator.
        columns = {own: self._column(own) for own in dict.fromkeys(spellings.values())}
        _check_one_length(columns)
        return {name: columns[own] for name, own in spellings.items()}

    def records(self, names: Collection[Any]) -> Iterator[dict[str, Any]]:
        """A dict of the container's own Python values for each row, made as it is needed."""
        columns, keys = list(self.read(names).values()), list(map(str, names))
        for rows in in_pieces(range(len(columns[0])), _ROWS_AT_ONCE):
            for values in zip(*[column.take(rows) for column in columns]):
                yield dict(zip(keys, values))

    def batches(self, names: Collection[Any]) -> tuple[Any, Iterator[Any]] | None:
        """An Arrow schema and its record batches; None where only `records` gives the values.

        That is so for a dict, whose Python objects Arrow would copy all at once.
        """
        return None

    def nbytes(self) -> int:
        """About how much memory all columns take, or 0 if that is not known."""
        return 0

    def _column(self, name: Any) -> Column:
        return read_column(name, self._source[name])

    def _matches(self, name: Any) -> list[Any]:
        if not isinstance(name, Hashable):
            return []
        if count := self._name_counts[name]:
            return [name] * count
        known = self.names + [name for name in self.hidden_names if name not in self._name_counts]
        return [known[index] for index in matching_names(name, known)]

    def _as_batches(self, names: Collection[Any]) -> tuple[Any, Iterator[Any]]:
        arrays = {str(name): column.to_arrow() for name, column in self.read(names).items()}
        table = require("pyarrow", "corpus").table(arrays)
        return table.schema, iter(table.to_batches())


class _Dict(TableReader):
    def records(self, names: Collection[Any]) -> Iterator[dict[str, Any]]:
        """A record is a whole row, so the columns that are not read must be as long too."""
        sized = {name: items for name, items in self._source.items() if isinstance(items, Sized)}
        _check_one_length(sized)
        return super().records(names)


class _PandasFrame(TableReader):
    def __init__(self, frame: Any, argument: str) -> None:
        super().__init__(frame, list(frame.columns), argument)
        self.hidden_names = [name for name in frame.index.names if name is not None]

    def batches(self, names: Collection[Any]) -> tuple[Any, Iterator[Any]] | None:
        try:
            return self._as_batches(names)
        except TypeError:  # a column of mixed objects
            return None

    def nbytes(self) -> int:
        return int(self._source.memory_usage().sum())

    def _column(self, name: Any) -> Column:
        if name in self._name_counts:
            return super()._column(name)
        return read_column(name, self._source.index.get_level_values(name))


class _ArrowTable(TableReader):
    """A table or a record batch of pyarrow, or a frame of Polars."""

    is_arrow = True

    def batches(self, names: Collection[Any]) -> tuple[Any, Iterator[Any]]:
        return self._as_batches(names)

    def nbytes(self) -> int:
        from fastbatch.files.arrow_files import table_bytes  # which loads pyarrow

        if is_instance(self._source, "polars", "DataFrame"):
            return int(self._source.estimated_size())
        return table_bytes(self._source)


class _ArrowStream(TableReader):
    """A `RecordBatchReader`, which can be read once and may be larger than memory."""

    is_arrow = True

    def read(self, names: Collection[Any] | None = None) -> dict[Any, Column]:
        return _ArrowTable(self._source.read_all(), self.names, self._argument).read(names)

    def batches(self, names: Collection[Any]) -> tuple[Any, Iterator[Any]]:
        return _renamed(self._source.schema, self._source, names, self)


class _HuggingFaceDataset(TableReader):
    """The rows that `select`, `filter` or `shuffle` left. Its format may hide columns."""

    def __init__(self, dataset: Any, argument: str) -> None:
        stored, shown = dataset.column_names, dataset.format
        names = [n for n in stored if shown["output_all_columns"] or n in shown["columns"]]
        super().__init__(dataset, names, argument)
        self.hidden_names = [name for name in stored if name not in names]
        self._order = stored_rows(dataset)

    def records(self, names: Collection[Any]) -> Iterator[dict[str, Any]]:
        """Only the library can decode such features as JSON and images, at any depth."""
        spellings = {name: self.spelling(name) for name in names}
        for record in self._selected(names, None):
            yield {name: record[spelling] for name, spelling in spellings.items()}

    def batches(self, names: Collection[Any]) -> tuple[Any, Iterator[Any]]:
        dataset = self._selected(names, "arrow")
        tables = dataset.iter(_ROWS_AT_ONCE)
        batches = (batch for table in tables for batch in table.combine_chunks().to_batches())
        return _renamed(dataset.data.schema, batches, names, self)

    def nbytes(self) -> int:
        from fastbatch.files.arrow_files import table_bytes  # which loads pyarrow

        stored = self._source.data
        return table_bytes(stored.table) * len(self._source) // max(int(stored.num_rows), 1)

    def _column(self, name: Any) -> Column:
        return datasets_column(self._source, self._order, name)

    def _selected(self, names: Collection[Any], format: str | None) -> Any:
        spellings = list(dict.fromkeys(map(self.spelling, names)))
        return self._source.with_format(format).select_columns(spellings)


class _Records(TableReader):
    """A list of dicts that all have the same keys."""

    def __init__(self, records: Sequence[Any], argument: str) -> None:
        if not records:
            raise ValueError(f"{argument} is an empty list, which has no columns")
        for row, record in enumerate(records):
            if not isinstance(record, (dict, Mapping)):
                raise TypeError(
                    f"a list as {argument} must hold only dicts, or only corpora and paths, "
                    f"but item {row} is of type {type(record).__name__}"
                )
            if record.keys() != records[0].keys():
                key = next(iter(set(record) ^ set(records[0])))
                has, lacks = (row, 0) if key in record else (0, row)
                raise ValueError(
                    f"row {has} has the key {key!r}, but row {lacks} has not; give every row the "
                    "same keys"
                )
        super().__init__(records, list(records[0]), argument)

    def _column(self, name: Any) -> Column:
        return read_column(name, list(map(operator.itemgetter(name), self._source)))


class _Corpora(TableReader):
    """One corpus, or several end to end."""

    def __init__(
        self, sources: Sequence[Any], argument: str, check_tokenizers: bool, storage_options: Any
    ) -> None:
        from fastbatch.store import Corpus

        corpora = [
            item if isinstance(item, Corpus) else Corpus.open(item, storage_options=storage_options)
            for item in sources
        ]
        first = corpora[0]
        for corpus in corpora:
            if corpus.columns.keys() != first.columns.keys():
                raise ValueError(
                    f"{corpus.path} has the columns {list(corpus.columns)}, but {first.path} has "
                    f"{list(first.columns)}; corpora that are opened together need the same"
                )
        super().__init__(corpora, list(first.columns), argument)
        self.corpora, self._check_tokenizers = corpora, check_tokenizers
        saved = [(each.options.get("length_key"), each.options.get("aligned")) for each in corpora]
        if all(key == saved[0][0] for key, _ in saved):
            self.saved_key = saved[0][0]
        if all(meanings == saved[0] for meanings in saved):
            self.saved_aligned = saved[0][1]
        chunked = (name for each in corpora for name in each.options.get("chunked", ()))
        self.saved_chunked = tuple(dict.fromkeys(chunked))

    def _column(self, name: Any) -> Column:
        parts = [corpus.columns[name] for corpus in self._source]
        return stored_column(name, parts, self._check_tokenizers)


def _check_one_length(columns: Mapping[Any, Sized]) -> None:
    first = next(iter(columns), None)
    for name, column in columns.items():
        if len(column) != len(columns[first]):
            raise ValueError(
                f"column {name!r} has {len(column)} rows, but column {first!r} has "
                f"{len(columns[first])}"
            )


def _open_stored(
    sources: Sequence[Any],
    argument: str,
    wanted: Collection[Any] | None,
    check_tokenizers: bool,
    file_options: FileOptions,
) -> TableReader:
    from fastbatch.files.stores import as_storage_options
    from fastbatch.tables.paths import leads_to_corpus  # which loads the store

    storage_options = as_storage_options(file_options.storage_options)
    paths = [source for source in sources if isinstance(source, (str, os.PathLike))]
    files = [path for path in paths if not leads_to_corpus(path, storage_options)]
    if not files:
        file_options.refuse_unused("a corpus", "storage_options")
        return _Corpora(sources, argument, check_tokenizers, storage_options)
    if len(files) < len(sources):
        raise ValueError(
            f"{argument} must list only files that exist, or only corpora; open the two kinds "
            "apart, and join the sets with +"
        )
    from fastbatch.tables.from_files import read_files  # which loads pyarrow

    columns = read_files(
        files, None if wanted is None else list(dict.fromkeys(wanted)), file_options
    )
    table = _Dict(columns, list(columns), argument)
    table.is_from_files = True
    return table


def names_in(names: Any, argument: str) -> list[Any]:
    """An argument that is one column's name or a list of them, as a list."""
    if isinstance(names, (set, frozenset)):
        raise TypeError(f"{argument} must be a list of columns; a set has no order")
    listed = [names] if is_one_name(names) else list(names)
    if not listed:
        raise ValueError(f"{argument} must name at least one column")
    if not all(isinstance(name, Hashable) for name in listed):
        raise TypeError(f"{argument} must name columns of the table, not hold values")
    return listed


def is_one_name(names: Any) -> bool:
    return isinstance(names, (str, bytes)) or not np.iterable(names)


def _open_arrow(source: Any, argument: str) -> TableReader:
    pa = require("pyarrow", "corpus")
    if is_instance(source, "polars", "DataFrame"):
        return _ArrowTable(source, source.columns, argument)
    if isinstance(source, (pa.Table, pa.RecordBatch)):
        return _ArrowTable(source, source.column_names, argument)
    try:
        if not hasattr(source, "__arrow_c_stream__"):
            return _open_arrow(pa.record_batch(source), argument)
        stream = pa.RecordBatchReader.from_stream(source)
    except pa.ArrowInvalid:  # it is a single column
        raise _no_table_error(source, argument) from None
    return _ArrowStream(stream, stream.schema.names, argument)


def _renamed(
    schema: Any, batches: Any, names: Collection[Any], table: TableReader
) -> tuple[Any, Iterator[Any]]:
    """Record batches with only the columns `names`, under those names."""
    pa, spellings = require("pyarrow", "corpus"), list(map(table.spelling, names))
    fields = [schema.field(own).with_name(name) for name, own in zip(names, spellings)]
    return pa.schema(fields), (b.select(spellings).rename_columns(list(names)) for b in batches)


def _is_arrow_table(value: Any) -> bool:
    return is_arrow(value) and not any(is_instance(value, *kind) for kind in _COLUMN_CLASSES)


def _has_splits(value: Any) -> bool:
    return any(is_instance(value, "datasets", n) for n in ("DatasetDict", "IterableDatasetDict"))


def _is_stored(value: object) -> bool:
    is_path = isinstance(value, (str, os.PathLike))
    return is_path or is_instance(value, "fastbatch.store.corpus", "Corpus")


def _no_table_error(source: Any, argument: str) -> TypeError:
    return TypeError(
        f"{argument} must be a corpus or a path, a list of those, a pandas, Polars or Arrow "
        "table, a datasets.Dataset, a list of dicts or a dict of columns, not "
        f"{type(source).__name__}"
    )
