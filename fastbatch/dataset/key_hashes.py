"""A hash of each row's key, which is the same on every platform and from every container.

A key is read as a sequence of 64-bit words: one for a number, and one for each id of a list or
each byte of a text's UTF-8. Splits depend on the hash, so nothing here may change a result.
"""

from __future__ import annotations

import datetime
import operator
from typing import Any

import numpy as np

from fastbatch._core import offsets_from_lengths
from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.conversion import as_array
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.classic.contents import Contents
from fastbatch.tables.columns import in_pieces

_ROWS_AT_ONCE = 4096  # bounds the memory, since a key may be a whole document
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def hash_keys(contents: Contents, names: Any, argument: str, rows: Int64Array, seed: int) -> Array:
    """A uint64 for each of `rows`, from `seed` and its values in the column or columns `names`."""
    names = [names] if isinstance(names, str) else names
    if not (isinstance(names, (list, tuple)) and names):
        raise TypeError(f"{argument} must name a column or be a list of names, not {names!r:.60}")
    hashes = np.full(len(rows), seed, np.uint64)
    for name in names:
        pieces = in_pieces(rows, _ROWS_AT_ONCE)
        keys = [_hash_values(contents.read(name, piece), name, piece) for piece in pieces]
        hashes = _mix(_mix(hashes + _GOLDEN) + np.concatenate(keys or [hashes]))
    return hashes


def _hash_values(values: Any, name: str, rows: Int64Array) -> Array:
    try:
        items, lengths = _items_of(values)
    except (TypeError, ValueError, AttributeError) as error:
        raise TypeError(
            f"column {name!r} must hold keys of one kind, such as numbers, text or lists of ids, "
            f"with none missing: {error}"
        ) from None
    offsets = offsets_from_lengths(lengths)
    if (is_missing := items != items).any():
        row = rows[row_holding(offsets, is_missing.argmax())]
        raise ValueError(f"column {name!r} has no key in row {row}; fill it in, or leave it out")
    places = np.arange(1, len(items) + 1) - offsets[:-1].repeat(lengths)
    sums = np.zeros(len(items) + 1, np.uint64)
    np.cumsum(_mix(_mix(_words_of(items)) + places.astype(np.uint64) * _GOLDEN), out=sums[1:])
    return np.diff(sums[offsets])


def _items_of(values: Any) -> tuple[Array, Int64Array]:
    """The numbers of all keys end to end, and how many each key has."""
    if not isinstance(values, (Ragged, np.ndarray)) or values.dtype.kind in "OSUT":
        values = _from_objects(list(values))
    if isinstance(values, Ragged):
        items, lengths = values.values, values.lengths * int(np.prod(values.step_shape))
    else:
        items, lengths = values, np.full(len(values), values[0].size)
    if items.dtype.kind not in "biufMm":
        raise TypeError(f"it has {items.dtype}")
    return items.ravel(), lengths


def _from_objects(keys: list[Any]) -> Ragged | Array:
    first = keys[0]
    if isinstance(first, datetime.date):
        return np.array(keys, "M8[us]")
    if isinstance(first, str):
        keys = list(map(str.encode, keys))
    elif hasattr(first, "bytes"):  # a UUID, which other containers give as these bytes
        keys = list(map(operator.attrgetter("bytes"), keys))
    if isinstance(keys[0], bytes):
        lengths = np.fromiter(map(len, keys), np.int64, len(keys))
        return Ragged.from_lengths(np.frombuffer(b"".join(keys), np.uint8), lengths)
    return Ragged.from_rows(keys) if np.iterable(first) else as_array(keys, "it")


def _words_of(items: Array) -> Array:
    """Equal numbers give equal words, whatever their dtype."""
    if items.dtype.kind in "Mm":
        items = items.astype(f"{items.dtype.kind}8[us]")
    if items.dtype.kind != "f":
        return items.astype(np.int64).view(np.uint64)
    items = items.astype(np.float64)
    is_whole = (items == np.floor(items)) & (abs(items) < 2.0**63)
    whole = np.where(is_whole, items, 0).astype(np.int64)
    return np.where(is_whole, whole, items.view(np.int64)).view(np.uint64)


def _mix(words: Array) -> Array:
    """The finalizer of SplitMix64, as in csrc/random.h."""
    words = (words ^ (words >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ (words >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    mixed: Array = words ^ (words >> np.uint64(31))
    return mixed
