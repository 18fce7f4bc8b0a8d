"""`DataSet.encode`: a column's strings as ids."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from fastbatch._core import Encoder
from fastbatch.arrays.arguments import as_int, as_int64
from fastbatch.classic.contents import Contents
from fastbatch.tables.columns import Column, RowNumbers
from fastbatch.tables.kinds import null_error
from fastbatch.tables.unconverted import list_column


def encode_column(
    contents: Contents, valid: RowNumbers, key: str, vocabulary: Any, unknown: int | None
) -> tuple[dict[str, Any], Any]:
    """The data and `shared`, with one column encoded. A fault counts only in the `valid` rows."""
    ids = _as_ids(vocabulary)
    unknown = None if unknown is None else as_int(unknown, "unknown", -(2**63))
    key = contents.stored_key(key)
    if f"*{key}" in contents.data:
        key = f"*{key}"
    encoder, data, shared = Encoder(ids, unknown), dict(contents.data), contents.shared
    if key.startswith("*"):
        contents.read(key, valid[:1])  # which names a missing `shared[name]`
        shared = _encode_shared(encoder, shared, key)
        data.pop(key[1:], None)  # in a batch, the strings that the paths led to
    else:
        data[key] = list(encoder.encode(_all_rows(contents, key)))
    if encoder.faults:
        _refuse_fault(Encoder(ids, unknown), contents, valid, key)
    if not key.startswith("*"):
        try:
            data[key] = list_column(key, data[key]).plain
        except TypeError:
            # Rows that are not valid may be of any form; the others must be of one.
            list_column(key, Contents(data, shared).read(key, valid))
    return data, shared


def _encode_shared(encoder: Encoder, shared: Any, key: str) -> dict[str, Any]:
    name = key.removeprefix("*")
    encoded = encoder.encode(shared[name])
    if isinstance(encoded, int):
        raise TypeError(
            f"to encode column {key!r}, shared[{name!r}] must be a list or a dict, "
            f"not {type(shared[name]).__name__}"
        )
    return {**shared, name: encoded}


def _all_rows(contents: Contents, key: str) -> list[Any]:
    """All rows of a column, with None for each null, which may be outside the valid rows."""
    column = contents.data[key]
    if type(column) is list:
        return column  # in a copy each row would look shared, and be recorded as such
    if isinstance(column, Column):
        return column.with_nulls(np.arange(len(column)))
    return list(contents.read(key, range(len(column))))


def _as_ids(vocabulary: Any) -> dict[Any, int]:
    if not isinstance(vocabulary, Mapping):
        raise TypeError(
            f"vocabulary must be a dict from strings to ids, not {type(vocabulary).__name__}"
        )
    if type(vocabulary) is dict and set(map(type, vocabulary.values())) == {int}:
        return vocabulary
    ids = as_int64(list(vocabulary.values()), "the ids in vocabulary")
    return dict(zip(vocabulary, ids.tolist()))


def _refuse_fault(encoder: Encoder, contents: Contents, valid: RowNumbers, key: str) -> None:
    position = encoder.first_faulty(list(contents.read(key, valid)))
    if position is None:
        return
    row, value = int(valid[position]), encoder.first_fault
    if value is None:
        raise null_error(key, row)
    if not isinstance(value, str):
        raise TypeError(
            f"column {key!r} must hold strings to be encoded, but row {row} holds {value!r:.60}"
        )
    raise KeyError(
        f"column {key!r} has {str(value)!r:.80} in row {row}, which is not in the vocabulary; "
        "add it, or pass unknown= with the id for such strings"
    )
