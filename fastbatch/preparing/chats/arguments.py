"""The arguments of `prepare` that ask for `input_ids` and a `loss_mask`."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from fastbatch.arrays.arguments import check_choice
from fastbatch.preparing.chats.conversations import DEFAULT, TOOL_USE, ChatKind
from fastbatch.preparing.chats.pairs import PairKind
from fastbatch.preparing.chats.template import variables_of
from fastbatch.preparing.readers.fields import describe
from fastbatch.preparing.readers.masks import IDS, MASK, RecordKind, Sides
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos, resolve_eos
from fastbatch.preparing.tokenizers.huggingface import HuggingFaceTokenizer
from fastbatch.system.stamped import checksum_of

TRAIN_ON = ("assistant", "last", "all")


class MaskOptions(NamedTuple):
    named: dict[str, str | list[str]]  # `chat`, or `prompt` and `completion`, as they were given
    sides: Sides
    template: str | None
    train_on: str


def as_mask_options(
    chat: object, prompt: object, completion: object, template: object, train_on: str
) -> MaskOptions | None:
    """None if the call asks for no mask."""
    check_choice(train_on, "train_on", TRAIN_ON)
    if not (prompt is None or isinstance(prompt, str)):
        raise TypeError(f"prompt must be a field's name, not {type(prompt).__name__}")
    if chat is not None and not (prompt is None and completion is None):
        raise ValueError("pass chat, or prompt and completion, but not both")
    argument, given = ("completion", completion) if chat is None else ("chat", chat)
    names = {} if given is None else _names_by_prefix(given, argument)
    if (prompt is None) != (completion is None) or prompt in names.values():
        raise ValueError("prompt and completion go together, and name two different fields")
    if names:
        named: dict[str, str | list[str]] = {} if prompt is None else {"prompt": prompt}
        named[argument] = given if isinstance(given, str) else list(names.values())
        before = () if prompt is None else (prompt,)
        sides = {prefix: (*before, name) for prefix, name in names.items()}
        return MaskOptions(named, sides, _as_template(template), train_on)
    if template is not None or train_on != "assistant":
        raise ValueError("chat_template and train_on need chat, or prompt and completion")
    return None


def _names_by_prefix(value: object, argument: str) -> dict[str, str]:
    """Each name of a list gives its own columns, as the two sides of a preference pair do."""
    if isinstance(value, str):
        return {"": value}
    if not (isinstance(value, (list, tuple)) and all(isinstance(name, str) for name in value)):
        raise TypeError(f"{argument} must be a field's name or a list of names, not {value!r:.50}")
    if not value or len(set(value)) < len(value):
        raise ValueError(f"{argument} must give one or more different names, not {value}")
    return {f"{name}_": name for name in value}


def check_other_columns(sides: Sides, fields: list[str], kept: list[str]) -> None:
    if fields != ["text"]:  # the default
        raise ValueError(
            "field does not go with chat, prompt and completion, which name the fields to "
            "tokenize; store others with keep="
        )
    for name in {side + column for side in sides for column in (IDS, MASK)}.intersection(kept):
        raise ValueError(
            f"keep names {name!r}, a column that this call makes itself; copy the field to "
            "another name with transform="
        )


def _as_template(value: object) -> str | None:
    if value is None or (isinstance(value, str) and ("{{" in value or "{%" in value)):
        return value
    if not isinstance(value, (str, os.PathLike)):
        raise TypeError(f"chat_template must be Jinja text or a file, not {type(value).__name__}")
    if not os.path.isfile(value):
        raise FileNotFoundError(f"chat_template {str(value)!r:.200} is not Jinja text or a file")
    try:
        return Path(value).read_text("utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"the chat template {str(value)!r} is not UTF-8; save it so") from None


def load(
    mask_options: MaskOptions,
    sample: Callable[[RecordKind], object],
    load_tokenizer: Callable[..., Tokenizer],
    eos: Any,
) -> tuple[RecordKind, Tokenizer, dict[str, Any]]:
    """The kind of the records, their tokenizer, and the options for the corpus to record.

    `sample` gives a kind the first records, which tell chats from plain pairs.
    """
    named, sides, template, train_on = mask_options
    is_chat = "chat" in named or _holds_messages(mask_options, sample)
    loaded = load_tokenizer(as_transformers=is_chat)
    options: dict[str, Any] = {**named, "train_on": train_on}
    make_kind: Callable[[Eos | None], RecordKind] = partial(PairKind, sides, train_on)
    needs_end = True
    if is_chat:
        given = loaded.origin.loaded if isinstance(loaded, HuggingFaceTokenizer) else None
        sources = _templates(template or getattr(given, "chat_template", None), loaded.name)
        special_tokens = dict(getattr(given, "special_tokens_map", {}))
        _check_tokens(sources, special_tokens, loaded.name)
        options["chat_template"] = checksum_of([sources, special_tokens])[:16]
        make_chats = partial(ChatKind, sides, train_on, sources, special_tokens)
        make_kind, needs_end = make_chats, not make_chats(None).ends_answers()
    # Without an end token, a model could not learn when to stop.
    if eos is None and needs_end and loaded.own_eos() is not None:
        eos = True
    options["eos"] = resolve_eos(eos, [IDS], loaded)
    return make_kind(options["eos"].get(IDS)), loaded, options


def _check_tokens(sources: dict[str, str], special_tokens: dict[str, Any], tokenizer: str) -> None:
    """A template prints nothing for a token that is not named. Some models have no start token."""
    needed = {"eos_token"} if special_tokens else {"bos_token", "eos_token"}
    for name in sorted(needed.difference(special_tokens)):
        if any(name in variables_of(source) for source in sources.values()):
            raise ValueError(
                f"the chat template prints {name}, but the tokenizer {tokenizer!r} does not name "
                "one; pass the model's name or folder as tokenizer=, or begin the template with "
                f'{{% set {name} = "..." %}}'
            )


def _holds_messages(mask_options: MaskOptions, sample: Callable[[RecordKind], object]) -> bool:
    first = _PromptProbe(mask_options)
    sample(first)
    if mask_options.template is not None and first.is_text:
        raise ValueError(
            "chat_template is given, but prompt and completion hold text, not messages; leave it "
            "out, or make messages of them with transform="
        )
    return mask_options.template is not None if first.is_text is None else not first.is_text


class _PromptProbe(PairKind):
    """Notes whether the first prompt is text or messages."""

    optional = ChatKind.optional  # records from memory are read only once, for both kinds
    is_text: bool | None = None

    def __init__(self, mask_options: MaskOptions) -> None:
        super().__init__(mask_options.sides, "all", None)
        self._completion = mask_options.named["completion"]

    def fault(self, record: dict[str, Any]) -> str | None:
        prompt = record[self.fields[0]]
        if not isinstance(prompt, (str, list, dict)):
            return f"the field {self.fields[0]!r} is {describe(prompt)}, neither text nor messages"
        for field in self.fields[1:]:
            if isinstance(prompt, str) and isinstance(record[field], (list, dict)):
                return (
                    f"the field {field!r} is {describe(record[field])}, but the prompt is text. If "
                    f"it holds the whole chat, pass chat={self._completion!r} (--chat) in place of "
                    "prompt and completion; else make messages of the prompt with transform="
                )
        self.is_text = isinstance(prompt, str)
        return None


def _templates(found: str | dict[str, str] | None, tokenizer: str) -> dict[str, str]:
    named = found if isinstance(found, dict) else {DEFAULT: found or ""}
    if not named.get(DEFAULT):
        raise ValueError(
            f"the tokenizer {tokenizer!r} has no default chat template; pass chat_template=, or "
            "the tokenizer of a model that was tuned on chats"
        )
    return {name: named[name] for name in (DEFAULT, TOOL_USE) if name in named}
