"""The fastokens engine for byte-level BPE, and three guards that keep its ids the tokenizer's own.

1. `supported_features` allows only the components that the tests compare with `tokenizers`. To
   allow another, add it to `tests/preparing/tokenizers/families.py`, and measure that it is faster.
2. `Fastokens.passes_probe` compares both engines on hard texts, when the tokenizer is loaded.
3. `Fastokens.check_sample` compares them on a sample of every chunk.
"""

import itertools
import operator
import string
import threading
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.files.records import as_texts, utf8_rows
from fastbatch.preparing.tokenizers.engines import TABLES, Reference
from fastbatch.preparing.tokenizers.origin import components
from fastbatch.preparing.tokenizers.texts import not_in_nfc
from fastbatch.system.extras import require

_CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_WORDS, _SIGNS = _CONTRACTIONS + "|" + _LEAD + r"\p{L}+", r" ?[^\s\p{L}\p{N}]+"
_CASED_WORDS = (
    f"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTIONS}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTIONS}?"
)
# The patterns that split a text into words, by a model that uses each.
PATTERNS = {
    "Qwen2": "|".join([_WORDS, r"\p{N}", _SIGNS + r"[\r\n]*", _SPACES]),
    "Llama 3": "|".join([_WORDS, r"\p{N}{1,3}", _SIGNS + r"[\r\n]*", _SPACES]),
    "gpt-oss": "|".join([_CASED_WORDS, r"\p{N}{1,3}", _SIGNS + r"[\r\n/]*", _SPACES]),
}

# A component is a dict of the values that each of its options may have. None is an option left out.
_ANY_FLAG, _OFF, _ON = (None, False, True), (None, False), (None, True)
_BYTES = {"type": ("ByteLevel",), "add_prefix_space": (False,), "trim_offsets": _ANY_FLAG}
_GPT2 = [_BYTES | {"use_regex": _ON}]
_SPLIT = {
    "type": ("Split",),
    "pattern": tuple({"Regex": pattern} for pattern in PATTERNS.values()),
    "behavior": ("Isolated",),
    "invert": _OFF,
}
_BY_PATTERN = [_SPLIT, _BYTES | {"use_regex": (False,)}]
_SINGLE_DIGITS = [{"type": ("Digits",), "individual_digits": (True,)}, *_GPT2]
_BPE = {
    "type": (None, "BPE"),
    "dropout": (None,),
    "unk_token": (None,),
    "continuing_subword_prefix": (None, ""),
    "end_of_word_suffix": (None, ""),
    "fuse_unk": _OFF,
    "byte_fallback": _OFF,
    "ignore_merges": _ANY_FLAG,
}
_POST_PROCESSORS: tuple[list[str], ...] = (
    [],
    ["ByteLevel"],
    ["TemplateProcessing"],
    ["ByteLevel", "TemplateProcessing"],
    ["RobertaProcessing"],
)


class Features(NamedTuple):
    """The components that fastokens needs help with."""

    nfc: bool
    single_digits: bool
    roberta_markers: bool
    by_pattern: bool


def supported_features(definition: dict[str, Any], tokenizers_0: bool) -> Features | None:
    """None unless fastokens is known to be right, and faster than the installed `tokenizers`."""
    model = dict(definition["model"])
    has_merges = all(bytes(model.pop(table, b"")).strip(b"[]{} \t\r\n") for table in TABLES)
    normalizers = components(definition.get("normalizer"))
    splitters = components(definition.get("pre_tokenizer"))
    processors = [step.get("type") for step in components(definition.get("post_processor"))]
    # tokenizers 1.x splits digits faster than fastokens does, even with our help.
    single_digits = tokenizers_0 and _all_match(splitters, _SINGLE_DIGITS)
    by_pattern = _all_match(splitters, _BY_PATTERN)
    is_tested = (
        definition.get("version") == "1.0"
        and has_merges
        and _all_match([model], [_BPE])
        and normalizers in ([], [{"type": "NFC"}])
        and (single_digits or by_pattern or _all_match(splitters, _GPT2))
        and processors in _POST_PROCESSORS
        and not any(token.get("single_word") for token in definition.get("added_tokens", []))
    )
    if not is_tested:
        return None
    return Features(
        bool(normalizers), single_digits, processors == ["RobertaProcessing"], by_pattern
    )


def _all_match(steps: list[dict[str, Any]], tested: list[Any]) -> bool:
    return len(steps) == len(tested) and all(
        step.get(option) in allowed.get(option, ())
        for step, allowed in zip(steps, tested)
        for option in step.keys() | allowed.keys()
    )


