"""From texts with spans to train on, to `input_ids` and `loss_mask`."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.files.records import BadLine, Record, is_encodable
from fastbatch.preparing.readers.kinds import TEXT
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos, end_rows
from fastbatch.preparing.tokenizers.special import SpecialTokens, replace_rows
from fastbatch.preparing.tokenizers.texts import RowSpans, as_texts

IDS, MASK = "input_ids", "loss_mask"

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


class RecordKind(ABC):
    """Makes one text of each record, tokenizes it whole, and marks the tokens to train on.

    A record that lacks one of `fields` is bad. This is sent to the workers, which call it from
    several threads at once.
    """

    optional: tuple[str, ...] = ()  # more fields, which are None in a record that lacks them

    def __init__(self, fields: tuple[str, ...], train_on: str, eos: Eos | None) -> None:
        self.fields, self._train_on, self._eos = fields, train_on, eos

    def begin(self, scratch: Path) -> None:  # noqa: B027
        """Called before any task, with a folder that a later attempt at the job finds again."""

    @abstractmethod
    def example(self, record: dict[str, Any]) -> Example:
        """The record's text and the spans to train on. Raises `BadRecord` if it has none."""

    def _with_aliases(self, record: dict[str, Any], text: str, special: SpecialTokens) -> str:
        """The record's text, with an alias for each special token that is not the user's."""
        return text

    def fault(self, record: dict[str, Any]) -> str | None:
        """Why `columns` would refuse a record, as far as that shows without a tokenizer."""
        try:
            self.example(record)
        except BadRecord as error:
            return str(error)
        return None

    def dtypes(self, tokenizer: Tokenizer) -> dict[str, Any]:
        return {IDS: TEXT.dtype(tokenizer, self._eos), MASK: bool}

    def columns(
        self, records: Sequence[Record], tokenizer: Tokenizer
    ) -> tuple[dict[str, Ragged], dict[int, BadLine]]:
        """A row for each good record, and the bad records by their positions."""
        examples, bad, special = {}, {}, tokenizer.special
        is_checked = bool(special.ids) and special.choice != "keep"
        for position, record in enumerate(records):
            try:
                example = self.example(record.value)
                if not is_encodable(example.text):
                    raise BadRecord("its text is not valid Unicode: it has a lone surrogate")
                if is_checked and special.pattern.search(example.said):
                    if special.choice == "error":
                        raise special.error(example.said, record.line)
                    text = self._with_aliases(record.value, example.text, special)
                    example = example._replace(text=text, has_aliases=True)
                examples[position] = example
            except BadRecord as error:
                bad[position] = BadLine(record.line, str(error))
        if not examples:
            return {}, bad
        ids, mask = self._tokenize(list(examples.values()), tokenizer)
        trained_before = np.concatenate([[0], np.cumsum(mask)])[ids.offsets]
        is_trained = np.diff(trained_before) > 0
        for position in itertools.compress(examples, ~is_trained):
            bad[position] = BadLine(records[position].line, "it has no token to train on")
        columns = {IDS: ids, MASK: Ragged(mask, ids.offsets)}
        if not is_trained.all():
            trained = np.flatnonzero(is_trained)
            columns = {name: rows.take(trained) for name, rows in columns.items()}
        return columns, bad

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
    ids, found = tokenizer.locate(texts, _byte_spans(examples))
    edges = np.zeros(len(ids.values) + 1, np.int8)
    np.add.at(edges, ids.offsets[found.rows] + found.starts, 1)
    np.add.at(edges, ids.offsets[found.rows] + found.stops, -1)
    return Masked(ids, np.cumsum(edges[:-1], dtype=np.int8) > 0)


def _byte_spans(examples: list[Example]) -> RowSpans:
    listed = []
    for row, (text, trained, _, _, _) in enumerate(examples):
        if not text.isascii():
            cuts = itertools.pairwise([0, *itertools.chain(*trained)])
            places = list(itertools.accumulate(len(text[a:b].encode()) for a, b in cuts))
            trained = list(zip(places[::2], places[1::2]))
        listed += [(row, start, stop) for start, stop in trained]
    return RowSpans(*np.array(listed, np.int64).reshape(-1, 3).T)
