"""What every tokenizer does, and the two simple ones: UTF-8 bytes, and the user's function."""

import functools
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from types import CodeType, FunctionType, MethodType, NoneType
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.files.records import as_texts, utf8_rows
from fastbatch.preparing.tokenizers.special import SpecialTokens
from fastbatch.preparing.tokenizers.texts import RowSpans, locate_by_prefixes
from fastbatch.store.vocabulary import BYTES, Tokens


class Markers(NamedTuple):
    """The ids that a tokenizer puts around every text, as BERT's `[CLS]` and `[SEP]`."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()

    def around(self, ids: Ragged) -> tuple[Ragged, Array]:
        """The rows with the markers that they lack, and how many each got before and after it."""
        starts, stops = ids.offsets[:-1], ids.offsets[1:]
        wanted = np.ones((len(ids), len(self.before) + len(self.after)), bool)
        for column, marker in enumerate(self.before + self.after):
            is_before = column < len(self.before)
            places = starts + column if is_before else stops - (wanted.shape[1] - column)
            inside = (starts <= places) & (places < stops)
            wanted[inside, column] = ids.values[places[inside]] != marker
        counts = np.stack([part.sum(1) for part in np.hsplit(wanted, [len(self.before)])], axis=1)
        places = np.repeat(np.stack([starts, stops], axis=1).ravel(), counts.ravel())
        markers = np.broadcast_to(self.before + self.after, wanted.shape)[wanted]
        values = np.insert(ids.values, places, markers)
        return Ragged.from_lengths(values, ids.lengths + counts.sum(1)), counts


class Tokenizer(ABC):
    """`texts` is always an Arrow array of large strings that has no nulls."""

    name: str
    largest_id: int | None  # None if it is not known before the texts are tokenized
    markers = Markers()  # those that `encode` adds
    special = SpecialTokens({}, 0, "keep")

    @property
    def engine(self) -> str | None:
        """The package that computes the ids, with its version."""
        return None

    @abstractmethod
    def encode(self, texts: Any) -> Ragged:
        """The ids of each text."""

    def encode_documents(self, texts: Any) -> Ragged:
        """`encode`, where a special token in a text means what the user chose."""
        return self.encode(texts)

    def with_aliases(self) -> "Tokenizer":
        """This tokenizer, but it knows its special tokens only by their aliases."""
        return self

    def encode_plain(self, texts: Any) -> Ragged:
        """The ids of each text, without `markers`."""
        return self.encode(texts)

    def locate(self, texts: Any, spans: RowSpans) -> tuple[Ragged, RowSpans]:
        """`encode_plain`, and for each span of bytes the tokens that hold any of it."""
        ids = self.encode_plain(texts)
        return ids, locate_by_prefixes(self.encode_plain, texts, ids, spans)

    def token_id(self, token: str) -> int | None:
        """The id of the token with this text, if there is one."""
        ids = self.encode_plain(as_texts([token])).values
        return int(ids[0]) if len(ids) == 1 else None

    def lacks(self, token_id: int) -> bool:
        """Whether the tokenizer has a vocabulary, and this id is not in it."""
        return False

    def own_eos(self) -> int | None:
        """The id that `eos=True` stands for, if the tokenizer names one."""
        return None

    def tokens(self) -> Tokens | None:
        """The text of each id, for a tokenizer whose vocabulary a corpus has to record."""
        return None

    def delimiters(self) -> list[int]:
        """The ids by which the tokenizer, or its chat template, starts or ends a text."""
        return []

    def fingerprint(self, sample: list[Any]) -> str:
        """What tells this tokenizer from another. `sample` holds the first texts of the input."""
        return self.name

    def share(self, folder: Path) -> None:  # noqa: B027
        """Leaves in `folder`, which all workers see, what is too big to send with each task."""


class ByteTokenizer(Tokenizer):
    name, largest_id = BYTES, 255

    def encode(self, texts: Any) -> Ragged:
        return utf8_rows(texts)

    def locate(self, texts: Any, spans: RowSpans) -> tuple[Ragged, RowSpans]:
        return utf8_rows(texts), spans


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
        digest = hashlib.sha256(f"{self.name} {describe_code(self.function)}".encode())
        for texts in sample:
            rows = self.encode(texts)
            digest.update(rows.lengths.tobytes() + rows.values.astype(np.int64).tobytes())
        return digest.hexdigest()


def describe_code(value: Any) -> str:
    """A text for a function's code and its plain constants, which is the same in every process."""
    if isinstance(value, functools.partial):
        return describe_code((value.func, value.args, *sorted(value.keywords.items())))
    if isinstance(value, (FunctionType, MethodType)):
        keywords = sorted((getattr(value, "__kwdefaults__", None) or {}).items())
        code, defaults = getattr(value, "__code__", None), getattr(value, "__defaults__", None)
        return describe_code((code, defaults, *keywords))
    if isinstance(value, CodeType):
        return describe_code((value.co_code, value.co_names, value.co_consts))
    if isinstance(value, frozenset):
        return f"{{{', '.join(sorted(map(describe_code, value)))}}}"
    if isinstance(value, tuple):
        return f"({', '.join(map(describe_code, value))})"
    # Any other object may change as the function runs, or have its address in its repr.
    return repr(value) if isinstance(value, (int, float, str, bytes, slice, NoneType)) else "?"
