"""Small tokenizers of every kind that fastokens is given, and texts to compare them on.

The tests that use only these run under both lines of `tokenizers`.
"""

import functools
import json
import random
import sys

import tokenizers

from fastbatch.preparing.tokenizers.fast import PATTERNS

TOKENIZERS_0 = tokenizers.__version__.startswith("0.")
# These releases know an older Unicode than fastokens does, so it fails the probe beside them.
TOO_OLD_FOR_FASTOKENS = tokenizers.__version__.startswith(("0.20.", "0.21."))

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
ALPHABET = [*map(chr, _PRINTABLE), *map(chr, range(256, 512 - len(_PRINTABLE)))]
# Letters, a digit, signs, a space, a line end and the last byte of ſ merge with every byte, so
# that a wrong cut changes the ids.
MERGES = [(first, second) for first in "aA1!'ĠĊ¿" for second in ALPHABET]
MERGES += [("aa", "aa"), ("11", "1")]
VOCABULARY = {token: n for n, token in enumerate([*ALPHABET, *map("".join, MERGES), "whole"])}
START, END, MASK, TOOL = range(len(VOCABULARY), len(VOCABULARY) + 4)


def added(number, content, **options):
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": number, "content": content, "special": True, **flags, **options}


def byte_level(**options):
    return {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, **options}


def split_by(pattern):
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}
    steps = [split | {"invert": False}, byte_level(use_regex=False)]
    return {"type": "Sequence", "pretokenizers": steps}


def template(*pieces):
    """The post-processor that lays out `"A"`, the text, among `"<s>"` and `"</s>"`."""
    single = [{"Sequence" if p == "A" else "SpecialToken": {"id": p, "type_id": 0}} for p in pieces]
    numbers = {"<s>": START, "</s>": END}
    return {
        "type": "TemplateProcessing",
        "single": single,
        "pair": [*single, {"Sequence": {"id": "B", "type_id": 1}}],
        "special_tokens": {t: {"id": t, "ids": [n], "tokens": [t]} for t, n in numbers.items()},
    }


def define(model=(), **parts):
    merges = [" ".join(pair) for pair in MERGES]
    return {
        "version": "1.0",
        "added_tokens": [
            added(START, "<s>"),
            added(END, "</s>", rstrip=True),
            added(MASK, "<mask>", lstrip=True, normalized=True),
            added(TOOL, "<tool_1é>", special=False, normalized=True),
        ],
        "normalizer": None,
        "pre_tokenizer": byte_level(),
        "post_processor": None,
        "decoder": byte_level(),
        "model": {"type": "BPE", "vocab": VOCABULARY, "merges": merges, **dict(model)},
        **parts,
    }


_DIGITS = [{"type": "Digits", "individual_digits": True}, byte_level()]
_ROBERTA = {"cls": ["<s>", START], "sep": ["</s>", END]}
FAMILIES = {
    "GPT-2": define(post_processor=byte_level()),
    "RoBERTa": define(post_processor=byte_level(type="RobertaProcessing", **_ROBERTA)),
    "SmolLM2": define(pre_tokenizer={"type": "Sequence", "pretokenizers": _DIGITS}),
    "Qwen2": define(normalizer={"type": "NFC"}, pre_tokenizer=split_by(PATTERNS["Qwen2"])),
    "Llama 3": define(
        {"ignore_merges": True},
        pre_tokenizer=split_by(PATTERNS["Llama 3"]),
        post_processor={"type": "Sequence", "processors": [byte_level(), template("<s>", "A")]},
    ),
    "gpt-oss": define(
        pre_tokenizer=split_by(PATTERNS["gpt-oss"]), post_processor=template("A", "</s>")
    ),
}


def save(folder, definition, **settings):
    """A tokenizer's folder. Each of `settings` is the content of the JSON file of that name."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in {"tokenizer": definition, **settings}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder


def own_ids(file, texts, add_special_tokens=True):
    """What the installed `tokenizers` gives."""
    loaded = tokenizers.Tokenizer.from_file(str(file))
    encode = loaded.encode_batch_fast if TOKENIZERS_0 else loaded.compile().encode_batch
    return [encoding.ids for encoding in encode(texts, add_special_tokens=add_special_tokens)]


@functools.cache
def unicode_sweep(every=1):
    """Code points beside a letter, a digit and a sign: two planes, and a sample of the others."""
    points = [*range(0xD800), *range(0xE000, 0x20000), *range(0x20000, sys.maxunicode + 1, 499)]
    pieces = [f"a{c}1{c}!{c}" for c in map(chr, points[::every])]
    return [" ".join(pieces[start : start + 8]) for start in range(0, len(pieces), 8)]


def awkward_texts(count=2000):
    """Random joins of the pieces at which tokenizers tend to differ, and some long texts."""
    pieces = [
        *"aaA1!'  \n\r\t/ſ²\xa0\u3000\x85\x1c\u0301\u0323\u1df9中😀",
        "'s",
        "'LL",
        "'ſ",
        "whole",
    ]
    pieces += ["<s>", "</s>", "<mask>", "<tool_1é>", "<tool_1e\u0301>", "<", "\U00011935\U00011930"]
    rng = random.Random(0)
    texts = ["".join(rng.choices(pieces, k=rng.randrange(12))) for _ in range(count)]
    plain = [text for text in texts if text.isascii()]
    return [*texts, "".join(plain) * 20, "a" * 20_000, " " * 20_000 + "1" * 5000]
