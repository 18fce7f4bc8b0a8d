"""The columns of a corpus, a table or Python objects, as `DataSet.open` holds them."""

from __future__ import annotations

import operator
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.arrow import as_chunked, is_arrow, stored_rows
from fastbatch.arrays.ragged.casting import NUMBER_KINDS, cast
from fastbatch.arrays.ragged.conversion import as_array
from fastbatch.dataset.borrowed import BorrowedColumn, KeptColumn, LazyObjects
from fastbatch.dataset.kinds import kind_of_values, naming, null_error
from fastbatch.dataset.tables.arrow import arrow_column
from fastbatch.system.extras import is_instance, require


def open_columns(source: Any) -> dict[str, Any]:
    """The columns of anything that `DataSet.open` takes, all of one length."""
    columns = _read_source(source)
    if not columns:
        raise ValueError("source must have at least one column")
    first, size = next((key, len(column)) for key, column in columns.items())
    for key, column in columns.items():
        if not isinstance(key, str):
            raise TypeError(f"a column's name must be a string, not {key!r:.60}; rename it")
        if key.startswith("*"):
            raise ValueError(
                f"column {key!r} is named like a column of paths; rename it, or use "
                "DataSet(data, data_type, shared)"
            )
        if len(column) != size:
            raise ValueError(
                f"column {key!r} has {len(column)} rows, but column {first!r} has {size}"
            )
    return columns


def list_column(values: list[Any], key: str) -> Any:
    """Python objects as an array of numbers or a `Ragged`, if they are that, and else as given."""
    kind = kind_of_values(values, key)
    if kind.dtype is None or kind.depth > 1:
        return values
    with naming(key):
        if kind.depth:
            return Ragged.from_rows(values)
        return cast(as_array(values, "it"), kind.dtype, "row {}".format) if values else np.empty(0)


def _read_source(source: Any) -> dict[Any, Any]:
    if _is_corpus(source):
        return _corpus_columns([source])
    if is_instance(source, "datasets", "DatasetDict"):
        raise TypeError(f"source has the splits {list(source)}; choose one, as in source[name]")
    if is_instance(source, "datasets", "Dataset"):
        return _datasets_columns(source)
    if isinstance(source, Mapping):
        return {key: _any_column(column, key) for key, column in source.items()}
    if is_instance(source, "pandas", "DataFrame"):
        _refuse_repeats(list(source.columns))
        return {key: _pandas_column(column, key) for key, column in source.items()}
    if is_arrow(source) and not _is_one_column(source):
        table = require("pyarrow", "corpus").table(source)
        _refuse_repeats(table.column_names)
        return {key: arrow_column(table[key], key) for key in table.column_names}
    if isinstance(source, (list, tuple)):
        if source and all(map(_is_corpus, source)):
            return _corpus_columns(source)
        return _record_columns(source)
    raise TypeError(
        "source must be a corpus or its path, a list of those, a pandas, Polars or Arrow table, a "
        f"datasets.Dataset, a list of dicts or a dict of columns, not {type(source).__name__}"
    )


def _is_one_column(source: Any) -> bool:
    classes = ("pandas.Series", "polars.Series", "pyarrow.Array", "pyarrow.ChunkedArray")
    return any(is_instance(source, *name.split(".")) for name in classes)


def _is_corpus(value: object) -> bool:
    is_path = isinstance(value, (str, os.PathLike))
    return is_path or is_instance(value, "fastbatch.store.corpus", "Corpus")


def _refuse_repeats(names: list[Any]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"source has {count} columns named {name!r}; rename them")


def _corpus_columns(sources: Sequence[Any]) -> dict[str, Any]:
    from fastbatch.store import Corpus

    corpora = [item if isinstance(item, Corpus) else Corpus.open(item) for item in sources]
    first, columns = corpora[0], {}
    for corpus in corpora:
        if corpus.columns.keys() != first.columns.keys():
            raise ValueError(
                f"{corpus.path} has the columns {list(corpus.columns)}, but {first.path} has "
                f"{list(first.columns)}; corpora that are opened together need the same"
            )
    for key in first.columns:
        parts: list[Any] = [corpus.columns[key] for corpus in corpora]
        with naming(key):
            columns[key] = _end_to_end(parts)
    return columns


def _end_to_end(parts: list[Any]) -> Any:
    ragged = [isinstance(part, Ragged) for part in parts]
    if all(ragged):
        return parts[0] if len(parts) == 1 else Ragged.concatenate(parts)
    if any(ragged):
        raise TypeError("it holds lists in one corpus and single values in another")
    return KeptColumn(parts)


def _datasets_columns(source: Any) -> dict[str, Any]:
    order, columns = stored_rows(source), {}
    for key, feature in source.features.items():
        if not source.format["output_all_columns"] and key not in source.format["columns"]:
            continue
        if getattr(feature, "decode", False):  # an image or a sound
            columns[key] = LazyObjects(source.with_format(None)[key], key)
        else:
            columns[key] = arrow_column(source.data.column(key), key, order)
    return columns


def _record_columns(records: Sequence[Any]) -> dict[str, Any]:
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
    return {
        key: list_column(list(map(operator.itemgetter(key), records)), key) for key in records[0]
    }


def _any_column(column: Any, key: str) -> Any:
    if isinstance(column, (Ragged, BorrowedColumn)):
        return column
    if is_instance(column, "fastbatch.store.corpus", "StoredValues"):
        return KeptColumn([column])
    if is_instance(column, "pandas", "Series"):
        return _pandas_column(column, key)
    if is_instance(column, "datasets.arrow_dataset", "Column"):
        if is_instance(column.source, "datasets", "Dataset"):
            return _datasets_columns(column.source.select_columns(column.column_name)).popitem()[1]
    elif is_arrow(column) and not is_instance(column, "pandas", "DataFrame"):
        return arrow_column(as_chunked(column), key)
    elif hasattr(column, "__array__") or isinstance(column, range):
        with naming(key):
            array = as_array(column, "it")
        return list_column(array.tolist(), key) if array.dtype == object else array
    if isinstance(column, (str, bytes)) or not isinstance(column, Sequence):
        raise TypeError(
            f"column {key!r} must be a sequence with one entry for each row, "
            f"not {type(column).__name__}"
        )
    return list_column(list(column), key)


def _pandas_column(series: Any, key: str) -> Any:
    if getattr(series.dtype, "storage", None) == "pyarrow":
        pa = require("pyarrow", "corpus")
        array = pa.array(series.array)
        return arrow_column(
            pa.chunked_array([array]) if isinstance(array, pa.Array) else array, key
        )
    nulls = np.flatnonzero(series.isna())
    if len(nulls):
        hint = ". To keep NaN as a value, pass a dict of NumPy arrays"
        raise null_error(key, nulls[0], hint if series.dtype.kind == "f" else "")
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in NUMBER_KINDS:
        return series.to_numpy()
    if series.dtype.kind in NUMBER_KINDS and hasattr(series.dtype, "numpy_dtype"):
        return series.to_numpy(series.dtype.numpy_dtype)
    return list_column(series.tolist(), key)
