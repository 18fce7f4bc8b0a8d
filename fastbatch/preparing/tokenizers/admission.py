"""The first guard: fastokens gets only the components that the tests compare with `tokenizers`.

To admit another, add it to `tests/preparing/tokenizers/families.py`, and measure that it is faster.
"""

from typing import Any, NamedTuple

from fastbatch.preparing.tokenizers.settings import components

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


class Admitted(NamedTuple):
    """The components that fastokens needs help with."""

    nfc: bool
    single_digits: bool
    roberta_markers: bool
    by_pattern: bool


def admit(definition: dict[str, Any], line_0: bool) -> Admitted | None:
    """None unless fastokens is known to be right, and faster than this line of `tokenizers`."""
    model = dict(definition.get("model") or {})
    has_merges = model.pop("vocab", None) and model.pop("merges", None)
    normalizers = components(definition.get("normalizer"))
    splitters = components(definition.get("pre_tokenizer"))
    processors = [step.get("type") for step in components(definition.get("post_processor"))]
    # tokenizers 1.x splits digits faster than fastokens does, even with our help.
    single_digits = line_0 and _all_match(splitters, _SINGLE_DIGITS)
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
    return Admitted(
        bool(normalizers), single_digits, processors == ["RobertaProcessing"], by_pattern
    )


def _all_match(steps: list[dict[str, Any]], tested: list[Any]) -> bool:
    return len(steps) == len(tested) and all(
        step.get(option) in allowed.get(option, ())
        for step, allowed in zip(steps, tested)
        for option in step.keys() | allowed.keys()
    )
