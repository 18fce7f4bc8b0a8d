"""What the files beside a tokenizer.json say. `AutoTokenizer` applies them, and we do not."""

import os
from collections.abc import Iterator
from typing import Any

from fastbatch.preparing.tokenizers.origin import Origin, pass_loaded
from fastbatch.system.terminal import first_few

CONFIG, SPECIAL_TOKENS = "tokenizer_config.json", "special_tokens_map.json"
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")
# A setting, the component that it overrides, and that component's name for it.
_OVERRIDES = [
    ("add_prefix_space", "ByteLevel", "add_prefix_space"),
    ("add_prefix_space", "Metaspace", "add_prefix_space"),
    ("do_lower_case", "BertNormalizer", "lowercase"),
    ("strip_accents", "BertNormalizer", "strip_accents"),
    ("tokenize_chinese_chars", "BertNormalizer", "handle_chinese_chars"),
]
# transformers 5 gives these classes a pre-tokenizer that drops whitespace, whatever the file has.
_SPLIT_AT_WHITESPACE = ("Albert", "Camembert", "MBart", "RemBert", "T5", "XLMRoberta", "XLNet")


def origin_warnings(origin: Origin, definition: dict[str, Any]) -> Iterator[str]:
    """Why the ids may not be those that the user's model is used with."""
    if origin.commit and os.path.isdir(origin.name):
        yield (
            f"the folder {origin.name!r} has no tokenizer.json, so the Hub's model of that name "
            f"is used; to use the folder, {pass_loaded(origin.name)}"
        )
    if origin.loaded is not None:
        return
    settings = origin.read_settings(CONFIG)
    # On the Hub each file costs a request, and transformers has long written all into the first.
    older = {} if origin.commit else origin.read_settings(SPECIAL_TOKENS)
    added = [] if origin.commit else list(origin.read_settings("added_tokens.json"))
    tokens = [*_listed_tokens(older | settings), *added]
    changes = [*_token_changes(tokens, definition), *_component_changes(settings, definition)]
    if changes and origin.pretrained:
        yield (
            f"the tokenizer {origin.name!r} is read from its tokenizer.json alone, and "
            f"AutoTokenizer gives some texts other ids, because of {CONFIG} or another file "
            f"beside it ({first_few(changes)}); for those ids, "
            f"{pass_loaded(origin.pretrained, origin.commit)}"
        )


def token_text(token: Any) -> str | None:
    """The files give a token as its text, or as a dict that also has its options."""
    text = token.get("content") if isinstance(token, dict) else token
    return text if isinstance(text, str) else None


def components(part: Any) -> list[dict[str, Any]]:
    """The steps of a normalizer, pre-tokenizer or post-processor, which may be a sequence."""
    if not isinstance(part, dict):
        return []
    if part.get("type") != "Sequence":
        return [part]
    steps = next((value for value in part.values() if isinstance(value, list)), [])
    return [component for step in steps for component in components(step)]


def _listed_tokens(settings: dict[str, Any]) -> Iterator[Any]:
    yield from (token_text(settings.get(f"{role}_token")) for role in _ROLES)
    for key in ("added_tokens_decoder", "additional_special_tokens", "extra_special_tokens"):
        listed = settings.get(key)
        if isinstance(listed, (dict, list)):
            yield from listed.values() if isinstance(listed, dict) else listed


def _token_changes(tokens: list[Any], definition: dict[str, Any]) -> list[str]:
    known = {token["content"]: token for token in definition.get("added_tokens", [])}
    changes = []
    for token in tokens:
        text = token_text(token)
        if text and text not in known:
            changes.append(f"the added token {text!r}")
        elif text and isinstance(token, dict):
            for option in ("lstrip", "rstrip", "single_word"):
                if option in token and token[option] != known[text].get(option):
                    changes.append(f"{option} of the token {text!r}")
    return list(dict.fromkeys(changes))


def _component_changes(settings: dict[str, Any], definition: dict[str, Any]) -> Iterator[str]:
    if settings.get("split_special_tokens"):
        yield "split_special_tokens"
    if definition.get("version", "1.0") != "1.0":
        return  # tokenizers 1.x saves other components, in a file that transformers cannot read
    steps = components(definition.get("normalizer")) + components(definition.get("pre_tokenizer"))
    by_type = {step.get("type"): step for step in steps}
    for setting, kind, option in _OVERRIDES:
        if settings.get(setting) is not None and kind in by_type:
            step = by_type[kind]
            saved = step.get(option)
            if saved is None and option == "strip_accents":
                saved = step.get("lowercase")
            if kind == "Metaspace" and "prepend_scheme" in step:
                saved = step["prepend_scheme"] != "never"
            if settings[setting] != saved:
                yield setting
    named = str(settings.get("tokenizer_class")).removesuffix("Fast")
    if named.removesuffix("Tokenizer") in _SPLIT_AT_WHITESPACE and "WhitespaceSplit" not in by_type:
        yield f"the class {named}, which drops trailing whitespace"
