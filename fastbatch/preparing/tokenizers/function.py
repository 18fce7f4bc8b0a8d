"""The user's function as a tokenizer."""

import functools
import hashlib
from collections.abc import Callable, Mapping
from types import CodeType, FunctionType, MethodType, NoneType
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.preparing.tokenizers.base import Tokenizer


class FunctionTokenizer(Tokenizer):
    def __init__(self, function: Callable[[list[str]], Any]) -> None:
        self.function, self.largest_id = function, None
        self.name = getattr(function, "__qualname__", type(function).__qualname__)

    def encode(self, texts: Any) -> Ragged:
        result = self.function(texts.to_pylist())
        wanted = "the tokenizer must return a list of integer ids for each text"
        if isinstance(result, (Mapping, str, bytes)):
            raise TypeError(f"{wanted}, not a {type(result).__name__}")
        try:
            rows = Ragged.from_rows(result)
        except (TypeError, ValueError, OverflowError) as error:
            raise TypeError(f"{wanted}: {error}") from error
        if len(rows) != len(texts):
            raise ValueError(f"{wanted}, but gave {len(rows):,} lists for {len(texts):,} texts")
        if not rows.lengths.any():
            return Ragged.from_lengths(np.empty(0, np.uint8), rows.lengths)
        if rows.dtype.kind not in "iu" or rows.step_shape:
            raise TypeError(f"{wanted}, but gave {rows!r}")
        return rows

    def fingerprint(self, sample: list[Any]) -> str:
        digest = hashlib.sha256(f"{self.name} {describe(self.function)}".encode())
        for texts in sample:
            rows = self.encode(texts)
            digest.update(rows.lengths.tobytes() + rows.values.astype(np.int64).tobytes())
        return digest.hexdigest()


def describe(value: Any) -> str:
    """A function's code and its plain constants and arguments, alike in every process."""
    if isinstance(value, functools.partial):
        return describe((value.func, value.args, *sorted(value.keywords.items())))
    if isinstance(value, (FunctionType, MethodType)):
        keywords = sorted((getattr(value, "__kwdefaults__", None) or {}).items())
        code, defaults = getattr(value, "__code__", None), getattr(value, "__defaults__", None)
        return describe((code, defaults, *keywords))
    if isinstance(value, CodeType):
        return describe((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(describe, value)))}}}"
    if isinstance(value, tuple):
        return f"({', '.join(map(describe, value))})"
    # Any other object may change as the function runs, or have its address in its repr.
    return repr(value) if isinstance(value, (int, float, str, bytes, slice, NoneType)) else "?"
