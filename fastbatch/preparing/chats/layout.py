"""A template's habits, learnt once by rendering a few small chats."""

import contextlib
import json
import os
import re

from fastbatch.preparing.chats.marks import Found, Mark, find_marks, mark
from fastbatch.preparing.chats.messages import (
    BadRecord,
    Message,
    Tools,
    text_of,
    with_parsed_arguments,
)
from fastbatch.preparing.chats.template import Template
from fastbatch.store.vocabulary import MARKER

_FIRST_MARKER = re.compile(rf"\s*(?:{MARKER.pattern})\n*")
_UNFINISHED = re.compile(r"(?:<[^<>\s]{0,64}|\[[^\[\]\s]{0,64}|\w{1,64})\Z")
ANY_TOOLS = [{"type": "function", "function": {"name": "f", "description": "", "parameters": {}}}]
_WORD = "probe"
_ROLES = ("user", "assistant", "user", "assistant")


class Layout:
    """`tools` go with the small chats, for a template that cannot do without.

    Attributes:
        prefill: The end of the generation prompt that a plain answer does not follow, as `<think>`.
        trailer: A generation prompt that the template adds even if it is not asked for one.
        inner_end: What ends an answer inside a chat, if another marker ends the last one.
        ends_answers: Whether anything but whitespace follows the last answer.
        ends_at_header: Whether the marker that opens the next turn is all that ends an answer.
        markers: The text that sets the turns apart.
        prints_tools: Whether the tools' schemas change the text.
    """

    def __init__(self, template: Template, tools: Tools = None) -> None:
        template.check_syntax()
        self.template, self._tools = template, tools
        self.prefill = self.trailer = self.inner_end = ""
        self.ends_answers, self.ends_at_header, self.markers = True, False, set[str]()
        as_text, as_parts = self._keeps_answers(_WORD), self._keeps_answers(_as_parts(_WORD))
        if as_text is False and not as_parts:
            raise ValueError(
                "the chat template leaves an answer out of the chat, so that it cannot be trained "
                "on; pass another as chat_template="
            )
        self._takes_text, self._takes_parts = bool(as_text or not as_parts), bool(as_parts)
        chat = [self.stand_in(role) for role in _ROLES]
        with_tools = self._try(chat, ANY_TOOLS)
        self.prints_tools = with_tools is None or with_tools != self._try(chat, None)
        self._takes_json = self._reads_json_arguments()
        with contextlib.suppress(BadRecord, KeyError):  # it may insist on chats of another form
            self._study(chat)

    def adapt(self, message: Message) -> Message:
        """The message with its content and its calls' arguments in the form the template reads."""
        if message.get("tool_calls") and not self._takes_json:
            message = message | {"tool_calls": [*map(with_parsed_arguments, message["tool_calls"])]}
        content = message.get("content")
        if isinstance(content, str) and not self._takes_text:
            return message | {"content": _as_parts(content)}
        if isinstance(content, list) and not self._takes_parts:
            return message | {"content": text_of(message)}
        return message

    def stand_in(self, role: str, text: str = _WORD) -> Message:
        return self.adapt({"role": role, "content": text})

    def _find(self, messages: list[Message], prompt: bool = False) -> Found:
        marked = [mark(message, position).message for position, message in enumerate(messages)]
        return find_marks(self.template.render(marked, self._tools, prompt))

    def _keeps_answers(self, content: object) -> bool | None:
        """None if the template cannot render such content."""
        try:
            found = self._find([{"role": role, "content": content} for role in _ROLES])
        except BadRecord:
            return None
        if f"'{_WORD}'" in found.text or f'"{_WORD}"' in found.text:  # it printed the list itself
            return None
        return Mark(1, 0) in found.places and Mark(3, 0) in found.places

    def _try(self, messages: list[Message], tools: Tools) -> str | None:
        with contextlib.suppress(BadRecord):
            return self.template.render(messages, tools).text
        return None

    def _reads_json_arguments(self) -> bool:
        """Most templates quote or refuse the JSON text that OpenAI's format has for arguments."""

        def called(arguments: object) -> str | None:
            function = {"name": "f", "arguments": arguments}
            call = {"type": "function", "id": "123456789", "function": function}
            answer = self.stand_in("assistant", "") | {"tool_calls": [call]}
            return self._try([self.stand_in("user"), answer], self._tools)

        as_object, as_json = called({"x": _WORD}), called(json.dumps({"x": _WORD}))
        return as_json is not None and as_object in (None, as_json)

    def _study(self, chat: list[Message]) -> None:
        question_end, answer_end, next_question = Mark(0, 1), Mark(1, 0), Mark(2, 0)
        asked, answered, whole = self._find(chat[:1], True), self._find(chat[:2]), self._find(chat)
        # Reasoning tags are at home in an answer.
        self.markers = {found for found in MARKER.findall(whole.text) if "think" not in found}
        prompt = asked.text[asked.places[question_end] :]
        opening = whole.text[whole.places[question_end] : whole.places[answer_end] - len(_WORD)]
        self.prefill = prompt[shared_length(prompt, opening, 0) :]
        closing = answered.text[answered.places[answer_end] :]
        if asked.text == self._find(chat[:1]).text:
            questions_marker = _FIRST_MARKER.match(opening)
            header = opening[questions_marker.end() if questions_marker else 0 :]
            if header.strip() and closing.endswith(header):
                self.trailer, closing = header, closing.removesuffix(header)
        self.ends_answers = bool(closing.strip())
        between = whole.text[whole.places[answer_end] : whole.places[next_question]]
        self.ends_at_header = not self.ends_answers and bool(MARKER.match(between))
        first = _FIRST_MARKER.match(between)
        ends_differ = (
            self.ends_answers and not between[: shared_length(closing, between, 0)].strip()
        )
        if ends_differ and first and between[first.end() :].strip():  # or it is the next header
            self.inner_end = first[0]


def shared_length(expected: str, text: str, start: int) -> int:
    """How much of `expected` stands at `start` in `text`, in whole words and markers."""
    if text.startswith(expected, start):
        return len(expected)
    shared = os.path.commonprefix([expected, text[start : start + len(expected)]])  # noqa: RUF071
    unfinished = _UNFINISHED.search(shared)
    return unfinished.start() if unfinished else len(shared)


def _as_parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]
