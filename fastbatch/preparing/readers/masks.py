"""From texts with spans to train on, to `input_ids` and `loss_mask`."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.files.records import BadLine, Record, as_texts, is_encodable, utf8_rows
from fastbatch.files.stores import InputFile
from fastbatch.preparing.readers.kinds import TEXT
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos, end_rows
from fastbatch.preparing.tokenizers.special import SpecialTokens, replace_rows
from fastbatch.preparing.tokenizers.texts import RowSpans

IDS, MASK = "input_ids", "loss_mask"

Fields = tuple[str, ...]  # those that make one text: a chat's, or a prompt's and a completion's
# The fields of each text of a record, by the prefix of its columns, such as "chosen_" or "".
Sides = dict[str, Fields]
CharRange = tuple[int, int]  # of characters: a start and a stop


class BadRecord(Exception):
    """Why one record cannot become a row."""


class Example(NamedTuple):
    text: str
    trained: list[CharRange]
    trains_end: bool = True  # whether an `eos` after the text is trained on
    said: str = ""  # the part of the text that is the user's, and not a template's
    has_aliases: bool = False  # whether only the aliases of special tokens stand for them


class Masked(NamedTuple):
    ids: Ragged
    mask: Array  # of all rows, end to end

    def mask_rows(self) -> Ragged:
        return Ragged(self.mask, self.ids.offsets)

    def has_trained_token(self) -> Array:
        found = self.ids.lengths > 0  # `reduceat` takes no empty rows
        found[found] = np.logical_or.reduceat(self.mask, self.ids.offsets[:-1][found])
        return found


class RecordKind(ABC):
    """Makes a text of each side of a record, tokenizes it whole, and marks the tokens to train on.

    A record that lacks one of `fields` is bad. This is sent to the workers, which call it from
    several threads at once.
    """

    optional: tuple[str, ...] = ()  # more fields, which are None in a record that lacks them

    def __init__(self, sides: Sides, train_on: str, eos: Eos | None) -> None:
        self._sides, self._train_on, self._eos = sides, train_on, eos
        self.fields = tuple(dict.fromkeys(itertools.chain(*sides.values())))

    def begin(self, scratch: Path) -> None:  # noqa: B027
        """Called before any task, with a folder that a later attempt at the job finds again."""

    def for_source(self, source: InputFile) -> "RecordKind":
        """The kind that reads the records of one input."""
        return self

    @abstractmethod
    def example(self, record: dict[str, Any], fields: Fields) -> Example:
        """The text of these fields and the spans to train on. Raises `BadRecord` if it has none."""

    def _with_aliases(
        self, record: dict[str, Any], fields: Fields, text: str, special: SpecialTokens
    ) -> str:
        """The record's text, with an alias for each special token that is not the user's."""
        return text

    def fault(self, record: dict[str, Any]) -> str | None:
        """Why `columns` would refuse a record, as far as that shows without a tokenizer."""
        try:
            for fields in self._sides.values():
                self.example(record, fields)
        except BadRecord as error:
            return str(error)
        return None

    def dtypes(self, tokenizer: Tokenizer) -> dict[str, Any]:
        dtypes = {IDS: TEXT.dtype(tokenizer, self._eos), MASK: bool}
        return {side + name: dtype for side in self._sides for name, dtype in dtypes.items()}

    def columns(
        self, records: Sequence[Record], tokenizer: Tokenizer
    ) -> tuple[dict[str, Ragged], dict[int, BadLine]]:
        """A row for each good record, and the bad records by their positions."""
        examples: list[Example] = []
        good, bad = [], {}
        for position, record in enumerate(records):
            try:
                examples += self._checked_examples(record, tokenizer.special)
                good.append(position)
            except BadRecord as error:
                bad[position] = BadLine(record.line, str(error))
        if not good:
            return {}, bad
        masked, count = self._tokenize(examples, tokenizer), len(self._sides)
        is_trained = masked.has_trained_token().reshape(-1, count).all(axis=1)
        for position in np.array(good)[~is_trained].tolist():
            bad[position] = BadLine(records[position].line, "it has no token to train on")
        columns, first_rows = {}, np.flatnonzero(is_trained) * count
        is_whole = len(first_rows) == len(examples)
        for number, side in enumerate(self._sides):
            for name, rows in ((IDS, masked.ids), (MASK, masked.mask_rows())):
                columns[side + name] = rows if is_whole else rows.take(first_rows + number)
        return columns, bad

    def _checked_examples(self, record: Record, special: SpecialTokens) -> list[Example]:
        examples = []
        for fields in self._sides.values():
            example = self.example(record.value, fields)
            if not is_encodable(example.text):
                raise BadRecord("its text is not valid Unicode: it has a lone surrogate")
            if special.choice != "keep" and special.pattern.search(example.said):
                if special.choice == "error":
                    raise special.error(example.said, record.line)
                text = self._with_aliases(record.value, fields, example.text, special)
                example = example._replace(text=text, has_aliases=True)
            examples.append(example)
        return examples

    def _tokenize(self, examples: list[Example], tokenizer: Tokenizer) -> Masked:
        masked = _encode(examples, tokenizer)
        if aliased := [row for row, example in enumerate(examples) if example.has_aliases]:
            again = _encode([examples[row] for row in aliased], tokenizer.with_aliases())
            rows = np.array(aliased)
            mask = replace_rows(masked.mask_rows(), rows, again.mask_rows())
            masked = Masked(replace_rows(masked.ids, rows, again.ids), mask.values)
        masked = self._add_markers(masked, tokenizer)
        if self._eos is None:
            return masked
        ended = self._end_rows(masked.ids, self._eos, tokenizer)
        grew = ended.lengths > masked.ids.lengths
        trains_end = np.array([example.trains_end for example in examples])
        return Masked(ended, np.insert(masked.mask, masked.ids.offsets[1:][grew], trains_end[grew]))

    def _add_markers(self, masked: Masked, tokenizer: Tokenizer) -> Masked:
        return masked

    def _end_rows(self, ids: Ragged, eos: Eos, tokenizer: Tokenizer) -> Ragged:
        return end_rows(ids, eos, tokenizer)


def _encode(examples: list[Example], tokenizer: Tokenizer) -> Masked:
    texts = as_texts([example.text for example in examples])
    ids, found = tokenizer.locate(texts, _byte_spans(examples, utf8_rows(texts)))
    spans = np.stack([found.starts, found.stops], axis=1) + ids.offsets[found.rows, None]
    # Two spans may share a token. The running maximum starts the later one where the other stops.
    edges = np.maximum.accumulate(spans[spans[:, 0].argsort(kind="stable")].ravel())
    runs = np.diff(edges, prepend=0, append=len(ids.values))
    return Masked(ids, np.repeat(np.arange(len(runs)) % 2 == 1, runs))


def _byte_spans(examples: list[Example], utf8: Ragged) -> RowSpans:
    """The spans to train on, in bytes. `utf8` holds the examples' texts."""
    trained = [example.trained for example in examples]
    rows = np.repeat(np.arange(len(examples)), list(map(len, trained)))
    ends = np.fromiter(itertools.chain(*itertools.chain(*trained)), np.int64).reshape(-1, 2).T
    # A place moves on by one for each byte before it that continues a character.
    continuing = np.flatnonzero(utf8.values.view(np.int8) < -0x40)
    characters_before = continuing - np.arange(len(continuing))
    moved = np.searchsorted(continuing, utf8.offsets[rows])  # by the rows before
    ends += np.searchsorted(characters_before, utf8.offsets[rows] - moved + ends, "right") - moved
    return RowSpans(rows, *ends)
