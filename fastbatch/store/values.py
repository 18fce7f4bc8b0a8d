"""Text and other Python values as rows of bytes, and back."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Integers


def encode_rows(values: Iterable[Any], holds: str) -> Ragged:
    """Rows of UTF-8, for a column that `holds` "text" or else JSON."""
    texts = values if holds == "text" else map(json.dumps, map(_as_json, values))
    encoded = list(map(str.encode, texts))
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return Ragged.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), lengths)


def decode_rows(rows: Ragged, indices: Integers, holds: str = "text") -> list[Any]:
    """Some of the rows that `encode_rows` gave, as their values."""
    taken = rows.take(indices)
    data, bounds = taken.values.tobytes(), taken.offsets.tolist()
    texts = map(bytes.decode, map(data.__getitem__, map(slice, bounds, bounds[1:])))
    return list(texts if holds == "text" else map(json.loads, texts))


def _as_json(value: Any) -> Any:
    """`value` in JSON's own types. `json` alone would turn a key such as 1 into text."""
    if isinstance(value, (np.ndarray, np.generic)) and value.dtype.kind in "biufUTO":
        value = value.tolist()
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return list(map(_as_json, value))
    if not isinstance(value, dict):
        raise TypeError(f"a value of type {type(value).__name__}")
    if not all(isinstance(key, str) for key in value):
        raise TypeError("a dict with a key that is not text")
    return dict(zip(value, map(_as_json, value.values())))
