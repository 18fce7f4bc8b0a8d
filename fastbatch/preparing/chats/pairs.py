"""Prompts and completions of plain text, which need no template."""

from typing import Any

import numpy as np

from fastbatch.preparing.readers.fields import describe
from fastbatch.preparing.readers.masks import BadRecord, Example, Fields, Masked, RecordKind
from fastbatch.preparing.tokenizers.base import Tokenizer


class PairKind(RecordKind):
    """A prompt and its completion, both of them text."""

    def example(self, record: dict[str, Any], fields: Fields) -> Example:
        for field in fields:
            if not isinstance(record[field], str):
                raise BadRecord(f"the field {field!r} is {describe(record[field])}, not text")
        prompt, completion = (record[field] for field in fields)
        if not completion and self._train_on != "all":
            raise BadRecord(f"the field {fields[1]!r} is empty, so there is nothing to train on")
        text = prompt + completion
        return Example(
            text, [(0 if self._train_on == "all" else len(prompt), len(text))], True, text
        )

    def _add_markers(self, masked: Masked, tokenizer: Tokenizer) -> Masked:
        """What the tokenizer puts before a text counts as prompt, and the rest as completion."""
        if not any(tokenizer.markers):
            return masked
        ids, mask = masked
        marked, counts = tokenizer.markers.around(ids)
        row_ends = np.stack([ids.offsets[:-1], ids.offsets[1:]], axis=1)
        places = np.repeat(row_ends.ravel(), counts.ravel())
        trained = np.repeat(np.tile([self._train_on == "all", True], len(ids)), counts.ravel())
        return Masked(marked, np.insert(mask, places, trained))
