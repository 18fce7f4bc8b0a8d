"""`read_table`: the columns of a corpus, a data frame or Python objects."""

from __future__ import annotations

import functools
import operator
import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.arrow import as_chunked, is_arrow, stored_rows
from fastbatch.arrays.ragged.casting import NUMBER_KINDS, cast
from fastbatch.arrays.ragged.conversion import as_array
from fastbatch.arrays.types import Int64Array
from fastbatch.system.extras import is_instance, require
from fastbatch.tables.columns import Column, Numbers, Objects, as_column
from fastbatch.tables.kinds import Kind, naming

# What reads each column, by name. Only the columns that are asked for are read.
_Readers = dict[Any, Callable[[], Column]]


def read_table(
    source: Any, names: Collection[str] | None = None, *, check_tokenizers: bool = True
) -> dict[str, Column]:
    """The columns `names` of `source`, or all, in its order. They are all of one length."""
    readers = _readers_of(source, check_tokenizers)
    for name in names or ():
        if name not in readers:
            raise KeyError(f"there is no column {name!r}; the columns are {list(readers)}")
    columns = {name: read() for name, read in readers.items() if names is None or name in names}
    if not columns:
        raise ValueError("source must have at least one column")
    first, size = next((name, len(column)) for name, column in columns.items())
    for name, column in columns.items():
        if len(column) != size:
            raise ValueError(
                f"column {name!r} has {len(column)} rows, but column {first!r} has {size}"
            )
    return columns


def list_column(name: str, items: list[Any]) -> Column:
    """Python objects as a column. Numbers and flat lists of them are converted at once."""
    column = Objects.of_sequence(name, items).surveyed(range(len(items)))
    kind = column.kind
    if kind.dtype is None or kind.depth > 1 or len(column.nulls):
        return column
    with naming(name):
        if kind.depth:
            return Numbers.of_rows(Ragged.from_rows(items))
        array = cast(as_array(items, "it"), kind.dtype, "row {}".format) if items else np.empty(0)
    return Numbers.of_array(array)


def _readers_of(source: Any, check_tokenizers: bool) -> _Readers:
    if _is_corpus(source):
        return _corpus_readers([source], check_tokenizers)
    if is_instance(source, "datasets", "DatasetDict"):
        raise TypeError(f"source has the splits {list(source)}; choose one, as in source[name]")
    if is_instance(source, "datasets", "Dataset"):
        shown = source.format
        names = source.column_names if shown["output_all_columns"] else shown["columns"]
        names = [name for name in source.column_names if name in names]
        return _each(names, functools.partial(_datasets_column, source, stored_rows(source)))
    if isinstance(source, Mapping) or is_instance(source, "pandas", "DataFrame"):
        return _each(list(source), lambda name: _any_column(name, source[name]))
    if is_arrow(source) and not _is_one_column(source):
        table = require("pyarrow", "corpus").table(source)
        return _each(table.column_names, lambda name: _arrow_column(name, table[name]))
    if isinstance(source, (list, tuple)):
        if source and all(map(_is_corpus, source)):
            return _corpus_readers(source, check_tokenizers)
        _check_records(source)
        return _each(
            list(source[0]),
            lambda name: list_column(name, list(map(operator.itemgetter(name), source))),
        )
    raise TypeError(
        "source must be a corpus or its path, a list of those, a pandas, Polars or Arrow table, a "
        f"datasets.Dataset, a list of dicts or a dict of columns, not {type(source).__name__}"
    )


def _each(names: list[Any], read: Callable[[Any], Column]) -> _Readers:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"source has {count} columns named {name!r}; rename them")
    return {name: functools.partial(read, name) for name in names}


def _is_one_column(source: Any) -> bool:
    classes = ("pandas.Series", "polars.Series", "pyarrow.Array", "pyarrow.ChunkedArray")
    return any(is_instance(source, *name.split(".")) for name in classes)


def _is_corpus(value: object) -> bool:
    is_path = isinstance(value, (str, os.PathLike))
    return is_path or is_instance(value, "fastbatch.store.corpus", "Corpus")


def _check_records(records: Sequence[Any]) -> None:
    if not records:
        raise ValueError("source is an empty list, which has no columns")
    for row, record in enumerate(records):
        if not isinstance(record, (dict, Mapping)):
            raise TypeError(
                "a list as source must hold only dicts, or only corpora and their paths, but "
                f"item {row} is of type {type(record).__name__}"
            )
        if record.keys() != records[0].keys():
            key = next(iter(set(record) ^ set(records[0])))
            has, lacks = (row, 0) if key in record else (0, row)
            raise ValueError(
                f"row {has} has the key {key!r}, but row {lacks} has not; give every row the "
                "same keys"
            )


