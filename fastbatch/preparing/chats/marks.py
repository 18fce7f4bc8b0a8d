"""Where each message lands in a rendering.

Searching for a message's text would also find it where another message quotes it. So the chat is
rendered once more with numbered marks in its messages. If that rendering without the marks is the
real one, the marks changed nothing, and their places are exact.
"""

import re
from typing import Any, NamedTuple

from fastbatch.preparing.chats.messages import Message, function_of, with_function
from fastbatch.preparing.chats.template import Rendering, Span

# Letters and digits, which no template escapes or trims.
_MARK = re.compile(r"qzxj(\d+)x(\d+)jxzq")


class Mark(NamedTuple):
    message: int  # its position in the chat
    number: int  # among that message's marks

    def __str__(self) -> str:
        return f"qzxj{self.message}x{self.number}jxzq"


class Marked(NamedTuple):
    message: Message
    texts: list[Mark]
    calls: list[Mark]  # one at the end of each tool call's name


class Found(NamedTuple):
    """A rendering from which the marks were taken out."""

    text: str
    generated: list[Span]
    places: dict[Mark, int]  # of each mark's first appearance, in the order of the text


def mark(message: Message, position: int, at_edges: bool = True) -> Marked:
    """Marks the end of an answer's text, and both ends of any other, inside their whitespace.

    The start of an answer is left alone, because templates look there for its reasoning. Some also
    look at the ends of other messages; without `at_edges`, those get one mark in the middle.
    """
    marks: list[Mark] = []
    is_answer, calls = message["role"] == "assistant", message.get("tool_calls")

    def new_mark() -> Mark:
        marks.append(Mark(position, len(marks)))
        return marks[-1]

    def mark_text(text: str) -> str:
        start, stop = len(text) - len(text.lstrip()), len(text.rstrip())
        if not stop:  # a template may well test whether these are blank
            is_left = calls or not at_edges or message["role"] == "system"
            return text if is_left else f"{text}{new_mark()}"
        if is_answer or not at_edges:
            cut = stop if is_answer else (start + stop) // 2
            return f"{text[:cut]}{new_mark()}{text[cut:]}"
        return f"{text[:start]}{new_mark()}{text[start:stop]}{new_mark()}{text[stop:]}"

    def mark_call(call: dict[str, Any]) -> dict[str, Any]:
        function = function_of(call)
        return with_function(call, function | {"name": f"{function['name']}{new_mark()}"})

    marked, content = dict(message), message.get("content")
    if isinstance(content, str):
        marked["content"] = mark_text(content)
    elif content:
        marked["content"] = [part | {"text": mark_text(part["text"])} for part in content]
    in_texts = len(marks)
    if calls:
        marked["tool_calls"] = [mark_call(call) for call in calls]
    return Marked(marked, marks[:in_texts], marks[in_texts:])


def find_marks(rendering: Rendering) -> Found:
    matches = list(_MARK.finditer(rendering.text))
    places: dict[Mark, int] = {}
    removed = 0
    for match in matches:
        places.setdefault(Mark(int(match[1]), int(match[2])), match.start() - removed)
        removed += len(match[0])

    def without_marks(place: int) -> int:
        return place - sum(len(match[0]) for match in matches if match.start() < place)

    generated = [(without_marks(start), without_marks(stop)) for start, stop in rendering.generated]
    return Found(_MARK.sub("", rendering.text), generated, places)