# A numeral other than 0 to 9, or any character of the blocks where Unicode still adds numerals.
_OTHER_NUMERAL = r"[^\P{N}0-9]|[\x{10000}-\x{1F1FF}]"
# The patterns match contractions in any case, so this counts as 's. fastokens 0.3 misses that.
_LONG_S = "'ſ"


# One byte in this many is compared. tokenizers 0.x is 50 times slower, so that costs up to
# a tenth of a task.
_SAMPLE_EVERY = 1000
_SMALLEST_SAMPLE = 64
# Letters and digits of Unicode 14, 15, 15.1, 16 and 17: the engines must know the same ones.
_RECENT = "\u0870\U00016ac0\U00011f04\U00011f50\U0002ebf0\u1c89\U00010d40\u088f\U00011de0"
# Between them, these characters have every byte that UTF-8 uses.
_EVERY_BYTE = [*range(0xC0), *range(0xC0, 0x800, 0x40), 0x800, *range(0x1000, 0x10000, 0x1000)]
_EVERY_BYTE += [0x10000, *range(0x40000, 0x110000, 0x40000)]
_PROBE = [
    "",
    " ",
    "The quick brown fox doesn't jump; THEY'RE sure it's 1234567 or 3.14, and we'll see.",
    "  two  spaces \t\n\n\r\n trailing   ",
    "def f(x):\n    return {'camelCaseHTTP': x ** 2}  # /path/to_file\n\n\n",
    "café Straße İstanbul ǅ ﬁ Ａ a\xa0b\u2003c\u2028d\x85e\ufeff",
    # Some tokenizers leave these to the reference, so they must not hide the others.
    "cafe\u0301 a'ſ １ ½ x² Ⅳ ٣٤ 🇯🇵",
    "Привет, мир! 你好，世界。こんにちは 한국어 مرحبا नमस्ते สวัสดี 👩‍👩‍👧",
    "a" * 300 + " " * 70 + "=" * 90,
    *(f"x{character}'s {character}'t" for character in _RECENT),
    *(f"a{chr(point)}b" for point in _EVERY_BYTE),
]

_LOADING_THREAD = "fastbatch-loading"


class WrongIds(RuntimeError):
    """The fast engine gave other ids than the tokenizer's own."""


