"""Text and other Python values as rows of bytes, and back."""

import datetime
import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastbatch._core import decode_texts
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Integers
from fastbatch.store.manifest import HOLDS_TIMES

TIME_TYPES = (datetime.date, np.datetime64)
# A time is stored under the name of its type, as in {"date": "2024-01-31"}.
_TIME_PARSERS: dict[str, Callable[[str], Any]] = {
    "date": datetime.date.fromisoformat,
    "datetime": datetime.datetime.fromisoformat,
    "datetime64": np.datetime64,
}


def encode_rows(values: Iterable[Any], holds: str) -> Ragged:
    """Rows of UTF-8, for a column that `holds` "text" or else JSON."""
    convert = _times_as_json if holds in HOLDS_TIMES else _as_json
    texts = values if holds == "text" else map(json.dumps, map(convert, values))
    encoded = list(map(str.encode, texts))
    lengths = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return Ragged.from_lengths(np.frombuffer(b"".join(encoded), np.uint8), lengths)


def decode_rows(rows: Ragged, indices: Integers, holds: str = "text") -> list[Any]:
    """Some of the rows that `encode_rows` gave, as their values."""
    taken = rows.take(indices)
    chunk, count = (taken.offsets, taken.values), len(taken)
    texts = decode_texts((chunk,), np.array([0, count], np.int64), np.arange(count, dtype=np.int64))
    decoder = json.JSONDecoder(object_hook=_time_from_json if holds in HOLDS_TIMES else None)
    return texts if holds == "text" else list(map(decoder.decode, texts))


def _times_as_json(value: Any) -> Any:
    """A time, or a list of times, in ISO 8601."""
    if value is None:
        return None
    if isinstance(value, (list, tuple, np.ndarray)):
        return list(map(_times_as_json, value))
    if not isinstance(value, TIME_TYPES):
        raise TypeError(f"a value of type {type(value).__name__} among times")
    if isinstance(value, np.datetime64):
        return {"datetime64": str(value)}
    if getattr(value, "nanosecond", 0):  # pandas has them, and Python's datetime has not
        raise TypeError("a time with nanoseconds, which only a NumPy array of datetime64 keeps")
    return {"datetime" if isinstance(value, datetime.datetime) else "date": value.isoformat()}


def _time_from_json(stored: dict[str, Any]) -> Any:
    for name, parse in _TIME_PARSERS.items():
        if isinstance(stored.get(name), str):
            return parse(stored[name])
    raise ValueError("a row does not hold a time; Corpus.verify names the damaged file")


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
