"""The arguments of `prepare` that choose a tokenizer."""

import os
from typing import Any

from fastbatch.arrays.arguments import check_choice
from fastbatch.preparing.tokenizers.base import ByteTokenizer, FunctionTokenizer, Tokenizer
from fastbatch.preparing.tokenizers.huggingface import HuggingFaceTokenizer
from fastbatch.preparing.tokenizers.origin import (
    CONFIG,
    Origin,
    find_origin,
    load_pretrained,
    with_model_settings,
)
from fastbatch.preparing.tokenizers.special import CHOICES

ENGINES = ("auto", "tokenizers")


def load_tokenizer(
    value: Any,
    add_special_tokens: bool = True,
    engine: str = "auto",
    revision: str | None = None,
    special_tokens: str = "error",
    as_transformers: bool = False,
) -> Tokenizer:
    """With `as_transformers`, a name or folder is always loaded by `AutoTokenizer`, for chats."""
    check_choice(special_tokens, "special_tokens", CHOICES)
    check_choice(engine, "engine", ENGINES)
    if revision is not None and not isinstance(revision, str):
        raise TypeError(
            f"revision must be a branch, a tag or a commit, not {type(revision).__name__}"
        )
    is_bytes = isinstance(value, str) and value == "bytes"
    origin = None if is_bytes else _origin(value, revision)
    if revision is not None and not (origin and origin.commit):
        raise ValueError("revision is given, but tokenizer is not the name of a model on the Hub")
    if origin:
        if as_transformers and origin.file and origin.read_settings(CONFIG):
            origin = load_pretrained(origin)
        origin = with_model_settings(origin)
        return HuggingFaceTokenizer(origin, add_special_tokens, engine == "auto", special_tokens)
    if is_bytes:
        return ByteTokenizer()
    if callable(value):
        return FunctionTokenizer(value)
    if hasattr(value, "encode_batch") and hasattr(value, "decode_stream"):
        raise TypeError("tokenizer is compiled; pass the Tokenizer that it was compiled from")
    raise TypeError(
        'tokenizer must be "bytes", a tokenizer.json, a model\'s name, a Hugging Face '
        f"tokenizer or a function, not {type(value).__name__}"
    )


def _origin(value: Any, revision: str | None) -> Origin | None:
    """None unless `value` is a Hugging Face tokenizer, its path or its name."""
    if isinstance(value, (str, os.PathLike)):
        return find_origin(value, revision)
    given = getattr(value, "backend_tokenizer", value)
    is_tokenizers_1 = hasattr(given, "compile") and hasattr(given, "to_str")
    if not (is_tokenizers_1 or hasattr(given, "encode_batch_fast")):
        return None
    return Origin(getattr(value, "name_or_path", "") or type(value).__name__, loaded=value)
