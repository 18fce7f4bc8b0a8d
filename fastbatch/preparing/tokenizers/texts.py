"""Arrow arrays of large strings, the form in which tokenizers get their texts."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.system.extras import require


def as_texts(strings: Sequence[str]) -> Any:
    # From buffers, since `pyarrow.array` imports pandas, which takes longer than loading GPT-2.
    pa = require("pyarrow", "corpus")
    encoded = [string.encode() for string in strings]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int64)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.large_string(), len(encoded), buffers)


def utf8_rows(texts: Any) -> Ragged:
    """The bytes of each text, without a copy."""
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int64, len(texts) + 1, 8 * texts.offset)
    return Ragged(np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]], ends - ends[0])


def not_in_nfc(strings: list[str]) -> Array:
    """Whether Unicode's composition would change each text."""
    is_normalized = functools.partial(unicodedata.is_normalized, "NFC")
    return ~np.fromiter(map(is_normalized, strings), bool, len(strings))