def _any_column(name: str, items: Any) -> Column:
    if isinstance(items, (Ragged, Column)):
        return as_column(name, items)
    if is_instance(items, "fastbatch.store.corpus", "StoredValues"):
        return _stored_column(name, [items], check_tokenizers=False)
    if is_instance(items, "pandas", "Series"):
        return _pandas_column(name, items)
    if is_instance(items, "datasets.arrow_dataset", "Column"):
        if is_instance(items.source, "datasets", "Dataset"):
            return _datasets_column(items.source, stored_rows(items.source), items.column_name)
    elif is_arrow(items) and not is_instance(items, "pandas", "DataFrame"):
        return _arrow_column(name, as_chunked(items))
    elif hasattr(items, "__array__") or isinstance(items, range):
        with naming(name):
            array = as_array(items, "it")
        return (
            list_column(name, array.tolist()) if array.dtype == object else as_column(name, array)
        )
    if isinstance(items, (str, bytes)) or not isinstance(items, Sequence):
        raise TypeError(
            f"column {name!r} must be a sequence with one entry for each row, "
            f"not {type(items).__name__}"
        )
    return list_column(name, list(items))


def _arrow_column(name: str, array: Any, order: Int64Array | None = None) -> Column:
    from fastbatch.tables.arrow import arrow_column  # which loads pyarrow

    return arrow_column(name, array, order)


def _datasets_column(source: Any, order: Int64Array | None, name: str) -> Column:
    if getattr(source.features[name], "decode", False):  # an image or a sound
        return Objects.of_sequence(name, source.with_format(None)[name], Kind())
    return _arrow_column(name, source.data.column(name), order)


def _pandas_column(name: str, series: Any) -> Column:
    if getattr(series.dtype, "storage", None) == "pyarrow":
        pa = require("pyarrow", "corpus")
        array = pa.array(series.array)
        return _arrow_column(
            name, pa.chunked_array([array]) if isinstance(array, pa.Array) else array
        )
    is_null = series.isna()
    if is_null.any():
        return list_column(name, series.astype(object).where(~is_null, None).tolist())
    dtype = getattr(series.dtype, "numpy_dtype", series.dtype)
    if isinstance(dtype, np.dtype) and dtype.kind in NUMBER_KINDS:
        return as_column(name, series.to_numpy(dtype))
    return list_column(name, series.tolist())


def _corpus_readers(sources: Sequence[Any], check_tokenizers: bool) -> _Readers:
    from fastbatch.store import Corpus

    corpora = [item if isinstance(item, Corpus) else Corpus.open(item) for item in sources]
    first = corpora[0]
    for corpus in corpora:
        if corpus.columns.keys() != first.columns.keys():
            raise ValueError(
                f"{corpus.path} has the columns {list(corpus.columns)}, but {first.path} has "
                f"{list(first.columns)}; corpora that are opened together need the same"
            )
    return _each(
        list(first.columns),
        lambda name: _stored_column(name, [c.columns[name] for c in corpora], check_tokenizers),
    )


def _stored_column(name: str, parts: list[Any], check_tokenizers: bool) -> Column:
    """A column of one corpus, or of several end to end."""
    from fastbatch.store.corpus import decode_rows

    def joined(rows: list[Ragged]) -> Ragged:
        if len(rows) == 1:
            return rows[0]
        return Ragged.concatenate(rows, check_tokenizers=check_tokenizers)

    with naming(name):
        if len({isinstance(part, Ragged) for part in parts}) > 1:
            raise TypeError("it holds lists in one corpus and single values in another")
        if len({part.dtype.hasobject for part in parts}) > 1:
            raise TypeError("it holds text in one corpus and numbers in another")
        if isinstance(parts[0], Ragged):
            return Numbers.of_rows(joined(parts))
        dtype, stored = np.result_type(*[part.dtype for part in parts]), [p.rows for p in parts]
        if dtype.hasobject:
            rows = joined(stored)
            return Objects(name, len(rows), functools.partial(decode_rows, rows), Kind())
        if dtype.kind in "iu" and np.can_cast(dtype, np.int64):
            dtype = np.dtype(np.int64)  # arithmetic on the narrow stored type would wrap
        # A view widens only integers, so a corpus of another sort of number is converted.
        if len({rows.dtype if rows.dtype.kind in "bf" else None for rows in stored}) > 1:
            stored = [Ragged.from_rows(rows, dtype) for rows in stored]
        return Numbers(joined(stored), Kind(dtype))
