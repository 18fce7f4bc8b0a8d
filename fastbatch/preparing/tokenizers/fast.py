"""The fastokens engine, for byte-level BPE."""

import itertools
import json
import operator
import string
from importlib.metadata import version
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.preparing.tokenizers.admission import Admitted
from fastbatch.preparing.tokenizers.engines import Reference
from fastbatch.preparing.tokenizers.settings import components
from fastbatch.preparing.tokenizers.texts import not_in_nfc
from fastbatch.system.extras import require

# A numeral other than 0 to 9, or any character of the blocks where Unicode still adds numerals.
_OTHER_NUMERAL = r"[^\P{N}0-9]|[\x{10000}-\x{1F1FF}]"
# To the patterns, which ignore case there, this is the contraction 's. fastokens 0.3 misses that.
_LONG_S = "'ſ"


class Fastokens:
    def __init__(self, loaded: Any, name: str, admitted: Admitted) -> None:
        self._loaded, self.name, self._admitted = loaded, name, admitted

    def encode(self, strings: list[str], add_special_tokens: bool) -> Ragged:
        """The ids as uint32, which are right only for the texts that `_declines` lets through."""
        ids, offsets = self._loaded.encode_batch_flat(strings, add_special_tokens)
        return Ragged(np.frombuffer(ids, "<u4"), np.frombuffer(offsets, "<i8"))

    def encode_with(
        self, reference: Reference, texts: Any, strings: list[str], add_special_tokens: bool
    ) -> Ragged:
        """The ids of all `texts`, which `strings` lists; `reference` takes the rare hard ones."""
        declined = self._declines(texts, strings)
        if not declined.any():
            return self._encode_or_halve(reference, strings, add_special_tokens)
        easy, hard = np.flatnonzero(~declined), np.flatnonzero(declined)
        listed = np.array(strings, object)
        parts = [
            self._encode_or_halve(reference, listed[easy].tolist(), add_special_tokens),
            reference.encode(listed[hard].tolist(), add_special_tokens),
        ]
        return Ragged.concatenate(parts).take(np.argsort(np.concatenate([easy, hard])))

    def _encode_or_halve(
        self, reference: Reference, strings: list[str], add_special_tokens: bool
    ) -> Ragged:
        """fastokens refuses a batch with a byte that the vocabulary lacks, as SmolLM2's does some.

        tokenizers drops such a byte. Halving the batch finds the few texts that it must take.
        """
        try:
            return self.encode(strings, add_special_tokens)
        except ValueError:
            if len(strings) <= 1:
                return reference.encode(strings, add_special_tokens)
        halves = strings[: len(strings) // 2], strings[len(strings) // 2 :]
        return Ragged.concatenate(
            [self._encode_or_halve(reference, half, add_special_tokens) for half in halves]
        )

    def _declines(self, texts: Any, strings: list[str]) -> Array:
        declined = np.zeros(len(strings), bool)
        if self._admitted.nfc:
            declined |= not_in_nfc(strings)
        if self._admitted.by_pattern:
            holds = map(operator.contains, strings, itertools.repeat(_LONG_S))
            declined |= np.fromiter(holds, bool, len(strings))
        if self._admitted.single_digits:
            pc = require("pyarrow.compute", "corpus")
            found = pc.match_substring_regex(texts, _OTHER_NUMERAL).cast("uint8")
            declined |= np.frombuffer(found.buffers()[1], bool, len(found))
        return declined


def load_fastokens(
    source: bytes, definition: dict[str, Any], admitted: Admitted
) -> Fastokens | None:
    """None if fastokens is not installed, as where it has no wheel, or refuses the definition."""
    try:
        package = require("fastokens", "corpus")
        rewritten = _rewrite(definition, admitted)
        text = source.decode() if rewritten == definition else json.dumps(rewritten)
        loaded = package.Tokenizer.from_json_str(text)
        loaded.no_truncation()
        loaded.no_padding()
        return Fastokens(loaded, f"fastokens {version('fastokens')}", admitted)
    except (ImportError, ValueError, KeyError):
        return None


def _rewrite(definition: dict[str, Any], admitted: Admitted) -> dict[str, Any]:
    """A definition that fastokens runs fast, with the same ids for the texts that it is given."""
    definition = dict(definition)
    if admitted.nfc:
        # Its Unicode tables are newer than those of tokenizers, so it gets only composed texts.
        definition["normalizer"] = None
    if admitted.single_digits:
        # An added token is split off just as `Digits` splits a digit off, and that leaves GPT-2's
        # pre-tokenizer, the one for which fastokens has vector code.
        definition["pre_tokenizer"] = components(definition["pre_tokenizer"])[-1]
        options = dict.fromkeys(("single_word", "lstrip", "rstrip", "special"), False)
        vocabulary = definition["model"]["vocab"]
        digits = [
            {"id": vocabulary[digit], "content": digit, "normalized": True, **options}
            for digit in string.digits
        ]
        definition["added_tokens"] = [*definition.get("added_tokens", []), *digits]
    if admitted.roberta_markers:
        (roberta,) = components(definition["post_processor"])
        start, end = ({"SpecialToken": {"id": role, "type_id": 0}} for role in ("cls", "sep"))
        template = [start, {"Sequence": {"id": "A", "type_id": 0}}, end]
        markers = {}
        for role in ("cls", "sep"):
            token, number = roberta[role]
            markers[role] = {"id": role, "ids": [number], "tokens": [token]}
        definition["post_processor"] = {
            "type": "TemplateProcessing",
            "single": template,
            "pair": template,
            "special_tokens": markers,
        }
    return definition
