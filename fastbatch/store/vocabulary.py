"""What the ids of a corpus mean, and whether two corpora agree on that.

`prepare` stores a Hugging Face tokenizer's tokens in a sidecar file of two lines: a small header,
and the list of tokens. The second line is parsed only when two tokenizers differ.
"""

import functools
import hashlib
import itertools
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.store.sidecars import History, encode_sidecar, read_sidecar, reading_sidecar

# The text of each id. None stands for an id that the tokenizer does not have.
Tokens = Sequence[str | None]

# The fingerprint of the tokenizer that gives a text's UTF-8 bytes.
BYTES = "bytes"
# How special tokens are written, as <|im_end|> and [INST].
MARKER = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
# A chat template puts its markers into every row, so a sample shows which ones a corpus uses.
_SAMPLE_ROWS, _SAMPLE_LENGTH = 1024, 4096


class Vocabulary(NamedTuple):
    definition: str  # the tokenizer's fingerprint
    columns: list[str]  # those whose ids came from the tokenizer
    delimiters: list[int]  # the ids that start or end a text
    read_tokens: Callable[[], Tokens] | None  # None if the corpus does not list them
    # For each column that has any, how many of the tokenizer's own markers end every row. It is a
    # list for rows that were joined from corpora which differ in that.
    closing_markers: Mapping[str, int | list[int]] = {}


def encode_vocabulary(
    definition: str,
    columns: list[str],
    delimiters: list[int],
    tokens: Tokens | None,
    closing_markers: Mapping[str, int | list[int]],
) -> bytes:
    listed = json.dumps(tokens, separators=(",", ":")).encode() + b"\n"
    header: dict[str, Any] = {
        "definition": definition,
        "columns": columns,
        "delimiters": delimiters,
    }
    if closing_markers:
        header["closing_markers"] = closing_markers
    header["tokens_sha256"] = None if tokens is None else hashlib.sha256(listed).hexdigest()
    return encode_sidecar("vocabulary", header) + listed


def read_vocabulary(path: Path) -> Vocabulary | None:
    """The vocabulary in a sidecar file, or None if there is no such file."""
    stored = read_sidecar(path, "vocabulary")
    if stored is None:
        return None
    header, listed = stored

    def read_tokens() -> Tokens:
        with reading_sidecar(path):
            if hashlib.sha256(listed).hexdigest() != header["tokens_sha256"]:
                raise ValueError("the tokens do not have their checksum")
            return _list_of(json.loads(bytes(listed)), str, type(None))

    with reading_sidecar(path):
        columns, delimiters = _list_of(header["columns"], str), _list_of(header["delimiters"], int)
        closing = dict(header.get("closing_markers", {}))
        if any(min(_list_of(as_counts(counts), int)) < 0 for counts in closing.values()):
            raise ValueError("a count of closing markers is negative")
        reader = None if header["tokens_sha256"] is None else read_tokens
        return Vocabulary(str(header["definition"]), columns, delimiters, reader, closing)


def verify_vocabulary(path: Path) -> None:
    """Reads all of a sidecar file, if there is one. A `ValueError` says that it is damaged."""
    vocabulary = read_vocabulary(path)
    if vocabulary and vocabulary.read_tokens:
        vocabulary.read_tokens()


def as_counts(closing_markers: int | list[int]) -> list[int]:
    return closing_markers if isinstance(closing_markers, list) else [closing_markers]


def _list_of(value: Any, *types: type) -> list[Any]:
    if not isinstance(value, list) or not set(map(type, value)).issubset(types):
        raise TypeError("a value is not of its key's type")
    return value


def vocabulary_from_history(history: History, options: dict[str, Any]) -> Vocabulary | None:
    """What is known of a corpus that has no vocabulary file."""
    columns = tokenized_columns(history, options)
    if history.definition == BYTES:
        return Vocabulary(BYTES, columns, [], lambda: list(map(chr, range(256))))
    # Only a Hugging Face tokenizer has an engine. Of a function, nothing is known.
    return Vocabulary(history.definition, columns, [], None) if history.engines else None