class Fastokens:
    """A tokenizer that `start_loading` gave, and the `reference` that defines its right ids."""

    def __init__(self, loaded: Any, features: Features, reference: Reference) -> None:
        self._loaded, self._features, self._reference = loaded, features, reference
        self.name = f"fastokens {version('fastokens')}"

    def encode(self, strings: list[str], add_special_tokens: bool) -> Ragged:
        """The ids as uint32. They may be wrong for a text that `_needs_reference`."""
        ids, offsets = self._loaded.encode_batch_flat(strings, add_special_tokens)
        return Ragged(np.frombuffer(ids, "<u4"), np.frombuffer(offsets, "<i8"))

    def encode_all(self, strings: list[str], add_special_tokens: bool) -> Ragged:
        """The ids of any texts. The reference takes the rare hard ones."""
        is_hard = self._needs_reference(strings)
        if not is_hard.any():
            return self._encode_or_halve(strings, add_special_tokens)
        easy, hard = np.flatnonzero(~is_hard), np.flatnonzero(is_hard)
        listed = np.array(strings, object)
        parts = [
            self._encode_or_halve(listed[easy].tolist(), add_special_tokens),
            self._reference.encode(listed[hard].tolist(), add_special_tokens),
        ]
        return Ragged.concatenate(parts).take(np.argsort(np.concatenate([easy, hard])))

    def passes_probe(self, added_tokens: list[str]) -> bool:
        """Whether both give the same ids for a fixed set of hard texts and for each added token."""
        strings = [*_PROBE, *(f"a{token}b {token} \n{token}{token}" for token in added_tokens)]
        try:
            return all(
                self.encode_all(part, add).tolist() == self._reference.encode(part, add).tolist()
                for part, add in ((strings, False), (strings[:3], True))
            )
        except Exception:  # neither package raises anything narrower
            return False

    def check_sample(
        self, texts: Any, strings: list[str], ids: Ragged, add_special_tokens: bool
    ) -> None:
        """Compares about 0.1% of a chunk's bytes, from a place that depends only on the chunk.

        Whole rows are compared while they fit that share. A longer one could cost more than the
        chunk did, so both engines encode an excerpt of it.
        """
        utf8, reference = utf8_rows(texts), self._reference
        total = len(utf8.values)
        if not total:
            return
        left = max(total // _SAMPLE_EVERY, _SMALLEST_SAMPLE)
        place = zlib.crc32(utf8.offsets.tobytes()) % total
        first = stop = row_holding(utf8.offsets, place)
        while stop < len(strings) and (size := max(int(utf8.lengths[stop]), 1)) <= left:
            stop, left = stop + 1, left - size
        sample, found = strings[first:stop], [ids[row].tolist() for row in range(first, stop)]
        if left:
            row = stop % len(strings)
            start = place % max(len(strings[row]) - left, 1)
            excerpt = [strings[row][start : start + left]]
            sample += excerpt
            found += self.encode_all(excerpt, add_special_tokens).tolist()
        for text, got, right in zip(sample, found, reference.encode(sample, add_special_tokens)):
            if got != right.tolist():
                raise WrongIds(
                    f"{self.name} and {reference.name} give different ids for the text "
                    f'{text[:200]!r}; pass engine="tokenizers", and please report this'
                )

    def _encode_or_halve(self, strings: list[str], add_special_tokens: bool) -> Ragged:
        """fastokens refuses a batch with a byte that the vocabulary lacks, as SmolLM2's does some.

        tokenizers drops such a byte. Halving the batch finds the few texts that it must take.
        """
        try:
            return self.encode(strings, add_special_tokens)
        except ValueError:
            if len(strings) <= 1:
                return self._reference.encode(strings, add_special_tokens)
        halves = strings[: len(strings) // 2], strings[len(strings) // 2 :]
        return Ragged.concatenate(
            [self._encode_or_halve(half, add_special_tokens) for half in halves]
        )

    def _needs_reference(self, strings: list[str]) -> Array:
        is_hard = np.zeros(len(strings), bool)
        if self._features.nfc:
            is_hard |= not_in_nfc(strings)
        if self._features.by_pattern:
            holds = map(operator.contains, strings, itertools.repeat(_LONG_S))
            is_hard |= np.fromiter(holds, bool, len(strings))
        if self._features.single_digits:
            pc = require("pyarrow.compute", "corpus")
            rows = np.flatnonzero(~np.fromiter(map(str.isascii, strings), bool, len(strings)))
            not_ascii = as_texts([strings[row] for row in rows.tolist()])
            found = pc.match_substring_regex(not_ascii, _OTHER_NUMERAL).cast("uint8")
            is_hard[rows] |= np.frombuffer(found.buffers()[1], bool, len(found))
        return is_hard


def start_loading(definition: dict[str, Any], features: Features) -> Future[Any] | None:
    """Loads fastokens on a thread, since that takes longer than all else before the first task.

    There is no result if it is not installed, as where it has no wheel, or refuses the definition.
    """
    try:
        package = require("fastokens", "corpus")
        text = require("msgspec", "corpus").json.encode(_rewrite(definition, features)).decode()
    except (ImportError, ValueError, KeyError):
        return None
    # The thread gets only the call that needs no GIL: `tokenizers` holds that while it loads.
    thread = ThreadPoolExecutor(1, _LOADING_THREAD)
    loading = thread.submit(_load, package, text)
    thread.shutdown(wait=False)
    return loading


def wait_for_loading() -> None:
    """Waits for each engine that is still loading, as it may be if a call tokenized nothing."""
    for thread in threading.enumerate():
        if thread.name.startswith(_LOADING_THREAD) and thread.is_alive():
            thread.join()


def _load(package: Any, definition: str) -> Any:
    try:
        loaded = package.Tokenizer.from_json_str(definition)
    except ValueError:
        return None
    loaded.no_truncation()
    loaded.no_padding()
    return loaded


def _rewrite(definition: dict[str, Any], features: Features) -> dict[str, Any]:
    """A definition that fastokens runs fast, with the same ids for the texts that it is given."""
    # It loads a sixth sooner if it need not guess the model's type, which older files leave out.
    definition = definition | {"model": definition["model"] | {"type": "BPE"}}
    if features.nfc:
        # Its Unicode tables are newer than those of tokenizers, so it gets only composed texts.
        definition["normalizer"] = None
    if features.single_digits:
        # An added token is split off just as `Digits` splits a digit off, and that leaves GPT-2's
        # pre-tokenizer, the one for which fastokens has vector code.
        definition["pre_tokenizer"] = components(definition["pre_tokenizer"])[-1]
        options = dict.fromkeys(("single_word", "lstrip", "rstrip", "special"), False)
        vocabulary = require("msgspec", "corpus").json.decode(definition["model"]["vocab"])
        digits = [
            {"id": vocabulary[digit], "content": digit, "normalized": True, **options}
            for digit in string.digits
        ]
        definition["added_tokens"] = [*definition.get("added_tokens", []), *digits]
    if features.roberta_markers:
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
