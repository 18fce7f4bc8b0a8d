"""The second and third guards, which compare fastokens with `tokenizers` at load and at work."""

import zlib
from typing import Any

from fastbatch.arrays.lengths import row_holding
from fastbatch.arrays.ragged import Ragged
from fastbatch.preparing.tokenizers.engines import Reference
from fastbatch.preparing.tokenizers.fast import Fastokens
from fastbatch.preparing.tokenizers.texts import as_texts, utf8_rows

# One byte in this many is compared. tokenizers 0.x is 50 times slower, so that costs 5%.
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


class WrongIds(RuntimeError):
    """The fast engine gave other ids than the tokenizer's own."""


def passes_probe(fast: Fastokens, reference: Reference, added_tokens: list[str]) -> bool:
    """Whether both give the same ids for a fixed set of hard texts, and for each added token."""
    strings = [*_PROBE, *(f"a{token}b {token} \n{token}{token}" for token in added_tokens)]
    try:
        return all(
            fast.encode_with(reference, as_texts(part), part, add).tolist()
            == reference.encode(part, add).tolist()
            for part, add in ((strings, False), (strings[:3], True))
        )
    except Exception:  # neither package raises anything narrower
        return False


def check_sample(
    fast: Fastokens,
    reference: Reference,
    texts: Any,
    strings: list[str],
    ids: Ragged,
    add_special_tokens: bool,
) -> None:
    """Compares about 0.1% of a chunk's bytes, from a place that only the chunk decides.

    Whole rows are compared while they fit that share. A longer one could cost more than the
    chunk did, so both engines encode an excerpt of it.
    """
    utf8 = utf8_rows(texts)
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
        found += fast.encode_with(
            reference, as_texts(excerpt), excerpt, add_special_tokens
        ).tolist()
    for text, got, right in zip(sample, found, reference.encode(sample, add_special_tokens)):
        if got != right.tolist():
            raise WrongIds(
                f"{fast.name} and {reference.name} give different ids for the text {text[:200]!r}; "
                'pass engine="tokenizers", and please report this'
            )