def tokenized_columns(history: History, options: dict[str, Any]) -> list[str]:
    """The columns that `prepare` tokenized, as opposed to those that it stored as they were."""
    if "train_on" in options:  # chats, or prompts and their completions
        names = options.get("chat", options.get("completion"))
        return [f"{name}_input_ids" for name in names] if isinstance(names, list) else ["input_ids"]
    return [name for name in options.get("fields", ()) if history.kinds.get(name) == "text"]


@dataclass
class TokenColumn:
    """A column of a corpus whose tokenizer is known."""

    name: str  # of the argument that it came in
    path: Path
    tokenizer: str  # its name
    vocabulary: Vocabulary
    rows: Ragged

    def __str__(self) -> str:
        return f"{self.name} ({self.path}, prepared with {self.tokenizer!r})"

    @functools.cached_property
    def ids_in_use(self) -> set[int]:
        """The ids in evenly spaced rows."""
        count = min(len(self.rows), _SAMPLE_ROWS)
        chosen = np.linspace(0, len(self.rows) - 1, count).astype(np.int64)
        return set(np.unique(self.rows.truncate(_SAMPLE_LENGTH).take(chosen).values).tolist())


# For each id on which two vocabularies differ, its text in the first and in the second.
_Differences = dict[int, tuple[str, str]]


def check_compatible(columns: Sequence[TokenColumn]) -> None:
    """Refuses two columns under different names that give one id two meanings."""
    compared: dict[tuple[str, str], _Differences] = {}
    for first, second in itertools.combinations(columns, 2):
        definitions = first.vocabulary.definition, second.vocabulary.definition
        if first.name == second.name or definitions[0] == definitions[1]:
            continue
        if definitions not in compared:
            compared[definitions] = _renamed_markers(first, second)
        # A tuned model may rename markers that its base has but never uses. A start or end token
        # means the same under any name.
        for token_id, texts in compared[definitions].items():
            is_delimiter = all(token_id in side.vocabulary.delimiters for side in (first, second))
            if not is_delimiter and token_id in first.ids_in_use and token_id in second.ids_in_use:
                raise _two_meanings(first, second, token_id, texts)


def are_compatible(columns: Sequence[TokenColumn]) -> bool:
    """Whether `check_compatible` lets them pass."""
    try:
        check_compatible(columns)
    except _DifferentVocabularies:
        return False
    return True


class _DifferentVocabularies(ValueError):
    """Tells a refusal from the error of a damaged file."""


def _renamed_markers(first: TokenColumn, second: TokenColumn) -> _Differences:
    """The markers on which two vocabularies differ. Any other difference is an error."""
    read_first, read_second = first.vocabulary.read_tokens, second.vocabulary.read_tokens
    if read_first is None or read_second is None:
        _check_by_names(first, second)
        return {}
    renamed = {}
    # An id that only the longer vocabulary has, has only one meaning.
    for token_id, (one, other) in enumerate(zip(read_first(), read_second())):
        if one == other or one is None or other is None:
            continue
        if not (MARKER.fullmatch(one) or MARKER.fullmatch(other)):
            raise _two_meanings(first, second, token_id, (one, other))
        renamed[token_id] = (one, other)
    return renamed


def _check_by_names(first: TokenColumn, second: TokenColumn) -> None:
    """Without both lists of tokens, two models cannot be told from a base and its tuned model."""
    if BYTES in (first.vocabulary.definition, second.vocabulary.definition):
        raise _refusal(first, second, "one holds UTF-8 bytes, and the other a model's tokens")
    if first.tokenizer != second.tokenizer:
        unlisted = first if first.vocabulary.read_tokens is None else second
        raise _DifferentVocabularies(
            f"{first} and {second} have different tokenizers, so one id may mean different things. "
            f"{unlisted.path} does not list its tokens; to have them compared, repeat the call of "
            "prepare that made it, with append=True, or pass check_tokenizers=False"
        )


def _two_meanings(
    first: TokenColumn, second: TokenColumn, token_id: int, texts: tuple[str, str]
) -> ValueError:
    reason = f"id {token_id} is {texts[0]!r:.50} in the first and {texts[1]!r:.50} in the second"
    return _refusal(first, second, reason)


def _refusal(first: TokenColumn, second: TokenColumn, reason: str) -> ValueError:
    return _DifferentVocabularies(
        f"{first} and {second} have different vocabularies: {reason}; prepare both with one "
        "tokenizer, or pass check_tokenizers=False to use them together anyway"
    )
