"""What every tokenizer does, and the simplest one: a text's UTF-8 bytes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastbatch.arrays.ragged import Ragged
from fastbatch.preparing.tokenizers.spans import Spans, Tokenized, locate_by_beginnings
from fastbatch.preparing.tokenizers.texts import as_texts, utf8_rows
from fastbatch.store.vocabulary import BYTES, Tokens


class Markers(NamedTuple):
    """The ids that a tokenizer puts around every text, as BERT's `[CLS]` and `[SEP]`."""

    before: tuple[int, ...] = ()
    after: tuple[int, ...] = ()


class Tokenizer(ABC):
    """`texts` is always an Arrow array of large strings that has no nulls."""

    name: str
    largest_id: int | None  # None where only the rows can tell
    engine: str | None = None  # the package that computes the ids, with its version
    markers = Markers()  # those that `encode` adds
    warnings: Sequence[str] = ()  # why this may not be the tokenizer that the user meant

    @abstractmethod
    def encode(self, texts: Any) -> Ragged:
        """The ids of each text."""

    def encode_plain(self, texts: Any) -> Ragged:
        """The ids of each text, without `markers`."""
        return self.encode(texts)

    def locate(self, texts: Any, spans: Spans) -> Tokenized:
        """`encode_plain`, and for each span of bytes the tokens that hold any of it."""
        ids = self.encode_plain(texts)
        return Tokenized(ids, locate_by_beginnings(self.encode_plain, texts, ids, spans))

    def token_id(self, token: str) -> int | None:
        """The id of the token with this text, if there is one."""
        ids = self.encode_plain(as_texts([token])).values
        return int(ids[0]) if len(ids) == 1 else None

    def lacks(self, token_id: int) -> bool:
        """Whether the tokenizer has a vocabulary, and this id is not in it."""
        return False

    def own_eos(self) -> int:
        """The id that `eos=True` stands for."""
        raise ValueError(
            f"eos is True, but the tokenizer {self.name!r} has no end token of its own; pass an id"
        )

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

    def locate(self, texts: Any, spans: Spans) -> Tokenized:
        return Tokenized(utf8_rows(texts), spans)
