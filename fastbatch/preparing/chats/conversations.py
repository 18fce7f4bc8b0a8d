"""Chats as records: the messages are in one field, or in a prompt's and a completion's."""

import copy
import functools
import itertools
import json
import operator
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.files.stores import InputFile
from fastbatch.preparing.chats import dialects
from fastbatch.preparing.chats.messages import (
    Message,
    Tools,
    are_plain,
    lists_tools,
    read_messages,
    read_tools,
    read_variables,
    reasoning_of,
    table_value,
    text_of,
    with_system,
    without_arrays,
)
from fastbatch.preparing.chats.outlines import outline
from fastbatch.preparing.chats.template import ANY_TOOLS, Rendering, Template, TemplateTraits
from fastbatch.preparing.chats.turns import Positions, Turns
from fastbatch.preparing.readers.masks import BadRecord, Example, Fields, RecordKind, Sides
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos, end_rows, eos_id
from fastbatch.preparing.tokenizers.special import SpecialTokens
from fastbatch.system.files import write_whole
from fastbatch.system.notices import collecting, notify

DEFAULT, TOOL_USE = "default", "tool_use"  # as transformers names a tokenizer's templates
_START_TIME = "begun"  # a file with the time of a job's first attempt
_DROPS_REASONING = (
    "chat(s) have reasoning that the chat template leaves out of earlier turns or tool calls, as "
    "it does when the model is used. To train on it, give each turn a chat of its own"
)
_ROLE, _CONTENT = operator.itemgetter("role"), operator.itemgetter("content")
_OPTIONAL_FIELDS = (*dialects.TOOL_FIELDS, "chat_template_kwargs", *dialects.SYSTEM_FIELDS)
_OPTIONAL = operator.itemgetter(*_OPTIONAL_FIELDS)


class ChatKind(RecordKind):
    """`sources` has the `DEFAULT` template, and may have another for `TOOL_USE`."""

    optional = _OPTIONAL_FIELDS
    _from_table = False  # if so, the nulls in a record's objects are not the user's own

    def __init__(
        self,
        sides: Sides,
        train_on: str,
        sources: dict[str, str],
        special_tokens: dict[str, Any],
        eos: Eos | None,
    ) -> None:
        super().__init__(sides, train_on, eos)
        self._sources, self._special_tokens = sources, special_tokens
        self._usual, self._now = json.dumps(special_tokens), datetime.now()
        for name in sources:  # a template that serves no chat is refused at once
            self._traits(name)

    def ends_answers(self) -> bool:
        """Whether the template puts an end marker after the last answer."""
        return self._traits(DEFAULT).ends_answers

    def _traits(self, name: str, variables: dict[str, Any] | None = None) -> TemplateTraits:
        as_json = json.dumps(self._special_tokens | variables, default=str) if variables else None
        return _probe(self._sources[name], as_json or self._usual, self._now, name == TOOL_USE)

    def begin(self, scratch: Path) -> None:
        """A template that prints the date prints that of the first attempt in every row."""
        if not (scratch / _START_TIME).exists():
            write_whole(scratch / _START_TIME, datetime.now().isoformat().encode(), scratch)
        self._now = datetime.fromisoformat((scratch / _START_TIME).read_text())

    def for_source(self, source: InputFile) -> "ChatKind":
        kind = copy.copy(self)
        kind._from_table = source.format in ("parquet", "arrow") or source.path == "<table>"
        return kind

    def example(self, record: dict[str, Any], fields: Fields) -> Example:
        if self._from_table:
            record = {name: table_value(value) for name, value in record.items()}
        # Most records have nothing beside their messages.
        has_more = any(map(operator.is_not, _OPTIONAL(record), itertools.repeat(None)))
        tools = read_tools(record) if has_more else None
        variables = read_variables(record["chat_template_kwargs"]) if has_more else None
        messages, last_count, came_plain = _join_fields(record, fields)
        if has_more:
            messages, came_plain = with_system(record, messages), False
        roles = tuple(map(_ROLE, messages))
        # Removing the weight lets a message take the fast path for plain ones.
        weights = None if came_plain else [message.pop("weight", 1) for message in messages]
        trained = self._trained(roles, weights, len(messages) - last_count, fields[-1])
        try:
            name = TOOL_USE if tools and TOOL_USE in self._sources else DEFAULT
            traits = self._traits(name, variables)
        except ValueError as error:
            raise BadRecord(f"with its chat_template_kwargs, {error}") from None
        if came_plain or (not tools and are_plain(messages)):
            contents = list(map(_CONTENT, messages))
            quick = _render_plain(traits, messages, roles, contents, trained)
            text, spans = quick or self._render(traits, messages, None, trained)
            said = "\n".join(contents)
        else:
            text, spans = self._render(traits, messages, tools, trained)
            # Parts are joined, and arguments parsed, before the template prints them.
            said = str([*map(traits.adapt, messages), *map(text_of, messages), tools])
        if variables:
            said += str(variables)
        if self._train_on == "all":
            return Example(text, [(0, len(text))], True, said)
        return Example(text, spans, trained[-1] == len(messages) - 1, said)

    def _with_aliases(
        self, record: dict[str, Any], fields: Fields, text: str, special: SpecialTokens
    ) -> str:
        """The template's own markers are those that remain when the record's are hidden."""
        with collecting():  # the chat was counted already
            hidden = self.example(special.hide(without_arrays(record)), fields)
        aliased = special.with_aliases(text, hidden.text)
        if aliased is None or special.pattern.search(hidden.said):
            raise BadRecord(
                "a special token in it cannot be told from the chat template's own; remove it "
                "with transform="
            )
        return aliased

    def _trained(
        self, roles: tuple[str, ...], weights: list[int] | None, first: int, field: str
    ) -> Positions:
        """The positions of the answers to train on. `field` starts at message `first`."""
        if self._train_on == "all":
            return ()
        answers = _answers(roles, first)
        chosen = answers[-1:] if self._train_on == "last" else answers
        if trained := tuple(filter(weights.__getitem__, chosen)) if weights else chosen:
            return trained
        lack = "weight 0 on each answer to train on" if answers else "no message of the assistant"
        raise BadRecord(f"the field {field!r} has {lack}, so there is nothing to train on")

    def _render(
        self, traits: TemplateTraits, messages: list[Message], tools: Tools, trained: Positions
    ) -> Rendering:
        """Any chat's text, and the spans of its `trained` answers."""
        adapted = list(map(traits.adapt, messages))
        text = traits.template.render(adapted, tools).text
        turns = Turns(traits, adapted, tools, text)
        spans = turns.spans(trained) if trained else []
        turns.check_all_kept(adapted)
        if tools and not traits.prints_tools and not lists_tools(messages[0], tools):
            raise BadRecord(
                "the chat template leaves out the schemas of its tools; pass another "
                "chat_template=, or remove them with transform="
            )
        answers = trained or [n for n, each in enumerate(messages) if each["role"] == "assistant"]
        dropped = [n for n in answers if reasoning_of(messages[n]) not in text]
        if len(messages) - 1 in dropped:
            raise BadRecord(
                "the chat template leaves out the reasoning of its last answer; pass another "
                "chat_template=, or remove the reasoning with transform="
            )
        if dropped or any(map(turns.drops_text_of, answers)):
            notify(_DROPS_REASONING, count=1)
        return Rendering(text, spans)

    def _end_rows(self, ids: Ragged, eos: Eos, tokenizer: Tokenizer) -> Ragged:
        """A row counts as ended if one token, as the line end of many templates, follows `eos`."""
        ended = end_rows(ids, eos, tokenizer)
        if isinstance(eos, int) and eos not in tokenizer.special.ids.values():
            return ended
        doubled = (ended.lengths > ids.lengths) & (ids.lengths > 1)
        doubled[doubled] = ids.values[ids.offsets[1:][doubled] - 2] == eos_id(eos)
        values = np.delete(ended.values, ended.offsets[1:][doubled] - 1)
        return Ragged.from_lengths(values, ended.lengths - doubled)


