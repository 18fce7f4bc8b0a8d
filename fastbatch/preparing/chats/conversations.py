"""Chats as records: the messages are in one field, or in a prompt's and a completion's."""

import functools
import json
import operator
import re
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.preparing.chats.messages import (
    Message,
    Tools,
    function_of,
    holds_null,
    is_plain,
    read_messages,
    read_tools,
    read_variables,
    reasoning_of,
)
from fastbatch.preparing.chats.outlines import outline
from fastbatch.preparing.chats.template import ANY_TOOLS, Rendering, Template, TemplateTraits
from fastbatch.preparing.chats.turns import Positions, Turns
from fastbatch.preparing.readers.masks import BadRecord, Example, RecordKind
from fastbatch.preparing.tokenizers.eos import Eos, end_rows, eos_id
from fastbatch.system.files import write_whole
from fastbatch.system.notices import notify

DEFAULT, TOOL_USE = "default", "tool_use"  # as transformers names a tokenizer's templates
_START_TIME = "begun"  # a file with the time of a job's first attempt
_HOLDS_MARKER = (
    "chat(s) hold a marker of the chat template, such as its end of turn, inside a message. The "
    "mask is right, but the model sees a real marker there; transform= can remove them"
)
_HOLDS_NULL = (
    "chat(s) have a null in a tool's schema or a call's arguments, which reaches the template. "
    "Parquet and Arrow add one for each key that only other records have; remove those with "
    "transform="
)
_UNREAD_SYSTEM = (
    "chat(s) have a field 'system' beside their messages, which is not read; transform= can make "
    "it their first message"
)
_DROPS_TEXT = (
    "chat(s) have text that the chat template leaves out, such as a system message, a tool's "
    "result or the tools' schemas"
)
_DROPS_REASONING = (
    "chat(s) have reasoning that the chat template leaves out, as many do in all turns but the "
    "last. To train on it, give each turn a chat of its own, or pass another chat_template="
)
_ROLE, _CONTENT = operator.itemgetter("role"), operator.itemgetter("content")


class ChatKind(RecordKind):
    """`sources` has the `DEFAULT` template, and may have another for `TOOL_USE`."""

    optional = ("tools", "chat_template_kwargs", "system")

    def __init__(
        self,
        fields: tuple[str, ...],
        train_on: str,
        eos: Eos | None,
        sources: dict[str, str],
        special_tokens: dict[str, Any],
    ) -> None:
        super().__init__(fields, train_on, eos)
        self._sources, self._special_tokens = sources, special_tokens
        self._usual, self._now = json.dumps(special_tokens), datetime.now()
        markers = {token for token in special_tokens.values() if isinstance(token, str)}
        markers.update(*(self._traits(name).markers for name in sources))
        listed = "|".join(re.escape(marker) for marker in sorted(markers) if marker.strip())
        self._markers = re.compile(listed) if listed else None

    def _traits(self, name: str, variables: dict[str, Any] | None = None) -> TemplateTraits:
        as_json = json.dumps(self._special_tokens | variables, default=str) if variables else None
        return _probe(self._sources[name], as_json or self._usual, self._now, name == TOOL_USE)

    def begin(self, scratch: Path) -> None:
        """A template that prints the date prints that of the first attempt in every row."""
        if not (scratch / _START_TIME).exists():
            write_whole(scratch / _START_TIME, datetime.now().isoformat().encode(), scratch)
        self._now = datetime.fromisoformat((scratch / _START_TIME).read_text())
        if not (self._traits(DEFAULT).ends_answers or self._eos is not None):
            notify(
                "the chat template puts no end marker after the last answer, so a model cannot "
                "learn from these rows when to stop; pass eos="
            )

    def example(self, record: dict[str, Any]) -> Example:
        tools = read_tools(record["tools"])
        messages: list[Message] = []
        for field in self.fields:
            first = len(messages)
            messages += read_messages(record[field], field)
        roles = tuple(map(_ROLE, messages))
        trained = self._trained(messages, roles, first)
        try:
            name = TOOL_USE if tools and TOOL_USE in self._sources else DEFAULT
            traits = self._traits(name, read_variables(record["chat_template_kwargs"]))
        except ValueError as error:
            raise BadRecord(f"with its chat_template_kwargs, {error}") from None
        if not tools and all(map(is_plain, messages)):
            contents = list(map(_CONTENT, messages))
            quick = _render_plain(traits, messages, roles, contents, trained)
            text, spans = quick or self._render(traits, messages, None, trained)
            said = "".join(contents)
        else:
            text, spans = self._render(traits, messages, tools, trained)
            said = str(messages)
        if self._markers and self._markers.search(said):
            notify(_HOLDS_MARKER, count=1)
        if isinstance(record["system"], str) and record["system"].strip() not in text:
            notify(_UNREAD_SYSTEM, count=1)
        if self._train_on == "all":
            return Example(text, [(0, len(text))])
        return Example(text, spans, trained[-1] == len(messages) - 1)

    def _trained(self, messages: list[Message], roles: tuple[str, ...], first: int) -> Positions:
        """The positions of the answers to train on. The last field starts at message `first`."""
        # Removing the weight lets a message take the fast path for plain ones.
        weights = [message.pop("weight", 1) for message in messages]
        if self._train_on == "all":
            return ()
        answers = [n for n in range(first, len(roles)) if roles[n] == "assistant"]
        chosen = answers[-1:] if self._train_on == "last" else answers
        if trained := tuple(filter(weights.__getitem__, chosen)):
            return trained
        lack = "weight 0 on each answer to train on" if answers else "no message of the assistant"
        raise BadRecord(
            f"the field {self.fields[-1]!r} has {lack}, so there is nothing to train on"
        )

    def _render(
        self, traits: TemplateTraits, messages: list[Message], tools: Tools, trained: Positions
    ) -> Rendering:
        """Any chat's text, and the spans of its `trained` answers."""
        adapted = list(map(traits.adapt, messages))
        text = traits.template.render(adapted, tools).text
        turns = Turns(traits, adapted, tools, text)
        spans = turns.spans(trained) if trained else []
        if turns.drops_text or (tools and not traits.prints_tools):
            notify(_DROPS_TEXT, count=1)
        calls = [function_of(call) for each in adapted for call in each.get("tool_calls") or ()]
        if holds_null([tools, *(call.get("arguments") for call in calls)]):
            notify(_HOLDS_NULL, count=1)
        answers = [messages[n] for n in trained] or messages
        if any(reasoning_of(each) not in text for each in answers if each["role"] == "assistant"):
            notify(_DROPS_REASONING, count=1)
        return Rendering(text, spans)

    def _end_rows(self, ids: Ragged, eos: Eos) -> Ragged:
        """A row counts as ended if one token, as the line end of many templates, follows `eos`."""
        ended = end_rows(ids, eos)
        if isinstance(eos, int):
            return ended
        doubled = (ended.lengths > ids.lengths) & (ids.lengths > 1)
        doubled[doubled] = ids.values[ids.offsets[1:][doubled] - 2] == eos_id(eos)
        values = np.delete(ended.values, ended.offsets[1:][doubled] - 1)
        return Ragged.from_lengths(values, ended.lengths - doubled)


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
