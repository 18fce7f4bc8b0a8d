"""From texts with spans to train on, to `input_ids` and `loss_mask`."""

import itertools
from abc import abstractmethod
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.files.records import is_encodable
from fastbatch.preparing.chats.messages import BadRecord
from fastbatch.preparing.chats.template import CharRange
from fastbatch.preparing.readers.fields import describe
from fastbatch.preparing.readers.kinds import RecordKind, Rendered
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos, end_rows, eos_id
from fastbatch.preparing.tokenizers.texts import RowSpans, as_texts
from fastbatch.store.dtypes import smallest_dtype

IDS, MASK = "input_ids", "loss_mask"


class Example(NamedTuple):
    text: str
    trained: list[CharRange]
    trains_end: bool = True  # whether an `eos` after the text is trained on


class Masked(NamedTuple):
    ids: Ragged
    mask: Array  # of all rows, end to end


class MaskedKind(RecordKind):
    """Makes one text of each record, tokenizes it whole, and marks the tokens to train on."""

    def __init__(self, fields: tuple[str, ...], train_on: str, eos: Eos | None) -> None:
        self.fields, self._train_on, self._eos = fields, train_on, eos

    @abstractmethod
    def example(self, record: dict[str, Any]) -> Example:
        """The record's text and the spans to train on. Raises `BadRecord` if it has none."""

    def fault(self, record: dict[str, Any]) -> str | None:
        try:
            self.example(record)
        except BadRecord as error:
            return str(error)
        return None

    def dtypes(self, tokenizer: Tokenizer) -> dict[str, Any]:
        end, largest = 0 if self._eos is None else eos_id(self._eos), tokenizer.largest_id
        return {IDS: None if largest is None else smallest_dtype(0, max(largest, end)), MASK: bool}

    def texts(self, records: list[dict[str, Any]]) -> list[str]:
        # Not the renderings, which may hold the date.
        return [ascii(record[field]) for record in records for field in self.fields]

    def columns(self, records: list[dict[str, Any]], tokenizer: Tokenizer) -> Rendered:
        examples, faults = {}, {}
        for position, record in enumerate(records):
            try:
                example = self.example(record)
                if not is_encodable(example.text):
                    raise BadRecord("its text is not valid Unicode: it has a lone surrogate")
                examples[position] = example
            except BadRecord as error:
                faults[position] = str(error)
        if not examples:
            return Rendered({}, faults)
        ids, mask = self._tokenize(list(examples.values()), tokenizer)
        trained_before = np.concatenate([[0], np.cumsum(mask)])[ids.offsets]
        is_trained = np.diff(trained_before) > 0
        for position in itertools.compress(examples, ~is_trained):
            faults[position] = "it has no token to train on"
        columns = {IDS: ids, MASK: Ragged(mask, ids.offsets)}
        if not is_trained.all():
            columns = {
                name: rows.take(np.flatnonzero(is_trained)) for name, rows in columns.items()
            }
        return Rendered(columns, faults)

    def _tokenize(self, examples: list[Example], tokenizer: Tokenizer) -> Masked:
        texts = as_texts([example.text for example in examples])
        ids, found = tokenizer.locate(texts, _byte_spans(examples))
        edges = np.zeros(len(ids.values) + 1, np.int8)
        np.add.at(edges, ids.offsets[found.rows] + found.starts, 1)
        np.add.at(edges, ids.offsets[found.rows] + found.stops, -1)
        masked = self._add_markers(Masked(ids, np.cumsum(edges[:-1], dtype=np.int8) > 0), tokenizer)
        if self._eos is None:
            return masked
        ended = self._end_rows(masked.ids, self._eos)
        grew = ended.lengths > masked.ids.lengths
        trains_end = np.array([example.trains_end for example in examples])
        return Masked(ended, np.insert(masked.mask, masked.ids.offsets[1:][grew], trains_end[grew]))

    def _add_markers(self, masked: Masked, tokenizer: Tokenizer) -> Masked:
        return masked

    def _end_rows(self, ids: Ragged, eos: Eos) -> Ragged:
        return end_rows(ids, eos)


def _byte_spans(examples: list[Example]) -> RowSpans:
    listed = []
    for row, (text, trained, _) in enumerate(examples):
        if not text.isascii():
            cuts = itertools.pairwise([0, *itertools.chain(*trained)])
            places = list(itertools.accumulate(len(text[a:b].encode()) for a, b in cuts))
            trained = list(zip(places[::2], places[1::2]))
        listed += [(row, start, stop) for start, stop in trained]
    return RowSpans(*np.array(listed, np.int64).reshape(-1, 3).T)


class PairKind(MaskedKind):
    """A prompt and its completion, both of them text."""

    text_columns = (IDS,)

    def example(self, record: dict[str, Any]) -> Example:
        for field in self.fields:
            if not isinstance(record[field], str):
                raise BadRecord(f"the field {field!r} is {describe(record[field])}, not text")
        prompt, completion = (record[field] for field in self.fields)
        if not completion and self._train_on != "all":
            raise BadRecord(
                f"the field {self.fields[1]!r} is empty, so there is nothing to train on"
            )
        text = prompt + completion
        return Example(text, [(0 if self._train_on == "all" else len(prompt), len(text))])

    def _add_markers(self, masked: Masked, tokenizer: Tokenizer) -> Masked:
        """What the tokenizer puts before a text counts as prompt, and the rest as completion."""
        (ids, mask), (before, after) = masked, tokenizer.markers
        if not (before or after):
            return masked
        counts, rows = [len(before), len(after)], len(ids)
        row_ends = np.stack([ids.offsets[:-1], ids.offsets[1:]], axis=1)
        places = np.repeat(row_ends, counts, axis=1).ravel()
        values = np.insert(ids.values, places, np.tile(before + after, rows))
        trained = np.tile(np.repeat([self._train_on == "all", True], counts), rows)
        marked = Ragged.from_lengths(values, ids.lengths + sum(counts))
        return Masked(marked, np.insert(mask, places, trained))