def _join_fields(record: dict[str, Any], fields: Fields) -> tuple[list[Message], int, bool]:
    """The messages of these fields, how many the last field has, and whether all came plain."""
    messages: list[Message] = []
    came_plain = True  # then the messages need no reading, and have no weights
    for field in fields:
        last = record[field]
        if not are_plain(last):
            last, came_plain = read_messages(last, field), False
        if messages and last[: len(messages)] == messages:
            raise BadRecord(
                f"field {field!r} begins with the prompt's own messages, which would come "
                "twice; since it holds the whole chat, name it with chat= and give no prompt="
            )
        messages += last
    return messages, len(last), came_plain


@functools.lru_cache(maxsize=1024)
def _answers(roles: tuple[str, ...], first: int) -> Positions:
    return tuple(n for n in range(first, len(roles)) if roles[n] == "assistant")


@functools.lru_cache(maxsize=64)
def _probe(source: str, variables: str, now: datetime, needs_tools: bool) -> TemplateTraits:
    """`variables` is JSON, so that it can be a key of the cache."""
    return TemplateTraits(
        Template(source, json.loads(variables), now), ANY_TOOLS if needs_tools else None
    )


def _render_plain(
    traits: TemplateTraits,
    messages: list[Message],
    roles: tuple[str, ...],
    contents: list[str],
    trained: Positions,
) -> Rendering | None:
    """None unless the chat follows the outline of its roles."""
    known = outline(traits, roles, trained)
    # An answer that holds the prefill may start at another place than the outline's does.
    if known is None or (traits.prefill and traits.prefill in "".join(contents)):
        return None
    if predicted := known.predict(contents):
        return predicted
    rendering = traits.template.render(list(map(traits.adapt, messages)), None)
    spans = known.fit(contents, rendering)
    return None if spans is None else Rendering(rendering.text, spans)
